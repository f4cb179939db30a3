use crate::error::{Result, invalid};
use rowyard_event::Record;

/// A Go `text/template` with Sprig's functions, whose dot is a record.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Template {
    text: String,
}

impl Template {
    pub fn parse(text: &str) -> Result<Self> {
        Ok(Self { text: text.to_owned() })
    }
    /// The template as it was written.
    pub fn text(&self) -> &str {
        &self.text
    }
    /// The output for `record`.
    pub fn render(&self, _record: &Record) -> Result<String> {
        Err(invalid!("templates cannot be evaluated yet"))
    }
    /// The output for `record`, read as a boolean.
    pub fn condition(&self, record: &Record) -> Result<bool> {
        self.render(record).map(|text| text == "true")
    }
}
