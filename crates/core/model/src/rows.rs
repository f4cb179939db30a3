use std::ops::{Deref, DerefMut, Range};
use std::sync::Arc;

use foldhash::{HashMap, HashMapExt};

use crate::cell::Span;
use crate::details::RowDetails;
use crate::{Cells, Header, Image, Message, MessageFormat, Recipient, SourceInfo, TableSchema};

/// A source hands over its batch at the first transaction's end after it holds this much.
pub const BATCH_BYTES: usize = 256 << 10;

/// What happened to a row.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq)]
pub enum Operation {
    /// A new row: only an after image.
    #[default]
    Insert,
    /// A changed row: both images. Cells of the before image may be unknown, but not its key.
    Update,
    /// A removed row: only a before image.
    Delete,
    /// An existing row read by a snapshot: only an after image.
    Snapshot,
}

impl Operation {
    /// Whether such a change has a before image.
    #[inline]
    pub fn has_before(self) -> bool {
        matches!(self, Self::Update | Self::Delete)
    }

    /// Whether such a change has an after image.
    #[inline]
    pub fn has_after(self) -> bool {
        self != Self::Delete
    }
}

#[derive(Clone, Copy, Debug)]
struct Head {
    schema: u32,
    group: u32,
    first_cell: u32,
    /// Its schema's number of columns, which is then one wait for memory less.
    width: u32,
    operation: Operation,
    is_second_half: bool,
    ordinal: u64,
}

/// What the rows of one transaction or message share.
#[derive(Clone, Debug)]
struct Group {
    source_info: SourceInfo<Span>,
    message: Option<StoredMessage>,
}

#[derive(Clone, Debug)]
struct StoredMessage {
    key: Span,
    value: Span,
    /// A range of [`Rows::headers`].
    headers: Span,
    format: Option<MessageFormat>,
}

/// Row changes of any number of tables, in source order, in a handful of buffers.
///
/// Call [`begin`](Self::begin) for each transaction or message, then [`row`](Self::row) for each
/// of its changes.
#[derive(Clone, Debug, Default)]
pub struct Rows {
    schemas: Vec<Arc<TableSchema>>,
    schema_slots: HashMap<usize, u32>,
    groups: Vec<Group>,
    heads: Vec<Head>,
    cells: Cells,
    text: String,
    /// Messages that follow one another with the same headers share them.
    headers: Vec<Header>,
    withheld: Vec<(Recipient, Range<usize>)>,
    pub(crate) details: Option<Box<RowDetails>>,
}

impl Rows {
    /// An empty list with room for as much as `self` holds, to be the next batch.
    pub fn successor(&self) -> Self {
        let room = |used: usize| (used + used / 8).min(2 * BATCH_BYTES);
        Self {
            groups: Vec::with_capacity(room(self.groups.len())),
            heads: Vec::with_capacity(room(self.heads.len())),
            cells: Cells {
                spans: Vec::with_capacity(room(self.cells.spans.len())),
                data: Vec::with_capacity(room(self.cells.data.len())),
            },
            text: String::with_capacity(room(self.text.len())),
            headers: Vec::with_capacity(room(self.headers.len())),
            schemas: Vec::with_capacity(self.schemas.len()),
            schema_slots: HashMap::with_capacity(self.schemas.len()),
            details: self.details.as_ref().map(|details| {
                let events = Vec::with_capacity(room(details.events.len()));
                RowDetails { events, marks: Vec::new() }.into()
            }),
            ..Self::default()
        }
    }

    /// Takes the rows, leaving a [`successor`](Self::successor).
    pub fn take(&mut self) -> Self {
        let next = self.successor();
        std::mem::replace(self, next)
    }

    /// Sets the place of the rows that follow. Its `ordinal` is replaced by each row's own.
    #[inline]
    pub fn begin(&mut self, source_info: SourceInfo<&str>) {
        let source_info = source_info.map(|part| {
            let start = self.text.len();
            self.text.push_str(part);
            Span::new(start..self.text.len())
        });
        self.groups.push(Group { source_info, message: None });
    }

    /// Gives every row so far this place, for rows that were read before their place was known.
    pub fn place_all(&mut self, source_info: SourceInfo<&str>) {
        self.groups.clear();
        self.text.clear();
        self.begin(source_info);
        self.heads.iter_mut().for_each(|head| head.group = 0);
    }

    /// As [`begin`](Self::begin), keeping a copy of the message that the rows come from.
    #[inline]
    pub fn begin_message(&mut self, source_info: SourceInfo<&str>, message: Message<'_>) {
        self.begin(source_info);
        if !self.headers.ends_with(message.headers) {
            self.headers.extend_from_slice(message.headers);
        }
        let headers = Span::new(self.headers.len() - message.headers.len()..self.headers.len());
        let data = &mut self.cells.data;
        let mut store = |bytes: Option<&[u8]>| bytes.map_or(Span::NULL, |b| Span::append(data, b));
        let stored = StoredMessage {
            key: store(message.key),
            value: store(message.value),
            headers,
            format: message.format,
        };
        if let Some(group) = self.groups.last_mut() {
            group.message = Some(stored);
        }
    }

    /// Starts a row. Push its before image, then its after image, as the operation has them.
    #[inline]
    pub fn row(
        &mut self,
        schema: &Arc<TableSchema>,
        operation: Operation,
        ordinal: u64,
    ) -> RowWriter<'_> {
        if self.groups.is_empty() {
            self.begin(SourceInfo::default());
        }
        let slot = *self.schema_slots.entry(Arc::as_ptr(schema).addr()).or_insert_with(|| {
            self.schemas.push(Arc::clone(schema));
            self.schemas.len() as u32 - 1
        });
        let head = Head {
            schema: slot,
            group: self.groups.len() as u32 - 1,
            first_cell: self.cells.len() as u32,
            width: schema.columns.len() as u32,
            operation,
            is_second_half: false,
            ordinal,
        };
        let images = usize::from(operation.has_before()) + usize::from(operation.has_after());
        RowWriter { expected: images * schema.columns.len(), head, rows: self }
    }

    /// Drops every row after the first `len`, as when a later row of their message is bad.
    pub fn truncate(&mut self, len: usize) {
        self.heads.truncate(len);
        self.withheld.iter_mut().for_each(|(_, rows)| rows.end = rows.end.min(len));
    }

    /// A copy with only some of the rows. They are from messages, and so have no details and are
    /// withheld from nobody.
    #[must_use]
    pub fn select(&self, mut wanted: impl FnMut(Row<'_>) -> bool) -> Self {
        let heads = self.iter().filter(|row| wanted(*row)).map(|row| *row.head).collect();
        Self { heads, withheld: Vec::new(), details: None, ..self.clone() }
    }

    /// Keeps the rows so far, from index `first` on, from a recipient.
    pub fn withhold(&mut self, first: usize, from: Recipient) {
        self.withheld.push((from, first..self.len()));
    }

    /// The indexes of the rows that a recipient is not to get.
    pub fn withheld(&self, from: Recipient) -> impl Iterator<Item = usize> {
        self.withheld.iter().filter(move |(own, _)| *own == from).flat_map(|(_, rows)| rows.clone())
    }

    /// Whether no row is kept from anyone.
    #[inline]
    pub fn is_for_all(&self) -> bool {
        self.withheld.is_empty()
    }

    /// Says that the last two rows, a delete and an insert, were one update of a key.
    pub fn mark_second_half(&mut self) {
        if let Some(head) = self.heads.last_mut() {
            head.is_second_half = true;
        }
    }

    /// The number of rows.
    #[inline]
    pub fn len(&self) -> usize {
        self.heads.len()
    }

    /// Whether there is no row.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.heads.is_empty()
    }

    /// The memory in use, to be compared with [`BATCH_BYTES`].
    #[inline]
    pub fn bytes(&self) -> usize {
        self.cells.bytes()
            + self.text.len()
            + size_of_val(self.heads.as_slice())
            + size_of_val(self.groups.as_slice())
    }

    /// The distinct schemas of the rows, indexed by [`Row::schema_slot`].
    pub fn schemas(&self) -> &[Arc<TableSchema>] {
        &self.schemas
    }

    /// The row at `index`.
    #[inline]
    pub fn get(&self, index: usize) -> Option<Row<'_>> {
        self.heads.get(index).map(|head| Row { rows: self, head })
    }

    /// Every row, in order.
    #[inline]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Row<'_>> + DoubleEndedIterator {
        self.heads.iter().map(|head| Row { rows: self, head })
    }
}

/// A row had the wrong number of cells for its schema.
#[derive(Debug, thiserror::Error)]
#[error("a row has {found} values where its table's columns need {expected}")]
pub struct WidthError {
    expected: usize,
    found: usize,
}

/// Takes the cells of one row. The row exists only once [`finish`](Self::finish) succeeds.
pub struct RowWriter<'a> {
    rows: &'a mut Rows,
    head: Head,
    expected: usize,
}

impl RowWriter<'_> {
    /// Appends, without copying, a range of the value given to [`Rows::begin_message`].
    #[inline]
    pub fn push_from_message(&mut self, range: Range<usize>) {
        let message = self.rows.groups.last().and_then(|group| group.message.as_ref());
        let base = message.map_or(0, |message| message.value.range().start);
        self.rows.cells.spans.push(Span::new(base + range.start..base + range.end));
    }

    /// Appends, without copying, this row's cell number `index` again.
    #[inline]
    pub fn push_again(&mut self, index: usize) {
        let spans = &mut self.rows.cells.spans;
        if let Some(span) = spans.get(self.head.first_cell as usize + index).copied() {
            spans.push(span);
        }
    }

    /// Adds the row.
    #[inline]
    pub fn finish(self) -> Result<(), WidthError> {
        let found = self.rows.cells.len().saturating_sub(self.head.first_cell as usize);
        if found != self.expected {
            return Err(WidthError { expected: self.expected, found });
        }
        self.rows.heads.push(self.head);
        Ok(())
    }
}

impl Deref for RowWriter<'_> {
    type Target = Cells;

    #[inline]
    fn deref(&self) -> &Cells {
        &self.rows.cells
    }
}

impl DerefMut for RowWriter<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Cells {
        &mut self.rows.cells
    }
}

/// One change in a [`Rows`].
#[derive(Clone, Copy)]
pub struct Row<'a> {
    rows: &'a Rows,
    head: &'a Head,
}

impl<'a> Row<'a> {
    /// The table as it was when the row changed.
    #[inline]
    pub fn schema(&self) -> &'a Arc<TableSchema> {
        &self.rows.schemas[self.schema_slot()]
    }

    /// The index of that schema in [`Rows::schemas`].
    #[inline]
    pub fn schema_slot(&self) -> usize {
        self.head.schema as usize
    }

    /// What happened.
    #[inline]
    pub fn operation(&self) -> Operation {
        self.head.operation
    }

    /// Whether this insert and the delete before it were one update, which another tool split.
    /// The deleted row then has the values that are unknown here.
    #[inline]
    pub fn is_second_half(&self) -> bool {
        self.head.is_second_half
    }

    /// The row before an update or delete.
    #[inline]
    pub fn before(&self) -> Option<Image<'a>> {
        self.operation().has_before().then(|| self.image(0))
    }

    /// The row after anything but a delete.
    #[inline]
    pub fn after(&self) -> Option<Image<'a>> {
        self.operation().has_after().then(|| self.image(usize::from(self.operation().has_before())))
    }

    #[inline]
    fn image(&self, number: usize) -> Image<'a> {
        let width = self.head.width as usize;
        let start = self.head.first_cell as usize + number * width;
        self.rows.cells.slice(start..start + width)
    }

    #[inline]
    fn group(&self) -> &'a Group {
        &self.rows.groups[self.head.group as usize]
    }

    /// [`SourceInfo::commit_ts`], without the rest.
    #[inline]
    pub fn commit_ts(&self) -> u64 {
        self.group().source_info.commit_ts
    }

    /// Where the change stands in its source.
    #[inline]
    pub fn source_info(&self) -> SourceInfo<&'a str> {
        let text = &self.rows.text;
        let source_info =
            self.group().source_info.map(|span| text.get(span.range()).unwrap_or_default());
        SourceInfo { ordinal: self.head.ordinal, ..source_info }
    }

    /// The message that the change was read from, unless it came from a database.
    #[inline]
    pub fn message(&self) -> Option<Message<'a>> {
        let (data, headers) = (&self.rows.cells.data, &self.rows.headers);
        self.group().message.as_ref().map(|stored| Message {
            key: stored.key.bytes(data),
            value: stored.value.bytes(data),
            headers: headers.get(stored.headers.range()).unwrap_or_default(),
            format: stored.format,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Cell, Column, DataType, TableName};

    fn schema() -> Arc<TableSchema> {
        let columns = vec![Column::new("id", DataType::INT), Column::new("note", DataType::Text)];
        Arc::new(TableSchema::new(TableName::new("s", "t"), columns, vec![0]))
    }

    #[test]
    fn an_update_keeps_both_images_and_its_place() {
        let mut rows = Rows::default();
        let source_info = SourceInfo {
            source_partition: "log",
            log: "binlog.7",
            offset: 4,
            ..SourceInfo::default()
        };
        rows.begin_message(source_info, Message { value: Some(b"abcdef"), ..Message::default() });
        let mut row = rows.row(&schema(), Operation::Update, 2);
        row.push(Cell::Value(b"1"));
        row.push(Cell::Unknown);
        row.push_again(0);
        row.push_from_message(2..4);
        row.finish().unwrap();

        let row = rows.get(0).unwrap();
        let cells = |image: Option<Image<'_>>| format!("{:?}", image.unwrap());
        assert_eq!(cells(row.before()), format!("{:?}", [Cell::Value(b"1"), Cell::Unknown]));
        assert_eq!(cells(row.after()), format!("{:?}", [Cell::Value(b"1"), Cell::Value(b"cd")]));
        assert_eq!(row.source_info().to_string(), "binlog.7:4 row 3");
        assert_eq!(row.message().unwrap().key, None);
    }

    #[test]
    fn each_message_keeps_its_own_headers() {
        let header = |value: Option<Vec<u8>>| Header { name: "h".to_owned(), value };
        let all = [header(None), header(Some(Vec::new())), header(Some(vec![1]))];
        let lists = [0..2, 0..2, 1..2, 0..0, 0..1, 0..3, 2..3, 1..2].map(|range| &all[range]);
        let (mut rows, schema) = (Rows::default(), schema());
        for headers in lists {
            rows.begin_message(SourceInfo::default(), Message { headers, ..Message::default() });
            let mut row = rows.row(&schema, Operation::Insert, 0);
            row.push(Cell::Null);
            row.push(Cell::Null);
            row.finish().unwrap();
        }
        assert_eq!(Vec::from_iter(rows.iter().map(|row| row.message().unwrap().headers)), lists);
        assert_eq!(rows.headers.len(), 7);
    }

    #[test]
    fn a_short_row_is_refused_and_harms_no_later_one() {
        let (mut rows, schema) = (Rows::default(), schema());
        let mut row = rows.row(&schema, Operation::Insert, 0);
        row.push(Cell::Null);
        assert!(row.finish().is_err());
        let mut row = rows.row(&schema, Operation::Delete, 1);
        row.push(Cell::Value(b""));
        row.push(Cell::Null);
        row.finish().unwrap();
        assert_eq!(rows.len(), 1);
        let before: Vec<_> = rows.get(0).unwrap().before().unwrap().cells().collect();
        assert_eq!(before, [Cell::Value(b""), Cell::Null]);
    }
}
