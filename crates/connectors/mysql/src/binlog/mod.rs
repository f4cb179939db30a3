//! The binary log: asking for it, and reading its events and rows.

mod compression;
mod count;
mod dump;
mod event;
mod gtid;
mod rows;
mod table_map;

pub use compression::{Payload, inflate};
pub use count::EventCount;
pub use dump::{Dump, DumpFrom, Next, START_AGAIN};
pub use event::{Begin, Event, Frame, Framing, Query, RowsEvent};
pub use gtid::{Gtid, GtidSet};
pub use rows::{BadRow, Layout, RowPlan, Scratch, SharedRenders};
pub use table_map::TableMap;
