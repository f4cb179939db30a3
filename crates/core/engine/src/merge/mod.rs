//! Gives the streams that share a target and a name one schema, and expands their rows to it.

mod change;
mod derive;
mod moves;
mod registry;
mod report;
mod rows;
mod shapes;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use moves::LastWriters;
use registry::{Registry, Trust};
use rows::{Plan, SharedPicks};
use rowyard_connector::{Error, SchemaChangeKind, StateChange};
use rowyard_model::{ByIdentity, Content, DdlKind, SnapshotDelivery, Stream, TableName};

use crate::{ShardGroup, SinkSetup};

/// What the merge needs to know of its sink; see [`SinkSetup`].
#[derive(Clone, Copy, Default)]
pub struct MergeOptions {
    keeps_tables: bool,
    skips_truncate: bool,
    skips_drop: bool,
}

impl From<&SinkSetup> for MergeOptions {
    fn from(sink: &SinkSetup) -> Self {
        Self {
            keeps_tables: sink.keeps_tables(),
            skips_truncate: sink.skips(SchemaChangeKind::TruncateTable),
            skips_drop: sink.skips(SchemaChangeKind::DropTable),
        }
    }
}

/// Takes the index in its batch of an event that can never be delivered. `Ok` means that the run
/// goes on without it.
type Reject<'a> = dyn FnMut(u32, Error) -> Result<(), Error> + 'a;

/// The merged tables of one sink, whichever sources their shards come from.
pub struct Merger {
    options: MergeOptions,
    registry: Registry,
    plans: ByIdentity<Stream, Option<Arc<Plan>>>,
    picks: SharedPicks,
    last_writers: LastWriters,
}

impl Merger {
    /// The merger whose [`drain`](Self::drain) gave these entries.
    pub fn restore(
        options: MergeOptions,
        entries: impl IntoIterator<Item = (String, String)>,
    ) -> Result<Self, Error> {
        let registry = Registry::restore(options.keeps_tables, entries)?;
        Ok(Self {
            options,
            registry,
            plans: ByIdentity::default(),
            picks: SharedPicks::default(),
            last_writers: LastWriters::default(),
        })
    }

    /// Learns of shards before their first row, so that their tables start at their widest.
    /// `streams` has every stream of the shards that it has any of.
    pub fn observe(&mut self, streams: &[Arc<Stream>]) -> Result<(), Error> {
        let merged = || streams.iter().filter(|stream| stream.merge.is_some());
        merged().try_for_each(|stream| self.registry.enrol(stream, Trust::ThisRun))?;
        self.registry.forget_rerouted(streams);
        merged().for_each(|stream| drop(self.registry.schema(stream)));
        Ok(())
    }

    /// One batch's deliveries, with every merged stream in the schema of its merged table.
    pub fn widen(
        &mut self,
        contents: Vec<Content>,
        reject: &mut Reject<'_>,
    ) -> Result<Vec<Content>, Error> {
        let mut widened = Vec::with_capacity(contents.len());
        for content in contents {
            widened.extend(match content {
                Content::Rows(mut list) if list.streams().iter().any(|s| s.merge.is_some()) => {
                    if !self.options.keeps_tables {
                        self.last_writers.drop_superseded_deletes(&mut list);
                    }
                    let plans = self.plans(list.streams())?;
                    Some(Content::Rows(rows::widen(list, &plans, &self.registry, reject)?))
                }
                Content::SchemaChange(delivery) if delivery.stream.merge.is_some() => {
                    if delivery.change.event.kind == DdlKind::DropTable {
                        self.last_writers.forget();
                    }
                    self.widen_change(delivery, reject)?.map(Content::SchemaChange)
                }
                Content::SnapshotStart(start) => Some(Content::SnapshotStart(SnapshotDelivery {
                    stream: self.merged(start.stream)?,
                    ..start
                })),
                Content::SnapshotEnd(stream) => Some(Content::SnapshotEnd(self.merged(stream)?)),
                other => Some(other),
            });
        }
        Ok(widened)
    }

    fn merged(&mut self, stream: Arc<Stream>) -> Result<Arc<Stream>, Error> {
        let plan = self.plans(std::slice::from_ref(&stream))?.pop().flatten();
        Ok(plan.map_or(stream, |plan| Arc::clone(&plan.stream)))
    }

    /// Takes note that a shard has another name, even if no target is told.
    pub fn shard_renamed(&mut self) {
        self.last_writers.forget();
    }

    /// The known shards in one of a source's databases.
    pub fn shards_in<'a>(
        &'a self,
        source: &'a str,
        schema: &'a str,
    ) -> impl Iterator<Item = &'a TableName> {
        let shards = self.registry.tables.values().flat_map(|table| table.shards.keys());
        shards.filter(move |(own, name)| **own == *source && name.schema == schema).map(|id| &id.1)
    }

    /// The entries to set or remove since the last call.
    pub fn drain(&mut self) -> Vec<StateChange> {
        self.registry.drain()
    }

    /// The shards of each merged table that some shard lacks columns of, or has narrower ones.
    pub fn shard_groups(&self) -> Vec<ShardGroup> {
        report::shard_groups(&self.registry)
    }

    /// A plan for each merged stream. All are enrolled first, since any may widen the others.
    fn plans(&mut self, streams: &[Arc<Stream>]) -> Result<Vec<Option<Arc<Plan>>>, Error> {
        let Self { registry, plans, picks, .. } = self;
        for stream in streams.iter().filter(|stream| stream.merge.is_some()) {
            if plans.get(stream, || None).as_ref().is_none_or(|p| p.epoch != registry.epoch()) {
                registry.enrol(stream, Trust::Stored)?;
                registry.schema(stream);
            }
        }
        let plan = |stream: &Arc<Stream>| {
            stream.merge.as_ref()?;
            let cached = plans.get(stream, || None);
            if cached.as_ref().is_none_or(|plan| plan.epoch != registry.epoch()) {
                let merged = registry.schema(stream)?;
                let plan = Plan::new(stream, merged, registry.epoch(), cached.as_deref(), picks);
                *cached = Some(Arc::new(plan));
            }
            cached.clone()
        };
        Ok(streams.iter().map(plan).collect())
    }
}
