use std::sync::Arc;

use rowyard_event::{
    Content, Placed, Record, Rows, SchemaChange, Stream, TableCopy, TableName, TableSchema,
};

use crate::Error;
use crate::rules::{Origin, Rules};

/// A rule that cannot be compiled.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{origin}: {error}")]
pub struct RuleError {
    pub origin: Origin,
    pub error: Error,
}

/// Compiled rules, shared by every source of a pipeline.
pub struct RuleSet(Rules);

impl RuleSet {
    pub fn compile(rules: Rules) -> Result<Arc<Self>, RuleError> {
        Ok(Arc::new(Self(rules)))
    }
    pub fn rules(&self) -> &Rules {
        &self.0
    }
    /// Whether a source reads this table, or statements about this schema.
    pub fn selects(&self, _source: usize, _table: &TableName) -> bool {
        true
    }
    /// Whether any step may mask a column of this table, so that its rows must not be shown.
    pub fn masks(&self, _source: usize, _table: &TableName) -> bool {
        false
    }
    /// Whether any step masks a column, so that a message of no known table must not be shown.
    pub fn masks_anything(&self) -> bool {
        false
    }
    /// `file:line` of each route and then of the default, as [`Routed::taken`] numbers them.
    pub fn labels(&self) -> &[Arc<str>] {
        &[]
    }
}

/// An event that is delivered nowhere.
#[derive(Clone, Debug)]
pub struct Rejection {
    /// Its index in its batch.
    pub index: u32,
    pub table: TableName,
    pub error: Error,
}

/// What the router makes of a batch.
#[derive(Debug, Default)]
pub struct Routed {
    /// For each sink, by index.
    pub contents: Vec<Vec<Content>>,
    /// In order of index.
    pub rejections: Vec<Rejection>,
    /// The routes that made deliveries, by their index in [`RuleSet::labels`], and how many.
    pub taken: Vec<(usize, u64)>,
    /// Rows and records of selected tables that no route names.
    pub unmatched: u64,
    /// Those that a selection, filter, condition or step left out.
    pub filtered: u64,
    /// Tables that no route names, each the first time that it is seen.
    pub new_unmatched: Vec<TableName>,
}

/// Where a table's rows go, for comparing one set of rules with another.
#[derive(Clone, Debug)]
pub struct Destination {
    pub sink: usize,
    /// A target named from data appears as its template.
    pub target: String,
    pub rule: Arc<str>,
    /// Changes when the rows or columns that are delivered do.
    pub content: String,
    /// Changes when key bytes or partitions do.
    pub placement: String,
}

/// Routes one source's events.
pub struct SourceRouter(Arc<RuleSet>, usize);

impl SourceRouter {
    pub fn new(rules: Arc<RuleSet>, source: usize) -> Self {
        Self(rules, source)
    }
    /// `held` has, for each sink that needs one, the sorted indexes of the events to leave out.
    pub fn rows(&mut self, _rows: &Arc<Rows>, _held: &[Vec<u32>]) -> Routed {
        Routed::default()
    }
    pub fn records(&mut self, _records: &[Placed<Record>], _held: &[Vec<u32>]) -> Routed {
        Routed::default()
    }
    pub fn change(&mut self, _change: &Placed<SchemaChange>) -> Routed {
        Routed::default()
    }
    pub fn copy(&mut self, _copy: &TableCopy) -> Routed {
        Routed::default()
    }
    pub fn watermark(&mut self, _commit_ts: u64) -> Routed {
        Routed::default()
    }
    /// The streams of a table, each with its sink, apart from those that data names. They are
    /// the same `Arc`s that its rows will have.
    pub fn streams(
        &mut self,
        _table: &Arc<TableSchema>,
    ) -> Result<Vec<(usize, Arc<Stream>)>, Error> {
        Ok(Vec::new())
    }
    pub fn destinations(&mut self, _table: &Arc<TableSchema>) -> Result<Vec<Destination>, Error> {
        Ok(Vec::new())
    }
}
