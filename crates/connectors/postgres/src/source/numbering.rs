//! Finds the attnum of each column that the log names, which is what tells a rename from a drop.
//!
//! Names alone cannot: one may pass to another column, and the catalog may be several statements
//! ahead of the log. But columns are logged in the order of their attnums, none is ever used twice,
//! and one that the table had before and has today was there all along. Among the assignments that
//! respect this, the one that keeps the most names and types wins.

use super::columns::{Shape, ShapeColumn};
use super::pgoutput::RelationColumn;

/// What it costs to leave out a column that must have been there.
const IMPOSSIBLE: i32 = -100;

/// `today` is the catalog's shape and the attnums of the columns that were dropped. A column that
/// cannot be placed gets 0.
pub fn numbers(
    columns: &[RelationColumn],
    before: Option<&Shape>,
    today: Option<(&Shape, &[i16])>,
) -> Vec<i16> {
    let earlier = before.map_or(&[][..], |shape| &shape.columns);
    let is_same =
        |(old, new): (&ShapeColumn, &RelationColumn)| old.name == new.name && old.number != 0;
    if earlier.len() == columns.len() && earlier.iter().zip(columns).all(is_same) {
        return earlier.iter().map(|column| column.number).collect();
    }
    let (current, dropped) =
        today.map_or((&[][..], &[][..]), |(shape, gone)| (&shape.columns, gone));
    let last_earlier = earlier.iter().map(|column| column.number).max().unwrap_or(0);
    let known = earlier.iter().chain(current).map(|column| column.number);
    let mut candidates: Vec<i16> =
        known.chain(dropped.iter().copied()).filter(|n| *n != 0).collect();
    candidates.sort_unstable();
    candidates.dedup();
    let find = |among: &[ShapeColumn], number| among.iter().find(|c| c.number == number).cloned();
    let versions: Vec<_> =
        candidates.iter().map(|n| [find(earlier, *n), find(current, *n)]).collect();

    // `best[c][k]` scores the columns from `c` on against the candidates from `k` on.
    let mut best = vec![vec![(0, Step::Skip); candidates.len() + 1]; columns.len() + 1];
    for c in (0..=columns.len()).rev() {
        for k in (0..=candidates.len()).rev() {
            let (column, version) = (columns.get(c), versions.get(k));
            let take = column.zip(version).map(|(column, version)| {
                let had_gone = version.iter().all(Option::is_none) && candidates[k] < last_earlier;
                (
                    best[c + 1][k + 1].0 + likeness(column, version) - 2 * i32::from(had_gone),
                    Step::Take,
                )
            });
            let skip = version.map(|[then, now]| {
                let was_there = now.is_some() && (then.is_some() || column.is_some());
                (best[c][k + 1].0 + if was_there { IMPOSSIBLE } else { 0 }, Step::Skip)
            });
            let leave = column.map(|_| (best[c + 1][k].0 - 3, Step::Leave));
            best[c][k] = [take, skip, leave].into_iter().flatten().max().unwrap_or((0, Step::Skip));
        }
    }
    let (mut numbers, mut k) = (Vec::new(), 0);
    while numbers.len() < columns.len() {
        let step = best[numbers.len()][k].1;
        match step {
            Step::Take => numbers.push(candidates[k]),
            Step::Leave => numbers.push(0),
            Step::Skip => {}
        }
        k += usize::from(step != Step::Leave);
    }
    numbers
}

/// The last wins a tie, so that a doubt is taken for a rename, which masks follow.
#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
enum Step {
    Leave,
    Skip,
    Take,
}

fn likeness(column: &RelationColumn, versions: &[Option<ShapeColumn>; 2]) -> i32 {
    let mut versions = versions.iter().flatten();
    4 * i32::from(versions.clone().any(|version| version.name == column.name))
        + i32::from(versions.any(|version| version.type_oid == column.type_oid))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A column's attnum is its place in the text, and `-` is a dropped one.
    fn number(before: &str, logged: &str, today: &str) -> Vec<i16> {
        let shape = |names: &str| {
            let live = (1..).zip(names.split(' ')).filter(|(_, name)| *name != "-");
            let column = |(number, name): (i16, &str)| ShapeColumn {
                name: name.into(),
                number,
                type_oid: 25,
                modifier: -1,
            };
            Shape { columns: live.map(column).collect(), ..Shape::default() }
        };
        let column = |name: &str| RelationColumn {
            name: name.into(),
            in_identity: false,
            type_oid: 25,
            modifier: -1,
        };
        let dropped = (1..).zip(today.split(' ')).filter(|(_, name)| *name == "-").map(|(n, _)| n);
        let columns: Vec<_> = logged.split(' ').map(column).collect();
        numbers(&columns, Some(&shape(before)), Some((&shape(today), &Vec::from_iter(dropped))))
    }

    #[test]
    fn a_column_keeps_its_number_whatever_it_is_called() {
        assert_eq!(number("id a", "id b a", "id b a"), [1, 2, 3]);
        assert_eq!(number("id a b", "id b a", "id b a"), [1, 2, 3]);
        assert_eq!(number("id a", "id b", "id c d"), [1, 2]);
        assert_eq!(number("id a z", "id b z", "id - z"), [1, 2, 3]);
    }

    #[test]
    fn a_new_column_does_not_get_a_dropped_ones() {
        assert_eq!(number("id a", "id b", "id - b"), [1, 3]);
        assert_eq!(number("id a z", "id z a", "id - z a"), [1, 3, 4]);
        assert_eq!(number("id - z", "id z x", "id - z - y"), [1, 3, 5]);
    }
}
