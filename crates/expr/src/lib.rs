//! SQL expressions over typed rows, and Go templates over schemaless records.

mod error;
mod sql;
mod template;

pub use error::ExprError;
pub use sql::{Compiled, Dialect, Expression, RowContext, SelectList};
pub use template::Template;
