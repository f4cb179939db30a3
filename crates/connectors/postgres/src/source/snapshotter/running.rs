//! Runs the jobs of one round, several tables at once, and pushes what they report.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use rowyard_connector::{Allowance, Error, ErrorKind};
use rowyard_model::{Batch, Events};

use super::job::{Job, Report, Round};
use super::order::Order;
use super::prepare::{details, is_partial, prepare};
use super::{Snapshotter, TICK};
use crate::source::STRETCH;
use crate::source::catalog::Described;
use crate::source::log::{Goal, Log};
use crate::source::log_end::LogEnd;
use crate::source::snapshot::MvccSnapshot;

/// How long the log waits for a round's rows, unless a table must be read in one go.
const ROUND: Duration = Duration::from_secs(2);
/// How long tables without a key are read between two turns of the log, once that time is up.
const TURN: Duration = Duration::from_millis(250);

/// A job that has not reported its end.
struct Running {
    source_partition: String,
    connections: usize,
    is_keyless: bool,
    /// The log may pass the view, since the table's changes can be held.
    lets_log_pass: bool,
}

impl Running {
    fn of(job: &Job) -> Self {
        Self {
            source_partition: job.first.source_partition.clone(),
            connections: job.connections,
            is_keyless: job.is_keyless(),
            lets_log_pass: false,
        }
    }

    /// Whether the log may have another turn. If not, it waits for the job's end.
    fn confirm_passing(&mut self, log: &Log<'_>, oid: u32) -> bool {
        let Some(obstacle) = log.capture.obstacle_to_holding(oid) else { return true };
        if let Some(table) = log.capture.tables.tracked.get(&oid) {
            let name = &table.shape.name;
            tracing::info!("the log waits until {name}, which has no key, is read: {obstacle}");
        }
        self.lets_log_pass = false;
        false
    }
}

impl Snapshotter<'_> {
    pub(super) fn snapshot(
        &mut self,
        log: &mut Log<'_>,
        (mut waiting, order): (VecDeque<(u32, Described)>, Option<&Order>),
        snapshot_id: &str,
        mvcc: &MvccSnapshot,
    ) -> Result<(), Error> {
        // A position that has forgotten a view needs a log position beyond that view.
        log.capture.flush()?;
        let cancelled = AtomicBool::new(false);
        let round = Round {
            endpoint: self.endpoint,
            snapshot_id,
            chunk_rows: self.allowed_rows.unwrap_or(self.chunk_rows),
            cancelled: &cancelled,
        };
        let deadline = Instant::now() + ROUND;
        let (sender, reports) = mpsc::sync_channel(self.tables_at_once);
        std::thread::scope(|scope| {
            let reports = reports;
            let mut running = BTreeMap::<u32, Running>::new();
            let (mut delayed, mut log_turn) = (None, deadline);
            let outcome = (|| {
                loop {
                    let stopping = log.capture.emitter.cx.stopping();
                    let busy: usize = running.values().map(|job| job.connections).sum();
                    if stopping && !is_amid_keyless_snapshot(log) {
                        break;
                    } else if running.len() < self.tables_at_once
                        && busy < self.connections
                        && (self.allowed_rows.is_none() || running.is_empty())
                        && log.capture.emitter.cx.snapshot_allowance().of(1) > 0
                        && !stopping
                        && let Some((next, _)) = waiting.front()
                        && match order {
                            Some(order) => {
                                order.admits(*next, &log.capture.tables, running.len(), deadline)
                            }
                            None => Instant::now() < deadline,
                        }
                        && let Some((oid, table)) = waiting.pop_front()
                    {
                        if let Some(mut job) = prepare(log, oid, table, deadline)? {
                            if self.allowed_rows.is_some() {
                                job.deadline = job.deadline.map(|_| Instant::now());
                            }
                            job.details =
                                order.filter(|_| log.capture.wants_details).map(|order| {
                                    (details(log, mvcc), order.marks(oid, job.after.is_some()))
                                });
                            job.connections = self.share(&job, busy, waiting.len());
                            running.insert(oid, Running::of(&job));
                            let others = self.idle_wires.len().saturating_sub(job.connections);
                            let (wires, sender, round) =
                                (self.idle_wires.split_off(others), sender.clone(), &round);
                            scope.spawn(move || job.run(wires, round, &sender));
                        }
                    } else if running.is_empty() {
                        break;
                    } else if !stopping
                        && running.values().all(|job| job.lets_log_pass)
                        && Instant::now() >= log_turn
                    {
                        if running.iter_mut().all(|(oid, job)| job.confirm_passing(log, *oid)) {
                            // The log drops changes that it leaves to a read, which this view lacks.
                            waiting.clear();
                            stream_beside(log, &running, mvcc)?;
                            log_turn = Instant::now() + TURN;
                        }
                    } else {
                        log.capture.emitter.keep_alive()?;
                        let report = delayed.take().or_else(|| reports.recv_timeout(TICK).ok());
                        let Some(report) = report else { continue };
                        // Only a table that is read in one go gets ahead of the limit.
                        if matches!(report, Report::Rows { .. })
                            && log.capture.emitter.cx.snapshot_allowance() == Allowance::Rows(0)
                            && !stopping
                        {
                            delayed = Some(report);
                            std::thread::sleep(TICK);
                        } else {
                            self.take_report(log, &mut running, report, mvcc)?;
                        }
                    }
                }
                Ok(())
            })();
            cancelled.store(true, Ordering::Relaxed);
            log.capture.held.clear();
            outcome
        })
    }

    /// How many connections a job gets. It leaves one to each table that could be read beside it,
    /// unless the log waits for its end.
    fn share(&self, job: &Job, busy: usize, waiting: usize) -> usize {
        if self.allowed_rows.is_some() || !job.is_divisible(self.chunk_rows) {
            return 1;
        }
        let left = if self.tables_at_once > 1 && job.deadline.is_some() { waiting } else { 0 };
        self.connections.saturating_sub(busy + left).max(1)
    }

    /// Pushes what a job reports.
    fn take_report(
        &mut self,
        log: &mut Log<'_>,
        running: &mut BTreeMap<u32, Running>,
        report: Report,
        mvcc: &MvccSnapshot,
    ) -> Result<(), Error> {
        let (oid, mut rows, last) = match report {
            Report::Locked { oid } => {
                // A sink that stands apart would need other changes than the rest.
                let snapshot = log.capture.tables.snapshots.get(&oid);
                let may_hold = snapshot.is_some_and(|snapshot| snapshot.sinks.apart.is_empty());
                running.entry(oid).and_modify(|job| job.lets_log_pass = may_hold);
                return Ok(());
            }
            Report::Rows { oid, rows, last } => (oid, Some(*rows), last),
            Report::Ended { oid, outcome: Err(error) }
                if error.kind() == ErrorKind::Fatal && is_partial(&log.capture.tables, oid) =>
            {
                log.capture.tables.end_snapshot(oid);
                if let Some(table) = log.capture.tables.tracked.get(&oid) {
                    log.capture.emitter.cx.abandon_partial(&table.shape.name, error);
                }
                running.remove(&oid);
                return log.capture.store_now();
            }
            Report::Ended { oid, outcome } => {
                let (finished, mut wires) = outcome?;
                if finished && running.get(&oid).is_some_and(|job| job.is_keyless) {
                    // It fails unless the lock has lasted until now.
                    for wire in &mut wires {
                        wire.query("ROLLBACK")?;
                    }
                    log.capture.replay(oid)?;
                }
                self.idle_wires.append(&mut wires);
                if !finished {
                    running.remove(&oid);
                    log.capture.held.remove(&oid);
                    return Ok(());
                }
                (oid, None, None)
            }
        };
        // The log may have called for another snapshot since the job began.
        let job = running.get(&oid);
        let is_planned =
            job.is_some_and(|job| log.capture.tables.is_planned(oid, &job.source_partition));
        let (ended, keyless) = (rows.is_none(), job.is_some_and(|job| job.is_keyless));
        if ended {
            running.remove(&oid);
        }
        let snapshot = log.capture.tables.snapshots.get_mut(&oid).filter(|_| is_planned);
        let Some(snapshot) = snapshot else { return Ok(()) };
        if let Some(rows) = &mut rows {
            snapshot.sinks.ahead().for_each(|own| rows.withhold(0, own.sink));
            snapshot.sinks.extend(last.as_ref(), rows.len() as u64, mvcc);
        } else {
            snapshot.sinks.reach_limit(mvcc);
            if snapshot.is_sent() {
                self.unreported = (self.unreported.0 + 1, self.unreported.1 + snapshot.rows());
            }
        }
        let (progress, apart) = snapshot.sinks.progress(&snapshot.plan.source_partition);
        let batch = Batch::new(rows.map_or(Events::None, Events::Rows), progress);
        log.capture.emitter.push_apart(batch, &apart)?;
        if ended && keyless {
            // Until its end is stored, a crash makes this snapshot start over.
            log.capture.emitter.wait_for_checkpoint()?;
        }
        self.report(log);
        Ok(())
    }
}

/// Gives the log a turn while tables without a key are read. It ends between transactions, even if
/// the run is stopping, since their rows are pushed next.
fn stream_beside(
    log: &mut Log<'_>,
    running: &BTreeMap<u32, Running>,
    mvcc: &MvccSnapshot,
) -> Result<(), Error> {
    for (oid, job) in running {
        log.capture.start_holding(*oid, &job.source_partition, mvcc);
    }
    let end = LogEnd::read(&mut log.capture.tables.catalog)?;
    log.stream(&Goal::End(STRETCH, end.flushed_part()))?;
    while log.capture.is_amid_transaction() {
        log.stream(&Goal::Commit(STRETCH))?;
    }
    Ok(())
}

/// Such a snapshot is finished before the run stops: it could only start over, which a topic
/// cannot.
fn is_amid_keyless_snapshot(log: &Log<'_>) -> bool {
    let tables = &log.capture.tables;
    let is_keyless = |oid| tables.tracked.get(oid).is_some_and(|table| table.shape.key.is_empty());
    tables
        .snapshots
        .iter()
        .any(|(oid, snapshot)| snapshot.plan.announced && !snapshot.is_sent() && is_keyless(oid))
}
