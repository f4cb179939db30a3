//! The log's events: their frame, their checksum and the fields that capture needs.

use std::borrow::Cow;

use rowyard_model::Operation;

use super::table_map::bit;
use crate::bytes::{Bytes, Malformed, Parsed};
use crate::compression::{HEADER_BYTES, inflate};
use crate::gtid::{Gtid, GtidSet, Origin};

const FORMAT_DESCRIPTION: u8 = 15;
const TABLE_MAP: u8 = 19;
/// Set on events that the server made up for this reader.
const ARTIFICIAL: u16 = 0x20;
/// Set on events that a reader may pass over without understanding them.
const IGNORABLE: u16 = 0x80;

/// One event, not yet parsed.
#[derive(Clone, Copy)]
pub struct Frame<'a> {
    pub kind: u8,
    /// When its statement began, in Unix seconds.
    pub seconds: u32,
    /// The low bits of where it ends in its file, or zero.
    pub end: u32,
    size: u32,
    flags: u16,
    /// The header and body, without the checksum.
    pub bytes: &'a [u8],
}

/// Whether events end with a checksum, which each file says for itself.
#[derive(Clone, Copy, Default)]
pub struct Framing {
    pub checksums: bool,
}

impl Framing {
    /// What follows the id of an event that seems to be a table map. Nothing is verified.
    #[inline]
    pub fn peek_table_map(event: &[u8]) -> Option<&[u8]> {
        event.get(HEADER_BYTES + size_of::<u64>()..).filter(|_| event.get(4) == Some(&TABLE_MAP))
    }

    #[inline]
    pub fn open<'a>(&mut self, event: &'a [u8], verify: bool) -> Parsed<Frame<'a>> {
        let mut header = Bytes(event);
        let (seconds, kind, _server) = (header.u32()?, header.u8()?, header.u32()?);
        let (size, end, flags) = (header.u32()?, header.u32()?, header.u16()?);
        // An event that was kept without its checksum still counts it.
        if !matches!((size as usize).checked_sub(event.len()), Some(0 | 4)) {
            return Err(Malformed("an event is not as long as it says"));
        }
        let mut frame = Frame { kind, seconds, end, size, flags, bytes: event };
        if kind == FORMAT_DESCRIPTION {
            // Servers alter this event's header as they send it, so its own checksum means little.
            self.checksums = matches!(event, [.., 1, _, _, _, _]);
        } else if self.checksums {
            let (bytes, sum) =
                event.split_last_chunk().ok_or(Malformed("a checksum is missing"))?;
            if verify && crc32fast::hash(bytes) != u32::from_le_bytes(*sum) {
                return Err(Malformed("an event's checksum is wrong"));
            }
            frame.bytes = bytes;
        }
        Ok(frame)
    }
}

pub enum Event<'a> {
    /// The log continues in this file, at this offset.
    Rotate {
        file: &'a [u8],
        offset: u64,
    },
    /// The first event of a file.
    FileStart,
    /// The transactions in all earlier files.
    Earlier(GtidSet),
    /// Nothing was skipped or written beyond this offset.
    Heartbeat {
        offset: u64,
    },
    Begin(Begin),
    Query(Query<'a>),
    TableMap {
        table_id: u64,
        body: &'a [u8],
    },
    Rows(RowsEvent<'a>),
    Commit,
    /// Ends the first phase of an XA transaction, or its only one.
    XaPrepare {
        one_phase: bool,
        xid: String,
    },
    /// A transaction's events, compressed.
    Payload(&'a [u8]),
    /// The server admits that its log is missing changes.
    Incident(&'a [u8]),
    /// Something that changes no row and no table.
    Harmless,
    Unknown,
}

/// The first event of a transaction.
pub struct Begin {
    pub gtid: Option<Gtid>,
    pub commit_millis: u64,
    /// When its first server committed it, or zero if the log does not say.
    pub original_micros: u64,
    /// MariaDB says here, rather than with a BEGIN, that several events follow.
    pub opens: bool,
    /// MariaDB likewise has no XA START.
    pub prepares_xa: bool,
}

/// A statement, with the session settings that decide its meaning.
#[derive(Default)]
pub struct Query<'a> {
    pub database: &'a [u8],
    pub sql: Cow<'a, [u8]>,
    pub thread: u32,
    pub error_code: u16,
    pub sql_mode: u64,
    pub client_collation: Option<u16>,
    pub server_collation: Option<u16>,
    pub explicit_timestamp_defaults: Option<bool>,
    pub session_flags: u32,
    /// MariaDB can log an ALTER when it starts and again when it commits or is rolled back.
    pub unfinished_alter: bool,
}

pub struct RowsEvent<'a> {
    pub table_id: u64,
    pub operation: Operation,
    /// JSON values of after images may be edits.
    pub partial: bool,
    /// The statement's table maps end with this event.
    pub ends_statement: bool,
    /// Its session had `foreign_key_checks` on, so that foreign keys acted.
    pub checks_keys: bool,
    pub width: usize,
    /// Which columns the first and the second image of a row hold.
    pub present: [&'a [u8]; 2],
    compressed: bool,
    rows: &'a [u8],
}

impl<'a> RowsEvent<'a> {
    /// Whether the last image of its rows leaves out one of these columns.
    #[inline]
    pub fn omits_any(&self, columns: &[usize]) -> bool {
        columns.iter().any(|column| !bit(self.present[1], *column))
    }

    #[inline]
    pub fn rows(&self) -> Parsed<Cow<'a, [u8]>> {
        Ok(if self.compressed { inflate(self.rows)?.into() } else { self.rows.into() })
    }
}

impl<'a> Frame<'a> {
    /// Its length in its file.
    pub fn size(&self) -> u64 {
        self.size.into()
    }

    /// The server that first logged it.
    pub fn server_id(&self) -> u32 {
        Bytes(self.bytes.get(5..).unwrap_or_default()).u32().unwrap_or(0)
    }

    /// The statement that made the rows which follow, if this event is that.
    pub fn statement_text(&self) -> Option<&'a [u8]> {
        match self.kind {
            29 => self.bytes.get(HEADER_BYTES + 1..),
            160 => self.bytes.get(HEADER_BYTES..),
            _ => None,
        }
    }

    pub fn is_artificial(&self) -> bool {
        self.flags & ARTIFICIAL != 0
    }

    /// Tells it from an event of another log: it covers the time, the origin and the first fields.
    #[inline]
    pub fn digest(&self) -> u32 {
        crc32fast::hash(self.bytes.get(..80).unwrap_or(self.bytes))
    }

    #[inline]
    pub fn parse(&self) -> Parsed<Event<'a>> {
        let mut body = Bytes(self.bytes);
        body.take(HEADER_BYTES)?;
        Ok(match self.kind {
            2 | 18 | 165 => Event::Query(self.query(body)?),
            4 => Event::Rotate { offset: body.u64()?, file: body.0 },
            FORMAT_DESCRIPTION => Event::FileStart,
            16 => Event::Commit,
            TABLE_MAP => Event::TableMap { table_id: body.u64()? & TABLE_ID, body: body.0 },
            23..=25 | 30..=32 | 39 | 166..=171 => Event::Rows(self.rows(body)?),
            26 => Event::Incident(body.0.get(3..).unwrap_or_default()),
            27 => Event::Heartbeat { offset: self.end.into() },
            33 | 34 => Event::Begin(self.mysql_begin(body)?),
            35 => Event::Earlier(GtidSet::decode(body)?),
            38 => xa_prepare(body)?,
            40 => Event::Payload(body.0),
            42 => Event::Begin(tagged_begin(body)?),
            162 => Event::Begin(self.mariadb_begin(body)?),
            163 => Event::Earlier(mariadb_list(body)?),
            // A shutdown; values and file blocks for the statement that follows; a statement's
            // text beside its rows; group membership; MariaDB's recovery and encryption markers.
            3 | 5 | 9 | 11 | 13 | 14 | 17 | 28 | 29 | 36 | 37 | 160 | 161 | 164 => Event::Harmless,
            _ if self.flags & IGNORABLE != 0 => Event::Harmless,
            _ => Event::Unknown,
        })
    }

    #[inline]
    fn rows(&self, mut body: Bytes<'a>) -> Parsed<RowsEvent<'a>> {
        let (table_id, flags) = (body.uint(6)?, body.u16()?);
        if matches!(self.kind, 30..=39 | 169..) {
            let extra = body.u16()?;
            body.take(usize::from(extra).saturating_sub(2))?;
        }
        let operation = match self.kind {
            23 | 30 | 166 | 169 => Operation::Insert,
            25 | 32 | 168 | 171 => Operation::Delete,
            _ => Operation::Update,
        };
        let width = body.packed()? as usize;
        let first = body.take(width.div_ceil(8))?;
        let second =
            if operation == Operation::Update { body.take(width.div_ceil(8))? } else { first };
        Ok(RowsEvent {
            table_id,
            operation,
            partial: self.kind == 39,
            ends_statement: flags & 1 != 0,
            checks_keys: flags & 2 == 0,
            width,
            present: [first, second],
            compressed: self.kind >= 166,
            rows: body.0,
        })
    }

    fn query(&self, mut body: Bytes<'a>) -> Parsed<Query<'a>> {
        let (thread, _seconds) = (body.u32()?, body.u32()?);
        let (database_length, error_code) = (body.u8()?, body.u16()?);
        let status_length = body.u16()?;
        // LOAD DATA has more fixed fields.
        body.take(if self.kind == 18 { 13 } else { 0 })?;
        let status = Bytes(body.take(status_length.into())?);
        let database = body.take(database_length.into())?;
        body.take(1)?;
        let sql = if self.kind == 165 { inflate(body.0)?.into() } else { body.0.into() };
        let mut query = Query { database, sql, thread, error_code, ..Query::default() };
        if *query.sql != *b"BEGIN" {
            query.read_status(status)?;
        }
        Ok(query)
    }

    fn mysql_begin(&self, mut body: Bytes<'_>) -> Parsed<Begin> {
        body.take(1)?;
        let (origin, number) = (Origin::new(body.array()?, b"")?, body.u64()?);
        // MySQL 5.7 has no commit time.
        let field = body.take(17).and_then(|_| body.uint(7));
        let micros = field.map(|micros| micros << 9 >> 9);
        // Its top bit says that another follows.
        let original =
            if field.is_ok_and(|field| field >> 55 != 0) { body.uint(7) } else { micros };
        Ok(Begin {
            gtid: (self.kind == 33).then_some(Gtid::Mysql { origin, number }),
            commit_millis: micros.map_or(u64::from(self.seconds) * 1000, |micros| micros / 1000),
            original_micros: original.unwrap_or(0),
            opens: false,
            prepares_xa: false,
        })
    }

    fn mariadb_begin(&self, mut body: Bytes<'_>) -> Parsed<Begin> {
        const STANDALONE: u8 = 1;
        const PREPARED_XA: u8 = 64;
        let (server, number, domain, flags) =
            (self.server_id(), body.u64()?, body.u32()?, body.u8()?);
        Ok(Begin {
            gtid: Some(Gtid::Mariadb { domain, server, number }),
            commit_millis: u64::from(self.seconds) * 1000,
            original_micros: 0,
            opens: flags & STANDALONE == 0,
            prepares_xa: flags & PREPARED_XA != 0,
        })
    }
}

/// A table's id takes six bytes, and is followed by two of flags.
const TABLE_ID: u64 = (1 << 48) - 1;

impl Query<'_> {
    /// Each variable's code implies its size, so an unknown one hides those after it.
    fn read_status(&mut self, mut status: Bytes<'_>) -> Parsed<()> {
        while let Ok(code) = status.u8() {
            match code {
                0 => self.session_flags = status.u32()?,
                1 => self.sql_mode = status.u64()?,
                4 => {
                    self.client_collation = Some(status.u16()?);
                    status.take(2)?;
                    self.server_collation = Some(status.u16()?);
                }
                13 | 128 => drop(status.take(3)?),
                16 => self.explicit_timestamp_defaults = Some(status.u8()? != 0),
                19 | 20 => drop(status.take(1)?),
                7 | 8 | 18 => drop(status.take(2)?),
                3 | 10 => drop(status.take(4)?),
                9 | 17 | 129 => drop(status.take(8)?),
                5 | 6 => drop(status.counted(1)?),
                11 => drop((status.counted(1)?, status.counted(1)?)),
                12 => {
                    let databases = status.u8()?;
                    for _ in 0..if databases > 16 { 0 } else { databases } {
                        status.terminated();
                    }
                }
                130 => {
                    const STARTED_OR_ROLLED_BACK: u8 = 2 | 8;
                    self.unfinished_alter = status.u8()? & STARTED_OR_ROLLED_BACK != 0;
                    break;
                }
                131 => {
                    let collations = status.u8()?;
                    status.take(4 * usize::from(collations))?;
                }
                _ => break,
            }
        }
        Ok(())
    }
}

/// A tagged GTID's event is a list of numbered fields, in numbers of varying length.
fn tagged_begin(mut body: Bytes<'_>) -> Parsed<Begin> {
    let (mut uuid, mut tag, mut number) = ([0; 16], &[][..], 0);
    // The format's version, the size, and the last field that a reader must know.
    for _ in 0..3 {
        varying(&mut body)?;
    }
    loop {
        match varying(&mut body)? {
            1 => {
                for byte in &mut uuid {
                    *byte = varying(&mut body)? as u8;
                }
            }
            2 => number = varying(&mut body)? >> 1,
            3 => {
                let length = varying(&mut body)?;
                tag = body.take(length as usize)?;
            }
            6 => break,
            _ => drop(varying(&mut body)?),
        }
    }
    let micros = varying(&mut body)?;
    let has_original = varying(&mut body).is_ok_and(|field| field == 7);
    Ok(Begin {
        gtid: Some(Gtid::Mysql { origin: Origin::new(uuid, tag)?, number }),
        commit_millis: micros / 1000,
        original_micros: if has_original { varying(&mut body)? } else { micros },
        opens: false,
        prepares_xa: false,
    })
}

/// The low bits that are set say how many more bytes follow.
fn varying(body: &mut Bytes<'_>) -> Parsed<u64> {
    let more = Bytes(body.0).u8()?.trailing_ones() as usize;
    if more == 8 {
        body.take(1)?;
        return body.u64();
    }
    Ok(body.uint(more + 1)? >> (more + 1))
}

fn mariadb_list(mut body: Bytes<'_>) -> Parsed<GtidSet> {
    let mut set = GtidSet::default();
    // A domain's latest comes after its others.
    for _ in 0..body.u32()? & 0x0fff_ffff {
        set.add(Gtid::Mariadb { domain: body.u32()?, server: body.u32()?, number: body.u64()? });
    }
    Ok(set)
}

/// Names the transaction as the XA COMMIT statement will.
fn xa_prepare(mut body: Bytes<'_>) -> Parsed<Event<'_>> {
    let (one_phase, format) = (body.u8()? != 0, body.u32()?);
    let (global, branch) = (body.u32()? as usize, body.u32()? as usize);
    let (global, branch) = (hex::encode(body.take(global)?), hex::encode(body.take(branch)?));
    Ok(Event::XaPrepare { one_phase, xid: format!("x'{global}',x'{branch}',{format}") })
}
