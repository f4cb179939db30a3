//! The bundled examples, run or checked as their comments say.

use rowyard_testkit::{Rowyard, repository, rowyard};

/// A working directory with a copy of one example's files.
fn example(name: &str) -> Rowyard {
    let rowyard = rowyard!();
    for entry in repository(&format!("examples/{name}")).read_dir().unwrap().flatten() {
        if entry.path().is_file() {
            rowyard
                .write(entry.file_name().to_str().unwrap(), std::fs::read(entry.path()).unwrap());
        }
    }
    rowyard
}

#[test]
fn the_quick_start_prints_what_the_readme_shows_and_merges_its_shards() {
    let rowyard = example("quickstart");
    let run = ["run", "pipeline.yaml", "--until-end"];
    let output = rowyard.run(&run);
    let (table, _headline) = output.assert_success().stdout.trim_end().rsplit_once('\n').unwrap();
    assert!(std::fs::read_to_string(repository("README.md")).unwrap().contains(table), "{table}");

    let moved = rowyard.read_json_lines("out/customers_DE.jsonl").pop().unwrap();
    assert!(moved["type"] == "DELETE" && moved["data"][0]["email"].is_null(), "{moved}");
    let warehouse = rusqlite::Connection::open(rowyard.path("out/shop.db")).unwrap();
    let counts = "SELECT count(*), count(DISTINCT _origin), count(coupon) FROM orders";
    assert_eq!(
        warehouse.query_row(counts, [], |row| <(u32, u32, u32)>::try_from(row)),
        Ok((14, 3, 2))
    );

    assert!(rowyard.run(&run).assert_success().stdout.contains("Nothing is new"));
}
