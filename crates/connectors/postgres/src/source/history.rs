//! Whether the server's log is still the one that was read.
//!
//! After a failover or a restore the same positions can hold other transactions. A promotion shows
//! in the timelines. A restore of the files does not, but it also takes the slot back. So whenever
//! the slot is behind the checkpoint, the stream starts at the last transaction that was read: that
//! must come again, and no other before the checkpoint. Until then nothing is confirmed.

use rowyard_connector::{Error, Resume, StateChange};
use serde::{Deserialize, Serialize};

use super::pgoutput::Commit;
use super::position::Lsn;
use crate::client::wire::Wire;

const TRAIL_KEY: &str = "trail";

pub const START_AFRESH: &str = "if the URL is right, run `rowyard take-over` with this config and state, and start again: the tables are then snapshotted, and SQL targets made equal to this server";

/// A database, and the branch of its cluster's log. The first releases stored only `system`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Incarnation {
    /// The cluster's identifier, which its physical replicas share.
    system: String,
    database: Option<u32>,
    timeline: Option<u32>,
    /// The earlier timelines, each with the position at which it was left.
    ancestors: Vec<(u32, Lsn)>,
}

impl Incarnation {
    pub fn read(replication: &mut Wire, catalog: &mut Wire) -> Result<Self, Error> {
        let [system, timeline] = replication.row("IDENTIFY_SYSTEM")?;
        let [database] =
            catalog.row("SELECT oid FROM pg_database WHERE datname = current_database()")?;
        let [_, history] = match replication.row(&format!("TIMELINE_HISTORY {timeline}")) {
            // The first timeline has no such file.
            Err(error) if error.code == "58P01" => Default::default(),
            answer => answer?,
        };
        let ancestor = |line: &str| {
            let mut fields = line.split_whitespace();
            Some((fields.next()?.parse().ok()?, fields.next()?.parse().ok()?))
        };
        Ok(Self {
            system,
            database: database.parse().ok(),
            timeline: timeline.parse().ok(),
            ancestors: history.lines().filter_map(ancestor).collect(),
        })
    }

    /// Whether OIDs mean the same in both.
    pub fn has_database_of(&self, earlier: &Self) -> bool {
        self.system == earlier.system
            && earlier.database.is_none_or(|oid| self.database == Some(oid))
    }

    /// Refuses a server that does not share the log of `earlier` up to `delivered`.
    pub fn check_follows(&self, earlier: &Self, delivered: Lsn) -> Result<(), Error> {
        let cause = match (earlier.timeline, self.timeline) {
            _ if !self.has_database_of(earlier) => {
                "this is not the server and database that the state was made with".to_owned()
            }
            (Some(then), Some(now)) => {
                let since = self.ancestors.strip_prefix(earlier.ancestors.as_slice());
                match since.map(<[_]>::first) {
                    _ if then == now && self.ancestors.is_empty() => return Ok(()),
                    Some(None) if then == now => return Ok(()),
                    Some(Some((left, at))) if *left == then && *at >= delivered => return Ok(()),
                    Some(Some((left, at))) if *left == then => format!(
                        "the server left timeline {then} at {at}, in a failover or a restore, and lacks changes that were delivered up to {delivered}"
                    ),
                    _ => format!(
                        "the server's timeline {now} does not descend from the timeline {then} that was read"
                    ),
                }
            }
            _ => return Ok(()),
        };
        Err(Error::fatal(cause).remedy(START_AFRESH))
    }
}

/// What was read last, as of the log position.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LastRead {
    /// Where reading began.
    origin: Lsn,
    pub last: Option<Commit>,
    /// Snapshots have read the tables as they were at this position.
    pub snapshots_until: Lsn,
    /// Where the last commit ended, if Debezium's messages are to say so.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub previous_commit: Option<Lsn>,
    /// What a connector that was taken over has sent of a transaction that is yet to end.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub taken_over: Option<Delivered>,
}

impl LastRead {
    pub fn at(origin: Lsn) -> Self {
        Self { origin, ..Self::default() }
    }

    pub fn stored(resume: &Resume, position: Lsn) -> Result<Self, Error> {
        resume.state.get(TRAIL_KEY).map_or(Ok(Self::at(position)), |text| super::parse_state(text))
    }

    pub fn entry(&self) -> StateChange {
        (TRAIL_KEY.to_owned(), serde_json::to_string(self).ok())
    }

    /// A log that is the same up to here has everything that was delivered.
    pub fn delivered(&self) -> Lsn {
        self.snapshots_until.max(self.last.map_or(self.origin, |last| Lsn(last.lsn.0 + 1)))
    }

    /// Where to start the stream, for a slot at `confirmed` and a checkpoint at `stored`.
    pub fn retrace(&self, confirmed: Lsn, stored: Lsn) -> (Lsn, Option<HistoryCheck>) {
        let from = confirmed.max(self.last.map_or(self.origin, |last| last.lsn)).min(stored);
        let expected = self.last.filter(|last| last.lsn == from);
        (from, (from < stored || expected.is_some()).then_some(HistoryCheck { expected, stored }))
    }
}

/// Checks the stream up to the checkpoint. Each step says whether the check is over.
pub struct HistoryCheck {
    expected: Option<Commit>,
    stored: Lsn,
}

impl HistoryCheck {
    pub fn begin(&mut self, commit: Commit) -> Result<bool, Error> {
        match self.expected.take().map_or(commit.lsn >= self.stored, |last| last == commit) {
            true => Ok(commit.lsn >= self.stored),
            false => Err(self.diverged()),
        }
    }

    /// Every commit before `end` has been sent.
    pub fn pass(&self, end: Lsn) -> Result<bool, Error> {
        match self.expected {
            Some(last) if end > last.lsn => Err(self.diverged()),
            expected => Ok(expected.is_none() && end >= self.stored),
        }
    }

    fn diverged(&self) -> Error {
        Error::fatal(
            "the server's log has other transactions than those that were delivered, as after a restore or a failover",
        )
        .at(self.stored)
        .remedy(START_AFRESH)
    }
}

/// The part of one transaction that the connector has sent.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Delivered {
    pub xid: u32,
    /// The LSN of its last event.
    pub last: Lsn,
    /// Its messages may be keyed by other columns than their tables.
    pub has_own_keys: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_promoted_server_is_followed_only_if_it_had_everything() {
        let on = |timeline, ancestors: &[(u32, u64)]| Incarnation {
            timeline: Some(timeline),
            ancestors: ancestors.iter().map(|(left, at)| (*left, Lsn(*at))).collect(),
            ..Incarnation::default()
        };
        let follows = |now: Incarnation| now.check_follows(&on(2, &[(1, 10)]), Lsn(50)).is_ok();
        assert!(follows(on(2, &[(1, 10)])) && follows(on(4, &[(1, 10), (2, 50), (3, 60)])));
        assert!(!follows(on(3, &[(1, 10), (2, 49)])));
        assert!(!follows(on(2, &[(1, 9)])) && !follows(on(3, &[(1, 10)])) && !follows(on(1, &[])));
    }

    #[test]
    fn only_the_last_transaction_may_come_before_the_checkpoint() {
        let commit = |lsn, xid| Commit { lsn: Lsn(lsn), xid, time_ms: 0 };
        let last_read = LastRead { last: Some(commit(20, 7)), ..LastRead::default() };
        let retrace = || last_read.retrace(Lsn(10), Lsn(30)).1.unwrap();
        assert!(last_read.retrace(Lsn(30), Lsn(30)).1.is_none());
        assert!(retrace().begin(commit(20, 8)).is_err() && retrace().pass(Lsn(21)).is_err());
        let mut same = retrace();
        assert!(!same.pass(Lsn(20)).unwrap() && !same.begin(commit(20, 7)).unwrap());
        assert!(same.pass(Lsn(30)).unwrap() && same.begin(commit(25, 9)).is_err());
    }
}
