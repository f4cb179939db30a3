//! The primitive types of Kafka's protocol.

use std::io::{Error, ErrorKind, Result};

use bytes::BufMut;

pub fn put_string(out: &mut Vec<u8>, text: &str) {
    let text = &text[..text.floor_char_boundary(i16::MAX as usize)];
    out.put_i16(text.len() as i16);
    out.put_slice(text.as_bytes());
}

pub fn put_count(out: &mut Vec<u8>, count: usize) {
    out.put_i32(count as i32);
}

/// A length or an offset inside a record: zigzag, then seven bits to a byte.
#[inline]
pub fn put_varint(out: &mut Vec<u8>, number: usize) {
    let mut rest = number << 1;
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

#[inline]
pub fn varint_bytes(number: usize) -> usize {
    (number << 1 | 1).ilog2() as usize / 7 + 1
}

#[inline]
pub fn nullable_bytes(bytes: Option<&[u8]>) -> usize {
    bytes.map_or(1, |bytes| varint_bytes(bytes.len()) + bytes.len())
}

#[inline]
pub fn put_nullable(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
    const MINUS_ONE: u8 = 1;
    match bytes {
        None => out.push(MINUS_ONE),
        Some(bytes) => {
            put_varint(out, bytes.len());
            out.extend_from_slice(bytes);
        }
    }
}

pub fn garbled() -> Error {
    Error::new(ErrorKind::InvalidData, "the answer is not in Kafka's protocol")
}

/// Reads an answer. Null strings and arrays read as empty.
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn take(&mut self, count: usize) -> Result<&'a [u8]> {
        self.0.split_off(..count).ok_or_else(garbled)
    }

    fn fixed<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.take(N)?.try_into().map_err(|_| garbled())
    }

    pub fn i16(&mut self) -> Result<i16> {
        self.fixed().map(i16::from_be_bytes)
    }

    pub fn i32(&mut self) -> Result<i32> {
        self.fixed().map(i32::from_be_bytes)
    }

    pub fn i64(&mut self) -> Result<i64> {
        self.fixed().map(i64::from_be_bytes)
    }

    pub fn string(&mut self) -> Result<&'a str> {
        let length = self.i16()?.max(0);
        str::from_utf8(self.take(length as usize)?).map_err(|_| garbled())
    }

    pub fn bytes(&mut self) -> Result<&'a [u8]> {
        let length = self.i32()?.max(0);
        self.take(length as usize)
    }

    /// `item` must consume input, so that a false count ends at the end of the answer.
    pub fn array<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        (0..self.i32()?).map(|_| item(self)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn varints_are_zigzag_and_of_the_announced_length() {
        let known: [(usize, &[u8]); 5] = [
            (0, &[0]),
            (63, &[0x7e]),
            (64, &[0x80, 1]),
            (8192, &[0x80, 0x80, 1]),
            (i32::MAX as usize, &[0xfe, 0xff, 0xff, 0xff, 0x0f]),
        ];
        for (number, expected) in known {
            let mut out = Vec::new();
            put_varint(&mut out, number);
            assert_eq!((&out[..], varint_bytes(number)), (expected, expected.len()));
        }
    }
}
