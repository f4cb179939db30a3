//! JSON with exact numbers: a scanner that borrows, a tree, and string escaping.

mod escape;
mod plain;
mod scan;
mod slice;
mod tree;

pub use escape::{is_number, write_go_string, write_jackson_string, write_string};
pub use scan::{JsonError, MAX_DEPTH, Scanner, Token};
pub use slice::{Kind, Slice};
pub use tree::{Json, JsonMap};
