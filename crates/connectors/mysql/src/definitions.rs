//! Table definitions as of the reader's position.
//!
//! The catalog follows the log's DDL. A table that it does not know is taken from the server, but
//! only from the point on at which a scan of the rest of the log shows no more changes to it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rowyard_connector::{Error, SourceContext};
use rowyard_model::{DdlKind, SchemaChange, TableName};
use rowyard_schema::{Catalog, History, Lookup, Session, Table, classify};

use crate::binlog::Event;
use crate::connection::Connection;
use crate::context::Context;
use crate::position::{Cursor, FilePosition};
use crate::server::{self, Described};
use crate::statement::{Statement, only_if_missing};
use crate::tables::Retyping;

/// How often to read a table that keeps changing before leaving it unknown.
const READ_ATTEMPTS: usize = 8;

/// A table as the server has it today, and what the unread log does to it.
#[derive(Default)]
struct LiveDefinition {
    statement: Option<Arc<str>>,
    /// This user may not see it.
    denial: Option<Error>,
    /// The log may create it, and surely does.
    is_created: bool,
    is_surely_created: bool,
    /// The ends of the last statements that change its columns, and that change anything.
    last_reshaping: FilePosition,
    last_change: FilePosition,
}

pub struct Definitions {
    context: Arc<Context>,
    catalog: Catalog,
    retyping: Retyping,
    /// Kept only for a sink that wants details.
    history: Option<History>,
    today: BTreeMap<TableName, LiveDefinition>,
    /// Grows whenever the catalog may have changed.
    pub generation: u64,
}

impl Definitions {
    pub fn restore(context: Arc<Context>, state: &BTreeMap<String, String>) -> Result<Self, Error> {
        let entries = state.iter().map(|(key, value)| (key.clone(), value.clone()));
        let catalog = Catalog::restore(context.server.dialect(), entries).map_err(Error::fatal)?;
        let retyping = Retyping::new(context.settings.tinyint1_as_bool);
        let history =
            context.wants_details.then(|| History::restore(context.server.dialect(), state));
        let history = history.transpose().map_err(Error::fatal)?;
        Ok(Self { context, catalog, retyping, history, today: BTreeMap::new(), generation: 0 })
    }

    pub fn seed_schemas(&mut self, connection: &mut Connection) -> Result<(), Error> {
        for [name, charset, _] in server::schemas(connection)? {
            self.catalog.seed_schema(&name, &charset);
        }
        Ok(())
    }

    pub fn lookup(&mut self, name: &TableName) -> Lookup {
        let table = match self.catalog.table(name) {
            Lookup::Tracked(table) => self.retyping.table(&table),
            other => return other,
        };
        let Some(history) = &mut self.history else { return Lookup::Tracked(table) };
        let (schema, columns) = (history.detailed(&table.schema), Arc::clone(&table.columns));
        Lookup::Tracked(Arc::new(Table { schema, columns, ..*table }))
    }

    /// Gives the history the tables that it lacks.
    pub fn complete_history(&mut self, other: History) {
        if let Some(history) = &mut self.history {
            history.complete_from(other);
        }
    }

    /// The selected tables that exist at this position, as far as is known.
    pub fn selected(&self) -> Vec<TableName> {
        let is_wanted = |name: &&TableName| {
            self.context.selects(name) && self.catalog.table(name) != Lookup::Internal
        };
        self.catalog.names().filter(is_wanted).cloned().collect()
    }

    /// The tables on the server that are selected, or that may be the shadow of one.
    pub fn list(&self, connection: &mut Connection) -> Result<Vec<TableName>, Error> {
        let mut names = self.context.server.tables(connection, &|_| true)?;
        let selected = names.iter().filter(|name| self.context.selects(name));
        let schemas: BTreeSet<String> = selected.map(|name| name.schema.clone()).collect();
        names.retain(|name| {
            self.context.selects(name)
                || (name.table.starts_with('_') && schemas.contains(&name.schema))
        });
        Ok(names)
    }

    /// Reads these tables from the server. Each enters the catalog now if it had those columns at
    /// `cursor`, and otherwise when the log has brought it to them.
    pub fn learn(
        &mut self,
        names: &[TableName],
        cursor: &Cursor,
        cx: &dyn SourceContext,
    ) -> Result<(), Error> {
        let (mut today, mut unread) = (BTreeMap::new(), names.to_vec());
        for _ in 0..READ_ATTEMPTS {
            if unread.is_empty() {
                break;
            }
            let (mut read, began) = self.read_today(&unread, cursor, cx)?;
            unread.clear();
            // A table that changed during the reading may have been read before or after that.
            for (name, table) in read.iter_mut().filter(|(_, table)| table.last_change > began) {
                table.statement = None;
                unread.push(name.clone());
            }
            today.append(&mut read);
        }
        for (name, table) in today {
            let is_untouched = table.last_change == FilePosition::default();
            let keeps_columns =
                table.last_reshaping == FilePosition::default() && !table.is_created;
            let is_known = matches!(self.catalog.table(&name), Lookup::Tracked(_));
            if let Some(statement) = &table.statement
                && (is_untouched || (keeps_columns && !is_known))
            {
                self.define(&name, statement);
            }
            if is_untouched && table.statement.is_some() {
                self.today.remove(&name);
            } else {
                self.today.insert(name, table);
            }
        }
        Ok(())
    }

    /// The tables as the server has them, and where its log ended before the first was read.
    fn read_today(
        &self,
        names: &[TableName],
        cursor: &Cursor,
        cx: &dyn SourceContext,
    ) -> Result<(BTreeMap<TableName, LiveDefinition>, FilePosition), Error> {
        let mut connection = self.context.connect()?;
        let began = server::log_end(&mut connection)?;
        let mut today = BTreeMap::new();
        for name in names.iter().take_while(|_| !cx.stopping()) {
            let (statement, denial) = match server::describe(&mut connection, name) {
                Ok(Described::Table(statement)) => (Some(statement.into()), None),
                Ok(Described::Denied(error)) => (None, Some(error)),
                Err(error) if self.context.selects(name) => return Err(error),
                _ => (None, None),
            };
            today.insert(
                name.clone(),
                LiveDefinition { statement, denial, ..LiveDefinition::default() },
            );
        }
        let end = server::log_end(&mut connection)?;
        self.context.scan(cursor.dump_from())?.scan(&|| cx.stopping(), |_, event, at| {
            if let Event::Query(query) = event
                && *query.sql != *b"BEGIN"
            {
                note_changes(&Statement::decode(&query, &self.context)?, at, &mut today);
            }
            Ok(*at < end)
        })?;
        Ok((today, began))
    }

    /// Looks up a table that the log has just named at `at`, asking the server if need be.
    pub fn require(
        &mut self,
        name: &TableName,
        (cursor, at): (&Cursor, &FilePosition),
        cx: &dyn SourceContext,
    ) -> Result<Lookup, Error> {
        let is_unknown = |catalog: &Catalog, name: &TableName| {
            matches!(catalog.table(name), Lookup::Missing | Lookup::Untracked(_))
        };
        if is_unknown(&self.catalog, name) && !self.today.contains_key(name) {
            // One scan serves every table that will need it.
            let mut names = self.list(&mut self.context.connect()?)?;
            names.retain(|other| is_unknown(&self.catalog, other) && other != name);
            names.push(name.clone());
            self.learn(&names, cursor, cx)?;
            self.today.entry(name.clone()).or_default();
        }
        let today = self.today.get(name).filter(|today| today.last_reshaping < *at);
        if let Some(statement) = today.and_then(|today| today.statement.clone())
            && is_unknown(&self.catalog, name)
        {
            self.define(name, &statement);
        }
        Ok(self.lookup(name))
    }

    /// Why the server did not describe this table, if the reason is a missing privilege.
    pub fn denial(&self, name: &TableName) -> Option<Error> {
        self.today.get(name)?.denial.clone()
    }

    /// Has the server asked again, now that the privilege is there.
    pub fn forget_denial(&mut self, name: &TableName) {
        if self.denial(name).is_some() {
            self.today.remove(name);
        }
    }

    pub fn define(&mut self, name: &TableName, create_statement: &str) {
        self.generation += 1;
        let before = self.catalog.table(name);
        self.catalog.seed_table(name, create_statement);
        // The history keeps its own spelling of a table that has not changed behind the log's back.
        if let (Some(history), Lookup::Tracked(table)) =
            (&mut self.history, self.catalog.table(name))
            && (!history.describes(&table.schema)
                || matches!(before, Lookup::Tracked(old) if old.schema.columns != table.schema.columns))
        {
            history.seed_table(name, create_statement);
        }
    }

    /// Takes a table from another catalog. False if that does not know its columns.
    pub fn define_from(&mut self, other: &Catalog, name: &TableName) -> bool {
        self.generation += 1;
        self.catalog.seed_from(other, name)
    }

    /// Whether the unread log has DDL after which this table will be known.
    pub fn is_coming(&self, name: &TableName, at: &FilePosition) -> bool {
        self.today.get(name).is_some_and(|today| today.last_change > *at)
    }

    /// Applies a statement that ends at `at`, and returns what it did, as changes and as the
    /// history tells of it. `told` is its `classify`.
    pub fn apply(
        &mut self,
        sql: &str,
        session: &Session<'_>,
        told: Vec<SchemaChange>,
        at: &FilePosition,
    ) -> (Vec<SchemaChange>, Vec<rowyard_model::Statement>) {
        self.generation += 1;
        let mut changes = self.catalog.apply(sql, session);
        if changes.is_empty() {
            // Databases are seeded from today's server, so the catalog may have this one too early.
            changes
                .extend(told.iter().filter(|change| change.kind == DdlKind::CreateSchema).cloned());
        }
        let (mut statements, mut earlier) = (Vec::new(), Vec::new());
        if let Some(history) = &mut self.history {
            let mut detailed = |schema: &_| history.detailed(&self.retyping.schema(schema));
            earlier.extend(changes.iter().map(|change| change.before.as_ref().map(&mut detailed)));
            statements = history.apply(sql, session, &|name| self.context.selects(name));
        }
        for told in told {
            let name = self.context.server.fold(told.table);
            if self.today.get(&name).is_none_or(|today| today.last_change > *at) {
                continue;
            }
            let is_tracked = matches!(self.catalog.table(&name), Lookup::Tracked(_));
            let today = self.today.remove(&name).filter(|today| {
                today.last_change == *at && !(today.is_surely_created && is_tracked)
            });
            if let Some(statement) = today.and_then(|today| today.statement) {
                self.define(&name, &statement);
                if let Some(change) = changes.iter_mut().rfind(|change| change.table == name)
                    && let Lookup::Tracked(table) = self.catalog.table(&name)
                    && change.kind != DdlKind::DropTable
                {
                    change.after = Some(Arc::clone(&table.schema));
                }
            }
        }
        changes.iter_mut().for_each(|change| self.retyping.change(change));
        if let Some(history) = &mut self.history {
            for (change, before) in changes.iter_mut().zip(earlier) {
                change.before = before;
                change.after = change.after.as_ref().map(|after| history.detailed(after));
            }
        }
        (changes, statements)
    }

    pub fn drain(&mut self) -> Vec<(String, Option<String>)> {
        let history = self.history.iter_mut().flat_map(History::drain);
        self.catalog.drain().into_iter().chain(history).collect()
    }
}

fn note_changes(
    statement: &Statement<'_>,
    at: &FilePosition,
    tables: &mut BTreeMap<TableName, LiveDefinition>,
) {
    for change in classify(&statement.sql, statement.session.schema) {
        let creates = change.kind == DdlKind::CreateTable;
        let reshapes = !keeps_columns(change.kind) && !only_if_missing(&change);
        for name in [change.old_name(), &change.table] {
            let name = statement.server.fold(name.clone());
            let is_hit = |other: &TableName| {
                *other == name
                    || (change.kind == DdlKind::DropSchema && other.schema == name.schema)
            };
            for (_, table) in tables.range_mut(&name..).take_while(|(other, _)| is_hit(other)) {
                table.is_created |= creates;
                table.is_surely_created |= creates && reshapes;
                table.last_change = at.clone();
                if reshapes {
                    table.last_reshaping = at.clone();
                }
            }
        }
    }
}

pub fn keeps_columns(kind: DdlKind) -> bool {
    use DdlKind::*;
    matches!(
        kind,
        TruncateTable
            | SetDefault
            | AddIndex
            | DropIndex
            | RenameIndex
            | AlterIndexVisibility
            | AddForeignKey
            | DropForeignKey
            | RebaseAutoId
            | AlterTableComment
            | AddPartition
            | DropPartition
            | TruncatePartition
            | ReorganizePartition
            | AlterPartitioning
            | RemovePartitioning
    )
}
