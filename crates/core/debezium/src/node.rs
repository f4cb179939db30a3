//! A message before its event is known: a schema, and where each value will come from.
//!
//! Transforms rearrange nodes once for each table and kind of event, and a converter compiles what
//! is left. Everything that a transform can ask is part of the kind: the operation, and which
//! images and headers there are. So running the compiled program on an event gives what running
//! the transforms on that event would.

use std::sync::Arc;

use rowyard_format::FormatError;

use crate::cell::CellValue;
use crate::event::{Event, Fact};
use crate::schema::{Datum, Kind, Schema};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Node {
    pub schema: Schema,
    pub value: Value,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Value {
    Constant(Datum<'static>),
    /// A struct that is not null, with a value for each field of its schema.
    Fields(Vec<Value>),
    Cell(Arc<CellValue>),
    Fact(Fact),
    /// A value, or this one if it is null.
    Or(Box<(Value, Datum<'static>)>),
    /// This one, or null if the value is.
    Masked(Box<(Value, Datum<'static>)>),
    /// One field of a value that is a struct or null.
    Field(Box<Value>, usize),
}

impl Value {
    pub const NULL: Self = Self::Constant(Datum::Null);

    /// The value for an event. It may borrow `scratch`, which it overwrites.
    #[inline]
    pub fn get<'a>(
        &'a self,
        event: &Event<'a>,
        scratch: &'a mut Vec<u8>,
    ) -> Result<Datum<'a>, FormatError> {
        match self {
            Self::Cell(cell) => cell.get(event, scratch),
            Self::Fact(fact) => Ok(fact.get(event, scratch)),
            _ => self.derive(event, scratch),
        }
    }

    fn derive<'a>(
        &'a self,
        event: &Event<'a>,
        scratch: &'a mut Vec<u8>,
    ) -> Result<Datum<'a>, FormatError> {
        Ok(match self {
            Self::Constant(datum) => datum.borrowed(),
            Self::Cell(_) | Self::Fact(_) => self.get(event, scratch)?,
            Self::Fields(fields) => {
                let field = |field: &Self| field.get(event, scratch).map(Datum::into_owned);
                Datum::Struct(fields.iter().map(field).collect::<Result<_, _>>()?)
            }
            Self::Or(or) => match or.0.get(event, scratch)? {
                Datum::Null => or.1.borrowed(),
                datum => datum,
            },
            Self::Masked(masked) => match masked.0.get(event, scratch)? {
                Datum::Null => Datum::Null,
                _ => masked.1.borrowed(),
            },
            Self::Field(value, index) => match value.get(event, scratch)? {
                Datum::Struct(fields) => fields.into_iter().nth(*index).unwrap_or(Datum::Null),
                _ => Datum::Null,
            },
        })
    }
}

impl Node {
    pub fn new(schema: Schema, value: Value) -> Self {
        Self { schema, value }
    }

    pub fn constant(schema: Schema, datum: Datum<'static>) -> Self {
        Self { schema, value: Value::Constant(datum) }
    }

    /// A required string.
    pub fn text(text: impl Into<String>) -> Self {
        Self::constant(Schema::of(Kind::String), Datum::string(text))
    }

    /// A required struct with no name.
    pub fn of_fields<N: Into<String>>(fields: impl IntoIterator<Item = (N, Self)>) -> Self {
        let apart = |(name, node): (N, Self)| ((name.into(), node.schema), node.value);
        let (fields, values) = fields.into_iter().map(apart).unzip();
        Self::new(Schema::of(Kind::Struct(fields)), Value::Fields(values))
    }

    #[must_use]
    pub fn optional(self) -> Self {
        Self { schema: self.schema.optional(), ..self }
    }

    #[must_use]
    pub fn named(self, name: impl Into<String>, version: Option<i32>) -> Self {
        Self { schema: Schema { version, ..self.schema.named(name) }, ..self }
    }

    /// Whether it is null for every event.
    pub fn is_null(&self) -> bool {
        matches!(self.value, Value::Constant(Datum::Null))
    }

    pub fn field(&self, name: &str) -> Option<Self> {
        self.schema.fields().iter().position(|(known, _)| known == name).map(|at| self.field_at(at))
    }

    pub fn fields(&self) -> impl Iterator<Item = (String, Self)> {
        self.schema
            .fields()
            .iter()
            .enumerate()
            .map(|(at, (name, _))| (name.clone(), self.field_at(at)))
    }

    /// The fields of a [`Value::Fields`], without a copy.
    pub fn into_fields(self) -> impl Iterator<Item = (String, Self)> {
        let (fields, values) = match (self.schema.kind, self.value) {
            (Kind::Struct(fields), Value::Fields(values)) => (fields, values),
            _ => Default::default(),
        };
        let field = |((name, schema), value)| (name, Self::new(schema, value));
        fields.into_iter().zip(values).map(field)
    }

    /// With their defaults in place of null, unless `null_as_default` is false.
    pub fn fields_or_defaults(
        &self,
        null_as_default: Option<bool>,
    ) -> impl Iterator<Item = (String, Self)> {
        self.fields()
            .map(move |(name, field)| (name, field.or_default(null_as_default != Some(false))))
    }

    pub fn is_envelope(&self) -> bool {
        self.schema.name.as_deref().is_some_and(|name| name.ends_with(".Envelope"))
    }

    /// An envelope's `op`.
    pub fn operation(&self) -> Option<&'static str> {
        let Value::Constant(op) = self.field("op")?.value else { return None };
        ["r", "c", "u", "d", "t"].into_iter().find(|code| op == Datum::text(code))
    }

    fn field_at(&self, index: usize) -> Self {
        let value = match &self.value {
            Value::Fields(values) => values[index].clone(),
            Value::Constant(Datum::Struct(fields)) => Value::Constant(fields[index].clone()),
            Value::Constant(_) => Value::NULL,
            value => Value::Field(Box::new(value.clone()), index),
        };
        Self::new(self.schema.fields()[index].1.clone(), value)
    }

    /// With its default in place of null, if `wanted`.
    #[must_use]
    pub fn or_default(self, wanted: bool) -> Self {
        let value = match (self.schema.default.clone().filter(|_| wanted), self.value) {
            (Some(default), Value::Constant(Datum::Null)) => Value::Constant(default),
            (None, value) | (_, value @ (Value::Constant(_) | Value::Fields(_))) => value,
            (Some(default), value) => Value::Or(Box::new((value, default))),
        };
        Self { value, ..self }
    }

    /// A struct with this one's name, version, doc and parameters, as Connect's transforms make it:
    /// required, whatever this one is.
    pub fn with_fields(&self, fields: impl IntoIterator<Item = (String, Self)>) -> Self {
        let Self { schema: Schema { kind, .. }, value } = Self::of_fields(fields);
        let Schema { name, version, doc, parameters, .. } = self.schema.clone();
        Self::new(Schema { name, version, doc, parameters, ..Schema::of(kind) }, value)
    }
}

/// What Kafka Connect calls a record.
#[derive(Clone, Debug, Default)]
pub(crate) struct Record {
    pub topic: String,
    /// `None` has no schema either, unlike a node that is null.
    pub key: Option<Node>,
    pub value: Option<Node>,
    pub headers: Vec<(String, Node)>,
    pub partition: Option<Partitioning>,
    /// In Unix milliseconds.
    pub timestamp: Option<Value>,
}

impl Record {
    pub fn new(topic: &str, key: Node, value: Node) -> Self {
        Self { topic: topic.to_owned(), key: Some(key), value: Some(value), ..Self::default() }
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Partitioning {
    First,
    Number(Value),
    Hashed { fields: Vec<Node>, count: u32, by_murmur: bool },
}
