//! What the sources of a pipeline must agree on. It is locked only when something is first seen.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use foldhash::{HashMap, HashSet};
use rowyard_model::{Stream, TableName};

use crate::Error;
use crate::rules::MAX_TARGETS;

pub(crate) struct Registry {
    max_targets: usize,
    seen: Mutex<Seen>,
}

/// A sink, a target and the name that rows are delivered under.
type Place = (usize, Arc<str>, Box<TableName>);

/// A source's name, and a table's unless it is delivered under that.
type Owner = (Arc<str>, Option<Box<TableName>>);

fn place(sink: usize, stream: &Stream) -> Place {
    (sink, Arc::clone(&stream.target), Box::new(stream.schema.name.clone()))
}

fn owner(stream: &Stream) -> Owner {
    let is_renamed = stream.table != stream.schema.name;
    (Arc::clone(&stream.source), is_renamed.then(|| Box::new(stream.table.clone())))
}

#[derive(Default)]
struct Seen {
    targets: HashSet<Arc<str>>,
    named_by_data: HashSet<(usize, Arc<str>)>,
    /// The one table behind each sink, target and name that is not merged.
    owners: HashMap<Place, Owner>,
}

impl Registry {
    pub fn new(max_targets: Option<u32>) -> Self {
        Self { max_targets: max_targets.unwrap_or(MAX_TARGETS) as usize, seen: Mutex::default() }
    }

    fn seen(&self) -> MutexGuard<'_, Seen> {
        self.seen.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn clear(&self) {
        *self.seen() = Seen::default();
    }

    /// One copy of each target's name, which then stays in the cache however many tables have it.
    pub fn shared(&self, target: &str) -> Arc<str> {
        let targets = &mut self.seen().targets;
        let shared = targets.get(target).cloned().unwrap_or_else(|| target.into());
        targets.insert(Arc::clone(&shared));
        shared
    }

    /// Counts a target that data named against the cap.
    pub fn admit(&self, sink: usize, target: &str) -> Result<Arc<str>, Error> {
        let entry = (sink, Arc::from(target));
        let known = &mut self.seen().named_by_data;
        if known.len() >= self.max_targets && !known.contains(&entry) {
            return Err(Error::new(
                format!(
                    "`{target}` would be one more than {} targets named from data",
                    known.len()
                ),
                "name targets by a column with fewer values, or raise `max-targets`",
            ));
        }
        known.insert(entry.clone());
        Ok(entry.1)
    }

    /// Refuses a second table under a name that the rules do not merge.
    pub fn claim(&self, sink: usize, stream: &Stream) -> Result<(), Error> {
        if stream.merge.is_some() {
            return Ok(());
        }
        let (place, owner) = (place(sink, stream), owner(stream));
        match self.seen().owners.entry(place).or_insert_with(|| owner.clone()) {
            first if *first == owner => Ok(()),
            (source, first) => Err(Error::new(
                format!(
                    "{source}:{} and {}:{} would both be {} in `{}`, and overwrite each other",
                    first.as_deref().unwrap_or(&stream.schema.name),
                    stream.source,
                    stream.table,
                    stream.schema.name,
                    stream.target
                ),
                "keep them apart, as with {schema}.{table}, or merge them with one route for both",
            )
            .found_by_rules()),
        }
    }

    /// Frees the names of a table that is gone.
    pub fn release(&self, sink: usize, stream: &Stream) {
        let (place, (_, own)) = (place(sink, stream), owner(stream));
        let owners = &mut self.seen().owners;
        if owners.get(&place).is_some_and(|(_, table)| *table == own) {
            owners.remove(&place);
        }
    }
}
