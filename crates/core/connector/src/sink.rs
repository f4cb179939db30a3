//! The contract between a sink and the engine.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rowyard_model::{
    Commit, Content, Delivered, Progress, RecordDelivery, SchemaChange, Sourced, TableName,
};

use crate::{Error, ErrorKind, Owner, StateChange};

/// The name under which the engine adds a batch's number to its [progress](SinkBatch::progress), to
/// notice a sink of tables that loses commits. Sinks store it like any position; no source sees it.
pub const BATCH_NUMBER: &str = "(batch)";

/// Some of a source's source partitions.
#[derive(Clone, Debug, Eq, PartialEq)]
pub enum SourcePartitions {
    /// Every source partition, present and future: the source has a single reader.
    All,
    /// This instance's share of a source that several instances read.
    Only(Vec<String>),
}

/// One sink's share of one batch. Every sink gets a batch for every batch, even an empty one.
#[derive(Clone, Debug, Default)]
pub struct SinkBatch {
    pub source: Arc<str>,
    pub contents: Vec<Content>,
    /// See [`Batch::in_transaction`](rowyard_model::Batch::in_transaction).
    pub in_transaction: bool,
    /// See [`Batch::commits`](rowyard_model::Batch::commits).
    pub commits: Vec<Commit>,
    /// For a sink that [asks for them](crate::SinkCapabilities::statements), those that it lacks.
    pub statements: Vec<Arc<Sourced<rowyard_model::Statements>>>,
    /// The source partitions that moved. A sink that stores progress commits only between batches,
    /// and stores these positions in the same transaction.
    pub progress: Progress,
    /// Source partitions whose stored positions can be removed.
    pub retired: Vec<String>,
    /// How many events the pipeline read before this batch, for the dead-letter window.
    pub first_event: u64,
}

impl SinkBatch {
    /// Whether the next commit must store its progress even if it changes no table. Any other
    /// progress may wait for the next rows.
    pub fn must_be_stored(&self) -> bool {
        !self.retired.is_empty() || self.progress.contains_key(BATCH_NUMBER)
    }
}

/// Writes to one outside system, on a thread of its own. It is connected when it is made.
///
/// - **Order.** Batches come in the order of their source. A sink keeps the order of each key, and
///   puts a schema change after the rows before it and before those after it.
/// - **Durability.** [`write`](Self::write) only accepts. The checkpoint passes a batch once
///   [`commit`](Self::commit) has returned after it. A sink may make a prefix of what it has
///   accepted durable earlier.
/// - **Duplicates.** After a crash everything since the checkpoint comes again. A sink that
///   [stores offsets](crate::SinkCapabilities::stores_offsets) commits them with whole batches and
///   returns them from [`claim`](Self::claim); the engine then leaves out what it has.
/// - **Transactions.** A sink that stores offsets makes nothing durable up to a batch that is
///   [in a transaction](SinkBatch::in_transaction), unless it is told to commit or its target leaves
///   no choice. Until that transaction ends it gets no claim, and no batch of another source.
/// - **Errors.** A sink retries retryable errors itself, through [`SinkContext::retry`]. If it
///   returns one all the same, the pipeline is reopened and replays from the checkpoint.
/// - **Shutdown.** The last call is [`abort`](Self::abort), after a `commit` if the run ends well.
///   No call waits on once the run is [abandoned](SinkContext::abandoned).
pub trait Sink: Send {
    /// Takes over source partitions, fencing off their earlier owner, and returns the positions
    /// that this sink holds for them: none, if it stores no progress. The engine commits first.
    ///
    /// A sink that stores progress records `owner` with it. If [`Owner::check`] refuses what is
    /// there, it fails without fencing anyone or writing anything.
    fn claim(
        &mut self,
        source: &str,
        source_partitions: &SourcePartitions,
        owner: &Owner,
    ) -> Result<Progress, Error>;

    /// Stops writing and checking source partitions that another instance now reads. The engine
    /// commits first.
    fn release(&mut self, source: &str, source_partitions: &[String]);

    /// Accepts a batch.
    fn write(&mut self, batch: SinkBatch) -> Result<(), Error>;

    /// Returns once everything accepted is durable. Called when the queue runs dry and about once a
    /// second under load, at the end of a source transaction. A sink that stores no offsets is not
    /// left waiting long for that end.
    fn commit(&mut self) -> Result<(), Error>;

    /// Gives up what is not durable yet, so that no reader waits for it and no successor finds it
    /// still under way. It takes a moment at most, and cannot fail: a server does the same in time.
    fn abort(&mut self) {}

    /// How long a live stream's changes wait for others to share their commit. One of more than a
    /// second also sets the pace of commits under load. A sink that stores offsets is then asked to
    /// commit at the first transaction's end after that time, or sooner if a checkpoint is awaited.
    fn linger(&self) -> Duration {
        Duration::from_millis(50)
    }
}

/// The event that a sink cannot write.
#[derive(Clone, Copy)]
pub enum Rejected<'a> {
    Row(Delivered<'a>),
    Record(&'a RecordDelivery),
    SchemaChange(&'a Sourced<SchemaChange>),
}

/// The engine, as a sink sees it.
pub trait SinkContext: Send + Sync {
    /// The pipeline's name and the sink's, which together own whatever the sink stores.
    fn names(&self) -> (&str, &str);

    /// `Some` if another instance can take the state while this one lives, so that a sink must
    /// keep the earlier one from writing. The number is higher for each instance that takes it.
    fn epoch(&self) -> Option<u64>;

    /// Fails once a source's [lease](crate::SourceContext::renew_lease) has run out. A sink that
    /// nothing fences asks just before it writes.
    fn check_lease(&self) -> Result<(), Error>;

    /// The sink's own entries in the state.
    fn kept(&self) -> Result<BTreeMap<String, String>, Error>;

    /// Changes those entries, durably. Even with no change, it fails if another instance has taken
    /// the state.
    fn keep(&self, changes: &[StateChange]) -> Result<(), Error>;

    /// Whether a table that this run knows goes to `target`.
    fn routes_to(&self, target: &str) -> bool;

    /// Reports that targets have lost what was delivered. `Ok` means that the user has run
    /// `rowyard skip` for the loss named `identity`, and the targets count as new.
    fn report_loss(&self, targets: &[&str], identity: &str, error: Error) -> Result<(), Error>;

    /// The topics whose partition count is recorded.
    fn pinned_topics(&self) -> Vec<String>;

    /// Reports an event of `batch` that can never be written. `Ok` means that it was skipped or
    /// is durable as a dead letter, and the sink carries on; otherwise the sink returns the error.
    fn reject(&self, batch: &SinkBatch, event: Rejected<'_>, error: Error) -> Result<(), Error>;

    /// Reports a retryable error and waits, longer for each `attempt` from 0. Gives the error back
    /// once the run is ending and will wait no more.
    fn retry(&self, error: Error, attempt: u32) -> Result<(), Error>;

    /// Whether the run is ending and will wait no more. Long waits look at this.
    fn abandoned(&self) -> bool;

    /// Records the partition count of a topic on first use, and returns the count to hash by.
    /// Fails if it changed since it was recorded, unless the user accepted that.
    fn pin_partitions(&self, target: &str, count: u32) -> Result<u32, Error>;

    /// How many threads may encode the sink's rows. One means the sink's own.
    fn workers(&self) -> usize {
        1
    }

    /// The names of the pipeline's sources.
    fn sources(&self) -> Vec<String> {
        Vec::new()
    }

    /// Whether a source can snapshot its tables again; `None` if the pipeline has no such source.
    fn can_snapshot(&self, _source: &str) -> Option<bool> {
        Some(false)
    }

    /// Whether the table is among those that a source is known to have now.
    fn reads(&self, _source: &str, _table: &TableName) -> bool {
        false
    }

    /// Has the source snapshot tables again into a target that has lost their rows. The request is
    /// durable on return.
    fn snapshot_again(
        &self,
        _source: &str,
        _tables: &[TableName],
        _target: &str,
    ) -> Result<(), Error> {
        Ok(())
    }

    /// Counts values or events that a setting told the sink to replace or leave out.
    fn count_altered(&self, reason: &'static str, count: u64);
}

/// Repeats `work` until it succeeds, fails for good, or the run ends.
pub fn retrying<T>(
    cx: &dyn SinkContext,
    mut work: impl FnMut() -> Result<T, Error>,
) -> Result<T, Error> {
    let mut attempt = 0u32;
    loop {
        match work() {
            Err(error) if error.kind() == ErrorKind::Retryable => cx.retry(error, attempt)?,
            result => return result,
        }
        attempt = attempt.saturating_add(1);
    }
}
