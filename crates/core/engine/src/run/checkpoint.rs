//! Stores what has become durable, and picks up the requests that operators leave in the state.
//!
//! Offsets and the state's changes as of them go into one commit, so a crash leaves both or
//! neither. A source learns of an offset only after that commit, and so never lets its server
//! forget what a restart would read.

use std::collections::BTreeMap;

use rowyard_connector::{Error, StateChange, now_millis};

use super::acks::Entry;
use super::shared::{Shared, lock};
use crate::state::{SnapshotControl, entry, keys, read, read_under};

/// Commits the progress and state of every batch that all sinks have committed, and only then lets
/// the sources know.
pub fn store(shared: &Shared) -> Result<(), Error> {
    let (entries, last_batch) = shared.acks.take_durable();
    let mut changes: BTreeMap<String, Option<String>> =
        lock(&shared.loose_changes).drain(..).collect();
    let mut positions = BTreeMap::new();
    for Entry { source, progress, retired, changes: own } in entries {
        positions.extend(
            progress
                .into_iter()
                .map(|(source_partition, position)| ((source, source_partition), Some(position))),
        );
        positions
            .extend(retired.into_iter().map(|source_partition| ((source, source_partition), None)));
        changes.extend(own);
    }
    for ((source, source_partition), position) in &positions {
        let key = keys::PROGRESS.key(
            shared.setup.sources.get(*source).map_or("", |source| &source.name),
            source_partition,
        );
        changes.extend([position
            .as_ref()
            .map_or((key.clone(), None), |position| entry(&key, position))]);
    }
    let now = now_millis();
    if !changes.is_empty() {
        let changes: Vec<StateChange> =
            changes.into_iter().chain([entry(keys::CHECKPOINT_TIME, &now)]).collect();
        lock(&shared.store).commit(&changes)?;
        lock(&shared.backfills).forget_stored(&changes);
        let mut status = shared.monitor.lock();
        status.checkpoint_ms = Some(now);
        for ((source, source_partition), position) in positions {
            if let Some(source) = status.sources.get_mut(source) {
                match position {
                    Some(position) => source.stored.insert(source_partition, position),
                    None => source.stored.remove(&source_partition),
                };
            }
        }
    }
    for source in &mut shared.monitor.lock().sources {
        source.snapshot_progress.note_durable(last_batch);
    }
    shared.acks.mark_stored(last_batch);
    Ok(())
}

/// Picks up the backfills that are waiting in the state, and refreshes the slow parts of the
/// status.
pub fn poll(shared: &Shared) -> Result<(), Error> {
    if let Ok(mergers) = shared.mergers.try_lock() {
        for (index, merger) in mergers.iter().enumerate() {
            let groups = merger.shard_groups().into();
            shared.monitor.sink(index, |sink| sink.shard_groups = groups);
        }
    }
    poll_operator(shared)?;
    let waiting = read_under(lock(&shared.store).as_mut(), &keys::BACKFILL.all())?;
    let mut backfills = lock(&shared.backfills);
    for (rest, request) in waiting {
        backfills.notice(&keys::split(&rest).0, request);
    }
    Ok(())
}

fn poll_operator(shared: &Shared) -> Result<(), Error> {
    let control = SnapshotControl::load(lock(&shared.store).as_mut())?;
    let verify = read(lock(&shared.store).as_mut(), keys::VERIFIED)?;
    let mut status = shared.monitor.lock();
    status.verify = verify;
    let before = std::mem::replace(&mut status.snapshot_control, control);
    drop(status);
    match (before.paused, control.paused) {
        (false, true) => tracing::warn!("snapshots are paused until `rowyard snapshot --resume`"),
        (true, false) => tracing::info!("snapshots go on"),
        _ => {}
    }
    Ok(())
}
