//! Comparisons, and the conversions that come before them.

use std::cmp::Ordering;

use rowyard_model::DataType;

use super::{Function, MANY};
use crate::error::Result;
use crate::sql::cast::Failure;
use crate::sql::node::{Node, Typed};
use crate::sql::types::Family;
use crate::sql::value::Value;
use crate::sql::{Dialect, Locale};

pub(super) const FUNCTIONS: &[Function] = &[
    Function("=", 2, 2, |a, locale| compare(&a[0], &a[1], locale, Ordering::is_eq)),
    Function("<>", 2, 2, |a, locale| compare(&a[0], &a[1], locale, Ordering::is_ne)),
    Function("<", 2, 2, |a, locale| compare(&a[0], &a[1], locale, Ordering::is_lt)),
    Function("<=", 2, 2, |a, locale| compare(&a[0], &a[1], locale, Ordering::is_le)),
    Function(">", 2, 2, |a, locale| compare(&a[0], &a[1], locale, Ordering::is_gt)),
    Function(">=", 2, 2, |a, locale| compare(&a[0], &a[1], locale, Ordering::is_ge)),
    Function("<=>", 2, 2, |a, locale| {
        let order = order(locale);
        Typed::call_with_nulls(&comparable(&a[0], &a[1], locale)?, DataType::Bool, move |v| {
            let nulls = v.iter().filter(|value| value.is_null()).count();
            Ok((nulls == 2 || (nulls == 0 && order(&v[0], &v[1]).is_eq())).into())
        })
    }),
    Function("BETWEEN", 3, 3, |a, locale| {
        let low = compare(&a[0], &a[1], locale, Ordering::is_ge)?;
        Ok(connect(false, &[low, compare(&a[0], &a[2], locale, Ordering::is_le)?]))
    }),
    Function("IN", 2, MANY, is_in),
    Function("GREATEST", 2, MANY, |a, locale| extreme(a, locale, Ordering::Greater)),
    Function("LEAST", 2, MANY, |a, locale| extreme(a, locale, Ordering::Less)),
];

fn order(locale: &Locale) -> fn(&Value<'_>, &Value<'_>) -> Ordering {
    fn unpadded(text: &[u8]) -> &[u8] {
        &text[..text.iter().rposition(|byte| *byte != b' ').map_or(0, |last| last + 1)]
    }
    match locale.dialect {
        Dialect::Tidb => |left, right| match (left, right) {
            (Value::Text(left), Value::Text(right)) => unpadded(left).cmp(unpadded(right)),
            _ => left.compare(right),
        },
        _ => |left, right| left.compare(right),
    }
}

pub(super) fn compare(
    left: &Typed,
    right: &Typed,
    locale: &Locale,
    holds: fn(Ordering) -> bool,
) -> Result<Typed> {
    let order = order(locale);
    Typed::call(&comparable(left, right, locale)?, DataType::Bool, move |v| {
        Ok(holds(order(&v[0], &v[1])).into())
    })
}

fn comparable(left: &Typed, right: &Typed, locale: &Locale) -> Result<[Typed; 2]> {
    Ok([adapt(left, right, locale)?, adapt(right, left, locale)?])
}

/// Converts `operand` where comparing it with `other` as plain text or numbers would mislead.
fn adapt(operand: &Typed, other: &Typed, locale: &Locale) -> Result<Typed> {
    let (Some(own), Some(theirs)) = (&operand.data_type, &other.data_type) else {
        return Ok(operand.clone());
    };
    let is_instant = |data_type: &DataType| matches!(data_type, DataType::Timestamp { .. });
    let to = match (Family::of(own), Family::of(theirs)) {
        _ if is_instant(theirs) && !is_instant(own) => DataType::Timestamp { digits: 9 },
        (Family::Moment, _) => return Ok(operand.clone()),
        (_, Family::Moment) => DataType::DateTime { digits: 9 },
        (Family::Text, Family::Clock) => DataType::Duration { digits: 9 },
        (Family::Text, Family::Bool) if locale.dialect != Dialect::Tidb => DataType::Bool,
        (Family::Text, family) if family.is_number() && own.label_number(b"").is_some() => {
            let own = own.clone();
            return Typed::call(std::slice::from_ref(operand), DataType::Numeric, move |v| {
                Ok(own.label_number(v[0].bytes()).map(Value::integer).into())
            });
        }
        _ => return Ok(operand.clone()),
    };
    // A mistyped date in the expression would otherwise quietly match no row.
    match operand.as_constant() {
        Some(_) => locale.cast_or(operand, &to, Failure::Error),
        None => locale.cast(operand, &to),
    }
}

fn is_in(operands: &[Typed], locale: &Locale) -> Result<Typed> {
    let (subject, list) = operands.split_at(1);
    let is_exact =
        |operand: &Typed| matches!(operand.family(), Some(Family::Integer | Family::Decimal));
    let alike = |item: &Typed| {
        (is_exact(item) && is_exact(&subject[0]))
            || (item.family() == Some(Family::Text) && subject[0].family() == Some(Family::Text))
    };
    let constants = list
        .iter()
        .map(|item| item.as_constant().filter(|value| alike(item) && !value.is_null()).cloned());
    let Some(mut sorted) = constants.collect::<Option<Vec<_>>>() else {
        let tests = list.iter().map(|item| compare(&subject[0], item, locale, Ordering::is_eq));
        return Ok(connect(true, &tests.collect::<Result<Vec<_>>>()?));
    };
    let order = order(locale);
    sorted.sort_by(order);
    Typed::call(subject, DataType::Bool, move |v| {
        Ok(sorted.binary_search_by(|item| order(item, &v[0])).is_ok().into())
    })
}

fn extreme(operands: &[Typed], locale: &Locale, wins: Ordering) -> Result<Typed> {
    let (operands, data_type) = locale.unify(operands)?;
    Typed::call(&operands, data_type.unwrap_or(DataType::Numeric), move |v| {
        let best =
            v.iter().reduce(|best, next| if next.compare(best) == wins { next } else { best });
        Ok(best.cloned().into())
    })
}

/// OR if true decides, and AND if false does.
pub(super) fn connect(deciding: bool, operands: &[Typed]) -> Typed {
    Typed::over(operands, Some(DataType::Bool), |operands| Node::Logic { deciding, operands })
}
