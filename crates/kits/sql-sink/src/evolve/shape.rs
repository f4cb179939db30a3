//! The table that a stream needs, and how an existing one falls short of it.

use rowyard_connector::{Error, SchemaChangeKind};
use rowyard_model::{Stream, TableName};
use rowyard_schema::mysql_type;

use super::policy::Policy;
use crate::plan::{Holder, SweepList, match_columns, origin, stream_key};
use crate::settings::TableSettings;
use crate::table::same_but_case;
use crate::{Alteration, Dialect, Failure, MadeFor, NewColumn, NewTable, Table};

const OWN_TABLES: [&str; 4] =
    [crate::offset_table::TABLE, crate::state::TABLE, Holder::TABLE, SweepList::TABLE];
const RENAME: &str = "give it another name in the route";

/// The table that a target names. Without a schema it is in the connection's own.
pub fn target_name(
    target: &str,
    dialect: &dyn Dialect,
    settings: &TableSettings,
) -> Result<TableName, Error> {
    let splits = dialect.has_schemas() && settings.literal_targets != Some(true);
    let (schema, table) = target.split_once('.').filter(|_| splits).unwrap_or(("", target));
    check_name("table", table, dialect)?;
    if !schema.is_empty() {
        check_name("schema", schema, dialect)?;
    }
    if OWN_TABLES.iter().any(|own| same_but_case(own, table)) {
        return Err(Error::fatal(format!("`{table}` is rowyard's own table"))
            .remedy("leave it out of the source's `tables`"));
    }
    Ok(TableName::new(schema, table))
}

fn check_name(what: &str, name: &str, dialect: &dyn Dialect) -> Result<(), Error> {
    let problem = match name {
        "" => Some("is empty".to_owned()),
        _ if name.contains('\0') => Some("has a NUL character".to_owned()),
        _ => dialect.name_problem(name),
    };
    problem.map_or(Ok(()), |problem| {
        let name = name.replace('\0', "\\0");
        Err(Error::fatal(format!("the {what} name `{name}` {problem}")).remedy(RENAME))
    })
}

/// Checks the name of the stream's column at `position`, which is to be created.
pub(super) fn new_column(
    stream: &Stream,
    position: usize,
    dialect: &dyn Dialect,
) -> Result<NewColumn, Error> {
    let schema = &stream.schema;
    let column = &schema.columns[position];
    check_name("column", &column.name, dialect)?;
    let twin = schema.columns.iter().enumerate().find(|(at, other)| {
        *at != position
            && !dialect.columns_differ_by_case()
            && same_but_case(&other.name, &column.name)
    });
    if let Some((_, twin)) = twin {
        return Err(Error::fatal(format!(
            "the columns `{}` and `{}` differ only in case, so in {} they would be one",
            column.name,
            twin.name,
            dialect.name()
        ))
        .remedy("rename or remove one of them with a step"));
    }
    Ok(NewColumn { name: column.name.clone(), made_for: MadeFor::column(column, schema.flavor) })
}

pub(crate) fn new_table(
    name: TableName,
    stream: &Stream,
    dialect: &dyn Dialect,
) -> Result<NewTable, Error> {
    if stream.schema.columns.is_empty() {
        return Err(Error::fatal("there are no columns to make a table of"));
    }
    let columns = (0..stream.schema.columns.len()).map(|at| new_column(stream, at, dialect));
    Ok(NewTable {
        name,
        columns: columns.collect::<Result<_, _>>()?,
        key: stream_key(stream).to_vec(),
    })
}

/// The statement that would create the stream's target, or why none can. Opens no connection.
pub fn create_table_text(
    stream: &Stream,
    dialect: &dyn Dialect,
    settings: &TableSettings,
) -> Result<String, Error> {
    let table = new_table(target_name(&stream.target, dialect, settings)?, stream, dialect)?;
    Ok(dialect.create_table(&table, dialect.column_definitions(&table)))
}

/// The columns to add and widen, of those that the policy allows.
pub(crate) fn needs(
    stream: &Stream,
    table: &Table,
    dialect: &dyn Dialect,
    settings: &TableSettings,
) -> Result<Vec<Alteration>, Failure> {
    let schema = &stream.schema;
    let mut needed = Vec::new();
    for (position, target) in match_columns(schema, table).into_iter().enumerate() {
        let column = &schema.columns[position];
        let about =
            |error: Error| error.about(format!("column `{}` of {}", column.name, table.name));
        let permits = |kind| Policy(settings).permits(kind).map_err(about);
        let Some(target) = target else {
            // The rows that are there would have no value for it; the plan says so.
            let identifies = stream_key(stream).contains(&position)
                || origin(stream).is_some_and(|(at, _)| at == position);
            if !identifies && permits(SchemaChangeKind::AddColumn)? {
                let column = new_column(stream, position, dialect).map_err(Failure::Refused)?;
                needed.push(Alteration::Add(column));
            }
            continue;
        };
        let Some(made_for) = &table.columns[target].made_for else { continue };
        let widen = if stream.of_records { MadeFor::with_field } else { MadeFor::with };
        let widened = widen(made_for, &MadeFor::column(column, schema.flavor));
        // Its owner may have widened it by hand, and left the note as it was.
        let serves = || {
            let incoming = MadeFor::column(column, schema.flavor);
            [made_for, &incoming].iter().all(|narrower| widened.coercion_from(narrower).is_none())
                && dialect.serves_for(&table.columns[target], &widened)
        };
        if widened != *made_for && !serves() && permits(SchemaChangeKind::AlterColumnType)? {
            needed.push(Alteration::Retype(target, widened));
        }
    }
    Ok(needed)
}

/// What an alteration does, to follow "cannot".
pub(super) fn describe(alteration: &Alteration, table: &Table) -> String {
    let name = |column: &usize| &table.columns[*column].name;
    match alteration {
        Alteration::Add(column) => format!("add `{}`", column.name),
        Alteration::Retype(column, to) => {
            format!("change `{}` to hold {}", name(column), mysql_type(&to.data_type))
        }
        Alteration::Rename(column, to) => format!("rename `{}` to `{to}`", name(column)),
        Alteration::Drop(column) => format!("drop `{}`", name(column)),
        Alteration::AllowNull(column) => format!("allow NULL in `{}`", name(column)),
        Alteration::Rekey(_) => "change the primary key".to_owned(),
    }
}
