//! Making sure that the server's log is the one that was read, and goes on from there.
//!
//! Another server's GTIDs show whether it has what was read. A server's own do not: after a reset
//! or a restore it gives the same numbers and file names to other transactions. But a file is only
//! ever appended to, and only by the process that began it. So a log that still has the last event
//! seen, at its place, has all that came before.

use rowyard_connector::{Error, ErrorKind, SourceContext};

use super::start::{check_listed, transactions_before};
use crate::binlog::{DumpFrom, Event, GtidSet, START_AGAIN};
use crate::connection::Connection;
use crate::context::Context;
use crate::position::{Cursor, FilePosition, Landmark};
use crate::server::{self, ServerInfo};

/// How much of a file is read to find a first landmark.
const SURVEY_BYTES: u64 = 256 << 10;

/// Stops unless the server has every change after `cursor`. Returns the cursor for this server.
pub fn continue_from(
    mut cursor: Cursor,
    context: &Context,
    connection: &mut Connection,
    cx: &dyn SourceContext,
) -> Result<Cursor, Error> {
    let server = &context.server;
    cursor.gtids = cursor.gtids.filter(|_| server.has_gtids());
    let has_moved = cursor.server != server.identity();
    if has_moved && cursor.gtids.as_ref().is_none_or(GtidSet::is_empty) {
        return Err(Error::fatal(format!(
            "the position {} is on the server {}, but this is {}, and there are no GTIDs",
            cursor.at,
            cursor.server,
            server.identity()
        ))
        .remedy(START_AGAIN));
    }
    check_history(&cursor, context, connection, cx)?;
    match &cursor.gtids {
        None => check_listed(&cursor.at, &server::log_files(connection)?)?,
        Some(_) if server.mariadb => {}
        Some(gtids) => {
            let purged = server::gtid_variable(connection, "gtid_purged")?.minus(gtids);
            if !purged.is_empty() {
                let cause = format!("the transactions {purged} were purged before they were read");
                return Err(Error::fatal(cause).remedy(START_AGAIN));
            }
        }
    }
    if has_moved {
        tracing::info!("the source is now the server {}; continuing by GTID", server.identity());
        (cursor.server, cursor.at) = (server.identity().to_owned(), FilePosition::default());
    }
    if has_moved || cursor.landmark.is_none() {
        cursor.landmark = survey(context, connection, cx)?;
    }
    Ok(cursor)
}

/// Stops unless what was read up to `cursor` is part of this server's history.
pub fn check_history(
    cursor: &Cursor,
    context: &Context,
    connection: &mut Connection,
    cx: &dyn SourceContext,
) -> Result<(), Error> {
    let server = &context.server;
    check_delivered(cursor, server, connection)?;
    // The nodes of a Galera cluster share their id and their GTIDs, but not their files.
    let is_own = cursor.server == server.identity() && server.variable("wsrep_gtid_mode") != "ON";
    let Some(landmark) = cursor.landmark.filter(|_| is_own) else { return Ok(()) };
    let files = server::log_files(connection)?;
    let is_same = match files.iter().find(|file| file.file_number() >= landmark.file) {
        Some(file) if file.file_number() == landmark.file => {
            file.offset >= landmark.length && has_event(&file.file, landmark, context, cx)?
        }
        Some(oldest) => follows_on(oldest, cursor, context, connection, cx)?,
        None => false,
    };
    if is_same {
        return Ok(());
    }
    let cause = "this server's binary log is not the one that was read: it was reset, or the server \
                 was restored from a backup or replaced by another with the same id";
    Err(Error::fatal(cause).at(&cursor.at).remedy(START_AGAIN))
}

fn has_event(
    file: &str,
    landmark: Landmark,
    context: &Context,
    cx: &dyn SourceContext,
) -> Result<bool, Error> {
    let (at, mut digest) = (FilePosition { file: file.to_owned(), offset: landmark.offset }, None);
    let read = context.scan(DumpFrom::File(&at))?.scan(&|| cx.stopping(), |frame, event, _| {
        let is_preamble = matches!(event, Event::FileStart | Event::Harmless);
        digest = (!is_preamble && !frame.is_artificial()).then(|| frame.digest());
        Ok(digest.is_none())
    });
    match read {
        Err(error) if error.kind() == ErrorKind::Retryable || error.cause().contains("denied") => {
            Err(error)
        }
        // In another log the offset is likely to be inside an event, which the server cannot send.
        _ => Ok(digest == Some(landmark.digest)),
    }
}

/// The landmark's file is purged, so all that was read must be from before the oldest file.
fn follows_on(
    oldest: &FilePosition,
    cursor: &Cursor,
    context: &Context,
    connection: &mut Connection,
    cx: &dyn SourceContext,
) -> Result<bool, Error> {
    let Some(gtids) = &cursor.gtids else { return Ok(true) };
    let earlier = match context.server.mariadb {
        true => transactions_before(&FilePosition { offset: 4, ..oldest.clone() }, context, cx)?,
        false => Some(server::gtid_variable(connection, "gtid_purged")?),
    };
    Ok(earlier.is_none_or(|earlier| earlier.includes(gtids)))
}

/// A landmark in the newest file.
fn survey(
    context: &Context,
    connection: &mut Connection,
    cx: &dyn SourceContext,
) -> Result<Option<Landmark>, Error> {
    let end = server::log_end(connection)?;
    let (start, mut last) = (FilePosition { offset: 4, ..end.clone() }, None);
    context.scan(DumpFrom::File(&start))?.scan(&|| cx.stopping(), |frame, event, at| {
        let is_inside = at.file == end.file;
        let landmark = Landmark::of(&frame, &event, end.file_number(), at.offset);
        last = landmark.filter(|_| is_inside).or(last);
        Ok(is_inside && at.offset < end.offset.min(SURVEY_BYTES))
    })?;
    Ok(last.map(|last| Landmark { length: last.length.max(end.offset), ..last }))
}

/// Stops if the server lacks transactions that were handed over, which it would not say itself.
fn check_delivered(
    cursor: &Cursor,
    server: &ServerInfo,
    connection: &mut Connection,
) -> Result<(), Error> {
    let Some(gtids) = &cursor.gtids else { return Ok(()) };
    for delivered in [gtids, &GtidSet::parse(&cursor.next).unwrap_or_default()] {
        let missing = |connection: &mut Connection| -> Result<GtidSet, Error> {
            if server.mariadb {
                return missing_in_mariadb(delivered, connection);
            }
            let executed = server.executed(connection)?;
            Ok(executed.map(|executed| delivered.minus(&executed)).unwrap_or_default())
        };
        // The log is sent before its commits finish, and a replica may be a moment behind.
        if !missing(connection)?.is_empty() && !delivered.is_foreign(server.mariadb) {
            let wait =
                if server.mariadb { "MASTER_GTID_WAIT" } else { "WAIT_FOR_EXECUTED_GTID_SET" };
            connection.execute(format!("DO {wait}('{delivered}', 3)"))?;
        }
        let missing = missing(connection)?;
        if !missing.is_empty() {
            let cause = format!("this server lacks the transactions {missing}, which were read");
            return Err(Error::fatal(cause).remedy(format!(
                "if it is a replica, let it catch up; otherwise targets hold changes that it \
                 lost, so {START_AGAIN}"
            )));
        }
    }
    Ok(())
}

/// A promoted server reuses the numbers of what it missed, so the server that ran each one counts.
fn missing_in_mariadb(delivered: &GtidSet, connection: &mut Connection) -> Result<GtidSet, Error> {
    let sql = "SELECT CONCAT_WS(',', @@global.gtid_binlog_state, @@global.gtid_slave_pos)";
    let known = connection.value(sql)?.unwrap_or_default();
    let known = known.split(',').filter_map(GtidSet::parse);
    Ok(known.fold(delivered.clone(), |missing, latest| missing.minus_from_same_server(&latest)))
}
