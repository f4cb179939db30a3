//! The run loop. Each source and each sink has a thread; the calling thread stores checkpoints and
//! sees the others to their end.

mod acks;
mod burst;
mod checkpoint;
mod configs;
mod dispatch;
mod edits;
mod heartbeat;
mod hidden;
mod host;
mod lease;
mod letter;
mod locks;
mod losses;
mod lost_targets;
mod pace;
mod rejects;
mod reload;
mod replay;
mod routes;
mod shared;
mod sink_start;
mod sink_worker;
mod snapshots;
mod source_worker;
mod start;
mod table_map;
mod tables;
mod take_over;
mod throttle;
mod turns;

pub use dispatch::recall_named_targets;
pub use hidden::HiddenGuard;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rowyard_connector::{Error, ErrorKind, backoff, label, now_millis};

use self::configs::Lineage;
use self::heartbeat::Heartbeat;
use self::reload::Reloader;
use self::shared::{Parked, STEADY, Shared, TICK, Term, View, lock, pause};
use self::sink_worker::SinkWorker;
use self::take_over::take_over;
use crate::state::{entry, keys};
use crate::{ConfigFile, Control, Monitor, Phase, Setup, StoppedAt};

const CHECKPOINT_INTERVAL: Duration = Duration::from_millis(500);
/// How long sinks get to drain once the run is asked to end.
const DRAIN_PATIENCE: Duration = Duration::from_secs(30);
/// How long a thread then gets to notice, before it is left behind.
const EXIT_PATIENCE: Duration = Duration::from_secs(3);

/// Runs a pipeline until its sources end, `control` stops it, or an error does. `Ok` means that
/// everything read is durable and checkpointed, except a transaction that the stop broke off, or
/// that the stop came while the run waited to start again from its checkpoint.
pub fn run(setup: Setup, control: &Control, monitor: &Arc<Monitor>) -> Result<(), Error> {
    run_with_reloads(setup, None, control, monitor)
}

/// The same, and applies the config again whenever that is asked for.
pub fn run_with_reloads(
    setup: Setup,
    file: Option<Arc<dyn ConfigFile>>,
    control: &Control,
    monitor: &Arc<Monitor>,
) -> Result<(), Error> {
    let mut reloader = Reloader::new(file, control, monitor);
    let mut setup = take_up(Arc::new(setup), &[], monitor);
    let (mut attempt, mut configs) = (0, None);
    let outcome = loop {
        let (started, mut is_final) = (Instant::now(), false);
        let outcome =
            run_once(&setup, control, monitor, &mut configs, &mut reloader, &mut is_final);
        if let Some(next) = reloader.next(&setup, &outcome) {
            setup = take_up(next, &reloader.handover.parked, monitor);
            (attempt, configs) = (0, None);
            continue;
        }
        attempt = if started.elapsed() < STEADY { attempt } else { 0 };
        match outcome {
            outcome if is_final => break outcome,
            Err(error) if error.kind() == ErrorKind::Retryable && control.is_stopping() => {
                tracing::warn!("stopped while waiting: {error}");
                break Ok(());
            }
            Err(error) if error.kind() == ErrorKind::Retryable && may_restart(&setup, monitor) => {
                tracing::warn!("restarting from the checkpoint: {error}");
                monitor.lock().enter(Phase::Starting, Some(&error));
                if !pause(backoff(attempt), || control.is_stopping()) {
                    break Ok(());
                }
                attempt += 1;
            }
            outcome => break outcome,
        }
    };
    monitor.lock().enter(
        if outcome.is_ok() { Phase::Stopped } else { Phase::Failed },
        outcome.as_ref().err(),
    );
    outcome
}

/// A pipeline that has never read its sources more likely has a wrong address than a server that is
/// down.
fn may_restart(setup: &Setup, monitor: &Monitor) -> bool {
    let status = monitor.lock();
    let has_connected = status.sources.iter().any(|source| source.has_connected);
    let has_positions = status.sources.iter().all(|source| !source.stored.is_empty());
    (has_connected || (has_positions && !setup.options.until_end))
        && setup.sources.iter().all(|source| !source.can.reads_once)
}

fn take_up(setup: Arc<Setup>, parked: &[Parked], monitor: &Monitor) -> Arc<Setup> {
    monitor.lock().adopt(&setup, &Vec::from_iter(parked.iter().map(|it| it.name.as_str())));
    setup.on_start.iter().for_each(|tell| tell());
    setup
}

/// `configs` is what the state said of configs when this process first looked. `is_final` is set
/// if the error is stored as the run's end, so that the exit status and `rowyard status` agree.
fn run_once(
    setup: &Arc<Setup>,
    control: &Control,
    monitor: &Arc<Monitor>,
    configs: &mut Option<Lineage>,
    reloader: &mut Reloader,
    is_final: &mut bool,
) -> Result<(), Error> {
    let Some(shared) = take_over(setup, control, monitor, configs, reloader)? else {
        return Ok(());
    };
    let mut threads = Threads::default();
    let checked = start::check_config(&shared, configs.get_or_insert_default());
    if let Err(error) = checked.and_then(|()| threads.start(&shared, reloader)) {
        shared.ending.break_down(error);
    }
    let has_read = !threads.sources.is_empty();
    let store_works = supervise(&shared, &threads, reloader);
    reloader.note_end(&shared, threads.sources, store_works);
    if !shared.ending.is_abandoned() {
        shared.rejects.set_sink(None);
    }
    let Some(error) = shared.ending.error() else { return Ok(()) };
    // A stop fails only if there was something to drain.
    let is_waited_out = if control.is_stopping() { !has_read } else { may_restart(setup, monitor) };
    *is_final = error.kind() != ErrorKind::Retryable || !is_waited_out;
    let key = if *is_final { keys::STOP } else { keys::RETRY };
    let stopped = StoppedAt {
        error: error.to_string(),
        time_ms: now_millis(),
        event: error.event().cloned(),
    };
    // The store may be the very thing that failed, and the first error is the one to tell.
    let _ = lock(&shared.store).commit(&[entry(key, &stopped)]);
    Err(error)
}

#[derive(Default)]
struct Threads {
    sources: Vec<JoinHandle<()>>,
    sinks: Vec<JoinHandle<()>>,
}

impl Threads {
    /// Opens every sink before any source, so that nothing is read that could not be written.
    fn start(&mut self, shared: &Arc<Shared>, reloader: &mut Reloader) -> Result<(), Error> {
        sink_start::open_sinks(shared, reloader, |index, host, sink| {
            self.sinks.push(spawn(host.label(), shared, move |shared| {
                // Closing a sink can take long, so its error is reported first.
                let mut worker = SinkWorker::new(shared, index, sink);
                if let Err(error) = worker.run() {
                    shared.ending.break_down(host.blame(error));
                }
            })?);
            Ok(())
        })?;
        let parked = &mut reloader.handover.parked;
        for (index, setup) in shared.setup.sources.iter().enumerate() {
            let (label, view) = (label("source", &setup.name), View::of(&shared.setup, index));
            self.sources.push(match parked.extract_if(.., |it| it.view == view).next() {
                Some(source) => source.resume(shared, index),
                None => spawn(label.clone(), shared, move |shared| read(label, shared, index))?,
            });
        }
        shared.monitor.lock().enter(Phase::Running, None);
        Ok(())
    }
}

/// A source's thread, which reloads may carry on to later attempts. It ends in the last of them.
fn read(label: String, shared: &Arc<Shared>, index: usize) {
    let first = Term::first(shared, index);
    let outcome = catch_unwind(AssertUnwindSafe(|| source_worker::run(&first)));
    let last @ Term { shared, index, .. } = first.last();
    match outcome {
        Ok(Ok(())) if shared.ending.is_stopping() || shared.switch.is_asked() => {}
        Ok(Ok(())) => last.seat().has_begun.store(true, Ordering::Release),
        Ok(Err(error)) => shared.ending.fail(error.within(label)),
        Err(_) => shared.ending.break_down(bug().within(label)),
    }
    shared.monitor.source(*index, |source| source.is_reading = false);
    shared.acks.nudge();
}

fn bug() -> Error {
    Error::fatal("rowyard hit a bug, described above; the checkpoint is intact")
        .remedy("report it, with the config and the log")
}

fn spawn(
    label: String,
    shared: &Arc<Shared>,
    work: impl FnOnce(&Arc<Shared>) + Send + 'static,
) -> Result<JoinHandle<()>, Error> {
    let shared = Arc::clone(shared);
    let guarded = {
        let label = label.clone();
        move || {
            if catch_unwind(AssertUnwindSafe(|| work(&shared))).is_err() {
                shared.ending.break_down(bug().within(label));
            }
            shared.acks.nudge();
        }
    };
    let builder = thread::Builder::new().name(label.replace('\0', ""));
    builder.spawn(guarded).map_err(|error| Error::fatal(format!("cannot start a thread: {error}")))
}

/// Stores checkpoints until every thread has ended, is parked or is given up on. Says whether the
/// store still works.
fn supervise(shared: &Shared, threads: &Threads, reloader: &mut Reloader) -> bool {
    let have_ended = |threads: &[JoinHandle<()>]| threads.iter().all(JoinHandle::is_finished);
    let mut last_checkpoint = Instant::now();
    let mut stopping_since = None;
    let mut store_works = true;
    let mut heartbeat = Heartbeat::default();
    loop {
        let mut sources = threads.sources.iter().zip(&shared.switch.seats);
        let sources_ended = sources.all(|(thread, seat)| thread.is_finished() || seat.is_parked());
        let is_ending = sources_ended || shared.switch.is_asked();
        let hurried = shared.acks.wait_for_hurry(if is_ending { TICK / 20 } else { TICK });
        if sources_ended {
            shared.acks.close();
        }
        let waited = shared.ending.is_stopping().then(|| {
            stopping_since
                .get_or_insert_with(|| {
                    shared.monitor.lock().enter(Phase::Stopping, None);
                    Instant::now()
                })
                .elapsed()
        });
        if waited.is_some_and(|waited| waited > DRAIN_PATIENCE) {
            shared.ending.abandon(undrained(shared));
        }
        let over = (sources_ended && have_ended(&threads.sinks))
            || waited.is_some_and(|waited| waited > DRAIN_PATIENCE + EXIT_PATIENCE);
        let is_due = last_checkpoint.elapsed() >= CHECKPOINT_INTERVAL;
        if store_works && let Err(error) = reloader.tend(shared) {
            shared.ending.abandon(error.within("state"));
            store_works = false;
        }
        let is_last = over && !reloader.goes_on();
        if store_works && (hurried || over || is_due) {
            // A failed commit took its changes with it, so no later one may follow.
            let stored = checkpoint::store(shared)
                .and_then(|()| if is_due { checkpoint::poll(shared) } else { Ok(()) })
                .and_then(
                    |()| if is_last { heartbeat.end(shared) } else { heartbeat.beat(shared) },
                );
            store_works =
                stored.map_err(|error| shared.ending.abandon(error.within("state"))).is_ok();
            last_checkpoint = if is_due { Instant::now() } else { last_checkpoint };
        } else if hurried {
            thread::sleep(TICK);
        }
        if over {
            return store_works;
        }
    }
}

fn undrained(shared: &Shared) -> Error {
    let reason = shared
        .monitor
        .lock()
        .stall(now_millis())
        .unwrap_or_else(|| "a source does not answer".to_owned());
    Error::fatal(format!("gave up draining after {} s: {reason}", DRAIN_PATIENCE.as_secs()))
        .remedy("nothing is lost; the next run goes on from the checkpoint")
}
