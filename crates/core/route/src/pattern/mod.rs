//! Patterns for tables, columns and SQL text. Each keeps the text that it was written in.

mod case;
mod columns;
mod filter;
mod flink;
mod glob;
mod index;
mod java_regex;
mod lists;
mod outline;
mod re2;
mod regex;

use std::fmt;
use std::sync::{Arc, OnceLock};

use rowyard_model::TableName;

use self::filter::Filter;
use self::flink::Selector;
use self::lists::Lists;
use self::regex::Regex;
use crate::Error;

pub(crate) use self::case::{fold, lowercase};
pub use self::columns::ColumnPattern;
pub use self::flink::flink_table_list_to_regex;
pub(crate) use self::index::PatternIndex;
pub use self::java_regex::JavaRegex;
pub use self::lists::TableLists;
pub(crate) use self::outline::{Atom, Outline};
pub use self::regex::{MAX_PATTERN_LENGTH, MAX_REGEX_BYTES, MAX_REGEX_DEPTH};

/// What a pattern's groups matched, from group 1; empty for a group that took no part.
pub(crate) type Captures = Vec<String>;

/// A table pattern as it was written.
#[derive(Clone, Debug, Eq, PartialEq)]
pub enum PatternText {
    /// TiCDC's table filter: the last entry that matches decides. `@file` entries are already
    /// spliced in.
    Filter { entries: Vec<String>, case_sensitive: bool },
    /// RE2 over the whole dotted name, with captures.
    Regex(String),
    /// Unanchored RE2 for each part, as in DTS.
    Parts { schema: String, table: String },
    /// A Flink CDC route's `source-table`: Java regexes over the whole name, with captures.
    FlinkList(String),
    /// Flink CDC's selectors, which match part by part.
    FlinkSelector(String),
    /// Debezium's include and exclude lists.
    Java(TableLists),
}

/// A compiled table pattern; cheap to clone.
#[derive(Clone)]
pub struct Pattern(Arc<Compiled>);

struct Compiled {
    text: PatternText,
    matcher: Matcher,
    /// The same pattern without regard to letter case, made when a check first asks.
    case_blind: OnceLock<Option<Pattern>>,
}

enum Matcher {
    Filter(Filter),
    Whole(Regex),
    Parts { schema: Regex, table: Regex },
    Selector(Selector),
    Lists(Lists),
}

impl Pattern {
    pub fn new(text: PatternText) -> Result<Self, Error> {
        let matcher = match &text {
            PatternText::Filter { entries, case_sensitive } => {
                Matcher::Filter(Filter::parse(entries, *case_sensitive)?)
            }
            PatternText::Regex(regex) => Matcher::Whole(Regex::re2(regex, "", true)?),
            PatternText::Parts { schema, table } => {
                Matcher::Parts { schema: Regex::dts(schema)?, table: Regex::dts(table)? }
            }
            PatternText::FlinkList(list) => {
                Matcher::Whole(Regex::java(&flink_table_list_to_regex(list), list)?)
            }
            PatternText::FlinkSelector(list) => Matcher::Selector(Selector::parse(list)?),
            PatternText::Java(lists) => Matcher::Lists(Lists::parse(lists)?),
        };
        Ok(Self(Arc::new(Compiled { text, matcher, case_blind: OnceLock::new() })))
    }

    /// A table filter.
    pub fn filter<S: AsRef<str>>(entries: &[S], case_sensitive: bool) -> Result<Self, Error> {
        let entries = entries.iter().map(|entry| entry.as_ref().to_owned()).collect();
        Self::new(PatternText::Filter { entries, case_sensitive })
    }

    /// The pattern as it was written.
    pub fn text(&self) -> &PatternText {
        &self.0.text
    }

    pub fn matches(&self, name: &TableName) -> bool {
        match &self.0.matcher {
            Matcher::Filter(filter) => filter.matches(name),
            Matcher::Whole(regex) => regex.is_match(&name.to_string()),
            Matcher::Parts { schema, table } => {
                schema.is_match(&name.schema) && table.is_match(&name.table)
            }
            Matcher::Selector(selector) => selector.matches(name),
            Matcher::Lists(lists) => lists.matches(name),
        }
    }

    /// Whether a statement about this whole schema concerns the pattern.
    pub(crate) fn matches_schema(&self, name: &str) -> bool {
        match &self.0.matcher {
            Matcher::Filter(filter) => filter.matches_schema(name),
            Matcher::Whole(regex) => regex.can_start_with(&format!("{name}.")),
            Matcher::Parts { schema, .. } => schema.is_match(name),
            Matcher::Selector(selector) => selector.matches_schema(name),
            Matcher::Lists(lists) => lists.matches_schema(name),
        }
    }

    pub(crate) fn captures(&self, name: &TableName) -> Captures {
        match &self.0.matcher {
            Matcher::Whole(regex) => regex.captures(&name.to_string()),
            _ => Captures::new(),
        }
    }

    pub(crate) fn group_count(&self) -> usize {
        match &self.0.matcher {
            Matcher::Whole(regex) => regex.group_names().len(),
            _ => 0,
        }
    }

    pub(crate) fn group_named(&self, name: &str) -> Option<usize> {
        let Matcher::Whole(regex) = &self.0.matcher else { return None };
        regex.group_names().iter().position(|known| *known == Some(name)).map(|index| index + 1)
    }

    /// For each way in which the pattern can match, the outline of the dotted name.
    pub(crate) fn outlines(&self) -> Vec<Outline> {
        match &self.0.matcher {
            Matcher::Filter(filter) => filter.outlines(),
            Matcher::Whole(regex) => regex.outlines(),
            Matcher::Parts { schema, table } => vec![schema.outline().dot(table.outline())],
            Matcher::Selector(selector) => selector.outlines(),
            Matcher::Lists(_) => vec![Outline::anything()],
        }
    }

    pub(crate) fn respects_case(&self) -> bool {
        match self.text() {
            PatternText::Filter { case_sensitive, .. } => *case_sensitive,
            PatternText::Regex(_) | PatternText::Parts { .. } => true,
            PatternText::FlinkList(_) | PatternText::FlinkSelector(_) | PatternText::Java(_) => {
                false
            }
        }
    }

    /// Whether it may match by what a name is not.
    pub(crate) fn has_negation(&self) -> bool {
        let text = self.to_string();
        ["!", "[^", r"\D", r"\W", r"\S", r"\P", r"\H"].iter().any(|sign| text.contains(sign))
    }

    /// Whether it would match if only it ignored letter case.
    pub(crate) fn misses_by_case(&self, name: &TableName) -> bool {
        self.respects_case()
            && !self.matches(name)
            && (self.0.case_blind.get_or_init(|| self.ignoring_case()).as_ref())
                .is_some_and(|blind| blind.matches(name))
    }

    /// Whether unanchored patterns for the schema and the table match only a part of them. One
    /// with a `^` is taken to be meant as a prefix.
    pub(crate) fn matches_inside(&self, name: &TableName) -> [bool; 2] {
        let inside = |text: &str, regex: &Regex, part: &str| {
            let found = regex.find(part).filter(|_| !text.is_empty());
            found.is_some_and(|at| at.start > 0 || (at.end < part.len() && !text.contains('^')))
        };
        match (self.text(), &self.0.matcher) {
            (
                PatternText::Parts { schema, table },
                Matcher::Parts { schema: first, table: second },
            ) => [inside(schema, first, &name.schema), inside(table, second, &name.table)],
            _ => [false; 2],
        }
    }

    fn ignoring_case(&self) -> Option<Self> {
        let blind = |regex: &str| format!("(?i){regex}");
        let text = match self.text() {
            PatternText::Filter { entries, case_sensitive: true } => {
                PatternText::Filter { entries: entries.clone(), case_sensitive: false }
            }
            PatternText::Regex(regex) => PatternText::Regex(blind(regex)),
            PatternText::Parts { schema, table } => {
                PatternText::Parts { schema: blind(schema), table: blind(table) }
            }
            _ => return None,
        };
        Self::new(text).ok()
    }
}

impl fmt::Debug for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text().fmt(f)
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.text() {
            PatternText::Filter { entries, .. } => f.write_str(&entries.join(", ")),
            PatternText::Parts { schema, table } => write!(f, "/{schema}/./{table}/"),
            PatternText::Regex(text)
            | PatternText::FlinkList(text)
            | PatternText::FlinkSelector(text) => f.write_str(text),
            PatternText::Java(lists) => {
                let entries = [
                    ("", &lists.schemas, r"\..*"),
                    ("", &lists.tables, ""),
                    ("!", &lists.exclude_schemas, r"\..*"),
                    ("!", &lists.exclude_tables, ""),
                ];
                let entries = entries.into_iter().flat_map(|(sign, list, end)| {
                    list.iter().map(move |entry| format!("{sign}{entry}{end}"))
                });
                f.write_str(&Vec::from_iter(entries).join(", "))
            }
        }
    }
}

/// An unanchored RE2 pattern for DDL text, which ignores letter case.
#[derive(Clone, Debug)]
pub struct SqlPattern {
    text: String,
    regex: Regex,
}

impl SqlPattern {
    pub fn parse(text: &str) -> Result<Self, Error> {
        Ok(Self { text: text.to_owned(), regex: Regex::re2(text, "(?i)", false)? })
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub(crate) fn matches(&self, sql: &str) -> bool {
        self.regex.is_match(sql)
    }
}

/// A record without a collection has no table either, but it has no schema.
pub(crate) fn is_schema(name: &TableName) -> bool {
    name.is_schema() && !name.schema.is_empty()
}

/// Whether an optional pattern takes a table, or concerns a schema.
pub(crate) fn concerns(pattern: Option<&Pattern>, name: &TableName) -> bool {
    pattern.is_none_or(|pattern| match is_schema(name) {
        true => pattern.matches_schema(&name.schema),
        false => pattern.matches(name),
    })
}
