//! The catalog's marks of change, as read at one moment.

use std::collections::{BTreeMap, BTreeSet};

use rowyard_connector::Error;
use rowyard_model::TableName;
use serde::{Deserialize, Serialize};

use super::listed::Partitions;
use super::log_end::LogEnd;
use super::oids::{FIRST_USER_OID, number, oid_list};
use super::position::Lsn;
use crate::client::wire::Wire;

/// By its OID, the type and version of each enum label and each composite type's list of fields.
pub type TypeParts = BTreeMap<u32, (u32, String)>;

/// What the state keeps of the catalog as a whole.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Watched {
    /// The publication's version.
    pub options: Option<String>,
    pub lacked_truncate: bool,
    /// The transactions before this one had ended when the stamps were taken.
    pub horizon: Option<u32>,
    pub types: Option<TypeParts>,
    pub set_aside: BTreeSet<TableName>,
    /// The highest OID of a table so far, while a publication of all tables logs each new one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub newest_table: Option<u32>,
}

/// What the state keeps of one table for audits.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Notes {
    pub stamp: Option<Stamp>,
    /// Its entry in the publication.
    pub entry: Option<String>,
    /// The transaction of the last TRUNCATE in the log.
    pub truncated_by: Option<u32>,
    /// Partitions that the log has rows of and the stamp does not know, each with the first commit.
    pub new_partitions: BTreeMap<u32, Lsn>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    /// For each attnum, the transaction that last altered the column; 0 once it is dropped.
    pub(super) columns: Vec<u32>,
    /// Its name, replica identity and unique indexes.
    definition: String,
    /// Two rows can have one key until a transaction ends.
    pub deferrable: bool,
    /// The tables that hold its rows: itself, or its partitions.
    pub(super) parts: BTreeMap<u32, Part>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Part {
    pub file: u32,
    /// The transactions that attached it and its ancestors.
    pub attachment: String,
}

impl Stamp {
    pub(super) fn read(
        wire: &mut Wire,
        oids: &[u32],
        partitions: Partitions,
    ) -> Result<BTreeMap<u32, Self>, Error> {
        let table = partitions.table_of("c.oid");
        let mut stamps = BTreeMap::<u32, Self>::new();
        if oids.is_empty() {
            return Ok(stamps);
        }
        let oids = oid_list(oids.iter().copied());
        let sql = format!(
            "SELECT c.oid, NULL::oid,
               (SELECT string_agg(CASE WHEN attisdropped THEN '0' ELSE a.xmin::text END, ' ' ORDER BY attnum)
                FROM pg_attribute a WHERE attrelid = c.oid AND attnum > 0),
               concat_ws(' ', nspname, relname, relreplident, keys.all), keys.deferrable
             FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace, LATERAL (
               SELECT string_agg(indexrelid || CASE WHEN indisreplident THEN 'r' WHEN indisprimary THEN 'p' ELSE '' END, ' ' ORDER BY indexrelid) AS all,
                 coalesce(bool_or(NOT indimmediate) FILTER (WHERE indisreplident), bool_or(NOT indimmediate) FILTER (WHERE indisprimary),
                   bool_or(NOT indimmediate)) AS deferrable
               FROM pg_index WHERE indrelid = c.oid AND indisunique AND indisvalid) keys
             WHERE c.oid = ANY({oids})
             UNION ALL
             SELECT {table}, c.oid, relfilenode::text,
               CASE WHEN relispartition AND {table} <> c.oid THEN (
                 SELECT string_agg((SELECT i.xmin::text FROM pg_inherits i WHERE inhrelid = relid), ' ') FROM pg_partition_ancestors(c.oid)) END,
               NULL
             FROM pg_class c WHERE relkind = 'r' AND c.oid >= {FIRST_USER_OID} AND {table} = ANY({oids})"
        );
        for [oid, leaf, numbers, text, deferrable] in wire.rows(&sql)? {
            let stamp = stamps.entry(number(&oid)).or_default();
            if leaf.is_empty() {
                stamp.columns = numbers.split_whitespace().map(number).collect();
                (stamp.definition, stamp.deferrable) = (text, deferrable == "t");
            } else {
                stamp
                    .parts
                    .insert(number(&leaf), Part { file: number(&numbers), attachment: text });
            }
        }
        Ok(stamps)
    }

    pub(super) fn has_shape_of(&self, other: &Self) -> bool {
        (&self.columns, &self.definition) == (&other.columns, &other.definition)
    }

    /// Has the next audit look at the table's name, which may since have changed back.
    pub fn forget_name(&mut self) {
        self.definition.clear();
    }

    pub fn is_partitioned(&self, oid: u32) -> bool {
        !self.parts.contains_key(&oid)
    }

    pub fn has_partition(&self, leaf: u32) -> bool {
        self.parts.contains_key(&leaf)
    }
}

pub struct Observation {
    pub stamps: BTreeMap<u32, Stamp>,
    pub types: TypeParts,
    /// The oldest transaction that could still change this database just before.
    pub horizon: u32,
    /// Tracked tables that were no longer there, or no longer selected.
    pub(super) leaving: BTreeSet<u32>,
    /// The end of the log just after.
    pub end: LogEnd,
}

impl Observation {
    pub fn take(
        wire: &mut Wire,
        oids: &[u32],
        partitions: Partitions,
        leaving: BTreeSet<u32>,
    ) -> Result<Self, Error> {
        let [horizon] = wire.row(
            "SELECT least(txid_snapshot_xmax(now), (SELECT min(id) FROM txid_snapshot_xip(now) id WHERE id % 4294967296 NOT IN (
               SELECT backend_xid::text::bigint FROM pg_stat_activity WHERE backend_xid IS NOT NULL AND datname <> current_database()
             ))) % 4294967296 FROM txid_current_snapshot() now",
        )?;
        let stamps = Stamp::read(wire, oids, partitions)?;
        let types = wire.rows(
            "SELECT oid, enumtypid, xmin::text FROM pg_enum UNION ALL
             SELECT oid, reltype, (SELECT string_agg(attnum::text, ' ' ORDER BY attnum) FROM pg_attribute WHERE attrelid = c.oid AND NOT attisdropped)
             FROM pg_class c WHERE relkind = 'c'",
        )?;
        let part = |[oid, of, version]: [String; 3]| (number(&oid), (number(&of), version));
        let types = types.into_iter().map(part).collect();
        Ok(Self { stamps, types, horizon: number(&horizon), leaving, end: LogEnd::read(wire)? })
    }

    /// The tables with values whose text has changed, through any domain, array or composite type.
    pub(super) fn users_of_changed_types(
        &self,
        wire: &mut Wire,
        watched: &Watched,
    ) -> Result<Vec<u32>, Error> {
        let earlier = watched.types.iter().flatten();
        let changed =
            earlier.filter(|(oid, part)| self.types.get(oid).is_some_and(|now| now != *part));
        let changed: Vec<u32> = changed.map(|(_, (of, _))| *of).collect();
        if changed.is_empty() {
            return Ok(changed);
        }
        let sql = format!(
            "WITH RECURSIVE changed (oid) AS (
               SELECT unnest({}) UNION
               SELECT t.oid FROM changed JOIN (
                 SELECT oid, typelem FROM pg_type UNION ALL SELECT oid, typbasetype FROM pg_type
                 UNION ALL SELECT reltype, atttypid FROM pg_attribute JOIN pg_class c ON c.oid = attrelid WHERE reltype <> 0
               ) t (oid, part) ON t.part = changed.oid)
             SELECT DISTINCT attrelid FROM pg_attribute JOIN changed ON changed.oid = atttypid",
            oid_list(changed)
        );
        Ok(wire.rows(&sql)?.iter().map(|[oid]| number(oid)).collect())
    }
}
