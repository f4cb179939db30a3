//! What the server's catalog says of tables now.

use std::collections::BTreeMap;

use rowyard_engine::Fault;
use rowyard_event::{Fill, TableName, UniqueIndex};

use super::OWN_TABLES;
use super::shape::{Shape, ShapeColumn};
use super::types::FIRST_USER_OID;
use super::wire::Wire;
use crate::connection::{identifier, literal};

/// A logged user table. A partitioned table stands for its partitions.
pub struct Listed {
    pub oid: u32,
    pub name: TableName,
    pub partitioned: bool,
    /// It, or a partition of it, whose UPDATE and DELETE would fail once it is published.
    pub without_identity: Option<String>,
}

/// The name as SQL takes it.
pub fn quoted(name: &TableName) -> String {
    format!("{}.{}", identifier(&name.schema), identifier(&name.table))
}

pub fn oid_list(oids: impl IntoIterator<Item = u32>) -> String {
    format!(
        "'{{{}}}'::oid[]",
        oids.into_iter().map(|oid| oid.to_string()).collect::<Vec<_>>().join(",")
    )
}

fn number<T: std::str::FromStr + Default>(text: &str) -> T {
    text.parse().unwrap_or_default()
}

/// `database` becomes the first part of each name unless it is empty.
pub fn list(wire: &mut Wire, database: &str) -> Result<Vec<Listed>, Fault> {
    let sql = format!(
        "WITH lacking AS (
           SELECT coalesce(pg_partition_root(c.oid), c.oid) AS root, min(format('%I.%I', nspname, relname)) AS name
           FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
           WHERE relkind = 'r' AND c.oid >= {FIRST_USER_OID} AND relreplident <> 'f' AND NOT EXISTS (
             SELECT FROM pg_index WHERE indrelid = c.oid AND indisvalid AND indimmediate
             AND (relreplident = 'd' AND indisprimary OR relreplident = 'i' AND indisreplident))
           GROUP BY 1)
         SELECT c.oid, nspname, relname, relkind, lacking.name
         FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace LEFT JOIN lacking ON root = c.oid
         WHERE relkind IN ('r', 'p') AND relpersistence = 'p' AND NOT relispartition
           AND c.oid >= {FIRST_USER_OID} AND nspname <> 'information_schema' AND NOT starts_with(relname, '{OWN_TABLES}')
         ORDER BY nspname, relname"
    );
    let listed = |[oid, schema, table, kind, lacking]: [String; 5]| Listed {
        oid: number(&oid),
        name: TableName { catalog: database.to_owned(), schema, table },
        partitioned: kind == "p",
        without_identity: Some(lacking).filter(|name| !name.is_empty()),
    };
    Ok(wire.rows(&sql)?.into_iter().map(listed).collect())
}

/// A table with all that capture needs to know of it.
#[derive(Default)]
pub struct Described {
    pub shape: Shape,
    /// For each of the shape's columns.
    pub details: Vec<ColumnDetail>,
    pub partitioned: bool,
    /// Some values are stored out of line, so an update may leave them unknown.
    pub toasted: bool,
    pub estimated_rows: u64,
    /// The publication's row filter.
    pub filter: Option<String>,
}

pub struct ColumnDetail {
    /// The type, and the collation if it has one, as SQL.
    pub sql_type: String,
    pub collation: Option<String>,
    /// Its values order as their bytes do.
    pub bytewise: bool,
    pub required: bool,
    /// What the rows that existed got when it was added, in the server's text.
    pub fill: Fill,
}

/// The tables that still exist, with the columns that `publication` streams.
pub fn describe(
    wire: &mut Wire,
    database: &str,
    publication: Option<&str>,
    oids: &[u32],
) -> Result<BTreeMap<u32, Described>, Fault> {
    if oids.is_empty() {
        return Ok(BTreeMap::new());
    }
    let oids = oid_list(oids.iter().copied());
    let mut tables = tables(wire, database, &oids)?;
    let published = match publication {
        Some(name) => published_parts(wire, name, &oids)?,
        None => BTreeMap::new(),
    };
    add_columns(wire, &oids, &published, &mut tables)?;
    add_keys(wire, &oids, &mut tables)?;
    for (oid, part) in published {
        tables.entry(oid).and_modify(|table| table.filter = part.rowfilter);
    }
    Ok(tables)
}

fn tables(wire: &mut Wire, database: &str, oids: &str) -> Result<BTreeMap<u32, Described>, Fault> {
    let sql = format!(
        "SELECT c.oid, nspname, c.relname, c.relkind, parts.whole, parts.toasted, parts.rows
         FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace JOIN (
           SELECT coalesce(pg_partition_root(p.oid), p.oid) AS root,
             bool_and(p.relreplident = 'f' OR p.relkind = 'p' AND p.relispartition) AS whole,
             bool_or(p.reltoastrelid <> 0) AS toasted,
             sum(greatest(p.reltuples, pg_stat_get_live_tuples(p.oid))) FILTER (WHERE p.relkind = 'r')::bigint AS rows
           FROM pg_class p WHERE p.relkind IN ('r', 'p') AND (p.relispartition OR p.oid = ANY({oids})) GROUP BY 1
         ) parts ON root = c.oid WHERE c.oid = ANY({oids})"
    );
    let table = |[oid, schema, table, kind, full, toasted, rows]: [String; 7]| {
        let shape = Shape {
            name: TableName { catalog: database.to_owned(), schema, table },
            full_identity: full == "t",
            ..Shape::default()
        };
        let described = Described {
            shape,
            partitioned: kind == "p",
            toasted: toasted == "t",
            estimated_rows: number(&rows),
            ..Described::default()
        };
        (number(&oid), described)
    };
    Ok(wire.rows(&sql)?.into_iter().map(table).collect())
}

/// Servers before version 15 have neither of these.
#[derive(Default, serde::Deserialize)]
struct PublishedPart {
    attnames: Option<Vec<String>>,
    rowfilter: Option<String>,
}

fn published_parts(
    wire: &mut Wire,
    publication: &str,
    oids: &str,
) -> Result<BTreeMap<u32, PublishedPart>, Fault> {
    let sql = format!(
        "SELECT c.oid, to_jsonb(t) FROM pg_publication_tables t JOIN pg_namespace n ON nspname = schemaname
         JOIN pg_class c ON relnamespace = n.oid AND relname = tablename WHERE pubname = {} AND c.oid = ANY({oids})",
        literal(publication)
    );
    let part =
        |[oid, json]: [String; 2]| (number(&oid), serde_json::from_str(&json).unwrap_or_default());
    Ok(wire.rows(&sql)?.into_iter().map(part).collect())
}

/// Generated columns are left out, because the log does not carry them.
fn add_columns(
    wire: &mut Wire,
    oids: &str,
    published: &BTreeMap<u32, PublishedPart>,
    tables: &mut BTreeMap<u32, Described>,
) -> Result<(), Fault> {
    let sql = format!(
        "SELECT attrelid, attname, attnum, atttypid, atttypmod, attnotnull, format_type(atttypid, atttypmod),
           nullif(attcollation, 0)::regcollation,
           atttypid = 'uuid'::regtype OR atttypid IN ('text'::regtype, 'varchar'::regtype) AND (
             collname IN ('C', 'POSIX', 'ucs_basic') OR collname = 'default' AND (
               SELECT datcollate IN ('C', 'POSIX') AND encoding = 6 AND coalesce(to_jsonb(d)->>'datlocprovider', 'c') = 'c'
               FROM pg_database d WHERE datname = current_database())),
           CASE WHEN atthasmissing THEN 'v' || (attmissingval::text::text[])[1]
                WHEN atthasdef OR attidentity <> '' OR attnotnull OR typdefault IS NOT NULL THEN '?' END
         FROM pg_attribute JOIN pg_type t ON t.oid = atttypid LEFT JOIN pg_collation k ON k.oid = attcollation
         WHERE attrelid = ANY({oids}) AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
         ORDER BY attrelid, attnum"
    );
    for [oid, name, attnum, type_oid, modifier, required, sql_type, collation, bytewise, fill] in
        wire.rows(&sql)?
    {
        let oid = number(&oid);
        let is_published = published
            .get(&oid)
            .and_then(|part| part.attnames.as_ref())
            .is_none_or(|names| names.contains(&name));
        let Some(table) = tables.get_mut(&oid).filter(|_| is_published) else { continue };
        table.shape.columns.push(ShapeColumn {
            name,
            number: number(&attnum),
            type_oid: number(&type_oid),
            modifier: number(&modifier),
        });
        table.details.push(ColumnDetail {
            sql_type,
            collation: Some(collation).filter(|name| !name.is_empty()),
            bytewise: bytewise == "t",
            required: required == "t",
            fill: match fill.strip_prefix('v') {
                Some(value) => Fill::Value(value.into()),
                None if fill.is_empty() => Fill::Null,
                None => Fill::Unknown,
            },
        });
    }
    Ok(())
}

/// The key is the replica identity's index, since nothing else is in a thin before image; or else
/// the primary key; or else the shortest unique index without NULLs.
fn add_keys(
    wire: &mut Wire,
    oids: &str,
    tables: &mut BTreeMap<u32, Described>,
) -> Result<(), Fault> {
    let sql = format!(
        "SELECT indrelid, relname, indkey, indnkeyatts FROM pg_index JOIN pg_class c ON c.oid = indexrelid
         WHERE indrelid = ANY({oids}) AND indisunique AND indisvalid AND indpred IS NULL AND indexprs IS NULL
         ORDER BY indrelid, indisreplident DESC, indisprimary DESC, indnkeyatts, indexrelid"
    );
    for [oid, name, numbers, count] in wire.rows(&sql)? {
        let Some(Described { shape, details, .. }) = tables.get_mut(&number(&oid)) else {
            continue;
        };
        let position = |attnum: &str| {
            shape.columns.iter().position(|column| column.number == number::<i16>(attnum))
        };
        let Some(columns) =
            numbers.split(' ').take(number(&count)).map(position).collect::<Option<Vec<_>>>()
        else {
            continue;
        };
        if shape.key.is_empty()
            && columns
                .iter()
                .all(|column| details.get(*column).is_some_and(|detail| detail.required))
        {
            shape.key = columns;
        } else if shape.full_identity {
            shape.unique_indexes.push(UniqueIndex { name, columns });
        }
    }
    Ok(())
}
