//! Threads that read chunks, each on a connection of its own.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use rowyard_connector::Error;
use rowyard_model::{Rows, TableName};

use super::select::Select;
use super::view;
use crate::connection::{ClientError, Connection};
use crate::context::Context;
use crate::position::{Cursor, FilePosition};
use crate::server;

/// A chunk ends early once it holds this much.
pub const CHUNK_BYTES: usize = 4 << 20;

pub struct Job {
    pub id: u64,
    pub table: TableName,
    pub select: Arc<Select>,
    /// WHERE and ORDER BY.
    pub clauses: String,
    pub limit: u64,
    /// The read must see everything before this point.
    pub after: Option<Cursor>,
}

pub struct Chunk {
    pub pieces: Vec<Rows>,
    /// No more rows meet the job's condition.
    pub is_last: bool,
}

pub struct Outcome {
    /// The error may be due to DDL that the log has yet to bring.
    pub chunk: Result<Chunk, Error>,
    /// The read saw nothing from beyond this point.
    pub high: FilePosition,
}

type Reply = (u64, Result<Outcome, Error>);

pub struct Workers {
    jobs: Sender<Job>,
    replies: Receiver<Reply>,
    ending: Arc<AtomicBool>,
}

impl Workers {
    pub fn start(context: &Arc<Context>, count: usize) -> Result<Self, Error> {
        let ((jobs, queue), (sender, replies)) = (mpsc::channel::<Job>(), mpsc::channel());
        let (queue, ending) = (Arc::new(Mutex::new(queue)), Arc::new(AtomicBool::new(false)));
        for _ in 0..count {
            let (queue, sender) = (Arc::clone(&queue), sender.clone());
            let mut worker = Worker {
                context: Arc::clone(context),
                ending: Arc::clone(&ending),
                connection: None,
            };
            let work = move || {
                let next = || queue.lock().unwrap_or_else(PoisonError::into_inner).recv().ok();
                while next().is_some_and(|job| sender.send((job.id, worker.read(&job))).is_ok()) {}
            };
            let thread = std::thread::Builder::new().name("mysql-snapshot".to_owned());
            thread.spawn(work).map_err(|error| Error::fatal(format!("no thread: {error}")))?;
        }
        Ok(Self { jobs, replies, ending })
    }

    pub fn send(&self, job: Job) -> Result<(), Error> {
        self.jobs.send(job).map_err(|_| Error::fatal("the threads that snapshot tables have ended"))
    }

    pub fn receive(&self, patience: Duration) -> Option<Reply> {
        self.replies.recv_timeout(patience).ok()
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.ending.store(true, Ordering::Relaxed);
    }
}

struct Worker {
    context: Arc<Context>,
    ending: Arc<AtomicBool>,
    connection: Option<Connection>,
}

impl Worker {
    fn connect(&self) -> Result<Connection, Error> {
        let (mut connection, ending) = (self.context.connect()?, Arc::clone(&self.ending));
        connection.set_interrupt(Arc::new(move || ending.load(Ordering::Relaxed)));
        Ok(connection)
    }

    fn read(&mut self, job: &Job) -> Result<Outcome, Error> {
        let mut connection = self.connection.take().map_or_else(|| self.connect(), Ok)?;
        let chunk = read_chunk(&mut connection, job, self.context.wants_details)
            .map_err(|error| error.table(&job.table));
        if chunk.is_err() {
            connection = self.connect()?;
        }
        let high = server::log_end(&mut connection)?;
        self.connection = Some(connection);
        Ok(Outcome { chunk, high })
    }
}

/// `looks_ahead`: by one row, so that the chunk with the last row is known to be the last.
fn read_chunk(connection: &mut Connection, job: &Job, looks_ahead: bool) -> Result<Chunk, Error> {
    if let Some(cursor) = &job.after {
        view::catch_up(connection, &job.table, cursor)?;
    }
    let (mut pieces, mut bytes, mut kept) = (Vec::new(), 0, 0);
    let asked = job.limit + u64::from(looks_ahead);
    let clauses = format!("{} LIMIT {asked}", job.clauses);
    let sent = job.select.run_up_to(connection, &clauses, job.limit, |rows| {
        (bytes, kept) = (bytes + rows.bytes(), kept + rows.len() as u64);
        pieces.push(rows);
        Ok(bytes < CHUNK_BYTES)
    });
    let sent = sent.map_err(|error: ClientError| error.into_error("cannot read the table"))?;
    Ok(Chunk { pieces, is_last: kept == sent && sent < asked })
}
