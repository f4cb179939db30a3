//! Crashes, lost connections, stale instances and standbys: nothing is lost, and nothing repeats.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use rowyard_testkit::Signal;
use serde_json::Value;

use crate::sql::support::{Rig, SERVERS, SINKS, Sink, Table, each};

fn log_rows(numbers: std::ops::Range<u32>) -> Vec<Value> {
    let log = Table::new("log", "n int");
    numbers.map(|n| log.insert(&n.to_string())).collect()
}

/// Whether the keyless table has each of the first `count` numbers once.
fn has_exactly(rig: &Rig, count: u32) -> bool {
    rig.table("SELECT count(*), count(DISTINCT n) FROM log") == format!("{count}|{count}")
}

#[test]
fn a_killed_run_repeats_nothing_in_a_keyless_table() {
    each(&SINKS, |rig| {
        for round in 0..4 {
            let before = rig.table("SELECT count(*) > 0, count(*) FROM log");
            rig.append(&log_rows(round * 4000..(round + 1) * 4000));
            // A new state each time, so that only the target knows how far it got.
            rig.take_over(&format!("state{round}"));
            let mut running = rig.spawn(&format!("state{round}"));
            running.wait_until(|| {
                let now = rig.table("SELECT count(*) > 0, count(*) FROM log");
                now != before && now.starts_with(['1', 't'])
            });
            running.kill();
        }
        rig.take_over("last");
        rig.run_with("last").assert_success();
        assert!(has_exactly(rig, 16_000));
    });
}

#[test]
fn a_frozen_instance_that_wakes_cannot_write() {
    each(&SINKS, |rig| {
        rig.append(&log_rows(0..5));
        let mut stale = rig.spawn("stale");
        stale.wait_until(|| has_exactly(rig, 5));
        stale.signal(Signal::Stop);
        rig.append(&log_rows(5..10));
        rig.take_over("next");
        rig.run_with("next").assert_success();
        stale.signal(Signal::Cont);
        stale.wait().assert_exit(1, &["another instance of this pipeline has taken over"]);
        assert!(has_exactly(rig, 10));
    });
}

#[test]
fn an_instance_that_froze_inside_a_transaction_does_not_block_its_successor() {
    each(&SERVERS, |rig| {
        rig.append(&log_rows(0..5));
        let mut stale = rig.spawn("stale");
        stale.wait_until(|| has_exactly(rig, 5));
        let database = rig.database.as_ref().unwrap();
        let blocker = database.connect();
        blocker.execute(if rig.is_mysql() { "LOCK TABLES log WRITE" } else { "BEGIN; LOCK log" });
        rig.append(&log_rows(5..10));
        stale.wait_until(|| is_waiting(rig));
        stale.signal(Signal::Stop);
        drop(blocker);
        rig.take_over("next");
        rig.run_with("next").assert_success();
        stale.signal(Signal::Cont);
        stale.wait().assert_exit(1, &["taken over"]);
        assert!(has_exactly(rig, 10));
    });
}

/// Whether some session of this database is in the middle of a write.
fn is_waiting(rig: &Rig) -> bool {
    let sql = match rig.sink {
        Sink::Postgres => {
            "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
        }
        _ => {
            "SELECT 1 FROM information_schema.processlist WHERE db = database() AND info LIKE 'INSERT%'"
        }
    };
    rig.table(sql) == "1"
}

#[test]
fn a_deadlock_is_retried() {
    each(&SERVERS, |rig| {
        // It has no NOWAIT, with which this test sees the sink's lock.
        if rig.is_before(rowyard_testkit::Kind::Mysql, 8) {
            return;
        }
        let [a, b] = ["a", "b"].map(|name| Table::new(name, "*id int; v int"));
        rig.append(&[a.insert("1|0"), b.insert("1|0")]);
        let mut running = rig.spawn("state");
        running.wait_until(|| rig.table("SELECT a.v, b.v FROM a, b") == "0|0");
        // The other session has more to lose and waits longer, so the sink is the victim.
        let other = rig.database.as_ref().unwrap().connect();
        let ballast: Vec<_> = (2..200).map(|id| format!("({id}, 0)")).collect();
        if rig.sink == Sink::Postgres {
            other.execute("SET deadlock_timeout = '1h'");
        }
        other.execute(&format!(
            "BEGIN; INSERT INTO b VALUES {}; UPDATE b SET v = 9 WHERE id = 1",
            ballast.join(",")
        ));
        rig.append(&[a.update("1|0", "1|1"), b.update("1|0", "1|1")]);
        running
            .wait_until(|| rig.try_rows("SELECT v FROM a WHERE id = 1 FOR UPDATE NOWAIT").is_err());
        other.execute("UPDATE a SET v = 9 WHERE id = 1; ROLLBACK");
        running.wait_until(|| rig.table("SELECT a.v, b.v FROM a, b") == "1|1");
        running.terminate().assert_exit(0, &["eadlock"]);
    });
}

/// Forwards connections to the rig's server. Once armed, it passes on the next COMMIT that stores
/// a position, and cuts the connection instead of passing back the answer.
fn cutting_proxy(rig: &Rig, armed: Arc<AtomicBool>) -> String {
    let server = rig.url().rsplit('@').next().unwrap().split('/').next().unwrap().to_owned();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = rig.url().replace(&server, &listener.local_addr().unwrap().to_string());
    let pump = |mut from: TcpStream,
                mut to: TcpStream,
                mut passes: Box<dyn FnMut(&str) -> bool + Send>| {
        thread::spawn(move || {
            let mut buffer = vec![0; 1 << 16];
            while let Ok(length @ 1..) = from.read(&mut buffer) {
                let bytes = &buffer[..length];
                if !passes(&String::from_utf8_lossy(bytes)) || to.write_all(bytes).is_err() {
                    break;
                }
            }
            let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
        });
    };
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let upstream = TcpStream::connect(&server).unwrap();
            let (armed, cut) = (Arc::clone(&armed), Arc::new(AtomicBool::new(false)));
            let is_cut = Arc::clone(&cut);
            let answers = Box::new(move |_: &str| !is_cut.load(Ordering::SeqCst));
            pump(upstream.try_clone().unwrap(), client.try_clone().unwrap(), answers);
            let requests = Box::new(move |text: &str| {
                if text.contains("token")
                    && text.contains("COMMIT")
                    && armed.swap(false, Ordering::SeqCst)
                {
                    cut.store(true, Ordering::SeqCst);
                }
                true
            });
            pump(client, upstream, requests);
        }
    });
    format!("{url}?tls.mode=disable")
}

#[test]
fn a_commit_whose_answer_is_lost_applies_once() {
    each(&SERVERS, |rig| {
        let armed = Arc::new(AtomicBool::new(true));
        let proxy = cutting_proxy(rig, Arc::clone(&armed));
        rig.append(&log_rows(0..5));
        rig.rowyard
            .run(&["run", "pipeline.yaml", "--until-end", "--sink", &proxy])
            .assert_success();
        assert!(!armed.load(Ordering::SeqCst));
        assert!(has_exactly(rig, 5));
    });
}

#[test]
fn another_state_is_refused_and_disturbs_nothing() {
    each(&SINKS, |rig| {
        rig.append(&log_rows(0..5));
        let mut right = rig.spawn("right");
        right.wait_until(|| has_exactly(rig, 5));
        rig.run_with("wrong").assert_exit(1, &["pipeline `", "sink `dw`", "rowyard take-over"]);
        rig.append(&log_rows(5..10));
        right.wait_until(|| has_exactly(rig, 10));
        right.terminate().assert_success();
    });
}

#[test]
fn positions_of_the_first_format_are_adopted_by_its_states_alone() {
    each(&SINKS, |rig| {
        rig.append(&log_rows(0..5));
        rig.run_with("old").assert_success();
        rig.downgrade("old");
        rig.append(&log_rows(5..10));
        rig.run_with("new").assert_exit(1, &["belongs to another state"]);
        rig.run_with("old").assert_success();
        assert!(has_exactly(rig, 10));
        assert_eq!(rig.table("SELECT max(version) FROM _rowyard_progress"), "2");
    });
}

#[test]
fn positions_from_a_newer_release_are_refused() {
    each(&SINKS, |rig| {
        rig.feed(&log_rows(0..1)).assert_success();
        rig.execute("UPDATE _rowyard_progress SET version = 3");
        rig.feed(&log_rows(1..2)).assert_exit(1, &["format version 3", "newer release"]);
        assert!(has_exactly(rig, 1));
    });
}

#[test]
fn a_standby_takes_over_from_a_killed_owner_and_from_a_frozen_one() {
    each(&SERVERS, |rig| {
        let state = format!("{}?tls.mode=prefer", rig.url());
        rig.append(&log_rows(0..5));
        let mut first = rig.spawn(&state);
        first.wait_until(|| has_exactly(rig, 5));
        let mut second = rig.spawn(&state);
        second.wait_for_log("standing by");
        first.kill();
        rig.append(&log_rows(5..10));
        second.wait_until(|| has_exactly(rig, 10));

        // It cannot end an idle session.
        if rig.is_before(rowyard_testkit::Kind::Postgres, 14) {
            return;
        }
        let mut third = rig.spawn(&state);
        third.wait_for_log("standing by");
        second.signal(Signal::Stop);
        rig.append(&log_rows(10..15));
        third.wait_until(|| has_exactly(rig, 15));
        second.signal(Signal::Cont);
        second.wait().assert_exit(1, &["taken over"]);
        third.terminate().assert_success();
        assert!(has_exactly(rig, 15));

        let status = rig.rowyard.run(&["status", "pipeline.yaml", "--state", &state]);
        assert!(status.assert_success().stdout.contains("last checkpoint"));
        rig.execute("UPDATE _rowyard_state_owners SET version = 2");
        rig.spawn(&state).wait().assert_exit(1, &["format version 2"]);
    });
}

#[test]
fn a_restore_that_loses_only_a_truncate_is_noticed() {
    each(&[Sink::Sqlite], |rig| {
        let t = Table::new("t", "*id int");
        rig.feed(&[t.insert("1")]).assert_success();
        rig.execute("CREATE TABLE backup AS SELECT * FROM _rowyard_progress");
        rig.feed(&[t.ddl("TRUNCATE t")]).assert_success();
        rig.feed(&[]).assert_success();
        rig.execute(
            "INSERT INTO t (id) VALUES (1); DELETE FROM _rowyard_progress;
             INSERT INTO _rowyard_progress SELECT * FROM backup",
        );
        rig.feed(&[]).assert_exit(1, &["sink dw has lost rows"]);
    });
}
