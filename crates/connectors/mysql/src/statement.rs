//! A logged statement as text, and what it means for the transaction around it.

use rowyard_connector::Error;
use rowyard_model::{DdlKind, SchemaChange};
use rowyard_schema::Session;

use crate::binlog::Query;
use crate::context::Context;
use crate::server::ServerInfo;

/// Where MariaDB records `explicit_defaults_for_timestamp` among a session's flags.
const EXPLICIT_TIMESTAMP_DEFAULTS: u32 = 1 << 24;

pub struct Statement<'a> {
    pub sql: String,
    pub session: Session<'a>,
    pub server: &'a ServerInfo,
}

/// The statements that the server itself writes to mark out transactions.
#[derive(Debug, PartialEq)]
pub enum Control {
    Begin,
    Commit,
    Rollback,
    Savepoint(String),
    RollbackTo(String),
    XaStart,
    XaEnd,
    XaCommit(String),
    XaRollback(String),
}

impl<'a> Statement<'a> {
    pub fn decode(query: &Query<'a>, context: &'a Context) -> Result<Self, Error> {
        let server = &context.server;
        let charset = |collation: Option<u16>| Some(server.charset(collation?)?.name.as_str());
        let mut sql = Vec::new();
        // The server rewrites some statements in UTF-8, and binary literals may be anything.
        let decoded = match charset(query.client_collation).filter(|_| !query.sql.is_ascii()) {
            Some(name) => context.charsets.get(name)?.decode(&query.sql, &mut sql).is_ok(),
            None => false,
        };
        let explicit_in_mariadb = query.session_flags & EXPLICIT_TIMESTAMP_DEFAULTS != 0;
        let explicit_by_default = server.variable("explicit_defaults_for_timestamp") == "ON";
        let session = Session {
            schema: str::from_utf8(query.database).unwrap_or_default(),
            sql_mode: query.sql_mode,
            server_charset: charset(query.server_collation)
                .unwrap_or(server.variable("character_set_server")),
            explicit_defaults_for_timestamp: query
                .explicit_timestamp_defaults
                .unwrap_or(explicit_by_default || (server.mariadb && explicit_in_mariadb)),
        };
        let sql = String::from_utf8_lossy(if decoded { &sql } else { &query.sql }).into_owned();
        Ok(Self { sql, session, server })
    }

    pub fn control(&self) -> Option<Control> {
        let sql = self.sql.as_str();
        let after = |prefix: &str| sql.strip_prefix(prefix).map(str::to_lowercase);
        match sql {
            "BEGIN" => Some(Control::Begin),
            "COMMIT" => Some(Control::Commit),
            "ROLLBACK" => Some(Control::Rollback),
            _ if sql.starts_with("XA START ") => Some(Control::XaStart),
            _ if sql.starts_with("XA END ") => Some(Control::XaEnd),
            _ => after("SAVEPOINT ")
                .map(Control::Savepoint)
                .or_else(|| after("ROLLBACK TO ").map(Control::RollbackTo))
                .or_else(|| after("XA COMMIT ").map(Control::XaCommit))
                .or_else(|| after("XA ROLLBACK ").map(Control::XaRollback)),
        }
    }
}

/// The server logs CREATE TABLE IF NOT EXISTS whether or not it did anything.
pub fn only_if_missing(change: &SchemaChange) -> bool {
    // A quoted name may follow the last word at once.
    let is_phrase = |[table, when, not, exists]: &[&str; 4]| {
        let words = [*table, when, not, exists.get(..6).unwrap_or_default()];
        words.iter().zip(["TABLE", "IF", "NOT", "EXISTS"]).all(|(a, b)| a.eq_ignore_ascii_case(b))
    };
    change.kind == DdlKind::CreateTable
        && change.sql.as_bytes().windows(6).any(|word| word.eq_ignore_ascii_case(b"EXISTS"))
        && Vec::from_iter(change.sql.split_whitespace()).array_windows().any(is_phrase)
}
