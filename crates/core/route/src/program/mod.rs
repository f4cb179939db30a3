//! Steps on rows, compiled for one shape. A program holds no buffer and no table's name,
//! so every shard can share it.

mod build;
mod text_masks;

use hmac::{Hmac, KeyInit, Mac};
use rowyard_expr::{Compiled, ExprError, RowContext};
use rowyard_model::{Cell, Cells, Image, ImageRef, Operation, Row, TableSchema, write_hex};
use sha2::Sha256;

use crate::Error;
use crate::rules::Origin;

/// The most that one step may compute for one image.
const MAX_COMPUTED_MIB: usize = 128;

/// One image of a change on its way through the steps.
#[derive(Clone, Copy)]
pub(crate) struct Side<'a> {
    pub image: Image<'a>,
    /// The image as the source sent it.
    pub original: Image<'a>,
    /// Where the batch holds `image`, unless a step made it.
    pub stored: Option<ImageRef>,
}

/// A row change on its way through the steps. With neither image, it has been filtered out.
#[derive(Clone, Copy)]
pub(crate) struct Change<'a> {
    pub row: Row<'a>,
    pub source: &'a str,
    pub before: Option<Side<'a>>,
    pub after: Option<Side<'a>>,
}

impl<'a> Change<'a> {
    #[inline]
    pub fn new(row: Row<'a>, source: &'a str) -> Self {
        let side = |image, stored| Side { image, original: image, stored: Some(stored) };
        let before = row.before().map(|image| side(image, ImageRef::Before));
        Self { row, source, before, after: row.after().map(|image| side(image, ImageRef::After)) }
    }

    #[inline]
    pub fn operation(&self) -> Option<Operation> {
        match (&self.before, &self.after) {
            (None, None) => None,
            (Some(_), None) => Some(Operation::Delete),
            (Some(_), Some(_)) => Some(Operation::Update),
            (None, _) if self.row.operation() == Operation::Snapshot => Some(Operation::Snapshot),
            (None, _) => Some(Operation::Insert),
        }
    }

    /// Whether it has a before and an after image.
    #[inline]
    pub fn sides(&self) -> [bool; 2] {
        [self.before.is_some(), self.after.is_some()]
    }

    /// The same change with only some of its images.
    #[inline]
    pub fn only(self, [before, after]: [bool; 2]) -> Self {
        Self { before: self.before.filter(|_| before), after: self.after.filter(|_| after), ..self }
    }

    #[inline]
    pub fn context(&self, image: Image<'a>, is_before: bool) -> RowContext<'a> {
        let (operation, commit_ts) = (self.row.operation(), self.row.commit_ts());
        RowContext { image, operation, is_before, source: self.source, commit_ts }
    }

    /// For which of its images a condition is true.
    #[inline]
    pub fn test(&self, condition: &Compiled) -> Result<[bool; 2], ExprError> {
        let holds = |side: Option<Side<'a>>, is_before| match side {
            Some(side) => Ok(condition.test(&self.context(side.image, is_before))? == Some(true)),
            None => Ok(false),
        };
        Ok([holds(self.before, true)?, holds(self.after, false)?])
    }
}

/// Where a column's values come from.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq)]
pub(crate) struct Lineage {
    /// The source's column, unless it is computed.
    pub column: Option<usize>,
    pub masked: bool,
    /// Equal rows can give different values.
    pub volatile: bool,
}

/// A table as steps have left it. It keeps the source's name, which expressions can ask for.
#[derive(Clone)]
pub(crate) struct Derived {
    pub schema: TableSchema,
    pub lineage: Vec<Lineage>,
    pub keeps_deleted: bool,
    /// The names of the source's columns.
    source_columns: Vec<String>,
}

impl Derived {
    pub fn of(schema: TableSchema) -> Self {
        let own = |column| Lineage { column: Some(column), ..Lineage::default() };
        let source_columns = schema.columns.iter().map(|column| column.name.clone()).collect();
        let lineage = (0..schema.columns.len()).map(own).collect();
        Self { lineage, keeps_deleted: false, source_columns, schema }
    }

    pub fn volatile_columns(&self) -> Vec<String> {
        let columns = self.schema.columns.iter().zip(&self.lineage);
        columns.filter(|(_, from)| from.volatile).map(|(column, _)| column.name.clone()).collect()
    }
}

/// What a program is told of the table whose rows it is given.
#[derive(Clone, Copy, Default)]
pub(crate) struct Bindings<'a> {
    pub origin: &'a str,
    /// The row is a record's, whose unknown cells are fields that it does not have.
    pub unknown_is_absent: bool,
}

#[derive(Default)]
pub(crate) struct Program {
    stages: Vec<(Origin, Stage)>,
    filtered_columns: Vec<String>,
}

enum Stage {
    Filter(Compiled),
    Project(Vec<Output>),
    SoftDelete,
}

enum Output {
    Copy(usize),
    Null,
    /// The table's `_origin`.
    Origin,
    Computed(Compiled),
    /// A constant in place of a column's every value.
    Replaced(usize, Vec<u8>),
    /// `None` without the secret.
    Hashed(usize, Option<Box<Hmac<Sha256>>>),
    Masked(usize, Box<text_masks::Compiled>),
}

impl Program {
    /// New images are made in `scratch`, which the worker reuses for every row.
    #[inline]
    pub fn run<'a>(
        &self,
        mut change: Change<'a>,
        bindings: Bindings<'_>,
        scratch: &'a mut Vec<Cells>,
    ) -> Result<Change<'a>, Error> {
        if scratch.len() < self.stages.len() {
            scratch.resize_with(self.stages.len(), Cells::default);
        }
        for ((origin, stage), cells) in self.stages.iter().zip(scratch) {
            change = stage.run(change, bindings, cells).map_err(|error| error.in_rule(origin))?;
        }
        Ok(change)
    }

    /// The columns that its filter steps read.
    pub fn filtered_columns(&self) -> &[String] {
        &self.filtered_columns
    }
}

impl Stage {
    fn run<'a>(
        &self,
        change: Change<'a>,
        Bindings { origin, unknown_is_absent }: Bindings<'_>,
        cells: &'a mut Cells,
    ) -> Result<Change<'a>, Error> {
        match self {
            Self::Filter(condition) => Ok(change.only(change.test(condition)?)),
            Self::SoftDelete if change.after.is_some() => Ok(change),
            Self::SoftDelete => Ok(Change { before: None, after: change.before, ..change }),
            Self::Project(outputs) => {
                cells.clear();
                let mut make = |side: Option<Side<'_>>, is_before| {
                    let start = cells.len();
                    if let Some(side) = side {
                        let row = change.context(side.image, is_before);
                        let old = change.before.filter(|_| !is_before && !unknown_is_absent);
                        let (old, mut computed) = (old.map(|old| old.image), 0);
                        (outputs.iter()).try_for_each(|output| {
                            output.write(&row, old, origin, &mut computed, cells)
                        })?;
                    }
                    Ok::<_, Error>(cells.image_since(start))
                };
                let (before, after) = (make(change.before, true)?, make(change.after, false)?);
                let made = |side, id| Side { image: cells.image(id), stored: None, ..side };
                Ok(Change {
                    before: change.before.map(|side| made(side, before)),
                    after: change.after.map(|side| made(side, after)),
                    ..change
                })
            }
        }
    }
}

impl Output {
    /// `old` is the image before an update whose new image `row` has. `computed` counts bytes.
    #[inline]
    fn write(
        &self,
        row: &RowContext<'_>,
        old: Option<Image<'_>>,
        origin: &str,
        computed: &mut usize,
        out: &mut Cells,
    ) -> Result<(), Error> {
        match self {
            Self::Copy(column) => out.push(row.image.cell(*column)),
            Self::Null => out.push(Cell::Null),
            Self::Origin => out.push(Cell::Value(origin.as_bytes())),
            Self::Computed(expression) => {
                let start = out.bytes();
                match expression.write(row, out) {
                    Err(ExprError::UnknownCell(column)) => {
                        if old.is_some_and(|old| may_differ(expression, old, row.image)) {
                            return Err(Error::unknown_cell(&column, "a computed column"));
                        }
                        out.push(Cell::Unknown);
                    }
                    result => result?,
                }
                *computed += out.bytes() - start;
                if *computed > MAX_COMPUTED_MIB << 20 {
                    return Err(too_much_computed());
                }
            }
            Self::Replaced(column, value) => out.push(match row.image.cell(*column) {
                Cell::Value(_) => Cell::Value(value),
                absent => absent,
            }),
            Self::Hashed(column, Some(keyed)) => match row.image.cell(*column) {
                Cell::Value(value) => out.push_with(|out| write_hash(keyed, value, out)),
                absent => out.push(absent),
            },
            Self::Hashed(_, None) => return Err(missing_secret()),
            Self::Masked(column, mask) => {
                mask.write(row.image.cell(*column), row.is_before, out)?
            }
        }
        Ok(())
    }
}

/// A target keeps its value of an unknown cell, which is right only if no input has changed.
fn may_differ(expression: &Compiled, old: Image<'_>, new: Image<'_>) -> bool {
    let differs = |at: &usize| new.cell(*at) != Cell::Unknown && new.cell(*at) != old.cell(*at);
    expression.columns().iter().any(differs)
}

#[cold]
fn too_much_computed() -> Error {
    let cause = format!("the step computes more than {MAX_COMPUTED_MIB} MiB for one row");
    Error::new(cause, "compute smaller values")
}

pub(crate) fn missing_secret() -> Error {
    Error::new("the key of a hashing mask is not set", "set the variable or file that it names")
}

fn keyed(key: &[u8]) -> Option<Hmac<Sha256>> {
    Hmac::new_from_slice(key).ok()
}

fn write_hash(keyed: &Hmac<Sha256>, value: &[u8], out: &mut Vec<u8>) {
    let digest = keyed.clone().chain_update(value).finalize().into_bytes();
    write_hex(&digest, out);
}

/// What a hashing mask makes of a value.
pub(crate) fn keyed_hash(key: &[u8], value: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    keyed(key).into_iter().for_each(|keyed| write_hash(&keyed, value, &mut out));
    out
}
