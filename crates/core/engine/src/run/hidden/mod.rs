//! Keeps hidden columns hidden where no statement says what became of them.
//!
//! The router refuses a rename that it is told of. But a topic may carry only rows, and a source
//! may be set to pass no DDL. So the state keeps the columns of each table that has a hidden one,
//! and every new version of the table is compared with them before any of its rows is routed.

mod guard;

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};
use rowyard_connector::{Error, StateChange, StateStore};
use rowyard_model::{DdlKind, SchemaChange, TableName, TableSchema};
use rowyard_route::internal::{HiddenNames, RuleSet};
use serde::{Deserialize, Serialize};

pub use self::guard::HiddenGuard;
use super::routes::route_error;
use crate::state::{entry, keys, read_under};
use crate::{Setup, SourceSetup};

/// A table's columns, by name.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Columns {
    shown: BTreeSet<String>,
    hidden: BTreeSet<String>,
    /// Hidden ones that it no longer has. A step may go on naming them.
    former: BTreeSet<String>,
}

impl Columns {
    fn has(&self, name: &String) -> bool {
        self.shown.contains(name) || self.hidden.contains(name)
    }

    fn ever(&self) -> Vec<&str> {
        self.shown.iter().chain(&self.hidden).chain(&self.former).map(String::as_str).collect()
    }
}

/// The tables of one source that have or had a hidden column.
type Known = HashMap<TableName, Columns>;

fn load(store: &mut dyn StateStore, source: &str) -> Result<Known, Error> {
    let stored = read_under(store, &keys::COLUMNS.of(source))?.into_iter();
    Ok(stored.filter_map(|(name, columns)| Some((keys::parse_table(&name)?, columns))).collect())
}

fn names_of(schema: &TableSchema) -> Vec<&str> {
    schema.columns.iter().map(|column| column.name.as_str()).collect()
}

/// The columns that were hidden and that these rules deliver.
fn uncovered<'a>(
    rules: &RuleSet,
    source: usize,
    (table, columns): (&TableName, &'a Columns),
) -> Vec<&'a String> {
    let hides = rules.hiding(source, table);
    columns.hidden.iter().filter(|name| rules.selects(source, table) && !hides(name)).collect()
}

/// Whether the rules deliver any column where the `last` run's hid it.
pub fn would_show_any(
    store: &mut dyn StateStore,
    setup: &Setup,
    last: &RuleSet,
) -> Result<bool, Error> {
    for (index, source) in setup.sources.iter().enumerate() {
        let Some(before) = last.rules().sources.iter().position(|it| it.name == source.name) else {
            continue;
        };
        let shows = |(table, columns): (&TableName, &Columns)| {
            setup.rules.shows_more_than(index, (last, before), table, columns.hidden.iter())
        };
        if load(store, &source.name)?.iter().any(shows) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// What the state has of each source, and the hidden names that this leaves unmatched.
fn recall<'a>(
    store: &mut dyn StateStore,
    setup: &'a Setup,
) -> Result<(Vec<Known>, HiddenNames<'a>), Error> {
    let (mut known, mut names) = (Vec::new(), setup.rules.hidden_names());
    for (index, source) in setup.sources.iter().enumerate() {
        let tables = load(store, &source.name)?;
        tables.iter().for_each(|(table, columns)| names.observe(index, table, &columns.ever()));
        known.push(tables);
    }
    Ok((known, names))
}

/// Tells `names` of the databases' tables. They are asked only if a name is unmatched, or a hidden
/// column is to show.
fn ask_databases(
    rules: &RuleSet,
    sources: &[SourceSetup],
    known: &[Known],
    names: &mut HiddenNames<'_>,
) -> Result<(), Error> {
    for ((index, source), known) in sources.iter().enumerate().zip(known) {
        let uncovers = || known.iter().any(|table| !uncovered(rules, index, table).is_empty());
        if !source.can.has_tables || names.all_matched() && !uncovers() {
            continue;
        }
        let within = |error: Error| error.within(rowyard_connector::label("source", &source.name));
        let tables = source
            .connector
            .database()
            .and_then(|mut it| it.tables(&|table| rules.selects(index, table)));
        for now in tables.map_err(within)? {
            names.observe(index, &now.name, &names_of(&now));
            let before = known.get_key_value(&now.name).map(|it| uncovered(rules, index, it));
            if let Some(old) = before.into_iter().flatten().find(|old| now.find(old).is_none()) {
                let cause =
                    format!("the log still has rows with `{old}`, which is no longer hidden");
                let remedy = format!("hide `{old}` too, until the run has passed its last row");
                return Err(within(Error::fatal(cause).table(&now.name).remedy(remedy)));
            }
        }
    }
    Ok(())
}

/// Refuses a name that a step hides and no table has, before anything is written.
pub fn check_names(store: &mut dyn StateStore, setup: &Setup) -> Result<(), Error> {
    let (known, mut names) = recall(store, setup)?;
    ask_databases(&setup.rules, &setup.sources, &known, &mut names)?;
    let is_complete = setup.sources.iter().all(|source| source.can.has_tables);
    let err = if is_complete { names.errors().next() } else { names.slip() };
    err.map_or(Ok(()), |err| Err(route_error(&err)))
}

/// One source's tables that have hidden columns.
pub struct HiddenColumns<'a> {
    rules: &'a RuleSet,
    source: usize,
    name: String,
    tables: Known,
    names: HiddenNames<'a>,
    warned: HashSet<String>,
}

impl<'a> HiddenColumns<'a> {
    pub fn load(
        store: &mut dyn StateStore,
        setup: &'a Setup,
        source: usize,
    ) -> Result<Self, Error> {
        let (mut known, names) = recall(store, setup)?;
        Ok(Self::new(&setup.rules, &setup.sources, source, known.swap_remove(source), names))
    }

    fn new(
        rules: &'a RuleSet,
        sources: &[SourceSetup],
        source: usize,
        tables: Known,
        names: HiddenNames<'a>,
    ) -> Self {
        let name = sources[source].name.clone();
        Self { rules, source, name, tables, names, warned: HashSet::default() }
    }

    /// Takes in table versions that rows or the catalog show. `is_checked` if
    /// [`check_names`] has seen these tables.
    pub fn register(
        &mut self,
        schemas: &[&std::sync::Arc<TableSchema>],
        is_checked: bool,
        changes: &mut Vec<StateChange>,
    ) -> Result<(), Error> {
        for schema in schemas {
            let table = &schema.name;
            self.names.observe(self.source, table, &names_of(schema));
            if let Some(before) = self.tables.get(table) {
                let gone = before.hidden.iter().filter(|name| schema.find(name).is_none());
                let new: Vec<_> =
                    schema.columns.iter().filter(|it| !before.has(&it.name)).collect();
                for (from, to) in gone.flat_map(|from| new.iter().map(move |to| (from, &to.name))) {
                    let checked =
                        self.rules.check_rename(self.source, (table, from), (table, to), false);
                    checked.map_err(|error| route_error(&error).table(table))?;
                }
                // A delete may bring the key alone, which says nothing of the other columns.
                if new.is_empty() && schema.columns.len() == schema.key().len() {
                    continue;
                }
            }
            self.record(table, schema, changes);
        }
        if is_checked {
            return Ok(());
        }
        self.names.slip().map_or(Ok(()), |error| Err(route_error(&error)))?;
        for name in self.names.missing().filter(|name| self.warned.insert((*name).to_owned())) {
            tracing::warn!("a step hides `{name}`, which none of its tables has had so far");
        }
        Ok(())
    }

    /// Takes note of a statement that the router has let pass.
    pub fn follow(&mut self, change: &SchemaChange, changes: &mut Vec<StateChange>) {
        // What takes a dropped table's name is compared with it, as a rebuilt table would be.
        if let Some(after) = change.after.as_ref().filter(|_| change.kind != DdlKind::CreateTable) {
            if change.renamed_from.is_none() || !self.tables.contains_key(&change.table) {
                self.record(&change.table, after, changes);
            }
        } else if let Some(mut columns) = self.tables.get(&change.table).cloned() {
            for column in &change.columns {
                if let rowyard_model::ColumnChange::Dropped { name } = column {
                    columns.former.extend(columns.hidden.take(name));
                }
            }
            self.store(&change.table, columns, changes);
        }
    }

    fn record(&mut self, table: &TableName, schema: &TableSchema, changes: &mut Vec<StateChange>) {
        let hides = self.rules.hiding(self.source, table);
        let names = schema.columns.iter().map(|column| column.name.clone());
        let (hidden, shown): (BTreeSet<_>, _) = names.partition(|name| hides(name));
        let before = self.tables.get(table).into_iter();
        let former = before.flat_map(|it| it.hidden.iter().chain(&it.former));
        let former = former.filter(|name| schema.find(name).is_none()).cloned().collect();
        if self.tables.contains_key(table) || !hidden.is_empty() {
            self.store(table, Columns { shown, hidden, former }, changes);
        }
    }

    fn store(&mut self, table: &TableName, columns: Columns, changes: &mut Vec<StateChange>) {
        if self.tables.get(table) != Some(&columns) {
            changes.push(entry(keys::COLUMNS.key(&self.name, &keys::table(table)), &columns));
            self.tables.insert(table.clone(), columns);
        }
    }
}
