//! Becomes the owner of a pipeline's state and loads it.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use rowyard_connector::{Error, StateStore};

use super::acks::AckTracker;
use super::configs::{Lineage, check_source_names};
use super::edits::{RuleEdit, log_difference};
use super::lost_targets::LostTargets;
use super::rejects::Rejects;
use super::reload::{Opening, Reloader, Switch};
use super::shared::{Ending, Shared, lock, pause};
use super::{checkpoint, hidden};
use crate::merge::Merger;
use crate::state::{Seal, begin_run, check_format, entry, keys, read, read_under, text_under};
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

pub fn load(
    setup: &Arc<Setup>,
    control: &Control,
    monitor: &Arc<Monitor>,
    mut store: Box<dyn StateStore>,
    opening: Opening,
) -> Result<Arc<Shared>, Error> {
    let epoch = begin_run(store.as_mut())?;
    monitor.lock().checkpoint_ms = read(store.as_mut(), keys::CHECKPOINT_TIME)?;

    let restore = |sink: &crate::SinkSetup| {
        Merger::restore(sink.into(), text_under(store.as_mut(), &keys::MERGE.of(&sink.name))?)
    };
    let mergers = setup.sinks.iter().map(restore).collect::<Result<_, _>>()?;
    let partitions = read_under(store.as_mut(), &keys::PARTITIONS.all())?.into_iter();
    let shared = Arc::new(Shared {
        setup: setup.clone(),
        monitor: monitor.clone(),
        epoch,
        seal: Seal::load(store.as_mut())?,
        acks: AckTracker::new(setup.sinks.iter().map(|sink| sink.can.stores_offsets)),
        ending: Ending::new(control.clone()),
        rejects: Rejects::new(
            store.scan(&keys::SKIP.all())?.into_iter().map(|(key, _)| key).collect(),
        ),
        mergers: Mutex::new(mergers),
        partitions: Mutex::new(
            partitions.map(|(rest, count)| (keys::PARTITIONS.all() + &rest, count)).collect(),
        ),
        loose_changes: Mutex::default(),
        leases: Default::default(),
        config_changes: Mutex::new(Vec::from_iter(
            opening.is_clean.then(|| entry(keys::RULES, &setup.rules_text)),
        )),
        backfills: Mutex::default(),
        lost_targets: Mutex::new(LostTargets::load(store.as_mut())?),
        edit: if opening.is_clean { None } else { RuleEdit::detect(store.as_mut(), setup)? },
        opening,
        switch: Switch::new(setup),
        store: Mutex::new(store),
    });
    checkpoint::poll(&shared)?;
    Ok(shared)
}

/// Refuses a config that the state shows to be wrong, before any sink is opened.
pub fn check_config(shared: &Shared, at_start: &Lineage) -> Result<(), Error> {
    let (mut store, setup) = (lock(&shared.store), &*shared.setup);
    let store = store.as_mut();
    let last_rules = shared.edit.as_ref().and_then(|edit| edit.old_rules.as_deref());
    let Opening { is_reload, is_return, rehearsal, .. } = &shared.opening;
    let lineage = Lineage::load(store)?;
    // Beside a rehearsal, only this very process can store a newer config.
    let at_start = &if rehearsal.is_some() { &lineage } else { at_start }.clone();
    let newest = lineage.succeed(at_start, store, setup, last_rules, *is_return)?;
    let sources = check_source_names(store, setup)?;
    // A reload has done this in its rehearsal, and must not wait for a database's catalog now.
    if !is_reload {
        hidden::check_names(store, setup)?;
        if let Some(edit) = shared.edit.as_ref().filter(|_| rehearsal.is_none()) {
            log_difference(&edit.old_text, &setup.rules_text);
        }
    }
    lock(&shared.config_changes).extend(newest.into_iter().chain(sources));
    Ok(())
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
