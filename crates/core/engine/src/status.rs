//! What a running pipeline shows of itself. Workers update it once a batch.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rowyard_connector::{Error, now_millis};
use rowyard_model::{Progress, TableName};
use serde::Serialize;

use crate::{
    Health, Outage, Phase, Reload, Setup, SnapshotControl, SnapshotProgress, SnapshotStatus,
    Verified,
};

/// A sink whose oldest change has waited this long is holding the pipeline back.
const STALL_MILLIS: u64 = 10_000;
const SHOWN_SET_ASIDE: usize = 20;
/// An idle source hears from its server more often than this.
const SILENCE_MILLIS: u64 = 4_000;

/// A pipeline's status, shared between its workers and whoever shows it.
#[derive(Debug, Default)]
pub struct Monitor(Mutex<Status>);

impl Monitor {
    pub fn new(pipeline: &str) -> Self {
        Self(Mutex::new(Status {
            name: pipeline.to_owned(),
            started_ms: now_millis(),
            ..Status::default()
        }))
    }

    /// The status. Workers wait while it is held.
    pub fn lock(&self) -> MutexGuard<'_, Status> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn source(&self, index: usize, update: impl FnOnce(&mut SourceStatus)) {
        self.lock().sources.get_mut(index).map(update);
    }

    pub(crate) fn sink(&self, index: usize, update: impl FnOnce(&mut SinkStatus)) {
        self.lock().sinks.get_mut(index).map(update);
    }
}

/// Times are Unix milliseconds. Counts are since the process started, and include replays.
#[derive(Clone, Debug, Default)]
pub struct Status {
    pub name: String,
    pub phase: Phase,
    pub started_ms: u64,
    pub checkpoint_ms: Option<u64>,
    /// The latest error, retryable or not, and when it was.
    pub last_error: Option<(String, u64)>,
    /// The latest time that the whole pipeline had to be reopened.
    pub outage: Option<Outage>,
    /// The cause of the latest dead letter, and when it was.
    pub last_dead_letter: Option<(String, u64)>,
    pub sources: Vec<SourceStatus>,
    pub sinks: Vec<SinkStatus>,
    /// Deliveries by rule, as `file:line`.
    pub rules: BTreeMap<Arc<str>, u64>,
    pub dead_letters: u64,
    pub skipped: u64,
    /// The latest one, other than a dry run.
    pub reload: Option<Reload>,
    /// As the state has them.
    pub snapshot_control: SnapshotControl,
    pub verify: Option<Verified>,
}

#[derive(Clone, Debug, Default)]
pub struct SourceStatus {
    pub name: String,
    /// Whether it has ever connected in this process.
    pub has_connected: bool,
    /// The retryable error that it is waiting out.
    pub retrying: Option<String>,
    /// The latest, over or not.
    pub outage: Option<Outage>,
    pub changes: u64,
    pub bytes: u64,
    /// Changes to tables that no route names, and changes that a rule left out.
    pub unmatched: u64,
    pub filtered: u64,
    /// The commit time of the last change read, while there is more to read.
    pub reading_ms: Option<u64>,
    /// When it last was caught up, or read a change whose time is known.
    pub heard_ms: u64,
    /// It has begun and not ended.
    pub is_reading: bool,
    pub stored: Progress,
    /// What its snapshots have read.
    pub snapshot: Option<SnapshotStatus>,
    pub snapshot_progress: SnapshotProgress,
    pub retained_bytes: Option<u64>,
    /// Selected tables that are left out for now, and why.
    pub set_aside: BTreeMap<TableName, Error>,
    /// Where each table seen so far goes; nowhere, for one that no route takes. It is copied on
    /// write, so that a reader can walk it without the lock.
    pub tables: Arc<BTreeMap<TableName, Vec<Edge>>>,
}

/// One way that a table goes.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Edge {
    pub rule: Arc<str>,
    /// An index into [`Status::sinks`].
    pub sink: usize,
    pub target: Arc<str>,
}

#[derive(Clone, Debug, Default)]
pub struct SinkStatus {
    pub name: String,
    /// The retryable error that it is waiting out.
    pub retrying: Option<String>,
    /// The latest, over or not.
    pub outage: Option<Outage>,
    /// Changes that are durable, and the memory that their batches took.
    pub changes: u64,
    pub bytes: u64,
    /// Durable changes by target.
    pub targets: BTreeMap<Arc<str>, u64>,
    /// Changes by target that it was given since its last flush and will never write.
    pub(crate) refused: BTreeMap<Arc<str>, u64>,
    /// Since when it has had work that is not durable.
    pub waiting_since_ms: Option<u64>,
    /// Values or events replaced or left out because a setting says so, by reason.
    pub altered: BTreeMap<&'static str, u64>,
    /// Every shard of the merged tables that some shard differs from.
    pub shard_groups: Arc<[ShardGroup]>,
}

/// The shards of one merged table that have the same columns.
#[derive(Clone, Debug, Serialize)]
pub struct ShardGroup {
    pub target: Arc<str>,
    /// What they have of the columns on which the table's shards disagree.
    pub columns: String,
    /// How they fall short of the merged table; empty if they do not.
    pub difference: String,
    /// As `source:table`.
    pub shards: Vec<String>,
}

impl SourceStatus {
    pub(crate) fn begin_reading(&mut self) {
        self.is_reading = true;
        // Batches are numbered anew.
        self.snapshot_progress = SnapshotProgress::default();
        if !self.has_connected {
            self.heard_ms = now_millis();
        }
    }

    pub(crate) fn note_retry(&mut self, error: &Error) {
        self.retrying = Some(error.cause().to_owned());
        Outage::note(&mut self.outage, error);
    }

    pub(crate) fn note_connected(&mut self) {
        self.has_connected = true;
        Outage::end(&mut self.outage);
        if self.retrying.take().is_some() {
            tracing::info!("source {} is connected again", self.name);
        }
    }

    pub(crate) fn note_caught_up(&mut self) {
        (self.reading_ms, self.heard_ms) = (None, now_millis());
    }

    pub(crate) fn note_commit(&mut self, commit_ms: u64) {
        (self.reading_ms, self.heard_ms) = (Some(commit_ms), now_millis());
    }

    /// A silent server may have any amount to tell, so silence counts as lag.
    fn lag_millis(&self, now_ms: u64) -> u64 {
        let silence = now_ms.saturating_sub(self.heard_ms);
        let is_silent = self.retrying.is_some() || silence > SILENCE_MILLIS;
        let reading = self.reading_ms.map_or(0, |commit| now_ms.saturating_sub(commit));
        reading.max(if is_silent { silence } else { 0 })
    }
}

impl SinkStatus {
    /// How long its oldest unfinished work has waited.
    pub fn wait_millis(&self, now_ms: u64) -> u64 {
        self.waiting_since_ms.map_or(0, |since| now_ms.saturating_sub(since))
    }

    /// Whether it holds the pipeline back.
    pub fn is_blocking(&self, now_ms: u64) -> bool {
        self.retrying.is_some() || self.wait_millis(now_ms) >= STALL_MILLIS
    }

    pub(crate) fn note_retry(&mut self, error: &Error) {
        self.retrying = Some(error.cause().to_owned());
        Outage::note(&mut self.outage, error);
    }

    pub(crate) fn recover(&mut self) {
        Outage::end(&mut self.outage);
        if self.retrying.take().is_some() {
            tracing::info!("sink {} is writing again", self.name);
        }
    }
}

impl Status {
    /// How far the slowest sink is behind this source's commits.
    pub fn lag_millis(&self, source: &SourceStatus, now_ms: u64) -> u64 {
        let is_due = source.is_reading || (source.has_connected && self.phase == Phase::Starting);
        let reading = if is_due { source.lag_millis(now_ms) } else { 0 };
        self.sinks.iter().map(|sink| sink.wait_millis(now_ms)).fold(reading, u64::max)
    }

    pub(crate) fn blocking_sinks(&self, now_ms: u64) -> impl Iterator<Item = &SinkStatus> {
        self.sinks.iter().filter(move |sink| sink.is_blocking(now_ms))
    }

    /// When the outage that the last error belongs to ended.
    fn last_error_end_millis(&self) -> Option<u64> {
        let (error, _) = self.last_error.as_ref()?;
        let sources = self.sources.iter().map(|source| &source.outage);
        let outages = sources.chain(self.sinks.iter().map(|sink| &sink.outage));
        let own = outages.chain([&self.outage]).flatten().filter(|outage| outage.error == *error);
        own.max_by_key(|outage| outage.start_time_ms)?.end_time_ms
    }

    pub fn health(&self, now_ms: u64) -> Health {
        let lags = self.sources.iter().map(|source| self.lag_millis(source, now_ms));
        let (last_error, last_error_time_ms) = self.last_error.clone().unzip();
        let last_error_end_time_ms = self.last_error_end_millis();
        let is_down = self.phase == Phase::Failed
            || (self.phase == Phase::Starting && last_error_end_time_ms.is_none());
        let longest = self.blocking_sinks(now_ms).max_by_key(|sink| sink.wait_millis(now_ms));
        Health {
            time_ms: now_ms,
            phase: self.phase,
            lag_ms: lags.max().unwrap_or(0),
            stall: self.stall(now_ms).or_else(|| last_error.clone().filter(|_| is_down)),
            blocking_sink: longest.map(|sink| sink.name.clone()),
            last_error,
            last_error_time_ms,
            last_error_end_time_ms,
            reload: self.reload.clone(),
            set_aside: (self.sources.iter().flat_map(|source| source.set_aside.values()))
                .take(SHOWN_SET_ASIDE)
                .map(Error::to_string)
                .collect(),
        }
    }

    /// Why changes are not flowing, if sources or sinks are the reason. It names each of them.
    pub fn stall(&self, now_ms: u64) -> Option<String> {
        let sinks = self.blocking_sinks(now_ms).map(|sink| {
            let waited =
                || format!("nothing has become durable for {} s", sink.wait_millis(now_ms) / 1000);
            format!("sink {}: {}", sink.name, sink.retrying.clone().unwrap_or_else(waited))
        });
        let sources = self.sources.iter().filter_map(|source| {
            Some(format!("source {}: {}", source.name, source.retrying.as_ref()?))
        });
        Some(Vec::from_iter(sinks.chain(sources)).join("; ")).filter(|text| !text.is_empty())
    }

    /// Lists a setup's sources and sinks. Each keeps the counts that it has under its name, and the
    /// sources that have `stayed` connected keep what they have reported.
    pub(crate) fn adopt(&mut self, setup: &Setup, stayed: &[&str]) {
        let (mut sources, mut sinks) =
            (std::mem::take(&mut self.sources), std::mem::take(&mut self.sinks));
        for name in setup.sources.iter().map(|source| source.name.clone()) {
            let mut source =
                sources.extract_if(.., |it| it.name == name).next().unwrap_or_default();
            if !stayed.contains(&name.as_str()) {
                (source.snapshot, source.snapshot_progress, source.set_aside) = Default::default();
            }
            self.sources.push(SourceStatus { name, tables: Arc::default(), ..source });
        }
        for name in setup.sinks.iter().map(|sink| sink.name.clone()) {
            let mut sink = sinks.extract_if(.., |it| it.name == name).next().unwrap_or_default();
            (sink.retrying, sink.waiting_since_ms, sink.refused) = Default::default();
            self.sinks.push(SinkStatus { name, ..sink });
        }
    }

    pub(crate) fn enter(&mut self, phase: Phase, because: Option<&Error>) {
        self.phase = phase;
        because.into_iter().for_each(|error| self.note_error(error));
        match (phase, because) {
            (Phase::Starting, Some(error)) => Outage::note(&mut self.outage, error),
            (Phase::Running, _) => Outage::end(&mut self.outage),
            _ => {}
        }
    }

    pub(crate) fn note_error(&mut self, error: &Error) {
        self.last_error = Some((error.to_string(), now_millis()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lag_counts_from_the_last_word_of_a_silent_source() {
        let mut source = SourceStatus { is_reading: true, heard_ms: 1000, ..Default::default() };
        let lag = |source: &SourceStatus, now| Status::default().lag_millis(source, now);
        assert_eq!([lag(&source, 3000), lag(&source, 46_000)], [0, 45_000]);
        source.retrying = Some("refused".into());
        assert_eq!(lag(&source, 3000), 2000);
        source.is_reading = false;
        assert_eq!(lag(&source, 46_000), 0);
    }
}
