//! How Java prints and hashes values, where a consumer can see it.

use rowyard_format::values::unscaled_to_text;
use rowyard_model::java::shorten_decimal;
pub(crate) use rowyard_model::java::{write_double, write_float};

/// `BigDecimal.toString`, of big-endian two's complement.
pub(crate) fn write_decimal(unscaled: &[u8], scale: i64, out: &mut Vec<u8>) -> Option<()> {
    let start = out.len();
    out.extend_from_slice(unscaled);
    unscaled_to_text(out, start, scale)?;
    shorten_decimal(out, start);
    Some(())
}

/// `String.hashCode`.
pub(crate) fn hash_text(text: &str) -> i32 {
    text.encode_utf16().fold(0, |hash: i32, unit| hash.wrapping_mul(31).wrapping_add(unit.into()))
}

/// Puts entries in the order in which a `HashMap` that was given them one by one yields them.
pub(crate) fn sort_as_hash_map<T>(entries: &mut [T], key: impl Fn(&T) -> &str) {
    let buckets = (entries.len() * 4).div_ceil(3).next_power_of_two().max(16);
    entries.sort_by_cached_key(|entry| {
        let hash = hash_text(key(entry)) as u32;
        (hash ^ hash >> 16) as usize % buckets
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    fn printed<T>(write: impl Fn(T, &mut Vec<u8>), values: impl IntoIterator<Item = T>) -> String {
        let mut out = Vec::new();
        for value in values {
            write(value, &mut out);
            out.push(b' ');
        }
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn reals_are_printed_as_by_java_17() {
        assert_eq!(
            printed(write_double, [1e21, -0.0, 1e-5, 19.9, f64::NAN]),
            "1.0E21 -0.0 1.0E-5 19.9 NaN "
        );
        assert_eq!(
            printed(write_float, [1.1, 16_777_216.0, 123_456_789.0]),
            "1.1 1.6777216E7 1.23456792E8 "
        );
        assert_eq!(
            printed(write_double, [2e23, 5e-324, 2f64.powi(461), f64::MAX, 0.001234]),
            "1.9999999999999998E23 4.9E-324 5.9542628294296116E138 1.7976931348623157E308 0.001234 "
        );
    }

    #[test]
    fn small_decimals_get_an_exponent() {
        let write = |(unscaled, scale): (i8, i64), out: &mut Vec<u8>| {
            write_decimal(&[unscaled as u8], scale, out).unwrap();
        };
        let decimals = [(120, 2), (0, 6), (0, 10), (1, 6), (12, 7), (-12, 8), (1, 7)];
        assert_eq!(
            printed(write, decimals),
            "1.20 0.000000 0E-10 0.000001 0.0000012 -1.2E-7 1E-7 "
        );
    }
}
