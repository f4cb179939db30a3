use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

/// A point in one source partition. Only the source partition's source can read the token or
/// compare two positions.
#[derive(Clone, Debug, Default, Eq, PartialEq, Serialize, Deserialize)]
pub struct Offset {
    /// Where to resume reading. It holds no secret and is shown to users, except that of a
    /// part of a snapshot.
    pub token: String,
    /// How many events after the token are already covered, counted before any rule.
    #[serde(default)]
    pub rows: u64,
}

impl Offset {
    /// The position exactly at `token`.
    pub fn at(token: impl Into<String>) -> Self {
        Self { token: token.into(), rows: 0 }
    }
}

impl fmt::Display for Offset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.rows {
            0 => f.write_str(&self.token),
            rows => write!(f, "{} and {rows} rows", self.token),
        }
    }
}

/// A position for each source partition of one source: a log, a Kafka partition, a part of a
/// table's snapshot.
pub type Progress = BTreeMap<String, Offset>;

/// Sinks as a source tells them apart. After a crash each may stand elsewhere in a table's
/// snapshot.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Recipient {
    /// A sink that stores its position, numbered among those that do.
    Storing(usize),
    /// Every sink that stores none, and so resumes at the checkpoint.
    Others,
}

impl Recipient {
    /// All of a pipeline in which `storing` sinks store their position.
    pub fn all(storing: usize) -> impl Iterator<Item = Self> + Clone {
        (0..storing).map(Self::Storing).chain([Self::Others])
    }
}
