//! A table as the simple protocol describes it.

use rowyard_model::{Column, DataType, TableName, TableSchema, UniqueIndex};
use serde::{Deserialize, Deserializer, Serialize};
use sha2::{Digest, Sha256};

use crate::canal::labels;
use crate::tidb_types::TidbType;
use crate::type_name;

/// The state keeps these too, so a column's default, which may be data, is never read.
#[derive(Clone, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub(super) struct Definition {
    pub schema: String,
    pub table: String,
    #[serde(rename = "tableID")]
    pub table_id: i64,
    pub version: u64,
    #[serde(deserialize_with = "list")]
    pub columns: Vec<ColumnDefinition>,
    #[serde(deserialize_with = "list")]
    pub indexes: Vec<Index>,
}

#[derive(Clone, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ColumnDefinition {
    pub name: String,
    pub data_type: Type,
    pub nullable: bool,
    #[serde(skip_deserializing)]
    pub default: (),
}

#[derive(Clone, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Type {
    pub mysql_type: String,
    pub charset: String,
    pub collate: String,
    #[serde(skip_serializing_if = "is_default")]
    pub length: i64,
    #[serde(skip_serializing_if = "is_default")]
    pub decimal: i64,
    #[serde(skip_serializing_if = "is_default", deserialize_with = "list")]
    pub elements: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub unsigned: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub zerofill: bool,
}

#[derive(Clone, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub(super) struct Index {
    pub name: String,
    pub unique: bool,
    pub primary: bool,
    pub nullable: bool,
    #[serde(deserialize_with = "list")]
    pub columns: Vec<String>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Go writes an empty list as null.
fn list<'de, D: Deserializer<'de>, T: Deserialize<'de>>(from: D) -> Result<Vec<T>, D::Error> {
    Option::deserialize(from).map(Option::unwrap_or_default)
}

/// A positive number of 48 bits, which a reader's floats hold exactly.
fn digest(of: &impl Serialize) -> u64 {
    let hash = Sha256::digest(serde_json::to_vec(of).unwrap_or_default());
    hash.iter().take(6).fold(0, |number, byte| number << 8 | u64::from(*byte)).max(1)
}

impl Definition {
    /// Its id and version are digests, so every run and every instance gives it the same.
    pub fn of(name: &TableName, table: &TableSchema) -> Self {
        let index = |name: &str, primary, positions: &[usize]| {
            let columns = || positions.iter().filter_map(|position| table.columns.get(*position));
            Index {
                name: name.to_owned(),
                unique: true,
                primary,
                nullable: !primary && columns().any(|column| column.nullable),
                columns: columns().map(|column| column.name.clone()).collect(),
            }
        };
        let unique = table.unique_indexes.iter().map(|it| index(&it.name, false, &it.columns));
        let primary = Some(&table.primary_key).filter(|key| !key.is_empty());
        let column = |(position, column): (usize, &Column)| ColumnDefinition {
            name: column.name.clone(),
            data_type: Type::of(column),
            nullable: column.nullable && !table.primary_key.contains(&position),
            default: (),
        };
        let definition = Self {
            schema: name.schema.clone(),
            table: name.table.clone(),
            table_id: digest(&(&name.schema, &name.table)).cast_signed(),
            version: 0,
            columns: table.columns.iter().enumerate().map(column).collect(),
            indexes: unique.chain(primary.map(|key| index("primary", true, key))).collect(),
        };
        Self { version: digest(&definition), ..definition }
    }

    pub fn name(&self) -> TableName {
        TableName::new(&*self.schema, &*self.table)
    }

    /// The table with the columns that rows have. Virtual ones, and those that a changefeed's
    /// column selector removes, are described but never sent.
    pub fn table(&self, is_sent: impl Fn(&str) -> bool) -> TableSchema {
        let sent = self.columns.iter().filter(|column| is_sent(&column.name));
        let mut table = TableSchema::new(self.name(), sent.map(|it| it.column()).collect(), vec![]);
        for index in self.indexes.iter().filter(|index| !index.columns.is_empty()) {
            let positions = index.columns.iter().map(|name| table.find(name));
            match positions.collect::<Option<Vec<_>>>() {
                Some(columns) if index.primary => table.primary_key = columns,
                Some(columns) if index.unique => {
                    table.unique_indexes.push(UniqueIndex { name: index.name.clone(), columns });
                }
                _ => {}
            }
        }
        table
    }
}

impl ColumnDefinition {
    fn column(&self) -> Column {
        let declared = self.data_type.declared();
        let column = Column::new(&*self.name, type_name::parse(&declared));
        Column { declared, nullable: self.nullable, ..column }
    }
}

impl Type {
    fn of(column: &Column) -> Self {
        let tidb = TidbType::of(column);
        let (charset, collate) =
            if tidb.is_textual() { ("utf8mb4", "utf8mb4_bin") } else { ("binary", "binary") };
        Self {
            mysql_type: tidb.name.to_owned(),
            charset: charset.to_owned(),
            collate: collate.to_owned(),
            length: tidb.length,
            decimal: tidb.decimal,
            elements: labels(&column.data_type).unwrap_or_default().to_vec(),
            unsigned: tidb.unsigned,
            zerofill: tidb.zerofill,
        }
    }

    fn declared(&self) -> String {
        let (name, length, labels) = (&*self.mysql_type, self.length, self.elements.clone());
        let mut declared = match name {
            "char" | "varchar" | "binary" | "varbinary" | "bit" | "vector" if length > 0 => {
                format!("{name}({length})")
            }
            "decimal" if length > 0 => format!("decimal({length},{})", self.decimal.max(0)),
            "time" | "datetime" | "timestamp" if self.decimal > 0 => {
                format!("{name}({})", self.decimal)
            }
            "tinyint" if length == 1 => "tinyint(1)".to_owned(),
            "enum" => type_name::spell(&DataType::Enum { labels }),
            "set" => type_name::spell(&DataType::Set { labels }),
            _ => name.to_owned(),
        };
        if self.unsigned && name.ends_with("int") {
            declared.push_str(" unsigned");
        }
        declared
    }
}
