//! The events of one batch, as the router takes them and as a rejection names them.

use std::sync::Arc;

use rowyard_connector::Error;
use rowyard_model::{Record, Rows, SchemaChange, Sourced, TableSchema, TableSnapshot};
use rowyard_route::internal::{Routed, SourceRouter};

use crate::run::letter::Failed;
use crate::run::shared::Shared;

pub enum BatchBody {
    None,
    Rows(Arc<Rows>),
    Records(Vec<Sourced<Record>>),
    Change(Box<Sourced<SchemaChange>>),
    Watermark(u64),
    SnapshotStart(TableSnapshot),
    SnapshotEnd(Arc<TableSchema>),
}

impl BatchBody {
    /// The number of events that have an index.
    pub fn len(&self) -> usize {
        match self {
            Self::None | Self::Watermark(_) | Self::SnapshotStart(_) | Self::SnapshotEnd(_) => 0,
            Self::Rows(rows) => rows.len(),
            Self::Records(records) => records.len(),
            Self::Change(_) => 1,
        }
    }

    /// `left_out` has, for each sink, the sorted indexes of the events that it is not to get.
    pub fn route(&self, router: &mut SourceRouter, left_out: &[Vec<u32>]) -> Routed {
        match self {
            Self::None => Routed::default(),
            Self::Watermark(commit_ts) => router.watermark(*commit_ts),
            Self::SnapshotStart(snapshot) => router.snapshot_start(snapshot),
            Self::SnapshotEnd(schema) => router.snapshot_end(schema),
            Self::Rows(rows) => router.rows(rows, left_out),
            Self::Records(records) => router.records(records, left_out),
            Self::Change(change) => {
                let mut routed = router.change(change);
                let excluded = routed
                    .contents
                    .iter_mut()
                    .zip(left_out)
                    .filter(|(_, indexes)| !indexes.is_empty());
                excluded.for_each(|(contents, _)| contents.clear());
                routed
            }
        }
    }
}

/// Decides what becomes of a batch's events that cannot be delivered.
pub struct Rejecter<'a> {
    pub shared: &'a Shared,
    pub source: &'a str,
    pub body: &'a BatchBody,
    pub first_event: u64,
}

impl Rejecter<'_> {
    /// `Ok` if the run goes on without the event at `index`.
    pub fn reject(&self, index: u32, sink: Option<&str>, error: Error) -> Result<(), Error> {
        let Self { shared, source, body, first_event } = *self;
        let (rules, number) = (&shared.setup.rules, first_event + u64::from(index));
        let failed = match body {
            BatchBody::Rows(rows) => {
                rows.get(index as usize).map(|row| Failed::row(rules, source, row, number))
            }
            BatchBody::Records(records) => records
                .get(index as usize)
                .map(|record| Failed::record(rules, source, record, number)),
            BatchBody::Change(change) => Some(Failed::change(rules, source, change, number)),
            BatchBody::None
            | BatchBody::Watermark(_)
            | BatchBody::SnapshotStart(_)
            | BatchBody::SnapshotEnd(_) => None,
        };
        let Some(mut failed) = failed else { return Err(error) };
        failed.sink = sink;
        shared.reject(&failed, error)
    }
}
