//! Becomes the owner of a pipeline's state.

use std::sync::Arc;
use std::time::Duration;

use rowyard_connector::{Error, StateStore};

use super::configs::Lineage;
use super::reload::Reloader;
use super::shared::{Shared, pause};
use super::start::load;
use crate::state::{check_format, keys, read_under};
use crate::{Control, Monitor, Phase, Setup};

const STANDBY_POLL: Duration = Duration::from_millis(500);
/// A killed owner's lock can outlive it by a moment, so even a run that is no standby tries a
/// while.
const TRIES_BEFORE_FAILING: u32 = 3;

/// `None` if the run was stopped, or read its config again, while it stood by.
pub fn take_over(
    setup: &Arc<Setup>,
    control: &Control,
    monitor: &Arc<Monitor>,
    configs: &mut Option<Lineage>,
    reloader: &mut Reloader,
) -> Result<Option<Arc<Shared>>, Error> {
    let opening = std::mem::take(&mut reloader.handover.opening);
    let is_owner = reloader.handover.store.is_some();
    let mut store = reloader.handover.store.take().map_or_else(|| (setup.open_store)(), Ok)?;
    check_format(store.as_mut())?;
    if configs.is_none() {
        *configs = Some(Lineage::load(store.as_mut())?);
    }
    if !is_owner && !acquire(store.as_mut(), setup, (control, reloader), monitor)? {
        return Ok(None);
    }
    // The owner that this process waited for may have been a newer release.
    check_format(store.as_mut())?;
    if !is_owner {
        // The positions tell whether an error before the sources start is worth waiting out.
        for (index, source) in setup.sources.iter().enumerate() {
            let stored = read_under(store.as_mut(), &keys::PROGRESS.of(&source.name))?;
            monitor.source(index, |source| source.stored = stored.into_iter().collect());
        }
    }
    load(setup, control, monitor, store, opening).map(Some)
}

fn acquire(
    store: &mut dyn StateStore,
    setup: &Setup,
    (control, reloader): (&Control, &mut Reloader),
    monitor: &Monitor,
) -> Result<bool, Error> {
    let mut tries = 0;
    while !store.acquire()? {
        tries += 1;
        if setup.options.standby && tries == 1 {
            tracing::info!("standing by: another instance is running pipeline {}", setup.name);
            monitor.lock().enter(Phase::Standby, None);
        } else if !setup.options.standby && tries == TRIES_BEFORE_FAILING {
            return Err(Error::fatal(format!(
                "the state of pipeline {} is in use by another process",
                setup.name
            ))
            .remedy(
                "stop that one, give this one its own --state, or add --standby to wait for it",
            ));
        }
        if !pause(STANDBY_POLL, || control.is_stopping()) || reloader.stand_by() {
            return Ok(false);
        }
    }
    if setup.options.standby && tries > 0 {
        tracing::info!("taking over pipeline {}", setup.name);
    }
    Ok(true)
}
