//! Putting a message in its partitions, unless it is too large for the topic.

use rowyard_connector::Error;
use rowyard_model::PartitionChoice;

use super::producer::Producer;
use super::producer::{LARGEST_MESSAGE, Outgoing, ProducerConfig};
use super::topics::{FRAMING_BYTES, Topic};
use crate::settings::Acks;

/// A message that was not sent.
pub struct TooLarge {
    bytes: usize,
    limit: String,
}

impl TooLarge {
    pub fn to_error(&self, topic: &Topic, key: Option<&str>) -> Error {
        let Self { bytes, limit } = self;
        let key = key.map(|key| format!(" with key {key:.200}")).unwrap_or_default();
        Error::fatal(format!(
            "the message{key} is too large for topic {}: {bytes} bytes, over {limit}",
            topic.name
        ))
        .remedy("raise that limit, set the sink's `oversize` to key-only or drop, or turn on dead letters")
    }
}

pub struct Transactions {
    pub id: String,
    /// Positions are stored with the messages, so none may be committed in the middle of a batch.
    pub whole_batches: bool,
}

pub struct Publisher {
    pub producer: Producer,
    pub config: ProducerConfig,
    pub transactions: Option<Transactions>,
    /// Tries doubtful messages in transactions that it aborts.
    size_probe: Option<Producer>,
    largest: usize,
}

impl Publisher {
    pub fn new(
        config: ProducerConfig,
        transactions: Option<Transactions>,
        largest: Option<u32>,
    ) -> Result<Self, Error> {
        let producer = start(&config, transactions.as_ref())?;
        let largest =
            largest.or_else(|| config.cluster.property("message.max.bytes")?.parse().ok());
        let largest = largest.map_or(LARGEST_MESSAGE, |bytes| LARGEST_MESSAGE.min(bytes as usize));
        Ok(Self { producer, config, transactions, size_probe: None, largest })
    }

    /// Replaces the producer, which has nothing outstanding, by one that makes smaller batches.
    pub fn shrink_batches(&mut self, bytes: usize) -> Result<(), Error> {
        self.config.batch_bytes = bytes.max(1);
        self.producer = start(&self.config, self.transactions.as_ref())?;
        Ok(())
    }

    /// The size up to which a message is sure to be sent.
    pub fn sure_bytes(&self, topic: &Topic) -> usize {
        self.largest.min(topic.safe_bytes())
    }

    #[inline]
    pub fn send(
        &mut self,
        topic: &Topic,
        partition_choice: PartitionChoice,
        message: &Outgoing<'_>,
    ) -> Result<Option<TooLarge>, Error> {
        let bytes = message.bytes();
        if bytes > self.largest {
            let limit = match self.largest {
                LARGEST_MESSAGE => format!("rowyard's own limit of {LARGEST_MESSAGE}"),
                largest => format!("the sink's max-message-bytes of {largest}"),
            };
            return Ok(Some(TooLarge { bytes, limit }));
        }
        for partition in partition_choice.partitions(topic.partitions) {
            if bytes <= topic.safe_bytes() {
                self.producer.send(topic, partition, message)?;
            } else if !self.send_doubtful(topic, partition, message)? {
                let limit = topic.limit.map(|limit| format!(" of {limit}")).unwrap_or_default();
                return Ok(Some(TooLarge {
                    bytes,
                    limit: format!("its max.message.bytes{limit}"),
                }));
            }
        }
        Ok(None)
    }

    /// The limit applies after compression, so the broker is left to judge. Nothing else is in
    /// flight meanwhile, and a refusal therefore disturbs no neighbour.
    #[cold]
    fn send_doubtful(
        &mut self,
        topic: &Topic,
        partition: u32,
        message: &Outgoing<'_>,
    ) -> Result<bool, Error> {
        let hopeless = self.config.compression == "none"
            && topic.limit.is_some()
            && message.bytes() > topic.safe_bytes() + FRAMING_BYTES;
        if hopeless || self.config.acks == Acks::None {
            return Ok(false);
        }
        let Some(Transactions { id, whole_batches }) = &self.transactions else {
            return self.producer.send_alone(topic, partition, message);
        };
        // A refusal would abort the transaction that holds the neighbours.
        if !whole_batches {
            self.producer.commit()?;
            let fits = self.producer.send_alone(topic, partition, message)?;
            if !fits {
                // A transactional producer fails the message after one that was refused.
                self.producer.abort()?;
                self.producer = start(&self.config, self.transactions.as_ref())?;
            }
            return Ok(fits);
        }
        let size_probe = match &mut self.size_probe {
            Some(size_probe) => size_probe,
            none => none.insert(Producer::new(&self.config, Some(&format!("{id}.sizes")))?),
        };
        let fits = size_probe.send_alone(topic, partition, message)?;
        size_probe.abort()?;
        self.size_probe.take_if(|_| !fits);
        Ok(fits && self.producer.send_alone(topic, partition, message)?)
    }
}

/// See [`fence`](super::fence) for why the state is asked after the producer has started.
fn start(config: &ProducerConfig, transactions: Option<&Transactions>) -> Result<Producer, Error> {
    let producer = Producer::new(config, transactions.map(|transactions| &*transactions.id))?;
    if transactions.is_some() {
        config.cx.keep(&[])?;
    }
    Ok(producer)
}
