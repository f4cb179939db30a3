//! Compressing a batch's records.

use bytes::BufMut;
use lz4::block::compress_to_buffer;

/// The magic number, independent blocks without checksums, 64 KiB a block, and the header's hash.
const LZ4_FRAME_HEADER: [u8; 7] = [0x04, 0x22, 0x4d, 0x18, 0x60, 0x40, 0x82];
/// In a longer block lz4 looks only for matches of five bytes, which on rows gives a tenth more bytes.
pub const LZ4_BLOCK_BYTES: usize = 64 << 10;
const LZ4_STORED: u32 = 1 << 31;

/// The values are those of a batch's attributes.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Codec {
    None = 0,
    Lz4 = 3,
    Zstd = 4,
}

pub enum Compressor {
    None,
    /// With room for one compressed block.
    Lz4(Vec<u8>),
    Zstd(zstd::bulk::Compressor<'static>),
}

impl Compressor {
    pub fn new(codec: Codec) -> Self {
        match codec {
            Codec::None => Self::None,
            Codec::Lz4 => Self::Lz4(vec![0; 2 * LZ4_BLOCK_BYTES]),
            Codec::Zstd => Self::Zstd(zstd::bulk::Compressor::default()),
        }
    }

    /// Appends `plain` to `out`, compressed if that makes it smaller, and says how.
    pub fn append(&mut self, plain: &[u8], out: &mut Vec<u8>) -> Codec {
        let start = out.len();
        let codec = match self {
            Self::None => None,
            Self::Lz4(block) => {
                lz4_frame(plain, block, out);
                Some(Codec::Lz4)
            }
            Self::Zstd(context) => context.compress(plain).ok().map(|frame| {
                out.put_slice(&frame);
                Codec::Zstd
            }),
        };
        codec.filter(|_| out.len() - start < plain.len()).unwrap_or_else(|| {
            out.truncate(start);
            out.put_slice(plain);
            Codec::None
        })
    }
}

/// The library's own frames would copy the input, and allocate for each batch.
fn lz4_frame(plain: &[u8], block: &mut [u8], out: &mut Vec<u8>) {
    out.put_slice(&LZ4_FRAME_HEADER);
    for chunk in plain.chunks(LZ4_BLOCK_BYTES) {
        let (bytes, flag) = match compress_to_buffer(chunk, None, false, block) {
            Ok(length) if length < chunk.len() => (&block[..length], 0),
            _ => (chunk, LZ4_STORED),
        };
        out.put_u32_le(bytes.len() as u32 | flag);
        out.put_slice(bytes);
    }
    out.put_u32_le(0);
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    #[test]
    fn what_is_appended_decodes_and_is_never_larger() {
        let mut random = fastrand::Rng::with_seed(7);
        let mut compressed = 0;
        for _ in 0..12 {
            let mut plain = Vec::new();
            for _ in 0..random.usize(1..4) {
                let length = random.choice([1, 70_000, LZ4_BLOCK_BYTES]).unwrap();
                let highest = random.choice([0, 3, 255]).unwrap();
                plain.extend((0..length).map(|_| random.u8(..=highest)));
            }
            for codec in [Codec::None, Codec::Lz4, Codec::Zstd] {
                let mut out = vec![9];
                let used = Compressor::new(codec).append(&plain, &mut out);
                let mut decoded = Vec::new();
                match used {
                    Codec::None => decoded = out[1..].to_vec(),
                    Codec::Zstd => decoded = zstd::decode_all(&out[1..]).unwrap(),
                    Codec::Lz4 => {
                        let mut frame = lz4_flex::frame::FrameDecoder::new(&out[1..]);
                        frame.read_to_end(&mut decoded).unwrap();
                    }
                }
                assert!(decoded == plain && out.len() <= 1 + plain.len());
                compressed += usize::from(used != Codec::None);
            }
        }
        assert!(compressed > 6);
    }
}
