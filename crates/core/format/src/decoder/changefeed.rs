//! What TiCDC's protocols add to reading: compressed values, claim checks, and rows that come
//! before their schemas.

use rowyard_model::{Events, Message, MessageFormat, SourceInfo};

use super::Decoder;
use crate::claim;
use crate::compression::ValueCompression;
use crate::error::Result;
use crate::input::Decoded;
use crate::ticdc::{Incoming, open, simple};
use crate::wanted::Wanted;

impl Decoder {
    /// For values that TiCDC compressed one by one.
    #[must_use]
    pub fn compressed(self, compression: Option<ValueCompression>) -> Self {
        Self { compression, ..self }
    }

    /// Learns the tables that a message of the simple protocol describes, ahead of its turn, and
    /// says whether any was new.
    pub fn scout(&mut self, value: &[u8]) -> bool {
        let expanded = self.compression.and_then(|compression| compression.expand(value).ok());
        let value = expanded.as_deref().unwrap_or(value);
        match self.format.or_else(|| simple::detect(value)).unwrap_or(MessageFormat::Simple) {
            format @ (MessageFormat::Simple | MessageFormat::SimpleAvro) => {
                self.simple.scout(format, value)
            }
            _ => false,
        }
    }

    /// The entries of a source's state to set or remove, so that a later decoder can be
    /// [given](Self::restore) the tables that messages have described since the last call.
    pub fn take_state(&mut self) -> Vec<(String, Option<String>)> {
        self.simple.take_learnt()
    }

    /// Takes an entry of the source's state, of whatever kind.
    pub fn restore(&mut self, key: &str, value: &str) {
        self.simple.restore(key, value);
    }

    /// Takes the claim check that a message wants, or `None` if the storage does not have it.
    pub fn redeem(&mut self, name: String, file: Option<Vec<u8>>) {
        self.claims.0.insert(name, file);
    }

    /// Whether the last message was a schema change of a protocol that copies each to every
    /// partition.
    pub fn holds_a_broadcast(&self) -> bool {
        self.is_broadcast && matches!(self.alone.first(), Some(Events::SchemaChange(_)))
    }

    pub(super) fn decode_message(
        &mut self,
        source_info: SourceInfo<&str>,
        message: Message<'_>,
    ) -> Result<Decoded> {
        let incoming = Incoming { source_info, message, zone: self.zone.as_ref() };
        match self.format.or(open::is_framed(message.key).then_some(MessageFormat::OpenProtocol)) {
            Some(MessageFormat::FlatAvro) => {
                self.is_broadcast = true;
                return self.flat.read(incoming, &mut self.rows);
            }
            Some(MessageFormat::OpenProtocol) => {
                self.is_broadcast = true;
                return self.open.read(incoming, (self.compression, &self.claims), &mut self.rows);
            }
            _ => {}
        }
        let decoded = self.decode_value(source_info, message)?;
        let Decoded::Wants(Wanted::Claim(name)) = &decoded else { return Ok(decoded) };
        let Some(claimed) = self.claims.open(name).transpose()? else { return Ok(decoded) };
        match self.decode_value(source_info, Message { value: Some(&claimed.value), ..message })? {
            decoded @ (Decoded::Rows | Decoded::Wants(Wanted::Schema(_))) => Ok(decoded),
            _ => Err(claim::nested()),
        }
    }

    /// Reads a message whose key says nothing of its format.
    #[inline]
    fn decode_value(
        &mut self,
        source_info: SourceInfo<&str>,
        message: Message<'_>,
    ) -> Result<Decoded> {
        let compressed = self.compression.zip(message.value.filter(|value| !value.is_empty()));
        let expanded =
            compressed.map(|(compression, value)| compression.expand(value)).transpose()?;
        let message = Message { value: expanded.as_deref().or(message.value), ..message };
        self.decode_json(source_info, message, Some(source_info.log))
    }

    pub(super) fn decode_simple(
        &mut self,
        format: MessageFormat,
        source_info: SourceInfo<&str>,
        message: Message<'_>,
    ) -> Result<Decoded> {
        self.is_broadcast = true;
        let incoming = Incoming { source_info, message, zone: self.zone.as_ref() };
        self.simple.read(format, incoming, &mut self.rows)
    }
}
