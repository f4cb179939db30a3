//! Columns as TiDB would describe them. A type that it lacks becomes the nearest that holds it.

use rowyard_model::{Column, DataType};

use crate::{number, type_name};

const LONG: i64 = u32::MAX as i64;
/// Each with its length.
const TEXTS: [(&str, i64); 6] = [
    ("char", 0),
    ("varchar", 0),
    ("tinytext", 255),
    ("text", 65_535),
    ("mediumtext", 16_777_215),
    ("longtext", LONG),
];
const BLOBS: [(&str, i64); 6] = [
    ("binary", 0),
    ("varbinary", 0),
    ("tinyblob", 255),
    ("blob", 65_535),
    ("mediumblob", 16_777_215),
    ("longblob", LONG),
];

#[derive(Clone, Copy)]
pub(super) struct TidbType {
    /// Without parameters or a sign.
    pub name: &'static str,
    pub unsigned: bool,
    pub zerofill: bool,
    /// 0 where it is not known.
    pub length: i64,
    pub decimal: i64,
}

impl TidbType {
    pub fn of(column: &Column) -> Self {
        let declared = type_name::of(column);
        let (base, parameters, suffix) = type_name::split(&declared);
        let among = |names: &[(&'static str, i64); 6]| {
            let (name, length) = names.iter().find(|(name, _)| *name == base).unwrap_or(&names[5]);
            (*name, *length, 0)
        };
        let timed = |name, length: i64, digits: &u8| {
            let digits = i64::from(*digits);
            (name, length + digits + digits.min(1), digits)
        };
        let lengths = |labels: &[String]| -> Vec<i64> {
            labels.iter().map(|label| label.chars().count() as i64).collect()
        };
        let (name, length, decimal) = match &column.data_type {
            DataType::Bool => ("tinyint", 1, 0),
            DataType::Int { bytes, unsigned } => {
                let (name, signed_width) = match bytes {
                    1 => ("tinyint", 4),
                    2 => ("smallint", 6),
                    3 => ("mediumint", 9),
                    4 => ("int", 11),
                    _ => ("bigint", 20),
                };
                let usual = signed_width - i64::from(*unsigned && *bytes < 8);
                (name, parameters.and_then(|width| width.parse().ok()).unwrap_or(usual), 0)
            }
            DataType::Float => ("float", 12, 0),
            DataType::Double => ("double", 22, 0),
            DataType::Decimal { precision, scale } => {
                ("decimal", (*precision).into(), (*scale).into())
            }
            DataType::Numeric => ("decimal", 0, 0),
            DataType::Char { length } => ("char", (*length).into(), 0),
            DataType::Varchar { length } => ("varchar", (*length).into(), 0),
            DataType::Text => among(&TEXTS),
            DataType::Binary { length } => ("binary", (*length).into(), 0),
            DataType::Varbinary { length } => ("varbinary", (*length).into(), 0),
            DataType::Blob | DataType::Geometry => among(&BLOBS),
            DataType::Date => ("date", 10, 0),
            DataType::Time { digits } | DataType::Duration { digits } => timed("time", 10, digits),
            DataType::DateTime { digits } => timed("datetime", 19, digits),
            DataType::Timestamp { digits } => timed("timestamp", 19, digits),
            DataType::Year => ("year", 4, 0),
            DataType::Bit { length } => ("bit", (*length).into(), 0),
            DataType::Enum { labels } => {
                ("enum", lengths(labels).into_iter().max().unwrap_or(0), 0)
            }
            DataType::Set { labels } => {
                ("set", (lengths(labels).iter().sum::<i64>() + labels.len() as i64 - 1).max(0), 0)
            }
            DataType::Json => ("json", LONG, 0),
            DataType::Uuid => ("char", 36, 0),
            DataType::Other(_) if base == "vector" => {
                ("vector", parameters.and_then(|length| length.parse().ok()).unwrap_or(0), 0)
            }
            DataType::Array(_) | DataType::Other(_) => ("longtext", LONG, 0),
        };
        let is_number = column.data_type.is_number();
        let unsigned = is_number && suffix.contains("unsigned")
            || matches!(
                column.data_type,
                DataType::Int { unsigned: true, .. } | DataType::Year | DataType::Bit { .. }
            );
        let zerofill = is_number && suffix.contains("zerofill") || name == "year";
        Self { name, unsigned, zerofill, length, decimal }
    }

    /// Whether it has a character set, which to TiDB numbers, times and JSON do not.
    pub fn is_textual(&self) -> bool {
        matches!(self.name, "enum" | "set") || TEXTS.iter().any(|(name, _)| *name == self.name)
    }

    /// With ` unsigned` where that can differ.
    pub fn signed_name(&self) -> String {
        let is_marked = self.unsigned && !matches!(self.name, "year" | "bit" | "decimal");
        format!("{}{}", self.name, if is_marked { " unsigned" } else { "" })
    }
}

/// A type with its parameters, and with the display widths that MySQL 8 no longer prints.
pub(crate) fn full_name(column: &Column) -> String {
    let name = type_name::of(column);
    match (type_name::split(&name), &column.data_type) {
        ((base, None, suffix), DataType::Int { .. } | DataType::Year) => {
            format!("{base}({}) {suffix}", TidbType::of(column).length).trim_end().to_owned()
        }
        _ => name,
    }
}

/// A cell as the 64 bits that TiDB keeps: an ENUM's position, a SET's mask, or an integer, which
/// wraps around if it is unsigned.
#[inline]
pub(super) fn bits_of(data_type: &DataType, value: &[u8]) -> Option<i64> {
    match data_type {
        DataType::Bool => Some((value == b"true").into()),
        _ => (data_type.label_number(value).or_else(|| number::parse::<u64>(value)))
            .map(u64::cast_signed)
            .or_else(|| number::parse(value)),
    }
}

/// Whether all 64 bits are the number's, with none for a sign.
pub(super) fn has_no_sign(data_type: &DataType) -> bool {
    matches!(
        data_type,
        DataType::Int { unsigned: true, .. } | DataType::Bit { .. } | DataType::Set { .. }
    )
}
