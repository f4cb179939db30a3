//! Generated columns, which recent MariaDB leaves out of an update's images.
//!
//! They are read from the row as the server has it now, and used only if its other columns are
//! those of the image. Otherwise the row has changed again and they stay unknown, until the log
//! brings the row's last change, whose image does match.

use std::sync::Arc;

use foldhash::HashMap;
use rowyard_connector::Error;
use rowyard_model::{Cell, Image, Row, Rows, SourceInfo};
use rowyard_schema::Table;

use super::key::{Key, KeyOrder};
use super::select::Select;
use super::{Snapshots, view};
use crate::connection::ClientError;
use crate::position::Cursor;

/// How many rows are asked for at once.
const KEYS: usize = 500;

impl Snapshots {
    /// The rows, with those of `table` completed as far as can be. `after` is past their commits.
    /// `None` if the table's rows cannot be looked up.
    pub fn read_back(
        &mut self,
        rows: &Rows,
        table: &Table,
        after: &Cursor,
    ) -> Result<Option<Rows>, Error> {
        if table.schema.key().is_empty() {
            return Ok(None);
        }
        let order = KeyOrder::for_equality(table);
        let wanted = |row: &Row<'_>| {
            let image = row.after().filter(|_| Arc::ptr_eq(row.schema(), &table.schema))?;
            let mut cells = image.cells().zip(table.columns.iter());
            cells.find(|(cell, column)| column.generated && *cell == Cell::Unknown)?;
            order.of(image)
        };
        let mut keys: Vec<Key> = rows.iter().filter_map(|row| wanted(&row)).collect();
        keys.sort_unstable();
        keys.dedup();
        let (select, mut found) = (Select::new(table, &self.context.charsets)?, Vec::new());
        let connection = self.control.get()?;
        view::catch_up(connection, &table.schema.name, after)?;
        for keys in keys.chunks(KEYS) {
            let read = select.run(connection, &format!("WHERE {}", order.among(keys)), |rows| {
                found.push(rows);
                Ok(true)
            });
            match read {
                Ok(_) => {}
                Err(error @ ClientError::Link(_)) => return Err(error.into()),
                Err(_) => {
                    self.control.connection = None;
                    return Ok(None);
                }
            }
        }
        let images = found.iter().flat_map(Rows::iter).filter_map(|row| row.after());
        let today: HashMap<Key, Image<'_>> =
            images.filter_map(|image| Some((order.of(image)?, image))).collect();
        Ok(Some(completed(rows, table, |row| today.get(&wanted(row)?).copied())))
    }
}

fn completed<'a>(
    rows: &Rows,
    table: &Table,
    today: impl Fn(&Row<'_>) -> Option<Image<'a>>,
) -> Rows {
    let (mut out, mut current) = (rows.successor(), None);
    for (index, row) in rows.iter().enumerate() {
        out.describe_like(index, rows, index);
        let group = SourceInfo { ordinal: 0, ..row.source_info() };
        if current.replace(group) != Some(group) {
            out.begin(group);
        }
        let today = today(&row);
        let mut snapshot = out.row(row.schema(), row.operation(), row.source_info().ordinal);
        row.before().iter().flat_map(Image::cells).for_each(|cell| snapshot.push(cell));
        if let Some(image) = row.after() {
            let is_same = |today: &Image<'_>| {
                image
                    .cells()
                    .zip(today.cells())
                    .all(|(own, new)| own == Cell::Unknown || own == new)
            };
            let today = today.filter(is_same);
            for (at, cell) in image.cells().enumerate() {
                let known = today.filter(|_| table.columns.get(at).is_some_and(|c| c.generated));
                snapshot.push(known.map_or(cell, |today| today.cell(at)));
            }
        }
        // The images are as wide as they were.
        let _ = snapshot.finish();
    }
    out
}
