//! DDL: handing it over, and making up for what it does to rows without logging them.

use rowyard_connector::Error;
use rowyard_model::{DdlKind, Events, SchemaChange, Sourced};
use rowyard_schema::{Lookup, classify};

use super::Reader;
use crate::connection::table_identifier;
use crate::position::FilePosition;
use crate::server::is_system;
use crate::statement::Statement;
use crate::tables::check_supported;

impl Reader<'_> {
    /// Returns whether the statement was about any table or schema.
    pub(super) fn change_schema(
        &mut self,
        statement: &Statement<'_>,
        error_code: u16,
        end: &FilePosition,
    ) -> Result<bool, Error> {
        let is_muted = self.transaction.handed_over == u64::MAX;
        let told = classify(&statement.sql, statement.session.schema);
        for change in &told {
            let name = self.context.server.fold(change.old_name().clone());
            if self.context.selects(&name) && alters_existing_table(change) && !is_muted {
                self.definitions.require(&name, (&self.cursor, end), self.cx)?;
            }
            if error_code != 0 && self.context.selects(&name) {
                tracing::warn!("a statement about {name} was logged with the error {error_code}");
            }
        }
        let unsure = self.children.follow(&told, end)?;
        let renames = told.iter().any(|change| change.renamed_from.is_some());
        let (changes, statements) =
            self.definitions.apply(&statement.sql, &statement.session, told, end);
        self.hand_over(&changes, renames)?;
        // Rows from before the change are judged by the snapshots as they were.
        if !changes.is_empty() {
            self.flush_rows()?;
            for change in &changes {
                let was_known = self.snapshots.knows(change.old_name());
                self.snapshots.follow(change);
                if !is_muted {
                    self.follow_name(change, was_known, renames);
                    self.admit_table(change, end)?;
                }
            }
            self.snapshots.take_up(&mut self.definitions)?;
        }
        if let Some(unsure) = unsure {
            self.maps.forget();
            self.stale.add(unsure.iter().filter(|name| !self.snapshots.will_bring_all_of(name)));
        }
        let source_info = self.source_info().owned();
        let is_told = !is_muted && !statements.is_empty() && self.cx.wants_statements().is_some();
        if let Some(details) = self.details.as_mut().filter(|_| is_told) {
            details.add_statements(statements, source_info);
        }
        Ok(!changes.is_empty() || is_told)
    }

    fn hand_over(&mut self, changes: &[SchemaChange], renames: bool) -> Result<(), Error> {
        let passes = self.context.settings.capture.schema_changes.unwrap_or(true);
        for change in changes {
            let is_wanted = (change.table.is_schema() && !is_system(&change.table))
                || self.context.selects(&change.table)
                || self.context.selects(change.old_name());
            if passes && is_wanted {
                let (name, mut unfinished) = (&change.table, self.snapshots.unfinished());
                self.cx.unfinished_snapshots(&unfinished);
                let replaces = self.vacated.contains(name)
                    || changes.iter().any(|other| other.renamed_from.as_ref() == Some(name));
                if self.owes_topics_rows(change, renames, replaces) {
                    // Otherwise the snapshot that SQL targets ask for would spare the topics.
                    unfinished.push(name.clone());
                    self.cx.unfinished_snapshots(&unfinished);
                }
                let mut sourced = Sourced::new(change.clone(), self.source_info().owned());
                sourced.details = self.details.as_ref().map(|it| it.of_statement().into());
                self.push_one(|_| Events::SchemaChange(sourced.into()))?;
            } else {
                self.transaction.ordinal += 1;
                if let (DdlKind::CreateTable, Some(table)) = (change.kind, &change.after) {
                    self.cx.note_new_table(table);
                }
            }
        }
        Ok(())
    }

    /// Keeps the rows of two tables that had one name from being mixed. `renames`: the statement
    /// does, even if the change tells it as an ALTER.
    fn follow_name(&mut self, change: &SchemaChange, was_known: bool, renames: bool) {
        let (old, new) = (change.old_name(), &change.table);
        let is_moved = old != new;
        if was_known && (is_moved || change.kind == DdlKind::DropTable) {
            self.vacated.insert(old);
        }
        self.stale.rename(old, new);
        if !self.context.selects(new) || !self.snapshots.knows(new) {
            return;
        }
        let has_generated = matches!(self.definitions.lookup(new), Lookup::Tracked(table)
            if table.columns.iter().any(|column| column.generated));
        // Their values were looked up under a name that the server may have given to another table.
        let may_lack_generated = is_moved && has_generated && self.context.server.mariadb;
        let replaces =
            (is_moved || change.kind == DdlKind::CreateTable) && self.vacated.remove(new);
        if self.owes_topics_rows(change, renames, replaces) {
            self.snapshots.restart(new);
        } else if replaces || may_lack_generated {
            self.stale.add([new]);
        }
    }

    /// Whether rows were swapped in that a topic lacks, or has only under another table's name.
    /// Without a key they could double. `replaces`: another table had the name.
    fn owes_topics_rows(&self, change: &SchemaChange, renames: bool, replaces: bool) -> bool {
        let name = &change.table;
        let is_swapped = if change.old_name() == name {
            // Under an online schema change's names, but with no change: only the rows are new.
            renames
                && change.rewrites_rows
                && change.before == change.after
                && change.sql == format!("ALTER TABLE {}", table_identifier(name))
        } else {
            replaces
        };
        (is_swapped || change.kind == DdlKind::ExchangePartition)
            && change.after.as_ref().is_some_and(|after| !after.key().is_empty())
            && self.cx.message_target(name).is_some()
    }

    /// Sets a table aside if it cannot be delivered and a snapshot can make up for that later.
    fn admit_table(&mut self, change: &SchemaChange, end: &FilePosition) -> Result<(), Error> {
        let name = &change.table;
        if !self.snapshots.knows(name) || self.snapshots.will_bring_all_of(name) {
            return Ok(());
        }
        let is_new = self.snapshots.has_no_rows(name);
        let lookup = match self.definitions.lookup(name) {
            Lookup::Untracked(_) if is_new => {
                self.definitions.require(name, (&self.cursor, end), self.cx)?
            }
            lookup => lookup,
        };
        let is_unreadable = match &lookup {
            Lookup::Tracked(table) => check_supported(table).is_err(),
            Lookup::Untracked(_) => is_new && !self.definitions.is_coming(name, end),
            Lookup::Missing | Lookup::Internal => false,
        };
        match self.children.refusal(name, self.cx) {
            Some(refusal) if !is_new => return Err(refusal),
            None if !is_unreadable => {}
            _ if is_new => self.snapshots.hold_back(name),
            // A snapshot cannot tell a topic of the rows that were deleted meanwhile.
            _ if self.cx.message_target(name).is_none() => self.snapshots.restart(name),
            _ => {}
        }
        Ok(())
    }
}

fn alters_existing_table(change: &SchemaChange) -> bool {
    use DdlKind::{CreateTable, CreateView, DropTable, DropView};
    !change.table.is_schema()
        && !matches!(change.kind, CreateTable | CreateView | DropTable | DropView)
}
