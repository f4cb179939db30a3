//! The witnesses that other tests trust must themselves be exact.

use std::process::Command;

use rowyard_testkit::{
    Connection, Database, Kafka, Kind, Message, PrivateServer, Row, Running, Signal,
};

fn row(cells: &[Option<&str>]) -> Row {
    cells.iter().map(|cell| cell.map(str::to_owned)).collect()
}

#[test]
fn databases_give_text_report_late_errors_and_go_away() {
    for kind in [Kind::Postgres, Kind::Mysql, Kind::Mariadb] {
        let Some(db) = Database::shared(kind) else {
            continue;
        };
        let before = db.position();
        db.execute("CREATE TABLE t (id INT, v TEXT); INSERT INTO t VALUES (2, NULL), (1, 'é')");
        let expected = [row(&[Some("1"), Some("é")]), row(&[Some("2"), None])];
        assert_eq!(db.sorted_rows("SELECT * FROM t"), expected);
        assert_ne!(db.position(), before);
        assert!(db.try_rows("DELETE FROM t; SELECT 1; DELETE FROM absent").is_err());

        let name = db.name().to_owned();
        db.execute(&format!("CREATE DATABASE {name}_shard"));
        let server = Connection::open(db.server_url());
        drop(db);
        let list = if kind == Kind::Postgres {
            "SELECT datname FROM pg_database"
        } else {
            "SHOW DATABASES"
        };
        assert!(!server.rows(list).iter().flatten().flatten().any(|left| left.starts_with(&name)));
    }
}

#[test]
fn topics_keep_every_byte_and_tell_null_from_empty() {
    let Some(kafka) = Kafka::shared() else { return };
    let topic = kafka.create_topic("harness", 2);
    kafka.grow_topic(&topic, 3);
    let messages = [
        Message::new((0..=255).collect::<Vec<u8>>()).with_header("a", "x=1,é"),
        Message::new("").with_key("").with_partition(1),
        Message::default().with_key("gone").with_partition(2),
    ];
    kafka.write(&topic, messages.clone());
    assert_eq!(kafka.read(&topic), messages);
}

#[test]
fn a_private_server_survives_a_kill_and_takes_new_options() {
    let Some(mut server) = PrivateServer::start(Kind::Postgres, &[]) else {
        return;
    };
    let db = Database::on(&server);
    db.execute("CREATE TABLE t AS SELECT 7 AS id");
    server.freeze();
    server.thaw();
    server.kill();
    assert!(db.try_rows("SELECT 1").is_err());
    server.restart_with(&["-cwork_mem=5MB"]);
    db.reconnect();
    assert_eq!(db.value("SELECT id || current_setting('work_mem') FROM t"), "75MB");
}

#[test]
fn a_process_takes_signals() {
    let script = "trap 'echo bye; exit 3' TERM; echo ready >&2; while :; do sleep 0.05; done";
    let mut process = Running::start(Command::new("bash").args(["-c", script]));
    process.wait_for_log("ready");
    process.signal(Signal::Stop);
    process.signal(Signal::Cont);
    assert_eq!(process.terminate().assert_exit(3, &["ready"]).stdout, "bye\n");
}
