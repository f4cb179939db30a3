//! Compiled rules, and everything that they decide from a table's name alone.

mod fingerprint;
mod hidden_names;
mod hiding;
mod merge;
mod registry;
mod route_match;

use std::borrow::Cow;
use std::sync::Arc;

use rowyard_model::{TableName, TableSchema};

use self::merge::Producers;
use self::registry::Registry;
use crate::Error;
use crate::pattern::{Outline, Pattern, PatternIndex, concerns, is_schema, lowercase};
use crate::rules::{
    DdlPlacement, EventFilter, Matching, Origin, Route, Rules, SinkKind, SinkRules, Target,
    every_step,
};
use crate::step::{Action, Step, applicable};
use crate::target::NameTemplate;

pub use self::fingerprint::{Destination, Fingerprint};
pub use self::hidden_names::HiddenNames;
pub use self::route_match::RouteMatch;
pub(crate) use self::route_match::table_named;

const SYSTEM_SCHEMAS: [&str; 10] = [
    "mysql",
    "sys",
    "information_schema",
    "performance_schema",
    "metrics_schema",
    "inspection_schema",
    "dm_heartbeat",
    "tidb_cdc",
    "lightning_task_info",
    "workload_schema",
];

/// A rule that cannot be compiled.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{origin}: {error}")]
pub struct RuleError {
    pub origin: Origin,
    pub error: Error,
}

/// A route with its names looked up and its captures numbered.
pub(crate) struct BoundRoute {
    pub rule: Route,
    pub sink: usize,
    pub source: Option<usize>,
}

/// Compiled rules, shared by every source of a pipeline.
pub struct RuleSet {
    rules: Rules,
    /// The routes, then the default.
    pub(crate) routes: Vec<BoundRoute>,
    labels: Vec<Arc<str>>,
    index: PatternIndex,
    producers: Producers,
    renames_tables: bool,
    hides_anything: bool,
    pub(crate) registry: Registry,
}

impl RuleSet {
    pub fn compile(rules: Rules) -> Result<Arc<Self>, RuleError> {
        for filter in &rules.filters {
            source_index(&rules, filter.source.as_deref()).map_err(at(&filter.origin))?;
        }
        let routes = (rules.routes.iter().chain(&rules.default))
            .map(|route| bind(&rules, route).map_err(at(&route.origin)))
            .collect::<Result<Vec<_>, _>>()?;
        let outlines: Vec<_> = rules.routes.iter().map(outlines).collect();
        let renames = |step: &Step| matches!(step.action, Action::RenameTable { .. });
        Ok(Arc::new(Self {
            labels: routes.iter().map(|route| route.rule.origin.to_string().into()).collect(),
            index: PatternIndex::new(&outlines),
            producers: Producers::new(&rules, &routes),
            renames_tables: every_step(&rules).into_iter().any(renames),
            hides_anything: every_step(&rules).into_iter().any(hiding::may_hide),
            registry: Registry::new(rules.max_targets),
            routes,
            rules,
        }))
    }

    pub fn rules(&self) -> &Rules {
        &self.rules
    }

    /// Frees what routers have told it of tables and targets. None may be in use.
    pub fn forget_tables(&self) {
        self.registry.clear();
    }

    /// `file:line` of each route and then of the default; a route's number is its index here.
    pub fn labels(&self) -> &[Arc<str>] {
        &self.labels
    }

    /// The route of this number.
    pub fn route(&self, number: usize) -> &Route {
        &self.routes[number].rule
    }

    /// The kind of sink that the route of this number sends to.
    pub fn sink_kind(&self, route: usize) -> SinkKind {
        self.sink(self.routes[route].sink).kind
    }

    /// The topics of a sink that the rules name outright.
    pub fn fixed_topics(&self, sink: usize) -> Vec<&str> {
        self.written_topics()
            .into_iter()
            .filter(|(to, ..)| *to == sink)
            .map(|(_, topic, _)| topic)
            .collect()
    }

    /// Each with its sink and its rule.
    pub(crate) fn written_topics(&self) -> Vec<(usize, &str, &Origin)> {
        let mut topics = Vec::new();
        for BoundRoute { rule, sink, .. } in &self.routes {
            if let DdlPlacement::Topic(topic) = &rule.ddl {
                topics.push((*sink, topic.as_str(), &rule.origin));
            }
            let fixed = rule.target.template().and_then(NameTemplate::constant);
            topics.extend(fixed.map(|topic| (*sink, topic, &rule.origin)));
        }
        for (number, sink) in self.rules.sinks.iter().enumerate() {
            topics
                .extend(sink.target_map.iter().map(|(_, topic)| (number, &**topic, &sink.origin)));
        }
        topics.retain(|(sink, ..)| self.sink(*sink).kind == SinkKind::Topics);
        topics
    }

    pub(crate) fn sink(&self, sink: usize) -> &SinkRules {
        &self.rules.sinks[sink]
    }

    pub(crate) fn source_name(&self, source: usize) -> &str {
        self.rules.sources.get(source).map_or("", |source| &source.name)
    }

    /// The name that the rules see.
    pub(crate) fn spelled<'a>(&self, source: usize, name: &'a TableName) -> Cow<'a, TableName> {
        match self.rules.sources.get(source) {
            Some(source) if source.lowercase_names => Cow::Owned(TableName {
                catalog: name.catalog.clone(),
                ..TableName::new(lowercase(&name.schema), lowercase(&name.table))
            }),
            _ => Cow::Borrowed(name),
        }
    }

    /// Whether a source reads this table, or statements about this schema.
    pub fn selects(&self, source: usize, table: &TableName) -> bool {
        self.why_unselected(source, table).is_none()
    }

    /// Why a source does not read a table.
    pub fn why_unselected(&self, source: usize, table: &TableName) -> Option<&'static str> {
        let name = self.spelled(source, table);
        let source = self.rules.sources.get(source)?;
        let system = |schema: &&str| schema.eq_ignore_ascii_case(&name.schema);
        let excluded = |pattern: &Pattern| !is_schema(&name) && pattern.matches(&name);
        if source.skip_system_schemas && SYSTEM_SCHEMAS.iter().any(system) {
            Some("it is in a system schema")
        } else if !concerns(source.tables.as_ref(), &name) {
            Some("the source's tables do not include it")
        } else {
            source.exclude.as_ref().is_some_and(excluded).then_some("the source excludes it")
        }
    }

    /// Whether a source leaves this table out for having no key.
    pub fn skips_keyless(&self, source: usize, table: &TableSchema) -> bool {
        self.rules.sources.get(source).is_some_and(|source| source.skip_keyless)
            && table.key().is_empty()
    }

    /// The routes whose patterns may match, in any letter case.
    pub(crate) fn candidates(&self, name: &TableName) -> Vec<usize> {
        self.index.candidates(&name.to_string())
    }

    /// Every route whose source and pattern fit, whether or not an earlier one hides it.
    pub(crate) fn naming(&self, source: usize, name: &TableName) -> impl Iterator<Item = usize> {
        self.candidates(name).into_iter().filter(move |number| {
            let route = &self.routes[*number];
            route.source.is_none_or(|only| only == source)
                && route.rule.tables.as_ref().is_none_or(|tables| tables.matches(name))
        })
    }

    /// The routes that can take a table's rows, or else the default.
    pub(crate) fn taking(&self, source: usize, name: &TableName) -> Vec<usize> {
        let mut taking = Vec::new();
        for number in self.naming(source, name) {
            taking.push(number);
            if self.rules.matching == Matching::First && self.route(number).condition.is_none() {
                break;
            }
        }
        if taking.is_empty() {
            taking.extend(self.default_for(source));
        }
        taking
    }

    pub(crate) fn default_for(&self, source: usize) -> Option<usize> {
        let number = self.rules.routes.len();
        self.routes.get(number)?.source.is_none_or(|only| only == source).then_some(number)
    }

    /// For each route but the default, the positions of the tables that it takes.
    pub fn groups(&self, tables: &[(usize, TableName)]) -> Vec<Vec<usize>> {
        let mut groups = vec![Vec::new(); self.rules.routes.len()];
        for (position, (source, table)) in tables.iter().enumerate() {
            if self.selects(*source, table) {
                for route in self.taking(*source, &self.spelled(*source, table)) {
                    groups.get_mut(route).into_iter().for_each(|group| group.push(position));
                }
            }
        }
        groups
    }

    pub(crate) fn filters(&self, source: usize, name: &TableName) -> Vec<&EventFilter> {
        let fits = |filter: &&EventFilter| {
            filter.source.as_deref().is_none_or(|only| only == self.source_name(source))
                && concerns(filter.tables.as_ref(), name)
        };
        self.rules.filters.iter().filter(fits).collect()
    }

    /// The source's and the pipeline's steps for a table.
    pub(crate) fn common_steps(&self, source: usize, name: &TableName) -> Vec<&Step> {
        let own = self.rules.sources.get(source).map_or(&[][..], |source| &source.steps);
        applicable([own, &self.rules.steps], name)
    }

    /// A route's and its sink's steps for a table.
    pub(crate) fn route_steps(&self, route: usize, name: &TableName) -> Vec<&Step> {
        let route = &self.routes[route];
        applicable([&route.rule.steps, &self.sink(route.sink).steps], name)
    }
}

pub(crate) fn outlines(route: &Route) -> Vec<Outline> {
    route.tables.as_ref().map_or_else(|| vec![Outline::anything()], Pattern::outlines)
}

fn at(origin: &Origin) -> impl Fn(Error) -> RuleError {
    move |error| RuleError { origin: origin.clone(), error }
}

fn unknown<'a>(kind: &str, name: &str, known: impl Iterator<Item = &'a String>) -> Error {
    let known: Vec<_> = known.map(|name| format!("`{name}`")).collect();
    let cause = match name {
        "" => format!("the route names no {kind}"),
        _ => format!("there is no {kind} `{name}`"),
    };
    match known.is_empty() {
        true => Error::new(cause, format!("add a {kind}")),
        false => Error::new(cause, format!("set `{kind}` to one of {}", known.join(", "))),
    }
}

fn source_index(rules: &Rules, name: Option<&str>) -> Result<Option<usize>, Error> {
    let names = rules.sources.iter().map(|source| &source.name);
    let find = |name| {
        let found = names.clone().position(|known| known == name);
        found.ok_or_else(|| unknown("source", name, names.clone()))
    };
    name.map(find).transpose()
}

fn bind(rules: &Rules, route: &Route) -> Result<BoundRoute, Error> {
    let names = rules.sinks.iter().map(|sink| &sink.name);
    let only = (route.sink.is_empty() && rules.sinks.len() == 1).then_some(0);
    let sink = only.or_else(|| names.clone().position(|name| *name == route.sink));
    let sink = sink.ok_or_else(|| unknown("sink", &route.sink, names))?;

    let mut rule = route.clone();
    let resolve =
        |template: &mut NameTemplate| *template = template.resolved(route.tables.as_ref());
    if let Target::Name(template) = &mut rule.target {
        resolve(template);
    }
    let headers = rule.headers.iter_mut().map(|(_, value)| value);
    for template in rule.name.iter_mut().chain(&mut rule.origin_value).chain(headers) {
        resolve(template);
        if template.uses_columns() {
            return Err(Error::new(
                format!("`{template}` uses a column, which only a target can"),
                "use {source}, {schema}, {table} or a capture here",
            ));
        }
    }
    Ok(BoundRoute { rule, sink, source: source_index(rules, route.source.as_deref())? })
}
