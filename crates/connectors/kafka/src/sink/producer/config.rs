//! What both producers are given: their settings, their limits and the messages.

use std::sync::Arc;
use std::time::Duration;

use rdkafka::error::RDKafkaErrorCode as Code;
use rowyard_connector::{Error, SinkContext};
use rowyard_model::Header;

use crate::cluster::Cluster;
use crate::settings::{Acks, Compression, SinkSettings};

/// Larger requests make a broker with default settings hang up instead of answering.
pub const LARGEST_MESSAGE: usize = 96 << 20;
const BATCH_BYTES: usize = 512 << 10;
/// Short, since a dead instance's transaction holds back the topics' readers for this long.
const TRANSACTION_TIMEOUT: Duration = Duration::from_mins(1);
pub const TIMEOUT_PROPERTY: &str = "transaction.timeout.ms";
/// How long the brokers may be silent before the user hears of it.
pub const QUIET_WAIT: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Default)]
pub struct Outgoing<'a> {
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    /// Those that the event came with, and those that its rule adds.
    pub headers: [&'a [Header]; 2],
    /// In Unix milliseconds, if it is not to be the time of sending.
    pub timestamp: Option<i64>,
}

impl Outgoing<'_> {
    #[inline]
    pub fn bytes(&self) -> usize {
        const LENGTHS: usize = 8;
        let header = |h: &Header| h.name.len() + h.value.as_ref().map_or(0, Vec::len) + LENGTHS;
        let headers: usize = self.headers.into_iter().flatten().map(header).sum();
        self.key.map_or(0, <[u8]>::len) + self.value.map_or(0, <[u8]>::len) + headers
    }
}

/// What every producer of one sink shares.
#[derive(Clone)]
pub struct ProducerConfig {
    pub cluster: Cluster,
    pub cx: Arc<dyn SinkContext>,
    pub acks: Acks,
    /// By librdkafka's name for it.
    pub compression: String,
    pub batch_bytes: usize,
    /// For a transactional producer.
    pub transaction_timeout: Duration,
}

impl ProducerConfig {
    pub fn new(cluster: Cluster, settings: &SinkSettings, cx: Arc<dyn SinkContext>) -> Self {
        let batch_bytes = cluster.property("batch.size").and_then(|size| size.parse().ok());
        Self {
            cx,
            acks: settings.acks.unwrap_or(Acks::All),
            compression: cluster.property("compression.type").map_or_else(
                || format!("{:?}", settings.compression.unwrap_or(Compression::Lz4)).to_lowercase(),
                str::to_owned,
            ),
            batch_bytes: batch_bytes.unwrap_or(BATCH_BYTES),
            transaction_timeout: users_timeout(&cluster).unwrap_or(TRANSACTION_TIMEOUT),
            cluster,
        }
    }
}

/// The transaction timeout in the user's properties, if it is a plain number.
pub fn users_timeout(cluster: &Cluster) -> Option<Duration> {
    cluster.property(TIMEOUT_PROPERTY)?.parse().ok().map(Duration::from_millis)
}

/// The error of a cluster that can be reached but keeps messages waiting, with its last answer.
pub fn unacknowledged(answer: Option<Code>) -> Error {
    let answer = answer.map(|code| format!(": {code}")).unwrap_or_default();
    Error::retryable(format!("Kafka has not acknowledged the messages yet{answer}"))
        .remedy("check that the partitions have leaders and enough in-sync replicas")
}
