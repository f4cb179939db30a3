//! A source's thread: runs it, and reconnects it after retryable errors.

mod context;
mod switch;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use rowyard_connector::{
    Error, ErrorKind, OffsetOrder, Owner, Resume, Source, SourceContext, SourcePartitions, backoff,
    label,
};
use rowyard_model::{Batch, Progress};

use self::switch::Switching;
use super::acks::Job;
use super::configs::check_start;
use super::dispatch::Dispatcher;
use super::shared::{STEADY, Shared, TICK, Term, lock, pause};
use super::throttle::Throttle;
use crate::SourceStatus;
use crate::state::{keys, owner_of, stored_resume};

struct SourceWorker<'a> {
    shared: &'a Shared,
    index: usize,
    switching: Switching<'a>,
    name: &'a str,
    owner: Owner,
    /// The sinks are claimed, so a take-over is done once a position is stored.
    ends_take_over: bool,
    /// The source was last told of no backfills only because a replay was under way.
    defers_backfills: bool,
    resume: Resume,
    dispatcher: Dispatcher<'a>,
    /// Why the engine refused a batch. It ends the run whatever the source makes of it.
    refusal: Option<Error>,
    /// When the last batch was pushed, unless it left a transaction open.
    quiet_since: Option<Instant>,
    /// A transaction was broken off, and the source's error only says that it was told so.
    is_cut_short: bool,
    throttle: Throttle,
}

fn worker(term: &Term, order: Arc<dyn OffsetOrder>) -> Result<SourceWorker<'_>, Error> {
    let (shared, index, setup) = (&term.shared, term.index, term.source());
    let mut dispatcher = Dispatcher::new(shared, index, &setup.name, Arc::clone(&order))?;
    let mut changes = Vec::new();
    dispatcher.tables.doubts.wants_snapshot =
        check_start(lock(&shared.store).as_mut(), setup, &mut changes)?;
    changes.into_iter().for_each(|change| dispatcher.tables.store_with_next_batch(change));
    shared.monitor.source(index, SourceStatus::begin_reading);
    let cx = SourceWorker {
        shared,
        index,
        switching: Switching::new(term, order),
        name: &setup.name,
        owner: Owner::default(),
        ends_take_over: false,
        defers_backfills: false,
        resume: Resume::default(),
        dispatcher,
        refusal: None,
        quiet_since: None,
        is_cut_short: false,
        throttle: Throttle::new(setup.can.snapshot_rate),
    };
    setup.can.check_queries(cx.wants_details(), shared.setup.rules.masks_anything())?;
    Ok(cx)
}

pub fn run(first: &Term) -> Result<(), Error> {
    let mut source = first.source().connector.open()?;
    let mut cx = worker(first, source.order())?;
    let outcome = read(source.as_mut(), &mut cx);
    cx.come_to_rest();
    if cx.is_cut_short { Ok(()) } else { outcome }
}

/// Runs the source until it ends for good, or the whole pipeline must be reopened.
fn read(source: &mut dyn Source, cx: &mut SourceWorker<'_>) -> Result<(), Error> {
    let mut attempt = 0;
    loop {
        cx.load()?;
        let started = Instant::now();
        let outcome = source.run(cx);
        // A reload may have taken it to another attempt.
        let shared = cx.shared;
        if cx.dispatcher.was_stopped {
            // The batch in hand was not queued, so the next run reads it again.
            return Ok(());
        }
        cx.is_cut_short &= cx.refusal.is_none();
        let outcome = cx.refusal.take().map_or(outcome, Err);
        if shared.acks.give_up_turn(cx.index) || cx.is_cut_short {
            return cx.break_off(outcome);
        }
        let error = match outcome {
            Err(error) if error.kind() == ErrorKind::Retryable && cx.is_waited_for() => error,
            Ok(()) if std::mem::take(&mut cx.defers_backfills) && !cx.stopping() => {
                // The source has read all there is, and the run must not end without them.
                cx.dispatcher.caught_up = true;
                cx.await_checkpoint()?;
                continue;
            }
            Ok(()) => {
                cx.store_start()?;
                while cx.has_connected() && cx.replay_letters()? {}
                return cx.check_complete();
            }
            outcome => return outcome,
        };
        attempt = if started.elapsed() < STEADY { attempt + 1 } else { 1 };
        cx.report_retry(&error, attempt);
        cx.dispatcher.tables.snapshots.give_back(&mut lock(&shared.backfills));
        cx.await_checkpoint()?;
        if !pause(backoff(attempt - 1), || shared.ending.is_stopping() || shared.switch.is_asked())
        {
            return Ok(());
        }
    }
}

impl SourceWorker<'_> {
    /// The outcome of a source that has left a transaction open. Only reopening the sinks aborts
    /// it, so even a retryable error ends this attempt at the run.
    fn break_off(&mut self, outcome: Result<(), Error>) -> Result<(), Error> {
        match outcome {
            Ok(()) if !self.stopping() && !self.is_cut_short => {
                Err(Error::retryable("the source ended within a transaction"))
            }
            Err(error) if error.kind() == ErrorKind::Retryable && self.stopping() => Ok(()),
            outcome => outcome,
        }
    }

    fn cut_short(&mut self) -> Error {
        self.is_cut_short = true;
        Error::fatal("the run is ending within a transaction")
    }

    /// Lets the sinks commit what they have of this source's open transaction, if there is one.
    fn split_transaction(&mut self) -> Result<(), Error> {
        if !self.shared.acks.is_in_transaction(self.index) {
            return Ok(());
        }
        if self.stopping() {
            return Err(self.cut_short());
        }
        tracing::warn!(
            "a transaction of source {} is committed in two parts, since a table's definition or \
             snapshot changed within it",
            self.name
        );
        self.shared.acks.ask_sinks(|| Job::Split);
        Ok(())
    }

    /// Queues a job for each sink, at a point where they may all commit.
    fn ask_sinks(&mut self, job: impl FnMut() -> Job) -> Result<(), Error> {
        self.split_transaction()?;
        while !self.wait_for_room(TICK)? {}
        self.shared.acks.ask_sinks(job);
        Ok(())
    }

    fn load(&mut self) -> Result<(), Error> {
        let mut store = lock(&self.shared.store);
        self.resume = stored_resume(store.as_mut(), self.name)?;
        self.owner = owner_of(store.as_mut(), self.name)?;
        self.dispatcher.losses.reload(store.as_mut())?;
        drop(store);
        self.shared
            .monitor
            .source(self.index, |source| source.stored = self.resume.progress.clone());
        Ok(())
    }

    /// What the start has changed in the state goes with the first batch, which a quiet source
    /// never pushes.
    fn store_start(&mut self) -> Result<(), Error> {
        if self.dispatcher.last_batch > 0 || !self.has_connected() {
            return Ok(());
        }
        self.end_take_over();
        self.push(Batch::default())
    }

    /// A sink writes its heartbeat with a batch, so that none comes while the source is away.
    fn prompt_heartbeats(&mut self) -> Result<(), Error> {
        let interval = self.shared.setup.sinks.iter().filter_map(|sink| sink.can.heartbeat).min();
        let is_due =
            self.quiet_since.zip(interval).is_some_and(|(since, it)| since.elapsed() >= it);
        if is_due && self.wait_for_room(Duration::ZERO)? {
            self.push(Batch::default())
        } else {
            Ok(())
        }
    }

    /// Sends some of the dead letters that are to be read again, and says whether more wait.
    fn replay_letters(&mut self) -> Result<bool, Error> {
        self.refusal.clone().map_or(Ok(()), Err)?;
        if self.stopping() || self.quiet_since.is_none() && self.dispatcher.last_batch > 0 {
            return Ok(false);
        }
        while !self.wait_for_room(TICK)? {}
        let outcome = self.dispatcher.replay_letters();
        // It may have queued nothing, which is what passes the turn on.
        self.shared.acks.give_up_turn(self.index);
        outcome.map_err(|error| self.refusal.insert(error).clone())
    }

    fn end_take_over(&mut self) {
        if std::mem::take(&mut self.ends_take_over) {
            self.owner.takes_over = false;
            self.dispatcher.tables.store_with_next_batch((keys::TAKE_OVER.of(self.name), None));
        }
    }

    /// A run that ends by itself claims that the targets are complete.
    fn check_complete(&self) -> Result<(), Error> {
        let mut first = None;
        if !self.stopping() {
            let find =
                |source: &mut SourceStatus| first = source.set_aside.values().next().cloned();
            self.shared.monitor.source(self.index, find);
        }
        first.map_or(Ok(()), |error| Err(error.about("its changes were not delivered")))
    }

    fn has_connected(&self) -> bool {
        self.shared
            .monitor
            .lock()
            .sources
            .get(self.index)
            .is_some_and(|source| source.has_connected)
    }

    /// A source that has never stored a position more likely has a wrong address than a server that
    /// is down. As for a sink, `--until-end` and new rules do not wait for a first connection.
    fn is_waited_for(&self) -> bool {
        let is_patient = !self.shared.setup.options.until_end && !self.shared.opening.is_trial();
        self.has_connected() || (is_patient && !self.resume.progress.is_empty())
    }

    fn report_retry(&self, error: &Error, attempt: u32) {
        let named = error.clone().within(label("source", self.name));
        if attempt.is_power_of_two() {
            tracing::warn!("retrying: {named}");
        }
        self.shared.monitor.lock().note_error(&named);
        self.shared.monitor.source(self.index, |source| source.note_retry(&named));
    }

    fn await_checkpoint(&mut self) -> Result<(), Error> {
        while !self.wait_for_checkpoint(TICK)? {
            self.shared.leases.extend(self.index);
        }
        Ok(())
    }

    /// Finds the SQL sinks that do not hold what this state has delivered.
    fn find_doubts(
        &mut self,
        held: &[Progress],
        numbers: &[u64],
        stored: &Progress,
    ) -> Result<(), Error> {
        let setup = &self.shared.setup;
        let source = setup.sources.get(self.index);
        let can_snapshot = source.is_some_and(|it| it.can.has_tables);
        let Dispatcher { tables, losses, .. } = &mut self.dispatcher;
        tables.doubts.all_tables |= self.owner.takes_over;
        let answers = setup.sinks.iter().zip(held.iter().zip(numbers));
        for (sink, (held, number)) in answers.filter(|(sink, _)| sink.keeps_tables()) {
            tables.doubts.all_tables |= stored.is_empty() && !held.is_empty();
            if !losses.claim(&sink.name, *number, held) {
                continue;
            }
            let loss = format!("sink {} has lost rows that it had committed", sink.name);
            if can_snapshot {
                tracing::warn!("{loss}; snapshotting its tables again");
                tables.doubts.sinks.push(sink.name.clone());
            } else if source.is_some_and(|it| it.can.reads_once) {
                // A stop would bring no row back, and would cost what is in the pipe.
                tracing::warn!("{loss}; feed them to the pipe again if they are wanted");
                losses.forget(&sink.name);
            } else if !self.owner.takes_over {
                return Err(Error::fatal(loss).remedy(
                    "check its URL; to read the source again, start with a new --state after \
                     `rowyard take-over` with it; to go on without those rows, `rowyard take-over` \
                     with this state",
                ));
            } else {
                losses.forget(&sink.name);
            }
        }
        Ok(())
    }

    /// Refuses a SQL sink that has gone back in a share, which would be read on from the group's
    /// offsets.
    fn check_share(&mut self, share: &[String], held: &[Progress]) -> Result<(), Error> {
        let shares = &mut self.dispatcher.losses.shares;
        if self.owner.takes_over {
            shares.forget();
        }
        let answers = self.shared.setup.sinks.iter().zip(held);
        for (sink, held) in answers.filter(|(sink, _)| sink.keeps_tables()) {
            if let Some(name) = shares.claim(&sink.name, share, held) {
                let loss =
                    format!("sink {} has lost rows of {name} that it had committed", sink.name);
                return Err(Error::fatal(loss).remedy(
                    "check its URL; to read them again, stop every instance, reset the group to \
                     the earliest offset and start each with a new --state; to go on without \
                     them, `rowyard take-over` with this state",
                ));
            }
        }
        Ok(())
    }

    fn ask_what_sinks_hold(
        &mut self,
        source_partitions: &SourcePartitions,
    ) -> Result<Vec<Progress>, Error> {
        let (reply, answers) = mpsc::channel();
        let (name, owner) = (self.name, self.owner.clone());
        self.ask_sinks(|| Job::Claim {
            source: name.to_owned(),
            source_partitions: source_partitions.clone(),
            owner: owner.clone(),
            reply: reply.clone(),
        })?;
        let mut held = BTreeMap::new();
        while held.len() < self.shared.setup.sinks.len() {
            self.shared.ending.check()?;
            held.extend(answers.recv_timeout(TICK));
        }
        Ok(held.into_values().collect())
    }
}
