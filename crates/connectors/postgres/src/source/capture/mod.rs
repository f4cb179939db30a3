//! Turns the log's messages into batches.
//!
//! The server sends whole transactions in commit order, again from the slot's confirmed position
//! after every connect. An event is known by its transaction's commit LSN and its number within it,
//! and the cursor only moves forward. So an event before the cursor has been pushed, and is
//! skipped.
//!
//! Each batch carries the cursor and the changes to the tables' entries as of its last event, and
//! the engine stores them together. The slot is confirmed only up to what is stored (`emitter`), so
//! the server always has everything after the checkpoint.

mod arrivals;
mod deferred;
mod details;
mod held;
mod relations;
mod spool;
mod text;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use foldhash::HashMap;
use rowyard_connector::Error;
use rowyard_model::{
    BATCH_BYTES, Batch, Events, OPEN_BATCH_BYTES, Operation, Rows, SourceInfo, TableSchema,
};

use self::arrivals::Arrivals;
use self::details::Place;
use self::held::Held;
use self::relations::Known;
use super::emitter::Emitter;
use super::history::LastRead;
use super::pgoutput::{Change, Commit};
use super::position::{Cursor, LOG_PARTITION, Lsn};
use super::snapshot::{Logged, MvccSnapshot, SnapshotKind};
use super::tables::Tables;
use super::{images, shape};
use crate::client::reader::malformed;

/// A commit is logged a moment before it is visible. So many are remembered, to check that a
/// view sees all that was streamed.
const REMEMBERED_COMMITS: usize = 1024;

#[derive(Clone, Copy)]
pub struct Transaction {
    pub xid: u32,
    pub commit: Lsn,
    /// How many of its events have come.
    pub events: u64,
    /// The waiting rows already have its place.
    sourced: bool,
}

impl Transaction {
    fn source_info(self, xid: &str, commit_ts: u64) -> SourceInfo<&str> {
        SourceInfo {
            source_partition: LOG_PARTITION,
            log: "",
            offset: self.commit.0,
            transaction: xid,
            ordinal: self.events,
            commit_ts,
        }
    }
}

pub struct Capture<'a> {
    pub emitter: Emitter<'a>,
    pub tables: Tables,
    pub transaction: Option<Transaction>,
    /// The latest commit or watermark. It never decreases.
    pub commit_ts: u64,
    pub last_read: LastRead,
    pub passes_schema_changes: bool,
    /// The server does not vouch for values being UTF-8.
    pub checks_text: bool,
    pub wants_details: bool,
    pub database: Option<std::sync::Arc<str>>,
    pub place: Place,
    pub arrivals: Arrivals,
    /// By table.
    pub held: BTreeMap<u32, Held>,
    relations: HashMap<u32, Known>,
    /// The table that the log described last, and where.
    described: Option<(u32, Cursor)>,
    recent: VecDeque<(u32, Lsn)>,
    rows: Rows,
    /// The transactions that have ended since the last batch.
    commits: Vec<rowyard_model::Commit>,
    pushed: (Cursor, Option<LastRead>),
}

impl<'a> Capture<'a> {
    pub fn new(
        emitter: Emitter<'a>,
        tables: Tables,
        last_read: LastRead,
        passes_schema_changes: bool,
    ) -> Self {
        Self {
            pushed: (emitter.cursor, None),
            wants_details: emitter.cx.wants_details(),
            database: None,
            place: Place::default(),
            commits: Vec::new(),
            emitter,
            tables,
            transaction: None,
            commit_ts: 0,
            last_read,
            passes_schema_changes,
            checks_text: false,
            arrivals: Arrivals::default(),
            held: BTreeMap::new(),
            relations: HashMap::default(),
            described: None,
            recent: VecDeque::new(),
            rows: Rows::default(),
        }
    }

    pub fn advance(&mut self, cursor: Cursor) {
        self.emitter.cursor = self.emitter.cursor.max(cursor);
    }

    /// Where the next event stands.
    #[inline]
    fn here(&self) -> Cursor {
        let in_transaction = |open: Transaction| Cursor { lsn: open.commit, events: open.events };
        self.transaction.map_or(self.emitter.cursor, in_transaction)
    }

    /// Whether an earlier run has handled the next event.
    fn is_covered(&self) -> bool {
        self.here() < self.emitter.cursor
    }

    pub fn begin(&mut self, commit: Commit, micros: u64) {
        let Commit { lsn, xid, time_ms } = commit;
        self.place = Place { micros, ..Place::default() };
        self.transaction = Some(Transaction { xid, commit: lsn, events: 0, sourced: false });
        self.commit_ts = self.commit_ts.max(SourceInfo::commit_ts_at(time_ms));
        self.last_read.last = Some(commit);
        self.advance(Cursor::at(lsn));
    }

    pub fn commit(&mut self, end: Lsn) -> Result<(), Error> {
        if !self.arrivals.is_empty() {
            self.release(None)?;
        }
        if self.recent.len() == REMEMBERED_COMMITS {
            self.recent.pop_front();
        }
        if let Some(transaction) = self.transaction.take() {
            self.recent.push_back((transaction.xid, transaction.commit));
            self.last_read.taken_over.take_if(|sent| sent.xid == transaction.xid);
            if self.wants_details {
                self.note_commit(transaction, end);
            }
        }
        self.advance(Cursor::at(end));
        // Sinks are waiting for the end of a transaction that they have part of.
        if self.emitter.in_transaction { self.flush() } else { self.flush_if_full() }
    }

    pub fn has_streamed_beyond(&self, mvcc: &MvccSnapshot) -> bool {
        let open =
            self.transaction.filter(|open| open.events > 0).map(|open| (open.xid, open.commit));
        self.recent.iter().copied().chain(open).any(|(xid, commit)| !mvcc.sees(xid, commit))
    }

    /// Counts the open transaction's next event, and runs `handle` unless the position covers it.
    #[inline]
    fn event(
        &mut self,
        handle: impl FnOnce(&mut Self, Transaction) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let transaction =
            self.transaction.ok_or_else(|| malformed("a change outside a transaction"))?;
        let here = Cursor { lsn: transaction.commit, events: transaction.events };
        if here >= self.emitter.cursor {
            handle(self, transaction).map_err(|error| error.at(here.position()))?;
        }
        self.transaction.iter_mut().for_each(|open| open.events += 1);
        self.place.earlier = self.place.lsn;
        self.advance(Cursor { events: here.events + 1, ..here });
        Ok(())
    }

    #[inline]
    pub fn change(&mut self, change: &Change<'_>) -> Result<(), Error> {
        if self.holds(change.oid) {
            self.event(|capture, open| capture.hold(change, open))?;
        } else if self.tables.deferrable.contains(&change.oid) {
            let left = self.defer(change)?;
            self.event(|capture, open| left.map_or(Ok(()), |left| capture.deliver(&left, open)))?;
        } else {
            self.event(|capture, transaction| capture.deliver(change, transaction))?;
        }
        self.flush_if_full()
    }

    #[inline]
    fn flush_if_full(&mut self) -> Result<(), Error> {
        let limit = if self.transaction.is_some() { OPEN_BATCH_BYTES } else { BATCH_BYTES };
        if self.rows.bytes() >= limit { self.flush() } else { Ok(()) }
    }

    #[inline]
    fn deliver(&mut self, change: &Change<'_>, transaction: Transaction) -> Result<(), Error> {
        let Some(schema) = self.schema_of(change.oid)? else { return Ok(()) };
        if self.was_taken_over(transaction, Some((change, &schema))) {
            return Ok(());
        }
        let checked;
        let change = if self.checks_text {
            let Some(readable) = self.readable(change, &schema)? else { return Ok(()) };
            checked = readable;
            &checked
        } else {
            change
        };
        match self.tables.snapshots.contains_key(&change.oid) {
            true => self.write_during_snapshot(change, &schema, transaction),
            false => self.write(change, change.operation, &schema, transaction),
        }
    }

    #[inline]
    fn write(
        &mut self,
        change: &Change<'_>,
        operation: Operation,
        schema: &Arc<TableSchema>,
        transaction: Transaction,
    ) -> Result<(), Error> {
        if self.transaction.as_mut().is_some_and(|open| !std::mem::replace(&mut open.sourced, true))
        {
            let mut digits = itoa::Buffer::new();
            self.rows
                .begin(transaction.source_info(digits.format(transaction.xid), self.commit_ts));
        }
        if self.wants_details {
            self.rows.describe(self.rows.len(), self.details(transaction, self.place.lsn));
        }
        let row = self.rows.row(schema, operation, transaction.events);
        images::write(change, operation, schema, row).map_err(|error| error.table(&schema.name))
    }

    /// Writes a change in every form that some sink needs, and keeps each form from the others.
    fn write_during_snapshot(
        &mut self,
        change: &Change<'_>,
        schema: &Arc<TableSchema>,
        transaction: Transaction,
    ) -> Result<(), Error> {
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
                let excluded = due.iter().filter(|(_, own)| *own != Some(form));
                excluded.for_each(|(to, _)| self.rows.withhold(first, *to));
            }
        }
        Ok(())
    }

    pub fn truncate(&mut self, oid: u32) -> Result<(), Error> {
        self.release(Some(oid))?;
        let mut truncated = None;
        self.event(|capture, transaction| {
            capture.tables.note_truncation(oid, transaction.xid);
            let is_due =
                capture.passes_schema_changes && !capture.was_taken_over(transaction, None);
            let Some(schema) = capture.schema_of(oid)?.filter(|_| is_due) else { return Ok(()) };
            capture.flush()?;
            if capture
                .tables
                .snapshots
                .get(&oid)
                .is_some_and(|snapshot| snapshot.has_seen(transaction.xid, transaction.commit))
            {
                // It would remove rows that were snapshotted after it.
                capture.tables.plan_snapshot(oid, SnapshotKind::Again);
            }
            truncated = Some(Events::SchemaChange(capture.sourced(shape::truncation(&schema))));
            Ok(())
        })?;
        let Some(event) = truncated else { return Ok(()) };
        self.push(event)?;
        // Read again after a crash, it would seem to come after rows that were snapshotted since.
        if self.tables.snapshots.contains_key(&oid) { self.store_now() } else { Ok(()) }
    }

    pub fn has_rows(&self) -> bool {
        !self.rows.is_empty()
    }

    pub fn has_news(&self) -> bool {
        self.has_rows() || !self.commits.is_empty()
    }

    /// Whether a checkpoint now would split a transaction.
    pub fn is_amid_transaction(&self) -> bool {
        self.transaction.is_some_and(|open| open.events > 0)
    }

    /// Pushes the waiting rows, or else bare progress if there is any.
    pub fn flush(&mut self) -> Result<(), Error> {
        if self.has_rows() {
            self.transaction.iter_mut().for_each(|open| open.sourced = false);
            let rows = self.rows.take();
            self.send(Events::Rows(rows))
        } else if self.pushed != (self.emitter.cursor, Some(self.last_read))
            || self.tables.has_news()
            || self.emitter.in_transaction && self.transaction.is_none()
        {
            self.send(Events::None)
        } else {
            Ok(())
        }
    }

    /// Pushes an event other than a row, after the rows before it.
    pub fn push(&mut self, events: Events) -> Result<(), Error> {
        if self.has_rows() || !self.commits.is_empty() {
            self.flush()?;
        }
        self.send(events)
    }

    fn send(&mut self, events: Events) -> Result<(), Error> {
        self.emitter.in_transaction = self.is_amid_transaction();
        let mut state = self.tables.drain_changes();
        state.extend((self.pushed.1 != Some(self.last_read)).then(|| self.last_read.entry()));
        self.pushed = (self.emitter.cursor, Some(self.last_read));
        let progress = [(LOG_PARTITION.to_owned(), self.emitter.cursor.position())].into();
        let commits = std::mem::take(&mut self.commits);
        self.emitter.push(Batch { events, commits, progress, state, ..Batch::default() })
    }

    /// Waits until everything so far is in the checkpoint.
    ///
    /// Sinks commit ahead of the checkpoint. Were they to forget a snapshot's source partition, or
    /// to pass changes that a new plan leaves to its snapshot, a crash would resume the old plan
    /// without their rows. So a new plan is stored before the log goes on, and source partitions
    /// are retired only after that.
    pub fn store_now(&mut self) -> Result<(), Error> {
        self.flush()?;
        self.emitter.wait_for_checkpoint()?;
        self.tables.has_new_plan = false;
        let retired = std::mem::take(&mut self.tables.retired);
        if retired.is_empty() {
            return Ok(());
        }
        self.emitter.push(Batch { retired, ..Batch::default() })?;
        self.emitter.wait_for_checkpoint()
    }

    /// As [`store_now`](Self::store_now), if a table's entry has changed.
    pub fn store_changes(&mut self) -> Result<(), Error> {
        self.drop_stale_schemas();
        let tables = &self.tables;
        let is_due = tables.has_changes() || tables.has_new_plan || !tables.retired.is_empty();
        if is_due { self.store_now() } else { Ok(()) }
    }
}
