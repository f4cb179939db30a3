//! Following a schema change or the start of a copy.
//!
//! DDL commits by itself, since MySQL's does, and what changes rows goes into the transaction that
//! stores the position. Adding and widening can be repeated after a crash. Renames and drops
//! cannot, so the column names from before them are first stored as an [`Intent`].

use std::collections::BTreeMap;

use rowyard_engine::Fault;
use rowyard_event::{
    Cell, Cells, ChangeDelivery, ColumnChange, CopyDelivery, DdlKind, SchemaChange, Stream,
};
use rowyard_settings::{Evolution, SchemaChangeKind};
use serde::{Deserialize, Serialize};

use super::policy::{Policy, spelled};
use super::reshape::{Assigned, Reshape};
use super::{Tables, describe, find_table, target_name};
use crate::ledger::Ledger;
use crate::plan::{match_columns, origin, stream_key};
use crate::session::{Session, with_table_lock};
use crate::table::same_set;
use crate::value::Conversion;
use crate::write::Script;
use crate::{Alteration, Connection, Failure, MadeFor, Table, TargetColumn};

#[derive(Deserialize, Serialize)]
struct Intent {
    before: Vec<String>,
    done: bool,
}

/// By the change's place and its index in its parcel.
type Intents = BTreeMap<String, Intent>;

impl Tables {
    fn policy(&self) -> Policy<'_> {
        Policy(&self.settings)
    }

    fn existing(&self, session: &mut Session, stream: &Stream) -> Result<Option<Table>, Failure> {
        // A name that no table can have is reported with the first row.
        let Ok(name) = target_name(&stream.target, self.dialect, &self.settings) else {
            return Ok(None);
        };
        let table = session.retrying(|connection, _| find_table(connection, &name, &self.settings))?;
        table.iter().try_for_each(|table| self.check_sole_target(stream, table))?;
        Ok(table)
    }

    /// As [`prepare`](Self::prepare), leaving it to the rows to report a table that cannot be made.
    fn try_prepare(&mut self, session: &mut Session, stream: &Stream) -> Result<Option<Table>, Failure> {
        match self.prepare(session, stream) {
            Ok((_, table)) => Ok(Some(Table::clone(&table))),
            Err(Failure::Refused(_)) => Ok(None),
            Err(failure) => Err(failure),
        }
    }

    /// The clause that picks the stream's own rows; `None` if nothing tells them from others'.
    fn own_rows(&self, stream: &Stream, table: &Table) -> Option<String> {
        if stream.merge.is_none() {
            return Some(String::new());
        }
        let (position, origin) = origin(stream)?;
        let column = table.find(&stream.schema.columns[position].name)?;
        let origin = self.dialect.text_literal(origin);
        let exactly = column.loose.then(|| format!(" AND {}", self.dialect.exactly(column, &origin)));
        Some(format!(" WHERE {} = {origin}{}", column.quoted, exactly.unwrap_or_default()))
    }

    /// Creates the table, even for a source with no rows, and removes an earlier copy's rows.
    pub fn start_copy(
        &mut self,
        session: &mut Session,
        copy: &CopyDelivery,
        script: &mut Script,
    ) -> Result<(), Fault> {
        let stream = &copy.stream;
        let named = |fault: Fault| fault.table(&stream.table);
        let table = self.try_prepare(session, stream).map_err(|failure| named(failure.into()))?;
        let Some(table) = table.filter(|_| copy.again) else {
            return Ok(());
        };
        match self.own_rows(stream, &table) {
            Some(rows) => script.statement(&format!("DELETE FROM {}{rows}", table.quoted)),
            None if stream_key(stream).is_empty() => {
                let cause = format!("a second copy would double its rows in {}", table.name);
                return Err(named(Fault::definite(cause)).remedy(KEEP_ORIGIN));
            }
            None => {}
        }
        Ok(())
    }

    /// Alters the target, and adds to `script` what the change does to its rows.
    pub fn follow(
        &mut self,
        session: &mut Session,
        (source, index): (&str, usize),
        delivery: &ChangeDelivery,
        script: &mut Script,
    ) -> Result<(), Failure> {
        let (stream, change, place) = (&*delivery.stream, &delivery.change.event, &delivery.change.place);
        let is_view = matches!(change.kind, DdlKind::CreateView | DdlKind::DropView);
        if change.table.is_schema() || is_view || change.kind == DdlKind::Other {
            return Ok(());
        }
        let unordered = session.retrying(|c, ledger| ledger.is_unordered(c, source, &place.lane))?;
        let result = match change.kind {
            DdlKind::TruncateTable | DdlKind::DropTable => {
                self.empty(session, source, (stream, change), unordered, script)
            }
            // Only each row's own schema says anything certain about it.
            _ if unordered => Ok(()),
            _ => self.change_columns(session, (source, format!("{place} #{index}")), (stream, change), script),
        };
        result.map_err(|failure| match failure {
            Failure::Final(fault) => Failure::Final(fault.table(&stream.table).at(place)),
            other => other,
        })
    }

    fn empty(
        &mut self,
        session: &mut Session,
        source: &str,
        (stream, change): (&Stream, &SchemaChange),
        unordered: bool,
        script: &mut Script,
    ) -> Result<(), Failure> {
        let drops = change.kind == DdlKind::DropTable;
        let kind = if drops { SchemaChangeKind::DropTable } else { SchemaChangeKind::TruncateTable };
        let policy = self.policy();
        // Dropping a shard only empties its part of the table, as a truncation does.
        let like_truncate = origin(stream).is_some() && policy.evolution() == Evolution::Preserve;
        let permitted = policy.permits(kind)? || (like_truncate && policy.lists(kind));
        let Some(table) = self.existing(session, stream)? else {
            return Ok(());
        };
        let (name, from, spelled) = (&table.name, &stream.table, spelled(kind));
        match self.own_rows(stream, &table).filter(|_| !unordered) {
            rows if !permitted || (rows.is_none() && policy.tolerates_failure()) => {
                tracing::warn!(table = %name, "skipped `{spelled}` of {from}: its rows stay");
            }
            None => {
                let (reason, remedy) = match unordered {
                    true => ("it is in no order with the topic's other partitions", "use one partition"),
                    false => ("nothing tells its rows from other shards'", KEEP_ORIGIN),
                };
                return Err(Failure::Refused(
                    Fault::definite(format!("`{spelled}` cannot be applied: {reason}"))
                        .remedy(format!("list `{spelled}` in `exclude-changes` to skip it, or {remedy}")),
                ));
            }
            Some(rows) if drops && rows.is_empty() => {
                self.forget();
                session.retrying(|connection, ledger| {
                    with_table_lock(connection, self.dialect, name, |connection| {
                        ledger.guard(connection, [source])?;
                        connection.execute(&format!("DROP TABLE IF EXISTS {}", table.quoted))
                    })
                })?;
                tracing::info!(table = %name, "dropped the table");
            }
            Some(rows) => script.statement(&format!("DELETE FROM {}{rows}", table.quoted)),
        }
        Ok(())
    }

    fn change_columns(
        &mut self,
        session: &mut Session,
        (source, label): (&str, String),
        (stream, change): (&Stream, &SchemaChange),
        script: &mut Script,
    ) -> Result<(), Failure> {
        let Some(table) = self.existing(session, stream)? else {
            return self.try_prepare(session, stream).map(drop);
        };
        let mut before = table.column_names();
        if !change.columns.is_empty() {
            before = session.retrying(|connection, ledger| {
                self.reshape_once(connection, ledger, (source, &label), &table, (stream, change))
            })?;
        }
        let Some(table) = self.try_prepare(session, stream)? else {
            return Ok(());
        };
        let mut reshape = Reshape::new(change, stream, &before, self.policy())?;
        if !self.refinements(&table, stream, change, &reshape)?.is_empty() {
            session.retrying(|connection, ledger| {
                with_table_lock(connection, self.dialect, &table.name, |connection| {
                    ledger.guard(connection, [source])?;
                    let table = describe(connection, &table.name)?;
                    self.alter(connection, &table, &self.refinements(&table, stream, change, &reshape)?)
                })
            })?;
            return match self.try_prepare(session, stream)? {
                Some(table) => self.assign(&table, stream, &mut reshape, script),
                None => Ok(()),
            };
        }
        self.assign(&table, stream, &mut reshape, script)
    }

    /// Drops and renames columns, unless that was done before a crash. Returns the names that the
    /// table's columns had before.
    fn reshape_once(
        &self,
        connection: &mut dyn Connection,
        ledger: &Ledger,
        (source, label): (&str, &str),
        table: &Table,
        (stream, change): (&Stream, &SchemaChange),
    ) -> Result<Vec<String>, Failure> {
        let stored = ledger.intent(connection, source)?;
        let mut intents: Intents = stored.and_then(|s| serde_json::from_str(&s).ok()).unwrap_or_default();
        let fresh = || Intent { before: table.column_names(), done: false };
        let Intent { before, done } = intents.remove(label).unwrap_or_else(fresh);
        let reshape = Reshape::new(change, stream, &before, self.policy())?;
        if done {
            return Ok(before);
        }
        let mut note = |connection: &mut dyn Connection, done| {
            intents.insert(label.to_owned(), Intent { before: before.clone(), done });
            let text = serde_json::to_string(&intents).map_err(Fault::definite)?;
            ledger.set_intent(source, Some(&text)).map_or(Ok(()), |sql| connection.execute(&sql))
        };
        with_table_lock(connection, self.dialect, &table.name, |connection| {
            ledger.guard(connection, [source])?;
            note(connection, false)?;
            let table = describe(connection, &table.name)?;
            if table.column_names() == before {
                self.alter(connection, &table, &removals(&table, &reshape))?;
            }
            note(connection, true)
        })?;
        Ok(before)
    }

    /// Changes to types, NOT NULL and the key that rows alone would not ask for.
    fn refinements(
        &self,
        table: &Table,
        stream: &Stream,
        change: &SchemaChange,
        reshape: &Reshape<'_>,
    ) -> Result<Vec<Alteration>, Fault> {
        let (policy, schema) = (self.policy(), &stream.schema);
        let matched = match_columns(schema, table);
        let mut alterations = Vec::new();
        let mut nullable: Vec<_> = reshape.abandoned.iter().filter_map(|name| table.locate(name)).collect();
        for column in &change.columns {
            let ColumnChange::Modified { name } = column else { continue };
            let Some((at, target)) = schema.find(name).and_then(|at| Some((at, matched[at]?))) else {
                continue;
            };
            if !policy.permits(SchemaChangeKind::AlterColumnType)? {
                continue;
            }
            let wanted = MadeFor::column(&schema.columns[at], schema.flavor);
            let earlier = change.before.as_ref().and_then(|b| Some(&b.columns[b.find(name)?].data_type));
            let retyped = earlier != Some(&schema.columns[at].data_type);
            let differs = table.columns[target].made_for.as_ref() != Some(&wanted);
            if policy.mirrors() && stream.merge.is_none() && retyped && differs {
                alterations.push(Alteration::Retype(target, wanted));
            }
            nullable.extend(schema.columns[at].nullable.then_some(target));
        }
        let key: Option<Vec<_>> = stream_key(stream).iter().map(|at| matched[*at]).collect();
        let ours = table.columns.iter().all(|column| column.made_for.is_some());
        let key = key.filter(|key| ours && !schema.columns.is_empty() && !same_set(key, &table.primary_key));
        let key = key.filter(|_| change.after.is_some() && policy.lists(SchemaChangeKind::AlterColumnType));
        nullable.retain(|column| !key.as_ref().unwrap_or(&table.primary_key).contains(column));
        if key.is_some() {
            let former = table.primary_key.iter().copied();
            nullable.extend(former.filter(|column| !key.iter().flatten().any(|c| c == column)));
        }
        alterations.extend(key.map(Alteration::Rekey));
        nullable.sort_unstable();
        nullable.dedup();
        nullable.retain(|column| !table.columns[*column].nullable);
        alterations.extend(nullable.into_iter().map(Alteration::AllowNull));
        Ok(if policy.alters() { alterations } else { Vec::new() })
    }

    /// Does to the stream's stored rows what the source did to its own without logging them.
    fn assign(
        &self,
        table: &Table,
        stream: &Stream,
        reshape: &mut Reshape<'_>,
        script: &mut Script,
    ) -> Result<(), Failure> {
        if !reshape.order_assignments() && !self.dialect.assigns_at_once() {
            let fault = Fault::definite("columns that exchange their names cannot exchange values here");
            return Err(Failure::Refused(fault.remedy("skip this change, and run a backfill of the table")));
        }
        let mut assignments = Vec::new();
        for (name, assigned) in &reshape.assignments {
            let Some(to) = table.find(name).filter(|column| !column.generated) else { continue };
            let value = match assigned {
                Assigned::Null => to.nullable.then(|| "NULL".to_owned()),
                Assigned::Column(from) => table.find(from).map(|from| self.dialect.moved(from, to)),
                Assigned::Value(value) => self.literal(stream, to, value).map_err(Failure::Refused)?,
            };
            assignments.extend(value.map(|value| format!("{} = {value}", to.quoted)));
        }
        match self.own_rows(stream, table) {
            _ if assignments.is_empty() => {}
            Some(rows) => {
                script.statement(&format!("UPDATE {} SET {}{rows}", table.quoted, assignments.join(", ")));
            }
            None => tracing::warn!(
                table = %table.name,
                "the columns of {} changed, and its rows cannot be told from other shards': run a backfill of it",
                stream.table
            ),
        }
        Ok(())
    }

    /// A cell of the stream as a literal for the column of the same name.
    fn literal(&self, stream: &Stream, to: &TargetColumn, value: &[u8]) -> Result<Option<String>, Fault> {
        let schema = &stream.schema;
        let Some(position) = schema.find(&to.name) else {
            return Ok(None);
        };
        let (mut cells, mut literal) = (Cells::default(), Vec::new());
        Conversion::new(&schema.columns[position], schema.flavor, to, self.dialect, &self.settings)
            .push(value, &mut Vec::new(), &mut cells, &mut Default::default())
            .map_err(|fault| fault.about(format!("the default of column `{}`", to.name)))?;
        match cells.image(cells.image_since(0)).cell(0) {
            Cell::Value(value) => self.dialect.write_literal(to.holds, value, &mut literal),
            _ => literal.extend_from_slice(b"NULL"),
        }
        String::from_utf8(literal).map(Some).map_err(Fault::definite)
    }
}

const KEEP_ORIGIN: &str = "leave `keys: unique` off the route, so that rows carry their `_origin`";

/// The drops and renames. A key that loses a column goes first; the new one follows later.
fn removals(table: &Table, reshape: &Reshape<'_>) -> Vec<Alteration> {
    let drops: Vec<_> = reshape.drops.iter().filter_map(|name| table.locate(name)).collect();
    let breaks_key = drops.iter().any(|column| table.primary_key.contains(column));
    let renames = reshape.renames.iter().filter_map(|(from, to)| {
        Some(Alteration::Rename(table.locate(from)?, (*to).to_owned()))
    });
    let unkey = breaks_key.then_some(Alteration::Rekey(Vec::new()));
    unkey.into_iter().chain(drops.into_iter().map(Alteration::Drop)).chain(renames).collect()
}
