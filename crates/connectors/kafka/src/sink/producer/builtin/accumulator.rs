//! An open batch for each partition, and the round of closed ones that goes out next.
//!
//! Records are written once, in their final form, where the compressor will read them. A batch
//! is closed just before it would begin another of lz4's blocks, since a short block packs worse.
//! A partition's batches enter the rounds in the order they were opened, which keeps its order.
//! Batches of different partitions overtake each other, so a record gets its time as it is pushed:
//! `verify` orders a row's messages across partitions by it.

use std::sync::Arc;
use std::time::SystemTime;

use foldhash::HashMap;

use super::blocks::SpareBlocks;
use super::codec::LZ4_BLOCK_BYTES;
use super::shared::End;
use super::wire::{nullable_bytes, put_nullable, put_varint, varint_bytes};

/// Each round waits for the brokers' answers, so a smaller one would cost throughput.
pub const ROUND_BYTES: usize = 2 << 20;
/// A batch stays open while this much is pushed in all, so that a partition's share of a round can
/// be in flight at once.
const SHORTEST_LIFE_BYTES: u64 = ROUND_BYTES as u64 / 4;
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
    pub first_time: i64,
    pub latest_time: i64,
    /// [`Accumulator::pushed`] when it was opened.
    opened_at: u64,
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
    /// Bytes, ever.
    pushed: u64,
    /// The clock is read once for many records.
    now: Option<i64>,
    spare: SpareBlocks,
    pub round: Round,
}

impl Accumulator {
    pub fn new(batch_bytes: usize, spare: SpareBlocks) -> Self {
        Self {
            batch_bytes,
            open: HashMap::default(),
            open_bytes: 0,
            pushed: 0,
            now: None,
            spare,
            round: Round::default(),
        }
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
        let time = record.timestamp.unwrap_or_else(|| *self.now.get_or_insert_with(unix_millis));
        let open = |bytes| PlainBatch {
            partition_id,
            topic: Arc::clone(topic),
            bytes,
            records: 0,
            first_time: time,
            latest_time: time,
            opened_at: self.pushed,
        };
        let batch = self.open.entry(partition_id).or_insert_with(|| open(Vec::new()));
        let (length, most) = (batch.bytes.len(), batch.bytes.len() + RECORD_PREFIX_BYTES + body);
        let is_due = length / LZ4_BLOCK_BYTES != most / LZ4_BLOCK_BYTES
            && self.pushed - batch.opened_at >= SHORTEST_LIFE_BYTES;
        // An earlier time starts the next batch, so that no delay is negative.
        if length > 0 && (is_due || most > self.batch_bytes || time < batch.first_time) {
            // A batch of several blocks is likely to be followed by another, which growing would copy.
            let capacity = if length > LZ4_BLOCK_BYTES { most.min(self.batch_bytes) } else { 0 };
            self.round.batches.push(std::mem::replace(batch, open(Vec::with_capacity(capacity))));
            self.round.bytes += length;
            self.open_bytes -= length;
        }
        batch.latest_time = time.max(batch.latest_time);

        let delay = time.abs_diff(batch.first_time) as usize;
        let (out, offset) = (&mut batch.bytes, batch.records);
        let start = out.len();
        self.spare.grow(out, start + RECORD_PREFIX_BYTES + body);
        put_varint(out, 1 + varint_bytes(delay) + varint_bytes(offset) + body);
        out.push(NO_ATTRIBUTES);
        put_varint(out, delay);
        put_varint(out, offset);
        record.put_body(out);
        batch.records += 1;
        self.open_bytes += out.len() - start;
        self.pushed += (out.len() - start) as u64;
        if self.open_bytes >= MOST_OPEN_BYTES {
            self.close_all();
        }
    }

    /// The next record without a time of its own reads the clock again.
    pub fn forget_time(&mut self) {
        self.now = None;
    }

    /// Puts every record into the round.
    pub fn close_all(&mut self) {
        self.forget_time();
        self.round.batches.extend(self.open.drain().map(|(_, batch)| batch));
        self.round.bytes += std::mem::take(&mut self.open_bytes);
    }
}

fn unix_millis() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_millis() as i64)
}
