//! SQL expressions over typed rows, and Go templates over schemaless records.

mod error;
pub mod java_regex;
mod number;
mod pattern;
pub mod regex_text;
mod sql;
mod template;

pub use error::ExprError;
pub use sql::{Compiled, Dialect, Expression, RowContext, SelectList};
pub use template::{Piece, Template, parse_go_bool, print_like_go, read_quoted};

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

/// Runs a file in which each input is followed by a line of `=` and its expected output.
#[cfg(test)]
fn assert_cases(cases: &str, run: impl Fn(&str) -> String) {
    let lines: Vec<_> = cases.lines().collect();
    assert!(lines.len() > 1);
    let differences = lines.chunks(2).filter_map(|case| {
        let found = format!("={}", run(case[0]));
        (found != case[1]).then(|| format!("{}\n  wanted {}\n  found  {found}\n", case[0], case[1]))
    });
    let differences: String = differences.collect();
    assert!(differences.is_empty(), "{differences}");
}
