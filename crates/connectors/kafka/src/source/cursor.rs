//! A position in a partition. An offset alone would also fit a topic that was made anew, or a log
//! that lost its end and grew again, so a position says which log it is in and what came before it.

use std::fmt::Write;

use rowyard_model::Offset;

use crate::describe::TopicId;

/// One history of a partition, within which offsets compare.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Log {
    /// Earlier releases and other tools record none.
    pub topic: Option<TopicId>,
    /// How often the partition was read again from its start, because its log had changed.
    pub era: u32,
}

impl Log {
    pub fn is_same_topic(self, other: Self) -> bool {
        self.topic.zip(other.topic).is_none_or(|(ours, theirs)| ours.is_same(theirs))
    }

    pub fn is_same(self, other: Self) -> bool {
        self.era == other.era && self.is_same_topic(other)
    }
}

/// A message that was read, known again by its timestamp.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct OffsetAndTimestamp {
    pub offset: u64,
    pub millis: u64,
}

#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Cursor {
    /// The next offset to read.
    pub offset: u64,
    pub log: Log,
    /// The last message before it.
    pub last: Option<OffsetAndTimestamp>,
}

impl Cursor {
    pub fn of(position: &Offset) -> Option<Self> {
        let offset = position.token.split(' ').next()?.parse().ok()?;
        Some(Self::with_fields(offset, &position.token))
    }

    pub fn with_fields(offset: u64, text: &str) -> Self {
        let stamp = |text: &str| {
            let (offset, millis) = text.split_once('@')?;
            Some(OffsetAndTimestamp { offset: offset.parse().ok()?, millis: millis.parse().ok()? })
        };
        let log = Log {
            topic: field(text, "topic").and_then(TopicId::parse),
            era: field(text, "era").and_then(|era| era.parse().ok()).unwrap_or(0),
        };
        Self { offset, log, last: field(text, "last").and_then(stamp) }
    }

    /// All but the offset, each with a space before it.
    pub fn fields(&self) -> String {
        let mut text = self.log.topic.map(|id| format!(" topic={id}")).unwrap_or_default();
        if self.log.era > 0 {
            let _ = write!(text, " era={}", self.log.era);
        }
        if let Some(OffsetAndTimestamp { offset, millis }) = self.last {
            let _ = write!(text, " last={offset}@{millis}");
        }
        text
    }

    /// The position that also covers so many `rows` of the message at the offset.
    pub fn position(&self, rows: u64) -> Offset {
        Offset { token: format!("{}{}", self.offset, self.fields()), rows }
    }
}

/// The value of `name=value` among words.
pub fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.split(' ').find_map(|word| word.strip_prefix(name)?.strip_prefix('='))
}
