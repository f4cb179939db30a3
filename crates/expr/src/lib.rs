//! SQL expressions over typed rows, and Go templates over schemaless records.

mod error;
mod number;
mod pattern;
mod sql;
mod template;

pub use error::ExprError;
pub use sql::{Compiled, Dialect, Expression, RowContext, SelectList};
pub use template::{OPERATIONS, Template, parse_go_bool, print_like_go, read_quoted};

use error::{Result, invalid};

/// The longest expression or template.
const MAX_BYTES: usize = 64 << 10;
/// How deeply an expression or template may nest.
const MAX_DEPTH: usize = 64;

fn check_length(what: &str, text: &str) -> Result<()> {
    if text.len() > MAX_BYTES {
        return Err(invalid!("the {what} is longer than {} KiB", MAX_BYTES >> 10));
    }
    Ok(())
}

fn sha1_hex(bytes: &[u8]) -> String {
    hex::encode(<sha1::Sha1 as sha1::Digest>::digest(bytes))
}
