//! MySQL's compressed transactions, and MariaDB's compressed events and columns.

use std::io::{BufReader, Read};

use flate2::read::{DeflateDecoder, ZlibDecoder};

use crate::bytes::{Bytes, Malformed, Parsed, big_endian, little_endian};

pub const HEADER_BYTES: usize = 19;

const DAMAGED: Malformed = Malformed("compressed data is damaged");
/// The largest `max_allowed_packet`, with room for an event's header.
const MAX_EVENT: u64 = (1 << 30) + (1 << 20);

/// MariaDB's form: a byte of flags, the original length, then zlib's stream, wrapped or bare.
pub fn inflate(compressed: &[u8]) -> Parsed<Vec<u8>> {
    let mut body = Bytes(compressed);
    let flags = body.u8()?;
    let length = big_endian(body.take(usize::from(flags & 7))?);
    if flags & 0xf0 != 0x80 || length > MAX_EVENT {
        return Err(DAMAGED);
    }
    let mut plain = Vec::new();
    let read = match flags & 8 {
        0 => ZlibDecoder::new(body.0).take(length).read_to_end(&mut plain),
        _ => DeflateDecoder::new(body.0).take(length).read_to_end(&mut plain),
    };
    read.ok().filter(|read| *read as u64 == length).map(|_| plain).ok_or(DAMAGED)
}

/// The events of a compressed transaction, inflated one at a time.
pub struct Payload<'a> {
    events: Box<dyn Read + 'a>,
    event: Vec<u8>,
}

impl<'a> Payload<'a> {
    pub fn open(body: &'a [u8]) -> Parsed<Self> {
        const ZSTD: u64 = 0;
        const NONE: u64 = 255;
        let (mut body, mut method) = (Bytes(body), ZSTD);
        loop {
            match body.packed()? {
                0 => break,
                2 => method = Bytes(body.packed_bytes()?).packed()?,
                _ => drop(body.packed_bytes()?),
            }
        }
        let events: Box<dyn Read> = match method {
            ZSTD => Box::new(BufReader::new(zstd::Decoder::with_buffer(body.0).or(Err(DAMAGED))?)),
            NONE => Box::new(body.0),
            _ => return Err(Malformed("a transaction is compressed in an unknown way")),
        };
        Ok(Self { events, event: Vec::new() })
    }

    /// The next event, which has no checksum.
    pub fn next_event(&mut self) -> Parsed<Option<&[u8]>> {
        self.event.clear();
        if self.read(HEADER_BYTES as u64)? == 0 {
            return Ok(None);
        }
        let size = little_endian(self.event.get(9..13).ok_or(DAMAGED)?);
        let rest = size.checked_sub(HEADER_BYTES as u64).filter(|_| size <= MAX_EVENT);
        self.read(rest.ok_or(DAMAGED)?)?;
        Ok(Some(&self.event))
    }

    fn read(&mut self, count: u64) -> Parsed<usize> {
        self.events.by_ref().take(count).read_to_end(&mut self.event).or(Err(DAMAGED))
    }
}
