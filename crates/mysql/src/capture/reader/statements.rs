//! Statements: DDL, the ends of transactions, and changes that should have been logged as rows.

use std::sync::Arc;

use rowyard_engine::Fault;
use rowyard_event::{Events, Placed, SchemaChange, TableName};
use rowyard_schema::{classify, written_tables};

use super::Reader;
use crate::binlog::{Frame, Query};
use crate::capture::statement::{Control, Statement};
use crate::capture::xa;
use crate::position::FilePosition;
use crate::server::is_system;

impl Reader<'_> {
    pub(super) fn query(
        &mut self,
        frame: Frame<'_>,
        query: &Query<'_>,
        end: &FilePosition,
    ) -> Result<(), Fault> {
        let context = Arc::clone(&self.context);
        let statement = Statement::decode(query, &context)?;
        if let Some(control) = statement.control() {
            return self.control(control, end);
        }
        let mut changed_tables = false;
        if let Some(tables) = written_tables(&statement.sql, &statement.session) {
            match &mut self.transaction.held {
                Some(held) => held.push(frame.bytes)?,
                None => self.logged_as_statement(&statement, tables)?,
            }
        } else if !query.unfinished_alter {
            changed_tables = self.change_schema(&statement, query.error_code, end)?;
            // MySQL logs CREATE TABLE ... SELECT as DDL that opens the transaction of its rows.
            self.transaction.has_several_events |= statement.sql.ends_with(" START TRANSACTION");
        }
        if !self.transaction.has_several_events {
            self.commit(end);
            if changed_tables {
                self.flush()?;
            }
        }
        Ok(())
    }

    fn control(&mut self, control: Control, end: &FilePosition) -> Result<(), Fault> {
        let transaction = &mut self.transaction;
        match control {
            Control::Begin => transaction.has_several_events = true,
            Control::XaStart => {
                transaction.has_several_events = true;
                transaction.held.get_or_insert_default();
            }
            Control::XaEnd => {}
            Control::Commit => self.commit(end),
            Control::Savepoint(name) => {
                transaction.savepoints.retain(|(other, _)| *other != name);
                transaction.savepoints.push((name, transaction.ordinal));
            }
            Control::RollbackTo(name) => {
                let savepoint = transaction.savepoints.iter().find(|(other, _)| *other == name);
                let ordinal = savepoint.map_or(0, |(_, ordinal)| *ordinal);
                self.roll_back_to(ordinal)?;
            }
            Control::Rollback => {
                self.roll_back_to(0)?;
                self.commit(end);
            }
            Control::XaCommit(xid) => {
                match self.prepared.get(&xid) {
                    Some(events) => self.release(&events, end)?,
                    None => self.unreadable(
                        &Fault::definite(format!(
                            "the XA transaction {xid} was prepared before the start, so its rows \
                             were never read"
                        ))
                        .remedy("skip this event, and run `rowyard backfill` for its tables"),
                    )?,
                }
                self.prepared.remove(xid);
                self.commit(end);
            }
            Control::XaRollback(xid) => {
                self.prepared.remove(xid);
                self.commit(end);
            }
        }
        Ok(())
    }

    /// The server logs rolled-back rows only when it cannot take them out of the transaction.
    fn roll_back_to(&mut self, ordinal: u64) -> Result<(), Fault> {
        if self.transaction.selected_until <= ordinal && self.transaction.held.is_none() {
            return Ok(());
        }
        let cause = "the log rolls back rows that it has already given, as happens when a \
                     transaction also uses a non-transactional table";
        let remedy = "skip this event, and run `rowyard backfill` for the transaction's tables";
        self.unreadable(&Fault::definite(cause).remedy(remedy))
    }

    pub(super) fn prepare(
        &mut self,
        one_phase: bool,
        xid: String,
        end: &FilePosition,
    ) -> Result<(), Fault> {
        let events = self.transaction.held.take().unwrap_or_default();
        if one_phase {
            self.release(&events, end)?;
        } else {
            self.prepared.insert(xid, events);
        }
        self.commit(end);
        Ok(())
    }

    fn release(&mut self, events: &xa::Events, end: &FilePosition) -> Result<(), Fault> {
        self.transaction.has_several_events = true;
        events.iter().try_for_each(|event| self.read_inner(event?, end))
    }

    fn logged_as_statement(
        &mut self,
        statement: &Statement<'_>,
        tables: Vec<TableName>,
    ) -> Result<(), Fault> {
        let context = &self.context;
        let is_unclear = tables.is_empty();
        let mut tables = tables.into_iter().map(|name| context.server.fold(name));
        let fault = Fault::definite("rows were changed by a statement that the log holds as text")
            .remedy(
                "make every session use binlog_format=ROW; then skip this event, and run \
                 `rowyard backfill` for the table",
            );
        let in_schema = |name: &TableName| name.schema == statement.session.schema;
        match tables.find(|name| context.selects(name)) {
            Some(table) => self.unreadable(&fault.table(table)),
            // A stored function can write anywhere; the session's database is the best clue.
            None if is_unclear && self.definitions.selected().iter().any(in_schema) => {
                self.unreadable(&fault)
            }
            None => {
                self.transaction.ordinal += 1;
                Ok(())
            }
        }
    }

    /// Returns whether the statement was about any table or schema.
    fn change_schema(
        &mut self,
        statement: &Statement<'_>,
        error_code: u16,
        end: &FilePosition,
    ) -> Result<bool, Fault> {
        let is_muted = self.transaction.handed_over == u64::MAX;
        let told = classify(&statement.sql, statement.session.schema);
        for change in &told {
            let name = self.context.server.fold(change.old_name().clone());
            if self.context.selects(&name) && alters_existing_table(change) && !is_muted {
                self.definitions.require(&name, (&self.cursor, end), self.feed)?;
            }
            if error_code != 0 && self.context.selects(&name) {
                tracing::warn!("a statement about {name} was logged with the error {error_code}");
            }
        }
        let changes = self.definitions.apply(&statement.sql, &statement.session, told, end);
        let passes = self.context.settings.schema_changes.unwrap_or(true);
        for change in &changes {
            let is_wanted = (change.table.is_schema() && !is_system(&change.table))
                || self.context.selects(&change.table)
                || self.context.selects(change.old_name());
            if passes && is_wanted {
                self.feed.unfinished_copies(&self.copies.unfinished());
                self.push_one(|place| {
                    Events::SchemaChange(Placed::new(change.clone(), place).into())
                })?;
            } else {
                self.transaction.ordinal += 1;
            }
        }
        // Rows from before the change are judged by the copies as they were.
        if !changes.is_empty() {
            self.flush_rows()?;
            changes.iter().for_each(|change| self.copies.follow(change));
            self.copies.take_up(&mut self.definitions)?;
        }
        Ok(!changes.is_empty())
    }
}

fn alters_existing_table(change: &SchemaChange) -> bool {
    use rowyard_event::DdlKind::{CreateTable, CreateView, DropTable, DropView};
    !change.table.is_schema()
        && !matches!(change.kind, CreateTable | CreateView | DropTable | DropView)
}
