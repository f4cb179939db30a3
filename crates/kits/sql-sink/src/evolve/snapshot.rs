//! The start and the end of a table's snapshot.

use rowyard_connector::Error;
use rowyard_model::{SnapshotDelivery, Stream};

use super::Tables;
use super::parts::has_rows;
use crate::ddl::ensure_table;
use crate::notes::{Sweep, number_of, shard_number};
use crate::plan::{SweepList, stream_key};
use crate::session::Session;
use crate::write::{Script, ShardAction};
use crate::{Failure, Table};

impl Tables {
    /// Creates the table, even for a source with no rows, and begins to reconcile an earlier
    /// snapshot.
    pub fn start_snapshot(
        &mut self,
        session: &mut Session,
        snapshot: &SnapshotDelivery,
        script: &mut Script,
    ) -> Result<(), Error> {
        self.begin(session, snapshot, script)
            .map_err(|failure| Error::from(failure).table(&snapshot.stream.table))
    }

    fn begin(
        &mut self,
        session: &mut Session,
        snapshot: &SnapshotDelivery,
        script: &mut Script,
    ) -> Result<(), Failure> {
        let stream = &*snapshot.stream;
        let has_no_rows = self.part(stream).is_void;
        let Some(table) = self.try_prepare(session, stream)? else { return Ok(()) };
        let succeeds = self.take_place(session, (stream, &table), script);
        if !snapshot.again && !succeeds {
            return Ok(());
        }
        let table = self.rekey_for_snapshot(session, stream, table)?;
        let both = (stream, &table);
        if stream_key(stream).is_empty() {
            return if has_no_rows { Ok(()) } else { self.empty_keyless(session, both, script) };
        }
        // Under a key with the time of the change in it, no row is ever written twice.
        let is_volatile = |at: &usize| stream.volatile.contains(&stream.schema.columns[*at].name);
        let is_history = stream_key(stream).iter().any(is_volatile);
        let mut sweeps = (snapshot.sweeps || succeeds && !stream.keeps_deleted) && !is_history;
        if sweeps && (self.part(stream).kept || self.policy().keeps_truncated_rows()) {
            tracing::warn!(
                table = %table.name,
                "this sink keeps removed rows, so the snapshot of {} removes none", stream.table
            );
            sweeps = false;
        }
        let sweep = sweeps.then(|| self.open_sweep(session, both, script)).transpose()?;
        script.statement(self.amend(session, both, |part| {
            part.snapshotting = true;
            if sweep.is_some() {
                (part.sweep, part.round) = (sweep, part.round + 1);
            }
        }));
        Ok(())
    }

    /// Without a key, nothing pairs a snapshotted row with an earlier one.
    fn empty_keyless(
        &mut self,
        session: &mut Session,
        both: (&Stream, &Table),
        script: &mut Script,
    ) -> Result<(), Failure> {
        let (stream, table) = both;
        let Some(rows) = self.own_rows(stream, table) else {
            if !has_rows(session, table, "1 = 1")? {
                return Ok(());
            }
            let cause = format!("a second snapshot would double its rows in {}", table.name);
            let remedy = "drop that table, so that all its shards are snapshotted again, or leave `keys: unique` off the route";
            return Err(Error::fatal(cause).remedy(remedy).into());
        };
        if (self.part(stream).kept || stream.keeps_deleted) && has_rows(session, table, &rows)? {
            let cause = format!(
                "{} has no key, so a second snapshot would either double its rows or remove those that were kept on purpose",
                table.name
            );
            let remedy = format!(
                "move the rows that you want elsewhere, and run `DELETE FROM {} WHERE {rows}`",
                table.quoted
            );
            return Err(Error::fatal(cause).remedy(remedy).into());
        }
        self.remove_rows(session, both, script)?;
        script.statement(self.amend(session, both, |part| part.kept = false));
        Ok(())
    }

    fn open_sweep(
        &mut self,
        session: &mut Session,
        both: (&Stream, &Table),
        script: &mut Script,
    ) -> Result<Sweep, Failure> {
        let (stream, table) = both;
        let mut sweep = Sweep {
            list: number_of(&[&table.quoted]),
            shard: shard_number(stream),
            key: Vec::new(),
        };
        let Some(rows) = self.own_rows(stream, table) else { return Ok(sweep) };
        self.check_alone(session, both, &rows)?;
        let definition = SweepList::definition(session.driver.own_table(SweepList::TABLE));
        session.retrying(|connection, _| ensure_table(connection, self.dialect, &definition))?;
        // A sweep that a crash or a rename left open has a list too.
        let earlier = self.part(stream).sweep.filter(|earlier| *earlier != sweep);
        for open in earlier.iter().chain([&sweep]) {
            script.statement(SweepList::close(&self.sweep_store, open.list, open.shard));
        }
        let names = stream_key(stream).iter().map(|at| &stream.schema.columns[*at].name);
        sweep.key = names.cloned().collect();
        if let Some(list) = self.list(&sweep, table) {
            script.statement(list.open(self.dialect, table, sweep.shard, &rows));
        }
        Ok(sweep)
    }

    /// The sweep's list, if it has one and the table still has its columns.
    pub(super) fn list(&self, sweep: &Sweep, table: &Table) -> Option<SweepList> {
        let key: Vec<_> = sweep.key.iter().map(|name| table.locate(name)).collect::<Option<_>>()?;
        (!key.is_empty()).then(|| SweepList {
            store: self.sweep_store.clone(),
            number: sweep.list,
            key,
        })
    }

    /// Whether the end of a snapshot of the stream leaves anything to do.
    pub fn awaits_end(&self, stream: &Stream) -> bool {
        self.notes
            .get(stream)
            .is_some_and(|part| part.snapshotting || part.awaits_snapshot || part.has_strays)
    }

    /// Removes the rows that nothing has written since the start, if that was asked for.
    pub fn end_snapshot(
        &mut self,
        session: &mut Session,
        stream: &Stream,
        script: &mut Script,
    ) -> Result<(), Failure> {
        let Some(table) = self.existing(session, stream)? else { return Ok(()) };
        let (both, part) = ((stream, &table), self.part(stream));
        // The settings may have changed, or a TRUNCATE been skipped, since the start.
        let removes = !part.kept && !self.policy().keeps_truncated_rows();
        match &part.sweep {
            Some(sweep) if !sweep.key.is_empty() => {
                let picked = self.list(sweep, &table).zip(self.own_rows(stream, &table));
                if let Some((list, rows)) = picked.filter(|_| removes) {
                    script.statement(list.sweep(self.dialect, &table, sweep.shard, &rows));
                }
                script.statement(SweepList::close(&self.sweep_store, sweep.list, sweep.shard));
            }
            Some(_) if removes => {
                if !self.holds_all(stream) {
                    tracing::warn!(
                        table = %table.name,
                        "rows whose shard was never recorded stay, even if {} no longer has them; to be rid of them, drop the table",
                        stream.table
                    );
                }
                self.for_held_rows(session, both, ShardAction::Sweep, script)?;
            }
            _ => {}
        }
        script.statement(self.amend(session, both, |part| {
            (part.snapshotting, part.awaits_snapshot, part.has_strays, part.sweep) =
                (false, false, false, None);
        }));
        Ok(())
    }
}
