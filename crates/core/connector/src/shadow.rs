//! A run that writes nothing, and compares its messages with those of the tool that it is to replace.

use serde::Serialize;

#[derive(Clone, Debug, Default, Serialize)]
pub struct TopicComparison {
    pub topic: String,
    pub equal: u64,
    /// rowyard's messages that Debezium wrote otherwise, elsewhere or not at all.
    pub different: u64,
    /// Debezium's messages beyond those.
    pub only_debezium: u64,
    pub first_difference: Option<Difference>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Difference {
    pub part: DifferingPart,
    pub debezium: Option<ComparedMessage>,
    pub rowyard: Option<ComparedMessage>,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum DifferingPart {
    /// Only one of the two has it.
    Message,
    Key,
    Value,
    Headers,
    Partition,
    Order,
}

/// A message as it was compared, with `#` for what differs between any two runs. Bytes that are not
/// UTF-8 are escaped.
#[derive(Clone, Debug, Serialize)]
pub struct ComparedMessage {
    pub partition: Option<u32>,
    pub offset: Option<u64>,
    pub key: Option<String>,
    pub value: Option<String>,
    pub headers: String,
}
