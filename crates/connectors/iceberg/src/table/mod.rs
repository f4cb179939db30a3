//! One Iceberg table: its files as of a snapshot, with the changes that are not committed yet.
//!
//! Every change is some new data files and some positions that are no longer wanted, perhaps with
//! a new schema. It is made here at once, so that the next one sees it, and reaches readers when
//! it is published.

mod compact;
mod expire;
mod index;
mod output;
mod positions;
mod publish;
mod rebase;
mod scratch;
mod shared;

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
pub use index::{Digest, Extent, Key, Wanted};
pub use output::{CODEC, Output, codec_named};
use positions::Positions;
pub use rebase::Change;
use rowyard_connector::Error;
use rowyard_model::{Cell, Cells};
pub use shared::{Hash, Shared};

use self::index::Index;
use crate::catalog::{Name, Version};
use crate::format::manifest::{Content, DataFile, Manifest, read_list};
use crate::format::partition::Part;
use crate::format::read::scan;
use crate::format::schema::{Field, Schema, Type, integer};

pub struct Table {
    pub name: Name,
    pub version: Version,
    pub schema: Schema,
    shared: Arc<Shared>,
    manifests: Vec<Manifest>,
    /// Oldest first, as far as that is known.
    data: Vec<Live>,
    /// The data files that each delete file names.
    deletes: BTreeMap<Arc<str>, Vec<Arc<str>>>,
    /// What the indexes are of.
    key: Key,
    /// What each manifest list and manifest that has been seen refers to.
    references: HashMap<Arc<str>, Vec<Arc<str>>>,
    has_sought_orphans: bool,
}

/// A data file of the table.
pub struct Live {
    file: Arc<DataFile>,
    /// That of the commit which added it; `None` until then.
    pub sequence: Option<i64>,
    /// See [`Shared::new_name`]. `None` for another writer's file.
    pub era: Option<u32>,
    dead: Positions,
    /// Those of the dead that readers still see.
    dying: Positions,
    index: Option<Index>,
}

/// A row: a data file's number in the table, and a position in it.
pub type Place = (usize, u32);

/// Some live rows, by their files' numbers.
pub type Selection = Vec<(usize, Positions)>;

impl Live {
    fn new(file: Arc<DataFile>, sequence: Option<i64>, shared: &Shared) -> Self {
        let (era, none) = (shared.stamp_of(&file.path).map(|(_, era)| era), Positions::default());
        Self { file, sequence, era, dead: none.clone(), dying: none, index: None }
    }

    fn rows(&self) -> u64 {
        self.file.rows - self.dead.count()
    }

    fn kill(&mut self, position: u32) {
        if u64::from(position) < self.file.rows && self.dead.insert(position) {
            self.dying.insert(position);
        }
    }

    fn living(&self) -> impl Iterator<Item = u32> {
        (0..self.file.rows as u32).filter(|position| !self.dead.contains(*position))
    }
}

/// The columns of a position delete file.
fn delete_fields() -> [Field; 2] {
    [
        Field::required(2_147_483_546, "file_path", Type::String),
        Field::required(2_147_483_545, "pos", Type::Long),
    ]
}

impl Table {
    pub fn open(shared: &Arc<Shared>, name: Name, version: Version) -> Result<Self, Error> {
        let mut table = Self {
            name,
            version,
            schema: Schema::default(),
            shared: Arc::clone(shared),
            manifests: Vec::new(),
            data: Vec::new(),
            deletes: BTreeMap::new(),
            key: Key::default(),
            references: HashMap::default(),
            has_sought_orphans: false,
        };
        table.read().map(|()| table)
    }

    /// Takes the schema and files of `version`, and forgets what is not committed.
    fn read(&mut self) -> Result<(), Error> {
        self.read_files().map_err(|error| error.about(&self.name))
    }

    fn read_files(&mut self) -> Result<(), Error> {
        let Version { metadata, files, .. } = &self.version;
        self.schema = metadata.schema()?;
        let list = metadata.current().map(|it| read_list(&files.get(&it.manifest_list)?));
        let mut manifests = list.transpose()?.unwrap_or_default().0;
        for manifest in &mut manifests {
            let (parts, path) =
                (self.parts(manifest.spec, &self.schema)?, Arc::clone(&manifest.path));
            manifest.read(&files.get(&path)?, &parts).map_err(|error| error.about(&path))?;
        }
        let mut entries = Vec::from_iter(manifests.iter().flat_map(Manifest::live));
        entries.sort_by_key(|entry| (entry.file.content, entry.file_sequence));
        let indexed = self.data.drain(..).filter_map(|it| Some((it.file.path.clone(), it.index?)));
        let (mut indexes, mut numbers) = (HashMap::from_iter(indexed), HashMap::default());
        self.deletes.clear();
        for entry in entries {
            let file = &entry.file;
            check_usable(file)?;
            if file.content == Content::Data {
                let live = Live::new(Arc::clone(file), Some(entry.file_sequence), &self.shared);
                numbers.insert(file.path.as_bytes(), (self.data.len(), entry.sequence));
                self.data.push(Live { index: indexes.remove(&file.path), ..live });
                continue;
            }
            let mut named = Vec::<Arc<str>>::new();
            scan(
                (files, file),
                &delete_fields(),
                |_| true,
                |_, row| {
                    if let [Cell::Value(path), Cell::Value(position)] = row
                        && let Some((number, _)) =
                            numbers.get(path).filter(|it| it.1 <= entry.sequence)
                        && let Live { file, dead, .. } = &mut self.data[*number]
                        && (0..file.rows.into()).contains(&integer(position))
                    {
                        dead.insert(integer(position) as u32);
                        if !named.last().is_some_and(|last| Arc::ptr_eq(last, &file.path)) {
                            named.push(Arc::clone(&file.path));
                        }
                    }
                    Ok(())
                },
            )?;
            self.deletes.insert(Arc::clone(&file.path), named);
        }
        self.manifests = manifests;
        Ok(())
    }

    fn parts(&self, spec: i32, schema: &Schema) -> Result<Vec<Part>, Error> {
        let metadata = &self.version.metadata;
        let present = |id| Some(schema.fields[schema.position_of(id)?].kind);
        metadata.spec(spec)?.parts(|id| present(id).or_else(|| metadata.last_type(id)))
    }

    /// Whether the table is, or has been, partitioned by the field.
    pub fn is_partitioned_by(&self, id: i32) -> bool {
        let mut fields = self.version.metadata.partition_specs.iter().flat_map(|spec| &spec.fields);
        fields.any(|field| field.source_id == id)
    }

    /// An id that no field has had.
    pub fn unused_field_id(&self) -> i32 {
        let staged = self.data.iter().flat_map(|live| &live.file.counts[1]).map(|(id, _)| *id);
        let ids = self.schema.fields.iter().map(|field| field.id).chain(staged);
        ids.fold(self.version.metadata.last_column_id, i32::max) + 1
    }

    pub fn is_empty(&self) -> bool {
        self.data.iter().all(|live| live.rows() == 0)
    }

    pub fn has_staged_files(&self) -> bool {
        self.data.iter().any(|live| live.sequence.is_none())
    }

    pub fn file(&self, number: usize) -> &Live {
        &self.data[number]
    }

    pub fn add(&mut self, files: Vec<DataFile>) {
        self.data.extend(files.into_iter().map(|file| Live::new(file.into(), None, &self.shared)));
    }

    /// Calls `each` with the live rows that have these keys, newest first, until it returns false
    /// at the end of a file.
    pub fn find(
        &mut self,
        key: &Key,
        wanted: &Wanted<'_>,
        mut each: impl FnMut(Hash, Place) -> bool,
    ) -> Result<(), Error> {
        if self.key != *key {
            self.data.iter_mut().for_each(|live| live.index = None);
            self.key = key.clone();
        }
        let mut goes_on = !wanted.hashes.is_empty();
        for (number, live) in self.data.iter_mut().enumerate().rev() {
            if !goes_on || live.rows() == 0 {
                continue;
            }
            let index = match &mut live.index {
                Some(index) => index,
                none => {
                    none.insert(Index::build(&self.shared, (&self.version.files, &live.file), key)?)
                }
            };
            index.find(wanted, |hash, position| {
                goes_on &= live.dead.contains(position) || each(hash, (number, position));
            })?;
        }
        Ok(())
    }

    pub fn kill(&mut self, (number, position): Place) {
        self.data[number].kill(position);
    }

    /// Calls `each` with the `fields` of the rows at these places of one file, which are sorted.
    pub fn read_at(
        &self,
        (number, positions): (usize, &[u32]),
        fields: &[Field],
        mut each: impl FnMut(usize, &[Cell<'_>]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let before = |position| positions.partition_point(|other| *other < position);
        let file = (&*self.version.files, &*self.data[number].file);
        let mut next = 0;
        scan(
            file,
            fields,
            |group| before(group.start) < before(group.end),
            |position, row| {
                while positions.get(next) == Some(&position) {
                    each(next, row)?;
                    next += 1;
                }
                Ok(())
            },
        )
    }

    /// Calls `each` with the `fields` of every live row in the files that are `among`.
    pub fn scan(
        &self,
        among: impl Fn(&Live) -> bool,
        fields: &[Field],
        mut each: impl FnMut(Place, &[Cell<'_>]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        for (number, live) in
            self.data.iter().enumerate().filter(|(_, it)| it.rows() > 0 && among(it))
        {
            if fields.is_empty() {
                live.living().try_for_each(|position| each((number, position), &[]))?;
                continue;
            }
            scan(
                (&self.version.files, &live.file),
                fields,
                |_| true,
                |position, row| {
                    if live.dead.contains(position) {
                        Ok(())
                    } else {
                        each((number, position), row)
                    }
                },
            )?;
        }
        Ok(())
    }

    /// The live rows whose `fields` pass the `test`, in the files that are `among`.
    pub fn select(
        &self,
        among: impl Fn(&Live) -> bool,
        fields: &[Field],
        test: impl Fn(&[Cell<'_>]) -> bool,
    ) -> Result<Selection, Error> {
        let mut selection = Selection::new();
        self.scan(among, fields, |(number, position), row| {
            if test(row) {
                if selection.last().is_none_or(|(last, _)| *last != number) {
                    selection.push((number, Positions::default()));
                }
                selection.last_mut().map(|(_, positions)| positions.insert(position));
            }
            Ok(())
        })?;
        Ok(selection)
    }

    pub fn remove(&mut self, selection: Selection) {
        for (number, positions) in selection {
            positions.iter().for_each(|position| self.kill((number, position)));
        }
    }

    /// Replaces rows by what `make` appends for each, in the new `schema`. They keep their era.
    /// After an error nothing has changed.
    pub fn rewrite(
        &mut self,
        selection: Selection,
        schema: Schema,
        mut make: impl FnMut(&[Cell<'_>], &mut Cells) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let (mut written, mut cells) = (Vec::new(), Cells::default());
        let era = |(number, _): &(usize, Positions)| self.data[*number].era.unwrap_or(0);
        for files in selection.chunk_by(|a, b| era(a) == era(b)) {
            let mut output = Output::new(self, &schema, era(&files[0]))?;
            for (number, positions) in files {
                let file = (&*self.version.files, &*self.data[*number].file);
                scan(
                    file,
                    &self.schema.fields,
                    |_| true,
                    |position, row| {
                        if !positions.contains(position) {
                            return Ok(());
                        }
                        cells.clear();
                        make(row, &mut cells)?;
                        output.push(&Vec::from_iter(cells.image(cells.image_since(0)).cells()))
                    },
                )?;
            }
            written.extend(output.finish()?);
        }
        self.remove(selection);
        self.add(written);
        self.schema = schema;
        Ok(())
    }
}

fn check_usable(file: &DataFile) -> Result<(), Error> {
    let cause = match file.content {
        Content::EqualityDeletes => "has equality deletes, which rowyard does not apply",
        _ if !file.format.eq_ignore_ascii_case("parquet") => "is not Parquet",
        _ if file.rows >= u32::MAX.into() => "has too many rows",
        _ => return Ok(()),
    };
    Err(Error::fatal(format!("{} {cause}", file.path))
        .remedy("drop the table so that it is snapshotted again, or route the rows to a new one"))
}
