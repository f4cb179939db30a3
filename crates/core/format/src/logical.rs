//! Values as Kafka Connect's schemas describe them, to cells and back.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use rowyard_model::DataType;
use rowyard_model::json::{self, Json, Kind, Scanner, Slice};

use crate::input::write_text;
use crate::number::{self, Decimal};
use crate::output::Append;
use crate::{array, time};

/// What Debezium makes of PostgreSQL's `infinity` and `-infinity`: days, and microseconds.
const ENDLESS_DAYS: [i64; 2] = [-2_147_472_692, -2_147_472_691];
const ENDLESS_MICROS: [i64; 2] = [9_223_372_036_825_200_000, -9_223_372_036_832_400_000];
const ENDLESS: [&[u8]; 2] = [b"infinity", b"-infinity"];

/// The longest bit string that is taken to have a fixed length.
const MAX_PADDED_BITS: usize = 1 << 16;

/// How a value is put in JSON. A `unit` is in nanoseconds.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Logical {
    /// A string's content, or any other JSON as it is.
    Text,
    /// A struct, a map or an array of them, which a cell holds as JSON.
    Nested,
    Bool,
    Integer,
    Real,
    Bytes,
    Decimal {
        scale: i64,
    },
    VariableDecimal,
    /// Little-endian bytes, without the last zeros if trimmed.
    Bits {
        length: usize,
        is_trimmed: bool,
    },
    Date,
    Clock {
        unit: i64,
    },
    Moment {
        unit: i64,
    },
    Instant {
        digits: u8,
    },
    ZonedTime,
    /// ISO 8601 with a final `Z`, or the cell of a value that has no such form.
    Iso,
    Geometry {
        /// It has its coordinates beside it.
        is_point: bool,
    },
    /// PostgreSQL's own point.
    Point,
    Array(Box<(Logical, DataType)>),
}

impl Logical {
    /// Appends the cell for a value that is not null; `None` if it is not of this type.
    pub fn read(&self, value: Slice, text: &str, to: &DataType, out: &mut Vec<u8>) -> Option<()> {
        let bytes = value.bytes(text);
        let count = || number::parse::<i64>(bytes);
        let endless =
            |counts: [i64; 2]| Some(ENDLESS[counts.iter().position(|c| Some(*c) == count())?]);
        match self {
            Self::Text | Self::Nested => write_text(value, text, out),
            Self::Bool if to.is_number() => out.push(b'0' + u8::from(bytes == b"true")),
            Self::Bool => _ = out.put((value.kind == Kind::Bool).then_some(bytes)?),
            // TiCDC lets the upper half wrap around.
            Self::Integer if *to == (DataType::Int { bytes: 8, unsigned: true }) => {
                out.integer(number::parse(bytes).or_else(|| count().map(i64::cast_unsigned))?);
            }
            Self::Integer => _ = out.put(count().map(|_| bytes)?),
            Self::Real => number::write_real(&value.text(text), *to == DataType::Float, out)?,
            Self::Bytes => read_base64(value, text, out)?,
            Self::Decimal { scale } => read_decimal(value, text, *scale, out)?,
            Self::VariableDecimal => {
                let text = value.json(text);
                let scale = number::parse::<i32>(member(text, "scale")?.bytes(text))?;
                read_decimal(member(text, "value")?, text, scale.into(), out)?;
            }
            Self::Bits { length, .. } => read_bits(value, text, *length, out)?,
            Self::Date => match endless(ENDLESS_DAYS) {
                Some(word) => _ = out.put(word),
                None => time::write_date(number::parse(bytes)?, out),
            },
            Self::Clock { unit } => time::write_clock(nanos(count()?, *unit), digits(to), out)?,
            Self::Moment { unit } => match endless(endless_moments(*unit)) {
                Some(word) => _ = out.put(word),
                None => time::write_moment(nanos(count()?, *unit), digits(to), out)?,
            },
            Self::Instant { .. } | Self::Iso => read_iso(bytes, to, out)?,
            Self::ZonedTime => match bytes.strip_suffix(b"Z") {
                Some(clock) => _ = out.put(number::trim_fraction(clock)).put(b"+00"),
                None => write_text(value, text, out),
            },
            Self::Geometry { .. } => {
                let text = value.json(text);
                let srid =
                    member(text, "srid").map_or(Some(0), |s| number::parse::<u32>(s.bytes(text)));
                read_base64(member(text, "wkb")?, text, out.put(&srid?.to_le_bytes()))?;
            }
            Self::Point => {
                let text = value.json(text);
                number::write_real(&member(text, "x")?.text(text), false, out.put(b"("))?;
                number::write_real(&member(text, "y")?.text(text), false, out.put(b","))?;
                out.push(b')');
            }
            Self::Array(element) => element.0.read_array(value.json(text), &element.1, out)?,
        }
        Some(())
    }

    fn read_array(&self, text: &str, element: &DataType, out: &mut Vec<u8>) -> Option<()> {
        let (mut scanner, mut cell) = (Scanner::new(text), Vec::new());
        scanner.open_array().ok().filter(|is_open| *is_open)?;
        let start = out.put(b"{").len();
        while scanner.element().ok()? {
            out.extend((out.len() > start).then_some(b','));
            let value = scanner.slice().ok()?;
            if value.kind == Kind::Null {
                out.put(b"NULL");
            } else {
                cell.clear();
                self.read(value, text, element, &mut cell)?;
                array::write_element(element, &cell, out);
            }
        }
        out.push(b'}');
        Some(())
    }

    /// Appends the JSON for a cell; `None` if this type has none for it.
    pub fn write(&self, cell: &[u8], out: &mut Vec<u8>) -> Option<()> {
        let endless =
            |counts: [i64; 2]| Some(counts[ENDLESS.iter().position(|word| *word == cell)?]);
        match self {
            Self::Bool => {
                _ = out.put(if matches!(cell, b"true" | b"1") { b"true" } else { b"false" })
            }
            Self::Integer => _ = out.integer(number::parse::<i64>(cell)?),
            Self::Real if json::is_number(cell) => number::write_java_real(cell, out)?,
            Self::Bytes => _ = out.base64(cell),
            Self::Decimal { scale } => write_decimal(&Decimal::parse(cell)?, *scale, out)?,
            Self::VariableDecimal => {
                let decimal = Decimal::parse(cell)?;
                out.put(br#"{"scale":"#).integer(decimal.scale).put(br#","value":"#);
                write_decimal(&decimal, decimal.scale, out)?;
                out.push(b'}');
            }
            Self::Bits { length, is_trimmed } => write_bits(cell, *length, *is_trimmed, out)?,
            Self::Date => {
                _ = out.integer(endless(ENDLESS_DAYS).or_else(|| time::parse_date(cell))?)
            }
            Self::Clock { unit } => _ = out.integer(in_units(time::parse_clock(cell)?, *unit)?),
            Self::Moment { unit } => {
                let finite = || in_units(time::parse_moment(cell)?, *unit);
                out.integer(endless(endless_moments(*unit)).or_else(finite)?);
            }
            Self::Instant { digits } if !ENDLESS.contains(&cell) => {
                time::write_instant(time::parse_moment(cell)?, *digits, out.put(b"\""))?;
                out.push(b'"');
            }
            Self::Geometry { is_point } => {
                let (srid, wkb) = cell.split_first_chunk()?;
                write_geometry(wkb, u32::from_le_bytes(*srid), *is_point, out)?;
            }
            Self::Point => {
                let text = str::from_utf8(cell).ok()?.strip_prefix('(')?.strip_suffix(')')?;
                let (x, y) = text.split_once(',')?;
                let [x, y] = [x.parse().ok()?, y.parse().ok()?].map(f64::to_le_bytes);
                write_geometry(&[&WKB_POINT[..], &x, &y].concat(), 0, true, out)?;
            }
            Self::ZonedTime => match cell.strip_suffix(b"+00") {
                Some(clock) => json::write_string(&[clock, b"Z"].concat(), out),
                None => json::write_string(cell, out),
            },
            Self::Nested => Json::parse(cell).ok()?.write(out),
            Self::Array(element) => {
                array::write_json(
                    cell,
                    &element.1,
                    1,
                    |cell, out| element.0.write(cell, out),
                    out,
                )?;
            }
            Self::Text | Self::Real | Self::Instant { .. } | Self::Iso => {
                json::write_string(cell, out);
            }
        }
        Some(())
    }
}

fn read_iso(text: &[u8], to: &DataType, out: &mut Vec<u8>) -> Option<()> {
    let bare = text.strip_suffix(b"Z").unwrap_or(text);
    // MySQL's dates need not be in the calendar.
    let is_date = |date: &[u8]| {
        let fits = |(byte, at): (&u8, _)| {
            if at == 4 || at == 7 { *byte == b'-' } else { byte.is_ascii_digit() }
        };
        date.len() == 10 && date.iter().zip(0..).all(fits)
    };
    match (to, text.split_at_checked(10)) {
        (DataType::Time { .. } | DataType::Duration { .. }, _) => {
            time::write_clock(time::parse_clock(bare)?, digits(to), out)?;
        }
        _ if ENDLESS.contains(&text) => _ = out.put(text),
        (DataType::Date, _) if is_date(text) => _ = out.put(text),
        (DataType::Date, _) => time::write_date(time::parse_date(bare)?.try_into().ok()?, out),
        (_, Some((date, [b' ', clock @ ..]))) if is_date(date) => {
            time::write_clock(time::parse_clock(clock)?, digits(to), out.put(date).put(b" "))?;
        }
        _ => time::write_moment(time::parse_instant(text)?, digits(to), out)?,
    }
    Some(())
}

/// How a point starts in little-endian WKB.
const WKB_POINT: [u8; 5] = [1, 1, 0, 0, 0];

fn write_geometry(wkb: &[u8], srid: u32, is_point: bool, out: &mut Vec<u8>) -> Option<()> {
    out.push(b'{');
    if is_point {
        let (coordinates, _) = wkb.strip_prefix(&WKB_POINT)?.as_chunks();
        for (name, bytes) in ["x", "y"].into_iter().zip(coordinates) {
            let mut cell = Vec::new();
            rowyard_model::write_double(f64::from_le_bytes(*bytes), &mut cell);
            Logical::Real.write(&cell, out.string(name).put(b":"))?;
            out.push(b',');
        }
    }
    out.put(br#""wkb":"#).base64(wkb).put(br#","srid":"#);
    match srid {
        0 => out.put(b"null}"),
        srid => out.integer(srid).put(b"}"),
    };
    Some(())
}

fn write_bits(cell: &[u8], length: usize, is_trimmed: bool, out: &mut Vec<u8>) -> Option<()> {
    let (small, large);
    let mut bytes = if length <= 64 {
        small = number::parse::<u64>(cell)?.to_le_bytes();
        small.get(..length.div_ceil(8))?
    } else {
        let byte = |digits| u8::from_str_radix(str::from_utf8(digits).ok()?, 2).ok();
        large = cell.rchunks(8).map(byte).collect::<Option<Vec<_>>>()?;
        &large
    };
    while let Some(head) = bytes.strip_suffix(&[0]).filter(|_| is_trimmed) {
        bytes = head;
    }
    out.base64(bytes);
    Some(())
}

fn nanos(count: i64, unit: i64) -> i128 {
    i128::from(count) * i128::from(unit)
}

fn in_units(nanos: i128, unit: i64) -> Option<i64> {
    i64::try_from(nanos / i128::from(unit)).ok().filter(|_| nanos % i128::from(unit) == 0)
}

fn endless_moments(unit: i64) -> [i64; 2] {
    ENDLESS_MICROS.map(|micros| micros / (unit / time::MICRO).max(1))
}

fn digits(data_type: &DataType) -> u8 {
    match data_type {
        DataType::Time { digits }
        | DataType::Duration { digits }
        | DataType::DateTime { digits }
        | DataType::Timestamp { digits } => *digits,
        _ => 6,
    }
}

/// A member of the object `text`, unless it is absent or null.
fn member(text: &str, name: &str) -> Option<Slice> {
    let mut scanner = Scanner::new(text);
    scanner.open_object().ok().filter(|is_open| *is_open)?;
    loop {
        let (key, value) = (scanner.key_slice().ok()??, scanner.slice().ok()?);
        if key.is(text, name) {
            return (value.kind != Kind::Null).then_some(value);
        }
    }
}

fn read_base64(value: Slice, text: &str, out: &mut Vec<u8>) -> Option<()> {
    BASE64.decode_vec(value.text(text).as_bytes(), out).ok().filter(|()| value.is_string())
}

fn read_decimal(value: Slice, text: &str, scale: i64, out: &mut Vec<u8>) -> Option<()> {
    let start = out.len();
    // The converter's `decimal.format=NUMERIC` writes numbers.
    if value.kind == Kind::Number {
        Decimal::parse(value.bytes(text))?.write_unscaled(scale, out)?;
    } else {
        read_base64(value, text, out)?;
    }
    number::unscaled_to_text(out, start, scale)
}

fn write_decimal(decimal: &Decimal<'_>, scale: i64, out: &mut Vec<u8>) -> Option<()> {
    let start = out.len();
    decimal.write_unscaled(scale, out)?;
    // The bytes make way for their base64, by way of the stack unless they are many.
    let mut small = [0; 64];
    match small.get_mut(..out.len() - start) {
        Some(bytes) => {
            bytes.copy_from_slice(&out[start..]);
            out.truncate(start);
            out.base64(bytes);
        }
        None => {
            let bytes = out.split_off(start);
            out.base64(&bytes);
        }
    }
    Some(())
}

/// Appends up to 64 bits as a number, and more as zeros and ones.
fn read_bits(value: Slice, text: &str, length: usize, out: &mut Vec<u8>) -> Option<()> {
    let start = out.len();
    read_base64(value, text, out)?;
    let end = out.len();
    if length <= 64 {
        let mut bytes = [0; 8];
        bytes.get_mut(..end - start)?.copy_from_slice(&out[start..]);
        out.integer(u64::from_le_bytes(bytes));
    } else {
        let bit =
            |out: &[u8], at: usize| out[start..end].get(at / 8).map_or(0, |b| b >> (at % 8) & 1);
        // A `varbit` without a limit has no length to fill, and Debezium drops its leading zeros.
        let significant =
            || (0..8 * (end - start)).rfind(|at| bit(out, *at) == 1).map_or(0, |at| at + 1);
        let count = if length > MAX_PADDED_BITS { significant() } else { length };
        for at in (0..count).rev() {
            out.push(b'0' + bit(out, at));
        }
    }
    out.drain(start..end);
    Some(())
}
