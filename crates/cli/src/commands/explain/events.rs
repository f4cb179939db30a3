//! Sends messages through the decoder and router that `run` uses, and notes what comes out.

use std::path::Path;
use std::sync::Arc;

use rowyard_format::Decoder;
use rowyard_model::{Content, Events, Message, PartitionChoice, SourceInfo, Stream, TableName};
use rowyard_route::internal::{Routed, SinkKind, SourceRouter};

use super::answer::{Answer, Delivery};
use crate::output::word;
use crate::tables::Loaded;
use crate::uncalled;

/// Where a Conduit record says which connector read it, as `pipeline:connector`.
const CONNECTOR_ID: &str = "conduit.source.connector.id";

pub struct EventReader<'a> {
    decoder: Decoder,
    file: String,
    from: Option<&'a str>,
    /// Each pipeline, with a router for each of its sources.
    pipelines: Vec<(&'a Loaded, Vec<SourceRouter>)>,
}

impl<'a> EventReader<'a> {
    pub fn new(pipelines: &[&'a Loaded], from: Option<&'a str>, path: &Path) -> Self {
        let with_routers = |loaded: &&'a Loaded| {
            let router = |source| uncalled::router(&loaded.rules, source);
            (*loaded, (0..loaded.pipeline.sources.len()).map(router).collect())
        };
        let pipelines = pipelines.iter().map(with_routers).collect();
        Self {
            decoder: Decoder::for_lines(None),
            file: path.display().to_string(),
            from,
            pipelines,
        }
    }

    pub fn answer(&mut self, number: usize, line: &[u8]) -> Answer {
        let source_info = SourceInfo {
            source_partition: &*self.file,
            log: &*self.file,
            offset: number as u64,
            ..SourceInfo::default()
        };
        let mut batches =
            self.decoder.push(source_info, Message { value: Some(line), ..Message::default() });
        batches.extend(self.decoder.take());
        let reason = Some("it holds no change".to_owned());
        let mut answer = Answer { input: format!("line {number}"), reason, ..Answer::default() };
        for events in batches {
            self.route(events, &mut answer);
        }
        answer
    }

    fn route(&mut self, mut events: Events, answer: &mut Answer) {
        let (table, connector) = subject(&events);
        if !table.table.is_empty() || !table.schema.is_empty() {
            answer.input += &format!(", {table}");
        }
        let rows = match &mut events {
            Events::Rows(rows) => Arc::new(std::mem::take(rows)),
            _ => Arc::default(),
        };
        for (loaded, routers) in &mut self.pipelines {
            let is_source = |name: &&str| loaded.pipeline.sources.iter().any(|s| s.name == *name);
            let named = self.from.or(connector.as_deref().filter(is_source));
            let Some(source) = loaded.source_of(named, &table) else { continue };
            let router = &mut routers[source];
            let routed = match &events {
                Events::Rows(_) => router.rows(&rows, &[]),
                Events::Records(records) => router.records(records, &[]),
                Events::SchemaChange(change) => router.change(change),
                Events::Watermark(commit_ts) => router.watermark(*commit_ts),
                Events::Unreadable(cause) | Events::Gap(cause) => {
                    answer.error = Some((cause.event.clone(), None));
                    return;
                }
                Events::None
                | Events::Tables(_)
                | Events::SnapshotStart(_)
                | Events::SnapshotEnd(_) => return,
            };
            routed.rejections.iter().for_each(|rejection| answer.fail(&rejection.error));
            answer.deliveries.extend(deliveries(loaded, &routed));
            if matches!(events, Events::Watermark(_)) {
                answer.reason = Some("no sink takes watermarks".to_owned());
            } else {
                answer.add_reasons(loaded, source, &table);
            }
        }
    }
}

/// The table that a message is about, and the connector that it names.
fn subject(events: &Events) -> (TableName, Option<String>) {
    let found = match events {
        Events::Rows(rows) => rows.get(0).map(|row| (row.schema().name.clone(), None)),
        Events::Records(records) => records.first().map(|record| {
            let id = record.event.metadata.get(CONNECTOR_ID);
            (record.event.table(), id.and_then(|id| id.rsplit(':').next()).map(str::to_owned))
        }),
        Events::SchemaChange(change) => Some((change.event.old_name().clone(), None)),
        _ => None,
    };
    found.unwrap_or_default()
}

/// In the order of each sink's first rule, and within a sink as it gets them.
fn deliveries(loaded: &Loaded, routed: &Routed) -> Vec<Delivery> {
    let of_sink = |(sink, contents): (usize, &Vec<Content>)| -> Vec<Delivery> {
        contents.iter().flat_map(|content| Outlet { loaded, sink }.deliveries(content)).collect()
    };
    let mut sinks: Vec<_> = routed.contents.iter().enumerate().map(of_sink).collect();
    let number =
        |delivery: &Delivery| loaded.rules.labels().iter().position(|rule| **rule == delivery.rule);
    sinks.sort_by_cached_key(|deliveries| deliveries.iter().filter_map(number).min());
    sinks.into_iter().flatten().collect()
}

struct Outlet<'a> {
    loaded: &'a Loaded,
    sink: usize,
}

impl Outlet<'_> {
    fn deliveries(&self, content: &Content) -> Vec<Delivery> {
        let text = |key: &[u8]| String::from_utf8_lossy(key).into_owned();
        match content {
            Content::Rows(list) => (list.iter())
                .map(|row| Delivery {
                    operation: Some(word(row.operation)),
                    key: row.key.filter(|key| !key.is_empty()).map(text),
                    ..self.to_stream(row.stream, row.partition_choice)
                })
                .collect(),
            Content::Records(records) => (records.iter())
                .map(|routed| Delivery {
                    operation: Some(word(routed.record.event.operation)),
                    key: routed.key.as_deref().map(text),
                    ..self.to_target(&routed.target, &routed.rule, routed.partition_choice)
                })
                .collect(),
            Content::SchemaChange(routed) => {
                let applied =
                    (self.rules_kind() == SinkKind::Tables).then_some(PartitionChoice::FIRST);
                let delivery = routed
                    .partition_choice
                    .or(applied)
                    .map(|to| self.to_stream(&routed.stream, to));
                Vec::from_iter(delivery.map(|d| Delivery { operation: Some("ddl"), ..d }))
            }
            Content::Watermark(watermark) => {
                let rule = self.loaded.rules.rules().sinks[self.sink].origin.to_string();
                let delivery = |target: &Arc<str>| Delivery {
                    operation: Some("watermark"),
                    ..self.to_target(target, &rule, PartitionChoice::Every)
                };
                watermark.targets.iter().map(delivery).collect()
            }
            Content::SnapshotStart(_) | Content::SnapshotEnd(_) => Vec::new(),
        }
    }

    fn rules_kind(&self) -> SinkKind {
        self.loaded.rules.rules().sinks[self.sink].kind
    }

    fn to_stream(&self, stream: &Stream, partition_choice: PartitionChoice) -> Delivery {
        let name = Some(&stream.schema.name).filter(|name| **name != stream.table);
        Delivery {
            name: name.map(ToString::to_string).filter(|name| **name != *stream.target),
            merged: stream.merge.is_some(),
            origin: stream.merge.as_ref().and_then(|merge| merge.origin.clone()),
            ..self.to_target(&stream.target, &stream.rule, partition_choice)
        }
    }

    fn to_target(&self, target: &str, rule: &str, partition_choice: PartitionChoice) -> Delivery {
        // Partition 0 is the same whatever the count.
        let count = self
            .loaded
            .partition_count(self.sink, target)
            .or((partition_choice == PartitionChoice::FIRST).then_some(1));
        // A key that the sink writes depends on the table's definition, which an event lacks.
        let is_known = !matches!(partition_choice, PartitionChoice::KeyOr(_));
        let count = count.filter(|_| is_known && self.rules_kind() == SinkKind::Topics);
        Delivery {
            sink: self.loaded.sink_name(self.sink).to_owned(),
            target: target.to_owned(),
            partitions: count.map(|count| partition_choice.partitions(count).collect()),
            rule: rule.to_owned(),
            ..Delivery::default()
        }
    }
}
