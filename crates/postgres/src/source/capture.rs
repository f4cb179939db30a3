//! Turns the log's messages into batches.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;
use rowyard_engine::Fault;
use rowyard_event::{
    BATCH_BYTES, Batch, Events, Operation, Place, Placed, Rows, SchemaChange, TableName,
    TableSchema,
};

use super::catalog::Described;
use super::copy::{CopyKind, Logged, Snapshot};
use super::images;
use super::outlet::Outlet;
use super::pgoutput::{Change, Relation};
use super::position::{Cursor, LOG_LANE, Lsn};
use super::reader::malformed;
use super::shape::{self, Shape};
use super::tables::{Newcomers, Tables};

/// A commit is logged a moment before it is visible. So many are remembered, to check that a
/// snapshot sees all that was streamed.
const REMEMBERED_COMMITS: usize = 1024;

#[derive(Clone, Copy)]
pub struct Transaction {
    pub xid: u32,
    pub commit: Lsn,
    /// How many of its events have come.
    pub events: u64,
    /// The waiting rows already have its place.
    placed: bool,
}

struct Known {
    relation: Relation,
    /// Worked out at its first row: `Some(None)` for a table that is not captured.
    schema: Option<Option<Arc<TableSchema>>>,
}

pub struct Capture<'a> {
    pub outlet: Outlet<'a>,
    pub tables: Tables,
    pub transaction: Option<Transaction>,
    /// The latest commit or watermark. It never decreases.
    pub commit_ts: u64,
    passes_schema_changes: bool,
    relations: HashMap<u32, Known>,
    recent: VecDeque<(u32, Lsn)>,
    rows: Rows,
    pushed: Cursor,
}

impl<'a> Capture<'a> {
    pub fn new(outlet: Outlet<'a>, tables: Tables, passes_schema_changes: bool) -> Self {
        Self {
            pushed: outlet.cursor,
            outlet,
            tables,
            transaction: None,
            commit_ts: 0,
            passes_schema_changes,
            relations: HashMap::default(),
            recent: VecDeque::new(),
            rows: Rows::default(),
        }
    }

    pub fn advance(&mut self, cursor: Cursor) {
        self.outlet.cursor = self.outlet.cursor.max(cursor);
    }

    pub fn begin(&mut self, xid: u32, commit: Lsn, time_ms: u64) {
        self.transaction = Some(Transaction { xid, commit, events: 0, placed: false });
        self.commit_ts = self.commit_ts.max(Place::commit_ts_at(time_ms));
        self.advance(Cursor::at(commit));
    }

    pub fn commit(&mut self, end: Lsn) {
        if self.recent.len() == REMEMBERED_COMMITS {
            self.recent.pop_front();
        }
        self.recent.extend(
            self.transaction.take().map(|transaction| (transaction.xid, transaction.commit)),
        );
        self.advance(Cursor::at(end));
    }

    pub fn has_streamed_beyond(&self, snapshot: &Snapshot) -> bool {
        let open =
            self.transaction.filter(|open| open.events > 0).map(|open| (open.xid, open.commit));
        self.recent.iter().copied().chain(open).any(|(xid, commit)| !snapshot.sees(xid, commit))
    }

    pub fn relation(&mut self, relation: Relation) {
        let is_repeat =
            self.relations.get(&relation.oid).is_some_and(|known| known.relation == relation);
        if !is_repeat {
            self.relations.insert(relation.oid, Known { relation, schema: None });
        }
    }

    /// Counts the open transaction's next event, and runs `handle` unless the position covers it.
    #[inline]
    fn event(
        &mut self,
        handle: impl FnOnce(&mut Self, Transaction) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let transaction =
            self.transaction.ok_or_else(|| malformed("a change outside a transaction"))?;
        let here = Cursor { lsn: transaction.commit, events: transaction.events };
        if here >= self.outlet.cursor {
            handle(self, transaction).map_err(|fault| fault.at(here.position()))?;
        }
        self.transaction.iter_mut().for_each(|open| open.events += 1);
        self.advance(Cursor { events: here.events + 1, ..here });
        Ok(())
    }

    #[inline]
    pub fn change(&mut self, change: &Change<'_>) -> Result<(), Fault> {
        self.event(|capture, transaction| {
            let Some(schema) = capture.schema_of(change.oid)? else { return Ok(()) };
            match capture.tables.copies.contains_key(&change.oid) {
                true => capture.write_during_copy(change, &schema, transaction),
                false => capture.write(change, change.operation, &schema, transaction),
            }
        })?;
        if self.rows.bytes() >= BATCH_BYTES { self.flush() } else { Ok(()) }
    }

    #[inline]
    fn write(
        &mut self,
        change: &Change<'_>,
        operation: Operation,
        schema: &Arc<TableSchema>,
        transaction: Transaction,
    ) -> Result<(), Fault> {
        if self.transaction.as_mut().is_some_and(|open| !std::mem::replace(&mut open.placed, true))
        {
            let mut digits = itoa::Buffer::new();
            self.rows.begin(place(transaction, digits.format(transaction.xid), self.commit_ts));
        }
        let row = self.rows.row(schema, operation, transaction.events);
        images::write(change, operation, schema, row).map_err(|fault| fault.table(&schema.name))
    }

    /// Writes a change in every form that some sink needs, and keeps each form from the others.
    fn write_during_copy(
        &mut self,
        change: &Change<'_>,
        schema: &Arc<TableSchema>,
        transaction: Transaction,
    ) -> Result<(), Fault> {
        let (old_key, new_key) = images::keys(change, schema);
        let logged = Logged {
            operation: change.operation,
            old_key,
            new_key,
            transaction: (transaction.xid, transaction.commit),
        };
        let due = self.tables.judge(change.oid, &logged)?;
        for form in [Operation::Delete, Operation::Update, Operation::Insert] {
            if due.iter().any(|(_, own)| *own == Some(form)) {
                let first = self.rows.len();
                self.write(change, form, schema, transaction)?;
                let spared = due.iter().filter(|(_, own)| *own != Some(form));
                spared.for_each(|(to, _)| self.rows.withhold(first, *to));
            }
        }
        Ok(())
    }

    pub fn truncate(&mut self, oid: u32) -> Result<(), Fault> {
        let mut truncated = None;
        self.event(|capture, transaction| {
            let Some(schema) = capture.schema_of(oid)?.filter(|_| capture.passes_schema_changes)
            else {
                return Ok(());
            };
            capture.flush()?;
            if capture
                .tables
                .copies
                .get(&oid)
                .is_some_and(|copy| copy.has_seen(transaction.xid, transaction.commit))
            {
                // It would remove rows that were copied after it.
                capture.tables.plan_copy(oid, CopyKind::Again);
            }
            truncated = Some(capture.placed(shape::truncation(&schema)));
            Ok(())
        })?;
        let Some(event) = truncated else { return Ok(()) };
        self.push(event)?;
        // Read again after a crash, it would seem to come after rows that were copied since.
        if self.tables.copies.contains_key(&oid) { self.outlet.settle() } else { Ok(()) }
    }

    /// The schema of the relation's next row, or `None` if that row is not to be delivered.
    #[inline]
    fn schema_of(&mut self, oid: u32) -> Result<Option<Arc<TableSchema>>, Fault> {
        let known = self
            .relations
            .get(&oid)
            .ok_or_else(|| malformed("a change to a table that was not described"))?;
        match &known.schema {
            _ if self.tables.copies.get(&oid).is_some_and(|copy| copy.is_untouched()) => Ok(None),
            Some(schema) => Ok(schema.clone()),
            None => {
                let schema = self.resolve(&known.relation.clone())?;
                let is_waiting =
                    self.tables.copies.get(&oid).is_some_and(|copy| copy.is_untouched());
                self.relations
                    .entry(oid)
                    .and_modify(|known| known.schema = (!is_waiting).then(|| schema.clone()));
                Ok(schema)
            }
        }
    }

    fn resolve(&mut self, relation: &Relation) -> Result<Option<Arc<TableSchema>>, Fault> {
        let oid = relation.oid;
        let name = TableName {
            catalog: self.tables.database.clone(),
            ..TableName::new(&relation.schema, &relation.table)
        };
        let is_selected =
            (self.tables.selects)(&name) && !name.table.starts_with(super::OWN_TABLES);
        if !self.tables.tracked.contains_key(&oid) {
            if !is_selected {
                return Ok(None);
            }
            self.survey(false)?;
            if self.tables.copies.contains_key(&oid) {
                return Ok(None);
            }
        }
        let before = self.tables.tracked.get(&oid).map(|table| table.shape.clone());
        let mut shape = Shape::of(relation, name.clone(), before.as_ref(), None);
        let mut today = None;
        if before.as_ref() != Some(&shape) {
            today = self.tables.describe(&[oid])?.remove(&oid);
            shape = Shape::of(
                relation,
                name,
                before.as_ref(),
                today.as_ref().map(|today| &today.shape),
            );
            // A partition with a thinner identity than its root sends NULL for what it leaves out.
            shape.full_identity &=
                today.as_ref().is_none_or(|today| !today.partitioned || today.shape.full_identity);
        }
        self.reshape(oid, shape, today.as_ref())?;
        Ok(self.tables.tracked.get(&oid).map(|table| table.schema.clone()).filter(|_| is_selected))
    }

    /// Moves a table on to `shape`, pushing the schema changes that this amounts to.
    pub fn reshape(
        &mut self,
        oid: u32,
        shape: Shape,
        today: Option<&Described>,
    ) -> Result<(), Fault> {
        if self.tables.tracked.get(&oid).is_some_and(|table| table.shape != shape) {
            // The rows so far must not share a checkpoint with the new shape but not its events.
            self.flush()?;
        }
        let mut changes = self.tables.reshape(oid, shape, today)?;
        changes.retain(|_| self.passes_schema_changes);
        let last = changes.pop();
        if last.is_some() {
            self.outlet.feed.unfinished_copies(&self.tables.unfinished_copies());
        }
        for change in changes {
            let event = self.placed(change);
            self.outlet.push(Batch { events: event, ..Batch::default() })?;
        }
        last.map_or(Ok(()), |change| self.push(self.placed(change)))
    }

    /// A change of shape has no place of its own in the log, and takes that of the next event.
    fn placed(&self, change: SchemaChange) -> Events {
        let Cursor { lsn, events } = self.outlet.cursor;
        let (xid, next) = match self.transaction {
            Some(open) => (open.xid.to_string(), open),
            None => (String::new(), Transaction { xid: 0, commit: lsn, events, placed: false }),
        };
        Events::SchemaChange(Box::new(Placed::new(
            change,
            place(next, &xid, self.commit_ts).owned(),
        )))
    }

    /// Follows the catalog: starts capturing new tables, and stops at ones that can no longer be.
    pub fn survey(&mut self, caught_up: bool) -> Result<(), Fault> {
        let survey = self.tables.survey(Newcomers::Copy, false, caught_up)?;
        for (oid, known) in &mut self.relations {
            if known
                .schema
                .as_ref()
                .is_some_and(|schema| schema.is_some() != self.tables.tracked.contains_key(oid))
            {
                known.schema = None;
            }
        }
        // Stored first, so that a crash cannot leave a table published whose copy nobody remembers.
        self.store_changes()?;
        self.tables.publish(&survey)?;
        survey.refusal.map_or(Ok(()), Err)
    }

    pub fn has_rows(&self) -> bool {
        !self.rows.is_empty()
    }

    /// Pushes the waiting rows, or else bare progress if there is any.
    pub fn flush(&mut self) -> Result<(), Fault> {
        if self.has_rows() {
            self.transaction.iter_mut().for_each(|open| open.placed = false);
            let rows = self.rows.take();
            self.send(Events::Rows(rows))
        } else if self.pushed != self.outlet.cursor || self.tables.has_changes() {
            self.send(Events::None)
        } else {
            Ok(())
        }
    }

    /// Pushes an event other than a row, after the rows before it.
    pub fn push(&mut self, events: Events) -> Result<(), Fault> {
        if self.has_rows() {
            self.flush()?;
        }
        self.send(events)
    }

    fn send(&mut self, events: Events) -> Result<(), Fault> {
        self.pushed = self.outlet.cursor;
        let (state, retired) = self.tables.drain_changes();
        let progress = [(LOG_LANE.to_owned(), self.pushed.position())].into();
        self.outlet.push(Batch { events, progress, retired, state })
    }

    /// Waits until everything so far is in the checkpoint.
    pub fn store_now(&mut self) -> Result<(), Fault> {
        self.flush()?;
        self.outlet.settle()
    }

    /// As [`store_now`](Self::store_now), if a table's entry has changed.
    pub fn store_changes(&mut self) -> Result<(), Fault> {
        if self.tables.has_changes() { self.store_now() } else { Ok(()) }
    }
}

fn place(transaction: Transaction, xid: &str, commit_ts: u64) -> Place<&str> {
    Place {
        lane: LOG_LANE,
        log: "",
        offset: transaction.commit.0,
        transaction: xid,
        ordinal: transaction.events,
        commit_ts,
    }
}
