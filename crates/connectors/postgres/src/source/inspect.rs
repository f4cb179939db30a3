//! The server as `check`, `plan`, `verify` and `cleanup` see it.

use std::sync::Arc;

use rowyard_connector::{Database, Error, Finding, Lexicon, Owner, Resume, Severity, Start};
use rowyard_model::{Progress, Rows, SourceInfo, TableName, TableSchema};

use super::catalog;
use super::link::Link;
use super::listed::{Listed, Obstacle, quoted};
use super::log_end::LogEnd;
use super::oids::oid_list;
use super::position::{Cursor, LOG_PARTITION};
use super::publication::{Mark, Policy, Publication};
use super::slot::Slot;
use super::snapshotter::{Selection, among, read_chunk};
use super::types::Types;
use super::validate::start_finding;
use crate::client::wire::Wire;
use crate::client::{Endpoint, identifier};
use crate::source::settings::SourceSettings;

const OLDEST_VERSION: u32 = 130_000;

/// The database of a `postgres://` source.
pub fn database(settings: &SourceSettings) -> Result<Box<dyn Database>, Error> {
    let endpoint = Endpoint::new(&settings.login)?;
    let mut wire = Wire::session(&endpoint)?;
    let named = settings.publication.as_ref().or(settings.slot.as_ref());
    let policy = Policy::of(settings);
    let mut publication =
        Publication::inspect(&mut wire, named.map_or("", String::as_str), policy)?;
    if named.is_none() && publication.generated {
        // The pipeline's is among these, and an older one leaves generated columns out.
        let is_own = |name: &String| !Link::is_marker(name);
        let mut generated = Vec::new();
        for name in Mark::all(&mut wire)?.into_keys().filter(is_own) {
            generated.push(Publication::inspect(&mut wire, &name, policy)?.generated);
        }
        publication.generated = generated.is_empty() || generated.contains(&true);
    }
    let prefix = super::name_prefix(settings, &endpoint);
    let mut listed = catalog::list(&mut wire, &prefix, publication.partitions())?;
    listed.retain(|table| !table.unlogged);
    Ok(Box::new(Inspector {
        endpoint,
        slot: settings.slot.clone(),
        start: settings.capture.start.clone(),
        wire,
        publication,
        prefix,
        listed,
        wants_details: false,
    }))
}

/// Drops a source's slot, and its publication if that is rowyard's own. Returns what it dropped.
pub fn cleanup(
    settings: &SourceSettings,
    names: (&str, &str),
    (resume, owner): (&Resume, &Owner),
) -> Result<Vec<String>, Error> {
    let endpoint = Endpoint::new(&settings.login)?;
    let link = Link::find(settings, &endpoint, names, (resume, owner))?;
    let mut wire = Wire::session(&endpoint)?;
    let id = if owner.id.is_empty() { "it has never run" } else { &owner.id };
    let owner = Owner { id: id.to_owned(), ..owner.clone() };
    link.check_owner(&mut wire, &owner, settings.slot.is_some())?;
    link.free(&mut wire)
}

/// The server settings that rule out capture.
pub fn server_errors(wire: &mut Wire) -> Result<Vec<Error>, Error> {
    let [version, wal_level, in_recovery] =
        wire.row("SELECT current_setting('server_version_num'), current_setting('wal_level'), pg_is_in_recovery()")?;
    let errors = [
        (
            version.parse::<u32>().is_ok_and(|version| version < OLDEST_VERSION),
            "the server is older than PostgreSQL 13",
            "upgrade it",
        ),
        (
            wal_level != "logical",
            "wal_level is not logical",
            "ALTER SYSTEM SET wal_level = logical; then restart the server",
        ),
        (in_recovery == "t", "the server is a standby", "point the URL at the primary"),
    ];
    Ok(errors
        .into_iter()
        .filter(|(holds, ..)| *holds)
        .map(|(_, cause, remedy)| Error::fatal(cause).remedy(remedy))
        .collect())
}

struct Inspector {
    endpoint: Endpoint,
    slot: Option<String>,
    start: Option<Start>,
    wire: Wire,
    publication: Publication,
    prefix: String,
    listed: Vec<Listed>,
    wants_details: bool,
}

impl Database for Inspector {
    fn add_details(&mut self) {
        self.wants_details = true;
    }

    fn tables(
        &mut self,
        wanted: &dyn Fn(&TableName) -> bool,
    ) -> Result<Vec<Arc<TableSchema>>, Error> {
        let oids: Vec<u32> =
            self.listed.iter().filter(|table| wanted(&table.name)).map(|table| table.oid).collect();
        let described = catalog::describe(&mut self.wire, &self.prefix, &self.publication, &oids)?;
        let mut types = Types::new(self.wants_details);
        let tables = oids.iter().filter_map(|oid| described.get(oid));
        tables.map(|table| table.shape.schema(&mut types, &mut self.wire)).collect()
    }

    fn findings(&mut self, tables: &[Arc<TableSchema>]) -> Result<Vec<Finding>, Error> {
        let mut findings: Vec<_> = server_errors(&mut self.wire)?
            .iter()
            .map(|error| error.finding(Severity::Error))
            .collect();
        findings.extend(self.replication_findings()?);
        findings.extend(self.table_findings(tables)?);
        let (user, database) =
            (identifier(&self.endpoint.user), identifier(&self.endpoint.database));
        findings.push(Finding {
            severity: Severity::Note,
            problem: "capture needs REPLICATION and SELECT; and CREATE on the database and ownership of the tables, unless their owner makes the publication".into(),
            fix: format!("ALTER ROLE {user} REPLICATION; GRANT SELECT ON ALL TABLES IN SCHEMA <schema> TO {user}; GRANT CREATE ON DATABASE {database} TO {user};"),
        });
        Ok(findings)
    }

    fn scan(
        &mut self,
        table: &Arc<TableSchema>,
        each: &mut dyn FnMut(Rows) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let statement = self.selection(table)?.statement(None, None, None);
        self.copy(table, &statement, each)
    }

    fn lexicon(&self) -> Lexicon {
        Lexicon { quotes: &['\'', '"'], comments: &["--", "/*"] }
    }

    fn select(
        &mut self,
        table: &Arc<TableSchema>,
        condition: &str,
        limit: u32,
    ) -> Result<Vec<Rows>, Error> {
        let selection = self.selection(table)?.narrowed(Some(condition.to_owned()));
        let mut found = Vec::new();
        self.copy(table, &selection.unordered(limit), &mut |rows| {
            found.push(rows);
            Ok(())
        })?;
        Ok(found)
    }

    fn among(&mut self, table: &TableSchema, keys: &[Vec<Vec<u8>>]) -> Result<String, Error> {
        Ok(among(table, keys))
    }

    fn position(&mut self) -> Result<Progress, Error> {
        let end = LogEnd::settled(&mut self.wire)?;
        Ok([(LOG_PARTITION.to_owned(), Cursor::at(end).position())].into())
    }
}

impl Inspector {
    fn selection(&mut self, table: &Arc<TableSchema>) -> Result<Selection, Error> {
        let oids: Vec<u32> = self
            .listed
            .iter()
            .filter(|listed| listed.name == table.name)
            .map(|listed| listed.oid)
            .collect();
        let described = catalog::describe(&mut self.wire, &self.prefix, &self.publication, &oids)?;
        let described = described
            .values()
            .next()
            .ok_or_else(|| Error::fatal("it no longer exists").table(&table.name))?;
        Ok(Selection::new(table.clone(), described))
    }

    fn copy(
        &mut self,
        table: &Arc<TableSchema>,
        statement: &str,
        each: &mut dyn FnMut(Rows) -> Result<(), Error>,
    ) -> Result<(), Error> {
        read_chunk(
            &mut self.wire,
            statement,
            table,
            SourceInfo::default(),
            &mut |rows, _| each(rows),
            &mut || Ok(()),
        )?;
        Ok(())
    }
}

impl Inspector {
    fn replication_findings(&mut self) -> Result<Vec<Finding>, Error> {
        let (user, database) =
            (identifier(&self.endpoint.user), identifier(&self.endpoint.database));
        let mut findings = Vec::new();
        if let Err(error) = Wire::replication(&self.endpoint, "rowyard check") {
            let fix =
                format!("ALTER ROLE {user} REPLICATION; and see that max_wal_senders leaves room");
            findings.push(Finding::new(
                Severity::Error,
                format!("a replication connection is refused: {}", error.cause()),
                fix,
            ));
        }
        let [slots_left, may_create, keeps_all] = self.wire.row(
            "SELECT count(*) < current_setting('max_replication_slots')::int, has_database_privilege(current_database(), 'CREATE'),
               current_setting('max_slot_wal_keep_size') = '-1' FROM pg_replication_slots",
        )?;
        let slot = self
            .slot
            .as_ref()
            .map(|name| Slot::inspect(&mut self.wire, name))
            .transpose()?
            .flatten();
        findings.extend(start_finding(self.start.as_ref(), slot.as_ref().map(|s| s.confirmed)));
        if slot.is_none() && slots_left != "t" {
            let fix =
                "drop an unused slot, or ALTER SYSTEM SET max_replication_slots higher and restart";
            findings.push(Finding::new(
                Severity::Warning,
                "no replication slot is free, so a first run would fail",
                fix,
            ));
        }
        findings
            .extend(slot.and_then(|slot| slot.defect).map(|error| error.finding(Severity::Error)));
        findings.extend(self.publication.gap().map(|error| error.finding(Severity::Error)));
        let truncations = self.publication.truncation_gap();
        findings.extend(truncations.map(|error| error.finding(Severity::Warning)));
        if !self.publication.exists() && may_create != "t" {
            findings.push(Finding::new(
                Severity::Error,
                "the user cannot create a publication",
                format!("GRANT CREATE ON DATABASE {database} TO {user};"),
            ));
        }
        if keeps_all == "t" {
            let problem = "while the pipeline is stopped, its slot keeps the log without limit";
            findings.push(Finding::new(
                Severity::Note,
                problem,
                "ALTER SYSTEM SET max_slot_wal_keep_size = '50GB'; or watch the slot",
            ));
        }
        Ok(findings)
    }

    fn table_findings(&mut self, tables: &[Arc<TableSchema>]) -> Result<Vec<Finding>, Error> {
        let schemas: foldhash::HashMap<_, _> =
            tables.iter().map(|table| (&table.name, table)).collect();
        let selected: Vec<&Listed> =
            self.listed.iter().filter(|table| schemas.contains_key(&table.name)).collect();
        let publication = &self.publication;
        let members = publication.members(&mut self.wire)?;
        let generated = self.wire.rows(&format!(
            "SELECT attrelid, attname FROM pg_attribute WHERE attrelid = ANY({}) AND attgenerated <> '' AND NOT attisdropped ORDER BY attnum",
            oid_list(selected.iter().map(|table| table.oid))
        ))?;
        let mut findings = Vec::new();
        for table in &selected {
            let Some(schema) = schemas.get(&table.name) else { continue };
            let is_member = members.contains_key(&table.oid);
            let errors =
                publication.refusal(table, is_member).into_iter().chain(table.snapshot_obstacles());
            findings.extend(errors.map(|error| error.finding(Severity::Error)));
            let own = generated.iter().filter(|[oid, _]| oid.parse() == Ok(table.oid));
            let left_out: Vec<&str> = own
                .map(|[_, name]| name.as_str())
                .filter(|name| schema.find(name).is_none())
                .collect();
            let checks = [
                (
                    !publication.takes_tables() && !is_member,
                    Severity::Warning,
                    "is not in the publication, so it is not captured".to_owned(),
                    publication.addition(table),
                ),
                (
                    !left_out.is_empty(),
                    Severity::Warning,
                    format!(
                        "has generated columns, which are not captured: {}",
                        left_out.join(", ")
                    ),
                    "recompute them with a `compute` step".to_owned(),
                ),
                (
                    !table.has(Obstacle::NoIdentity) && schema.key_only_before,
                    Severity::Note,
                    "logs only its key in before images, and Flink's readers need whole ones"
                        .to_owned(),
                    format!("ALTER TABLE {} REPLICA IDENTITY FULL;", quoted(&table.name)),
                ),
            ];
            let failed = checks.into_iter().filter(|(fails, ..)| *fails);
            findings.extend(failed.map(|(_, severity, problem, fix)| {
                Finding::new(severity, format!("{} {problem}", table.name), fix)
            }));
        }
        let is_foreign = |table: &&&Listed| !table.is_owned && !members.contains_key(&table.oid);
        let foreign: Vec<_> =
            selected.iter().filter(is_foreign).map(|t| t.name.to_string()).collect();
        if publication.takes_tables() && !foreign.is_empty() {
            // One statement serves them all, and leaves out those that publishing would harm.
            let fit = selected
                .iter()
                .copied()
                .filter(|table| publication.refusal(table, false).is_none());
            let is_free = !publication.exists() && !publication.name.is_empty();
            let name = if is_free { &publication.name } else { "rowyard" };
            let creation = publication.creation(name, &Vec::from_iter(fit));
            findings.push(Finding::new(
                Severity::Error,
                format!("the user does not own, and so cannot publish, {}", foreign.join(", ")),
                format!("as a superuser or their owner, {creation} and set `publication: {name}`"),
            ));
        }
        Ok(findings)
    }
}
