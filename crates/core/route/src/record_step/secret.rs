//! Settings that are never shown.

use std::fmt;

use rowyard_expr::Template;

/// Text that is never shown, as it was written: `${NAME}` in it is expanded only to connect.
#[derive(Clone, Default, Eq, PartialEq)]
pub struct SecretText(pub String);

impl fmt::Debug for SecretText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("***")
    }
}

/// A template whose text may hold secrets.
#[derive(Clone, Eq, PartialEq)]
pub struct SecretTemplate(pub Template);

impl fmt::Debug for SecretTemplate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("***")
    }
}
