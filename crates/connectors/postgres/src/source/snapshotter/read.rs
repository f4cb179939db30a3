//! Reads a table's rows with `COPY`, whose values have the same text as the log's.

use std::sync::Arc;

use rowyard_connector::Error;
use rowyard_model::{BATCH_BYTES, Cell, Operation, Rows, SourceInfo, TableSchema};

use crate::client::reader::malformed;
use crate::client::wire::{Idle, Wire, WireError};
use crate::client::{identifier, literal};
use crate::source::catalog::Described;
use crate::source::cells::push_cell;
use crate::source::listed::quoted;
use crate::source::snapshot::{Key, key_part};

/// The rows of one table that capture delivers.
#[derive(Clone)]
pub struct Selection {
    pub schema: Arc<TableSchema>,
    /// The table as `FROM` and `LOCK` take it.
    pub relation: String,
    pub is_partitioned: bool,
    filter: Option<String>,
    /// A further condition.
    pub only: Option<String>,
}

impl Selection {
    pub fn new(schema: Arc<TableSchema>, table: &Described) -> Self {
        let only = if table.partitioned { "" } else { "ONLY " };
        Self {
            relation: format!("{only}{}", quoted(&schema.name)),
            is_partitioned: table.partitioned,
            schema,
            filter: table.filter.clone(),
            only: None,
        }
    }

    pub fn narrowed(self, only: Option<String>) -> Self {
        Self { only, ..self }
    }

    /// Up to `limit` rows, in the order in which they are stored.
    pub fn unordered(&self, limit: u32) -> String {
        self.select(None, None, |_| format!(" LIMIT {limit}"))
    }

    /// With a `limit`, that many rows in key order: those after one key and up to another.
    pub fn statement(
        &self,
        after: Option<&Key>,
        up_to: Option<&Key>,
        limit: Option<u32>,
    ) -> String {
        let order = |key: &str| limit.map(|limit| format!(" ORDER BY {key} LIMIT {limit}"));
        self.select(after, up_to, |key| order(key).unwrap_or_default())
    }

    /// Whether rows are left out by a condition, which may be costly or rarely hold.
    pub fn is_filtered(&self) -> bool {
        self.filter.is_some() || self.only.is_some()
    }

    /// A query for the keys of the last of the next `rows` rows, and of the row after it.
    pub fn probe(&self, after: Option<&Key>, up_to: Option<&Key>, rows: u32) -> String {
        let ending = |key: &str| format!(" ORDER BY {key} LIMIT 2 OFFSET {}", rows.max(1) - 1);
        self.query(&mut self.schema.primary_key.iter().copied(), after, up_to, ending)
    }

    fn select(
        &self,
        after: Option<&Key>,
        up_to: Option<&Key>,
        ending: impl FnOnce(&str) -> String,
    ) -> String {
        let query = self.query(&mut (0..self.schema.columns.len()), after, up_to, ending);
        format!("COPY ({query}) TO STDOUT")
    }

    /// `ending` is given the key's columns.
    fn query(
        &self,
        columns: &mut dyn Iterator<Item = usize>,
        after: Option<&Key>,
        up_to: Option<&Key>,
        ending: impl FnOnce(&str) -> String,
    ) -> String {
        let names = |positions: &mut dyn Iterator<Item = usize>| {
            positions
                .filter_map(|position| self.schema.columns.get(position))
                .map(|column| identifier(&column.name))
                .collect::<Vec<_>>()
                .join(", ")
        };
        let key = names(&mut self.schema.primary_key.iter().copied());
        let bound = |operator: &str, value: &Key| {
            format!(
                "({key}) {operator} ({})",
                value.iter().map(|part| literal(part)).collect::<Vec<_>>().join(", ")
            )
        };
        let conditions = [
            self.filter.clone(),
            self.only.clone(),
            after.map(|key| bound(">", key)),
            up_to.map(|key| bound("<=", key)),
        ];
        let conditions: String = conditions
            .into_iter()
            .flatten()
            .map(|condition| format!(" AND ({condition})"))
            .collect();
        let order = ending(&key);
        format!("SELECT {} FROM {} WHERE true{conditions}{order}", names(columns), self.relation)
    }
}

pub fn cancelled() -> Error {
    Error::retryable("the snapshot was cancelled")
}

/// Takes a batch and the key of its last row.
pub type Deliver<'a> = &'a mut dyn FnMut(Rows, Key) -> Result<(), Error>;

/// Runs a `COPY`, delivering its rows in batches, and returns their number. They are numbered
/// from `first`.
pub fn read_chunk(
    wire: &mut Wire,
    statement: &str,
    schema: &Arc<TableSchema>,
    first: SourceInfo<&str>,
    deliver: Deliver<'_>,
    idle: Idle<'_>,
) -> Result<u64, WireError> {
    wire.send_query(statement)?;
    let (mut rows, mut count) = (Rows::default(), 0);
    let (mut last_line, mut unescaped) = (Vec::new(), Vec::new());
    loop {
        let is_last = match wire.receive(idle) {
            Ok((b'd', line)) => {
                if rows.is_empty() {
                    rows.begin(first);
                }
                let line = line.strip_suffix(b"\n").unwrap_or(line);
                let mut row = rows.row(schema, Operation::Snapshot, first.ordinal + count);
                for (column, field) in schema.columns.iter().zip(fields(line)) {
                    push_cell(&column.data_type, value(field, &mut unescaped), &mut row);
                }
                row.finish().map_err(malformed)?;
                count += 1;
                last_line.clear();
                last_line.extend_from_slice(line);
                false
            }
            Ok((b'Z', _)) => true,
            Ok(_) => false,
            Err(error) if error.code.is_empty() => return Err(error),
            Err(error) => {
                // The session is usable again once the server has said so; if not, its next use
                // fails.
                let _ = wire.results(idle);
                return Err(error);
            }
        };
        if rows.bytes() >= BATCH_BYTES || (is_last && !rows.is_empty()) {
            deliver(rows.take(), key_of(&last_line, schema))?;
        }
        if is_last {
            return Ok(count);
        }
    }
}

fn fields(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut start = 0;
    memchr::memchr_iter(b'\t', line).chain([line.len()]).map(move |end| {
        let field = line.get(start..end).unwrap_or_default();
        start = end + 1;
        field
    })
}

fn key_of(line: &[u8], schema: &TableSchema) -> Key {
    let fields: Vec<&[u8]> = fields(line).collect();
    let part = |position: &usize| {
        key_part(value(fields.get(*position).copied().unwrap_or_default(), &mut Vec::new()))
    };
    schema.primary_key.iter().map(part).collect()
}

#[inline]
fn value<'a>(field: &'a [u8], unescaped: &'a mut Vec<u8>) -> Cell<'a> {
    if field == b"\\N" {
        return Cell::Null;
    }
    if memchr::memchr(b'\\', field).is_none() {
        return Cell::Value(field);
    }
    unescaped.clear();
    let mut bytes = field.iter().copied();
    while let Some(byte) = bytes.next() {
        unescaped.push(match (byte, (byte == b'\\').then(|| bytes.next()).flatten()) {
            (_, Some(b'b')) => 8,
            (_, Some(b'f')) => 12,
            (_, Some(b'n')) => b'\n',
            (_, Some(b'r')) => b'\r',
            (_, Some(b't')) => b'\t',
            (_, Some(b'v')) => 11,
            (_, Some(byte)) | (byte, None) => byte,
        });
    }
    Cell::Value(unescaped)
}
