//! One table as the catalog stores it, and as it is handed out.

use std::sync::Arc;

use rowyard_model::{Column, TableName, TableSchema, UniqueIndex};
use serde::{Deserialize, Serialize};

use crate::Server;
use crate::ddl::ast::{Generated, Index, IndexKind, IndexPart, same_name};
use crate::ddl::charset;
use crate::ddl::types::SqlType;

/// InnoDB's longest key; MariaDB checks a longer unique one by a hidden hash column.
const MAX_KEY_BYTES: u64 = 3072;

/// A table as the log describes it at one point.
#[derive(Debug, PartialEq)]
pub struct Table {
    pub schema: Arc<TableSchema>,
    /// One for each column of the schema. Tables of one definition share them.
    pub columns: Arc<[ColumnInfo]>,
    /// The most columns that MariaDB logs after these: the implicit period of system versioning,
    /// then the hashes of unique keys, which depend on the engine and on later rebuilds.
    pub hidden_columns: usize,
    /// Under system versioning, where a logged row has the end of its life.
    pub row_end: Option<usize>,
}

/// What reading a column takes besides its type.
#[derive(Clone, Debug, PartialEq)]
pub struct ColumnInfo {
    /// The character set of a text, ENUM or SET column.
    pub charset: Option<String>,
    pub generated: bool,
    pub invisible: bool,
}

/// A table without its name, so that shards share one. The short field names are the stored form.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Definition {
    #[serde(rename = "c")]
    pub columns: Vec<ColumnDefinition>,
    #[serde(rename = "i")]
    pub indexes: Vec<Index>,
    #[serde(rename = "s")]
    pub charset: String,
    #[serde(rename = "v", default, skip_serializing_if = "std::ops::Not::not")]
    pub versioned: bool,
    /// Of a shadow table: the clauses of each ALTER that it has had.
    #[serde(rename = "a", default, skip_serializing_if = "Vec::is_empty")]
    pub alterations: Vec<String>,
    /// Of a shadow table: the name that its original has stepped aside to.
    #[serde(rename = "r", default, skip_serializing_if = "Option::is_none")]
    pub replaces: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct ColumnDefinition {
    #[serde(rename = "n")]
    pub name: String,
    #[serde(rename = "t")]
    pub sql_type: SqlType,
    #[serde(rename = "s", default, skip_serializing_if = "Option::is_none")]
    pub charset: Option<String>,
    #[serde(rename = "r", default, skip_serializing_if = "std::ops::Not::not")]
    pub not_null: bool,
    #[serde(rename = "g", default, skip_serializing_if = "Option::is_none")]
    pub generated: Option<Generated>,
    #[serde(rename = "h", default, skip_serializing_if = "std::ops::Not::not")]
    pub invisible: bool,
    #[serde(rename = "a", default, skip_serializing_if = "std::ops::Not::not")]
    pub auto_increment: bool,
}

impl Definition {
    pub fn position(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| same_name(&column.name, name))
    }

    pub fn column(&self, name: &str) -> Option<&ColumnDefinition> {
        self.columns.get(self.position(name)?)
    }

    pub fn column_infos(&self) -> Arc<[ColumnInfo]> {
        let info = |column: &ColumnDefinition| ColumnInfo {
            charset: column.charset.clone(),
            generated: column.generated.is_some(),
            invisible: column.invisible,
        };
        self.columns.iter().map(info).collect()
    }

    /// `columns` is what [`column_infos`](Self::column_infos) gave.
    pub fn table(&self, name: &TableName, columns: Arc<[ColumnInfo]>, server: Server) -> Table {
        let own_row_end = self.columns.iter().position(|c| c.generated == Some(Generated::RowEnd));
        let has_hidden_period = self.versioned && own_row_end.is_none();
        let hashes = self.indexes.iter().filter(|index| server.mariadb && self.is_hashed(index));
        Table {
            schema: Arc::new(self.schema(name)),
            columns,
            hidden_columns: 2 * usize::from(has_hidden_period) + hashes.count(),
            row_end: own_row_end.or(has_hidden_period.then_some(self.columns.len() + 1)),
        }
    }

    pub fn schema(&self, name: &TableName) -> TableSchema {
        let columns = self.columns.iter().map(|column| Column {
            name: column.name.clone(),
            data_type: column.sql_type.data_type(),
            nullable: !column.not_null,
            declared: column.sql_type.to_string(),
            is_virtual: column.generated == Some(Generated::Virtual),
            details: None,
        });
        let mut schema = TableSchema::new(name.clone(), columns.collect(), Vec::new());
        // The server adds the end of a row's life to each key, but current rows all have the same.
        let is_row_end = |part: &&IndexPart| {
            self.column(&part.0).is_some_and(|column| column.generated == Some(Generated::RowEnd))
        };
        for index in &self.indexes {
            let parts = index.parts.iter().filter(|part| !is_row_end(part));
            let Some(columns) = parts.map(|part| self.position(&part.0)).collect() else {
                continue;
            };
            if index.kind == IndexKind::Primary {
                schema.primary_key = columns;
            } else if index.kind.is_unique() {
                schema.unique_indexes.push(UniqueIndex { name: index.name.clone(), columns });
            }
        }
        schema
    }

    fn is_hashed(&self, index: &Index) -> bool {
        let bytes = |IndexPart(name, prefix): &IndexPart| {
            let column = self.column(name)?;
            let width = column.charset.as_deref().map_or(1, charset::max_bytes);
            match (column.sql_type.capacity(), column.sql_type.sizes.first()) {
                _ if *prefix > 0 => Some(u64::from(*prefix) * width),
                (Some(_), _) => Some(MAX_KEY_BYTES + 1),
                (None, size) => Some(u64::from(*size?) * width),
            }
        };
        let is_long = || index.parts.iter().filter_map(bytes).sum::<u64>() > MAX_KEY_BYTES;
        index.kind == IndexKind::Hash || (index.kind == IndexKind::Unique && is_long())
    }
}
