//! Follows the log's descriptions of tables, and turns their differences into schema changes.

use std::sync::Arc;

use rowyard_connector::Error;
use rowyard_model::{Batch, Events, SchemaChange, Sourced, TableName, TableSchema};

use super::{Capture, Transaction};
use crate::client::reader::malformed;
use crate::source::OWN_TABLES;
use crate::source::catalog::Described;
use crate::source::columns::Shape;
use crate::source::debezium::Phase;
use crate::source::pgoutput::Relation;
use crate::source::position::Cursor;
use crate::source::shape;
use crate::source::tables::Occasion;

pub struct Known {
    pub relation: Relation,
    /// Worked out at its first row: `Some(None)` for a table that is not captured.
    schema: Option<Option<Arc<TableSchema>>>,
}

pub(super) fn undescribed() -> Error {
    malformed("a change to a table that was not described")
}

impl Capture<'_> {
    pub fn relation(&mut self, relation: Relation) -> Result<(), Error> {
        let (oid, here) = (relation.oid, self.here());
        // A partition is described right after its root, before its first row.
        if let Some((root, at)) = self.described.replace((oid, here)).filter(|(_, at)| *at == here)
        {
            self.tables.note_partition(root, oid, at.lsn);
        }
        if self.relations.get(&oid).is_none_or(|known| known.relation != relation) {
            self.release(Some(oid))?;
            self.know(relation);
        } else if self.wants_details {
            // A default or a NOT NULL may have changed, which the description does not show.
            self.relations.entry(oid).and_modify(|known| known.schema = None);
        }
        Ok(())
    }

    /// Takes this description for the table's next rows.
    pub(super) fn know(&mut self, relation: Relation) {
        self.relations.insert(relation.oid, Known { relation, schema: None });
    }

    /// The schema of the relation's next row, or `None` if that row is not to be delivered.
    #[inline]
    pub(super) fn schema_of(&mut self, oid: u32) -> Result<Option<Arc<TableSchema>>, Error> {
        let known = self.relations.get(&oid).ok_or_else(undescribed)?;
        match &known.schema {
            _ if self
                .tables
                .snapshots
                .get(&oid)
                .is_some_and(|snapshot| snapshot.is_untouched()) =>
            {
                Ok(None)
            }
            Some(schema) => Ok(schema.clone()),
            None => {
                let schema = self.resolve(&known.relation.clone())?;
                if self.tables.snapshots.get(&oid).is_some_and(|snapshot| snapshot.is_untouched()) {
                    return Ok(None);
                }
                self.relations.entry(oid).and_modify(|known| known.schema = Some(schema.clone()));
                Ok(schema)
            }
        }
    }

    /// Has the schemas of tables that were tracked anew or forgotten worked out again.
    pub(super) fn drop_stale_schemas(&mut self) {
        for oid in std::mem::take(&mut self.tables.redefined) {
            self.relations.entry(oid).and_modify(|known| known.schema = None);
        }
    }

    fn resolve(&mut self, relation: &Relation) -> Result<Option<Arc<TableSchema>>, Error> {
        let oid = relation.oid;
        let name = TableName {
            catalog: self.tables.database.clone(),
            ..TableName::new(&relation.schema, &relation.table)
        };
        let is_selected = (self.tables.selects)(&name) && !name.table.starts_with(OWN_TABLES);
        if !self.tables.tracked.contains_key(&oid) {
            if is_selected && !self.tables.barred.contains(&oid) {
                self.survey()?;
            }
            let is_waiting = self.tables.snapshots.contains_key(&oid);
            if !is_selected || is_waiting || self.tables.barred.contains(&oid) {
                return Ok(None);
            }
        }
        let before = self.tables.tracked.get(&oid).map(|table| table.shape.clone());
        let mut shape = Shape::of(relation, name.clone(), before.as_ref(), None);
        let mut today = None;
        if before.as_ref() != Some(&shape) {
            today = self.tables.describe(&[oid])?.remove(&oid);
            shape = Shape::of(relation, name, before.as_ref(), today.as_ref());
            // A partition with a thinner identity than its root sends NULL for what it leaves out.
            shape.full_identity &=
                today.as_ref().is_none_or(|today| !today.partitioned || today.shape.full_identity);
        }
        self.reshape(oid, shape, today.as_ref())?;
        if !is_selected {
            // Its changes are left out from here on, so it needs a snapshot if it has its name
            // back.
            self.tables.forget(oid, false);
            return self.survey().map(|()| None);
        }
        self.tables.redescribe(oid, Phase::Log)?;
        Ok(self.tables.tracked.get(&oid).map(|table| table.schema.clone()))
    }

    /// Moves a table on to `shape`, pushing the schema changes that this amounts to.
    pub fn reshape(
        &mut self,
        oid: u32,
        shape: Shape,
        today: Option<&Described>,
    ) -> Result<(), Error> {
        if self.tables.tracked.get(&oid).is_some_and(|table| table.shape != shape) {
            // The rows so far must not share a checkpoint with the new shape but not its events.
            self.flush()?;
        }
        let changes = self.tables.reshape(oid, shape, today)?;
        self.push_changes(changes)?;
        if self.tables.has_new_plan { self.store_now() } else { Ok(()) }
    }

    pub fn push_changes(&mut self, mut changes: Vec<SchemaChange>) -> Result<(), Error> {
        self.drop_stale_schemas();
        // Masks follow a column through its renames, so those are never held back.
        changes.retain(|change| self.passes_schema_changes || shape::renames_column(change));
        let last = changes.pop();
        if last.is_some() {
            self.emitter.cx.unfinished_snapshots(&self.tables.unfinished_snapshots());
        }
        for change in changes {
            let event = Events::SchemaChange(self.sourced(change));
            self.emitter.push(Batch { events: event, ..Batch::default() })?;
        }
        last.map_or(Ok(()), |change| self.push(Events::SchemaChange(self.sourced(change))))
    }

    /// A change of shape has no place of its own in the log, and takes that of the next event.
    pub(super) fn sourced<T>(&self, event: T) -> Box<Sourced<T>> {
        let Cursor { lsn, events } = self.emitter.cursor;
        let (xid, next) = match self.transaction {
            Some(open) => (open.xid.to_string(), open),
            None => (String::new(), Transaction { xid: 0, commit: lsn, events, sourced: false }),
        };
        let mut sourced = Sourced::new(event, next.source_info(&xid, self.commit_ts).owned());
        let open = self.transaction.filter(|_| self.wants_details);
        sourced.details = open.map(|open| Arc::new(self.details(open, self.place.lsn)));
        Box::new(sourced)
    }

    /// Follows the catalog: starts capturing new tables, and sets aside those that cannot be.
    pub fn survey(&mut self) -> Result<(), Error> {
        let survey = self.tables.survey(Occasion::Running, self.emitter.cx)?;
        // Stored first, so that a crash cannot leave a table published whose snapshot nobody
        // remembers.
        self.store_changes()?;
        self.tables.publish(survey)?;
        self.store_changes()
    }
}
