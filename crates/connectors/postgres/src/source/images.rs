//! A logged change as a row's images.

use rowyard_connector::Error;
use rowyard_model::{Cell, Operation, RowWriter, TableSchema};

use super::cells::push_cell;
use super::pgoutput::{Change, Tuple};
use super::snapshot::{Key, key_part};
use crate::client::reader::malformed;

/// The old values. A thin before image has only the key, and when the log leaves even that out, the
/// key did not change.
#[inline]
fn old_values<'a>(change: &Change<'a>, schema: &TableSchema) -> impl Iterator<Item = Cell<'a>> {
    let is_thin = change.old_is_key || schema.key_only_before;
    let values = change.old.or(change.new).into_iter().flat_map(Tuple::values).enumerate();
    values.map(move |(position, value)| {
        if is_thin && !schema.primary_key.contains(&position) { Cell::Unknown } else { value }
    })
}

/// The new values, with each unchanged TOAST value taken from the old row if that has it.
#[inline]
fn new_values<'a>(change: &Change<'a>, schema: &TableSchema) -> impl Iterator<Item = Cell<'a>> {
    change.new.or(change.old).into_iter().flat_map(Tuple::values).enumerate().map(
        move |(position, value)| match value {
            Cell::Unknown => old_values(change, schema).nth(position).unwrap_or(Cell::Unknown),
            known => known,
        },
    )
}

/// Writes the images that `operation` has, which may be only half of the change's own.
#[inline]
pub fn write(
    change: &Change<'_>,
    operation: Operation,
    schema: &TableSchema,
    mut row: RowWriter<'_>,
) -> Result<(), Error> {
    if operation.has_before() {
        if schema.primary_key.is_empty() && (change.old_is_key || schema.key_only_before) {
            return Err(Error::fatal("the log does not say which row changed: the table has neither a key nor a full replica identity")
                .remedy("set REPLICA IDENTITY FULL on it and on each partition, then run `rowyard cleanup` and `rowyard take-over`"));
        }
        old_values(change, schema)
            .zip(&schema.columns)
            .for_each(|(value, column)| push_cell(&column.data_type, value, &mut row));
    }
    if operation.has_after() {
        new_values(change, schema)
            .zip(&schema.columns)
            .for_each(|(value, column)| push_cell(&column.data_type, value, &mut row));
    }
    row.finish().map_err(malformed)
}

/// The row's key before and after, which are equal unless an update changed it.
pub fn keys(change: &Change<'_>, schema: &TableSchema) -> (Key, Key) {
    let key = |values: Vec<Cell<'_>>| {
        schema
            .primary_key
            .iter()
            .filter_map(|position| values.get(*position).copied())
            .map(key_part)
            .collect()
    };
    (key(old_values(change, schema).collect()), key(new_values(change, schema).collect()))
}
