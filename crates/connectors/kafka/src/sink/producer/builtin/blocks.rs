//! Buffers of one lz4 block, which go back from the batch builder to the accumulator.
//!
//! Left to the allocator, buffers that grow on one thread and are freed on another spread the heap
//! by 10 MiB.

use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use super::codec::LZ4_BLOCK_BYTES;

/// A buffer moves to a block at this size. Thousands of quiet partitions cannot have one each.
const SMALL_BYTES: usize = LZ4_BLOCK_BYTES / 8;
/// About two rounds.
const MOST_SPARE: usize = 80;

pub struct SpareBlocks(Receiver<Vec<u8>>);

pub struct Recycler(SyncSender<Vec<u8>>);

pub fn blocks() -> (SpareBlocks, Recycler) {
    let (sender, receiver) = sync_channel(MOST_SPARE);
    (SpareBlocks(receiver), Recycler(sender))
}

impl SpareBlocks {
    /// Makes room for `bytes` in all.
    #[inline]
    pub fn grow(&self, buffer: &mut Vec<u8>, bytes: usize) {
        if bytes <= buffer.capacity() {
            return;
        }
        if (SMALL_BYTES..=LZ4_BLOCK_BYTES).contains(&bytes) {
            let mut block =
                self.0.try_recv().unwrap_or_else(|_| Vec::with_capacity(LZ4_BLOCK_BYTES));
            block.extend_from_slice(buffer);
            *buffer = block;
        } else {
            buffer.reserve(bytes - buffer.len());
        }
    }
}

impl Recycler {
    pub fn give_back(&self, mut buffer: Vec<u8>) {
        if buffer.capacity() == LZ4_BLOCK_BYTES {
            buffer.clear();
            let _ = self.0.try_send(buffer);
        }
    }
}
