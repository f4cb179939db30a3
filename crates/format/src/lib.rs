//! Message formats, in and out: canal-json, Debezium JSON, OpenCDC and raw bytes.
//!
//! A source feeds messages to a [`Decoder`] and a sink hands deliveries to an [`Encoder`].
//! Neither does any I/O.

mod decoder;
mod encoder;
mod error;

pub use decoder::Decoder;
pub use encoder::{Encoded, Encoder};
pub use error::FormatError;
