//! Finding out whether the connector may still read the log.
//!
//! A server lists a reader's id only if it has registered, which Debezium does not do. Connecting
//! with that id would tell, but it fails the connector's task for good. So unless the connector is
//! known to have stopped, any reader with its user counts.

use std::time::{Duration, Instant};

use rowyard_connector::{Error, SourceContext};

use super::DebeziumOffset;
use crate::connection::Connection;
use crate::context::Context;
use crate::server::texts;

/// How long a session may take to end.
const HANG_UP: Duration = Duration::from_secs(3);

pub fn refuse(
    offset: &DebeziumOffset,
    context: &Context,
    connection: &mut Connection,
    cx: &dyn SourceContext,
) -> Result<(), Error> {
    if offset.is_stopped || context.settings.server_id.is_none() {
        return Ok(());
    }
    let sql = "SELECT id, host FROM information_schema.processlist \
               WHERE command LIKE 'Binlog Dump%' AND user = SUBSTRING_INDEX(USER(), '@', 1)";
    let began = Instant::now();
    while let Some([id, host]) = connection.rows(sql)?.into_iter().map(texts).next() {
        if cx.stopping() {
            return Err(Error::retryable("the run is ending"));
        }
        if began.elapsed() > HANG_UP {
            let cause = format!(
                "the connector may still run: session {id} from {host} reads the log as its user"
            );
            return Err(Error::fatal(cause).remedy(
                "stop it; if it is stopped, the session is another reader's or a leftover, so add \
                 --status-topic with Connect's status topic, or --ignore-status",
            ));
        }
        std::thread::sleep(Duration::from_millis(100));
    }
    Ok(())
}
