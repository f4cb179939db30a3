//! A table's columns and keys, as the state keeps them.

use rowyard_model::{TableName, UniqueIndex};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    pub name: TableName,
    pub columns: Vec<ShapeColumn>,
    pub key: Vec<usize>,
    pub unique_indexes: Vec<UniqueIndex>,
    /// Before images are whole.
    pub full_identity: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ShapeColumn {
    pub name: String,
    /// Its `attnum`, which outlives a rename; 0 if the catalog no longer had it.
    pub number: i16,
    pub type_oid: u32,
    pub modifier: i32,
}
