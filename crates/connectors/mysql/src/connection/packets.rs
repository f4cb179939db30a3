//! The protocol's packets, read in large pieces and lent out without a copy.

use std::io::{self, ErrorKind, Read, Write};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A longer payload continues in the next packet.
const MAX_PART: usize = 0xff_ffff;
/// No server sends more than `max_allowed_packet`, which is at most 1 GiB, plus an event's header.
const MAX_PAYLOAD: usize = (1 << 30) + (1 << 20);
const HEADER: usize = 4;
const GULP: usize = 256 << 10;

/// A socket, plain or encrypted, whose reads time out several times a second.
pub trait Transport: Read + Write + Send {}

impl<T: Read + Write + Send> Transport for T {}

/// Says whether a wait should be given up.
pub type Interrupt = Arc<dyn Fn() -> bool + Send + Sync>;

pub struct Packets {
    transport: Box<dyn Transport>,
    buffer: Vec<u8>,
    unread: Range<usize>,
    /// How many unread bytes the next payload needs, as far as its headers have told.
    needed: usize,
    sequence: u8,
    outgoing: Vec<u8>,
    pub patience: Duration,
    pub interrupt: Option<Interrupt>,
}

impl Packets {
    pub fn new(transport: Box<dyn Transport>, patience: Duration) -> Self {
        Self {
            transport,
            buffer: vec![0; GULP],
            unread: 0..0,
            needed: HEADER,
            sequence: 0,
            outgoing: Vec::new(),
            patience,
            interrupt: None,
        }
    }

    pub fn replace_transport(&mut self, transport: Box<dyn Transport>) {
        self.transport = transport;
        // Whatever came before the encryption began cannot be trusted.
        self.unread = 0..0;
    }

    /// Starts a new exchange.
    pub fn command(&mut self, code: u8, body: &[u8]) -> io::Result<()> {
        self.sequence = 0;
        self.send_parts(&[code], body)
    }

    /// Continues the current exchange.
    pub fn send(&mut self, payload: &[u8]) -> io::Result<()> {
        self.send_parts(&[], payload)
    }

    fn send_parts(&mut self, mut prefix: &[u8], mut body: &[u8]) -> io::Result<()> {
        loop {
            let part;
            (part, body) = body.split_at(body.len().min(MAX_PART - prefix.len()));
            let length = prefix.len() + part.len();
            let header = length as u32 | u32::from(self.sequence) << 24;
            self.sequence = self.sequence.wrapping_add(1);
            self.outgoing.clear();
            for piece in [&header.to_le_bytes()[..], std::mem::take(&mut prefix), part] {
                self.outgoing.extend_from_slice(piece);
            }
            self.write_outgoing()?;
            if length < MAX_PART {
                return Ok(());
            }
        }
    }

    fn write_outgoing(&mut self) -> io::Result<()> {
        let (mut written, mut since) = (0, Instant::now());
        while written < self.outgoing.len() {
            match self.transport.write(&self.outgoing[written..]) {
                Ok(0) => return Err(closed()),
                Ok(count) => (written, since) = (written + count, Instant::now()),
                Err(error) if is_tick(&error) => self.keep_waiting(since)?,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Waits for the next payload.
    #[inline]
    pub fn receive(&mut self) -> io::Result<&[u8]> {
        loop {
            if let Some(payload) = self.buffered() {
                return Ok(self.payload(payload));
            }
            let since = Instant::now();
            while !self.fill()? {
                self.keep_waiting(since)?;
            }
        }
    }

    fn keep_waiting(&self, since: Instant) -> io::Result<()> {
        if self.interrupt.as_ref().is_some_and(|interrupted| interrupted()) {
            return Err(io::Error::other("the run is ending"));
        }
        if since.elapsed() > self.patience {
            let silence = format!("the server was silent for {} s", self.patience.as_secs());
            return Err(io::Error::new(ErrorKind::TimedOut, silence));
        }
        Ok(())
    }

    /// Consumes the next payload if all of it has arrived. It is valid until the next `fill`.
    #[inline]
    pub fn buffered(&mut self) -> Option<Range<usize>> {
        let start = self.unread.start;
        let (mut end, mut parts) = (start, 0);
        loop {
            self.needed = end + HEADER - start;
            let &[a, b, c, sequence] = self.buffer.get(end..self.unread.end)?.first_chunk()?;
            let length = u32::from_le_bytes([a, b, c, 0]) as usize;
            (end, parts) = (end + HEADER + length, parts + 1);
            if end > self.unread.end {
                self.needed = end - start;
                return None;
            }
            if length < MAX_PART {
                self.sequence = sequence.wrapping_add(1);
                break;
            }
        }
        for part in 1..parts {
            let from = start + part * (HEADER + MAX_PART) + HEADER;
            self.buffer.copy_within(from..end.min(from + MAX_PART), from - part * HEADER);
        }
        (self.unread.start, self.needed) = (end, HEADER);
        Some(start + HEADER..end - (parts - 1) * HEADER)
    }

    /// The payloads that have arrived whole, up to one of several parts. None is consumed.
    pub fn peek(&self) -> impl Iterator<Item = &[u8]> {
        let mut rest = self.payload(self.unread.clone());
        std::iter::from_fn(move || {
            let (&[a, b, c, _], after) = rest.split_first_chunk::<HEADER>()?;
            let length = u32::from_le_bytes([a, b, c, 0]) as usize;
            let (payload, after) = after.split_at_checked(length).filter(|_| length < MAX_PART)?;
            rest = after;
            Some(payload)
        })
    }

    #[inline]
    pub fn payload(&self, range: Range<usize>) -> &[u8] {
        self.buffer.get(range).unwrap_or_default()
    }

    /// Reads once. False if nothing came within a tick.
    pub fn fill(&mut self) -> io::Result<bool> {
        if self.needed > MAX_PAYLOAD {
            return Err(io::Error::other("the server sent a packet of more than 1 GiB"));
        }
        if self.unread.start > 0 {
            self.buffer.copy_within(self.unread.clone(), 0);
            self.unread = 0..self.unread.len();
        }
        let room = self.needed.max(self.unread.end + 1).max(GULP);
        if room > self.buffer.len() {
            self.buffer.resize(room, 0);
        } else if room == GULP && self.buffer.len() > 16 * GULP {
            self.buffer.truncate(GULP);
            self.buffer.shrink_to_fit();
        }
        match self.transport.read(&mut self.buffer[self.unread.end..]) {
            Ok(0) => Err(closed()),
            Ok(count) => {
                self.unread.end += count;
                Ok(true)
            }
            Err(error) if is_tick(&error) => Ok(false),
            Err(error) => Err(error),
        }
    }
}

fn is_tick(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut | ErrorKind::Interrupted)
        && error.raw_os_error() != Some(ETIMEDOUT)
}

/// The kernel gave up on the peer, which is not one of our own timeouts.
const ETIMEDOUT: i32 = if cfg!(target_os = "linux") { 110 } else { 60 };

fn closed() -> io::Error {
    io::Error::new(ErrorKind::UnexpectedEof, "the server closed the connection")
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    #[test]
    fn peeking_shows_whole_payloads_and_consumes_none() {
        let arrived = VecDeque::from(b"\x01\0\0\0a\x02\0\0\x01bc\x03\0\0\x02d".to_vec());
        let mut packets = Packets::new(Box::new(arrived), Duration::ZERO);
        assert!(packets.fill().unwrap());
        assert_eq!(Vec::from_iter(packets.peek()), [&b"a"[..], &b"bc"[..]]);
        assert_eq!(packets.receive().unwrap(), b"a");
        assert_eq!(Vec::from_iter(packets.peek()), [&b"bc"[..]]);
    }

    #[test]
    fn payloads_of_any_length_survive_splitting() {
        let mut packets = Packets::new(Box::new(VecDeque::new()), Duration::ZERO);
        let pattern: Vec<u8> = (0..251).collect::<Vec<u8>>().repeat(140_000);
        let lengths = [0, 1, GULP, MAX_PART - 1, MAX_PART, 2 * MAX_PART + 5, 3];
        for length in lengths {
            packets.send(&pattern[..length]).unwrap();
        }
        for length in lengths {
            assert!(packets.receive().unwrap() == &pattern[..length], "{length}");
        }
        assert!(packets.receive().is_err());
    }
}
