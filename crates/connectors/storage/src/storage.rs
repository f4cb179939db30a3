//! The store as the sink uses it: with retries, a fence and several threads.

use std::sync::Arc;

use rowyard_connector::{Error, SinkContext, retrying};
use rowyard_objects::{Listing, Store, in_parallel};

use crate::settings::FileSettings;

/// The most that a schema file, an index or `metadata` may have.
const SMALL_FILE_LIMIT: u64 = 64 << 20;

pub struct Storage {
    pub store: Box<dyn Store>,
    pub settings: FileSettings,
    pub cx: Arc<dyn SinkContext>,
}

impl Storage {
    pub fn get(&self, key: &str) -> Result<Option<Vec<u8>>, Error> {
        retrying(&*self.cx, || self.store.get(key, SMALL_FILE_LIMIT))
    }

    pub fn list(&self, folder: &str) -> Result<Listing, Error> {
        retrying(&*self.cx, || self.store.list(folder))
    }

    pub fn put(&self, key: &str, bytes: &[u8]) -> Result<(), Error> {
        retrying(&*self.cx, || self.store.put(key, bytes))
    }

    /// Writes a new object, and says whether the key was free.
    pub fn create(&self, key: &str, bytes: &[u8]) -> Result<bool, Error> {
        let mut attempts = 0u64;
        let is_new = retrying(&*self.cx, || {
            attempts += 1;
            self.store.put_if_absent(key, bytes)
        })?;
        // An attempt that failed may have written it. If that cannot be told, the rows repeat.
        let is_own =
            || self.store.get(key, bytes.len() as u64).is_ok_and(|it| it.as_deref() == Some(bytes));
        Ok(is_new || attempts > 1 && is_own())
    }

    /// Fails if another instance has taken the state, or this one's source partitions.
    pub fn check_fence(&self) -> Result<(), Error> {
        if self.cx.epoch().is_some() {
            self.cx.keep(&[])?;
        }
        self.cx.check_lease()
    }

    /// Does `work` for each item, on up to `worker-count` threads.
    pub fn each<T: Send>(
        &self,
        items: &mut [T],
        work: impl Fn(&mut T) -> Result<(), Error> + Sync,
    ) -> Result<(), Error> {
        in_parallel(("storage", self.settings.worker_count()), items, |item| {
            match self.cx.abandoned() {
                true => Err(Error::retryable("the run is ending")),
                false => work(item),
            }
        })
    }
}
