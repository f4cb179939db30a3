//! Names that a step is to hide and no table has. Steps pass over such a name, so a misspelt one
//! would publish the real column.

use foldhash::HashSet;
use rowyard_model::TableName;

use super::RuleSet;
use super::hiding::{hider, is_meant_to_show, overwritten_fields};
use crate::Error;
use crate::pattern::{ColumnPattern, lowercase};
use crate::record_step::RecordAction;
use crate::rules::every_step;
use crate::step::{Action, Step};

/// The names that steps hide outright, and which of them have met their column.
pub struct HiddenNames<'a> {
    rules: &'a RuleSet,
    unmatched: Vec<HiddenName<'a>>,
}

struct HiddenName<'a> {
    step: &'a Step,
    name: String,
    /// The step applies to some table.
    applies: bool,
    /// A table that the step passes by, whose column of this name shows.
    shown_in: Option<TableName>,
    /// A column that shows, and whose name is nearly this one.
    near_miss: Option<(TableName, String)>,
}

impl RuleSet {
    /// The hidden names, before any table has been seen.
    pub fn hidden_names(&self) -> HiddenNames<'_> {
        let mut unmatched = Vec::new();
        // A route's steps are cloned when it is bound, so steps are told apart by their place.
        for step in every_step(&self.rules) {
            unmatched.extend(names_hidden_by(step).into_iter().map(|it| HiddenName::new(step, it)));
        }
        HiddenNames { rules: self, unmatched }
    }
}

impl HiddenNames<'_> {
    pub fn all_matched(&self) -> bool {
        self.unmatched.is_empty()
    }

    /// Takes note of a table's columns.
    pub fn observe(&mut self, source: usize, table: &TableName, columns: &[&str]) {
        if self.all_matched() || !self.rules.selects(source, table) {
            return;
        }
        for (route, steps) in self.rules.paths(source, &self.rules.spelled(source, table)) {
            let shows = |column: &&&str| {
                route.is_some()
                    && hider(&steps, table, column).is_none()
                    && !is_meant_to_show(&steps, column)
            };
            let known: HashSet<_> = columns.iter().map(|column| lowercase(column)).collect();
            self.unmatched.retain_mut(|hidden| {
                if hidden.qualified().is_some_and(|columns| !columns.matches(table, &hidden.name)) {
                    return true;
                }
                let is_it = |step: &&Step| {
                    step.origin == hidden.step.origin
                        && names_hidden_by(step).contains(&hidden.name)
                };
                let Some(at) = steps.iter().position(is_it) else {
                    let same = |column: &&&str| lowercase(column) == hidden.name;
                    if hidden.shown_in.is_none() && columns.iter().filter(same).any(|c| shows(&c)) {
                        hidden.shown_in = Some(table.clone());
                    }
                    return true;
                };
                hidden.applies = true;
                let mut near = columns.iter().filter(|column| is_slip(&hidden.name, column));
                let near = near.find(shows).map(|column| (table.clone(), (*column).to_owned()));
                hidden.near_miss = hidden.near_miss.take().or(near);
                !known.contains(hidden.name.as_str())
                    && !steps[..at].iter().any(|step| may_make(step, &hidden.name))
            });
        }
    }

    /// An error for each name that is wrong, given that every table has been observed.
    pub fn errors(&self) -> impl Iterator<Item = Error> {
        self.unmatched.iter().filter_map(|hidden| {
            let name = &hidden.name;
            let error = match (&hidden.near_miss, &hidden.shown_in) {
                (Some(_), _) => return hidden.slip(),
                // Debezium's lists often outlive their columns, so only a slip counts there.
                _ if hidden.qualified().is_some() => return None,
                _ if hidden.applies => Error::new(
                    format!("a step hides `{name}`, but none of its tables has that column"),
                    format!("correct the name, or write `{name}*` if the column is yet to come"),
                ),
                (_, Some(table)) => Error::new(
                    format!("the step that hides `{name}` applies to no table, and `{name}` of {table} shows"),
                    format!("correct the rule's `tables`, or write `{name}*` if its table is yet to come"),
                ),
                _ => return None,
            };
            Some(error.in_rule(&hidden.step.origin).stopping())
        })
    }

    /// The first name that looks like a slip for a column that shows. Other tables may still come.
    pub fn slip(&self) -> Option<Error> {
        self.unmatched.iter().find_map(HiddenName::slip)
    }

    /// A name that no table has had so far, and whose column this table may show after a rename of
    /// the column or of the table.
    pub fn doubt(&self, source: usize, table: &TableName, columns: &[&str]) -> Option<String> {
        let unmatched = self.unmatched.iter().map(|it| HiddenName::new(it.step, it.name.clone()));
        let mut own = HiddenNames { rules: self.rules, unmatched: unmatched.collect() };
        own.observe(source, table, columns);
        own.unmatched.into_iter().find(|it| it.applies || it.shown_in.is_some()).map(|it| it.name)
    }

    /// The names whose step has met tables, but not their column.
    pub fn missing(&self) -> impl Iterator<Item = &str> {
        self.unmatched.iter().filter(|hidden| hidden.applies).map(|hidden| hidden.name.as_str())
    }
}

impl<'a> HiddenName<'a> {
    fn new(step: &'a Step, name: String) -> Self {
        Self { step, name, applies: false, shown_in: None, near_miss: None }
    }

    /// Its pattern, if that names tables too.
    fn qualified(&self) -> Option<&ColumnPattern> {
        match &self.step.action {
            Action::Drop(columns) | Action::Mask { columns, .. } => {
                columns.is_qualified().then_some(columns)
            }
            _ => None,
        }
    }

    fn slip(&self) -> Option<Error> {
        let (name, (table, column)) = (&self.name, self.near_miss.as_ref()?);
        let error = Error::new(
            format!("a step hides `{name}`, which no table has, and `{column}` of {table} shows"),
            format!("write `{column}`, or `{name}*` if that column is yet to come"),
        );
        Some(error.in_rule(&self.step.origin).stopping())
    }
}

/// In lower case. A name with a wildcard may match nothing.
fn names_hidden_by(step: &Step) -> Vec<String> {
    match &step.action {
        Action::Drop(columns) | Action::Mask { columns, .. } => {
            columns.names().map(str::to_owned).collect()
        }
        Action::Keep(columns) => columns.excepted_names().map(str::to_owned).collect(),
        Action::Record(step) if matches!(step.action(), RecordAction::Exclude { .. }) => {
            overwritten_fields(step.action())
                .into_iter()
                .map(|name| lowercase(name).into())
                .collect()
        }
        _ => Vec::new(),
    }
}

fn may_make(step: &Step, name: &str) -> bool {
    match &step.action {
        Action::Rename(pairs) => pairs.iter().any(|(_, new)| lowercase(new) == name),
        Action::Compute(columns) => columns.iter().any(|(made, _)| lowercase(made) == name),
        Action::Select { list, .. } => list.names().any(|made| lowercase(made) == name),
        Action::Record(step) => {
            !matches!(step.action(), RecordAction::Exclude { .. } | RecordAction::Filter)
        }
        _ => false,
    }
}

/// Whether one typing mistake, or other separators, turn one name into the other. Names that
/// differ in their digits are a series, such as `phone` and `phone2`.
fn is_slip(name: &str, column: &str) -> bool {
    let only = |text: &str, wanted: fn(&char) -> bool| -> String {
        lowercase(text).chars().filter(wanted).collect()
    };
    let [name_letters, column_letters] = [name, column].map(|it| only(it, |c| c.is_alphabetic()));
    let allowed = usize::from(name_letters.chars().count() > 3);
    only(name, char::is_ascii_digit) == only(column, char::is_ascii_digit)
        && strsim::osa_distance(&name_letters, &column_letters) <= allowed
}
