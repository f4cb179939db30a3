//! Days since 1970 in the proleptic Gregorian calendar, for more years than `jiff` has.

const DAYS_PER_ERA: i64 = 146_097;
/// From 1 March of year 0. A year that starts in March has its leap day last.
const DAYS_TO_1970: i64 = 719_468;

/// `None` if there is no such day.
#[inline]
pub fn days_of(year: i32, month: u8, day: u8) -> Option<i64> {
    let shifted = i64::from(year) - i64::from(month <= 2);
    let (era, of_era) = (shifted.div_euclid(400), shifted.rem_euclid(400));
    let of_year = (153 * ((i64::from(month) + 9) % 12) + 2) / 5 + i64::from(day) - 1;
    let days = era * DAYS_PER_ERA + of_era * 365 + of_era / 4 - of_era / 100 + of_year;
    let days = days - DAYS_TO_1970;
    let is_plain = (1..=12).contains(&month) && (1..=28).contains(&day);
    (is_plain || date_of(days) == (year.into(), month, day)).then_some(days)
}

/// The year, month and day.
#[inline]
pub fn date_of(days: i64) -> (i64, u8, u8) {
    let days = days + DAYS_TO_1970;
    let (era, of_era) = (days.div_euclid(DAYS_PER_ERA), days.rem_euclid(DAYS_PER_ERA));
    let year = (of_era - of_era / 1460 + of_era / 36_524 - of_era / 146_096) / 365;
    let of_year = of_era - (365 * year + year / 4 - year / 100);
    let from_march = (5 * of_year + 2) / 153;
    let (month, day) = ((from_march + 2) % 12 + 1, of_year - (153 * from_march + 2) / 5 + 1);
    (era * 400 + year + i64::from(month <= 2), month as u8, day as u8)
}

#[cfg(test)]
mod tests {
    use jiff::civil::date;

    use super::*;

    #[test]
    fn days_are_counted_as_jiff_counts_them() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let (year, month, day) = (rng.i16(-9999..=9999), rng.u8(0..=13), rng.u8(0..=32));
            let theirs = jiff::civil::Date::new(year, month as i8, day as i8).ok();
            let theirs = theirs.map(|it| i64::from((it - date(1970, 1, 1)).get_days()));
            assert_eq!(days_of(year.into(), month, day), theirs);
            assert!(theirs.is_none_or(|days| date_of(days) == (year.into(), month, day)));
        }
    }
}
