//! Writing into a table that already has rows: a second snapshot, and values that change hands.
//!
//! A sweep starts by listing a digest of the key of each of the shard's rows. Every write takes
//! its row off the list, in the same transaction, and the end of the snapshot removes the rows that
//! are still on it. The server computes each digest from the stored row, and a row whose digest
//! has changed meanwhile is on no list, so any doubt keeps a row.

use rowyard_model::{Cell, DataType, Image, TableName};

use super::script::{Differing, Script, Step};
use super::text::{KEYS_AT_ONCE, TEXT_BYTES, Text};
use crate::driver::RowGroup;
use crate::plan::{Plan, SweepList};
use crate::{Dialect, Holds, NewColumn, NewTable, Table};

/// The shard of a row that was written since it was listed.
const SPARED: i64 = 0;

impl SweepList {
    pub const TABLE: &str = "_rowyard_sweeps";

    pub fn definition(name: TableName) -> NewTable {
        let columns = vec![
            NewColumn::new("_list", DataType::BIGINT),
            NewColumn::new("_digest", DataType::Varchar { length: 64 }),
            NewColumn::new("_shard", DataType::BIGINT),
        ];
        NewTable { name, columns, key: vec![0, 1] }
    }

    fn digest(&self, dialect: &dyn Dialect, table: &Table) -> String {
        let qualified = |at: &usize| format!("{}.{}", table.quoted, table.columns[*at].quoted);
        dialect.digest(&self.key.iter().map(qualified).collect::<Vec<_>>())
    }

    /// What stands before and after `table WHERE ...` to list those rows as the shard's.
    fn listing(&self, dialect: &dyn Dialect, table: &Table, shard: i64) -> [String; 2] {
        let (Self { store, number, .. }, digest) = (self, self.digest(dialect, table));
        [
            format!(
                "INSERT INTO {store} (_list, _digest, _shard) SELECT DISTINCT {number}, {digest}, {shard} FROM "
            ),
            dialect.on_conflict(&["_list", "_digest"], &["_shard"]),
        ]
    }

    /// The shard for which a row of the table is listed, as an expression.
    fn shard_of_row(&self, dialect: &dyn Dialect, table: &Table) -> String {
        let (Self { store, number, .. }, digest) = (self, self.digest(dialect, table));
        format!("(SELECT _shard FROM {store} WHERE _list = {number} AND _digest = {digest})")
    }

    /// The statement that lists the rows which meet `condition`.
    pub fn open(
        &self,
        dialect: &dyn Dialect,
        table: &Table,
        shard: i64,
        condition: &str,
    ) -> String {
        let [head, tail] = self.listing(dialect, table, shard);
        format!("{head}{} WHERE {condition}{tail}", table.quoted)
    }

    /// The statement that removes those of them that are still listed.
    pub fn sweep(
        &self,
        dialect: &dyn Dialect,
        table: &Table,
        shard: i64,
        condition: &str,
    ) -> String {
        let listed = self.shard_of_row(dialect, table);
        format!("DELETE FROM {} WHERE {condition} AND {listed} = {shard}", table.quoted)
    }

    /// The statement that forgets a shard's list.
    pub fn close(store: &str, number: i64, shard: i64) -> String {
        format!("DELETE FROM {store} WHERE _list = {number} AND _shard IN ({SPARED}, {shard})")
    }
}

impl Script {
    /// Upserts the rows that differ, and spares them all from the sweeps.
    pub(super) fn reconcile(&mut self, group: &RowGroup<'_>, lists: &[SweepList]) {
        let (dialect, table) = (self.dialect, group.table);
        let unlist = |picked: &str| {
            let listings = lists.iter().map(|list| list.listing(dialect, table, SPARED));
            listings.map(|[head, tail]| format!("{head}{}{picked}{tail};", table.quoted)).collect()
        };
        if let Some(load) = dialect.bulk_reconcile(group, &unlist) {
            return self.steps.push(Step::Load(load));
        }
        let mut waiting = group.rows.iter().peekable();
        while waiting.peek().is_some() {
            let (mut query, mut rows) = (Text::new(dialect, ""), Vec::new());
            while rows.len() < KEYS_AT_ONCE
                && query.sql.len() < TEXT_BYTES
                && let Some(row) = waiting.next()
            {
                let union = if rows.is_empty() { "" } else { " UNION ALL " };
                query.push(&format!("{union}SELECT {} FROM ", rows.len()));
                query.having_keys(table, group.key, &[*row]);
                query.push(" AND ");
                let others = group.columns.iter().copied().filter(|c| !group.key.contains(c));
                query.unchanged(table, *row, others);
                let mut values = Text::new(dialect, "");
                values.values(table, *row, group.columns.iter().copied());
                rows.push(values.sql);
            }
            let (head, tail) = (group.insert_head(dialect), group.conflict_clause(dialect));
            self.steps.push(Step::Differing(Differing { query: query.sql, head, rows, tail }));
        }
        self.unlist(table, group.key, &group.rows, lists);
    }

    /// Spares rows that were just written from the sweeps.
    pub(super) fn unlist(
        &mut self,
        table: &Table,
        key: &[usize],
        rows: &[Image<'_>],
        lists: &[SweepList],
    ) {
        for list in lists {
            let [head, tail] = list.listing(self.dialect, table, SPARED);
            for rows in rows.chunks(KEYS_AT_ONCE) {
                self.write(|text| {
                    text.push(&head);
                    text.having_keys(table, if key.is_empty() { &list.key } else { key }, rows);
                    text.push(&tail);
                });
            }
        }
    }

    /// Moves listed rows out of the way of a row that takes their key or another unique value.
    /// Each of them is outdated, so it is either written or swept before the snapshot is over.
    pub(super) fn make_room(&mut self, plan: &Plan, old: Option<Image<'_>>, new: Image<'_>) {
        let (table, key) = (&*plan.table, plan.key.as_slice());
        let has_values =
            |index: &&Vec<usize>| index.iter().all(|c| matches!(new.cell(*c), Cell::Value(_)));
        for list in &plan.upkeep.lists {
            let listed = format!(" AND {} <> {SPARED}", list.shard_of_row(self.dialect, table));
            let delete = format!("DELETE FROM {}", table.quoted);
            let rivals = plan.rival_indexes.iter().filter(has_values).filter_map(|index| {
                let parking = parking(self.dialect, plan, index, new, |_| true);
                // Without a foreign key, no other row goes with it.
                Some((
                    index.as_slice(),
                    parking.or((!table.order_matters).then(|| delete.clone()))?,
                ))
            });
            let taken_key = old.map(|_| (key, delete.clone()));
            for (index, statement) in taken_key.into_iter().chain(rivals).collect::<Vec<_>>() {
                self.write(|text| {
                    text.push(&statement);
                    text.push(" WHERE ");
                    text.equal(table, index, new);
                    text.push(" AND NOT (");
                    text.key(table, key, old.unwrap_or(new));
                    text.push(")");
                    text.push(&listed);
                });
            }
        }
    }

    /// Frees the unique values of a row that a later statement deletes, or writes as `row`.
    pub(super) fn park(&mut self, plan: &Plan, row: Image<'_>, is_deleted: bool) {
        for index in &plan.rival_indexes {
            let is_rewritten = |column| is_deleted || row.cell(column) != Cell::Unknown;
            let Some(statement) = parking(self.dialect, plan, index, row, is_rewritten) else {
                continue;
            };
            self.write(|text| {
                text.push(&statement);
                text.push(" WHERE ");
                text.key(&plan.table, &plan.key, row);
            });
        }
    }
}

/// An UPDATE, without its condition, that gives one row a value of the index that no other has.
fn parking(
    dialect: &dyn Dialect,
    plan: &Plan,
    index: &[usize],
    row: Image<'_>,
    is_rewritten: impl Fn(usize) -> bool,
) -> Option<String> {
    let table = &plan.table.quoted;
    let is_free = |at: &&usize| {
        plan.source_of(**at).is_some() && !plan.key.contains(at) && is_rewritten(**at)
    };
    index.iter().filter(is_free).find_map(|at| {
        let column = &plan.table.columns[*at];
        let name = &column.quoted;
        let value = match column.holds {
            _ if column.nullable => "NULL".to_owned(),
            Holds::Integer | Holds::Decimal { .. } | Holds::AnyNumber => {
                format!("(SELECT top FROM (SELECT max({name}) + 1 AS top FROM {table}) AS spare)")
            }
            Holds::Text => dialect.text_literal(&spare_text(&column.declared, &plan.key, row)),
            _ if column.declared == "uuid" => {
                dialect.text_literal(&spare_text("(33)", &plan.key, row)[1..])
            }
            _ => return None,
        };
        Some(format!("UPDATE {table} SET {name} = {value}"))
    })
}

/// A text of the row's own that fits a type such as `varchar(8)`.
fn spare_text(declared: &str, key: &[usize], row: Image<'_>) -> String {
    use sha2::{Digest, Sha256};
    let length = declared.split(['(', ')']).nth(1).and_then(|length| length.parse().ok());
    let cells: Vec<_> = key.iter().map(|column| row.cell(*column)).collect();
    let mut text = format!("~{}", hex::encode(Sha256::digest(format!("{cells:?}"))));
    text.truncate(length.unwrap_or(usize::MAX).min(33));
    text
}
