//! Where an expression stands, and the ways to make a node there.

use super::kind::{Kind, Operand};
use crate::error::Result;
use crate::sql::node::{Body, Typed};
use crate::sql::value::Value;
use crate::sql::{Locale, functions};

/// No upper limit on the number of arguments.
pub(super) const MANY: usize = usize::MAX;

pub(super) type Build = fn(&[Operand], Rules<'_>) -> Result<Operand>;

/// The names, separated by commas; the fewest and most arguments; and what compiles a call.
pub(super) struct Function(pub &'static str, pub usize, pub usize, pub Build);

#[derive(Clone, Copy)]
pub(super) struct Rules<'a> {
    pub locale: &'a Locale,
    /// Calcite adds its implicit casts.
    pub is_projection: bool,
    /// It may be that no row ever needs the value, so a constant may fail.
    is_guarded: bool,
}

impl<'a> Rules<'a> {
    pub fn new(locale: &'a Locale, is_projection: bool) -> Self {
        Self { locale, is_projection, is_guarded: false }
    }

    pub fn guarded_if(self, is_guarded: bool) -> Self {
        Self { is_guarded: self.is_guarded || is_guarded, ..self }
    }

    /// The most digits that Calcite declares a decimal with.
    pub fn most_digits(self) -> u32 {
        if self.locale.has_wide_decimals { 38 } else { 19 }
    }

    /// What Calcite casts text to, where it meets a decimal or nothing.
    pub fn widest_decimal(self) -> Kind {
        Kind::Decimal(Some((self.most_digits(), self.most_digits() / 2)))
    }

    /// The precision and scale that Calcite takes an exact number to have.
    pub fn declared_digits(self, kind: &Kind) -> Option<(u32, u32)> {
        match *kind {
            Kind::Int(bytes) => Some(((1u64 << (bytes * 8 - 1)).ilog10() + 1, 0)),
            // Flink CDC refuses a scale beyond its precision.
            Kind::Decimal(Some((precision, scale))) if scale <= self.most_digits() => {
                Some((precision.min(self.most_digits()), scale))
            }
            _ => None,
        }
    }

    /// A function that is NULL when an argument is.
    pub fn call<F>(self, arguments: &[Operand], kind: Kind, body: F) -> Result<Operand>
    where
        F: for<'v> Fn(&[Value<'v>]) -> Result<Value<'v>> + Send + Sync + 'static,
    {
        self.new_call(arguments, kind, false, Box::new(body))
    }

    /// A function that sees its NULL arguments.
    pub fn call_with_nulls<F>(self, arguments: &[Operand], kind: Kind, body: F) -> Result<Operand>
    where
        F: for<'v> Fn(&[Value<'v>]) -> Result<Value<'v>> + Send + Sync + 'static,
    {
        self.new_call(arguments, kind, true, Box::new(body))
    }

    /// A function of one value.
    pub fn map<F>(self, operand: &Operand, kind: Kind, body: F) -> Result<Operand>
    where
        F: for<'v> Fn(&Value<'v>) -> Result<Value<'v>> + Send + Sync + 'static,
    {
        self.call(std::slice::from_ref(operand), kind, move |values| body(&values[0]))
    }

    fn new_call(
        self,
        arguments: &[Operand],
        kind: Kind,
        takes_null: bool,
        body: Box<Body>,
    ) -> Result<Operand> {
        let typed = Typed::new_call(&nodes(arguments), None, takes_null, self.is_guarded, body)?;
        Ok(Operand::new(typed.or_null(), kind))
    }

    /// A native function that does just what Flink CDC's does.
    pub fn shared(self, name: &str, operands: &[Operand]) -> Result<Operand> {
        functions::compile(name, &nodes(operands), self.locale).map(Operand::of)
    }

    /// Builds a result of numbers as Java computes it, and as SQL does if that is a decimal.
    pub fn with_decimals(self, operands: &[Operand], build: Build) -> Result<Operand> {
        if operands.iter().all(|operand| operand.sql.is_none()) {
            return build(operands, self);
        }
        let exact = Vec::from_iter(operands.iter().map(|operand| operand.exact().clone()));
        match build(&exact, self.guarded_if(true))? {
            exact if !exact.kind.is_decimal() => build(operands, self),
            // Java has no arithmetic between a BigDecimal and a double.
            exact if operands.iter().any(|it| it.kind.is_decimal()) => Ok(exact.loose_if(true)),
            exact => Ok(build(operands, self)?.with_exact(exact)),
        }
    }
}

pub(super) fn nodes(operands: &[Operand]) -> Vec<Typed> {
    operands.iter().map(|operand| operand.typed.clone()).collect()
}
