//! A consumer whose events are read from librdkafka directly. `rdkafka`'s own poll does not say
//! in which topic, or at which offset, a partition ended or failed; it handles rebalances in a
//! callback, and allocates for each message.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::marker::PhantomData;
use std::ptr::{self, NonNull};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{fmt, slice, thread};

use rdkafka::bindings as sys;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, Offset, TopicPartitionList};
use rowyard_connector::Error;
use rowyard_model::Header;

use crate::cluster::{Callbacks, Cluster, REQUEST_TIMEOUT, TICK, failure};
use crate::login::Client;

/// How long closing may hold up the caller. Leaving a group whose brokers are down takes longer.
const CLOSE_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct Partition {
    pub topic: String,
    pub number: i32,
}

/// The partition's name as a source partition.
impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.topic, self.number)
    }
}

pub enum Polled<'a> {
    Message(Fetched<'a>),
    /// The partition has nothing more before this offset.
    End(Partition, u64),
    /// The group gave this instance these partitions, and waits for an `assign`.
    Assigned(Vec<Partition>),
    /// The group took every partition, and waits for an `unassign`.
    Revoked,
    CommitFailed(Code),
    Failed(Code, Option<Partition>),
    /// Something that needs no answer.
    Other,
}

pub struct Reader {
    queue: NonNull<sys::rd_kafka_queue_t>,
    /// Taken only by `drop`.
    consumer: std::mem::ManuallyDrop<Client<BaseConsumer<Callbacks>>>,
}

impl Reader {
    /// Unless the user sets `session.timeout.ms`.
    pub const SESSION_TIMEOUT: Duration = Duration::from_secs(10);

    pub fn new(cluster: &Cluster, group: &str, fixed: &[(&str, &str)]) -> Result<Self, Error> {
        let session = Self::SESSION_TIMEOUT.as_millis().to_string();
        // A fetch grows several times over when it is decompressed. A larger message still comes.
        let fetch_bytes = cluster.property("message.max.bytes").unwrap_or("1048576");
        let defaults = [
            ("isolation.level", "read_committed"),
            ("session.timeout.ms", session.as_str()),
            ("heartbeat.interval.ms", "1000"),
            ("topic.metadata.refresh.interval.ms", "10000"),
            ("fetch.max.bytes", fetch_bytes),
            ("queued.max.messages.kbytes", "8192"),
            ("fetch.queue.backoff.ms", "5"),
            ("fetch.wait.max.ms", "200"),
        ];
        let ours = [
            ("group.id", group),
            ("auto.offset.reset", "error"),
            ("enable.auto.commit", "false"),
            ("enable.auto.offset.store", "false"),
            ("enable.partition.eof", "true"),
            ("partition.assignment.strategy", "roundrobin"),
        ];
        let consumer: Client<BaseConsumer<Callbacks>> =
            cluster.client(&defaults, &[&ours, fixed].concat())?;
        // SAFETY: the client is alive. The reference to its queue is given back in `drop`.
        let queue = unsafe { sys::rd_kafka_queue_get_consumer(consumer.client().native_ptr()) };
        let queue =
            NonNull::new(queue).ok_or_else(|| Error::fatal("the consumer group has no name"))?;
        Ok(Self { queue, consumer: std::mem::ManuallyDrop::new(consumer) })
    }

    pub fn consumer(&self) -> &BaseConsumer<Callbacks> {
        &self.consumer
    }

    /// For each partition, the offset of its `Beginning`, its `End`, or the first message at or
    /// after a time. `None` if no message is that late.
    pub fn look_up(&self, partitions: &[Partition], at: Offset) -> Result<Vec<Option<u64>>, Error> {
        if partitions.is_empty() {
            return Ok(Vec::new());
        }
        // A broker lists a new topic a moment before it leads its partitions, and librdkafka does
        // not ask again. Before the first claim, giving up would end the run.
        let started = Instant::now();
        loop {
            match self.ask_offsets(partitions, at) {
                Err(error) if awaits_leader(&error) && started.elapsed() < REQUEST_TIMEOUT => {
                    thread::sleep(TICK)
                }
                offsets => return offsets.map_err(|error| failure("look up offsets", &error)),
            }
        }
    }

    fn ask_offsets(
        &self,
        partitions: &[Partition],
        at: Offset,
    ) -> Result<Vec<Option<u64>>, KafkaError> {
        let query = offset_list(partitions.iter().map(|partition| (partition, at)));
        let found = self.consumer.offsets_for_times(query, REQUEST_TIMEOUT)?;
        let answers = found.elements();
        answers.iter().map(|answer| answer.error().map(|()| number(answer.offset()))).collect()
    }

    #[inline]
    pub fn poll(&self, patience: Duration) -> Option<Polled<'_>> {
        // SAFETY: the queue is alive, and the event that it hands over is ours to destroy.
        let event =
            unsafe { sys::rd_kafka_queue_poll(self.queue.as_ptr(), patience.as_millis() as c_int) };
        let event = Event(NonNull::new(event)?, PhantomData);
        // SAFETY: the event is alive, and a fetch event keeps its message until it is destroyed.
        let message = unsafe {
            match sys::rd_kafka_event_type(event.0.as_ptr()) {
                sys::RD_KAFKA_EVENT_FETCH => sys::rd_kafka_event_message_next(event.0.as_ptr()),
                kind => return Some(self.interpret(kind, &event)),
            }
        };
        Some(
            NonNull::new(message.cast_mut()).map_or(Polled::Other, |message| {
                Polled::Message(Fetched { message, _event: event })
            }),
        )
    }

    #[cold]
    fn interpret(&self, kind: c_int, event: &Event<'_>) -> Polled<'static> {
        match (kind, event.code()) {
            (sys::RD_KAFKA_EVENT_REBALANCE, Code::AssignPartitions) => {
                Polled::Assigned(event.partitions())
            }
            (sys::RD_KAFKA_EVENT_REBALANCE, _) => Polled::Revoked,
            (sys::RD_KAFKA_EVENT_LOG, _) => {
                self.consumer.context().note(&event.log_line());
                Polled::Other
            }
            (_, Code::NoError) => Polled::Other,
            (sys::RD_KAFKA_EVENT_OFFSET_COMMIT, code) => Polled::CommitFailed(code),
            (_, code) => match event.partition() {
                Some((partition, offset)) if code == Code::PartitionEOF => {
                    Polled::End(partition, offset)
                }
                found => {
                    self.consumer.context().error(KafkaError::Global(code), &event.reason());
                    Polled::Failed(code, found.map(|(partition, _)| partition))
                }
            },
        }
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        // SAFETY: neither is used again, and every event has gone, since each borrows `self`.
        let consumer = unsafe {
            sys::rd_kafka_queue_destroy(self.queue.as_ptr());
            std::mem::ManuallyDrop::take(&mut self.consumer)
        };
        let (closing, closed) = mpsc::channel::<()>();
        let _ = thread::Builder::new().name("kafka-close".into()).spawn(move || {
            // Closing would wait for the answer to any rebalance that was polled.
            let _ = consumer.unassign();
            drop(consumer);
            drop(closing);
        });
        let _ = closed.recv_timeout(CLOSE_PATIENCE);
    }
}

pub fn offset_list<'a>(
    offsets: impl Iterator<Item = (&'a Partition, Offset)>,
) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    for (partition, offset) in offsets {
        // Only a negative number is refused, and it leaves the offset unset.
        let _ = list.add_partition(&partition.topic, partition.number).set_offset(offset);
    }
    list
}

pub fn at(offset: u64) -> Offset {
    Offset::Offset(i64::try_from(offset).unwrap_or(i64::MAX))
}

pub fn number(offset: Offset) -> Option<u64> {
    offset.to_raw()?.try_into().ok()
}

struct Event<'a>(NonNull<sys::rd_kafka_event_t>, PhantomData<&'a Reader>);

impl Event<'_> {
    fn code(&self) -> Code {
        // SAFETY: the event is alive.
        unsafe { sys::rd_kafka_event_error(self.0.as_ptr()) }.into()
    }

    fn reason(&self) -> String {
        // SAFETY: the event is alive, and owns the text.
        unsafe { text(sys::rd_kafka_event_error_string(self.0.as_ptr())) }
    }

    fn log_line(&self) -> String {
        let (mut facility, mut line, mut level) = (ptr::null(), ptr::null(), 0);
        // SAFETY: the event is alive, and owns the texts, which stay null if it has none.
        unsafe {
            sys::rd_kafka_event_log(self.0.as_ptr(), &mut facility, &mut line, &mut level);
            text(line)
        }
    }

    fn partition(&self) -> Option<(Partition, u64)> {
        // SAFETY: the event is alive. What it returns is null or a copy that is ours to destroy.
        unsafe {
            let copy = sys::rd_kafka_event_topic_partition(self.0.as_ptr());
            let found = copy.as_ref()?;
            let found = (
                Partition { topic: text(found.topic), number: found.partition },
                found.offset.max(0) as u64,
            );
            sys::rd_kafka_topic_partition_destroy(copy);
            Some(found)
        }
    }

    fn partitions(&self) -> Vec<Partition> {
        // SAFETY: the event is alive, and owns the list, which has `cnt` elements.
        unsafe {
            match sys::rd_kafka_event_topic_partition_list(self.0.as_ptr()).as_ref() {
                Some(list) if list.cnt > 0 => slice::from_raw_parts(list.elems, list.cnt as usize)
                    .iter()
                    .map(|found| Partition { topic: text(found.topic), number: found.partition })
                    .collect(),
                _ => Vec::new(),
            }
        }
    }
}

impl Drop for Event<'_> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the event is ours, and is not used again.
        unsafe { sys::rd_kafka_event_destroy(self.0.as_ptr()) };
    }
}

/// A message, still in the buffer that it was fetched into.
pub struct Fetched<'a> {
    message: NonNull<sys::rd_kafka_message_t>,
    _event: Event<'a>,
}

impl Fetched<'_> {
    #[inline]
    fn fields(&self) -> &sys::rd_kafka_message_t {
        // SAFETY: the event keeps the message alive.
        unsafe { self.message.as_ref() }
    }

    #[inline]
    pub fn topic(&self) -> &[u8] {
        // SAFETY: a fetched message has a topic, which it keeps alive with its name.
        unsafe { CStr::from_ptr(sys::rd_kafka_topic_name(self.fields().rkt)) }.to_bytes()
    }

    #[inline]
    pub fn partition(&self) -> i32 {
        self.fields().partition
    }

    #[inline]
    pub fn offset(&self) -> u64 {
        self.fields().offset.max(0) as u64
    }

    /// Unix milliseconds, or 0.
    #[inline]
    pub fn millis(&self) -> u64 {
        // SAFETY: the message is alive, and the kind of time need not be asked for.
        unsafe { sys::rd_kafka_message_timestamp(self.message.as_ptr(), ptr::null_mut()) }.max(0)
            as u64
    }

    #[inline]
    pub fn key(&self) -> Option<&[u8]> {
        // SAFETY: the key is null or has this length, and lives as long as the message.
        unsafe { bytes(self.fields().key, self.fields().key_len) }
    }

    #[inline]
    pub fn value(&self) -> Option<&[u8]> {
        // SAFETY: as for the key.
        unsafe { bytes(self.fields().payload, self.fields().len) }
    }

    /// Makes `headers` the message's. Those that begin the list as they did before are not copied.
    #[inline]
    pub fn read_headers(&self, headers: &mut Vec<Header>) {
        const OK: RDKafkaRespErr = RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR;
        let (mut list, mut name, mut value, mut len) =
            (ptr::null_mut(), ptr::null(), ptr::null(), 0);
        let mut index = 0;
        // SAFETY: the message is alive, and owns the list with its names and values. They are read
        // only after a call that says it has set them, and a name is never null.
        unsafe {
            if sys::rd_kafka_message_headers(self.message.as_ptr(), &mut list) != OK {
                return headers.clear();
            }
            while sys::rd_kafka_header_get_all(list, index, &mut name, &mut value, &mut len) == OK {
                let name = CStr::from_ptr(name).to_string_lossy();
                set_header(headers, index, &name, bytes(value, len));
                index += 1;
            }
        }
        headers.truncate(index);
    }
}

#[inline]
fn set_header(headers: &mut Vec<Header>, index: usize, name: &str, value: Option<&[u8]>) {
    if headers.get(index).is_none_or(|old| old.name != name || old.value.as_deref() != value) {
        headers.truncate(index);
        headers.push(Header { name: name.to_owned(), value: value.map(<[u8]>::to_vec) });
    }
}

fn awaits_leader(error: &KafkaError) -> bool {
    matches!(
        error.rdkafka_error_code(),
        Some(Code::NotLeaderForPartition | Code::LeaderNotAvailable | Code::OffsetNotAvailable)
    )
}

/// # Safety
/// `start` is null, or points to `len` bytes that live for `'a`.
#[inline]
unsafe fn bytes<'a>(start: *const c_void, len: usize) -> Option<&'a [u8]> {
    // SAFETY: the caller's promise.
    (!start.is_null()).then(|| unsafe { slice::from_raw_parts(start.cast(), len) })
}

/// # Safety
/// `start` is null, or points to a C string.
pub unsafe fn text(start: *const c_char) -> String {
    if start.is_null() {
        return String::new();
    }
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(start) }.to_string_lossy().into_owned()
}

#[cfg(test)]
mod tests {
    use rdkafka::mocking::MockCluster;
    use rdkafka::types::RDKafkaApiKey;
    use rowyard_connector::Url;

    use super::*;
    use crate::settings::ClusterSettings;

    #[test]
    fn a_header_that_differs_replaces_the_earlier_one_and_all_after_it() {
        let header = |name: &str, value| Header { name: name.to_owned(), value };
        let mut headers = vec![header("a", None), header("b", None), header("c", None)];
        set_header(&mut headers, 0, "a", None);
        assert_eq!(headers.len(), 3);
        set_header(&mut headers, 1, "b", Some(b"".as_slice()));
        assert_eq!(headers, [header("a", None), header("b", Some(Vec::new()))]);
        set_header(&mut headers, 0, "z", None);
        set_header(&mut headers, 1, "b", None);
        assert_eq!(headers, [header("z", None), header("b", None)]);
    }

    #[test]
    fn offsets_are_asked_for_again_until_a_new_partition_has_its_leader() {
        let mock = MockCluster::new(1).unwrap();
        mock.create_topic("t", 1, 1).unwrap();
        let not_yet = [RDKafkaRespErr::RD_KAFKA_RESP_ERR_NOT_LEADER_FOR_PARTITION; 2];
        mock.request_errors(RDKafkaApiKey::ListOffsets, &not_yet);
        let url = Url::new(format!("kafka://{}", mock.bootstrap_servers()));
        let cluster = Cluster::new(&ClusterSettings { url, ..ClusterSettings::default() }).unwrap();
        let reader = Reader::new(&cluster, "group", &[]).unwrap();
        let partition = Partition { topic: "t".to_owned(), number: 0 };
        assert_eq!(reader.look_up(&[partition], Offset::End).unwrap(), [Some(0)]);
    }
}
