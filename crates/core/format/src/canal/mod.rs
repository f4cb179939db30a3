//! canal-json, as TiCDC, Alibaba's canal and Flink CDC write it.

mod layout;
mod plan;
mod read;
mod table;
mod write;

pub(crate) use read::Reader;
pub(crate) use table::{fraction, fraction_mut, labels, write_labels};
pub(crate) use write::{Writer, ddl_type};

/// The JDBC codes that mark an ENUM or SET whose values are numbers rather than labels.
const NUMBERED_ENUM: i32 = 4;
const NUMBERED_SET: i32 = -7;
