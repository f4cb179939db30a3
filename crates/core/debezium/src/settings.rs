//! The `debezium` block of a sink. Patterns are Java's regular expressions over a whole name.

use rowyard_model::MessageFormat;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::naming::Naming;
use crate::transform_settings::Transform;

/// How Debezium's messages are made. Under `style: debezium` the defaults are Debezium's own;
/// otherwise they are those that lose no value.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct DebeziumSettings {
    /// `source.name`, and the start of every schema's name; the source's name by default.
    pub name: Option<String>,
    /// Between the parts of a schema's name; a dot by default.
    pub delimiter: Option<String>,
    /// How keys are written; as the sink's `format` and `schemas` say by default.
    pub key: Option<ConverterSettings>,
    /// The same for values.
    pub value: Option<ConverterSettings>,
    /// The same for headers, which are plain text by default.
    pub headers: Option<ConverterSettings>,
    /// Add the four `__debezium.context` headers; true under `style: debezium`.
    pub context_headers: Option<bool>,
    /// `precise` by default.
    pub decimals: Option<Decimals>,
    /// `adaptive-time-microseconds` for MySQL by default, and `adaptive` for PostgreSQL.
    pub times: Option<Times>,
    /// Read MySQL's years below 100 as those from 1970 to 2069; true under `style: debezium`.
    pub adjust_years: Option<bool>,
    /// `bytes` by default.
    pub binary: Option<Binary>,
    /// Write BIGINT UNSIGNED as a decimal, not as 64 signed bits; false under `style: debezium`.
    pub precise_unsigned: Option<bool>,
    /// Write an interval as ISO 8601 text, not as microseconds; false under `style: debezium`.
    pub text_intervals: Option<bool>,
    /// Write hstore as a map, not as JSON text.
    pub hstore_maps: Option<bool>,
    /// The scale of PostgreSQL's money; 2 by default.
    pub money_digits: Option<u8>,
    /// Write the columns whose types Debezium does not know; false under `style: debezium`.
    pub unknown_types: Option<bool>,
    /// Stands for a value that the source did not send; `__debezium_unavailable_value` by default.
    pub unavailable: Option<String>,
    /// What is done to the names of schemas; `none` under `style: debezium`, otherwise `avro`.
    pub schema_names: Option<Naming>,
    /// The same for the names of fields, otherwise `avro-unicode` if any is not valid in Avro.
    pub field_names: Option<Naming>,
    /// Other keys than the tables' own.
    pub key_columns: Option<Vec<KeyColumns>>,
    /// Patterns over `schema.table.column`: these fields get their source type as parameters.
    pub source_types_of_columns: Option<Vec<String>>,
    /// The same by `schema.table.TYPE`.
    pub source_types_of_types: Option<Vec<String>>,
    /// Send no message for these. An update of a key is a delete and a create, but an update
    /// for MySQL under `style: debezium`.
    pub skip: Option<Vec<Skipped>>,
    /// The topic for each transaction's start and end, whose id its rows then carry.
    pub transaction_topic: Option<String>,
    /// Messages that show that the source is being read.
    pub heartbeat: Option<Heartbeat>,
    /// MySQL's statements, with the tables that they leave.
    pub schema_changes: Option<SchemaChanges>,
    /// What is done to each message, in order.
    pub transforms: Option<Vec<Transform>>,
}

impl DebeziumSettings {
    /// A letter is the only copy of its event, so nothing may drop it, cut it or send it elsewhere.
    /// Its fields are all text, also those that have only been null.
    #[must_use]
    pub fn for_dead_letters(self) -> Self {
        let is_whole = |it: &ConverterSettings| it.format != Some(Encoding::Bytes);
        let json = ConverterSettings { format: Some(Encoding::Json), ..Default::default() };
        Self {
            value: self.value.map(|it| if is_whole(&it) { it } else { json }),
            unknown_types: Some(true),
            key_columns: None,
            skip: None,
            transaction_topic: None,
            heartbeat: None,
            schema_changes: None,
            transforms: None,
            ..self
        }
    }

    /// Whether it has a setting that [`for_dead_letters`](Self::for_dead_letters) removes.
    pub fn is_more_than_letters_use(&self) -> bool {
        self.key_columns.is_some()
            || self.skip.is_some()
            || self.transaction_topic.is_some()
            || self.heartbeat.is_some()
            || self.schema_changes.is_some()
            || self.transforms.is_some()
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct ConverterSettings {
    /// The encoding.
    pub format: Option<Encoding>,
    /// With json, put the schema beside the payload.
    pub schemas: Option<bool>,
    /// Write a column's default in place of NULL; true under `style: debezium`.
    pub null_as_default: Option<bool>,
    /// With json, write decimals as numbers, not as base64.
    pub numeric_decimals: Option<bool>,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Encoding {
    Json,
    Avro,
    Protobuf,
    /// What Java's `toString` gives.
    String,
    /// A field of bytes, as it is.
    Bytes,
}

impl Encoding {
    pub fn of(format: MessageFormat) -> Self {
        match format {
            MessageFormat::Avro => Self::Avro,
            MessageFormat::Protobuf => Self::Protobuf,
            _ => Self::Json,
        }
    }

    /// Whether its schemas are kept in a registry.
    pub fn is_registered(self) -> bool {
        matches!(self, Self::Avro | Self::Protobuf)
    }
}

#[derive(Clone, Copy, Debug, Default, Eq, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Decimals {
    #[default]
    Precise,
    Double,
    String,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Times {
    /// In the unit that the column's digits need.
    Adaptive,
    /// The same, but times of day in microseconds.
    AdaptiveTimeMicroseconds,
    /// Kafka Connect's own types, in milliseconds.
    Connect,
    /// ISO 8601 text.
    Isostring,
    Microseconds,
    Nanoseconds,
}

#[derive(Clone, Copy, Debug, Default, Eq, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Binary {
    #[default]
    Bytes,
    Base64,
    Base64UrlSafe,
    Hex,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct KeyColumns {
    /// A pattern over `schema.table`.
    pub tables: String,
    /// Patterns over the columns' names, in the key's order.
    pub columns: Vec<String>,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Skipped {
    Create,
    Update,
    Delete,
    /// An update of the key, with all its messages.
    KeyChange,
    /// An update that changes none of the delivered columns.
    Unchanged,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct Heartbeat {
    /// Where they go.
    pub topic: String,
    /// The least time between two.
    #[schemars(range(min = 1))]
    pub interval_ms: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct SchemaChanges {
    /// Where they go.
    pub topic: String,
    /// Patterns for the databases that are read; all by default.
    pub databases: Option<Vec<String>>,
    /// Patterns for those that are not.
    pub exclude_databases: Option<Vec<String>>,
    /// Leave out statements about other databases.
    pub only_selected_databases: Option<bool>,
    /// Leave out statements about tables that the source does not select.
    pub only_selected_tables: Option<bool>,
}
