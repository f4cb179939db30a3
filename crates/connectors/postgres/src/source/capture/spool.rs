//! Logged changes that wait in order, in a file once they are many.

use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::sync::Arc;

use rowyard_connector::Error;
use rowyard_model::{LogDetails, Operation};
use tempfile::SpooledTempFile;

use crate::client::reader::Reader;
use crate::source::pgoutput::{Change, Tuple};

/// More than this goes to a temporary file, which has no name.
const MEMORY_BYTES: usize = 4 << 20;
/// Further changes are better left in the server's log, since they must all be sent in one go.
const FULL_BYTES: usize = 256 << 20;

/// What the stream had said of a change.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stand {
    /// Which of the table's descriptions was in force.
    pub description: u64,
    pub commit: u64,
    pub ordinal: u64,
    pub commit_ts: u64,
    /// Those of a PostgreSQL change, less the database.
    pub details: LogDetails,
}

/// Each change after its length.
pub struct Spool {
    file: BufWriter<SpooledTempFile>,
    bytes: usize,
}

pub struct Unspooled {
    file: BufReader<SpooledTempFile>,
    entry: Vec<u8>,
}

impl Default for Spool {
    fn default() -> Self {
        Self { file: BufWriter::new(SpooledTempFile::new(MEMORY_BYTES)), bytes: 0 }
    }
}

impl Spool {
    /// It still takes changes then, so that their transaction can end.
    pub fn is_full(&self) -> bool {
        self.bytes >= FULL_BYTES
    }

    pub fn push(&mut self, stand: &Stand, change: &Change<'_>) -> Result<(), Error> {
        let Stand { description, commit, ordinal, commit_ts, details } = stand;
        let (origin, origin_lsn) =
            details.origin.as_deref().map_or(("", 0), |(name, lsn)| (name.as_str(), *lsn));
        let mut entry = Vec::<u8>::new();
        for number in [
            *description,
            *commit,
            *ordinal,
            *commit_ts,
            details.micros,
            details.position,
            details.xid.unwrap_or(0),
            details.previous_commit.unwrap_or(0),
            origin_lsn,
        ] {
            entry.extend(number.to_be_bytes());
        }
        entry.extend_from_slice(origin.as_bytes());
        let operation = match change.operation {
            Operation::Update => b'U',
            Operation::Delete => b'D',
            Operation::Insert | Operation::Snapshot => b'I',
        };
        entry.extend([0, operation, u8::from(change.old_is_key)]);
        entry.extend(change.oid.to_be_bytes());
        for tuple in [change.old, change.new] {
            let bytes = tuple.map(|tuple| Tuple::encode(&Vec::from_iter(tuple.values())));
            let bytes = bytes.unwrap_or_default();
            entry.extend((bytes.len() as u64).to_be_bytes());
            entry.extend(bytes);
        }
        self.bytes = self.bytes.saturating_add(size_of::<usize>() + entry.len());
        self.file.write_all(&entry.len().to_be_bytes()).map_err(unusable)?;
        self.file.write_all(&entry).map_err(unusable)
    }

    pub fn rewind(self) -> Result<Unspooled, Error> {
        let mut file = self.file.into_inner().map_err(|error| unusable(error.into_error()))?;
        file.rewind().map_err(unusable)?;
        Ok(Unspooled { file: BufReader::new(file), entry: Vec::new() })
    }
}

impl Unspooled {
    pub fn pop(&mut self) -> Result<Option<(Stand, Change<'_>)>, Error> {
        if self.file.fill_buf().map_err(unusable)?.is_empty() {
            return Ok(None);
        }
        let mut length = [0; size_of::<usize>()];
        self.file.read_exact(&mut length).map_err(unusable)?;
        self.entry.resize(usize::from_be_bytes(length), 0);
        self.file.read_exact(&mut self.entry).map_err(unusable)?;

        let mut entry = Reader::new(&self.entry);
        let (description, commit) = (entry.u64()?, entry.u64()?);
        let (ordinal, commit_ts) = (entry.u64()?, entry.u64()?);
        let (micros, position, xid) = (entry.u64()?, entry.u64()?, entry.u64()?);
        let (previous, origin_lsn, origin) = (entry.u64()?, entry.u64()?, entry.string()?);
        let details = LogDetails {
            micros,
            position,
            xid: Some(xid),
            previous_commit: (previous > 0).then_some(previous),
            origin: (!origin.is_empty()).then(|| Arc::new((origin, origin_lsn))),
            ..LogDetails::default()
        };
        let operation = match entry.u8()? {
            b'U' => Operation::Update,
            b'D' => Operation::Delete,
            _ => Operation::Insert,
        };
        let (old_is_key, oid) = (entry.u8()? != 0, entry.u32()?);
        let (old, new) = (tuple(&mut entry)?, tuple(&mut entry)?);
        let stand = Stand { description, commit, ordinal, commit_ts, details };
        Ok(Some((stand, Change { oid, operation, old, old_is_key, new })))
    }
}

fn tuple<'a>(entry: &mut Reader<'a>) -> Result<Option<Tuple<'a>>, Error> {
    match entry.u64()? {
        0 => Ok(None),
        length => Tuple::decode(entry.bytes(length as usize)?).map(Some),
    }
}

fn unusable(error: io::Error) -> Error {
    Error::fatal(format!("cannot keep the changes of a table without a key in a file: {error}"))
        .remedy("set TMPDIR to a folder with room for them, or give the table a primary key")
}

#[cfg(test)]
mod tests {
    use rowyard_model::Cell;

    use super::*;

    fn cells(tuple: Option<Tuple<'_>>) -> Option<Vec<Cell<'_>>> {
        tuple.map(|tuple| tuple.values().collect())
    }

    #[test]
    fn what_is_pushed_fills_it() {
        let row = Tuple::encode(&[Cell::Value(&[b'x'; 600])]);
        let new = Some(Tuple::decode(&row).unwrap());
        let change =
            Change { oid: 7, operation: Operation::Insert, old: None, old_is_key: true, new };
        let mut spool = Spool { bytes: FULL_BYTES - 1000, ..Spool::default() };
        for is_full in [false, true, true] {
            spool.push(&Stand::default(), &change).unwrap();
            assert_eq!(spool.is_full(), is_full);
        }
    }

    #[test]
    fn changes_come_back_in_order_also_from_a_file() {
        let wide = vec![b'x'; MEMORY_BYTES / 10];
        let old = Tuple::encode(&[Cell::Value(&wide), Cell::Null]);
        let new = Tuple::encode(&[Cell::Unknown, Cell::Value(b"")]);
        let sample = |n: u64| {
            let operation =
                [Operation::Insert, Operation::Update, Operation::Delete][n as usize % 3];
            let change = Change {
                oid: 7,
                operation,
                old: operation.has_before().then(|| Tuple::decode(&old).unwrap()),
                old_is_key: operation == Operation::Insert,
                new: operation.has_after().then(|| Tuple::decode(&new).unwrap()),
            };
            let details = LogDetails {
                micros: n + 4,
                position: n + 5,
                xid: Some(n + 6),
                previous_commit: (n > 0).then_some(n + 7),
                origin: (n > 1).then(|| Arc::new(("east".to_owned(), n + 8))),
                ..LogDetails::default()
            };
            let (commit, ordinal, commit_ts) = (n + 1, n + 2, n + 3);
            (Stand { description: n, commit, ordinal, commit_ts, details }, change)
        };
        for count in [0, 3, 30] {
            let mut spool = Spool::default();
            for (stand, change) in (0..count).map(sample) {
                spool.push(&stand, &change).unwrap();
            }
            assert_eq!(spool.file.get_ref().is_rolled(), count == 30);
            let mut changes = spool.rewind().unwrap();
            for (stand, change) in (0..count).map(sample) {
                let (found_stand, found) = changes.pop().unwrap().unwrap();
                assert_eq!((found_stand, found.oid), (stand, change.oid));
                assert_eq!(found.operation, change.operation);
                assert_eq!(found.old_is_key, change.old_is_key);
                assert!(cells(found.old) == cells(change.old));
                assert!(cells(found.new) == cells(change.new));
            }
            assert!(changes.pop().unwrap().is_none());
        }
    }
}
