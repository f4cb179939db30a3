//! Connects, checks that nothing was lost since the checkpoint, and starts the stream.

use std::sync::atomic::Ordering;
use std::time::Duration;

use rowyard_engine::{Fault, Feed, Lanes, Resume};
use rowyard_event::{Batch, Events, Progress};
use rowyard_settings::{SourceSettings, Start};
use serde::{Deserialize, Serialize};

use super::capture::Capture;
use super::log::{Log, LogEnd};
use super::outlet::Outlet;
use super::position::{Cursor, LOG_LANE, Lsn, Order};
use super::publication::Publication;
use super::slot::{self, START_OVER, Slot};
use super::tables::{Newcomers, Tables};
use super::wire::{Wire, deadline};
use crate::connection::{CONNECT_TIMEOUT, Endpoint, identifier, literal};

const LINK_KEY: &str = "link";

/// What ties a state to a server.
#[derive(Serialize, Deserialize)]
pub struct Link {
    pub slot: String,
    pub publication: String,
    /// The cluster's identifier, which its physical replicas share.
    system: String,
    /// The slot was there before, and is not rowyard's to drop unasked.
    adopted_slot: bool,
    /// A `snapshot-only` source has done its work.
    finished: bool,
}

impl Link {
    /// The stored link, or else the one that the settings describe.
    pub fn find(
        settings: &SourceSettings,
        endpoint: &Endpoint,
        (pipeline, source): (&str, &str),
        resume: &Resume,
    ) -> Result<Self, Fault> {
        if let Some(text) = resume.state.get(LINK_KEY) {
            let link: Self = super::parse_state(text)?;
            let named = [
                ("slot", &settings.slot, &link.slot),
                ("publication", &settings.publication, &link.publication),
            ];
            let changed = named
                .into_iter()
                .find(|(_, given, stored)| given.as_ref().is_some_and(|given| given != *stored));
            return match changed {
                Some((key, _, stored)) => {
                    Err(Fault::definite(format!("the stored position belongs to {key} {stored}"))
                        .remedy(format!("set `{key}` back, or start with a new --state")))
                }
                None => Ok(link),
            };
        }
        let slot = settings
            .slot
            .clone()
            .unwrap_or_else(|| slot::default_name(&endpoint.database, pipeline, source));
        let publication = settings.publication.clone().unwrap_or_else(|| slot.clone());
        Ok(Self { slot, publication, system: String::new(), adopted_slot: false, finished: false })
    }

    fn batch(&self) -> Batch {
        Batch {
            state: vec![(LINK_KEY.to_owned(), serde_json::to_string(self).ok())],
            ..Batch::default()
        }
    }

    /// Ends a `snapshot-only` source for good, and frees what it made on the server.
    pub fn finish(&mut self, mut log: Log<'_>) -> Result<(), Fault> {
        self.finished = true;
        log.capture.flush()?;
        log.capture.outlet.push(self.batch())?;
        let Tables { mut catalog, publication, .. } = log.close()?;
        self.free(&mut catalog, &publication)
    }

    fn free(&self, catalog: &mut Wire, publication: &Publication) -> Result<(), Fault> {
        if !self.adopted_slot {
            Slot::remove(catalog, &self.slot)?;
            publication.drop_if_own(catalog)?;
        }
        Ok(())
    }
}

/// `None` if the source has nothing left to do.
pub fn start<'a>(
    endpoint: &Endpoint,
    settings: &SourceSettings,
    order: &Order,
    feed: &'a mut dyn Feed,
) -> Result<Option<(Log<'a>, Link)>, Fault> {
    let resume = feed.resume();
    let mut link = Link::find(settings, endpoint, feed.names(), &resume)?;
    let mut catalog = Wire::session(endpoint)?;
    let publication = Publication::inspect(&mut catalog, &link.publication)?;
    if link.finished {
        return link.free(&mut catalog, &publication).map(|()| None);
    }
    super::inspect::server_faults(&mut catalog)?.into_iter().next().map_or(Ok(()), Err)?;
    let stored = resume.progress.get(LOG_LANE).map(Cursor::parse).transpose()?;
    // The name tells this pipeline's earlier readers from everybody else's.
    let reader_name: String = format!("rowyard {}", link.slot).chars().take(63).collect();
    let slot = Slot::when_free(&mut catalog, &link.slot, stored.map(|_| reader_name.as_str()))?;
    slot.as_ref().and_then(|slot| slot.defect.clone()).map_or(Ok(()), Err)?;
    let mut replication = Wire::replication(endpoint, &reader_name)?;
    let [system] = replication.row("IDENTIFY_SYSTEM")?;
    let end = LogEnd::read(&mut catalog)?;
    if let Some(stored) = stored {
        check_continuity(&link, &system, slot.as_ref(), &publication, stored.lsn, end.inserted)?;
    }
    publication.gap().into_iter().for_each(|gap| tracing::warn!("{gap}"));
    order.log_end.store(end.inserted.0, Ordering::Relaxed);
    let held = feed.claim(Lanes::All)?;

    let [timeout] =
        catalog.row("SELECT setting FROM pg_settings WHERE name = 'wal_sender_timeout'")?;
    let sender_timeout = Duration::from_millis(timeout.parse().unwrap_or(0));
    let database = if settings.include_database == Some(true) {
        endpoint.database.clone()
    } else {
        String::new()
    };
    let mut tables = Tables::new(catalog, publication, database, feed.selector());
    let start = if stored.is_some() {
        &Start::Snapshot
    } else {
        settings.start.as_ref().unwrap_or(&Start::Snapshot)
    };
    let from_slot = first_position(start, &link, slot.as_ref(), &tables.publication, end.inserted)?;
    introduce(&mut tables, start, &resume, &held, feed)?;

    let cursor = match (stored, from_slot) {
        (Some(stored), _) => stored,
        (None, Some(lsn)) => Cursor::at(lsn),
        (None, None) => {
            let mut idle = || {
                if feed.stopping() {
                    Err(Fault::transient("stopped while the slot was being created"))
                } else {
                    Ok(())
                }
            };
            let lsn = Slot::create(&mut replication, &link.slot, &mut idle)?;
            tracing::info!(
                "created slot {}; the server keeps its log for it until `rowyard cleanup`",
                link.slot
            );
            Cursor::at(lsn)
        }
    };
    if stored.is_none() {
        (link.system, link.adopted_slot) = (system, slot.is_some() && settings.slot.is_some());
        let (mut batch, (entries, retired)) = (link.batch(), tables.drain_changes());
        batch.state.extend(entries);
        feed.push(Batch {
            progress: [(LOG_LANE.to_owned(), cursor.position())].into(),
            retired,
            ..batch
        })?;
        while !feed.settle(CONNECT_TIMEOUT)? {}
    }
    begin_stream(&mut replication, &link, cursor.lsn)?;
    let outlet = Outlet::new(feed, replication.socket, cursor, sender_timeout);
    let capture = Capture::new(outlet, tables, settings.schema_changes != Some(false));
    Ok(Some((Log::new(capture, replication.inbox, sender_timeout), link)))
}

/// Refuses to go on if the server cannot send every change after the stored position.
fn check_continuity(
    link: &Link,
    system: &str,
    slot: Option<&Slot>,
    publication: &Publication,
    stored: Lsn,
    end: Lsn,
) -> Result<(), Fault> {
    let gap = match slot {
        _ if system != link.system => {
            "this is not the server that the state was made with".to_owned()
        }
        _ if stored > end => {
            format!("the server's log ends at {end}, so it lacks changes that were delivered")
        }
        None => format!("slot {} no longer exists", link.slot),
        Some(slot) if slot.confirmed > stored => {
            format!("slot {} has moved on to {} without this pipeline", link.slot, slot.confirmed)
        }
        Some(_) if !publication.exists() => {
            format!("publication {} no longer exists", link.publication)
        }
        Some(_) => return Ok(()),
    };
    Err(Fault::definite(gap).at(stored).remedy(START_OVER))
}

/// Where a first run starts in an existing slot; `None` if it has to create one.
fn first_position(
    start: &Start,
    link: &Link,
    slot: Option<&Slot>,
    publication: &Publication,
    end: Lsn,
) -> Result<Option<Lsn>, Fault> {
    let name = &link.slot;
    let confirmed = slot.map(|slot| slot.confirmed);
    if confirmed.is_some() && !publication.exists() {
        return Err(Fault::definite(format!("slot {name} exists, but publication {} does not, and one made now would not cover the slot's past", publication.name))
            .remedy("name the slot's publication as `publication`, or drop the slot with `rowyard cleanup`"));
    }
    match (start, confirmed) {
        (Start::Time(_), _) => Err(Fault::definite("PostgreSQL's log cannot be started at a time")
            .remedy("use snapshot, earliest, latest or an LSN")),
        (Start::Position(text), _) => match (text.parse::<Lsn>()?, confirmed) {
            (lsn, Some(confirmed)) if lsn >= confirmed => Ok(Some(lsn)),
            (lsn, Some(confirmed)) => Err(Fault::definite(format!(
                "slot {name} has discarded the log before {confirmed}, and so {lsn}"
            ))
            .remedy("use `start: earliest`, or `start: snapshot` to miss nothing")),
            (lsn, None) => Err(Fault::definite(format!(
                "there is no slot {name}, and only a slot keeps the log from {lsn}"
            ))
            .remedy("name the slot that was being read as `slot`, or use `start: snapshot`")),
        },
        (Start::Latest, Some(_)) => Ok(Some(end)),
        _ => Ok(confirmed),
    }
}

/// Works out the tables and their copies, shows them to the engine, and only then publishes them,
/// so that a config that is refused leaves nothing behind on the server.
fn introduce(
    tables: &mut Tables,
    start: &Start,
    resume: &Resume,
    held: &[Progress],
    feed: &mut dyn Feed,
) -> Result<(), Fault> {
    tables.restore(resume, (held, feed.all_sinks_store_progress()))?;
    for lane in held.iter().flat_map(Progress::keys).filter(|lane| *lane != LOG_LANE) {
        if tables.copies.values().all(|copy| copy.plan.lane != *lane) {
            tables.retire(lane.clone());
        }
    }
    let newcomers = match start {
        Start::Snapshot => Newcomers::Copy,
        Start::Latest => Newcomers::Stream,
        _ => Newcomers::StreamFromEarlier,
    };
    let survey = tables.survey(newcomers, true, false)?;
    let is_first_run = resume.progress.is_empty();
    if let Some(refusal) = survey.refusal.clone().filter(|_| is_first_run) {
        return Err(refusal);
    }
    if tables.tracked.is_empty() {
        tracing::warn!("source {} has no table that its rules select", feed.names().1);
    }
    feed.unfinished_copies(&tables.unfinished_copies());
    let events =
        Events::Tables(tables.tracked.values().map(|table| table.schema.clone()).collect());
    // A first run stores its tables together with its first position.
    let (state, retired) = if is_first_run { Default::default() } else { tables.drain_changes() };
    feed.push(Batch { events, state, retired, ..Batch::default() })?;
    while !feed.settle(CONNECT_TIMEOUT)? {}
    tables.publish(&survey)?;
    survey.refusal.map_or(Ok(()), Err)
}

fn begin_stream(replication: &mut Wire, link: &Link, from: Lsn) -> Result<(), Fault> {
    let (slot, publication) = (identifier(&link.slot), literal(&identifier(&link.publication)));
    replication.send_query(&format!("START_REPLICATION SLOT {slot} LOGICAL {from} (proto_version '1', publication_names {publication})"))?;
    let mut patience = deadline(CONNECT_TIMEOUT);
    while replication.receive(&mut patience)?.0 != b'W' {}
    Ok(())
}
