//! An open batch for each partition, and the round of closed ones that goes out next.
//!
//! Records are written once, in their final form, where the compressor will read them. A batch
//! is closed just before it would begin another of lz4's blocks, since a short block packs worse.
//! A partition's batches enter the rounds in the order they were opened, which keeps its order.

use std::sync::Arc;
use std::time::SystemTime;

use foldhash::HashMap;

use super::codec::LZ4_BLOCK_BYTES;
use super::shared::End;
use super::wire::{nullable_bytes, put_nullable, put_varint, varint_bytes};

/// Each round waits for the brokers' answers, so a smaller one would cost throughput.
pub const ROUND_BYTES: usize = 2 << 20;
/// Until the open batches hold this much, a full block is no reason to close one.
const FEW_OPEN_BYTES: usize = 1 << 20;
/// With so many partitions that they hold this much, all are closed however short.
const MOST_OPEN_BYTES: usize = 3 << 20;
/// The most that a record needs before its key: length, attributes, time and offset.
const RECORD_PREFIX_BYTES: usize = 21;

pub struct Record<'a, H> {
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    /// Yields names and values.
    pub headers: H,
    pub timestamp: Option<i64>,
}

impl<'a, H: Clone + Iterator<Item = (&'a str, Option<&'a [u8]>)>> Record<'a, H> {
    #[inline]
    fn body_bytes(&self) -> usize {
        let (count, headers) =
            self.headers.clone().fold((0, 0), |(count, bytes), (name, value)| {
                (count + 1, bytes + nullable_bytes(Some(name.as_bytes())) + nullable_bytes(value))
            });
        nullable_bytes(self.key) + nullable_bytes(self.value) + varint_bytes(count) + headers
    }

    #[inline]
    fn put_body(self, out: &mut Vec<u8>) {
        put_nullable(out, self.key);
        put_nullable(out, self.value);
        put_varint(out, self.headers.clone().count());
        for (name, value) in self.headers {
            put_nullable(out, Some(name.as_bytes()));
            put_nullable(out, value);
        }
    }
}

/// The caller's number for a topic, and a partition.
pub type TopicPartition = (u32, i32);

/// A batch's records, before compression.
pub struct PlainBatch {
    pub partition_id: TopicPartition,
    pub topic: Arc<str>,
    pub bytes: Vec<u8>,
    pub records: usize,
    /// The first record's time and the latest. Without them, all get the time of sending.
    pub times: Option<[i64; 2]>,
}

impl PlainBatch {
    fn new(partition_id: TopicPartition, topic: &Arc<str>, capacity: usize) -> Self {
        let (topic, bytes) = (Arc::clone(topic), Vec::with_capacity(capacity));
        Self { partition_id, topic, bytes, records: 0, times: None }
    }

    /// How long after the first record one of this time is, if it can be in this batch.
    #[inline]
    fn admit(&mut self, time: Option<i64>) -> Option<usize> {
        if self.records == 0 {
            self.times = time.map(|time| [time; 2]);
            return Some(0);
        }
        let Some([first, latest]) = &mut self.times else { return time.is_none().then_some(0) };
        let time = time.unwrap_or_else(unix_millis);
        let delay = usize::try_from(time.checked_sub(*first)?).ok()?;
        *latest = time.max(*latest);
        Some(delay)
    }
}

pub fn unix_millis() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_millis() as i64)
}

#[derive(Default)]
pub struct Round {
    pub batches: Vec<PlainBatch>,
    /// Of the batches' records.
    bytes: usize,
    /// It holds one message, which the broker may find too large.
    pub is_size_probe: bool,
    /// How the transaction ends after these messages, if it does.
    pub end: Option<End>,
}

pub struct Accumulator {
    /// The most that a batch of several records holds.
    batch_bytes: usize,
    open: HashMap<TopicPartition, PlainBatch>,
    open_bytes: usize,
    pub round: Round,
}

impl Accumulator {
    pub fn new(batch_bytes: usize) -> Self {
        Self { batch_bytes, open: HashMap::default(), open_bytes: 0, round: Round::default() }
    }

    #[inline]
    pub fn has_full_round(&self) -> bool {
        self.round.bytes >= ROUND_BYTES
    }

    #[inline]
    pub fn push<'a, H>(
        &mut self,
        partition_id: TopicPartition,
        topic: &Arc<str>,
        record: Record<'a, H>,
    ) where
        H: Clone + Iterator<Item = (&'a str, Option<&'a [u8]>)>,
    {
        const NO_ATTRIBUTES: u8 = 0;
        let body = record.body_bytes();
        let batch = self
            .open
            .entry(partition_id)
            .or_insert_with(|| PlainBatch::new(partition_id, topic, RECORD_PREFIX_BYTES + body));
        let (length, most) = (batch.bytes.len(), batch.bytes.len() + RECORD_PREFIX_BYTES + body);
        let ends_block = length / LZ4_BLOCK_BYTES != most / LZ4_BLOCK_BYTES;
        let is_full = most > self.batch_bytes || ends_block && self.open_bytes >= FEW_OPEN_BYTES;
        let delay = if is_full && length > 0 { None } else { batch.admit(record.timestamp) };
        let delay = delay.unwrap_or_else(|| {
            // The next is likely to be as long, and growing it would copy it.
            let capacity = length.next_power_of_two().min(LZ4_BLOCK_BYTES);
            let next = PlainBatch::new(partition_id, topic, capacity);
            self.round.batches.push(std::mem::replace(batch, next));
            self.round.bytes += length;
            self.open_bytes -= length;
            batch.admit(record.timestamp).unwrap_or(0)
        });

        let (out, offset) = (&mut batch.bytes, batch.records);
        let start = out.len();
        put_varint(out, 1 + varint_bytes(delay) + varint_bytes(offset) + body);
        out.push(NO_ATTRIBUTES);
        put_varint(out, delay);
        put_varint(out, offset);
        record.put_body(out);
        batch.records += 1;
        self.open_bytes += out.len() - start;
        if self.open_bytes >= MOST_OPEN_BYTES {
            self.close_all();
        }
    }

    /// Puts every record into the round.
    pub fn close_all(&mut self) {
        self.round.batches.extend(self.open.drain().map(|(_, batch)| batch));
        self.round.bytes += std::mem::take(&mut self.open_bytes);
    }
}
