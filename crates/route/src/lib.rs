//! Decides which topics, partitions and tables each database change goes to.

mod record_step;

pub use record_step::{Envelope, FieldRef, FieldType, RecordAction, RecordError, RecordStep};
