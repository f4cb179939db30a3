//! The engine's side of the [`SourceContext`] contract.

use std::sync::Arc;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use rowyard_connector::{
    Allowance, Error, Owner, Resume, SourceContext, SourcePartitions, SourceReport, label,
};
use rowyard_model::{Batch, Events, Progress, Recipient, TableName, TableSchema};

use super::SourceWorker;
use crate::run::acks::Job;
use crate::run::losses::take_number;
use crate::run::shared::{TICK, lock};
use crate::run::table_map;
use crate::{SnapshotStatus, SourceStatus};

impl SourceContext for SourceWorker<'_> {
    fn names(&self) -> (&str, &str) {
        (&self.shared.setup.name, self.name)
    }

    fn owner(&self) -> Owner {
        self.owner.clone()
    }

    fn share_identity(&mut self, id: &str, has_run: bool) {
        id.clone_into(&mut self.owner.id);
        self.owner.adopts_unmarked |= has_run;
    }

    fn renew_lease(&self, term: Option<Duration>) {
        self.shared.leases.renew(self.index, term);
    }

    fn wants_details(&self) -> bool {
        self.shared.setup.sinks.iter().any(|sink| sink.can.wants_details)
    }

    fn counts_transactions(&self) -> bool {
        self.shared.setup.sinks.iter().any(|sink| sink.can.counts_transactions)
    }

    fn wants_statements(&self) -> Option<rowyard_model::StatementScope> {
        self.shared.setup.sinks.iter().filter_map(|sink| sink.can.statements).max()
    }

    fn rules_digest(&self) -> String {
        format!("{:08x}", self.shared.setup.rules_checksum())
    }

    fn resume(&self) -> Resume {
        self.resume.clone()
    }

    fn selector(&self) -> Arc<dyn Fn(&TableName) -> bool + Send + Sync> {
        let (rules, index) = (self.shared.setup.rules.clone(), self.index);
        Arc::new(move |table| rules.selects(index, table))
    }

    fn claim(&mut self, source_partitions: SourcePartitions) -> Result<Vec<Progress>, Error> {
        let mut held = self.ask_what_sinks_hold(&source_partitions)?;
        let numbers = Vec::from_iter(held.iter_mut().map(take_number));
        self.ends_take_over = self.owner.takes_over;
        let stored = self.stored();
        self.dispatcher.replay.claim(&source_partitions, &held, &stored);
        self.switching.left_replay = false;
        match source_partitions {
            SourcePartitions::All => self.find_doubts(&held, &numbers, &stored)?,
            SourcePartitions::Only(share) => {
                self.check_share(&share, &held)?;
                self.note_share();
            }
        }
        self.shared.monitor.source(self.index, SourceStatus::note_connected);
        self.meet_sinks(&stored)?;
        let sinks = self.shared.setup.sinks.iter();
        Ok(held
            .into_iter()
            .zip(sinks)
            .filter(|(_, sink)| sink.can.stores_offsets)
            .map(|(held, _)| held)
            .collect())
    }

    fn all_sinks_store_progress(&self) -> bool {
        self.shared.setup.sinks.iter().all(|sink| sink.can.stores_offsets)
    }

    fn release(&mut self, source_partitions: &[String]) -> Result<(), Error> {
        self.switching.left_replay |= !self.dispatcher.is_past_replay();
        self.dispatcher.replay.forget(source_partitions);
        let (done, answers) = mpsc::channel();
        let name = self.name;
        self.ask_sinks(|| Job::Release {
            source: name.to_owned(),
            source_partitions: source_partitions.to_vec(),
            done: done.clone(),
        })?;
        // The next owner would fence off a sink that still held the source partitions.
        for _ in &self.shared.setup.sinks {
            while answers.recv_timeout(TICK).is_err() {
                self.shared.ending.check()?;
            }
        }
        Ok(())
    }

    fn push_apart(&mut self, batch: Batch, apart: &[(Recipient, Progress)]) -> Result<(), Error> {
        self.refusal.clone().map_or(Ok(()), Err)?;
        if matches!(&batch.events, Events::SnapshotStart(snapshot) if snapshot.again) {
            // A replay of the last snapshot's end would sweep away what this one has yet to send.
            self.await_checkpoint()?;
        }
        while !self.wait_for_room(TICK)? {}
        if !batch.progress.is_empty() {
            self.end_take_over();
        }
        self.admit(&batch)?;
        self.quiet_since = (!batch.in_transaction).then(Instant::now);
        self.throttle.count(&batch.events);
        match self.dispatcher.dispatch(batch, apart) {
            Ok(true) => self.await_checkpoint().and_then(|()| self.note_queued()),
            Ok(false) => {
                self.note_queued()?;
                if self.dispatcher.has_replays_due() {
                    self.replay_letters().map(drop)
                } else {
                    Ok(())
                }
            }
            Err(error) => Err(self.refusal.insert(error).clone()),
        }
    }

    fn wait_for_room(&mut self, patience: Duration) -> Result<bool, Error> {
        self.shared.ending.check()?;
        if self.shared.acks.is_broken_off() {
            return Err(self.cut_short());
        }
        Ok(self.shared.acks.wait_for_room(self.index, patience))
    }

    fn stored(&self) -> Progress {
        self.shared
            .monitor
            .lock()
            .sources
            .get(self.index)
            .map(|source| source.stored.clone())
            .unwrap_or_default()
    }

    fn wait_for_checkpoint(&mut self, patience: Duration) -> Result<bool, Error> {
        self.split_transaction()?;
        let start = Instant::now();
        loop {
            let left = patience.saturating_sub(start.elapsed());
            if self.shared.acks.wait_until_stored(self.dispatcher.last_batch, left.min(TICK)) {
                return Ok(true);
            }
            self.shared.ending.check()?;
            if self.shared.acks.is_aborted(self.dispatcher.last_batch) {
                return Err(self.cut_short());
            }
            if left <= TICK {
                return Ok(false);
            }
        }
    }

    fn unfinished_snapshots(&mut self, tables: &[TableName]) {
        self.dispatcher.tables.snapshots.set_unfinished(tables, &lock(&self.shared.backfills));
    }

    fn note_new_table(&mut self, table: &TableSchema) {
        table_map::show_new(self.shared, self.index, &table.name, Some(table));
    }

    fn take_backfills(&mut self) -> Vec<TableName> {
        if let Err(error) = self.dispatcher.tables.refill_lost_targets(self.name) {
            self.refusal.get_or_insert(error);
        }
        // A row that a replay writes by the old rules would outlive the snapshot's sweep.
        let mut backfills = lock(&self.shared.backfills);
        self.defers_backfills = self.dispatcher.replays_by_old_rules()
            && self.dispatcher.tables.snapshots.has_waiting(&backfills);
        if self.defers_backfills {
            return Vec::new();
        }
        self.dispatcher.tables.snapshots.take(&mut backfills)
    }

    fn take_partials(&mut self, is_busy: &dyn Fn(&TableName) -> bool) -> Vec<(TableName, String)> {
        if self.dispatcher.replays_by_old_rules() {
            return Vec::new();
        }
        self.dispatcher.take_partials(is_busy).unwrap_or_else(|error| {
            self.refusal.get_or_insert(error);
            Vec::new()
        })
    }

    fn abandon_partial(&mut self, table: &TableName, cause: Error) {
        self.dispatcher.abandon_partial(table, cause.within(label("source", self.name)));
    }

    fn snapshot_allowance(&mut self) -> Allowance {
        let control = self.shared.monitor.lock().snapshot_control;
        self.throttle.allowance(control, Instant::now())
    }

    fn reconcile(&mut self, table: &TableSchema) {
        self.dispatcher.tables.reconcile(table);
    }

    fn message_target(&self, table: &TableName) -> Option<String> {
        let (sink, target) = self.dispatcher.tables.message_targets(table).pop()?;
        Some(format!("`{target}` of sink {sink}"))
    }

    fn stopping(&self) -> bool {
        self.refusal.is_some() || self.shared.ending.is_stopping() || self.must_leave()
    }

    fn wants_switch(&self) -> bool {
        self.is_due_to_switch()
    }

    fn switch_rules(&mut self) -> Result<(), Error> {
        self.take_up_next_attempt()
    }

    fn decline_switch(&mut self) {
        self.switching.leave();
    }

    fn mark_outdated(&mut self, table: &TableName) {
        self.dispatcher.tables.snapshots.mark_stale(table);
    }

    fn has_sql_target(&self, table: &TableName) -> bool {
        !self.dispatcher.tables.sql_targets(table).is_empty()
    }

    fn until_end(&self) -> bool {
        self.shared.setup.options.until_end
    }

    fn set_aside(&mut self, table: &TableName, cause: Option<Error>) {
        let cause = cause.map(|cause| cause.table(table).within(label("source", self.name)));
        self.shared.monitor.source(self.index, |source| match cause {
            Some(cause) => {
                let before = source.set_aside.insert(table.clone(), cause.clone());
                if before.is_none_or(|before| before.cause() != cause.cause()) {
                    tracing::warn!("set aside, while the other tables go on: {cause}");
                }
            }
            None if source.set_aside.remove(table).is_some() => {
                tracing::info!("table {table} is no longer set aside");
            }
            None => {}
        });
    }

    fn report(&mut self, report: SourceReport) {
        if report == SourceReport::CaughtUp {
            self.dispatcher.caught_up = true;
            // A refusal is kept, and ends the run at the next push or return.
            let _ = self.store_start().and_then(|()| self.prompt_heartbeats());
            if self.dispatcher.has_replays_due() {
                let _ = self.replay_letters();
            }
        }
        self.shared.monitor.source(self.index, |source| match report {
            SourceReport::CaughtUp => source.note_caught_up(),
            SourceReport::RetainedBytes(bytes) => source.retained_bytes = Some(bytes),
            SourceReport::Snapshot { tables_done, tables, rows_done, rows } => {
                let read = SnapshotStatus { tables_done, tables, rows_done, rows };
                source.snapshot = Some(read);
                source.snapshot_progress.note_read(self.dispatcher.last_batch, read);
            }
        });
    }
}
