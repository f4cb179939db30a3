//! How a shard differs from the merged table.

use std::fmt;

use rowyard_model::{Column, DataType, TableSchema};

use crate::mysql_type;

/// One way in which a shard falls short of the merged table.
#[derive(Clone, Debug, Eq, PartialEq)]
pub enum Difference {
    /// The shard lacks this column.
    Missing { column: String },
    /// The shard has this column with a narrower type.
    Narrower { column: String, own: DataType, merged: DataType },
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing { column } => write!(f, "lacks `{column}`"),
            Self::Narrower { column, own, merged } => {
                write!(f, "`{column}` is {}, merged as {}", mysql_type(own), mysql_type(merged))
            }
        }
    }
}

/// How `shard` differs from `merged`, in the order of the merged columns.
pub fn differences(shard: &TableSchema, merged: &TableSchema) -> Vec<Difference> {
    let compare = |wide: &Column| {
        let column = wide.name.clone();
        match shard.find(&wide.name).and_then(|position| shard.columns.get(position)) {
            None => Some(Difference::Missing { column }),
            Some(own) => (own.data_type != wide.data_type).then(|| Difference::Narrower {
                column,
                own: own.data_type.clone(),
                merged: wide.data_type.clone(),
            }),
        }
    };
    merged.columns.iter().filter_map(compare).collect()
}
