//! Topics that are deleted, made anew, restored or grown behind a pipeline's back.

use std::ops::Range;
use std::process::Command;

use rowyard_testkit::{Kafka, Kind, PrivateServer};

use crate::kafka::support::*;

fn write(kafka: &Kafka, topic: &str, ids: Range<u64>) {
    kafka.write(topic, ids.map(insert).map(by_key(2)));
}

fn recreate(kafka: &Kafka, topic: &str) {
    kafka.delete_topic(topic);
    kafka.create_named_topic(topic, 2, &[]);
}

fn skip(pipeline: &Pipeline) -> &Pipeline {
    pipeline.rowyard.run(&["skip", "pipeline.yaml"]).assert_success();
    pipeline
}

#[test]
fn a_new_source_topic_is_read_whole_once_skipped_even_if_only_a_sink_knew_the_old() {
    let Some(kafka) = Kafka::shared() else { return };
    let (topic, first) = (kafka.create_topic("anew", 2), Pipeline::new(&kafka));
    let database = first.rowyard.path("x.db");
    let sink = format!("url: 'sqlite:{}'", database.display());
    write(&kafka, &topic, 0..4);
    first.configure(&from(&kafka, &topic, ""), &sink, &all_to("t")).run().assert_success();
    recreate(&kafka, &topic);
    write(&kafka, &topic, 100..110);
    let fresh = first.copy();
    for copy in [&first, &fresh] {
        copy.run().assert_exit(1, &[&format!("topic {topic} is not the one"), "rowyard skip"]);
    }
    skip(&fresh).run().assert_success();
    write(&kafka, &topic, 110..112);
    first.run().assert_success();
    let database = rusqlite::Connection::open(database).unwrap();
    assert_eq!(database.query_row("SELECT count(*) FROM t", [], |row| row.get(0)), Ok(16));
}

#[test]
fn a_restored_sql_target_stops_the_run_and_is_refilled_as_the_error_says() {
    let Some(kafka) = Kafka::shared() else { return };
    let (topic, pipeline) = (kafka.create_topic("restored", 2), Pipeline::new(&kafka));
    let database = || rusqlite::Connection::open(pipeline.rowyard.path("x.db")).unwrap();
    let execute = |sql: &str| database().execute_batch(sql).unwrap();
    pipeline.configure(&from(&kafka, &topic, ""), "url: 'sqlite:x.db'", &all_to("t"));
    write(&kafka, &topic, 0..4);
    pipeline.run().assert_success();
    execute("CREATE TABLE backup AS SELECT * FROM _rowyard_progress");
    write(&kafka, &topic, 4..5);
    pipeline.run().assert_success();
    execute(
        "DELETE FROM t WHERE id = 4; DELETE FROM _rowyard_progress;
         INSERT INTO _rowyard_progress SELECT * FROM backup",
    );
    pipeline.run().assert_exit(1, &[&format!("sink out has lost rows of {topic}/0")]);

    kafka.commit(&pipeline.group(), &topic, 0, "");
    std::fs::remove_dir_all(pipeline.rowyard.path(".rowyard")).unwrap();
    pipeline.run().assert_success();
    assert_eq!(database().query_row("SELECT count(*) FROM t", [], |row| row.get(0)), Ok(5));
}

#[test]
fn a_source_topic_that_is_made_anew_during_a_run_stops_it() {
    let Some(kafka) = Kafka::shared() else { return };
    let (topic, pipeline) = (kafka.create_topic("anew", 2), Pipeline::new(&kafka));
    write(&kafka, &topic, 0..4);
    let mut running = pipeline.configure(&from(&kafka, &topic, ""), FILES, &all_to("all")).spawn();
    running.wait_until(|| kafka.committed(&pipeline.group(), &topic) == [2, 2]);
    running.signal(rowyard_testkit::Signal::Stop);
    recreate(&kafka, &topic);
    write(&kafka, &topic, 4..14);
    running.signal(rowyard_testkit::Signal::Cont);
    running.wait().assert_exit(1, &[&format!("topic {topic} is not the one")]);
    skip(&pipeline).run().assert_success();
    let mut ids = delivered(&pipeline);
    ids.dedup();
    assert_eq!(ids, Vec::from_iter(0..14));
}

#[test]
fn a_restored_broker_whose_log_has_grown_again_is_noticed_and_a_frozen_one_means_lag() {
    let Some(server) = PrivateServer::start(Kind::Kafka, &[]) else { return };
    let (kafka, topic) = (Kafka::on(&server), "feed");
    let pipeline = Pipeline::new(&kafka);
    kafka.create_named_topic(topic, 2, &[]);
    write(&kafka, topic, 0..2);
    let backup = pipeline.rowyard.path("backup");
    let copy = |from: &std::path::Path, to: &std::path::Path| {
        let _ = std::fs::remove_dir_all(to);
        assert!(Command::new("cp").arg("-a").args([from, to]).status().unwrap().success());
    };
    server.freeze();
    copy(&server.dir().join("data"), &backup);
    server.thaw();
    write(&kafka, topic, 2..6);
    let mut running = pipeline.configure(&from(&kafka, topic, ""), FILES, &all_to("all")).spawn();
    let lag = || {
        let status = pipeline.rowyard.run(&["status", "pipeline.yaml", "--json"]).json_lines();
        status[0]["health"]["lag_ms"].as_u64().unwrap_or(0)
    };
    running.wait_until(|| kafka.committed(&pipeline.group(), topic) == [3, 3]);
    server.freeze();
    running.wait_until(|| lag() > 3000);
    running.kill();

    server.kill();
    copy(&backup, &server.dir().join("data"));
    server.restart();
    kafka.write(topic, (3..8).map(|half| insert(half * 2)).map(by_key(2)));
    pipeline.run().assert_exit(1, &["feed/1 no longer has the messages"]);
    skip(&pipeline).run().assert_exit(1, &["feed/0 no longer has the messages"]);
    skip(&pipeline).run().assert_success();
    let mut ids = delivered(&pipeline);
    ids.dedup();
    assert_eq!(ids, [0, 1, 2, 3, 4, 5, 6, 8, 10, 12, 14]);
}

#[test]
fn a_deleted_target_or_offset_topic_stops_the_run_until_its_loss_is_accepted() {
    let Some(kafka) = Kafka::shared() else { return };
    let (topic, pipeline) = (kafka.topic_name("lost"), Pipeline::new(&kafka));
    let sink = to(&kafka, "delivery: exactly-once, partitions: 1");
    pipeline.configure(FILE, &sink, &all_to(&topic)).feed([insert(0)]).run().assert_success();
    let offset_topic = format!("_rowyard.{}.out", pipeline.name);
    for (id, gone, what) in [(1, &topic, "messages"), (2, &offset_topic, "positions")] {
        kafka.delete_topic(gone);
        pipeline.feed([insert(id)]).run().assert_exit(1, &[gone, what, "rowyard skip"]);
        assert_eq!(kafka.partitions(gone), None);
        skip(&pipeline).run().assert_success();
    }
    assert_eq!(column(&kafka.wait_for_messages(&topic, 2), "id"), [1, 2]);

    // A topic that nothing goes to any more may be deleted.
    kafka.delete_topic(&topic);
    pipeline.configure(FILE, &sink, &all_to(&format!("{topic}-next")));
    pipeline.feed([insert(3)]).run().assert_success();
}

#[test]
fn a_target_that_is_made_anew_during_a_run_stops_it() {
    let Some(kafka) = Kafka::shared() else { return };
    let (topic, pipeline) = (kafka.create_topic("lost", 2), Pipeline::new(&kafka));
    let mut running =
        pipeline.configure(FILE, &to(&kafka, ""), &all_to(&topic)).feed([insert(0)]).spawn();
    running.wait_until(|| kafka.read(&topic).len() == 1);
    recreate(&kafka, &topic);
    rowyard_testkit::wait_until(rowyard_testkit::DEADLINE, || {
        pipeline.feed([insert(1)]);
        !running.is_running()
    });
    running.wait().assert_exit(1, &[&topic, "deleted or replaced"]);
}

#[test]
fn a_quiet_topic_that_has_grown_is_refused_and_accepted_at_the_start() {
    let Some(kafka) = Kafka::shared() else { return };
    let (topic, pipeline) = (kafka.create_topic("quiet", 1), Pipeline::new(&kafka));
    pipeline
        .configure(FILE, &to(&kafka, ""), &all_to(&topic))
        .feed([insert(1)])
        .run()
        .assert_success();
    kafka.grow_topic(&topic, 2);
    pipeline.run().assert_exit(1, &[&topic, "--accept-key-changes"]);
    let accept = ["run", "pipeline.yaml", "--until-end", "--accept-key-changes"];
    pipeline.rowyard.run(&accept).assert_success();
    pipeline.feed([insert(2)]).run().assert_success();
    assert_eq!(sorted_ids(&kafka.read(&topic)), [1, 2]);
}
