//! The live page in a real browser, and the parts of the status that it rests on.

use std::io::Write;

use rowyard_testkit::{Browser, DEADLINE, Database, Kind, Relay, Rowyard, rowyard, wait_for};
use serde_json::{Value, json};

use super::http::{HOSTILE, Served, insert};

const SHARDS: &str = r#"
name: shop
sources: { log: "file:in.jsonl" }
sinks: { lake: "file:lake", audit: "file:audit" }
dead-letters: { sink: "file:dead" }
routes:
  - { tables: "shop_*.orders", sink: lake, target: orders, as: shop.orders }
  - { tables: "crm.*", where: "id > 0", sink: audit, target: "people_{column:id}" }
"#;

fn append(rowyard: &Rowyard, lines: &str) {
    let mut log = std::fs::File::options().append(true).open(rowyard.path("in.jsonl")).unwrap();
    log.write_all(lines.as_bytes()).unwrap();
}

fn status(served: &Served, headers: &str) -> Value {
    let mut status: Value = serde_json::from_str(&served.get("/api/status", headers).1).unwrap();
    status["pipelines"][0].take()
}

fn order_with_coupon(shard: u32) -> String {
    let order = json!({
        "database": format!("shop_{shard}"), "table": "orders", "type": "INSERT", "pkNames": ["id"],
        "mysqlType": { "id": "int", "coupon": "int" }, "data": [{ "id": "2", "coupon": "5" }],
    });
    format!("{order}\n")
}

/// 200 shards of which one has a further column, a hostile name, and a table that no route takes.
fn shards() -> Rowyard {
    let rowyard = rowyard!();
    rowyard.write("p.yaml", SHARDS);
    let wider = order_with_coupon(7);
    let orders: String = (1..=200).map(|n| insert(&format!("shop_{n}"), "orders", 1)).collect();
    let others = insert("crm", HOSTILE, 41) + &insert("hr", "pay", 1);
    rowyard.write("in.jsonl", format!("{orders}{wider}{others}"));
    rowyard
}

fn tab_to(browser: &mut Browser, selector: &str) {
    let has_focus = format!("document.activeElement.matches({})", json!(selector));
    let is_reached = (0..30).any(|_| {
        browser.press_tab();
        browser.evaluate(&has_focus) == true
    });
    assert!(is_reached, "the keyboard does not reach {selector}");
}

#[test]
fn two_hundred_shards_behind_a_token_can_be_read_by_keyboard_and_on_a_phone() {
    let Some(mut browser) = Browser::start() else { return };
    let rowyard = shards();
    rowyard.write("token", "sesame");
    let served = Served::start(&rowyard, &["--http-token-file", "token"]);
    browser.open(&format!("http://me:sesame@{}/?explain=crm.%3Cmarquee%3E", served.address));
    let hostile = format!("crm.{HOSTILE}");
    browser.wait_for("#map", &["shop_*.orders", "200 tables", &hostile, "people_41", "hr.pay"]);
    browser.wait_for("#answer", &["crm.<marquee>\n  -> audit people_"]);
    assert_eq!(browser.evaluate("document.querySelectorAll('#chart .curve').length"), 1);

    browser.wait_for("#trouble", &["log:shop_7.orders (1 of 200) has `coupon` as int"]);
    browser.wait_for("#shards", &["1 of 200 shards", "199 of 200 shards", "lacks `coupon`"]);
    let lake = status(&served, "Authorization: Bearer sesame\r\n")["sinks"][0].take();
    let lists = ["/shard_groups/0/shards", "/shard_groups/1/shards", "/lagging_shards"];
    let lengths = lists.map(|list| lake.pointer(list).unwrap().as_array().unwrap().len());
    assert_eq!((lengths, &lake["lagging_shard_count"]), ([1, 199, 199], &json!(199)));

    tab_to(&mut browser, "#search");
    browser.type_text("shop_123.");
    browser.wait_for("#map", &["shop_123.orders", "All its 200 tables together", "all its tables"]);
    browser.wait_for("#shards", &["log:shop_123.orders"]);
    tab_to(&mut browser, "#name");
    browser.type_text("shop_9.orders");
    browser.press_enter();
    browser.wait_for("#answer", &["shop_9.orders\n  -> lake orders"]);
    assert_eq!(browser.evaluate("location.search"), "?explain=shop_9.orders&search=shop_123.");
    tab_to(&mut browser, "#search");
    browser.type_text("shop_*.orders");
    browser.wait_for("#shards", &["and 198 more"]);
    tab_to(&mut browser, "summary");
    browser.press_enter();

    // The open list and the focus outlast the redrawing that shows this letter.
    append(&rowyard, "no JSON\n");
    browser.wait_for("#trouble", &["1 dead letter since the start"]);
    let shown = browser.wait_for("#shards", &["log:shop_200.orders"]);
    assert!((1..=200).all(|n| shown.contains(&format!("log:shop_{n}.orders"))), "{shown}");
    assert_eq!(browser.evaluate("document.activeElement.tagName"), "SUMMARY");

    // Every shard gets the column, and one drops it again, which puts it ahead of the rest.
    let dropped = json!({
        "database": "shop_9", "table": "orders", "type": "ALTER", "isDdl": true,
        "sql": "ALTER TABLE orders DROP COLUMN coupon",
    });
    let wider: String = (1..=200).map(order_with_coupon).collect();
    append(&rowyard, &format!("{wider}{dropped}\n{}", insert("shop_9", "orders", 3)));
    let hint = browser.wait_for("#trouble", &["log:shop_9.orders (1 of 200) lacks `coupon`"]);
    let groups = browser.wait_for("#shards", &["1 of 200 shards", "199 of 200 shards"]);
    assert!(groups.contains("has `coupon` as int"), "{groups}");
    let told = format!("{hint}\n{groups}").to_lowercase();
    assert!(!told.contains("lagging") && !told.contains("behind"), "{told}");

    // Other commands leave these in the status.
    browser.evaluate(
        "const parse = Response.prototype.json;
         Response.prototype.json = async function () {
           const data = await parse.call(this);
           Object.assign(data.pipelines[0], {
             reload: { at: 1e12, outcome: 'refused', detail: 'p.yaml:7: no such sink' },
             verify: { at: 1e12, rows: 1200, differences: 3, targets: ['orders'] },
             snapshots: { paused: true },
             set_aside: ['table shop_5.notes: it cannot be read'],
           }).sources[0].set_aside_tables = 21;
           return data;
         }",
    );
    browser.wait_for("#trouble", &["was refused", "no such sink", "3 differences in 1,200 rows"]);
    browser.wait_for("#trouble", &["21 tables set aside", "shop_5.notes", "and 20 more"]);
    browser.wait_for("#trouble", &["Snapshots are paused"]);
    browser.wait_for("#events", &["Last reload", "refused", "Last verify", "in 1,200 rows"]);

    browser.resize(360, 740);
    let overflowing = "[document.documentElement, ...document.querySelectorAll('.card, .node')]
        .filter((it) => it.scrollWidth > it.clientWidth).map((it) => it.innerText)";
    assert_eq!(browser.evaluate(overflowing), json!([]));
    assert_eq!(browser.evaluate("innerWidth"), 360);

    served.run.kill();
    browser.wait_for("#contact", &["Out of contact with rowyard since", "It has stopped"]);
    let page = browser.wait_for("body", &["● out of contact", "unknown"]);
    assert!(!page.contains("running") && !page.contains("connected"), "{page}");
    assert_eq!(browser.evaluate("document.title"), "Out of contact: shop · rowyard");
}

#[test]
fn the_search_finds_whatever_the_map_prints() {
    let rowyard = shards();
    let mut served = Served::start(&rowyard, &[]);
    served.wait_for("/page/data", 200, r#""name":"people_41""#);
    served.wait_for("/page/data", 200, r#""name":"hr.pay""#);
    let cases = [
        ("shop_*.orders", json!([[["p.yaml:7", 200]], 0])),
        ("SHOP_2*.orders", json!([[["p.yaml:7", 12]], 0])),
        ("log:shop_7.orders", json!([[["p.yaml:7", 1]], 0])),
        ("lake", json!([[["p.yaml:7", 200]], 0])),
        ("lake+orders", json!([[["p.yaml:7", 200]], 0])),
        ("where+id+%3E+0", json!([[["p.yaml:8", 1]], 0])),
        ("people_41", json!([[["p.yaml:8", 1]], 0])),
        ("p.yaml:8", json!([[["p.yaml:8", 1]], 0])),
        ("delivered+nowhere", json!([[], 1])),
        ("people_42", json!([[], 0])),
    ];
    for (search, expected) in cases {
        let answer = served.get(&format!("/page/data?search={search}"), "").1;
        let map = serde_json::from_str::<Value>(&answer).unwrap()["map"].take();
        let rules = map["rules"].as_array().unwrap().iter();
        let rules: Vec<_> = rules.map(|it| json!([it["rule"], it["tables"]["count"]])).collect();
        assert_eq!(json!([rules, map["unrouted"]["count"]]), expected, "{search}");
    }
}

#[test]
fn sinks_that_are_down_are_all_named_and_waited_for_after_a_restart_too() {
    let [Some(one), Some(two)] = [Kind::Postgres; 2].map(Database::shared) else { return };
    let Some(mut browser) = Browser::start() else { return };
    let relays = [Relay::to(one.url()), Relay::to(two.url())];
    let rowyard = rowyard!();
    let config = format!(
        "sources: {{log: 'file:in.jsonl'}}\nsinks: {{one: '{}', two: '{}'}}\nmatch: all\nroutes:\n\
         - {{sink: one, target: t}}\n- {{sink: two, target: t}}",
        relays[0].url(),
        relays[1].url()
    );
    rowyard.write("p.yaml", &config);
    rowyard.write("in.jsonl", insert("shop", "t", 1));
    let both_down = ["Sink one is holding", "Sink two is holding"];

    // Until a pipeline has run, its addresses are as likely to be wrong.
    relays[1].cut();
    rowyard.run(&["run", "p.yaml"]).assert_exit(1, &["sink two"]);
    relays[1].mend();
    let mut served = Served::start(&rowyard, &[]);
    served.run.wait_until(|| rowyard.run(&["status", "p.yaml"]).stdout.contains("POSITION"));
    browser.open(&format!("http://{}/", served.address));
    relays.iter().for_each(Relay::cut);
    append(&rowyard, &insert("shop", "t", 2));
    browser.wait_for("#trouble", &both_down);
    browser.wait_until("#map", |map| map.matches("blocked").count() == 2);
    browser.wait_for("title", &["Stalled: p"]);
    served.run.kill();

    rowyard.run(&["run", "p.yaml", "--until-end"]).assert_exit(1, &["sink one"]);
    let mut stopped = rowyard.spawn(&["run", "p.yaml"]);
    stopped.wait_for_log("retrying: sink two");
    stopped.terminate().assert_exit(0, &["stopped while waiting", "sink one"]);

    let mut served = Served::start(&rowyard, &[]);
    browser.open(&format!("http://{}/", served.address));
    browser.wait_for("#sources", &["waiting"]);
    browser.wait_for("#trouble", &both_down);
    served.wait_for("/healthz", 503, "; sink two: ");
    relays[0].mend();
    let trouble = browser.wait_for("#trouble", &["Over since", "sink one is back", both_down[1]]);
    assert!(!trouble.contains(both_down[0]), "{trouble}");
    let status = || rowyard.run(&["status", "p.yaml"]).stdout;
    served.run.wait_until(|| status().contains("Blocked by sink two"));

    relays[1].mend();
    browser.wait_until("#trouble", |text| {
        text.contains("sink two is back") && !text.contains("holding") && !text.contains("fix:")
    });
    served.run.wait_until(|| status().contains("Last error, over"));
    let has_both = |db: &Database| db.try_rows("SELECT id FROM t").is_ok_and(|it| it.len() == 2);
    served.run.wait_until(|| has_both(&one) && has_both(&two));
    served.run.terminate().assert_success();

    // What waiting cannot mend still ends the run.
    rowyard.write("p.yaml", config.replace(two.name(), "absent"));
    rowyard.run(&["run", "p.yaml"]).assert_exit(1, &["sink two", "create the database"]);
}

/// A config for the tables of `db`, of which only `t` and `fresh` have a route.
fn from_database(db: &Database, source_settings: &str, sink_settings: &str) -> String {
    let url = if db.kind() == Kind::Postgres { db.url() } else { db.server_url() };
    format!(
        "sources: {{db: {{url: '{url}', tables: '{}', {source_settings}}}}}\n\
         sinks: {{out: {{url: 'file:out', {sink_settings}}}}}\n\
         routes: [{{tables: ['{}', '{}']}}]",
        db.table("*"),
        db.table("t"),
        db.table("fresh")
    )
}

#[test]
fn a_snapshot_counts_as_far_as_it_is_delivered() {
    for kind in [Kind::Postgres, Kind::Mysql] {
        let Some(db) = Database::shared(kind) else { continue };
        let rows = Vec::from_iter((1..=2000).map(|id| format!("({id})"))).join(",");
        db.execute(&format!("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES {rows}"));
        let rowyard = rowyard!();
        rowyard.write("p.yaml", from_database(&db, "", "rate: 1"));
        let served = Served::start(&rowyard, &[]);
        let has_read = |now: &Value| now["sources"][0]["snapshot"]["rows_done"].as_u64() > Some(0);
        let now = wait_for(DEADLINE, || Some(status(&served, "")).filter(has_read));
        let delivered = &now["sources"][0]["snapshot_delivered"];
        assert_eq!(delivered["tables_done"], 0, "{now}");
        assert_eq!(now["snapshots"], json!({"paused": false, "rate": null}));
        assert!(delivered["rows_done"].as_u64() <= now["sinks"][0]["changes"].as_u64(), "{now}");
        served.run.kill();

        rowyard.write("p.yaml", from_database(&db, "", ""));
        let mut served = Served::start(&rowyard, &[]);
        served.wait_for("/api/status", 200, r#""snapshot_delivered":{"tables_done":1,"#);
        assert!(rowyard.read_json_lines(&format!("out/{}.jsonl", db.table("t"))).len() >= 2000);
    }
}

#[test]
fn a_new_table_is_on_the_map_before_its_first_row() {
    let cases = [(Kind::Postgres, ""), (Kind::Mysql, ""), (Kind::Mysql, "schema-changes: false")];
    for (kind, settings) in cases {
        let Some(db) = Database::shared(kind) else { continue };
        db.execute("CREATE TABLE t (id INT PRIMARY KEY)");
        let rowyard = rowyard!();
        rowyard.write("p.yaml", from_database(&db, settings, ""));
        let mut served = Served::start(&rowyard, &[]);
        served.wait_for("/page/data", 200, &format!(r#""name":"{}""#, db.table("t")));
        db.execute(
            "CREATE TABLE fresh (id INT PRIMARY KEY); CREATE TABLE stray (id INT PRIMARY KEY)",
        );
        served.wait_for("/page/data?search=fresh", 200, r#""tables":{"count":1"#);
        served.wait_for("/page/data?search=stray", 200, r#""unrouted":{"count":1"#);
    }
}
