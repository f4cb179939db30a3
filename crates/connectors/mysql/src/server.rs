//! What a source asks of its server outside the log.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use rowyard_connector::Error;
use rowyard_model::TableName;

use crate::connection::{
    ClientError, Connection, Endpoint, TextRow, connect, literal, table_identifier,
};
use crate::file_position::FilePosition;
use crate::gtid::GtidSet;
use crate::settings::SourceSettings;

const SYSTEM_SCHEMAS: [&str; 4] = ["mysql", "sys", "information_schema", "performance_schema"];

/// The server's own tables, and those in which a SQL sink or the state keeps its books.
pub fn is_system(name: &TableName) -> bool {
    SYSTEM_SCHEMAS.contains(&name.schema.as_str()) || name.table.starts_with("_rowyard_")
}

/// A source reads the whole server, whichever database its URL names.
pub fn endpoint(settings: &SourceSettings) -> Result<Endpoint, Error> {
    let mut endpoint = Endpoint::new(&settings.login)?;
    endpoint.database = None;
    Ok(endpoint)
}

#[derive(Clone, Debug)]
pub struct CharsetInfo {
    pub name: String,
    pub max_bytes: u32,
}

/// What stays the same while a server runs.
#[derive(Debug, Default)]
pub struct ServerInfo {
    pub mariadb: bool,
    /// The global variables that capture depends on.
    variables: BTreeMap<String, String>,
    collations: HashMap<u16, CharsetInfo>,
}

impl ServerInfo {
    pub fn read(connection: &mut Connection) -> Result<Self, ClientError> {
        let variables = connection.rows(
            "SHOW GLOBAL VARIABLES WHERE variable_name LIKE 'binlog%' OR variable_name IN \
             ('version', 'server_id', 'server_uuid', 'log_bin', 'gtid_mode', 'expire_logs_days', \
             'lower_case_table_names', 'character_set_server', 'log_slave_updates', \
             'collation_server', \
             'log_replica_updates', 'explicit_defaults_for_timestamp', \
             'innodb_native_foreign_keys', 'wsrep_gtid_mode')",
        )?;
        let collations = |view| {
            format!(
                "SELECT id, character_set_name, maxlen FROM information_schema.{view} \
                 JOIN information_schema.character_sets USING (character_set_name)"
            )
        };
        // Newer MariaDB numbers some collations only here, once for each character set.
        let collations = connection
            .rows(collations("collation_character_set_applicability"))
            .or_else(|_| connection.rows(collations("collations")))?;
        let collation = |row| {
            let [id, name, max_bytes] = texts(row);
            let name = if name == "utf8" { "utf8mb3".to_owned() } else { name };
            Some((id.parse().ok()?, CharsetInfo { name, max_bytes: max_bytes.parse().ok()? }))
        };
        Ok(Self {
            mariadb: connection.is_mariadb(),
            variables: variables.into_iter().map(|row| texts::<2>(row).into()).collect(),
            collations: collations.into_iter().filter_map(collation).collect(),
        })
    }

    /// A server that knows one collation, of utf8mb4, and nothing else.
    pub fn with_collation(id: u16) -> Self {
        let charset = CharsetInfo { name: "utf8mb4".to_owned(), max_bytes: 4 };
        Self { collations: [(id, charset)].into_iter().collect(), ..Self::default() }
    }

    /// Empty if this server has no such variable.
    pub fn variable(&self, name: &str) -> &str {
        self.variables.get(name).map_or("", String::as_str)
    }

    /// Tells one server from another that took its address.
    pub fn identity(&self) -> &str {
        self.variable(self.identity_variable())
    }

    fn identity_variable(&self) -> &'static str {
        if self.mariadb { "server_id" } else { "server_uuid" }
    }

    /// Opens another session, and makes sure that the address still leads to this server.
    pub fn reconnect(&self, endpoint: &Endpoint) -> Result<Connection, Error> {
        let mut connection = connect(endpoint)?;
        let identity = connection.value(format!("SELECT @@global.{}", self.identity_variable()))?;
        if identity.as_deref() != Some(self.identity()) {
            return Err(Error::retryable(
                "two connections to the address reached different servers",
            )
            .remedy("connect to one server rather than through a load balancer"));
        }
        Ok(connection)
    }

    pub fn has_gtids(&self) -> bool {
        self.mariadb || self.variable("gtid_mode") == "ON"
    }

    fn folds_names(&self) -> bool {
        matches!(self.variable("lower_case_table_names"), "1" | "2")
    }

    /// The one spelling of a name, on a server that ignores its case.
    pub fn fold(&self, name: TableName) -> TableName {
        if !self.folds_names() {
            return name;
        }
        TableName::new(name.schema.to_lowercase(), name.table.to_lowercase())
    }

    pub fn dialect(&self) -> rowyard_schema::Server {
        rowyard_schema::Server::new(self.variable("version"), self.folds_names())
    }

    pub fn charset(&self, collation: u16) -> Option<&CharsetInfo> {
        self.collations.get(&collation)
    }

    pub fn charset_named(&self, name: &str) -> Option<&CharsetInfo> {
        self.collations.values().find(|charset| charset.name == name)
    }

    /// The transactions that a SELECT is sure to see, unless the server has no GTIDs.
    pub fn executed(&self, connection: &mut Connection) -> Result<Option<GtidSet>, Error> {
        let variable = if self.mariadb { "gtid_binlog_pos" } else { "gtid_executed" };
        self.has_gtids().then(|| gtid_variable(connection, variable)).transpose()
    }

    /// The server's guess at the rows of some tables of one schema, and at the bytes in a row.
    pub fn sizes(
        &self,
        tables: &[TableName],
        connection: &mut Connection,
    ) -> Result<BTreeMap<TableName, (u64, u64)>, ClientError> {
        let Some(TableName { schema, .. }) = tables.first() else { return Ok(BTreeMap::new()) };
        let names: Vec<_> = tables.iter().map(|name| literal(&name.table)).collect();
        let rows = connection.rows(format!(
            "SELECT table_name, table_rows, avg_row_length FROM information_schema.tables \
             WHERE table_schema = {} AND table_name IN ({})",
            literal(schema),
            names.join(", ")
        ))?;
        let size = |[table, rows, bytes]: [String; 3]| {
            let sizes = [rows, bytes].map(|size| size.parse().unwrap_or(0));
            (self.fold(TableName::new(schema, table)), sizes.into())
        };
        Ok(rows.into_iter().map(texts).map(size).collect())
    }

    /// The user tables that `wanted` accepts and that this account may know of.
    pub fn tables(
        &self,
        connection: &mut Connection,
        wanted: &dyn Fn(&TableName) -> bool,
    ) -> Result<Vec<TableName>, ClientError> {
        let rows = connection.rows(format!(
            "SELECT table_schema, table_name FROM information_schema.tables \
             WHERE table_type IN ('BASE TABLE', 'SYSTEM VERSIONED') AND table_schema NOT IN ('{}')",
            SYSTEM_SCHEMAS.join("', '")
        ))?;
        let names = rows
            .into_iter()
            .map(texts)
            .map(|[schema, table]| self.fold(TableName::new(schema, table)));
        let sorted: BTreeSet<_> = names.filter(|name| !is_system(name) && wanted(name)).collect();
        Ok(sorted.into_iter().collect())
    }
}

/// The first fields of a row, with nothing for NULL.
pub fn texts<const N: usize>(row: TextRow) -> [String; N] {
    let mut fields = row.into_iter();
    std::array::from_fn(|_| fields.next().flatten().unwrap_or_default())
}

pub fn gtid_variable(connection: &mut Connection, name: &str) -> Result<GtidSet, Error> {
    let text = connection.value(format!("SELECT @@global.{name}"))?.unwrap_or_default();
    GtidSet::parse(&text).ok_or_else(|| Error::fatal(format!("cannot read {name}: {text}")))
}

/// The log's file and offset, then the databases that it is limited to and those it leaves out.
pub fn log_status(connection: &mut Connection) -> Result<[String; 4], ClientError> {
    const SYNTAX_ERROR: u16 = 1064;
    let mut rows = if connection.is_mariadb() {
        connection.rows("SHOW MASTER STATUS")
    } else {
        connection.rows("SHOW BINARY LOG STATUS")
    };
    if rows.as_ref().is_err_and(|error| error.code() == Some(SYNTAX_ERROR)) {
        rows = connection.rows("SHOW MASTER STATUS");
    }
    Ok(texts(rows?.pop().unwrap_or_default()))
}

/// Where the log ends. It may be ahead of what a SELECT sees, but is never behind.
pub fn log_end(connection: &mut Connection) -> Result<FilePosition, Error> {
    let [file, offset, ..] = log_status(connection)
        .map_err(|error| error.into_error("cannot read the log's position"))?;
    let offset = offset.parse().map_err(|_| Error::fatal("the server has no binary log"))?;
    Ok(FilePosition { file, offset })
}

/// The log's files, oldest first, each with its size.
pub fn log_files(connection: &mut Connection) -> Result<Vec<FilePosition>, ClientError> {
    let file = |row| {
        let [file, size] = texts(row);
        FilePosition { file, offset: size.parse().unwrap_or_default() }
    };
    Ok(connection.rows("SHOW BINARY LOGS")?.into_iter().map(file).collect())
}

/// Each database and its default character set and collation.
pub fn schemas(connection: &mut Connection) -> Result<Vec<[String; 3]>, ClientError> {
    let sql = "SELECT schema_name, default_character_set_name, default_collation_name \
               FROM information_schema.schemata";
    Ok(connection.rows(sql)?.into_iter().map(texts).collect())
}

pub enum Described {
    /// With its CREATE TABLE.
    Table(String),
    Missing,
    Denied(Error),
}

pub fn describe(connection: &mut Connection, name: &TableName) -> Result<Described, Error> {
    const NO_SUCH_DATABASE: u16 = 1049;
    const NO_SUCH_TABLE: u16 = 1146;
    let error = match connection.rows(format!("SHOW CREATE TABLE {}", table_identifier(name))) {
        Ok(mut rows) => {
            // A view has more fields.
            let table = rows.pop_if(|row| row.len() == 2).map(texts);
            return Ok(table.map_or(Described::Missing, |[_, sql]| Described::Table(sql)));
        }
        Err(error) => error,
    };
    match error.code() {
        Some(NO_SUCH_DATABASE | NO_SUCH_TABLE) => Ok(Described::Missing),
        _ if error.is_denied() => Ok(Described::Denied(denial(error, name))),
        _ => Err(error.into_error("cannot read the table's definition").table(name)),
    }
}

/// The error for a table that this user may not read.
pub fn denial(error: ClientError, name: &TableName) -> Error {
    Error::fatal(format!("cannot read the table: {error}")).table(name).remedy(format!(
        "GRANT SELECT ON {} to this user, or leave the table out of `tables`",
        table_identifier(name)
    ))
}
