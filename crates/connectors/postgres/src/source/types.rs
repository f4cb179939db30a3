//! PostgreSQL's types as rowyard's.

use foldhash::HashMap;
use rowyard_connector::Error;
use rowyard_model::{Column, DataType};

use super::debezium::Describer;
use super::oids::FIRST_USER_OID;
use crate::client::wire::Wire;

/// Resolves each type on first sight.
#[derive(Default)]
pub struct Types {
    known: HashMap<(u32, i32), (DataType, String)>,
    /// Present if a sink wants the columns' details.
    pub describer: Option<Describer>,
}

impl Types {
    pub fn new(wants_details: bool) -> Self {
        Self { describer: wants_details.then(Describer::default), ..Self::default() }
    }

    /// A nullable column. A domain is its base type. An enum, a composite, an extension's type and
    /// one that has since been dropped are text.
    pub fn column(
        &mut self,
        catalog: &mut Wire,
        name: &str,
        oid: u32,
        modifier: i32,
    ) -> Result<Column, Error> {
        let (data_type, declared) = self.resolve(catalog, oid, modifier)?;
        Ok(Column { declared, ..Column::new(name, data_type) })
    }

    fn resolve(
        &mut self,
        catalog: &mut Wire,
        oid: u32,
        modifier: i32,
    ) -> Result<(DataType, String), Error> {
        if let Some(known) = self.known.get(&(oid, modifier)) {
            return Ok(known.clone());
        }
        let sql = format!(
            "SELECT typname, format_type(oid, {modifier}), typbasetype, typtypmod, \
             CASE WHEN typinput = 'array_in'::regproc THEN typelem END FROM pg_type WHERE oid = {oid}"
        );
        let [name, declared, base, base_modifier, element] =
            catalog.rows(&sql)?.pop().unwrap_or_default();
        let resolved = match (base.parse(), element.parse()) {
            (Ok(base @ 1..), _) => {
                self.resolve(catalog, base, base_modifier.parse().unwrap_or(-1))?
            }
            (_, Ok(element)) => match self.resolve(catalog, element, modifier)? {
                (element, declared) if declared.is_empty() => {
                    (DataType::Array(Box::new(element)), declared)
                }
                (element, declared) => (DataType::Array(Box::new(element)), declared + "[]"),
            },
            _ if oid < FIRST_USER_OID && !name.is_empty() => {
                (builtin(&name, modifier, &declared), declared)
            }
            _ => (DataType::Text, String::new()),
        };
        self.known.insert((oid, modifier), resolved.clone());
        Ok(resolved)
    }
}

pub fn builtin(name: &str, modifier: i32, declared: &str) -> DataType {
    let int = |bytes, unsigned| DataType::Int { bytes, unsigned };
    let digits = u8::try_from(modifier).unwrap_or(6).min(6);
    let limit = u32::try_from(modifier.saturating_sub(4)).ok();
    match (name, limit) {
        ("bool", _) => DataType::Bool,
        ("int2", _) => int(2, false),
        ("int4", _) => int(4, false),
        ("int8", _) => int(8, false),
        ("oid", _) => int(4, true),
        ("float4", _) => DataType::Float,
        ("float8", _) => DataType::Double,
        // A negative scale reads as a huge one here, and like one above the precision needs
        // `Numeric`.
        ("numeric", Some(limit)) if limit & 0xffff <= limit >> 16 => {
            DataType::Decimal { precision: (limit >> 16) as u16, scale: limit as u16 }
        }
        ("numeric", _) => DataType::Numeric,
        ("bpchar", Some(length)) => DataType::Char { length },
        ("varchar", Some(length)) => DataType::Varchar { length },
        ("text" | "varchar" | "bpchar" | "name" | "char", _) => DataType::Text,
        ("bytea", _) => DataType::Blob,
        ("date", _) => DataType::Date,
        ("time", _) => DataType::Time { digits },
        ("timestamp", _) => DataType::DateTime { digits },
        ("timestamptz", _) => DataType::Timestamp { digits },
        ("json" | "jsonb", _) => DataType::Json,
        ("uuid", _) => DataType::Uuid,
        ("bit" | "varbit", _) => DataType::Other(declared.to_owned()),
        _ => DataType::Other(name.to_owned()),
    }
}
