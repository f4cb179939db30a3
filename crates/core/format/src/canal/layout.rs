//! Where the values are in messages of one row that share a [layout](crate::layouts).
//!
//! The gaps are the table's name, the times, the row's values, and members that no reader of rows
//! looks at. All that decides how a message is read (its `type`, flags, column types and key, and
//! which members it has) is fixed text, and so was judged when the layout's first message was read.

use std::sync::Arc;

use rowyard_model::Operation;
use rowyard_model::json::{Scanner, Slice};

use super::table::Declared;
use crate::input::Input;
use crate::layouts::Gaps;

/// Members that differ between messages, and mean nothing for a row.
const UNREAD: [&[u8]; 4] = [b"id", b"ts", b"gtid", b"sql"];

/// One element of `data` and of `old`, by column.
#[derive(Default)]
pub(super) struct Images {
    pub data: Vec<Option<Slice>>,
    pub old: Vec<Option<Slice>>,
}

/// Each number is that of a gap.
pub(super) struct RowLayout {
    pub operation: Operation,
    pub shape: Arc<Declared>,
    pub database: usize,
    pub table: usize,
    pub es: Option<usize>,
    pub commit_ts: Option<usize>,
    /// By column, as in [`Images`].
    pub old: Box<[Option<usize>]>,
    pub data: Box<[Option<usize>]>,
}

impl RowLayout {
    /// Of a message whose one row has just been read from `images`.
    #[cold]
    pub fn of(
        input: &Input<'_>,
        operation: Operation,
        shape: &Arc<Declared>,
        images: &Images,
    ) -> Option<(Gaps, Self)> {
        let envelope = input.envelope;
        let (database, table) = (envelope.database?, envelope.table?);
        let commit_ts = input.member(envelope.tidb, "commitTs");
        let rows = envelope.data.iter().chain(&envelope.old).cloned().flatten();
        let mut values = unread(envelope.text)?;
        values.extend(rows.flat_map(|row| input.objects.get(row)).map(|member| member.value));
        values.extend([database, table].into_iter().chain(envelope.es).chain(commit_ts));
        let gaps = Gaps::new(values)?;
        let gap = |value: &Option<Slice>| gaps.index((*value)?);
        let layout = Self {
            operation,
            shape: Arc::clone(shape),
            database: gaps.index(database)?,
            table: gaps.index(table)?,
            es: gap(&envelope.es),
            commit_ts: gap(&commit_ts),
            old: images.old.iter().map(gap).collect(),
            data: images.data.iter().map(gap).collect(),
        };
        Some((gaps, layout))
    }
}

fn unread(text: &str) -> Option<Vec<Slice>> {
    let (mut scanner, mut values) = (Scanner::new(text), Vec::new());
    scanner.open_object().ok()?;
    while let Some(name) = scanner.key_slice().ok()? {
        let value = scanner.slice().ok()?;
        values.extend(UNREAD.contains(&name.bytes(text)).then_some(value));
    }
    Some(values)
}
