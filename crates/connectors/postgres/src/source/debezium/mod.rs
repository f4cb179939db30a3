//! What Debezium's PostgreSQL connector would say of a table.

mod columns;
mod defaults;
mod types;

pub use self::columns::{Describer, Phase};
