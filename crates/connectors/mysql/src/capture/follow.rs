//! The loop that reads the log and gives snapshots their turns.

use std::time::{Duration, Instant};

use rowyard_connector::{Error, SourceReport};
use rowyard_model::{Events, SourceInfo};
use rowyard_schema::Lookup;

use super::idle_check::IdleCheck;
use super::reader::Reader;
use super::switch::switch_rules;
use crate::binlog::{Dump, Event, Next};
use crate::connection::Connection;
use crate::position::Cursor;
use crate::snapshot::Turn;

const WATERMARK_EVERY: Duration = Duration::from_secs(1);
/// Behind by more than this, full batches matter more than prompt ones.
const BACKLOG_MILLIS: u64 = 2000;
/// Lets a server that is slower than we are send enough for one large read.
const BACKLOG_PAUSE: Duration = Duration::from_millis(1);
/// How long after its time a commit may still be on its way into the log.
const COMMIT_MILLIS: u64 = 3000;
/// How long the log goes unread while a chunk is awaited.
const CHUNK_PATIENCE: Duration = Duration::from_millis(5);

/// How long a stop waits for the end of a transaction, which sinks would otherwise abort.
const STOP_PATIENCE: Duration = Duration::from_secs(1);

const REPORT_EVERY: Duration = Duration::from_millis(250);

/// The server's clock, which may differ from ours.
pub struct Clock {
    millis: u64,
    read_at: Instant,
}

impl Clock {
    pub fn read(connection: &mut Connection) -> Result<Self, Error> {
        let millis = connection.value("SELECT FLOOR(UNIX_TIMESTAMP(NOW(3)) * 1000)")?;
        let millis = millis.and_then(|millis| millis.parse().ok()).unwrap_or(0);
        Ok(Self { millis, read_at: Instant::now() })
    }

    fn millis(&self) -> u64 {
        self.millis + self.read_at.elapsed().as_millis() as u64
    }

    /// A time before which every commit should be in the log.
    pub fn settled_millis(&self) -> u64 {
        self.millis().saturating_sub(COMMIT_MILLIS)
    }
}

pub struct Follower {
    dump: Dump,
    clock: Clock,
    idle_check: IdleCheck,
    /// Where the server was when this connection was made.
    present: Cursor,
    /// Where to stop, and whether the log has got there.
    end: Option<Cursor>,
    has_ended: bool,
    /// Stale tables get one last snapshot before the end, or a busy server would put it off for
    /// ever.
    has_reconciled_at_end: bool,
    next_watermark: Instant,
    /// Chores wait for the end of the current transaction.
    has_chores: bool,
    /// Of the last event, until it has served to judge whether the reader is caught up.
    last_event: Option<LastEvent>,
    next_report: Instant,
}

#[derive(Clone, Copy, PartialEq)]
enum LastEvent {
    Heartbeat,
    Other,
}

impl Follower {
    pub fn new(dump: Dump, clock: Clock, present: Cursor, end: Option<Cursor>) -> Self {
        let next_watermark = Instant::now() + WATERMARK_EVERY;
        Self {
            dump,
            clock,
            idle_check: IdleCheck::default(),
            present,
            end,
            has_ended: false,
            has_reconciled_at_end: false,
            next_watermark,
            has_chores: true,
            last_event: None,
            next_report: Instant::now(),
        }
    }

    pub fn follow(mut self, reader: &mut Reader<'_>) -> Result<(), Error> {
        take_backfills(reader)?;
        if reader.cursor.has_reached(&self.present)
            && self.clock.read_at.elapsed() < WATERMARK_EVERY
        {
            reader.cx.report(SourceReport::CaughtUp);
        }
        let mut stopping_since = None;
        loop {
            if reader.maps.wants_look_ahead() {
                reader.maps.look_ahead(self.dump.table_maps_ahead());
            }
            match self.dump.next()? {
                Next::Event(frame, event, end) => {
                    let is_heartbeat = matches!(event, Event::Heartbeat { .. });
                    reader.read(frame, event, end)?;
                    self.last_event =
                        Some(if is_heartbeat { LastEvent::Heartbeat } else { LastEvent::Other });
                    if is_heartbeat {
                        self.heartbeat(reader)?;
                    }
                }
                Next::Dry | Next::End if reader.cx.stopping() => {
                    let waited = stopping_since.get_or_insert_with(Instant::now).elapsed();
                    if reader.is_between_transactions() || waited >= STOP_PATIENCE {
                        return Ok(());
                    }
                    self.refill(reader)?;
                }
                Next::Dry | Next::End => self.refill(reader)?,
            }
            if stopping_since.is_some() && reader.is_between_transactions() {
                return Ok(());
            }
            if reader.is_between_transactions() && self.between_transactions(reader)? {
                return push_watermark(reader);
            }
        }
    }

    /// Returns whether the run is over.
    #[inline]
    fn between_transactions(&mut self, reader: &mut Reader<'_>) -> Result<bool, Error> {
        reader.flush_if_full()?;
        if self.has_chores || reader.snapshots.stops_log_at(&reader.cursor.at) {
            self.do_chores(reader)?;
        }
        self.has_ended |= self.end.as_ref().is_some_and(|end| reader.cursor.has_reached(end));
        let only_snapshots = reader.context.settings.capture.snapshot_only == Some(true);
        // A server that refuses the position says so before it names a file.
        if !(self.has_ended || only_snapshots)
            || !reader.snapshots.is_idle()
            || !self.dump.has_begun()
        {
            return Ok(false);
        }
        if !std::mem::replace(&mut self.has_reconciled_at_end, true) {
            reconcile(reader, false)?;
        }
        take_backfills(reader)?;
        Ok(reader.snapshots.is_idle())
    }

    fn do_chores(&mut self, reader: &mut Reader<'_>) -> Result<(), Error> {
        self.has_chores = false;
        if reader.cx.wants_switch() && self.dump.has_begun() {
            switch_rules(reader)?;
        }
        if Instant::now() >= self.next_watermark {
            self.next_watermark = Instant::now() + WATERMARK_EVERY;
            push_watermark(reader)?;
            if !self.has_ended && reader.cursor.has_reached(&self.present) {
                reconcile(reader, true)?;
            }
            take_backfills(reader)?;
            reader.snapshots.wake();
        }
        // Positions can be compared only once the server has named its file.
        if !reader.snapshots.is_idle() && self.dump.has_begun() {
            reader.flush_news()?;
            let Reader { snapshots, cx, definitions, children, cursor, .. } = reader;
            let turn = &mut Turn { cx: *cx, definitions, children, cursor };
            snapshots.turn(turn)?;
            while snapshots.stops_log_at(&turn.cursor.at) {
                snapshots.turn(turn)?;
            }
        }
        Ok(())
    }

    /// An idle server has no commits but future ones, so time can move on without any.
    fn heartbeat(&mut self, reader: &mut Reader<'_>) -> Result<(), Error> {
        if self.dump.was_idle()
            && reader.is_between_transactions()
            && reader.cursor.has_reached(&self.present)
        {
            self.idle_check.check(&reader.cursor.at, &reader.context)?;
            reader.cursor.millis = reader.cursor.millis.max(self.clock.settled_millis());
        }
        Ok(())
    }

    /// Silence proves nothing. It takes a heartbeat that has just come, which the server sends only
    /// at its log's end, or a commit of a moment ago with nothing after it.
    fn report_caught_up(&mut self, reader: &mut Reader<'_>, is_recent: bool) {
        let Some(word) = self.last_event.take() else { return };
        let is_sure = is_recent || (word == LastEvent::Heartbeat && self.dump.is_fresh());
        if is_sure && Instant::now() >= self.next_report {
            self.next_report = Instant::now() + REPORT_EVERY;
            reader.cx.report(SourceReport::CaughtUp);
        }
    }

    fn refill(&mut self, reader: &mut Reader<'_>) -> Result<(), Error> {
        let is_snapshotting = !reader.snapshots.is_idle();
        // What has just been read may be all that a snapshot or the watermark was waiting for.
        self.has_chores = true;
        if self.dump.fill(false)? {
            return Ok(());
        }
        if !reader.is_between_transactions() {
            if !self.dump.fill(true)? {
                reader.flush_rows()?;
            }
            return Ok(());
        }
        let is_present = reader.cursor.has_reached(&self.present);
        let is_recent = reader.cursor.millis + BACKLOG_MILLIS >= self.clock.millis();
        if is_present || is_recent {
            reader.flush_rows()?;
        } else if !is_snapshotting {
            std::thread::sleep(BACKLOG_PAUSE);
        }
        if is_present {
            self.report_caught_up(reader, is_recent);
        }
        if self.dump.has_begun() && reader.cursor.at >= self.present.at {
            self.dump.expect_heartbeats();
        }
        if is_snapshotting {
            self.do_chores(reader)?;
            self.has_chores = true;
        }
        if is_snapshotting && (reader.snapshots.is_idle() || !reader.snapshots.waits_for_log()) {
            return reader.snapshots.collect(CHUNK_PATIENCE);
        }
        if !self.dump.fill(true)? {
            reader.flush_news()?;
        }
        Ok(())
    }
}

fn push_watermark(reader: &mut Reader<'_>) -> Result<(), Error> {
    reader.flush_rows()?;
    // More commits may come with the latest one's time.
    let passed = SourceInfo::commit_ts_at(reader.cursor.millis).checked_sub(1);
    reader.push(passed.map_or(Events::None, Events::Watermark))
}

/// Asks for snapshots of the stale tables. The next batch stores the requests in their place.
fn reconcile(reader: &mut Reader<'_>, may_rest: bool) -> Result<(), Error> {
    reader.flush_rows()?;
    let unfinished = reader.snapshots.unfinished();
    let due = reader.stale.take_due(&unfinished, may_rest);
    if !due.is_empty() {
        reader.cx.unfinished_snapshots(&unfinished);
    }
    for name in due.iter().filter(|name| reader.context.selects(name)) {
        if let Lookup::Tracked(table) = reader.definitions.lookup(name) {
            reader.cx.reconcile(&table.schema);
        }
    }
    Ok(())
}

fn take_backfills(reader: &mut Reader<'_>) -> Result<(), Error> {
    reader.flush_rows()?;
    let mut tables = reader.cx.take_backfills();
    if tables.is_empty() {
        reader.snapshots.take_partials(reader.cx);
        return Ok(());
    }
    tables = tables.into_iter().map(|name| reader.context.server.fold(name)).collect();
    tables.retain(|name| reader.context.selects(name));
    // Before anything can fail: the batch that closes the reader must record them too.
    tables.iter().for_each(|name| reader.snapshots.restart(name));
    reader.definitions.learn(&tables, &reader.cursor, reader.cx)?;
    reader.flush()
}
