//! PostgreSQL tables whose snapshots take long: one read on two connections, and one without a key.

use std::collections::HashSet;

use rowyard_testkit::{Database, Kind, Replay, Rowyard, Running, rowyard};

use crate::postgres::log::{RUN, RUN_TO_END, assert_same, into_file, into_tables, wait_until_same};

#[test]
fn one_table_is_read_on_two_connections_and_comes_in_key_order() {
    let Some(db) = Database::shared(Kind::Postgres) else { return };
    // Under such a key the table is read in one round, however slow the machine is.
    db.execute(
        "CREATE TABLE t (shelf numeric, id int, pad text, PRIMARY KEY (shelf, id));
         INSERT INTO t SELECT n / 7, n, repeat('x', 12000) FROM generate_series(1200, 1, -1) n;
         ANALYZE t",
    );
    let rowyard = rowyard!();
    let configure = |rate: u32| {
        let ends = format!(
            "sources: {{db: {{url: '{}', chunk-rows: 1000}}}}\nsinks: {{out: {{url: 'file:out', rate: {rate}}}}}",
            db.url()
        );
        rowyard.write("p.yaml", format!("version: 1\n{ends}\ndefault: {{target: t}}"));
    };
    // The slow sink keeps one connection at the first 1,000 rows, so the other takes the rest.
    configure(5);
    let mut running = rowyard.spawn(&RUN);
    let readers = "SELECT count(*) FROM pg_stat_activity
        WHERE datname = current_database() AND xact_start IS NOT NULL AND query LIKE 'COPY%'";
    running.wait_until(|| db.value(readers) == "2");
    running.kill();
    configure(1_000_000);
    rowyard.run(&RUN_TO_END).assert_success();

    let messages = rowyard.read_json_lines("out/t.jsonl");
    let mut seen = HashSet::new();
    let ids = messages.iter().map(|row| row["data"][0]["id"].as_str().unwrap().to_owned());
    let firsts = Vec::from_iter(ids.filter(|id| seen.insert(id.clone())).map(|id| vec![Some(id)]));
    assert!(firsts == db.rows("SELECT id FROM t ORDER BY shelf, id"));
    let rows = Replay::of(messages).rows(&db.table("t"), &["shelf", "id", "pad"]);
    assert!(rows == db.sorted_rows("SELECT shelf, id, pad FROM t"));
}

#[test]
fn the_log_goes_on_beside_a_keyless_table_whose_changes_follow_its_rows() {
    change_a_keyless_table_while_it_is_read(false);
}

#[test]
fn a_kill_loses_none_of_the_changes_held_for_a_keyless_table() {
    change_a_keyless_table_while_it_is_read(true);
}

#[test]
fn the_log_waits_for_a_keyless_table_whose_changes_could_not_go_to_a_file() {
    let [Some(db), Some(target)] = [0; 2].map(|_| Database::shared(Kind::Postgres)) else { return };
    db.execute(LIVE_AND_KEYLESS);
    let rowyard = into_tables(&db, SLOWLY, &target);
    let mut running = Running::start(rowyard.command(&RUN).env("TMPDIR", rowyard.path("missing")));
    running.wait_for_log("can be made under TMPDIR");
    // More than is held in memory.
    db.execute("INSERT INTO events SELECT -n, repeat('y', 1000000) FROM generate_series(1, 5) n");
    lift_limit(&rowyard);
    wait_until_same(&mut running, &db, &target, "SELECT n, length(pad) FROM events");
    running.terminate().assert_success();
}

#[test]
fn the_log_waits_for_a_keyless_table_whose_snapshot_could_not_start_over() {
    let Some(db) = Database::shared(Kind::Postgres) else { return };
    db.execute(LIVE_AND_KEYLESS);
    let rowyard = into_file(&db, SLOWLY);
    let mut running = rowyard.spawn(&RUN);
    running.wait_for_log("could not start over in `all` of sink out");
    db.execute("INSERT INTO live VALUES (1)");
    lift_limit(&rowyard);
    running.terminate().assert_success();
    rowyard.run(&RUN_TO_END).assert_success();

    let mut messages = rowyard.read_json_lines("out/all.jsonl");
    messages.retain(|message| message["type"] == "INSERT");
    assert_eq!(messages.len(), 2001);
    assert_eq!(messages[2000]["table"], "live");
}

#[test]
fn a_rename_among_a_keyless_table_s_held_changes_follows_its_rows() {
    let [Some(db), Some(target)] = [0; 2].map(|_| Database::shared(Kind::Postgres)) else { return };
    db.execute(LIVE_AND_KEYLESS);
    db.execute("CREATE SCHEMA early; ALTER TABLE events SET SCHEMA early");
    let rowyard = into_tables(&db, SLOWLY, &target);
    let mut running = rowyard.spawn(&RUN);
    let has_rows = |table: &str| {
        let query = format!("SELECT 1 FROM {table} LIMIT 1");
        target.try_rows(&query).is_ok_and(|rows| !rows.is_empty())
    };
    running.wait_until(|| has_rows("early.events"));
    db.execute("DELETE FROM early.events WHERE n IN (5, 995)");
    // Both pass the reader's lock, and the second has every version describe the table again.
    db.execute("ALTER SCHEMA early RENAME TO late; ALTER TABLE late.events SET (fillfactor = 90)");
    db.execute(
        "UPDATE late.events SET pad = 'new' WHERE n IN (6, 996); INSERT INTO live VALUES (1)",
    );
    wait_until_same(&mut running, &db, &target, "SELECT id FROM live");
    assert!(!has_rows("late.events"), "the rename went ahead of the table's rows");

    lift_limit(&rowyard);
    db.execute("INSERT INTO late.events VALUES (-1, 'last')");
    wait_until_same(&mut running, &db, &target, "SELECT n, pad FROM late.events");
    running.terminate().assert_success();
    assert!(!has_rows("early.events"));
}

const LIVE_AND_KEYLESS: &str = "CREATE TABLE live (id int PRIMARY KEY);
    CREATE TABLE events (n int, pad text); ALTER TABLE events REPLICA IDENTITY FULL;
    INSERT INTO events SELECT n / 2, repeat('x', 500) FROM generate_series(1, 2000) n";
/// After its first batch, a table waits for minutes.
const SLOWLY: &str = "snapshot-rate: 1";

fn lift_limit(rowyard: &Rowyard) {
    rowyard.run(&["snapshot", "p.yaml", "--rate", "1000000"]).assert_success();
}

fn change_a_keyless_table_while_it_is_read(is_killed: bool) {
    let [Some(db), Some(target)] = [0; 2].map(|_| Database::shared(Kind::Postgres)) else { return };
    db.execute(LIVE_AND_KEYLESS);
    let rowyard = into_tables(&db, SLOWLY, &target);
    let mut running = rowyard.spawn(&RUN);
    let has = |condition: &str| {
        let query = format!("SELECT 1 FROM events WHERE {condition} LIMIT 1");
        target.try_rows(&query).is_ok_and(|rows| !rows.is_empty())
    };
    running.wait_until(|| has("true"));
    for id in 1..=2 {
        // Of rows that were sent, rows that were not, and rows that came since.
        db.execute(&format!(
            "INSERT INTO events VALUES (-{id}, 'new'), (-{id}, 'new');
             UPDATE events SET pad = 'changed {id}' WHERE n IN (5, 995, -1);
             DELETE FROM events WHERE n IN ({id}, 990 + {id}); INSERT INTO live VALUES ({id})"
        ));
        wait_until_same(&mut running, &db, &target, "SELECT id FROM live");
    }
    assert!(!has("n < 0 OR n > 900"), "the snapshot was over before the log went on");

    if is_killed {
        running.kill();
        db.execute("DELETE FROM events WHERE n IN (-2, 999)");
        lift_limit(&rowyard);
    } else {
        lift_limit(&rowyard);
        wait_until_same(&mut running, &db, &target, "SELECT n, pad FROM events");
        running.terminate().assert_success();
    }
    db.execute("INSERT INTO events VALUES (-3, 'last')");
    rowyard.run(&RUN_TO_END).assert_success();
    assert_same(&db, &target, "SELECT n, pad FROM events");
    assert_same(&db, &target, "SELECT id FROM live");
}
