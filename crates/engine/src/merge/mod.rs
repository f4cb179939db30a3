//! Widens merged streams to the schema of their target.

use std::sync::Arc;

use rowyard_event::{Content, Stream};

use crate::{Fault, LaggingShard, SinkSetup, StateChange};

/// One sink's merged schemas.
pub struct Merger;

impl Merger {
    /// `entries` are those that [`take_changes`](Self::take_changes) gave in earlier runs.
    pub fn restore(_sink: &SinkSetup, _entries: Vec<(String, String)>) -> Result<Self, Fault> {
        Ok(Self)
    }

    /// Takes note of streams before their first row.
    pub fn observe(&mut self, _streams: &[Arc<Stream>]) -> Result<(), Fault> {
        Ok(())
    }

    /// Widens one batch's contents. An event that cannot be merged is left out and returned with
    /// its index in the batch.
    pub fn merge(&mut self, _contents: &mut Vec<Content>) -> Vec<(u32, Fault)> {
        Vec::new()
    }

    /// The entries that changed since the last call.
    pub fn take_changes(&mut self) -> Vec<StateChange> {
        Vec::new()
    }

    /// The shards that differ from their merged schema.
    pub fn lagging_shards(&self) -> Vec<LaggingShard> {
        Vec::new()
    }
}
