//! A reload swaps the sinks of two tables while their log is being read.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use rowyard_connector::{
    Connector, Error, OffsetOrder, Owner, Sink, SinkBatch, SinkCapabilities, SinkConnector,
    SinkContext, Source, SourceCapabilities, SourceConnector, SourceContext, SourcePartitions,
};
use rowyard_engine::{
    ConfigFile, Control, Monitor, ReloadOutcome, RunOptions, Setup, SinkSetup, SourceSetup,
    run_with_reloads,
};
use rowyard_model::{
    Batch, Cell, Column, DataType, Events, Offset, Operation, Progress, Rows, SourceInfo,
    TableName, TableSchema,
};

use crate::connectors::{LogSource, Memory};
use crate::world::World;
use crate::{SINKS, compile, written};

pub const BEFORE: &str = "routes: [{tables: s.a, sink: one}, {tables: s.b, sink: two}]";
pub const AFTER: &str = "routes: [{tables: s.a, sink: two}, {tables: s.b, sink: one}]";
const TRANSACTION: u64 = 4;
/// The last changes are not read until the reload is over, so that the run cannot end before it.
const KEPT_BACK: u64 = 8;
const SCHEDULES: u64 = 25;

pub static SCHEMAS: LazyLock<[Arc<TableSchema>; 2]> = LazyLock::new(|| {
    let columns = vec![Column::new("id", DataType::BIGINT).required()];
    ["a", "b"]
        .map(|name| TableSchema::new(TableName::new("s", name), columns.clone(), vec![0]).into())
});

/// What ails the sink `topic`, although it passes its check.
#[derive(Clone, Copy, PartialEq)]
enum Trouble {
    /// Under the old rules, it retries its first commit for ever.
    Stuck,
    /// Under the new, it cannot be opened.
    Unopenable,
}

/// One process, which is its own source and config file.
#[derive(Clone)]
pub struct Process {
    pub world: World,
    pub monitor: Arc<Monitor>,
    /// The source can switch rules.
    stays: bool,
    trouble: Option<Trouble>,
    /// How many changes are read before the signal. `None` if there is none.
    signal_at: Option<u64>,
    signalled: Arc<(AtomicBool, AtomicBool)>,
    connections: Arc<AtomicU32>,
}

impl Process {
    pub fn new(world: &World, signal_at: Option<u64>) -> Self {
        let (monitor, signalled, connections) = Default::default();
        let (world, stays) = (world.clone(), world.look().rng.bool());
        Self { world, monitor, stays, trouble: None, signal_at, signalled, connections }
    }

    pub fn setup(&self, routes: &str) -> Setup {
        let (rules_text, store) =
            (format!("sources: {{db: '${{LOG}}'}}\n{SINKS}\n{routes}"), self.world.clone());
        let sink = |name: &str| {
            let (world, stores_offsets) = (self.world.clone(), name != "topic");
            let ails =
                |it: &Trouble| name == "topic" && (*it == Trouble::Stuck) == (routes == BEFORE);
            match self.trouble.filter(ails) {
                Some(trouble) => SinkSetup::new(name, Arc::new(trouble)),
                None => {
                    SinkSetup::new(name, Arc::new(Memory { world, stores_offsets, refuses: None }))
                }
            }
        };
        Setup {
            name: "p".into(),
            rules: compile(&rules_text).unwrap(),
            rules_text,
            config_time_ms: u64::MAX,
            compile_rules: Box::new(compile),
            externals: None,
            sources: vec![SourceSetup::new("db", Arc::new(self.clone()))],
            sinks: ["one", "two", "topic"].map(sink).into(),
            dead_letters: None,
            open_store: Box::new(move || Ok(Box::new(store.clone()))),
            options: RunOptions::default(),
            on_start: None,
        }
    }

    fn start(&self, routes: &str) -> Result<(), Error> {
        let file = Arc::new(self.clone());
        run_with_reloads(self.setup(routes), Some(file), &Control::default(), &self.monitor)
    }

    #[track_caller]
    pub fn assert_reload(&self, outcome: ReloadOutcome, phrase: &str) {
        let reload = self.monitor.lock().reload.clone().unwrap();
        assert!(reload.outcome == outcome && reload.detail.contains(phrase), "{reload:?}");
    }

    fn is_reload_due(&self) -> bool {
        let outcome = self.monitor.lock().reload.as_ref().map(|reload| reload.outcome);
        self.signal_at.is_some() && outcome.is_none_or(|it| it == ReloadOutcome::Waiting)
    }

    pub fn batch(log: &[&str], numbers: std::ops::Range<u64>) -> Batch {
        let mut rows = Rows::default();
        for offset in numbers.clone() {
            let schema = &SCHEMAS[usize::from(log[offset as usize] == "b")];
            rows.begin(SourceInfo { source_partition: "log", offset, ..SourceInfo::default() });
            let mut row = rows.row(schema, Operation::Insert, 0);
            row.push(Cell::Value(offset.to_string().as_bytes()));
            row.finish().unwrap();
        }
        let progress = [("log".to_owned(), Offset { token: "at".into(), rows: numbers.end })];
        let in_transaction =
            !numbers.end.is_multiple_of(TRANSACTION) && numbers.end < log.len() as u64;
        Batch { in_transaction, ..Batch::new(Events::Rows(rows), progress.into()) }
    }
}

impl ConfigFile for Process {
    fn was_signalled(&self) -> bool {
        self.signalled.0.load(Relaxed) && !self.signalled.1.swap(true, Relaxed)
    }

    fn read(&self, _: Option<&str>) -> Result<Setup, Error> {
        Ok(self.setup(AFTER))
    }
}

impl Connector for Process {}

impl SourceConnector for Process {
    fn capabilities(&self) -> SourceCapabilities {
        SourceCapabilities { switches_rules: self.stays, ..SourceCapabilities::default() }
    }

    fn open(&self) -> Result<Box<dyn Source>, Error> {
        Ok(Box::new(self.clone()))
    }
}

impl Source for Process {
    fn run(&mut self, cx: &mut dyn SourceContext) -> Result<(), Error> {
        self.connections.fetch_add(1, Relaxed);
        let mut next = cx.resume().progress.get("log").map_or(0, |position| position.rows);
        let log = self.world.step(|outside| outside.log.clone())?;
        let length = log.len() as u64;
        let hold_at = (length - KEPT_BACK) / TRANSACTION * TRANSACTION;
        cx.claim(SourcePartitions::All)?;
        while next < length {
            // What it has in hand when it is stopped may well be part of a transaction.
            let is_last = cx.stopping();
            if cx.wants_switch() {
                cx.switch_rules()?;
                cx.claim(SourcePartitions::All)?;
            }
            self.signalled.0.fetch_or(self.signal_at.is_some_and(|at| next >= at), Relaxed);
            let limit = if self.is_reload_due() { hold_at.max(next) } else { length };
            if self.is_reload_due() && self.signalled.0.load(Relaxed) {
                // The engine looks for a signal only now and then.
                std::thread::sleep(Duration::from_millis(20));
            }
            let end = limit.min(next + self.world.look().rng.u64(1..4));
            if end > next {
                self.world.step(|_| ())?;
                cx.push(Self::batch(&log, next..end))?;
                next = end;
            }
            if is_last {
                break;
            }
        }
        Ok(())
    }

    fn order(&self) -> Arc<dyn OffsetOrder> {
        LogSource(self.world.clone()).order()
    }
}

impl Connector for Trouble {}

impl SinkConnector for Trouble {
    fn capabilities(&self) -> SinkCapabilities {
        SinkCapabilities::default()
    }

    fn open(&self, cx: Arc<dyn SinkContext>) -> Result<Box<dyn Sink>, Error> {
        match self {
            Self::Stuck => Ok(Box::new(StuckSink(cx))),
            Self::Unopenable => Err(Error::fatal("the password is wrong")),
        }
    }
}

struct StuckSink(Arc<dyn SinkContext>);

impl Sink for StuckSink {
    fn claim(&mut self, _: &str, _: &SourcePartitions, _: &Owner) -> Result<Progress, Error> {
        Ok(Progress::new())
    }

    fn release(&mut self, _: &str, _: &[String]) {}

    fn write(&mut self, _: SinkBatch) -> Result<(), Error> {
        Ok(())
    }

    fn commit(&mut self) -> Result<(), Error> {
        (0..).try_for_each(|attempt| self.0.retry(Error::retryable("the server is gone"), attempt))
    }
}

fn for_each_schedule(check: impl Fn(&World, Process) + Sync) {
    std::thread::scope(|scope| {
        for seed in 0..SCHEDULES {
            let (check, world) = (&check, World::new(seed));
            let signal_at = world.look().rng.u64(..8);
            let work = move || check(&world, Process::new(&world, Some(signal_at)));
            std::thread::Builder::new()
                .name(format!("seed {seed}"))
                .spawn_scoped(scope, work)
                .unwrap();
        }
    });
}

/// How many changes went by the old rules. All the rest went by the new, and none by both.
pub fn switch_point(world: &World) -> u64 {
    let log = world.look().log.clone();
    let (one, two) = (written(world, "one"), written(world, "two"));
    let mut both = [one.clone(), two].concat();
    both.sort_unstable();
    assert_eq!(both, Vec::from_iter(0..log.len() as u64));
    let is_old = |number: &u64| one.contains(number) == (log[*number as usize] == "a");
    let point = both.iter().take_while(|number| is_old(number)).count();
    assert!(!both[point..].iter().any(is_old), "the old rules came back: {log:?} {one:?}");
    point as u64
}

#[test]
fn the_rules_switch_between_two_transactions() {
    for_each_schedule(|world, process| {
        process.start(BEFORE).unwrap();
        process.assert_reload(ReloadOutcome::Applied, "");
        let (point, length) = (switch_point(world), world.look().log.len() as u64);
        assert!(point.is_multiple_of(TRANSACTION) && point < length, "{point} of {length}");
        assert_eq!(process.connections.load(Relaxed), if process.stays { 1 } else { 2 });
    });
}

#[test]
fn a_crash_at_any_step_of_a_reload_leaves_each_change_to_one_version() {
    for_each_schedule(|world, process| {
        for round in 0..3 {
            let seed = world.look().rng.u64(..);
            let world = World::new(seed);
            let process = Process::new(&world, process.signal_at);
            {
                let mut outside = world.look();
                outside.steps_to_crash = Some(outside.rng.u32(30..260));
                outside.hiccups = (round == 0).then_some(150);
            }
            // Its error is the injected one, or follows from it.
            let _ = process.start(BEFORE);
            {
                let mut outside = world.look();
                (outside.steps_to_crash, outside.hiccups) = (None, None);
            }
            Process::new(&world, None).start(AFTER).unwrap();
            switch_point(&world);
        }
    });
}

#[test]
fn new_rules_that_fail_to_start_give_way_to_the_old() {
    for_each_schedule(|world, process| {
        let process = Process { trouble: Some(Trouble::Unopenable), ..process };
        process.start(BEFORE).unwrap();
        process.assert_reload(ReloadOutcome::Refused, "sink topic: the password is wrong");
        let length = world.look().log.len() as u64;
        assert_eq!(switch_point(world), length);
        assert_eq!(process.connections.load(Relaxed), if process.stays { 1 } else { 2 });
    });
}

#[test]
fn a_reload_does_not_wait_for_ever_for_the_sink_that_it_is_to_cure() {
    for_each_schedule(|world, process| {
        let process = Process { trouble: Some(Trouble::Stuck), signal_at: Some(4), ..process };
        process.start(BEFORE).unwrap();
        process.assert_reload(ReloadOutcome::Applied, "");
        switch_point(world);
    });
}
