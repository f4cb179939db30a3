//! Lists of a bounded size.

use std::sync::Arc;

use crate::error::Result;
use crate::sql::functions::check_size;
use crate::sql::value::{List, Value};

/// Gathers items, and stops before they take more memory than a result may.
pub(super) fn list<'a>(items: impl Iterator<Item = Result<Value<'a>>>) -> Result<Value<'static>> {
    let mut list = List { items: Vec::new(), bytes: 0 };
    for item in items {
        let item = item?;
        list.bytes += size_of::<Value<'_>>() + item.bytes().len().max(item.held_bytes());
        check_size(list.bytes)?;
        list.items.push(item.owned());
    }
    Ok(Value::List(Arc::new(list)))
}
