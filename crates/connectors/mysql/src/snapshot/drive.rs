//! Starting snapshots, and handing over their rows between the log's transactions.
//!
//! No lock is taken and nothing is written. A worker reads a chunk of keys and then the log's end,
//! so the chunk shows its rows as of some moment before that end. It is handed over only once the
//! reader has passed that end, with the changes in between laid over it (`window`). It thus holds
//! its rows exactly as of the reader's position: `gate` has held back every earlier change to them,
//! and lets every later one through.
//!
//! A crash repeats work but loses none. That a snapshot has begun is stored before its first row is
//! handed over, each row carries its part's offset, and the end is stored with the batch that says
//! so.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rowyard_connector::{Allowance, Error, SourceContext, SourceReport};
use rowyard_model::{
    Batch, Events, Progress, Rows, SourceInfo, TableName, TableSchema, TableSnapshot,
};
use rowyard_schema::{Lookup, Table};

use super::Snapshots;
use super::key::KeyOrder;
use super::keyed::KeyedSnapshot;
use super::keyless::KeylessSnapshot;
use super::part::{Mark, Part, PendingChunk, Reach};
use super::workers::Workers;
use crate::children::Children;
use crate::connection::TICK;
use crate::context::wait_for_checkpoint;
use crate::definitions::Definitions;
use crate::position::{Cursor, FilePosition};
use crate::tables::check_supported;

/// Each group of tables costs a checkpoint to begin, and is in doubt together after a crash.
const GROUP: usize = 128;

/// The numbers behind the progress bar.
#[derive(Default)]
pub struct Counts {
    /// The server's guess at each table's rows, and at the bytes in one.
    estimates: BTreeMap<TableName, (u64, u64)>,
    pub(super) tables_done: u64,
    rows_done: u64,
    rows: u64,
}

/// What snapshots need of the reader, which is between transactions and has handed over its rows.
pub struct Turn<'a> {
    pub cx: &'a mut dyn SourceContext,
    pub definitions: &'a mut Definitions,
    pub children: &'a Children,
    pub cursor: &'a Cursor,
}

impl Snapshots {
    /// Takes up the snapshots that had begun. Until then the log's rows cannot be judged.
    pub fn take_up(&mut self, definitions: &mut Definitions) -> Result<(), Error> {
        let begun = self.snapshots.iter().filter(|(_, snapshot)| snapshot.plan.splits.is_some());
        let idle = begun.map(|(name, _)| name).filter(|name| !self.running.contains_key(*name));
        for name in idle.cloned().collect::<Vec<_>>() {
            match definitions.lookup(&name) {
                Lookup::Tracked(table) if !table.schema.key().is_empty() => self.run(&table)?,
                _ => self.restart(&name),
            }
        }
        Ok(())
    }

    fn run(&mut self, table: &Table) -> Result<(), Error> {
        let name = &table.schema.name;
        let (rows, row_bytes) = self.estimate(name)?;
        let only = self.only(name);
        let connection = self.control.get()?;
        let Some(snapshot) = self.snapshots.get_mut(name) else { return Ok(()) };
        let order = KeyOrder::read(table, &mut snapshot.plan.collations, connection)?;
        let mut keyed = KeyedSnapshot::new(table, order, row_bytes, &self.context)?;
        keyed.only = only;
        self.changed.insert(name.clone());
        let splits = snapshot
            .plan
            .splits
            .get_or_insert_with(|| keyed.splits(rows, &self.context, connection));
        let splits = splits.iter().map(|split| Some(vec![split.clone().into_bytes()]));
        let bounds: Vec<_> = [None].into_iter().chain(splits).chain([None]).collect();
        for (source_partition, [start, end]) in
            snapshot.plan.source_partitions().zip(bounds.array_windows())
        {
            let range = (start.clone(), end.clone());
            keyed.parts.push(Part::new(source_partition, range, &self.progress, &self.held)?);
        }
        self.running.insert(name.clone(), keyed);
        self.has_unexposed = true;
        Ok(())
    }

    /// Asks about a group of tables at a time: the server may have to open each one to answer.
    fn estimate(&mut self, name: &TableName) -> Result<(u64, u64), Error> {
        if !self.counts.estimates.contains_key(name) {
            let is_new =
                |other: &&TableName| *other != name && !self.counts.estimates.contains_key(*other);
            let mut group: Vec<_> =
                self.snapshots.keys().filter(is_new).take(GROUP).chain([name]).cloned().collect();
            group.sort();
            for tables in group.chunk_by(|one, other| one.schema == other.schema) {
                let sizes = self.context.server.sizes(tables, self.control.get()?)?;
                for table in tables {
                    let (rows, bytes) = sizes.get(table).copied().unwrap_or_default();
                    self.counts.rows += rows;
                    self.counts.estimates.insert(table.clone(), (rows, bytes));
                }
            }
        }
        Ok(self.counts.estimates.get(name).copied().unwrap_or_default())
    }

    /// Whether a snapshot must have its turn before the log goes beyond `at`.
    #[inline]
    pub fn stops_log_at(&self, at: &FilePosition) -> bool {
        self.keyless.as_ref().is_some_and(|keyless| keyless.high <= *at)
    }

    /// Whether nothing but more of the log can move a snapshot on.
    pub fn waits_for_log(&self) -> bool {
        self.jobs.1 == 0 || self.pending_chunks().any(|pending| pending.outcome.is_some())
    }

    fn pending_chunks(&self) -> impl Iterator<Item = &PendingChunk> {
        self.running
            .values()
            .flat_map(|keyed| &keyed.parts)
            .filter_map(|part| part.pending.as_ref())
    }

    /// Takes the workers' replies, waiting up to `patience` for the first.
    pub fn collect(&mut self, mut patience: Duration) -> Result<(), Error> {
        while let Some((job, outcome)) = self.workers.as_ref().and_then(|all| all.receive(patience))
        {
            (patience, self.jobs.1) = (Duration::ZERO, self.jobs.1 - 1);
            let parts = self.running.values_mut().flat_map(|keyed| &mut keyed.parts);
            let mut pending_chunks = parts.filter_map(|part| part.pending.as_mut());
            if let Some(pending) = pending_chunks.find(|pending| pending.job == job) {
                pending.outcome = Some(outcome?);
            }
        }
        Ok(())
    }

    /// Does whatever can be done at this point of the log.
    pub fn turn(&mut self, turn: &mut Turn<'_>) -> Result<(), Error> {
        if self.stops_log_at(&turn.cursor.at) {
            self.snapshot_keyless(turn)?;
        }
        self.collect(Duration::ZERO)?;
        // Under a limit, the next chunk must wait until those that land now are counted.
        self.allowance = match turn.cx.snapshot_allowance() {
            Allowance::Unlimited => Allowance::Unlimited,
            _ => Allowance::Paused,
        };
        let ready = self.running.iter().filter(|(_, keyed)| keyed.has_news());
        for name in ready.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.land_chunks(&name, turn).map_err(|error| error.table(&name))?;
        }
        self.report_closed(turn.cx);
        if turn.cx.stopping() {
            return Ok(());
        }
        self.allowance = turn.cx.snapshot_allowance();
        if self.allowance != Allowance::Paused {
            self.begin_more(turn)?;
        }
        self.expose(turn.cx)?;
        self.launch_idle_parts(turn.cursor)?;
        self.tidy(turn.cx)
    }

    fn land_chunks(&mut self, name: &TableName, turn: &mut Turn<'_>) -> Result<(), Error> {
        let is_ready = |pending: &mut PendingChunk| {
            pending.outcome.as_ref().is_some_and(|outcome| outcome.high <= turn.cursor.at)
        };
        for index in 0..self.running.get(name).map_or(0, |keyed| keyed.parts.len()) {
            let Some(keyed) = self.running.get_mut(name) else { break };
            let Some(PendingChunk { window, outcome: Some(outcome), .. }) =
                keyed.parts[index].pending.take_if(is_ready)
            else {
                continue;
            };
            let chunk = match outcome.chunk {
                Ok(chunk) => (chunk, &window),
                Err(error) => return self.set_aside(name, error, turn.cx),
            };
            let starts = index == 0 && keyed.parts[0].mark.reach == Reach::Nothing;
            let mut batches = match window.is_spoiled() {
                true => Vec::new(),
                false => keyed.land(index, chunk, &self.context, self.control.get()?)?,
            };
            let source_partition = keyed.parts[index].source_partition.clone();
            let ends = keyed.is_done();
            // The next chunk is read while this one is handed over.
            if !keyed.parts[index].is_done() {
                self.launch(name, index, window.is_stirred().then_some(turn.cursor))?;
            }
            self.mark_ends(name, batches.iter_mut().map(|(rows, _)| rows), [starts, ends])?;
            for (rows, mark) in batches {
                self.hand_over(rows, &source_partition, &mark, turn)?;
            }
        }
        match self.running.get(name).filter(|keyed| keyed.is_done()) {
            Some(keyed) => self.finish(Arc::clone(&keyed.schema), turn.cx),
            None => Ok(()),
        }
    }

    fn hand_over(
        &mut self,
        mut rows: Rows,
        source_partition: &str,
        mark: &Mark,
        turn: &mut Turn<'_>,
    ) -> Result<(), Error> {
        let commit_ts = SourceInfo::commit_ts_at(turn.cursor.millis);
        rows.place_all(SourceInfo {
            source_partition,
            offset: mark.step,
            commit_ts,
            ..SourceInfo::default()
        });
        if self.context.wants_details {
            let details = self.context.snapshot_details(&turn.cursor.at);
            rows.describe(0, details);
        }
        self.counts.rows_done += rows.len() as u64;
        self.progress.insert(source_partition.to_owned(), mark.position());
        let events = if rows.is_empty() { Events::None } else { Events::Rows(rows) };
        turn.cx
            .push(Batch::new(events, [(source_partition.to_owned(), mark.position())].into()))?;
        self.report(turn.cx);
        Ok(())
    }

    fn finish(
        &mut self,
        schema: Arc<TableSchema>,
        cx: &mut dyn SourceContext,
    ) -> Result<(), Error> {
        self.close(&schema.name);
        self.counts.tables_done += 1;
        self.report(cx);
        if self.snapshots.is_empty() {
            let Counts { tables_done, rows_done, .. } = std::mem::take(&mut self.counts);
            tracing::info!("snapshotted {rows_done} rows of {tables_done} tables");
        }
        cx.push(Batch {
            events: Events::SnapshotEnd(schema),
            state: self.drain(),
            ..Batch::default()
        })
    }

    /// Returns once the snapshots are stored as they are now.
    fn store(&mut self, cx: &mut dyn SourceContext) -> Result<(), Error> {
        cx.push(Batch { state: self.drain(), ..Batch::default() })?;
        wait_for_checkpoint(cx)
    }

    fn report(&self, cx: &mut dyn SourceContext) {
        let Counts { tables_done, rows_done, rows, .. } = self.counts;
        let tables = tables_done + self.snapshots.len() as u64;
        // Tables that were not asked about yet are taken to be like the others.
        let rows = rows.saturating_mul(tables) / (self.counts.estimates.len() as u64).max(1);
        let rows = if self.snapshots.is_empty() { rows_done } else { rows.max(rows_done) };
        cx.report(SourceReport::Snapshot { tables_done, tables, rows_done, rows });
    }

    /// Begins the next group of keyed tables when few are left, or else the next keyless one.
    fn begin_more(&mut self, turn: &mut Turn<'_>) -> Result<(), Error> {
        let is_active = |name: &&TableName| !self.waiting.contains_key(*name);
        let active = self.running.keys().filter(is_active).count();
        let in_order = self.context.orders_snapshots();
        if active > if in_order { 0 } else { self.context.threads() } || self.keyless.is_some() {
            return Ok(());
        }
        let (mut keyed, mut keyless) = (Vec::new(), None);
        let due = self.snapshots.iter().filter(|(_, snapshot)| snapshot.plan.splits.is_none());
        let mut due: Vec<_> = due.filter(|(name, _)| is_active(name)).collect();
        due.sort_by_key(|(_, snapshot)| snapshot.place.as_ref());
        for name in due.into_iter().take(GROUP).map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            match self.definition(&name, turn) {
                Ok(Some(table)) if in_order && table.schema.key().is_empty() => {
                    keyless = keyed.is_empty().then_some(table);
                    break;
                }
                Ok(Some(table)) if table.schema.key().is_empty() => {
                    _ = keyless.get_or_insert(table)
                }
                Ok(table) => keyed.extend(table),
                Err(error) => self.set_aside(&name, error, turn.cx)?,
            }
        }
        // Were an earlier snapshot's end replayed after this one's start, a sink would sweep too
        // soon.
        if !keyed.is_empty() {
            self.store(turn.cx)?;
        }
        for table in &keyed {
            self.run(table)?;
            self.announce(table, turn.cx)?;
        }
        keyless.map_or(Ok(()), |table| self.open_keyless(&table, 0, turn))
    }

    /// `None` if the table cannot be snapshotted yet, or need not be.
    fn definition(
        &mut self,
        name: &TableName,
        turn: &mut Turn<'_>,
    ) -> Result<Option<Arc<Table>>, Error> {
        let at = &turn.cursor.at;
        if turn.definitions.is_coming(name, at) {
            return Ok(None);
        }
        if turn.definitions.denial(name).is_some() {
            self.check_privilege(name)?;
            turn.definitions.forget_denial(name);
        }
        let lookup = turn.definitions.require(name, (turn.cursor, at), turn.cx)?;
        turn.definitions.denial(name).map_or(Ok(()), Err)?;
        match lookup {
            Lookup::Tracked(table)
                if table.schema.key().is_empty() && self.only(name).is_some() =>
            {
                Err(Error::fatal("the table has no key"))
            }
            Lookup::Tracked(table) => {
                check_supported(&table)?;
                turn.children.refusal(name, turn.cx).map_or(Ok(()), Err)?;
                // A keyless table's turn comes seldom, and its read is its own check.
                if !table.schema.key().is_empty() {
                    self.check_privilege(name)?;
                }
                Ok(Some(table))
            }
            _ if turn.definitions.is_coming(name, at) => Ok(None),
            Lookup::Untracked(reason) => {
                Err(Error::fatal(format!("the table cannot be snapshotted: {reason}"))
                    .table(name)
                    .remedy("leave it out of `tables`"))
            }
            Lookup::Missing | Lookup::Internal => {
                tracing::warn!("{name} is not snapshotted, since there is no such table");
                self.forget(name);
                Ok(None)
            }
        }
    }

    fn announce(&mut self, table: &Table, cx: &mut dyn SourceContext) -> Result<(), Error> {
        if self.only(&table.schema.name).is_some() {
            return Ok(());
        }
        let again =
            self.snapshots.get(&table.schema.name).is_some_and(|snapshot| snapshot.plan.again);
        let snapshot = TableSnapshot { schema: Arc::clone(&table.schema), again };
        cx.push(Batch::new(Events::SnapshotStart(snapshot), Progress::new()))
    }

    /// Stores that rows of the running snapshots are about to be handed over. From then on a crash
    /// resumes them, and does not announce them again to a sink that holds some of their rows.
    fn expose(&mut self, cx: &mut dyn SourceContext) -> Result<(), Error> {
        if !std::mem::take(&mut self.has_unexposed) {
            return Ok(());
        }
        let mut progress = Progress::new();
        for (name, keyed) in &self.running {
            let Some(snapshot) =
                self.snapshots.get_mut(name).filter(|snapshot| !snapshot.plan.exposed)
            else {
                continue;
            };
            snapshot.plan.exposed = true;
            self.changed.insert(name.clone());
            progress.extend(
                keyed
                    .parts
                    .iter()
                    .map(|part| (part.source_partition.clone(), part.mark.position())),
            );
        }
        if progress.is_empty() {
            return Ok(());
        }
        cx.push(Batch { progress, state: self.drain(), ..Batch::default() })?;
        wait_for_checkpoint(cx)
    }

    fn launch_idle_parts(&mut self, cursor: &Cursor) -> Result<(), Error> {
        let is_exposed = |name: &TableName| {
            self.snapshots.get(name).is_some_and(|snapshot| snapshot.plan.exposed)
                && !self.waiting.contains_key(name)
        };
        let room = (self.context.threads() + 1).saturating_sub(self.pending_chunks().count());
        let idle =
            self.running.iter().filter(|(name, _)| is_exposed(name)).flat_map(|(name, keyed)| {
                let is_idle =
                    |(_, part): &(usize, &Part)| part.pending.is_none() && !part.is_done();
                keyed
                    .parts
                    .iter()
                    .enumerate()
                    .filter(is_idle)
                    .map(move |(index, _)| (name.clone(), index))
            });
        let idle: Vec<_> = if !self.context.orders_snapshots() {
            idle.take(room).collect()
        } else if self.pending_chunks().next().is_none() {
            idle.min_by_key(|(name, part)| (self.place(name), *part)).into_iter().collect()
        } else {
            Vec::new()
        };
        for (name, part) in idle {
            self.launch(&name, part, Some(cursor))?;
        }
        Ok(())
    }

    fn launch(
        &mut self,
        name: &TableName,
        part: usize,
        after: Option<&Cursor>,
    ) -> Result<(), Error> {
        let may_launch = self.may_launch();
        let Some(keyed) = self.running.get_mut(name).filter(|_| may_launch) else { return Ok(()) };
        let workers = match self.workers.take() {
            Some(workers) => workers,
            None => Workers::start(&self.context, self.context.threads())?,
        };
        self.jobs = (self.jobs.0 + 1, self.jobs.1 + 1);
        let mut job = keyed.launch(part, self.jobs.0, after);
        job.limit = self.allowance.of(job.limit);
        self.workers.insert(workers).send(job)
    }

    fn open_keyless(
        &mut self,
        table: &Table,
        tries: u32,
        turn: &mut Turn<'_>,
    ) -> Result<(), Error> {
        match KeylessSnapshot::open(table, tries, (turn.cursor, turn.cx), &self.context) {
            Ok(keyless) => self.keyless = keyless,
            Err(error) => self.set_aside(&table.schema.name, error, turn.cx)?,
        }
        Ok(())
    }

    /// Hands over a keyless table to its end while the log waits.
    fn snapshot_keyless(&mut self, turn: &mut Turn<'_>) -> Result<(), Error> {
        let Some(keyless) = self.keyless.take() else { return Ok(()) };
        let name = keyless.table.clone();
        let Lookup::Tracked(table) = turn.definitions.lookup(&name) else { return Ok(()) };
        if !table.schema.key().is_empty() {
            return Ok(());
        }
        if !keyless.is_usable() {
            let tries = keyless.tries + 1;
            drop(keyless);
            return self.open_keyless(&table, tries, turn);
        }
        let mut spool = match keyless.into_rows(&table, turn.cx, &self.context) {
            Ok(Some(spool)) => spool,
            Ok(None) => return Ok(()),
            Err(error) => return self.set_aside(&name, error.table(&name), turn.cx),
        };
        self.store(turn.cx)?;
        self.announce(&table, turn.cx)?;
        let mut part = None;
        while let Some(mut rows) = spool.next_batch(&table.schema)? {
            while turn.cx.snapshot_allowance() == Allowance::Rows(0) && !turn.cx.stopping() {
                std::thread::sleep(TICK);
            }
            self.mark_ends(&name, [&mut rows].into_iter(), [part.is_none(), spool.is_done()])?;
            let part = match &mut part {
                Some(part) => part,
                None => part.insert(self.begin_keyless(&name, turn.cx)?),
            };
            part.advance(Some(Vec::new()))?;
            self.hand_over(
                rows,
                &part.source_partition,
                &Mark { reach: Reach::Nothing, ..part.mark },
                turn,
            )?;
        }
        self.finish(Arc::clone(&table.schema), turn.cx)?;
        // Were the log to go on first, a crash could leave a sink with rows that the snapshot
        // repeats.
        wait_for_checkpoint(turn.cx)
    }

    fn begin_keyless(
        &mut self,
        name: &TableName,
        cx: &mut dyn SourceContext,
    ) -> Result<Part, Error> {
        let source_partition = self.snapshots.get_mut(name).and_then(|snapshot| {
            snapshot.plan.splits = Some(Vec::new());
            snapshot.plan.source_partitions().next()
        });
        self.changed.insert(name.clone());
        self.store(cx)?;
        Part::new(source_partition.unwrap_or_default(), (None, None), &Progress::new(), &[])
    }

    /// Retires spent source partitions. A sink may forget one only after the end of its snapshot is
    /// stored.
    fn tidy(&mut self, cx: &mut dyn SourceContext) -> Result<(), Error> {
        if self.spent.is_empty() || (self.has_work() && self.spent.len() < 4 * GROUP) {
            return Ok(());
        }
        self.store(cx)?;
        let retired = std::mem::take(&mut self.spent);
        retired.iter().for_each(|source_partition| _ = self.progress.remove(source_partition));
        if !self.has_work() {
            (self.workers, self.control.connection, self.jobs.1) = (None, None, 0);
        }
        cx.push(Batch { retired, ..Batch::default() })
    }
}
