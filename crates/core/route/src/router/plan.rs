//! Everything that the rules decide for one version of one table.
//!
//! With thousands of tables a row finds its plan outside the processor's cache, and each pointer
//! that it follows is a wait. So what a row reads is inline, and what it does not is boxed.

use std::borrow::Cow;
use std::sync::Arc;

use rowyard_expr::Compiled;
use rowyard_model::{
    ByIdentity, Cells, Operation, Record, Row, Sourced, TableName, TableSchema, prefetch,
};

use super::Context;
use super::branch::RowBranch;
use super::filter::RowFilter;
use super::naming::{Sent, rivals};
use super::outbox::Outbox;
use super::record::{RecordBranch, RecordPlans};
use super::shared::Scratch;
use crate::Error;
use crate::program::{Bindings, Change, Derived, Program};
use crate::rules::Matching;
use crate::ruleset::{RouteMatch, RuleSet};
use crate::step::{Action, Step};

pub(super) type Plans = ByIdentity<TableSchema, Result<TablePlan, Error>>;

pub(super) struct TablePlan {
    filters: Vec<Arc<RowFilter>>,
    way: Way,
}

enum Way {
    Unselected,
    Unmatched(Box<TableName>),
    /// A step of the source or pipeline needs records.
    Records,
    Rows(RowPlan),
}

struct RowPlan {
    common: Arc<Program>,
    branches: Box<[Branch]>,
    first_only: bool,
    /// The rules need more of an old row than the source will ever send.
    lacks_old_values: Option<Error>,
}

struct Branch {
    route: usize,
    condition: Option<Arc<Compiled>>,
    output: Output,
}

enum Output {
    Rows(RowBranch),
    /// With the table after the common steps.
    Records(Box<RecordBranch>, Arc<TableSchema>),
}

fn needs_records(steps: &[&Step]) -> bool {
    steps.iter().any(|step| matches!(step.action, Action::Record(_)))
}

impl TablePlan {
    pub fn new(context: &mut Context, table: &TableSchema) -> Result<Self, Error> {
        let (rules, source) = (context.rules.clone(), context.source);
        let name = rules.spelled(source, &table.name);
        if !rules.selects(source, &name) || rules.skips_keyless(source, table) {
            return Ok(Self { filters: Vec::new(), way: Way::Unselected });
        }
        let schema = TableSchema { name: TableName::clone(&name), ..table.clone() };
        let filters = (rules.filters(source, &name).into_iter())
            .map(|filter| context.shared.filter(filter, &schema))
            .collect::<Result<_, _>>()?;
        let steps = rules.common_steps(source, &name);
        if needs_records(&steps) {
            return Ok(Self { filters, way: Way::Records });
        }
        let route_matches = rules.route_matches_of(source, &name)?;
        if route_matches.is_empty() {
            return Ok(Self { filters, way: Way::Unmatched(Box::new(name.into_owned())) });
        }
        let mut derived = Derived::of(schema);
        let common = context.shared.program(&steps, &mut derived, |_, _| Ok(false))?;
        let branches = (rivals(&rules, &route_matches).into_iter().zip(route_matches))
            .map(|(rivals, route_match)| Branch::new(context, route_match, rivals, table, &derived))
            .collect::<Result<_, _>>()?;
        let first_only = rules.rules().matching == Matching::First;
        let mut plan = RowPlan { common, branches, first_only, lacks_old_values: None };
        plan.lacks_old_values = plan.check_before_images(&rules, &derived).err();
        Ok(Self { filters, way: Way::Rows(plan) })
    }

    #[inline]
    pub fn route(
        &mut self,
        row: Row<'_>,
        source: &str,
        context: &mut Context,
        (records, scratch): (&mut RecordPlans, &mut Scratch),
        out: &mut Outbox<'_>,
    ) -> Result<(), Error> {
        let change = Change::new(row, source);
        for filter in &self.filters {
            if filter.drops(&change)? {
                return Ok(());
            }
        }
        match &mut self.way {
            Way::Rows(plan) => plan.route(change, scratch, context, out),
            Way::Unselected => Ok(()),
            Way::Unmatched(name) => context.unmatched(name, out),
            Way::Records => {
                let images = [row.before(), row.after()];
                let record = Record::typed(row.schema(), row.operation(), images, row);
                let base = placed(row, Record::default());
                records.route_admitted(&base, Cow::Owned(record), context, out)
            }
        }
    }

    #[inline]
    fn branches(&self) -> &[Branch] {
        if let Way::Rows(plan) = &self.way { &plan.branches } else { &[] }
    }

    /// [Prefetches](prefetch) what the rows of these tables will read.
    pub fn prefetch(plans: &Plans, tables: &[Arc<TableSchema>]) {
        let mut known: Vec<&Result<Self, Error>> = Vec::with_capacity(tables.len());
        known.extend(tables.iter().filter_map(|table| plans.find(table)));
        for plan in &known {
            prefetch::<Result<Self, Error>>(plan);
        }
        let branches = || known.iter().copied().flatten().map(Self::branches);
        branches().for_each(prefetch::<[Branch]>);
        for branch in branches().flatten() {
            if let Output::Rows(rows) = &branch.output {
                rows.prefetch();
            }
        }
    }

    pub fn row_branches(&mut self) -> impl Iterator<Item = &mut RowBranch> {
        let branches = match &mut self.way {
            Way::Rows(plan) => &mut plan.branches[..],
            _ => &mut [],
        };
        branches.iter_mut().filter_map(|branch| match &mut branch.output {
            Output::Rows(branch) => Some(branch),
            Output::Records(..) => None,
        })
    }

    /// Refuses rules that need more of an old row than the source will ever send.
    pub fn check_before_images(&self) -> Result<(), Error> {
        match &self.way {
            Way::Rows(RowPlan { lacks_old_values: Some(error), .. }) => Err(error.clone()),
            _ => Ok(()),
        }
    }
}

impl Branch {
    fn new(
        context: &mut Context,
        route_match: RouteMatch,
        rivals: Option<usize>,
        table: &TableSchema,
        derived: &Derived,
    ) -> Result<Self, Error> {
        let (rules, route) = (context.rules.clone(), route_match.route);
        let in_rule = |error: Error| error.in_rule(&rules.route(route).origin);
        let condition = rules
            .route(route)
            .condition
            .as_ref()
            .map(|c| context.shared.condition(c, &derived.schema));
        let condition = condition.transpose().map_err(in_rule)?;
        let steps = rules.route_steps(route, &derived.schema.name);
        let output = if route_match.named_by_record || needs_records(&steps) {
            let branch =
                RecordBranch::new(context, route_match, rivals, &derived.schema.name, &steps);
            Output::Records(Box::new(branch.map_err(in_rule)?), Arc::new(derived.schema.clone()))
        } else {
            let branch =
                RowBranch::new(context, route_match, rivals, table, derived.clone(), &steps);
            Output::Rows(branch.map_err(in_rule)?)
        };
        Ok(Self { route, condition, output })
    }

    #[inline]
    fn deliver(
        &mut self,
        change: Change<'_>,
        (sent, scratch): (&mut Sent, &mut Vec<Cells>),
        context: &mut Context,
        out: &mut Outbox<'_>,
    ) -> Result<[bool; 2], Error> {
        let taken = match &self.condition {
            Some(condition) => change.only(change.test(condition)?),
            None => change,
        };
        match (&mut self.output, taken.operation()) {
            (_, None) => {}
            (Output::Rows(branch), _) => branch.deliver(taken, (sent, scratch), context, out)?,
            (Output::Records(branch, schema), Some(operation)) => {
                let (before, after) = (taken.before.map(|s| s.image), taken.after.map(|s| s.image));
                let record = Record::typed(schema, operation, [before, after], change.row);
                let base = placed(change.row, Record::default());
                branch.deliver(&base, Cow::Owned(record), sent, context, out)?;
            }
        }
        Ok(taken.sides())
    }
}

impl RowPlan {
    /// `derived` is the table after the common steps.
    fn check_before_images(&self, rules: &RuleSet, derived: &Derived) -> Result<(), Error> {
        let (schema, table) = (&derived.schema, &derived.schema.name);
        for branch in self.branches.iter().filter(|_| schema.key_only_before) {
            let read = branch.condition.iter().flat_map(|condition| condition.columns());
            let mut needed: Vec<_> = read.map(|column| &schema.columns[*column].name).collect();
            needed.extend(self.common.filtered_columns());
            if let Output::Rows(rows) = &branch.output {
                needed.extend(rows.deciding_columns());
            }
            let beyond_key = |name: &&String| {
                schema.find(name).is_some_and(|column| {
                    !schema.key().contains(&column) && derived.lineage[column].column.is_some()
                })
            };
            if let Some(name) = needed.into_iter().find(beyond_key) {
                return Err(Error::new(
                    format!("a rule reads `{name}`, but old rows of {table} hold only the key"),
                    format!("ALTER TABLE {table} REPLICA IDENTITY FULL"),
                )
                .in_rule(&rules.route(branch.route).origin));
            }
        }
        Ok(())
    }

    #[inline]
    fn route(
        &mut self,
        change: Change<'_>,
        scratch: &mut Scratch,
        context: &mut Context,
        out: &mut Outbox<'_>,
    ) -> Result<(), Error> {
        let mut change = self.common.run(change, Bindings::default(), &mut scratch.common)?;
        scratch.sent.clear();
        for branch in &mut self.branches {
            scratch.sent.next_branch();
            let taken = branch
                .deliver(change, (&mut scratch.sent, &mut scratch.branch), context, out)
                .map_err(|error| error.in_rule(&context.rules.route(branch.route).origin))?;
            if self.first_only {
                change = change.only(taken.map(|taken| !taken));
            }
        }
        if self.branches.len() > 1 && change.row.operation() == Operation::Update {
            out.deletes_first();
        }
        Ok(())
    }
}

/// A record in a row's place. The row's message stays with it, for dead letters.
fn placed(row: Row<'_>, record: Record) -> Sourced<Record> {
    match row.message() {
        Some(message) => Sourced::with_message(record, row.source_info().owned(), message),
        None => Sourced::new(record, row.source_info().owned()),
    }
}
