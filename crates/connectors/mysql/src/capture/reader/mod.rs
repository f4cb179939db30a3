//! Turns the log's events into batches, one transaction after another.
//!
//! A dump can start only between transactions, but a batch can end within one. So an offset names
//! the last whole transaction, the next one, and how many of that one's events were handed over.
//! After a restart the transaction is read from its start and so many events are skipped. Events
//! are counted whether or not the rules select them, so an edit of the rules moves no offset.
//!
//! The catalog is stored only with offsets between transactions, so one that is read again is read
//! under the definitions from before it. Once a batch has failed on its way, no later offset is
//! handed over, since that would cover rows which were not.

mod details;
mod rows;
mod schema_changes;
mod statements;

use std::sync::Arc;

use rowyard_connector::{Error, Resume, SourceContext};
use rowyard_model::{BATCH_BYTES, Batch, Events, Offset, Progress, Rows, SourceInfo, Sourced};
use rowyard_schema::Table;

use self::details::Details;
use super::maps::Maps;
use super::skips::Skips;
use super::stale::Stale;
use super::xa::{self, Prepared};
use crate::binlog::{Begin, Event, Frame, Framing, Gtid, Payload, Scratch};
use crate::bytes::Malformed;
use crate::children::Children;
use crate::context::Context;
use crate::definitions::Definitions;
use crate::names::NameSet;
use crate::position::{Cursor, FilePosition, LOG_PARTITION, Landmark};
use crate::snapshot::Snapshots;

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
    pub cx: &'a mut dyn SourceContext,
    pub definitions: Definitions,
    pub snapshots: Snapshots,
    pub children: Children,
    pub stale: Stale,
    pub cursor: Cursor,
    /// Entries to store with the next position.
    pub state: Vec<(String, Option<String>)>,
    /// Selected names whose table is gone, though targets may still have its rows.
    vacated: NameSet,
    /// Commits before this time are read only for their DDL.
    from_millis: u64,
    prepared: Prepared,
    transaction: Transaction,
    pub maps: Maps,
    rows: Rows,
    /// The tables of which some of those rows lack their generated columns.
    incomplete: Vec<Arc<Table>>,
    scratch: Scratch,
    details: Option<Box<Details>>,
    /// The number of the file that is being read.
    file: u64,
    /// A transaction has come from that file.
    has_read_file: bool,
    /// The position last handed over.
    pushed: Offset,
    /// The last batch ended within a transaction.
    left_open: bool,
    /// A batch failed on its way, so no later position may be handed over.
    is_broken: bool,
}

impl<'a> Reader<'a> {
    pub fn restore(
        context: &Arc<Context>,
        cx: &'a mut dyn SourceContext,
        (resume, held): (&Resume, Vec<Progress>),
        children: Children,
        (cursor, from_millis): (Cursor, u64),
    ) -> Result<Self, Error> {
        let mut snapshots = Snapshots::restore(Arc::clone(context), resume, held)?;
        snapshots.forget_unselected();
        let (transaction, maps, rows, scratch) = Default::default();
        Ok(Self {
            context: Arc::clone(context),
            cx,
            definitions: Definitions::restore(Arc::clone(context), &resume.state)?,
            snapshots,
            children,
            stale: Stale::restore(&resume.state)?,
            cursor,
            state: Vec::new(),
            vacated: NameSet::restore("vacated/", &resume.state)?,
            from_millis,
            prepared: Prepared::restore(&resume.state)?,
            incomplete: Vec::new(),
            transaction,
            maps,
            rows,
            scratch,
            details: context.wants_details.then(|| Details::new(context).into()),
            file: 0,
            has_read_file: false,
            pushed: Offset::default(),
            left_open: false,
            is_broken: false,
        })
    }

    #[inline]
    pub fn is_between_transactions(&self) -> bool {
        !self.transaction.is_open
    }

    /// Drops what was decided from a table's targets, which on MySQL is nothing.
    pub fn forget_targets(&mut self) {
        if self.context.server.mariadb {
            self.maps.forget();
        }
    }

    /// Takes one event, which ends at `end`.
    #[inline]
    pub fn read(
        &mut self,
        frame: Frame<'_>,
        event: Event<'_>,
        end: &FilePosition,
    ) -> Result<(), Error> {
        self.note_landmark(&frame, &event, end)?;
        // From 11.4 on, MariaDB's rows do not say where they are, so Debezium stays at their GTID.
        if let Some(details) = self.details.as_mut().filter(|_| frame.end != 0) {
            details.move_to(end.offset.saturating_sub(frame.size()));
        }
        let is_statement = matches!(event, Event::Query(_) | Event::Payload(_));
        if let Err(error) = self.dispatch(frame, event, end) {
            // A statement that failed halfway leaves the catalog and the snapshots out of step.
            self.is_broken |= is_statement;
            return Err(error.at(self.source_info()));
        }
        // Resuming by file, the server repeats the file's first events, which must move nothing.
        let Cursor { at, gtids, .. } = &mut self.cursor;
        if !self.transaction.is_open && (gtids.is_some() || *end > *at) {
            at.follow(end);
        }
        Ok(())
    }

    #[inline]
    fn note_landmark(
        &mut self,
        frame: &Frame<'_>,
        event: &Event<'_>,
        end: &FilePosition,
    ) -> Result<(), Error> {
        if matches!(event, Event::Rotate { .. }) {
            // A log that is reset starts its first file again.
            let has_read = std::mem::take(&mut self.has_read_file);
            if end.file_number() < self.file + u64::from(has_read) {
                return Err(Error::retryable("the server's log has gone back to an earlier file"));
            }
            self.file = end.file_number();
        }
        self.has_read_file |= matches!(event, Event::Begin(_));
        let known = &mut self.cursor.landmark;
        if known.is_none_or(|known| (known.file, known.length) < (self.file, end.offset)) {
            *known = Landmark::of(frame, event, self.file, end.offset).or(*known);
        }
        Ok(())
    }

    #[inline]
    fn dispatch(
        &mut self,
        frame: Frame<'_>,
        event: Event<'_>,
        end: &FilePosition,
    ) -> Result<(), Error> {
        if let Some(details) = &mut self.details {
            details.begin_event(&frame, &event);
        }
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
                return Err(Error::fatal(format!(
                    "the log has an event of unknown type {}",
                    frame.kind
                ))
                .remedy("upgrade rowyard, or turn off the server's feature that writes it"));
            }
            _ if !self.transaction.is_open => {
                return Err(Error::fatal("the log has a change outside any transaction")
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
        if let Some(details) = &mut self.details {
            details.end_event();
        }
        Ok(())
    }

    /// Takes an event from inside a compressed or prepared transaction.
    fn read_inner(&mut self, event: &[u8], end: &FilePosition) -> Result<(), Error> {
        let frame = Framing::default().open(event, false)?;
        match frame.parse()? {
            Event::Payload(_) => Err(Malformed("a compressed transaction holds another").into()),
            event => self.dispatch(frame, event, end),
        }
    }

    #[inline]
    fn begin(&mut self, begin: &Begin, frame: Frame<'_>, end: &FilePosition) -> Result<(), Error> {
        let (transaction, cursor) = (&mut self.transaction, &mut self.cursor);
        // A server that crashes can leave half a transaction at the end of a file.
        if transaction.is_open && transaction.selected_until > 0 {
            return Err(Error::fatal("the log has a transaction that never ends").remedy(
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
        if let Some(details) = self.details.as_mut().filter(|_| transaction.selected_until > 0) {
            details.commit(cursor.at.offset);
        }
        if let (Some(gtids), Some(gtid)) = (&mut cursor.gtids, transaction.gtid) {
            gtids.add(gtid);
        }
        if cursor.rows > 0 && cursor.next.as_bytes() == transaction.id {
            (cursor.next, cursor.rows) = (String::new(), 0);
        }
        cursor.at.follow(end);
        self.maps.end_statement();
    }

    fn source_info(&self) -> SourceInfo<&str> {
        source_info(&self.cursor, &self.transaction)
    }

    fn unreadable(&mut self, error: &Error) -> Result<(), Error> {
        self.push_one(|source_info| {
            Events::Unreadable(Sourced::new(error.to_string(), source_info).into())
        })
    }

    /// An incident stands alone, with a GTID in MySQL and without one in MariaDB.
    fn incident(&mut self, text: &[u8], frame: Frame<'_>, end: &FilePosition) -> Result<(), Error> {
        let text = String::from_utf8_lossy(text);
        let error = Error::fatal(format!("the server left changes out of its log: {text}"))
            .remedy("skip this event, and run `rowyard backfill` for every table");
        if self.transaction.is_open {
            self.unreadable(&error)?;
            if !self.transaction.has_several_events {
                self.commit(end);
            }
            return Ok(());
        }
        self.flush()?;
        let offset = end.offset.saturating_sub(frame.size());
        let source_info =
            SourceInfo { offset, transaction: "", ordinal: 0, ..self.source_info() }.owned();
        self.cursor.at.follow(end);
        self.push(Events::Unreadable(Sourced::new(error.to_string(), source_info).into()))
    }

    /// Hands over an event other than a row, which takes the next ordinal.
    fn push_one(&mut self, events: impl FnOnce(SourceInfo) -> Events) -> Result<(), Error> {
        if self.transaction.ordinal < self.transaction.handed_over {
            self.transaction.ordinal += 1;
            return Ok(());
        }
        self.flush_rows()?;
        let events = events(self.source_info().owned());
        self.transaction.ordinal += 1;
        self.push(events)
    }

    #[inline]
    pub fn flush_rows(&mut self) -> Result<(), Error> {
        let ends_transaction = !self.transaction.is_open
            && (self.left_open || self.details.as_ref().is_some_and(|it| it.has_news()));
        if self.rows.is_empty() && !ends_transaction { Ok(()) } else { self.flush() }
    }

    /// To be called between transactions. Sinks wait for the end of one that they have part of.
    #[inline]
    pub fn flush_if_full(&mut self) -> Result<(), Error> {
        if self.left_open || self.rows.bytes() >= BATCH_BYTES { self.flush() } else { Ok(()) }
    }

    /// Flushes unless nothing has happened since the last batch.
    pub fn flush_news(&mut self) -> Result<(), Error> {
        if self.rows.is_empty() && self.cursor.position() == self.pushed {
            Ok(())
        } else {
            self.flush()
        }
    }

    /// Hands over what is left when the run ends, however it ends.
    pub fn close(&mut self) -> Result<(), Error> {
        if !self.is_broken {
            self.flush_rows()?;
            self.snapshots.seal();
            self.flush()?;
        }
        Ok(())
    }

    /// Hands over the rows so far, or bare progress.
    pub fn flush(&mut self) -> Result<(), Error> {
        self.transaction.is_in_batch = false;
        self.is_broken = true;
        let mut rows = self.rows.take();
        if !self.incomplete.is_empty() {
            rows = self.complete(rows)?;
        }
        let rows = self.snapshots.admit(rows)?;
        self.push(if rows.is_empty() { Events::None } else { Events::Rows(rows) })
    }

    /// Hands over `events` with the current position. Rows must have been flushed.
    pub fn push(&mut self, events: Events) -> Result<(), Error> {
        let (transaction, cursor) = (&self.transaction, &mut self.cursor);
        let mut state: Vec<_> = self.prepared.drain().chain(self.snapshots.drain()).collect();
        state.extend(self.stale.drain().chain(self.vacated.drain()).chain(self.state.drain(..)));
        if !transaction.is_open {
            // An open transaction is read again after a crash, under the catalog from before it.
            state.extend(self.definitions.drain());
        } else if transaction.ordinal > transaction.handed_over {
            cursor.next = String::from_utf8_lossy(&transaction.id).into_owned();
            cursor.rows = transaction.ordinal;
            let skips = self.details.as_ref().map(|it| Skips { events: it.events_read, rows: 0 });
            state.extend(skips.map(|skips| skips.entry(cursor)));
        }
        (self.pushed, self.is_broken) = (cursor.position(), true);
        let progress = [(LOG_PARTITION.to_owned(), self.pushed.clone())].into();
        self.left_open = transaction.is_open && transaction.ordinal > 0;
        // DDL on its own has no rows to be kept together with.
        let is_alone = matches!(events, Events::SchemaChange(_)) && !transaction.has_several_events;
        let in_transaction = self.left_open && !is_alone;
        let mut batch = Batch { events, in_transaction, progress, state, ..Batch::default() };
        if let Some(details) = &mut self.details {
            batch.commits = std::mem::take(&mut details.commits);
            let is_past = |it: &mut Sourced<_>| {
                !transaction.is_open || it.source_info.offset != cursor.at.offset
            };
            batch.statements = details.statements.extract_if(.., is_past).collect();
        }
        self.cx.push(batch)?;
        self.is_broken = false;
        Ok(())
    }
}

#[inline]
fn source_info<'a>(cursor: &'a Cursor, transaction: &'a Transaction) -> SourceInfo<&'a str> {
    SourceInfo {
        source_partition: LOG_PARTITION,
        log: &cursor.at.file,
        offset: cursor.at.offset,
        transaction: str::from_utf8(&transaction.id).unwrap_or_default(),
        ordinal: transaction.ordinal,
        commit_ts: SourceInfo::commit_ts_at(cursor.millis),
    }
}
