//! A sink's thread: writes its queue, and decides when to commit.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use rowyard_connector::{Error, Sink, SinkBatch, now_millis};
use rowyard_model::{BATCH_BYTES, Content, prefetch};

use super::acks::{Job, Next};
use super::burst::{Burst, PAUSE};
use super::pace::Pace;
use super::shared::Shared;

/// A full batch means that its source has more, which is awaited this long.
const NEXT_OF_BACKLOG: Duration = Duration::from_millis(50);
/// How long work may stay uncommitted when more keeps coming.
const COMMIT_UNDER_LOAD: Duration = Duration::from_secs(1);
/// How much longer a sink that stores no offsets waits for the end of a source transaction.
const REST_OF_TRANSACTION: Duration = Duration::from_secs(1);

pub struct SinkWorker<'a> {
    shared: &'a Shared,
    index: usize,
    sink: Box<dyn Sink>,
    pace: Option<Pace>,
    /// It commits only where a source transaction ends, however long that takes.
    keeps_whole: bool,
    written: u64,
    /// The sources whose last batch since the last commit ended within a transaction.
    in_transaction: HashSet<Arc<str>>,
    uncommitted: Option<Uncommitted>,
    burst: Burst,
}

/// What was written since the last commit.
struct Uncommitted {
    since: Instant,
    ends_with_full_batch: bool,
    bytes: u64,
    targets: HashMap<Arc<str>, u64>,
}

impl<'a> SinkWorker<'a> {
    pub fn new(shared: &'a Shared, index: usize, sink: Box<dyn Sink>) -> Self {
        let pace = shared.setup.sinks.get(index).and_then(Pace::of);
        Self {
            shared,
            index,
            sink,
            pace,
            keeps_whole: shared.setup.sinks.get(index).is_some_and(|sink| sink.can.stores_offsets),
            written: 0,
            in_transaction: HashSet::default(),
            uncommitted: None,
            burst: Burst::default(),
        }
    }

    pub fn run(&mut self) -> Result<(), Error> {
        while !self.shared.ending.is_abandoned() {
            if self.burst.is_on() && self.may_pause() && self.shared.acks.is_idle(self.index) {
                std::thread::sleep(PAUSE);
                self.burst.note_pause(self.shared.acks.is_idle(self.index), Instant::now());
            }
            let is_held = self.is_held();
            // The sink aborts the transaction, which the next run reads again.
            if is_held && self.shared.acks.quits(self.index, self.written) {
                break;
            }
            let patience = match &self.uncommitted {
                Some(uncommitted) if !is_held => self.patience(uncommitted),
                _ => COMMIT_UNDER_LOAD,
            };
            let committable = if is_held { 0 } else { self.written };
            match self.shared.acks.next(self.index, committable, patience) {
                Next::Job(job) => self.work(job)?,
                Next::Commit if is_held => self.note_waiting(None),
                Next::Closed if is_held => break,
                Next::Commit => self.commit()?,
                Next::Closed => return self.commit(),
            }
        }
        Ok(())
    }

    /// Pauses keep the queue from running dry, so they must not put off a commit that is wanted.
    fn may_pause(&self) -> bool {
        let longest = NEXT_OF_BACKLOG.max(self.sink.linger());
        self.uncommitted.as_ref().is_none_or(|it| it.bytes == 0 && it.since.elapsed() < longest)
    }

    /// How long to wait for another batch before committing.
    fn patience(&self, uncommitted: &Uncommitted) -> Duration {
        let age = uncommitted.since.elapsed();
        let expected = match self.in_transaction.is_empty() {
            false => REST_OF_TRANSACTION.min(self.due().saturating_sub(age)),
            true if uncommitted.ends_with_full_batch => NEXT_OF_BACKLOG,
            true => Duration::ZERO,
        };
        expected.max(self.sink.linger().saturating_sub(age))
    }

    /// Whether a commit now would show part of a source transaction, and so must wait.
    fn is_held(&self) -> bool {
        self.keeps_whole && !self.in_transaction.is_empty()
    }

    fn work(&mut self, job: Job) -> Result<(), Error> {
        match job {
            Job::Write { sink_batch, batch, bytes } => self.write(sink_batch, batch, bytes),
            Job::Split => self.commit(),
            Job::Claim { source, source_partitions, owner, reply } => {
                self.commit()?;
                let mut held = self.sink.claim(&source, &source_partitions, &owner)?;
                self.shared.seal.open(&mut held);
                // The source is gone if the run is ending, and then needs no answer.
                let _ = reply.send((self.index, held));
                self.mark_healthy();
                Ok(())
            }
            Job::Release { source, source_partitions, done } => {
                self.commit()?;
                self.sink.release(&source, &source_partitions);
                let _ = done.send(());
                Ok(())
            }
        }
    }

    /// Seals the positions that the sink would store and that can show a hidden key.
    fn seal(&self, batch: &mut SinkBatch) -> Result<(), Error> {
        let setup = &self.shared.setup;
        if self.keeps_whole
            && setup.rules.masks_anything()
            && let Some(source) = setup.sources.iter().find(|it| it.name == *batch.source)
        {
            self.shared.seal.close(&source.can, &mut batch.progress)?;
        }
        Ok(())
    }

    fn write(&mut self, mut sink_batch: SinkBatch, batch: u64, bytes: usize) -> Result<(), Error> {
        self.seal(&mut sink_batch)?;
        if self.keeps_whole && sink_batch.in_transaction && !self.is_held() {
            self.commit_before_long_transaction(batch)?;
        }
        // A long transaction that keeps moving is no stall.
        if self.uncommitted.is_none() || self.is_held() {
            // A sink that gathers changes on purpose is not late until that time is over.
            self.note_waiting(Some(now_millis() + self.sink.linger().as_secs() * 1000));
        }
        let uncommitted = self.uncommitted.get_or_insert_with(|| {
            let (since, targets) = (Instant::now(), HashMap::default());
            Uncommitted { since, ends_with_full_batch: false, bytes: 0, targets }
        });
        uncommitted.count(&sink_batch, bytes);
        let since = uncommitted.since;
        let is_rows = |content: &Content| matches!(content, Content::Rows(_) | Content::Records(_));
        self.burst.note_batch(sink_batch.contents.iter().any(is_rows), Instant::now());
        match sink_batch.in_transaction {
            true => self.in_transaction.insert(Arc::clone(&sink_batch.source)),
            false => self.in_transaction.remove(&sink_batch.source),
        };
        match &mut self.pace {
            Some(pace) => pace.write(sink_batch, self.sink.as_mut(), &self.shared.ending)?,
            None => self.sink.write(sink_batch)?,
        }
        self.written = batch;
        if since.elapsed() >= self.due() && !self.is_held() { self.commit() } else { Ok(()) }
    }

    /// Earlier work shares a commit with the transaction that `batch` opens only if the end of that
    /// is at hand. Otherwise it would wait for that end, or be aborted along with it. A sink with a
    /// pace of its own takes that risk, since each of its commits is costly.
    fn commit_before_long_transaction(&mut self, batch: u64) -> Result<(), Error> {
        let Some(uncommitted) = &self.uncommitted else { return Ok(()) };
        let (age, linger) = (uncommitted.since.elapsed(), self.sink.linger());
        if linger > COMMIT_UNDER_LOAD.max(age) && !self.shared.acks.is_awaited(self.index) {
            return Ok(());
        }
        let left = COMMIT_UNDER_LOAD.saturating_sub(age);
        match self.shared.acks.wait_for_end(batch, left.min(NEXT_OF_BACKLOG)) {
            true => Ok(()),
            false => self.commit(),
        }
    }

    fn note_waiting(&self, since_ms: Option<u64>) {
        self.shared.monitor.sink(self.index, |sink| sink.waiting_since_ms = since_ms);
    }

    /// How long work may stay uncommitted.
    fn due(&self) -> Duration {
        COMMIT_UNDER_LOAD.max(self.sink.linger())
            + REST_OF_TRANSACTION * u32::from(!self.in_transaction.is_empty())
    }

    fn commit(&mut self) -> Result<(), Error> {
        let Some(uncommitted) = self.uncommitted.take() else { return Ok(()) };
        self.sink.commit()?;
        // A source that has broken off must not hold up the others' commits any longer.
        self.in_transaction.clear();
        self.shared.monitor.sink(self.index, |sink| {
            sink.bytes += uncommitted.bytes;
            for (target, given) in uncommitted.targets {
                let changes = given.saturating_sub(sink.refused.remove(&target).unwrap_or(0));
                sink.changes += changes;
                *sink.targets.entry(target).or_default() += changes;
            }
        });
        self.mark_healthy();
        self.shared.acks.committed(self.index, self.written);
        Ok(())
    }

    fn mark_healthy(&self) {
        self.shared.monitor.sink(self.index, |sink| {
            sink.waiting_since_ms = None;
            sink.recover();
        });
    }
}

impl Drop for SinkWorker<'_> {
    fn drop(&mut self) {
        self.sink.abort();
    }
}

impl Uncommitted {
    fn count(&mut self, sink_batch: &SinkBatch, bytes: usize) {
        let mut add = |target: &Arc<str>, changes: u64| match self.targets.get_mut(target) {
            Some(count) => *count += changes,
            None => _ = self.targets.insert(Arc::clone(target), changes),
        };
        let mut has_changes = false;
        for content in &sink_batch.contents {
            match content {
                Content::Rows(list) => {
                    list.streams().iter().for_each(|stream| prefetch(&stream.target));
                    let mut counts = vec![0; list.streams().len()];
                    for delivery in &list.deliveries {
                        counts
                            .get_mut(delivery.stream as usize)
                            .into_iter()
                            .for_each(|count| *count += 1);
                    }
                    list.streams()
                        .iter()
                        .zip(counts)
                        .for_each(|(stream, count)| add(&stream.target, count));
                }
                Content::Records(records) => {
                    records.iter().for_each(|record| add(&record.target, 1))
                }
                _ => continue,
            }
            has_changes = true;
        }
        self.ends_with_full_batch = bytes >= BATCH_BYTES;
        self.bytes += if has_changes { bytes as u64 } else { 0 };
    }
}
