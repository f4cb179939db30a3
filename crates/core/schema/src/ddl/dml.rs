//! Statements that change rows, which a log holds only when its format is not ROW.

use rowyard_model::TableName;

use super::ast::{Body, Statement};
use super::parser::{Parse, Parser};
use super::{Server, Session, plain_create};

const MODIFIERS: [&str; 6] =
    ["LOW_PRIORITY", "HIGH_PRIORITY", "DELAYED", "QUICK", "IGNORE", "INTO"];

/// The tables that a statement may write rows to, or `None` if it is not of a kind that does.
/// The list is empty when the text does not tell, as with a call of a stored function.
pub fn written_tables(sql: &str, session: &Session<'_>) -> Option<Vec<TableName>> {
    if plain_create(sql, Server::default(), session).is_some() {
        return None;
    }
    let mut parser = Parser::new(sql, Server::default(), session);
    if parser.eat("WITH") {
        while !parser.at_end() && !parser.sees_any(&["UPDATE", "DELETE", "SELECT"]) {
            parser.skip();
        }
    }
    let verb = parser.text(0).to_ascii_uppercase();
    if verb == "CREATE" {
        parser.skims = true;
        return match parser.statement() {
            Ok(Statement::CreateTable { name, body: Ok(Body::Query), .. }) => Some(vec![name]),
            _ => None,
        };
    }
    parser.skip();
    while parser.eat_any(&MODIFIERS) {}
    let tables = match verb.as_str() {
        "INSERT" | "REPLACE" => parser.table_name().map(|name| vec![name]),
        "LOAD" if parser.skip_past("INTO TABLE") => parser.table_name().map(|name| vec![name]),
        "UPDATE" => parser.joined_tables(),
        "DELETE" if parser.skip_past("FROM") => parser.joined_tables(),
        "DELETE" | "SELECT" | "DO" | "CALL" => Ok(Vec::new()),
        _ => return None,
    };
    Some(tables.unwrap_or_default())
}

impl Parser<'_> {
    /// Every table of a join. Which of them are written would take the catalog to tell.
    fn joined_tables(&mut self) -> Parse<Vec<TableName>> {
        let mut tables = vec![self.table_name()?];
        while !self.at_end() && !self.sees_any(&["SET", "WHERE", "ORDER BY", "RETURNING"]) {
            if !self.eat_any(&[",", "JOIN", "STRAIGHT_JOIN", "USING"]) {
                self.skip();
            } else if !self.sees("(") {
                tables.push(self.table_name()?);
            }
        }
        Ok(tables)
    }
}
