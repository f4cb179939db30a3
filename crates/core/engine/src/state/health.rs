//! What a run stores of how it is doing.

use serde::{Deserialize, Serialize};

use crate::Reload;

#[derive(Clone, Copy, Debug, Default, Eq, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Phase {
    #[default]
    Starting,
    /// Another process owns the state.
    Standby,
    Running,
    Stopping,
    Stopped,
    Failed,
}

impl Phase {
    /// As in JSON.
    pub fn word(self) -> &'static str {
        match self {
            Self::Starting => "starting",
            Self::Standby => "standby",
            Self::Running => "running",
            Self::Stopping => "stopping",
            Self::Stopped => "stopped",
            Self::Failed => "failed",
        }
    }
}

/// How a pipeline is doing at one moment. The state keeps a recent one for `rowyard status`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Health {
    pub time_ms: u64,
    pub phase: Phase,
    /// The lag of the source that is furthest behind.
    pub lag_ms: u64,
    /// Why changes are not flowing.
    pub stall: Option<String>,
    /// Of the sinks that hold the pipeline back, the one that has waited longest.
    pub blocking_sink: Option<String>,
    pub last_error: Option<String>,
    pub last_error_time_ms: Option<u64>,
    /// When what failed with that error worked again.
    pub last_error_end_time_ms: Option<u64>,
    /// Why tables are left out for now; the first few.
    #[serde(default)]
    pub set_aside: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reload: Option<Reload>,
}
