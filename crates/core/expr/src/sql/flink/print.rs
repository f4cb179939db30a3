//! Values as Java's `toString` prints them.

use std::io::Write;

use rowyard_model::java;

use super::kind::Kind;
use crate::error::Result;
use crate::number::Decimal;
use crate::sql::functions::check_size;
use crate::sql::moment::{self, Moment, SECOND};
use crate::sql::value::Value;

// Writing to a vector cannot fail, so the results of `write!` are dropped.

pub(super) fn write(value: &Value<'_>, kind: &Kind, out: &mut Vec<u8>) -> Result<()> {
    match value {
        Value::Null => out.extend_from_slice(b"null"),
        Value::Bool(value) => _ = write!(out, "{value}"),
        Value::Exact(number) => {
            let start = out.len();
            number.write(out);
            java::shorten_decimal(out, start);
        }
        Value::Real(value) => write_real(*value, *kind == Kind::Float, out),
        Value::Text(text) => {
            check_size(out.len() + text.len())?;
            out.extend_from_slice(text);
        }
        Value::Moment(moment) if moment.month == 0 => moment.write(None, out),
        Value::Moment(moment) => {
            write_date(*moment, out);
            if *kind != Kind::Date {
                out.push(b'T');
                write_time(moment.nanos, out);
            }
        }
        Value::Clock(nanos) => write_time(*nanos, out),
        Value::List(list) => {
            let is_map = matches!(kind, Kind::Map(_));
            out.push(if is_map { b'{' } else { b'[' });
            for (at, (item, kind)) in list.items.iter().zip(kind.parts().iter().cycle()).enumerate()
            {
                out.extend_from_slice(match at {
                    0 => b"",
                    _ if is_map && at % 2 == 1 => b"=",
                    _ => b", ",
                });
                write(item, kind, out)?;
            }
            out.push(if is_map { b'}' } else { b']' });
        }
    }
    Ok(())
}

pub(super) fn write_date(Moment { year, month, day, .. }: Moment, out: &mut Vec<u8>) {
    let sign = if year < 0 { "-" } else { ["", "+"][usize::from(year > 9999)] };
    let _ = write!(out, "{sign}{:04}-{month:02}-{day:02}", year.unsigned_abs());
}

/// Seconds and their fraction show only as far as they are not zero, in threes.
fn write_time(nanos: i64, out: &mut Vec<u8>) {
    let digits = [0, 3, 6].into_iter().find(|digits| moment::truncate(nanos, *digits) == nanos);
    moment::write_clock(nanos, digits.unwrap_or(9), out);
    if nanos % (60 * SECOND) == 0 {
        out.truncate(out.len() - ":00".len());
    }
}

fn write_real(value: f64, is_float: bool, out: &mut Vec<u8>) {
    if is_float { java::write_float(value as f32, out) } else { java::write_double(value, out) }
}

/// The decimal that Java reads from a real's text.
pub(super) fn decimal_of(value: f64, is_float: bool) -> Option<Decimal> {
    let mut text = Vec::new();
    write_real(value, is_float, &mut text);
    value.is_finite().then(|| Decimal::parse(&text))?
}
