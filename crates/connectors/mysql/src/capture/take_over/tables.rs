//! The tables as they were at a connector's offset.
//!
//! The server shows them as they are now, which is the same unless the log has DDL in between.
//! For those that it has, only the connector's schema history can tell.

use std::collections::{BTreeMap, BTreeSet};

use rowyard_connector::Error;
use rowyard_model::{DdlKind, TableName};
use rowyard_schema::{Catalog, History, Session, classify};
use serde_json::Value;

use super::offset::{DebeziumOffset, is_of_snapshot};
use crate::binlog::{Event, TableMap};
use crate::capture::reader::Reader;
use crate::connection::Connection;
use crate::position::{Cursor, FilePosition};
use crate::server;
use crate::statement::{Statement, only_if_missing};

/// One statement of a connector's schema history.
pub struct Record {
    position: DebeziumOffset,
    is_of_snapshot: bool,
    database: String,
    sql: String,
}

impl Record {
    /// Reads a history, which has a record on each line.
    pub fn parse_all(text: &str) -> Result<Vec<Self>, Error> {
        let mut records = Vec::new();
        for (line, number) in text.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty()) {
            let record: Value = serde_json::from_str(line).unwrap_or_default();
            let position = DebeziumOffset::read(&record["position"]).ok_or_else(|| {
                Error::fatal(format!(
                    "record {number} of the schema history has no binlog position"
                ))
                .remedy("give the history of a MySQL or MariaDB connector, a record a line")
            })?;
            let text = |key: &str| record[key].as_str().unwrap_or_default().to_owned();
            let (is_of_snapshot, mut sql) = (is_of_snapshot(&record["position"]), text("ddl"));
            // Debezium records CREATE UNIQUE INDEX without its first word.
            if sql.get(.."UNIQUE".len()).is_some_and(|word| word.eq_ignore_ascii_case("UNIQUE")) {
                sql.insert_str(0, "CREATE ");
            }
            records.push(Self { position, is_of_snapshot, database: text("databaseName"), sql });
        }
        Ok(records)
    }

    /// Whether the log after `cursor` lacks it. A logged statement has the set from before it. Its
    /// position is its end in MySQL, and its start in MariaDB.
    fn is_before(&self, cursor: &Cursor, mariadb: bool) -> bool {
        match (&cursor.gtids, &self.position.gtids) {
            (Some(read), Some(own)) => {
                read.includes(own) && (self.is_of_snapshot || !own.includes(read))
            }
            _ if mariadb && !self.is_of_snapshot => self.position.at < cursor.at,
            _ => self.position.at <= cursor.at,
        }
    }
}

/// Gives the reader the tables that have changed since its position, or names one that it cannot.
pub fn restore_tables(
    reader: &mut Reader<'_>,
    then: &Catalog,
    connection: &mut Connection,
) -> Result<(), Error> {
    for (name, needed_for) in changes_ahead(reader, connection, then)? {
        let is_known = reader.definitions.define_from(then, &name);
        if let (false, Some(at)) = (is_known, needed_for) {
            let cause = format!(
                "the table was changed at {at}, after the connector's offset, and its definition \
                 from before that is not known"
            );
            return Err(Error::fatal(cause).table(name).remedy(
                "let the connector run past that statement and take over then, or supply its \
                 schema history",
            ));
        }
    }
    Ok(())
}

/// Has the reader see its tables as the connector does, and returns them as of its position.
pub fn restore_history(
    reader: &mut Reader<'_>,
    records: &[Record],
    connection: &mut Connection,
) -> Result<Catalog, Error> {
    let (context, server) = (&reader.context, &reader.context.server);
    let (mut catalog, mut history) =
        (Catalog::new(server.dialect()), History::new(server.dialect()));
    for [name, charset, _] in server::schemas(connection)? {
        catalog.seed_schema(&name, &charset);
    }
    // A restarted connector records again what it reads again.
    let mut seen = BTreeSet::new();
    for record in records.iter().filter(|record| record.is_before(&reader.cursor, server.mariadb)) {
        if !record.is_of_snapshot && !seen.insert((&record.position.at, &record.sql)) {
            continue;
        }
        let session = Session {
            server_charset: server.variable("character_set_server"),
            explicit_defaults_for_timestamp: record.is_of_snapshot
                || server.variable("explicit_defaults_for_timestamp") == "ON",
            ..Session::new(&record.database)
        };
        catalog.apply(&record.sql, &session);
        history.apply(&record.sql, &session, &|name| context.selects(name));
    }
    reader.definitions.complete_history(history);
    Ok(catalog)
}

/// The selected tables that the unread log changes, each with the place of the first statement
/// that makes its earlier definition needed.
fn changes_ahead(
    reader: &Reader<'_>,
    connection: &mut Connection,
    known: &Catalog,
) -> Result<BTreeMap<TableName, Option<FilePosition>>, Error> {
    let (context, end) = (&reader.context, server::log_end(connection)?);
    let mut changes: BTreeMap<TableName, Option<FilePosition>> = BTreeMap::new();
    // Those that the log itself defines, and those that it has rows of.
    let (mut created, mut written) = (BTreeSet::new(), BTreeSet::new());
    let mut dump = context.scan(reader.cursor.dump_from())?;
    dump.scan(&|| reader.cx.stopping(), |_, event, at| {
        let told = match event {
            Event::TableMap { body, .. } => {
                written.insert(context.server.fold(TableMap::name(body)?));
                Vec::new()
            }
            Event::Query(query) if *query.sql != *b"BEGIN" => {
                let statement = Statement::decode(&query, context)?;
                classify(&statement.sql, statement.session.schema)
            }
            _ => Vec::new(),
        };
        for change in told.iter().filter(|change| !leaves_definition(change.kind)) {
            let name = context.server.fold(change.old_name().clone());
            let names: Vec<TableName> = match change.kind {
                DdlKind::DropSchema => {
                    let all = known.names().chain(&written);
                    all.filter(|other| other.schema == name.schema).cloned().collect()
                }
                DdlKind::CreateTable if only_if_missing(change) => continue,
                _ => vec![name],
            };
            let removes = matches!(change.kind, DdlKind::DropTable | DdlKind::DropSchema);
            let replaces = removes || change.kind == DdlKind::CreateTable;
            for name in names {
                if context.selects(&name) && !created.contains(&name) {
                    let is_needed = !replaces || written.contains(&name);
                    let place = changes.entry(name.clone()).or_default();
                    *place = place.take().or(is_needed.then(|| at.clone()));
                }
                if replaces {
                    created.insert(name);
                } else if change.renamed_from.is_some() {
                    created.insert(context.server.fold(change.table.clone()));
                }
            }
        }
        Ok(*at < end)
    })?;
    Ok(changes)
}

/// Whether a statement leaves the columns, their defaults and the keys of all tables alone.
fn leaves_definition(kind: DdlKind) -> bool {
    use DdlKind::*;
    matches!(kind, CreateSchema | AlterSchemaCharset | CreateView | DropView)
        || (crate::definitions::keeps_columns(kind)
            && !matches!(kind, SetDefault | AddIndex | DropIndex))
}
