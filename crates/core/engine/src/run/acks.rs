//! The queues between sources and sinks, and the account of what has become durable.
//!
//! Batches are numbered in the one order in which every sink receives them. A batch's state
//! changes are released for storing only once every sink has committed it and all before it, so
//! the checkpoint never passes a change that could still be lost.

use std::collections::VecDeque;
use std::sync::mpsc::Sender;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rowyard_connector::{Owner, SinkBatch, SourcePartitions, StateChange};
use rowyard_model::{Offset, Progress};

use super::turns::Turns;

/// How far one sink may fall behind before the sources wait for it.
const QUEUE_BYTES: usize = 2 << 20;
/// A sink that stores progress stops for each commit, while its next transaction piles up.
const COMMITTING_QUEUE_BYTES: usize = 8 << 20;

/// What a sink's thread is asked to do.
pub enum Job {
    Write {
        sink_batch: SinkBatch,
        batch: u64,
        bytes: usize,
    },
    /// Commit, although a source transaction is open.
    Split,
    Claim {
        source: String,
        source_partitions: SourcePartitions,
        owner: Owner,
        reply: Sender<(usize, Progress)>,
    },
    Release {
        source: String,
        source_partitions: Vec<String>,
        done: Sender<()>,
    },
}

/// What to store once a batch is durable.
#[derive(Debug, Default)]
pub struct Entry {
    pub source: usize,
    /// Not a map, whose smallest node takes 640 bytes: thousands of entries can wait here.
    pub progress: Box<[(String, Offset)]>,
    pub retired: Vec<String>,
    pub changes: Vec<StateChange>,
}

#[derive(Default)]
struct Queue {
    jobs: VecDeque<Job>,
    bytes: usize,
    limit: usize,
    durable: u64,
    /// The sink has aborted a transaction that was broken off, and commits nothing more.
    has_quit: bool,
}

#[derive(Default)]
struct Inner {
    queues: Vec<Queue>,
    /// Present if some sink keeps transactions whole.
    turns: Option<Turns>,
    /// Batches that are not released yet, the last of which is number `pushed`.
    entries: VecDeque<Entry>,
    pushed: u64,
    stored: u64,
    /// Someone is waiting for the batches up to this one to be stored.
    hurried: u64,
    nudged: bool,
    closed: bool,
}

impl Inner {
    fn durable(&self) -> u64 {
        self.queues.iter().map(|queue| queue.durable).min().unwrap_or(self.pushed)
    }
}

pub struct AckTracker {
    inner: Mutex<Inner>,
    for_sinks: Condvar,
    for_sources: Condvar,
    for_checkpoint: Condvar,
}

/// What a sink's thread found in its queue.
pub enum Next {
    Job(Job),
    /// Nothing came in time, or someone is waiting for a commit.
    Commit,
    Closed,
}

impl AckTracker {
    /// Takes, for each sink, whether it stores progress.
    pub fn new(sinks: impl IntoIterator<Item = bool>) -> Self {
        let queue = |commits| Queue {
            limit: if commits { COMMITTING_QUEUE_BYTES } else { QUEUE_BYTES },
            ..Queue::default()
        };
        let sinks = Vec::from_iter(sinks);
        let turns = sinks.contains(&true).then(Turns::default);
        let queues = sinks.into_iter().map(queue).collect();
        Self {
            inner: Mutex::new(Inner { queues, turns, ..Inner::default() }),
            for_sinks: Condvar::new(),
            for_sources: Condvar::new(),
            for_checkpoint: Condvar::new(),
        }
    }

    fn inner(&self) -> MutexGuard<'_, Inner> {
        self.inner.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits until `ready` or for `patience`, and says which.
    fn wait(
        &self,
        signal: &Condvar,
        patience: Duration,
        ready: impl Fn(&Inner) -> bool,
    ) -> (MutexGuard<'_, Inner>, bool) {
        let waited = signal.wait_timeout_while(self.inner(), patience, |inner| !ready(inner));
        let (inner, _) = waited.unwrap_or_else(PoisonError::into_inner);
        let is_ready = ready(&inner);
        (inner, is_ready)
    }

    /// Waits for room in every queue and for the source's turn, which it then has.
    pub fn wait_for_room(&self, source: usize, patience: Duration) -> bool {
        self.inner().turns.iter_mut().for_each(|turns| turns.join(source));
        let (mut inner, is_ready) = self.wait(&self.for_sources, patience, |inner| {
            inner.queues.iter().all(|queue| queue.bytes < queue.limit)
                && inner.turns.as_ref().is_none_or(|turns| turns.is_due(source))
        });
        inner.turns.iter_mut().for_each(|turns| turns.leave(source, is_ready));
        if !is_ready {
            self.for_sources.notify_all();
        }
        is_ready
    }

    /// Queues a batch and its size for each sink, and returns the batch's number.
    pub fn push(&self, entry: Entry, batches: Vec<(SinkBatch, usize)>) -> u64 {
        let mut inner = self.inner();
        inner.pushed += 1;
        let batch = inner.pushed;
        inner.entries.push_back(entry);
        if let Some(turns) = &mut inner.turns {
            turns.note(batch, batches.iter().any(|(sink_batch, _)| sink_batch.in_transaction));
            self.for_sources.notify_all();
        }
        for (queue, (sink_batch, bytes)) in inner.queues.iter_mut().zip(batches) {
            queue.bytes += bytes;
            queue.jobs.push_back(Job::Write { sink_batch, batch, bytes });
        }
        drop(inner);
        self.for_sinks.notify_all();
        batch
    }

    /// Queues a job before which each sink commits, and ends the caller's turn.
    pub fn ask_sinks(&self, mut job: impl FnMut() -> Job) {
        let mut inner = self.inner();
        inner.queues.iter_mut().for_each(|queue| queue.jobs.push_back(job()));
        inner.turns.iter_mut().for_each(Turns::pass);
        drop(inner);
        self.for_sinks.notify_all();
        self.for_sources.notify_all();
    }

    /// Whether sinks are holding their commits for the end of this source's transaction.
    pub fn is_in_transaction(&self, source: usize) -> bool {
        self.inner().turns.as_ref().is_some_and(|turns| turns.is_open_for(source))
    }

    /// Ends the turn of a source that has stopped reading. True if that breaks off a transaction.
    pub fn give_up_turn(&self, source: usize) -> bool {
        let breaks_off = self.inner().turns.as_mut().is_some_and(|turns| turns.give_up(source));
        self.for_sources.notify_all();
        breaks_off
    }

    /// Whether a transaction will never end, so that nothing can follow it.
    pub fn is_broken_off(&self) -> bool {
        self.inner().turns.as_ref().is_some_and(Turns::is_broken_off)
    }

    /// Whether a sink is to stop, because the transaction that `batch` is part of will never end.
    pub fn quits(&self, sink: usize, batch: u64) -> bool {
        let mut inner = self.inner();
        let turns = inner.turns.as_ref().filter(|turns| turns.is_broken_off());
        let quits = turns.and_then(Turns::open_since).is_some_and(|first| first <= batch);
        inner.queues[sink].has_quit |= quits;
        quits
    }

    /// Whether a sink has aborted `batch`, so that no checkpoint will have it.
    pub fn is_aborted(&self, batch: u64) -> bool {
        self.inner().queues.iter().any(|queue| queue.has_quit && queue.durable < batch)
    }

    /// Whether someone waits for a checkpoint that needs this sink to commit.
    pub fn is_awaited(&self, sink: usize) -> bool {
        let inner = self.inner();
        inner.queues[sink].durable < inner.hurried
    }

    /// Whether a sink has no job, and nobody waits for it to commit.
    pub fn is_idle(&self, sink: usize) -> bool {
        let inner = self.inner();
        inner.queues[sink].jobs.is_empty() && inner.queues[sink].durable >= inner.hurried
    }

    /// Waits up to `patience` until the end of the transaction that `batch` opens is queued.
    pub fn wait_for_end(&self, batch: u64, patience: Duration) -> bool {
        let open_since = |inner: &Inner| inner.turns.as_ref().and_then(Turns::open_since);
        self.wait(&self.for_sinks, patience, |inner| open_since(inner) != Some(batch)).1
    }

    /// The next job of a sink that could commit up to batch `written`.
    pub fn next(&self, sink: usize, written: u64, patience: Duration) -> Next {
        let (mut inner, _) = self.wait(&self.for_sinks, patience, |inner| {
            let queue = &inner.queues[sink];
            !queue.jobs.is_empty() || inner.closed || queue.durable < written.min(inner.hurried)
        });
        let closed = inner.closed;
        let queue = &mut inner.queues[sink];
        let Some(job) = queue.jobs.pop_front() else {
            return if closed { Next::Closed } else { Next::Commit };
        };
        if let Job::Write { bytes, .. } = job {
            let was_full = queue.bytes >= queue.limit;
            queue.bytes -= bytes;
            if was_full {
                self.for_sources.notify_all();
            }
        }
        Next::Job(job)
    }

    /// Records that a sink has made every batch up to this one durable.
    pub fn committed(&self, sink: usize, batch: u64) {
        self.inner().queues[sink].durable = batch;
        self.for_checkpoint.notify_all();
    }

    /// Hurries `batch` into a checkpoint, and says whether it got there in time.
    pub fn wait_until_stored(&self, batch: u64, patience: Duration) -> bool {
        let mut inner = self.inner();
        inner.hurried = inner.hurried.max(batch);
        drop(inner);
        self.for_sinks.notify_all();
        self.for_checkpoint.notify_all();
        self.wait(&self.for_sources, patience, |inner| inner.stored >= batch).1
    }

    /// Waits up to `patience` for a reason to store a checkpoint before its time.
    pub fn wait_for_hurry(&self, patience: Duration) -> bool {
        let is_hurried = |inner: &Inner| inner.stored < inner.durable().min(inner.hurried);
        let (mut inner, _) =
            self.wait(&self.for_checkpoint, patience, |inner| inner.nudged || is_hurried(inner));
        inner.nudged = false;
        is_hurried(&inner)
    }

    /// Cuts that wait short, because a thread has ended.
    pub fn nudge(&self) {
        self.inner().nudged = true;
        self.for_checkpoint.notify_all();
    }

    /// Releases the entries that every sink has made durable, with the last one's number.
    pub fn take_durable(&self) -> (Vec<Entry>, u64) {
        let mut inner = self.inner();
        let durable = inner.durable();
        let count = inner.entries.len().saturating_sub((inner.pushed - durable) as usize);
        (inner.entries.drain(..count).collect(), durable)
    }

    /// Whether no batch has been queued.
    pub fn is_untouched(&self) -> bool {
        self.inner().pushed == 0
    }

    pub fn mark_stored(&self, batch: u64) {
        self.inner().stored = batch;
        self.for_sources.notify_all();
    }

    /// Lets the sinks end once their queues are empty.
    pub fn close(&self) {
        self.inner().closed = true;
        self.for_sinks.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn push(acks: &AckTracker, source: usize, bytes: usize) -> u64 {
        acks.push(Entry { source, ..Entry::default() }, vec![(SinkBatch::default(), bytes); 2])
    }

    #[test]
    fn only_what_every_sink_committed_is_released() {
        let acks = AckTracker::new([false; 2]);
        (0..3).for_each(|source| _ = push(&acks, source, 1));
        let released =
            || acks.take_durable().0.iter().map(|entry| entry.source).collect::<Vec<_>>();
        acks.committed(0, 3);
        assert!(released().is_empty());
        acks.committed(1, 2);
        assert_eq!(released(), [0, 1]);
        assert!(released().is_empty());
        acks.committed(1, 3);
        assert_eq!(released(), [2]);
    }

    #[test]
    fn the_slowest_sink_bounds_the_buffer() {
        let acks = AckTracker::new([false; 2]);
        push(&acks, 0, QUEUE_BYTES);
        acks.next(0, 0, Duration::ZERO);
        assert!(!acks.wait_for_room(0, Duration::ZERO));
        acks.next(1, 0, Duration::ZERO);
        assert!(acks.wait_for_room(0, Duration::ZERO));
    }
}
