//! Names whose table is no longer captured under them, but whose targets still hold its rows.
//!
//! The log follows a table by its OID, and targets by its name. A table that takes such a name, by
//! a rename or by being created, is snapshotted, and the snapshot replaces what the targets hold.

use rowyard_connector::Error;
use rowyard_model::{ColumnChange, Fill, SchemaChange, TableName};
use serde::{Deserialize, Serialize};

use super::Tables;
use crate::source::columns::Shape;
use crate::source::shape;

#[derive(Serialize, Deserialize)]
pub struct Former {
    /// 0 if it was in another database.
    pub oid: u32,
    pub shape: Shape,
    /// It was set aside, so its targets have some of the rows that a snapshot would bring.
    pub has_missed: bool,
}

impl Tables {
    /// Stops tracking a table.
    pub fn forget(&mut self, oid: u32, has_missed: bool) {
        self.vacate(oid, has_missed);
        if self.tracked.remove(&oid).is_some() {
            self.end_snapshot(oid);
            self.deferrable.remove(&oid);
            self.redefined.insert(oid);
        }
    }

    /// Notes that a table gives up its name, unless nothing was delivered under it.
    pub(super) fn vacate(&mut self, oid: u32, has_missed: bool) {
        let is_news = self.snapshots.get(&oid).is_some_and(|snapshot| snapshot.is_untouched());
        if let Some(table) = self.tracked.get(&oid).filter(|table| table.settled || !is_news) {
            let shape = table.shape.clone();
            self.changed_names.insert(shape.name.clone());
            self.formers.insert(shape.name.clone(), Former { oid, shape, has_missed });
        }
    }

    pub(super) fn has_delivered(&self, name: &TableName) -> bool {
        self.formers.contains_key(name) || self.holders(name).next().is_some()
    }

    fn holders(&self, name: &TableName) -> impl Iterator<Item = u32> {
        self.tracked.iter().filter(move |(_, table)| table.shape.name == *name).map(|(oid, _)| *oid)
    }

    /// Whether the targets of `name` have the rows of another table than `oid`.
    pub(super) fn is_taken(&self, name: &TableName, oid: u32) -> bool {
        self.formers.get(name).is_some_and(|former| former.oid != oid)
            || self.holders(name).any(|holder| holder != oid)
    }

    pub(super) fn take_own_former(&mut self, oid: u32, name: &TableName) -> Option<Former> {
        self.formers.get(name).filter(|former| former.oid == oid)?;
        self.changed_names.insert(name.clone());
        self.formers.remove(name)
    }

    /// Gives a table its name, once the log has passed the last row of the earlier holder. If there
    /// was one, returns how the columns differ.
    pub fn succeed(&mut self, oid: u32) -> Result<Option<Vec<SchemaChange>>, Error> {
        let Some(table) = self.tracked.get(&oid) else { return Ok(None) };
        let (shape, schema) = (table.shape.clone(), table.schema.clone());
        for holder in Vec::from_iter(self.holders(&shape.name).filter(|holder| *holder != oid)) {
            self.forget(holder, false);
        }
        let Some(mut former) = self.formers.remove(&shape.name) else { return Ok(None) };
        self.changed_names.insert(shape.name.clone());
        self.tracked.entry(oid).and_modify(|table| table.settled = true);
        // Two tables' columns are alike only by name.
        former.shape.columns.iter_mut().for_each(|column| column.number = 0);
        let earlier = former.shape.schema(&mut self.types, &mut self.catalog)?;
        let mut changes = shape::changes((&former.shape, &earlier), (&shape, &schema), None);
        for change in &mut changes {
            // The snapshot that follows brings every value.
            change.rewrites_rows = false;
            for column in &mut change.columns {
                if let ColumnChange::Added { fill, .. } = column {
                    *fill = Fill::Null;
                }
            }
        }
        Ok(Some(changes))
    }
}
