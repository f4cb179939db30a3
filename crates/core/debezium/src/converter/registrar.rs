//! What Avro and Protobuf share: subjects, ids that are remembered, and Confluent's frame.

use std::sync::{Arc, Mutex, PoisonError};

use foldhash::HashMap;
use rowyard_connector::Error;
pub(crate) use rowyard_format::COLUMN_NAME;
use rowyard_format::{FormatError, SchemaKind};

use super::protobuf_wire::Layout;
use super::{Program, Subject};
use crate::event::Event;
use crate::naming::Naming;
use crate::registry::{ProtobufNulls, RegistrySettings, Subjects};
use crate::schema::Schema;
use crate::transform::Part;

/// An outbox's payloads can have any number of schemas.
const KEPT_FOR_A_TOPIC: usize = 256;

/// A sink's dealings with its registry.
pub struct Registrar {
    key_subjects: Subjects,
    value_subjects: Subjects,
    registers: bool,
    /// The bytes are to be those of Confluent's converters, whatever they lose.
    pub(super) is_confluent: bool,
    pub(super) nulls: ProtobufNulls,
    pub(super) avro: Memo<u32>,
    pub(super) protobuf: Memo<Arc<Layout>>,
}

/// What was made of each topic's schemas.
pub(super) struct Memo<T>(Mutex<HashMap<String, Vec<Remembered<T>>>>);

type Remembered<T> = (Part, Schema, T);

impl<T: Clone> Memo<T> {
    pub fn get(
        &self,
        subject: Subject<'_>,
        schema: &Schema,
        make: impl FnOnce() -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut topics = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let is_same = |(part, known, _): &&Remembered<T>| *part == subject.part && known == schema;
        if let Some((.., made)) =
            topics.get(subject.topic).and_then(|all| all.iter().rfind(is_same))
        {
            return Ok(made.clone());
        }
        let made = make()?;
        let all = topics.entry(subject.topic.to_owned()).or_default();
        if all.len() == KEPT_FOR_A_TOPIC {
            all.remove(0);
        }
        all.push((subject.part, schema.clone(), made.clone()));
        Ok(made)
    }
}

impl Registrar {
    /// `is_confluent` is for `style: debezium`.
    pub fn new(settings: &RegistrySettings, is_confluent: bool) -> Self {
        let nulls = if is_confluent { ProtobufNulls::Zero } else { ProtobufNulls::Optional };
        Self {
            key_subjects: settings.key_subjects.unwrap_or(Subjects::Topic),
            value_subjects: settings.value_subjects.unwrap_or(Subjects::Topic),
            registers: settings.register != Some(false),
            is_confluent,
            nulls: settings.protobuf_nulls.unwrap_or(nulls),
            avro: Memo(Mutex::default()),
            protobuf: Memo(Mutex::default()),
        }
    }

    /// `record` is the full name of the schema, if it is a record.
    pub(super) fn subject(&self, of: Subject<'_>, record: Option<&str>) -> Result<String, Error> {
        let (topic, is_key) = (of.topic, of.part == Part::Key);
        let (strategy, part) =
            if is_key { (self.key_subjects, "key") } else { (self.value_subjects, "value") };
        match (strategy, record) {
            (Subjects::Topic, _) => Ok(format!("{topic}-{part}")),
            (Subjects::Record, Some(record)) => Ok(record.to_owned()),
            (Subjects::TopicRecord, Some(record)) => Ok(format!("{topic}-{record}")),
            (_, None) => Err(Error::fatal(format!(
                "a {part} of topic {topic} is no record, so no subject can be named after one"
            ))
            .remedy(format!("set `registry.{part}-subjects: topic`"))),
        }
    }
}

pub(super) fn registry_of<'a>(subject: Subject<'a>) -> Result<&'a dyn SchemaRegistry, Error> {
    let registry = subject.registry.map(|registry| &**registry);
    registry.ok_or_else(|| Error::fatal("the sink has no `registry`").remedy("set `registry.url`"))
}

/// Registers a schema that the subject lacks. `changes` compares it with the latest there.
pub(super) fn register(
    registry: &dyn SchemaRegistry,
    (subject, kind, text): (&str, SchemaKind, &str),
    changes: impl FnOnce() -> Option<Vec<String>>,
) -> Result<u32, Error> {
    let refusal = match registry.registrar().registers {
        true => match registry.register(subject, kind, text)? {
            Registration::Id(id) => return Ok(id),
            Registration::Incompatible(message) => Some(message),
        },
        false => None,
    };
    let changes = changes().unwrap_or_default().join("; ");
    Err(match refusal {
        Some(message) => {
            let why = if changes.is_empty() { message } else { changes };
            Error::fatal(format!("subject {subject} refuses the new schema as incompatible: {why}"))
                .remedy(format!(
                    "once its consumers can read the change, allow it in the registry with PUT \
                     /config/{subject} {{\"compatibility\":\"NONE\"}}; or route the table to a new topic"
                ))
        }
        None => {
            let colon = if changes.is_empty() { "" } else { ": " };
            Error::fatal(format!("subject {subject} does not have the schema{colon}{changes}"))
                .remedy(format!("remove `registry.register: false`, or register this: {text}"))
        }
    })
}

/// To be called when a subject that had schemas gets another.
pub(super) fn note_new_version(of: Subject<'_>) {
    if of.part == Part::Key {
        tracing::warn!(
            "the keys of topic {} have a new schema. Its id is hashed with them, so a row's later \
             changes may be in another partition than its earlier ones",
            of.topic
        );
    }
}

/// A field's schema without [`COLUMN_NAME`], and that name unless a transform has renamed the field.
/// It belongs to the field, as several can share one named type.
pub(super) fn take_column_name<'a>(field: &str, schema: &'a Schema) -> (Schema, Option<&'a str>) {
    let mut plain = schema.clone();
    plain.parameters.retain(|(name, _)| name != COLUMN_NAME);
    (plain, schema.parameter(COLUMN_NAME).filter(|name| Naming::AvroUnicode.field(name) == field))
}

/// How each message starts.
pub(super) fn frame(id: u32) -> Vec<u8> {
    [0].into_iter().chain(id.to_be_bytes()).collect()
}

/// A schema's namespace and its own name.
pub(super) fn split_name(name: &str) -> (&str, &str) {
    name.rsplit_once('.').unwrap_or(("", name))
}

pub(super) fn invalid_name(name: &str, is_field: bool, kind: SchemaKind) -> Error {
    let (what, setting) =
        if is_field { ("field", "field-names") } else { ("schema", "schema-names") };
    Error::fatal(format!("the {what} name `{name}` is not valid in {kind:?}"))
        .remedy(format!("set `debezium.{setting}: avro`, or rename it"))
}

#[cold]
pub(super) fn unwritable(field: &str, is_null: bool) -> FormatError {
    let (what, remedy) = match is_null {
        true => ("is null, which its schema does not allow", "make the column nullable"),
        false => ("does not fit its schema", "check the transforms that change it"),
    };
    FormatError { cause: format!("the value of `{field}` {what}"), remedy }
}

/// The program of a part that is always null, which needs no schema.
pub(super) struct Absent;

impl Program for Absent {
    fn write(&self, _: &Event<'_>, _: &mut Vec<u8>, _: &mut Vec<u8>) -> Result<bool, FormatError> {
        Ok(false)
    }
}

/// One of a subject's schemas.
#[derive(Clone, Debug)]
pub struct Version {
    pub id: u32,
    pub text: String,
}

#[derive(Clone, Debug)]
pub enum Registration {
    Id(u32),
    /// The registry's own words.
    Incompatible(String),
}

/// A registry, as a sink uses it. The core reaches no server, so a connector brings one. A retryable
/// error is an outage; any other ends the run.
pub trait SchemaRegistry: Send + Sync {
    /// The sink's settings, and the schemas that it has used so far.
    fn registrar(&self) -> &Registrar;

    /// The id of a schema that the subject has.
    fn look_up(&self, subject: &str, kind: SchemaKind, schema: &str) -> Result<Option<u32>, Error>;

    fn register(
        &self,
        subject: &str,
        kind: SchemaKind,
        schema: &str,
    ) -> Result<Registration, Error>;

    /// The subject's schemas, the newest first.
    fn versions(&self, subject: &str) -> Result<Vec<Version>, Error>;
}
