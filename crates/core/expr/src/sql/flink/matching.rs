//! LIKE, SIMILAR TO and Java's regular expressions.

use std::ops::Range;
use std::sync::Arc;

use fancy_regex::{Regex, RegexBuilder};

use super::kind::Kind::{self, Text};
use super::kind::Operand;
use super::prepared::Prepared;
use super::rules::{Function, Rules};
use super::{lists, text};
use crate::ExprError;
use crate::error::{Result, invalid};
use crate::java_regex::{self, Subject};
use crate::pattern::MAX_COMPILED_BYTES;
use crate::regex_text::push_literal;
use crate::sql::functions::check_size;
use crate::sql::value::Value;

const WHAT: &str = "regular expression";
const LINE_ENDS: [char; 5] = ['\n', '\r', '\u{85}', '\u{2028}', '\u{2029}'];
/// SIMILAR TO's named classes, and what they are to Java.
const CLASSES: [(&str, &str); 7] = [
    ("[:ALPHA:]", r"\p{Alpha}"),
    ("[:UPPER:]", r"\p{Upper}"),
    ("[:LOWER:]", r"\p{Lower}"),
    ("[:DIGIT:]", r"\d"),
    ("[:SPACE:]", " "),
    ("[:WHITESPACE:]", r"\s"),
    ("[:ALNUM:]", r"\p{Alnum}"),
];

pub(super) const FUNCTIONS: &[Function] = &[
    // Without ESCAPE, it searches for a regular expression.
    Function("LIKE", 2, 3, |a, rules| match a.len() {
        2 => finds(&rules.taking(a, &[Text])?, rules),
        _ => matches_sql(a, false, rules),
    }),
    Function("SIMILAR TO", 2, 3, |a, rules| matches_sql(a, true, rules)),
    // The replacement is plain text, in which `$1` means nothing.
    Function("REGEXP_REPLACE", 3, 3, |a, rules| {
        search(&rules.taking(a, &[Text])?, Text, rules, |pattern, text, v| {
            let (mut out, mut end, new) = (String::new(), 0, v[2].text());
            for found in pattern.groups(text, 0) {
                let found = found?.unwrap_or_default();
                check_size(out.len() + found.start - end + new.len())?;
                out.extend([&text[end..found.start], &new]);
                end = found.end;
            }
            check_size(out.len() + text.len() - end).map(|()| (out + &text[end..]).into())
        })
    }),
    Function("REGEXP_EXTRACT", 2, 3, extract),
    Function("REGEXP_SUBSTR", 2, 2, extract),
    Function("REGEXP_EXTRACT_ALL", 2, 3, |a, rules| {
        let operands = rules.taking(a, &[Text, Text, Kind::INT])?;
        search(&operands, Kind::Array(Arc::new(Text)), rules, |pattern, text, v| {
            let Some(group) = pattern.group(v.get(2).map_or(1, Value::int)) else {
                return Ok(Value::Null);
            };
            let part = |range: Range<usize>| Value::Text(text[range].as_bytes().into());
            lists::list(pattern.groups(text, group).map(|found| Ok(found?.map(part).into())))
        })
    }),
    Function("REGEXP_COUNT", 2, 2, |a, rules| {
        search(&rules.taking(a, &[Text])?, Kind::INT, rules, |pattern, text, _| {
            let count =
                pattern.groups(text, 0).try_fold(0, |count, found| found.map(|_| count + 1));
            count.map(Value::integer)
        })
    }),
    Function("REGEXP_INSTR", 2, 2, |a, rules| {
        search(&rules.taking(a, &[Text])?, Kind::INT, rules, |pattern, text, _| {
            let found = pattern.groups(text, 0).next().transpose()?.flatten();
            let position =
                |found: Range<usize>| text::length(&text.as_bytes()[..found.start], false) + 1;
            Ok(Value::integer(found.map_or(0, position)))
        })
    }),
];

struct Pattern {
    usual: Regex,
    /// For text that ends a line, before which Java's `$` matches too.
    before_line_end: Option<Regex>,
}

impl Pattern {
    /// The inner error is one that Java would have too.
    fn new(text: &str) -> Result<std::result::Result<Self, ExprError>> {
        let refusal = |why: &dyn std::fmt::Display| invalid!("the {WHAT} is not valid: {why}");
        let [usual, other] =
            [Subject::Line, Subject::Text].map(|it| java_regex::translate(text, it));
        let (usual, other) = match (usual, other) {
            (Ok(usual), Ok(other)) => (usual.text, other.text),
            (Err(why), _) | (_, Err(why)) if java_regex::is_limit(&why) => {
                return Err(refusal(&why));
            }
            (Err(why), _) | (_, Err(why)) => return Ok(Err(refusal(&why))),
        };
        let build = |text: &str| {
            let built = RegexBuilder::new(text).delegate_size_limit(MAX_COMPILED_BYTES).build();
            built.map_err(|error| refusal(&error))
        };
        let before_line_end = (other != usual).then(|| build(&other)).transpose()?;
        Ok(Ok(Self { usual: build(&usual)?, before_line_end }))
    }

    fn regex(&self, text: &str) -> &Regex {
        self.before_line_end.as_ref().filter(|_| text.ends_with(LINE_ENDS)).unwrap_or(&self.usual)
    }

    fn group(&self, number: i64) -> Option<usize> {
        usize::try_from(number).ok().filter(|number| *number < self.usual.captures_len())
    }

    /// One group of each match. As in Java, an empty match may directly follow another.
    fn groups(
        &self,
        text: &str,
        group: usize,
    ) -> impl Iterator<Item = Result<Option<Range<usize>>>> {
        let (regex, mut next) = (self.regex(text), Some(0));
        std::iter::from_fn(move || {
            let captures = match regex.captures_from_pos(text, next.take()?) {
                Ok(captures) => captures?,
                Err(_) => return Some(Err(too_slow())),
            };
            let whole = captures.get(0)?.range();
            next = match whole.is_empty() {
                true => text[whole.end..].chars().next().map(|c| whole.end + c.len_utf8()),
                false => Some(whole.end),
            };
            Some(Ok(captures.get(group).map(|found| found.range())))
        })
    }
}

fn too_slow() -> ExprError {
    invalid!("a {WHAT} backtracks more than a million times; simplify it")
}

/// A function that is NULL if its pattern is not valid.
fn search(
    operands: &[Operand],
    kind: Kind,
    rules: Rules<'_>,
    body: fn(&Pattern, &str, &[Value<'_>]) -> Result<Value<'static>>,
) -> Result<Operand> {
    let pattern = Prepared::new(&operands[1], WHAT, Pattern::new)?;
    rules.call(operands, kind, move |v| match &*pattern.get(&v[1])? {
        Ok(pattern) => body(pattern, &v[0].text(), v),
        Err(_) => Ok(Value::Null),
    })
}

fn extract(operands: &[Operand], rules: Rules<'_>) -> Result<Operand> {
    search(&rules.taking(operands, &[Text, Text, Kind::INT])?, Text, rules, |pattern, text, v| {
        let group = pattern.group(v.get(2).map_or(0, Value::int));
        let found = group.and_then(|group| pattern.groups(text, group).next()).transpose()?;
        Ok(found.flatten().map(|range| text[range].to_owned()).into())
    })
}

fn finds(operands: &[Operand], rules: Rules<'_>) -> Result<Operand> {
    let pattern = Prepared::new(&operands[1], WHAT, |text| Pattern::new(text)?)?;
    rules.call(operands, Kind::Bool, move |v| {
        let (pattern, text) = (pattern.get(&v[1])?, v[0].text());
        pattern.regex(&text).is_match(&*text).map(Value::Bool).map_err(|_| too_slow())
    })
}

fn matches_sql(operands: &[Operand], is_similar: bool, rules: Rules<'_>) -> Result<Operand> {
    let operands = rules.taking(operands, &[Text])?;
    let regex = rules.call(&operands[1..], Text, move |v| {
        let (pattern, escape) = (v[0].text(), v.get(1).map(Value::text));
        crate::check_length("pattern", &pattern)?;
        if escape.as_ref().is_some_and(|escape| escape.chars().nth(1).is_some()) {
            return Err(invalid!("the escape is more than one character"));
        }
        let escape = escape.and_then(|escape| escape.chars().next());
        Ok(regex_of(&pattern, escape, is_similar).into())
    })?;
    finds(&[operands[0].clone(), regex], rules)
}

/// SIMILAR TO leaves all that it does not know to Java, the dot included.
fn regex_of(pattern: &str, escape: Option<char>, is_similar: bool) -> String {
    let (mut out, mut rest, mut in_class) = (String::from(r"\A(?:"), pattern, false);
    while let Some(c) = crate::regex_text::take(&mut rest) {
        let is_named = |(name, _): &&(&str, &str)| {
            rest.get(..name.len() - 1).is_some_and(|start| start.eq_ignore_ascii_case(&name[1..]))
        };
        match (c, CLASSES.iter().find(is_named)) {
            _ if Some(c) == escape => {
                push_literal(crate::regex_text::take(&mut rest).unwrap_or(c), &mut out);
            }
            ('%', _) if !in_class => out += if is_similar { ".*" } else { "(?s:.*)" },
            ('_', _) if !in_class => out.push('.'),
            ('\\' | '$', _) => push_literal(c, &mut out),
            _ if !is_similar => push_literal(c, &mut out),
            ('[', Some((name, class))) if in_class => {
                out += class;
                rest = &rest[name.len() - 1..];
            }
            _ => {
                in_class = c == '[' || (in_class && c != ']');
                out.push(c);
            }
        }
    }
    out + r")\z"
}
