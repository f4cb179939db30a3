//! Both sides' rows, sorted on disk so that memory does not grow with them, and folded by key.

use indicatif::ProgressBar;
use rowyard_connector::{Digest, Error, Place};
use rusqlite::{Connection, Params, params};

use crate::failure::Failure;

#[derive(Clone, Copy)]
pub enum Side {
    Source,
    Target,
}

/// What a row or a message does to the rows that have its key.
#[derive(Clone, Copy, PartialEq)]
pub enum Effect {
    /// There is one more, as in a table, where a key can also be a whole row.
    Add,
    /// There is one less.
    Take,
    /// There is just this one.
    Set,
    /// The same, but what it does not say stays as it was.
    Patch,
    Remove,
}

const EFFECTS: [Effect; 5] =
    [Effect::Add, Effect::Take, Effect::Set, Effect::Patch, Effect::Remove];

pub struct Entry {
    /// The table that a message names; empty in a SQL target.
    pub table: String,
    pub digest: Digest,
    pub effect: Effect,
    pub place: Place,
    /// The key as the message that writes the row spells it: `1.50` for the digest's `1.5`.
    pub spelling: Option<String>,
}

/// What one side has for a key.
#[derive(Clone, Default)]
pub struct Held {
    pub count: u64,
    /// So many of them may be from before their table was emptied.
    pub doubtful: u64,
    /// Those of one row; 0 for what is not known.
    pub cells: Vec<u64>,
}

#[derive(Default)]
pub struct Group {
    pub table: String,
    pub key: String,
    /// By [`Side`].
    pub sides: [Held; 2],
    /// What was spooled with the source's row.
    pub origin: Option<String>,
    /// That of the last entry that has one.
    pub spelling: Option<String>,
}

/// A sink's index, and a target in it.
pub type At<'a> = (usize, &'a str);

pub struct Spool {
    database: Connection,
    /// Counts the entries.
    pub bar: ProgressBar,
}

fn to_error(error: impl std::fmt::Display) -> Error {
    Error::fatal(format!("cannot use a temporary file: {error}"))
        .remedy("set TMPDIR to a folder with more room")
}

/// An empty name makes a file that goes when it is closed.
fn temporary(tables: &str) -> Result<Connection, Error> {
    let database = Connection::open("").map_err(to_error)?;
    let settings =
        "PRAGMA journal_mode = OFF; PRAGMA temp_store = FILE; PRAGMA cache_size = -16000";
    database.execute_batch(&format!("{settings}; {tables}; BEGIN")).map_err(to_error)?;
    Ok(database)
}

fn execute(database: &Connection, sql: &str, values: impl Params) -> Result<(), Error> {
    database.prepare_cached(sql).and_then(|mut it| it.execute(values)).map(drop).map_err(to_error)
}

impl Spool {
    pub fn new() -> Result<Self, Error> {
        let tables = "CREATE TABLE rows
              (sink, target, name, key, side, part, time, effect, doubtful, cells, origin, spelling);
            CREATE INDEX by_target ON rows (sink, target)";
        Ok(Self { database: temporary(tables)?, bar: ProgressBar::hidden() })
    }

    /// A partition's entries must come in order.
    pub fn add(
        &mut self,
        (sink, target): At<'_>,
        side: Side,
        Entry { table, digest, effect, place, spelling }: &Entry,
        origin: Option<&str>,
    ) -> Result<(), Error> {
        self.bar.inc(1);
        let cells: Vec<u8> = digest.cells.iter().flat_map(|cell| cell.to_le_bytes()).collect();
        let (sink, side, time, effect) =
            (sink as i64, side as u8, place.time as i64, *effect as u8);
        execute(
            &self.database,
            "INSERT INTO rows VALUES (?, ?, ?, ?, ?, ?, ?, ?, 0, ?, ?, ?)",
            params![
                sink,
                target,
                table,
                digest.key,
                side,
                place.partition,
                time,
                effect,
                cells,
                origin,
                spelling
            ],
        )
    }

    /// Removes what a target had of a table before `time`. A message of that very time may be from
    /// before or after, so its row may be there or not.
    pub fn empty(&mut self, (sink, target): At<'_>, table: &str, time: u64) -> Result<(), Error> {
        let own = "WHERE sink = ? AND target = ? AND side AND name = ? AND time";
        let values = (sink as i64, target, table, time as i64);
        execute(&self.database, &format!("DELETE FROM rows {own} < ?"), values)?;
        execute(&self.database, &format!("UPDATE rows SET doubtful = 1 {own} = ?"), values)
    }

    /// Gives another name to what a target had of a table by `time`.
    pub fn rename(
        &mut self,
        (sink, target): At<'_>,
        (old, new): (&str, &str),
        time: u64,
    ) -> Result<(), Error> {
        let sql = "UPDATE rows SET name = ?
            WHERE sink = ? AND target = ? AND side AND name = ? AND time <= ?";
        execute(&self.database, sql, (new, sink as i64, target, old, time as i64))
    }

    /// Calls `each` for every key that either side has mentioned in one target.
    pub fn compare(
        &self,
        (sink, target): At<'_>,
        mut each: impl FnMut(Group) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let sql = "SELECT name, key, side, part, time, effect, doubtful, cells, origin, spelling
            FROM rows WHERE sink = ? AND target = ?
            ORDER BY name, length(key), key, side, part, rowid";
        let mut select = self.database.prepare_cached(sql).map_err(to_error)?;
        let mut rows = select.query((sink as i64, target)).map_err(to_error)?;
        let mut current: Option<(Group, Vec<Tally>)> = None;
        while let Some(row) = rows.next().map_err(to_error)? {
            let read = || -> rusqlite::Result<_> { Ok((row.get(0)?, row.get(1)?, row.get(8)?)) };
            let (table, key, origin): (String, String, Option<String>) =
                read().map_err(to_error)?;
            if let Some(done) = current.take_if(|(it, _)| it.key != key || it.table != table) {
                each(settle(done))?;
            }
            let new = || (Group { table, key, ..Group::default() }, Vec::new());
            let (group, tallies) = current.get_or_insert_with(new);
            group.origin = origin.or(group.origin.take());
            let spelling: Option<String> = row.get(9).map_err(to_error)?;
            group.spelling = spelling.or(group.spelling.take());
            apply(row, tallies).map_err(to_error)?;
        }
        current.map_or(Ok(()), |done| each(settle(done)))
    }
}

/// What one partition of one side has made of a key.
#[derive(Default)]
struct Tally {
    in_target: bool,
    partition: u32,
    /// That of its last entry.
    time: i64,
    is_counted: bool,
    count: i64,
    held: Held,
}

fn apply(row: &rusqlite::Row<'_>, tallies: &mut Vec<Tally>) -> rusqlite::Result<()> {
    let (in_target, partition) = (row.get(2)?, row.get(3)?);
    let is_same = |tally: &mut Tally| (tally.in_target, tally.partition) == (in_target, partition);
    let mut tally =
        tallies.pop_if(is_same).unwrap_or(Tally { in_target, partition, ..Tally::default() });
    let (effect, doubtful) = (EFFECTS[usize::from(row.get::<_, u8>(5)?)], row.get::<_, bool>(6)?);
    let bytes: Vec<u8> = row.get(7)?;
    let mut cells: Vec<u64> =
        bytes.as_chunks().0.iter().map(|it| u64::from_le_bytes(*it)).collect();
    if effect == Effect::Patch {
        cells.resize(cells.len().max(tally.held.cells.len()), 0);
        let pairs = cells.iter_mut().zip(&tally.held.cells).filter(|(cell, _)| **cell == 0);
        pairs.for_each(|(cell, earlier)| *cell = *earlier);
    }
    (tally.count, tally.held.doubtful) = match effect {
        Effect::Add => (tally.count + 1, tally.held.doubtful + u64::from(doubtful)),
        // The row that a doubtful one takes may have gone with its table.
        Effect::Take if doubtful => (tally.count, tally.held.doubtful + 1),
        Effect::Take => (tally.count - 1, tally.held.doubtful),
        Effect::Set | Effect::Patch => (1, doubtful.into()),
        Effect::Remove => (0, 0),
    };
    tally.is_counted = matches!(effect, Effect::Add | Effect::Take);
    (tally.time, tally.held.cells) = (row.get(4)?, cells);
    tallies.push(tally);
    Ok(())
}

/// Rows without a key add up over the partitions. A key is as the partition with its latest message
/// has it; a row that moves is deleted before it is written, so a tie goes to the row.
fn settle((mut group, tallies): (Group, Vec<Tally>)) -> Group {
    for (side, in_target) in group.sides.iter_mut().zip([false, true]) {
        let own = || tallies.iter().filter(|tally| tally.in_target == in_target);
        let Some(latest) = own().max_by_key(|tally| (tally.time, tally.count)) else { continue };
        let (count, doubtful) = match latest.is_counted {
            true => (own().map(|it| it.count).sum(), own().map(|it| it.held.doubtful).sum()),
            false => (latest.count, latest.held.doubtful),
        };
        let count = u64::try_from(count).unwrap_or(0);
        *side = Held { count, doubtful, cells: latest.held.cells.clone() };
    }
    group
}

/// The keys that a source's log changed while the two sides were read.
pub struct Touched(Connection);

impl Touched {
    pub fn new() -> Result<Self, Error> {
        let table =
            "CREATE TABLE keys (sink, target, name, key, PRIMARY KEY (sink, target, name, key))
            WITHOUT ROWID";
        temporary(table).map(Self)
    }

    /// With an empty key, it stands for the whole target.
    pub fn add(&mut self, (sink, target): At<'_>, table: &str, key: &str) -> Result<(), Error> {
        let sql = "INSERT OR IGNORE INTO keys VALUES (?, ?, ?, ?)";
        execute(&self.0, sql, (sink as i64, target, table, key))
    }

    pub fn has(&self, (sink, target): At<'_>, group: &Group) -> Result<bool, Error> {
        let sql = "SELECT 1 FROM keys WHERE sink = ? AND target = ? AND name = ? AND key = ?";
        let mut select = self.0.prepare_cached(sql).map_err(to_error)?;
        let mut has = |table: &str, key: &str| select.exists((sink as i64, target, table, key));
        Ok(has("", "").map_err(to_error)? || has(&group.table, &group.key).map_err(to_error)?)
    }
}

/// Gets a target, and a row that belongs there.
pub type EachEntry<'a> = &'a mut dyn FnMut(&str, Entry) -> Result<(), Error>;

#[cfg(test)]
mod tests {
    use super::Effect::*;
    use super::*;

    /// What a target holds of one key after these messages: each an effect, a partition, a time and
    /// cells. Its table is emptied at time 5.
    fn folded(messages: &[(Effect, u32, u64, &[u64])]) -> (u64, u64, Vec<u64>) {
        let (mut spool, mut found) = (Spool::new().unwrap(), Held::default());
        for &(effect, partition, time, cells) in messages {
            let digest = Digest { key: "{}".into(), cells: cells.to_vec(), index: 0 };
            let entry = Entry {
                table: "t".into(),
                digest,
                effect,
                place: Place { partition, time },
                spelling: None,
            };
            spool.add((0, "topic"), Side::Target, &entry, None).unwrap();
        }
        spool.empty((0, "topic"), "t", 5).unwrap();
        let keep = |group: Group| {
            found = group.sides[1].clone();
            Ok(())
        };
        spool.compare((0, "topic"), keep).unwrap();
        (found.count, found.doubtful, found.cells)
    }

    #[test]
    fn more_rows_than_fit_in_memory_are_spooled_and_sorted() {
        const HEAP: usize = 64 << 20;
        const ROW: usize = 8 << 10;
        const ROWS: usize = HEAP / ROW * 3 / 2;
        let (mut spool, origin) = (Spool::new().unwrap(), "x".repeat(ROW));
        // SQLite fails an allocation past this, in the whole process. Other tests need little.
        let limit = format!("PRAGMA hard_heap_limit = {HEAP}");
        let set: i64 = spool.database.query_row(&limit, [], |row| row.get(0)).unwrap();
        assert_eq!(set, HEAP as i64);
        for key in (0..ROWS).rev() {
            let entry = Entry {
                table: "t".into(),
                digest: Digest { key: key.to_string(), cells: vec![1], index: 0 },
                effect: Add,
                place: Place::default(),
                spelling: None,
            };
            spool.add((0, "t"), Side::Source, &entry, Some(origin.as_str())).unwrap();
        }
        let mut next = 0_usize;
        let count = |group: Group| {
            assert_eq!((group.key, group.sides[0].count), (next.to_string(), 1));
            next += 1;
            Ok(())
        };
        spool.compare((0, "t"), count).unwrap();
        assert_eq!(next, ROWS);
    }

    #[test]
    fn messages_fold_within_and_across_partitions() {
        assert_eq!(folded(&[(Set, 0, 6, &[1, 3]), (Patch, 0, 6, &[7])]), (1, 0, vec![7, 3]));
        assert_eq!(folded(&[(Set, 0, 6, &[1, 3]), (Set, 0, 7, &[7])]), (1, 0, vec![7]));
        assert_eq!(folded(&[(Set, 0, 7, &[9]), (Set, 1, 6, &[1]), (Remove, 1, 7, &[])]).0, 1);
        assert_eq!(folded(&[(Remove, 0, 8, &[]), (Set, 1, 6, &[1])]).0, 0);
        assert_eq!(folded(&[(Add, 0, 6, &[]), (Add, 1, 6, &[]), (Take, 0, 7, &[])]).0, 1);
        assert_eq!(folded(&[(Set, 1, 4, &[1])]).0, 0);
        assert_eq!(folded(&[(Set, 1, 5, &[1])]), (1, 1, vec![1]));
    }
}
