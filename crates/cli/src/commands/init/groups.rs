//! Finds the numbered tables that are shards of one.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use rowyard_model::TableSchema;
use rowyard_schema::key_names;

use crate::shards::Family;

pub struct Shards<'a> {
    pub family: Family<'a>,
    pub count: usize,
    /// Whether their columns differ.
    pub have_drifted: bool,
}

/// The groups of shards, and the tables that are in none.
pub fn find(tables: &[Arc<TableSchema>]) -> (Vec<Shards<'_>>, Vec<&TableSchema>) {
    let mut rest: Vec<&TableSchema> = tables.iter().map(|table| &**table).collect();
    let mut groups = Vec::new();
    // A number in one part may be no shard's, as in `shop_7.address1` and `shop_7.address2`.
    for (in_schema, in_table) in [(true, true), (true, false), (false, true)] {
        let mut families = BTreeMap::<_, Vec<_>>::new();
        for table in rest.drain(..) {
            families.entry(Family::of(&table.name, in_schema, in_table)).or_default().push(table);
        }
        for members in families.into_values() {
            match as_shards(&members) {
                Some(shards) => groups.push(shards),
                None => rest.extend(members),
            }
        }
    }
    groups.sort_by_key(|shards| shards.family);
    (groups, rest)
}

fn as_shards<'a>(members: &[&'a TableSchema]) -> Option<Shards<'a>> {
    let (first, others) = members.split_first()?;
    let first: &'a TableSchema = first;
    if others.is_empty() || !others.iter().all(|other| are_alike(first, other)) {
        return None;
    }
    let in_schema = others.iter().any(|other| other.name.schema != first.name.schema);
    let in_table = others.iter().any(|other| other.name.table != first.name.table);
    Some(Shards {
        family: Family::of(&first.name, in_schema, in_table),
        count: members.len(),
        have_drifted: others.iter().any(|other| other.columns != first.columns),
    })
}

/// The same key, and most of the narrower one's columns in common.
fn are_alike(one: &TableSchema, other: &TableSchema) -> bool {
    let names: HashSet<_> = one.columns.iter().map(|column| &column.name).collect();
    let common = other.columns.iter().filter(|column| names.contains(&column.name)).count();
    key_names(one) == key_names(other) && common * 2 > one.columns.len().min(other.columns.len())
}
