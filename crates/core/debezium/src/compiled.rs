//! A record after its transforms and converters, and the message that it makes of an event.

use std::sync::Arc;

use rowyard_connector::{Error, SinkContext, retrying};
use rowyard_format::FormatError;
use rowyard_model::{Header, PartitionChoice};
use rowyard_route::internal::murmur2;

use crate::converter::{self, Converter, Program, SchemaRegistry, Subject};
use crate::event::Event;
use crate::node::{Node, Partitioning, Record, Value};
use crate::options::Options;
use crate::schema::Datum;
use crate::transform::Part;

#[derive(Clone, Copy, Debug)]
pub struct Message<'a> {
    pub topic: &'a str,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    /// Its own, and those that its route adds.
    pub headers: [&'a [Header]; 2],
    /// [`PartitionChoice::KeyOr`] where Debezium would take any.
    pub partition: PartitionChoice,
    /// In Unix milliseconds, if it is not to be the time of sending.
    pub timestamp: Option<i64>,
}

pub(crate) struct Compiled {
    pub topic: String,
    key: Option<Box<dyn Program>>,
    value: Option<Box<dyn Program>>,
    /// Whole, but for the values of `varying`.
    headers: Vec<Header>,
    varying: Vec<(usize, Box<dyn Program>)>,
    partition: Option<Partitioning>,
    timestamp: Option<Value>,
}

/// What compiling needs.
#[derive(Clone, Copy)]
pub(crate) struct Compiler<'a> {
    pub options: &'a Options,
    pub registry: Option<&'a Arc<dyn SchemaRegistry>>,
    pub cx: &'a dyn SinkContext,
}

impl Compiler<'_> {
    /// Waits out an outage of the registry. `event` is any that the record is for.
    pub fn compile(self, record: Record, event: &Event<'_>) -> Result<Compiled, Error> {
        let subject = |part| Subject { topic: &record.topic, part, registry: self.registry };
        let part = |converter: &Converter, node: &Node, part| {
            retrying(self.cx, || converter.compile(node, subject(part)))
        };
        let (mut headers, mut varying) = (Vec::new(), Vec::new());
        for (name, node) in &record.headers {
            let program = match &self.options.headers {
                Some(converter) => part(converter, node, Part::Value)?,
                None => converter::simple_header(node),
            };
            let mut value = Vec::new();
            let is_constant = matches!(node.value, Value::Constant(_));
            let value = match is_constant.then(|| program.write(event, &mut Vec::new(), &mut value))
            {
                Some(Ok(is_present)) => is_present.then_some(value),
                _ => {
                    varying.push((headers.len(), program));
                    None
                }
            };
            headers.push(Header { name: name.clone(), value });
        }
        let key = record.key.as_ref().map(|node| part(&self.options.key, node, Part::Key));
        let value = record.value.as_ref().map(|node| part(&self.options.value, node, Part::Value));
        let (key, value) = (key.transpose()?, value.transpose()?);
        let Record { topic, partition, timestamp, .. } = record;
        Ok(Compiled { topic, key, value, headers, varying, partition, timestamp })
    }
}

/// The room for one message.
#[derive(Default)]
pub(crate) struct Buffer {
    of: Option<Arc<Compiled>>,
    /// The key, then the value.
    bytes: Vec<u8>,
    key_end: Option<usize>,
    has_value: bool,
    headers: Vec<Header>,
    partition: Option<u64>,
    timestamp: Option<i64>,
}

impl Buffer {
    #[inline]
    pub fn fill(
        &mut self,
        of: Arc<Compiled>,
        event: &Event<'_>,
        scratch: &mut Vec<u8>,
    ) -> Result<(), FormatError> {
        self.bytes.clear();
        let mut write = |program: &Option<Box<dyn Program>>, out: &mut Vec<u8>| {
            program.as_ref().map_or(Ok(false), |program| program.write(event, scratch, out))
        };
        self.key_end = write(&of.key, &mut self.bytes)?.then_some(self.bytes.len());
        self.has_value = write(&of.value, &mut self.bytes)?;
        if !of.varying.is_empty() {
            self.headers.clone_from(&of.headers);
        }
        for (at, program) in &of.varying {
            let mut value = Vec::new();
            self.headers[*at].value = program.write(event, scratch, &mut value)?.then_some(value);
        }
        self.partition =
            of.partition.as_ref().map(|it| it.choose(event, scratch)).transpose()?.flatten();
        self.timestamp = match of.timestamp.as_ref().map(|it| it.get(event, scratch)).transpose()? {
            Some(Datum::Int(millis)) if millis >= 0 => Some(millis),
            _ => None,
        };
        self.of = Some(of);
        Ok(())
    }

    /// `routed` is the partition that the rules chose, and `added` their headers.
    #[inline]
    pub fn message<'a>(
        &'a self,
        routed: PartitionChoice,
        added: &'a [Header],
    ) -> Option<Message<'a>> {
        let of = self.of.as_deref()?;
        let (key, value) = self.bytes.split_at(self.key_end.unwrap_or(0));
        let partition = match (self.partition, routed) {
            (Some(number), _) => PartitionChoice::Hash(number),
            (None, PartitionChoice::KeyOr(_)) if self.key_end.is_some() => {
                PartitionChoice::Hash(murmur2(key))
            }
            (None, routed) => routed,
        };
        Some(Message {
            topic: &of.topic,
            key: self.key_end.map(|_| key),
            value: self.has_value.then_some(value),
            headers: [if of.varying.is_empty() { &of.headers } else { &self.headers }, added],
            partition,
            timestamp: self.timestamp,
        })
    }
}
