use std::borrow::Cow;
use std::sync::Arc;

use foldhash::HashMap;
use rowyard_model::json::{Kind, Slice};
use rowyard_model::{
    COLLECTION, Cell, DdlKind, Events, Flavor, MessageFormat, Operation, RowWriter, Rows,
    SCHEMA_NAME, SourceInfo, TableName, TableSchema,
};

use super::key::KeyScanner;
use super::schema;
use crate::by_table::ByTable;
use crate::ddl;
use crate::envelope::Member;
use crate::error::{FormatError, Result};
use crate::infer::{Guesses, Sample};
use crate::input::{
    Decoded, Input, arrange, bad_value, no_such, only_a_key, push_text, set_key, write_text,
};
use crate::logical::Logical;
use crate::unavailable::is_unavailable;

#[derive(Default)]
pub(crate) struct Reader {
    tables: ByTable<Version>,
    /// The `schema` of each topic's last row.
    last_schemas: HashMap<Box<str>, Arc<str>>,
    guesses: Guesses,
    key_scanner: KeyScanner,
    key_names: Vec<String>,
    images: Images,
    /// The LSN of the last row, if that was a PostgreSQL delete.
    deleted_at: Option<u64>,
}

/// One version of a table, known by the text of its schema and by its key.
struct Version {
    text: Arc<str>,
    key_names: Vec<String>,
    schema: Arc<TableSchema>,
    logicals: Vec<Logical>,
}

/// `before` and `after`, by column.
#[derive(Default)]
struct Images {
    before: Vec<Option<Slice>>,
    after: Vec<Option<Slice>>,
}

struct Change<'a> {
    input: &'a Input<'a>,
    operation: Operation,
    flavor: Flavor,
    before: &'a [Member],
    after: &'a [Member],
}

impl Reader {
    #[inline]
    pub fn last_schema(&self, topic: &str) -> Option<&str> {
        self.last_schemas.get(topic).map(|text| &**text)
    }

    pub fn read(&mut self, input: &Input<'_>, rows: &mut Rows) -> Result<Decoded> {
        let envelope = input.envelope;
        let millis = envelope.number(input.member(envelope.source, "ts_ms").or(envelope.ts_ms));
        let of_tidb = input.tidb_commit_ts();
        let commit_ts = (of_tidb.or(millis.map(SourceInfo::commit_ts_at)))
            .unwrap_or(input.source_info.commit_ts);
        let source_info = SourceInfo { commit_ts, ..input.source_info };
        let format = envelope
            .schema
            .map_or(MessageFormat::DebeziumJson, |_| MessageFormat::DebeziumJsonWithSchema);
        let operation = match &*envelope.string(envelope.op) {
            "c" => Operation::Insert,
            "u" => Operation::Update,
            "d" => Operation::Delete,
            "r" => Operation::Snapshot,
            "t" => return Ok(read_truncate(input, source_info, format)),
            "" if envelope.ddl.is_some() => return Ok(read_ddl(input, source_info, format)),
            "m" if of_tidb.is_some() => {
                return Ok(Decoded::Alone(vec![Events::Watermark(commit_ts)]));
            }
            "m" => return Ok(Decoded::Nothing),
            "" if envelope.is_debezium_notice() => return Ok(Decoded::Nothing),
            "" => return Err(FormatError::malformed("the Debezium message has no `op`")),
            other => return Err(FormatError::malformed(no_such("Debezium `op`", other))),
        };
        if envelope.flag(envelope.key_only) {
            return Err(only_a_key());
        }
        let (main, name) = match operation {
            Operation::Delete => (envelope.before, "before"),
            _ => (envelope.after, "after"),
        };
        let main =
            main.ok_or_else(|| FormatError::malformed(format!("the change has no `{name}`")))?;
        self.read_key_names(input, input.objects.get(main));
        let image = |object: Option<usize>| object.map_or(&[][..], |o| input.objects.get(o));
        let connector = envelope.string(input.member(envelope.source, "connector"));
        let change = Change {
            input,
            operation,
            flavor: if connector == "postgresql" { Flavor::Postgres } else { Flavor::Mysql },
            before: image(envelope.before.filter(|_| operation.has_before())),
            after: image(envelope.after.filter(|_| operation.has_after())),
        };
        rows.begin_message(source_info, input.kept(Some(format)));
        self.read_row(&change, rows)?;
        self.pair_halves(&change, rows);
        Ok(Decoded::Rows)
    }

    /// Whether the next row could be the second half of the last, and so belongs in its batch.
    pub fn may_continue(&self) -> bool {
        self.deleted_at.is_some()
    }

    /// Debezium sends a change of key as a delete and an insert, which share their LSN.
    fn pair_halves(&mut self, change: &Change<'_>, rows: &mut Rows) {
        let (input, deleted_at) = (change.input, self.deleted_at.take());
        let lsn = || input.envelope.number(input.member(input.envelope.source, "lsn"));
        match change.operation {
            Operation::Delete if change.flavor == Flavor::Postgres => self.deleted_at = lsn(),
            Operation::Insert if deleted_at.is_some() && deleted_at == lsn() => {
                rows.mark_second_half();
            }
            _ => {}
        }
    }

    /// Notes the key's fields that are columns, without allocating while they stay as short.
    fn read_key_names(&mut self, input: &Input<'_>, image: &[Member]) {
        let key = input.message.key.and_then(|key| self.key_scanner.members(key));
        let (members, text) = key.unwrap_or_default();
        let mut count = 0;
        for name in members.iter().map(|member| member.name.text(text)) {
            if image.iter().any(|member| member.name.is(input.envelope.text, &name)) {
                self.key_names.resize(self.key_names.len().max(count + 1), String::new());
                self.key_names[count].replace_range(.., &name);
                count += 1;
            }
        }
        self.key_names.truncate(count);
    }

    fn read_row(&mut self, change: &Change<'_>, rows: &mut Rows) -> Result<()> {
        let (input, envelope) = (change.input, change.input.envelope);
        let (schema_name, table) = table_name(input);
        let name = (&*schema_name, if table.is_empty() { input.topic } else { &*table });
        let (images, key_names) = (&mut self.images, &self.key_names);
        // Conduit makes its schemas up from each record's values.
        let is_untyped =
            || envelope.schema.is_none() || input.member(envelope.source, "connector").is_none();
        if input.original.is_none() && is_untyped() {
            let is_partial = change.operation == Operation::Delete;
            let (image, other) = if is_partial {
                (change.before, change.after)
            } else {
                (change.after, change.before)
            };
            let sample =
                Sample { name, text: envelope.text, key: key_names, image, is_partial, other };
            return self.guesses.with(&sample, |schema| images.push(schema, &[], change, rows));
        }
        let text = input.original.map_or_else(|| envelope.json(envelope.schema), |it| it.schema);
        self.tables.with(
            name,
            |version| *version.text == *text && version.key_names == *key_names,
            |_| Version::new(name, text, key_names, change.flavor),
            |version| {
                match self.last_schemas.get_mut(input.topic) {
                    Some(last) if Arc::ptr_eq(last, &version.text) => {}
                    Some(last) => last.clone_from(&version.text),
                    None => _ = self.last_schemas.insert(input.topic.into(), version.text.clone()),
                }
                images.push(&version.schema, &version.logicals, change, rows)
            },
        )
    }
}

impl Version {
    fn new(name: (&str, &str), text: &str, key_names: &[String], flavor: Flavor) -> Result<Self> {
        let (columns, logicals) = schema::read_columns(text, flavor)?;
        let name = TableName::new(name.0, name.1);
        let mut schema = TableSchema { name, columns, flavor, ..TableSchema::default() };
        set_key(&mut schema, key_names)?;
        Ok(Self {
            text: text.into(),
            key_names: key_names.to_vec(),
            schema: Arc::new(schema),
            logicals,
        })
    }
}

impl Images {
    fn push(
        &mut self,
        schema: &Arc<TableSchema>,
        logicals: &[Logical],
        change: &Change<'_>,
        rows: &mut Rows,
    ) -> Result<()> {
        let text = change.input.envelope.text;
        arrange(schema, change.before, text, &mut self.before)?;
        arrange(schema, change.after, text, &mut self.after)?;
        self.settle_unknowns(schema, change);
        let mut row = rows.row(schema, change.operation, 0);
        if change.operation.has_before() {
            push_image(schema, logicals, &self.before, change.input, &mut row)?;
        }
        if change.operation.has_after() {
            push_image(schema, logicals, &self.after, change.input, &mut row)?;
        }
        Ok(row.finish()?)
    }

    /// Empties the slots whose values the database did not send, and fills those it implies.
    fn settle_unknowns(&mut self, schema: &TableSchema, change: &Change<'_>) {
        let text = change.input.envelope.text;
        let is_key = |position: usize| schema.primary_key.contains(&position);
        // Where PostgreSQL logs only the key of a deleted row, Debezium makes up the rest.
        let is_made_up = change.operation == Operation::Delete
            && change.flavor == Flavor::Postgres
            && !schema.primary_key.is_empty()
            && (self.before.iter().enumerate()).all(|(position, value)| {
                is_key(position) || value.is_none_or(|v| is_blank(v, text))
            });
        for (position, (before, after)) in self.before.iter_mut().zip(&mut self.after).enumerate() {
            before.take_if(|value| is_unavailable(*value, text) || is_made_up && !is_key(position));
            if after.is_some_and(|value| is_unavailable(value, text)) {
                *after = *before;
            }
            if before.is_none() && is_key(position) {
                *before = *after;
            }
        }
    }
}

/// Null, or what Debezium puts in a NOT NULL column for which it has no value.
fn is_blank(value: Slice, text: &str) -> bool {
    let blanks =
        ["null", "0", "0.0", "false", "", "AA==", "[]", "{}", r#"{"scale":0,"value":"AA=="}"#];
    let value = value.text(text);
    blanks.contains(&&*value)
        || value.starts_with("1970-01-01T00:00:00")
        || value == "00:00:00Z"
        || value == "00000000-0000-0000-0000-000000000000"
}

fn push_image(
    schema: &TableSchema,
    logicals: &[Logical],
    image: &[Option<Slice>],
    input: &Input<'_>,
    row: &mut RowWriter<'_>,
) -> Result<()> {
    let text = input.envelope.text;
    for (position, (value, column)) in image.iter().zip(&schema.columns).enumerate() {
        match (*value, logicals.get(position)) {
            (None, _) => row.push(Cell::Unknown),
            (Some(value), Some(logical))
                if value.kind != Kind::Null && *logical != Logical::Text =>
            {
                row.push_with(|out| logical.read(value, text, &column.data_type, out))
                    .ok_or_else(|| bad_value(schema, position))?;
            }
            // The message that the rows keep does not hold this text.
            (Some(value), _) if value.kind != Kind::Null && input.original.is_some() => {
                row.push_with(|out| write_text(value, text, out));
            }
            (Some(value), _) => push_text(value, text, row),
        }
    }
    Ok(())
}

fn table_name<'a>(input: &Input<'a>) -> (Cow<'a, str>, Cow<'a, str>) {
    let envelope = input.envelope;
    let first = |names: &[&str]| {
        envelope.string(names.iter().find_map(|name| input.member(envelope.source, name)))
    };
    (first(&["schema", "db", SCHEMA_NAME]), first(&["table", COLLECTION]))
}

fn read_truncate(
    input: &Input<'_>,
    source_info: SourceInfo<&str>,
    format: MessageFormat,
) -> Decoded {
    let (schema, table) = table_name(input);
    ddl::events(
        vec![ddl::truncate(TableName::new(schema, table))],
        source_info,
        input,
        format,
        false,
    )
}

fn read_ddl(input: &Input<'_>, source_info: SourceInfo<&str>, format: MessageFormat) -> Decoded {
    let envelope = input.envelope;
    let (schema, table) = table_name(input);
    let schema = if schema.is_empty() { envelope.string(envelope.database_name) } else { schema };
    let name = TableName::new(schema, table);
    let mut changes = ddl::read(&envelope.string(envelope.ddl), &name, "");
    // A statement about several tables is repeated in a message for each.
    if changes.iter().any(|change| change.table == name) {
        changes.retain(|change| change.table == name);
    }
    // A snapshot describes each table by dropping and creating it, but nothing was dropped.
    if input.member(envelope.source, "snapshot").is_some_and(|s| !s.is(envelope.text, "false")) {
        changes.retain(|change| !matches!(change.kind, DdlKind::DropTable | DdlKind::DropSchema));
    }
    // Debezium's own topic for statements is named after the server, and has none of the rows.
    let unordered = envelope.string(input.member(envelope.source, "name")) == source_info.log
        && input.tidb_commit_ts().is_none();
    ddl::events(changes, source_info, input, format, unordered)
}
