//! What to do with the rows that follow each table map.

use std::cell::Cell;
use std::hash::BuildHasher;
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;
use rowyard_connector::{Error, SourceContext};
use rowyard_model::{SharedPlans, TABLES_AHEAD, TableName, TableSchema, prefetch, prefetch_counts};
use rowyard_schema::{Lookup, Table};

use crate::binlog::{Layout, RowPlan, SharedRenders, TableMap};
use crate::cascades::Effects;
use crate::children::Children;
use crate::context::Context;
use crate::definitions::Definitions;
use crate::position::{Cursor, FilePosition};
use crate::snapshot::Snapshots;
use crate::tables::check_supported;

/// Dropped tables are forgotten by starting afresh once this many are known.
const MAX_TABLES: usize = 100_000;
/// Fewer tables stay in the processor's cache by themselves.
const MANY_TABLES: usize = 256;
/// How many maps pass before the next look ahead, if the last found fewer.
const FEWEST_AHEAD: usize = 4;

pub enum Reading {
    Decode(RowPlan, Arc<Table>),
    /// No target wants these rows from the log.
    Count,
    Unreadable(Error),
}

pub struct Mapped {
    pub name: TableName,
    pub is_selected: bool,
    /// Absent if the map has a type that we cannot even measure.
    pub layout: Option<Arc<Layout>>,
    pub reading: Reading,
    /// What foreign keys do when its rows change.
    pub effects: Option<Box<Effects>>,
    /// The generated columns, on a server that may leave them out of an image.
    pub generated: Vec<usize>,
    /// It has no key and only SQL targets, which cannot find a row that lacks them.
    pub needs_whole_rows: bool,
    body: Box<[u8]>,
    /// The generation of the definitions under which this was last known to hold.
    checked: Cell<u64>,
}

impl Mapped {
    /// Whether its rows are delivered, or may change some that are.
    #[inline]
    pub fn matters(&self) -> bool {
        self.is_selected || self.effects.is_some()
    }

    /// Asks for what its next map and row will read, and no other table shares.
    fn prefetch_parts(&self) {
        prefetch::<[u8]>(&self.body);
        if let Reading::Decode(plan, _) = &self.reading {
            prefetch_counts::<TableSchema>(&plan.schema);
            prefetch(&plan.schema.columns);
        }
    }
}

/// What deciding about a table map takes.
pub struct MapContext<'a> {
    pub context: &'a Arc<Context>,
    pub definitions: &'a mut Definitions,
    pub snapshots: &'a mut Snapshots,
    pub children: &'a Children,
    pub cx: &'a dyn SourceContext,
    pub cursor: &'a Cursor,
    pub at: &'a FilePosition,
}

#[derive(Default)]
pub struct Maps {
    /// By name rather than by id, which changes whenever the server's table cache overflows.
    /// The name's hash will do, since the map that is compared holds the name.
    by_name: HashMap<u64, Rc<Mapped>>,
    in_statement: Vec<(u64, Rc<Mapped>)>,
    decoders: Decoders,
    /// How many more maps the last look ahead has served.
    foreseen: usize,
}

/// What tables of one shape share, so that it stays in the processor's cache.
#[derive(Default)]
struct Decoders {
    /// By the map from after the table's name.
    layouts: SharedPlans<Box<[u8]>, Layout>,
    renders: SharedRenders,
}

impl Maps {
    #[inline]
    pub fn add(
        &mut self,
        id: u64,
        body: &[u8],
        mut judge: MapContext<'_>,
    ) -> Result<&Mapped, Error> {
        self.foreseen = self.foreseen.saturating_sub(1);
        let name = self.by_name.hasher().hash_one(TableMap::name_bytes(body)?);
        let mapped = match self.by_name.get(&name) {
            Some(known) if *known.body == *body && judge.still_holds(known) => Rc::clone(known),
            _ => {
                if self.by_name.len() >= MAX_TABLES {
                    self.by_name.clear();
                }
                let mapped = Rc::new(judge.decide(body, &mut self.decoders)?);
                self.by_name.insert(name, Rc::clone(&mapped));
                mapped
            }
        };
        Ok(&self.in_statement.push_mut((id, mapped)).1)
    }

    #[inline]
    pub fn wants_look_ahead(&self) -> bool {
        self.foreseen == 0 && self.by_name.len() >= MANY_TABLES
    }

    /// [Prefetches](prefetch) what is known of the tables whose maps come next.
    pub fn look_ahead<'a>(&mut self, bodies: impl Iterator<Item = &'a [u8]>) {
        let names = bodies.filter_map(|body| TableMap::name_bytes(body).ok()).take(TABLES_AHEAD);
        let mut hashes: Vec<u64> = Vec::with_capacity(TABLES_AHEAD);
        hashes.extend(names.map(|name| self.by_name.hasher().hash_one(name)));
        self.foreseen = hashes.len().max(FEWEST_AHEAD);
        let mut known: Vec<&Mapped> = Vec::with_capacity(TABLES_AHEAD);
        known.extend(hashes.iter().filter_map(|hash| self.by_name.get(hash)).map(Rc::as_ref));
        for mapped in &known {
            prefetch_counts::<Mapped>(mapped);
            prefetch::<Mapped>(mapped);
        }
        known.into_iter().for_each(Mapped::prefetch_parts);
    }

    #[inline]
    pub fn get(&self, id: u64) -> Option<Rc<Mapped>> {
        self.in_statement.iter().rfind(|(own, _)| *own == id).map(|(_, mapped)| Rc::clone(mapped))
    }

    /// Has every table decided about again.
    pub fn forget(&mut self) {
        self.by_name.clear();
    }

    #[inline]
    pub fn end_statement(&mut self) {
        self.in_statement.clear();
    }
}

impl MapContext<'_> {
    #[inline]
    fn still_holds(&mut self, mapped: &Mapped) -> bool {
        let generation = self.definitions.generation;
        match &mapped.reading {
            _ if !mapped.is_selected => true,
            Reading::Decode(..) if mapped.checked.replace(generation) == generation => true,
            Reading::Decode(plan, _) => matches!(
                self.definitions.lookup(&mapped.name),
                Lookup::Tracked(table) if Arc::ptr_eq(&table.schema, &plan.schema)
            ),
            Reading::Count => {
                self.snapshots.will_bring_all_of(&mapped.name)
                    || self.definitions.lookup(&mapped.name) == Lookup::Internal
            }
            Reading::Unreadable(_) => false,
        }
    }

    fn decide(&mut self, body: &[u8], decoders: &mut Decoders) -> Result<Mapped, Error> {
        let name = self.context.server.fold(TableMap::name(body)?);
        let map = TableMap::parse(body, self.context.server.mariadb);
        let is_selected = self.context.selects(&name);
        let mut reading = match &map {
            _ if !is_selected => Reading::Count,
            Ok(map) => self.reading(&name, map).map_err(|error| error.table(&name))?,
            Err(malformed) => return Err(Error::from(*malformed).table(&name)),
        };
        let columns = body.get(TableMap::name_bytes(body)?.len()..).unwrap_or_default();
        if let Reading::Decode(plan, table) = &mut reading {
            plan.share(columns, table, &mut decoders.renders);
        }
        let generated = match &reading {
            Reading::Decode(_, table) if self.context.server.mariadb => {
                (0..table.columns.len()).filter(|at| table.columns[*at].generated).collect()
            }
            _ => Vec::new(),
        };
        let needs_whole_rows = !generated.is_empty()
            && matches!(&reading, Reading::Decode(plan, _) if plan.schema.key().is_empty())
            && self.cx.message_target(&name).is_none();
        Ok(Mapped {
            needs_whole_rows,
            effects: self.children.effects(&name).map(Box::new),
            generated,
            name,
            is_selected,
            layout: map.ok().map(|map| decoders.layouts.get(columns.into(), || Layout::of(&map))),
            reading,
            body: body.into(),
            checked: Cell::new(self.definitions.generation),
        })
    }

    fn reading(&mut self, name: &TableName, map: &TableMap<'_>) -> Result<Reading, Error> {
        if self.definitions.lookup(name) == Lookup::Internal {
            return Ok(Reading::Count);
        }
        self.snapshots.notice_rows(name);
        if self.snapshots.will_bring_all_of(name) {
            return Ok(Reading::Count);
        }
        const UNKNOWN: &str = "the table's columns at this position are not known";
        const START_LATER: &str = "start after the table's last ALTER or with a snapshot; \
                                   binlog_row_metadata=FULL avoids this for future changes";
        let (cause, remedy) =
            match self.definitions.require(name, (self.cursor, self.at), self.cx)? {
                Lookup::Internal => return Ok(Reading::Count),
                Lookup::Tracked(table)
                    if check_supported(&table).is_err() && self.snapshots.is_due(name) =>
                {
                    return Ok(Reading::Count);
                }
                Lookup::Tracked(table) => match self.plan(map, &table)? {
                    Ok(plan) => return Ok(Reading::Decode(plan, table)),
                    Err(difference) => (
                        format!("the table was changed without the log showing it: {difference}"),
                        "run `rowyard backfill` for this table, which reads its definition again",
                    ),
                },
                Lookup::Untracked(reason) => (format!("{UNKNOWN}: {reason}"), START_LATER),
                Lookup::Missing => (
                    format!(
                        "{UNKNOWN}: it was created before the start, and altered or dropped since"
                    ),
                    START_LATER,
                ),
            };
        let Context { server, charsets, .. } = &**self.context;
        if let Some(statement) = map.create_statement(server, charsets) {
            tracing::info!("{name}: {cause}; using the description in the log");
            self.definitions.define(name, &statement);
            if let Lookup::Tracked(table) = self.definitions.lookup(name)
                && let Ok(plan) = self.plan(map, &table)?
            {
                return Ok(Reading::Decode(plan, table));
            }
        }
        match self.definitions.denial(name) {
            // No row of it was ever read, so a snapshot will bring them all.
            Some(_) if self.definitions.lookup(name) == Lookup::Missing => {
                self.snapshots.hold_back(name);
                Ok(Reading::Count)
            }
            Some(denial) => Err(denial),
            None => Ok(Reading::Unreadable(Error::fatal(cause).table(name).remedy(remedy))),
        }
    }

    fn plan(&self, map: &TableMap<'_>, table: &Table) -> Result<Result<RowPlan, String>, Error> {
        check_supported(table)?;
        RowPlan::new(map, table, &self.context.server, &self.context.charsets)
    }
}
