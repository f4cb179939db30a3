//! Picks the connector for a URL.

use std::sync::Arc;

use rowyard_engine::{Database, Fault, Sink, SinkHost, Source, StateStore};
use rowyard_settings::{Scheme, SinkSettings, SourceSettings, Url};

pub fn source(settings: &SourceSettings) -> Result<Box<dyn Source>, Fault> {
    match settings.url.scheme() {
        Some(Scheme::File | Scheme::Stdio) => rowyard_file::source(settings),
        Some(Scheme::Kafka) => rowyard_kafka::source(settings),
        _ => Err(not_a(&settings.url, "source")),
    }
}

pub fn is_database(settings: &SourceSettings) -> bool {
    matches!(settings.url.scheme(), Some(Scheme::Mysql | Scheme::Postgres))
}

pub fn database(settings: &SourceSettings) -> Result<Box<dyn Database>, Fault> {
    match settings.url.scheme() {
        _ => Err(not_a(&settings.url, "database whose tables can be listed")),
    }
}

pub fn keeps_tables(settings: &SinkSettings) -> bool {
    settings.url.scheme().is_some_and(Scheme::is_sql)
}

pub fn sink(settings: &SinkSettings, host: Arc<dyn SinkHost>) -> Result<Box<dyn Sink>, Fault> {
    match settings.url.scheme() {
        Some(Scheme::File | Scheme::Stdio | Scheme::Log) => rowyard_file::sink(settings, host),
        Some(Scheme::Kafka) => rowyard_kafka::sink(settings, host),
        _ => Err(not_a(&settings.url, "sink")),
    }
}

pub fn state_store(url: &Url, _pipeline: &str) -> Result<Box<dyn StateStore>, Fault> {
    match url.scheme() {
        _ => Err(not_a(url, "place for state")),
    }
}

fn not_a(url: &Url, role: &str) -> Fault {
    Fault::definite(format!("{url} is not a {role}"))
}
