//! Asks the server how far its log goes.

use std::time::{Duration, Instant};

use rowyard_connector::{Error, now_millis};

use super::position::Lsn;
use crate::client::wire::Wire;

/// An asynchronous commit is flushed within three times `wal_writer_delay`, 0.6 s by default.
pub const FLUSH_PATIENCE: Duration = Duration::from_secs(1);
const FLUSH_POLL: Duration = Duration::from_millis(50);
/// Asking for the log's end waits for nothing, so a longer silence is a hung connection.
const ANSWER_PATIENCE: Duration = Duration::from_secs(15);

/// Where the server's log ended at one moment.
#[derive(Clone, Copy)]
pub struct LogEnd {
    pub flushed: Lsn,
    /// Beyond `flushed` by asynchronous commits, and by records that may not be flushed for long.
    pub inserted: Lsn,
    pub read_at: Instant,
}

impl LogEnd {
    pub fn read(wire: &mut Wire) -> Result<Self, Error> {
        let sql = "SELECT pg_current_wal_flush_lsn(), pg_current_wal_insert_lsn()";
        let row = wire.query_within(sql, ANSWER_PATIENCE)?.pop().unwrap_or_default();
        let lsn = |index: usize| row.get(index).and_then(Option::as_deref).unwrap_or("").parse();
        Ok(Self { flushed: lsn(0)?, inserted: lsn(1)?, read_at: Instant::now() })
    }

    /// A point that a reader will reach, beyond every commit that can be seen by now.
    pub fn settled(wire: &mut Wire) -> Result<Lsn, Error> {
        let first = Self::read(wire)?;
        let mut last = first;
        while last.flushed < first.inserted && first.age() < FLUSH_PATIENCE {
            std::thread::sleep(FLUSH_POLL);
            last = Self::read(wire)?;
        }
        Ok(last.flushed.min(first.inserted))
    }

    pub fn age(self) -> Duration {
        self.read_at.elapsed()
    }

    pub fn time_ms(self) -> u64 {
        now_millis().saturating_sub(self.read_at.elapsed().as_millis() as u64)
    }

    pub fn flushed_part(self) -> Self {
        Self { inserted: self.flushed, ..self }
    }
}
