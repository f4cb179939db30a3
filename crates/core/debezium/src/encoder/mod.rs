//! Turns a sink's batches into Debezium's messages.

mod rows;
mod workers;

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use rowyard_connector::{Error, Rejected, SinkBatch, SinkContext};
use rowyard_format::FormatError;
use rowyard_model::{
    ByIdentity, Content, Flavor, LogDetails, PartitionChoice, SourceInfo, Sourced, Statements,
    Stream, TableName, TargetRenamer,
};

use self::rows::{Plan, Records};
use self::workers::Workers;
use crate::compiled::{Buffer, Compiler, Message};
use crate::converter::SchemaRegistry;
use crate::envelope::Origin;
use crate::event::{self, Event, Fact, MILLI};
use crate::node::{Node, Partitioning, Record, Value};
use crate::options::Options;
use crate::schema::{Kind, Schema};
use crate::schema_change;
use crate::transactions::{Boundary, Transactions};
use crate::transform::Run;

/// Where the messages go.
pub trait Output {
    /// False if the message was given up, and with it the rest of its event's. A message that is
    /// about no event of the batch cannot be given up.
    fn send(&mut self, message: &Message<'_>, event: Option<Rejected<'_>>) -> Result<bool, Error>;
}

pub struct Encoder {
    options: Arc<Options>,
    registry: Option<Arc<dyn SchemaRegistry>>,
    own_topics: Vec<String>,
    plans: ByIdentity<Stream, Plan>,
    records: Records,
    sources: HashMap<Arc<str>, SourceState>,
    /// An update of a key makes three messages, and none is sent unless all can be.
    buffers: [Buffer; 3],
    scratch: Vec<u8>,
    workers: Workers,
}

struct SourceState {
    transactions: Option<Transactions>,
    last_heartbeat: Option<Instant>,
}

/// The work on one batch.
struct Job<'a> {
    batch: &'a SinkBatch,
    compiler: Compiler<'a>,
    plans: &'a mut ByIdentity<Stream, Plan>,
    state: &'a mut SourceState,
    buffers: &'a mut [Buffer; 3],
    scratch: &'a mut Vec<u8>,
    out: &'a mut dyn Output,
    now: i64,
}

impl Encoder {
    pub fn new(options: Options, registry: Option<Arc<dyn SchemaRegistry>>) -> Self {
        let own = &options.settings;
        let topics = (own.transaction_topic.iter())
            .chain(own.heartbeat.iter().map(|it| &it.topic))
            .chain(own.schema_changes.iter().map(|it| &it.topic));
        let own_topics = topics.map(|topic| options.transforms.rename(topic, None)).collect();
        let (plans, records, sources, buffers, scratch) = Default::default();
        let (options, workers) = (Arc::new(options), Workers::default());
        Self { options, registry, own_topics, plans, records, sources, buffers, scratch, workers }
    }

    /// Starts workers, unless rows are counted in their transactions.
    pub fn with_workers(mut self, workers: usize) -> Self {
        self.workers = Workers::new(&self.options, workers);
        self
    }

    /// The topics that it writes besides the streams' targets.
    pub fn own_topics(&self) -> &[String] {
        &self.own_topics
    }

    pub fn encode(
        &mut self,
        batch: &SinkBatch,
        cx: &dyn SinkContext,
        out: &mut dyn Output,
    ) -> Result<(), Error> {
        let options = &*self.options;
        if !self.sources.contains_key(&batch.source) {
            let counts = options.settings.transaction_topic.is_some();
            let transactions =
                counts.then(|| Transactions::restore(&batch.source, cx)).transpose()?;
            self.sources
                .insert(batch.source.clone(), SourceState { transactions, last_heartbeat: None });
        }
        let Some(state) = self.sources.get_mut(&batch.source) else { return Ok(()) };
        let mut job = Job {
            batch,
            compiler: Compiler { options, registry: self.registry.as_ref(), cx },
            plans: &mut self.plans,
            state,
            buffers: &mut self.buffers,
            scratch: &mut self.scratch,
            out,
            now: event::now(),
        };
        batch.statements.iter().try_for_each(|statements| job.statements(statements))?;
        for content in &batch.contents {
            match content {
                Content::Rows(list) => {
                    if self.workers.send(&mut job, list)? {
                        continue;
                    }
                    list.iter().try_for_each(|row| job.row(&list.rows, row, Rejected::Row(row)))?
                }
                Content::Records(all) => {
                    all.iter().try_for_each(|it| job.record(it, &mut self.records))?
                }
                Content::SchemaChange(change) => job.truncate(change)?,
                Content::SnapshotStart(_) | Content::SnapshotEnd(_) | Content::Watermark(_) => {}
            }
        }
        let end = job.state.transactions.as_mut().map(|it| it.end_batch(batch, cx)).transpose()?;
        end.flatten().map_or(Ok(()), |end| job.boundary(&end))?;
        job.heartbeat()
    }
}

impl Job<'_> {
    /// Sends a message that is about no row, and so is compiled for its one use.
    fn send_once(&mut self, record: Record, event: &Event<'_>) -> Result<(), Error> {
        let topic = record.topic.clone();
        let fail = |error: FormatError| {
            Error::fatal(format!("a message for topic {topic}: {}", error.cause))
                .remedy(error.remedy)
        };
        let transformed =
            self.compiler.options.transforms.apply(record, &mut Run::new(event, None));
        let Some(record) = transformed.map_err(fail)? else { return Ok(()) };
        let buffer = &mut self.buffers[0];
        buffer
            .fill(Arc::new(self.compiler.compile(record, event)?), event, self.scratch)
            .map_err(fail)?;
        let message = buffer.message(PartitionChoice::KeyOr(0), &[]);
        message.map_or(Ok(()), |message| self.out.send(&message, None).map(drop))
    }

    fn statements(&mut self, all: &Sourced<Statements>) -> Result<(), Error> {
        let options = self.compiler.options;
        let Some(topic) = &options.schema_changes else { return Ok(()) };
        let place = all.source_info.borrowed();
        let details = all.details.as_deref().cloned().unwrap_or_else(|| event::details_of(place));
        let origin = Origin::new(options, &self.batch.source, Flavor::Mysql, &details);
        let mut taken = all.event.list.iter().filter(|it| topic.takes(it)).peekable();
        while let Some(statement) = taken.next() {
            let snapshot = match &all.event {
                Statements { is_snapshot: false, .. } => "false",
                Statements { ends_snapshot: true, .. } if taken.peek().is_none() => "last",
                _ => "true",
            };
            let name =
                TableName::new(&statement.database, statement.tables.clone().unwrap_or_default());
            let [key, value] = schema_change::message(
                statement,
                origin.connector,
                origin.source(&name, statement.tables.is_some()),
                self.now / MILLI,
            );
            let record = Record {
                headers: origin.context_headers(),
                partition: Some(Partitioning::First),
                ..Record::new(&topic.topic, key, value)
            };
            self.send_once(record, &Event { snapshot, ..Event::at(place, &details, self.now) })?;
        }
        Ok(())
    }

    /// Counts a message of a table in its transaction, and sends the boundaries before it.
    #[inline]
    fn count(&mut self, table: &TableName, event: &Event<'_>) -> Result<[i64; 2], Error> {
        let Some(transactions) = &mut self.state.transactions else { return Ok([0; 2]) };
        let (boundaries, order) = transactions.count(table, event, self.batch);
        boundaries.iter().try_for_each(|boundary| self.boundary(boundary))?;
        Ok(order)
    }

    fn boundary(&mut self, boundary: &Boundary) -> Result<(), Error> {
        let options = self.compiler.options;
        let topic = options.settings.transaction_topic.as_deref().unwrap_or_default();
        let event = Event::at(boundary.place.borrowed(), &boundary.details, self.now);
        self.send_once(boundary.record(topic), &event)
    }

    fn heartbeat(&mut self) -> Result<(), Error> {
        let options = self.compiler.options;
        let Some(heartbeat) = &options.settings.heartbeat else { return Ok(()) };
        let interval = Duration::from_millis(heartbeat.interval_ms);
        if self.state.last_heartbeat.is_some_and(|last| last.elapsed() < interval) {
            return Ok(());
        }
        self.state.last_heartbeat = Some(Instant::now());
        let only = |field, node, name| {
            Node::of_fields([(field, node)])
                .named(format!("io.debezium.connector.common.{name}"), Some(1))
        };
        let key = only("serverName", Node::text(options.name(&self.batch.source)), "ServerNameKey");
        let time = Node::new(Schema::of(Kind::Int64), Value::Fact(Fact::Handled(MILLI)));
        let record = Record::new(&heartbeat.topic, key, only("ts_ms", time, "Heartbeat"));
        let record = Record { partition: Some(Partitioning::First), ..record };
        self.send_once(record, &Event::at(SourceInfo::default(), &LogDetails::default(), self.now))
    }
}
