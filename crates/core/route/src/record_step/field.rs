//! References to parts of a record.

use rowyard_expr::read_quoted;
use rowyard_model::json::MAX_DEPTH;
use rowyard_model::{Data, Json, JsonMap, OPERATIONS, Operation, Record};

use super::{RecordError, Result, failure};

/// Names a part of a record, such as `.Payload.After.id` or `.Metadata["a.b"]`.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct FieldRef {
    text: String,
    pub(super) root: Root,
    /// The keys below the root.
    pub(super) path: Vec<String>,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum Root {
    Position,
    Operation,
    Metadata,
    Payload,
    Key,
    Before,
    After,
}

impl FieldRef {
    /// Reads a reference.
    pub fn parse(text: &str) -> Result<Self> {
        let refusal = || {
            failure(format!(
                "`{text}` is not a field of a record; write one like .Key, .Payload.After.id or .Metadata[\"a.b\"]"
            ))
        };
        let mut names = split_names(text.trim()).ok_or_else(refusal)?;
        let parts: Vec<_> = names.iter().map(String::as_str).collect();
        let (root, depth) = match parts[..] {
            ["Position" | "position"] => (Root::Position, 1),
            ["Operation" | "operation"] => (Root::Operation, 1),
            ["Metadata" | "metadata"] | ["Metadata" | "metadata", _] => (Root::Metadata, 1),
            ["Key" | "key", ..] => (Root::Key, 1),
            ["Payload" | "payload"] => (Root::Payload, 1),
            ["Payload" | "payload", "Before" | "before", ..] => (Root::Before, 2),
            ["Payload" | "payload", "After" | "after", ..] => (Root::After, 2),
            _ => return Err(refusal()),
        };
        Ok(Self { text: text.to_owned(), root, path: names.split_off(depth) })
    }

    /// The reference as it was written.
    pub fn text(&self) -> &str {
        &self.text
    }

    pub(crate) fn is_in_key(&self) -> bool {
        self.root == Root::Key
    }

    /// Whether the field is in an object or in the metadata, rather than a part of every record.
    pub(super) fn is_member(&self) -> bool {
        !self.path.is_empty()
    }

    pub(super) fn error(&self, problem: &str) -> RecordError {
        failure(format!("`{}` {problem}", self.text))
    }

    fn check(&self, holds: bool, problem: &str) -> Result<()> {
        if holds { Ok(()) } else { Err(self.error(problem)) }
    }

    pub(super) fn check_writable(&self) -> Result<()> {
        self.check(self.root != Root::Position, "cannot be set")
    }

    pub(super) fn check_removable(&self) -> Result<()> {
        self.check(!matches!(self.root, Root::Position | Root::Operation), "cannot be removed")
    }

    pub(super) fn check_member(&self) -> Result<()> {
        self.check(self.is_member(), "is a fixed part of a record and cannot be renamed")
    }

    pub(super) fn check_in_data(&self) -> Result<()> {
        let holds = matches!(self.root, Root::Key | Root::Before | Root::After);
        self.check(holds, "must be in .Key, .Payload.Before or .Payload.After")
    }

    pub(super) fn check_one_value(&self) -> Result<()> {
        match self.root {
            Root::Metadata if self.is_member() => Ok(()),
            Root::Key | Root::Before | Root::After => Ok(()),
            _ => Err(self.error("must be in .Key, .Payload.Before, .Payload.After or .Metadata")),
        }
    }

    /// Whether the field is absent or null.
    pub(super) fn holds_nothing(&self, record: &mut Record) -> Result<bool> {
        if self.is_unsent(record) {
            return Ok(true);
        }
        Ok(match self.locate(record)? {
            Slot::Data(data) => *data == Data::Null,
            Slot::Member(members, name) => members.get(name).is_none_or(|it| *it == Json::Null),
            Slot::Metadata(record, key) => !record.metadata.contains_key(key),
            Slot::Fixed(_) => false,
        })
    }

    /// Finds the field, making objects of the null and missing values on the way.
    fn locate<'a>(&'a self, record: &'a mut Record) -> Result<Slot<'a>> {
        let data = match (self.root, self.path.first()) {
            (Root::Key, _) => &mut record.key,
            (Root::Before, _) => &mut record.before,
            (Root::After, _) => &mut record.after,
            (Root::Metadata, Some(key)) => return Ok(Slot::Metadata(record, key)),
            _ => return Ok(Slot::Fixed(record)),
        };
        let Some((name, parents)) = self.path.split_last() else {
            return Ok(Slot::Data(data));
        };
        if *data == Data::Null {
            *data = Data::Structured(Json::Null);
        }
        let Data::Structured(value) = data else {
            return Err(self.error("is inside raw data; decode it first, with json.decode"));
        };
        let mut members = self.object(value)?;
        for parent in parents {
            members = self.object(members.entry(parent))?;
        }
        Ok(Slot::Member(members, name))
    }

    fn object<'a>(&self, value: &'a mut Json) -> Result<&'a mut JsonMap> {
        if *value == Json::Null {
            *value = Json::Object(JsonMap::default());
        }
        match value {
            Json::Object(members) => Ok(members),
            _ => Err(self.error("is inside a value that is not an object")),
        }
    }

    /// Moves the value out. Text comes as raw data, and any other JSON value as structured.
    pub(super) fn take(&self, record: &mut Record) -> Result<Data> {
        let value = match self.locate(record)? {
            Slot::Data(data) => return Ok(std::mem::take(data)),
            Slot::Member(members, name) => std::mem::take(members.entry(name)),
            Slot::Metadata(record, key) => {
                record.metadata.remove(key).map_or(Json::Null, Json::String)
            }
            Slot::Fixed(_) => return Err(self.error("holds no data")),
        };
        Ok(match value {
            Json::Null => Data::Null,
            Json::String(text) => Data::Raw(text.into_bytes()),
            other => Data::Structured(other),
        })
    }

    pub(super) fn set(&self, record: &mut Record, value: Json) -> Result<()> {
        match (self.locate(record)?, value) {
            (Slot::Member(members, name), value) => members.insert(name, value),
            (Slot::Data(data), value) => {
                *data = to_data(value).ok_or_else(|| self.error("takes only an object or text"))?;
            }
            (Slot::Metadata(record, key), Json::String(text)) => {
                record.metadata.insert(key.to_owned(), text);
            }
            (Slot::Fixed(record), Json::String(text)) if self.root == Root::Operation => {
                record.operation = parse_operation(&text)
                    .ok_or_else(|| self.error("takes create, update, delete or snapshot"))?;
            }
            _ => return Err(self.error("cannot be set as a whole")),
        }
        Ok(())
    }

    /// Replaces the value. `change` says what is wrong with one that it cannot take.
    pub(super) fn update(
        &self,
        record: &mut Record,
        change: impl FnOnce(Data) -> std::result::Result<Json, String>,
    ) -> Result<()> {
        let changed = change(self.take(record)?).map_err(|problem| self.error(&problem))?;
        self.set(record, changed)
    }

    pub(super) fn remove(&self, record: &mut Record) -> Result<()> {
        match self.locate(record)? {
            Slot::Member(members, name) => drop(members.remove(name)),
            Slot::Data(data) => *data = Data::Null,
            Slot::Metadata(record, key) => drop(record.metadata.remove(key)),
            Slot::Fixed(record) if self.root == Root::Metadata => record.metadata.clear(),
            Slot::Fixed(record) => (record.before, record.after) = (Data::Null, Data::Null),
        }
        Ok(())
    }

    pub(super) fn rename(&self, record: &mut Record, new: &str) -> Result<()> {
        match self.locate(record)? {
            Slot::Member(members, old) if members.get(new).is_none() => {
                let value = members.remove(old).unwrap_or_default();
                members.insert(new, value);
            }
            Slot::Metadata(record, old) if !record.metadata.contains_key(new) => {
                let value = record.metadata.remove(old).unwrap_or_default();
                record.metadata.insert(new.to_owned(), value);
            }
            _ => return Err(self.error(&format!("cannot be renamed: `{new}` exists already"))),
        }
        Ok(())
    }
}

/// Where in one record a reference leads.
enum Slot<'a> {
    /// The position, the operation, or all of the metadata or payload.
    Fixed(&'a mut Record),
    Metadata(&'a mut Record, &'a str),
    Data(&'a mut Data),
    Member(&'a mut JsonMap, &'a str),
}

/// A value as a whole key or payload, where text is raw data.
pub(super) fn to_data(value: Json) -> Option<Data> {
    match value {
        Json::Null => Some(Data::Null),
        Json::String(text) => Some(Data::Raw(text.into_bytes())),
        Json::Object(_) => Some(Data::Structured(value)),
        _ => None,
    }
}

/// An operation's name, or its number from 1 to 4.
pub(super) fn parse_operation(text: &str) -> Option<Operation> {
    let numbered = || OPERATIONS.get(text.parse::<usize>().ok()?.checked_sub(1)?);
    OPERATIONS.iter().find(|(name, _)| *name == text).or_else(numbered).map(|(_, found)| *found)
}

fn split_names(mut rest: &str) -> Option<Vec<String>> {
    let mut names = Vec::new();
    while !rest.is_empty() && names.len() < MAX_DEPTH {
        if let Some(quoted) = rest.strip_prefix('[').filter(|_| !names.is_empty()) {
            let (name, tail) = read_quoted('"', quoted.trim_start().strip_prefix('"')?).ok()?;
            names.push(name);
            rest = tail.trim_start().strip_prefix(']')?;
        } else {
            let word = rest.strip_prefix('.')?;
            rest = word.trim_start_matches(|c: char| c.is_alphanumeric() || c == '_');
            names.push(word.strip_suffix(rest).filter(|name| !name.is_empty())?.to_owned());
        }
    }
    rest.is_empty().then_some(names)
}
