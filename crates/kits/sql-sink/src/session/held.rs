//! A transaction that stays open while a source transaction streams into it.
//!
//! Whatever the session would have committed becomes a step of it instead, under a savepoint, so a
//! refused step can be tried again in another way. Each step stores its offsets. The tables are
//! thus as of their offsets whenever it commits, even if DDL commits it early.
//!
//! Its rows are not kept, so it cannot be run again. Once it is lost, everything fails until the
//! sink is reopened and the source replays it: nothing later may commit without its earlier steps.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use rowyard_connector::{Error, ErrorKind};

use super::Session;
use super::neighbours::{self, Holder};
use super::nested::Nested;
use crate::offset_table::{Moves, OffsetTable};
use crate::{Connection, Failure};

/// Well within the time after which a server ends a transaction that has gone silent.
const KEEP_ALIVE: Duration = Duration::from_secs(2);

pub(super) struct Held {
    /// The sources whose rows in the offset table it locks. It moves nothing.
    sources: Moves,
    /// Those whose rows have got the open transaction's number, which only they can be asked for.
    stored: Moves,
    state: State,
    /// It has a step that moved an offset.
    has_changes: bool,
}

impl Held {
    fn new(sources: Moves, state: State) -> Self {
        Self { sources, stored: Moves::default(), state, has_changes: false }
    }
}

enum State {
    /// The next step begins it.
    Due,
    Open {
        _holder: Arc<Holder>,
    },
    Lost(Error),
}

type Refused = Vec<(usize, Error)>;

impl Session {
    /// Commits nothing from now until [`finish`](Self::finish).
    pub fn hold(&mut self, source: &str) {
        if self.is_holding() {
            return;
        }
        if self.driver.shuts_out_neighbours() {
            self.warn_of_split("another sink, the dead letters or the state use its file too");
            return;
        }
        self.held = Some(Held::new(Moves::none(source), State::Due));
    }

    pub fn is_holding(&self) -> bool {
        self.held.is_some()
    }

    /// Fails if the held transaction is lost.
    pub fn check_held(&self) -> Result<(), Failure> {
        match &self.held {
            Some(Held { state: State::Lost(error), .. }) => Err(Failure::Fatal(error.clone())),
            _ => Ok(()),
        }
    }

    /// Commits the held transaction, if there is one.
    pub fn finish(&mut self) -> Result<(), Failure> {
        self.check_held()?;
        if self.is_open() {
            let commit = self.driver.dialect().commit();
            self.or_lose(|connection, _| connection.execute_slow(commit))?;
            self.held.iter().for_each(|held| self.offset_table.confirm(&held.stored));
        }
        self.held = None;
        Ok(())
    }

    /// Shows the server that this process is not frozen, until the sender is dropped.
    pub fn keep_alive(&mut self, recall: &Receiver<()>) {
        while self.is_open() && recall.recv_timeout(KEEP_ALIVE) == Err(RecvTimeoutError::Timeout) {
            // The next step reports a loss.
            let _ = self.or_lose(|connection, _| connection.query("SELECT 1"));
        }
    }

    /// Keeps a held transaction alive while `work` waits for something else.
    pub fn meanwhile(&mut self, work: impl FnOnce() -> Result<(), Error>) -> Result<(), Error> {
        if !self.is_open() {
            return work();
        }
        thread::scope(|scope| {
            let (_wait, recall) = mpsc::channel();
            let thread = thread::Builder::new().name("sql".to_owned());
            thread
                .spawn_scoped(scope, move || self.keep_alive(&recall))
                .map_err(Error::retryable)?;
            work()
        })
    }

    fn is_open(&self) -> bool {
        matches!(self.held, Some(Held { state: State::Open { .. }, .. }))
    }

    /// Adds a step and its offsets, unless `write` returns refused changes.
    pub(super) fn add(
        &mut self,
        moves: &Moves,
        mut write: impl FnMut(&mut dyn Connection) -> Result<Refused, Failure>,
    ) -> Result<Refused, Failure> {
        self.begin()?;
        // Under a savepoint, PostgreSQL would not show a successor whose lock this is.
        self.or_lose(|connection, offset_table| offset_table.guard(connection, moves.0.keys()))?;
        let refused = self.step(|connection, _| write(connection), Vec::is_empty)?;
        if !refused.is_empty() {
            return Ok(refused);
        }
        let store = self.offset_table.store(moves);
        if !store.is_empty() {
            self.or_lose(|connection, _| connection.execute(&store))?;
        }
        if let Some(held) = &mut self.held {
            for (source, moved) in &moves.0 {
                held.sources.0.entry(source.clone()).or_default();
                held.stored.0.entry(source.clone()).or_default();
                held.has_changes |= !moved.is_empty();
            }
        }
        Ok(refused)
    }

    /// Runs `work`, and undoes it if it fails or its result is not to be kept.
    pub(super) fn step<T>(
        &mut self,
        mut work: impl FnMut(&mut dyn Connection, &mut OffsetTable) -> Result<T, Failure>,
        keeps: impl Fn(&T) -> bool,
    ) -> Result<T, Failure> {
        self.begin()?;
        let driver = Arc::clone(&self.driver);
        let (result, has_committed) = self.or_lose(|connection, offset_table| {
            connection.execute("SAVEPOINT step")?;
            let mut nested = Nested { driver: &*driver, connection, has_committed: false };
            Ok((work(&mut nested, offset_table), nested.has_committed))
        })?;
        let end = match &result {
            Err(Failure::Retryable(error)) => return Err(self.lose(error.clone())),
            Ok(_) if has_committed => None,
            Err(_) if has_committed => Some(self.driver.dialect().rollback()),
            Ok(value) if keeps(value) => Some("RELEASE SAVEPOINT step"),
            _ => Some("ROLLBACK TO SAVEPOINT step; RELEASE SAVEPOINT step"),
        };
        if let Some((end, connection)) = end.zip(self.connection.as_mut())
            && let Err(failure) = connection.execute_slow(end)
        {
            // The server has undone more than the step, and the step's error says why.
            let cause = match failure {
                Failure::Retryable(_) => failure,
                _ => result.err().unwrap_or(failure),
            };
            return Err(self.lose(cause.into()));
        }
        if let Some(held) = self.held.as_mut().filter(|_| has_committed) {
            held.state = State::Due;
            self.offset_table.confirm(&std::mem::take(&mut held.stored));
            if std::mem::take(&mut held.has_changes) {
                self.warn_of_split("it had to create or alter a table, which commits there");
            }
        }
        result
    }

    fn begin(&mut self) -> Result<(), Failure> {
        self.check_held()?;
        if !self.is_open() {
            self.offset_table.next_transaction();
            self.begin_guarded("")?;
            let (driver, cx) = (Arc::clone(&self.driver), Arc::clone(&self.cx));
            let holder =
                self.or_lose(|connection, _| Holder::announce(&*driver, &*cx, connection))?;
            if let Some(held) = &mut self.held {
                held.state = State::Open { _holder: holder };
            }
        }
        Ok(())
    }

    /// Begins a transaction, fails if another instance has the sources, and runs `then`.
    fn begin_guarded(&mut self, then: &str) -> Result<(), Failure> {
        let sources = self.held.iter().flat_map(|held| held.sources.0.keys().cloned());
        let (sources, begin) = (Vec::from_iter(sources), self.driver.dialect().begin());
        self.retrying_alone(|connection, offset_table| {
            connection.execute(begin)?;
            offset_table.guard(connection, &sources)?;
            if then.is_empty() { Ok(()) } else { connection.execute(then) }
        })
    }

    /// Runs what cannot fail without taking the transaction along.
    fn or_lose<T>(
        &mut self,
        work: impl FnOnce(&mut dyn Connection, &mut OffsetTable) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let result = match &mut self.connection {
            Some(connection) => work(&mut **connection, &mut self.offset_table),
            None => Err(Error::retryable("the connection is closed").into()),
        };
        result.map_err(|failure| self.lose(failure.into()))
    }

    fn lose(&mut self, mut error: Error) -> Failure {
        // The connection outlives the question, since closing it may let the other sink finish.
        if let Some(connection) = self.connection.take() {
            error = self.standoff(&*connection, &error).unwrap_or(error);
        }
        if error.kind() == ErrorKind::Retryable {
            error = error.about("the open transaction is lost");
            // A successor may have ended the session, and reopening would fence that one off.
            if let Err(failure) = self.begin_guarded(self.driver.dialect().rollback()) {
                error = failure.into();
            }
        }
        self.give_up(error)
    }

    pub(super) fn standoff(&self, connection: &dyn Connection, error: &Error) -> Option<Error> {
        connection
            .was_locked_out()
            .then(|| neighbours::standoff(&*self.driver, &*self.cx, error))?
    }

    /// Makes everything fail with `error` from now on.
    pub(super) fn give_up(&mut self, error: Error) -> Failure {
        self.held = Some(Held::new(Moves::default(), State::Lost(error.clone())));
        Failure::Fatal(error)
    }

    fn warn_of_split(&self, cause: &str) {
        tracing::warn!("sink {} commits part of a source transaction: {cause}", self.cx.names().1);
    }
}
