//! Connect's `JsonConverter`.

use std::io::Write;

use rowyard_model::json::write_jackson_string;
use rowyard_model::{is_ascii, write_base64};

use super::Converter;
use super::template::{Builder, Syntax, Template};
use crate::java;
use crate::node::{Node, Value};
use crate::schema::{Datum, Kind, Schema};

#[derive(Clone, Copy)]
pub(super) struct Json {
    pub numeric_decimals: bool,
}

pub(super) fn compile(node: &Node, converter: &Converter) -> Template<Json> {
    let json = Json { numeric_decimals: converter.numeric_decimals };
    let mut out = Builder::default();
    if converter.schemas {
        out.constants.extend_from_slice(br#"{"schema":"#);
        json.write_schema(&node.schema, None, &mut out.constants);
        out.constants.extend_from_slice(br#","payload":"#);
    }
    json.add("the message", node.clone(), converter.null_as_default, &mut out);
    out.constants.extend(converter.schemas.then_some(b'}'));
    out.finish(json)
}

impl Syntax for Json {
    #[inline]
    fn write(&self, schema: &Schema, datum: &Datum<'_>, out: &mut Vec<u8>) -> Option<()> {
        match datum {
            Datum::Null => out.extend_from_slice(schema.optional.then_some(b"null")?),
            Datum::Bool(value) => out.extend_from_slice(if *value { b"true" } else { b"false" }),
            Datum::Int(number) => self.number(schema, *number, out),
            Datum::Text(text) => write_text(text, out),
            Datum::Float32(value) => {
                quoted_unless(value.is_finite(), out, |out| java::write_float(*value, out))
            }
            Datum::Float64(value) => {
                quoted_unless(value.is_finite(), out, |out| java::write_double(*value, out))
            }
            Datum::Bytes(bytes) => match self.numeric_decimals.then(|| schema.scale()).flatten() {
                Some(scale) => java::write_decimal(bytes, scale, out)?,
                None => quoted_unless(false, out, |out| write_base64(bytes, out)),
            },
            _ => self.write_nested(schema, datum, out)?,
        }
        Some(())
    }

    #[inline]
    fn text(&self, _: &Schema, text: &[u8], out: &mut Vec<u8>) {
        write_text(text, out);
    }

    #[inline]
    fn number(&self, _: &Schema, number: i64, out: &mut Vec<u8>) {
        out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
    }

    #[inline]
    fn digits(&self, _: &Schema, digits: &[u8], out: &mut Vec<u8>) {
        out.extend_from_slice(digits);
    }
}

impl Json {
    fn add(self, name: &str, node: Node, null_as_default: bool, out: &mut Builder) {
        let node = node.or_default(null_as_default);
        if !matches!(node.value, Value::Fields(_)) {
            return out.add(&self, name, node);
        }
        out.constants.push(b'{');
        for (at, (name, field)) in node.into_fields().enumerate() {
            write_name(at, name.as_bytes(), &mut out.constants);
            self.add(&name, field, null_as_default, out);
        }
        out.constants.push(b'}');
    }

    fn write_nested(self, schema: &Schema, datum: &Datum<'_>, out: &mut Vec<u8>) -> Option<()> {
        // A map whose keys are not strings is a list of pairs.
        let is_list = match &schema.kind {
            Kind::Map(of) => of.0.kind != Kind::String,
            kind => matches!(kind, Kind::Array(_)),
        };
        out.push(if is_list { b'[' } else { b'{' });
        match (&schema.kind, datum) {
            (Kind::Array(of), Datum::List(items)) => {
                for (at, item) in items.iter().enumerate() {
                    out.extend((at > 0).then_some(b','));
                    self.write(of, item, out)?;
                }
            }
            (Kind::Struct(fields), Datum::Struct(values)) => {
                for (at, ((name, field), value)) in fields.iter().zip(values).enumerate() {
                    write_name(at, name.as_bytes(), out);
                    self.write(field, value, out)?;
                }
            }
            (Kind::Map(of), Datum::Map(entries)) if is_list => {
                for (at, (key, value)) in entries.iter().enumerate() {
                    out.extend_from_slice(if at > 0 { b",[" } else { b"[" });
                    self.write(&of.0, key, out)?;
                    out.push(b',');
                    self.write(&of.1, value, out)?;
                    out.push(b']');
                }
            }
            (Kind::Map(of), Datum::Map(entries)) => {
                for (at, (key, value)) in entries.iter().enumerate() {
                    let Datum::Text(key) = key else { return None };
                    write_name(at, key, out);
                    self.write(&of.1, value, out)?;
                }
            }
            _ => return None,
        }
        out.push(if is_list { b']' } else { b'}' });
        Some(())
    }

    fn write_schema(self, schema: &Schema, field: Option<&str>, out: &mut Vec<u8>) {
        let member = |name: &str, out: &mut Vec<u8>| write_name(1, name.as_bytes(), out);
        let text = |name: &str, value: Option<&str>, out: &mut Vec<u8>| {
            if let Some(value) = value {
                member(name, out);
                write_text(value.as_bytes(), out);
            }
        };
        let nested = |name: &str, of: &Schema, out: &mut Vec<u8>| {
            member(name, out);
            self.write_schema(of, None, out);
        };
        // Writing to a vector cannot fail.
        let _ = write!(out, r#"{{"type":"{}""#, type_name(&schema.kind));
        match &schema.kind {
            Kind::Array(of) => nested("items", of, out),
            Kind::Map(of) => [("keys", &of.0), ("values", &of.1)]
                .into_iter()
                .for_each(|(name, of)| nested(name, of, out)),
            Kind::Struct(fields) => {
                out.extend_from_slice(br#","fields":["#);
                for (at, (name, of)) in fields.iter().enumerate() {
                    out.extend((at > 0).then_some(b','));
                    self.write_schema(of, Some(name), out);
                }
                out.push(b']');
            }
            _ => {}
        }
        let _ = write!(out, r#","optional":{}"#, schema.optional);
        text("name", schema.name.as_deref(), out);
        if let Some(version) = schema.version {
            let _ = write!(out, r#","version":{version}"#);
        }
        text("doc", schema.doc.as_deref(), out);
        if !schema.parameters.is_empty() {
            out.extend_from_slice(br#","parameters":{"#);
            for (at, (name, value)) in schema.parameters.iter().enumerate() {
                write_name(at, name.as_bytes(), out);
                write_text(value.as_bytes(), out);
            }
            out.push(b'}');
        }
        if let Some(default) = &schema.default {
            member("default", out);
            self.write(schema, default, out);
        }
        text("field", field, out);
        out.push(b'}');
    }
}

fn type_name(kind: &Kind) -> &'static str {
    match kind {
        Kind::Bool => "boolean",
        Kind::Int8 => "int8",
        Kind::Int16 => "int16",
        Kind::Int32 => "int32",
        Kind::Int64 => "int64",
        Kind::Float32 => "float",
        Kind::Float64 => "double",
        Kind::String => "string",
        Kind::Bytes => "bytes",
        Kind::Array(_) => "array",
        Kind::Map(_) => "map",
        Kind::Struct(_) => "struct",
    }
}

/// The name of an object's member at this index.
fn write_name(index: usize, name: &[u8], out: &mut Vec<u8>) {
    out.extend((index > 0).then_some(b','));
    write_text(name, out);
    out.push(b':');
}

#[inline]
fn quoted_unless(is_bare: bool, out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    out.extend((!is_bare).then_some(b'"'));
    write(out);
    out.extend((!is_bare).then_some(b'"'));
}

/// When Jackson writes bytes, it escapes what is beyond 16 bits.
#[inline]
fn write_text(text: &[u8], out: &mut Vec<u8>) {
    let start = out.len();
    write_jackson_string(text, out);
    if !is_ascii(text) && text.iter().any(|byte| *byte >= 0xf0) {
        escape_pairs(start, out);
    }
}

#[cold]
fn escape_pairs(start: usize, out: &mut Vec<u8>) {
    for c in String::from_utf8_lossy(&out.split_off(start)).chars() {
        let _ = match c.encode_utf16(&mut [0; 2]) {
            [high, low] => write!(out, "\\u{high:04X}\\u{low:04X}"),
            _ => write!(out, "{c}"),
        };
    }
}
