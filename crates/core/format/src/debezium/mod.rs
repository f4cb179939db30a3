//! Debezium's JSON envelope, with and without Kafka Connect's schemas.

mod conduit;
mod key;
mod read;
mod schema;
mod write;

pub(crate) use conduit::{
    Names as ConduitNames, write_key as write_conduit_key, write_value as write_conduit_value,
};
pub(crate) use key::KeyScanner;
pub(crate) use read::Reader;
pub(crate) use schema::{TYPED_ISO, join_labels, member, split_labels, type_schema};
pub(crate) use write::Writer;
