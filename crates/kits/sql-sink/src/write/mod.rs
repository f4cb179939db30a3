//! From batches to the statements that write them.

mod book;
mod changes;
mod holders;
mod reconcile;
mod run;
mod script;
mod text;
mod work;

pub(crate) use changes::Changes;
pub(crate) use holders::ShardAction;
pub(crate) use script::Script;
pub(crate) use work::Plans;
pub use work::{Records, Work};
