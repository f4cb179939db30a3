//! Avro schemas whose types have a `tidb_type`, to columns and back.

use rowyard_model::{Column, DataType, TableName};
use serde_json::{Value, json};

use super::{BEFORE, COMMIT_MILLIS, COMMIT_TS, Encoding, OPERATION};
use crate::debezium::{join_labels, split_labels};
use crate::ticdc::sanitize;
use crate::ticdc_settings::TicdcSettings;
use crate::tidb_types::TidbType;
use crate::type_name;

const PARAMETERS: &str = "connect.parameters";

pub(super) struct Record {
    pub name: TableName,
    pub columns: Vec<Column>,
    pub fields: Vec<Field>,
}

pub(super) struct Field {
    /// The branch that is null, if it is a union.
    pub null: Option<usize>,
    pub role: Role,
}

pub(super) enum Role {
    Column(usize, Encoding),
    /// The old row, with the same columns.
    Before(Vec<Field>),
    Operation,
    CommitTs,
    /// A checksum, or the like.
    Other(Encoding),
}

/// `None` for a schema that is not one of TiCDC's.
pub(super) fn read(text: &str) -> Option<Record> {
    read_record(&serde_json::from_str(text).ok()?, true)
}

fn read_record(schema: &Value, is_root: bool) -> Option<Record> {
    let (mut columns, mut fields, mut before) = (Vec::new(), Vec::new(), None);
    for field in schema["fields"].as_array()? {
        let name = field["name"].as_str()?;
        let (null, kind) = match field["type"].as_array().map(Vec::as_slice) {
            None => (None, &field["type"]),
            Some([null, kind]) if null == "null" => (Some(0), kind),
            Some([kind, null]) if null == "null" => (Some(1), kind),
            Some(_) => return None,
        };
        let role = match (kind[PARAMETERS]["tidb_type"].as_str(), name) {
            (Some(tidb_type), _) => {
                let (data_type, encoding) = read_type(tidb_type, kind)?;
                columns.push(Column { nullable: null.is_some(), ..Column::new(name, data_type) });
                Role::Column(columns.len() - 1, encoding)
            }
            (None, BEFORE) if is_root && before.is_none() => {
                let old = read_record(kind, false)?;
                before = Some(old.columns);
                Role::Before(old.fields)
            }
            (None, OPERATION) if encoding(kind)? == Encoding::Sized => Role::Operation,
            (None, COMMIT_TS) if encoding(kind)? == Encoding::Long => Role::CommitTs,
            (None, _) if name.starts_with("_tidb_") => Role::Other(encoding(kind)?),
            _ => return None,
        };
        fields.push(Field { null, role });
    }
    let name = schema["name"].as_str()?;
    let (namespace, table) =
        name.rsplit_once('.').unwrap_or((schema["namespace"].as_str().unwrap_or_default(), name));
    // The first part is the changefeed's own namespace.
    let name = TableName::new(namespace.split_once('.').map_or("", |(_, schema)| schema), table);
    let is_sound = !columns.is_empty() && before.is_none_or(|before| before == columns);
    is_sound.then_some(Record { name, columns, fields })
}

fn encoding(kind: &Value) -> Option<Encoding> {
    Some(match kind.as_str().or(kind["type"].as_str())? {
        "boolean" => Encoding::Flag,
        "int" | "long" => Encoding::Long,
        "float" => Encoding::Float,
        "double" => Encoding::Double,
        "string" | "bytes" => Encoding::Sized,
        _ => return None,
    })
}

fn read_type(tidb_type: &str, kind: &Value) -> Option<(DataType, Encoding)> {
    let parameter = |name: &str| kind[PARAMETERS][name].as_str();
    let labels = || parameter("allowed").map(split_labels).unwrap_or_default();
    let (encoding, is_bytes) = (encoding(kind)?, kind["type"] == "bytes");
    let data_type = match tidb_type {
        "DECIMAL" if is_bytes => {
            let precision = kind["precision"].as_u64()?.try_into().ok()?;
            let scale = kind["scale"].as_u64().unwrap_or(0).try_into().ok()?;
            let encoding = Encoding::Decimal { scale: i64::from(scale) };
            return Some((DataType::Decimal { precision, scale }, encoding));
        }
        "BIT" if is_bytes => {
            let length = parameter("length").and_then(|it| it.parse().ok()).unwrap_or(64);
            return Some((DataType::Bit { length: u8::min(length, 64) }, Encoding::Bits));
        }
        "ENUM" => DataType::Enum { labels: labels() },
        "SET" => DataType::Set { labels: labels() },
        "TiDBVECTORFloat32" | "" => DataType::Other("vector".to_owned()),
        name => type_name::parse(name),
    };
    // The first releases sent FLOAT as a double.
    let is_real = matches!(data_type, DataType::Float | DataType::Double);
    let fits = match encoding {
        Encoding::Float | Encoding::Double => is_real,
        Encoding::Long => matches!(data_type, DataType::Int { .. } | DataType::Year),
        _ => encoding == Encoding::Sized && !is_real,
    };
    fits.then_some((data_type, encoding))
}

/// A column's type, and how its values are written.
pub(super) fn write_type(column: &Column, settings: &TicdcSettings) -> (Value, Encoding) {
    let plain = |kind: &str, tidb_type: &str, encoding| {
        (json!({"type": kind, PARAMETERS: {"tidb_type": tidb_type}}), encoding)
    };
    let with = |kind: &str, tidb_type: &str, (name, value): (&str, String), encoding| {
        (json!({"type": kind, PARAMETERS: {name: value, "tidb_type": tidb_type}}), encoding)
    };
    let labelled = |tidb_type, labels: &[String]| {
        with("string", tidb_type, ("allowed", join_labels(labels)), Encoding::Sized)
    };
    match &column.data_type {
        DataType::Int { bytes: 8, unsigned: true } if settings.unsigned_as_text == Some(true) => {
            plain("string", "BIGINT UNSIGNED", Encoding::Sized)
        }
        DataType::Int { bytes, unsigned } => {
            let kind = if bytes + u8::from(*unsigned) > 4 { "long" } else { "int" };
            let name = if *bytes == 8 { "BIGINT" } else { "INT" };
            let sign = if *unsigned { " UNSIGNED" } else { "" };
            plain(kind, &format!("{name}{sign}"), Encoding::Long)
        }
        DataType::Bool => plain("int", "INT", Encoding::Long),
        DataType::Year => plain("int", "YEAR", Encoding::Long),
        DataType::Float => plain("float", "FLOAT", Encoding::Float),
        DataType::Double => plain("double", "DOUBLE", Encoding::Double),
        DataType::Decimal { precision, scale } if settings.decimals_as_text != Some(true) => {
            let kind = json!({
                "type": "bytes",
                PARAMETERS: {"tidb_type": "DECIMAL"},
                "logicalType": "decimal",
                "precision": precision,
                "scale": scale,
            });
            (kind, Encoding::Decimal { scale: (*scale).into() })
        }
        DataType::Bit { length } => {
            with("bytes", "BIT", ("length", length.to_string()), Encoding::Bits)
        }
        DataType::Enum { labels } => labelled("ENUM", labels),
        DataType::Set { labels } => labelled("SET", labels),
        data_type if data_type.is_binary() => plain("bytes", "BLOB", Encoding::Sized),
        _ => match TidbType::of(column) {
            tidb if tidb.is_textual() => plain("string", "TEXT", Encoding::Sized),
            TidbType { name: "vector", .. } => {
                plain("string", "TiDBVECTORFloat32", Encoding::Sized)
            }
            TidbType { name, .. } => plain("string", &name.to_uppercase(), Encoding::Sized),
        },
    }
}

pub(super) fn write_field(name: &str, kind: Value, is_nullable: bool) -> Value {
    match is_nullable {
        true => json!({"default": null, "name": sanitize(name), "type": ["null", kind]}),
        false => json!({"name": sanitize(name), "type": kind}),
    }
}

pub(super) fn namespace(table: &TableName) -> String {
    match &*table.schema {
        "" => "default".to_owned(),
        schema => format!("default.{}", sanitize(schema)),
    }
}

pub(super) fn write_record(table: &TableName, suffix: &str, fields: &[Value]) -> Value {
    let name = sanitize(&table.table) + suffix;
    json!({"type": "record", "name": name, "namespace": namespace(table), "fields": fields})
}

/// The fields that follow a value's columns.
pub(super) fn extra_fields(before: Option<Value>, is_extended: bool) -> Vec<Value> {
    let has_operation = is_extended || before.is_some();
    let time = |name| is_extended.then(|| json!({"default": 0, "name": name, "type": "long"}));
    let fields = [
        before.map(|record| write_field(BEFORE, record, true)),
        has_operation.then(|| json!({"default": "", "name": OPERATION, "type": "string"})),
        time(COMMIT_TS),
        time(COMMIT_MILLIS),
    ];
    fields.into_iter().flatten().collect()
}
