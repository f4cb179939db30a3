//! The parts of plans that tables of one shape share.
//!
//! Each is compiled for its own table, so that an error names that table, and then gives way to an
//! equal one that is in use. Two are equal if the same rules were compiled against the same shape,
//! and either no rule reads the table's name or the names are the same too. A rule is known by its
//! address, since the rules outlive their router.

use std::sync::Arc;

use rowyard_expr::{Compiled, Expression};
use rowyard_model::{Cells, Shape, SharedPlans, TableName, TableSchema};

use super::filter::RowFilter;
use super::naming::Sent;
use crate::Error;
use crate::partitioner::SharedKeying;
use crate::program::{Derived, Lineage, Program};
use crate::rules::EventFilter;
use crate::step::Step;

#[derive(Eq, Hash, PartialEq)]
struct Key {
    shape: Shape,
    rules: Vec<usize>,
    name: Option<TableName>,
}

impl Key {
    fn new<T>(table: &TableSchema, rules: &[&T], reads_name: impl Fn(&T) -> bool) -> Self {
        Self {
            shape: Shape::of(table),
            rules: rules.iter().map(|rule| std::ptr::from_ref(*rule).addr()).collect(),
            name: rules.iter().any(|rule| reads_name(rule)).then(|| table.name.clone()),
        }
    }
}

#[derive(Default)]
pub(super) struct Shared {
    /// With and without `_origin`.
    programs: SharedPlans<(Key, bool), Program>,
    conditions: SharedPlans<Key, Compiled>,
    filters: SharedPlans<Key, RowFilter>,
    lineages: SharedPlans<Vec<Lineage>, Vec<Lineage>>,
    pub keyings: SharedKeying,
}

/// The worker's buffers for the images that steps make, and for where they have gone.
#[derive(Default)]
pub(super) struct Scratch {
    pub common: Vec<Cells>,
    pub branch: Vec<Cells>,
    pub sent: Sent,
}

impl Shared {
    /// Compiles `steps` into `derived`. `finish` may add `_origin`, and says whether it did.
    pub fn program(
        &mut self,
        steps: &[&Step],
        derived: &mut Derived,
        finish: impl FnOnce(&mut Program, &mut Derived) -> Result<bool, Error>,
    ) -> Result<Arc<Program>, Error> {
        let key = Key::new(&derived.schema, steps, |step| step.action.reads_table_name());
        let mut program = Program::compile(steps, derived)?;
        let has_origin = finish(&mut program, derived)?;
        Ok(self.programs.get((key, has_origin), || program))
    }

    pub fn lineage(&mut self, own: Vec<Lineage>) -> Arc<Vec<Lineage>> {
        self.lineages.get(own.clone(), || own)
    }

    pub fn condition(
        &mut self,
        rule: &Expression,
        table: &TableSchema,
    ) -> Result<Arc<Compiled>, Error> {
        let key = Key::new(table, &[rule], Expression::reads_table_name);
        Ok(self.conditions.try_get(key, || rule.compile(table))?)
    }

    pub fn filter(
        &mut self,
        rule: &EventFilter,
        table: &TableSchema,
    ) -> Result<Arc<RowFilter>, Error> {
        let key = Key::new(table, &[rule], |rule| {
            rule.conditions().into_iter().flatten().any(Expression::reads_table_name)
        });
        self.filters.try_get(key, || RowFilter::new(rule, table))
    }
}
