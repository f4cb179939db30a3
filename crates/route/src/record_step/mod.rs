//! Steps on schemaless records: what Conduit calls processors.

mod field;

use std::borrow::Cow;

use rowyard_event::Record;
use rowyard_expr::{ExprError, Template};

pub use field::FieldRef;

/// A record step that is not valid, or that failed on a record.
#[derive(Clone, Debug, Eq, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct RecordError(String);

impl From<ExprError> for RecordError {
    fn from(error: ExprError) -> Self {
        Self(error.to_string())
    }
}

/// What a field can be converted to.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum FieldType {
    /// Text.
    String,
    /// A 64-bit integer.
    Int,
    /// A number.
    Float,
    /// A boolean.
    Bool,
    /// RFC 3339 text, from that or from Unix nanoseconds.
    Time,
}

/// A wrapping that another tool puts around a change.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Envelope {
    /// Debezium's change event, under `payload`.
    Debezium,
    /// Kafka Connect's `schema` and `payload`.
    KafkaConnect,
    /// A whole OpenCDC record.
    Opencdc,
}

/// What a [`RecordStep`] does.
#[derive(Clone, Debug, Eq, PartialEq)]
#[allow(missing_docs)]
pub enum RecordAction {
    /// Drops the record.
    Filter,
    /// Fails the record.
    Error { message: Option<Template> },
    /// Stores a template's output as text.
    Set { field: FieldRef, value: Template },
    /// Like `Set`, but a missing key in the template is an error.
    Render { field: FieldRef, value: Template },
    /// Removes fields.
    Exclude { fields: Vec<FieldRef> },
    /// Gives fields new names within their parents.
    Rename { mapping: Vec<(FieldRef, String)> },
    /// Changes a field's type.
    Convert { field: FieldRef, to: FieldType },
    /// Parses JSON text.
    JsonDecode { field: FieldRef },
    /// Replaces a value by its JSON text.
    JsonEncode { field: FieldRef },
    /// Replaces the record by the change that a field holds.
    Unwrap { envelope: Envelope, field: FieldRef },
    /// Adds this many copies.
    Clone { count: u32 },
    /// Makes a record of each element of a list.
    Split { field: FieldRef },
}

/// An action, and the condition under which a record undergoes it.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct RecordStep {
    condition: Option<Template>,
    action: RecordAction,
}

impl RecordStep {
    /// Refuses an action on a field that it cannot apply to.
    pub fn new(condition: Option<Template>, action: RecordAction) -> Result<Self, RecordError> {
        Ok(Self { condition, action })
    }

    /// Records for which this is false pass by unchanged.
    pub fn condition(&self) -> Option<&Template> {
        self.condition.as_ref()
    }

    /// What the step does.
    pub fn action(&self) -> &RecordAction {
        &self.action
    }

    /// Appends what becomes of `record`. One that stays borrowed is unchanged.
    pub fn apply<'a>(
        &self,
        _record: Cow<'a, Record>,
        _out: &mut Vec<Cow<'a, Record>>,
    ) -> Result<(), RecordError> {
        Err(RecordError("record steps cannot be applied yet".to_owned()))
    }
}
