//! The grammar of whole statements.

use rowyard_model::{DdlKind, TableName};

use super::ast::{Body, Clause, Existing, Index, IndexKind, Parsed, Statement};
use super::parser::{Parse, Parser};
use super::{PlainCreate, Server, Session, plain_create};

const SCHEMA: [&str; 2] = ["DATABASE", "SCHEMA"];
const QUERY_STARTS: [&str; 9] =
    ["AS", "SELECT", "IGNORE", "REPLACE", "TABLE", "VALUES", "( SELECT", "( WITH", "( ("];

/// Reads a statement. One whose very subject cannot be made out counts as about something else.
pub(crate) fn parse(sql: &str, server: Server, session: &Session<'_>) -> Parsed {
    Parser::new(sql, server, session).finish()
}

/// The same for a caller that has no use for the columns and indexes of a new table.
pub(super) fn skim(sql: &str, session: &Session<'_>) -> Parsed {
    if let Some(PlainCreate { name, span, existing, .. }) =
        plain_create(sql, Server::default(), session)
    {
        let (names, body) = (vec![(span, name.clone())], Ok(Body::Clauses(Vec::new())));
        return Parsed { statement: Statement::CreateTable { name, body, existing }, names };
    }
    let mut parser = Parser::new(sql, Server::default(), session);
    parser.skims = true;
    parser.finish()
}

impl Parser<'_> {
    fn finish(mut self) -> Parsed {
        let statement = self.statement().unwrap_or(Statement::Other);
        Parsed { statement, names: self.names }
    }

    pub(super) fn statement(&mut self) -> Parse<Statement> {
        if self.eat("CREATE") {
            self.create()
        } else if self.eat("ALTER") {
            self.alter()
        } else if self.eat("DROP") {
            self.drop()
        } else if self.eat_any(&["RENAME TABLE", "RENAME TABLES"]) {
            self.eat("IF EXISTS");
            self.list(Self::rename_pair).map(Statement::RenameTables)
        } else if self.eat_any(&["TRUNCATE TABLE", "TRUNCATE"]) {
            Ok(Statement::Plain(DdlKind::TruncateTable, self.table_name()?))
        } else if !self.sees("RECOVER TABLE BY")
            && self.eat_any(&["RECOVER TABLE", "FLASHBACK TABLE"])
        {
            let name = self.table_name()?;
            let name = if self.eat("TO") { self.table_name()? } else { name };
            Ok(Statement::Plain(DdlKind::RecoverTable, name))
        } else {
            Ok(Statement::Other)
        }
    }

    fn rename_pair(&mut self) -> Parse<(TableName, TableName)> {
        let old = self.table_name()?;
        self.skip_wait();
        self.expect("TO")?;
        Ok((old, self.table_name()?))
    }

    fn create(&mut self) -> Parse<Statement> {
        let replaces = self.eat("OR REPLACE");
        let existing = |parser: &mut Self| match parser.eat("IF NOT EXISTS") {
            true => Existing::Keep,
            false if replaces => Existing::Replace,
            false => Existing::Fail,
        };
        if self.eat("TABLE") {
            let existing = existing(self);
            Ok(Statement::CreateTable { name: self.table_name()?, body: self.body(), existing })
        } else if self.eat_any(&SCHEMA) {
            let existing = existing(self);
            let name = self.schema_name()?;
            Ok(Statement::CreateSchema { name, charset: self.schema_charset(), existing })
        } else if self.eat("SEQUENCE") {
            existing(self);
            self.table_name().map(Statement::CreateSequence)
        } else if let Some(kind) = self.choose(&[
            ("INDEX", IndexKind::Plain),
            ("UNIQUE INDEX", IndexKind::Unique),
            ("FULLTEXT INDEX", IndexKind::Search),
            ("SPATIAL INDEX", IndexKind::Search),
            ("VECTOR INDEX", IndexKind::Search),
        ]) {
            let existing = existing(self);
            self.create_index(kind, existing)
        } else {
            self.view()
        }
    }

    fn create_index(&mut self, kind: IndexKind, existing: Existing) -> Parse<Statement> {
        let mut index = Index { name: self.name()?, kind, parts: Vec::new() };
        if self.eat_any(&["USING HASH", "TYPE HASH"]) {
            index.use_hash();
        }
        self.skip_past("ON");
        let name = self.table_name()?;
        let clauses = self.index_body(&mut index).map(|()| {
            let drop =
                (existing == Existing::Replace).then(|| Clause::DropIndex(index.name.clone()));
            let add = Clause::AddIndex { index, if_absent: existing == Existing::Keep };
            drop.into_iter().chain([add]).collect()
        });
        Ok(Statement::AlterTable { name, clauses, ignore: false })
    }

    /// What follows CREATE or ALTER, if it is a view. Routines and triggers start the same way.
    fn view(&mut self) -> Parse<Statement> {
        loop {
            if self.eat_any(&["ALGORITHM =", "SQL SECURITY"]) {
                self.skip();
            } else if self.eat("DEFINER =") {
                self.skip();
                self.eat("( )");
                while self.eat_any(&["@", "."]) {
                    self.skip();
                }
            } else if self.eat("VIEW") {
                self.eat("IF NOT EXISTS");
                return Ok(Statement::Plain(DdlKind::CreateView, self.table_name()?));
            } else {
                return Ok(Statement::Other);
            }
        }
    }

    fn body(&mut self) -> Parse<Body> {
        if self.eat_any(&["LIKE", "( LIKE"]) {
            return self.table_name().map(Body::Like);
        }
        let mut clauses = Vec::new();
        if self.sees("(") && !self.sees_any(&QUERY_STARTS) {
            if self.skims && !self.sees_later("REFERENCES") {
                self.skip();
            } else {
                clauses = self.group(|parser| parser.table_element(false))?;
            }
        }
        let mut in_partitioning = false;
        while !self.at_end() && !self.sees("START TRANSACTION") {
            if self.sees_any(&QUERY_STARTS) || (self.sees("WITH") && !self.sees("WITH SYSTEM")) {
                return Ok(Body::Query);
            }
            in_partitioning |= self.sees("PARTITION BY");
            if in_partitioning || self.sees(",") {
                // The expression after these can open with two brackets, as a query can.
                self.eat_any(&["HASH", "LIST", "RANGE"]);
                self.skip();
            } else {
                self.table_option(&mut clauses)?;
            }
        }
        Ok(Body::Clauses(clauses))
    }

    fn schema_charset(&mut self) -> Option<String> {
        let mut options = Vec::new();
        while !self.at_end() && self.table_option(&mut options).is_ok() {}
        options.into_iter().find_map(|option| match option {
            Clause::DefaultCharset(None) => Some(self.session.server_charset.to_owned()),
            Clause::DefaultCharset(charset) => charset,
            _ => None,
        })
    }

    fn alter(&mut self) -> Parse<Statement> {
        self.eat("ONLINE");
        let ignore = self.eat("IGNORE");
        self.eat("ONLINE");
        if self.eat("TABLE") {
            self.eat("IF EXISTS");
            let name = self.table_name()?;
            Ok(Statement::AlterTable { name, clauses: self.alter_clauses(), ignore })
        } else if self.eat_any(&SCHEMA) {
            let options = ["DEFAULT", "CHARACTER", "CHAR", "CHARSET", "COLLATE", "READ ONLY"];
            let name = match self.sees_any(&options) {
                true => TableName::new(self.session.schema, ""),
                false => self.schema_name()?,
            };
            Ok(Statement::AlterSchema { name, charset: self.schema_charset() })
        } else {
            self.view()
        }
    }

    fn drop(&mut self) -> Parse<Statement> {
        let names = |parser: &mut Self| {
            parser.eat("IF EXISTS");
            parser.list(Self::table_name)
        };
        if self.eat_any(&["TABLE", "TABLES", "SEQUENCE"]) {
            names(self).map(Statement::DropTables)
        } else if self.eat("VIEW") {
            names(self).map(Statement::DropViews)
        } else if self.eat_any(&SCHEMA) {
            self.eat("IF EXISTS");
            self.schema_name().map(Statement::DropSchema)
        } else if self.eat("INDEX") {
            self.eat("IF EXISTS");
            let clauses = Ok(vec![Clause::DropIndex(self.name()?)]);
            self.expect("ON")?;
            Ok(Statement::AlterTable { name: self.table_name()?, clauses, ignore: false })
        } else {
            Ok(Statement::Other)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn skimming_finds_the_names_and_the_query_that_parsing_does() {
        let lists = [
            "",
            "LIKE u",
            "(LIKE x.u)",
            "(SELECT 1)",
            "(a decimal(4,2) DEFAULT (1 + (2)), b text COMMENT ') SELECT', KEY (b(3)))",
            "(a int AS (1), `)` enum('(') CHECK (a IN (1, 2)))",
            "(a int references x.u (a), FOREIGN KEY (a) REFERENCES v (a))",
        ];
        let endings =
            ["", "ENGINE=InnoDB", "AS SELECT 1", "PARTITION BY HASH ((a))", "START TRANSACTION"];
        let outline = |Parsed { statement, names }: Parsed| {
            (matches!(statement, Statement::CreateTable { body: Ok(Body::Query), .. }), names)
        };
        let session = Session::new("db");
        for list in lists {
            for ending in endings {
                let sql = format!("CREATE TABLE t {list} {ending}");
                let parsed = parse(&sql, Server::default(), &session);
                assert_eq!(outline(skim(&sql, &session)), outline(parsed), "{sql}");
            }
        }
    }
}
