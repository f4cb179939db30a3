//! The parts of a table's canal-json messages that are the same in every row.

use std::ops::Range;
use std::sync::Arc;

use rowyard_model::{Cell, Column, DataType, Image, Shape, SharedPlans, TableSchema};

use super::table::{TableNotes, labels};
use super::{NUMBERED_ENUM, NUMBERED_SET};
use crate::object::ObjectPlan;
use crate::options::Options;
use crate::output::{Append, Quoting};
use crate::render::Render;
use crate::settings::FormatStyle;
use crate::{tidb_types, type_name};

/// By shape and catalog, which the notes name.
pub(super) type Plans = SharedPlans<(Shape, String), Plan>;

/// A table's quoted names, and what it shares with others.
pub(super) struct TablePlan {
    names: Box<[u8]>,
    table_start: usize,
    pub plan: Arc<Plan>,
}

impl TablePlan {
    pub fn new(schema: &TableSchema, options: &Options, plans: &mut Plans) -> Self {
        let (mut names, style) = (Vec::new(), options.style);
        Quoting::of(style).write(schema.name.schema.as_bytes(), &mut names);
        let table_start = names.len();
        Quoting::of(style).write(schema.name.table.as_bytes(), &mut names);
        let key = (Shape::of(schema), schema.name.catalog.clone());
        let plan = plans.get(key, || Plan::new(schema, style, options.full_types));
        Self { names: names.into(), table_start, plan }
    }

    /// The database and the table.
    #[inline]
    pub fn names(&self) -> (&[u8], &[u8]) {
        self.names.split_at(self.table_start)
    }
}

pub(super) struct Plan {
    pub object: ObjectPlan,
    /// Every fragment, end to end, so that a row touches little memory.
    text: Vec<u8>,
    pk_names: Range<usize>,
    mysql_type: Range<usize>,
    sql_type: Range<usize>,
    notes: Range<usize>,
    promotions: Vec<Promotion>,
    /// The types are as TiCDC's own messages name them.
    pub has_bare_types: bool,
}

/// An unsigned column, whose `sqlType` moves up for a value above the signed range.
struct Promotion {
    column: usize,
    signed_max: u64,
    code: Range<usize>,
    larger_code: i32,
}

impl Plan {
    fn new(schema: &TableSchema, style: Option<FormatStyle>, full_types: bool) -> Self {
        let quoting = Quoting::of(style);
        let is_sent =
            |(_, c): &(usize, &Column)| !c.is_virtual || style != Some(FormatStyle::Ticdc);
        let columns = || schema.columns.iter().enumerate().filter(is_sent);
        let mut text = Vec::new();
        let mut fragment = |write: &mut dyn FnMut(&mut Vec<u8>)| {
            let start = text.len();
            write(&mut text);
            start..text.len()
        };
        let mut promotions = Vec::new();
        Self {
            object: ObjectPlan::new(columns(), quoting, |column| render(schema, column, style)),
            pk_names: fragment(&mut |out| write_key_names(schema, style, out)),
            sql_type: fragment(&mut |out| {
                out.join(b"{}", columns(), |(position, column), out| {
                    quoting.write_name(&column.name, out);
                    promotions.extend(write_code(position, column, style, out));
                });
            }),
            mysql_type: fragment(&mut |out| {
                out.join(b"{}", columns(), |(_, column), out| {
                    quoting.write_name(&column.name, out);
                    let name = match style {
                        Some(FormatStyle::Ticdc) if full_types => tidb_types::full_name(column),
                        Some(FormatStyle::Ticdc) => type_name::bare(&type_name::of(column)),
                        _ => type_name::of(column),
                    };
                    quoting.write(name.as_bytes(), out);
                });
            }),
            notes: fragment(&mut |out| write_notes(schema, style, out)),
            text,
            promotions,
            has_bare_types: (schema.columns.iter())
                .all(|column| !column.declared.is_empty() && !column.declared.contains('(')),
        }
    }

    #[inline]
    fn get(&self, range: &Range<usize>) -> &[u8] {
        self.text.get(range.clone()).unwrap_or_default()
    }

    #[inline]
    pub fn pk_names(&self) -> &[u8] {
        self.get(&self.pk_names)
    }

    #[inline]
    pub fn mysql_type(&self) -> &[u8] {
        self.get(&self.mysql_type)
    }

    /// The `_table` member with its comma, or nothing.
    #[inline]
    pub fn notes(&self) -> &[u8] {
        self.get(&self.notes)
    }

    #[inline]
    pub fn write_sql_type(&self, image: Image<'_>, out: &mut Vec<u8>) {
        let mut from = self.sql_type.start;
        for promotion in &self.promotions {
            let Cell::Value(value) = image.cell(promotion.column) else { continue };
            if crate::number::parse::<u64>(value).is_some_and(|value| value > promotion.signed_max)
            {
                out.put(self.get(&(from..promotion.code.start))).integer(promotion.larger_code);
                from = promotion.code.end;
            }
        }
        out.put(self.get(&(from..self.sql_type.end)));
    }
}

fn render(schema: &TableSchema, column: &Column, style: Option<FormatStyle>) -> Render {
    match &column.data_type {
        data_type if style == Some(FormatStyle::Flink) => Render::flink(data_type, schema.flavor),
        data_type if data_type.is_binary() => Render::Latin1,
        data_type if style.is_some() && labels(data_type).is_some() => {
            Render::LabelNumber(Box::new(data_type.clone()))
        }
        _ => Render::Text,
    }
}

fn write_key_names(schema: &TableSchema, style: Option<FormatStyle>, out: &mut Vec<u8>) {
    // A reader of our own messages must arrive at the same key bytes as their writer.
    let mut key = if style.is_none() { schema.key() } else { &schema.primary_key }.to_vec();
    match style {
        Some(FormatStyle::Ticdc) => key.sort_unstable(),
        Some(FormatStyle::Canal) if key.is_empty() => return out.extend_from_slice(b"null"),
        _ => {}
    }
    let columns = key.iter().filter_map(|position| schema.columns.get(*position));
    out.join(b"[]", columns, |column, out| Quoting::of(style).write(column.name.as_bytes(), out));
}

fn write_notes(schema: &TableSchema, style: Option<FormatStyle>, out: &mut Vec<u8>) {
    let notes = TableNotes {
        flavor: schema.flavor,
        catalog: schema.name.catalog.clone(),
        key_only_before: schema.key_only_before,
    };
    if style.is_none() && notes != TableNotes::default() {
        out.put(br#","_table":"#).put(&serde_json::to_vec(&notes).unwrap_or_default());
    }
}

/// Appends a column's JDBC type code.
fn write_code(
    position: usize,
    column: &Column,
    style: Option<FormatStyle>,
    out: &mut Vec<u8>,
) -> Option<Promotion> {
    let start = out.len();
    let DataType::Int { bytes, unsigned } = column.data_type else {
        out.integer(jdbc_code(column, style));
        return None;
    };
    let (code, larger_code) = match bytes {
        1 => (-6, 5),
        2 => (5, 4),
        3 => (4, 4),
        4 => (4, -5),
        _ => (-5, 3),
    };
    out.integer(if unsigned && style.is_none() { larger_code } else { code });
    (unsigned && style.is_some()).then(|| Promotion {
        column: position,
        signed_max: u64::MAX >> (65 - 8 * u32::from(bytes.clamp(1, 8))),
        code: start..out.len(),
        larger_code,
    })
}

fn jdbc_code(column: &Column, style: Option<FormatStyle>) -> i32 {
    const VARCHAR: i32 = 12;
    match &column.data_type {
        data_type if style.is_none() && labels(data_type).is_some() => VARCHAR,
        data_type if data_type.is_binary() => 2004,
        DataType::Bool => 16,
        DataType::Float => 7,
        DataType::Double => 8,
        DataType::Decimal { .. } | DataType::Numeric => 3,
        DataType::Char { .. } => 1,
        DataType::Text => match type_name::of(column).as_str() {
            "char" => 1,
            "varchar" => VARCHAR,
            _ => 2005,
        },
        DataType::Date => 91,
        DataType::Time { .. } | DataType::Duration { .. } => 92,
        DataType::DateTime { .. } | DataType::Timestamp { .. } => 93,
        DataType::Enum { .. } => NUMBERED_ENUM,
        DataType::Set { .. } | DataType::Bit { .. } => NUMBERED_SET,
        _ => VARCHAR,
    }
}
