//! What each sink gets of a logged change to a table that is being snapshotted.

use rowyard_connector::Error;
use rowyard_model::{Operation, Recipient};

use super::extent::{AtMost, Extent, KeyStatus};
use super::{Key, SnapshotProgress};
use crate::source::position::Lsn;

/// Both keys are empty for a table without one.
pub struct Logged {
    pub operation: Operation,
    pub old_key: Key,
    pub new_key: Key,
    /// Its transaction's id and commit.
    pub transaction: (u32, Lsn),
}

impl SnapshotProgress {
    /// What is left of the change for each recipient.
    pub fn judge(
        &self,
        change: &Logged,
        at_most: AtMost<'_>,
    ) -> Result<Vec<(Recipient, Option<Operation>)>, Error> {
        let (recipients, is_keyed) =
            (Recipient::all(self.sinks.storing), !change.old_key.is_empty());
        if !self.plan.kind.filters_log() && is_keyed {
            return Ok(recipients.map(|to| (to, Some(change.operation))).collect());
        }
        if !is_keyed && self.has_begun() && !self.is_sent() {
            // It was cut short and will start over. Until then a sink may lack any row.
            return Ok(recipients.map(|to| (to, None)).collect());
        }
        let common = change.standings(&self.sinks.common, at_most)?;
        let judge = |to: Recipient| {
            let own = self.sinks.apart.iter().find(|own| own.sink == to);
            let standings = own.map_or(Ok(common), |own| change.standings(&own.extent, at_most))?;
            let in_doubt = self.in_doubt && is_keyed && to == Recipient::Others;
            Ok((to, change.remainder(standings, in_doubt)))
        };
        recipients.map(judge).collect()
    }
}

impl Logged {
    fn moves(&self) -> bool {
        self.old_key != self.new_key
    }

    fn standings(&self, extent: &Extent, at_most: AtMost<'_>) -> Result<[KeyStatus; 2], Error> {
        let old = extent.key_status(&self.old_key, self.transaction, at_most)?;
        match self.moves() {
            true => Ok([old, extent.key_status(&self.new_key, self.transaction, at_most)?]),
            false => Ok([old, old]),
        }
    }

    /// A sink `in_doubt` may hold an older row of any key, which only a delete can remove. It needs
    /// that delete even if the snapshot saw it, and then also the changes that followed.
    fn remainder(&self, [old, new]: [KeyStatus; 2], in_doubt: bool) -> Option<Operation> {
        let is_due = |key| key == KeyStatus::News || (in_doubt && key == KeyStatus::Included);
        let vacates = self.moves() || self.operation == Operation::Delete;
        let removes = self.operation.has_before() && (is_due(old) || (in_doubt && vacates));
        match (removes, self.operation.has_after() && is_due(new)) {
            (true, true) => Some(Operation::Update),
            (true, false) => Some(Operation::Delete),
            (false, true) => Some(Operation::Insert),
            (false, false) => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use rowyard_model::Progress;

    use super::super::{MvccSnapshot, SnapshotKind};
    use super::*;

    #[test]
    fn each_sink_hears_only_of_the_rows_that_it_has() {
        use Operation::{Delete, Insert, Update};
        let plan = SnapshotProgress::new(1, SnapshotKind::First).plan;
        let key = |text: &str| vec![text.to_owned()];
        let at = |last: &str| {
            let mut extent = Extent::default();
            extent.extend(Some(key(last)), 1, &MvccSnapshot::default());
            Progress::from([(plan.source_partition.clone(), extent.position())])
        };
        let at_most: AtMost<'_> = &mut |key, limit| Ok(key <= limit);
        let held = [at("t"), at("m")];
        let snapshot =
            SnapshotProgress::resume(plan.clone(), &at("c"), (&held, false), at_most).unwrap();
        let mut judge = |operation, old, new| {
            let (old_key, new_key) = (key(old), key(new));
            let change = Logged { operation, old_key, new_key, transaction: (7, Lsn(9)) };
            Vec::from_iter(
                snapshot.judge(&change, at_most).unwrap().into_iter().map(|(_, due)| due),
            )
        };
        assert_eq!(judge(Update, "a", "a"), [Some(Update); 3]);
        assert_eq!(judge(Update, "p", "p"), [Some(Update), None, None]);
        assert_eq!(judge(Delete, "z", "z"), [None, None, Some(Delete)]);
        assert_eq!(judge(Update, "p", "f"), [Some(Update), Some(Insert), Some(Delete)]);
    }

    #[test]
    fn a_table_without_a_key_gets_changes_only_once_its_snapshot_is_whole() {
        let (mut begun, mvcc) =
            (SnapshotProgress::new(1, SnapshotKind::First), MvccSnapshot::default());
        let cut_short = begun.add_changes(1, &mvcc);
        begun.sinks.reach_limit(&mvcc);
        let whole = begun.sinks.progress(&begun.plan.source_partition).0;
        let (operation, transaction) = (Operation::Delete, (7, Lsn(9)));
        let change = Logged { operation, old_key: Key::new(), new_key: Key::new(), transaction };
        let at_most: AtMost<'_> = &mut |_, _| Ok(true);
        for (held, due) in [(cut_short, None), (whole, Some(operation))] {
            let (plan, held) = (begun.plan.clone(), [held]);
            let resumed =
                SnapshotProgress::resume(plan, &Progress::new(), (&held, true), at_most).unwrap();
            assert!(resumed.has_begun());
            assert!(resumed.judge(&change, at_most).unwrap().iter().all(|(_, own)| *own == due));
        }
    }
}
