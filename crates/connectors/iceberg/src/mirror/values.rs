//! A source's types as Iceberg's, and its cells as Iceberg's values. Nothing is rounded or cut.

use std::io::Write;

use rowyard_connector::Error;
use rowyard_model::calendar::{date_of, days_of};
use rowyard_model::{Cell, Cells, Column, DataType, Flavor, write_double, write_float};
use rowyard_schema::Coercion;
use rowyard_sql_sink::MadeFor;

use crate::format::partition::MICROS_PER_DAY;
use crate::format::schema::{Field, Type, integer};

const MICRO_DIGITS: u8 = 6;

/// The narrowest type that holds every value of the source's, or else text.
pub fn iceberg_type(source: &DataType) -> Type {
    use DataType as T;
    let of_bits = |bits: u32| match bits {
        ..=31 => Type::Int,
        32..=63 => Type::Long,
        _ => Type::Decimal { precision: 20, scale: 0 },
    };
    match *source {
        T::Bool => Type::Boolean,
        T::Int { bytes, unsigned } => {
            of_bits((8 * u32::from(bytes)).saturating_sub((!unsigned).into()))
        }
        T::Bit { length } => of_bits(length.into()),
        T::Year => Type::Int,
        T::Float => Type::Float,
        T::Double => Type::Double,
        T::Decimal { precision: precision @ 1..=38, scale } if scale <= precision => {
            Type::Decimal { precision: precision as u8, scale: scale as u8 }
        }
        T::Date => Type::Date,
        T::Time { digits: ..=MICRO_DIGITS } => Type::Time,
        T::DateTime { digits: ..=MICRO_DIGITS } => Type::Timestamp,
        T::Timestamp { digits: ..=MICRO_DIGITS } => Type::Timestamptz,
        T::Uuid => Type::Uuid,
        _ if source.is_binary() => Type::Binary,
        _ => Type::String,
    }
}

/// The source type with just the values of an Iceberg type.
fn source_type(kind: Type) -> DataType {
    use DataType as T;
    match kind {
        Type::Boolean => T::Bool,
        Type::Int => T::INT,
        Type::Long => T::BIGINT,
        Type::Float => T::Float,
        Type::Double => T::Double,
        Type::Decimal { precision, scale } => {
            T::Decimal { precision: precision.into(), scale: scale.into() }
        }
        Type::Date => T::Date,
        Type::Time => T::Time { digits: MICRO_DIGITS },
        Type::Timestamp => T::DateTime { digits: MICRO_DIGITS },
        Type::Timestamptz => T::Timestamp { digits: MICRO_DIGITS },
        Type::String => T::Text,
        Type::Uuid => T::Uuid,
        Type::Fixed(length) => T::Binary { length: length.into() },
        Type::Binary => T::Blob,
    }
}

/// What a field's `doc` records of a column. Iceberg's types do not depend on the source's flavor.
pub fn wanted(column: &Column) -> MadeFor {
    MadeFor { flavor: None, ..MadeFor::column(column, Flavor::Inferred) }
}

/// The source type of a field that rowyard made, and that nobody has changed since.
pub fn made_for(field: &Field) -> Option<MadeFor> {
    MadeFor::from_note(field.doc.as_deref()?).filter(|it| iceberg_type(&it.data_type) == field.kind)
}

pub fn new_field(id: i32, name: &str, made_for: &MadeFor) -> Field {
    let field = Field::required(id, name, iceberg_type(&made_for.data_type));
    Field { required: false, doc: Some(made_for.note()), ..field }
}

/// Turns the cells of one source type into values of one field.
pub struct Encoder {
    coercion: Option<Coercion>,
    kind: Type,
    replaces_zero_dates: bool,
}

/// What encoding needs besides the cell.
#[derive(Default)]
pub struct Spare {
    text: Vec<u8>,
    pub zero_dates: u64,
}

impl Encoder {
    pub fn new(from: &MadeFor, field: &Field, replaces_zero_dates: bool) -> Self {
        let holds = |own: &MadeFor| own.with(from) == *own;
        let to = made_for(field).filter(holds).map_or(source_type(field.kind), |it| it.data_type);
        // JSON without a schema has its times and decimals in strings, which `encode` checks.
        let is_spelled = from.data_type == DataType::Text
            && (field.kind.is_integer() || field.kind == Type::Uuid);
        let coercion = Coercion::between(&from.data_type, &to);
        let coercion = (!coercion.is_identity() && !is_spelled).then_some(coercion);
        Self { coercion, kind: field.kind, replaces_zero_dates }
    }

    /// After an error, `out` may have gained a cell.
    #[inline]
    pub fn push(&self, text: &[u8], spare: &mut Spare, out: &mut Cells) -> Result<(), Error> {
        let mut text = text;
        if let Some(coercion) = &self.coercion {
            spare.text.clear();
            coercion.apply(text, &mut spare.text).map_err(|_| self.refusal(false))?;
            text = &spare.text;
        }
        let is_dated = matches!(self.kind, Type::Date | Type::Timestamp | Type::Timestamptz);
        if self.replaces_zero_dates && is_dated && is_zero_date(text) {
            spare.zero_dates += 1;
            out.push(Cell::Null);
            return Ok(());
        }
        out.push_with(|out| encode(self.kind, text, out))
            .ok_or_else(|| self.refusal(is_dated && is_zero_date(text)))
    }

    #[cold]
    fn refusal(&self, is_zero_date: bool) -> Error {
        match is_zero_date {
            true => Error::fatal("Iceberg has no zero date").remedy(
                "set `zero-dates: replace` to write NULL, or cast the column to text with a step",
            ),
            false => Error::fatal(format!("the value has no exact form as {}", self.kind))
                .remedy("cast the column to text with a step, or use dead letters"),
        }
    }
}

fn is_zero_date(text: &[u8]) -> bool {
    matches!(
        text,
        [_, _, _, _, b'-', b'0', b'0', ..] | [_, _, _, _, b'-', _, _, b'-', b'0', b'0', ..]
    )
}

#[inline]
fn encode(kind: Type, text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let word = || str::from_utf8(text).ok();
    match kind {
        Type::String | Type::Binary => out.extend_from_slice(text),
        Type::Fixed(length) => {
            out.extend_from_slice(Some(text).filter(|it| it.len() == usize::from(length))?)
        }
        Type::Boolean => out.push(word()?.parse::<bool>().ok()?.into()),
        Type::Int => out.extend(word()?.parse::<i32>().ok()?.to_le_bytes()),
        Type::Long => out.extend(word()?.parse::<i64>().ok()?.to_le_bytes()),
        Type::Float => out.extend(word()?.parse::<f32>().ok()?.to_le_bytes()),
        Type::Double => out.extend(word()?.parse::<f64>().ok()?.to_le_bytes()),
        Type::Decimal { precision, scale } => {
            let (sign, digits) = text.strip_prefix(b"-").map_or((1, text), |digits| (-1, digits));
            let number = scaled(digits, scale).filter(|it| *it < 10i128.pow(precision.into()))?;
            out.extend((sign * number).to_be_bytes());
        }
        Type::Date => {
            let (days, _) = dated(text).filter(|(_, clock)| clock.is_empty())?;
            out.extend(i32::try_from(days).ok()?.to_le_bytes());
        }
        Type::Time => out.extend(micros(text)?.to_le_bytes()),
        Type::Timestamp | Type::Timestamptz => {
            let (days, [b' ' | b'T', clock @ ..]) = dated(text)? else { return None };
            let clock =
                clock.strip_suffix(b"Z").filter(|_| kind == Type::Timestamptz).unwrap_or(clock);
            out.extend(
                days.checked_mul(MICROS_PER_DAY)?.checked_add(micros(clock)?)?.to_le_bytes(),
            );
        }
        Type::Uuid => out.extend(uuid::Uuid::try_parse_ascii(text).ok()?.as_bytes()),
    }
    Some(())
}

#[inline]
fn digits(text: &[u8]) -> Option<i128> {
    // So few cannot overflow a machine word, which saves checked arithmetic in 128 bits.
    if text.len() <= 19 {
        let append = |number: u64, digit: &u8| {
            Some(number * 10 + u64::from(char::from(*digit).to_digit(10)?))
        };
        return text.iter().try_fold(0, append).map(i128::from);
    }
    let append = |number: i128, digit: &u8| {
        number.checked_mul(10)?.checked_add(char::from(*digit).to_digit(10)?.into())
    };
    text.iter().try_fold(0, append)
}

/// A plain number times ten to the `scale`, if that is whole.
fn scaled(text: &[u8], scale: u8) -> Option<i128> {
    let mut parts = text.splitn(2, |byte| *byte == b'.');
    let (whole, fraction) =
        (parts.next().filter(|it| !it.is_empty())?, parts.next().unwrap_or(&[]));
    let (kept, beyond) = fraction.split_at(fraction.len().min(scale.into()));
    let kept = digits(kept)? * 10i128.pow(u32::from(scale) - kept.len() as u32);
    let number = digits(whole)?.checked_mul(10i128.pow(scale.into()))?.checked_add(kept);
    number.filter(|_| beyond.iter().all(|digit| *digit == b'0'))
}

/// The days of a date at the start of the text, and what follows it but for the era.
fn dated(text: &[u8]) -> Option<(i64, &[u8])> {
    let (text, is_bc) = text.strip_suffix(b" BC").map_or((text, false), |text| (text, true));
    let (year, rest) =
        text.split_at(text.iter().position(|byte| *byte == b'-').filter(|at| *at > 0)?);
    let (&[b'-', m1, m2, b'-', d1, d2], rest) = rest.split_first_chunk()? else { return None };
    let year = i32::try_from(digits(year)?).ok()?;
    let year = if is_bc { 1 - year } else { year };
    Some((days_of(year, digits(&[m1, m2])? as u8, digits(&[d1, d2])? as u8)?, rest))
}

/// Of a time within a day.
fn micros(text: &[u8]) -> Option<i64> {
    let (&[h1, h2, b':', m1, m2, b':'], seconds) = text.split_first_chunk()? else { return None };
    let (hours, minutes) = (digits(&[h1, h2])?, digits(&[m1, m2])?);
    let micros = scaled(seconds, MICRO_DIGITS)?;
    (hours < 24 && minutes < 60 && micros < 60_000_000)
        .then(|| ((hours * 60 + minutes) * 60_000_000 + micros) as i64)
}

/// Appends the text that a cell of [`source_type`] has for the value.
pub fn decode(kind: Type, value: &[u8], out: &mut Vec<u8>) {
    let number = integer(value);
    let clock = |micros: i64| {
        let seconds = micros / 1_000_000;
        let (hours, minutes) = (seconds / 3600, seconds / 60 % 60);
        format!("{hours:02}:{minutes:02}:{:02}.{:06}", seconds % 60, micros % 1_000_000)
    };
    let date = |days: i64, clock: &str| match date_of(days) {
        (year @ ..=0, month, day) => format!("{:04}-{month:02}-{day:02}{clock} BC", 1 - year),
        (year, month, day) => format!("{year:04}-{month:02}-{day:02}{clock}"),
    };
    // Writing to a vector cannot fail.
    let _ = match kind {
        Type::String | Type::Binary | Type::Fixed(_) => out.write_all(value),
        Type::Boolean => write!(out, "{}", value == [1]),
        Type::Int | Type::Long | Type::Decimal { scale: 0, .. } => write!(out, "{number}"),
        Type::Float => return write_float(f32::from_bits(number as u32), out),
        Type::Double => return write_double(f64::from_bits(number as u64), out),
        Type::Decimal { scale, .. } => {
            let (unit, size) = (10u128.pow(scale.into()), number.unsigned_abs());
            let (sign, scale) = (if number < 0 { "-" } else { "" }, usize::from(scale));
            write!(out, "{sign}{}.{:0scale$}", size / unit, size % unit)
        }
        Type::Date => write!(out, "{}", date(number as i64, "")),
        Type::Time => write!(out, "{}", clock(number as i64)),
        Type::Timestamp | Type::Timestamptz => {
            let clock = format!(" {}", clock((number as i64).rem_euclid(MICROS_PER_DAY)));
            write!(out, "{}", date((number as i64).div_euclid(MICROS_PER_DAY), &clock))
        }
        Type::Uuid => write!(out, "{}", uuid::Uuid::from_u128(number as u128)),
    };
}

/// Turns the stored values of one field into those of another.
pub struct Conversion {
    from: Type,
    /// Takes a time back to the digits that its source gave it.
    trim: Coercion,
    encoder: Encoder,
}

impl Conversion {
    pub fn new(from: &Field, to: &Field) -> Self {
        let stored = source_type(from.kind);
        let source = made_for(from).unwrap_or(MadeFor { data_type: stored.clone(), flavor: None });
        let has_clock = matches!(from.kind, Type::Time | Type::Timestamp | Type::Timestamptz);
        let trim = Coercion::between(&stored, if has_clock { &source.data_type } else { &stored });
        Self { from: from.kind, trim, encoder: Encoder::new(&source, to, false) }
    }

    /// Whether the stored values can stay as they are.
    pub fn is_needless(&self) -> bool {
        self.from.promotes_to(self.encoder.kind)
            && (self.encoder.coercion.is_none() || self.from != Type::String)
    }

    pub fn push(&self, cell: Cell<'_>, spare: &mut Spare, out: &mut Cells) -> Result<(), Error> {
        let Cell::Value(value) = cell else {
            out.push(Cell::Null);
            return Ok(());
        };
        let (mut stored, mut text) = (Vec::new(), Vec::new());
        decode(self.from, value, &mut stored);
        let text = if self.trim.apply(&stored, &mut text).is_ok() { text } else { stored };
        self.encoder.push(&text, spare, out)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encoded(kind: Type, text: &str) -> Option<Vec<u8>> {
        let mut value = Vec::new();
        encode(kind, text.as_bytes(), &mut value).map(|()| value)
    }

    #[test]
    fn every_value_comes_back_from_its_text() {
        let mut rng = fastrand::Rng::with_seed(4);
        for _ in 0..3000 {
            let (precision, shift) = (rng.u8(1..=38), rng.u32(1..64));
            let decimal = Type::Decimal { precision, scale: rng.u8(0..=precision) };
            let (kind, number) = match rng.u8(..5) {
                0 => (decimal, rng.i128(..) % 10i128.pow(precision.into())),
                1 => (Type::Date, (rng.i32(..) >> (shift / 2)).into()),
                2 => (Type::Time, rng.i64(0..MICROS_PER_DAY).into()),
                3 => (Type::Timestamptz, (rng.i64(..) >> shift).into()),
                _ => (Type::Long, (rng.i64(..) >> shift).into()),
            };
            let (value, mut text) = (kind.of_integer(number), Vec::new());
            decode(kind, &value, &mut text);
            assert_eq!(
                encoded(kind, str::from_utf8(&text).unwrap()),
                Some(value),
                "{kind} {number}"
            );
        }
    }

    #[test]
    fn what_would_change_is_refused() {
        let decimal = Type::Decimal { precision: 4, scale: 2 };
        assert_eq!(encoded(decimal, "-1.500"), Some(decimal.of_integer(-150)));
        for (kind, texts) in [
            (decimal, &["100", "1.001", "NaN", "", "-", ".", "1e1", &"9".repeat(50)][..]),
            (Type::Int, &["2147483648", "1.5"]),
            (Type::Time, &["24:00:00", "-01:00:00", "00:00:00.0000001", "00:60:00"]),
            (Type::Date, &["0000-00-00", "2023-02-29", "infinity", "-01-01", "2024-01-01 12"]),
            (Type::Timestamp, &["294276-12-31 23:59:59", "2024-01-01", "2024-01-01T00:00:00Z"]),
        ] {
            texts.iter().for_each(|text| assert_eq!(encoded(kind, text), None, "{text}"));
        }
    }
}
