//! Decides which topics, partitions and tables each database change goes to.

mod analysis;
mod error;
mod key;
mod pattern;
mod placer;
mod program;
mod record_step;
mod router;
mod rules;
mod ruleset;
mod step;
mod target;

pub use error::Error;
pub use pattern::flink_table_list_to_regex;
#[doc(hidden)]
pub use record_step::{Envelope, FieldRef, FieldType, RecordAction, RecordError, RecordStep};

/// What the rest of rowyard uses. None of it is promised: it changes without notice.
#[doc(hidden)]
pub mod internal {
    pub use crate::analysis::*;
    pub use crate::pattern::{
        ColumnPattern, MAX_PATTERN_LENGTH, MAX_REGEX_BYTES, MAX_REGEX_DEPTH, Pattern, PatternText,
        SqlPattern,
    };
    pub use crate::record_step::*;
    pub use crate::router::*;
    pub use crate::rules::*;
    pub use crate::ruleset::{Arm, Destination, RuleError, RuleSet};
    pub use crate::step::*;
    pub use crate::target::{NameTemplate, TemplateText};
}
