//! Tells from the transactions that wrote a table's first rows how they came to be there.

use crate::client::wire::{Wire, WireError};
use crate::source::oids::number;

/// Rows that were there before lie first in the file.
const SAMPLE_ROWS: u32 = 10_000;

/// By default nothing speaks for the table, and it is snapshotted.
#[derive(Default)]
pub struct Probe {
    pub is_empty: bool,
    /// Some row is from before the horizon, so nothing has emptied or rewritten the table since.
    pub has_old: bool,
    /// The rows were written after the table got its file.
    pub all_follow_file: bool,
    pub all_follow_attachment: bool,
    /// The transaction that created it also made it a partition.
    pub is_born_in_place: bool,
    pub file_made_by: u32,
}

impl Probe {
    pub fn read(wire: &mut Wire, leaf: u32, horizon: u32) -> Result<Self, WireError> {
        let facts = wire.rows(&format!(
            "SELECT c.oid::regclass, c.xmin, c.cmin, coalesce(i.xmin, c.xmin), coalesce(i.cmin, c.cmin), a.xmin = i.xmin
             FROM pg_class c JOIN pg_attribute a ON attrelid = c.oid AND attnum = -1 LEFT JOIN LATERAL (
               SELECT xmin, cmin FROM pg_inherits WHERE inhrelid IN (SELECT relid FROM pg_partition_ancestors(c.oid))
               ORDER BY age(xmin), cmin::text::bigint DESC LIMIT 1) i (xmin, cmin) ON true
             WHERE c.oid = {leaf}"
        ))?;
        let Some([name, file_xid, file_command, link_xid, link_command, is_born]) = facts.first()
        else {
            return Ok(Self::default());
        };
        let follow = |xid: &str, command: &str| {
            format!(
                "bool_and(age(xid) < age('{xid}'::xid) OR xid = '{xid}'::xid AND command > {command})"
            )
        };
        let sample = wire.row(&format!(
            "SELECT count(*) = 0, bool_or(age(xid) > age('{horizon}'::xid)), {}, {}
             FROM (SELECT xmin, cmin::text::bigint FROM ONLY {name} LIMIT {SAMPLE_ROWS}) sample (xid, command)",
            follow(file_xid, file_command),
            follow(link_xid, link_command),
        ));
        let known = Self { file_made_by: number(file_xid), ..Self::default() };
        let [is_empty, has_old, follow_file, follow_link] = match sample {
            // It is gone, or the user may read it only through its root.
            Err(error) if ["42P01", "3F000", "42501"].contains(&error.code.as_str()) => {
                let is_born = is_born == "t";
                return Ok(Self {
                    all_follow_attachment: is_born,
                    is_born_in_place: is_born,
                    ..known
                });
            }
            sample => sample?,
        };
        Ok(Self {
            is_empty: is_empty == "t",
            has_old: has_old == "t",
            all_follow_file: follow_file != "f",
            all_follow_attachment: follow_link != "f",
            is_born_in_place: is_born == "t",
            ..known
        })
    }
}
