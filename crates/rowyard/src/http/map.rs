//! The routing map for the page. Tables are grouped by rule and by shard number, so its size is
//! bounded however many there are.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use rowyard_engine::{Edge, Status};
use rowyard_event::TableName;
use rowyard_route::internal::RuleSet;
use serde_json::{Value, json};

use crate::shards::Family;

const MAX_RULES: usize = 60;
const MAX_FAMILIES: usize = 3;
const MAX_TARGETS: usize = 3;

/// The tables of one rule, and where it sends them.
#[derive(Default)]
struct Group<'a> {
    /// The first table of each family, and how many it has.
    families: BTreeMap<Family<'a>, (&'a TableName, u64)>,
    sink: usize,
    targets: BTreeSet<&'a str>,
}

/// Only what has `search` in its table, rule or target, whatever the case.
pub fn of(status: &Status, rules: &RuleSet, search: &str) -> Value {
    let search = search.trim().to_lowercase();
    let found = |text: &str| search.is_empty() || text.to_lowercase().contains(&search);
    let (mut groups, mut unrouted) = (HashMap::<&str, Group<'_>>::new(), Group::default());
    for (table, edges) in status.sources.iter().flat_map(|source| source.tables.iter()) {
        let is_named = search.is_empty() || found(&table.to_string());
        if edges.is_empty() && is_named {
            unrouted.add_table(table);
        }
        let mut counted = None;
        let is_shown = |edge: &&Edge| is_named || found(&edge.rule) || found(&edge.target);
        for edge in edges.iter().filter(is_shown) {
            let group = groups.entry(&edge.rule).or_default();
            if counted.replace(&edge.rule) != Some(&edge.rule) {
                group.add_table(table);
            }
            group.sink = edge.sink;
            group.targets.insert(&edge.target);
        }
    }

    let mut seen = BTreeSet::new();
    let labels = rules.labels().iter().enumerate().filter(|(_, label)| seen.insert(*label));
    let mut shown: Vec<_> =
        labels.filter(|(_, label)| groups.contains_key(&***label) || found(label)).collect();
    let hidden = shown.split_off(shown.len().min(MAX_RULES)).len();
    let describe = |(number, label): (usize, &std::sync::Arc<str>)| {
        let group = groups.remove(&**label).unwrap_or_default();
        json!({
            "rule": label,
            "where": rules.route(number).condition.as_ref().map(|condition| condition.text()),
            "tables": group.tables(),
            "targets": group.targets(status),
        })
    };
    let shown: Vec<_> = shown.into_iter().map(describe).collect();
    json!({ "rules": shown, "hidden_rules": hidden, "unrouted": unrouted.tables() })
}

impl<'a> Group<'a> {
    fn add_table(&mut self, table: &'a TableName) {
        self.families.entry(Family::of(table, true, true)).or_insert((table, 0)).1 += 1;
    }

    fn tables(&self) -> Value {
        let mut families: Vec<_> = self.families.iter().collect();
        families.sort_by_key(|(_, (_, count))| Reverse(*count));
        let largest = families.iter().take(MAX_FAMILIES).map(|(family, (first, count))| {
            let name = if *count == 1 { first.to_string() } else { family.to_string() };
            json!({ "name": name, "count": count })
        });
        let count: u64 = self.families.values().map(|(_, count)| count).sum();
        json!({ "count": count, "families": Vec::from_iter(largest) })
    }

    /// The first few by name, and then the rest as one.
    fn targets(&self, status: &Status) -> Vec<Value> {
        let Some(sink) = status.sinks.get(self.sink) else { return Vec::new() };
        let changes = |target: &&str| sink.targets.get(*target).copied().unwrap_or(0);
        let mut targets = self.targets.iter();
        let named = if targets.len() <= MAX_TARGETS { MAX_TARGETS } else { MAX_TARGETS - 1 };
        let one =
            |name: &&str| json!({ "sink": sink.name, "name": name, "changes": changes(name) });
        let mut nodes: Vec<_> = targets.by_ref().take(named).map(one).collect();
        if let more @ 1.. = targets.len() {
            let changes: u64 = targets.map(changes).sum();
            nodes.push(json!({ "sink": sink.name, "more": more, "changes": changes }));
        }
        nodes
    }
}
