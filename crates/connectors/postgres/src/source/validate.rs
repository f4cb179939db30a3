//! What can be said of a source's settings before a run.

use rowyard_connector::{Error, Finding, Severity, Start};

use super::position::Lsn;
use super::take_over::TakeOver;
use crate::source::settings::SourceSettings;

const MAX_NAME_BYTES: usize = 63;

/// Refuses a `start`, `slot` or `publication` that no server would take.
pub fn validate_source(settings: &SourceSettings) -> Result<(), Error> {
    match &settings.capture.start {
        Some(Start::Time(millis)) => {
            let cause =
                format!("start: PostgreSQL's log cannot be started at a time, as `@{millis}` asks");
            return Err(Error::fatal(cause).remedy("use snapshot, earliest, latest or an LSN"));
        }
        Some(Start::Position(text)) => _ = text.parse::<Lsn>().map_err(|f| f.about("start"))?,
        _ => {}
    }
    settings.snapshot_patterns()?;
    settings.take_over.as_deref().map(TakeOver::parse).transpose()?;
    let fits = |name: &str| (1..=MAX_NAME_BYTES).contains(&name.len());
    let is_plain = |name: &str| name.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'_'));
    if let Some(slot) = settings.slot.as_deref().filter(|slot| !(fits(slot) && is_plain(slot))) {
        return Err(Error::fatal(format!("slot: `{slot}` cannot name a replication slot"))
            .remedy("use up to 63 lower-case letters, digits and underscores"));
    }
    if let Some(name) = settings.publication.as_deref().filter(|name| !fits(name)) {
        return Err(Error::fatal(format!("publication: `{name}` cannot name a publication"))
            .remedy("use 1 to 63 bytes"));
    }
    Ok(())
}

/// An LSN that no slot keeps. Only a first run reads it, so it is a warning.
pub(super) fn start_finding(start: Option<&Start>, confirmed: Option<Lsn>) -> Option<Finding> {
    let Some(Start::Position(text)) = start else { return None };
    let lsn: Lsn = text.parse().ok()?;
    confirmed.is_none_or(|confirmed| lsn < confirmed).then(|| Finding {
        severity: Severity::Warning,
        problem: format!(
            "start: no `slot` keeps the log from `{text}`, so a run without stored progress fails"
        ),
        fix: "name the slot that was being read as `slot`, or use `start: snapshot`".to_owned(),
    })
}
