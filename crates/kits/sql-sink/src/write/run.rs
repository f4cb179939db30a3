//! The net effect of consecutive changes to one table: the last state of each key.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use foldhash::HashMap;
use rowyard_model::{Cell, Cells, Image, ImageId};

use super::script::{Script, writable};
use crate::Table;
use crate::driver::RowGroup;
use crate::plan::{Plan, SweepList};

#[derive(Clone, Copy, Eq, PartialEq)]
pub(super) enum Write {
    Delete,
    /// A row whose key is probably not in the table.
    Insert,
    Upsert,
    /// A row of a second snapshot, which the table probably has just so.
    Refresh,
    /// Some of the values of a row that must exist.
    Patch,
}

struct Entry {
    image: ImageId,
    write: Write,
    /// The stored row must go, so that none of its values outlives it.
    replaces: bool,
}

pub(super) struct Run {
    table: Arc<Table>,
    key: Vec<usize>,
    lists: Vec<SweepList>,
    awaits_snapshot: bool,
    entries: Vec<Entry>,
    by_hash: HashMap<u64, usize>,
}

pub(super) fn same_key(key: &[usize], a: Image<'_>, b: Image<'_>) -> bool {
    key.iter().all(|column| a.cell(*column) == b.cell(*column))
}

impl Run {
    pub fn new(plan: &Plan) -> Self {
        let (table, key) = (Arc::clone(&plan.table), plan.key.clone());
        Self {
            table,
            key,
            lists: plan.upkeep.lists.clone(),
            awaits_snapshot: plan.upkeep.awaits_snapshot,
            entries: Vec::new(),
            by_hash: HashMap::default(),
        }
    }

    pub fn suits(&self, plan: &Plan) -> bool {
        Arc::ptr_eq(&self.table, &plan.table)
            && self.key == plan.key
            && self.lists == plan.upkeep.lists
            && self.awaits_snapshot == plan.upkeep.awaits_snapshot
    }

    /// Folds in a change whose image is in `cells`. `spare` is any buffer.
    #[inline]
    pub fn add(
        &mut self,
        image: ImageId,
        write: Write,
        (cells, spare): (&mut Cells, &mut Cells),
        script: &mut Script,
    ) {
        let entry = Entry { image, write, replaces: false };
        if self.key.is_empty() {
            return self.entries.push(entry);
        }
        let mut hasher = self.by_hash.hasher().build_hasher();
        self.key.iter().for_each(|column| cells.image(image).cell(*column).hash(&mut hasher));
        let hash = hasher.finish();
        let index = *self.by_hash.entry(hash).or_insert(self.entries.len());
        let Some(earlier) = self.entries.get_mut(index) else {
            return self.entries.push(entry);
        };
        if !same_key(&self.key, cells.image(earlier.image), cells.image(image))
            || (earlier.write, write) == (Write::Delete, Write::Patch)
        {
            self.close(cells, script);
            self.by_hash.insert(hash, 0);
            return self.entries.push(entry);
        }
        *earlier = match (earlier.write, write) {
            (_, Write::Delete) => entry,
            (Write::Delete, _) => {
                let whole = writable(&self.table, cells.image(image)).count()
                    == self.table.columns.iter().filter(|column| !column.generated).count();
                Entry { image, write: Write::Upsert, replaces: !whole }
            }
            (first, _) => Entry {
                image: overlay(earlier.image, image, cells, spare),
                write: if first == Write::Patch && write != first { Write::Upsert } else { first },
                replaces: earlier.replaces,
            },
        };
    }

    /// Writes the statements for what has gathered, and starts afresh.
    pub fn close(&mut self, cells: &Cells, script: &mut Script) {
        let (table, key) = (&*self.table, self.key.as_slice());
        let images = |wanted: fn(&Entry) -> bool| -> Vec<Image<'_>> {
            self.entries.iter().filter(|e| wanted(e)).map(|e| cells.image(e.image)).collect()
        };
        script.delete(table, key, images(|entry| entry.replaces || entry.write == Write::Delete));
        for (fresh, rows) in [
            (true, images(|entry| entry.write == Write::Insert)),
            (false, images(|entry| entry.write == Write::Upsert)),
        ] {
            for (columns, rows) in by_known_columns(table, rows) {
                script.upsert(&RowGroup { table, columns, key, fresh, rows });
            }
        }
        let lists = self.lists.as_slice();
        for (columns, rows) in by_known_columns(table, images(|e| e.write == Write::Refresh)) {
            script.reconcile(&RowGroup { table, columns, key, fresh: false, rows }, lists);
        }
        let patches = images(|entry| entry.write == Write::Patch);
        patches.iter().for_each(|row| script.update(table, key, *row, *row));
        if !self.awaits_snapshot {
            script.expect(table, key, &patches);
        }
        if !lists.is_empty() {
            let written = images(|entry| !matches!(entry.write, Write::Delete | Write::Refresh));
            script.unlist(table, key, &written, lists);
        }
        self.entries.clear();
        self.by_hash.clear();
    }
}

/// The later image, with what only the earlier one knows.
fn overlay(earlier: ImageId, later: ImageId, cells: &mut Cells, spare: &mut Cells) -> ImageId {
    let pairs = || cells.image(earlier).cells().zip(cells.image(later).cells());
    if !pairs().any(|(old, new)| new == Cell::Unknown && old != Cell::Unknown) {
        return later;
    }
    spare.clear();
    pairs().for_each(|(old, new)| spare.push(if new == Cell::Unknown { old } else { new }));
    let start = cells.len();
    spare.image(spare.image_since(0)).cells().for_each(|cell| cells.push(cell));
    cells.image_since(start)
}

fn by_known_columns<'a>(
    table: &'a Table,
    rows: Vec<Image<'a>>,
) -> BTreeMap<Vec<usize>, Vec<Image<'a>>> {
    let mut groups = BTreeMap::<Vec<usize>, Vec<_>>::new();
    let mut columns = Vec::new();
    for row in rows {
        columns.clear();
        columns.extend(writable(table, row));
        match groups.get_mut(&columns) {
            Some(group) => group.push(row),
            None => drop(groups.insert(columns.clone(), vec![row])),
        }
    }
    groups
}
