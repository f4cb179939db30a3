//! Moments that no schedule is likely to hit, each played step by step on the source's thread.

use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rowyard_connector::{
    Connector, Error, OffsetOrder, Sink, SinkCapabilities, SinkConnector, SinkContext, Source,
    SourceCapabilities, SourceConnector, SourceContext, SourcePartitions, SourceReport,
};
use rowyard_engine::{
    ConfigFile, Control, DeadLetterSetup, Phase, ReloadOutcome, ReloadRequest, ReloadTicket, Setup,
    SinkSetup, SourceSetup, request_replays, request_take_over, run_with_reloads, stored_letters,
    stored_status, waiting_replays,
};
use rowyard_model::{Batch, Events, Message, Offset, Progress, SourceInfo, Sourced};

use crate::connectors::{LogSource, Memory};
use crate::reloads::{AFTER, BEFORE, Process, switch_point};
use crate::world::World;

const DEADLINE: Duration = Duration::from_secs(60);
const LENGTH: u64 = 24;
/// How far the sink `one` is when its instance dies.
const AHEAD: u64 = 16;
const UNREADABLE: &str = "the message is not JSON";

type Script = fn(&Scene, &mut dyn SourceContext) -> Result<(), Error>;

/// One process, whose source does as its script says.
#[derive(Clone)]
struct Scene {
    process: Process,
    script: Script,
    is_pipe: bool,
    /// Called whenever the sink `topic` is opened.
    on_open: fn(&Scene, &dyn SinkContext) -> Result<(), Error>,
    /// Turns dead letters on, with a window of one event.
    threshold: Option<u64>,
    /// The routes that the config file has.
    routes: Arc<Mutex<&'static str>>,
    is_signalled: Arc<AtomicBool>,
    partitions: Arc<AtomicU32>,
    /// How often the script has been called.
    calls: Arc<AtomicU32>,
    control: Control,
}

fn new_world() -> World {
    let world = World::new(0);
    world.look().log = ["a", "b"].repeat(LENGTH as usize / 2);
    world
}

fn wait_until(mut is_ready: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_ready() {
        assert!(start.elapsed() < DEADLINE, "the source has waited in vain");
        std::thread::sleep(Duration::from_millis(10));
    }
}

impl Scene {
    fn new(world: &World, script: Script) -> Self {
        Self {
            process: Process::new(world, None),
            script,
            is_pipe: false,
            on_open: |_, _| Ok(()),
            threshold: None,
            routes: Arc::new(Mutex::new(BEFORE)),
            is_signalled: Arc::default(),
            partitions: Arc::new(AtomicU32::new(1)),
            calls: Arc::default(),
            control: Control::default(),
        }
    }

    fn memory(&self) -> Memory {
        Memory { world: self.process.world.clone(), stores_offsets: false, refuses: None }
    }

    fn setup(&self, routes: &str) -> Setup {
        let mut setup = self.process.setup(routes);
        setup.sources[0] = SourceSetup::new("db", Arc::new(self.clone()));
        setup.sinks[2] = SinkSetup::new("topic", Arc::new(Topic(self.clone())));
        setup.dead_letters = self.threshold.map(|threshold| DeadLetterSetup {
            connector: Arc::new(self.memory()),
            target: "letters".into(),
            window: 1,
            threshold,
        });
        setup
    }

    fn play(&self) -> Result<(), Error> {
        let file = Arc::new(self.clone());
        run_with_reloads(self.setup(BEFORE), Some(file), &self.control, &self.process.monitor)
    }

    fn edit(&self, routes: &'static str) {
        *self.routes.lock().unwrap() = routes;
        self.is_signalled.store(true, SeqCst);
    }

    fn outcome(&self) -> Option<ReloadOutcome> {
        self.process.monitor.lock().reload.as_ref().map(|reload| reload.outcome)
    }

    fn push(&self, cx: &mut dyn SourceContext, numbers: Range<u64>) -> Result<(), Error> {
        let log = self.process.world.look().log.clone();
        cx.push(Process::batch(&log, numbers))
    }
}

impl ConfigFile for Scene {
    fn was_signalled(&self) -> bool {
        self.is_signalled.swap(false, SeqCst)
    }

    fn read(&self, _: Option<&str>) -> Result<Setup, Error> {
        let routes = *self.routes.lock().unwrap();
        Ok(self.setup(routes))
    }
}

impl Connector for Scene {}

impl SourceConnector for Scene {
    fn capabilities(&self) -> SourceCapabilities {
        SourceCapabilities { switches_rules: true, reads_once: self.is_pipe, ..Default::default() }
    }

    fn open(&self) -> Result<Box<dyn Source>, Error> {
        Ok(Box::new(self.clone()))
    }

    fn read_again(&self, places: &[SourceInfo]) -> Result<Vec<Vec<Events>>, Error> {
        Ok(places.iter().map(|_| vec![unreadable()]).collect())
    }
}

impl Source for Scene {
    fn run(&mut self, cx: &mut dyn SourceContext) -> Result<(), Error> {
        self.calls.fetch_add(1, SeqCst);
        (self.script)(self, cx)
    }

    fn order(&self) -> Arc<dyn OffsetOrder> {
        LogSource(self.process.world.clone()).order()
    }
}

struct Topic(Scene);

impl Connector for Topic {}

impl SinkConnector for Topic {
    fn capabilities(&self) -> SinkCapabilities {
        self.0.memory().capabilities()
    }

    fn open(&self, cx: Arc<dyn SinkContext>) -> Result<Box<dyn Sink>, Error> {
        (self.0.on_open)(&self.0, &*cx)?;
        self.0.memory().open(cx)
    }
}

fn at(rows: u64) -> Progress {
    [("log".to_owned(), Offset { token: "at".into(), rows })].into()
}

/// Switches as a member of a consumer group does, which has this one partition.
fn switch_with(cx: &mut dyn SourceContext, partition: &str) -> Result<(), Error> {
    wait_until(|| cx.wants_switch());
    while !cx.wait_for_checkpoint(Duration::from_millis(100))? {}
    cx.release(&[partition.to_owned()])?;
    cx.switch_rules()?;
    claim(cx, partition)
}

fn claim(cx: &mut dyn SourceContext, partition: &str) -> Result<(), Error> {
    cx.claim(SourcePartitions::Only(vec![partition.to_owned()])).map(drop)
}

/// Gets the partition of an instance that died with one sink ahead of the other, and is reloaded
/// before it has passed that sink.
fn reload_within_a_replay(scene: &Scene, cx: &mut dyn SourceContext) -> Result<(), Error> {
    {
        let mut outside = scene.process.world.look();
        let one = outside.sink("one");
        one.changes.extend((0..AHEAD).step_by(2));
        one.progress.insert("db".to_owned(), at(AHEAD));
    }
    claim(cx, "log")?;
    scene.push(cx, 0..4)?;
    scene.edit(AFTER);
    switch_with(cx, "log")?;
    scene.push(cx, 4..LENGTH)
}

#[track_caller]
fn assert_old_rules_end_the_replay(script: Script) {
    let world = new_world();
    let scene = Scene::new(&world, script);
    scene.play().unwrap();
    scene.process.assert_reload(ReloadOutcome::Applied, "");
    assert_eq!(switch_point(&world), AHEAD);
}

#[test]
fn partitions_that_are_given_back_for_a_reload_hide_no_replay() {
    assert_old_rules_end_the_replay(reload_within_a_replay);
}

#[test]
fn having_caught_up_before_a_rebalance_hides_no_replay() {
    assert_old_rules_end_the_replay(|scene, cx| {
        claim(cx, "idle")?;
        cx.report(SourceReport::CaughtUp);
        cx.release(&["idle".to_owned()])?;
        reload_within_a_replay(scene, cx)
    });
}

#[test]
fn a_clean_reload_before_a_rebalance_hides_no_replay() {
    assert_old_rules_end_the_replay(|scene, cx| {
        claim(cx, "idle")?;
        cx.report(SourceReport::CaughtUp);
        scene.edit(BEFORE);
        switch_with(cx, "idle")?;
        cx.release(&["idle".to_owned()])?;
        reload_within_a_replay(scene, cx)
    });
}

fn read_the_rest(scene: &Scene, cx: &mut dyn SourceContext) -> Result<(), Error> {
    let next = cx.resume().progress.get("log").map_or(0, |position| position.rows);
    let length = scene.process.world.look().log.len() as u64;
    cx.claim(SourcePartitions::All)?;
    scene.push(cx, next..length)
}

#[test]
fn a_pipe_that_is_yet_to_be_read_outlives_a_reload_that_fails() {
    // Only a pipeline with a checkpoint waits for a sink.
    let world = world_that_has_run();
    let mut scene = Scene { is_pipe: true, ..Scene::new(&world, read_the_rest) };
    scene.on_open = |scene, _| match scene.outcome() {
        Some(ReloadOutcome::Refused) => Ok(()),
        _ => Err(Error::retryable("the server is down")),
    };
    scene.edit(AFTER);
    scene.play().unwrap();
    scene.process.assert_reload(ReloadOutcome::Refused, "the server is down");
    assert_eq!(switch_point(&world), LENGTH);
}

/// A world whose pipeline has stored a position, and has more to read.
fn world_that_has_run() -> World {
    let world = new_world();
    let rest = world.look().log.split_off(8);
    Scene::new(&world, read_the_rest).play().unwrap();
    world.look().log.extend(rest);
    world
}

#[test]
fn a_pipe_can_be_fed_again_into_a_sink_that_was_made_anew() {
    let world = new_world();
    let script: Script = |scene, cx| {
        cx.claim(SourcePartitions::All)?;
        let log = scene.process.world.look().log.clone();
        cx.push(Batch { progress: Progress::new(), ..Process::batch(&log, 0..LENGTH) })
    };
    for _ in 0..2 {
        world.look().sinks.clear();
        Scene { is_pipe: true, ..Scene::new(&world, script) }.play().unwrap();
        assert_eq!(world.look().sink("one").changes, Vec::from_iter((0..LENGTH).step_by(2)));
    }
}

/// Like a member of a consumer group, it resumes at the checkpoint whatever the sinks hold.
fn read_a_share(scene: &Scene, cx: &mut dyn SourceContext) -> Result<(), Error> {
    let next = cx.resume().progress.get("log").map_or(0, |position| position.rows);
    let length = scene.process.world.look().log.len() as u64;
    claim(cx, "log")?;
    scene.push(cx, next..length)
}

#[test]
fn a_sink_that_went_back_in_a_share_stops_the_run_until_the_user_accepts_that() {
    for was_spared in [false, true] {
        let world = new_world();
        let play = || Scene::new(&world, read_a_share).play();
        let rest = world.look().log.split_off(8);
        play().unwrap();
        let backup = world.look().sink("one").clone();
        let state = world.look().state.clone();
        world.look().log.extend(rest);
        play().unwrap();
        if was_spared {
            // As after a crash before the checkpoint.
            world.look().state = state;
        }
        play().unwrap();

        *world.look().sink("one") = backup;
        let error = play().unwrap_err();
        assert!(error.cause().contains("sink one has lost rows of log"), "{error}");
        request_take_over(&mut world.clone(), &["db"]).unwrap();
        (0..2).for_each(|_| play().unwrap());
    }
}

fn down_at_first(scene: &Scene, cx: &mut dyn SourceContext) -> Result<(), Error> {
    match scene.calls.load(SeqCst) {
        1 => Err(Error::retryable("the server is down")),
        _ => read_the_rest(scene, cx),
    }
}

#[test]
fn a_source_that_is_down_at_the_start_is_waited_for_only_if_it_has_been_read() {
    let error = Scene::new(&new_world(), down_at_first).play().unwrap_err();
    assert_eq!(error.cause(), "the server is down");

    let world = world_that_has_run();
    let scene = Scene::new(&world, down_at_first);
    let mut setup = scene.setup(BEFORE);
    setup.options.until_end = true;
    run_with_reloads(setup, None, &scene.control, &scene.process.monitor).unwrap_err();
    Scene::new(&world, |_, _| Err(Error::fatal("the password is wrong"))).play().unwrap_err();

    Scene::new(&world, down_at_first).play().unwrap();
    assert_eq!(switch_point(&world), LENGTH);
}

/// The errors that `rowyard status` tells as the run's end, and as waited for.
fn stored_errors(scene: &Scene) -> [Option<String>; 2] {
    let status = stored_status(&mut scene.process.world.clone()).unwrap();
    [status.stopped, status.retried].map(|it| Some(it?.error))
}

#[test]
fn the_status_tells_an_error_as_the_end_only_if_it_ended_the_run() {
    let scene = Scene::new(&new_world(), down_at_first);
    let error = scene.play().unwrap_err();
    assert_eq!(stored_errors(&scene), [Some(error.to_string()), None]);

    // A cut within a transaction ends the first attempt, and the stop comes as the next begins.
    let world = new_world();
    let scene = Scene::new(&world, |scene, cx| {
        cx.claim(SourcePartitions::All)?;
        scene.push(cx, 0..1)?;
        Err(Error::retryable("the connection is cut"))
    });
    let mut setup = scene.setup(BEFORE);
    let (open, opens, control) = (setup.open_store, AtomicU32::new(0), scene.control.clone());
    setup.open_store = Box::new(move || match opens.fetch_add(1, SeqCst) {
        0 => open(),
        _ => {
            control.request_stop();
            Err(Error::retryable("the state is down"))
        }
    });
    run_with_reloads(setup, None, &scene.control, &scene.process.monitor).unwrap();
    assert!(matches!(stored_errors(&scene), [None, Some(_)]));

    Scene::new(&world, read_the_rest).play().unwrap();
    assert_eq!(stored_errors(&scene), [None, None]);
}

#[test]
fn a_stop_while_a_sink_is_waited_for_is_no_failure() {
    let mut scene = Scene::new(&world_that_has_run(), read_the_rest);
    scene.on_open = |scene, _| {
        scene.control.request_stop();
        Err(Error::retryable("the server is down"))
    };
    scene.play().unwrap();
    assert_eq!(scene.calls.load(SeqCst), 0);
    assert!(matches!(stored_errors(&scene), [None, Some(_)]));
}

#[test]
fn a_stop_between_two_attempts_is_no_failure() {
    // A cut within a transaction ends the first attempt, and every later one fails at the state.
    let scene = Scene::new(&new_world(), |scene, cx| {
        cx.claim(SourcePartitions::All)?;
        scene.push(cx, 0..1)?;
        Err(Error::retryable("the connection is cut"))
    });
    let (mut setup, monitor) = (scene.setup(BEFORE), &scene.process.monitor);
    let (open, opens) = (setup.open_store, AtomicU32::new(0));
    setup.open_store = Box::new(move || match opens.fetch_add(1, SeqCst) {
        0 => open(),
        _ => Err(Error::retryable("the state is down")),
    });
    std::thread::scope(|scope| {
        scope.spawn(|| {
            wait_until(|| monitor.lock().outage.is_some());
            scene.control.request_stop();
        });
        run_with_reloads(setup, None, &scene.control, monitor).unwrap();
    });
    assert_eq!(monitor.lock().phase, Phase::Stopped);
}

#[test]
fn a_reload_accepts_no_growth_of_a_topic_that_comes_after_it() {
    let mut scene = Scene::new(&new_world(), |scene, cx| {
        cx.claim(SourcePartitions::All)?;
        if scene.partitions.load(SeqCst) > 1 {
            return Ok(());
        }
        scene.push(cx, 0..4)?;
        scene.partitions.store(2, SeqCst);
        let request = ReloadRequest { accept_key_changes: true, ..ReloadRequest::default() };
        ReloadTicket::submit(&mut scene.process.world.clone(), &request)?;
        wait_until(|| cx.wants_switch());
        cx.switch_rules()?;
        cx.claim(SourcePartitions::All)?;
        wait_until(|| scene.outcome() == Some(ReloadOutcome::Applied));

        // A cut within a transaction has the sinks opened again.
        scene.partitions.store(3, SeqCst);
        scene.push(cx, 4..5)?;
        Err(Error::retryable("the connection is cut"))
    });
    scene.on_open = |scene, cx| cx.pin_partitions("t", scene.partitions.load(SeqCst)).map(drop);
    let error = scene.play().unwrap_err();
    assert!(error.to_string().contains("had 2 partitions and now has 3"), "{error}");
}

#[test]
fn going_back_to_a_reloads_rules_does_not_renew_its_consent() {
    let mut scene = Scene::new(&new_world(), |scene, cx| {
        cx.claim(SourcePartitions::All)?;
        scene.push(cx, 0..4)?;
        scene.partitions.store(2, SeqCst);
        let request = ReloadRequest { accept_key_changes: true, ..ReloadRequest::default() };
        ReloadTicket::submit(&mut scene.process.world.clone(), &request)?;
        wait_until(|| cx.wants_switch());
        cx.switch_rules()?;
        cx.claim(SourcePartitions::All)?;
        wait_until(|| scene.outcome() == Some(ReloadOutcome::Applied));

        scene.partitions.store(0, SeqCst);
        scene.edit(BEFORE);
        wait_until(|| cx.wants_switch());
        cx.switch_rules()
    });
    // The second reload fails at the topic, which comes back with fewer partitions.
    scene.on_open = |scene, cx| match scene.partitions.load(SeqCst) {
        0 => {
            scene.partitions.store(1, SeqCst);
            Err(Error::fatal("the topic is gone"))
        }
        count => cx.pin_partitions("t", count).map(drop),
    };
    let error = scene.play().unwrap_err();
    assert!(error.to_string().contains("had 2 partitions and now has 1"), "{error}");
}

fn unreadable() -> Events {
    let place = SourceInfo { source_partition: "log".to_owned(), ..SourceInfo::default() };
    let message = Message { value: Some(b"{".as_slice()), ..Message::default() };
    Events::Unreadable(Box::new(Sourced::with_message(UNREADABLE.to_owned(), place, message)))
}

#[test]
fn a_letter_that_fails_again_stops_a_run_whose_source_is_idle() {
    let mut world = new_world();
    let writes_a_letter: Script = |_, cx| {
        cx.claim(SourcePartitions::All)?;
        cx.push(Batch::new(unreadable(), at(1)))
    };
    Scene { threshold: Some(1), ..Scene::new(&world, writes_a_letter) }.play().unwrap();
    let letters = stored_letters(&mut world, "db").unwrap();
    assert_eq!(letters.len(), 1);
    request_replays(&mut world, "db", &letters).unwrap();

    let idles: Script = |_, cx| {
        cx.claim(SourcePartitions::All)?;
        wait_until(|| {
            cx.report(SourceReport::CaughtUp);
            cx.stopping()
        });
        Ok(())
    };
    let error = Scene { threshold: Some(0), ..Scene::new(&world, idles) }.play().unwrap_err();
    assert!(error.to_string().contains(UNREADABLE), "{error}");
    assert_eq!(waiting_replays(&mut world, "db").unwrap().len(), 1);
}
