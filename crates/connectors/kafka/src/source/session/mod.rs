//! One connection's life: polling, rebalances, commits and the end.
//!
//! The group is given only offsets that the engine has stored, so whoever gets a partition next
//! starts at or before the first message that a sink lacks. A lost commit costs only a replay.
//!
//! Nothing is pushed after a pause longer than the group's session timeout, since the partitions
//! may be another instance's by then. What is already queued is stopped by a sink's fence, or by
//! the lease, which ends a little sooner. While the sinks are stalled, fetching is paused and
//! polling goes on, so the instance keeps its partitions in bounded memory.

mod observations;
mod rebalance;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rdkafka::consumer::{CommitMode, Consumer};
use rowyard_connector::{Error, ErrorKind, SourceContext, SourceReport};
use rowyard_model::Batch;

use super::Carryover;
use super::assignment::{Assignment, PartitionState};
use super::batcher::{Batcher, Decoding, Refusal};
use super::group::Group;
use super::monitor::{Monitor, Observation, Watch};
use super::position::Delivered;
use super::start::StartOffsets;
use crate::cluster::{REQUEST_TIMEOUT, TICK, failure};
use crate::reader::{Partition, Polled, at, offset_list};

/// How often offsets are committed and other instances' commits are read.
const COMMIT_EVERY: Duration = Duration::from_millis(500);
const REFRESH_EVERY: Duration = Duration::from_secs(10);
/// How long the sinks may take no batch before fetching is paused.
const STALL: Duration = Duration::from_secs(1);
/// The most events between two looks at the clock, however few batches they make.
const EVENTS_PER_ROUND: usize = 8192;

pub struct Session<'a> {
    group: &'a Group,
    start_offsets: &'a StartOffsets,
    carryover: &'a mut Carryover,
    decoding: Decoding<'a>,
    cx: &'a mut dyn SourceContext,
    batcher: Batcher<'a>,
    /// The source's state, with what the batches pushed so far put in it.
    state: BTreeMap<String, String>,
    delivered: Delivered,
    /// The last batch pushed left a transaction open.
    is_amid_transaction: bool,
    monitor: Monitor,
    /// The latest, until this instance has read as far as it says.
    observation: Option<Observation>,
    /// When the brokers were last asked where the partitions end, and told.
    answered_at: Instant,
    assigned_at: Instant,
    /// The source partitions that the sinks have given to this instance; `None` between
    /// assignments.
    claimed: Option<Vec<String>>,
    /// The partitions that other instances read.
    others: Vec<Partition>,
    others_finished: bool,
    stalled_since: Option<Instant>,
    awake_at: Instant,
    committed_at: Instant,
    refreshed_at: Instant,
}

impl<'a> Session<'a> {
    pub fn new(
        group: &'a Group,
        start_offsets: &'a StartOffsets,
        carryover: &'a mut Carryover,
        decoding: Decoding<'a>,
        cx: &'a mut dyn SourceContext,
    ) -> Result<Self, Error> {
        let now = Instant::now();
        Ok(Self {
            group,
            start_offsets,
            carryover,
            monitor: group.monitor()?,
            observation: None,
            answered_at: now,
            assigned_at: now,
            decoding,
            state: cx.resume().state,
            cx,
            batcher: Batcher::new(group, Assignment::default(), decoding),
            delivered: Delivered::default(),
            is_amid_transaction: false,
            claimed: None,
            others: Vec::new(),
            others_finished: false,
            stalled_since: None,
            awake_at: now,
            committed_at: now,
            refreshed_at: now,
        })
    }

    pub fn run(mut self) -> Result<(), Error> {
        match self.read() {
            Ok(()) => self.give_up_partitions(true),
            Err(error) if error.kind() == ErrorKind::Retryable && !self.is_amid_transaction => {
                self.give_up_partitions(false).and(Err(error))
            }
            Err(error) => Err(error),
        }
    }

    fn read(&mut self) -> Result<(), Error> {
        while !self.cx.stopping() && !self.is_finished() {
            self.poll()?;
            self.batcher.settle().map_err(|refusal| self.refused(refusal))?;
            self.batcher.end_transactions(self.brokers_answer());
            self.hand_over()?;
            if let Some(error) = self.batcher.missing_schema().filter(|_| self.cx.until_end()) {
                if !self.is_amid_transaction {
                    self.give_up_partitions(true)?;
                }
                return Err(error);
            }
            self.run_timers()?;
            if self.cx.wants_switch() {
                self.switch_rules()?;
            }
        }
        if !self.cx.stopping() {
            let topics = self.group.topic_ids()?;
            self.check_topics(|name| topics.get(name).copied())?;
        }
        Ok(())
    }

    /// Takes events in until there is a batch, or nothing more to read.
    fn poll(&mut self) -> Result<(), Error> {
        let group = self.group;
        let mut patience = if self.batcher.outbox.is_empty() { TICK } else { Duration::ZERO };
        // Until fetching is paused, a poll would only add to what waits.
        if self.stalled_since.is_some()
            && !self.batcher.assignment.partitions.iter().all(|state| state.paused)
        {
            return Ok(());
        }
        for _ in 0..EVENTS_PER_ROUND {
            match group.reader.poll(patience) {
                Some(Polled::Message(fetched)) => {
                    self.batcher.accept(&fetched).map_err(|refusal| self.refused(refusal))?
                }
                Some(other) => self.react(other)?,
                None => break,
            }
            if !self.batcher.outbox.is_empty() {
                return Ok(());
            }
            patience = Duration::ZERO;
        }
        self.batcher.flush();
        Ok(())
    }

    #[cold]
    fn refused(&mut self, refusal: Refusal) -> Error {
        match refusal {
            Refusal::Diverged(index) => self.note_divergence(index),
            Refusal::Outage(error) => error,
        }
    }

    /// The next assignment decides what follows.
    fn note_divergence(&mut self, index: usize) -> Error {
        let PartitionState { name, log, .. } = &self.batcher.assignment.partitions[index];
        self.carryover.diverged.insert(name.clone(), log.era);
        Error::retryable(format!("{name} has another message than was read at the same offset"))
    }

    fn react(&mut self, event: Polled<'_>) -> Result<(), Error> {
        match event {
            Polled::End(partition, offset) => {
                let assignment = &mut self.batcher.assignment;
                if let Some(index) = assignment.find(partition.topic.as_bytes(), partition.number) {
                    assignment.partitions[index].reach_end(offset);
                }
            }
            Polled::Assigned(partitions) => self.take_partitions(&partitions)?,
            Polled::Revoked => {
                let paused = self.partitions_where(|state| state.paused);
                self.give_up_partitions(!self.group.reader.consumer().assignment_lost())?;
                self.group.unassign()?;
                self.group.resume(&paused)?;
            }
            Polled::CommitFailed(code) => self.note_failed_commit(self.group.commit_error(code))?,
            Polled::Failed(code, partition) => self.group.on_error(code, partition.as_ref())?,
            Polled::Message(_) | Polled::Other => {}
        }
        Ok(())
    }

    fn hand_over(&mut self) -> Result<(), Error> {
        self.check_awake()?;
        while !self.batcher.outbox.is_empty() && self.cx.wait_for_room(TICK)? {
            self.check_awake()?;
            self.batcher.outbox.pop_front().map_or(Ok(()), |batch| self.push(batch))?;
            self.awake_at = Instant::now();
        }
        let now = Instant::now();
        self.stalled_since =
            (!self.batcher.outbox.is_empty()).then(|| self.stalled_since.unwrap_or(now));
        self.pace_fetching(self.stalled_since.is_some_and(|since| now - since >= STALL))
    }

    fn push(&mut self, mut batch: Batch) -> Result<(), Error> {
        self.delivered.leave_out(&mut batch);
        self.is_amid_transaction = batch.in_transaction;
        for (key, value) in &batch.state {
            match value {
                Some(value) => self.state.insert(key.clone(), value.clone()),
                None => self.state.remove(key),
            };
        }
        self.cx.push(batch)
    }

    /// A process that was frozen wakes with messages in hand, before it hears of its eviction.
    fn check_awake(&mut self) -> Result<(), Error> {
        let silence = std::mem::replace(&mut self.awake_at, Instant::now()).elapsed();
        if self.claimed.is_some() && silence > self.group.session_timeout() {
            return Err(Error::retryable(format!(
                "this instance was held up for {} s, so group {} may have given its partitions away",
                silence.as_secs(),
                self.group.name
            )));
        }
        if self.claimed.is_some() {
            self.renew_lease();
        }
        Ok(())
    }

    /// The group counts from the last heartbeat, which is a little earlier.
    fn renew_lease(&self) {
        self.cx.renew_lease(Some(self.group.session_timeout() / 5 * 4));
    }

    /// Pauses the source partitions that are finished or must wait, and all while the sinks are stalled.
    fn pace_fetching(&mut self, stalled: bool) -> Result<(), Error> {
        // Each pause ends with a seek.
        self.batcher.assignment.partitions.iter_mut().for_each(|it| it.must_seek &= !it.paused);
        let must_wait = self.batcher.needs_pause();
        let wants_pause =
            |state: &PartitionState| stalled || state.is_finished() || must_wait(state);
        if self.batcher.assignment.partitions.iter().all(|state| state.paused == wants_pause(state))
        {
            return Ok(());
        }
        let consumer = self.group.reader.consumer();
        let failed = |error| failure("pause or resume reading", &error);
        consumer
            .pause(&self.partitions_where(|state| !state.paused && wants_pause(state)))
            .map_err(failed)?;
        let resumed = self.partitions_where(|state| state.paused && !wants_pause(state));
        if resumed.count() > 0 {
            // A pause forgets the offset of a partition from which nothing was polled yet.
            let sought =
                consumer.seek_partitions(resumed.clone(), REQUEST_TIMEOUT).map_err(failed)?;
            sought.elements().iter().try_for_each(|entry| entry.error()).map_err(failed)?;
            consumer.resume(&resumed).map_err(failed)?;
        }
        self.batcher
            .assignment
            .partitions
            .iter_mut()
            .for_each(|state| state.paused = wants_pause(state));
        Ok(())
    }

    fn partitions_where(
        &self,
        wanted: impl Fn(&PartitionState) -> bool,
    ) -> rdkafka::TopicPartitionList {
        let partitions = self.batcher.assignment.partitions.iter().filter(|state| wanted(state));
        offset_list(partitions.map(|state| (&state.partition, at(state.first_wanted()))))
    }

    fn run_timers(&mut self) -> Result<(), Error> {
        if self.refreshed_at.elapsed() >= REFRESH_EVERY {
            self.refreshed_at = Instant::now();
            self.group.refresh()?;
            self.find_others();
        }
        if self.claimed.is_none() {
            return Ok(());
        }
        if let Some(observation) =
            self.monitor.latest()?.filter(|it| it.asked_at >= self.assigned_at)
        {
            self.act_on(&observation)?;
            self.observation = Some(observation);
        }
        if self.is_caught_up() {
            self.observation = None;
            self.cx.report(SourceReport::CaughtUp);
        }
        if self.committed_at.elapsed() >= COMMIT_EVERY {
            self.committed_at = Instant::now();
            self.commit(CommitMode::Async)?;
            self.watch_others()?;
        }
        Ok(())
    }

    fn commit(&mut self, mode: CommitMode) -> Result<(), Error> {
        if self.group.reader.consumer().assignment_lost() {
            return Ok(());
        }
        let commits = self.batcher.assignment.take_commits(&self.cx.stored());
        let committed = self.group.commit(&commits, self.carryover.member.membership()?, mode);
        committed.or_else(|error| self.note_failed_commit(error))
    }

    /// A commit that is lost costs a replay at worst, and the next one makes up for it.
    fn note_failed_commit(&mut self, error: Error) -> Result<(), Error> {
        if error.kind() == ErrorKind::Fatal {
            return Err(error);
        }
        tracing::debug!("{error}");
        self.batcher.assignment.forget_commits();
        Ok(())
    }

    fn find_others(&mut self) {
        self.others = self.group.partitions();
        let own = self
            .batcher
            .assignment
            .partitions
            .iter()
            .map(|state| state.partition.clone())
            .collect();
        self.monitor.watch(Watch { own, all: self.others.clone() });
        self.others.retain(|other| {
            self.batcher.assignment.find(other.topic.as_bytes(), other.number).is_none()
        });
        if self.batcher.others_watermark == u64::MAX && !self.others.is_empty() {
            self.batcher.others_watermark = 0;
        }
    }

    /// Reads what other instances have committed, if a watermark or the end of the run waits for
    /// it.
    fn watch_others(&mut self) -> Result<(), Error> {
        if !self.others.is_empty() && !self.cx.until_end() && self.batcher.own_watermark() == 0 {
            return Ok(());
        }
        let commits = self.group.committed(&self.others)?.each;
        let watermarks = commits.iter().map(|commit| commit.unwrap_or_default().watermark);
        self.batcher.others_watermark = watermarks.min().unwrap_or(u64::MAX);
        self.others_finished = self.others.iter().zip(commits).all(|(partition, commit)| {
            self.start_offsets
                .ends
                .get(partition)
                .is_none_or(|&end| commit.unwrap_or_default().cursor.offset >= end)
        });
        self.batcher.flush();
        Ok(())
    }

    /// A bounded run lasts until the whole group is through, so that no partition is left behind
    /// if another instance dies.
    fn is_finished(&self) -> bool {
        let ours_finished = || {
            self.batcher.is_empty()
                && self.batcher.assignment.partitions.iter().all(PartitionState::is_finished)
        };
        self.cx.until_end()
            && (self.group.is_empty()
                || self.claimed.is_some() && self.others_finished && ours_finished())
    }
}
