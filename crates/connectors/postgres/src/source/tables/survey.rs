//! Which of today's tables are captured, which are set aside, and what the publication holds.

use std::collections::{BTreeMap, BTreeSet};

use rowyard_connector::{Error, Owner, SourceContext};
use rowyard_model::TableName;

use super::{Tables, Tracked};
use crate::client::wire::WireError;
use crate::source::catalog::{self, Described};
use crate::source::history::START_AFRESH;
use crate::source::listed::Listed;
use crate::source::observation::Observation;
use crate::source::publication::{Member, Publication};
use crate::source::snapshot::{SnapshotKind, SnapshotProgress};

/// What to do about selected tables that are not tracked yet.
#[derive(Clone, Copy, PartialEq)]
pub enum NewTables {
    Snapshot,
    /// Stream them from now.
    Stream,
    /// Stream them from a position in the past.
    StreamFromEarlier,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Occasion {
    /// No table streams yet, so one that cannot be captured is refused rather than set aside.
    FirstStart(NewTables),
    Start,
    Running,
}

pub struct Survey {
    occasion: Occasion,
    wanted: Vec<Listed>,
    members: BTreeMap<u32, Member>,
}

impl Tables {
    /// Tracks the selected tables of today's catalog, and unpublishes the others. Publishing is
    /// left to [`publish`](Self::publish).
    pub fn survey(
        &mut self,
        occasion: Occasion,
        cx: &mut dyn SourceContext,
    ) -> Result<Survey, Error> {
        self.follow_publication()?;
        let new_tables = match occasion {
            Occasion::FirstStart(new_tables) => new_tables,
            _ => NewTables::Snapshot,
        };
        let members = self.publication.members(&mut self.catalog)?;
        let mut survey = Survey { occasion, wanted: Vec::new(), members };
        let mut asides = BTreeSet::new();
        self.barred.clear();
        let listed =
            catalog::list(&mut self.catalog, &self.database, self.publication.partitions())?;
        let newest = listed.iter().map(|table| table.oid).max().max(self.watched.newest_table);
        for table in listed {
            if !(self.selects)(&table.name) {
                continue;
            }
            let is_member = survey.members.contains_key(&table.oid);
            let Some(error) = self.obstacle(&table, is_member, new_tables) else {
                survey.wanted.push(table);
                continue;
            };
            let is_unlisted = !self.publication.takes_tables() && !is_member;
            if !self.has_delivered(&table.name)
                && (table.unlogged || (is_unlisted && self.selects_everything()))
            {
                if self.reported.insert(table.oid) {
                    tracing::warn!("not capturing {error}");
                }
            } else if matches!(occasion, Occasion::FirstStart(_)) && !is_unlisted {
                return Err(error);
            } else {
                self.forget(table.oid, true);
                cx.set_aside(&table.name, Some(error));
                asides.insert(table.name);
            }
            self.barred.insert(table.oid);
        }
        self.watched.set_aside.difference(&asides).for_each(|name| cx.set_aside(name, None));
        self.watched.set_aside = asides;
        let wanted = survey.wanted.iter().map(|table| table.oid).collect();
        self.withdraw(&mut survey, &wanted)?;
        self.note_leavers(&wanted);
        let new = Vec::from_iter(wanted.iter().filter(|oid| !self.tracked.contains_key(oid)));
        self.admit(&survey, new_tables)?;
        if occasion == Occasion::Running {
            let admitted = new.into_iter().filter_map(|oid| self.tracked.get(oid));
            admitted.for_each(|table| cx.note_new_table(&table.schema));
        }
        let logs_new_tables = self.publication.has_all_tables && self.types.describer.is_some();
        self.watched.newest_table = logs_new_tables.then(|| newest.unwrap_or(0));
        Ok(survey)
    }

    /// Then an adopted publication is all that says which tables are meant.
    fn selects_everything(&self) -> bool {
        (self.selects)(&TableName { catalog: self.database.clone(), ..TableName::new("\t", "\t") })
    }

    fn follow_publication(&mut self) -> Result<(), Error> {
        let Publication { name, policy, .. } = &self.publication;
        let mut now = Publication::inspect(&mut self.catalog, name, *policy)?;
        let what = format!("publication {}", now.name);
        if self.publication.exists() && !now.exists() {
            return Err(Error::fatal(format!("{what} no longer exists")).remedy(START_AFRESH));
        }
        let id = self.mark.state.clone().unwrap_or_default();
        Owner { id, adopts_unmarked: true, takes_over: false }
            .check(now.owner.as_deref(), &what)?;
        now.gap().map_or(Ok(()), Err)?;
        now.fix(&mut self.catalog)?;
        let gained_truncate = now.truncates && self.watched.lacked_truncate;
        if self.watched.options.is_some() && self.watched.options != now.version && !gained_truncate
        {
            let consequence = if self.resnapshots { "; snapshotting its tables" } else { "" };
            tracing::info!("{what} was altered, and may have left out changes{consequence}");
            Vec::from_iter(self.tracked.keys().copied())
                .into_iter()
                .for_each(|t| self.reconcile(t));
        }
        self.publication = now;
        self.note_options();
        Ok(())
    }

    fn note_options(&mut self) {
        self.watched.options.clone_from(&self.publication.version);
        self.watched.lacked_truncate = !self.publication.truncates;
    }

    /// Why a selected table cannot be captured.
    fn obstacle(&self, table: &Listed, is_member: bool, new_tables: NewTables) -> Option<Error> {
        let publication = &self.publication;
        let needs_snapshot = match self.tracked.contains_key(&table.oid) {
            true => self.snapshots.get(&table.oid).is_some_and(SnapshotProgress::is_owed),
            false => new_tables == NewTables::Snapshot,
        };
        let error = match publication.refusal(table, is_member) {
            Some(refusal) => refusal,
            None if !publication.takes_tables() && !is_member => {
                Error::fatal(format!("it is not in publication {}", publication.name))
                    .remedy(publication.addition(table) + " or leave the table out of `tables`")
            }
            None if !is_member && !table.is_owned => {
                Error::fatal("only its owner can publish it, and the user is not").remedy(format!(
                    "run `GRANT {} TO {};`, or leave the table out of `tables`",
                    table.owner, table.user
                ))
            }
            None => table.snapshot_obstacles().next().filter(|_| needs_snapshot)?,
        };
        Some(error.table(&table.name))
    }

    /// Takes the other tables out of rowyard's own publication. It waits for no sink, since the
    /// application cannot update a table that is published without a replica identity.
    fn withdraw(&mut self, survey: &mut Survey, wanted: &BTreeSet<u32>) -> Result<(), Error> {
        if self.publication.adopted {
            return Ok(());
        }
        let unwanted =
            survey.members.extract_if(.., |oid, member| !wanted.contains(oid) || member.narrowed);
        let unwanted: Vec<Member> = unwanted.map(|(_, member)| member).collect();
        unless_overtaken(self.publication.remove(&mut self.catalog, &unwanted))
    }

    /// A table that is dropped, or renamed out of the selection, has rows in the log still to come.
    fn note_leavers(&mut self, wanted: &BTreeSet<u32>) {
        let leavers = self.tracked.iter().filter(|(oid, _)| !wanted.contains(oid));
        let has_more = |oid: &u32, table: &Tracked| {
            (self.selects)(&table.shape.name)
                && !self.snapshots.get(oid).is_some_and(SnapshotProgress::is_owed)
        };
        let leavers: Vec<_> = leavers.map(|(oid, table)| (*oid, has_more(oid, table))).collect();
        self.leaving.clear();
        for (oid, has_more) in leavers {
            if has_more { _ = self.leaving.insert(oid) } else { self.forget(oid, false) }
        }
    }

    fn admit(&mut self, survey: &Survey, new_tables: NewTables) -> Result<(), Error> {
        let (known, new): (Vec<u32>, Vec<u32>) =
            survey.wanted.iter().map(|table| table.oid).partition(|t| self.tracked.contains_key(t));
        for oid in known {
            let entry = survey.members.get(&oid).map(|member| &member.entry);
            let earlier = self.tracked.get(&oid).and_then(|table| table.notes.entry.as_ref());
            if entry.is_none() || earlier.is_some_and(|earlier| Some(earlier) != entry) {
                // It was out of the publication, and has missed changes.
                self.reconcile(oid);
            }
        }
        for (oid, Described { shape, estimated_rows, .. }) in self.describe(&new)? {
            // Debezium's consumers get a new table's rows as inserts, and the log has them all.
            let is_logged = self.watched.newest_table.is_some_and(|newest| oid > newest)
                && self.publication.has_all_tables
                && !self.has_delivered(&shape.name);
            // One that comes back goes on from the shape that its targets know.
            let (shape, settled, kind) = match self.take_own_former(oid, &shape.name) {
                Some(former) if former.has_missed => (former.shape, true, SnapshotKind::Again),
                Some(former) => (former.shape, true, SnapshotKind::Replacement),
                None => (shape, new_tables == NewTables::Stream, SnapshotKind::First),
            };
            self.track(oid, shape, settled)?;
            if new_tables == NewTables::Snapshot && !is_logged {
                self.plan_snapshot(oid, kind);
                self.snapshots
                    .entry(oid)
                    .and_modify(|snapshot| snapshot.plan.estimated_rows = estimated_rows);
            }
        }
        Ok(())
    }

    /// Adds the surveyed tables to rowyard's own publication, and takes a sighting of them.
    pub fn publish(&mut self, survey: Survey) -> Result<(), Error> {
        let Survey { occasion, wanted, mut members } = survey;
        let new: Vec<&Listed> = wanted.iter().filter(|t| !members.contains_key(&t.oid)).collect();
        if !self.publication.adopted {
            self.publication.prepare(&mut self.catalog, &self.mark, &wanted)?;
            self.note_options();
        }
        if !new.is_empty() {
            let added = self.publication.add(&mut self.catalog, &new);
            if let Occasion::FirstStart(_) = occasion {
                added?
            } else {
                unless_overtaken(added)?
            }
            members = self.publication.members(&mut self.catalog)?;
        }
        let (published, unpublished): (Vec<u32>, Vec<u32>) =
            wanted.iter().map(|table| table.oid).partition(|oid| members.contains_key(oid));
        self.unpublished = unpublished.into_iter().collect();
        for (oid, member) in members {
            let Some(table) = self.tracked.get_mut(&oid) else { continue };
            table.by_name = member.by_name;
            if table.notes.entry.as_ref() != Some(&member.entry) {
                table.notes.entry = Some(member.entry);
                self.changed.insert(oid);
            }
        }
        let (partitions, leaving) = (self.publication.partitions(), self.leaving.clone());
        let observation = Observation::take(&mut self.catalog, &published, partitions, leaving)?;
        self.note_sighting(observation, occasion == Occasion::Running);
        Ok(())
    }

    /// Keeps a sighting for the log to reach, and acts on what cannot wait for that.
    fn note_sighting(&mut self, mut observation: Observation, is_running: bool) {
        let mut baselines = Vec::new();
        for (oid, stamp) in &observation.stamps {
            let Some(table) = self.tracked.get_mut(oid) else { continue };
            if table.notes.stamp.is_none()
                || self.snapshots.get(oid).is_some_and(SnapshotProgress::is_untouched)
            {
                // Whatever has happened to it so far, its snapshot will see.
                baselines.push(*oid);
                if table.notes.stamp.as_ref() != Some(stamp) {
                    table.notes.stamp = Some(stamp.clone());
                    self.changed.insert(*oid);
                }
            }
            if stamp.deferrable && self.deferrable.insert(*oid) {
                self.changed.insert(*oid);
                if is_running && !baselines.contains(oid) {
                    // The log may already have brought two rows of one key.
                    self.reconcile(*oid);
                }
            }
        }
        self.watched.horizon.get_or_insert(observation.horizon);
        self.watched.types.get_or_insert_with(|| observation.types.clone());
        let waiting = self.observation.as_mut().unwrap_or(&mut observation);
        baselines.iter().for_each(|oid| _ = waiting.stamps.remove(oid));
        self.observation.get_or_insert(observation);
    }
}

/// A table that is locked, or has changed since the survey, is left to the next one.
fn unless_overtaken(outcome: Result<(), WireError>) -> Result<(), Error> {
    const OVERTAKEN: [&str; 7] = ["55P03", "40P01", "42P01", "3F000", "42704", "42710", "22023"];
    match outcome {
        Err(error) if OVERTAKEN.contains(&error.code.as_str()) => Ok(()),
        outcome => Ok(outcome?),
    }
}
