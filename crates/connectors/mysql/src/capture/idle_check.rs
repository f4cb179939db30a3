//! Noticing that the log was reset under the reader. The server may then go on sending heartbeats
//! for the file that it deleted, so the log's end must be asked for in another session.

use std::time::{Duration, Instant};

use rowyard_connector::Error;

use crate::connection::Connection;
use crate::context::Context;
use crate::position::FilePosition;
use crate::server;

const EVERY: Duration = Duration::from_millis(1500);
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct IdleCheck {
    connection: Option<Connection>,
    asked_at: Option<Instant>,
    /// Where the reader was when the log was last found to be longer.
    behind_at: Option<FilePosition>,
}

impl IdleCheck {
    /// Takes a heartbeat at `at`. The error has the source connect again, which checks the log.
    pub fn check(&mut self, at: &FilePosition, context: &Context) -> Result<(), Error> {
        // A heartbeat cannot tell an offset beyond 4 GiB.
        if at.offset > u32::MAX.into()
            || self.asked_at.is_some_and(|asked_at| asked_at.elapsed() < EVERY)
        {
            return Ok(());
        }
        // A server that has no room for another session is no reason to stop reading.
        let end = self.log_end(context);
        self.asked_at = Some(Instant::now());
        let Ok(end) = end else { return Ok(()) };
        let was_behind = self.behind_at.take().is_some_and(|earlier| earlier == *at);
        if end < *at || (end > *at && was_behind) {
            let cause = format!("the log ends at {end}, but its stream stands still at {at}");
            return Err(Error::retryable(cause));
        }
        self.behind_at = (end > *at).then(|| at.clone());
        Ok(())
    }

    fn log_end(&mut self, context: &Context) -> Result<FilePosition, Error> {
        let mut connection = self.connection.take().map_or_else(|| context.connect(), Ok)?;
        connection.set_patience(PATIENCE);
        let end = server::log_end(&mut connection)?;
        self.connection = Some(connection);
        Ok(end)
    }
}
