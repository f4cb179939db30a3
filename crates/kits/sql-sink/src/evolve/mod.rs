//! Keeping the target's tables in step with their streams.

mod change;
mod columns;
mod parts;
mod policy;
mod rekey;
mod reshape;
mod shape;
mod snapshot;
mod watch;

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use rowyard_connector::{Error, SchemaChangeKind};
use rowyard_model::{ByIdentity, DataType, Stream, TableName};

pub use self::policy::{Policy, leaves_out_columns};
pub use self::reshape::{Assigned, Reshape};
pub use self::shape::{create_table_text, target_name};
pub(crate) use self::shape::{needs, new_table};
use crate::ddl::{aside, with_table_lock};
use crate::notes::Notes;
use crate::offset_table::OffsetTable;
use crate::plan::{Plan, SweepList};
use crate::session::Session;
use crate::settings::TableSettings;
use crate::write::{Plans, Work};
use crate::{Alteration, Connection, Dialect, Failure, Table};

/// A target's table as it was last described.
struct Known {
    id: usize,
    table: Arc<Table>,
    /// What the target would not do, under `try-evolve`.
    declined: Vec<Alteration>,
}

pub(crate) struct Tables {
    dialect: &'static dyn Dialect,
    settings: TableSettings,
    by_target: HashMap<Arc<str>, Known>,
    /// Each table's number, and the target that first led to it.
    by_name: HashMap<TableName, (usize, Arc<str>)>,
    plans: ByIdentity<Stream, Arc<Plan>>,
    notes: Notes,
    /// The pipeline's name and the sink's.
    owner: [String; 2],
    /// The sources for which notes are kept.
    claimed: HashSet<String>,
    /// The state is from a release that recorded no holders.
    adopts: bool,
    /// The targets whose holders were checked against the pipeline's sources.
    reviewed: HashSet<Arc<str>>,
    holders: Option<Arc<Table>>,
    /// The table of sweep lists, as an identifier.
    sweep_store: String,
}

/// The table that a target leads to, which may be the sink's fallback.
pub(crate) fn find_table(
    connection: &mut dyn Connection,
    name: &TableName,
    settings: &TableSettings,
) -> Result<Option<Table>, Failure> {
    match (connection.describe(name)?, &settings.fallback_table) {
        (None, Some(fallback)) => connection.describe(&TableName::new(&name.schema, fallback)),
        (table, _) => Ok(table),
    }
}

impl Tables {
    pub fn new(session: &Session, settings: &TableSettings) -> Self {
        let (dialect, (pipeline, sink)) = (session.driver.dialect(), session.cx.names());
        Self {
            dialect,
            settings: settings.clone(),
            by_target: HashMap::default(),
            by_name: HashMap::default(),
            plans: ByIdentity::default(),
            notes: Notes::default(),
            owner: [pipeline, sink].map(str::to_owned),
            claimed: HashSet::default(),
            adopts: false,
            reviewed: HashSet::default(),
            holders: None,
            sweep_store: dialect.table(&session.driver.own_table(SweepList::TABLE)),
        }
    }

    /// Makes every table be described again before it is next written.
    pub fn forget(&mut self) {
        self.by_target.clear();
        self.plans.clear();
    }

    /// The plans, unless some table must first be looked at or changed.
    pub fn known_plans(&mut self, work: &Work) -> Option<Plans> {
        work.map_streams(|stream, of_records| self.known_plan(stream, of_records).ok_or(())).ok()
    }

    fn known_plan(
        &mut self,
        stream: &Arc<Stream>,
        of_records: bool,
    ) -> Option<Result<Arc<Plan>, Error>> {
        let mut plans = std::mem::take(&mut self.plans);
        let plan = plans.try_get(stream, || {
            let known = self.by_target.get(&stream.target).ok_or(())?;
            let needed = needs(stream, &known.table, self.dialect, &self.settings).map_err(drop)?;
            if !self.is_enrolled(stream) || !needed.iter().all(|a| known.declined.contains(a)) {
                return Err(());
            }
            self.plan(stream, (known.id, &known.table), of_records).map(Arc::new).map_err(drop)
        });
        let plan = plan.ok().map(|plan| Ok(Arc::clone(plan)));
        self.plans = plans;
        plan
    }

    /// Creates and widens the tables that the work needs, and returns the plans.
    pub fn prepare_plans(&mut self, session: &mut Session, work: &Work) -> Result<Plans, Error> {
        // A later stream may widen the table of an earlier one, so only the second round counts.
        let mut round = || {
            work.map_streams(|stream, of_records| {
                if let Some(plan) = self.known_plan(stream, of_records) {
                    return Ok(plan);
                }
                let prepared = self.prepare(session, stream).and_then(|(id, table)| {
                    match !of_records && self.rekey_for_rows(session, stream, &table)? {
                        true => self.prepare(session, stream),
                        false => Ok((id, table)),
                    }
                });
                match prepared {
                    Ok((id, table)) => {
                        Ok(self.plan(stream, (id, &table), of_records).map(Arc::new))
                    }
                    Err(Failure::Refused(error)) => Ok(Err(error)),
                    Err(failure) => Err(Error::from(failure).table(&stream.table)),
                }
            })
        };
        round()?;
        round()
    }

    /// Makes the target's table exist and hold the stream's rows, as far as the policy allows.
    fn prepare(
        &mut self,
        session: &mut Session,
        stream: &Stream,
    ) -> Result<(usize, Arc<Table>), Failure> {
        let name =
            target_name(&stream.target, self.dialect, &self.settings).map_err(Failure::Refused)?;
        self.watch(session, &stream.source, &stream.target, false)?;
        if !self.is_enrolled(stream)
            && let Some(table) = self.existing(session, stream)?
        {
            self.enrol(session, stream, &table)?;
        }
        let (mut declined, mut is_new) = (Vec::new(), false);
        let table = session.retrying(|connection, offset_table| {
            let Some(table) = find_table(connection, &name, &self.settings)? else {
                is_new = true;
                return self.create(connection, &name, stream);
            };
            self.check_sole_target(stream, &table)?;
            if needs(stream, &table, self.dialect, &self.settings)?.is_empty() {
                return Ok(table);
            }
            // Another instance may be widening the same table for a stream of its own.
            with_table_lock(connection, self.dialect, &table.name, |connection| {
                let table = describe(connection, &table.name)?;
                let needed = needs(stream, &table, self.dialect, &self.settings)?;
                check_keys_survive(connection, stream, &table, &needed)?;
                declined = self.alter(connection, offset_table, &table, &needed)?;
                describe(connection, &table.name)
            })
        })?;
        if !needs(stream, &table, self.dialect, &self.settings)?
            .iter()
            .all(|a| declined.contains(a))
        {
            // Another instance created it first, for a narrower stream.
            return self.prepare(session, stream);
        }
        if is_new {
            self.watch(session, &stream.source, &stream.target, false)?;
        }
        self.enrol(session, stream, &table)?;
        Ok(self.remember(&stream.target, table, declined))
    }

    fn create(
        &self,
        connection: &mut dyn Connection,
        name: &TableName,
        stream: &Stream,
    ) -> Result<Table, Failure> {
        if !Policy(&self.settings).permits(SchemaChangeKind::CreateTable)? {
            let error = Error::fatal("the table does not exist, and this sink creates none");
            return Err(Failure::Refused(error.remedy("create the table, or change `evolution`")));
        }
        let table = new_table(name.clone(), stream, self.dialect).map_err(Failure::Refused)?;
        let create = |connection: &mut dyn Connection| {
            with_table_lock(connection, self.dialect, name, |connection| {
                if connection.describe(name)?.is_none() {
                    connection.create(&table)?;
                    tracing::info!(table = %name, "created the table");
                }
                describe(connection, name)
            })
        };
        // An empty table shows nothing of a held transaction, which DDL would commit.
        if self.dialect.ddl_commits() { aside(connection, create) } else { create(connection) }
    }

    /// Returns the alterations that `try-evolve` went on without.
    fn alter(
        &self,
        connection: &mut dyn Connection,
        offset_table: &OffsetTable,
        table: &Table,
        alterations: &[Alteration],
    ) -> Result<Vec<Alteration>, Failure> {
        if alterations.is_empty() {
            return Ok(Vec::new());
        }
        let described: Vec<_> = alterations.iter().map(|a| shape::describe(a, table)).collect();
        let described = described.join(", ");
        match watch::as_same_table(connection, offset_table, &table.name, |c| {
            c.alter(table, alterations)
        }) {
            Ok(()) => {
                tracing::info!(table = %table.name, change = described, "altered the table");
                Ok(Vec::new())
            }
            Err(Failure::Refused(error)) if Policy(&self.settings).tolerates_failure() => {
                tracing::warn!(table = %table.name, change = described, "skipped: {}", error.cause());
                Ok(alterations.to_vec())
            }
            Err(Failure::Refused(error) | Failure::Fatal(error)) => Err(Failure::Fatal(
                error.about(format!("cannot {described} in {}", table.name)).remedy(
                    "make the change by hand, or drop the table so that it is snapshotted again",
                ),
            )),
            Err(passing) => Err(passing),
        }
    }

    /// Two targets that name one table would overwrite each other's rows unnoticed.
    fn check_sole_target(&self, stream: &Stream, table: &Table) -> Result<(), Error> {
        match self.by_name.get(&table.name) {
            Some((_, first))
                if *first != stream.target && self.settings.fallback_table.is_none() =>
            {
                Err(Error::fatal(format!(
                    "the targets `{first}` and `{}` are the same table in {}",
                    stream.target,
                    self.dialect.name()
                ))
                .remedy("give them different names, or one name to merge them"))
            }
            _ => Ok(()),
        }
    }

    fn remember(
        &mut self,
        target: &Arc<str>,
        table: Table,
        declined: Vec<Alteration>,
    ) -> (usize, Arc<Table>) {
        let next = (self.by_name.len(), Arc::clone(target));
        let (id, _) = *self.by_name.entry(table.name.clone()).or_insert(next);
        let table = match self.by_target.get(target) {
            Some(known) if *known.table == table => Arc::clone(&known.table),
            Some(_) => {
                self.plans.clear();
                Arc::new(table)
            }
            None => Arc::new(table),
        };
        self.by_target
            .insert(Arc::clone(target), Known { id, table: Arc::clone(&table), declined });
        (id, table)
    }
}

/// A merged key that becomes text keeps the form of its earlier type: `5.00` for the 5 of a shard
/// with integers. That shard's later changes would not find their rows.
fn check_keys_survive(
    connection: &mut dyn Connection,
    stream: &Stream,
    table: &Table,
    needed: &[Alteration],
) -> Result<(), Failure> {
    use DataType as T;
    let respelled = needed.iter().find_map(|alteration| {
        let Alteration::Retype(at, to) = alteration else { return None };
        let column = &table.columns[*at];
        let pads = matches!(
            column.made_for.as_ref()?.data_type,
            T::Decimal { scale: 1.., .. }
                | T::Double
                | T::Time { .. }
                | T::Duration { .. }
                | T::DateTime { .. }
                | T::Timestamp { .. }
        );
        (pads && to.data_type == T::Text && table.primary_key.contains(at)).then_some(&column.name)
    });
    let Some(name) = respelled.filter(|_| stream.merge.is_some()) else { return Ok(()) };
    if connection.query(&format!("SELECT 1 FROM {} LIMIT 1", table.quoted))?.is_empty() {
        return Ok(());
    }
    let cause = format!(
        "the key column `{name}` of {} must become text, and later changes might not find its rows",
        table.name
    );
    let remedy = "route this shard to a target of its own, or drop the table so that it is snapshotted again";
    Err(Failure::Fatal(Error::fatal(cause).remedy(remedy)))
}

fn describe(connection: &mut dyn Connection, name: &TableName) -> Result<Table, Failure> {
    let gone = || Error::retryable(format!("{name} was dropped while it was being changed")).into();
    connection.describe(name)?.ok_or_else(gone)
}
