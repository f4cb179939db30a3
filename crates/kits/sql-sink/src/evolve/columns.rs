//! Following a change to a table's columns.
//!
//! DDL commits by itself, since MySQL's does, and what changes rows goes into the transaction that
//! stores the position. Adding and widening can be repeated after a crash. Renames and drops
//! cannot, so the column names from before them are first stored as an [`Intent`].

use std::collections::BTreeMap;

use rowyard_connector::{Error, SchemaChangeKind};
use rowyard_model::{Cell, Cells, ColumnChange, SchemaChange, Stream};
use serde::{Deserialize, Serialize};

use super::reshape::{Assigned, Reshape};
use super::{Tables, describe};
use crate::ddl::with_table_lock;
use crate::offset_table::OffsetTable;
use crate::plan::{match_columns, stream_key};
use crate::session::Session;
use crate::value::Conversion;
use crate::write::{Script, ShardAction};
use crate::{Alteration, Connection, Failure, MadeFor, NewColumn, Table, TargetColumn};

#[derive(Deserialize, Serialize)]
struct Intent {
    before: Vec<String>,
    done: bool,
}

/// By the change's place and its index in its batch.
type Intents = BTreeMap<String, Intent>;

impl Tables {
    pub(super) fn change_columns(
        &mut self,
        session: &mut Session,
        (source, label): (&str, String),
        (stream, change): (&Stream, &SchemaChange),
        script: &mut Script,
    ) -> Result<(), Failure> {
        let Some(table) = self.existing(session, stream)? else {
            return self.try_prepare(session, stream).map(drop);
        };
        // The remedy for a change that fails is to drop the table, which must then be noticed.
        self.watch(session, source, &stream.target, false)?;
        self.enrol(session, stream, &table)?;
        let mut before = table.column_names();
        if !change.columns.is_empty() {
            before = session.retrying(|connection, offset_table| {
                self.reshape_once(
                    connection,
                    offset_table,
                    (source, &label),
                    &table,
                    (stream, change),
                )
            })?;
        }
        let Some(table) = self.try_prepare(session, stream)? else {
            return Ok(());
        };
        let table = self.rekey_for_change(session, (stream, change), table)?;
        let mut reshape = Reshape::new(change, stream, &before, self.policy())?;
        if !self.refinements(&table, stream, change, &reshape)?.is_empty() {
            session.retrying(|connection, offset_table| {
                with_table_lock(connection, self.dialect, &table.name, |connection| {
                    offset_table.guard(connection, [source])?;
                    let table = describe(connection, &table.name)?;
                    self.alter(
                        connection,
                        offset_table,
                        &table,
                        &self.refinements(&table, stream, change, &reshape)?,
                    )
                })
            })?;
            return match self.try_prepare(session, stream)? {
                Some(table) => self.assign(session, &table, stream, &mut reshape, script),
                None => Ok(()),
            };
        }
        self.assign(session, &table, stream, &mut reshape, script)
    }

    /// Drops and renames columns, unless that was done before a crash. Returns the names that the
    /// table's columns had before.
    fn reshape_once(
        &self,
        connection: &mut dyn Connection,
        offset_table: &OffsetTable,
        (source, label): (&str, &str),
        table: &Table,
        (stream, change): (&Stream, &SchemaChange),
    ) -> Result<Vec<String>, Failure> {
        let stored = offset_table.intent(connection, source)?;
        let mut intents: Intents =
            stored.and_then(|s| serde_json::from_str(&s).ok()).unwrap_or_default();
        let fresh = || Intent { before: table.column_names(), done: false };
        let Intent { before, done } = intents.remove(label).unwrap_or_else(fresh);
        let reshape = Reshape::new(change, stream, &before, self.policy())?;
        if done {
            return Ok(before);
        }
        let mut note = |connection: &mut dyn Connection, done| {
            intents.insert(label.to_owned(), Intent { before: before.clone(), done });
            let text = serde_json::to_string(&intents).map_err(Error::fatal)?;
            offset_table
                .set_intent(source, Some(&text))
                .map_or(Ok(()), |sql| connection.execute(&sql))
        };
        with_table_lock(connection, self.dialect, &table.name, |connection| {
            offset_table.guard(connection, [source])?;
            note(connection, false)?;
            let table = describe(connection, &table.name)?;
            if table.column_names() == before {
                self.alter(connection, offset_table, &table, &removals(&table, &reshape))?;
            }
            note(connection, true)
        })?;
        Ok(before)
    }

    /// Changes to types and NOT NULL that rows alone would not ask for.
    fn refinements(
        &self,
        table: &Table,
        stream: &Stream,
        change: &SchemaChange,
        reshape: &Reshape<'_>,
    ) -> Result<Vec<Alteration>, Error> {
        let (policy, schema) = (self.policy(), &stream.schema);
        let matched = match_columns(schema, table);
        // A statement in a message comes without a schema, so nothing else adds a moved column.
        let moved = reshape.assignments.iter().filter_map(|(to, assigned)| match assigned {
            Assigned::Column(from) if table.find(to).is_none() => {
                let made_for = table.find(from)?.made_for.clone()?;
                Some(Alteration::Add(NewColumn { name: (*to).to_owned(), made_for }))
            }
            _ => None,
        });
        let mut alterations: Vec<_> = moved.collect();
        let mut nullable: Vec<_> =
            reshape.abandoned.iter().filter_map(|name| table.locate(name)).collect();
        for column in &change.columns {
            let ColumnChange::Modified { name } = column else { continue };
            let Some((at, target)) = schema.find(name).and_then(|at| Some((at, matched[at]?)))
            else {
                continue;
            };
            if !policy.permits(SchemaChangeKind::AlterColumnType)? {
                continue;
            }
            let wanted = MadeFor::column(&schema.columns[at], schema.flavor);
            let earlier =
                change.before.as_ref().and_then(|b| Some(&b.columns[b.find(name)?].data_type));
            let retyped = earlier != Some(&schema.columns[at].data_type);
            let differs = table.columns[target].made_for.as_ref() != Some(&wanted);
            if policy.mirrors() && stream.merge.is_none() && retyped && differs {
                alterations.push(Alteration::Retype(target, wanted));
            }
            nullable.extend(schema.columns[at].nullable.then_some(target));
        }
        nullable.retain(|column| !table.primary_key.contains(column));
        nullable.sort_unstable();
        nullable.dedup();
        nullable.retain(|column| !table.columns[*column].nullable);
        alterations.extend(nullable.into_iter().map(Alteration::AllowNull));
        Ok(if policy.alters() { alterations } else { Vec::new() })
    }

    /// Does to the stream's stored rows what the source did to its own without logging them.
    fn assign(
        &mut self,
        session: &mut Session,
        table: &Table,
        stream: &Stream,
        reshape: &mut Reshape<'_>,
        script: &mut Script,
    ) -> Result<(), Failure> {
        if !reshape.order_assignments() && !self.dialect.assigns_at_once() {
            let error =
                Error::fatal("columns that exchange their names cannot exchange values here");
            return Err(Failure::Refused(
                error.remedy("skip this change, and run a backfill of the table"),
            ));
        }
        let homeless = reshape
            .assignments
            .iter()
            .find(|(name, assigned)| *assigned != Assigned::Null && table.find(name).is_none());
        if let Some((name, _)) = homeless {
            tracing::warn!(
                table = %table.name,
                "the rows that are there have no value for the new column `{name}` of {}", stream.table
            );
            // What cannot be moved must not be cleared.
            reshape.assignments.retain(|(_, assigned)| *assigned != Assigned::Null);
        }
        let mut assignments = Vec::new();
        for (name, assigned) in &reshape.assignments {
            let Some(to) = table.find(name).filter(|column| !column.generated) else { continue };
            let value = match assigned {
                Assigned::Null => to.nullable.then(|| "NULL".to_owned()),
                Assigned::Column(from) => table.find(from).map(|from| self.dialect.moved(from, to)),
                Assigned::Value(value) => {
                    self.literal(stream, to, value).map_err(Failure::Refused)?
                }
            };
            assignments.extend(value.map(|value| format!("{} = {value}", to.quoted)));
        }
        if assignments.is_empty() {
            return Ok(());
        }
        let assignments = assignments.join(", ");
        if let Some(rows) = self.own_rows(stream, table) {
            script.statement(format!("UPDATE {} SET {assignments} WHERE {rows}", table.quoted));
        } else if self.holds_all(stream) {
            self.for_held_rows(session, (stream, table), ShardAction::Assign(assignments), script)?;
        } else {
            let can_snapshot = !stream_key(stream).is_empty();
            let notes =
                can_snapshot.then(|| self.snapshot_again(session, &stream.target)).transpose()?;
            script.statement(notes.flatten().ok_or_else(|| {
                let cause = "the change sets values in this shard's rows, and nothing tells those from other shards'";
                let remedy = format!("run `UPDATE {} SET {assignments}` for its rows, and pass the change with `rowyard skip`", table.quoted);
                Failure::Refused(Error::fatal(cause).remedy(remedy))
            })?);
        }
        Ok(())
    }

    /// A cell of the stream as a literal for the column of the same name.
    pub(super) fn literal(
        &self,
        stream: &Stream,
        to: &TargetColumn,
        value: &[u8],
    ) -> Result<Option<String>, Error> {
        let schema = &stream.schema;
        let Some(position) = schema.find(&to.name) else {
            return Ok(None);
        };
        let (mut cells, mut literal) = (Cells::default(), Vec::new());
        Conversion::new(&schema.columns[position], schema.flavor, to, self.dialect, &self.settings)
            .push(value, &mut Vec::new(), &mut cells, &mut Default::default())
            .map_err(|error| error.about(format!("the default of column `{}`", to.name)))?;
        match cells.image(cells.image_since(0)).cell(0) {
            Cell::Value(value) => self.dialect.write_literal(to.holds, value, &mut literal),
            _ => literal.extend_from_slice(b"NULL"),
        }
        String::from_utf8(literal).map(Some).map_err(Error::fatal)
    }
}

/// The drops and renames. A key that loses a column goes first; the new one follows later.
fn removals(table: &Table, reshape: &Reshape<'_>) -> Vec<Alteration> {
    let drops: Vec<_> = reshape.drops.iter().filter_map(|name| table.locate(name)).collect();
    let breaks_key = drops.iter().any(|column| table.primary_key.contains(column));
    let renames = reshape
        .renames
        .iter()
        .filter_map(|(from, to)| Some(Alteration::Rename(table.locate(from)?, (*to).to_owned())));
    let unkey = breaks_key.then_some(Alteration::Rekey(Vec::new()));
    unkey.into_iter().chain(drops.into_iter().map(Alteration::Drop)).chain(renames).collect()
}
