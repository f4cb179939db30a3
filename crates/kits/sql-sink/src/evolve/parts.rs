//! Keeping track of which rows of a target are each stream's, and removing just those.

use std::sync::Arc;

use rowyard_connector::Error;
use rowyard_model::Stream;

use super::{Tables, describe};
use crate::ddl::ensure_table;
use crate::notes::{Part, number_of, part_id, rival, shard_number};
use crate::offset_table::{self, Moves};
use crate::plan::{Holder, Plan, SweepList, Upkeep, origin, stream_key};
use crate::session::Session;
use crate::write::{Script, ShardAction};
use crate::{Failure, Table};

/// Whether only the table of holders can tell the stream's rows from other shards'.
fn needs_holder(stream: &Stream) -> bool {
    stream.merge.as_ref().is_some_and(|merge| merge.origin.is_none())
        && !stream_key(stream).is_empty()
}

pub(super) fn has_rows(
    session: &mut Session,
    table: &Table,
    condition: &str,
) -> Result<bool, Failure> {
    let query = format!("SELECT 1 FROM {} WHERE {condition} LIMIT 1", table.quoted);
    session.retrying(|connection, _| Ok(!connection.query(&query)?.is_empty()))
}

impl Tables {
    /// The condition that picks the stream's own rows; `None` if no column tells them from others'.
    pub(super) fn own_rows(&self, stream: &Stream, table: &Table) -> Option<String> {
        if stream.merge.is_none() {
            return Some("1 = 1".to_owned());
        }
        let (position, origin) = origin(stream)?;
        let column = table.find(&stream.schema.columns[position].name)?;
        let origin = self.dialect.text_literal(origin);
        let exactly =
            column.loose.then(|| format!(" AND {}", self.dialect.exactly(column, &origin)));
        Some(format!("{} = {origin}{}", column.quoted, exactly.unwrap_or_default()))
    }

    pub(super) fn part(&self, stream: &Stream) -> Part {
        self.notes.get(stream).cloned().unwrap_or_default()
    }

    /// Changes the stream's note, and returns the statement that stores it, if one is needed.
    pub(super) fn amend(
        &mut self,
        session: &Session,
        (stream, table): (&Stream, &Table),
        change: impl FnOnce(&mut Part),
    ) -> String {
        let mut part = self.part(stream);
        (part.target, part.table) = (stream.target.to_string(), table.name.clone());
        part.from.clone_from(&stream.table);
        part.origin = origin(stream).map(|(_, origin)| origin.to_owned());
        change(&mut part);
        let earlier = self.notes.get(stream);
        if earlier == Some(&part) || !self.claimed.contains(&*stream.source) {
            return String::new();
        }
        if earlier.is_some() || part.sweep.is_some() {
            self.plans.clear();
        }
        self.notes.set(&session.offset_table, part_id(stream), &stream.target, Some(part))
    }

    /// As [`amend`](Self::amend), for every part of a target. One that is not kept is forgotten.
    pub(super) fn amend_all(
        &mut self,
        session: &Session,
        target: &str,
        keep: impl Fn(&mut Part) -> bool,
    ) -> String {
        self.plans.clear();
        let parts = self.notes.parts(target);
        let amend = |(id, mut part)| {
            let part = keep(&mut part).then_some(part);
            self.notes.set(&session.offset_table, id, target, part)
        };
        parts.into_iter().map(amend).collect()
    }

    pub(super) fn is_enrolled(&self, stream: &Stream) -> bool {
        let is_ready = |part: &Part| {
            !part.is_void
                && (!needs_holder(stream) || part.holder.is_some() && self.holders.is_some())
        };
        !self.claimed.contains(&*stream.source) || self.notes.get(stream).is_some_and(is_ready)
    }

    /// Notes that the stream writes to the table, before it first does.
    pub(super) fn enrol(
        &mut self,
        session: &mut Session,
        stream: &Stream,
        table: &Table,
    ) -> Result<(), Failure> {
        if self.is_enrolled(stream)
            && self.notes.get(stream).is_none_or(|part| part.table == table.name)
        {
            return Ok(());
        }
        let mut strays = None;
        if needs_holder(stream) {
            self.open_holders(session)?;
            self.release_former_sources(session, stream, table)?;
        }
        if needs_holder(stream) && self.part(stream).holder.is_none() {
            strays = Some(match self.notes.any_holder(&stream.target) {
                Some(sibling) => sibling.shares_strays,
                None => has_rows(session, table, "1 = 1")?,
            });
        }
        let note = self.amend(session, (stream, table), |part| {
            part.is_void = false;
            if let Some(strays) = strays {
                part.holder = Some(shard_number(stream));
                (part.shares_strays, part.has_strays) = (strays, strays);
            }
        });
        session.note(&stream.source, &note)
    }

    fn open_holders(&mut self, session: &mut Session) -> Result<Arc<Table>, Failure> {
        if let Some(holders) = &self.holders {
            return Ok(Arc::clone(holders));
        }
        let definition = Holder::definition(session.driver.own_table(Holder::TABLE));
        let holders = session.retrying(|connection, _| {
            ensure_table(connection, self.dialect, &definition)?;
            describe(connection, &definition.name)
        })?;
        Ok(Arc::clone(self.holders.insert(Arc::new(holders))))
    }

    /// A source that was renamed would otherwise hold its own rows against itself.
    fn release_former_sources(
        &mut self,
        session: &mut Session,
        stream: &Stream,
        table: &Table,
    ) -> Result<(), Failure> {
        if !self.reviewed.insert(Arc::clone(&stream.target)) {
            return Ok(());
        }
        let mut script = Script::new(self.dialect);
        for (id, part) in self.notes.parts(&stream.target) {
            if part.holder.is_some() && session.cx.can_snapshot(&id.0).is_none() {
                let mut plan = self.plan(stream, (0, &Arc::new(table.clone())), false)?;
                plan.upkeep.holder = self.holder(&part);
                script.for_shard(plan, ShardAction::Release);
                script.statement(self.notes.set(&session.offset_table, id, &stream.target, None));
            }
        }
        if script.steps.is_empty() {
            return Ok(());
        }
        script.statement(self.amend_all(session, &stream.target, |part| {
            part.shares_strays = true;
            true
        }));
        session.commit(&script, &Moves::none(&stream.source))
    }

    fn list_of(&self, target: &str) -> i64 {
        number_of(&[&self.owner[0], &self.owner[1], target])
    }

    fn holder(&self, part: &Part) -> Option<Holder> {
        Some(Holder {
            store: Arc::clone(self.holders.as_ref()?),
            list: self.list_of(&part.target),
            shard: part.holder?,
            round: part.round,
            inherited: self.adopts && part.shares_strays,
        })
    }

    pub(super) fn plan(
        &self,
        stream: &Stream,
        table: (usize, &Arc<Table>),
        of_records: bool,
    ) -> Result<Plan, Error> {
        let mut plan = Plan::new(stream, table, of_records, self.dialect, &self.settings)?;
        let part = self.part(stream);
        let mut lists = Vec::<SweepList>::new();
        for list in self.notes.sweeps(&stream.target).filter_map(|s| self.list(s, table.1)) {
            if !lists.contains(&list) {
                lists.push(list);
            }
        }
        plan.upkeep = Upkeep {
            reconciles: part.snapshotting,
            lists,
            awaits_snapshot: part.awaits_snapshot,
            holder: self.holder(&part).filter(|_| needs_holder(stream)),
        };
        Ok(plan)
    }

    /// Whether the table of holders names every row of the stream. Records are never named there.
    pub(super) fn holds_all(&self, stream: &Stream) -> bool {
        let part = self.part(stream);
        let is_unnamed = |_: &str, part: &Part| part.holder.is_none() && !part.left;
        part.holder.is_some()
            && !part.has_strays
            && self.notes.find(&stream.target, is_unnamed).is_none()
    }

    /// Does something to the rows that the table of holders names as the stream's.
    pub(super) fn for_held_rows(
        &mut self,
        session: &mut Session,
        (stream, table): (&Stream, &Table),
        action: ShardAction,
        script: &mut Script,
    ) -> Result<(), Failure> {
        if needs_holder(stream) {
            self.enrol(session, stream, table)?;
            script.for_shard(self.plan(stream, (0, &Arc::new(table.clone())), false)?, action);
        }
        Ok(())
    }

    /// The statements that forget who holds a target's keys. Any rows that stay are strays.
    pub(super) fn forget_holders(
        &mut self,
        session: &mut Session,
        target: &str,
        rows_stay: bool,
    ) -> Result<String, Failure> {
        if self.notes.any_holder(target).is_none() {
            return Ok(String::new());
        }
        let (store, list) = (self.open_holders(session)?, self.list_of(target));
        let notes = self.amend_all(session, target, |part| {
            (part.shares_strays, part.has_strays) = (rows_stay, rows_stay);
            true
        });
        Ok(format!("DELETE FROM {} WHERE list = {list};{notes}", store.quoted))
    }

    /// Refuses to remove rows among which another pipeline's or another shard's may be.
    pub(super) fn check_alone(
        &self,
        session: &mut Session,
        (stream, table): (&Stream, &Table),
        rows: &str,
    ) -> Result<(), Failure> {
        let (place, own) =
            ((&*stream.target, &table.name), origin(stream).map(|(_, origin)| origin));
        let found = session
            .retrying(|connection, offset_table| rival(connection, offset_table, place, own))?;
        let is_twin = |source: &str, part: &Part| {
            own.is_some_and(|own| part.origin.as_deref() == Some(own))
                && (source, &part.from) != (&*stream.source, &stream.table)
                && session.cx.reads(source, &part.from)
        };
        if let Some(twin) = self.notes.find(&stream.target, is_twin)
            && has_rows(session, table, rows)?
        {
            let cause = format!(
                "rows must be removed from {}, and {} has the same `_origin` there",
                table.name, twin.from
            );
            let remedy = "put `{table}` in the route's `origin` and drop the target's table, or list \
                `truncate-table` and `drop-table` in `exclude-changes` to keep the rows";
            return Err(Failure::Refused(Error::fatal(cause).remedy(remedy)));
        }
        let Some(other) = found else { return Ok(()) };
        if !has_rows(session, table, rows)? {
            return Ok(());
        }
        let cause = format!(
            "rows must be removed from {}, and nothing tells them from those that pipeline `{other}` writes there",
            table.name
        );
        let remedy = format!(
            "if that pipeline is gone for good, run `DELETE FROM {} WHERE pipeline = {}` in the target; \
             otherwise list `truncate-table` and `drop-table` in `exclude-changes` to keep the rows, \
             or give each pipeline a table of its own",
            offset_table::TABLE,
            self.dialect.text_literal(&other)
        );
        Err(Failure::Refused(Error::fatal(cause).remedy(remedy)))
    }

    /// Removes the stream's rows. False, with nothing done, if they cannot all be told from
    /// others'.
    pub(super) fn remove_rows(
        &mut self,
        session: &mut Session,
        (stream, table): (&Stream, &Table),
        script: &mut Script,
    ) -> Result<bool, Failure> {
        let Some(rows) = self.own_rows(stream, table) else {
            self.watch(session, &stream.source, &stream.target, false)?;
            self.enrol(session, stream, table)?;
            let holds_all = self.holds_all(stream);
            if holds_all {
                self.for_held_rows(session, (stream, table), ShardAction::Remove, script)?;
            }
            return Ok(holds_all);
        };
        self.check_alone(session, (stream, table), &rows)?;
        if stream.merge.is_some() {
            script.statement(format!("DELETE FROM {} WHERE {rows}", table.quoted));
        } else {
            script.statement(format!("DELETE FROM {}", table.quoted));
            script.statement(self.forget_holders(session, &stream.target, false)?);
        }
        Ok(true)
    }
}
