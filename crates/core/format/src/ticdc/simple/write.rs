use std::borrow::Cow;
use std::sync::Arc;

use foldhash::HashMap;
use rowyard_connector::Error;
use rowyard_model::{
    ByIdentity, Cell, ChangeDelivery, DataType, DdlKind, Image, MessageFormat, Stream, TableSchema,
};

use super::{Definition, Event, Row, Statement, Value, Values, avro, json};
use crate::canal::{ddl_type, labels};
use crate::error::Result;
use crate::format::Format;
use crate::options::Options;
use crate::output::Outgoing;
use crate::tidb_types::{bits_of, has_no_sign};
use crate::{number, ticdc};

pub(crate) struct Writer {
    options: Options,
    definitions: ByIdentity<TableSchema, Arc<Definition>>,
    /// A table's stored columns by name, as Go orders a map.
    orders: ByIdentity<TableSchema, Vec<usize>>,
    /// By topic and table id.
    bootstraps: HashMap<Arc<str>, HashMap<i64, Bootstrap>>,
    /// The milliseconds and the rows between two bootstraps of a table, if there are to be any.
    period: Option<(u64, u32)>,
}

/// The last time that a table was described in a topic.
struct Bootstrap {
    definition: Arc<Definition>,
    at: u64,
    rows_since: u32,
}

impl Writer {
    pub fn new(options: Options) -> Self {
        let seconds = options.ticdc.bootstrap_seconds.unwrap_or(120);
        let rows = options.ticdc.bootstrap_rows.unwrap_or(10_000);
        let period = (seconds > 0 && rows > 0).then_some((u64::from(seconds) * 1000, rows));
        let (definitions, orders, bootstraps) = Default::default();
        Self { options, definitions, orders, bootstraps, period }
    }
}

fn definition<'a>(
    definitions: &'a mut ByIdentity<TableSchema, Arc<Definition>>,
    table: &Arc<TableSchema>,
) -> &'a Arc<Definition> {
    definitions.get(table, || Arc::new(Definition::of(&table.name, table)))
}

fn write(format: MessageFormat, event: &Event<'_>, now: u64, out: &mut Vec<u8>) -> bool {
    match format {
        MessageFormat::SimpleAvro => avro::write(event, now, out),
        _ => json::write(event, now, out),
    }
    true
}

impl Format for Writer {
    fn bind(&mut self, _: &Stream) -> Result<(), Error> {
        Ok(())
    }

    fn can_forward(&mut self, _: (&[u8], MessageFormat), _: Option<&Arc<TableSchema>>) -> bool {
        false
    }

    fn announce(&mut self, stream: &Stream, now: u64, out: &mut Vec<u8>) -> bool {
        let Some((millis, rows)) = self.period else { return false };
        let definition = definition(&mut self.definitions, &stream.schema);
        let tables = self.bootstraps.entry(Arc::clone(&stream.target)).or_default();
        let is_fresh = |last: &&mut Bootstrap| {
            last.definition.version == definition.version
                && last.rows_since < rows
                && now.abs_diff(last.at) < millis
        };
        if let Some(last) = tables.get_mut(&definition.table_id).filter(is_fresh) {
            last.rows_since += 1;
            return false;
        }
        let bootstrap = Bootstrap { definition: Arc::clone(definition), at: now, rows_since: 1 };
        tables.insert(definition.table_id, bootstrap);
        write(self.options.format, &Event::Bootstrap(Cow::Borrowed(definition)), now, out)
    }

    /// A reader that began after a table's last bootstrap waits for the next, even if no row follows.
    fn announce_again(&mut self, target: &str, now: u64, out: &mut Vec<u8>) -> bool {
        let (Some((millis, _)), Some(tables)) = (self.period, self.bootstraps.get_mut(target))
        else {
            return false;
        };
        let is_due = |last: &&mut Bootstrap| last.rows_since > 0 && now.abs_diff(last.at) >= millis;
        tables.values_mut().find(is_due).is_some_and(|last| {
            (last.at, last.rows_since) = (now, 0);
            write(self.options.format, &Event::Bootstrap(Cow::Borrowed(&last.definition)), now, out)
        })
    }

    fn row(&mut self, row: &Outgoing<'_>, out: &mut Vec<u8>) -> Result<bool> {
        // The row's own schema may be cut down to its key.
        let whole = &row.stream.ok_or_else(ticdc::only_for_rows)?.schema;
        let definition = definition(&mut self.definitions, whole);
        let order = self.orders.get(row.schema, || {
            let columns = &row.schema.columns;
            let mut order: Vec<_> =
                (0..columns.len()).filter(|c| !columns[*c].is_virtual).collect();
            order.sort_by_key(|column| &columns[*column].name);
            order
        });
        let is_unknown =
            |column: &&usize| row.after.is_some_and(|it| it.cell(**column) == Cell::Unknown);
        if let Some(column) = order.iter().find(is_unknown) {
            return Err(ticdc::not_sent(row, *column));
        }
        let is_avro = self.options.format == MessageFormat::SimpleAvro;
        let event = Event::Row(Row {
            database: Cow::Borrowed(&definition.schema),
            table: Cow::Borrowed(&definition.table),
            table_id: definition.table_id,
            operation: row.operation,
            commit_ts: row.origin.commit_ts(),
            version: definition.version,
            claim: row.claim.map(Cow::Borrowed),
            is_key_only: row.was_too_large,
            data: row.after.map(|image| values(row, image, order, is_avro)).transpose()?,
            old: row.before.map(|image| values(row, image, order, is_avro)).transpose()?,
        });
        Ok(write(self.options.format, &event, row.now, out))
    }

    fn change(&self, delivery: &ChangeDelivery, now: u64, out: &mut Vec<u8>) -> bool {
        let (change, commit_ts) = (&delivery.change.event, delivery.change.source_info.commit_ts);
        let kind = match change.kind {
            DdlKind::ExchangePartition => "ALTER",
            kind => ddl_type(kind),
        };
        let event = Event::Statement(Box::new(Statement {
            kind: kind.into(),
            sql: Cow::Borrowed(&change.sql),
            commit_ts,
            after: Some(Definition::of(&change.table, &delivery.stream.schema)),
            before: change.before.as_ref().map(|table| Definition::of(change.old_name(), table)),
        }));
        write(self.options.format, &event, now, out)
    }

    fn watermark(&self, commit_ts: u64, now: u64, out: &mut Vec<u8>) -> bool {
        write(self.options.format, &Event::Watermark { commit_ts }, now, out)
    }
}

fn values<'a>(
    row: &Outgoing<'a>,
    image: Image<'a>,
    order: &[usize],
    is_avro: bool,
) -> Result<Values<'a>> {
    let mut values = Vec::with_capacity(order.len());
    for position in order {
        let column = &row.schema.columns[*position];
        let value = match image.cell(*position) {
            Cell::Unknown => continue,
            Cell::Null => Value::Null,
            Cell::Value(cell) => value(&column.data_type, cell, is_avro)
                .ok_or_else(|| ticdc::unwritable(row, *position, cell))?,
        };
        values.push((Cow::Borrowed(&*column.name), value));
    }
    Ok(values)
}

fn value<'a>(data_type: &DataType, cell: &'a [u8], is_avro: bool) -> Option<Value<'a>> {
    let text = || simdutf8::basic::from_utf8(cell).ok().map(Cow::Borrowed);
    let is_counted = labels(data_type).is_some()
        || matches!(
            data_type,
            DataType::Bool | DataType::Int { .. } | DataType::Year | DataType::Bit { .. }
        );
    Some(match data_type {
        _ if data_type.is_binary() => Value::Bytes(cell),
        DataType::Timestamp { .. } => Value::Timestamp { location: "UTC".into(), value: text()? },
        DataType::Float if is_avro => Value::Float(number::parse(cell)?),
        DataType::Double if is_avro => Value::Double(number::parse(cell)?),
        DataType::Int { bytes: 8, unsigned: true } => Value::Unsigned(number::parse(cell)?),
        _ if is_counted && !is_avro && has_no_sign(data_type) => {
            Value::Unsigned(bits_of(data_type, cell)?.cast_unsigned())
        }
        _ if is_counted => Value::Long(bits_of(data_type, cell)?),
        _ => Value::Text(text()?),
    })
}
