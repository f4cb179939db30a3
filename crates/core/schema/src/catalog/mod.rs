//! Every table's definition as of one position in a MySQL log, kept up by the log's own DDL.
//!
//! The server can tell only a table's present definition, and the log's rows may be older. So the
//! catalog is seeded, and then applies each statement at its place among the rows. What it drains
//! is stored with the offset of that place, so a replay finds the same definitions.
//!
//! DDL that it cannot follow makes the table [`Lookup::Untracked`], with the reason. Its rows are
//! then never read by the definition from before.

mod alter;
mod apply;
mod definition;
mod indexes;
mod recent;
mod shadow;
mod slot;
mod store;
mod values;

use std::borrow::Cow;
use std::sync::Arc;

pub use definition::{ColumnInfo, Table};
use recent::Recent;
use rowyard_model::{TableName, TableSchema};
pub use store::RestoreError;
use store::{Store, Stored};

use crate::ddl::ast::Statement;
use crate::ddl::{charset, parse, plain_create};
use crate::{Server, Session};

/// The tables and databases of one server.
#[derive(Debug)]
pub struct Catalog {
    server: Server,
    store: Store,
    recent: Recent,
}

/// What the catalog knows of a name.
#[derive(Clone, Debug, PartialEq)]
pub enum Lookup {
    /// The same `Arc` for as long as the table is unchanged.
    Tracked(Arc<Table>),
    /// A sequence, or a working table of an online schema change. Its rows are for no target.
    Internal,
    /// The table exists, but for this reason its columns are not known.
    Untracked(String),
    Missing,
}

impl Catalog {
    /// An empty catalog.
    pub fn new(server: Server) -> Self {
        Self { server, store: Store::default(), recent: Recent::default() }
    }

    /// The catalog whose [`drain`](Self::drain) gave these entries. Others among them are ignored.
    pub fn restore(
        server: Server,
        entries: impl IntoIterator<Item = (String, String)>,
    ) -> Result<Self, RestoreError> {
        Ok(Self { server, store: Store::restore(entries)?, recent: Recent::default() })
    }

    /// The entries to set or remove since the last call: one for each table or database.
    pub fn drain(&mut self) -> Vec<(String, Option<String>)> {
        self.store.drain()
    }

    /// Records a database and its default character set.
    pub fn seed_schema(&mut self, name: &str, charset: &str) {
        let name = self.fold(&TableName::new(name, "")).into_owned();
        self.store.set(&name, &Stored::Schema(charset::canonical(charset)));
    }

    /// Records a table from the text of SHOW CREATE TABLE, read with an empty `sql_mode`.
    pub fn seed_table(&mut self, name: &TableName, create_table: &str) {
        let name = self.fold(name).into_owned();
        let session = Session::new(&name.schema);
        let is_sequence = create_table.ends_with(" SEQUENCE=1");
        if !is_sequence
            && let Some(plain) = plain_create(create_table, self.server, &session)
            && self.create_plain(&name, (create_table, &plain), &session)
        {
            return;
        }
        let stored = match parse(create_table, self.server, &session).statement {
            Statement::CreateTable { .. } if is_sequence => Stored::Sequence,
            Statement::CreateTable { body, .. } => self.created(&name, &body, &session),
            Statement::CreateSequence(_) => Stored::Sequence,
            _ => Stored::Untracked("its definition is not a CREATE TABLE statement".to_owned()),
        };
        self.store.set(&name, &stored);
    }

    /// Records a table as `other` has it. False, and nothing done, unless its columns are known.
    pub fn seed_from(&mut self, other: &Self, name: &TableName) -> bool {
        let stored = other.store.get(name).filter(|stored| matches!(stored, Stored::Table(_)));
        stored.map(|stored| self.store.set(name, &stored)).is_some()
    }

    /// Removes a table.
    pub fn forget(&mut self, name: &TableName) {
        let name = self.fold(name).into_owned();
        self.store.remove(&name);
    }

    /// Looks up a table.
    pub fn table(&self, name: &TableName) -> Lookup {
        let name = self.fold(name);
        if self.is_shadow(&name) { Lookup::Internal } else { self.store.lookup(&name, self.server) }
    }

    /// The name of every table, in order.
    pub fn names(&self) -> impl Iterator<Item = &TableName> {
        self.store.names_from(&TableName::default()).filter(|name| !name.is_schema())
    }

    fn schema(&self, name: &TableName) -> Option<Arc<TableSchema>> {
        match self.store.lookup(name, self.server) {
            Lookup::Tracked(table) => Some(Arc::clone(&table.schema)),
            _ => None,
        }
    }

    fn fold<'a>(&self, name: &'a TableName) -> Cow<'a, TableName> {
        if !self.server.lower_case_names {
            return Cow::Borrowed(name);
        }
        Cow::Owned(TableName::new(name.schema.to_lowercase(), name.table.to_lowercase()))
    }
}
