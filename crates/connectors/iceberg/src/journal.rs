//! The sink's positions, and the commit that makes the changes to all its tables durable as one.
//!
//! Iceberg commits one table at a time, and a source has one position for all. So a commit first
//! writes every table's files, and then swaps in one snapshot of the sink's own table. That holds
//! the positions, and what each table is to get. Only then are the tables told, each marking the
//! commit's number as it takes it; after a crash, whoever claims next tells those that lack it.
//!
//! A claim is such a swap too, and a swap succeeds only on the snapshot that this instance made last.
//! A deposed instance can therefore give a table nothing but what the journal already promises it.
//!
//! The record is in the header of the snapshot's manifest list, which lists nothing. There no other
//! engine's upkeep takes it for an orphan.

use std::collections::BTreeMap;
use std::sync::Arc;

use rowyard_connector::{BATCH_NUMBER, Error, Owner, SinkContext};
use rowyard_model::Progress;
use serde::{Deserialize, Serialize};

use crate::catalog::{Catalog, Name, Version, pause};
use crate::files::name_of;
use crate::format::manifest::{read_list, write_list};
use crate::format::metadata::{Definition, Properties, Update};
use crate::format::partition::Spec;
use crate::format::schema::{Field, Schema, Type};
use crate::mirror::{Notes, deposed};
use crate::settings::upkeep_properties;
use crate::table::Change;

const FORMAT: u32 = 1;
const HEADER: &str = "rowyard.journal";
const FILE_PREFIX: &str = "journal-";
/// Longer positions, as during the snapshot of many tables, are left out of summaries.
const SUMMARY_BYTES: usize = 4 << 10;

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Record {
    format: u32,
    /// The pipeline's name and the sink's.
    names: (String, String),
    pub writer: String,
    /// The number of the last commit.
    pub commit: u64,
    pub sources: BTreeMap<String, Held>,
    pub tables: BTreeMap<String, Notes>,
    /// What that commit does to each table.
    pub changes: BTreeMap<String, Change>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Held {
    owner: String,
    pub progress: Progress,
}

pub struct Journal {
    catalog: Arc<dyn Catalog>,
    cx: Arc<dyn SinkContext>,
    pub name: Name,
    version: Version,
    pub record: Record,
}

fn definition() -> Definition {
    let field = Field { required: false, ..Field::required(1, "unused", Type::String) };
    let mut properties = upkeep_properties();
    properties.insert("comment".into(), "rowyard's positions, in the current snapshot".into());
    let schema = Schema { fields: vec![field], identifiers: Vec::new() };
    Definition { schema, spec: Spec::default(), properties }
}

/// The record of a version of the journal's table, unless that is new.
fn read(name: &Name, version: &Version) -> Result<Option<Record>, Error> {
    let Some(snapshot) = version.metadata.current() else { return Ok(None) };
    let (_, header) = read_list(&version.files.get(&snapshot.manifest_list)?)?;
    let refusal = |cause: &str, remedy| Error::fatal(format!("{name} {cause}")).remedy(remedy);
    let json = header.get(HEADER).ok_or_else(|| {
        refusal(
            "was last written by another engine",
            "roll it back, or set `progress-table` to a new table",
        )
    })?;
    #[derive(Deserialize)]
    struct Format {
        format: u32,
    }
    if serde_json::from_slice(json).is_ok_and(|Format { format }| format > FORMAT) {
        return Err(refusal("was written by a newer rowyard", "run that release, or a later one"));
    }
    serde_json::from_slice(json)
        .map_err(|error| Error::fatal(error).about(format!("cannot read {name}")))
}

impl Journal {
    /// Takes the journal over for a source, which fences off any other instance.
    pub fn open(
        (catalog, cx): (&Arc<dyn Catalog>, &Arc<dyn SinkContext>),
        name: &Name,
        (source, owner): (&str, &Owner),
    ) -> Result<Self, Error> {
        let names = (cx.names().0.to_owned(), cx.names().1.to_owned());
        let mut attempt = 0;
        loop {
            let loaded = catalog.load(name, None)?;
            let version = loaded.map_or_else(|| catalog.ensure(name, &definition()), Ok)?;
            let patience = version.files.patience.clone();
            // A live instance may replace the record while it is being read.
            let error = match read(name, &version) {
                Ok(record) => {
                    let writer = format!("{:016x}", crate::random());
                    let new = || Record {
                        format: FORMAT,
                        names: names.clone(),
                        writer,
                        ..Record::default()
                    };
                    let (catalog, cx, name) = (Arc::clone(catalog), Arc::clone(cx), name.clone());
                    let mut journal =
                        Self { catalog, cx, name, version, record: record.unwrap_or_else(new) };
                    journal.admit(source, owner)?;
                    match journal.swap()? {
                        true => return journal.remove_leftovers().map(|()| journal),
                        false => None,
                    }
                }
                Err(error) => Some(error),
            };
            pause(&patience, name, error, attempt)?;
            attempt = attempt.saturating_add(1);
        }
    }

    /// Makes `owner` that of a source's positions in the next record, if it may be.
    pub fn admit(&mut self, source: &str, owner: &Owner) -> Result<(), Error> {
        let (pipeline, sink) = &self.record.names;
        let what = format!("the position of pipeline `{pipeline}` in sink `{sink}`");
        if self.cx.names() != (pipeline, sink) {
            return Err(Error::fatal(format!("{} holds {what}", self.name))
                .remedy("give this sink a `progress-table` of its own"));
        }
        if let Some(held) = self.record.sources.get(source) {
            owner.check(Some(&held.owner), what)?;
        }
        self.record.sources.entry(source.to_owned()).or_default().owner.clone_from(&owner.id);
        Ok(())
    }

    /// What a snapshot's summary says of the positions.
    pub fn summary(&self) -> Properties {
        let sources = self.record.sources.iter().map(|(source, held)| {
            let positions = held.progress.iter().filter(|(name, _)| name.as_str() != BATCH_NUMBER);
            (source, BTreeMap::from_iter(positions))
        });
        let positions = serde_json::json!(BTreeMap::from_iter(sources)).to_string();
        Properties::from_iter(
            (positions.len() <= SUMMARY_BYTES).then(|| ("rowyard.positions".into(), positions)),
        )
    }

    /// Makes the record durable, or fails if another instance has claimed the sink.
    pub fn store(&mut self) -> Result<(), Error> {
        if self.swap()? { Ok(()) } else { Err(deposed(&*self.cx, &self.name)) }
    }

    /// False if the current snapshot has become another instance's.
    fn swap(&mut self) -> Result<bool, Error> {
        let base = self.version.metadata.current().cloned();
        let mut snapshot =
            self.version.metadata.next_snapshot(self.version.metadata.current_schema_id);
        let (sequence, id) = (snapshot.sequence_number, snapshot.snapshot_id);
        snapshot.manifest_list =
            self.version.url(&format!("metadata/{FILE_PREFIX}{sequence}-{id}.avro"));
        let mut summary = self.summary();
        summary.insert("operation".into(), "append".into());
        snapshot.set_summary(&summary);
        let record = serde_json::to_string(&self.record).map_err(Error::fatal)?;
        let list = write_list(&snapshot, &[], Some((HEADER, record)))?;
        if self.version.files.lent.is_some()
            && !self.reload(base.as_ref().map(|it| it.snapshot_id))?
        {
            return Ok(false);
        }
        self.version.files.put(&snapshot.manifest_list, &list)?;
        for attempt in 0.. {
            // An instance that has lost the state must not claim the sink back.
            if self.cx.epoch().is_some() {
                self.cx.keep(&[])?;
            }
            let metadata = &self.version.metadata;
            let remove = |it: &_| Update::RemoveSnapshots { snapshot_ids: vec![*it] };
            let earlier = Vec::from_iter(metadata.snapshots.iter().map(|it| it.snapshot_id));
            let updates =
                metadata.advance(snapshot.clone()).into_iter().chain(earlier.iter().map(remove));
            match self.catalog.commit(&self.name, &self.version, updates.collect()) {
                Ok(Some(version)) => self.version = version,
                result => {
                    pause(&self.version.files.patience, &self.name, result.err(), attempt)?;
                    if self.reload(base.as_ref().map(|it| it.snapshot_id))? {
                        continue;
                    }
                }
            }
            break;
        }
        if self.version.metadata.current_id() != Some(id) {
            return Ok(false);
        }
        base.map_or(Ok(()), |base| self.version.files.delete(&base.manifest_list)).map(|()| true)
    }

    /// Loads the table, with fresh keys if they are lent. True if its snapshot is still `current`.
    fn reload(&mut self, current: Option<i64>) -> Result<bool, Error> {
        let loaded = self.catalog.load(&self.name, Some(&self.version))?;
        let uuid = &self.version.metadata.table_uuid;
        self.version = loaded.filter(|it| it.metadata.table_uuid == *uuid).ok_or_else(|| {
            Error::retryable(format!("{} was dropped, and with it the sink's positions", self.name))
        })?;
        Ok(self.version.metadata.current_id() == current)
    }

    /// Deletes the records that crashes left. One with a lower number can never become current.
    fn remove_leftovers(&self) -> Result<(), Error> {
        let Version { metadata, files, .. } = &self.version;
        let current = metadata.current().map_or("", |it| name_of(&it.manifest_list));
        for name in files.list(&self.version.url("metadata"))? {
            let sequence =
                name.strip_prefix(FILE_PREFIX).and_then(|it| it.split('-').next()?.parse().ok());
            if name != current
                && sequence.is_some_and(|it: i64| it <= metadata.last_sequence_number)
            {
                files.delete(&self.version.url(&format!("metadata/{name}")))?;
            }
        }
        Ok(())
    }
}
