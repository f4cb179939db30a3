//! The binary log: asking for it, and reading its events and rows.

mod count;
mod dump;
mod event;
mod rows;
mod table_map;

pub use crate::compression::Payload;
pub use crate::gtid::{Gtid, GtidSet};
pub use count::EventCount;
pub use dump::{Dump, DumpFrom, Next, START_AGAIN};
pub use event::{Begin, Event, Frame, Framing, Query, RowsEvent};
pub use rows::{BadRow, Layout, RowPlan, Scratch, SharedRenders};
pub use table_map::TableMap;
