//! `${NAME}` outside secrets: filled in where [`Expansion`] allows, and refused elsewhere.
//!
//! Taken as text, it would give staging and production one name, group or target, or make a filter
//! that never holds. So it is refused, and `$${NAME}` is those characters, as in a secret.

use std::ops::Range;

use rowyard_connector::Connectors;
use serde_json::Value as Json;

use crate::diagnostic::Diagnostic;
use crate::endpoint::{query, values};
use crate::expansion::{Expansion, Takes, fill_in, is_escaped, references};
use crate::tree::{Node, Value};

/// More would only bury the first.
const MAX_REPORTED: usize = 10;

/// What becomes of a reference at some place in a native file.
#[derive(PartialEq)]
enum Use {
    /// It is expanded, or means something else there.
    Kept,
    /// A URL, which is expanded apart from some of its parameters.
    Url,
    Literal,
}

/// Judges references by the keys of these connectors.
#[derive(Clone, Copy)]
pub(crate) struct References<'a>(pub &'a Connectors);

impl References<'_> {
    fn is_secret(self, setting: &str) -> bool {
        let mut keys = self.0.sources.all_keys().chain(self.0.sinks.all_keys());
        keys.any(|(key, schema)| key == setting && values::expands(schema))
    }

    /// `path` is the keys that lead to `text`.
    fn use_at(self, path: &[String], text: &str) -> Use {
        let path: Vec<_> = path.iter().map(String::as_str).collect();
        let lower = text.to_ascii_lowercase();
        match path[..] {
            ["sources" | "sinks", _] | ["dead-letters", "sink"] => Use::Url,
            ["sources" | "sinks", _, "url"] | ["dead-letters", "sink", "url"] => Use::Url,
            ["sources" | "sinks", _, key, ..] | ["dead-letters", "sink", key, ..]
                if self.is_secret(key) =>
            {
                Use::Kept
            }
            [.., "mask", "secret" | "salt"] | ["unsupported"] => Use::Kept,
            [.., "webhook"] | [.., "webhook", "url"] | [.., "webhook", "headers", _] => Use::Kept,
            [.., "avro-decode" | "avro-encode", "registry"] => Use::Kept,
            [.., "avro-decode" | "avro-encode", "registry", "url" | "user" | "password"] => {
                Use::Kept
            }
            // Here it is JavaScript's own.
            [.., "javascript"] | [.., "javascript", "script"] => Use::Kept,
            [key, ..] if key.starts_with("x-") => Use::Kept,
            [.., "tables" | "exclude", "flink"] => Use::Literal,
            // Here it is a named group of a regular expression.
            [.., "flink" | "replace-symbol"] => Use::Kept,
            ["sinks", _, "debezium", "transforms", .., "to"] => Use::Kept,
            _ if lower.contains("regexreplaceall") || lower.contains("regexp_replace") => Use::Kept,
            _ => Use::Literal,
        }
    }

    /// Refuses the references in those parameters of a URL that are not secrets.
    pub fn in_parameters(self, url: &Node) -> Vec<Diagnostic> {
        let (_, parameters) = query::split(url.as_text().unwrap_or_default());
        let refuse = |(key, value): (String, String)| {
            let setting = query::native_key(&key).split('.').next()?;
            let reference = references(&value).next().filter(|_| !self.is_secret(setting))?;
            Some(refusal(&value[reference], setting).at(&url.span))
        };
        parameters.into_iter().filter_map(refuse).collect()
    }

    /// Fills in a native document's names and numbers, refuses the references that nothing
    /// expands, and undoes their escapes.
    pub fn read(self, root: &mut Node, schema_of: fn(&Connectors) -> Json) -> Vec<Diagnostic> {
        let mut refused = Vec::new();
        self.read_at(root, &mut Vec::new(), &Expansion::new(self.0, schema_of), &mut refused);
        refused
    }

    /// The text with its variables' values, if this is a place for that.
    fn filled(
        self,
        path: &[String],
        text: &str,
        expansion: &Expansion<'_>,
    ) -> Option<Result<String, Diagnostic>> {
        let key = path.last()?;
        match self.use_at(path, text) {
            Use::Url => {
                let end = path.split_last().filter(|_| key == "url" && path.len() > 2);
                Some(expansion.in_url(end.map_or(path, |(_, end)| end), text))
            }
            used => {
                let takes = expansion.takes(path)?;
                (used == Use::Literal || takes == Takes::Number)
                    .then(|| fill_in(text, takes, key, str::to_owned))
            }
        }
    }

    fn read_at(
        self,
        node: &mut Node,
        path: &mut Vec<String>,
        expansion: &Expansion<'_>,
        refused: &mut Vec<Diagnostic>,
    ) {
        if let Value::Scalar { text, .. } = &mut node.value
            && references(text).next().is_some()
            && let Some(filled) = self.filled(path, text, expansion)
        {
            let is_url = self.use_at(path, text) == Use::Url;
            match filled {
                Ok(filled) => {
                    *text = filled;
                    refused.extend(is_url.then(|| self.in_parameters(node)).into_iter().flatten());
                }
                Err(error) if refused.len() < MAX_REPORTED => refused.push(error.at(&node.span)),
                Err(_) => {}
            }
            return;
        }
        match &mut node.value {
            Value::List(items) => {
                items.iter_mut().for_each(|item| self.read_at(item, path, expansion, refused))
            }
            Value::Map(entries) => {
                for (key, value) in entries {
                    self.read_at(key, path, expansion, refused);
                    path.push(key.as_text().unwrap_or_default().to_owned());
                    self.read_at(value, path, expansion, refused);
                    path.pop();
                }
            }
            Value::Scalar { text, .. } if text.contains("${") => match self.use_at(path, text) {
                Use::Kept => {}
                Use::Url => refused.extend(self.in_parameters(node)),
                Use::Literal => {
                    let bare = references(text).find(|reference| !is_escaped(text, reference));
                    if let Some(reference) = bare.filter(|_| refused.len() < MAX_REPORTED) {
                        let key = path.last().map_or("a key", String::as_str);
                        refused.push(refusal(&text[reference], key).at(&node.span));
                    }
                    let escaped = references(text).filter(|reference| is_escaped(text, reference));
                    *text = spliced(text, escaped.map(|found| found.start - 1..found.start), "");
                }
            },
            _ => {}
        }
    }

    /// Escapes in a native document what [`read`](Self::read) would refuse, and returns those
    /// refusals.
    pub fn escape(self, document: &mut Json) -> Vec<Diagnostic> {
        let mut refused = Vec::new();
        self.escape_at(document, &mut Vec::new(), &mut refused);
        refused
    }

    fn escape_at(self, value: &mut Json, path: &mut Vec<String>, refused: &mut Vec<Diagnostic>) {
        match value {
            Json::Array(items) => {
                items.iter_mut().for_each(|item| self.escape_at(item, path, refused))
            }
            Json::Object(members) => {
                for (mut key, mut member) in std::mem::take(members) {
                    self.escape_text(&mut key, path, refused);
                    path.push(key);
                    self.escape_at(&mut member, path, refused);
                    members.insert(path.pop().unwrap_or_default(), member);
                }
            }
            Json::String(text) => self.escape_text(text, path, refused),
            _ => {}
        }
    }

    fn escape_text(self, text: &mut String, path: &[String], refused: &mut Vec<Diagnostic>) {
        let first = references(text).next().filter(|_| self.use_at(path, text) == Use::Literal);
        let Some(first) = first else { return };
        if refused.len() < MAX_REPORTED {
            refused.push(refusal(&text[first], path.last().map_or("a key", String::as_str)));
        }
        *text = spliced(text, references(text).map(|found| found.start..found.start), "$");
    }
}

fn refusal(reference: &str, key: &str) -> Diagnostic {
    Diagnostic::new(format!("`{reference}` is not expanded in `{key}`")).fix(format!(
        "write the value, or fill it in with a tool such as envsubst; in a native file, \
         `${reference}` is these very characters"
    ))
}

/// `text` with `with` in place of each of these ranges, which are in order.
fn spliced(text: &str, ranges: impl Iterator<Item = Range<usize>>, with: &str) -> String {
    let (mut out, mut end) = (String::new(), 0);
    for range in ranges {
        out.extend([&text[end..range.start], with]);
        end = range.end;
    }
    out + &text[end..]
}
