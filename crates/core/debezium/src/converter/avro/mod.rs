//! Avro, as Confluent's `AvroConverter` writes it.

mod changes;
mod schema;

use prost::encoding::encode_varint;
use rowyard_connector::Error;
use rowyard_format::{FormatError, SchemaKind};

use super::registrar::{
    Absent, SchemaRegistry, Version, frame, note_new_version, register, registry_of, unwritable,
};
use super::template::{Builder, Syntax};
use super::{Converter, Program, Subject};
use crate::event::Event;
use crate::node::{Node, Value};
use crate::schema::{Datum, Kind, Schema};

pub(super) fn compile(
    node: &Node,
    converter: &Converter,
    subject: Subject<'_>,
) -> Result<Box<dyn Program>, Error> {
    if node.is_null() {
        return Ok(Box::new(Absent));
    }
    let registry = registry_of(subject)?;
    let make = || identify(registry, subject, &node.schema);
    let id = registry.registrar().avro.get(subject, &node.schema, make)?;
    if !matches!(node.value, Value::Fields(_)) {
        return Ok(Box::new(Whole { frame: frame(id), node: node.clone() }));
    }
    let mut out = Builder::default();
    out.constants = frame(id);
    add("", node.clone(), converter.null_as_default, &mut out);
    Ok(Box::new(out.finish(Avro)))
}

/// Looking comes first, as it needs no right to write.
fn identify(
    registry: &dyn SchemaRegistry,
    subject: Subject<'_>,
    of: &Schema,
) -> Result<u32, Error> {
    let registrar = registry.registrar();
    let (json, record) = schema::translate(of, registrar.is_confluent)?;
    let (name, text) = (registrar.subject(subject, record.as_deref())?, json.to_string());
    if let Some(id) = registry.look_up(&name, SchemaKind::Avro, &text)? {
        return Ok(id);
    }
    // Some registries compare texts, and Java spells numbers and escapes in its own way.
    let parse = |it: Version| (it.id, serde_json::from_str(&it.text).unwrap_or_default());
    let earlier: Vec<(u32, serde_json::Value)> =
        registry.versions(&name)?.into_iter().map(parse).collect();
    if let Some((id, _)) = earlier.iter().find(|(_, known)| *known == json) {
        return Ok(*id);
    }
    let changes = || earlier.first().map(|(_, latest)| changes::between(latest, &json));
    let id = register(registry, (&name, SchemaKind::Avro, &text), changes)?;
    if !earlier.is_empty() {
        note_new_version(subject);
    }
    Ok(id)
}

/// Records within records take no bytes of their own, so a message is a run of values.
fn add(name: &str, node: Node, null_as_default: bool, out: &mut Builder) {
    if !matches!(node.value, Value::Fields(_)) {
        return out.add(&Avro, name, node);
    }
    write_branch(&node.schema, false, &mut out.constants);
    for (name, field) in node.into_fields() {
        let is_wanted = null_as_default || !field.schema.optional;
        add(&name, field.or_default(is_wanted), null_as_default, out);
    }
}

#[derive(Clone, Copy)]
pub(super) struct Avro;

impl Syntax for Avro {
    #[inline]
    fn write(&self, schema: &Schema, datum: &Datum<'_>, out: &mut Vec<u8>) -> Option<()> {
        write(schema, datum, out)
    }

    #[inline]
    fn text(&self, schema: &Schema, text: &[u8], out: &mut Vec<u8>) {
        self.number(schema, text.len() as i64, out);
        out.extend_from_slice(text);
    }

    #[inline]
    fn number(&self, schema: &Schema, number: i64, out: &mut Vec<u8>) {
        write_branch(schema, false, out);
        write_long(number, out);
    }

    #[inline]
    fn digits(&self, schema: &Schema, digits: &[u8], out: &mut Vec<u8>) {
        let (sign, digits) = digits.strip_prefix(b"-").map_or((1, digits), |rest| (-1, rest));
        let size = digits.iter().fold(0, |size, digit| size * 10 + i64::from(digit & 0xf));
        self.number(schema, sign * size, out);
    }
}

/// A key or a value that is one value of the event, and so may be null.
struct Whole {
    frame: Vec<u8>,
    node: Node,
}

impl Program for Whole {
    fn write(
        &self,
        event: &Event<'_>,
        scratch: &mut Vec<u8>,
        out: &mut Vec<u8>,
    ) -> Result<bool, FormatError> {
        let (schema, datum) = (&self.node.schema, self.node.value.get(event, scratch)?);
        if datum.is_null() {
            return Ok(false);
        }
        out.extend_from_slice(&self.frame);
        match &datum {
            // Confluent's readers expect these without their length.
            Datum::Bytes(bytes) if !schema.optional => out.extend_from_slice(bytes),
            _ => write(schema, &datum, out).ok_or_else(|| unwritable("the message", false))?,
        }
        Ok(true)
    }
}

#[inline]
fn write_long(number: i64, out: &mut Vec<u8>) {
    encode_varint(((number << 1) ^ (number >> 63)) as u64, out);
}

/// Appends which branch of its union follows, if the schema is optional.
#[inline]
fn write_branch(schema: &Schema, is_null: bool, out: &mut Vec<u8>) {
    if schema.optional {
        out.push(if is_null == schema::has_null_first(schema) { 0 } else { 2 });
    }
}

/// `None` if the value is not of the schema.
#[inline]
fn write(schema: &Schema, datum: &Datum<'_>, out: &mut Vec<u8>) -> Option<()> {
    write_branch(schema, datum.is_null(), out);
    match (&schema.kind, datum) {
        (_, Datum::Null) => return schema.optional.then_some(()),
        (Kind::String | Kind::Bytes, Datum::Text(bytes) | Datum::Bytes(bytes)) => {
            write_long(bytes.len() as i64, out);
            out.extend_from_slice(bytes);
        }
        (Kind::Int64, Datum::Int(number)) => write_long(*number, out),
        (Kind::Int8 | Kind::Int16 | Kind::Int32, Datum::Int(number)) => {
            write_long(i32::try_from(*number).ok()?.into(), out);
        }
        (Kind::Bool, Datum::Bool(value)) => out.push(u8::from(*value)),
        (Kind::Float32, Datum::Float32(value)) => out.extend(value.to_le_bytes()),
        (Kind::Float64, Datum::Float64(value)) => out.extend(value.to_le_bytes()),
        _ => write_nested(schema, datum, out)?,
    }
    Some(())
}

fn write_nested(schema: &Schema, datum: &Datum<'_>, out: &mut Vec<u8>) -> Option<()> {
    let count = match (&schema.kind, datum) {
        (Kind::Struct(fields), Datum::Struct(values)) if fields.len() == values.len() => {
            let mut pairs = fields.iter().zip(values);
            return pairs.try_for_each(|((_, field), value)| write(field, value, out));
        }
        (Kind::Array(element), Datum::List(items)) => {
            write_long(items.len() as i64, out);
            items.iter().try_for_each(|item| write(element, item, out))?;
            items.len()
        }
        // An array of entries has the bytes of a map.
        (Kind::Map(of), Datum::Map(entries)) => {
            write_long(entries.len() as i64, out);
            for (key, value) in entries {
                write(&of.0, key, out)?;
                write(&of.1, value, out)?;
            }
            entries.len()
        }
        _ => return None,
    };
    // An empty block ends the blocks.
    out.extend((count > 0).then_some(0));
    Some(())
}
