//! SQLite as a sink.
