//! This copy's membership of the consumer group, and what the group has committed.

use std::cell::RefCell;
use std::time::Duration;

use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::{Offset, TopicPartitionList};
use rowyard_engine::{Fault, FaultKind};

use super::subscription::{NO_MATCH, Subscription};
use crate::admin::Counts;
use crate::cluster::{Cluster, REQUEST_TIMEOUT, failure, refusal};
use crate::reader::{Partition, Reader, at, number, offset_list};

/// Precedes the watermark in a committed offset's metadata. Any other metadata is ignored.
const WATERMARK_TAG: &str = "rowyard/1 watermark=";

/// How far a partition is durable in every sink.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Commit {
    pub offset: u64,
    /// The last watermark before the offset, or 0. Other copies learn of it this way.
    pub watermark: u64,
}

pub struct Group {
    pub reader: Reader,
    pub name: String,
    cluster: Cluster,
    subscription: Subscription,
    counts: RefCell<Counts>,
}

impl Group {
    pub fn join(cluster: Cluster, name: String, subscription: Subscription) -> Result<Self, Fault> {
        let reader = Reader::new(&cluster, &name, &[])?;
        let group = Self { reader, name, cluster, subscription, counts: RefCell::default() };
        group.refresh()?;
        if group.is_empty() {
            tracing::warn!("{NO_MATCH}");
        }
        Ok(group)
    }

    /// Follows topics and partitions that have come or gone.
    pub fn refresh(&self) -> Result<(), Fault> {
        let consumer = self.reader.consumer();
        let counts = self.subscription.resolve(consumer.client())?;
        let topics: Vec<_> = counts.keys().map(String::as_str).collect();
        if !counts.keys().eq(self.counts.borrow().keys()) {
            match topics.as_slice() {
                [] => consumer.unsubscribe(),
                topics => {
                    consumer.subscribe(topics).map_err(|error| failure("subscribe", &error))?
                }
            }
        }
        self.counts.replace(counts);
        Ok(())
    }

    /// Whether there is no topic to read.
    pub fn is_empty(&self) -> bool {
        self.counts.borrow().is_empty()
    }

    /// Every partition, whichever copy reads it.
    pub fn partitions(&self) -> Vec<Partition> {
        let of_topic = |(topic, &count): (&String, &u32)| -> Vec<_> {
            (0..count as i32).map(|number| Partition { topic: topic.clone(), number }).collect()
        };
        self.counts.borrow().iter().flat_map(of_topic).collect()
    }

    pub fn has_several_partitions(&self, topic: &str) -> bool {
        self.counts.borrow().get(topic) != Some(&1)
    }

    /// How long this copy can be silent before the group gives its partitions away.
    pub fn session_timeout(&self) -> Duration {
        let millis = self.cluster.property("session.timeout.ms").and_then(|text| text.parse().ok());
        millis.map_or(Reader::SESSION_TIMEOUT, Duration::from_millis)
    }

    pub fn committed(&self, partitions: &[Partition]) -> Result<Vec<Option<Commit>>, Fault> {
        if partitions.is_empty() {
            return Ok(Vec::new());
        }
        let failed = |error| failure(&format!("read the offsets of group {}", self.name), &error);
        let query = offset_list(partitions.iter().map(|partition| (partition, Offset::Invalid)));
        let found =
            self.reader.consumer().committed_offsets(query, REQUEST_TIMEOUT).map_err(failed)?;
        let mut commits = Vec::new();
        for answer in found.elements() {
            answer.error().map_err(failed)?;
            let watermark =
                answer.metadata().strip_prefix(WATERMARK_TAG).and_then(|ts| ts.parse().ok());
            let commit = |offset| Commit { offset, watermark: watermark.unwrap_or(0) };
            commits.push(number(answer.offset()).map(commit));
        }
        Ok(commits)
    }

    /// The broker refuses the commit of a copy that it has evicted.
    pub fn commit(&self, commits: &[(&Partition, Commit)], mode: CommitMode) -> Result<(), Fault> {
        if commits.is_empty() {
            return Ok(());
        }
        let list =
            offset_list(commits.iter().map(|(partition, commit)| (*partition, at(commit.offset))));
        for (mut entry, (_, commit)) in list.elements().into_iter().zip(commits) {
            if commit.watermark > 0 {
                entry.set_metadata(format!("{WATERMARK_TAG}{}", commit.watermark));
            }
        }
        let committed = self.reader.consumer().commit(&list, mode);
        committed
            .map_err(|error| self.commit_fault(error.rdkafka_error_code().unwrap_or(Code::Fail)))
    }

    pub fn commit_fault(&self, code: Code) -> Fault {
        refusal(&format!("commit the offsets of group {}", self.name), code)
    }

    pub fn assign(&self, offsets: &TopicPartitionList) -> Result<(), Fault> {
        self.reader.consumer().assign(offsets).map_err(|error| failure("take partitions", &error))
    }

    pub fn unassign(&self) -> Result<(), Fault> {
        self.reader.consumer().unassign().map_err(|error| failure("give up partitions", &error))
    }

    /// Decides what an error of the consumer means. It recovers from most by itself.
    pub fn judge(&self, code: Code, partition: Option<&Partition>) -> Result<(), Fault> {
        let what =
            partition.map_or_else(|| format!("in group {}", self.name), Partition::to_string);
        let fault = refusal(&format!("read {what}"), code);
        match code {
            Code::AllBrokersDown => self.cluster.reach(),
            Code::UnknownTopicOrPartition | Code::UnknownTopic => self.refresh(),
            // Reconnecting compares the offset with what the partition holds now.
            Code::AutoOffsetReset | Code::OffsetOutOfRange | Code::LogTruncation | Code::Fatal => {
                Err(fault)
            }
            Code::BadMessage | Code::InvalidMessage => Err(Fault::definite(fault.cause())
                .remedy("the log is damaged there; repair it, or move the group's offset past it")),
            _ if fault.kind() == FaultKind::Definite => Err(fault),
            _ => Ok(()),
        }
    }
}
