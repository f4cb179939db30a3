//! Follows a file as it grows, is rotated or is emptied.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{DirEntryExt, FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rowyard_engine::{Fault, Feed, Lanes, PositionOrder, Source, SourceReport};
use rowyard_event::{Batch, Events, Position, Progress};
use rowyard_settings::MessageFormat;

use super::bookmark::{Bookmark, HeldPositions};
use super::lines::{Consumed, LANE, Lines, READ_BYTES};

const POLL: Duration = Duration::from_millis(50);

pub struct FileSource {
    path: PathBuf,
    format: Option<MessageFormat>,
    from_end: bool,
    order: Arc<HeldPositions>,
}

impl Source for FileSource {
    fn run(&mut self, feed: &mut dyn Feed) -> Result<(), Fault> {
        let held: Vec<Position> =
            feed.claim(Lanes::All)?.iter().filter_map(|sink| sink.get(LANE).cloned()).collect();
        let mut bookmark = feed.resume().progress.get(LANE).and_then(Bookmark::parse);
        while let Some(current) = self.wait_for_file(feed)? {
            let (file, consumed) = match bookmark {
                Some(bookmark) => self.find(bookmark, current),
                None if self.from_end => self.skip_to_end(current, feed)?,
                None => (current, Consumed::default()),
            };
            let replacement = self.replacement_of(&file);
            self.order.relate(&held, &file, replacement.as_ref());
            bookmark = self.read(&file, consumed, feed)?;
            if bookmark.is_none() {
                break;
            }
        }
        Ok(())
    }

    fn order(&self) -> Arc<dyn PositionOrder> {
        self.order.clone()
    }
}

impl FileSource {
    pub fn new(path: PathBuf, format: Option<MessageFormat>, from_end: bool) -> Self {
        Self { path, format, from_end, order: Arc::default() }
    }

    fn unreadable(&self, error: io::Error) -> Fault {
        Fault::definite(format!("cannot read {}: {error}", self.path.display()))
            .remedy("check the source's path, which starts at the config file's folder")
    }

    /// The file at the path, or `None` if the run ends before there is one.
    fn wait_for_file(&self, feed: &dyn Feed) -> Result<Option<File>, Fault> {
        let mut told = false;
        while !feed.stopping() {
            match File::open(&self.path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound && !feed.until_end() => {
                    if !std::mem::replace(&mut told, true) {
                        tracing::warn!("{} does not exist; waiting for it", self.path.display());
                    }
                    std::thread::sleep(POLL);
                }
                opened => return opened.map(Some).map_err(|error| self.unreadable(error)),
            }
        }
        Ok(None)
    }

    /// Where to go on from `bookmark`: in the current file, in the rest of a rotated one, or at the
    /// start of the current one.
    fn find(&self, bookmark: Bookmark, current: File) -> (File, Consumed) {
        if bookmark.fits(&current) {
            return (current, bookmark.consumed);
        }
        match renamed(&self.path, bookmark) {
            Some(old) if old.metadata().is_ok_and(|old| old.len() > bookmark.consumed.bytes) => {
                (old, bookmark.consumed)
            }
            found => {
                if found.is_none() {
                    tracing::warn!(
                        "{} is not the file that was read before; reading it from its start",
                        self.path.display()
                    );
                }
                (current, Consumed::default())
            }
        }
    }

    fn skip_to_end(&self, file: File, feed: &mut dyn Feed) -> Result<(File, Consumed), Fault> {
        let (mut buffer, mut offset, mut consumed) = (vec![0; READ_BYTES], 0, Consumed::default());
        while let count @ 1.. =
            file.read_at(&mut buffer, offset).map_err(|error| self.unreadable(error))?
        {
            for newline in memchr::memchr_iter(b'\n', &buffer[..count]) {
                consumed = Consumed {
                    bytes: offset + newline as u64 + 1,
                    newlines: consumed.newlines + 1,
                };
            }
            offset += count as u64;
        }
        feed.push(Batch::new(Events::None, self.locate(&file, consumed)?))?;
        Ok((file, consumed))
    }

    fn bookmark(&self, file: &File, consumed: Consumed) -> Result<Bookmark, Fault> {
        Bookmark::take(file, consumed).map_err(|error| self.unreadable(error))
    }

    fn locate(&self, file: &File, consumed: Consumed) -> Result<Progress, Fault> {
        Ok([(LANE.to_owned(), self.bookmark(file, consumed)?.position())].into())
    }

    /// Another file at the path that has been written to, which means that `file` is complete.
    fn replacement_of(&self, file: &File) -> Option<File> {
        let at_path = fs::metadata(&self.path).ok()?;
        (at_path.ino() != file.metadata().ok()?.ino() && at_path.len() > 0)
            .then(|| File::open(&self.path).ok())?
    }

    /// Reads until the run ends, or until the file is replaced or emptied: then it returns how far
    /// it got.
    fn read(
        &self,
        file: &File,
        from: Consumed,
        feed: &mut dyn Feed,
    ) -> Result<Option<Bookmark>, Fault> {
        let locate = |consumed| self.locate(file, consumed);
        let mut lines = Lines::new(self.path.display().to_string(), self.format, from);
        let mut buffer = vec![0; READ_BYTES];
        let end = match feed.until_end() {
            true => file.metadata().map_err(|error| self.unreadable(error))?.len(),
            false => u64::MAX,
        };
        let mut replaced = false;
        while !feed.stopping() {
            let wanted = end.saturating_sub(lines.read_offset()).min(READ_BYTES as u64) as usize;
            let count = file
                .read_at(&mut buffer[..wanted], lines.read_offset())
                .map_err(|error| self.unreadable(error))?;
            if count > 0 {
                lines.read(&buffer[..count], feed, &locate)?;
            } else if replaced {
                if !lines.finish(false, feed, &locate)? {
                    lines.abandon_partial(feed)?;
                }
                let consumed = Consumed { bytes: lines.read_offset(), ..lines.consumed() };
                return self.bookmark(file, consumed).map(Some);
            } else if self.replacement_of(file).is_some() {
                // The writer may have added a last line just before it moved on, so read once more.
                replaced = true;
            } else if feed.until_end() {
                if !lines.finish(false, feed, &locate)? {
                    tracing::warn!(
                        "{} ends in half a line, which waits for its newline",
                        self.path.display()
                    );
                }
                return Ok(None);
            } else {
                lines.flush(feed, &locate)?;
                feed.report(SourceReport::CaughtUp);
                let bookmark = self.bookmark(file, lines.consumed())?;
                std::thread::sleep(POLL);
                if !bookmark.fits(file) {
                    return Ok(Some(bookmark));
                }
            }
        }
        lines.flush(feed, &locate).map(|()| None)
    }
}

/// The file that `bookmark` was taken in, under whatever name it now has beside `path`.
fn renamed(path: &Path, bookmark: Bookmark) -> Option<File> {
    let folder =
        path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let entry = fs::read_dir(folder).ok()?.flatten().find(|entry| entry.ino() == bookmark.inode)?;
    File::open(entry.path()).ok().filter(|file| bookmark.fits(file))
}
