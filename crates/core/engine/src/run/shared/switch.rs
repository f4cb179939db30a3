//! How sources come to rest for a reload, and how one that stays connected is handed from an
//! attempt to the next.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::JoinHandle;
use std::time::Instant;

use foldhash::HashMap;
use rowyard_connector::{Error, StateChange, StateStore};
use rowyard_model::{StatementScope, TableName, TableSchema};
use rowyard_route::internal::PatternText;

use super::{Shared, lock};
use crate::run::edits::EditSummary;
use crate::run::snapshots::SinkTarget;
use crate::{Edge, Setup, SourceSetup};

/// The tables of a source that an edit leaves alone, as the rehearsal saw them.
#[derive(Default)]
pub struct Unchanged {
    pub schemas: HashMap<TableName, Arc<TableSchema>>,
    /// In the form that the status has them in, so that the switch need not sort them.
    pub edges: BTreeMap<TableName, Vec<Edge>>,
}

/// Takes the next attempt, and the source's index in it.
type Invitation = Sender<(Arc<Shared>, usize)>;

/// What an attempt knows from the reload that began it. Any other attempt has the default,
/// but for `follows_reload`.
#[derive(Default)]
pub struct Opening {
    pub is_reload: bool,
    /// The attempt before it ended with no sink ahead of the checkpoint, so the old rules have
    /// nothing left to route.
    pub is_clean: bool,
    /// It goes back to rules that were running, because an edit was refused late.
    pub is_return: bool,
    /// It reopens the pipeline under the rules of an earlier reload, whose consent did not extend
    /// to topics that have grown since, or to targets that have lost rows. The flags themselves
    /// stay set, since they still cover the edit of a table that is met only now.
    pub follows_reload: bool,
    /// Targets whose keys may change place.
    pub moved: BTreeSet<SinkTarget>,
    /// By source.
    pub unchanged: Mutex<BTreeMap<String, Unchanged>>,
    /// Present if the attempt only rehearses. Edits are then collected, and neither judged nor logged.
    pub rehearsal: Option<Mutex<EditSummary>>,
}

impl Opening {
    /// Whether its rules are new, and give way to the old ones if it fails.
    pub fn is_trial(&self) -> bool {
        self.is_reload && !self.is_return
    }
}

/// All that a source has learnt from its setup and keeps. It can stay while this is the same.
#[derive(PartialEq)]
pub struct View {
    name: String,
    digest: u64,
    patterns: Option<[Option<PatternText>; 2]>,
    flags: Option<[bool; 2]>,
    pub details: Option<(bool, Option<StatementScope>)>,
}

impl View {
    pub fn of(setup: &Setup, index: usize) -> Self {
        let source = &setup.sources[index];
        // A source of messages leaves the selecting to the router.
        let rules = setup.rules.rules().sources.get(index).filter(|_| source.can.has_tables);
        let can = || setup.sinks.iter().map(|sink| &sink.can);
        Self {
            name: source.name.clone(),
            digest: source.digest,
            patterns: rules.map(|it| {
                [&it.tables, &it.exclude].map(|pattern| Some(pattern.as_ref()?.text().clone()))
            }),
            flags: rules.map(|it| [it.skip_system_schemas, it.lowercase_names]),
            details: rules.map(|_| {
                (can().any(|it| it.wants_details), can().filter_map(|it| it.statements).max())
            }),
        }
    }

    pub fn is_in(&self, setup: &Setup) -> bool {
        (0..setup.sources.len()).any(|index| Self::of(setup, index) == *self)
    }
}

/// One source's part in an attempt, as the reload sees it.
#[derive(Default)]
pub struct Seat {
    /// A database's tables, once it has listed them.
    pub tables: Mutex<HashMap<TableName, Arc<TableSchema>>>,
    /// It has queued its first batch, which after a reload is also stored; or it has ended well.
    pub has_begun: AtomicBool,
    /// It came to rest with no sink ahead of it.
    pub is_settled: AtomicBool,
    parked: Mutex<Option<Invitation>>,
}

impl Seat {
    pub fn is_parked(&self) -> bool {
        lock(&self.parked).is_some()
    }
}

pub struct Asked {
    pub at: Instant,
    /// For each source, whether it may stay connected.
    pub stays: Vec<bool>,
}

pub struct Switch {
    pub asked: OnceLock<Asked>,
    pub seats: Vec<Seat>,
}

impl Switch {
    pub fn new(setup: &Setup) -> Self {
        let seats = setup.sources.iter().map(|_| Seat::default()).collect();
        Self { asked: OnceLock::new(), seats }
    }

    /// Has the sources come to rest, for the sake of `next`.
    pub fn ask(&self, now: &Setup, next: &Setup) {
        let stays = |(index, source): (usize, &SourceSetup)| {
            source.can.switches_rules && View::of(now, index).is_in(next)
        };
        let stays = now.sources.iter().enumerate().map(stays).collect();
        self.asked.get_or_init(|| Asked { at: Instant::now(), stays });
    }

    pub fn is_asked(&self) -> bool {
        self.asked.get().is_some()
    }

    /// The first source for which a flag is not set.
    pub fn first_without(&self, flag: fn(&Seat) -> &AtomicBool) -> Option<usize> {
        self.seats.iter().position(|seat| !flag(seat).load(Ordering::Acquire))
    }
}

/// The attempts that one source's thread has served. The source holds its context throughout, and
/// that borrows from an attempt, so each is kept until the thread ends.
pub struct Term {
    pub shared: Arc<Shared>,
    pub index: usize,
    /// How many came before it.
    pub number: u32,
    next: OnceCell<Box<Self>>,
}

impl Term {
    pub fn first(shared: &Arc<Shared>, index: usize) -> Self {
        Self { shared: Arc::clone(shared), index, number: 0, next: OnceCell::new() }
    }

    pub fn last(&self) -> &Self {
        std::iter::successors(Some(self), |term| term.next.get().map(Box::as_ref))
            .last()
            .unwrap_or(self)
    }

    pub fn source(&self) -> &SourceSetup {
        &self.shared.setup.sources[self.index]
    }

    pub fn seat(&self) -> &Seat {
        &self.shared.switch.seats[self.index]
    }

    /// Waits for the next attempt. `None` if that has no use for this source.
    pub fn park(&self) -> Option<&Self> {
        let (sender, next) = mpsc::channel();
        *lock(&self.seat().parked) = Some(sender);
        self.shared.acks.nudge();
        let (shared, index) = next.recv().ok()?;
        let next = Self { shared, index, number: self.number + 1, next: OnceCell::new() };
        Some(self.next.get_or_init(|| Box::new(next)))
    }
}

/// A source that waits between two attempts. All that it pushed is stored.
pub struct Parked {
    pub name: String,
    pub view: View,
    thread: JoinHandle<()>,
    next: Invitation,
}

impl Parked {
    /// Those among the threads of an attempt's sources.
    pub fn among(threads: Vec<JoinHandle<()>>, shared: &Shared) -> impl Iterator<Item = Self> {
        threads.into_iter().enumerate().filter_map(|(index, thread)| {
            let next = lock(&shared.switch.seats[index].parked).take()?;
            let name = shared.setup.sources[index].name.clone();
            Some(Self { name, view: View::of(&shared.setup, index), thread, next })
        })
    }

    pub fn resume(self, shared: &Arc<Shared>, index: usize) -> JoinHandle<()> {
        // It does nothing but wait for this, so it cannot have gone.
        let _ = self.next.send((Arc::clone(shared), index));
        self.thread
    }

    /// Lets it end.
    pub fn dismiss(self) -> JoinHandle<()> {
        self.thread
    }
}

/// What an attempt is left with once the next has its store, so that a straggler stores nothing.
pub struct HandedOn;

impl HandedOn {
    fn refusal() -> Error {
        Error::fatal("the state has been handed on")
    }
}

impl StateStore for HandedOn {
    fn acquire(&mut self) -> Result<bool, Error> {
        Err(Self::refusal())
    }

    fn scan(&mut self, _: &str) -> Result<Vec<(String, String)>, Error> {
        Err(Self::refusal())
    }

    fn commit(&mut self, _: &[StateChange]) -> Result<(), Error> {
        Err(Self::refusal())
    }
}
