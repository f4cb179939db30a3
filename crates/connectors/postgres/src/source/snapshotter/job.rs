//! One table's share of a round, read on threads and connections of its own.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::SyncSender;
use std::time::{Duration, Instant};

use rowyard_connector::Error;
use rowyard_model::{LogDetails, Rows, SourceInfo};

use super::order::Marks;
use super::pieces::{End, Piece, PieceReader, read_in_pieces};
use super::read::{Deliver, Selection, cancelled, read_chunk};
use crate::client::wire::{Wire, WireError};
use crate::client::{Endpoint, literal};
use crate::source::snapshot::Key;

/// A keyed table's next rows are one index seek away, so a longer silence is a dead link.
const SILENCE: Duration = Duration::from_secs(600);
/// A lock was not granted, or the table or a column was renamed or dropped since the view.
const OVERTAKEN: [&str; 4] = ["55P03", "42P01", "42703", "3F000"];
/// The session that exported the view has ended. The code depends on the version and the moment.
const VIEW_GONE: [&str; 3] = ["42704", "22023", "55000"];
/// A table of up to so many rows, which also fit one batch, needs no order to be resumed in.
const SMALL_ROWS: u32 = 1000;

pub struct Job {
    pub oid: u32,
    pub selection: Selection,
    pub after: Option<Key>,
    pub up_to: Option<Key>,
    /// The first row's place.
    pub first: SourceInfo,
    /// When to leave the rest to a later round.
    pub deadline: Option<Instant>,
    pub estimated_rows: u64,
    /// The most that it may read on.
    pub connections: usize,
    /// Present if a sink wants them.
    pub details: Option<(LogDetails, Marks)>,
}

pub enum Report {
    /// A table without a key is locked, as the view has it.
    Locked { oid: u32 },
    Rows {
        oid: u32,
        rows: Box<Rows>,
        /// `None` if these are all of the table's rows.
        last: Option<Key>,
    },
    /// `Ok(true)` if every row asked for was read. The connections are free again, except that one
    /// which has read all of a table without a key is still in its transaction, for the lock.
    Ended { oid: u32, outcome: Result<(bool, Vec<Wire>), Error> },
}

/// What the jobs of a round share.
pub struct Round<'a> {
    pub endpoint: &'a Endpoint,
    pub snapshot_id: &'a str,
    pub chunk_rows: u32,
    pub cancelled: &'a AtomicBool,
}

impl Job {
    /// Whether several connections would pay. Finding where to cut the table takes a pass over its
    /// index, which under a condition would be the whole work again.
    pub fn is_divisible(&self, chunk_rows: u32) -> bool {
        !self.is_keyless()
            && !self.selection.is_filtered()
            && self.estimated_rows.max(self.first.ordinal) > u64::from(chunk_rows)
    }

    pub fn is_keyless(&self) -> bool {
        self.selection.schema.primary_key.is_empty()
    }

    /// It opens the connections that `idle` lacks.
    pub fn run(self, idle: Vec<Wire>, round: &Round<'_>, reports: &SyncSender<Report>) {
        let (oid, name) = (self.oid, self.selection.schema.name.clone());
        let is_partial = self.selection.only.is_some();
        let outcome = match self.read(idle, round, reports) {
            // The condition may name what is gone for good.
            Err(cause) if is_partial && cause.code != OVERTAKEN[0] => Err(cause.error),
            Err(cause) if OVERTAKEN.contains(&cause.code.as_str()) => Ok((false, Vec::new())),
            Err(cause) if cause.is_bad_text() => {
                Err(cause.error.remedy("correct that value, and run again"))
            }
            outcome => outcome.map_err(Error::from),
        };
        // Nobody listens once the round is cancelled.
        let _ = reports
            .send(Report::Ended { oid, outcome: outcome.map_err(|error| error.table(name)) });
    }

    /// An error closes the connections, since some may be in the middle of a `COPY`.
    fn read(
        mut self,
        mut idle: Vec<Wire>,
        round: &Round<'_>,
        reports: &SyncSender<Report>,
    ) -> Result<(bool, Vec<Wire>), WireError> {
        let mut connect = || idle.pop().map_or_else(|| Wire::session(round.endpoint), Ok);
        let mut wire = connect()?;
        let is_entered = self.enter_snapshot(&mut wire, round.snapshot_id)?;
        // It does without those that the server refuses, or that DDL keeps from the lock.
        let mut wires = Vec::new();
        while is_entered
            && wires.len() + 1 < self.connections
            && let Ok(mut other) = connect()
            && matches!(self.enter_snapshot(&mut other, round.snapshot_id), Ok(true))
        {
            wires.push(other);
        }
        wires.push(wire);
        let finished = match wires.as_mut_slice() {
            _ if !is_entered => false,
            [only] => self.read_alone(only, round, reports)?,
            several => match self.read_together(several, round, reports)? {
                End::Table => true,
                End::Deadline => false,
                // Neither the view nor the lock keeps out a partition that is attached or detached.
                End::Disagreement if self.selection.is_partitioned => {
                    return Ok((false, Vec::new()));
                }
                End::Disagreement => {
                    let cause = "two queries in one view disagree on the order of its keys";
                    let error = Error::fatal(cause).remedy("REINDEX the table, and run again");
                    return Err(error.into());
                }
            },
        };
        if !(finished && self.is_keyless()) {
            for wire in &mut wires {
                wire.query("ROLLBACK")?;
            }
        }
        Ok((finished, wires))
    }

    fn read_together(
        &mut self,
        wires: &mut [Wire],
        round: &Round<'_>,
        reports: &SyncSender<Report>,
    ) -> Result<End, WireError> {
        let (selection, up_to) = (self.selection.clone(), self.up_to.clone());
        let (first, after) = (self.first.clone(), self.after.clone());
        let readers = Vec::from_iter(wires.iter_mut().map(|wire| Session {
            wire,
            selection: &selection,
            up_to: up_to.as_ref(),
            first: first.borrowed(),
            cancelled: round.cancelled,
        }));
        let limits = (round.chunk_rows, self.deadline);
        let mut release = |rows: Rows, last: Key, is_over: bool| {
            self.send(reports, rows, Some(last), is_over && up_to.is_none())
        };
        read_in_pieces(readers, after, limits, &mut release)
    }

    fn read_alone(
        &mut self,
        wire: &mut Wire,
        round: &Round<'_>,
        reports: &SyncSender<Report>,
    ) -> Result<bool, WireError> {
        if self.is_keyless() {
            reports.send(Report::Locked { oid: self.oid }).map_err(|_| cancelled())?;
        }
        let limit = (!self.is_keyless()).then_some(round.chunk_rows);
        if limit.is_some()
            && let Some(rows) = self.read_small(wire, round)?
        {
            self.send(reports, rows, None, true)?;
            return Ok(true);
        }
        loop {
            let statement =
                self.selection.statement(self.after.as_ref(), self.up_to.as_ref(), limit);
            // Rows that are to be marked wait until it is known whether any follow.
            let mut held = None;
            let count = self.copy(wire, round, &statement, |job, rows, last| {
                job.after = Some(last.clone());
                let due = match job.details {
                    Some(_) => held.replace((rows, last)),
                    None => Some((rows, last)),
                };
                due.map_or(Ok(()), |(rows, last)| job.send(reports, rows, Some(last), false))
            })?;
            self.first.ordinal += count;
            let mut is_over = limit.is_none_or(|limit| count < limit.into());
            if let Some((rows, last)) = held {
                let next = self.selection.statement(Some(&last), self.up_to.as_ref(), Some(1));
                is_over = is_over || self.copy(wire, round, &next, |_, _, _| Ok(()))? == 0;
                self.send(reports, rows, Some(last), is_over && self.up_to.is_none())?;
            }
            if is_over || self.deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                return Ok(is_over);
            }
        }
    }

    /// All rows of a small table as they are stored, which is the order that Debezium has them in.
    fn read_small(
        &mut self,
        wire: &mut Wire,
        round: &Round<'_>,
    ) -> Result<Option<Rows>, WireError> {
        let limit = SMALL_ROWS.min(round.chunk_rows);
        let is_whole = self.after.is_none() && self.up_to.is_none();
        if self.details.is_none() || !is_whole || self.estimated_rows > limit.into() {
            return Ok(None);
        }
        let mut first = None;
        let count =
            self.copy(wire, round, &self.selection.unordered(limit + 1), |_, rows, _| {
                first.get_or_insert(rows);
                Ok(())
            })?;
        Ok(first.filter(|rows| rows.len() as u64 == count && count <= limit.into()))
    }

    /// Runs a `COPY`, and returns its number of rows.
    fn copy(
        &mut self,
        wire: &mut Wire,
        round: &Round<'_>,
        statement: &str,
        mut take: impl FnMut(&mut Self, Rows, Key) -> Result<(), Error>,
    ) -> Result<u64, WireError> {
        let (schema, first) = (self.selection.schema.clone(), self.first.clone());
        let heard = std::cell::Cell::new(Instant::now());
        let mut deliver = |rows, last| take(self, rows, last).map(|()| heard.set(Instant::now()));
        let mut idle = || go_on_waiting(&[round.cancelled], heard.get());
        read_chunk(wire, statement, &schema, first.borrowed(), &mut deliver, &mut idle)
    }

    fn send(
        &mut self,
        reports: &SyncSender<Report>,
        mut rows: Rows,
        last: Option<Key>,
        ends_table: bool,
    ) -> Result<(), Error> {
        if let Some((details, marks)) = &mut self.details {
            rows.describe(0, details.clone());
            marks.apply(&mut rows, ends_table);
        }
        let rows = Box::new(rows);
        reports.send(Report::Rows { oid: self.oid, rows, last }).map_err(|_| cancelled())
    }

    /// False if the name now means another table, or if the table was rewritten since the view,
    /// to which it would then look empty.
    fn enter_snapshot(&self, wire: &mut Wire, snapshot_id: &str) -> Result<bool, WireError> {
        let (oid, relation) = (self.oid, &self.selection.relation);
        let answer = wire.row(&format!(
            "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET TRANSACTION SNAPSHOT {};
             LOCK TABLE {relation} IN ACCESS SHARE MODE;
             SELECT {}::regclass = {oid} AND bool_and(relfilenode = coalesce(pg_relation_filenode(oid), 0)) FROM pg_class
             WHERE oid IN (SELECT {oid}::oid UNION SELECT relid FROM pg_partition_tree({oid}))",
            literal(snapshot_id),
            literal(relation.strip_prefix("ONLY ").unwrap_or(relation)),
        ));
        match answer {
            Err(cause) if VIEW_GONE.contains(&cause.code.as_str()) => {
                let words = cause.words.0;
                Err(Error::retryable(format!("the snapshot's first connection is lost: {words}"))
                    .into())
            }
            answer => answer.map(|[unchanged]| unchanged == "t"),
        }
    }
}

/// One of several connections that read a table.
struct Session<'a> {
    wire: &'a mut Wire,
    selection: &'a Selection,
    up_to: Option<&'a Key>,
    /// The place of the first piece's first row.
    first: SourceInfo<&'a str>,
    cancelled: &'a AtomicBool,
}

impl PieceReader for Session<'_> {
    fn bound(&mut self, piece: &Piece, abandoned: &AtomicBool) -> Result<Option<Key>, WireError> {
        self.wire.send_query(&self.selection.probe(
            piece.after.as_ref(),
            self.up_to,
            piece.rows,
        ))?;
        let (stops, asked) = ([self.cancelled, abandoned], Instant::now());
        let keys = self.wire.results(&mut || go_on_waiting(&stops, asked))?;
        let is_followed = keys.len() > 1;
        let last = keys.into_iter().next().filter(|_| is_followed);
        Ok(last.map(|key| key.into_iter().map(Option::unwrap_or_default).collect()))
    }

    fn read(
        &mut self,
        piece: &Piece,
        deliver: Deliver<'_>,
        abandoned: &AtomicBool,
    ) -> Result<(), WireError> {
        let Selection { schema, .. } = self.selection;
        let statement =
            self.selection.statement(piece.after.as_ref(), self.up_to, Some(piece.rows));
        let first = SourceInfo { ordinal: self.first.ordinal + piece.earlier_rows, ..self.first };
        let (stops, heard) = ([self.cancelled, abandoned], std::cell::Cell::new(Instant::now()));
        let mut take =
            |rows: Rows, last: Key| deliver(rows, last).map(|()| heard.set(Instant::now()));
        let mut idle = || go_on_waiting(&stops, heard.get());
        read_chunk(self.wire, &statement, schema, first, &mut take, &mut idle).map(drop)
    }
}

/// An error if one of `stops` is set, or the server has been silent for too long.
fn go_on_waiting(stops: &[&AtomicBool], heard: Instant) -> Result<(), Error> {
    match stops.iter().any(|stop| stop.load(Ordering::Relaxed)) {
        true => Err(cancelled()),
        false if heard.elapsed() > SILENCE => {
            Err(Error::retryable("PostgreSQL stopped sending the table's rows"))
        }
        false => Ok(()),
    }
}
