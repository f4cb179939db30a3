//! Turns the log's events into batches, one transaction after another.

use std::sync::Arc;

use rowyard_engine::{Fault, Feed};
use rowyard_event::{
    BATCH_BYTES, Batch, Events, Place, Placed, Position, Rows, SchemaChange, TableName,
};
use rowyard_schema::{classify, written_tables};

use super::Context;
use super::definitions::Definitions;
use super::maps::{Judge, Mapped, Maps, Reading};
use super::statement::{Control, Statement};
use super::xa::{self, Prepared};
use crate::binlog::{Begin, Event, Frame, Framing, Gtid, Payload, Query, RowsEvent, Scratch};
use crate::bytes::{Bytes, Malformed};
use crate::copy::Copies;
use crate::position::{Cursor, FilePosition, LOG_LANE};
use crate::server::is_system;

/// The transaction that is being read. Its buffers serve the next one too.
#[derive(Default)]
struct Transaction {
    is_open: bool,
    /// It lasts until a commit event, rather than being a single statement.
    has_several_events: bool,
    gtid: Option<Gtid>,
    id: Vec<u8>,
    /// The number of the next row or schema change.
    ordinal: u64,
    /// How many an earlier run handed over, or all of them if it is from before `start`.
    handed_over: u64,
    /// One more than the ordinal of the last selected row.
    selected_until: u64,
    savepoints: Vec<(String, u64)>,
    /// The current batch already knows this transaction's place.
    is_in_batch: bool,
    /// The events of an XA transaction that is yet to commit.
    held: Option<xa::Events>,
}

pub struct Reader<'a> {
    pub context: Arc<Context>,
    pub feed: &'a mut dyn Feed,
    pub definitions: Definitions,
    pub copies: Copies,
    pub cursor: Cursor,
    /// Commits before this time are read only for their DDL.
    from_millis: u64,
    prepared: Prepared,
    transaction: Transaction,
    maps: Maps,
    rows: Rows,
    scratch: Scratch,
    /// The position last handed over.
    pushed: Position,
    /// A batch failed on its way, so no later position may be handed over.
    is_broken: bool,
}

impl<'a> Reader<'a> {
    pub fn new(
        context: Arc<Context>,
        feed: &'a mut dyn Feed,
        (definitions, copies, prepared): (Definitions, Copies, Prepared),
        cursor: Cursor,
        from_millis: u64,
    ) -> Self {
        let (transaction, maps, rows, scratch) = Default::default();
        Self {
            context,
            feed,
            definitions,
            copies,
            cursor,
            from_millis,
            prepared,
            transaction,
            maps,
            rows,
            scratch,
            pushed: Position::default(),
            is_broken: false,
        }
    }

    #[inline]
    pub fn is_between_transactions(&self) -> bool {
        !self.transaction.is_open
    }

    /// Takes one event, which ends at `end`.
    #[inline]
    pub fn read(
        &mut self,
        frame: Frame<'_>,
        event: Event<'_>,
        end: &FilePosition,
    ) -> Result<(), Fault> {
        let is_statement = matches!(event, Event::Query(_) | Event::Payload(_));
        if let Err(fault) = self.dispatch(frame, event, end) {
            // A statement that failed halfway leaves the catalog and the copies out of step.
            self.is_broken |= is_statement;
            return Err(fault.at(self.place()));
        }
        // Resuming by file, the server repeats the file's first events, which must move nothing.
        let Cursor { at, gtids, .. } = &mut self.cursor;
        if !self.transaction.is_open && (gtids.is_some() || *end > *at) {
            at.follow(end);
        }
        Ok(())
    }

    #[inline]
    fn dispatch(
        &mut self,
        frame: Frame<'_>,
        event: Event<'_>,
        end: &FilePosition,
    ) -> Result<(), Fault> {
        match event {
            Event::Begin(begin) => self.begin(&begin, frame, end)?,
            Event::Earlier(set) if self.cursor.gtids.is_none() && !frame.is_artificial() => {
                self.cursor.gtids = self.context.server.has_gtids().then_some(set);
            }
            Event::Earlier(_)
            | Event::Rotate { .. }
            | Event::FileStart
            | Event::Heartbeat { .. }
            | Event::Harmless => {}
            Event::Incident(text) => self.incident(text, frame, end)?,
            Event::Unknown => {
                return Err(Fault::definite(format!(
                    "the log has an event of unknown type {}",
                    frame.kind
                ))
                .remedy("upgrade rowyard, or turn off the server's feature that writes it"));
            }
            _ if !self.transaction.is_open => {
                return Err(Fault::definite("the log has a change outside any transaction")
                    .remedy("use MySQL 5.7, MariaDB 10.2 or newer"));
            }
            Event::Query(query) if *query.sql == *b"BEGIN" => {
                self.transaction.has_several_events = true;
            }
            Event::Query(query) => self.query(frame, &query, end)?,
            Event::TableMap { table_id, body } => self.table_map(frame, table_id, body, end)?,
            Event::Rows(event) => self.rows_event(frame, &event)?,
            Event::Commit => self.commit(end),
            Event::XaPrepare { one_phase, xid } => self.prepare(one_phase, xid, end)?,
            Event::Payload(body) => {
                let mut payload = Payload::open(body)?;
                while let Some(event) = payload.next_event()? {
                    self.read_inner(event, end)?;
                }
            }
        }
        Ok(())
    }

    /// Takes an event from inside a compressed or prepared transaction.
    fn read_inner(&mut self, event: &[u8], end: &FilePosition) -> Result<(), Fault> {
        let frame = Framing::default().open(event, false)?;
        match frame.parse()? {
            Event::Payload(_) => Err(Malformed("a compressed transaction holds another").into()),
            event => self.dispatch(frame, event, end),
        }
    }

    #[inline]
    fn begin(&mut self, begin: &Begin, frame: Frame<'_>, end: &FilePosition) -> Result<(), Fault> {
        let (transaction, cursor) = (&mut self.transaction, &mut self.cursor);
        if transaction.is_open {
            return Err(Fault::definite("the log has a transaction that never ends").remedy(
                "the server may have crashed while writing it; start again with a new snapshot",
            ));
        }
        cursor.at.follow(end);
        cursor.at.offset = end.offset.saturating_sub(frame.size());
        cursor.millis = cursor.millis.max(begin.commit_millis);
        transaction.id.clear();
        match begin.gtid {
            Some(gtid) => gtid.write(&mut transaction.id),
            None => cursor.gtids = None,
        }
        transaction.handed_over = match cursor.next.as_bytes() == transaction.id {
            _ if cursor.millis < self.from_millis => u64::MAX,
            true => cursor.rows,
            false => 0,
        };
        (transaction.is_open, transaction.is_in_batch) = (true, false);
        (transaction.gtid, transaction.has_several_events) = (begin.gtid, begin.opens);
        (transaction.ordinal, transaction.selected_until) = (0, 0);
        transaction.savepoints.clear();
        transaction.held = begin.prepares_xa.then(xa::Events::default);
        Ok(())
    }

    #[inline]
    fn commit(&mut self, end: &FilePosition) {
        let (transaction, cursor) = (&mut self.transaction, &mut self.cursor);
        transaction.is_open = false;
        if let (Some(gtids), Some(gtid)) = (&mut cursor.gtids, transaction.gtid) {
            gtids.add(gtid);
        }
        if cursor.rows > 0 && cursor.next.as_bytes() == transaction.id {
            (cursor.next, cursor.rows) = (String::new(), 0);
        }
        cursor.at.follow(end);
        self.maps.end_statement();
    }

    fn place(&self) -> Place<&str> {
        place(&self.cursor, &self.transaction)
    }

    #[inline]
    fn table_map(
        &mut self,
        frame: Frame<'_>,
        id: u64,
        body: &[u8],
        at: &FilePosition,
    ) -> Result<(), Fault> {
        if self.transaction.handed_over == u64::MAX && self.transaction.held.is_none() {
            return Ok(());
        }
        let Self { context, definitions, copies, feed, cursor, .. } = self;
        let judge = Judge { context, definitions, copies, feed: &**feed, cursor, at };
        let mapped = self.maps.add(id, body, judge)?;
        match &mut self.transaction.held {
            Some(held) if mapped.is_selected => held.push(frame.bytes),
            _ => Ok(()),
        }
    }

    #[inline]
    fn rows_event(&mut self, frame: Frame<'_>, event: &RowsEvent<'_>) -> Result<(), Fault> {
        let mapped = self.maps.get(event.table_id);
        if event.ends_statement {
            self.maps.end_statement();
        }
        match (mapped, &mut self.transaction.held) {
            (Some(mapped), Some(held)) if mapped.is_selected => held.push(frame.bytes),
            (Some(_), Some(_)) => Ok(()),
            _ if self.transaction.handed_over == u64::MAX => Ok(()),
            (Some(mapped), None) => {
                self.read_rows(&mapped, event).map_err(|fault| fault.table(&mapped.name))
            }
            // A statement can end with an event that has no table and no rows.
            (None, _) if event.rows()?.is_empty() => Ok(()),
            (None, _) => Err(Malformed("rows come without their table map").into()),
        }
    }

    #[inline]
    fn read_rows(&mut self, mapped: &Mapped, event: &RowsEvent<'_>) -> Result<(), Fault> {
        let data = event.rows()?;
        let mut rows = Bytes(&data);
        let (Reading::Decode(plan), Some(layout)) = (&mapped.reading, &mapped.layout) else {
            return self.pass_over_rows(mapped, event, rows);
        };
        while !rows.is_empty() {
            let (ordinal, start) = (self.transaction.ordinal, rows);
            if ordinal < self.transaction.handed_over {
                layout.skip(event, &mut rows)?;
                self.transaction.ordinal += 1;
                continue;
            }
            if !std::mem::replace(&mut self.transaction.is_in_batch, true) {
                self.rows.begin(place(&self.cursor, &self.transaction));
            }
            let out = (&mut self.rows, ordinal);
            match plan.decode(layout, event, &mut rows, out, &mut self.scratch) {
                Ok(()) => self.transaction.ordinal += 1,
                Err(bad) => {
                    rows = start;
                    layout.skip(event, &mut rows)?;
                    self.unreadable(&bad.fault(&plan.schema))?;
                }
            }
            if self.rows.bytes() >= BATCH_BYTES {
                self.flush()?;
            }
        }
        self.transaction.selected_until = self.transaction.ordinal;
        Ok(())
    }

    /// Rows are counted even when they are not wanted, so that a change of rules moves no position.
    fn pass_over_rows<'e>(
        &mut self,
        mapped: &Mapped,
        event: &RowsEvent<'e>,
        mut rows: Bytes<'e>,
    ) -> Result<(), Fault> {
        let mut count = 0;
        while !rows.is_empty() {
            count += 1;
            if mapped.layout.as_ref().is_none_or(|layout| layout.skip(event, &mut rows).is_err()) {
                break;
            }
        }
        if let (Reading::Unreadable(why), 1..) = (&mapped.reading, count) {
            self.unreadable(why)?;
            count -= 1;
        }
        self.transaction.ordinal += count;
        Ok(())
    }

    fn query(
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

    fn prepare(&mut self, one_phase: bool, xid: String, end: &FilePosition) -> Result<(), Fault> {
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
        for change in classify(&statement.sql, statement.session.schema) {
            let name = self.context.server.fold(change.old_name().clone());
            if self.context.selects(&name) && alters_existing_table(&change) && !is_muted {
                self.definitions.require(&name, (&self.cursor, end), self.feed)?;
            }
            if error_code != 0 && self.context.selects(&name) {
                tracing::warn!("a statement about {name} was logged with the error {error_code}");
            }
        }
        let changes = self.definitions.apply(&statement.sql, &statement.session, end);
        let passes = self.context.settings.schema_changes.unwrap_or(true);
        for change in &changes {
            let is_wanted = (change.table.is_schema() && !is_system(&change.table))
                || self.context.selects(&change.table)
                || self.context.selects(change.old_name());
            if passes && is_wanted {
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

    fn unreadable(&mut self, fault: &Fault) -> Result<(), Fault> {
        self.push_one(|place| Events::Unreadable(Placed::new(fault.to_string(), place).into()))
    }

    /// An incident stands alone, with a GTID in MySQL and without one in MariaDB.
    fn incident(&mut self, text: &[u8], frame: Frame<'_>, end: &FilePosition) -> Result<(), Fault> {
        let text = String::from_utf8_lossy(text);
        let fault = Fault::definite(format!("the server left changes out of its log: {text}"))
            .remedy("skip this event, and run `rowyard backfill` for every table");
        if self.transaction.is_open {
            self.unreadable(&fault)?;
            if !self.transaction.has_several_events {
                self.commit(end);
            }
            return Ok(());
        }
        self.flush()?;
        let offset = end.offset.saturating_sub(frame.size());
        let place = Place { offset, transaction: "", ordinal: 0, ..self.place() }.owned();
        self.cursor.at.follow(end);
        self.push(Events::Unreadable(Placed::new(fault.to_string(), place).into()))
    }

    /// Hands over an event other than a row, which takes the next ordinal.
    fn push_one(&mut self, events: impl FnOnce(Place) -> Events) -> Result<(), Fault> {
        if self.transaction.ordinal < self.transaction.handed_over {
            self.transaction.ordinal += 1;
            return Ok(());
        }
        self.flush_rows()?;
        let events = events(self.place().owned());
        self.transaction.ordinal += 1;
        self.push(events)
    }

    #[inline]
    pub fn flush_rows(&mut self) -> Result<(), Fault> {
        if self.rows.is_empty() { Ok(()) } else { self.flush() }
    }

    /// Flushes unless nothing has happened since the last batch.
    pub fn flush_news(&mut self) -> Result<(), Fault> {
        if self.rows.is_empty() && self.cursor.position() == self.pushed {
            Ok(())
        } else {
            self.flush()
        }
    }

    /// Hands over what is left when the run ends, however it ends.
    pub fn close(&mut self) -> Result<(), Fault> {
        if !self.is_broken {
            self.flush_rows()?;
            self.copies.seal();
            self.flush()?;
        }
        Ok(())
    }

    /// Hands over the rows so far, or bare progress.
    pub fn flush(&mut self) -> Result<(), Fault> {
        self.transaction.is_in_batch = false;
        self.is_broken = true;
        let rows = self.copies.admit(self.rows.take())?;
        self.push(if rows.is_empty() { Events::None } else { Events::Rows(rows) })
    }

    /// Hands over `events` with the current position. Rows must have been flushed.
    pub fn push(&mut self, events: Events) -> Result<(), Fault> {
        let (transaction, cursor) = (&self.transaction, &mut self.cursor);
        let mut state: Vec<_> = self.prepared.drain().chain(self.copies.drain()).collect();
        if !transaction.is_open {
            // An open transaction is read again after a crash, under the catalog from before it.
            state.extend(self.definitions.drain());
        } else if transaction.ordinal > transaction.handed_over {
            cursor.next = String::from_utf8_lossy(&transaction.id).into_owned();
            cursor.rows = transaction.ordinal;
        }
        (self.pushed, self.is_broken) = (cursor.position(), true);
        let progress = [(LOG_LANE.to_owned(), self.pushed.clone())].into();
        self.feed.push(Batch { events, progress, state, retired: Vec::new() })?;
        self.is_broken = false;
        Ok(())
    }
}

#[inline]
fn place<'a>(cursor: &'a Cursor, transaction: &'a Transaction) -> Place<&'a str> {
    Place {
        lane: LOG_LANE,
        log: &cursor.at.file,
        offset: cursor.at.offset,
        transaction: str::from_utf8(&transaction.id).unwrap_or_default(),
        ordinal: transaction.ordinal,
        commit_ts: Place::commit_ts_at(cursor.millis),
    }
}

fn alters_existing_table(change: &SchemaChange) -> bool {
    use rowyard_event::DdlKind::{CreateTable, CreateView, DropTable, DropView};
    !change.table.is_schema()
        && !matches!(change.kind, CreateTable | CreateView | DropTable | DropView)
}
