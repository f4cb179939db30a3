//! Reads snapshots in rounds: a view, the log up to it, and then rows. `snapshot` says why that is
//! correct.

mod job;
mod order;
mod partial;
mod pieces;
mod prepare;
mod read;
mod running;

use std::collections::BTreeSet;
use std::time::Duration;

use rowyard_connector::{Allowance, Error, SourceReport};
use rowyard_model::Events;
use rowyard_route::internal::JavaRegex;

use self::order::Order;
pub use self::partial::{among, take_partials};
use self::prepare::{is_partial, ready_tables};
pub use self::read::{Selection, read_chunk};
use super::catalog::describe;
use super::log::{Goal, Log};
use super::log_end::LogEnd;
use super::settings::SourceSettings;
use super::snapshot::{MvccSnapshot, SnapshotProgress};
use super::tables::Tables;
use crate::client::Endpoint;
use crate::client::wire::Wire;

const TABLES_PER_ROUND: usize = 500;
const TICK: Duration = Duration::from_millis(100);

pub struct Snapshotter<'a> {
    endpoint: &'a Endpoint,
    chunk_rows: u32,
    /// Under a limit, the rows of this round's one chunk.
    allowed_rows: Option<u32>,
    tables_at_once: usize,
    connections: usize,
    /// Present if tables go one after another.
    order: Option<Vec<JavaRegex>>,
    idle_wires: Vec<Wire>,
    /// What snapshots that are over contribute to the progress report.
    finished: (u64, u64),
    /// The tables and rows that were sent since that was last logged.
    unreported: (u64, u64),
}

impl<'a> Snapshotter<'a> {
    pub fn new(
        endpoint: &'a Endpoint,
        settings: &SourceSettings,
        wants_details: bool,
    ) -> Result<Self, Error> {
        let patterns = settings.snapshot_patterns()?;
        let is_ordered = wants_details || !patterns.is_empty();
        let threads = settings.capture.snapshot_threads.map(|threads| threads.max(1) as usize);
        Ok(Self {
            order: is_ordered.then_some(patterns),
            endpoint,
            allowed_rows: None,
            chunk_rows: settings.capture.chunk_rows.unwrap_or(100_000).max(1),
            tables_at_once: threads.unwrap_or(if is_ordered { 1 } else { 2 }),
            connections: threads.unwrap_or(2),
            idle_wires: Vec::new(),
            finished: (0, 0),
            unreported: (0, 0),
        })
    }

    /// Ends the snapshots whose every row is sent and whose views the log has passed.
    pub fn retire_finished(&mut self, log: &mut Log<'_>) -> Result<(), Error> {
        close_sent(log)?;
        if self.unreported.0 > 0
            && log.capture.tables.snapshots.values().all(SnapshotProgress::is_sent)
        {
            let (tables, rows) = std::mem::take(&mut self.unreported);
            tracing::info!("snapshotted {rows} rows of {tables} tables");
        }
        let passed = log.capture.emitter.cursor.lsn;
        let snapshots = log.capture.tables.snapshots.iter_mut();
        let over: Vec<_> = snapshots
            .filter_map(|(oid, snapshot)| snapshot.prune(passed).then_some((*oid, snapshot.rows())))
            .collect();
        if over.is_empty() {
            return Ok(());
        }
        for (oid, rows) in over {
            self.finished = (self.finished.0 + 1, self.finished.1 + rows);
            log.capture.tables.end_snapshot(oid);
        }
        log.capture.store_now()?;
        if log.capture.tables.snapshots.is_empty() {
            self.report(log);
            (self.idle_wires, self.finished) = (Vec::new(), (0, 0));
        }
        Ok(())
    }

    pub fn round(&mut self, log: &mut Log<'_>) -> Result<(), Error> {
        self.report(log);
        // A snapshot's source partition must be in the state before any sink holds a position in
        // it.
        log.capture.store_changes()?;
        self.allowed_rows = match log.capture.emitter.cx.snapshot_allowance() {
            Allowance::Unlimited => None,
            Allowance::Paused | Allowance::Rows(0) => return log.stream(&Goal::For(TICK)),
            limited => Some(limited.of(self.chunk_rows.into()) as u32),
        };
        let mut oids = ready_tables(log)?;
        let mut order =
            self.order.as_ref().map(|patterns| Order::of(&log.capture.tables, patterns));
        if let Some(order) = &order {
            let ready = BTreeSet::from_iter(oids);
            oids = order.unsent.iter().copied().take_while(|oid| ready.contains(oid)).collect();
        }
        oids.truncate(TABLES_PER_ROUND);
        if oids.is_empty() {
            return log.stream(&Goal::For(TICK));
        }
        let mut holder = self.idle_wires.pop().map_or_else(|| Wire::session(self.endpoint), Ok)?;
        let [id, text] = holder.row("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SELECT pg_export_snapshot(), pg_current_snapshot()")?;
        let end = LogEnd::read(&mut holder)?;
        let mvcc = MvccSnapshot::parse(&text, end.inserted)?;
        if log.capture.has_streamed_beyond(&mvcc) {
            log.capture.emitter.keep_alive()?;
            std::thread::sleep(TICK / 10);
        } else {
            let tables = &log.capture.tables;
            let mut described =
                describe(&mut holder, &tables.database, &tables.publication, &oids)?;
            if let Some(order) = &mut order {
                order.find_last(&mut holder, tables, &described)?;
            }
            let unfiltered = oids.iter().any(|oid| {
                tables
                    .snapshots
                    .get(oid)
                    .is_some_and(|snapshot| !snapshot.plan.kind.filters_log() || snapshot.in_doubt)
            });
            log.stream(&Goal::Snapshot(&mvcc, if unfiltered { end } else { end.flushed_part() }))?;
            for oid in oids.iter().filter(|oid| !described.contains_key(oid)) {
                give_up_dropped(log, *oid);
            }
            log.capture.store_changes()?;
            log.capture.last_read.snapshots_until = end.flushed_part().inserted;
            if !log.capture.emitter.cx.stopping() {
                let waiting = oids.iter().filter_map(|oid| described.remove_entry(oid)).collect();
                self.snapshot(log, (waiting, order.as_ref()), &id, &mvcc)?;
            }
        }
        holder.query("ROLLBACK")?;
        self.idle_wires.push(holder);
        Ok(())
    }

    fn report(&self, log: &mut Log<'_>) {
        let (mut tables_done, mut rows_done) = self.finished;
        let (tables, mut rows) =
            (tables_done + log.capture.tables.snapshots.len() as u64, rows_done);
        for snapshot in log.capture.tables.snapshots.values() {
            tables_done += u64::from(snapshot.is_sent());
            rows_done += snapshot.rows();
            rows += if snapshot.is_sent() {
                snapshot.rows()
            } else {
                snapshot.rows().max(snapshot.plan.estimated_rows)
            };
        }
        log.capture.emitter.cx.report(SourceReport::Snapshot {
            tables_done,
            tables,
            rows_done,
            rows,
        });
    }
}

/// A table with only a partial snapshot stays known, since its last changes are still in the log.
fn give_up_dropped(log: &mut Log<'_>, oid: u32) {
    let tables = &mut log.capture.tables;
    match tables.tracked.get(&oid).filter(|_| is_partial(tables, oid)) {
        Some(table) => {
            let cause = Error::fatal("the table was dropped");
            log.capture.emitter.cx.abandon_partial(&table.shape.name, cause);
            tables.end_snapshot(oid);
        }
        None => tables.forget(oid, false),
    }
}

/// Tells the targets of each snapshot whose every row is sent. The log brings all that those rows
/// lack.
fn close_sent(log: &mut Log<'_>) -> Result<(), Error> {
    let Tables { snapshots, tracked, .. } = &mut log.capture.tables;
    let sent = snapshots.iter_mut().filter(|(_, snapshot)| snapshot.is_sent());
    let unclosed = sent.filter_map(|(oid, snapshot)| {
        tracked.get(oid).filter(|_| !std::mem::replace(&mut snapshot.closed, true))
    });
    let schemas: Vec<_> = unclosed.map(|table| table.schema.clone()).collect();
    schemas.into_iter().try_for_each(|schema| log.capture.push(Events::SnapshotEnd(schema)))
}
