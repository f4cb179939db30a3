//! Several requests at once, as each mostly waits for a server.

use std::sync::{Mutex, PoisonError};
use std::thread;

use rowyard_connector::Error;

/// Does `work` for every item, on the caller's thread and helpers of this `name`, up to `threads`
/// in all. After an error no item is begun.
pub fn in_parallel<T>(
    (name, threads): (&str, usize),
    items: impl IntoIterator<Item = T, IntoIter: ExactSizeIterator + Send>,
    work: impl Fn(T) -> Result<(), Error> + Sync,
) -> Result<(), Error> {
    let items = items.into_iter();
    let (helpers, items) = (items.len().min(threads).saturating_sub(1), Mutex::new(items));
    let queue = || items.lock().unwrap_or_else(PoisonError::into_inner);
    let drain = || {
        let result = std::iter::from_fn(|| queue().next()).try_for_each(&work);
        result.inspect_err(|_| queue().by_ref().for_each(drop))
    };
    thread::scope(|scope| {
        // A thread that cannot start leaves its share to the others.
        let spawn = |_| thread::Builder::new().name(name.into()).spawn_scoped(scope, drain).ok();
        let helpers = Vec::from_iter((0..helpers).filter_map(spawn));
        let ended = |_| Err(Error::fatal("a writer panicked"));
        helpers.into_iter().fold(drain(), |result, it| result.and(it.join().unwrap_or_else(ended)))
    })
}
