//! Orders the changes of a table with a deferrable key so that no key has two rows.
//!
//! Held rows have no events of their own: they take the place of the event that releases them. A
//! run that resumes amid a transaction reads it from its start, and so holds the same rows again.

use rowyard_connector::Error;
use rowyard_model::{Cell, Operation};

use super::Capture;
use crate::source::pgoutput::{Change, Tuple};

impl Capture<'_> {
    /// Holds what arrives by this change, and returns what is left of it to deliver now.
    pub(super) fn defer<'c>(&mut self, change: &Change<'c>) -> Result<Option<Change<'c>>, Error> {
        let oid = change.oid;
        let is_live = !self.is_covered() && self.schema_of(oid)?.is_some();
        // An index that is the replica identity is not deferrable, and leaves old rows thin.
        let is_whole = self.relations.get(&oid).is_some_and(|known| {
            known.relation.full_identity || !known.relation.columns.iter().any(|c| c.in_identity)
        });
        let key = self.tables.tracked.get(&oid).map_or(&[][..], |table| &table.shape.key);
        if !(is_live || self.is_covered()) || !is_whole || key.is_empty() {
            return Ok(Some(*change));
        }
        let old: Vec<Cell<'_>> = change.old.into_iter().flat_map(Tuple::values).collect();
        let filled = |(position, value)| match value {
            Cell::Unknown => old.get(position).copied().unwrap_or(Cell::Unknown),
            known => known,
        };
        let new: Vec<Cell<'_>> =
            change.new.into_iter().flat_map(Tuple::values).enumerate().map(filled).collect();
        let departs = change.old.is_some() && !self.arrivals.cancel(oid, &Tuple::encode(&old))?;
        if departs && key.iter().all(|position| old.get(*position) == new.get(*position)) {
            return Ok(Some(*change));
        }
        if change.new.is_some() {
            self.arrivals.hold(oid, &Tuple::encode(&new))?;
        }
        Ok(departs.then_some(Change { operation: Operation::Delete, new: None, ..*change }))
    }

    /// Delivers the held rows of one table, or of all. The server has checked their keys by then:
    /// it neither commits, nor alters or truncates a table, with such a check pending.
    pub(super) fn release(&mut self, of: Option<u32>) -> Result<(), Error> {
        let mut place = 0;
        while let Some((oid, image)) = self.arrivals.next(of, &mut place)? {
            let Some(transaction) = self.transaction.filter(|_| !self.is_covered()) else {
                continue;
            };
            let new = Some(Tuple::decode(&image)?);
            let operation = Operation::Insert;
            self.deliver(
                &Change { oid, operation, old: None, old_is_key: true, new },
                transaction,
            )?;
            self.flush_if_full()?;
        }
        Ok(())
    }
}
