//! The sink: gathers changes for `commit-interval`, and commits them through the journal.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rowyard_connector::{Error, Owner, Sink, SinkBatch, SinkContext, SourcePartitions};
use rowyard_model::{Offset, Progress};
use rowyard_objects::in_parallel;
use rowyard_sql_sink::{Records, Work};

use crate::catalog::Catalog;
use crate::journal::Journal;
use crate::lock;
use crate::mirror::{Context, Mirror, Target};
use crate::settings::Settings;
use crate::table::{Shared, Table};

/// The name of the threads that commit tables, and how many do so at once.
const WORKERS: (&str, usize) = ("iceberg", 8);
/// Upkeep begins nothing new after a quarter of the interval, or after this if that is longer.
const LEAST_UPKEEP: Duration = Duration::from_secs(1);

pub struct IcebergSink {
    catalog: Arc<dyn Catalog>,
    cx: Arc<dyn SinkContext>,
    settings: Settings,
    /// From the first claim on.
    claimed: Option<(Journal, Mirror)>,
    records: Records,
    /// By source, the positions since the last commit. `None` retires a source partition.
    moves: BTreeMap<Arc<str>, BTreeMap<String, Option<Offset>>>,
    /// There is more to commit than bare progress, which waits for the next rows.
    has_news: bool,
}

impl IcebergSink {
    pub fn new(catalog: Arc<dyn Catalog>, settings: Settings, cx: Arc<dyn SinkContext>) -> Self {
        let (records, moves) = Default::default();
        Self { catalog, cx, settings, claimed: None, records, moves, has_news: false }
    }

    /// Takes the journal, finishes its last commit, and looks for tables that have lost rows.
    fn take_over(&mut self, source: &str, owner: &Owner) -> Result<(Journal, Mirror), Error> {
        let name = self.settings.progress_table(self.cx.names())?;
        let mut journal = Journal::open((&self.catalog, &self.cx), &name, (source, owner))?;
        let shared =
            Shared::new(Arc::clone(&self.catalog), &journal.record.writer, self.cx.names().0)?;
        let (shared, summary) = (Arc::new(shared), journal.summary());
        let (record, has_lost) = (&mut journal.record, Mutex::new(false));
        shared.begin(record.commit);
        in_parallel(WORKERS, Vec::from_iter(&mut record.tables), |(table, notes)| {
            let name = self.settings.name_of(table)?;
            let mut loaded = self.catalog.load(&name, None)?;
            if let Some((version, change)) = loaded.clone().zip(record.changes.get(table)) {
                if shared.marked(&version.metadata) >= record.commit {
                    self.catalog.repair(&name, &version)?;
                } else {
                    let mut table = Table::open(&shared, name.clone(), version)?;
                    // If it cannot be made, the table has lost that commit.
                    if table.has_files_of(change)? && table.impose(change)? {
                        table.publish(change.key(), &summary)?;
                    }
                    loaded = self.catalog.load(&name, Some(&table.version))?;
                }
            }
            // Otherwise the first write looks, since a table that no route needs may well be gone.
            if let Some(fate) = notes.loss(loaded.as_ref().map(|it| &it.metadata), &shared)
                && (owner.takes_over || notes.can_snapshot(&*self.cx))
            {
                notes.recover(format!("the table {name} {fate}"), &*self.cx, owner.takes_over)?;
                *lock(&has_lost) = true;
            }
            Ok(())
        })?;
        record.changes.clear();
        shared.begin(record.commit + 1);
        if *lock(&has_lost) {
            journal.store()?;
        }
        let (engine, settings) = (Arc::clone(&self.cx), self.settings.clone());
        let cx = Context { engine, settings, shared, journal: name, compacting: Mutex::default() };
        let mirror = Mirror::new(cx, journal.record.tables.clone());
        Ok((journal, mirror))
    }

    fn commit_news(&mut self) -> Result<(), Error> {
        let Some((journal, mirror)) = &mut self.claimed else { return Ok(()) };
        mirror.forget_plans();
        let changes = Mutex::new(BTreeMap::new());
        in_parallel(WORKERS, in_use(&mut mirror.targets), |target| {
            let name = target.table.name.to_string();
            let change = target.prepare().map_err(|error| error.table(&name))?;
            lock(&changes).extend(change.map(|change| (name, change)));
            Ok(())
        })?;
        for target in in_use(&mut mirror.targets) {
            mirror.notes.insert(target.table.name.to_string(), target.notes.clone());
        }
        let record = &mut journal.record;
        for (source, moves) in std::mem::take(&mut self.moves) {
            let progress = &mut record.sources.entry(source.to_string()).or_default().progress;
            for (source_partition, position) in moves {
                match position {
                    Some(position) => progress.insert(source_partition, position),
                    None => progress.remove(&source_partition),
                };
            }
        }
        (record.commit, record.tables) = (mirror.cx.shared.commit(), mirror.notes.clone());
        record.changes = std::mem::take(&mut lock(&changes));
        journal.store()?;

        let summary = journal.summary();
        in_parallel(WORKERS, in_use(&mut mirror.targets), |target| {
            target.publish(&summary).map_err(|error| error.table(&target.table.name))
        })?;
        journal.record.changes.clear();
        mirror.cx.shared.begin(journal.record.commit + 1);
        Ok(())
    }

    /// Tends the tables that have waited longest, for a while.
    fn tend(&mut self) -> Result<(), Error> {
        let Some((_, mirror)) = &mut self.claimed else { return Ok(()) };
        let until = Instant::now() + LEAST_UPKEEP.max(self.settings.commit_interval() / 4);
        let mut due = Vec::from_iter(
            mirror.targets.iter_mut().filter(|it| !it.is_in_use && it.wants_upkeep()),
        );
        due.sort_by_key(|target| target.tended);
        in_parallel(WORKERS, due, |target| {
            if Instant::now() < until
                && let Err(error) = target.tend(until)
            {
                tracing::warn!(table = %target.table.name, "left its upkeep for later: {}", error.cause());
            }
            Ok(())
        })
    }
}

fn in_use(targets: &mut [Target]) -> Vec<&mut Target> {
    targets.iter_mut().filter(|target| target.is_in_use).collect()
}

impl Sink for IcebergSink {
    fn claim(
        &mut self,
        source: &str,
        source_partitions: &SourcePartitions,
        owner: &Owner,
    ) -> Result<Progress, Error> {
        self.commit()?;
        self.moves.remove(source);
        let claimed = match self.claimed.take() {
            Some((mut journal, mirror)) => {
                journal.admit(source, owner)?;
                journal.store().map(|()| (journal, mirror))?
            }
            None => self.take_over(source, owner)?,
        };
        let (journal, _) = self.claimed.insert(claimed);
        let mut held =
            journal.record.sources.get(source).map(|it| it.progress.clone()).unwrap_or_default();
        if let SourcePartitions::Only(own) = source_partitions {
            held.retain(|source_partition, _| own.contains(source_partition));
        }
        Ok(held)
    }

    fn release(&mut self, source: &str, source_partitions: &[String]) {
        if let Some(moves) = self.moves.get_mut(source) {
            moves.retain(|source_partition, _| !source_partitions.contains(source_partition));
        }
    }

    fn write(&mut self, batch: SinkBatch) -> Result<(), Error> {
        let moves = self.moves.entry(Arc::clone(&batch.source)).or_default();
        moves.extend(batch.progress.iter().map(|(name, at)| (name.clone(), Some(at.clone()))));
        moves.extend(batch.retired.iter().map(|name| (name.clone(), None)));
        self.has_news |= batch.must_be_stored();
        if !batch.contents.is_empty() {
            let (_, mirror) =
                self.claimed.as_mut().ok_or_else(|| Error::fatal("rows came before any claim"))?;
            self.has_news |= mirror.write(&Work::new(batch, &mut self.records))?;
        }
        Ok(())
    }

    fn commit(&mut self) -> Result<(), Error> {
        if std::mem::take(&mut self.has_news) {
            self.commit_news()?;
        }
        self.tend()
    }

    fn linger(&self) -> Duration {
        self.settings.commit_interval()
    }
}
