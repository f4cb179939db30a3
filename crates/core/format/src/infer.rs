//! Column types for messages that carry none, guessed from their JSON values.

use std::borrow::Cow;
use std::sync::Arc;

use rowyard_model::json::{Kind, Slice};
use rowyard_model::{Column, DataType, Flavor, RowConverter, TableName, TableSchema};

use crate::by_table::ByTable;
use crate::envelope::Member;
use crate::error::Result;
use crate::unavailable::is_unavailable;

/// One change, as far as its table's shape goes.
pub(crate) struct Sample<'a> {
    pub name: (&'a str, &'a str),
    pub text: &'a str,
    pub key: &'a [String],
    /// The image that names the columns.
    pub image: &'a [Member],
    /// It is a delete's, and so may leave columns out.
    pub is_partial: bool,
    /// An update's before image.
    pub other: &'a [Member],
}

/// The guessed schemas. A column keeps its type through nulls, and only ever widens.
#[derive(Default)]
pub(crate) struct Guesses(ByTable<Arc<TableSchema>>);

impl Guesses {
    pub fn with<T>(
        &mut self,
        sample: &Sample<'_>,
        then: impl FnOnce(&Arc<TableSchema>) -> Result<T>,
    ) -> Result<T> {
        self.0.with(
            sample.name,
            |schema| sample.fits(schema),
            |latest| Ok(Arc::new(sample.schema(latest.map(Arc::as_ref)))),
            |schema| then(schema),
        )
    }
}

impl Sample<'_> {
    fn fits(&self, schema: &TableSchema) -> bool {
        let key = schema.primary_key.iter().map(|position| &schema.columns[*position].name);
        let holds = |members: &[Member]| {
            let mut columns = schema.columns.iter();
            members.iter().all(|member| {
                let is_named = |column: &&Column| member.name.is(self.text, &column.name);
                let column =
                    columns.find(is_named).or_else(|| schema.columns.iter().find(is_named));
                column.is_some_and(|column| self.widen(&column.data_type, member.value).is_none())
            })
        };
        (self.is_partial || schema.columns.len() == self.image.len())
            && key.eq(self.key)
            && holds(self.image)
            && holds(self.other)
    }

    fn schema(&self, latest: Option<&TableSchema>) -> TableSchema {
        let known = latest.map_or(&[][..], |latest| &latest.columns);
        let mut columns = if self.is_partial { known.to_vec() } else { Vec::new() };
        let mut admit = |name: Cow<'_, str>, value: Option<Slice>| {
            let position = columns.iter().position(|c| c.name == name).unwrap_or_else(|| {
                let earlier = known.iter().find(|column| column.name == name).cloned();
                columns.push(earlier.unwrap_or_else(|| Column::new(name, RowConverter::untyped())));
                columns.len() - 1
            });
            let data_type = &mut columns[position].data_type;
            if let Some(wider) = value.and_then(|value| self.widen(data_type, value)) {
                *data_type = wider;
            }
            position
        };
        for member in self.image.iter().chain(self.other) {
            admit(member.name.text(self.text), Some(member.value));
        }
        let primary_key = self.key.iter().map(|name| admit(name.into(), None)).collect();
        let name = TableName::new(self.name.0, self.name.1);
        TableSchema { flavor: Flavor::Inferred, ..TableSchema::new(name, columns, primary_key) }
    }

    /// The type that holds both `current` and `value`, unless `current` does.
    #[inline]
    fn widen(&self, current: &DataType, value: Slice) -> Option<DataType> {
        let needed = match value.kind {
            _ if *current == DataType::Text => return None,
            Kind::Null => return None,
            Kind::Bool => DataType::Bool,
            Kind::Number if value.text(self.text).parse::<i64>().is_ok() => DataType::BIGINT,
            Kind::Number => DataType::Numeric,
            _ if is_unavailable(value, self.text) => return None,
            Kind::Array | Kind::Object => DataType::Json,
            Kind::String | Kind::Escaped => match value.bytes(self.text) {
                b"NaN" | b"Infinity" | b"-Infinity" if current.is_number() => DataType::Numeric,
                _ => DataType::Text,
            },
        };
        let wider = match current {
            _ if *current == needed => return None,
            DataType::Other(_) => needed,
            _ if current.is_number() && needed.is_number() => DataType::Numeric,
            _ => DataType::Text,
        };
        (wider != *current).then_some(wider)
    }
}
