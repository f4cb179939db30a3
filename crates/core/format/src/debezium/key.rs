//! Message keys.

use rowyard_model::json::{Kind, Scanner};
use rowyard_model::{Cell, Column, DataType, Image, TableSchema};

use super::schema;
use crate::envelope::{Member, Objects, find};
use crate::error::Result;
use crate::logical::Logical;
use crate::object::unwritable;
use crate::output::Append;

/// Reads the members of keys into reused buffers.
#[derive(Default)]
pub(crate) struct KeyScanner(Objects);

impl KeyScanner {
    /// The members of a key that is a JSON object, with or without a schema around it.
    pub fn members<'a>(&mut self, key: &'a [u8]) -> Option<(&[Member], &'a str)> {
        let mut text = simdutf8::basic::from_utf8(key).ok()?;
        self.0.clear();
        let mut object = self.0.read(&mut Scanner::new(text)).ok()??;
        // TiCDC keeps the `payload` even without a schema.
        if let members @ ([_] | [_, _]) = self.0.get(object)
            && (members.len() == 1 || members.iter().any(|member| member.name.is(text, "schema")))
            && let Some(payload) = find(members, text, "payload")
            && payload.kind == Kind::Object
        {
            text = payload.json(text);
            object = self.0.read(&mut Scanner::new(text)).ok()??;
        }
        Some((self.0.get(object), text))
    }
}

/// The schema of one list of key fields.
pub(super) struct KeyPlan {
    opening: Vec<u8>,
    /// Each field's name, and its column unless it is a constant such as Flink's `TableId`.
    fields: Vec<(String, Option<(usize, Logical)>)>,
}

impl KeyPlan {
    pub fn new(table: &TableSchema, members: &[Member], text: &str) -> Self {
        let field = |member: &Member| {
            let name = member.name.text(text).into_owned();
            let position = table.columns.iter().position(|column| column.name == name);
            let constant = Column::new(&name, DataType::Text).required();
            let column = position.map_or(&constant, |position| &table.columns[position]);
            // A key's bytes depend on its type alone, and not on how that was declared.
            let column = &Column { declared: String::new(), ..column.clone() };
            let logical = schema::logical(column, table.flavor);
            let is_optional =
                column.nullable && !position.is_some_and(|p| table.key().contains(&p));
            (
                schema::write_field(column, is_optional, table.flavor),
                (name, position.zip(Some(logical))),
            )
        };
        let (schemas, fields): (Vec<_>, _) = members.iter().map(field).unzip();
        let opening =
            schema::opening(&schema::structure(&format!("{}.Key", table.name), &schemas, None));
        Self { opening, fields }
    }

    pub fn fits(&self, members: &[Member], text: &str) -> bool {
        self.fields.len() == members.len()
            && self.fields.iter().zip(members).all(|((name, _), member)| member.name.is(text, name))
    }

    pub fn write(
        &self,
        table: &TableSchema,
        image: Image<'_>,
        (members, text): (&[Member], &str),
        out: &mut Vec<u8>,
    ) -> Result<()> {
        out.put(&self.opening).put(b"{");
        for (index, ((name, column), member)) in self.fields.iter().zip(members).enumerate() {
            out.extend((index > 0).then_some(b','));
            out.string(name).put(b":");
            match column.as_ref().map(|column| (column, image.cell(column.0))) {
                Some(((position, logical), Cell::Value(value))) => {
                    logical.write(value, out).ok_or_else(|| unwritable(table, *position, value))?;
                }
                _ => _ = out.put(member.value.json(text).as_bytes()),
            }
        }
        out.put(b"}}");
        Ok(())
    }
}
