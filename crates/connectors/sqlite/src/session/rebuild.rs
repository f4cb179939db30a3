//! What SQLite's ALTER TABLE cannot do, done by copying the table.

use rowyard_connector::Error;
use rowyard_model::{DataType, write_double};
use rowyard_schema::Coercion;
use rowyard_sql_sink::{
    Alteration, Connection, Dialect, Failure, MadeFor, NewColumn, NewTable, Table, field,
};
use rusqlite::types::{Value, ValueRef};

use super::{Session, failure};
use crate::Sqlite;
use crate::catalog::definition;
use crate::dialect::noted_definition;

const COPY: &str = "_rowyard_copy";

/// Applies the changes of type, NOT NULL and key among `alterations`.
pub(super) fn rebuild(
    session: &mut Session,
    table: &Table,
    alterations: &[Alteration],
) -> Result<(), Failure> {
    refuse_unless_plain(session, table)?;
    let mut key = &table.primary_key;
    let mut columns = table.columns.clone();
    let mut rewrites: Vec<Option<Rewrite>> = columns.iter().map(|_| None).collect();
    for alteration in alterations {
        match alteration {
            Alteration::Retype(at, to) => {
                rewrites[*at] =
                    columns[*at].made_for.as_ref().and_then(|from| Rewrite::new(from, to));
                columns[*at].made_for = Some(to.clone());
            }
            Alteration::AllowNull(at) => columns[*at].nullable = true,
            Alteration::Rekey(new) => key = new,
            _ => {}
        }
    }
    let definitions = columns.iter().enumerate().map(|(at, column)| {
        let plain = || format!("{} {}", column.quoted, column.declared);
        let definition = column
            .made_for
            .as_ref()
            .map_or_else(plain, |made| noted_definition(&column.name, made));
        definition + if key.contains(&at) || !column.nullable { " NOT NULL" } else { "" }
    });
    let named = |name: &String| NewColumn::new(name, DataType::Text);
    let copy = NewTable {
        name: rowyard_model::TableName::new("", COPY),
        columns: columns.iter().map(|column| named(&column.name)).collect(),
        key: key.clone(),
    };
    let attached = session.query(&format!(
        "SELECT sql FROM sqlite_schema WHERE type IN ('index', 'trigger') AND sql NOT NULL AND tbl_name = {}",
        Sqlite.text_literal(&table.name.table)
    ))?;
    session.execute(&Sqlite.create_table(&copy, definitions.collect()))?;
    copy_rows(&session.0, table, &rewrites)?;
    // The legacy rule lets views keep naming the table while it is gone.
    session.execute(&format!(
        "DROP TABLE {0}; PRAGMA legacy_alter_table = ON; ALTER TABLE {COPY} RENAME TO {0};
         PRAGMA legacy_alter_table = OFF",
        table.quoted
    ))?;
    attached.iter().try_for_each(|row| session.execute(field(row, 0)))
}

/// The copy is made from what [`Table`] tells, and so would lose anything else.
fn refuse_unless_plain(session: &mut Session, table: &Table) -> Result<(), Failure> {
    let (_, sql) = definition(session, &table.name.table)?.unwrap_or_default();
    let unquoted: String =
        sql.split('"').step_by(2).collect::<Vec<_>>().join(" ").to_ascii_uppercase();
    let extras = [
        "AS",
        "AUTOINCREMENT",
        "CHECK",
        "COLLATE",
        "DEFAULT",
        "REFERENCES",
        "STRICT",
        "UNIQUE",
        "WITHOUT",
    ];
    let mut words = unquoted.split(|c: char| !c.is_alphanumeric() && c != '_');
    if table.order_matters || words.any(|word| extras.contains(&word)) {
        let cause =
            "SQLite can do that only by copying the table, which would lose its own constraints";
        return Err(Failure::Refused(Error::fatal(cause)));
    }
    Ok(())
}

fn copy_rows(
    database: &rusqlite::Connection,
    table: &Table,
    rewrites: &[Option<Rewrite>],
) -> Result<(), Failure> {
    let holes = vec!["?"; rewrites.len()].join(", ");
    let mut insert =
        database.prepare(&format!("INSERT INTO {COPY} VALUES ({holes})")).map_err(failure)?;
    let mut select =
        database.prepare(&format!("SELECT * FROM {}", table.quoted)).map_err(failure)?;
    let mut rows = select.query([]).map_err(failure)?;
    while let Some(row) = rows.next().map_err(failure)? {
        for (at, rewrite) in rewrites.iter().enumerate() {
            let value = match rewrite {
                Some(rewrite) => rewrite.apply(row.get_ref(at).map_err(failure)?)?,
                None => row.get(at).map_err(failure)?,
            };
            insert.raw_bind_parameter(at + 1, value).map_err(failure)?;
        }
        insert.raw_execute().map_err(failure)?;
    }
    Ok(())
}

/// Gives a stored value the form that it would have had if it had arrived after the change.
struct Rewrite {
    from: DataType,
    to: DataType,
    coercion: Coercion,
}

impl Rewrite {
    fn new(from: &MadeFor, to: &MadeFor) -> Option<Self> {
        let (from, to) = (from.data_type.clone(), to.data_type.clone());
        (from != to).then(|| Self { coercion: Coercion::between(&from, &to), from, to })
    }

    fn apply(&self, stored: ValueRef<'_>) -> Result<Value, Failure> {
        let mut cell = Vec::new();
        match stored {
            ValueRef::Null => return Ok(Value::Null),
            ValueRef::Integer(flag) if self.from == DataType::Bool => {
                cell.extend((flag != 0).to_string().bytes())
            }
            ValueRef::Integer(number) => cell.extend(number.to_string().bytes()),
            ValueRef::Real(number) => write_double(number, &mut cell),
            ValueRef::Text(bytes) | ValueRef::Blob(bytes) => cell.extend_from_slice(bytes),
        }
        let mut converted = Vec::new();
        self.coercion
            .apply(&cell, &mut converted)
            .map_err(|error| Failure::Refused(Error::fatal(error)))?;
        if self.to.is_binary() {
            return Ok(Value::Blob(converted));
        }
        let text = String::from_utf8_lossy(&converted).into_owned();
        Ok(match (&self.to, text.parse::<f64>()) {
            (DataType::Bool, _) => Value::Integer((text == "true").into()),
            (DataType::Float | DataType::Double, Ok(real)) if !real.is_nan() => Value::Real(real),
            _ => Value::Text(text),
        })
    }
}
