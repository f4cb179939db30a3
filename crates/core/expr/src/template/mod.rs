//! Go's `text/template` with Sprig's functions, evaluated on a record.

mod exec;
mod functions;
mod lex;
mod limits;
mod parse;
mod print;
#[cfg(test)]
mod tests;
mod value;

use std::sync::Arc;

use rowyard_model::{ImageSide, Json, Record};

use crate::error::{Result, invalid};
use exec::MissingKeys;
pub use lex::read_quoted;

/// A Go `text/template` with Sprig's functions, whose dot is a record.
#[derive(Clone)]
pub struct Template(Arc<Parsed>);

/// Where a part of a template's output comes from.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Piece {
    /// The template's own text.
    Written,
    /// An action.
    Computed,
    /// An action that ends in `urlquery`.
    Escaped,
}

struct Parsed {
    text: String,
    program: parse::Program,
    regexes: functions::RegexCache,
}

impl Template {
    /// Refuses bad syntax, an unknown function, and a template that is too long or deep.
    pub fn parse(text: &str) -> Result<Self> {
        crate::check_length("template", text)?;
        let program = parse::parse(lex::lex(text)?)?;
        Ok(Self(Arc::new(Parsed { text: text.to_owned(), program, regexes: Default::default() })))
    }

    /// The template as it was written.
    pub fn text(&self) -> &str {
        &self.0.text
    }

    /// Whether it is sure to read nothing but one field of this image.
    pub fn reads_only(&self, side: ImageSide) -> bool {
        let image = if side == ImageSide::Before { "Before" } else { "After" };
        let mut paths = Vec::new();
        self.0.program.main.iter().all(|node| match node {
            parse::Node::Text(_) => true,
            parse::Node::Action(pipeline) => pipeline.collect_paths(&mut paths),
            _ => false,
        }) && paths.iter().all(|path| {
            matches!(path, [payload, of, field, ..]
                if payload == "Payload" && of == image && paths[0].get(2) == Some(field))
        })
    }

    /// The output for `record`.
    pub fn render(&self, record: &Record) -> Result<String> {
        exec::render(&self.0, record, MissingKeys::Allow)
    }

    /// As [`render`](Self::render), but a key that the record lacks is an error.
    pub fn render_strict(&self, record: &Record) -> Result<String> {
        exec::render(&self.0, record, MissingKeys::Fail)
    }

    /// The output for `record` in pieces, so that the caller can escape those made of its data.
    /// An error does not quote the template.
    pub fn render_pieces(&self, record: &Record) -> Result<Vec<(Piece, String)>> {
        exec::render_pieces(&self.0, record)
    }

    /// The output for `record`, read as a boolean. Final line breaks are ignored.
    pub fn condition(&self, record: &Record) -> Result<bool> {
        let output = self.render(record)?;
        let output = output.trim_end_matches(['\n', '\r']);
        parse_go_bool(output).ok_or_else(|| {
            let what = match output {
                "" => "nothing",
                "<no value>" | "<nil>" => "a missing or null value",
                _ => "other text",
            };
            invalid!("the condition `{}` must print true or false, but printed {what}", self.text())
        })
    }
}

/// Reads the spellings of a boolean that Go accepts.
pub fn parse_go_bool(text: &str) -> Option<bool> {
    match text {
        "1" | "t" | "T" | "TRUE" | "true" | "True" => Some(true),
        "0" | "f" | "F" | "FALSE" | "false" | "False" => Some(false),
        _ => None,
    }
}

/// A JSON value as Go prints it, such as `map[a:[1 2]]`.
pub fn print_like_go(json: &Json) -> String {
    print::plain(&value::Value::from(json))
}

impl PartialEq for Template {
    fn eq(&self, other: &Self) -> bool {
        self.text() == other.text()
    }
}

impl Eq for Template {}

impl std::fmt::Debug for Template {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Template").field(&self.text()).finish()
    }
}
