//! Errors that show in the rules by themselves.

use super::{Findings, Severity, cover, some_of};
use crate::pattern::{Pattern, PatternText};
use crate::program::missing_secret;
use crate::rules::{
    DdlPlacement, Matching, Origin, Partition, Route, Rules, SinkKind, Split, every_step,
};
use crate::ruleset::RuleSet;
use crate::step::Action;
use crate::target::NameTemplate;

pub(super) const SHADOWED: (Severity, &str) = (Severity::Warning, "shadowed-rule");
pub(super) const DEAD: (Severity, &str) = (Severity::Warning, "dead-rule");
pub(super) const UNANCHORED: (Severity, &str) = (Severity::Warning, "unanchored-pattern");
pub(super) const MOVE_UP: &str = "move it above the broader route, or remove it";

/// With tables at hand, they answer what would otherwise be guessed here.
pub(super) fn find(rules: &RuleSet, has_tables: bool, findings: &mut Findings) {
    for (origin, pattern) in every_pattern(rules.rules()) {
        swapped_dots(origin, pattern, findings);
        if !has_tables {
            pattern_errors(origin, pattern, findings);
        }
    }
    for (number, route) in rules.routes.iter().enumerate() {
        let rule = &route.rule;
        for error in rule.templates().filter_map(NameTemplate::error) {
            findings.error("missing-capture", &rule.origin, &error);
        }
        if rules.sink(route.sink).kind == SinkKind::Topics {
            let keys = &rules.sink(route.sink).key_encoding;
            key_order(rule, matches!(keys, rowyard_model::KeyEncoding::Own(_)), findings);
        }
        unused_options(rule, rules.sink(route.sink).kind, findings);
        if !has_tables {
            shadowed(rules, number, findings);
        }
        if !has_tables && rules.merges_by_itself(number) {
            shared_keys(rules, rule, "its tables", findings);
        }
    }
    for step in every_step(rules.rules()) {
        if matches!(&step.action, Action::Mask { with, .. } if with.key().is_some_and(|key| key.value.is_none()))
        {
            let err = missing_secret();
            findings.add(
                (Severity::Warning, "missing-secret"),
                &step.origin,
                err.cause(),
                err.remedy(),
            );
        }
    }
}

/// The table patterns of sources, routes, filters and steps.
pub(super) fn every_pattern(rules: &Rules) -> Vec<(&Origin, &Pattern)> {
    let sources =
        rules.sources.iter().flat_map(|s| [(&s.origin, &s.tables), (&s.origin, &s.exclude)]);
    let routes = rules.routes.iter().map(|route| (&route.origin, &route.tables));
    let all = sources.chain(routes).filter_map(|(origin, tables)| Some((origin, tables.as_ref()?)));
    all.chain(scoping_patterns(rules)).collect()
}

/// The table patterns of filters and steps.
pub(super) fn scoping_patterns(rules: &Rules) -> impl Iterator<Item = (&Origin, &Pattern)> {
    let filters = rules.filters.iter().map(|filter| (&filter.origin, &filter.tables));
    let steps = every_step(rules).into_iter().map(|step| (&step.origin, &step.tables));
    filters.chain(steps).filter_map(|(origin, tables)| Some((origin, tables.as_ref()?)))
}

fn pattern_errors(origin: &Origin, pattern: &Pattern, findings: &mut Findings) {
    if pattern.outlines().is_empty() {
        let problem = format!("`{pattern}` has no entry without `!`, so it matches nothing");
        findings.add(DEAD, origin, problem, "list tables first, such as `*.*`, then exclude some");
    }
    let PatternText::Parts { schema, table } = pattern.text() else { return };
    for part in [schema, table] {
        let body = part.trim_start_matches("(?i)");
        if !(body.is_empty() || ["^", "(^", ".*", ".+"].iter().any(|start| body.starts_with(start)))
        {
            let problem =
                format!("`{part}` is not anchored, so it also matches inside longer names");
            findings.add(UNANCHORED, origin, problem, anchoring(part));
        }
    }
}

pub(super) fn anchoring(part: &str) -> String {
    let bare = part.trim_start_matches('^').trim_end_matches('$');
    match bare.contains('|') {
        true => format!("write `^({bare})$` to match whole names"),
        false => format!("write `^{bare}$` to match whole names"),
    }
}

/// In Flink CDC's lists `.` separates parts and `\.` is the wildcard, against every habit.
fn swapped_dots(origin: &Origin, pattern: &Pattern, findings: &mut Findings) {
    let (PatternText::FlinkList(list) | PatternText::FlinkSelector(list)) = pattern.text() else {
        return;
    };
    for entry in list.split(',').map(str::trim) {
        let marked = entry.replace(r"\.", "\0");
        let escaped_separator = !marked.contains('.')
            && marked.split('\0').skip(1).any(|rest| rest.starts_with(char::is_alphanumeric));
        let (problem, fix) = if marked.contains(".*") || marked.contains(".+") {
            (
                "repeats a literal dot",
                r"write `\.*` for any text, as in `shop.\.*` or `shop.cart_\.*`",
            )
        } else if escaped_separator {
            (r"has `\.`, which is any character", "write a plain `.` between schema and table")
        } else {
            continue;
        };
        findings.add(
            (Severity::Warning, "swapped-dots"),
            origin,
            format!("`{entry}` {problem}"),
            fix,
        );
    }
}

fn shadowed(rules: &RuleSet, number: usize, findings: &mut Findings) {
    let is_default = number == rules.rules().routes.len();
    if rules.rules().matching == Matching::All || is_default {
        return;
    }
    let hiding = cover::hiding(rules, number);
    if !hiding.is_empty() {
        let earlier = some_of(hiding.iter().map(|route| &rules.labels()[*route]));
        let problem = format!("this route is shadowed: {earlier} takes every table that it names");
        findings.add(SHADOWED, &rules.route(number).origin, problem, MOVE_UP);
    }
}

fn unused_options(rule: &Route, sink: SinkKind, findings: &mut Findings) {
    let by_columns = matches!(rule.partition, Partition::Columns(_) | Partition::Index(_));
    let unused = [
        ("partition", sink == SinkKind::Tables && by_columns),
        ("ddl", sink == SinkKind::Tables && matches!(rule.ddl, DdlPlacement::Topic(_))),
        ("headers", sink != SinkKind::Topics && !rule.headers.is_empty()),
    ];
    for (key, _) in unused.into_iter().filter(|(_, is_unused)| *is_unused) {
        let problem = format!("`{key}` has no effect on this route's sink");
        let fix = "remove it, or send the route to Kafka";
        findings.add((Severity::Warning, "no-effect"), &rule.origin, problem, fix);
    }
}

fn key_order(rule: &Route, sink_splits: bool, findings: &mut Findings) {
    let kind = (Severity::Warning, "key-order");
    match (&rule.partition, rule.split) {
        (Partition::CommitTime, _) => findings.add(
            kind,
            &rule.origin,
            "partitioning by commit time spreads the changes of one key, so their order is lost",
            "partition by key or by table",
        ),
        (Partition::Columns(columns), Split::UniqueKeys | Split::Never) if !columns.is_empty() => {
            let problem = format!(
                "an update of {} moves its row to another partition with no delete in the old one, \
                 which breaks the order of its key",
                columns.join(" or ")
            );
            let fix =
                "partition by columns that never change, or use `split: moves` in a native file";
            findings.add(kind, &rule.origin, problem, fix);
        }
        (Partition::Key | Partition::Index(_), Split::Never)
            if rule.target.template().is_some() && !sink_splits =>
        {
            findings.add(
                kind,
                &rule.origin,
                "an update of a key stays one message, so the old key's partition gets no delete",
                "let such updates be split, as `split: moves` does",
            );
        }
        _ => {}
    }
}

/// Merged tables without `_origin`: a choice in a native route, and a trap in Flink CDC's.
pub(super) fn shared_keys(rules: &RuleSet, rule: &Route, tables: &str, findings: &mut Findings) {
    if !rule.unique_keys {
        return;
    }
    let problem = format!(
        "{tables} are merged without `_origin`, so rows with equal keys overwrite each other"
    );
    let rekeyed =
        || every_step(rules.rules()).iter().any(|step| matches!(step.action, Action::Key(_)));
    let (severity, fix) = match rule.is_flink() {
        true => (
            if rekeyed() { Severity::Note } else { Severity::Warning },
            "in a transform, add `__schema_name__` and `__table_name__` to `primary-keys`",
        ),
        false => {
            (Severity::Note, "unless keys are unique across the shards, remove `keys: unique`")
        }
    };
    findings.add((severity, "key-collision"), &rule.origin, problem, fix);
}
