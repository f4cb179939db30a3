//! An event that failed, and the dead letter that tells of it.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use rowyard_connector::{Error, Rejected, SinkBatch, SourceCapabilities, now_millis};
use rowyard_model::{
    COLLECTION, Cell, Data, Delivered, HEADER_PREFIX, Json, Message, Operation, Record, Row,
    SchemaChange, SourceInfo, Sourced, TableName,
};
use rowyard_route::internal::RuleSet;
use rowyard_schema::without_defaults;

use crate::{Letter, LetterOrigin, RowKey};

/// Shorter values occur in any text.
const SHORTEST_SECRET: usize = 3;
/// In characters, for a key in an error.
const LONGEST_KEY: usize = 200;
/// In characters, for a cause in the state.
const LONGEST_CAUSE: usize = 400;

pub struct Failed<'a> {
    pub source: &'a str,
    /// The sink that could not write it, if it got that far.
    pub sink: Option<&'a str>,
    pub table: Option<TableName>,
    pub source_info: SourceInfo<&'a str>,
    /// Its number among all of the pipeline's events.
    pub number: u64,
    message: Option<Message<'a>>,
    record: Option<Cow<'a, Record>>,
    statement: Option<String>,
    /// The row's key as JSON, without hidden columns.
    key: Option<String>,
    /// The row's hidden values, which a cause must not quote.
    secrets: Vec<&'a str>,
    /// Rules mask some of its values, so the message must not be shown.
    masked: bool,
    /// The change, if it is to a row whose key no rule hides.
    keyed: Option<Row<'a>>,
    /// It is one of its message's rows.
    is_row: bool,
}

impl<'a> Failed<'a> {
    fn new(
        source: &'a str,
        source_info: SourceInfo<&'a str>,
        message: Option<Message<'a>>,
        number: u64,
    ) -> Self {
        Self {
            source,
            sink: None,
            table: None,
            source_info,
            number,
            message,
            record: None,
            statement: None,
            key: None,
            secrets: Vec::new(),
            masked: false,
            keyed: None,
            is_row: false,
        }
    }

    pub fn unreadable(
        rules: &RuleSet,
        source: &'a str,
        event: &'a Sourced<String>,
        number: u64,
    ) -> Self {
        Self {
            masked: masks(rules, source, None),
            ..Self::new(source, event.source_info.borrowed(), event.message(), number)
        }
    }

    pub fn row(rules: &RuleSet, source: &'a str, row: Row<'a>, number: u64) -> Self {
        let schema = row.schema();
        let hides = hiding(rules, source, &schema.name);
        let hidden = schema.columns.iter().enumerate().filter(|(_, column)| hides(&column.name));
        let hidden: Vec<_> = hidden.map(|(position, _)| position).collect();
        let cells = [row.before(), row.after()].into_iter().flatten();
        let secrets = cells.flat_map(|image| hidden.iter().map(move |at| image.cell(*at)));
        let secrets = secrets.filter_map(|cell| match cell {
            Cell::Value(value) if value.len() >= SHORTEST_SECRET => str::from_utf8(value).ok(),
            _ => None,
        });
        let mut record = Record::from_row(row);
        if !hidden.is_empty() {
            record.metadata.retain(|name, _| !name.starts_with(HEADER_PREFIX));
            for data in [&mut record.key, &mut record.before, &mut record.after] {
                if let Data::Structured(Json::Object(members)) = data {
                    hidden.iter().for_each(|at| _ = members.remove(&schema.columns[*at].name));
                }
            }
        }
        Self {
            table: Some(schema.name.clone()),
            masked: !hidden.is_empty(),
            keyed: (!schema.key().iter().any(|at| hidden.contains(at))).then_some(row),
            is_row: true,
            key: key_text(&record),
            secrets: secrets.collect(),
            record: Some(Cow::Owned(record)),
            ..Self::new(source, row.source_info(), row.message(), number)
        }
    }

    pub fn record(
        rules: &RuleSet,
        source: &'a str,
        record: &'a Sourced<Record>,
        number: u64,
    ) -> Self {
        let table = record.event.table();
        let masked = masks(rules, source, Some(&table));
        Self {
            table: Some(table),
            masked,
            // A hidden field can be anywhere in a record, or in bytes that a step decodes.
            key: key_text(&record.event).filter(|_| !masked),
            record: (!masked).then_some(Cow::Borrowed(&record.event)),
            ..Self::new(source, record.source_info.borrowed(), record.message(), number)
        }
    }

    pub fn change(
        rules: &RuleSet,
        source: &'a str,
        change: &'a Sourced<SchemaChange>,
        number: u64,
    ) -> Self {
        let SchemaChange { table, sql, .. } = &change.event;
        Self {
            table: Some(table.clone()),
            statement: Some(without_defaults(sql, hiding(rules, source, table))),
            masked: masks(rules, source, Some(table)),
            ..Self::new(source, change.source_info.borrowed(), change.message(), number)
        }
    }

    pub fn in_sink(
        rules: &RuleSet,
        batch: &'a SinkBatch,
        event: Rejected<'a>,
        sink: &'a str,
    ) -> Self {
        let number = |index: u32| batch.first_event + u64::from(index);
        let failed = match event {
            Rejected::Row(row) => {
                let failed = Self::row(rules, &batch.source, row.row, number(row.index));
                if failed.masked {
                    // Another route may hide what this one delivers.
                    failed
                } else {
                    let Delivered { stream, operation, before, after, row, .. } = row;
                    let record = Record::from_images(&stream.schema, operation, before, after, row);
                    Self { record: Some(Cow::Owned(record)), ..failed }
                }
            }
            Rejected::Record(record) => {
                Self::record(rules, &batch.source, &record.record, number(record.index))
            }
            Rejected::SchemaChange(change) => Self::change(rules, &batch.source, change, number(0)),
        };
        Self { sink: Some(sink), ..failed }
    }

    /// The error with the row's key, and without its hidden values.
    pub fn describe(&self, error: Error) -> Error {
        let error = self.secrets.iter().fold(error, |error, secret| error.without(secret));
        self.key.iter().cloned().fold(error, Error::key)
    }

    /// Names this event and no other, on every replay. A line's number alone would also name a
    /// line of the next file.
    pub fn identity(&self) -> String {
        match self.message.and_then(|message| message.value) {
            Some(value) => format!("{} {:08x}", self.source_info, crc32fast::hash(value)),
            None => self.source_info.to_string(),
        }
    }

    /// What the state keeps of it. Of the row, that is its key at most.
    pub fn listed(&self, cause: &str, source: &SourceCapabilities) -> Letter {
        let origin = match source {
            SourceCapabilities { has_tables: true, .. } => self.row_origin(),
            SourceCapabilities { reads_once: true, .. } => None,
            // A statement that is applied late would undo those after it.
            _ => self.message.filter(|_| self.statement.is_none()).map(|message| {
                LetterOrigin::Message {
                    source_partition: self.source_info.source_partition.to_owned(),
                    log: self.source_info.log.to_owned(),
                    offset: self.source_info.offset,
                    ordinal: self.is_row.then_some(self.source_info.ordinal),
                    checksum: checksum_of(message),
                }
            }),
        };
        Letter {
            time_ms: now_millis(),
            table: self.table.clone(),
            sink: self.sink.map(str::to_owned),
            position: self.source_info.to_string(),
            cause: cause.chars().take(LONGEST_CAUSE).collect(),
            origin,
        }
    }

    fn row_origin(&self) -> Option<LetterOrigin> {
        let row = self.keyed?;
        let [before, written] = [row.before(), row.after()].map(|it| RowKey::of(row.schema(), it?));
        let vacated = before.filter(|before| Some(before) != written.as_ref());
        let key_columns = RowKey::columns(row.schema());
        (written.is_some() || vacated.is_some()).then_some(LetterOrigin::Row {
            key_columns,
            written,
            vacated,
        })
    }

    fn shown_message(&self) -> Message<'a> {
        self.message.filter(|_| !self.masked).unwrap_or_default()
    }

    /// A record of plain text fields, which every format and table can hold.
    pub fn letter(&self, pipeline: &str, cause: &str) -> Record {
        let message = self.shown_message();
        let as_text = [message.key, message.value]
            .into_iter()
            .flatten()
            .all(|bytes| !bytes.contains(&0) && std::str::from_utf8(bytes).is_ok());
        let bytes = |bytes: &[u8]| {
            if as_text { String::from_utf8_lossy(bytes).into_owned() } else { BASE64.encode(bytes) }
        };
        let event = self.record.as_deref().map(|record| record.to_opencdc().to_string());
        let fields = [
            ("pipeline", Some(pipeline.to_owned())),
            ("source", Some(self.source.to_owned())),
            ("position", Some(self.source_info.to_string())),
            ("table", self.table.as_ref().map(TableName::to_string)),
            ("sink", self.sink.map(str::to_owned)),
            ("cause", Some(cause.replace('\0', "\\0"))),
            ("encoding", Some(if as_text { "utf-8" } else { "base64" }.to_owned())),
            ("key", message.key.map(bytes)),
            ("message", message.value.map(bytes)),
            ("event", event.or(self.statement.clone())),
        ];
        let after = Json::object(
            fields.map(|(name, value)| (name, value.map_or(Json::Null, Json::String))),
        );
        self.envelope(after, [(COLLECTION, "dead_letters")])
    }

    /// The letter as Conduit's dead-letter queue has it: the whole record as the payload.
    pub fn opencdc_letter(&self, pipeline: &str, cause: &str) -> Record {
        let raw =
            |bytes: Option<&[u8]>| bytes.map_or(Data::Null, |bytes| Data::Raw(bytes.to_vec()));
        let message = self.shown_message();
        let after = match &self.record {
            Some(record) => record.to_opencdc(),
            None => {
                Record { key: raw(message.key), after: raw(message.value), ..Record::default() }
                    .to_opencdc()
            }
        };
        let node = format!("{pipeline}:{}", self.sink.unwrap_or(self.source));
        self.envelope(
            after,
            [("conduit.dlq.nack.error", cause), ("conduit.dlq.nack.node.id", &node)],
        )
    }

    fn envelope<const N: usize>(&self, after: Json, metadata: [(&str, &str); N]) -> Record {
        let created = format!("{}000000", now_millis());
        let metadata = metadata.into_iter().chain([("opencdc.createdAt", created.as_str())]);
        Record {
            position: self.source_info.to_string().into_bytes(),
            operation: Operation::Insert,
            metadata: metadata.map(|(key, value)| (key.to_owned(), value.to_owned())).collect(),
            after: Data::Structured(after),
            ..Record::default()
        }
    }
}

fn key_text(record: &Record) -> Option<String> {
    let Data::Structured(key @ Json::Object(members)) = &record.key else { return None };
    members.iter().next().map(|_| key.to_string().chars().take(LONGEST_KEY).collect())
}

fn hiding<'a>(
    rules: &'a RuleSet,
    source: &str,
    table: &'a TableName,
) -> impl Fn(&str) -> bool + use<'a> {
    let source = rules.rules().sources.iter().position(|known| known.name == source);
    rules.hiding(source.unwrap_or_default(), table)
}

/// Whether the rules may mask values of this table, or with `None` of any.
fn masks(rules: &RuleSet, source: &str, table: Option<&TableName>) -> bool {
    let source = rules.rules().sources.iter().position(|known| known.name == source);
    match (source, table) {
        (Some(source), Some(table)) => rules.masks(source, table),
        _ => rules.masks_anything(),
    }
}

/// Tells a message from one that has its place in a file or topic that was made anew.
pub fn checksum_of(message: Message<'_>) -> u32 {
    crc32fast::hash(message.value.unwrap_or_default())
}
