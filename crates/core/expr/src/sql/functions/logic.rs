//! Three-valued logic, and choices between values.

use std::cmp::Ordering;

use rowyard_model::DataType::Bool;

use super::compare::{compare, connect};
use super::{Function, MANY};
use crate::error::Result;
use crate::sql::Locale;
use crate::sql::node::{Node, Typed};
use crate::sql::value::Value;

pub(super) const FUNCTIONS: &[Function] = &[
    Function("AND", 2, MANY, |a, _| Ok(connect(false, a))),
    Function("OR", 2, MANY, |a, _| Ok(connect(true, a))),
    Function("XOR", 2, 2, |a, _| {
        Typed::call(a, Bool, |v| Ok((v[0].truth() != v[1].truth()).into()))
    }),
    Function("NOT", 1, 1, |a, _| {
        Typed::call(a, Bool, |v| Ok((v[0].truth() == Some(false)).into()))
    }),
    Function("ISNULL", 1, 1, |a, _| has_truth(a, None)),
    Function("IS TRUE", 1, 1, |a, _| has_truth(a, Some(true))),
    Function("IS FALSE", 1, 1, |a, _| has_truth(a, Some(false))),
    Function("IF", 3, 3, case),
    Function("CASE", 2, MANY, case),
    Function("CASE OF", 3, MANY, |a, locale| {
        let mut parts = a[1..].to_vec();
        for [candidate, _] in parts.as_chunks_mut::<2>().0 {
            *candidate = compare(&a[0], candidate, locale, Ordering::is_eq)?;
        }
        case(&parts, locale)
    }),
    Function("NULLIF", 2, 2, |a, locale| {
        let is_equal = compare(&a[0], &a[1], locale, Ordering::is_eq)?;
        case(&[is_equal, Typed::constant(Value::Null, None), a[0].clone()], locale)
    }),
    Function("COALESCE", 1, MANY, coalesce),
    Function("IFNULL", 2, 2, coalesce),
];

fn has_truth(operands: &[Typed], wanted: Option<bool>) -> Result<Typed> {
    Typed::call_with_nulls(operands, Bool, move |v| {
        Ok(if wanted.is_none() { v[0].is_null() } else { v[0].truth() == wanted }.into())
    })
}

fn case(parts: &[Typed], locale: &Locale) -> Result<Typed> {
    let results: Vec<_> = parts.chunks(2).filter_map(<[_]>::last).cloned().collect();
    let (results, data_type) = locale.unify(&results)?;
    let nullable = parts.len().is_multiple_of(2) || results.iter().any(|result| result.nullable);
    let mut parts = parts.to_vec();
    for (slot, result) in parts.chunks_mut(2).filter_map(<[_]>::last_mut).zip(results) {
        *slot = result;
    }
    Ok(Typed { nullable, ..Typed::over(&parts, data_type, Node::Case) })
}

fn coalesce(operands: &[Typed], locale: &Locale) -> Result<Typed> {
    let (operands, data_type) = locale.unify(operands)?;
    let nullable = operands.iter().all(|operand| operand.nullable);
    Ok(Typed { nullable, ..Typed::over(&operands, data_type, Node::Coalesce) })
}
