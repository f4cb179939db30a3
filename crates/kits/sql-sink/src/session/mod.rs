//! A connection that comes back when it is lost, and the transactions run on it.

mod held;
mod neighbours;
mod nested;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::Arc;

use rowyard_connector::{Error, SinkContext};

use self::held::Held;
use crate::offset_table::{Moves, OffsetTable};
use crate::value::Replaced;
use crate::write::{Changes, Plans, Script, Work};
use crate::{Connection, Dialect, Driver, Failure};

pub(crate) struct Session {
    pub driver: Arc<dyn Driver>,
    pub cx: Arc<dyn SinkContext>,
    connection: Option<Box<dyn Connection>>,
    pub offset_table: OffsetTable,
    /// From [`hold`](Self::hold) to [`finish`](Self::finish).
    held: Option<Held>,
}

impl Session {
    pub fn open(driver: Arc<dyn Driver>, cx: Arc<dyn SinkContext>) -> Result<Self, Error> {
        let offset_table = OffsetTable::new(&*driver, cx.names());
        Ok(Self { connection: Some(driver.connect()?), driver, cx, offset_table, held: None })
    }

    /// Runs `work` until it ends in anything but a retryable error, which leaves no transaction
    /// open. In a held transaction it is one step, which is undone if it fails.
    pub fn retrying<T>(
        &mut self,
        work: impl FnMut(&mut dyn Connection, &mut OffsetTable) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        if self.is_holding() { self.step(work, |_| true) } else { self.retrying_alone(work) }
    }

    fn retrying_alone<T>(
        &mut self,
        mut work: impl FnMut(&mut dyn Connection, &mut OffsetTable) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let mut attempt = 0;
        loop {
            match self.attempt(&mut work) {
                Err(Failure::Retryable(error)) => {
                    self.cx.retry(error, attempt).map_err(Failure::Fatal)?
                }
                result => return result,
            }
            attempt = attempt.saturating_add(1);
        }
    }

    fn attempt<T>(
        &mut self,
        work: &mut impl FnMut(&mut dyn Connection, &mut OffsetTable) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => {
                let mut connection = self.driver.connect()?;
                self.offset_table.evict_own(&mut *connection)?;
                connection
            }
        };
        let result = work(&mut *connection, &mut self.offset_table);
        if let Err(Failure::Retryable(error)) = &result
            && let Some(error) = self.standoff(&*connection, error)
        {
            return Err(self.give_up(error));
        }
        let usable = match &result {
            Ok(_) => true,
            Err(Failure::Refused(_)) => {
                connection.execute(self.driver.dialect().rollback()).is_ok()
            }
            Err(_) => false,
        };
        self.connection = usable.then_some(connection);
        result
    }

    /// Runs the script and stores the progress, once, however often the connection is lost.
    pub fn commit(&mut self, script: &Script, moves: &Moves) -> Result<(), Failure> {
        let refused = self.transaction(moves, |connection| {
            script.run(connection)?;
            Ok(Vec::new())
        })?;
        debug_assert!(refused.is_empty());
        self.count(script.replaced);
        Ok(())
    }

    /// Commits statements that are harmless to repeat, and that go with no position.
    pub fn note(&mut self, source: &str, sql: &str) -> Result<(), Failure> {
        if sql.is_empty() {
            return Ok(());
        }
        if self.is_holding() {
            let write =
                |connection: &mut dyn Connection| connection.execute_slow(sql).map(|()| Vec::new());
            return self.add(&Moves::none(source), write).map(drop);
        }
        let dialect = self.driver.dialect();
        self.retrying(|connection, offset_table| {
            connection.execute(dialect.begin())?;
            offset_table.guard(connection, [source])?;
            connection.execute_slow(&format!("{sql}{}", dialect.commit()))
        })
    }

    /// Commits all of the changes, or none if some are refused, and returns those.
    pub fn bisect(
        &mut self,
        work: &Work,
        plans: &Plans,
        moves: &Moves,
    ) -> Result<Vec<(usize, Error)>, Failure> {
        let dialect = self.driver.dialect();
        let mut replaced = Replaced::default();
        let refused = self.transaction(moves, |connection| {
            let mut bisection = Bisection {
                work,
                plans,
                dialect,
                refused: Vec::new(),
                replaced: Replaced::default(),
            };
            bisection.write(connection, 0..work.len())?;
            replaced = bisection.replaced;
            bisection.refused.sort_by_key(|(index, _)| *index);
            Ok(bisection.refused)
        })?;
        if refused.is_empty() {
            self.count(replaced);
        }
        Ok(refused)
    }

    /// Commits, or adds to the held transaction, unless `write` returns refused changes.
    fn transaction(
        &mut self,
        moves: &Moves,
        mut write: impl FnMut(&mut dyn Connection) -> Result<Vec<(usize, Error)>, Failure>,
    ) -> Result<Vec<(usize, Error)>, Failure> {
        if self.is_holding() {
            return self.add(moves, write);
        }
        let dialect = self.driver.dialect();
        self.offset_table.next_transaction();
        self.retrying(|connection, offset_table| {
            connection.execute(dialect.begin())?;
            let committed = offset_table.guard(connection, moves.0.keys())?;
            let refused = if committed { Vec::new() } else { write(connection)? };
            if committed || !refused.is_empty() {
                connection.execute(dialect.rollback())?;
            } else {
                connection.execute(&(offset_table.store(moves) + dialect.commit()))?;
            }
            if refused.is_empty() {
                offset_table.confirm(moves);
            }
            Ok(refused)
        })
    }

    fn count(&self, Replaced { zero_dates, nul_characters }: Replaced) {
        for (reason, count) in [("zero_date", zero_dates), ("nul_character", nul_characters)] {
            if count > 0 {
                self.cx.count_altered(reason, count);
            }
        }
    }
}

/// Finds the changes that a target refuses by halving the ranges that fail.
struct Bisection<'a> {
    work: &'a Work,
    plans: &'a Plans,
    dialect: &'static dyn Dialect,
    refused: Vec<(usize, Error)>,
    replaced: Replaced,
}

impl Bisection<'_> {
    fn write(
        &mut self,
        connection: &mut dyn Connection,
        range: Range<usize>,
    ) -> Result<(), Failure> {
        let mut changes = Changes::new(self.dialect);
        let unwritable = self.work.compile(range.clone(), self.plans, &mut changes);
        let script = changes.take();
        connection.execute("SAVEPOINT piece")?;
        let error = match script.run(connection) {
            Ok(()) => {
                self.refused.extend(unwritable);
                self.replaced.zero_dates += script.replaced.zero_dates;
                self.replaced.nul_characters += script.replaced.nul_characters;
                return connection.execute("RELEASE SAVEPOINT piece");
            }
            Err(Failure::Refused(error)) => error,
            Err(failure) => return Err(failure),
        };
        drop((script, changes));
        connection.execute("ROLLBACK TO SAVEPOINT piece; RELEASE SAVEPOINT piece")?;
        if range.len() <= 1 {
            self.refused.push((range.start, error));
            return Ok(());
        }
        let middle = range.start + range.len() / 2;
        self.write(connection, range.start..middle)?;
        self.write(connection, middle..range.end)
    }
}
