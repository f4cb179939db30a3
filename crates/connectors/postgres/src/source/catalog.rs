//! What the server's catalog says of tables now.

use std::collections::BTreeMap;

use rowyard_connector::Error;
use rowyard_model::{Fill, TableName, UniqueIndex};

use super::OWN_TABLES;
use super::columns::{Shape, ShapeColumn};
use super::listed::{Listed, Obstacle, Partitions};
use super::oids::{FIRST_USER_OID, number, oid_list};
use super::publication::Publication;
use crate::client::wire::Wire;
use crate::client::{identifier, literal};

/// `database` becomes the first part of each name unless it is empty.
pub fn list(wire: &mut Wire, database: &str, partitions: Partitions) -> Result<Vec<Listed>, Error> {
    let is_table = match partitions {
        Partitions::ViaRoot => "relkind IN ('r', 'p') AND NOT relispartition",
        Partitions::Own => "relkind = 'r'",
    };
    let sql = format!(
        "SELECT c.oid, nspname, relname, relkind, relpersistence, pg_has_role(relowner, 'USAGE'), pg_get_userbyid(relowner), current_user,
           has_table_privilege(c.oid, 'SELECT') AND has_schema_privilege(n.oid, 'USAGE'), relrowsecurity AND row_security_active(c.oid)
         FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
         WHERE {is_table} AND relpersistence <> 't'
           AND c.oid >= {FIRST_USER_OID} AND nspname <> 'information_schema' AND NOT starts_with(relname, '{OWN_TABLES}')
         ORDER BY nspname, relname"
    );
    let tables = wire.rows(&sql)?;
    // Read second, so that no listed table is newer than they are.
    let mut obstacles = obstacles(wire, partitions)?;
    let listed = |row: [String; 10]| {
        let [oid, schema, table, kind, persistence, owned, owner, user, readable, hides] = row;
        Listed {
            oid: number(&oid),
            name: TableName { catalog: database.to_owned(), schema, table },
            partitioned: kind == "p",
            unlogged: persistence == "u",
            obstacles: obstacles.remove(&number(&oid)).unwrap_or_default(),
            is_owned: owned != "f",
            owner: identifier(&owner),
            user: identifier(&user),
            is_readable: readable != "f",
            hides_rows: hides == "t",
        }
    };
    Ok(tables.into_iter().map(listed).collect())
}

/// By the OID of the table or its root.
pub fn obstacles(
    wire: &mut Wire,
    partitions: Partitions,
) -> Result<BTreeMap<u32, Vec<(Obstacle, String)>>, Error> {
    let table = partitions.table_of("c.oid");
    let sql = format!(
        "SELECT * FROM (
           SELECT {table}, format('%I.%I', nspname, relname), CASE
             WHEN relkind = 'f' THEN 'foreign'
             WHEN relpersistence = 'u' AND (relkind = 'r' OR NOT relispartition) THEN 'unlogged'
             WHEN relkind = 'p' THEN NULL
             WHEN relreplident <> 'f' AND indkey IS NULL THEN 'identity'
             ELSE (SELECT max(attgenerated::text) FROM pg_attribute WHERE attrelid = c.oid AND attgenerated <> '' AND NOT attisdropped
                   AND (relreplident = 'f' OR attnum = ANY((indkey::int2[])[:indnkeyatts - 1]))) || relreplident::text END AS flaw
           FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace LEFT JOIN pg_index ON indrelid = c.oid AND indisvalid AND indimmediate
             AND (relreplident = 'd' AND indisprimary OR relreplident = 'i' AND indisreplident)
           WHERE relkind IN ('r', 'p', 'f') AND relpersistence <> 't' AND c.oid >= {FIRST_USER_OID} OFFSET 0
         ) part WHERE flaw IS NOT NULL ORDER BY 2"
    );
    let mut obstacles = BTreeMap::<u32, Vec<_>>::new();
    for [root, part, obstacle] in wire.rows(&sql)? {
        let obstacle = match obstacle.as_str() {
            "foreign" => Obstacle::Foreign,
            "unlogged" => Obstacle::Unlogged,
            "identity" => Obstacle::NoIdentity,
            "sf" => Obstacle::GeneratedInIdentity,
            "sd" | "si" => Obstacle::GeneratedInKey,
            _ => Obstacle::VirtualInIdentity,
        };
        obstacles.entry(number(&root)).or_default().push((obstacle, part));
    }
    Ok(obstacles)
}

/// A table with all that capture needs to know of it.
#[derive(Default)]
pub struct Described {
    pub shape: Shape,
    /// For each of the shape's columns.
    pub details: Vec<ColumnDetail>,
    /// The attnums of the columns that were dropped.
    pub dropped: Vec<i16>,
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
    publication: &Publication,
    oids: &[u32],
) -> Result<BTreeMap<u32, Described>, Error> {
    if oids.is_empty() {
        return Ok(BTreeMap::new());
    }
    let oids = oid_list(oids.iter().copied());
    let mut tables = tables(wire, database, &oids, publication.partitions())?;
    // The own publication has neither column lists nor row filters.
    let published = match publication.adopted {
        true => published_parts(wire, &publication.name, &oids)?,
        false => BTreeMap::new(),
    };
    // A column list can name generated columns, from the version whose lists show what is sent.
    let with_generated =
        publication.generated || (publication.adopted && publication.minds_generated());
    add_columns(wire, &oids, (&published, with_generated), &mut tables)?;
    add_keys(wire, &oids, &mut tables)?;
    for (oid, part) in published {
        tables.entry(oid).and_modify(|table| table.filter = part.rowfilter);
    }
    Ok(tables)
}

fn tables(
    wire: &mut Wire,
    database: &str,
    oids: &str,
    partitions: Partitions,
) -> Result<BTreeMap<u32, Described>, Error> {
    let root = partitions.table_of("p.oid");
    let sql = format!(
        "SELECT c.oid, nspname, c.relname, c.relkind, parts.whole, parts.toasted, parts.rows,
           (SELECT string_agg(attnum::text, ' ') FROM pg_attribute WHERE attrelid = c.oid AND attisdropped)
         FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace JOIN (
           SELECT {root} AS root,
             bool_and(p.relreplident = 'f' OR p.relkind = 'p' AND p.relispartition) AS whole,
             bool_or(p.reltoastrelid <> 0) AS toasted,
             sum(greatest(p.reltuples, pg_stat_get_live_tuples(p.oid))) FILTER (WHERE p.relkind = 'r')::bigint AS rows
           FROM pg_class p WHERE p.relkind IN ('r', 'p') AND (p.relispartition OR p.oid = ANY({oids})) GROUP BY 1
         ) parts ON root = c.oid WHERE c.oid = ANY({oids})"
    );
    let table = |[oid, schema, table, kind, full, toasted, rows, dropped]: [String; 8]| {
        let shape = Shape {
            name: TableName { catalog: database.to_owned(), schema, table },
            full_identity: full == "t",
            ..Shape::default()
        };
        let described = Described {
            shape,
            dropped: dropped.split_whitespace().map(number).collect(),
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
) -> Result<BTreeMap<u32, PublishedPart>, Error> {
    let sql = format!(
        "SELECT c.oid, to_jsonb(t) FROM pg_publication_tables t JOIN pg_namespace n ON nspname = schemaname
         JOIN pg_class c ON relnamespace = n.oid AND relname = tablename WHERE pubname = {} AND c.oid = ANY({oids})",
        literal(publication)
    );
    let part =
        |[oid, json]: [String; 2]| (number(&oid), serde_json::from_str(&json).unwrap_or_default());
    Ok(wire.rows(&sql)?.into_iter().map(part).collect())
}

/// Generated columns are left out unless the log carries them.
fn add_columns(
    wire: &mut Wire,
    oids: &str,
    (published, with_generated): (&BTreeMap<u32, PublishedPart>, bool),
    tables: &mut BTreeMap<u32, Described>,
) -> Result<(), Error> {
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
         WHERE attrelid = ANY({oids}) AND attnum > 0 AND NOT attisdropped AND (attgenerated = '' OR attgenerated = 's' AND {with_generated})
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
) -> Result<(), Error> {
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
