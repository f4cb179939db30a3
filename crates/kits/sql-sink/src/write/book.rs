//! The table of holders: which shards have each key of a table that has no `_origin`.

use std::collections::BTreeMap;

use foldhash::HashMap;
use rowyard_connector::Error;
use rowyard_model::{Cell, Cells, DataType, Image, ImageId, TableName};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::script::Script;
use crate::driver::RowGroup;
use crate::plan::{Holder, Plan};
use crate::text::number;
use crate::value::trim_zeros;
use crate::{Connection, Dialect, Failure, NewColumn, NewTable, TextRow, field};

/// A longer key is found by its hash.
const KEY_LENGTH: usize = 128;
pub(super) const ENTRIES_AT_ONCE: usize = 1000;
/// The holder of a row from before holders were recorded.
pub(super) const UNKNOWN: i64 = 0;

impl Holder {
    pub const TABLE: &str = "_rowyard_holders";

    pub fn definition(name: TableName) -> NewTable {
        let columns = vec![
            NewColumn::new("list", DataType::BIGINT),
            NewColumn::new("row_key", DataType::Varchar { length: KEY_LENGTH as u32 + 1 }),
            NewColumn::new("shard", DataType::BIGINT),
            NewColumn::new("round", DataType::BIGINT),
            NewColumn::new("detail", DataType::Text),
        ];
        NewTable { name, columns, key: vec![0, 1] }
    }
}

/// A row as the server prints it, by column.
pub(super) type Values = BTreeMap<String, Option<String>>;

/// A shard's row that another shard's row with the same key has replaced in the target.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Hidden {
    pub shard: i64,
    pub round: u64,
    pub row: Values,
}

/// Who has one key.
#[derive(Clone, PartialEq)]
pub(super) struct Entry {
    /// The shard whose row the target shows.
    pub shard: i64,
    pub round: u64,
    /// Oldest first.
    pub hidden: Vec<Hidden>,
}

#[derive(Default, Serialize, Deserialize)]
struct Detail {
    /// The whole key, if it is long.
    key: Option<String>,
    hidden: Vec<Hidden>,
}

/// A key as text that any collation and any quoting leave alone.
pub(super) fn key_text(plan: &Plan, row: Image<'_>) -> String {
    let mut text = String::new();
    for column in plan.key.iter().copied() {
        let Cell::Value(mut value) = row.cell(column) else {
            text.push_str("!,");
            continue;
        };
        if plan.table.columns[column].holds.is_number() {
            value = trim_zeros(value);
        }
        for byte in value {
            match byte.is_ascii_alphanumeric() || b"-_.:@".contains(byte) {
                true => text.push(char::from(*byte)),
                false => text.push_str(&format!("%{byte:02x}")),
            }
        }
        text.push(',');
    }
    text
}

/// The inverse of [`key_text`], unless the table has had another key since.
pub(super) fn key_image(plan: &Plan, text: &str, cells: &mut Cells) -> Option<ImageId> {
    let (start, mut parts) = (cells.len(), text.split_terminator(','));
    for column in 0..plan.table.columns.len() {
        if !plan.key.contains(&column) {
            cells.push(Cell::Unknown);
            continue;
        }
        let mut pieces = parts.next()?.split('%');
        let mut value = pieces.next()?.as_bytes().to_vec();
        let is_null = value == b"!";
        for piece in pieces {
            let (escape, rest) = piece.split_at_checked(2)?;
            value.push(u8::from_str_radix(escape, 16).ok()?);
            value.extend_from_slice(rest.as_bytes());
        }
        cells.push(if is_null { Cell::Null } else { Cell::Value(&value) });
    }
    parts.next().is_none().then(|| cells.image_since(start))
}

fn stored_key(key: &str) -> String {
    match key.len() > KEY_LENGTH {
        true => format!("#{}", hex::encode(Sha256::digest(key))),
        false => key.to_owned(),
    }
}

/// Some entries of one target, as they are stored and as they are to be.
pub(super) struct Book<'a> {
    dialect: &'static dyn Dialect,
    holder: &'a Holder,
    stored: HashMap<String, Entry>,
    changed: BTreeMap<String, Option<Entry>>,
}

impl<'a> Book<'a> {
    pub fn new(dialect: &'static dyn Dialect, holder: &'a Holder) -> Self {
        Self { dialect, holder, stored: HashMap::default(), changed: BTreeMap::new() }
    }

    /// Reads and locks the entries of these keys.
    pub fn read<'k>(
        &mut self,
        connection: &mut dyn Connection,
        keys: impl Iterator<Item = &'k str>,
    ) -> Result<(), Failure> {
        let keys: Vec<_> = keys.map(stored_key).collect();
        for keys in keys.chunks(ENTRIES_AT_ONCE) {
            self.select(connection, &format!("row_key IN ('{}')", keys.join("','")))?;
        }
        Ok(())
    }

    /// Reads and locks the next entries after a key that may concern the holder's shard. Returns
    /// their keys, in order.
    pub fn read_next(
        &mut self,
        connection: &mut dyn Connection,
        after: &str,
    ) -> Result<Vec<String>, Failure> {
        let (after, shard) = (stored_key(after), self.holder.shard);
        self.select(connection, &format!(
            "row_key > '{after}' AND (shard = {shard} OR detail IS NOT NULL) ORDER BY row_key LIMIT {ENTRIES_AT_ONCE}"
        ))
    }

    fn select(
        &mut self,
        connection: &mut dyn Connection,
        condition: &str,
    ) -> Result<Vec<String>, Failure> {
        let (Holder { store, list, .. }, lock) = (self.holder, self.dialect.for_update());
        let rows = connection.query(&format!(
            "SELECT row_key, shard, round, detail FROM {} WHERE list = {list} AND {condition}{lock}",
            store.quoted
        ))?;
        let read = |row: &TextRow| {
            let detail: Detail = match field(row, 3) {
                "" => Detail::default(),
                text => serde_json::from_str(text).map_err(|_| damaged())?,
            };
            let key = detail.key.unwrap_or_else(|| field(row, 0).to_owned());
            let (shard, round) = number(row, 1).zip(number(row, 2)).ok_or_else(damaged)?;
            self.stored
                .insert(key.clone(), Entry { shard: shard as i64, round, hidden: detail.hidden });
            Ok(key)
        };
        rows.iter().map(read).collect()
    }

    pub fn get(&self, key: &str) -> Option<&Entry> {
        self.changed.get(key).map_or_else(|| self.stored.get(key), Option::as_ref)
    }

    pub fn set(&mut self, key: &str, entry: Option<Entry>) {
        if self.get(key) != entry.as_ref() {
            self.changed.insert(key.to_owned(), entry);
        }
    }

    /// Stores what has changed. A new entry is inserted, not upserted, so that of two instances
    /// that make it at once one fails, and reads the other's when it tries again.
    pub fn write(self, connection: &mut dyn Connection) -> Result<(), Failure> {
        let (table, list) = (&*self.holder.store, self.holder.list.to_string());
        let mut cells = Cells::default();
        let [mut removed, mut added, mut replaced] = [const { Vec::new() }; 3];
        for (key, entry) in self.changed {
            let images = match (self.stored.contains_key(&key), &entry) {
                (false, None) => continue,
                (true, None) => &mut removed,
                (false, Some(_)) => &mut added,
                (true, Some(_)) => &mut replaced,
            };
            let start = cells.len();
            cells.push(Cell::Value(list.as_bytes()));
            cells.push(Cell::Value(stored_key(&key).as_bytes()));
            if let Some(Entry { shard, round, hidden }) = entry {
                cells.push(Cell::Value(shard.to_string().as_bytes()));
                cells.push(Cell::Value(round.to_string().as_bytes()));
                let detail = Detail { key: Some(key).filter(|key| key.len() > KEY_LENGTH), hidden };
                let detail = (detail.key.is_some() || !detail.hidden.is_empty())
                    .then(|| serde_json::to_vec(&detail).unwrap_or_default());
                cells.push(detail.as_deref().map_or(Cell::Null, Cell::Value));
            }
            images.push(cells.image_since(start));
        }
        let images = |ids: Vec<ImageId>| ids.into_iter().map(|id| cells.image(id)).collect();
        let (mut script, key) = (Script::new(self.dialect), table.primary_key.as_slice());
        script.delete(table, key, images(removed));
        for (key, ids) in [(&[][..], added), (key, replaced)] {
            let columns = (0..5).collect();
            script.upsert(&RowGroup {
                table,
                columns,
                key,
                fresh: key.is_empty(),
                rows: images(ids),
            });
        }
        script.run(connection)
    }
}

fn damaged() -> Failure {
    let error = Error::fatal(format!("a row of {} is damaged", Holder::TABLE));
    error.remedy("drop the target's table, so that it is snapshotted again").into()
}
