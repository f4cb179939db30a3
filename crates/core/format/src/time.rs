//! Dates and times between a cell's text and a count since 1970.

use std::io::Write;

use rowyard_model::calendar::{date_of, days_of};

use crate::number::parse;
use crate::output::Append;

pub(crate) const MILLI: i64 = 1_000_000;
pub(crate) const MICRO: i64 = 1_000;
const SECOND: i128 = 1_000_000_000;
const DAY: i128 = 86_400 * SECOND;

/// The days of a date that is in the calendar, unlike MySQL's `0000-00-00`.
fn days(text: &[u8], is_bc: bool) -> Option<i64> {
    let mut parts = text.rsplitn(3, |byte| *byte == b'-').map(|p| parse::<i32>(p).map(i64::from));
    let (day, month, year) = (parts.next()??, parts.next()??, parts.next()??);
    days_in_calendar((if is_bc { 1 - year } else { year }, month, day))
}

pub(crate) fn days_in_calendar((year, month, day): (i64, i64, i64)) -> Option<i64> {
    days_of(year.try_into().ok()?, month.try_into().ok()?, day.try_into().ok()?)
}

fn split_era(text: &[u8]) -> (&[u8], bool) {
    text.strip_suffix(b" BC").map_or((text, false), |text| (text, true))
}

fn split(text: &[u8], mark: u8) -> Option<(&[u8], &[u8])> {
    text.iter().position(|byte| *byte == mark).map(|at| (&text[..at], &text[at + 1..]))
}

pub fn parse_date(text: &[u8]) -> Option<i64> {
    let (date, is_bc) = split_era(text);
    days(date, is_bc)
}

/// The nanoseconds of `[-]H:MM[:SS[.F]]`.
pub fn parse_clock(text: &[u8]) -> Option<i128> {
    let (sign, text) = text.strip_prefix(b"-").map_or((1, text), |text| (-1, text));
    let (clock, fraction) = split(text, b'.').unwrap_or((text, b"0"));
    let (hours, rest) = split(clock, b':')?;
    let (minutes, seconds) = split(rest, b':').unwrap_or((rest, b"0"));
    let part = |text| parse::<u32>(text).map(i128::from);
    let nanos = part(fraction)? * 10i128.pow(9usize.checked_sub(fraction.len())? as u32);
    Some(sign * (((part(hours)? * 60 + part(minutes)?) * 60 + part(seconds)?) * SECOND + nanos))
}

/// How many fractional digits a time has, up to 9.
#[inline]
pub(crate) fn fraction_digits(text: &[u8]) -> u8 {
    let fraction = split(text, b'.').unwrap_or_default().1;
    fraction.iter().take_while(|byte| byte.is_ascii_digit()).take(9).count() as u8
}

/// The nanoseconds of a DATETIME or TIMESTAMP cell.
pub fn parse_moment(text: &[u8]) -> Option<i128> {
    let (text, is_bc) = split_era(text);
    let (date, clock) = split(text, b' ')?;
    Some(i128::from(days(date, is_bc)?) * DAY + parse_clock(clock)?)
}

/// The nanoseconds of an ISO 8601 instant.
pub(crate) fn parse_instant(text: &[u8]) -> Option<i128> {
    let (date, rest) = split(text, b'T')?;
    let (clock, zone) = rest.split_at(rest.iter().position(|byte| b"Z+-".contains(byte))?);
    let offset = if zone == b"Z" { 0 } else { parse_clock(zone)? };
    Some(i128::from(days(date, false)?) * DAY + parse_clock(clock)? - offset)
}

/// Appends a date without its era, and returns the era.
fn write_day(days: i64, out: &mut Vec<u8>) -> &'static [u8] {
    let (year, month, day) = date_of(days);
    // Writing to a vector cannot fail.
    let _ = write!(out, "{:04}-{month:02}-{day:02}", if year < 1 { 1 - year } else { year });
    if year < 1 { b" BC" } else { b"" }
}

pub(crate) fn write_date(days: i32, out: &mut Vec<u8>) {
    let era = write_day(days.into(), out);
    out.put(era);
}

/// Appends a time with so many fractional digits; `None` if it needs more.
pub fn write_clock(nanos: i128, digits: u8, out: &mut Vec<u8>) -> Option<()> {
    out.extend((nanos < 0).then_some(b'-'));
    let (seconds, fraction) = ((nanos.abs() / SECOND) as u64, (nanos.abs() % SECOND) as u32);
    let _ = write!(out, "{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    let unit = 10u32.pow(9u32.checked_sub(digits.into())?);
    if digits > 0 {
        let _ = write!(out, ".{:01$}", fraction / unit, digits.into());
    }
    (fraction % unit == 0).then_some(())
}

pub(crate) fn write_moment(nanos: i128, digits: u8, out: &mut Vec<u8>) -> Option<()> {
    let era = write_day(nanos.div_euclid(DAY) as i64, out);
    write_clock(nanos.rem_euclid(DAY), digits, out.put(b" "))?;
    out.put(era);
    Some(())
}

/// Appends an ISO 8601 instant in UTC.
pub fn write_instant(nanos: i128, digits: u8, out: &mut Vec<u8>) -> Option<()> {
    let (year, month, day) = date_of(nanos.div_euclid(DAY) as i64);
    out.extend(if year < 0 { Some(b'-') } else { (year > 9999).then_some(b'+') });
    let _ = write!(out, "{:04}-{month:02}-{day:02}T", year.abs());
    write_clock(nanos.rem_euclid(DAY), digits, out)?;
    out.push(b'Z');
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dates_outside_the_calendar_have_no_count() {
        for text in ["0000-00-00", "2024-00-10", "2023-02-29", "infinity", ""] {
            assert_eq!(parse_date(text.as_bytes()), None, "{text}");
        }
    }

    #[test]
    fn instants_follow_their_zone_and_era() {
        let cell = |iso: &str| {
            let mut out = Vec::new();
            write_moment(parse_instant(iso.as_bytes())?, 3, &mut out)?;
            String::from_utf8(out).ok()
        };
        assert_eq!(cell("2024-03-01T01:00:00.5+05:30").unwrap(), "2024-02-29 19:30:00.500");
        assert_eq!(cell("-0043-03-15T12:00Z").unwrap(), "0044-03-15 12:00:00.000 BC");
        assert_eq!(cell("2024-03-01T01:00:00.0001Z"), None);
    }
}
