//! Copies tables while the log streams, with no lock but a reader's and no write.
//!
//! Copying goes in rounds. A round takes one MVCC snapshot, streams the log up to the first
//! transaction that the snapshot cannot see, and then reads rows in key order for a few seconds.
//! So each stretch of a table's keys (a segment) is read at one known point. A logged change is
//! delivered only if its key's segment is copied and did not already hold it. No key goes
//! backwards, and the first that is heard of a key is its row.
//!
//! A copy's position names its segments, so it resumes after its last key. A sink that stores no
//! position may by then hold rows from beyond that key; deletes of such keys are let through, so
//! that none of those rows lingers.

mod job;
mod keys;
mod read;
mod round;
mod snapshot;

use std::collections::BTreeSet;

use rowyard_engine::{Fault, now_millis};
use rowyard_event::{Position, Progress};
use serde::{Deserialize, Serialize};

pub use self::keys::{Key, KeyOrder, key_part};
pub use self::read::{Selection, read_chunk};
pub use self::round::Copier;
pub use self::snapshot::Snapshot;
use super::position::Lsn;
use super::wire::Wire;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CopyKind {
    /// No target has rows of the table.
    First,
    /// Targets have rows that cannot be trusted.
    Again,
    /// Some targets go on with the rows that they have, so the log is not filtered.
    Backfill,
}

/// What the state keeps of a copy, besides its position.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CopyPlan {
    pub lane: String,
    pub kind: CopyKind,
    /// Targets were told that it starts. Unless rows can simply be sent again, this is stored
    /// before the first one is.
    pub announced: bool,
    pub estimated_rows: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Segment {
    /// Its last key; `None` at the end of the table.
    last: Option<Key>,
    /// What it was read under, until the log has passed all that this could see.
    snapshot: Option<Snapshot>,
}

/// How far a copy has come.
#[derive(Clone, Debug, Default)]
struct Copied {
    segments: Vec<Segment>,
    rows: u64,
}

impl Copied {
    fn parse(position: Option<&Position>) -> Result<Self, Fault> {
        let parse = |position: &Position| {
            Ok(Self { segments: super::parse_state(&position.token)?, rows: position.rows })
        };
        position.map_or(Ok(Self::default()), parse)
    }

    fn is_whole(&self) -> bool {
        self.segments.last().is_some_and(|segment| segment.last.is_none())
    }

    fn last_key(&self) -> Option<Key> {
        self.segments.last()?.last.clone()
    }

    fn rank(&self) -> (u64, bool) {
        (self.rows, self.is_whole())
    }
}

/// What becomes of a logged change to a table that is being copied.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Deliver,
    /// The copy has it, or will.
    Drop,
    /// The copy will have it, but a sink may hold an older row that only a delete can remove.
    DeleteOnly,
}

pub struct Copying {
    pub plan: CopyPlan,
    /// The furthest that any sink is known to have got.
    copied: Copied,
    /// Where a sink that is behind that stands. It gets the rows in between once more.
    laggard: Option<Copied>,
    /// A sink may have got further still.
    in_doubt: bool,
    /// Transactions that may have written to the table before it was published. `None` until known.
    early_writers: Option<BTreeSet<String>>,
    order: Option<KeyOrder>,
}

impl Copying {
    pub fn new(oid: u32, kind: CopyKind) -> Self {
        let plan = CopyPlan {
            lane: format!("copy/{oid}/{}", now_millis()),
            kind,
            announced: false,
            estimated_rows: 0,
        };
        Self {
            plan,
            copied: Copied::default(),
            laggard: None,
            in_doubt: false,
            early_writers: None,
            order: None,
        }
    }

    /// `held` has the positions of the sinks that store one, which is all of them if `all_held`.
    pub fn resume(
        plan: CopyPlan,
        stored: &Progress,
        held: &[Progress],
        all_held: bool,
    ) -> Result<Self, Fault> {
        let checkpoint = Copied::parse(stored.get(&plan.lane))?;
        let mut known = if all_held { Vec::new() } else { vec![checkpoint.clone()] };
        for sink in held {
            let own = Copied::parse(sink.get(&plan.lane))?;
            known.push(if own.rank() > checkpoint.rank() { own } else { checkpoint.clone() });
        }
        let copied = known.iter().max_by_key(|copied| copied.rank()).cloned().unwrap_or(checkpoint);
        let laggard =
            known.into_iter().min_by_key(Copied::rank).filter(|least| least.rank() < copied.rank());
        Ok(Self { in_doubt: !all_held, plan, copied, laggard, early_writers: None, order: None })
    }

    /// Nothing of it has been sent, nor any of the table's changes since it was planned.
    pub fn is_untouched(&self) -> bool {
        !self.plan.announced
            && !self.in_doubt
            && self.copied.segments.is_empty()
            && self.plan.kind != CopyKind::Backfill
    }

    /// Every sink has been sent every row.
    pub fn is_sent(&self) -> bool {
        self.copied.is_whole() && self.laggard.is_none()
    }

    /// Forgets the snapshots that the log has passed, and says whether the copy is over.
    pub fn prune(&mut self, passed: Lsn) -> bool {
        let segments = &mut self.copied.segments;
        for segment in segments.iter_mut() {
            segment.snapshot.take_if(|snapshot| snapshot.is_passed(passed));
        }
        let plain = segments.iter().take_while(|segment| segment.snapshot.is_none()).count();
        segments.drain(..plain.saturating_sub(1));
        self.is_sent() && self.copied.segments.iter().all(|segment| segment.snapshot.is_none())
    }

    /// Whether a snapshot that rows were read under could see this transaction.
    pub fn has_seen(&self, xid: u32, commit: Lsn) -> bool {
        self.copied
            .segments
            .iter()
            .filter_map(|segment| segment.snapshot.as_ref())
            .any(|snapshot| snapshot.sees(xid, commit))
    }

    /// Whether [`judge`](Self::judge) needs [`set_order`](Self::set_order) first.
    pub fn lacks_order(&self) -> bool {
        self.order.is_none() && self.copied.segments.iter().any(|segment| segment.last.is_some())
    }

    pub fn set_order(&mut self, order: KeyOrder) {
        self.order = Some(order);
    }

    /// `key` is empty for a table without one.
    pub fn judge(
        &self,
        key: &Key,
        xid: u32,
        commit: Lsn,
        catalog: &mut Wire,
    ) -> Result<Verdict, Fault> {
        if self.plan.kind == CopyKind::Backfill && !key.is_empty() {
            return Ok(Verdict::Deliver);
        }
        for Segment { last, snapshot } in &self.copied.segments {
            let is_within = match (last, &self.order) {
                (Some(last), Some(order)) => order.is_at_most(key, last, catalog)?,
                _ => true,
            };
            if is_within {
                let is_seen = snapshot.as_ref().is_some_and(|snapshot| snapshot.sees(xid, commit));
                return Ok(if is_seen { Verdict::Drop } else { Verdict::Deliver });
            }
        }
        Ok(if self.in_doubt && !key.is_empty() { Verdict::DeleteOnly } else { Verdict::Drop })
    }

    /// Records `rows` more rows, up to the key `last` or the end of the table.
    fn extend(&mut self, last: Option<Key>, rows: u64, snapshot: &Snapshot) {
        // In doubt, a change that the snapshot saw may be the delete that a sink still needs.
        let snapshot = (!self.in_doubt).then(|| snapshot.clone());
        let segments = &mut self.copied.segments;
        segments.pop_if(|segment| segment.snapshot == snapshot);
        segments.push(Segment { last, snapshot });
        self.copied.rows += rows;
    }

    fn progress(&self) -> Progress {
        let token = serde_json::to_string(&self.copied.segments).unwrap_or_default();
        [(self.plan.lane.clone(), Position { token, rows: self.copied.rows })].into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn copied_to(key: &str, rows: u64, plan: &CopyPlan) -> Progress {
        let mut copy = Copying { plan: plan.clone(), ..Copying::new(1, CopyKind::First) };
        copy.extend(Some(vec![key.to_owned()]), rows, &Snapshot::default());
        copy.progress()
    }

    #[test]
    fn a_copy_resumes_where_its_sinks_stand() {
        let plan = CopyPlan { announced: true, ..Copying::new(1, CopyKind::First).plan };
        let (stored, ahead) = (copied_to("10", 10, &plan), copied_to("30", 30, &plan));

        let exact =
            Copying::resume(plan.clone(), &stored, std::slice::from_ref(&ahead), true).unwrap();
        assert_eq!(
            (exact.copied.rows, exact.laggard.is_some(), exact.in_doubt),
            (30, false, false)
        );

        let mixed = Copying::resume(plan, &stored, &[ahead], false).unwrap();
        assert_eq!(
            (mixed.copied.rows, mixed.laggard.unwrap().rows, mixed.in_doubt),
            (30, 10, true)
        );
    }
}
