//! The transforms, as a config spells them.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::naming::Naming;

/// One thing to do to messages: exactly one key, besides `when` or `unless`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct Transform {
    /// Only to these messages.
    pub when: Option<Condition>,
    /// Only to the others.
    pub unless: Option<Condition>,
    /// The row itself, in place of its envelope.
    pub flatten: Option<Flatten>,
    /// Another topic.
    pub rename_topic: Option<Replace>,
    /// Another topic, whose name the schemas take, with the old one in the key.
    pub merge_topics: Option<MergeTopics>,
    /// A topic, key, headers and payload from the columns of each new row.
    pub outbox: Option<Outbox>,
    /// A partition from fields of the envelope.
    pub partition: Option<PartitionBy>,
    /// One field, in place of the key or value.
    pub extract_field: Option<ExtractField>,
    /// A key made of fields of the value.
    pub key_from_value: Option<KeyFromValue>,
    /// Fewer fields, or other names for them.
    pub replace_fields: Option<ReplaceFields>,
    /// More fields.
    pub insert_fields: Option<InsertFields>,
    /// Constants in place of fields' values.
    pub mask_fields: Option<MaskFields>,
    /// Headers from fields.
    pub headers_from: Option<HeadersFrom>,
    /// No message at all.
    pub drop: Option<bool>,
}

/// Exactly one of these.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct Condition {
    /// A pattern for the topic, as the transforms so far have left it.
    pub topic: Option<String>,
    /// A header that the message has.
    pub header: Option<String>,
    /// The message has no value.
    pub tombstone: Option<bool>,
}

#[derive(Clone, Copy, Debug, Default, Eq, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Part {
    Key,
    #[default]
    Value,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct Flatten {
    /// `tombstone` by default.
    pub deletes: Option<Deletes>,
    /// Fields of the envelope to add, as `op`, `table`, `source.ts_ms` or `table:new_name`.
    pub fields: Option<Vec<String>>,
    /// Before their names; `__` by default.
    pub field_prefix: Option<String>,
    /// The same, as headers.
    pub headers: Option<Vec<String>>,
    /// Before their names; `__` by default.
    pub header_prefix: Option<String>,
    /// Under `rewrite`, a column's default replaces NULL; true by default.
    pub null_as_default: Option<bool>,
}

/// What a delete and its tombstone become.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Deletes {
    /// Nothing.
    Drop,
    /// One message with a null row, which keeps its schema.
    #[default]
    Tombstone,
    /// One message with no value at all.
    DeleteToTombstone,
    /// The old row. Every row gets the field `__deleted`.
    Rewrite,
    /// That, and then the tombstone.
    RewriteWithTombstone,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct Replace {
    /// A name that does not match stays as it is.
    pub regex: String,
    /// It may use the groups, as `$1` or `${name}`.
    pub to: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct MergeTopics {
    /// A topic that does not match stays as it is.
    pub regex: String,
    /// It may use the groups, as `$1` or `${name}`.
    pub to: String,
    /// The keys are unique as they are, and get no field.
    pub unique_keys: Option<bool>,
    /// That field's name; `__dbz__physicalTableIdentifier` by default.
    pub key_field: Option<String>,
    /// Makes its value of the old topic's name.
    pub key_value: Option<Replace>,
    /// `none` by default.
    pub schema_names: Option<Naming>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct Outbox {
    /// The column for the header `id`; `id` by default.
    pub id: Option<String>,
    /// The key's column; `aggregateid` by default.
    pub key: Option<String>,
    /// The value's column; `payload` by default.
    pub payload: Option<String>,
    /// The column that names the topic; `aggregatetype` by default.
    pub route_by: Option<String>,
    /// Makes the topic of its value; `outbox.event.` goes in front by default.
    pub topic: Option<Replace>,
    /// The column for the message's timestamp.
    pub timestamp: Option<String>,
    /// The column for the version of the value's schema.
    pub schema_version: Option<String>,
    /// More columns to send.
    pub columns: Option<Vec<OutboxColumn>>,
    /// Pass over those that a table lacks.
    pub skip_missing: Option<bool>,
    /// Send a JSON payload as a struct, not as text.
    pub expand_json: Option<bool>,
    /// Keep its null members, as optional bytes.
    pub keep_nulls: Option<bool>,
    /// What is done to its members' names; `none` by default.
    pub field_names: Option<Naming>,
    /// An empty payload makes a tombstone.
    pub tombstone_if_empty: Option<bool>,
    /// An update stops the run. By default it is left out, with a warning.
    pub refuse_updates: Option<bool>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct OutboxColumn {
    /// Its name in the table.
    pub column: String,
    /// Where it goes.
    pub place: Place,
    /// Its name there; the same by default.
    #[serde(rename = "as")]
    pub name: Option<String>,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Place {
    Header,
    /// Beside the payload, which then is a field too.
    Envelope,
    /// It is the partition's number.
    Partition,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct PartitionBy {
    /// Paths such as `source.table`; `change.x` is the new row's column, or a deleted row's.
    pub fields: Vec<String>,
    /// How many partitions to use.
    #[schemars(range(min = 1))]
    pub count: u32,
    /// Hash by MurmurHash3, not by Java's `hashCode`.
    pub murmur: Option<bool>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct ExtractField {
    /// `value` by default.
    pub of: Option<Part>,
    /// The field's name, after those of the structs around it.
    pub path: Vec<String>,
    /// Its default replaces NULL; true by default.
    pub null_as_default: Option<bool>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct KeyFromValue {
    /// In the key's order.
    pub fields: Vec<String>,
    /// A field's default replaces NULL; true by default.
    pub null_as_default: Option<bool>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct ReplaceFields {
    /// `value` by default.
    pub of: Option<Part>,
    /// Only these stay.
    pub keep: Option<Vec<String>>,
    /// These go.
    pub drop: Option<Vec<String>>,
    /// Old names, and new ones.
    pub rename: Option<BTreeMap<String, String>>,
    /// A field's default replaces NULL; true by default.
    pub null_as_default: Option<bool>,
}

/// Each name may end in `!` for a field that is required, or in `?`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct InsertFields {
    /// `value` by default.
    pub of: Option<Part>,
    /// The field for the topic.
    pub topic: Option<String>,
    /// The field for the partition, which is null unless a transform chose it.
    pub partition: Option<String>,
    /// The field for the timestamp, which is null unless a transform chose it.
    pub timestamp: Option<String>,
    /// The field for `text`.
    pub constant: Option<String>,
    /// Its value.
    pub text: Option<String>,
    /// A field's default replaces NULL; true by default.
    pub null_as_default: Option<bool>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct MaskFields {
    /// `value` by default.
    pub of: Option<Part>,
    /// NULL stays NULL.
    pub fields: Vec<String>,
    /// For texts and numbers; the type's zero by default.
    pub with: Option<String>,
    /// A field's default replaces NULL first; true by default.
    pub null_as_default: Option<bool>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct HeadersFrom {
    /// `value` by default.
    pub of: Option<Part>,
    /// The fields.
    pub fields: Vec<String>,
    /// A header's name for each.
    pub headers: Vec<String>,
    /// Take the fields out.
    #[serde(rename = "move")]
    pub moves: Option<bool>,
    /// A field's default replaces NULL; true by default.
    pub null_as_default: Option<bool>,
}
