//! The native file and four dialects, each lowered to one pipeline.

mod diagnostic;
mod tree;

pub use diagnostic::{ConfigError, Diagnostic, Span};
