//! Table shapes: MySQL's DDL, the catalog that follows it, and the widest merge of many tables.

mod catalog;
mod ddl;
mod difference;
mod history;
mod merge;

pub use catalog::{Catalog, ColumnInfo, Lookup, RestoreError, Table};
pub use ddl::{
    Action, ForeignKey, Server, Session, alter_sql, classify, create_sql, defined_columns,
    foreign_keys, mysql_type, parse_type, quote_name, rewrite_names, without_default_values,
    without_defaults, written_tables,
};
pub use difference::{Difference, differences};
pub use history::{HISTORY_PREFIX, History};
pub use merge::{
    Coercion, Domain, Inexact, KeyConflict, Widest, holds, key_names, merge_schemas, same_key,
    widest_type,
};
