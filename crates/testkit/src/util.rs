//! Names, seeds and waiting.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// Long enough for a busy machine. Only a failing test waits it out.
pub const DEADLINE: Duration = Duration::from_secs(120);

/// A path from the root of the repository.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

/// A name for a database, topic, group or slot that no other test has.
pub fn unique_name(prefix: &str) -> String {
    format!("{prefix}_{:012x}", fastrand::u64(..1 << 48))
}

/// A generator that repeats from run to run, unless `ROWYARD_TEST_SEED` asks for another sequence.
pub fn seeded_rng(seed: u64) -> fastrand::Rng {
    let seed = std::env::var("ROWYARD_TEST_SEED")
        .map_or(seed, |text| text.parse().expect("ROWYARD_TEST_SEED is a number"));
    println!("ROWYARD_TEST_SEED={seed}");
    fastrand::Rng::with_seed(seed)
}

/// Polls until the condition holds.
#[track_caller]
pub fn wait_until(deadline: Duration, mut condition: impl FnMut() -> bool) {
    wait_for(deadline, || condition().then_some(()));
}

/// Polls until there is a value.
#[track_caller]
pub fn wait_for<T>(deadline: Duration, attempt: impl FnMut() -> Option<T>) -> T {
    poll(deadline, attempt).expect("the condition should hold before the deadline")
}

pub(crate) fn poll<T>(deadline: Duration, mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        let found = attempt();
        if found.is_some() || start.elapsed() > deadline {
            return found;
        }
        let pause = start.elapsed() / 10;
        std::thread::sleep(pause.clamp(Duration::from_millis(2), Duration::from_millis(200)));
    }
}
