//! How a missing topic is created, by its name.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use rowyard_route::internal::JavaRegex;
use schemars::JsonSchema;
use serde::Deserialize;

/// Topics that are created alike.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct TopicGroup {
    /// Java's regular expressions over a whole name.
    topics: Vec<String>,
    /// The same, for those to leave out.
    exclude: Option<Vec<String>>,
    /// The broker's by default.
    #[schemars(range(min = 1))]
    partitions: Option<u32>,
    /// The broker's by default.
    #[schemars(range(min = 1))]
    replication_factor: Option<u16>,
    /// Such as `cleanup.policy`.
    configs: Option<BTreeMap<String, String>>,
    #[serde(skip)]
    compiled: OnceLock<Result<[Vec<JavaRegex>; 2], String>>,
}

/// What a new topic gets. The rest is up to the broker.
pub struct Creation<'a> {
    pub partitions: Option<u32>,
    pub replication_factor: Option<u16>,
    pub configs: Option<&'a BTreeMap<String, String>>,
}

impl TopicGroup {
    pub(crate) fn creation(&self) -> Creation<'_> {
        Creation {
            partitions: self.partitions,
            replication_factor: self.replication_factor,
            configs: self.configs.as_ref(),
        }
    }

    pub(crate) fn patterns(&self) -> &Result<[Vec<JavaRegex>; 2], String> {
        let compile = |patterns: &[String]| -> Result<Vec<_>, String> {
            let each = patterns.iter().map(|pattern| JavaRegex::new(pattern));
            each.collect::<Result<_, _>>().map_err(|error| error.cause().to_owned())
        };
        let excluded = self.exclude.as_deref().unwrap_or_default();
        self.compiled.get_or_init(|| Ok([compile(&self.topics)?, compile(excluded)?]))
    }

    pub(crate) fn takes(&self, topic: &str) -> bool {
        let has = |patterns: &[JavaRegex]| patterns.iter().any(|pattern| pattern.matches(topic));
        self.patterns().as_ref().is_ok_and(|[taken, excluded]| has(taken) && !has(excluded))
    }
}
