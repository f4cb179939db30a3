//! How far each table's snapshot has come, and what that means for a logged change. `snapshotter`
//! reads the rows while the log streams, with no lock but a reader's and no write.
//!
//! It goes in rounds. A round takes one view (an MVCC snapshot), streams the log up to the first
//! transaction that the view cannot see, and then reads rows in key order for a few seconds.
//! So each stretch of a table's keys (a segment) is read at one known point. A logged change is
//! delivered only if its key's segment is snapshotted and did not already hold it. No key goes
//! backwards, and the first that is heard of a key is its row.
//!
//! A table without a key is one segment, however long it takes. Once nothing else is being read,
//! the log goes on beside it, and its own changes follow its rows (`capture/held.rs`).
//!
//! A snapshot's position names its segments, so it resumes after its last key, and each sink that
//! stores one is judged by its own. A sink that stores none may hold rows from beyond the
//! checkpoint's key; it alone gets the deletes of such keys, so that none of those rows lingers.

mod extent;
mod gate;
mod keys;
mod mvcc;
mod sinks;

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering};

use rowyard_connector::{Error, now_millis};
use rowyard_model::Progress;
use serde::{Deserialize, Serialize};

use self::extent::{AtMost, Extent};
pub use self::gate::Logged;
pub use self::keys::{Key, KeyOrder, key_part};
pub use self::mvcc::MvccSnapshot;
use self::sinks::Sinks;
use super::position::Lsn;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum SnapshotKind {
    /// No target has rows of the table.
    First,
    /// Targets may have rows of an earlier table of its name.
    Replacement,
    /// Targets have rows that cannot be trusted.
    Again,
    /// Every target lacks changes that the log did not show. The log is not filtered.
    Reconcile,
    /// Some targets go on with the rows that they have, so the log is not filtered.
    Backfill,
}

impl SnapshotKind {
    pub fn filters_log(self) -> bool {
        !matches!(self, Self::Reconcile | Self::Backfill)
    }
}

/// What the state keeps of a snapshot, besides its position.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SnapshotPlan {
    #[serde(rename = "lane")]
    pub source_partition: String,
    pub kind: SnapshotKind,
    /// Targets were told that it starts. Unless rows can simply be sent again, this is stored
    /// before the first one is.
    pub announced: bool,
    pub estimated_rows: u64,
    /// The condition of a partial snapshot, which is stored as no snapshot.
    #[serde(skip)]
    pub only: Option<String>,
}

impl SnapshotPlan {
    /// Whether `progress` covers every row.
    pub fn is_sent_by(&self, progress: &Progress) -> Result<bool, Error> {
        Ok(Extent::parse(progress.get(&self.source_partition))?.is_whole())
    }
}

pub struct SnapshotProgress {
    pub plan: SnapshotPlan,
    pub sinks: Sinks,
    /// A sink that stores no position may have got further than the checkpoint.
    pub in_doubt: bool,
    /// Transactions that may have written to the table before it was published, or whose commit an
    /// earlier run streamed while they were still invisible. `None` until known.
    pub early_writers: Option<BTreeSet<String>>,
    pub order: Option<KeyOrder>,
    /// This run has told the targets that it is over.
    pub closed: bool,
}

impl SnapshotProgress {
    pub fn new(oid: u32, kind: SnapshotKind) -> Self {
        // Two plans of one millisecond must not share a source partition, which the second retires.
        static LAST: AtomicU64 = AtomicU64::new(0);
        LAST.fetch_max(now_millis(), Ordering::Relaxed);
        let plan = SnapshotPlan {
            source_partition: format!("copy/{oid}/{}", LAST.fetch_add(1, Ordering::Relaxed)),
            kind,
            announced: false,
            estimated_rows: 0,
            only: None,
        };
        Self::at(plan, Sinks::default(), false)
    }

    fn at(plan: SnapshotPlan, sinks: Sinks, in_doubt: bool) -> Self {
        Self { plan, sinks, in_doubt, early_writers: None, order: None, closed: false }
    }

    /// `held` has the positions of the sinks that store one, which is all of them if `all_held`.
    pub fn resume(
        plan: SnapshotPlan,
        stored: &Progress,
        (held, all_held): (&[Progress], bool),
        at_most: AtMost<'_>,
    ) -> Result<Self, Error> {
        let sinks = Sinks::resume(&plan.source_partition, stored, (held, all_held), at_most)?;
        Ok(Self::at(plan, sinks, !all_held))
    }

    /// Nothing of it has been sent, nor any of the table's changes since it was planned.
    pub fn is_untouched(&self) -> bool {
        !self.plan.announced
            && !self.in_doubt
            && self.sinks.all().all(Extent::is_empty)
            && self.plan.kind.filters_log()
    }

    /// It is for every target, and has not begun.
    pub fn is_waiting(&self) -> bool {
        // Only a first snapshot sends rows before its start is stored.
        self.is_untouched()
            || (!self.plan.announced
                && !matches!(self.plan.kind, SnapshotKind::First | SnapshotKind::Backfill))
    }

    /// Some sink has rows of it, or may have.
    pub fn has_begun(&self) -> bool {
        self.sinks.all().any(|extent| extent.rows > 0) || (self.plan.announced && self.in_doubt)
    }

    /// Every sink has been sent every row.
    pub fn is_sent(&self) -> bool {
        self.sinks.common.is_whole()
    }

    /// Whether the targets are incomplete without it. The log goes on beside a partial one.
    pub fn is_owed(&self) -> bool {
        !self.is_sent() && self.plan.only.is_none()
    }

    /// How many rows every sink has been sent.
    pub fn rows(&self) -> u64 {
        self.sinks.common.rows
    }

    /// Counts the held changes of a table without a key as rows, so that a sink which has only
    /// those shows that it has begun. No sink stands apart. Returns the progress.
    pub fn add_changes(&mut self, count: u64, mvcc: &MvccSnapshot) -> Progress {
        self.sinks.extend(Some(&Key::new()), count, mvcc);
        self.sinks.progress(&self.plan.source_partition).0
    }

    /// Forgets the views that the log has passed, and says whether the snapshot is over.
    pub fn prune(&mut self, passed: Lsn) -> bool {
        self.sinks.prune(passed);
        self.is_sent() && self.sinks.all().flat_map(Extent::snapshots).next().is_none()
    }

    /// Whether a view that rows were read under could see this transaction.
    pub fn has_seen(&self, xid: u32, commit: Lsn) -> bool {
        self.sinks.all().flat_map(Extent::snapshots).any(|mvcc| mvcc.sees(xid, commit))
    }

    /// Whether [`judge`](Self::judge) would compare keys before their order is known.
    pub fn lacks_order(&self) -> bool {
        self.order.is_none() && self.sinks.all().any(Extent::has_bounds)
    }
}
