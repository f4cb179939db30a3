//! Notices a sink of tables that has lost commits: it was restored from a backup, failed over to a
//! replica that was behind, or its URL now names another database.
//!
//! Each batch that can change the sink's tables gets a higher [number](BATCH_NUMBER) than the one
//! before. The sink stores it with the changes, and the state stores it once the sink has committed.
//! So a sink that answers a claim with a lower number than the state's has lost something, and one
//! with a number at least as high has every batch up to the checkpoint.
//!
//! A later number would hide a loss, so none is given out until what makes up for it is stored.
//!
//! The instances of a consumer group have a state each, so they can share no number. But a sink's
//! position in a partition only advances, whoever writes it. Each state therefore keeps the
//! [positions](SharePositions) that it knows a sink to have stored.

use std::sync::Arc;

use foldhash::HashMap;
use rowyard_connector::{
    BATCH_NUMBER, Error, OffsetOrder, SinkBatch, StateChange, StateStore, now_millis,
};
use rowyard_model::{Content, Offset, Progress};

use crate::state::{entry, keys, read_under};

pub struct Losses {
    source: String,
    order: Arc<dyn OffsetOrder>,
    /// By sink, the state's entry as of the last reload.
    written: HashMap<String, Progress>,
    /// By sink, from its answer to a claim of the whole source.
    counters: HashMap<String, Counter>,
    pub shares: SharePositions,
}

struct Counter {
    last: u64,
    /// The state has `last`, or gets it with a batch that is queued.
    is_recorded: bool,
    /// The state has offsets in place of a number, so the next batch gets one whatever it holds.
    is_due: bool,
    has_lost: bool,
}

/// Removes the number from a sink's answer to a claim, which leaves the source's own offsets.
pub fn take_number(held: &mut Progress) -> u64 {
    held.remove(BATCH_NUMBER).map_or(0, |number| number.rows)
}

fn numbered(number: u64) -> Progress {
    Progress::from([(BATCH_NUMBER.to_owned(), Offset { token: String::new(), rows: number })])
}

fn changes_tables(content: &Content) -> bool {
    match content {
        Content::Rows(list) => !list.deliveries.is_empty(),
        Content::Records(records) => !records.is_empty(),
        Content::SchemaChange(_) | Content::SnapshotStart(_) | Content::SnapshotEnd(_) => true,
        Content::Watermark(_) => false,
    }
}

impl Losses {
    pub fn new(source: &str, order: Arc<dyn OffsetOrder>) -> Self {
        let (written, counters) = (HashMap::default(), HashMap::default());
        let shares = SharePositions {
            source: source.to_owned(),
            order: Arc::clone(&order),
            is_shared: false,
            reached: HashMap::default(),
            changes: Vec::new(),
        };
        Self { source: source.to_owned(), order, written, counters, shares }
    }

    pub fn reload(&mut self, store: &mut dyn StateStore) -> Result<(), Error> {
        self.written = read_under(store, &keys::WRITTEN.of(&self.source))?.into_iter().collect();
        self.shares.reload(store)
    }

    /// Takes a sink's answer to a claim, and says whether it has lost commits.
    pub fn claim(&mut self, sink: &str, number: u64, held: &Progress) -> bool {
        let written = self.written.get(sink);
        let recorded = written.and_then(|it| it.get(BATCH_NUMBER)).map_or(0, |it| it.rows);
        let offsets = written.filter(|it| !it.contains_key(BATCH_NUMBER));
        let has_lost = number < recorded || offsets.is_some_and(|it| self.is_behind(held, it));
        // A sink that is ahead is spared rows that the checkpoint then passes, so its number counts.
        let (is_recorded, is_due) = (number == recorded && !has_lost, offsets.is_some());
        let counter = Counter { last: number, is_recorded, is_due, has_lost };
        self.counters.insert(sink.to_owned(), counter);
        has_lost
    }

    /// For a state from before batches were numbered, which has the offsets of the last rows.
    fn is_behind(&self, held: &Progress, written: &Progress) -> bool {
        held.is_empty()
            || written.iter().any(|(name, written)| {
                held.get(name).is_some_and(|held| self.order.is_behind(name, held, written))
            })
    }

    /// Goes on from what a sink holds, with the batch that makes up for its loss.
    pub fn forget(&mut self, sink: &str) {
        if let Some(counter) = self.counters.get_mut(sink) {
            (counter.has_lost, counter.is_due) = (false, false);
        }
    }

    /// Numbers a batch if it needs that, and returns the change to store with it.
    pub fn number(&mut self, sink: &str, batch: &mut SinkBatch) -> Option<StateChange> {
        let counter = self.counters.get_mut(sink).filter(|counter| !counter.has_lost)?;
        if std::mem::take(&mut counter.is_due) || batch.contents.iter().any(changes_tables) {
            // The clock keeps the numbers of lost commits from coming again, since a second restore
            // may bring those back.
            counter.last = counter.last.saturating_add(1).max(now_millis().saturating_mul(1000));
            batch.progress.extend(numbered(counter.last));
        } else if counter.is_recorded {
            return None;
        }
        counter.is_recorded = true;
        Some(entry(keys::WRITTEN.key(&self.source, sink), &numbered(counter.last)))
    }
}

/// How far the sinks have come in a source of which each instance claims a share.
pub struct SharePositions {
    source: String,
    order: Arc<dyn OffsetOrder>,
    is_shared: bool,
    /// By [`share_name`].
    reached: HashMap<String, Offset>,
    /// They are stored with the next batch.
    changes: Vec<StateChange>,
}

fn share_name(sink: &str, source_partition: &str) -> String {
    serde_json::json!([sink, source_partition]).to_string()
}

impl SharePositions {
    fn reload(&mut self, store: &mut dyn StateStore) -> Result<(), Error> {
        self.reached = read_under(store, &keys::REACHED.of(&self.source))?.into_iter().collect();
        self.changes.clear();
        Ok(())
    }

    /// Takes a sink's answer to a claim, or returns a source partition in which it has gone back.
    pub fn claim<'a>(
        &mut self,
        sink: &str,
        source_partitions: &'a [String],
        held: &Progress,
    ) -> Option<&'a str> {
        self.is_shared = true;
        for name in source_partitions {
            let (now, once) = (held.get(name), self.reached.get(&share_name(sink, name)));
            if once.is_some_and(|once| now.is_none_or(|now| self.order.is_behind(name, now, once)))
            {
                return Some(name.as_str());
            }
            // The checkpoint will pass the rows that a sink which is ahead is spared.
            if let Some(now) = now {
                self.record(sink, name, now);
            }
        }
        None
    }

    /// Accepts every loss so far, also in the source partitions that other instances have now.
    pub fn forget(&mut self) {
        for name in std::mem::take(&mut self.reached).into_keys() {
            self.changes.push((keys::REACHED.key(&self.source, &name), None));
        }
    }

    /// Takes note of a batch, and returns the changes to store with it.
    pub fn note(&mut self, sink: &str, batch: &SinkBatch) -> Vec<StateChange> {
        // A sink may put off storing the progress of any other batch.
        let is_stored = |it: &Content| changes_tables(it) && !matches!(it, Content::SnapshotEnd(_));
        if self.is_shared && batch.contents.iter().any(is_stored) {
            for (name, position) in &batch.progress {
                self.record(sink, name, position);
            }
        }
        std::mem::take(&mut self.changes)
    }

    fn record(&mut self, sink: &str, source_partition: &str, position: &Offset) {
        let name = share_name(sink, source_partition);
        if self.reached.get(&name) != Some(position) {
            self.changes.push(entry(keys::REACHED.key(&self.source, &name), position));
            self.reached.insert(name, position.clone());
        }
    }
}
