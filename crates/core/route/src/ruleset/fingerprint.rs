//! What each target really gets of a table, in a form that two sets of rules can be compared by.
//!
//! The state stores fingerprints, so the same rules must give the same one in every release. Each
//! word that goes into one is therefore spelled out here, and none comes from a name in the code. A
//! step that does nothing to a table leaves no trace, so that an edit for one shard spares the
//! rest.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use rowyard_expr::{Dialect, Expression, SelectList, Template};
use rowyard_model::{TableName, TableSchema};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::route_match::usual_origin;
use super::{RouteMatch, RuleSet};
use crate::Error;
use crate::pattern::ColumnPattern;
use crate::program::{Derived, Program, keyed_hash};
use crate::record_step::{Envelope, External, FieldRef, FieldType, RecordAction};
use crate::rules::{
    EventFilter, Hash, KeyEncoding, KeyFormat, Matching, Partition, SinkKind, every_step,
};
use crate::step::{Action, Mask, MaskKey, Step, TextMask};

/// Where a table's rows go, for comparing one set of rules with another.
#[derive(Clone, Debug)]
pub struct Destination {
    /// The route's number.
    pub route: usize,
    pub sink: usize,
    /// A target named from data appears as its template.
    pub target: String,
    pub rule: Arc<str>,
    pub fingerprint: Fingerprint,
}

/// What one route delivers of one table. Each text is a digest.
#[derive(Clone, Debug, Default, Eq, PartialEq, Serialize, Deserialize)]
pub struct Fingerprint {
    /// Which rows.
    pub rows: String,
    /// Their name, columns and values, given the secrets.
    pub values: String,
    /// The secrets of its keyed masks: empty without any, and `None` if one is not known.
    pub secrets: Option<String>,
    pub key: KeyPrint,
    /// Whether Flink CDC's decimals are wide, if it computes any column. It stands apart from
    /// `values`, so that a state that does not have it shows no edit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    wide_decimals: Option<bool>,
}

/// All that decides the bytes and the partition of a key.
#[derive(Clone, Debug, Default, Eq, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct KeyPrint {
    /// Unless the target is a table.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<MessageKey>,
    /// The template of `_origin`.
    #[serde(skip_serializing_if = "Option::is_none")]
    origin: Option<String>,
    /// Unless the table's columns are not known.
    #[serde(skip_serializing_if = "Option::is_none")]
    columns: Option<Vec<KeyColumn>>,
    /// A digest of the steps that make its values, if any does.
    #[serde(skip_serializing_if = "Option::is_none")]
    steps: Option<String>,
}

/// The rules for a message's key, in the words of a native file.
#[derive(Clone, Debug, Eq, PartialEq, Serialize, Deserialize)]
pub struct MessageKey {
    partition: String,
    hash: Option<String>,
    format: String,
    /// The delivered name, if it is part of the key or hashed.
    name: Option<String>,
    encoding: Option<String>,
}

#[derive(Clone, Debug, Eq, PartialEq, Serialize, Deserialize)]
struct KeyColumn {
    name: String,
    masked: bool,
}

impl Fingerprint {
    /// Whether equal values now hash otherwise.
    pub fn has_other_secrets(&self, other: &Self) -> bool {
        let known = |it: &Self| it.secrets.clone().filter(|digest| !digest.is_empty());
        known(self).zip(known(other)).is_some_and(|(own, other)| own != other)
    }

    pub fn has_other_content(&self, other: &Self) -> bool {
        (&self.rows, &self.values) != (&other.rows, &other.values)
            || self.has_other_secrets(other)
            || self.wide_decimals.zip(other.wide_decimals).is_some_and(|(own, other)| own != other)
    }

    pub fn has_other_key(&self, other: &Self) -> bool {
        let (own, key) = (&self.key, &other.key);
        (&own.message, &own.origin, &own.steps) != (&key.message, &key.origin, &key.steps)
            || own.columns.as_ref().zip(key.columns.as_ref()).is_some_and(|(a, b)| a != b)
            || (own.is_masked() && self.has_other_secrets(other))
    }
}

impl KeyPrint {
    fn is_masked(&self) -> bool {
        self.columns.iter().flatten().any(|column| column.masked)
    }
}

impl fmt::Display for KeyPrint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(MessageKey { partition, hash, format, name, encoding }) = &self.message {
            write!(f, "partition {partition}")?;
            hash.iter().try_for_each(|hash| write!(f, " by {hash}"))?;
            write!(f, ", {format} key, ")?;
            encoding.iter().try_for_each(|encoding| write!(f, "encoded {encoding}, "))?;
            name.iter().try_for_each(|name| write!(f, "name {name}, "))?;
        }
        match &self.origin {
            Some(origin) => write!(f, "_origin {origin}")?,
            None => f.write_str("no _origin")?,
        }
        if let Some(columns) = &self.columns {
            let word = |it: &KeyColumn| it.name.clone() + if it.masked { " masked" } else { "" };
            write!(f, ", key ({})", Vec::from_iter(columns.iter().map(word)).join(", "))?;
        }
        self.steps.iter().try_for_each(|digest| write!(f, ", made by steps {digest}"))
    }
}

/// The facts about one route match, before they are digested.
#[derive(Default)]
struct Facts {
    rows: Vec<Value>,
    values: Vec<Value>,
    secrets: Vec<Option<Vec<u8>>>,
    key: Vec<Value>,
    wide_decimals: Option<bool>,
}

impl RuleSet {
    /// A table's destinations, as far as its name tells: one for each of its route matches.
    pub fn destinations(
        &self,
        source: usize,
        table: &TableName,
    ) -> Result<Vec<Destination>, Error> {
        self.destinations_of(source, table, None, |_| None)
    }

    /// `key_of` gives the names of a route's key columns, and whether each is masked.
    pub(crate) fn destinations_of(
        &self,
        source: usize,
        table: &TableName,
        schema: Option<&TableSchema>,
        mut key_of: impl FnMut(usize) -> Option<Vec<(String, bool)>>,
    ) -> Result<Vec<Destination>, Error> {
        let name = self.spelled(source, table);
        let route_matches = self.route_matches(source, table)?;
        let destination = |(position, route_match): (usize, &RouteMatch)| {
            let mut key = self.key_print(source, &name, route_match);
            let columns = key_of(route_match.route).map(Vec::into_iter);
            key.columns =
                columns.map(|it| it.map(|(name, masked)| KeyColumn { name, masked }).collect());
            let mut facts = Facts::default();
            facts.rows.extend(self.filters(source, &name).into_iter().filter_map(filter));
            let hides = |earlier: &&RouteMatch| {
                self.rules.matching == Matching::First
                    || (earlier.sink == route_match.sink && earlier.target == route_match.target)
            };
            for earlier in route_matches[..position].iter().filter(hides) {
                facts.rows.push(json!(["unless", optional(&self.route(earlier.route).condition)]));
            }
            facts.rows.extend(self.route(route_match.route).condition.iter().map(expression));
            let steps =
                [self.common_steps(source, &name), self.route_steps(route_match.route, &name)];
            facts.add_steps(&steps.concat(), schema, &key);
            facts.values.push(json!(route_match.name.to_string()));
            Destination {
                route: route_match.route,
                sink: route_match.sink,
                target: route_match.target.clone(),
                rule: Arc::clone(&self.labels[route_match.route]),
                fingerprint: facts.conclude(key),
            }
        };
        Ok(route_matches.iter().enumerate().map(destination).collect())
    }

    /// Changes with the value of any mask's secret, and tells nothing that masked values do not.
    pub fn secrets_digest(&self) -> String {
        let hashes = every_step(&self.rules).into_iter().filter_map(|step| match &step.action {
            Action::Mask { with, .. } => Some(keyed_hash(with.key()?.value.as_ref()?, b"")),
            _ => None,
        });
        digest(&json!(Vec::from_iter(hashes)))
    }

    /// Whether a route's targets are meant to hold rows that the source no longer has or sends.
    pub(crate) fn keeps_deleted_rows(
        &self,
        source: usize,
        table: &TableName,
        route: usize,
    ) -> bool {
        let name = self.spelled(source, table);
        let reads_operation = |condition: &Expression| {
            let is_it = |name: &&str| {
                ["_operation", "__data_event_type__"].iter().any(|it| it.eq_ignore_ascii_case(name))
            };
            condition.column_names().iter().any(is_it)
        };
        let steps = [self.common_steps(source, &name), self.route_steps(route, &name)].concat();
        let by_step = |step: &&Step| match &step.action {
            Action::SoftDelete => true,
            Action::Filter(condition) | Action::Select { filter: Some(condition), .. } => {
                reads_operation(condition)
            }
            _ => false,
        };
        let by_filter = |filter: &&EventFilter| {
            let [insert, delete, ..] = filter.conditions();
            filter.inserts || filter.deletes || insert.is_some() || delete.is_some()
        };
        steps.iter().any(by_step)
            || self.filters(source, &name).iter().any(by_filter)
            || self.route(route).condition.iter().any(reads_operation)
    }

    fn key_print(&self, source: usize, table: &TableName, route_match: &RouteMatch) -> KeyPrint {
        let (rule, sink) = (self.route(route_match.route), self.sink(route_match.sink));
        let by_name = rule.partition == Partition::Table && rule.hash == Hash::Murmur2;
        // The key's schema may be named after it.
        let by_name = by_name
            || (matches!(sink.key_encoding, KeyEncoding::Own(_)) && route_match.name != *table);
        let has_name = by_name || matches!(rule.key, KeyFormat::FlinkJson | KeyFormat::FlinkCsv);
        let is_hashed = !matches!(rule.partition, Partition::Zero | Partition::CommitTime);
        let reads_messages = self.rules.sources.get(source).is_some_and(|it| it.reads_messages);
        let encoding = match &sink.key_encoding {
            _ if rule.key == KeyFormat::None => None,
            KeyEncoding::Plain => None,
            KeyEncoding::AsRead if !reads_messages => None,
            KeyEncoding::AsRead => Some("with a schema if read with one"),
            KeyEncoding::WithSchema => Some("with a schema"),
            KeyEncoding::Conduit => Some("as conduit"),
            KeyEncoding::Own(text) => Some(text.as_str()),
        };
        let message = (sink.kind != SinkKind::Tables).then(|| MessageKey {
            partition: rule.partition.to_string(),
            hash: is_hashed.then(|| rule.hash.word().to_owned()),
            format: rule.key.word().to_owned(),
            name: has_name.then(|| route_match.name.to_string()),
            encoding: encoding.map(str::to_owned),
        });
        let origin =
            route_match.merge.as_ref().and_then(|merge| merge.origin.clone()).map(|origin| {
                // The usual value is not spelled out, so that all shards of a merge read alike.
                match origin == usual_origin(self.source_name(source), table) {
                    true => format!("{}:{{schema}}.{{table}}", self.source_name(source)),
                    false => origin,
                }
            });
        KeyPrint { message, origin, ..KeyPrint::default() }
    }
}

impl Facts {
    fn add_steps(&mut self, steps: &[&Step], schema: Option<&TableSchema>, key: &KeyPrint) {
        let mut derived = schema.cloned().map(Derived::of);
        self.add_key_steps(steps, key);
        for step in steps {
            self.add_step(&step.action, derived.as_ref().map(|derived| &derived.schema), key);
            let follows = |derived: &mut Derived| {
                !matches!(step.action, Action::Record(_))
                    && Program::compile(&[step], derived).is_ok()
            };
            derived.take_if(|derived| !follows(derived));
        }
    }

    /// Follows the key's columns back through the steps, and notes each that makes their values.
    fn add_key_steps(&mut self, steps: &[&Step], key: &KeyPrint) {
        let names = key.columns.iter().flatten().map(|column| column.name.to_lowercase());
        let mut feeding: BTreeSet<_> = names.collect();
        for step in steps.iter().rev() {
            let feeds = |name: &str| feeding.contains(&name.to_lowercase());
            let mut read = Vec::new();
            match &step.action {
                Action::Rename(pairs) => {
                    read.extend(pairs.iter().filter(|(_, new)| feeds(new)).map(|(old, _)| &**old));
                }
                Action::Compute(columns) => {
                    for (name, value) in columns.iter().filter(|(name, _)| feeds(name)) {
                        self.key.push(json!(["compute", name, expression(value)]));
                        read.extend(value.column_names());
                    }
                }
                Action::Select { list, .. }
                    if list.names().any(|name| feeds(name) && list.name_of(name) != Some(name)) =>
                {
                    self.key.push(select(list));
                }
                _ => {}
            }
            feeding.extend(read.into_iter().map(str::to_lowercase));
        }
    }

    /// `table` is what the step is given, if that is known.
    fn add_step(&mut self, action: &Action, table: Option<&TableSchema>, key: &KeyPrint) {
        let picked = |pattern: &ColumnPattern, wanted: bool| match table {
            Some(table) => {
                let names = table.columns.iter().map(|column| &column.name);
                let names: Vec<_> =
                    names.filter(|name| pattern.matches(&table.name, name) == wanted).collect();
                (!names.is_empty()).then(|| json!(names))
            }
            None => Some(json!([wanted, pattern.text()])),
        };
        match action {
            Action::Keep(it) => self.values.extend(picked(it, false).map(|it| json!(["drop", it]))),
            Action::Drop(it) => self.values.extend(picked(it, true).map(|it| json!(["drop", it]))),
            Action::Rename(pairs) => {
                let pairs =
                    pairs.iter().filter(|(old, _)| table.is_none_or(|t| t.find(old).is_some()));
                self.values.extend(pairs.map(|(old, new)| json!(["rename", old, new])));
            }
            Action::Compute(columns) => {
                let fact =
                    |(name, value): &(String, _)| json!(["compute", name, expression(value)]);
                self.values.extend(columns.iter().map(fact));
                for (_, value) in columns {
                    self.add_decimals(value.dialect(), value.has_wide_decimals());
                }
            }
            Action::Mask { columns, with } => {
                let Some(columns) = picked(columns, true) else { return };
                let secret = |key: &MaskKey| key.value.as_ref().map(|key| keyed_hash(key, b""));
                self.secrets.extend(with.key().map(secret));
                self.values.push(match with {
                    Mask::Null => json!(["mask", columns]),
                    Mask::Constant(text) => json!(["mask", columns, text]),
                    Mask::Hash(_) => json!(["hash", columns]),
                    Mask::Text(TextMask::Stars(count)) => json!(["stars", columns, count]),
                    Mask::Text(TextMask::Truncate(most)) => json!(["truncate", columns, most]),
                    Mask::Text(TextMask::Hash { algorithm, is_serialized, .. }) => {
                        json!(["salted", columns, algorithm.word(), is_serialized])
                    }
                });
            }
            Action::Select { list, filter } => {
                self.rows.extend(filter.iter().map(expression));
                self.values.push(select(list));
                self.add_decimals(list.dialect(), list.has_wide_decimals());
            }
            Action::Filter(condition) => self.rows.push(expression(condition)),
            Action::Key(columns) => {
                self.key.extend(key.columns.is_none().then(|| json!(["key", columns])));
                self.values.push(json!(["key", columns]));
            }
            Action::SoftDelete => self.rows.push(json!("soft-delete")),
            Action::Record(step) => {
                let (fact, fields) = record_action(step.action());
                let fact = json!([step.condition().map(Template::text), fact]);
                let script = match step.external().map(|external| &**external) {
                    Some(External::Script(script)) => Some(&script.source),
                    _ => None,
                };
                // A script changes a key by naming it, or by making another record.
                let rekeys = fields.into_iter().any(FieldRef::is_in_key)
                    || script.is_some_and(|it| it.contains("Key") || it.contains("Record("));
                self.key.extend(rekeys.then(|| fact.clone()));
                self.rows.extend(script.map(|_| fact.clone()));
                let drops =
                    matches!(step.action(), RecordAction::Filter | RecordAction::Error { .. });
                if drops { &mut self.rows } else { &mut self.values }.push(fact);
            }
            // Groups are already opened, and the delivered name is a fact of its own.
            Action::RenameTable { .. } | Action::All(_) | Action::First(_) => {}
        }
    }

    fn add_decimals(&mut self, dialect: Dialect, are_wide: bool) {
        self.wide_decimals =
            self.wide_decimals.max((dialect == Dialect::Flink).then_some(are_wide));
    }

    fn conclude(mut self, key: KeyPrint) -> Fingerprint {
        if !self.rows.is_empty() {
            // A condition may read what a step has made.
            self.rows.extend(self.values.iter().cloned());
        }
        let secrets: Option<Vec<_>> = self.secrets.into_iter().collect();
        Fingerprint {
            rows: digest(&json!(self.rows)),
            values: digest(&json!(self.values)),
            secrets: secrets
                .map(|it| if it.is_empty() { String::new() } else { digest(&json!(it)) }),
            wide_decimals: self.wide_decimals,
            key: KeyPrint {
                steps: (!self.key.is_empty()).then(|| digest(&json!(self.key))),
                ..key
            },
        }
    }
}

fn digest(facts: &Value) -> String {
    hex::encode(&Sha256::digest(facts.to_string())[..8])
}

fn dialect(dialect: Dialect) -> &'static str {
    match dialect {
        Dialect::Native => "native",
        Dialect::Tidb => "tidb",
        Dialect::Flink => "flink",
    }
}

fn select(list: &SelectList) -> Value {
    json!(["select", list.text(), dialect(list.dialect()), list.zone()])
}

fn optional(condition: &Option<Expression>) -> Value {
    condition.as_ref().map_or(Value::Null, expression)
}

fn expression(expression: &Expression) -> Value {
    json!([expression.text(), dialect(expression.dialect()), expression.zone()])
}

/// `None` for a filter that drops no row.
fn filter(filter: &EventFilter) -> Option<Value> {
    let operations = [filter.inserts, filter.updates, filter.deletes];
    let conditions = filter.conditions().map(optional);
    let columns = &filter.update_only_columns;
    (operations.contains(&true) || !conditions.iter().all(Value::is_null) || !columns.is_empty())
        .then(|| json!(["ignore", operations, conditions, columns]))
}

/// The action, and the fields that it changes.
fn record_action(action: &RecordAction) -> (Value, Vec<&FieldRef>) {
    let (details, fields) = match action {
        RecordAction::Filter => (json!("filter"), vec![]),
        RecordAction::Error { .. } => (json!("error"), vec![]),
        RecordAction::Set { field, value } | RecordAction::Render { field, value } => {
            (json!(["set", value.text()]), vec![field])
        }
        RecordAction::Exclude { fields } => (json!("remove"), fields.iter().collect()),
        RecordAction::Rename { mapping } => {
            let (fields, names): (_, Vec<_>) = mapping.iter().map(|(it, name)| (it, name)).unzip();
            (json!(["rename", names]), fields)
        }
        RecordAction::Convert { field, to } => {
            let to = match to {
                FieldType::String => "string",
                FieldType::Int => "int",
                FieldType::Float => "float",
                FieldType::Bool => "bool",
                FieldType::Time => "time",
            };
            (json!(["convert", to]), vec![field])
        }
        RecordAction::JsonDecode { field } => (json!("decode"), vec![field]),
        RecordAction::JsonEncode { field } => (json!("encode"), vec![field]),
        RecordAction::Base64Decode { field } => (json!("base64-decode"), vec![field]),
        RecordAction::Base64Encode { field } => (json!("base64-encode"), vec![field]),
        RecordAction::External(external) => (external_step(external), external.written_fields()),
        RecordAction::Unwrap { envelope, field } => {
            let envelope = match envelope {
                Envelope::Debezium => "debezium",
                Envelope::KafkaConnect => "kafka-connect",
                Envelope::Opencdc => "opencdc",
            };
            (json!(["unwrap", envelope]), vec![field])
        }
        RecordAction::Clone { count } => (json!(["clone", count]), vec![]),
        RecordAction::Split { field } => (json!("split"), vec![field]),
    };
    (json!([details, Vec::from_iter(fields.iter().map(|field| field.text()))]), fields)
}

/// Secrets are left out, and so are limits and retries, which change no value.
fn external_step(external: &External) -> Value {
    match external {
        External::Script(script) => json!(["javascript", script.source]),
        // One that stores nothing changes no value.
        External::Webhook(_) if external.written_fields().is_empty() => json!("webhook"),
        External::Webhook(hook) => {
            let (url, body) = (hook.url_with(|_| String::new()), hook.body.as_ref());
            json!(["webhook", hook.method, url, body.map(Template::text), hook.response.is_some()])
        }
        External::AvroDecode { .. } => json!("avro-decode"),
        External::AvroEncode { subject, version, .. } => json!(["avro-encode", subject, version]),
    }
}
