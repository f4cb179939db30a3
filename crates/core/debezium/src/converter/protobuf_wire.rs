//! Connect's values in Protobuf's encoding.

use std::sync::Arc;

use prost::encoding::{encode_varint, encoded_len_varint};
use rowyard_format::values::negate;

use crate::schema::Datum;

const VARINT: u64 = 0;
const FIXED_64: u64 = 1;
pub(super) const DELIMITED: u64 = 2;
const FIXED_32: u64 = 5;
const DAY_MILLIS: i64 = 86_400_000;
/// 1582-10-15, before which Java's calendar is the Julian one.
const FIRST_GREGORIAN_DAY: i64 = -141_427;

/// A field of a message.
pub(super) struct Slot {
    pub name: String,
    pub number: u32,
    /// Among the fields of its struct.
    pub position: usize,
    pub is_nullable: bool,
    /// A zero is written too, since no value at all is NULL.
    pub has_presence: bool,
    pub shape: Shape,
}

pub(super) enum Shape {
    Bool,
    Int,
    Float32,
    Float64,
    Bytes,
    Decimal {
        scale: i64,
    },
    Date {
        is_java: bool,
    },
    Time {
        is_java: bool,
    },
    Timestamp,
    /// Its fields are in the order of their numbers.
    Struct(Vec<Arc<Slot>>),
    /// A message that has the value as its one field.
    Wrapper(Arc<Slot>),
    List(Box<Shape>),
    /// Each entry is a message of these two fields.
    Map(Vec<Arc<Slot>>),
}

#[derive(Clone, Copy, Eq, PartialEq)]
pub(super) enum Unfit {
    Null,
    NullElement,
    Value,
}

type Result<T = ()> = std::result::Result<T, Unfit>;

/// Leaves a byte for the length of what follows.
#[inline]
pub(super) fn open(out: &mut Vec<u8>) -> usize {
    out.push(0);
    out.len()
}

#[inline]
pub(super) fn close(start: usize, out: &mut Vec<u8>) {
    let (end, length) = (out.len(), (out.len() - start) as u64);
    let more = encoded_len_varint(length) - 1;
    if more > 0 {
        out.resize(end + more, 0);
        out.copy_within(start..end, start + more);
    }
    encode_varint(length, &mut &mut out[start - 1..]);
}

impl Slot {
    #[inline]
    pub fn tag(&self, wire_type: u64) -> u64 {
        u64::from(self.number) << 3 | wire_type
    }

    #[inline]
    pub fn write(&self, datum: &Datum<'_>, out: &mut Vec<u8>) -> Result {
        match (&self.shape, datum) {
            (_, Datum::Null) => self.is_nullable.then_some(()).ok_or(Unfit::Null),
            (Shape::List(_) | Shape::Map(_), _) => self.write_repeated(datum, out),
            (shape, _) if !self.has_presence && shape.is_zero(datum) => Ok(()),
            (shape, _) => {
                encode_varint(self.tag(shape.wire_type()), out);
                shape.write(datum, out)
            }
        }
    }

    fn write_repeated(&self, datum: &Datum<'_>, out: &mut Vec<u8>) -> Result {
        match (&self.shape, datum) {
            (Shape::List(of), Datum::List(items)) => {
                let is_packed = of.wire_type() != DELIMITED && !items.is_empty();
                let packed = is_packed.then(|| {
                    encode_varint(self.tag(DELIMITED), out);
                    open(out)
                });
                for item in items {
                    let holds_null = matches!(&**of, Shape::Wrapper(slot) if slot.is_nullable);
                    if item.is_null() && !holds_null {
                        return Err(Unfit::NullElement);
                    }
                    if !is_packed {
                        encode_varint(self.tag(DELIMITED), out);
                    }
                    of.write(item, out)?;
                }
                packed.into_iter().for_each(|start| close(start, out));
            }
            (Shape::Map(slots), Datum::Map(entries)) => {
                for (key, value) in entries {
                    encode_varint(self.tag(DELIMITED), out);
                    let start = open(out);
                    slots
                        .iter()
                        .try_for_each(|slot| slot.write([key, value][slot.position], out))?;
                    close(start, out);
                }
            }
            _ => return Err(Unfit::Value),
        }
        Ok(())
    }
}

impl Shape {
    #[inline]
    fn wire_type(&self) -> u64 {
        match self {
            Self::Bool | Self::Int => VARINT,
            Self::Float32 => FIXED_32,
            Self::Float64 => FIXED_64,
            _ => DELIMITED,
        }
    }

    #[inline]
    fn is_zero(&self, datum: &Datum<'_>) -> bool {
        match (self, datum) {
            (Self::Bool, Datum::Bool(false)) | (Self::Int, Datum::Int(0)) => true,
            (Self::Float32, Datum::Float32(value)) => value.to_bits() == 0,
            (Self::Float64, Datum::Float64(value)) => value.to_bits() == 0,
            (Self::Bytes, Datum::Text(bytes) | Datum::Bytes(bytes)) => bytes.is_empty(),
            _ => false,
        }
    }

    /// Appends what follows the tag.
    #[inline]
    fn write(&self, datum: &Datum<'_>, out: &mut Vec<u8>) -> Result {
        match (self, datum) {
            (Self::Bytes, Datum::Text(bytes) | Datum::Bytes(bytes)) => write_bytes(bytes, out),
            (Self::Int, Datum::Int(number)) => encode_varint(*number as u64, out),
            (Self::Bool, Datum::Bool(value)) => out.push(u8::from(*value)),
            (Self::Float32, Datum::Float32(value)) => out.extend(value.to_le_bytes()),
            (Self::Float64, Datum::Float64(value)) => out.extend(value.to_le_bytes()),
            _ => {
                let start = open(out);
                self.write_message(datum, out)?;
                close(start, out);
            }
        }
        Ok(())
    }

    fn write_message(&self, datum: &Datum<'_>, out: &mut Vec<u8>) -> Result {
        match (self, datum) {
            (Self::Wrapper(slot), _) => slot.write(datum, out)?,
            (Self::Struct(slots), Datum::Struct(values)) if slots.len() == values.len() => {
                slots.iter().try_for_each(|slot| slot.write(&values[slot.position], out))?;
            }
            (Self::Decimal { scale }, Datum::Bytes(unscaled)) => {
                encode_varint(1 << 3 | DELIMITED, out);
                write_bytes(unscaled, out);
                let digits = count_digits(unscaled, out);
                write_numbers(&[0, digits, *scale], out);
            }
            (Self::Date { is_java }, Datum::Int(days)) if i32::try_from(*days).is_ok() => {
                let mut date = date_of(*days, *is_java && *days < FIRST_GREGORIAN_DAY);
                // Java gives the year within its era.
                if *is_java && date[0] < 1 {
                    date[0] = 1 - date[0];
                }
                write_numbers(&date, out);
            }
            (Self::Time { is_java }, Datum::Int(millis @ 0..=DAY_MILLIS)) => {
                let millis = if *is_java { millis % DAY_MILLIS } else { *millis };
                let (seconds, nanos) = (millis / 1000, millis % 1000 * 1_000_000);
                write_numbers(&[seconds / 3600, seconds / 60 % 60, seconds % 60, nanos], out);
            }
            (Self::Timestamp, Datum::Int(millis)) => {
                write_numbers(&[millis.div_euclid(1000), millis.rem_euclid(1000) * 1_000_000], out);
            }
            _ => return Err(Unfit::Value),
        }
        Ok(())
    }
}

#[inline]
fn write_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    encode_varint(bytes.len() as u64, out);
    out.extend_from_slice(bytes);
}

/// Appends the fields from 1 on.
fn write_numbers(numbers: &[i64], out: &mut Vec<u8>) {
    for (field, number) in (1..).zip(numbers).filter(|(_, number)| **number != 0) {
        encode_varint(field << 3 | VARINT, out);
        encode_varint(*number as u64, out);
    }
}

/// The decimal digits of a number in two's complement. The end of `room` is borrowed meanwhile.
fn count_digits(big_endian: &[u8], room: &mut Vec<u8>) -> i64 {
    const GROUP: u64 = 10u64.pow(16);
    let start = room.len();
    room.extend_from_slice(big_endian);
    let mut rest = &mut room[start..];
    if rest.first().is_some_and(|first| *first >= 0x80) {
        negate(rest);
    }
    let mut digits = 0;
    let last = loop {
        let mut remainder = 0;
        for byte in rest.iter_mut() {
            remainder = remainder << 8 | u64::from(*byte);
            (*byte, remainder) = ((remainder / GROUP) as u8, remainder % GROUP);
        }
        let Some(first) = rest.iter().position(|byte| *byte != 0) else { break remainder };
        (rest, digits) = (&mut rest[first..], digits + 16);
    };
    room.truncate(start);
    digits + i64::from(last.checked_ilog10().unwrap_or(0)) + 1
}

/// The year, month and day, counted in years that start in March.
fn date_of(days: i64, is_julian: bool) -> [i64; 3] {
    let (centuries, days) = match is_julian {
        true => (0, days + 719_470),
        false => {
            let quarters = 4 * (days + 719_468) + 3;
            (quarters.div_euclid(146_097), quarters.rem_euclid(146_097) / 4)
        }
    };
    let (year, day) = ((4 * days + 3).div_euclid(1461), (4 * days + 3).rem_euclid(1461) / 4);
    let (year, month) = (100 * centuries + year, (5 * day + 2) / 153);
    let day = day - (153 * month + 2) / 5 + 1;
    if month < 10 { [year, month + 3, day] } else { [year + 1, month - 9, day] }
}

/// A registered schema's frame, and the fields of its message.
pub(super) struct Layout {
    pub frame: Vec<u8>,
    pub slots: Vec<Arc<Slot>>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn digits_are_counted_as_java_counts_them() {
        let edges = (0..38).flat_map(|power| [10i128.pow(power) - 1, 10i128.pow(power)]);
        for number in edges.flat_map(|number| [number, -number]).chain([i128::MIN]) {
            let digits = number.unsigned_abs().to_string().len() as i64;
            assert_eq!(count_digits(&number.to_be_bytes(), &mut vec![7]), digits, "{number}");
        }
    }

    #[test]
    fn dates_are_in_either_calendar() {
        assert_eq!(date_of(0, false), [1970, 1, 1]);
        assert_eq!(date_of(11_016, false), [2000, 2, 29]);
        assert_eq!(date_of(-719_162, false), [1, 1, 1]);
        assert_eq!(date_of(FIRST_GREGORIAN_DAY, false), [1582, 10, 15]);
        assert_eq!(date_of(FIRST_GREGORIAN_DAY - 1, true), [1582, 10, 4]);
    }
}
