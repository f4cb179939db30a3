//! Turning a round into record batches, in Kafka's message format 2.

use std::sync::Arc;

use bytes::{BufMut, BytesMut};

use super::accumulator::{PlainBatch, ROUND_BYTES, TopicPartition};
use super::api::ProducerId;
use super::blocks::Recycler;
use super::codec::{Codec, Compressor};

const CRC_AT: usize = 17;
const ATTRIBUTES_AT: usize = 21;
const PRODUCER_AT: usize = 43;
const HEADER_BYTES: usize = 61;
const POOL_BYTES: usize = 1 << 20;

pub struct Batch {
    pub bytes: BytesMut,
    pub records: i32,
}

impl Batch {
    /// Fills in what makes a retry harmless, and the checksum that covers it.
    pub fn seal(&mut self, producer: ProducerId, sequence: i32) {
        const TRANSACTIONAL: u8 = 1 << 4;
        if producer.is_transactional {
            self.bytes[ATTRIBUTES_AT + 1] |= TRANSACTIONAL;
        }
        let mut fields = &mut self.bytes[PRODUCER_AT..];
        fields.put_i64(producer.id);
        fields.put_i16(producer.epoch);
        fields.put_i32(sequence);
        let checksum = crc32c::crc32c(&self.bytes[ATTRIBUTES_AT..]);
        (&mut self.bytes[CRC_AT..]).put_u32(checksum);
    }
}

/// One partition's share of a round.
pub struct PartitionBatches {
    pub partition_id: TopicPartition,
    pub topic: Arc<str>,
    pub batches: Vec<Batch>,
}

pub struct BatchBuilder {
    compressor: Compressor,
    recycler: Recycler,
    packed: Vec<u8>,
    /// Batches are cut from this, since allocations of ever-changing sizes would spread the heap.
    pool: BytesMut,
}

impl BatchBuilder {
    pub fn new(codec: Codec, recycler: Recycler) -> Self {
        Self {
            compressor: Compressor::new(codec),
            recycler,
            packed: Vec::new(),
            pool: BytesMut::new(),
        }
    }

    /// Sorted by topic and partition.
    pub fn build(&mut self, mut round: Vec<PlainBatch>) -> Vec<PartitionBatches> {
        let mut partitions = Vec::<PartitionBatches>::new();
        // A stable sort, so that each partition's batches stay in order.
        round.sort_by_key(|plain| plain.partition_id);
        for plain in round {
            let batch = self.batch(&plain);
            let PlainBatch { partition_id, topic, bytes, .. } = plain;
            self.recycler.give_back(bytes);
            match partitions.last_mut() {
                Some(last) if last.partition_id == partition_id => last.batches.push(batch),
                _ => {
                    partitions.push(PartitionBatches { partition_id, topic, batches: vec![batch] })
                }
            }
        }
        self.packed.clear();
        self.packed.shrink_to(ROUND_BYTES);
        partitions
    }

    fn batch(&mut self, plain: &PlainBatch) -> Batch {
        const BEFORE_LENGTH: usize = 12;
        const NO_LEADER_EPOCH: i32 = -1;
        const MESSAGE_FORMAT: u8 = 2;
        let records = plain.records as i32;
        self.packed.clear();
        let codec = self.compressor.append(&plain.bytes, &mut self.packed);
        let length = HEADER_BYTES + self.packed.len();
        let bytes = &mut self.pool;
        if bytes.capacity() < length {
            *bytes = BytesMut::with_capacity(length.max(POOL_BYTES));
        }
        bytes.put_i64(0); // The broker assigns the first offset.
        bytes.put_i32((length - BEFORE_LENGTH) as i32);
        bytes.put_i32(NO_LEADER_EPOCH);
        bytes.put_u8(MESSAGE_FORMAT);
        bytes.put_bytes(0, ATTRIBUTES_AT - CRC_AT);
        bytes.put_i16(codec as i16);
        bytes.put_i32(records - 1);
        bytes.put_i64(plain.first_time);
        bytes.put_i64(plain.latest_time);
        bytes.resize(HEADER_BYTES - size_of::<i32>(), 0);
        bytes.put_i32(records);
        bytes.put_slice(&self.packed);
        Batch { bytes: bytes.split(), records }
    }
}

#[cfg(test)]
mod tests {
    use super::super::accumulator::{Accumulator, Record};
    use super::super::blocks::blocks;
    use super::super::codec::LZ4_BLOCK_BYTES;
    use super::*;

    /// A value, and its own time if it has one.
    type Sent = (String, Option<i64>);

    /// Each partition's batches, through as many rounds as the messages fill.
    fn batches(messages: &[(usize, Sent)], batch_bytes: usize) -> Vec<Vec<Batch>> {
        let (spare, recycler) = blocks();
        let (mut accumulator, topic) = (Accumulator::new(batch_bytes, spare), Arc::from("t"));
        let mut builder = BatchBuilder::new(Codec::None, recycler);
        let partitions = messages.iter().map(|message| message.0).max().unwrap() + 1;
        let mut found = Vec::from_iter((0..partitions).map(|_| Vec::new()));
        for (number, (partition, (value, timestamp))) in messages.iter().enumerate() {
            let headers = [("h", None), ("name", Some(&b"value"[..]))].into_iter().take(number % 3);
            let (value, timestamp) = (Some(value.as_bytes()), *timestamp);
            let record = Record { key: None, value, headers, timestamp };
            accumulator.push((0, *partition as i32), &topic, record);
            if number % 100 == 0 {
                accumulator.forget_time();
            }
            let is_last = number + 1 == messages.len();
            if is_last {
                accumulator.close_all();
            }
            if is_last || accumulator.has_full_round() {
                let round = std::mem::take(&mut accumulator.round);
                for built in builder.build(round.batches) {
                    found[built.partition_id.1 as usize].extend(built.batches);
                }
            }
        }
        found
    }

    /// Each record's value and time.
    fn read(batch: &Batch) -> Vec<(String, i64)> {
        let time_at = |at: usize| i64::from_be_bytes(batch.bytes[at..at + 8].try_into().unwrap());
        let (mut rest, mut latest) = (&batch.bytes[HEADER_BYTES..], 0);
        let records = Vec::from_iter((0..batch.records).map(|offset| {
            let length = take_varint(&mut rest);
            let mut record = &rest.split_off(..length).unwrap()[1..];
            let time = time_at(27) + take_varint(&mut record) as i64;
            latest = time.max(latest);
            assert_eq!(take_varint(&mut record), offset as usize);
            let (_null_key, length) = (take_varint(&mut record), take_varint(&mut record));
            let value = String::from_utf8(record[..length].to_vec()).unwrap();
            (value, time)
        }));
        assert!(rest.is_empty() && latest == time_at(35));
        records
    }

    #[test]
    fn partitions_keep_their_order_and_times_in_batches_below_the_limit() {
        let mut random = fastrand::Rng::with_seed(3);
        for (partitions, limit, timed) in [(4, 1000, 2), (30, 200_000, 0), (500, 200_000, 1)] {
            let messages = Vec::from_iter((0..15_000).map(|number| {
                let value = format!("<{number}{}>", "x".repeat(random.usize(..800)));
                let time = (random.u8(..4) < timed).then(|| random.i64(0..1 << 20) + number);
                (random.usize(..partitions), (value, time))
            }));

            for (partition, batches) in batches(&messages, limit).iter().enumerate() {
                assert!(batches.iter().all(|batch| batch.bytes.len() <= HEADER_BYTES + limit));
                let sent = messages.iter().filter(|it| it.0 == partition).map(|it| it.1.clone());
                let own = |(value, time)| (value, Some(time).filter(|time| *time < 1 << 30));
                assert!(batches.iter().flat_map(read).map(own).eq(sent));
            }
        }
    }

    #[test]
    fn a_backlog_goes_in_whole_blocks() {
        let mut random = fastrand::Rng::with_seed(4);
        let messages = (0..20_000).map(|_| (random.usize(..48), ("x".repeat(600), None)));

        for batches in batches(&Vec::from_iter(messages), 1_000_000) {
            let (_last, full) = batches.split_last().unwrap();
            let tail = |batch: &Batch| (batch.bytes.len() - HEADER_BYTES) % LZ4_BLOCK_BYTES;
            assert!(!full.is_empty() && full.iter().all(|it| tail(it) > LZ4_BLOCK_BYTES - 700));
        }
    }

    #[test]
    fn beside_quiet_partitions_a_busy_one_has_long_batches_and_times_keep_the_order_of_all() {
        let mut random = fastrand::Rng::with_seed(5);
        let messages = Vec::from_iter((0..20_000).map(|number| {
            (random.usize(..100).saturating_sub(50), (format!("{number:0600}"), None))
        }));

        let batches = batches(&messages, 1_000_000);

        assert!(batches[0].len() <= 4 * (20_000 * 620usize).div_ceil(ROUND_BYTES) + 5);
        let mut all = Vec::from_iter(batches.iter().flatten().flat_map(read));
        all.sort();
        assert!(all.len() == 20_000 && all.is_sorted_by_key(|(_, time)| *time));
    }

    fn take_varint(bytes: &mut &[u8]) -> usize {
        let length = bytes.iter().position(|byte| byte & 0x80 == 0).unwrap() + 1;
        let digits = bytes.split_off(..length).unwrap().iter().rev();
        digits.fold(0, |number, byte| number << 7 | usize::from(byte & 0x7f)) >> 1
    }
}
