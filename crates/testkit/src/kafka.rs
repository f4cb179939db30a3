//! Topics: made and filled through the admin and producer APIs, and read back by `kcat`.

use std::pin::pin;
use std::process::{Command, Stdio};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::task::{Context, Poll, Waker};

use rdkafka::admin::{AdminClient, AdminOptions, NewPartitions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseRecord, DeliveryResult, Producer, ProducerContext, ThreadedProducer};
use rdkafka::{ClientConfig, ClientContext, Offset, TopicPartitionList};
use serde_json::Value;

use crate::script::stdout_of;
use crate::util::poll;
use crate::{DEADLINE, Kind, PrivateServer, shared_url, unique_name, wait_for, wait_until};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Message {
    pub partition: i32,
    /// Ignored when writing.
    pub offset: i64,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(String, String)>,
}

impl Message {
    /// A message for partition 0, with no key.
    pub fn new(value: impl Into<Vec<u8>>) -> Self {
        Self { value: Some(value.into()), ..Self::default() }
    }

    pub fn with_key(self, key: impl Into<Vec<u8>>) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    pub fn with_partition(self, partition: i32) -> Self {
        Self { partition, ..self }
    }

    pub fn with_header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.to_owned(), value.to_owned()));
        self
    }

    /// Empty for a null key.
    pub fn key_text(&self) -> &str {
        str::from_utf8(self.key.as_deref().unwrap_or_default()).expect("the key is UTF-8")
    }

    /// The value, parsed. A tombstone gives `Null`.
    pub fn json(&self) -> Value {
        serde_json::from_slice(self.value.as_deref().unwrap_or(b"null")).expect("the value is JSON")
    }

    /// `kcat -J` puts raw bytes in JSON strings. Taking each byte as a character keeps them exact.
    fn from_kcat(line: &[u8]) -> Self {
        let line: String = line.iter().copied().map(char::from).collect();
        let envelope: Value = serde_json::from_str(&line).expect("kcat prints JSON");
        let bytes =
            |field: &Value| Some(field.as_str()?.chars().map(|c| c as u8).collect::<Vec<_>>());
        let text = |field| String::from_utf8_lossy(&bytes(field).unwrap_or_default()).into_owned();
        let headers = envelope["headers"].as_array().map_or(&[][..], Vec::as_slice);
        Self {
            partition: envelope["partition"].as_i64().expect("a partition") as i32,
            offset: envelope["offset"].as_i64().expect("an offset"),
            key: bytes(&envelope["key"]),
            value: bytes(&envelope["payload"]),
            headers: headers.chunks(2).map(|pair| (text(&pair[0]), text(&pair[1]))).collect(),
        }
    }
}

/// A broker. On the shared one, topics that begin with a name from [`Kafka::topic_name`] or
/// [`Kafka::create_topic`] are deleted afterwards.
pub struct Kafka {
    brokers: String,
    prefixes: Mutex<Vec<String>>,
    /// The topic that was read last, which probably still exists.
    last_read: Mutex<String>,
    is_shared: bool,
}

impl Kafka {
    /// `None` means that the test is skipped: see [`shared_url`].
    pub fn shared() -> Option<Self> {
        Some(Self::at(&shared_url(Kind::Kafka)?, true))
    }

    pub fn on(server: &PrivateServer) -> Self {
        Self::at(server.url(), false)
    }

    /// A private broker's listener other than the usual one.
    pub fn private_at(address: &str) -> Self {
        Self::at(address, false)
    }

    fn at(url: &str, is_shared: bool) -> Self {
        let brokers = url.trim_start_matches("kafka://").to_owned();
        Self { brokers, prefixes: Mutex::default(), last_read: Mutex::default(), is_shared }
    }

    /// `host:port`
    pub fn brokers(&self) -> &str {
        &self.brokers
    }

    /// `kafka://host:port`
    pub fn url(&self) -> String {
        format!("kafka://{}", self.brokers)
    }

    /// A unique name, or prefix of names, for topics that rowyard is to create.
    pub fn topic_name(&self, label: &str) -> String {
        let name = unique_name(label);
        self.prefixes.lock().unwrap_or_else(PoisonError::into_inner).push(name.clone());
        name
    }

    /// A unique name for a pipeline, whose exactly-once sinks keep topics of their own.
    pub fn pipeline_name(&self) -> String {
        let name = unique_name("pipeline").replace('_', "-");
        self.prefixes
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .push(format!("_rowyard.{name}"));
        name
    }

    /// Creates a uniquely named topic and returns its name.
    pub fn create_topic(&self, label: &str, partitions: i32) -> String {
        let name = self.topic_name(label);
        self.create_named_topic(&name, partitions, &[]);
        name
    }

    /// Settings are the topic's own, such as `max.message.bytes`.
    pub fn create_named_topic(&self, name: &str, partitions: i32, settings: &[(&str, &str)]) {
        let mut topic = NewTopic::new(name, partitions, TopicReplication::Fixed(1));
        topic.config = settings.to_vec();
        // With ZooKeeper, a deleted topic keeps its name for a moment after it is unlisted.
        let created = poll(DEADLINE, || {
            let results = block_on(self.admin().create_topics([&topic], &AdminOptions::new()));
            let result = results.expect("the broker answers").remove(0);
            let is_taken = matches!(result, Err((_, RDKafkaErrorCode::TopicAlreadyExists)));
            (!is_taken).then_some(result)
        });
        created.expect("the name is free").expect("the topic is created");
        wait_until(DEADLINE, || self.partitions(name) == Some(partitions as usize));
    }

    pub fn grow_topic(&self, name: &str, partitions: usize) {
        let change = NewPartitions::new(name, partitions);
        let results = block_on(self.admin().create_partitions([&change], &AdminOptions::new()));
        results.expect("the broker answers").remove(0).expect("the topic grows");
        wait_until(DEADLINE, || self.partitions(name) == Some(partitions));
    }

    /// The sorted names of the topics that begin with `prefix`.
    pub fn topics(&self, prefix: &str) -> Vec<String> {
        let names = self.catalog().into_iter().map(|(name, _)| name);
        let mut names: Vec<_> = names.filter(|name| name.starts_with(prefix)).collect();
        names.sort();
        names
    }

    /// `None` if there is no such topic.
    pub fn partitions(&self, topic: &str) -> Option<usize> {
        self.catalog().into_iter().find(|(name, _)| name == topic).map(|(_, count)| count)
    }

    /// Every committed message, by partition and then offset. A missing topic has none.
    pub fn read(&self, topic: &str) -> Vec<Message> {
        self.read_with(topic, "-Xisolation.level=read_committed")
    }

    /// As [`read`](Self::read), with the messages of open and aborted transactions.
    pub fn read_uncommitted(&self, topic: &str) -> Vec<Message> {
        self.read_with(topic, "-Xisolation.level=read_uncommitted")
    }

    fn read_with(&self, topic: &str, isolation: &str) -> Vec<Message> {
        let mut kcat = self.kcat();
        kcat.args(["-C", "-e", "-o", "beginning", "-t", topic]);
        kcat.args([isolation, "-Xfetch.wait.max.ms=10"]);
        kcat.arg("-Xqueued.min.messages=10000000").arg("-Xqueued.max.messages.kbytes=1000000");
        // Tests poll, so this saves a second `kcat` each time to ask whether the topic exists.
        let is_known = *self.last_read() == topic;
        let output = match is_known.then(|| kcat.stdin(Stdio::null()).output()) {
            Some(Ok(output)) if output.status.success() => output.stdout,
            _ if self.partitions(topic).is_none() => return Vec::new(),
            _ => stdout_of(&mut kcat),
        };
        *self.last_read() = topic.to_owned();
        let lines = output.split(|&byte| byte == b'\n').filter(|line| !line.is_empty());
        let mut messages: Vec<_> = lines.map(Message::from_kcat).collect();
        messages.sort_by_key(|message| (message.partition, message.offset));
        messages
    }

    fn last_read(&self) -> MutexGuard<'_, String> {
        self.last_read.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Reads the topic once it holds at least `count` messages.
    #[track_caller]
    pub fn wait_for_messages(&self, topic: &str, count: usize) -> Vec<Message> {
        let mut messages = Vec::new();
        poll(DEADLINE, || {
            messages = self.read(topic);
            (messages.len() >= count).then_some(())
        });
        assert!(messages.len() >= count, "{topic} has {} messages, not {count}", messages.len());
        messages
    }

    /// Returns once the broker has them all.
    pub fn write(&self, topic: &str, messages: impl IntoIterator<Item = Message>) {
        Self::send(&Self::producer(&mut self.config()), topic, messages);
    }

    /// The same, but each goes where Java's producer would put its key.
    pub fn write_by_key(&self, topic: &str, messages: impl IntoIterator<Item = Message>) {
        let unplaced = messages.into_iter().map(|message| message.with_partition(-1));
        Self::send(&Self::producer(self.config().set("partitioner", "murmur2")), topic, unplaced);
    }

    /// Writes the messages in one transaction, and commits or aborts it.
    pub fn write_transaction(
        &self,
        topic: &str,
        messages: impl IntoIterator<Item = Message>,
        commit: bool,
    ) {
        let producer = Self::producer(self.config().set("transactional.id", topic));
        producer.init_transactions(DEADLINE).expect("transactions start");
        producer.begin_transaction().expect("a transaction begins");
        Self::send(&producer, topic, messages);
        let ended = if commit {
            producer.commit_transaction(DEADLINE)
        } else {
            producer.abort_transaction(DEADLINE)
        };
        ended.expect("the transaction ends");
        // This waits until the markers are written.
        Self::producer(self.config().set("transactional.id", topic))
            .init_transactions(DEADLINE)
            .expect("transactions start");
    }

    /// Leaves a transaction open under `id` for ten minutes, as a producer that is killed does.
    pub fn abandon_transaction(&self, id: &str, topic: &str, message: Message) {
        let producer = Self::producer(
            self.config().set("transactional.id", id).set("transaction.timeout.ms", "600000"),
        );
        producer.init_transactions(DEADLINE).expect("transactions start");
        producer.begin_transaction().expect("a transaction begins");
        Self::send(&producer, topic, [message]);
    }

    /// Deletes the messages before `offset`, as retention would.
    pub fn delete_before(&self, topic: &str, partition: i32, offset: i64) {
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(topic, partition, Offset::Offset(offset)).expect("an offset");
        block_on(self.admin().delete_records(&list, &AdminOptions::new()))
            .expect("the broker answers");
    }

    /// Returns once the topic is gone.
    pub fn delete_topic(&self, topic: &str) {
        self.last_read().clear();
        block_on(self.admin().delete_topics(&[topic], &AdminOptions::new()))
            .expect("the broker answers");
        wait_until(DEADLINE, || self.partitions(topic).is_none());
    }

    /// Sets an idle group's offset in partition 0, as another tool would.
    pub fn commit(&self, group: &str, topic: &str, offset: i64, metadata: &str) {
        let mut list = TopicPartitionList::new();
        let mut entry = list.add_partition(topic, 0);
        entry.set_offset(Offset::Offset(offset)).expect("an offset");
        entry.set_metadata(metadata);
        let consumer: BaseConsumer =
            self.config().set("group.id", group).create().expect("a consumer");
        wait_until(DEADLINE, || {
            consumer.commit(&list, rdkafka::consumer::CommitMode::Sync).is_ok()
        });
    }

    /// What a group has committed in each partition, or 0.
    pub fn committed(&self, group: &str, topic: &str) -> Vec<i64> {
        let mut list = TopicPartitionList::new();
        list.add_partition_range(
            topic,
            0,
            self.partitions(topic).expect("the topic exists") as i32 - 1,
        );
        let consumer: BaseConsumer =
            self.config().set("group.id", group).create().expect("a consumer");
        // A broker that has just started refuses until it has loaded the group.
        wait_until(DEADLINE, || {
            consumer.committed_offsets(list.clone(), DEADLINE).map(|answer| list = answer).is_ok()
        });
        list.elements().iter().map(|entry| entry.offset().to_raw().unwrap_or(0).max(0)).collect()
    }

    fn producer(config: &mut ClientConfig) -> ThreadedProducer<FirstFailure> {
        config
            .set("enable.idempotence", "true")
            .set("message.max.bytes", "100000000")
            .set("queue.buffering.max.messages", "10000000")
            .create_with_context(FirstFailure::default())
            .expect("a producer")
    }

    fn send(
        producer: &ThreadedProducer<FirstFailure>,
        topic: &str,
        messages: impl IntoIterator<Item = Message>,
    ) {
        for message in messages {
            let headers = message.headers.iter().fold(OwnedHeaders::new(), |all, (key, value)| {
                all.insert(Header { key, value: Some(value) })
            });
            let mut record = BaseRecord::to(topic).partition(message.partition).headers(headers);
            (record.key, record.payload) = (message.key.as_deref(), message.value.as_deref());
            producer.send(record).map_err(|(error, _)| error).expect("the message is queued");
        }
        wait_until(DEADLINE, || producer.in_flight_count() == 0);
        assert_eq!(producer.context().0.get(), None, "a write to {topic} failed");
    }

    fn catalog(&self) -> Vec<(String, usize)> {
        let listing = stdout_of(self.kcat().args(["-L", "-m", "60"]));
        let listing: Value = serde_json::from_slice(&listing).expect("kcat prints JSON");
        let entry = |topic: &Value| {
            Some((topic["topic"].as_str()?.to_owned(), topic["partitions"].as_array()?.len()))
        };
        listing["topics"].as_array().into_iter().flatten().filter_map(entry).collect()
    }

    fn kcat(&self) -> Command {
        let mut kcat = Command::new("timeout");
        kcat.arg(DEADLINE.as_secs().to_string()).args(["kcat", "-q", "-J", "-b", &self.brokers]);
        kcat
    }

    fn config(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.brokers);
        config
    }

    fn admin(&self) -> AdminClient<DefaultClientContext> {
        self.config().create().expect("an admin client")
    }
}

impl Drop for Kafka {
    fn drop(&mut self) {
        // A failed test leaves its topics to be looked at, and a second panic would abort the run.
        if !self.is_shared || std::thread::panicking() {
            return;
        }
        let topics = self.topics("");
        let prefixes = self.prefixes.lock().unwrap_or_else(PoisonError::into_inner);
        let is_ours = |topic: &&str| prefixes.iter().any(|prefix| topic.starts_with(prefix));
        let ours: Vec<_> = topics.iter().map(String::as_str).filter(is_ours).collect();
        if !ours.is_empty() {
            let _ = block_on(self.admin().delete_topics(&ours, &AdminOptions::new()));
        }
    }
}

#[derive(Default)]
struct FirstFailure(OnceLock<String>);

impl ClientContext for FirstFailure {}

impl ProducerContext for FirstFailure {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        if let Err((error, _)) = result {
            self.0.get_or_init(|| error.to_string());
        }
    }
}

/// The client's own threads complete its futures, so polling is all the runtime they need.
fn block_on<T>(future: impl Future<Output = T>) -> T {
    let mut future = pin!(future);
    wait_for(DEADLINE, || match future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(value) => Some(value),
        Poll::Pending => None,
    })
}
