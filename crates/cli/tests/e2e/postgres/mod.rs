//! The logical replication source.

mod catalog;
mod debezium;
mod history;
mod large_tables;
pub mod log;
mod servers;
mod snapshot;
