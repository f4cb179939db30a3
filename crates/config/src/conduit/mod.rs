//! Conduit pipeline files.

use std::sync::Arc;

use crate::Pipeline;
use crate::context::Context;
use crate::diagnostic::{Diagnostic, Result, Text};

pub(crate) fn read(_text: &Arc<Text>, _context: &Context<'_>) -> Result<Vec<Pipeline>> {
    Err(Diagnostic::new("Conduit files cannot be read yet"))
}
