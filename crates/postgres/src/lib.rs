//! PostgreSQL as source and sink.

pub mod connection;
