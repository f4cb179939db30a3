//! Rows to records and back.

use std::borrow::Cow;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use foldhash::HashMap;

use crate::json::{self, Json, JsonMap};
use crate::{
    COLLECTION, Cell, Cells, Column, Data, DataType, Flavor, HEADER_PREFIX, HiddenValues, Image,
    ImageSide, Operation, Provenance, Record, Row, Rows, SCHEMA_NAME, SourceInfo, TableName,
    TableSchema, write_base64,
};

/// Appends a known cell as plain JSON: numbers and booleans bare, bytes in base64, and the rest
/// as strings. Message keys are made of this, so it never changes.
#[inline]
pub fn write_cell_json(data_type: &DataType, cell: Cell<'_>, out: &mut Vec<u8>) {
    match cell {
        Cell::Null | Cell::Unknown => out.extend_from_slice(b"null"),
        Cell::Value(value) if is_bare(data_type, value) => out.extend_from_slice(value),
        Cell::Value(value) if data_type.is_binary() => {
            out.push(b'"');
            write_base64(value, out);
            out.push(b'"');
        }
        Cell::Value(value) => json::write_string(value, out),
    }
}

#[inline]
fn is_bare(data_type: &DataType, value: &[u8]) -> bool {
    match data_type {
        DataType::Bool => matches!(value, b"true" | b"false"),
        _ => data_type.is_number() && json::is_number(value),
    }
}

fn cell_json(data_type: &DataType, value: &[u8]) -> Json {
    let text = || String::from_utf8_lossy(value).into_owned();
    match data_type {
        DataType::Bool if is_bare(data_type, value) => Json::Bool(value == b"true"),
        DataType::Json => Json::parse(value).unwrap_or_else(|_| Json::String(text())),
        _ if is_bare(data_type, value) => Json::Number(text()),
        _ if data_type.is_binary() => Json::String(BASE64.encode(value)),
        _ => Json::String(text()),
    }
}

/// An object of the given columns. An unknown cell is left out, which is not the same as null.
fn image_data(
    schema: &TableSchema,
    image: Option<Image<'_>>,
    columns: impl Iterator<Item = usize>,
) -> Data {
    let Some(image) = image else {
        return Data::Null;
    };
    let members = columns.filter_map(|position| {
        let column = schema.columns.get(position)?;
        let value = match image.cell(position) {
            Cell::Value(value) => cell_json(&column.data_type, value),
            Cell::Null => Json::Null,
            Cell::Unknown => return None,
        };
        Some((column.name.clone(), value))
    });
    Data::Structured(Json::Object(members.collect()))
}

impl Record {
    /// The record for a source row.
    pub fn from_row(row: Row<'_>) -> Self {
        Self::from_images(row.schema(), row.operation(), row.before(), row.after(), row)
    }

    /// The record for images of `schema`, with the position, time and headers of `source`.
    pub fn from_images(
        schema: &TableSchema,
        operation: Operation,
        before: Option<Image<'_>>,
        after: Option<Image<'_>>,
        source: Row<'_>,
    ) -> Self {
        let nanos = u128::from(SourceInfo::millis_of(source.commit_ts())) * 1_000_000;
        let own = [
            (COLLECTION, schema.name.table.clone()),
            (SCHEMA_NAME, schema.name.schema.clone()),
            ("opencdc.createdAt", nanos.to_string()),
        ];
        let headers = source.message().unwrap_or_default().headers.iter().map(|header| {
            let value = String::from_utf8_lossy(header.value.as_deref().unwrap_or_default());
            (format!("{HEADER_PREFIX}{}", header.name), value.into_owned())
        });
        let keyed = after.or(before).filter(|_| !schema.key().is_empty());
        let mut record = Self {
            position: source.source_info().to_string().into_bytes(),
            operation,
            metadata: own
                .into_iter()
                .map(|(key, value)| (key.to_owned(), value))
                .chain(headers)
                .collect(),
            key: image_data(schema, keyed, schema.key().iter().copied()),
            before: image_data(schema, before, 0..schema.columns.len()),
            after: image_data(schema, after, 0..schema.columns.len()),
            provenance: Provenance::default(),
        };
        if source.message().is_some_and(|message| !message.headers.is_empty()) {
            HiddenValues::of(source, [before, after]).remove_headers(&mut record);
        }
        record
    }

    /// As [`from_images`](Self::from_images), for a record that may become a row again.
    pub fn typed(
        schema: &Arc<TableSchema>,
        operation: Operation,
        images @ [before, after]: [Option<Image<'_>>; 2],
        source: Row<'_>,
    ) -> Self {
        let provenance = Provenance::of(schema, images, source.operation() == Operation::Update);
        Self { provenance, ..Self::from_images(schema, operation, before, after, source) }
    }
}

/// A record that has no row in it.
#[derive(Debug, thiserror::Error)]
#[error("the record's {0} is not a JSON object, so it has no columns")]
pub struct ConvertError(&'static str);

impl Data {
    /// The members of a structured value, or of raw bytes that hold a JSON object. Null and
    /// empty bytes have no members; anything else gives `None`.
    pub fn members(&self) -> Option<Cow<'_, JsonMap>> {
        match self {
            Self::Structured(value) => value.as_object().map(Cow::Borrowed),
            Self::Raw(bytes) if !bytes.is_empty() => match Json::parse(bytes) {
                Ok(Json::Object(members)) => Some(Cow::Owned(members)),
                _ => None,
            },
            Self::Raw(_) | Self::Null => Some(Cow::Owned(JsonMap::default())),
        }
    }
}

/// Turns records into rows, inferring each table's columns from the JSON seen so far.
///
/// A table's schema only grows, and keeps its `Arc` while it does not. A field that a record
/// lacks is unknown in its row. A column that has only held null has the type
/// [`RowConverter::untyped`].
///
/// A record that was a row has just its own columns, with the types that its [`Provenance`] keeps.
#[derive(Default)]
pub struct RowConverter {
    schemas: HashMap<TableName, Arc<TableSchema>>,
    /// The schema of each table's last record that was a row.
    typed: HashMap<TableName, Arc<TableSchema>>,
    like_source: bool,
}

impl RowConverter {
    /// A converter under which a record that was a row is again as a source's rows are: it has the
    /// source's flavor, and a cell of its new row is unknown only if the source did not send it.
    pub fn like_source() -> Self {
        Self { like_source: true, ..Self::default() }
    }

    /// The type of a column whose every value so far was null.
    pub fn untyped() -> DataType {
        DataType::untyped()
    }

    /// Appends `record` to `rows` as a row of `table`, whose key is the record's key fields.
    pub fn push(
        &mut self,
        table: &TableName,
        record: &Record,
        ordinal: u64,
        rows: &mut Rows,
    ) -> Result<(), ConvertError> {
        let key = record.key.members().ok_or(ConvertError("key"))?;
        let before = record.before.members().ok_or(ConvertError("before image"))?;
        let after = record.after.members().ok_or(ConvertError("after image"))?;
        let provenance = &record.provenance;
        let (schema, typed) = match provenance.table() {
            Some(source) => self.typed_schema(table, source, record, [&key, &after, &before]),
            None => (self.schema(table, &key, [&after, &before]), Vec::new()),
        };
        let mut row = rows.row(schema, record.operation, ordinal);
        let mut push = |side, sources| {
            Fields { provenance, side, sources, key: &key }.push(schema, &typed, &mut row);
        };
        match record.operation {
            // The record's key is the new one, so the old image knows better if it knows at all.
            Operation::Update => push(ImageSide::Before, [&before, &key]),
            Operation::Delete => push(ImageSide::Before, [&key, &before]),
            Operation::Insert | Operation::Snapshot => {}
        }
        if record.operation.has_after() {
            push(ImageSide::After, [&key, &after]);
        }
        row.finish().map_err(|_| ConvertError("payload"))
    }

    /// The schema of a record that was a row of `source`, and which columns have kept their types.
    fn typed_schema(
        &mut self,
        table: &TableName,
        source: &TableSchema,
        record: &Record,
        parts @ [key, after, before]: [&JsonMap; 3],
    ) -> (&Arc<TableSchema>, Vec<bool>) {
        let (provenance, has_after) = (&record.provenance, record.operation.has_after());
        let side = if has_after { ImageSide::After } else { ImageSide::Before };
        let old_fields = before.iter().filter(|_| !(has_after && self.like_source));
        let fields = after.iter().filter(|_| has_after).chain(old_fields).map(|(name, _)| name);
        let mut names: Vec<_> = fields.chain(provenance.unsent(side)).collect();
        let position = |name: &&str| source.columns.iter().position(|column| column.name == *name);
        names.sort_by_cached_key(|name| position(name).unwrap_or(usize::MAX));

        let last = self.typed.entry(table.clone()).or_default();
        let flavor = if self.like_source { source.flavor } else { Flavor::Inferred };
        let mut schema = Cow::<TableSchema>::Owned(TableSchema {
            name: table.clone(),
            flavor,
            ..TableSchema::default()
        });
        let (mut seen, mut typed) = (foldhash::HashSet::default(), Vec::new());
        for name in key.iter().map(|(name, _)| name).chain(names).filter(|name| seen.insert(*name))
        {
            let mut values = parts.iter().filter_map(|part| part.get(name));
            let kept = provenance.column(name);
            let kept = kept.filter(|column| values.clone().all(|v| fits(&column.data_type, v)));
            let column = match (kept, last.columns.iter().find(|column| column.name == name)) {
                (Some(kept), _) => Column { name: name.to_owned(), nullable: true, ..kept.clone() },
                (None, Some(earlier)) if is_guess(&earlier.data_type) => {
                    Column::new(name, earlier.data_type.clone())
                }
                (None, _) => Column::new(name, Self::untyped()),
            };
            let made: &mut TableSchema = schema.to_mut();
            made.primary_key.extend(key.get(name).map(|_| made.columns.len()));
            made.columns.push(column);
            typed.push(kept.is_some());
            while let Some(value) = values.next().filter(|_| kept.is_none()) {
                admit(&mut schema, name, value);
            }
        }
        if **last != *schema {
            *last = Arc::new(schema.into_owned());
        }
        (last, typed)
    }

    fn schema(
        &mut self,
        table: &TableName,
        key: &JsonMap,
        images: [&JsonMap; 2],
    ) -> &Arc<TableSchema> {
        let shared = self.schemas.entry(table.clone()).or_insert_with(|| {
            Arc::new(TableSchema {
                name: table.clone(),
                flavor: Flavor::Inferred,
                ..TableSchema::default()
            })
        });
        let mut schema = Cow::Borrowed(&**shared);
        let mut key_columns = Vec::new();
        for (name, value) in key.iter() {
            key_columns.push(admit(&mut schema, name, value));
        }
        for (name, value) in images.into_iter().flat_map(JsonMap::iter) {
            admit(&mut schema, name, value);
        }
        let same_key = key_columns.len() == schema.primary_key.len()
            && key_columns.iter().all(|column| schema.primary_key.contains(column));
        if !same_key {
            schema.to_mut().primary_key = key_columns;
        }
        if let Cow::Owned(changed) = schema {
            *shared = Arc::new(changed);
        }
        shared
    }
}

/// Adds or widens the column `name` so that it holds `value`, and returns its position.
fn admit(schema: &mut Cow<'_, TableSchema>, name: &str, value: &Json) -> usize {
    let position =
        schema.columns.iter().position(|column| column.name == name).unwrap_or_else(|| {
            schema.to_mut().columns.push(Column::new(name, RowConverter::untyped()));
            schema.columns.len() - 1
        });
    let needed = match value {
        Json::Null => return position,
        Json::Bool(_) => DataType::Bool,
        Json::Number(text) if text.parse::<i64>().is_ok() => DataType::BIGINT,
        Json::Number(_) => DataType::Numeric,
        Json::String(_) => DataType::Text,
        Json::Array(_) | Json::Object(_) => DataType::Json,
    };
    let current = &schema.columns[position].data_type;
    let widened = match current {
        _ if *current == needed => return position,
        DataType::Other(_) => needed,
        _ if current.is_number() && needed.is_number() => DataType::Numeric,
        _ => DataType::Text,
    };
    if widened != *current {
        schema.to_mut().columns[position].data_type = widened;
    }
    position
}

fn is_guess(data_type: &DataType) -> bool {
    use DataType::{Bool, Json, Numeric, Text};
    matches!(*data_type, Bool | DataType::BIGINT | Numeric | Text | Json)
}

/// Whether a value can be what a cell of this type became.
fn fits(data_type: &DataType, value: &Json) -> bool {
    match value {
        _ if *data_type == DataType::Json => true,
        Json::Null | Json::String(_) => true,
        Json::Bool(_) => *data_type == DataType::Bool,
        Json::Number(_) => data_type.is_number(),
        Json::Array(_) | Json::Object(_) => false,
    }
}

/// One image of a record, as a source of cells.
struct Fields<'a> {
    provenance: &'a Provenance,
    side: ImageSide,
    /// Each column comes from the first that has it.
    sources: [&'a JsonMap; 2],
    key: &'a JsonMap,
}

impl Fields<'_> {
    fn push(&self, schema: &TableSchema, typed: &[bool], cells: &mut Cells) {
        for (position, Column { name, data_type, .. }) in schema.columns.iter().enumerate() {
            let value = match self.provenance.is_unsent(self.side, name) {
                true => self.key.get(name),
                false => self.sources.iter().find_map(|members| members.get(name)),
            };
            let kept_type = Some(data_type).filter(|_| typed.get(position) == Some(&true));
            match (value, kept_type) {
                (None, _) => cells.push(Cell::Unknown),
                (Some(value), Some(DataType::Json)) => self.push_document(name, value, cells),
                (Some(Json::Null), _) => cells.push(Cell::Null),
                (Some(Json::String(text)), Some(kept)) if kept.is_binary() => {
                    let bytes = BASE64.decode(text);
                    cells.push(Cell::Value(bytes.as_deref().unwrap_or(text.as_bytes())));
                }
                (Some(Json::String(text)), _) => cells.push(Cell::Value(text.as_bytes())),
                (Some(value), _) => cells.push_with(|out| value.write(out)),
            }
        }
    }

    fn push_document(&self, name: &str, value: &Json, cells: &mut Cells) {
        match self.provenance.document(self.side, name) {
            Some(sent) if cell_json(&DataType::Json, sent) == *value => {
                cells.push(Cell::Value(sent));
            }
            _ if *value == Json::Null => cells.push(Cell::Null),
            _ => cells.push_with(|out| value.write(out)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn object(text: &str) -> Data {
        Data::Structured(Json::parse(text.as_bytes()).unwrap())
    }

    #[test]
    fn a_record_survives_being_a_row() {
        let after =
            object(r#"{"id":9007199254740993,"price":1.50,"tags":["a"],"ok":true,"note":null}"#);
        let key = Data::Raw(br#"{"id":9007199254740993}"#.to_vec());
        let record = Record { key, after: after.clone(), ..Record::default() };
        let mut rows = Rows::default();
        RowConverter::default().push(&TableName::new("s", "t"), &record, 0, &mut rows).unwrap();
        let back = Record::from_row(rows.get(0).unwrap());
        assert_eq!(back.after, after);
        assert_eq!(back.key, object(r#"{"id":9007199254740993}"#));
        assert_eq!(back.table(), TableName::new("s", "t"));
    }

    #[test]
    fn columns_widen_and_missing_fields_are_unknown() {
        let (mut converter, mut rows) = (RowConverter::default(), Rows::default());
        for after in [r#"{"a":1,"b":null}"#, r#"{"a":0.5,"b":true}"#, r#"{"a":2}"#] {
            let record = Record { after: object(after), ..Record::default() };
            converter.push(&TableName::new("s", "t"), &record, 0, &mut rows).unwrap();
        }
        let last = rows.get(2).unwrap();
        assert_eq!(rows.schemas().len(), 2);
        assert_eq!(last.schema().columns[0].data_type, DataType::Numeric);
        assert_eq!(last.schema().columns[1].data_type, DataType::Bool);
        assert_eq!(last.after().unwrap().cell(1), Cell::Unknown);
    }

    #[test]
    fn plain_text_has_no_columns() {
        let record = Record { after: Data::Raw(b"hello".to_vec()), ..Record::default() };
        let result =
            RowConverter::default().push(&TableName::default(), &record, 0, &mut Rows::default());
        assert!(result.unwrap_err().to_string().contains("after image"));
    }
}
