//! One route's way from a table's rows to its targets.

use std::sync::Arc;

use foldhash::HashMap;
use rowyard_model::{
    Cell, Cells, ImageRef, Operation, PartitionChoice, RowDelivery, RowList, Stream, TableName,
    TableSchema, Unrenamed, prefetch, prefetch_counts,
};

use super::Context;
use super::naming::{Sent, empty_target, null_column, write_target};
use super::outbox::{Outbox, check_growth};
use crate::Error;
use crate::partitioner::{Partitioner, newest_cell};
use crate::program::{Bindings, Change, Derived, Lineage, Program, Side};
use crate::rules::{ORIGIN_COLUMN, SinkKind};
use crate::ruleset::{RouteMatch, table_named};
use crate::step::Step;
use crate::target::{Piece, check_topic};

pub(super) struct RowBranch {
    /// The value of `_origin`, if rows get one.
    origin: Box<str>,
    /// Where data names the target, only a model of the streams.
    pub stream: Arc<Stream>,
    /// For each delivered column.
    pub lineage: Arc<Vec<Lineage>>,
    program: Arc<Program>,
    sender: Sender,
    named: Option<Box<Named>>,
}

/// Turns changes into deliveries.
struct Sender {
    route: usize,
    sink: usize,
    kind: SinkKind,
    rivals: Option<usize>,
    whole_rows: bool,
    /// The delivered table is the source's, unmerged.
    unaltered: bool,
    partitioner: Partitioner,
}

/// The streams of a target that has columns in its name.
struct Named {
    route_match: RouteMatch,
    columns: Vec<usize>,
    slots: HashMap<String, usize>,
    streams: Vec<Arc<Stream>>,
    buffer: String,
}

impl RouteMatch {
    /// The stream of this route match's own target.
    pub(super) fn stream(
        &self,
        context: &Context,
        table: &TableName,
        schema: TableSchema,
    ) -> Stream {
        let target = context.rules.registry.shared(&self.target);
        Stream {
            source: Arc::clone(&context.source_name),
            table: table.clone(),
            rule: Arc::clone(&context.rules.labels()[self.route]),
            template: Arc::clone(&target),
            target,
            unrenamed: self
                .unrenamed
                .clone()
                .map(|target| Unrenamed { target, value: None }.into()),
            schema: Arc::new(TableSchema { name: self.name.clone(), ..schema }),
            merge: self.merge.clone(),
            headers: self.headers.clone(),
            ..Stream::default()
        }
    }
}

/// The same stream, to another target.
pub(super) fn retargeted(model: &Stream, target: Arc<str>, kind: SinkKind) -> Stream {
    let schema = match kind {
        SinkKind::Tables => {
            Arc::new(TableSchema { name: table_named(&target), ..(*model.schema).clone() })
        }
        _ => Arc::clone(&model.schema),
    };
    Stream { target, schema, ..model.clone() }
}

impl RowBranch {
    pub fn new(
        context: &mut Context,
        mut route_match: RouteMatch,
        rivals: Option<usize>,
        table: &TableSchema,
        mut derived: Derived,
        steps: &[&Step],
    ) -> Result<Self, Error> {
        let rules = Arc::clone(&context.rules);
        let program = context.shared.program(steps, &mut derived, |program, derived| {
            add_origin(&mut route_match, program, derived)
        })?;
        let source = TableSchema { name: derived.schema.name.clone(), ..table.clone() };
        let (volatile, keeps_deleted) = (derived.volatile_columns(), derived.keeps_deleted);
        let columns = derived.schema.columns.iter().zip(&derived.lineage);
        let masked = columns.filter(|(_, it)| it.masked).map(|(it, _)| it.name.clone()).collect();
        let stream = route_match.stream(context, &source.name, derived.schema);
        let stream = Arc::new(Stream { volatile, masked, keeps_deleted, ..stream });
        let sink = rules.sink(route_match.sink);
        let sender = Sender {
            route: route_match.route,
            sink: route_match.sink,
            kind: sink.kind,
            rivals,
            whole_rows: sink.whole_rows,
            unaltered: route_match.merge.is_none() && *stream.schema == *table,
            partitioner: Partitioner::new(
                rules.route(route_match.route),
                sink,
                [&source, &stream.schema],
                &mut context.shared.keyings,
            )?,
        };
        let named = if route_match.is_named_by_data() {
            Some(Box::new(Named::new(route_match, &stream)?))
        } else {
            rules.registry.claim(sender.sink, &stream)?;
            context.saw_target(sender.sink, &stream.target);
            None
        };
        let origin = stream.merge.as_ref().and_then(|merge| merge.origin.as_deref());
        let origin: Box<str> = origin.unwrap_or_default().into();
        let lineage = context.shared.lineage(derived.lineage);
        Ok(Self { origin, stream, lineage, program, sender, named })
    }

    pub fn route(&self) -> usize {
        self.sender.route
    }

    pub fn sink(&self) -> usize {
        self.sender.sink
    }

    pub fn is_named_by_data(&self) -> bool {
        self.named.is_some()
    }

    /// Asks for what a row reads through this branch's pointers, and no other table shares.
    #[inline]
    pub fn prefetch(&self) {
        prefetch_counts::<Stream>(&self.stream);
        prefetch(&self.stream.merge);
        prefetch::<str>(&self.origin);
    }

    #[inline]
    pub fn deliver(
        &mut self,
        change: Change<'_>,
        (sent, scratch): (&mut Sent, &mut Vec<Cells>),
        context: &mut Context,
        out: &mut Outbox<'_>,
    ) -> Result<(), Error> {
        let bindings = Bindings { origin: &self.origin, ..Bindings::default() };
        let change = self.program.run(change, bindings, scratch)?;
        let Some(named) = &mut self.named else {
            return self.sender.send(change, &self.stream, sent, out);
        };
        if named.route_match.unrenamed.is_some() {
            // An outbox: only new rows have a topic. The sink sends nothing for a delete, but counts
            // it in its transaction, so any stream will do.
            if change.after.is_none() {
                let stream = named.streams.first();
                return stream.map_or(Ok(()), |stream| self.sender.send(change, stream, sent, out));
            }
            let slot = named.slot(&change, &self.stream, context)?;
            return self.sender.send(change, &named.streams[slot], sent, out);
        }
        let mut slot = |change: Change<'_>, wanted: bool| {
            wanted.then(|| named.slot(&change, &self.stream, context)).transpose()
        };
        let old = slot(change.only([true, false]), change.before.is_some())?;
        let new = slot(change, change.after.is_some())?;
        let parts = match old == new {
            true => [(old, [true, true]), (None, [false, false])],
            false => [(old, [true, false]), (new, [false, true])],
        };
        for (slot, sides) in parts {
            if let Some(slot) = slot {
                self.sender.send(change.only(sides), &named.streams[slot], sent, out)?;
            }
        }
        Ok(())
    }

    /// Its one stream, or those that the table's rows have named so far.
    pub fn streams(&mut self, context: &mut Context) -> Result<Vec<Arc<Stream>>, Error> {
        let Some(named) = &mut self.named else { return Ok(vec![Arc::clone(&self.stream)]) };
        let targets = context.named_targets(&named.route_match, &self.stream.table);
        if named.route_match.unrenamed.is_some() {
            let stream = |target| Arc::new(retargeted(&self.stream, target, self.sender.kind));
            return Ok(targets.into_iter().map(stream).collect());
        }
        for target in targets {
            target.as_ref().clone_into(&mut named.buffer);
            named.slot_of_buffer(&self.stream, context)?;
        }
        Ok(named.streams.clone())
    }

    pub fn reachable(&self) -> PartitionChoice {
        self.sender.partitioner.reachable()
    }

    /// The columns that decide where an old row was sent.
    pub fn deciding_columns(&self) -> impl Iterator<Item = &String> {
        let named = self.named.iter().filter(|named| named.route_match.unrenamed.is_none());
        let named = named.flat_map(|named| &named.columns);
        let positions = self.sender.partitioner.key_columns().iter().chain(named);
        let names = positions.map(|position| &self.stream.schema.columns[*position].name);
        names.chain(self.program.filtered_columns())
    }

    pub fn key_columns(&self) -> Vec<(String, bool)> {
        let column =
            |at: &usize| (self.stream.schema.columns[*at].name.clone(), self.lineage[*at].masked);
        self.sender.partitioner.key_columns().iter().map(column).collect()
    }
}

/// A table that was merged before, as in a staging topic, keeps the origin that it has.
fn add_origin(
    route_match: &mut RouteMatch,
    program: &mut Program,
    derived: &mut Derived,
) -> Result<bool, Error> {
    let Some(merge) = &mut route_match.merge else { return Ok(false) };
    let schema = &derived.schema;
    if schema.columns.first().is_some_and(|first| first.name == ORIGIN_COLUMN)
        && (schema.key().is_empty() || schema.key().contains(&0))
    {
        merge.origin = None;
    }
    merge
        .origin
        .as_ref()
        .map_or(Ok(false), |origin| program.add_origin(origin, derived).map(|()| true))
}

impl Named {
    fn new(route_match: RouteMatch, model: &Stream) -> Result<Self, Error> {
        let columns = route_match.pieces.iter().filter_map(|piece| match piece {
            Piece::Column(name) => Some(
                (model.schema.find(name))
                    .ok_or_else(|| Error::missing_column("target", name, &model.table)),
            ),
            _ => None,
        });
        let columns = columns.collect::<Result<_, _>>()?;
        Ok(Self {
            route_match,
            columns,
            slots: HashMap::default(),
            streams: Vec::new(),
            buffer: String::new(),
        })
    }

    #[inline]
    fn slot(
        &mut self,
        change: &Change<'_>,
        model: &Stream,
        context: &mut Context,
    ) -> Result<usize, Error> {
        let value =
            |number: usize, name: &str| match newest_cell(change, self.columns[number], false) {
                Cell::Value(value) => Ok(value),
                Cell::Null => Err(null_column(name)),
                Cell::Unknown => Err(Error::unknown_cell(name, "the target's name")),
            };
        let route_match = &self.route_match;
        let is_final = route_match.unrenamed.is_none();
        let topic = is_final && context.rules.sink(route_match.sink).kind == SinkKind::Topics;
        write_target(&route_match.pieces, topic, value, &mut self.buffer)?;
        self.slot_of_buffer(model, context)
    }

    fn slot_of_buffer(&mut self, model: &Stream, context: &mut Context) -> Result<usize, Error> {
        if let Some(slot) = self.slots.get(&self.buffer) {
            return Ok(*slot);
        }
        let route_match = &self.route_match;
        let sink = context.rules.sink(route_match.sink);
        let (kind, renaming) =
            (sink.kind, sink.renamer.as_ref().zip(route_match.unrenamed.as_ref()));
        let renamed = renaming.map(|(renamer, target)| renamer.rename(target, Some(&self.buffer)));
        let unrenamed = renaming.map(|(_, target)| {
            Unrenamed { target: target.clone(), value: Some(self.buffer.clone()) }.into()
        });
        let name = renamed.as_ref().unwrap_or(&self.buffer);
        let target = context.admit_target(route_match.sink, name, &model.table)?;
        let stream = Stream { unrenamed, ..retargeted(model, Arc::clone(&target), kind) };
        context.rules.registry.claim(route_match.sink, &stream)?;
        context.note_named(route_match, &model.table, &target);
        self.slots.insert(self.buffer.clone(), self.streams.len());
        self.streams.push(Arc::new(stream));
        Ok(self.streams.len() - 1)
    }
}

impl Context {
    /// Checks a target that data has named for the first time.
    pub(super) fn admit_target(
        &mut self,
        sink: usize,
        target: &str,
        table: &TableName,
    ) -> Result<Arc<str>, Error> {
        if target.is_empty() {
            return Err(empty_target(table));
        }
        if self.rules.sink(sink).kind == SinkKind::Topics {
            check_topic(target)
                .map_err(|e| e.quoting_values("data names a topic that is not valid"))?;
        }
        let target = (self.rules.registry.admit(sink, target))
            .map_err(|error| error.quoting_values("data names more targets than `max-targets`"))?;
        self.saw_target(sink, &target);
        Ok(target)
    }
}

impl Sender {
    #[inline]
    fn send(
        &self,
        change: Change<'_>,
        stream: &Arc<Stream>,
        sent: &mut Sent,
        out: &mut Outbox<'_>,
    ) -> Result<(), Error> {
        let change = change.only(sent.lacking(self.rivals, &stream.target, change.sides()));
        if let (Some(before), Some(after)) = (change.before, change.after)
            && self.partitioner.moves(before, after)?
            // A table can change a key in place, and so keep the values that were not sent.
            && !(self.kind == SinkKind::Tables && first_unknown(after).is_some())
        {
            self.push(change.only([true, false]), stream, out)?;
            return self.push(change.only([false, true]), stream, out);
        }
        self.push(change, stream, out)
    }

    #[inline]
    fn push(
        &self,
        change: Change<'_>,
        stream: &Arc<Stream>,
        out: &mut Outbox<'_>,
    ) -> Result<(), Error> {
        let Some(operation) = change.operation() else { return Ok(()) };
        let as_sent = operation == change.row.operation();
        let arrives = !as_sent && change.row.operation() == Operation::Update;
        if let Some(column) =
            change.after.filter(|_| self.whole_rows || arrives).and_then(first_unknown)
        {
            let need = if arrives { "a row that moves" } else { "the sink's format" };
            return Err(Error::unknown_cell(&stream.schema.columns[column].name, need));
        }
        let row = out.index;
        let Some(list) = out.row_list(self.route, self.sink) else { return Ok(()) };
        check_growth(list.derived.bytes().saturating_sub(list.rows.bytes()))?;
        let (partition_choice, key) = self.partitioner.place(&change, &mut list.keys)?;
        let (before, after) = (store(change.before, list), store(change.after, list));
        let derived = [before, after].iter().any(|image| matches!(image, ImageRef::Derived(_)));
        let (stream, verbatim) = (list.stream_slot(stream), self.unaltered && as_sent && !derived);
        list.deliveries.push(RowDelivery {
            row,
            stream,
            operation,
            before,
            after,
            partition_choice,
            key,
            verbatim,
        });
        Ok(())
    }
}

#[inline]
fn first_unknown(side: Side<'_>) -> Option<usize> {
    side.image.cells().position(|cell| cell == Cell::Unknown)
}

#[inline]
fn store(side: Option<Side<'_>>, list: &mut RowList) -> ImageRef {
    let Some(side) = side else { return ImageRef::Absent };
    side.stored.unwrap_or_else(|| {
        let start = list.derived.len();
        side.image.cells().for_each(|cell| list.derived.push(cell));
        ImageRef::Derived(list.derived.image_since(start))
    })
}
