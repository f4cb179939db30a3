//! A Connect schema as a proto3 file, and the slots that write its values.

use std::collections::BTreeSet;
use std::sync::Arc;

use rowyard_connector::Error;
use rowyard_format::SchemaKind;

use super::history::History;
use crate::converter::protobuf_wire::{Shape, Slot};
use crate::converter::registrar::{
    COLUMN_NAME, Registrar, invalid_name, split_name, take_column_name,
};
use crate::registry::ProtobufNulls;
use crate::schema::{DATE, DECIMAL, Kind, Schema, TIME, TIMESTAMP};

/// Google's wrappers and what they wrap, in the order of their file.
const WRAPPERS: [(&str, &str); 9] = [
    ("DoubleValue", "double"),
    ("FloatValue", "float"),
    ("Int64Value", "int64"),
    ("UInt64Value", "uint64"),
    ("Int32Value", "int32"),
    ("UInt32Value", "uint32"),
    ("BoolValue", "bool"),
    ("StringValue", "string"),
    ("BytesValue", "bytes"),
];

pub(super) struct File {
    pub text: String,
    /// Of the message, which is the one at `index`.
    pub full_name: String,
    pub index: u8,
    pub slots: Vec<Arc<Slot>>,
}

pub(super) fn translate(
    schema: &Schema,
    registrar: &Registrar,
    history: &History,
) -> Result<File, Error> {
    if let Some((kind, shape)) = scalar(&schema.kind).filter(|_| known(schema, false).is_none()) {
        return Ok(wrappers_file(kind, shape));
    }
    let Registrar { is_confluent, nulls, .. } = *registrar;
    let mut writer = Writer { history, is_confluent, nulls, imports: BTreeSet::new(), unnamed: 0 };
    let wrapped = Schema::of_fields([("value", schema.clone())]);
    let schema = if matches!(schema.kind, Kind::Struct(_)) { schema } else { &wrapped };
    let full_name = schema.name.clone().unwrap_or_else(|| writer.next_name());
    if !full_name.split('.').all(is_identifier) {
        return Err(invalid_name(&full_name, false, SchemaKind::Protobuf));
    }
    let (package, name) = split_name(&full_name);
    let (message, slots) = writer.message("", name, schema.fields())?;
    let mut text = "syntax = \"proto3\";\n".to_owned();
    text.extend((!package.is_empty()).then(|| format!("package {package};\n")));
    text.extend((!writer.imports.is_empty()).then_some('\n'));
    text.extend(writer.imports.iter().map(|file| format!("import \"{file}\";\n")));
    Ok(File { text: format!("{text}\n{message}"), full_name, index: 0, slots })
}

/// A key or a value that is no struct goes in one of Google's wrappers.
fn wrappers_file(kind: &str, shape: Shape) -> File {
    let mut text = "syntax = \"proto3\";\npackage google.protobuf;\n\n".to_owned();
    text.extend(WRAPPERS.map(|(name, of)| format!("message {name} {{\n  {of} value = 1;\n}}\n")));
    let index = WRAPPERS.iter().position(|(_, of)| *of == kind).unwrap_or(0);
    let full_name = format!("google.protobuf.{}", WRAPPERS[index].0);
    File { text, full_name, index: index as u8, slots: vec![wrapped(shape)] }
}

fn wrapped(shape: Shape) -> Arc<Slot> {
    let name = "value".to_owned();
    Arc::new(Slot { name, number: 1, position: 0, is_nullable: false, has_presence: false, shape })
}

fn is_identifier(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

fn scalar(kind: &Kind) -> Option<(&'static str, Shape)> {
    Some(match kind {
        Kind::Bool => ("bool", Shape::Bool),
        Kind::Int8 | Kind::Int16 | Kind::Int32 => ("int32", Shape::Int),
        Kind::Int64 => ("int64", Shape::Int),
        Kind::Float32 => ("float", Shape::Float32),
        Kind::Float64 => ("double", Shape::Float64),
        Kind::String => ("string", Shape::Bytes),
        Kind::Bytes => ("bytes", Shape::Bytes),
        Kind::Array(_) | Kind::Map(_) | Kind::Struct(_) => return None,
    })
}

/// The file, the name and the shape of the message that stands for one of Connect's own types.
fn known(schema: &Schema, is_java: bool) -> Option<(&'static str, &'static str, Shape)> {
    Some(match schema.name.as_deref()? {
        DECIMAL => {
            let scale = schema.parameter("scale").and_then(|scale| scale.parse().ok()).unwrap_or(0);
            ("confluent/type/decimal.proto", ".confluent.type.Decimal", Shape::Decimal { scale })
        }
        DATE => ("google/type/date.proto", ".google.type.Date", Shape::Date { is_java }),
        TIME => ("google/type/timeofday.proto", ".google.type.TimeOfDay", Shape::Time { is_java }),
        TIMESTAMP => {
            ("google/protobuf/timestamp.proto", ".google.protobuf.Timestamp", Shape::Timestamp)
        }
        _ => return None,
    })
}

struct Writer<'a> {
    history: &'a History,
    is_confluent: bool,
    nulls: ProtobufNulls,
    imports: BTreeSet<&'static str>,
    unnamed: usize,
}

/// The message that is being written.
struct Scope<'a> {
    path: String,
    fields: &'a [(String, Schema)],
    nested: Vec<Nested>,
}

struct Nested {
    name: String,
    fields: Vec<(String, Schema)>,
    text: String,
    slots: Vec<Arc<Slot>>,
}

/// A field, but for its name and number.
struct Typed {
    label: &'static str,
    type_name: String,
    parameters: Vec<(String, String)>,
    shape: Shape,
}

impl Typed {
    fn new(type_name: impl Into<String>, shape: Shape) -> Self {
        Self { label: "", type_name: type_name.into(), parameters: Vec::new(), shape }
    }

    fn options(&self) -> String {
        let quote = |text: &str| {
            let escape = |c: char| match c {
                '"' | '\\' => format!("\\{c}"),
                _ if c.is_ascii_control() => format!("\\{:03o}", u32::from(c)),
                _ => c.to_string(),
            };
            text.chars().map(escape).collect::<String>()
        };
        let entry = |(key, value): &(String, String)| {
            format!("      {{ key: \"{}\", value: \"{}\" }}", quote(key), quote(value))
        };
        let entries = self.parameters.iter().map(entry).collect::<Vec<_>>().join(",\n");
        match entries.is_empty() {
            true => entries,
            false => {
                format!(" [(confluent.field_meta) = {{\n    params: [\n{entries}\n    ]\n  }}]")
            }
        }
    }
}

impl Writer<'_> {
    fn next_name(&mut self) -> String {
        self.unnamed += 1;
        format!("ConnectDefault{}", self.unnamed)
    }

    fn message(
        &mut self,
        outer: &str,
        name: &str,
        fields: &[(String, Schema)],
    ) -> Result<(String, Vec<Arc<Slot>>), Error> {
        let mut scope = Scope { path: format!("{outer}.{name}"), fields, nested: Vec::new() };
        let numbering = self.history.number(&scope.path, fields.iter().map(|it| it.0.as_str()));
        let (mut text, mut slots) = (format!("message {name} {{\n"), Vec::new());
        text.extend(numbering.reserved_numbers.iter().map(|it| format!("  reserved {it};\n")));
        text.extend(numbering.reserved_names.iter().map(|it| format!("  reserved \"{it}\";\n")));
        for (position, ((name, schema), number)) in fields.iter().zip(numbering.numbers).enumerate()
        {
            if !is_identifier(name) {
                return Err(invalid_name(name, true, SchemaKind::Protobuf));
            }
            let (schema, column) = &take_column_name(name, schema);
            let mut typed = self.field(&mut scope, name, schema)?;
            typed.parameters.extend(column.map(|it| (COLUMN_NAME.to_owned(), it.to_owned())));
            let options = typed.options();
            self.imports.extend((!options.is_empty()).then_some("confluent/meta.proto"));
            let Typed { label, type_name, shape, .. } = typed;
            text += &format!("  {label}{type_name} {name} = {number}{options};\n");
            let (is_nullable, has_presence) = (schema.optional, label == "optional ");
            let name = name.clone();
            slots.push(Arc::new(Slot { name, number, position, is_nullable, has_presence, shape }));
        }
        text.extend((!scope.nested.is_empty()).then_some('\n'));
        for line in scope.nested.iter().flat_map(|nested| nested.text.lines()) {
            text.extend([if line.is_empty() { "" } else { "  " }, line, "\n"]);
        }
        slots.sort_by_key(|slot| slot.number);
        Ok((text + "}\n", slots))
    }

    /// Defines a message within the scope, under a name that nothing else there has.
    fn nested(
        &mut self,
        scope: &mut Scope<'_>,
        mut name: String,
        fields: &[(String, Schema)],
    ) -> Result<(String, Vec<Arc<Slot>>), Error> {
        if !is_identifier(&name) {
            return Err(invalid_name(&name, false, SchemaKind::Protobuf));
        }
        loop {
            match scope.nested.iter().find(|known| known.name == name) {
                // As `after` is to `before`.
                Some(known) if known.fields == fields => return Ok((name, known.slots.clone())),
                None if scope.fields.iter().all(|(field, _)| *field != name) => break,
                _ => name += "Message",
            }
        }
        let (text, slots) = self.message(&scope.path, &name, fields)?;
        let fields = fields.to_vec();
        scope.nested.push(Nested { name: name.clone(), fields, text, slots: slots.clone() });
        Ok((name, slots))
    }

    fn field(
        &mut self,
        scope: &mut Scope<'_>,
        name: &str,
        schema: &Schema,
    ) -> Result<Typed, Error> {
        let repeated = |typed: Typed| Typed { label: "repeated ", ..typed };
        Ok(match &schema.kind {
            // A repeated field cannot be absent, as distinct from empty.
            Kind::Array(_) | Kind::Map(_) if schema.optional && !self.is_confluent => {
                let items = Schema { optional: false, ..schema.clone() };
                self.wrapper(scope, format!("{name}_list"), ("items", items))?
            }
            Kind::Array(element) => {
                let is_repeated = matches!(element.kind, Kind::Array(_) | Kind::Map(_));
                let typed = match is_repeated || element.optional && !self.is_confluent {
                    true => {
                        let item = ("value", (**element).clone());
                        self.wrapper(scope, format!("{name}_item"), item)?
                    }
                    false => self.single(scope, name, element)?,
                };
                repeated(Typed { shape: Shape::List(Box::new(typed.shape)), ..typed })
            }
            Kind::Map(entry) => {
                let name = match self.is_confluent {
                    true => self.next_name() + "Entry",
                    false => format!("{name}_entry"),
                };
                let fields = [("key".into(), entry.0.clone()), ("value".into(), entry.1.clone())];
                let (name, slots) = self.nested(scope, name, &fields)?;
                repeated(Typed::new(name, Shape::Map(slots)))
            }
            _ => {
                let is_marked = schema.optional && self.nulls == ProtobufNulls::Optional;
                let typed = self.single(scope, name, schema)?;
                Typed { label: if is_marked { "optional " } else { "" }, ..typed }
            }
        })
    }

    fn wrapper(
        &mut self,
        scope: &mut Scope<'_>,
        name: String,
        (field, schema): (&str, Schema),
    ) -> Result<Typed, Error> {
        let (name, mut slots) = self.nested(scope, name, &[(field.to_owned(), schema)])?;
        let parameters = vec![("rowyard.wrapper".to_owned(), "true".to_owned())];
        Ok(Typed { parameters, ..Typed::new(name, Shape::Wrapper(slots.remove(0))) })
    }

    /// The type of a value that is not repeated.
    fn single(
        &mut self,
        scope: &mut Scope<'_>,
        name: &str,
        schema: &Schema,
    ) -> Result<Typed, Error> {
        let typed = match (known(schema, self.is_confluent), scalar(&schema.kind)) {
            (Some((file, name, shape)), _) => {
                self.imports.insert(file);
                Typed::new(name, shape)
            }
            (_, Some((kind, shape))) if schema.optional && self.nulls == ProtobufNulls::Wrapper => {
                self.imports.insert("google/protobuf/wrappers.proto");
                let name = WRAPPERS.iter().find(|(_, of)| *of == kind).map_or("", |it| it.0);
                Typed::new(format!(".google.protobuf.{name}"), Shape::Wrapper(wrapped(shape)))
            }
            (_, Some((kind, shape))) => Typed::new(kind, shape),
            (None, None) => {
                let name = match &schema.name {
                    Some(name) => split_name(name).1.to_owned(),
                    None if self.is_confluent => self.next_name(),
                    None => format!("{name}_value"),
                };
                let (name, slots) = self.nested(scope, name, schema.fields())?;
                Typed::new(name, Shape::Struct(slots))
            }
        };
        Ok(Typed { parameters: self.parameters(schema), ..typed })
    }

    /// Confluent drops the names of Debezium's types, which leaves a date a bare number.
    fn parameters(&self, schema: &Schema) -> Vec<(String, String)> {
        let mut all = Vec::new();
        let mut note = |key: &str, value: Option<&str>| {
            all.extend(value.map(|value| (key.to_owned(), value.to_owned())));
        };
        note("connect.type", (schema.kind == Kind::Int8).then_some("int8"));
        note("connect.type", (schema.kind == Kind::Int16).then_some("int16"));
        let is_decimal = schema.is(DECIMAL);
        if is_decimal {
            note("precision", schema.parameter("connect.decimal.precision"));
            note("scale", schema.parameter("scale"));
        }
        if !self.is_confluent {
            let is_type = |name: &&str| {
                !matches!(schema.kind, Kind::Struct(_)) || name.starts_with("io.debezium.data.")
            };
            note("connect.name", schema.name.as_deref().filter(|_| !is_decimal).filter(is_type));
            for (key, value) in &schema.parameters {
                if !is_decimal || !matches!(key.as_str(), "scale" | "connect.decimal.precision") {
                    note(&format!("connect.parameters.{key}"), Some(value));
                }
            }
        }
        all
    }
}
