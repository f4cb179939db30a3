//! Follows a table's indexes, with the names that the server gives to those without one. Plain
//! indexes matter only because they take names, by which unique ones are later dropped.

use super::slot::{Slot, Source};
use crate::ddl::ast::{Clause, ColumnSpec, Index, IndexKind, IndexPart, PRIMARY, same_name};

pub(super) fn alter_indexes(old: &[Index], clauses: &[Clause], slots: &[Slot]) -> Vec<Index> {
    let mut indexes: Vec<_> = old.iter().filter_map(|index| keep(index, clauses, slots)).collect();
    for clause in clauses {
        // A column's own key is added even when MariaDB skips the column as already there.
        let (added, if_absent) = match clause {
            Clause::AddIndex { index, if_absent } => (vec![index.clone()], *if_absent),
            Clause::AddColumn { column, if_absent } => (inline_indexes(column), *if_absent),
            Clause::ChangeColumn { column, if_present, .. } => {
                (inline_indexes(column), *if_present)
            }
            _ => continue,
        };
        for index in added {
            let name = if index.name.is_empty() { stem(&index) } else { &index.name };
            if !if_absent || !has_name(&indexes, name) {
                indexes.push(index);
            }
        }
    }
    drop_served_foreign_keys(&mut indexes);
    let mut named: Vec<Index> = Vec::new();
    for mut index in indexes {
        if index.name.is_empty() {
            let stem = stem(&index);
            let numbered = (2..).map(|number| format!("{stem}_{number}"));
            let is_free = |name: &String| !same_name(name, PRIMARY) && !has_name(&named, name);
            let name = [stem.to_owned()].into_iter().chain(numbered).find(is_free);
            index.name = name.unwrap_or_default();
        }
        named.push(index);
    }
    named
}

fn has_name(indexes: &[Index], name: &str) -> bool {
    indexes.iter().any(|index| same_name(&index.name, name))
}

fn stem(index: &Index) -> &str {
    let column = index.parts.first().map(|part| part.0.as_str());
    column.filter(|name| !name.is_empty()).unwrap_or("functional_index")
}

/// What remains of an old index.
fn keep(old: &Index, clauses: &[Clause], slots: &[Slot]) -> Option<Index> {
    let mut index = old.clone();
    let is_constraint = old.kind.is_unique() || old.kind == IndexKind::Primary;
    for clause in clauses {
        match clause {
            Clause::DropIndex(name) if same_name(name, &old.name) => return None,
            Clause::DropConstraint(name) if is_constraint && same_name(name, &old.name) => {
                return None;
            }
            Clause::RenameIndex { old: name, new } if same_name(name, &old.name) => {
                index.name.clone_from(new);
            }
            _ => {}
        }
    }
    index.parts.retain_mut(|IndexPart(name, _)| {
        // A column that is dropped and added again in one statement stays in its indexes.
        let slot = slots.iter().find(|slot| match slot.source {
            Source::Column(_) => slot.was(name),
            Source::New(_) => same_name(&slot.column.name, name),
        });
        slot.map(|slot| name.clone_from(&slot.column.name)).is_some() || name.is_empty()
    });
    (!index.parts.is_empty()).then_some(index)
}

fn inline_indexes(column: &ColumnSpec) -> Vec<Index> {
    let parts = vec![IndexPart(column.name.clone(), 0)];
    let index = |name: &str, kind| Index { name: name.to_owned(), kind, parts: parts.clone() };
    let primary = column.primary.then(|| index(PRIMARY, IndexKind::Primary));
    primary.into_iter().chain(column.unique.then(|| index("", IndexKind::Unique))).collect()
}

fn drop_served_foreign_keys(indexes: &mut Vec<Index>) {
    let serves = |other: &Index, foreign: &Index| {
        let mut pairs = other.parts.iter().zip(&foreign.parts);
        other.kind != IndexKind::Search
            && other.parts.len() >= foreign.parts.len()
            && pairs.all(|(a, b)| same_name(&a.0, &b.0) && a.1 == b.1)
    };
    let is_spare = |indexes: &[Index], at: usize, index: &Index| {
        let mut others = indexes.iter().enumerate().filter(|(other, _)| *other != at);
        index.kind == IndexKind::Foreign && others.any(|(_, other)| serves(other, index))
    };
    while let Some(at) = (0..).zip(&*indexes).position(|(at, index)| is_spare(indexes, at, index)) {
        indexes.remove(at);
    }
}
