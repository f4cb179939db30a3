//! What the router makes of a batch for one sink.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;

use crate::{
    Cells, Header, Image, ImageId, Operation, Record, Row, Rows, SchemaChange, Sourced, TableName,
    TableSchema,
};

/// Which partitions of its topic a message goes to. Only the sink knows how many there are.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum PartitionChoice {
    /// This number modulo the partition count.
    Hash(u64),
    /// Kafka's hash of the key, which only the sink's format can write. Without one, as `Hash`.
    KeyOr(u64),
    /// A copy in every partition.
    Every,
}

impl PartitionChoice {
    /// Partition 0.
    pub const FIRST: Self = Self::Hash(0);

    /// The partitions, in a topic that has `count` of them.
    #[inline]
    pub fn partitions(self, count: u32) -> Range<u32> {
        match self {
            Self::Hash(hash) | Self::KeyOr(hash) => {
                let partition = (hash % u64::from(count.max(1))) as u32;
                partition..partition + 1
            }
            Self::Every => 0..count,
        }
    }
}

/// How a stream shares its delivered name with other tables.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub struct Merge {
    /// The value of the stream's first key column, `_origin`; `None` under `keys: unique`.
    pub origin: Option<String>,
    /// Under `widen: rule`, names the rule whose tables all take one schema.
    pub widen_group: Option<String>,
}

/// What a sink made a target's name of.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub struct Unrenamed {
    /// The route's target.
    pub target: String,
    /// The value of the column that took part, if one did.
    pub value: Option<String>,
}

/// The rows of one version of one source table that go to one target. It is shared in an `Arc`,
/// whose address is what sinks cache their plans by.
#[derive(Clone, Debug, Default)]
pub struct Stream {
    /// The source's name in the pipeline.
    pub source: Arc<str>,
    /// The table's name at the source.
    pub table: TableName,
    /// The rule that made this stream, as `file:line`.
    pub rule: Arc<str>,
    /// The topic, table or file.
    pub target: Arc<str>,
    /// The target as the rules have it, which is a template where rows name it.
    pub template: Arc<str>,
    /// Set where the sink's [`TargetRenamer`](crate::TargetRenamer) made the target.
    pub unrenamed: Option<Arc<Unrenamed>>,
    /// The name, columns and key of the rows as delivered.
    pub schema: Arc<TableSchema>,
    /// Set when other tables can have the same sink, target and name.
    pub merge: Option<Merge>,
    /// Headers for every message.
    pub headers: Vec<Header>,
    /// A SQL sink made these rows of records.
    pub of_records: bool,
    /// The columns computed from more than the row, such as its commit time or the clock.
    pub volatile: Vec<String>,
    /// The columns that a step masks.
    pub masked: Vec<String>,
    /// A step turns deletes into writes.
    pub keeps_deleted: bool,
}

/// Where a delivered image is stored.
#[derive(Clone, Copy, Debug)]
pub enum ImageRef {
    Absent,
    /// The source row's before image.
    Before,
    /// The source row's after image.
    After,
    /// Cells in [`RowList::derived`].
    Derived(ImageId),
}

/// One delivery of a row, or of the delete or insert half of an update that moved.
#[derive(Clone, Debug)]
pub struct RowDelivery {
    /// The source row's index in [`RowList::rows`].
    pub row: u32,
    /// From [`RowList::stream_slot`].
    pub stream: u32,
    pub operation: Operation,
    pub before: ImageRef,
    pub after: ImageRef,
    pub partition_choice: PartitionChoice,
    /// The message key's bytes in [`RowList::keys`]; `None` for a null key.
    pub key: Option<Range<u32>>,
    /// Nothing was changed, split, renamed or merged, so the row's message can stand for it.
    pub verbatim: bool,
}

/// One sink's share of a batch of rows, in source order. The rows themselves are shared.
#[derive(Clone, Debug, Default)]
pub struct RowList {
    pub rows: Arc<Rows>,
    pub deliveries: Vec<RowDelivery>,
    /// Images that steps or merging made.
    pub derived: Cells,
    pub keys: Vec<u8>,
    streams: Vec<Arc<Stream>>,
    stream_slots: HashMap<usize, u32>,
}

impl RowList {
    /// A list with no delivery yet.
    pub fn new(rows: Arc<Rows>) -> Self {
        Self { rows, ..Self::default() }
    }

    /// Makes room for a delivery of so many rows, and for a stream of each of their tables.
    pub fn reserve(&mut self, rows: usize) {
        let tables = self.rows.schemas().len().min(rows);
        self.deliveries.reserve(rows);
        self.streams.reserve(tables);
        self.stream_slots.reserve(tables);
    }

    /// The number by which deliveries name `stream`.
    #[inline]
    pub fn stream_slot(&mut self, stream: &Arc<Stream>) -> u32 {
        *self.stream_slots.entry(Arc::as_ptr(stream).addr()).or_insert_with(|| {
            self.streams.push(Arc::clone(stream));
            self.streams.len() as u32 - 1
        })
    }

    /// The distinct streams, indexed by [`RowDelivery::stream`].
    pub fn streams(&self) -> &[Arc<Stream>] {
        &self.streams
    }

    /// Looks up what a delivery refers to. `None` if it belongs to another list.
    #[inline]
    pub fn resolve(&self, delivery: &RowDelivery) -> Option<Delivered<'_>> {
        let row = self.rows.get(delivery.row as usize)?;
        let key = delivery.key.as_ref();
        Some(Delivered {
            stream: self.streams.get(delivery.stream as usize)?,
            operation: delivery.operation,
            before: self.image(row, delivery.before),
            after: self.image(row, delivery.after),
            partition_choice: delivery.partition_choice,
            key: key.and_then(|key| self.keys.get(key.start as usize..key.end as usize)),
            verbatim: delivery.verbatim,
            row,
            index: delivery.row,
        })
    }

    #[inline(always)]
    fn image<'a>(&'a self, row: Row<'a>, reference: ImageRef) -> Option<Image<'a>> {
        match reference {
            ImageRef::Absent => None,
            ImageRef::Before => row.before(),
            ImageRef::After => row.after(),
            ImageRef::Derived(id) => Some(self.derived.image(id)),
        }
    }

    /// Every delivery, in order.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = Delivered<'_>> {
        self.deliveries.iter().filter_map(|delivery| self.resolve(delivery))
    }

    /// The memory that the list keeps alive.
    pub fn bytes(&self) -> usize {
        self.rows.bytes()
            + self.derived.bytes()
            + self.keys.len()
            + size_of_val(self.deliveries.as_slice())
    }
}

/// A row as a sink writes it. Its images have the columns of `stream.schema`.
#[derive(Clone, Copy)]
pub struct Delivered<'a> {
    pub stream: &'a Arc<Stream>,
    pub operation: Operation,
    pub before: Option<Image<'a>>,
    pub after: Option<Image<'a>>,
    pub partition_choice: PartitionChoice,
    pub key: Option<&'a [u8]>,
    pub verbatim: bool,
    /// The source row, for its place and message. Its cells are from before any mask.
    pub row: Row<'a>,
    /// The source row's index in its batch.
    pub index: u32,
}

/// One delivery of a record.
#[derive(Clone, Debug)]
pub struct RecordDelivery {
    /// The source event's index in its batch.
    pub index: u32,
    pub rule: Arc<str>,
    pub target: Arc<str>,
    /// The record after its steps.
    pub record: Arc<Sourced<Record>>,
    pub partition_choice: PartitionChoice,
    /// The message key.
    pub key: Option<Vec<u8>>,
    /// No step changed the record.
    pub verbatim: bool,
}

/// One delivery of a schema change.
#[derive(Clone, Debug)]
pub struct ChangeDelivery {
    /// The target and merge of the table. Its schema is the delivered one after the change, or
    /// before a drop, and has no columns where the source knows none.
    pub stream: Arc<Stream>,
    /// The change, with names, statement and columns as this target knows them.
    pub change: Arc<Sourced<SchemaChange>>,
    /// Where a message about it goes; `None` where the rules ask for no such message.
    pub partition_choice: Option<PartitionChoice>,
    pub verbatim: bool,
}

impl ChangeDelivery {
    /// A rename is delivered to the old name's target, and then to the new name's.
    pub fn is_former_name(&self) -> bool {
        self.change.event.renamed_from.as_ref() == Some(&self.stream.schema.name)
            && self.stream.merge.is_none()
    }
}

/// The start of a table's snapshot, for one target. See [`TableSnapshot`](crate::TableSnapshot).
#[derive(Clone, Debug)]
pub struct SnapshotDelivery {
    pub stream: Arc<Stream>,
    pub again: bool,
    /// The target may hold rows of this table that the source no longer has. Those that nothing
    /// writes between here and [`Content::SnapshotEnd`] are to be removed then. Without it, no row
    /// is.
    pub sweeps: bool,
}

/// A watermark for every partition of these targets.
#[derive(Clone, Debug)]
pub struct WatermarkDelivery {
    pub commit_ts: u64,
    pub targets: Vec<Arc<str>>,
}

/// A run of deliveries for one sink.
#[derive(Clone, Debug)]
pub enum Content {
    Rows(RowList),
    Records(Vec<RecordDelivery>),
    SchemaChange(ChangeDelivery),
    SnapshotStart(SnapshotDelivery),
    /// The end of a table's snapshot, for one target. It can come twice, or without a start.
    SnapshotEnd(Arc<Stream>),
    Watermark(WatermarkDelivery),
}
