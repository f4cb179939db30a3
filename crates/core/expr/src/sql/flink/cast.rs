//! Conversions. Flink CDC makes most of them by printing a value and reading the text.

use std::borrow::Cow;

use bigdecimal::RoundingMode;
use jiff::tz::TimeZone;
use rowyard_model::DataType;

use super::kind::{Kind, Operand};
use super::rules::Rules;
use super::{calendar, lists, print};
use crate::error::{Result, invalid};
use crate::number::Decimal;
use crate::sql::cast::Failure;
use crate::sql::moment::{self, Moment};
use crate::sql::value::Value;

/// The digits of a second that a time read from text keeps.
pub(super) const TEXT_DIGITS: u8 = 6;

/// CAST, or TRY_CAST if it `tries`.
pub(super) fn written(
    operand: &Operand,
    to: &DataType,
    tries: bool,
    rules: Rules<'_>,
) -> Result<Operand> {
    let (to, declared) = match (to, Kind::of(to)) {
        // A DECIMAL without a size has ten digits, whatever it is declared with.
        (DataType::Numeric, _) => {
            (Kind::Decimal(Some((10, 0))), Some(Kind::Decimal(Some((rules.most_digits(), 0)))))
        }
        (DataType::Int { unsigned: true, .. }, _)
        | (_, Kind::Bytes | Kind::Date | Kind::Time { .. } | Kind::Instant(_)) => {
            let failure = if tries { Failure::Null } else { Failure::Error };
            let typed = rules.locale.cast_or(&rules.in_sql(operand)?, to, failure)?;
            return Ok(Operand::of(typed).loose_if(true));
        }
        (_, kind) => (kind, None),
    };
    let cast = match to {
        Kind::Text if rules.is_projection => implied(operand, &to, rules)?,
        _ => convert(operand, &to, tries, rules)?,
    };
    Ok(Operand::new(cast.typed, declared.unwrap_or(cast.kind)))
}

/// A conversion that the expression does not spell out.
pub(super) fn implied(operand: &Operand, to: &Kind, rules: Rules<'_>) -> Result<Operand> {
    match &operand.sql {
        Some(text) if text.kind == *to && *to == Kind::Text => Ok((**text).clone()),
        _ if operand.kind == *to => Ok(operand.clone()),
        _ => convert(operand, to, false, rules),
    }
}

/// The operand as a TIMESTAMP, unless it is a TIMESTAMP_LTZ.
pub(super) fn timestamp(operand: &Operand, rules: Rules<'_>) -> Result<Operand> {
    match operand.kind {
        Kind::Instant(_) | Kind::Local(_) => Ok(operand.clone()),
        _ => implied(operand, &Kind::Local(0), rules),
    }
}

fn convert(operand: &Operand, to: &Kind, tries: bool, rules: Rules<'_>) -> Result<Operand> {
    let from = operand.kind.clone();
    // No cast cuts a second's fraction.
    let digits = if from == Kind::Text { TEXT_DIGITS } else { from.fraction() };
    let to = match to {
        Kind::Local(least) => Kind::Local(digits.max(*least)),
        Kind::Instant(least) => Kind::Instant(digits.max(*least)),
        other => other.clone(),
    };
    let is_same = match (&from, &to) {
        (Kind::Null, _) | (Kind::Variant, Kind::Text) | (Kind::Text, Kind::Bytes) => true,
        (Kind::Int(narrow), Kind::Int(wide)) => narrow <= wide,
        _ => from.has_class_of(&to) && !to.is_decimal() && !to.is_nested(),
    };
    if is_same {
        return Ok(Operand::new(operand.typed.clone(), to));
    }
    let cast = Cast { tries, zone: rules.locale.zone.clone() };
    rules.map(operand, to.clone(), move |value| cast.apply(value, &from, &to))
}

struct Cast {
    tries: bool,
    zone: TimeZone,
}

impl Cast {
    fn apply<'a>(&self, value: &Value<'a>, from: &Kind, to: &Kind) -> Result<Value<'a>> {
        let printed = || -> Result<Cow<'_, [u8]>> {
            if let Value::Text(text) = value {
                return Ok(Cow::Borrowed(text));
            }
            let mut text = Vec::new();
            print::write(value, from, &mut text).map(|()| text.into())
        };
        Ok(match (value, to) {
            (Value::Null, _) => Value::Null,
            _ if from == to && !to.is_decimal() => value.clone(),
            (Value::List(list), _) if to.has_class_of(from) => {
                let kinds = from.parts().iter().zip(to.parts()).cycle();
                let items = list.items.iter().zip(kinds);
                lists::list(items.map(|(item, (from, to))| self.apply(item, from, to)))?
            }
            (Value::Text(bytes), Kind::Text) if str::from_utf8(bytes).is_err() => {
                return Err(invalid!("a value cannot be converted to UTF-8 text"));
            }
            (_, Kind::Text | Kind::Bytes) => Value::Text(printed()?.into_owned().into()),
            (Value::Bool(truth), _) if to.is_number() => {
                self.apply(&Value::integer(*truth), &Kind::INT, to)?
            }
            (Value::Exact(number), Kind::Bool) => (!number.is_zero()).into(),
            (Value::Real(real), Kind::Bool) => (real.to_bits() != 0).into(),
            (_, Kind::Bool) => self.boolean(&printed()?).into(),
            (Value::Exact(number), Kind::Int(bytes)) => {
                let whole = low_bits(number);
                // A long that does not fit goes by way of a double, which clips it to an int.
                let clips = *from == Kind::BIGINT && *bytes < 8 && !self.tries;
                wrapped(if clips { (whole as f64 as i32).into() } else { whole }, *bytes)
            }
            (Value::Real(real), Kind::Int(bytes)) => whole_of(*real, *bytes),
            (_, Kind::Int(bytes)) => self.integer(&printed()?, *bytes),
            (Value::Real(real), Kind::Float) => Value::Real((*real as f32).into()),
            (Value::Real(_) | Value::Exact(_), Kind::Double) => Value::Real(value.real()),
            (_, Kind::Float) => real::<f32>(&printed()?).map(|it| Value::Real(it.into())).into(),
            (_, Kind::Double) => real(&printed()?).map(Value::Real).into(),
            (Value::Exact(number), Kind::Decimal(size)) => sized(number, *size).into(),
            // PostgreSQL's decimals include NaN.
            (Value::Real(_), Kind::Decimal(_)) if from.is_decimal() => value.clone(),
            (_, Kind::Decimal(size)) => {
                let text = printed()?;
                let number = decimal(if self.tries { trimmed(&text) } else { &text });
                number.and_then(|number| sized(&number, *size)).into()
            }
            (Value::Moment(moment), _) if to.has_date() => self.moment(*moment, from, to)?.into(),
            (_, Kind::Date | Kind::Local(_) | Kind::Instant(_)) => match self.read(&printed()?)? {
                Some(local) => self.moment(local, &Kind::Local(9), to)?.into(),
                None if self.tries => Value::Null,
                None => return Err(invalid!("a value cannot be converted to a date or time")),
            },
            (Value::Clock(_), Kind::Time { .. }) => value.clone(),
            (_, Kind::Time { .. }) => moment::parse_clock(&printed()?)
                .map(Value::Clock)
                .ok_or_else(|| invalid!("a value cannot be converted to a time of day"))?,
            _ => return Err(invalid!("a value cannot be converted to an array, map or row")),
        })
    }

    fn boolean(&self, text: &[u8]) -> Option<bool> {
        if !self.tries {
            return Some(text.eq_ignore_ascii_case(b"true"));
        }
        let is_one_of = |words: &str| {
            words.split(' ').any(|word| word.as_bytes().eq_ignore_ascii_case(trimmed(text)))
        };
        let is_true = is_one_of("t true y yes 1");
        (is_true || is_one_of("f false n no 0")).then_some(is_true)
    }

    fn integer(&self, text: &[u8], bytes: u8) -> Value<'static> {
        let digits = str::from_utf8(if self.tries { trimmed(text) } else { text }).ok();
        let whole = digits.and_then(|digits| digits.parse::<i64>().ok());
        match whole.filter(|whole| wrapped(*whole, bytes).int() == *whole) {
            Some(whole) => Value::integer(whole),
            None if self.tries => Value::Null,
            None => real(text).map(|real| whole_of(real, bytes)).into(),
        }
    }

    fn moment(&self, moment: Moment, from: &Kind, to: &Kind) -> Result<Moment> {
        let moment = match (from, to) {
            // Infinity is the same in every zone.
            _ if moment.month == 0 || from.has_class_of(to) => moment,
            (Kind::Instant(_), _) => {
                calendar::moment(calendar::local(calendar::nanos(moment)?, &self.zone))?
            }
            (_, Kind::Instant(_)) => {
                calendar::moment(calendar::instant(calendar::nanos(moment)?, &self.zone))?
            }
            _ => moment,
        };
        let nanos = if *to == Kind::Date { 0 } else { moment.nanos };
        Ok(Moment { nanos: moment::truncate(nanos, to.fraction()), ..moment })
    }

    /// ISO 8601's date, or its time with or without an offset. CAST also takes SQL's forms.
    fn read(&self, text: &[u8]) -> Result<Option<Moment>> {
        let text = if self.tries { trimmed(text) } else { text };
        let time = text.get(11..).unwrap_or_default();
        let zone_length = time.len() - time.iter().take_while(|b| !b"Zz+-".contains(b)).count();
        let (local, zone) = text.split_at(text.len() - zone_length);
        let fits = |(byte, wanted): (&u8, &u8)| match wanted {
            b'0' => byte.is_ascii_digit(),
            _ => byte.eq_ignore_ascii_case(wanted),
        };
        let is_iso = matches!(local.len(), 10 | 16 | 19 | 21..=29)
            && local.iter().zip(b"0000-00-00T00:00:00.000000000").all(fits);
        let moment = (local.len() < 40 && (is_iso || !self.tries))
            .then(|| Moment::parse(&local.trim_ascii().to_ascii_uppercase()))
            .flatten();
        let Some(moment) = moment.filter(|moment| moment.civil().is_some()) else {
            return Ok(None);
        };
        let (offset, region) = zone.split_at(zone.iter().take_while(|b| **b != b'[').count());
        let offset = match offset {
            [] => return Ok(Some(moment)),
            [b'Z' | b'z'] => Some(0),
            [b'+', clock @ ..] | clock => moment::parse_clock(clock),
        };
        let Some(offset) = offset else { return Ok(None) };
        // Java reads an instant only if it has seconds and no region, and else drops the zone.
        if !region.is_empty() || local.len() < 19 {
            return Ok(Some(moment));
        }
        let instant = calendar::nanos(moment)? - i128::from(offset);
        calendar::moment(calendar::local(instant, &self.zone)).map(Some)
    }
}

/// Java's `trim`, which takes off control characters too.
pub(super) fn trimmed(text: &[u8]) -> &[u8] {
    let end = text.iter().rposition(|byte| *byte > b' ').map_or(0, |last| last + 1);
    &text[text[..end].iter().take_while(|byte| **byte <= b' ').count()..end]
}

/// The low bytes of an integer, as Java's narrowing keeps them.
pub(super) fn wrapped(value: i64, bytes: u8) -> Value<'static> {
    let unused = 64 - u32::from(bytes) * 8;
    Value::integer(value << unused >> unused)
}

pub(super) fn low_bits(number: &Decimal) -> i64 {
    let whole = number.to_integer(RoundingMode::Down);
    let low = || number.remainder(&(1 << 64).into())?.to_integer(RoundingMode::Down);
    whole.or_else(low).unwrap_or_default() as i64
}

fn whole_of(real: f64, bytes: u8) -> Value<'static> {
    wrapped(if bytes == 8 { real as i64 } else { (real as i32).into() }, bytes)
}

/// Digits with a sign, a point and an exponent, all optional.
fn is_number(text: &[u8]) -> bool {
    text.iter().all(|byte| byte.is_ascii_digit() || b"+-.eE".contains(byte))
        && str::from_utf8(text).is_ok_and(|text| text.parse::<f64>().is_ok())
}

fn real<T: std::str::FromStr>(text: &[u8]) -> Option<T> {
    let text = match trimmed(text) {
        word @ ([b'+' | b'-', name @ ..] | name) if matches!(name, b"NaN" | b"Infinity") => word,
        [digits @ .., b'd' | b'D' | b'f' | b'F'] | digits if is_number(digits) => digits,
        _ => return None,
    };
    str::from_utf8(text).ok()?.parse().ok()
}

fn decimal(text: &[u8]) -> Option<Decimal> {
    is_number(text).then(|| Decimal::parse(text))?
}

/// Rounds to the precision and then to the scale, and is NULL if the number is too large.
fn sized(number: &Decimal, size: Option<(u32, u32)>) -> Option<Value<'static>> {
    let Some((precision, scale)) = size else { return Some(Value::Exact(number.clone())) };
    let surplus = number.digits().saturating_sub(precision.into()) as i32;
    fitted(&number.round(number.scale() as i32 - surplus, RoundingMode::HalfUp), precision, scale)
}

pub(super) fn fitted(number: &Decimal, precision: u32, scale: u32) -> Option<Value<'static>> {
    let rounded = number.round(scale as i32, RoundingMode::HalfUp);
    (rounded.digits() <= precision.into()).then_some(Value::Exact(rounded))
}

impl Rules<'_> {
    /// The operands, with each converted to the kind in its place. The last kind repeats.
    pub fn taking(self, operands: &[Operand], kinds: &[Kind]) -> Result<Vec<Operand>> {
        let kinds = kinds.iter().chain(kinds.last().into_iter().cycle());
        operands.iter().zip(kinds).map(|(it, kind)| implied(it, kind, self)).collect()
    }
}
