//! Sending messages in order, in bounded memory, and knowing when they are durable.

mod builtin;
mod config;
mod librdkafka;

use rowyard_connector::{Error, retrying};

use self::builtin::BuiltinProducer;
pub use self::builtin::read_as_every_answer;
pub use self::config::{
    LARGEST_MESSAGE, Outgoing, ProducerConfig, TIMEOUT_PROPERTY, users_timeout,
};
use self::librdkafka::RdKafkaProducer;
use super::topics::Topic;

pub enum Producer {
    Builtin(Box<BuiltinProducer>),
    Librdkafka(Box<RdKafkaProducer>),
}

impl Producer {
    /// With a `transactional_id`, this fences off every earlier producer that has it.
    pub fn new(config: &ProducerConfig, transactional_id: Option<&str>) -> Result<Self, Error> {
        let start = || BuiltinProducer::new(config, transactional_id);
        let builtin = match transactional_id {
            // A claim that failed before its rivals were fenced off would pass for a lost one.
            Some(_) => retrying(&*config.cx, start)?,
            None => start()?,
        };
        match builtin {
            Ok(builtin) => return Ok(Self::Builtin(Box::new(builtin))),
            Err(reason) => tracing::info!(
                "sink {} writes through librdkafka, which takes more CPU: {reason}",
                config.cx.names().1
            ),
        }
        Ok(Self::Librdkafka(Box::new(RdKafkaProducer::new(config, transactional_id)?)))
    }

    #[inline]
    pub fn send(
        &mut self,
        topic: &Topic,
        partition: u32,
        message: &Outgoing<'_>,
    ) -> Result<(), Error> {
        match self {
            Self::Builtin(producer) => producer.send(topic, partition, message),
            Self::Librdkafka(producer) => producer.send(topic, partition, message),
        }
    }

    /// Sends a message on its own, and says whether the broker found it small enough.
    pub fn send_alone(
        &mut self,
        topic: &Topic,
        partition: u32,
        message: &Outgoing<'_>,
    ) -> Result<bool, Error> {
        match self {
            Self::Builtin(producer) => producer.send_alone(topic, partition, message),
            Self::Librdkafka(producer) => producer.send_alone(topic, partition, message),
        }
    }

    /// To be called after a run of messages, so that a slow stream does not wait for a flush.
    pub fn end_linger(&mut self) -> Result<(), Error> {
        match self {
            Self::Builtin(producer) => producer.end_linger(),
            Self::Librdkafka(_) => Ok(()),
        }
    }

    /// Returns once the brokers have acknowledged every message.
    pub fn drain(&mut self) -> Result<(), Error> {
        match self {
            Self::Builtin(producer) => producer.drain(),
            Self::Librdkafka(producer) => producer.drain(),
        }
    }

    /// Makes everything sent durable, and visible if it is in a transaction.
    pub fn commit(&mut self) -> Result<(), Error> {
        match self {
            Self::Builtin(producer) => producer.commit(),
            Self::Librdkafka(producer) => producer.commit(),
        }
    }

    /// As [`abort`](Self::abort) for a producer that is done with, and without retries.
    pub fn abandon(&mut self) {
        match self {
            Self::Builtin(producer) => producer.abandon(),
            Self::Librdkafka(producer) => producer.abandon(),
        }
    }

    /// Ends any open transaction without making it visible.
    pub fn abort(&mut self) -> Result<(), Error> {
        match self {
            Self::Builtin(producer) => producer.abort(),
            Self::Librdkafka(producer) => producer.abort(),
        }
    }
}
