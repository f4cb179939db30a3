//! A sink's settings for a schema registry.

use rowyard_connector::{Effect, Problem, Secret, Tls};
use schemars::JsonSchema;
use serde::Deserialize;

/// A schema registry with Confluent's API.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct RegistrySettings {
    /// Its address; several, with commas between, are tried in turn.
    #[schemars(extend("x-holds" = "variables"))]
    pub url: Secret,
    /// For basic authentication.
    #[schemars(extend("x-holds" = "variables"))]
    pub user: Option<Secret>,
    /// For basic authentication.
    pub password: Option<Secret>,
    /// Certificates, for an `https` address.
    pub tls: Option<Tls>,
    /// What a key's subject is named after; `topic` by default.
    pub key_subjects: Option<Subjects>,
    /// The same for a value's.
    pub value_subjects: Option<Subjects>,
    /// Register new schemas; true by default. Otherwise they must be there already.
    pub register: Option<bool>,
    /// Have the registry normalize schemas before it compares them.
    pub normalize: Option<bool>,
    /// How Protobuf tells NULL; `zero` under `style: debezium`, otherwise `optional`.
    pub protobuf_nulls: Option<ProtobufNulls>,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ProtobufNulls {
    /// It does not: NULL reads as zero or as empty. Only under `style: debezium`.
    Zero,
    /// By proto3's `optional`, as with Confluent's `optional.for.nullables`.
    Optional,
    /// By Google's wrapper messages, as with Confluent's `wrapper.for.nullables`.
    Wrapper,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Subjects {
    /// `<topic>-key` and `<topic>-value`.
    Topic,
    /// The record's full name.
    Record,
    /// `<topic>-<the record's full name>`.
    TopicRecord,
}

impl RegistrySettings {
    /// What is wrong with the way to reach it.
    pub fn problem(&self) -> Option<Problem> {
        let has_password = |url: &str| {
            let login = url.split_once("://").and_then(|(_, rest)| rest.rsplit_once('@'));
            login.is_some_and(|(login, _)| !login.contains("${"))
        };
        if self.url.written().split(',').any(has_password) {
            let remedy =
                "move it to `registry.user` and `registry.password`, which are kept secret";
            return Some(Problem::invalid("registry", "has a login in its `url`", remedy));
        }
        if self.password.is_some() && self.user.is_none() {
            let predicate = "has a `password`, but no `user`";
            return Some(Problem::new(Effect::Misleading, "registry", predicate, "give both"));
        }
        let problem = self.tls.as_ref()?.problem()?;
        let cause = format!("in `registry`, {}", problem.cause);
        Some(Problem { key: "registry", cause, ..problem })
    }
}
