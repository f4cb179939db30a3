//! PostgreSQL as source and sink.

mod connection;
mod sink;
mod source;

pub use sink::{Postgres, driver};
pub use source::{cleanup, database, source};
