//! The run's checks, for a command that prints a source's rows.
//!
//! Such a command reads from the present, so it misses the statements that a run would stop at on
//! its way there. A table that the state knows is compared with the columns that it has there. Any
//! other may have been renamed in any way, so some table must have each hidden name. Catalogs say
//! that at once. With a topic or file the table may be yet to come, and until then the values of
//! the tables that the name concerns are left out.

use std::sync::Arc;

use foldhash::HashSet;
use rowyard_connector::{Error, StateStore};
use rowyard_model::{SchemaChange, TableName, TableSchema};
use rowyard_route::internal::RuleSet;

use super::{HiddenColumns, Known, ask_databases, load, names_of};
use crate::SourceSetup;
use crate::state::{check_format, keys, text_under};

/// Says whether one source's rows may be shown. It never writes to the state.
pub struct HiddenGuard<'a> {
    columns: HiddenColumns<'a>,
    /// The tables that a run has let pass. `None` if catalogs have answered for every name.
    met: Option<HashSet<TableName>>,
    warned: HashSet<TableName>,
}

impl<'a> HiddenGuard<'a> {
    /// Refuses a name that a step hides and no table can have, unless a run has seen it go.
    pub fn load(
        store: &mut Option<Box<dyn StateStore>>,
        rules: &'a RuleSet,
        sources: &[SourceSetup],
        source: usize,
    ) -> Result<Self, Error> {
        let (mut known, mut met) = (vec![Known::default(); sources.len()], HashSet::default());
        if let Some(store) = store.as_deref_mut() {
            check_format(store)?;
            for (tables, each) in known.iter_mut().zip(sources) {
                *tables = load(store, &each.name)?;
            }
            let routed = text_under(store, &keys::ROUTES.of(&sources[source].name))?;
            met.extend(routed.iter().filter_map(|(name, _)| keys::parse_table(name)));
        }
        let mut names = rules.hidden_names();
        for (index, (tables, each)) in known.iter().zip(sources).enumerate() {
            for (table, columns) in tables {
                // What a database's table has now is for its catalog to say.
                let had: Vec<&str> = match each.can.has_tables {
                    true => columns.former.iter().map(String::as_str).collect(),
                    false => columns.ever(),
                };
                if !had.is_empty() {
                    names.observe(index, table, &had);
                }
            }
        }
        ask_databases(rules, sources, &known, &mut names)?;
        let is_complete = sources.iter().all(|it| it.can.has_tables);
        if is_complete {
            let wrong = names.errors().next();
            if let Some(wrong) = wrong {
                let gone = "for a column that is gone, give the run's --state, or also end its name with `*`";
                let remedy = format!("{}; {gone}", wrong.remedy());
                return Err(Error::fatal(wrong.cause()).remedy(remedy));
            }
        }
        let mut tables = known.swap_remove(source);
        for (table, columns) in &mut tables {
            // These rules may hide more than the last run's.
            let hides = rules.hiding(source, table);
            columns
                .hidden
                .extend(columns.shown.iter().filter(|name| hides(name.as_str())).cloned());
        }
        let columns = HiddenColumns::new(rules, sources, source, tables, names);
        Ok(Self { columns, met: (!is_complete).then_some(met), warned: HashSet::default() })
    }

    /// Takes note of the tables that a batch has, whether or not their rows are to be shown.
    pub fn observe(&mut self, schemas: &[Arc<TableSchema>]) {
        for schema in schemas {
            self.columns.names.observe(self.columns.source, &schema.name, &names_of(schema));
        }
    }

    /// Whether a table's values must be left out for now. The log says why, once.
    pub fn withholds(&mut self, schema: &TableSchema) -> bool {
        let (table, columns) = (&schema.name, &self.columns);
        if self.met.as_ref().is_none_or(|met| met.contains(table)) {
            return false;
        }
        let Some(name) = columns.names.doubt(columns.source, table, &names_of(schema)) else {
            return false;
        };
        if self.warned.insert(table.clone()) {
            tracing::warn!(
                "the values of {table} are left out until a step meets the `{name}` that it hides, \
                 since that column or its table may have been renamed; give the --state of a run \
                 that has read this table, or if neither was, write `{name}*`"
            );
        }
        true
    }

    /// Refuses a version of a table in which a hidden column may show under another name.
    pub fn admit(&mut self, schema: &Arc<TableSchema>) -> Result<(), Error> {
        self.columns.register(&[schema], false, &mut Vec::new())
    }

    /// Takes note of a statement that the router has let pass.
    pub fn follow(&mut self, change: &SchemaChange) {
        self.columns.follow(change, &mut Vec::new());
    }
}
