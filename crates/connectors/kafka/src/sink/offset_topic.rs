//! The compacted topic in which an exactly-once sink keeps its positions and its owners.
//!
//! Each instance of the sink has a transactional id of its own. To take source partitions it first
//! records its claim, and then fences off every other claimant of those source partitions by
//! starting a producer with that one's id. Of two that race, at least one sees the other, so they
//! never both write.
//!
//! Before all that it checks whose the positions are, so that an instance with another state
//! disturbs nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer;
use rdkafka::error::RDKafkaErrorCode as Code;
use rowyard_connector::{Error, ErrorKind, Owner, SinkBatch, SourcePartitions, retrying};
use rowyard_model::{Offset, Progress};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::producer::Producer;
use super::producer::{Outgoing, ProducerConfig};
use super::topics::Topic;
use crate::cluster::{OFFSET_TOPIC_PREFIX, TICK, failure, refusal};
use crate::reader::{Partition, Polled, Reader, offset_list};

/// The first had no [`Key::State`].
const VERSION: u32 = 2;
/// How long reading may stand still before the user hears of it.
const QUIET_WAIT: Duration = Duration::from_secs(5);

#[derive(Debug, Eq, Ord, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Key {
    /// Its value is a [`Claim`].
    Owner(String),
    /// Its value is an [`Offset`].
    #[serde(rename = "lane")]
    Partition {
        source: String,
        #[serde(rename = "lane")]
        source_partition: String,
    },
    /// Its value is the identity of the state that this source's positions belong to.
    State { source: String },
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    value: T,
}

/// The source partitions of each source; `None` for all of them.
#[derive(Debug, Default, Serialize, Deserialize)]
struct Claim(BTreeMap<String, Option<BTreeSet<String>>>);

impl Claim {
    fn overlaps(&self, other: &Self) -> bool {
        self.0.iter().any(|(source, ours)| match (ours, other.0.get(source)) {
            (_, None) => false,
            (Some(ours), Some(Some(theirs))) => !ours.is_disjoint(theirs),
            _ => true,
        })
    }
}

/// The offset topic's name. Parts are escaped so that distinct pipelines and sinks never share one.
pub fn offset_topic_name((pipeline, sink): (&str, &str)) -> String {
    let escape = |name: &str| -> String {
        let keep = |byte: u8| match byte {
            b'-' | b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' => char::from(byte).to_string(),
            _ => format!("_{byte:02x}"),
        };
        name.bytes().map(keep).collect()
    };
    format!("{OFFSET_TOPIC_PREFIX}{}.{}", escape(pipeline), escape(sink))
}

pub struct OffsetTopic {
    topic: Topic,
    owner: String,
    config: ProducerConfig,
    claim: Claim,
    /// Rivals that a claim under way has fenced off, or that were there before this instance had
    /// any claim. If it fails, they have not taken over.
    predecessors: BTreeSet<String>,
    /// What the open transaction is to store.
    moved: BTreeMap<Key, Option<Offset>>,
}

impl OffsetTopic {
    pub fn new(topic: Topic, owner: String, config: ProducerConfig) -> Self {
        let (claim, predecessors, moved) = Default::default();
        Self { topic, owner, config, claim, predecessors, moved }
    }

    pub fn claim(
        &mut self,
        producer: &mut Producer,
        source: &str,
        source_partitions: &SourcePartitions,
        state: &Owner,
    ) -> Result<Progress, Error> {
        let everything = self.reader("read_uncommitted")?;
        let entries = self.read(&everything, self.end(&everything)?)?;
        self.check_state(&entries, source, state)?;
        if self.claim.0.is_empty() {
            self.predecessors.extend(entries.into_keys().filter_map(|key| match key {
                Key::Owner(owner) => Some(owner),
                _ => None,
            }));
        }
        self.put(producer, &Key::State { source: source.to_owned() }, Some(&state.id))?;
        let claimed =
            self.claim.0.entry(source.to_owned()).or_insert_with(|| Some(BTreeSet::new()));
        match source_partitions {
            SourcePartitions::All => *claimed = None,
            SourcePartitions::Only(source_partitions) => claimed
                .iter_mut()
                .for_each(|claimed| claimed.extend(source_partitions.iter().cloned())),
        }
        self.record_claim(producer)?;
        for rival in self.rivals(&everything)? {
            Producer::new(&self.config, Some(&rival))?;
            self.predecessors.insert(rival.clone());
            self.put::<Claim>(producer, &Key::Owner(rival), None)?;
        }
        producer.commit()?;
        self.predecessors.clear();
        let mut offsets = Progress::new();
        for (key, value) in self.read(&self.reader("read_committed")?, self.end(&everything)?)? {
            if let Key::Partition { source: of, source_partition } = key
                && of == source
                && !matches!(source_partitions, SourcePartitions::Only(source_partitions) if !source_partitions.contains(&source_partition))
            {
                offsets.insert(source_partition, self.decode(&value)?);
            }
        }
        Ok(offsets)
    }

    pub fn release(
        &mut self,
        producer: &mut Producer,
        source: &str,
        source_partitions: &[String],
    ) -> Result<(), Error> {
        if let Some(Some(claimed)) = self.claim.0.get_mut(source) {
            source_partitions
                .iter()
                .for_each(|source_partition| _ = claimed.remove(source_partition));
        }
        self.claim.0.retain(|_, source_partitions| {
            source_partitions.as_ref().is_none_or(|source_partitions| !source_partitions.is_empty())
        });
        self.record_claim(producer)
    }

    pub fn note(&mut self, batch: SinkBatch) {
        let key = |source_partition| Key::Partition {
            source: batch.source.to_string(),
            source_partition,
        };
        self.moved.extend(
            batch
                .progress
                .into_iter()
                .map(|(source_partition, position)| (key(source_partition), Some(position))),
        );
        self.moved.extend(
            batch.retired.into_iter().map(|source_partition| (key(source_partition), None)),
        );
    }

    /// Adds the positions to the open transaction. This comes last, because an instance that claims
    /// source partitions cannot read past an open transaction.
    pub fn store(&mut self, producer: &mut Producer) -> Result<(), Error> {
        producer.drain()?;
        let moved = std::mem::take(&mut self.moved);
        moved.iter().try_for_each(|(key, position)| self.put(producer, key, position.as_ref()))
    }

    /// Fails if another instance has claimed any of this one's source partitions. It waits for an
    /// answer, since an instance that reopened for want of one would fence off its successor.
    pub fn check_owner(&self) -> Result<(), Error> {
        let rivals = || self.rivals(&self.reader("read_uncommitted")?);
        if retrying(&*self.config.cx, rivals)?.iter().all(|rival| self.predecessors.contains(rival))
        {
            return Ok(());
        }
        let cause = "another instance of the pipeline has taken over, and this one is fenced off";
        // In a consumer group this instance can rejoin. Anywhere else the two would take turns
        // forever.
        Err(match self.claim.0.values().all(Option::is_some) {
            true => Error::retryable(cause),
            false => Error::fatal(cause)
                .remedy("run one instance at a time, or give each pipeline its own name"),
        })
    }

    fn check_state(
        &self,
        entries: &BTreeMap<Key, Vec<u8>>,
        source: &str,
        state: &Owner,
    ) -> Result<(), Error> {
        let recorded = entries.get(&Key::State { source: source.to_owned() });
        let recorded = recorded.map(|value| self.decode::<String>(value)).transpose()?;
        let is_position =
            |key: &Key| matches!(key, Key::Partition { source: of, .. } if of == source);
        if recorded.is_none() && !entries.keys().any(is_position) {
            return Ok(());
        }
        let (topic, pipeline) = (&self.topic.name, self.config.cx.names().0);
        state.check(recorded.as_deref(), format!("the offset topic {topic} of pipeline {pipeline}"))
    }

    fn record_claim(&self, producer: &mut Producer) -> Result<(), Error> {
        let claim = Some(&self.claim).filter(|claim| !claim.0.is_empty());
        self.put(producer, &Key::Owner(self.owner.clone()), claim)?;
        producer.commit()
    }

    fn rivals(&self, everything: &Reader) -> Result<Vec<String>, Error> {
        let mut rivals = Vec::new();
        for (key, value) in self.read(everything, self.end(everything)?)? {
            if let Key::Owner(owner) = key
                && owner != self.owner
                && self.claim.overlaps(&self.decode(&value)?)
            {
                rivals.push(owner);
            }
        }
        Ok(rivals)
    }

    fn put<T: Serialize>(
        &self,
        producer: &mut Producer,
        key: &Key,
        value: Option<&T>,
    ) -> Result<(), Error> {
        let key = serde_json::to_vec(key).map_err(Error::fatal)?;
        let value = value.map(|value| serde_json::to_vec(&Versioned { version: VERSION, value }));
        let value = value.transpose().map_err(Error::fatal)?;
        producer.send(
            &self.topic,
            0,
            &Outgoing { key: Some(&key), value: value.as_deref(), ..Outgoing::default() },
        )
    }

    fn decode<T: DeserializeOwned>(&self, bytes: &[u8]) -> Result<T, Error> {
        serde_json::from_slice::<Versioned<T>>(bytes)
            .map(|stored| stored.value)
            .map_err(|_| self.foreign())
    }

    fn check_version(&self, bytes: &[u8]) -> Result<(), Error> {
        #[derive(Deserialize)]
        struct Head {
            version: u32,
        }
        match serde_json::from_slice::<Head>(bytes).map_err(|_| self.foreign())?.version {
            ..=VERSION => Ok(()),
            newer => Err(Error::fatal(format!(
                "topic {} holds positions in format {newer}, and this release reads up to {VERSION}",
                self.topic.name
            ))
            .remedy("run the newer rowyard that wrote them")),
        }
    }

    fn foreign(&self) -> Error {
        Error::fatal(format!(
            "topic {} holds a message that rowyard did not write",
            self.topic.name
        ))
        .remedy("write a tombstone for that message's key")
    }

    fn partition(&self) -> Partition {
        Partition { topic: self.topic.name.to_string(), number: 0 }
    }

    /// It joins no group and commits nothing.
    fn reader(&self, isolation: &str) -> Result<Reader, Error> {
        let fixed = [("isolation.level", isolation), ("fetch.wait.max.ms", "10")];
        Reader::new(&self.config.cluster, &self.topic.name, &fixed)
    }

    fn end(&self, everything: &Reader) -> Result<u64, Error> {
        Ok(everything
            .look_up(&[self.partition()], rdkafka::Offset::End)?
            .pop()
            .flatten()
            .unwrap_or(0))
    }

    /// The last value of each key, as of `end` or later.
    fn read(&self, reader: &Reader, end: u64) -> Result<BTreeMap<Key, Vec<u8>>, Error> {
        let doing = format!("read topic {}", self.topic.name);
        let whole = offset_list([(&self.partition(), rdkafka::Offset::Beginning)].into_iter());
        reader.consumer().assign(&whole).map_err(|err| failure(&doing, &err))?;
        let mut last = BTreeMap::new();
        let (mut heard_at, mut attempt) = (Instant::now(), 0);
        loop {
            match reader.poll(TICK) {
                Some(Polled::Message(fetched)) => {
                    let key = fetched.key().unwrap_or_default().to_vec();
                    match fetched.value() {
                        Some(value) => last.insert(key, value.to_vec()),
                        None => last.remove(&key),
                    };
                    heard_at = Instant::now();
                }
                Some(Polled::End(_, offset)) if offset >= end => break,
                Some(Polled::Failed(code, _)) if code != Code::GroupAuthorizationFailed => {
                    let error = refusal(&doing, code);
                    if error.kind() == ErrorKind::Fatal || code == Code::AutoOffsetReset {
                        return Err(error);
                    }
                }
                None if heard_at.elapsed() > QUIET_WAIT => {
                    let cause = format!(
                        "cannot {doing} yet: Kafka is down, or another instance's transaction is open"
                    );
                    self.config.cx.retry(Error::retryable(cause), attempt)?;
                    attempt += 1;
                }
                _ => {}
            }
        }
        let entry = |(key, value): (Vec<u8>, Vec<u8>)| {
            self.check_version(&value)?;
            Ok((serde_json::from_slice(&key).map_err(|_| self.foreign())?, value))
        };
        last.into_iter().map(entry).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn claims_overlap_only_in_a_shared_partition_of_one_source() {
        let claim = |json| serde_json::from_str::<Claim>(json).unwrap();
        let ours = claim(r#"{"a":["t/0","t/1"]}"#);
        assert!(
            ours.overlaps(&claim(r#"{"a":["t/1"]}"#)) && ours.overlaps(&claim(r#"{"a":null}"#))
        );
        assert!(!ours.overlaps(&claim(r#"{"a":["t/2"],"b":null}"#)));
    }

    #[test]
    fn names_stay_distinct() {
        assert_eq!(offset_topic_name(("shop-1", "bus")), "_rowyard.shop-1.bus");
        assert_ne!(offset_topic_name(("a.b", "c")), offset_topic_name(("a", "b.c")));
    }
}
