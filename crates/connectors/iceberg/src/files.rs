//! Files by the URLs that Iceberg's metadata has for them.

use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use rowyard_connector::{Error, ErrorKind, SinkContext, retrying};
use rowyard_objects::{Place, S3Settings, Store};

use crate::lock;

/// Of a file that is read whole: metadata, or a manifest.
const WHOLE_BYTES: u64 = 512 << 20;
/// A catalog's keys may have run out once they are this old.
const FRESH_KEYS: Duration = Duration::from_secs(60);

/// Who decides whether to try again. Without a run, as for `verify`, nothing is.
#[derive(Clone, Default)]
pub struct Patience(pub Option<Arc<dyn SinkContext>>);

impl Patience {
    /// Waits before the next attempt, or gives the error back.
    pub fn wait(&self, error: Error, attempt: u32) -> Result<(), Error> {
        match &self.0 {
            Some(cx) if error.kind() == ErrorKind::Retryable => cx.retry(error, attempt),
            _ => Err(error),
        }
    }

    pub fn retrying<T>(&self, mut action: impl FnMut() -> Result<T, Error>) -> Result<T, Error> {
        match &self.0 {
            Some(cx) => retrying(&**cx, action),
            None => action(),
        }
    }
}

/// Every call tries again while its error may pass.
pub struct Files {
    pub s3: S3Settings,
    pub patience: Patience,
    /// When a catalog lent the keys, if one did.
    pub lent: Option<Instant>,
    /// By bucket. This machine's is under the empty name.
    stores: Mutex<HashMap<String, Arc<dyn Store>>>,
}

/// The bucket, empty for this machine, and the key.
pub fn split(url: &str) -> Option<(&str, &str)> {
    match url.split_once(':') {
        _ if url.starts_with('/') => Some(("", url.trim_start_matches('/'))),
        Some(("file", path)) if path.starts_with('/') => Some(("", path.trim_start_matches('/'))),
        Some(("s3" | "s3a" | "s3n", rest)) => {
            rest.strip_prefix("//")?.split_once('/').filter(|(bucket, _)| !bucket.is_empty())
        }
        _ => None,
    }
}

/// The last part of a URL.
pub fn name_of(url: &str) -> &str {
    url.rsplit('/').next().unwrap_or(url)
}

impl Files {
    pub fn new(s3: S3Settings, patience: Patience) -> Self {
        Self { s3, patience, lent: None, stores: Mutex::default() }
    }

    fn store(&self, bucket: &str) -> Result<Arc<dyn Store>, Error> {
        let mut stores = lock(&self.stores);
        if let Some(store) = stores.get(bucket) {
            return Ok(Arc::clone(store));
        }
        let place = match bucket {
            "" => Place::Folder("/".into()),
            _ => Place::s3(bucket, self.s3.clone())?,
        };
        Ok(Arc::clone(stores.entry(bucket.to_owned()).or_insert(place.open()?.into())))
    }

    fn at<T>(
        &self,
        url: &str,
        action: impl Fn(&dyn Store, &str) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let (bucket, key) = split(url).ok_or_else(|| {
            Error::fatal(format!("{url} is neither on this machine nor in S3"))
                .remedy("use a warehouse in a folder or in S3")
        })?;
        let store = self.store(bucket)?;
        self.patience.retrying(|| action(&*store, key)).map_err(|error| match self.lent {
            // The pipeline starts over with new keys, which tells whether the error is for good.
            Some(lent) if lent.elapsed() > FRESH_KEYS => Error::retryable(error.cause()),
            _ => error,
        })
    }

    pub fn find(&self, url: &str) -> Result<Option<Vec<u8>>, Error> {
        self.at(url, |store, key| store.get(key, WHOLE_BYTES))
    }

    pub fn get(&self, url: &str) -> Result<Vec<u8>, Error> {
        self.find(url)?.ok_or_else(|| gone(url))
    }

    pub fn find_range(&self, url: &str, range: Range<u64>) -> Result<Option<Vec<u8>>, Error> {
        self.at(url, |store, key| store.get_range(key, range.clone()))
    }

    pub fn get_range(&self, url: &str, range: Range<u64>) -> Result<Vec<u8>, Error> {
        self.find_range(url, range)?.ok_or_else(|| gone(url))
    }

    /// For a file that is not empty.
    pub fn exists(&self, url: &str) -> Result<bool, Error> {
        Ok(self.find_range(url, 0..1)?.is_some())
    }

    pub fn put(&self, url: &str, bytes: &[u8]) -> Result<(), Error> {
        self.at(url, |store, key| store.put(key, bytes))
    }

    /// False may also mean that an attempt which seemed to fail wrote it.
    pub fn put_if_absent(&self, url: &str, bytes: &[u8]) -> Result<bool, Error> {
        self.at(url, |store, key| store.put_if_absent(key, bytes))
    }

    /// The names of the files directly in a folder.
    pub fn list(&self, url: &str) -> Result<Vec<String>, Error> {
        Ok(self.at(url, |store, key| store.list(key))?.objects)
    }

    pub fn delete(&self, url: &str) -> Result<(), Error> {
        self.at(url, |store, key| store.delete(key))
    }
}

/// Another engine may have expired the snapshot that was being read, so a fresh look may help.
fn gone(url: &str) -> Error {
    Error::retryable(format!("{url} is gone")).remedy(
        "if this lasts, restore the file, or drop the table so that it is snapshotted again",
    )
}
