//! Notices in the catalog what changed a table's rows without leaving them in the log.
//!
//! Each table has a stamp: the versions of its columns' catalog rows, and the file and attachment
//! of each partition. A sighting of today's stamps is audited once the log has reached it, since
//! only then is it known what the log explains. A stamp is stored together with the snapshot that
//! it calls for, so a crash repeats the audit, and a stop merely makes the difference larger.

mod probe;

use rowyard_connector::Error;
use rowyard_model::Fill;

use self::probe::Probe;
use super::capture::Capture;
use super::catalog::Described;
use super::observation::Stamp;
use super::position::Lsn;
use super::tables::Tables;
use crate::client::wire::WireError;

/// What the log did not show, from the least to the worst.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
enum Unlogged {
    /// Rows went. Sending the others again would not tell a topic so.
    Removal,
    /// A new column got values, which topics never get for earlier rows.
    Fill,
    Values,
    Rows,
}

/// Compares the waiting sighting with the stamps. The log has reached it. False if some table is
/// left to a later audit.
pub fn audit(capture: &mut Capture<'_>) -> Result<bool, Error> {
    let Some(observation) = capture.tables.observation.take() else { return Ok(false) };
    let tables = &mut capture.tables;
    let left: Vec<u32> = observation.leaving.intersection(&tables.leaving).copied().collect();
    left.into_iter().for_each(|oid| tables.forget(oid, false));
    let relabelled = observation.users_of_changed_types(&mut tables.catalog, &tables.watched)?;
    let differs = |(oid, stamp): &(&u32, &Stamp)| {
        tables.tracked.get(oid).is_some_and(|table| {
            table.notes.stamp.as_ref() != Some(stamp) || !table.notes.new_partitions.is_empty()
        })
    };
    let changed: Vec<u32> =
        observation.stamps.iter().filter(differs).map(|(oid, _)| *oid).collect();
    let described = tables.describe(&changed)?;
    // A table whose stamp still holds has had the described shape at the log position.
    let current = Stamp::read(&mut tables.catalog, &changed, tables.publication.partitions())?;
    let mut is_complete = true;
    for oid in changed {
        let stamp = observation.stamps.get(&oid).filter(|stamp| current.get(&oid) == Some(stamp));
        is_complete &= match stamp.zip(described.get(&oid)) {
            Some((stamp, today)) => {
                audit_table(capture, oid, stamp, today, observation.end.inserted)?
            }
            None => false,
        };
    }
    for oid in relabelled {
        make_up_for(capture, oid, Unlogged::Values);
    }
    capture.tables.watched.types = Some(observation.types);
    if is_complete {
        capture.tables.watched.horizon = Some(observation.horizon);
    }
    capture.store_changes().map(|()| is_complete)
}

/// False if the table is left to a later audit.
fn audit_table(
    capture: &mut Capture<'_>,
    oid: u32,
    stamp: &Stamp,
    today: &Described,
    sighted_at: Lsn,
) -> Result<bool, Error> {
    let unlogged = match find_unlogged(&mut capture.tables, oid, stamp, today, sighted_at) {
        Err(error) if error.code == "55P03" => return Ok(false),
        found => found?,
    };
    let table = capture.tables.tracked.get(&oid);
    let has_new_key = table.is_some_and(|table| today.shape.hides_new_key(&table.shape));
    let unlogged = unlogged.max(has_new_key.then_some(Unlogged::Values));
    let earlier = table.and_then(|table| table.notes.stamp.as_ref());
    if earlier.is_some_and(|earlier| !earlier.has_shape_of(stamp)) {
        capture.reshape(oid, today.shape.clone(), Some(today))?;
    }
    unlogged.into_iter().for_each(|unlogged| make_up_for(capture, oid, unlogged));
    if !stamp.deferrable && capture.arrivals.is_empty() {
        capture.tables.deferrable.remove(&oid);
    }
    if let Some(table) = capture.tables.tracked.get_mut(&oid) {
        let is_later =
            |leaf: &u32, at: &mut Lsn| *at >= sighted_at && !stamp.parts.contains_key(leaf);
        table.notes.new_partitions.retain(is_later);
        table.notes.stamp = Some(stamp.clone());
        capture.tables.mark_changed(oid);
    }
    Ok(true)
}

fn find_unlogged(
    tables: &mut Tables,
    oid: u32,
    now: &Stamp,
    today: &Described,
    sighted_at: Lsn,
) -> Result<Option<Unlogged>, WireError> {
    let Some(table) = tables.tracked.get(&oid) else { return Ok(None) };
    let Some(then) = &table.notes.stamp else { return Ok(None) };
    let logged = &table.notes.new_partitions;
    let short_lived = logged.iter().filter(|(_, at)| **at < sighted_at).map(|(leaf, _)| leaf);
    let has_lost = then.parts.keys().chain(short_lived).any(|leaf| !now.parts.contains_key(leaf));
    let is_altered =
        then.columns.iter().zip(&now.columns).any(|(old, new)| *new != 0 && old != new);
    let columns = today.shape.columns.iter().zip(&today.details);
    let added = columns.filter(|(column, _)| column.number as usize > then.columns.len());
    // A rewrite also erases the record of what the earlier rows got.
    let has_lost_fill = added.clone().any(|(_, detail)| detail.fill == Fill::Null);
    let has_grown = now.columns.len() > then.columns.len();
    let logs_all = table.by_name && tables.publication.truncates && !today.partitioned;

    let mut worst = has_lost.then_some(Unlogged::Removal);
    for (leaf, part) in &now.parts {
        let earlier = then.parts.get(leaf);
        if earlier == Some(part) {
            continue;
        }
        let is_attached = earlier.is_none_or(|earlier| earlier.attachment != part.attachment);
        worst = worst.max((!is_attached && has_lost_fill).then_some(Unlogged::Fill));
        if logs_all && !is_altered {
            continue;
        }
        let rows = Probe::read(&mut tables.catalog, *leaf, tables.watched.horizon.unwrap_or(0))?;
        worst = worst.max(if is_attached {
            let is_logged = logged.contains_key(leaf);
            let came_empty =
                rows.all_follow_attachment && (rows.is_empty || rows.is_born_in_place || is_logged);
            let was_emptied = earlier.is_some() || (is_logged && part.file != *leaf);
            if came_empty { was_emptied.then_some(Unlogged::Removal) } else { Some(Unlogged::Rows) }
        } else if rows.has_old {
            // Only VACUUM FULL, CLUSTER and a move keep the ids of the rows' transactions.
            None
        } else if is_altered && !rows.is_empty {
            Some(Unlogged::Values)
        } else if logs_all || table.notes.truncated_by == Some(rows.file_made_by) {
            None
        } else if rows.all_follow_file {
            Some(Unlogged::Removal)
        } else {
            // Rewritten: for a new column, or on its way back from being unlogged.
            Some(if has_grown { Unlogged::Fill } else { Unlogged::Rows })
        });
    }
    Ok(worst)
}

fn make_up_for(capture: &mut Capture<'_>, oid: u32, unlogged: Unlogged) {
    let Some(schema) = capture.tables.tracked.get(&oid).map(|table| table.schema.clone()) else {
        return;
    };
    let is_kept = unlogged == Unlogged::Removal && !capture.passes_schema_changes;
    if is_kept || capture.tables.awaits_snapshot(oid) {
        return;
    }
    let (name, is_keyless, cx) = (&schema.name, schema.key().is_empty(), &mut capture.emitter.cx);
    // Without a key, a topic would take the new values for more rows.
    let is_for_sql = unlogged < Unlogged::Values || (unlogged == Unlogged::Values && is_keyless);
    if is_for_sql && !cx.has_sql_target(name) {
        return;
    }
    if !capture.tables.resnapshots {
        return capture.tables.reconcile(oid);
    }
    tracing::info!("rows of {name} changed without being logged; snapshotting it again");
    // Nor can a keyless table's snapshot spare a topic, since the log is filtered meanwhile.
    if is_for_sql && !(is_keyless && cx.message_target(name).is_some()) {
        cx.unfinished_snapshots(&capture.tables.unfinished_snapshots());
        cx.reconcile(&schema);
    } else {
        capture.tables.reconcile(oid);
    }
}
