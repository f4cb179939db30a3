use std::convert::Infallible;
use std::sync::Arc;

use rowyard_connector::Error;
use rowyard_model::{
    ByIdentity, Cell, ChangeDelivery, Column, DdlKind, Flavor, Image, MessageFormat, Operation,
    SchemaChange, Shape, SharedPlans, SourceInfo, Stream, TableName, TableSchema, prefetch,
};
use serde_json::{Value, json};

use super::key::{KeyPlan, KeyScanner};
use super::schema::{self, member, structure};
use crate::by_table::recall;
use crate::error::Result;
use crate::format::Format;
use crate::object::{ObjectPlan, Unknowns};
use crate::options::Options;
use crate::output::{Append, Outgoing, Quoting};
use crate::render::Render;
use crate::settings::FormatStyle;
use crate::type_name;

pub(crate) struct Writer {
    options: Options,
    /// Without schemas, and with them.
    plans: [ByIdentity<TableSchema, Plan>; 2],
    objects: SharedPlans<(Shape, bool), ObjectPlan>,
    key_plans: ByIdentity<TableSchema, Vec<KeyPlan>>,
    key_scanner: KeyScanner,
}

struct Plan {
    /// The schema, up to the payload; or nothing.
    opening: Vec<u8>,
    object: Arc<ObjectPlan>,
    /// The opening of `source`, with the members that name the table.
    source: Vec<u8>,
}

impl Writer {
    pub fn new(options: Options) -> Self {
        let (plans, objects, key_plans, key_scanner) = Default::default();
        Self { options, plans, objects, key_plans, key_scanner }
    }

    #[inline]
    fn plan(&mut self, table: &Arc<TableSchema>, has_schemas: bool) -> &Plan {
        let style = self.options.style;
        let render = |column: &Column| match style {
            _ if has_schemas => Render::Connect(Box::new(schema::logical(column, table.flavor))),
            Some(_) => Render::flink(&column.data_type, table.flavor),
            None => Render::typed(&column.data_type, table.flavor),
        };
        self.plans[usize::from(has_schemas)].get(table, || Plan {
            opening: if has_schemas { envelope_opening(table, style) } else { Vec::new() },
            object: self.objects.get((Shape::of(table), has_schemas), || {
                ObjectPlan::new(table.columns.iter().enumerate(), Quoting::of(style), render)
            }),
            source: open_source(&table.name, table.flavor, style),
        })
    }
}

impl Format for Writer {
    /// A table's plan cannot fail, so its first row makes it.
    fn bind(&mut self, _: &Stream) -> Result<(), Error> {
        Ok(())
    }

    fn prefetch(&self, streams: &[&Stream]) {
        let plans = &self.plans[usize::from(self.options.has_schemas(None))];
        let mut known: Vec<&Plan> = Vec::with_capacity(streams.len());
        known.extend(streams.iter().filter_map(|stream| plans.find(&stream.schema)));
        for plan in known {
            prefetch(plan);
            prefetch(plan.opening.as_slice());
            prefetch(plan.source.as_slice());
        }
    }

    fn can_forward(
        &mut self,
        (_, format): (&[u8], MessageFormat),
        _: Option<&Arc<TableSchema>>,
    ) -> bool {
        let wanted = match self.options.has_schemas(Some(format)) {
            true => MessageFormat::DebeziumJsonWithSchema,
            false => MessageFormat::DebeziumJson,
        };
        self.options.style.is_none() && format == wanted
    }

    fn row(&mut self, row: &Outgoing<'_>, out: &mut Vec<u8>) -> Result<bool> {
        let (style, has_schemas) = (self.options.style, row.has_schemas);
        let plan = self.plan(row.schema, has_schemas);
        let write_image = |image: Option<Image<'_>>, unknowns, out: &mut Vec<u8>| match image {
            Some(image) => plan.object.write(row.schema, image, None, unknowns, out),
            None => {
                out.put(b"null");
                Ok(())
            }
        };
        let unknowns = match style {
            Some(_) => Unknowns::Refuse,
            None if has_schemas => Unknowns::MarkOrRefuse,
            None if row.was_record => Unknowns::Omit,
            None => Unknowns::MarkOrOmit,
        };
        let before = row.before.filter(|_| !says_nothing_new(row));
        write_image(before, Unknowns::Omit, out.put(&plan.opening).put(br#"{"before":"#))?;
        write_image(row.after, unknowns, out.put(br#","after":"#))?;
        let op: &[u8] = match row.operation {
            Operation::Snapshot if style.is_none() => br#","op":"r""#,
            Operation::Insert | Operation::Snapshot => br#","op":"c""#,
            Operation::Update => br#","op":"u""#,
            Operation::Delete => br#","op":"d""#,
        };
        if style.is_some() {
            out.put(op).put(&plan.source).put(b"}");
        } else {
            let is_snapshot = row.operation == Operation::Snapshot;
            close_source(row.source, row.origin.source_info(), is_snapshot, out.put(&plan.source));
            out.put(br#","transaction":null"#).put(op).put(br#","ts_ms":"#).integer(row.now);
        }
        if row.was_too_large {
            out.put(br#","key_only":true"#);
        }
        out.put(if has_schemas { b"}}" } else { b"}" });
        Ok(true)
    }

    /// A key that is an object gets its schema.
    fn key(&mut self, row: &Outgoing<'_>, key: &[u8], out: &mut Vec<u8>) -> Result<()> {
        let Some((members, text)) =
            row.has_schemas.then(|| self.key_scanner.members(key)).flatten()
        else {
            return Ok(());
        };
        let Ok(plan) = recall(
            self.key_plans.get(row.schema, Vec::new),
            |plan| plan.fits(members, text),
            |_| Ok::<_, Infallible>(KeyPlan::new(row.schema, members, text)),
        );
        plan.write(row.schema, row.image()?, (members, text), out)
    }

    fn change(&self, delivery: &ChangeDelivery, now: u64, out: &mut Vec<u8>) -> bool {
        let has_schemas =
            self.options.has_schemas(delivery.change.message().and_then(|it| it.format));
        if self.options.style.is_some() {
            return false;
        }
        let (change, table) = (&delivery.change.event, &*delivery.stream.schema);
        let is_truncate = change.kind == DdlKind::TruncateTable;
        if has_schemas {
            out.put(&if is_truncate { envelope_opening(table, None) } else { change_opening() });
        }
        let source = open_source(&change.table, table.flavor, None);
        match is_truncate {
            true => out.put(br#"{"before":null,"after":null"#).put(&source),
            false => out.put(br#"{"databaseName":"#).string(&change.table.schema).put(&source),
        };
        close_source(&delivery.stream.source, delivery.change.source_info.borrowed(), false, out);
        if is_truncate {
            out.put(br#","transaction":null,"op":"t""#);
        } else {
            out.put(br#","ddl":"#).string(&change.sql).put(br#","tableChanges":"#);
            out.put(table_changes(change, table).to_string().as_bytes());
        }
        out.put(br#","ts_ms":"#).integer(now).put(if has_schemas { b"}}" } else { b"}" });
        true
    }
}

/// An update's before image that is only its unchanged key, for which Debezium writes null.
fn says_nothing_new(row: &Outgoing<'_>) -> bool {
    let (Some(before), Some(after)) = (row.before, row.after) else {
        return false;
    };
    before.cells().any(|cell| cell == Cell::Unknown)
        && before.cells().enumerate().all(|(position, cell)| {
            cell == Cell::Unknown
                || row.schema.key().contains(&position) && cell == after.cell(position)
        })
}

fn open_source(name: &TableName, flavor: Flavor, style: Option<FormatStyle>) -> Vec<u8> {
    let mut out = br#","source":{"#.to_vec();
    match flavor {
        _ if style.is_some() => out.put(br#""db":"#),
        Flavor::Postgres => out
            .put(br#""connector":"postgresql","db":"#)
            .string(&name.catalog)
            .put(br#","schema":"#),
        Flavor::Mysql => out.put(br#""connector":"mysql","db":"#),
        Flavor::Inferred => out.put(br#""connector":"rowyard","db":"#),
    };
    out.string(&name.schema).put(br#","table":"#).string(&name.table);
    out
}

#[inline]
fn close_source(source: &str, source_info: SourceInfo<&str>, is_snapshot: bool, out: &mut Vec<u8>) {
    out.put(br#","name":"#).string(source);
    out.put(br#","ts_ms":"#).integer(SourceInfo::millis_of(source_info.commit_ts));
    out.put(if is_snapshot { br#","snapshot":"true""# } else { br#","snapshot":"false""# });
    out.put(br#","gtid":"#);
    match source_info.transaction {
        "" => out.put(b"null"),
        transaction => out.string(transaction),
    };
    out.put(br#","file":"#).string(source_info.log).put(br#","pos":"#).integer(source_info.offset);
    out.put(br#","row":"#).integer(source_info.ordinal).put(b"}");
}

fn source_schema(style: Option<FormatStyle>) -> Value {
    let texts: &[&str] = match style {
        Some(_) => &["db", "table"],
        None => &["connector", "db", "schema", "table", "name", "snapshot", "gtid", "file"],
    };
    let numbers = ["ts_ms", "pos", "row"].iter().filter(|_| style.is_none());
    let fields: Vec<_> = (texts.iter().map(|name| member(name, "string", true)))
        .chain(numbers.map(|name| member(name, "int64", true)))
        .collect();
    structure("rowyard.Source", &fields, Some(("source", false)))
}

fn envelope_opening(table: &TableSchema, style: Option<FormatStyle>) -> Vec<u8> {
    // Any column outside the key can be missing from a before image.
    let field = |(position, column)| {
        schema::write_field(column, !table.key().contains(&position), table.flavor)
    };
    let columns: Vec<_> = table.columns.iter().enumerate().map(field).collect();
    let image = |name| structure(&format!("{}.Value", table.name), &columns, Some((name, true)));
    let fields = [
        image("before"),
        image("after"),
        source_schema(style),
        member("op", "string", false),
        member("ts_ms", "int64", true),
    ];
    schema::opening(&structure(&format!("{}.Envelope", table.name), &fields, None))
}

fn change_opening() -> Vec<u8> {
    let text = |name| member(name, "string", true);
    let list =
        |name, items| json!({"type": "array", "items": items, "optional": true, "field": name});
    let column = [
        text("name"),
        text("typeName"),
        text("typeExpression"),
        member("position", "int32", false),
        member("optional", "boolean", true),
    ];
    let table = [
        list("primaryKeyColumnNames", json!({"type": "string", "optional": false})),
        list("columns", structure("rowyard.Column", &column, None)),
    ];
    let change =
        [text("type"), text("id"), structure("rowyard.Table", &table, Some(("table", true)))];
    let fields = [
        text("databaseName"),
        source_schema(None),
        text("ddl"),
        list("tableChanges", structure("rowyard.Change", &change, None)),
        member("ts_ms", "int64", true),
    ];
    schema::opening(&structure("rowyard.SchemaChangeValue", &fields, None))
}

fn table_changes(change: &SchemaChange, table: &TableSchema) -> Value {
    let id = format!("\"{}\".\"{}\"", change.table.schema, change.table.table);
    let kind = match change.kind {
        DdlKind::DropTable => return json!([{"type": "DROP", "id": id, "table": null}]),
        _ if table.columns.is_empty() => return json!([]),
        DdlKind::CreateTable => "CREATE",
        _ => "ALTER",
    };
    let column = |(column, position): (&Column, u32)| {
        let name = type_name::of(column);
        json!({
            "name": column.name,
            "typeName": type_name::bare(&name).to_uppercase(),
            "typeExpression": name,
            "position": position,
            "optional": column.nullable,
        })
    };
    let columns: Vec<_> = table.columns.iter().zip(1..).map(column).collect();
    let key: Vec<_> = table.primary_key.iter().map(|key| &table.columns[*key].name).collect();
    json!([{"type": kind, "id": id, "table": {"primaryKeyColumnNames": key, "columns": columns}}])
}
