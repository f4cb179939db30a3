//! What a schema change says of its table, and the schemas of such messages.

use rowyard_model::{Column, DataType, DdlKind, SchemaChange, TableName, TableSchema};
use serde_json::{Value, json};

use super::schema::source;
use crate::canal::labels;
use crate::tidb_types::TidbType;

/// `table` has no columns where the source knows none.
pub(super) fn table_changes(change: &SchemaChange, table: &TableSchema) -> Value {
    use DdlKind::*;
    if change.table.is_schema() || change.kind == TruncateTable {
        return json!([]);
    }
    let kind = match change.kind {
        CreateTable | CreateView => "CREATE",
        DropTable | DropIndex | DropView => "DROP",
        _ => "ALTER",
    };
    let id = |name: &TableName| format!(r#""{}"."{}""#, name.schema, name.table);
    let ids: Vec<_> = change.renamed_from.iter().chain([&change.table]).map(id).collect();
    let described = (change.kind != DropTable && !table.columns.is_empty()).then(|| {
        let key = table.primary_key.iter().map(|position| &table.columns[*position].name);
        json!({
            "defaultCharsetName": "utf8mb4",
            "primaryKeyColumnNames": key.collect::<Vec<_>>(),
            "columns": (1..).zip(&table.columns).map(column).collect::<Vec<_>>(),
            "comment": null,
        })
    });
    json!([{"type": kind, "id": ids.join(","), "table": described}])
}

fn column((position, column): (u32, &Column)) -> Value {
    let tidb = TidbType::of(column);
    let (jdbc_type, length) = match (tidb.name, &column.data_type) {
        ("tinyint" | "smallint", _) => (5, None),
        ("mediumint" | "int", _) => (4, None),
        ("bigint", _) => (-5, None),
        ("year", _) => (4, Some(tidb.length)),
        ("float", _) => (6, None),
        ("double", _) => (8, None),
        ("decimal", _) => (3, Some(tidb.length)),
        ("bit", _) => (-7, Some(tidb.length)),
        ("char", _) => (1, Some(tidb.length)),
        ("varchar", _) => (12, Some(tidb.length)),
        ("binary", _) => (-2, Some(tidb.length)),
        ("varbinary", _) => (-3, Some(tidb.length)),
        ("enum", _) => (1, Some(1)),
        (_, DataType::Set { labels }) => (1, Some(2 * labels.len() as i64 - 1)),
        ("date", _) => (91, None),
        ("time", _) => (92, Some(tidb.decimal)),
        ("datetime", _) => (93, Some(tidb.decimal)),
        ("timestamp", _) => (2014, Some(tidb.decimal)),
        ("json" | "vector", _) => (1111, None),
        (_, data_type) => (if data_type.is_binary() { 2004 } else { 12 }, None),
    };
    let quoted =
        |labels: &[String]| -> Vec<_> { labels.iter().map(|it| format!("'{it}'")).collect() };
    let name = tidb.signed_name().to_uppercase();
    json!({
        "name": column.name,
        "jdbcType": jdbc_type,
        "nativeType": null,
        "comment": null,
        "defaultValueExpression": null,
        "enumValues": labels(&column.data_type).map(quoted),
        "typeName": name,
        "typeExpression": name,
        "charsetName": tidb.is_textual().then_some("utf8mb4"),
        "length": length.filter(|length| *length > 0),
        "scale": (tidb.name == "decimal").then_some(tidb.decimal),
        "position": position,
        "optional": column.nullable,
        "autoIncremented": false,
        "generated": false,
    })
}

/// Of a key and of a value.
pub(super) fn schemas() -> [Value; 2] {
    let field = |name: &str, kind: &str, is_optional: bool| json!({"field": name, "optional": is_optional, "type": kind});
    let list = |name: &str, is_optional: bool, items: Value| json!({"field": name, "optional": is_optional, "type": "array", "items": items});
    let names = |name| list(name, true, json!({"type": "string", "optional": false}));
    let structure = |name: &str, fields: &[Value]| {
        let name = format!("io.debezium.connector.{name}");
        json!({"name": name, "optional": false, "type": "struct", "version": 1, "fields": fields})
    };
    let column = [
        field("name", "string", false),
        field("jdbcType", "int32", false),
        field("nativeType", "int32", true),
        field("typeName", "string", false),
        field("typeExpression", "string", true),
        field("charsetName", "string", true),
        field("length", "int32", true),
        field("scale", "int32", true),
        field("position", "int32", false),
        field("optional", "boolean", true),
        field("autoIncremented", "boolean", true),
        field("generated", "boolean", true),
        field("comment", "string", true),
        field("defaultValueExpression", "string", true),
        names("enumValues"),
    ];
    let table = [
        field("defaultCharsetName", "string", true),
        names("primaryKeyColumnNames"),
        list("columns", false, structure("schema.Column", &column)),
        field("comment", "string", true),
    ];
    let mut table = structure("schema.Table", &table);
    (table["field"], table["optional"]) = ("table".into(), true.into());
    let change = [field("type", "string", false), field("id", "string", false), table];
    let value = [
        source(),
        field("ts_ms", "int64", false),
        field("databaseName", "string", true),
        field("schemaName", "string", true),
        field("ddl", "string", true),
        list("tableChanges", false, structure("schema.Change", &change)),
    ];
    [
        structure("mysql.SchemaChangeKey", &[field("databaseName", "string", false)]),
        structure("mysql.SchemaChangeValue", &value),
    ]
}
