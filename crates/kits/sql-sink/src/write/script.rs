//! The statements of one transaction.

use std::io::Write;

use rowyard_connector::Error;
use rowyard_model::{Cell, Image};

use super::holders::{ShardWork, Shared};
use super::text::{KEYS_AT_ONCE, TEXT_BYTES, Text};
use crate::driver::RowGroup;
use crate::text::number;
use crate::value::Replaced;
use crate::{Connection, Dialect, Failure, Load, Table};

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
        missing: Error,
    },
    /// A DELETE that must find its row.
    DeleteOne(String),
    Differing(Differing),
    Shared(Shared),
    Shard(Box<ShardWork>),
}

pub(super) fn text(sql: &[u8]) -> Result<&str, Failure> {
    str::from_utf8(sql).map_err(|_| Failure::Refused(Error::fatal("a text value is not UTF-8")))
}

impl Step {
    fn run(&self, connection: &mut dyn Connection) -> Result<(), Failure> {
        match self {
            Self::Sql(sql) => connection.execute(text(sql)?),
            Self::Slow(sql) => connection.execute_slow(sql),
            Self::Load(load) => connection.load(load),
            Self::DeleteOne(sql) if connection.change(sql)? > 0 => Ok(()),
            Self::DeleteOne(_) => Err(Failure::Refused(
                Error::fatal(
                    "the table has no key, and no row in it equals the one that changed",
                )
                .remedy(
                    "pass the change with `rowyard skip`, and run `rowyard backfill` of the table",
                ),
            )),
            Self::Differing(rows) => rows.run(connection),
            Self::Shared(changes) => changes.run(connection),
            Self::Shard(work) => work.run(connection),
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

/// An upsert of those rows that a query does not find as they are.
pub(crate) struct Differing {
    /// Gives the index of each row that is equal.
    pub query: Vec<u8>,
    pub head: String,
    pub rows: Vec<Vec<u8>>,
    pub tail: String,
}

impl Differing {
    fn run(&self, connection: &mut dyn Connection) -> Result<(), Failure> {
        let found = connection.query(text(&self.query)?)?;
        let equal: Vec<_> = found.iter().filter_map(|row| number(row, 0)).collect();
        let differing = (0..).zip(&self.rows).filter(|(index, _)| !equal.contains(index));
        let rows = differing.map(|(_, row)| text(row)).collect::<Result<Vec<_>, _>>()?;
        if rows.is_empty() {
            return Ok(());
        }
        connection.execute(&format!("{}({}){}", self.head, rows.join("),("), self.tail))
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
    pub(super) dialect: &'static dyn Dialect,
    pub steps: Vec<Step>,
    pub replaced: Replaced,
}

impl Script {
    pub fn new(dialect: &'static dyn Dialect) -> Self {
        Self { dialect, steps: Vec::new(), replaced: Replaced::default() }
    }

    pub fn run(&self, connection: &mut dyn Connection) -> Result<(), Failure> {
        self.steps.iter().try_for_each(|step| step.run(connection))
    }

    pub fn statement(&mut self, sql: String) {
        if !sql.is_empty() {
            self.steps.push(Step::Slow(sql));
        }
    }

    pub(super) fn write(&mut self, statement: impl FnOnce(&mut Text)) {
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
        let (table, head) = (group.table, group.insert_head(self.dialect));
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
    pub(super) fn delete_one(&mut self, table: &Table, row: Image<'_>, must_exist: bool) {
        let mut condition = Text { dialect: self.dialect, sql: b"1 = 1".to_vec() };
        for column in writable(table, row) {
            condition.push(" AND ");
            condition.exactly(table, row, column);
        }
        let sql = self.dialect.delete_one(table, &String::from_utf8_lossy(&condition.sql));
        self.steps.push(if must_exist { Step::DeleteOne(sql) } else { Step::Slow(sql) });
    }

    /// Sets the known cells of `row` in the row that has the key of `at`.
    pub(super) fn update(&mut self, table: &Table, key: &[usize], at: Image<'_>, row: Image<'_>) {
        self.update_where(table, key, (at, row), |_| {});
    }

    /// As [`update`](Self::update), if that changes the row.
    pub(super) fn refresh(&mut self, table: &Table, key: &[usize], row: Image<'_>) {
        self.update_where(table, key, (row, row), |text| {
            text.push(" AND ");
            text.unchanged(table, row, writable(table, row));
            text.push(" IS NOT TRUE");
        });
    }

    fn update_where(
        &mut self,
        table: &Table,
        key: &[usize],
        (at, row): (Image<'_>, Image<'_>),
        condition: impl FnOnce(&mut Text),
    ) {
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
            condition(text);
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
            let missing = Error::fatal(
                "the updated row is not in the target, and the source did not send all its values",
            );
            let missing = missing.remedy(format!("{WHOLE_ROWS}, and run a backfill of the table"));
            self.steps.push(Step::Expect { count: text.sql, rows: rows.len(), missing });
        }
    }
}

pub(super) const WHOLE_ROWS: &str =
    "have the source send whole rows (binlog_row_image=FULL, or REPLICA IDENTITY FULL)";
