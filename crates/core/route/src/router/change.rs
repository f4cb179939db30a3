//! Routes schema changes.

use std::sync::Arc;

use rowyard_model::{
    ChangeDelivery, ColumnChange, Content, DdlKind, Fill, MessageFormat, PartitionChoice,
    SchemaChange, Sourced, Stream, TableName, TableSchema,
};
use rowyard_schema::{classify, rewrite_names, without_defaults};

use super::branch::retargeted;
use super::outbox::Outbox;
use super::{Routed, SourceRouter};
use crate::Error;
use crate::partitioner::table_hash;
use crate::pattern::{concerns, is_schema};
use crate::program::Lineage;
use crate::rules::{DdlPlacement, Partition, Renames, SinkKind};
use crate::ruleset::RouteMatch;
use crate::target::{Part, Piece};

/// One route's view of a table, before or after a change.
struct View {
    source: Arc<TableSchema>,
    delivered: Arc<TableSchema>,
    lineage: Arc<Vec<Lineage>>,
    streams: Vec<Arc<Stream>>,
    reachable: PartitionChoice,
}

/// A change on its way, with its names as the rules spell them.
struct Routing<'a> {
    sourced: &'a Sourced<SchemaChange>,
    old: TableName,
    new: TableName,
    /// Each with its sink.
    deliveries: Vec<(usize, ChangeDelivery)>,
    /// Its message may describe hidden columns.
    is_masked: bool,
}

impl SourceRouter {
    pub fn change(&mut self, sourced: &Sourced<SchemaChange>) -> Routed {
        let (mut routing, result) = self.routing(sourced);
        if let Some(first) = first_half(&sourced.event) {
            let first = Sourced::new(first, sourced.source_info.clone());
            routing.leave_out_messages(&self.routing(&first).0);
        }
        let mut out = Outbox::new(&self.context.rules, None, &[]);
        for (sink, delivery) in routing.deliveries {
            out.push(sink, Content::SchemaChange(delivery));
        }
        out.finish_event(result, || sourced.event.table.clone());
        // Only rows and records are counted as filtered.
        Routed { filtered: 0, ..out.finish() }
    }

    fn routing<'a>(
        &mut self,
        sourced: &'a Sourced<SchemaChange>,
    ) -> (Routing<'a>, Result<(), Error>) {
        let spelled = |name| self.context.rules.spelled(self.context.source, name).into_owned();
        let (old, new) = (spelled(sourced.event.old_name()), spelled(&sourced.event.table));
        let is_masked = self.context.rules.masks(self.context.source, &new);
        let mut routing = Routing { sourced, old, new, deliveries: Vec::new(), is_masked };
        let result = self.route_change(&mut routing);
        (routing, result)
    }

    fn route_change(&mut self, routing: &mut Routing<'_>) -> Result<(), Error> {
        let (rules, source) = (Arc::clone(&self.context.rules), self.context.source);
        let change = &routing.sourced.event;
        rules.check_renames(source, change)?;
        let is_view = matches!(change.kind, DdlKind::CreateView | DdlKind::DropView);
        let mut tables = change.before.iter().chain(&change.after).peekable();
        let keyless = tables.peek().is_some() && tables.all(|t| rules.skips_keyless(source, t));
        if change.kind == DdlKind::Other
            || (keyless && !is_view)
            || rules.filters(source, &routing.old).iter().any(|filter| filter.drops_change(change))
        {
            return Ok(());
        }
        if is_schema(&routing.new) {
            return self.route_schema_change(routing);
        }
        let (old, new) = (routing.old.clone(), routing.new.clone());
        let renames = rules.rules().renames;
        if renames == Renames::Old && !rules.selects(source, &old) && rules.selects(source, &new) {
            return Err(Error::new(
                format!("{old}, which is not selected, is renamed to {new}, which is"),
                "select both names: the target has none of the table's earlier rows",
            ));
        }
        for route_match in rules.route_matches(source, &old)? {
            self.match_route(routing, &route_match, &old, old == new || renames != Renames::New)?;
        }
        if old != new {
            for route_match in rules.route_matches(source, &new)? {
                self.match_route(routing, &route_match, &new, renames != Renames::Old)?;
            }
            routing.cancel_moves_in_place();
        }
        Ok(())
    }

    /// A statement about a schema goes where the default sends statements, or else where the
    /// routes for its tables do, if the target does not depend on a table.
    fn route_schema_change(&mut self, routing: &mut Routing<'_>) -> Result<(), Error> {
        let (rules, source) = (Arc::clone(&self.context.rules), self.context.source);
        let name = routing.new.clone();
        let can_take = |number: &usize| {
            let (route, rule) = (&rules.routes[*number], rules.route(*number));
            let for_schema = |piece: &Piece| {
                matches!(piece, Piece::Text(_) | Piece::Source | Piece::Own(Part::Schema))
            };
            let named = rule.target.template().is_some_and(|t| t.pieces.iter().all(for_schema));
            route.source.is_none_or(|only| only == source)
                && rules.sink(route.sink).kind != SinkKind::Tables
                && rule.name.is_none()
                && rule.ddl != DdlPlacement::None
                && (named || matches!(rule.ddl, DdlPlacement::Topic(_)))
                && concerns(rule.tables.as_ref(), &name)
        };
        let routes: Vec<_> = match rules.default_for(source).filter(can_take) {
            _ if !rules.selects(source, &name) => Vec::new(),
            Some(default) => vec![default],
            None => (0..rules.rules().routes.len()).filter(can_take).collect(),
        };
        for route in routes {
            let route_match = rules.bare_match(source, &name, route)?;
            self.match_route(routing, &route_match, &name, true)?;
        }
        Ok(())
    }

    /// Delivers the change through one route, as it takes the table under `name`.
    fn match_route(
        &mut self,
        routing: &mut Routing<'_>,
        route_match: &RouteMatch,
        name: &TableName,
        announces: bool,
    ) -> Result<(), Error> {
        let rules = Arc::clone(&self.context.rules);
        let (rule, kind) = (rules.route(route_match.route), rules.sink(route_match.sink).kind);
        let source = &routing.sourced.event;
        // The table may have been one that the rules cannot take, which the change cures.
        let before = self.view(source.before.as_ref(), name, route_match).unwrap_or(None);
        let after = self.view(source.after.as_ref(), name, route_match)?;
        let change =
            self.delivered_change(routing, route_match, name, before.as_ref(), after.as_ref());
        let (streams, reachable) = match after.or(before) {
            Some(view) => (view.streams, view.reachable),
            None => (self.bare_streams(route_match, name), self.bare_reach(route_match, name)),
        };
        let partition_choice = match rule.ddl {
            _ if kind == SinkKind::Tables || !announces => None,
            DdlPlacement::None | DdlPlacement::Topic(_) => None,
            DdlPlacement::Zero => Some(PartitionChoice::FIRST),
            DdlPlacement::Every => Some(PartitionChoice::Every),
            DdlPlacement::Reachable => Some(reachable),
        };
        let leaves = source.kind == DdlKind::DropTable || *name != routing.new;
        for stream in streams {
            if leaves {
                rules.registry.release(route_match.sink, &stream);
            }
            if partition_choice.is_some() || kind == SinkKind::Tables || stream.merge.is_some() {
                routing.add(route_match.sink, stream, change.clone(), partition_choice);
            }
        }
        if let DdlPlacement::Topic(topic) = &rule.ddl
            && announces
            && kind != SinkKind::Tables
        {
            let schema = change.after.as_deref().cloned().unwrap_or_default();
            let model = Stream { merge: None, ..route_match.stream(&self.context, name, schema) };
            let stream = Arc::new(retargeted(&model, topic.as_str().into(), kind));
            routing.add(route_match.sink, stream, change, Some(PartitionChoice::FIRST));
        }
        Ok(())
    }

    fn view(
        &mut self,
        table: Option<&Arc<TableSchema>>,
        name: &TableName,
        route_match: &RouteMatch,
    ) -> Result<Option<View>, Error> {
        let Some(table) = table.filter(|table| !table.columns.is_empty()) else { return Ok(None) };
        let source = match *self.context.rules.spelled(self.context.source, &table.name) == *name {
            true => Arc::clone(table),
            false => Arc::new(TableSchema { name: name.clone(), ..TableSchema::clone(table) }),
        };
        let (plan, context) = self.plan(&source)?;
        let Some(branch) = plan.row_branches().find(|branch| branch.route() == route_match.route)
        else {
            return Ok(None);
        };
        Ok(Some(View {
            delivered: Arc::clone(&branch.stream.schema),
            lineage: Arc::clone(&branch.lineage),
            streams: branch.streams(context)?,
            reachable: branch.reachable(),
            source,
        }))
    }

    /// The streams of a table whose columns are not known.
    fn bare_streams(&self, route_match: &RouteMatch, name: &TableName) -> Vec<Arc<Stream>> {
        let model = route_match.stream(&self.context, name, TableSchema::default());
        if !route_match.is_named_by_data() {
            return vec![Arc::new(model)];
        }
        let kind = self.context.rules.sink(route_match.sink).kind;
        let targets = self.context.named_targets(route_match, name).into_iter();
        targets.map(|target| Arc::new(retargeted(&model, target, kind))).collect()
    }

    fn bare_reach(&self, route_match: &RouteMatch, name: &TableName) -> PartitionChoice {
        let rule = self.context.rules.route(route_match.route);
        match rule.partition {
            Partition::Zero => PartitionChoice::FIRST,
            Partition::Table if !is_schema(name) => {
                PartitionChoice::Hash(table_hash(rule.hash, name, &route_match.name))
            }
            _ => PartitionChoice::Every,
        }
    }

    /// The change under the names and columns that this route match's target knows.
    fn delivered_change(
        &self,
        routing: &Routing<'_>,
        route_match: &RouteMatch,
        name: &TableName,
        before: Option<&View>,
        after: Option<&View>,
    ) -> SchemaChange {
        let (rules, source) = (&self.context.rules, self.context.source);
        let deliver_as = |table: &TableName| {
            let table = rules.spelled(source, table);
            if *table == *name {
                return route_match.name.clone();
            }
            let route_matches = rules.route_matches(source, &table).unwrap_or_default();
            let same_sink =
                route_matches.into_iter().filter(|other| other.sink == route_match.sink);
            let closest = same_sink.min_by_key(|other| other.route != route_match.route);
            closest.map_or_else(|| table.into_owned(), |other| other.name)
        };
        let change = &routing.sourced.event;
        let (table, old) = (deliver_as(&change.table), deliver_as(change.old_name()));
        let named = |view: &View, name: &TableName| match view.delivered.name == *name {
            true => Arc::clone(&view.delivered),
            false => {
                Arc::new(TableSchema { name: name.clone(), ..TableSchema::clone(&view.delivered) })
            }
        };
        let sql = rewrite_names(&change.sql, &change.old_name().schema, deliver_as);
        let hides = rules.hiding_in(source, name, route_match.route);
        SchemaChange {
            kind: change.kind,
            sql: without_defaults(&sql, &hides),
            before: before.map(|view| named(view, &old)),
            after: after.map(|view| named(view, &table)),
            columns: change
                .columns
                .iter()
                .filter_map(|c| column_change(c, before, after, &hides))
                .collect(),
            rewrites_rows: change.rewrites_rows,
            renamed_from: (old != table).then_some(old),
            table,
        }
    }
}

impl Routing<'_> {
    /// Adds a delivery, unless its target has one. Each merged shard has a stream of its own.
    fn add(
        &mut self,
        sink: usize,
        stream: Arc<Stream>,
        mut change: SchemaChange,
        mut partition_choice: Option<PartitionChoice>,
    ) {
        let same_target = |(to, delivery): &&mut (usize, ChangeDelivery)| {
            *to == sink && delivery.stream.target == stream.target
        };
        for (_, delivery) in self.deliveries.iter_mut().filter(same_target) {
            let told =
                delivery.change.event.table == change.table || delivery.stream.merge.is_none();
            if told
                && let (Some(first), Some(second)) =
                    (&mut delivery.partition_choice, partition_choice)
            {
                *first = if *first == second { second } else { PartitionChoice::Every };
                partition_choice = None;
                if stream.merge.is_none() {
                    return;
                }
            }
            if delivery.stream.table == stream.table
                && delivery.stream.schema.name == stream.schema.name
            {
                return;
            }
            if stream.merge.is_none()
                && delivery.stream.merge.is_none()
                && partition_choice.is_none()
            {
                return;
            }
        }
        if self.old != self.new && stream.merge.is_some() {
            change = as_shard_move(change, stream.table == self.old, &stream);
        }
        let source = &self.sourced.event;
        let verbatim =
            stream.merge.is_none() && change.table == source.table && change.sql == source.sql;
        // Debezium's message lists every column with its default; canal-json's has only the text.
        let format = self.sourced.message().and_then(|message| message.format);
        let verbatim = verbatim && (!self.is_masked || format == Some(MessageFormat::CanalJson));
        let mut sourced = self.sourced.clone();
        sourced.event = change;
        self.deliveries.push((
            sink,
            ChangeDelivery { stream, change: Arc::new(sourced), partition_choice, verbatim },
        ));
    }

    /// Sends no message where `earlier` has sent the same statement.
    fn leave_out_messages(&mut self, earlier: &Routing<'_>) {
        self.deliveries.retain_mut(|(sink, delivery)| {
            let told = earlier.deliveries.iter().any(|(to, sent)| {
                (to, &sent.stream.target) == (&*sink, &delivery.stream.target)
                    && (sent.partition_choice == delivery.partition_choice
                        || sent.partition_choice == Some(PartitionChoice::Every))
            });
            delivery.partition_choice.take_if(|_| told).is_none() || delivery.stream.merge.is_some()
        });
    }

    /// A shard whose rename leaves its target, name and origin alone has not moved.
    fn cancel_moves_in_place(&mut self) {
        let slot = |(sink, delivery): &(usize, ChangeDelivery)| {
            let Stream { target, schema, merge, .. } = &*delivery.stream;
            merge
                .clone()
                .map(|merge| (*sink, Arc::clone(target), schema.name.clone(), merge.origin))
        };
        let slots: Vec<_> = self.deliveries.iter().filter_map(slot).collect();
        self.deliveries.retain(|delivery| {
            slot(delivery)
                .is_none_or(|own| slots.iter().filter(|other| **other == own).count() == 1)
        });
    }
}

/// EXCHANGE PARTITION comes once for each of its two tables, and a reader that ran it twice would
/// undo it. For the second of them, this is the first, if the statement tells its name.
fn first_half(change: &SchemaChange) -> Option<SchemaChange> {
    if change.kind != DdlKind::ExchangePartition {
        return None;
    }
    let halves = |schema| <[SchemaChange; 2]>::try_from(classify(&change.sql, schema)).ok();
    let ([first, second], [bare_first, bare_second]) = (halves(&change.table.schema)?, halves("")?);
    let is_certain = !bare_first.table.schema.is_empty() || bare_second.table.schema.is_empty();
    (is_certain && second.table == change.table && first.table != change.table).then_some(first)
}

/// To a merged table, a renamed shard is one that goes and another that comes.
fn as_shard_move(change: SchemaChange, leaving: bool, stream: &Stream) -> SchemaChange {
    let schema = Some(Arc::clone(&stream.schema)).filter(|schema| !schema.columns.is_empty());
    let (kind, before, after) = match leaving {
        true => (DdlKind::DropTable, schema, None),
        false => (DdlKind::CreateTable, None, schema),
    };
    let table = stream.schema.name.clone();
    SchemaChange { kind, table, before, after, sql: change.sql, ..SchemaChange::default() }
}

impl View {
    /// What a source column is delivered as, and whether it is masked.
    fn column(&self, name: &str) -> Option<(String, bool)> {
        let position = self.source.find(name)?;
        let at = self.lineage.iter().position(|lineage| lineage.column == Some(position))?;
        Some((self.delivered.columns[at].name.clone(), self.lineage[at].masked))
    }
}

fn column_change(
    change: &ColumnChange,
    before: Option<&View>,
    after: Option<&View>,
    hides: impl Fn(&str) -> bool,
) -> Option<ColumnChange> {
    let delivered = |view: Option<&View>, name: &String| match view {
        Some(view) => view.column(name),
        None => Some((name.clone(), hides(name))),
    };
    Some(match change {
        ColumnChange::Added { name, fill } => match delivered(after, name)? {
            (name, true) if *fill != Fill::Null => {
                ColumnChange::Added { name, fill: Fill::Unknown }
            }
            (name, _) => ColumnChange::Added { name, fill: fill.clone() },
        },
        ColumnChange::Dropped { name } => {
            ColumnChange::Dropped { name: delivered(before, name)?.0 }
        }
        ColumnChange::Modified { name } => {
            ColumnChange::Modified { name: delivered(after, name)?.0 }
        }
        ColumnChange::Renamed { from, to } => match (delivered(before, from), delivered(after, to))
        {
            (Some((from, _)), Some((to, _))) if from != to => ColumnChange::Renamed { from, to },
            (Some((name, _)), None) => ColumnChange::Dropped { name },
            (None, Some((name, _))) => ColumnChange::Added { name, fill: Fill::Unknown },
            _ => return None,
        },
    })
}
