//! Commits beside crashes and other engines, and the upkeep that follows them.

use std::collections::BTreeMap;
use std::fs;

use rowyard_testkit::{Lake, Storage, seeded_rng};
use serde_json::Value;

use super::{BY_NAME, Rig};
use crate::sinks::append;
use crate::sql::support::{Table, joined};

fn items() -> Table {
    Table::new("items", "*id int; note text")
}

fn log() -> Table {
    Table::new("log", "line int")
}

fn operations(table: &Value) -> Vec<&str> {
    let summaries = table["summaries"].as_array().unwrap();
    summaries.iter().map(|summary| summary["operation"].as_str().unwrap()).collect()
}

/// Two shards' rows, and random changes to them, some of which leave `note` unsent.
#[derive(Default)]
struct Shards(BTreeMap<(u32, u32), (u32, u32)>);

impl Shards {
    fn change(&mut self, rng: &mut fastrand::Rng, step: u32) -> Value {
        let (shard, id, other) = (rng.u32(..2), rng.u32(..150), rng.u32(..150));
        let table = Table::new(&format!("shop_{shard}.t"), "*id int; version int; note text");
        let Some((version, note)) = self.0.remove(&(shard, id)) else {
            self.0.insert((shard, id), (step, step));
            return table.insert(&format!("{id}|{step}|n{step}"));
        };
        let moves = rng.u8(..4) == 0 && !self.0.contains_key(&(shard, other));
        let to = if moves { other } else { id };
        let (note, sent) = match rng.u8(..5) {
            0 => return table.delete(&format!("{id}|?|?")),
            1 | 2 => (note, "?".to_owned()),
            _ => (step, format!("n{step}")),
        };
        self.0.insert((shard, to), (step, note));
        table.update(&format!("{id}|{version}|?"), &format!("{to}|{step}|{sent}"))
    }

    fn rows(&self) -> String {
        let cells = |((shard, id), (version, note)): (&(u32, u32), &(u32, u32))| {
            [format!("db:shop_{shard}.t"), id.to_string(), version.to_string(), format!("n{note}")]
                .map(Some)
                .to_vec()
        };
        joined(self.0.iter().map(cells).collect())
    }
}

#[test]
fn a_mirror_stays_equal_and_small_through_commits_compactions_and_expiries() {
    const COLUMNS: &str = "_origin, id, version, note";
    let options = "buffer-size: 4096, table-properties: { history.expire.max-snapshot-age-ms: 0, \
                   write.metadata.previous-versions-max: 2 },";
    let rig = Rig::new(Lake::folder(), options, "routes: [{ tables: 'shop_*.t', target: lake.t }]");
    let (mut rng, mut shards, mut step) = (seeded_rng(19), Shards::default(), 0..);
    for size in [1500, 3, 3, 3, 3, 3, 3, 3, 3, 3, 3, 3, 400, 3] {
        let changes = step.by_ref().take(size).map(|step| shards.change(&mut rng, step));
        rig.feed(&Vec::from_iter(changes)).assert_success();
        assert_eq!(rig.rows("lake.t", COLUMNS), shards.rows());
    }
    assert_eq!(rig.rows_in_both("lake.t", COLUMNS), shards.rows());
    let table = rig.lake.describe("lake.t");
    assert!(
        table["data-files"].as_u64() < Some(9) && table["delete-files"].as_u64() < Some(17),
        "{table}"
    );
    assert_eq!(operations(&table).len(), 1);
    let (versions, mut stored): (Vec<_>, Vec<_>) =
        rig.files("lake.t", "metadata").into_iter().partition(|name| name.starts_with('v'));
    stored.extend(rig.files("lake.t", "data"));
    stored.sort();
    assert_eq!((versions.len(), Value::from(stored)), (4, table["needed"].clone()));
}

#[test]
fn rows_of_a_killed_run_are_never_seen_and_only_its_own_files_are_removed() {
    let rig = Rig::new(Lake::folder(), "buffer-size: 1024, compaction: false,", BY_NAME);
    rig.feed(&[log().insert("0")]).assert_success();
    let committed = rig.files("lake.log", "data");
    append(&rig.rowyard, &Vec::from_iter((1..100).map(|line| log().insert(&line.to_string()))));
    let mut run = rig.rowyard.spawn(&["run", "p.yaml", "--state", "state"]);
    let is_new = |name: &String| name.ends_with(".parquet") && !committed.contains(name);
    run.wait_until(|| rig.files("lake.log", "data").iter().any(is_new));
    run.kill();
    assert_eq!(rig.rows("lake.log", "line"), "0");

    let orphan = rig.files("lake.log", "data").into_iter().find(is_new).unwrap();
    let parts = Vec::from_iter(orphan.split('-'));
    let (writer, table) = (parts[0], parts[3]);
    let spared = [
        "another-engines.parquet".to_owned(),
        format!("{writer}-3-0-{table}-successor.parquet"),
        format!("{writer}-1-0-renamed-table.parquet"),
    ];
    spared
        .iter()
        .for_each(|it| fs::write(rig.lake.path("lake.log").join("data").join(it), "").unwrap());
    rig.feed(&[]).assert_success();
    assert_eq!(rig.lake.rows("lake.log", "line").unwrap().len(), 100);
    let files = rig.files("lake.log", "data");
    assert!(!files.contains(&orphan) && spared.iter().all(|it| files.contains(it)), "{files:?}");
}

/// Runs, and takes the tables back to where a crash just after the journal's commit leaves them.
fn feed_and_crash(rig: &Rig, tables: &[&str], messages: &[Value]) {
    let before = Vec::from_iter(tables.iter().map(|table| rig.files(table, "metadata")));
    let folder = |table| rig.lake.path(table).join("metadata");
    let hints = Vec::from_iter(
        tables.iter().map(|it| fs::read(folder(it).join("version-hint.text")).unwrap()),
    );
    rig.feed(messages).assert_success();
    for ((table, before), hint) in tables.iter().zip(before).zip(hints) {
        let new = rig.files(table, "metadata").into_iter().filter(|name| !before.contains(name));
        new.for_each(|name| fs::remove_file(folder(table).join(name)).unwrap());
        fs::write(folder(table).join("version-hint.text"), hint).unwrap();
    }
}

#[test]
fn a_commit_is_finished_after_a_crash_even_if_another_engine_has_moved_its_rows() {
    let rig = Rig::new(Lake::folder(), "compaction: false,", BY_NAME);
    let other = Table::new("other", "id int");
    let first = ["1|a", "2|b", "3|c"].map(|row| items().insert(row));
    rig.feed(
        &[&first[..], &["7", "7", "7", "8"].map(|it| log().insert(it)), &[other.insert("1")]]
            .concat(),
    )
    .assert_success();
    let second = [
        items().update("1|?", "4|?"),
        items().delete("2|b"),
        log().delete("7"),
        log().delete("7"),
        log().insert("9"),
        other.insert("2"),
    ];
    feed_and_crash(&rig, &["lake.items", "lake.log"], &second);
    assert_eq!(rig.rows("lake.items", "id, note"), "1|a; 2|b; 3|c");
    ["lake.items", "lake.log"].iter().for_each(|table| rig.lake.meddle("compact", table));
    rig.feed(&[items().update("3|?", "5|?")]).assert_success();
    assert_eq!(rig.rows_in_both("lake.items", "id, note"), "4|a; 5|c");
    assert_eq!(rig.rows_in_both("lake.log", "line"), "7; 8; 9");
    assert_eq!(rig.rows("lake.other", "id"), "1; 2");

    // Once the old files are gone too, nothing says which rows were to be removed.
    feed_and_crash(&rig, &["lake.items"], &[items().delete("4|a")]);
    ["compact", "compact", "expire"].iter().for_each(|verb| rig.lake.meddle(verb, "lake.items"));
    rig.feed(&[items().insert("6|f")])
        .assert_exit(1, &["lake.items has lost a commit", "take-over"]);
}

#[test]
fn a_commit_through_a_rest_catalog_follows_another_engines_compaction() {
    let options = "buffer-size: 1024, table-properties: { history.expire.max-snapshot-age-ms: 0 },";
    let rig = Rig::new(Lake::folder().behind_rest(), options, BY_NAME);
    let rows = |ids: std::ops::Range<u32>, note: &str| {
        Vec::from_iter(ids.map(|id| format!("{id}|{note}")))
    };
    rig.feed(&Vec::from_iter(rows(100..200, "old").iter().map(|row| items().insert(row))))
        .assert_success();
    let committed = rig.files("lake.items", "data");
    let updates = (100..160).map(|id| items().update(&format!("{id}|old"), &format!("{id}|new")));
    append(&rig.rowyard, &Vec::from_iter(updates));
    let mut run = rig.rowyard.spawn(&["run", "p.yaml", "--state", "state"]);
    let is_new = |name: &String| name.ends_with(".parquet") && !committed.contains(name);
    run.wait_until(|| rig.files("lake.items", "data").iter().any(is_new));
    rig.lake.meddle("compact", "lake.items");
    run.terminate().assert_success();
    rig.feed(&[]).assert_success();
    let expected = [rows(100..160, "new"), rows(160..200, "old")].concat().join("; ");
    assert_eq!(rig.rows_in_both("lake.items", "id, note"), expected);

    let wide = Table::new("items", "*id bigint; text text; more int");
    let rename = items().ddl("ALTER TABLE items RENAME COLUMN note TO text");
    rig.feed(&[rename, wide.insert("5000000000|wide|1")]).assert_success();
    assert!(
        rig.rows_in_both("lake.items", "id, text, more")
            .ends_with("199|old|NULL; 5000000000|wide|1")
    );
    let table = rig.lake.describe("lake.items");
    assert_eq!(table["columns"], "1 id long; 2 text string; 3 more int");
    assert_eq!(operations(&table).len(), 1);
    let positions = table["summaries"][0]["rowyard.positions"].as_str().unwrap();
    assert!(positions.starts_with(r#"{"db":{"lines":"#), "{positions}");
}

#[test]
fn a_catalog_takes_a_token_or_a_credential_and_no_error_shows_one() {
    let Some(lake) = Lake::bucket().map(Lake::behind_rest) else { return };
    let rig = Rig::new(lake, "", BY_NAME);
    append(&rig.rowyard, &[items().insert("1|a")]);
    let run = |access: &str| {
        let sink = format!("{{ url: '{}', {access} }}", rig.lake.address());
        rig.rowyard.write(
            "p.yaml",
            format!("sources: {{ db: 'file:in' }}\nsinks: {{ lake: {sink} }}\n{BY_NAME}"),
        );
        rig.feed(&[])
    };
    for access in ["token: hunter2", "credential: 'rowyard:hunter2'"] {
        let output = run(access);
        assert!(!output.assert_exit(1, &["401", "`credential`"]).stderr.contains("hunter2"));
    }
    let output = run("token: t0ken");
    assert!(!output.assert_success().stderr.contains(Storage::SECRET));
    assert_eq!(rig.rows("lake.items", "id, note"), "1|a");
}

#[test]
fn another_state_and_a_copied_warehouse_are_refused() {
    let rig = Rig::new(Lake::folder(), "", BY_NAME);
    rig.feed(&[items().insert("1|a")]).assert_success();
    let other = rig.rowyard.run(&["run", "p.yaml", "--until-end", "--state", "other"]);
    other.assert_exit(1, &["belongs to another state"]);
    fs::rename(rig.lake.path("lake.items"), rig.lake.path("lake.copy")).unwrap();
    rig.feed(&[Table::new("copy", "*id int").insert("1")]).assert_exit(1, &["paths are absolute"]);
}
