//! Flink CDC's transforms.
//!
//! Flink CDC turns an expression into Java, so results follow Java's types and not SQL's. Each
//! operand here has the [`Kind`] of its Java value, and each function does what its Java
//! counterpart does with that kind. A projection first passes through Calcite, which adds casts
//! and declares the result's type; a filter does not.
//!
//! Wherever Flink CDC has no result, because its Java does not compile or meets a null, the result
//! is SQL's. No job that runs can depend on those cases.

mod calendar;
mod cast;
mod cells;
mod choice;
mod compare;
mod date_pattern;
mod date_reading;
mod kind;
mod lists;
mod matching;
mod math;
mod nested;
mod prepared;
mod print;
mod rules;
#[cfg(test)]
mod tests;
mod text;
mod time;
mod variant;

use rowyard_model::{Flavor, TableSchema};

use super::ast::{Ast, Item};
use super::flink_syntax::ANY_OF;
use super::node::{Node, Typed};
use super::value::Value;
use super::{Locale, SelectList, compile};
use crate::error::{Result, invalid};
use kind::{Kind, Operand};
use rules::{Function, Rules};

/// Calls that evaluate their later operands only for some rows.
const LAZY: [&str; 6] = ["AND", "OR", "IF", "CASE", "CASE OF", "COALESCE"];
const MODELS: [&str; 2] = ["GET_EMBEDDING", "AI_"];

/// Compiles a filter, whose names may also be the columns that `list` makes.
pub(super) fn filter(
    ast: &Ast,
    schema: Option<&TableSchema>,
    locale: &Locale,
    list: Option<&SelectList>,
) -> Result<Typed> {
    let rules = Rules::new(locale, false);
    let computed = match list {
        Some(list) if list.locale.is_flink() => select(&list.items, schema, &list.locale)?,
        Some(list) => {
            let columns = list.select(schema)?.into_iter();
            columns.map(|(name, typed)| (name, Named::Read(typed))).collect()
        }
        None => Vec::new(),
    };
    Scope { schema, computed }.named(ast, rules)?.into_cell(rules)
}

pub(super) fn projection(
    items: &[Item],
    schema: Option<&TableSchema>,
    locale: &Locale,
) -> Result<Vec<(String, Typed)>> {
    let is_key = |name: &str| {
        schema.is_some_and(|table| table.find(name).is_some_and(|at| table.key().contains(&at)))
    };
    let column = |(name, named): (String, Named)| {
        let nullable = match &named {
            Named::Read(typed) => typed.nullable,
            Named::Computed(operand) => !operand.is_required && !is_key(&name),
        };
        let typed = named.into_cell(Rules::new(locale, true))?;
        Ok((name, Typed { nullable, ..typed }))
    };
    select(items, schema, locale)?.into_iter().map(column).collect()
}

fn select(
    items: &[Item],
    schema: Option<&TableSchema>,
    locale: &Locale,
) -> Result<Vec<(String, Named)>> {
    let mut scope = Scope { schema, computed: Vec::new() };
    let column = |schema: &TableSchema, position| Named::Read(compile::column(schema, position));
    compile::select(items, schema, column, |ast, new_name| {
        let named = scope.named(ast, Rules::new(locale, true))?;
        scope.computed.extend(new_name.map(|name| (name.to_owned(), named.clone())));
        Ok(named)
    })
}

/// What a name stands for.
#[derive(Clone)]
enum Named {
    /// A column or metadata, which passes on as it is.
    Read(Typed),
    Computed(Operand),
}

impl Named {
    fn into_cell(self, rules: Rules<'_>) -> Result<Typed> {
        match self {
            Self::Read(typed) => Ok(typed),
            Self::Computed(operand) => cells::write(&operand, rules),
        }
    }
}

struct Scope<'a> {
    /// `None` at load, to find the errors that do not depend on a table.
    schema: Option<&'a TableSchema>,
    computed: Vec<(String, Named)>,
}

impl Scope<'_> {
    fn named(&self, ast: &Ast, rules: Rules<'_>) -> Result<Named> {
        let Ast::Name(name) = ast else {
            // Flink CDC refuses a double where it has declared a decimal.
            return Ok(Named::Computed(self.compile(ast, rules)?.exact().clone()));
        };
        match self.computed.iter().rfind(|(known, _)| known == name) {
            Some((_, named)) => Ok(named.clone()),
            None => compile::Scope::new(self.schema, rules.locale).compile(ast).map(Named::Read),
        }
    }

    fn compile(&self, ast: &Ast, rules: Rules<'_>) -> Result<Operand> {
        let operand = match ast {
            Ast::Name(_) => match self.named(ast, rules)? {
                Named::Computed(operand) => operand,
                Named::Read(typed) => {
                    let is_guessed = matches!(*typed.node, Node::Column { .. })
                        && self.schema.is_some_and(|schema| schema.flavor == Flavor::Inferred);
                    cells::read(typed, rules)?.loose_if(is_guessed)
                }
            },
            Ast::Number(text) => number(text, rules)?,
            Ast::Call(name, operands) => match (name.as_str(), &operands[..]) {
                ("NEGATE", [Ast::Number(text)]) => number(&format!("-{text}"), rules)?,
                ("CASE OF", [subject, parts @ ..]) => self.case_of(subject, parts, rules)?,
                _ => {
                    let is_lazy = LAZY.contains(&name.as_str());
                    let operands = operands.iter().enumerate().map(|(index, operand)| {
                        self.compile(operand, rules.guarded_if(is_lazy && index > 0))
                    });
                    call(name, &operands.collect::<Result<Vec<_>>>()?, rules)?
                }
            },
            Ast::Cast { operand, to, null_on_failure } => {
                cast::written(&self.compile(operand, rules)?, to, *null_on_failure, rules)?
            }
            Ast::Null | Ast::Bool(_) | Ast::Text(_) | Ast::Bytes(_) => literal(ast, rules)?,
        };
        compile::check_cost(&operand.typed)?;
        compile::check_cost(&operand.exact().typed)?;
        Ok(operand)
    }

    fn case_of(&self, subject: &Ast, parts: &[Ast], rules: Rules<'_>) -> Result<Operand> {
        let (subject, later) = (self.compile(subject, rules)?, rules.guarded_if(true));
        let test = |value| call("=", &[subject.clone(), self.compile(value, later)?], later);
        let (branches, otherwise) = parts.as_chunks::<2>();
        let mut operands = Vec::new();
        for [values, result] in branches {
            operands.push(match values {
                Ast::Call(name, values) if name == ANY_OF => {
                    call("OR", &values.iter().map(test).collect::<Result<Vec<_>>>()?, later)?
                }
                value => test(value)?,
            });
            operands.push(self.compile(result, later)?);
        }
        operands.extend(otherwise.first().map(|ast| self.compile(ast, later)).transpose()?);
        call("CASE", &operands, rules)
    }
}

fn literal(ast: &Ast, rules: Rules<'_>) -> Result<Operand> {
    compile::Scope::new(None, rules.locale).compile(ast).map(Operand::of)
}

/// Java reads a literal with a point as a double.
fn number(text: &str, rules: Rules<'_>) -> Result<Operand> {
    let exact = literal(&Ast::Number(text.to_owned()), rules)?;
    Ok(match (&exact.kind, exact.typed.as_constant()) {
        (Kind::Decimal(_), Some(value)) if text.contains('.') => {
            Operand::constant(Value::Real(value.real()), Kind::Double).with_exact(exact)
        }
        _ => exact,
    })
}

fn call(name: &str, operands: &[Operand], rules: Rules<'_>) -> Result<Operand> {
    let families = [
        choice::FUNCTIONS,
        compare::FUNCTIONS,
        matching::FUNCTIONS,
        math::FUNCTIONS,
        nested::FUNCTIONS,
        text::FUNCTIONS,
        time::FUNCTIONS,
        variant::FUNCTIONS,
    ];
    let mut all = families.into_iter().flatten();
    match all.find(|function| function.0.split(',').any(|known| known == name)) {
        Some(Function(_, fewest, most, build)) if (*fewest..=*most).contains(&operands.len()) => {
            build(operands, rules).map_err(|error| error.reworded(|why| format!("{name}: {why}")))
        }
        Some(_) => Err(invalid!("`{name}` does not take {} arguments", operands.len())),
        None if super::functions::exists(name) => rules.sql(name, operands),
        None if MODELS.iter().any(|start| name.starts_with(start)) => {
            Err(invalid!("`{name}` calls an AI model, which is not supported"))
        }
        None => Err(invalid!(
            "`{name}` is not supported: it is no built-in function, and user-defined ones do not run"
        )),
    }
}
