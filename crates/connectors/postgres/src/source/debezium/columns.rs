//! Adds to a table's columns what Debezium's model of it has.
//!
//! The log has no NOT NULL and no defaults. Like Debezium, this takes them from today's catalog, by
//! the names of the table and its columns.

use std::sync::Arc;

use foldhash::HashMap;
use rowyard_connector::{Error, ErrorKind};
use rowyard_model::{Column, ColumnDetails};

use super::defaults::{self, Reading};
use super::types::Type;
use crate::client::literal;
use crate::client::wire::Wire;
use crate::source::cells::cell_of;
use crate::source::columns::Shape;

/// Debezium names and sizes a few types one way in its snapshot, and another in the log.
#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    Snapshot,
    Log,
}

#[derive(Default)]
pub struct Describer {
    types: HashMap<(u32, i32), Type>,
    /// The server's text of a literal, by the literal with its cast.
    literals: HashMap<String, Option<String>>,
}

impl Describer {
    /// `columns` are those of `shape`.
    pub fn describe(
        &mut self,
        catalog: &mut Wire,
        (shape, phase): (&Shape, Phase),
        columns: &mut [Column],
    ) -> Result<(), Error> {
        // Without a primary key, Debezium's key is the first unique index by name.
        let sql = format!(
            "SELECT attname, attnotnull OR typtype = 'd' AND typnotnull, pg_get_expr(adbin, adrelid), array_position(k.numbers, attnum)
             FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace JOIN pg_attribute ON attrelid = c.oid
             JOIN pg_type t ON t.oid = atttypid LEFT JOIN pg_attrdef ON adrelid = c.oid AND adnum = attnum
             LEFT JOIN LATERAL (
               SELECT (indkey::int2[])[:indnkeyatts - 1] FROM pg_index JOIN pg_class i ON i.oid = indexrelid
               WHERE indrelid = c.oid AND indisunique AND indexprs IS NULL ORDER BY indisprimary DESC, indisclustered DESC, i.relname LIMIT 1
             ) k (numbers) ON true
             WHERE nspname = {} AND c.relname = {} AND attnum > 0 AND NOT attisdropped",
            literal(&shape.name.schema),
            literal(&shape.name.table),
        );
        let today: Vec<[String; 4]> = catalog.rows(&sql)?;
        for (column, logged) in columns.iter_mut().zip(&shape.columns) {
            let found = today.iter().find(|[name, ..]| *name == column.name);
            let [_, required, expression, key_place] = found.cloned().unwrap_or_default();
            let of = self.type_of(catalog, logged.type_oid, logged.modifier)?;
            let (length, scale) = of.length_and_scale();
            let is_unsized = phase == Phase::Snapshot && of.is_unsized_numeric();
            column.nullable &= required != "t";
            column.details = Some(Arc::new(ColumnDetails {
                default: self.default_of(catalog, column, &of, &expression)?,
                type_name: type_name(&of, &expression, phase),
                length: Some(if is_unsized { 0 } else { length }),
                scale: Some(scale).filter(|_| !is_unsized),
                is_unknown_type: !of.is_known,
                key_place: key_place.parse().ok(),
                base_type: of.base,
                labels: of.labels,
                ..ColumnDetails::default()
            }));
        }
        Ok(())
    }

    fn type_of(&mut self, catalog: &mut Wire, oid: u32, modifier: i32) -> Result<Type, Error> {
        if let Some(known) = self.types.get(&(oid, modifier)) {
            return Ok(known.clone());
        }
        let read = Type::read(catalog, oid, modifier)?;
        self.types.insert((oid, modifier), read.clone());
        Ok(read)
    }

    fn default_of(
        &mut self,
        catalog: &mut Wire,
        column: &Column,
        of: &Type,
        expression: &str,
    ) -> Result<Option<Vec<u8>>, Error> {
        let text = match defaults::read(of, expression).filter(|_| !expression.is_empty()) {
            Some(Reading::Exact(text)) => Some(text.to_owned()),
            Some(Reading::Literal(text)) if !column.declared.is_empty() => {
                self.evaluate(catalog, format!("{}::{}", literal(text), column.declared))?
            }
            _ => None,
        };
        Ok(text.and_then(|text| cell_of(&column.data_type, text.as_bytes())))
    }

    /// `None` if the literal is not one of that type.
    fn evaluate(&mut self, catalog: &mut Wire, cast: String) -> Result<Option<String>, Error> {
        if let Some(known) = self.literals.get(&cast) {
            return Ok(known.clone());
        }
        let text = match catalog.row(&format!("SELECT {cast}")) {
            Ok([text]) => Some(text),
            Err(error) if error.error.kind() == ErrorKind::Fatal => None,
            Err(error) => return Err(error.error),
        };
        self.literals.insert(cast, text.clone());
        Ok(text)
    }
}

fn type_name(of: &Type, default: &str, phase: Phase) -> String {
    let name = match (of.name.as_str(), default.contains("nextval(")) {
        (name, _) if phase == Phase::Log => name,
        ("int2", true) => "smallserial",
        ("int4", true) => "serial",
        ("int8", true) => "bigserial",
        (name, _) => of.qualified.as_deref().unwrap_or(name),
    };
    name.to_owned()
}
