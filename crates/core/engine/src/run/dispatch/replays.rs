//! Dead letters of a source of messages, which an operator has asked to read and route again.
//!
//! Such an event comes after those that followed it, and moves no position. Its request leaves the
//! state with its batch, so a crash can repeat it but not lose it.

use std::time::Instant;

use foldhash::HashSet;
use rowyard_connector::{Error, now_millis};
use rowyard_model::{Batch, Events, Message, SourceInfo};

use super::partials::LOOK_INTERVAL;
use super::{Dispatcher, count};
use crate::run::letter::checksum_of;
use crate::run::shared::lock;
use crate::state::{Letter, LetterOrigin, entry, keys, waiting_replays};

/// How many messages are read before the source goes on with its own.
const AT_ONCE: usize = 100;

#[derive(Default)]
pub struct Replays {
    waiting: Vec<(String, Letter)>,
    /// The ids of the requests that were loaded and may still be in the state.
    known: HashSet<String>,
    looked_at: Option<Instant>,
    /// For each sink, the events of the batch in hand that are not meant for it.
    pub(super) left_out: Option<Vec<Vec<u32>>>,
}

impl Dispatcher<'_> {
    /// Whether some wait, or it is time to look for them.
    pub fn has_replays_due(&self) -> bool {
        let (setup, replays) = (&self.shared.setup, &self.replays);
        setup.dead_letters.is_some()
            && !setup.sources[self.source].can.has_tables
            && self.switched
            && (!replays.waiting.is_empty()
                || replays.looked_at.is_none_or(|at| at.elapsed() >= LOOK_INTERVAL))
    }

    /// Sends some of those that are due, and says whether any are left.
    pub fn replay_letters(&mut self) -> Result<bool, Error> {
        if !self.has_replays_due() {
            return Ok(false);
        }
        let (shared, replays) = (self.shared, &mut self.replays);
        let source = &shared.setup.sources[self.source];
        if replays.waiting.is_empty() {
            replays.looked_at = Some(Instant::now());
            let mut stored = waiting_replays(lock(&shared.store).as_mut(), &self.name)?;
            let ids = stored.iter().map(|(id, _)| id.clone()).collect();
            let known = std::mem::replace(&mut replays.known, ids);
            stored.retain(|(id, _)| !known.contains(id));
            stored.sort_by_cached_key(|(_, letter)| {
                let place = place(letter);
                (place.source_partition, place.offset, place.ordinal)
            });
            replays.waiting = stored;
        }
        let due = Vec::from_iter(replays.waiting.drain(..replays.waiting.len().min(AT_ONCE)));
        if due.is_empty() {
            return Ok(false);
        }
        let places: Vec<_> = due.iter().map(|(_, letter)| place(letter)).collect();
        let found = source.connector.read_again(&places).unwrap_or_else(|error| {
            tracing::error!("cannot read the messages of dead letters again: {error}");
            Vec::new()
        });
        let mut found = found.into_iter();
        for (id, letter) in due {
            self.replay(&id, &letter, found.next().unwrap_or_default())?;
        }
        Ok(!self.replays.waiting.is_empty())
    }

    fn replay(&mut self, id: &str, letter: &Letter, all: Vec<Events>) -> Result<(), Error> {
        let (ordinal, checksum) = match letter.origin {
            Some(LetterOrigin::Message { ordinal, checksum, .. }) => (ordinal, Some(checksum)),
            _ => (None, None),
        };
        if all.iter().find_map(message).map(checksum_of).is_some_and(|it| Some(it) == checksum) {
            for events in all.into_iter().filter(|events| message(events).is_some()) {
                self.replays.left_out = Some(self.others(&events, letter, ordinal));
                self.dispatch(Batch { events, ..Batch::default() }, &[])?;
            }
        } else {
            let cause = format!("the message at {} could not be read again", letter.position);
            let error = Error::fatal(cause)
                .remedy("if the source no longer has it, publish it again from its dead letter");
            tracing::error!("{error}");
            self.shared.monitor.lock().note_error(&error);
            let again = Letter { time_ms: now_millis(), ..letter.clone() };
            let own_id = id.split_once(' ').map_or(id, |(_, own)| own);
            self.tables.store_with_next_batch(entry(keys::LETTER.key(&self.name, own_id), &again));
        }
        self.tables.store_with_next_batch((keys::REPLAY.key(&self.name, id), None));
        self.dispatch(Batch::default(), &[]).map(drop)
    }

    /// For each sink, the events that the letter does not stand for.
    fn others(&self, events: &Events, letter: &Letter, ordinal: Option<u64>) -> Vec<Vec<u32>> {
        let is_other = |index: &u32| match (events, ordinal) {
            (Events::Rows(rows), Some(own)) => {
                rows.get(*index as usize).is_some_and(|row| row.source_info().ordinal != own)
            }
            _ => false,
        };
        let of_sink = |name: &String| {
            let is_meant = letter.sink.as_ref().is_none_or(|sink| sink == name);
            (0..count(events) as u32).filter(|index| !is_meant || is_other(index)).collect()
        };
        self.shared.setup.sinks.iter().map(|sink| of_sink(&sink.name)).collect()
    }
}

fn place(letter: &Letter) -> SourceInfo {
    let Some(LetterOrigin::Message { source_partition, log, offset, ordinal, .. }) =
        letter.origin.clone()
    else {
        return SourceInfo::default();
    };
    let ordinal = ordinal.unwrap_or(0);
    SourceInfo { source_partition, log, offset, ordinal, ..SourceInfo::default() }
}

fn message(events: &Events) -> Option<Message<'_>> {
    match events {
        Events::Rows(rows) => rows.get(0)?.message(),
        Events::Records(records) => records.first()?.message(),
        Events::SchemaChange(change) => change.message(),
        Events::Unreadable(event) => event.message(),
        _ => None,
    }
}
