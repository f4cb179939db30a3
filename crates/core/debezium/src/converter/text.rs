//! Connect's converters that need no schema: for strings, for bytes, and its default for headers.

use std::io::Write;

use rowyard_connector::Error;
use rowyard_format::FormatError;
use rowyard_format::values::write_instant;
use rowyard_model::write_base64;

use super::{Program, Subject};
use crate::event::{Event, MILLI};
use crate::java;
use crate::node::Node;
use crate::schema::{Datum, Kind, Schema};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Style {
    /// Java's `toString`.
    ToString,
    /// Much like JSON, but bare at the top.
    SimpleHeader,
    Bytes,
}

pub(super) struct Text(pub Node, pub Style);

pub(super) fn bytes(node: &Node, subject: Subject<'_>) -> Result<Box<dyn Program>, Error> {
    if node.schema.kind != Kind::Bytes {
        let cause = format!("a message for topic {} has a part that is not bytes", subject.topic);
        return Err(
            Error::fatal(cause).remedy("choose another converter, or extract a field of bytes")
        );
    }
    Ok(Box::new(Text(node.clone(), Style::Bytes)))
}

impl Program for Text {
    fn write(
        &self,
        event: &Event<'_>,
        scratch: &mut Vec<u8>,
        out: &mut Vec<u8>,
    ) -> Result<bool, FormatError> {
        let Self(node, style) = self;
        match node.value.get(event, scratch)? {
            Datum::Null => return Ok(false),
            Datum::Bytes(bytes) if *style == Style::Bytes => out.extend_from_slice(&bytes),
            datum => style.write(&node.schema, &datum, false, out).ok_or_else(|| FormatError {
                cause: "the string converter would write an address in place of a value of bytes"
                    .to_owned(),
                remedy: "set `debezium.binary: base64`, or choose another converter",
            })?,
        }
        Ok(true)
    }
}

impl Style {
    fn write(
        self,
        schema: &Schema,
        datum: &Datum<'_>,
        is_nested: bool,
        out: &mut Vec<u8>,
    ) -> Option<()> {
        let is_header = self == Self::SimpleHeader;
        let quote = (is_header && is_nested).then_some(b'"');
        let (comma, colon): (&[u8], u8) = if is_header { (b",", b':') } else { (b", ", b'=') };
        // Writing to a vector cannot fail.
        let _ = match (datum, &schema.kind) {
            (Datum::Null, _) => out.write_all(b"null"),
            (Datum::Bool(value), _) => write!(out, "{value}"),
            (Datum::Int(number), _) => match schema.millis_of(*number) {
                Some(millis) => return self.write_date(millis, out),
                None => write!(out, "{number}"),
            },
            (Datum::Float32(value), _) => {
                java::write_float(*value, out);
                Ok(())
            }
            (Datum::Float64(value), _) => {
                java::write_double(*value, out);
                Ok(())
            }
            (Datum::Text(text), _) => {
                out.extend(quote);
                for byte in text.iter() {
                    out.extend(quote.filter(|_| matches!(byte, b'"' | b'\\')).map(|_| b'\\'));
                    out.push(*byte);
                }
                out.write_all(quote.as_slice())
            }
            (Datum::Bytes(bytes), _) => match schema.scale() {
                Some(scale) => return java::write_decimal(bytes, scale, out),
                None if is_header => {
                    out.extend(quote);
                    write_base64(bytes, out);
                    out.write_all(quote.as_slice())
                }
                None => return None,
            },
            (Datum::List(items), Kind::Array(of)) => {
                out.push(b'[');
                for (at, item) in items.iter().enumerate() {
                    out.extend(comma.iter().filter(|_| at > 0));
                    self.write(of, item, true, out)?;
                }
                out.write_all(b"]")
            }
            (Datum::Map(entries), Kind::Map(of)) => {
                out.push(b'{');
                for (at, (key, value)) in entries.iter().enumerate() {
                    out.extend(comma.iter().filter(|_| at > 0));
                    self.write(&of.0, key, true, out)?;
                    out.push(colon);
                    self.write(&of.1, value, true, out)?;
                }
                out.write_all(b"}")
            }
            (Datum::Struct(values), Kind::Struct(fields)) => {
                out.extend_from_slice(if is_header { b"{" } else { b"Struct{" });
                let shown =
                    fields.iter().zip(values).filter(|(_, value)| is_header || !value.is_null());
                for (at, ((name, field), value)) in shown.enumerate() {
                    out.extend((at > 0).then_some(b','));
                    self.write(schema, &Datum::text(name), true, out)?;
                    out.push(colon);
                    let default = field.default.as_ref().filter(|_| value.is_null());
                    self.write(field, default.unwrap_or(value), true, out)?;
                }
                out.write_all(b"}")
            }
            _ => return None,
        };
        Some(())
    }

    /// A `java.util.Date`, in UTC.
    fn write_date(self, millis: i64, out: &mut Vec<u8>) -> Option<()> {
        const DAY: i64 = 86_400_000;
        let mut iso = Vec::new();
        write_instant(i128::from(millis) * i128::from(MILLI), 3, &mut iso)?;
        let iso = String::from_utf8(iso).ok()?;
        let (date, clock) = iso.split_once('T')?;
        let text = match self {
            Self::SimpleHeader if millis < DAY => clock,
            Self::SimpleHeader if millis % DAY == 0 => date,
            Self::SimpleHeader => &iso,
            _ => {
                let name = |names: &'static str, index: usize| names.split(' ').nth(index);
                let weekday = name(
                    "Thu Fri Sat Sun Mon Tue Wed",
                    millis.div_euclid(DAY).rem_euclid(7) as usize,
                )?;
                let [day, month, year] = *date.rsplitn(3, '-').collect::<Vec<_>>() else {
                    return None;
                };
                let month =
                    name("- Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec", month.parse().ok()?)?;
                &format!("{weekday} {month} {day} {} UTC {year}", clock.get(..8)?)
            }
        };
        out.extend_from_slice(text.as_bytes());
        Some(())
    }
}
