//! One pipeline's verification: reading both sides, and comparing them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use rowyard_config::Pipeline;
use rowyard_connector::{Error, StateStore, label};
use rowyard_engine::{HiddenGuard, RowKey, recall_named_targets, stored_status};
use rowyard_model::{Content, Rows, TableName, TableSchema, TableSnapshot};
use rowyard_route::internal::{RouteMatch, RuleSet, SourceRouter};

use super::comparison::Comparison;
use super::flight::Flight;
use super::reading::Reading;
use super::repair::{Repair, Table};
use super::report::Report;
use super::spool::{Side, Spool, Touched};
use crate::failure::Failure;
use crate::follow::{hidden_guard, wants_details};
use crate::logging::BARS;
use crate::uncalled;

const STEPS: &str = "{wide_bar} {pos} of {len} tables and targets, {eta} left";
const ROWS: &str = "{human_pos} rows read; now {wide_msg}";
/// Stands for the targets of a sink that is passed over as a whole.
const EVERY_TARGET: &str = "*";
const UNLISTED: &str = "data names these targets and no state lists them, so only those that a row \
                        reaches now are compared";

pub struct Verification<'a> {
    pipeline: &'a Pipeline,
    rules: Arc<RuleSet>,
    /// For each sink that is compared.
    comparisons: Vec<Option<Comparison>>,
    spool: Spool,
    steps: ProgressBar,
    repair: Option<Repair>,
    /// How many of the sources' rows can reach no target.
    undeliverable: u64,
    /// Each sink and template that may have named targets which no row reaches any more.
    unlisted: BTreeSet<(usize, String)>,
}

fn bar(template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).unwrap_or(ProgressStyle::default_bar());
    BARS.add(ProgressBar::new(0).with_style(style).with_finish(ProgressFinish::AndClear))
}

fn of_source(name: &str) -> impl Fn(Error) -> Error {
    move |error| error.within(label("source", name))
}

impl<'a> Verification<'a> {
    /// `None` if none of the `wanted` sinks can be read back.
    pub fn new(
        pipeline: &'a Pipeline,
        wanted: Vec<bool>,
        repairs: bool,
        report: &mut Report,
    ) -> Result<Option<Self>, Failure> {
        let comparisons = Comparison::of_sinks(pipeline, &wanted)?;
        for ((sink, comparison), is_wanted) in pipeline.sinks.iter().zip(&comparisons).zip(wanted) {
            let why =
                if is_wanted { "it cannot be read back" } else { "it gets what a server answers" };
            if comparison.is_none() {
                report.pass_over(&pipeline.name, &sink.name, EVERY_TARGET, why)?;
            }
        }
        if comparisons.iter().all(Option::is_none) {
            return Ok(None);
        }
        let mut repair = repairs.then(Repair::default);
        if let Some(repair) = &mut repair {
            let mut sources = pipeline.sources.iter();
            repair.may_delete = sources.all(|source| source.connector.capabilities().has_tables);
        }
        Ok(Some(Self {
            pipeline,
            rules: RuleSet::compile(pipeline.rules.clone()).map_err(Failure::refused)?,
            comparisons,
            spool: Spool::new()?,
            steps: bar(STEPS),
            repair,
            undeliverable: 0,
            unlisted: BTreeSet::new(),
        }))
    }

    pub fn run(
        mut self,
        store: &mut Option<Box<dyn StateStore>>,
        patience: Duration,
        report: &mut Report,
    ) -> Result<(), Failure> {
        let pipeline = self.pipeline;
        let (sources, others): (Vec<_>, Vec<_>) = (pipeline.sources.iter().enumerate())
            .partition(|(_, source)| source.connector.capabilities().has_tables);
        // A difference shows its key, which in a table without one is the whole row.
        let (rules, mut guards) = (Arc::clone(&self.rules), Vec::new());
        for (index, _) in &sources {
            guards.push(hidden_guard((pipeline, &*rules, *index), store)?);
        }
        for (_, source) in others {
            tracing::warn!(
                "source {} has no tables to read, so its rows count as extra",
                source.name
            );
        }
        let mut flights = Vec::new();
        if let Some(store) = store.as_deref_mut()
            && stored_status(store)?.running
        {
            let sinks: Vec<_> = self.comparisons.iter().map(Option::is_some).collect();
            for (index, source) in &sources {
                let mut flight = Flight::begin((pipeline, &self.rules, *index), &sinks, patience)
                    .map_err(of_source(&source.name))?;
                flight.await_delivery(store).map_err(of_source(&source.name))?;
                flights.push((&source.name, flight));
            }
        }
        self.spool.bar = bar(ROWS);
        let mut readings = Vec::new();
        for ((index, source), guard) in sources.iter().zip(&mut guards) {
            let reading = self.read_source(*index, readings.len(), guard, store);
            readings.push(reading.map_err(of_source(&source.name))?);
        }
        self.read_targets()?;
        let touched = flights.into_iter().map(|(name, it)| it.end().map_err(of_source(name)));
        let touched = touched.collect::<Result<Vec<_>, _>>()?;
        [&self.steps, &self.spool.bar].into_iter().for_each(ProgressBar::finish_and_clear);

        report.begin_pipeline(&pipeline.name, !touched.is_empty(), self.repair.is_some());
        report.note_undeliverable(self.undeliverable);
        self.compare(&touched, &mut readings, report)?;
        for (sink, template) in &self.unlisted {
            report.pass_over(&pipeline.name, &pipeline.sinks[*sink].name, template, UNLISTED)?;
        }
        if let Some((repair, store)) = self.repair.zip(store.as_deref_mut()) {
            let sinks = pipeline.sinks.iter().zip(&self.comparisons);
            let sinks: Vec<_> = sinks.map(|(sink, it)| (sink.name.as_str(), it.as_ref())).collect();
            repair.request(store, &mut readings, &sinks)?;
        }
        Ok(())
    }

    /// Spools what a source's rows should have become.
    fn read_source(
        &mut self,
        index: usize,
        number: usize,
        guard: &mut HiddenGuard<'_>,
        store: &mut Option<Box<dyn StateStore>>,
    ) -> Result<Reading<'a>, Error> {
        let source = &self.pipeline.sources[index];
        let mut database = source.connector.database()?;
        if wants_details(self.pipeline) {
            database.add_details();
        }
        let is_compared = |name: &TableName| {
            let is_seen =
                |all: Vec<RouteMatch>| all.iter().any(|it| self.comparisons[it.sink].is_some());
            // A table whose rules fail is kept, so that the failure is reported.
            self.rules.selects(index, name)
                && self.rules.route_matches(index, name).map_or(true, is_seen)
        };
        let tables = database.tables(&is_compared)?;
        let mut router = uncalled::router(&self.rules, index);
        if let Some(store) = store.as_deref_mut() {
            recall_named_targets(&mut router, store, &source.name)?;
        }
        for schema in &tables {
            guard.admit(schema)?;
            let table = self.include(&mut router, schema, (index, number))?;
            self.note_unlisted(&mut router, schema, index, store.is_some());
            self.repair.iter_mut().zip([table]).for_each(|(repair, it)| repair.tables.push(it));
        }
        let first = self.repair.as_ref().map_or(0, |repair| repair.tables.len() - tables.len());
        self.steps.inc_length(tables.len() as u64);
        for (table, schema) in (first..).zip(&tables) {
            self.spool.bar.set_message(schema.name.to_string());
            database
                .scan(schema, &mut |rows| self.expect((&source.name, &mut router), table, rows))?;
            self.steps.inc(1);
        }
        Ok(Reading { name: &source.name, router, database })
    }

    /// A state lists the targets that a table's columns have named, but not those of records.
    fn note_unlisted(
        &mut self,
        router: &mut SourceRouter,
        schema: &Arc<TableSchema>,
        source: usize,
        has_state: bool,
    ) {
        let as_rows = router.delivered(schema).unwrap_or_default();
        for found in self.rules.route_matches(source, &schema.name).unwrap_or_default() {
            let Some(comparison) = &self.comparisons[found.sink] else { continue };
            // A file that holds every target is read as a whole.
            let is_shared = !comparison.holder(&"".into()).is_empty();
            let is_listed = has_state && as_rows.iter().any(|(route, _)| *route == found.route);
            if found.is_named_by_data() && !is_listed && !is_shared {
                self.unlisted.insert((found.sink, found.target));
            }
        }
    }

    /// Makes a table's targets known, even if it has no rows.
    fn include(
        &mut self,
        router: &mut SourceRouter,
        schema: &Arc<TableSchema>,
        (source, reading): (usize, usize),
    ) -> Result<Table, Error> {
        router.streams(schema).map_err(|error| Error::fatal(error).table(&schema.name))?;
        let start = TableSnapshot { schema: Arc::clone(schema), again: true };
        let hides_key = {
            let hides = self.rules.hiding(source, &schema.name);
            RowKey::columns(schema).iter().any(|name| hides(name.as_str()))
        };
        let mut table =
            Table { reading, schema: Arc::clone(schema), hides_key, reaches: Vec::new() };
        for (sink, contents) in router.snapshot_start(&start).contents.iter().enumerate() {
            let Some(comparison) = &mut self.comparisons[sink] else { continue };
            for content in contents {
                let Content::SnapshotStart(start) = content else { continue };
                comparison.include(&start.stream, start.sweeps)?;
                let origin = start.stream.merge.as_ref().and_then(|merge| merge.origin.clone());
                table.reaches.push((sink, comparison.holder(&start.stream.target), origin));
            }
        }
        Ok(table)
    }

    fn expect(
        &mut self,
        (source, router): (&str, &mut SourceRouter),
        table: usize,
        rows: Rows,
    ) -> Result<(), Error> {
        let rows = Arc::new(rows);
        let routed = router.rows(&rows, &[]);
        if let Some(first) = routed.rejections.first().filter(|_| self.undeliverable == 0) {
            let error = match self.rules.masks_anything() {
                true => &first.error.without_values(),
                false => &first.error,
            };
            tracing::warn!("a row of {} cannot be routed: {error}", first.table);
        }
        self.undeliverable += routed.rejections.len() as u64;
        let Self { comparisons, spool, repair, undeliverable, .. } = self;
        for (sink, (contents, comparison)) in
            routed.contents.into_iter().zip(comparisons).enumerate()
        {
            let Some(comparison) = comparison else { continue };
            let refusals = comparison.expect(source, contents, &mut |target, entry| {
                let origin = repair.as_mut().and_then(|repair| {
                    repair.tables[table].add_reach((sink, target));
                    let row = rows.get(entry.digest.index as usize)?;
                    repair.origin(table, &RowKey::of(row.schema(), row.after()?)?)
                });
                spool.add((sink, target), Side::Source, &entry, origin.as_deref())
            })?;
            if let Some(first) = refusals.first().filter(|_| *undeliverable == 0) {
                tracing::warn!("a row cannot be written in its sink's format: {first}");
            }
            *undeliverable += refusals.len() as u64;
        }
        Ok(())
    }

    fn read_targets(&mut self) -> Result<(), Error> {
        let count = self.comparisons.iter().flatten().map(|it| it.targets().len() as u64).sum();
        self.steps.inc_length(count);
        for (index, sink) in self.pipeline.sinks.iter().enumerate() {
            let Some(comparison) = &mut self.comparisons[index] else { continue };
            for target in comparison.targets() {
                self.spool.bar.set_message(format!("{} {target}", sink.name));
                if comparison.obstacle(&target).is_none() {
                    let scanned = comparison.scan(index, &target, &mut self.spool);
                    scanned.map_err(|it| it.within(label("sink", &sink.name)).table(&target))?;
                }
                self.steps.inc(1);
            }
        }
        Ok(())
    }

    fn compare(
        &mut self,
        touched: &[Touched],
        readings: &mut [Reading<'_>],
        report: &mut Report,
    ) -> Result<(), Failure> {
        for (index, sink) in self.pipeline.sinks.iter().enumerate() {
            let Some(comparison) = &mut self.comparisons[index] else { continue };
            for target in comparison.targets() {
                if let Some(obstacle) = comparison.obstacle(&target) {
                    report.pass_over(&self.pipeline.name, &sink.name, &target, obstacle)?;
                    continue;
                }
                let at = (index, &*target);
                report.begin(&sink.name, &target, comparison.columns(&target))?;
                self.spool.compare(at, |group| {
                    let verdict = report.judge(&group);
                    let mut in_flight = false;
                    for touched in touched.iter().filter(|_| verdict.differs()) {
                        in_flight |= touched.has(at, &group)?;
                    }
                    if in_flight {
                        report.add_in_flight();
                        return Ok(());
                    }
                    let repair = self.repair.as_mut().filter(|_| verdict.differs());
                    let is_repaired =
                        repair.is_some_and(|it| it.add(at, &group, comparison, readings));
                    report.add(&group, &verdict, is_repaired)
                })?;
                report.end()?;
            }
        }
        Ok(())
    }
}
