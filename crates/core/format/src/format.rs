//! The contract of a format that is written.

use std::sync::Arc;

use rowyard_connector::Error;
use rowyard_model::{ChangeDelivery, MessageFormat, Stream, TableSchema};

use crate::error::Result;
use crate::output::Outgoing;

/// A message without rows.
#[derive(Clone, Copy)]
pub(crate) enum Notice<'a> {
    Change(&'a ChangeDelivery),
    Watermark(u64),
}

/// Writes the keys and values of one sink, with a plan for each table.
///
/// Only [`bind`](Self::bind) may do I/O, and only its errors can pass. Every other error is about
/// one event, which a dead letter can stand for. So an outage never costs a good row.
pub(crate) trait Format: Send {
    /// Readies a stream, before each batch that has its rows. Again, it is cheap.
    fn bind(&mut self, stream: &Stream) -> Result<(), Error>;

    /// May [prefetch](rowyard_model::prefetch) the plans of the streams whose rows come next.
    fn prefetch(&self, _streams: &[&Stream]) {}

    /// Whether an unchanged event's message is just what this format would write.
    fn can_forward(
        &mut self,
        message: (&[u8], MessageFormat),
        schema: Option<&Arc<TableSchema>>,
    ) -> bool;

    /// Appends the message's key. With nothing appended, it is the router's `key` as it is, or in
    /// a format with [keys of its own](crate::options::Options::has_own_keys) null.
    fn key(&mut self, _row: &Outgoing<'_>, _key: &[u8], _out: &mut Vec<u8>) -> Result<()> {
        Ok(())
    }

    /// Appends a row's value, and says whether there is one.
    fn row(&mut self, row: &Outgoing<'_>, out: &mut Vec<u8>) -> Result<bool>;

    /// The same for a schema change, at `now` in Unix milliseconds.
    fn change(&self, _change: &ChangeDelivery, _now: u64, _out: &mut Vec<u8>) -> bool {
        false
    }

    /// The same for a watermark.
    fn watermark(&self, _commit_ts: u64, _now: u64, _out: &mut Vec<u8>) -> bool {
        false
    }

    /// Appends the key of either, unless it is null.
    fn notice_key(&self, _notice: Notice<'_>, _out: &mut Vec<u8>) {}

    /// Appends a description of the stream's table, if its next row needs one first.
    fn announce(&mut self, _stream: &Stream, _now: u64, _out: &mut Vec<u8>) -> bool {
        false
    }

    /// Appends one of the descriptions that are overdue in a target.
    fn announce_again(&mut self, _target: &str, _now: u64, _out: &mut Vec<u8>) -> bool {
        false
    }
}
