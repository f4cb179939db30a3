use rowyard_expr::ExprError;

/// A rule that cannot be compiled, or a table or event that cannot be routed.
#[derive(Clone, Debug, Eq, PartialEq, thiserror::Error)]
#[error("{cause}")]
pub struct Error {
    cause: String,
    remedy: String,
    names_rule: bool,
}

impl Error {
    pub(crate) fn new(cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { cause: cause.into(), remedy: remedy.into(), names_rule: false }
    }

    /// What is wrong.
    pub fn cause(&self) -> &str {
        &self.cause
    }

    /// What to do about it.
    pub fn remedy(&self) -> &str {
        &self.remedy
    }

    /// Names the rule at fault in the remedy, unless a narrower one already is.
    pub(crate) fn in_rule(self, origin: impl std::fmt::Display) -> Self {
        let origin = origin.to_string();
        if self.names_rule || origin.is_empty() {
            return self;
        }
        Self { remedy: format!("{} (rule {origin})", self.remedy), names_rule: true, ..self }
    }
}

const WHOLE_ROWS: &str =
    "have the source log whole rows (binlog_row_image=FULL, or REPLICA IDENTITY FULL)";

impl Error {
    /// `role` is what the column is wanted as, such as `partition`.
    pub(crate) fn missing_column(role: &str, column: &str, table: impl std::fmt::Display) -> Self {
        Self::new(
            format!("{role} column `{column}` is not in {table}"),
            "name a column that the table has after its steps, or narrow the rule's tables",
        )
    }

    /// `need` is what cannot do without the value.
    pub(crate) fn unknown_cell(column: &str, need: &str) -> Self {
        Self::new(format!("the source does not send `{column}`, which {need} needs"), WHOLE_ROWS)
    }
}

impl From<ExprError> for Error {
    fn from(error: ExprError) -> Self {
        match error {
            ExprError::UnknownCell(column) => Self::unknown_cell(&column, "a condition"),
            _ => {
                Self::new(error.to_string(), "correct the expression, or narrow the rule's tables")
            }
        }
    }
}
