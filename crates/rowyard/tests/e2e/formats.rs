//! Messages from one format to another, and Debezium's own output into PostgreSQL.

use std::path::Path;

use rowyard_testkit::{Database, Kafka, Kind, Message, debezium_samples, repository, rowyard};
use serde_json::{Value, json};

const RUN: [&str; 3] = ["run", "pipeline.yaml", "--until-end"];

fn sample_lines(path: &Path) -> Vec<Value> {
    let text = std::fs::read_to_string(path).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn payload(message: &Value) -> &Value {
    message.get("payload").unwrap_or(message)
}

#[test]
fn the_debezium_example_merges_its_shards() {
    let rowyard = rowyard!();
    for name in ["pipeline.yaml", "topics.jsonl"] {
        rowyard.write(name, std::fs::read(repository("examples/debezium").join(name)).unwrap());
    }
    rowyard.run(&RUN).assert_success();
    let messages = rowyard.read_json_lines("out/orders.jsonl");
    let first = json!({"_origin": "dump:shop_1.orders", "id": "1", "total": "19.90", "placed": "2025-03-01"});
    assert_eq!((messages.len(), &messages[0]["data"][0]), (5, &first));
}

#[test]
fn debezium_samples_are_written_back_equal() {
    for path in debezium_samples() {
        let rowyard = rowyard!();
        let config = json!({
            "version": 1,
            "sources": {"dump": {"url": format!("file:{}", path.display())}},
            "sinks": {"out": {"url": "file:out", "format": "debezium-json"}},
            "default": {"target": "all"},
        });
        rowyard.write("pipeline.yaml", config.to_string());
        rowyard.run(&RUN).assert_success();
        let is_row =
            |value: &Value| ["c", "u", "d", "r"].iter().any(|op| payload(value)["op"] == *op);
        let values = sample_lines(&path).into_iter().map(|mut line| line["value"].take());
        let expected: Vec<_> = values.filter(is_row).collect();
        assert_eq!(rowyard.read_json_lines("out/all.jsonl"), expected, "{}", path.display());
    }
}

#[test]
fn a_converted_topic_has_keys_with_schemas_and_tombstones() {
    let Some(kafka) = Kafka::shared() else { return };
    let (input, output) = (kafka.create_topic("canal", 1), kafka.create_topic("debezium", 3));
    let change = |kind| {
        let message = json!({"database": "d", "table": "t", "pkNames": ["day"], "type": kind,
            "mysqlType": {"day": "date"}, "data": [{"day": "1970-01-03"}]});
        Message::new(message.to_string())
    };
    kafka.write(&input, [change("INSERT"), Message::default(), change("DELETE")]);
    let rowyard = rowyard!();
    let config = json!({
        "version": 1,
        "name": input,
        "sources": {"in": {"url": format!("{}/{input}", kafka.url())}},
        "sinks": {"out": {"url": kafka.url(), "format": "debezium-json", "schemas": true}},
        "default": {"target": output},
    });
    rowyard.write("pipeline.yaml", config.to_string());
    rowyard.run(&RUN).assert_success();

    let messages = kafka.read(&output);
    let operations: Vec<_> = messages.iter().map(|m| m.json()["payload"]["op"].clone()).collect();
    assert_eq!(operations, [json!("c"), json!("d"), Value::Null]);
    for message in &messages {
        assert!(message.key_text().ends_with(r#""payload":{"day":2}}"#), "{}", message.key_text());
        assert_eq!(message.partition, messages[0].partition);
    }
}

/// Queries, and the text of the one row that each gives.
fn expectations(sample: &str) -> &'static [(&'static str, &'static str)] {
    match sample {
        "mysql-with-schemas" => &[
            (
                "u32, money, pg_typeof(money), pg_typeof(i8) FROM numbers WHERE id = 3",
                "2147483648|-0.01|numeric|smallint",
            ),
            (
                "d, dt3, t0, pg_typeof(d), pg_typeof(ts6) FROM times WHERE id = 2",
                "1000-01-01|1969-12-31 23:59:59.999|-838:59:59|date|timestamp with time zone",
            ),
            ("bl, e, j::jsonb->'i' FROM strings WHERE id = 1", r"\x000102feff|large|2"),
            (
                "string_agg(id::text, ' ' ORDER BY id), max(tier) FROM customers",
                "1 4 30|5000000000",
            ),
        ],
        "postgres-with-schemas" => &[
            (
                "price, free, cash, flag FROM numbers WHERE id = 1",
                "99999999.99|12345678901234567890.123456789|1234.56|t",
            ),
            (
                "d, ts3, pg_typeof(t6), pg_typeof(span) FROM times WHERE id = 3",
                "infinity|infinity|time without time zone|interval",
            ),
            ("d, extract(year FROM tstz) FROM times WHERE id = 5", "0044-03-15 BC|-44"),
            ("pg_typeof(u), p, b FROM strings WHERE id = 1", r"uuid|(1.5,-2)|\x000102feff"),
            (
                "texts, prices, pg_typeof(dates) FROM arrays WHERE id = 1",
                r#"{"a,b","q\"q","NULL",NULL,"",😀,"{x}"}|{1.10,-2.20}|date[]"#,
            ),
            ("id, n, length(body), length(bin) FROM toasted", "2|1|2500|2500"),
        ],
        "mysql-no-schemas" => &[
            (
                "i64, money, pg_typeof(i8), pg_typeof(f32), bit1 FROM numbers WHERE id = 3",
                "9007199254740993|/w==|bigint|numeric|t",
            ),
            ("string_agg(id::text, ' ' ORDER BY id) FROM customers", "1 4 30"),
        ],
        "postgres-no-schemas" => &[
            ("d, pg_typeof(d), pg_typeof(tstz) FROM times WHERE id = 1", "19782|bigint|text"),
            ("ints::jsonb->2 FROM arrays WHERE id = 1", "-3"),
            ("id, n, length(body) FROM toasted", "2|1|2500"),
        ],
        _ => &[],
    }
}

#[test]
fn debezium_samples_land_in_postgres() {
    for path in debezium_samples() {
        let Some(db) = Database::shared(Kind::Postgres) else { return };
        let rowyard = rowyard!();
        let config = json!({
            "version": 1,
            "sources": {"dump": {"url": format!("file:{}", path.display())}},
            "sinks": {"dw": {"url": db.url(), "nul-characters": "replace"}},
            "default": {"target": "public.{table}"},
        });
        rowyard.write("pipeline.yaml", config.to_string());
        rowyard.run(&RUN).assert_success();
        let sample = path.file_stem().unwrap().to_str().unwrap();
        let emptied = [("count(*) FROM order_lines", "0"), ("count(*) FROM no_key", "0")];
        for (query, expected) in expectations(sample).iter().chain(&emptied) {
            let cells: Vec<_> =
                db.rows(&format!("SELECT {query}")).concat().into_iter().flatten().collect();
            assert_eq!(cells.join("|"), *expected, "{sample}: {query}");
        }
    }
}
