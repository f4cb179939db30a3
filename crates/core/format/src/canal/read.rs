use std::sync::Arc;

use rowyard_model::json;
use rowyard_model::json::{Kind, Slice};
use rowyard_model::{
    Cell, DataType, Events, Message, MessageFormat, Operation, Rows, SharedPlans, SourceInfo,
    TableName, TableSchema,
};

use super::layout::{Images, RowLayout};
use super::table::{Declared, Reading, Version, key_names};
use crate::by_table::ByTable;
use crate::envelope::Member;
use crate::error::{FormatError, Result};
use crate::infer::{Guesses, Sample};
use crate::input::{Decoded, Input, arrange, bad_value, no_such, only_a_key, too_many_digits};
use crate::layouts::Layouts;
use crate::wanted::Wanted;
use crate::zone::WriterZone;
use crate::{claim, ddl};

#[derive(Default)]
pub(crate) struct Reader {
    tables: ByTable<Version>,
    shapes: SharedPlans<String, Declared>,
    guesses: Guesses,
    images: Images,
    layouts: Layouts<RowLayout>,
    /// What the last message had in its layout's gaps.
    values: Vec<Slice>,
}

/// What a row is made of, besides its images and its table.
#[derive(Clone, Copy)]
struct Origin<'a> {
    text: &'a str,
    zone: Option<&'a WriterZone>,
    operation: Operation,
    ordinal: u64,
}

/// One row of a message.
struct Change<'a> {
    input: &'a Input<'a>,
    operation: Operation,
    ordinal: u64,
    data: &'a [Member],
    old: Option<&'a [Member]>,
}

impl Reader {
    /// The `sqlType` and `mysqlType` of a table's last message.
    #[inline]
    pub fn types(&self, database: &str, table: &str) -> Option<(&str, &str)> {
        self.tables
            .latest(database, table)
            .map(|version| (&*version.shape.sql_type, &*version.shape.mysql_type))
    }

    /// Reads a message without parsing it, if its layout is known and its table has not changed.
    /// Otherwise it returns false, and has changed nothing.
    #[inline]
    pub fn read_familiar(
        &mut self,
        source_info: SourceInfo<&str>,
        (message, text): (Message<'_>, &str),
        zone: Option<&WriterZone>,
        rows: &mut Rows,
    ) -> Result<bool> {
        let Some(layout) = self.layouts.find(text, &mut self.values) else { return Ok(false) };
        let values = &self.values;
        let name =
            |gap: usize| text.get(values[gap].range()).filter(|_| values[gap].kind == Kind::String);
        let version = (name(layout.database).zip(name(layout.table)))
            .and_then(|(database, table)| self.tables.latest_mut(database, table))
            .filter(|it| Arc::ptr_eq(&it.shape, &layout.shape) || it.shape.is_like(&layout.shape));
        let Some(version) = version else { return Ok(false) };
        let number = |gap: Option<usize>| values[gap?].text(text).parse().ok();
        let commit_ts = (number(layout.commit_ts))
            .or_else(|| number(layout.es).map(SourceInfo::commit_ts_at))
            .unwrap_or(source_info.commit_ts);
        let format = zone.is_none().then_some(MessageFormat::CanalJson);
        rows.begin_message(SourceInfo { commit_ts, ..source_info }, Message { format, ..message });
        let images = &mut self.images;
        for (image, gaps) in [(&mut images.old, &layout.old), (&mut images.data, &layout.data)] {
            image.clear();
            image.extend(gaps.iter().map(|gap| gap.map(|gap| values[gap])));
        }
        version.follow_digits(&images.data, &images.old, text);
        let origin = Origin { text, zone, operation: layout.operation, ordinal: 0 };
        images.push(version.schema(), &version.shape.readings, origin, rows)?;
        Ok(true)
    }

    pub fn read(&mut self, input: &Input<'_>, rows: &mut Rows) -> Result<Decoded> {
        let envelope = input.envelope;
        let commit_ts = (envelope.number(input.member(input.envelope.tidb, "commitTs")))
            .or_else(|| envelope.number(envelope.es).map(SourceInfo::commit_ts_at));
        let source_info = SourceInfo {
            commit_ts: commit_ts.unwrap_or(input.source_info.commit_ts),
            ..input.source_info
        };
        let operation = match &*envelope.string(envelope.kind) {
            _ if envelope.flag(envelope.is_ddl) => return Ok(read_ddl(input, source_info)),
            "INSERT" => Operation::Insert,
            "UPDATE" => Operation::Update,
            "DELETE" => Operation::Delete,
            "INIT" => Operation::Snapshot,
            "TIDB_WATERMARK" => return read_watermark(input),
            // Alibaba's canal repeats the statement behind a row change.
            "QUERY" if envelope.data.is_none() => return Ok(Decoded::Nothing),
            "" => return Err(FormatError::malformed("the canal-json message has no `type`")),
            other => {
                return Err(FormatError::malformed(no_such("canal-json type", other)));
            }
        };
        if let Some(location) = input.member(envelope.tidb, "claimCheckLocation") {
            let name = claim::file_name(&location.text(envelope.text))?;
            return Ok(Decoded::Wants(Wanted::Claim(name)));
        }
        if envelope.flag(input.member(envelope.tidb, "onlyHandleKey")) {
            return Err(only_a_key());
        }
        let (Some(data), Some(_)) = (envelope.data.clone(), envelope.table) else {
            return Err(FormatError::malformed("a row change needs a `table`, and rows in `data`"));
        };
        let mut old =
            envelope.old.clone().filter(|old| operation == Operation::Update && !old.is_empty());
        if old.as_ref().is_some_and(|old| old.len() != data.len()) {
            return Err(FormatError::malformed("`old` and `data` have different numbers of rows"));
        }
        // In another zone, the message's times are not those of its rows.
        let can_stand_in = data.len() == 1 && input.zone.is_none();
        rows.begin_message(
            source_info,
            input.kept(can_stand_in.then_some(MessageFormat::CanalJson)),
        );
        for (ordinal, data) in (0..).zip(data) {
            let data = input.objects.get(data);
            let old = old.as_mut().and_then(Iterator::next).map(|old| input.objects.get(old));
            self.read_row(&Change { input, operation, ordinal, data, old }, rows)?;
        }
        Ok(Decoded::Rows)
    }

    fn read_row(&mut self, change: &Change<'_>, rows: &mut Rows) -> Result<()> {
        let envelope = change.input.envelope;
        let (database, table) =
            (envelope.string(envelope.database), envelope.string(envelope.table));
        let images = &mut self.images;
        let Change { input, operation, ordinal, .. } = *change;
        let origin = Origin { text: envelope.text, zone: input.zone, operation, ordinal };
        if envelope.mysql_type.is_none() {
            let sample = Sample {
                name: (&database, &table),
                text: envelope.text,
                key: &key_names(envelope)?,
                image: change.data,
                is_partial: change.operation == Operation::Delete,
                other: change.old.unwrap_or_default(),
            };
            return self.guesses.with(&sample, |schema| {
                images.arrange(schema, change)?;
                images.push(schema, &[], origin, rows)
            });
        }
        self.tables.with(
            (&database, &table),
            |version| version.shape.describes(envelope),
            |_| Version::new(envelope, &mut self.shapes),
            |version| {
                images.arrange(&version.shape.schema, change)?;
                version.follow_digits(&images.data, &images.old, envelope.text);
                images.push(version.schema(), &version.shape.readings, origin, rows)?;
                if envelope.data.as_ref().is_some_and(|data| data.len() == 1)
                    && self.layouts.wants(envelope.text)
                    && let Some((gaps, layout)) =
                        RowLayout::of(input, operation, &version.shape, images)
                {
                    self.layouts.learn(envelope.text, &gaps, layout);
                }
                Ok(())
            },
        )
    }
}

impl Images {
    #[inline]
    fn arrange(&mut self, schema: &TableSchema, change: &Change<'_>) -> Result<()> {
        let text = change.input.envelope.text;
        self.old.clear();
        if change.operation == Operation::Update {
            arrange(schema, change.old.unwrap_or_default(), text, &mut self.old)?;
        }
        arrange(schema, change.data, text, &mut self.data)?;
        // `old` leaves out what did not change, unless the message says that it is not known.
        let envelope = change.input.envelope;
        let is_partial = change.old.is_none() || envelope.flag(envelope.partial_old);
        for (position, (old, new)) in self.old.iter_mut().zip(&self.data).enumerate() {
            if old.is_none() && (!is_partial || schema.primary_key.contains(&position)) {
                *old = *new;
            }
        }
        Ok(())
    }

    #[inline]
    fn push(
        &self,
        schema: &Arc<TableSchema>,
        readings: &[Reading],
        Origin { text, zone, operation, ordinal }: Origin<'_>,
        rows: &mut Rows,
    ) -> Result<()> {
        let mut row = rows.row(schema, operation, ordinal);
        let is_plain = zone.is_none() && text.len() <= json::MAX_DIGITS;
        for image in [&self.old, &self.data] {
            for (position, (value, column)) in image.iter().zip(&schema.columns).enumerate() {
                let reading = readings.get(position).copied().unwrap_or(Reading::Text);
                match value {
                    None => row.push(Cell::Unknown),
                    Some(value)
                        if is_plain && value.kind == Kind::String && reading == Reading::Text =>
                    {
                        row.push_from_message(value.range())
                    }
                    Some(value)
                        if json::has_too_many_digits(value.bytes(text))
                            && column.data_type.is_number() =>
                    {
                        return Err(too_many_digits(schema, position));
                    }
                    Some(value)
                        if let Some(zone) = zone
                            && matches!(column.data_type, DataType::Timestamp { .. })
                            && value.is_string() =>
                    {
                        row.push_with(|out| zone.write_utc(value.bytes(text), out))
                            .ok_or_else(|| bad_value(schema, position))?
                    }
                    Some(value) => (reading.push(*value, text, &column.data_type, &mut row))
                        .ok_or_else(|| bad_value(schema, position))?,
                }
            }
        }
        Ok(row.finish()?)
    }
}

fn read_ddl(input: &Input<'_>, source_info: SourceInfo<&str>) -> Decoded {
    let envelope = input.envelope;
    let name = TableName::new(envelope.string(envelope.database), envelope.string(envelope.table));
    let changes = ddl::read(&envelope.string(envelope.sql), &name, &envelope.string(envelope.kind));
    ddl::events(changes, source_info, input, MessageFormat::CanalJson, false)
}

fn read_watermark(input: &Input<'_>) -> Result<Decoded> {
    let watermark = input.envelope.number(input.member(input.envelope.tidb, "watermarkTs"));
    let watermark = watermark
        .ok_or_else(|| FormatError::malformed("a watermark has no `_tidb.watermarkTs`"))?;
    Ok(Decoded::Alone(vec![Events::Watermark(watermark)]))
}
