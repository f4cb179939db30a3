//! What a pipeline remembers between runs.

mod file;
mod health;
mod identity;
pub(crate) mod keys;
mod operator;
mod reloads;
mod requests;
mod seal;

pub use file::StateFile;
pub use health::{Health, Phase};
pub(crate) use identity::begin_run;
pub use identity::{owner_of, request_take_over};
pub use operator::{
    SkippedEvent, StoppedAt, StoredStatus, request_backfill, skip_stopped_event, stored_resume,
    stored_status,
};
pub use reloads::{Reload, ReloadOutcome, ReloadRequest, ReloadTicket};
pub use requests::{
    Letter, LetterOrigin, MAX_LISTED_LETTERS, Partial, RowKey, SnapshotControl, Verified,
    discard_letters, record_verified, request_partials, request_replays, stored_letters,
    waiting_partials, waiting_replays,
};
use rowyard_connector::{Error, StateChange, StateStore};
pub(crate) use seal::Seal;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The version of the entries' layout. A release that changes it migrates the older ones.
const FORMAT_VERSION: u32 = 2;

/// Refuses a state that a newer release wrote, before anything in it is changed.
pub(crate) fn check_format(store: &mut dyn StateStore) -> Result<(), Error> {
    match read::<u32>(store, keys::FORMAT)? {
        Some(version) if version > FORMAT_VERSION => Err(newer_format(version, FORMAT_VERSION)),
        _ => Ok(()),
    }
}

fn newer_format(found: u32, known: u32) -> Error {
    Error::fatal(format!(
        "the state has format {found}, and this release reads up to format {known}"
    ))
    .remedy("run the newer release that wrote it; nothing was changed")
}

fn format_entry() -> StateChange {
    entry(keys::FORMAT, &FORMAT_VERSION)
}

/// A change that sets `key` to `value` as JSON.
pub(crate) fn entry(key: impl Into<String>, value: &impl Serialize) -> StateChange {
    // Only a map with keys other than strings fails to serialise, and none is stored.
    (key.into(), Some(serde_json::to_string(value).unwrap_or_default()))
}

pub(crate) fn read<T: DeserializeOwned>(
    store: &mut dyn StateStore,
    key: &str,
) -> Result<Option<T>, Error> {
    Ok(read_under(store, key)?
        .into_iter()
        .find(|(rest, _)| rest.is_empty())
        .map(|(_, value)| value))
}

/// The JSON entries under `prefix`, each with the rest of its key.
pub(crate) fn read_under<T: DeserializeOwned>(
    store: &mut dyn StateStore,
    prefix: &str,
) -> Result<Vec<(String, T)>, Error> {
    let parse = |(rest, text): (String, String)| {
        let value = parse_entry(format_args!("{prefix}{rest}"), &text)?;
        Ok((rest, value))
    };
    text_under(store, prefix)?.into_iter().map(parse).collect()
}

pub(crate) fn parse_entry<T: DeserializeOwned>(
    key: impl std::fmt::Display,
    text: &str,
) -> Result<T, Error> {
    serde_json::from_str(text).map_err(|error| {
        Error::fatal(format!("the state's entry `{key}` is damaged: {error}"))
            .remedy("restore the state from a backup, or remove it to start over")
    })
}

/// The entries under `prefix`, each with the rest of its key.
pub(crate) fn text_under(
    store: &mut dyn StateStore,
    prefix: &str,
) -> Result<Vec<(String, String)>, Error> {
    let entries = store.scan(prefix)?.into_iter();
    Ok(entries
        .filter_map(|(key, value)| Some((key.strip_prefix(prefix)?.to_owned(), value)))
        .collect())
}
