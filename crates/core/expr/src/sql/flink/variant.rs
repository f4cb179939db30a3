//! JSON values, held as the text that Flink CDC prints for them: compact, and with sorted keys.

use rowyard_model::java;
use rowyard_model::json::{self, Json, JsonError, Scanner};

use super::compare;
use super::kind::{Kind, Operand};
use super::rules::{Function, Rules};
use crate::error::{Result, invalid};
use crate::sql::functions::check_size;
use crate::sql::value::Value;

/// A number with more digits becomes a double.
const MAX_DIGITS: usize = 38;

pub(super) const FUNCTIONS: &[Function] = &[
    Function("PARSE_JSON", 1, 2, |a, rules| parse(a, false, rules)),
    Function("TRY_PARSE_JSON", 1, 2, |a, rules| parse(a, true, rules)),
];

/// The first value in the text; Flink CDC reads no further.
fn read(text: &Value<'_>) -> std::result::Result<Json, JsonError> {
    Json::read(&mut Scanner::new(&text.text()))
}

fn parse(operands: &[Operand], tries: bool, rules: Rules<'_>) -> Result<Operand> {
    rules.call(&rules.taking(operands, &[Kind::Text, Kind::Bool])?, Kind::Variant, move |v| {
        check_size(v[0].bytes().len())?;
        let (mut out, allows_repeats) = (Vec::new(), v.get(1).and_then(Value::truth) == Some(true));
        let problem = match read(&v[0]) {
            _ if v[0].bytes().is_empty() => return Ok(Value::Null),
            Ok(value) if write(&value, allows_repeats, &mut out).is_some() => {
                return check_size(out.len()).map(|()| Value::Text(out.into()));
            }
            Ok(_) => "a repeated key",
            // Past a limit the text may well be JSON, so NULL would be wrong.
            Err(error) if error.problem.contains(" than ") => {
                return Err(invalid!("a JSON value has {}", error.problem));
            }
            Err(error) => error.problem,
        };
        if tries { Ok(Value::Null) } else { Err(invalid!("a value is not JSON: {problem}")) }
    })
}

/// A JSON null that is there is a value, and not NULL.
pub(super) fn item(operands: &[Operand], rules: Rules<'_>) -> Result<Operand> {
    rules.call(operands, Kind::Variant, |v| {
        let whole = read(&v[0]).map_err(|_| invalid!("a value is not JSON"))?;
        let found = match (&whole, &v[1]) {
            (_, Value::Text(_)) => whole.get(&v[1].text()),
            (Json::Array(elements), index) => {
                usize::try_from(index.int().saturating_sub(1)).ok().and_then(|at| elements.get(at))
            }
            _ => None,
        };
        let mut out = Vec::new();
        let written = found.and_then(|found| write_as_read(found, &mut out));
        Ok(written.map(|()| Value::Text(out.into())).into())
    })
}

fn write_as_read(value: &Json, out: &mut Vec<u8>) -> Option<()> {
    write_with(value, true, |text, out| out.extend_from_slice(text.as_bytes()), out)
}

/// `None` for a repeated key, unless it is allowed. Then the last one counts.
fn write(value: &Json, allows_repeats: bool, out: &mut Vec<u8>) -> Option<()> {
    write_with(value, allows_repeats, write_number, out)
}

fn write_with(
    value: &Json,
    allows_repeats: bool,
    number: fn(&str, &mut Vec<u8>),
    out: &mut Vec<u8>,
) -> Option<()> {
    match value {
        Json::Null | Json::Bool(_) => value.write(out),
        Json::Number(text) => number(text, out),
        Json::String(text) => json::write_jackson_string(text.as_bytes(), out),
        Json::Array(elements) => {
            out.push(b'[');
            for (index, element) in elements.iter().enumerate() {
                out.extend((index > 0).then_some(b','));
                write_with(element, allows_repeats, number, out)?;
            }
            out.push(b']');
        }
        Json::Object(members) => {
            let mut members = Vec::from_iter(members.iter());
            members.sort_by(|(a, _), (b, _)| compare::order_text(a.as_bytes(), b.as_bytes()));
            out.push(b'{');
            for (index, same_key) in members.chunk_by(|(a, _), (b, _)| a == b).enumerate() {
                let (key, value) =
                    same_key.last().filter(|_| allows_repeats || same_key.len() == 1)?;
                out.extend((index > 0).then_some(b','));
                json::write_jackson_string(key.as_bytes(), out);
                out.push(b':');
                write_with(value, allows_repeats, number, out)?;
            }
            out.push(b'}');
        }
    }
    Some(())
}

fn write_number(text: &str, out: &mut Vec<u8>) {
    let digits =
        text.trim_start_matches(['-', '0', '.']).bytes().filter(u8::is_ascii_digit).count();
    let scale = text.split_once('.').map_or(0, |(_, fraction)| fraction.len());
    if text.contains(['e', 'E']) || digits.max(scale) > MAX_DIGITS {
        return match text.parse::<f64>() {
            Ok(real) if real.is_finite() => java::write_double(real, out),
            _ => out.extend_from_slice(text.as_bytes()),
        };
    }
    let plain = if scale > 0 { text.trim_end_matches('0').trim_end_matches('.') } else { text };
    out.extend_from_slice(if digits == 0 { "0" } else { plain }.as_bytes());
}
