use std::sync::Arc;

use rowyard_connector::Error;
use rowyard_model::{
    ByIdentity, Cell, ChangeDelivery, Image, MessageFormat, Operation, Stream, TableSchema,
};
use serde_json::json;

use super::{DELETE, Encoding, RECORD, STATEMENT, WATERMARK, schema};
use crate::error::{FormatError, Result};
use crate::format::Format;
use crate::number::{self, Decimal};
use crate::options::Options;
use crate::output::{Append, Outgoing};
use crate::ticdc::binary::WriteAvro;
use crate::ticdc::{self, action_of, is_whole, sanitize};
use crate::tidb_types::bits_of;

/// A schema registry, as flat-avro needs it.
pub trait SchemaIds: Send {
    /// The id of a key's or a value's schema in this topic, whose record has this full name. A
    /// retryable error is an outage; any other ends the run.
    fn id(&mut self, topic: &str, is_key: bool, record: &str, schema: &str) -> Result<u32, Error>;
}

pub(crate) struct Writer {
    options: Options,
    registry: Option<Box<dyn SchemaIds>>,
    plans: ByIdentity<TableSchema, Plan>,
}

struct Plan {
    key: Vec<Field>,
    value: Vec<Field>,
    key_schema: String,
    value_schema: String,
    /// For each topic, the ids of the key and of the value.
    ids: Vec<(Arc<str>, Option<u32>, u32)>,
}

struct Field {
    column: usize,
    encoding: Encoding,
    is_nullable: bool,
}

impl Writer {
    pub fn new(options: Options, registry: Option<Box<dyn SchemaIds>>) -> Self {
        Self { options, registry, plans: ByIdentity::default() }
    }

    fn has_notices(&self) -> bool {
        self.options.ticdc.avro_watermarks == Some(true)
    }

    /// The plan of the whole table, and its ids in the row's topic.
    fn bound(&mut self, row: &Outgoing<'_>) -> Result<(&Plan, Option<u32>, u32)> {
        let stream = row.stream.ok_or_else(ticdc::only_for_rows)?;
        let plan = self.plans.try_get(&stream.schema, || Err(ticdc::only_for_rows()))?;
        let ids = plan.ids.iter().find(|(topic, ..)| *topic == stream.target);
        let (_, key, value) = ids.ok_or_else(ticdc::only_for_rows)?;
        Ok((plan, *key, *value))
    }
}

impl Plan {
    fn new(table: &TableSchema, options: &Options) -> Result<Self, Error> {
        let mut names: Vec<_> =
            table.columns.iter().map(|it| (sanitize(&it.name), &it.name)).collect();
        names.sort();
        if let Some([(name, one), (_, other)]) = names.array_windows().find(|[a, b]| a.0 == b.0) {
            let cause = format!("the columns `{one}` and `{other}` would both be `{name}` in Avro");
            return Err(Error::fatal(cause).remedy("rename one of them in a step"));
        }
        let field = |position: usize| {
            let column = &table.columns[position];
            let (kind, encoding) = schema::write_type(column, &options.ticdc);
            let is_nullable = column.nullable && !table.primary_key.contains(&position);
            let field = Field { column: position, encoding, is_nullable };
            (field, schema::write_field(&column.name, kind, is_nullable))
        };
        let mut key_columns = table.key().to_vec();
        key_columns.sort_unstable();
        let (key, key_fields): (Vec<_>, Vec<_>) = key_columns.into_iter().map(field).unzip();
        let (value, mut fields): (Vec<_>, Vec<_>) = (0..table.columns.len()).map(field).unzip();
        let before = (options.ticdc.old_values == Some(true))
            .then(|| schema::write_record(&table.name, "_before", &fields));
        fields.extend(schema::extra_fields(before, options.tidb_extension == Some(true)));
        Ok(Self {
            key,
            value,
            key_schema: schema::write_record(&table.name, "", &key_fields).to_string(),
            value_schema: schema::write_record(&table.name, "", &fields).to_string(),
            ids: Vec::new(),
        })
    }
}

impl Format for Writer {
    fn bind(&mut self, stream: &Stream) -> Result<(), Error> {
        let table = &stream.schema;
        let plan = self.plans.try_get(table, || Plan::new(table, &self.options))?;
        if plan.ids.iter().any(|(topic, ..)| *topic == stream.target) {
            return Ok(());
        }
        let registry = (self.registry.as_mut()).ok_or_else(|| {
            Error::fatal("the sink has no `registry`").remedy("set `registry.url`")
        })?;
        let record = format!("{}.{}", schema::namespace(&table.name), sanitize(&table.name.table));
        let mut id = |is_key, schema| registry.id(&stream.target, is_key, &record, schema);
        let key = (!plan.key.is_empty()).then(|| id(true, &plan.key_schema)).transpose()?;
        let value = id(false, &plan.value_schema)?;
        plan.ids.push((Arc::clone(&stream.target), key, value));
        Ok(())
    }

    fn can_forward(&mut self, _: (&[u8], MessageFormat), _: Option<&Arc<TableSchema>>) -> bool {
        false
    }

    fn key(&mut self, row: &Outgoing<'_>, _: &[u8], out: &mut Vec<u8>) -> Result<()> {
        let (plan, Some(id), _) = self.bound(row)? else { return Ok(()) };
        write_image(row, &plan.key, row.image()?, out.put(&[RECORD]).put(&id.to_be_bytes()))
    }

    fn row(&mut self, row: &Outgoing<'_>, out: &mut Vec<u8>) -> Result<bool> {
        let (options, has_notices) = (self.options, self.has_notices());
        let (plan, _, id) = self.bound(row)?;
        let (has_old, commit_ts) = (options.ticdc.old_values == Some(true), row.origin.commit_ts());
        let is_cut = row.schema.columns.len() < plan.value.len();
        let before = row.before.filter(|before| has_old && !is_cut && is_whole(*before));
        if row.operation == Operation::Delete && before.is_none() {
            if plan.key.is_empty() {
                return Err(FormatError::new(
                    format!("{} has no key, so a delete needs its old row", row.schema.name),
                    "set `ticdc.old-values: true`, or give the route a key",
                ));
            }
            if has_notices {
                out.put(&[DELETE]).put(&commit_ts.to_be_bytes());
            }
            return Ok(has_notices);
        }
        if before.is_none() {
            ticdc::check_without_old_row(row)?;
        }
        write_image(row, &plan.value, row.image()?, out.put(&[RECORD]).put(&id.to_be_bytes()))?;
        if has_old {
            out.long(before.is_some().into());
            before.map_or(Ok(()), |before| write_image(row, &plan.value, before, out))?;
        }
        let is_extended = options.tidb_extension == Some(true);
        if has_old || is_extended {
            out.sized(match row.operation {
                Operation::Insert | Operation::Snapshot => b"c",
                Operation::Update => b"u",
                Operation::Delete => b"d",
            });
        }
        if is_extended {
            out.long(commit_ts.cast_signed()).long(row.commit_millis().cast_signed());
        }
        Ok(true)
    }

    fn change(&self, delivery: &ChangeDelivery, _: u64, out: &mut Vec<u8>) -> bool {
        let change = &delivery.change.event;
        let statement = json!({
            "query": change.sql,
            "type": action_of(change.kind),
            "schema": change.table.schema,
            "table": change.table.table,
            "commitTs": delivery.change.source_info.commit_ts,
        });
        out.put(&[STATEMENT]).put(statement.to_string().as_bytes());
        self.has_notices()
    }

    fn watermark(&self, commit_ts: u64, _: u64, out: &mut Vec<u8>) -> bool {
        out.put(&[WATERMARK]).put(&commit_ts.to_be_bytes());
        self.has_notices()
    }
}

fn write_image(
    row: &Outgoing<'_>,
    fields: &[Field],
    image: Image<'_>,
    out: &mut Vec<u8>,
) -> Result<()> {
    for field in fields {
        let column = &row.schema.columns[field.column];
        let value = match image.cell(field.column) {
            Cell::Unknown => return Err(ticdc::not_sent(row, field.column)),
            Cell::Null if field.is_nullable => {
                out.long(0);
                continue;
            }
            Cell::Null => {
                let cause = format!("`{}` of {} is null", column.name, row.schema.name);
                return Err(FormatError::new(cause, "make the column nullable"));
            }
            Cell::Value(value) => value,
        };
        out.extend(field.is_nullable.then_some(2));
        let written = match field.encoding {
            Encoding::Flag | Encoding::Long => {
                bits_of(&column.data_type, value).map(|bits| _ = out.long(bits))
            }
            Encoding::Float => number::parse(value).map(|it: f32| _ = out.put(&it.to_le_bytes())),
            Encoding::Double => number::parse(value).map(|it: f64| _ = out.put(&it.to_le_bytes())),
            Encoding::Sized => Some(_ = out.sized(value)),
            Encoding::Decimal { scale } => Decimal::parse(value).and_then(|decimal| {
                let mut unscaled = Vec::new();
                decimal.write_unscaled(scale, &mut unscaled).map(|()| _ = out.sized(&unscaled))
            }),
            Encoding::Bits => number::parse(value).map(|bits: u64| {
                out.sized(&bits.to_be_bytes()[(bits.leading_zeros() as usize / 8).min(7)..]);
            }),
        };
        written.ok_or_else(|| ticdc::unwritable(row, field.column, value))?;
    }
    Ok(())
}
