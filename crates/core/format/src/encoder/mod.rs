//! Turns a sink's deliveries into messages, in the format that its settings choose.

mod changefeed;
mod draft;
mod workers;

use std::sync::{Arc, Weak};

use rowyard_connector::{Error, ErrorKind, now_millis};
use rowyard_model::{
    Cell, ChangeDelivery, Content, Data, Delivered, Image, ImageSide, Message, MessageFormat,
    Operation, Provenance, Record, RecordDelivery, Row, RowConverter, RowList, Rows, TableName,
    TableSchema,
};

use crate::error::{FormatError, Result};
use crate::excluded::ExcludedChanges;
use crate::format::{Format, Notice};
use crate::key_only::{self, KeyOnly};
use crate::options::Options;
use crate::output::Outgoing;
use crate::pool::Pool;
use crate::records::RecordFormat;
use crate::settings::{FormatSettings, FormatStyle};
use crate::ticdc::flat::SchemaIds;
use crate::{canal, debezium, ticdc};

/// One message, borrowed from the encoder or from the event.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Encoded<'a> {
    /// The final key.
    pub key: Option<&'a [u8]>,
    /// `None` for a tombstone in the raw format, and for a delete in flat-avro.
    pub value: Option<&'a [u8]>,
    /// A message with the same key and partition and no value is to follow.
    pub tombstone: bool,
}

/// Turns deliveries into messages.
pub struct Encoder {
    options: Options,
    format: Box<dyn Format>,
    /// The format again, if it takes records as they are.
    records: Option<RecordFormat>,
    key_only: KeyOnly,
    excluded: ExcludedChanges,
    converter: RowConverter,
    /// Empty unless the format changes the key.
    key: Vec<u8>,
    value: Vec<u8>,
    /// The batch of the last row, and the time at which it was first seen.
    batch: Weak<Rows>,
    now: u64,
    /// The row of that batch that `value` holds, for its next target.
    last: Option<(u32, Operation)>,
    last_schema: Weak<TableSchema>,
    /// Some row has had two targets. Until then `last_schema` is not worth its reference counts.
    fans_out: bool,
    pool: Pool,
}

impl Encoder {
    /// For messages with keys. `tombstones` overrides the format's habit.
    pub fn for_topics(settings: &FormatSettings, tombstones: Option<bool>) -> Self {
        Self::new(settings, Options::new(settings, false, tombstones), None)
    }

    /// For values alone, each on one line.
    pub fn for_lines(settings: &FormatSettings) -> Self {
        Self::new(settings, Options::new(settings, true, None), None)
    }

    fn new(
        settings: &FormatSettings,
        options: Options,
        registry: Option<Box<dyn SchemaIds>>,
    ) -> Self {
        let records = match (options.format, options.style) {
            (MessageFormat::Opencdc, _) => Some(RecordFormat::Opencdc),
            (MessageFormat::Raw, _) => Some(RecordFormat::Raw),
            (_, Some(FormatStyle::Conduit)) => {
                Some(RecordFormat::Conduit(debezium::ConduitNames::of(settings).into()))
            }
            _ => None,
        };
        Self {
            options,
            format: match (records.clone(), options.format) {
                (Some(records), _) => Box::new(records),
                (_, MessageFormat::CanalJson) => Box::new(canal::Writer::new(options)),
                (_, MessageFormat::OpenProtocol) => Box::new(ticdc::open::Writer::new(options)),
                (_, MessageFormat::Simple | MessageFormat::SimpleAvro) => {
                    Box::new(ticdc::simple::Writer::new(options))
                }
                (_, MessageFormat::FlatAvro) => {
                    Box::new(ticdc::flat::Writer::new(options, registry))
                }
                _ if settings.is_ticdcs_debezium() => {
                    Box::new(ticdc::debezium::Writer::new(options))
                }
                _ => Box::new(debezium::Writer::new(options)),
            },
            records,
            key_only: KeyOnly::default(),
            excluded: ExcludedChanges::new(settings),
            converter: RowConverter::default(),
            key: Vec::new(),
            value: Vec::new(),
            batch: Weak::new(),
            now: 0,
            last: None,
            last_schema: Weak::new(),
            fans_out: false,
            pool: Pool::default(),
        }
    }

    /// Readies the format for a batch, before any of its messages. A retryable error goes to
    /// `retry`, with the attempt's number; any error that is returned ends the run.
    pub fn bind(
        &mut self,
        contents: &[Content],
        retry: impl Fn(Error, u32) -> Result<(), Error>,
    ) -> Result<(), Error> {
        for content in contents {
            let Content::Rows(list) = content else { continue };
            for stream in list.streams() {
                let mut attempt = 0;
                while let Err(error) = self.format.bind(stream) {
                    match error.table(&stream.table) {
                        error if error.kind() == ErrorKind::Retryable => retry(error, attempt)?,
                        error => return Err(error),
                    }
                    attempt = attempt.saturating_add(1);
                }
            }
        }
        Ok(())
    }

    /// Reads the clock once for each batch.
    #[inline]
    fn meet(&mut self, list: &RowList) {
        if self.batch.as_ptr() != Arc::as_ptr(&list.rows) {
            (self.batch, self.now, self.last) = (Arc::downgrade(&list.rows), now_millis(), None);
        }
    }

    /// The message for a row of `list`.
    pub fn row<'a>(&'a mut self, list: &RowList, row: &Delivered<'a>) -> Result<Encoded<'a>> {
        self.meet(list);
        let outgoing = self.outgoing(row);
        self.write_key(&outgoing, row.key)?;
        if row.verbatim && !self.options.rewrites(row.operation) {
            let value = self.forward(row.row.message(), Some(row.row.schema()));
            if value.is_some() {
                return Ok(self.message(row.key, value, row.operation));
            }
        }
        // A schema's id may differ by topic.
        let is_reusable = has_source_images(row) && self.options.format != MessageFormat::FlatAvro;
        let this = is_reusable.then_some((row.index, row.operation));
        let is_same_schema = self.last_schema.as_ptr() == Arc::as_ptr(outgoing.schema);
        let is_same_row = this.is_some() && self.last == this;
        self.fans_out |= is_same_row;
        let is_encoded = is_same_row && is_same_schema;
        let has_value = is_encoded || self.write_value(&outgoing)?;
        self.last = this.filter(|_| has_value);
        if self.fans_out && !is_same_schema {
            self.last_schema = Arc::downgrade(outgoing.schema);
        }
        Ok(self.message(row.key, has_value.then_some(&self.value), row.operation))
    }

    /// The message for a record.
    pub fn record<'a>(&'a mut self, delivery: &'a RecordDelivery) -> Result<Encoded<'a>> {
        let (record, key) = (&delivery.record.event, delivery.key.as_deref());
        let original = delivery.record.message().filter(|_| delivery.verbatim);
        let has_value = match self.records.clone() {
            Some(format) => {
                self.key.clear();
                format.write_key(key, &mut self.key);
                if let Some(cut) = key_only::cut_record(record, &self.options) {
                    let has_value = format.write(&cut, self.fresh_value());
                    return Ok(self.message(key, has_value.then_some(&self.value), cut.operation));
                }
                if let Some(value) = self.forward(original, None) {
                    return Ok(self.message(key, Some(value), record.operation));
                }
                format.write(record, self.fresh_value())
            }
            None => self.write_as_row(delivery)?,
        };
        Ok(self.message(key, has_value.then_some(&self.value), record.operation))
    }

    /// The message for a schema change, if the rules ask for one and the format has one.
    pub fn change<'a>(&'a mut self, delivery: &'a ChangeDelivery) -> Option<Encoded<'a>> {
        delivery.partition_choice.filter(|_| !self.excluded.covers(&delivery.change.event))?;
        let message = delivery.change.message();
        let original = message.filter(|_| delivery.verbatim);
        if let Some(value) = self.forward(original, None) {
            return Some(Encoded { key: message?.key, value: Some(value), tombstone: false });
        }
        self.fresh_value();
        let has_value = self.format.change(delivery, now_millis(), &mut self.value);
        has_value.then(|| self.notice(Some(Notice::Change(delivery))))
    }

    /// The message for a watermark, if the format has one.
    pub fn watermark(&mut self, commit_ts: u64) -> Option<Encoded<'_>> {
        self.fresh_value();
        let has_value = self.format.watermark(commit_ts, now_millis(), &mut self.value);
        has_value.then(|| self.notice(Some(Notice::Watermark(commit_ts))))
    }

    /// The message whose value has just been written.
    fn notice(&mut self, notice: Option<Notice<'_>>) -> Encoded<'_> {
        self.compress();
        self.key.clear();
        notice.into_iter().for_each(|notice| self.format.notice_key(notice, &mut self.key));
        let key = Some(&self.key[..]).filter(|key| !key.is_empty());
        Encoded { key, value: Some(&self.value), tombstone: false }
    }

    /// The bytes of an unchanged event's message, if they can stand for what would be written.
    #[inline]
    fn forward<'a>(
        &mut self,
        message: Option<Message<'a>>,
        schema: Option<&Arc<TableSchema>>,
    ) -> Option<&'a [u8]> {
        let message = message.filter(|_| self.options.ticdc.value_compression.is_none());
        let (value, format) = message.and_then(|message| message.value.zip(message.format))?;
        let breaks_lines =
            || self.options.is_lines && memchr::memchr2(b'\n', b'\r', value).is_some();
        (self.format.can_forward((value, format), schema) && !breaks_lines()).then_some(value)
    }

    #[inline]
    fn outgoing<'a>(&self, row: &Delivered<'a>) -> Outgoing<'a> {
        Outgoing {
            schema: &row.stream.schema,
            operation: row.operation,
            before: row.before,
            after: row.after,
            origin: row.row,
            stream: Some(row.stream),
            source: &row.stream.source,
            now: self.now,
            has_schemas: self
                .options
                .has_schemas(row.row.message().and_then(|message| message.format)),
            was_record: false,
            was_too_large: false,
            claim: None,
        }
    }

    #[inline]
    fn fresh_value(&mut self) -> &mut Vec<u8> {
        self.last = None;
        self.value.clear();
        &mut self.value
    }

    #[inline]
    fn write_key(&mut self, row: &Outgoing<'_>, key: Option<&[u8]>) -> Result<()> {
        self.key.clear();
        let key = key.or(self.options.has_own_keys.then_some(&[]));
        key.map_or(Ok(()), |key| self.format.key(row, key, &mut self.key))
    }

    #[inline]
    fn write_value(&mut self, row: &Outgoing<'_>) -> Result<bool> {
        self.fresh_value();
        let is_cut = row.was_too_large
            || self.options.key_only_deletes && row.operation == Operation::Delete;
        let has_value = match is_cut.then(|| self.key_only.cut(row)).flatten() {
            None if row.was_too_large => Err(FormatError::new(
                format!(
                    "{} has no key to send in place of a row that is too large",
                    row.schema.name
                ),
                "raise the topic's size limit, or give the route a key",
            )),
            cut => self.format.row(cut.as_ref().unwrap_or(row), &mut self.value),
        }?;
        self.compress();
        Ok(has_value)
    }

    /// The record as the last row of a batch of its own.
    fn as_rows(&mut self, delivery: &RecordDelivery, record: &Record) -> Result<Rows> {
        let mut rows = Rows::default();
        let table = Some(record.table()).filter(|table| !table.is_schema());
        let table = table.unwrap_or_else(|| TableName::new("", &*delivery.target));
        rows.begin(delivery.record.source_info.borrowed());
        // A key such as a line number names no column, but it can still be the message's key.
        let keyless =
            record.key.members().is_none().then(|| Record { key: Data::Null, ..record.clone() });
        let push = |converter: &mut RowConverter, rows: &mut Rows| {
            let pushed = converter.push(&table, keyless.as_ref().unwrap_or(record), 0, rows);
            pushed.map_err(|error| no_row(error.to_string()))
        };
        push(&mut self.converter, &mut rows)?;
        // A reader would take the fields that only earlier records had for values held back.
        if rows.get(0).is_some_and(is_partial_insert) {
            push(&mut RowConverter::default(), &mut rows)?;
        }
        Ok(rows)
    }

    fn write_as_row(&mut self, delivery: &RecordDelivery) -> Result<bool> {
        let record = &delivery.record.event;
        let rows = self.as_rows(delivery, record)?;
        let outgoing = self.outgoing_record(record, &rows)?;
        // A key's bytes must never change, and a record's has the schema of its guessed types.
        let guessed = (outgoing.has_schemas && record.provenance.table().is_some())
            .then(|| Record { provenance: Provenance::default(), ..record.clone() })
            .map(|untyped| self.as_rows(delivery, &untyped))
            .transpose()?;
        let keyed = guessed.as_ref().map(|rows| self.outgoing_record(record, rows)).transpose()?;
        self.write_key(&keyed.unwrap_or(outgoing), delivery.key.as_deref())?;
        self.write_value(&outgoing)
    }

    fn outgoing_record<'a>(&self, record: &Record, rows: &'a Rows) -> Result<Outgoing<'a>> {
        let row = rows.iter().next_back();
        let row = row.ok_or_else(|| no_row("the record has no row".to_owned()))?;
        Ok(Outgoing {
            schema: row.schema(),
            operation: row.operation(),
            before: row.before(),
            after: row.after(),
            origin: row,
            stream: None,
            source: "",
            now: now_millis(),
            has_schemas: self.options.has_schemas(None),
            was_record: record.provenance.unsent(ImageSide::After).next().is_none(),
            was_too_large: false,
            claim: None,
        })
    }

    #[inline]
    fn message<'a>(
        &'a self,
        key: Option<&'a [u8]>,
        value: Option<&'a [u8]>,
        operation: Operation,
    ) -> Encoded<'a> {
        Encoded {
            key: match self.key.is_empty() {
                true => key.filter(|_| !self.options.has_own_keys),
                false => Some(&self.key),
            },
            value,
            tombstone: self.options.tombstones && operation == Operation::Delete && key.is_some(),
        }
    }
}

/// Whether no step made the images, so that the row's index says what they hold.
#[inline]
fn has_source_images(row: &Delivered<'_>) -> bool {
    let is_source = |image: Option<Image<'_>>, source: Option<Image<'_>>| {
        image.is_none_or(|image| source.is_some_and(|source| source.is_same(&image)))
    };
    is_source(row.before, row.row.before()) && is_source(row.after, row.row.after())
}

fn no_row(cause: String) -> FormatError {
    FormatError::new(cause, "set the sink's `format` to `opencdc` or `raw`")
}

fn is_partial_insert(row: Row<'_>) -> bool {
    !row.operation().has_before()
        && row.after().is_some_and(|after| after.cells().any(|cell| cell == Cell::Unknown))
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use rowyard_model::Stream;

    use super::*;

    /// Its registry gives these errors, the last first.
    struct Registered(Vec<Error>);

    impl Format for Registered {
        fn bind(&mut self, _: &Stream) -> Result<(), Error> {
            self.0.pop().map_or(Ok(()), Err)
        }

        fn can_forward(&mut self, _: (&[u8], MessageFormat), _: Option<&Arc<TableSchema>>) -> bool {
            false
        }

        fn row(&mut self, _: &Outgoing<'_>, _: &mut Vec<u8>) -> Result<bool> {
            Ok(false)
        }
    }

    #[test]
    fn an_outage_while_binding_is_retried_and_a_refusal_names_its_table() {
        let mut list = RowList::default();
        list.stream_slot(&Arc::new(Stream {
            table: TableName::new("s", "t"),
            ..Stream::default()
        }));
        let (contents, attempts) = ([Content::Rows(list)], RefCell::new(Vec::new()));
        let bind = |errors| {
            let mut encoder = Encoder::for_lines(&FormatSettings::default());
            encoder.format = Box::new(Registered(errors));
            encoder.bind(&contents, |_, attempt| {
                attempts.borrow_mut().push(attempt);
                Ok(())
            })
        };
        bind(vec![Error::retryable("down"); 2]).unwrap();
        let refusal = bind(vec![Error::fatal("incompatible")]).unwrap_err();
        assert_eq!(refusal.to_string(), "table s.t: incompatible");
        assert_eq!(*attempts.borrow(), [0, 1]);
    }
}
