//! Where reading a partition begins.

use std::collections::{BTreeMap, BTreeSet};

use rdkafka::Offset;
use rowyard_engine::Fault;
use rowyard_event::Progress;
use rowyard_settings::Start;

use super::group::{Commit, Group};
use super::offset_of;
use crate::reader::{Partition, at};

/// The `start` setting, as Kafka can honour it.
#[derive(Clone, Debug, Eq, PartialEq)]
pub enum StartAt {
    Earliest,
    Latest,
    Time(u64),
    /// The same offset in every partition.
    Offset(u64),
    /// An offset for each named lane; the others start at their earliest.
    Lanes(BTreeMap<String, u64>),
}

impl StartAt {
    pub fn new(start: Option<&Start>) -> Result<Self, Fault> {
        let text = match start {
            None | Some(Start::Earliest | Start::Snapshot) => return Ok(Self::Earliest),
            Some(Start::Latest) => return Ok(Self::Latest),
            Some(Start::Time(millis)) => return Ok(Self::Time(*millis)),
            Some(Start::Position(text)) => text,
        };
        let lane = |part: &str| {
            let (lane, offset) = part.trim().rsplit_once(':')?;
            Some((lane.to_owned(), offset.parse().ok()?)).filter(|_| lane.contains('/'))
        };
        let lanes = || text.split(',').map(lane).collect::<Option<_>>().map(Self::Lanes);
        text.parse().ok().map(Self::Offset).or_else(lanes).ok_or_else(|| {
            Fault::definite(format!("`{text}` is not a position in Kafka")).remedy(
                "set `start` to earliest, latest, @ and Unix milliseconds, an offset, \
                 or a list such as orders/0:120,orders/1:87",
            )
        })
    }
}

/// The topics as they were when the process first connected.
pub struct Origin {
    start: StartAt,
    /// The offset after each partition's last committed message.
    pub ends: BTreeMap<Partition, u64>,
    /// Topics that an earlier run read. Their other partitions were added since.
    begun: BTreeSet<String>,
}

impl Origin {
    pub fn survey(group: &Group, start: StartAt, stored: &Progress) -> Result<Self, Fault> {
        let partitions = group.partitions();
        if let StartAt::Lanes(lanes) = &start {
            let known: BTreeSet<_> = partitions.iter().map(Partition::to_string).collect();
            if let Some(lane) = lanes.keys().find(|lane| !known.contains(*lane)) {
                return Err(Fault::definite(format!(
                    "`start` names {lane}, which the source does not read"
                ))
                .remedy("name each partition as topic/number"));
            }
        }
        let ends = group.reader.look_up(&partitions, Offset::End)?;
        let is_stored = |partition: &&Partition| stored.contains_key(&partition.to_string());
        let begun =
            partitions.iter().filter(is_stored).map(|partition| partition.topic.clone()).collect();
        let ends = partitions.into_iter().zip(ends.into_iter().map(Option::unwrap_or_default));
        Ok(Self { start, ends: ends.collect(), begun })
    }

    /// Where to read each partition from.
    ///
    /// The group's offset and this copy's `stored` one were both durable in every sink, so the
    /// later of them is right. Failing both, a sink's `held` position shows that `start` has been
    /// used before.
    pub fn resume(
        &self,
        group: &Group,
        partitions: &[Partition],
        stored: &Progress,
        held: &[Progress],
    ) -> Result<Vec<Commit>, Fault> {
        let committed = group.committed(partitions)?;
        let firsts = group.reader.look_up(partitions, Offset::Beginning)?;
        let lasts = group.reader.look_up(partitions, Offset::End)?;
        let timed = match self.start {
            StartAt::Time(millis) => group.reader.look_up(partitions, at(millis))?,
            _ => Vec::new(),
        };
        let resume = |(index, partition): (usize, &Partition)| {
            let offset = |offsets: &[Option<u64>]| offsets.get(index).copied().flatten();
            let (first, last) = (offset(&firsts).unwrap_or(0), offset(&lasts).unwrap_or(0));
            let (lane, commit) = (partition.to_string(), committed.get(index).copied().flatten());
            let in_lane = |progress: &Progress| progress.get(&lane).and_then(offset_of);
            let offset = (commit.map(|commit| commit.offset).max(in_lane(stored)))
                .or_else(|| held.iter().filter_map(in_lane).min())
                .unwrap_or_else(|| self.first_use(partition, first, offset(&timed)));
            check_range(&lane, offset, first, last, &group.name)?;
            let furthest = held.iter().filter_map(in_lane).max();
            furthest
                .filter(|&held| held > offset)
                .map_or(Ok(()), |held| check_range(&lane, held, first, last, &group.name))?;
            Ok(Commit { offset, watermark: commit.map_or(0, |commit| commit.watermark) })
        };
        partitions.iter().enumerate().map(resume).collect()
    }

    /// A partition that appeared later is read whole, whatever `start` says.
    fn first_use(&self, partition: &Partition, first: u64, timed: Option<u64>) -> u64 {
        let Some(&end) =
            self.ends.get(partition).filter(|_| !self.begun.contains(&partition.topic))
        else {
            return first;
        };
        match &self.start {
            StartAt::Earliest => first,
            StartAt::Latest => end,
            StartAt::Time(_) => timed.unwrap_or(end),
            StartAt::Offset(offset) => *offset,
            StartAt::Lanes(lanes) => lanes.get(&partition.to_string()).copied().unwrap_or(first),
        }
    }
}

fn check_range(lane: &str, offset: u64, first: u64, last: u64, group: &str) -> Result<(), Fault> {
    if offset < first {
        return Err(Fault::definite(format!(
            "offsets {offset} to {} of {lane} were deleted, as by retention, before they were read",
            first - 1
        ))
        .remedy(format!(
            "to go on without them, stop every copy and reset group {group} to the earliest offset: \
             kafka-consumer-groups --reset-offsets --to-earliest"
        )));
    }
    if offset > last {
        return Err(Fault::definite(format!(
            "{lane} ends at offset {last}, before the position {offset}, as if the topic had been made anew"
        ))
        .remedy("correct `start`; or, to read the topic afresh, give the pipeline a new name, group and state"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_each_form_of_start() {
        let parse = |text: &str| StartAt::new(Some(&Start::from(text.to_owned()))).ok();
        assert_eq!(parse("12"), Some(StartAt::Offset(12)));
        assert_eq!(parse("@12"), Some(StartAt::Time(12)));
        let lanes = [("a/0".to_owned(), 3), ("b.c/11".to_owned(), 4)];
        assert_eq!(parse("a/0:3, b.c/11:4"), Some(StartAt::Lanes(lanes.into())));
        for wrong in ["", "-1", "binlog.000001:4", "a/0:x", "a/0:1,"] {
            assert_eq!(parse(wrong), None, "{wrong}");
        }
    }
}
