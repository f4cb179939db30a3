//! Which shards each merged table has, and the schema that holds them all.
//!
//! A merged schema is the union of its shards' present shapes and of what its target was last told.
//! So it holds a row of any shard, even an older one that comes late from another partition. It
//! is made from the present shapes alone only when a shard's DDL drops or renames a column.
//!
//! The shards must agree on a key. One that differs stops the run, since its rows could overwrite
//! the others'. Every change is noted for `drain`, so it is stored with the batch that caused it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rowyard_connector::{Error, StateChange};
use rowyard_model::{ColumnChange, Shape, Stream, TableName, TableSchema};
use rowyard_schema::{KeyConflict, Widest, key_names, same_key};
use serde::{Deserialize, Serialize};

use super::shapes::{Counts, ShapeId, Shapes};

/// A target and the name that its shards are delivered under.
pub(super) type TableId = (Arc<str>, TableName);
/// A source and a table's name there.
pub(super) type ShardId = (Arc<str>, TableName);

/// Whose keys a shard's key has to agree with.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Trust {
    /// Every other shard's.
    Stored,
    /// Only those seen since the start. The rules may have changed the others' since.
    ThisRun,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Shard {
    pub shape: ShapeId,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    group: Option<String>,
    #[serde(skip)]
    seen: bool,
}

/// What a target has been told, and so must not be narrowed.
#[derive(Default, Serialize, Deserialize)]
struct Published {
    name: TableName,
    key: Vec<String>,
    widest: Option<Widest>,
}

#[derive(Default)]
pub(super) struct Table {
    published: Published,
    pub schema: Option<Arc<TableSchema>>,
    pub shards: BTreeMap<ShardId, Shard>,
    shapes: Counts<ShapeId>,
    groups: Counts<String>,
    /// The value of [`Registry::group_epoch`] that `schema` is up to date with, if it is.
    fresh_at: Option<u64>,
}

#[derive(Clone, Eq, Ord, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Key {
    Shape(ShapeId),
    Table(TableId),
    Shard(TableId, ShardId),
}

#[derive(Default)]
pub(super) struct Registry {
    /// A SQL target is one table, whatever its shards are called.
    pub by_target_only: bool,
    pub tables: BTreeMap<TableId, Table>,
    pub shapes: Shapes,
    /// The shapes of each `widen: rule` group, across targets.
    groups: BTreeMap<String, Counts<ShapeId>>,
    group_epoch: u64,
    epoch: u64,
    changed: BTreeSet<Key>,
}

fn shard_id(stream: &Stream) -> ShardId {
    (Arc::clone(&stream.source), stream.table.clone())
}

pub(super) fn shard_label((source, table): &ShardId) -> String {
    format!("{source}:{table}")
}

fn to_json(value: &impl Serialize) -> String {
    // Every map in these types has text for keys, so this cannot fail.
    serde_json::to_string(value).unwrap_or_default()
}

impl Registry {
    pub fn restore(
        by_target_only: bool,
        entries: impl IntoIterator<Item = (String, String)>,
    ) -> Result<Self, Error> {
        let mut registry = Self { by_target_only, ..Self::default() };
        for (key, value) in entries {
            registry.load(&key, &value).map_err(|error| {
                Error::fatal(format!("the stored merge entry {key} is damaged: {error}"))
                    .remedy("restore the state from a backup, or start with a new state")
            })?;
        }
        registry.changed.clear();
        Ok(registry)
    }

    fn load(&mut self, key: &str, value: &str) -> serde_json::Result<()> {
        match serde_json::from_str(key)? {
            Key::Shape(id) => self.shapes.insert(id, Shape::of(&serde_json::from_str(value)?)),
            Key::Shard(table, shard) => self.attach(table, shard, serde_json::from_str(value)?),
            Key::Table(id) => {
                let table = self.tables.entry(id).or_default();
                table.published = serde_json::from_str(value)?;
                table.schema = table.published.schema();
            }
        }
        Ok(())
    }

    pub fn drain(&mut self) -> Vec<StateChange> {
        let mut keys = std::mem::take(&mut self.changed);
        keys.extend(std::mem::take(&mut self.shapes.changed).into_iter().map(Key::Shape));
        let value = |key: &Key| match key {
            Key::Shape(id) => self.shapes.get(*id).map(to_json),
            Key::Table(id) => self.tables.get(id).map(|table| to_json(&table.published)),
            Key::Shard(id, shard) => self.tables.get(id)?.shards.get(shard).map(to_json),
        };
        keys.iter().map(|key| (to_json(key), value(key))).collect()
    }

    /// Changes whenever a shard or a merged schema may have.
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    fn table_id(&self, stream: &Stream) -> TableId {
        let name = (!self.by_target_only).then(|| stream.schema.name.clone());
        (Arc::clone(&stream.target), name.unwrap_or_default())
    }

    /// The merged table that a stream belongs to.
    pub fn table(&self, stream: &Stream) -> Option<&Table> {
        self.tables.get(&self.table_id(stream))
    }

    /// Records a stream as its shard's present shape.
    pub fn enrol(&mut self, stream: &Stream, trust: Trust) -> Result<(), Error> {
        let (id, shard_id) = (self.table_id(stream), shard_id(stream));
        let table = self.tables.entry(id.clone()).or_default();
        if table.adopt_key(stream, trust)? {
            self.changed.insert(Key::Table(id.clone()));
        }
        let shape = self.shapes.intern(&stream.schema);
        let group = stream.merge.as_ref().and_then(|merge| merge.widen_group.clone());
        match table.shards.get_mut(&shard_id) {
            Some(shard) if shard.shape == shape && shard.group == group => shard.seen = true,
            _ => self.attach(id, shard_id, Shard { shape, group, seen: true }),
        }
        Ok(())
    }

    fn attach(&mut self, id: TableId, shard_id: ShardId, shard: Shard) {
        self.shapes.hold(shard.shape);
        self.detach(&id, &shard_id);
        let table = self.tables.entry(id.clone()).or_default();
        let mut is_new = table.shapes.add(shard.shape);
        if let Some(group) = &shard.group {
            is_new |= table.groups.add(group.clone());
            let shapes = self.groups.entry(group.clone()).or_default();
            self.group_epoch += u64::from(shapes.add(shard.shape));
        }
        if is_new {
            table.fresh_at = None;
        }
        table.shards.insert(shard_id.clone(), shard);
        self.changed.insert(Key::Shard(id, shard_id));
        self.epoch += 1;
    }

    fn detach(&mut self, id: &TableId, shard_id: &ShardId) {
        let Some(table) = self.tables.get_mut(id) else { return };
        let Some(shard) = table.shards.remove(shard_id) else { return };
        table.shapes.subtract(&shard.shape);
        if let Some(group) = &shard.group {
            table.groups.subtract(group);
            self.groups.entry(group.clone()).or_default().subtract(&shard.shape);
        }
        self.shapes.release(shard.shape);
        self.changed.insert(Key::Shard(id.clone(), shard_id.clone()));
        self.epoch += 1;
    }

    /// Takes the shards of `streams` out of the tables that the rules no longer send them to.
    pub fn forget_rerouted(&mut self, streams: &[Arc<Stream>]) {
        let present: BTreeSet<_> = streams.iter().map(|stream| shard_id(stream)).collect();
        let mut stale = Vec::new();
        for (id, table) in &self.tables {
            let gone =
                table.shards.iter().filter(|(own, shard)| !shard.seen && present.contains(own));
            stale.extend(gone.map(|(own, _)| (id.clone(), own.clone())));
        }
        // A target that is named by data is not among the streams, so the tables themselves stay.
        stale.iter().for_each(|(id, shard)| self.detach(id, shard));
    }

    /// The shape that a stream's shard was last seen in.
    pub fn shape(&self, stream: &Stream) -> Option<&TableSchema> {
        self.shapes.get(self.table(stream)?.shards.get(&shard_id(stream))?.shape)
    }

    /// Forgets a stream's shard, and the table with its last shard.
    pub fn remove(&mut self, stream: &Stream) {
        let id = self.table_id(stream);
        self.detach(&id, &shard_id(stream));
        if self.tables.get(&id).is_some_and(|table| table.shards.is_empty()) {
            self.tables.remove(&id);
            self.changed.insert(Key::Table(id));
        }
    }

    /// The merged schema for a stream, widened to every shard enrolled so far. Columns stay even
    /// if no shard has them now: rows of an older shape may still come from another partition.
    pub fn schema(&mut self, stream: &Stream) -> Option<Arc<TableSchema>> {
        let id = self.table_id(stream);
        let table = self.tables.get(&id)?;
        if table.fresh_at == Some(self.group_epoch) {
            return table.schema.clone();
        }
        let mut widest = self.widest_of_shards(table)?;
        table.published.widest.iter().for_each(|earlier| widest.union(earlier));
        self.publish(id, widest)
    }

    /// The merged schema after one shard's DDL, without the columns that no shard has any more.
    pub fn schema_after(
        &mut self,
        stream: &Stream,
        changes: &[ColumnChange],
    ) -> Option<Arc<TableSchema>> {
        let leaves = |change: &ColumnChange| {
            matches!(change, ColumnChange::Dropped { .. } | ColumnChange::Renamed { .. })
        };
        if !changes.iter().any(leaves) {
            return self.schema(stream);
        }
        let id = self.table_id(stream);
        let table = self.tables.get(&id)?;
        let mut widest = self.widest_of_shards(table)?;
        // A table copies the renamed values as it holds them, in the old column's merged type.
        if let Some(earlier) = table.published.widest.as_ref().filter(|_| self.by_target_only) {
            for change in changes {
                if let ColumnChange::Renamed { from, to } = change {
                    widest.inherit(earlier, from, to);
                }
            }
        }
        self.publish(id, widest)
    }

    fn widest_of_shards(&self, table: &Table) -> Option<Widest> {
        let groups = table.groups.values().filter_map(|group| self.groups.get(group));
        let ids = table.shapes.values().chain(groups.flat_map(Counts::values));
        ids.filter_map(|id| self.shapes.get(*id)).map(Widest::of).reduce(|mut all, next| {
            all.union(&next);
            all
        })
    }

    fn publish(&mut self, id: TableId, mut widest: Widest) -> Option<Arc<TableSchema>> {
        let table = self.tables.get_mut(&id)?;
        table.published.widest.iter().for_each(|earlier| widest.succeed(earlier));
        if table.published.widest.as_ref() != Some(&widest) {
            table.published.widest = Some(widest);
            self.changed.insert(Key::Table(id));
        }
        let schema = table.published.schema();
        if schema != table.schema {
            table.schema = schema;
            self.epoch += 1;
        }
        table.fresh_at = Some(self.group_epoch);
        table.schema.clone()
    }
}

impl Published {
    fn schema(&self) -> Option<Arc<TableSchema>> {
        Some(Arc::new(self.widest.as_ref()?.schema(self.name.clone(), &self.key)))
    }
}

impl Table {
    /// Takes the stream's key, unless another shard has a different one. True if that changed it.
    fn adopt_key(&mut self, stream: &Stream, trust: Trust) -> Result<bool, Error> {
        let (own, key) = (shard_id(stream), key_names(&stream.schema));
        if !self.shards.is_empty() && same_key(&self.published.key, &key) {
            return Ok(false);
        }
        let counts = |shard: &Shard| shard.seen || trust == Trust::Stored;
        if let Some((other, _)) = self.shards.iter().find(|(id, s)| **id != own && counts(s)) {
            let tables = [shard_label(&own), shard_label(other)];
            let conflict = KeyConflict { tables, keys: [key, self.published.key.clone()] };
            return Err(Error::fatal(format!("{conflict} into `{}`", stream.target))
                .table(&stream.table)
                .remedy(format!(
                    "at {}, give the shards one key with a `key` step, or route this one to a \
                     target of its own; then start again",
                    stream.rule
                )));
        }
        self.published.name.clone_from(&stream.schema.name);
        self.published.key = key;
        self.fresh_at = None;
        Ok(true)
    }

    pub fn widest(&self) -> Option<&Widest> {
        self.published.widest.as_ref()
    }

    /// Whether any shard besides this stream's has been seen.
    pub fn has_other_shards(&self, stream: &Stream) -> bool {
        let own = shard_id(stream);
        self.shards.keys().any(|id| *id != own)
    }
}
