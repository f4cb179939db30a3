//! Following what happens to a table as a whole.

use rowyard_connector::{Error, SchemaChangeKind, SinkBatch};
use rowyard_model::{
    ChangeDelivery, ColumnChange, Content, DdlKind, Fill, Merge, SchemaChange, Stream,
};
use rowyard_schema::classify;

use super::policy::{Policy, spelled};
use super::watch::unwatch;
use super::{Tables, find_table, target_name};
use crate::ddl::with_table_lock;
use crate::notes::part_id;
use crate::offset_table::Moves;
use crate::session::Session;
use crate::settings::Evolution;
use crate::write::{Script, ShardAction};
use crate::{Failure, Table};

impl Tables {
    pub(super) fn policy(&self) -> Policy<'_> {
        Policy(&self.settings)
    }

    pub(super) fn existing(
        &self,
        session: &mut Session,
        stream: &Stream,
    ) -> Result<Option<Table>, Failure> {
        // A name that no table can have is reported with the first row.
        let Ok(name) = target_name(&stream.target, self.dialect, &self.settings) else {
            return Ok(None);
        };
        let table =
            session.retrying(|connection, _| find_table(connection, &name, &self.settings))?;
        table.iter().try_for_each(|table| self.check_sole_target(stream, table))?;
        Ok(table)
    }

    /// As [`prepare`](Self::prepare), leaving it to the rows to report a table that cannot be made.
    pub(super) fn try_prepare(
        &mut self,
        session: &mut Session,
        stream: &Stream,
    ) -> Result<Option<Table>, Failure> {
        match self.prepare(session, stream) {
            Ok((_, table)) => Ok(Some(Table::clone(&table))),
            Err(Failure::Refused(_)) => Ok(None),
            Err(failure) => Err(failure),
        }
    }

    /// Alters the target, and adds to `script` what the change does to its rows.
    pub fn follow(
        &mut self,
        session: &mut Session,
        (batch, index): (&SinkBatch, usize),
        delivery: &ChangeDelivery,
        script: &mut Script,
    ) -> Result<(), Failure> {
        let (stream, change, source_info) =
            (&*delivery.stream, &delivery.change.event, &delivery.change.source_info);
        let is_view = matches!(change.kind, DdlKind::CreateView | DdlKind::DropView);
        if change.table.is_schema() || is_view || change.kind == DdlKind::Other {
            return Ok(());
        }
        let source = &*batch.source;
        let result = match change.kind {
            _ if delivery.is_former_name() => match new_name(batch, delivery) {
                Some(renamed) => self.rename(session, source, (stream, renamed), script),
                None => self.leave(session, stream, script),
            },
            DdlKind::TruncateTable | DdlKind::DropTable => {
                self.empty(session, source, (stream, change), script)
            }
            _ => self.alter_or_create(
                session,
                (source, format!("{source_info} #{index}")),
                delivery,
                script,
            ),
        };
        result.map_err(|failure| match failure {
            Failure::Fatal(error) => Failure::Fatal(error.table(&stream.table).at(source_info)),
            other => other,
        })
    }

    fn alter_or_create(
        &mut self,
        session: &mut Session,
        label: (&str, String),
        delivery: &ChangeDelivery,
        script: &mut Script,
    ) -> Result<(), Failure> {
        let (stream, change) = (&*delivery.stream, &delivery.change.event);
        let from_database = delivery.change.message().is_none()
            && session.cx.can_snapshot(&stream.source) == Some(true);
        if change.kind == DdlKind::CreateTable
            && let Some(table) = self.existing(session, stream)?
        {
            // To a merged table, a renamed shard is a new one.
            let is_renamed =
                classify(&change.sql, "").iter().any(|told| told.renamed_from.is_some());
            if is_renamed && !from_database {
                script.statement(self.forget_holders(session, &stream.target, true)?);
            } else if !is_renamed && self.has_left(stream) {
                // This comes first, and alone, since the old rows may not fit the new key.
                let mut removal = Script::new(self.dialect);
                if self.remove_rows(session, (stream, &table), &mut removal)? {
                    self.take_place(session, (stream, &table), &mut removal);
                    session.commit(&removal, &Moves::none(&stream.source))?;
                }
            }
        }
        self.change_columns(session, label, (stream, change), script)?;
        // Under these policies no row follows its table to a new name.
        let lacks_rows = from_database && change.renamed_from.is_some() && !self.policy().alters();
        if lacks_rows {
            session.cx.snapshot_again(
                &stream.source,
                std::slice::from_ref(&stream.table),
                &stream.target,
            )?;
        }
        let is_unknown = |column: &ColumnChange| {
            matches!(column, ColumnChange::Added { fill: Fill::Unknown, .. })
        };
        if from_database
            && (lacks_rows || change.rewrites_rows || change.columns.iter().any(is_unknown))
            && let Some(table) = self.existing(session, stream)?
        {
            script.statement(
                self.amend(session, (stream, &table), |part| part.awaits_snapshot = true),
            );
        }
        Ok(())
    }

    /// Whether the target keeps the rows of an earlier table of the stream's name.
    fn has_left(&self, stream: &Stream) -> bool {
        self.part(stream).left || self.part(&unmerged(stream)).left
    }

    /// Notes that the stream's table succeeds one that left its rows. True if one did.
    pub(super) fn take_place(
        &mut self,
        session: &Session,
        (stream, table): (&Stream, &Table),
        script: &mut Script,
    ) -> bool {
        let has_left = self.has_left(stream);
        if self.part(stream).left {
            script.statement(self.amend(session, (stream, table), |part| part.left = false));
        } else if has_left {
            script.statement(self.notes.set(
                &session.offset_table,
                part_id(&unmerged(stream)),
                &stream.target,
                None,
            ));
        }
        has_left
    }

    /// Notes that a table is gone from the source, while its rows stay in the target.
    fn leave(
        &mut self,
        session: &mut Session,
        stream: &Stream,
        script: &mut Script,
    ) -> Result<(), Failure> {
        let Some(table) = self.existing(session, stream)? else { return Ok(()) };
        let policy = self.policy();
        let is_chosen = !policy.lists(SchemaChangeKind::DropTable) || policy.keeps_truncated_rows();
        script.statement(self.amend(session, (stream, &table), |part| {
            *(if is_chosen { &mut part.kept } else { &mut part.left }) = true;
        }));
        Ok(())
    }

    fn empty(
        &mut self,
        session: &mut Session,
        source: &str,
        (stream, change): (&Stream, &SchemaChange),
        script: &mut Script,
    ) -> Result<(), Failure> {
        let drops = change.kind == DdlKind::DropTable;
        let kind =
            if drops { SchemaChangeKind::DropTable } else { SchemaChangeKind::TruncateTable };
        let policy = self.policy();
        let (permitted, tolerates_failure) = (policy.permits(kind)?, policy.tolerates_failure());
        // Dropping a shard only empties its part of the table, as a truncation does.
        let like_truncate = stream.merge.is_some()
            && policy.evolution() == Evolution::Preserve
            && policy.lists(kind);
        let Some(table) = self.existing(session, stream)? else {
            return Ok(());
        };
        let (both, name, spelled) = ((stream, &table), &table.name, spelled(kind));
        if permitted && drops && stream.merge.is_none() {
            return self.drop_table(session, source, both);
        }
        if (permitted || like_truncate) && self.remove_rows(session, both, script)? {
            if drops {
                script.statement(self.notes.set(
                    &session.offset_table,
                    part_id(stream),
                    &stream.target,
                    None,
                ));
                self.plans.clear();
            }
            return Ok(());
        }
        if permitted && !tolerates_failure {
            let cause =
                format!("`{spelled}` cannot be applied: nothing tells its rows from other shards'");
            let remedy = format!(
                "list `{spelled}` in `exclude-changes` to skip it, or drop the table so that it is snapshotted again"
            );
            return Err(Failure::Refused(Error::fatal(cause).remedy(remedy)));
        }
        tracing::warn!(table = %name, "skipped `{spelled}` of {}: its rows stay", stream.table);
        self.for_held_rows(session, both, ShardAction::Release, script)?;
        if drops {
            return self.leave(session, stream, script);
        }
        script.statement(self.amend(session, both, |part| part.kept = true));
        Ok(())
    }

    fn drop_table(
        &mut self,
        session: &mut Session,
        source: &str,
        (stream, table): (&Stream, &Table),
    ) -> Result<(), Failure> {
        self.check_alone(session, (stream, table), "1 = 1")?;
        self.forget();
        let holders = self.forget_holders(session, &stream.target, false)?;
        let notes = self.amend_all(session, &stream.target, |_| false);
        session.retrying(|connection, offset_table| {
            with_table_lock(connection, self.dialect, &table.name, |connection| {
                offset_table.guard(connection, [source])?;
                let unwatch = unwatch(offset_table, &stream.target);
                connection.execute(&format!(
                    "{holders}{notes}{unwatch} DROP TABLE IF EXISTS {}",
                    table.quoted
                ))
            })
        })?;
        tracing::info!(table = %table.name, "dropped the table");
        Ok(())
    }

    /// Takes a renamed table's rows to its new target.
    fn rename(
        &mut self,
        session: &mut Session,
        source: &str,
        (old, new): (&Stream, &Stream),
        script: &mut Script,
    ) -> Result<(), Failure> {
        let Some(from) = self.existing(session, old)? else {
            return Ok(());
        };
        if !self.policy().alters() {
            return self.leave(session, old, script);
        }
        let carried = self.part(old);
        let name =
            target_name(&new.target, self.dialect, &self.settings).map_err(Failure::Refused)?;
        if self.policy().evolution() != Evolution::Lenient && self.existing(session, new)?.is_none()
        {
            self.check_alone(session, (old, &from), "1 = 1")?;
            self.forget();
            let renamed = Table { name: name.clone(), ..Table::default() };
            let notes = self.amend_all(session, &old.target, |_| false)
                + &self.amend(session, (new, &renamed), |part| part.take_over(&carried))
                + &unwatch(&session.offset_table, &old.target)
                + &unwatch(&session.offset_table, &new.target);
            return session.retrying(|connection, offset_table| {
                with_table_lock(connection, self.dialect, &from.name, |connection| {
                    offset_table.guard(connection, [source])?;
                    connection.execute(&notes)?;
                    match connection.describe(&from.name)? {
                        Some(table) => connection.rename(&table, &name),
                        None => Ok(()),
                    }
                })
            });
        }
        // The new name's table was kept after a drop, or the old name's is to be kept.
        let Some(to) = self.try_prepare(session, new)?.filter(|to| to.name != from.name) else {
            return Ok(());
        };
        let pairs = to.columns.iter().filter(|column| !column.generated).filter_map(|column| {
            Some((column.quoted.as_str(), self.dialect.moved(from.find(&column.name)?, column)))
        });
        let (columns, values): (Vec<_>, Vec<_>) = pairs.unzip();
        let (columns, values, option) =
            (columns.join(", "), values.join(", "), self.dialect.insert_option());
        self.remove_rows(session, (new, &to), script)?;
        script.statement(self.amend(session, (new, &to), |part| part.take_over(&carried)));
        script.statement(self.amend(session, (old, &from), |part| {
            (part.left, part.sweep, part.snapshotting) = (true, None, false)
        }));
        script.statement(format!(
            "INSERT INTO {} ({columns}){option} SELECT {values} FROM {}",
            to.quoted, from.quoted
        ));
        Ok(())
    }
}

/// The stream as the engine gives it when it is emptied while it has its table to itself.
fn unmerged(stream: &Stream) -> Stream {
    let has_origin = |merge: &Merge| merge.origin.is_some();
    Stream { merge: stream.merge.clone().filter(has_origin), ..stream.clone() }
}

fn new_name<'a>(batch: &'a SinkBatch, former: &ChangeDelivery) -> Option<&'a Stream> {
    batch.contents.iter().find_map(|content| match content {
        Content::SchemaChange(other) if other.stream.schema.name == former.change.event.table => {
            Some(&*other.stream).filter(|stream| stream.merge.is_none())
        }
        _ => None,
    })
}
