//! What `check` reports, of the rules and of the servers.

/// How much a finding matters, the gravest first.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Severity {
    /// The run would stop, or mix up tables.
    Error,
    /// The run would work, but may not do what is meant.
    Warning,
    /// Worth knowing, such as the least privileges needed.
    Note,
}

#[derive(Clone, Debug)]
pub struct Finding {
    pub severity: Severity,
    pub problem: String,
    /// What to do, as SQL where SQL does it.
    pub fix: String,
}

impl Finding {
    pub fn new(severity: Severity, problem: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { severity, problem: problem.into(), fix: fix.into() }
    }
}
