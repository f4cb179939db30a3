//! The engine's side of the [`SinkContext`] contract.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use rowyard_connector::{
    Error, Rejected, Sink, SinkBatch, SinkContext, StateChange, backoff, label,
};
use rowyard_model::TableName;

use super::letter::Failed;
use super::lost_targets::LostTarget;
use super::shared::{Shared, lock, pause};
use crate::state::{entry, keys, text_under};
use crate::{Setup, SinkStatus};

const DEAD_LETTERS: &str = "dead-letters";

pub struct SinkHandle {
    /// Weak, because the dead-letter sink that holds a host is itself shared.
    shared: Weak<Shared>,
    pipeline: String,
    name: String,
    epoch: Option<u64>,
    /// `None` for the dead-letter sink.
    index: Option<usize>,
    is_open: AtomicBool,
}

impl SinkHandle {
    pub fn of_sink(shared: &Arc<Shared>, index: Option<usize>) -> Arc<Self> {
        let name = index
            .and_then(|index| shared.setup.sinks.get(index))
            .map_or(DEAD_LETTERS, |sink| &sink.name);
        Arc::new(Self {
            shared: Arc::downgrade(shared),
            pipeline: shared.setup.name.clone(),
            name: name.to_owned(),
            // Dead letters have no order to spoil.
            epoch: (shared.setup.options.standby && index.is_some()).then_some(shared.epoch),
            index,
            is_open: AtomicBool::new(false),
        })
    }

    /// Connects the sink that this is the context of.
    pub fn open(self: &Arc<Self>, setup: &Setup) -> Result<Box<dyn Sink>, Error> {
        let sink = match (self.index.and_then(|index| setup.sinks.get(index)), &setup.dead_letters)
        {
            (Some(sink), _) => sink.connector.open(self.clone()),
            (None, Some(letters)) => letters.connector.open_for_dead_letters(self.clone()),
            (None, None) => Err(Error::fatal("the pipeline has no such sink")),
        }?;
        self.is_open.store(true, Ordering::Relaxed);
        if let (Some(shared), Some(index)) = (self.shared.upgrade(), self.index) {
            shared.monitor.sink(index, SinkStatus::recover);
        }
        Ok(sink)
    }

    /// Shows an error that is to be waited out, and logs ever fewer of a row of them.
    pub fn report_retry(&self, shared: &Shared, error: &Error, attempt: u32) {
        let named = self.blame(error.clone());
        if attempt.is_power_of_two() || attempt == 0 {
            tracing::warn!("retrying: {named}");
        }
        shared.monitor.lock().note_error(&named);
        if let Some(index) = self.index {
            shared.monitor.sink(index, |sink| sink.note_retry(&named));
        }
    }

    /// The run, for a sink that has a place in the state.
    fn stateful(&self) -> Option<Arc<Shared>> {
        self.index.and(self.shared.upgrade())
    }

    pub fn label(&self) -> String {
        label("sink", &self.name)
    }

    /// Names this sink in an error.
    pub fn blame(&self, error: Error) -> Error {
        error.within(self.label())
    }
}

impl SinkContext for SinkHandle {
    fn names(&self) -> (&str, &str) {
        (&self.pipeline, &self.name)
    }

    fn epoch(&self) -> Option<u64> {
        self.epoch
    }

    fn workers(&self) -> usize {
        self.stateful().map_or(1, |shared| shared.setup.options.workers.max(1))
    }

    fn check_lease(&self) -> Result<(), Error> {
        self.stateful().map_or(Ok(()), |shared| shared.leases.check())
    }

    fn kept(&self) -> Result<BTreeMap<String, String>, Error> {
        let Some(shared) = self.stateful() else { return Ok(BTreeMap::new()) };
        let entries = text_under(lock(&shared.store).as_mut(), &keys::SINK.of(&self.name))?;
        Ok(entries.into_iter().collect())
    }

    fn keep(&self, changes: &[StateChange]) -> Result<(), Error> {
        let Some(shared) = self.stateful() else { return Ok(()) };
        let own = |(name, value): &StateChange| (keys::SINK.key(&self.name, name), value.clone());
        lock(&shared.store).commit(&changes.iter().map(own).collect::<Vec<_>>())
    }

    fn routes_to(&self, target: &str) -> bool {
        let Some(shared) = self.stateful() else { return false };
        let status = shared.monitor.lock();
        let mut edges = status.sources.iter().flat_map(|source| source.tables.values().flatten());
        edges.any(|edge| Some(edge.sink) == self.index && *edge.target == *target)
    }

    fn report_loss(&self, targets: &[&str], identity: &str, error: Error) -> Result<(), Error> {
        let Some(shared) = self.stateful() else { return Ok(()) };
        if !shared.rejects.is_skipped(&self.name, identity) {
            return Err(error.of_event(&self.name, identity.to_owned()));
        }
        tracing::warn!("going on as asked: {}", error.cause());
        let unpinned: Vec<_> =
            targets.iter().map(|target| (keys::PARTITIONS.key(&self.name, target), None)).collect();
        unpinned.iter().for_each(|(key, _)| _ = lock(&shared.partitions).remove(key));
        lock(&shared.store).commit(&unpinned)
    }

    fn pinned_topics(&self) -> Vec<String> {
        let Some(shared) = self.stateful() else { return Vec::new() };
        let (pinned, prefix) = (lock(&shared.partitions), keys::PARTITIONS.of(&self.name));
        pinned.keys().filter_map(|key| Some(key.strip_prefix(&prefix)?.to_owned())).collect()
    }

    fn reject(&self, batch: &SinkBatch, event: Rejected<'_>, error: Error) -> Result<(), Error> {
        let (Some(shared), Some(index)) = (self.shared.upgrade(), self.index) else {
            return Err(error);
        };
        let failed = Failed::in_sink(&shared.setup.rules, batch, event, &self.name);
        shared.reject(&failed, error)?;
        let target = match event {
            Rejected::Row(row) => &row.stream.target,
            Rejected::Record(record) => &record.target,
            Rejected::SchemaChange(_) => return Ok(()),
        };
        shared.monitor.sink(index, |sink| *sink.refused.entry(target.clone()).or_default() += 1);
        Ok(())
    }

    fn retry(&self, error: Error, attempt: u32) -> Result<(), Error> {
        let Some(shared) = self.shared.upgrade() else { return Err(error) };
        self.report_retry(&shared, &error, attempt);
        // A sink that is still opening has nothing to drain.
        let gives_up = || match self.is_open.load(Ordering::Relaxed) {
            true => shared.ending.is_abandoned(),
            false => shared.ending.is_stopping(),
        };
        if pause(backoff(attempt), gives_up) { Ok(()) } else { Err(error) }
    }

    fn abandoned(&self) -> bool {
        self.shared.upgrade().is_none_or(|shared| shared.ending.is_abandoned())
    }

    fn pin_partitions(&self, target: &str, count: u32) -> Result<u32, Error> {
        let (Some(shared), Some(_)) = (self.shared.upgrade(), self.index) else { return Ok(count) };
        let key = keys::PARTITIONS.key(&self.name, target);
        let may_move = (shared.setup.options.accept_key_changes && !shared.opening.follows_reload)
            || shared.opening.moved.contains(&(self.name.clone(), target.to_owned()));
        let mut pinned = lock(&shared.partitions);
        match pinned.get(&key) {
            Some(before) if *before == count => return Ok(count),
            // The rules that a refused reload goes back to have never seen the new partitions.
            Some(before) if shared.opening.is_return && *before < count => return Ok(*before),
            Some(before) if !may_move => {
                return Err(Error::fatal(format!(
                    "topic {target} had {before} partitions and now has {count}, so keys would change partition"
                ))
                .remedy(format!(
                    "let consumers catch up and run once with --accept-key-changes, or keep the old count with `topic-partitions: {{{target}: {before}}}`"
                )));
            }
            Some(before) => {
                tracing::warn!("topic {target} goes from {before} to {count} partitions")
            }
            None => {}
        }
        lock(&shared.loose_changes).push(entry(&key, &count));
        pinned.insert(key, count);
        Ok(count)
    }

    fn sources(&self) -> Vec<String> {
        let Some(shared) = self.shared.upgrade() else { return Vec::new() };
        shared.setup.sources.iter().map(|source| source.name.clone()).collect()
    }

    fn can_snapshot(&self, source: &str) -> Option<bool> {
        let shared = self.shared.upgrade()?;
        shared.setup.sources.iter().find(|it| it.name == source).map(|it| it.can.has_tables)
    }

    fn reads(&self, source: &str, table: &TableName) -> bool {
        self.shared.upgrade().is_some_and(|shared| {
            let status = shared.monitor.lock();
            status.sources.iter().any(|it| it.name == source && it.tables.contains_key(table))
        })
    }

    fn snapshot_again(
        &self,
        source: &str,
        tables: &[TableName],
        target: &str,
    ) -> Result<(), Error> {
        let shared = self.shared.upgrade().ok_or_else(|| Error::retryable("the run has ended"))?;
        let lost =
            LostTarget { target: (self.name.clone(), target.to_owned()), tables: tables.to_vec() };
        lock(&shared.lost_targets).add(lock(&shared.store).as_mut(), source, lost)
    }

    fn count_altered(&self, reason: &'static str, count: u64) {
        if let (Some(shared), Some(index)) = (self.shared.upgrade(), self.index) {
            shared.monitor.sink(index, |sink| *sink.altered.entry(reason).or_default() += count);
        }
    }
}
