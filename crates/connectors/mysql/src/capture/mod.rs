//! The source: following one server's log, with snapshots of tables fitted into it.

mod continuity;
mod follow;
mod idle_check;
mod maps;
mod reader;
mod schema_history;
mod skips;
mod stale;
mod start;
mod switch;
mod take_over;
mod xa;

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use rowyard_connector::{Error, OffsetOrder, Source, SourceContext, SourcePartitions, Start};
use rowyard_model::{Events, Progress, TableName};
use rowyard_schema::Lookup;

use self::follow::{Clock, Follower};
use self::reader::Reader;
pub use self::start::now;
pub use self::take_over::{DebeziumOffset, Record, offset_of};
use crate::binlog::Dump;
use crate::children::Children;
use crate::connection::Connection;
use crate::context::{Context, wait_for_checkpoint};
use crate::findings;
use crate::position::{Cursor, LOG_PARTITION, Order};
use crate::server::{self, ServerInfo};
use crate::settings::SourceSettings;
use crate::tables::check_supported;
use crate::value::Charsets;

const FORMAT_KEY: &str = "format";
const FORMAT: &str = "1";
/// Under `start: @time`, the time before which changes are left out.
const FROM_KEY: &str = "from";

pub struct MysqlSource {
    settings: SourceSettings,
    /// A new one for each process, since a server hangs up on a reader whose id another takes.
    replica_id: u32,
    /// Where the server was when this process first reached it.
    end: Option<Cursor>,
    order: Arc<Order>,
}

impl MysqlSource {
    pub fn new(settings: &SourceSettings) -> Self {
        let random = RandomState::new().hash_one(std::process::id()) as u32 | 1 << 30;
        let replica_id = settings.server_id.unwrap_or(random);
        Self { settings: settings.clone(), replica_id, end: None, order: Arc::default() }
    }
}

impl Source for MysqlSource {
    fn run(&mut self, cx: &mut dyn SourceContext) -> Result<(), Error> {
        let endpoint = server::endpoint(&self.settings)?;
        let mut connection = crate::connection::connect(&endpoint)?;
        let server = ServerInfo::read(&mut connection)?;
        findings::require_row_log(&server)?;
        let now = start::now(&server, &mut connection)?;
        let end = self.end.get_or_insert_with(|| now.clone()).clone();
        let context = Arc::new(Context {
            settings: self.settings.clone(),
            server,
            charsets: Charsets::new(endpoint.clone()),
            wants_details: cx.wants_details(),
            snapshot_order: self.settings.snapshot_patterns()?,
            endpoint,
            selector: cx.selector(),
        });
        let clock = Clock::read(&mut connection)?;
        let mut reader = open(&context, &mut connection, cx, &clock, &self.order)?;
        let dump = Dump::open(
            connection,
            reader.cursor.dump_from(),
            Some(self.replica_id),
            context.wants_details,
        )?;
        let end = reader.cx.until_end().then_some(end);
        let outcome = Follower::new(dump, clock, now, end).follow(&mut reader);
        let closed = reader.close();
        outcome.and(closed)?;
        wait_for_checkpoint(cx)
    }

    fn order(&self) -> Arc<dyn OffsetOrder> {
        self.order.clone()
    }
}

fn stored_cursor(progress: &Progress) -> Result<Option<Cursor>, Error> {
    let read = |position| {
        Cursor::parse(position).ok_or_else(|| {
            Error::fatal(format!("the stored position `{position}` is not one in a MySQL log"))
                .remedy("use the rowyard and the source that wrote it, or a new --state")
        })
    };
    progress.get(LOG_PARTITION).map(read).transpose()
}

/// Finds the position and the tables there, and has them stored.
fn open<'a>(
    context: &Arc<Context>,
    connection: &mut Connection,
    cx: &'a mut dyn SourceContext,
    clock: &Clock,
    order: &Order,
) -> Result<Reader<'a>, Error> {
    let takes_over = cx.owner().takes_over;
    let held = cx.claim(SourcePartitions::All)?;
    let resume = cx.resume();
    if resume.state.get(FORMAT_KEY).is_some_and(|format| format != FORMAT) {
        return Err(Error::fatal("this source's state was written by a newer rowyard"));
    }
    let (stored, start) =
        (stored_cursor(&resume.progress)?, context.settings.capture.start.clone());
    let (is_first, start) = (stored.is_none(), start.unwrap_or(Start::Snapshot));
    let offset = context.settings.take_over.as_deref().filter(|_| is_first);
    let offset = offset.map(DebeziumOffset::parse).transpose()?;
    let (cursor, sent) = if let Some(offset) = &offset {
        take_over::cursor(offset, context, connection, cx).map(|(at, sent)| (at, Some(sent)))?
    } else {
        let mut cursor =
            stored.map_or_else(|| start::first(&start, context, connection, cx), Ok)?;
        if is_first && context.takes_snapshots() {
            cursor.millis = clock.settled_millis();
        }
        (continuity::continue_from(cursor, context, connection, cx)?, None)
    };
    let starts_now = matches!(start, Start::Snapshot | Start::Latest);
    let starts_afresh = takes_over || starts_now;
    for progress in &held {
        let Some((position, held)) = progress.get(LOG_PARTITION).zip(stored_cursor(progress)?)
        else {
            continue;
        };
        // A new state is how a user moves on from a server that is gone or that lost changes.
        let is_foreign = held.gtids.is_none() && held.server != context.server.identity();
        if is_first && (is_foreign || starts_afresh) {
            order.disregard(position);
        } else if held.rows > 0 || !cursor.has_reached(&held) {
            continuity::check_history(&held, context, connection, cx)?;
        }
    }
    let from_millis = match start {
        Start::Time(millis) if is_first => millis,
        _ => resume.state.get(FROM_KEY).and_then(|millis| millis.parse().ok()).unwrap_or(0),
    };
    let selected = context.server.tables(connection, &|name| context.selects(name))?;
    findings::require_whole_log(&context.server, connection, &selected)?;
    let children = Children::read(context, &selected, connection)?;
    let mut reader =
        Reader::restore(context, cx, (&resume, held), children, (cursor, from_millis))?;
    let was_due = reader.snapshots.unfinished();
    if is_first {
        reader.definitions.seed_schemas(connection)?;
    }
    if offset.is_some() || (is_first && context.settings.is_shadow) {
        let history = context.settings.take_over_history.as_deref().unwrap_or_default();
        let then =
            take_over::restore_history(&mut reader, &Record::parse_all(history)?, connection)?;
        if offset.is_some() {
            take_over::restore_tables(&mut reader, &then, connection)?;
        }
    }
    // Reading from the oldest log, tables are mostly made by the log itself.
    if context.takes_snapshots() || (is_first && !matches!(start, Start::Earliest | Start::Time(_)))
    {
        learn_new_tables(&mut reader, connection)?;
    }
    if let Some(sent) = sent {
        sent.settle(&mut reader);
        reader.snapshots.waive(reader.definitions.selected());
    }
    refuse_tables(&mut reader, &selected, &was_due, is_first)?;
    let opens = is_first && starts_now && offset.is_none() && !context.settings.is_shadow;
    let mut history = match context.wants_details {
        true => schema_history::begin(&mut reader, connection, &resume.state, opens)?,
        false => schema_history::forget(&resume.state),
    };
    let own = [(FORMAT_KEY, FORMAT.to_owned()), (FROM_KEY, from_millis.to_string())];
    reader.state.extend(own.map(|(key, value)| (key.to_owned(), Some(value))));
    reader.state.append(&mut history.state);
    announce_tables(&mut reader)?;
    // A sink must never hold a position from before the state's first.
    if is_first {
        wait_for_checkpoint(reader.cx)?;
    }
    history.open(&mut reader)?;
    tracing::info!("reading the log after {}", reader.cursor.position());
    Ok(reader)
}

/// Refuses tables that cannot be delivered as the rules ask. One that appeared while the pipeline
/// ran or was down has its first snapshot due, and is set aside when that begins.
fn refuse_tables(
    reader: &mut Reader<'_>,
    names: &[TableName],
    was_due: &[TableName],
    is_first: bool,
) -> Result<(), Error> {
    let Reader { context, definitions, snapshots, children, cursor, cx, .. } = reader;
    for name in names {
        let has_appeared = snapshots.will_bring_all_of(name)
            && (was_due.binary_search(name).is_ok() || definitions.is_coming(name, &cursor.at));
        let refusal = children.refusal(name, *cx).filter(|_| is_first || !has_appeared);
        let unreadable = match definitions.lookup(name) {
            Lookup::Internal => continue,
            Lookup::Tracked(table) if context.takes_snapshots() => check_supported(&table).err(),
            _ => definitions.denial(name),
        };
        refusal.or(unreadable.filter(|_| is_first)).map_or(Ok(()), Err)?;
    }
    Ok(())
}

fn learn_new_tables(reader: &mut Reader<'_>, connection: &mut Connection) -> Result<(), Error> {
    let Reader { context, definitions, snapshots, cursor, cx, .. } = reader;
    let mut names = definitions.list(connection)?;
    names.retain(|name| match definitions.lookup(name) {
        Lookup::Internal => false,
        Lookup::Missing => !snapshots.knows(name),
        _ => !snapshots.knows(name) && context.selects(name),
    });
    definitions.learn(&names, cursor, *cx)?;
    for name in names.iter().filter(|name| context.selects(name)) {
        if definitions.lookup(name) != Lookup::Internal {
            snapshots.notice(name);
        }
    }
    Ok(())
}

/// The run's first batch. New rules are stored with it, so it must also store that the tables which
/// they leave out are forgotten: otherwise one could return after a crash without its snapshot.
fn announce_tables(reader: &mut Reader<'_>) -> Result<(), Error> {
    let mut schemas = Vec::new();
    for name in reader.definitions.selected() {
        reader.snapshots.notice(&name);
        if let Lookup::Tracked(table) = reader.definitions.lookup(&name) {
            schemas.push(Arc::clone(&table.schema));
        }
    }
    reader.snapshots.take_up(&mut reader.definitions)?;
    reader.cx.unfinished_snapshots(&reader.snapshots.unfinished());
    reader.push(Events::Tables(schemas))
}
