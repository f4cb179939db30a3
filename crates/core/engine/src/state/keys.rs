//! The layout of the state's keys. Stored data depends on every name here.

/// The layout's version.
pub const FORMAT: &str = "format";
/// The state's random identity.
pub const IDENTITY: &str = "identity";
/// The secret that seals snapshots' positions in sinks.
pub const SEAL: &str = "seal";
/// How many times a run has taken the state.
pub const EPOCH: &str = "epoch";
/// When the last checkpoint was stored, in Unix milliseconds.
pub const CHECKPOINT_TIME: &str = "checkpoint-time";
/// The rules that the stored progress was made under, as a native file.
pub const RULES: &str = "rules";
/// Which config is the newest, and which it replaced.
pub const CONFIGS: &str = "configs";
/// The health of the run that owns the state, absent once it has ended.
pub const HEALTH: &str = "health";
/// Why the last run stopped.
pub const STOP: &str = "stop";
/// The error that the last run meant to wait out, until the next attempt begins.
pub const RETRY: &str = "retry";
/// What the last `verify` found.
pub const VERIFIED: &str = "verified";
/// Whether an operator has paused or slowed snapshots.
pub const SNAPSHOT_CONTROL: &str = "snapshot-control";

/// A family of entries, each named by a source or sink and then by something of its own.
#[derive(Clone, Copy)]
pub struct Family(&'static str);

/// By source and source partition: a position.
pub const PROGRESS: Family = Family("progress");
/// By source: its own entries, such as its catalog.
pub const SOURCE: Family = Family("source");
/// By source and table: where its rows go, and with which key.
pub const ROUTES: Family = Family("routes");
/// By source and source partition: where an edit's rules began, while the old ones are stored.
pub const BOUNDARY: Family = Family("boundary");
/// By source and table: its columns, if any is hidden.
pub const COLUMNS: Family = Family("columns");
/// By source, without a name: the `start` that it began at.
pub const START: Family = Family("start");
/// By source, without a name: the config no longer has it.
pub const REMOVED: Family = Family("removed");
/// By source and sink: the number of the last batch that changed its tables.
pub const WRITTEN: Family = Family("written");
/// By a source that instances share, then sink and source partition: a position that a sink of
/// tables is known to have stored.
pub const REACHED: Family = Family("reached");
/// By source, then sink, table, template and target: a target that rows have named.
pub const NAMED: Family = Family("named");
/// By source, then sink and target: a target that has lost rows, and awaits a snapshot.
pub const LOST: Family = Family("lost");
/// By source and table: a snapshot that was asked for and has not begun.
pub const BACKFILL: Family = Family("backfill");
/// By source and id, which ends in the table: a partial snapshot that was asked for and has not
/// ended.
pub const PARTIAL: Family = Family("partial");
/// By source, then sink and event: a dead letter that is not worked off.
pub const LETTER: Family = Family("letter");
/// By source, then time and letter: one whose message is to be read again.
pub const REPLAY: Family = Family("replay");
/// By source and table: the targets that its latest snapshot leaves alone.
pub const SPARED: Family = Family("spared");
/// By source and table: SQL targets hold rows of it that the log no longer keeps up to date.
pub const STALE: Family = Family("stale");
/// By source and event: one that the user chose to pass.
pub const SKIP: Family = Family("skip");
/// By source, without a name: the user wants what other states own under this pipeline's name.
pub const TAKE_OVER: Family = Family("take-over");
/// By ticket, without a name: a reload that is asked for, and the run's latest word on it.
pub const RELOAD_REQUEST: Family = Family("reload-request");
pub const RELOAD_ANSWER: Family = Family("reload-answer");
/// By sink: the merged schemas.
pub const MERGE: Family = Family("merge");
/// By sink and topic: the partition count that keys are hashed by.
pub const PARTITIONS: Family = Family("partitions");
/// By sink: its own entries, such as the ids of its topics.
pub const SINK: Family = Family("sink");

impl Family {
    /// What every key of the family starts with.
    pub fn all(self) -> String {
        format!("{}/", self.0)
    }

    pub fn key(self, owner: &str, name: &str) -> String {
        format!("{}/{}/{name}", self.0, owner.replace('%', "%25").replace('/', "%2F"))
    }

    /// What the keys of one source or sink start with.
    pub fn of(self, owner: &str) -> String {
        self.key(owner, "")
    }
}

/// The owner and the name in what follows [`Family::all`].
pub fn split(rest: &str) -> (String, &str) {
    let (owner, name) = rest.split_once('/').unwrap_or((rest, ""));
    (owner.replace("%2F", "/").replace("%25", "%"), name)
}

/// The inverse of [`table`].
pub fn parse_table(text: &str) -> Option<rowyard_model::TableName> {
    let [catalog, schema, table] = serde_json::from_str(text).ok()?;
    Some(rowyard_model::TableName { catalog, schema, table })
}

/// A table's name inside a key, such that no two tables share one.
pub fn table(name: &rowyard_model::TableName) -> String {
    serde_json::json!([name.catalog, name.schema, name.table]).to_string()
}
