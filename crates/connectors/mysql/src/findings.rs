//! Every setting, privilege or table that would stop or spoil capture, with its fix.

use std::collections::BTreeSet;
use std::sync::Arc;

use rowyard_connector::{Error, Finding, Severity, Start};
use rowyard_model::TableName;
use rowyard_schema::Table;

use crate::binlog::{Dump, DumpFrom, GtidSet};
use crate::cascades::Cascades;
use crate::connection::{Connection, identifier, table_identifier};
use crate::position::FilePosition;
use crate::server::{self, ServerInfo, texts};
use crate::settings::SourceSettings;
use crate::snapshot::Select;
use crate::tables::{check_supported, may_have_lost_labels};
use crate::value::Charsets;

const DAY_SECONDS: f64 = 86_400.0;

/// A position that this server does not have. Only a first run reads it, so it is a warning.
fn start_finding(
    settings: &SourceSettings,
    server: &ServerInfo,
    connection: &mut Connection,
) -> Option<Finding> {
    let Some(Start::Position(text)) = &settings.capture.start else { return None };
    let is_there = match GtidSet::parse(text) {
        Some(set) => server.has_gtids() && !set.is_foreign(server.mariadb),
        None => {
            let (at, files) = (FilePosition::parse(text)?, server::log_files(connection).ok()?);
            files.iter().any(|file| file.file == at.file && at.offset <= file.offset)
        }
    };
    (!is_there).then(|| Finding {
        severity: Severity::Warning,
        problem: format!("start: the log has no `{text}`, so a run without stored progress fails"),
        fix: "name a position of this server, or use `start: snapshot`".to_owned(),
    })
}

/// The statement that changes a setting for good, as far as the server has one.
fn set(server: &ServerInfo, assignment: &str) -> String {
    if server.mariadb || server.variable("version").starts_with("5.") {
        format!("SET GLOBAL {assignment}; and the same in the server's configuration")
    } else {
        format!("SET PERSIST {assignment};")
    }
}

fn without_row_log(server: &ServerInfo) -> Option<Finding> {
    let format = server.variable("binlog_format");
    if server.variable("log_bin") != "ON" {
        let fix = "start the server with --log-bin and --binlog-format=ROW";
        Some(Finding::new(Severity::Error, "the server keeps no binary log", fix))
    } else if format != "ROW" {
        let problem = format!("binlog_format is {format}, so the log lacks the changed rows");
        Some(Finding::new(Severity::Error, problem, set(server, "binlog_format = 'ROW'")))
    } else {
        None
    }
}

pub fn require_row_log(server: &ServerInfo) -> Result<(), Error> {
    refuse(without_row_log(server))
}

/// Stops if the log leaves out changes to these tables.
pub fn require_whole_log(
    server: &ServerInfo,
    connection: &mut Connection,
    tables: &[TableName],
) -> Result<(), Error> {
    let [_, _, only, ignored] = server::log_status(connection)?;
    let schemas = tables.iter().map(|name| name.schema.as_str()).collect();
    let found = left_out_of_log(schemas, &only, &ignored).pop();
    refuse(found.or_else(|| unlogged_replication(server, connection)))
}

fn refuse(found: Option<Finding>) -> Result<(), Error> {
    found.map_or(Ok(()), |found| Err(Error::fatal(found.problem).remedy(found.fix)))
}

fn left_out_of_log(schemas: BTreeSet<&str>, only: &str, ignored: &str) -> Vec<Finding> {
    let lists = |list: &str, schema: &str| list.split(',').any(|listed| listed == schema);
    let is_left_out = |schema: &&str| {
        if only.is_empty() { lists(ignored, schema) } else { !lists(only, schema) }
    };
    let left_out = |schema| {
        let fix = "leave it out of `tables`, or restart the server without --binlog-do-db and \
                   --binlog-ignore-db";
        Finding::new(Severity::Error, format!("the server logs no changes of {schema}"), fix)
    };
    schemas.into_iter().filter(is_left_out).map(left_out).collect()
}

/// An account that may not ask is not troubled about it, nor is a replica that was promoted.
fn unlogged_replication(server: &ServerInfo, connection: &mut Connection) -> Option<Finding> {
    let logs = |name| server.variable(name) == "ON";
    if logs("log_slave_updates") || logs("log_replica_updates") {
        return None;
    }
    let status = connection.rows("SHOW REPLICA STATUS");
    let channels = status.or_else(|_| connection.rows("SHOW SLAVE STATUS")).ok()?;
    channels.into_iter().map(texts::<12>).find(|[.., is_applying]| is_applying == "Yes")?;
    let problem = "this replica does not log the changes that it replicates";
    Some(Finding::new(Severity::Error, problem, "restart it with --log-slave-updates"))
}

pub struct Inspection<'a> {
    pub settings: &'a SourceSettings,
    pub connection: &'a mut Connection,
    pub server: &'a ServerInfo,
    pub charsets: &'a Charsets,
    pub tables: &'a [Arc<Table>],
    pub cascades: &'a Cascades,
    pub untracked: &'a [(TableName, String)],
}

impl Inspection<'_> {
    pub fn findings(mut self) -> Result<Vec<Finding>, Error> {
        let [account] =
            texts(self.connection.rows("SELECT CURRENT_USER()")?.pop().unwrap_or_default());
        let (user, host) = account.rsplit_once('@').unwrap_or((&account, "%"));
        let account = format!("{}@{}", identifier(user), identifier(host));
        let mut findings = Vec::from_iter(without_row_log(self.server));
        if self.server.variable("log_bin") == "ON" {
            findings.extend(self.log_access(&account)?);
        }
        findings.extend(self.server_settings());
        findings.extend(unlogged_replication(self.server, self.connection));
        findings.extend(start_finding(self.settings, self.server, self.connection));
        for table in self.tables {
            findings.extend(self.table(table, &account)?);
        }
        findings.extend(self.untracked.iter().map(|(name, reason)| {
            Finding::new(
                Severity::Error,
                format!("{name} cannot be read: {reason}"),
                "leave it out of `tables`",
            )
        }));
        findings.extend(self.cascades(&account));
        findings.push(self.least_privileges(&account));
        Ok(findings)
    }

    fn server_settings(&self) -> Vec<Finding> {
        let server = self.server;
        let mut findings = Vec::new();
        let mut warn = |problem: String, assignment: &str| {
            findings.push(Finding::new(Severity::Warning, problem, set(server, assignment)));
        };
        let image = server.variable("binlog_row_image");
        if !matches!(image, "FULL" | "FULL_NODUP") {
            let problem = format!("binlog_row_image is {image}, so changes lack some columns");
            warn(problem, "binlog_row_image = 'FULL'");
        }
        let number = |name| server.variable(name).parse::<f64>().unwrap_or(0.0);
        let kept =
            number("binlog_expire_logs_seconds").max(number("expire_logs_days") * DAY_SECONDS);
        if kept > 0.0 && kept < DAY_SECONDS {
            let problem =
                format!("logs are kept for {kept} s; a longer outage needs a new snapshot");
            warn(problem, "binlog_expire_logs_seconds = 604800");
        }
        if !server.has_gtids() {
            findings.push(Finding::new(
                Severity::Warning,
                "without GTIDs capture cannot follow a failover, and snapshots briefly lock tables",
                "SET PERSIST enforce_gtid_consistency = ON; then step gtid_mode through \
                 OFF_PERMISSIVE and ON_PERMISSIVE to ON",
            ));
        }
        let own_id = self.settings.server_id.map(|id| id.to_string());
        if own_id.as_deref() == Some(server.variable("server_id")) {
            let problem = "server-id is the id of the server itself";
            findings.push(Finding::new(Severity::Warning, problem, "leave server-id out"));
        }
        findings
    }

    /// Tries what capture does, since grants may come through roles and patterns.
    fn log_access(&mut self, account: &str) -> Result<Vec<Finding>, Error> {
        let denied = |what: &str, privilege: &str| {
            let fix = format!("GRANT {privilege} ON *.* TO {account};");
            Finding::new(Severity::Error, format!("this user may not {what}"), fix)
        };
        let mut findings = Vec::new();
        match server::log_status(self.connection) {
            Ok([_, _, only, ignored]) => {
                findings.extend(left_out_of_log(self.schemas(), &only, &ignored))
            }
            Err(err) if err.is_denied() => {
                findings.push(denied("see the log's position", "REPLICATION CLIENT"));
            }
            Err(err) => return Err(err.into()),
        }
        let connection = crate::connection::connect(&server::endpoint(self.settings)?)?;
        let oldest = FilePosition { file: String::new(), offset: 4 };
        let read = Dump::open(connection, DumpFrom::File(&oldest), None, false)?
            .scan(&|| false, |_, _, _| Ok(false));
        match read {
            Err(error) if error.cause().contains("denied") => {
                findings.push(denied("read the log", "REPLICATION SLAVE"));
            }
            read => read?,
        }
        Ok(findings)
    }

    fn schemas(&self) -> BTreeSet<&str> {
        self.tables.iter().map(|table| table.schema.name.schema.as_str()).collect()
    }

    fn table(&mut self, table: &Table, account: &str) -> Result<Vec<Finding>, Error> {
        let (name, quoted) = (&table.schema.name, table_identifier(&table.schema.name));
        let mut findings = Vec::new();
        let mut refuse = |problem: &str, fix: String| {
            findings.push(Finding::new(Severity::Error, format!("{name}: {problem}"), fix));
        };
        if let Err(error) = check_supported(table) {
            refuse(error.cause(), format!("ALTER TABLE {quoted} DROP SYSTEM VERSIONING;"));
        }
        match Select::new(table, self.charsets) {
            Err(error) => {
                refuse(
                    error.cause(),
                    format!("ALTER TABLE {quoted} CONVERT TO CHARACTER SET utf8mb4;"),
                );
            }
            Ok(select) => match select.run(self.connection, "LIMIT 0", |_| Ok(true)) {
                Err(denied) if denied.is_denied() => {
                    refuse(
                        "this user may not read it",
                        format!("GRANT SELECT ON {quoted} TO {account};"),
                    );
                }
                read => drop(read?),
            },
        }
        for column in table.schema.columns.iter().filter(|c| may_have_lost_labels(&c.data_type)) {
            findings.push(Finding::new(
                Severity::Warning,
                format!(
                    "a label of {name}.{} has a `?`, which is also how the server shows an emoji",
                    column.name
                ),
                format!("if it is one, {}", set(self.server, "binlog_row_metadata = 'FULL'")),
            ));
        }
        if table.schema.key().is_empty() {
            findings.push(Finding::new(
                Severity::Warning,
                format!(
                    "{name} has no key, so its snapshot holds up the log, and after an interruption \
                     can only start again in a target that can be cleared"
                ),
                format!("ALTER TABLE {quoted} ADD COLUMN id BIGINT AUTO_INCREMENT PRIMARY KEY;"),
            ));
        }
        Ok(findings)
    }

    fn cascades(&self, account: &str) -> Vec<Finding> {
        let snapshotted = self.tables.iter().filter_map(|table| {
            let name = &table.schema.name;
            let key = self.cascades.keys_of(name).first()?;
            let problem = format!(
                "{name} is changed {}, which the log does not show, so it is snapshotted again to its \
                 SQL targets after such a change to {}",
                key.actions(),
                key.parent
            );
            let fix =
                "if that is too much load, change the rows explicitly and drop the key's action";
            Some(Finding::new(Severity::Note, problem, fix))
        });
        let hidden = self.cascades.hidden_parents().map(|name| {
            let problem = format!(
                "changes to {name} cascade to selected tables, but this user may not see whether \
                 other tables' changes cascade to it"
            );
            let fix = format!("GRANT SELECT ON {} TO {account};", table_identifier(name));
            Finding::new(Severity::Warning, problem, fix)
        });
        snapshotted.chain(hidden).collect()
    }

    fn least_privileges(&self, account: &str) -> Finding {
        let snapshots = self.settings.capture.takes_snapshot();
        let is_keyless = |table: &Arc<Table>| table.schema.key().is_empty();
        let locks = snapshots && (!self.server.has_gtids() || self.tables.iter().any(is_keyless));
        let privileges = if locks { "SELECT, LOCK TABLES" } else { "SELECT" };
        let on_schema =
            |schema| format!(" GRANT {privileges} ON {}.* TO {account};", identifier(schema));
        let on_schemas: String = match self.schemas() {
            many if many.len() > 5 => format!(" GRANT {privileges} ON *.* TO {account};"),
            few => few.into_iter().map(on_schema).collect(),
        };
        let grants =
            format!("GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {account};{on_schemas}");
        Finding::new(Severity::Note, "the least privileges that capture needs", grants)
    }
}
