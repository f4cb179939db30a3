//! Finds the position of a key in a data file.
//!
//! A file never changes, so its index is built once, from its key columns, when a lookup first
//! needs it. It lists the hash and the position of every row in the order of hashes, on disk.
//! Equal hashes are taken for equal keys: they have 128 bits and a secret seed.

use std::hash::{BuildHasher, Hasher};

use foldhash::fast::FixedState;
use rowyard_connector::Error;
use rowyard_model::Cell;
use siphasher::sip128::{Hasher128, SipHasher13};

use super::Shared;
use super::scratch::Stored;
use super::shared::Hash;
use crate::files::Files;
use crate::format::manifest::DataFile;
use crate::format::read::scan;
use crate::format::schema::{Field, integer};

/// How many rows are sorted in memory at once.
const RUN_ROWS: usize = 1 << 19;
/// The rows that one read from disk brings, on average.
const BUCKET_ROWS: usize = 128;
const ENTRY_BYTES: usize = 20;
const SHARD_SLOTS: usize = 64;

/// The fields that rows are looked up by.
#[derive(Clone, Debug, Default)]
pub struct Key {
    pub fields: Vec<Field>,
    /// The first field names the row's shard.
    pub has_shard: bool,
}

/// Keys are equal if they give every row the same digest.
impl PartialEq for Key {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        let identity = |field: &Field| (field.id, field.kind);
        self.has_shard == other.has_shard
            && self.fields.iter().map(identity).eq(other.fields.iter().map(identity))
    }
}

/// One row's key.
#[derive(Clone, Copy)]
pub struct Digest {
    pub hash: Hash,
    slot: usize,
    /// Ordered as the first field after the shard is, roughly.
    rank: u64,
}

impl Key {
    /// Takes a cell for each field. An unknown one counts as null.
    #[inline]
    pub fn digest<'a>(&self, seed: Hash, cells: impl Iterator<Item = Cell<'a>>) -> Digest {
        let mut hasher = SipHasher13::new_with_keys(seed.0, seed.1);
        let (mut slot, mut rank) = (0, 0);
        for (at, (cell, field)) in cells.zip(&self.fields).enumerate() {
            let Cell::Value(value) = cell else {
                hasher.write_u32(u32::MAX);
                continue;
            };
            hasher.write_u32(value.len() as u32);
            hasher.write(value);
            match at.checked_sub(self.has_shard.into()) {
                None => slot = FixedState::default().hash_one(value) as usize % SHARD_SLOTS,
                Some(0) if field.kind.is_integer() => rank = integer(value) as u64 ^ 1 << 63,
                Some(0) => {
                    rank =
                        u64::from_be_bytes(std::array::from_fn(|at| *value.get(at).unwrap_or(&0)));
                }
                Some(_) => {}
            }
        }
        Digest { hash: hasher.finish128().as_u64(), slot, rank }
    }
}

/// The range of some keys in each shard. Keys that are written in order, as by a snapshot or an
/// auto-increment, lie outside the ranges of earlier files, which then need no lookup.
#[derive(Default)]
pub struct Extent(Vec<(u64, u64)>);

impl Extent {
    #[inline]
    pub fn add(&mut self, digest: Digest) {
        if digest.slot >= self.0.len() {
            self.0.resize(digest.slot + 1, (u64::MAX, 0));
        }
        let (least, most) = &mut self.0[digest.slot];
        (*least, *most) = (digest.rank.min(*least), digest.rank.max(*most));
    }

    fn meets(&self, other: &Self) -> bool {
        self.0.iter().zip(&other.0).any(|(a, b)| a.0.max(b.0) <= a.1.min(b.1))
    }
}

/// Keys to look up.
pub struct Wanted<'a> {
    /// In ascending order, each once.
    pub hashes: &'a [Hash],
    pub extent: &'a Extent,
}

/// The index of a part of a file.
struct Run {
    entries: Stored,
    /// Where each bucket starts, and where the last one ends.
    starts: Vec<u32>,
    extent: Extent,
}

pub struct Index(Vec<Run>);

fn bucket_of(hash: Hash, buckets: usize) -> usize {
    ((u128::from(hash.0) * buckets as u128) >> 64) as usize
}

impl Run {
    fn new(shared: &Shared, mut rows: Vec<(Hash, u32)>, extent: Extent) -> Result<Self, Error> {
        rows.sort_unstable_by_key(|(hash, _)| *hash);
        let buckets = rows.len().div_ceil(BUCKET_ROWS).max(1);
        let start = |bucket| rows.partition_point(|row| bucket_of(row.0, buckets) < bucket) as u32;
        let mut bytes = Vec::with_capacity(rows.len() * ENTRY_BYTES);
        for ((high, low), position) in &rows {
            bytes.extend(high.to_be_bytes());
            bytes.extend(low.to_be_bytes());
            bytes.extend(position.to_be_bytes());
        }
        let starts = (0..=buckets).map(start).collect();
        Ok(Self { entries: shared.scratch.store(&bytes)?, starts, extent })
    }
}

fn entry(bytes: &[u8; ENTRY_BYTES]) -> (Hash, u32) {
    let hash = bytes.first_chunk().map_or(0, |hash| u128::from_be_bytes(*hash));
    (((hash >> 64) as u64, hash as u64), bytes.last_chunk().map_or(0, |it| u32::from_be_bytes(*it)))
}

impl Index {
    pub fn build(shared: &Shared, file: (&Files, &DataFile), key: &Key) -> Result<Self, Error> {
        let (mut runs, mut rows, mut extent) = (Vec::new(), Vec::new(), Extent::default());
        let last = file.1.rows.saturating_sub(1);
        scan(
            file,
            &key.fields,
            |_| true,
            |position, cells| {
                let digest = key.digest(shared.seed, cells.iter().copied());
                rows.push((digest.hash, position));
                extent.add(digest);
                if rows.len() == RUN_ROWS || u64::from(position) == last {
                    runs.push(Run::new(
                        shared,
                        std::mem::take(&mut rows),
                        std::mem::take(&mut extent),
                    )?);
                }
                Ok(())
            },
        )?;
        Ok(Self(runs))
    }

    /// Calls `each` with the hash and position of every row that is wanted, deleted or not.
    pub fn find(&self, wanted: &Wanted<'_>, mut each: impl FnMut(Hash, u32)) -> Result<(), Error> {
        let mut bytes = Vec::new();
        for run in self.0.iter().filter(|run| run.extent.meets(wanted.extent)) {
            let bucket = |hash: &Hash| bucket_of(*hash, run.starts.len() - 1);
            for hashes in wanted.hashes.chunk_by(|a, b| bucket(a) == bucket(b)) {
                let at = bucket(&hashes[0]);
                let [start, end] = [at, at + 1].map(|at| run.starts[at] as usize * ENTRY_BYTES);
                bytes.resize(end - start, 0);
                run.entries.read(start, &mut bytes)?;
                // Both are sorted, so one pass over the bucket serves all its hashes.
                let mut entries = bytes.as_chunks::<ENTRY_BYTES>().0.iter().map(entry).peekable();
                for hash in hashes {
                    while let Some((own, position)) = entries.next_if(|it| it.0 <= *hash) {
                        if own == *hash {
                            each(own, position);
                        }
                    }
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use rowyard_objects::S3Settings;

    use super::*;
    use crate::catalog::Warehouse;
    use crate::files::Patience;

    #[test]
    fn an_index_finds_just_the_rows_that_are_wanted() {
        let files = Files::new(S3Settings::default(), Patience::default());
        let shared = Shared::new(Arc::new(Warehouse::new("/unused", files)), "w", "p").unwrap();
        let mut rng = fastrand::Rng::with_seed(5);
        // There are few, so that rows share them.
        let mut hash = || -> Hash { (rng.u64(..512) << 55, rng.u64(..2)) };
        for (rows, keys) in [(1, 500), (100, 1), (3000, 5), (3000, 2000)] {
            let rows: Vec<(Hash, u32)> = (0..rows).map(|position| (hash(), position)).collect();
            let mut hashes: Vec<Hash> = (0..keys).map(|_| hash()).collect();
            hashes.sort_unstable();
            hashes.dedup();
            let extent = || Extent(vec![(0, 0)]);
            let index = Index(vec![Run::new(&shared, rows.clone(), extent()).unwrap()]);
            let (wanted, mut found) = (Wanted { hashes: &hashes, extent: &extent() }, Vec::new());
            index.find(&wanted, |hash, position| found.push((hash, position))).unwrap();
            found.sort_unstable_by_key(|(_, position)| *position);
            let expected = rows.into_iter().filter(|(hash, _)| hashes.binary_search(hash).is_ok());
            assert_eq!(found, Vec::from_iter(expected));
        }
    }
}
