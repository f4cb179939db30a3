//! Errors that show when the rules meet real tables.

use std::collections::BTreeMap;

use foldhash::HashSet;

use super::rule_errors::{DEAD, MOVE_UP, SHADOWED, UNANCHORED, anchoring, scoping_patterns};
use super::{Findings, KnownTable, Severity, Survey, some_of};
use crate::pattern::{Pattern, PatternIndex, PatternText, lowercase};
use crate::rules::{Hash, Origin, Partition, Unmatched, every_step};
use crate::step::Action;

pub(super) const UNKNOWN_COLUMN: (Severity, &str) = (Severity::Warning, "unknown-column");

/// What the tables made of one route.
#[derive(Clone, Default)]
struct Usage<'a> {
    delivers: bool,
    /// The first route that took a table which this one names.
    hidden_by: Option<usize>,
    names_any: bool,
    missed_by_case: Vec<&'a KnownTable>,
    /// For the schema pattern and the table pattern.
    caught_inside: [Vec<&'a KnownTable>; 2],
    keyless: Vec<&'a KnownTable>,
}

pub(super) fn find(survey: &Survey<'_>, findings: &mut Findings) {
    for (number, usage) in usages(survey).iter().enumerate() {
        usage.report(survey, number, findings);
    }
    failures(survey, findings);
    sources(survey, findings);
    dead_scopes(survey, findings);
    unknown_columns(survey, findings);
    unknown_hidden_columns(survey, findings);
}

fn names(survey: &Survey<'_>, tables: &[&KnownTable]) -> String {
    some_of(tables.iter().map(|table| survey.label(table)))
}

fn usages<'a>(survey: &Survey<'a>) -> Vec<Usage<'a>> {
    let rules = survey.rules;
    let mut usages = vec![Usage::default(); rules.routes.len()];
    for (table, outcome) in survey.each().filter(|(_, outcome)| outcome.unselected.is_none()) {
        let name = rules.spelled(table.source, &table.name);
        for route in rules.naming(table.source, &name) {
            let usage = &mut usages[route];
            usage.names_any = true;
            usage.delivers |= outcome.error.is_some();
            usage.hidden_by = usage
                .hidden_by
                .or(outcome.route_matches.first().map(|route_match| route_match.route));
        }
        for route_match in &outcome.route_matches {
            let (usage, rule) = (&mut usages[route_match.route], rules.route(route_match.route));
            usage.delivers = true;
            let inside =
                rule.tables.as_ref().map_or([false; 2], |tables| tables.matches_inside(&name));
            for (caught, _) in usage.caught_inside.iter_mut().zip(inside).filter(|(_, is)| *is) {
                caught.push(table);
            }
            let keyless = table.schema.as_ref().is_some_and(|schema| schema.key().is_empty());
            if keyless && rule.partition == Partition::Key && rule.hash == Hash::Dts {
                usage.keyless.push(table);
            }
        }
        for route in rules.missed_by_case(table.source, &name) {
            usages[route].missed_by_case.push(table);
        }
    }
    usages
}

impl Usage<'_> {
    fn report(&self, survey: &Survey<'_>, number: usize, findings: &mut Findings) {
        let rule = survey.rules.route(number);
        let origin = &rule.origin;
        if !self.keyless.is_empty() {
            let problem =
                format!("{}: no key, so partitioned by table", names(survey, &self.keyless));
            findings.add(
                (Severity::Warning, "keyless-table"),
                origin,
                problem,
                "add a primary key",
            );
        }
        if number == survey.rules.rules().routes.len() {
            return;
        }
        let pattern = rule.tables.as_ref().map_or("*.*".to_owned(), ToString::to_string);
        if !self.names_any {
            let problem = format!("this route is dead: `{pattern}` matches no table that is read");
            findings.add(
                DEAD,
                origin,
                problem,
                "correct the pattern or the source's tables, or remove it",
            );
        } else if let Some(earlier) = self.hidden_by.filter(|_| !self.delivers) {
            let earlier = &survey.rules.labels()[earlier];
            let problem =
                format!("this route is shadowed: routes from {earlier} on take all of its tables");
            findings.add(SHADOWED, origin, problem, MOVE_UP);
        }
        case_misses(survey, origin, &pattern, &self.missed_by_case, findings);
        let Some(PatternText::Parts { schema, table }) = rule.tables.as_ref().map(Pattern::text)
        else {
            return;
        };
        for (part, caught) in [schema, table].into_iter().zip(&self.caught_inside) {
            if !caught.is_empty() {
                let problem =
                    format!("`{part}` is not anchored, and also catches {}", names(survey, caught));
                findings.add(UNANCHORED, origin, problem, anchoring(part));
            }
        }
    }
}

fn case_misses(
    survey: &Survey<'_>,
    origin: &Origin,
    pattern: &str,
    missed: &[&KnownTable],
    findings: &mut Findings,
) {
    if !missed.is_empty() {
        let problem = format!("`{pattern}` misses {} only by letter case", names(survey, missed));
        let fix = "spell it as the source does, or make the pattern ignore case";
        findings.add((Severity::Warning, "case-mismatch"), origin, problem, fix);
    }
}

/// One finding for each rule and remedy, however many shards share the error.
fn failures(survey: &Survey<'_>, findings: &mut Findings) {
    let mut grouped: BTreeMap<_, (_, Vec<_>)> = BTreeMap::new();
    for (table, outcome) in survey.each() {
        if let Some(error) = outcome.error.as_ref().filter(|error| !error.is_found_by_rules()) {
            let source = survey.rules.rules().sources.get(table.source).map(|s| &s.origin);
            let origin = error.rule().or(source).cloned().unwrap_or_default();
            grouped
                .entry((origin, error.bare_remedy()))
                .or_insert((error, Vec::new()))
                .1
                .push(table);
        }
    }
    for ((origin, fix), (error, tables)) in grouped {
        let problem = match &tables[1..] {
            [] => error.cause().to_owned(),
            others => format!("{}; likewise {}", error.cause(), names(survey, others)),
        };
        findings.add((Severity::Error, "unroutable-table"), &origin, problem, fix);
    }
}

fn sources(survey: &Survey<'_>, findings: &mut Findings) {
    let rules = survey.rules.rules();
    for (number, source) in rules.sources.iter().enumerate() {
        let own = || survey.each().filter(|(table, _)| table.source == number);
        let lost: Vec<_> =
            own().filter(|(_, outcome)| outcome.is_unmatched()).map(|(t, _)| t).collect();
        if !lost.is_empty() {
            let severity = if rules.unmatched == Unmatched::Stop {
                Severity::Error
            } else {
                Severity::Warning
            };
            let problem = format!("no route names {}, whose rows go nowhere", names(survey, &lost));
            let fix = "add a route or a `default`, or leave them out of the source's `tables`";
            findings.add((severity, "unrouted-table"), &source.origin, problem, fix);
        }
        let named = |table: &&KnownTable| survey.rules.selects(number, &table.name);
        let unselected =
            || own().filter(|(_, outcome)| outcome.unselected.is_some()).map(|(t, _)| t);
        let keyless: Vec<_> = unselected().filter(named).collect();
        if !keyless.is_empty() {
            let problem = format!("{}: no key, so left out", names(survey, &keyless));
            let fix = "add a primary key, or set `force-replicate = true`";
            findings.add((Severity::Warning, "keyless-table"), &source.origin, problem, fix);
        }
        if let Some(pattern) = &source.tables {
            let missed: Vec<_> =
                unselected().filter(|table| pattern.misses_by_case(&table.name)).collect();
            case_misses(survey, &source.origin, &pattern.to_string(), &missed, findings);
        }
    }
}

/// Steps and filters whose tables match nothing.
fn dead_scopes(survey: &Survey<'_>, findings: &mut Findings) {
    let scopes: Vec<_> = scoping_patterns(survey.rules.rules()).collect();
    let outlines: Vec<_> = scopes.iter().map(|(_, pattern)| pattern.outlines()).collect();
    let (index, mut dead) = (PatternIndex::new(&outlines), HashSet::from_iter(0..scopes.len()));
    for (table, _) in survey.each().filter(|(_, outcome)| outcome.unselected.is_none()) {
        if dead.is_empty() {
            return;
        }
        let name = survey.rules.spelled(table.source, &table.name);
        for scope in index.candidates(&name.to_string()) {
            if dead.contains(&scope) && scopes[scope].1.matches(&name) {
                dead.remove(&scope);
            }
        }
    }
    for (origin, pattern) in dead.into_iter().map(|scope| scopes[scope]) {
        let problem = format!("this rule is dead: `{pattern}` matches no table that is read");
        findings.add(DEAD, origin, problem, "correct the pattern, or remove the rule");
    }
}

fn unknown_hidden_columns(survey: &Survey<'_>, findings: &mut Findings) {
    let mut hidden = survey.rules.hidden_names();
    for (table, _) in survey.each().filter(|(_, outcome)| outcome.unselected.is_none()) {
        let Some(schema) = &table.schema else { return };
        let columns: Vec<_> = schema.columns.iter().map(|column| column.name.as_str()).collect();
        hidden.observe(table.source, &table.name, &columns);
    }
    for error in hidden.errors() {
        findings.error(UNKNOWN_COLUMN.1, &error.rule().cloned().unwrap_or_default(), &error);
    }
}

/// A step passes over a column that a table lacks.
fn unknown_columns(survey: &Survey<'_>, findings: &mut Findings) {
    let steps = every_step(survey.rules.rules());
    let schemas = survey.tables.iter().filter_map(|table| table.schema.as_ref());
    let mut known: HashSet<_> =
        schemas.flat_map(|s| &s.columns).map(|c| lowercase(&c.name)).collect();
    if known.is_empty() || steps.iter().any(|step| matches!(step.action, Action::Select { .. })) {
        return;
    }
    for step in &steps {
        match &step.action {
            Action::Rename(pairs) => known.extend(pairs.iter().map(|(_, new)| lowercase(new))),
            Action::Compute(columns) => {
                known.extend(columns.iter().map(|(name, _)| lowercase(name)))
            }
            _ => {}
        }
    }
    for step in steps {
        let named: Vec<_> = match &step.action {
            Action::Keep(columns) => columns.names().collect(),
            Action::Rename(pairs) => pairs.iter().map(|(old, _)| old.as_str()).collect(),
            _ => Vec::new(),
        };
        for name in named.into_iter().filter(|name| !known.contains(&lowercase(name))) {
            let problem = format!("no table has a column `{name}`, so the step does nothing to it");
            findings.add(UNKNOWN_COLUMN, &step.origin, problem, "correct the name");
        }
    }
}
