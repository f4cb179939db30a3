//! Kafka Connect's schemas, to columns and back.

use std::collections::HashSet;

use rowyard_model::{Column, DataType, Flavor};
use serde_json::{Value, json};

use crate::error::{FormatError, Result};
use crate::logical::Logical;
use crate::time::{MICRO, MILLI};
use crate::type_name;

/// The parameter that holds a column's exact type, where Connect's own says less.
const EXACT_TYPE: &str = "rowyard.type";
/// How the names of Debezium's ISO types start once they are read from Avro or Protobuf. From JSON
/// they are text, which is what existing targets hold.
pub(crate) const TYPED_ISO: &str = "rowyard.Iso";
const DECIMAL: &str = "org.apache.kafka.connect.data.Decimal";
const PRECISION: &str = "connect.decimal.precision";

/// The columns of an envelope's schema.
pub(super) fn read_columns(text: &str, flavor: Flavor) -> Result<(Vec<Column>, Vec<Logical>)> {
    let wrong = || FormatError::malformed("`schema` does not describe the fields of `after`");
    let schema: Value = serde_json::from_str(text).map_err(|_| wrong())?;
    let fields = schema["fields"].as_array().ok_or_else(wrong)?;
    let after = fields.iter().find(|field| field["field"] == "after").ok_or_else(wrong)?;
    let column = |field: &Value| {
        let (logical, data_type) = read_type(field, flavor);
        let declared = as_declared(field, &data_type, flavor);
        let column = Column::new(field["field"].as_str().ok_or_else(wrong)?, data_type);
        Ok((Column { nullable: field["optional"] != false, declared, ..column }, logical))
    };
    // Some releases of TiCDC list a virtual column twice.
    let mut names = HashSet::new();
    let fields = after["fields"].as_array().ok_or_else(wrong)?.iter();
    fields.filter(|field| names.insert(field["field"].as_str())).map(column).collect()
}

/// A field's schema, if a column of its type would otherwise be written in another way.
fn as_declared(field: &Value, data_type: &DataType, flavor: Flavor) -> String {
    fn differs(field: &Value, usual: &Value) -> bool {
        field["type"] != usual["type"]
            || field["name"] != usual["name"]
            || field["type"] == "array" && differs(&field["items"], &usual["items"])
    }
    let is_bits = flavor == Flavor::Postgres && matches!(data_type, DataType::Bit { .. });
    let is_iso = |it: &Value| it["name"].as_str().is_some_and(|name| name.starts_with(TYPED_ISO));
    let is_own = !field["parameters"][EXACT_TYPE].is_null()
        || read_tidb(field).is_some()
        || is_iso(field)
        || is_iso(&field["items"]);
    match field.as_object() {
        Some(members) if !is_own && (is_bits || differs(field, &write_type(data_type, flavor))) => {
            let of_type = |(name, _): &(&String, _)| !matches!(name.as_str(), "field" | "default");
            let members = members.iter().filter(of_type);
            Value::from_iter(members.map(|(name, value)| (name.clone(), value.clone()))).to_string()
        }
        _ => String::new(),
    }
}

/// The schema that a column came with and how its values are written, if it has kept its type.
fn declared(column: &Column, flavor: Flavor) -> Option<(Value, Logical)> {
    let field = serde_json::from_str(&column.declared).ok().filter(Value::is_object)?;
    let (logical, data_type) = read_type(&field, flavor);
    (data_type == column.data_type).then_some((field, logical))
}

/// The types that TiCDC sends as others, and names only under its extension.
fn read_tidb(field: &Value) -> Option<(Logical, DataType)> {
    let data_type = type_name::parse(field["tidb_type"].as_str()?);
    let logical = match (&data_type, field["type"].as_str()?) {
        (DataType::Int { .. }, "int16" | "int32" | "int64") => Logical::Integer,
        (DataType::Numeric, "double") => Logical::Real,
        (DataType::Blob, "string") => Logical::Bytes,
        (DataType::Bit { .. }, "boolean") => {
            return Some((Logical::Bool, DataType::Bit { length: 1 }));
        }
        _ => return None,
    };
    Some((logical, data_type))
}

fn read_type(field: &Value, flavor: Flavor) -> (Logical, DataType) {
    if let Some(exact) = read_tidb(field) {
        return exact;
    }
    let (logical, data_type) =
        read_named(field, flavor).unwrap_or_else(|| read_plain(field, flavor));
    // A type that is sent in another way could not hold what `logical` reads.
    let is_sent_so = |exact: &DataType| {
        let usual = connect_type(exact);
        usual["type"] == field["type"] && usual["name"] == field["name"]
    };
    let exact = field["parameters"][EXACT_TYPE].as_str().map(type_name::parse);
    (logical, exact.filter(is_sent_so).unwrap_or(data_type))
}

fn read_plain(field: &Value, flavor: Flavor) -> (Logical, DataType) {
    let integer = |bytes| (Logical::Integer, DataType::Int { bytes, unsigned: false });
    match field["type"].as_str().unwrap_or_default() {
        "boolean" => (Logical::Bool, DataType::Bool),
        "int8" => integer(1),
        "int16" => integer(2),
        "int32" => integer(4),
        "int64" => integer(8),
        "float" | "float32" => (Logical::Real, DataType::Float),
        "double" | "float64" => (Logical::Real, DataType::Double),
        "bytes" => (Logical::Bytes, DataType::Blob),
        "string" => (Logical::Text, DataType::Text),
        "array" if !matches!(field["items"]["type"].as_str(), Some("array" | "map")) => {
            let (logical, element) = read_type(&field["items"], flavor);
            (
                Logical::Array(Box::new((logical, element.clone()))),
                DataType::Array(Box::new(element)),
            )
        }
        _ => (Logical::Nested, DataType::Json),
    }
}

fn read_named(field: &Value, flavor: Flavor) -> Option<(Logical, DataType)> {
    let parameter = |name: &str| field["parameters"][name].as_str();
    let other = |logical, name: &str| (logical, DataType::Other(name.to_owned()));
    let clock = |unit, digits| match flavor {
        Flavor::Postgres => (Logical::Clock { unit }, DataType::Time { digits }),
        _ => (Logical::Clock { unit }, DataType::Duration { digits }),
    };
    let moment = |unit, digits| (Logical::Moment { unit }, DataType::DateTime { digits });
    let bits = |length| Logical::Bits { length, is_trimmed: flavor == Flavor::Postgres };
    let labels = || parameter("allowed").map(split_labels).unwrap_or_default();
    let name = field["name"].as_str()?;
    match name.strip_prefix(TYPED_ISO) {
        Some("Date") => return Some((Logical::Iso, DataType::Date)),
        Some("Time") => return Some((Logical::Iso, clock(MICRO, 6).1)),
        Some("Timestamp") => return Some((Logical::Iso, moment(MICRO, 6).1)),
        _ => {}
    }
    let name =
        name.strip_prefix("io.debezium.").or(name.strip_prefix("org.apache.kafka.connect."))?;
    Some(match name {
        "data.Decimal" => {
            let scale: i32 = parameter("scale")?.parse().ok()?;
            let sized = parameter(PRECISION).and_then(|precision| {
                Some(DataType::Decimal {
                    precision: precision.parse().ok()?,
                    scale: scale.try_into().ok()?,
                })
            });
            (Logical::Decimal { scale: scale.into() }, sized.unwrap_or(DataType::Numeric))
        }
        "data.VariableScaleDecimal" => (Logical::VariableDecimal, DataType::Numeric),
        "data.Bits" => match parameter("length")?.parse().ok()? {
            length @ ..=64 => (bits(length), DataType::Bit { length: length as u8 }),
            length => other(bits(length), "bit varying"),
        },
        "time.Date" | "data.Date" => (Logical::Date, DataType::Date),
        "time.Time" | "data.Time" => clock(MILLI, 3),
        "time.MicroTime" => clock(MICRO, 6),
        "time.NanoTime" => clock(1, 9),
        "time.Timestamp" | "data.Timestamp" => moment(MILLI, 3),
        "time.MicroTimestamp" => moment(MICRO, 6),
        "time.NanoTimestamp" => moment(1, 9),
        "time.ZonedTimestamp" => {
            (Logical::Instant { digits: 6 }, DataType::Timestamp { digits: 6 })
        }
        "time.ZonedTime" => other(Logical::ZonedTime, "time with time zone"),
        "time.MicroDuration" => other(Logical::Clock { unit: MICRO }, "interval"),
        "time.Interval" => other(Logical::Text, "interval"),
        "time.Year" => (Logical::Integer, DataType::Year),
        "data.Enum" => (Logical::Text, DataType::Enum { labels: labels() }),
        "data.EnumSet" => (Logical::Text, DataType::Set { labels: labels() }),
        "data.Json" => (Logical::Text, DataType::Json),
        "data.Uuid" => (Logical::Text, DataType::Uuid),
        "data.Xml" => other(Logical::Text, "xml"),
        "data.geometry.Point" if flavor == Flavor::Postgres => other(Logical::Point, "point"),
        "data.geometry.Point" => (Logical::Geometry { is_point: true }, DataType::Geometry),
        "data.geometry.Geometry" | "data.geometry.Geography" => {
            (Logical::Geometry { is_point: false }, DataType::Geometry)
        }
        _ => return None,
    })
}

pub(crate) fn join_labels(labels: &[String]) -> String {
    Vec::from_iter(labels.iter().map(|label| label.replace(',', r"\,"))).join(",")
}

pub(crate) fn split_labels(allowed: &str) -> Vec<String> {
    let labels = allowed.replace(r"\,", "\0");
    labels.split(',').filter(|_| !allowed.is_empty()).map(|l| l.replace('\0', ",")).collect()
}

/// The schema of one field.
pub(super) fn write_field(column: &Column, is_optional: bool, flavor: Flavor) -> Value {
    let usual = || write_type(&column.data_type, flavor);
    let mut field = declared(column, flavor).map_or_else(usual, |(field, _)| field);
    field["optional"] = is_optional.into();
    field["field"] = column.name.as_str().into();
    field
}

/// How the values of [`write_field`]'s schema are written.
pub(super) fn logical(column: &Column, flavor: Flavor) -> Logical {
    if let Some((_, logical)) = declared(column, flavor) {
        return logical;
    }
    let data_type = &column.data_type;
    match (data_type, read_type(&write_type(data_type, flavor), flavor).0) {
        (DataType::Timestamp { digits }, _) => Logical::Instant { digits: *digits },
        (_, Logical::Bits { length, .. }) => Logical::Bits { length, is_trimmed: false },
        (_, logical) => logical,
    }
}

/// The schema that is read back as this type.
pub(crate) fn type_schema(data_type: &DataType) -> Value {
    write_type(data_type, Flavor::Mysql)
}

fn write_type(data_type: &DataType, flavor: Flavor) -> Value {
    let mut field = match data_type {
        DataType::Array(element) => {
            let mut items = write_type(element, flavor);
            items["optional"] = true.into();
            json!({"type": "array", "items": items})
        }
        _ => connect_type(data_type),
    };
    if read_type(&field, flavor).1 != *data_type {
        field["parameters"][EXACT_TYPE] = type_name::spell(data_type).into();
    }
    field
}

fn connect_type(data_type: &DataType) -> Value {
    let plain = |kind: &str| json!({"type": kind});
    let named = |kind: &str, name: &str| json!({"type": kind, "name": format!("io.debezium.{name}"), "version": 1});
    let with = |mut field: Value, name: &str, value: Value| {
        field[name] = value;
        field
    };
    let decimal = |precision: u16, scale: u16| {
        let parameters = json!({"scale": scale.to_string(), PRECISION: precision.to_string()});
        json!({"type": "bytes", "name": DECIMAL, "version": 1, "parameters": parameters})
    };
    let labelled = |name, labels: &[String]| {
        with(named("string", name), "parameters", json!({"allowed": join_labels(labels)}))
    };
    match data_type {
        DataType::Bool | DataType::Bit { length: 1 } => plain("boolean"),
        DataType::Int { bytes, unsigned } => match bytes + u8::from(*unsigned) {
            ..=2 => plain("int16"),
            3..=4 => plain("int32"),
            5..=8 => plain("int64"),
            _ => decimal(20, 0),
        },
        DataType::Float => plain("float"),
        DataType::Double => plain("double"),
        DataType::Decimal { precision, scale } => decimal(*precision, *scale),
        DataType::Numeric => {
            let fields = [member("scale", "int32", false), member("value", "bytes", false)];
            with(named("struct", "data.VariableScaleDecimal"), "fields", json!(fields))
        }
        DataType::Binary { .. } | DataType::Varbinary { .. } | DataType::Blob => plain("bytes"),
        DataType::Date => named("int32", "time.Date"),
        DataType::Time { digits: ..=3 } => named("int32", "time.Time"),
        DataType::Time { digits: ..=6 } | DataType::Duration { digits: ..=6 } => {
            named("int64", "time.MicroTime")
        }
        DataType::Time { .. } | DataType::Duration { .. } => named("int64", "time.NanoTime"),
        DataType::DateTime { digits: ..=3 } => named("int64", "time.Timestamp"),
        DataType::DateTime { digits: ..=6 } => named("int64", "time.MicroTimestamp"),
        DataType::DateTime { .. } => named("int64", "time.NanoTimestamp"),
        DataType::Timestamp { .. } => named("string", "time.ZonedTimestamp"),
        DataType::Year => named("int32", "time.Year"),
        DataType::Bit { length } => {
            with(named("bytes", "data.Bits"), "parameters", json!({"length": length.to_string()}))
        }
        DataType::Enum { labels } => labelled("data.Enum", labels),
        DataType::Set { labels } => labelled("data.EnumSet", labels),
        DataType::Json => named("string", "data.Json"),
        DataType::Uuid => named("string", "data.Uuid"),
        DataType::Geometry => {
            let fields = [member("wkb", "bytes", false), member("srid", "int32", true)];
            with(named("struct", "data.geometry.Geometry"), "fields", json!(fields))
        }
        _ => plain("string"),
    }
}

/// The schema of a field with one of Connect's own types.
pub(crate) fn member(name: &str, kind: &str, is_optional: bool) -> Value {
    json!({"type": kind, "optional": is_optional, "field": name})
}

/// The schema of a struct: a message's own, or else that of one of its fields.
pub(super) fn structure(name: &str, fields: &[Value], field: Option<(&str, bool)>) -> Value {
    let is_optional = field.is_some_and(|(_, is_optional)| is_optional);
    let mut schema =
        json!({"type": "struct", "fields": fields, "optional": is_optional, "name": name});
    if let Some((field, _)) = field {
        schema["field"] = field.into();
    }
    schema
}

/// The start of a message that has this schema, up to its payload.
pub(super) fn opening(schema: &Value) -> Vec<u8> {
    format!(r#"{{"schema":{schema},"payload":"#).into_bytes()
}
