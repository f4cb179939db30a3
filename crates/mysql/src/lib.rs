//! MySQL and MariaDB as source and sink.

pub mod bytes;
pub mod connection;
mod sink;

pub use sink::{Mysql, driver};
