/// A rule that cannot be compiled, or a table or event that cannot be routed.
#[derive(Clone, Debug, Eq, PartialEq, thiserror::Error)]
#[error("{cause}")]
pub struct Error {
    cause: String,
    remedy: String,
}

impl Error {
    pub(crate) fn new(cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { cause: cause.into(), remedy: remedy.into() }
    }

    /// What is wrong.
    pub fn cause(&self) -> &str {
        &self.cause
    }

    /// What to do about it.
    pub fn remedy(&self) -> &str {
        &self.remedy
    }

    /// Names the rule at fault in the remedy.
    pub(crate) fn in_rule(self, origin: impl std::fmt::Display) -> Self {
        Self { remedy: format!("{} (rule {origin})", self.remedy), ..self }
    }
}
