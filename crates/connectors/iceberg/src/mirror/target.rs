//! One table that the sink writes, from its rows to its commit and its upkeep.

use std::sync::Arc;
use std::time::Instant;

use rowyard_connector::{Error, now_millis};
use rowyard_model::{Cell, Delivered, Operation};

use super::buffer::{Buffer, Room, either};
use super::plan::{Event, Plan};
use super::{Context, Failure, Notes};
use crate::catalog::Version;
use crate::format::metadata::Properties;
use crate::table::{Change, Table};

/// `_version` starts from the clock, and so also rises when the journal is made anew.
const VERSIONS_PER_MILLISECOND: i64 = 1 << 20;

pub struct Target {
    pub cx: Arc<Context>,
    pub table: Table,
    pub notes: Notes,
    pub buffer: Buffer,
    /// It has been loaded, and perhaps changed, since the last commit.
    pub is_in_use: bool,
    /// Upkeep broke off, so the table's files must be read again.
    is_stale: bool,
    /// The key of the rows that are committed.
    committed_key: Vec<i32>,
    pub tended: Instant,
}

impl Target {
    pub fn new(cx: &Arc<Context>, table: Table, notes: Notes) -> Self {
        let (cx, buffer, committed_key) = (Arc::clone(cx), Buffer::default(), notes.key.clone());
        let tended = Instant::now();
        Self { cx, table, notes, buffer, is_in_use: false, is_stale: false, committed_key, tended }
    }

    pub fn take_notes(&mut self, notes: Notes) {
        self.committed_key.clone_from(&notes.key);
        self.notes = notes;
    }

    /// Goes on from the version just loaded, for a target without a change.
    pub fn refresh(&mut self, version: Version) -> Result<(), Error> {
        let was_stale = std::mem::replace(&mut self.is_stale, true);
        if was_stale || !self.table.rebase(version.clone(), &[])? {
            self.table.reset(version)?;
        }
        self.is_stale = false;
        Ok(())
    }

    /// Takes the target into the next commit.
    pub fn begin(&mut self) -> Result<(), Error> {
        if self.notes.version > 0 && !self.cx.settings.is_history() && self.notes.commit > 0 {
            return Err(Error::fatal(format!(
                "{} keeps history, and cannot become a mirror",
                self.table.name
            ))
            .remedy("set `history: true` again, or route the rows to a new table"));
        }
        self.is_in_use = true;
        self.notes.uuid.clone_from(&self.table.version.metadata.table_uuid);
        if self.cx.settings.is_history() {
            self.notes.version =
                self.notes.version.max(now_millis() as i64 * VERSIONS_PER_MILLISECOND);
        } else {
            self.notes.version = 0;
        }
        Ok(())
    }

    #[inline]
    pub fn write(
        &mut self,
        plan: &Plan,
        row: &Delivered<'_>,
        room: &mut Room,
    ) -> Result<(), Failure> {
        if self.cx.settings.is_history() {
            return self.record(plan, row, room).map_err(Failure::Refused);
        }
        if !self.buffer.suits(plan) {
            self.flush()?;
        }
        let awaits = || self.notes.find(row.stream).is_some_and(|part| part.awaits_snapshot);
        self.buffer.write((&mut self.table, self.cx.shared.seed), (plan, row), &awaits, room)
    }

    /// Appends a change to the table's history. A change of key ends one row and begins another.
    fn record(&mut self, plan: &Plan, row: &Delivered<'_>, room: &mut Room) -> Result<(), Error> {
        let commit_ts = row.row.commit_ts();
        let (Some(after), before) = (row.after, row.before) else {
            let before = |at| row.before.map_or(Cell::Unknown, |before| before.cell(at));
            return self.append(plan, before, ("delete", commit_ts), room);
        };
        plan.check_columns(after)?;
        let (new, key) = (either(after, before), row.stream.schema.key());
        let is_changed = |old: Cell<'_>, at: usize| old != Cell::Unknown && old != new(at);
        let moved = before
            .filter(|old| !plan.is_keyed || key.iter().any(|at| is_changed(old.cell(*at), *at)));
        if let Some(before) = moved {
            // Neither half is written if one is refused.
            Buffer::default().append(plan, (&new, Event::default()), &mut Room::default())?;
            self.append(plan, either(before, None), ("delete", commit_ts), room)?;
        }
        let operation = match row.operation {
            Operation::Snapshot => "snapshot",
            Operation::Update if moved.is_none() => "update",
            _ => "insert",
        };
        self.append(plan, new, (operation, commit_ts), room)
    }

    pub fn append<'a>(
        &mut self,
        plan: &Plan,
        source: impl Fn(usize) -> Cell<'a>,
        (operation, commit_ts): (&'static str, u64),
        room: &mut Room,
    ) -> Result<(), Error> {
        self.notes.version += 1;
        let event = Event { operation, commit_ts, version: self.notes.version };
        self.buffer.append(plan, (source, event), room)
    }

    /// Moves the rows in memory to files, which no reader sees yet.
    pub fn flush(&mut self) -> Result<(), Error> {
        match std::mem::take(&mut self.buffer) {
            buffer if buffer.bytes() == 0 => Ok(()),
            buffer => buffer.flush(&mut self.table, self.notes.era),
        }
    }

    /// The table as the catalog has it now, unless that has lost rows.
    fn load(&self) -> Result<Option<Version>, Error> {
        let Table { name, version, .. } = &self.table;
        let loaded = self.cx.load(name, Some(version))?;
        Ok(loaded.filter(|it| self.notes.loss(Some(&it.metadata), &self.cx.shared).is_none()))
    }

    /// Reopening the pipeline finds out what has happened, and makes up for it.
    fn conflict(&self) -> Error {
        let name = &self.table.name;
        Error::retryable(format!(
            "another engine changed {name} in a way that the commit cannot follow"
        ))
    }

    /// Writes the last files of a commit, and returns its change, if it has one.
    pub fn prepare(&mut self) -> Result<Option<Change>, Error> {
        self.flush()?;
        let version = self.load()?.ok_or_else(|| self.conflict())?;
        if !self.table.rebase(version, &self.committed_key)? {
            return Err(self.conflict());
        }
        let change = Some(self.table.change(&self.committed_key)?).filter(|it| !it.is_empty());
        if change.is_some() {
            self.notes.commit = self.cx.shared.commit();
        }
        Ok(change)
    }

    /// Shows readers the change, once the journal has it.
    pub fn publish(&mut self, summary: &Properties) -> Result<(), Error> {
        if self.notes.commit != self.cx.shared.commit() {
            // Its staged files, if any, have no live row.
            self.is_stale = self.table.has_staged_files();
        } else if !self.table.publish(&self.committed_key, summary)? {
            return Err(self.conflict());
        }
        self.is_in_use = false;
        self.committed_key.clone_from(&self.notes.key);
        Ok(())
    }

    fn wants_compaction(&self) -> bool {
        self.cx.settings.compacts() && self.table.wants_compaction(self.notes.is_sweeping())
    }

    pub fn wants_upkeep(&self) -> bool {
        !self.is_stale && (self.wants_compaction() || self.table.wants_expiry())
    }

    /// Compacts, unless its turn comes after `until`, and expires. Whatever goes wrong, the table's rows are as they were.
    pub fn tend(&mut self, until: Instant) -> Result<(), Error> {
        self.tended = Instant::now();
        self.is_stale = true;
        let Some(version) = self.load()? else { return Ok(()) };
        self.is_stale = false;
        self.refresh(version)?;
        self.is_stale = true;
        if self.wants_compaction() {
            // One at a time, for the memory that each takes.
            let _turn = crate::lock(&self.cx.compacting);
            if Instant::now() < until && !self.table.compact(self.notes.is_sweeping())? {
                return Ok(());
            }
        }
        self.is_stale = self.table.wants_expiry() && !self.table.expire()?;
        Ok(())
    }
}
