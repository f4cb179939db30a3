//! MySQL's and MariaDB's statements, read as far as they decide names, columns and keys.

mod alter_table;
pub(crate) mod ast;
pub(crate) mod charset;
pub(crate) mod classify;
mod column;
mod dml;
pub(crate) mod fill;
mod foreign_keys;
mod lexer;
mod parser;
mod plain_create;
mod redact;
mod render;
mod session;
mod statement;
mod type_parser;
pub(crate) mod types;
pub(crate) mod written;

pub use classify::{classify, defined_columns, rewrite_names};
pub use dml::written_tables;
pub use foreign_keys::{Action, ForeignKey, foreign_keys};
pub(crate) use plain_create::{PlainCreate, plain_create};
pub use redact::{without_default_values, without_defaults};
pub(crate) use render::quote_table;
pub use render::{alter_sql, create_sql, mysql_type, quote_name};
pub use session::{Server, Session};
pub(crate) use statement::parse;
pub use types::parse_type;
