//! The schema-change topic: MySQL's statements, each with the table that it leaves.

use rowyard_connector::Error;
use rowyard_model::{
    ColumnDescription, Statement, StatementScope, Subject, TableChange, TableChangeKind,
    TableDescription,
};
use rowyard_route::internal::JavaRegex;

use crate::node::Node;
use crate::patterns;
use crate::schema::{Datum, Kind, Schema};
use crate::settings::SchemaChanges;

pub(crate) struct SchemaChangeTopic {
    pub topic: String,
    databases: Option<Vec<JavaRegex>>,
    excluded: Vec<JavaRegex>,
    only_databases: bool,
    only_tables: bool,
}

impl SchemaChanges {
    /// The tables whose definitions the source has to follow.
    pub fn scope(&self) -> StatementScope {
        match self.only_selected_tables {
            Some(true) => StatementScope::Selected,
            _ => StatementScope::All,
        }
    }
}

impl SchemaChangeTopic {
    pub fn new(settings: &SchemaChanges) -> Result<Self, Error> {
        let patterns = |texts: &Vec<String>| patterns::patterns("schema-changes", texts);
        Ok(Self {
            topic: settings.topic.clone(),
            databases: settings.databases.as_ref().map(patterns).transpose()?,
            excluded: settings.exclude_databases.as_ref().map_or(Ok(Vec::new()), patterns)?,
            only_databases: settings.only_selected_databases == Some(true),
            only_tables: settings.only_selected_tables == Some(true),
        })
    }

    pub fn takes(&self, statement: &Statement) -> bool {
        let name = statement.database.as_str();
        let is_among = |patterns: &Vec<JavaRegex>| patterns.iter().any(|it| it.matches(name));
        let is_read = self.databases.as_ref().is_none_or(is_among) && !is_among(&self.excluded);
        match statement.subject {
            Subject::Other if self.only_tables => false,
            _ if self.only_tables || self.only_databases => name.is_empty() || is_read,
            _ => true,
        }
    }
}

/// A statement's key and value. `connector` is `mysql` or `mariadb`.
pub(crate) fn message(
    statement: &Statement,
    connector: &str,
    source: Node,
    millis: i64,
) -> [Node; 2] {
    let named = |node: Node, part: &str| {
        node.named(format!("io.debezium.connector.{connector}.SchemaChange{part}"), Some(1))
    };
    let changes = Datum::List(statement.change.iter().map(change).collect());
    let value = Node::of_fields([
        ("source", source),
        ("ts_ms", Node::constant(Schema::of(Kind::Int64), Datum::Int(millis))),
        ("databaseName", Node::text(&statement.database).optional()),
        ("schemaName", Node::constant(Schema::of(Kind::String).optional(), Datum::Null)),
        ("ddl", Node::text(&statement.sql).optional()),
        ("tableChanges", Node::constant(Schema::list_of(change_schema()), changes)),
    ]);
    let key = Node::of_fields([("databaseName", Node::text(&statement.database))]);
    [named(key, "Key"), named(value, "Value")]
}

fn change_schema() -> Schema {
    let named = |name: &str, fields: Vec<(&str, Schema)>| {
        Schema::logical(
            Schema::of_fields(fields).kind,
            format!("io.debezium.connector.schema.{name}"),
        )
    };
    let [text, int, flag] =
        [Kind::String, Kind::Int32, Kind::Bool].map(|kind| move || Schema::of(kind.clone()));
    let column = vec![
        ("name", text()),
        ("jdbcType", int()),
        ("nativeType", int().optional()),
        ("typeName", text()),
        ("typeExpression", text().optional()),
        ("charsetName", text().optional()),
        ("length", int().optional()),
        ("scale", int().optional()),
        ("position", int()),
        ("optional", flag().optional()),
        ("autoIncremented", flag().optional()),
        ("generated", flag().optional()),
        ("comment", text().optional()),
        ("defaultValueExpression", text().optional()),
        ("enumValues", Schema::list_of(text()).optional()),
    ];
    let table = vec![
        ("defaultCharsetName", text().optional()),
        ("primaryKeyColumnNames", Schema::list_of(text()).optional()),
        ("columns", Schema::list_of(named("Column", column))),
        ("comment", text().optional()),
    ];
    named(
        "Change",
        vec![("type", text()), ("id", text()), ("table", named("Table", table).optional())],
    )
}

fn change(change: &TableChange) -> Datum<'static> {
    let kind = match change.kind {
        TableChangeKind::Create => "CREATE",
        TableChangeKind::Alter => "ALTER",
        TableChangeKind::Drop => "DROP",
    };
    let id = [&change.name.schema, &change.name.table].map(|part| part.replace('"', "\"\""));
    let id = Datum::string(format!("\"{}\"", id.join("\".\"")));
    Datum::Struct(vec![Datum::text(kind), id, change.table.as_ref().map_or(Datum::Null, table)])
}

fn table(table: &TableDescription) -> Datum<'static> {
    let columns = Datum::List(table.columns.iter().zip(1..).map(column).collect());
    Datum::Struct(vec![text(&table.charset), texts(&table.key), columns, text(&table.comment)])
}

fn column((column, position): (&ColumnDescription, i64)) -> Datum<'static> {
    let int = |number: Option<i32>| number.map_or(Datum::Null, |number| Datum::Int(number.into()));
    Datum::Struct(vec![
        Datum::string(&column.name),
        Datum::Int(column.jdbc_type.into()),
        Datum::Null,
        Datum::string(&column.type_name),
        Datum::string(&column.type_name),
        text(&column.charset),
        int(column.length),
        int(column.scale),
        Datum::Int(position),
        Datum::Bool(!column.not_null),
        Datum::Bool(column.is_automatic),
        Datum::Bool(column.is_automatic),
        text(&column.comment),
        text(&column.default),
        if column.labels.is_empty() { Datum::Null } else { texts(&column.labels) },
    ])
}

fn text(text: &Option<String>) -> Datum<'static> {
    text.as_ref().map_or(Datum::Null, Datum::string)
}

fn texts(texts: &[String]) -> Datum<'static> {
    Datum::List(texts.iter().map(Datum::string).collect())
}
