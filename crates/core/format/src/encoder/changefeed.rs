//! What TiCDC's protocols add to writing: large messages, and the descriptions of tables.

use rowyard_connector::now_millis;
use rowyard_model::{Delivered, MessageFormat, Stream};

use super::{Encoded, Encoder};
use crate::error::Result;
use crate::options::Options;
use crate::output::Outgoing;
use crate::settings::FormatSettings;
use crate::ticdc::flat::SchemaIds;
use crate::ticdc_settings::TicdcSettings;

impl Encoder {
    /// The same with the options of TiCDC's protocols, and the registry that flat-avro needs.
    pub fn for_changefeed(
        (settings, tombstones): (&FormatSettings, Option<bool>),
        ticdc: TicdcSettings,
        registry: Option<Box<dyn SchemaIds>>,
    ) -> Self {
        let mut options = Options::new(settings, false, tombstones);
        options.ticdc = ticdc;
        Self::new(settings, options, registry)
    }

    /// The message for a row that is too large to send whole.
    pub fn key_only<'a>(&'a mut self, row: &Delivered<'a>) -> Result<Encoded<'a>> {
        self.cut_down(row, None)
    }

    /// The same, with the address of the file that holds its whole message.
    pub fn claim_check<'a>(&'a mut self, row: &Delivered<'a>, at: &'a str) -> Result<Encoded<'a>> {
        self.cut_down(row, Some(at))
    }

    fn cut_down<'a>(
        &'a mut self,
        row: &Delivered<'a>,
        claim: Option<&'a str>,
    ) -> Result<Encoded<'a>> {
        let now = now_millis();
        let outgoing = Outgoing { was_too_large: true, claim, now, ..self.outgoing(row) };
        self.write_key(&outgoing, row.key)?;
        let has_value = self.write_value(&outgoing)?;
        Ok(self.message(row.key, has_value.then_some(&self.value), row.operation))
    }

    /// The description of a table that must go before a row of this stream. Ask once for each row.
    #[inline]
    pub fn announcement(&mut self, stream: &Stream) -> Option<Encoded<'_>> {
        if !matches!(self.options.format, MessageFormat::Simple | MessageFormat::SimpleAvro) {
            return None;
        }
        self.fresh_value();
        self.format.announce(stream, now_millis(), &mut self.value).then(|| self.notice(None))
    }

    /// One of the descriptions that are to be repeated in a target by now.
    pub fn overdue_announcement(&mut self, target: &str) -> Option<Encoded<'_>> {
        self.fresh_value();
        self.format.announce_again(target, now_millis(), &mut self.value).then(|| self.notice(None))
    }

    /// The open protocol does so itself, within its framing.
    #[inline]
    pub(super) fn compress(&mut self) {
        if let Some(compression) = self.options.ticdc.value_compression
            && self.options.format != MessageFormat::OpenProtocol
        {
            compression.compress(&mut self.value, 0);
        }
    }
}
