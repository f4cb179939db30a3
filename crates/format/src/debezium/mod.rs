//! Debezium's JSON envelope, with and without Kafka Connect's schemas.

mod conduit;
mod key;
mod logical;
mod read;
mod schema;
mod write;

pub(crate) use conduit::{write_key as write_conduit_key, write_value as write_conduit_value};
pub(crate) use logical::Logical;
pub(crate) use read::Reader;
use rowyard_event::DataType;
use rowyard_event::json::{Kind, Slice};
pub(crate) use write::Writer;

/// What Debezium sends for a value that it does not have, as text and as bytes.
const UNAVAILABLE_TEXT: &str = r#""__debezium_unavailable_value""#;
const UNAVAILABLE_BYTES: &str = r#""X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==""#;
const UNAVAILABLE_TEXTS: &str = r#"["__debezium_unavailable_value"]"#;
/// The same for an hstore, and for arrays of bytes, UUIDs and integers.
const UNAVAILABLE_OTHERS: [&str; 4] = [
    r#""{\"__debezium_unavailable_value\":\"__debezium_unavailable_value\"}""#,
    r#"["X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ=="]"#,
    r#"["b68a35a7-17ad-35b3-af2a-ae46edb4545a"]"#,
    "[95,95,100,101,98,101,122,105,117,109,95,117,110,97,118,97,105,108,97,98,108,101,95,118,97,108,117,101]",
];

#[inline]
pub(crate) fn is_unavailable(value: Slice, text: &str) -> bool {
    match value.kind {
        Kind::String => [UNAVAILABLE_TEXT, UNAVAILABLE_BYTES].contains(&value.json(text)),
        Kind::Escaped | Kind::Array => {
            value.json(text) == UNAVAILABLE_TEXTS || UNAVAILABLE_OTHERS.contains(&value.json(text))
        }
        _ => false,
    }
}

/// The JSON that stands for an unknown value of a type, if there is any.
pub(crate) fn placeholder(data_type: &DataType) -> Option<&'static str> {
    use DataType::*;
    match data_type {
        Char { .. } | Varchar { .. } | Text | Json | Other(_) => Some(UNAVAILABLE_TEXT),
        Binary { .. } | Varbinary { .. } | Blob => Some(UNAVAILABLE_BYTES),
        Array(element) if placeholder(element) == Some(UNAVAILABLE_TEXT) => Some(UNAVAILABLE_TEXTS),
        _ => None,
    }
}
