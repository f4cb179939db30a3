//! A source's part in a reload: it stays connected and takes up the next attempt, or is stopped.
//! Either way the last batch that it queues under the old rules ends a transaction.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use rowyard_connector::{Error, OffsetOrder, SourceContext, label};
use rowyard_model::{Batch, Progress};

use super::{SourceWorker, worker};
use crate::run::shared::{Term, lock};
use crate::state::owner_of;

/// A database that does not offer to switch for this long is busy with a snapshot or a start.
const OFFER_PATIENCE: Duration = Duration::from_secs(3);
/// Each term keeps its compiled rules in memory, so a source connects again after this many.
const MOST_TERMS: u32 = 100;

pub struct Switching<'a> {
    term: &'a Term,
    order: Arc<dyn OffsetOrder>,
    in_transaction: bool,
    /// When it last queued part of a transaction.
    last_part: Option<Instant>,
    /// It has been told to stop.
    is_leaving: Cell<bool>,
    /// It is a database that has stayed connected, and has yet to claim the new sinks.
    has_stayed: bool,
    /// It gave its partitions back while a sink was still ahead, which hides that replay.
    pub(super) left_replay: bool,
    /// How often it has claimed a share of the source partitions.
    shares: u32,
}

impl<'a> Switching<'a> {
    pub fn new(term: &'a Term, order: Arc<dyn OffsetOrder>) -> Self {
        let is_leaving = Cell::new(false);
        let (in_transaction, last_part, has_stayed, left_replay, shares) = Default::default();
        Self { term, order, in_transaction, last_part, is_leaving, has_stayed, left_replay, shares }
    }

    pub fn leave(&self) {
        self.is_leaving.set(true);
    }
}

impl SourceWorker<'_> {
    fn is_settled(&self) -> bool {
        (self.shared.opening.is_clean && self.switching.shares <= 1)
            || (self.dispatcher.is_past_replay() && !self.switching.left_replay)
    }

    /// A rebalance can bring the replay that a dead instance left, whatever was settled before it.
    pub(super) fn note_share(&mut self) {
        self.switching.shares = self.switching.shares.saturating_add(1);
        self.dispatcher.caught_up = false;
    }

    /// Says how things stand, now that it queues no more in this attempt.
    pub(super) fn come_to_rest(&self) {
        self.shared.acks.give_up_turn(self.index);
        self.switching.term.seat().is_settled.store(self.is_settled(), Ordering::Release);
    }

    /// A database reads on to the end of its transaction by itself.
    pub(super) fn is_due_to_switch(&self) -> bool {
        let Switching { term, in_transaction, .. } = &self.switching;
        self.may_stay()
            && !self.shared.ending.is_stopping()
            && (term.source().can.has_tables || !in_transaction)
    }

    fn may_stay(&self) -> bool {
        let Switching { term, is_leaving, .. } = &self.switching;
        let can = &term.source().can;
        self.shared.switch.asked.get().is_some_and(|asked| asked.stays[self.index])
            && !is_leaving.get()
            && (can.reads_once || term.number < MOST_TERMS)
            && (!can.has_tables || self.is_settled())
    }

    /// Whether a reload needs it to stop. Once true, it stays so.
    pub(super) fn must_leave(&self) -> bool {
        let Some(asked) = self.shared.switch.asked.get() else { return false };
        let Switching { term, in_transaction, last_part, is_leaving, .. } = &self.switching;
        let since = last_part.map_or(asked.at, |part| part.max(asked.at));
        let is_late = term.source().can.has_tables && since.elapsed() > OFFER_PATIENCE;
        if !in_transaction && (is_late || !self.may_stay()) {
            is_leaving.set(true);
        }
        is_leaving.get()
    }

    /// Refuses a batch that would open a transaction after the source was told to stop.
    pub(super) fn admit(&mut self, batch: &Batch) -> Result<(), Error> {
        if batch.in_transaction && self.switching.is_leaving.get() {
            return Err(self.give_up());
        }
        self.switching.in_transaction = batch.in_transaction;
        if batch.in_transaction {
            self.switching.last_part = Some(Instant::now());
        }
        Ok(())
    }

    /// Ends the source without an error. What it has in hand is read again.
    fn give_up(&mut self) -> Error {
        self.dispatcher.was_stopped = true;
        self.refusal.insert(Error::fatal("the source is stopped for a reload")).clone()
    }

    /// After a reload, the first batch has the new rules and no events. It is stored before any
    /// sink is given a change by those rules.
    pub(super) fn note_queued(&mut self) -> Result<(), Error> {
        let has_begun = &self.switching.term.seat().has_begun;
        if !has_begun.load(Ordering::Acquire) {
            if self.shared.opening.is_reload {
                self.await_checkpoint()?;
            }
            has_begun.store(true, Ordering::Release);
        }
        Ok(())
    }

    /// Follows a claim. A database's first batch is its tables; any other source needs one.
    pub(super) fn meet_sinks(&mut self, stored: &Progress) -> Result<(), Error> {
        if std::mem::take(&mut self.switching.has_stayed) {
            let replay = &mut self.dispatcher.replay;
            (0..self.shared.setup.sinks.len()).for_each(|sink| _ = replay.advance(sink, stored));
            if !replay.is_over() {
                // Only a start compares such a position with the server's history.
                let error = Error::retryable("a sink holds a position that the state does not");
                return Err(self.refusal.insert(error).clone());
            }
        }
        let lists_tables = self.switching.term.source().can.has_tables;
        match self.shared.opening.is_reload && !lists_tables && self.dispatcher.last_batch == 0 {
            true => self.push(Batch::default()),
            false => Ok(()),
        }
    }

    pub(super) fn take_up_next_attempt(&mut self) -> Result<(), Error> {
        self.refusal.clone().map_or(Ok(()), Err)?;
        if self.dispatcher.last_batch > 0 && self.dispatcher.tables.has_changes() {
            self.push(Batch::default())?;
        }
        self.await_checkpoint()?;
        self.come_to_rest();
        let mut term = self.switching.term;
        loop {
            let Some(next) = term.park() else { return Err(self.give_up()) };
            term = next;
            let order = Arc::clone(&self.switching.order);
            match worker(term, order).and_then(|mut it| it.load_after_switch().map(|()| it)) {
                Ok(mut next) => {
                    if next.switching.has_stayed {
                        next.resume = std::mem::take(&mut self.resume);
                    }
                    *self = next;
                    return Ok(());
                }
                // The source is untouched, and can serve the rules that the run goes back to.
                Err(error) => term.shared.ending.fail(error.within(label("source", self.name))),
            }
        }
    }

    /// A database has its catalog in memory, and reading that from the state takes long.
    fn load_after_switch(&mut self) -> Result<(), Error> {
        if !self.switching.term.source().can.has_tables {
            return self.load();
        }
        self.switching.has_stayed = true;
        let mut store = lock(&self.shared.store);
        self.owner = owner_of(store.as_mut(), self.name)?;
        self.dispatcher.losses.reload(store.as_mut())
    }
}
