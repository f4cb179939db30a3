//! Giving a table that rowyard made the new key of its source.

use rowyard_connector::{Error, SchemaChangeKind};
use rowyard_model::{ColumnChange, Fill, SchemaChange, Stream};
use rowyard_schema::key_names;

use super::parts::has_rows;
use super::shape::new_column;
use super::{Tables, describe};
use crate::ddl::with_table_lock;
use crate::plan::{match_columns, stream_key};
use crate::session::Session;
use crate::table::same_set;
use crate::{Alteration, Failure, Table};

/// The table's columns for the stream's key, if it has them all.
fn key_in(table: &Table, stream: &Stream) -> Option<Vec<usize>> {
    let matched = match_columns(&stream.schema, table);
    stream_key(stream).iter().map(|at| matched[*at]).collect()
}

impl Tables {
    /// Whether the table's key is rowyard's to change, and is not the stream's.
    fn has_old_key(&self, stream: &Stream, table: &Table) -> bool {
        let is_ours = |at: &usize| table.columns[*at].made_for.is_some();
        let lacks_origin =
            crate::plan::origin(stream).is_some() && self.own_rows(stream, table).is_none();
        self.policy().alters()
            && self.policy().lists(SchemaChangeKind::AlterColumnType)
            && !stream.schema.columns.is_empty()
            && !lacks_origin
            && table.columns.first().is_some_and(|column| column.made_for.is_some())
            && table.primary_key.iter().all(is_ours)
            && key_in(table, stream).is_none_or(|key| !same_set(&key, &table.primary_key))
    }

    pub(super) fn rekey_for_change(
        &mut self,
        session: &mut Session,
        (stream, change): (&Stream, &SchemaChange),
        table: Table,
    ) -> Result<Table, Failure> {
        let Some(after) = &change.after else { return Ok(table) };
        let is_unchanged =
            change.before.as_ref().is_some_and(|old| key_names(old) == key_names(after));
        if is_unchanged || !self.has_old_key(stream, &table) {
            return Ok(table);
        }
        self.rekey(session, stream, table, (&change.columns, false))
    }

    /// A target that was out of the rules while the key changed gets rows before its snapshot. True
    /// if its key would have refused them, and is now theirs.
    pub(super) fn rekey_for_rows(
        &mut self,
        session: &mut Session,
        stream: &Stream,
        table: &Table,
    ) -> Result<bool, Failure> {
        let is_too_narrow = |key: Vec<usize>| key.iter().any(|at| !table.primary_key.contains(at));
        if table.primary_key.is_empty()
            || session.cx.can_snapshot(&stream.source) != Some(true)
            || !self.has_old_key(stream, table)
            || !key_in(table, stream).is_some_and(is_too_narrow)
        {
            return Ok(false);
        }
        self.rekey(session, stream, table.clone(), (&[], false)).map(|_| true)
    }

    pub(super) fn rekey_for_snapshot(
        &mut self,
        session: &mut Session,
        stream: &Stream,
        table: Table,
    ) -> Result<Table, Failure> {
        let key = key_in(&table, stream);
        let is_unique =
            |key: &Vec<usize>| key.is_empty() || table.unique.iter().any(|i| same_set(i, key));
        let matched = match_columns(&stream.schema, &table);
        let is_supplied = table.primary_key.iter().all(|at| matched.contains(&Some(*at)));
        if !self.has_old_key(stream, &table) || is_supplied && key.as_ref().is_some_and(is_unique) {
            return Ok(table);
        }
        // The owner of a partitioned table has to add the partitioning column to its key.
        let may_stay =
            is_supplied && key.is_some_and(|key| key.iter().all(|c| table.primary_key.contains(c)));
        match self.rekey(session, stream, table.clone(), (&[], stream.merge.is_none())) {
            Err(Failure::Fatal(_)) if may_stay => Ok(table),
            result => result,
        }
    }

    /// Each step can be repeated after a crash. Rows that the new key cannot tell apart are
    /// removed, and come back with a snapshot: the one that `is_snapshotting`, or else one asked
    /// for here.
    fn rekey(
        &mut self,
        session: &mut Session,
        stream: &Stream,
        mut table: Table,
        (changes, is_snapshotting): (&[ColumnChange], bool),
    ) -> Result<Table, Failure> {
        let matched = match_columns(&stream.schema, &table);
        let lacking = stream_key(stream).iter().filter(|at| matched[**at].is_none());
        let additions =
            lacking.map(|at| new_column(stream, *at, self.dialect).map(Alteration::Add));
        let additions = additions.collect::<Result<Vec<_>, _>>()?;
        table = self.alter_locked(session, stream, &table, &additions)?;
        let Some(key) = key_in(&table, stream) else { return Ok(table) };

        let mut sql = String::new();
        for change in changes {
            if let ColumnChange::Added { name, fill: Fill::Value(value) } = change
                && let Some(column) = table.locate(name).filter(|at| key.contains(at))
                && let Some(value) = self.literal(stream, &table.columns[column], value)?
            {
                let (table, column) = (&table.quoted, &table.columns[column].quoted);
                sql += &format!("UPDATE {table} SET {column} = {value} WHERE {column} IS NULL;");
            }
        }
        session.note(&stream.source, &sql)?;
        let mut sql = self.forget_holders(session, &stream.target, true)?;
        if let Some(misfits) = misfits(&table, &key)
            && has_rows(session, &table, &misfits)?
        {
            self.check_alone(session, (stream, &table), &misfits)?;
            if !is_snapshotting {
                sql += &self.snapshot_again(session, &stream.target)?.ok_or_else(|| {
                    Error::fatal(format!(
                        "some rows of {} have no value of their own for the new key",
                        table.name
                    ))
                    .remedy(format!(
                        "give each one a value, or run `DELETE FROM {} WHERE {misfits}`",
                        table.quoted
                    ))
                })?;
            }
            sql += &format!("DELETE FROM {} WHERE {misfits};", table.quoted);
        }
        session.note(&stream.source, &sql)?;

        let former = table.primary_key.iter().copied().filter(|column| !key.contains(column));
        let freed: Vec<_> = former.map(Alteration::AllowNull).collect();
        self.alter_locked(session, stream, &table, &[vec![Alteration::Rekey(key)], freed].concat())
    }

    fn alter_locked(
        &mut self,
        session: &mut Session,
        stream: &Stream,
        table: &Table,
        alterations: &[Alteration],
    ) -> Result<Table, Failure> {
        self.forget();
        session.retrying(|connection, offset_table| {
            with_table_lock(connection, self.dialect, &table.name, |connection| {
                offset_table.guard(connection, [&stream.source])?;
                // A retry may find its work done.
                if describe(connection, &table.name)? == *table {
                    self.alter(connection, offset_table, table, alterations)?;
                }
                describe(connection, &table.name)
            })
        })
    }
}

/// The condition for rows whose key would be NULL or not unique.
fn misfits(table: &Table, key: &[usize]) -> Option<String> {
    let names: Vec<_> = key.iter().map(|at| table.columns[*at].quoted.as_str()).collect();
    let (list, nulls, table) = (names.join(", "), names.join(" IS NULL OR "), &table.quoted);
    (!key.is_empty()).then(|| {
        format!(
            "({nulls} IS NULL OR ({list}) IN (SELECT * FROM \
             (SELECT {list} FROM {table} GROUP BY {list} HAVING count(*) > 1) AS repeated))"
        )
    })
}
