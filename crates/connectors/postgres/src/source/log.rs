//! Reads the replication stream until some goal is reached.

use std::time::{Duration, Instant};

use rowyard_connector::{Error, now_millis};
use rowyard_model::{Events, SourceInfo};

use super::capture::Capture;
use super::history::{HistoryCheck, START_AFRESH};
use super::log_end::{FLUSH_PATIENCE, LogEnd};
use super::pgoutput::{self, Message};
use super::position::Cursor;
use super::snapshot::MvccSnapshot;
use super::tables::Tables;
use crate::client::wire::{Inbox, Wire, WireError, deadline};

/// Commits older than this mean that there is a backlog.
const BEHIND_MILLIS: u64 = 1000;
/// In a backlog, waiting this long after a small read lets messages pile up. The server sends each
/// on its own, and waking a reader for each costs both sides more than decoding it.
const BACKLOG_PAUSE: Duration = Duration::from_millis(1);
const LARGE_READ_BYTES: usize = 64 << 10;
/// How long rows wait for a batch to fill in a backlog.
const LINGER: Duration = Duration::from_millis(50);
const CLOSE_PATIENCE: Duration = Duration::from_secs(1);
const COMMIT_PATIENCE: Duration = Duration::from_secs(5);
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);

pub enum Goal<'a> {
    For(Duration),
    /// Until the log is known to be the one that was read.
    HistoryChecked,
    /// For a while, or to the end of the open transaction, even if the run is stopping.
    Commit(Duration),
    /// For a while, or to this end.
    End(Duration, LogEnd),
    /// To this end, or to the first transaction that the view cannot see.
    Snapshot(&'a MvccSnapshot, LogEnd),
}

pub struct Log<'a> {
    pub capture: Capture<'a>,
    inbox: Inbox,
    retrace: Option<HistoryCheck>,
    /// How long the server may be silent although it is asked for replies.
    patience: Duration,
    silence: Duration,
    /// When a read last found the server with nothing more to send.
    drained_at: Option<Instant>,
    last_progress: Instant,
}

impl<'a> Log<'a> {
    pub fn new(capture: Capture<'a>, inbox: Inbox, sender_timeout: Duration) -> Self {
        let patience = sender_timeout.max(Duration::from_secs(30));
        Self {
            capture,
            inbox,
            retrace: None,
            patience,
            silence: Duration::ZERO,
            drained_at: None,
            last_progress: Instant::now(),
        }
    }

    /// Reads up to the checkpoint, checking what comes. False if the run is stopping first.
    pub fn retrace(&mut self, retrace: Option<HistoryCheck>) -> Result<bool, Error> {
        self.capture.emitter.is_doubtful = retrace.is_some();
        self.retrace = retrace;
        self.stream(&Goal::HistoryChecked)?;
        self.capture.emitter.is_doubtful = self.retrace.is_some();
        Ok(self.retrace.is_none())
    }

    pub fn has_reached(&self, end: LogEnd) -> bool {
        let lsn = self.capture.emitter.cursor.lsn;
        let waited =
            |drained: Instant| drained.saturating_duration_since(end.read_at) >= FLUSH_PATIENCE;
        lsn >= end.inserted
            || (lsn >= end.flushed
                && self.capture.transaction.is_none()
                && self.drained_at.is_some_and(waited))
    }

    /// Ends the stream, so that the server has the last confirmation and frees the slot.
    pub fn close(mut self) -> Result<Tables, Error> {
        if self.retrace.is_none() {
            // Sinks abort a transaction that is broken off, and Debezium can be handed only a
            // position between two.
            let patience =
                if self.capture.wants_details { COMMIT_PATIENCE } else { CLOSE_PATIENCE };
            self.stream(&Goal::Commit(patience))?;
        }
        self.capture.store_now()?;
        let mut emitter = self.capture.emitter;
        // The checkpoint is stored, so a server that does not answer costs nothing but kept log.
        if emitter.confirm(false).and_then(|()| emitter.socket.send(b'c', &[])).is_ok() {
            let mut wire = Wire { socket: emitter.socket, inbox: self.inbox, changed: 0 };
            let start = Instant::now();
            while start.elapsed() < CLOSE_PATIENCE
                && wire.receive(&mut deadline(CLOSE_PATIENCE)).is_ok_and(|(tag, _)| tag != b'Z')
            {
            }
            let _ = wire.socket.send(b'X', &[]);
        }
        Ok(self.capture.tables)
    }

    /// Stops only between transactions or before a transaction's first event, and cheaply enough to
    /// be asked after every message.
    #[inline]
    fn is_at(&self, goal: &Goal<'_>) -> bool {
        match (goal, self.capture.transaction) {
            (Goal::For(_), _) => false,
            (Goal::HistoryChecked, _) => self.retrace.is_none(),
            (_, Some(open)) if open.events > 0 => false,
            (Goal::Commit(_), _) => true,
            (Goal::Snapshot(mvcc, _), Some(open)) => !mvcc.sees(open.xid, open.commit),
            (Goal::End(_, end) | Goal::Snapshot(_, end), _) => self.has_reached(*end),
        }
    }

    /// Streams until the goal or until the run is stopping, and pushes all that it read.
    pub fn stream(&mut self, goal: &Goal<'_>) -> Result<(), Error> {
        let start = Instant::now();
        let (mut flushed, mut received) = (start, LARGE_READ_BYTES);
        while !self.is_at(goal) {
            if let Some((tag, body)) = self.inbox.next() {
                handle(&mut self.capture, &mut self.retrace, tag, body)?;
                continue;
            }
            let now = Instant::now();
            let is_behind = now_millis()
                .saturating_sub(SourceInfo::millis_of(self.capture.commit_ts))
                > BEHIND_MILLIS;
            // The rest of a transaction is on its way, since the server sends only committed ones.
            let expects_more = is_behind || self.capture.is_amid_transaction();
            if self.capture.has_news() && (!expects_more || now - flushed >= LINGER) {
                self.capture.flush()?;
                flushed = now;
            }
            self.tend(now)?;
            let is_over = match goal {
                Goal::Commit(time) => now - start >= *time,
                Goal::For(time) | Goal::End(time, _) if now - start >= *time => true,
                _ => self.capture.emitter.cx.stopping(),
            };
            if is_over {
                break;
            }
            if is_behind && (1..LARGE_READ_BYTES).contains(&received) {
                std::thread::sleep(BACKLOG_PAUSE);
            }
            received = self.inbox.fill(&mut self.capture.emitter.socket)?;
            if received > 0 {
                self.silence = Duration::ZERO;
            } else {
                self.drained_at = Some(now);
                self.count_silence(now.elapsed())?;
            }
        }
        if self.capture.has_news() { self.capture.flush() } else { Ok(()) }
    }

    fn count_silence(&mut self, waited: Duration) -> Result<(), Error> {
        self.silence += waited.min(PROGRESS_INTERVAL);
        match self.silence > self.patience {
            true => Err(Error::retryable(format!(
                "PostgreSQL has sent nothing for {} s",
                self.patience.as_secs()
            ))),
            false => Ok(()),
        }
    }

    /// Keeps the link alive, and now and then moves the position on even if no row has.
    fn tend(&mut self, now: Instant) -> Result<(), Error> {
        self.capture.emitter.keep_alive()?;
        if now - self.last_progress >= PROGRESS_INTERVAL {
            self.last_progress = now;
            if !self.capture.held.is_empty() {
                // A watermark would pass the rows and changes that are still to come.
                return self.capture.flush();
            }
            // The open transaction, or the next, may have this very commit time.
            self.capture.push(Events::Watermark(self.capture.commit_ts.saturating_sub(1)))?;
        }
        Ok(())
    }
}

/// The server cannot get past a value that it cannot encode, or a time without the publication.
fn stream_error(error: WireError) -> Error {
    match error.is_bad_text() || error.code == "42704" {
        true => error
            .error
            .remedy(format!("remove the cause and run `rowyard cleanup`; then, {START_AFRESH}")),
        false => error.error,
    }
}

#[inline]
fn handle(
    capture: &mut Capture<'_>,
    retrace: &mut Option<HistoryCheck>,
    tag: u8,
    body: &[u8],
) -> Result<(), Error> {
    match tag {
        b'd' => {}
        b'E' => {
            return Err(
                stream_error(WireError::reported(body)).at(capture.emitter.cursor.position())
            );
        }
        b'c' | b'C' => return Err(Error::retryable("PostgreSQL ended the replication stream")),
        _ => return Ok(()),
    }
    match pgoutput::parse(body)? {
        Message::Change(change, lsn) => {
            capture.place.lsn = lsn;
            capture.change(&change)?;
        }
        Message::Begin(commit, micros) => {
            if retrace.as_mut().map_or(Ok(false), |retrace| retrace.begin(commit))? {
                *retrace = None;
            }
            capture.begin(commit, micros);
        }
        Message::Commit { end } => capture.commit(end)?,
        Message::Relation(relation) => capture.relation(relation)?,
        Message::Truncate(oids, lsn) => {
            capture.place.lsn = lsn;
            oids.into_iter().try_for_each(|oid| capture.truncate(oid))?;
        }
        Message::Origin(name, lsn) => capture.place.origin = Some((name, lsn).into()),
        Message::Note => {}
        Message::Keepalive { end, wants_reply } => {
            if capture.transaction.is_none() {
                if retrace.as_ref().map_or(Ok(false), |retrace| retrace.pass(end))? {
                    *retrace = None;
                }
                capture.advance(Cursor::at(end));
            }
            if wants_reply {
                capture.emitter.confirm(false)?;
            }
        }
    }
    Ok(())
}
