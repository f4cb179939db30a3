//! `${NAME}` in a native file's names, patterns and numbers, which is filled in as the file loads.
//!
//! The value becomes part of the rules, so the state sees another value as an edit. It is also
//! stored and shown, which is why files and properties, where secrets are kept, are not read here.

use std::cell::OnceCell;
use std::ops::Range;

use percent_encoding::utf8_percent_encode;
use rowyard_connector::Connectors;
use serde_json::Value as Json;

use crate::diagnostic::Diagnostic;
use crate::endpoint::query;

/// What a key takes, if that may come from a variable.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Takes {
    Name,
    /// A number, or true or false.
    Number,
}

pub(crate) struct Expansion<'a> {
    connectors: &'a Connectors,
    /// Makes the native file's JSON Schema, which says where the numbers are.
    schema_of: fn(&Connectors) -> Json,
    schema: OnceCell<Json>,
}

impl<'a> Expansion<'a> {
    pub fn new(connectors: &'a Connectors, schema_of: fn(&Connectors) -> Json) -> Self {
        Self { connectors, schema_of, schema: OnceCell::new() }
    }

    /// `path` is the keys that lead to the text.
    pub fn takes(&self, path: &[String]) -> Option<Takes> {
        let path: Vec<_> = path.iter().map(String::as_str).collect();
        if is_name(&path) {
            return Some(Takes::Name);
        }
        let schema = self.schema.get_or_init(|| (self.schema_of)(self.connectors));
        is_number(schema, &path, schema).then_some(Takes::Number)
    }

    /// A URL with the variables of such parameters filled in. `end` leads to its source or sink.
    pub fn in_url(&self, end: &[String], url: &str) -> Result<String, Diagnostic> {
        let (address, _) = query::split(url);
        let Some(parameters) = url[address.len()..].strip_prefix('?') else {
            return Ok(url.to_owned());
        };
        let fill = |pair: &str| {
            let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
            let keys = query::native_key(key).splitn(2, '.').map(str::to_owned);
            let path: Vec<_> = end.iter().cloned().chain(keys).collect();
            let encode = |text: &str| utf8_percent_encode(text, query::URL_PART).to_string();
            match references(value).next().and_then(|_| self.takes(&path)) {
                Some(takes) => Ok(format!("{key}={}", fill_in(value, takes, key, encode)?)),
                None => Ok(pair.to_owned()),
            }
        };
        let pairs: Result<Vec<_>, Diagnostic> = parameters.split('&').map(fill).collect();
        Ok(format!("{address}?{}", pairs?.join("&")))
    }
}

/// `text` with each variable's value, passed through `encode`, and without its escapes.
pub(crate) fn fill_in(
    text: &str,
    takes: Takes,
    key: &str,
    encode: impl Fn(&str) -> String,
) -> Result<String, Diagnostic> {
    let (mut filled, mut end) = (String::new(), 0);
    for range in references(text) {
        let reference = &text[range.clone()];
        if is_escaped(text, &range) {
            filled.extend([&text[end..range.start - 1], reference]);
        } else {
            filled.extend([&text[end..range.start], &encode(&value(reference, takes, key)?)]);
        }
        end = range.end;
    }
    Ok(filled + &text[end..])
}

/// An error never quotes the value, in case the wrong variable was named.
fn value(reference: &str, takes: Takes, key: &str) -> Result<String, Diagnostic> {
    let name = &reference[2..reference.len() - 1];
    if !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        return Err(Diagnostic::new(format!("`{reference}` is not expanded in `{key}`"))
            .fix("write `${NAME}`, without a default or a file, and set that variable"));
    }
    let value = std::env::var(name).map_err(|_| {
        Diagnostic::new(format!("`{key}` has `{reference}`, but that variable is not set"))
            .fix(format!("set {name}; `${reference}` is these very characters"))
    })?;
    let word = value.trim().to_ascii_lowercase();
    let is_number = word.replace('_', "").parse::<f64>().is_ok()
        || ["true", "false", "yes", "no", "on", "off"].contains(&word.as_str());
    if takes == Takes::Number && !is_number {
        return Err(Diagnostic::new(format!("`{reference}` does not hold a value for `{key}`"))
            .fix(format!("set {name} to digits with no unit, or for a switch to true or false")));
    }
    if ["target", "as", "topic"].contains(&key) && value.contains(['{', '}']) {
        return Err(Diagnostic::new(format!(
            "`{reference}` has a brace, which in `{key}` would be a template"
        ))
        .fix(format!("set {name} to plain text, and write any placeholder in the file")));
    }
    Ok(value)
}

/// What names a pipeline, a target or tables. A column may have any of these keys as its name, so
/// whole paths count.
fn is_name(path: &[&str]) -> bool {
    match path {
        ["name"] | ["dead-letters", "target"] => true,
        ["routes" | "default", "target" | "as"] | ["routes" | "default", "ddl", "topic"] => true,
        ["sources", _, "group" | "slot" | "publication" | "topic-pattern"] => true,
        ["sinks", _, "fallback-table" | "topic-partitions"] => true,
        ["sinks", _, "target-map", "target"] => true,
        ["sinks", _, "debezium", "name" | "transaction-topic"] => true,
        ["sinks", _, "topic-groups", "topics" | "exclude"] => true,
        [rule @ .., "tables" | "exclude"]
        | [rule @ .., "tables" | "exclude", "filter" | "regex" | "schema" | "table"] => matches!(
            rule,
            ["routes" | "default" | "steps" | "ignore"]
                | ["routes" | "default", "steps"]
                | ["sources", _]
                | ["sources" | "sinks", _, "steps"]
                | ["sinks", _, "target-map"]
        ),
        _ => false,
    }
}

fn is_number(schema: &Json, path: &[&str], root: &Json) -> bool {
    let referred = schema["$ref"].as_str().and_then(|to| root.pointer(to.strip_prefix('#')?));
    let forms = ["anyOf", "oneOf"].into_iter().filter_map(|key| schema[key].as_array()).flatten();
    if forms.chain(referred).chain(schema.get("items")).any(|form| is_number(form, path, root)) {
        return true;
    }
    match path.split_first() {
        Some((key, rest)) => (schema["properties"].get(key).or(schema.get("additionalProperties")))
            .is_some_and(|inner| is_number(inner, rest, root)),
        None => matches!(schema["type"][0].as_str(), Some("integer" | "number" | "boolean")),
    }
}

/// Each `${NAME}`, `${NAME:...}` and `${file:...}`, escaped or not.
pub(crate) fn references(text: &str) -> impl Iterator<Item = Range<usize>> {
    text.match_indices("${").filter_map(|(start, _)| {
        let inside = &text[start + 2..];
        let inside = &inside[..inside.find(['}', '{'])?];
        let name = inside.split([':', '-', '.']).next()?;
        let is_name = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let end = start + inside.len() + 3;
        (is_name && text.as_bytes()[end - 1] == b'}').then_some(start..end)
    })
}

pub(crate) fn is_escaped(text: &str, reference: &Range<usize>) -> bool {
    text[..reference.start].ends_with('$')
}
