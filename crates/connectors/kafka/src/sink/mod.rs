//! The sink: a topic for each target.

mod check;
mod debezium;
mod fence;
mod joiner;
mod messages;
mod offset_topic;
mod producer;
mod publisher;
mod topics;
mod whole;
mod writer;
mod written_topics;

use std::sync::Arc;
use std::time::Duration;

use rowyard_connector::{Error, ErrorKind, Owner, Sink, SinkBatch, SinkContext, SourcePartitions};
use rowyard_format::Encoder;
use rowyard_model::MessageFormat;
use rowyard_model::{PartitionChoice, Progress};

pub use self::check::findings;
pub use self::fence::allows_transactions;
pub use self::messages::TopicMessages;
use self::offset_topic::{OffsetTopic, offset_topic_name};
use self::producer::ProducerConfig;
pub use self::producer::read_as_every_answer;
use self::publisher::{Publisher, Transactions};
use self::topics::Topics;
pub use self::topics::usable_count;
use self::whole::WholeTransactions;
use self::writer::{Changefeed, Writer};
use crate::claim_checks::ClaimChecks;
use crate::cluster::Cluster;
use crate::settings::{Delivery, Oversize, SinkSettings};

/// Connects to the sink's cluster.
pub fn open(settings: &SinkSettings, cx: Arc<dyn SinkContext>) -> Result<Box<dyn Sink>, Error> {
    let encoder = match crate::debezium::encoder(settings)? {
        Some(encoder) => Format::Debezium(encoder.with_workers(cx.workers()).into()),
        None => {
            let encoder = crate::ticdc::encoder(settings)?;
            Format::Plain(encoder.with_workers(&settings.format, cx.workers()).into())
        }
    };
    let ticdc = settings.ticdc.unwrap_or_default();
    let claims =
        settings.claim_checks.as_ref().filter(|_| settings.oversize == Some(Oversize::ClaimCheck));
    let changefeed = Changefeed {
        rows_per_message: match settings.format.format() {
            MessageFormat::OpenProtocol => ticdc.rows_per_message.unwrap_or(16),
            _ => 1,
        },
        bootstraps: match ticdc.bootstrap_everywhere {
            Some(false) => PartitionChoice::FIRST,
            _ => PartitionChoice::Every,
        },
        claims: claims.map(ClaimChecks::open).transpose()?,
    };
    let cluster = Cluster::new(&settings.cluster)?;
    let exactly_once = is_exactly_once(settings)?;
    cluster.reach()?;
    let topics = Topics::new(&cluster, settings, &*cx)?;
    let mut config = ProducerConfig::new(cluster, settings, Arc::clone(&cx));
    let whole = exactly_once.then(|| WholeTransactions::restore(&mut config)).transpose()?;
    let transactions = match exactly_once {
        true => Some(Transactions { id: fence::new_id(&*cx), whole_batches: true }),
        false => {
            fence::standby_id(settings, &*cx)?.map(|id| Transactions { id, whole_batches: false })
        }
    };
    if exactly_once || transactions.is_none() {
        fence::retire_standby_id(&config)?;
    }
    Ok(Box::new(KafkaSink {
        publisher: Publisher::new(config, transactions, settings.max_message_bytes)?,
        oversize: settings.oversize.unwrap_or(Oversize::Fail),
        records_keep_headers: settings.format.format() == MessageFormat::Raw,
        failed_release: None,
        offset_topic: None,
        whole,
        encoder,
        changefeed,
        topics,
        cx,
    }))
}

pub(crate) fn is_exactly_once(settings: &SinkSettings) -> Result<bool, Error> {
    let wanted = settings.delivery == Some(Delivery::ExactlyOnce);
    if wanted && !allows_transactions(settings) {
        return Err(Error::fatal(
            "`delivery: exactly-once` needs `acks: all` and an idempotent producer",
        )
        .remedy("remove `acks` and the property enable.idempotence"));
    }
    Ok(wanted)
}

enum Format {
    Plain(Box<Encoder>),
    Debezium(Box<rowyard_debezium::Encoder>),
}

struct KafkaSink {
    cx: Arc<dyn SinkContext>,
    topics: Topics,
    encoder: Format,
    changefeed: Changefeed,
    publisher: Publisher,
    /// Under `delivery: exactly-once`, from the first claim on.
    offset_topic: Option<OffsetTopic>,
    /// Under `delivery: exactly-once`.
    whole: Option<WholeTransactions>,
    /// `release` cannot fail, so the next call does.
    failed_release: Option<Error>,
    oversize: Oversize,
    records_keep_headers: bool,
}

impl KafkaSink {
    /// A transaction that timed out fails just as one that was fenced off does, so the offset topic
    /// is asked which it was.
    fn attempt<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T, Error>) -> Result<T, Error> {
        let result = self.failed_release.take().map_or_else(|| work(self), Err);
        result.map_err(|error| match (&self.offset_topic, &self.whole) {
            (Some(offset_topic), Some(whole))
                if error.kind() == ErrorKind::Retryable && !self.cx.abandoned() =>
            {
                offset_topic.check_owner().err().unwrap_or_else(|| whole.judge(error))
            }
            _ => error,
        })
    }

    fn claim_partitions(
        &mut self,
        source: &str,
        source_partitions: &SourcePartitions,
        owner: &Owner,
    ) -> Result<Progress, Error> {
        let Some(Transactions { id, whole_batches: true }) = &self.publisher.transactions else {
            return Ok(Progress::new());
        };
        let offset_topic = match &mut self.offset_topic {
            Some(offset_topic) => offset_topic,
            none => {
                let topic = self
                    .topics
                    .prepare_compacted(&offset_topic_name(self.cx.names()), &*self.cx)?;
                none.insert(OffsetTopic::new(topic, id.clone(), self.publisher.config.clone()))
            }
        };
        offset_topic.claim(&mut self.publisher.producer, source, source_partitions, owner)
    }

    fn write_batch(&mut self, batch: SinkBatch) -> Result<(), Error> {
        let mut targets = writer::targets(&batch);
        match &mut self.encoder {
            Format::Plain(encoder) => {
                encoder.bind(&batch.contents, |error, attempt| self.cx.retry(error, attempt))?
            }
            Format::Debezium(encoder) => {
                targets.extend(encoder.own_topics().iter().map(String::as_str))
            }
        }
        let smallest = self.topics.prepare(targets.into_iter(), &*self.cx)?;
        // The limit is on whole batches, and a producer has one batch size for all its topics.
        if let Some(bytes) = smallest.filter(|&bytes| bytes < self.publisher.config.batch_bytes) {
            self.whole.iter().try_for_each(|whole| whole.check_shrink(bytes))?;
            self.commit_with_offsets()?;
            self.publisher.shrink_batches(bytes)?;
            // The new producer has undone any fencing of the old one.
            self.offset_topic.as_ref().map_or(Ok(()), OffsetTopic::check_owner)?;
        }
        if self.offset_topic.is_none() {
            self.cx.check_lease()?;
        }
        self.whole.iter_mut().for_each(|whole| whole.note(&batch));
        let (topics, cx, publisher, oversize) =
            (&self.topics, &*self.cx, &mut self.publisher, self.oversize);
        match &mut self.encoder {
            Format::Plain(encoder) => {
                let records_keep_headers = self.records_keep_headers;
                Writer {
                    batch: &batch,
                    topics,
                    cx,
                    encoder,
                    publisher,
                    oversize,
                    records_keep_headers,
                    changefeed: &self.changefeed,
                }
                .write()?;
            }
            Format::Debezium(encoder) => {
                encoder.encode(
                    &batch,
                    cx,
                    &mut debezium::Sender { batch: &batch, topics, cx, publisher, oversize },
                )?;
            }
        }
        if let Some(offset_topic) = &mut self.offset_topic {
            offset_topic.note(batch);
        }
        self.publisher.producer.end_linger()
    }

    fn commit_with_offsets(&mut self) -> Result<(), Error> {
        if let Some(offset_topic) = &mut self.offset_topic {
            offset_topic.store(&mut self.publisher.producer)?;
        }
        self.publisher.producer.commit()?;
        self.whole.iter_mut().for_each(WholeTransactions::note_commit);
        Ok(())
    }
}

impl Sink for KafkaSink {
    fn claim(
        &mut self,
        source: &str,
        source_partitions: &SourcePartitions,
        owner: &Owner,
    ) -> Result<Progress, Error> {
        self.attempt(|sink| sink.claim_partitions(source, source_partitions, owner))
    }

    fn release(&mut self, source: &str, source_partitions: &[String]) {
        if let Some(offset_topic) = &mut self.offset_topic {
            self.failed_release =
                offset_topic.release(&mut self.publisher.producer, source, source_partitions).err();
        }
    }

    fn write(&mut self, batch: SinkBatch) -> Result<(), Error> {
        self.attempt(|sink| sink.write_batch(batch))
    }

    fn commit(&mut self) -> Result<(), Error> {
        self.attempt(Self::commit_with_offsets)?;
        self.topics.watch(&*self.cx)
    }

    fn abort(&mut self) {
        self.publisher.producer.abandon();
    }

    /// A plain commit is one round trip; a transaction is several, and a marker in each partition.
    fn linger(&self) -> Duration {
        Duration::from_millis(if self.publisher.transactions.is_some() { 50 } else { 1 })
    }
}

#[cfg(test)]
mod tests;
