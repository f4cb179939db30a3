//! Routes one source's events, with a plan for each version of each table.

mod branch;
mod change;
mod externals;
mod filter;
mod naming;
mod outbox;
mod plan;
mod record;
mod record_steps;
mod shared;

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashSet;
use rowyard_model::{
    Content, Record, Rows, SnapshotDelivery, Sourced, Stream, TABLES_AHEAD, TableName, TableSchema,
    TableSnapshot, WatermarkDelivery,
};

use self::externals::Runners;
use self::naming::NamedTargets;
use self::outbox::Outbox;
use self::plan::{Plans, TablePlan};
use self::record::RecordPlans;
use self::shared::{Scratch, Shared};
use crate::Error;
use crate::record_step::{Externals, Watch};
use crate::rules::{SinkKind, Unmatched};
use crate::ruleset::{Destination, RuleSet};
use crate::target::check_topic;

pub use self::externals::Halt;
pub use self::naming::NamedTarget;
pub use self::outbox::{Rejection, Routed};

/// Routes one source's events.
pub struct SourceRouter {
    context: Context,
    plans: Plans,
    records: RecordPlans,
    scratch: Scratch,
}

/// What a source's plans share.
struct Context {
    rules: Arc<RuleSet>,
    source: usize,
    source_name: Arc<str>,
    unmatched: HashSet<TableName>,
    /// For each sink that takes watermarks, its targets so far.
    watermarked: Vec<BTreeSet<Arc<str>>>,
    named: NamedTargets,
    shared: Shared,
    runners: Rc<Runners>,
}

impl Context {
    fn saw_target(&mut self, sink: usize, target: &Arc<str>) {
        if self.rules.sink(sink).watermarks {
            self.watermarked[sink].insert(Arc::clone(target));
        }
    }

    /// Accounts for an event of a table that no route names.
    fn unmatched(&mut self, table: &TableName, out: &mut Outbox<'_>) -> Result<(), Error> {
        if self.rules.rules().unmatched == Unmatched::Stop {
            return Err(no_route(table));
        }
        out.unmatched();
        if !self.unmatched.contains(table) {
            self.unmatched.insert(table.clone());
            out.routed.new_unmatched.push(table.clone());
        }
        Ok(())
    }
}

pub(crate) fn no_route(table: &TableName) -> Error {
    Error::new(
        format!("no route names {table}"),
        "add a route or a `default`, or leave the table out of the source's `tables`",
    )
}

impl SourceRouter {
    pub fn new(rules: Arc<RuleSet>, source: usize) -> Self {
        let mut context = Context {
            source_name: rules.source_name(source).into(),
            watermarked: vec![BTreeSet::new(); rules.rules().sinks.len()],
            unmatched: HashSet::default(),
            named: NamedTargets::default(),
            shared: Shared::default(),
            runners: Rc::default(),
            rules: Arc::clone(&rules),
            source,
        };
        if let Some(default) = rules.default_for(source).map(|route| &rules.routes[route])
            && let Some(target) = default.rule.target.template().and_then(|t| t.constant())
        {
            context.saw_target(default.sink, &target.into());
        }
        Self {
            context,
            plans: Plans::default(),
            records: RecordPlans::default(),
            scratch: Scratch::default(),
        }
    }

    /// Gives it the means to run scripts and call servers. Without them, such a step halts it.
    #[must_use]
    pub fn with_externals(self, externals: Arc<dyn Externals>, watch: Watch) -> Self {
        self.context.runners.means.replace(Some((externals, watch)));
        self
    }

    /// Set once an external step has given up. Every event that reaches one is then rejected, through
    /// no fault of its own, so a caller that delivers must ask this after each batch.
    pub fn halt(&self) -> Option<Halt> {
        self.context.runners.halt.borrow().clone()
    }

    /// Takes in a target that rows named in an earlier run, so that schema changes reach it.
    pub fn recall(&mut self, named: NamedTarget) {
        self.context.named.recall(named);
    }

    /// The targets that rows have named for the first time since the last call.
    pub fn take_named(&mut self) -> Vec<NamedTarget> {
        self.context.named.take_new()
    }

    /// `held` has, for each sink that needs one, the sorted indexes of the events to leave out.
    pub fn rows(&mut self, rows: &Arc<Rows>, held: &[Vec<u32>]) -> Routed {
        let Self { context, plans, records, scratch } = self;
        let mut out = Outbox::new(&context.rules, Some(rows), held);
        let source = Arc::clone(&context.source_name);
        // Tables are numbered in the order of their first rows.
        let (mut coming, mut fetched) = (rows.schemas().chunks(TABLES_AHEAD), 0);
        for row in rows.iter() {
            if row.schema_slot() >= fetched {
                TablePlan::prefetch(plans, coming.next().unwrap_or_default());
                fetched += TABLES_AHEAD;
            }
            let result = match plans.get(row.schema(), || TablePlan::new(context, row.schema())) {
                Ok(plan) => plan.route(row, &source, context, (records, scratch), &mut out),
                Err(error) => Err(error.clone()),
            };
            out.finish_event(result, || row.schema().name.clone());
        }
        out.finish()
    }

    pub fn records(&mut self, records: &[Sourced<Record>], held: &[Vec<u32>]) -> Routed {
        let mut out = Outbox::new(&self.context.rules, None, held);
        for record in records {
            let result = self.records.route(record, &mut self.context, &mut out);
            out.finish_event(result, || record.event.table());
        }
        out.finish()
    }

    /// Each delivery `sweeps` unless the rules mean its target to keep rows that are gone.
    pub fn snapshot_start(&mut self, snapshot: &TableSnapshot) -> Routed {
        let (rules, source) = (Arc::clone(&self.context.rules), self.context.source);
        self.tell_targets(&snapshot.schema, |route, stream| {
            let sweeps = !rules.keeps_deleted_rows(source, &snapshot.schema.name, route);
            Content::SnapshotStart(SnapshotDelivery { stream, again: snapshot.again, sweeps })
        })
    }

    pub fn snapshot_end(&mut self, schema: &Arc<TableSchema>) -> Routed {
        self.tell_targets(schema, |_, stream| Content::SnapshotEnd(stream))
    }

    fn tell_targets(
        &mut self,
        schema: &Arc<TableSchema>,
        content: impl Fn(usize, Arc<Stream>) -> Content,
    ) -> Routed {
        let mut out = Outbox::new(&self.context.rules, None, &[]);
        let result = self.plan(schema).and_then(|(plan, context)| {
            plan.row_branches().try_for_each(|branch| {
                for stream in branch.streams(context)? {
                    out.push(branch.sink(), content(branch.route(), stream));
                }
                Ok(())
            })
        });
        out.finish_event(result, || schema.name.clone());
        out.finish()
    }

    pub fn watermark(&mut self, commit_ts: u64) -> Routed {
        let mut out = Outbox::new(&self.context.rules, None, &[]);
        for (sink, targets) in self.context.watermarked.iter().enumerate() {
            if !targets.is_empty() {
                let targets = targets.iter().cloned().collect();
                out.push(sink, Content::Watermark(WatermarkDelivery { commit_ts, targets }));
            }
        }
        out.finish()
    }

    fn plan(&mut self, table: &Arc<TableSchema>) -> Result<(&mut TablePlan, &mut Context), Error> {
        let context = &mut self.context;
        match self.plans.get(table, || TablePlan::new(context, table)) {
            Ok(plan) => Ok((plan, context)),
            Err(error) => Err(error.clone()),
        }
    }

    fn known_streams(&mut self, table: &Arc<TableSchema>) -> Result<SinkStreams, Error> {
        let (plan, context) = self.plan(table)?;
        let mut streams = Vec::new();
        for branch in plan.row_branches() {
            let sink = branch.sink();
            streams.extend(branch.streams(context)?.into_iter().map(|stream| (sink, stream)));
        }
        Ok(streams)
    }

    /// The streams of a table, each with its sink, apart from those that data has yet to name.
    /// They are the same `Arc`s that its rows will have. Fails if a row is sure to be rejected.
    pub fn streams(&mut self, table: &Arc<TableSchema>) -> Result<SinkStreams, Error> {
        let streams = self.known_streams(table)?;
        let (plan, context) = self.plan(table)?;
        plan.check_before_images()?;
        for branch in plan.row_branches().filter(|branch| !branch.is_named_by_data()) {
            if context.rules.sink(branch.sink()).kind == SinkKind::Topics {
                let origin = &context.rules.route(branch.route()).origin;
                check_topic(&branch.stream.target)
                    .map_err(|e| e.found_by_rules().in_rule(origin))?;
            }
        }
        Ok(streams)
    }

    /// The delivered table of each route that sends rows as rows, with the route's number.
    pub fn delivered(
        &mut self,
        table: &Arc<TableSchema>,
    ) -> Result<Vec<(usize, Arc<Stream>)>, Error> {
        let branches = self.plan(table)?.0.row_branches();
        Ok(branches.map(|branch| (branch.route(), Arc::clone(&branch.stream))).collect())
    }

    /// As [`RuleSet::destinations`], and as far as the table's columns tell.
    pub fn destinations(&mut self, table: &Arc<TableSchema>) -> Result<Vec<Destination>, Error> {
        let (plan, context) = self.plan(table)?;
        if context.rules.skips_keyless(context.source, table) {
            return Ok(Vec::new());
        }
        let key_of = |route| {
            plan.row_branches().find(|branch| branch.route() == route).map(|it| it.key_columns())
        };
        context.rules.destinations_of(context.source, &table.name, Some(table), key_of)
    }
}

type SinkStreams = Vec<(usize, Arc<Stream>)>;
