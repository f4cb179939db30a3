//! Exact numbers.

use bigdecimal::BigDecimal;

/// More digits than this, on either side of the point, and arithmetic would be too slow.
const MAX_DIGITS: usize = 2000;

/// A decimal number of bounded size, with or without an exponent.
pub(crate) fn parse_big(text: &str) -> Option<BigDecimal> {
    let number: BigDecimal = (text.len() <= 2 * MAX_DIGITS).then(|| text.parse().ok())??;
    (number.fractional_digit_count().unsigned_abs() <= MAX_DIGITS as u64).then_some(number)
}
