//! MySQL's column types.

use std::fmt;

use rowyard_model::DataType;
use serde::{Deserialize, Serialize};

use super::{Server, charset};

/// Name, bytes, and the width shown when signed and when unsigned.
pub(super) const INTEGERS: [(&str, u8, u32, u32); 5] = [
    ("tinyint", 1, 4, 3),
    ("smallint", 2, 6, 5),
    ("mediumint", 3, 9, 8),
    ("int", 4, 11, 10),
    ("bigint", 8, 20, 20),
];

/// The text type, the binary type, and the most bytes in either.
const LARGE: [(&str, &str, u64); 4] = [
    ("tinytext", "tinyblob", 0xFF),
    ("text", "blob", 0xFFFF),
    ("mediumtext", "mediumblob", 0xFF_FFFF),
    ("longtext", "longblob", 0xFFFF_FFFF),
];

const GEOMETRIES: [&str; 9] = [
    "geometry",
    "point",
    "linestring",
    "polygon",
    "multipoint",
    "multilinestring",
    "multipolygon",
    "geometrycollection",
    "geomcollection",
];

/// A type as the server would print it, once [`settle`](Self::settle) has run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) struct SqlType {
    pub name: String,
    pub sizes: Vec<u32>,
    pub labels: Vec<String>,
    pub unsigned: bool,
    pub zerofill: bool,
}

/// The type that MySQL's text names, as in `int unsigned` or `enum('a','b')`. A name without its
/// sizes, as some message formats give it, is taken at its widest.
pub fn parse_type(text: &str) -> DataType {
    match SqlType::try_from(text.to_owned()) {
        Ok(sql_type) => sql_type.data_type(),
        Err(_) => DataType::Other(text.to_lowercase()),
    }
}

impl SqlType {
    pub fn data_type(&self) -> DataType {
        let size = self.sizes.first().copied();
        let small = |widest: u8| size.map_or(widest, |size| size.min(widest.into()) as u8);
        let digits = small(6);
        match (self.name.as_str(), size) {
            ("float", _) => DataType::Float,
            ("double", _) => DataType::Double,
            ("decimal", None) => DataType::Numeric,
            ("decimal", Some(precision)) => DataType::Decimal {
                precision: precision as u16,
                scale: self.sizes.get(1).map_or(0, |scale| *scale as u16),
            },
            ("char", Some(length)) => DataType::Char { length },
            ("varchar", Some(length)) => DataType::Varchar { length },
            ("binary", Some(length)) => DataType::Binary { length },
            ("varbinary", Some(length)) => DataType::Varbinary { length },
            ("vector", Some(length)) => DataType::Varbinary { length: length.saturating_mul(4) },
            ("char" | "varchar", None) => DataType::Text,
            ("binary" | "varbinary" | "vector", None) => DataType::Blob,
            ("date", _) => DataType::Date,
            ("time", _) => DataType::Duration { digits: size.map_or(0, |_| digits) },
            ("datetime", _) => DataType::DateTime { digits: size.map_or(0, |_| digits) },
            ("timestamp", _) => DataType::Timestamp { digits: size.map_or(0, |_| digits) },
            ("year", _) => DataType::Year,
            ("bit", _) => DataType::Bit { length: small(64) },
            ("enum", _) => DataType::Enum { labels: self.labels.clone() },
            ("set", _) => DataType::Set { labels: self.labels.clone() },
            ("json", _) => DataType::Json,
            ("uuid", _) => DataType::Uuid,
            (name, _) if GEOMETRIES.contains(&name) => DataType::Geometry,
            (name, _) if LARGE.iter().any(|large| large.0 == name) => DataType::Text,
            (name, _) if LARGE.iter().any(|large| large.1 == name) => DataType::Blob,
            (name, _) => match INTEGERS.iter().find(|integer| integer.0 == name) {
                Some((_, bytes, ..)) => DataType::Int { bytes: *bytes, unsigned: self.unsigned },
                None => DataType::Other(name.to_owned()),
            },
        }
    }

    /// Whether values are text in some character set.
    pub fn has_charset(&self) -> bool {
        matches!(self.name.as_str(), "char" | "varchar" | "enum" | "set")
            || LARGE.iter().any(|large| large.0 == self.name)
    }

    /// The most bytes in a value of a TEXT or BLOB type.
    pub fn capacity(&self) -> Option<u64> {
        LARGE.iter().find(|large| large.0 == self.name || large.1 == self.name).map(|large| large.2)
    }

    /// Fills in the sizes that the server assumes, and drops those that it does not show.
    pub(super) fn settle(&mut self, server: Server) {
        let size = self.sizes.first().copied();
        if let Some((_, _, signed, unsigned)) = INTEGERS.iter().find(|int| int.0 == self.name) {
            let is_flag = self.name == "tinyint" && size == Some(1) && !self.unsigned;
            let usual = if self.unsigned { *unsigned } else { *signed };
            let shown = server.shows_widths() || self.zerofill || is_flag;
            let width = size.filter(|width| *width > 0).unwrap_or(usual);
            self.sizes = shown.then_some(width).into_iter().collect();
            return;
        }
        match (self.name.as_str(), self.sizes.as_slice()) {
            ("decimal", [] | [0] | [0, 0]) => self.sizes = vec![10, 0],
            ("decimal", [_]) => self.sizes.push(0),
            ("char" | "binary" | "bit", []) => self.sizes = vec![1],
            ("vector", []) => self.sizes = vec![2048],
            ("time" | "datetime" | "timestamp", [0]) => self.sizes.clear(),
            ("year", _) if !server.shows_widths() => self.sizes.clear(),
            ("year", []) => self.sizes = vec![4],
            ("geometrycollection", _) if !server.mariadb && server.version >= 80000 => {
                self.name = "geomcollection".to_owned();
            }
            _ => {}
        }
    }

    /// Chooses the type that the server uses for this one in a character set: a large enough TEXT,
    /// or a binary type.
    pub fn fit(&mut self, charset: &str) {
        let width = if self.has_charset() { charset::max_bytes(charset) } else { 1 };
        let bytes = self.sizes.first().map_or(0, |size| u64::from(*size) * width);
        match self.name.as_str() {
            "text" | "blob" if bytes > 0 => self.resize(bytes),
            "varchar" | "varbinary" if bytes > 0xFFFF => self.resize(bytes),
            "text" | "blob" => self.sizes.clear(),
            _ => {}
        }
        if charset == charset::BINARY {
            let pairs = [("char", "binary", 0), ("varchar", "varbinary", 0)].into_iter();
            if let Some(pair) = pairs.chain(LARGE).find(|pair| pair.0 == self.name) {
                self.name = pair.1.to_owned();
            }
        } else {
            for label in &mut self.labels {
                label.truncate(label.trim_end_matches(' ').len());
            }
        }
    }

    /// Becomes the smallest TEXT or BLOB with room for `bytes`.
    pub fn resize(&mut self, bytes: u64) {
        let (text, blob, _) = LARGE.into_iter().find(|large| bytes <= large.2).unwrap_or(LARGE[3]);
        self.name = if self.has_charset() { text } else { blob }.to_owned();
        self.sizes.clear();
    }
}

impl fmt::Display for SqlType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.name, quote_labels(&self.labels))?;
        if !self.sizes.is_empty() {
            let sizes: Vec<_> = self.sizes.iter().map(u32::to_string).collect();
            write!(f, "({})", sizes.join(","))?;
        }
        f.write_str(if self.unsigned { " unsigned" } else { "" })?;
        f.write_str(if self.zerofill { " zerofill" } else { "" })
    }
}

impl From<SqlType> for String {
    fn from(sql_type: SqlType) -> Self {
        sql_type.to_string()
    }
}

/// `('a','b')`, or nothing without labels.
pub(super) fn quote_labels(labels: &[String]) -> String {
    let quote = |label: &String| format!("'{}'", label.replace('\\', "\\\\").replace('\'', "''"));
    let quoted: Vec<_> = labels.iter().map(quote).collect();
    if labels.is_empty() { String::new() } else { format!("({})", quoted.join(",")) }
}
