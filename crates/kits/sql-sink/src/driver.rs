//! What a connector supplies for its database.

use rowyard_connector::{Error, ErrorKind, Finding};
use rowyard_model::{Image, TableName};

use crate::{Alteration, Holds, MadeFor, NewTable, Table, TargetColumn};

/// A result row, as the server prints it.
pub type TextRow = Vec<Option<String>>;

/// Why a statement failed, which decides what is tried next.
#[derive(Clone, Debug)]
pub enum Failure {
    /// The target refuses some value or change. Others may well succeed.
    Refused(Error),
    /// The same statements may succeed on a new connection.
    Retryable(Error),
    /// Nothing more can be written.
    Fatal(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error.kind() {
            ErrorKind::Retryable => Self::Retryable(error),
            ErrorKind::Fatal => Self::Fatal(error),
        }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let (Failure::Refused(error) | Failure::Retryable(error) | Failure::Fatal(error)) = failure;
        error
    }
}

/// One target database.
pub trait Driver: Send + Sync {
    fn dialect(&self) -> &'static dyn Dialect;

    /// A new session, in which no value is ever silently cut or rounded by the server's modes.
    fn connect(&self) -> Result<Box<dyn Connection>, Error>;

    /// A session that will only read, and so must create nothing.
    fn connect_to_read(&self) -> Result<Box<dyn Connection>, Error> {
        self.connect()
    }

    /// Whether an open transaction would shut out another writer of this process. The source may
    /// be waiting for that one, so no transaction can then wait for the source.
    fn shuts_out_neighbours(&self) -> bool {
        false
    }

    /// Where rowyard keeps a table of its own.
    fn own_table(&self, table: &str) -> TableName {
        TableName::new("", table)
    }
}

/// Rows encoded for a database's bulk path, with the statements that take them.
pub struct Load {
    pub data: Vec<u8>,
    /// Loads the table itself, which fails if a key is already there.
    pub direct: Option<String>,
    /// Makes a staging table, loads it, and applies it to the table.
    pub staged: [String; 3],
}

/// A database's SQL. It needs no connection.
pub trait Dialect: Send + Sync {
    /// The product's name, for messages.
    fn name(&self) -> &'static str;

    fn identifier(&self, name: &str) -> String;

    /// Why `name` cannot name a table or column exactly, if it cannot.
    fn name_problem(&self, name: &str) -> Option<String>;

    /// Whether `Id` and `id` are two columns.
    fn columns_differ_by_case(&self) -> bool {
        false
    }

    /// Whether a dot in a target separates a schema from a table.
    fn has_schemas(&self) -> bool {
        true
    }

    /// Whether dates can have zero parts.
    fn holds_zero_dates(&self) -> bool {
        true
    }

    /// Whether text can hold U+0000.
    fn holds_nul(&self) -> bool {
        true
    }

    /// Whether every assignment of an UPDATE reads the row as it was before the statement.
    fn assigns_at_once(&self) -> bool {
        true
    }

    /// The definition of each column, without the note of what it was made for.
    fn column_definitions(&self, table: &NewTable) -> Vec<String>;

    fn write_literal(&self, holds: Holds, value: &[u8], out: &mut Vec<u8>);

    /// An expression for the column's value as a cell's text, with bytes in hexadecimal.
    fn text_of(&self, column: &TargetColumn) -> String;

    /// A condition that the column holds exactly `literal`, whatever its type or collation.
    fn exactly(&self, column: &TargetColumn, literal: &str) -> String;

    /// A condition that assigning `literal` to the column would change nothing.
    fn unchanged(&self, column: &TargetColumn, literal: &str) -> String {
        self.exactly(column, literal)
    }

    /// An expression whose short text differs whenever the values of these columns do.
    fn digest(&self, columns: &[String]) -> String;

    /// Whether the column, as it is declared now, can stand for one made for `wanted`.
    fn serves_for(&self, _column: &TargetColumn, _wanted: &MadeFor) -> bool {
        false
    }

    /// The value of one column, for assignment to another.
    fn moved(&self, from: &TargetColumn, _to: &TargetColumn) -> String {
        self.identifier(&from.name)
    }

    /// What follows an INSERT so that a row with the same `key` takes the new `others` instead.
    /// The names are quoted.
    fn on_conflict(&self, key: &[&str], others: &[&str]) -> String {
        let assignments: Vec<_> = others.iter().map(|c| format!("{c} = excluded.{c}")).collect();
        match assignments.is_empty() {
            true => format!(" ON CONFLICT ({}) DO NOTHING", key.join(", ")),
            false => {
                format!(
                    " ON CONFLICT ({}) DO UPDATE SET {}",
                    key.join(", "),
                    assignments.join(", ")
                )
            }
        }
    }

    /// What an INSERT needs between its columns and its values.
    fn insert_option(&self) -> &'static str {
        ""
    }

    /// Removes one of the rows that meet `condition`.
    fn delete_one(&self, table: &Table, condition: &str) -> String;

    /// The rows in bulk form, where that is quicker than INSERT.
    fn bulk_upsert(&self, _rows: &RowGroup<'_>) -> Option<Load> {
        None
    }

    /// As [`bulk_upsert`](Self::bulk_upsert), leaving alone the rows that are equal. It then runs
    /// what `afterwards` makes of the text that, after the table's name in a SELECT, picks the
    /// rows.
    fn bulk_reconcile(
        &self,
        _rows: &RowGroup<'_>,
        _afterwards: &dyn Fn(&str) -> String,
    ) -> Option<Load> {
        None
    }

    /// The removal of the rows with these keys, none of which has a NULL, in bulk form.
    fn bulk_delete(&self, _keys: &RowGroup<'_>) -> Option<Load> {
        None
    }

    /// Starts a transaction, which the server must end if this process freezes.
    fn begin(&self) -> &'static str;

    fn commit(&self) -> &'static str {
        "COMMIT"
    }

    /// Whether DDL commits the open transaction.
    fn ddl_commits(&self) -> bool {
        false
    }

    /// A query whose answer is the same just for the sessions that can wait for each other's
    /// locks. `None` for a database that has one writer at a time.
    fn lock_space(&self) -> Option<&'static str> {
        None
    }

    /// Undoes the transaction and frees what [`Connection::lock_table`] took.
    fn rollback(&self) -> &'static str {
        "ROLLBACK"
    }

    /// What makes a SELECT lock its rows.
    fn for_update(&self) -> &'static str {
        " FOR UPDATE"
    }

    /// Ends the sessions that have locked these rows, where the server would not do so itself.
    fn evict(&self, _table: &str, _condition: &str) -> Option<String> {
        None
    }

    fn table(&self, name: &TableName) -> String {
        match name.schema.as_str() {
            "" => self.identifier(&name.table),
            schema => format!("{}.{}", self.identifier(schema), self.identifier(&name.table)),
        }
    }

    fn text_literal(&self, text: &str) -> String {
        let mut out = Vec::new();
        self.write_literal(Holds::Text, text.as_bytes(), &mut out);
        String::from_utf8_lossy(&out).into_owned()
    }

    /// CREATE TABLE, given the definition of each column.
    fn create_table(&self, table: &NewTable, mut definitions: Vec<String>) -> String {
        if !table.key.is_empty() {
            let key: Vec<_> = table.key_columns().map(|c| self.identifier(&c.name)).collect();
            definitions.push(format!("PRIMARY KEY ({})", key.join(", ")));
        }
        format!("CREATE TABLE {} (\n  {}\n)", self.table(&table.name), definitions.join(",\n  "))
    }
}

/// One session with a target.
pub trait Connection: Send {
    /// Runs statements separated by semicolons, as far as the first that fails.
    fn execute(&mut self, sql: &str) -> Result<(), Failure>;

    /// As [`execute`](Self::execute), for statements that may go through a whole table.
    fn execute_slow(&mut self, sql: &str) -> Result<(), Failure> {
        self.execute(sql)
    }

    /// Runs one statement that may go through a whole table, and counts the rows that it changed.
    fn change(&mut self, sql: &str) -> Result<u64, Failure>;

    /// Reads a result of any size, a row at a time, outside a transaction.
    fn scan(
        &mut self,
        sql: &str,
        each: &mut dyn FnMut(TextRow) -> Result<(), Error>,
    ) -> Result<(), Failure>;

    /// Reads a small result.
    fn query(&mut self, sql: &str) -> Result<Vec<TextRow>, Failure> {
        let mut rows = Vec::new();
        self.scan(sql, &mut |row| {
            rows.push(row);
            Ok(())
        })?;
        Ok(rows)
    }

    /// Runs what the dialect made in bulk form.
    fn load(&mut self, _load: &Load) -> Result<(), Failure> {
        Err(Error::fatal("this database has no bulk path").into())
    }

    /// The table as it is now, if it exists.
    fn describe(&mut self, name: &TableName) -> Result<Option<Table>, Failure>;

    /// If the table exists, a text that changes when it is made anew, as far as the server tells.
    fn incarnation(&mut self, name: &TableName) -> Result<Option<String>, Failure>;

    /// Starts a transaction for DDL. False if the DDL joins one that must stay open.
    fn begin_ddl(&mut self, dialect: &dyn Dialect) -> Result<bool, Failure> {
        self.execute(dialect.begin()).map(|()| true)
    }

    /// Within a transaction that must stay open, another session, for DDL that need not be part
    /// of it.
    fn aside(&mut self) -> Result<Option<Box<dyn Connection>>, Failure> {
        Ok(None)
    }

    /// Whether the last error ended a wait for a lock, by a timeout or as a deadlock.
    fn was_locked_out(&self) -> bool {
        false
    }

    /// Whether [`create_schema`](Self::create_schema) has something to do.
    fn lacks_schema(&mut self, _schema: &str) -> Result<bool, Failure> {
        Ok(false)
    }

    /// Inside a transaction, creates a schema that is missing, where DDL does not commit.
    fn create_schema(&mut self, _schema: &str) -> Result<(), Failure> {
        Ok(())
    }

    /// Inside a transaction, waits until no other instance is changing this table's definition. The
    /// lock outlasts any commit that DDL implies.
    fn lock_table(&mut self, name: &TableName) -> Result<(), Failure>;

    /// Creates the table, and its schema if need be, noting what each column was made for.
    fn create(&mut self, table: &NewTable) -> Result<(), Failure>;

    /// Makes all the alterations or none. Renames happen at once, after drops.
    fn alter(&mut self, table: &Table, alterations: &[Alteration]) -> Result<(), Failure>;

    /// Gives the table another name, creating its schema if need be.
    fn rename(&mut self, table: &Table, to: &TableName) -> Result<(), Failure>;

    /// Tries to take a lock that lasts until this session ends or stays silent for `seconds`.
    fn hold(&mut self, _name: &str, _seconds: u64) -> Result<bool, Failure> {
        Err(Error::fatal("this database cannot hold a lock for a standby").into())
    }

    /// What about the server or the user's privileges would stop a sink.
    fn findings(&mut self) -> Result<Vec<Finding>, Failure>;
}

/// Rows of one table that have values for the same columns. An image has a cell for every column.
pub struct RowGroup<'a> {
    pub table: &'a Table,
    /// The columns to write.
    pub columns: Vec<usize>,
    /// Rows that have this key are replaced. Without one, rows are only added.
    pub key: &'a [usize],
    /// The source says that these keys are new.
    pub fresh: bool,
    pub rows: Vec<Image<'a>>,
}

impl RowGroup<'_> {
    /// The names of the columns to write, joined by commas.
    pub fn column_list(&self) -> String {
        self.names(self.columns.iter()).join(", ")
    }

    /// An INSERT of these rows, up to its values.
    pub(crate) fn insert_head(&self, dialect: &dyn Dialect) -> String {
        let (table, option) = (&self.table.quoted, dialect.insert_option());
        format!("INSERT INTO {table} ({}){option} VALUES ", self.column_list())
    }

    /// What makes an INSERT of these rows an upsert.
    pub fn conflict_clause(&self, dialect: &dyn Dialect) -> String {
        if self.key.is_empty() {
            return String::new();
        }
        let others = self.columns.iter().filter(|column| !self.key.contains(column));
        dialect.on_conflict(&self.names(self.key.iter()), &self.names(others))
    }

    fn names<'c>(&self, columns: impl Iterator<Item = &'c usize>) -> Vec<&str> {
        columns.map(|column| self.table.columns[*column].quoted.as_str()).collect()
    }
}
