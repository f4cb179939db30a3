//! Places in the files of one server's log.

use std::cmp::Ordering;
use std::fmt;

/// A place in one server's files.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub struct FilePosition {
    pub file: String,
    pub offset: u64,
}

impl FilePosition {
    pub fn parse(text: &str) -> Option<Self> {
        let (file, offset) = text.rsplit_once(':')?;
        Some(Self { file: file.to_owned(), offset: offset.parse().ok()? })
    }

    /// Moves to the end of the next event, of which the log gives only the low 32 bits.
    #[inline]
    pub fn advance(&mut self, end: u32) {
        self.offset += u64::from(end.wrapping_sub(self.offset as u32));
    }

    pub fn file_number(&self) -> u64 {
        rank(&self.file, 0).0
    }

    /// Becomes `other` without allocating.
    #[inline]
    pub fn follow(&mut self, other: &Self) {
        self.offset = other.offset;
        if self.file != other.file {
            self.file.clone_from(&other.file);
        }
    }
}

impl Ord for FilePosition {
    fn cmp(&self, other: &Self) -> Ordering {
        if self.file == other.file {
            return self.offset.cmp(&other.offset);
        }
        rank(&self.file, self.offset).cmp(&rank(&other.file, other.offset))
    }
}

impl PartialOrd for FilePosition {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for FilePosition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.offset)
    }
}

/// Files are numbered, and the numbers outgrow their zero padding.
pub fn rank(file: &str, offset: u64) -> (u64, u64) {
    (file.rsplit('.').next().and_then(|number| number.parse().ok()).unwrap_or(0), offset)
}
