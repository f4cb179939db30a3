//! MySQL's text for types and tables.

use rowyard_model::{Column, DataType, Flavor, TableName, TableSchema};

use super::types::{INTEGERS, quote_labels};
use crate::key_names;

/// A name in back quotes.
pub fn quote_name(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// A table's or schema's name in back quotes.
pub(crate) fn quote_table(name: &TableName) -> String {
    let parts = [&name.schema, &name.table].into_iter().filter(|part| !part.is_empty());
    parts.map(|part| quote_name(part)).collect::<Vec<_>>().join(".")
}

/// MySQL's name for a type, or for the nearest one that holds its values. Sizes are written as
/// they are, even beyond MySQL's limits.
pub fn mysql_type(data_type: &DataType) -> String {
    let timed = |name: &str, digits: &u8| match digits {
        0 => name.to_owned(),
        _ => format!("{name}({digits})"),
    };
    match data_type {
        DataType::Bool => "tinyint(1)".to_owned(),
        DataType::Int { bytes, unsigned } => {
            let name = INTEGERS.iter().find(|int| int.1 >= *bytes).map_or("bigint", |int| int.0);
            format!("{name}{}", if *unsigned { " unsigned" } else { "" })
        }
        DataType::Float => "float".to_owned(),
        DataType::Double => "double".to_owned(),
        DataType::Decimal { precision, scale } => format!("decimal({precision},{scale})"),
        DataType::Numeric => "decimal".to_owned(),
        DataType::Char { length } => format!("char({length})"),
        DataType::Varchar { length } => format!("varchar({length})"),
        DataType::Binary { length } => format!("binary({length})"),
        DataType::Varbinary { length } => format!("varbinary({length})"),
        DataType::Blob => "longblob".to_owned(),
        DataType::Date => "date".to_owned(),
        DataType::Time { digits } | DataType::Duration { digits } => timed("time", digits),
        DataType::DateTime { digits } => timed("datetime", digits),
        DataType::Timestamp { digits } => timed("timestamp", digits),
        DataType::Year => "year".to_owned(),
        DataType::Bit { length } => format!("bit({length})"),
        DataType::Enum { labels } => format!("enum{}", quote_labels(labels)),
        DataType::Set { labels } => format!("set{}", quote_labels(labels)),
        DataType::Json => "json".to_owned(),
        DataType::Uuid => "char(36)".to_owned(),
        DataType::Geometry => "geometry".to_owned(),
        DataType::Text | DataType::Array(_) | DataType::Other(_) => "longtext".to_owned(),
    }
}

fn column_sql(schema: &TableSchema, column: &Column) -> String {
    let sql_type = match &column.data_type {
        _ if schema.flavor == Flavor::Mysql && column.declared_sql().contains('(') => {
            column.declared_sql().to_owned()
        }
        // In DDL these bare names would mean something narrower, or nothing.
        DataType::Numeric => mysql_type(&DataType::Text),
        DataType::Enum { labels } | DataType::Set { labels } if labels.is_empty() => {
            mysql_type(&DataType::Text)
        }
        _ if schema.flavor == Flavor::Mysql && !column.declared_sql().is_empty() => {
            column.declared_sql().to_owned()
        }
        other => mysql_type(other),
    };
    let null = if column.nullable { "NULL" } else { "NOT NULL" };
    format!("{} {sql_type} {null}", quote_name(&column.name))
}

fn key_sql(schema: &TableSchema) -> Option<String> {
    let names: Vec<_> = key_names(schema).iter().map(|name| quote_name(name)).collect();
    (!names.is_empty()).then(|| format!("PRIMARY KEY ({})", names.join(", ")))
}

/// The statement that creates a table's columns and key.
pub fn create_sql(schema: &TableSchema) -> String {
    let columns = schema.columns.iter().map(|column| column_sql(schema, column));
    let items: Vec<_> = columns.chain(key_sql(schema)).collect();
    format!("CREATE TABLE {} ({})", quote_table(&schema.name), items.join(", "))
}

/// The statement that gives `before` the columns and key of `after`, pairing columns by name.
pub fn alter_sql(before: &TableSchema, after: &TableSchema) -> String {
    let dropped = before.columns.iter().filter(|column| after.find(&column.name).is_none());
    let mut clauses: Vec<_> =
        dropped.map(|column| format!(" DROP COLUMN {}", quote_name(&column.name))).collect();
    for column in &after.columns {
        let sql = column_sql(after, column);
        match before.find(&column.name).and_then(|position| before.columns.get(position)) {
            None => clauses.push(format!(" ADD COLUMN {sql}")),
            Some(old) if (&old.data_type, old.nullable) != (&column.data_type, column.nullable) => {
                clauses.push(format!(" MODIFY COLUMN {sql}"));
            }
            Some(_) => {}
        }
    }
    let (old_key, new_key) = (key_sql(before), key_sql(after));
    if old_key != new_key {
        clauses.extend(old_key.map(|_| " DROP PRIMARY KEY".to_owned()));
        clauses.extend(new_key.map(|key| format!(" ADD {key}")));
    }
    format!("ALTER TABLE {}{}", quote_table(&after.name), clauses.join(","))
}
