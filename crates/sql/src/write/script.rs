//! The statements of one transaction.

use std::io::Write;

use rowyard_engine::Fault;
use rowyard_event::{Cell, Image};

use crate::value::Replaced;
use crate::{Connection, Dialect, Failure, Load, Table};

/// Text beyond this starts another statement or round trip; it is far below any packet limit.
const TEXT_BYTES: usize = 256 << 10;
/// Keys in one condition. SQLite limits an expression's depth.
const KEYS_AT_ONCE: usize = 100;

pub(crate) enum Step {
    /// Statements, each ending in a semicolon.
    Sql(Vec<u8>),
    /// One statement that may go through a whole table.
    Slow(String),
    Load(Load),
    /// A query that counts the rows that were patched, and what it must give at least.
    Expect {
        count: Vec<u8>,
        rows: usize,
        missing: Fault,
    },
}

impl Step {
    pub fn run(&self, connection: &mut dyn Connection) -> Result<(), Failure> {
        let text = |sql| {
            str::from_utf8(sql)
                .map_err(|_| Failure::Refused(Fault::definite("a text value is not UTF-8")))
        };
        match self {
            Self::Sql(sql) => connection.execute(text(sql)?),
            Self::Slow(sql) => connection.execute_slow(sql),
            Self::Load(load) => connection.load(load),
            Self::Expect { count, rows, missing } => {
                let found = connection.query(text(count)?)?.into_iter().flatten().flatten().next();
                match found.and_then(|found| found.parse::<usize>().ok()) >= Some(*rows) {
                    true => Ok(()),
                    false => Err(Failure::Refused(missing.clone())),
                }
            }
        }
    }
}

/// Rows of one table that have values for the same columns. An image has a cell for every column.
pub struct RowGroup<'a> {
    pub table: &'a Table,
    /// The columns to write.
    pub columns: Vec<usize>,
    /// Rows that have this key are replaced. Without one, rows are only added.
    pub key: &'a [usize],
    /// The source says that these keys are new.
    pub fresh: bool,
    pub rows: Vec<Image<'a>>,
}

impl RowGroup<'_> {
    /// The names of the columns to write, joined by commas.
    pub fn column_list(&self) -> String {
        self.names(self.columns.iter()).join(", ")
    }

    /// What makes an INSERT of these rows an upsert.
    pub fn conflict_clause(&self, dialect: &dyn Dialect) -> String {
        if self.key.is_empty() {
            return String::new();
        }
        let others = self.columns.iter().filter(|column| !self.key.contains(column));
        dialect.on_conflict(&self.names(self.key.iter()), &self.names(others))
    }

    fn names<'c>(&self, columns: impl Iterator<Item = &'c usize>) -> Vec<&str> {
        columns.map(|column| self.table.columns[*column].quoted.as_str()).collect()
    }
}

/// The columns for which `image` has a cell that can be written.
pub(super) fn writable<'a>(
    table: &'a Table,
    image: Image<'a>,
) -> impl Iterator<Item = usize> + use<'a> {
    let cells = table.columns.iter().zip(image.cells()).enumerate();
    cells
        .filter(|(_, (column, cell))| !column.generated && *cell != Cell::Unknown)
        .map(|(at, _)| at)
}

pub(crate) struct Script {
    dialect: &'static dyn Dialect,
    pub steps: Vec<Step>,
    pub replaced: Replaced,
}

impl Script {
    pub fn new(dialect: &'static dyn Dialect) -> Self {
        Self { dialect, steps: Vec::new(), replaced: Replaced::default() }
    }

    pub fn statement(&mut self, sql: String) {
        self.steps.push(Step::Slow(sql));
    }

    fn write(&mut self, statement: impl FnOnce(&mut Text)) {
        let sql = match self.steps.pop_if(|s| matches!(s, Step::Sql(sql) if sql.len() < TEXT_BYTES))
        {
            Some(Step::Sql(sql)) => sql,
            _ => Vec::new(),
        };
        let mut text = Text { dialect: self.dialect, sql };
        statement(&mut text);
        text.push(";");
        self.steps.push(Step::Sql(text.sql));
    }

    pub(super) fn upsert(&mut self, group: &RowGroup<'_>) {
        if let Some(load) = self.dialect.bulk_upsert(group) {
            return self.steps.push(Step::Load(load));
        }
        let (table, option) = (group.table, self.dialect.insert_option());
        let head =
            format!("INSERT INTO {} ({}){option} VALUES ", table.quoted, group.column_list());
        let tail = group.conflict_clause(self.dialect);
        let mut rows = group.rows.iter().peekable();
        while rows.peek().is_some() {
            self.write(|text| {
                text.push(&head);
                let mut opening = "(";
                for row in rows.by_ref() {
                    text.push(std::mem::replace(&mut opening, ",("));
                    text.values(table, *row, group.columns.iter().copied());
                    text.push(")");
                    if text.sql.len() > TEXT_BYTES {
                        break;
                    }
                }
                text.push(&tail);
            });
        }
    }

    pub(super) fn delete(&mut self, table: &Table, key: &[usize], rows: Vec<Image<'_>>) {
        let has_null = rows.iter().any(|row| key.iter().any(|at| row.cell(*at) == Cell::Null));
        let keys = RowGroup { table, columns: key.to_vec(), key, fresh: false, rows };
        if !has_null && let Some(load) = self.dialect.bulk_delete(&keys) {
            return self.steps.push(Step::Load(load));
        }
        for rows in keys.rows.chunks(KEYS_AT_ONCE) {
            self.write(|text| {
                text.push("DELETE FROM ");
                text.having_keys(table, key, rows);
            });
        }
    }

    /// Removes one row that equals `row` in every known cell.
    pub(super) fn delete_one(&mut self, table: &Table, row: Image<'_>) {
        let mut condition = Text { dialect: self.dialect, sql: b"1 = 1".to_vec() };
        for column in writable(table, row) {
            condition.push(" AND ");
            condition.exactly(table, row, column);
        }
        self.statement(self.dialect.delete_one(table, &String::from_utf8_lossy(&condition.sql)));
    }

    /// Sets the known cells of `row` in the row that has the key of `at`.
    pub(super) fn update(&mut self, table: &Table, key: &[usize], at: Image<'_>, row: Image<'_>) {
        let changes =
            |column: &usize| !key.contains(column) || at.cell(*column) != row.cell(*column);
        let mut columns = writable(table, row).filter(changes).peekable();
        if columns.peek().is_none() {
            return;
        }
        self.write(|text| {
            text.push("UPDATE ");
            text.push(&table.quoted);
            let mut separator = " SET ";
            for column in columns {
                text.push(std::mem::replace(&mut separator, ", "));
                text.push(&table.columns[column].quoted);
                text.push(" = ");
                text.value(table, row, column);
            }
            text.push(" WHERE ");
            text.key(table, key, at);
        });
    }

    /// Adds `row` unless its key is there. Unlike an upsert, it can touch no other row.
    pub(super) fn insert_if_absent(&mut self, table: &Table, key: &[usize], row: Image<'_>) {
        let columns = writable(table, row).collect();
        let group = RowGroup { table, columns, key, fresh: false, rows: Vec::new() };
        let option = self.dialect.insert_option();
        self.write(|text| {
            let _ = write!(
                text.sql,
                "INSERT INTO {} ({}){option} SELECT ",
                table.quoted,
                group.column_list()
            );
            text.values(table, row, group.columns.iter().copied());
            text.push(" FROM (SELECT 1) AS one WHERE NOT EXISTS (SELECT 1 FROM ");
            text.having_keys(table, key, &[row]);
            text.push(")");
        });
    }

    /// Fails the transaction unless each of the rows exists.
    pub(super) fn expect(&mut self, table: &Table, key: &[usize], rows: &[Image<'_>]) {
        for rows in rows.chunks(KEYS_AT_ONCE) {
            let mut text = Text { dialect: self.dialect, sql: b"SELECT count(*) FROM ".to_vec() };
            text.having_keys(table, key, rows);
            let missing = Fault::definite(
                "the updated row is not in the target, and the source did not send all its values",
            );
            let missing = missing.remedy(format!("{WHOLE_ROWS}, and run a backfill of the table"));
            self.steps.push(Step::Expect { count: text.sql, rows: rows.len(), missing });
        }
    }
}

pub(super) const WHOLE_ROWS: &str =
    "have the source send whole rows (binlog_row_image=FULL, or REPLICA IDENTITY FULL)";

struct Text {
    dialect: &'static dyn Dialect,
    sql: Vec<u8>,
}

impl Text {
    fn push(&mut self, text: &str) {
        self.sql.extend_from_slice(text.as_bytes());
    }

    fn value(&mut self, table: &Table, row: Image<'_>, column: usize) {
        match row.cell(column) {
            Cell::Value(value) => {
                self.dialect.write_literal(table.columns[column].holds, value, &mut self.sql);
            }
            Cell::Null | Cell::Unknown => self.push("NULL"),
        }
    }

    fn values(&mut self, table: &Table, row: Image<'_>, columns: impl Iterator<Item = usize>) {
        let mut separator = "";
        for column in columns {
            self.push(std::mem::replace(&mut separator, ","));
            self.value(table, row, column);
        }
    }

    /// The table's name and a WHERE clause.
    fn having_keys(&mut self, table: &Table, key: &[usize], rows: &[Image<'_>]) {
        self.push(&table.quoted);
        let mut separator = " WHERE (";
        for row in rows {
            self.push(std::mem::replace(&mut separator, " OR ("));
            self.key(table, key, *row);
            self.push(")");
        }
    }

    fn key(&mut self, table: &Table, key: &[usize], row: Image<'_>) {
        let mut separator = "";
        for column in key.iter().copied() {
            self.push(std::mem::replace(&mut separator, " AND "));
            self.push(&table.columns[column].quoted);
            self.push(if row.cell(column) == Cell::Null { " IS " } else { " = " });
            self.value(table, row, column);
            if table.columns[column].loose {
                self.push(" AND ");
                self.exactly(table, row, column);
            }
        }
    }

    fn exactly(&mut self, table: &Table, row: Image<'_>, column: usize) {
        if row.cell(column) == Cell::Null {
            self.push(&table.columns[column].quoted);
            return self.push(" IS NULL");
        }
        let start = self.sql.len();
        self.value(table, row, column);
        let literal = String::from_utf8_lossy(&self.sql[start..]);
        let condition = self.dialect.exactly(&table.columns[column], &literal);
        self.sql.truncate(start);
        self.push(&condition);
    }
}
