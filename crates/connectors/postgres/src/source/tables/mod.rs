//! The captured tables: their shapes as of the log position, their snapshots, and the state entries
//! that keep both.

mod former;
mod survey;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rowyard_connector::{Error, Resume, SourceContext, StateChange};
use rowyard_model::{Operation, Progress, Recipient, SchemaChange, TableName, TableSchema};
use serde::{Deserialize, Serialize};

use self::former::Former;
pub use self::survey::{NewTables, Occasion};
use super::catalog::{self, Described};
use super::columns::Shape;
use super::debezium::Phase;
use super::observation::{Notes, Observation, Stamp, Watched};
use super::position::Lsn;
use super::publication::{Mark, Publication};
use super::shape;
use super::snapshot::{KeyOrder, Logged, SnapshotKind, SnapshotPlan, SnapshotProgress};
use super::types::Types;
use crate::client::wire::Wire;

const KEY_PREFIX: &str = "table/";
const FORMER_PREFIX: &str = "former/";
const WATCHED_KEY: &str = "watched";

pub type Selector = Arc<dyn Fn(&TableName) -> bool + Send + Sync>;

#[derive(Serialize, Deserialize)]
struct Entry {
    shape: Shape,
    settled: bool,
    #[serde(rename = "copy")]
    snapshot: Option<SnapshotPlan>,
    #[serde(default)]
    deferrable: bool,
    #[serde(default)]
    notes: Notes,
}

/// A table whose snapshot has rows yet to be sent, as of a checkpoint.
pub fn unfinished_snapshot(resume: &Resume) -> Result<Option<TableName>, Error> {
    for (_, text) in resume.state.iter().filter(|(key, _)| key.starts_with(KEY_PREFIX)) {
        let Entry { shape, snapshot: Some(plan), .. } = super::parse_state(text)? else { continue };
        if !plan.is_sent_by(&resume.progress)? {
            return Ok(Some(shape.name));
        }
    }
    Ok(None)
}

pub struct Tracked {
    pub shape: Shape,
    pub schema: Arc<TableSchema>,
    /// The shape is known to hold at the log position. One read from the catalog may be from
    /// another time, and is replaced without a schema change unless a column is renamed.
    settled: bool,
    pub notes: Notes,
    /// The publication lists it by name.
    pub by_name: bool,
}

pub struct Tables {
    pub catalog: Wire,
    pub publication: Publication,
    mark: Mark,
    /// The first part of every name, or empty.
    pub database: String,
    pub selects: Selector,
    pub tracked: BTreeMap<u32, Tracked>,
    pub snapshots: BTreeMap<u32, SnapshotProgress>,
    formers: BTreeMap<TableName, Former>,
    /// Tracked tables whose key may have two rows until a commit.
    pub deferrable: BTreeSet<u32>,
    /// Selected tables that cannot be captured.
    pub barred: BTreeSet<u32>,
    /// Tracked tables that are gone or no longer selected, until the log has passed their last
    /// rows.
    pub leaving: BTreeSet<u32>,
    /// Tracked tables that could not be added to the publication yet.
    pub unpublished: BTreeSet<u32>,
    pub watched: Watched,
    /// It waits for the log to reach it.
    pub observation: Option<Observation>,
    /// Tables that have another schema than the one last handed out, or none.
    pub redefined: BTreeSet<u32>,
    /// A snapshot was planned that may not be stored yet.
    pub has_new_plan: bool,
    /// The source partitions of snapshots that are over.
    pub retired: Vec<String>,
    /// Changes that the log did not show are made up for by a snapshot.
    pub resnapshots: bool,
    pub types: Types,
    changed: BTreeSet<u32>,
    changed_names: BTreeSet<TableName>,
    drained_watched: Watched,
    /// Tables that are left out, and have been warned of.
    reported: BTreeSet<u32>,
}

impl Tables {
    pub fn new(
        catalog: Wire,
        publication: Publication,
        mark: Mark,
        database: String,
        selects: Selector,
    ) -> Self {
        Self {
            catalog,
            publication,
            mark,
            database,
            selects,
            tracked: BTreeMap::new(),
            snapshots: BTreeMap::new(),
            formers: BTreeMap::new(),
            deferrable: BTreeSet::new(),
            barred: BTreeSet::new(),
            leaving: BTreeSet::new(),
            unpublished: BTreeSet::new(),
            watched: Watched::default(),
            observation: None,
            redefined: BTreeSet::new(),
            has_new_plan: false,
            retired: Vec::new(),
            resnapshots: true,
            types: Types::default(),
            changed: BTreeSet::new(),
            changed_names: BTreeSet::new(),
            drained_watched: Watched::default(),
            reported: BTreeSet::new(),
        }
    }

    /// Loads the tracked tables and their snapshots. `held` is as [`SnapshotProgress::resume`]
    /// takes it.
    pub fn restore(&mut self, resume: &Resume, held: (&[Progress], bool)) -> Result<(), Error> {
        let mut plans = Vec::new();
        for (key, text) in &resume.state {
            if key == WATCHED_KEY {
                self.watched = super::parse_state(text)?;
            } else if key.starts_with(FORMER_PREFIX) {
                let former: Former = super::parse_state(text)?;
                self.formers.insert(former.shape.name.clone(), former);
            }
            let Some(oid) = key.strip_prefix(KEY_PREFIX).and_then(|oid| oid.parse().ok()) else {
                continue;
            };
            let Entry { shape, settled, snapshot, deferrable, notes } = super::parse_state(text)?;
            let schema = shape.schema(&mut self.types, &mut self.catalog)?;
            self.tracked.insert(oid, Tracked { shape, schema, settled, notes, by_name: false });
            self.deferrable.extend(deferrable.then_some(oid));
            plans.extend(snapshot.map(|plan| (oid, plan)));
        }
        let is_held =
            |plan: &SnapshotPlan| held.0.iter().any(|own| own.contains_key(&plan.source_partition));
        let begun = plans.iter().filter(|(_, plan)| is_held(plan)).map(|(oid, _)| *oid);
        let today = self.describe(&begun.collect::<Vec<_>>())?;
        for (oid, plan) in plans {
            // Stored keys may not even parse as a new key's types, and such a snapshot starts
            // again.
            let key = self.tracked.get(&oid).map(|table| table.shape.key_numbers());
            let table = today.get(&oid).filter(|table| key == Some(table.shape.key_numbers()));
            let order = table.map(KeyOrder::of).unwrap_or_default();
            let at_most = &mut |key: &_, limit: &_| order.is_at_most(key, limit, &mut self.catalog);
            self.snapshots
                .insert(oid, SnapshotProgress::resume(plan, &resume.progress, held, at_most)?);
        }
        Ok(())
    }

    pub fn has_changes(&self) -> bool {
        !self.changed.is_empty() || !self.changed_names.is_empty()
    }

    /// Also counts the changes that need no waiting for.
    pub fn has_news(&self) -> bool {
        self.has_changes() || self.watched != self.drained_watched
    }

    pub fn mark_changed(&mut self, oid: u32) {
        self.changed.insert(oid);
    }

    /// The state changes since the last call.
    pub fn drain_changes(&mut self) -> Vec<StateChange> {
        fn json(value: Option<impl Serialize>) -> Option<String> {
            serde_json::to_string(&value?).ok()
        }
        let mut changes = Vec::new();
        for oid in std::mem::take(&mut self.changed) {
            let entry = self.tracked.get(&oid).map(|table| Entry {
                shape: table.shape.clone(),
                settled: table.settled,
                snapshot: (self.snapshots.get(&oid).map(|snapshot| snapshot.plan.clone()))
                    .filter(|plan| plan.only.is_none()),
                deferrable: self.deferrable.contains(&oid),
                notes: table.notes.clone(),
            });
            changes.push((format!("{KEY_PREFIX}{oid}"), json(entry)));
        }
        for name in std::mem::take(&mut self.changed_names) {
            let parts = json(Some([&name.catalog, &name.schema, &name.table])).unwrap_or_default();
            changes.push((format!("{FORMER_PREFIX}{parts}"), json(self.formers.get(&name))));
        }
        if self.watched != self.drained_watched {
            self.drained_watched = self.watched.clone();
            changes.push((WATCHED_KEY.to_owned(), json(Some(&self.watched))));
        }
        changes
    }

    pub fn describe(&mut self, oids: &[u32]) -> Result<BTreeMap<u32, Described>, Error> {
        catalog::describe(&mut self.catalog, &self.database, &self.publication, oids)
    }

    fn track(&mut self, oid: u32, shape: Shape, settled: bool) -> Result<Arc<TableSchema>, Error> {
        let schema = shape.schema(&mut self.types, &mut self.catalog)?;
        let (notes, by_name) =
            self.tracked.remove(&oid).map(|table| (table.notes, table.by_name)).unwrap_or_default();
        self.tracked
            .insert(oid, Tracked { shape, schema: schema.clone(), settled, notes, by_name });
        self.changed.insert(oid);
        self.redefined.insert(oid);
        Ok(schema)
    }

    /// Brings the details of a table's columns up to today's catalog, if they are wanted.
    pub fn redescribe(&mut self, oid: u32, phase: Phase) -> Result<(), Error> {
        if let Some(table) = self.tracked.get_mut(&oid).filter(|_| self.types.describer.is_some()) {
            let schema = table.shape.schema_in(phase, &mut self.types, &mut self.catalog)?;
            if schema != table.schema {
                table.schema = schema;
            }
        }
        Ok(())
    }

    /// Moves a table on to `shape`, and returns the schema changes that this amounts to.
    pub fn reshape(
        &mut self,
        oid: u32,
        shape: Shape,
        today: Option<&Described>,
    ) -> Result<Vec<SchemaChange>, Error> {
        let (before, earlier, settled) = match self.tracked.get(&oid) {
            Some(table) if table.shape == shape && table.settled => return Ok(Vec::new()),
            Some(table) => (table.shape.clone(), table.schema.clone(), table.settled),
            None => return self.track(oid, shape, true).map(|_| Vec::new()),
        };
        // A sink can hold rows from a start that the checkpoint has not heard of.
        let settled = settled || self.snapshots.get(&oid).is_some_and(SnapshotProgress::has_begun);
        let mut is_replacement = false;
        if before.name != shape.name {
            self.vacate(oid, false);
            is_replacement = (self.selects)(&shape.name) && self.is_taken(&shape.name, oid);
            self.take_own_former(oid, &shape.name);
            let stamp = self.tracked.get_mut(&oid).and_then(|table| table.notes.stamp.as_mut());
            stamp.into_iter().for_each(Stamp::forget_name);
        }
        let schema = self.track(oid, shape.clone(), !is_replacement)?;
        let is_amid_snapshot =
            self.snapshots.get(&oid).is_some_and(|c| c.has_begun() && !c.is_sent());
        if is_replacement {
            self.plan_snapshot(oid, SnapshotKind::Replacement);
        } else if is_amid_snapshot && before.key_numbers() != shape.key_numbers() {
            // Without the key that it was ordered by, nothing says which rows were sent.
            self.plan_snapshot(oid, SnapshotKind::Again);
        }
        let mut changes = shape::changes((&before, &earlier), (&shape, &schema), today);
        changes.retain(|change| (settled && !is_replacement) || shape::renames_column(change));
        Ok(changes)
    }

    pub fn note_truncation(&mut self, oid: u32, xid: u32) {
        if let Some(table) = self.tracked.get_mut(&oid) {
            table.notes.truncated_by = Some(xid);
            self.changed.insert(oid);
        }
    }

    /// Takes note that the log has rows of `leaf` at `commit`, if that is a new partition of
    /// `root`.
    pub fn note_partition(&mut self, root: u32, leaf: u32, commit: Lsn) {
        let is_streamed = !self.snapshots.get(&root).is_some_and(SnapshotProgress::is_untouched);
        let is_leaf = !self.tracked.contains_key(&leaf);
        if let Some(Tracked { notes, .. }) = self.tracked.get_mut(&root)
            && let Some(stamp) = notes.stamp.as_ref().filter(|_| is_streamed && is_leaf)
            && stamp.is_partitioned(root)
            && !stamp.has_partition(leaf)
        {
            notes.new_partitions.entry(leaf).or_insert(commit);
            self.changed.insert(root);
        }
    }

    /// What each sink gets of a change to a table that is being snapshotted.
    pub fn judge(
        &mut self,
        oid: u32,
        change: &Logged,
    ) -> Result<Vec<(Recipient, Option<Operation>)>, Error> {
        if self.snapshots.get(&oid).is_some_and(SnapshotProgress::lacks_order) {
            let today = self.describe(&[oid])?.remove(&oid).unwrap_or_default();
            self.snapshots
                .entry(oid)
                .and_modify(|snapshot| snapshot.order = Some(KeyOrder::of(&today)));
        }
        let Some(snapshot) = self.snapshots.get(&oid) else {
            return Ok(vec![(Recipient::Others, Some(change.operation))]);
        };
        snapshot.judge(change, &mut |key, limit| match &snapshot.order {
            Some(order) => order.is_at_most(key, limit, &mut self.catalog),
            None => Ok(true),
        })
    }

    pub fn unfinished_snapshots(&self) -> Vec<TableName> {
        let unsent = self.snapshots.iter().filter(|(_, snapshot)| !snapshot.is_sent());
        unsent.filter_map(|(oid, _)| Some(self.tracked.get(oid)?.shape.name.clone())).collect()
    }

    /// Plans a snapshot in place of any unfinished one.
    pub fn plan_snapshot(&mut self, oid: u32, kind: SnapshotKind) {
        self.end_snapshot(oid);
        self.snapshots.insert(oid, SnapshotProgress::new(oid, kind));
        self.has_new_plan = true;
    }

    pub fn end_snapshot(&mut self, oid: u32) {
        self.retired
            .extend(self.snapshots.remove(&oid).map(|snapshot| snapshot.plan.source_partition));
        self.changed.insert(oid);
    }

    /// Whether the table's snapshot is still the one with this source partition.
    pub fn is_planned(&self, oid: u32, source_partition: &str) -> bool {
        self.snapshots.get(&oid).is_some_and(|it| it.plan.source_partition == source_partition)
    }

    /// Whether a snapshot for every target is yet to begin.
    pub fn awaits_snapshot(&self, oid: u32) -> bool {
        self.snapshots.get(&oid).is_some_and(SnapshotProgress::is_waiting)
    }

    /// Has every target of a table brought up to date by a snapshot that begins after now.
    pub fn reconcile(&mut self, oid: u32) {
        let Some(table) = self.tracked.get(&oid) else { return };
        match self.snapshots.get_mut(&oid).filter(|snapshot| snapshot.is_waiting()) {
            Some(snapshot) => snapshot.early_writers = None,
            None if !self.resnapshots => tracing::warn!(
                "rows of {} changed without being logged; `rowyard backfill` sends them again",
                table.shape.name
            ),
            None if table.shape.key.is_empty() => self.plan_snapshot(oid, SnapshotKind::Again),
            None => self.plan_snapshot(oid, SnapshotKind::Reconcile),
        }
    }

    pub fn plan_backfills(&mut self, names: &[TableName]) {
        let names: BTreeSet<&TableName> = names.iter().collect();
        let named = self.tracked.iter().filter(|(_, table)| names.contains(&table.shape.name));
        for oid in named.map(|(oid, _)| *oid).collect::<Vec<_>>() {
            if !self.awaits_snapshot(oid) {
                self.plan_snapshot(oid, SnapshotKind::Backfill);
            }
        }
    }

    /// Forgets what a take-over makes doubtful. In another database, that includes every OID.
    pub fn distrust(&mut self, is_same_database: bool) {
        self.watched = Watched::default();
        self.tracked.values_mut().for_each(|table| table.notes = Notes::default());
        if !is_same_database {
            Vec::from_iter(self.tracked.keys().copied())
                .into_iter()
                .for_each(|oid| self.forget(oid, false));
            self.formers.values_mut().for_each(|former| former.oid = 0);
            self.changed_names.extend(self.formers.keys().cloned());
        }
    }

    /// Plans the snapshots of a take-over. The log of a slot that was kept is passed on meanwhile,
    /// since only it can tell a topic of deletes.
    pub fn snapshot_all_afresh(&mut self, has_slot: bool, cx: &mut dyn SourceContext) {
        for oid in Vec::from_iter(self.tracked.keys().copied()) {
            let Some(Tracked { shape, .. }) = self.tracked.get(&oid) else { continue };
            cx.mark_outdated(&shape.name);
            let streams =
                has_slot && !shape.key.is_empty() && !self.formers.contains_key(&shape.name);
            self.plan_snapshot(
                oid,
                if streams { SnapshotKind::Reconcile } else { SnapshotKind::Replacement },
            );
        }
    }
}
