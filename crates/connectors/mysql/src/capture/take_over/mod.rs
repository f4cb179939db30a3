//! Going on from a Debezium connector's offset, and the offset with which it can go on from ours.

mod first;
mod offset;
mod running;
mod tables;

use rowyard_connector::{Error, SourceContext, Start};
use rowyard_schema::Lookup;

use self::first::{FirstBegin, FirstTransaction, LastUpdate};
pub use self::offset::{DebeziumOffset, offset_of};
pub use self::tables::{Record, restore_history, restore_tables};
use super::reader::Reader;
use super::skips::Skips;
use super::{continuity, start};
use crate::binlog::{DumpFrom, Event, Gtid, GtidSet};
use crate::connection::Connection;
use crate::context::Context;
use crate::position::{Cursor, FilePosition};
use crate::server;

/// What the connector has sent of the first transaction.
#[derive(Default)]
pub struct Sent {
    skips: Skips,
    last_update: Option<LastUpdate>,
    has_own_keys: bool,
}

impl Sent {
    /// Settles the reader's position, once it knows the tables.
    ///
    /// An update of a key is a delete and a create under one offset. The connector may have
    /// stopped between them, so they come again.
    pub fn settle(mut self, reader: &mut Reader<'_>) {
        if let Some(LastUpdate { table, columns }) = self.last_update {
            let table = reader.context.server.fold(table);
            let moves_key = match reader.definitions.lookup(&table) {
                Lookup::Tracked(known) => known.schema.key().iter().any(|it| columns.contains(it)),
                _ => true,
            };
            if moves_key || self.has_own_keys {
                self.skips.rows -= 1;
                reader.cursor.rows -= 1;
                if reader.cursor.rows == 0 {
                    reader.cursor.next.clear();
                }
            }
        }
        reader.state.push(self.skips.entry(&reader.cursor));
    }
}

/// Where a restarted connector would go on, and what it would skip there.
pub fn cursor(
    offset: &DebeziumOffset,
    context: &Context,
    connection: &mut Connection,
    cx: &dyn SourceContext,
) -> Result<(Cursor, Sent), Error> {
    running::refuse(offset, context, connection, cx)?;
    let position = position(offset, context, connection, cx)?;
    let cursor = start::first(&Start::Position(position), context, connection, cx)?;
    let mut cursor = continuity::continue_from(cursor, context, connection, cx)?;
    cursor.millis = offset.millis;
    let end = server::log_end(connection)?;
    let mut first = FirstTransaction::new(offset, context);
    let mut dump = context.scan(cursor.dump_from())?;
    dump.scan(&|| cx.stopping(), |frame, event, end| first.read(frame, event, end))?;
    let Some(FirstBegin { start, gtid, .. }) = first.begin else {
        return Ok((Cursor { at: end, ..cursor }, Sent::default()));
    };
    cursor.at = start;
    let mut sent = Sent::default();
    if let Some(end) = first.finished_statement {
        // The offset's set lags behind by one transaction until the next begins.
        cursor.gtids.iter_mut().zip(gtid).for_each(|(gtids, gtid)| gtids.add(gtid));
        cursor.at = end;
    } else if first.rows > 0 && first.is_named && first.fits {
        let mut id = Vec::new();
        gtid.iter().for_each(|gtid| gtid.write(&mut id));
        (cursor.next, cursor.rows) = (String::from_utf8_lossy(&id).into_owned(), first.rows);
        let DebeziumOffset { skips, has_own_keys, .. } = *offset;
        sent = Sent { skips, last_update: first.last_update, has_own_keys };
    } else if offset.skips.rows > 0 {
        tracing::warn!(
            "the connector stopped within a transaction that is not at {} here, so that \
             transaction is sent whole",
            offset.at
        );
    }
    Ok((cursor, sent))
}

/// The point before the first transaction that the connector may not have finished.
fn position(
    offset: &DebeziumOffset,
    context: &Context,
    connection: &mut Connection,
    cx: &dyn SourceContext,
) -> Result<String, Error> {
    let listed = start::check_listed(&offset.at, &server::log_files(connection)?);
    let Some(gtids) = offset.gtids.as_ref().filter(|_| context.server.has_gtids()) else {
        listed?;
        return Ok(transaction_start(&offset.at, context, cx)?.0.to_string());
    };
    // A connector that began without a set puts its first transaction there before that is over.
    if gtids.is_single() && listed.is_ok() {
        let (start, gtid) = transaction_start(&offset.at, context, cx)?;
        let mut own = GtidSet::default();
        gtid.into_iter().for_each(|gtid| own.add(gtid));
        if own == *gtids {
            return Ok(start.to_string());
        }
    }
    Ok(gtids.to_string())
}

/// The start and the GTID of the transaction that holds `at`, or that begins there.
fn transaction_start(
    at: &FilePosition,
    context: &Context,
    cx: &dyn SourceContext,
) -> Result<(FilePosition, Option<Gtid>), Error> {
    let top = FilePosition { offset: 4, ..at.clone() };
    let (mut begun, mut found) = (None, (at.offset, None));
    context.scan(DumpFrom::File(&top))?.scan(&|| cx.stopping(), |frame, event, end| {
        if end.file != at.file {
            return Ok(false);
        }
        if let Event::Begin(begin) = &event {
            begun = Some((end.offset.saturating_sub(frame.size()), begin.gtid));
        }
        if end.offset <= at.offset {
            return Ok(true);
        }
        let is_between = matches!(event, Event::Rotate { .. } | Event::Harmless)
            && frame.statement_text().is_none();
        found = begun.filter(|_| !is_between).unwrap_or(found);
        Ok(false)
    })?;
    Ok((FilePosition { offset: found.0, ..top }, found.1))
}
