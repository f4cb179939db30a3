//! Reads one table on several connections, and releases its rows as if one had read them.
//!
//! All readers share a view. They take turns to cut the next piece off the table, by looking up its
//! last key, and queue it before the turn ends. So the queue has the pieces in key order, and each
//! begins where the one before it ends. Rows leave only from the piece at its head, so what has
//! left is always a prefix of the table, which is all that a position can name.
//!
//! The queue is short, and a piece's reader waits once [`AHEAD_BYTES`] of it do. Nothing waits in a
//! circle: the head's reader waits only for the release of its own rows.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, Sender, SyncSender};
use std::time::Instant;

use rowyard_connector::Error;
use rowyard_model::Rows;

use super::read::{Deliver, cancelled};
use crate::client::wire::WireError;
use crate::source::snapshot::Key;

/// How much of one piece may wait, plus a batch.
const AHEAD_BYTES: usize = 4 << 20;
/// A piece that did not fit would keep its reader idle until its turn.
const PIECE_BYTES: usize = 3 << 20;
/// The size of a piece until the width of the rows is known.
const FIRST_ROWS: usize = 1000;

/// The next `rows` rows after a key, or as many as there are.
#[derive(Default)]
pub struct Piece {
    pub after: Option<Key>,
    pub rows: u32,
    /// How many rows the earlier pieces have.
    pub earlier_rows: u64,
}

/// Why no more rows are released.
#[derive(Debug, PartialEq)]
pub enum End {
    /// There are no more.
    Table,
    Deadline,
    /// A piece did not end where it was cut, so the next would not follow on. Readers may be in the
    /// middle of a piece.
    Disagreement,
}

/// One connection. It gives up a wait once `abandoned` is set.
pub trait PieceReader: Send {
    /// The key of the piece's last row, unless no row follows it.
    fn bound(&mut self, piece: &Piece, abandoned: &AtomicBool) -> Result<Option<Key>, WireError>;

    /// Delivers the piece's rows in key order.
    fn read(
        &mut self,
        piece: &Piece,
        deliver: Deliver<'_>,
        abandoned: &AtomicBool,
    ) -> Result<(), WireError>;
}

/// Takes a batch, the key of its last row, and whether no row follows.
pub type Release<'a> = &'a mut dyn FnMut(Rows, Key, bool) -> Result<(), Error>;

/// A batch and its last key, or `None` at the end of a piece.
type Part = Result<Option<(Rows, Key)>, WireError>;

struct Queued {
    bound: Option<Key>,
    /// The most rows that it was found to have.
    most_rows: usize,
    parts: Receiver<Part>,
    /// Tells its reader how many bytes have left.
    freed: Sender<usize>,
}

struct Cutter {
    /// `None` once no more is to be cut.
    next: Mutex<Option<Piece>>,
    most_rows: u32,
    deadline: Option<Instant>,
    row_bytes: AtomicUsize,
    abandoned: AtomicBool,
}

/// Releases the rows after a key. It cuts at least one piece, and no further one after the
/// deadline. After an error, readers may be in the middle of a piece.
pub fn read_in_pieces(
    readers: Vec<impl PieceReader>,
    after: Option<Key>,
    (most_rows, deadline): (u32, Option<Instant>),
    release: Release<'_>,
) -> Result<End, WireError> {
    let cutter = Cutter {
        next: Mutex::new(Some(Piece { after, ..Piece::default() })),
        most_rows,
        deadline,
        row_bytes: AtomicUsize::new(PIECE_BYTES / FIRST_ROWS),
        abandoned: AtomicBool::new(false),
    };
    std::thread::scope(|scope| {
        let (sender, queue) = mpsc::sync_channel(readers.len());
        for mut reader in readers {
            let (cutter, sender) = (&cutter, sender.clone());
            scope.spawn(move || while cutter.read_next(&mut reader, &sender).is_some() {});
        }
        drop(sender);
        let outcome = release_in_order(queue, release);
        cutter.abandoned.store(true, Ordering::Relaxed);
        outcome
    })
}

impl Cutter {
    /// Cuts a piece and reads it. `None` if the reader is done.
    fn read_next(
        &self,
        reader: &mut impl PieceReader,
        queue: &SyncSender<Result<Queued, WireError>>,
    ) -> Option<()> {
        let mut next = self.next.lock().ok()?;
        let fitting = PIECE_BYTES / self.row_bytes.load(Ordering::Relaxed).max(1);
        let rows = (fitting as u32).min(self.most_rows).max(1);
        let mut piece = Piece { rows, ..next.take()? };
        let bound = match reader.bound(&piece, &self.abandoned) {
            Ok(bound) => bound,
            Err(error) => {
                let _ = queue.send(Err(error));
                return None;
            }
        };
        let ((sender, parts), (freed, released)) = (mpsc::channel(), mpsc::channel());
        let queued = Queued { bound: bound.clone(), most_rows: rows as usize, parts, freed };
        queue.send(Ok(queued)).ok()?;
        // A row too many shows that the last piece has grown since it was cut.
        piece.rows += u32::from(bound.is_none());
        if bound.is_some() && self.deadline.is_none_or(|deadline| Instant::now() < deadline) {
            let earlier_rows = piece.earlier_rows + u64::from(piece.rows);
            *next = Some(Piece { after: bound, rows: 0, earlier_rows });
        }
        drop(next);

        let mut waiting = 0;
        let mut deliver = |rows: Rows, last: Key| -> Result<(), Error> {
            self.row_bytes.store(rows.bytes() / rows.len().max(1), Ordering::Relaxed);
            waiting += rows.bytes();
            sender.send(Ok(Some((rows, last)))).map_err(|_| cancelled())?;
            while waiting >= AHEAD_BYTES {
                waiting -= released.recv().map_err(|_| cancelled())?;
            }
            Ok(())
        };
        let outcome = reader.read(&piece, &mut deliver, &self.abandoned);
        let goes_on = outcome.is_ok();
        sender.send(outcome.map(|()| None)).ok()?;
        goes_on.then_some(())
    }
}

fn release_in_order(
    queue: Receiver<Result<Queued, WireError>>,
    release: Release<'_>,
) -> Result<End, WireError> {
    for queued in queue {
        let Queued { bound, most_rows, parts, freed } = queued?;
        // A batch waits until it is known whether another follows.
        let (mut held, mut count) = (None, 0);
        while let Some((rows, last)) = parts.recv().map_err(|_| cancelled())?? {
            // A reader that has finished the piece no longer listens.
            let _ = freed.send(rows.bytes());
            count += rows.len();
            if let Some((rows, last)) = held.replace((rows, last)) {
                release(rows, last, false)?;
            }
        }
        let agrees = match &bound {
            Some(bound) => held.as_ref().is_some_and(|(_, last)| last == bound),
            None => count <= most_rows,
        };
        if let Some((rows, last)) = held {
            release(rows, last, agrees && bound.is_none())?;
        }
        if !agrees {
            return Ok(End::Disagreement);
        }
        if bound.is_none() {
            return Ok(End::Table);
        }
    }
    Ok(End::Deadline)
}

#[cfg(test)]
mod tests {
    use std::ops::Range;
    use std::sync::{Arc, Condvar};
    use std::time::Duration;

    use rowyard_model::{Cell, Column, DataType, Operation, TableName, TableSchema};

    use super::*;

    /// The keys are the numbers below `rows`. Each row is a batch.
    #[derive(Default)]
    struct Table {
        rows: u64,
        width: usize,
        /// No piece is read until so many have been asked for.
        together: usize,
        unreadable: Option<u64>,
        /// A key that is read, but was not there when its piece was cut.
        attached: Option<u64>,
        begun: (Mutex<usize>, Condvar),
        /// The bytes that are read and not released, and the most that those ever were.
        ahead: AtomicUsize,
        most_ahead: AtomicUsize,
    }

    impl Table {
        fn keys(&self, piece: &Piece) -> Range<u64> {
            let first = piece.after.as_ref().map_or(0, |key| key[0].parse::<u64>().unwrap() + 1);
            first..self.rows.min(first + u64::from(piece.rows))
        }

        /// The outcome, and each row's key, its number and whether it was said to be the last.
        fn release(
            &self,
            after: Option<u64>,
            limits: (u32, Option<Instant>),
        ) -> (Option<End>, Vec<(u64, u64, bool)>) {
            let mut released = Vec::new();
            let mut release = |rows: Rows, last: Key, is_last: bool| -> Result<(), Error> {
                self.ahead.fetch_sub(self.width, Ordering::SeqCst);
                let number = rows.get(0).unwrap().source_info().ordinal;
                released.push((last[0].parse::<u64>().unwrap(), number, is_last));
                Ok(())
            };
            let after = after.map(|key| vec![key.to_string()]);
            let outcome = read_in_pieces(vec![self; 3], after, limits, &mut release);
            (outcome.ok(), released)
        }
    }

    impl PieceReader for &Table {
        fn bound(&mut self, piece: &Piece, _: &AtomicBool) -> Result<Option<Key>, WireError> {
            let keys = self.keys(piece);
            let end = keys.end + u64::from(self.attached.is_some_and(|key| keys.contains(&key)));
            Ok((end < self.rows).then(|| vec![(end - 1).to_string()]))
        }

        fn read(
            &mut self,
            piece: &Piece,
            deliver: Deliver<'_>,
            _: &AtomicBool,
        ) -> Result<(), WireError> {
            let (count, changed) = &self.begun;
            let mut begun = count.lock().unwrap();
            *begun += 1;
            changed.notify_all();
            let (begun, wait) = changed
                .wait_timeout_while(begun, Duration::from_secs(60), |n| *n < self.together)
                .unwrap();
            drop(begun);
            assert!(!wait.timed_out(), "the pieces are not read at once");

            let columns = vec![Column::new("pad", DataType::Text)];
            let schema = Arc::new(TableSchema::new(TableName::new("s", "t"), columns, vec![0]));
            for (number, key) in (piece.earlier_rows..).zip(self.keys(piece)) {
                if self.unreadable == Some(key) {
                    return Err(Error::retryable("lost").into());
                }
                let mut rows = Rows::default();
                let mut row = rows.row(&schema, Operation::Snapshot, number);
                row.push(Cell::Value(&vec![0; self.width]));
                row.finish().unwrap();
                let before = self.ahead.fetch_add(self.width, Ordering::SeqCst);
                self.most_ahead.fetch_max(before + self.width, Ordering::SeqCst);
                deliver(rows, vec![key.to_string()])?;
            }
            Ok(())
        }
    }

    #[test]
    fn pieces_that_are_read_at_once_leave_in_key_order() {
        for rows in [30, 31, 32, 33, 200] {
            let table = Table { rows, together: 3, ..Table::default() };
            let expected = Vec::from_iter((5..rows).map(|key| (key, key - 5, key + 1 == rows)));
            assert_eq!(table.release(Some(4), (3, None)), (Some(End::Table), expected));
        }
        assert_eq!(Table::default().release(None, (3, None)), (Some(End::Table), Vec::new()));
    }

    #[test]
    fn a_deadline_or_an_error_leaves_a_prefix() {
        let prefix = |rows: u64| Vec::from_iter((0..rows).map(|key| (key, key, false)));
        let table = Table { rows: 100, unreadable: Some(40), ..Table::default() };
        assert_eq!(
            table.release(None, (10, Some(Instant::now()))),
            (Some(End::Deadline), prefix(10))
        );
        assert_eq!(table.release(None, (10, None)), (None, prefix(40)));
    }

    #[test]
    fn a_row_that_comes_between_a_cut_and_its_read_leaves_a_prefix() {
        // In a piece that others follow, and in the last, whose own last row it pushes out.
        for (rows, released) in [(100, 20), (21, 21)] {
            let table = Table { rows, attached: Some(15), ..Table::default() };
            let prefix = Vec::from_iter((0..released).map(|key| (key, key, false)));
            assert_eq!(table.release(None, (10, None)), (Some(End::Disagreement), prefix));
        }
    }

    #[test]
    fn wide_rows_wait_in_bounded_memory() {
        let width = 1 << 20;
        let table = Table { rows: 120, width, together: 3, ..Table::default() };
        let (outcome, released) = table.release(None, (40, None));
        assert_eq!((outcome, released.len()), (Some(End::Table), 120));
        let most = table.most_ahead.load(Ordering::SeqCst);
        assert!(most <= 3 * AHEAD_BYTES + 2 * width, "{most}");
    }
}
