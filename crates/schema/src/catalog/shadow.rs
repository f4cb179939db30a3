//! Online schema changes. gh-ost and pt-online-schema-change alter and fill a copy of a table,
//! then rename the original aside and the copy into its place. To a target that is one ALTER.

use rowyard_event::{ColumnChange, DdlKind, Fill, SchemaChange, TableName};

use super::Catalog;
use super::alter::{Slot, Source, compare};
use super::definition::Definition;
use super::store::Stored;
use crate::ddl::ast::same_name;
use crate::ddl::classify::change;
use crate::ddl::quote_table;
use crate::{alter_sql, classify};

/// The tools cut a long name short to fit their suffix.
const MAX_NAME_LENGTH: usize = 64;
const TIMESTAMP_LENGTH: usize = "20240131235959".len();

#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// The table that will take the original's place.
    Copy,
    /// The original, once replaced.
    Retired,
    Bookkeeping,
}

const SUFFIXES: [(&str, Role); 6] = [
    ("_gho", Role::Copy),
    ("_new", Role::Copy),
    ("_del", Role::Retired),
    ("_old", Role::Retired),
    ("_ghc", Role::Bookkeeping),
    ("_ghk", Role::Bookkeeping),
];

/// The role that a name suggests, and the names that its original may have.
fn read_name(name: &str) -> Option<(Role, Vec<&str>)> {
    let stem = name.strip_prefix('_')?;
    let (mut stem, role) =
        SUFFIXES.iter().find_map(|(suffix, role)| Some((stem.strip_suffix(suffix)?, *role)))?;
    let is_time = |text: &str| text.len() == TIMESTAMP_LENGTH && text.parse::<u64>().is_ok();
    if let Some((bare, _)) = stem.rsplit_once('_').filter(|(_, time)| is_time(time)) {
        stem = bare;
    }
    // pt-online-schema-change adds underscores until the name is free.
    let stems = std::iter::successors(Some(stem), |stem| stem.strip_prefix('_'));
    Some((role, stems.filter(|stem| !stem.is_empty()).collect()))
}

/// The role that `shadow` has if it belongs to `original`.
fn role(shadow: &TableName, original: &TableName) -> Option<Role> {
    let (role, stems) = read_name(&shadow.table)?;
    let is_cut = shadow.table.chars().count() == MAX_NAME_LENGTH;
    let fits =
        |stem: &&str| original.table == *stem || (is_cut && original.table.starts_with(stem));
    (shadow.schema == original.schema && stems.iter().any(fits)).then_some(role)
}

impl Catalog {
    /// Whether a table is named like a tool's, beside a table that it could belong to.
    pub(super) fn is_shadow(&self, name: &TableName) -> bool {
        let Some((_, stems)) = read_name(&name.table) else { return false };
        stems.into_iter().any(|stem| {
            let nearest = self.store.names_from(&TableName::new(&name.schema, stem)).next();
            nearest.is_some_and(|original| role(name, original).is_some())
        })
    }

    /// Notes that `old` is being renamed to `new` to make way for a copy, if that is so.
    pub(super) fn steps_aside(&mut self, old: &TableName, new: &TableName) -> bool {
        if role(new, old) != Some(Role::Retired) {
            return false;
        }
        let underscored = self.store.names_from(&TableName::new(&old.schema, "_"));
        let copies: Vec<_> = underscored
            .take_while(|name| name.schema == old.schema && name.table.starts_with('_'))
            .filter(|name| role(name, old) == Some(Role::Copy))
            .cloned()
            .collect();
        for copy in &copies {
            if let Some(Stored::Table(mut definition)) = self.store.get(copy) {
                definition.replaces = Some(new.table.clone());
                self.store.set(copy, &Stored::Table(definition));
            }
        }
        !copies.is_empty()
    }

    /// Renames `copy` to `name` and describes that as an ALTER, if it completes a swap.
    pub(super) fn swap_in(&mut self, copy: &TableName, name: &TableName) -> Option<SchemaChange> {
        if role(copy, name) != Some(Role::Copy) {
            return None;
        }
        let mut swap =
            change(DdlKind::AlterTable, name, format!("ALTER TABLE {}", quote_table(name)));
        let Stored::Table(mut new) = self.store.get(copy)? else {
            self.rename(copy, name);
            return Some(swap);
        };
        let retired = TableName::new(&name.schema, new.replaces.take()?);
        let alterations = std::mem::take(&mut new.alterations);
        self.store.remove(copy);
        self.store.set(name, &Stored::Table(new.clone()));
        swap.after = self.schema(name);
        let Some(Stored::Table(old)) = self.store.get(&retired) else { return Some(swap) };
        let before = old.table(name, self.server).schema;
        swap.sql = match &swap.after {
            Some(after) if alterations.is_empty() => alter_sql(&before, after),
            _ => format!("{} {}", swap.sql, alterations.join(", ")),
        };
        let told = classify(&swap.sql, &name.schema).into_iter().next().unwrap_or_default();
        // A made-up statement knows nothing of defaults.
        let slots = trace(&old, &new, if alterations.is_empty() { &[] } else { &told.columns });
        let altered = compare(&old, new, slots, true);
        Some(SchemaChange {
            kind: told.kind,
            before: Some(before),
            columns: altered.columns,
            rewrites_rows: altered.rewrites_rows,
            ..swap
        })
    }
}

/// Where the tools copy each column from: the one of the same name, unless it was renamed.
fn trace(old: &Definition, new: &Definition, told: &[ColumnChange]) -> Vec<Slot> {
    let source = |name: &str| {
        let told = told.iter().find_map(|change| match change {
            ColumnChange::Renamed { from, to } if same_name(to, name) => {
                Some(Source::Column(old.column(from)?.name.clone()))
            }
            ColumnChange::Added { name: added, fill } if same_name(added, name) => {
                // Whether a column that was dropped and added again is copied depends on the tool.
                Some(Source::New(old.column(name).map_or(fill.clone(), |_| Fill::Unknown)))
            }
            _ => None,
        });
        let namesake = || old.column(name).map(|column| Source::Column(column.name.clone()));
        told.or_else(namesake).unwrap_or(Source::New(Fill::Unknown))
    };
    let slots = new.columns.iter();
    slots.map(|column| Slot { source: source(&column.name), column: column.clone() }).collect()
}
