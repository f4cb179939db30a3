//! A cell as a JSON value.

use rowyard_model::{DataType, Flavor, json};

use crate::logical::Logical;
use crate::output::{Append, Quoting};
use crate::{array, number};

/// How a column's cells are written.
pub(crate) enum Render {
    Text,
    /// Each byte as the code point of the same number.
    Latin1,
    /// An ENUM's position or a SET's mask, as a string.
    LabelNumber(Box<DataType>),
    /// Bare, except that `NaN` and the infinities are strings.
    Number,
    Bool,
    Base64,
    /// JSON that came as JSON.
    Nested,
    /// A time, ending in `Z` if it is an instant, and without a fraction's last zeros if trimmed.
    Time {
        is_instant: bool,
        is_trimmed: bool,
    },
    JavaDecimal,
    JavaReal,
    /// A BIT as so many bytes.
    BitBytes(usize),
    Array(Box<(DataType, Render)>),
    Connect(Box<Logical>),
}

impl Render {
    /// The JSON that Flink's readers take for a type.
    pub fn typed(data_type: &DataType, flavor: Flavor) -> Self {
        match data_type {
            DataType::Bool => Self::Bool,
            DataType::Json if flavor == Flavor::Inferred => Self::Nested,
            DataType::Timestamp { .. } => Self::Time { is_instant: true, is_trimmed: false },
            DataType::Array(element) => Self::array(element, Self::typed(element, flavor)),
            _ if data_type.is_number() => Self::Number,
            _ if data_type.is_binary() => Self::Base64,
            _ => Self::Text,
        }
    }

    /// The JSON that Flink CDC writes for a type.
    pub fn flink(data_type: &DataType, flavor: Flavor) -> Self {
        match data_type {
            DataType::Decimal { .. } | DataType::Numeric => Self::JavaDecimal,
            DataType::Float | DataType::Double => Self::JavaReal,
            DataType::Bit { length: 1 } => Self::Connect(Box::new(Logical::Bool)),
            DataType::Bit { length } => Self::BitBytes(usize::from(*length).div_ceil(8)),
            DataType::Timestamp { .. } => Self::Time { is_instant: true, is_trimmed: true },
            DataType::DateTime { .. } | DataType::Time { .. } | DataType::Duration { .. } => {
                Self::Time { is_instant: false, is_trimmed: true }
            }
            DataType::Array(element) => Self::array(element, Self::flink(element, flavor)),
            _ => Self::typed(data_type, flavor),
        }
    }

    fn array(element: &DataType, render: Self) -> Self {
        Self::Array(Box::new((element.clone(), render)))
    }

    /// Appends a value; `None` if the format has no way to say it.
    #[inline]
    pub fn write(&self, value: &[u8], quoting: Quoting, out: &mut Vec<u8>) -> Option<()> {
        match self {
            Self::Text => quoting.write(value, out),
            Self::Number if json::is_number(value) => _ = out.put(value),
            _ => return self.write_rare(value, quoting, out),
        }
        Some(())
    }

    fn write_rare(&self, value: &[u8], quoting: Quoting, out: &mut Vec<u8>) -> Option<()> {
        match self {
            Self::Latin1 => write_latin1(value, quoting, out),
            Self::LabelNumber(data_type) => {
                out.put(b"\"").integer(data_type.label_number(value)?).put(b"\"");
            }
            Self::Bool if matches!(value, b"true" | b"false") => _ = out.put(value),
            Self::Base64 => _ = out.base64(value),
            // Written again, because it may have been spread over lines.
            Self::Nested => match json::Json::parse(value) {
                Ok(nested) => nested.write(out),
                Err(_) => quoting.write(value, out),
            },
            Self::Time { is_instant, is_trimmed }
                if value.last().is_some_and(u8::is_ascii_digit) =>
            {
                quoting.write(if *is_trimmed { number::trim_fraction(value) } else { value }, out);
                if *is_instant {
                    out.insert(out.len() - 1, b'Z');
                }
            }
            Self::JavaDecimal if json::is_number(value) => number::write_java_decimal(value, out)?,
            Self::JavaReal if json::is_number(value) => number::write_java_real(value, out)?,
            Self::BitBytes(count) => {
                let bytes = number::parse::<u64>(value)?.to_be_bytes();
                out.base64(bytes.get(8usize.checked_sub(*count)?..)?);
            }
            Self::Array(element) => {
                let (data_type, render) = &**element;
                let start = out.len();
                let write = |value: &[u8], out: &mut Vec<u8>| render.write(value, quoting, out);
                // JSON has no place for bounds such as `[0:1]={1,2}`, so those stay text.
                if array::write_json(value, data_type, usize::MAX, write, out).is_none() {
                    out.truncate(start);
                    quoting.write(value, out);
                }
            }
            Self::Connect(logical) => logical.write(value, out)?,
            _ => quoting.write(value, out),
        }
        Some(())
    }
}

fn write_latin1(value: &[u8], quoting: Quoting, out: &mut Vec<u8>) {
    out.push(b'"');
    // Each piece is quoted on its own, and then loses its quotes.
    for piece in value.chunks(128) {
        let (mut text, mut length) = ([0; 256], 0);
        for byte in piece {
            length += char::from(*byte).encode_utf8(&mut text[length..]).len();
        }
        let start = out.len();
        quoting.write(&text[..length], out);
        out.remove(start);
        out.pop();
    }
    out.push(b'"');
}
