use foldhash::HashMap;
use rowyard_model::{
    DataType, Events, ImageSide, Message, Operation, Rows, TableName, TableSchema, write_double,
    write_float,
};
use serde::Deserialize;

use super::schema::{self, Field, Record, Role};
use super::{DELETE, Encoding, RECORD, STATEMENT, WATERMARK};
use crate::canal::labels;
use crate::error::{FormatError, Result};
use crate::input::{Decoded, no_such, set_key};
use crate::number;
use crate::output::Append;
use crate::registered::wire::Wire;
use crate::registered::{RegisteredSchema, SchemaKind, schema_id};
use crate::ticdc::binary::{ReadAvro, no_branch};
use crate::ticdc::images::{Images, Table, write_cell};
use crate::ticdc::{Incoming, action_name, sanitize};
use crate::tidb_types::has_no_sign;
use crate::zone::WriterZone;

#[derive(Default)]
pub(crate) struct Reader {
    /// By id; `None` for a schema that is not TiCDC's.
    records: HashMap<u32, Option<Record>>,
    /// By the ids of a value and its key, with the position of each of the key's columns.
    tables: HashMap<(u32, Option<u32>), (Table, Vec<usize>)>,
    /// The last value's id for each key's, so that a delete is of the whole table.
    latest: HashMap<u32, u32>,
    images: Images,
}

/// What a value's fields say besides its columns.
#[derive(Default)]
struct Extras<'a> {
    operation: &'a str,
    commit_ts: Option<u64>,
    has_before: bool,
}

impl Reader {
    pub fn missing(&self, message: Message<'_>) -> [Option<u32>; 2] {
        [message.value, message.key]
            .map(|part| part.and_then(schema_id).filter(|id| !self.records.contains_key(id)))
    }

    pub fn learn(&mut self, id: u32, schema: &RegisteredSchema) {
        let text = (schema.kind == SchemaKind::Avro).then_some(&*schema.text);
        self.records.insert(id, text.and_then(schema::read));
    }

    /// Whether a value has one of TiCDC's schemas.
    pub fn knows(&self, value: Option<&[u8]>) -> bool {
        value.and_then(schema_id).is_some_and(|id| matches!(self.records.get(&id), Some(Some(_))))
    }

    pub fn read(&mut self, incoming: Incoming<'_>, rows: &mut Rows) -> Result<Decoded> {
        let number =
            |bytes: &[u8]| bytes.try_into().map(u64::from_be_bytes).map_err(|_| unframed());
        let mut commit_ts = incoming.source_info.commit_ts;
        let value = match incoming.message.value.unwrap_or_default() {
            [] => None,
            [DELETE, rest @ ..] => {
                commit_ts = number(rest)?;
                None
            }
            [WATERMARK, rest @ ..] => {
                return Ok(Decoded::Alone(vec![Events::Watermark(number(rest)?)]));
            }
            [STATEMENT, rest @ ..] => return read_statement(incoming, rest),
            value @ [RECORD, ..] => Some(open(&self.records, value)?),
            _ => return Err(unframed()),
        };
        let key = incoming.message.key.filter(|key| !key.is_empty());
        let key = key.map(|key| open(&self.records, key)).transpose()?;
        let key_id = key.as_ref().map(|key| key.id);
        let id = match (&value, key_id) {
            (Some(value), _) => value.id,
            (None, Some(key)) => self.latest.get(&key).copied().unwrap_or(key),
            (None, None) => {
                let remedy =
                    "give the table a key, or set the changefeed's avro-include-before-value";
                return Err(FormatError::new("a delete has no key, so its row is unknown", remedy));
            }
        };
        if !self.tables.contains_key(&(id, key_id)) {
            let table = new_table(record(&self.records, id)?, key.as_ref().map(|key| key.record))?;
            self.tables.insert((id, key_id), table);
        }
        let Some((table, key_columns)) = self.tables.get_mut(&(id, key_id)) else {
            return Err(unframed());
        };
        self.images.reset(table.schema());
        let mut cells = Cells {
            table: table.schema(),
            images: &mut self.images,
            zone: incoming.zone,
            extras: Extras::default(),
        };
        match (value, key) {
            (Some(value), _) => cells.read_all(value, ImageSide::After, None)?,
            (None, Some(key)) => cells.read_all(key, ImageSide::Before, Some(key_columns))?,
            (None, None) => {}
        }
        let extras = cells.extras;
        let operation = match extras.operation {
            _ if matches!(incoming.message.value, None | Some([] | [DELETE, ..])) => {
                Operation::Delete
            }
            "" | "c" => Operation::Insert,
            "u" if extras.has_before || !key_columns.is_empty() => Operation::Update,
            "u" => return Err(FormatError::malformed("an update has neither key nor old row")),
            "d" => {
                self.images.assume_unchanged(0..table.schema().columns.len());
                Operation::Delete
            }
            other => return Err(FormatError::malformed(no_such("`_tidb_op`", other))),
        };
        rows.begin_message(incoming.at(extras.commit_ts.unwrap_or(commit_ts)), incoming.message);
        table.push(&mut self.images, (operation, 0), rows)?;
        self.latest.extend(key_id.map(|key| (key, id)));
        Ok(Decoded::Rows)
    }
}

struct Framed<'a> {
    id: u32,
    record: &'a Record,
    body: &'a [u8],
}

#[cold]
fn unframed() -> FormatError {
    FormatError::malformed("the key or the value does not start with a zero and a schema's id")
}

fn record(records: &HashMap<u32, Option<Record>>, id: u32) -> Result<&Record> {
    match records.get(&id) {
        Some(Some(record)) => Ok(record),
        Some(None) => Err(FormatError::new(
            format!("schema {id} is not a row of TiCDC's, whose columns each have a `tidb_type`"),
            "set the source's `format: avro`",
        )),
        None => Err(FormatError::new(
            format!("the registry has no schema {id}"),
            "set `registry.url` to the registry that the message's writer uses",
        )),
    }
}

fn open<'a>(records: &'a HashMap<u32, Option<Record>>, bytes: &'a [u8]) -> Result<Framed<'a>> {
    let id = schema_id(bytes).ok_or_else(unframed)?;
    Ok(Framed { id, record: record(records, id)?, body: &bytes[5..] })
}

fn new_table(value: &Record, key: Option<&Record>) -> Result<(Table, Vec<usize>)> {
    let mut table = TableSchema::new(value.name.clone(), value.columns.clone(), Vec::new());
    let columns = key.iter().flat_map(|key| &key.columns);
    set_key(&mut table, &columns.map(|column| column.name.clone()).collect::<Vec<_>>())?;
    let key_columns = table.primary_key.clone();
    Ok((Table::new(table), key_columns))
}

struct Cells<'a, 'b> {
    table: &'b TableSchema,
    images: &'b mut Images,
    zone: Option<&'b WriterZone>,
    extras: Extras<'a>,
}

impl<'a> Cells<'a, '_> {
    /// `positions` are those of a key's columns in the table.
    fn read_all(
        &mut self,
        framed: Framed<'a>,
        side: ImageSide,
        positions: Option<&[usize]>,
    ) -> Result<()> {
        let mut wire = Wire::new(framed.body);
        self.read(&framed.record.fields, (side, positions), &mut wire)?;
        wire.finish()
    }

    fn read(
        &mut self,
        fields: &[Field],
        (side, positions): (ImageSide, Option<&[usize]>),
        wire: &mut Wire<'a>,
    ) -> Result<()> {
        let place = |column: usize| positions.map_or(column, |positions| positions[column]);
        for Field { null, role } in fields {
            let branch = null.map(|_| wire.count()).transpose()?;
            match role {
                _ if branch > Some(1) => return Err(no_branch()),
                Role::Column(column, _) if null.is_some() && branch == *null => {
                    self.images.set_null(side, place(*column));
                }
                _ if null.is_some() && branch == *null => {}
                Role::Column(column, encoding) => {
                    let (value, zone) = (Scalar::read(*encoding, wire)?, self.zone);
                    self.images.set((self.table, side, place(*column)), |data_type, out| {
                        value.write(*encoding, data_type, zone, out)
                    })?;
                }
                Role::Before(fields) => {
                    self.extras.has_before = true;
                    self.read(fields, (ImageSide::Before, positions), wire)?;
                }
                Role::Operation => self.extras.operation = wire.string()?,
                Role::CommitTs => self.extras.commit_ts = Some(wire.long()?.cast_unsigned()),
                Role::Other(encoding) => _ = Scalar::read(*encoding, wire)?,
            }
        }
        Ok(())
    }
}

#[derive(Clone, Copy)]
enum Scalar<'a> {
    Long(i64),
    Real(f64),
    Bytes(&'a [u8]),
}

impl<'a> Scalar<'a> {
    #[inline]
    fn read(encoding: Encoding, wire: &mut Wire<'a>) -> Result<Self> {
        Ok(match encoding {
            Encoding::Flag => Self::Long(wire.flag()?.into()),
            Encoding::Long => Self::Long(wire.long()?),
            Encoding::Float => Self::Real(f32::from_le_bytes(wire.array()?).into()),
            Encoding::Double => Self::Real(f64::from_le_bytes(wire.array()?)),
            _ => Self::Bytes(wire.sized()?),
        })
    }

    #[inline]
    fn write(
        self,
        encoding: Encoding,
        data_type: &DataType,
        zone: Option<&WriterZone>,
        out: &mut Vec<u8>,
    ) -> Option<()> {
        match (self, encoding) {
            (Self::Long(number), _) if has_no_sign(data_type) => {
                out.integer(number.cast_unsigned());
            }
            (Self::Long(number), _) => _ = out.integer(number),
            (Self::Real(number), _) if *data_type == DataType::Float => {
                write_float(number as f32, out);
            }
            (Self::Real(number), _) => write_double(number, out),
            (Self::Bytes(bytes), Encoding::Decimal { scale }) => {
                let start = out.len();
                number::unscaled_to_text(out.put(bytes), start, scale)?;
            }
            (Self::Bytes(bytes), Encoding::Bits) => {
                let bytes = Some(bytes).filter(|bytes| bytes.len() <= 8)?;
                out.integer(bytes.iter().fold(0, |bits, byte| bits << 8 | u64::from(*byte)));
            }
            (Self::Bytes(bytes), _) if data_type.is_binary() || labels(data_type).is_some() => {
                out.put(bytes);
            }
            (Self::Bytes(bytes), _) => {
                write_cell(data_type, simdutf8::basic::from_utf8(bytes).ok()?, zone, out)?;
            }
        }
        Some(())
    }
}

fn read_statement(incoming: Incoming<'_>, json: &[u8]) -> Result<Decoded> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Statement {
        query: String,
        r#type: u64,
        schema: String,
        table: String,
        commit_ts: u64,
    }
    let Statement { query, r#type, schema, table, commit_ts } =
        serde_json::from_slice(json).map_err(|_| unframed())?;
    // TiDB's actions that drop a schema, and that drop, empty or rename a table.
    let moves_rows = matches!(r#type, 2 | 4 | 11 | 14);
    if moves_rows && [&schema, &table].iter().any(|name| sanitize(name) != **name) {
        return Err(FormatError::new(
            format!(
                "a statement removes or moves the rows of {schema}.{table}, which Avro names otherwise"
            ),
            "do the same to its targets and run `rowyard skip`, or use the simple protocol",
        ));
    }
    Ok(incoming.statement(commit_ts, &TableName::new(schema, table), &query, action_name(r#type)))
}
