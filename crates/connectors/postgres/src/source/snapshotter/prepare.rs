//! Which tables a round may read, and what must come before a table's rows.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use rowyard_connector::{Error, now_millis};
use rowyard_model::{Events, LogDetails, SourceInfo, TableSnapshot};

use super::job::Job;
use super::read::Selection;
use crate::source::catalog::Described;
use crate::source::debezium::Phase;
use crate::source::log::Log;
use crate::source::snapshot::{KeyOrder, MvccSnapshot, SnapshotKind, SnapshotProgress};
use crate::source::tables::Tables;

pub fn is_partial(tables: &Tables, oid: u32) -> bool {
    tables.snapshots.get(&oid).is_some_and(|snapshot| snapshot.plan.only.is_some())
}

/// The next tables to snapshot. A transaction that wrote to a table before it was published would
/// be neither in the log nor, while it is open, in a view, so the table waits for it to end.
pub fn ready_tables(log: &mut Log<'_>) -> Result<Vec<u32>, Error> {
    let tables = &mut log.capture.tables;
    let mut writers = BTreeMap::<u32, BTreeSet<String>>::new();
    let table = tables.publication.partitions().table_of("relation");
    for [oid, transaction] in tables.catalog.rows(&format!(
        "SELECT {table}, virtualtransaction FROM pg_locks
         WHERE mode = 'RowExclusiveLock' AND database = (SELECT oid FROM pg_database WHERE datname = current_database())",
    ))? {
        writers.entry(oid.parse().unwrap_or(0)).or_default().insert(transaction);
    }
    let unsent = tables.snapshots.iter_mut().filter(|(_, snapshot)| !snapshot.is_sent());
    let ready = unsent.filter(|(oid, _)| !tables.unpublished.contains(oid)).filter_map(
        |(oid, snapshot)| {
            let now = writers.remove(oid).unwrap_or_default();
            let early = snapshot.early_writers.get_or_insert_with(|| now.clone());
            early.retain(|transaction| now.contains(transaction));
            early.is_empty().then_some(*oid)
        },
    );
    Ok(ready.collect())
}

/// The log goes on from where the rows are read.
pub fn details(log: &Log<'_>, mvcc: &MvccSnapshot) -> LogDetails {
    let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
    LogDetails {
        micros: now.as_micros() as u64,
        position: log.capture.emitter.cursor.lsn.0,
        database: log.capture.database.clone(),
        xid: Some(mvcc.next_xid().into()),
        ..LogDetails::default()
    }
}

/// Brings a table's schema up to the view, announces its snapshot, and says what to read.
pub fn prepare(
    log: &mut Log<'_>,
    oid: u32,
    table: Described,
    deadline: Instant,
) -> Result<Option<Job>, Error> {
    let capture = &mut log.capture;
    // A snapshot that was planned since the view needs a later one.
    if capture.tables.snapshots.get(&oid).is_none_or(|snapshot| snapshot.early_writers.is_none()) {
        return Ok(None);
    }
    capture.reshape(oid, table.shape.clone(), Some(&table))?;
    capture.tables.redescribe(oid, Phase::Snapshot)?;
    if capture.tables.snapshots.get(&oid).is_some_and(|snapshot| !snapshot.plan.announced)
        && let Some(changes) = capture.tables.succeed(oid)?
    {
        capture.emitter.cx.mark_outdated(&table.shape.name);
        capture.push_changes(changes)?;
    }
    let keyless = table.shape.key.is_empty();
    if keyless && is_partial(&capture.tables, oid) {
        capture.tables.end_snapshot(oid);
    }
    let has_begun = capture.tables.snapshots.get(&oid).is_some_and(SnapshotProgress::has_begun);
    if has_begun && keyless {
        // Nothing says which rows were sent.
        capture.tables.plan_snapshot(oid, SnapshotKind::Again);
    }
    let (Some(snapshot), Some(tracked)) =
        (capture.tables.snapshots.get_mut(&oid), capture.tables.tracked.get(&oid))
    else {
        return Ok(None);
    };
    // A keyless snapshot is at its start here, and needs its view to keep changes from doubling.
    snapshot.in_doubt &= !keyless;
    let order = KeyOrder::of(&table);
    let may_lack_values =
        !snapshot.plan.kind.filters_log() && table.toasted && !table.shape.full_identity;
    let in_one_go = order.asks_server() || may_lack_values;
    snapshot.order = Some(order);
    snapshot.plan.estimated_rows = table.estimated_rows;
    let job = Job {
        oid,
        selection: Selection::new(tracked.schema.clone(), &table)
            .narrowed(snapshot.plan.only.clone()),
        after: snapshot.sinks.common.last_key().cloned(),
        up_to: snapshot.sinks.limit().cloned(),
        first: SourceInfo {
            source_partition: snapshot.plan.source_partition.clone(),
            ordinal: snapshot.rows(),
            commit_ts: SourceInfo::commit_ts_at(now_millis()),
            ..SourceInfo::default()
        },
        deadline: (!in_one_go).then_some(deadline),
        estimated_rows: table.estimated_rows,
        connections: 1,
        details: None,
    };
    if !std::mem::replace(&mut snapshot.plan.announced, true) {
        let kind = snapshot.plan.kind;
        // A snapshot that says `again` can be taken for one that the engine asked for, and spare
        // topics.
        let again = kind == SnapshotKind::Backfill
            || (keyless && matches!(kind, SnapshotKind::Again | SnapshotKind::Reconcile));
        if !again && kind != SnapshotKind::First {
            capture.emitter.cx.mark_outdated(&tracked.schema.name);
        }
        let start = TableSnapshot { schema: tracked.schema.clone(), again };
        capture.tables.mark_changed(oid);
        capture.push(Events::SnapshotStart(start))?;
        if kind != SnapshotKind::First || keyless {
            // Repeated after a crash, the start would have rows swept that are not sent again.
            capture.store_now()?;
        }
    }
    Ok(Some(job))
}
