//! How each SQL sink follows its sources' schemas.

use rowyard_testkit::{Database, Kind, seeded_rng};

use crate::mysql::support::is_mysql_before;
use crate::sql::support::{EVERY_TABLE, SERVERS, SINKS, Sink, Table, each, joined};

#[test]
fn each_behaviour_follows_the_changes_that_it_names() {
    let before = Table::new("t", "*id int; old text; gone text; n tinyint");
    let after = Table::new("t", "*id int; new text; n int; added text");
    let alter = "ALTER TABLE t RENAME COLUMN old TO new, DROP gone, MODIFY n int, ADD added text";
    let cases = [
        ("", "id new gone n added", "1|a|g|1|NULL; 2|b|NULL|70000|x"),
        ("evolution: evolve,", "id new n added", "1|a|1|NULL; 2|b|70000|x"),
        ("evolution: try-evolve,", "id new n added", "1|a|1|NULL; 2|b|70000|x"),
        ("evolution: lenient,", "id old gone n new added", "1|a|g|1|a|NULL; 2|NULL|NULL|70000|b|x"),
        ("evolution: evolve, exclude-changes: [add-column],", "id new n", "1|a|1; 2|b|70000"),
        ("include-changes: [alter-column-type],", "id old gone n", "1|a|g|1; 2|NULL|NULL|70000"),
    ];
    for (options, columns, rows) in cases {
        each(&[Sink::Sqlite, Sink::Postgres, Sink::Mysql], |rig| {
            rig.configure(options, EVERY_TABLE);
            rig.feed(&[before.insert("1|a|g|1"), before.ddl(alter), after.insert("2|b|70000|x")])
                .assert_success();
            assert_eq!(
                (rig.columns("t").as_str(), rig.table("SELECT * FROM t").as_str()),
                (columns, rows),
                "{options}"
            );
        });
    }
}

#[test]
fn three_behaviours_leave_a_table_as_it_is() {
    let (before, after) = (Table::new("t", "*id int"), Table::new("t", "*id int; added text"));
    each(&[Sink::Sqlite, Sink::Postgres], |rig| {
        rig.configure("evolution: never,", EVERY_TABLE);
        rig.feed(&[before.insert("1"), after.insert("2|x")]).assert_exit(1, &["does not exist"]);
        rig.configure("evolution: exception,", EVERY_TABLE);
        rig.feed(&[]).assert_exit(1, &["`added`", "evolution: exception"]);
        rig.configure("evolution: never,", EVERY_TABLE);
        rig.feed(&[]).assert_exit(1, &["no column `added`"]);
        rig.configure("evolution: ignore,", EVERY_TABLE);
        rig.feed(&[after.ddl("TRUNCATE t")]).assert_success();
        assert_eq!(rig.table("SELECT * FROM t"), "1; 2");
    });
}

#[test]
fn try_evolve_goes_on_without_a_change_that_the_target_refuses() {
    let t = Table::new("t", "*id int; v text");
    each(&[Sink::Postgres], |rig| {
        rig.configure("evolution: evolve,", EVERY_TABLE);
        rig.feed(&[t.insert("1|a")]).assert_success();
        rig.execute("CREATE VIEW uses_v AS SELECT v FROM t");
        let drop = [t.ddl("ALTER TABLE t DROP v"), Table::new("t", "*id int").insert("2")];
        rig.feed(&drop).assert_exit(1, &["cannot drop `v`"]);
        rig.configure("evolution: try-evolve,", EVERY_TABLE);
        rig.feed(&[]).assert_success();
        assert_eq!(rig.table("SELECT * FROM t"), "1|a; 2|NULL");
    });
}

#[test]
fn tables_are_emptied_renamed_and_dropped_as_far_as_the_behaviour_goes() {
    let [t, u, v] = ["t", "u", "v"].map(|name| Table::new(name, "*id int"));
    each(&SINKS, |rig| {
        rig.feed(&[t.insert("1"), t.ddl("TRUNCATE t"), t.insert("2"), t.ddl("DROP TABLE t")])
            .assert_success();
        assert_eq!(rig.table("SELECT * FROM t"), "2");
        rig.feed(&[u.insert("3"), v.ddl("RENAME TABLE u TO v"), v.insert("4")]).assert_success();
        assert_eq!(
            (rig.columns("u"), rig.table("SELECT * FROM v")),
            (String::new(), "3; 4".to_owned())
        );
        rig.feed(&[t.ddl("RENAME TABLE v TO t")]).assert_success();
        assert_eq!(rig.table("SELECT * FROM t"), "3; 4");

        rig.configure("evolution: lenient,", EVERY_TABLE);
        rig.feed(&[t.ddl("TRUNCATE t")]).assert_success();
        assert_eq!(rig.table("SELECT * FROM t"), "3; 4");
        rig.configure("evolution: evolve,", EVERY_TABLE);
        rig.feed(&[t.ddl("DROP TABLE t"), Table::new("t", "*code text").insert("x")])
            .assert_success();
        assert_eq!(
            (rig.columns("t"), rig.table("SELECT * FROM t")),
            ("code".to_owned(), "x".to_owned())
        );
    });
}

#[test]
fn a_shard_without_a_key_or_an_origin_cannot_be_truncated() {
    let [one, two] = ["s1.t", "s2.t"].map(|name| Table::new(name, "id int"));
    let rules = "routes: [{ tables: \"s*.t\", target: t, keys: unique }]";
    each(&[Sink::Sqlite], |rig| {
        rig.configure("", rules);
        rig.feed(&[one.insert("1"), two.insert("2"), one.ddl("TRUNCATE t")])
            .assert_exit(1, &["exclude-changes"]);
        rig.configure("exclude-changes: [truncate-table],", rules);
        rig.feed(&[]).assert_success();
        assert_eq!(rig.table("SELECT * FROM t"), "1; 2");
    });
}

#[test]
fn a_swap_of_names_is_not_undone_by_its_replay() {
    let t = Table::new("t", "*id int; a text; b text");
    each(&SERVERS, |rig| {
        // Older servers ignore the constraint below.
        if rig.sink == Sink::Mysql && is_mysql_before(rig.database.as_ref().unwrap(), [8, 0, 19]) {
            return;
        }
        rig.feed(&[t.insert("1|was a|was b")]).assert_success();
        // This fails the run between the DDL and the position that covers it.
        let token = rig.table("SELECT token FROM _rowyard_progress WHERE lane = 'lines'");
        rig.execute(&format!(
            "ALTER TABLE _rowyard_progress ADD CONSTRAINT stuck CHECK (token IN ('{token}', ''))"
        ));
        rig.feed(&[t.ddl("ALTER TABLE t RENAME COLUMN a TO b, RENAME COLUMN b TO a")])
            .assert_exit(1, &["stuck"]);
        assert_eq!(rig.columns("t"), "id b a");
        rig.execute("ALTER TABLE _rowyard_progress DROP CONSTRAINT stuck");
        rig.feed(&[]).assert_success();
        assert_eq!(rig.table("SELECT a, b FROM t"), "was b|was a");
    });
}

#[test]
fn stored_values_take_the_form_of_later_ones_when_a_column_widens() {
    let cases = [
        ("int", "-5", "bigint unsigned", "-5"),
        ("decimal(5,2)", "1.50", "decimal(9,4)", "1.5000"),
        ("decimal(65,0)", "12", "varchar(3)", "12"),
        ("bit(64)", "18446744073709551615", "text", "18446744073709551615"),
        ("bit(8)", "255", "int", "255"),
        ("float", "0.1", "text", "0.1"),
        ("varbinary(3)", "abc", "text", "YWJj"),
        ("year", "1999", "text", "1999"),
        ("date", "2024-02-29", "datetime", "2024-02-29 00:00:00"),
        ("timestamp", "2024-02-29 01:02:03", "text", "2024-02-29 01:02:03+00:00"),
    ];
    let table = |kinds: Vec<&str>| {
        let columns = kinds.iter().enumerate().map(|(at, kind)| format!("; c{at} {kind}"));
        Table::new("t", &format!("*id {}{}", kinds[6], columns.collect::<String>()))
    };
    let (narrow, wide) = (table(cases.map(|c| c.0).to_vec()), table(cases.map(|c| c.2).to_vec()));
    each(&SINKS, |rig| {
        rig.feed(&[narrow.insert(&format!("key|{}", cases.map(|c| c.1).join("|")))])
            .assert_success();
        rig.feed(&[wide.insert(&format!("z{}", "|NULL".repeat(cases.len())))]).assert_success();
        assert_eq!(
            rig.table("SELECT * FROM t WHERE id <> 'z'"),
            format!("a2V5|{}", cases.map(|c| c.3).join("|"))
        );
        // A narrower stream finds its row, and narrows nothing.
        rig.feed(&[narrow.delete(&format!("key{}", "|?".repeat(cases.len())))]).assert_success();
        assert_eq!(rig.table("SELECT id FROM t"), "z");
    });
}

#[test]
fn a_table_too_wide_for_a_mysql_row_still_fits() {
    let wide = |count| {
        let columns: String = (0..count).map(|at| format!("; c{at} varchar(255)")).collect();
        Table::new("t", &format!("*id int{columns}"))
            .insert(&format!("{count}{}", "|x".repeat(count)))
    };
    each(&[Sink::Mysql, Sink::Mariadb], |rig| {
        rig.feed(&[wide(60)]).assert_success();
        rig.feed(&[wide(120)]).assert_success();
        assert_eq!(rig.table("SELECT id, c119 FROM t"), "120|x; 60|NULL");
    });
}

#[test]
fn ddl_that_changes_rows_without_logging_them_reaches_the_target() {
    each(&SINKS, |rig| {
        let Some(source) = Database::shared(Kind::Mysql) else { return };
        rig.capture(&source, EVERY_TABLE);
        source.execute(
            "CREATE TABLE t (id int PRIMARY KEY, region varchar(5) NOT NULL, memo text); CREATE TABLE vacant (id int);
             INSERT INTO t VALUES (1, 'eu', 'old')",
        );
        rig.feed(&[]).assert_success();
        assert_eq!(rig.columns("vacant"), "id");
        source.execute(
            "ALTER TABLE t ADD tax decimal(4,2) DEFAULT 1.5, DROP memo; ALTER TABLE t ADD memo int;
             ALTER TABLE t DROP PRIMARY KEY, ADD PRIMARY KEY (id, region); INSERT INTO t VALUES (1, 'us', 2, 7);
             ALTER TABLE t CHANGE id number bigint; DELETE FROM t WHERE region = 'us';
             INSERT INTO t VALUES (5000000000, 'eu', 3, 8)",
        );
        rig.feed(&[]).assert_success();
        assert_eq!(
            rig.table("SELECT number, region, tax, memo FROM t"),
            "1|eu|1.50|NULL; 5000000000|eu|3.00|8"
        );
        rig.verify().assert_success();
    });
}

/// One random statement for a shard with these columns.
fn shard_statement(
    rng: &mut fastrand::Rng,
    shard: &str,
    columns: &mut Vec<&'static str>,
) -> String {
    let name = ["a", "b", "c", "d"][rng.usize(..4)];
    let (id, value) = (rng.u8(..8), rng.u8(..100));
    match (rng.u8(..10), columns.iter().position(|column| *column == name)) {
        (0..=3, None) => {
            columns.push(name);
            format!(
                "ALTER TABLE {shard} ADD {name} tinyint{}",
                if rng.bool() { " DEFAULT 7" } else { "" }
            )
        }
        (4 | 5, None) if !columns.is_empty() => {
            let old = std::mem::replace(&mut columns[0], name);
            format!("ALTER TABLE {shard} CHANGE {old} {name} bigint")
        }
        (0, Some(at)) => format!("ALTER TABLE {shard} DROP {}", columns.remove(at)),
        (1, Some(_)) => format!("ALTER TABLE {shard} MODIFY {name} bigint"),
        (2, Some(_)) if value < 30 => format!("TRUNCATE {shard}"),
        (3, Some(_)) => format!("DELETE FROM {shard} WHERE id = {id}"),
        (_, Some(_)) => format!("REPLACE INTO {shard} (id, {name}) VALUES ({id}, {value})"),
        _ => format!("INSERT IGNORE INTO {shard} (id) VALUES ({id})"),
    }
}

#[test]
fn shards_that_drift_apart_while_rowyard_is_killed_end_as_their_union() {
    each(&SINKS, |rig| {
        let Some(source) = Database::shared(Kind::Mysql) else { return };
        rig.capture(&source, "routes: [{ tables: \"*.s?\", target: merged, origin: \"{table}\" }]");
        let mut rng = seeded_rng(3);
        let mut shards = ["s0", "s1", "s2", "s3"].map(|name| (name, Vec::new()));
        for (shard, _) in &shards {
            source.execute(&format!(
                "CREATE TABLE {shard} (id int PRIMARY KEY); INSERT INTO {shard} VALUES (1), (2)"
            ));
        }
        rig.feed(&[]).assert_success();
        for _ in 0..3 {
            let running = rig.rowyard.spawn(&["run", "pipeline.yaml"]);
            for _ in 0..30 {
                let (shard, columns) = &mut shards[rng.usize(..4)];
                source.execute(&shard_statement(&mut rng, shard, columns));
            }
            running.kill();
        }
        rig.feed(&[]).assert_success();
        for (shard, columns) in &shards {
            let list = [&["id"], columns.as_slice()].concat().join(", ");
            let merged = rig.table(&format!("SELECT {list} FROM merged WHERE _origin = '{shard}'"));
            assert_eq!(
                merged,
                joined(source.rows(&format!("SELECT {list} FROM {shard}"))),
                "{shard}: {list}"
            );
        }
        rig.verify().assert_success();
    });
}

#[test]
fn a_column_that_was_widened_by_hand_under_a_view_is_left_alone() {
    each(&[Sink::Postgres], |rig| {
        let view = "CREATE VIEW report AS SELECT * FROM t";
        rig.feed(&[Table::new("t", "*id int; s varchar(1); n int").insert("1|a|1")])
            .assert_success();
        rig.execute(view);
        rig.feed(&[Table::new("t", "*id int; s varchar(2); n bigint").insert("2|ab|2")])
            .assert_exit(1, &["by hand"]);
        rig.execute(&format!(
            "DROP VIEW report; ALTER TABLE t ALTER s TYPE text, ALTER n TYPE bigint; {view}"
        ));
        rig.feed(&[Table::new("t", "*id int; s varchar(3); n bigint").insert("3|abc|3")])
            .assert_success();
        assert_eq!(rig.table("SELECT s FROM report"), "a; ab; abc");
    });
}
