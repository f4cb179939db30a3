//! The details of rows, kept beside them in their batch.

use crate::{LogDetails, Rows, SnapshotMark};

impl Rows {
    /// Describes the rows from index `first` on, in place of what did.
    #[inline]
    pub fn describe(&mut self, first: usize, details: LogDetails) {
        let events = &mut self.details.get_or_insert_default().events;
        while events.pop_if(|(from, _)| *from as usize >= first).is_some() {}
        events.push((first as u32, details));
    }

    /// A row's details, and its number within its event.
    #[inline]
    pub fn details(&self, index: u32) -> Option<(&LogDetails, u32)> {
        let events = &self.details.as_ref()?.events;
        // An event mostly has one row, and then needs no search.
        let own = events.get(index as usize).filter(|(from, _)| *from == index);
        let found = || events[..events.partition_point(|(from, _)| *from <= index)].last();
        let (first, details) = own.or_else(found)?;
        Some((details, details.first_row + (index - first)))
    }

    /// Describes the row at `index` as `other` does its row at `from`, if it does.
    #[inline]
    pub fn describe_like(&mut self, index: usize, other: &Self, from: usize) {
        if let Some((details, first_row)) = other.details(from as u32) {
            self.describe(index, LogDetails { first_row, ..details.clone() });
        }
    }

    pub fn mark(&mut self, index: usize, mark: SnapshotMark) {
        self.details.get_or_insert_default().marks.push((index as u32, mark));
    }

    #[inline]
    pub fn mark_of(&self, index: u32) -> Option<SnapshotMark> {
        self.details
            .as_ref()?
            .marks
            .iter()
            .filter(|(row, _)| *row == index)
            .map(|(_, mark)| *mark)
            .max()
    }
}
