//! The run loop against connectors in memory, with crashes, stalls and retryable errors at every
//! step.
//!
//! The seed fixes the log and the sequence of random choices, but threads decide which call meets
//! which. The guarantees hold under every order, so any failure is a bug.
#![allow(clippy::panic, clippy::unwrap_used, reason = "a test fails by panicking")]

mod connectors;
mod losses;
mod reloads;
mod scenes;
mod world;

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use rowyard_config::Loader;
use rowyard_connector::{Connectors, Error, ErrorKind};
use rowyard_engine::{
    Control, DeadLetterSetup, Monitor, RunOptions, Setup, SinkSetup, SourceSetup,
};
use rowyard_route::internal::{RuleSet, SinkKind};

use self::connectors::{LogSource, Memory};
use self::world::{CRASH, Durable, SECOND, World};

/// Schedules mostly wait for the engine's timers, so many run at once.
const THREADS: u64 = 25;
const SCHEDULES: u64 = 500;

/// URLs that are not set load without any connector.
const SINKS: &str = "sinks: {one: '${1}', two: '${2}', topic: '${3}'}";
const TO_ALL: &str = "match: all\nroutes: [{sink: one}, {sink: two}, {sink: topic}]";

fn compile(text: &str) -> Result<Arc<RuleSet>, Error> {
    let pipelines =
        Loader::new(&Connectors::new(vec![], vec![])).load_str(text, Path::new("p.yaml"));
    let mut rules = pipelines.unwrap().remove(0).rules;
    rules.sinks[..2].iter_mut().for_each(|sink| sink.kind = SinkKind::Tables);
    Ok(RuleSet::compile(rules).unwrap())
}

/// One run. With `refuses`, the sink `one` has dead letters.
fn run(world: &World, routes: &str, refuses: Option<u64>) -> Result<(), Error> {
    run_from(&["db"], world, routes, refuses)
}

fn run_from(
    sources: &[&str],
    world: &World,
    routes: &str,
    refuses: Option<u64>,
) -> Result<(), Error> {
    let urls = Vec::from_iter(sources.iter().map(|name| format!("{name}: '${{LOG}}'")));
    let rules_text = format!("sources: {{{}}}\n{SINKS}\n{routes}", urls.join(", "));
    let source = |name: &&str| SourceSetup::new(name, Arc::new(LogSource(world.clone())));
    let connector = |stores_offsets, refuses| {
        Arc::new(Memory { world: world.clone(), stores_offsets, refuses })
    };
    let sink = |name: &str| {
        SinkSetup::new(name, connector(name != "topic", refuses.filter(|_| name == "one")))
    };
    let store = world.clone();
    let setup = Setup {
        name: "p".into(),
        rules: compile(&rules_text)?,
        rules_text,
        config_time_ms: u64::MAX,
        compile_rules: Box::new(compile),
        externals: None,
        sources: sources.iter().map(source).collect(),
        sinks: ["one", "two", "topic"].map(sink).into(),
        dead_letters: refuses.map(|_| DeadLetterSetup {
            connector: connector(false, None),
            target: "letters".into(),
            window: 0,
            threshold: 0,
        }),
        open_store: Box::new(move || Ok(Box::new(store.clone()))),
        options: RunOptions { until_end: true, ..RunOptions::default() },
        on_start: None,
    };
    let control = world.look().stops.clone().unwrap_or_default();
    rowyard_engine::run(setup, &control, &Arc::new(Monitor::new("p")))
}

/// A run that crashes at some step, unless it ends first.
fn run_into_a_crash(world: &World, routes: &str, refuses: Option<u64>) {
    {
        let mut outside = world.look();
        (outside.steps_to_crash, outside.hiccups) = (Some(outside.rng.u32(1..120)), Some(150));
    }
    if let Err(error) = run(world, routes, refuses) {
        // A letter that cannot be written stops the run at its event.
        let is_injected = error.cause() == CRASH || error.kind() == ErrorKind::Retryable;
        assert!(is_injected || (refuses.is_some() && error.is_skippable()), "{error}");
    }
    let mut outside = world.look();
    (outside.steps_to_crash, outside.hiccups) = (None, None);
}

/// `ROWYARD_SCHEDULES` asks for another number of them.
fn for_each_schedule(count: u64, check: impl Fn(&World) + Sync) {
    let count = std::env::var("ROWYARD_SCHEDULES").map_or(count, |count| count.parse().unwrap());
    std::thread::scope(|scope| {
        for first in 0..THREADS {
            let check = &check;
            let seeds = (first..count).step_by(THREADS as usize);
            let work = move || seeds.for_each(|seed| check(&World::new(seed)));
            let thread = std::thread::Builder::new().name(format!("seeds {first} + {THREADS}n"));
            thread.spawn_scoped(scope, work).unwrap();
        }
    });
}

fn written(world: &World, sink: &str) -> Vec<u64> {
    world.look().sink(sink).changes.clone()
}

fn every_change(world: &World) -> Vec<u64> {
    (0..world.look().log.len() as u64).collect()
}

#[test]
fn tables_get_each_change_once_and_a_topic_only_repeats_unbroken_runs() {
    for_each_schedule(SCHEDULES, |world| {
        (0..3).for_each(|_| run_into_a_crash(world, TO_ALL, None));
        run(world, TO_ALL, None).unwrap();
        let all = every_change(world);
        assert_eq!([written(world, "one"), written(world, "two")], [all.clone(), all.clone()]);
        let topic = written(world, "topic");
        assert_eq!((topic.first(), topic.last()), (all.first(), all.last()));
        assert!(topic.windows(2).all(|pair| pair[1] <= pair[0] + 1), "a gap in {topic:?}");
        assert_eq!(world.look().confirmed["db"], all.len() as u64);
    });
}

#[test]
fn no_commit_falls_within_a_transaction_of_either_source() {
    let sources = ["db", "other"];
    for_each_schedule(SCHEDULES / 4, |world| {
        world.look().splits = false;
        let is_paced = world.look().rng.bool();
        world.look().paced = is_paced.then_some("two");
        for stops in [false, true, false] {
            {
                let mut outside = world.look();
                outside.steps_to_crash = Some(outside.rng.u32(1..200));
                (outside.hiccups, outside.stops) = (Some(150), stops.then(Control::default));
            }
            if let Err(error) = run_from(&sources, world, TO_ALL, None) {
                assert!(error.cause() == CRASH || error.kind() == ErrorKind::Retryable, "{error}");
            }
        }
        world.look().steps_to_crash = None;
        world.look().hiccups = None;
        run_from(&sources, world, TO_ALL, None).unwrap();

        let (all, continuing) = (every_change(world), world.look().continuing.clone());
        for sink in ["one", "two"] {
            let Durable { changes, commits, .. } = world.look().sink(sink).clone();
            for first in [0, SECOND] {
                let own = |changes: &[u64]| {
                    let numbers = changes.iter().filter_map(|number| number.checked_sub(first));
                    Vec::from_iter(numbers.filter(|number| *number < SECOND))
                };
                assert_eq!(own(&changes), all);
                for count in commits.iter().map(|end| own(&changes[..*end]).len() as u64) {
                    assert!(!continuing.contains(&count), "{sink} committed {count} of a source");
                }
            }
        }
    });
}

#[test]
fn long_transactions_leave_a_sink_its_own_pace() {
    for_each_schedule(THREADS, |world| {
        world.look().is_leisurely = true;
        world.look().paced = Some("two");
        run(world, TO_ALL, None).unwrap();
        assert_eq!(written(world, "two"), every_change(world));
        // One for the first run's rules, and one at the end.
        assert!(world.look().sink("two").commits.len() <= 2);
    });
}

#[test]
fn a_refused_change_is_a_letter_and_the_others_arrive_once() {
    for_each_schedule(SCHEDULES, |world| {
        (0..2).for_each(|_| run_into_a_crash(world, TO_ALL, Some(7)));
        run(world, TO_ALL, Some(7)).unwrap();
        let (refused, others): (Vec<_>, Vec<_>) =
            every_change(world).into_iter().partition(|number| number % 7 == 0);
        assert_eq!(written(world, "one"), others);
        assert_eq!(
            BTreeSet::from_iter(written(world, "dead-letters")),
            BTreeSet::from_iter(refused)
        );
    });
}

#[test]
fn tables_that_swap_sinks_after_a_crash_reach_exactly_one() {
    let routes = |a, b| format!("routes: [{{tables: s.a, sink: {a}}}, {{tables: s.b, sink: {b}}}]");
    for_each_schedule(SCHEDULES, |world| {
        run_into_a_crash(world, &routes("one", "two"), None);
        run_into_a_crash(world, &routes("two", "one"), None);
        run(world, &routes("two", "one"), None).unwrap();
        let mut both = [written(world, "one"), written(world, "two")].concat();
        both.sort_unstable();
        assert_eq!(both, every_change(world));
    });
}
