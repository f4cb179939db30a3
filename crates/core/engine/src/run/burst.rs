//! Notices a burst of batches without rows, as when a migration creates thousands of shards.
//!
//! A sink writes such a batch sooner than its source makes the next, so it would be woken for each,
//! and the waking costs both threads more than the batch. During a burst it pauses instead, and
//! takes several at once.

use std::time::{Duration, Instant};

/// The pause, and the longest gap between two batches of a burst.
pub const PAUSE: Duration = Duration::from_millis(1);
const FEWEST_BATCHES: u32 = 16;

#[derive(Default)]
pub struct Burst {
    batches: u32,
    last: Option<Instant>,
}

impl Burst {
    pub fn note_batch(&mut self, has_rows: bool, now: Instant) {
        let follows = self.last.replace(now).is_some_and(|last| now - last <= PAUSE);
        self.batches = if follows && !has_rows { self.batches.saturating_add(1) } else { 0 };
    }

    pub fn is_on(&self) -> bool {
        self.batches >= FEWEST_BATCHES
    }

    /// The pause is no gap. But if no batch came during it, the burst is over.
    pub fn note_pause(&mut self, was_in_vain: bool, now: Instant) {
        *self = Self { batches: if was_in_vain { 0 } else { self.batches }, last: Some(now) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_a_gap_or_a_pause_in_vain_ends_a_burst() {
        let start = Instant::now();
        let under_way = || {
            let mut burst = Burst::default();
            for _ in 0..=FEWEST_BATCHES {
                assert!(!burst.is_on());
                burst.note_batch(false, start);
            }
            burst
        };
        let later = start + 2 * PAUSE;
        let mut bursts = [(); 4].map(|()| under_way());
        bursts[0].note_batch(true, start);
        bursts[1].note_batch(false, later);
        bursts[2].note_pause(true, later);
        bursts[3].note_pause(false, later);
        bursts[3].note_batch(false, later);
        assert_eq!(bursts.map(|burst| burst.is_on()), [false, false, false, true]);
    }
}
