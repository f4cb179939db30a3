//! The contract between a source and the engine.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rowyard_model::{Batch, Offset, Progress, Recipient, SourceInfo, TableName, TableSchema};

use crate::{Error, Owner, SourcePartitions};

/// Reads changes from one outside system, on a thread of its own. Making one opens no connection.
///
/// - **Order.** Within a source partition, events are pushed in the order of their commits.
/// - **Duplicates.** It resumes just after the stored offset, so each event after that comes again,
///   with the same [`SourceInfo`].
/// - **Durability.** Its server may forget only what [`SourceContext::stored`] covers.
/// - **Transactions.** After a batch that is [in a transaction](Batch::in_transaction), it pushes as
///   soon as that has ended, since sinks and other sources may be waiting. If it returns before
///   then, the pipeline may be reopened so that the sinks can abort what they have of it.
/// - **Shutdown.** It ends soon after [`SourceContext::stopping`], having pushed all that it read.
pub trait Source: Send {
    /// Connects, resumes from [`SourceContext::resume`], and pushes batches in source order until
    /// [`SourceContext::stopping`], the end of the input, or under [`SourceContext::until_end`] the
    /// position that the source had when it first connected.
    ///
    /// A source pushes a partial batch as soon as it has nothing more to read, looks at `stopping`
    /// a few times a second, and pushes bare progress when its stream is quiet or filtered. Before
    /// it returns `Ok` it calls [`SourceContext::wait_for_checkpoint`] and confirms what is stored.
    ///
    /// After a retryable error the engine stores what was pushed, waits, and calls this again. An
    /// error from before the first [`SourceContext::claim`] of the process ends the run instead, so
    /// that a wrong address is reported at once.
    fn run(&mut self, cx: &mut dyn SourceContext) -> Result<(), Error>;

    /// How this source's positions compare.
    fn order(&self) -> Arc<dyn OffsetOrder>;
}

/// Compares a source's positions, so that a sink is not sent again what it already holds.
/// It is asked only at a claim, and while a sink is ahead of the source. Unrelated positions cover
/// nothing.
pub trait OffsetOrder: Send + Sync {
    /// Whether the event at `source_info` is at or before `held`, which is in the same source
    /// partition.
    fn covers(&self, held: &Offset, source_info: SourceInfo<&str>) -> bool;

    /// Whether `position` covers everything that `other` does. In a source partition where no
    /// position includes even itself, a sink that holds one stays ahead until the source partition
    /// is retired.
    fn includes(&self, source_partition: &str, position: &Offset, other: &Offset) -> bool;

    /// Whether a sink that once held `other` has gone back if it now holds `position`. It may be
    /// asked before the source has looked at the source partition.
    fn is_behind(&self, source_partition: &str, position: &Offset, other: &Offset) -> bool {
        self.includes(source_partition, other, position)
            && !self.includes(source_partition, position, other)
    }

    /// Where neither includes the other, a position that covers what either does. Without one, a
    /// sink that holds `other` stores `position` in its place.
    fn join(&self, _source_partition: &str, _position: &Offset, _other: &Offset) -> Option<Offset> {
        None
    }
}

/// What the last checkpoint holds for a source. Empty on its first run.
#[derive(Clone, Debug, Default)]
pub struct Resume {
    pub progress: Progress,
    /// What its batches put in [`Batch::state`].
    pub state: BTreeMap<String, String>,
}

/// What only the source knows about its own health.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SourceReport {
    /// Everything that the source has is pushed, by its server's word of just now. An idle source
    /// says so at least every two seconds, and never while its server is silent: lag counts from
    /// the last time.
    CaughtUp,
    /// How far the current snapshots are. The total is an estimate.
    Snapshot { tables_done: u64, tables: u64, rows_done: u64, rows: u64 },
    /// Log bytes that the server keeps for this reader.
    RetainedBytes(u64),
}

/// How many rows snapshots may read now. The log goes on whatever it says.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum Allowance {
    #[default]
    Unlimited,
    /// Perhaps none. Rows that are pushed beyond it are made up for by a longer wait.
    Rows(u64),
    /// None, but a table that must be read in one go is finished.
    Paused,
}

impl Allowance {
    /// So many of the `wanted` rows.
    pub fn of(self, wanted: u64) -> u64 {
        match self {
            Self::Unlimited => wanted,
            Self::Rows(rows) => rows.min(wanted),
            Self::Paused => 0,
        }
    }
}

/// The engine, as a source sees it. An error from any method means that the run is ending: the
/// source returns it unchanged.
pub trait SourceContext {
    /// The pipeline's name and the source's, for naming slots, groups and replica ids.
    fn names(&self) -> (&str, &str);

    /// The identity to record on a slot or a group, and to check there before changing anything.
    fn owner(&self) -> Owner;

    /// Makes later claims under an identity that several states share, as a consumer group's do.
    /// With `has_run`, the pipeline is older than this state, so what bears no identity is its own.
    fn share_identity(&mut self, id: &str, has_run: bool);

    /// Says for how long from now no other instance can get the claimed source partitions, or with
    /// `None` that there are none. Once a lease runs out, sinks that nothing fences drop what they
    /// hold.
    fn renew_lease(&self, term: Option<Duration>);

    /// The same for instances whose configs are the same.
    fn rules_digest(&self) -> String;

    /// The stored progress and state.
    fn resume(&self) -> Resume;

    /// Whether any rule can deliver this table. Other tables need no decoding and no snapshot.
    fn selector(&self) -> Arc<dyn Fn(&TableName) -> bool + Send + Sync>;

    /// Makes this process the only writer of these source partitions, once connected and before
    /// pushing from them. Returns the position of each sink that stores one, in the order that
    /// [`Recipient::Storing`] counts. The engine spares each sink the events that it holds, so only
    /// a source that fits snapshots into its log need look.
    fn claim(&mut self, source_partitions: SourcePartitions) -> Result<Vec<Progress>, Error>;

    /// Whether [`claim`](Self::claim) tells of every sink, so that none holds more than it says.
    fn all_sinks_store_progress(&self) -> bool;

    /// Gives up source partitions that a rebalance took away. Call
    /// [`wait_for_checkpoint`](Self::wait_for_checkpoint) first.
    fn release(&mut self, source_partitions: &[String]) -> Result<(), Error>;

    /// Routes a batch and queues it for the sinks, first waiting for room.
    fn push(&mut self, batch: Batch) -> Result<(), Error> {
        self.push_apart(batch, &[])
    }

    /// As [`push`](Self::push), but some sinks store a progress of their own in place of the
    /// batch's. The checkpoint gets the batch's.
    fn push_apart(&mut self, batch: Batch, apart: &[(Recipient, Progress)]) -> Result<(), Error>;

    /// Waits up to `patience` until `push` would not wait, for a source that must keep talking to
    /// its server meanwhile. After `true` it must push, since other sources may wait until it has.
    fn wait_for_room(&mut self, patience: Duration) -> Result<bool, Error>;

    /// The progress that every sink has made durable and that is stored. Only this may be
    /// confirmed to the server.
    fn stored(&self) -> Progress;

    /// Hurries everything pushed into a checkpoint, waiting up to `patience`. True once it is.
    /// Within a transaction this splits it, or fails if the run is stopping.
    fn wait_for_checkpoint(&mut self, patience: Duration) -> Result<bool, Error>;

    /// Names the tables whose snapshot is begun or still due, before [`Events::Tables`] or a schema
    /// change is pushed. A backfill of any other table can then spare the targets that already
    /// have its rows.
    ///
    /// [`Events::Tables`]: rowyard_model::Events::Tables
    fn unfinished_snapshots(&mut self, tables: &[TableName]);

    /// Tells of a table that was created during the run, if no event will before its first row. It
    /// only puts the table in the status.
    fn note_new_table(&mut self, table: &TableSchema);

    /// Tables to snapshot again. The engine forgets them once the next batch pushed is stored, so
    /// that batch's state must record them.
    fn take_backfills(&mut self) -> Vec<TableName>;

    /// Partial snapshots to begin, each of a table that `is_busy` denies having a snapshot, and with
    /// a condition in the source's SQL. The source reads the rows that meet it as for a backfill,
    /// and pushes [`Events::SnapshotEnd`] but no start. It stores nothing of the plan, and may drop
    /// it for a whole snapshot: what has not ended is handed out again.
    ///
    /// [`Events::SnapshotEnd`]: rowyard_model::Events::SnapshotEnd
    fn take_partials(&mut self, is_busy: &dyn Fn(&TableName) -> bool) -> Vec<(TableName, String)>;

    /// Says that the source has dropped a partial snapshot which cannot be made. The run goes on.
    fn abandon_partial(&mut self, table: &TableName, cause: Error);

    /// Ask before each chunk of a snapshot.
    fn snapshot_allowance(&mut self) -> Allowance;

    /// Asks for a snapshot, which [`take_backfills`](Self::take_backfills) will name, that brings
    /// the table's SQL targets up to date and spares the others. Without a SQL target it does
    /// nothing. Call [`unfinished_snapshots`](Self::unfinished_snapshots) first.
    fn reconcile(&mut self, table: &TableSchema);

    /// Names a topic or file that gets the table's rows, and so cannot be brought up to date.
    fn message_target(&self, table: &TableName) -> Option<String>;

    /// Whether a sink writes Debezium's messages, which need a database's
    /// [`ColumnDetails`](rowyard_model::ColumnDetails), [`LogDetails`](rowyard_model::LogDetails),
    /// commits and snapshot marks. Without one, a source spends nothing on them.
    fn wants_details(&self) -> bool;

    /// Whether a sink's messages count the events of each transaction, so that none may come apart
    /// from its own.
    fn counts_transactions(&self) -> bool {
        false
    }

    /// The tables whose statements some sink wants in [`Batch::statements`].
    fn wants_statements(&self) -> Option<rowyard_model::StatementScope>;

    /// Whether the run was asked to end.
    fn stopping(&self) -> bool;

    /// Whether a reload waits for [`switch_rules`](Self::switch_rules) or
    /// [`decline_switch`](Self::decline_switch). A source that
    /// [can switch](crate::SourceCapabilities::switches_rules) looks a few times a second. Any other
    /// is [stopped](Self::stopping) between two transactions, and opened again.
    fn wants_switch(&self) -> bool;

    /// Waits until what was pushed is stored and the new rules are in force. The source is between
    /// transactions, with no snapshot under way, and has pushed its state.
    ///
    /// The sinks are then others, so it goes on as at a start: it claims, and a database names its
    /// unfinished snapshots and pushes its tables. What it selects, and whether details and
    /// statements are wanted, are as before. A database's [`resume`](Self::resume) is not renewed.
    fn switch_rules(&mut self) -> Result<(), Error>;

    /// Has the source stopped and opened again instead.
    fn decline_switch(&mut self);

    /// Whether to end at the position that the source had at start-up.
    fn until_end(&self) -> bool;

    /// Says that a selected table is left out while the others go on, or with `None` that it no
    /// longer is. The source snapshots it once the cause is gone. The engine logs and shows each
    /// change, and a run under [`until_end`](Self::until_end) that ends with such a table fails.
    fn set_aside(&mut self, table: &TableName, cause: Option<Error>);

    /// Says that SQL targets may hold rows of this table which its next snapshot is to replace,
    /// even if that is a first snapshot. It is stored with the next batch.
    fn mark_outdated(&mut self, table: &TableName);

    fn has_sql_target(&self, table: &TableName) -> bool;

    fn report(&mut self, report: SourceReport);
}
