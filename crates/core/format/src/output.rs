//! What the writers of row formats share.

use std::sync::Arc;

use rowyard_model::{Image, Operation, Row, SourceInfo, Stream, TableSchema, json, write_base64};

use crate::error::{FormatError, Result};
use crate::settings::FormatStyle;

/// A row on its way out.
#[derive(Clone, Copy)]
pub(crate) struct Outgoing<'a> {
    pub schema: &'a Arc<TableSchema>,
    pub operation: Operation,
    pub before: Option<Image<'a>>,
    pub after: Option<Image<'a>>,
    /// The source row, for its place.
    pub origin: Row<'a>,
    /// `None` for a record.
    pub stream: Option<&'a Stream>,
    /// The source's name in the pipeline.
    pub source: &'a str,
    /// Unix milliseconds.
    pub now: u64,
    /// Kafka Connect's schemas go with it.
    pub has_schemas: bool,
    /// It was a record, in which a field may simply be absent.
    pub was_record: bool,
    /// It was cut down to its key.
    pub was_too_large: bool,
    /// The address of the claim check that then holds all of it.
    pub claim: Option<&'a str>,
}

impl<'a> Outgoing<'a> {
    /// The new row, or the deleted one.
    #[inline]
    pub fn image(&self) -> Result<Image<'a>> {
        self.after.or(self.before).ok_or_else(|| {
            FormatError::new("the change has no row", "check the steps of its route")
        })
    }

    #[inline]
    pub fn commit_millis(&self) -> u64 {
        SourceInfo::millis_of(self.origin.commit_ts())
    }
}

/// Whose escapes a string gets.
#[derive(Clone, Copy)]
pub(crate) enum Quoting {
    Minimal,
    Go,
    Jackson,
}

impl Quoting {
    pub fn of(style: Option<FormatStyle>) -> Self {
        match style {
            Some(FormatStyle::Ticdc) => Self::Go,
            Some(FormatStyle::Flink) => Self::Jackson,
            _ => Self::Minimal,
        }
    }

    #[inline]
    pub fn write(self, text: &[u8], out: &mut Vec<u8>) {
        match self {
            Self::Minimal => json::write_string(text, out),
            Self::Go => json::write_go_string(text, out),
            Self::Jackson => json::write_jackson_string(text, out),
        }
    }

    /// Appends a member's name and its colon.
    pub fn write_name(self, name: &str, out: &mut Vec<u8>) {
        self.write(name.as_bytes(), out);
        out.push(b':');
    }
}

/// Appending JSON to a buffer, in chains.
pub(crate) trait Append {
    fn put(&mut self, bytes: &[u8]) -> &mut Self;
    fn integer(&mut self, number: impl itoa::Integer) -> &mut Self;
    fn string(&mut self, text: &str) -> &mut Self;
    /// Bytes as a base64 string.
    fn base64(&mut self, bytes: &[u8]) -> &mut Self;
    /// Items with commas between them, in a pair of brackets.
    fn join<T>(
        &mut self,
        brackets: &[u8; 2],
        items: impl IntoIterator<Item = T>,
        write: impl FnMut(T, &mut Self),
    ) -> &mut Self;
}

impl Append for Vec<u8> {
    #[inline]
    fn put(&mut self, bytes: &[u8]) -> &mut Self {
        self.extend_from_slice(bytes);
        self
    }

    #[inline]
    fn integer(&mut self, number: impl itoa::Integer) -> &mut Self {
        self.put(itoa::Buffer::new().format(number).as_bytes())
    }

    #[inline]
    fn string(&mut self, text: &str) -> &mut Self {
        json::write_string(text.as_bytes(), self);
        self
    }

    fn base64(&mut self, bytes: &[u8]) -> &mut Self {
        write_base64(bytes, self.put(b"\""));
        self.put(b"\"")
    }

    fn join<T>(
        &mut self,
        [open, close]: &[u8; 2],
        items: impl IntoIterator<Item = T>,
        mut write: impl FnMut(T, &mut Self),
    ) -> &mut Self {
        self.push(*open);
        for (index, item) in items.into_iter().enumerate() {
            self.extend((index > 0).then_some(b','));
            write(item, self);
        }
        self.put(&[*close])
    }
}
