//! Loads a pipeline's state for an attempt or a rehearsal, and checks the config against it.

use std::sync::{Arc, Mutex};

use rowyard_connector::{Error, StateStore};

use super::acks::AckTracker;
use super::configs::{Lineage, check_source_names};
use super::edits::{RuleEdit, log_difference};
use super::lost_targets::LostTargets;
use super::rejects::Rejects;
use super::shared::{Ending, Opening, Shared, Switch, lock};
use super::{checkpoint, hidden};
use crate::merge::Merger;
use crate::state::{Seal, begin_run, entry, keys, read, read_under, text_under};
use crate::{Control, Monitor, Setup};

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
