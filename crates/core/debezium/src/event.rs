//! One change, and the facts about it that a message can hold besides its cells.

use std::time::UNIX_EPOCH;

use rowyard_model::{Image, LogDetails, SourceInfo};

use crate::schema::Datum;

pub(crate) const MILLI: i64 = 1_000_000;
pub(crate) const MICRO: i64 = 1_000;

#[derive(Clone, Copy)]
pub(crate) struct Event<'a> {
    pub before: Option<Image<'a>>,
    pub after: Option<Image<'a>>,
    pub place: SourceInfo<&'a str>,
    pub details: &'a LogDetails,
    /// Its number among the rows of one event in the log.
    pub row: u32,
    /// The word for `source.snapshot`.
    pub snapshot: &'static str,
    /// When it was handled, in Unix nanoseconds.
    pub now: i64,
    /// Its number in its transaction, and among that transaction's changes to its table.
    pub order: [i64; 2],
}

impl<'a> Event<'a> {
    /// An event of the log that has no row.
    pub fn at(place: SourceInfo<&'a str>, details: &'a LogDetails, now: i64) -> Self {
        let (before, after, order) = Default::default();
        Self {
            before,
            after,
            place,
            details,
            row: details.first_row,
            snapshot: "false",
            now,
            order,
        }
    }
}

pub(crate) fn now() -> i64 {
    UNIX_EPOCH.elapsed().map_or(0, |time| time.as_nanos() as i64)
}

/// What stands in for the details of an event whose source has none.
pub(crate) fn details_of(place: SourceInfo<&str>) -> LogDetails {
    let micros = SourceInfo::millis_of(place.commit_ts) * 1000;
    LogDetails { micros, position: place.offset, ..LogDetails::default() }
}

/// A time is in units of so many nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fact {
    Committed(i64),
    Handled(i64),
    Snapshot,
    /// The same, but null for a change from the log.
    SnapshotOrNull,
    Sequence,
    ServerId,
    Gtid,
    File,
    Position,
    Row,
    Thread,
    Query,
    Xid,
    Origin,
    OriginLsn,
    TransactionId,
    TotalOrder,
    TableOrder,
}

impl Fact {
    #[inline]
    pub fn get<'a>(&'a self, event: &Event<'a>, scratch: &'a mut Vec<u8>) -> Datum<'a> {
        if self.is_composed() {
            scratch.clear();
            self.write(event, scratch);
            return Datum::Text(scratch.as_slice().into());
        }
        let number = self.number(event).map(Datum::Int);
        number.or_else(|| self.text(event).map(Datum::text)).unwrap_or(Datum::Null)
    }

    /// Whether it is a text made of several of the event's details.
    #[inline]
    fn is_composed(self) -> bool {
        matches!(self, Self::Sequence | Self::TransactionId)
    }

    #[inline]
    pub fn is_null(self, event: &Event<'_>) -> bool {
        !self.is_composed() && self.number(event).is_none() && self.text(event).is_none()
    }

    /// `None` if it is null, or no number.
    #[inline(always)]
    pub fn number(&self, event: &Event<'_>) -> Option<i64> {
        // A division by a constant is a multiplication.
        let in_units = |nanos: i64, unit: i64| match unit {
            1 => nanos,
            MICRO => nanos / MICRO,
            MILLI => nanos / MILLI,
            _ => nanos / unit,
        };
        let details = event.details;
        Some(match self {
            Self::Committed(unit) => in_units((details.micros as i64).saturating_mul(MICRO), *unit),
            Self::Handled(unit) => in_units(event.now, *unit),
            Self::ServerId => details.server_id.into(),
            Self::Position => details.position as i64,
            Self::Row => event.row.into(),
            Self::Thread => details.thread?.into(),
            Self::Xid => details.xid? as i64,
            Self::OriginLsn => details.origin.as_deref()?.1 as i64,
            Self::TotalOrder => event.order[0],
            Self::TableOrder => event.order[1],
            _ => return None,
        })
    }

    /// `None` if it is null, or no text that the event holds.
    #[inline(always)]
    pub fn text<'a>(&self, event: &Event<'a>) -> Option<&'a str> {
        let (details, place) = (event.details, &event.place);
        match self {
            Self::SnapshotOrNull if event.snapshot == "false" => None,
            Self::Snapshot | Self::SnapshotOrNull => Some(event.snapshot),
            Self::Gtid => Some(place.transaction).filter(|gtid| !gtid.is_empty()),
            Self::File => Some(details.file.as_deref().unwrap_or(place.log)),
            Self::Query => details.query.as_deref(),
            Self::Origin => details.origin.as_deref().map(|(name, _)| name.as_str()),
            _ => None,
        }
    }

    fn write(self, event: &Event<'_>, out: &mut Vec<u8>) {
        let (LogDetails { position, previous_commit, xid, .. }, place) =
            (event.details, event.place);
        // Every message from PostgreSQL has a sequence, and `write!` is slow.
        let [one, other] = &mut [itoa::Buffer::new(); 2];
        let parts: &[&str] = match (self, previous_commit, xid) {
            (Self::Sequence, Some(commit), _) => {
                &["[\"", one.format(*commit), "\",\"", other.format(*position), "\"]"]
            }
            (Self::Sequence, None, _) => &["[null,\"", one.format(*position), "\"]"],
            (.., Some(xid)) => &[one.format(*xid), ":", other.format(*position)],
            _ if place.transaction.is_empty() => {
                &["file=", place.log, ",pos=", one.format(place.offset)]
            }
            _ => &[place.transaction],
        };
        parts.iter().for_each(|part| out.extend_from_slice(part.as_bytes()));
    }
}
