use super::RecordError;

/// Names a part of a record, such as `.Payload.After.id` or `.Metadata["a.b"]`.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct FieldRef {
    text: String,
}

impl FieldRef {
    /// Reads a reference.
    pub fn parse(text: &str) -> Result<Self, RecordError> {
        Ok(Self { text: text.to_owned() })
    }

    /// The reference as it was written.
    pub fn text(&self) -> &str {
        &self.text
    }
}
