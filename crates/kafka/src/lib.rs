//! Kafka as source and sink.

mod admin;
mod cluster;
mod sink;

pub use sink::sink;
