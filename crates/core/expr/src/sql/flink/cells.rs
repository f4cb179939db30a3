//! Cells as the values that Flink CDC's sources make of them, and results as cells.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use rowyard_model::{DataType, array, json};

use super::kind::{Kind, Operand};
use super::rules::Rules;
use super::{cast, lists};
use crate::error::{Result, invalid};
use crate::sql::functions;
use crate::sql::functions::check_size;
use crate::sql::moment::{self, Moment};
use crate::sql::node::Typed;
use crate::sql::types::Family;
use crate::sql::value::Value;

/// The most digits of a column that Flink CDC takes for a decimal.
const MAX_DECIMAL_DIGITS: u16 = 38;
const EPOCH: Moment = Moment { year: 1970, month: 1, day: 1, nanos: 0 };

pub(super) fn read(typed: Typed, rules: Rules<'_>) -> Result<Operand> {
    let (data_type, nullable) = (typed.data_type.clone(), typed.nullable);
    let cell = Operand::of(typed);
    let array = |element, read: Result<Operand>| {
        let array = read?.declared(Kind::Array(Arc::new(element)));
        Ok(Operand { sql: Some(Arc::new(cell.clone())), ..array })
    };
    match data_type {
        Some(DataType::Float) => {
            rules.map(&cell, Kind::Float, |value| Ok(Value::Real((value.real() as f32).into())))
        }
        Some(DataType::Bit { length: 1 }) => cast::implied(&cell, &Kind::Bool, rules),
        Some(DataType::Bit { .. }) => Ok(cell.loose_if(true)),
        Some(DataType::Decimal { precision, .. }) => {
            Ok(cell.loose_if(precision > MAX_DECIMAL_DIGITS))
        }
        Some(DataType::Time { digits: 4.. } | DataType::Duration { digits: 4.. }) => {
            rules.map(&cell, cell.kind.clone(), |value| match value {
                Value::Clock(nanos) => Ok(Value::Clock(moment::truncate(*nanos, 3))),
                other => Ok(other.clone()),
            })
        }
        // This is what Debezium makes of MySQL's zero dates.
        _ if cell.kind.has_date() => rules.map(&cell, cell.kind.clone(), move |value| {
            let is_zero =
                |it: Moment| (it.month == 0 || it.day == 0) && (0..=9999).contains(&it.year);
            match value.moment().is_some_and(is_zero) {
                true => Ok((!nullable).then_some(EPOCH).into()),
                false => Ok(value.clone()),
            }
        }),
        Some(DataType::Set { .. }) => {
            let labels = rules.map(&cell, Kind::Null, |value| {
                let labels = value.bytes().split(|byte| *byte == b',');
                let labels = labels.filter(|_| !value.bytes().is_empty());
                lists::list(labels.map(|label| Ok(Value::Text(label.into()))))
            });
            array(Kind::Text, labels)
        }
        Some(DataType::Array(element)) => {
            let kind = Kind::of(&element);
            array(kind, rules.map(&cell, Kind::Null, move |it| read_array(it.bytes(), &element)))
        }
        _ => Ok(cell),
    }
}

/// Reads one of PostgreSQL's array literals.
fn read_array(literal: &[u8], element: &DataType) -> Result<Value<'static>> {
    let wrong = || invalid!("an array has more than one dimension, or is not of its type");
    let start = literal.iter().position(|byte| *byte == b'{').ok_or_else(wrong)?;
    lists::list(array::elements(&literal[start..]).map(|item| match item {
        Some(Some(text)) => read_element(&text, element).ok_or_else(wrong),
        Some(None) => Ok(Value::Null),
        None => Err(wrong()),
    }))
}

fn read_element(text: &[u8], data_type: &DataType) -> Option<Value<'static>> {
    Some(match data_type {
        DataType::Bool => text.starts_with(b"t").into(),
        DataType::Float => Value::Real(str::from_utf8(text).ok()?.parse::<f32>().ok()?.into()),
        DataType::Timestamp { .. } => {
            Moment::parse(str::from_utf8(text).ok()?.replacen("+00", "", 1).as_bytes())?.into()
        }
        _ if data_type.is_binary() => Value::Text(hex::decode(text.get(2..)?).ok()?.into()),
        _ => Value::read(Family::of(data_type), text)?.owned(),
    })
}

/// What computes the cells of an operand, in the type that Flink CDC declares for it.
pub(super) fn write(operand: &Operand, rules: Rules<'_>) -> Result<Typed> {
    let kind = operand.kind.clone();
    let written = match kind {
        Kind::Decimal(_) if !operand.is_loose => match rules.declared_digits(&kind) {
            Some((precision, scale)) => {
                rules.map(operand, Kind::Decimal(Some((precision, scale))), move |it| match it {
                    Value::Exact(number) => Ok(cast::fitted(number, precision, scale).into()),
                    other => Ok(other.clone()),
                })?
            }
            None => operand.clone(),
        },
        _ if kind.is_nested() => rules.map(operand, kind.clone(), move |value| {
            let mut out = Vec::new();
            match &kind {
                Kind::Array(of) if !of.is_nested() => write_array(value.items(), of, &mut out)?,
                _ => write_json(value, &kind, &mut out)?,
            }
            Ok(Value::Text(out.into()))
        })?,
        _ => operand.clone(),
    };
    Ok(written.typed)
}

fn cell(value: &Value<'_>, kind: &Kind) -> Vec<u8> {
    let mut text = Vec::new();
    value.write(&kind.data_type().unwrap_or(DataType::Text), &mut text);
    text
}

/// Writes the literal that PostgreSQL would.
fn write_array(items: &[Value<'_>], kind: &Kind, out: &mut Vec<u8>) -> Result<()> {
    out.push(b'{');
    for (index, item) in items.iter().enumerate() {
        out.extend((index > 0).then_some(b','));
        check_size(out.len() + item.bytes().len() * 2)?;
        let mut text = cell(item, kind);
        match (item, kind) {
            (Value::Null, _) => {
                out.extend_from_slice(b"NULL");
                continue;
            }
            (_, Kind::Bool) => text.truncate(1),
            (_, Kind::Bytes) => text = format!(r"\x{}", hex::encode(text)).into_bytes(),
            (Value::Moment(Moment { month: 1.., .. }), Kind::Instant(_)) => {
                let end = text.strip_suffix(b" BC").unwrap_or(&text).len();
                text.splice(end..end, *b"+00");
            }
            _ => {}
        }
        array::write_quoted(&text, out);
    }
    out.push(b'}');
    Ok(())
}

/// A row is an object whose members are `f0`, `f1` and so on.
fn write_json(value: &Value<'_>, kind: &Kind, out: &mut Vec<u8>) -> Result<()> {
    // An escape takes six bytes.
    let escapes = value.bytes().iter().filter(|byte| **byte < b' ' || b"\"\\".contains(byte));
    check_size(out.len() + value.bytes().len() + escapes.count() * 5)?;
    match (value, kind) {
        (Value::Null, _) => out.extend_from_slice(b"null"),
        (Value::List(list), _) => {
            let is_array = matches!(kind, Kind::Array(_));
            out.push(if is_array { b'[' } else { b'{' });
            let items = list.items.iter().zip(kind.parts().iter().cycle());
            for (at, (item, part)) in items.enumerate() {
                let is_key = matches!(kind, Kind::Map(_)) && at % 2 == 0;
                let follows_key = matches!(kind, Kind::Map(_)) && !is_key;
                out.extend((at > 0).then_some(if follows_key { b':' } else { b',' }));
                if matches!(kind, Kind::Row(_)) {
                    out.extend_from_slice(format!(r#""f{at}":"#).as_bytes());
                }
                let start = out.len();
                write_json(item, part, out)?;
                if is_key && out[start] != b'"' {
                    let key = out.split_off(start);
                    write_json(&Value::Text(key.into()), &Kind::Text, out)?;
                }
            }
            out.push(if is_array { b']' } else { b'}' });
        }
        (_, Kind::Bytes) => json::write_string(BASE64.encode(value.bytes()).as_bytes(), out),
        (Value::Real(real), _) if !real.is_finite() => json::write_string(&cell(value, kind), out),
        (Value::Bool(_) | Value::Exact(_) | Value::Real(_), _) | (_, Kind::Variant) => {
            out.append(&mut cell(value, kind));
        }
        _ => json::write_string(&cell(value, kind), out),
    }
    Ok(())
}

impl Rules<'_> {
    /// SQL's result, for a call that has none in Flink CDC.
    pub fn sql(self, name: &str, operands: &[Operand]) -> Result<Operand> {
        let operands = operands.iter().map(|operand| self.in_sql(operand));
        let typed = functions::compile(name, &operands.collect::<Result<Vec<_>>>()?, self.locale)?;
        let is_json = typed.data_type == Some(rowyard_model::DataType::Json);
        let result = if is_json { Operand::new(typed, Kind::Variant) } else { Operand::of(typed) };
        Ok(result.loose_if(true))
    }

    /// The operand as native functions take it.
    pub fn in_sql(self, operand: &Operand) -> Result<Typed> {
        match &operand.sql {
            Some(sql) => Ok(sql.typed.clone()),
            None if operand.kind.is_nested() => write(operand, self),
            None => Ok(operand.typed.clone()),
        }
    }
}
