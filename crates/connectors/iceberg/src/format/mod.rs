//! Version 2 of Iceberg's table format: its types, and the three kinds of file that a table is.

mod avro;
pub mod manifest;
pub mod metadata;
pub mod partition;
pub mod read;
pub mod schema;
pub mod write;
