//! A connector is its typed settings: they check themselves, say what they can do, and open it.
//!
//! Only the methods that say so reach a server or change anything.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use rowyard_model::{Events, KeyEncoding, SinkKind, SourceInfo, Stream, TableName, TargetRenamer};

use crate::{
    Comparer, Database, Error, Finding, Messages, Owner, Problem, Resume, SchemaChangeKind, Sink,
    SinkContext, Source, Start, StateStore, TopicAdmin, TopicComparison,
};

/// What sources and sinks have in common.
pub trait Connector: Send + Sync + 'static {
    /// What is wrong with the keys, judged by their text alone. Ranges belong in the schema.
    fn problems(&self) -> Vec<Problem> {
        Vec::new()
    }

    /// What opening would refuse whatever the server holds, so that `check` refuses it too.
    fn validate(&self) -> Result<(), Error> {
        Ok(())
    }
}

/// What the engine and the commands need to know of a source.
#[derive(Clone, Debug, Default)]
pub struct SourceCapabilities {
    /// It is a database: it lists its tables and takes snapshots. Any other source reads messages.
    pub has_tables: bool,
    /// The source partition of a database's log. Its others are parts of snapshots.
    pub log_partition: &'static str,
    /// It reads every database of its server, whichever one its URL names.
    pub reads_whole_server: bool,
    /// It cannot go back to a checkpoint.
    pub reads_once: bool,
    /// It can [switch rules](crate::SourceContext::switch_rules) without connecting again.
    pub switches_rules: bool,
    /// Several instances can divide its partitions among them.
    pub is_shared: bool,
    /// It finds the ends of transactions by the watermarks among its messages, if there are any.
    pub follows_watermarks: bool,
    /// Its rows carry the text of the statements that changed them.
    pub includes_queries: bool,
    /// Its `start`, if the config gives one.
    pub start: Option<Start>,
    /// The most rows that its snapshots are to read in a second.
    pub snapshot_rate: Option<u32>,
}

impl SourceCapabilities {
    /// Whether a source partition is a part of a snapshot. Its token holds the key of the last row
    /// that was read, as it was before any step hid a column of it.
    pub fn is_snapshot_part(&self, source_partition: &str) -> bool {
        self.has_tables && source_partition != self.log_partition
    }

    /// Refuses [`includes_queries`](Self::includes_queries) where no sink would write them, or
    /// where they would show the values that a step hides.
    pub fn check_queries(&self, wants_details: bool, hides_columns: bool) -> Result<(), Error> {
        let (cause, remedy) = match (self.includes_queries, wants_details, hides_columns) {
            (true, false, _) => {
                ("has no effect on these sinks", "remove it, or write Debezium's style")
            }
            (true, _, true) => (
                "would show the values of hidden columns in the statements that wrote them",
                "remove it (`include.query` in a connector), or hide no column",
            ),
            _ => return Ok(()),
        };
        Err(Error::fatal(format!("`include-query` {cause}")).remedy(remedy))
    }
}

pub trait SourceConnector: Connector {
    fn capabilities(&self) -> SourceCapabilities;

    /// The source, which connects only when it is run.
    fn open(&self) -> Result<Box<dyn Source>, Error>;

    /// Connects to a source that [has tables](SourceCapabilities::has_tables), only to read.
    fn database(&self) -> Result<Box<dyn Database>, Error> {
        Err(Error::fatal("the source has no tables to list"))
    }

    /// Connects to a source of messages, and says what would stop or spoil reading them.
    fn findings(&self) -> Result<Vec<Finding>, Error> {
        self.open().map(|_| Vec::new())
    }

    /// Removes and names what the source of this pipeline and name has left on its server.
    fn cleanup(
        &self,
        _names: (&str, &str),
        _state: (&Resume, &Owner),
    ) -> Result<Vec<String>, Error> {
        Ok(Vec::new())
    }

    /// The offset with which a Debezium connector goes on from a stored position. `None` if there
    /// is no such connector for this kind of source.
    fn debezium_offset(&self, _resume: &Resume) -> Option<Result<serde_json::Value, Error>> {
        None
    }

    /// A table whose snapshot is begun or due, as of a checkpoint.
    fn unfinished_snapshot(&self, _resume: &Resume) -> Result<Option<TableName>, Error> {
        Ok(None)
    }

    /// A reader of the same changes from `start` on, beside a run. It needs no state, leaves nothing
    /// on its server, and disturbs no other reader. Once it has its place, it pushes a position or
    /// reports that it is caught up.
    fn follower(&self, _start: Start) -> Result<Box<dyn Source>, Error> {
        Err(Error::fatal("the source cannot be read beside a run"))
    }

    /// Connects to a source of messages, and returns the events of the message at each place: none
    /// if it is gone. It disturbs no other reader.
    fn read_again(&self, _places: &[SourceInfo]) -> Result<Vec<Vec<Events>>, Error> {
        Err(Error::fatal("the source cannot read a message again"))
    }

    /// The same source for a shadow run: it starts at the log's end, takes no snapshot, changes
    /// nothing on its server, and disturbs no other reader.
    fn shadow(&self) -> Option<Arc<dyn SourceConnector>> {
        None
    }
}

/// What the router, the engine and the commands need to know of a sink.
#[derive(Clone, Debug, Default)]
pub struct SinkCapabilities {
    pub kind: SinkKind,
    /// It commits offsets with its rows, so nothing repeats, and a batch must reach it whole. It
    /// commits only where a source transaction ends.
    pub stores_offsets: bool,
    /// Its settings keep it from shutting out an instance that has lost the state.
    pub unfenced: bool,
    /// The kinds of change that the user chose not to apply.
    pub excluded_changes: Vec<SchemaChangeKind>,
    /// Its tables are all in one schema, so that a dot in a target would lead out of it.
    pub one_schema: bool,
    pub key_encoding: KeyEncoding,
    pub renamer: Option<Arc<dyn TargetRenamer>>,
    /// Its format repeats what [`SourceContext::wants_details`](crate::SourceContext::wants_details) asks for.
    pub wants_details: bool,
    /// Its messages say where each transaction ends, and how many events it had.
    pub counts_transactions: bool,
    /// It wants a batch this often, if only an empty one, while a source is connected and quiet.
    pub heartbeat: Option<std::time::Duration>,
    /// It has a topic for the statements about these tables.
    pub statements: Option<rowyard_model::StatementScope>,
    /// It cannot say that a value is unknown.
    pub whole_rows: bool,
    /// Its format has messages for watermarks.
    pub writes_watermarks: bool,
    /// Its format has messages for schema changes.
    pub writes_schema_changes: bool,
    /// Its format is OpenCDC, in which a dead letter has a shape of its own.
    pub writes_opencdc: bool,
    /// Standard output is its own.
    pub prints: bool,
}

/// Gets a message's key and value.
pub type EachMessage<'a> = &'a mut dyn FnMut(&[u8], Option<&[u8]>);

pub trait SinkConnector: Connector {
    fn capabilities(&self) -> SinkCapabilities;

    /// Connects.
    fn open(&self, cx: Arc<dyn SinkContext>) -> Result<Box<dyn Sink>, Error>;

    /// The same for dead letters. Each is sent once it is certain, and none may be left out.
    fn open_for_dead_letters(&self, cx: Arc<dyn SinkContext>) -> Result<Box<dyn Sink>, Error> {
        self.open(cx)
    }

    /// Connects, and says what would stop or spoil writing these streams to these targets.
    fn findings(&self, _targets: &[&str], _streams: &[Arc<Stream>]) -> Result<Vec<Finding>, Error> {
        Ok(Vec::new())
    }

    /// The number of partitions that the settings give a target.
    fn partition_count(&self, _target: &str) -> Option<u32> {
        None
    }

    /// The statement that would create a stream's target, in a sink that keeps tables.
    fn create_table_text(&self, _stream: &Stream) -> Option<Result<String, Error>> {
        None
    }

    /// Connects, only to read, if the sink's targets can be compared with their sources.
    fn comparer(&self) -> Option<Result<Box<dyn Comparer>, Error>> {
        None
    }

    /// The sink's topics or files, if it has such that can be read. It connects when it must.
    fn messages(&self) -> Option<Result<Box<dyn Messages>, Error>> {
        None
    }

    /// Connects, and calls `each` with the key and value of every message that a topic holds.
    fn read_back(&self, _topic: &str, _each: EachMessage<'_>) -> Result<(), Error> {
        Err(Error::fatal("the sink has no topics to read"))
    }

    /// Connects, if the sink writes topics that consumer groups read.
    fn topic_admin(&self) -> Option<Result<Box<dyn TopicAdmin>, Error>> {
        None
    }

    /// Connects, only to read, if the sink's messages for this source can be compared with
    /// Debezium's. The shadow sets `stop` when it can compare no more.
    fn shadow(
        &self,
        _source: &str,
        _stop: Arc<AtomicBool>,
    ) -> Option<Result<Box<dyn Shadow>, Error>> {
        None
    }

    /// Connects, if the sink's server can keep a pipeline's state.
    fn state_store(&self, _pipeline: &str) -> Option<Result<Box<dyn StateStore>, Error>> {
        None
    }
}

/// The source or sink of a URL that nothing has supplied. Its routes can be explained all the same.
pub struct Unset;

impl Connector for Unset {}

impl SourceConnector for Unset {
    fn capabilities(&self) -> SourceCapabilities {
        SourceCapabilities::default()
    }

    fn open(&self) -> Result<Box<dyn Source>, Error> {
        Err(Error::fatal("the source has no URL"))
    }
}

impl SinkConnector for Unset {
    fn capabilities(&self) -> SinkCapabilities {
        SinkCapabilities::default()
    }

    fn open(&self, _: Arc<dyn SinkContext>) -> Result<Box<dyn Sink>, Error> {
        Err(Error::fatal("the sink has no URL"))
    }
}

/// The sink's side of a shadow run. It notes where the topics end when it is made, so it is made
/// before the source starts.
pub trait Shadow {
    /// A sink that makes the messages and sends none.
    fn sink(&self) -> Arc<dyn SinkConnector>;

    /// Once the run has ended, waits for the other tool to come as far, and compares.
    fn finish(self: Box<Self>) -> Result<Vec<TopicComparison>, Error>;
}
