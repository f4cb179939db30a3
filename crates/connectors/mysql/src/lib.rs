//! MySQL and MariaDB as source and sink.

mod binlog;
mod bytes;
mod capture;
mod cascades;
mod children;
mod compression;
mod connection;
mod context;
mod database;
mod definitions;
mod file_position;
mod findings;
mod gtid;
mod names;
mod offline;
mod position;
mod server;
mod settings;
mod sink;
mod snapshot;
mod statement;
mod tables;
mod validate;
mod value;

use std::sync::Arc;

#[doc(hidden)]
pub use offline::decode_binlog;
use rowyard_connector::{
    Connector, Database, Error, Kind, Location, Problem, Resume, SinkConnector, Source,
    SourceCapabilities, SourceConnector, Start, UrlForm,
};
use rowyard_model::TableName;
use rowyard_sql_sink::SqlConnector;

use self::settings::SourceSettings;

const URL: UrlForm = UrlForm {
    name: "MySQL",
    schemes: &["mysql", "mariadb"],
    location: Location::Server,
    example: "mysql://user@host:3306",
};

pub fn source() -> Kind<dyn SourceConnector> {
    Kind::source::<SourceSettings>(URL)
}

pub fn sink() -> Kind<dyn SinkConnector> {
    Kind::sink::<SqlConnector<sink::SinkSettings>>(URL)
}

impl Connector for SourceSettings {
    fn problems(&self) -> Vec<Problem> {
        let takes_over = self.take_over.is_some();
        let has_position =
            !matches!(self.capture.start, None | Some(Start::Snapshot | Start::Latest));
        let own = [
            (takes_over && has_position)
                .then(|| Problem::invalid("take-over", "says where to start", "remove `start`")),
            (!takes_over && self.take_over_history.is_some())
                .then(|| Problem::ignored("take-over-history", "needs `take-over`")),
        ];
        own.into_iter().chain([self.capture.problem(), self.login.problem()]).flatten().collect()
    }

    fn validate(&self) -> Result<(), Error> {
        validate::validate_source(self)
    }
}

impl SourceConnector for SourceSettings {
    fn capabilities(&self) -> SourceCapabilities {
        SourceCapabilities {
            has_tables: true,
            log_partition: position::LOG_PARTITION,
            reads_whole_server: true,
            switches_rules: true,
            includes_queries: self.include_query == Some(true),
            start: self.capture.start.clone(),
            snapshot_rate: self.capture.snapshot_rate,
            ..SourceCapabilities::default()
        }
    }

    fn open(&self) -> Result<Box<dyn Source>, Error> {
        Ok(Box::new(capture::MysqlSource::new(self)))
    }

    fn database(&self) -> Result<Box<dyn Database>, Error> {
        Ok(Box::new(database::MysqlDatabase::connect(self)?))
    }

    fn debezium_offset(&self, resume: &Resume) -> Option<Result<serde_json::Value, Error>> {
        Some(capture::offset_of(resume))
    }

    fn unfinished_snapshot(&self, resume: &Resume) -> Result<Option<TableName>, Error> {
        snapshot::Snapshots::first_unfinished(resume)
    }

    fn follower(&self, start: Start) -> Result<Box<dyn Source>, Error> {
        Self { take_over_history: None, ..self.beside(start) }.open()
    }

    fn shadow(&self) -> Option<Arc<dyn SourceConnector>> {
        Some(Arc::new(self.beside(Start::Latest)))
    }
}

impl SourceSettings {
    /// For a second reader. With the first one's replica id, the server would hang up on that.
    fn beside(&self, start: Start) -> Self {
        let mut own = Self { server_id: None, take_over: None, is_shadow: true, ..self.clone() };
        (own.capture.start, own.capture.snapshot_only) = (Some(start), None);
        own
    }
}
