//! A table's latest rows in memory, the last for each key, until they become a data file.
//!
//! Only then are their keys looked up in the table's files, all at once. A row with unknown cells
//! remembers which stored row has them, and they are read in one pass over that row's file.

use std::sync::Arc;

use foldhash::HashMap;
use rowyard_connector::Error;
use rowyard_model::{Cell, Cells, Delivered, Image, ImageId, Operation};

use super::Failure;
use super::plan::{Event, Plan, not_sent};
use super::values::Spare;
use crate::table::{Digest, Extent, Hash, Key, Output, Place, Table, Wanted};

/// Stored rows that are not found are no error while a snapshot is yet to bring them.
pub type AwaitsSnapshot<'a> = &'a dyn Fn() -> bool;

/// What converting rows needs, for all tables.
#[derive(Default)]
pub struct Room {
    cells: Cells,
    pub spare: Spare,
}

/// The stored row that has a row's unknown cells.
#[derive(Clone, Copy)]
enum Donor {
    Key {
        hash: Hash,
        /// Without it they would be lost, rather than null.
        is_needed: bool,
    },
    /// In a table without a key. Files keep their numbers until the buffer has been flushed.
    At(Place),
}

struct Row {
    image: ImageId,
    donor: Option<Donor>,
    is_live: bool,
    /// In a table without a key, the equal row before it.
    twin: Option<u32>,
}

#[derive(Default)]
pub struct Buffer {
    /// What the hashes are of, and whether stored rows give way to them.
    key: Option<(Arc<Key>, bool)>,
    cells: Cells,
    rows: Vec<Row>,
    /// `None` for a key that is deleted.
    latest: HashMap<Hash, Option<u32>>,
    extent: Extent,
}

fn no_row() -> Failure {
    Failure::Refused(Error::fatal("the table does not have the row that is changed").remedy(
        "pass the change with `rowyard skip` or dead letters, and run a backfill of the table",
    ))
}

/// The newest stored row with this key.
fn stored(table: &mut Table, key: &Key, digest: Digest) -> Result<Option<Place>, Error> {
    let (mut extent, mut found) = (Extent::default(), None);
    extent.add(digest);
    table.find(key, &Wanted { hashes: &[digest.hash], extent: &extent }, |_, place| {
        found = Some(place);
        false
    })?;
    Ok(found)
}

#[inline]
fn has_unknown(image: Image<'_>) -> bool {
    image.cells().any(|cell| cell == Cell::Unknown)
}

impl Buffer {
    pub fn bytes(&self) -> usize {
        self.cells.bytes()
            + size_of_val(self.rows.as_slice())
            + self.latest.capacity() * size_of::<(Hash, Option<u32>)>()
    }

    /// Whether the plan's rows can join those that are here.
    #[inline]
    pub fn suits(&self, plan: &Plan) -> bool {
        self.key
            .as_ref()
            .is_none_or(|(key, is_keyed)| *key == plan.key && *is_keyed == plan.is_keyed)
    }

    fn push<'a>(&mut self, cells: impl Iterator<Item = Cell<'a>>, donor: Option<Donor>) -> u32 {
        let start = self.cells.len();
        cells.for_each(|cell| self.cells.push(cell));
        self.rows.push(Row {
            image: self.cells.image_since(start),
            donor,
            is_live: true,
            twin: None,
        });
        self.rows.len() as u32 - 1
    }

    /// Adds a row that replaces none.
    pub fn append<'a>(
        &mut self,
        plan: &Plan,
        source: (impl Fn(usize) -> Cell<'a>, Event),
        room: &mut Room,
    ) -> Result<(), Error> {
        room.cells.clear();
        let image = plan.convert(0..plan.fields.len(), source, &mut room.spare, &mut room.cells)?;
        check_required(plan, room.cells.image(image), true)?;
        self.push(room.cells.image(image).cells(), None);
        Ok(())
    }

    /// Makes a change, or leaves everything as it was if the row is refused.
    #[inline]
    pub fn write(
        &mut self,
        (table, seed): (&mut Table, Hash),
        (plan, row): (&Plan, &Delivered<'_>),
        awaits: AwaitsSnapshot<'_>,
        room: &mut Room,
    ) -> Result<(), Failure> {
        room.cells.clear();
        let old = row.before.map(|before| old_key(plan, (row, before), room));
        let old = old.transpose().map_err(Failure::Refused)?;
        let new = row.after.map(|after| new_row(plan, (row, after), room));
        let new = new.transpose().map_err(Failure::Refused)?.map(|image| {
            let image = room.cells.image(image);
            (image, plan.key.digest(seed, plan.key_at.iter().map(|at| image.cell(*at))))
        });
        let old = old.map(|old| {
            let old = room.cells.image(old);
            // Most updates keep their key, which is then hashed once.
            let kept = new
                .filter(|(image, _)| old.cells().eq(plan.key_at.iter().map(|at| image.cell(*at))));
            kept.map_or_else(|| plan.key.digest(seed, old.cells()), |(_, digest)| digest)
        });
        self.key.get_or_insert_with(|| (Arc::clone(&plan.key), plan.is_keyed));
        if !plan.is_keyed {
            return self.write_keyless((table, plan), (old, new), awaits);
        }
        let Some((image, digest)) = new else {
            old.into_iter().for_each(|old| self.set(old, None));
            return Ok(());
        };
        let from = old.unwrap_or(digest);
        let index = match has_unknown(image) {
            false => Some(self.push(image.cells(), None)),
            true => self.complete((table, plan), image, from)?,
        };
        match index {
            None if !awaits() => return Err(no_row()),
            _ if from.hash != digest.hash => self.set(from, None),
            _ => {}
        }
        index.into_iter().for_each(|index| self.set(digest, Some(index)));
        Ok(())
    }

    #[inline]
    fn set(&mut self, key: Digest, row: Option<u32>) {
        self.extent.add(key);
        if let Some(Some(earlier)) = self.latest.insert(key.hash, row) {
            self.rows[earlier as usize].is_live = false;
        }
    }

    /// Adds a row whose unknown cells are those of the row with the key `from`. `None` if that is
    /// needed and not there.
    fn complete(
        &mut self,
        (table, plan): (&mut Table, &Plan),
        image: Image<'_>,
        from: Digest,
    ) -> Result<Option<u32>, Error> {
        let is_needed = plan.first_unsent(image).is_some();
        Ok(match self.latest.get(&from.hash).copied() {
            Some(Some(earlier)) => Some(self.push_over(image, earlier)),
            Some(None) => (!is_needed).then(|| self.push(image.cells(), None)),
            None if is_needed && stored(table, &plan.key, from)?.is_none() => None,
            None => Some(self.push(image.cells(), Some(Donor::Key { hash: from.hash, is_needed }))),
        })
    }

    /// Adds a row whose unknown cells are those of an `earlier` one here, or of its donor.
    fn push_over(&mut self, image: Image<'_>, earlier: u32) -> u32 {
        let Row { image: earlier, donor, .. } = self.rows[earlier as usize];
        let (earlier, mut cells) = (self.cells.image(earlier), Cells::default());
        for (own, earlier) in image.cells().zip(earlier.cells()) {
            cells.push(if own == Cell::Unknown { earlier } else { own });
        }
        self.push(cells.image(cells.image_since(0)).cells(), donor)
    }

    fn write_keyless(
        &mut self,
        (table, plan): (&mut Table, &Plan),
        (old, new): (Option<Digest>, Option<(Image<'_>, Digest)>),
        awaits: AwaitsSnapshot<'_>,
    ) -> Result<(), Failure> {
        let (mut earlier, mut donor) = (None, None);
        if let Some(old) = old {
            if let Some(latest) = self.latest.get_mut(&old.hash)
                && let Some(index) = *latest
            {
                let row = &mut self.rows[index as usize];
                (row.is_live, *latest) = (false, row.twin);
                earlier = Some(index);
            } else if let Some(place) = stored(table, &plan.key, old)? {
                table.kill(place);
                donor = Some(Donor::At(place));
            } else if !awaits() {
                return Err(no_row());
            }
        }
        if let Some((image, digest)) = new {
            // The digest holds: a compared cell that is unknown here was null in the old row.
            let index = match (has_unknown(image), earlier) {
                (true, Some(earlier)) => self.push_over(image, earlier),
                (true, None) => self.push(image.cells(), donor),
                (false, _) => self.push(image.cells(), None),
            };
            self.rows[index as usize].twin = self.latest.insert(digest.hash, Some(index)).flatten();
        }
        Ok(())
    }

    /// Writes the rows into new files of the table, and removes those that they replace.
    pub fn flush(self, table: &mut Table, era: u32) -> Result<(), Error> {
        let live = || self.rows.iter().filter(|row| row.is_live);
        let donors = live().filter_map(|row| match row.donor? {
            Donor::Key { hash, .. } => Some((hash, None)),
            Donor::At(_) => None,
        });
        let mut donors = HashMap::<Hash, Option<Place>>::from_iter(donors);
        if let Some((key, true)) = &self.key {
            let (mut hashes, mut replaced) = (Vec::from_iter(self.latest.into_keys()), Vec::new());
            hashes.sort_unstable();
            table.find(key, &Wanted { hashes: &hashes, extent: &self.extent }, |hash, place| {
                donors.get_mut(&hash).map(|donor| donor.get_or_insert(place));
                replaced.push(place);
                true
            })?;
            replaced.into_iter().for_each(|place| table.kill(place));
        }
        let mut output = Output::new(table, &table.schema, era)?;
        let (mut partial, mut cells) = (Vec::new(), Vec::new());
        for row in live() {
            let image = self.cells.image(row.image);
            let donor = row.donor.map(|donor| match donor {
                Donor::Key { hash, is_needed } => (donors.get(&hash).copied().flatten(), is_needed),
                Donor::At(place) => (Some(place), true),
            });
            match donor {
                Some((Some(place), _)) => partial.push((place, image)),
                Some((None, true)) => {
                    return Err(Error::retryable(
                        "another engine removed a row that a change needs",
                    ));
                }
                _ => {
                    cells.clear();
                    cells.extend(image.cells());
                    output.push(&cells)?;
                }
            }
        }
        partial.sort_unstable_by_key(|(place, _)| *place);
        for rows in partial.chunk_by(|a, b| a.0.0 == b.0.0) {
            let is_unknown =
                |at: &usize| rows.iter().any(|(_, row)| row.cell(*at) == Cell::Unknown);
            let unknown = Vec::from_iter((0..table.schema.fields.len()).filter(is_unknown));
            let fields = Vec::from_iter(unknown.iter().map(|at| table.schema.fields[*at].clone()));
            let positions = Vec::from_iter(rows.iter().map(|((_, position), _)| *position));
            table.read_at((rows[0].0.0, &positions), &fields, |index, stored| {
                let mut cells = Vec::from_iter(rows[index].1.cells());
                for (at, stored) in unknown.iter().zip(stored) {
                    cells[*at] = if cells[*at] == Cell::Unknown { *stored } else { cells[*at] };
                }
                output.push(&cells)
            })?;
        }
        table.add(output.finish()?);
        Ok(())
    }
}

/// A cell of `image`, or where that is unknown, of `other`.
#[inline]
pub fn either<'a>(image: Image<'a>, other: Option<Image<'a>>) -> impl Fn(usize) -> Cell<'a> {
    move |at| match (image.cell(at), other) {
        (Cell::Unknown, Some(other)) => other.cell(at),
        (cell, _) => cell,
    }
}

/// The key of the row as it was; in a table without one, all of it.
#[inline]
fn old_key(
    plan: &Plan,
    (row, before): (&Delivered<'_>, Image<'_>),
    Room { cells, spare }: &mut Room,
) -> Result<ImageId, Error> {
    let (source, counted) = (either(before, row.after.filter(|_| plan.is_keyed)), spare.zero_dates);
    let id = plan.convert(plan.key_at.iter().copied(), (source, Event::default()), spare, cells)?;
    let image = cells.image(id);
    spare.zero_dates = counted;
    if let Some(at) = image.cells().position(|cell| cell == Cell::Unknown)
        && (plan.is_keyed || !plan.is_sparse || before.cells().all(|cell| cell == Cell::Unknown))
    {
        return Err(not_sent(&plan.key.fields[at].name, "finding the row"));
    }
    Ok(id)
}

#[inline]
fn new_row(
    plan: &Plan,
    (row, after): (&Delivered<'_>, Image<'_>),
    Room { cells, spare }: &mut Room,
) -> Result<ImageId, Error> {
    plan.check_columns(after)?;
    let source = (either(after, row.before), Event::default());
    let id = plan.convert(0..plan.fields.len(), source, spare, cells)?;
    let (image, is_patch) = (cells.image(id), row.operation == Operation::Update && plan.is_keyed);
    if !is_patch && let Some(column) = plan.first_unsent(image) {
        return Err(not_sent(column, "a new row"));
    }
    if plan.is_keyed
        && let Some(at) = plan.key_at.iter().find(|at| image.cell(**at) == Cell::Unknown)
    {
        return Err(not_sent(&plan.fields[*at].name, "the row's key"));
    }
    check_required(plan, image, false).map(|()| id)
}

#[inline]
fn check_required(plan: &Plan, image: Image<'_>, is_final: bool) -> Result<(), Error> {
    let is_null = |cell| cell == Cell::Null || is_final && cell == Cell::Unknown;
    match plan
        .fields
        .iter()
        .zip(image.cells())
        .find(|(field, cell)| field.required && is_null(*cell))
    {
        Some((field, _)) => {
            Err(Error::fatal(format!("the required column `{}` is NULL", field.name)))
        }
        None => Ok(()),
    }
}
