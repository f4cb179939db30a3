//! The publication: rowyard's own, which it keeps equal to the selected tables, or an adopted one,
//! which it changes only to add tables, and only if told to.

use std::collections::BTreeMap;

use rowyard_connector::Error;

use super::listed::{Listed, Obstacle, Partitions, quoted};
use super::settings::{PublicationMode, SourceSettings};
use crate::client::wire::{Wire, WireError};
use crate::client::{identifier, literal};

/// What the comments on rowyard's publications start with.
const MARK: &str = "Managed by rowyard";
/// Each table takes a lock until its statement ends, and a server has few to spare.
const TABLES_PER_STATEMENT: usize = 500;
const EVERY_CHANGE: &str = "publish = 'insert, update, delete, truncate'";
const VIA_ROOT: &str = "publish_via_partition_root = true";
const GENERATED: &str = "publish_generated_columns = stored";

/// The comment that tells rowyard's publications from other people's. The first releases named
/// neither a state nor a slot in it.
#[derive(Clone, Default, PartialEq)]
pub struct Mark {
    pub state: Option<String>,
    pub slot: Option<String>,
}

impl Mark {
    fn parse(comment: &str) -> Option<Self> {
        let rest = comment.strip_prefix(MARK)?;
        if rest.is_empty() {
            return Some(Self::default());
        }
        let (state, slot) = rest.strip_prefix(" for state ")?.split_once(" and slot ")?;
        Some(Self { state: Some(state.to_owned()), slot: Some(slot.to_owned()) })
    }

    /// The database's marked publications, by name.
    pub fn all(wire: &mut Wire) -> Result<BTreeMap<String, Self>, Error> {
        let sql = "SELECT pubname, obj_description(oid, 'pg_publication') FROM pg_publication";
        let marked = |[name, comment]: [String; 2]| Some((name, Self::parse(&comment)?));
        Ok(wire.rows(sql)?.into_iter().filter_map(marked).collect())
    }

    pub fn statement(&self, publication: &str) -> String {
        let [state, slot] = [&self.state, &self.slot].map(|part| part.as_deref().unwrap_or(""));
        let comment = literal(&format!("{MARK} for state {state} and slot {slot}"));
        format!("COMMENT ON PUBLICATION {} IS {comment}", identifier(publication))
    }
}

/// What the settings say of the publication.
#[derive(Clone, Copy)]
pub struct Policy {
    mode: PublicationMode,
    via_root: bool,
    is_read_only: bool,
}

impl Policy {
    pub fn of(settings: &SourceSettings) -> Self {
        let mode = settings.publication_mode.filter(|_| !settings.is_shadow).unwrap_or_default();
        let via_root = settings.via_partition_root != Some(false);
        Self { mode, via_root, is_read_only: settings.is_shadow }
    }
}

pub struct Publication {
    pub name: String,
    pub policy: Policy,
    pub adopted: bool,
    /// The state that it is marked as belonging to.
    pub owner: Option<String>,
    /// Differs once its options have been changed, even back again. `None` if it does not exist.
    pub version: Option<String>,
    pub truncates: bool,
    /// The log has stored generated columns.
    pub generated: bool,
    /// It is FOR ALL TABLES.
    pub has_all_tables: bool,
    via_root: bool,
    all_rows: bool,
    server_version: u32,
}

/// A published table.
pub struct Member {
    /// Its name as SQL.
    pub name: String,
    /// The catalog's entry that publishes it, which is another once it was taken out and put back.
    pub entry: String,
    /// It is listed by name, and so cannot be made unlogged.
    pub by_name: bool,
    /// It has a row filter or a column list.
    pub narrowed: bool,
}

impl Publication {
    /// One that does not exist is described as rowyard would create it.
    pub fn inspect(wire: &mut Wire, name: &str, policy: Policy) -> Result<Self, Error> {
        let sql = format!(
            "SELECT current_setting('server_version_num'), p.oid || ':' || p.xmin::text, obj_description(p.oid, 'pg_publication'),
               pubviaroot, pubinsert AND pubupdate AND pubdelete, pubtruncate, to_jsonb(p)->>'pubgencols', puballtables
             FROM (SELECT) one LEFT JOIN pg_publication p ON pubname = {}",
            literal(name)
        );
        let [server, version, comment, via_root, all_rows, truncates, generated, all_tables] =
            wire.row(&sql)?;
        let (server_version, exists) = (server.parse().unwrap_or(0), !version.is_empty());
        let mark = Mark::parse(&comment).filter(|_| !policy.is_read_only);
        Ok(Self {
            name: name.to_owned(),
            policy,
            has_all_tables: all_tables == "t",
            adopted: exists && mark.is_none(),
            owner: mark.and_then(|mark| mark.state),
            version: exists.then_some(version),
            truncates: truncates != "f",
            generated: if exists { generated == "s" } else { server_version >= 180_000 },
            via_root: if exists { via_root == "t" } else { policy.via_root },
            all_rows: all_rows != "f",
            server_version,
        })
    }

    pub fn exists(&self) -> bool {
        self.version.is_some()
    }

    pub fn partitions(&self) -> Partitions {
        match self.policy.via_root || (self.adopted && self.via_root) {
            true => Partitions::ViaRoot,
            false => Partitions::Own,
        }
    }

    /// Whether rowyard adds the selected tables that it lacks.
    pub fn takes_tables(&self) -> bool {
        !self.adopted || self.policy.mode == PublicationMode::Extend
    }

    /// From then on the server can publish generated columns, and refuses UPDATE and DELETE on a
    /// table whose replica identity has one that is not published.
    pub fn minds_generated(&self) -> bool {
        self.server_version >= 180_000
    }

    pub fn members(&self, wire: &mut Wire) -> Result<BTreeMap<u32, Member>, Error> {
        let published = match (self.adopted, self.via_root || !self.policy.via_root) {
            (false, _) => "SELECT prrelid FROM pg_publication_rel WHERE prpubid = p.oid",
            (true, true) => "SELECT relid FROM pg_get_publication_tables(p.pubname)",
            (true, false) => {
                "SELECT coalesce(pg_partition_root(relid), relid) FROM pg_get_publication_tables(p.pubname)"
            }
        };
        let (of_schema, narrowed) = match self.server_version >= 150_000 {
            true => (
                "(SELECT s.oid || ':' || d.xmin::text FROM pg_publication_namespace s, pg_depend d WHERE pnpubid = p.oid AND pnnspid = n.oid
                  AND (classid, objid, refclassid) = ('pg_class'::regclass, c.oid, 'pg_namespace'::regclass) LIMIT 1)",
                "prqual IS NOT NULL OR prattrs IS NOT NULL",
            ),
            false => ("NULL", "false"),
        };
        let sql = format!(
            "SELECT c.oid, format('%I.%I', nspname, relname), coalesce({of_schema}, r.oid::text), r.oid IS NOT NULL, {narrowed}
             FROM pg_publication p CROSS JOIN LATERAL ({published}) m (oid) JOIN pg_class c ON c.oid = m.oid
             JOIN pg_namespace n ON n.oid = relnamespace LEFT JOIN pg_publication_rel r ON prpubid = p.oid AND prrelid = c.oid
             WHERE pubname = {}",
            literal(&self.name)
        );
        let member = |[oid, name, entry, by_name, narrowed]: [String; 5]| {
            let member = Member { name, entry, by_name: by_name == "t", narrowed: narrowed == "t" };
            Some((oid.parse().ok()?, member))
        };
        Ok(wire.rows(&sql)?.into_iter().filter_map(member).collect())
    }

    /// Why `table` cannot be captured through this publication.
    pub fn refusal(&self, table: &Listed, is_member: bool) -> Option<Error> {
        // Whoever else has published a table has accepted what that does to it.
        let is_ours = !self.adopted || (self.takes_tables() && !is_member);
        let unrooted = (table.partitioned && self.adopted && !self.via_root).then(|| {
            let name = &self.name;
            let cause =
                format!("publication {name} sends its rows under the names of its partitions");
            Error::fatal(cause).remedy(self.setting(VIA_ROOT))
        });
        let flawed = table
            .obstacles
            .iter()
            .find_map(|(obstacle, part)| self.refusal_of(*obstacle, part, is_ours));
        flawed.or(unrooted).map(|error| error.table(&table.name))
    }

    /// Whether the server refuses UPDATE and DELETE on a published table with this flaw.
    pub fn breaks_updates(&self, obstacle: Obstacle) -> bool {
        match obstacle {
            Obstacle::NoIdentity | Obstacle::VirtualInIdentity => true,
            Obstacle::GeneratedInKey | Obstacle::GeneratedInIdentity => {
                self.minds_generated() && !self.generated
            }
            Obstacle::Unlogged | Obstacle::Foreign => false,
        }
    }

    fn refusal_of(&self, obstacle: Obstacle, part: &str, is_ours: bool) -> Option<Error> {
        const HARM: &str = "so publishing it would make its UPDATE and DELETE fail";
        let full = format!("run `ALTER TABLE {part} REPLICA IDENTITY FULL;`");
        let (cause, remedy) = match obstacle {
            Obstacle::Unlogged => (
                "is unlogged, so its changes are not in the log".to_owned(),
                format!("run `ALTER TABLE {part} SET LOGGED;`"),
            ),
            Obstacle::Foreign => (
                "is a foreign table, so its changes are not in the log".to_owned(),
                "detach that partition".to_owned(),
            ),
            Obstacle::NoIdentity if is_ours => {
                (format!("has no replica identity, {HARM}"), format!("add a primary key, {full}"))
            }
            Obstacle::GeneratedInIdentity
                if is_ours && self.adopted && self.breaks_updates(obstacle) =>
            {
                (
                    format!("has a generated column in its replica identity, {HARM}"),
                    format!("run `{}`", self.setting(GENERATED)),
                )
            }
            Obstacle::VirtualInIdentity if is_ours => (
                format!("has a virtual generated column in its replica identity, {HARM}"),
                format!(
                    "give it a primary key and run `ALTER TABLE {part} REPLICA IDENTITY DEFAULT;`"
                ),
            ),
            Obstacle::GeneratedInKey
                if !self.minds_generated() || (self.adopted && !self.generated) =>
            {
                (
                    "has a generated column in its key, which the log leaves out".to_owned(),
                    if self.minds_generated() {
                        format!("run `{}`", self.setting(GENERATED))
                    } else {
                        full
                    },
                )
            }
            _ => return None,
        };
        let remedy = format!("{remedy}, or leave the table out of `tables`");
        Some(Error::fatal(format!("{part} {cause}")).remedy(remedy))
    }

    /// Refuses a publication that is missing and not to be created, or an adopted one that leaves
    /// out a kind of row change.
    pub fn gap(&self) -> Option<Error> {
        let Policy { mode, is_read_only, .. } = self.policy;
        if !self.exists() && (is_read_only || mode == PublicationMode::Existing) {
            let remedy = "create it, or name the one that is there as `publication`";
            let cause = format!("publication {} does not exist", self.name);
            return Some(Error::fatal(cause).remedy(remedy));
        }
        (self.adopted && !self.all_rows).then(|| {
            let cause = format!("publication {} leaves out inserts, updates or deletes", self.name);
            Error::fatal(cause).remedy(self.setting(EVERY_CHANGE))
        })
    }

    /// What it costs that an adopted publication leaves out TRUNCATE.
    pub fn truncation_gap(&self) -> Option<Error> {
        (self.adopted && !self.truncates).then(|| {
            Error::fatal(format!(
                "publication {} leaves out TRUNCATE, so a truncated table is snapshotted again to SQL targets, and topics are not told",
                self.name
            ))
            .remedy(self.setting(EVERY_CHANGE))
        })
    }

    fn setting(&self, options: &str) -> String {
        format!("ALTER PUBLICATION {} SET ({options});", identifier(&self.name))
    }

    pub fn addition(&self, table: &Listed) -> String {
        format!("ALTER PUBLICATION {} ADD TABLE {};", identifier(&self.name), member(table))
    }

    /// The statement that makes a publication such as rowyard's own.
    pub fn creation(&self, name: &str, tables: &[&Listed]) -> String {
        let members: Vec<_> = tables.iter().map(|table| member(table)).collect();
        let clause = if tables.is_empty() { "" } else { " FOR TABLE " };
        let generated =
            if self.minds_generated() { format!(", {GENERATED}") } else { String::new() };
        let (name, members) = (identifier(name), members.join(", "));
        let via_root = self.via_root_option();
        format!("CREATE PUBLICATION {name}{clause}{members} WITH ({via_root}{generated});")
    }

    fn via_root_option(&self) -> String {
        format!("publish_via_partition_root = {}", self.policy.via_root)
    }

    /// Gives rowyard's own publication back the options that somebody took from it.
    pub fn fix(&mut self, wire: &mut Wire) -> Result<(), Error> {
        let is_right = self.all_rows && self.truncates && self.via_root == self.policy.via_root;
        if !(self.adopted || is_right) {
            let options = format!("{EVERY_CHANGE}, {}", self.via_root_option());
            self.alter(wire, &self.setting(&options))?;
        }
        Ok(())
    }

    /// Creates rowyard's own publication if need be, fit for these tables.
    pub fn prepare(
        &mut self,
        wire: &mut Wire,
        mark: &Mark,
        tables: &[Listed],
    ) -> Result<(), Error> {
        let is_fixed =
            |obstacle| matches!(obstacle, Obstacle::GeneratedInKey | Obstacle::GeneratedInIdentity);
        let mut obstacles = tables.iter().flat_map(|table| &table.obstacles);
        let needs_generated =
            obstacles.any(|(obstacle, _)| is_fixed(*obstacle) && self.breaks_updates(*obstacle));
        if !self.exists() {
            self.alter(wire, &(self.creation(&self.name, &[]) + &mark.statement(&self.name)))
        } else if needs_generated {
            self.alter(wire, &self.setting(GENERATED))
        } else {
            Ok(())
        }
    }

    fn alter(&mut self, wire: &mut Wire, statement: &str) -> Result<(), Error> {
        self.execute(wire, statement)?;
        *self = Self::inspect(wire, &self.name, self.policy)?;
        Ok(())
    }

    pub fn add(&self, wire: &mut Wire, tables: &[&Listed]) -> Result<(), WireError> {
        self.change_members(wire, "ADD", tables.iter().map(|table| member(table)).collect())
    }

    pub fn remove(&self, wire: &mut Wire, members: &[Member]) -> Result<(), WireError> {
        let names = members.iter().map(|member| format!("ONLY {}", member.name));
        self.change_members(wire, "DROP", names.collect())
    }

    fn change_members(
        &self,
        wire: &mut Wire,
        verb: &str,
        tables: Vec<String>,
    ) -> Result<(), WireError> {
        let name = identifier(&self.name);
        tables.chunks(TABLES_PER_STATEMENT).try_for_each(|tables| {
            self.execute(
                wire,
                &format!("ALTER PUBLICATION {name} {verb} TABLE {}", tables.join(", ")),
            )
        })
    }

    fn execute(&self, wire: &mut Wire, statement: &str) -> Result<(), WireError> {
        wire.query(statement).map(drop).map_err(|error| match error.code.as_str() {
            "42501" => Error::fatal(format!("cannot keep publication {} up to date: {}", self.name, error.error.cause()))
                .remedy("let the user own the tables and CREATE in the database; or have their owner create a publication, and name it as `publication`")
                .into(),
            _ => error,
        })
    }
}

/// `ONLY` keeps out tables that inherit from this one, which are selected or not by their own
/// names.
fn member(table: &Listed) -> String {
    format!("ONLY {}", quoted(&table.name))
}
