//! A connection on which the server sends its log.

use std::time::{Duration, Instant};

use rowyard_connector::Error;

use super::{Event, Frame, Framing, GtidSet};
use crate::connection::{ClientError, Connection, TICK};
use crate::file_position::FilePosition;

const COM_BINLOG_DUMP: u8 = 0x12;
const COM_BINLOG_DUMP_GTID: u8 = 0x1e;
/// An offset of the first event of a file.
const FIRST_EVENT: u64 = 4;
/// How often an idle server proves that it is there.
const HEARTBEAT: Duration = Duration::from_secs(1);
const SILENCE: Duration = Duration::from_secs(15);
/// A server may search a whole file for the starting point without a word.
const SILENCE_AT_FIRST: Duration = Duration::from_secs(300);
/// How far to search for the next table maps.
const EVENTS_AHEAD: usize = 128;

/// What to do when the log cannot be continued.
pub const START_AGAIN: &str = "read from a server that has the log that was read so far; or take \
    a new snapshot: with `start: snapshot` and a new --state, run `rowyard take-over` and then \
    `rowyard run`";

/// Where a dump starts.
#[derive(Clone, Copy)]
pub enum DumpFrom<'a> {
    /// With the first transaction that is not in the set.
    After(&'a GtidSet),
    File(&'a FilePosition),
}

pub enum Next<'a> {
    /// An event, and where it ends.
    Event(Frame<'a>, Event<'a>, &'a FilePosition),
    /// Nothing more has been read; call [`Dump::fill`].
    Dry,
    /// A scan has reached the end of the log.
    End,
}

pub struct Dump {
    connection: Connection,
    framing: Framing,
    /// A scan only looks for statements, and so leaves the checksums of other events alone.
    is_scan: bool,
    position: FilePosition,
    /// The protocol cannot ask for an offset beyond 4 GiB, so those are reached by reading.
    skip_to: u64,
    /// How long reads have waited in vain. Time spent on anything else says nothing of the server.
    silence: Duration,
    /// How long it was silent before the latest read.
    last_silence: Duration,
    /// When a read last found nothing, and whether the latest bytes came soon after such a read.
    dry_at: Option<Instant>,
    is_fresh: bool,
    patience: Duration,
    nonblocking: bool,
}

impl Dump {
    /// With a replica's id it follows the log for ever. Without, it scans what is there.
    /// MariaDB leaves out the statements that made rows, and the room they take, unless `annotated`.
    pub fn open(
        mut connection: Connection,
        from: DumpFrom<'_>,
        replica_id: Option<u32>,
        annotated: bool,
    ) -> Result<Self, ClientError> {
        let nanos = HEARTBEAT.as_nanos();
        // The long timeout lets a slow sink hold the stream up without the server hanging up.
        connection.execute(format!(
            "SET @master_binlog_checksum = @@global.binlog_checksum, \
             @source_binlog_checksum = @@global.binlog_checksum, @master_heartbeat_period = {nanos}, \
             @source_heartbeat_period = {nanos}, @mariadb_slave_capability = 4, \
             net_write_timeout = 86400"
        ))?;
        let checksum = connection.value("SELECT @master_binlog_checksum")?;
        let annotated = u16::from(annotated && connection.is_mariadb());
        let flags = (u16::from(replica_id.is_none()) | (annotated << 1)).to_le_bytes();
        let id = replica_id.unwrap_or(0).to_le_bytes();
        let by_file = |file: &str, offset: u64| {
            let offset = u32::try_from(offset).unwrap_or(FIRST_EVENT as u32).to_le_bytes();
            (COM_BINLOG_DUMP, [&offset, &flags[..], &id, file.as_bytes()].concat())
        };
        let (command, request) = match from {
            DumpFrom::File(start) => by_file(&start.file, start.offset),
            DumpFrom::After(set) if connection.is_mariadb() => {
                connection.execute(format!("SET @slave_connect_state = '{set}'"))?;
                by_file("", FIRST_EVENT)
            }
            DumpFrom::After(set) => {
                let set = set.encode();
                let (no_file, length) = ([0; 4], (set.len() as u32).to_le_bytes());
                let offset = FIRST_EVENT.to_le_bytes();
                (COM_BINLOG_DUMP_GTID, [&flags[..], &id, &no_file, &offset, &length, &set].concat())
            }
        };
        connection.packets().command(command, &request)?;
        let skip_to = match from {
            DumpFrom::File(start) if start.offset > u32::MAX.into() => start.offset,
            _ => 0,
        };
        Ok(Self {
            connection,
            framing: Framing { checksums: checksum.is_some_and(|kind| kind != "NONE") },
            is_scan: replica_id.is_none(),
            position: FilePosition::default(),
            skip_to,
            silence: Duration::ZERO,
            last_silence: Duration::ZERO,
            dry_at: None,
            is_fresh: false,
            patience: SILENCE_AT_FIRST,
            nonblocking: false,
        })
    }

    /// The next event that has already been read from the socket.
    #[inline]
    pub fn next(&mut self) -> Result<Next<'_>, Error> {
        let packets = self.connection.packets();
        let Some(packet) = packets.buffered() else { return Ok(Next::Dry) };
        let bytes = match packets.payload(packet) {
            [0, event @ ..] => event,
            [0xff, error @ ..] => return Err(refusal(ClientError::from_packet(error))),
            _ if self.is_scan => return Ok(Next::End),
            _ => return Err(Error::retryable("the server ended the log's stream")),
        };
        let position = &mut self.position;
        let parsed = self.framing.open(bytes, !self.is_scan).and_then(|f| Ok((f, f.parse()?)));
        let (frame, event) = parsed.map_err(|malformed| {
            Error::from(malformed).at(&*position).remedy(
                "check that file with mysqlbinlog --verify-binlog-checksum; if it is damaged, \
                 read from a replica or start again with a new snapshot",
            )
        })?;
        match event {
            Event::Rotate { file, offset } => {
                let file = String::from_utf8_lossy(file).into_owned();
                if !position.file.is_empty() {
                    self.skip_to = 0;
                }
                *position = FilePosition { file, offset };
            }
            Event::Heartbeat { offset } => {
                position.offset = position.offset.max(offset);
                self.patience = SILENCE;
            }
            // MariaDB tells in this way how far it skipped.
            _ if frame.is_artificial() => position.offset = position.offset.max(frame.end.into()),
            Event::FileStart => position.offset = position.offset.max(frame.end.into()),
            // From 11.4 MariaDB numbers only a transaction's first and last events.
            _ if frame.end == 0 => position.offset += frame.size(),
            _ => {
                position.advance(frame.end);
                if matches!(event, Event::Begin(_)) {
                    self.patience = SILENCE;
                }
            }
        }
        let is_skipped = position.offset <= self.skip_to;
        Ok(Next::Event(frame, if is_skipped { Event::Harmless } else { event }, position))
    }

    /// The next table maps that have been read from the socket. They are only fit to be hints.
    pub fn table_maps_ahead(&mut self) -> impl Iterator<Item = &[u8]> {
        let payloads = self.connection.packets().peek().take(EVENTS_AHEAD);
        payloads.filter_map(|payload| Framing::peek_table_map(payload.get(1..)?))
    }

    /// Reads what has arrived, waiting a moment for it if `wait`. False if nothing had.
    pub fn fill(&mut self, wait: bool) -> Result<bool, Error> {
        let broken = |error| ClientError::Link(error).into_error("the log's stream broke");
        if self.nonblocking == wait {
            self.nonblocking = !wait;
            self.connection.set_nonblocking(!wait).map_err(broken)?;
        }

        let arrived = self.connection.packets().fill().map_err(broken)?;
        let since_dry = self.dry_at.map(|dry_at| dry_at.elapsed());
        if arrived {
            self.last_silence = std::mem::take(&mut self.silence);
            self.is_fresh = since_dry.is_some_and(|since| since < HEARTBEAT);
        } else {
            self.silence += since_dry.unwrap_or_default().min(2 * TICK);
            self.dry_at = Some(Instant::now());
        }
        if self.silence > self.patience {
            let seconds = self.patience.as_secs();
            return Err(Error::retryable(format!("the server sent no heartbeat for {seconds} s")));
        }
        Ok(arrived)
    }

    /// Whether the server has found the starting point, so that positions are this connection's.
    pub fn has_begun(&self) -> bool {
        !self.position.file.is_empty()
    }

    /// The server has nothing left to search, so from now on a long silence means a dead link.
    pub fn expect_heartbeats(&mut self) {
        self.patience = SILENCE;
    }

    /// Whether what was just read had to be waited for, and so tells of the server as it is now.
    pub fn was_idle(&self) -> bool {
        self.last_silence > HEARTBEAT / 2
    }

    /// Whether what was just read arrived a moment ago, rather than while the reader was busy.
    pub fn is_fresh(&self) -> bool {
        self.is_fresh
    }

    /// Gives `each` the events of a scan until it says to stop or the log ends.
    pub fn scan(
        &mut self,
        stopping: &dyn Fn() -> bool,
        mut each: impl FnMut(Frame<'_>, Event<'_>, &FilePosition) -> Result<bool, Error>,
    ) -> Result<(), Error> {
        loop {
            match self.next()? {
                Next::Event(frame, event, end) => {
                    if !each(frame, event, end)? {
                        return Ok(());
                    }
                }
                Next::End => return Ok(()),
                Next::Dry if stopping() => return Err(Error::retryable("the run is ending")),
                Next::Dry => drop(self.fill(true)?),
            }
        }
    }
}

fn refusal(error: ClientError) -> Error {
    const CANNOT_READ_LOG: u16 = 1236;
    const MARIADB_SAME_ID: u16 = 4052;
    let cause = error.to_string();
    if error.code() == Some(MARIADB_SAME_ID) || cause.contains("same server_uuid/server_id") {
        return Error::fatal("another reader connected with the same replica id")
            .remedy("give each reader its own server-id, or leave server-id out");
    }
    let remedy = if error.is_denied() {
        "GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* to this user"
    } else if error.code() == Some(CANNOT_READ_LOG) {
        START_AGAIN
    } else {
        return error.into_error("the server stopped sending its log");
    };
    Error::fatal(format!("the server cannot send its log: {cause}")).remedy(remedy)
}
