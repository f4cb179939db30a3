use std::sync::Arc;

use rowyard_model::{
    ChangeDelivery, ColumnChange, Content, DdlKind, Fill, PartitionChoice, SchemaChange, Sourced,
    TableSchema,
};
use rowyard_route::internal::Routed;

use crate::support::*;

fn statement(sql: &str) -> SchemaChange {
    rowyard_schema::classify(sql, "shop").remove(0)
}

fn deliveries(routed: Routed) -> Vec<ChangeDelivery> {
    assert!(routed.rejections.is_empty(), "{:?}", routed.rejections);
    let change =
        |content| if let Content::SchemaChange(delivery) = content { delivery } else { panic!() };
    routed.contents.into_iter().flatten().map(change).collect()
}

fn routed(config: &str, change: SchemaChange) -> Routed {
    router(config).change(&Sourced::new(change, Default::default()))
}

/// Each delivery's target, with `@0`, `@*` or `@hash` if it is a message.
fn places(config: &str, sql: &str) -> Vec<String> {
    let label = |delivery: ChangeDelivery| match delivery.partition_choice {
        None => delivery.stream.target.to_string(),
        Some(PartitionChoice::Every) => format!("{}@*", delivery.stream.target),
        Some(PartitionChoice::Hash(0)) => format!("{}@0", delivery.stream.target),
        Some(PartitionChoice::Hash(_) | PartitionChoice::KeyOr(_)) => {
            format!("{}@hash", delivery.stream.target)
        }
    };
    deliveries(routed(config, statement(sql))).into_iter().map(label).collect()
}

#[test]
fn ddl_goes_where_the_route_asks_and_always_to_tables_and_merges() {
    for (sinks, route, expected) in [
        (BUS, "ddl: none", &[][..]),
        (BUS, "ddl: zero", &["t@0"]),
        (BUS, "ddl: every", &["t@*"]),
        (BUS, "ddl: reachable", &["t@*"]),
        (BUS, "ddl: reachable, partition: table", &["t@hash"]),
        (BUS, "ddl: {topic: d}", &["d@0"]),
        (BUS, "ddl: {topic: d}, as: a.b", &["t", "d@0"]),
        (DW, "keys: unique", &["t"]),
    ] {
        let config = format!("{sinks}default: {{target: t, {route}}}");
        assert_eq!(places(&config, "ALTER TABLE t ADD c INT"), expected, "{route}");
    }
}

#[test]
fn a_statement_about_a_schema_goes_to_the_default_or_else_to_its_tables_targets() {
    let routes = "routes:
  - {tables: 'shop.a', target: '{schema}', ddl: zero}
  - {tables: 'shop.b', target: '{table}', ddl: zero}
  - {tables: 'crm.*', target: crm, ddl: zero}";
    assert_eq!(places(&format!("{BUS}{routes}"), "DROP DATABASE shop"), ["shop@0"]);
    let with_default = format!("{BUS}{routes}\ndefault: {{target: rest, ddl: every}}");
    assert_eq!(places(&with_default, "DROP DATABASE shop"), ["rest@*"]);
    let filtered = format!("{with_default}\nignore: [{{tables: shop.x, sql: ['^drop']}}]");
    assert!(places(&filtered, "DROP DATABASE shop").is_empty());
}

#[test]
fn a_rename_reaches_the_old_name_the_new_or_both() {
    let config = |renames, target| {
        format!("{BUS}renames: {renames}\ndefault: {{target: '{target}', ddl: zero}}")
    };
    let rename = "RENAME TABLE a TO b";
    assert_eq!(places(&config("both", "{table}"), rename), ["a@0", "b@0"]);
    assert_eq!(places(&config("old", "{table}"), rename), ["a@0"]);
    assert_eq!(places(&config("new", "{table}"), rename), ["b@0"]);
    assert_eq!(places(&config("both", "{schema}"), rename), ["shop@0"]);
    let selecting = format!("{}\nsources: {{db: {{url: '', tables: shop.b}}}}", config("old", "t"));
    assert_eq!(routed(&selecting, statement(rename)).rejections.len(), 1);
}

#[test]
fn a_renamed_shard_leaves_its_merged_table_and_comes_back_unless_its_origin_stays() {
    let kinds = |route: &str| {
        let deliveries = deliveries(routed(
            &format!("{DW}default: {{target: t{route}}}"),
            statement("RENAME TABLE a TO b"),
        ));
        Vec::from_iter(
            deliveries
                .iter()
                .map(|delivery| (delivery.change.event.kind, delivery.stream.table.to_string())),
        )
    };
    assert_eq!(
        kinds(""),
        [(DdlKind::DropTable, "shop.a".into()), (DdlKind::CreateTable, "shop.b".into())]
    );
    assert_eq!(kinds(", origin: '{schema}'"), []);
}

#[test]
fn names_in_a_statement_follow_the_rules() {
    let config = format!(
        "{BUS}steps: [first: [{{tables: 'shop.a', rename-table: {{schema: x}}}}, {{tables: 'shop.*', rename-table: {{schema: y, table: '{{table}}2'}}}}]]
default: {{target: t, ddl: zero}}"
    );
    let delivery = deliveries(routed(&config, statement("ALTER TABLE b ADD c INT"))).remove(0);
    assert_eq!(
        (&*delivery.change.event.sql, delivery.verbatim),
        ("ALTER TABLE `y`.`b2` ADD c INT", false)
    );
    assert_eq!(delivery.change.event.table, name("y.b2"));
    assert_eq!(routed(&config, statement("DROP DATABASE shop")).rejections.len(), 1);
}

#[test]
fn column_changes_follow_the_steps_and_never_show_a_masked_default() {
    let after = table("shop.t");
    let before = Arc::new(TableSchema {
        columns: after.columns[..1].to_vec(),
        ..TableSchema::clone(&after)
    });
    let added = |name: &str, fill| ColumnChange::Added { name: name.into(), fill };
    let columns = vec![
        added("region", Fill::Value(b"eu".into())),
        added("email", Fill::Value(b"x".into())),
        ColumnChange::Modified { name: "id".into() },
    ];
    let change = SchemaChange {
        before: Some(before),
        after: Some(after),
        columns,
        ..statement("ALTER TABLE t FORCE")
    };
    let config = format!("{DW}steps: [drop: [region], mask: [email], rename: {{id: n}}]");
    let delivery = deliveries(routed(&config, change)).remove(0);
    assert_eq!(
        delivery.change.event.columns,
        [added("email", Fill::Unknown), ColumnChange::Modified { name: "n".into() }]
    );
    assert_eq!(delivery.stream.schema.columns.len(), 2);
}

#[test]
fn ddl_reaches_the_targets_that_rows_have_named() {
    let mut router =
        router(&format!("{DW}routes: [{{tables: shop.t, target: '{{column:region}}'}}]"));
    router.rows(&batch(&table("shop.t"), &["+1,eu,a", "+2,us,a"]), &[]);
    let mut route = |change| router.change(&Sourced::new(change, Default::default()));
    let alter = statement("ALTER TABLE t FORCE");
    let tracked = SchemaChange { after: Some(table("shop.t")), ..alter.clone() };
    for change in [tracked, alter, statement("TRUNCATE t")] {
        assert_eq!(
            Vec::from_iter(deliveries(route(change)).iter().map(|c| c.stream.target.to_string())),
            ["eu", "us"]
        );
    }
}

#[test]
fn a_column_cannot_be_renamed_out_of_its_mask() {
    for (steps, stops) in [
        ("mask: [email]", true),
        ("rename: {email: e}", false),
        ("{rename: {email: e}}, {mask: [e]}", true),
        ("mask: [email, mail]", false),
        ("{mask: [email]}, {keep: [id, email]}", false),
        ("{tables: shop.other, mask: [email]}", false),
    ] {
        let config = format!("{BUS}ignore: [events: [ddl]]\nsteps: [{steps}]");
        let routed = routed(&config, statement("ALTER TABLE t CHANGE Email mail TEXT"));
        assert_eq!(routed.rejections.iter().any(|r| r.error.must_stop()), stops, "{steps}");
    }
}

#[test]
fn an_exchange_reaches_a_shared_topic_once() {
    let sent = |target: &str, tables: &str| {
        let config =
            format!("{BUS}routes: [{{tables: '{tables}', target: '{target}', ddl: zero}}]");
        let sql = "ALTER TABLE a EXCHANGE PARTITION p WITH TABLE b";
        let halves = rowyard_schema::classify(sql, "shop").into_iter();
        let deliveries = halves.flat_map(|half| deliveries(routed(&config, half)));
        Vec::from_iter(deliveries.map(|delivery| delivery.stream.target.to_string()))
    };
    assert_eq!(sent("t", "*.*"), ["t"]);
    assert_eq!(sent("t", "*.b"), ["t"]);
    assert_eq!(sent("{table}", "*.*"), ["a", "b"]);
}

#[test]
fn statements_about_where_tidb_stores_a_table_are_not_sent() {
    let config = format!("{BUS}default: {{target: t, ddl: zero}}");
    assert!(places(&config, "ALTER TABLE t PLACEMENT POLICY = p").is_empty());
    assert!(places(&config, "ALTER TABLE t SET TIFLASH REPLICA 1").is_empty());
}
