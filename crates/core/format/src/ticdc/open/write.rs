use std::sync::Arc;

use rowyard_connector::Error;
use rowyard_model::{
    ByIdentity, Cell, ChangeDelivery, Column, DataType, Image, MessageFormat, Shape, SharedPlans,
    Stream, TableName, TableSchema, json,
};

use super::{
    BINARY, DDL, HANDLE, MULTIPLE, NULLABLE, PRIMARY, ROW, TYPES, UNIQUE, UNSIGNED, VERSION,
    WATERMARK, is_base64, quote,
};
use crate::error::Result;
use crate::format::{Format, Notice};
use crate::options::Options;
use crate::output::{Append, Outgoing};
use crate::ticdc::{self, action_of, is_whole, moves_key};
use crate::tidb_types::{TidbType, bits_of};

pub(crate) struct Writer {
    options: Options,
    tables: ByIdentity<TableSchema, Arc<Vec<Field>>>,
    plans: SharedPlans<Shape, Vec<Field>>,
    quoted: Vec<u8>,
}

struct Field {
    column: usize,
    code: u64,
    /// All of its member up to the value.
    opening: Vec<u8>,
}

impl Writer {
    pub fn new(options: Options) -> Self {
        let (tables, plans, quoted) = Default::default();
        Self { options, tables, plans, quoted }
    }

    /// Appends a value behind its length.
    fn framed<T>(&self, out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        framed(out, |out| {
            let start = out.len();
            let result = write(out);
            if let Some(compression) = self.options.ticdc.value_compression {
                compression.compress(out, start);
            }
            result
        })
    }
}

fn framed<T>(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    let start = out.put(&[0; 8]).len();
    let result = write(out);
    let length = (out.len() - start) as u64;
    out[start - 8..start].copy_from_slice(&length.to_be_bytes());
    result
}

/// `more` appends further members.
fn write_key(
    (kind, commit_ts): (u64, u64),
    name: Option<&TableName>,
    more: impl FnOnce(&mut Vec<u8>),
    out: &mut Vec<u8>,
) {
    framed(out.put(&VERSION), |out| {
        out.put(br#"{"ts":"#).integer(commit_ts);
        if let Some(name) = name {
            out.put(br#","scm":"#).string(&name.schema).put(br#","tbl":"#).string(&name.table);
        }
        more(out.put(br#","t":"#).integer(kind));
        out.push(b'}');
    });
}

impl Format for Writer {
    fn bind(&mut self, _: &Stream) -> Result<(), Error> {
        Ok(())
    }

    fn can_forward(&mut self, _: (&[u8], MessageFormat), _: Option<&Arc<TableSchema>>) -> bool {
        false
    }

    fn key(&mut self, row: &Outgoing<'_>, _: &[u8], out: &mut Vec<u8>) -> Result<()> {
        let marks = |out: &mut Vec<u8>| match row.claim {
            Some(location) => _ = out.put(br#","ccl":"#).string(location),
            None if row.was_too_large => _ = out.put(br#","ohk":true"#),
            None => {}
        };
        write_key((ROW, row.origin.commit_ts()), Some(&row.schema.name), marks, out);
        Ok(())
    }

    fn row(&mut self, row: &Outgoing<'_>, out: &mut Vec<u8>) -> Result<bool> {
        let make = || self.plans.get(Shape::of(row.schema), || plan(row.schema));
        let fields = Arc::clone(self.tables.get(row.schema, make));
        let mut quoted = std::mem::take(&mut self.quoted);
        let mut image = |name: &[u8], image: Image<'_>, except, out: &mut Vec<u8>| {
            write_image(row, &fields, (image, except), &mut quoted, out.put(name))
        };
        self.framed(out, |out| -> Result<()> {
            let Some(after) = row.after else {
                image(br#"{"d":"#, row.image()?, None, out)?;
                out.push(b'}');
                return Ok(());
            };
            let is_unknown = |field: &&Field| after.cell(field.column) == Cell::Unknown;
            if let Some(field) = fields.iter().find(is_unknown) {
                return Err(ticdc::not_sent(row, field.column));
            }
            image(br#"{"u":"#, after, None, out)?;
            // A reader takes what `p` lacks for unchanged.
            let is_told = |before: &Image<'_>| {
                self.options.ticdc.old_values != Some(false)
                    && (is_whole(*before) || moves_key(row))
            };
            match row.before.filter(is_told) {
                Some(before) => {
                    let except = self.options.only_updated_columns.then_some(after);
                    image(br#","p":"#, before, except, out)?;
                }
                None => ticdc::check_without_old_row(row)?,
            }
            out.push(b'}');
            Ok(())
        })?;
        self.quoted = quoted;
        Ok(true)
    }

    fn notice_key(&self, notice: Notice<'_>, out: &mut Vec<u8>) {
        match notice {
            Notice::Watermark(commit_ts) => write_key((WATERMARK, commit_ts), None, |_| {}, out),
            Notice::Change(ChangeDelivery { change, .. }) => {
                let name = Some(&change.event.table);
                write_key((DDL, change.source_info.commit_ts), name, |_| {}, out);
            }
        }
    }

    fn change(&self, delivery: &ChangeDelivery, _: u64, out: &mut Vec<u8>) -> bool {
        let change = &delivery.change.event;
        self.framed(out, |out| {
            out.put(br#"{"q":"#).string(&change.sql);
            out.put(br#","t":"#).integer(action_of(change.kind)).put(b"}");
        });
        true
    }

    fn watermark(&self, _: u64, _: u64, out: &mut Vec<u8>) -> bool {
        framed(out, |_| true)
    }
}

fn plan(table: &TableSchema) -> Vec<Field> {
    let field = |(position, column): (usize, &Column)| {
        let tidb = TidbType::of(column);
        let code =
            TYPES.iter().find(|(_, textual, binary)| [*textual, *binary].contains(&tidb.name));
        let code = code.map_or(15, |(code, ..)| *code);
        let indexes = || {
            let unique = table.unique_indexes.iter().map(|index| &index.columns);
            unique.filter(|columns| columns.contains(&position))
        };
        let is_primary = table.primary_key.contains(&position);
        let is_handle = table.key().contains(&position);
        let is_part = is_primary && table.primary_key.len() > 1 || indexes().any(|c| c.len() > 1);
        let flags = [
            (BINARY, !tidb.is_textual()),
            (HANDLE, is_handle),
            (PRIMARY, is_primary),
            (UNIQUE, indexes().next().is_some()),
            (MULTIPLE, is_part),
            (NULLABLE, column.nullable && !is_primary),
            (UNSIGNED, tidb.unsigned),
        ];
        let flags: u64 = flags.iter().filter(|(_, is_set)| *is_set).map(|(flag, _)| flag).sum();
        let mut opening = Vec::new();
        opening.string(&column.name).put(br#":{"t":"#).integer(code);
        opening.put(if is_handle { br#","h":true"# } else { b"" });
        opening.put(br#","f":"#).integer(flags).put(br#","v":"#);
        Field { column: position, code, opening }
    };
    table.columns.iter().enumerate().filter(|(_, column)| !column.is_virtual).map(field).collect()
}

/// Leaves out unknown cells, and those that are the same in `except`.
fn write_image(
    row: &Outgoing<'_>,
    fields: &[Field],
    (image, except): (Image<'_>, Option<Image<'_>>),
    quoted: &mut Vec<u8>,
    out: &mut Vec<u8>,
) -> Result<()> {
    let start = out.put(b"{").len();
    for field in fields {
        let cell = image.cell(field.column);
        if cell == Cell::Unknown || except.is_some_and(|except| except.cell(field.column) == cell) {
            continue;
        }
        out.extend((out.len() > start).then_some(b','));
        out.put(&field.opening);
        match (cell, &row.schema.columns[field.column].data_type) {
            (Cell::Null | Cell::Unknown, _) => _ = out.put(b"null"),
            (Cell::Value(value), _) if is_base64(field.code) => _ = out.base64(value),
            (Cell::Value(value), data_type) if data_type.is_binary() => {
                quoted.clear();
                quote::quote(value, quoted);
                json::write_string(quoted, out);
            }
            (
                Cell::Value(value),
                data_type @ (DataType::Bool | DataType::Enum { .. } | DataType::Set { .. }),
            ) => match bits_of(data_type, value) {
                Some(bits) => _ = out.integer(bits.cast_unsigned()),
                None => return Err(ticdc::unwritable(row, field.column, value)),
            },
            (Cell::Value(value), DataType::Decimal { .. } | DataType::Numeric) => {
                json::write_string(value, out);
            }
            (Cell::Value(value), data_type) if data_type.is_number() && json::is_number(value) => {
                out.put(value);
            }
            (Cell::Value(value), _) => json::write_string(value, out),
        }
        out.push(b'}');
    }
    out.push(b'}');
    Ok(())
}
