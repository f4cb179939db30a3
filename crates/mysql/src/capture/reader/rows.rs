//! Table maps and rows.

use rowyard_engine::Fault;
use rowyard_event::BATCH_BYTES;

use super::{Reader, place};
use crate::binlog::{Frame, RowsEvent};
use crate::bytes::{Bytes, Malformed};
use crate::capture::maps::{Judge, Mapped, Reading};
use crate::position::FilePosition;

impl Reader<'_> {
    #[inline]
    pub(super) fn table_map(
        &mut self,
        frame: Frame<'_>,
        id: u64,
        body: &[u8],
        at: &FilePosition,
    ) -> Result<(), Fault> {
        if self.transaction.handed_over == u64::MAX && self.transaction.held.is_none() {
            return Ok(());
        }
        let Self { context, definitions, copies, feed, cursor, .. } = self;
        let judge = Judge { context, definitions, copies, feed: &**feed, cursor, at };
        let mapped = self.maps.add(id, body, judge)?;
        match &mut self.transaction.held {
            Some(held) if mapped.is_selected => held.push(frame.bytes),
            _ => Ok(()),
        }
    }

    #[inline]
    pub(super) fn rows_event(
        &mut self,
        frame: Frame<'_>,
        event: &RowsEvent<'_>,
    ) -> Result<(), Fault> {
        let mapped = self.maps.get(event.table_id);
        if event.ends_statement {
            self.maps.end_statement();
        }
        match (mapped, &mut self.transaction.held) {
            (Some(mapped), Some(held)) if mapped.is_selected => held.push(frame.bytes),
            (Some(_), Some(_)) => Ok(()),
            _ if self.transaction.handed_over == u64::MAX => Ok(()),
            (Some(mapped), None) => {
                self.read_rows(&mapped, event).map_err(|fault| fault.table(&mapped.name))
            }
            // A statement can end with an event that has no table and no rows.
            (None, _) if event.rows()?.is_empty() => Ok(()),
            (None, _) => Err(Malformed("rows come without their table map").into()),
        }
    }

    #[inline]
    fn read_rows(&mut self, mapped: &Mapped, event: &RowsEvent<'_>) -> Result<(), Fault> {
        let data = event.rows()?;
        let mut rows = Bytes(&data);
        let (Reading::Decode(plan), Some(layout)) = (&mapped.reading, &mapped.layout) else {
            return self.pass_over_rows(mapped, event, rows);
        };
        while !rows.is_empty() {
            let (ordinal, start) = (self.transaction.ordinal, rows);
            if ordinal < self.transaction.handed_over {
                layout.skip(event, &mut rows)?;
                self.transaction.ordinal += 1;
                continue;
            }
            if !std::mem::replace(&mut self.transaction.is_in_batch, true) {
                self.rows.begin(place(&self.cursor, &self.transaction));
            }
            let out = (&mut self.rows, ordinal);
            match plan.decode(layout, event, &mut rows, out, &mut self.scratch) {
                Ok(()) => self.transaction.ordinal += 1,
                Err(bad) => {
                    rows = start;
                    layout.skip(event, &mut rows)?;
                    self.unreadable(&bad.fault(&plan.schema))?;
                }
            }
            if self.rows.bytes() >= BATCH_BYTES {
                self.flush()?;
            }
        }
        self.transaction.selected_until = self.transaction.ordinal;
        Ok(())
    }

    /// Rows are counted even when they are not wanted, so that a change of rules moves no position.
    fn pass_over_rows<'e>(
        &mut self,
        mapped: &Mapped,
        event: &RowsEvent<'e>,
        mut rows: Bytes<'e>,
    ) -> Result<(), Fault> {
        let mut count = 0;
        while !rows.is_empty() {
            count += 1;
            if mapped.layout.as_ref().is_none_or(|layout| layout.skip(event, &mut rows).is_err()) {
                break;
            }
        }
        if let (Reading::Unreadable(why), 1..) = (&mapped.reading, count) {
            self.unreadable(why)?;
            count -= 1;
        }
        self.transaction.ordinal += count;
        Ok(())
    }
}
