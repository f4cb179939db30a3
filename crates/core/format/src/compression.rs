//! TiCDC's compression of values, which nothing in a message marks.

use std::io::{Read, Write};

use lz4_flex::frame::{FrameDecoder, FrameEncoder};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::error::{FormatError, Result};

/// TiDB's largest row is 120 MiB, and an update has two.
const MAX_BYTES: usize = 256 << 20;
/// Three bytes of Snappy stand for 64 at most.
const MAX_SNAPPY_RATIO: usize = 22;

/// How each value is compressed, apart from what Kafka does to batches.
#[derive(Clone, Copy, Debug, Eq, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ValueCompression {
    /// The frame format.
    Lz4,
    /// A raw block.
    Snappy,
}

impl ValueCompression {
    /// Replaces the bytes from `start` on.
    pub(crate) fn compress(self, value: &mut Vec<u8>, start: usize) {
        let plain = value.split_off(start);
        // Neither fails in memory, on less than 4 GiB.
        match self {
            Self::Lz4 => {
                let mut frame = FrameEncoder::new(value);
                let _ = frame.write_all(&plain);
                let _ = frame.finish();
            }
            Self::Snappy => {
                value.extend(snap::raw::Encoder::new().compress_vec(&plain).unwrap_or_default());
            }
        }
    }

    pub(crate) fn expand(self, value: &[u8]) -> Result<Vec<u8>> {
        let wrong = || {
            FormatError::new(
                format!("the value is not compressed with {self:?}"),
                "set the source's `value-compression` to what its writer uses, or remove it",
            )
        };
        let too_large = || FormatError::malformed("the value expands to more than 256 MiB");
        match self {
            Self::Lz4 => {
                let mut plain = Vec::new();
                let mut frame = FrameDecoder::new(value).take(MAX_BYTES as u64 + 1);
                match frame.read_to_end(&mut plain).map_err(|_| wrong())? {
                    0 => Err(wrong()),
                    1..=MAX_BYTES => Ok(plain),
                    _ => Err(too_large()),
                }
            }
            Self::Snappy => match snap::raw::decompress_len(value).map_err(|_| wrong())? {
                length if length == 0 || length / MAX_SNAPPY_RATIO > value.len() => Err(wrong()),
                ..=MAX_BYTES => {
                    snap::raw::Decoder::new().decompress_vec(value).map_err(|_| wrong())
                }
                _ => Err(too_large()),
            },
        }
    }
}
