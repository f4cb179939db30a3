//! Remembers where the new rules of an edit began, until they are stored.
//!
//! While the old rules are the stored ones, a replay routes by them whatever a sink holds. But a
//! sink may commit changes by the new rules before the checkpoint that stores those. So the first
//! such event of each source partition is stored before it is queued. After a second crash, the new
//! rules begin at that event again, whatever the sinks hold.

use rowyard_connector::{Error, StateChange};
use rowyard_model::SourceInfo;

use super::body::BatchBody;
use super::recipients::union;
use crate::run::edits::{Boundaries, Mark};
use crate::run::shared::{Shared, lock};
use crate::state::{entry, keys};

/// How one batch lies to the boundaries.
#[derive(Default)]
pub struct Division {
    /// The sorted indexes of the events that go by the old rules.
    pub by_old_rules: Vec<u32>,
    /// The keys of the marks that are in the batch.
    passed: Vec<String>,
}

fn identity(event: SourceInfo<&str>) -> String {
    format!("{} {} {} {}", event.log, event.offset, event.transaction, event.ordinal)
}

fn events_of(body: &BatchBody) -> Vec<SourceInfo<&str>> {
    match body {
        BatchBody::Rows(rows) => rows.iter().map(|row| row.source_info()).collect(),
        BatchBody::Records(records) => records.iter().map(|it| it.source_info.borrowed()).collect(),
        BatchBody::Change(change) => vec![change.source_info.borrowed()],
        _ => Vec::new(),
    }
}

impl Boundaries {
    /// Stores a mark for each source partition whose first event by the new rules is in the batch.
    pub fn divide(
        &mut self,
        (shared, source): (&Shared, &str),
        body: &BatchBody,
        held: &[Vec<u32>],
    ) -> Result<Division, Error> {
        let (held, mut division) = (union(&[], held.concat()), Division::default());
        let (mut source_partition, mut key) = (None, String::new());
        for (index, event) in (0..).zip(events_of(body)) {
            if source_partition.replace(event.source_partition) != Some(event.source_partition) {
                key = keys::BOUNDARY.key(source, event.source_partition);
            }
            let is_held = held.binary_search(&index).is_ok();
            let is_past = match self.marks.get(&key).filter(|mark| mark.edit == self.edit) {
                Some(Mark { is_own: true, .. }) => false,
                Some(Mark { event: None, .. }) => true,
                Some(_) if division.passed.contains(&key) => true,
                Some(Mark { event: Some(first), .. }) => {
                    let is_first = *first == identity(event);
                    division.passed.extend(is_first.then(|| key.clone()));
                    is_first
                }
                None if is_held => false,
                None => {
                    let mark = Mark { edit: self.edit, event: Some(identity(event)), is_own: true };
                    lock(&shared.store).commit(&[entry(&key, &mark)])?;
                    self.marks.insert(key.clone(), mark);
                    division.passed.push(key.clone());
                    true
                }
            };
            division.by_old_rules.extend((is_held && !is_past).then_some(index));
        }
        Ok(division)
    }

    /// The changes to store with a batch that is about to be queued.
    pub fn pass(&mut self, division: Division) -> Vec<StateChange> {
        let pass = |key: String| {
            let mark = self.marks.get_mut(&key)?;
            mark.event = None;
            Some(entry(key, &*mark))
        };
        division.passed.into_iter().filter_map(pass).collect()
    }
}
