//! The schemas that capture gives to the catalog's tables.

use std::sync::Arc;

use rowyard_connector::Error;
use rowyard_model::{ByIdentity, ColumnChange, DataType, Fill, SchemaChange, TableSchema};
use rowyard_schema::Table;

use crate::value::write_bool;

/// Applies `tinyint1-as-bool`, giving the same `Arc` for the same schema.
#[derive(Default)]
pub struct Retyping {
    booleans: bool,
    schemas: ByIdentity<TableSchema, Option<Arc<TableSchema>>>,
}

impl Retyping {
    pub fn new(booleans: Option<bool>) -> Self {
        Self { booleans: booleans.unwrap_or(false), ..Self::default() }
    }

    pub fn schema(&mut self, schema: &Arc<TableSchema>) -> Arc<TableSchema> {
        let retyped = self.booleans.then(|| self.schemas.get(schema, || with_booleans(schema)));
        retyped.and_then(|retyped| retyped.clone()).unwrap_or_else(|| Arc::clone(schema))
    }

    pub fn table(&mut self, table: &Arc<Table>) -> Arc<Table> {
        let schema = self.schema(&table.schema);
        if Arc::ptr_eq(&schema, &table.schema) {
            return Arc::clone(table);
        }
        Arc::new(Table { schema, columns: Arc::clone(&table.columns), ..**table })
    }

    pub fn change(&mut self, change: &mut SchemaChange) {
        for schema in change.before.iter_mut().chain(&mut change.after) {
            *schema = self.schema(schema);
        }
        let Some(after) = &change.after else { return };
        for column in &mut change.columns {
            if let ColumnChange::Added { name, fill: Fill::Value(value) } = column
                && after.find(name).is_some_and(|at| after.columns[at].data_type == DataType::Bool)
            {
                write_bool(std::mem::take(value) != b"0", value);
            }
        }
    }
}

/// Key columns stay numbers, or the keys 1 and 2 would become the same.
fn with_booleans(schema: &TableSchema) -> Option<Arc<TableSchema>> {
    let mut retyped = schema.clone();
    for (position, column) in retyped.columns.iter_mut().enumerate() {
        if matches!(&*column.declared, "tinyint(1)" | "bit(1)") && !schema.key().contains(&position)
        {
            column.data_type = DataType::Bool;
        }
    }
    (retyped != *schema).then(|| Arc::new(retyped))
}

/// SHOW CREATE TABLE prints `?` for a character beyond U+FFFF in a label.
pub fn may_have_lost_labels(data_type: &DataType) -> bool {
    let (DataType::Enum { labels } | DataType::Set { labels }) = data_type else { return false };
    let characters = || labels.iter().flat_map(|label| label.chars());
    characters().any(|character| character == '?') && characters().all(|c| c <= '\u{ffff}')
}

/// Refuses a table whose logged rows are not the changes that a SELECT sees.
pub fn check_supported(table: &Table) -> Result<(), Error> {
    if table.row_end.is_none() {
        return Ok(());
    }
    Err(Error::fatal("system-versioned tables cannot be captured")
        .table(&table.schema.name)
        .remedy(
            "leave the table out of `tables`, or ALTER TABLE ... DROP SYSTEM VERSIONING; if the \
             run stopped, then also `rowyard backfill` the table",
        ))
}
