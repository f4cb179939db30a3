//! A row image as a JSON object.

use std::ops::Range;

use rowyard_model::{Cell, Column, Image, TableSchema};

use crate::error::{FormatError, Result};
use crate::output::{Append, Quoting};
use crate::render::Render;
use crate::{type_name, unavailable};

/// What becomes of a cell that the source did not send. It is never written as null.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Unknowns {
    Omit,
    Refuse,
    /// Debezium's placeholder where the type has one; otherwise as `Omit`.
    MarkOrOmit,
    /// The same, otherwise as `Refuse`.
    MarkOrRefuse,
}

/// A table's escaped names, and how each of its columns is written.
pub(crate) struct ObjectPlan {
    names: Vec<u8>,
    fields: Vec<Field>,
    quoting: Quoting,
}

struct Field {
    column: usize,
    /// A comma, the quoted name and a colon.
    name: Range<usize>,
    render: Render,
}

impl ObjectPlan {
    pub fn new<'a>(
        columns: impl Iterator<Item = (usize, &'a Column)>,
        quoting: Quoting,
        render: impl Fn(&Column) -> Render,
    ) -> Self {
        let mut names = Vec::new();
        let fields = columns.map(|(position, column)| {
            let start = names.len();
            quoting.write_name(&column.name, names.put(b","));
            Field { column: position, name: start..names.len(), render: render(column) }
        });
        Self { fields: fields.collect(), names, quoting }
    }

    /// Appends `image`, without the cells that are the same in `except`.
    #[inline]
    pub fn write(
        &self,
        schema: &TableSchema,
        image: Image<'_>,
        except: Option<Image<'_>>,
        unknowns: Unknowns,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let start = out.len();
        for field in &self.fields {
            let cell = image.cell(field.column);
            if except.is_some_and(|except| except.cell(field.column) == cell) {
                continue;
            }
            let name = self.names.get(field.name.clone()).unwrap_or_default();
            match cell {
                Cell::Value(value) => (field.render.write(value, self.quoting, out.put(name)))
                    .ok_or_else(|| unwritable(schema, field.column, value))?,
                Cell::Null => _ = out.put(name).put(b"null"),
                Cell::Unknown => write_unknown(schema, field.column, name, unknowns, out)?,
            }
        }
        // The first member's comma becomes the opening brace.
        match out.get_mut(start) {
            Some(comma) => *comma = b'{',
            None => out.push(b'{'),
        }
        out.push(b'}');
        Ok(())
    }
}

fn write_unknown(
    schema: &TableSchema,
    column: usize,
    name: &[u8],
    unknowns: Unknowns,
    out: &mut Vec<u8>,
) -> Result<()> {
    let column = &schema.columns[column];
    let in_schema = || unavailable::array_placeholder(&column.data_type);
    let placeholder = unavailable::placeholder(&column.data_type)
        .or_else(|| in_schema().filter(|_| unknowns == Unknowns::MarkOrRefuse));
    match (unknowns, placeholder) {
        (Unknowns::MarkOrOmit | Unknowns::MarkOrRefuse, Some(placeholder)) => {
            out.put(name).put(placeholder.as_bytes());
            Ok(())
        }
        (Unknowns::Omit | Unknowns::MarkOrOmit, _) => Ok(()),
        _ => Err(FormatError::new(
            format!(
                "the source did not send `{}` of {}, and this format could only call it null",
                column.name, schema.name
            ),
            "log whole rows (REPLICA IDENTITY FULL, or binlog_row_image=FULL), or write canal-json with no `style`",
        )),
    }
}

#[cold]
pub(crate) fn unwritable(schema: &TableSchema, column: usize, value: &[u8]) -> FormatError {
    let column = &schema.columns[column];
    let shown: String = String::from_utf8_lossy(value).chars().take(40).collect();
    FormatError::new(
        format!(
            "this format has no {} for `{shown}`, in `{}` of {}",
            type_name::spell(&column.data_type),
            column.name,
            schema.name
        ),
        "set `schemas: false` or write canal-json, which keep such values as text",
    )
}
