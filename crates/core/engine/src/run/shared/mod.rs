//! What the threads of one attempt at a run have in common.

mod switch;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rowyard_connector::{Error, StateChange, StateStore};

pub use self::switch::{HandedOn, Opening, Parked, Switch, Term, Unchanged, View};
use super::acks::AckTracker;
use super::edits::{EditSummary, RuleEdit};
use super::lease::Leases;
use super::letter::Failed;
pub use super::locks::lock;
use super::lost_targets::LostTargets;
use super::rejects::Rejects;
use super::snapshots::Backfills;
use crate::merge::Merger;
use crate::state::Seal;
use crate::{Control, Monitor, Setup};

/// How often a waiting thread looks whether the run is ending.
pub const TICK: Duration = Duration::from_millis(100);
/// What stayed up this long starts its retries from the shortest wait again.
pub const STEADY: Duration = Duration::from_secs(10);

pub struct Shared {
    pub setup: Arc<Setup>,
    pub monitor: Arc<Monitor>,
    /// How many times the state has been taken.
    pub epoch: u64,
    pub seal: Seal,
    pub acks: AckTracker,
    pub leases: Leases,
    pub store: Mutex<Box<dyn StateStore>>,
    pub ending: Ending,
    pub rejects: Rejects,
    /// One for each sink. Holding this also fixes the order of batches among sources.
    pub mergers: Mutex<Vec<Merger>>,
    /// Partition counts by state key.
    pub partitions: Mutex<BTreeMap<String, u32>>,
    /// Changes that belong to no batch, for the next checkpoint.
    pub loose_changes: Mutex<Vec<StateChange>>,
    /// Changes that say that this config is in use, for the first batch.
    pub config_changes: Mutex<Vec<StateChange>>,
    pub backfills: Mutex<Backfills>,
    pub lost_targets: Mutex<LostTargets>,
    /// Set while the stored rules are not the current ones.
    pub edit: Option<RuleEdit>,
    pub opening: Opening,
    pub switch: Switch,
}

impl Shared {
    /// `Ok` if the run goes on without the event.
    pub fn reject(&self, failed: &Failed<'_>, error: Error) -> Result<(), Error> {
        self.rejects.handle(&self.setup, &self.monitor, &self.store, failed, error)
    }

    /// Judges and logs the edits. A rehearsal only collects them.
    pub fn conclude_edits(&self, mut edits: EditSummary) -> Result<(), Error> {
        if let Some(rehearsed) = &self.opening.rehearsal {
            lock(rehearsed).absorb(edits);
            return Ok(());
        }
        edits.rekeyed.leave_out(&self.opening.moved);
        edits.check(self.setup.options.accept_key_changes)?;
        for (is_warning, line) in edits.lines() {
            if is_warning { tracing::warn!("{line}") } else { tracing::info!("{line}") }
        }
        Ok(())
    }

    /// Frees what grows with the tables, in an attempt that has ended and that a source still holds.
    pub fn free_tables(&self, running: &Setup) {
        lock(&self.mergers).clear();
        lock(&self.opening.unchanged).clear();
        self.switch.seats.iter().for_each(|seat| *lock(&seat.tables) = Default::default());
        if !Arc::ptr_eq(&self.setup.rules, &running.rules) {
            self.setup.rules.forget_tables();
        }
    }
}

/// How far an attempt has come towards its end.
pub struct Ending {
    control: Control,
    /// The first error; later ones are its consequences.
    error: Mutex<Option<Error>>,
    stopping: AtomicBool,
    /// Nothing more can become durable, so sources need not wait for it.
    broken: AtomicBool,
    abandoned: AtomicBool,
}

impl Ending {
    pub fn new(control: Control) -> Self {
        let flag = AtomicBool::default;
        Self {
            control,
            error: Mutex::default(),
            stopping: flag(),
            broken: flag(),
            abandoned: flag(),
        }
    }

    /// Stops the sources. What they pushed is still delivered.
    pub fn fail(&self, error: Error) {
        lock(&self.error).get_or_insert(error);
        self.stopping.store(true, Ordering::Relaxed);
    }

    /// As [`fail`](Self::fail), when a sink or the store is gone.
    pub fn break_down(&self, error: Error) {
        self.fail(error);
        self.broken.store(true, Ordering::Relaxed);
    }

    /// As [`break_down`](Self::break_down), and the sinks stop waiting too.
    pub fn abandon(&self, error: Error) {
        self.break_down(error);
        self.abandoned.store(true, Ordering::Relaxed);
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::Relaxed) || self.control.is_stopping()
    }

    pub fn is_abandoned(&self) -> bool {
        self.abandoned.load(Ordering::Relaxed)
    }

    pub fn error(&self) -> Option<Error> {
        lock(&self.error).clone()
    }

    /// Fails once waiting for the sinks is pointless.
    pub fn check(&self) -> Result<(), Error> {
        match self.broken.load(Ordering::Relaxed) {
            true => Err(Error::fatal("the run is ending")),
            false => Ok(()),
        }
    }
}

/// Sleeps for `duration`, or until `interrupted`. Says whether it slept to the end.
pub fn pause(duration: Duration, interrupted: impl Fn() -> bool) -> bool {
    let start = Instant::now();
    while !interrupted() {
        match duration.checked_sub(start.elapsed()) {
            Some(left) if !left.is_zero() => std::thread::sleep(left.min(TICK)),
            _ => return true,
        }
    }
    false
}
