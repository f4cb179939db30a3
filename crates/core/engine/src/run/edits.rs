//! What an edit of the rules means for a pipeline that has already delivered rows.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use rowyard_connector::{Error, StateChange, StateStore};
use rowyard_model::TableName;
use rowyard_route::internal::{RuleSet, some_of};
use serde::{Deserialize, Serialize};

use super::locks::lock;
use super::snapshots::SinkTarget;
use crate::Setup;
use crate::state::{entry, keys, read, read_under};

/// The rules of the last run, when they are not today's.
pub struct RuleEdit {
    /// They still route the events that some sink already holds: otherwise a table that moved from
    /// a sink that is behind to one that is ahead would lose the rows between the two.
    pub old_rules: Option<Arc<RuleSet>>,
    pub old_text: String,
    boundaries: Mutex<Boundaries>,
    sources_replaying: AtomicUsize,
}

impl RuleEdit {
    /// Compares the stored rules with the current ones.
    pub fn detect(store: &mut dyn StateStore, setup: &Setup) -> Result<Option<Self>, Error> {
        let Some(old_text) = read::<String>(store, keys::RULES)? else {
            return store.commit(&[entry(keys::RULES, &setup.rules_text)]).map(|()| None);
        };
        let edit = crc32fast::hash(format!("{old_text}{}", setup.rules_checksum()).as_bytes());
        let boundaries = Boundaries::load(store, edit)?;
        if old_text == setup.rules_text {
            // Any marks are of an edit that was undone.
            let removal = boundaries.removal();
            return if removal.is_empty() { Ok(()) } else { store.commit(&removal) }.map(|()| None);
        }
        let old_rules = (setup.compile_rules)(&old_text).inspect_err(|error| {
            tracing::warn!(
                "replayed events follow the new rules, as the old ones do not load: {error}"
            )
        });
        let sources_replaying = setup.sources.len().into();
        let boundaries = Mutex::new(boundaries);
        Ok(Some(Self { old_rules: old_rules.ok(), old_text, boundaries, sources_replaying }))
    }

    /// `None` once every source is past the old rules.
    pub fn open_boundaries(&self) -> Option<&Mutex<Boundaries>> {
        (self.sources_replaying.load(Ordering::Relaxed) > 0).then_some(&self.boundaries)
    }

    /// Called once by each source that is past the old rules. The last gets the changes to store.
    pub fn source_switched(&self, setup: &Setup) -> Vec<StateChange> {
        if self.sources_replaying.fetch_sub(1, Ordering::Relaxed) != 1 {
            return Vec::new();
        }
        let mut changes = lock(&self.boundaries).removal();
        changes.push(entry(keys::RULES, &setup.rules_text));
        changes
    }
}

/// Where the new rules began in a source partition. `dispatch/boundary.rs` sets and passes it.
#[derive(Serialize, Deserialize)]
pub struct Mark {
    /// A checksum of the old rules and the new.
    pub edit: u32,
    /// `None` once the checkpoint has passed it.
    pub event: Option<String>,
    /// It was made in this attempt, in which what the sinks held at the claim is exact.
    #[serde(skip)]
    pub is_own: bool,
}

/// By state key.
pub struct Boundaries {
    pub edit: u32,
    pub marks: BTreeMap<String, Mark>,
}

impl Boundaries {
    fn load(store: &mut dyn StateStore, edit: u32) -> Result<Self, Error> {
        let prefix = keys::BOUNDARY.all();
        let stored = read_under(store, &prefix)?.into_iter();
        Ok(Self {
            edit,
            marks: stored.map(|(rest, mark)| (prefix.clone() + &rest, mark)).collect(),
        })
    }

    /// The changes that remove every mark.
    fn removal(&self) -> Vec<StateChange> {
        self.marks.keys().map(|key| (key.clone(), None)).collect()
    }
}

pub fn log_difference(old: &str, new: &str) {
    if old != new {
        tracing::info!("the config changed since the last run:\n{}", line_difference(old, new));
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

/// The edits of many tables, told in a few lines.
#[derive(Default)]
pub struct EditSummary {
    pub backfilled: Affected,
    pub not_backfilled: Affected,
    pub lost: Affected,
    pub rekeyed: Affected,
    /// They have a new secret, and cannot be snapshotted again.
    pub rehashed: Affected,
}

#[derive(Default)]
pub struct Affected {
    tables: BTreeSet<String>,
    pub targets: BTreeSet<SinkTarget>,
}

impl Affected {
    pub fn add(&mut self, table: &TableName, targets: &[SinkTarget]) {
        if !targets.is_empty() {
            self.tables.insert(table.to_string());
            self.targets.extend(targets.iter().cloned());
        }
    }

    pub fn leave_out(&mut self, targets: &BTreeSet<SinkTarget>) {
        self.targets.retain(|target| !targets.contains(target));
    }

    fn named(&self) -> Option<(String, String)> {
        let targets = self.targets.iter().map(|(sink, target)| format!("{sink}:{target}"));
        let targets = BTreeSet::from_iter(targets);
        (!targets.is_empty()).then(|| (some_of(self.tables.iter()), some_of(targets.iter())))
    }
}

impl EditSummary {
    fn parts(&mut self) -> [&mut Affected; 5] {
        let Self { backfilled, not_backfilled, lost, rekeyed, rehashed } = self;
        [backfilled, not_backfilled, lost, rekeyed, rehashed]
    }

    pub fn absorb(&mut self, mut other: Self) {
        for (own, other) in self.parts().into_iter().zip(other.parts()) {
            own.tables.append(&mut other.tables);
            own.targets.append(&mut other.targets);
        }
    }

    pub fn touches(&self, table: &TableName) -> bool {
        let name = table.to_string();
        let parts = [&self.backfilled, &self.not_backfilled, &self.lost, &self.rekeyed];
        parts.iter().any(|part| part.tables.contains(&name))
    }

    fn key_change(&self) -> Option<String> {
        let (tables, targets) = self.rekeyed.named()?;
        Some(format!("the edit changes the key or partition of {tables} in {targets}"))
    }

    /// Refuses a change of key that the user has not accepted.
    pub fn check(&self, accept_key_changes: bool) -> Result<(), Error> {
        if let Some(change) = self.key_change().filter(|_| !accept_key_changes) {
            return Err(Error::fatal(format!("{change}, so a row's new changes could overtake its old ones"))
                .remedy("undo the edit, use a new target, or let consumers catch up and run once with --accept-key-changes; `rowyard reload --wait-for-group` waits for a topic's consumers"));
        }
        if let Some((tables, targets)) = self.rehashed.named().filter(|_| !accept_key_changes) {
            return Err(Error::fatal(format!(
                "a mask has a new secret, so equal values of {tables} would have two hashes in {targets}"
            ))
            .remedy("restore the old secret, use a new target, or run once with --accept-key-changes"));
        }
        Ok(())
    }

    /// Each with whether it is a warning.
    pub fn lines(&self) -> impl Iterator<Item = (bool, String)> + use<> {
        let lost = self.lost.named().map(|(tables, targets)| {
            format!("{tables} no longer go to {targets}; the rows already there stay")
        });
        let backfilled = (self.backfilled.named())
            .map(|(tables, targets)| format!("backfilling {tables} into {targets}"));
        let not_backfilled = self.not_backfilled.named().map(|(tables, targets)| {
            format!("{targets} will get only new changes of {tables}, without a backfill")
        });
        [(true, self.key_change()), (false, lost), (false, backfilled), (true, not_backfilled)]
            .into_iter()
            .filter_map(|(is_warning, line)| Some((is_warning, line?)))
    }
}
