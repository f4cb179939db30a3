//! One writing session with MySQL or MariaDB.

use std::time::Duration;

use rowyard_connector::{Error, Finding, Severity};
use rowyard_model::TableName;
use rowyard_sql_sink::{Alteration, Connection, Dialect, Failure, NewTable, Table, TextRow, field};

use super::dialect::BYTEWISE;
use super::types::Layout;
use super::{Mysql, alter, catalog};
use crate::connection::{self, ClientError, LOCK_WAIT_TIMEOUT, identifier};

/// A statement can rewrite a whole table, and the server is silent until it ends.
const LONG_PATIENCE: Duration = Duration::from_hours(24);
const PATIENCE: Duration = Duration::from_secs(120);
const ROW_TOO_LARGE: u16 = 1118;
const DEADLOCK: u16 = 1213;

pub(super) struct Session {
    connection: connection::Connection,
    database: Option<String>,
    key_collation: String,
    packet_bytes: usize,
    /// The number of the last error.
    code: Option<u16>,
}

/// Errors that a row's values cause: NULLs, duplicates, ranges, spellings, lengths, foreign keys,
/// partitions, a trigger's SIGNAL, JSON and CHECK.
fn is_about_data(code: u16) -> bool {
    matches!(
        code,
        1048 | 1062 | ROW_TOO_LARGE | 1216 | 1217 | 1263..=1265 | 1267 | 1270 | 1292 | 1300
            | 1364..=1367 | 1369 | 1406 | 1416 | 1451 | 1452 | 1525 | 1526 | 1586 | 1644 | 1690
            | 3140 | 3141 | 3157 | 3643 | 3819 | 3854 | 3988 | 4025
    )
}

impl Session {
    pub fn new(
        connection: connection::Connection,
        database: Option<String>,
    ) -> Result<Self, Failure> {
        let mut session = Self {
            connection,
            database,
            key_collation: String::new(),
            packet_bytes: usize::MAX,
            code: None,
        };
        // Whatever the server's modes, a value is stored as it is or refused.
        let facts = session.query(&format!(
            "SET sql_mode = 'STRICT_ALL_TABLES,NO_BACKSLASH_ESCAPES,NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES,NO_ENGINE_SUBSTITUTION',
               autocommit = 1, sql_safe_updates = 0, sql_quote_show_create = 1, lock_wait_timeout = 20,
               innodb_lock_wait_timeout = 20, @idle_seconds = @@wait_timeout, @table_lock = 'rowyard';
             SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED;
             SELECT @@max_allowed_packet, MIN(collation_name) FROM information_schema.collations
             WHERE collation_name IN ('{BYTEWISE}', 'utf8mb4_nopad_bin')"
        ))?;
        let fact = |at| facts.first().map(|row| field(row, at)).filter(|fact| !fact.is_empty());
        session.packet_bytes = fact(0).and_then(|bytes| bytes.parse().ok()).unwrap_or(usize::MAX);
        fact(1).unwrap_or("utf8mb4_bin").clone_into(&mut session.key_collation);
        Ok(session)
    }

    fn failure(&mut self, error: ClientError) -> Failure {
        self.code = error.code();
        match self.code {
            Some(code) if is_about_data(code) => Failure::Refused(Error::fatal(error)),
            _ => error.into_error("MySQL").into(),
        }
    }

    /// The server would close the connection on a larger statement, and so on every retry.
    fn check_size(&self, sql: &str) -> Result<(), Failure> {
        if sql.len() + 1 < self.packet_bytes {
            return Ok(());
        }
        let cause = format!(
            "the row needs {} bytes, and max_allowed_packet is {}",
            sql.len(),
            self.packet_bytes
        );
        Err(Failure::Refused(Error::fatal(cause).remedy("raise max_allowed_packet on the server")))
    }

    fn qualified(&self, name: &TableName) -> Result<TableName, Error> {
        match (name.schema.as_str(), &self.database) {
            ("", Some(database)) => Ok(TableName::new(database, &name.table)),
            ("", None) => {
                Err(Error::fatal(format!("nothing names the database of the target `{name}`"))
                    .remedy("add one to the sink's URL, or write the target as database.table"))
            }
            _ => Ok(name.clone()),
        }
    }

    fn ensure_database(&mut self, table: &TableName) -> Result<(), Failure> {
        let schema = self.qualified(table)?.schema;
        // Even with IF NOT EXISTS it would need the privilege, and be logged.
        let exists = format!(
            "SELECT 1 FROM information_schema.schemata WHERE schema_name = {}",
            Mysql.text_literal(&schema)
        );
        if self.query(&exists)?.is_empty() {
            self.execute(&format!(
                "CREATE DATABASE IF NOT EXISTS {} CHARACTER SET utf8mb4",
                identifier(&schema)
            ))?;
        }
        Ok(())
    }

    /// Runs DDL, and once more with strings kept outside the row if the row is too large.
    fn define(
        &mut self,
        run: impl Fn(&mut Self, Layout<'_>) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let key_collation = &self.key_collation.clone();
        let mut result = run(self, Layout { key_collation, roomy: false });
        if result.is_err() && self.code.take() == Some(ROW_TOO_LARGE) {
            result = run(self, Layout { key_collation, roomy: true });
        }
        result
    }

    /// Lock names are short, and shared by the whole server.
    fn lock_name(name: &str) -> String {
        format!(
            "rowyard {:08x} {:.40}",
            crc32fast::hash(name.as_bytes()),
            name.escape_default().to_string()
        )
    }

    fn get_lock(&mut self, name: &str, seconds: u32) -> Result<bool, Failure> {
        let answer = self.query(&format!("SELECT GET_LOCK({name}, {seconds})"))?;
        Ok(answer.first().is_some_and(|row| field(row, 0) == "1"))
    }
}

impl Connection for Session {
    fn execute(&mut self, sql: &str) -> Result<(), Failure> {
        self.check_size(sql)?;
        self.connection.execute(sql).map(drop).map_err(|error| self.failure(error))
    }

    fn execute_slow(&mut self, sql: &str) -> Result<(), Failure> {
        self.connection.set_patience(LONG_PATIENCE);
        let result = self.execute(sql);
        self.connection.set_patience(PATIENCE);
        result
    }

    fn change(&mut self, sql: &str) -> Result<u64, Failure> {
        self.check_size(sql)?;
        self.connection.set_patience(LONG_PATIENCE);
        let result = self.connection.execute(sql);
        self.connection.set_patience(PATIENCE);
        result.map_err(|error| self.failure(error))
    }

    fn scan(
        &mut self,
        sql: &str,
        each: &mut dyn FnMut(TextRow) -> Result<(), Error>,
    ) -> Result<(), Failure> {
        self.check_size(sql)?;
        let result = self.connection.each_row(sql, |fields| Ok(each(fields.texts()?)?));
        result.map(drop).map_err(|error| self.failure(error))
    }

    fn describe(&mut self, name: &TableName) -> Result<Option<Table>, Failure> {
        let name = self.qualified(name)?;
        catalog::describe(self, &name)
    }

    /// InnoDB's own number for a table would need the PROCESS privilege.
    fn incarnation(&mut self, name: &TableName) -> Result<Option<String>, Failure> {
        let name = self.qualified(name)?;
        let (schema, table) = (Mysql.text_literal(&name.schema), Mysql.text_literal(&name.table));
        let found = self.query(&format!(
            "SELECT table_schema, table_name, create_time FROM information_schema.tables
             WHERE table_schema = {schema} AND table_name = {table}"
        ))?;
        Ok(found.first().map(|row| [0, 1, 2].map(|at| field(row, at)).join(" ")))
    }

    fn was_locked_out(&self) -> bool {
        matches!(self.code, Some(LOCK_WAIT_TIMEOUT | DEADLOCK))
    }

    fn lock_table(&mut self, name: &TableName) -> Result<(), Failure> {
        let lock = Self::lock_name(&self.qualified(name)?.to_string().to_lowercase());
        self.execute(&format!("SET @table_lock = {}", Mysql.text_literal(&lock)))?;
        match self.get_lock("@table_lock", 20)? {
            true => Ok(()),
            false => {
                Err(Error::retryable(format!("another instance is still changing {name}")).into())
            }
        }
    }

    fn create(&mut self, table: &NewTable) -> Result<(), Failure> {
        self.ensure_database(&table.name)?;
        self.define(|session, layout| session.execute(&alter::create(table, layout)))
    }

    fn alter(&mut self, table: &Table, alterations: &[Alteration]) -> Result<(), Failure> {
        self.define(|session, layout| alter::alter(session, table, alterations, layout)).map_err(
            |failure| match failure {
                Failure::Fatal(error) => Failure::Refused(error),
                other => other,
            },
        )
    }

    fn rename(&mut self, table: &Table, to: &TableName) -> Result<(), Failure> {
        self.ensure_database(to)?;
        self.execute(&format!("RENAME TABLE {} TO {}", table.quoted, Mysql.table(to)))
    }

    fn hold(&mut self, name: &str, seconds: u64) -> Result<bool, Failure> {
        let held = self.get_lock(&Mysql.text_literal(&Self::lock_name(name)), 0)?;
        if held {
            self.execute(&format!("SET @idle_seconds = {seconds}, wait_timeout = {seconds}, net_read_timeout = {seconds}"))?;
        }
        Ok(held)
    }

    fn findings(&mut self) -> Result<Vec<Finding>, Failure> {
        let facts = self.query("SELECT @@read_only, @@innodb_flush_log_at_trx_commit, @@log_bin AND @@binlog_format = 'STATEMENT'")?;
        let fact = |at| facts.first().map_or("", |row| field(row, at));
        let checks = [
            (
                !matches!(fact(0), "0" | "OFF"),
                Severity::Error,
                "the server is read-only",
                "point the URL at the primary",
            ),
            (
                fact(1) != "1",
                Severity::Warning,
                "commits are not flushed, so a server crash can lose rows that were confirmed",
                "SET GLOBAL innodb_flush_log_at_trx_commit = 1;",
            ),
            (
                fact(2) == "1",
                Severity::Error,
                "the server logs statements, which it cannot do under READ COMMITTED",
                "SET GLOBAL binlog_format = 'ROW';",
            ),
        ];
        let found = checks.into_iter().filter(|(found, ..)| *found);
        Ok(found.map(|(_, severity, problem, fix)| Finding::new(severity, problem, fix)).collect())
    }
}
