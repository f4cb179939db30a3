//! How much of a source's snapshots has been delivered. A source can only say what it has read, so
//! each of its reports is held back until every sink has committed the batches before it.

use std::collections::VecDeque;

use serde::Serialize;

#[derive(Clone, Debug, Default)]
pub struct SnapshotProgress {
    delivered: Option<SnapshotStatus>,
    /// Reports, each with the number of the last batch before it.
    held: VecDeque<(u64, SnapshotStatus)>,
}

impl SnapshotProgress {
    pub(crate) fn note_read(&mut self, last_batch: u64, read: SnapshotStatus) {
        if self.held.back().map(|(_, report)| *report).or(self.delivered) != Some(read) {
            self.held.push_back((last_batch, read));
        }
    }

    pub(crate) fn note_durable(&mut self, last_batch: u64) {
        let durable = self.held.partition_point(|(batch, _)| *batch <= last_batch);
        let newest = self.held.drain(..durable).next_back();
        self.delivered = newest.map(|(_, report)| report).or(self.delivered);
    }

    /// The tables and rows that are done with, out of the best totals known so far.
    pub fn delivered(&self) -> Option<SnapshotStatus> {
        // What follows a complete report counts another snapshot, from zero.
        let complete = self.held.iter().find(|(_, report)| report.is_complete());
        let Some((_, totals)) = complete.or(self.held.back()) else { return self.delivered };
        let so_far = self.delivered.filter(|report| !report.is_complete()).unwrap_or_default();
        Some(SnapshotStatus {
            tables_done: so_far.tables_done,
            rows_done: so_far.rows_done,
            ..*totals
        })
    }
}

#[derive(Clone, Copy, Debug, Default, Eq, PartialEq, Serialize)]
pub struct SnapshotStatus {
    pub tables_done: u64,
    pub tables: u64,
    pub rows_done: u64,
    /// An estimate.
    pub rows: u64,
}

impl SnapshotStatus {
    pub fn is_complete(&self) -> bool {
        self.tables_done >= self.tables
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report(tables_done: u64, rows_done: u64, rows: u64) -> SnapshotStatus {
        SnapshotStatus { tables_done, tables: 1, rows_done, rows }
    }

    #[test]
    fn a_report_counts_once_its_batches_are_durable() {
        let mut progress = SnapshotProgress::default();
        assert_eq!(progress.delivered(), None);
        progress.note_read(1, report(0, 60, 90));
        progress.note_read(2, report(1, 100, 100));
        progress.note_read(3, report(0, 5, 7));
        let after = |batch| {
            progress.note_durable(batch);
            progress.delivered().unwrap()
        };
        let expected = [report(0, 0, 100), report(0, 60, 100), report(0, 0, 7), report(0, 5, 7)];
        assert_eq!([0, 1, 2, 3].map(after), expected);
    }

    #[test]
    fn a_repeated_last_report_begins_no_new_snapshot() {
        let mut progress = SnapshotProgress::default();
        progress.note_read(1, report(1, 9, 9));
        progress.note_durable(1);
        progress.note_read(2, report(1, 9, 9));
        assert_eq!(progress.delivered(), Some(report(1, 9, 9)));
    }
}
