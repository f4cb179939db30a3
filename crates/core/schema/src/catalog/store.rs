//! The catalog's entries, in memory and as state.
//!
//! A table is kept as its stored text, shared by all tables of the same shape, and is only
//! unpacked when it is looked up. So thousands of tables load quickly and take little room.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use rowyard_model::TableName;
use serde::{Deserialize, Serialize};

use super::Lookup;
use super::definition::{ColumnInfo, Definition};
use crate::Server;

const PREFIX: &str = "catalog/";
const FORMAT_KEY: &str = "catalog/format";
const FORMAT: &str = "1";

/// Stored entries that this version cannot use.
#[derive(Clone, Debug, Eq, PartialEq, thiserror::Error)]
pub enum RestoreError {
    #[error("the stored table definitions have format {0}, which needs a newer rowyard")]
    Newer(String),
    #[error("the stored table definition `{0}` is damaged")]
    Damaged(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Stored {
    /// A database, with its default character set.
    Schema(String),
    Table(Definition),
    /// MariaDB logs the steps of a sequence as rows.
    Sequence,
    /// A table whose columns are not known, and why.
    Untracked(String),
}

impl Stored {
    pub fn text(&self) -> String {
        // These types have no map, so they always have a JSON form.
        serde_json::to_string(self).unwrap_or_default()
    }
}

#[derive(Debug)]
struct Entry {
    text: Arc<str>,
    unpacked: OnceLock<Lookup>,
}

impl Entry {
    /// Whether its text has a holder besides itself and the store's list.
    fn is_shared(&self) -> bool {
        Arc::strong_count(&self.text) > 2
    }

    fn stored(&self) -> Stored {
        serde_json::from_str(&self.text).unwrap_or_else(|error| {
            Stored::Untracked(format!("its stored form is damaged: {error}"))
        })
    }
}

/// What the entries that have one text share.
#[derive(Debug, Default)]
struct Shared {
    /// What the text says, once that has been read for one of several entries.
    stored: OnceLock<Box<Stored>>,
    columns: OnceLock<Arc<[ColumnInfo]>>,
}

#[derive(Debug, Default)]
pub(super) struct Store {
    entries: HashMap<Arc<TableName>, Entry>,
    /// The same names. A search in order compares dozens of them, so lookups do without it.
    ordered: BTreeSet<Arc<TableName>>,
    texts: HashMap<Arc<str>, Shared>,
    changed: BTreeSet<TableName>,
    format_is_stored: bool,
}

impl Store {
    pub fn restore(
        entries: impl IntoIterator<Item = (String, String)>,
    ) -> Result<Self, RestoreError> {
        let mut store = Self::default();
        let mut damaged = None;
        for (key, text) in entries {
            if key == FORMAT_KEY && text != FORMAT {
                return Err(RestoreError::Newer(text));
            } else if key == FORMAT_KEY {
                store.format_is_stored = true;
            } else if let Some(name) = key.strip_prefix(PREFIX) {
                match serde_json::from_str::<(String, String)>(name) {
                    Ok((schema, table)) => store.insert(TableName::new(schema, table), &text),
                    Err(_) => damaged = Some(key),
                }
            }
        }
        damaged.map_or(Ok(store), |key| Err(RestoreError::Damaged(key)))
    }

    pub fn drain(&mut self) -> Vec<(String, Option<String>)> {
        let mut changes = Vec::new();
        if !self.changed.is_empty() && !std::mem::replace(&mut self.format_is_stored, true) {
            changes.push((FORMAT_KEY.to_owned(), Some(FORMAT.to_owned())));
        }
        for name in std::mem::take(&mut self.changed) {
            let key = format!("{PREFIX}{}", serde_json::json!([name.schema, name.table]));
            changes.push((key, self.entries.get(&name).map(|entry| entry.text.to_string())));
        }
        changes
    }

    pub fn contains(&self, name: &TableName) -> bool {
        self.entries.contains_key(name)
    }

    pub fn get(&self, name: &TableName) -> Option<Stored> {
        self.entries.get(name).map(|entry| self.read(entry).into_owned())
    }

    /// Shards are parsed once. What only one table has is not worth the room.
    fn read(&self, entry: &Entry) -> Cow<'_, Stored> {
        match self.texts.get(&entry.text).filter(|_| entry.is_shared()) {
            Some(known) => Cow::Borrowed(&**known.stored.get_or_init(|| Box::new(entry.stored()))),
            None => Cow::Owned(entry.stored()),
        }
    }

    pub fn lookup(&self, name: &TableName, server: Server) -> Lookup {
        let Some(entry) = self.entries.get(name) else { return Lookup::Missing };
        let unpack = || match &*self.read(entry) {
            Stored::Table(definition) => {
                let columns = match self.texts.get(&entry.text) {
                    Some(known) => {
                        Arc::clone(known.columns.get_or_init(|| definition.column_infos()))
                    }
                    None => definition.column_infos(),
                };
                Lookup::Tracked(Arc::new(definition.table(name, columns, server)))
            }
            Stored::Sequence => Lookup::Internal,
            Stored::Untracked(reason) => Lookup::Untracked(reason.clone()),
            Stored::Schema(_) => Lookup::Missing,
        };
        entry.unpacked.get_or_init(unpack).clone()
    }

    /// Every name from `first` on, in order. A schema comes just before its tables.
    pub fn names_from(&self, first: &TableName) -> impl Iterator<Item = &TableName> + use<'_> {
        self.ordered.range::<TableName, _>(first..).map(Arc::as_ref)
    }

    /// An entry that stays the same keeps its unpacked table, by whose address plans are cached.
    pub fn set(&mut self, name: &TableName, stored: &Stored) {
        self.set_text(name, &stored.text());
    }

    /// The same, for what [`Stored::text`] gave.
    pub fn set_text(&mut self, name: &TableName, text: &str) {
        if self.entries.get(name).is_none_or(|entry| *entry.text != *text) {
            self.remove(name);
            self.insert(name.clone(), text);
            self.changed.insert(name.clone());
        }
    }

    fn insert(&mut self, name: TableName, text: &str) {
        let known = self.texts.get_key_value(text).map(|(text, _)| Arc::clone(text));
        let text = known.unwrap_or_else(|| {
            let text = Arc::<str>::from(text);
            self.texts.insert(Arc::clone(&text), Shared::default());
            text
        });
        let name = Arc::new(name);
        self.ordered.insert(Arc::clone(&name));
        self.entries.insert(name, Entry { text, unpacked: OnceLock::new() });
    }

    pub fn remove(&mut self, name: &TableName) {
        let Some(entry) = self.entries.remove(name) else { return };
        self.ordered.remove(name);
        self.changed.insert(name.clone());
        if !entry.is_shared() {
            self.texts.remove(&entry.text);
        }
    }
}
