//! What can be said of a source's `start`, without a server and with one.

use rowyard_connector::{Error, Start};

use crate::binlog::GtidSet;
use crate::capture::{DebeziumOffset, Record};
use crate::position::FilePosition;
use crate::settings::SourceSettings;

/// Refuses patterns that cannot be read, and a `start` or `take-over` that no server could start from.
pub fn validate_source(settings: &SourceSettings) -> Result<(), Error> {
    settings.snapshot_patterns()?;
    settings.take_over.as_deref().map(DebeziumOffset::parse).transpose()?;
    settings.take_over_history.as_deref().map(Record::parse_all).transpose()?;
    let Some(Start::Position(text)) = &settings.capture.start else { return Ok(()) };
    // A log's name ends in its number, which tells it from a time of day.
    let is_log = |name: &str| name.rsplit_once('.').is_some_and(|(_, n)| n.parse::<u64>().is_ok());
    if GtidSet::parse(text).is_some()
        || FilePosition::parse(text).is_some_and(|at| is_log(&at.file))
    {
        return Ok(());
    }
    Err(Error::fatal(format!("start: `{text}` is not a position")).remedy(
        "write snapshot, earliest, latest, @ and Unix milliseconds, a GTID set, or file:offset",
    ))
}
