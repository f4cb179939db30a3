//! Online schema changes. gh-ost and pt-online-schema-change alter and fill a copy of a table,
//! then rename the original aside and the copy into its place. To a target that is one ALTER.

use std::sync::Arc;

use rowyard_model::{ColumnChange, DdlKind, Fill, SchemaChange, TableName, TableSchema};

use super::Catalog;
use super::alter::{Altered, compare, recomputes};
use super::definition::{ColumnDefinition, Definition};
use super::slot::{Slot, Source};
use super::store::Stored;
use crate::ddl::ast::{Statement, same_name};
use crate::ddl::classify::{change, may_refuse_rows};
use crate::ddl::{parse, quote_table};
use crate::{Server, Session, alter_sql, classify};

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
                || self.is_half_swapped(&TableName::new(&name.schema, stem))
        })
    }

    /// Whether a table has stepped aside, and its copy is yet to be renamed by another statement.
    fn is_half_swapped(&self, original: &TableName) -> bool {
        let copy = TableName::new(&original.schema, format!("_{}_gho", original.table));
        matches!(self.store.get(&copy), Some(Stored::Table(copy)) if copy.replaces.is_some())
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
        let before = Arc::new(old.schema(name));
        swap.sql = match &swap.after {
            Some(after) if alterations.is_empty() => alter_sql(&before, after),
            _ => format!("{} {}", swap.sql, alterations.join(", ")),
        };
        let kind = classify(&swap.sql, &name.schema).first().map_or(swap.kind, |told| told.kind);
        let told: Vec<_> = alterations.iter().map(|text| altered(text)).collect();
        let slots = if told.is_empty() { guess(&old, &new) } else { trace(&old, &new, &told) };
        // The tools copy with INSERT IGNORE, which cuts values short and leaves out duplicates.
        let Altered { columns, mut rewrites_rows, .. } = compare(&old, new, slots, false);
        rewrites_rows |= alterations.iter().any(|text| may_change_rows(text));
        // Nothing says that a tool filled it: people too name a table `_t_new`, and load it.
        rewrites_rows |= alterations.is_empty() || !copy.table.ends_with("_gho");
        Some(SchemaChange { kind, before: Some(before), columns, rewrites_rows, ..swap })
    }

    /// The columns that a copy renamed, if it takes the name of an original that was just dropped.
    pub(super) fn renames_of_copy(
        &mut self,
        copy: &TableName,
        name: &TableName,
    ) -> Vec<ColumnChange> {
        let stored = self.store.get(copy).filter(|_| role(copy, name) == Some(Role::Copy));
        let Some(Stored::Table(mut new)) = stored else { return Vec::new() };
        let told: Vec<_> = new.alterations.drain(..).map(|text| altered(&text)).collect();
        let renamed = |column: &ColumnDefinition| match origin(&column.name, &told) {
            Source::Column(from) if from != column.name => {
                Some(ColumnChange::Renamed { from, to: column.name.clone() })
            }
            _ => None,
        };
        let renames = new.columns.iter().filter_map(renamed).collect();
        self.store.set(copy, &Stored::Table(new));
        renames
    }
}

/// The table as it was before these renames.
pub(super) fn with_former_names(
    mut table: Arc<TableSchema>,
    changes: &[ColumnChange],
) -> Arc<TableSchema> {
    let renamed = |change: &ColumnChange| match change {
        ColumnChange::Renamed { from, to } => Some((table.find(to)?, from.clone())),
        _ => None,
    };
    for (position, name) in changes.iter().filter_map(renamed).collect::<Vec<_>>() {
        Arc::make_mut(&mut table).columns[position].name = name;
    }
    table
}

/// What the clauses of one ALTER do to columns.
fn altered(clauses: &str) -> Vec<ColumnChange> {
    classify(&format!("ALTER TABLE t {clauses}"), "").into_iter().flat_map(|c| c.columns).collect()
}

/// Whether filling a table that had these clauses may leave rows out, or compute other values.
fn may_change_rows(clauses: &str) -> bool {
    let sql = format!("ALTER TABLE t {clauses}");
    let Statement::AlterTable { clauses: Ok(clauses), .. } =
        parse(&sql, Server::default(), &Session::new("")).statement
    else {
        return true;
    };
    clauses.iter().any(|clause| recomputes(clause) || may_refuse_rows(clause))
}

/// Follows a column back through a copy's ALTERs.
fn origin(name: &str, told: &[Vec<ColumnChange>]) -> Source {
    let mut name = name;
    for changes in told.iter().rev() {
        for change in changes {
            match change {
                ColumnChange::Renamed { from, to } if same_name(to, name) => {
                    name = from;
                    break;
                }
                ColumnChange::Added { name: added, fill } if same_name(added, name) => {
                    return Source::New(fill.clone());
                }
                _ => {}
            }
        }
    }
    Source::Column(name.to_owned())
}

/// Where the tools copy each column from: the one of the same name, unless it was renamed.
fn trace(old: &Definition, new: &Definition, told: &[Vec<ColumnChange>]) -> Vec<Slot> {
    let source = |name: &str| match origin(name, told) {
        Source::Column(from) => {
            old.column(&from).map_or(Source::New(Fill::Unknown), |c| Source::Column(c.name.clone()))
        }
        // Whether a column that was dropped and added again is copied depends on the tool.
        Source::New(fill) => Source::New(old.column(name).map_or(fill, |_| Fill::Unknown)),
    };
    let slots = new.columns.iter();
    slots.map(|column| Slot { source: source(&column.name), column: column.clone() }).collect()
}

/// As [`trace`], for a copy whose ALTERs were not seen. A new name in the place of one that is gone
/// counts as a rename, so that whatever hid the column still does.
fn guess(old: &Definition, new: &Definition) -> Vec<Slot> {
    let mut slots = trace(old, new, &[]);
    for (slot, was) in slots.iter_mut().zip(&old.columns) {
        if matches!(slot.source, Source::New(_))
            && new.column(&was.name).is_none()
            && was.sql_type.name == slot.column.sql_type.name
        {
            slot.source = Source::Column(was.name.clone());
        }
    }
    slots
}
