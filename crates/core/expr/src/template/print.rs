//! Values as Go's `fmt` and `encoding/json` write them.

use std::borrow::Cow;
use std::fmt::Write;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use rowyard_model::{Json, operation_name};

use super::value::Value;
use crate::number::parse_big;

/// The value as `%v` prints it.
pub(super) fn plain(value: &Value<'_>) -> String {
    match value {
        Value::Missing | Value::Null | Value::NoData => "<nil>".to_owned(),
        Value::Bool(value) => value.to_string(),
        Value::Int(value) => value.to_string(),
        Value::Float(value) => general(*value, None),
        Value::Number(text) => number(text).into_owned(),
        Value::Text(text) => text.to_string(),
        Value::Position(bytes) => String::from_utf8_lossy(bytes).into_owned(),
        Value::Operation(operation) => operation_name(*operation).to_owned(),
        Value::Time(time) => time.strftime("%Y-%m-%d %H:%M:%S%.f +0000 UTC").to_string(),
        Value::Raw(_) | Value::Bytes(_) => byte_list(value.as_bytes().unwrap_or_default()),
        _ => composite(value, plain).unwrap_or_default(),
    }
}

/// Without a value and a text for each byte, which would take sixty times the memory.
fn byte_list(bytes: &[u8]) -> String {
    let mut out = String::from('[');
    for (index, byte) in bytes.iter().enumerate() {
        // Writing to a string cannot fail.
        let _ = write!(out, "{}{byte}", if index > 0 { " " } else { "" });
    }
    out + "]"
}

fn struct_fields<'a>(value: &Value<'a>) -> Option<Vec<(&'static str, Value<'a>)>> {
    let names: &[&'static str] = match value {
        Value::Record(_) => &["Position", "Operation", "Metadata", "Key", "Payload"],
        Value::Payload(_) => &["Before", "After"],
        _ => return None,
    };
    names.iter().map(|name| Some((*name, value.field(name).ok()??))).collect()
}

/// A list, map or record, with `print` applied to each of its parts.
pub(super) fn composite<'a>(
    value: &Value<'a>,
    print: impl Fn(&Value<'a>) -> String,
) -> Option<String> {
    let (open, parts, close): (_, Vec<_>, _) = if let Some(items) = value.items() {
        ("[", items.iter().map(print).collect(), "]")
    } else if let Some(entries) = value.entries() {
        let entry = |(key, value): (String, _)| format!("{}:{}", print(&key.into()), print(&value));
        ("map[", entries.into_iter().map(entry).collect(), "]")
    } else {
        ("{", struct_fields(value)?.iter().map(|(_, value)| print(value)).collect(), "}")
    };
    Some(format!("{open}{}{close}", parts.join(" ")))
}

/// A JSON number in its shortest form without an exponent, with every digit kept.
pub(super) fn number(text: &str) -> Cow<'_, str> {
    match text.contains(['.', 'e', 'E']).then(|| parse_big(text)).flatten() {
        Some(exact) => exact.normalized().to_plain_string().into(),
        None => text.into(),
    }
}

/// `%e`, whose exponent has a sign and at least two digits.
pub(super) fn scientific(value: f64, precision: Option<usize>) -> String {
    let text = precision.map_or_else(|| format!("{value:e}"), |p| format!("{value:.p$e}"));
    match text.split_once('e').map(|(digits, exponent)| (digits, exponent.parse::<i32>())) {
        Some((digits, Ok(exponent))) => format!("{digits}e{exponent:+03}"),
        _ if value.is_nan() => "NaN".to_owned(),
        _ => if value < 0.0 { "-Inf" } else { "+Inf" }.to_owned(),
    }
}

/// `%g`, with this many significant digits or else the fewest that are exact.
pub(super) fn general(value: f64, precision: Option<usize>) -> String {
    let precision = precision.map(|digits| digits.max(1));
    let rounded = precision.and_then(|p| scientific(value, Some(p - 1)).parse().ok());
    let value: f64 = rounded.unwrap_or(value);
    let limit = 10f64.powi(precision.unwrap_or(6) as i32);
    if value == 0.0 || (1e-4..limit).contains(&value.abs()) {
        value.to_string()
    } else {
        scientific(value, None)
    }
}

/// `%q`.
pub(super) fn quoted(text: &str) -> String {
    let mut out = String::from('"');
    for c in text.chars() {
        match "\x07\x08\x0c\n\r\t\x0b\\\"".find(c) {
            Some(index) => out.extend(['\\', char::from(b"abfnrtv\\\""[index])]),
            None if c.is_ascii_control() => out += &format!("\\x{:02x}", u32::from(c)),
            None if c.is_control() || (c.is_whitespace() && c != ' ') => {
                out += &format!("\\u{:04x}", u32::from(c));
            }
            None => out.push(c),
        }
    }
    out + "\""
}

pub(super) fn to_json(value: &Value<'_>) -> Json {
    match value {
        Value::Missing | Value::Null | Value::NoData => Json::Null,
        Value::Bool(value) => Json::Bool(*value),
        Value::Int(_) | Value::Number(_) => Json::Number(plain(value)),
        Value::Float(value) if value.is_finite() => Json::Number(value.to_string()),
        Value::Float(_) => Json::Null,
        Value::Time(time) => Json::String(time.to_string()),
        Value::Text(_) | Value::Operation(_) => Json::String(plain(value)),
        Value::Raw(_) | Value::Bytes(_) | Value::Position(_) => {
            Json::String(BASE64.encode(value.as_bytes().unwrap_or_default()))
        }
        Value::List(_) | Value::Array(_) => {
            Json::Array(value.items().iter().flatten().map(to_json).collect())
        }
        _ => {
            let fields = struct_fields(value).into_iter().flatten();
            let members = fields
                .map(|(name, value)| (name.to_lowercase(), value))
                .chain(value.entries().into_iter().flatten());
            Json::Object(members.map(|(key, value)| (key, to_json(&value))).collect())
        }
    }
}

/// Compact JSON with sorted keys.
pub(super) fn json(value: &Value<'_>, escapes_html: bool) -> String {
    let text = to_json(value).to_string();
    if escapes_html { escape_html(&text) } else { text }
}

/// Escapes in JSON text what Go escapes for the sake of HTML.
pub(super) fn escape_html(json: &str) -> String {
    let mut out = String::with_capacity(json.len());
    for c in json.chars() {
        match c {
            '<' | '>' | '&' | '\u{2028}' | '\u{2029}' => out += &format!("\\u{:04x}", u32::from(c)),
            _ => out.push(c),
        }
    }
    out
}
