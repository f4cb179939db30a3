//! How the positions in a partition compare.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rowyard_connector::OffsetOrder;
use rowyard_model::{Offset, SourceInfo};

use super::cursor::Log;
use super::position::Position;

/// Compares positions in the logs that are being read. One in any other log covers nothing.
#[derive(Default)]
pub struct Offsets(Mutex<BTreeMap<String, Log>>);

impl Offsets {
    fn logs(&self) -> MutexGuard<'_, BTreeMap<String, Log>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn follow(&self, source_partition: &str, log: Log) {
        self.logs().insert(source_partition.to_owned(), log);
    }

    fn current(&self, source_partition: &str, position: &Offset) -> Option<Position> {
        Position::of(position).filter(|position| {
            self.logs().get(source_partition).is_none_or(|log| log.is_same(position.cursor.log))
        })
    }
}

impl OffsetOrder for Offsets {
    fn covers(&self, in_sinks: &Offset, source_info: SourceInfo<&str>) -> bool {
        self.current(source_info.source_partition, in_sinks)
            .is_some_and(|it| it.covers(source_info))
    }

    fn includes(&self, source_partition: &str, position: &Offset, other: &Offset) -> bool {
        self.current(source_partition, position).is_some_and(|ours| {
            self.current(source_partition, other).is_none_or(|other| ours.includes(&other))
        })
    }

    fn is_behind(&self, _: &str, position: &Offset, other: &Offset) -> bool {
        Position::of(position).zip(Position::of(other)).is_some_and(|(ours, theirs)| {
            let (own_log, their_log) = (ours.cursor.log, theirs.cursor.log);
            match own_log.is_same(their_log) {
                true => theirs.includes(&ours) && !ours.includes(&theirs),
                false => own_log.is_same_topic(their_log) && own_log.era < their_log.era,
            }
        })
    }

    fn join(&self, source_partition: &str, position: &Offset, other: &Offset) -> Option<Offset> {
        let other = self.current(source_partition, other)?;
        Some(self.current(source_partition, position)?.join(&other).offset())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::cursor::Cursor;

    #[test]
    fn positions_compare_as_numbers_and_within_a_message() {
        let (order, in_sinks) = (Offsets::default(), Offset { token: "10".into(), rows: 2 });
        let covers = |offset, ordinal| {
            order.covers(&in_sinks, SourceInfo { offset, ordinal, ..SourceInfo::default() })
        };
        assert!(covers(9, 7) && covers(10, 1) && !covers(10, 2) && !covers(11, 0));
        assert!(order.includes("", &in_sinks, &Offset::at("9")));
        assert!(!order.includes("", &Offset::at("10"), &in_sinks));
    }

    #[test]
    fn a_lower_offset_in_a_later_log_is_not_behind() {
        let once = Offset::at("10 topic=1-b era=1 cuts=20@5");
        let is_behind = |now: &str| Offsets::default().is_behind("", &Offset::at(now), &once);
        for now in ["9 topic=1-b era=1", "10 topic=1-b era=1", "30 topic=1-b"] {
            assert!(is_behind(now), "{now}");
        }
        for now in [once.token.as_str(), "20 topic=1-b era=1", "2 topic=1-b era=2", "2 topic=1-a"] {
            assert!(!is_behind(now), "{now}");
        }
    }

    #[test]
    fn positions_with_different_cuts_are_joined() {
        let (order, [prefix, cut]) = (Offsets::default(), ["12", "10 cuts=20@5"].map(Offset::at));
        assert!(!order.includes("", &prefix, &cut) && !order.includes("", &cut, &prefix));
        assert_eq!(order.join("", &cut, &prefix), Some(Offset::at("12 cuts=20@5")));
        let joined = order.join("", &cut, &Offset::at("10 cuts=15@7,18@4"));
        assert_eq!(joined, Some(Offset::at("10 cuts=20@5,15@7")));
        assert!(order.includes("", &Offset::at("20"), &cut));
    }

    #[test]
    fn a_position_in_another_log_covers_nothing_and_is_replaced() {
        let (order, ours) = (Offsets::default(), Offset::at("0 topic=1-b era=1"));
        order.follow("", Cursor::of(&ours).unwrap().log);
        for in_sinks in ["10", "10 topic=1-b", "10 topic=1-a era=1 last=9@5"].map(Offset::at) {
            assert_eq!(Cursor::of(&in_sinks).unwrap().position(0), in_sinks);
            assert!(!order.covers(&in_sinks, SourceInfo::default()));
            assert!(order.includes("", &ours, &in_sinks) && !order.includes("", &in_sinks, &ours));
        }
    }
}
