//! The running snapshot of a table that has a key.

use std::sync::Arc;

use rowyard_connector::Error;
use rowyard_model::{Recipient, Rows, TableSchema};
use rowyard_schema::Table;

use super::key::{Key, KeyOrder};
use super::part::{Mark, Part, PendingChunk, Reach};
use super::select::Select;
use super::window::Window;
use super::workers::{CHUNK_BYTES, Chunk, Job};
use crate::connection::{Connection, table_identifier};
use crate::context::Context;
use crate::position::Cursor;
use crate::server::texts;

/// A table is split only if each part would have this many chunks' worth of key values.
const CHUNKS_PER_PART: i128 = 4;

pub struct KeyedSnapshot {
    pub schema: Arc<TableSchema>,
    pub order: KeyOrder,
    select: Arc<Select>,
    pub parts: Vec<Part>,
    /// How many rows to ask for, so that wide ones make no larger chunks.
    limit: u64,
    /// The condition of a partial snapshot.
    pub only: Option<Arc<str>>,
}

/// Where a key stands in its table's snapshot.
#[derive(Clone, Copy)]
pub struct KeyStatus {
    /// The part that has yet to snapshot it.
    pub part: Option<usize>,
    /// The step of the nearest mark from before a crash that covers it.
    held_from: Option<u64>,
}

impl KeyedSnapshot {
    pub fn new(
        table: &Table,
        order: KeyOrder,
        row_bytes: u64,
        context: &Context,
    ) -> Result<Self, Error> {
        Ok(Self {
            schema: Arc::clone(&table.schema),
            order,
            select: Arc::new(Select::new(table, &context.charsets)?),
            parts: Vec::new(),
            limit: rows_per_chunk(row_bytes, context),
            only: None,
        })
    }

    /// Values of the key's first column that divide the table among the threads. `rows` is the
    /// server's guess, which tells a large table from a few keys that are far apart.
    pub fn splits(&self, rows: u64, context: &Context, connection: &mut Connection) -> Vec<String> {
        let is_worth_it = rows > self.limit && !context.orders_snapshots();
        let column = self.order.leading_integer().filter(|_| is_worth_it);
        let range = column.and_then(|column| {
            let table = table_identifier(&self.schema.name);
            let sql = format!("SELECT MIN({column}), MAX({column}) FROM {table}");
            let [low, high] = texts(connection.rows(sql).ok()?.pop()?);
            low.parse::<i128>().ok().zip(high.parse::<i128>().ok())
        });
        let Some((low, high)) = range else { return Vec::new() };
        let most = (high - low) / (CHUNKS_PER_PART * i128::from(context.chunk_rows()));
        let parts = most.min(context.threads() as i128);
        (1..parts).map(|part| (low + (high - low) * part / parts).to_string()).collect()
    }

    pub fn is_done(&self) -> bool {
        self.parts.iter().all(Part::is_done)
    }

    /// Whether it has a chunk to land, or is to be finished.
    pub fn has_news(&self) -> bool {
        let mut pending_chunks = self.parts.iter().filter_map(|part| part.pending.as_ref());
        pending_chunks.any(|pending| pending.outcome.is_some()) || self.is_done()
    }

    /// Opens a window on a part, and returns the read that goes with it.
    pub fn launch(&mut self, part: usize, id: u64, after: Option<&Cursor>) -> Job {
        let part = &mut self.parts[part];
        let window = Window::new(self.only.is_some());
        part.pending = Some(PendingChunk { job: id, window, outcome: None });
        let range = self.order.between(part.frontier(&part.mark), part.limit());
        let only = self.only.as_ref().map(|only| format!(" AND ({only})")).unwrap_or_default();
        Job {
            id,
            table: self.schema.name.clone(),
            select: Arc::clone(&self.select),
            clauses: format!("WHERE {range}{only} ORDER BY {}", self.order.order_by()),
            limit: self.limit,
            after: after.cloned(),
        }
    }

    /// Brings a chunk up to date and moves its part past it. Returns the batches, each with the
    /// mark that it reaches, or none if the chunk must be read again.
    pub fn land(
        &mut self,
        part: usize,
        (chunk, window): (Chunk, &Window),
        context: &Context,
        connection: &mut Connection,
    ) -> Result<Vec<(Rows, Mark)>, Error> {
        let (bytes, count) = (chunk.pieces.iter())
            .fold((0, 0), |(bytes, count), rows| (bytes + rows.bytes(), count + rows.len()));
        self.limit = rows_per_chunk((bytes / count.max(1)) as u64, context);
        let last_key = |rows: &Rows| self.order.of(rows.iter().next_back()?.after()?);
        let mut pieces = Vec::new();
        for rows in chunk.pieces {
            let bound = last_key(&rows).ok_or_else(|| Error::fatal("a row's key is NULL"))?;
            pieces.push((rows, Some(bound)));
        }
        if chunk.is_last {
            let rows = pieces.pop().map(|(rows, _)| rows).unwrap_or_default();
            pieces.push((rows, None));
        }
        let part = &mut self.parts[part];
        // The window is on the whole part, but a sink's mark may end this chunk sooner.
        let is_cut = chunk.is_last && part.limit() != part.end.as_ref();
        if let (true, Some((_, bound))) = (is_cut, pieces.last_mut()) {
            *bound = part.limit().cloned();
        }
        if !window.lay_over(&mut pieces, (&self.schema, &self.order), connection)? {
            return Ok(Vec::new());
        }
        let last = pieces.len();
        let mut batches = Vec::new();
        for (number, (rows, bound)) in (1..).zip(pieces) {
            part.advance(bound.filter(|_| number < last || !chunk.is_last))?;
            batches.push((rows, part.mark.clone()));
        }
        Ok(batches)
    }

    pub fn locate(
        &self,
        keys: &[&Key],
        connection: &mut Connection,
    ) -> Result<Vec<KeyStatus>, Error> {
        let mut standings = vec![KeyStatus { part: None, held_from: None }; keys.len()];
        let mut up_to = |bound: Option<&Key>, unbounded: bool| match bound {
            Some(bound) => self.order.up_to(keys, bound, connection),
            None => Ok(vec![unbounded; keys.len()]),
        };
        for (index, part) in self.parts.iter().enumerate().filter(|(_, part)| !part.is_done()) {
            let snapshotted = up_to(part.frontier(&part.mark), false)?;
            let inside = up_to(part.end.as_ref(), true)?;
            let mut held_from = vec![None; keys.len()];
            for mark in &part.held {
                let covered = match &mark.reach {
                    Reach::UpTo(key) => up_to(Some(key), false)?,
                    reach => up_to(None, *reach == Reach::Everything)?,
                };
                let covered = held_from.iter_mut().zip(covered).filter(|(_, covered)| *covered);
                covered.for_each(|(step, _)| *step = Some(mark.step));
            }
            for key in (0..keys.len()).filter(|key| !snapshotted[*key] && inside[*key]) {
                standings[key] = KeyStatus { part: Some(index), held_from: held_from[key] };
            }
        }
        Ok(standings)
    }

    /// Whether a recipient has the row, or would if it existed.
    pub fn is_delivered(&self, key_status: KeyStatus, to: Recipient) -> bool {
        let Some(part) = key_status.part.and_then(|part| self.parts.get(part)) else { return true };
        key_status.held_from.is_some_and(|step| match to {
            Recipient::Storing(sink) => part.was_held(step, sink),
            // They may be as far as any, and get the row again if they are not.
            Recipient::Others => true,
        })
    }

    pub fn window(&mut self, key_status: KeyStatus) -> Option<&mut Window> {
        Some(&mut self.parts.get_mut(key_status.part?)?.pending.as_mut()?.window)
    }
}

fn rows_per_chunk(row_bytes: u64, context: &Context) -> u64 {
    (CHUNK_BYTES as u64 * 7 / 8 / row_bytes.max(1)).clamp(1, context.chunk_rows())
}
