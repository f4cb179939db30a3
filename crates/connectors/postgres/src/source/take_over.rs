//! A Debezium connector's offset as a position, and a position as such an offset.
//!
//! Debezium stores the LSN of the last event that it sent (`lsn_proc`), and the end of the last
//! commit before that (`lsn_commit`). Every transaction that committed before either was sent
//! whole, and the event's own was sent up to the event.

use rowyard_connector::{Error, Resume};
use serde_json::{Map, Value, json};

use crate::client::wire::Wire;
use crate::source::history::{Delivered, LastRead};
use crate::source::position::{Cursor, LOG_PARTITION, Lsn};
use crate::source::slot::Slot;
use crate::source::tables;

#[derive(Debug, PartialEq)]
pub struct TakeOver {
    pub start: Lsn,
    pub previous_commit: Option<Lsn>,
    pub delivered: Option<Delivered>,
}

impl TakeOver {
    pub fn parse(text: &str) -> Result<Self, Error> {
        let malformed = || {
            Error::fatal("take-over: this is not the offset of Debezium's PostgreSQL connector")
                .remedy("give the `offset` object of Connect's GET /connectors/NAME/offsets")
        };
        let offset: Map<String, Value> = serde_json::from_str(text).map_err(|_| malformed())?;
        let has =
            |key: &str| offset.get(key).is_some_and(|value| !value.is_null() && value != false);
        let holds =
            |key: &str| offset.get(key).is_some_and(|value| value == true || value == "true");
        let is_complete = holds("snapshot_completed") || holds("last_snapshot_record");
        let is_incremental = offset.get("snapshot").is_some_and(|kind| kind == "INCREMENTAL");
        if has("incremental_snapshot_collections")
            || (has("snapshot") && !is_complete && !is_incremental)
        {
            return Err(Error::fatal("the connector has not finished its snapshot").remedy(
                "resume it until it has, stop it, and take over then; or snapshot afresh, without a take-over",
            ));
        }
        let number = |key: &str| match offset.get(key) {
            None | Some(Value::Null) => Ok(None),
            Some(value) => value.as_u64().map(Some).ok_or_else(malformed),
        };
        let (processed, commit) = (number("lsn_proc")?.map(Lsn), number("lsn_commit")?.map(Lsn));
        let last = processed.or(number("lsn")?.map(Lsn)).ok_or_else(malformed)?;
        let kind = offset.get("messageType").and_then(Value::as_str);
        let is_amid = kind.is_some_and(|kind| !matches!(kind, "BEGIN" | "COMMIT"));
        // A transaction whose rows are numbered and counted comes again whole, to keep those right.
        let delivered =
            (number("txId")?.zip(processed)).filter(|_| is_amid && !has("transaction_id")).map(
                |(xid, last)| Delivered { xid: xid as u32, last, has_own_keys: holds("own_keys") },
            );
        let start = last.max(commit.unwrap_or_default());
        Ok(Self { start, previous_commit: commit.or(processed), delivered })
    }

    /// Refuses a slot that is missing or being read. True if nobody has read beyond the offset, so
    /// that the slot is the connector's, whichever state had it before.
    pub fn check_slot(&self, catalog: &mut Wire, name: &str) -> Result<bool, Error> {
        if let Some((pid, reader)) = Slot::inspect(catalog, name)?.and_then(|slot| slot.reader)
            && Slot::when_free(catalog, name, None).is_err()
        {
            return Err(Error::fatal(format!(
                "the connector still runs: process {pid} ({reader}) is reading slot {name}"
            ))
            .remedy("stop it with Connect's PUT /connectors/NAME/stop, and take over then"));
        }
        let slot = Slot::inspect(catalog, name)?.ok_or_else(|| {
            Error::fatal(format!(
                "there is no slot {name}, so the log after the connector's offset is gone"
            ))
            .remedy("name the connector's slot as `slot`; or snapshot afresh, without a take-over")
        })?;
        Ok(slot.confirmed <= self.start)
    }
}

/// It has no `lsn_proc`. With one, Debezium looks for an event at that LSN and skips what came
/// before, which loses the start of a transaction that happens to have one there.
pub fn offset_of(resume: &Resume) -> Result<Value, Error> {
    let position = resume.progress.get(LOG_PARTITION).ok_or_else(|| {
        Error::fatal("the state has no position yet").remedy("run the pipeline first")
    })?;
    if let Some(table) = tables::unfinished_snapshot(resume)? {
        return Err(Error::fatal(
            "its snapshot is unfinished, and Debezium would not go on with it",
        )
        .table(table)
        .remedy("run the pipeline until it is finished"));
    }
    let Cursor { lsn, .. } = Cursor::parse(position)?;
    let last_read = LastRead::stored(resume, lsn)?;
    let mut offset = json!({ "lsn": lsn.0 });
    if let Some(commit) = last_read.previous_commit {
        offset["lsn_commit"] = commit.0.into();
    }
    if let Some(last) = last_read.last {
        offset["txId"] = last.xid.into();
        offset["ts_usec"] = last.time_ms.saturating_mul(1000).into();
    }
    Ok(offset)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(offset: Value) -> Result<TakeOver, Error> {
        TakeOver::parse(&offset.to_string())
    }

    #[test]
    fn only_a_transaction_that_was_left_halfway_is_skipped_into() {
        let amid = json!({"lsn_proc": 90, "lsn_commit": 100, "lsn": 90, "txId": 7, "messageType": "UPDATE"});
        let delivered = Some(Delivered { xid: 7, last: Lsn(90), has_own_keys: false });
        let expected = TakeOver { start: Lsn(100), previous_commit: Some(Lsn(100)), delivered };
        assert_eq!(parse(amid.clone()).unwrap(), expected);
        for (key, value) in
            [("messageType", "COMMIT"), ("messageType", "BEGIN"), ("transaction_id", "7")]
        {
            let mut offset = amid.clone();
            offset[key] = value.into();
            assert_eq!(parse(offset).unwrap().delivered, None);
        }
    }

    #[test]
    fn an_unfinished_snapshot_and_a_foreign_offset_are_refused() {
        let snapshot = |is_complete| json!({"lsn": 5, "snapshot": "INITIAL", "snapshot_completed": is_complete});
        assert_eq!(parse(snapshot(true)).unwrap().start, Lsn(5));
        for unfinished in [
            snapshot(false),
            json!({"lsn": 5, "snapshot": true, "last_snapshot_record": false}),
            json!({"lsn": 5, "incremental_snapshot_collections": "[...]"}),
        ] {
            assert!(parse(unfinished).unwrap_err().cause().contains("snapshot"));
        }
        for foreign in [json!({"file": "binlog.1", "pos": 4}), json!({"lsn": -1}), json!([])] {
            assert!(parse(foreign).unwrap_err().cause().contains("not the offset"));
        }
    }
}
