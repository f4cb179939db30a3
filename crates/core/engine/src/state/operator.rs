//! What `status`, `skip` and `backfill` read from a state and leave in it. None of them needs the
//! run to be stopped.

use std::collections::{BTreeMap, BTreeSet};

use rowyard_connector::{Error, Resume, StateStore, now_millis};
use rowyard_model::{Offset, Progress, TableName};
use serde::{Deserialize, Serialize};

use super::requests::partial_tables;
use super::{
    SnapshotControl, Verified, check_format, entry, keys, read, read_under, text_under,
    waiting_partials,
};
use crate::{Health, Reload};

/// A run stores its health every few seconds, so one that has been silent this long is gone or
/// stuck.
const SILENCE_MILLIS: u64 = 30_000;

/// Why a run, or an attempt at it, stopped.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoppedAt {
    pub error: String,
    pub time_ms: u64,
    /// The source and identity of the one event at fault, if `skip` can pass it.
    pub event: Option<(String, String)>,
}

/// The record of an event that the user chose to pass.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SkippedEvent {
    /// The error that it had stopped the run with.
    pub error: String,
    pub time_ms: u64,
}

/// What the state says of a pipeline, running or not.
#[derive(Clone, Debug, Serialize)]
pub struct StoredStatus {
    /// Whether a run has stored its health lately.
    pub running: bool,
    /// The last word of a run that has not ended in an orderly way.
    pub health: Option<Health>,
    pub checkpoint_time_ms: Option<u64>,
    /// By source.
    pub progress: BTreeMap<String, Progress>,
    pub stopped: Option<StoppedAt>,
    /// An error that did not end the run, which waits to start again or was stopped meanwhile.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retried: Option<StoppedAt>,
    pub skipped: Vec<SkippedEvent>,
    /// Tables whose snapshot was asked for and has not begun.
    pub backfills: Vec<String>,
    /// The latest reload of the run that has the health.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reload: Option<Reload>,
    /// Tables of which some rows are yet to be sent again.
    pub partial_backfills: BTreeSet<String>,
    pub snapshots: SnapshotControl,
    /// How many dead letters are not worked off.
    pub open_dead_letters: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verify: Option<Verified>,
}

pub fn stored_status(store: &mut dyn StateStore) -> Result<StoredStatus, Error> {
    check_format(store)?;
    let mut progress = BTreeMap::<String, Progress>::new();
    for (rest, position) in read_under::<Offset>(store, &keys::PROGRESS.all())? {
        let (source, source_partition) = keys::split(&rest);
        progress.entry(source).or_default().insert(source_partition.to_owned(), position);
    }
    let backfills = read_under::<TableName>(store, &keys::BACKFILL.all())?;
    let mut health: Option<Health> = read(store, keys::HEALTH)?;
    let is_recent = |health: &Health| now_millis().saturating_sub(health.time_ms) < SILENCE_MILLIS;
    Ok(StoredStatus {
        running: health.as_ref().is_some_and(is_recent),
        reload: health.as_mut().and_then(|health| health.reload.take()),
        health,
        checkpoint_time_ms: read(store, keys::CHECKPOINT_TIME)?,
        progress,
        stopped: read(store, keys::STOP)?,
        retried: read(store, keys::RETRY)?,
        skipped: read_under(store, &keys::SKIP.all())?
            .into_iter()
            .map(|(_, event)| event)
            .collect(),
        backfills: backfills.into_iter().map(|(_, table)| table.to_string()).collect(),
        partial_backfills: partial_tables(store)?,
        snapshots: SnapshotControl::load(store)?,
        open_dead_letters: store.count(&keys::LETTER.all())?,
        verify: read(store, keys::VERIFIED)?,
    })
}

/// Lets the next run pass the event that stopped the last one, and keeps a record of that.
///
/// The source's partial snapshots are withdrawn, and their tables returned. Each try reads their
/// rows as new events, so no skip could pass one.
pub fn skip_stopped_event(
    store: &mut dyn StateStore,
) -> Result<(SkippedEvent, BTreeSet<TableName>), Error> {
    check_format(store)?;
    let stopped: StoppedAt = read(store, keys::STOP)?.ok_or_else(|| {
        Error::fatal("no event has stopped this pipeline, so there is nothing to skip")
    })?;
    let Some((source, event)) = stopped.event else {
        return Err(Error::fatal(format!(
            "the last stop was not about one event: {}",
            stopped.error
        )));
    };
    let skipped = SkippedEvent { error: stopped.error, time_ms: now_millis() };
    let partials = waiting_partials(store, &source)?;
    let mut changes =
        vec![entry(keys::SKIP.key(&source, &event), &skipped), (keys::STOP.to_owned(), None)];
    changes.extend(partials.iter().map(|(id, _)| (keys::PARTIAL.key(&source, id), None)));
    store.commit(&changes)?;
    Ok((skipped, partials.into_iter().map(|(_, request)| request.table).collect()))
}

/// Asks the run, now or at its next start, to snapshot tables again to all of their targets.
pub fn request_backfill(
    store: &mut dyn StateStore,
    source: &str,
    tables: &[TableName],
) -> Result<(), Error> {
    check_format(store)?;
    let requests =
        tables.iter().map(|table| entry(keys::BACKFILL.key(source, &keys::table(table)), table));
    store.commit(&requests.collect::<Vec<_>>())
}

/// What the last checkpoint holds for one source.
pub fn stored_resume(store: &mut dyn StateStore, source: &str) -> Result<Resume, Error> {
    check_format(store)?;
    Ok(Resume {
        progress: read_under(store, &keys::PROGRESS.of(source))?.into_iter().collect(),
        state: text_under(store, &keys::SOURCE.of(source))?.into_iter().collect(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::{Partial, StateFile, request_partials};

    #[test]
    fn the_status_counts_letters_and_names_partial_tables_without_reading_them() {
        let folder = tempfile::tempdir().unwrap();
        let mut store = StateFile::open(folder.path()).unwrap();
        let request =
            |table: &str| Partial { table: TableName::new("s", table), ..Partial::default() };
        request_partials(&mut store, "my db", &[request("a"), request("a")]).unwrap();
        let unnamed = entry(keys::PARTIAL.key("my db", "1.2.3"), &request("b"));
        let letters = ["1", "2", "3"].map(|id| entry(keys::LETTER.key("my db", id), &id));
        store.commit(&letters).unwrap();
        // Reading any of these values as text now fails.
        let file = rusqlite::Connection::open(folder.path().join("state.db")).unwrap();
        assert_eq!(file.execute("UPDATE entries SET value = x'ff'", []).unwrap(), 5);
        // A scan looks at the entry after its last, so a readable one comes before the letters.
        store.commit(&[unnamed, entry(keys::IDENTITY, &"id")]).unwrap();

        let status = stored_status(&mut store).unwrap();
        assert_eq!(Vec::from_iter(status.partial_backfills), ["s.a", "s.b"]);
        assert_eq!(status.open_dead_letters, 3);
    }
}
