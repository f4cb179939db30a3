//! Steps that need a JavaScript engine or a server. The router knows their settings, and the
//! program that has the means runs them.

use std::rc::Rc;

use rowyard_model::{Data, Json, Record};

use super::secret::SecretText;
use super::webhook::Webhook;
use super::{FieldRef, RecordError, Result};

/// A step that the router cannot run by itself.
#[derive(Clone, Debug, Eq, PartialEq)]
pub enum External {
    Script(Script),
    Webhook(Box<Webhook>),
    /// Reads Avro in Confluent's framing.
    AvroDecode {
        field: FieldRef,
        registry: RegistryAccess,
    },
    /// Writes it, in a version of a subject. Without one, a schema is inferred and registered.
    AvroEncode {
        field: FieldRef,
        registry: RegistryAccess,
        subject: String,
        version: Option<u32>,
    },
}

/// JavaScript that defines `process(record)`.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Script {
    pub source: String,
    /// For each record.
    pub timeout_ms: u32,
    pub memory_mib: u32,
}

impl Default for Script {
    fn default() -> Self {
        Self { source: String::new(), timeout_ms: 5000, memory_mib: 256 }
    }
}

/// How to reach a schema registry. An empty URL is one that nothing has supplied.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub struct RegistryAccess {
    pub url: SecretText,
    pub user: Option<SecretText>,
    pub password: Option<SecretText>,
    /// Each is the path of a PEM file.
    pub ca: Option<String>,
    pub cert: Option<String>,
    pub key: Option<String>,
}

impl External {
    /// The kind of server that it calls, if any.
    pub fn server(&self) -> Option<&'static str> {
        match self {
            Self::Script(_) => None,
            Self::Webhook(_) => Some("webhook"),
            Self::AvroDecode { .. } | Self::AvroEncode { .. } => Some("schema registry"),
        }
    }

    pub fn registry(&self) -> Option<&RegistryAccess> {
        match self {
            Self::AvroDecode { registry, .. } | Self::AvroEncode { registry, .. } => Some(registry),
            Self::Script(_) | Self::Webhook(_) => None,
        }
    }

    pub fn registry_mut(&mut self) -> Option<&mut RegistryAccess> {
        match self {
            Self::AvroDecode { registry, .. } | Self::AvroEncode { registry, .. } => Some(registry),
            Self::Script(_) | Self::Webhook(_) => None,
        }
    }

    /// The fields that it is known to replace. A script may replace any.
    pub fn written_fields(&self) -> Vec<&FieldRef> {
        match self {
            Self::Script(_) => Vec::new(),
            Self::Webhook(hook) => hook.response.iter().chain(&hook.status).collect(),
            Self::AvroDecode { field, .. } | Self::AvroEncode { field, .. } => vec![field],
        }
    }

    pub(super) fn check(&self) -> Result<()> {
        match self {
            Self::Script(_) => Ok(()),
            Self::Webhook(hook) => hook.check(),
            Self::AvroDecode { field, .. } | Self::AvroEncode { field, .. } => {
                field.check_in_data()
            }
        }
    }
}

/// Why an external step has no result.
#[derive(Clone, Debug)]
pub enum StepError {
    /// This record fails, and the next may pass. The cause may quote its values.
    Record { cause: String, remedy: String },
    /// No record is at fault, so none may be skipped or dead-lettered for it.
    Broken { cause: String, remedy: String },
    /// The run is stopping, and the batch is to be read again.
    Stopped,
    /// A field or a template does not suit the record.
    Field(RecordError),
}

impl StepError {
    pub fn record(cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::Record { cause: cause.into(), remedy: remedy.into() }
    }

    pub fn broken(cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::Broken { cause: cause.into(), remedy: remedy.into() }
    }
}

impl<E: Into<RecordError>> From<E> for StepError {
    fn from(error: E) -> Self {
        Self::Field(error.into())
    }
}

/// Says whether the run is stopping. A step that waits calls it several times a second.
pub type Watch = Rc<dyn Fn() -> bool>;

/// Makes what runs external steps.
pub trait Externals: Send + Sync {
    /// Called once for each step on each source's thread. It opens no connection.
    fn open(&self, step: &External, watch: Watch) -> StepResult<Box<dyn Runner>>;
}

/// One external step at work.
pub trait Runner {
    /// Changes the record, and says whether it goes on. It must keep the record's provenance true,
    /// as the methods of [`FieldRef`] and [`replace_record`](super::replace_record) do, and return
    /// within seconds of a stop.
    fn run(&mut self, record: &mut Record) -> StepResult<bool>;
}

pub type StepResult<T> = std::result::Result<T, StepError>;

/// What runners do with fields.
impl FieldRef {
    /// Moves out a value that is about to be decoded or encoded, with text as raw data. `None` if
    /// the source did not send it, in which case it stays so.
    pub fn take_sent(&self, record: &mut Record) -> Result<Option<Data>> {
        if self.is_unsent(record) {
            self.forget_type(record);
            return Ok(None);
        }
        self.take_bytes(record).map(Some)
    }

    /// Fails if the field is a whole image that lacks a value.
    pub fn require_whole(&self, record: &Record) -> Result<()> {
        let side = self.side().filter(|_| !self.is_member());
        match side.and_then(|side| record.provenance.unsent(side).next()) {
            Some(name) => Err(rowyard_expr::ExprError::UnknownCell(name.to_owned()).into()),
            None => Ok(()),
        }
    }

    /// Stores a value in place of the one that [`take_sent`](Self::take_sent) gave.
    pub fn put(&self, record: &mut Record, value: Json) -> Result<()> {
        self.set(record, value)
    }

    /// Stores text that owes nothing to the field's old value.
    pub fn overwrite(&self, record: &mut Record, text: String) -> Result<()> {
        self.write_over(record, |record| self.set(record, Json::String(text)))
    }

    /// The same for bytes.
    pub fn overwrite_bytes(&self, record: &mut Record, bytes: Vec<u8>) -> Result<()> {
        self.write_over(record, |record| self.put_bytes(record, bytes))
    }
}
