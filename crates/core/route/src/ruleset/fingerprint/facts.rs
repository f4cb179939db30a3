//! Spells out steps, filters and expressions for a fingerprint. The state stores digests of these
//! words, so none may change.

use std::collections::BTreeSet;

use rowyard_expr::{Dialect, Expression, SelectList, Template};
use rowyard_model::TableSchema;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{Fingerprint, KeyPrint};
use crate::pattern::ColumnPattern;
use crate::program::{Derived, Program, keyed_hash};
use crate::record_step::{Envelope, External, FieldRef, FieldType, RecordAction};
use crate::rules::EventFilter;
use crate::step::{Action, Mask, MaskKey, Step, TextMask};

/// The facts about one route match, before they are digested.
#[derive(Default)]
pub(super) struct Facts {
    pub(super) rows: Vec<Value>,
    pub(super) values: Vec<Value>,
    secrets: Vec<Option<Vec<u8>>>,
    key: Vec<Value>,
    wide_decimals: Option<bool>,
}

impl Facts {
    pub(super) fn add_steps(
        &mut self,
        steps: &[&Step],
        schema: Option<&TableSchema>,
        key: &KeyPrint,
    ) {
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

    pub(super) fn conclude(mut self, key: KeyPrint) -> Fingerprint {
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

pub(super) fn digest(facts: &Value) -> String {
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

pub(super) fn optional(condition: &Option<Expression>) -> Value {
    condition.as_ref().map_or(Value::Null, expression)
}

pub(super) fn expression(expression: &Expression) -> Value {
    json!([expression.text(), dialect(expression.dialect()), expression.zone()])
}

/// `None` for a filter that drops no row.
pub(super) fn filter(filter: &EventFilter) -> Option<Value> {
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
