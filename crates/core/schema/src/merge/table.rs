//! The union of many tables' columns.

use std::collections::BTreeMap;

use rowyard_model::{Column, Flavor, TableName, TableSchema};
use serde::{Deserialize, Serialize};

use super::Domain;
use super::domain::characters;

/// What a table must hold to take the rows of several. Its union is commutative, associative and
/// idempotent, so the order in which shards are met decides nothing, not even column order.
#[derive(Clone, Debug, Eq, PartialEq, Serialize, Deserialize)]
pub struct Widest {
    /// By [`identity`].
    columns: BTreeMap<String, WidestColumn>,
    flavor: Flavor,
    key_only_before: bool,
}

#[derive(Clone, Debug, Eq, PartialEq, Serialize, Deserialize)]
struct WidestColumn {
    name: String,
    domain: Domain,
    nullable: bool,
    /// The highest in any shard, which keeps the order of a shard that has every column.
    position: usize,
    /// Empty unless all shards agree.
    declared: String,
    is_virtual: bool,
}

/// What pairs up the columns of different tables: the name in lower case, unless that would not
/// tell a column from another of its own table.
fn identity(schema: &TableSchema, name: &str) -> String {
    let lower = name.to_lowercase();
    let is_twin = |other: &Column| other.name != name && other.name.to_lowercase() == lower;
    let ambiguous = lower != name && schema.columns.iter().any(is_twin);
    if ambiguous { name.to_owned() } else { lower }
}

impl Widest {
    /// The columns of one table.
    pub fn of(schema: &TableSchema) -> Self {
        let columns = schema.columns.iter().enumerate().map(|(position, column)| {
            let widest = WidestColumn {
                name: column.name.clone(),
                domain: Domain::of(&column.data_type),
                nullable: column.nullable,
                position,
                declared: column.declared.clone(),
                is_virtual: column.is_virtual,
            };
            (identity(schema, &column.name), widest)
        });
        Self {
            columns: columns.collect(),
            flavor: schema.flavor,
            key_only_before: schema.key_only_before,
        }
    }

    /// Adds the columns and values of `other`. A column that either lacks becomes nullable.
    pub fn union(&mut self, other: &Self) {
        for (identity, column) in &mut self.columns {
            column.nullable |= !other.columns.contains_key(identity);
        }
        for (identity, added) in &other.columns {
            let missing = || WidestColumn { nullable: true, ..added.clone() };
            let column = self.columns.entry(identity.clone()).or_insert_with(missing);
            column.absorb(added);
            column.position = column.position.max(added.position);
            if added.name > column.name {
                column.name.clone_from(&added.name);
            }
        }
        if other.flavor as u8 > self.flavor as u8 {
            self.flavor = other.flavor;
        }
        self.key_only_before |= other.key_only_before;
    }

    /// Keeps what a target has already been told of the columns that remain: their spelling, and
    /// every value that they may hold.
    pub fn succeed(&mut self, earlier: &Self) {
        for (identity, column) in &mut self.columns {
            if let Some(earlier) = earlier.columns.get(identity) {
                column.absorb(earlier);
                column.name.clone_from(&earlier.name);
            }
        }
    }

    /// Makes the column `to` hold whatever the column `from` held in `earlier`.
    pub fn inherit(&mut self, earlier: &Self, from: &str, to: &str) {
        let from = earlier.columns.get(&earlier.identity_of(from));
        if let (Some(from), Some(to)) = (from, self.columns.get_mut(&self.identity_of(to))) {
            to.absorb(from);
        }
    }

    /// Whether a shard that turns its column `old` into the string `new` gets other text than a
    /// merged table has, which may hold its 5 as 5.00.
    pub fn misprints(&self, old: &Column, new: &Column) -> bool {
        let merged = self.columns.get(&self.identity_of(&old.name));
        characters(&new.data_type).is_some()
            && merged.is_some_and(|merged| !merged.domain.keeps_text_of(&old.data_type))
    }

    fn identity_of(&self, name: &str) -> String {
        if self.columns.contains_key(name) { name.to_owned() } else { name.to_lowercase() }
    }

    /// The merged table, with the columns named in `key` as its primary key.
    pub fn schema(&self, name: TableName, key: &[String]) -> TableSchema {
        let mut ordered: Vec<_> = self.columns.values().collect();
        ordered.sort_by_key(|column| column.position);
        let mut schema = TableSchema {
            name,
            columns: ordered.into_iter().map(WidestColumn::column).collect(),
            flavor: self.flavor,
            key_only_before: self.key_only_before,
            ..TableSchema::default()
        };
        schema.primary_key = key.iter().filter_map(|name| schema.find(name)).collect();
        schema
    }
}

impl WidestColumn {
    fn absorb(&mut self, other: &Self) {
        if self.declared != other.declared || self.domain != other.domain {
            self.declared.clear();
        }
        self.domain.union(&other.domain);
        self.nullable |= other.nullable;
        self.is_virtual &= other.is_virtual;
    }

    fn column(&self) -> Column {
        Column {
            name: self.name.clone(),
            data_type: self.domain.data_type(),
            nullable: self.nullable,
            declared: self.declared.clone(),
            is_virtual: self.is_virtual,
            details: None,
        }
    }
}

/// The names of the columns that identify a table's rows.
pub fn key_names(schema: &TableSchema) -> Vec<String> {
    let columns = schema.key().iter().filter_map(|position| schema.columns.get(*position));
    columns.map(|column| column.name.clone()).collect()
}

/// Whether two keys have the same columns, in any order and case.
pub fn same_key(a: &[String], b: &[String]) -> bool {
    let sorted = |key: &[String]| {
        let mut names: Vec<_> = key.iter().map(|name| name.to_lowercase()).collect();
        names.sort_unstable();
        names
    };
    a == b || sorted(a) == sorted(b)
}

/// Two tables cannot be merged, because different columns identify their rows.
#[derive(Clone, Debug, Eq, PartialEq, thiserror::Error)]
#[error(
    "{} has {} but {} has {}, so they cannot be merged",
    .tables[0], key_text(&.keys[0]), .tables[1], key_text(&.keys[1])
)]
pub struct KeyConflict {
    /// The two tables.
    pub tables: [String; 2],
    /// The key columns of each.
    pub keys: [Vec<String>; 2],
}

fn key_text(key: &[String]) -> String {
    if key.is_empty() { "no key".to_owned() } else { format!("the key ({})", key.join(", ")) }
}

/// The narrowest table that holds the rows of all `shards`, whatever their order.
pub fn merge_schemas<'a>(
    name: TableName,
    shards: impl IntoIterator<Item = &'a TableSchema>,
) -> Result<TableSchema, KeyConflict> {
    let mut shards = shards.into_iter();
    let Some(first) = shards.next() else {
        return Ok(TableSchema { name, ..TableSchema::default() });
    };
    let (mut widest, mut key) = (Widest::of(first), key_names(first));
    for shard in shards {
        let own = key_names(shard);
        if !same_key(&key, &own) {
            let tables = [first.name.to_string(), shard.name.to_string()];
            return Err(KeyConflict { tables, keys: [key, own] });
        }
        key = key.min(own);
        widest.union(&Widest::of(shard));
    }
    Ok(widest.schema(name, &key))
}
