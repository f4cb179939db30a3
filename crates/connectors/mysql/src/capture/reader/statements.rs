//! Statements: the ends of transactions, and changes that should have been logged as rows.

use std::sync::Arc;

use rowyard_connector::Error;
use rowyard_model::TableName;
use rowyard_schema::written_tables;

use super::Reader;
use crate::binlog::{Frame, Query};
use crate::capture::xa;
use crate::cascades::Effects;
use crate::position::FilePosition;
use crate::statement::{Control, Statement};

impl Reader<'_> {
    pub(super) fn query(
        &mut self,
        frame: Frame<'_>,
        query: &Query<'_>,
        end: &FilePosition,
    ) -> Result<(), Error> {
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

    fn control(&mut self, control: Control, end: &FilePosition) -> Result<(), Error> {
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
                        &Error::fatal(format!(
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
    fn roll_back_to(&mut self, ordinal: u64) -> Result<(), Error> {
        if self.transaction.selected_until <= ordinal && self.transaction.held.is_none() {
            return Ok(());
        }
        let cause = "the log rolls back rows that it has already given, as happens when a \
                     transaction also uses a non-transactional table";
        let remedy = "skip this event, and run `rowyard backfill` for the transaction's tables";
        self.unreadable(&Error::fatal(cause).remedy(remedy))
    }

    pub(super) fn prepare(
        &mut self,
        one_phase: bool,
        xid: String,
        end: &FilePosition,
    ) -> Result<(), Error> {
        let events = self.transaction.held.take().unwrap_or_default();
        if one_phase {
            self.release(&events, end)?;
        } else {
            self.prepared.insert(xid, events);
        }
        self.commit(end);
        Ok(())
    }

    fn release(&mut self, events: &xa::Events, end: &FilePosition) -> Result<(), Error> {
        self.transaction.has_several_events = true;
        events.iter().try_for_each(|event| self.read_inner(event?, end))
    }

    fn logged_as_statement(
        &mut self,
        statement: &Statement<'_>,
        tables: Vec<TableName>,
    ) -> Result<(), Error> {
        let context = &self.context;
        let is_unclear = tables.is_empty();
        let tables: Vec<_> = tables.into_iter().map(|name| context.server.fold(name)).collect();
        for effects in tables.iter().filter_map(|name| self.children.effects(name)) {
            self.stale.add(&Effects::all(effects));
        }
        let error = Error::fatal("rows were changed by a statement that the log holds as text")
            .remedy(
                "make every session use binlog_format=ROW; then skip this event, and run \
                 `rowyard backfill` for the table",
            );
        let in_schema = |name: &TableName| name.schema == statement.session.schema;
        match tables.into_iter().find(|name| context.selects(name)) {
            Some(table) => self.unreadable(&error.table(table)),
            // A stored function can write anywhere; the session's database is the best clue.
            None if is_unclear && self.definitions.selected().iter().any(in_schema) => {
                self.unreadable(&error)
            }
            None => {
                self.transaction.ordinal += 1;
                Ok(())
            }
        }
    }
}
