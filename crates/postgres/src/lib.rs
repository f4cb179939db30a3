//! PostgreSQL as source and sink.

pub mod connection;
mod sink;

pub use sink::{Postgres, driver};
