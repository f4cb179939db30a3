//! Takes the defaults of hidden columns out of a statement. A default is what the rows that
//! already exist will hold.

use std::iter::Peekable;

use super::lexer::{Kind, Lexer, Token};
use super::{Server, Session};

/// The statement without the DEFAULT of any clause that names a column which `hides` accepts.
pub fn without_defaults(sql: &str, hides: impl Fn(&str) -> bool) -> String {
    redact(sql, hides, &[])
}

/// The same, but NULL and the current time stay, since they tell no value.
pub fn without_default_values(sql: &str, hides: impl Fn(&str) -> bool) -> String {
    redact(sql, hides, &[&["NULL"][..], &super::written::NOW].concat())
}

fn redact(sql: &str, hides: impl Fn(&str) -> bool, kept: &[&str]) -> String {
    if !sql.to_ascii_uppercase().contains("DEFAULT") {
        return sql.to_owned();
    }
    let hidden: Vec<_> = leading_names(sql).into_iter().filter(|name| hides(name)).collect();
    if hidden.is_empty() {
        return sql.to_owned();
    }
    let session = Session::new("");
    let mut tokens = Lexer::new(sql, Server::default(), &session).peekable();
    let text = |token: &Token| sql.get(token.span.clone()).unwrap_or_default();
    let is_word = |token: &Token, word: &str| text(token).eq_ignore_ascii_case(word);
    let is_hidden = |name: &str| hidden.iter().any(|it| it.to_lowercase() == name.to_lowercase());
    let is_table_option =
        |next: &Token| ["CHARSET", "CHARACTER", "COLLATE"].iter().any(|word| is_word(next, word));
    let (mut redacted, mut copied) = (String::new(), 0);
    // Whether the current clause names a hidden column, and the same for those around it.
    let (mut hides, mut outer) = (false, Vec::new());
    let mut previous: Option<Token> = None;
    while let Some(token) = tokens.next() {
        match &token.kind {
            Kind::Symbol('(') => outer.push(std::mem::take(&mut hides)),
            Kind::Symbol(')') => hides = outer.pop().unwrap_or_default(),
            Kind::Symbol(',') => hides = false,
            Kind::Word if hides && is_word(&token, "DEFAULT") => {
                let verb = previous.take().filter(|it| is_word(it, "SET") || is_word(it, "DROP"));
                if verb.as_ref().is_some_and(|verb| is_word(verb, "DROP"))
                    || tokens.peek().is_some_and(is_table_option)
                    || tokens.peek().is_some_and(|next| kept.iter().any(|word| is_word(next, word)))
                {
                    continue;
                }
                let start = verb.as_ref().unwrap_or(&token).span.start;
                redacted += sql.get(copied..start).unwrap_or_default();
                redacted += if verb.is_some() { "DROP DEFAULT" } else { "" };
                copied = skip_value(&mut tokens).unwrap_or(sql.len());
            }
            Kind::Word => hides |= is_hidden(text(&token)),
            Kind::Name(name) | Kind::Text(name) => hides |= is_hidden(name),
            _ => {}
        }
        previous = Some(token);
    }
    redacted + sql.get(copied..).unwrap_or_default()
}

/// Passes a literal, a call or an expression in parentheses, and returns where it ends.
fn skip_value(tokens: &mut Peekable<Lexer<'_>>) -> Option<usize> {
    while tokens.next_if(|token| matches!(token.kind, Kind::Symbol('-' | '+'))).is_some() {}
    let mut end = tokens.next_if(|token| token.kind != Kind::Symbol('(')).map(|it| it.span.end);
    // A prefix such as `_utf8mb4` or `DATE` comes before a string, and strings in a row are one.
    while let Some(text) = tokens.next_if(|token| matches!(token.kind, Kind::Text(_))) {
        end = Some(text.span.end);
    }
    let mut depth = 0;
    while let Some(token) = tokens.next_if(|token| depth > 0 || token.kind == Kind::Symbol('(')) {
        depth += i32::from(token.kind == Kind::Symbol('('));
        depth -= i32::from(token.kind == Kind::Symbol(')'));
        end = Some(token.span.end);
    }
    end
}

/// The names that start a clause. A list of columns to keep hides every other word, types too.
fn leading_names(sql: &str) -> Vec<String> {
    let session = Session::new("");
    let (mut names, mut expects_name, mut names_left) = (Vec::new(), false, 0);
    for token in Lexer::new(sql, Server::default(), &session) {
        let text = sql.get(token.span.clone()).unwrap_or_default();
        let is_any = |words: &[&str]| words.iter().any(|word| text.eq_ignore_ascii_case(word));
        let leads = is_any(&["(", ",", "ADD", "MODIFY", "CHANGE", "ALTER", "COLUMN", "EXISTS"]);
        match token.kind {
            Kind::Word if leads || is_any(&["TABLE", "IF", "NOT"]) => {}
            Kind::Name(name) | Kind::Text(name) if expects_name => names.push(name),
            Kind::Word if expects_name => names.push(text.to_owned()),
            _ => {}
        }
        // CHANGE is followed by the old name and the new one.
        names_left = if is_any(&["CHANGE"]) { 2 } else { names_left - i32::from(!leads) };
        expects_name = leads || names_left > 0;
    }
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_defaults_of_hidden_columns_go() {
        for (sql, expected) in [
            (
                "ALTER TABLE t ADD pin varchar(9) NOT NULL DEFAULT _utf8'1' '2' COMMENT 'c', ADD n int DEFAULT 7",
                "ALTER TABLE t ADD pin varchar(9) NOT NULL  COMMENT 'c', ADD n int DEFAULT 7",
            ),
            (
                "ALTER TABLE t ALTER `PIN` SET DEFAULT -12.5",
                "ALTER TABLE t ALTER `PIN` DROP DEFAULT",
            ),
            ("ALTER TABLE t CHANGE a pin bit DEFAULT b'1'", "ALTER TABLE t CHANGE a pin bit "),
            ("ALTER TABLE t ALTER pin DROP DEFAULT", "ALTER TABLE t ALTER pin DROP DEFAULT"),
            (
                "CREATE TABLE t (a int DEFAULT 1, pin decimal(4,2) DEFAULT (abs(3) + 1), b int DEFAULT 2) DEFAULT CHARSET=utf8",
                "CREATE TABLE t (a int DEFAULT 1, pin decimal(4,2) , b int DEFAULT 2) DEFAULT CHARSET=utf8",
            ),
        ] {
            assert_eq!(without_defaults(sql, |name| name.eq_ignore_ascii_case("pin")), expected);
            assert_eq!(without_defaults(sql, |name| !["a", "b", "n"].contains(&name)), expected);
        }
    }
}
