//! The captured tables: their shapes as of the log position, their copies, and the state entries
//! that keep both.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rowyard_engine::{Fault, Resume, StateChange};
use rowyard_event::{Operation, Progress, Recipient, SchemaChange, TableName, TableSchema};
use serde::{Deserialize, Serialize};

use super::catalog::{self, Described, Listed};
use super::copy::{CopyKind, CopyPlan, Copying, KeyOrder, Logged};
use super::publication::Publication;
use super::shape::{self, Shape};
use super::types::Types;
use super::wire::Wire;

const KEY_PREFIX: &str = "table/";

pub type Selector = Arc<dyn Fn(&TableName) -> bool + Send + Sync>;

#[derive(Serialize, Deserialize)]
struct Entry {
    shape: Shape,
    settled: bool,
    copy: Option<CopyPlan>,
}

pub struct Tracked {
    pub shape: Shape,
    pub schema: Arc<TableSchema>,
    /// The shape is known to hold at the log position. One read from the catalog may be from later,
    /// and is replaced without a schema change.
    settled: bool,
}

/// What to do about selected tables that are not tracked yet.
#[derive(Clone, Copy, PartialEq)]
pub enum Newcomers {
    Copy,
    /// Stream them from now.
    Stream,
    /// Stream them from a position in the past.
    StreamFromEarlier,
}

pub struct Tables {
    pub catalog: Wire,
    pub publication: Publication,
    /// The first part of every name, or empty.
    pub database: String,
    pub selects: Selector,
    pub tracked: BTreeMap<u32, Tracked>,
    pub copies: BTreeMap<u32, Copying>,
    types: Types,
    changed: BTreeSet<u32>,
    retired: Vec<String>,
    /// Selected tables that cannot be captured and have been warned of.
    reported: BTreeSet<u32>,
}

impl Tables {
    pub fn new(
        catalog: Wire,
        publication: Publication,
        database: String,
        selects: Selector,
    ) -> Self {
        Self {
            catalog,
            publication,
            database,
            selects,
            tracked: BTreeMap::new(),
            copies: BTreeMap::new(),
            types: Types::default(),
            changed: BTreeSet::new(),
            retired: Vec::new(),
            reported: BTreeSet::new(),
        }
    }

    /// Loads the tracked tables and their copies. `held` is as [`Copying::resume`] takes it.
    pub fn restore(&mut self, resume: &Resume, held: (&[Progress], bool)) -> Result<(), Fault> {
        let mut plans = Vec::new();
        for (key, text) in &resume.state {
            let Some(oid) = key.strip_prefix(KEY_PREFIX).and_then(|oid| oid.parse().ok()) else {
                continue;
            };
            let Entry { shape, settled, copy } = super::parse_state(text)?;
            let schema = shape.schema(&mut self.types, &mut self.catalog)?;
            self.tracked.insert(oid, Tracked { shape, schema, settled });
            plans.extend(copy.map(|plan| (oid, plan)));
        }
        let is_held = |plan: &CopyPlan| held.0.iter().any(|own| own.contains_key(&plan.lane));
        let begun = plans.iter().filter(|(_, plan)| is_held(plan)).map(|(oid, _)| *oid);
        let today = self.describe(&begun.collect::<Vec<_>>())?;
        for (oid, plan) in plans {
            // Stored keys may not even parse as a new key's types, and such a copy starts again.
            let key = self.tracked.get(&oid).map(|table| table.shape.key_numbers());
            let table = today.get(&oid).filter(|table| key == Some(table.shape.key_numbers()));
            let order = table.map(KeyOrder::of).unwrap_or_default();
            let at_most = &mut |key: &_, limit: &_| order.is_at_most(key, limit, &mut self.catalog);
            self.copies.insert(oid, Copying::resume(plan, &resume.progress, held, at_most)?);
        }
        Ok(())
    }

    pub fn has_changes(&self) -> bool {
        !self.changed.is_empty()
    }

    pub fn mark_changed(&mut self, oid: u32) {
        self.changed.insert(oid);
    }

    /// The state changes and the finished lanes since the last call.
    pub fn drain_changes(&mut self) -> (Vec<StateChange>, Vec<String>) {
        let change = |oid: u32| {
            let entry = self.tracked.get(&oid).map(|table| Entry {
                shape: table.shape.clone(),
                settled: table.settled,
                copy: self.copies.get(&oid).map(|copy| copy.plan.clone()),
            });
            (
                format!("{KEY_PREFIX}{oid}"),
                entry.and_then(|entry| serde_json::to_string(&entry).ok()),
            )
        };
        (
            std::mem::take(&mut self.changed).into_iter().map(change).collect(),
            std::mem::take(&mut self.retired),
        )
    }

    pub fn describe(&mut self, oids: &[u32]) -> Result<BTreeMap<u32, Described>, Fault> {
        catalog::describe(&mut self.catalog, &self.database, self.publication.adopted_name(), oids)
    }

    /// Moves a table on to `shape`, and returns the schema changes that this amounts to.
    pub fn reshape(
        &mut self,
        oid: u32,
        shape: Shape,
        today: Option<&Described>,
    ) -> Result<Vec<SchemaChange>, Fault> {
        if self.tracked.get(&oid).is_some_and(|table| table.shape == shape && table.settled) {
            return Ok(Vec::new());
        }
        let schema = shape.schema(&mut self.types, &mut self.catalog)?;
        let before = self.tracked.get(&oid).filter(|table| table.settled);
        let changes = before.map(|before| {
            shape::changes((&before.shape, &before.schema), (&shape, &schema), today)
        });
        let has_new_key = (self.tracked.get(&oid))
            .is_some_and(|table| table.shape.key_numbers() != shape.key_numbers());
        if has_new_key && self.copies.get(&oid).is_some_and(|c| c.has_begun() && !c.is_sent()) {
            // Without the key that it was ordered by, nothing says which rows were sent.
            self.plan_copy(oid, CopyKind::Again);
        }
        self.tracked.insert(oid, Tracked { shape, schema, settled: true });
        self.changed.insert(oid);
        Ok(changes.unwrap_or_default())
    }

    /// What each sink gets of a change to a table that is being copied.
    pub fn judge(
        &mut self,
        oid: u32,
        change: &Logged,
    ) -> Result<Vec<(Recipient, Option<Operation>)>, Fault> {
        if self.copies.get(&oid).is_some_and(Copying::lacks_order) {
            let today = self.describe(&[oid])?.remove(&oid).unwrap_or_default();
            self.copies.entry(oid).and_modify(|copy| copy.order = Some(KeyOrder::of(&today)));
        }
        let Some(copy) = self.copies.get(&oid) else {
            return Ok(vec![(Recipient::Others, Some(change.operation))]);
        };
        copy.judge(change, &mut |key, limit| match &copy.order {
            Some(order) => order.is_at_most(key, limit, &mut self.catalog),
            None => Ok(true),
        })
    }

    pub fn unfinished_copies(&self) -> Vec<TableName> {
        let unsent = self.copies.iter().filter(|(_, copy)| !copy.is_sent());
        unsent.filter_map(|(oid, _)| Some(self.tracked.get(oid)?.shape.name.clone())).collect()
    }

    /// Plans a copy in place of any unfinished one.
    pub fn plan_copy(&mut self, oid: u32, kind: CopyKind) {
        self.end_copy(oid);
        self.copies.insert(oid, Copying::new(oid, kind));
    }

    pub fn end_copy(&mut self, oid: u32) {
        self.retired.extend(self.copies.remove(&oid).map(|copy| copy.plan.lane));
        self.changed.insert(oid);
    }

    pub fn retire(&mut self, lane: String) {
        self.retired.push(lane);
    }

    pub fn forget(&mut self, oid: u32) {
        self.end_copy(oid);
        self.tracked.remove(&oid);
    }

    pub fn plan_backfills(&mut self, names: &[TableName]) {
        let names: BTreeSet<&TableName> = names.iter().collect();
        let named = self.tracked.iter().filter(|(_, table)| names.contains(&table.shape.name));
        for oid in named.map(|(oid, _)| *oid).collect::<Vec<_>>() {
            if !self.copies.get(&oid).is_some_and(Copying::is_untouched) {
                self.plan_copy(oid, CopyKind::Backfill);
            }
        }
    }

    /// Tracks the selected tables of today's catalog and forgets the others, leaving the publication
    /// to [`publish`](Self::publish). A table that cannot be captured is an error `at_start`, and
    /// later a warning. A dropped one is kept until the log is `caught_up`, for its last rows.
    pub fn survey(
        &mut self,
        newcomers: Newcomers,
        at_start: bool,
        caught_up: bool,
    ) -> Result<Survey, Fault> {
        let listed = catalog::list(&mut self.catalog, &self.database)?;
        let members = self.publication.members(&mut self.catalog)?;
        let mut survey = Survey { wanted: Vec::new(), members, refusal: None };
        let mut gone: BTreeSet<u32> = self.tracked.keys().copied().collect();
        for table in listed {
            gone.remove(&table.oid);
            let tracked = self.tracked.get(&table.oid);
            let is_tracked = tracked.is_some();
            // A table renamed out of the selection has rows under its old name to come.
            let selected = (self.selects)(&table.name)
                || (!caught_up && tracked.is_some_and(|known| (self.selects)(&known.shape.name)));
            match selected.then(|| self.obstacle(&table, &survey)) {
                Some(None) => {
                    survey.wanted.push(table);
                    continue;
                }
                Some(Some((fault, true))) if at_start || is_tracked => {
                    survey.refusal = survey.refusal.or(Some(fault));
                    // It stays tracked, so that its return is taken for a copy over old rows.
                    if !self.publication.adopted {
                        continue;
                    }
                }
                Some(Some((fault, _))) if self.reported.insert(table.oid) => {
                    tracing::warn!("not capturing {fault}")
                }
                _ => {}
            }
            if is_tracked {
                self.forget(table.oid);
            }
        }
        for oid in gone {
            if caught_up || self.copies.contains_key(&oid) {
                self.forget(oid);
            }
        }
        self.admit(&survey, newcomers)?;
        Ok(survey)
    }

    /// Why a selected table cannot be captured, and whether that is reason to stop.
    fn obstacle(&self, table: &Listed, survey: &Survey) -> Option<(Fault, bool)> {
        if self.publication.adopted && !survey.members.contains_key(&table.oid) {
            let fault =
                Fault::definite(format!("it is not in publication {}", self.publication.name));
            return Some((
                fault.table(&table.name).remedy(self.publication.addition(table)),
                false,
            ));
        }
        self.publication.refusal(table).map(|fault| (fault, true))
    }

    fn admit(&mut self, survey: &Survey, newcomers: Newcomers) -> Result<(), Fault> {
        // A tracked table that left the publication has missed changes, and so starts over.
        let was_missed =
            |oid: &u32| !survey.members.contains_key(oid) && self.tracked.contains_key(oid);
        for oid in
            survey.wanted.iter().map(|table| table.oid).filter(was_missed).collect::<Vec<_>>()
        {
            if !self.copies.get(&oid).is_some_and(Copying::is_untouched) {
                self.plan_copy(oid, CopyKind::Again);
            }
        }
        let new: Vec<u32> = survey
            .wanted
            .iter()
            .map(|table| table.oid)
            .filter(|oid| !self.tracked.contains_key(oid))
            .collect();
        for (oid, Described { shape, estimated_rows, .. }) in self.describe(&new)? {
            let schema = shape.schema(&mut self.types, &mut self.catalog)?;
            self.tracked
                .insert(oid, Tracked { shape, schema, settled: newcomers == Newcomers::Stream });
            self.changed.insert(oid);
            if newcomers == Newcomers::Copy {
                let mut copy = Copying::new(oid, CopyKind::First);
                copy.plan.estimated_rows = estimated_rows;
                self.copies.insert(oid, copy);
            }
        }
        Ok(())
    }

    /// Makes rowyard's own publication hold just the surveyed tables. One that lost its replica
    /// identity is removed first, so that the application's writes work while the run is stopped.
    pub fn publish(&mut self, survey: &Survey) -> Result<(), Fault> {
        if self.publication.adopted {
            return Ok(());
        }
        let wanted: BTreeSet<u32> = survey.wanted.iter().map(|table| table.oid).collect();
        let add: Vec<&Listed> =
            survey.wanted.iter().filter(|table| !survey.members.contains_key(&table.oid)).collect();
        let remove: Vec<&String> = survey
            .members
            .iter()
            .filter(|(oid, _)| !wanted.contains(oid))
            .map(|(_, name)| name)
            .collect();
        self.publication.update(&mut self.catalog, &add, &remove)
    }
}

pub struct Survey {
    wanted: Vec<Listed>,
    members: BTreeMap<u32, String>,
    /// The first table that stops the run.
    pub refusal: Option<Fault>,
}
