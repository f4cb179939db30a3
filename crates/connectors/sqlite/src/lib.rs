//! SQLite as a sink.

mod catalog;
mod dialect;
mod session;

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rowyard_connector::{Error, Kind, Location, SinkConnector, Url, UrlForm};
use rowyard_sql_sink::{Connection, Dialect, Driver, SqlConnector, SqlSettings, TableSettings};
use schemars::JsonSchema;
use serde::Deserialize;

use self::dialect::Sqlite;
use self::session::Session;

pub fn sink() -> Kind<dyn SinkConnector> {
    Kind::sink::<SqlConnector<Settings>>(UrlForm {
        name: "SQLite",
        schemes: &["sqlite"],
        location: Location::Path,
        example: "sqlite:path",
    })
}

#[derive(Deserialize, JsonSchema)]
struct Settings {
    url: Url,
    #[serde(flatten)]
    tables: TableSettings,
}

impl SqlSettings for Settings {
    const DIALECT: &'static dyn Dialect = &Sqlite;

    fn driver(&self) -> Result<Arc<dyn Driver>, Error> {
        let path = self.url.resolve_local().map_err(Error::fatal)?;
        if path.as_os_str().is_empty() {
            return Err(Error::fatal("the URL names no file").remedy("write it as sqlite:PATH"));
        }
        Ok(Arc::new(File::new(path)))
    }

    fn tables(&self) -> TableSettings {
        self.tables.clone()
    }
}

/// A database file, which the first sink to write creates.
struct File(PathBuf);

/// The path of every [`File`] of this process: sinks, dead letters and states.
fn files_in_use() -> MutexGuard<'static, Vec<PathBuf>> {
    static PATHS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());
    PATHS.lock().unwrap_or_else(PoisonError::into_inner)
}

impl File {
    fn new(path: PathBuf) -> Self {
        files_in_use().push(path.clone());
        Self(path)
    }
}

impl Drop for File {
    fn drop(&mut self) {
        let mut paths = files_in_use();
        if let Some(own) = paths.iter().position(|path| *path == self.0) {
            paths.swap_remove(own);
        }
    }
}

impl Driver for File {
    fn dialect(&self) -> &'static dyn Dialect {
        &Sqlite
    }

    fn connect(&self) -> Result<Box<dyn Connection>, Error> {
        Ok(Box::new(Session::to_write(&self.0)?))
    }

    /// A file has one writer at a time.
    fn shuts_out_neighbours(&self) -> bool {
        let real = |path: &PathBuf| path.canonicalize().unwrap_or_else(|_| path.clone());
        let own = real(&self.0);
        files_in_use().iter().filter(|path| real(path) == own).count() > 1
    }

    fn connect_to_read(&self) -> Result<Box<dyn Connection>, Error> {
        Ok(Box::new(Session::to_read(&self.0)?))
    }
}
