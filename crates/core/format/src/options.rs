use rowyard_model::{MessageFormat, Operation};

use crate::settings::{FormatSettings, FormatStyle};
use crate::ticdc_settings::TicdcSettings;

/// A sink's format settings, with their defaults filled in.
#[derive(Clone, Copy)]
pub(crate) struct Options {
    pub format: MessageFormat,
    pub style: Option<FormatStyle>,
    /// Unset, a message that came with a schema leaves with one.
    schemas: Option<bool>,
    /// Unset, a forwarded message keeps its `_tidb` and no other gets one.
    pub tidb_extension: Option<bool>,
    pub tombstones: bool,
    pub only_updated_columns: bool,
    /// `only-updated-columns` is set, so an update that came whole cannot be forwarded.
    rewrites_updates: bool,
    pub key_only_deletes: bool,
    /// Each value becomes a line.
    pub is_lines: bool,
    pub full_types: bool,
    /// The format makes its keys of the row, whatever key the route has.
    pub has_own_keys: bool,
    pub ticdc: TicdcSettings,
}

impl Options {
    /// `tombstones` is a topic's setting.
    pub fn new(settings: &FormatSettings, is_lines: bool, tombstones: Option<bool>) -> Self {
        use {FormatStyle::*, MessageFormat::*};
        let (format, style) = (settings.format(), settings.style);
        Self {
            format,
            style,
            schemas: (settings.schemas)
                .or(style.map(|style| style == Conduit || settings.is_ticdcs_debezium())),
            tidb_extension: settings.tidb_extension,
            tombstones: format == DebeziumJson
                && !is_lines
                && tombstones.unwrap_or(style.is_none()),
            only_updated_columns: settings.only_updated_columns.unwrap_or(style == Some(Canal)),
            rewrites_updates: settings
                .only_updated_columns
                .is_some_and(|only| only != (style == Some(Canal))),
            key_only_deletes: settings.key_only_deletes == Some(true),
            is_lines,
            full_types: settings.full_types == Some(true),
            has_own_keys: matches!(format, OpenProtocol | FlatAvro)
                || settings.is_ticdcs_debezium(),
            ticdc: TicdcSettings::default(),
        }
    }

    /// Whether the event that came in `format` leaves with Kafka Connect's schemas.
    #[inline]
    pub fn has_schemas(&self, format: Option<MessageFormat>) -> bool {
        self.schemas.unwrap_or(format == Some(MessageFormat::DebeziumJsonWithSchema))
    }

    /// Whether an option changes such a row, so that its message cannot be forwarded.
    #[inline]
    pub fn rewrites(&self, operation: Operation) -> bool {
        match operation {
            Operation::Update => self.rewrites_updates,
            Operation::Delete => self.key_only_deletes,
            Operation::Insert | Operation::Snapshot => false,
        }
    }
}
