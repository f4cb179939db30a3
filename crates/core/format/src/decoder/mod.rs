mod changefeed;

use std::sync::Arc;

use rowyard_model::json::{Kind, Slice};
use rowyard_model::{
    BATCH_BYTES, Events, Message, MessageFormat, Record, Rows, SourceInfo, Sourced,
};

use crate::claim::Claims;
use crate::compression::ValueCompression;
use crate::envelope::{Envelope, Known, Objects};
use crate::error::{FormatError, Result};
use crate::input::{Decoded, Input, Original, not_text};
use crate::registered::{RegisteredSchema, Translated, Translator};
use crate::ticdc::{flat, open, simple};
use crate::wanted::Wanted;
use crate::zone::WriterZone;
use crate::{canal, debezium, not_lines, opencdc, raw};

/// About what a record takes beyond its message and the copy of that in its fields.
const RECORD_OVERHEAD: usize = 512;

/// Turns messages into events, in source order.
///
/// [`push`](Self::push) and [`take`](Self::take) both return the events of whole messages. The
/// source gives its progress to the last of them, and none to the others.
#[derive(Default)]
pub struct Decoder {
    format: Option<MessageFormat>,
    reads_lines: bool,
    objects: Objects,
    canal: canal::Reader,
    debezium: debezium::Reader,
    translator: Translator,
    open: open::Reader,
    simple: simple::Reader,
    flat: flat::Reader,
    zone: Option<WriterZone>,
    compression: Option<ValueCompression>,
    claims: Claims,
    is_broadcast: bool,
    // Between calls, at most one of these three holds anything.
    rows: Rows,
    records: Vec<Sourced<Record>>,
    alone: Vec<Events>,
    record_bytes: usize,
}

impl Decoder {
    /// For Kafka messages, whose topic is [`SourceInfo::log`]. `None` detects each message's
    /// format.
    pub fn for_topics(format: Option<MessageFormat>) -> Self {
        Self { format, ..Self::default() }
    }

    /// For the lines of the file [`SourceInfo::log`], numbered by [`SourceInfo::offset`].
    pub fn for_lines(format: Option<MessageFormat>) -> Self {
        Self { format, reads_lines: true, ..Self::default() }
    }

    /// Takes TIMESTAMP values that name no zone to be in this one.
    #[must_use]
    pub fn in_zone(self, zone: Option<WriterZone>) -> Self {
        Self { zone, ..self }
    }

    /// The ids of the schemas that must be [learnt](Self::learn) before this message is pushed.
    #[inline]
    pub fn missing_schemas(&self, message: Message<'_>) -> impl Iterator<Item = u32> + use<> {
        let ids = match self.format {
            Some(MessageFormat::Avro | MessageFormat::Protobuf) => self.translator.missing(message),
            Some(MessageFormat::FlatAvro) => self.flat.missing(message),
            _ => [None; 2],
        };
        ids.into_iter().flatten()
    }

    /// Takes a schema from the registry. A message whose schema is not learnt is unreadable.
    pub fn learn(&mut self, id: u32, schema: Arc<RegisteredSchema>) {
        self.flat.learn(id, &schema);
        self.translator.learn(id, schema);
    }

    /// Reads one message. Returns the events of *earlier* messages if this one cannot join them.
    #[must_use]
    pub fn push(&mut self, source_info: SourceInfo<&str>, message: Message<'_>) -> Vec<Events> {
        self.try_push(source_info, message)
            .unwrap_or_else(|wanted| self.give_up(wanted, source_info, message))
    }

    /// As [`push`](Self::push), for a source that can get what a message wants and try again. On an
    /// error, nothing of the message has been taken.
    pub fn try_push(
        &mut self,
        source_info: SourceInfo<&str>,
        message: Message<'_>,
    ) -> Result<Vec<Events>, Wanted> {
        let rows_before = self.rows.len();
        self.is_broadcast = false;
        let decoded = self.decode(source_info, message);
        // Rows that join rows, as nearly all do, leave nothing else to settle.
        if matches!(decoded, Ok(Decoded::Rows)) && rows_before > 0 && self.claims.0.is_empty() {
            return Ok(Vec::new());
        }
        let decoded = decoded.unwrap_or_else(|error| unreadable(&error, source_info, message));
        if !matches!(decoded, Decoded::Rows) {
            self.rows.truncate(rows_before);
        }
        if self.rows.is_empty() && self.rows.bytes() > 0 {
            self.rows = Rows::default();
        }
        match decoded {
            Decoded::Wants(wanted) => Err(wanted),
            decoded => Ok(self.add(decoded, message)),
        }
    }

    /// Makes an unreadable event of a message that cannot get what it wants.
    #[must_use]
    pub fn give_up(
        &mut self,
        wanted: Wanted,
        source_info: SourceInfo<&str>,
        message: Message<'_>,
    ) -> Vec<Events> {
        self.add(unreadable(&wanted.error(), source_info, message), message)
    }

    #[inline]
    fn add(&mut self, decoded: Decoded, message: Message<'_>) -> Vec<Events> {
        if !self.claims.0.is_empty() {
            self.claims.0.clear();
        }
        let mut earlier = Vec::new();
        match decoded {
            Decoded::Nothing | Decoded::Wants(_) => {}
            Decoded::Rows => {
                earlier = std::mem::take(&mut self.alone);
                earlier.extend(self.take_records());
            }
            Decoded::Record(record) => {
                if self.records.is_empty() {
                    earlier = self.take();
                }
                self.record_bytes += RECORD_OVERHEAD + 2 * message.value.map_or(0, <[u8]>::len);
                self.records.push(*record);
            }
            Decoded::Alone(events) => {
                earlier = self.take();
                self.alone = events;
            }
        }
        earlier
    }

    /// The memory that the waiting rows or records use.
    pub fn bytes(&self) -> usize {
        self.rows.bytes() + self.record_bytes
    }

    /// Whether it is time to [`take`](Self::take): the batch is full, or nothing can join it.
    pub fn is_due(&self) -> bool {
        let limit = if self.debezium.may_continue() { 2 * BATCH_BYTES } else { BATCH_BYTES };
        !self.alone.is_empty() || self.bytes() >= limit
    }

    /// The events of every message so far.
    pub fn take(&mut self) -> Vec<Events> {
        let mut events = std::mem::take(&mut self.alone);
        events.extend(self.take_records());
        events.extend((!self.rows.is_empty()).then(|| Events::Rows(self.rows.take())));
        events
    }

    #[inline]
    fn take_records(&mut self) -> Option<Events> {
        self.record_bytes = 0;
        (!self.records.is_empty()).then(|| Events::Records(std::mem::take(&mut self.records)))
    }

    fn decode(&mut self, source_info: SourceInfo<&str>, message: Message<'_>) -> Result<Decoded> {
        let record = match (self.format, self.reads_lines) {
            (Some(MessageFormat::Raw), true) => raw::read_line(source_info, message.value),
            (Some(MessageFormat::Raw), false) => raw::read_message(source_info, message),
            (Some(format @ (MessageFormat::Avro | MessageFormat::Protobuf)), _) => {
                return self.decode_registered(format, source_info, message);
            }
            (_, true) => {
                let explain = |error| message.value.and_then(not_lines).unwrap_or(error);
                return self.decode_json(source_info, message, None).map_err(explain);
            }
            (_, false) => return self.decode_message(source_info, message),
        };
        Ok(sourced(record, source_info, message, MessageFormat::Raw))
    }

    fn decode_registered(
        &mut self,
        format: MessageFormat,
        source_info: SourceInfo<&str>,
        message: Message<'_>,
    ) -> Result<Decoded> {
        if self.flat.knows(message.value) {
            return Err(FormatError::new(
                "the message is a row of TiCDC's, whose deletes this format would pass over",
                "set the source's `format: flat-avro`",
            ));
        }
        let Some(Translated { key, value, schema }) = self.translator.translate(format, message)?
        else {
            return Ok(Decoded::Nothing);
        };
        let mut envelope = Envelope { text: value, ..Envelope::default() };
        let known = Remembered { canal: &self.canal, debezium: &self.debezium, topic: None };
        envelope.scan(&mut self.objects, &known)?;
        let input = Input {
            source_info,
            message: Message { key, value: Some(value.as_bytes()), ..message },
            topic: source_info.log,
            envelope: &envelope,
            objects: &self.objects,
            original: Some(Original { message: Message { format: None, ..message }, schema }),
            zone: None,
        };
        self.debezium.read(&input, &mut self.rows)
    }

    /// Without a topic, the message is a line, which may hold a message with its topic and key.
    fn decode_json(
        &mut self,
        source_info: SourceInfo<&str>,
        message: Message<'_>,
        topic: Option<&str>,
    ) -> Result<Decoded> {
        let value = message.value.unwrap_or_default();
        if value.trim_ascii_start().is_empty() {
            return Ok(Decoded::Nothing);
        }
        if let Some(format @ (MessageFormat::Simple | MessageFormat::SimpleAvro)) =
            self.format.or_else(|| simple::detect(value))
        {
            return self.decode_simple(format, source_info, message);
        }
        if value.starts_with(&[0]) && topic.is_some() {
            return Err(FormatError::new(
                "the message starts with a zero, as those with a schema in a registry do",
                "give the source a `registry`, and `format: avro`, `flat-avro` or `protobuf`",
            ));
        }
        let text = simdutf8::basic::from_utf8(value).map_err(|_| not_text(value))?;
        let zone = self.zone.as_ref();
        if self.canal.read_familiar(source_info, (message, text), zone, &mut self.rows)? {
            return Ok(Decoded::Rows);
        }
        let mut envelope = Envelope { text, ..Envelope::default() };
        let known = Remembered { canal: &self.canal, debezium: &self.debezium, topic };
        envelope.scan(&mut self.objects, &known)?;
        let detected = envelope.format();
        if let (None, None, Some(_), Some(value)) =
            (topic, detected, envelope.topic, envelope.value)
        {
            let part = |part: Slice| (part.kind != Kind::Null).then(|| part.text(text));
            let (key, value) = (envelope.key.and_then(part), part(value));
            let key = key.as_deref().map(str::as_bytes);
            let message = Message { key, value: value.as_deref().map(str::as_bytes), ..message };
            return self.decode_json(source_info, message, Some(&envelope.string(envelope.topic)));
        }
        let topic = topic.unwrap_or_default();
        let (envelope, objects) = (&envelope, &self.objects);
        let input = Input { source_info, message, topic, envelope, objects, original: None, zone };
        match self.format.or(detected) {
            Some(MessageFormat::CanalJson) => self.canal.read(&input, &mut self.rows),
            Some(MessageFormat::DebeziumJson | MessageFormat::DebeziumJsonWithSchema) => {
                self.is_broadcast = envelope.ddl.is_some() && input.tidb_commit_ts().is_some();
                self.debezium.read(&input, &mut self.rows)
            }
            Some(MessageFormat::Opencdc) => {
                Ok(sourced(opencdc::read(text)?, source_info, message, MessageFormat::Opencdc))
            }
            None if envelope.kind.is_some() && simple::has_build_time(value) => {
                self.decode_simple(MessageFormat::Simple, source_info, message)
            }
            _ => Err(FormatError::new(
                "the message is not canal-json, Debezium JSON or OpenCDC",
                "set the source's `format: raw` to pass on other messages",
            )),
        }
    }
}

#[cold]
fn unreadable(error: &FormatError, source_info: SourceInfo<&str>, message: Message<'_>) -> Decoded {
    let unreadable = Sourced::with_message(error.to_string(), source_info.owned(), message);
    Decoded::Alone(vec![Events::Unreadable(Box::new(unreadable))])
}

fn sourced(
    record: Record,
    source_info: SourceInfo<&str>,
    message: Message<'_>,
    format: MessageFormat,
) -> Decoded {
    let message = Message { format: Some(format), ..message };
    Decoded::Record(Box::new(Sourced::with_message(record, source_info.owned(), message)))
}

struct Remembered<'a> {
    canal: &'a canal::Reader,
    debezium: &'a debezium::Reader,
    topic: Option<&'a str>,
}

impl Known for Remembered<'_> {
    #[inline]
    fn types(&self, database: &str, table: &str) -> Option<(&str, &str)> {
        self.canal.types(database, table)
    }

    fn schema(&self) -> Option<&str> {
        self.debezium.last_schema(self.topic.unwrap_or_default())
    }
}
