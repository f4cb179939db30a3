//! Message formats, in and out: canal-json, Debezium JSON, TiCDC's protocols, OpenCDC and raw
//! bytes. Debezium's Avro and Protobuf are only read here.
//!
//! A source feeds messages to a [`Decoder`] and a sink hands deliveries to an [`Encoder`].

mod array;
mod by_table;
mod canal;
mod claim;
mod compression;
mod ddl;
mod debezium;
mod decoder;
mod encoder;
mod envelope;
mod error;
mod excluded;
mod format;
mod infer;
mod input;
mod key_only;
mod layouts;
mod logical;
mod not_lines;
mod number;
mod object;
mod opencdc;
mod options;
mod output;
mod pool;
mod raw;
mod records;
mod registered;
mod render;
mod settings;
mod ticdc;
mod ticdc_settings;
mod tidb_types;
mod time;
mod type_name;
mod unavailable;
mod wanted;
mod zone;

pub use claim::claim_file;
pub use compression::ValueCompression;
pub use decoder::Decoder;
pub use encoder::{Encoded, Encoder};
pub use error::FormatError;
pub use not_lines::not_lines;
pub use pool::{Piece, Pool, Prepared, Worker};
pub use registered::{COLUMN_NAME, RegisteredSchema, SchemaKind, field_parameters};
pub use settings::{FormatSettings, FormatStyle};
pub use ticdc::flat::SchemaIds;
pub use ticdc::open::join_open_messages;
pub use ticdc_settings::TicdcSettings;
pub use wanted::Wanted;
pub use zone::WriterZone;

/// Cells as the numbers and texts of Java's world, for formats in other crates.
pub mod values {
    pub use crate::array::elements as array_elements;
    pub use crate::number::{Decimal, negate, parse, trim_fraction, unscaled_to_text};
    pub use crate::time::{parse_clock, parse_date, parse_moment, write_clock, write_instant};
}
