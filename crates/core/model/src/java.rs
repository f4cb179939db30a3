//! Numbers as Java 17 prints them, for Debezium's messages and Flink CDC's expressions.
//!
//! Before version 19, Java does not always give a real the fewest digits. It takes digits off an
//! exact fraction until the rest is within half a step of the value, as Steele and White do. Its
//! results differ from the shortest where it leaves out an end of that interval, halves the
//! interval at a power of two, or lets a machine word overflow.

use std::ops::{Add, Mul, Shl, Sub};

use num_bigint::BigInt;

pub fn write_double(value: f64, out: &mut Vec<u8>) {
    write_real(value, f64::MANTISSA_DIGITS as i32, f64::MIN_EXP - 1, out);
}

pub fn write_float(value: f32, out: &mut Vec<u8>) {
    write_real(value.into(), f32::MANTISSA_DIGITS as i32, f32::MIN_EXP - 1, out);
}

/// `precision` and `least_exponent` are those of the normal values of its type.
fn write_real(value: f64, precision: i32, least_exponent: i32, out: &mut Vec<u8>) {
    if !value.is_finite() {
        return crate::write_double(value, out);
    }
    let whole = value.abs() as u64;
    let (digits, exponent) = if whole < 1 << 63 && whole as f64 == value.abs() {
        let noise = 1u64 << whole.max(1).ilog2().saturating_sub(precision as u32 + 1);
        let unit = 10u64.pow(noise.ilog10());
        ((whole + unit / 2) / unit * unit, 0)
    } else {
        digits_of(value.abs(), precision, least_exponent)
    };
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(digits);
    let power = i64::from(exponent) + digits.len() as i64 - 1;
    out.extend(value.is_sign_negative().then_some(b'-'));
    write_real_digits(digits.trim_end_matches('0').bytes(), power, out);
}

/// Lays out a real's digits, the first of which stands for `10^power`: `2.0`, `1.0E7`, `1.0E-4`.
#[inline]
pub fn write_real_digits(digits: impl Iterator<Item = u8>, power: i64, out: &mut Vec<u8>) {
    let (start, is_plain) = (out.len(), (-3..7).contains(&power));
    write_plain(digits, if is_plain { power } else { 0 }, out);
    if !out[start..].contains(&b'.') {
        out.extend_from_slice(b".0");
    }
    if !is_plain {
        out.push(b'E');
        out.extend_from_slice(itoa::Buffer::new().format(power).as_bytes());
    }
}

/// Appends digits, the first of which stands for `10^power`.
pub fn write_plain(digits: impl Iterator<Item = u8>, power: i64, out: &mut Vec<u8>) {
    let point = out.len() + power.max(0) as usize + 1;
    out.extend(std::iter::repeat_n(b'0', (-power).max(0) as usize).chain(digits));
    if out.len() > point {
        out.insert(point, b'.');
    } else {
        out.resize(point, b'0');
    }
}

/// Turns the plain decimal from `start` on into what `BigDecimal.toString` gives: `1.2E-7`.
#[inline]
pub fn shorten_decimal(out: &mut Vec<u8>, start: usize) {
    let start = start + usize::from(out.get(start) == Some(&b'-'));
    if out[start..].starts_with(b"0.000000") && out.len() - start > "0.000000".len() {
        let first = out[start..].iter().position(|digit| matches!(digit, b'1'..=b'9'));
        let first = first.unwrap_or(out.len() - start - 1);
        out.drain(start..start + first);
        if out.len() > start + 1 {
            out.insert(start + 1, b'.');
        }
        out.extend_from_slice(b"E-");
        out.extend_from_slice(itoa::Buffer::new().format(first - 1).as_bytes());
    }
}

/// The digits as a whole number, and the power of ten of the last.
#[allow(clippy::approx_constant, reason = "the estimate must err where Java's does")]
fn digits_of(value: f64, precision: i32, least_exponent: i32) -> (u64, i32) {
    let (stored, biased) = (value.to_bits() & ((1 << 52) - 1), (value.to_bits() >> 52) as i32);
    let mantissa = stored | u64::from(biased > 0) << 52;
    let exponent = biased.max(1) - 1075 + mantissa.ilog2() as i32;
    let odd = mantissa >> mantissa.trailing_zeros();
    let length = odd.ilog2() as i32 + 1;
    let precision = precision - (least_exponent - exponent).max(0);

    // A tangent of the logarithm, which may be one too high.
    let lead = odd as f64 / (1u64 << (length - 1)) as f64;
    let estimate =
        (lead - 1.5) * 0.289_529_654 + 0.176_091_259 + f64::from(exponent) * 0.301_029_995_663_981;
    let power = estimate.floor() as i32;

    let (up, down) = ((-power).max(0), power.max(0));
    let twos =
        [up + exponent - (length - 1), down, up + exponent - precision - i32::from(odd == 1)];
    let least = twos.into_iter().min().unwrap_or(0);
    let fraction = Fraction { odd, twos: twos.map(|it| it - least), fives: [up, down, up], power };
    let five_bits = |count: i32| match count {
        0 | 27.. => count * 3,
        _ => 5u64.pow(count as u32).ilog2() as i32 + 1,
    };
    let [rest, unit, _] = fraction.twos;
    match (length + rest + five_bits(up)).max(unit + 1 + five_bits(down + 1)) {
        ..32 => fraction.digits(|number: i128| (number as i32).into(), false),
        32..64 => fraction.digits(|number: i128| (number as i64).into(), false),
        64..112 => fraction.digits(|number: i128| number, true),
        _ => fraction.digits(|number: BigInt| number, true),
    }
}

/// The value over ten to the `power`. The factors are those of its numerator besides `odd`, of its
/// denominator, and of the numerator of half a step.
struct Fraction {
    odd: u64,
    twos: [i32; 3],
    fives: [i32; 3],
    power: i32,
}

impl Fraction {
    /// `wrap` is what Java's type does to a result.
    fn digits<N>(&self, wrap: impl Fn(N) -> N, includes_end: bool) -> (u64, i32)
    where
        N: Clone + Ord + From<u64> + Shl<i32, Output = N>,
        N: Add<Output = N> + Sub<Output = N> + Mul<Output = N>,
    {
        let [rest, unit, mut margin] = [0, 1, 2].map(|at| {
            (0..self.fives[at]).fold(N::from(1), |number, _| number * 5.into()) << self.twos[at]
        });
        let (mut rest, ten_units) = (rest * self.odd.into(), unit.clone() * 10.into());
        let (mut digits, mut last) = (0, self.power);
        loop {
            while rest >= unit {
                (rest, digits) = (rest - unit.clone(), digits + 1);
            }
            (rest, margin) = (rest * 10.into(), wrap(margin * 10.into()));
            let (is_first, upper) = (last == self.power, wrap(rest.clone() + margin.clone()));
            let has_overflowed = !is_first && margin <= 0.into();
            let may_stay = has_overflowed || rest < margin;
            let may_rise =
                has_overflowed || upper > ten_units || (includes_end && upper == ten_units);
            // Before an exponent there are at least two digits.
            let leading = self.power - i32::from(digits == 0 && !may_rise);
            if (may_stay || may_rise) && (!is_first || (-3..8).contains(&leading)) {
                let excess = wrap(rest * 2.into() - ten_units).cmp(&0.into());
                let is_nearer = excess.is_gt() || (excess.is_eq() && digits % 2 == 1);
                return (digits + u64::from(may_rise && (!may_stay || is_nearer)), last);
            }
            (digits, last) = (digits * 10, last - 1);
        }
    }
}
