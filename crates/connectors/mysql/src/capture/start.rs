//! Choosing where to start.

use rowyard_connector::{Error, SourceContext, Start};

use crate::binlog::{Dump, DumpFrom, Event, GtidSet, START_AGAIN};
use crate::connection::Connection;
use crate::context::Context;
use crate::position::{Cursor, FilePosition};
use crate::server::{self, ServerInfo};

/// The point that the server has reached.
pub fn now(server: &ServerInfo, connection: &mut Connection) -> Result<Cursor, Error> {
    let gtids = server.executed(connection)?;
    let at = server::log_end(connection)?;
    Ok(Cursor { at, server: server.identity().to_owned(), gtids, ..Cursor::default() })
}

/// Where a pipeline with no stored progress starts.
pub fn first(
    start: &Start,
    context: &Context,
    connection: &mut Connection,
    cx: &dyn SourceContext,
) -> Result<Cursor, Error> {
    let server = &context.server;
    let files =
        server::log_files(connection).map_err(|error| error.into_error("cannot list the logs"))?;
    let start_of = |file: &FilePosition| FilePosition { file: file.file.clone(), offset: 4 };
    let at = match start {
        Start::Snapshot | Start::Latest => return now(server, connection),
        Start::Earliest => files.first().map(start_of).unwrap_or_default(),
        Start::Time(millis) => start_of(file_at_time(&files, *millis, context, cx)?),
        Start::Position(text) => match GtidSet::parse(text) {
            Some(set) => return after_set(set, server),
            None => listed_position(text, &files)?,
        },
    };
    let mut gtids = transactions_before(&at, context, cx)?;
    // A restored server counts transactions that were never in any of its files.
    if let Some(gtids) = gtids.as_mut().filter(|_| !server.mariadb) {
        gtids.extend(&server::gtid_variable(connection, "gtid_purged")?);
    }
    Ok(Cursor { at, server: server.identity().to_owned(), gtids, ..Cursor::default() })
}

fn after_set(set: GtidSet, server: &ServerInfo) -> Result<Cursor, Error> {
    if !server.has_gtids() || set.is_foreign(server.mariadb) {
        return Err(Error::fatal(format!("this server has no GTIDs such as {set}"))
            .remedy("start from its own GTID set, or from file:offset"));
    }
    Ok(Cursor { server: server.identity().to_owned(), gtids: Some(set), ..Cursor::default() })
}

fn listed_position(text: &str, files: &[FilePosition]) -> Result<FilePosition, Error> {
    let at = FilePosition::parse(text).ok_or_else(|| {
        Error::fatal(format!("start: `{text}` is not a position"))
            .remedy("write snapshot, earliest, latest, a GTID set, or file:offset")
    })?;
    check_listed(&at, files)?;
    Ok(FilePosition { offset: at.offset.max(4), ..at })
}

pub fn check_listed(at: &FilePosition, files: &[FilePosition]) -> Result<(), Error> {
    if files.iter().any(|file| file.file == at.file && at.offset <= file.offset) {
        return Ok(());
    }
    let (first, last) = (files.first().cloned(), files.last().cloned());
    let (first, last) = (first.unwrap_or_default().file, last.unwrap_or_default());
    let cause =
        format!("the changes from {at} on are purged or missing: the log is {first} to {last}");
    Err(Error::fatal(cause).remedy(START_AGAIN))
}

/// The newest file that was begun before this time.
fn file_at_time<'a>(
    files: &'a [FilePosition],
    millis: u64,
    context: &Context,
    cx: &dyn SourceContext,
) -> Result<&'a FilePosition, Error> {
    for file in files.iter().rev() {
        let mut begun = 0;
        let start = FilePosition { file: file.file.clone(), offset: 4 };
        context.scan(DumpFrom::File(&start))?.scan(&|| cx.stopping(), |frame, event, _| {
            begun = u64::from(frame.seconds);
            Ok(!matches!(event, Event::FileStart))
        })?;
        if (begun + 1) * 1000 <= millis || file.file.ends_with(".000001") {
            return Ok(file);
        }
    }
    Err(Error::fatal(format!("the log no longer reaches back to @{millis}"))
        .remedy("use a later time, start: earliest or start: snapshot"))
}

/// Reads a file up to `at`, both to learn the whole earlier set and to check the offset.
pub fn transactions_before(
    at: &FilePosition,
    context: &Context,
    cx: &dyn SourceContext,
) -> Result<Option<GtidSet>, Error> {
    let mut gtids = context.server.has_gtids().then(GtidSet::default);
    let (mut previous_end, mut begun) = (0, false);
    let start = FilePosition { file: at.file.clone(), offset: 4 };
    let mut dump: Dump = context.scan(DumpFrom::File(&start))?;
    dump.scan(&|| cx.stopping(), |_, event, end| {
        let is_past = end.file != at.file || end.offset > at.offset;
        match event {
            Event::Begin(_) | Event::Rotate { .. } | Event::Harmless if is_past && begun => {
                return if previous_end == at.offset { Ok(false) } else { Err(inside(at)) };
            }
            _ if is_past && begun => return Err(inside(at)),
            Event::Begin(_) if is_past => return Ok(false),
            _ if end.file != at.file => return Ok(false),
            Event::Earlier(set) => gtids = gtids.take().map(|_| set),
            Event::Begin(begin) => {
                begun = true;
                match (&mut gtids, begin.gtid) {
                    (Some(gtids), Some(gtid)) => gtids.add(gtid),
                    _ => gtids = None,
                }
            }
            _ => {}
        }
        previous_end = end.offset;
        Ok(true)
    })?;
    Ok(gtids)
}

fn inside(at: &FilePosition) -> Error {
    Error::fatal(format!("start: {at} is inside a transaction"))
        .remedy("give the offset at which a transaction begins, as SHOW BINLOG EVENTS lists it")
}
