//! Turns one source's batches into a batch for each sink: routes, judges rejected events, merges.
//!
//! Whatever a batch changes in the state (the source's entries, merged schemas, each table's
//! targets) goes into the one entry that holds its offsets. That is stored only after every sink
//! has committed the batch, so a restart finds the state exactly as of its checkpoint and decides
//! as before.
//!
//! The mergers stay locked until the batch is queued. So every sink gets the batches of all sources
//! in the order in which they widened its schemas. A rejected event is a durable dead letter, or
//! has stopped the run, before any offset beyond it is queued.

mod body;
mod boundary;
mod changes;
mod deferred;
mod externals;
mod named;
mod old_rules;
mod partials;
mod recipients;
mod replays;
mod statements;

pub use named::recall_named_targets;

use std::sync::Arc;

use rowyard_connector::{Error, OffsetOrder, SinkBatch, StateChange};
use rowyard_model::{
    Batch, ByIdentity, Content, Events, Progress, Recipient, Record, SourceInfo, Sourced,
    TableSchema,
};
use rowyard_route::internal::{Halt, Routed, SourceRouter};

use self::body::{BatchBody, Rejecter};
use self::boundary::Division;
use self::deferred::Deferred;
use self::old_rules::OldRouter;
use self::partials::Partials;
use self::recipients::Recipients;
use self::replays::Replays;
use super::acks::Entry;
use super::edits::RuleEdit;
use super::letter::Failed;
use super::losses::Losses;
use super::replay::Replay;
use super::routes::route_error;
use super::shared::{Shared, lock};
use super::tables::Tables;
use crate::merge::Merger;
use crate::state::keys;

/// What a record counts as beside its message; measuring a tree would cost as much as routing it.
const RECORD_BYTES: usize = 1024;
/// What an empty batch counts as in a queue, so that idle batches cannot pile up without bound.
const EMPTY_BATCH_BYTES: usize = 1024;

pub struct Dispatcher<'a> {
    shared: &'a Shared,
    source: usize,
    name: Arc<str>,
    router: SourceRouter,
    /// Set until the source has passed everything that was delivered under the old rules.
    old_router: Option<OldRouter>,
    /// The old rules call a server, so there is no router for them.
    lacks_old_rules: bool,
    switched: bool,
    /// A stop came while a step waited, and the batch was given up.
    pub was_stopped: bool,
    /// The source has read all there is, so a position that it has not passed is stale.
    pub caught_up: bool,
    seen: ByIdentity<TableSchema, ()>,
    deferred: Deferred,
    recipients: Recipients,
    partials: Partials,
    replays: Replays,
    pub losses: Losses,
    pub replay: Replay,
    pub tables: Tables<'a>,
    /// The number of the last batch that this source queued.
    pub last_batch: u64,
}

impl<'a> Dispatcher<'a> {
    pub fn new(
        shared: &'a Arc<Shared>,
        source: usize,
        name: &str,
        order: Arc<dyn OffsetOrder>,
    ) -> Result<Self, Error> {
        let setup = &shared.setup;
        let router = SourceRouter::new(setup.rules.clone(), source);
        let mut router = externals::equipped(router, shared, source);
        recall_named_targets(&mut router, lock(&shared.store).as_mut(), name)?;
        let mut tables = Tables::load(shared, source, name)?;
        tables.review_edit(&mut router)?;
        Ok(Self {
            shared,
            source,
            name: name.into(),
            router,
            old_router: OldRouter::new(shared, name, source),
            lacks_old_rules: OldRouter::calls_a_server(shared),
            switched: shared.edit.is_none(),
            was_stopped: false,
            caught_up: false,
            seen: ByIdentity::default(),
            deferred: Deferred::default(),
            recipients: Recipients::new(setup.sinks.iter().map(|sink| sink.can.stores_offsets)),
            partials: Partials::default(),
            replays: Replays::default(),
            losses: Losses::new(name, Arc::clone(&order)),
            replay: Replay::new(order, setup.sinks.len()),
            tables,
            last_batch: 0,
        })
    }

    /// Whether events may still come that go by the rules before an edit.
    pub fn replays_by_old_rules(&self) -> bool {
        self.old_router.is_some() && !self.replay.is_over() && !self.caught_up
    }

    /// Whether it has begun, and no sink is ahead of it any more.
    pub fn is_past_replay(&self) -> bool {
        self.last_batch > 0 && self.switched && (self.replay.is_over() || self.caught_up)
    }

    /// Queues a batch. True if it must be stored before any more is sent, as new rules must,
    /// and the snapshots that make up for a sink's loss.
    pub fn dispatch(
        &mut self,
        batch: Batch,
        apart: &[(Recipient, Progress)],
    ) -> Result<bool, Error> {
        let Batch { events, in_transaction, commits, statements, progress, retired, state } = batch;
        let events = self.follow_partials(events);
        let makes_up = matches!(events, Events::Tables(_)) && !self.tables.doubts.sinks.is_empty();
        let held = self.replays.left_out.take().unwrap_or_else(|| self.replay.held(&events));
        if self.lacks_old_rules && !self.switched && held.windows(2).any(|it| it[0] != it[1]) {
            return Err(Error::fatal(
                "one sink is ahead of another, and the rules before the edit call a server, so the \
                 rows between the two cannot be routed as they were",
            )
            .remedy("run the previous config until it has caught up, stop it, and then edit"));
        }
        let first_event = self.shared.rejects.number_events(count(&events));
        let body = &self.prepare(events, first_event)?;
        let (shared, name) = (self.shared, self.name.clone());
        let rejecter = Rejecter { shared, source: &name, body, first_event };
        let left_out = self.recipients.left_out(body, &held);
        let left_out = left_out.as_ref().unwrap_or(&held);
        let boundaries = shared.edit.as_ref().and_then(RuleEdit::open_boundaries);
        let division = match boundaries {
            Some(boundaries) => lock(boundaries).divide((shared, &name), body, &held)?,
            None => Division::default(),
        };
        let mut routed = match &mut self.old_router {
            Some(old) if !old.would_show(&shared.setup.rules, self.source, body) => {
                old.route(&mut self.router, body, &division.by_old_rules, left_out)
            }
            _ => body.route(&mut self.router, left_out),
        };
        match self.router.halt().or_else(|| self.old_router.as_ref()?.router.halt()) {
            Some(Halt::Broken(error)) => return Err(route_error(&error)),
            Some(Halt::Stopped) => {
                // What a pipe has given cannot be read again.
                self.was_stopped = !shared.setup.sources[self.source].can.reads_once;
                return Err(Error::fatal(
                    "the run was stopped before a step had taken all it read",
                ));
            }
            None => {}
        }
        for rejection in &routed.rejections {
            let cause = match shared.setup.rules.masks(self.source, &rejection.table) {
                true => &rejection.error.without_values(),
                false => &rejection.error,
            };
            let error = route_error(cause).table(&rejection.table);
            if let BatchBody::Change(change) = body
                && rejection.error.must_stop()
            {
                return Err(error.at(change.source_info.borrowed()));
            }
            rejecter.reject(rejection.index, None, error)?;
        }
        let mut due = std::mem::take(&mut routed.contents);
        due.resize_with(shared.setup.sinks.len(), Vec::new);
        let replaces_rows = matches!(body, BatchBody::SnapshotStart(snapshot) if self.tables.begin_snapshot(snapshot, &mut due));
        self.tables.review(&mut due)?;
        for (sink, contents) in shared.setup.sinks.iter().zip(&mut due) {
            self.partials.filter(&sink.name, body, contents);
        }

        let statements = statements::redacted(&shared.setup.rules, self.source, statements);

        let mut mergers = lock(&shared.mergers);
        let mut to_tables =
            changes::complete(&rejecter, &mut self.router, &held, &mut mergers, &mut due)?;
        let (mut batches, mut state_of_sinks) = (Vec::new(), Vec::new());
        for (index, ((contents, merger), sink)) in
            due.into_iter().zip(mergers.iter_mut()).zip(&shared.setup.sinks).enumerate()
        {
            let contents = merger.widen(contents, &mut |event, error| {
                rejecter.reject(event, Some(&sink.name), error)
            })?;
            if sink.keeps_tables() && matches!(body, BatchBody::Change(_)) {
                to_tables.extend(contents.iter().cloned());
            }
            let statements = statements.iter().filter(|it| {
                sink.can.statements.is_some()
                    && !self.replay.holds(index, it.source_info.borrowed())
            });
            let statements: Vec<_> = statements.cloned().collect();
            let bytes = EMPTY_BATCH_BYTES
                + contents.iter().map(content_bytes).sum::<usize>()
                + statements::bytes(&statements);
            let own = self.recipients.own_progress(index, apart);
            let progress = self.replay.advance(index, own.unwrap_or(&progress));
            let (source, retired) = (name.clone(), retired.clone());
            let mut sink_batch = SinkBatch {
                source,
                contents,
                in_transaction,
                commits: commits.clone(),
                statements,
                progress,
                retired,
                first_event,
            };
            if sink.keeps_tables() {
                state_of_sinks.extend(self.losses.number(&sink.name, &mut sink_batch));
                state_of_sinks.extend(self.losses.shares.note(&sink.name, &sink_batch));
            }
            batches.push((sink_batch, bytes));
        }
        if let BatchBody::Change(change) = body
            && let Err(error) = self.tables.make_up_for(&change.event, &to_tables)
        {
            rejecter.reject(0, None, error.beyond_one_event())?;
        }
        for change in boundaries.map(|it| lock(it).pass(division)).unwrap_or_default() {
            self.tables.store_with_next_batch(change);
        }
        self.replay.forget(&retired);
        let (mut changes, switches) = self.state_changes(state, &mut mergers, in_transaction);
        changes.extend(state_of_sinks);
        let progress = progress.into_iter().collect();
        self.last_batch =
            shared.acks.push(Entry { source: self.source, progress, retired, changes }, batches);
        drop(mergers);
        self.count(body, &routed);
        Ok(switches || replaces_rows || makes_up)
    }

    /// All that is stored with a batch besides its progress, and whether that includes new rules.
    fn state_changes(
        &mut self,
        own: Vec<StateChange>,
        mergers: &mut [Merger],
        in_transaction: bool,
    ) -> (Vec<StateChange>, bool) {
        let setup = &self.shared.setup;
        let mut changes: Vec<_> = own
            .into_iter()
            .map(|(key, value)| (keys::SOURCE.key(&self.name, &key), value))
            .collect();
        for (merger, sink) in mergers.iter_mut().zip(&setup.sinks) {
            changes.extend(
                merger
                    .drain()
                    .into_iter()
                    .map(|(key, value)| (keys::MERGE.key(&sink.name, &key), value)),
            );
        }
        changes.extend(self.tables.drain_changes());
        changes.append(&mut lock(&self.shared.config_changes));
        let old_router = self.old_router.as_mut().map(|old| &mut old.router);
        for router in old_router.into_iter().chain([&mut self.router]) {
            changes.extend(named::drain(router, &self.name));
        }
        // Storing the new rules would split a transaction that some sink keeps whole.
        let is_held = in_transaction && setup.sinks.iter().any(|sink| sink.can.stores_offsets);
        let switches = !self.switched && !is_held && (self.replay.is_over() || self.caught_up);
        if switches {
            (self.switched, self.old_router) = (true, None);
            changes.extend(self.shared.edit.iter().flat_map(|edit| edit.source_switched(setup)));
        }
        (changes, switches)
    }

    /// Deals with what comes before routing.
    fn prepare(&mut self, events: Events, first_event: u64) -> Result<BatchBody, Error> {
        self.take_in_deferred(&events)?;
        Ok(match events {
            Events::None => BatchBody::None,
            Events::Rows(rows) => {
                self.register(rows.schemas(), false)?;
                BatchBody::Rows(Arc::new(rows))
            }
            Events::Records(records) => {
                for record in &records {
                    self.tables.register_collection(&record.event.table())?;
                }
                BatchBody::Records(records)
            }
            Events::SchemaChange(change) => {
                self.tables.follow(&change.event);
                BatchBody::Change(change)
            }
            Events::Watermark(commit_ts) => BatchBody::Watermark(commit_ts),
            Events::SnapshotStart(snapshot) => BatchBody::SnapshotStart(snapshot),
            Events::SnapshotEnd(schema) => BatchBody::SnapshotEnd(schema),
            Events::Tables(tables) => {
                self.tables.doubts.sinks.iter().for_each(|sink| self.losses.forget(sink));
                // Every table is to be looked at again after a reconnect.
                self.seen = ByIdentity::default();
                let tables = self.defer(tables);
                self.register(&tables, true)?;
                BatchBody::None
            }
            Events::Gap(event) => {
                let failed =
                    Failed::unreadable(&self.shared.setup.rules, &self.name, &event, first_event);
                self.shared.reject(&failed, Error::fatal(&event.event).beyond_one_event())?;
                BatchBody::None
            }
            Events::Unreadable(event) => {
                let failed =
                    Failed::unreadable(&self.shared.setup.rules, &self.name, &event, first_event);
                self.shared.reject(&failed, Error::fatal(&event.event))?;
                BatchBody::None
            }
        })
    }

    /// Introduces the table versions that are new to this run.
    fn register(&mut self, schemas: &[Arc<TableSchema>], at_start: bool) -> Result<(), Error> {
        let mut new = Vec::new();
        for schema in schemas {
            self.seen.get(schema, || new.push(schema));
        }
        if new.is_empty() { Ok(()) } else { self.tables.register(&mut self.router, &new, at_start) }
    }

    fn count(&self, body: &BatchBody, routed: &Routed) {
        for table in &routed.new_unmatched {
            tracing::warn!(
                "source {}: no route takes {table}, so its changes are left out",
                self.name
            );
        }
        let (bytes, commit_ts) = match body {
            BatchBody::Rows(rows) => {
                (rows.bytes(), rows.iter().next_back().map(|row| row.commit_ts()))
            }
            BatchBody::Records(records) => (
                records.iter().map(record_bytes).sum(),
                records.last().map(|last| last.source_info.commit_ts),
            ),
            _ => return,
        };
        let labels = self.shared.setup.rules.labels();
        let mut status = self.shared.monitor.lock();
        for (label, count) in
            routed.taken.iter().filter_map(|(rule, count)| Some((labels.get(*rule)?, count)))
        {
            *status.rules.entry(label.clone()).or_default() += count;
        }
        if let Some(source) = status.sources.get_mut(self.source) {
            source.changes += body.len() as u64;
            source.bytes += bytes as u64;
            source.unmatched += routed.unmatched;
            source.filtered += routed.filtered;
            if let Some(commit_ts) = commit_ts.filter(|commit_ts| *commit_ts > 0) {
                source.note_commit(SourceInfo::millis_of(commit_ts));
            }
        }
    }
}

/// How many outcomes the events make in the dead-letter window.
fn count(events: &Events) -> usize {
    match events {
        Events::Rows(rows) => rows.len(),
        Events::Records(records) => records.len(),
        Events::SchemaChange(_) | Events::Unreadable(_) => 1,
        Events::None
        | Events::Gap(_)
        | Events::Watermark(_)
        | Events::Tables(_)
        | Events::SnapshotStart(_)
        | Events::SnapshotEnd(_) => 0,
    }
}

fn record_bytes(record: &Sourced<Record>) -> usize {
    record.message().and_then(|message| message.value).map_or(0, <[u8]>::len)
}

fn content_bytes(content: &Content) -> usize {
    match content {
        Content::Rows(list) => list.bytes(),
        Content::Records(records) => {
            records.iter().map(|delivery| RECORD_BYTES + 2 * record_bytes(&delivery.record)).sum()
        }
        Content::SchemaChange(_)
        | Content::SnapshotStart(_)
        | Content::SnapshotEnd(_)
        | Content::Watermark(_) => EMPTY_BATCH_BYTES,
    }
}
