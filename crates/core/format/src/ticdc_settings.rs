use rowyard_connector::{Effect, Problem};
use rowyard_model::MessageFormat;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::compression::ValueCompression;
use crate::settings::FormatSettings;

/// The options of TiCDC's protocols.
#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct TicdcSettings {
    /// With open-protocol, the most rows in one message; 16 by default.
    #[schemars(range(min = 1))]
    pub rows_per_message: Option<u32>,
    /// Send an update's old row. True by default with open-protocol and debezium-json, and false
    /// with flat-avro.
    pub old_values: Option<bool>,
    /// With flat-avro, DECIMAL values are strings.
    pub decimals_as_text: Option<bool>,
    /// With flat-avro, BIGINT UNSIGNED values are strings. Otherwise the largest wrap around.
    pub unsigned_as_text: Option<bool>,
    /// With flat-avro and `tidb-extension`, send watermarks and schema changes, which are not Avro.
    pub avro_watermarks: Option<bool>,
    /// With simple, repeat a table's schema after this long; 120 by default, and 0 for never.
    pub bootstrap_seconds: Option<u32>,
    /// With simple, repeat it after this many rows; 10000 by default, and 0 for never.
    pub bootstrap_rows: Option<u32>,
    /// With simple, send it to every partition; true by default. Otherwise to partition 0.
    pub bootstrap_everywhere: Option<bool>,
    /// With canal-json, open-protocol or simple, compress each value. Readers must be told.
    pub value_compression: Option<ValueCompression>,
}

impl TicdcSettings {
    pub fn problems(&self, settings: &FormatSettings) -> Vec<Problem> {
        use MessageFormat::*;
        let format = settings.format();
        let (is_simple, is_flat) = (matches!(format, Simple | SimpleAvro), format == FlatAvro);
        let has_old = is_flat || format == OpenProtocol || settings.is_ticdcs_debezium();
        let is_extended = settings.tidb_extension == Some(true);
        let keys = [
            ("rows-per-message", self.rows_per_message.is_some(), format == OpenProtocol),
            ("old-values", self.old_values.is_some(), has_old),
            ("decimals-as-text", self.decimals_as_text.is_some(), is_flat),
            ("unsigned-as-text", self.unsigned_as_text.is_some(), is_flat),
            ("avro-watermarks", self.avro_watermarks.is_some(), is_flat && is_extended),
            ("bootstrap-seconds", self.bootstrap_seconds.is_some(), is_simple),
            ("bootstrap-rows", self.bootstrap_rows.is_some(), is_simple),
            ("bootstrap-everywhere", self.bootstrap_everywhere.is_some(), is_simple),
            ("value-compression", self.value_compression.is_some(), settings.has_large_messages()),
        ];
        let problem = |(key, ..): (&str, bool, bool)| {
            let predicate = format!("has `{key}`, which is not an option of this format");
            Problem::new(Effect::Misleading, "ticdc", &predicate, "remove that")
        };
        keys.into_iter().filter(|(_, is_set, fits)| *is_set && !fits).map(problem).collect()
    }
}
