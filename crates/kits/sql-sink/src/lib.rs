//! What the SQL sinks share: batching by key, table evolution and stored progress.
//!
//! A connector supplies a [`Dialect`], which makes text, and a [`Connection`], which runs it. A sink
//! that keeps tables without SQL uses only the [`Policy`], [`Reshape`] and [`Work`].

mod compare;
mod connector;
mod ddl;
mod driver;
mod evolve;
mod findings;
mod notes;
mod offset_table;
mod plan;
mod session;
mod settings;
mod sink;
mod state;
mod table;
mod text;
mod value;
mod write;

pub use connector::{SqlConnector, SqlSettings};
pub use driver::{Connection, Dialect, Driver, Failure, Load, RowGroup, TextRow};
pub use evolve::{Assigned, Policy, Reshape, leaves_out_columns};
pub use plan::{origin, stream_key};
pub use settings::{Evolution, TableSettings, Unrepresentable};
pub use table::{Alteration, Holds, MadeFor, NewColumn, NewTable, Table, TargetColumn};
pub use text::{field, write_quoted};
pub use write::{Records, Work};
