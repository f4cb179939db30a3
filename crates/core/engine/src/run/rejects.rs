//! Decides what becomes of an event that cannot be read, routed or written: it is passed if the
//! user skipped it, dead-lettered if the user asked for that, and otherwise stops the run.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use rowyard_connector::{Error, ErrorKind, Sink, SinkBatch, StateStore, label};
use rowyard_model::{Content, PartitionChoice, Record, RecordDelivery, Sourced, TableName};

use super::letter::Failed;
use super::locks::lock;
use crate::state::{MAX_LISTED_LETTERS, entry, keys};
use crate::{DeadLetterSetup, Monitor, Setup};

pub struct Rejects {
    /// The state keys of skipped events.
    skips: HashSet<String>,
    letters: Mutex<Option<Box<dyn Sink>>>,
    letters_by_table: Mutex<HashMap<Option<TableName>, u64>>,
    window: Mutex<Window>,
    /// By source: how many more letters may be listed, or must go unlisted, before they are counted.
    listing: Mutex<HashMap<String, (bool, usize)>>,
    events: AtomicU64,
}

impl Rejects {
    pub fn new(skips: HashSet<String>) -> Self {
        Self {
            skips,
            letters: Mutex::default(),
            letters_by_table: Mutex::default(),
            window: Mutex::default(),
            listing: Mutex::default(),
            events: AtomicU64::new(0),
        }
    }

    /// Numbers a batch's events for the window, and returns the first number.
    pub fn number_events(&self, count: usize) -> u64 {
        self.events.fetch_add(count as u64, Ordering::Relaxed)
    }

    pub fn set_sink(&self, sink: Option<Box<dyn Sink>>) {
        *lock(&self.letters) = sink;
    }

    pub fn is_skipped(&self, owner: &str, identity: &str) -> bool {
        self.skips.contains(&keys::SKIP.key(owner, identity))
    }

    /// `Ok` if the run goes on without the event.
    pub fn handle(
        &self,
        pipeline: &Setup,
        monitor: &Monitor,
        store: &Mutex<Box<dyn StateStore>>,
        failed: &Failed<'_>,
        error: Error,
    ) -> Result<(), Error> {
        // The event is not at fault, and will pass when it is read again.
        if error.kind() == ErrorKind::Retryable {
            return Err(error);
        }
        let identity = failed.identity();
        let is_skipped = self.is_skipped(failed.source, &identity);
        let error = located(failed.describe(error), failed).of_event(failed.source, identity);
        if is_skipped {
            tracing::warn!(
                "skipped as asked: {}",
                error.to_string().lines().next().unwrap_or_default()
            );
            monitor.lock().skipped += 1;
            return Ok(());
        }
        let Some(setup) = pipeline.dead_letters.as_ref().filter(|_| error.fits_a_dead_letter())
        else {
            return Err(error);
        };
        if !lock(&self.window).admits(failed.number, setup) {
            tracing::error!(
                "more than {} of the last {} events failed",
                setup.threshold,
                setup.window
            );
            return Err(error);
        }
        self.post(&pipeline.name, setup, failed, error.cause()).map_err(|refusal| {
            tracing::error!(
                "cannot write a dead letter: {}\n  fix: make room for it, or send dead letters to a file",
                refusal.cause()
            );
            error.clone()
        })?;
        self.list(pipeline, store, failed, error.cause())?;
        self.log_letter(failed, &error);
        let mut status = monitor.lock();
        status.dead_letters += 1;
        status.note_error(&error);
        status.last_dead_letter = status.last_error.clone();
        Ok(())
    }

    /// Adds a letter to the state's list, before any sink can store a position past its event.
    fn list(
        &self,
        pipeline: &Setup,
        store: &Mutex<Box<dyn StateStore>>,
        failed: &Failed<'_>,
        cause: &str,
    ) -> Result<(), Error> {
        let Some(source) = pipeline.sources.iter().find(|it| it.name == failed.source) else {
            return Ok(());
        };
        let mut listing = lock(&self.listing);
        let (has_room, left) = listing.entry(source.name.clone()).or_default();
        let mut store = lock(store);
        if *left == 0 {
            let listed = store.scan(&keys::LETTER.of(&source.name))?.len();
            *has_room = listed < MAX_LISTED_LETTERS;
            *left = if *has_room { MAX_LISTED_LETTERS - listed } else { MAX_LISTED_LETTERS / 10 };
            if !*has_room {
                tracing::warn!("`rowyard dead-letters` lists {listed} already, and takes no more");
            }
        }
        *left -= 1;
        if !*has_room {
            return Ok(());
        }
        let id = format!("{} {}", failed.sink.unwrap_or_default(), failed.identity());
        store.commit(&[entry(
            keys::LETTER.key(&source.name, &id),
            &failed.listed(cause, &source.can),
        )])
    }

    /// Logs each table's first letter, and then ever fewer.
    fn log_letter(&self, failed: &Failed<'_>, error: &Error) {
        let mut counts = lock(&self.letters_by_table);
        let count = counts.entry(failed.table.clone()).or_default();
        *count += 1;
        if count.is_power_of_two() {
            let first_line = error.to_string().lines().next().unwrap_or_default().to_owned();
            tracing::warn!("dead letter {count} of its table: {first_line}");
        }
    }

    /// A letter is the only copy of its event, so one that the sink refuses stops the run.
    fn post(
        &self,
        pipeline: &str,
        setup: &DeadLetterSetup,
        failed: &Failed<'_>,
        cause: &str,
    ) -> Result<(), Error> {
        let letter = match setup.connector.capabilities().writes_opencdc {
            true => failed.opencdc_letter(pipeline, cause),
            false => failed.letter(pipeline, cause),
        };
        self.write(setup, failed, letter)
    }

    /// Waits until the letter is durable, since the sink that rejected the event may next store a
    /// position past it.
    fn write(
        &self,
        setup: &DeadLetterSetup,
        failed: &Failed<'_>,
        record: Record,
    ) -> Result<(), Error> {
        let letter = RecordDelivery {
            index: 0,
            rule: "dead letters".into(),
            target: setup.target.as_str().into(),
            record: Arc::new(Sourced::new(record, failed.source_info.owned())),
            partition_choice: PartitionChoice::FIRST,
            key: None,
            verbatim: false,
        };
        let mut letters = lock(&self.letters);
        let sink = letters.as_mut().ok_or_else(|| Error::fatal("the run is ending"))?;
        let contents = vec![Content::Records(vec![letter])];
        sink.write(SinkBatch { source: failed.source.into(), contents, ..SinkBatch::default() })?;
        sink.commit()
    }
}

fn located(error: Error, failed: &Failed<'_>) -> Error {
    let error = match failed.sink {
        Some(sink) => error.within(format_args!(
            "{}, {}",
            label("source", failed.source),
            label("sink", sink)
        )),
        None => error.within(label("source", failed.source)),
    };
    let table = failed.table.as_ref().map(ToString::to_string).filter(|name| !name.is_empty());
    table.into_iter().fold(error.at(failed.source_info), Error::table)
}

/// The numbers of the events that failed lately. Sinks run apart, so they come in no fixed order.
#[derive(Default)]
struct Window(BTreeSet<u64>);

impl Window {
    /// How far apart two sinks can be, in events; their queues hold fewer.
    const SKEW: u64 = 1 << 20;

    fn admits(&mut self, number: u64, setup: &DeadLetterSetup) -> bool {
        if setup.window == 0 {
            return true;
        }
        let first = number.saturating_sub(setup.window - 1);
        self.0 = self.0.split_off(&first.saturating_sub(Self::SKEW));
        self.0.insert(number);
        self.0.range(first..=number).count() as u64 <= setup.threshold
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn admitted(window: u64, threshold: u64, failures: &[u64]) -> Vec<bool> {
        let connector = std::sync::Arc::new(rowyard_connector::Unset);
        let setup = DeadLetterSetup { connector, target: String::new(), window, threshold };
        let mut seen = Window::default();
        failures.iter().map(|number| seen.admits(*number, &setup)).collect()
    }

    #[test]
    fn a_failure_counts_before_the_window_is_judged() {
        assert_eq!(admitted(1, 0, &[5]), [false]);
        assert_eq!(admitted(3, 1, &[0, 3, 3, 5]), [true, true, true, false]);
        assert_eq!(admitted(0, 0, &[0, 1, 2]), [true; 3]);
    }
}
