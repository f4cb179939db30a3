//! What the log's reader and the snapshots both need of a run.

use std::sync::Arc;
use std::time::Duration;

use rowyard_connector::{Error, SourceContext, now_millis};
use rowyard_model::{LogDetails, TableName};
use rowyard_route::internal::JavaRegex;

use crate::binlog::{Dump, DumpFrom};
use crate::connection::{Connection, Endpoint};
use crate::position::FilePosition;
use crate::server::{ServerInfo, is_system};
use crate::settings::{SourceSettings, StaleChildren};
use crate::value::Charsets;

/// What every part of one run shares.
pub struct Context {
    pub settings: SourceSettings,
    pub server: ServerInfo,
    pub charsets: Charsets,
    pub wants_details: bool,
    pub snapshot_order: Vec<JavaRegex>,
    pub endpoint: Endpoint,
    pub selector: Arc<dyn Fn(&TableName) -> bool + Send + Sync>,
}

impl Context {
    pub fn selects(&self, name: &TableName) -> bool {
        !is_system(name) && (self.selector)(name)
    }

    pub fn takes_snapshots(&self) -> bool {
        self.settings.capture.takes_snapshot()
    }

    pub fn refuses_stale_children(&self) -> bool {
        self.settings.stale_children.unwrap_or_default() == StaleChildren::Refuse
    }

    pub fn threads(&self) -> usize {
        self.settings.capture.snapshot_threads.unwrap_or(4).max(1) as usize
    }

    pub fn includes_queries(&self) -> bool {
        self.settings.include_query == Some(true)
    }

    /// Whether snapshots go one table after another, each in the order of its key.
    pub fn orders_snapshots(&self) -> bool {
        self.wants_details || !self.snapshot_order.is_empty()
    }

    /// Where a table comes in that order.
    pub fn place(&self, name: &TableName) -> (usize, String) {
        let name = format!("{}.{}", name.schema, name.table);
        let first = self.snapshot_order.iter().position(|pattern| pattern.matches(&name));
        (first.unwrap_or(usize::MAX), name)
    }

    /// Of rows that are as of `at`. Debezium gives them a time in whole seconds.
    pub fn snapshot_details(&self, at: &FilePosition) -> LogDetails {
        LogDetails {
            micros: now_millis() / 1000 * 1_000_000,
            file: Some(at.file.as_str().into()),
            position: at.offset,
            is_mariadb: self.server.mariadb,
            ..LogDetails::default()
        }
    }

    pub fn chunk_rows(&self) -> u64 {
        self.settings.capture.chunk_rows.unwrap_or(8192).max(1).into()
    }

    pub fn connect(&self) -> Result<Connection, Error> {
        self.server.reconnect(&self.endpoint)
    }

    pub fn scan(&self, from: DumpFrom<'_>) -> Result<Dump, Error> {
        Ok(Dump::open(self.connect()?, from, None, self.wants_details)?)
    }
}

/// Waits until everything pushed is stored, which only the end of the run can prevent.
pub fn wait_for_checkpoint(cx: &mut dyn SourceContext) -> Result<(), Error> {
    while !cx.wait_for_checkpoint(Duration::from_millis(200))? {}
    Ok(())
}
