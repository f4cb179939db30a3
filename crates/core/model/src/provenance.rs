//! What a record remembers of the row that it was made from.
//!
//! JSON has neither column types nor a way to say "not sent". A record therefore carries both
//! beside its fields, and each step that changes a field says so here. A field that no step has
//! changed still holds exactly what its cell became, so it can be turned back into that cell.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::{Cell, Column, DataType, Image, TableSchema};

/// One of a change's two images.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum ImageSide {
    Before,
    After,
}

/// The types of a record's fields, and the fields whose values the source did not send.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Provenance {
    table: Option<Arc<TableSchema>>,
    /// Fields that steps have changed, each with the column whose values it now holds, if any.
    changed: Vec<(String, Option<usize>)>,
    /// JSON columns as they were sent, since a tree loses spacing and takes `null` for NULL.
    documents: Vec<(ImageSide, usize, Arc<[u8]>)>,
    unsent: Vec<(ImageSide, String)>,
    /// The base64 that steps have stored in place of bytes, in whichever field it is now.
    bytes: BTreeSet<Box<[u8]>>,
    /// The source's event was an update, whatever the record is now.
    pub was_update: bool,
}

impl Provenance {
    /// That of a record made from these images of `table`.
    pub fn of(table: &Arc<TableSchema>, images: [Option<Image<'_>>; 2], was_update: bool) -> Self {
        let mut made = Self { table: Some(Arc::clone(table)), was_update, ..Self::default() };
        for (side, image) in [ImageSide::Before, ImageSide::After].into_iter().zip(images) {
            let cells = image.iter().flat_map(Image::cells);
            for (position, (column, cell)) in table.columns.iter().zip(cells).enumerate() {
                match cell {
                    Cell::Unknown => made.unsent.push((side, column.name.clone())),
                    Cell::Value(text) if column.data_type == DataType::Json => {
                        made.documents.push((side, position, text.into()));
                    }
                    _ => {}
                }
            }
        }
        made
    }

    /// The table whose row the record was, if it was one.
    pub fn table(&self) -> Option<&Arc<TableSchema>> {
        self.table.as_ref()
    }

    fn position(&self, field: &str) -> Option<usize> {
        match self.changed.iter().find(|(name, _)| name == field) {
            Some((_, position)) => *position,
            None => self.table.as_ref()?.columns.iter().position(|column| column.name == field),
        }
    }

    /// The column whose values a field holds, unless a step has changed them.
    pub fn column(&self, field: &str) -> Option<&Column> {
        let column = self.table.as_ref()?.columns.get(self.position(field)?)?;
        (column.data_type != DataType::untyped()).then_some(column)
    }

    pub(crate) fn document(&self, side: ImageSide, field: &str) -> Option<&[u8]> {
        let wanted = (side, self.position(field)?);
        self.documents.iter().find(|(side, at, _)| (*side, *at) == wanted).map(|(.., text)| &**text)
    }

    /// Notes that a field holds the values of the field `from`, or with `None` of no column.
    pub fn retype(&mut self, field: &str, from: Option<&str>) {
        if self.table.is_some() {
            let position = from.and_then(|from| self.position(from));
            self.changed.retain(|(name, _)| name != field);
            self.changed.push((field.to_owned(), position));
        }
    }

    /// The fields of an image whose values the source did not send.
    pub fn unsent(&self, side: ImageSide) -> impl Iterator<Item = &str> {
        self.unsent.iter().filter(move |(of, _)| *of == side).map(|(_, name)| name.as_str())
    }

    pub fn is_unsent(&self, side: ImageSide, field: &str) -> bool {
        self.unsent(side).any(|name| name == field)
    }

    pub fn set_unsent(&mut self, side: ImageSide, field: &str, is_unsent: bool) {
        self.unsent.retain(|(of, name)| (*of, name.as_str()) != (side, field));
        self.unsent.extend(is_unsent.then(|| (side, field.to_owned())));
    }

    /// Whether a field with this text holds bytes.
    pub fn is_bytes(&self, text: &[u8]) -> bool {
        self.bytes.contains(text)
    }

    pub fn set_bytes(&mut self, text: &str, is_bytes: bool) {
        match is_bytes {
            true => self.bytes.insert(text.as_bytes().into()),
            false => self.bytes.remove(text.as_bytes()),
        };
    }

    /// Notes that an image lacks no value.
    pub fn set_whole(&mut self, side: ImageSide) {
        self.unsent.retain(|(of, _)| *of != side);
    }
}
