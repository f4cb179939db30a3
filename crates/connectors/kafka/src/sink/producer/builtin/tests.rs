//! Answers that a real broker cannot be made to give on cue, from librdkafka's mock of a cluster.

use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::mocking::{MockCluster, MockCoordinator};
use rdkafka::producer::DefaultProducerContext;
use rdkafka::types::RDKafkaApiKey as Api;
use rdkafka::types::RDKafkaRespErr::*;
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use rowyard_connector::Url;

use super::*;

const PARTITIONS: u32 = 3;
const DEADLINE: Duration = Duration::from_secs(60);

fn plain_client(bootstrap: Vec<(String, u16)>) -> ClientSettings {
    let permit = Arc::new(|| true);
    ClientSettings {
        bootstrap,
        client_id: "test".into(),
        encryption: None,
        login: None,
        permit,
        transactions: None,
    }
}

fn next_number(consumer: &BaseConsumer) -> u32 {
    let message = consumer.poll(DEADLINE).unwrap().unwrap();
    message.payload_view::<str>().unwrap().unwrap().parse().unwrap()
}

struct Bench {
    cluster: MockCluster<'static, DefaultProducerContext>,
    producer: Pipeline,
    sent: u32,
}

impl Bench {
    /// The mock checks no sequence numbers, so a round must be one batch for each partition.
    fn new() -> Self {
        Self::with(None)
    }

    fn transactional() -> Self {
        Self::with(Some(TransactionSettings { id: "id".into(), timeout: DEADLINE }))
    }

    fn with(transactions: Option<TransactionSettings>) -> Self {
        let cluster = MockCluster::new(3).unwrap();
        cluster.create_topic("t", PARTITIONS as i32, 3).unwrap();
        let address =
            Url::new(format!("kafka://{}", cluster.bootstrap_servers())).resolve().unwrap();
        let bootstrap = address.hosts_and_ports(0).map(Result::unwrap).collect();
        let client = ClientSettings { transactions, ..plain_client(bootstrap) };
        Self { producer: Pipeline::connect(client, Codec::Lz4, 1 << 20).unwrap(), cluster, sent: 0 }
    }

    fn send(&mut self, count: u32) {
        for number in self.sent..self.sent + count {
            let value = format!("{number:050}");
            let record = Record {
                key: None,
                value: Some(value.as_bytes()),
                headers: [].into_iter(),
                timestamp: None,
            };
            self.producer.push((0, &"t".into()), number % PARTITIONS, record);
        }
        self.sent += count;
        self.producer.dispatch_all();
    }

    fn deliver(&mut self, count: u32) -> Delivery {
        self.send(count);
        self.producer.wait(0, DEADLINE)
    }

    fn end(&mut self, end: End) -> Delivery {
        self.producer.end_transaction(end);
        self.producer.wait(0, DEADLINE)
    }

    fn consumer(&self, partition: u32, checks_crcs: bool) -> BaseConsumer {
        let consumer: BaseConsumer = ClientConfig::new()
            .set("bootstrap.servers", self.cluster.bootstrap_servers())
            .set("group.id", "witness")
            .set("enable.auto.commit", "false")
            .set("check.crcs", checks_crcs.to_string())
            .set("isolation.level", "read_uncommitted")
            .create()
            .unwrap();
        let mut wanted = TopicPartitionList::new();
        wanted.add_partition_offset("t", partition as i32, Offset::Beginning).unwrap();
        consumer.assign(&wanted).unwrap();
        consumer
    }

    /// The first `count` messages of partition 0. The mock's markers of transactions have no
    /// checksum, and it hides no aborted message.
    fn first_stored(&self, count: usize) -> Vec<u32> {
        let consumer = self.consumer(0, false);
        (0..count).map(|_| next_number(&consumer)).collect()
    }

    fn stored(&self, partition: u32) -> Vec<u32> {
        let consumer = self.consumer(partition, true);
        let (_, end) = consumer.fetch_watermarks("t", partition as i32, DEADLINE).unwrap();
        (0..end).map(|_| next_number(&consumer)).collect()
    }

    fn assert_all_stored_once(&self) {
        for partition in 0..PARTITIONS {
            let expected: Vec<_> = (partition..self.sent).step_by(PARTITIONS as usize).collect();
            assert_eq!(self.stored(partition), expected);
        }
    }
}

#[test]
fn retriable_errors_and_moving_leaders_repeat_and_reorder_nothing() {
    let mut bench = Bench::new();
    bench
        .cluster
        .request_errors(Api::InitProducerId, &[RD_KAFKA_RESP_ERR_COORDINATOR_LOAD_IN_PROGRESS]);
    for (turn, error) in [
        RD_KAFKA_RESP_ERR_NOT_LEADER_FOR_PARTITION,
        RD_KAFKA_RESP_ERR_NOT_ENOUGH_REPLICAS,
        RD_KAFKA_RESP_ERR__TRANSPORT,
        RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART,
        RD_KAFKA_RESP_ERR_REQUEST_TIMED_OUT,
    ]
    .into_iter()
    .enumerate()
    {
        bench.cluster.request_errors(Api::Produce, &[error, RD_KAFKA_RESP_ERR_NO_ERROR, error]);
        assert_eq!(bench.deliver(150), Delivery::Delivered, "{error:?}");
        bench.cluster.partition_leader("t", 0, Some(turn as i32 % 3 + 1)).unwrap();
        assert_eq!(bench.deliver(150), Delivery::Delivered);
    }
    bench.assert_all_stored_once();
}

#[test]
fn a_partition_without_a_leader_is_named_as_the_trouble_and_awaited() {
    let mut bench = Bench::new();
    bench.cluster.partition_leader("t", 1, None).unwrap();
    bench.send(30);
    let leaderless = RetryCause::Answered(RD_KAFKA_RESP_ERR_LEADER_NOT_AVAILABLE as i16);
    let started = Instant::now();
    while bench.producer.wait(0, TICK) != Delivery::Waiting(Some(leaderless.clone())) {
        assert!(started.elapsed() < DEADLINE);
    }
    bench.cluster.partition_leader("t", 1, Some(2)).unwrap();
    assert_eq!(bench.deliver(30), Delivery::Delivered);
    bench.assert_all_stored_once();
}

#[test]
fn nothing_is_sent_after_a_refusal() {
    for error in [
        RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED,
        RD_KAFKA_RESP_ERR_OUT_OF_ORDER_SEQUENCE_NUMBER,
        RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE,
    ] {
        let mut bench = Bench::new();
        bench.cluster.request_errors(Api::Produce, &[error]);
        bench.send(1);
        let Delivery::Refused(refused) = bench.deliver(30) else { panic!("{error:?} was passed") };
        assert_eq!((named(refused.code), &*refused.doing), (error.into(), "write to topic t"));
        assert_eq!(bench.stored(0), [0; 0]);
    }
}

#[test]
fn sequences_run_on_through_transactions_with_a_busy_and_moving_coordinator() {
    let mut bench = Bench::transactional();
    let busy = RD_KAFKA_RESP_ERR_CONCURRENT_TRANSACTIONS;
    for (broker, end) in [(1, End::Commit), (2, End::Abort), (3, End::Commit)] {
        bench
            .cluster
            .request_errors(Api::AddPartitionsToTxn, &[busy, RD_KAFKA_RESP_ERR__TRANSPORT]);
        assert_eq!(bench.deliver(6), Delivery::Delivered);
        bench.cluster.coordinator(MockCoordinator::Transaction("id".into()), broker).unwrap();
        bench.cluster.request_errors(Api::EndTxn, &[busy]);
        assert_eq!(bench.end(end), Delivery::Delivered);
    }
    assert_eq!(bench.first_stored(6), [0, 3, 6, 9, 12, 15]);
}

#[test]
fn a_commit_whose_answer_is_lost_succeeds_and_is_the_last() {
    let mut bench = Bench::transactional();
    bench.cluster.request_errors(Api::EndTxn, &[RD_KAFKA_RESP_ERR__TRANSPORT]);
    bench.send(6);
    assert_eq!(bench.end(End::Commit), Delivery::Delivered);
    let Delivery::Refused(refused) = bench.deliver(6) else { panic!("another was begun") };
    assert!(refused.doing.contains("lost answer"), "{refused:?}");
    assert_eq!(bench.first_stored(2), [0, 3]);
}

#[test]
fn a_producer_that_is_fenced_off_reports_no_commit() {
    for api in [Api::AddPartitionsToTxn, Api::Produce, Api::EndTxn] {
        let mut bench = Bench::transactional();
        bench.cluster.request_errors(api, &[RD_KAFKA_RESP_ERR_INVALID_PRODUCER_EPOCH]);
        bench.send(6);
        let Delivery::Refused(refused) = bench.end(End::Commit) else { panic!("it committed") };
        assert_eq!(named(refused.code), Code::InvalidProducerEpoch);
    }
}

#[test]
fn a_transaction_with_a_message_too_large_can_only_be_aborted() {
    for end in [End::Commit, End::Abort] {
        let mut bench = Bench::transactional();
        bench.cluster.request_errors(Api::Produce, &[RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE]);
        bench.producer.mark_size_probe();
        assert_eq!(bench.deliver(1), Delivery::TooLarge);
        assert_eq!(bench.end(end) == Delivery::Delivered, end == End::Abort);
    }
}

#[test]
fn a_cluster_that_speaks_other_versions_is_left_to_the_library() {
    let cluster = MockCluster::new(1).unwrap();
    cluster.apiversion(Api::Produce, Some(0), Some(5)).unwrap();
    let address = Url::new(format!("kafka://{}", cluster.bootstrap_servers())).resolve().unwrap();
    let bootstrap = vec![address.host_and_port(0).unwrap()];
    let client = plain_client(bootstrap);
    let error = Pipeline::connect(client, Codec::None, 300).err().unwrap();
    assert!(error.to_string().contains("other versions"), "{error}");
}
