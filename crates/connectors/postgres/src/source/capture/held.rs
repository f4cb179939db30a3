//! Holds back the changes to a table without a key while it is read, so that the log can go on.
//!
//! Its rows are those of one view. The changes that the view cannot see are kept in order, and
//! follow the last row as part of the snapshot: under its source partition, and before its position
//! says that it is whole. The log's position is stored before that too. So a snapshot that is whole
//! has each change up to the checkpoint once, and one that is not starts over after a crash, as it
//! must anyway, under a view that sees what was held.
//!
//! The reader's lock lasts as long as the holding, so no later TRUNCATE comes between. Each change
//! keeps the description that it came under, so schema changes stay in their place among them.

use rowyard_connector::Error;
use rowyard_model::{BATCH_BYTES, Batch, Events, LogDetails, Rows, SourceInfo};

use super::relations::undescribed;
use super::spool::{Spool, Stand};
use super::{Capture, Transaction};
use crate::source::images;
use crate::source::pgoutput::{Change, Relation};
use crate::source::snapshot::MvccSnapshot;

pub struct Held {
    /// That of the snapshot.
    source_partition: String,
    mvcc: MvccSnapshot,
    descriptions: Vec<Relation>,
    changes: Spool,
}

impl Capture<'_> {
    /// Why the table's changes cannot be held, or no more of them.
    pub fn obstacle_to_holding(&self, oid: u32) -> Option<String> {
        if let Some(held) = self.held.get(&oid) {
            return held.changes.is_full().then(|| "too many of its changes are held".to_owned());
        }
        let table = self.tables.tracked.get(&oid);
        let topic = table.and_then(|table| self.emitter.cx.message_target(&table.shape.name));
        if let Some(topic) = topic {
            // Any error in the log, even a retryable one of another table, would end the snapshot.
            Some(format!("its snapshot could not start over in {topic}"))
        } else if self.checks_text {
            // A change that is not text can be skipped only at its place in the log.
            Some("the database's encoding is SQL_ASCII".to_owned())
        } else if self.emitter.cx.counts_transactions() {
            Some("a sink counts the events of each transaction".to_owned())
        } else {
            let error = tempfile::tempfile().err()?;
            Some(format!("no file for its changes can be made under TMPDIR: {error}"))
        }
    }

    /// Holds the table's changes from now on. The log has brought none that `mvcc` cannot see,
    /// unless they are being held already.
    pub fn start_holding(&mut self, oid: u32, source_partition: &str, mvcc: &MvccSnapshot) {
        self.held.entry(oid).or_insert_with(|| Held {
            source_partition: source_partition.to_owned(),
            mvcc: mvcc.clone(),
            descriptions: Vec::new(),
            changes: Spool::default(),
        });
    }

    /// A snapshot that is planned in place of the one being read needs nothing held.
    #[inline]
    pub(super) fn holds(&self, oid: u32) -> bool {
        self.held.get(&oid).is_some_and(|held| self.tables.is_planned(oid, &held.source_partition))
    }

    pub(super) fn hold(&mut self, change: &Change<'_>, open: Transaction) -> Result<(), Error> {
        let details = self.details(open, self.place.lsn);
        let relation = &self.relations.get(&change.oid).ok_or_else(undescribed)?.relation;
        let Some(held) = self.held.get_mut(&change.oid) else { return Ok(()) };
        if held.mvcc.sees(open.xid, open.commit) {
            return Ok(());
        }
        if held.descriptions.last() != Some(relation) {
            held.descriptions.push(relation.clone());
        }
        let stand = Stand {
            description: held.descriptions.len() as u64 - 1,
            commit: open.commit.0,
            ordinal: open.events,
            commit_ts: self.commit_ts,
            details,
        };
        held.changes.push(&stand, change)
    }

    /// Sends what was held, after the table's last row. The log is between transactions.
    pub fn replay(&mut self, oid: u32) -> Result<(), Error> {
        let Some(held) = self.held.remove(&oid) else { return Ok(()) };
        let latest = self.relations.get(&oid).map(|known| known.relation.clone());
        self.send_held(oid, held)?;
        if let Some(latest) = latest {
            self.know(latest);
        }
        // From an earlier checkpoint, the log would bring the same changes again.
        self.store_now()
    }

    fn send_held(&mut self, oid: u32, held: Held) -> Result<(), Error> {
        let Held { source_partition, mvcc, descriptions, changes } = held;
        let mut changes = changes.rewind()?;
        let (mut rows, mut in_force, mut schema) = (Rows::default(), None, None);
        let mut digits = itoa::Buffer::new();
        while let Some((stand, change)) = changes.pop()? {
            let Stand { description, commit, ordinal, commit_ts, details } = stand;
            let is_redescribed = in_force.replace(description) != Some(description);
            if is_redescribed || rows.bytes() >= BATCH_BYTES {
                self.push_held(oid, rows.take(), &mvcc)?;
            }
            if let Some(relation) =
                descriptions.get(description as usize).filter(|_| is_redescribed)
                && self.tables.is_planned(oid, &source_partition)
            {
                self.know(relation.clone());
                schema = self.schema_of(oid)?;
            }
            // A description can call for another snapshot, or take the table out of the selection.
            let is_planned = self.tables.is_planned(oid, &source_partition);
            let Some(schema) = schema.as_ref().filter(|_| is_planned) else { return Ok(()) };
            rows.begin(SourceInfo {
                source_partition: source_partition.as_str(),
                log: "",
                offset: commit,
                transaction: digits.format(details.xid.unwrap_or(0)),
                ordinal,
                commit_ts,
            });
            if self.wants_details {
                rows.describe(
                    rows.len(),
                    LogDetails { database: self.database.clone(), ..details },
                );
            }
            let row = rows.row(schema, change.operation, ordinal);
            images::write(&change, change.operation, schema, row)
                .map_err(|error| error.table(&schema.name))?;
        }
        self.push_held(oid, rows, &mvcc)
    }

    fn push_held(&mut self, oid: u32, rows: Rows, mvcc: &MvccSnapshot) -> Result<(), Error> {
        let snapshot = self.tables.snapshots.get_mut(&oid).filter(|_| !rows.is_empty());
        let Some(snapshot) = snapshot else { return Ok(()) };
        let progress = snapshot.add_changes(rows.len() as u64, mvcc);
        self.emitter.keep_alive()?;
        self.emitter.push(Batch::new(Events::Rows(rows), progress))
    }
}
