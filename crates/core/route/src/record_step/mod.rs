//! Steps on schemaless records: what Conduit calls processors.

mod bytes;
mod convert;
mod external;
mod field;
mod provenance;
mod secret;
#[cfg(test)]
mod tests;
mod unwrap;
mod webhook;

use std::borrow::Cow;
use std::sync::Arc;

use rowyard_expr::{ExprError, Template};
use rowyard_model::{Data, Json, Record};

pub use external::{
    External, Externals, RegistryAccess, Runner, Script, StepError, StepResult, Watch,
};
pub use field::FieldRef;
pub use provenance::replace_record;
pub use secret::{SecretTemplate, SecretText};
pub use webhook::{Retries, Webhook};

/// The most records that steps may make of one.
const MAX_RECORDS: usize = 100_000;
/// The most memory that they may take.
const MAX_RECORD_MIB: usize = 256;

/// A record step that is not valid, or that failed on a record.
#[derive(Clone, Debug, Eq, PartialEq, thiserror::Error)]
#[error(transparent)]
pub struct RecordError(ExprError);

type Result<T> = std::result::Result<T, RecordError>;

fn failure(cause: impl Into<String>) -> RecordError {
    RecordError(ExprError::Invalid(cause.into()))
}

impl From<ExprError> for RecordError {
    fn from(error: ExprError) -> Self {
        Self(error)
    }
}

#[doc(hidden)]
impl From<RecordError> for crate::Error {
    fn from(RecordError(error): RecordError) -> Self {
        Self::of_template(error, "correct the step, or give it a condition")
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
    /// Replaces base64 by what it stands for.
    Base64Decode { field: FieldRef },
    /// Replaces bytes, text, a number or a boolean by its base64.
    Base64Encode { field: FieldRef },
    /// Runs a script, or calls a server. Only a router can apply it.
    External(Arc<External>),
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
    pub fn new(condition: Option<Template>, action: RecordAction) -> Result<Self> {
        action.check()?;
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

    pub(crate) fn external(&self) -> Option<&Arc<External>> {
        match &self.action {
            RecordAction::External(external) => Some(external),
            _ => None,
        }
    }

    /// For filling in how its server is reached, or hiding that.
    pub fn external_mut(&mut self) -> Option<&mut External> {
        match &mut self.action {
            RecordAction::External(external) => Some(Arc::make_mut(external)),
            _ => None,
        }
    }

    pub(crate) fn concerns(&self, record: &Record) -> Result<bool> {
        Ok(self.condition.as_ref().map_or(Ok(true), |condition| condition.condition(record))?)
    }

    /// Appends what becomes of `record`. One that stays borrowed is unchanged.
    pub fn apply<'a>(&self, record: Cow<'a, Record>, out: &mut Vec<Cow<'a, Record>>) -> Result<()> {
        if !self.concerns(&record)? {
            out.push(record);
            return Ok(());
        }
        self.action.apply(record, out)
    }
}

impl RecordAction {
    fn check(&self) -> Result<()> {
        match self {
            Self::Filter | Self::Error { .. } => Ok(()),
            Self::Set { field, .. } | Self::Render { field, .. } => field.check_writable(),
            Self::Exclude { fields } => fields.iter().try_for_each(FieldRef::check_removable),
            Self::Rename { mapping } => mapping.iter().try_for_each(|(field, name)| match name {
                name if name.is_empty() => Err(field.error("needs a new name")),
                _ => field.check_member(),
            }),
            Self::Convert { field, .. }
            | Self::JsonDecode { field }
            | Self::JsonEncode { field }
            | Self::Unwrap { field, envelope: Envelope::Debezium | Envelope::KafkaConnect }
            | Self::Split { field } => field.check_in_data(),
            Self::Unwrap { .. } => Ok(()),
            Self::Base64Decode { field } | Self::Base64Encode { field } => field.check_one_value(),
            Self::External(external) => external.check(),
            Self::Clone { count } if (1..MAX_RECORDS).contains(&(*count as usize)) => Ok(()),
            Self::Clone { .. } => {
                Err(failure(format!("the count must be 1 to {}", MAX_RECORDS - 1)))
            }
        }
    }

    fn apply<'a>(&self, mut record: Cow<'a, Record>, out: &mut Vec<Cow<'a, Record>>) -> Result<()> {
        match self {
            Self::Filter => return Ok(()),
            Self::Error { message: None } => return Err(failure("an error step took the record")),
            Self::Error { message: Some(message) } => {
                return Err(ExprError::Raised(message.render(&record)?).into());
            }
            Self::Set { field, value } => {
                let text = value.render(&record);
                field.store(record.to_mut(), value, text)?;
            }
            Self::Render { field, value } => {
                let text = value.render_strict(&record);
                field.store(record.to_mut(), value, text)?;
            }
            Self::Exclude { fields } => {
                fields.iter().try_for_each(|field| field.exclude(record.to_mut()))?;
            }
            Self::Rename { mapping } => {
                mapping
                    .iter()
                    .try_for_each(|(field, name)| field.relabel(record.to_mut(), name))?;
            }
            Self::Convert { field, to } => {
                let record = record.to_mut();
                field.forget_type(record);
                if !field.is_unsent(record) {
                    let value = field.take(record)?;
                    let converted = convert::convert(&field.as_stored(record, value, false), *to);
                    field.set(record, converted.map_err(|problem| field.error(&problem))?)?;
                }
            }
            Self::JsonDecode { field } => {
                if let Some(value) = field.take_sent(record.to_mut())? {
                    let decoded = convert::decode_json(value).map_err(|why| field.error(&why))?;
                    field.set(record.to_mut(), decoded)?;
                }
            }
            Self::Base64Decode { field } => field.decode_base64(record.to_mut())?,
            Self::Base64Encode { field } => field.encode_base64(record.to_mut())?,
            Self::External(_) => return Err(failure("only a router can run this step")),
            Self::JsonEncode { field } => {
                field.rewrite(record.to_mut(), |value| {
                    Ok(convert::encode_json(value, field.is_member()))
                })?;
            }
            Self::Unwrap { envelope, field } => {
                field.require_sent(&record)?;
                unwrap::unwrap(*envelope, field, record.to_mut())?;
            }
            Self::Clone { count } => {
                return multiply(&record, "clone.index", 0..*count + 1, out, |_, _| Ok(()));
            }
            Self::Split { field } => {
                field.require_sent(&record)?;
                field.forget_type(record.to_mut());
                let Data::Structured(Json::Array(elements)) = field.take(record.to_mut())? else {
                    return Err(field.error("is not a list, so it cannot be split"));
                };
                let place = |copy: &mut Record, element| field.set(copy, element);
                return multiply(&record, "split.index", elements.into_iter(), out, place);
            }
        }
        out.push(record);
        Ok(())
    }
}

/// Appends a copy of `record` for each item, numbered under the metadata key `index_key`.
fn multiply<T>(
    record: &Record,
    index_key: &str,
    items: impl ExactSizeIterator<Item = T>,
    out: &mut Vec<Cow<'_, Record>>,
    place: impl Fn(&mut Record, T) -> Result<()>,
) -> Result<()> {
    let count = out.len() + items.len();
    if count > MAX_RECORDS {
        return Err(failure(format!("the steps make more than {MAX_RECORDS} records of one")));
    }
    if count.saturating_mul(record.bytes()) > MAX_RECORD_MIB << 20 {
        return Err(failure(format!(
            "the steps make more than {MAX_RECORD_MIB} MiB of one record"
        )));
    }
    for (index, item) in items.enumerate() {
        let mut copy = record.clone();
        copy.metadata.insert(index_key.to_owned(), index.to_string());
        place(&mut copy, item)?;
        out.push(Cow::Owned(copy));
    }
    Ok(())
}
