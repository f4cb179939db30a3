//! A real Flink job reads what rowyard writes, and Flink CDC's files give Flink CDC's bytes.

use rowyard_testkit::{Database, Kafka, Kind, Message, flink_sql, rowyard};
use serde_json::json;

const SHOP: &str = "
    SET NAMES utf8mb4, time_zone = '+00:00';
    CREATE TABLE orders (
        id BIGINT PRIMARY KEY, note VARCHAR(20) CHARSET utf8mb4, total DECIMAL(30, 2), size ENUM('s', 'm'),
        day DATE, placed DATETIME(6), paid TIMESTAMP(3) NULL);
    CREATE TABLE customers (id INT PRIMARY KEY, name TEXT);
    INSERT INTO orders VALUES
        (1, NULL, 19.90, 's', '2024-02-29', '2024-02-29 12:34:56.789012', '2025-03-01 01:02:03.456'),
        (2, 'a<b \"é\" 😀', 1234567890123456789012345678.01, 'm', NULL, NULL, NULL),
        (9007199254740993, '', -100, NULL, '1000-01-01', '1969-12-31 23:59:59.999999', NULL),
        (4, 'gone', 0, 's', NULL, NULL, NULL);
    INSERT INTO customers VALUES (1, 'Ada'), (2, 'Grace'), (3, NULL);
    UPDATE orders SET note = 'was null', size = NULL WHERE id = 1;
    UPDATE orders SET id = 20 WHERE id = 2;
    DELETE FROM orders WHERE id = 4;
    ALTER TABLE orders ADD COLUMN channel VARCHAR(10) AFTER id;
    INSERT INTO orders (id, channel) VALUES (5, 'web');
    UPDATE orders SET channel = 'shop' WHERE id = 1;
    UPDATE customers SET id = id + 10, name = 'Edsger' WHERE id = 3;
    DELETE FROM customers WHERE id = 2";

/// Times are printed as Java prints them.
const ORDERS_IN_MYSQL: &str = "SELECT channel, day, id, note,
    REPLACE(CONVERT_TZ(paid, @@time_zone, '+00:00'), ' ', 'T') AS paid,
    REPLACE(placed, ' ', 'T') AS placed, total, size FROM orders";
const ORDERS_IN_FLINK: &str =
    "channel, `day`, id, note, CAST(paid AS TIMESTAMP(3)) AS paid, placed, total";

/// Declares both tables over their topics and a view of each.
fn declare(kafka: &Kafka, prefix: &str, format: &str, options: &str) -> String {
    let instant = if format == "canal-json" { "TIMESTAMP(3)" } else { "TIMESTAMP_LTZ(3)" };
    // TiCDC sends an ENUM's position.
    let size = if prefix.contains("ticdc") {
        "CASE size WHEN '1' THEN 's' WHEN '2' THEN 'm' END"
    } else {
        "size"
    };
    let with = |table: &str| {
        format!(
            "WITH ('connector' = 'kafka', 'topic' = '{prefix}_{table}', 'format' = '{format}',
             'properties.bootstrap.servers' = '{}', 'scan.startup.mode' = 'earliest-offset',
             'scan.bounded.mode' = 'latest-offset' {options})",
            kafka.brokers()
        )
    };
    format!(
        "CREATE TABLE {prefix}_o (id BIGINT, channel STRING, note STRING, total DECIMAL(30, 2),
             size STRING, `day` DATE, placed TIMESTAMP(6), paid {instant}) {};
         -- It's a comment; the witness splits no statement here, nor within quotes.
         CREATE TABLE {prefix}_c (id INT, name STRING) {};
         CREATE VIEW {prefix}_orders AS SELECT {ORDERS_IN_FLINK}, {size} AS size FROM {prefix}_o;
         CREATE VIEW {prefix}_customers AS SELECT id, name FROM {prefix}_c;",
        with("orders"),
        with("customers"),
    )
}

#[test]
fn flink_rebuilds_the_source_from_native_and_ticdc_topics() {
    let (Some(db), Some(kafka)) = (Database::shared(Kind::Mysql), Kafka::shared()) else { return };
    let start = db.position();
    db.execute(SHOP);
    let [canal, debezium, ticdc] =
        ["canal", "debezium", "ticdc"].map(|name| kafka.topic_name(name));
    let tables = db.table("*");

    let route = |sink, prefix| json!({"tables": tables, "sink": sink, "target": format!("{prefix}_{{table}}")});
    let native = json!({
        "version": 1,
        "name": canal,
        "sources": {"db": {"url": db.server_url(), "tables": [tables], "start": start}},
        "sinks": {
            "canal": {"url": kafka.url(), "partitions": 3},
            "debezium": {"url": kafka.url(), "partitions": 3, "format": "debezium-json"},
        },
        "match": "all",
        "routes": [route("canal", &canal), route("debezium", &debezium)],
    });
    let rowyard = rowyard!();
    rowyard.write("pipeline.yaml", native.to_string());
    rowyard.run(&["run", "pipeline.yaml", "--until-end"]).assert_success();

    let changefeed = format!(
        "[filter]\nrules = ['{tables}']\n[sink]\n\
         dispatchers = [{{matcher = ['*.*'], topic = '{ticdc}_{{table}}', partition = 'index-value'}}]\n"
    );
    rowyard.write("changefeed.toml", changefeed);
    let source = format!("{}?start={start}", db.server_url());
    let sink = format!("{}/{ticdc}?protocol=canal-json&partition-num=3", kafka.url());
    let arguments = ["run", "changefeed.toml", "--until-end", "--source", &source, "--sink", &sink];
    rowyard.run(&arguments).assert_success();
    let has_ddl =
        |prefix| kafka.read(&format!("{prefix}_orders")).iter().any(|m| m.json()["isDdl"] == true);
    assert_eq!((has_ddl(&canal), has_ddl(&ticdc)), (false, true));

    let declarations = [
        declare(&kafka, &canal, "canal-json", ""),
        declare(&kafka, &debezium, "debezium-json", ""),
        declare(&kafka, &ticdc, "canal-json", ", 'canal-json.ignore-parse-errors' = 'true'"),
    ];
    // Each query starts a cluster, so one query reads a table from all three topics.
    let prefixes = [&canal, &debezium, &ticdc];
    let queries = ["orders", "customers"].map(|table| {
        let select = |prefix| {
            format!("SELECT CAST('{prefix};' AS STRING) AS topics, * FROM {prefix}_{table}")
        };
        prefixes.map(select).join(" UNION ALL ") + ";"
    });
    let expected = [ORDERS_IN_MYSQL, "SELECT id, name FROM customers"].map(|query| {
        let select = |prefix| format!("SELECT '{prefix};', found.* FROM ({query}) found");
        db.sorted_rows(&prefixes.map(select).join(" UNION ALL "))
    });
    assert_eq!(flink_sql(&(declarations.concat() + &queries.concat())), expected);
}

#[test]
fn a_flink_cdc_file_with_a_transform_writes_flinks_keys_and_bytes() {
    let (Some(db), Some(kafka)) = (Database::shared(Kind::Mysql), Kafka::shared()) else { return };
    db.execute(
        "CREATE TABLE cart (id INT, zone VARCHAR(5), total DECIMAL(8, 2), at DATETIME(3), secret TEXT,
             PRIMARY KEY (id, zone));
         INSERT INTO cart VALUES (7, 'eu', 100, '2025-03-01 12:00:00.5', 'x'), (8, 'eu', 1, NULL, 'y')",
    );
    let (topic, table) = (kafka.create_topic("lake", 12), db.table("cart"));
    let (user, address) = db.server_url().trim_start_matches("mysql://").split_once('@').unwrap();
    let (user, password) = user.split_once(':').unwrap_or((user, ""));
    let (host, port) = address.trim_end_matches('/').split_once(':').unwrap();
    let brokers = kafka.brokers();
    let rowyard = rowyard!();
    let pipeline = format!(
        "
source:
  type: mysql
  hostname: {host}
  port: {port}
  username: {user}
  password: '{password}'
  tables: {table}
  server-time-zone: UTC
sink:
  type: kafka
  properties.bootstrap.servers: PLAINTEXT://{brokers}
  topic: {topic}
  partition.strategy: hash-by-key
  sink.add-tableId-to-header-enabled: true
transform:
  - source-table: {table}
    projection: id, zone, total, `at`, UPPER(zone) AS region
    filter: total > 5
route:
  - source-table: {table}
    sink-table: lake.cart
pipeline:
  name: {topic}
"
    );
    rowyard.write("pipeline.yaml", pipeline);
    let run = || _ = rowyard.run(&["run", "pipeline.yaml", "--until-end"]).assert_success();
    run();
    db.execute(
        "UPDATE cart SET total = 19.90 WHERE id = 7; UPDATE cart SET total = 2 WHERE id = 7",
    );
    run();

    let row = |total| {
        format!(
            r#"{{"id":7,"zone":"eu","total":{total},"at":"2025-03-01 12:00:00.5","region":"EU"}}"#
        )
    };
    let message = |before: &str, after: &str, op| {
        let source = r#""source":{"db":"lake","table":"cart"}"#;
        Message::new(format!(r#"{{"before":{before},"after":{after},"op":"{op}",{source}}}"#))
            .with_key(r#"{"TableId":"lake.cart","id":7,"zone":"eu"}"#)
            // Java's murmur2 of that key.
            .with_partition(789_363_884 % 12)
            .with_header("namespace", "")
            .with_header("schemaName", "lake")
            .with_header("tableName", "cart")
    };
    let (old, new) = (row("1E+2"), row("19.9"));
    let expected =
        [message("null", &old, "c"), message(&old, &new, "u"), message(&new, "null", "d")];
    let sent = kafka.read(&topic).into_iter().map(|message| Message { offset: 0, ..message });
    assert_eq!(sent.collect::<Vec<_>>(), expected);
}

#[test]
fn a_transform_and_its_conversion_keep_the_rows_that_flink_cdc_does() {
    let Some(db) = Database::shared(Kind::Mysql) else { return };
    db.execute(
        r#"CREATE TABLE cart (id BIGINT PRIMARY KEY, n INT, weight FLOAT, tags SET('a', 'b'), extra JSON);
           INSERT INTO cart VALUES (1, NULL, 7.7, 'a,b', '{"k": [5]}'), (2, 1, 7.7, '', NULL),
               (3, 9, 7.8, '', NULL), (4, 9, 1, NULL, '[]')"#,
    );
    let pipeline = json!({
        "source": {"type": "values", "tables": db.table("cart")},
        "sink": {"type": "values"},
        "transform": [{
            "source-table": db.table("cart"),
            "projection": "id, 'n' || n AS label, ARRAY[tags[2], 'c'] AS tags, PARSE_JSON(extra)['k'][1] AS k",
            "filter": "NOT (n < 5) AND weight < 7.7 AND id <> 4",
        }],
    });
    let rowyard = rowyard!();
    rowyard.write("flink.yaml", pipeline.to_string());
    let converted = rowyard.run(&["convert", "flink.yaml", "--source", db.server_url()]);
    let elsewhere = rowyard!();
    elsewhere.write("native.yaml", &converted.assert_success().stdout);
    for (rowyard, file) in [(rowyard, "flink.yaml"), (elsewhere, "native.yaml")] {
        let output = rowyard.run(&["run", file, "--until-end", "--source", db.server_url()]);
        let after = |line| serde_json::from_str::<serde_json::Value>(line).unwrap()["after"].take();
        let expected = [
            json!({"id": 1, "label": "nnull", "tags": ["b", "c"], "k": "5"}),
            json!({"id": 4, "label": "n9", "tags": [null, "c"], "k": null}),
        ];
        assert_eq!(Vec::from_iter(output.assert_success().stdout.lines().map(after)), expected);
    }
}
