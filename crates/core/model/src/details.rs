//! What a database can tell beyond rows and types. Debezium's messages repeat all of it, and a
//! source gathers it only for a sink that writes those.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// The rest of a column's definition.
#[derive(Clone, Debug, Default, Eq, Hash, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ColumnDetails {
    /// The default as a cell, where Debezium finds one. For `now()` and the like that is the type's
    /// zero, such as 1970's first moment.
    pub default: Option<Vec<u8>>,
    /// The type's name, length and scale as Debezium's table model has them.
    pub type_name: String,
    pub length: Option<i32>,
    pub scale: Option<i32>,
    /// MariaDB's, as written.
    pub comment: Option<String>,
    /// PostgreSQL: the name of the type, or of an array's elements, without its domains.
    pub base_type: String,
    /// Its place, from 1, in Debezium's key, which is not always the table's own.
    pub key_place: Option<u16>,
    /// The labels of a PostgreSQL enum, or of an array's elements, in order.
    pub labels: Option<Vec<String>>,
    /// Debezium does not know the type, and leaves the column out unless told otherwise.
    pub is_unknown_type: bool,
    /// A step put something else in place of every value.
    pub is_masked: bool,
    /// A step cut every value to this many characters.
    pub truncated_to: Option<u32>,
}

/// Where one event stands in a database's log, or where a snapshot was read.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub struct LogDetails {
    /// The commit's or the snapshot's time, in Unix microseconds.
    pub micros: u64,
    /// MySQL: the binlog file, where [`SourceInfo::log`](crate::SourceInfo::log) has none.
    pub file: Option<Arc<str>>,
    /// Where the event itself starts: a binlog position, or an LSN.
    pub position: u64,
    /// MySQL: the number, within its event, of the first row that this describes.
    pub first_row: u32,
    pub server_id: u32,
    /// MySQL: the session that made the change.
    pub thread: Option<u32>,
    /// MySQL: the statement that made the change, if the log has it and the source was asked.
    pub query: Option<Arc<str>>,
    /// The server is MariaDB.
    pub is_mariadb: bool,
    /// PostgreSQL: the database's name.
    pub database: Option<Arc<str>>,
    /// PostgreSQL: the transaction's id.
    pub xid: Option<u64>,
    /// PostgreSQL: where the last commit that this reader saw ended.
    pub previous_commit: Option<u64>,
    /// PostgreSQL: the replication origin's name and LSN.
    pub origin: Option<Arc<(String, u64)>>,
}

/// The end of one transaction.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub struct Commit {
    /// The [`SourceInfo::offset`](crate::SourceInfo::offset) of its rows.
    pub offset: u64,
    /// Of the commit event.
    pub details: LogDetails,
}

/// What sets a snapshot's row apart from the others. A row that is several of these gets the one
/// listed last.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum SnapshotMark {
    FirstOfTable,
    LastOfTable,
    /// The first row of the first table, empty or not, in the order of their names.
    First,
    /// No row of any table follows.
    Last,
}

/// The details of a batch's rows, by the index of the first row that each describes.
#[derive(Clone, Debug, Default)]
pub(crate) struct RowDetails {
    pub events: Vec<(u32, LogDetails)>,
    pub marks: Vec<(u32, SnapshotMark)>,
}
