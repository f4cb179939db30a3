//! Which columns the rules hide, and the changes that would bring one to light.
//!
//! Steps name columns, but it is the column that must stay hidden. So whenever a column or its
//! table gets a new name, its old name and its new one are each followed through the steps. If only
//! the old one is hidden, the run stops before a row under the new one is routed.

use std::sync::Arc;

use rowyard_model::{ColumnChange, SchemaChange, TableName, TableSchema};

use super::RuleSet;
use crate::Error;
use crate::pattern::lowercase;
use crate::record_step::{External, RecordAction};
use crate::rules::every_step;
use crate::step::{Action, Step};

/// A column of a source's table.
pub type ColumnName<'a> = (&'a TableName, &'a str);

impl RuleSet {
    /// Whether any step may hide a column of this table, so that its messages must not be shown.
    pub fn masks(&self, source: usize, table: &TableName) -> bool {
        if !self.masks_anything() {
            return false;
        }
        let name = self.spelled(source, table);
        // A record step can move the record to another collection, which has other routes.
        self.common_steps(source, &name).into_iter().any(is_record_step)
            || self.paths(source, &name).iter().flat_map(|(_, steps)| steps).any(|s| may_hide(s))
    }

    /// Whether any step hides a column, so that a message of no known table must not be shown.
    pub fn masks_anything(&self) -> bool {
        self.hides_anything
    }

    /// Tells of each column of a table whether some route keeps its values from its target.
    pub fn hiding(&self, source: usize, table: &TableName) -> impl Fn(&str) -> bool {
        let name = self.spelled(source, table);
        let mut paths: Vec<_> = self.paths(source, &name).into_iter().map(|path| path.1).collect();
        if self.common_steps(source, &name).into_iter().any(is_record_step) {
            paths.extend(every_step(&self.rules).into_iter().map(|step| vec![step]));
        }
        let name = name.into_owned();
        move |column| paths.iter().any(|steps| hider(steps, &name, column).is_some())
    }

    /// The same for one route.
    pub(crate) fn hiding_in(
        &self,
        source: usize,
        name: &TableName,
        route: usize,
    ) -> impl Fn(&str) -> bool {
        let steps = [self.common_steps(source, name), self.route_steps(route, name)].concat();
        move |column| hider(&steps, name, column).is_some()
    }

    /// All the steps on each way that a table's rows go, with its route. A table that no route
    /// takes still passes the common ones, where it can fail and become a dead letter.
    pub(super) fn paths(
        &self,
        source: usize,
        name: &TableName,
    ) -> Vec<(Option<usize>, Vec<&Step>)> {
        let common = self.common_steps(source, name);
        let path = |route| (Some(route), [&common[..], &self.route_steps(route, name)].concat());
        let paths: Vec<_> = self.taking(source, name).into_iter().map(path).collect();
        if paths.is_empty() { vec![(None, common)] } else { paths }
    }

    /// Refuses a change that gives a hidden column, or its table, a name under which it shows.
    pub(crate) fn check_renames(&self, source: usize, change: &SchemaChange) -> Result<(), Error> {
        let (old, new) = (change.old_name(), &change.table);
        let (mut dropped, mut added) = (Vec::new(), Vec::new());
        for column in &change.columns {
            match column {
                ColumnChange::Renamed { from, to } => {
                    self.check_rename(source, (old, from), (new, to), true)?;
                }
                ColumnChange::Dropped { name } => dropped.push(name.as_str()),
                ColumnChange::Added { name, .. } => added.push(name.as_str()),
                ColumnChange::Modified { .. } => {}
            }
        }
        // A table that is rebuilt and swapped in shows a rename as a drop and an addition.
        let type_of = |schema: &Option<Arc<TableSchema>>, name| {
            let schema = schema.as_ref()?;
            Some(std::mem::discriminant(&schema.columns[schema.find(name)?].data_type))
        };
        for (from, to) in dropped.iter().flat_map(|from| added.iter().map(move |to| (from, to))) {
            let types = type_of(&change.before, from).zip(type_of(&change.after, to));
            if types.is_some_and(|(from, to)| from == to) {
                self.check_rename(source, (old, from), (new, to), false)?;
            }
        }
        let moved = change.after.iter().filter(|_| old != new).flat_map(|after| &after.columns);
        moved
            .filter(|column| !added.contains(&column.name.as_str()))
            .try_for_each(|it| self.check_rename(source, (old, &it.name), (new, &it.name), true))
    }

    /// Refuses to deliver `to` where `from`, which it is or with `is_certain` false may be, was
    /// hidden. A step that lists `!name` says that the column is meant to show.
    pub fn check_rename(
        &self,
        source: usize,
        (old, from): ColumnName<'_>,
        (new, to): ColumnName<'_>,
        is_certain: bool,
    ) -> Result<(), Error> {
        let (before, after) = (Ways::of(self, source, old), Ways::of(self, source, new));
        let meant = |steps: &[&Step]| is_meant_to_show(steps, to);
        if let Some(step) = after.uncovers(to, (&before, from), meant) {
            let error = match (from == to, is_certain) {
                (true, _) => Error::new(
                    format!("{old} is renamed to {new}, where its hidden column `{to}` would show"),
                    format!("hide `{to}` of {new} too, and keep the old rule"),
                ),
                (false, true) => Error::new(
                    format!("hidden column `{from}` of {old} is renamed to `{to}`"),
                    format!("hide `{to}` too and keep the old name, or its values show"),
                ),
                (false, false) => Error::new(
                    format!(
                        "hidden column `{from}` of {old} is gone and `{to}` is new, as after a rename"
                    ),
                    format!(
                        "hide `{to}` too, or if it is meant to show add the step `drop: [\"!{to}\"]`"
                    ),
                ),
            };
            return Err(error.in_rule(&step.origin).stopping());
        }
        Ok(())
    }

    /// Whether these rules deliver one of a table's columns where `other` hides it. Each goes with
    /// the number that it has for the source.
    pub fn shows_more_than(
        &self,
        source: usize,
        (other, its_source): (&Self, usize),
        table: &TableName,
        mut columns: impl Iterator<Item: AsRef<str>>,
    ) -> bool {
        let (own, theirs) = (Ways::of(self, source, table), Ways::of(other, its_source, table));
        columns.any(|it| own.uncovers(it.as_ref(), (&theirs, it.as_ref()), |_| false).is_some())
    }
}

/// The ways that a table's rows go: each one's sink and target, if it has any, and its steps.
/// Then the table's name.
struct Ways<'a>(Vec<(Option<SinkTarget<'a>>, Vec<&'a Step>)>, TableName);

type SinkTarget<'a> = (&'a str, String);

impl<'a> Ways<'a> {
    fn of(rules: &'a RuleSet, source: usize, table: &TableName) -> Self {
        if !rules.selects(source, table) {
            return Self(Vec::new(), table.clone());
        }
        let end = |route: usize| {
            let target = rules.route(route).target.template().map(ToString::to_string);
            (rules.sink(rules.routes[route].sink).name.as_str(), target.unwrap_or_default())
        };
        let paths = rules.paths(source, &rules.spelled(source, table)).into_iter();
        Self(paths.map(|(route, steps)| (route.map(end), steps)).collect(), table.clone())
    }

    /// The step that hid `from` on the ways of `before` that are closest to one on which `to`
    /// shows.
    fn uncovers<'b>(
        &self,
        to: &str,
        (before, from): (&Ways<'b>, &str),
        is_excused: impl Fn(&[&Step]) -> bool,
    ) -> Option<&'b Step> {
        self.0.iter().find_map(|(end, steps)| {
            let (sink, target) = end.as_ref()?;
            if hider(steps, &self.1, to).is_some() || is_excused(steps) {
                return None;
            }
            let distance = |other: &Option<(&str, String)>| {
                other.as_ref().map_or((true, true), |other| (other.0 != *sink, other.1 != *target))
            };
            let closest = before.0.iter().map(|(other, _)| distance(other)).min()?;
            let same_way = before.0.iter().filter(|(other, _)| distance(other) == closest);
            same_way
                .map(|(_, steps)| hider(steps, &before.1, from))
                .collect::<Option<Vec<_>>>()?
                .pop()
        })
    }
}

fn is_record_step(step: &Step) -> bool {
    matches!(step.action, Action::Record(_))
}

/// Whether a step is plainly there to keep values back. Overwriting a column with a constant hides
/// it too, but only its table can tell that from adding one.
pub(super) fn may_hide(step: &Step) -> bool {
    match &step.action {
        Action::Mask { .. } | Action::Drop(_) | Action::Keep(_) => true,
        Action::Compute(columns) => columns.iter().any(|(name, value)| {
            value.column_names().iter().any(|read| read.eq_ignore_ascii_case(name))
        }),
        Action::Select { list, .. } => !list.has_star(),
        Action::Record(step) => {
            matches!(step.action(), RecordAction::Exclude { .. })
                && !overwritten_fields(step.action()).is_empty()
        }
        _ => false,
    }
}

/// The top-level fields of a row that a record step removes or replaces, wholly or in part.
pub(super) fn overwritten_fields(action: &RecordAction) -> Vec<&str> {
    match action {
        RecordAction::Exclude { fields } => {
            fields.iter().filter_map(|field| Some(field.column()?.1)).collect()
        }
        RecordAction::Set { field, .. } | RecordAction::Render { field, .. } => {
            field.column().into_iter().map(|(_, name)| name).collect()
        }
        RecordAction::External(external) if matches!(**external, External::Webhook(_)) => {
            let fields = external.written_fields().into_iter();
            fields.filter_map(|field| Some(field.column()?.1)).collect()
        }
        _ => Vec::new(),
    }
}

/// The step that keeps a column's values from the end of these steps.
pub(super) fn hider<'a>(steps: &[&'a Step], table: &TableName, column: &str) -> Option<&'a Step> {
    let mut name = lowercase(column).into_owned();
    for step in steps {
        let is_it = |other: &str| lowercase(other) == name;
        // Java ignores the case of ASCII letters only.
        let spelled = if is_it(column) { column } else { name.as_str() };
        let next = match &step.action {
            Action::Keep(columns) if !columns.matches(table, spelled) => None,
            Action::Drop(columns) | Action::Mask { columns, .. }
                if columns.matches(table, spelled) =>
            {
                None
            }
            Action::Compute(columns) if columns.iter().any(|(made, _)| is_it(made)) => None,
            Action::Record(it) if overwritten_fields(it.action()).into_iter().any(is_it) => None,
            Action::Select { list, .. } => list.name_of(&name).map(lowercase),
            Action::Rename(pairs) => match pairs.iter().find(|(from, _)| is_it(from)) {
                Some((_, to)) => Some(lowercase(to)),
                None => continue,
            },
            _ => continue,
        };
        match next {
            Some(next) => name = next.into_owned(),
            None => return Some(step),
        }
    }
    None
}

/// Whether a step lists the column as one to keep, or as an exception to those that it hides.
pub(super) fn is_meant_to_show(steps: &[&Step], column: &str) -> bool {
    let column = lowercase(column);
    steps.iter().any(|step| match &step.action {
        Action::Keep(columns) => columns.names().any(|name| name == column),
        Action::Drop(columns) | Action::Mask { columns, .. } => {
            columns.excepted_names().any(|name| name == column)
        }
        _ => false,
    })
}
