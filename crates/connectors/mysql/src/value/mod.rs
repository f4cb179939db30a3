//! Turning stored values into cell text.

mod charset;
pub mod json;
pub mod json_diff;
pub mod number;
pub mod temporal;

use std::io::Write;
use std::net::{Ipv4Addr, Ipv6Addr};

pub use charset::{Charset, Charsets};
use rowyard_model::{write_double, write_float};

use crate::bytes::{Bytes, Malformed, Parsed, big_endian, little_endian};

/// How the bytes that the log holds for a column become its cell.
#[derive(Clone, Debug)]
pub enum Render {
    Signed,
    Unsigned,
    Bool,
    Float,
    Double,
    Decimal {
        precision: u8,
        scale: u8,
    },
    Bit,
    Year,
    Date,
    Time(u8),
    DateTime(u8),
    Timestamp(u8),
    /// The formats from before MySQL 5.6.4, which have no fraction.
    OldTime,
    OldDateTime,
    OldTimestamp,
    Enum(Vec<String>),
    Set(Vec<String>),
    Json,
    Text(Charset),
    Bytes,
    /// BINARY, which the log holds without its trailing zeros.
    Padded(usize),
    Uuid,
    Inet4,
    Inet6,
    /// One of MariaDB's COMPRESSED columns.
    Compressed(Box<Render>),
}

impl Render {
    #[inline]
    pub fn write(&self, raw: &[u8], out: &mut Vec<u8>) -> Parsed<()> {
        match self {
            Self::Signed => number::write_int(number::signed(raw), out),
            Self::Unsigned => number::write_int(little_endian(raw), out),
            Self::Text(charset) => charset.decode(raw, out)?,
            Self::Bytes => out.extend_from_slice(raw),
            _ => self.write_less_common(raw, out)?,
        }
        Ok(())
    }

    fn write_less_common(&self, raw: &[u8], out: &mut Vec<u8>) -> Parsed<()> {
        match self {
            Self::Signed | Self::Unsigned | Self::Text(_) | Self::Bytes => self.write(raw, out)?,
            Self::Bool => write_bool(little_endian(raw) != 0, out),
            Self::Float => write_float(f32::from_le_bytes(Bytes(raw).array()?), out),
            Self::Double => write_double(f64::from_le_bytes(Bytes(raw).array()?), out),
            Self::Decimal { precision, scale } => {
                number::write_decimal(raw, *precision, *scale, out)?;
            }
            Self::Bit => number::write_int(big_endian(raw), out),
            Self::Year => match Bytes(raw).u8()? {
                0 => out.push(b'0'),
                year => number::write_int(1900 + u16::from(year), out),
            },
            Self::Date => temporal::write_date(raw, out),
            Self::Time(digits) => temporal::write_time(raw, *digits, out)?,
            Self::DateTime(digits) => temporal::write_datetime(raw, *digits, out)?,
            Self::Timestamp(digits) => temporal::write_timestamp(raw, *digits, out)?,
            Self::OldTime => temporal::write_old_time(raw, out),
            Self::OldDateTime => temporal::write_old_datetime(raw, out),
            Self::OldTimestamp => temporal::write_instant(Bytes(raw).u32()?, 0, 0, out),
            Self::Enum(labels) => write_enum(little_endian(raw), labels, out)?,
            Self::Set(labels) => write_set(little_endian(raw), labels, out)?,
            Self::Json => json::write_document(raw, out)?,
            Self::Padded(length) => {
                out.extend_from_slice(raw);
                out.resize(out.len() + length.saturating_sub(raw.len()), 0);
            }
            Self::Uuid => write_uuid(padded(raw), out),
            Self::Inet4 => drop(write!(out, "{}", Ipv4Addr::from(padded::<4>(raw)))),
            Self::Inet6 => write_inet6(Ipv6Addr::from(padded::<16>(raw)), out),
            Self::Compressed(inner) => match raw {
                [] => {}
                [0, plain @ ..] => inner.write(plain, out)?,
                _ => inner.write(&crate::compression::inflate(raw)?, out)?,
            },
        }
        Ok(())
    }
}

pub fn write_bool(value: bool, out: &mut Vec<u8>) {
    out.extend_from_slice(if value { b"true" } else { b"false" });
}

const NO_SUCH_LABEL: Malformed = Malformed("it names a label that the column does not have");

pub fn write_enum(index: u64, labels: &[String], out: &mut Vec<u8>) -> Parsed<()> {
    if let Some(index) = index.checked_sub(1) {
        out.extend_from_slice(labels.get(index as usize).ok_or(NO_SUCH_LABEL)?.as_bytes());
    }
    Ok(())
}

pub fn write_set(mut mask: u64, labels: &[String], out: &mut Vec<u8>) -> Parsed<()> {
    let start = out.len();
    while mask != 0 {
        // Like the server, this puts no comma after an empty first label.
        if out.len() > start {
            out.push(b',');
        }
        let label = labels.get(mask.trailing_zeros() as usize).ok_or(NO_SUCH_LABEL)?;
        out.extend_from_slice(label.as_bytes());
        mask &= mask - 1;
    }
    Ok(())
}

fn padded<const N: usize>(raw: &[u8]) -> [u8; N] {
    std::array::from_fn(|index| raw.get(index).copied().unwrap_or(0))
}

pub fn write_uuid(bytes: [u8; 16], out: &mut Vec<u8>) {
    for (index, group) in [0..4, 4..6, 6..8, 8..10, 10..16].into_iter().enumerate() {
        out.extend((index > 0).then_some(b'-'));
        rowyard_model::write_hex(&bytes[group], out);
    }
}

/// As MariaDB prints it, which unlike the standard shortens even a single zero group.
fn write_inet6(address: Ipv6Addr, out: &mut Vec<u8>) {
    let groups = address.segments();
    let zeros_at = |start: usize| groups[start..].iter().take_while(|group| **group == 0).count();
    let gap = (0..8).rev().max_by_key(|start| zeros_at(*start)).unwrap_or_default();
    let gap = gap..gap + zeros_at(gap);
    if let Some(v4) = address.to_ipv4().filter(|_| gap == (0..6) || gap == (0..5)) {
        let _ = write!(out, "::{}{v4}", if gap.end == 5 { "ffff:" } else { "" });
        return;
    }
    for (index, group) in groups.into_iter().enumerate() {
        if index == gap.start && !gap.is_empty() {
            out.extend_from_slice(b"::");
        } else if !gap.contains(&index) {
            let follows_gap = !gap.is_empty() && index == gap.end;
            let _ = write!(out, "{}{group:x}", if index == 0 || follows_gap { "" } else { ":" });
        }
    }
}
