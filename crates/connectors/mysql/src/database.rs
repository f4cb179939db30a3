//! A source server as it is now, for the commands that only look.

use std::sync::Arc;

use rowyard_connector::{Database, Error, Finding, Lexicon, Severity};
use rowyard_model::{Progress, Rows, TableName, TableSchema};
use rowyard_schema::{Catalog, History, Lookup, Table};

use crate::cascades::{Cascades, are_followed};
use crate::connection::Connection;
use crate::findings::Inspection;
use crate::position::LOG_PARTITION;
use crate::server::{self, Described, ServerInfo};
use crate::settings::{SourceSettings, StaleChildren};
use crate::snapshot::{KeyOrder, Select};
use crate::tables::Retyping;
use crate::value::Charsets;

pub struct MysqlDatabase {
    settings: SourceSettings,
    connection: Connection,
    server: ServerInfo,
    charsets: Charsets,
    catalog: Catalog,
    /// If details are wanted.
    history: Option<History>,
    retyping: Retyping,
    cascades: Cascades,
    /// The wanted tables that cannot be described, each with the reason.
    untracked: Vec<(TableName, String)>,
}

impl MysqlDatabase {
    pub fn connect(settings: &SourceSettings) -> Result<Self, Error> {
        let endpoint = server::endpoint(settings)?;
        let mut connection = crate::connection::connect(&endpoint)?;
        let server = ServerInfo::read(&mut connection)?;
        Ok(Self {
            settings: settings.clone(),
            connection,
            charsets: Charsets::new(endpoint),
            catalog: Catalog::new(server.dialect()),
            history: None,
            server,
            retyping: Retyping::new(settings.tinyint1_as_bool),
            cascades: Cascades::default(),
            untracked: Vec::new(),
        })
    }

    fn known(&mut self, name: &TableName) -> Result<Arc<Table>, Error> {
        self.table(name).ok_or_else(|| Error::fatal("no such table").table(name))
    }

    /// Rows get the schema that the caller has, which may have details.
    fn read(
        &mut self,
        schema: &Arc<TableSchema>,
        clauses: &str,
        each: &mut dyn FnMut(Rows) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let name = &schema.name;
        let select = Select::new(&*self.known(name)?, &self.charsets)?.giving(schema);
        let read = select.run(&mut self.connection, clauses, |rows| each(rows).map(|()| true));
        read.map(drop).map_err(|error| error.into_error("cannot read the table").table(name))
    }

    fn table(&mut self, name: &TableName) -> Option<Arc<Table>> {
        match self.catalog.table(name) {
            Lookup::Tracked(table) => Some(self.retyping.table(&table)),
            _ => None,
        }
    }
}

impl Database for MysqlDatabase {
    fn add_details(&mut self) {
        self.history = Some(History::new(self.server.dialect()));
    }

    fn tables(
        &mut self,
        wanted: &dyn Fn(&TableName) -> bool,
    ) -> Result<Vec<Arc<TableSchema>>, Error> {
        let names = self.server.tables(&mut self.connection, wanted)?;
        for name in &names {
            match server::describe(&mut self.connection, name)? {
                Described::Table(statement) => {
                    self.history.iter_mut().for_each(|it| it.seed_table(name, &statement));
                    self.catalog.seed_table(name, &statement);
                }
                Described::Missing => self.catalog.forget(name),
                Described::Denied(error) => return Err(error),
            }
        }
        let untracked = |name: &TableName| match self.catalog.table(name) {
            Lookup::Untracked(reason) => Some((name.clone(), reason)),
            _ => None,
        };
        self.untracked = names.iter().filter_map(untracked).collect();
        let schema = |name| {
            let schema = Arc::clone(&self.table(name)?.schema);
            Some(self.history.as_mut().map(|history| history.detailed(&schema)).unwrap_or(schema))
        };
        Ok(names.iter().filter_map(schema).collect())
    }

    fn findings(&mut self, tables: &[Arc<TableSchema>]) -> Result<Vec<Finding>, Error> {
        let tables: Vec<_> = tables.iter().filter_map(|schema| self.table(&schema.name)).collect();
        let Self { settings, connection, server, charsets, cascades, untracked, .. } = self;
        if are_followed(server, settings) {
            let names: Vec<_> = tables.iter().map(|table| table.schema.name.clone()).collect();
            *cascades = Cascades::read(&names, server, connection)?;
        }
        let tables = &tables;
        Inspection { settings, connection, server, charsets, tables, cascades, untracked }
            .findings()
    }

    fn findings_for_messages(&mut self, tables: &[(TableName, String)]) -> Vec<Finding> {
        let severity = match self.settings.stale_children.unwrap_or_default() {
            StaleChildren::Refuse => Severity::Error,
            _ => Severity::Note,
        };
        let errors = tables.iter().filter_map(|(name, to)| self.cascades.refusal(name, to));
        errors.map(|error| error.finding(severity)).collect()
    }

    fn scan(
        &mut self,
        table: &Arc<TableSchema>,
        each: &mut dyn FnMut(Rows) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.read(table, "", each)
    }

    fn lexicon(&self) -> Lexicon {
        Lexicon { quotes: &['\'', '"', '`'], comments: &["--", "/*", "#"] }
    }

    fn select(
        &mut self,
        table: &Arc<TableSchema>,
        condition: &str,
        limit: u32,
    ) -> Result<Vec<Rows>, Error> {
        let mut found = Vec::new();
        self.read(table, &format!("WHERE ({condition}) LIMIT {limit}"), &mut |rows| {
            found.push(rows);
            Ok(())
        })?;
        Ok(found)
    }

    fn among(&mut self, table: &TableSchema, keys: &[Vec<Vec<u8>>]) -> Result<String, Error> {
        Ok(KeyOrder::for_equality(&*self.known(&table.name)?).among(keys))
    }

    fn position(&mut self) -> Result<Progress, Error> {
        let now = crate::capture::now(&self.server, &mut self.connection)?;
        Ok([(LOG_PARTITION.to_owned(), now.position())].into())
    }
}
