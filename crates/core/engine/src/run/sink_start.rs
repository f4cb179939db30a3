//! Opens a run's sinks, and waits for those that are down.

use std::sync::Arc;
use std::time::Instant;

use rowyard_connector::{Error, ErrorKind, Sink, backoff};

use super::heartbeat::Heartbeat;
use super::host::SinkHandle;
use super::reload::Reloader;
use super::shared::{Shared, TICK, pause};
use crate::Phase;

/// Hands each sink to `start` as it opens, and returns once all have, the dead letters' too.
///
/// Every round tries all that are still closed, so each one that is down is named. A pipeline that
/// has never stored a checkpoint more likely has a wrong address than a server that is down, and a
/// run under `--until-end` is expected to end, so neither waits. Nor do new rules, which give way
/// to the old. A reload ends the wait, since it may bring the right address.
pub fn open_sinks(
    shared: &Arc<Shared>,
    reloader: &mut Reloader,
    mut start: impl FnMut(usize, Arc<SinkHandle>, Box<dyn Sink>) -> Result<(), Error>,
) -> Result<(), Error> {
    let setup = &shared.setup;
    let is_trial = shared.opening.is_trial();
    let waits =
        !setup.options.until_end && !is_trial && shared.monitor.lock().checkpoint_ms.is_some();
    let letters = setup.dead_letters.as_ref().map(|_| None);
    let mut closed: Vec<_> = (0..setup.sinks.len()).map(Some).chain(letters).collect();
    let mut heartbeat = Heartbeat::default();
    let mut attempt = 0;
    loop {
        let mut first_error = None;
        for index in std::mem::take(&mut closed) {
            let host = SinkHandle::of_sink(shared, index);
            match (host.open(setup), index) {
                (Ok(sink), Some(index)) => start(index, host, sink)?,
                (Ok(sink), None) => shared.rejects.set_sink(Some(sink)),
                (Err(error), _) if waits && error.kind() == ErrorKind::Retryable => {
                    host.report_retry(shared, &error, attempt);
                    first_error.get_or_insert(host.blame(error));
                    closed.push(index);
                }
                (Err(error), _) => return Err(host.blame(error)),
            }
        }
        let Some(error) = first_error else { return Ok(()) };
        // The dead letters' sink has no status of its own.
        shared.monitor.lock().enter(Phase::Starting, (closed == [None]).then_some(&error));
        heartbeat.beat(shared).map_err(|error| error.within("state"))?;
        let next_round = Instant::now() + backoff(attempt);
        while Instant::now() < next_round {
            reloader.tend(shared).map_err(|error| error.within("state"))?;
            if !pause(TICK, || shared.ending.is_stopping() || shared.switch.is_asked()) {
                return Err(error);
            }
        }
        attempt = attempt.saturating_add(1);
    }
}
