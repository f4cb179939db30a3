//! The values that a template handles, which borrow from the record where they can.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use rowyard_model::{
    COLLECTION, Data, HEADER_PREFIX, Json, JsonMap, OPERATIONS, Operation, Record, operation_name,
};

use super::print;
use crate::error::{Result, invalid};

pub(super) type Entries<'a> = BTreeMap<String, Value<'a>>;

#[derive(Clone)]
pub(super) enum Value<'a> {
    /// An absent key, whose fields are absent too.
    Missing,
    /// A JSON null, which has no fields, and is `Missing` once it leaves a command.
    Null,
    /// A null key or payload.
    NoData,
    Bool(bool),
    Int(i64),
    Float(f64),
    /// A JSON number: a float to Go, but here it keeps every digit.
    Number(Text<'a>),
    Text(Text<'a>),
    /// A whole raw key or payload.
    Raw(&'a [u8]),
    /// The result of `.Bytes`, which unlike `Raw` is text to `toString`.
    Bytes(Rc<[u8]>),
    Position(&'a [u8]),
    Operation(Operation),
    Time(jiff::Timestamp),
    List(Rc<[Value<'a>]>),
    Array(&'a [Json]),
    Map(Rc<Entries<'a>>),
    /// A map that `set` can change. A list or map holds a copy, so there are no cycles.
    Dict(Rc<RefCell<Entries<'a>>>),
    Object(&'a JsonMap),
    /// A whole structured key or payload.
    Structured(&'a JsonMap),
    Metadata(&'a BTreeMap<String, String>),
    Payload(&'a Record),
    Record(&'a Record),
}

#[derive(Clone)]
pub(super) enum Text<'a> {
    Borrowed(&'a str),
    Shared(Rc<str>),
}

impl std::ops::Deref for Text<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        match self {
            Self::Borrowed(text) => text,
            Self::Shared(text) => text,
        }
    }
}

pub(super) fn operation_number(operation: Operation) -> i64 {
    OPERATIONS.iter().take_while(|(_, known)| *known != operation).count() as i64 + 1
}

impl<'a> From<&'a Json> for Value<'a> {
    fn from(json: &'a Json) -> Self {
        match json {
            Json::Null => Self::Null,
            Json::Bool(value) => Self::Bool(*value),
            Json::Number(text) => Self::Number(Text::Borrowed(text)),
            Json::String(text) => Self::borrowed(text),
            Json::Array(elements) => Self::Array(elements),
            Json::Object(members) => Self::Object(members),
        }
    }
}

impl<'a> From<&'a Data> for Value<'a> {
    fn from(data: &'a Data) -> Self {
        match data {
            Data::Null => Self::NoData,
            Data::Raw(bytes) => Self::Raw(bytes),
            Data::Structured(Json::Object(members)) => Self::Structured(members),
            Data::Structured(other) => other.into(),
        }
    }
}

macro_rules! value_from {
    ($($source:ty => $make:expr),*) => {$(
        impl From<$source> for Value<'_> {
            fn from(value: $source) -> Self {
                $make(value)
            }
        }
    )*};
}

value_from!(
    bool => Self::Bool,
    i64 => Self::Int,
    f64 => Self::Float,
    &str => |text: &str| Self::Text(Text::Shared(text.into())),
    String => |text: String| Self::Text(Text::Shared(text.into()))
);

impl<'a> Value<'a> {
    pub fn borrowed(text: &'a str) -> Self {
        Self::Text(Text::Borrowed(text))
    }

    pub fn list<T: Into<Self>>(items: impl IntoIterator<Item = T>) -> Self {
        Self::List(items.into_iter().map(|item| item.into().frozen()).collect())
    }

    pub fn dict(entries: impl IntoIterator<Item = (String, Self)>) -> Self {
        let entries = entries.into_iter().map(|(key, value)| (key, value.frozen()));
        Self::Dict(Rc::new(RefCell::new(entries.collect())))
    }

    /// The value as a list or map stores it.
    pub fn frozen(self) -> Self {
        match self {
            Self::Dict(entries) => Self::Map(Rc::new(entries.borrow().clone())),
            Self::Missing => Self::Null,
            other => other,
        }
    }

    pub fn is_nil(&self) -> bool {
        matches!(self, Self::Missing | Self::Null | Self::NoData)
    }

    /// Go's name for the value's kind.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Missing | Self::Null | Self::NoData => "invalid",
            Self::Bool(_) => "bool",
            Self::Int(_) | Self::Operation(_) => "int",
            Self::Float(_) | Self::Number(_) => "float64",
            Self::Text(_) => "string",
            Self::Raw(_) | Self::Bytes(_) | Self::Position(_) | Self::List(_) | Self::Array(_) => {
                "slice"
            }
            Self::Payload(_) | Self::Record(_) | Self::Time(_) => "struct",
            _ => "map",
        }
    }

    /// What the value is, for an error, which must not show the value itself.
    pub fn describe(&self) -> &'static str {
        match (self, self.kind()) {
            (Self::Missing, _) => "a missing or null value",
            (Self::Raw(_) | Self::Bytes(_), _) => "raw data (decode it first, with json.decode)",
            (Self::Time(_), _) => "a time",
            (_, "invalid") => "null",
            (_, "bool") => "a boolean",
            (_, "int" | "float64") => "a number",
            (_, "string") => "text",
            (_, "slice") => "a list",
            (_, "struct") => "a record",
            _ => "a map",
        }
    }

    pub fn is_true(&self) -> bool {
        match self {
            Self::Bool(value) => *value,
            Self::Int(value) => *value != 0,
            Self::Float(_) | Self::Number(_) => self.as_float() != Some(0.0),
            _ => !self.is_nil() && self.len() != Some(0),
        }
    }

    pub fn len(&self) -> Option<usize> {
        Some(match self {
            Self::Text(text) => text.len(),
            Self::Bytes(bytes) => bytes.len(),
            Self::Raw(bytes) | Self::Position(bytes) => bytes.len(),
            Self::List(items) => items.len(),
            Self::Array(items) => items.len(),
            Self::Map(entries) => entries.len(),
            Self::Dict(entries) => entries.borrow().len(),
            Self::Object(members) | Self::Structured(members) => members.iter().len(),
            Self::Metadata(entries) => entries.len(),
            _ => return None,
        })
    }

    pub fn as_text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            Self::Operation(operation) => Some(operation_name(*operation)),
            _ => None,
        }
    }

    pub fn as_bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Bytes(bytes) => Some(bytes),
            Self::Raw(bytes) | Self::Position(bytes) => Some(bytes),
            _ => self.as_text().map(str::as_bytes),
        }
    }

    /// The value of an integer, or of a JSON number that is one.
    pub fn as_int(&self) -> Option<i64> {
        match self {
            Self::Int(value) => Some(*value),
            Self::Operation(operation) => Some(operation_number(*operation)),
            Self::Number(text) => print::number(text).parse().ok(),
            _ => None,
        }
    }

    pub fn as_float(&self) -> Option<f64> {
        match self {
            Self::Float(value) => Some(*value),
            Self::Number(text) => text.parse().ok(),
            _ => self.as_int().map(|value| value as f64),
        }
    }

    pub fn item(&self, index: usize) -> Option<Self> {
        match self {
            Self::List(items) => items.get(index).cloned(),
            Self::Array(items) => items.get(index).map(Self::from),
            _ => self.as_bytes()?.get(index).map(|byte| Self::Int(i64::from(*byte))),
        }
    }

    pub fn items(&self) -> Option<Vec<Self>> {
        (self.kind() == "slice").then(|| (0..).map_while(|index| self.item(index)).collect())
    }

    pub fn entries(&self) -> Option<Entries<'a>> {
        Some(match self {
            Self::Map(entries) => (**entries).clone(),
            Self::Dict(entries) => entries.borrow().clone(),
            Self::Object(members) | Self::Structured(members) => {
                members.iter().map(|(key, value)| (key.to_owned(), value.into())).collect()
            }
            Self::Metadata(entries) => {
                entries.iter().map(|(key, value)| (key.clone(), Self::borrowed(value))).collect()
            }
            _ => return None,
        })
    }

    /// A map's value for `key`. In metadata, a Kafka header stands in for an absent key.
    pub fn get(&self, key: &str) -> Option<Self> {
        match self {
            Self::Map(entries) => entries.get(key).cloned(),
            Self::Dict(entries) => entries.borrow().get(key).cloned(),
            Self::Object(members) | Self::Structured(members) => members.get(key).map(Self::from),
            Self::Metadata(entries) => entries
                .get(key)
                .or_else(|| entries.get(&format!("{HEADER_PREFIX}{key}")))
                .map(|text| Self::borrowed(text)),
            _ => None,
        }
    }

    /// The value of `.name`, or `None` for a key that a map lacks.
    pub fn field(&self, name: &str) -> Result<Option<Self>> {
        Ok(Some(match (self, name) {
            (Self::Missing, _) => return Ok(None),
            (Self::Record(record), "Position") => Self::Position(&record.position),
            (Self::Record(record), "Operation") => Self::Operation(record.operation),
            (Self::Record(record), "Metadata") => Self::Metadata(&record.metadata),
            (Self::Record(record), "Key") => (&record.key).into(),
            (Self::Record(record), "Payload") => Self::Payload(record),
            (Self::Payload(record), "Before") => (&record.before).into(),
            (Self::Payload(record), "After") => (&record.after).into(),
            (Self::Operation(_) | Self::Position(_), "String") => print::plain(self).into(),
            (Self::Time(_), "UTC") => self.clone(),
            (Self::Time(time), "Unix") => time.as_second().into(),
            (Self::Time(time), "UnixMilli") => time.as_millisecond().into(),
            (Self::Time(time), "UnixNano") => (time.as_nanosecond() as i64).into(),
            (Self::Raw(bytes), "Bytes") => Self::Bytes((*bytes).into()),
            (Self::Structured(_) | Self::Record(_), "Bytes") => {
                Self::Bytes(print::json(self, true).into_bytes().into())
            }
            (Self::Metadata(_), "GetCollection") => {
                self.get(COLLECTION).ok_or_else(|| invalid!("the record has no collection"))?
            }
            (Self::Record(_) | Self::Payload(_), _) => {
                return Err(invalid!(
                    "a record has no field `{name}`; it has .Position, .Operation, .Metadata, .Key, .Payload.Before and .Payload.After"
                ));
            }
            _ if self.kind() == "map" => return Ok(self.get(name)),
            _ => return Err(invalid!("cannot read the field `{name}` of {}", self.describe())),
        }))
    }

    /// Equality of type and content, under which 1 is not 1.0.
    pub fn same(&self, other: &Self) -> bool {
        if self.kind() != other.kind() {
            return false;
        }
        if let (Some(left), Some(right)) = (self.items(), other.items()) {
            return left.len() == right.len() && left.iter().zip(&right).all(|(a, b)| a.same(b));
        }
        if let (Some(left), Some(right)) = (self.entries(), other.entries()) {
            return left.keys().eq(right.keys())
                && left.values().zip(right.values()).all(|(a, b)| a.same(b));
        }
        match (self, other) {
            (Self::Float(_), _) | (_, Self::Float(_)) => self.as_float() == other.as_float(),
            _ => print::plain(self) == print::plain(other),
        }
    }
}

/// What Go's `%T` prints.
pub(super) fn type_name(value: &Value<'_>) -> &'static str {
    match value {
        Value::Raw(_) => "opencdc.RawData",
        Value::Bytes(_) => "[]uint8",
        Value::Position(_) => "opencdc.Position",
        Value::Operation(_) => "opencdc.Operation",
        Value::Structured(_) => "opencdc.StructuredData",
        Value::Metadata(_) => "opencdc.Metadata",
        Value::Payload(_) => "opencdc.Change",
        Value::Record(_) => "opencdc.Record",
        _ => match value.kind() {
            "invalid" => "<nil>",
            "slice" => "[]interface {}",
            "map" => "map[string]interface {}",
            kind => kind,
        },
    }
}
