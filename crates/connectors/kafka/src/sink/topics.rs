//! The topics that a sink writes: found or created, with their partition counts and size limits.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use rdkafka::admin::{NewTopic, TopicReplication};
use rowyard_connector::{Error, SinkContext, retrying};

use super::written_topics::WrittenTopics;
use crate::admin::{Admin, Counts, missing};
use crate::cluster::{Cluster, REQUEST_TIMEOUT};
use crate::settings::SinkSettings;

/// What a batch of one message needs besides its key, value and headers, rounded up.
pub const FRAMING_BYTES: usize = 128;

/// Kafka's default `max.message.bytes`, assumed where a topic's own cannot be read.
const USUAL_LIMIT: usize = 1_048_588;
/// How long a broker gets to create a topic that was asked about.
const BROKER_CREATION: Duration = Duration::from_secs(3);
/// Asks for the broker's default partition count or replication factor.
const BROKER_DEFAULT: i32 = -1;

#[derive(Clone)]
pub struct Topic {
    /// Distinct among one sink's topics, and small.
    pub number: usize,
    pub name: Arc<str>,
    /// The count to hash by.
    pub partitions: u32,
    /// The topic's `max.message.bytes`, if the user may read it.
    pub limit: Option<usize>,
}

impl Topic {
    /// The size up to which a message, or a batch, fits even uncompressed.
    #[inline]
    pub fn safe_bytes(&self) -> usize {
        self.limit.unwrap_or(USUAL_LIMIT).saturating_sub(FRAMING_BYTES)
    }
}

pub struct Topics {
    admin: Admin,
    settings: SinkSettings,
    known: HashMap<Arc<str>, Topic>,
    written_topics: WrittenTopics,
}

impl Topics {
    /// Compares the partition count of every topic that the state knows, so that neither a refusal
    /// nor its acceptance waits for the topic's next row.
    pub fn new(
        cluster: &Cluster,
        settings: &SinkSettings,
        cx: &dyn SinkContext,
    ) -> Result<Self, Error> {
        let admin = Admin::new(cluster, broker_creates(settings))?;
        let (written_topics, counts) = WrittenTopics::load(&admin, cx)?;
        for (name, count) in counts {
            pin(settings, &name, count, cx)?;
        }
        Ok(Self { admin, settings: settings.clone(), known: HashMap::default(), written_topics })
    }

    /// Now and then, makes sure that the topics still are the ones that were written.
    pub fn watch(&mut self, cx: &dyn SinkContext) -> Result<(), Error> {
        self.written_topics.watch(&self.admin, cx, |name| self.known.contains_key(name))
    }

    pub fn get(&self, name: &str) -> Result<&Topic, Error> {
        self.known.get(name).ok_or_else(|| missing(&[name]))
    }

    /// Makes the topics known, and returns the smallest safe size among those that were not.
    pub fn prepare<'a>(
        &mut self,
        names: impl Iterator<Item = &'a str>,
        cx: &dyn SinkContext,
    ) -> Result<Option<usize>, Error> {
        let mut new: Vec<_> = names.filter(|name| !self.known.contains_key(*name)).collect();
        if new.is_empty() {
            return Ok(None);
        }
        new.sort_unstable();
        new.dedup();
        self.written_topics.check(&new, &self.admin, cx)?;
        let counts = retrying(cx, || self.find_or_create(&new))?;
        self.written_topics.record(&new, &self.admin, cx)?;
        let limits = retrying(cx, || self.admin.setting(&new, "max.message.bytes"))?;
        let mut smallest = usize::MAX;
        for (name, count) in counts {
            let partitions = pin(&self.settings, &name, count, cx)?;
            let limit = limits.get(&name).and_then(|limit| limit.parse().ok());
            smallest = smallest.min(self.remember(&name, partitions, limit).safe_bytes());
        }
        Ok(Some(smallest))
    }

    /// Finds or creates a compacted topic for rowyard's own use, of which it uses partition 0.
    pub fn prepare_compacted(&mut self, name: &str, cx: &dyn SinkContext) -> Result<Topic, Error> {
        self.written_topics.check(&[name], &self.admin, cx)?;
        let wanted = [compacted_topic(&self.settings, name)];
        let find = || {
            if self.admin.setting(&[name], "cleanup.policy")?.is_empty() {
                let created = self.admin.create(&wanted, false);
                // A user who may neither describe nor create it can still use an existing one.
                if created.is_err() && self.admin.counts(&[name])?.is_empty() {
                    return created;
                }
                self.await_created(&[name])?;
            }
            match self.admin.setting(&[name], "cleanup.policy")?.get(name) {
                Some(policy) if policy != "compact" => Err(Error::fatal(format!(
                    "retention would delete the positions in topic {name}"
                ))
                .remedy("set its cleanup.policy to compact")),
                _ => Ok(()),
            }
        };
        retrying(cx, find)?;
        self.written_topics.record(&[name], &self.admin, cx)?;
        Ok(self.remember(name, 1, None).clone())
    }

    fn remember(&mut self, name: &str, partitions: u32, limit: Option<usize>) -> &Topic {
        let topic = Topic { number: self.known.len(), name: name.into(), partitions, limit };
        self.known.entry(Arc::clone(&topic.name)).or_insert(topic)
    }

    fn find_or_create(&self, names: &[&str]) -> Result<Counts, Error> {
        let patience =
            if broker_creates(&self.settings) { BROKER_CREATION } else { Duration::ZERO };
        let mut counts = self.admin.await_counts(names, patience)?;
        let absent: Vec<_> =
            names.iter().copied().filter(|name| !counts.contains_key(*name)).collect();
        if absent.is_empty() {
            return Ok(counts);
        }
        if self.settings.create_topics == Some(false) {
            return Err(missing(&absent).remedy(CREATE_OR_ALLOW));
        }
        let wanted: Vec<_> = absent.iter().map(|name| new_topic(&self.settings, name)).collect();
        self.admin.create(&wanted, false)?;
        counts.append(&mut self.await_created(&absent)?);
        Ok(counts)
    }

    fn await_created(&self, names: &[&str]) -> Result<Counts, Error> {
        let counts = self.admin.await_counts(names, REQUEST_TIMEOUT)?;
        match names.iter().find(|name| !counts.contains_key(**name)) {
            Some(name) => Err(Error::retryable(format!("the new topic {name} is not ready yet"))),
            None => Ok(counts),
        }
    }
}

/// The count to hash by, in a topic that has `count` partitions.
fn pin(
    settings: &SinkSettings,
    name: &str,
    count: u32,
    cx: &dyn SinkContext,
) -> Result<u32, Error> {
    cx.pin_partitions(name, usable_count(settings, name, count)?)
}

pub const CREATE_OR_ALLOW: &str = "create what is missing, or allow rowyard to: `create-topics`, or in a TiCDC URI `auto-create-topic`";

pub fn broker_creates(settings: &SinkSettings) -> bool {
    settings.create_topics == Some(false) && settings.broker_creates_topics == Some(true)
}

/// How many of a topic's `count` partitions the settings allow.
pub fn usable_count(settings: &SinkSettings, name: &str, count: u32) -> Result<u32, Error> {
    match settings.own_count(name) {
        Some(wanted) if wanted > count => Err(Error::fatal(format!(
            "topic {name} has {count} partitions, fewer than the {wanted} asked for"
        ))
        .remedy("add partitions to the topic, or ask for fewer")),
        wanted => Ok(wanted.unwrap_or(count)),
    }
}

pub fn new_topic<'a>(settings: &'a SinkSettings, name: &'a str) -> NewTopic<'a> {
    let creation = settings.creation(name);
    let count = settings.own_count(name).max(creation.partitions);
    let count = count.map_or(BROKER_DEFAULT, |count| i32::try_from(count).unwrap_or(i32::MAX));
    let topic = NewTopic::new(name, count, replication(creation.replication_factor));
    creation.configs.into_iter().flatten().fold(topic, |topic, (key, value)| topic.set(key, value))
}

/// Its segments are small, because compaction leaves the newest one alone and a claim reads it all.
fn compacted_topic<'a>(settings: &SinkSettings, name: &'a str) -> NewTopic<'a> {
    NewTopic::new(name, 1, replication(settings.replication_factor))
        .set("cleanup.policy", "compact")
        .set("segment.ms", "600000")
}

fn replication(factor: Option<u16>) -> TopicReplication<'static> {
    TopicReplication::Fixed(factor.map_or(BROKER_DEFAULT, i32::from))
}
