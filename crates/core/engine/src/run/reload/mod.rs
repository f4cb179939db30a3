//! Applies an edited config to a pipeline that is running.
//!
//! A reload is a restart within the process. The edit is [rehearsed](rehearsal) while the old rules
//! run. Then every source comes to rest at the end of a transaction, the sinks commit and close,
//! and the checkpoint is stored. The next attempt starts from that checkpoint with the new rules,
//! which each source's first batch stores before it sends a change. So the state passes only
//! through what a stop and a start would leave, and a crash at any moment needs nothing new.
//!
//! What makes a restart slow is carried over: the state's lock, and each source whose settings are
//! the same, with its connection, catalog and partitions. If the new attempt fails before every
//! source has begun, the run goes back to the old rules in the same way.

mod desk;
mod moves;
mod rehearsal;

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rowyard_connector::{Error, ErrorKind, StateStore, label, now_millis};

use self::desk::{Desk, Order};
use self::rehearsal::{Plan, Running};
use super::shared::{HandedOn, Opening, Parked, Shared, lock, pause};
use super::snapshots::SinkTarget;
use super::{DRAIN_PATIENCE, EXIT_PATIENCE, edits};
use crate::{ConfigFile, Control, Monitor, ReloadRequest, Setup};

/// A step that takes less than this is not worth reporting.
const QUIET_WAIT: Duration = Duration::from_secs(1);
/// How long a sink that is retrying may hold up the switch. The new settings may be its cure.
const RETRY_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Default)]
enum Stage {
    #[default]
    Idle,
    Checking(Order, Check),
    /// The sources have been asked to come to rest.
    Draining(Order, Box<Plan>),
}

/// A check on a thread of its own.
struct Check {
    thread: JoinHandle<Result<Plan, Error>>,
    progress: Arc<Progress>,
    /// Of the attempt, if every source had begun in it, so that the state has that attempt's routes.
    epoch: Option<u64>,
}

#[derive(Default)]
struct Progress {
    waits_for: Mutex<String>,
    is_cancelled: AtomicBool,
}

/// New rules under which not every source has begun.
struct Trial {
    order: Order,
    detail: String,
    since: Instant,
    moved: BTreeSet<SinkTarget>,
}

/// What one attempt leaves for the next.
#[derive(Default)]
pub struct Handover {
    /// With its lock.
    pub store: Option<Box<dyn StateStore>>,
    pub opening: Opening,
    pub parked: Vec<Parked>,
}

pub struct Reloader {
    file: Option<Arc<dyn ConfigFile>>,
    control: Control,
    desk: Desk,
    stage: Stage,
    trial: Option<Trial>,
    /// The last rules that ran, until new ones do.
    fallback: Option<Arc<Setup>>,
    /// Whether a reload has been applied.
    has_reloaded: bool,
    /// What a standby has read.
    reread: Option<Setup>,
    /// The attempt that has just ended, and whether its store works.
    ended: Option<(Arc<Shared>, bool)>,
    /// Attempts whose memory is freed once changes flow again.
    retired: Vec<Arc<Shared>>,
    pub handover: Handover,
}

impl Reloader {
    pub fn new(
        file: Option<Arc<dyn ConfigFile>>,
        control: &Control,
        monitor: &Arc<Monitor>,
    ) -> Self {
        let (stage, trial, fallback, reread, ended, retired, handover) = Default::default();
        let (control, desk) = (control.clone(), Desk::new(monitor));
        let has_reloaded = false;
        Self {
            file,
            control,
            desk,
            stage,
            trial,
            fallback,
            has_reloaded,
            reread,
            ended,
            retired,
            handover,
        }
    }

    /// Whether another attempt is to follow at once.
    pub fn goes_on(&self) -> bool {
        (matches!(self.stage, Stage::Draining(..)) || self.trial.is_some())
            && !self.control.is_stopping()
    }

    /// Lets a standby read its config again, which is judged when it takes over. True if it has.
    pub fn stand_by(&mut self) -> bool {
        if let Some(file) = self.file.as_ref().filter(|file| file.was_signalled()) {
            match file.read(None) {
                Ok(setup) => {
                    self.reread = Some(setup);
                    self.desk.accept(Order::default(), "the standby has read the config".into());
                }
                Err(error) => self.desk.refuse(Order::default(), &error),
            }
        }
        self.reread.is_some()
    }

    /// Does what is due while an attempt runs. Fails if the store does.
    pub fn tend(&mut self, shared: &Shared) -> Result<(), Error> {
        let Some(file) = self.file.clone() else { return Ok(()) };
        self.watch_trial(shared);
        self.stage = match std::mem::take(&mut self.stage) {
            Stage::Idle if self.control.is_stopping() => Stage::Idle,
            Stage::Idle if file.was_signalled() => self.begin_check(Order::default(), file, shared),
            Stage::Idle => match self.desk.take(shared)? {
                Some(order) => self.begin_check(order, file, shared),
                None => Stage::Idle,
            },
            Stage::Checking(order, check) if check.thread.is_finished() => {
                self.end_check(order, check, shared)
            }
            Stage::Checking(mut order, check) => {
                self.desk.wait(&mut order, &lock(&check.progress.waits_for));
                Stage::Checking(order, check)
            }
            Stage::Draining(mut order, plan) => {
                self.watch_drain(&mut order, shared);
                Stage::Draining(order, plan)
            }
        };
        self.desk.post(shared)
    }

    fn begin_check(
        &mut self,
        mut order: Order,
        file: Arc<dyn ConfigFile>,
        shared: &Shared,
    ) -> Stage {
        const CHECKING: &str = "checking the edit";
        let progress = Arc::new(Progress::default());
        CHECKING.clone_into(&mut lock(&progress.waits_for));
        self.desk.wait(&mut order, CHECKING);
        let has_begun = shared.switch.first_without(|seat| &seat.has_begun).is_none();
        let (running, request, own) =
            (Running::of(shared), order.request.clone(), progress.clone());
        let work = move || check(&*file, &running, &request, &own);
        match thread::Builder::new().name("reload".into()).spawn(work) {
            Ok(thread) => {
                let epoch = has_begun.then_some(shared.epoch);
                Stage::Checking(order, Check { thread, progress, epoch })
            }
            Err(error) => {
                self.desk.refuse(order, &Error::fatal(format!("cannot start a thread: {error}")));
                Stage::Idle
            }
        }
    }

    fn end_check(&mut self, order: Order, check: Check, shared: &Shared) -> Stage {
        match check.thread.join().unwrap_or_else(|_| Err(super::bug())) {
            Err(error) => self.desk.refuse(order, &error),
            Ok(plan) if order.request.dry_run => self.desk.accept(order, plan.detail),
            Ok(mut plan) => {
                if let Some(trial) = self.trial.take() {
                    let cause = "a later reload came before every source had begun";
                    self.desk.refuse(trial.order, &Error::fatal(cause));
                }
                if check.epoch != Some(shared.epoch) {
                    plan.unchanged.clear();
                }
                shared.switch.ask(&shared.setup, &plan.setup);
                return Stage::Draining(order, Box::new(plan));
            }
        }
        Stage::Idle
    }

    fn watch_drain(&mut self, order: &mut Order, shared: &Shared) {
        let Some(waited) = shared.switch.asked.get().map(|asked| asked.at.elapsed()) else {
            return;
        };
        if waited < QUIET_WAIT {
            return;
        }
        let (status, now) = (shared.monitor.lock(), now_millis());
        let stall = status.stall(now);
        let is_stuck = status.blocking_sinks(now).any(|sink| {
            waited > if sink.retrying.is_some() { RETRY_PATIENCE } else { DRAIN_PATIENCE }
        });
        drop(status);
        let detail = stall.unwrap_or_else(|| "a transaction or a snapshot has yet to end".into());
        self.desk.wait(order, &detail);
        if is_stuck && shared.setup.sources.iter().all(|source| !source.can.reads_once) {
            // The next attempt then replays from the checkpoint, as after a crash.
            shared.ending.abandon(Error::retryable(detail));
        }
    }

    fn watch_trial(&mut self, shared: &Shared) {
        if let Some(index) = shared.switch.first_without(|seat| &seat.has_begun) {
            let Some(trial) = self.trial.as_mut().filter(|it| it.since.elapsed() >= QUIET_WAIT)
            else {
                return;
            };
            let source = label("source", &shared.setup.sources[index].name);
            let stall = shared.monitor.lock().stall(now_millis());
            let detail = stall.unwrap_or_else(|| format!("{source} is starting"));
            return self.desk.wait(&mut trial.order, &detail);
        }
        if let Some(trial) = self.trial.take() {
            self.has_reloaded = true;
            self.desk.accept(trial.order, trial.detail);
        }
        self.fallback.take_if(|_| !shared.switch.is_asked());
        self.retired.drain(..).for_each(|old| old.free_tables(&shared.setup));
    }

    pub fn note_end(
        &mut self,
        shared: &Arc<Shared>,
        sources: Vec<JoinHandle<()>>,
        has_store: bool,
    ) {
        self.watch_trial(shared);
        self.handover.parked.extend(Parked::among(sources, shared));
        self.ended = Some((Arc::clone(shared), has_store));
    }

    /// The setup to start the next attempt with at once, if a reload calls for one.
    pub fn next(&mut self, setup: &Arc<Setup>, outcome: &Result<(), Error>) -> Option<Arc<Setup>> {
        let ended = self.ended.take();
        let with_store = ended.as_ref().filter(|it| it.1).map(|it| &it.0);
        if with_store.is_none() {
            // Another instance may read on before this one has the state again.
            self.dismiss(|_| true);
        }
        let was_busy = self.goes_on();
        let next = match self.reread.take() {
            Some(reread) => Some((Arc::new(reread), Opening::default())),
            None if was_busy => self.decide(setup, outcome, with_store.map(Arc::as_ref)),
            None => None,
        };
        let Some((next, opening)) = next.filter(|_| !self.control.is_stopping()) else {
            self.dismiss(|_| true);
            self.handover = Handover::default();
            self.handover.opening.follows_reload = self.has_reloaded;
            if let Some(shared) = with_store.filter(|_| was_busy) {
                // The attempt's own outcome is the one to tell.
                let _ = self.desk.post_with_health(shared, false);
            }
            return None;
        };
        self.dismiss(|parked| !parked.view.is_in(&next));
        self.handover.opening = opening;
        if let Some((ended, has_store)) = ended {
            let store = std::mem::replace(&mut *lock(&ended.store), Box::new(HandedOn));
            self.handover.store = has_store.then_some(store);
            // An abandoned attempt still has its dead-letter sink, which must be closed now.
            self.retired.extend(Some(ended).filter(|it| !it.ending.is_abandoned()));
        }
        Some(next)
    }

    fn decide(
        &mut self,
        setup: &Arc<Setup>,
        outcome: &Result<(), Error>,
        ended: Option<&Shared>,
    ) -> Option<(Arc<Setup>, Opening)> {
        let is_parked = |name: &str| self.handover.parked.iter().any(|it| it.name == name);
        let has_read =
            ended.is_none_or(|it| it.monitor.lock().sources.iter().any(|it| it.has_connected));
        let has_lost_input = outcome.is_err()
            && has_read
            && setup.sources.iter().any(|source| source.can.reads_once && !is_parked(&source.name));
        let is_untouched = ended.is_some_and(|it| it.acks.is_untouched());
        let is_clean = ended.is_some_and(|it| {
            (outcome.is_ok() && it.switch.first_without(|seat| &seat.is_settled).is_none())
                || (it.opening.is_clean && is_untouched)
        });
        let has_reloaded = self.has_reloaded;
        let opening = |is_return: bool, moved| Opening {
            is_reload: true,
            is_clean,
            is_return,
            follows_reload: is_return && has_reloaded,
            moved,
            ..Opening::default()
        };
        if let Some(trial) = self.trial.take() {
            let Err(error) = outcome else {
                self.desk.accept(trial.order, trial.detail);
                return None;
            };
            self.desk.refuse(trial.order, error);
            // Keys can go back only if none has been written to its new place.
            let moved = if is_untouched { trial.moved } else { BTreeSet::new() };
            let fallback = self.fallback.take().filter(|_| !has_lost_input)?;
            return Some((fallback, opening(true, moved)));
        }
        let Stage::Draining(mut order, plan) = std::mem::take(&mut self.stage) else { return None };
        let held = match (outcome, ended.filter(|_| is_clean)) {
            (Err(error), _) if has_lost_input => Err(error.clone()),
            _ if !plan.moves.needs_hold() => Ok(()),
            (_, Some(ended)) => self.hold(&mut order, &plan, ended),
            (_, None) => Err(Error::fatal("the old rules have changes left to deliver")
                .remedy("reload again once the run has caught up")),
        };
        if let Err(error) = held {
            self.desk.refuse(order, &error);
            let is_over = outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Fatal);
            let is_over = is_over || has_lost_input;
            return (!is_over).then(|| (Arc::clone(setup), opening(true, BTreeSet::new())));
        }
        let Plan { setup: next, detail, unchanged, moves } = *plan;
        edits::log_difference(&setup.rules_text, &next.rules_text);
        self.fallback.get_or_insert_with(|| Arc::clone(setup));
        let moved = moves.targets;
        self.trial = Some(Trial { order, detail, since: Instant::now(), moved: moved.clone() });
        Some((next, Opening { unchanged: Mutex::new(unchanged), ..opening(false, moved) }))
    }

    fn hold(&mut self, order: &mut Order, plan: &Plan, ended: &Shared) -> Result<(), Error> {
        let request = order.request.clone();
        plan.moves.hold((ended, &plan.setup), &request, &mut |detail| {
            self.desk.wait(order, &format!("holding all changes: {detail}"));
            self.desk.post_with_health(ended, true)?;
            if self.control.is_stopping() { Err(stopped()) } else { Ok(()) }
        })
    }

    fn dismiss(&mut self, is_unwanted: impl Fn(&Parked) -> bool) {
        let unwanted = self.handover.parked.extract_if(.., |parked| is_unwanted(parked));
        let threads = Vec::from_iter(unwanted.map(Parked::dismiss));
        pause(EXIT_PATIENCE, || threads.iter().all(JoinHandle::is_finished));
    }
}

impl Drop for Reloader {
    fn drop(&mut self) {
        if let Stage::Checking(_, check) = &self.stage {
            check.progress.is_cancelled.store(true, Ordering::Relaxed);
        }
    }
}

fn check(
    file: &dyn ConfigFile,
    running: &Running,
    request: &ReloadRequest,
    progress: &Progress,
) -> Result<Plan, Error> {
    let plan = rehearsal::check(running, file.read(request.config_digest.as_deref())?, request)?;
    plan.moves.await_groups(&plan.setup, request, &mut |detail| {
        *lock(&progress.waits_for) = format!("the old rules still run: {detail}");
        if progress.is_cancelled.load(Ordering::Relaxed) { Err(stopped()) } else { Ok(()) }
    })?;
    Ok(plan)
}

fn stopped() -> Error {
    Error::fatal("the run was stopped")
}
