//! Exact conversion of cells between types.

use std::iter::repeat_n;

use rowyard_model::{DataType, write_base64, write_double, write_float};

use super::domain::{Domain, bytes, characters, holds, widest_type};

/// A value has no exact form in the type that it was to take.
#[derive(Clone, Copy, Debug, Eq, PartialEq, thiserror::Error)]
#[error("the value has no exact form in that type")]
pub struct Inexact;

/// How the cells of one type become cells of another. Choose it once, then apply it to each value.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Coercion(Step);

#[derive(Clone, Debug, Eq, PartialEq)]
enum Step {
    Same,
    Integer {
        min: i128,
        max: i128,
    },
    Decimal {
        whole: usize,
        scale: usize,
    },
    Numeric,
    Bool,
    /// Between the two binary widths, keeping the number rather than its shortest text.
    FloatToDouble,
    DoubleToFloat,
    /// From digits, which must read back the same.
    Real {
        single: bool,
    },
    Clock {
        digits: usize,
        within_day: bool,
    },
    Midnight {
        digits: usize,
    },
    DateOnly,
    Base64,
    MarkUtc,
    Characters {
        most: usize,
    },
    Bytes {
        least: usize,
        most: usize,
    },
    Label {
        labels: Vec<String>,
        several: bool,
    },
    Impossible,
}

impl Coercion {
    /// The conversion from one type to another. If `to` is narrower, each value is checked.
    pub fn between(from: &DataType, to: &DataType) -> Self {
        Self(if from == to { Step::Same } else { step(from, to).unwrap_or(Step::Impossible) })
    }

    /// Whether every value keeps its bytes.
    pub fn is_identity(&self) -> bool {
        self.0 == Step::Same
    }

    /// Appends the converted value. After an error, `out` may hold a part of it.
    #[inline]
    pub fn apply(&self, value: &[u8], out: &mut Vec<u8>) -> Result<(), Inexact> {
        self.convert(value, out).ok_or(Inexact)
    }

    fn convert(&self, value: &[u8], out: &mut Vec<u8>) -> Option<()> {
        let text = || str::from_utf8(value).ok();
        match &self.0 {
            Step::Same => out.extend_from_slice(value),
            Step::Integer { min, max } => {
                let start = out.len();
                Digits::read(text()?)?.write(usize::MAX, 0, out)?;
                let number: i128 = str::from_utf8(out.get(start..)?).ok()?.parse().ok()?;
                // Every type has a zero, even YEAR.
                require(number == 0 || (*min..=*max).contains(&number))?;
            }
            Step::Decimal { .. } if value == b"NaN" => out.extend_from_slice(value),
            Step::Decimal { whole, scale } => Digits::read(text()?)?.write(*whole, *scale, out)?,
            Step::Numeric | Step::Real { .. } if is_special(value) => out.extend_from_slice(value),
            Step::Numeric => {
                let digits = Digits::read(text()?)?;
                digits.write(usize::MAX, digits.fraction.len(), out)?;
            }
            Step::Bool => out.extend_from_slice(match Digits::read(text()?)? {
                Digits { whole: "", fraction: "", .. } => b"false",
                Digits { whole: "1", fraction: "", negative: false } => b"true",
                _ => return None,
            }),
            Step::FloatToDouble => write_double(text()?.parse::<f32>().ok()?.into(), out),
            Step::DoubleToFloat => {
                let double: f64 = text()?.parse().ok()?;
                require(double.is_nan() || f64::from(double as f32) == double)?;
                write_float(double as f32, out);
            }
            Step::Real { single } => write_real(text()?, *single, out)?,
            Step::Clock { digits, within_day } => {
                let text = text()?;
                require(
                    !within_day || (text.find(':') == Some(2) && ("00".."24").contains(&text)),
                )?;
                write_dated(text, out, |clock, out| write_clock(clock, *digits, out))?;
            }
            Step::Midnight { digits } => write_dated(text()?, out, |date, out| {
                out.extend_from_slice(date.as_bytes());
                write_clock(" 00:00:00", *digits, out)
            })?,
            Step::DateOnly => write_dated(text()?, out, |moment, out| {
                let (date, clock) = moment.split_once(' ')?;
                out.extend_from_slice(date.as_bytes());
                require(clock.bytes().all(|byte| b"0:.".contains(&byte)))
            })?,
            Step::MarkUtc => write_dated(text()?, out, |moment, out| {
                out.extend_from_slice(moment.as_bytes());
                out.extend_from_slice(b"+00:00");
                Some(())
            })?,
            Step::Base64 => write_base64(value, out),
            Step::Characters { most } => {
                require(value.len() <= *most || text()?.chars().count() <= *most)?;
                out.extend_from_slice(value);
            }
            Step::Bytes { least, most } => {
                require((*least..=*most).contains(&value.len()))?;
                out.extend_from_slice(value);
            }
            Step::Label { labels, several } => {
                let mut parts = text()?.split(|c| *several && c == ',');
                require(value.is_empty() || parts.all(|part| labels.iter().any(|l| l == part)))?;
                out.extend_from_slice(value);
            }
            Step::Impossible => return None,
        }
        Some(())
    }
}

fn step(from: &DataType, to: &DataType) -> Option<Step> {
    use DataType as T;
    let clock = |own: &u8, digits: &u8, within_day: bool| match own == digits && !within_day {
        true => Step::Same,
        false => Step::Clock { digits: usize::from(*digits), within_day },
    };
    Some(match (from, to) {
        (_, T::Text) if from.is_binary() => Step::Base64,
        (T::Timestamp { .. }, T::Text) => Step::MarkUtc,
        (_, T::Text) => Step::Same,
        (T::Float, T::Double) => Step::FloatToDouble,
        (T::Double, T::Float) => Step::DoubleToFloat,
        (T::Time { digits: own }, T::Time { digits } | T::Duration { digits })
        | (T::Duration { digits: own }, T::Duration { digits })
        | (T::DateTime { digits: own }, T::DateTime { digits })
        | (T::Timestamp { digits: own }, T::Timestamp { digits }) => clock(own, digits, false),
        (T::Duration { digits: own }, T::Time { digits }) => clock(own, digits, true),
        (T::Date, T::DateTime { digits }) => Step::Midnight { digits: usize::from(*digits) },
        (T::DateTime { .. }, T::Date) => Step::DateOnly,
        (_, T::Bool) => Step::Bool,
        _ if to.is_number() => number_step(from, to)?,
        _ if holds(to, from) => Step::Same,
        (_, T::Binary { length }) => {
            Step::Bytes { least: *length as usize, most: *length as usize }
        }
        (_, T::Varbinary { .. } | T::Blob) => Step::Bytes { least: 0, most: bytes(to)? as usize },
        _ if from.is_binary() => return None,
        (_, T::Char { .. } | T::Varchar { .. }) => {
            Step::Characters { most: characters(to)? as usize }
        }
        (_, T::Enum { labels }) => Step::Label { labels: labels.clone(), several: false },
        (_, T::Set { labels }) => Step::Label { labels: labels.clone(), several: true },
        _ => return None,
    })
}

fn number_step(from: &DataType, to: &DataType) -> Option<Step> {
    use DataType as T;
    let scale = |data_type: &T| match data_type {
        T::Decimal { scale, .. } => *scale,
        _ => 0,
    };
    if from.is_number() && holds(to, from) && (scale(from) == scale(to) || *to == T::Numeric) {
        return Some(Step::Same);
    }
    let unsigned = |bits: u32| Step::Integer { min: 0, max: (1 << bits.min(64)) - 1 };
    Some(match to {
        _ if from.is_binary() => return None,
        T::Int { bytes, unsigned: true } => unsigned(8 * u32::from(*bytes)),
        T::Int { bytes, unsigned: false } => {
            let limit = 1 << (8 * u32::from(*bytes).clamp(1, 8) - 1);
            Step::Integer { min: -limit, max: limit - 1 }
        }
        T::Bit { length } => unsigned(u32::from(*length)),
        T::Year => Step::Integer { min: 1901, max: 2155 },
        T::Decimal { precision, scale } => Step::Decimal {
            whole: usize::from(precision.saturating_sub(*scale)),
            scale: usize::from(*scale),
        },
        T::Float | T::Double => Step::Real { single: *to == T::Float },
        _ => Step::Numeric,
    })
}

fn require(condition: bool) -> Option<()> {
    condition.then_some(())
}

fn is_special(value: &[u8]) -> bool {
    matches!(value, b"NaN" | b"Infinity" | b"-Infinity")
}

/// A plain decimal number without the zeros that say nothing.
#[derive(Clone, Copy, PartialEq)]
struct Digits<'a> {
    negative: bool,
    whole: &'a str,
    fraction: &'a str,
}

impl<'a> Digits<'a> {
    fn read(text: &'a str) -> Option<Self> {
        let text = match text {
            "true" => "1",
            "false" => "0",
            _ => text,
        };
        let unsigned = text.strip_prefix('-').unwrap_or(text);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        require(whole.len() + fraction.len() > 0)?;
        require(whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit()))?;
        let (whole, fraction) = (whole.trim_start_matches('0'), fraction.trim_end_matches('0'));
        let negative = text.starts_with('-') && whole.len() + fraction.len() > 0;
        Some(Self { negative, whole, fraction })
    }

    fn write(self, whole: usize, scale: usize, out: &mut Vec<u8>) -> Option<()> {
        require(self.whole.len() <= whole)?;
        out.extend(self.negative.then_some(b'-'));
        out.extend_from_slice(if self.whole.is_empty() { b"0" } else { self.whole.as_bytes() });
        write_fraction(self.fraction, scale, out)
    }
}

fn write_fraction(fraction: &str, digits: usize, out: &mut Vec<u8>) -> Option<()> {
    let fraction = fraction.trim_end_matches('0');
    let zeros = digits.checked_sub(fraction.len())?;
    out.extend((digits > 0).then_some(b'.'));
    out.extend(fraction.bytes().chain(repeat_n(b'0', zeros)));
    Some(())
}

fn write_real(text: &str, single: bool, out: &mut Vec<u8>) -> Option<()> {
    let (digits, start) = (Digits::read(text)?, out.len());
    digits.write(usize::MAX, digits.fraction.len(), out)?;
    let plain = str::from_utf8(out.get(start..)?).ok()?;
    let (float, double) = (plain.parse().ok()?, plain.parse().ok()?);
    out.truncate(start);
    if single {
        write_float(float, out)
    } else {
        write_double(double, out)
    }
    require(Digits::read(str::from_utf8(out.get(start..)?).ok()?)? == digits)
}

fn write_clock(clock: &str, digits: usize, out: &mut Vec<u8>) -> Option<()> {
    let (seconds, fraction) = clock.split_once('.').unwrap_or((clock, ""));
    out.extend_from_slice(seconds.as_bytes());
    write_fraction(fraction, digits, out)
}

/// Lets `write` convert a date or time, apart from PostgreSQL's infinities and era.
fn write_dated(
    text: &str,
    out: &mut Vec<u8>,
    write: impl FnOnce(&str, &mut Vec<u8>) -> Option<()>,
) -> Option<()> {
    let mut rest = text;
    if !text.ends_with("infinity") {
        let moment = text.strip_suffix(" BC").unwrap_or(text);
        write(moment, out)?;
        rest = text.get(moment.len()..)?;
    }
    out.extend_from_slice(rest.as_bytes());
    Some(())
}

impl Domain {
    /// Whether values of `own` read the same in every type that this domain may have passed
    /// through. An INT that was once merged with a DECIMAL has gained a point and zeros.
    pub(super) fn keeps_text_of(&self, own: &DataType) -> bool {
        self.types
            .iter()
            .all(|other| Coercion::between(own, &widest_type(own, other)).is_identity())
    }
}
