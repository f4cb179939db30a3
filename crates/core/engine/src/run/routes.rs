//! The record of what each table's targets get, and how an edit of the rules changes that.

use foldhash::{HashMap, HashMapExt};
use rowyard_connector::{Error, StateChange, StateStore};
use rowyard_model::{TableName, TableSchema};
use rowyard_route::Error as RouteError;
use rowyard_route::internal::{Destination, Fingerprint, RuleSet};
use serde::{Deserialize, Serialize};

use super::snapshots::SinkTarget;
use crate::Setup;
use crate::state::{entry, keys, parse_entry, text_under};

/// The version of [`Fingerprint`]. Entries of the first state format have none.
const FINGERPRINT_VERSION: u32 = 1;

/// Where one table went, and under which rules.
#[derive(Serialize, Deserialize)]
struct TableRoutes {
    #[serde(default)]
    version: u32,
    rules: u32,
    targets: Vec<StoredTarget>,
    /// The columns, from a source that cannot be asked for them at the next start.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    schema: Option<TableSchema>,
}

#[derive(Clone, Serialize, Deserialize)]
struct StoredTarget {
    sink: String,
    target: String,
    #[serde(default)]
    fingerprint: Option<Fingerprint>,
}

impl StoredTarget {
    fn all(rules: &RuleSet, destinations: Vec<Destination>) -> Vec<Self> {
        let sinks = &rules.rules().sinks;
        let stored = |to: Destination| Self {
            sink: sinks.get(to.sink).map(|sink| sink.name.clone()).unwrap_or_default(),
            target: to.target,
            fingerprint: Some(to.fingerprint),
        };
        destinations.into_iter().map(stored).collect()
    }

    fn place(&self) -> SinkTarget {
        (self.sink.clone(), self.target.clone())
    }
}

/// How an edit changed one table's targets.
#[derive(Default)]
pub struct TableEdit {
    /// Targets that are new, or that get other rows or columns than before.
    pub gained: Vec<SinkTarget>,
    /// Those of them that get the same rows, with other values.
    pub refreshed: Vec<SinkTarget>,
    /// Those of them in which equal values no longer hash alike.
    pub rehashed: Vec<SinkTarget>,
    pub lost: Vec<SinkTarget>,
    pub rekeyed: Vec<SinkTarget>,
    pub unchanged: Vec<SinkTarget>,
}

/// Where a table goes now.
pub struct Routing<'a> {
    pub table: &'a TableName,
    /// To be kept for the next start.
    pub schema: Option<&'a TableSchema>,
    pub destinations: Vec<Destination>,
}

enum Stored {
    /// Made under today's rules. Its checksum, so that it is written only when it changes.
    Current(u32),
    /// It is parsed when its table is met, or a reload would wait for all of them.
    Outdated(String),
}

/// One source's record of where each table goes.
pub struct RouteRecord {
    source: String,
    rules: u32,
    /// The checksum that the first state format would have for today's rules, and for the last
    /// run's.
    first_format: (u32, Option<u32>),
    stored: HashMap<TableName, Stored>,
}

impl RouteRecord {
    pub fn load(
        store: &mut dyn StateStore,
        setup: &Setup,
        source: &str,
        old_text: Option<&str>,
    ) -> Result<Self, Error> {
        let rules = setup.rules_checksum();
        // An entry that is spelled otherwise is compared in full, and found the same.
        let current = format!(r#"{{"version":{FINGERPRINT_VERSION},"rules":{rules},"#);
        let entries = text_under(store, &keys::ROUTES.of(source))?;
        let mut stored = HashMap::with_capacity(entries.len());
        for (name, text) in entries {
            let entry = match text.starts_with(&current) {
                true => Stored::Current(checksum(&text)),
                false => Stored::Outdated(text),
            };
            stored.extend(keys::parse_table(&name).map(|table| (table, entry)));
        }
        let first_format = (checksum(&setup.rules_text), old_text.map(checksum));
        Ok(Self { source: source.to_owned(), rules, first_format, stored })
    }

    /// The tables that have been met only under other rules.
    pub fn outdated_tables(&self) -> impl Iterator<Item = &TableName> {
        let outdated = self.stored.iter().filter(|(_, it)| matches!(it, Stored::Outdated(_)));
        outdated.map(|(table, _)| table)
    }

    /// The columns that are kept for one of the [`outdated_tables`](Self::outdated_tables).
    pub fn kept_schema(&self, table: &TableName) -> Result<Option<TableSchema>, Error> {
        let Some(Stored::Outdated(text)) = self.stored.get(table) else { return Ok(None) };
        Ok(parse_entry::<TableRoutes>(self.key(table), text)?.schema)
    }

    pub fn knows(&self, table: &TableName) -> bool {
        self.stored.contains_key(table)
    }

    /// Records where a table goes now, and says how an edit changed that. `under_old_rules` gives
    /// the last run's rules and its destinations, from which a missing fingerprint is made.
    pub fn update<'a>(
        &mut self,
        setup: &Setup,
        Routing { table, schema, destinations }: Routing<'_>,
        under_old_rules: impl FnOnce() -> Option<(&'a RuleSet, Vec<Destination>)>,
        changes: &mut Vec<StateChange>,
    ) -> Result<Option<TableEdit>, Error> {
        let now = TableRoutes {
            version: FINGERPRINT_VERSION,
            rules: self.rules,
            targets: StoredTarget::all(&setup.rules, destinations),
            schema: schema.cloned(),
        };
        let change = entry(self.key(table), &now);
        let sum = checksum(change.1.as_deref().unwrap_or_default());
        let before: Option<TableRoutes> =
            match self.stored.insert(table.clone(), Stored::Current(sum)) {
                Some(Stored::Current(same)) if same == sum => return Ok(None),
                Some(Stored::Outdated(text)) => Some(parse_entry(&change.0, &text)?),
                _ => None,
            };
        changes.push(change);
        let Some(before) = before else { return Ok(None) };
        let targets = match self.first_format {
            _ if before.version == FINGERPRINT_VERSION => before.targets,
            (same, _) if before.rules == same => return Ok(None),
            (_, last) if Some(before.rules) == last => under_old_rules()
                .map_or(before.targets, |(rules, old)| StoredTarget::all(rules, old)),
            _ => before.targets,
        };
        Ok(Some(compare(&targets, &now.targets)))
    }

    /// Forgets a table that no longer exists, so that the state follows live tables.
    pub fn forget(&mut self, table: &TableName, changes: &mut Vec<StateChange>) {
        if self.stored.remove(table).is_some() {
            changes.push((self.key(table), None));
        }
    }

    fn key(&self, table: &TableName) -> String {
        keys::ROUTES.key(&self.source, &keys::table(table))
    }
}

fn checksum(text: &str) -> u32 {
    crc32fast::hash(text.as_bytes())
}

fn compare(before: &[StoredTarget], now: &[StoredTarget]) -> TableEdit {
    let mut edit = TableEdit::default();
    let mut places: Vec<_> = before.iter().chain(now).map(StoredTarget::place).collect();
    places.sort();
    places.dedup();
    for place in places {
        let [old, new] = [before, now].map(|targets| {
            let own = targets.iter().filter(|target| target.place() == place);
            own.map(|target| target.fingerprint.as_ref()).collect::<Option<Vec<_>>>()
        });
        let (old, new) = match (old, new.unwrap_or_default()) {
            (_, new) if new.is_empty() => {
                edit.lost.push(place);
                continue;
            }
            // Rules that are no longer known are taken to have been today's.
            (old, new) => (old.unwrap_or_else(|| new.clone()), new),
        };
        let pairs = || old.iter().zip(&new);
        let is_rekeyed = |new: &&Fingerprint| old.iter().all(|old| old.has_other_key(new));
        let rekeyed = !old.is_empty() && new.iter().any(is_rekeyed);
        let same_count = old.len() == new.len();
        if rekeyed {
            edit.rekeyed.push(place.clone());
        }
        if same_count && !pairs().any(|(old, new)| old.has_other_content(new)) {
            edit.unchanged.push(place);
            continue;
        }
        if same_count && !rekeyed && pairs().all(|(old, new)| old.rows == new.rows) {
            edit.refreshed.push(place.clone());
        }
        if pairs().any(|(old, new)| old.has_other_secrets(new)) {
            edit.rehashed.push(place.clone());
        }
        edit.gained.push(place);
    }
    edit
}

pub fn route_error(error: &RouteError) -> Error {
    Error::fatal(error.cause()).remedy(error.remedy())
}
