//! A column of a table that is being altered.

use rowyard_model::Fill;

use super::definition::ColumnDefinition;
use crate::ddl::ast::same_name;

/// A column of the new table, and where its values come from.
pub(super) struct Slot {
    pub column: ColumnDefinition,
    pub source: Source,
}

pub(super) enum Source {
    /// The column of this name in the old table.
    Column(String),
    New(Fill),
}

impl Slot {
    pub fn was(&self, name: &str) -> bool {
        matches!(&self.source, Source::Column(old) if same_name(old, name))
    }
}
