//! What Debezium's `source` block says of each event. It is gathered only for a sink that asks.

use std::sync::Arc;

use rowyard_model::{Commit, LogDetails, SourceInfo, Sourced, Statement, Statements};

use crate::binlog::{Event, EventCount, Frame};
use crate::context::Context;

pub struct Details {
    /// Of the event that is being read.
    event: LogDetails,
    /// The transaction has one time for all its events. Otherwise each has its statement's.
    has_commit_time: bool,
    includes_queries: bool,
    /// Debezium gives a statement the number of the last row before it.
    pub last_row: u32,
    count: EventCount,
    /// How many of the transaction's events are read to their end.
    pub events_read: u64,
    /// Those that wait for the next batch.
    pub commits: Vec<Commit>,
    pub statements: Vec<Sourced<Statements>>,
}

impl Details {
    pub fn new(context: &Context) -> Self {
        let (is_mariadb, includes_queries) = (context.server.mariadb, context.includes_queries());
        Self {
            event: LogDetails { is_mariadb, ..LogDetails::default() },
            has_commit_time: false,
            includes_queries,
            last_row: 0,
            count: EventCount::new(is_mariadb, includes_queries),
            events_read: 0,
            commits: Vec::new(),
            statements: Vec::new(),
        }
    }

    /// The events inside a compressed transaction all stand where it does.
    pub fn move_to(&mut self, position: u64) {
        self.event.position = position;
    }

    pub fn begin_event(&mut self, frame: &Frame<'_>, event: &Event<'_>) {
        self.count.note(frame, event);
        let (own, header_micros) = (&mut self.event, u64::from(frame.seconds) * 1_000_000);
        match event {
            Event::Begin(begin) => {
                self.has_commit_time = begin.gtid.is_some() && begin.original_micros > 0;
                own.micros =
                    if self.has_commit_time { begin.original_micros } else { header_micros };
                (own.server_id, own.thread, own.query) = (frame.server_id(), None, None);
            }
            Event::Query(query) if *query.sql == *b"BEGIN" => own.thread = Some(query.thread),
            Event::Rows(_) if !self.has_commit_time => own.micros = header_micros,
            Event::Rotate { .. } => self.last_row = 0,
            Event::Harmless if self.includes_queries => {
                if let Some(text) = frame.statement_text() {
                    own.query = Some(String::from_utf8_lossy(text).into());
                }
            }
            _ => {}
        }
    }

    pub fn end_event(&mut self) {
        self.events_read = self.count.seen.unwrap_or(0);
    }

    pub fn of_rows(&self, first_row: u32) -> LogDetails {
        LogDetails { first_row, ..self.event.clone() }
    }

    /// Only rows get a time finer than milliseconds.
    pub fn of_statement(&self) -> LogDetails {
        LogDetails { micros: self.event.micros / 1000 * 1000, ..self.of_rows(self.last_row) }
    }

    pub fn commit(&mut self, offset: u64) {
        self.commits.push(Commit { offset, details: self.of_statement() });
    }

    /// They take no ordinal, so that asking for them moves no offset. They go with the first
    /// position past their transaction instead.
    pub fn add_statements(&mut self, list: Vec<Statement>, source_info: SourceInfo) {
        let mut sourced = Sourced::new(Statements { list, ..Statements::default() }, source_info);
        sourced.details = Some(Arc::new(self.of_statement()));
        self.statements.push(sourced);
    }

    pub fn has_news(&self) -> bool {
        !self.commits.is_empty() || !self.statements.is_empty()
    }
}
