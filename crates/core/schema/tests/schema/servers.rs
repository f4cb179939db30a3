//! Runs DDL on real servers and compares the catalog with what they say.

use std::collections::BTreeMap;

use rowyard_model::{Column, ColumnChange, DataType, Fill, SchemaChange, TableName};
use rowyard_schema::{Catalog, Coercion, Lookup, Server, Session, Table, quote_name, widest_type};
use rowyard_testkit::{Database, Kind, PrivateServer, seeded_rng};

use crate::random_ddl::{Author, TABLES};

const STATEMENTS: usize = 700;

/// A table's one row, by column.
type Values = BTreeMap<String, Option<Vec<u8>>>;

struct Witness {
    db: Database,
    server: Server,
    catalog: Catalog,
}

impl Witness {
    fn new(db: Database) -> Self {
        db.execute("SET sql_log_bin = 0, sql_mode = 'STRICT_TRANS_TABLES'");
        db.execute("SET explicit_defaults_for_timestamp = 1");
        let server = Server::new(&db.value("SELECT VERSION()"), false);
        let mut catalog = Catalog::new(server);
        catalog.seed_schema(db.name(), &db.value("SELECT @@character_set_database"));
        Self { db, server, catalog }
    }

    fn table(&self, name: &str) -> Option<std::sync::Arc<Table>> {
        match self.catalog.table(&TableName::new(self.db.name(), name)) {
            Lookup::Tracked(table) => Some(table),
            Lookup::Missing => None,
            other => panic!("{name}: {other:?}"),
        }
    }

    /// `None` if the server refuses the statement.
    fn run(&mut self, sql: &str) -> Option<Vec<SchemaChange>> {
        self.db.try_rows(sql).ok()?;
        println!("{sql};");
        Some(self.catalog.apply(sql, &Session::new(self.db.name())))
    }

    fn lines(&self, select: &str, name: &str, rest: &str) -> Vec<String> {
        let sql =
            format!("{select} WHERE table_schema = DATABASE() AND table_name = '{name}' {rest}");
        self.db.rows(&sql).into_iter().flatten().flatten().collect()
    }

    fn compare(&self, name: &str) {
        let columns = self.lines(
            "SELECT CONCAT_WS(' ', column_name, column_type, is_nullable, \
             NULLIF(IF(character_set_name = 'utf8', 'utf8mb3', character_set_name), 'binary'), \
             IF(extra LIKE '%VIRTUAL%', 'virtual', NULL), \
             IF(extra LIKE '%INVISIBLE%', 'invisible', NULL)) FROM information_schema.columns",
            name,
            "ORDER BY ordinal_position",
        );
        let mut indexes = self.lines(
            "SELECT CONCAT(MIN(index_name), ' ', GROUP_CONCAT(column_name ORDER BY seq_in_index)) \
             FROM information_schema.statistics",
            name,
            "AND non_unique = 0 GROUP BY HEX(index_name)",
        );
        indexes.iter_mut().for_each(|index| *index = index.to_lowercase());
        indexes.sort();
        let told = (columns, indexes);
        assert_eq!(self.table(name).map(|table| describe(&table)).unwrap_or_default(), told);
        if let Ok(shown) = self.db.try_rows(&format!("SHOW CREATE TABLE {name}")) {
            let (mut seeded, name) = (Catalog::new(self.server), TableName::new("s", name));
            let create = shown[0][1].as_ref().unwrap();
            seeded.seed_table(&name, create);
            let Lookup::Tracked(table) = seeded.table(&name) else { panic!("{create}") };
            assert_eq!(describe(&table), told, "{create}");
        }
    }

    fn values(&self, name: &str) -> Option<Values> {
        let table = self.table(name)?;
        let columns = &table.schema.columns;
        let list: Vec<_> = columns.iter().map(selection).collect();
        let row =
            self.db.try_rows(&format!("SELECT {} FROM {name}", list.join(", "))).ok()?.pop()?;
        let cell = |(column, text): (&Column, Option<String>)| {
            (column.name.clone(), text.map(|text| canonical(column, &text)))
        };
        Some(columns.iter().zip(row).map(cell).collect())
    }
}

fn selection(column: &Column) -> String {
    let name = quote_name(&column.name);
    match &column.data_type {
        data_type if data_type.is_binary() => format!("HEX({name})"),
        DataType::Float | DataType::Double => format!("{name} + 0e0"),
        data_type if data_type.is_number() => format!("{name} + 0"),
        _ => name,
    }
}

fn canonical(column: &Column, text: &str) -> Vec<u8> {
    let byte = |pair: &[u8]| u8::from_str_radix(str::from_utf8(pair).unwrap(), 16).unwrap();
    match &column.data_type {
        data_type if data_type.is_binary() => text.as_bytes().chunks(2).map(byte).collect(),
        DataType::Float => (text.parse::<f64>().unwrap() as f32).to_string().into(),
        DataType::Double => text.parse::<f64>().unwrap().to_string().into(),
        _ => text.into(),
    }
}

fn describe(table: &Table) -> (Vec<String>, Vec<String>) {
    let schema = &table.schema;
    let columns = schema.columns.iter().zip(table.columns.iter()).map(|(column, info)| {
        let words = [
            Some(column.name.as_str()),
            Some(column.declared.as_str()),
            Some(if column.nullable { "YES" } else { "NO" }),
            info.charset.as_deref().filter(|charset| *charset != "binary"),
            column.is_virtual.then_some("virtual"),
            info.invisible.then_some("invisible"),
        ];
        words.into_iter().flatten().collect::<Vec<_>>().join(" ")
    });
    let unique = schema.unique_indexes.iter().map(|index| (index.name.as_str(), &index.columns));
    let all = unique.chain([("PRIMARY", &schema.primary_key)]).filter(|(_, at)| !at.is_empty());
    let mut indexes: Vec<_> = all
        .map(|(name, positions)| {
            let names: Vec<_> = positions.iter().map(|at| &*schema.columns[*at].name).collect();
            format!("{name} {}", names.join(",")).to_lowercase()
        })
        .collect();
    indexes.sort();
    (columns.collect(), indexes)
}

/// Checks that a target which follows `change` ends with the values that the server has.
fn compare_values(change: &SchemaChange, old: &Values, new: &Values) {
    let (before, after) = (change.before.as_ref().unwrap(), change.after.as_ref().unwrap());
    for column in &after.columns {
        let (mut source, mut fill) = (&column.name, None);
        for change in &change.columns {
            match change {
                ColumnChange::Added { name, fill: own } if *name == column.name => fill = Some(own),
                ColumnChange::Renamed { from, to } if *to == column.name => source = from,
                _ => {}
            }
        }
        let actual = &new[&column.name];
        match fill {
            Some(Fill::Null) => assert_eq!(*actual, None, "{column:?}"),
            Some(Fill::Value(value)) => assert_eq!(actual.as_ref(), Some(value), "{column:?}"),
            None if !change.rewrites_rows => {
                let was = &before.columns[before.find(source).unwrap()].data_type;
                let wide = widest_type(was, &column.data_type);
                let widen = |from: &DataType, value: &Option<Vec<u8>>| {
                    let mut out = Vec::new();
                    Coercion::between(from, &wide).apply(value.as_ref()?, &mut out).unwrap();
                    Some(out)
                };
                assert_eq!(
                    widen(was, &old[source]),
                    widen(&column.data_type, actual),
                    "{column:?}"
                );
            }
            _ => {}
        }
    }
}

fn random_ddl(kind: Kind) {
    // Odd DDL can crash a server, which must not take other tests with it.
    let Some(server) = PrivateServer::start(kind, &[]) else { return };
    let mut witness = Witness::new(Database::on(&server));
    let mut rng = seeded_rng(5);
    let mut accepted = 0;
    for _ in 0..STATEMENTS {
        let name = TABLES[rng.usize(..TABLES.len())];
        let table = witness.table(name);
        let columns = table.iter().flat_map(|table| &table.schema.columns);
        let columns = columns.map(|column| quote_name(&column.name)).collect();
        let mut author = Author { rng: &mut rng, columns, mariadb: kind == Kind::Mariadb };
        let sql = if table.is_some() { author.change(name) } else { author.create(name) };
        let old = witness.values(name);
        let Some(changes) = witness.run(&sql) else { continue };
        accepted += 1;
        witness.compare(name);
        for change in changes.iter().filter(|change| !change.table.is_schema()) {
            witness.compare(&change.table.table);
        }
        match (changes.as_slice(), old, witness.values(name)) {
            ([change], Some(old), Some(new)) if change.table.table == name => {
                compare_values(change, &old, &new);
            }
            (_, _, None) => drop(witness.db.try_rows(&format!("INSERT IGNORE {name} VALUES ()"))),
            _ => {}
        }
    }
    assert!(accepted > STATEMENTS / 10, "only {accepted} statements were valid");
}

#[test]
fn random_ddl_on_mysql() {
    random_ddl(Kind::Mysql);
}

#[test]
fn random_ddl_on_mariadb() {
    random_ddl(Kind::Mariadb);
}

/// Runs each statement, all of which must be valid, and compares the tables `t` and `u`.
fn script(kind: Kind, statements: &str) {
    let Some(mut witness) = Database::shared(kind).map(Witness::new) else { return };
    let is_old = witness.db.is_before(Kind::Mysql, 8);
    let statements =
        if is_old { &statements.replace(" DROP CONSTRAINT small,", "") } else { statements };
    for sql in statements.split(";\n") {
        witness.run(sql).unwrap_or_else(|| panic!("{sql}: {:?}", witness.db.try_rows(sql)));
        witness.compare("t");
        witness.compare("u");
    }
}

const FOREIGN_KEYS_AND_PARTITIONS: &str = "CREATE TABLE u (id INT PRIMARY KEY);
    CREATE TABLE t (a INT, b INT, c INT, FOREIGN KEY (a) REFERENCES u (id) ON DELETE SET NULL,
        UNIQUE (b, a), FOREIGN KEY (b) REFERENCES u (id), CONSTRAINT small CHECK (c < 9));
    ALTER TABLE t ADD UNIQUE (a, c);
    ALTER TABLE t ADD UNIQUE (a), ADD CONSTRAINT fk FOREIGN KEY (c) REFERENCES u (id);
    ALTER TABLE t DROP FOREIGN KEY fk, DROP CONSTRAINT small, DROP KEY a_2;
    DROP TABLE t, u;
    CREATE TABLE t (id INT PRIMARY KEY, n INT) PARTITION BY RANGE ((id DIV 1))
        (PARTITION p VALUES LESS THAN (5), PARTITION q VALUES LESS THAN (9));
    ALTER TABLE t ADD PARTITION (PARTITION r VALUES LESS THAN (20));
    ALTER TABLE t REORGANIZE PARTITION q, r INTO (PARTITION s VALUES LESS THAN (20));
    CREATE TABLE u (LIKE t);
    ALTER TABLE u ADD m INT NOT NULL REMOVE PARTITIONING;
    ALTER TABLE u DROP m, DISABLE KEYS, ORDER BY n, id;
    ALTER TABLE t EXCHANGE PARTITION p WITH TABLE u;
    ALTER TABLE t TRUNCATE PARTITION p, s;
    ALTER TABLE t DROP PARTITION p;
    ALTER TABLE t ADD k TEXT PARTITION BY HASH (id) PARTITIONS 2";

#[test]
fn foreign_keys_and_partitions() {
    script(Kind::Mysql, FOREIGN_KEYS_AND_PARTITIONS);
    script(Kind::Mariadb, FOREIGN_KEYS_AND_PARTITIONS);
}

#[test]
fn what_only_mysql_8_has() {
    if Database::shared(Kind::Mysql).is_none_or(|db| db.is_before(Kind::Mysql, 8)) {
        return;
    }
    script(
        Kind::Mysql,
        "CREATE TABLE t (my_row_id bigint unsigned NOT NULL AUTO_INCREMENT /*!80023 INVISIBLE */,
            j JSON DEFAULT (JSON_ARRAY()), p POINT NOT NULL SRID 4326, n INT /*!99999 NOT NULL */,
            PRIMARY KEY (my_row_id), INDEX ((n + 1)), SPATIAL INDEX (p), vector INT, period INT);
        ALTER TABLE t ALTER INDEX p INVISIBLE, ALTER my_row_id SET VISIBLE, ALGORITHM = DEFAULT;
        ALTER TABLE t ADD CHECK (n > 0) NOT ENFORCED, ADD first INT FIRST, ADD after INT AFTER first",
    );
}

#[test]
fn what_only_mariadb_has() {
    script(
        Kind::Mariadb,
        "CREATE TABLE t (id INT PRIMARY KEY, j JSON, u UUID, i INET4, 
            v INT AS (id) PERSISTENT, n INT /*M!100100 NOT NULL */ /*!80000 UNIQUE */) `PAGE_COMPRESSED`=0;
        CREATE OR REPLACE TABLE u (a INT, b DATE, e DATE, c VARCHAR(9) COLLATE uca1400_ai_ci) CHARSET utf8;
        SET STATEMENT max_statement_time = 60 FOR ALTER ONLINE TABLE IF EXISTS u NOWAIT
            ADD IF NOT EXISTS (a INT, f INT), DROP IF EXISTS g, ADD UNIQUE IF NOT EXISTS k (a);
        CREATE OR REPLACE UNIQUE INDEX k ON u (f);
        ALTER TABLE u ADD PERIOD FOR p (b, e);
        CREATE OR REPLACE TABLE t (id INT PRIMARY KEY) PARTITION BY LIST (id)
            (PARTITION p VALUES IN (1), PARTITION q VALUES IN (2));
        DROP TABLE u;
        ALTER TABLE t CONVERT PARTITION q TO TABLE u;
        ALTER TABLE t CONVERT TABLE u TO PARTITION q VALUES IN (2)",
    );
}
