//! The PostgreSQL source: pgoutput from a replication slot, and snapshots of the tables' existing
//! rows.

mod capture;
mod catalog;
mod cells;
mod columns;
mod debezium;
mod emitter;
mod guard;
mod heartbeat;
mod history;
mod images;
mod inspect;
mod link;
mod listed;
mod log;
mod log_end;
mod numbering;
mod observation;
mod offline;
mod oids;
mod pgoutput;
mod position;
mod publication;
mod settings;
mod shape;
mod slot;
mod snapshot;
mod snapshotter;
mod start;
mod switch;
mod tables;
mod take_over;
mod types;
mod validate;
mod watch;

use std::sync::Arc;
use std::time::{Duration, Instant};

use rowyard_connector::{
    Connector, Database, Error, ErrorKind, OffsetOrder, Owner, Problem, Resume, Source,
    SourceCapabilities, SourceConnector, SourceContext, SourceReport, Start,
};
use rowyard_model::{Batch, SourceInfo, TableName};
use serde::de::DeserializeOwned;

use self::guard::Guard;
use self::heartbeat::Heartbeat;
use self::link::Link;
use self::log::{Goal, Log};
use self::log_end::LogEnd;
pub use self::offline::decode_pgoutput;
use self::position::Order;
pub use self::settings::SourceSettings;
use self::slot::Slot;
use self::snapshotter::Snapshotter;
use crate::client::Endpoint;

/// What the names of rowyard's own tables start with. They are never captured.
const OWN_TABLES: &str = "_rowyard_";
/// How long the log streams between looks at anything else.
const STRETCH: Duration = Duration::from_millis(500);
/// How often the catalog is read for new tables, plus a millisecond for each table.
const SURVEY_INTERVAL: Duration = Duration::from_secs(2);

/// The server's word on where its log ends counts as fresh for so long.
const FRESH: Duration = Duration::from_millis(1500);

impl Connector for SourceSettings {
    fn problems(&self) -> Vec<Problem> {
        let is_idle = self.heartbeat_interval_ms.is_some() && self.heartbeat_query.is_none();
        let problems = [
            self.capture.problem(),
            self.login.problem(),
            is_idle.then(|| {
                Problem::ignored("heartbeat-interval-ms", "has no effect without `heartbeat-query`")
            }),
            (self.take_over.is_some() && self.slot.is_none()).then(|| {
                Problem::invalid("take-over", "needs the connector's slot", "name it as `slot`")
            }),
        ];
        problems.into_iter().flatten().collect()
    }

    fn validate(&self) -> Result<(), Error> {
        validate::validate_source(self)
    }
}

impl SourceConnector for SourceSettings {
    fn capabilities(&self) -> SourceCapabilities {
        let start = self.capture.start.clone();
        let snapshot_rate = self.capture.snapshot_rate;
        SourceCapabilities {
            has_tables: true,
            log_partition: position::LOG_PARTITION,
            switches_rules: true,
            start,
            snapshot_rate,
            ..SourceCapabilities::default()
        }
    }

    fn open(&self) -> Result<Box<dyn Source>, Error> {
        Ok(Box::new(PostgresSource { settings: self.clone() }))
    }

    fn database(&self) -> Result<Box<dyn Database>, Error> {
        inspect::database(self)
    }

    fn cleanup(&self, names: (&str, &str), state: (&Resume, &Owner)) -> Result<Vec<String>, Error> {
        inspect::cleanup(self, names, state)
    }

    fn debezium_offset(&self, resume: &Resume) -> Option<Result<serde_json::Value, Error>> {
        Some(take_over::offset_of(resume))
    }

    fn unfinished_snapshot(&self, resume: &Resume) -> Result<Option<TableName>, Error> {
        tables::unfinished_snapshot(resume)
    }

    fn follower(&self, start: Start) -> Result<Box<dyn Source>, Error> {
        if start != Start::Latest {
            return Err(Error::fatal("PostgreSQL keeps its past only for the pipeline's own slot")
                .remedy("follow it from `latest`"));
        }
        Self { resnapshot: Some(false), ..self.beside() }.open()
    }

    fn shadow(&self) -> Option<Arc<dyn SourceConnector>> {
        Some(Arc::new(self.beside()))
    }
}

impl SourceSettings {
    /// For a second reader, with a slot that goes with its connection.
    fn beside(&self) -> Self {
        let mut shadow = Self { is_shadow: true, take_over: None, ..self.clone() };
        (shadow.heartbeat_query, shadow.heartbeat_interval_ms) = (None, None);
        (shadow.capture.start, shadow.capture.snapshot_only) = (Some(Start::Latest), None);
        shadow
    }
}

/// The first part of every table's name, or empty.
fn name_prefix(settings: &SourceSettings, endpoint: &Endpoint) -> String {
    let is_included = settings.include_database == Some(true);
    if is_included { endpoint.database.clone() } else { String::new() }
}

fn parse_state<T: DeserializeOwned>(text: &str) -> Result<T, Error> {
    serde_json::from_str(text).map_err(|error| {
        Error::fatal(format!("the stored state is not that of a PostgreSQL source: {error}"))
            .remedy("start with a new --state")
    })
}

struct PostgresSource {
    settings: SourceSettings,
}

impl Source for PostgresSource {
    fn run(&mut self, cx: &mut dyn SourceContext) -> Result<(), Error> {
        match self.capture(cx) {
            Err(error) if error.kind() == ErrorKind::Retryable && cx.stopping() => Ok(()),
            outcome => outcome,
        }
    }

    fn order(&self) -> Arc<dyn OffsetOrder> {
        Arc::new(Order)
    }
}

impl PostgresSource {
    fn capture(&self, cx: &mut dyn SourceContext) -> Result<(), Error> {
        let endpoint = Endpoint::new(&self.settings.login)?;
        let owner = cx.owner();
        let Some((mut log, link)) = start::start(&endpoint, &self.settings, &owner, cx)? else {
            return Ok(());
        };
        let mut recent_end = LogEnd::read(&mut log.capture.tables.catalog)?;
        let publication = (link.publication.clone(), log.capture.tables.publication.policy);
        let guard = Guard::start(endpoint.clone(), publication, link.mark(&owner));
        let _heartbeat = Heartbeat::start(&endpoint, &self.settings);
        // What the catalog showed at this start is made up for before the run ends.
        let mut is_audited = false;
        let (until_end, snapshot_only) =
            (log.capture.emitter.cx.until_end(), self.settings.capture.snapshot_only == Some(true));
        let mut snapshotter =
            Snapshotter::new(&endpoint, &self.settings, log.capture.wants_details)?;
        let mut surveyed = Instant::now();
        while !log.capture.emitter.cx.stopping() {
            if log.capture.is_amid_transaction() {
                // The chores below may need a checkpoint. The guard stands in for the survey.
                log.stream(&Goal::Commit(STRETCH))?;
                continue;
            }
            guard.reassure();
            if surveyed.elapsed()
                >= SURVEY_INTERVAL + Duration::from_millis(log.capture.tables.tracked.len() as u64)
            {
                survey(&mut log, &link.slot)?;
                surveyed = Instant::now();
            }
            let observed =
                log.capture.tables.observation.as_ref().map(|observation| observation.end);
            let is_due = observed.is_some_and(|end| log.has_reached(end));
            is_audited |= is_due && watch::audit(&mut log.capture)?;
            if log.capture.emitter.cx.wants_switch() {
                switch::switch_rules(&mut log)?;
                continue;
            }
            let backfills = log.capture.emitter.cx.take_backfills();
            log.capture.tables.plan_backfills(&backfills);
            snapshotter.retire_finished(&mut log)?;
            let partial_waits = snapshotter::take_partials(&mut log.capture);
            if has_unsent_snapshot(&log) {
                snapshotter.round(&mut log)?;
            } else if snapshot_only {
                return finish(link, log);
            } else if until_end && is_audited && !partial_waits {
                break;
            } else {
                let end = observed.filter(|_| until_end && !partial_waits);
                log.stream(&end.map_or(Goal::For(STRETCH), |end| Goal::End(STRETCH, end)))?;
            }
            if log.has_reached(recent_end.flushed_part()) {
                mark_passed(&mut log, recent_end);
                let was_fresh = recent_end.age() < FRESH;
                recent_end = LogEnd::read(&mut log.capture.tables.catalog)?;
                if (was_fresh || log.has_reached(recent_end.flushed_part()))
                    && !has_unsent_snapshot(&log)
                {
                    log.capture.emitter.cx.report(SourceReport::CaughtUp);
                }
            }
        }
        log.close().map(drop)
    }
}

fn has_unsent_snapshot(log: &Log<'_>) -> bool {
    log.capture.tables.snapshots.values().any(|snapshot| !snapshot.is_sent())
}

/// Ends a `snapshot-only` source for good, and frees what it made on the server.
fn finish(mut link: Link, mut log: Log<'_>) -> Result<(), Error> {
    link.finished = true;
    log.capture.flush()?;
    log.capture.emitter.push(Batch { state: vec![link.entry()], ..Batch::default() })?;
    let mut tables = log.close()?;
    if link.adopted_slot { Ok(()) } else { link.free(&mut tables.catalog).map(drop) }
}

/// Lets watermarks move on while no table changes: all that committed before `end` has come.
fn mark_passed(log: &mut Log<'_>, end: LogEnd) {
    /// Allows for the server's clock being behind ours.
    const SKEW_MILLIS: u64 = 1000;
    let capture = &mut log.capture;
    if capture.transaction.is_none() {
        capture.commit_ts = capture
            .commit_ts
            .max(SourceInfo::commit_ts_at(end.time_ms().saturating_sub(SKEW_MILLIS)));
    }
}

fn survey(log: &mut Log<'_>, slot: &str) -> Result<(), Error> {
    if let Some(slot) = Slot::inspect(&mut log.capture.tables.catalog, slot)? {
        log.capture.emitter.cx.report(SourceReport::RetainedBytes(slot.retained_bytes));
    }
    log.capture.survey()
}
