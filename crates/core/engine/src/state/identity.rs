//! The state's identity, which it gets from its first run under this format.

use rowyard_connector::{Error, Owner, StateStore};
use serde::{Deserialize, Serialize};

use super::{check_format, entry, format_entry, keys, read};

#[derive(Default, Serialize, Deserialize)]
struct Identity {
    id: String,
    /// The state is from before identities.
    adopted: bool,
}

/// Marks the state as taken by a new run, whose number it returns.
pub(crate) fn begin_run(store: &mut dyn StateStore) -> Result<u64, Error> {
    let epoch = read::<u64>(store, keys::EPOCH)?.unwrap_or(0) + 1;
    let mut changes = vec![format_entry(), entry(keys::EPOCH, &epoch)];
    changes.extend([keys::STOP, keys::RETRY].map(|key| (key.to_owned(), None)));
    if read::<Identity>(store, keys::IDENTITY)?.is_none() {
        let adopted = read::<u32>(store, keys::FORMAT)? == Some(1);
        let id = format!("{:016x}", fastrand::u64(..));
        changes.push(entry(keys::IDENTITY, &Identity { id, adopted }));
    }
    store.commit(&changes).map(|()| epoch)
}

/// Who one source's claims are made for.
pub fn owner_of(store: &mut dyn StateStore, source: &str) -> Result<Owner, Error> {
    let Identity { id, adopted } = read(store, keys::IDENTITY)?.unwrap_or_default();
    let takes_over = read::<bool>(store, &keys::TAKE_OVER.of(source))?.is_some();
    Ok(Owner { id, adopts_unmarked: adopted, takes_over })
}

/// Lets the next run claim what other states own under the pipeline's name.
pub fn request_take_over(store: &mut dyn StateStore, sources: &[&str]) -> Result<(), Error> {
    check_format(store)?;
    let requests = sources.iter().map(|source| entry(keys::TAKE_OVER.of(source), &true));
    store.commit(&requests.collect::<Vec<_>>())
}
