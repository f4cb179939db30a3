//! Numbers between their texts and Kafka Connect's bytes. No decimal passes through a float.

use std::str::FromStr;

use rowyard_model::java::{write_plain, write_real_digits};
use rowyard_model::json::MAX_DIGITS;
use rowyard_model::{write_double, write_float};

use crate::output::Append;

/// The bytes of the largest number of `MAX_DIGITS` digits, in two's complement.
const MAX_UNSCALED_BYTES: usize = 62_287;

#[inline]
pub fn parse<T: FromStr>(text: &[u8]) -> Option<T> {
    std::str::from_utf8(text).ok()?.parse().ok()
}

/// Appends a float in a cell's text, which has no exponent and no final `.0`.
pub(crate) fn write_real(text: &str, is_single: bool, out: &mut Vec<u8>) -> Option<()> {
    let is_plain = text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'.' | b'-'));
    if is_plain && !text.ends_with(".0") {
        out.put(text.as_bytes());
    } else if is_single {
        write_float(text.parse().ok()?, out);
    } else {
        write_double(text.parse().ok()?, out);
    }
    Some(())
}

/// A number or time without the last zeros of its fraction.
pub fn trim_fraction(text: &[u8]) -> &[u8] {
    if !text.contains(&b'.') {
        return text;
    }
    let text = &text[..text.iter().rposition(|byte| *byte != b'0').map_or(0, |last| last + 1)];
    text.strip_suffix(b".").unwrap_or(text)
}

/// A number in text: its digits, and how many of them follow the point.
pub struct Decimal<'a> {
    is_negative: bool,
    whole: &'a [u8],
    fraction: &'a [u8],
    pub scale: i64,
}

impl<'a> Decimal<'a> {
    pub fn parse(text: &'a [u8]) -> Option<Self> {
        let split = |text: &'a [u8], marks: &[u8]| {
            let at = text.iter().position(|byte| marks.contains(byte));
            at.map_or((text, &[][..]), |at| (&text[..at], &text[at + 1..]))
        };
        let unsigned = text.strip_prefix(b"-");
        let (digits, exponent) = split(unsigned.unwrap_or(text), b"eE");
        let (whole, fraction) = split(digits, b".");
        let exponent = if exponent.is_empty() { 0 } else { parse::<i32>(exponent)? };
        let scale = fraction.len() as i64 - i64::from(exponent);
        let decimal = Self { is_negative: unsigned.is_some(), whole, fraction, scale };
        let is_valid = !whole.is_empty()
            && (whole.len() + fraction.len()).max(scale.unsigned_abs() as usize) <= MAX_DIGITS
            && decimal.digits().all(|digit| digit.is_ascii_digit());
        is_valid.then_some(decimal)
    }

    fn digits(&self) -> impl DoubleEndedIterator<Item = u8> + Clone {
        self.whole.iter().chain(self.fraction).copied()
    }

    /// The digits between the first and last that are not zero, and the first one's power of ten.
    fn significant(&self) -> Option<(impl Iterator<Item = u8> + Clone, i64)> {
        let count = self.whole.len() + self.fraction.len();
        let leading = self.digits().position(|digit| digit != b'0')?;
        let trailing = self.digits().rev().position(|digit| digit != b'0')?;
        let digits = self.digits().take(count - trailing).skip(leading);
        Some((digits, (count - leading) as i64 - 1 - self.scale))
    }

    /// Appends the number times `10^scale` in big-endian two's complement, if that is whole.
    pub fn write_unscaled(&self, scale: i64, out: &mut Vec<u8>) -> Option<()> {
        let zeros =
            usize::try_from(scale - self.scale).ok().filter(|zeros| *zeros <= MAX_DIGITS)?;
        let start = out.len();
        let mut digits = self.digits().chain(std::iter::repeat_n(b'0', zeros)).peekable();
        while digits.peek().is_some() {
            let group = digits.by_ref().take(16).map(|digit| u64::from(digit - b'0'));
            let (mut carry, factor) = group.fold((0, 1), |(n, ten), d| (n * 10 + d, ten * 10));
            for byte in &mut out[start..] {
                carry += u64::from(*byte) * factor;
                *byte = carry as u8;
                carry >>= 8;
            }
            while carry > 0 {
                out.push(carry as u8);
                carry >>= 8;
            }
        }
        out.push(0);
        out[start..].reverse();
        if self.is_negative {
            negate(&mut out[start..]);
        }
        if let [0, 0..=0x7f, ..] | [0xff, 0x80..=0xff, ..] = out[start..] {
            out.remove(start);
        }
        Some(())
    }
}

pub fn negate(big_endian: &mut [u8]) {
    let mut carry = true;
    for byte in big_endian.iter_mut().rev() {
        (*byte, carry) = (!*byte).overflowing_add(u8::from(carry));
    }
}

/// Replaces the two's complement bytes from `start` on with their decimal text.
pub fn unscaled_to_text(out: &mut Vec<u8>, start: usize, scale: i64) -> Option<()> {
    let end = out.len();
    if end - start > MAX_UNSCALED_BYTES || scale.unsigned_abs() as usize > MAX_DIGITS {
        return None;
    }
    let is_negative = *out.get(start)? >= 0x80;
    if is_negative {
        negate(&mut out[start..]);
    }
    // The text is built backwards, behind the bytes.
    out.extend(std::iter::repeat_n(b'0', (-scale).max(0) as usize));
    let scale = scale.max(0) as usize;
    while out[start..end].iter().any(|byte| *byte != 0) {
        let mut remainder = 0;
        for byte in &mut out[start..end] {
            remainder = remainder << 8 | u64::from(*byte);
            *byte = (remainder / 10u64.pow(16)) as u8;
            remainder %= 10u64.pow(16);
        }
        for _ in 0..16 {
            out.push(b'0' + (remainder % 10) as u8);
            remainder /= 10;
        }
    }
    let count = out[end..].iter().rposition(|digit| *digit != b'0').map_or(0, |last| last + 1);
    if count > MAX_DIGITS {
        return None;
    }
    out.resize(end + count.max(scale + 1), b'0');
    if scale > 0 {
        out.insert(end + scale, b'.');
    }
    out.extend(is_negative.then_some(b'-'));
    out[end..].reverse();
    out.drain(start..end);
    Some(())
}

/// As Java prints a `BigDecimal` without its last zeros: `19.9`, `1E+2`, `1E-7`.
pub(crate) fn write_java_decimal(text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let decimal = Decimal::parse(text)?;
    let Some((digits, power)) = decimal.significant() else {
        out.push(b'0');
        return Some(());
    };
    out.extend(decimal.is_negative.then_some(b'-'));
    if (-6..digits.clone().count() as i64).contains(&power) {
        write_plain(digits, power, out);
    } else {
        write_plain(digits, 0, out);
        out.put(if power > 0 { b"E+" } else { b"E" }).integer(power);
    }
    Some(())
}

/// As Java prints a `double`: `2.0`, `1.0E7`, `1.0E-4`.
pub(crate) fn write_java_real(text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let decimal = Decimal::parse(text)?;
    out.extend(decimal.is_negative.then_some(b'-'));
    match decimal.significant() {
        Some((digits, power)) => write_real_digits(digits, power, out),
        None => out.extend_from_slice(b"0.0"),
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn printed(write: fn(&[u8], &mut Vec<u8>) -> Option<()>, texts: &str) -> String {
        let mut out = Vec::new();
        for text in texts.split(' ') {
            write(text.as_bytes(), out.put(b" ")).unwrap();
        }
        String::from_utf8(out).unwrap().trim().to_owned()
    }

    #[test]
    fn prints_as_java_does() {
        assert_eq!(
            printed(write_java_decimal, "100.00 19.90 0.00 -1250 7 0.000001 0.00000012"),
            "1E+2 19.9 0 -1.25E+3 7 0.000001 1.2E-7"
        );
        assert_eq!(
            printed(write_java_real, "2 -0 0.001 0.0001 1200 9999999.5 10000000 -12345678"),
            "2.0 -0.0 0.001 1.0E-4 1200.0 9999999.5 1.0E7 -1.2345678E7"
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn unscaled_bytes_are_the_shortest_twos_complement(number in any::<i128>(), shift in 0..128u32) {
            let number = number >> shift;
            let mut bytes = Vec::new();
            Decimal::parse(number.to_string().as_bytes()).unwrap().write_unscaled(0, &mut bytes);
            let bits = 129 - if number < 0 { number.leading_ones() } else { number.leading_zeros() };
            prop_assert_eq!(&bytes[..], &number.to_be_bytes()[16 - bits.div_ceil(8) as usize..]);
        }

        #[test]
        fn decimals_survive(text in r"(-?[1-9][0-9]{0,40}|0)(\.[0-9]{1,30})?") {
            let (decimal, mut out) = (Decimal::parse(text.as_bytes()).unwrap(), b"x".to_vec());
            decimal.write_unscaled(decimal.scale, &mut out).unwrap();
            unscaled_to_text(&mut out, 1, decimal.scale).unwrap();
            prop_assert_eq!(&out[1..], text.as_bytes());
        }
    }
}
