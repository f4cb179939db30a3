//! The data that moves through rowyard: table names, types, schemas, rows, records, batches,
//! progress, and the deliveries that the router makes of them.

pub mod array;
mod ascii;
mod batch;
pub mod calendar;
mod cell;
mod change;
mod convert;
mod delivery;
mod details;
mod finding;
mod hidden;
mod identity;
pub mod java;
pub mod json;
mod name;
mod prefetch;
mod progress;
mod provenance;
mod record;
mod row_details;
mod rows;
mod schema;
mod shape;
mod sink_kind;
mod source_info;
mod statement;
mod types;

pub use ascii::is_ascii;
pub use batch::{Batch, Events, OPEN_BATCH_BYTES, Sourced, TableSnapshot};
pub use cell::{Cell, Cells, Image, ImageId};
pub use change::{ColumnChange, DdlKind, Fill, SchemaChange};
pub use convert::{ConvertError, RowConverter, write_cell_json};
pub use delivery::{
    ChangeDelivery, Content, Delivered, ImageRef, Merge, PartitionChoice, RecordDelivery,
    RowDelivery, RowList, SnapshotDelivery, Stream, Unrenamed, WatermarkDelivery,
};
pub use details::{ColumnDetails, Commit, LogDetails, SnapshotMark};
pub use finding::{Finding, Severity};
pub use hidden::HiddenValues;
pub use identity::ByIdentity;
pub use json::{Json, JsonMap};
pub use name::TableName;
pub use prefetch::{TABLES_AHEAD, prefetch, prefetch_counts};
pub use progress::{Offset, Progress, Recipient};
pub use provenance::{ImageSide, Provenance};
pub use record::{
    COLLECTION, Data, HEADER_PREFIX, OPERATIONS, Record, SCHEMA_NAME, operation_name,
};
pub use rows::{BATCH_BYTES, Operation, Row, RowWriter, Rows, WidthError};
pub use schema::{Column, Flavor, TableSchema, UniqueIndex};
pub use shape::{Shape, SharedPlans};
pub use sink_kind::{KeyEncoding, SinkKind, TargetRenamer};
pub use source_info::{Header, Message, MessageFormat, SourceInfo};
pub use statement::{
    ColumnDescription, Statement, StatementScope, Statements, Subject, TableChange,
    TableChangeKind, TableDescription,
};
pub use types::{DataType, write_base64, write_double, write_float, write_hex};
