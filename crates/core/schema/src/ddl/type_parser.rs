//! The grammar of a column's type.

use super::ast::{ColumnSpec, Literal};
use super::parser::{Parse, Parser};
use super::session::{ORACLE, REAL_AS_FLOAT};
use super::types::SqlType;
use super::{Server, Session};

/// Longer spellings come before their beginnings.
const SYNONYMS: &[(&str, &str)] = &[
    ("INTEGER", "int"),
    ("INT1", "tinyint"),
    ("INT2", "smallint"),
    ("INT3", "mediumint"),
    ("MIDDLEINT", "mediumint"),
    ("INT4", "int"),
    ("INT8", "bigint"),
    ("DEC", "decimal"),
    ("NUMERIC", "decimal"),
    ("FIXED", "decimal"),
    ("DOUBLE PRECISION", "double"),
    ("FLOAT4", "float"),
    ("FLOAT8", "double"),
    ("CHAR VARYING", "varchar"),
    ("CHARACTER VARYING", "varchar"),
    ("CHARACTER", "char"),
    ("VARCHARACTER", "varchar"),
    ("NCHAR VARCHAR", "varchar"),
    ("NCHAR VARYING", "varchar"),
    ("NCHAR", "char"),
    ("NVARCHAR", "varchar"),
    ("LONG VARBINARY", "mediumblob"),
    ("LONG VARCHAR", "mediumtext"),
    ("LONG CHAR VARYING", "mediumtext"),
    ("LONG CHARACTER VARYING", "mediumtext"),
    ("LONG", "mediumtext"),
    ("SQL_TSI_YEAR", "year"),
    ("VARCHAR2", "varchar"),
    ("RAW", "varbinary"),
    ("CLOB", "longtext"),
];

impl TryFrom<String> for SqlType {
    type Error = String;

    fn try_from(text: String) -> Parse<Self> {
        Parser::new(&text, Server::default(), &Session::new("")).written_type()
    }
}

impl Parser<'_> {
    /// A type under its usual name, with just the sizes that are written.
    fn written_type(&mut self) -> Parse<SqlType> {
        let mut sql_type = SqlType::default();
        sql_type.name = if let Some(name) = self.choose(SYNONYMS) {
            name.to_owned()
        } else if self.eat_any(&["BOOL", "BOOLEAN"]) {
            sql_type.sizes.push(1);
            "tinyint".to_owned()
        } else if self.eat("REAL") {
            if self.session.has_mode(REAL_AS_FLOAT) { "float" } else { "double" }.to_owned()
        } else {
            self.name()?.to_lowercase()
        };
        if self.sees("(") && matches!(sql_type.name.as_str(), "enum" | "set") {
            sql_type.labels = self.group(Self::label)?;
        } else if self.sees("(") {
            sql_type.sizes = self.group(Self::size)?;
        }
        match (sql_type.name.as_str(), sql_type.sizes.as_slice()) {
            ("float", [bits]) => {
                sql_type.name = if *bits > 24 { "double" } else { "float" }.to_owned();
                sql_type.sizes.clear();
            }
            ("number", []) => sql_type.name = "double".to_owned(),
            ("number", _) => sql_type.name = "decimal".to_owned(),
            _ => {}
        }
        while self.sees_any(&["SIGNED", "UNSIGNED", "ZEROFILL"]) {
            sql_type.zerofill |= self.sees("ZEROFILL");
            sql_type.unsigned |= !self.sees("SIGNED") && sql_type.name != "year";
            self.skip();
        }
        Ok(sql_type)
    }

    pub(super) fn size(&mut self) -> Parse<u32> {
        let Ok(size) = self.text(0).parse() else { return self.unexpected("a size") };
        self.skip();
        Ok(size)
    }

    fn label(&mut self) -> Parse<String> {
        match self.literal() {
            Literal::Text(text) => Ok(text),
            Literal::Bytes(bytes) => String::from_utf8(bytes).or(self.unexpected("UTF-8")),
            _ => self.unexpected("a label"),
        }
    }

    /// Reads a column's type, with what some types imply for the column.
    pub(super) fn column_type(&mut self, column: &mut ColumnSpec) -> Parse<()> {
        if self.eat("NATIONAL") || self.sees_any(&["NCHAR", "NVARCHAR"]) {
            column.charset = Some("utf8mb3".to_owned());
        }
        let oracle = self.server.mariadb && self.session.has_mode(ORACLE);
        let oracle = !self.eat("mariadb_schema .") && (self.eat("oracle_schema .") || oracle);
        column.sql_type = self.written_type()?;
        let sql_type = &mut column.sql_type;
        match sql_type.name.as_str() {
            "serial" => {
                (sql_type.name, sql_type.unsigned) = ("bigint".to_owned(), true);
                (column.not_null, column.auto_increment, column.unique) = (true, true, true);
            }
            "json" if self.server.mariadb => {
                sql_type.name = "longtext".to_owned();
                column.charset = Some("utf8mb4".to_owned());
            }
            "date" if oracle => sql_type.name = "datetime".to_owned(),
            "blob" if oracle && sql_type.sizes.is_empty() => sql_type.name = "longblob".to_owned(),
            _ => {}
        }
        sql_type.settle(self.server);
        Ok(())
    }
}
