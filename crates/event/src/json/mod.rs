//! JSON with exact numbers: a scanner that borrows, a tree, and string escaping.

mod escape;
mod scan;
mod tree;

pub use escape::{is_number, write_string};
pub use scan::{JsonError, MAX_DEPTH, Scanner, Token};
pub use tree::{Json, JsonMap};
