//! What each target really gets of a table, in a form that two sets of rules can be compared by.
//!
//! The state stores fingerprints, so the same rules must give the same one in every release. Each
//! word that goes into one is therefore spelled out, here or in `facts`, and none comes from a name
//! in the code. A step that does nothing to a table leaves no trace, so that an edit for one shard
//! spares the rest.

mod facts;

use std::fmt;
use std::sync::Arc;

use rowyard_expr::Expression;
use rowyard_model::{TableName, TableSchema};
use serde::{Deserialize, Serialize};
use serde_json::json;

use self::facts::{Facts, digest, expression, filter, optional};
use super::route_match::usual_origin;
use super::{RouteMatch, RuleSet};
use crate::Error;
use crate::program::keyed_hash;
use crate::rules::{
    EventFilter, Hash, KeyEncoding, KeyFormat, Matching, Partition, SinkKind, every_step,
};
use crate::step::{Action, Step};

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
