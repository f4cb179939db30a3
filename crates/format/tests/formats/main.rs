//! The formats through the crate's public interface.
#![allow(clippy::unwrap_used, clippy::panic)]

mod canal;
mod debezium;
mod decoder;
mod records;
mod round_trip;
mod samples;
mod support;
