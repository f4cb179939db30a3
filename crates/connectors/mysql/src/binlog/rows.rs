//! Decoding rows, by a plan made once for each table map.

use std::ops::Range;
use std::sync::Arc;

use rowyard_connector::Error;
use rowyard_model::{Cell, DataType, Operation, RowWriter, Rows, SharedPlans, TableSchema};
use rowyard_schema::Table;

use super::RowsEvent;
use super::table_map::{MappedColumn, Size, Stored, TableMap, bit};
use crate::bytes::{Bytes, Malformed, Parsed};
use crate::server::ServerInfo;
use crate::value::{Charsets, Render, json_diff};

const NO_DOCUMENT: Malformed =
    Malformed("it is a partial JSON update, and the row image lacks the document before it");

/// Where each value of a row ends, which is all that counting rows takes.
#[derive(Debug)]
pub struct Layout {
    sizes: Vec<Size>,
    /// The positions of the JSON columns.
    documents: Vec<usize>,
}

/// The start of one image.
struct ImageHead<'a> {
    present: &'a [u8],
    nulls: &'a [u8],
    /// For each JSON column, whether its value is a list of edits.
    edited: &'a [u8],
    seen: usize,
}

impl<'a> ImageHead<'a> {
    #[inline]
    fn next(&mut self, column: usize, size: Size, rows: &mut Bytes<'a>) -> Parsed<Cell<'a>> {
        if !bit(self.present, column) {
            return Ok(Cell::Unknown);
        }
        self.seen += 1;
        if bit(self.nulls, self.seen - 1) {
            return Ok(Cell::Null);
        }
        match size {
            Size::Fixed(bytes) => rows.take(bytes.into()),
            Size::Counted(width) => rows.counted(width.into()),
        }
        .map(Cell::Value)
    }
}

impl Layout {
    pub fn of(map: &TableMap<'_>) -> Self {
        let is_json = |index: &usize| matches!(map.columns[*index].stored, Stored::Json(_));
        Self {
            sizes: map.columns.iter().map(|column| column.stored.size()).collect(),
            documents: (0..map.columns.len()).filter(is_json).collect(),
        }
    }

    #[inline]
    fn head<'a>(
        &self,
        event: &RowsEvent<'a>,
        image: usize,
        rows: &mut Bytes<'a>,
    ) -> Parsed<ImageHead<'a>> {
        if event.width != self.sizes.len() {
            return Err(Malformed("its row is not as wide as its table map"));
        }
        let has_edits = event.partial && image == 1 && rows.packed()? & 1 != 0;
        let edited = rows.take(if has_edits { self.documents.len().div_ceil(8) } else { 0 })?;
        let present = event.present[image];
        // The bits beyond the last column may be set.
        let spare =
            present.last().map_or(0, |last| u32::from(*last) >> ((event.width + 7) % 8 + 1));
        let count = present.iter().map(|byte| byte.count_ones()).sum::<u32>() - spare.count_ones();
        let nulls = rows.take(count.div_ceil(8) as usize)?;
        Ok(ImageHead { present, nulls, edited, seen: 0 })
    }

    /// Whether any of an update's rows may give one of these columns a new value.
    pub fn changes_any<'a>(
        &self,
        event: &RowsEvent<'a>,
        mut rows: Bytes<'a>,
        columns: &[usize],
    ) -> Parsed<bool> {
        let mut old = Vec::with_capacity(columns.len());
        while !rows.is_empty() {
            let left = rows.0.len();
            old.clear();
            for image in 0..2 {
                let (mut head, mut seen) = (self.head(event, image, &mut rows)?, 0);
                for (column, size) in self.sizes.iter().enumerate() {
                    let cell = head.next(column, *size, &mut rows)?;
                    match (columns.contains(&column), image) {
                        (false, _) => {}
                        (true, 0) => old.push(cell),
                        _ if cell == Cell::Unknown || old.get(seen) == Some(&cell) => seen += 1,
                        _ => return Ok(true),
                    }
                }
            }
            if rows.0.len() == left {
                return Err(Malformed("a row has no columns"));
            }
        }
        Ok(false)
    }

    /// Passes over one row.
    #[inline]
    pub fn skip<'a>(&self, event: &RowsEvent<'a>, rows: &mut Bytes<'a>) -> Parsed<()> {
        let before = rows.0.len();
        for image in 0..1 + usize::from(event.operation == Operation::Update) {
            let mut head = self.head(event, image, rows)?;
            for (column, size) in self.sizes.iter().enumerate() {
                head.next(column, *size, rows)?;
            }
        }
        if rows.0.len() < before { Ok(()) } else { Err(Malformed("a row has no columns")) }
    }

    /// The number of rows. Whatever cannot be measured counts as one.
    #[inline]
    pub fn count<'a>(layout: Option<&Self>, event: &RowsEvent<'a>, mut rows: Bytes<'a>) -> u64 {
        let mut count = 0;
        while !rows.is_empty() {
            count += 1;
            if layout.is_none_or(|layout| layout.skip(event, &mut rows).is_err()) {
                break;
            }
        }
        count
    }
}

/// Where each value of an update's before image lies, counted from the start of its row.
#[derive(Default)]
pub struct Scratch(Vec<Option<Range<usize>>>);

/// Why a row cannot be decoded.
#[derive(Clone, Copy, Debug)]
pub struct BadRow {
    column: Option<usize>,
    why: Malformed,
}

impl BadRow {
    pub fn in_column(column: usize, why: Malformed) -> Self {
        Self { column: Some(column), why }
    }

    pub fn into_error(self, schema: &TableSchema) -> Error {
        let Some(column) = self.column.and_then(|column| schema.columns.get(column)) else {
            return Error::from(self.why).table(&schema.name);
        };
        let remedy = if self.why == NO_DOCUMENT {
            "use binlog_row_image=FULL, or clear binlog_row_value_options"
        } else {
            "correct the value at the source"
        };
        Error::fatal(format!("a value of `{}` cannot be read: {}", column.name, self.why.0))
            .table(&schema.name)
            .remedy(remedy)
    }
}

impl From<Malformed> for BadRow {
    fn from(why: Malformed) -> Self {
        Self { column: None, why }
    }
}

/// How the rows under one table map become cells.
#[derive(Debug)]
pub struct RowPlan {
    pub schema: Arc<TableSchema>,
    /// Hidden columns, which come last, have none.
    renders: Arc<Vec<Render>>,
}

/// By all that a render follows from: the map's columns, and each one's type and character set.
pub type SharedRenders = SharedPlans<(Box<[u8]>, Vec<(DataType, Option<String>)>), Vec<Render>>;

impl RowPlan {
    /// The inner error says how the map contradicts the table.
    pub fn new(
        map: &TableMap<'_>,
        table: &Table,
        server: &ServerInfo,
        charsets: &Charsets,
    ) -> Result<Result<Self, String>, Error> {
        let (logged, known) = (map.columns.len(), table.columns.len());
        if !(known..=known + table.hidden_columns).contains(&logged) {
            return Ok(Err(format!("the log has {logged} columns where {known} are expected")));
        }
        let mut renders = Vec::new();
        for ((mapped, column), info) in
            map.columns.iter().zip(&table.schema.columns).zip(table.columns.iter())
        {
            let charset = info.charset.as_deref().unwrap_or("binary");
            let is_named_so =
                |name| String::from_utf8_lossy(name).to_lowercase() == column.name.to_lowercase();
            let fits = mapped.name.is_none_or(is_named_so)
                && has_charset(mapped, &column.data_type, charset, server)
                && has_labels(mapped, &column.data_type, server, charsets);
            let text = || charsets.get(charset).map(Render::Text);
            match render(mapped, &column.data_type, text)?.filter(|_| fits) {
                Some(render) if mapped.compressed => {
                    renders.push(Render::Compressed(render.into()))
                }
                Some(render) => renders.push(render),
                None => {
                    let (name, declared) = (&column.name, &column.declared);
                    return Ok(Err(format!("the log's column is not `{name}` {declared}")));
                }
            }
        }
        Ok(Ok(Self { schema: Arc::clone(&table.schema), renders: renders.into() }))
    }

    /// Takes the renders of any table that is read alike. `columns` is the map that this plan was
    /// made of, from after the table's name.
    pub fn share(&mut self, columns: &[u8], table: &Table, shared: &mut SharedRenders) {
        let types = (table.schema.columns.iter().zip(table.columns.iter()))
            .map(|(column, info)| (column.data_type.clone(), info.charset.clone()));
        self.renders = shared.get((columns.into(), types.collect()), || self.renders.to_vec());
    }

    /// Appends the next row of `rows` to `out`.
    #[inline]
    pub fn decode<'a>(
        &self,
        layout: &Layout,
        event: &RowsEvent<'a>,
        rows: &mut Bytes<'a>,
        (out, ordinal): (&mut Rows, u64),
        Scratch(before): &mut Scratch,
    ) -> Result<(), BadRow> {
        let (whole, renders) = (rows.0, self.renders.as_slice());
        let mut row = out.row(&self.schema, event.operation, ordinal);
        let mut head = layout.head(event, 0, rows)?;
        before.clear();
        for (column, size) in layout.sizes.iter().enumerate() {
            let cell = head.next(column, *size, rows)?;
            if event.operation == Operation::Update {
                let end = whole.len() - rows.0.len();
                before.push(if let Cell::Value(raw) = cell {
                    Some(end - raw.len()..end)
                } else {
                    None
                });
            }
            push(renders, column, cell, &mut row)?;
        }
        if event.operation == Operation::Update {
            let mut head = layout.head(event, 1, rows)?;
            for ((column, size), old) in layout.sizes.iter().enumerate().zip(before.iter()) {
                let cell = head.next(column, *size, rows)?;
                let old = old.clone().and_then(|range| whole.get(range));
                let is_edited = || {
                    let document = layout.documents.binary_search(&column);
                    document.is_ok_and(|document| bit(head.edited, document))
                };
                match cell {
                    _ if column >= renders.len() => {}
                    Cell::Value(edits) if !head.edited.is_empty() && is_edited() => row
                        .push_with(|out| {
                            json_diff::write_edited(old.ok_or(NO_DOCUMENT)?, edits, out)
                        })
                        .map_err(|why| BadRow::in_column(column, why))?,
                    // What an after image leaves out did not change.
                    Cell::Unknown => row.push_again(column),
                    Cell::Value(raw) if old == Some(raw) => row.push_again(column),
                    _ => push(renders, column, cell, &mut row)?,
                }
            }
        }
        if rows.0.len() == whole.len() {
            return Err(Malformed("a row has no columns").into());
        }
        row.finish().map_err(|_| Malformed("a row is not as wide as its table").into())
    }
}

#[inline(always)]
fn push(
    renders: &[Render],
    column: usize,
    cell: Cell<'_>,
    row: &mut RowWriter<'_>,
) -> Result<(), BadRow> {
    match (renders.get(column), cell) {
        (Some(render), Cell::Value(raw)) => row
            .push_with(|out| render.write(raw, out))
            .map_err(|why| BadRow::in_column(column, why))?,
        (Some(_), _) => row.push(cell),
        (None, _) => {}
    }
    Ok(())
}

fn has_charset(
    mapped: &MappedColumn<'_>,
    data_type: &DataType,
    charset: &str,
    server: &ServerInfo,
) -> bool {
    if !matches!(data_type, DataType::Char { .. } | DataType::Varchar { .. } | DataType::Text) {
        return true;
    }
    if let Some(logged) = mapped.collation.and_then(|collation| server.charset(collation)) {
        return logged.name == charset;
    }
    // Without the character set's name, its width is some evidence.
    match (mapped.stored, data_type, server.charset_named(charset)) {
        (
            Stored::Char(bytes) | Stored::Varchar(bytes),
            DataType::Char { length } | DataType::Varchar { length },
            Some(charset),
        ) => mapped.compressed || u32::from(bytes) == length.saturating_mul(charset.max_bytes),
        _ => true,
    }
}

fn has_labels(
    mapped: &MappedColumn<'_>,
    data_type: &DataType,
    server: &ServerInfo,
    charsets: &Charsets,
) -> bool {
    let (DataType::Enum { labels } | DataType::Set { labels }) = data_type else { return true };
    mapped.decoded_labels(server, charsets).is_none_or(|logged| logged == *labels)
}

/// `None` if a column of this type is never stored in that way.
fn render(
    mapped: &MappedColumn<'_>,
    data_type: &DataType,
    text: impl FnOnce() -> Result<Render, Error>,
) -> Result<Option<Render>, Error> {
    use {DataType as T, Stored as S};
    Ok(Some(match (mapped.stored, data_type) {
        (S::Int(1) | S::Bit(1), T::Bool) => Render::Bool,
        (S::Int(logged), T::Int { bytes, unsigned })
            if logged == *bytes && mapped.may_have_sign(*unsigned) =>
        {
            if *unsigned {
                Render::Unsigned
            } else {
                Render::Signed
            }
        }
        (S::Float, T::Float) => Render::Float,
        (S::Double, T::Double) => Render::Double,
        (S::Decimal { precision, scale }, _)
            if *data_type == (T::Decimal { precision: precision.into(), scale: scale.into() }) =>
        {
            Render::Decimal { precision, scale }
        }
        (S::Bit(bits), T::Bit { length }) if bits == u16::from(*length) => Render::Bit,
        (S::Year, T::Year) => Render::Year,
        (S::Date, T::Date) => Render::Date,
        (S::Time(logged), T::Duration { digits }) if logged == *digits => Render::Time(logged),
        (S::DateTime(logged), T::DateTime { digits }) if logged == *digits => {
            Render::DateTime(logged)
        }
        (S::Timestamp(logged), T::Timestamp { digits }) if logged == *digits => {
            Render::Timestamp(logged)
        }
        (S::OldTime, T::Duration { digits: 0 }) => Render::OldTime,
        (S::OldDateTime, T::DateTime { digits: 0 }) => Render::OldDateTime,
        (S::OldTimestamp, T::Timestamp { digits: 0 }) => Render::OldTimestamp,
        (S::Enum(_), T::Enum { labels }) => Render::Enum(labels.clone()),
        (S::Set(_), T::Set { labels }) => Render::Set(labels.clone()),
        (S::Json(_), T::Json) => Render::Json,
        (S::Char(_), T::Char { .. })
        | (S::Varchar(_), T::Varchar { .. })
        | (S::Blob(_), T::Text) => text()?,
        (S::Char(bytes), T::Binary { length }) if u32::from(bytes) == *length => {
            Render::Padded(bytes.into())
        }
        (S::Varchar(_) | S::Vector(_), T::Varbinary { .. })
        | (S::Blob(_), T::Blob)
        | (S::Geometry(_), T::Geometry) => Render::Bytes,
        (S::Char(16), T::Uuid) => Render::Uuid,
        (S::Char(16), T::Other(name)) if name == "inet6" => Render::Inet6,
        (S::Char(4), T::Other(name)) if name == "inet4" => Render::Inet4,
        _ => return Ok(None),
    }))
}

#[cfg(test)]
mod tests {
    use rowyard_model::TableName;
    use rowyard_schema::{Catalog, Lookup};

    use super::*;

    #[test]
    fn tables_share_renders_only_if_they_are_read_alike() {
        // The table `s.t`, with one INT, whose sign the map does not tell.
        let body = b"\x01s\0\x01t\0\x01\x03\0\x01";
        let (server, mut shared) = (ServerInfo::default(), SharedRenders::default());
        let map = TableMap::parse(body, false).unwrap();
        let [first, alike, unsigned] = ["a int", "b int", "a int unsigned"].map(|column| {
            let (name, mut catalog) = (TableName::new("s", "t"), Catalog::new(server.dialect()));
            catalog.seed_table(&name, &format!("CREATE TABLE t ({column})"));
            let Lookup::Tracked(table) = catalog.table(&name) else { panic!("{column}") };
            let mut plan =
                RowPlan::new(&map, &table, &server, &Charsets::default()).unwrap().unwrap();
            plan.share(&body[6..], &table, &mut shared);
            plan
        });
        assert!(Arc::ptr_eq(&first.renders, &alike.renders));
        assert_eq!(alike.schema.columns[0].name, "b");
        assert!(matches!(first.renders.as_slice(), [Render::Signed]));
        assert!(matches!(unsigned.renders.as_slice(), [Render::Unsigned]));
    }
}
