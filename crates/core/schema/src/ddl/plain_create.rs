//! The usual CREATE TABLE, told by its first few tokens.
//!
//! Shards are made by thousands of statements that differ only in the name. What follows the name
//! needs no reading if it cannot name another table or hold a query, and each of those takes a
//! keyword. A statement with such a word anywhere, even inside a name, is left to the parser.

use std::ops::Range;

use rowyard_model::TableName;

use super::ast::Existing;
use super::parser::Parser;
use super::{Server, Session};

const REACHES_FURTHER: [&str; 5] = ["REFERENCES", "LIKE", "SELECT", "TABLE", "VALUES"];

/// A CREATE TABLE that lists its columns and names no other table.
pub(crate) struct PlainCreate<'a> {
    pub name: TableName,
    /// Where the name stands.
    pub span: Range<usize>,
    pub existing: Existing,
    /// The text from the list's parenthesis on. It means the same after any name.
    pub definition: &'a str,
}

pub(crate) fn plain_create<'a>(
    sql: &'a str,
    server: Server,
    session: &Session<'_>,
) -> Option<PlainCreate<'a>> {
    let open = sql.find('(')?;
    // A versioned comment that opens before the list would change how the list is read.
    let head = sql.get(..=open).filter(|head| !head.contains('!'))?;
    let mut parser = Parser::new(head, server, session);
    if !parser.eat("CREATE TABLE") {
        return None;
    }
    let existing = if parser.eat("IF NOT EXISTS") { Existing::Keep } else { Existing::Fail };
    parser.table_name().ok()?;
    // Inside quotes or a comment, the parenthesis is no token.
    if !parser.eat("(") {
        return None;
    }
    let (span, name) = parser.names.pop()?;
    let definition = sql.get(open..)?;
    let words = definition.to_ascii_uppercase();
    let is_plain = !REACHES_FURTHER.into_iter().any(|word| words.contains(word));
    is_plain.then_some(PlainCreate { name, span, existing, definition })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ddl::parse;

    #[test]
    fn only_a_list_that_follows_the_name_and_stands_alone_is_plain() {
        let (server, session) = (Server::default(), Session::new("db"));
        for sql in [
            "CREATE TABLE t (a int)",
            "create table if not exists `x y`.t(a int)",
            "/* by a tool */ CREATE TABLE t -- why\n (a int)",
        ] {
            let plain = plain_create(sql, server, &session).unwrap();
            assert_eq!(plain.definition, "(a int)");
            assert_eq!(parse(sql, server, &session).names, [(plain.span, plain.name)]);
        }
        for sql in [
            "CREATE TABLE `t(` (a int)",
            "CREATE TABLE t /* ( */ LIKE u",
            "CREATE TABLE t # (\n (a int)",
            "CREATE TABLE /*!50000 t (a int) */",
            "CREATE TABLE t; (a int)",
            "CREATE TABLE t (like u)",
            "CREATE TABLE t (a int references u (a))",
            "CREATE TABLE t (a int) select 1",
            "CREATE TABLE t (a int) AS TABLE u",
            "CREATE TABLE t (VALUES ROW(1))",
            "CREATE TEMPORARY TABLE t (a int)",
            "CREATE OR REPLACE TABLE t (a int)",
            "ALTER TABLE t ADD (a int)",
        ] {
            assert!(plain_create(sql, server, &session).is_none(), "{sql}");
        }
    }
}
