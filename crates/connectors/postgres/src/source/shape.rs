//! A table's columns at one point of the log, and the schema change between two such points.
//!
//! The log has no DDL: it only restates a table's columns before its next row. Today's catalog adds
//! what that leaves out, where it still describes the same columns.

use std::sync::Arc;

use rowyard_connector::Error;
use rowyard_model::{
    Column, ColumnChange, DdlKind, Fill, Flavor, SchemaChange, TableName, TableSchema, UniqueIndex,
};
use rowyard_schema::{alter_sql, holds, quote_name};

use super::catalog::Described;
use super::cells::cell_of;
use super::columns::{Shape, ShapeColumn};
use super::debezium::Phase;
use super::numbering;
use super::pgoutput::{Relation, RelationColumn};
use super::types::Types;
use crate::client::wire::Wire;

impl Shape {
    /// The shape that `relation` states, given the one before it and today's.
    pub fn of(
        relation: &Relation,
        name: TableName,
        before: Option<&Self>,
        today: Option<&Described>,
    ) -> Self {
        let known = today.map(|today| (&today.shape, today.dropped.as_slice()));
        let numbers = numbering::numbers(&relation.columns, before, known);
        let today = today.map(|today| &today.shape);
        let column = |(column, number): (&RelationColumn, i16)| ShapeColumn {
            name: column.name.clone(),
            number,
            type_oid: column.type_oid,
            modifier: column.modifier,
        };
        let columns = relation.columns.iter().zip(numbers).map(column).collect();
        let mut shape =
            Self { name, columns, full_identity: relation.full_identity, ..Self::default() };
        // Under a full identity every column is flagged, which makes none of them a key.
        let flagged: Vec<usize> = (0..)
            .zip(&relation.columns)
            .filter(|(_, column)| column.in_identity && !relation.full_identity)
            .map(|(position, _)| position)
            .collect();
        let agrees = |key: &Vec<usize>| {
            flagged.is_empty()
                || (key.len() == flagged.len() && key.iter().all(|column| flagged.contains(column)))
        };
        let known_keys =
            today.into_iter().chain(before).filter_map(|known| shape.translate(known, &known.key));
        shape.key = known_keys.filter(|key| !key.is_empty()).find(agrees).unwrap_or(flagged);
        if let Some(known) = today.or(before).filter(|_| relation.full_identity) {
            let index = |index: &UniqueIndex| {
                Some(UniqueIndex {
                    name: index.name.clone(),
                    columns: shape.translate(known, &index.columns)?,
                })
            };
            shape.unique_indexes = known.unique_indexes.iter().filter_map(index).collect();
        }
        shape
    }

    /// The key's columns, whatever they are called.
    pub fn key_numbers(&self) -> Vec<i16> {
        self.key.iter().filter_map(|position| Some(self.columns.get(*position)?.number)).collect()
    }

    /// Under a full identity the log does not show where a key changed, so some rows may have been
    /// written by the wrong one.
    pub fn hides_new_key(&self, before: &Self) -> bool {
        self.full_identity && self.translate(before, &before.key).as_ref() != Some(&self.key)
    }

    fn column(&self, name: &str) -> Option<&ShapeColumn> {
        self.columns.iter().find(|column| column.name == name)
    }

    /// Where this shape has the column that another calls `column`.
    fn position_of(&self, column: &ShapeColumn) -> Option<usize> {
        let by_number =
            self.columns.iter().position(|own| own.number == column.number && own.number != 0);
        by_number.or_else(|| {
            self.columns
                .iter()
                .position(|own| own.name == column.name && (own.number == 0 || column.number == 0))
        })
    }

    fn translate(&self, other: &Self, positions: &[usize]) -> Option<Vec<usize>> {
        positions.iter().map(|position| self.position_of(other.columns.get(*position)?)).collect()
    }

    /// Unless details are wanted, only key columns are NOT NULL: today's catalog cannot say what an
    /// older row may hold.
    pub fn schema(&self, types: &mut Types, catalog: &mut Wire) -> Result<Arc<TableSchema>, Error> {
        self.schema_in(Phase::Snapshot, types, catalog)
    }

    pub fn schema_in(
        &self,
        phase: Phase,
        types: &mut Types,
        catalog: &mut Wire,
    ) -> Result<Arc<TableSchema>, Error> {
        let mut columns = Vec::with_capacity(self.columns.len());
        for (position, ShapeColumn { name, type_oid, modifier, .. }) in
            self.columns.iter().enumerate()
        {
            let column = types.column(catalog, name, *type_oid, *modifier)?;
            columns.push(if self.key.contains(&position) { column.required() } else { column });
        }
        if let Some(describer) = &mut types.describer {
            describer.describe(catalog, (self, phase), &mut columns)?;
        }
        Ok(Arc::new(TableSchema {
            unique_indexes: self.unique_indexes.clone(),
            flavor: Flavor::Postgres,
            key_only_before: !self.full_identity,
            ..TableSchema::new(self.name.clone(), columns, self.key.clone())
        }))
    }
}

/// A shape with its schema.
pub type Version<'a> = (&'a Shape, &'a Arc<TableSchema>);

/// The rename and the ALTER, if any, that lead from one version of a table to the next. Their
/// statements are made up, in MySQL's syntax, which is what readers of DDL messages parse.
pub fn changes(
    before: Version<'_>,
    after: Version<'_>,
    today: Option<&Described>,
) -> Vec<SchemaChange> {
    let mut changes = Vec::new();
    let table = &after.0.name;
    let mut earlier = before.1.clone();
    if before.0.name != *table {
        let renamed = Arc::new(TableSchema { name: table.clone(), ..(*earlier).clone() });
        changes.push(SchemaChange {
            kind: DdlKind::RenameTable,
            table: table.clone(),
            renamed_from: Some(before.0.name.clone()),
            sql: format!(
                "RENAME TABLE {} TO {}",
                statement_name(&before.0.name),
                statement_name(table)
            ),
            before: Some(std::mem::replace(&mut earlier, renamed.clone())),
            after: Some(renamed),
            ..SchemaChange::default()
        });
    }
    let (columns, rewrites_rows) = column_changes(before, after, today);
    let rewrites_rows = rewrites_rows || after.0.hides_new_key(before.0);
    let kind = match columns.as_slice() {
        [] if before.0.key == after.0.key => return changes,
        [] if before.0.key.is_empty() => DdlKind::AddPrimaryKey,
        [] if after.0.key.is_empty() => DdlKind::DropPrimaryKey,
        [ColumnChange::Added { .. }] => DdlKind::AddColumn,
        [ColumnChange::Dropped { .. }] => DdlKind::DropColumn,
        [_] => DdlKind::ModifyColumn,
        _ => DdlKind::MultiAlter,
    };
    let sql = alter_sql(&earlier, after.1);
    let (table, before, after) = (table.clone(), Some(earlier), Some(after.1.clone()));
    changes.push(SchemaChange {
        kind,
        table,
        renamed_from: None,
        sql,
        before,
        after,
        columns,
        rewrites_rows,
    });
    changes
}

pub fn renames_column(change: &SchemaChange) -> bool {
    change.columns.iter().any(|column| matches!(column, ColumnChange::Renamed { .. }))
}

pub fn truncation(schema: &Arc<TableSchema>) -> SchemaChange {
    SchemaChange {
        kind: DdlKind::TruncateTable,
        table: schema.name.clone(),
        sql: format!("TRUNCATE TABLE {}", statement_name(&schema.name)),
        before: Some(schema.clone()),
        after: Some(schema.clone()),
        ..SchemaChange::default()
    }
}

fn statement_name(name: &TableName) -> String {
    format!("{}.{}", quote_name(&name.schema), quote_name(&name.table))
}

/// Also says whether the values that exist may have changed.
fn column_changes(
    (old_shape, old): Version<'_>,
    (shape, schema): Version<'_>,
    today: Option<&Described>,
) -> (Vec<ColumnChange>, bool) {
    let dropped = old_shape.columns.iter().filter(|column| shape.position_of(column).is_none());
    let mut changes: Vec<_> =
        dropped.map(|column| ColumnChange::Dropped { name: column.name.clone() }).collect();
    let mut rewrites_rows = false;
    for (identity, column) in shape.columns.iter().zip(&schema.columns) {
        let name = column.name.clone();
        // A target can hardly tell two columns of one name apart.
        rewrites_rows |= old_shape.column(&name).is_some_and(|namesake| {
            namesake.number != identity.number && namesake.number != 0 && identity.number != 0
        });
        let Some(earlier) =
            old_shape.position_of(identity).and_then(|position| old.columns.get(position))
        else {
            let fill =
                today.and_then(|today| today.details.get(today.shape.position_of(identity)?));
            changes.push(ColumnChange::Added {
                name,
                fill: fill.map_or(Fill::Unknown, |detail| cell_fill(&detail.fill, column)),
            });
            continue;
        };
        if earlier.name != name {
            changes.push(ColumnChange::Renamed { from: earlier.name.clone(), to: name.clone() });
        }
        if earlier.data_type != column.data_type {
            rewrites_rows |= !holds(&column.data_type, &earlier.data_type);
            changes.push(ColumnChange::Modified { name });
        }
    }
    (changes, rewrites_rows)
}

fn cell_fill(fill: &Fill, column: &Column) -> Fill {
    let Fill::Value(text) = fill else { return fill.clone() };
    cell_of(&column.data_type, text).map_or(Fill::Unknown, Fill::Value)
}
