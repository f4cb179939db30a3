use rowyard_event::{ChangeDelivery, Delivered, RecordDelivery, RowList};
use rowyard_settings::SinkSettings;

use crate::FormatError;
use crate::error::Result;

/// One message, borrowed from the encoder or from the event.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Encoded<'a> {
    /// The final key.
    pub key: Option<&'a [u8]>,
    /// `None` only in the raw format, for a tombstone.
    pub value: Option<&'a [u8]>,
    /// A message with the same key and partition and no value is to follow.
    pub tombstone: bool,
}

/// Turns deliveries into messages.
pub struct Encoder;

impl Encoder {
    /// Fails if the settings name an option that their format does not have.
    pub fn new(_settings: &SinkSettings) -> Result<Self> {
        Ok(Self)
    }

    /// The message for a row of `list`.
    pub fn row<'a>(&'a mut self, _list: &RowList, row: &Delivered<'a>) -> Result<Encoded<'a>> {
        self.key_only(row)
    }

    /// The message for a row that is too large to send whole.
    pub fn key_only<'a>(&'a mut self, _row: &Delivered<'a>) -> Result<Encoded<'a>> {
        Err(FormatError::malformed("no format is known"))
    }

    /// The message for a record.
    pub fn record<'a>(&'a mut self, _record: &'a RecordDelivery) -> Result<Encoded<'a>> {
        Err(FormatError::malformed("no format is known"))
    }

    /// The message for a schema change, if the rules ask for one and the format has one.
    pub fn change<'a>(&'a mut self, _change: &'a ChangeDelivery) -> Option<Encoded<'a>> {
        None
    }

    /// The message for a watermark, if the format has one.
    pub fn watermark(&mut self, _commit_ts: u64) -> Option<Encoded<'_>> {
        None
    }
}
