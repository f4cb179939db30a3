//! Positions in the log, as stored text, and how they and those of snapshots compare.

use std::sync::{Mutex, PoisonError};

use rowyard_connector::OffsetOrder;
use rowyard_model::{Offset, SourceInfo};

use crate::binlog::{DumpFrom, Event, Frame, GtidSet};
pub use crate::file_position::FilePosition;
use crate::file_position::rank;

pub const LOG_PARTITION: &str = "log";

/// An event by which one server's log is told from another that has the same names and numbers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Landmark {
    /// The number of its file, and where it starts there.
    pub file: u64,
    pub offset: u64,
    pub digest: u32,
    /// The file was seen to be at least this long.
    pub length: u64,
}

impl Landmark {
    /// The landmark that an event makes, if every kind of dump sends that event unaltered.
    #[inline]
    pub fn of(frame: &Frame<'_>, event: &Event<'_>, file: u64, end: u64) -> Option<Self> {
        let is_fit = matches!(event, Event::Begin(_) | Event::Commit | Event::Earlier(_));
        (is_fit && frame.end != 0 && !frame.is_artificial()).then(|| Self {
            file,
            offset: end.saturating_sub(frame.size()),
            digest: frame.digest(),
            length: end,
        })
    }

    fn parse(text: &str) -> Option<Self> {
        let mut numbers = text.split('.').map(|number| number.parse::<u64>().ok());
        let [file, offset, digest, length] = std::array::from_fn(|_| numbers.next().flatten());
        Some(Self {
            file: file?,
            offset: offset?,
            digest: digest?.try_into().ok()?,
            length: length?,
        })
    }
}

/// A point between two transactions, and how much of the next was already handed over.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cursor {
    /// It means something only on `server`. The file is empty until that server has named it.
    pub at: FilePosition,
    pub server: String,
    /// Every transaction before this point, unless some had no GTID.
    pub gtids: Option<GtidSet>,
    /// The furthest one seen on `server`. Earlier releases stored none.
    pub landmark: Option<Landmark>,
    /// No later commit is given an earlier time.
    pub millis: u64,
    /// The GTID of a transaction that is partly handed over, if it has one.
    pub next: String,
    /// How many of that transaction's events are.
    pub rows: u64,
}

impl Cursor {
    pub fn position(&self) -> Offset {
        let Self { at, server, gtids, landmark, millis, next, rows } = self;
        let mut token = format!("{at} server={server} time={millis}");
        if let Some(gtids) = gtids {
            token += &format!(" gtids={gtids}");
        }
        if let Some(Landmark { file, offset, digest, length }) = landmark {
            token += &format!(" seen={file}.{offset}.{digest}.{length}");
        }
        if *rows > 0 {
            token += &format!(" next={next}");
        }
        Offset { token, rows: *rows }
    }

    /// `None` for a position of some other form.
    pub fn parse(position: &Offset) -> Option<Self> {
        let (at, fields) = position.token.rsplit_once(" server=")?;
        let mut fields = fields.split(' ');
        let (at, server) = (FilePosition::parse(at)?, fields.next()?.to_owned());
        let mut cursor = Self { at, server, rows: position.rows, ..Self::default() };
        for field in fields {
            match field.split_once('=')? {
                ("time", millis) => cursor.millis = millis.parse().ok()?,
                ("gtids", set) => cursor.gtids = Some(GtidSet::parse(set)?),
                ("seen", text) => cursor.landmark = Some(Landmark::parse(text)?),
                ("next", gtid) => cursor.next = gtid.to_owned(),
                _ => return None,
            }
        }
        Some(cursor)
    }

    pub fn dump_from(&self) -> DumpFrom<'_> {
        self.gtids.as_ref().map_or(DumpFrom::File(&self.at), DumpFrom::After)
    }

    /// Whether every whole transaction before `other` is before this too.
    pub fn has_reached(&self, other: &Self) -> bool {
        match (&self.gtids, &other.gtids) {
            (Some(own), Some(other)) => own.includes(other),
            _ => self.server == other.server && self.at >= other.at,
        }
    }

    fn covers(&self, source_info: SourceInfo<&str>) -> bool {
        let gtid = GtidSet::parse(source_info.transaction).filter(|gtid| !gtid.is_empty());
        if let (Some(gtids), Some(gtid)) = (&self.gtids, gtid) {
            return gtids.includes(&gtid)
                || (self.next == source_info.transaction && source_info.ordinal < self.rows);
        }
        (rank(source_info.log, source_info.offset), source_info.ordinal)
            < (rank(&self.at.file, self.at.offset), self.rows)
    }

    fn includes(&self, other: &Self) -> bool {
        let last_row = SourceInfo {
            log: other.at.file.as_str(),
            offset: other.at.offset,
            transaction: &other.next,
            ordinal: other.rows.saturating_sub(1),
            ..SourceInfo::default()
        };
        self.has_reached(other) && (other.rows == 0 || self.covers(last_row))
    }
}

#[derive(Default)]
pub struct Order {
    /// One held position is compared with many rows in turn.
    last_held: Mutex<(Offset, Option<Cursor>)>,
    /// Positions that sinks hold from an earlier state, which say nothing about this log.
    leftovers: Mutex<Vec<Offset>>,
}

impl Order {
    pub fn disregard(&self, position: &Offset) {
        self.leftovers.lock().unwrap_or_else(PoisonError::into_inner).push(position.clone());
    }

    fn is_leftover(&self, position: &Offset) -> bool {
        self.leftovers.lock().unwrap_or_else(PoisonError::into_inner).contains(position)
    }
}

impl OffsetOrder for Order {
    fn covers(&self, held: &Offset, source_info: SourceInfo<&str>) -> bool {
        match source_info.source_partition {
            LOG_PARTITION => {
                let mut last = self.last_held.lock().unwrap_or_else(PoisonError::into_inner);
                if last.0 != *held {
                    *last = (held.clone(), Cursor::parse(held).filter(|_| !self.is_leftover(held)));
                }
                last.1.as_ref().is_some_and(|held| held.covers(source_info))
            }
            _ => step_of(held).is_some_and(|step| source_info.offset <= step),
        }
    }

    fn includes(&self, source_partition: &str, position: &Offset, other: &Offset) -> bool {
        match source_partition {
            LOG_PARTITION if self.is_leftover(other) => true,
            LOG_PARTITION => Cursor::parse(position)
                .zip(Cursor::parse(other))
                .is_some_and(|(position, other)| position.includes(&other)),
            _ => step_of(position).zip(step_of(other)).is_some_and(|(a, b)| a >= b),
        }
    }
}

/// How many steps the part of a snapshot has made, at one of its positions.
pub fn step_of(position: &Offset) -> Option<u64> {
    position.token.split_once(' ')?.0.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    const UUID: &str = "3e11fa47-71ca-11e1-9e33-c80aa9429562";

    fn cursor(at: &str, gtids: Option<&str>, next: &str, rows: u64) -> Cursor {
        Cursor {
            at: FilePosition::parse(at).unwrap(),
            server: UUID.to_owned(),
            gtids: gtids.map(|ranges| GtidSet::parse(&format!("{UUID}:{ranges}")).unwrap()),
            landmark: Some(Landmark { file: 9, offset: 4, digest: u32::MAX, length: 1 << 33 }),
            millis: 7,
            next: if rows > 0 && gtids.is_some() {
                format!("{UUID}:{next}")
            } else {
                String::new()
            },
            rows,
        }
    }

    #[test]
    fn offsets_keep_growing_past_four_gibibytes() {
        let mut position = FilePosition { file: "b.1".into(), offset: (1 << 32) - 10 };
        position.advance(90);
        position.advance(200);
        assert_eq!(position.offset, (1 << 32) + 200);
    }

    #[test]
    fn a_position_without_a_landmark_still_opens() {
        let stored = Offset::at(format!("b.000009:4 server={UUID} time=7 gtids={UUID}:1-5"));
        let expected = Cursor { landmark: None, ..cursor("b.000009:4", Some("1-5"), "", 0) };
        assert_eq!(Cursor::parse(&stored), Some(expected));
    }

    #[test]
    fn a_set_with_a_hole_covers_only_what_it_holds() {
        let held = cursor("my log.000042:900", Some("1-40:42-45"), "46", 3);
        assert_eq!(Cursor::parse(&held.position()).unwrap(), held);
        let covers = |number: u64, ordinal| {
            let transaction = format!("{UUID}:{number}");
            let source_info = SourceInfo {
                source_partition: LOG_PARTITION,
                transaction: &*transaction,
                ordinal,
                ..SourceInfo::default()
            };
            Order::default().covers(&held.position(), source_info)
        };
        assert!(covers(45, 9) && covers(46, 2));
        assert!(!covers(41, 0) && !covers(46, 3) && !covers(47, 0));
    }

    #[test]
    fn later_positions_include_earlier_ones() {
        let with_gtids = [
            cursor("b.000009:4", Some("1-5"), "", 0),
            cursor("b.000009:4", Some("1-5"), "6", 2),
            cursor("b.000009:4", Some("1-5"), "6", 3),
            cursor("b.000001:4", Some("1-6"), "", 0),
        ];
        let without = [
            cursor("b.999999:500", None, "", 0),
            cursor("b.999999:500", None, "", 2),
            cursor("b.999999:900", None, "", 0),
            cursor("b.1000000:4", None, "", 0),
        ];
        for cursors in [with_gtids, without] {
            for (i, a) in cursors.iter().enumerate() {
                for (j, b) in cursors.iter().enumerate() {
                    assert_eq!(a.includes(b), i >= j, "{a:?} {b:?}");
                }
            }
        }
    }
}
