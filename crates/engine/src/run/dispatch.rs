//! Turns one source's batches into a parcel for each sink: routes, judges rejected events, merges.

use std::collections::BTreeSet;
use std::sync::Arc;

use rowyard_event::{
    Batch, ByIdentity, Content, DdlKind, Events, Place, Placed, Record, Rows, SchemaChange,
    TableCopy, TableSchema,
};
use rowyard_route::internal::{Routed, SourceRouter};

use super::ledger::Entry;
use super::letter::Failed;
use super::replay::Replay;
use super::shared::{Shared, lock};
use super::tables::Tables;
use super::tables::route_fault;
use crate::state::keys;
use crate::{Fault, Parcel, PositionOrder};

/// What an empty parcel counts as in a queue, so that idle batches cannot pile up without bound.
const PARCEL_BYTES: usize = 1024;
/// What a record counts as; measuring a tree would cost as much as routing it.
const RECORD_BYTES: usize = 1024;

/// What a batch gives the router to do.
enum Subjects {
    None,
    Rows(Arc<Rows>),
    Records(Vec<Placed<Record>>),
    Change(Box<Placed<SchemaChange>>),
    Watermark(u64),
    Copy(TableCopy),
}

pub struct Dispatcher<'a> {
    shared: &'a Shared,
    source: usize,
    name: Arc<str>,
    router: SourceRouter,
    /// Set until the source has passed everything that was delivered under the old rules.
    old_router: Option<OldRouter>,
    switched: bool,
    /// The source has read all there is, so a position that it has not passed is stale.
    pub caught_up: bool,
    seen: ByIdentity<TableSchema, ()>,
    pub replay: Replay,
    pub tables: Tables<'a>,
    /// The number of the last batch that this source queued.
    pub last_batch: u64,
}

struct OldRouter {
    router: SourceRouter,
    /// For each sink of the old rules, its index now.
    sinks: Vec<Option<usize>>,
}

impl<'a> Dispatcher<'a> {
    pub fn new(
        shared: &'a Shared,
        source: usize,
        name: &str,
        order: Arc<dyn PositionOrder>,
    ) -> Result<Self, Fault> {
        let setup = &shared.setup;
        let old_router =
            shared.edit.as_ref().and_then(|edit| edit.old_rules.as_ref()).and_then(|old| {
                let source = old.rules().sources.iter().position(|source| source.name == name)?;
                let sinks = old
                    .rules()
                    .sinks
                    .iter()
                    .map(|old| setup.sinks.iter().position(|sink| sink.name == old.name));
                Some(OldRouter {
                    router: SourceRouter::new(old.clone(), source),
                    sinks: sinks.collect(),
                })
            });
        Ok(Self {
            shared,
            source,
            name: name.into(),
            router: SourceRouter::new(setup.rules.clone(), source),
            old_router,
            switched: shared.edit.is_none(),
            caught_up: false,
            seen: ByIdentity::default(),
            replay: Replay::new(order, setup.sinks.len()),
            tables: Tables::load(shared, source, name)?,
            last_batch: 0,
        })
    }

    /// Queues a batch. True if it stores new rules, which must be done before any more is sent.
    pub fn dispatch(&mut self, batch: Batch) -> Result<bool, Fault> {
        let Batch { events, progress, retired, state } = batch;
        let held = self.replay.held(&events);
        let first_event = self.shared.rejects.number_events(count(&events));
        let subjects = &self.prepare(events, first_event)?;
        let mut routed = self.route(subjects, &held);
        for rejection in &routed.rejections {
            let fault = route_fault(&rejection.error).table(&rejection.table);
            self.reject(subjects, rejection.index, first_event, None, fault)?;
        }
        routed.contents.resize_with(self.shared.setup.sinks.len(), Vec::new);
        self.tables.review(&mut routed.contents)?;
        let mut applied = self.applied_change(subjects, &held);
        self.drop_shards(subjects, &held, &mut routed.contents, &mut applied);
        self.hold_back_unordered(subjects, first_event, &mut routed.contents, &mut applied)?;

        let own_state =
            state.into_iter().map(|(key, value)| (keys::SOURCE.key(&self.name, &key), value));
        let mut entry =
            Entry { source: self.source, progress, retired, changes: own_state.collect() };
        let mut mergers = lock(&self.shared.mergers);
        let (mut parcels, mut to_tables) = (Vec::new(), Vec::new());
        for (index, contents) in std::mem::take(&mut routed.contents).into_iter().enumerate() {
            let (Some(merger), Some(sink)) =
                (mergers.get_mut(index), self.shared.setup.sinks.get(index))
            else {
                break;
            };
            let applied = applied.get_mut(index).map(std::mem::take).unwrap_or_default();
            let applied = merger.widen(applied, &mut |_, _| Ok(()))?;
            let contents = merger.widen(contents, &mut |event, fault| {
                self.reject(subjects, event, first_event, Some(&sink.name), fault)
            })?;
            if sink.keeps_tables && matches!(subjects, Subjects::Change(_)) {
                // A copy that an applied change asked for may not have been stored before a crash.
                to_tables.extend(applied.into_iter().chain(contents.iter().cloned()));
            }
            let bytes = PARCEL_BYTES + contents.iter().map(content_bytes).sum::<usize>();
            let progress = self.replay.advance(index, &entry.progress);
            let parcel = Parcel {
                source: self.name.clone(),
                contents,
                progress,
                retired: entry.retired.clone(),
                first_event,
            };
            parcels.push((parcel, bytes));
        }
        for (merger, sink) in mergers.iter_mut().zip(&self.shared.setup.sinks) {
            let merged = merger.drain().into_iter();
            entry
                .changes
                .extend(merged.map(|(key, value)| (keys::MERGE.key(&sink.name, &key), value)));
        }
        if let Subjects::Change(change) = subjects {
            self.tables.make_up_for(&change.event, &to_tables);
        }
        self.replay.forget(&entry.retired);
        entry.changes.extend(self.tables.drain_changes());
        let switches = !self.switched && (self.replay.is_over() || self.caught_up);
        if switches {
            (self.switched, self.old_router) = (true, None);
            entry.changes.extend(
                self.shared.edit.as_ref().and_then(|edit| edit.source_switched(&self.shared.setup)),
            );
        }
        self.last_batch = self.shared.ledger.push(entry, parcels);
        drop(mergers);
        self.count(subjects, &routed);
        Ok(switches)
    }

    /// Deals with what comes before routing.
    fn prepare(&mut self, events: Events, first_event: u64) -> Result<Subjects, Fault> {
        Ok(match events {
            Events::None => Subjects::None,
            Events::Rows(rows) => {
                self.meet(rows.schemas(), false)?;
                Subjects::Rows(Arc::new(rows))
            }
            Events::Records(records) => Subjects::Records(records),
            Events::SchemaChange(change) => {
                self.tables.follow(&change.event);
                Subjects::Change(change)
            }
            Events::Watermark(commit_ts) => Subjects::Watermark(commit_ts),
            Events::Copy(copy) => Subjects::Copy(copy),
            Events::Tables(tables) => {
                self.meet(&tables, true)?;
                Subjects::None
            }
            Events::Unreadable(event) => {
                let failed =
                    Failed::unreadable(&self.shared.setup.rules, &self.name, &event, first_event);
                self.shared.rejects.handle(self.shared, &failed, Fault::definite(&event.event))?;
                Subjects::None
            }
        })
    }

    /// Introduces the table versions that are new to this run.
    fn meet(&mut self, schemas: &[Arc<TableSchema>], at_start: bool) -> Result<(), Fault> {
        let mut new = Vec::new();
        for schema in schemas {
            self.seen.get(schema, || new.push(schema));
        }
        if new.is_empty() { Ok(()) } else { self.tables.meet(&mut self.router, &new, at_start) }
    }

    fn route(&mut self, subjects: &Subjects, held: &[Vec<u32>]) -> Routed {
        let is_held = held.iter().any(|indexes| !indexes.is_empty());
        let Some(old) = self.old_router.as_mut().filter(|_| is_held) else {
            return route(&mut self.router, subjects, held);
        };
        let mut by_old_rules = held.concat();
        by_old_rules.sort_unstable();
        by_old_rules.dedup();
        let left_out = |sink: &Option<usize>| {
            let own = sink.and_then(|sink| held.get(sink));
            let is_due = |index: &u32| {
                by_old_rules.binary_search(index).is_ok()
                    && own.is_some_and(|own| own.binary_search(index).is_err())
            };
            (0..subjects.len() as u32).filter(|index| !is_due(index)).collect()
        };
        let earlier =
            route(&mut old.router, subjects, &old.sinks.iter().map(left_out).collect::<Vec<_>>());
        let mut routed = route(&mut self.router, subjects, &vec![by_old_rules.clone(); held.len()]);
        routed.rejections.retain(|rejection| by_old_rules.binary_search(&rejection.index).is_err());
        routed.rejections.extend(
            earlier
                .rejections
                .into_iter()
                .filter(|rejection| by_old_rules.binary_search(&rejection.index).is_ok()),
        );
        routed.contents.resize_with(held.len(), Vec::new);
        for (contents, sink) in earlier.contents.into_iter().zip(&old.sinks) {
            if let Some(later) = sink.and_then(|sink| routed.contents.get_mut(sink)) {
                later.splice(..0, contents);
            }
        }
        routed
    }

    /// For each sink, a replayed schema change that it has had. Its merged tables must follow too.
    fn applied_change(&mut self, subjects: &Subjects, held: &[Vec<u32>]) -> Vec<Vec<Content>> {
        let Subjects::Change(change) = subjects else { return Vec::new() };
        if held.iter().all(Vec::is_empty) {
            return Vec::new();
        }
        let mut contents = self.router.change(change).contents;
        let due = contents.iter_mut().zip(held).filter(|(_, held)| held.is_empty());
        due.for_each(|(contents, _)| contents.clear());
        contents
    }

    /// Tells merged tables of the shards that go with a dropped database. A topic, unlike a
    /// database source, does not name them.
    fn drop_shards(
        &mut self,
        subjects: &Subjects,
        held: &[Vec<u32>],
        due: &mut [Vec<Content>],
        applied: &mut [Vec<Content>],
    ) {
        let mut change = match subjects {
            Subjects::Change(change) if change.event.kind == DdlKind::DropSchema => change.clone(),
            _ => return,
        };
        let schema = change.event.table.schema.clone();
        let shards: BTreeSet<_> = lock(&self.shared.mergers)
            .iter()
            .flat_map(|merger| merger.shards_in(&self.name, &schema).cloned())
            .collect();
        let is_merged = |content: &Content| matches!(content, Content::SchemaChange(delivery) if delivery.stream.merge.is_some());
        for shard in shards {
            (change.event.kind, change.event.table) = (DdlKind::DropTable, shard);
            for (sink, contents) in self.router.change(&change).contents.into_iter().enumerate() {
                let is_held = held.get(sink).is_some_and(|held| !held.is_empty());
                if let Some(list) = if is_held { applied.get_mut(sink) } else { due.get_mut(sink) }
                {
                    list.extend(contents.into_iter().filter(is_merged));
                }
            }
        }
    }

    /// Keeps a schema change that is out of step with the rows away from tables, whose columns then
    /// follow the rows alone. One that removes rows cannot be made up for that way.
    fn hold_back_unordered(
        &self,
        subjects: &Subjects,
        first_event: u64,
        due: &mut [Vec<Content>],
        applied: &mut [Vec<Content>],
    ) -> Result<(), Fault> {
        let change = match subjects {
            Subjects::Change(change) if change.unordered => &change.event,
            _ => return Ok(()),
        };
        let sinks = self.shared.setup.sinks.iter().enumerate();
        for (index, sink) in sinks.filter(|(_, sink)| sink.keeps_tables) {
            applied.get_mut(index).into_iter().for_each(Vec::clear);
            let is_due = due.get_mut(index).is_some_and(|due| !std::mem::take(due).is_empty());
            let kind = match change.kind {
                DdlKind::TruncateTable | DdlKind::TruncatePartition | DdlKind::DropPartition
                    if !sink.skips_truncate =>
                {
                    "truncate-table"
                }
                DdlKind::DropTable | DdlKind::DropSchema if !sink.skips_drop => "drop-table",
                _ => continue,
            };
            if is_due {
                let fault = Fault::definite(format!(
                    "`{}` came from a topic with several partitions, so which rows it removed is unknown",
                    change.sql
                ))
                .remedy(format!(
                    "mend the target and run `rowyard skip`, or add {kind} to the `exclude-changes` of sink {}",
                    sink.name
                ));
                self.reject(
                    subjects,
                    0,
                    first_event,
                    Some(&sink.name),
                    fault.table(&change.table),
                )?;
            }
        }
        Ok(())
    }

    fn reject(
        &self,
        subjects: &Subjects,
        index: u32,
        first_event: u64,
        sink: Option<&str>,
        fault: Fault,
    ) -> Result<(), Fault> {
        let (rules, number) = (&self.shared.setup.rules, first_event + u64::from(index));
        let failed = match subjects {
            Subjects::Rows(rows) => {
                rows.get(index as usize).map(|row| Failed::row(rules, &self.name, row, number))
            }
            Subjects::Records(records) => records
                .get(index as usize)
                .map(|record| Failed::record(rules, &self.name, record, number)),
            Subjects::Change(change) => Some(Failed::change(&self.name, change, number)),
            Subjects::None | Subjects::Watermark(_) | Subjects::Copy(_) => None,
        };
        let Some(mut failed) = failed else { return Err(fault) };
        failed.sink = sink;
        self.shared.rejects.handle(self.shared, &failed, fault)
    }

    fn count(&self, subjects: &Subjects, routed: &Routed) {
        for table in &routed.new_unmatched {
            tracing::warn!(
                "source {}: no route takes {table}, so its changes are left out",
                self.name
            );
        }
        let (bytes, commit_ts) = match subjects {
            Subjects::Rows(rows) => {
                (rows.bytes(), rows.iter().next_back().map(|row| row.commit_ts()))
            }
            Subjects::Records(records) => (
                records.iter().map(record_bytes).sum(),
                records.last().map(|last| last.place.commit_ts),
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
            source.changes += subjects.len() as u64;
            source.bytes += bytes as u64;
            source.unmatched += routed.unmatched;
            source.filtered += routed.filtered;
            source.reading_ms = commit_ts.filter(|commit_ts| *commit_ts > 0).map(Place::millis_of);
        }
    }
}

impl Subjects {
    fn len(&self) -> usize {
        match self {
            Self::None | Self::Watermark(_) | Self::Copy(_) => 0,
            Self::Rows(rows) => rows.len(),
            Self::Records(records) => records.len(),
            Self::Change(_) => 1,
        }
    }
}

fn route(router: &mut SourceRouter, subjects: &Subjects, held: &[Vec<u32>]) -> Routed {
    match subjects {
        Subjects::None => Routed::default(),
        Subjects::Watermark(commit_ts) => router.watermark(*commit_ts),
        Subjects::Copy(copy) => router.copy(copy),
        Subjects::Rows(rows) => router.rows(rows, held),
        Subjects::Records(records) => router.records(records, held),
        Subjects::Change(change) => {
            let mut routed = router.change(change);
            let holders = routed.contents.iter_mut().zip(held).filter(|(_, held)| !held.is_empty());
            holders.for_each(|(contents, _)| contents.clear());
            routed
        }
    }
}

/// How many outcomes the events make in the dead-letter window.
fn count(events: &Events) -> usize {
    match events {
        Events::Rows(rows) => rows.len(),
        Events::Records(records) => records.len(),
        Events::SchemaChange(_) | Events::Unreadable(_) => 1,
        Events::None | Events::Watermark(_) | Events::Tables(_) | Events::Copy(_) => 0,
    }
}

fn record_bytes(record: &Placed<Record>) -> usize {
    record.message().and_then(|message| message.value).map_or(0, <[u8]>::len)
}

fn content_bytes(content: &Content) -> usize {
    match content {
        Content::Rows(list) => list.bytes(),
        Content::Records(records) => {
            records.iter().map(|delivery| RECORD_BYTES + 2 * record_bytes(&delivery.record)).sum()
        }
        Content::SchemaChange(_) | Content::Copy(_) | Content::Watermark(_) => PARCEL_BYTES,
    }
}
