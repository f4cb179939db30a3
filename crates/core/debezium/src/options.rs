//! A sink's settings with their defaults filled in and their patterns compiled.

use std::sync::Arc;
use std::time::Duration;

use rowyard_connector::{Error, SchemaChangeKind, SinkCapabilities};
use rowyard_format::{FormatSettings, FormatStyle};
use rowyard_model::{KeyEncoding, MessageFormat};
use rowyard_route::internal::JavaRegex;
use serde_json::json;

use crate::converter::Converter;
use crate::naming::Naming;
use crate::patterns::patterns;
use crate::registry::{RegistrySettings, Subjects};
use crate::schema_change::SchemaChangeTopic;
use crate::settings::{ConverterSettings, DebeziumSettings, Encoding, Skipped};
use crate::transform::{Transform, Transforms};

pub struct Options {
    pub(crate) settings: DebeziumSettings,
    /// Debezium's bytes, whatever they lose. Otherwise a value that cannot be written is an error.
    pub(crate) is_exact: bool,
    pub(crate) key: Converter,
    pub(crate) value: Converter,
    /// `None` is Connect's `SimpleHeaderConverter`.
    pub(crate) headers: Option<Converter>,
    pub(crate) tombstones: bool,
    pub(crate) truncates: bool,
    /// A subject holds one record, so the tables of a topic must share its name.
    pub(crate) names_by_topic: bool,
    key_subjects: Option<Subjects>,
    /// Each is over `schema.table.column`.
    pub(crate) key_columns: Vec<JavaRegex>,
    pub(crate) typed_columns: Vec<JavaRegex>,
    pub(crate) typed_types: Vec<JavaRegex>,
    pub(crate) schema_changes: Option<SchemaChangeTopic>,
    pub(crate) transforms: Arc<Transforms>,
}

impl Options {
    /// Whether a sink with these settings writes through this crate.
    pub fn are_wanted(format: &FormatSettings, settings: Option<&DebeziumSettings>) -> bool {
        format.needs_connect()
            || (settings.is_some()
                && format.style.is_none()
                && format.format() == MessageFormat::DebeziumJson)
    }

    pub fn new(
        format: &FormatSettings,
        settings: Option<&DebeziumSettings>,
        registry: Option<&RegistrySettings>,
        tombstones: Option<bool>,
    ) -> Result<Self, Error> {
        let settings = settings.cloned().unwrap_or_default();
        let is_exact = format.style == Some(FormatStyle::Debezium);
        let usual = Converter {
            encoding: Encoding::of(format.format()),
            schemas: format.schemas.unwrap_or(is_exact),
            null_as_default: is_exact,
            numeric_decimals: false,
        };
        let converter = |own: ConverterSettings| Converter {
            encoding: own.format.unwrap_or(usual.encoding),
            schemas: own.schemas.unwrap_or(usual.schemas),
            null_as_default: own.null_as_default.unwrap_or(usual.null_as_default),
            numeric_decimals: own.numeric_decimals == Some(true),
        };
        let header = |own: ConverterSettings| {
            converter(ConverterSettings { format: own.format.or(Some(Encoding::Json)), ..own })
        };
        let (key, value) =
            (settings.key.map_or(usual, converter), settings.value.map_or(usual, converter));
        let keys = settings.key_columns.iter().flatten();
        // Debezium joins the two as they are, so that an alternative in one escapes it.
        let join = |tables: &str, column: &str| match is_exact {
            true => format!("{tables}.{column}"),
            false => format!(r"(?:{tables})\.(?:{column})"),
        };
        let keys = keys.flat_map(|it| it.columns.iter().map(|column| join(&it.tables, column)));
        let by_topic =
            |it: &RegistrySettings| it.value_subjects.is_none_or(|it| it == Subjects::Topic);
        let excluded = format.exclude_changes.as_deref().unwrap_or_default();
        Ok(Self {
            is_exact,
            key,
            value,
            headers: settings.headers.map(header),
            tombstones: tombstones != Some(false),
            truncates: !excluded.contains(&SchemaChangeKind::TruncateTable),
            names_by_topic: !is_exact && settings.name.is_none() && registry.is_some_and(by_topic),
            key_subjects: registry
                .and_then(|it| it.key_subjects)
                .filter(|it| *it != Subjects::Topic),
            key_columns: patterns("key-columns", keys)?,
            typed_columns: patterns(
                "source-types-of-columns",
                settings.source_types_of_columns.iter().flatten(),
            )?,
            typed_types: patterns(
                "source-types-of-types",
                settings.source_types_of_types.iter().flatten(),
            )?,
            schema_changes: settings
                .schema_changes
                .as_ref()
                .map(SchemaChangeTopic::new)
                .transpose()?,
            transforms: Arc::new(Transforms::new(
                settings.transforms.as_deref().unwrap_or_default(),
            )?),
            settings,
        })
    }

    /// Adds what follows from these messages.
    pub fn add_capabilities(&self, can: &mut SinkCapabilities) {
        can.key_encoding = KeyEncoding::Own(self.key_settings());
        can.wants_details = true;
        can.counts_transactions = self.settings.transaction_topic.is_some();
        can.heartbeat =
            self.settings.heartbeat.as_ref().map(|it| Duration::from_millis(it.interval_ms));
        can.statements = self.settings.schema_changes.as_ref().map(|changes| changes.scope());
        if self.transforms.renames() {
            can.renamer = Some(self.transforms.clone());
        }
    }

    /// All that a key's bytes and its partition depend on. The state keeps this text.
    fn key_settings(&self) -> String {
        let (own, key) = (&self.settings, self.key);
        let has_schema =
            key.encoding.is_registered() || key.encoding == Encoding::Json && key.schemas;
        let of_schema = json!({
            "name": own.name,
            "delimiter": own.delimiter,
            "schema-names": own.schema_names,
            "names-by-topic": self.names_by_topic,
            "subjects": self.key_subjects.map(|subjects| subjects as u8),
        });
        let mut all = json!({
            "exact": self.is_exact,
            "format": key.encoding,
            "schema": has_schema.then_some(of_schema),
            "numeric-decimals": key.numeric_decimals,
            "decimals": own.decimals,
            "times": own.times,
            "adjust-years": own.adjust_years,
            "binary": own.binary,
            "precise-unsigned": own.precise_unsigned,
            "text-intervals": own.text_intervals,
            "money-digits": own.money_digits,
            "unknown-types": own.unknown_types,
            "null-as-default": key.null_as_default,
            "field-names": own.field_names,
            "key-columns": own.key_columns,
            "transforms": Transform::effect_on_keys(own.transforms.as_deref().unwrap_or_default()),
        });
        remove_nulls(&mut all);
        format!("as Debezium, {all}")
    }

    pub(crate) fn skips(&self, kind: Skipped) -> bool {
        self.settings.skip.as_ref().is_some_and(|skipped| skipped.contains(&kind))
    }

    fn needs_valid_names(&self) -> bool {
        !self.is_exact && (self.key.encoding.is_registered() || self.value.encoding.is_registered())
    }

    /// Whether a reader can give escaped fields their columns' names again, in keys and values.
    pub(crate) fn notes_column_names(&self) -> bool {
        let are_registered = [self.key, self.value].iter().all(|it| it.encoding.is_registered());
        !self.is_exact && are_registered && self.settings.field_names.is_none()
    }

    pub(crate) fn schema_name(&self, name: &str) -> String {
        match self.settings.schema_names {
            None if self.needs_valid_names() => {
                let parts = name.split('.').map(|part| if part.is_empty() { "_" } else { part });
                parts.map(|part| Naming::Avro.field(part)).collect::<Vec<_>>().join(".")
            }
            naming => naming.unwrap_or_default().schema(name),
        }
    }

    pub(crate) fn field_name(&self, name: &str) -> String {
        match self.settings.field_names {
            None if self.needs_valid_names() && Naming::Avro.field(name) != name => {
                Naming::AvroUnicode.field(name)
            }
            naming => naming.unwrap_or_default().field(name),
        }
    }

    /// What Debezium calls the connector's logical name.
    pub(crate) fn name<'a>(&'a self, source: &'a str) -> &'a str {
        self.settings.name.as_deref().unwrap_or(source)
    }
}

/// A setting that is added later then leaves the stored text as it is.
fn remove_nulls(value: &mut serde_json::Value) {
    match value {
        serde_json::Value::Object(members) => {
            members.retain(|_, member| !member.is_null());
            members.values_mut().for_each(remove_nulls);
        }
        serde_json::Value::Array(items) => items.iter_mut().for_each(remove_nulls),
        _ => {}
    }
}
