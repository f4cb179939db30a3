//! What one route does with one table, as far as its name tells.

use std::collections::BTreeSet;

use rowyard_model::{Header, Merge, TableName};

use super::RuleSet;
use crate::Error;
use crate::pattern::{Captures, is_schema};
use crate::rules::{SinkKind, Target};
use crate::step::{Action, Step};
use crate::target::{NameTemplate, Piece, Scope, display_pieces, finish_topic};

/// One route, applied to one table's name.
#[derive(Clone, Debug)]
pub struct RouteMatch {
    /// The route's number.
    pub route: usize,
    pub sink: usize,
    /// A target that data names appears as its template.
    pub target: String,
    /// The name that the rows are delivered under.
    pub name: TableName,
    pub merge: Option<Merge>,
    pub(crate) headers: Vec<Header>,
    /// The text and columns of a target that has a column; otherwise empty.
    pub(crate) pieces: Vec<Piece>,
    pub(crate) named_by_record: bool,
    /// The route's own target, where the sink renames it.
    pub(crate) unrenamed: Option<String>,
    captures: Captures,
}

impl RouteMatch {
    /// Whether each row decides the target.
    pub fn is_named_by_data(&self) -> bool {
        self.named_by_record || !self.pieces.is_empty()
    }

    pub(super) fn same_place(&self, other: &Self) -> bool {
        self.sink == other.sink && self.target == other.target && self.name == other.name
    }
}

impl RuleSet {
    /// Where a table's rows can go, in the order of the routes; nowhere if it is not selected.
    pub fn route_matches(
        &self,
        source: usize,
        table: &TableName,
    ) -> Result<Vec<RouteMatch>, Error> {
        match self.selects(source, table) {
            true => self.route_matches_of(source, &self.spelled(source, table)),
            false => Ok(Vec::new()),
        }
    }

    /// As [`route_matches`](Self::route_matches), for a name that is already selected and spelled.
    pub(crate) fn route_matches_of(
        &self,
        source: usize,
        name: &TableName,
    ) -> Result<Vec<RouteMatch>, Error> {
        let mut route_matches: Vec<RouteMatch> = Vec::new();
        for route in self.taking(source, name) {
            let in_rule = |error: Error| error.in_rule(&self.route(route).origin);
            let mut route_match = self.bare_match(source, name, route).map_err(in_rule)?;
            let repeats = |earlier: &RouteMatch| {
                self.route(earlier.route).condition.is_none()
                    && !earlier.is_named_by_data()
                    && earlier.target == route_match.target
                    && self.can_repeat(earlier, &route_match)
            };
            if !route_matches.iter().any(repeats) {
                self.complete(source, name, &mut route_match).map_err(in_rule)?;
                route_matches.push(route_match);
            }
        }
        Ok(route_matches)
    }

    /// Whether two route matches would deliver a change twice if their targets were equal. What
    /// Flink CDC calls a target is the name, and several of those can share a topic.
    pub(crate) fn can_repeat(&self, earlier: &RouteMatch, later: &RouteMatch) -> bool {
        earlier.sink == later.sink
            && (earlier.name == later.name || !self.route(later.route).is_flink())
    }

    /// A route match without its merge and headers.
    pub(crate) fn bare_match(
        &self,
        source: usize,
        table: &TableName,
        route: usize,
    ) -> Result<RouteMatch, Error> {
        let (rule, sink) = (self.route(route), self.routes[route].sink);
        let captures = self.captures(route, table);
        let scope = Scope {
            source: self.source_name(source),
            table,
            delivered: table,
            captures: &captures,
        };
        let mut name = self.delivered_name(source, route, scope)?;
        let kafka = self.sink(sink).kind == SinkKind::Topics;
        let mapped = self.sink(sink).target_map.iter().find(|(names, _)| names.matches(&name));
        let (mut pieces, mut named_by_record) = (Vec::new(), false);
        let mut target = match (mapped, &rule.target) {
            (Some((_, target)), _) => target.clone(),
            (None, Target::Record(template)) => {
                named_by_record = true;
                template.text().to_owned()
            }
            (None, Target::Name(template)) => {
                let filled = template.fill(Scope { delivered: &name, ..scope }, kafka)?;
                let mut target = display_pieces(&filled);
                if template.uses_columns() {
                    pieces = filled;
                } else if kafka && template.constant().is_none() {
                    finish_topic(&mut target);
                }
                target
            }
        };
        if target.is_empty() {
            return Err(Error::new("the target's name is empty", "give the route a `target`"));
        }
        if self.sink(sink).kind == SinkKind::Tables && !named_by_record {
            name = table_named(&target);
        }
        let mut unrenamed = None;
        if let Some(renamer) = &self.sink(sink).renamer {
            if named_by_record || !pieces.is_empty() {
                return Err(Error::new(
                    "data names the target, and a transform of the sink renames topics",
                    "do all the naming in the route's `target`",
                ));
            }
            pieces.extend(renamer.column(&target).map(|column| Piece::Column(column.to_owned())));
            let value = (!pieces.is_empty()).then(|| display_pieces(&pieces));
            let renamed = renamer.rename(&target, value.as_deref());
            unrenamed = Some(std::mem::replace(&mut target, renamed));
        }
        let (merge, headers) = (None, Vec::new());
        Ok(RouteMatch {
            route,
            sink,
            target,
            name,
            merge,
            headers,
            pieces,
            named_by_record,
            unrenamed,
            captures,
        })
    }

    /// What the placeholders of a route match's target stand for.
    pub(crate) fn target_values(
        &self,
        source: usize,
        table: &TableName,
        route_match: &RouteMatch,
    ) -> Vec<String> {
        let (rule, table) = (self.route(route_match.route), &*self.spelled(source, table));
        let source_name = self.source_name(source);
        let scope =
            Scope { source: source_name, table, delivered: table, captures: &route_match.captures };
        // A SQL route match's own name is its target, which is what is to be explained.
        let delivered = self.delivered_name(source, route_match.route, scope).unwrap_or_default();
        let scope = Scope { delivered: &delivered, ..scope };
        rule.target.template().map(|template| template.values(scope)).unwrap_or_default()
    }

    fn captures(&self, route: usize, table: &TableName) -> Captures {
        let rule = self.route(route);
        let needed = rule.templates().any(NameTemplate::uses_captures);
        rule.tables.as_ref().filter(|_| needed).map(|t| t.captures(table)).unwrap_or_default()
    }

    /// The route's `as`, or else the name after every step that renames tables.
    fn delivered_name(
        &self,
        source: usize,
        route: usize,
        scope: Scope<'_>,
    ) -> Result<TableName, Error> {
        if let Some(template) = &self.route(route).name {
            return template.render_name(scope);
        }
        let mut name = scope.table.clone();
        if !self.renames_tables {
            return Ok(name);
        }
        let mut steps: Vec<&Step> = self.common_steps(source, scope.table);
        steps.extend(self.route_steps(route, scope.table));
        let mut schemas = BTreeSet::new();
        for step in steps {
            let Action::RenameTable { schema, table } = &step.action else { continue };
            if let Some(schema) = schema {
                name.schema = schema.render(scope)?;
            }
            if let Some(table) = table.as_ref().filter(|_| !name.is_schema()) {
                name.table = table.render(scope)?;
            }
            schemas.insert(name.schema.clone());
        }
        if is_schema(scope.table) && schemas.len() > 1 {
            return Err(Error::new(
                format!("schema {} is renamed to each of {schemas:?}", scope.table),
                "give its tables one target schema, or filter out statements about the schema",
            ));
        }
        Ok(name)
    }

    fn complete(
        &self,
        source: usize,
        table: &TableName,
        route_match: &mut RouteMatch,
    ) -> Result<(), Error> {
        let rule = self.route(route_match.route);
        let merged = !route_match.named_by_record && self.is_merged(source, table, route_match);
        let source = self.source_name(source);
        let scope =
            Scope { source, table, delivered: &route_match.name, captures: &route_match.captures };
        let origin = match &rule.origin_value {
            _ if !merged || rule.unique_keys => None,
            Some(template) => Some(template.render(scope)?),
            None => Some(usual_origin(source, table)),
        };
        for (name, value) in &rule.headers {
            let value = Some(value.render(scope)?.into_bytes());
            route_match.headers.push(Header { name: name.clone(), value });
        }
        let widen_group = rule.widen_rule.then(|| self.labels[route_match.route].to_string());
        route_match.merge = (merged || rule.widen_rule).then_some(Merge { origin, widen_group });
        Ok(())
    }
}

pub(super) fn usual_origin(source: &str, table: &TableName) -> String {
    format!("{source}:{}.{}", table.schema, table.table)
}

/// A SQL target as a table name.
pub(crate) fn table_named(target: &str) -> TableName {
    let parts: Vec<_> = target.split('.').collect();
    // An empty part would make it the name of a schema, or of another table.
    let whole = TableName::from_parts(&parts).filter(|_| !parts.contains(&""));
    whole.unwrap_or_else(|| TableName::new("", target))
}
