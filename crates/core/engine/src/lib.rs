//! The loop that runs a pipeline on its sources, sinks and state store.

mod merge;
mod outage;
mod run;
mod setup;
mod snapshot_progress;
mod state;
mod status;

pub use outage::Outage;
pub use run::{HiddenGuard, recall_named_targets, run, run_with_reloads};
pub use setup::{
    CompileRules, ConfigFile, Control, DeadLetterSetup, OpenStore, RunOptions, Setup, SinkSetup,
    SourceSetup,
};
pub use snapshot_progress::{SnapshotProgress, SnapshotStatus};
pub use state::{
    Health, Letter, LetterOrigin, MAX_LISTED_LETTERS, Partial, Phase, Reload, ReloadOutcome,
    ReloadRequest, ReloadTicket, RowKey, SkippedEvent, SnapshotControl, StateFile, StoppedAt,
    StoredStatus, Verified, discard_letters, owner_of, record_verified, request_backfill,
    request_partials, request_replays, request_take_over, skip_stopped_event, stored_letters,
    stored_resume, stored_status, waiting_partials, waiting_replays,
};
pub use status::{Edge, Monitor, ShardGroup, SinkStatus, SourceStatus, Status};
