//! One writing session with PostgreSQL.

use std::time::Duration;

use foldhash::HashSet;
use rowyard_connector::{Error, Finding, Severity};
use rowyard_model::TableName;
use rowyard_sql_sink::{
    Alteration, Connection, Dialect, Failure, Load, MadeFor, NewTable, Table, TextRow, field,
};

use super::types::{column_type, converted, is_same_type};
use super::{Postgres, catalog};
use crate::client::wire::{Wire, WireError};
use crate::client::{identifier, literal};

pub(super) struct Session {
    wire: Wire,
    /// Direct COPY statements that have failed, and are likely to again.
    spoiled: HashSet<String>,
    was_locked_out: bool,
}

impl Session {
    pub fn new(wire: Wire) -> Result<Self, Failure> {
        let mut session = Self { wire, spoiled: HashSet::default(), was_locked_out: false };
        // A wait for a lock is reported and tried again; a frozen process loses its transaction.
        session.execute(
            "SET statement_timeout = 0; SET lock_timeout = '20s';
             SET idle_in_transaction_session_timeout = '15s'; SET jit = off",
        )?;
        Ok(session)
    }

    fn copy(&mut self, statement: &str, data: &[u8]) -> Result<(), Failure> {
        self.wire.copy_in(statement, data).map_err(|error| self.failure(error))
    }

    fn failure(
        &mut self,
        WireError { code, words: (message, detail), error }: WireError,
    ) -> Failure {
        self.was_locked_out = code == "55P03" || code == "40P01";
        // Cardinality, data, constraints, CHECK OPTION, size limits, and a trigger's RAISE.
        if !["21", "22", "23", "44", "54", "P0"].iter().any(|class| code.starts_with(class)) {
            return error.into();
        }
        // A constraint's detail repeats the whole row, so only a key's is shown.
        let detail = detail.filter(|_| code != "23502" && code != "23514");
        let detail = detail.map(|detail| format!(" ({detail:.300})")).unwrap_or_default();
        Failure::Refused(Error::fatal(format!("{message:.500}{detail}")))
    }

    fn advisory_lock(&mut self, function: &str, name: &str) -> Result<Vec<TextRow>, Failure> {
        let name = literal(&format!("rowyard {name}"));
        self.query(&format!("SELECT {function}(hashtextextended({name}, 0))"))
    }
}

fn comment(table: &str, column: &str, made_for: &MadeFor) -> String {
    format!("COMMENT ON COLUMN {table}.{} IS {};", identifier(column), literal(&made_for.note()))
}

impl Connection for Session {
    fn execute(&mut self, sql: &str) -> Result<(), Failure> {
        self.query(sql).map(drop)
    }

    fn change(&mut self, sql: &str) -> Result<u64, Failure> {
        self.query(sql).map(|_| self.wire.changed)
    }

    fn scan(
        &mut self,
        sql: &str,
        each: &mut dyn FnMut(TextRow) -> Result<(), Error>,
    ) -> Result<(), Failure> {
        self.execute(&format!(
            "BEGIN READ ONLY; SET LOCAL idle_in_transaction_session_timeout = 0;
             DECLARE scan NO SCROLL CURSOR FOR {sql}"
        ))?;
        loop {
            let rows = self.query("FETCH 500 FROM scan")?;
            if rows.is_empty() {
                return self.execute("COMMIT");
            }
            rows.into_iter().try_for_each(&mut *each)?;
        }
    }

    fn query(&mut self, sql: &str) -> Result<Vec<TextRow>, Failure> {
        self.wire.query_within(sql, Duration::MAX).map_err(|error| self.failure(error))
    }

    fn load(&mut self, load: &Load) -> Result<(), Failure> {
        if let Some(direct) = load.direct.as_ref().filter(|direct| !self.spoiled.contains(*direct))
        {
            self.execute("SAVEPOINT direct")?;
            match self.copy(direct, &load.data) {
                Ok(()) => return self.execute("RELEASE direct"),
                Err(retryable @ Failure::Retryable(_)) => return Err(retryable),
                Err(_) => self.execute("ROLLBACK TO direct; RELEASE direct")?,
            }
        }
        let [prepare, copy, merge] = &load.staged;
        self.execute(prepare)?;
        self.copy(copy, &load.data)?;
        self.execute(merge)?;
        self.spoiled.extend(load.direct.clone());
        Ok(())
    }

    fn describe(&mut self, name: &TableName) -> Result<Option<Table>, Failure> {
        catalog::describe(self, name)
    }

    /// TRUNCATE gives a table another file.
    fn incarnation(&mut self, name: &TableName) -> Result<Option<String>, Failure> {
        let found = self.query(&format!(
            "SELECT oid || ' ' || relfilenode FROM pg_class WHERE oid = to_regclass({})",
            literal(&Postgres.table(name))
        ))?;
        Ok(found.first().map(|row| field(row, 0).to_owned()))
    }

    fn was_locked_out(&self) -> bool {
        self.was_locked_out
    }

    fn lacks_schema(&mut self, schema: &str) -> Result<bool, Failure> {
        let exists = format!("SELECT 1 FROM pg_namespace WHERE nspname = {}", literal(schema));
        Ok(!schema.is_empty() && self.query(&exists)?.is_empty())
    }

    /// IF NOT EXISTS alone would need the privilege to create it, and fails in a race.
    fn create_schema(&mut self, schema: &str) -> Result<(), Failure> {
        if self.lacks_schema(schema)? {
            self.advisory_lock("pg_advisory_xact_lock", &format!("schema {schema}"))?;
            if self.lacks_schema(schema)? {
                self.execute(&format!("CREATE SCHEMA {}", identifier(schema)))?;
            }
        }
        Ok(())
    }

    /// A table can be named with or without its schema, and the lock is the same.
    fn lock_table(&mut self, name: &TableName) -> Result<(), Failure> {
        let mut schema = name.schema.clone();
        if schema.is_empty() {
            let found = self.query(&format!(
                "SELECT coalesce((SELECT nspname FROM pg_class c JOIN pg_namespace n
                   ON n.oid = relnamespace WHERE c.oid = to_regclass({})), current_schema())",
                literal(&Postgres.table(name))
            ))?;
            schema.extend(found.first().map(|row| field(row, 0)));
        }
        let lock = format!("table {schema}.{}", name.table);
        self.advisory_lock("pg_advisory_xact_lock", &lock).map(drop)
    }

    fn create(&mut self, table: &NewTable) -> Result<(), Failure> {
        self.create_schema(&table.name.schema)?;
        let quoted = Postgres.table(&table.name);
        let comments: String =
            table.columns.iter().map(|c| comment(&quoted, &c.name, &c.made_for)).collect();
        let create = Postgres.create_table(table, Postgres.column_definitions(table));
        self.execute(&format!("{create};{comments}"))
    }

    fn alter(&mut self, table: &Table, alterations: &[Alteration]) -> Result<(), Failure> {
        let quoted = &table.quoted;
        let (mut clauses, mut after, mut last) = (Vec::new(), String::new(), String::new());
        for alteration in alterations {
            let name = |column: &usize| &table.columns[*column].quoted;
            match alteration {
                Alteration::Add(column) => {
                    let column_type = column_type(&column.made_for, false);
                    clauses.push(format!("ADD {} {column_type}", identifier(&column.name)));
                    after += &comment(quoted, &column.name, &column.made_for);
                }
                Alteration::Retype(at, to) => {
                    let (column, new) =
                        (&table.columns[*at], column_type(to, table.primary_key.contains(at)));
                    // A view forbids even a change to the type that the column has.
                    if !is_same_type(&column.declared, &new) {
                        let value = converted(column, &new);
                        clauses.push(format!("ALTER {} TYPE {new} USING {value}", name(at)));
                    }
                    after += &comment(quoted, &column.name, to);
                }
                Alteration::Rename(at, to) => {
                    after += &format!("ALTER TABLE {quoted} RENAME {} TO _rowyard_{at};", name(at));
                    last += &format!(
                        "ALTER TABLE {quoted} RENAME _rowyard_{at} TO {};",
                        identifier(to)
                    );
                }
                Alteration::Drop(at) => clauses.push(format!("DROP {}", name(at))),
                Alteration::AllowNull(at) => {
                    clauses.push(format!("ALTER {} DROP NOT NULL", name(at)))
                }
                Alteration::Rekey(key) => {
                    let current = self.query(&format!(
                        "SELECT conname FROM pg_constraint WHERE contype = 'p' AND conrelid = {}::regclass",
                        literal(quoted)
                    ))?;
                    clauses.extend(
                        current
                            .iter()
                            .map(|c| format!("DROP CONSTRAINT {}", identifier(field(c, 0)))),
                    );
                    let names: Vec<_> = key.iter().map(|at| name(at).as_str()).collect();
                    clauses.extend(
                        (!key.is_empty())
                            .then(|| format!("ADD PRIMARY KEY ({})", names.join(", "))),
                    );
                }
            }
        }
        let first = if clauses.is_empty() {
            String::new()
        } else {
            format!("ALTER TABLE {quoted} {};", clauses.join(", "))
        };
        match self.execute(&format!("SAVEPOINT alteration; {first}{after}{last}")) {
            Err(Failure::Refused(error) | Failure::Fatal(error)) => {
                self.execute("ROLLBACK TO alteration")?;
                Err(Failure::Refused(error))
            }
            result => result,
        }
    }

    fn rename(&mut self, table: &Table, to: &TableName) -> Result<(), Failure> {
        let mut at = table.name.clone();
        if at.table != to.table {
            self.execute(&format!(
                "ALTER TABLE {} RENAME TO {}",
                table.quoted,
                identifier(&to.table)
            ))?;
            at.table.clone_from(&to.table);
        }
        if to.schema.is_empty() || to.schema == at.schema {
            return Ok(());
        }
        self.create_schema(&to.schema)?;
        self.execute(&format!(
            "ALTER TABLE {} SET SCHEMA {}",
            Postgres.table(&at),
            identifier(&to.schema)
        ))
    }

    fn hold(&mut self, name: &str, seconds: u64) -> Result<bool, Failure> {
        let answer = self.advisory_lock("pg_try_advisory_lock", &format!("state {name}"))?;
        let held = answer.first().is_some_and(|row| field(row, 0) == "t");
        if held {
            // Servers before version 14 have only keepalives, which notice a dead machine.
            self.execute(&format!(
                "SELECT set_config(name, '{seconds}s', false) FROM pg_settings
                 WHERE name IN ('idle_session_timeout', 'idle_in_transaction_session_timeout');
                 SET tcp_keepalives_idle = 3; SET tcp_keepalives_interval = 1; SET tcp_keepalives_count = 3"
            ))?;
        }
        Ok(held)
    }

    fn findings(&mut self) -> Result<Vec<Finding>, Failure> {
        let facts = self.query(
            "SELECT quote_ident(current_user), quote_ident(current_database()),
               quote_ident(coalesce(current_schema(), 'public')), pg_is_in_recovery(),
               coalesce(has_schema_privilege(current_schema(), 'CREATE'), false)
                 OR to_regclass('_rowyard_progress') IS NOT NULL,
               has_database_privilege(current_database(), 'TEMPORARY'), current_setting('synchronous_commit')",
        )?;
        let fact = |at| facts.first().map_or("", |row| field(row, at));
        let (user, database, schema) = (fact(0), fact(1), fact(2));
        let checks = [
            (
                fact(3) == "t",
                Severity::Error,
                "the server is a read-only standby",
                "point the URL at the primary".to_owned(),
            ),
            (
                fact(4) == "f",
                Severity::Error,
                "the user cannot create the table that keeps rowyard's position",
                format!("GRANT CREATE ON SCHEMA {schema} TO {user};"),
            ),
            (
                fact(5) == "f",
                Severity::Error,
                "the user cannot create the temporary tables that bulk writes need",
                format!("GRANT TEMPORARY ON DATABASE {database} TO {user};"),
            ),
            (
                fact(6) == "off",
                Severity::Warning,
                "synchronous_commit is off, so a server crash can lose rows that were confirmed",
                format!("ALTER ROLE {user} SET synchronous_commit = on;"),
            ),
        ];
        let found = checks.into_iter().filter(|(found, ..)| *found);
        Ok(found.map(|(_, severity, problem, fix)| Finding::new(severity, problem, fix)).collect())
    }
}
