//! Converters: each compiles a key or a value into a program that writes its bytes.

mod avro;
mod json;
mod protobuf;
mod protobuf_wire;
mod registrar;
mod template;
mod text;

use std::sync::Arc;

use rowyard_connector::Error;
use rowyard_format::FormatError;

pub(crate) use self::registrar::COLUMN_NAME;
pub use self::registrar::{Registrar, Registration, SchemaRegistry, Version};
use self::text::{Style, Text};
use crate::event::Event;
use crate::node::Node;
use crate::settings::Encoding;
use crate::transform::Part;

/// Writes one part of the messages of one plan.
pub(crate) trait Program: Send + Sync {
    /// Appends the bytes for an event; false if they are null. It does no I/O, and allocates
    /// nothing for a value that is not nested. `scratch` is for [`Value::get`](crate::node::Value::get).
    fn write(
        &self,
        event: &Event<'_>,
        scratch: &mut Vec<u8>,
        out: &mut Vec<u8>,
    ) -> Result<bool, FormatError>;
}

/// A converter's settings, with their defaults filled in.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Converter {
    pub encoding: Encoding,
    pub schemas: bool,
    pub null_as_default: bool,
    pub numeric_decimals: bool,
}

/// Whose schema it is.
#[derive(Clone, Copy)]
pub(crate) struct Subject<'a> {
    pub topic: &'a str,
    pub part: Part,
    pub registry: Option<&'a Arc<dyn SchemaRegistry>>,
}

impl Converter {
    /// Only this may wait for a registry. A retryable error is an outage; any other ends the run.
    pub fn compile(&self, node: &Node, subject: Subject<'_>) -> Result<Box<dyn Program>, Error> {
        match self.encoding {
            Encoding::Json => Ok(Box::new(json::compile(node, self))),
            Encoding::String => Ok(Box::new(Text(node.clone(), Style::ToString))),
            Encoding::Bytes => text::bytes(node, subject),
            Encoding::Avro => avro::compile(node, self, subject),
            Encoding::Protobuf => protobuf::compile(node, self, subject),
        }
    }
}

/// Connect's `SimpleHeaderConverter`.
pub(crate) fn simple_header(node: &Node) -> Box<dyn Program> {
    Box::new(Text(node.clone(), Style::SimpleHeader))
}
