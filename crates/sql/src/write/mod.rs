//! From parcels to the statements that write them.

mod changes;
mod run;
mod script;
mod work;

pub(crate) use changes::Changes;
pub use script::RowGroup;
pub(crate) use script::Script;
pub(crate) use work::{Plans, Records, Work};
