//! The sink `two` goes back to a backup.

use std::sync::{Arc, mpsc};

use rowyard_connector::{
    BATCH_NUMBER, Connector, Error, OffsetOrder, Source, SourceCapabilities, SourceConnector,
    SourceContext, SourcePartitions,
};
use rowyard_engine::{Control, SourceSetup, request_take_over};
use rowyard_model::{Batch, Events, Offset, Progress, TableName};

use crate::connectors::LogSource;
use crate::reloads::{Process, SCHEMAS};
use crate::world::{Durable, World};
use crate::{TO_ALL, every_change, run, written};

const PART: &str = "part";

/// Logs one more change, and returns what the sink had before it got that.
fn back_up_and_go_on(world: &World) -> Durable {
    let backup = world.look().sink("two").clone();
    world.look().log.push("a");
    run(world, TO_ALL, None).unwrap();
    backup
}

#[track_caller]
fn assert_loss(world: &World, backup: Durable) {
    *world.look().sink("two") = backup;
    let error = run(world, TO_ALL, None).unwrap_err();
    assert!(error.cause().contains("sink two has lost rows"), "{error}");
}

fn accept_loss(world: &World) {
    request_take_over(&mut world.clone(), &["db"]).unwrap();
    (0..2).for_each(|_| run(world, TO_ALL, None).unwrap());
}

fn delivered_world() -> World {
    let world = World::new(1);
    run(&world, TO_ALL, None).unwrap();
    world
}

#[test]
fn a_sink_that_lost_its_last_commits_stops_the_run_until_the_user_accepts_that() {
    let world = delivered_world();
    assert_loss(&world, back_up_and_go_on(&world));
    accept_loss(&world);
}

#[test]
fn commits_that_a_replay_has_spared_the_sink_are_missed_too() {
    let world = delivered_world();
    let state = world.look().state.clone();
    let confirmed = world.look().confirmed.clone();
    let backup = back_up_and_go_on(&world);
    // As after a crash before the checkpoint.
    world.look().state = state;
    world.look().confirmed = confirmed;
    run(&world, TO_ALL, None).unwrap();
    assert_loss(&world, backup);
}

/// Makes the state and the sinks as they were before batches were numbered.
fn remove_numbers(world: &World, keeps_offsets: bool) {
    let mut outside = world.look();
    for sink in ["one", "two"] {
        let progress = outside.sink(sink).progress.get_mut("db").unwrap();
        progress.remove(BATCH_NUMBER).unwrap();
        let offsets = serde_json::to_string(progress).unwrap();
        let key = format!("written/db/{sink}");
        outside.state.remove(&key).unwrap();
        outside.state.extend(keeps_offsets.then_some((key, offsets)));
    }
}

#[test]
fn positions_without_numbers_open_and_are_guarded_from_then_on() {
    for keeps_offsets in [false, true] {
        let world = delivered_world();
        remove_numbers(&world, keeps_offsets);
        let backup = back_up_and_go_on(&world);
        run(&world, TO_ALL, None).unwrap();
        assert_eq!(written(&world, "two"), every_change(&world));
        assert_loss(&world, backup);
    }
}

#[test]
fn a_loss_from_before_batches_were_numbered_is_noticed() {
    let world = delivered_world();
    let mut backup = back_up_and_go_on(&world);
    backup.progress.get_mut("db").unwrap().remove(BATCH_NUMBER);
    remove_numbers(&world, true);
    assert_loss(&world, backup);
    accept_loss(&world);
}

/// A database whose log stands still. Each run reads so many rows of a snapshot, and then retires
/// that part, so the offsets that it leaves are always the same.
#[derive(Clone)]
struct Database {
    world: World,
    rows: u64,
    /// The tables that it was asked to snapshot again.
    asked: mpsc::Sender<TableName>,
}

impl Connector for Database {}

impl SourceConnector for Database {
    fn capabilities(&self) -> SourceCapabilities {
        SourceCapabilities { has_tables: true, ..SourceCapabilities::default() }
    }

    fn open(&self) -> Result<Box<dyn Source>, Error> {
        Ok(Box::new(self.clone()))
    }
}

impl Source for Database {
    fn run(&mut self, cx: &mut dyn SourceContext) -> Result<(), Error> {
        let held = cx.claim(SourcePartitions::All)?;
        assert!(held.iter().all(|progress| !progress.contains_key(BATCH_NUMBER)));
        cx.unfinished_snapshots(&[]);
        let log = Progress::from([("wal".to_owned(), Offset::at("0"))]);
        cx.push(Batch::new(Events::Tables(vec![Arc::clone(&SCHEMAS[0])]), log))?;
        cx.take_backfills().into_iter().for_each(|table| self.asked.send(table).unwrap());
        let rows = Process::batch(&vec!["a"; self.rows as usize], 0..self.rows).events;
        cx.push(Batch::new(rows, [(PART.to_owned(), Offset::at("key"))].into()))?;
        cx.push(Batch { retired: vec![PART.to_owned()], ..Batch::default() })
    }

    fn order(&self) -> Arc<dyn OffsetOrder> {
        LogSource(self.world.clone()).order()
    }
}

/// One run. Returns how many snapshots the engine asked for.
fn snapshot(world: &World, rows: u64) -> usize {
    let (asked, tables) = mpsc::channel();
    let process = Process::new(world, None);
    let mut setup = process.setup(TO_ALL);
    let database = Database { world: world.clone(), rows, asked };
    setup.sources[0] = SourceSetup::new("db", Arc::new(database));
    rowyard_engine::run(setup, &Control::default(), &process.monitor).unwrap();
    tables.try_iter().count()
}

#[test]
fn a_sink_that_lost_nothing_but_a_snapshot_s_rows_gets_a_snapshot_again() {
    let world = World::new(1);
    assert_eq!(snapshot(&world, 2), 0);
    let backup = world.look().sink("two").clone();
    assert_eq!([snapshot(&world, 2), snapshot(&world, 0)], [0, 0]);
    *world.look().sink("two") = backup;
    assert_eq!([snapshot(&world, 2), snapshot(&world, 0)], [1, 0]);
}
