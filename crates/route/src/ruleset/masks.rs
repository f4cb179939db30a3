//! What masks ask of everything else that could show a column's values.

use rowyard_event::{ColumnChange, TableName};

use super::RuleSet;
use crate::Error;
use crate::pattern::lowercase;
use crate::step::{Action, Step, every_step};

impl RuleSet {
    /// Whether any step may mask a column of this table, so that its rows must not be shown.
    pub fn masks(&self, source: usize, table: &TableName) -> bool {
        let name = self.spelled(source, table);
        let mut steps = self.common_steps(source, &name);
        // A record step can move the record to another collection, which has other routes.
        if steps.iter().any(|step| matches!(step.action, Action::Record(_))) {
            return self.masks_anything();
        }
        for route in self.taking(source, &name) {
            steps.extend(self.route_steps(route, &name));
        }
        steps.into_iter().any(is_mask)
    }

    /// Whether any step masks a column, so that a message of no known table must not be shown.
    pub fn masks_anything(&self) -> bool {
        every_step(&self.rules).into_iter().any(is_mask)
    }

    /// Refuses to go on if a masked column gets a name that the mask does not cover.
    pub(crate) fn check_masks(
        &self,
        source: usize,
        table: &TableName,
        changes: &[ColumnChange],
    ) -> Result<(), Error> {
        for change in changes.iter().filter(|_| self.selects(source, table)) {
            let ColumnChange::Renamed { from, to } = change else { continue };
            for route in self.taking(source, table) {
                let steps = [self.common_steps(source, table), self.route_steps(route, table)];
                if let Some(mask) = escaped_mask(&steps.concat(), from, to) {
                    let error = Error::new(
                        format!("masked column `{from}` of {table} is renamed to `{to}`"),
                        format!("add `{to}` to the mask and keep the old name, or its values show"),
                    );
                    return Err(error.in_rule(&mask.origin).stopping());
                }
            }
        }
        Ok(())
    }
}

fn is_mask(step: &Step) -> bool {
    matches!(step.action, Action::Mask { .. })
}

/// The mask that hides a column under its old name, if no step hides it under its new one.
fn escaped_mask<'a>(steps: &[&'a Step], mut old: &'a str, mut new: &'a str) -> Option<&'a Step> {
    let mut escaped = None;
    for step in steps {
        match &step.action {
            Action::Keep(columns) if !columns.matches(new) => return None,
            Action::Drop(columns) | Action::Mask { columns, .. } if columns.matches(new) => {
                return None;
            }
            Action::Mask { columns, .. } if columns.matches(old) => escaped = Some(*step),
            Action::Rename(pairs) => {
                [old, new] = [old, new].map(|name| {
                    let pair = pairs.iter().find(|(from, _)| lowercase(from) == lowercase(name));
                    pair.map_or(name, |(_, to)| to.as_str())
                });
            }
            _ => {}
        }
    }
    escaped
}
