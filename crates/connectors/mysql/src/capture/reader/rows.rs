//! Table maps and rows.

use std::sync::Arc;

use rowyard_connector::Error;
use rowyard_model::{OPEN_BATCH_BYTES, Operation, Rows};

use super::{Reader, source_info};
use crate::binlog::{Frame, Layout, RowsEvent};
use crate::bytes::{Bytes, Malformed};
use crate::capture::maps::{MapContext, Mapped, Reading};
use crate::cascades::Effects;
use crate::position::FilePosition;

impl Reader<'_> {
    #[inline]
    pub(super) fn table_map(
        &mut self,
        frame: Frame<'_>,
        id: u64,
        body: &[u8],
        at: &FilePosition,
    ) -> Result<(), Error> {
        if self.transaction.handed_over == u64::MAX && self.transaction.held.is_none() {
            return Ok(());
        }
        let Self { context, definitions, snapshots, children, cx, cursor, .. } = self;
        let judge = MapContext { context, definitions, snapshots, children, cx: &**cx, cursor, at };
        let mapped = self.maps.add(id, body, judge)?;
        match &mut self.transaction.held {
            Some(held) if mapped.matters() => held.push(frame.bytes),
            _ => Ok(()),
        }
    }

    #[inline]
    pub(super) fn rows_event(
        &mut self,
        frame: Frame<'_>,
        event: &RowsEvent<'_>,
    ) -> Result<(), Error> {
        let mapped = self.maps.get(event.table_id);
        if event.ends_statement {
            self.maps.end_statement();
        }
        match (mapped, &mut self.transaction.held) {
            (Some(mapped), Some(held)) if mapped.matters() => held.push(frame.bytes),
            (Some(_), Some(_)) => Ok(()),
            _ if self.transaction.handed_over == u64::MAX => Ok(()),
            (Some(mapped), None) => {
                self.read_rows(&mapped, event).map_err(|error| error.table(&mapped.name))
            }
            // A statement can end with an event that has no table and no rows.
            (None, _) if event.rows()?.is_empty() => Ok(()),
            (None, _) => Err(Malformed("rows come without their table map").into()),
        }
    }

    #[inline]
    fn read_rows(&mut self, mapped: &Mapped, event: &RowsEvent<'_>) -> Result<(), Error> {
        let data = event.rows()?;
        let mut rows = Bytes(&data);
        if let Some(effects) = mapped.effects.as_deref().filter(|_| event.checks_keys) {
            self.note_effects(effects, mapped, event, rows);
        }
        let (Reading::Decode(plan, table), Some(layout)) = (&mapped.reading, &mapped.layout) else {
            return self.pass_over_rows(mapped, event, rows);
        };
        let mut is_incomplete = event.omits_any(&mapped.generated);
        if is_incomplete && mapped.needs_whole_rows {
            self.stale.add([&mapped.name]);
            return self.pass_over_rows(mapped, event, rows);
        }
        is_incomplete &= event.operation.has_after();
        let (first_ordinal, mut is_described) = (self.transaction.ordinal, false);
        while !rows.is_empty() {
            let (ordinal, start) = (self.transaction.ordinal, rows);
            if ordinal < self.transaction.handed_over {
                layout.skip(event, &mut rows)?;
                self.transaction.ordinal += 1;
                continue;
            }
            if !std::mem::replace(&mut self.transaction.is_in_batch, true) {
                self.rows.begin(source_info(&self.cursor, &self.transaction));
                is_described = false;
            }
            if let Some(details) = &mut self.details {
                details.last_row = (ordinal - first_ordinal) as u32;
                if !std::mem::replace(&mut is_described, true) {
                    self.rows.describe(self.rows.len(), details.of_rows(details.last_row));
                }
            }
            if is_incomplete && !self.incomplete.iter().any(|known| Arc::ptr_eq(known, table)) {
                self.incomplete.push(Arc::clone(table));
            }
            let out = (&mut self.rows, ordinal);
            match plan.decode(layout, event, &mut rows, out, &mut self.scratch) {
                Ok(()) => self.transaction.ordinal += 1,
                Err(bad) => {
                    (rows, is_described) = (start, false);
                    layout.skip(event, &mut rows)?;
                    self.unreadable(&bad.into_error(&plan.schema))?;
                }
            }
            if self.rows.bytes() >= OPEN_BATCH_BYTES {
                self.flush()?;
            }
        }
        self.transaction.selected_until = self.transaction.ordinal;
        Ok(())
    }

    /// Takes the tables to be stale that foreign keys may have changed along with these rows.
    fn note_effects<'e>(
        &mut self,
        effects: &Effects,
        mapped: &Mapped,
        event: &RowsEvent<'e>,
        rows: Bytes<'e>,
    ) {
        let changes_key = || match mapped.layout.as_deref().zip(effects.referenced.as_ref()) {
            Some((layout, columns)) => layout.changes_any(event, rows, columns).unwrap_or(true),
            None => true,
        };
        let tables = match event.operation {
            Operation::Delete => &effects.of_delete,
            Operation::Update if !self.stale.has_all(&effects.of_update) && changes_key() => {
                &effects.of_update
            }
            _ => return,
        };
        self.stale.add(tables.iter().filter(|name| !self.snapshots.will_bring_all_of(name)));
    }

    /// Gives rows the generated columns that the log left out.
    pub(super) fn complete(&mut self, mut rows: Rows) -> Result<Rows, Error> {
        let mut after = self.cursor.clone();
        // A position within the open transaction is passed only by its commit.
        after.at.offset += u64::from(self.transaction.is_open);
        for table in std::mem::take(&mut self.incomplete) {
            match self.snapshots.read_back(&rows, &table, &after)? {
                Some(completed) => rows = completed,
                None => self.stale.add([&table.schema.name]),
            }
        }
        Ok(rows)
    }

    /// Rows are counted even when they are not wanted, so that a change of rules moves no position.
    fn pass_over_rows<'e>(
        &mut self,
        mapped: &Mapped,
        event: &RowsEvent<'e>,
        rows: Bytes<'e>,
    ) -> Result<(), Error> {
        let mut count = Layout::count(mapped.layout.as_deref(), event, rows);
        if let (Reading::Unreadable(why), 1..) = (&mapped.reading, count) {
            self.unreadable(why)?;
            count -= 1;
        }
        self.transaction.ordinal += count;
        Ok(())
    }
}
