//! The Connect schemas of rows and watermarks, with their members in TiCDC's order.

use rowyard_model::{DataType, TableSchema};
use serde_json::{Map, Value, json};

use super::CLUSTER;
use crate::debezium::{join_labels, member};
use crate::ticdc::sanitize;
use crate::tidb_types::TidbType;

/// Of a key and of a value, which have these columns.
pub(super) fn of_rows(
    table: &TableSchema,
    columns: [&[usize]; 2],
    is_extended: bool,
) -> [Value; 2] {
    let legal = |c: char| if c.is_ascii_alphanumeric() || ".-".contains(c) { c } else { '_' };
    let name: String = table.name.table.chars().map(legal).collect();
    let name = format!("{CLUSTER}.{}.{name}", sanitize(&table.name.schema));
    let [key, row] = columns.map(|columns| -> Vec<_> {
        columns.iter().map(|column| field(table, *column, is_extended)).collect()
    });
    let image = |field: &str| {
        let name = format!("{name}.Value");
        json!({"type": "struct", "optional": true, "name": name, "field": field, "fields": row})
    };
    of_messages(&name, &key, vec![image("before"), image("after")])
}

pub(super) fn of_watermarks() -> [Value; 2] {
    of_messages(&format!("{CLUSTER}.watermark"), &[], Vec::new())
}

fn of_messages(name: &str, key: &[Value], mut fields: Vec<Value>) -> [Value; 2] {
    let block = [("id", "string"), ("total_order", "int64"), ("data_collection_order", "int64")];
    let transaction = json!({
        "type": "struct",
        "fields": block.map(|(name, kind)| member(name, kind, false)),
        "optional": true,
        "name": "event.block",
        "version": 1,
        "field": "transaction",
    });
    fields.extend([source(), member("op", "string", false), member("ts_ms", "int64", true)]);
    fields.push(transaction);
    let (key_name, name) = (format!("{name}.Key"), format!("{name}.Envelope"));
    [
        json!({"type": "struct", "name": key_name, "optional": false, "fields": key}),
        json!({"type": "struct", "optional": false, "name": name, "version": 1, "fields": fields}),
    ]
}

pub(super) fn source() -> Value {
    let snapshot = json!({
        "type": "string",
        "optional": true,
        "name": "io.debezium.data.Enum",
        "version": 1,
        "parameters": {"allowed": "true,last,false,incremental"},
        "default": "false",
        "field": "snapshot",
    });
    let fields = [
        member("version", "string", false),
        member("connector", "string", false),
        member("name", "string", false),
        member("ts_ms", "int64", false),
        snapshot,
        member("db", "string", false),
        member("sequence", "string", true),
        member("table", "string", true),
        member("server_id", "int64", false),
        member("gtid", "string", true),
        member("file", "string", false),
        member("pos", "int64", false),
        member("row", "int32", false),
        member("thread", "int64", true),
        member("query", "string", true),
    ];
    json!({
        "type": "struct",
        "fields": fields,
        "optional": false,
        "name": "io.debezium.connector.mysql.Source",
        "field": "source",
    })
}

fn field(table: &TableSchema, position: usize, is_extended: bool) -> Value {
    let column = &table.columns[position];
    let allowed = |labels: &[String]| Some(json!({"allowed": join_labels(labels)}));
    let (kind, name, parameters) = match &column.data_type {
        DataType::Bool => ("int16", "", None),
        DataType::Int { bytes, unsigned } => match bytes + u8::from(*unsigned) {
            ..=2 => ("int16", "", None),
            3..=4 => ("int32", "", None),
            _ => ("int64", "", None),
        },
        DataType::Float => ("float", "", None),
        DataType::Double | DataType::Decimal { .. } | DataType::Numeric => ("double", "", None),
        DataType::Bit { length: 1 } => ("boolean", "", None),
        DataType::Bit { length } => {
            ("bytes", "data.Bits", Some(json!({"length": length.to_string()})))
        }
        DataType::Enum { labels } => ("string", "data.Enum", allowed(labels)),
        DataType::Set { labels } => ("string", "data.EnumSet", allowed(labels)),
        DataType::Date => ("int32", "time.Date", None),
        DataType::DateTime { digits: ..=3 } => ("int64", "time.Timestamp", None),
        DataType::DateTime { .. } => ("int64", "time.MicroTimestamp", None),
        DataType::Timestamp { .. } => ("string", "time.ZonedTimestamp", None),
        DataType::Time { .. } | DataType::Duration { .. } => ("int64", "time.MicroTime", None),
        DataType::Year => ("int32", "time.Year", None),
        DataType::Json => ("string", "data.Json", None),
        // Bytes too, in base64.
        _ => ("string", "", None),
    };
    let is_named = !name.is_empty();
    let members = [
        ("tidb_type", is_extended.then(|| TidbType::of(column).signed_name().into())),
        ("type", Some(kind.into())),
        ("optional", Some((column.nullable && !table.primary_key.contains(&position)).into())),
        ("name", is_named.then(|| format!("io.debezium.{name}").into())),
        ("version", is_named.then(|| 1.into())),
        ("parameters", parameters),
        ("field", Some(column.name.as_str().into())),
    ];
    let members = members.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)));
    members.collect::<Map<_, _>>().into()
}
