//! What Debezium writes in place of a value that it does not have.

use rowyard_model::DataType;
use rowyard_model::json::{Slice, is_debezium_placeholder};

/// What Debezium sends for a value that it does not have, as text and as bytes.
const UNAVAILABLE_TEXT: &str = r#""__debezium_unavailable_value""#;

const UNAVAILABLE_BYTES: &str = r#""X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==""#;

const UNAVAILABLE_TEXTS: &str = r#"["__debezium_unavailable_value"]"#;

#[inline]
pub(crate) fn is_unavailable(value: Slice, text: &str) -> bool {
    is_debezium_placeholder(value.json(text))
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

/// The same for the other arrays that have one, for use where a schema has no way to leave it out.
pub(crate) fn array_placeholder(data_type: &DataType) -> Option<&'static str> {
    let DataType::Array(element) = data_type else { return None };
    match **element {
        DataType::Int { bytes: 4 | 8, .. } => Some(
            "[95,95,100,101,98,101,122,105,117,109,95,117,110,97,118,97,105,108,97,98,108,101,95,118,97,108,117,101]",
        ),
        DataType::Uuid => Some(r#"["b68a35a7-17ad-35b3-af2a-ae46edb4545a"]"#),
        DataType::Blob => Some(r#"["X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ=="]"#),
        _ => None,
    }
}
