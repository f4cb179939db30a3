use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rowyard_connector::Error;

use super::scratch::Scratch;
use crate::catalog::Catalog;
use crate::files::name_of;
use crate::format::metadata::Metadata;

/// What the tables of one sink have in common.
pub struct Shared {
    pub catalog: Arc<dyn Catalog>,
    /// Tells this sink's files and commits from others'. It lasts as long as the journal.
    pub writer: String,
    pub pipeline: String,
    pub seed: Hash,
    pub(super) scratch: Arc<Scratch>,
    commit: AtomicU64,
}

/// Starts the name of a table's property for each writer, which holds the number of the writer's
/// last commit to it and its pipeline. Unlike a summary, that outlives the snapshot.
const MARK: &str = "rowyard.commit.";

/// A table's UUID as a part of a file's name.
fn tag(uuid: &str) -> String {
    uuid.chars().filter(char::is_ascii_alphanumeric).take(32).collect()
}

impl Shared {
    pub fn new(catalog: Arc<dyn Catalog>, writer: &str, pipeline: &str) -> Result<Self, Error> {
        Ok(Self {
            catalog,
            writer: writer.to_owned(),
            pipeline: pipeline.to_owned(),
            seed: (crate::random(), crate::random()),
            scratch: Scratch::new()?,
            commit: AtomicU64::new(0),
        })
    }

    /// The number of the commit that is being made.
    pub fn commit(&self) -> u64 {
        self.commit.load(Relaxed)
    }

    pub fn begin(&self, commit: u64) {
        self.commit.store(commit, Relaxed);
    }

    /// A file's name says whose it is, the commit that it was made for, the era of its rows, and the
    /// `uuid` of its table. An era begins with each snapshot that is to remove the rows of earlier ones.
    pub fn new_name(&self, era: u32, uuid: &str) -> String {
        format!("{}-{}-{era}-{}-{:016x}", self.writer, self.commit(), tag(uuid), crate::random())
    }

    /// Whether this writer made a file for the table, and for a commit that the table has passed.
    /// Tables can share a folder: a catalog gives that of a renamed one to the next of its name.
    pub fn is_settled(&self, name: &str, metadata: &Metadata) -> bool {
        self.stamp_of(name).is_some_and(|(commit, _)| commit <= self.marked(metadata))
            && name.split('-').nth(3).is_some_and(|it| it == tag(&metadata.table_uuid))
    }

    /// The commit and the era of one of this writer's files.
    pub fn stamp_of(&self, url: &str) -> Option<(u64, u32)> {
        let mut parts = name_of(url).strip_prefix(&self.writer)?.strip_prefix('-')?.split('-');
        Some((parts.next()?.parse().ok()?, parts.next()?.parse().ok()?))
    }

    /// The property that marks a table as having the commit that is being made.
    pub fn mark(&self) -> (String, String) {
        (format!("{MARK}{}", self.writer), format!("{} {}", self.commit(), self.pipeline))
    }

    /// The number of this writer's last commit to a table, or 0.
    pub fn marked(&self, metadata: &Metadata) -> u64 {
        let mark = metadata.properties.get(&format!("{MARK}{}", self.writer));
        mark.and_then(|mark| mark.split(' ').next()?.parse().ok()).unwrap_or(0)
    }

    /// Another pipeline that has written to the table, with the property that says so.
    pub fn rival<'a>(&self, metadata: &'a Metadata) -> Option<(&'a str, &'a str)> {
        let marks = metadata.properties.iter().filter(|(name, _)| name.starts_with(MARK));
        let mut pipelines = marks.filter_map(|(name, it)| Some((it.split_once(' ')?.1, &**name)));
        pipelines.find(|(pipeline, _)| *pipeline != self.pipeline)
    }

    /// Whether the table still has commit `number`, and has not been rolled back to before it.
    pub fn has_kept(&self, metadata: &Metadata, number: u64) -> bool {
        let (name, _) = self.mark();
        let is_it = |mark: &String| mark.split(' ').next() == Some(&number.to_string());
        let made = metadata.snapshots.iter().rfind(|it| it.summary().get(&name).is_some_and(is_it));
        // The first ancestor that is no newer than that commit must be the commit itself.
        let is_undone = made.is_some_and(|made| {
            let mut ancestry = metadata.ancestry(metadata.current_id());
            let met = ancestry.find(|it| it.sequence_number <= made.sequence_number);
            met.is_some_and(|met| met.snapshot_id != made.snapshot_id)
        });
        self.marked(metadata) >= number && !is_undone
    }
}

pub type Hash = (u64, u64);
