//! Debezium's messages, as Kafka Connect's transforms and converters leave them.
//!
//! ```text
//! table ─types, envelope─▶ record of nodes ─transform─▶ record ─converter─▶ programs
//! event ─────────────────────────────────encoder: runs the programs─────────▶ messages
//! ```

mod cell;
mod compiled;
mod converter;
mod encoder;
mod envelope;
mod event;
mod findings;
mod guards;
mod java;
mod naming;
mod node;
mod options;
mod patterns;
mod registry;
mod schema;
mod schema_change;
mod settings;
mod transactions;
mod transform;
mod transform_settings;
mod types;

pub use compiled::Message;
pub use converter::{Registrar, Registration, SchemaRegistry, Version};
pub use encoder::{Encoder, Output};
pub use options::Options;
pub use registry::{ProtobufNulls, RegistrySettings, Subjects};
pub use settings::{ConverterSettings, DebeziumSettings, Encoding};
