//! The settings of a source and of a sink.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use rowyard_connector::{Problem, Secret, Start, Tls, Url};
use rowyard_debezium::{DebeziumSettings, RegistrySettings};
use rowyard_format::{FormatSettings, TicdcSettings, ValueCompression};
use rowyard_model::MessageFormat;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::claim_checks::ClaimCheckSettings;
use crate::login::Sasl;
use crate::topic_groups::{Creation, TopicGroup};

/// How to reach a cluster.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub struct ClusterSettings {
    pub url: Url,
    /// Encryption; none by default.
    pub tls: Option<Tls>,
    /// Authentication.
    pub sasl: Option<Sasl>,
    /// Client properties, by their librdkafka names.
    pub properties: Option<BTreeMap<String, Secret>>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub struct SourceSettings {
    #[serde(flatten)]
    pub cluster: ClusterSettings,
    /// Where to start without a stored offset: `earliest` (the default), `latest`, or `@` and Unix
    /// milliseconds.
    pub start: Option<Start>,
    /// Detected for each message by default, except for avro, flat-avro and protobuf.
    pub format: Option<MessageFormat>,
    /// With avro, flat-avro or protobuf, where the schemas are kept.
    pub registry: Option<RegistrySettings>,
    /// The zone in which the messages' writer prints TIMESTAMP values; UTC by default.
    pub time_zone: Option<String>,
    /// How TiCDC has compressed each value, under `large-message-handle-compression`.
    pub value_compression: Option<ValueCompression>,
    /// Where TiCDC keeps the messages that are too large for Kafka.
    pub claim_checks: Option<ClaimCheckSettings>,
    /// Whether rows wait for TiCDC's watermarks, so that SQL and exactly-once sinks get whole
    /// transactions; true by default.
    pub whole_transactions: Option<bool>,
    /// The consumer group; derived from the pipeline's name by default.
    pub group: Option<String>,
    /// A regular expression for topics to read, besides the URL's.
    pub topic_pattern: Option<String>,
}

/// What a crash may repeat in Kafka.
#[derive(Clone, Copy, Debug, Eq, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Delivery {
    /// An unbroken suffix may be sent again.
    AtLeastOnce,
    /// Transactions carry the position, so nothing repeats.
    ExactlyOnce,
}

/// A Kafka compression codec.
#[derive(Clone, Copy, Debug, Eq, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Compression {
    None,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

/// Which replicas must have a message before it counts as delivered.
#[derive(Clone, Copy, Debug, Eq, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Acks {
    /// Every in-sync replica.
    All,
    /// The leader; its failure can lose messages.
    One,
    /// None; any failure can lose messages.
    None,
}

/// What happens to a message that is too large for its topic.
#[derive(Clone, Copy, Debug, Eq, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Oversize {
    /// It is dead-lettered or stops the run.
    Fail,
    /// Only its key columns are sent.
    KeyOnly,
    /// It goes to a file, whose address is sent with its key columns.
    ClaimCheck,
    /// It is counted and left out.
    Drop,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub struct SinkSettings {
    #[serde(flatten)]
    pub cluster: ClusterSettings,
    #[serde(flatten)]
    pub format: FormatSettings,
    /// With avro, protobuf or `style: debezium`: how values, names and messages are made.
    pub debezium: Option<DebeziumSettings>,
    /// The options of TiCDC's protocols.
    pub ticdc: Option<TicdcSettings>,
    /// With avro, flat-avro or protobuf, where the schemas are kept.
    pub registry: Option<RegistrySettings>,
    /// With debezium-json, follow each delete with a null value; true by default.
    pub tombstones: Option<bool>,
    /// The partition count of the topics that rowyard creates; the broker's by default.
    #[schemars(range(min = 1))]
    pub partitions: Option<u32>,
    /// Use only this many partitions of the named topics.
    pub topic_partitions: Option<BTreeMap<String, NonZeroU32>>,
    /// For the topics that rowyard creates; the broker's by default.
    #[schemars(range(min = 1))]
    pub replication_factor: Option<u16>,
    /// The configs of the topics that rowyard creates, such as `cleanup.policy`.
    pub topic_configs: Option<BTreeMap<String, String>>,
    /// The first group that takes a topic says how it is created, in place of `partitions`,
    /// `replication-factor` and `topic-configs`.
    pub topic_groups: Option<Vec<TopicGroup>>,
    /// Create missing topics; true by default.
    pub create_topics: Option<bool>,
    /// With `create-topics: false`, let a broker that is set to create missing topics do so.
    pub broker_creates_topics: Option<bool>,
    /// `at-least-once` by default.
    pub delivery: Option<Delivery>,
    /// `lz4` by default.
    pub compression: Option<Compression>,
    /// `all` by default.
    pub acks: Option<Acks>,
    /// The largest message to send; each topic's own limit by default.
    #[schemars(range(min = 1))]
    pub max_message_bytes: Option<u32>,
    /// What happens to a message that is too large for its topic; `fail` by default.
    pub oversize: Option<Oversize>,
    /// With `oversize: claim-check`, where the files go.
    pub claim_checks: Option<ClaimCheckSettings>,
}

impl SinkSettings {
    /// What `topic-partitions` says of a topic.
    pub fn own_count(&self, topic: &str) -> Option<u32> {
        Some(self.topic_partitions.as_ref()?.get(topic)?.get())
    }
}

impl SinkSettings {
    pub fn creation(&self, topic: &str) -> Creation<'_> {
        match self.topic_groups.iter().flatten().find(|group| group.takes(topic)) {
            Some(group) => group.creation(),
            None => Creation {
                partitions: self.partitions,
                replication_factor: self.replication_factor,
                configs: self.topic_configs.as_ref(),
            },
        }
    }

    pub(crate) fn creation_problem(&self) -> Option<Problem> {
        let mut groups = self.topic_groups.iter().flatten();
        if let Some(cause) = groups.find_map(|group| group.patterns().as_ref().err()) {
            let predicate = format!("has a wrong pattern: {cause}");
            return Some(Problem::invalid("topic-groups", &predicate, "correct it"));
        }
        let configs = self.topic_configs.as_ref().map(|_| "topic-configs");
        let given = configs.or(self.topic_groups.as_ref().map(|_| "topic-groups"));
        let unused = given.filter(|_| self.create_topics == Some(false))?;
        Some(Problem::ignored(unused, "has no effect with `create-topics: false`"))
    }
}
