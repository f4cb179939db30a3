//! Turns the events and rows that an offset skips into the reader's own count.

use foldhash::HashMap;
use rowyard_connector::Error;
use rowyard_model::{Operation, TableName};

use super::DebeziumOffset;
use crate::binlog::{
    Event, EventCount, Frame, Framing, Gtid, Layout, Payload, RowsEvent, TableMap,
};
use crate::bytes::Bytes;
use crate::context::Context;
use crate::position::FilePosition;

pub struct FirstBegin {
    pub start: FilePosition,
    pub gtid: Option<Gtid>,
    has_several_events: bool,
}

/// The row that an offset ends with, if it is an update.
pub struct LastUpdate {
    pub table: TableName,
    /// Those that it changes.
    pub columns: Vec<usize>,
}

pub struct FirstTransaction<'a> {
    offset: &'a DebeziumOffset,
    mariadb: bool,
    count: EventCount,
    pub begin: Option<FirstBegin>,
    /// The offset's position is this transaction's.
    pub is_named: bool,
    /// It has the events and rows that the offset skips.
    pub fits: bool,
    pub rows: u64,
    pub last_update: Option<LastUpdate>,
    maps: HashMap<u64, (TableName, Option<Layout>)>,
    /// Where it ends, if it is a lone statement that the connector has dealt with.
    pub finished_statement: Option<FilePosition>,
}

impl<'a> FirstTransaction<'a> {
    pub fn new(offset: &'a DebeziumOffset, context: &Context) -> Self {
        let mariadb = context.server.mariadb;
        Self {
            offset,
            mariadb,
            count: EventCount::new(mariadb, context.includes_queries()),
            begin: None,
            is_named: false,
            fits: false,
            rows: 0,
            last_update: None,
            maps: HashMap::default(),
            finished_statement: None,
        }
    }

    /// Returns whether to read on.
    pub fn read(
        &mut self,
        frame: Frame<'_>,
        event: Event<'_>,
        end: &FilePosition,
    ) -> Result<bool, Error> {
        let (at, skips) = (&self.offset.at, self.offset.skips);
        let Some(begin) = &mut self.begin else {
            if let Event::Begin(begin) = &event {
                let start =
                    FilePosition { offset: end.offset.saturating_sub(frame.size()), ..end.clone() };
                self.is_named =
                    at.file == end.file && [start.offset, end.offset].contains(&at.offset);
                self.begin =
                    Some(FirstBegin { start, gtid: begin.gtid, has_several_events: begin.opens });
                self.count.note(&frame, &event);
            }
            return Ok(true);
        };
        self.count.note(&frame, &event);
        let number = self.count.seen.map(|seen| seen - 1);
        match event {
            Event::Begin(_) => return Ok(false),
            Event::Query(query) if *query.sql == *b"BEGIN" => begin.has_several_events = true,
            Event::Query(_) if !begin.has_several_events => {
                let is_done = match self.mariadb {
                    true => self.is_named && skips.events > 0,
                    false => at.file == end.file && at.offset == end.offset && skips.rows == 0,
                };
                self.finished_statement = is_done.then(|| end.clone());
                return Ok(false);
            }
            Event::Payload(body) => {
                let mut payload = Payload::open(body)?;
                while let Some(inner) = payload.next_event()? {
                    let frame = Framing::default().open(inner, false)?;
                    let event = frame.parse()?;
                    if matches!(event, Event::Payload(_)) || !self.read(frame, event, end)? {
                        break;
                    }
                }
                return Ok(false);
            }
            Event::TableMap { table_id, body } => {
                let layout = TableMap::parse(body, self.mariadb).ok().as_ref().map(Layout::of);
                self.maps.insert(table_id, (TableMap::name(body)?, layout));
            }
            Event::Rows(event) => {
                let map = self.maps.get(&event.table_id);
                let (layout, data) = (map.and_then(|it| it.1.as_ref()), event.rows()?);
                let count = Layout::count(layout, &event, Bytes(&data));
                if number == Some(skips.events) {
                    (self.rows, self.fits) = (self.rows + skips.rows, skips.rows <= count);
                    if let Some((table, Some(layout))) = map
                        && event.operation == Operation::Update
                        && (1..=count).contains(&skips.rows)
                    {
                        let columns = changed_columns(layout, &event, Bytes(&data), skips.rows)?;
                        self.last_update = Some(LastUpdate { table: table.clone(), columns });
                    }
                    return Ok(false);
                }
                self.rows += count;
            }
            _ => {}
        }
        if number.is_some_and(|number| number >= skips.events) {
            self.fits = skips.rows == 0;
            return Ok(false);
        }
        Ok(true)
    }
}

/// The columns that an update changes in its row with this number, counted from 1.
fn changed_columns<'a>(
    layout: &Layout,
    event: &RowsEvent<'a>,
    mut rows: Bytes<'a>,
    number: u64,
) -> Result<Vec<usize>, Error> {
    let mut from = rows;
    for _ in 0..number {
        from = rows;
        layout.skip(event, &mut rows)?;
    }
    let row = Bytes(&from.0[..from.0.len() - rows.0.len()]);
    let changes = |column: &usize| layout.changes_any(event, row, &[*column]).unwrap_or(true);
    Ok((0..event.width).filter(changes).collect())
}
