//! The narrowest table that holds the rows of many exactly.

mod coerce;
mod domain;
mod table;

pub use coerce::{Coercion, Inexact};
pub use domain::{Domain, holds, widest_type};
pub use table::{KeyConflict, Widest, key_names, merge_schemas, same_key};
