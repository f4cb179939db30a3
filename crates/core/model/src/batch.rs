use std::sync::Arc;

use crate::rows::BATCH_BYTES;
use crate::{
    Commit, Header, LogDetails, Message, MessageFormat, Progress, Record, Rows, SchemaChange,
    SourceInfo, TableSchema,
};

/// Within a transaction it goes on until this; one event may take it further.
pub const OPEN_BATCH_BYTES: usize = 2 * BATCH_BYTES;

/// An event other than a row, with its place and the message that it was read from.
#[derive(Clone, Debug, Default)]
pub struct Sourced<T> {
    pub event: T,
    pub source_info: SourceInfo,
    /// A schema change from a topic with several partitions: rows from before it may still come,
    /// and rows from after it may have passed.
    pub unordered: bool,
    pub details: Option<Arc<LogDetails>>,
    message: Option<OwnedMessage>,
}

#[derive(Clone, Debug)]
struct OwnedMessage {
    key: Option<Vec<u8>>,
    value: Option<Vec<u8>>,
    headers: Vec<Header>,
    format: Option<MessageFormat>,
}

impl<T> Sourced<T> {
    /// An event that came from a database.
    pub fn new(event: T, source_info: SourceInfo) -> Self {
        Self { event, source_info, unordered: false, details: None, message: None }
    }

    /// An event with a copy of its message.
    pub fn with_message(event: T, source_info: SourceInfo, message: Message<'_>) -> Self {
        let message = OwnedMessage {
            key: message.key.map(<[u8]>::to_vec),
            value: message.value.map(<[u8]>::to_vec),
            headers: message.headers.to_vec(),
            format: message.format,
        };
        Self { event, source_info, unordered: false, details: None, message: Some(message) }
    }

    /// The message that the event was read from.
    pub fn message(&self) -> Option<Message<'_>> {
        self.message.as_ref().map(|owned| Message {
            key: owned.key.as_deref(),
            value: owned.value.as_deref(),
            headers: &owned.headers,
            format: owned.format,
        })
    }
}

/// The start of a snapshot of one table, whose rows follow as snapshot rows.
#[derive(Clone, Debug)]
pub struct TableSnapshot {
    pub schema: Arc<TableSchema>,
    /// Targets may hold rows from before: a backfill, or a snapshot that starts over. Sinks that
    /// keep tables reconcile theirs with it; the others refuse a keyless table, whose rows would
    /// double.
    pub again: bool,
}

/// What one batch holds.
#[derive(Clone, Debug, Default)]
#[allow(clippy::large_enum_variant, reason = "nearly every batch holds rows")]
pub enum Events {
    /// Nothing but progress, as from a quiet or filtered stream.
    #[default]
    None,
    Rows(Rows),
    Records(Vec<Sourced<Record>>),
    SchemaChange(Box<Sourced<SchemaChange>>),
    /// Every commit up to this `commit_ts` has been handed over.
    Watermark(u64),
    /// Selected tables as of this point, sent at start-up, so that merges begin at their widest
    /// and rules are checked before the first row.
    Tables(Vec<Arc<TableSchema>>),
    SnapshotStart(TableSnapshot),
    /// The end of a table's snapshot: since its last [`Events::SnapshotStart`], every row that the
    /// table now has was pushed, by the snapshot or by the log. The source stores that the snapshot
    /// is over with this batch or a later one, so a crash can repeat the event but not lose it.
    SnapshotEnd(Arc<TableSchema>),
    /// One event that cannot be read, with the cause and remedy. It stops the run unless it is
    /// skipped or dead-lettered.
    Unreadable(Box<Sourced<String>>),
    /// Any number of events are missing here. No letter can stand for them, so only a skip passes
    /// it.
    Gap(Box<Sourced<String>>),
}

/// What a source hands over at once.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    pub events: Events,
    /// A transaction of the source is under way at the end of this batch. A later batch, perhaps an
    /// empty one, says that it no longer is.
    pub in_transaction: bool,
    /// The transactions that end in this batch, if the source was asked for details.
    pub commits: Vec<Commit>,
    /// The statements of those transactions, if the source was asked for them.
    pub statements: Vec<Sourced<crate::Statements>>,
    /// The source partitions that moved, each to a position that covers these events and all before
    /// them.
    pub progress: Progress,
    /// Source partitions that are finished and can be forgotten.
    pub retired: Vec<String>,
    /// Entries of the source's own state to set or remove, in the same commit as the progress.
    pub state: Vec<(String, Option<String>)>,
}

impl Batch {
    /// A batch that changes no state.
    pub fn new(events: Events, progress: Progress) -> Self {
        Self { events, progress, ..Self::default() }
    }
}
