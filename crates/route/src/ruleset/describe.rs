//! Descriptions of what the rules do with a table, which do not depend on where they are written.

use std::sync::Arc;

use rowyard_event::TableName;
use rowyard_expr::{Expression, Template};
use sha2::{Digest, Sha256};

use super::arm::usual_origin;
use super::{Arm, RuleSet};
use crate::Error;
use crate::program::keyed_hash;
use crate::record_step::{FieldRef, RecordAction};
use crate::rules::{EventFilter, Hash, KeyFormat, Matching, Partition, SinkKind};
use crate::step::{Action, Mask, Step};

/// Where a table's rows go, for comparing one set of rules with another.
#[derive(Clone, Debug)]
pub struct Destination {
    /// The route's number.
    pub route: usize,
    pub sink: usize,
    /// A target named from data appears as its template.
    pub target: String,
    pub rule: Arc<str>,
    /// A digest that changes when the rows, columns or name that are delivered do.
    pub content: String,
    /// Readable text that changes when key bytes or partitions do.
    pub placement: String,
}

impl RuleSet {
    /// A table's destinations, as far as its name tells: one for each of its arms.
    pub fn destinations(
        &self,
        source: usize,
        table: &TableName,
    ) -> Result<Vec<Destination>, Error> {
        let name = self.spelled(source, table);
        let arms = self.arms(source, table)?;
        let mut common: Vec<_> =
            self.filters(source, &name).into_iter().filter_map(filter).collect();
        common.extend(self.common_steps(source, &name).into_iter().map(step));
        let destination = |(position, arm): (usize, &Arm)| {
            let hides = |earlier: &&Arm| {
                self.rules.matching == Matching::First
                    || (earlier.sink == arm.sink && earlier.target == arm.target)
            };
            let mut lines = common.clone();
            for deciding in arms[..position].iter().filter(hides).chain([arm]) {
                lines.push(optional(&self.route(deciding.route).condition));
            }
            lines.extend(self.route_steps(arm.route, &name).into_iter().map(step));
            lines.push(arm.name.to_string());
            let digest = Sha256::digest(lines.join("\0"));
            Destination {
                route: arm.route,
                sink: arm.sink,
                target: arm.target.clone(),
                rule: Arc::clone(&self.labels[arm.route]),
                content: digest[..8].iter().map(|byte| format!("{byte:02x}")).collect(),
                placement: self.placement(source, &name, arm),
            }
        };
        Ok(arms.iter().enumerate().map(destination).collect())
    }

    fn placement(&self, source: usize, table: &TableName, arm: &Arm) -> String {
        let rule = self.route(arm.route);
        let mut words = Vec::new();
        if self.sink(arm.sink).kind != SinkKind::Sql {
            words.push(match rule.partition {
                Partition::Zero | Partition::CommitTime => format!("partition {}", rule.partition),
                _ => format!("partition {} by {}", rule.partition, rule.hash.word()),
            });
            words.push(format!("{} key", rule.key.word()));
            let by_name = rule.partition == Partition::Table && rule.hash == Hash::Murmur2;
            if by_name || matches!(rule.key, KeyFormat::FlinkJson | KeyFormat::FlinkCsv) {
                words.push(format!("name {}", arm.name));
            }
        }
        words.push(match arm.merge.as_ref().and_then(|merge| merge.origin.as_ref()) {
            // The usual value is not spelled out, so that all shards of a merge read alike.
            Some(origin) if *origin == usual_origin(self.source_name(source), table) => {
                format!("_origin {}:{{schema}}.{{table}}", self.source_name(source))
            }
            Some(origin) => format!("_origin {origin}"),
            None => "no _origin".to_owned(),
        });
        words.join(", ")
    }
}

fn optional(expression: &Option<Expression>) -> String {
    expression.as_ref().map(self::expression).unwrap_or_default()
}

fn expression(expression: &Expression) -> String {
    format!("{} {:?} {:?}", expression.text(), expression.dialect(), expression.zone())
}

/// `None` for a filter that drops no row.
fn filter(filter: &EventFilter) -> Option<String> {
    let operations = [filter.inserts, filter.updates, filter.deletes];
    let conditions = filter.conditions().map(optional);
    let columns = &filter.update_only_columns;
    (operations.contains(&true) || !conditions.concat().is_empty() || !columns.is_empty())
        .then(|| format!("{operations:?} {conditions:?} {columns:?}"))
}

fn step(step: &Step) -> String {
    match &step.action {
        Action::Keep(columns) => format!("keep {:?}", columns.text()),
        Action::Drop(columns) => format!("drop {:?}", columns.text()),
        Action::Rename(pairs) => format!("rename {pairs:?}"),
        Action::Compute(columns) => {
            let columns: Vec<_> = columns.iter().map(|(n, e)| (n, expression(e))).collect();
            format!("compute {columns:?}")
        }
        Action::Mask { columns, with } => {
            let with = match with {
                Mask::Null => "null".to_owned(),
                Mask::Constant(text) => format!("{text:?}"),
                // A new secret gives new values, and this tells nothing that they do not.
                Mask::Hash(key) => {
                    format!("{:?}", key.value.as_deref().map(|k| keyed_hash(k, b"")))
                }
            };
            format!("mask {:?} {with}", columns.text())
        }
        Action::Select { list, filter } => {
            format!("select {} {:?} {}", list.text(), list.zone(), optional(filter))
        }
        Action::Filter(condition) => format!("filter {}", expression(condition)),
        Action::Key(columns) => format!("key {columns:?}"),
        Action::SoftDelete => "soft-delete".to_owned(),
        Action::Record(step) => {
            format!("{:?} {}", step.condition().map(Template::text), record_action(step.action()))
        }
        // Groups are already opened, and the delivered name is described by itself.
        Action::RenameTable { .. } | Action::All(_) | Action::First(_) => String::new(),
    }
}

fn record_action(action: &RecordAction) -> String {
    match action {
        RecordAction::Filter => "filter".to_owned(),
        RecordAction::Error { .. } => "error".to_owned(),
        RecordAction::Set { field, value } | RecordAction::Render { field, value } => {
            format!("set {} {}", field.text(), value.text())
        }
        RecordAction::Exclude { fields } => {
            format!("exclude {:?}", fields.iter().map(FieldRef::text).collect::<Vec<_>>())
        }
        RecordAction::Rename { mapping } => {
            let pairs: Vec<_> = mapping.iter().map(|(field, name)| (field.text(), name)).collect();
            format!("rename {pairs:?}")
        }
        RecordAction::Convert { field, to } => format!("convert {} {to:?}", field.text()),
        RecordAction::JsonDecode { field } => format!("decode {}", field.text()),
        RecordAction::JsonEncode { field } => format!("encode {}", field.text()),
        RecordAction::Unwrap { envelope, field } => format!("{envelope:?} {}", field.text()),
        RecordAction::Clone { count } => format!("clone {count}"),
        RecordAction::Split { field } => format!("split {}", field.text()),
    }
}
