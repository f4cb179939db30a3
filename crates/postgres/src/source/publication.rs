//! The publication: rowyard's own, which it keeps equal to the selected tables, or an adopted one,
//! which it never changes.

use std::collections::BTreeMap;

use rowyard_engine::Fault;

use super::catalog::{Listed, quoted};
use super::wire::Wire;
use crate::connection::{identifier, literal};

/// The comment that tells rowyard's publications from other people's.
const MARK: &str = "Managed by rowyard";
/// Each table takes a lock until its statement ends, and a server has few to spare.
const TABLES_PER_STATEMENT: usize = 500;

pub struct Publication {
    pub name: String,
    exists: bool,
    pub adopted: bool,
    via_root: bool,
    all_operations: bool,
}

impl Publication {
    pub fn inspect(wire: &mut Wire, name: &str) -> Result<Self, Fault> {
        let sql = format!(
            "SELECT obj_description(oid, 'pg_publication'), pubviaroot, pubinsert AND pubupdate AND pubdelete \
             FROM pg_publication WHERE pubname = {}",
            literal(name)
        );
        let found = wire.rows(&sql)?.pop();
        let exists = found.is_some();
        let [comment, via_root, all_operations] =
            found.unwrap_or_else(|| [MARK, "t", "t"].map(str::to_owned));
        Ok(Self {
            name: name.to_owned(),
            exists,
            adopted: comment != MARK,
            via_root: via_root == "t",
            all_operations: all_operations == "t",
        })
    }

    pub fn exists(&self) -> bool {
        self.exists
    }

    /// The name to look up column lists and row filters under; rowyard's own has none.
    pub fn adopted_name(&self) -> Option<&str> {
        self.adopted.then_some(&self.name)
    }

    /// The published tables, with their names as SQL.
    pub fn members(&self, wire: &mut Wire) -> Result<BTreeMap<u32, String>, Fault> {
        let published = match self.adopted {
            true => {
                "SELECT coalesce(pg_partition_root(relid), relid) FROM pg_publication p, pg_get_publication_tables(p.pubname)"
            }
            false => {
                "SELECT prrelid FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid"
            }
        };
        let sql = format!(
            "SELECT c.oid, format('%I.%I', nspname, relname) FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace \
             WHERE c.oid IN ({published} WHERE pubname = {})",
            literal(&self.name)
        );
        Ok(wire
            .rows(&sql)?
            .into_iter()
            .filter_map(|[oid, name]| Some((oid.parse().ok()?, name)))
            .collect())
    }

    /// Why `table` cannot be captured through this publication.
    pub fn refusal(&self, table: &Listed) -> Option<Fault> {
        let fault = match &table.without_identity {
            Some(part) if !self.adopted => {
                Fault::definite(format!("{part} has no replica identity, so publishing it would make its UPDATE and DELETE fail"))
                    .remedy(format!("add a primary key, run `ALTER TABLE {part} REPLICA IDENTITY FULL;`, or leave the table out of `tables`"))
            }
            _ if table.partitioned && !self.via_root => {
                Fault::definite(format!("publication {} sends its rows under the names of its partitions", self.name))
                    .remedy(format!("ALTER PUBLICATION {} SET (publish_via_partition_root = true);", identifier(&self.name)))
            }
            _ => return None,
        };
        Some(fault.table(&table.name))
    }

    /// What an adopted publication leaves out, if that is a kind of row change.
    pub fn gap(&self) -> Option<Fault> {
        (!self.all_operations).then(|| {
            Fault::definite(format!(
                "publication {} leaves out inserts, updates or deletes",
                self.name
            ))
            .remedy(format!(
                "ALTER PUBLICATION {} SET (publish = 'insert, update, delete, truncate');",
                identifier(&self.name)
            ))
        })
    }

    pub fn addition(&self, table: &Listed) -> String {
        format!("ALTER PUBLICATION {} ADD TABLE {};", identifier(&self.name), member(table))
    }

    /// Creates rowyard's own publication if need be, and adds and removes tables.
    pub fn update(
        &mut self,
        wire: &mut Wire,
        add: &[&Listed],
        remove: &[&String],
    ) -> Result<(), Fault> {
        let name = identifier(&self.name);
        let mut statements = Vec::new();
        if !self.exists {
            statements.push(format!("CREATE PUBLICATION {name} WITH (publish_via_partition_root = true); COMMENT ON PUBLICATION {name} IS '{MARK}'"));
        }
        let added: Vec<String> = add.iter().map(|table| member(table)).collect();
        let removed: Vec<String> = remove.iter().map(|table| format!("ONLY {table}")).collect();
        for (verb, tables) in [("DROP", removed), ("ADD", added)] {
            let statement = |tables: &[String]| {
                format!("ALTER PUBLICATION {name} {verb} TABLE {}", tables.join(", "))
            };
            statements.extend(tables.chunks(TABLES_PER_STATEMENT).map(statement));
        }
        for statement in statements {
            wire.query(&statement).map_err(|error| match error.code.as_str() {
                "42501" => Fault::definite(format!("cannot keep publication {} up to date: {}", self.name, error.fault.cause()))
                    .remedy("let the user own the tables and CREATE in the database; or have their owner create a publication, and name it as `publication`"),
                _ => error.fault,
            })?;
            self.exists = true;
        }
        Ok(())
    }

    /// Drops it if it is rowyard's own, and says whether it did.
    pub fn drop_if_own(&self, wire: &mut Wire) -> Result<bool, Fault> {
        let own = self.exists && !self.adopted;
        if own {
            wire.query(&format!("DROP PUBLICATION IF EXISTS {}", identifier(&self.name)))?;
        }
        Ok(own)
    }
}

/// `ONLY` keeps out tables that inherit from this one, which are selected or not by their own names.
fn member(table: &Listed) -> String {
    format!("ONLY {}", quoted(&table.name))
}
