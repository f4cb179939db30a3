//! The sink: gathers batches into transactions, and prepares one while the server runs another.
//!
//! A transaction holds whole batches and the offsets that cover them, so the tables are always as
//! of their stored offsets. Only one is in flight, and the next is sent only once it has ended,
//! which keeps the order. Its batches are kept until then: if it is refused they are written again
//! one at a time, and halved until the rows at fault are found, which become dead letters or stop
//! the run.
//!
//! Batches that must be sent before their source transaction has ended are sent in the same way,
//! but into a transaction that the session holds open until it has.
//!
//! DDL may commit by itself, so everything before a schema change is sent first. After a crash the
//! change is then the first thing to come again, and a note beside the offsets says how far it got.

use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};

use rowyard_connector::{
    Error, ErrorKind, Owner, Rejected, Sink, SinkBatch, SinkContext, SourcePartitions,
};
use rowyard_model::{Content, Progress};

use crate::evolve::Tables;
use crate::offset_table::Moves;
use crate::session::Session;
use crate::settings::TableSettings;
use crate::write::{Changes, Records, Script, Work};
use crate::{Dialect, Driver, Failure};

/// How much of the batches' memory is sent at once, if no commit comes first. It may be twice that
/// to reach the end of a source transaction.
const TRANSACTION_BYTES: usize = 8 << 20;

/// Connects, and returns a sink that keeps a table for each target.
pub fn open(
    driver: Arc<dyn Driver>,
    settings: &TableSettings,
    cx: Arc<dyn SinkContext>,
) -> Result<Box<dyn Sink>, Error> {
    let dialect = driver.dialect();
    let session = Session::open(driver, Arc::clone(&cx))?;
    Ok(Box::new(SqlSink {
        tables: Tables::new(&session, settings),
        session: Some(session),
        in_flight: None,
        cx,
        dialect,
        records: Records::default(),
        changes: Changes::new(dialect),
        gathered: Gathered::default(),
        open_source: None,
    }))
}

/// The batches of one transaction. They are kept until it commits, to find what it failed on.
#[derive(Default)]
struct Gathered {
    works: Vec<Work>,
    moves: Moves,
    bytes: usize,
    /// The source whose transaction goes on after them.
    open_source: Option<Arc<str>>,
}

impl Gathered {
    fn run(&self, script: &Script, session: &mut Session) -> Result<(), Failure> {
        self.open_source.iter().for_each(|source| session.hold(source));
        session.commit(script, &self.moves)?;
        if self.open_source.is_none() { session.finish() } else { Ok(()) }
    }
}

type Outcome = (Session, Gathered, Result<(), Failure>);

struct SqlSink {
    /// Absent while a transaction is in flight.
    session: Option<Session>,
    /// The thread keeps a held transaction alive until the sender is dropped.
    in_flight: Option<(Sender<()>, JoinHandle<Outcome>)>,
    cx: Arc<dyn SinkContext>,
    dialect: &'static dyn Dialect,
    tables: Tables,
    records: Records,
    changes: Changes,
    gathered: Gathered,
    /// The source whose transaction goes on after the last batch that was taken in.
    open_source: Option<Arc<str>>,
}

fn broken() -> Error {
    Error::fatal("the thread that writes to the database has ended")
}

impl Sink for SqlSink {
    fn claim(
        &mut self,
        source: &str,
        source_partitions: &SourcePartitions,
        owner: &Owner,
    ) -> Result<Progress, Error> {
        self.commit()?;
        self.gathered.moves.0.remove(source);
        let session = self.session.as_mut().ok_or_else(broken)?;
        let held = session.retrying(|connection, offset_table| {
            offset_table.claim(connection, source, source_partitions, owner)
        })?;
        self.tables.take_stock(session, source, owner)?;
        Ok(held)
    }

    fn release(&mut self, source: &str, source_partitions: &[String]) {
        if let Some(session) = &mut self.session {
            session.offset_table.release(source, source_partitions);
        }
    }

    fn write(&mut self, batch: SinkBatch) -> Result<(), Error> {
        self.take_in(batch)?;
        match self.session.as_ref().is_some_and(Session::is_holding) {
            true => self.launch(None, Gathered::default()),
            false => Ok(()),
        }
    }

    fn commit(&mut self) -> Result<(), Error> {
        self.open_source = None;
        self.send()
    }

    /// Closing the connection undoes a held transaction.
    fn abort(&mut self) {
        self.take_gathered();
        self.session = None;
        if let Some((wait, thread)) = self.in_flight.take().filter(|_| !self.cx.abandoned()) {
            drop(wait);
            let _ = thread.join();
        }
    }
}

impl SqlSink {
    fn take_in(&mut self, batch: SinkBatch) -> Result<(), Error> {
        let has = |wanted: fn(&Content) -> bool| batch.contents.iter().any(wanted);
        let reshapes = batch.contents.iter().any(|content| match content {
            Content::SchemaChange(_) | Content::SnapshotStart(_) => true,
            Content::SnapshotEnd(stream) => self.tables.awaits_end(stream),
            _ => false,
        });
        let has_rows = has(|content| matches!(content, Content::Rows(_) | Content::Records(_)));
        if reshapes {
            self.send()?;
            self.reshape(&batch, has_rows)?;
        }
        let open_source = batch.in_transaction.then(|| Arc::clone(&batch.source));
        // `reshape` has stored the progress of a batch without rows.
        if !has_rows && (reshapes || !batch.must_be_stored()) {
            // Bare progress waits for the next rows. Storing it would move the log of a source on
            // the same server, which would bring more progress to store, without end.
            self.gathered.moves.add(&batch);
            self.open_source = open_source;
            return Ok(());
        }
        let limit = TRANSACTION_BYTES << usize::from(batch.in_transaction);
        let work = Work::new(batch, &mut self.records);
        let plans = match self.tables.known_plans(&work) {
            Some(plans) => plans,
            None => {
                self.send()?;
                self.tables.prepare_plans(self.session.as_mut().ok_or_else(broken)?, &work)?
            }
        };
        let all_writable = work.compile(0..work.len(), &plans, &mut self.changes).is_empty();
        self.gathered.moves.add(&work.batch);
        self.gathered.bytes += work.bytes();
        self.gathered.works.push(work);
        self.open_source = open_source;
        if !all_writable {
            let (_, gathered) = self.take_gathered();
            self.await_in_flight()?;
            self.commit_carefully(gathered)
        } else if self.gathered.bytes >= limit {
            self.dispatch()
        } else {
            Ok(())
        }
    }

    fn take_gathered(&mut self) -> (Script, Gathered) {
        let open_source = self.open_source.clone();
        (self.changes.take(), Gathered { open_source, ..std::mem::take(&mut self.gathered) })
    }

    /// Returns once the server has run all that was taken in, and has committed it unless a source
    /// transaction is open.
    fn send(&mut self) -> Result<(), Error> {
        if self.gathered.works.is_empty() {
            self.await_in_flight()?;
            let is_holding = self.session.as_ref().is_some_and(Session::is_holding);
            if !is_holding || self.open_source.is_some() {
                return Ok(());
            }
        }
        let (script, gathered) = self.take_gathered();
        self.await_in_flight()?;
        let session = self.session.as_mut().ok_or_else(broken)?;
        let result = gathered.run(&script, session);
        if gathered.works.is_empty() { Ok(result?) } else { self.conclude(gathered, result) }
    }

    /// Starts what is gathered, once what is before it has run.
    fn dispatch(&mut self) -> Result<(), Error> {
        let (script, gathered) = self.take_gathered();
        self.await_in_flight()?;
        self.launch(Some(script), gathered)
    }

    /// Lends the session to a thread, which runs the script and then tends a held transaction.
    fn launch(&mut self, script: Option<Script>, gathered: Gathered) -> Result<(), Error> {
        let mut session = self.session.take().ok_or_else(broken)?;
        let (wait, recall) = mpsc::channel();
        let thread = thread::Builder::new().name("sql".to_owned()).spawn(move || {
            let result = script.map_or(Ok(()), |script| gathered.run(&script, &mut session));
            session.keep_alive(&recall);
            (session, gathered, result)
        });
        self.in_flight = Some((wait, thread.map_err(Error::retryable)?));
        Ok(())
    }

    /// Waits for the transaction in flight.
    fn await_in_flight(&mut self) -> Result<(), Error> {
        let Some((wait, thread)) = self.in_flight.take() else {
            return Ok(());
        };
        drop(wait);
        let (session, gathered, result) = thread.join().map_err(|_| broken())?;
        self.session = Some(session);
        self.conclude(gathered, result)
    }

    fn conclude(&mut self, gathered: Gathered, result: Result<(), Failure>) -> Result<(), Error> {
        match result {
            Ok(()) => Ok(()),
            Err(Failure::Fatal(error)) if error.kind() == ErrorKind::Retryable => Err(error),
            Err(_) => {
                self.session.as_ref().ok_or_else(broken)?.check_held()?;
                // Someone may have changed a table since it was described.
                self.tables.forget();
                if self.commit_parked(&gathered)? {
                    Ok(())
                } else {
                    self.commit_carefully(gathered)
                }
            }
        }
    }

    /// Tries again in case rows exchange unique values, which the source may check only at the
    /// end of a statement. True if that committed.
    fn commit_parked(&mut self, gathered: &Gathered) -> Result<bool, Error> {
        let session = self.session.as_mut().ok_or_else(broken)?;
        let mut changes = Changes::with_parking(self.dialect);
        for work in &gathered.works {
            let plans = self.tables.prepare_plans(session, work)?;
            if !work.compile(0..work.len(), &plans, &mut changes).is_empty() {
                return Ok(false);
            }
        }
        match changes.take_parked().map(|script| gathered.run(&script, session)) {
            Some(Ok(())) => Ok(true),
            Some(Err(Failure::Fatal(error))) if error.kind() == ErrorKind::Retryable => Err(error),
            _ => Ok(false),
        }
    }

    /// Writes a batch at a time, without the changes that the target refuses.
    fn commit_carefully(&mut self, gathered: Gathered) -> Result<(), Error> {
        let session = self.session.as_mut().ok_or_else(broken)?;
        let count = gathered.works.len();
        let mut all_moves = Some(gathered.moves);
        for (number, mut work) in (1..).zip(gathered.works) {
            let moves = all_moves.take_if(|_| number == count).unwrap_or_else(|| {
                let mut moves = Moves::default();
                moves.add(&work.batch);
                moves
            });
            let plans = self.tables.prepare_plans(session, &work)?;
            let goes_on = match number == count {
                true => gathered.open_source.is_some(),
                false => work.batch.in_transaction,
            };
            if goes_on {
                session.hold(&work.batch.source);
            }
            loop {
                let refused = session.bisect(&work, &plans, &moves)?;
                if refused.is_empty() {
                    break;
                }
                session.meanwhile(|| {
                    refused.iter().try_for_each(|(index, error)| {
                        let (event, target) = work.rejected(*index).ok_or_else(|| error.clone())?;
                        self.cx.reject(&work.batch, event, unwritable(error.clone(), target))
                    })
                })?;
                work.set_aside(&refused.iter().map(|(index, _)| *index).collect::<Vec<_>>());
            }
            if !goes_on {
                session.finish()?;
            }
        }
        Ok(())
    }

    /// Follows the schema changes and table snapshots in a batch. Everything before it is
    /// sent, so after DDL that commits it is the first to be replayed.
    fn reshape(&mut self, batch: &SinkBatch, has_rows: bool) -> Result<(), Error> {
        let session = self.session.as_mut().ok_or_else(broken)?;
        if batch.in_transaction {
            session.hold(&batch.source);
        }
        let mut script = Script::new(self.dialect);
        for (index, content) in batch.contents.iter().enumerate() {
            match content {
                Content::SnapshotStart(snapshot) => {
                    self.tables.start_snapshot(session, snapshot, &mut script)?
                }
                Content::SnapshotEnd(stream) => {
                    self.tables.end_snapshot(session, stream, &mut script)?
                }
                Content::SchemaChange(change) => {
                    match self.tables.follow(session, (batch, index), change, &mut script) {
                        Err(Failure::Refused(error)) => {
                            let error = unwritable(error, &change.stream.target);
                            let event = Rejected::SchemaChange(&change.change);
                            session.meanwhile(|| self.cx.reject(batch, event, error))?;
                        }
                        result => result?,
                    }
                }
                _ => {}
            }
        }
        session
            .offset_table
            .set_intent(&batch.source, None)
            .into_iter()
            .for_each(|sql| script.statement(sql));
        let mut moves = std::mem::take(&mut self.gathered.moves);
        moves.0.entry(batch.source.to_string()).or_default();
        if !has_rows {
            moves.add(batch);
        }
        session.commit(&script, &moves).map_err(|failure| match (failure, batch.contents.first()) {
            (Failure::Refused(error), Some(Content::SnapshotEnd(stream))) => error
                .about(format!(
                    "cannot remove from `{}` the rows that the source no longer has",
                    stream.target
                ))
                .table(&stream.table)
                .remedy("remove what keeps them in the target, such as rows that refer to them"),
            (failure, _) => failure.into(),
        })
    }
}

fn unwritable(error: Error, target: &str) -> Error {
    error
        .about(format!("cannot write to `{target}`"))
        .remedy("change the target's table so that it takes the value, or use dead letters")
}
