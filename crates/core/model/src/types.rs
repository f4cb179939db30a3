use std::io::Write;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde::{Deserialize, Serialize};

/// A column's type, which also fixes the one text that each of its values has in a cell.
///
/// Cells hold text rather than machine numbers because hashes, JSON and `COPY` all want text,
/// and because text keeps what no number can: 65-digit decimals, zero dates, `838:59:59`.
/// Every cell is UTF-8 unless [`DataType::is_binary`] says otherwise.
#[derive(Clone, Debug, Eq, Hash, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum DataType {
    /// `true` or `false`.
    Bool,
    /// Decimal digits. The width is 1, 2, 3, 4 or 8 bytes.
    Int { bytes: u8, unsigned: bool },
    /// The text of [`write_float`].
    Float,
    /// The text of [`write_double`].
    Double,
    /// Plain digits with exactly `scale` of them after the point, or PostgreSQL's `NaN`.
    Decimal { precision: u16, scale: u16 },
    /// A decimal of any size and scale, or `NaN`, `Infinity` or `-Infinity`.
    Numeric,
    /// At most `length` characters, padded or not as the source's SELECT shows them.
    Char { length: u32 },
    /// At most `length` characters.
    Varchar { length: u32 },
    /// Text of any length.
    Text,
    /// Exactly `length` raw bytes.
    Binary { length: u32 },
    /// At most `length` raw bytes.
    Varbinary { length: u32 },
    /// Any number of raw bytes.
    Blob,
    /// `YYYY-MM-DD`. MySQL's parts may be zero. PostgreSQL adds `infinity`, `-infinity`, longer
    /// years and a final ` BC`; all of that holds for the two timestamp types too.
    Date,
    /// A time of day: `HH:MM:SS`, then a point and exactly `digits` digits unless that is 0.
    Time { digits: u8 },
    /// MySQL's TIME: like `Time`, but from `-838:59:59` to `838:59:59`.
    Duration { digits: u8 },
    /// A wall-clock reading: a date, a space and a time of day.
    DateTime { digits: u8 },
    /// An instant, written like `DateTime`, in UTC and without a zone.
    Timestamp { digits: u8 },
    /// Decimal digits; `0` for MySQL's zero year.
    Year,
    /// Up to 64 bits as an unsigned decimal number.
    Bit { length: u8 },
    /// The label, or nothing for MySQL's index 0. Without known labels, what the input held.
    Enum { labels: Vec<String> },
    /// Labels joined by commas. Without known labels, what the input held.
    Set { labels: Vec<String> },
    /// A JSON document, as the source's SELECT prints it.
    Json,
    /// Lower-case hexadecimal with dashes.
    Uuid,
    /// Raw bytes: a little-endian SRID, then WKB.
    Geometry,
    /// PostgreSQL's array literal, as printed under the UTC zone and ISO dates.
    Array(Box<DataType>),
    /// The source's own text for a type named here as the source names it, such as `interval`.
    Other(String),
}

impl DataType {
    /// That of a column whose every value so far was null.
    pub(crate) fn untyped() -> Self {
        Self::Other("null".to_owned())
    }

    /// A signed 32-bit integer.
    pub const INT: Self = Self::Int { bytes: 4, unsigned: false };
    /// A signed 64-bit integer.
    pub const BIGINT: Self = Self::Int { bytes: 8, unsigned: false };

    /// Whether cells hold raw bytes rather than UTF-8.
    pub fn is_binary(&self) -> bool {
        matches!(self, Self::Binary { .. } | Self::Varbinary { .. } | Self::Blob | Self::Geometry)
    }

    /// Whether cells hold a number, or one of `NaN`, `Infinity` and `-Infinity`.
    pub fn is_number(&self) -> bool {
        matches!(
            self,
            Self::Int { .. }
                | Self::Float
                | Self::Double
                | Self::Decimal { .. }
                | Self::Numeric
                | Self::Year
                | Self::Bit { .. }
        )
    }

    /// The 1-based position of an ENUM's label or the bit mask of a SET's. `None` for other
    /// types and when the labels are not known.
    pub fn label_number(&self, value: &[u8]) -> Option<u64> {
        let position = |labels: &[String], label: &[u8]| {
            labels.iter().position(|known| known.as_bytes() == label).map(|index| index as u32)
        };
        match self {
            Self::Enum { labels } if !labels.is_empty() => {
                Some(position(labels, value).map_or(0, |index| u64::from(index) + 1))
            }
            Self::Set { labels } if !labels.is_empty() => Some(
                value
                    .split(|byte| *byte == b',')
                    .filter(|_| !value.is_empty())
                    .filter_map(|label| 1u64.checked_shl(position(labels, label)?))
                    .fold(0, |mask, bit| mask | bit),
            ),
            _ => None,
        }
    }
}

/// Appends the shortest text that reads back as `value`, with no exponent and no final `.0`.
pub fn write_double(value: f64, out: &mut Vec<u8>) {
    write_real(value, value, out);
}

/// As [`write_double`], at 32 bits.
pub fn write_float(value: f32, out: &mut Vec<u8>) {
    write_real(value, f64::from(value), out);
}

fn write_real(shortest: impl std::fmt::Display, value: f64, out: &mut Vec<u8>) {
    if value.is_infinite() {
        out.extend_from_slice(if value < 0.0 { b"-Infinity" } else { b"Infinity" });
    } else {
        // Writing to a vector cannot fail.
        let _ = write!(out, "{shortest}");
    }
}

/// Appends two hexadecimal digits for each byte.
#[inline]
pub fn write_hex(value: &[u8], out: &mut Vec<u8>) {
    let start = out.len();
    out.resize(start + 2 * value.len(), 0);
    // It fails only if the room is of another size.
    let _ = hex::encode_to_slice(value, &mut out[start..]);
}

/// Appends padded base64.
#[inline]
pub fn write_base64(value: &[u8], out: &mut Vec<u8>) {
    let start = out.len();
    out.resize(start + value.len().div_ceil(3) * 4, 0);
    // It fails only for lack of room.
    let _ = BASE64.encode_slice(value, &mut out[start..]);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reals_are_short_and_plain() {
        let mut out = Vec::new();
        write_float(0.1, &mut out);
        for value in [1e21, 2.0, f64::NEG_INFINITY, f64::NAN] {
            out.push(b' ');
            write_double(value, &mut out);
        }
        assert_eq!(out, b"0.1 1000000000000000000000 2 -Infinity NaN");
    }

    #[test]
    fn labels_give_their_numbers() {
        let labels = vec!["a".to_owned(), "b".to_owned(), "c".to_owned()];
        let choice = DataType::Enum { labels: labels.clone() };
        assert_eq!(choice.label_number(b"b"), Some(2));
        assert_eq!(choice.label_number(b""), Some(0));
        let set = DataType::Set { labels };
        assert_eq!(set.label_number(b"a,c"), Some(5));
        assert_eq!(set.label_number(b""), Some(0));
        assert_eq!(DataType::Enum { labels: vec![] }.label_number(b"2"), None);
    }
}
