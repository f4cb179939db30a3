//! Whole objects in a folder or in S3.

mod folder;
mod parallel;
mod place;
mod s3;
mod settings;

use std::ops::Range;

pub use parallel::in_parallel;
pub use place::Place;
use rowyard_connector::Error;
pub use settings::S3Settings;

/// Objects by key. A key is names joined by `/`, none of them empty, `.` or `..`; any other is
/// refused, so no key leaves the store.
///
/// A write is atomic and durable: a reader sees the whole object or none of it, and once the call
/// has returned, a crash cannot undo it. After an error the write may or may not have happened.
/// An error is retryable if its cause may pass, and never holds a secret.
pub trait Store: Send + Sync {
    /// `None` if there is no such object. One of more than `limit` bytes is an error.
    fn get(&self, key: &str, limit: u64) -> Result<Option<Vec<u8>>, Error>;

    /// Some bytes of an object; `None` if there is none. One that ends before them is an error.
    fn get_range(&self, key: &str, range: Range<u64>) -> Result<Option<Vec<u8>>, Error>;

    /// Writes the object, in place of any other.
    fn put(&self, key: &str, bytes: &[u8]) -> Result<(), Error>;

    /// Writes the object and returns true, unless the key is taken. Of writers that race with
    /// different bytes, one wins.
    fn put_if_absent(&self, key: &str, bytes: &[u8]) -> Result<bool, Error>;

    /// What lies directly in a folder, which is a key or, for the root, empty.
    fn list(&self, folder: &str) -> Result<Listing, Error>;

    /// Removes the object, if there is one.
    fn delete(&self, key: &str) -> Result<(), Error>;
}

/// The names in a folder, without the folder's own, in the order of their bytes.
#[derive(Debug, Default, Eq, PartialEq)]
pub struct Listing {
    pub objects: Vec<String>,
    /// A folder whose objects have been deleted may be among them.
    pub folders: Vec<String>,
}

impl Listing {
    fn sorted(mut self) -> Self {
        self.objects.sort_unstable();
        self.folders.sort_unstable();
        self
    }
}

fn check_key(key: &str) -> Result<(), Error> {
    if key.split('/').any(|name| matches!(name, "" | "." | "..") || name.contains('\0')) {
        return Err(Error::fatal(format!("{key:?} cannot be the key of an object")));
    }
    Ok(())
}

fn too_short(range: &Range<u64>) -> Error {
    Error::fatal(format!("it has fewer than {} bytes", range.end))
}

fn too_large(limit: u64) -> Error {
    Error::fatal(format!("it has more than {limit} bytes"))
}
