use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use foldhash::HashMap;
use rowyard_model::{DataType, Events, ImageSide, MessageFormat, Operation, Rows, TableName};

use super::{Definition, Event, Row, Value, Values, avro, json};
use crate::by_table::recall;
use crate::claim;
use crate::error::{FormatError, Result};
use crate::input::{Decoded, only_a_key};
use crate::output::Append;
use crate::ticdc::Incoming;
use crate::ticdc::images::{Images, Table, no_column, write_cell};
use crate::tidb_types::has_no_sign;
use crate::wanted::Wanted;
use crate::zone::WriterZone;

/// Begins the keys of definitions in a source's state.
const STATE_PREFIX: &str = "simple-schema/";
/// A changefeed that restarts may repeat rows from before a few schema changes.
const KEPT_VERSIONS: usize = 16;

#[derive(Default)]
pub(crate) struct Reader {
    /// By schema and table, the one learnt last at the end.
    tables: HashMap<String, HashMap<String, Vec<Version>>>,
    /// The changes to the state that have not been taken yet.
    learnt: Vec<(String, Option<String>)>,
    images: Images,
    /// The last `location` of a TIMESTAMP, and its zone.
    location: Option<(String, Option<WriterZone>)>,
}

struct Version {
    definition: Definition,
    /// For each set of columns that its rows have had.
    tables: Vec<Table>,
}

fn parse(format: MessageFormat, value: &[u8]) -> Result<Event<'_>> {
    if format == MessageFormat::SimpleAvro { avro::read(value) } else { json::read(value) }
}

fn state_key(Definition { schema, table, version, .. }: &Definition) -> String {
    format!("{STATE_PREFIX}{}", serde_json::json!([schema, table, version]))
}

impl Reader {
    pub fn read(
        &mut self,
        format: MessageFormat,
        incoming: Incoming<'_>,
        rows: &mut Rows,
    ) -> Result<Decoded> {
        let event = parse(format, incoming.message.value.unwrap_or_default())?;
        self.learn_from(&event);
        match &event {
            Event::Bootstrap(table) => self.forget_long_before(table),
            Event::Statement(it) => it.after.iter().for_each(|it| self.forget_long_before(it)),
            Event::Watermark { .. } | Event::Row(_) => {}
        }
        match event {
            Event::Watermark { commit_ts } => {
                Ok(Decoded::Alone(vec![Events::Watermark(commit_ts)]))
            }
            Event::Bootstrap(_) => Ok(Decoded::Nothing),
            Event::Statement(statement) => {
                let table = statement.after.as_ref().or(statement.before.as_ref());
                let name = table.map_or_else(TableName::default, Definition::name);
                Ok(incoming.statement(statement.commit_ts, &name, &statement.sql, &statement.kind))
            }
            Event::Row(row) => self.read_row(&row, incoming, rows),
        }
    }

    /// Learns the tables that a message describes, and says whether any was new.
    pub fn scout(&mut self, format: MessageFormat, value: &[u8]) -> bool {
        let describes_a_table = match format {
            MessageFormat::SimpleAvro => avro::describes_a_table(value),
            _ => memchr::memmem::find(value, br#"ableSchema""#).is_some(),
        };
        describes_a_table && parse(format, value).is_ok_and(|event| self.learn_from(&event))
    }

    pub fn restore(&mut self, key: &str, value: &str) {
        let text = key.starts_with(STATE_PREFIX).then_some(value);
        // One that cannot be read is waited for, like any that is missing.
        if let Some(definition) = text.and_then(|text| serde_json::from_str(text).ok()) {
            self.learn(&definition);
            self.learnt.pop();
        }
    }

    pub fn take_learnt(&mut self) -> Vec<(String, Option<String>)> {
        std::mem::take(&mut self.learnt)
    }

    fn learn_from(&mut self, event: &Event<'_>) -> bool {
        let before = self.learnt.len();
        match event {
            Event::Bootstrap(table) => self.learn(table),
            Event::Statement(it) => it.before.iter().chain(&it.after).for_each(|it| self.learn(it)),
            Event::Watermark { .. } | Event::Row(_) => {}
        }
        self.learnt.len() > before
    }

    /// Only a version that reading has reached displaces others. One that was scouted may be far
    /// ahead of rows that still wait.
    fn forget_long_before(&mut self, reached: &Definition) {
        let tables = self.tables.get_mut(&reached.schema);
        let Some(versions) = tables.and_then(|it| it.get_mut(&reached.table)) else { return };
        let at = versions.iter().position(|known| known.definition == *reached).unwrap_or(0);
        let old = versions.drain(..(at + 1).saturating_sub(KEPT_VERSIONS));
        self.learnt.extend(old.map(|version| (state_key(&version.definition), None)));
    }

    fn learn(&mut self, definition: &Definition) {
        if definition.columns.is_empty() {
            return;
        }
        let tables = self.tables.entry(definition.schema.clone()).or_default();
        let versions = tables.entry(definition.table.clone()).or_default();
        if versions.iter().any(|known| known.definition == *definition) {
            return;
        }
        versions.retain(|known| known.definition.version != definition.version);
        versions.push(Version { definition: definition.clone(), tables: Vec::new() });
        self.learnt.push((state_key(definition), serde_json::to_string(definition).ok()));
    }

    fn read_row(
        &mut self,
        row: &Row<'_>,
        incoming: Incoming<'_>,
        rows: &mut Rows,
    ) -> Result<Decoded> {
        if let Some(location) = row.claim.as_ref().filter(|location| !location.is_empty()) {
            return Ok(Decoded::Wants(Wanted::Claim(claim::file_name(location)?)));
        }
        if row.is_key_only {
            return Err(only_a_key());
        }
        let old = row.old.as_ref().filter(|_| row.operation.has_before());
        let data = row.data.as_ref().filter(|_| row.operation.has_after());
        let Some(main) = (if row.operation.has_after() { data } else { old }) else {
            return Err(FormatError::malformed("a row change has no `data`, or a delete no `old`"));
        };
        let versions = self.tables.get_mut(&*row.database).and_then(|it| it.get_mut(&*row.table));
        let is_its = |known: &&mut Version| known.definition.version == row.version;
        let Some(Version { definition, tables }) = versions.into_iter().flatten().rfind(is_its)
        else {
            let what = format!("version {} of {}.{}", row.version, row.database, row.table);
            return Ok(Decoded::Wants(Wanted::Schema(what)));
        };
        // Only a delete may leave columns out.
        let fits = |table: &Table| {
            let has = |(name, _): &(Cow<'_, str>, _)| table.find(0, |own| own == name).is_some();
            let width = table.schema().columns.len();
            width == definition.columns.len() && width == main.len()
                || (width == main.len() || data.is_none()) && main.iter().all(has)
        };
        let table = recall(tables, fits, |_| -> Result<_> {
            let is_sent = |name: &str| main.iter().any(|(sent, _)| sent == name);
            Ok(Table::new(definition.table(is_sent)))
        })?;
        self.images.reset(table.schema());
        let mut cells = Cells { images: &mut self.images, location: &mut self.location, incoming };
        old.map_or(Ok(()), |old| cells.read(table, ImageSide::Before, old))?;
        data.map_or(Ok(()), |data| cells.read(table, ImageSide::After, data))?;
        if row.operation == Operation::Update && table.schema().key().is_empty() && old.is_none() {
            return Err(FormatError::malformed("an update of a table without a key has no `old`"));
        }
        rows.begin_message(incoming.at(row.commit_ts), incoming.message);
        table.push(&mut self.images, (row.operation, 0), rows)?;
        Ok(Decoded::Rows)
    }
}

struct Cells<'a> {
    images: &'a mut Images,
    location: &'a mut Option<(String, Option<WriterZone>)>,
    incoming: Incoming<'a>,
}

impl Cells<'_> {
    fn read(&mut self, table: &Table, side: ImageSide, values: &Values<'_>) -> Result<()> {
        let mut next = 0;
        for (name, value) in values {
            let column = (table.find(next, |own| own == name))
                .ok_or_else(|| no_column(table.schema(), name))?;
            next = column + 1;
            let zone = match value {
                Value::Null => {
                    self.images.set_null(side, column);
                    continue;
                }
                Value::Timestamp { location, .. } => {
                    zone_at(location, self.location, self.incoming)?
                }
                _ => self.incoming.zone,
            };
            self.images.set((table.schema(), side, column), |data_type, out| {
                write_value(value, data_type, zone, out)
            })?;
        }
        Ok(())
    }
}

/// Go calls the machine's own zone `Local`, and then only the source's setting can tell.
fn zone_at<'a>(
    location: &str,
    last: &'a mut Option<(String, Option<WriterZone>)>,
    incoming: Incoming<'a>,
) -> Result<Option<&'a WriterZone>> {
    if matches!(location, "Local" | "System" | "") {
        return Ok(incoming.zone);
    }
    if last.as_ref().is_none_or(|(name, _)| name != location) {
        let zone = WriterZone::find(location).or_else(|| incoming.zone.cloned().map(Some));
        let zone = zone.ok_or_else(|| {
            let cause = "a TIMESTAMP's `location` is no time zone that is known here";
            FormatError::new(cause, "set the source's `time-zone`")
        })?;
        *last = Some((location.to_owned(), zone));
    }
    Ok(last.as_ref().and_then(|(_, zone)| zone.as_ref()))
}

fn write_value(
    value: &Value<'_>,
    data_type: &DataType,
    zone: Option<&WriterZone>,
    out: &mut Vec<u8>,
) -> Option<()> {
    let is_real = matches!(data_type, DataType::Float | DataType::Double);
    let mut digits = itoa::Buffer::new();
    let text = match value {
        Value::Text(text) if data_type.is_binary() => return BASE64.decode_vec(&**text, out).ok(),
        Value::Bytes(bytes) if data_type.is_binary() => {
            out.put(bytes);
            return Some(());
        }
        Value::Float(number) => return is_real.then(|| rowyard_model::write_float(*number, out)),
        Value::Double(number) => return is_real.then(|| rowyard_model::write_double(*number, out)),
        Value::Bytes(bytes) => str::from_utf8(bytes).ok()?,
        Value::Long(number) if has_no_sign(data_type) => digits.format(number.cast_unsigned()),
        Value::Long(number) => digits.format(*number),
        Value::Unsigned(number) => digits.format(*number),
        Value::Text(text) | Value::Timestamp { value: text, .. } => text,
        Value::Null => return None,
    };
    write_cell(data_type, text, zone, out)
}
