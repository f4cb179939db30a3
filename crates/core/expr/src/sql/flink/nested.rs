//! Arrays, maps and rows.

use std::sync::Arc;

use super::kind::{Kind, Operand};
use super::lists::list;
use super::rules::{Function, MANY, Rules};
use super::{cast, choice, compare, variant};
use crate::error::{Result, invalid};
use crate::sql::value::Value;

/// The most types that one nested type may be made of.
const MAX_PARTS: usize = 4096;

pub(super) const FUNCTIONS: &[Function] = &[
    Function("ARRAY[]", 1, MANY, |a, rules| {
        let (elements, kind) = choice::cast_to_common(a, rules)?;
        construct(&elements, Kind::Array(Arc::new(kind)), rules)
    }),
    Function("MAP[]", 2, MANY, map),
    Function("ROW", 1, MANY, |a, rules| {
        let fields = Vec::from_iter(a.iter().map(|field| field.exact().clone()));
        construct(&fields, Kind::Row(fields.iter().map(|it| it.kind.clone()).collect()), rules)
    }),
    Function("[]", 2, 2, item),
    Function("CARDINALITY", 1, 1, |a, rules| {
        let width = match a[0].kind {
            Kind::Map(_) => 2,
            _ => element_of(&a[0]).map(|_| 1)?,
        };
        rules.map(&a[0], Kind::INT, move |it| Ok(Value::integer((it.items().len() / width) as u64)))
    }),
    Function("ARRAY_CONTAINS", 2, 2, |a, rules| {
        search(a, Kind::Bool, rules, |found, _| found.is_some().into())
    }),
    Function("ARRAY_POSITION", 2, 2, |a, rules| {
        search(a, Kind::INT, rules, |found, wanted| match wanted {
            Value::Null => Value::Null,
            _ => Value::integer(found.map_or(0, |index| index as u64 + 1)),
        })
    }),
    Function("ELEMENT", 1, 1, |a, rules| {
        rules.map(&a[0], element_of(&a[0])?, |array| match array.items() {
            [] => Ok(Value::Null),
            [only] => Ok(only.clone()),
            _ => Err(invalid!("ELEMENT was given an array of more than one element")),
        })
    }),
];

fn checked(kind: Kind) -> Result<Kind> {
    match kind.size(0) {
        Some(..=MAX_PARTS) => Ok(kind),
        _ => Err(invalid!("the type is too large, or nested too deeply")),
    }
}

fn construct(items: &[Operand], kind: Kind, rules: Rules<'_>) -> Result<Operand> {
    rules.call_with_nulls(items, checked(kind)?, |v| list(v.iter().map(|it| Ok(it.borrowed()))))
}

/// A key that comes again keeps its place, and takes the later value.
fn map(operands: &[Operand], rules: Rules<'_>) -> Result<Operand> {
    let (entries, []) = operands.as_chunks::<2>() else {
        return Err(invalid!("each key needs a value"));
    };
    let side = |at: usize| {
        choice::cast_to_common(&Vec::from_iter(entries.iter().map(|it| it[at].clone())), rules)
    };
    let ((keys, key_kind), (values, value_kind)) = (side(0)?, side(1)?);
    let kind = checked(Kind::Map(Arc::new([key_kind.clone(), value_kind])))?;
    rules.call_with_nulls(&[keys, values].concat(), kind, move |v| {
        let (keys, values) = v.split_at(v.len() / 2);
        let mut kept: Vec<[&Value<'_>; 2]> = Vec::new();
        for (key, value) in keys.iter().zip(values) {
            match kept.iter_mut().find(|[known, _]| compare::same(known, key, &key_kind, false)) {
                Some(entry) => entry[1] = value,
                None => kept.push([key, value]),
            }
        }
        list(kept.into_iter().flatten().map(|item| Ok(item.borrowed())))
    })
}

fn element_of(array: &Operand) -> Result<Kind> {
    match &array.kind {
        Kind::Array(element) => Ok((**element).clone()),
        Kind::Null => Ok(Kind::Null),
        _ => Err(invalid!("it takes an array")),
    }
}

/// Counts from 1, and is NULL for what is not there.
fn item(operands: &[Operand], rules: Rules<'_>) -> Result<Operand> {
    let (whole, key) = (&operands[0], &operands[1]);
    let position = |index: i64| usize::try_from(index.checked_sub(1)?).ok();
    let by_position = |kind| {
        let index = cast::implied(key, &Kind::BIGINT, rules)?;
        rules.call(&[whole.clone(), index], kind, move |v| {
            Ok(position(v[1].int()).and_then(|at| v[0].items().get(at)).cloned().into())
        })
    };
    match &whole.kind {
        Kind::Null => rules.call(operands, Kind::Null, |_| Ok(Value::Null)),
        Kind::Variant => variant::item(operands, rules),
        Kind::Array(element) => by_position((**element).clone()),
        Kind::Row(fields) => match key.constant_int().and_then(|at| fields.get(position(at)?)) {
            Some(kind) => by_position(kind.clone()),
            None => Err(invalid!("a row's field needs a constant from 1 to {}", fields.len())),
        },
        Kind::Map(kinds) => {
            let (key, kind) = (wanted(key, &kinds[0], rules)?, kinds[0].clone());
            rules.call(&[whole.clone(), key], kinds[1].clone(), move |v| {
                let mut entries = v[0].items().chunks(2);
                let found = entries.find(|entry| compare::same(&entry[0], &v[1], &kind, true));
                Ok(found.map(|entry| entry[1].clone()).into())
            })
        }
        _ => Err(invalid!("only an array, a map, a row or the result of PARSE_JSON has items")),
    }
}

/// A value to look for among those of `kind`. Numbers are equal whatever their types.
fn wanted(value: &Operand, kind: &Kind, rules: Rules<'_>) -> Result<Operand> {
    match kind {
        Kind::Null => Ok(value.clone()),
        _ if kind.is_number() && value.kind.is_number() => Ok(value.clone()),
        _ if kind.is_nested() && value.kind.has_class_of(kind) => Ok(value.clone()),
        _ => cast::implied(value, kind, rules),
    }
}

fn search(
    operands: &[Operand],
    kind: Kind,
    rules: Rules<'_>,
    result: fn(Option<usize>, &Value<'_>) -> Value<'static>,
) -> Result<Operand> {
    let element = element_of(&operands[0])?;
    let operands = [operands[0].clone(), wanted(&operands[1], &element, rules)?];
    rules.call_with_nulls(&operands, kind, move |v| {
        let found = v[0].items().iter().position(|it| compare::same(it, &v[1], &element, true));
        Ok(if v[0].is_null() { Value::Null } else { result(found, &v[1]) })
    })
}
