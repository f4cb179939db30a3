//! Applies one logged statement to the catalog.

use rowyard_model::{DdlKind, SchemaChange, TableName};

use super::alter::{Alteration, recomputes};
use super::definition::Definition;
use super::shadow::with_former_names;
use super::store::Stored;
use super::{Catalog, Lookup};
use crate::Session;
use crate::ddl::ast::{Body, Clause, Existing, Parsed, Statement};
use crate::ddl::classify::{change, describe, drop_table};
use crate::ddl::{charset, parse, plain_create};

impl Catalog {
    /// Applies a statement and returns what it did to each table or schema. A table whose DDL
    /// cannot be followed becomes [`Lookup::Untracked`], which matters only if its rows are wanted.
    pub fn apply(&mut self, sql: &str, session: &Session<'_>) -> Vec<SchemaChange> {
        if let Some(plain) = plain_create(sql, self.server, session)
            && !self.store.contains(&plain.name)
            && self.create_plain(&plain.name, (sql, &plain), session)
        {
            return self.completed(vec![change(DdlKind::CreateTable, &plain.name, sql)]);
        }
        let Parsed { statement, names } = parse(sql, self.server, session);
        let mut changes = describe(&statement, sql);
        match &statement {
            Statement::CreateSchema { name, existing: Existing::Keep, .. }
            | Statement::CreateTable { name, existing: Existing::Keep, .. }
                if self.store.contains(name) =>
            {
                changes.clear();
            }
            Statement::CreateSchema { name, charset, existing } => {
                // Unless it replaces them, any tables here were seeded from later in the log.
                let dropped = self.drop_schema(name);
                if *existing == Existing::Replace {
                    changes.splice(..0, dropped);
                }
                let charset = charset.as_deref().unwrap_or(session.server_charset);
                self.seed_schema(&name.schema, charset);
            }
            Statement::AlterSchema { name, charset: Some(charset) } => {
                self.seed_schema(&name.schema, charset);
            }
            Statement::DropSchema(name) => drop(changes.splice(..0, self.drop_schema(name))),
            Statement::CreateTable { name, body, existing } => {
                let stored = self.created(name, body, session);
                let replaces = *existing == Existing::Replace && self.store.contains(name);
                let dropped = replaces.then(|| self.drop_table(drop_table(name))).flatten();
                self.store.set(name, &stored);
                changes = dropped.into_iter().chain(self.completed(changes)).collect();
            }
            Statement::CreateSequence(name) => self.store.set(name, &Stored::Sequence),
            Statement::AlterTable { name, clauses, ignore } => {
                let text = names.first().and_then(|(span, _)| sql.get(span.end..));
                let is_alter = sql.to_ascii_uppercase().contains("ALTER");
                let alter = Alter { clauses, text: text.filter(|_| is_alter), ignore: *ignore };
                changes = self.alter_table(name, &alter, session, changes);
            }
            Statement::RenameTables(_) => {
                changes = changes.into_iter().filter_map(|one| self.rename_table(one)).collect();
            }
            Statement::DropTables(_) => {
                changes = changes.into_iter().filter_map(|one| self.drop_table(one)).collect();
            }
            Statement::Plain(..) => changes = self.completed(changes),
            Statement::AlterSchema { .. } | Statement::DropViews(_) | Statement::Other => {}
        }
        changes
    }

    fn is_internal(&self, name: &TableName) -> bool {
        self.table(name) == Lookup::Internal
    }

    /// Adds the schemas to changes that create a table or leave its columns alone.
    fn completed(&self, mut changes: Vec<SchemaChange>) -> Vec<SchemaChange> {
        changes.retain(|change| !self.is_internal(&change.table));
        for change in &mut changes {
            change.after = self.schema(&change.table);
            change.before = change.after.clone().filter(|_| change.kind != DdlKind::CreateTable);
        }
        changes
    }

    pub(super) fn schema_charset(&self, table: &TableName, session: &Session<'_>) -> String {
        match self.store.get(&TableName::new(&table.schema, "")) {
            Some(Stored::Schema(charset)) => charset,
            _ => charset::canonical(session.server_charset),
        }
    }

    pub(super) fn created(
        &self,
        name: &TableName,
        body: &Result<Body, String>,
        session: &Session<'_>,
    ) -> Stored {
        let stored = match body {
            Ok(Body::Clauses(clauses)) => {
                let schema_charset = &self.schema_charset(name, session);
                let old = &Definition { charset: schema_charset.clone(), ..Definition::default() };
                let altered = Alteration { old, clauses, schema_charset, strict: true }.apply();
                altered.map(|altered| Stored::Table(altered.definition))
            }
            Ok(Body::Like(model)) => self.copy_of(model),
            Ok(Body::Query) => Err("its columns come from a query".to_owned()),
            Err(reason) => Err(reason.clone()),
        };
        stored.unwrap_or_else(|reason| untracked("CREATE TABLE", &reason))
    }

    fn copy_of(&self, model: &TableName) -> Result<Stored, String> {
        match self.store.get(model) {
            Some(Stored::Table(model)) => {
                Ok(Stored::Table(Definition { alterations: Vec::new(), replaces: None, ..model }))
            }
            Some(other) => Ok(other),
            None => Err(format!("it copies {model}, whose definition is not known")),
        }
    }

    fn alter_table(
        &mut self,
        name: &TableName,
        alter: &Alter<'_>,
        session: &Session<'_>,
        changes: Vec<SchemaChange>,
    ) -> Vec<SchemaChange> {
        let mut changes = changes.into_iter();
        let Some(mut own) = changes.next() else { return Vec::new() };
        let (before, was_internal) = (self.schema(name), self.is_internal(name));
        if let Some(Stored::Table(old)) = self.store.get(name) {
            let stored = self.altered(&old, alter, session, &mut own);
            self.store.set(name, &stored.unwrap_or_else(|why| untracked("ALTER TABLE", &why)));
        }
        let own = if own.kind == DdlKind::RenameTable && own.renamed_from.is_some() {
            self.rename_table(own)
        } else {
            self.rename(name, &own.table);
            let after = self.schema(&own.table);
            (!was_internal).then_some(SchemaChange { before, after, ..own })
        };
        let other = changes.next().and_then(|other| {
            if other.kind == DdlKind::DropTable {
                return self.drop_table(other);
            }
            if let (DdlKind::CreateTable, Ok(copy)) = (other.kind, self.copy_of(name)) {
                self.store.set(&other.table, &copy);
            }
            self.completed(vec![other]).pop()
        });
        own.into_iter().chain(other).collect()
    }

    /// The table after an ALTER, whose effect on columns and rows is put in `change`.
    fn altered(
        &self,
        old: &Definition,
        alter: &Alter<'_>,
        session: &Session<'_>,
        change: &mut SchemaChange,
    ) -> Result<Stored, String> {
        let clauses = alter.clauses.as_ref()?;
        let schema_charset = &self.schema_charset(change.old_name(), session);
        let strict = session.is_strict() && !alter.ignore;
        let mut altered = Alteration { old, clauses, schema_charset, strict }.apply()?;
        change.columns = altered.columns;
        change.rewrites_rows |= altered.rewrites_rows || clauses.iter().any(recomputes);
        let matters = !matches!(change.kind, DdlKind::RebaseAutoId | DdlKind::RenameTable);
        if matters && self.is_shadow(change.old_name()) {
            let text = alter.text.map(|text| text.trim().trim_end_matches(';').to_owned());
            altered.definition.alterations.extend(text);
        }
        Ok(Stored::Table(altered.definition))
    }

    fn rename_table(&mut self, change: SchemaChange) -> Option<SchemaChange> {
        let (old, new) = (change.old_name(), &change.table);
        if let Some(swap) = self.swap_in(old, new) {
            return Some(swap);
        }
        let (before, was_internal) = (self.schema(old), self.is_internal(old));
        let steps_aside = self.steps_aside(old, new);
        let columns = self.renames_of_copy(old, new);
        let before = before.map(|before| with_former_names(before, &columns));
        self.rename(old, new);
        let is_silent = steps_aside || (was_internal && self.is_internal(new));
        let after = self.schema(new);
        (!is_silent).then(|| SchemaChange { before, after, columns, ..change.clone() })
    }

    pub(super) fn rename(&mut self, old: &TableName, new: &TableName) {
        if old == new {
            return;
        }
        match self.store.get(old) {
            Some(stored) => self.store.set(new, &stored),
            None => self.store.remove(new),
        }
        self.store.remove(old);
    }

    fn drop_table(&mut self, change: SchemaChange) -> Option<SchemaChange> {
        let (before, is_internal) = (self.schema(&change.table), self.is_internal(&change.table));
        self.store.remove(&change.table);
        (!is_internal).then_some(SchemaChange { before, ..change })
    }

    fn drop_schema(&mut self, schema: &TableName) -> Vec<SchemaChange> {
        let inside = self.store.names_from(schema).take_while(|name| name.schema == schema.schema);
        let mut names: Vec<_> = inside.filter(|name| !name.is_schema()).cloned().collect();
        // A shadow table is only known as one while its original exists.
        names.sort_by_key(|name| !self.is_shadow(name));
        self.store.remove(schema);
        names.iter().filter_map(|name| self.drop_table(drop_table(name))).collect()
    }
}

/// One ALTER TABLE statement.
struct Alter<'a> {
    clauses: &'a Result<Vec<Clause>, String>,
    /// The text of the clauses.
    text: Option<&'a str>,
    ignore: bool,
}

fn untracked(statement: &str, reason: &str) -> Stored {
    Stored::Untracked(format!("its {statement} could not be followed: {reason}"))
}
