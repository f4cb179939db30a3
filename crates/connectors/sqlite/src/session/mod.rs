//! One connection to a database file.

mod rebuild;

use std::path::Path;
use std::time::Duration;

use rowyard_connector::{Error, Finding, Severity};
use rowyard_model::{TableName, write_double};
use rowyard_sql_sink::{Alteration, Connection, Dialect, Failure, NewTable, Table, TextRow};
use rusqlite::types::ValueRef;
use rusqlite::{ErrorCode, OpenFlags};

use crate::dialect::noted_definition;
use crate::{Sqlite, catalog};

/// A longer wait for another writer is reported, and then tried again.
const BUSY_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct Session(pub rusqlite::Connection);

#[expect(clippy::needless_pass_by_value, reason = "it is passed to map_err")]
pub(crate) fn failure(error: rusqlite::Error) -> Failure {
    // Some errors would repeat the whole statement, and so every row in it.
    let cause = match &error {
        rusqlite::Error::SqlInputError { msg, .. } => format!("SQLite: {msg}"),
        _ => format!("SQLite: {error}"),
    };
    match error.sqlite_error_code() {
        Some(ErrorCode::ConstraintViolation | ErrorCode::TooBig | ErrorCode::TypeMismatch) => {
            Failure::Refused(Error::fatal(cause))
        }
        Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => {
            Error::retryable(cause).remedy("end the other program's transaction on the file").into()
        }
        Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure) => {
            Error::retryable(cause).remedy("check that the disk has room").into()
        }
        _ => Error::fatal(cause).into(),
    }
}

impl Session {
    pub fn to_write(path: &Path) -> Result<Self, Error> {
        if let Some(folder) = path.parent().filter(|folder| !folder.as_os_str().is_empty()) {
            std::fs::create_dir_all(folder).map_err(|error| {
                Error::fatal(format!("cannot create {}: {error}", folder.display()))
            })?;
        }
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE;
        // The log lets other programs read while rowyard writes.
        Self::open(
            path,
            flags,
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA cache_size = -16000",
        )
    }

    /// A file that does not exist reads as an empty database.
    pub fn to_read(path: &Path) -> Result<Self, Error> {
        let path = if path.exists() { path } else { Path::new(":memory:") };
        Self::open(
            path,
            OpenFlags::SQLITE_OPEN_READ_WRITE,
            "PRAGMA query_only = ON; SELECT count(*) FROM sqlite_schema",
        )
    }

    fn open(path: &Path, flags: OpenFlags, setup: &str) -> Result<Self, Error> {
        let open = || {
            let database = rusqlite::Connection::open_with_flags(path, flags)?;
            database.busy_timeout(BUSY_TIMEOUT)?;
            database.execute_batch(setup)?;
            Ok(Self(database))
        };
        open().map_err(|error| {
            Error::from(failure(error)).about(format!("cannot open {}", path.display()))
        })
    }

    fn apply(&mut self, table: &Table, alterations: &[Alteration]) -> Result<(), Failure> {
        let (mut first, mut renames, mut last) = (String::new(), String::new(), String::new());
        let (head, mut copies) = (format!("ALTER TABLE {}", table.quoted), false);
        for alteration in alterations {
            let name = |column: &usize| &table.columns[*column].quoted;
            match alteration {
                Alteration::Add(column) => {
                    first += &format!(
                        "{head} ADD {};",
                        noted_definition(&column.name, &column.made_for)
                    );
                }
                Alteration::Drop(at) => first += &format!("{head} DROP {};", name(at)),
                Alteration::Rename(at, to) => {
                    renames += &format!("{head} RENAME {} TO _rowyard_{at};", name(at));
                    last += &format!("{head} RENAME _rowyard_{at} TO {};", Sqlite.identifier(to));
                }
                Alteration::Retype(..) | Alteration::AllowNull(_) | Alteration::Rekey(_) => {
                    copies = true
                }
            }
        }
        if copies {
            rebuild::rebuild(self, table, alterations)?;
        }
        self.execute(&(first + &renames + &last))
    }
}

fn text(value: ValueRef<'_>) -> Option<String> {
    match value {
        ValueRef::Null => None,
        ValueRef::Integer(number) => Some(number.to_string()),
        ValueRef::Real(number) => {
            let mut text = Vec::new();
            write_double(number, &mut text);
            String::from_utf8(text).ok()
        }
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => {
            Some(String::from_utf8_lossy(bytes).into_owned())
        }
    }
}

impl Connection for Session {
    fn execute(&mut self, sql: &str) -> Result<(), Failure> {
        self.0.execute_batch(sql).map_err(failure)
    }

    fn change(&mut self, sql: &str) -> Result<u64, Failure> {
        self.execute(sql).map(|()| self.0.changes())
    }

    fn scan(
        &mut self,
        sql: &str,
        each: &mut dyn FnMut(TextRow) -> Result<(), Error>,
    ) -> Result<(), Failure> {
        let mut statement = self.0.prepare(sql).map_err(failure)?;
        let width = statement.column_count();
        let mut rows = statement.query([]).map_err(failure)?;
        while let Some(row) = rows.next().map_err(failure)? {
            each((0..width).map(|at| row.get_ref(at).ok().and_then(text)).collect())?;
        }
        Ok(())
    }

    fn describe(&mut self, name: &TableName) -> Result<Option<Table>, Failure> {
        catalog::describe(self, &name.table)
    }

    /// Nothing tells a table from an earlier one of its name.
    fn incarnation(&mut self, name: &TableName) -> Result<Option<String>, Failure> {
        Ok(catalog::definition(self, &name.table)?.map(|_| "exists".to_owned()))
    }

    /// A transaction has the whole file to itself.
    fn lock_table(&mut self, _name: &TableName) -> Result<(), Failure> {
        Ok(())
    }

    fn create(&mut self, table: &NewTable) -> Result<(), Failure> {
        let definitions = table.columns.iter().enumerate().map(|(at, column)| {
            noted_definition(&column.name, &column.made_for)
                + if table.key.contains(&at) { " NOT NULL" } else { "" }
        });
        self.execute(&Sqlite.create_table(table, definitions.collect()))
    }

    fn alter(&mut self, table: &Table, alterations: &[Alteration]) -> Result<(), Failure> {
        self.execute("SAVEPOINT alteration")?;
        match self.apply(table, alterations) {
            Err(Failure::Refused(error) | Failure::Fatal(error)) => {
                self.execute("ROLLBACK TO alteration")?;
                Err(Failure::Refused(error))
            }
            result => result,
        }
    }

    fn rename(&mut self, table: &Table, to: &TableName) -> Result<(), Failure> {
        self.execute(&format!("ALTER TABLE {} RENAME TO {}", table.quoted, Sqlite.table(to)))
    }

    fn findings(&mut self) -> Result<Vec<Finding>, Failure> {
        let read_only = self.0.is_readonly("main").map_err(failure)?;
        let finding = Finding {
            severity: Severity::Error,
            problem: "the database file is read-only".to_owned(),
            fix: "let this user write to the file and its folder".to_owned(),
        };
        Ok(read_only.then_some(finding).into_iter().collect())
    }
}
