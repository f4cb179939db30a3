//! Sends a source's events through the router, and notes where each one goes.
//!
//! Values are shown only as some target gets them. Of the source's own row there is just the key,
//! without the columns that any route hides.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use rowyard_config::Pipeline;
use rowyard_connector::{Error, Messages, SinkBatch};
use rowyard_engine::HiddenGuard;
use rowyard_model::{
    Content, Data, Events, Json, PartitionChoice, Record, Row, SinkKind, SourceInfo, TableName,
};
use rowyard_route::internal::{Routed, RuleSet, SourceRouter};
use serde_json::value::RawValue;

use super::change::{Change, Delivery};
use super::key::KeyFilter;
use crate::output::word;
use crate::table_filter::TableFilter;
use crate::uncalled;

pub struct Tracer<'a> {
    pipeline: &'a Pipeline,
    rules: &'a RuleSet,
    source: usize,
    tables: &'a TableFilter,
    key: &'a KeyFilter,
    router: SourceRouter,
    guard: HiddenGuard<'a>,
    /// For each sink of topics that can be asked.
    topics: Vec<Option<Topics>>,
    /// No step that is left uncalled could have hidden a value.
    shows_rows: bool,
}

struct Topics {
    messages: Box<dyn Messages>,
    counts: HashMap<Arc<str>, u32>,
}

/// The changes that are wanted, by their index in the batch, each with its table.
type Traced = BTreeMap<u32, (TableName, Change)>;

impl<'a> Tracer<'a> {
    pub fn new(
        pipeline: &'a Pipeline,
        rules: &'a Arc<RuleSet>,
        source: usize,
        (tables, key): (&'a TableFilter, &'a KeyFilter),
        guard: HiddenGuard<'a>,
    ) -> Self {
        let topics = pipeline.sinks.iter().map(|sink| {
            let is_topics = sink.connector.capabilities().kind == SinkKind::Topics;
            let messages = is_topics.then(|| sink.connector.messages())??;
            let messages = messages.map_err(|error| give_up(&sink.name, &error)).ok()?;
            Some(Topics { messages, counts: HashMap::new() })
        });
        let mut steps = pipeline.rules.externals().map(|(_, step)| step);
        Self {
            shows_rows: steps.all(|it| it.server().is_none() || it.written_fields().is_empty()),
            router: uncalled::router(rules, source),
            guard,
            topics: topics.collect(),
            pipeline,
            rules,
            source,
            tables,
            key,
        }
    }

    fn source_name(&self) -> &'a str {
        &self.pipeline.sources[self.source].name
    }

    /// Fails where a run would stop to keep a hidden column from showing.
    pub fn trace(&mut self, events: Events) -> Result<Vec<Change>, Error> {
        let (mut traced, source) = (Traced::new(), self.source_name());
        let mut withheld = Vec::new();
        let routed = match events {
            Events::Rows(rows) => {
                let wanted: Vec<_> =
                    rows.schemas().iter().map(|it| self.tables.takes(source, &it.name)).collect();
                self.guard.observe(rows.schemas());
                let schemas = rows.schemas().iter().zip(&wanted);
                let in_doubt: Vec<_> =
                    schemas.map(|(it, wanted)| *wanted && self.guard.withholds(it)).collect();
                let mut last = None;
                for (index, row) in (0..).zip(rows.iter()) {
                    let slot = row.schema_slot();
                    if wanted[slot] && last.replace(slot) != Some(slot) {
                        self.guard.admit(&rows.schemas()[slot])?;
                    }
                    if wanted[slot] && self.key.takes_row(row) {
                        traced.insert(index, (row.schema().name.clone(), self.of_row(row)));
                        withheld.extend(in_doubt[slot].then_some(index));
                    }
                }
                let others = self.others(&traced, rows.len());
                self.router.rows(&Arc::new(rows), &others)
            }
            Events::Records(records) => {
                for (index, sourced) in (0..).zip(&records) {
                    let (record, table) = (&sourced.event, sourced.event.table());
                    if self.tables.takes(source, &table) && self.key.takes_record(record) {
                        let key =
                            raw(&record.key).filter(|_| !self.rules.masks(self.source, &table));
                        let change =
                            self.change(word(record.operation), sourced.source_info.borrowed());
                        traced.insert(index, (table, Change { key, ..change }));
                    }
                }
                self.router.records(&records, &self.others(&traced, records.len()))
            }
            Events::SchemaChange(change) => {
                let table = &change.event.table;
                if self.key.is_empty() && self.tables.takes(source, table) {
                    let own = self.change("ddl", change.source_info.borrowed());
                    traced.insert(0, (table.clone(), own));
                }
                let routed = self.router.change(&change);
                if let Some(stop) = routed.rejections.iter().find(|it| it.error.must_stop()) {
                    let error = Error::fatal(stop.error.cause()).remedy(stop.error.remedy());
                    return Err(error.table(table).at(change.source_info.borrowed()));
                }
                self.guard.follow(&change.event);
                routed
            }
            Events::Unreadable(event) | Events::Gap(event) => {
                let change = self.change("unreadable", event.source_info.borrowed());
                return Ok(vec![Change { error: Some(event.event), ..change }]);
            }
            _ => return Ok(Vec::new()),
        };
        self.add_outcomes(routed, &mut traced);
        for index in withheld {
            let Some((_, change)) = traced.get_mut(&index) else { continue };
            change.key = None;
            change.deliveries.iter_mut().for_each(|delivery| delivery.row = None);
        }
        Ok(traced.into_values().map(|(table, change)| self.conclude(&table, change)).collect())
    }

    /// For each sink, the events that need no routing.
    fn others(&self, traced: &Traced, count: usize) -> Vec<Vec<u32>> {
        let others = (0..count as u32).filter(|index| !traced.contains_key(index)).collect();
        vec![others; self.pipeline.sinks.len()]
    }

    fn change(&self, operation: &'static str, source_info: SourceInfo<&str>) -> Change {
        Change {
            pipeline: self.pipeline.name.clone(),
            source: self.source_name().to_owned(),
            operation,
            position: Some(source_info.to_string()),
            time_ms: Some(SourceInfo::millis_of(source_info.commit_ts)).filter(|time| *time > 0),
            ..Change::default()
        }
    }

    fn of_row(&self, row: Row<'_>) -> Change {
        let (mut key, schema) = (Record::from_row(row).key, row.schema());
        if let Data::Structured(Json::Object(members)) = &mut key {
            let hides = self.rules.hiding(self.source, &schema.name);
            let names = schema.key().iter().map(|at| &schema.columns[*at].name);
            names.filter(|name| hides(name)).for_each(|name| _ = members.remove(name));
        }
        Change { key: raw(&key), ..self.change(word(row.operation()), row.source_info()) }
    }

    fn conclude(&self, table: &TableName, change: Change) -> Change {
        let reason = (change.deliveries.is_empty() && change.error.is_none()).then(|| {
            match self.rules.route_matches(self.source, table) {
                _ if !self.rules.selects(self.source, table) => "its source does not select it",
                Ok(matches) if matches.is_empty() => "no route names it",
                _ => "a filter, condition, step or setting leaves it out",
            }
        });
        Change { table: Some(table.to_string()), reason, ..change }
    }

    fn add_outcomes(&mut self, routed: Routed, traced: &mut Traced) {
        for rejection in &routed.rejections {
            let Some((_, change)) = traced.get_mut(&rejection.index) else { continue };
            change.error = Some(match self.rules.masks(self.source, &rejection.table) {
                true => rejection.error.without_values().cause().to_owned(),
                false => rejection.error.cause().to_owned(),
            });
        }
        for (sink, contents) in routed.contents.into_iter().enumerate() {
            for content in contents {
                self.add_deliveries(sink, content, traced);
            }
        }
    }

    /// Takes the deliveries one at a time, since a format may make several messages of each.
    fn add_deliveries(&mut self, sink: usize, mut content: Content, traced: &mut Traced) {
        let (mut rows, mut records) = (Vec::new().into_iter(), Vec::new().into_iter());
        match &mut content {
            Content::Rows(list) => rows = std::mem::take(&mut list.deliveries).into_iter(),
            Content::Records(all) => records = std::mem::take(all).into_iter(),
            Content::SchemaChange(it) => {
                let keeps_tables = self.rules.rules().sinks[sink].kind == SinkKind::Tables;
                let is_sent = keeps_tables || it.partition_choice.is_some();
                if let Some((_, change)) = traced.get_mut(&0).filter(|_| is_sent) {
                    change
                        .deliveries
                        .push(self.delivery(sink, (&it.stream.target, &it.stream.rule)));
                }
                return;
            }
            _ => return,
        }
        let source = self.source_name().into();
        let mut batch = SinkBatch { source, contents: vec![content], ..SinkBatch::default() };
        loop {
            let (index, to, choice, record) = match batch.contents.as_mut_slice() {
                [Content::Rows(list)] => {
                    list.deliveries = Vec::from_iter(rows.next());
                    let Some(it) = list.iter().next() else { return };
                    let (schema, to) = (&it.stream.schema, (&it.stream.target, &it.stream.rule));
                    let record =
                        Record::from_images(schema, it.operation, it.before, it.after, it.row);
                    (it.index, (to.0.clone(), to.1.clone()), it.partition_choice, record)
                }
                [Content::Records(all)] => {
                    *all = Vec::from_iter(records.next());
                    let Some(it) = all.first() else { return };
                    let to = (it.target.clone(), it.rule.clone());
                    (it.index, to, it.partition_choice, it.record.event.clone())
                }
                _ => return,
            };
            let Some((_, change)) = traced.get_mut(&index) else { continue };
            let image = if record.operation.has_after() { &record.after } else { &record.before };
            change.deliveries.push(Delivery {
                partitions: self.partitions(sink, (&to.0, choice), &batch),
                operation: word(record.operation),
                row: raw(image).filter(|_| self.shows_rows),
                ..self.delivery(sink, (&to.0, &to.1))
            });
        }
    }

    fn delivery(&self, sink: usize, (target, rule): (&str, &str)) -> Delivery {
        Delivery {
            sink: self.pipeline.sinks[sink].name.clone(),
            target: target.to_owned(),
            partitions: None,
            rule: rule.to_owned(),
            operation: "ddl",
            row: None,
        }
    }

    /// Where the one delivery in `batch` goes in its topic, as far as can be told.
    fn partitions(
        &mut self,
        sink: usize,
        (topic, choice): (&Arc<str>, PartitionChoice),
        batch: &SinkBatch,
    ) -> Option<Vec<u32>> {
        let topics = self.topics[sink].as_mut()?;
        let known = topics.counts.get(topic).copied();
        let count = match known.map_or_else(|| topics.messages.partitions(topic), |it| Ok(Some(it)))
        {
            Ok(count) => count?,
            Err(error) => {
                give_up(&self.pipeline.sinks[sink].name, &error);
                self.topics[sink] = None;
                return None;
            }
        };
        topics.counts.insert(Arc::clone(topic), count);
        // Debezium's encoder hashes the key that it writes, and its transforms may choose too.
        let choices = match topics.messages.draft(batch) {
            Ok(drafts) => {
                let own = drafts.messages.iter().filter(|draft| draft.index.is_some());
                own.map(|draft| draft.partition_choice).collect()
            }
            Err(_) if matches!(choice, PartitionChoice::KeyOr(_)) => return None,
            Err(_) => vec![choice],
        };
        let all: BTreeSet<u32> = choices.iter().flat_map(|it| it.partitions(count)).collect();
        (!all.is_empty()).then(|| all.into_iter().collect())
    }
}

fn give_up(sink: &str, error: &Error) {
    tracing::warn!("the partitions of sink {sink} cannot be shown: {}", error.cause());
}

fn raw(data: &Data) -> Option<Box<RawValue>> {
    let text = match data {
        Data::Null => return None,
        Data::Raw(bytes) => Json::String(String::from_utf8_lossy(bytes).into_owned()).to_string(),
        Data::Structured(value) => value.to_string(),
    };
    RawValue::from_string(text).ok()
}
