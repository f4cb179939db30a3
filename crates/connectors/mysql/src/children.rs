//! Which tables the foreign keys change at the reader's position.
//!
//! The keys are known only as the server has them now, which may be ahead of the reader. Whatever
//! made them differ is DDL that the reader is yet to meet. There it takes the tables concerned to
//! be stale, and the snapshot that follows makes up for all that was missed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rowyard_connector::{Error, SourceContext};
use rowyard_model::{DdlKind, SchemaChange, TableName};

use crate::cascades::{Cascades, Effects, are_followed};
use crate::connection::Connection;
use crate::context::Context;
use crate::position::FilePosition;
use crate::server;

pub struct Children {
    context: Arc<Context>,
    cascades: Cascades,
    /// Where the log ended when all keys had been read, and when some tables' were read again.
    read_at: FilePosition,
    read_again_at: BTreeMap<TableName, FilePosition>,
}

impl Children {
    pub fn read(
        context: &Arc<Context>,
        selected: &[TableName],
        connection: &mut Connection,
    ) -> Result<Self, Error> {
        let names = if are_followed(&context.server, &context.settings) { selected } else { &[] };
        Ok(Self {
            context: Arc::clone(context),
            cascades: Cascades::read(names, &context.server, connection)?,
            read_at: server::log_end(connection)?,
            read_again_at: BTreeMap::new(),
        })
    }

    /// What a change to this table does to selected ones.
    pub fn effects(&self, parent: &TableName) -> Option<Effects> {
        let mut effects = self.cascades.effects(parent)?;
        for tables in [&mut effects.of_delete, &mut effects.of_update] {
            tables.retain(|name| self.context.selects(name));
        }
        Some(effects)
    }

    /// Why a table cannot be delivered as the rules ask.
    pub fn refusal(&self, name: &TableName, cx: &dyn SourceContext) -> Option<Error> {
        if self.cascades.keys_of(name).is_empty() || !self.context.refuses_stale_children() {
            return None;
        }
        self.cascades.refusal(name, &cx.message_target(name)?)
    }

    /// Takes DDL that ends at `at`, as its text tells it. If it may concern a key, returns the
    /// tables that may have been changed by one in a way that was not seen.
    pub fn follow(
        &mut self,
        told: &[SchemaChange],
        at: &FilePosition,
    ) -> Result<Option<BTreeSet<TableName>>, Error> {
        let Context { server, settings, .. } = &*self.context;
        let (mut unread, mut unsure) = (BTreeSet::new(), BTreeSet::new());
        for change in told.iter().filter(|_| are_followed(server, settings)) {
            let sql = change.sql.to_ascii_uppercase();
            let drops_key = sql.contains("DROP")
                && change.kind != DdlKind::CreateTable
                && (sql.contains("FOREIGN") || sql.contains("CONSTRAINT"));
            let is_moved = change.renamed_from.is_some();
            for name in [change.old_name(), &change.table].map(|name| server.fold(name.clone())) {
                let is_involved = self.cascades.involves(&name);
                let has_news = drops_key || is_moved || sql.contains("REFERENCES");
                if !(is_involved || has_news && self.context.selects(&name)) {
                    continue;
                }
                if *at <= *self.read_again_at.get(&name).unwrap_or(&self.read_at) {
                    if drops_key || (is_moved && is_involved) {
                        unsure.insert(name.clone());
                    }
                    if drops_key || is_moved || !change.columns.is_empty() {
                        unsure.extend(
                            self.cascades.effects(&name).into_iter().flat_map(Effects::all),
                        );
                    }
                }
                unread.extend(self.cascades.children_of(&name).filter(|_| is_moved).cloned());
                unread.insert(name);
            }
        }
        if unread.is_empty() {
            return Ok(None);
        }
        let mut connection = self.context.connect()?;
        self.cascades.read_again(unread.clone(), server, &mut connection)?;
        let end = server::log_end(&mut connection)?;
        self.read_again_at.retain(|_, read_at| *read_at > *at);
        self.read_again_at.extend(unread.into_iter().map(|name| (name, end.clone())));
        unsure.retain(|name| self.context.selects(name));
        Ok(Some(unsure))
    }
}
