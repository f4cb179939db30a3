//! What the engine does about a source's tables rather than their rows: checks and records where
//! they go, seeds merges, and asks for backfills.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use foldhash::{HashMap, HashSet};
use rowyard_connector::{Error, StateChange};
use rowyard_model::{
    ColumnChange, Content, DdlKind, Fill, SchemaChange, Stream, TableName, TableSchema,
    TableSnapshot,
};
use rowyard_route::internal::{Destination, RuleSet, SourceRouter};

use super::edits::EditSummary;
use super::hidden::HiddenColumns;
use super::routes::{RouteRecord, Routing, TableEdit, route_error};
use super::shared::{Shared, Unchanged, lock};
use super::snapshots::{Scope, SinkTarget, Snapshots};
use super::table_map;
use crate::{Edge, SinkSetup};

/// Why targets may be out of date when a source connects.
#[derive(Default)]
pub struct Doubts {
    /// Another state has written to the SQL sinks, or may have.
    pub all_tables: bool,
    /// These SQL sinks have lost rows.
    pub sinks: Vec<String>,
    /// `start` now asks for a snapshot.
    pub wants_snapshot: bool,
}

impl Doubts {
    pub fn is_empty(&self) -> bool {
        !self.all_tables && self.sinks.is_empty() && !self.wants_snapshot
    }
}

pub struct Tables<'a> {
    shared: &'a Shared,
    source: usize,
    is_database: bool,
    routes: RouteRecord,
    /// Under the last run's rules.
    old_router: Option<(&'a RuleSet, usize, SourceRouter)>,
    hidden: HiddenColumns<'a>,
    pub snapshots: Snapshots,
    /// Acted on when the source lists its tables.
    pub doubts: Doubts,
    /// A database's tables, once it has listed them.
    schemas: &'a Mutex<HashMap<TableName, Arc<TableSchema>>>,
    changes: Vec<StateChange>,
}

impl<'a> Tables<'a> {
    pub fn load(shared: &'a Shared, source: usize, name: &str) -> Result<Self, Error> {
        let (mut store, setup, edit) = (lock(&shared.store), &*shared.setup, shared.edit.as_ref());
        let old_text = edit.map(|edit| edit.old_text.as_str());
        let routes = RouteRecord::load(store.as_mut(), setup, name, old_text)?;
        let old_router = edit.and_then(|edit| {
            let rules = edit.old_rules.as_ref()?;
            let source = rules.rules().sources.iter().position(|known| known.name == name)?;
            Some((&**rules, source, SourceRouter::new(Arc::clone(rules), source)))
        });
        Ok(Self {
            shared,
            source,
            is_database: setup.sources.get(source).is_some_and(|it| it.can.has_tables),
            routes,
            old_router,
            hidden: HiddenColumns::load(store.as_mut(), setup, source)?,
            snapshots: Snapshots::load(store.as_mut(), name)?,
            doubts: Doubts::default(),
            schemas: &shared.switch.seats[source].tables,
            changes: Vec::new(),
        })
    }

    /// Applies an edit to the known tables that the source will not list, so that a refusal comes
    /// at once and an acceptance covers the quiet ones too.
    pub fn review_edit(&mut self, router: &mut SourceRouter) -> Result<(), Error> {
        let rules = &self.shared.setup.rules;
        let mut summary = EditSummary::default();
        if self.is_database {
            let outdated = self.routes.outdated_tables();
            let left_out = outdated.filter(|table| !rules.selects(self.source, table));
            left_out.for_each(|table| self.snapshots.mark_stale(table));
        } else {
            for table in Vec::from_iter(self.routes.outdated_tables().cloned()) {
                let schema = self.routes.kept_schema(&table)?.map(Arc::new);
                let schema = schema.as_ref();
                if let Some(now) = destinations(rules, self.source, router, &table, schema) {
                    self.record(&table, schema, now, &mut summary)?;
                }
            }
        }
        self.shared.conclude_edits(summary)
    }

    /// Records where the records of a collection go.
    pub fn register_collection(&mut self, table: &TableName) -> Result<(), Error> {
        if !self.routes.knows(table)
            && let Ok(destinations) = self.shared.setup.rules.destinations(self.source, table)
        {
            self.record(table, None, destinations, &mut EditSummary::default())?;
        }
        Ok(())
    }

    /// The state changes that belong with the batch being dispatched.
    pub fn drain_changes(&mut self) -> impl Iterator<Item = StateChange> {
        self.changes.drain(..).chain(self.snapshots.drain_changes())
    }

    pub fn has_changes(&self) -> bool {
        !self.changes.is_empty() || self.snapshots.has_changes()
    }

    pub fn store_with_next_batch(&mut self, change: StateChange) {
        self.changes.push(change);
    }

    /// Takes in table versions that are new to this run. A table that the rules cannot route is
    /// an error at start-up, unless its rows have dead letters to go to; later, its rows say so.
    pub fn register(
        &mut self,
        router: &mut SourceRouter,
        schemas: &[&Arc<TableSchema>],
        at_start: bool,
    ) -> Result<(), Error> {
        let setup = &self.shared.setup;
        let mut summary = EditSummary::default();
        let mut streams = vec![Vec::new(); setup.sinks.len()];
        let doubts = if at_start { std::mem::take(&mut self.doubts) } else { Doubts::default() };
        self.hidden.register(schemas, at_start, &mut self.changes)?;
        for schema in schemas {
            let routed =
                router.streams(schema).and_then(|own| Ok((own, router.destinations(schema)?)));
            let (own_streams, destinations) = match routed {
                Ok(routed) => routed,
                Err(error) if at_start && setup.dead_letters.is_none() => {
                    return Err(route_error(&error).table(&schema.name));
                }
                Err(_) => continue,
            };
            self.list(schema, table_map::edges(&destinations));
            self.record(&schema.name, Some(schema), destinations, &mut summary)?;
            self.dispel(&doubts, schema)?;
            for (sink, stream) in own_streams.into_iter().filter(|_| at_start) {
                streams.get_mut(sink).into_iter().for_each(|streams| streams.push(stream.clone()));
            }
        }
        self.shared.conclude_edits(summary)?;
        lock(&self.shared.mergers)
            .iter_mut()
            .zip(&streams)
            .try_for_each(|(merger, streams)| merger.observe(streams))
    }

    /// Makes a table known to the status and to backfills.
    fn list(&self, schema: &Arc<TableSchema>, edges: Vec<Edge>) {
        table_map::show(self.shared, self.source, &schema.name, edges);
        if self.is_database {
            lock(self.schemas).insert(schema.name.clone(), Arc::clone(schema));
        }
    }

    /// The same for all the tables that a reload leaves alone.
    pub fn list_unchanged(&self, unchanged: &mut Unchanged) {
        table_map::show_all(self.shared, self.source, &mut unchanged.edges);
        let schemas = unchanged.schemas.iter();
        lock(self.schemas).extend(schemas.map(|(name, it)| (name.clone(), Arc::clone(it))));
    }

    fn record(
        &mut self,
        table: &TableName,
        schema: Option<&Arc<TableSchema>>,
        now: Vec<Destination>,
        summary: &mut EditSummary,
    ) -> Result<(), Error> {
        let kept = schema.filter(|_| !self.is_database).map(Arc::as_ref);
        let routing = Routing { table, schema: kept, destinations: now };
        let under_old_rules = || {
            let (rules, source, router) = self.old_router.as_mut()?;
            Some((*rules, destinations(rules, *source, router, table, schema)?))
        };
        let setup = &self.shared.setup;
        let Some(edit) = self.routes.update(setup, routing, under_old_rules, &mut self.changes)?
        else {
            return Ok(());
        };
        let TableEdit { gained, refreshed, rehashed, lost, rekeyed, unchanged: excluded } = edit;
        summary.rekeyed.add(table, &rekeyed);
        summary.lost.add(table, &lost);
        let schema = schema.filter(|_| !gained.is_empty() && !setup.options.no_backfill);
        if schema.is_some_and(|schema| self.backfill(schema, Scope { excluded, refreshed })) {
            summary.backfilled.add(table, &gained);
        } else {
            summary.not_backfilled.add(table, &gained);
            summary.rehashed.add(table, &rehashed);
        }
        Ok(())
    }

    /// Snapshots a table again into the targets that may be out of date.
    fn dispel(&mut self, doubts: &Doubts, schema: &TableSchema) -> Result<(), Error> {
        let table = &schema.name;
        let is_sound = |sink: &SinkSetup| {
            !doubts.wants_snapshot
                && !(sink.keeps_tables()
                    && (doubts.all_tables || doubts.sinks.contains(&sink.name)))
        };
        if doubts.all_tables && self.snapshots.is_unfinished(table) {
            self.snapshots.mark_stale(table);
            if !self.snapshots.is_narrowed(table) {
                return Ok(());
            }
        }
        if self.shared.setup.sinks.iter().all(is_sound)
            || self.targets(table, |sink| !is_sound(sink)).is_empty()
        {
            return Ok(());
        }
        self.make_whole(schema, self.targets(table, is_sound))
    }

    /// Asks for a snapshot that some target needs.
    fn make_whole(&mut self, schema: &TableSchema, excluded: Vec<SinkTarget>) -> Result<(), Error> {
        if self.backfill(schema, Scope::sparing(excluded)) {
            return Ok(());
        }
        let cause = "it must be snapshotted again, but it has no key, so its rows would double in a topic or file";
        if self.shared.setup.options.no_backfill && !self.is_past_reload() {
            tracing::warn!("{} is left as it is in its targets: {cause}", schema.name);
            return Ok(());
        }
        Err(Error::fatal(cause).table(&schema.name).remedy(
            "run once with --no-backfill, which leaves out this snapshot; then give the table a primary key and `rowyard backfill` it",
        ))
    }

    /// Whether the source has begun under a reload's rules. The reload's `--no-backfill` was for
    /// its edit, and is no consent to leave a target stale that comes into doubt later.
    fn is_past_reload(&self) -> bool {
        let (opening, seat) = (&self.shared.opening, &self.shared.switch.seats[self.source]);
        opening.follows_reload || (opening.is_reload && seat.has_begun.load(Ordering::Acquire))
    }

    /// Snapshots tables again into the targets that their sinks have found to lack rows.
    pub fn refill_lost_targets(&mut self, source: &str) -> Result<(), Error> {
        if lock(self.schemas).is_empty() {
            return Ok(());
        }
        let (keys, lost): (Vec<_>, Vec<_>) =
            lock(&self.shared.lost_targets).take(source).into_iter().unzip();
        let gone: HashSet<_> = lost.iter().map(|lost| &lost.target).collect();
        let written: HashSet<_> = lost
            .iter()
            .flat_map(|it| it.tables.iter().map(|table| (table, &it.target.0)))
            .collect();
        let is_due = |_: &&Arc<TableSchema>| !lost.is_empty();
        let schemas = Vec::from_iter(lock(self.schemas).values().take_while(is_due).cloned());
        for schema in schemas {
            // The rules have only the template of a target that rows name.
            let is_gone = |target: &SinkTarget| {
                gone.contains(target)
                    || (target.1.contains('{') && written.contains(&(&schema.name, &target.0)))
            };
            let (due, excluded): (Vec<_>, _) =
                self.targets(&schema.name, |_| true).into_iter().partition(is_gone);
            if !due.is_empty() {
                self.make_whole(&schema, excluded)?;
            }
        }
        self.changes.extend(keys.into_iter().map(|key| (key, None)));
        Ok(())
    }

    /// Asks for a snapshot of the table, if that is possible and harms no target.
    fn backfill(&mut self, schema: &TableSchema, mut scope: Scope) -> bool {
        if !self.is_database {
            return false;
        }
        if schema.key().is_empty() {
            // Without a key, a snapshot replaces the table's history, so every target must start
            // over.
            if !self.message_targets(&schema.name).is_empty() {
                return false;
            }
            scope = Scope::default();
        }
        self.snapshots.request(&schema.name, scope, &mut lock(&self.shared.backfills));
        true
    }

    /// Snapshots a table again for its SQL targets alone, if it has any.
    pub fn reconcile(&mut self, schema: &TableSchema) {
        let name = &schema.name;
        if !self.sql_targets(name).is_empty() {
            let scope = Scope::sparing(self.message_targets(name));
            self.snapshots.request(name, scope, &mut lock(&self.shared.backfills));
        }
    }

    /// Where the rules send a table, among the sinks that are `wanted`.
    fn targets(&self, table: &TableName, wanted: impl Fn(&SinkSetup) -> bool) -> Vec<SinkTarget> {
        let setup = &self.shared.setup;
        let target = |to: Destination| {
            let sink = setup.sinks.get(to.sink).filter(|sink| wanted(sink))?;
            Some((sink.name.clone(), to.target))
        };
        let destinations = setup.rules.destinations(self.source, table).unwrap_or_default();
        destinations.into_iter().filter_map(target).collect()
    }

    pub fn sql_targets(&self, table: &TableName) -> Vec<SinkTarget> {
        self.targets(table, |sink| sink.keeps_tables())
    }

    /// The table's topics and files.
    pub fn message_targets(&self, table: &TableName) -> Vec<SinkTarget> {
        self.targets(table, |sink| !sink.keeps_tables())
    }

    /// Takes note of a schema change before it is routed.
    pub fn follow(&mut self, change: &SchemaChange) {
        self.hidden.follow(change, &mut self.changes);
        if change.kind == DdlKind::DropTable || change.renamed_from.is_some() {
            let gone = change.old_name();
            self.routes.forget(gone, &mut self.changes);
            self.snapshots.exclude_none(gone);
            self.snapshots.take_stale(gone);
            lock(self.schemas).remove(gone);
        }
        table_map::follow(self.shared, self.source, change);
    }

    /// Has SQL sinks reconcile their outdated rows with what the source takes for a first snapshot.
    /// True if they reconcile for any reason: a crash must then not repeat this event once the
    /// snapshot's rows have followed it.
    pub fn begin_snapshot(
        &mut self,
        snapshot: &TableSnapshot,
        contents: &mut [Vec<Content>],
    ) -> bool {
        self.snapshots.begin(snapshot, &lock(&self.shared.backfills));
        let again = self.snapshots.take_stale(&snapshot.schema.name) || snapshot.again;
        let sinks = self.shared.setup.sinks.iter().zip(contents);
        for content in sinks.filter(|(sink, _)| sink.keeps_tables()).flat_map(|(_, due)| due) {
            if let Content::SnapshotStart(delivery) = content {
                delivery.again = again;
                delivery.sweeps &= again;
            }
        }
        again
    }

    /// Looks over a routed batch for snapshots that a target must not get.
    pub fn review(&mut self, contents: &mut [Vec<Content>]) -> Result<(), Error> {
        for (sink, contents) in self.shared.setup.sinks.iter().zip(contents) {
            self.snapshots.filter(&sink.name, contents);
            for content in contents.iter().filter(|_| !sink.keeps_tables()) {
                if let Content::SnapshotStart(snapshot) = content
                    && snapshot.again
                    && snapshot.stream.schema.key().len()
                        <= usize::from(has_origin(&snapshot.stream))
                {
                    return Err(would_double(&snapshot.stream, &sink.name));
                }
            }
        }
        Ok(())
    }

    /// Snapshots a table again if a SQL sink, which was given `delivered` of a schema change, lacks
    /// rows or values that the log will never bring. Fails if the table cannot be snapshotted.
    pub fn make_up_for(
        &mut self,
        change: &SchemaChange,
        delivered: &[Content],
    ) -> Result<(), Error> {
        let (mut lacks_rows, mut lacks_values) = (false, false);
        for content in delivered {
            let Content::SchemaChange(delivery) = content else { continue };
            let own = &delivery.change.event;
            // A merged table takes a renamed shard for a new one.
            let moves_in = own.kind == DdlKind::CreateTable && change.renamed_from.is_some();
            lacks_rows |= (moves_in && self.is_database) || own.rewrites_rows;
            lacks_values |= (own.columns.iter())
                .any(|column| matches!(column, ColumnChange::Added { fill: Fill::Unknown, .. }));
        }
        if !lacks_rows && !lacks_values {
            return Ok(());
        }
        let name = &change.table;
        let refreshed = self.targets(name, |sink| sink.keeps_tables() && !lacks_rows);
        let scope = Scope { excluded: self.message_targets(name), refreshed };
        if change.after.as_ref().is_some_and(|schema| self.backfill(schema, scope)) {
            tracing::info!(
                "a schema change altered rows of {name} without logging them; snapshotting it again"
            );
            return Ok(());
        }
        let why = match self.is_database {
            true => "without a key it cannot be snapshotted again beside a topic or file",
            false => "this source cannot snapshot it again",
        };
        Err(Error::fatal(format!("a schema change altered its rows without logging them, and {why}"))
            .table(name)
            .remedy("run `rowyard skip`, and once the run has passed it, make the same change to the rows of its SQL targets"))
    }
}

/// `None` for a table that the rules cannot route, which its rows will say.
fn destinations(
    rules: &RuleSet,
    source: usize,
    router: &mut SourceRouter,
    table: &TableName,
    schema: Option<&Arc<TableSchema>>,
) -> Option<Vec<Destination>> {
    schema.map_or_else(|| rules.destinations(source, table), |it| router.destinations(it)).ok()
}

fn has_origin(stream: &Stream) -> bool {
    stream.merge.as_ref().is_some_and(|merge| merge.origin.is_some())
}

fn would_double(stream: &Stream, sink: &str) -> Error {
    Error::fatal(format!(
        "the table has no key and must be snapshotted again, but the rows already in {} of sink {sink} cannot be removed and would double",
        stream.target
    ))
    .table(&stream.table)
    .remedy("give the table a primary key or leave it out of `tables`; or empty the target and start with a new state")
}
