//! Which of the log's rows go on while tables are being copied.
//!
//! A change to a row that is yet to be copied is held back, since its copy will include it.

use rowyard_engine::Fault;
use rowyard_event::{Cell, Image, Operation, Place, Row, Rows};

use super::key::Key;
use super::keyed::{KeyedCopy, Standing};
use super::{Copies, REPAIR_LANE};
use crate::connection::Connection;

/// What becomes of one row of the log.
#[derive(Clone, Copy, PartialEq)]
struct Fate {
    /// Whether sinks have the row under its key before the change, and its key after.
    before: bool,
    after: bool,
    /// Sinks that store no progress may have it all the same, from before a crash.
    in_doubt: bool,
}

const PASS: Fate = Fate { before: true, after: true, in_doubt: false };
const HOLD: Fate = Fate { before: false, after: false, in_doubt: false };

impl Copies {
    /// The rows to hand over, of those that the log gave.
    pub fn admit(&mut self, rows: Rows) -> Result<Rows, Fault> {
        if !rows.schemas().iter().any(|schema| self.copies.contains_key(&schema.name)) {
            return Ok(rows);
        }
        let mut fates = vec![PASS; rows.len()];
        for (slot, schema) in rows.schemas().iter().enumerate() {
            let name = &schema.name;
            let Some(copy) = self.copies.get(name) else { continue };
            let (again, in_doubt) = (copy.plan.again, copy.in_doubt);
            let own: Vec<_> =
                rows.iter().zip(0..).filter(|(row, _)| row.schema_slot() == slot).collect();
            let Some(keyed) = self.running.get_mut(name) else {
                self.keyless.iter_mut().for_each(|copy| copy.has_changes |= copy.table == *name);
                own.iter().for_each(|(_, index)| fates[*index] = if again { PASS } else { HOLD });
                continue;
            };
            let judged =
                judge(keyed, &own, self.control.get()?).map_err(|fault| fault.table(name))?;
            // A row that moves among the delivered ones must arrive whole.
            let is_partial = |(fate, (row, _)): (&Fate, &(Row<'_>, usize))| {
                !fate.before && fate.after && !row.after().is_some_and(is_whole)
            };
            if !again && judged.iter().zip(&own).any(is_partial) {
                self.restart(name);
            } else if !again {
                let judged = judged.into_iter().zip(&own);
                judged.for_each(|(fate, (_, index))| fates[*index] = Fate { in_doubt, ..fate });
            }
        }
        Ok(rewritten(&rows, &fates))
    }
}

/// Finds each row's standing, and notes its change in the window of its part.
fn judge(
    copy: &mut KeyedCopy,
    rows: &[(Row<'_>, usize)],
    connection: &mut Connection,
) -> Result<Vec<Fate>, Fault> {
    let keys = |(row, _): &(Row<'_>, usize)| {
        let images = [row.before().or(row.after()), row.after().or(row.before())];
        let [old, new] = images.map(|image| copy.order.of(image?));
        Some([old?, new?])
    };
    let keys: Vec<[Key; 2]> = rows.iter().map(keys).collect::<Option<_>>().ok_or_else(|| {
        Fault::definite("a logged row lacks its key").remedy("use binlog_row_image=FULL")
    })?;
    let standings = copy.locate(&keys.iter().flatten().collect::<Vec<_>>(), connection)?;
    let standings: &[[Standing; 2]] = standings.as_chunks().0;
    let mut fates = Vec::with_capacity(rows.len());
    for (((row, _), [old_key, new_key]), [old, new]) in rows.iter().zip(&keys).zip(standings) {
        let stays = row.operation() == Operation::Update && old_key == new_key;
        if let Some(window) = copy.window(*old).filter(|_| row.operation().has_before() && !stays) {
            window.remove(old_key);
        }
        if let Some((window, after)) = copy.window(*new).zip(row.after()) {
            window.put(new_key, after, stays);
        }
        fates.push(Fate { before: old.is_delivered, after: new.is_delivered, in_doubt: false });
    }
    Ok(fates)
}

fn is_whole(image: Image<'_>) -> bool {
    image.cells().all(|cell| cell != Cell::Unknown)
}

fn rewritten(rows: &Rows, fates: &[Fate]) -> Rows {
    let mut out = Rows::default();
    let mut current = None;
    for (row, fate) in rows.iter().zip(fates) {
        let place = row.place();
        let mut add = |lane, operation: Operation, images: [Option<Image<'_>>; 2]| {
            let group = Place { lane, ordinal: 0, ..place };
            if current.replace(group) != Some(group) {
                out.begin(group);
            }
            let mut copy = out.row(row.schema(), operation, place.ordinal);
            images.iter().flatten().flat_map(Image::cells).for_each(|cell| copy.push(cell));
            // The images are as wide as they were.
            let _ = copy.finish();
        };
        let (before, after) = (row.before(), row.after());
        // Whoever may have the row needs the change, and whoever has not needs the row first.
        if let Some(old) = before.filter(|_| fate.in_doubt && !fate.before) {
            if is_whole(old) {
                add(REPAIR_LANE, Operation::Snapshot, [before, None]);
            }
            match after.filter(|_| !fate.after) {
                Some(_) => add(REPAIR_LANE, Operation::Update, [before, after]),
                None => add(REPAIR_LANE, Operation::Delete, [before, None]),
            }
        }
        match (fate.before, fate.after) {
            (true, true) => add(place.lane, row.operation(), [before, after]),
            (true, false) => add(place.lane, Operation::Delete, [before, None]),
            (false, true) => add(place.lane, Operation::Insert, [None, after]),
            (false, false) => {}
        }
    }
    out
}
