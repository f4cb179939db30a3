//! A table as the catalog lists it, with what keeps it from being captured.

use rowyard_connector::Error;
use rowyard_model::TableName;

use crate::client::identifier;

/// Under which name a partition's rows come.
#[derive(Clone, Copy, PartialEq)]
pub enum Partitions {
    /// A partitioned table stands for its partitions.
    ViaRoot,
    /// Each partition is a table, and a partitioned table is none.
    Own,
}

impl Partitions {
    /// SQL for the OID of the table that has the rows of the relation `oid`.
    pub fn table_of(self, oid: &str) -> String {
        match self {
            Self::ViaRoot => format!("coalesce(pg_partition_root({oid})::oid, {oid})"),
            Self::Own => oid.to_owned(),
        }
    }
}

/// A user table.
pub struct Listed {
    pub oid: u32,
    pub name: TableName,
    pub partitioned: bool,
    /// The table as a whole is.
    pub unlogged: bool,
    /// Each with the name of the table or the partition that has it.
    pub obstacles: Vec<(Obstacle, String)>,
    /// The user has its owner's privileges.
    pub is_owned: bool,
    /// Those two roles, as SQL.
    pub owner: String,
    pub user: String,
    pub is_readable: bool,
    pub hides_rows: bool,
}

/// What can stand in the way of publishing a table.
#[derive(Clone, Copy, PartialEq)]
pub enum Obstacle {
    Unlogged,
    Foreign,
    NoIdentity,
    VirtualInIdentity,
    /// A stored generated column is in the replica identity's index.
    GeneratedInKey,
    /// It has a stored generated column and a full replica identity.
    GeneratedInIdentity,
}

impl Listed {
    pub fn has(&self, obstacle: Obstacle) -> bool {
        self.obstacles.iter().any(|(own, _)| *own == obstacle)
    }

    /// Why the user cannot snapshot it.
    pub fn snapshot_obstacles(&self) -> impl Iterator<Item = Error> {
        let (user, schema) = (&self.user, identifier(&self.name.schema));
        let unreadable = (!self.is_readable).then(|| {
            Error::fatal("the user cannot read it").remedy(format!(
                "GRANT USAGE ON SCHEMA {schema} TO {user}; GRANT SELECT ON {} TO {user};",
                quoted(&self.name)
            ))
        });
        let hidden = self.hides_rows.then(|| {
            Error::fatal("it has row security, which would hide rows from its snapshot")
                .remedy(format!("ALTER ROLE {user} BYPASSRLS;"))
        });
        unreadable.into_iter().chain(hidden).map(|error| error.table(&self.name))
    }
}

/// The name as SQL takes it.
pub fn quoted(name: &TableName) -> String {
    format!("{}.{}", identifier(&name.schema), identifier(&name.table))
}
