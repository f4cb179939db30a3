//! Debezium's offsets, as Kafka Connect stores them.

use rowyard_connector::{Error, Resume};
use serde_json::{Map, Value, json};

use crate::binlog::GtidSet;
use crate::capture::skips::Skips;
use crate::capture::{stored_cursor, xa};
use crate::position::FilePosition;
use crate::snapshot::Snapshots;

#[derive(Debug, Default, PartialEq)]
pub struct DebeziumOffset {
    /// Between transactions, or at the BEGIN of the one that it skips into.
    pub at: FilePosition,
    /// The transactions before that.
    pub gtids: Option<GtidSet>,
    pub skips: Skips,
    pub millis: u64,
    /// Its messages may be keyed by other columns than their tables.
    pub has_own_keys: bool,
    /// Connect or the user has said that the connector no longer runs.
    pub is_stopped: bool,
}

/// Whether an offset, or the position of a record of the history, is from within a snapshot.
pub(super) fn is_of_snapshot(offset: &Value) -> bool {
    let is_set =
        |key| !matches!(&offset[key], Value::Null | Value::Bool(false)) && offset[key] != "false";
    is_set("snapshot") && !is_set("snapshot_completed")
}

impl DebeziumOffset {
    pub fn parse(text: &str) -> Result<Self, Error> {
        let offset: Value = serde_json::from_str(text).unwrap_or_default();
        if is_of_snapshot(&offset) || offset["incremental_snapshot_collections"].is_string() {
            return Err(Error::fatal("the connector's snapshot is unfinished").remedy(
                "let the connector finish it and stream a change, or start without taking over",
            ));
        }
        Self::read(&offset).ok_or_else(|| {
            Error::fatal("`take-over` is not the offset of a MySQL or MariaDB connector")
                .remedy(r#"give its offset's value, such as {"file":"binlog.000003","pos":157}"#)
        })
    }

    pub(super) fn read(offset: &Value) -> Option<Self> {
        let number = |key: &str| match &offset[key] {
            Value::Null => Some(0),
            value => value.as_u64().or_else(|| value.as_str()?.parse().ok()),
        };
        let gtids = match &offset["gtids"] {
            Value::Null => GtidSet::default(),
            value => GtidSet::parse(value.as_str()?)?,
        };
        let file = offset["file"].as_str()?.to_owned();
        Some(Self {
            at: FilePosition { file, offset: offset.get("pos").and(number("pos"))? },
            gtids: (!gtids.is_empty()).then_some(gtids),
            skips: Skips { events: number("event")?, rows: number("row")? },
            // Its time must fit a `commit_ts`.
            millis: number("ts_sec")?.min(u32::MAX.into()) * 1000,
            has_own_keys: offset["own_keys"] == true,
            is_stopped: offset["stopped"] == true,
        })
    }
}

/// The offset with which Debezium goes on from the stored position.
pub fn offset_of(resume: &Resume) -> Result<Value, Error> {
    let cursor = stored_cursor(&resume.progress)?.filter(|cursor| !cursor.at.file.is_empty());
    let Some(cursor) = cursor else {
        return Err(Error::fatal("the source has no position yet").remedy("run the pipeline first"));
    };
    if let Some(table) = Snapshots::first_unfinished(resume)? {
        return Err(Error::fatal("a snapshot is unfinished, which Debezium cannot go on with")
            .table(table)
            .remedy("run the pipeline until it is done"));
    }
    if let Some(xid) = xa::Prepared::restore(&resume.state)?.first_with_rows() {
        let cause = format!("Debezium would never send the prepared XA transaction {xid}");
        return Err(Error::fatal(cause).remedy("run the pipeline until that has ended"));
    }
    let mut offset = Map::new();
    let mut put = |key: &str, value: Value| offset.insert(key.to_owned(), value);
    put("ts_sec", json!(cursor.millis / 1000));
    put("file", json!(cursor.at.file));
    put("pos", json!(cursor.at.offset));
    if let Some(gtids) = cursor.gtids.as_ref().filter(|gtids| !gtids.is_empty()) {
        put("gtids", json!(gtids.to_string()));
    }
    let Skips { events, rows } = Skips::stored(resume, &cursor).unwrap_or_default();
    for (key, count) in [("row", rows), ("event", events)].into_iter().filter(|it| it.1 > 0) {
        put(key, json!(count));
    }
    Ok(offset.into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::position::{Cursor, LOG_PARTITION};

    const SET: &str = "3e11fa47-71ca-11e1-9e33-c80aa9429562:1-5";

    #[test]
    fn a_position_within_a_transaction_comes_back_with_its_skips() {
        let (at, gtids) = (FilePosition::parse("b.000009:400").unwrap(), GtidSet::parse(SET));
        let mut cursor =
            Cursor { at: at.clone(), gtids: gtids.clone(), rows: 7, ..Cursor::default() };
        let skips = Skips { events: 2, rows: 7 };
        let (key, value) = skips.entry(&cursor);
        let offset_at = |cursor: &Cursor| {
            let progress = [(LOG_PARTITION.to_owned(), cursor.position())].into();
            let state = [(key.clone(), value.clone().unwrap())].into();
            DebeziumOffset::parse(&offset_of(&Resume { progress, state }).unwrap().to_string())
        };
        assert_eq!(
            offset_at(&cursor).unwrap(),
            DebeziumOffset { at, gtids, skips, ..Default::default() }
        );
        (cursor.at.offset, cursor.rows) = (900, 0);
        assert_eq!(offset_at(&cursor).unwrap().skips, Skips::default());
    }

    #[test]
    fn unfinished_snapshots_and_other_offsets_are_refused() {
        for (text, cause) in [
            (r#"{"file":"b.1","pos":4,"snapshot":"INITIAL"}"#, "unfinished"),
            (r#"{"file":"b.1","pos":4,"snapshot":true,"snapshot_completed":false}"#, "unfinished"),
            (r#"{"file":"b.1","pos":4,"incremental_snapshot_collections":"[]"}"#, "unfinished"),
            (r#"{"file":"b.1","pos":-4}"#, "not the offset"),
            (r#"{"file":"b.1"}"#, "not the offset"),
            (r#"{"lsn":5}"#, "not the offset"),
            ("[", "not the offset"),
        ] {
            assert!(DebeziumOffset::parse(text).unwrap_err().cause().contains(cause), "{text}");
        }
    }
}
