//! Findings about a pipeline's settings, and how its sources and sinks go together.

use rowyard_route::internal::{Level, RuleFinding, SinkKind};
use rowyard_settings::{Delivery, Scheme};

use super::of_diagnostic;
use crate::tables::Loaded;

pub fn findings(loaded: &Loaded, standby: bool) -> Vec<RuleFinding> {
    let pipeline = &loaded.pipeline;
    let diagnostics = [
        (Level::Error, "unsupported", &pipeline.unsupported),
        (Level::Warning, "config", &pipeline.warnings),
        (Level::Note, "needed-to-run", &pipeline.missing),
    ];
    let mut findings: Vec<_> = (diagnostics.into_iter())
        .flat_map(|(level, code, list)| list.iter().map(move |d| of_diagnostic(level, code, d)))
        .collect();
    let in_group = pipeline.sources.iter().any(|s| s.settings.url.scheme() == Some(Scheme::Kafka));
    if in_group || standby {
        findings.extend(unfenced_sinks(loaded, if standby { "a standby" } else { "another copy" }));
    }
    if in_group {
        findings.extend(merges_after_staging(loaded));
    }
    findings
}

fn unfenced_sinks(loaded: &Loaded, successor: &str) -> impl Iterator<Item = RuleFinding> {
    let sinks = loaded.rules.rules().sinks.iter().zip(&loaded.pipeline.sinks);
    sinks
        .filter(|(rules, sink)| {
            rules.kind == SinkKind::Kafka && sink.settings.delivery != Some(Delivery::ExactlyOnce)
        })
        .map(move |(sink, _)| RuleFinding {
            level: Level::Warning,
            code: "unfenced-sink",
            origin: sink.origin.clone(),
            problem: format!(
                "sink {} uses no transactions, so after {successor} takes over, a frozen copy that \
                 wakes can still write old changes",
                sink.name
            ),
            fix: "set `delivery: exactly-once`, unless only one copy ever runs".to_owned(),
        })
}

fn merges_after_staging(loaded: &Loaded) -> impl Iterator<Item = RuleFinding> {
    let rules = &loaded.rules;
    (0..rules.labels().len())
        .filter(|route| {
            rules.merges_by_itself(*route) && rules.sink_kind(*route) == SinkKind::Kafka
        })
        .map(|route| RuleFinding {
            level: Level::Warning,
            code: "merge-after-staging",
            origin: rules.route(route).origin.clone(),
            problem:
                "copies that share the source's topics would each widen this merged topic alone"
                    .to_owned(),
            fix: "run one copy, or merge the tables before they reach the staging topic".to_owned(),
        })
}
