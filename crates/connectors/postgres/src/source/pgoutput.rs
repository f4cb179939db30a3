//! The replication stream's messages, and pgoutput's inside them (protocol version 1, text values).

use rowyard_connector::Error;
use rowyard_model::{Cell, Operation};
use serde::{Deserialize, Serialize};

use super::position::Lsn;
use crate::client::reader::{Reader, malformed};

/// PostgreSQL counts microseconds from the year 2000.
const EPOCH_MILLIS: u64 = 946_684_800_000;

pub enum Message<'a> {
    /// Every commit before `end` has been sent.
    Keepalive {
        end: Lsn,
        wants_reply: bool,
    },
    /// With the commit's time in Unix microseconds.
    Begin(Commit, u64),
    Commit {
        end: Lsn,
    },
    Relation(Relation),
    /// With its own LSN, which is no cursor: it repeats, and goes backwards between transactions.
    Change(Change<'a>, Lsn),
    Truncate(Vec<u32>, Lsn),
    /// The name of the server that the transaction was replicated from, and its LSN there.
    Origin(String, u64),
    /// A type, which carries no row.
    Note,
}

/// A table's columns as of the changes that follow.
#[derive(Clone, Debug, PartialEq)]
pub struct Relation {
    pub oid: u32,
    pub schema: String,
    pub table: String,
    pub full_identity: bool,
    pub columns: Vec<RelationColumn>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RelationColumn {
    pub name: String,
    pub in_identity: bool,
    pub type_oid: u32,
    pub modifier: i32,
}

#[derive(Clone, Copy)]
pub struct Change<'a> {
    pub oid: u32,
    pub operation: Operation,
    /// Absent for an insert, and for an update that keeps its key under a thin identity.
    pub old: Option<Tuple<'a>>,
    /// `old` holds only the identity's columns, and NULL for the others.
    pub old_is_key: bool,
    pub new: Option<Tuple<'a>>,
}

/// A row's values, already checked to be all there. An unchanged TOAST value is unknown.
#[derive(Clone, Copy)]
pub struct Tuple<'a> {
    count: u16,
    bytes: &'a [u8],
}

impl<'a> Tuple<'a> {
    #[inline]
    fn read(body: &mut Reader<'a>) -> Result<Self, Error> {
        let count = body.u16()?;
        let bytes = body.remaining();
        for _ in 0..count {
            value(body)?;
        }
        Ok(Self { count, bytes })
    }

    /// The values as the log has them.
    pub fn encode(values: &[Cell<'_>]) -> Vec<u8> {
        let mut bytes = (values.len() as u16).to_be_bytes().to_vec();
        for value in values {
            match value {
                Cell::Value(text) => {
                    bytes.push(b't');
                    bytes.extend((text.len() as u32).to_be_bytes());
                    bytes.extend_from_slice(text);
                }
                Cell::Null => bytes.push(b'n'),
                Cell::Unknown => bytes.push(b'u'),
            }
        }
        bytes
    }

    pub fn decode(bytes: &'a [u8]) -> Result<Self, Error> {
        Self::read(&mut Reader::new(bytes))
    }

    #[inline]
    pub fn values(self) -> impl Iterator<Item = Cell<'a>> {
        let mut body = Reader::new(self.bytes);
        (0..self.count).map_while(move |_| value(&mut body).ok())
    }
}

#[inline]
fn value<'a>(body: &mut Reader<'a>) -> Result<Cell<'a>, Error> {
    match body.u8()? {
        b't' => {
            let length = body.u32()?;
            body.bytes(length as usize).map(Cell::Value)
        }
        b'n' => Ok(Cell::Null),
        b'u' => Ok(Cell::Unknown),
        kind => Err(malformed(format_args!("a value of kind {kind}"))),
    }
}

/// Parses the body of one CopyData message.
#[inline]
pub fn parse(bytes: &[u8]) -> Result<Message<'_>, Error> {
    let mut body = Reader::new(bytes);
    match body.u8()? {
        b'k' => {
            let (end, _time, wants_reply) = (Lsn(body.u64()?), body.u64()?, body.u8()? != 0);
            Ok(Message::Keepalive { end, wants_reply })
        }
        b'w' => {
            let lsn = Lsn(body.u64()?);
            body.bytes(16)?;
            logical(body, lsn)
        }
        tag => Err(malformed(format_args!("replication message {tag}"))),
    }
}

#[inline]
fn logical(mut body: Reader<'_>, lsn: Lsn) -> Result<Message<'_>, Error> {
    Ok(match body.u8()? {
        b'B' => {
            let (lsn, time, xid) = (Lsn(body.u64()?), body.u64()?, body.u32()?);
            let micros = (EPOCH_MILLIS * 1000).saturating_add_signed(time.cast_signed());
            Message::Begin(Commit { lsn, time_ms: millis(time), xid }, micros)
        }
        b'C' => {
            body.bytes(9)?;
            Message::Commit { end: Lsn(body.u64()?) }
        }
        b'I' => Message::Change(change(Operation::Insert, body)?, lsn),
        b'U' => Message::Change(change(Operation::Update, body)?, lsn),
        b'D' => Message::Change(change(Operation::Delete, body)?, lsn),
        b'R' => Message::Relation(relation(body)?),
        b'T' => {
            let (count, _options) = (body.u32()?, body.u8()?);
            Message::Truncate((0..count).map(|_| body.u32()).collect::<Result<_, _>>()?, lsn)
        }
        b'O' => {
            let lsn = body.u64()?;
            Message::Origin(body.string()?, lsn)
        }
        b'Y' => Message::Note,
        tag => return Err(malformed(format_args!("pgoutput message {tag}, which may carry rows"))),
    })
}

#[inline]
fn change(operation: Operation, mut body: Reader<'_>) -> Result<Change<'_>, Error> {
    let mut change = Change { oid: body.u32()?, operation, old: None, old_is_key: true, new: None };
    let mut kind = body.u8()?;
    if operation.has_before() && matches!(kind, b'K' | b'O') {
        (change.old, change.old_is_key) = (Some(Tuple::read(&mut body)?), kind == b'K');
        if operation == Operation::Delete {
            return Ok(change);
        }
        kind = body.u8()?;
    }
    if kind != b'N' || operation == Operation::Delete {
        return Err(malformed("a change without its row"));
    }
    change.new = Some(Tuple::read(&mut body)?);
    Ok(change)
}

fn relation(mut body: Reader<'_>) -> Result<Relation, Error> {
    let (oid, schema, table, identity, count) =
        (body.u32()?, body.string()?, body.string()?, body.u8()?, body.u16()?);
    let column = |_| {
        Ok(RelationColumn {
            in_identity: body.u8()? & 1 != 0,
            name: body.string()?,
            type_oid: body.u32()?,
            modifier: body.u32()?.cast_signed(),
        })
    };
    let columns = (0..count).map(column).collect::<Result<_, Error>>()?;
    Ok(Relation { oid, schema, table, full_identity: identity == b'f', columns })
}

fn millis(micros: u64) -> u64 {
    EPOCH_MILLIS.saturating_add_signed(micros.cast_signed() / 1000)
}

/// The message that tells the server what was received, and what it may discard.
pub fn status_update(received: Lsn, stored: Lsn, wants_reply: bool) -> Vec<u8> {
    let micros = rowyard_connector::now_millis().saturating_sub(EPOCH_MILLIS) * 1000;
    let numbers = [received.0, stored.0, stored.0, micros].map(u64::to_be_bytes);
    [b"r", numbers.as_flattened(), &[u8::from(wants_reply)]].concat()
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Commit {
    pub lsn: Lsn,
    pub xid: u32,
    pub time_ms: u64,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn update() -> Vec<u8> {
        [b"w", &[0; 24][..], b"U\0\0\0\x07K\0\x02t\0\0\0\x011nN\0\x02t\0\0\0\x012u"].concat()
    }

    #[test]
    fn an_update_has_its_old_key_and_an_unchanged_value() {
        let bytes = update();
        let Ok(Message::Change(change, _)) = parse(&bytes) else { panic!("not a change") };
        assert!(change.oid == 7 && change.old_is_key);
        assert_eq!(
            change.old.unwrap().values().collect::<Vec<_>>(),
            [Cell::Value(b"1"), Cell::Null]
        );
        assert_eq!(
            change.new.unwrap().values().collect::<Vec<_>>(),
            [Cell::Value(b"2"), Cell::Unknown]
        );
    }

    #[test]
    fn every_truncation_is_an_error() {
        let bytes = update();
        assert!((0..bytes.len()).all(|length| parse(&bytes[..length]).is_err()));
    }
}
