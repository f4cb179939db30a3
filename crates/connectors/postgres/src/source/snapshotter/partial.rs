//! Partial snapshots: backfills with one more condition, whose plans are never stored.

use std::cell::Cell;
use std::collections::BTreeMap;

use rowyard_connector::Error;
use rowyard_model::{DataType, TableName, TableSchema, write_hex};

use crate::client::{identifier, literal};
use crate::source::capture::Capture;
use crate::source::snapshot::{SnapshotKind, SnapshotProgress};

/// Plans those that can begin, and says whether any must wait.
pub fn take_partials(capture: &mut Capture<'_>) -> bool {
    let (tables, cx, must_wait) = (&mut capture.tables, &mut capture.emitter.cx, Cell::new(false));
    let oids = std::cell::LazyCell::new(|| {
        let named = tables.tracked.iter().map(|(oid, table)| (table.shape.name.clone(), *oid));
        named.collect::<BTreeMap<TableName, u32>>()
    });
    let taken = cx.take_partials(&|name| {
        let is_busy = (oids.get(name).and_then(|oid| tables.snapshots.get(oid)))
            .is_some_and(SnapshotProgress::is_needed);
        must_wait.set(must_wait.get() || is_busy);
        is_busy
    });
    let taken: Vec<_> = taken.into_iter().map(|it| (oids.get(&it.0).copied(), it)).collect();
    drop(oids);
    for (oid, (name, condition)) in taken {
        let is_keyed = |oid: &u32| tables.tracked.get(oid).is_some_and(|t| !t.shape.key.is_empty());
        let Some(oid) = oid.filter(is_keyed) else {
            let cause = Error::fatal("the source does not capture the table, or it has no key");
            cx.abandon_partial(&name, cause);
            continue;
        };
        tables.plan_snapshot(oid, SnapshotKind::Backfill);
        tables.snapshots.entry(oid).and_modify(|snapshot| {
            // Targets are not told that it starts.
            (snapshot.plan.only, snapshot.plan.announced) = (Some(condition), true);
        });
    }
    must_wait.get()
}

impl SnapshotProgress {
    /// Whether it has rows or its end to send, or the log is still to be filtered by it.
    fn is_needed(&self) -> bool {
        !self.closed || self.plan.kind.filters_log()
    }
}

/// The condition for just these keys.
pub fn among(schema: &TableSchema, keys: &[Vec<Vec<u8>>]) -> String {
    let columns: Vec<_> = schema.key().iter().filter_map(|at| schema.columns.get(*at)).collect();
    let row = |key: &Vec<Vec<u8>>| {
        let values = columns.iter().zip(key).map(|(column, value)| match column.data_type {
            DataType::Blob => {
                let mut digits = Vec::new();
                write_hex(value, &mut digits);
                format!("decode('{}', 'hex')", String::from_utf8_lossy(&digits))
            }
            _ => literal(&String::from_utf8_lossy(value)),
        });
        format!("({})", values.collect::<Vec<_>>().join(", "))
    };
    let names: Vec<_> = columns.iter().map(|column| identifier(&column.name)).collect();
    format!("({}) IN ({})", names.join(", "), keys.iter().map(row).collect::<Vec<_>>().join(", "))
}
