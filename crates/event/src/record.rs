use std::collections::BTreeMap;

use crate::{Json, Operation, TableName};

/// The metadata key that holds a record's table or topic.
pub const COLLECTION: &str = "opencdc.collection";
/// The metadata key that holds the schema of a record made from a row.
pub const SCHEMA_NAME: &str = "rowyard.schema";
/// What precedes a Kafka header's name in a record's metadata.
pub const HEADER_PREFIX: &str = "kafka.header.";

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
}

impl Record {
    /// The name that table patterns see: the collection, in the schema of [`SCHEMA_NAME`].
    pub fn table(&self) -> TableName {
        let part = |key| self.metadata.get(key).cloned().unwrap_or_default();
        TableName::new(part(SCHEMA_NAME), part(COLLECTION))
    }
}
