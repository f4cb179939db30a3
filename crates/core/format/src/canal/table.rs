//! A table as its canal-json messages describe it.

use std::convert::Infallible;
use std::sync::Arc;

use rowyard_model::json::{Kind, Slice};
use rowyard_model::{
    Column, DataType, Flavor, Json, RowWriter, SharedPlans, TableName, TableSchema,
};
use serde::{Deserialize, Serialize};

use super::{NUMBERED_ENUM, NUMBERED_SET};
use crate::by_table::recall;
use crate::envelope::Envelope;
use crate::error::{FormatError, Result};
use crate::input::{push_text, set_key, write_text};
use crate::{number, time, type_name};

/// `_table`: what canal-json has no field for, written when it is not a plain MySQL table.
#[derive(Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct TableNotes {
    pub flavor: Flavor,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub catalog: String,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub key_only_before: bool,
}

/// How a column's text becomes its cell.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reading {
    Text,
    Latin1,
    Bool,
    Real,
    /// An ENUM's position or a SET's mask.
    Numbered,
}

/// One version of a table.
pub(super) struct Version {
    pub shape: Arc<Declared>,
    /// The schema for each count of its times' fractional digits; the current one first.
    schemas: Vec<Arc<TableSchema>>,
}

/// A table without its name, known by the text of the fields that describe it.
pub(super) struct Declared {
    pub sql_type: Box<str>,
    pub mysql_type: Box<str>,
    pk_names: Box<str>,
    notes: Box<str>,
    pub readings: Box<[Reading]>,
    has_labels: bool,
    /// Time columns whose type does not say how many fractional digits they have.
    open_ended: Box<[usize]>,
    /// The first table that had it.
    pub schema: TableSchema,
}

impl Declared {
    #[inline]
    pub fn describes(&self, envelope: &Envelope<'_>) -> bool {
        *self.mysql_type == *envelope.json(envelope.mysql_type)
            && *self.pk_names == *envelope.json(envelope.pk_names)
            && *self.notes == *envelope.json(envelope.table_notes)
            && (!self.has_labels || self.agrees_with(envelope.json(envelope.sql_type)))
    }

    /// Whether it [describes](Self::describes) every message that `other` does.
    pub fn is_like(&self, other: &Self) -> bool {
        (&self.mysql_type, &self.pk_names, &self.notes)
            == (&other.mysql_type, &other.pk_names, &other.notes)
            && (!self.has_labels || self.sql_type == other.sql_type)
    }

    /// Only the codes of ENUM and SET matter; others change with the size of unsigned values.
    fn agrees_with(&self, sql_type: &str) -> bool {
        *self.sql_type == *sql_type || self.readings == readings(&self.schema, sql_type)
    }

    fn new(envelope: &Envelope<'_>) -> Result<Self> {
        let notes = envelope.json(envelope.table_notes);
        let TableNotes { flavor, catalog, key_only_before } = match notes {
            "" => TableNotes::default(),
            _ => serde_json::from_str(notes)
                .map_err(|error| FormatError::malformed(format!("`_table` is wrong: {error}")))?,
        };
        let (database, table) =
            (envelope.string(envelope.database), envelope.string(envelope.table));
        let name = TableName { catalog, ..TableName::new(database, table) };
        let columns = columns(envelope.json(envelope.mysql_type), flavor)?;
        let mut schema =
            TableSchema { name, columns, flavor, key_only_before, ..TableSchema::default() };
        set_key(&mut schema, &key_names(envelope)?)?;
        let is_open_ended = |position: &usize| {
            let column = &schema.columns[*position];
            fraction(&column.data_type) == Some(0) && !column.declared.contains('(')
        };
        Ok(Self {
            sql_type: envelope.json(envelope.sql_type).into(),
            mysql_type: envelope.json(envelope.mysql_type).into(),
            pk_names: envelope.json(envelope.pk_names).into(),
            notes: notes.into(),
            readings: readings(&schema, envelope.json(envelope.sql_type)),
            has_labels: schema.columns.iter().any(|column| labels(&column.data_type).is_some()),
            open_ended: (0..schema.columns.len()).filter(is_open_ended).collect(),
            schema,
        })
    }
}

impl Version {
    pub fn new(
        envelope: &Envelope<'_>,
        shapes: &mut SharedPlans<String, Declared>,
    ) -> Result<Self> {
        let fields =
            [envelope.sql_type, envelope.mysql_type, envelope.pk_names, envelope.table_notes];
        let shape = shapes.try_get(fields.map(|field| envelope.json(field)).join("\0"), || {
            Declared::new(envelope)
        })?;
        let mut schema = shape.schema.clone();
        schema.name.schema = envelope.string(envelope.database).into_owned();
        schema.name.table = envelope.string(envelope.table).into_owned();
        Ok(Self { shape, schemas: vec![Arc::new(schema)] })
    }

    #[inline]
    pub fn schema(&self) -> &Arc<TableSchema> {
        &self.schemas[0]
    }

    /// Makes [`schema`](Self::schema) agree with the fractional digits of this row's times.
    #[inline]
    pub fn follow_digits(&mut self, after: &[Option<Slice>], before: &[Option<Slice>], text: &str) {
        if self.shape.open_ended.is_empty() {
            return;
        }
        let seen = |position: usize| {
            let mut values =
                [after, before].into_iter().filter_map(|image| *image.get(position)?);
            let value = values.find(|value| value.kind != Kind::Null)?.bytes(text);
            Some(time::fraction_digits(value))
        };
        let fits = |schema: &Arc<TableSchema>| {
            self.shape.open_ended.iter().all(|position| {
                let digits = fraction(&schema.columns[*position].data_type);
                seen(*position).is_none_or(|seen| Some(seen) == digits)
            })
        };
        let Ok(_) = recall(&mut self.schemas, fits, |current| {
            let mut schema = current.map(|current| (**current).clone()).unwrap_or_default();
            for position in &self.shape.open_ended {
                if let (Some(seen), Some(digits)) =
                    (seen(*position), fraction_mut(&mut schema.columns[*position].data_type))
                {
                    *digits = seen;
                }
            }
            Ok::<_, Infallible>(Arc::new(schema))
        });
    }
}

pub(super) fn key_names(envelope: &Envelope<'_>) -> Result<Vec<String>> {
    match envelope.json(envelope.pk_names) {
        "" => Ok(Vec::new()),
        names => serde_json::from_str(names)
            .map_err(|_| FormatError::malformed("`pkNames` is not a list of names")),
    }
}

fn columns(mysql_type: &str, flavor: Flavor) -> Result<Vec<Column>> {
    let wrong = || FormatError::malformed("`mysqlType` does not give each column a type name");
    let types = Json::parse(mysql_type.as_bytes())?;
    let column = |(name, type_name): (&str, &Json)| {
        let type_name = type_name.as_str().ok_or_else(wrong)?;
        let data_type = type_name::parse(type_name);
        let declared = match (flavor, &data_type) {
            (_, DataType::Bool | DataType::Time { .. } | DataType::Array(_)) => String::new(),
            (Flavor::Mysql, _) if type_name.contains('\'') => type_name.to_owned(),
            (Flavor::Mysql, _) | (_, DataType::Json) => type_name.to_lowercase(),
            _ => String::new(),
        };
        Ok(Column { declared, ..Column::new(name, data_type) })
    };
    types.as_object().ok_or_else(wrong)?.iter().map(column).collect()
}

pub(crate) fn fraction(data_type: &DataType) -> Option<u8> {
    match data_type {
        DataType::Duration { digits }
        | DataType::DateTime { digits }
        | DataType::Timestamp { digits } => Some(*digits),
        _ => None,
    }
}

pub(crate) fn fraction_mut(data_type: &mut DataType) -> Option<&mut u8> {
    match data_type {
        DataType::Duration { digits }
        | DataType::DateTime { digits }
        | DataType::Timestamp { digits } => Some(digits),
        _ => None,
    }
}

pub(crate) fn labels(data_type: &DataType) -> Option<&[String]> {
    match data_type {
        DataType::Enum { labels } | DataType::Set { labels } if !labels.is_empty() => Some(labels),
        _ => None,
    }
}

fn readings(schema: &TableSchema, sql_type: &str) -> Box<[Reading]> {
    let codes = Json::parse(sql_type.as_bytes()).unwrap_or_default();
    schema.columns.iter().map(|column| reading(column, &codes)).collect()
}

fn reading(column: &Column, codes: &Json) -> Reading {
    let is_numbered = || {
        let code = codes.get(&column.name).and_then(|code| code.to_string().parse().ok());
        matches!(code, Some(NUMBERED_ENUM | NUMBERED_SET))
    };
    match &column.data_type {
        DataType::Bool => Reading::Bool,
        DataType::Float | DataType::Double => Reading::Real,
        data_type if data_type.is_binary() => Reading::Latin1,
        data_type if labels(data_type).is_some() && is_numbered() => Reading::Numbered,
        _ => Reading::Text,
    }
}

impl Reading {
    /// Pushes the cell; `None` if the value does not fit the type.
    #[inline]
    pub fn push(
        self,
        value: Slice,
        text: &str,
        data_type: &DataType,
        row: &mut RowWriter<'_>,
    ) -> Option<()> {
        if self == Self::Text || value.kind == Kind::Null {
            push_text(value, text, row);
            return Some(());
        }
        row.push_with(|out| match self {
            Self::Latin1 => write_latin1(value, text, out),
            Self::Bool => {
                out.extend_from_slice(match value.bytes(text) {
                    b"true" | b"t" | b"1" => b"true",
                    b"false" | b"f" | b"0" => b"false",
                    _ => return None,
                });
                Some(())
            }
            Self::Real => number::write_real(&value.text(text), *data_type == DataType::Float, out),
            Self::Numbered | Self::Text => match value.text(text).parse() {
                Ok(number) => write_labels(number, data_type, out),
                // Newer versions of Alibaba's canal send labels under the same code.
                Err(_) => {
                    write_text(value, text, out);
                    Some(())
                }
            },
        })
    }
}

fn write_latin1(value: Slice, text: &str, out: &mut Vec<u8>) -> Option<()> {
    let mut fits = true;
    value.pieces(text, |piece| {
        fits &= piece.chars().all(|character| u8::try_from(character).is_ok());
        out.extend(piece.chars().map(|character| character as u8));
    });
    fits.then_some(())
}

pub(crate) fn write_labels(number: u64, data_type: &DataType, out: &mut Vec<u8>) -> Option<()> {
    let labels = labels(data_type)?;
    if let DataType::Enum { .. } = data_type {
        if let Some(index) = number.checked_sub(1) {
            out.extend_from_slice(labels.get(index as usize)?.as_bytes());
        }
        return Some(());
    }
    for (count, bit) in (0..64).filter(|bit| number >> bit & 1 == 1).enumerate() {
        out.extend((count > 0).then_some(b','));
        out.extend_from_slice(labels.get(bit)?.as_bytes());
    }
    Some(())
}
