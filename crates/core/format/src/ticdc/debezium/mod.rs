//! TiCDC's flavour of Debezium's JSON, written. Debezium's own reader reads it.
//!
//! The payload comes first, and its values are the same with and without the schema.

mod change;
mod schema;

use std::sync::Arc;

use rowyard_connector::Error;
use rowyard_model::{
    ByIdentity, Cell, ChangeDelivery, DataType, Image, MessageFormat, Operation, SourceInfo,
    Stream, TableName, TableSchema, json,
};
use serde_json::Value;

use crate::error::Result;
use crate::format::{Format, Notice};
use crate::logical::Logical;
use crate::options::Options;
use crate::output::{Append, Outgoing};
use crate::tidb_types::bits_of;
use crate::time::{MICRO, MILLI};
use crate::{number, ticdc};

/// TiCDC's name for a cluster that was given none.
const CLUSTER: &str = "default";

pub(crate) struct Writer {
    options: Options,
    plans: ByIdentity<TableSchema, Plan>,
    /// The ends of a schema change's key and value, and of a watermark's.
    change_ends: [Vec<u8>; 2],
    watermark_ends: [Vec<u8>; 2],
}

struct Plan {
    key: Vec<usize>,
    stored: Vec<usize>,
    /// What follows the payload's members.
    key_end: Vec<u8>,
    value_end: Vec<u8>,
}

impl Writer {
    pub fn new(options: Options) -> Self {
        let ends = |schemas: [Value; 2]| schemas.map(|schema| end(&options, &schema));
        Self {
            options,
            plans: ByIdentity::default(),
            change_ends: ends(change::schemas()),
            watermark_ends: ends(schema::of_watermarks()),
        }
    }

    fn plan(&mut self, table: &Arc<TableSchema>) -> &Plan {
        self.plans.get(table, || {
            let mut key = table.key().to_vec();
            key.sort_unstable();
            let is_stored = |column: &usize| !table.columns[*column].is_virtual;
            let stored: Vec<_> = (0..table.columns.len()).filter(is_stored).collect();
            let is_extended = self.options.tidb_extension == Some(true);
            let schemas = schema::of_rows(table, [&key, &stored], is_extended);
            let [key_end, value_end] = schemas.map(|schema| end(&self.options, &schema));
            Plan { key, stored, key_end, value_end }
        })
    }
}

fn end(options: &Options, schema: &Value) -> Vec<u8> {
    match options.has_schemas(None) {
        true => format!(r#","schema":{schema}}}"#).into_bytes(),
        false => b"}".to_vec(),
    }
}

/// Appends the payload as far as `ts_ms`.
fn open_payload(table: &TableName, commit_ts: u64, now: u64, out: &mut Vec<u8>) {
    out.put(br#"{"payload":{"source":{"version":"2.4.0.Final","connector":"TiCDC","name":"#);
    out.string(CLUSTER).put(br#","ts_ms":"#).integer(SourceInfo::millis_of(commit_ts));
    out.put(br#","snapshot":"false","db":"#).string(&table.schema);
    out.put(br#","table":"#).string(&table.table);
    out.put(br#","server_id":0,"gtid":null,"file":"","pos":0,"row":0,"thread":0,"query":null"#);
    out.put(br#","commit_ts":"#).integer(commit_ts).put(br#","cluster_id":"#).string(CLUSTER);
    out.put(br#"},"ts_ms":"#).integer(now);
}

impl Format for Writer {
    fn bind(&mut self, _: &Stream) -> Result<(), Error> {
        Ok(())
    }

    fn can_forward(&mut self, _: (&[u8], MessageFormat), _: Option<&Arc<TableSchema>>) -> bool {
        false
    }

    fn key(&mut self, row: &Outgoing<'_>, _: &[u8], out: &mut Vec<u8>) -> Result<()> {
        let plan = self.plan(row.schema);
        write_image(row, &plan.key, (row.image()?, true), out.put(br#"{"payload":"#))?;
        out.put(&plan.key_end);
        Ok(())
    }

    fn row(&mut self, row: &Outgoing<'_>, out: &mut Vec<u8>) -> Result<bool> {
        let has_old = self.options.ticdc.old_values != Some(false);
        let plan = self.plan(row.schema);
        open_payload(&row.schema.name, row.origin.commit_ts(), row.now, out);
        out.put(br#","transaction":null,"op":"#).put(match row.operation {
            Operation::Insert | Operation::Snapshot => br#""c","before":null"#,
            Operation::Update => br#""u""#,
            Operation::Delete => br#""d","after":null"#,
        });
        match row.before.filter(|_| has_old || row.after.is_none()) {
            Some(it) => write_image(row, &plan.stored, (it, false), out.put(br#","before":"#))?,
            None => ticdc::check_without_old_row(row)?,
        }
        if let Some(after) = row.after {
            write_image(row, &plan.stored, (after, true), out.put(br#","after":"#))?;
        }
        out.put(b"}").put(&plan.value_end);
        Ok(true)
    }

    fn notice_key(&self, notice: Notice<'_>, out: &mut Vec<u8>) {
        match notice {
            Notice::Watermark(_) => out.put(br#"{"payload":{}"#).put(&self.watermark_ends[0]),
            Notice::Change(delivery) => {
                out.put(br#"{"payload":{"databaseName":"#);
                out.string(&delivery.change.event.table.schema).put(b"}").put(&self.change_ends[0])
            }
        };
    }

    fn change(&self, delivery: &ChangeDelivery, now: u64, out: &mut Vec<u8>) -> bool {
        let change = &delivery.change.event;
        open_payload(&change.table, delivery.change.source_info.commit_ts, now, out);
        out.put(br#","databaseName":"#).string(&change.table.schema);
        out.put(br#","schemaName":null,"ddl":"#).string(&change.sql);
        let tables = change::table_changes(change, &delivery.stream.schema).to_string();
        out.put(br#","tableChanges":"#).put(tables.as_bytes()).put(b"}").put(&self.change_ends[1]);
        true
    }

    fn watermark(&self, commit_ts: u64, now: u64, out: &mut Vec<u8>) -> bool {
        open_payload(&TableName::default(), commit_ts, now, out);
        out.put(br#","transaction":null,"op":"m"}"#).put(&self.watermark_ends[1]);
        self.options.tidb_extension == Some(true)
    }
}

/// Unless the image must be whole, unknown cells are left out.
fn write_image(
    row: &Outgoing<'_>,
    columns: &[usize],
    (image, must_be_whole): (Image<'_>, bool),
    out: &mut Vec<u8>,
) -> Result<()> {
    let start = out.put(b"{").len();
    for position in columns {
        let (column, cell) = (&row.schema.columns[*position], image.cell(*position));
        match cell {
            Cell::Unknown if must_be_whole => return Err(ticdc::not_sent(row, *position)),
            Cell::Unknown => continue,
            _ => out.extend((out.len() > start).then_some(b',')),
        }
        out.string(&column.name).push(b':');
        match cell {
            Cell::Value(value) => write_value(&column.data_type, column.nullable, value, out)
                .ok_or_else(|| ticdc::unwritable(row, *position, value))?,
            _ => _ = out.put(b"null"),
        }
    }
    out.push(b'}');
    Ok(())
}

fn write_value(
    data_type: &DataType,
    is_nullable: bool,
    value: &[u8],
    out: &mut Vec<u8>,
) -> Option<()> {
    let has_zero_part = || value.get(4..10).is_some_and(|it| it.windows(3).any(|it| it == b"-00"));
    match data_type {
        DataType::Date | DataType::DateTime { .. } if has_zero_part() => {
            out.put(if is_nullable { b"null" } else { b"0" });
        }
        DataType::Timestamp { .. } if has_zero_part() => _ = out.string("1970-01-01T00:00:00Z"),
        DataType::Bool | DataType::Int { .. } => _ = out.integer(bits_of(data_type, value)?),
        DataType::Bit { length: 1 } => Logical::Bool.write(value, out)?,
        DataType::Bit { length } => {
            Logical::Bits { length: (*length).into(), is_trimmed: false }.write(value, out)?;
        }
        // TiCDC rounds a decimal to a double. Every digit is as valid in JSON.
        _ if data_type.is_number() && json::is_number(value) => {
            out.put(number::trim_fraction(value));
        }
        DataType::Date => Logical::Date.write(value, out)?,
        DataType::DateTime { digits } => {
            Logical::Moment { unit: if *digits <= 3 { MILLI } else { MICRO } }.write(value, out)?;
        }
        DataType::Timestamp { digits } => Logical::Instant { digits: *digits }.write(value, out)?,
        DataType::Time { .. } | DataType::Duration { .. } => {
            Logical::Clock { unit: MICRO }.write(value, out)?;
        }
        _ if data_type.is_binary() => _ = out.base64(value),
        _ => json::write_string(value, out),
    }
    Some(())
}
