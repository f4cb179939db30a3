//! Following what happens to a source table as a whole: its statements and its snapshots.
//!
//! A snapshot writes every row anew. So the rows that the source no longer has are, at its end,
//! just those of the shard that still live in files of an earlier era.

use rowyard_connector::{Error, SchemaChangeKind as Kind};
use rowyard_model::{
    Cell, ChangeDelivery, Column, ColumnChange, DataType, DdlKind, Fill, SnapshotDelivery, Stream,
    TableSchema,
};
use rowyard_sql_sink::{Evolution, Policy, origin, stream_key};

use super::buffer::Room;
use super::needs::shard_of;
use super::notes::{Part, Sweep};
use super::plan::Plan;
use super::{Failure, Target};
use crate::table::{Live, Selection};

const KEEP_ROWS: &str =
    "list `truncate-table` and `drop-table` in `exclude-changes` to keep the rows";

fn empties(delivery: &ChangeDelivery) -> bool {
    matches!(delivery.change.event.kind, DdlKind::TruncateTable | DdlKind::DropTable)
}

/// Whether a change is no reason to create its target's table.
pub fn leaves(delivery: &ChangeDelivery) -> bool {
    delivery.is_former_name() || empties(delivery)
}

impl Sweep {
    /// Whether a file's rows are from before the start; `None` if they may be from either side.
    fn finds_older(self, live: &Live) -> Option<bool> {
        match live.era {
            Some(era) => Some(era < self.era),
            None => live.sequence.is_some_and(|it| it <= self.sequence).then_some(true),
        }
    }
}

impl Target {
    /// The stream's live rows in the files that are `among`.
    pub fn own_rows(
        &mut self,
        stream: &Stream,
        among: impl Fn(&Live) -> bool,
    ) -> Result<Selection, Failure> {
        self.flush()?;
        let schema = &self.table.schema;
        let Some((name, value)) = shard_of(stream, schema).filter(|_| !self.table.is_empty())
        else {
            return Ok(self.table.select(among, &[], |_| true)?);
        };
        let at = schema.find(name).ok_or_else(|| {
            let error =
                Error::fatal(format!("the table has no `{name}` to tell this shard's rows by"));
            Failure::Refused(error.remedy("drop the table so that it is snapshotted again"))
        })?;
        let own = [Cell::Value(value.as_bytes())];
        Ok(self.table.select(among, &schema.fields[at..=at], |row| row == own)?)
    }

    /// Refuses to remove rows among which another pipeline's or another shard's may be.
    pub fn check_alone(&self, stream: &Stream) -> Result<(), Failure> {
        let (name, own) =
            (&self.table.name, stream.merge.as_ref().and_then(|it| it.origin.as_ref()));
        let is_twin = |part: &&Part| {
            own.is_some_and(|own| part.origin.as_ref() == Some(own))
                && (&*part.source, &part.table) != (&*stream.source, &stream.table)
                && self.cx.engine.reads(&part.source, &part.table)
        };
        let (cause, remedy) = if let Some(twin) = self.notes.parts.iter().find(is_twin) {
            let remedy = "put `{table}` in the route's `origin` and drop the table".to_owned();
            (format!("{} has the same `_origin` there", twin.table), remedy)
        } else if shard_of(stream, &self.table.schema).is_none()
            && let Some((rival, property)) = self.cx.shared.rival(&self.table.version.metadata)
        {
            let remedy = format!(
                "if that pipeline is gone for good, unset the table's property `{property}`"
            );
            (format!("nothing tells them from those that pipeline `{rival}` writes there"), remedy)
        } else {
            return Ok(());
        };
        let error = Error::fatal(format!("rows must be removed from {name}, and {cause}"));
        Err(Failure::Refused(error.remedy(format!("{remedy}; or {KEEP_ROWS}"))))
    }

    fn remove_rows(
        &mut self,
        stream: &Stream,
        among: impl Fn(&Live) -> bool,
    ) -> Result<(), Failure> {
        let rows = self.own_rows(stream, among)?;
        if !rows.is_empty() {
            self.check_alone(stream)?;
        }
        self.table.remove(rows);
        Ok(())
    }

    /// Notes the sweeps that can no longer date these rows once they are rewritten.
    pub fn spoil_sweeps(&mut self, rows: &Selection) {
        for sweep in self.notes.parts.iter_mut().filter_map(|part| part.sweep.as_mut()) {
            let is_undated =
                |(number, _): &(usize, _)| sweep.finds_older(self.table.file(*number)).is_none();
            sweep.is_spoilt |= rows.iter().any(is_undated);
        }
    }

    fn snapshot_again(&mut self, stream: &Stream) -> Result<(), Error> {
        self.notes.part(stream).awaits_snapshot = true;
        let tables = std::slice::from_ref(&stream.table);
        self.cx.engine.snapshot_again(&stream.source, tables, &stream.target)
    }

    /// Notes that the stream's table succeeds one that left its rows. True if one did.
    fn take_place(&mut self, stream: &Stream) -> bool {
        let is_alone = shard_of(stream, &self.table.schema).is_none();
        let has_left =
            self.notes.part(stream).left || is_alone && self.notes.parts.iter().any(|it| it.left);
        self.notes.parts.iter_mut().filter(|_| is_alone).for_each(|part| part.left = false);
        self.notes.part(stream).left = false;
        has_left
    }

    /// Notes that a table is gone from the source, while its rows stay.
    fn leave(&mut self, stream: &Stream) {
        let tables = self.cx.settings.tables();
        let is_chosen =
            !Policy(&tables).lists(Kind::DropTable) || Policy(&tables).keeps_truncated_rows();
        let part = self.notes.part(stream);
        *(if is_chosen { &mut part.kept } else { &mut part.left }) = true;
        part.sweep = None;
    }

    pub fn follow(&mut self, delivery: &ChangeDelivery) -> Result<(), Failure> {
        let (stream, change) = (&*delivery.stream, &delivery.change.event);
        let is_history = self.cx.settings.is_history();
        let from_database = delivery.change.message().is_none()
            && self.cx.engine.can_snapshot(&stream.source) == Some(true);
        if delivery.is_former_name() {
            self.leave(stream);
            self.flush()?;
            if from_database || is_history || self.table.is_empty() {
                return Ok(());
            }
            let error = Error::fatal(
                "the table is renamed, and its rows cannot be snapshotted into the new one",
            );
            return Err(Failure::Refused(error.remedy(
                "copy them with another engine, and pass the change with `rowyard skip`",
            )));
        } else if empties(delivery) {
            return if is_history {
                self.record_emptying(delivery)
            } else {
                self.empty(stream, change.kind)
            };
        }
        let is_renamed = change.renamed_from.is_some() && stream.merge.is_none();
        // This comes first, since the old rows may not fit the new key.
        if (change.kind == DdlKind::CreateTable || is_renamed)
            && self.take_place(stream)
            && !is_history
        {
            self.remove_rows(stream, |_| true)?;
        }
        self.reshape(stream, change)?;
        if !stream.schema.columns.is_empty() {
            self.rekey(stream)?;
        }
        let is_unknown =
            |it: &ColumnChange| matches!(it, ColumnChange::Added { fill: Fill::Unknown, .. });
        if from_database && is_renamed {
            self.snapshot_again(stream)?;
        } else if from_database && (change.rewrites_rows || change.columns.iter().any(is_unknown)) {
            self.notes.part(stream).awaits_snapshot = true;
        }
        Ok(())
    }

    fn empty(&mut self, stream: &Stream, statement: DdlKind) -> Result<(), Failure> {
        let (tables, drops) = (self.cx.settings.tables(), statement == DdlKind::DropTable);
        let (policy, kind) =
            (Policy(&tables), if drops { Kind::DropTable } else { Kind::TruncateTable });
        // Dropping a shard only empties its part of the table, as a truncation does.
        let is_like_truncate = stream.merge.is_some()
            && policy.evolution() == Evolution::Preserve
            && policy.lists(kind);
        if policy.permits(kind)? || is_like_truncate {
            self.remove_rows(stream, |_| true)?;
            let is_own = |part: &Part| part.source == *stream.source && part.table == stream.table;
            self.notes.parts.retain(|part| !(drops && is_own(part)));
            return Ok(());
        }
        let verb = if drops { "dropped" } else { "truncated" };
        tracing::warn!(table = %self.table.name, "{} was {verb}, and its rows stay", stream.table);
        match drops {
            true => self.leave(stream),
            false => self.notes.part(stream).kept = true,
        }
        Ok(())
    }

    /// Adds a row to a history which says that all earlier ones of its shard are gone.
    fn record_emptying(&mut self, delivery: &ChangeDelivery) -> Result<(), Failure> {
        let mut stream = Stream::clone(&delivery.stream);
        let shard = stream.merge.as_ref().and_then(|merge| merge.origin.clone());
        let column = shard.as_ref().map(|_| Column::new("_origin", DataType::Text));
        stream.schema =
            TableSchema::new(stream.schema.name.clone(), Vec::from_iter(column), Vec::new()).into();
        let plan = Plan::new(&stream, &self.table.schema, &[], &self.cx.settings)
            .map_err(Failure::Refused)?;
        let source = |_| origin(&stream).map_or(Cell::Null, |(_, it)| Cell::Value(it.as_bytes()));
        let event = ("truncate", delivery.change.source_info.commit_ts);
        self.append(&plan, source, event, &mut Room::default()).map_err(Failure::Refused)
    }

    pub fn start_snapshot(&mut self, snapshot: &SnapshotDelivery) -> Result<(), Failure> {
        let stream = &*snapshot.stream;
        let succeeds = self.take_place(stream);
        if self.cx.settings.is_history() || !snapshot.again && !succeeds {
            return Ok(());
        }
        if self.notes.key.is_empty() {
            return self.empty_keyless(stream);
        }
        // Under a key with the time of the change in it, no row is ever written twice.
        let is_volatile = |at: &usize| stream.volatile.contains(&stream.schema.columns[*at].name);
        if !(snapshot.sweeps || succeeds && !stream.keeps_deleted)
            || stream_key(stream).iter().any(is_volatile)
        {
            return Ok(());
        }
        if self.keeps_rows(stream) {
            let table = &self.table.name;
            tracing::warn!(%table, "this sink keeps removed rows, so the snapshot of {} removes none", stream.table);
            return Ok(());
        }
        self.flush()?;
        self.notes.era += 1;
        let (era, sequence) = (self.notes.era, self.table.version.metadata.last_sequence_number);
        self.notes.part(stream).sweep = Some(Sweep { era, sequence, is_spoilt: false });
        Ok(())
    }

    fn keeps_rows(&self, stream: &Stream) -> bool {
        self.notes.find(stream).is_some_and(|part| part.kept)
            || Policy(&self.cx.settings.tables()).keeps_truncated_rows()
    }

    /// Without a key, nothing pairs a snapshotted row with an earlier one.
    fn empty_keyless(&mut self, stream: &Stream) -> Result<(), Failure> {
        let has_kept = std::mem::take(&mut self.notes.part(stream).kept) || stream.keeps_deleted;
        if has_kept && !self.own_rows(stream, |_| true)?.is_empty() {
            let cause = format!(
                "{} has no key, so a second snapshot would either double its rows or remove those that were kept on purpose",
                self.table.name
            );
            let remedy =
                "move the rows that you want elsewhere, and delete them with another engine";
            return Err(Error::fatal(cause).remedy(remedy).into());
        }
        self.remove_rows(stream, |_| true)
    }

    /// Removes the rows that nothing has written since the start, if that was asked for.
    pub fn end_snapshot(&mut self, stream: &Stream) -> Result<(), Failure> {
        let part = self.notes.part(stream);
        part.awaits_snapshot = false;
        // The settings may have changed, or a TRUNCATE been skipped, since the start.
        let Some(sweep) = part.sweep.take().filter(|_| !self.keeps_rows(stream)) else {
            return Ok(());
        };
        if sweep.is_spoilt
            || !self.own_rows(stream, |live| sweep.finds_older(live).is_none())?.is_empty()
        {
            let table = &self.table.name;
            tracing::warn!(%table, "another engine rewrote files during the snapshot of {}, which is repeated", stream.table);
            return Ok(self.snapshot_again(stream)?);
        }
        self.remove_rows(stream, |live| sweep.finds_older(live) == Some(true))
    }
}
