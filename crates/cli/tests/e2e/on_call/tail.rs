//! `rowyard tail`

use rowyard_testkit::{Kafka, Kind, Message, Output, Rowyard, rowyard};
use serde_json::{Value, json};

use super::Rig;

#[test]
fn it_shows_where_a_row_goes_and_leaves_the_run_alone() {
    let Some(kafka) = Kafka::shared() else { return };
    for rig in Rig::all() {
        rig.db.execute(
            "CREATE TABLE orders (id int PRIMARY KEY, n int, mail text); CREATE TABLE stray (id int PRIMARY KEY)",
        );
        rig.fill("orders", 50, "0, 'ann@example.com'");
        let topics = ["plain", "connect"].map(|label| kafka.create_topic(label, 7));
        let is_mysql = rig.db.kind() == Kind::Mysql;
        rig.configure(
            &if is_mysql { format!("server-id: {}", fastrand::u32(1 << 20..1 << 30)) } else { String::new() },
            &format!(
                "sinks: {{bus: '{0}', dbz: {{url: '{0}', format: debezium-json, style: debezium}}}}\n\
                 steps: [{{mask: {{columns: [mail], value: hidden}}}}]\nmatch: all\nroutes:\n\
                 - {{tables: '*.orders', sink: bus, target: {1}}}\n\
                 - {{tables: '*.orders', sink: dbz, target: {2}}}",
                kafka.url(),
                topics[0],
                topics[1]
            ),
        );
        let slots =
            "SELECT slot_name FROM pg_replication_slots WHERE database = current_database()";
        if !is_mysql {
            rig.command("tail", &[]).assert_exit(1, &["run the pipeline first"]);
            assert!(rig.db.rows("SELECT 1 FROM pg_publication").is_empty());
        }
        rig.command("tail", &["--key", "51", "--once"]).assert_exit(1, &["no selected table has"]);
        assert!(!rig.rowyard.path(".rowyard").exists());

        let mut running = rig.start(&[]);
        running.wait_for_log("snapshotted 50 rows");
        let args = ["tail", "p.yaml", "--key", "42", "--json", "--limit", "4"];
        let mut tail = rig.rowyard.spawn(&args);
        tail.wait_for_log("following source db");
        rig.db.execute(
            "UPDATE orders SET n = 1 WHERE id > 40; INSERT INTO stray VALUES (42); DELETE FROM orders WHERE id = 42",
        );
        let output = tail.wait();
        let changes = output.assert_success().json_lines();
        let operations: Vec<_> = changes.iter().map(|change| &change["operation"]).collect();
        assert_eq!(operations, ["now", "update", "insert", "delete"]);
        assert!(changes.iter().all(|change| change["key"] == json!({"id": 42})));
        assert_eq!(changes[2]["reason"], "no route names it");
        assert!(!format!("{output:?}").contains("ann@"));
        for (index, topic) in topics.iter().enumerate() {
            let messages = kafka.wait_for_messages(topic, 61);
            let own = messages.iter().find(|it| it.key_text().contains("\"id\":42")).unwrap();
            for change in [0, 1, 3].map(|at| &changes[at]) {
                let delivery = &change["deliveries"][index];
                assert_eq!(delivery["target"], **topic);
                assert_eq!(delivery["partitions"], json!([own.partition]));
                assert_eq!(delivery["rule"], format!("p.yaml:{}", 8 + index));
            }
            let row = json!({"id": 42, "n": 1, "mail": "hidden"});
            assert_eq!(changes[1]["deliveries"][index]["row"], row);
        }
        let text = rig.command("tail", &["*.orders", "--key", "id=7", "--once"]).stdout;
        assert!(
            text.contains(&format!("{{\"id\":7}}\n  -> bus {}, partition ", topics[0])),
            "{text}"
        );
        if !is_mysql {
            running.wait_until(|| rig.db.rows(slots).len() == 1);
        }
        // A follower that took the run's slot or server id would have cut its source off.
        let output = running.terminate();
        assert!(!output.assert_success().stderr.contains("retrying: source"), "{output:?}");
    }
}

#[test]
fn it_reads_a_topic_outside_its_group_and_a_file_from_its_start() {
    let (Some(kafka), rowyard) = (Kafka::shared(), rowyard!()) else { return };
    let (topic, group) = (kafka.create_topic("tailed", 2), kafka.topic_name("group"));
    let insert = |table: &str| {
        json!({"database": "shop", "table": table, "pkNames": ["id"], "type": "INSERT",
            "mysqlType": {"id": "int", "n": "int"}, "data": [{"id": "1", "n": "2"}]})
        .to_string()
    };
    let configure = |source: Value| {
        let config = json!({"version": 1, "sources": {"in": source}, "sinks": {"out": "file:out"},
            "steps": [{"mask": {"columns": ["id"], "secret": "s"}}], "default": {"target": "{table}"}});
        rowyard.write("p.yaml", config.to_string());
    };
    configure(json!({"url": format!("{}/{topic}", kafka.url()), "group": group}));
    kafka.write(&topic, [Message::new(insert("old"))]);
    let mut tail = rowyard.spawn(&["tail", "p.yaml", "!shop.noise", "--json", "--limit", "1"]);
    tail.wait_for_log("following source in");
    kafka.write(&topic, ["noise", "new"].map(|it| Message::new(insert(it)).with_partition(1)));
    let change = tail.wait().assert_success().json_lines().remove(0);
    assert_eq!(
        (&change["table"], &change["position"]),
        (&json!("shop.new"), &json!(format!("{topic}/1:1")))
    );
    assert_eq!(change["key"], json!({}), "a hidden key is not shown");
    assert_eq!(kafka.committed(&group, &topic), [0, 0]);

    configure(json!("file:in.jsonl"));
    rowyard.write("in.jsonl", insert("old") + "\nnonsense\n");
    let output = rowyard.run(&["tail", "p.yaml", "--from", "earliest", "--limit", "2"]);
    let text = &output.assert_success().stdout;
    assert!(text.starts_with("insert in:shop.old") && text.contains("unreadable in"), "{text}");
    assert!(!rowyard.path("out").exists() && !rowyard.path(".rowyard").exists());
}

/// A pipeline that reads these lines of a file, through this step.
fn write_pipeline(rowyard: &Rowyard, step: &Value, lines: &[Value]) {
    let config = json!({"version": 1, "sources": {"in": "file:in.jsonl"}, "sinks": {"out": "file:out"},
        "steps": [step], "default": {"target": "{table}"}});
    rowyard.write("p.yaml", config.to_string());
    rowyard.write(
        "in.jsonl",
        lines.iter().map(Value::to_string).collect::<Vec<_>>().join("\n") + "\n",
    );
}

fn masking(columns: &[&str]) -> Value {
    json!({"mask": {"columns": columns, "value": "hidden"}})
}

fn tail_all(rowyard: &Rowyard, step: &Value, lines: &[Value]) -> Output {
    write_pipeline(rowyard, step, lines);
    let limit = lines.len().to_string();
    rowyard.run(&["tail", "p.yaml", "--from", "earliest", "--limit", limit.as_str()])
}

/// Tails all of these lines of a file, with `ssn` masked.
fn tail_masked(lines: &[Value]) -> Output {
    tail_all(&rowyard!(), &masking(&["ssn"]), lines)
}

fn insert_into(table: &str, column: &str) -> Value {
    let mut insert = insert_with(column);
    insert["table"] = json!(table);
    insert
}

fn insert_with(column: &str) -> Value {
    json!({"database": "s", "table": "t", "pkNames": ["id"], "type": "INSERT",
        "mysqlType": {"id": "int", column: "text"}, "data": [{"id": "1", column: "SECRET"}]})
}

fn alter(sql: &str) -> Value {
    json!({"database": "s", "table": "t", "isDdl": true, "type": "ALTER", "sql": sql})
}

#[test]
fn it_stops_at_a_statement_that_would_show_a_hidden_column() {
    let rename = alter("ALTER TABLE t RENAME COLUMN ssn TO tax_id");
    let output = tail_masked(&[insert_with("ssn"), rename, insert_with("tax_id")]);
    output.assert_exit(1, &["is renamed to `tax_id`"]);
    assert!(!format!("{output:?}").contains("SECRET"));
}

#[test]
fn it_stops_at_a_row_in_which_a_hidden_column_has_another_name() {
    let output = tail_masked(&[insert_with("ssn"), insert_with("tax_id")]);
    output.assert_exit(1, &["is gone and `tax_id` is new"]);
    assert!(!format!("{output:?}").contains("SECRET"));

    let [gone, new] =
        ["ALTER TABLE t DROP COLUMN ssn", "ALTER TABLE t ADD COLUMN note text"].map(alter);
    tail_masked(&[insert_with("ssn"), gone, new, insert_with("note")]).assert_success();
}

#[test]
fn it_stops_at_a_row_for_which_a_hidden_name_is_misspelt() {
    let output = tail_masked(&[insert_with("s_sn")]);
    output.assert_exit(1, &["a step hides `ssn`", "write `s_sn`"]);
    assert!(!format!("{output:?}").contains("SECRET"));
}

#[test]
fn without_a_state_it_leaves_values_out_until_a_table_has_the_hidden_name() {
    let step = json!({"tables": "s.t", "drop": ["ssn"]});
    let renamed_column = tail_masked(&[insert_with("tax_id")]);
    let renamed_table = tail_all(&rowyard!(), &step, &[insert_into("people", "ssn")]);
    for output in [renamed_column, renamed_table] {
        output.assert_exit(0, &["are left out", "--state", "write `ssn*`"]);
        assert!(output.stdout.contains("-> out "), "{output:?}");
        assert!(!format!("{output:?}").contains("SECRET"));
    }

    let output = tail_masked(&[insert_into("people", "ssn"), insert_into("notes", "note")]);
    assert_eq!(output.assert_success().stdout.matches("SECRET").count(), 1);
    assert!(output.stdout.contains(r#""note":"SECRET""#), "{output:?}");
}

#[test]
fn a_hidden_name_that_a_database_lacks_may_be_of_a_file_beside_it() {
    let Some(rig) = Rig::of(Kind::Mysql) else { return };
    rig.db.execute("CREATE TABLE a (id int PRIMARY KEY)");
    rig.db.execute("INSERT INTO a VALUES (1)");
    let database = json!({"url": rig.db.url(), "tables": rig.db.table("*")});
    let config = json!({"version": 1, "sources": {"db": database, "in": "file:in.jsonl"},
        "sinks": {"out": "file:out"}, "steps": [masking(&["ssn"])], "default": {"target": "{table}"}});
    rig.rowyard.write("p.yaml", config.to_string());
    let output = rig.command("tail", &["--key", "1", "--once"]);
    assert!(output.assert_success().stdout.contains("-> out a"), "{output:?}");
}

#[test]
fn the_state_tells_it_a_renamed_column_from_one_that_a_table_never_had() {
    let (rowyard, step) = (rowyard!(), masking(&["ssn*", "pin"]));
    let first = [insert_with("ssn"), insert_into("cards", "pin"), insert_into("notes", "note")];
    write_pipeline(&rowyard, &step, &first);
    rowyard.run(&["run", "p.yaml", "--until-end"]).assert_success();

    let output = tail_all(&rowyard, &step, &[insert_into("notes", "note")]);
    assert!(output.assert_success().stdout.contains("SECRET"));
    let output = tail_all(&rowyard, &step, &[insert_with("tax_id")]);
    output.assert_exit(1, &["is gone and `tax_id` is new"]);
    assert!(!format!("{output:?}").contains("SECRET"));
}

#[test]
fn tail_and_verify_refuse_a_column_that_is_renamed_in_one_of_two_tables() {
    let Some(rig) = Rig::of(Kind::Mysql) else { return };
    for table in ["a", "b"] {
        rig.db.execute(&format!("CREATE TABLE {table} (id int PRIMARY KEY, n int, mail text)"));
        rig.fill(table, 1, "0, 'ann@example.com'");
    }
    let rules = "steps: [drop: [mail]]\nsinks: {out: 'file:out'}\ndefault: {target: '{table}'}";
    rig.configure("", rules);
    rig.run_to_end();
    rig.db.execute("ALTER TABLE b CHANGE mail contact text");
    for output in [rig.command("tail", &["--key", "1", "--once"]), rig.command("verify", &[])] {
        output.assert_exit(1, &["is gone and `contact` is new"]);
        assert!(!format!("{output:?}").contains("ann@"));
    }
}

#[test]
fn tail_and_verify_refuse_a_hidden_name_that_no_table_has() {
    let Some(rig) = Rig::of(Kind::Mysql) else { return };
    rig.db.execute("CREATE TABLE t (id int PRIMARY KEY, n int, mail text)");
    rig.fill("t", 1, "0, 'ann@example.com'");
    let mask = |column: &str| {
        let steps = format!("steps: [{{mask: {{columns: [{column}], value: hidden}}}}]");
        rig.configure("", &(steps + "\nsinks: {out: 'file:out'}\ndefault: {target: t}"));
    };
    mask("contact");
    for output in [rig.command("tail", &["--key", "1", "--once"]), rig.command("verify", &[])] {
        output.assert_exit(1, &["a step hides `contact`"]);
        assert_eq!(output.stdout, "");
    }

    // The state knows that this one was dropped.
    mask("mail");
    rig.run_to_end();
    rig.db.execute("ALTER TABLE t DROP COLUMN mail");
    rig.run_to_end();
    rig.command("verify", &[]).assert_success();
}
