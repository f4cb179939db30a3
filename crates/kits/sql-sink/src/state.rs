//! A pipeline's state in a database, so that a standby on another machine can take over.
//!
//! The owner holds a lock that the server frees when its session ends or falls silent, and keeps
//! the session alive from a thread of its own. Each new owner raises an epoch, which every commit
//! compares, so an owner that froze and lost the lock can write nothing when it wakes.

use std::collections::BTreeMap;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rowyard_connector::{Error, StateChange, StateStore};
use rowyard_model::DataType;

use crate::ddl::ensure_table;
use crate::offset_table::refuse_newer;
use crate::text::number;
use crate::{Connection, Dialect, Driver, Failure, NewColumn, NewTable};

pub(crate) const TABLE: &str = "_rowyard_state";
const OWNERS: &str = "_rowyard_state_owners";
const VERSION: u64 = 1;
const HEARTBEAT: Duration = Duration::from_secs(1);
const LEASE_SECONDS: u64 = 6;
/// Text beyond this is sent before more is added.
const TEXT_BYTES: usize = 256 << 10;

/// Connects, and returns the store of one pipeline.
pub fn state_store(driver: Arc<dyn Driver>, pipeline: &str) -> Result<Box<dyn StateStore>, Error> {
    let dialect = driver.dialect();
    let name = |name, length| NewColumn::new(name, DataType::Varchar { length });
    let entries = NewTable {
        name: driver.own_table(TABLE),
        columns: vec![
            name("pipeline", 128),
            name("name", 640),
            NewColumn::new("content", DataType::Text),
        ],
        key: vec![0, 1],
    };
    let number = |name| NewColumn::new(name, DataType::BIGINT);
    let owners = NewTable {
        name: driver.own_table(OWNERS),
        columns: vec![name("pipeline", 128), number("version"), number("epoch")],
        key: vec![0],
    };
    let mut connection = driver.connect()?;
    ensure_table(&mut *connection, dialect, &entries)?;
    ensure_table(&mut *connection, dialect, &owners)?;
    let mut link = Link {
        driver,
        dialect,
        connection: Some(connection),
        lock: format!("{}/{pipeline}", owners.name),
        entries: dialect.table(&entries.name),
        owners: dialect.table(&owners.name),
        pipeline: dialect.text_literal(pipeline),
        epoch: None,
    };
    link.run(|link, connection| link.stored_epoch(connection, ""))?;
    Ok(Box::new(Store { link: Arc::new(Mutex::new(link)), heartbeat: None }))
}

struct Store {
    link: Arc<Mutex<Link>>,
    /// Dropping it ends the thread.
    heartbeat: Option<Sender<()>>,
}

struct Link {
    driver: Arc<dyn Driver>,
    dialect: &'static dyn Dialect,
    connection: Option<Box<dyn Connection>>,
    lock: String,
    entries: String,
    owners: String,
    /// As a literal.
    pipeline: String,
    /// Set once this process has been the owner.
    epoch: Option<u64>,
}

fn lock(link: &Mutex<Link>) -> MutexGuard<'_, Link> {
    link.lock().unwrap_or_else(PoisonError::into_inner)
}

fn deposed() -> Failure {
    let error = Error::fatal("another instance has taken over this pipeline's state");
    Failure::Fatal(error.remedy("start this instance again, and it will wait as the standby"))
}

impl Link {
    /// Runs `work`, and once more on a new connection if the one at hand turns out to be lost.
    fn run<T>(
        &mut self,
        work: impl Fn(&Self, &mut dyn Connection) -> Result<T, Failure>,
    ) -> Result<T, Error> {
        loop {
            let reused = self.connection.is_some();
            let mut connection = self.connection.take().map_or_else(|| self.reconnect(), Ok)?;
            match work(self, &mut *connection) {
                Ok(result) => {
                    self.connection = Some(connection);
                    return Ok(result);
                }
                Err(Failure::Retryable(_)) if reused => {}
                Err(failure) => return Err(Error::from(failure).about("cannot use the state")),
            }
        }
    }

    /// An owner takes its lock again, unless another has been the owner meanwhile.
    fn reconnect(&self) -> Result<Box<dyn Connection>, Failure> {
        let mut connection = self.driver.connect()?;
        if self.epoch.is_some() {
            if self.stored_epoch(&mut *connection, "")? != self.epoch {
                return Err(deposed());
            }
            if !connection.hold(&self.lock, LEASE_SECONDS)? {
                return Err(Error::retryable("the state is locked by another session").into());
            }
        }
        Ok(connection)
    }

    fn stored_epoch(
        &self,
        connection: &mut dyn Connection,
        lock: &str,
    ) -> Result<Option<u64>, Failure> {
        let Self { owners, pipeline, .. } = self;
        let sql = format!("SELECT version, epoch FROM {owners} WHERE pipeline = {pipeline}{lock}");
        let row = connection.query(&sql)?.pop().unwrap_or_default();
        refuse_newer(TABLE, number(&row, 0), VERSION)?;
        Ok(number(&row, 1))
    }

    fn take_over(&self, connection: &mut dyn Connection) -> Result<Option<u64>, Failure> {
        if !connection.hold(&self.lock, LEASE_SECONDS)? {
            return Ok(None);
        }
        let Self { dialect, owners, pipeline, .. } = self;
        connection.execute(&format!(
            "{}; INSERT INTO {owners} (pipeline, version, epoch) VALUES ({pipeline}, {VERSION}, 0){}; \
             UPDATE {owners} SET epoch = epoch + 1 WHERE pipeline = {pipeline}",
            dialect.begin(),
            dialect.on_conflict(&["pipeline"], &[]),
        ))?;
        let epoch = self.stored_epoch(connection, "")?;
        connection.execute(dialect.commit())?;
        Ok(epoch)
    }

    fn commit(
        &self,
        connection: &mut dyn Connection,
        changes: &[StateChange],
    ) -> Result<(), Failure> {
        let Self { dialect, entries, pipeline, .. } = self;
        connection.execute(dialect.begin())?;
        if self.epoch.is_some()
            && self.stored_epoch(connection, dialect.for_update())? != self.epoch
        {
            return Err(deposed());
        }
        let last: BTreeMap<_, _> = changes.iter().map(|(name, content)| (name, content)).collect();
        let replace = dialect.on_conflict(&["pipeline", "name"], &["content"]);
        let mut sql = String::new();
        for (name, content) in last {
            let name = dialect.text_literal(name);
            sql += &match content.as_deref().map(|content| dialect.text_literal(content)) {
                Some(content) => format!(
                    "INSERT INTO {entries} (pipeline, name, content) VALUES ({pipeline}, {name}, {content}){replace};"
                ),
                None => {
                    format!("DELETE FROM {entries} WHERE pipeline = {pipeline} AND name = {name};")
                }
            };
            if sql.len() > TEXT_BYTES {
                connection.execute(&std::mem::take(&mut sql))?;
            }
        }
        connection.execute(&(sql + dialect.commit()))
    }
}

impl Store {
    /// Queries the entries whose names start with `prefix`.
    fn select(
        &self,
        columns: &str,
        prefix: &str,
        order: &str,
    ) -> Result<Vec<Vec<Option<String>>>, Error> {
        lock(&self.link).run(|Link { dialect, entries, pipeline, .. }, connection| {
            connection.query(&format!(
                "SELECT {columns} FROM {entries} \
                 WHERE pipeline = {pipeline} AND substr(name, 1, {}) = {}{order}",
                prefix.chars().count(),
                dialect.text_literal(prefix),
            ))
        })
    }
}

impl StateStore for Store {
    fn acquire(&mut self) -> Result<bool, Error> {
        let mut link = lock(&self.link);
        if link.epoch.is_some() {
            return link.run(|_, connection| connection.execute("SELECT 1")).map(|()| true);
        }
        link.epoch = link.run(Link::take_over)?;
        if link.epoch.is_none() {
            return Ok(false);
        }
        let (alive, ended) = channel();
        let shared = Arc::clone(&self.link);
        let beat = move || {
            while ended.recv_timeout(HEARTBEAT) == Err(RecvTimeoutError::Timeout) {
                // The next commit reports whatever lasts.
                let _ = lock(&shared).run(|_, connection| connection.execute("SELECT 1"));
            }
        };
        std::thread::Builder::new()
            .name("state-lock".to_owned())
            .spawn(beat)
            .map_err(Error::fatal)?;
        self.heartbeat = Some(alive);
        Ok(true)
    }

    fn scan(&mut self, prefix: &str) -> Result<Vec<(String, String)>, Error> {
        let rows = self.select("name, content", prefix, " ORDER BY name")?;
        let entry = |row: Vec<Option<String>>| {
            let mut cells = row.into_iter().flatten();
            cells.next().zip(cells.next())
        };
        Ok(rows.into_iter().filter_map(entry).collect())
    }

    fn keys(&mut self, prefix: &str) -> Result<Vec<String>, Error> {
        let rows = self.select("name", prefix, " ORDER BY name")?;
        Ok(rows.into_iter().flatten().flatten().collect())
    }

    fn count(&mut self, prefix: &str) -> Result<usize, Error> {
        let row = self.select("count(*)", prefix, "")?.pop().unwrap_or_default();
        Ok(number(&row, 0).unwrap_or(0) as usize)
    }

    fn commit(&mut self, changes: &[StateChange]) -> Result<(), Error> {
        lock(&self.link).run(|link, connection| link.commit(connection, changes))
    }
}

impl Drop for Store {
    /// Frees the lock now, rather than when the thread next wakes.
    fn drop(&mut self) {
        self.heartbeat = None;
        let mut link = lock(&self.link);
        (link.epoch, link.connection) = (None, None);
    }
}
