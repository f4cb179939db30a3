//! The native rules, as plain data. Every dialect lowers to these, and `convert` prints them.
//!
//! A row passes: its source's selection, the event filters, its source's steps, the pipeline's
//! steps, the routes, then for each route that takes it the route's steps and its sink's steps.

use std::fmt;
use std::sync::Arc;

use rowyard_expr::{Expression, Template};
use rowyard_model::DdlKind;
pub use rowyard_model::{KeyEncoding, SinkKind};

pub use crate::origin::Origin;
use crate::pattern::{Pattern, PatternText, SqlPattern};
use crate::record_step::External;
use crate::step::{Action, Step};
use crate::target::{NameTemplate, TemplateText};

/// How many targets the rules may name from data, unless [`Rules::max_targets`] says otherwise.
pub const MAX_TARGETS: u32 = 1000;
/// The first key column of a merged table.
pub const ORIGIN_COLUMN: &str = "_origin";

/// Every rule of one pipeline. Sources and sinks are known elsewhere by their index here.
#[derive(Clone, Debug, Default)]
pub struct Rules {
    pub sources: Vec<SourceRules>,
    pub sinks: Vec<SinkRules>,
    /// Every filter that matches a table is consulted, and any hit drops the event.
    pub filters: Vec<EventFilter>,
    pub steps: Vec<Step>,
    pub matching: Matching,
    pub routes: Vec<Route>,
    /// Takes the tables that no route names, and statements about whole schemas. It has no
    /// `tables`.
    pub default: Option<Route>,
    pub unmatched: Unmatched,
    pub renames: Renames,
    /// The cap on targets named from data; [`MAX_TARGETS`] by default.
    pub max_targets: Option<u32>,
}

/// Which of the matching routes deliver.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum Matching {
    /// Only the first.
    #[default]
    First,
    /// Every one, once for each distinct target.
    All,
}

/// What happens to rows of a selected table that no route names, when there is no default.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum Unmatched {
    /// They are counted, and the table is named once.
    #[default]
    Count,
    Stop,
}

/// Which name routes a statement that renames a table.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum Renames {
    #[default]
    Both,
    /// As TiCDC does; renaming an unselected table into the selection is then an error.
    Old,
    /// As DTS does.
    New,
}

/// Which of a source's tables are read, and what is done to their rows first.
#[derive(Clone, Debug, Default)]
pub struct SourceRules {
    pub name: String,
    pub origin: Origin,
    /// Every table by default.
    pub tables: Option<Pattern>,
    pub exclude: Option<Pattern>,
    /// Leave out MySQL's and TiDB's own schemas, whatever `tables` says.
    pub skip_system_schemas: bool,
    /// Leave out tables with neither a primary key nor a unique key without NULLs.
    pub skip_keyless: bool,
    /// Route and deliver under lower-case schema and table names.
    pub lowercase_names: bool,
    /// It reads a topic or a file, not a database.
    pub reads_messages: bool,
    pub steps: Vec<Step>,
}

/// What the router needs to know of a sink.
#[derive(Clone, Debug, Default)]
pub struct SinkRules {
    pub name: String,
    pub origin: Origin,
    pub kind: SinkKind,
    /// Its format cannot say that a value is unknown, so a row with one is rejected.
    pub whole_rows: bool,
    pub key_encoding: KeyEncoding,
    pub renamer: Option<Arc<dyn rowyard_model::TargetRenamer>>,
    /// Pass on the source's watermarks, to every target seen so far and the default's.
    pub watermarks: bool,
    /// The first entry that matches a delivered name replaces the route's target.
    pub target_map: Vec<(Pattern, String)>,
    pub steps: Vec<Step>,
}

/// Events to drop.
#[derive(Clone, Debug, Default)]
pub struct EventFilter {
    pub origin: Origin,
    /// Every table by default. A rename is matched by its old name.
    pub tables: Option<Pattern>,
    pub source: Option<String>,
    /// Snapshot rows count as inserts.
    pub inserts: bool,
    pub updates: bool,
    pub deletes: bool,
    pub all_ddl: bool,
    pub ddl: Vec<DdlKind>,
    /// Tried on the text of DDL statements.
    pub sql: Vec<SqlPattern>,
    pub insert_where: Option<Expression>,
    pub delete_where: Option<Expression>,
    pub update_old_where: Option<Expression>,
    pub update_new_where: Option<Expression>,
    /// Drops an update that changes only these columns, none of them in a key.
    pub update_only_columns: Vec<String>,
}

impl EventFilter {
    /// For inserts, deletes, and the old and new rows of updates.
    pub(crate) fn conditions(&self) -> [&Option<Expression>; 4] {
        [&self.insert_where, &self.delete_where, &self.update_old_where, &self.update_new_where]
    }
}

/// Sends some tables to one sink.
#[derive(Clone, Debug, Default)]
pub struct Route {
    pub origin: Origin,
    /// Every table by default, and records without one.
    pub tables: Option<Pattern>,
    pub source: Option<String>,
    /// `where`
    pub condition: Option<Expression>,
    pub steps: Vec<Step>,
    /// The sink's name; it may be empty when there is only one.
    pub sink: String,
    pub target: Target,
    /// `as`: the name in the messages.
    pub name: Option<NameTemplate>,
    /// `keys: unique`: merged tables get no `_origin`.
    pub unique_keys: bool,
    /// The value of `_origin`; `{source}:{schema}.{table}` by default.
    pub origin_value: Option<NameTemplate>,
    /// `widen: rule`: every table of this route takes the group's widest schema.
    pub widen_rule: bool,
    pub partition: Partition,
    pub hash: Hash,
    pub key: KeyFormat,
    pub split: Split,
    pub ddl: DdlPlacement,
    pub headers: Vec<(String, NameTemplate)>,
}

impl Route {
    /// Whether it is written as a Flink CDC route, whose target is what we call the name.
    pub(crate) fn is_flink(&self) -> bool {
        let (name, tables) = (self.name.as_ref(), self.tables.as_ref());
        matches!(name.map(NameTemplate::text), Some(TemplateText::Flink { .. }))
            || (name.is_some()
                && matches!(tables.map(Pattern::text), Some(PatternText::FlinkList(_))))
    }

    pub(crate) fn templates(&self) -> impl Iterator<Item = &NameTemplate> {
        let headers = self.headers.iter().map(|(_, value)| value);
        self.target
            .template()
            .into_iter()
            .chain(&self.name)
            .chain(&self.origin_value)
            .chain(headers)
    }
}

/// How a route names its topic, table or file.
#[derive(Clone, Debug)]
pub enum Target {
    Name(NameTemplate),
    /// A Go template over the record, after every step. Rows become records.
    Record(Template),
}

impl Target {
    pub(crate) fn template(&self) -> Option<&NameTemplate> {
        match self {
            Self::Name(template) => Some(template),
            Self::Record(_) => None,
        }
    }
}

/// `{name}`: the `as` name, or else the table's own.
impl Default for Target {
    fn default() -> Self {
        Self::Name(NameTemplate::delivered_name())
    }
}

/// What decides a message's partition.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub enum Partition {
    /// The key; a table without one goes by table.
    #[default]
    Key,
    Table,
    Zero,
    /// The commit timestamp modulo the partition count.
    CommitTime,
    Columns(Vec<String>),
    /// The columns of this unique index; `PRIMARY` is the primary key.
    Index(String),
}

/// How a table name, key or columns become a partition.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum Hash {
    /// Kafka's murmur2 of the message key, the delivered name, or the columns as a JSON object.
    #[default]
    Murmur2,
    /// TiCDC's CRC-32, with NULL hashed as `null`.
    Ticdc,
    /// The same, skipping NULL as TiCDC's new architecture does.
    TicdcSkipNull,
    /// For DTS rules: murmur2 of the table, of table and key values, or of column values alone.
    Dts,
}

/// The bytes of a message key.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum KeyFormat {
    /// `{"id":7}`; for a record, its raw key or the JSON of its structured one.
    #[default]
    Json,
    /// `{"TableId":"lake.cart","id":7}`
    FlinkJson,
    /// `lake.cart,7`
    FlinkCsv,
    /// A null key.
    None,
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Key => f.write_str("key"),
            Self::Table => f.write_str("table"),
            Self::Zero => f.write_str("zero"),
            Self::CommitTime => f.write_str("commit-time"),
            Self::Columns(columns) => write!(f, "columns {}", columns.join(", ")),
            Self::Index(index) => write!(f, "index {index}"),
        }
    }
}

impl Hash {
    /// Its word in a native file. Stored state holds it, so it never changes.
    pub fn word(self) -> &'static str {
        match self {
            Self::Murmur2 => "murmur2",
            Self::Ticdc => "ticdc",
            Self::TicdcSkipNull => "ticdc-skip-null",
            Self::Dts => "dts",
        }
    }
}

impl KeyFormat {
    /// Its word in a native file. Stored state holds it, so it never changes.
    pub fn word(self) -> &'static str {
        match self {
            Self::Json => "json",
            Self::FlinkJson => "flink-json",
            Self::FlinkCsv => "flink-csv",
            Self::None => "none",
        }
    }
}

/// When an update that stays in its target becomes a delete and an insert.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum Split {
    /// When its key or a partition column changes.
    #[default]
    Moves,
    /// When a column of any unique key changes, as in TiCDC.
    UniqueKeys,
    Never,
}

/// Where messages about schema changes go.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub enum DdlPlacement {
    #[default]
    None,
    /// Partition 0 of the table's target.
    Zero,
    /// Every partition of it.
    Every,
    /// Each partition that the table's rows can reach.
    Reachable,
    /// Partition 0 of this topic.
    Topic(String),
}

/// Every step of a pipeline, groups and their members alike.
pub(crate) fn every_step(rules: &Rules) -> Vec<&Step> {
    let mut steps: Vec<&Step> = rules.steps.iter().collect();
    steps.extend(rules.sources.iter().flat_map(|source| &source.steps));
    steps.extend(rules.routes.iter().chain(&rules.default).flat_map(|route| &route.steps));
    steps.extend(rules.sinks.iter().flat_map(|sink| &sink.steps));
    let mut next = 0;
    while let Some(step) = steps.get(next) {
        if let Action::First(inner) | Action::All(inner) = &step.action {
            steps.extend(inner);
        }
        next += 1;
    }
    steps
}

impl Rules {
    /// The steps that run a script or call a server.
    pub fn externals(&self) -> impl Iterator<Item = (&Origin, &External)> {
        every_step(self).into_iter().filter_map(|step| match &step.action {
            Action::Record(it) => Some((&step.origin, &**it.external()?)),
            _ => None,
        })
    }

    /// Calls `visit` with every step that is not a group.
    pub fn each_step_mut(&mut self, mut visit: impl FnMut(&mut Step)) {
        fn walk(steps: &mut [Step], visit: &mut impl FnMut(&mut Step)) {
            for step in steps {
                match &mut step.action {
                    Action::All(inner) | Action::First(inner) => walk(inner, visit),
                    _ => visit(step),
                }
            }
        }
        let sources = self.sources.iter_mut().map(|source| &mut source.steps);
        let routes = self.routes.iter_mut().chain(&mut self.default).map(|route| &mut route.steps);
        let sinks = self.sinks.iter_mut().map(|sink| &mut sink.steps);
        for steps in sources.chain([&mut self.steps]).chain(routes).chain(sinks) {
            walk(steps, &mut visit);
        }
    }
}
