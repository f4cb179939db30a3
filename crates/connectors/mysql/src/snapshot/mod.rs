//! Snapshots of tables, made while the log is read and fitted into it.
//!
//! This file keeps track of which tables are owed a snapshot. `gate` filters the log meanwhile, and
//! `drive` does the snapshotting.

mod aside;
mod drive;
mod gate;
mod key;
mod keyed;
mod keyless;
mod marks;
mod part;
mod partial;
mod read_back;
mod select;
mod spool;
mod view;
mod window;
mod workers;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use foldhash::HashSet;
use rowyard_connector::{Allowance, Error, Resume, now_millis};
use rowyard_model::{ColumnChange, DdlKind, Progress, SchemaChange, TableName, TableSchema};
use serde::{Deserialize, Serialize};

pub use self::drive::Turn;
pub use self::key::KeyOrder;
use self::keyed::KeyedSnapshot;
use self::keyless::KeylessSnapshot;
pub use self::part::Mark;
pub use self::select::Select;
use self::workers::Workers;
use crate::connection::Connection;
use crate::context::Context;
use crate::names::{self, damaged};
use crate::position::LOG_PARTITION;
use crate::statement::only_if_missing;

const TABLE_PREFIX: &str = "table/";
const LAST_ID: &str = "last-copy";

/// The stored part of a snapshot.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Plan {
    /// Names its source partitions. It is stored before any of them is used, and never used again.
    id: u64,
    /// Targets have the table already, so the log is not held back.
    again: bool,
    /// Where its parts meet, once it has begun.
    splits: Option<Vec<String>>,
    collations: key::Collations,
    /// Rows may have been handed over beyond the stored progress.
    exposed: bool,
    /// The condition of a partial snapshot, which is stored as no snapshot.
    #[serde(skip)]
    only: Option<String>,
}

impl Plan {
    fn source_partitions(&self) -> impl Iterator<Item = String> + use<> {
        let (id, parts) = (self.id, self.splits.as_ref().map_or(0, |splits| splits.len() + 1));
        (0..parts).map(move |part| format!("copy {id}.{part}"))
    }
}

struct Snapshot {
    plan: Plan,
    /// It was exposed when the last run ended.
    in_doubt: bool,
    /// Where it comes among the others, if they go in order.
    place: Option<(usize, String)>,
}

impl Snapshot {
    fn new(name: &TableName, plan: Plan, context: &Context) -> Self {
        let place = context.orders_snapshots().then(|| context.place(name));
        Self { in_doubt: plan.exposed, plan, place }
    }
}

/// A connection for small questions, open only while there are snapshots.
struct Control {
    context: Arc<Context>,
    connection: Option<Connection>,
}

impl Control {
    fn get(&mut self) -> Result<&mut Connection, Error> {
        let connection = self.connection.take().map_or_else(|| self.context.connect(), Ok)?;
        Ok(self.connection.insert(connection))
    }
}

pub struct Snapshots {
    context: Arc<Context>,
    control: Control,
    /// The selected tables that are snapshotted, being snapshotted, or need no snapshot.
    known: HashSet<TableName>,
    snapshots: BTreeMap<TableName, Snapshot>,
    changed: BTreeSet<TableName>,
    /// The tables that the log created in this run, and has had no row of.
    empty: HashSet<TableName>,
    /// The snapshots that are set aside, each until its next try.
    waiting: BTreeMap<TableName, Instant>,
    /// The snapshots that ended since the last turn, and may have been set aside.
    closed: Vec<TableName>,
    last_id: u64,
    running: BTreeMap<TableName, KeyedSnapshot>,
    /// One of them has begun to run since they were last exposed.
    has_unexposed: bool,
    keyless: Option<KeylessSnapshot>,
    workers: Option<Workers>,
    /// Chunks sent to the workers so far, and those whose reply is still to come.
    jobs: (u64, usize),
    /// Each snapshot source partition's latest position, and the positions that sinks hold.
    progress: Progress,
    held: Vec<Progress>,
    /// Source partitions that no snapshot uses any more.
    spent: Vec<String>,
    counts: drive::Counts,
    allowance: Allowance,
}

impl Snapshots {
    pub fn restore(
        context: Arc<Context>,
        resume: &Resume,
        held: Vec<Progress>,
    ) -> Result<Self, Error> {
        let (mut known, mut snapshots) = (HashSet::default(), BTreeMap::new());
        for (key, text) in &resume.state {
            let Some(name) = names::parse(TABLE_PREFIX, key)? else { continue };
            if let Some(plan) = serde_json::from_str::<Option<Plan>>(text).or(Err(damaged(key)))? {
                snapshots.insert(name.clone(), Snapshot::new(&name, plan, &context));
            }
            known.insert(name);
        }
        let in_use: BTreeSet<String> =
            snapshots.values().flat_map(|snapshot| snapshot.plan.source_partitions()).collect();
        let source_partitions: BTreeSet<&String> =
            held.iter().chain([&resume.progress]).flat_map(Progress::keys).collect();
        let is_spent = |source_partition: &&String| {
            *source_partition != LOG_PARTITION && !in_use.contains(*source_partition)
        };
        Ok(Self {
            control: Control { context: Arc::clone(&context), connection: None },
            context,
            spent: source_partitions.into_iter().filter(is_spent).cloned().collect(),
            known,
            snapshots,
            changed: BTreeSet::new(),
            empty: HashSet::default(),
            waiting: BTreeMap::new(),
            closed: Vec::new(),
            last_id: last_id(resume)?,
            running: BTreeMap::new(),
            has_unexposed: false,
            keyless: None,
            workers: None,
            jobs: (0, 0),
            progress: resume.progress.clone(),
            held,
            counts: drive::Counts::default(),
            allowance: Allowance::default(),
        })
    }

    /// Takes what the sinks of a reload hold, while there is no snapshot.
    pub fn meet_sinks(&mut self, held: Vec<Progress>) {
        self.held = held;
    }

    /// A table whose stored snapshot is begun or due.
    pub fn first_unfinished(resume: &Resume) -> Result<Option<TableName>, Error> {
        let planned = resume.state.iter().filter(|(_, plan)| *plan != "null");
        planned
            .filter_map(|(key, _)| names::parse(TABLE_PREFIX, key).transpose())
            .next()
            .transpose()
    }

    /// Takes these tables, and those that are owed a snapshot, to have had theirs.
    pub fn waive(&mut self, names: Vec<TableName>) {
        for name in names.into_iter().chain(self.unfinished()) {
            self.close(&name);
            self.known.insert(name);
        }
    }

    /// Has a source partition that is no snapshot's retired with theirs.
    pub fn retire(&mut self, source_partition: &str) {
        self.spent.push(source_partition.to_owned());
    }

    /// Whether nothing can be done now, tidying up included.
    #[inline]
    pub fn is_idle(&self) -> bool {
        !self.has_work() && self.spent.is_empty() && self.closed.is_empty()
    }

    #[inline]
    fn has_work(&self) -> bool {
        self.snapshots.len() > self.waiting.len()
    }

    /// In order.
    pub fn unfinished(&self) -> Vec<TableName> {
        self.snapshots.keys().filter(|name| self.only(name).is_none()).cloned().collect()
    }

    pub fn knows(&self, name: &TableName) -> bool {
        self.known.contains(name)
    }

    /// Forgets the tables that the rules no longer select, so that they are snapshotted if they
    /// return.
    pub fn forget_unselected(&mut self) {
        let unselected = self.known.iter().filter(|name| !self.context.selects(name));
        for name in unselected.cloned().collect::<BTreeSet<_>>() {
            self.forget(&name);
        }
    }

    /// Takes note of a selected table that the log did not create.
    pub fn notice(&mut self, name: &TableName) {
        if self.known.insert(name.clone()) {
            self.changed.insert(name.clone());
            if self.context.takes_snapshots() {
                self.queue(name, false);
            }
        }
    }

    /// As [`notice`](Self::notice), for a table whose rows the log is about to give.
    pub fn notice_rows(&mut self, name: &TableName) {
        if self.empty.remove(name) && self.empty.len() < self.empty.capacity() / 4 {
            self.empty.shrink_to_fit();
        }
        self.notice(name);
    }

    /// Whether it is sure that no row of this table was handed over.
    pub fn has_no_rows(&self, name: &TableName) -> bool {
        self.empty.contains(name)
    }

    /// Leaves all of a table's rows to a first snapshot.
    pub fn hold_back(&mut self, name: &TableName) {
        self.queue(name, false);
    }

    /// Whether a snapshot of the table is yet to begin.
    pub fn is_due(&self, name: &TableName) -> bool {
        self.snapshots.get(name).is_some_and(|snapshot| snapshot.plan.splits.is_none())
    }

    /// Whether the log's rows for this table can be passed over unread.
    pub fn will_bring_all_of(&self, name: &TableName) -> bool {
        self.snapshots
            .get(name)
            .is_some_and(|snapshot| !snapshot.plan.again && snapshot.plan.splits.is_none())
            && self.keyless.as_ref().is_none_or(|keyless| keyless.table != *name)
    }

    /// Snapshots a table from its start, for targets that may have rows of it already.
    pub fn restart(&mut self, name: &TableName) {
        self.queue(name, true);
    }

    fn queue(&mut self, name: &TableName, again: bool) {
        self.close(name);
        self.last_id += 1;
        let plan = Plan { id: self.last_id, again, ..Plan::default() };
        self.known.insert(name.clone());
        self.snapshots.insert(name.clone(), Snapshot::new(name, plan, &self.context));
    }

    /// Ends a table's snapshot, if it has one.
    fn close(&mut self, name: &TableName) {
        self.changed.insert(name.clone());
        self.running.remove(name);
        self.waiting.remove(name);
        self.empty.remove(name);
        self.keyless.take_if(|keyless| keyless.table == *name);
        if let Some(snapshot) = self.snapshots.remove(name) {
            self.spent.extend(snapshot.plan.source_partitions());
            self.closed.push(name.clone());
        }
    }

    fn forget(&mut self, name: &TableName) {
        if self.known.remove(name) {
            self.close(name);
        }
    }

    /// Adjusts to DDL in the log.
    pub fn follow(&mut self, change: &SchemaChange) {
        let (old, new) = (change.old_name(), &change.table);
        // A running snapshot is taken up again under the new definition.
        self.running.remove(old);
        self.waiting.remove(old);
        self.keyless.iter_mut().for_each(|snapshot| snapshot.is_altered |= snapshot.table == *old);
        match change.kind {
            DdlKind::CreateView | DdlKind::DropView => {}
            _ if new.is_schema() => {}
            DdlKind::DropTable => self.forget(old),
            DdlKind::CreateTable if !self.context.selects(new) => {}
            DdlKind::CreateTable if self.knows(new) && only_if_missing(change) => {}
            DdlKind::CreateTable => {
                self.close(new);
                self.known.insert(new.clone());
                // It may have been there before the start, or be made of a partition.
                let may_have_rows = change.rewrites_rows
                    || (only_if_missing(change) && !self.context.takes_snapshots());
                self.empty.extend((!may_have_rows).then(|| new.clone()));
            }
            _ => self.follow_alter(change),
        }
    }

    fn follow_alter(&mut self, change: &SchemaChange) {
        let (old, new) = (change.old_name(), &change.table);
        if !self.context.selects(new) {
            return self.forget(old);
        }
        if old != new && self.knows(old) {
            let snapshot = self.snapshots.remove(old);
            self.closed.extend(snapshot.is_some().then(|| old.clone()));
            self.forget(old);
            self.close(new);
            self.known.insert(new.clone());
            self.snapshots.extend(snapshot.map(|snapshot| (new.clone(), snapshot)));
        }
        self.notice(new);
        let key_types = |schema: &Option<Arc<TableSchema>>| {
            let schema = schema.as_ref()?;
            Some(schema.key().iter().map(|at| schema.columns[*at].clone()).collect::<Vec<_>>())
        };
        // Even a statement that leaves the key's type alone may change its collation.
        let touches_key = change.columns.iter().any(|column| {
            matches!(column, ColumnChange::Modified { name }
                if key_types(&change.after).into_iter().flatten().any(|key| key.name == *name))
        });
        let reorders = key_types(&change.before) != key_types(&change.after)
            || touches_key
            || change.kind == DdlKind::AlterTableCharset;
        if reorders
            && self.snapshots.get(new).is_some_and(|snapshot| snapshot.plan.splits.is_some())
        {
            tracing::info!("the key of {new} changed during its snapshot, which starts again");
            self.restart(new);
        }
    }

    /// The state entries to store with the next batch.
    pub fn drain(&mut self) -> Vec<(String, Option<String>)> {
        let mut entries = Vec::new();
        for name in std::mem::take(&mut self.changed) {
            let key = names::key(TABLE_PREFIX, &name);
            let plan = self.snapshots.get(&name).map(|snapshot| &snapshot.plan);
            let plan = serde_json::json!(plan.filter(|plan| plan.only.is_none()));
            entries.push((key, self.knows(&name).then(|| plan.to_string())));
        }
        if !entries.is_empty() {
            entries.push((LAST_ID.to_owned(), Some(self.last_id.to_string())));
        }
        entries
    }

    /// Records that this run hands over no more rows, so that the next has nothing to repair.
    pub fn seal(&mut self) {
        for name in std::mem::take(&mut self.running).into_keys() {
            if let Some(snapshot) = self.snapshots.get_mut(&name) {
                snapshot.plan.exposed = snapshot.in_doubt;
                self.changed.insert(name);
            }
        }
    }
}

/// Sinks may hold the source partitions of another state, or of this one from after the backup that
/// it was restored from. Their numbers must not come again, so each run starts from the clock.
fn last_id(resume: &Resume) -> Result<u64, Error> {
    let stored = resume.state.get(LAST_ID).map_or(Ok(0), |id| id.parse::<u64>());
    Ok(stored.or(Err(damaged(LAST_ID)))?.max(now_millis() * 1000))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_restored_state_gives_no_number_that_was_given_after_its_backup() {
        let after = |stored: u64| {
            let mut resume = Resume::default();
            resume.state.insert(LAST_ID.to_owned(), stored.to_string());
            last_id(&resume).unwrap()
        };
        let an_hour_ago = (now_millis() - 3_600_000) * 1000;
        assert!(after(an_hour_ago) > an_hour_ago + 1_000_000);
        assert_eq!(after(u64::MAX / 2), u64::MAX / 2);
    }
}
