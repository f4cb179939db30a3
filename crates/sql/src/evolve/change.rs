//! Following the start of a copy, and what happens to a table as a whole.

use rowyard_engine::{Fault, Parcel};
use rowyard_event::{ChangeDelivery, Content, CopyDelivery, DdlKind, SchemaChange, Stream};
use rowyard_settings::{Evolution, SchemaChangeKind};

use super::policy::{Policy, spelled};
use super::{Tables, find_table, target_name};
use crate::plan::{origin, stream_key};
use crate::session::{Session, with_table_lock};
use crate::write::Script;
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

    /// The clause that picks the stream's own rows; `None` if nothing tells them from others'.
    pub(super) fn own_rows(&self, stream: &Stream, table: &Table) -> Option<String> {
        if stream.merge.is_none() {
            return Some(String::new());
        }
        let (position, origin) = origin(stream)?;
        let column = table.find(&stream.schema.columns[position].name)?;
        let origin = self.dialect.text_literal(origin);
        let exactly =
            column.loose.then(|| format!(" AND {}", self.dialect.exactly(column, &origin)));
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
            Some(rows) => script.statement(format!("DELETE FROM {}{rows}", table.quoted)),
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
        (parcel, index): (&Parcel, usize),
        delivery: &ChangeDelivery,
        script: &mut Script,
    ) -> Result<(), Failure> {
        let (stream, change, place) =
            (&*delivery.stream, &delivery.change.event, &delivery.change.place);
        let is_view = matches!(change.kind, DdlKind::CreateView | DdlKind::DropView);
        if change.table.is_schema() || is_view || change.kind == DdlKind::Other {
            return Ok(());
        }
        let source = &*parcel.source;
        let result = match change.kind {
            _ if is_former_name(delivery) => match new_name(parcel, delivery) {
                Some(renamed) => self.rename(session, source, (stream, renamed), script),
                None => Ok(()),
            },
            DdlKind::TruncateTable | DdlKind::DropTable => {
                self.empty(session, source, (stream, change), script)
            }
            _ => self.change_columns(
                session,
                (source, format!("{place} #{index}")),
                (stream, change),
                script,
            ),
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
        script: &mut Script,
    ) -> Result<(), Failure> {
        let drops = change.kind == DdlKind::DropTable;
        let kind =
            if drops { SchemaChangeKind::DropTable } else { SchemaChangeKind::TruncateTable };
        let policy = self.policy();
        // Dropping a shard only empties its part of the table, as a truncation does.
        let like_truncate = origin(stream).is_some() && policy.evolution() == Evolution::Preserve;
        let permitted = policy.permits(kind)? || (like_truncate && policy.lists(kind));
        let Some(table) = self.existing(session, stream)? else {
            return Ok(());
        };
        let (name, from, spelled) = (&table.name, &stream.table, spelled(kind));
        match self.own_rows(stream, &table) {
            rows if !permitted || (rows.is_none() && policy.tolerates_failure()) => {
                tracing::warn!(table = %name, "skipped `{spelled}` of {from}: its rows stay");
            }
            None => {
                let cause = format!(
                    "`{spelled}` cannot be applied: nothing tells its rows from other shards'"
                );
                let remedy =
                    format!("list `{spelled}` in `exclude-changes` to skip it, or {KEEP_ORIGIN}");
                return Err(Failure::Refused(Fault::definite(cause).remedy(remedy)));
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
            Some(rows) => script.statement(format!("DELETE FROM {}{rows}", table.quoted)),
        }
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
        let Some(from) = self.existing(session, old)?.filter(|_| self.policy().alters()) else {
            return Ok(());
        };
        let name =
            target_name(&new.target, self.dialect, &self.settings).map_err(Failure::Refused)?;
        if self.policy().evolution() != Evolution::Lenient && self.existing(session, new)?.is_none()
        {
            self.forget();
            return session.retrying(|connection, ledger| {
                with_table_lock(connection, self.dialect, &from.name, |connection| {
                    ledger.guard(connection, [source])?;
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
        script.statement(format!("DELETE FROM {}", to.quoted));
        script.statement(format!(
            "INSERT INTO {} ({columns}){option} SELECT {values} FROM {}",
            to.quoted, from.quoted
        ));
        Ok(())
    }
}

const KEEP_ORIGIN: &str = "leave `keys: unique` off the route, so that rows carry their `_origin`";

/// A rename is delivered to the old name's target, and then to the new name's.
fn is_former_name(delivery: &ChangeDelivery) -> bool {
    delivery.change.event.renamed_from.as_ref() == Some(&delivery.stream.schema.name)
        && delivery.stream.merge.is_none()
}

fn new_name<'a>(parcel: &'a Parcel, former: &ChangeDelivery) -> Option<&'a Stream> {
    parcel.contents.iter().find_map(|content| match content {
        Content::SchemaChange(other) if other.stream.schema.name == former.change.event.table => {
            Some(&*other.stream).filter(|stream| stream.merge.is_none())
        }
        _ => None,
    })
}
