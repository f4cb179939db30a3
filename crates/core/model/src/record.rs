use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;

use crate::{Json, Operation, Provenance, TableName};

/// The metadata key that holds a record's table or topic.
pub const COLLECTION: &str = "opencdc.collection";
/// The metadata key that holds the schema of a record made from a row.
pub const SCHEMA_NAME: &str = "rowyard.schema";
/// What precedes a Kafka header's name in a record's metadata.
pub const HEADER_PREFIX: &str = "kafka.header.";

/// OpenCDC's operations, each at its number less one.
pub const OPERATIONS: [(&str, Operation); 4] = [
    ("create", Operation::Insert),
    ("update", Operation::Update),
    ("delete", Operation::Delete),
    ("snapshot", Operation::Snapshot),
];

/// OpenCDC's name for an operation.
pub fn operation_name(operation: Operation) -> &'static str {
    OPERATIONS.iter().find(|(_, known)| *known == operation).map_or("", |(name, _)| name)
}

/// A record's key or one of its images.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Data {
    #[default]
    Null,
    Raw(Vec<u8>),
    /// A JSON object.
    Structured(Json),
}

/// A change without a schema.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record {
    /// OpenCDC's opaque position.
    pub position: Vec<u8>,
    pub operation: Operation,
    pub metadata: BTreeMap<String, String>,
    pub key: Data,
    pub before: Data,
    pub after: Data,
    /// Empty unless the router made the record of a row, or a step found a value missing.
    pub provenance: Provenance,
}

impl Data {
    fn to_opencdc(&self) -> Json {
        match self {
            Self::Null => Json::Null,
            Self::Raw(bytes) => Json::String(BASE64.encode(bytes)),
            Self::Structured(value) => value.clone(),
        }
    }
}

impl Record {
    /// The record as OpenCDC's JSON has it, with bytes in base64.
    pub fn to_opencdc(&self) -> Json {
        let metadata =
            self.metadata.iter().map(|(key, value)| (key.as_str(), Json::String(value.clone())));
        Json::object([
            ("position", Json::String(BASE64.encode(&self.position))),
            ("operation", Json::String(operation_name(self.operation).to_owned())),
            ("metadata", Json::object(metadata)),
            ("key", self.key.to_opencdc()),
            (
                "payload",
                Json::object([
                    ("before", self.before.to_opencdc()),
                    ("after", self.after.to_opencdc()),
                ]),
            ),
        ])
    }

    /// About how much memory it takes.
    pub fn bytes(&self) -> usize {
        let data = [&self.key, &self.before, &self.after].map(|data| match data {
            Data::Null => 0,
            Data::Raw(bytes) => bytes.len(),
            Data::Structured(value) => value.bytes(),
        });
        let metadata = self.metadata.iter().map(|(key, value)| key.len() + value.len());
        size_of::<Self>() + self.position.len() + metadata.chain(data).sum::<usize>()
    }

    /// The name that table patterns see: the collection, in the schema of [`SCHEMA_NAME`].
    pub fn table(&self) -> TableName {
        let part = |key| self.metadata.get(key).cloned().unwrap_or_default();
        TableName::new(part(SCHEMA_NAME), part(COLLECTION))
    }
}
