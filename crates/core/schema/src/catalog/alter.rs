//! Applies the clauses of one statement to a table.
//!
//! The server applies them all at once: DROP, CHANGE and RENAME name the columns as they were, so
//! two can swap names, while AFTER and new indexes name them as they will be.

use rowyard_model::{ColumnChange, Fill};

use super::definition::{ColumnDefinition, Definition};
use super::indexes::alter_indexes;
use super::slot::{Slot, Source};
use super::values::keeps_values;
use crate::ddl::ast::{Clause, ColumnSpec, Generated, IndexKind, Position, same_name};
use crate::ddl::charset;
use crate::ddl::fill::fill;

/// A table after a statement.
pub(super) struct Altered {
    pub definition: Definition,
    pub columns: Vec<ColumnChange>,
    pub rewrites_rows: bool,
}

pub(super) struct Alteration<'a> {
    pub old: &'a Definition,
    pub clauses: &'a [Clause],
    /// The default character set of the table's database.
    pub schema_charset: &'a str,
    /// Whether the statement would have failed rather than cut a value short.
    pub strict: bool,
}

impl Alteration<'_> {
    /// Fails if the statement does not fit the table, which then is not what the server had.
    pub fn apply(&self) -> Result<Altered, String> {
        let mut new = Definition { columns: Vec::new(), ..self.old.clone() };
        let (mut default, mut converted) = (None, None);
        let named = |name: &Option<String>| name.clone().unwrap_or(self.schema_charset.to_owned());
        for clause in self.clauses {
            match clause {
                Clause::DefaultCharset(name) => default = Some(named(name)),
                Clause::ConvertCharset(name) => converted = Some(named(name)),
                Clause::Versioning(versioned) => new.versioned = *versioned,
                _ => {}
            }
        }
        new.charset = default.or(converted.clone()).unwrap_or(new.charset);
        let define = |spec: &ColumnSpec| define(spec, converted.as_deref(), &new.charset);
        let mut slots = self.kept_columns(define, converted.as_deref())?;
        self.place_columns(&mut slots, define)?;
        new.indexes = alter_indexes(&self.old.indexes, self.clauses, &slots);
        let primary = new.indexes.iter().filter(|index| index.kind == IndexKind::Primary);
        let key = primary.flat_map(|index| &index.parts).map(|part| &part.0);
        let periods = self.clauses.iter().flat_map(|clause| match clause {
            Clause::Period(columns) => columns.as_slice(),
            _ => &[],
        });
        for name in key.chain(periods) {
            let slot = slots.iter_mut().find(|slot| same_name(&slot.column.name, name));
            let slot = slot.ok_or_else(|| no_column(name))?;
            slot.column.not_null = true;
            if matches!(slot.source, Source::New(Fill::Null)) {
                slot.source = Source::New(Fill::Unknown);
            }
        }
        Ok(compare(self.old, new, slots, self.strict))
    }

    /// The old columns that remain, each under its new definition but in its old place.
    fn kept_columns(
        &self,
        define: impl Fn(&ColumnSpec) -> ColumnDefinition,
        converted: Option<&str>,
    ) -> Result<Vec<Slot>, String> {
        let mut slots = Vec::new();
        for old in &self.old.columns {
            let mut column = old.clone();
            if let Some(charset) = converted {
                convert(&mut column, charset);
            }
            slots.push(Slot { column, source: Source::Column(old.name.clone()) });
        }
        for clause in self.clauses {
            if let Clause::DropColumn { name, if_present } = clause {
                self.require(name, *if_present)?;
                slots.retain(|slot| !slot.was(name));
            }
        }
        for clause in self.clauses {
            if let Clause::RenameColumn { old, if_present, .. } = clause {
                self.require(old, *if_present)?;
            }
            for slot in &mut slots {
                match clause {
                    Clause::ChangeColumn { old, column, .. } if slot.was(old) => {
                        slot.column = define(column);
                    }
                    Clause::RenameColumn { old, new, .. } if slot.was(old) => {
                        slot.column.name.clone_from(new);
                    }
                    Clause::SetInvisible { name, invisible } if slot.was(name) => {
                        slot.column.invisible = *invisible;
                    }
                    _ => {}
                }
            }
        }
        Ok(slots)
    }

    fn require(&self, name: &str, optional: bool) -> Result<(), String> {
        if optional || self.old.column(name).is_some() { Ok(()) } else { Err(no_column(name)) }
    }

    /// Adds and moves columns.
    fn place_columns(
        &self,
        slots: &mut Vec<Slot>,
        define: impl Fn(&ColumnSpec) -> ColumnDefinition,
    ) -> Result<(), String> {
        let named = |slots: &[Slot], name: &str| {
            slots.iter().position(|slot| same_name(&slot.column.name, name))
        };
        let fresh = |spec: &ColumnSpec| {
            let column = define(spec);
            Slot { source: Source::New(fill(spec, &column.sql_type)), column }
        };
        for clause in self.clauses {
            let (spec, slot) = match clause {
                Clause::AddColumn { column, if_absent } => {
                    let taken = named(slots, &column.name).is_some();
                    if *if_absent && (taken || self.old.column(&column.name).is_some()) {
                        continue;
                    } else if taken {
                        return Err(format!("it already has a column `{}`", column.name));
                    }
                    (column, fresh(column))
                }
                Clause::ChangeColumn { old, column, if_present } => {
                    match slots.iter().position(|slot| slot.was(old)) {
                        Some(at) if column.position.is_some() => (column, slots.remove(at)),
                        // MariaDB can change a column that the same statement adds.
                        None if !if_present => {
                            slots.remove(named(slots, old).ok_or_else(|| no_column(old))?);
                            (column, fresh(column))
                        }
                        _ => continue,
                    }
                }
                _ => continue,
            };
            let at = match &spec.position {
                None => slots.len(),
                Some(Position::First) => 0,
                Some(Position::After(name)) => {
                    named(slots, name).ok_or_else(|| no_column(name))? + 1
                }
            };
            slots.insert(at, slot);
        }
        Ok(())
    }
}

fn no_column(name: &str) -> String {
    format!("it has no column `{name}`")
}

fn define(spec: &ColumnSpec, converted: Option<&str>, table_charset: &str) -> ColumnDefinition {
    let own = spec.charset.as_deref();
    let converted = converted.filter(|_| own != Some(charset::BINARY));
    let charset = converted.or(own).unwrap_or(table_charset);
    let mut sql_type = spec.sql_type.clone();
    sql_type.fit(charset);
    ColumnDefinition {
        name: spec.name.clone(),
        charset: sql_type.has_charset().then(|| charset.to_owned()),
        sql_type,
        not_null: spec.not_null,
        generated: spec.generated,
        invisible: spec.invisible,
        auto_increment: spec.auto_increment,
    }
}

/// CONVERT TO CHARACTER SET, under which a TEXT column keeps room for as many characters.
fn convert(column: &mut ColumnDefinition, to: &str) {
    let Some(from) = column.charset.as_deref().filter(|from| *from != charset::BINARY) else {
        return;
    };
    if let Some(bytes) = column.sql_type.capacity() {
        column.sql_type.resize(bytes / charset::max_bytes(from) * charset::max_bytes(to));
    }
    column.sql_type.fit(to);
    column.charset = column.sql_type.has_charset().then(|| to.to_owned());
}

/// Gives `new` the columns of `slots`, and tells what that does to those of `old`.
pub(super) fn compare(
    old: &Definition,
    mut new: Definition,
    slots: Vec<Slot>,
    strict: bool,
) -> Altered {
    let dropped = old.columns.iter().filter(|old| !slots.iter().any(|slot| slot.was(&old.name)));
    let mut columns: Vec<_> =
        dropped.map(|old| ColumnChange::Dropped { name: old.name.clone() }).collect();
    let mut rewrites_rows = false;
    new.columns.clear();
    for Slot { column, source } in slots {
        let name = column.name.clone();
        match source {
            Source::New(fill) => columns.push(ColumnChange::Added { name, fill }),
            Source::Column(from) => {
                if from != name {
                    columns.push(ColumnChange::Renamed { from: from.clone(), to: name.clone() });
                }
                if let Some(was) = old.column(&from) {
                    if (&was.sql_type, was.not_null) != (&column.sql_type, column.not_null) {
                        columns.push(ColumnChange::Modified { name });
                    }
                    rewrites_rows |= !keeps_values(was, &column, strict);
                }
            }
        }
        new.versioned |= column.generated == Some(Generated::RowEnd);
        new.columns.push(column);
    }
    // An expression may give something else once a column that it reads has another type.
    let retypes = |column: &ColumnChange| matches!(column, ColumnChange::Modified { .. });
    rewrites_rows |=
        columns.iter().any(retypes) && old.columns.iter().any(|old| old.generated.is_some());
    Altered { definition: new, columns, rewrites_rows }
}

/// Whether a clause gives an existing column an expression, which may be a new one.
pub(super) fn recomputes(clause: &Clause) -> bool {
    matches!(clause, Clause::ChangeColumn { column, .. } if column.generated.is_some())
}
