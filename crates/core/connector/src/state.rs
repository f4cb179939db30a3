//! The contract of a place that keeps a pipeline's state.

use crate::Error;

/// An entry to set, or with `None` to remove.
pub type StateChange = (String, Option<String>);

/// One pipeline's durable map from text to text. The engine keeps its format version in it.
///
/// - **Order.** Commits take effect in the order of their calls. Of two changes to one key in a
///   commit, the later counts.
/// - **Durability.** A commit that has returned `Ok` survives a crash. One that failed may have
///   been applied, but only whole.
/// - **Duplicates.** A change sets or removes an entry, so applying a commit twice does no harm.
/// - **Shutdown.** Dropping the store gives up its ownership. Nothing is left to write.
pub trait StateStore: Send {
    /// Tries to become the only owner. False while another process is; a dead owner's hold lapses.
    fn acquire(&mut self) -> Result<bool, Error>;

    /// The entries whose keys start with `prefix`. Needs no ownership.
    fn scan(&mut self, prefix: &str) -> Result<Vec<(String, String)>, Error>;

    /// The keys that [`scan`](Self::scan) would give. A store on disk leaves their values unread.
    fn keys(&mut self, prefix: &str) -> Result<Vec<String>, Error> {
        Ok(self.scan(prefix)?.into_iter().map(|(key, _)| key).collect())
    }

    /// How many entries [`scan`](Self::scan) would give. A store on disk fetches none of them.
    fn count(&mut self, prefix: &str) -> Result<usize, Error> {
        Ok(self.scan(prefix)?.len())
    }

    /// Applies the changes in order, all or none, durably. After `acquire`, this fails if another
    /// process has become the owner since. Without `acquire`, it leaves a request for the owner.
    fn commit(&mut self, changes: &[StateChange]) -> Result<(), Error>;
}
