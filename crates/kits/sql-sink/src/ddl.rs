//! Changes to a table's definition, beside other instances and held transactions.

use rowyard_model::TableName;

use crate::{Connection, Dialect, Failure, NewTable};

/// Runs `work` in a transaction while no other instance can change the table's definition.
pub(crate) fn with_table_lock<T>(
    connection: &mut dyn Connection,
    dialect: &dyn Dialect,
    table: &TableName,
    work: impl FnOnce(&mut dyn Connection) -> Result<T, Failure>,
) -> Result<T, Failure> {
    let has_begun = connection.begin_ddl(dialect)?;
    connection.lock_table(table)?;
    let result = work(connection)?;
    if has_begun {
        connection.execute(dialect.commit())?;
    }
    Ok(result)
}

/// Runs `work` outside a held transaction, if the database allows that.
pub(crate) fn aside<T>(
    connection: &mut dyn Connection,
    work: impl FnOnce(&mut dyn Connection) -> Result<T, Failure>,
) -> Result<T, Failure> {
    match connection.aside()? {
        Some(mut other) => work(&mut *other),
        None => work(connection),
    }
}

/// Creates one of rowyard's own tables, which other sinks share. It needs no privilege if the table
/// is there.
pub(crate) fn ensure_table(
    connection: &mut dyn Connection,
    dialect: &dyn Dialect,
    table: &NewTable,
) -> Result<(), Failure> {
    if connection.describe(&table.name)?.is_some() {
        return Ok(());
    }
    aside(connection, |connection| {
        with_table_lock(connection, dialect, &table.name, |connection| {
            match connection.describe(&table.name)? {
                Some(_) => Ok(()),
                None => connection.create(table),
            }
        })
    })
}
