//! One range of a table's keys, snapshotted from its low end to its high end.

use rowyard_connector::Error;
use rowyard_model::{Offset, Progress};

use super::key::Key;
use super::window::Window;
use super::workers::Outcome;
use crate::position::step_of;

/// Steps are far apart so that a range that is read again can be numbered in between.
const STRIDE: u64 = 1 << 32;

/// How far a part is snapshotted. Steps grow with the keys, so marks compare without the server.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Mark {
    pub step: u64,
    pub reach: Reach,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Reach {
    #[default]
    Nothing,
    UpTo(Key),
    Everything,
}

impl Mark {
    pub fn position(&self) -> Offset {
        let reach = match &self.reach {
            Reach::Nothing => "begun".to_owned(),
            Reach::UpTo(key) => key.iter().map(hex::encode).collect::<Vec<_>>().join(","),
            Reach::Everything => "done".to_owned(),
        };
        Offset::at(format!("{} {reach}", self.step))
    }

    fn parse(position: &Offset) -> Option<Self> {
        let reach = match position.token.split_once(' ')?.1 {
            "begun" => Reach::Nothing,
            "done" => Reach::Everything,
            key => Reach::UpTo(key.split(',').map(hex::decode).collect::<Result<_, _>>().ok()?),
        };
        Some(Self { step: step_of(position)?, reach })
    }
}

/// A chunk that is being read, or that waits for the log to pass the time of its reading.
pub struct PendingChunk {
    pub job: u64,
    pub window: Window,
    pub outcome: Option<Outcome>,
}

pub struct Part {
    pub source_partition: String,
    /// It has the keys beyond `start` and up to `end`.
    pub start: Option<Key>,
    pub end: Option<Key>,
    pub mark: Mark,
    /// Where sinks that store progress got to before a crash, nearest last. Chunks end exactly
    /// there, so that each such sink gets a chunk either whole or not at all.
    pub held: Vec<Mark>,
    /// The step that each of those sinks had stored, by its number.
    steps: Vec<u64>,
    pub pending: Option<PendingChunk>,
}

impl Part {
    pub fn new(
        source_partition: String,
        (start, end): (Option<Key>, Option<Key>),
        stored: &Progress,
        held: &[Progress],
    ) -> Result<Self, Error> {
        let read = |progress: &Progress| {
            let damaged = || {
                Error::fatal(format!("the stored position of {source_partition} is damaged"))
            .remedy("use the newest state, or start with a new --state after `rowyard take-over` with it")
            };
            progress
                .get(&source_partition)
                .map(|at| Mark::parse(at).ok_or_else(damaged))
                .transpose()
        };
        let mark = read(stored)?.unwrap_or_default();
        let own = held.iter().map(|progress| read(progress).map(Option::unwrap_or_default));
        let mut marks = own.collect::<Result<Vec<_>, _>>()?;
        let steps = marks.iter().map(|own| own.step).collect();
        marks.retain(|own| own.step > mark.step);
        marks.sort_by_key(|mark| std::cmp::Reverse(mark.step));
        marks.dedup();
        Ok(Self { source_partition, start, end, mark, held: marks, steps, pending: None })
    }

    pub fn is_done(&self) -> bool {
        self.mark.reach == Reach::Everything
    }

    /// Whether a sink that stores progress had got as far as `step` before this run.
    pub fn was_held(&self, step: u64, sink: usize) -> bool {
        self.steps.get(sink).is_some_and(|own| *own >= step)
    }

    /// The keys beyond this are still to be snapshotted.
    pub fn frontier<'a>(&'a self, mark: &'a Mark) -> Option<&'a Key> {
        match &mark.reach {
            Reach::UpTo(key) => Some(key),
            _ => self.start.as_ref(),
        }
    }

    /// How far the next chunk may go.
    pub fn limit(&self) -> Option<&Key> {
        match self.held.last() {
            Some(Mark { reach: Reach::UpTo(key), .. }) => Some(key),
            _ => self.end.as_ref(),
        }
    }

    /// Moves on to `key`, or with `None` to the [`limit`](Self::limit).
    pub fn advance(&mut self, key: Option<Key>) -> Result<(), Error> {
        let step = match self.held.last() {
            Some(held) => self.mark.step + ((held.step - self.mark.step) / 1024).max(1),
            None => self.mark.step.saturating_add(STRIDE),
        };
        self.mark = match key {
            Some(_) if self.held.last().is_some_and(|held| held.step <= step) => {
                return Err(Error::fatal("this snapshot was interrupted too often at one spot")
                    .remedy("run `rowyard backfill` for the table"));
            }
            Some(key) => Mark { step, reach: Reach::UpTo(key) },
            None => self.held.pop().unwrap_or(Mark { step, reach: Reach::Everything }),
        };
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_read_again_is_numbered_up_to_the_mark_that_a_sink_holds() {
        let key = |text: &str| vec![text.as_bytes().to_vec(), Vec::new()];
        let held = Mark { step: 3 * STRIDE, reach: Reach::UpTo(key("m")) };
        let progress = Progress::from([("part".to_owned(), held.position())]);
        let mut part =
            Part::new("part".into(), (None, None), &Progress::new(), &[progress]).unwrap();
        assert_eq!(part.limit(), Some(&key("m")));
        for _ in 0..5000 {
            let before = part.mark.step;
            part.advance(Some(key("a"))).unwrap();
            assert!(before < part.mark.step && part.mark.step < held.step);
        }
        part.advance(None).unwrap();
        assert_eq!((&part.mark, part.limit()), (&held, None));
        part.advance(None).unwrap();
        assert!(part.is_done() && part.mark.step > held.step);
    }
}
