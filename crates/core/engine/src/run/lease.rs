//! How long the source partitions of a source that several instances share are surely this one's.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use rowyard_connector::Error;

use super::locks::lock;

/// A Kafka consumer that does not poll for five minutes leaves its group.
const LONGEST_UNATTENDED: Duration = Duration::from_secs(240);

#[derive(Default)]
pub struct Leases(Mutex<BTreeMap<usize, Lease>>);

struct Lease {
    end: Instant,
    term: Duration,
    /// When the source itself last renewed it.
    renewed: Instant,
}

impl Leases {
    /// A lease that has run out stays so until it is given up, since the sinks may still hold
    /// changes from before.
    pub fn renew(&self, source: usize, term: Option<Duration>) {
        let (mut ends, now) = (lock(&self.0), Instant::now());
        match term {
            None => _ = ends.remove(&source),
            Some(_) if ends.get(&source).is_some_and(|lease| lease.end < now) => {}
            Some(term) => _ = ends.insert(source, Lease { end: now + term, term, renewed: now }),
        }
    }

    /// Renews the lease of a source that the engine keeps waiting.
    pub fn extend(&self, source: usize) {
        let now = Instant::now();
        if let Some(lease) = lock(&self.0).get_mut(&source).filter(|lease| lease.end >= now) {
            lease.end = lease.end.max((now + lease.term).min(lease.renewed + LONGEST_UNATTENDED));
        }
    }

    pub fn check(&self) -> Result<(), Error> {
        match lock(&self.0).values().any(|lease| lease.end < Instant::now()) {
            true => Err(Error::retryable(
                "this instance was held up, so another may have delivered newer changes than those in hand",
            )),
            false => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_engine_cannot_extend_a_lease_past_the_time_that_a_group_waits() {
        let leases = Leases::default();
        let (now, term) = (Instant::now(), 2 * LONGEST_UNATTENDED);
        let end = now + LONGEST_UNATTENDED / 2;
        lock(&leases.0).insert(0, Lease { end, term, renewed: now });
        leases.extend(0);
        assert_eq!(lock(&leases.0)[&0].end, now + LONGEST_UNATTENDED);
    }
}
