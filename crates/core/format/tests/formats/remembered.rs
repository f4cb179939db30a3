//! A decoder that has seen a table compares the text of its types, or a message's whole layout,
//! where a new one parses it.

use std::sync::Arc;

use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use rowyard_format::{Decoder, WriterZone};
use rowyard_model::{Events, Message, MessageFormat, Operation, Row, SourceInfo, TableSchema};
use serde::de::IgnoredAny;

use crate::support::*;

#[derive(Debug, PartialEq)]
struct Reading {
    schema: Arc<TableSchema>,
    operation: Operation,
    cells: Vec<String>,
    commit_ts: u64,
    /// Set if the message may be forwarded.
    format: Option<MessageFormat>,
}

/// The message's rows, or why it is refused or has none.
fn read(decoder: &mut Decoder, value: impl AsRef<[u8]>) -> Result<Vec<Reading>, String> {
    let message = Message { value: Some(value.as_ref()), ..Message::default() };
    let source_info = SourceInfo { commit_ts: 7, ..SourceInfo::default() };
    assert!(decoder.push(source_info, message).is_empty());
    let reading = |row: Row<'_>| {
        let kept = row.message().unwrap();
        assert_eq!(kept.value, message.value);
        Reading {
            schema: Arc::clone(row.schema()),
            operation: row.operation(),
            cells: cells(row),
            commit_ts: row.commit_ts(),
            format: kept.format,
        }
    };
    match decoder.take().as_slice() {
        [Events::Rows(rows)] => Ok(rows.iter().map(reading).collect()),
        [Events::Unreadable(error)] => Err(error.event.clone()),
        other => Err(format!("{other:?}")),
    }
}

fn any_row() -> impl Strategy<Value = String> {
    let notes = vec![r#""""#, r#""a\"b\u00e9""#, r#""longer than one block of bytes""#, "null"];
    (0..1000_u32, select(notes), select(vec![r#""1.5""#, "2", "null"]))
        .prop_map(|(id, note, price)| format!(r#"{{"id":"{id}","note":{note},"price":{price}}}"#))
}

/// A sound message, in ASCII.
fn any_message() -> impl Strategy<Value = String> {
    let (tables, types) = (select(vec!["a", "b"]), select(vec!["text", "blob", "varchar(40)"]));
    let kinds = select(vec!["INSERT", "UPDATE", "DELETE"]);
    (tables, types, kinds, any_row(), any_row()).prop_map(|(table, note, kind, old, data)| {
        [
            format!(r#"{{"database":"d","table":"{table}","pkNames":["id"],"isDdl":false"#),
            format!(r#""type":"{kind}","es":17,"sqlType":{{"id":4,"note":12,"price":8}}"#),
            format!(r#""mysqlType":{{"id":"int","note":"{note}","price":"double"}}"#),
            format!(r#""old":[{old}],"data":[{data}]}}"#),
        ]
        .join(",")
    })
}

/// Messages as TiCDC and Alibaba's canal write them, with a `%` in place of each of [`VALUES`].
const LAYOUTS: [&str; 5] = [
    r#"{"id":%,"database":%,"table":%,"pkNames":["id"],"isDdl":false,"type":"INSERT","es":%,"ts":%,"sql":"",TYPES,"old":null,"data":[{"id":%,"note":%,"price":%}]}"#,
    r#"{"id":%,"database":%,"table":%,"pkNames":["id"],"isDdl":false,"type":"UPDATE","es":%,"ts":%,"sql":"",TYPES,"old":[{"price":%}],"data":[{"id":%,"note":%,"price":%}],"_tidb":{"commitTs":%}}"#,
    r#"{"id":%,"database":%,"table":%,"pkNames":["id"],"isDdl":false,"type":"DELETE","es":%,"ts":%,"sql":"",TYPES,"old":[{"id":%}],"data":[{"price":%,"id":%}]}"#,
    r#"{"data":[{"id":%,"note":%,"price":%}],"database":%,"es":%,"gtid":%,"isDdl":false,TYPES,"old":[{"note":%}],"pkNames":null,"table":%,"type":"UPDATE"}"#,
    r#"{"database": %, "table": %, "type": "UPDATE", "_partialOld": true, TYPES, "pkNames": ["id"], "old": [{"note": %}], "data": [{"id": %, "note": %, "price": %}]} "#,
];
const TYPES: [&str; 5] = [
    r#""sqlType":{"id":4},"mysqlType":{"id":"int","note":"text","price":"double"}"#,
    r#""sqlType":{"id":-5},"mysqlType":{"id":"int","note":"text","price":"double"}"#,
    r#""sqlType":{"note":4},"mysqlType":{"id":"int","note":"enum('a','b')","price":"blob"}"#,
    r#""sqlType":{"note":12},"mysqlType":{"id":"int","note":"enum('a','b')","price":"blob"}"#,
    r#""sqlType":{},"mysqlType":{"id":"int","note":"timestamp(0)","price":"int"}"#,
];
/// The first two suit most places.
const VALUES: [&str; 16] = [
    r#""1""#,
    r#""2""#,
    r#""\u0031""#,
    r#""2024-05-06 07:08:09""#,
    r#""é\"€ and more than one block of bytes""#,
    r#""""#,
    "null",
    "true",
    "1700000000003",
    "-1.5e3",
    "18446744073709551616",
    "01",
    r#"{"a":[1]}"#,
    r#""1","type":"DELETE""#,
    r#""\ud800""#,
    "",
];

/// A layout with values that suit it, and then with any values and perhaps a byte changed.
fn any_pair() -> impl Strategy<Value = [Vec<u8>; 2]> {
    let value = prop_oneof![5 => select(&VALUES[..2]), 1 => select(&VALUES[..])];
    let damage = option::of((any::<Index>(), 0..=1_usize, option::of(any::<u8>())));
    (select(&LAYOUTS[..]), select(&TYPES[..]), vec(value, 10), damage).prop_map(
        |(layout, types, values, damage)| {
            let layout = layout.replace("TYPES", types);
            let fill = |text: String, value: &&str| text.replacen('%', value, 1);
            let mut other = values.iter().fold(layout.clone(), fill).into_bytes();
            if let Some((place, removed, added)) = damage {
                let place = place.index(other.len());
                other.splice(place..place + removed, added);
            }
            [layout.replace('%', VALUES[0]).into_bytes(), other]
        },
    )
}

#[test]
fn a_familiar_layout_still_follows_the_digits_of_times() {
    let layout = LAYOUTS[0].replace("TYPES", &TYPES[0].replace("text", "datetime"));
    let mut seasoned = Decoder::for_topics(None);
    for fraction in ["", ".123", ".123456", ""] {
        let time = format!(r#""note":"2024-05-06 07:08:09{fraction}""#);
        let text = layout.replace(r#""note":%"#, &time).replace('%', VALUES[0]);
        let expected = read(&mut Decoder::for_topics(None), &text).unwrap();
        assert_eq!(read(&mut seasoned, &text).unwrap(), expected);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn remembered_types_change_no_row_and_no_refusal(
        messages in vec((any_message(), any::<Index>(), select(b"\"\\{}[],: \n0x".to_vec())), 1..8),
    ) {
        let mut seasoned = Decoder::for_topics(None);
        for (sound, place, byte) in messages {
            let first = read(&mut Decoder::for_topics(None), &sound);
            prop_assert!(first.is_ok(), "{:?}", first);
            prop_assert_eq!(read(&mut seasoned, &sound), first);

            let mut bytes = sound.into_bytes();
            let place = place.index(bytes.len());
            bytes[place] = byte;
            let damaged = String::from_utf8(bytes).unwrap();
            // Without types they are guessed, from earlier messages too.
            if damaged.contains(r#""mysqlType""#) {
                let outcome = read(&mut seasoned, &damaged);
                let is_json = serde_json::from_str::<IgnoredAny>(&damaged).is_ok();
                prop_assert!(is_json || outcome.is_err(), "{} was taken", damaged);
                prop_assert_eq!(outcome, read(&mut Decoder::for_topics(None), &damaged));
            }
        }
    }

    #[test]
    fn remembered_layouts_change_no_row_and_no_refusal(
        pairs in vec(any_pair(), 1..12),
        zone in option::weighted(0.2, Just("+08:00")),
    ) {
        let new = || Decoder::for_topics(None).in_zone(WriterZone::of(zone));
        let mut seasoned = new();
        // Without types they are guessed, from earlier messages too.
        let has_types = |value: &&Vec<u8>| String::from_utf8_lossy(value).contains(r#""mysqlType""#);
        for value in pairs.iter().flatten().filter(has_types) {
            let (found, expected) = (read(&mut seasoned, value), read(&mut new(), value));
            prop_assert_eq!(found, expected, "{}", value.escape_ascii());
        }
    }
}
