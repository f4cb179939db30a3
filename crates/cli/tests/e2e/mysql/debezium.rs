//! What Debezium's messages tell of the log and of snapshots, and going on from its offsets.

use rowyard_testkit::{DEADLINE, Database, Kafka, Kind, Message, rowyard, wait_until};
use serde_json::{Value, json};

use crate::mysql::support::{Capture, on_both, text};

/// Where the log ends.
fn log_end(db: &Database) -> (String, u64) {
    let rows =
        db.try_rows("SHOW BINARY LOG STATUS").unwrap_or_else(|_| db.rows("SHOW MASTER STATUS"));
    (rows[0][0].clone().unwrap(), rows[0][1].as_ref().unwrap().parse().unwrap())
}

/// The position, type and description of each event since `from`, by the server's own account.
fn events(db: &Database, (file, from): &(String, u64)) -> Vec<(u64, String, String)> {
    let mut rows = Vec::new();
    // It fails on an event that another test is in the middle of writing.
    wait_until(DEADLINE, || {
        db.try_rows(&format!("SHOW BINLOG EVENTS IN '{file}' FROM {from}"))
            .map(|all| rows = all)
            .inspect_err(|error| assert!(error.contains("ERROR 1220"), "{error}"))
            .is_ok()
    });
    let field = |row: &[Option<String>], at: usize| row[at].clone().unwrap_or_default();
    rows.iter().map(|row| (field(row, 1).parse().unwrap(), field(row, 2), field(row, 5))).collect()
}

#[test]
fn snapshots_rows_and_statements_say_where_they_stand() {
    let Some(kafka) = Kafka::shared() else { return };
    on_both(|db| {
        db.execute(
            "CREATE TABLE a (id INT PRIMARY KEY); CREATE TABLE b (id INT); \
             CREATE TABLE c (id INT PRIMARY KEY); CREATE TABLE d (id INT PRIMARY KEY); \
             INSERT INTO a VALUES (1), (2), (3), (4); INSERT INTO b VALUES (5), (6); \
             INSERT INTO c VALUES (7), (8)",
        );
        let (name, rowyard) = (db.name(), rowyard!());
        let [rows, changes] =
            ["rows", "changes"].map(|it| kafka.create_topic(&format!("{name}-{it}"), 1));
        let schema_changes =
            json!({"topic": changes, "databases": [name], "only-selected-tables": true});
        let config = json!({
            "version": 1, "name": kafka.pipeline_name() + name,
            "sources": {"db": {"url": db.server_url(), "tables": [format!("{name}.*")], "chunk-rows": 2}},
            "sinks": {"bus": {
                "url": kafka.url(), "format": "debezium-json", "style": "debezium", "schemas": false,
                "delivery": "exactly-once", "debezium": {"schema-changes": schema_changes},
            }},
            "routes": [{"tables": format!("{name}.*"), "target": rows, "steps": [{"drop": ["pin*"]}]}],
        });
        rowyard.write("p.yaml", config.to_string());
        let run = |state| {
            rowyard.run(&["run", "p.yaml", "--until-end", "--state", state]).assert_success();
        };
        run("state");
        // A run from this copy repeats what follows, as after a crash.
        let copy = std::process::Command::new("cp")
            .arg("-r")
            .args(["state", "stale"].map(|it| rowyard.path(it)))
            .status();
        assert!(copy.unwrap().success());
        let from = log_end(db);
        db.execute("ALTER TABLE d ADD pin INT DEFAULT 4711, ADD ok BOOLEAN; INSERT INTO d (id, ok) VALUES (9, 1), (10, 0)");
        run("state");
        run("stale");

        let read = |topic| kafka.read(topic).iter().map(Message::json).collect::<Vec<_>>();
        let (rows, changes) = (read(&rows), read(&changes));
        let marks: Vec<_> = rows.iter().map(|row| text(&row["source"]["snapshot"])).collect();
        let (first, last) = ("first_in_data_collection", "last_in_data_collection");
        assert_eq!(
            marks,
            ["first", "true", "true", last, first, last, first, "last", "false", "false"]
        );
        let logged = events(db, &from);
        let map = logged.iter().position(|it| it.2.contains(&format!("{name}.d"))).unwrap();
        // Debezium gives the last position that an event has told.
        let position = match db.try_rows("SELECT @@binlog_legacy_event_pos") {
            Ok(_) => logged[..map].iter().rfind(|it| it.1 == "Gtid").unwrap().0,
            Err(_) => logged[map + 1].0,
        };
        let source = &rows[9]["source"];
        assert_eq!(
            [&source["pos"], &source["row"], &rows[9]["after"]["ok"]],
            [&json!(position), &json!(1), &json!(false)]
        );
        assert_eq!(source["server_id"].to_string(), db.value("SELECT @@server_id"));

        let verbs: Vec<_> =
            changes.iter().filter_map(|it| text(&it["ddl"]).split(' ').next()).collect();
        assert_eq!(
            verbs.join(" "),
            "SET DROP DROP DROP DROP DROP CREATE USE CREATE CREATE CREATE CREATE ALTER"
        );
        let altered = &changes[12];
        assert_eq!(altered["tableChanges"][0]["table"]["columns"][2]["typeName"], "BOOLEAN");
        assert!(!format!("{}{}", altered["ddl"], altered["tableChanges"]).contains("4711"));
    });
}

/// The offset of a connector that has sent `row` rows of the first insert into `t` since `from`.
fn offset_within(db: &Database, from: &(String, u64), row: u64) -> Value {
    let events = events(db, from);
    let map = events.iter().position(|it| it.2.contains(&db.table("t"))).unwrap();
    let opens = |it: &(u64, String, String)| it.2.starts_with("BEGIN");
    let begin = events[..map].iter().rposition(opens).unwrap();
    let counted = events[begin..=map].iter().filter(|it| it.1 != "Annotate_rows").count();
    json!({"file": from.0, "pos": events[begin].0, "event": counted, "row": row})
}

/// The transactions before the one that begins at `position`.
fn gtids_before(db: &Database, from: &(String, u64), position: &Value) -> String {
    if db.kind() == Kind::Mariadb {
        return db.value(&format!("SELECT BINLOG_GTID_POS('{}', {position})", from.0));
    }
    let gtid = gtid_at(db, from, position);
    let (uuid, number) = gtid.split_once(':').unwrap();
    format!("{uuid}:1-{}", number.parse::<u64>().unwrap() - 1)
}

/// The GTID of the transaction that begins at `position`.
fn gtid_at(db: &Database, from: &(String, u64), position: &Value) -> String {
    let events = events(db, from);
    let begin = events.iter().position(|it| json!(it.0) == *position).unwrap();
    match db.kind() {
        Kind::Mariadb => events[begin].2.split(' ').nth(2).unwrap().to_owned(),
        _ => events[begin - 1].2.split('\'').nth(1).unwrap().to_owned(),
    }
}

#[test]
fn a_take_over_skips_what_the_connector_sent_and_reads_by_the_tables_of_then() {
    const TABLE: &str = "CREATE TABLE t (id INT PRIMARY KEY, a INT)";
    on_both(|db| {
        db.execute(&format!("{TABLE}; INSERT INTO t VALUES (0, 0)"));
        let from = log_end(db);
        db.execute("BEGIN; INSERT INTO t VALUES (1, 1), (2, 2), (3, 3); DELETE FROM t WHERE id = 1; COMMIT");
        let by_file = offset_within(db, &from, 2);
        let mut by_gtids = by_file.clone();
        by_gtids["gtids"] = gtids_before(db, &from, &by_file["pos"]).into();
        // What a connector stores in its first transaction if it began with no GTIDs.
        let mut too_early = by_file.clone();
        too_early["gtids"] = gtid_at(db, &from, &by_file["pos"]).into();
        let taking_over = |offset: &Value, more: &str| {
            Capture::new(db, &format!("take-over: '{offset}', {more}"))
        };
        let mut expected = vec!["INSERT t id=3 a=3", "DELETE t id=1 a=1"];
        for offset in [&by_file, &by_gtids, &too_early] {
            assert_eq!(taking_over(offset, "").run().run().changes(), expected);
        }

        db.execute("ALTER TABLE t CHANGE a b INT; INSERT INTO t VALUES (4, 4)");
        let refusal = taking_over(&by_gtids, "").try_run().stderr;
        assert!(
            refusal.contains(&db.table("t")) && refusal.contains("schema history"),
            "{refusal}"
        );
        let position = json!({"file": from.0, "pos": from.1, "snapshot": "INITIAL"});
        let record = json!({"position": position, "databaseName": db.name(), "ddl": TABLE});
        expected.push("INSERT t id=4 b=4");
        assert_eq!(
            taking_over(&by_gtids, &format!("take-over-history: '{record}'")).run().changes(),
            expected
        );
    });
}
