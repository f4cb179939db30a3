use std::path::{Path, PathBuf};
use std::sync::Arc;

use foldhash::HashMap;
use rowyard_connector::{
    Address, Comparer, Connector, Error, Finding, Problem, SchemaChangeKind, Severity, Sink,
    SinkCapabilities, SinkConnector, SinkContext, Url,
};
use rowyard_model::{SinkKind, Stream};
use rowyard_objects::S3Settings;
use rowyard_schema::quote_name;
use rowyard_sql_sink::Policy;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::catalog::{Catalog, Rest, RestSettings, Warehouse};
use crate::compare::{IcebergComparer, open_to_read};
use crate::files::{Files, Patience};
use crate::format::schema::Schema;
use crate::mirror::{Plan, definition};
use crate::settings::Settings;
use crate::sink::IcebergSink;

#[derive(Deserialize, JsonSchema)]
pub struct IcebergSettings<W> {
    url: Url,
    #[serde(flatten)]
    settings: Settings,
    #[serde(flatten)]
    whereabouts: W,
}

/// The keys that one kind of catalog adds.
pub trait Whereabouts: Send + Sync + 'static {
    /// Changes nothing.
    fn connect(&self, url: &Url, patience: Patience) -> Result<Arc<dyn Catalog>, Error>;

    fn problem(&self) -> Option<Problem> {
        None
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct InFolder {}

#[derive(Deserialize, JsonSchema)]
pub struct InS3 {
    /// How to reach the tables' files in S3.
    s3: Option<S3Settings>,
}

#[derive(Deserialize, JsonSchema)]
pub struct InRest {
    #[serde(flatten)]
    rest: RestSettings,
    #[serde(flatten)]
    store: InS3,
}

/// The path from the root, without links or dots, though its end may not exist yet.
fn resolved(path: &Path) -> Option<PathBuf> {
    let path = std::path::absolute(path).ok()?;
    path.ancestors()
        .find_map(|above| Some(above.canonicalize().ok()?.join(path.strip_prefix(above).ok()?)))
}

/// The hosts and the path of a URL.
fn server(url: &Url) -> Result<String, Error> {
    let Address { user, hosts, path, .. } = url.resolve().map_err(Error::fatal)?;
    if user.is_some() {
        return Err(Error::fatal("an Iceberg URL has no user").remedy(
            "set `token`, `credential` or the keys under `s3`; write an `@` in the path as %40",
        ));
    }
    Ok(format!("{}/{path}", hosts.join(",")).trim_end_matches('/').to_owned())
}

impl Whereabouts for InFolder {
    fn connect(&self, url: &Url, patience: Patience) -> Result<Arc<dyn Catalog>, Error> {
        let path = resolved(&url.resolve_local().map_err(Error::fatal)?);
        let path =
            path.as_deref().and_then(Path::to_str).filter(|it| !it.contains(['%', '#', '?']));
        let path = path.ok_or_else(|| {
            Error::fatal("the folder's path cannot be part of the URLs that Iceberg keeps")
                .remedy("use one in UTF-8 without %, # or ?")
        })?;
        Ok(Arc::new(Warehouse::new(
            &format!("file://{path}"),
            Files::new(S3Settings::default(), patience),
        )))
    }
}

impl InS3 {
    fn files(&self, patience: Patience) -> Files {
        Files::new(self.s3.clone().unwrap_or_default(), patience)
    }
}

impl Whereabouts for InS3 {
    fn connect(&self, url: &Url, patience: Patience) -> Result<Arc<dyn Catalog>, Error> {
        let root = format!("s3://{}", server(url)?);
        // A wrong address or key is reported at once, not tried again.
        self.files(Patience::default()).list(&format!("{root}/rowyard"))?;
        Ok(Arc::new(Warehouse::new(&root, self.files(patience))))
    }

    fn problem(&self) -> Option<Problem> {
        self.s3.as_ref()?.problem().map(|problem| Problem { key: "s3", ..problem })
    }
}

impl Whereabouts for InRest {
    fn connect(&self, url: &Url, patience: Patience) -> Result<Arc<dyn Catalog>, Error> {
        let scheme = if url.has_scheme("iceberg+http") { "http" } else { "https" };
        Ok(Arc::new(Rest::open(
            format!("{scheme}://{}", server(url)?),
            &self.rest,
            self.store.files(patience),
        )?))
    }

    fn problem(&self) -> Option<Problem> {
        self.rest.problem().or_else(|| self.store.problem())
    }
}

impl<W: Whereabouts> Connector for IcebergSettings<W> {
    fn problems(&self) -> Vec<Problem> {
        self.settings.problems().into_iter().chain(self.whereabouts.problem()).collect()
    }
}

impl<W: Whereabouts> IcebergSettings<W> {
    /// Fails if a run could not write the stream's rows. `schemas` has the tables that were seen.
    fn check(
        &self,
        catalog: &Arc<dyn Catalog>,
        stream: &Stream,
        schemas: &mut HashMap<Arc<str>, Option<Schema>>,
    ) -> Result<(), Error> {
        if !schemas.contains_key(&stream.target) {
            schemas.insert(Arc::clone(&stream.target), None);
            let table = open_to_read(catalog, &self.settings.name_of(&stream.target)?)?;
            schemas.insert(Arc::clone(&stream.target), table.map(|table| table.schema));
        }
        let tables = self.settings.tables();
        match schemas.get(&stream.target).and_then(Option::as_ref) {
            // A run would add what it lacks.
            Some(_) if Policy(&tables).alters() => Ok(()),
            Some(schema) => Plan::new(stream, schema, &[], &self.settings).map(drop),
            None if Policy(&tables).permits(SchemaChangeKind::CreateTable)? => {
                definition(stream, &self.settings).map(drop)
            }
            None => Err(Error::fatal("the table does not exist, and this sink creates none")
                .remedy("create the table, or change `evolution`")),
        }
    }
}

impl<W: Whereabouts> SinkConnector for IcebergSettings<W> {
    fn capabilities(&self) -> SinkCapabilities {
        SinkCapabilities {
            kind: SinkKind::Tables,
            stores_offsets: true,
            excluded_changes: self.settings.tables().exclude_changes.unwrap_or_default(),
            ..SinkCapabilities::default()
        }
    }

    fn open(&self, cx: Arc<dyn SinkContext>) -> Result<Box<dyn Sink>, Error> {
        let catalog = self.whereabouts.connect(&self.url, Patience(Some(Arc::clone(&cx))))?;
        Ok(Box::new(IcebergSink::new(catalog, self.settings.clone(), cx)))
    }

    fn open_for_dead_letters(&self, _: Arc<dyn SinkContext>) -> Result<Box<dyn Sink>, Error> {
        Err(Error::fatal("Iceberg takes no dead letters")
            .remedy("send them to a file, a topic or a SQL table"))
    }

    fn findings(&self, _: &[&str], streams: &[Arc<Stream>]) -> Result<Vec<Finding>, Error> {
        let catalog = self.whereabouts.connect(&self.url, Patience::default())?;
        let (mut findings, mut schemas) = (Vec::<Finding>::new(), HashMap::default());
        for stream in streams {
            let Err(error) = self.check(&catalog, stream, &mut schemas) else { continue };
            let finding =
                error.about(format!("target `{}`", stream.target)).finding(Severity::Error);
            if findings.iter().all(|known| known.problem != finding.problem) {
                findings.push(finding);
            }
        }
        Ok(findings)
    }

    fn create_table_text(&self, stream: &Stream) -> Option<Result<String, Error>> {
        let text = || {
            let (name, table) =
                (self.settings.name_of(&stream.target)?, definition(stream, &self.settings)?);
            let fields = table.schema.fields.iter().map(|field| {
                let required = if field.required { " NOT NULL" } else { "" };
                format!("  {} {}{required}", quote_name(&field.name), field.kind)
            });
            let key = Vec::from_iter(
                table
                    .schema
                    .select(&table.schema.identifiers)
                    .iter()
                    .map(|it| quote_name(&it.name)),
            );
            let key = (!key.is_empty()).then(|| format!("  PRIMARY KEY ({})", key.join(", ")));
            let (lines, parts) =
                (Vec::from_iter(fields.chain(key)), self.settings.layout_of(stream).0);
            let parts = if parts.is_empty() {
                String::new()
            } else {
                format!(" PARTITIONED BY ({})", parts.join(", "))
            };
            Ok(format!("CREATE TABLE {name} (\n{}\n){parts}", lines.join(",\n")))
        };
        Some(text())
    }

    fn comparer(&self) -> Option<Result<Box<dyn Comparer>, Error>> {
        if self.settings.is_history() {
            tracing::warn!("{} keeps history, which is not compared with its sources", self.url);
            return None;
        }
        let catalog = self.whereabouts.connect(&self.url, Patience::default());
        Some(
            catalog
                .map(|catalog| Box::new(IcebergComparer::new(catalog, self.settings.clone())) as _),
        )
    }
}
