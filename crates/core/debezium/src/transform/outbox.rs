//! The outbox `EventRouter`.

use std::sync::{Mutex, PoisonError};

use foldhash::HashMap;
use rowyard_format::FormatError;

use super::topics::Replacer;
use super::{Outbox, Outcome, Place, Replace, Run, missing, payload};
use crate::node::{Node, Partitioning, Record, Value};
use crate::schema::Datum;

/// Debezium remembers so many.
const MOST_SCHEMAS: usize = 10_000;

/// Debezium keeps an envelope's schema by its version, or else by its payload's schema, so the
/// name in it is that of the first topic to use it since the start.
#[derive(Debug, Default)]
pub(super) struct SchemaNames(Mutex<HashMap<String, String>>);

impl SchemaNames {
    fn first(&self, key: String, name: String) -> String {
        let mut names = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        match names.len() < MOST_SCHEMAS {
            true => names.entry(key).or_insert(name).clone(),
            false => names.get(&key).cloned().unwrap_or(name),
        }
    }
}

impl Outbox {
    pub(super) fn route_by(&self) -> &str {
        self.route_by.as_deref().unwrap_or("aggregatetype")
    }

    pub(super) fn topic(&self) -> Replace {
        let usual = || Replace {
            regex: "(?<routedByValue>.*)".into(),
            to: "outbox.event.${routedByValue}".into(),
        };
        self.topic.clone().unwrap_or_else(usual)
    }

    pub(super) fn apply(
        &self,
        mut record: Record,
        (topic, names): (&Replacer, &SchemaNames),
        run: &mut Run<'_>,
    ) -> Outcome {
        let Some(envelope) = record.value.take_if(|value| value.is_envelope()) else {
            return Ok(record
                .value
                .as_ref()
                .is_some_and(|value| !value.is_null())
                .then_some(record));
        };
        match envelope.operation() {
            Some("c" | "r") => {}
            Some("u") if self.refuse_updates == Some(true) => {
                let cause = "a row of the outbox was updated".to_owned();
                return Err(FormatError {
                    cause,
                    remedy: "only insert and delete there, or remove `refuse-updates`",
                });
            }
            Some("u") => {
                tracing::warn!("updates of the outbox behind topic {} are left out", record.topic);
                return Ok(None);
            }
            _ => return Ok(None),
        }
        let row = envelope.field("after").ok_or_else(|| missing("outbox", "after"))?;
        let column = |name: &str| {
            row.field(name).map(|it| it.or_default(true)).ok_or_else(|| missing("outbox", name))
        };
        let named = |name: &Option<String>, usual| column(name.as_deref().unwrap_or(usual));
        let routed_by = column(self.route_by()).map(|_| run.routed_by.unwrap_or_default())?;
        record.topic = topic.apply_or_keep(routed_by);
        record.key = Some(named(&self.key, "aggregateid")?);
        record.timestamp = Some(self.timestamp(&envelope, &row, run)?);
        record.headers.push(("id".to_owned(), named(&self.id, "id")?));
        record.partition = None;

        let payload_name = self.payload.as_deref().unwrap_or("payload");
        let mut payload = column(payload_name)?;
        let is_empty = self.tombstone_if_empty == Some(true)
            && match run.look(&payload)? {
                Datum::Text(text) => text.iter().all(|byte| *byte <= b' '),
                datum => datum.is_null(),
            };
        if self.expand_json == Some(true)
            && let Datum::Text(text) = run.look(&payload)?
        {
            payload = payload::expand(self, payload_name, &text).unwrap_or(payload);
        }
        let mut fields = vec![("payload".to_owned(), payload.clone())];
        for added in self.columns.iter().flatten() {
            let (name, node) = match column(&added.column) {
                Err(_) if self.skip_missing == Some(true) => continue,
                node => (added.name.as_ref().unwrap_or(&added.column).clone(), node?),
            };
            match added.place {
                Place::Header => record.headers.push((name, node)),
                Place::Envelope => fields.push((name, node)),
                Place::Partition => record.partition = Some(Partitioning::Number(node.value)),
            }
        }
        if self.columns.iter().flatten().any(|added| added.place == Place::Envelope) {
            let version = match self
                .schema_version
                .as_deref()
                .map(column)
                .transpose()?
                .map(|it| run.look(&it))
                .transpose()?
            {
                Some(Datum::Int(version)) => i32::try_from(version).ok(),
                _ => None,
            };
            let name = row.schema.name.as_deref().unwrap_or_default();
            let (namespace, last) = name.split_at(name.rfind('.').map_or(0, |dot| dot + 1));
            let mut name = format!("{namespace}{routed_by}.{last}");
            if run.is_exact {
                let shape = self.schema_version.is_none().then_some(&payload.schema);
                name = names.first(format!("{version:?} {shape:?}"), name);
            }
            payload = Node::of_fields(fields).named(name, version);
        }
        Ok(Some(Record { value: (!is_empty).then_some(payload), ..record }))
    }

    fn timestamp(
        &self,
        envelope: &Node,
        row: &Node,
        run: &mut Run<'_>,
    ) -> Result<Value, FormatError> {
        let handled = envelope.field("ts_ms").map_or(Value::NULL, |time| time.value);
        let Some(name) = &self.timestamp else { return Ok(handled) };
        let column = row.field(name).ok_or_else(|| missing("outbox", name))?.or_default(true);
        let in_a_milli =
            match column.schema.name.as_deref().and_then(|it| it.strip_prefix("io.debezium.time."))
            {
                Some("Timestamp") => 1,
                Some("MicroTimestamp") => 1_000,
                Some("NanoTimestamp") => 1_000_000,
                _ => {
                    let cause = format!("the outbox's column `{name}` is no time without a zone");
                    return Err(FormatError {
                        cause,
                        remedy: "name a DATETIME or a timestamp column, or none",
                    });
                }
            };
        Ok(match run.look(&column)? {
            Datum::Int(time) => Value::Constant(Datum::Int(time / in_a_milli)),
            _ => handled,
        })
    }
}
