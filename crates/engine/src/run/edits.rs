//! What an edit of the rules means for a pipeline that has already delivered rows.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use foldhash::HashMap;
use rowyard_event::TableName;
use rowyard_route::internal::{Destination, RuleSet};
use serde::{Deserialize, Serialize};

use super::copies::SinkTarget;
use crate::state::{entry, keys, read, read_under};
use crate::{Fault, Setup, StateChange, StateStore};

/// The rules of the last run, when they are not today's.
pub struct RuleEdit {
    /// They still route the events that some sink already holds: otherwise a table that moved from
    /// a sink that is behind to one that is ahead would lose the rows between the two.
    pub old_rules: Option<Arc<RuleSet>>,
    sources_replaying: AtomicUsize,
}

impl RuleEdit {
    /// Compares the stored rules with the current ones, and prints how they differ.
    pub fn detect(store: &mut dyn StateStore, setup: &Setup) -> Result<Option<Self>, Fault> {
        let Some(old_text) = read::<String>(store, keys::RULES)? else {
            return store.commit(&[entry(keys::RULES, &setup.rules_text)]).map(|()| None);
        };
        if old_text == setup.rules_text {
            return Ok(None);
        }
        tracing::info!(
            "the config changed since the last run:\n{}",
            line_difference(&old_text, &setup.rules_text)
        );
        let old_rules = (setup.compile_rules)(&old_text).inspect_err(|fault| {
            tracing::warn!(
                "replayed events follow the new rules, as the old ones do not load: {fault}"
            )
        });
        Ok(Some(Self { old_rules: old_rules.ok(), sources_replaying: setup.sources.len().into() }))
    }

    /// Called once by each source that is past the old rules. The last gets the change to store.
    pub fn source_switched(&self, setup: &Setup) -> Option<StateChange> {
        (self.sources_replaying.fetch_sub(1, Ordering::Relaxed) == 1)
            .then(|| entry(keys::RULES, &setup.rules_text))
    }
}

fn line_difference(old: &str, new: &str) -> String {
    let mut difference = String::new();
    for change in similar::TextDiff::from_lines(old, new).grouped_ops(1).concat() {
        let (old, new): (Vec<_>, Vec<_>) = (old.lines().collect(), new.lines().collect());
        for line in change.iter_changes(&old, &new) {
            let _ = writeln!(difference, "  {} {}", line.tag(), line.value());
        }
    }
    difference.trim_end().to_owned()
}

/// Where one table went, and under which text of the rules.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct TableRoutes {
    rules: u32,
    targets: Vec<StoredTarget>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct StoredTarget {
    sink: String,
    target: String,
    content: String,
    placement: String,
}

impl StoredTarget {
    fn is_same_target(&self, other: &Self) -> bool {
        self.sink == other.sink && self.target == other.target
    }

    fn name(&self) -> String {
        format!("{}:{}", self.sink, self.target)
    }
}

/// How an edit changed one table's targets.
#[derive(Default)]
pub struct TableEdit {
    /// Targets that are new, or that get other rows or columns than before.
    pub gained: Vec<String>,
    pub lost: Vec<String>,
    pub rekeyed: Vec<String>,
    pub unchanged: Vec<SinkTarget>,
}

/// One source's record of where each table goes.
pub struct RouteRecord {
    source: String,
    rules: u32,
    /// Entries from under another text of the rules, by the rest of their key.
    outdated: HashMap<String, Vec<StoredTarget>>,
    /// Checksums of the entries as stored, to write only those that change.
    stored: HashMap<String, u32>,
}

impl RouteRecord {
    pub fn load(store: &mut dyn StateStore, setup: &Setup, source: &str) -> Result<Self, Fault> {
        let rules = crc32fast::hash(setup.rules_text.as_bytes());
        let mut record = Self {
            source: source.to_owned(),
            rules,
            outdated: HashMap::default(),
            stored: HashMap::default(),
        };
        for (table, routes) in read_under::<TableRoutes>(store, &keys::ROUTES.of(source))? {
            record.stored.insert(table.clone(), checksum(&entry("", &routes)));
            if routes.rules != rules {
                record.outdated.insert(table, routes.targets);
            }
        }
        Ok(record)
    }

    /// The tables that have been met only under another text of the rules.
    pub fn outdated_tables(&self) -> impl Iterator<Item = TableName> {
        self.outdated.keys().filter_map(|name| keys::parse_table(name))
    }

    /// Records where `table` goes now, and says how an edit changed that.
    pub fn update(
        &mut self,
        setup: &Setup,
        table: &TableName,
        destinations: Vec<Destination>,
        changes: &mut Vec<StateChange>,
    ) -> Option<TableEdit> {
        let stored_form = |destination: Destination| StoredTarget {
            sink: setup
                .sinks
                .get(destination.sink)
                .map(|sink| sink.name.clone())
                .unwrap_or_default(),
            target: destination.target,
            content: destination.content,
            placement: destination.placement,
        };
        let now = TableRoutes {
            rules: self.rules,
            targets: destinations.into_iter().map(stored_form).collect(),
        };
        let name = keys::table(table);
        let change = entry(keys::ROUTES.key(&self.source, &name), &now);
        let edit = self.outdated.remove(&name).map(|before| compare(&before, &now.targets));
        if self.stored.insert(name, checksum(&change)) != Some(checksum(&change)) {
            changes.push(change);
        }
        edit
    }

    /// Forgets a table that no longer exists, so that the state follows live tables.
    pub fn forget(&mut self, table: &TableName, changes: &mut Vec<StateChange>) {
        let name = keys::table(table);
        self.outdated.remove(&name);
        if self.stored.remove(&name).is_some() {
            changes.push((keys::ROUTES.key(&self.source, &name), None));
        }
    }
}

fn checksum((_, value): &StateChange) -> u32 {
    crc32fast::hash(value.as_deref().unwrap_or_default().as_bytes())
}

fn compare(before: &[StoredTarget], now: &[StoredTarget]) -> TableEdit {
    let mut edit = TableEdit::default();
    for target in now {
        let earlier: Vec<_> =
            before.iter().filter(|earlier| earlier.is_same_target(target)).collect();
        if !earlier.is_empty()
            && earlier.iter().all(|earlier| earlier.placement != target.placement)
        {
            edit.rekeyed.push(target.name());
        }
        let contents = |targets: &'_ [StoredTarget]| -> Vec<String> {
            targets
                .iter()
                .filter(|other| other.is_same_target(target))
                .map(|other| other.content.clone())
                .collect()
        };
        if contents(before) == contents(now) {
            edit.unchanged.push((target.sink.clone(), target.target.clone()));
        } else {
            edit.gained.push(target.name());
        }
    }
    edit.lost = before
        .iter()
        .filter(|earlier| !now.iter().any(|target| target.is_same_target(earlier)))
        .map(StoredTarget::name)
        .collect();
    edit
}

/// The edits of many tables, told in a few lines.
#[derive(Default)]
pub struct EditSummary {
    pub backfilled: Affected,
    pub not_backfilled: Affected,
    pub lost: Affected,
    pub rekeyed: Affected,
}

#[derive(Default)]
pub struct Affected {
    tables: BTreeSet<String>,
    targets: BTreeSet<String>,
}

impl Affected {
    pub fn add(&mut self, table: &TableName, targets: &[String]) {
        if !targets.is_empty() {
            self.tables.insert(table.to_string());
            self.targets.extend(targets.iter().cloned());
        }
    }

    fn named(&self) -> Option<(String, String)> {
        let some = |names: &BTreeSet<String>| {
            let shown = names.iter().take(3).map(String::as_str).collect::<Vec<_>>().join(", ");
            if names.len() > 3 { format!("{shown} and {} more", names.len() - 3) } else { shown }
        };
        (!self.tables.is_empty()).then(|| (some(&self.tables), some(&self.targets)))
    }
}

impl EditSummary {
    /// Logs the edits, or refuses a change of key that the user has not accepted.
    pub fn conclude(&self, accept_key_changes: bool) -> Result<(), Fault> {
        if let Some((tables, targets)) = self.rekeyed.named() {
            let change = format!("the edit changes the key or partition of {tables} in {targets}");
            if !accept_key_changes {
                return Err(Fault::definite(format!("{change}, so a row's new changes could overtake its old ones"))
                    .remedy("undo the edit, use a new target, or let consumers catch up and run once with --accept-key-changes"));
            }
            tracing::warn!("{change}");
        }
        if let Some((tables, targets)) = self.lost.named() {
            tracing::info!("{tables} no longer go to {targets}; the rows already there stay");
        }
        if let Some((tables, targets)) = self.backfilled.named() {
            tracing::info!("backfilling {tables} into {targets}");
        }
        if let Some((tables, targets)) = self.not_backfilled.named() {
            tracing::warn!("{targets} will get only new changes of {tables}, without a backfill");
        }
        Ok(())
    }
}
