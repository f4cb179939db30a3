//! Connects, checks that nothing was lost since the checkpoint, and starts the stream.

use std::collections::BTreeSet;
use std::time::Duration;

use rowyard_connector::{Error, Owner, Resume, SourceContext, SourcePartitions, Start};
use rowyard_model::{Batch, Events, Progress};

use super::capture::Capture;
use super::emitter::Emitter;
use super::history::{Incarnation, LastRead, START_AFRESH};
use super::link::Link;
use super::log::Log;
use super::log_end::LogEnd;
use super::position::{Cursor, LOG_PARTITION, Lsn};
use super::publication::{Policy, Publication};
use super::slot::Slot;
use super::tables::{NewTables, Occasion, Tables};
use super::take_over::TakeOver;
use super::types::Types;
use crate::client::wire::{Wire, deadline};
use crate::client::{CONNECT_TIMEOUT, Endpoint, identifier, literal};
use crate::source::settings::SourceSettings;

/// The two connections, and what they found.
struct Server {
    catalog: Wire,
    replication: Wire,
    publication: Publication,
    slot: Option<Slot>,
    incarnation: Incarnation,
    end: Lsn,
    /// The database has no encoding, so its text may be anything.
    has_raw_text: bool,
}

/// `None` if the source has nothing left to do.
pub fn start<'a>(
    endpoint: &Endpoint,
    settings: &SourceSettings,
    owner: &Owner,
    cx: &'a mut dyn SourceContext,
) -> Result<Option<(Log<'a>, Link)>, Error> {
    let resume = cx.resume();
    let mut link = Link::find(settings, endpoint, cx.names(), (&resume, owner))?;
    let mut catalog = Wire::session(endpoint)?;
    let is_first =
        !resume.progress.contains_key(LOG_PARTITION) && !owner.takes_over && !link.starts_afresh;
    let take_over = settings.take_over.as_deref().filter(|_| is_first);
    let take_over = take_over.map(TakeOver::parse).transpose()?;
    let is_free = match &take_over {
        Some(take_over) => take_over.check_slot(&mut catalog, &link.slot)?,
        None => settings.is_shadow,
    };
    let is_owner = match is_free {
        true => Ok(()),
        false => link.check_owner(&mut catalog, owner, settings.slot.is_some()),
    };
    link.finished &= !owner.takes_over;
    link.starts_afresh |= owner.takes_over;
    if link.finished {
        if is_owner.is_ok() && !link.adopted_slot {
            link.free(&mut catalog)?;
        }
        return Ok(None);
    }
    is_owner?;
    let mut server = Server::connect(endpoint, catalog, &link, Policy::of(settings))?;
    if settings.is_shadow && !server.publication.exists() {
        let name = &link.publication;
        return Err(Error::fatal(format!(
            "there is no publication {name}, and only a run makes one"
        ))
        .remedy("run the pipeline first, or name the publication in use as `publication`"));
    }
    let stored = resume.progress.get(LOG_PARTITION).filter(|_| !link.starts_afresh);
    let stored = stored.map(Cursor::parse).transpose()?;
    let last_read = stored.map(|stored| LastRead::stored(&resume, stored.lsn)).transpose()?;
    if let Some((stored, last_read)) = stored.zip(last_read) {
        server.check_continuity(&link, stored.lsn, last_read.delivered())?;
    }
    server.publication.gap().map_or(Ok(()), Err)?;
    server.publication.truncation_gap().into_iter().for_each(|gap| tracing::warn!("{gap}"));

    let held = cx.claim(SourcePartitions::All)?;
    let taken_start = take_over.as_ref().map(|offset| server.start_of(offset, &link));
    let start = match stored {
        Some(stored) => server.check_sinks(&link, stored, &held).map(|()| &Start::Snapshot)?,
        None if link.starts_afresh => server.take_over(&link, owner).map(|()| &Start::Snapshot)?,
        None => {
            taken_start.as_ref().or(settings.capture.start.as_ref()).unwrap_or(&Start::Snapshot)
        }
    };
    let from_slot = server.first_position(start, &link)?;
    if stored.is_none() {
        link.adopted_slot = (link.adopted_slot || !link.is_stored)
            && server.slot.is_some()
            && settings.slot.is_some();
    }
    let Server { mut catalog, mut replication, publication, slot, incarnation, .. } = server;
    let [timeout] =
        catalog.row("SELECT setting FROM pg_settings WHERE name = 'wal_sender_timeout'")?;
    let sender_timeout = Duration::from_millis(timeout.parse().unwrap_or(0));
    let database = super::name_prefix(settings, endpoint);
    let mut tables = Tables::new(catalog, publication, link.mark(owner), database, cx.selector());
    tables.types = Types::new(cx.wants_details());
    tables.resnapshots = settings.resnapshot != Some(false);
    tables.restore(&resume, (&held, cx.all_sinks_store_progress()))?;
    if link.starts_afresh {
        tables.distrust(incarnation.has_database_of(&link.server));
    }
    let opening = Startup { link: &link, resume: &resume, held: &held, resumes: stored.is_some() };
    opening.introduce(&mut tables, start, slot.is_some(), cx)?;
    if !settings.is_shadow {
        link.record_owner(&mut tables.catalog, &tables.publication, owner)?;
    }

    let cursor = match (stored, from_slot) {
        (Some(stored), _) => stored,
        (None, Some(lsn)) => Cursor::at(lsn),
        (None, None) => Cursor::at(create_slot(&mut replication, &link, settings.is_shadow, cx)?),
    };
    let mut last_read = last_read.unwrap_or(LastRead::at(cursor.lsn));
    if let Some(TakeOver { previous_commit, delivered, .. }) = take_over {
        (last_read.previous_commit, last_read.taken_over) = (previous_commit, delivered);
    } else if settings.is_shadow {
        // The other reader has seen some commit, as a rule.
        last_read.previous_commit = Some(cursor.lsn);
    }
    if stored.is_none() {
        (link.server, link.starts_afresh) = (incarnation.clone(), false);
        let mut state = tables.drain_changes();
        state.extend([link.entry(), last_read.entry()]);
        let progress = [(LOG_PARTITION.to_owned(), cursor.position())].into();
        cx.push(Batch { progress, state, ..Batch::default() })?;
        while !cx.wait_for_checkpoint(CONNECT_TIMEOUT)? {}
    }
    let (from, retrace) =
        last_read.retrace(slot.map_or(cursor.lsn, |slot| slot.confirmed), cursor.lsn);
    begin_stream(&mut replication, &link, from)?;
    let emitter = Emitter::new(cx, replication.socket, cursor, sender_timeout);
    let mut capture =
        Capture::new(emitter, tables, last_read, settings.capture.schema_changes != Some(false));
    capture.database = Some(endpoint.database.as_str().into());
    capture.checks_text = server.has_raw_text;
    let mut log = Log::new(capture, replication.inbox, sender_timeout);
    if log.retrace(retrace)? && link.server != incarnation {
        link.server = incarnation;
        log.capture.emitter.push(Batch { state: vec![link.entry()], ..Batch::default() })?;
    }
    Ok(Some((log, link)))
}

impl Server {
    fn connect(
        endpoint: &Endpoint,
        mut catalog: Wire,
        link: &Link,
        policy: Policy,
    ) -> Result<Self, Error> {
        super::inspect::server_errors(&mut catalog)?.into_iter().next().map_or(Ok(()), Err)?;
        // The name tells this pipeline's earlier readers from everybody else's.
        let reader: String = format!("rowyard {}", link.slot).chars().take(63).collect();
        let predecessor = (link.is_stored || link.starts_afresh).then_some(reader.as_str());
        let slot = Slot::when_free(&mut catalog, &link.slot, predecessor)?;
        let is_replaced = |slot: &&Slot| slot.is_lost && link.starts_afresh;
        let defect = slot.as_ref().filter(|slot| !is_replaced(slot)).and_then(|s| s.defect.clone());
        defect.map_or(Ok(()), Err)?;
        let [encoding] = catalog.row("SHOW server_encoding")?;
        let has_raw_text = encoding == "SQL_ASCII";
        let mut replication = Wire::replication(endpoint, &reader)?;
        if has_raw_text {
            // The server would end the stream at a byte that is not UTF-8, and never get past it.
            replication.query("SET client_encoding = SQL_ASCII")?;
        }
        Ok(Self {
            incarnation: Incarnation::read(&mut replication, &mut catalog)?,
            publication: Publication::inspect(&mut catalog, &link.publication, policy)?,
            end: LogEnd::read(&mut catalog)?.inserted,
            catalog,
            replication,
            slot,
            has_raw_text,
        })
    }

    /// Refuses to go on if the server cannot send every change after the stored position.
    fn check_continuity(&self, link: &Link, stored: Lsn, delivered: Lsn) -> Result<(), Error> {
        self.check_history(link, delivered, stored.max(delivered))?;
        let gap = match &self.slot {
            None => format!("slot {} no longer exists", link.slot),
            Some(Slot { confirmed, .. }) if *confirmed > stored => {
                format!("slot {} has moved on to {confirmed} without this pipeline", link.slot)
            }
            Some(_) if !self.publication.exists() => {
                format!("publication {} no longer exists", link.publication)
            }
            Some(_) => return Ok(()),
        };
        Err(Error::fatal(gap).at(stored).remedy(START_AFRESH))
    }

    /// After a crash a sink can hold more than the checkpoint, and the server must have that too.
    fn check_sinks(&self, link: &Link, stored: Cursor, held: &[Progress]) -> Result<(), Error> {
        for position in held.iter().filter_map(|progress| progress.get(LOG_PARTITION)) {
            let held = Cursor::parse(position)?;
            if held > stored {
                self.check_history(link, held.lsn, held.lsn)?;
            }
        }
        Ok(())
    }

    fn check_history(&self, link: &Link, delivered: Lsn, read: Lsn) -> Result<(), Error> {
        self.incarnation.check_follows(&link.server, delivered).map_err(|error| error.at(read))?;
        if read <= self.end {
            return Ok(());
        }
        let cause = format!(
            "the server's log ends at {}, before what was read of it, as after a restore",
            self.end
        );
        Err(Error::fatal(cause).at(read).remedy(START_AFRESH))
    }

    /// Shuts out the earlier owner. A slot that still works is kept, for the deletes that it holds.
    fn take_over(&mut self, link: &Link, owner: &Owner) -> Result<(), Error> {
        link.record_owner(&mut self.catalog, &self.publication, owner)?;
        let is_useless = |slot: &mut Slot| {
            slot.is_lost || slot.confirmed > self.end || !self.publication.exists()
        };
        if self.slot.take_if(is_useless).is_some() {
            Slot::remove(&mut self.catalog, &link.slot)?;
        }
        Ok(())
    }

    /// Where to go on from a connector's offset. As Debezium does, it follows a slot that is
    /// further, which the driver may have moved over log that had nothing to send.
    fn start_of(&self, offset: &TakeOver, link: &Link) -> Start {
        let (name, from) = (&link.slot, offset.start);
        let confirmed = self.slot.as_ref().map_or(from, |slot| slot.confirmed);
        if confirmed > from {
            tracing::warn!("slot {name} is at {confirmed}, beyond the connector's offset {from}");
        }
        tracing::info!("taking over slot {name} at {}", from.max(confirmed));
        Start::Position(from.max(confirmed).to_string())
    }

    /// Where a first run starts in an existing slot; `None` if it has to create one.
    fn first_position(&self, start: &Start, link: &Link) -> Result<Option<Lsn>, Error> {
        let name = &link.slot;
        let confirmed = self.slot.as_ref().map(|slot| slot.confirmed);
        if confirmed.is_some() && !self.publication.exists() {
            return Err(Error::fatal(format!("slot {name} exists, but publication {} does not, and one made now would not cover the slot's past", link.publication))
                .remedy("name the slot's publication as `publication`, or drop the slot with `rowyard cleanup`"));
        }
        match (start, confirmed) {
            (Start::Time(_), _) => {
                Err(Error::fatal("PostgreSQL's log cannot be started at a time")
                    .remedy("use snapshot, earliest, latest or an LSN"))
            }
            (Start::Position(text), _) => match (text.parse::<Lsn>()?, confirmed) {
                (lsn, Some(_)) if lsn > self.end => Err(Error::fatal(format!(
                    "the server's log ends at {}, before {lsn}",
                    self.end
                ))
                .remedy("use a position of this server, or `start: snapshot`")),
                (lsn, Some(confirmed)) if lsn >= confirmed => Ok(Some(lsn)),
                (lsn, Some(confirmed)) => Err(Error::fatal(format!(
                    "slot {name} has discarded the log before {confirmed}, and so {lsn}"
                ))
                .remedy("use `start: earliest`, or `start: snapshot` to miss nothing")),
                (lsn, None) => Err(Error::fatal(format!(
                    "there is no slot {name}, and only a slot keeps the log from {lsn}"
                ))
                .remedy("name the slot that was being read as `slot`, or use `start: snapshot`")),
            },
            (Start::Latest, Some(_)) => Ok(Some(self.end)),
            _ => Ok(confirmed),
        }
    }
}

/// What a run starts from.
struct Startup<'a> {
    link: &'a Link,
    resume: &'a Resume,
    held: &'a [Progress],
    /// It goes on from a stored position.
    resumes: bool,
}

impl Startup<'_> {
    /// Works out the tables and their snapshots, shows them to the engine, and only then publishes
    /// them, so that a config that is refused leaves nothing behind on the server.
    fn introduce(
        &self,
        tables: &mut Tables,
        start: &Start,
        has_slot: bool,
        cx: &mut dyn SourceContext,
    ) -> Result<(), Error> {
        let new_tables = match start {
            Start::Snapshot => NewTables::Snapshot,
            Start::Latest => NewTables::Stream,
            _ => NewTables::StreamFromEarlier,
        };
        let is_first = !self.resumes && !self.link.starts_afresh;
        let occasion = if is_first { Occasion::FirstStart(new_tables) } else { Occasion::Start };
        let survey = tables.survey(occasion, cx)?;
        if self.link.starts_afresh {
            tables.snapshot_all_afresh(has_slot, cx);
        }
        if tables.tracked.is_empty() {
            tracing::warn!("source {} has no table that its rules select", cx.names().1);
        }
        cx.unfinished_snapshots(&tables.unfinished_snapshots());
        let events =
            Events::Tables(tables.tracked.values().map(|table| table.schema.clone()).collect());
        let batch = match self.resumes {
            true => Batch { events, state: tables.drain_changes(), ..Batch::default() },
            // The tables are stored with the first position, and no sink may hold an earlier one.
            false => Batch {
                events,
                state: vec![self.link.entry()],
                retired: vec![LOG_PARTITION.to_owned()],
                ..Batch::default()
            },
        };
        cx.push(batch)?;
        while !cx.wait_for_checkpoint(CONNECT_TIMEOUT)? {}

        let mut source_partitions: BTreeSet<&String> =
            self.held.iter().chain([&self.resume.progress]).flat_map(Progress::keys).collect();
        tables
            .snapshots
            .values()
            .for_each(|snapshot| _ = source_partitions.remove(&snapshot.plan.source_partition));
        let over: Vec<_> = source_partitions
            .into_iter()
            .filter(|source_partition| *source_partition != LOG_PARTITION)
            .cloned()
            .collect();
        tables.retired.extend(over);
        tables.publish(survey)
    }
}

fn create_slot(
    replication: &mut Wire,
    link: &Link,
    is_temporary: bool,
    cx: &dyn SourceContext,
) -> Result<Lsn, Error> {
    let mut idle = || match cx.stopping() {
        true => Err(Error::retryable("stopped while the slot was being created")),
        false => Ok(()),
    };
    let lsn = Slot::create(replication, &link.slot, is_temporary, &mut idle)?;
    let until = if is_temporary { "this run ends" } else { "`rowyard cleanup`" };
    tracing::info!("created slot {}; the server keeps its log for it until {until}", link.slot);
    Ok(lsn)
}

fn begin_stream(replication: &mut Wire, link: &Link, from: Lsn) -> Result<(), Error> {
    let (slot, publication) = (identifier(&link.slot), literal(&identifier(&link.publication)));
    replication.send_query(&format!("START_REPLICATION SLOT {slot} LOGICAL {from} (proto_version '1', publication_names {publication})"))?;
    let mut patience = deadline(CONNECT_TIMEOUT);
    while replication.receive(&mut patience)?.0 != b'W' {}
    Ok(())
}
