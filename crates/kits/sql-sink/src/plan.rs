//! How the rows of one stream become rows of one table.

use std::sync::Arc;

use rowyard_connector::Error;
use rowyard_model::{
    Cell, Cells, Column, DataType, Delivered, Flavor, Image, ImageId, Stream, TableSchema,
};

use crate::settings::{Evolution, TableSettings};
use crate::table::{same_but_case, same_set};
use crate::value::{Conversion, Replaced};
use crate::{Dialect, Holds, MadeFor, Table, TargetColumn};

const ORIGIN: &str = "_origin";

/// Where a target column's cells come from.
struct Input {
    position: usize,
    conversion: Conversion,
    /// A row is whole without it.
    optional: bool,
}

/// What writing a stream's rows involves at present, besides the rows.
#[derive(Default)]
pub(crate) struct Upkeep {
    /// Snapshotted rows are written only where they differ.
    pub reconciles: bool,
    /// The open sweeps of the table, from which each written row is spared.
    pub lists: Vec<SweepList>,
    /// A change may find no row, since a snapshot is yet to bring it.
    pub awaits_snapshot: bool,
    pub holder: Option<Holder>,
}

pub(crate) struct Plan {
    pub table: Arc<Table>,
    /// The same for every description of the table.
    pub table_id: usize,
    /// The target columns that identify a row, in table order; none in a keyless table.
    pub key: Vec<usize>,
    /// Each change needs statements of its own, in source order.
    pub ordered: bool,
    /// The columns are guessed, so an old row may lack some that it never had.
    pub sparse: bool,
    /// The rows are untyped records, whose absent fields are no values that the source held back.
    pub of_records: bool,
    /// Records under `evolution: never`: an update is an upsert, and it and a delete need a key.
    pub by_record_key: bool,
    /// The other unique indexes, on which the stream's rows can collide.
    pub rival_indexes: Vec<Vec<usize>>,
    pub upkeep: Upkeep,
    inputs: Vec<Option<Input>>,
    /// Source columns that the table lacks and whose values must not be lost.
    homeless: Vec<(usize, String)>,
}

/// Buffers and counts that converting rows needs.
#[derive(Default)]
pub(crate) struct Scratch {
    text: Vec<u8>,
    pub replaced: Replaced,
}

/// The value of `_origin` in the stream's rows, with that column's position in its schema.
pub fn origin(stream: &Stream) -> Option<(usize, &str)> {
    let origin = stream.merge.as_ref()?.origin.as_deref()?;
    Some((stream.schema.find(ORIGIN)?, origin))
}

/// The stream's key. `_origin` alone identifies no row.
pub fn stream_key(stream: &Stream) -> &[usize] {
    match (stream.schema.key(), origin(stream)) {
        ([only], Some((position, _))) if *only == position => &[],
        (key, _) => key,
    }
}

/// The table's column for each of the schema's: the same name, or else one that differs only in
/// case and that no other column names exactly.
pub(crate) fn match_columns(schema: &TableSchema, table: &Table) -> Vec<Option<usize>> {
    let mut matched: Vec<_> = schema.columns.iter().map(|c| table.position(&c.name)).collect();
    for (position, column) in schema.columns.iter().enumerate() {
        if matched[position].is_none() {
            matched[position] = (0..table.columns.len()).find(|target| {
                same_but_case(&table.columns[*target].name, &column.name)
                    && !matched.contains(&Some(*target))
            });
        }
    }
    matched
}

fn is_text(made_for: &MadeFor) -> bool {
    made_for.data_type == DataType::Text
}

impl Plan {
    pub fn new(
        stream: &Stream,
        (table_id, table): (usize, &Arc<Table>),
        of_records: bool,
        dialect: &dyn Dialect,
        settings: &TableSettings,
    ) -> Result<Self, Error> {
        let schema = &stream.schema;
        let as_is = settings.evolution == Some(Evolution::Never);
        let by_record_key = of_records && as_is;
        let matched = match_columns(schema, table);
        let mut key = target_key(stream, table, &matched)?;
        if key.is_empty()
            && !by_record_key
            && table.primary_key.iter().all(|column| matched.contains(&Some(*column)))
        {
            key.clone_from(&table.primary_key);
        }
        key.sort_unstable();

        let mut inputs: Vec<_> = table.columns.iter().map(|_| None).collect();
        let mut homeless = Vec::new();
        // A table's row in JSON has its bytes in base64; any other record's strings are just text.
        let in_base64 = if of_records {
            !stream.table.schema.is_empty()
        } else {
            schema.flavor == Flavor::Inferred
        };
        for (position, (column, target)) in schema.columns.iter().zip(matched).enumerate() {
            match target {
                Some(target) if !table.columns[target].generated || key.contains(&target) => {
                    let to = &table.columns[target];
                    let conversion = match (column.data_type.is_binary(), to.holds) {
                        (false, Holds::Bytes) if in_base64 => Conversion::FROM_BASE64,
                        (true, Holds::Text) if of_records => Conversion::TO_BASE64,
                        // Such a column has always had the text that the record holds.
                        _ if of_records && to.made_for.as_ref().is_some_and(is_text) => {
                            let text = Column::new(&column.name, DataType::Text);
                            Conversion::new(&text, schema.flavor, to, dialect, settings)
                        }
                        _ => Conversion::new(column, schema.flavor, to, dialect, settings),
                    };
                    inputs[target] =
                        Some(Input { position, conversion, optional: column.is_virtual });
                }
                None if as_is => homeless.push((position, column.name.clone())),
                _ => {}
            }
        }
        let supplied = |columns: &[usize]| columns.iter().any(|column| inputs[*column].is_some());
        let derived = |columns: &[usize]| columns.iter().any(|c| table.columns[*c].generated);
        // An upsert needs an index on the key, and must not meet any other.
        let upsertable = table.unique.iter().any(|index| same_set(index, &key))
            && table.unique.iter().all(|i| same_set(i, &key) || !(supplied(i) || derived(i)))
            && !key.iter().any(|column| table.columns[*column].loose);
        let is_rival = |index: &&Vec<usize>| {
            !key.is_empty() && index.iter().any(|c| inputs[*c].is_some() && !key.contains(c))
        };
        let indexes = table.unique.iter().chain(&table.other_unique);
        Ok(Self {
            rival_indexes: indexes.filter(is_rival).cloned().collect(),
            upkeep: Upkeep::default(),
            ordered: table.order_matters || !(key.is_empty() || upsertable),
            table: Arc::clone(table),
            table_id,
            key,
            sparse: of_records || schema.flavor == Flavor::Inferred,
            of_records: of_records && schema.flavor == Flavor::Inferred,
            by_record_key,
            inputs,
            homeless,
        })
    }

    /// The position in the stream's schema of a target column's cells.
    pub fn source_of(&self, column: usize) -> Option<usize> {
        Some(self.inputs.get(column)?.as_ref()?.position)
    }

    /// Appends a cell for each column of the table. What `wanted` passes over is unknown, and so
    /// is what neither `image` nor `earlier` knows.
    #[inline]
    pub fn convert(
        &self,
        image: Image<'_>,
        earlier: Option<Image<'_>>,
        wanted: impl Fn(usize) -> bool,
        out: &mut Cells,
        scratch: &mut Scratch,
    ) -> Result<ImageId, Error> {
        let start = out.len();
        for (column, input) in self.inputs.iter().enumerate() {
            let Some(input) = input.as_ref().filter(|_| wanted(column)) else {
                out.push(Cell::Unknown);
                continue;
            };
            let cell = match (image.cell(input.position), earlier) {
                (Cell::Unknown, Some(earlier)) => earlier.cell(input.position),
                (cell, _) => cell,
            };
            match cell {
                Cell::Value(value) => input
                    .conversion
                    .push(value, &mut scratch.text, out, &mut scratch.replaced)
                    .map_err(|error| {
                        error.about(format!("column `{}`", self.table.columns[column].name))
                    })?,
                _ => out.push(cell),
            }
        }
        Ok(out.image_since(start))
    }

    /// Fails if the source image has a value for which the table has no column.
    #[inline]
    pub fn check_columns(&self, image: Image<'_>) -> Result<(), Error> {
        match self.homeless.iter().find(|(at, _)| matches!(image.cell(*at), Cell::Value(_))) {
            None => Ok(()),
            Some((_, name)) => Err(Error::fatal(format!("the table has no column `{name}`"))
                .remedy("add the column, or remove it with a step, or change `evolution`")),
        }
    }

    /// Whether a converted image has a cell for every column that takes one.
    #[inline]
    pub fn is_whole(&self, image: Image<'_>) -> bool {
        let is_known =
            |(column, cell): (&TargetColumn, _)| cell != Cell::Unknown || column.generated;
        self.table.columns.iter().zip(image.cells()).all(is_known)
    }

    /// The name of a column that the source has, but whose value the row's converted image lacks.
    #[inline]
    pub fn first_unknown(&self, image: Image<'_>, row: &Delivered<'_>) -> Option<&str> {
        // An untyped shard may never have had a field that others have.
        let own = row.row.schema();
        let is_foreign = |input: &Input| {
            own.flavor == Flavor::Inferred
                && row.stream.merge.is_some()
                && own.find(&row.stream.schema.columns[input.position].name).is_none()
        };
        let column = self.inputs.iter().zip(image.cells()).position(|(input, cell)| {
            cell == Cell::Unknown
                && input.as_ref().is_some_and(|input| !input.optional && !is_foreign(input))
        })?;
        Some(&self.table.columns[column].name)
    }
}

fn target_key(
    stream: &Stream,
    table: &Table,
    matched: &[Option<usize>],
) -> Result<Vec<usize>, Error> {
    let identifies = |at: &usize| origin(stream).is_some() || stream.schema.key().contains(at);
    if stream.schema.find(ORIGIN).filter(identifies).is_some_and(|at| matched[at].is_none()) {
        return Err(Error::fatal(format!(
            "{} has no `_origin` column, so rows of different shards could overwrite each other",
            table.name
        ))
        .remedy(
            "add `_origin` to the table and its key, or set `keys: unique` on the route if no two \
             shards share a key",
        ));
    }
    let column = |position: &usize| {
        matched.get(*position).copied().flatten().ok_or_else(|| {
            let name = stream.schema.columns.get(*position).map_or("", |column| &column.name);
            Error::fatal(format!("{} lacks the key column `{name}`", table.name)).remedy(
                "add it to the table and its key, or drop the table so that it is snapshotted again",
            )
        })
    };
    stream_key(stream).iter().map(column).collect()
}

/// The rows of one table that sweeps would remove.
#[derive(Clone, PartialEq)]
pub(crate) struct SweepList {
    /// The table of lists, as an identifier.
    pub store: String,
    pub number: i64,
    /// The target's columns that the digest is of.
    pub key: Vec<usize>,
}

/// A shard, as it is recorded for the rows that it writes.
#[derive(Clone)]
pub(crate) struct Holder {
    pub store: Arc<Table>,
    /// The number of the target.
    pub list: i64,
    pub shard: i64,
    pub round: u64,
    /// A row without an entry may be another shard's.
    pub inherited: bool,
}
