//! Catalogs, which hold each table's current metadata and swap it atomically.

mod client;
mod rest;
mod warehouse;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub use client::RestSettings;
pub use rest::Rest;
use rowyard_connector::{Error, backoff};
pub use warehouse::Warehouse;

use crate::files::{Files, Patience};
use crate::format::metadata::{Definition, Metadata, Update};

#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Name {
    pub namespace: Vec<String>,
    pub table: String,
}

impl Name {
    /// The table that a target names: its last part, in the namespace of the others.
    pub fn parse(target: &str, namespace: &str) -> Result<Self, Error> {
        let (namespace, table) = target.rsplit_once('.').unwrap_or((namespace, target));
        let name = Self {
            namespace: namespace.split('.').map(str::to_owned).collect(),
            table: table.into(),
        };
        // Names become folders, in URLs that engines do not escape alike.
        let is_unsafe = |letter: char| letter.is_control() || "/\\%#?:".contains(letter);
        if name.parts().any(|part| part.is_empty() || part.len() > 255 || part.contains(is_unsafe))
        {
            return Err(Error::fatal(format!("{target:?} cannot be the name of an Iceberg table"))
                .remedy(
                    "give it a name of 1 to 255 bytes, without / \\ % # ? or :, in the route",
                ));
        }
        Ok(name)
    }

    fn parts(&self) -> impl Iterator<Item = &str> {
        self.namespace.iter().chain([&self.table]).map(String::as_str)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.namespace.join("."), self.table)
    }
}

/// A table as it was when it was loaded.
#[derive(Clone)]
pub struct Version {
    pub metadata: Metadata,
    /// Reaches the table's files.
    pub files: Arc<Files>,
    /// The catalog's own count.
    number: u64,
    /// What a REST catalog gave with the table, for commits to it.
    token: Option<String>,
}

impl Version {
    /// The URL of a file in the table's `data` or `metadata` folder.
    pub fn url(&self, path: &str) -> String {
        format!("{}/{path}", self.metadata.location.trim_end_matches('/'))
    }

    /// Refuses a table that wants its new files elsewhere than directly in those two folders.
    pub fn check_layout(&self, name: &Name) -> Result<(), Error> {
        const HASHES: &str = "write.object-storage.enabled";
        const PROVIDER: &str = "write.location-provider.impl";
        let properties = &self.metadata.properties;
        let paths = [
            ("write.data.path", "data"),
            ("write.folder-storage.path", "data"),
            ("write.metadata.path", "metadata"),
        ];
        let moved = paths.into_iter().find(|(property, folder)| {
            properties.get(*property).is_some_and(|it| it.trim_end_matches('/') != self.url(folder))
        });
        let hashes = (self.metadata.property(HASHES) == Some(true)).then_some(HASHES);
        let provider = properties.contains_key(PROVIDER).then_some(PROVIDER);
        let Some(property) = moved.map(|it| it.0).or(hashes).or(provider) else { return Ok(()) };
        Err(Error::fatal(format!(
            "{name} has the property `{property}`, which the sink cannot follow"
        ))
        .remedy("unset it, which leaves the table's files readable where they are"))
    }
}

/// Every call but `commit` tries again while its error may pass.
pub trait Catalog: Send + Sync {
    /// `None` if there is no such table. What reaches the files of a `known` version may be reused.
    fn load(&self, name: &Name, known: Option<&Version>) -> Result<Option<Version>, Error>;

    /// Creates the table and its namespace, unless they exist.
    fn create(&self, name: &Name, definition: &Definition) -> Result<(), Error>;

    /// Makes the updates atomically, if the table's identity, schema, partitioning and current
    /// snapshot are still those of `base`.
    ///
    /// After `None` or an error they may or may not have been made, or may yet be, but only on that
    /// condition. The caller loads the table to find out.
    fn commit(
        &self,
        name: &Name,
        base: &Version,
        updates: Vec<Update>,
    ) -> Result<Option<Version>, Error>;

    /// Finishes what the writer of the newest version may have left undone when it died.
    fn repair(&self, _name: &Name, _version: &Version) -> Result<(), Error> {
        Ok(())
    }

    /// Loads a table, which is created first if need be.
    fn ensure(&self, name: &Name, definition: &Definition) -> Result<Version, Error> {
        self.create(name, definition)?;
        let gone = || Error::retryable(format!("{name} is not there after it was created"));
        self.load(name, None)?.ok_or_else(gone)
    }
}

/// Waits after a commit that is not known to have happened. A conflict is worth a report only once
/// it repeats.
pub fn pause(
    patience: &Patience,
    name: &Name,
    error: Option<Error>,
    attempt: u32,
) -> Result<(), Error> {
    const QUIET_ATTEMPTS: u32 = 4;
    if error.is_none() && attempt < QUIET_ATTEMPTS {
        std::thread::sleep(Duration::from_micros(
            crate::random() % backoff(attempt).as_micros() as u64,
        ));
        return Ok(());
    }
    let conflict = || Error::retryable(format!("others keep committing to {name} first"));
    patience.wait(error.unwrap_or_else(conflict), attempt)
}
