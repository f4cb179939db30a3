//! The order of tables in a snapshot that keeps one, and the marks that Debezium gives their rows.

use std::collections::BTreeMap;
use std::time::Instant;

use rowyard_connector::Error;
use rowyard_model::{Rows, SnapshotMark};
use rowyard_route::internal::JavaRegex;

use crate::client::wire::Wire;
use crate::source::catalog::Described;
use crate::source::listed::quoted;
use crate::source::snapshot::SnapshotProgress;
use crate::source::tables::Tables;

/// Where a round's tables stand among all.
pub struct Order {
    /// The tables that have rows yet to be sent, or may have.
    pub unsent: Vec<u32>,
    first: Option<u32>,
    /// No table after it has a row.
    last: Option<u32>,
}

/// The marks for one table's rows.
#[derive(Clone, Copy)]
pub struct Marks {
    /// `None` once its first row has been sent.
    first: Option<SnapshotMark>,
    last: SnapshotMark,
}

impl Order {
    pub fn of(tables: &Tables, patterns: &[JavaRegex]) -> Self {
        let mut all: Vec<_> = tables.tracked.iter().collect();
        all.sort_by_cached_key(|(_, table)| {
            let name = format!("{}.{}", table.shape.name.schema, table.shape.name.table);
            (patterns.iter().position(|pattern| pattern.matches(&name)).unwrap_or(usize::MAX), name)
        });
        let all = all.into_iter().map(|(oid, _)| *oid);
        let is_unsent = |oid: &u32| {
            tables.snapshots.get(oid).is_some_and(|snapshot| !snapshot.is_sent())
                && !tables.unpublished.contains(oid)
        };
        Self { first: all.clone().next(), unsent: all.filter(is_unsent).collect(), last: None }
    }

    /// Looks for the last table that has a row in the view of `holder`.
    pub fn find_last(
        &mut self,
        holder: &mut Wire,
        tables: &Tables,
        described: &BTreeMap<u32, Described>,
    ) -> Result<(), Error> {
        holder.query("SAVEPOINT probe")?;
        for oid in self.unsent.iter().rev() {
            let Some(table) = tables.tracked.get(oid) else { continue };
            let today = described.get(oid);
            let only = if today.is_some_and(|today| !today.partitioned) { "ONLY " } else { "" };
            let filter = today.and_then(|today| today.filter.as_deref()).unwrap_or("true");
            let name = quoted(&today.map_or(&table.shape, |today| &today.shape).name);
            let found =
                holder.row(&format!("SELECT EXISTS (SELECT FROM {only}{name} WHERE {filter})"));
            // This frees the lock. An error is left to the table's own job.
            holder.query("ROLLBACK TO probe")?;
            if !found.is_ok_and(|[has_rows]| has_rows == "f") {
                self.last = Some(*oid);
                break;
            }
        }
        Ok(())
    }

    /// Whether table `next` may begin while `running` others are being read. Those before it are
    /// sent or being read, and before the last one all are sent. The empty ones after that follow
    /// in the same view, whatever the time.
    pub fn admits(&self, next: u32, tables: &Tables, running: usize, deadline: Instant) -> bool {
        let is_sent = |oid: &u32| tables.snapshots.get(oid).is_none_or(SnapshotProgress::is_sent);
        let behind = self.unsent.iter().take_while(|oid| **oid != next).filter(|oid| !is_sent(oid));
        let allowed = if self.last == Some(next) { 0 } else { running };
        behind.count() <= allowed
            && (Instant::now() < deadline || self.last.as_ref().is_some_and(is_sent))
    }

    pub fn marks(&self, oid: u32, has_begun: bool) -> Marks {
        use SnapshotMark::{First, FirstOfTable, Last, LastOfTable};
        let first = if self.first == Some(oid) { First } else { FirstOfTable };
        let last = if self.last == Some(oid) { Last } else { LastOfTable };
        Marks { first: Some(first).filter(|_| !has_begun), last }
    }
}

impl Marks {
    /// Marks the table's next rows, of which there is at least one.
    pub fn apply(&mut self, rows: &mut Rows, are_last: bool) {
        if let Some(first) = self.first.take() {
            rows.mark(0, first);
        }
        if are_last {
            rows.mark(rows.len().saturating_sub(1), self.last);
        }
    }
}
