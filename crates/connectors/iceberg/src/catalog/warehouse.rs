//! A catalog that is only folders, in the layout of Iceberg's Hadoop catalog.
//!
//! A commit creates `metadata/vN.metadata.json` for the next N, which only one writer can. Old
//! versions are deleted, so a writer that slept could find its N free again: it has therefore won
//! only if a listing shows its file as the newest, and its base is still there. A table that was
//! dropped and made anew has the same numbers, so a base is known by the table's UUID too.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rowyard_connector::{Error, now_millis};
use serde::Deserialize;
use serde_json::json;

use super::{Catalog, Name, Version};
use crate::files::{self, Files};
use crate::format::metadata::{Definition, Metadata, Update};

/// Any metadata file is longer, and those that this crate writes have their UUID within it.
const HEAD_BYTES: u64 = 96;

pub struct Warehouse {
    /// A URL without a final slash.
    root: String,
    files: Arc<Files>,
    is_trusted: AtomicBool,
}

impl Warehouse {
    pub fn new(root: &str, files: Files) -> Self {
        let root = root.trim_end_matches('/').to_owned();
        Self { root, files: Arc::new(files), is_trusted: false.into() }
    }

    fn folder(&self, name: &Name) -> String {
        name.parts().fold(self.root.clone(), |url, part| format!("{url}/{part}"))
    }

    fn file(&self, name: &Name, number: u64) -> String {
        format!("{}/metadata/v{number}.metadata.json", self.folder(name))
    }

    /// In ascending order.
    fn versions(&self, name: &Name) -> Result<Vec<u64>, Error> {
        let mut numbers = Vec::new();
        for file in self.files.list(&format!("{}/metadata", self.folder(name)))? {
            if file.starts_with('.') || !file.contains(".metadata.json") {
                continue;
            }
            let number = file.strip_prefix('v').and_then(|it| it.strip_suffix(".metadata.json"));
            numbers.push(number.and_then(|it| it.parse().ok()).ok_or_else(|| {
                Error::fatal(format!("{name} has {file}, which is compressed or another catalog's"))
                    .remedy("write to the table through its own catalog, or use another folder")
            })?);
        }
        numbers.sort_unstable();
        Ok(numbers)
    }

    /// Whether the version's file is still there, and of the same table.
    fn has(&self, name: &Name, version: &Version) -> Result<bool, Error> {
        #[derive(Deserialize)]
        #[serde(rename_all = "kebab-case")]
        struct Identity {
            #[serde(default)]
            table_uuid: String,
        }
        let url = self.file(name, version.number);
        let Some(head) = self.files.find_range(&url, 0..HEAD_BYTES)? else { return Ok(false) };
        let own = format!(r#""table-uuid":"{}""#, version.metadata.table_uuid);
        if String::from_utf8_lossy(&head).contains(&own) {
            return Ok(true);
        }
        // It is another table's, or another engine has laid it out.
        let Some(bytes) = self.files.find(&url)? else { return Ok(false) };
        let found: Identity = serde_json::from_slice(&bytes)
            .map_err(|error| Error::fatal(error).about(format!("cannot read {url}")))?;
        Ok(found.table_uuid == version.metadata.table_uuid)
    }

    fn put(&self, name: &Name, number: u64, metadata: &Metadata) -> Result<bool, Error> {
        let (url, bytes) = (self.file(name, number), serde_json::to_vec(metadata));
        let bytes = bytes.map_err(Error::fatal)?;
        let is_new = self.files.put_if_absent(&url, &bytes)?;
        if is_new && !self.is_trusted.load(Relaxed) {
            if self.files.put_if_absent(&url, &bytes)? {
                return Err(Error::fatal(
                    "the server ignores `If-None-Match`, so commits could be lost",
                )
                .remedy("use a server that has conditional writes, or a REST catalog"));
            }
            self.is_trusted.store(true, Relaxed);
        }
        Ok(is_new)
    }

    fn hint(&self, name: &Name, number: u64) -> Result<(), Error> {
        let url = format!("{}/metadata/version-hint.text", self.folder(name));
        self.files.put(&url, number.to_string().as_bytes())
    }
}

/// Whether two URLs lead to one folder.
fn is_same_place(a: &str, b: &str) -> bool {
    let resolved = |key: &str| Path::new("/").join(key).canonicalize().ok();
    match (files::split(a.trim_end_matches('/')), files::split(b)) {
        (Some(("", a)), Some(("", b))) => resolved(a) == resolved(b),
        (a, b) => a == b,
    }
}

impl Catalog for Warehouse {
    fn load(&self, name: &Name, _: Option<&Version>) -> Result<Option<Version>, Error> {
        let Some(&number) = self.versions(name)?.last() else { return Ok(None) };
        let url = self.file(name, number);
        let metadata: Metadata = serde_json::from_slice(&self.files.get(&url)?)
            .map_err(|error| Error::fatal(error).about(format!("cannot read {url}")))?;
        // Upkeep in a copy would delete the original's files.
        if !is_same_place(&metadata.location, &self.folder(name)) {
            return Err(Error::fatal(format!("{url} is of a table in {}", metadata.location))
                .remedy(
                    "Iceberg's paths are absolute: move the warehouse back, or use a new one",
                ));
        }
        Ok(Some(Version { metadata, files: Arc::clone(&self.files), number, token: None }))
    }

    fn create(&self, name: &Name, definition: &Definition) -> Result<(), Error> {
        if self.versions(name)?.is_empty() {
            self.put(name, 1, &Metadata::new(self.folder(name), definition))?;
            self.hint(name, self.versions(name)?.last().copied().unwrap_or(1))?;
        }
        Ok(())
    }

    fn commit(
        &self,
        name: &Name,
        base: &Version,
        updates: Vec<Update>,
    ) -> Result<Option<Version>, Error> {
        let (mut metadata, number) = (base.metadata.clone(), base.number + 1);
        let (at, file) = (metadata.last_updated_ms, self.file(name, base.number));
        let kept = metadata.property("write.metadata.previous-versions-max").unwrap_or(100).max(1);
        metadata.metadata_log.push(json!({ "timestamp-ms": at, "metadata-file": file }));
        metadata.metadata_log.drain(..metadata.metadata_log.len().saturating_sub(kept));
        metadata.last_updated_ms = at.max(now_millis());
        updates.into_iter().for_each(|update| metadata.apply(update));
        // Asked before, so that another table's readers never see the file, and after, for a race.
        if !self.has(name, base)? {
            return Ok(None);
        }
        let is_new = self.put(name, number, &metadata)?;
        let versions = self.versions(name)?;
        if is_new && !self.has(name, base)? {
            return self.files.delete(&self.file(name, number)).map(|()| None);
        }
        // Some readers go by the hint alone, and its writer may have died before it.
        versions.last().map_or(Ok(()), |newest| self.hint(name, *newest))?;
        if !is_new || versions.last() != Some(&number) {
            return Ok(None);
        }
        if metadata.property("write.metadata.delete-after-commit.enabled") == Some(true) {
            for old in &versions[..versions.len().saturating_sub(kept.saturating_add(1))] {
                self.files.delete(&self.file(name, *old))?;
            }
        }
        Ok(Some(Version { metadata, files: Arc::clone(&self.files), number, token: None }))
    }

    fn repair(&self, name: &Name, version: &Version) -> Result<(), Error> {
        self.hint(name, version.number)
    }
}

#[cfg(test)]
mod tests {
    use rowyard_objects::S3Settings;

    use super::*;
    use crate::files::Patience;
    use crate::format::metadata::Properties;
    use crate::format::partition::Spec;
    use crate::format::schema::{Field, Schema, Type};

    fn warehouse_in(folder: &tempfile::TempDir) -> (Warehouse, Name, Definition) {
        let files = Files::new(S3Settings::default(), Patience::default());
        let warehouse = Warehouse::new(&format!("file://{}", folder.path().display()), files);
        let name = Name::parse("shop.orders", "default").unwrap();
        let fields = vec![Field::required(1, "id", Type::Int)];
        let schema = Schema { fields, identifiers: Vec::new() };
        let table = Definition { schema, spec: Spec::default(), properties: Properties::new() };
        (warehouse, name, table)
    }

    #[test]
    fn a_commit_reads_only_the_head_of_its_base_unless_another_engine_wrote_that() {
        let folder = tempfile::tempdir().unwrap();
        let (warehouse, name, table) = warehouse_in(&folder);
        let base = warehouse.ensure(&name, &table).unwrap();
        // What is left would not parse.
        let url = warehouse.file(&name, base.number);
        let head = warehouse.files.get_range(&url, 0..HEAD_BYTES).unwrap();
        warehouse.files.put(&url, &head).unwrap();
        let base = warehouse.commit(&name, &base, Vec::new()).unwrap().unwrap();

        let indented = serde_json::to_vec_pretty(&base.metadata).unwrap();
        warehouse.files.put(&warehouse.file(&name, base.number), &indented).unwrap();
        assert!(warehouse.commit(&name, &base, Vec::new()).unwrap().is_some());
    }

    #[test]
    fn a_commit_leaves_a_new_table_of_the_same_name_alone() {
        let folder = tempfile::tempdir().unwrap();
        let (warehouse, name, table) = warehouse_in(&folder);
        let old = warehouse.ensure(&name, &table).unwrap();
        std::fs::remove_dir_all(folder.path().join("shop/orders")).unwrap();
        assert!(warehouse.commit(&name, &old, Vec::new()).unwrap().is_none());
        assert!(warehouse.load(&name, None).unwrap().is_none());

        let new = warehouse.ensure(&name, &table).unwrap();
        assert_eq!(new.number, old.number);
        assert!(warehouse.commit(&name, &old, Vec::new()).unwrap().is_none());
        assert_eq!(warehouse.versions(&name).unwrap(), [1]);
        assert!(warehouse.commit(&name, &new, Vec::new()).unwrap().is_some());
        let loaded = warehouse.load(&name, None).unwrap().unwrap();
        assert_eq!((loaded.number, loaded.metadata.table_uuid), (2, new.metadata.table_uuid));
    }

    #[test]
    fn a_table_that_wants_its_files_elsewhere_is_refused_by_the_property() {
        let name = Name::parse("shop.orders", "default").unwrap();
        let refusal = |property: &str, value: &str| {
            let properties = Properties::from([(property.to_owned(), value.to_owned())]);
            let table = Definition { schema: Schema::default(), spec: Spec::default(), properties };
            let metadata = Metadata::new("s3://lake/t".to_owned(), &table);
            let files = Arc::new(Files::new(S3Settings::default(), Patience::default()));
            let version = Version { metadata, files, number: 0, token: None };
            version.check_layout(&name).err().map(|error| format!("{error:?}"))
        };
        for (property, usual, other) in [
            ("write.data.path", "s3://lake/t/data/", "s3://other/data"),
            ("write.metadata.path", "s3://lake/t/metadata", "s3://lake/t/data"),
            ("write.object-storage.enabled", "false", "TRUE"),
        ] {
            assert_eq!(refusal(property, usual), None);
            assert!(refusal(property, other).unwrap().contains(property));
        }
    }
}
