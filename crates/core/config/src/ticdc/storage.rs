//! A changefeed's storage sink: its URI, over `[sink.cloud-storage-config]`, over `[sink]`.

use percent_encoding::percent_decode_str;
use rowyard_connector::{Settings, Url};
use serde_json::{Map, Value as Json};

use super::codec::Protocol;
use super::kafka::{self, Output};
use super::tuning::{STORAGE_PARAMETERS, Tuning};
use crate::context::Context;
use crate::diagnostic::{Notes, Result};
use crate::endpoint::{self, query};
use crate::tree::{Entry, Fields, Node};

const SINK_KEYS: &[&str] = &[
    "protocol",
    "transaction-atomicity",
    "terminator",
    "date-separator",
    "file-index-digit",
    "only-output-updated-columns",
    "delete-only-output-handle-key-columns",
    "content-compatible",
];
const STORAGE_KEYS: &[&str] = &[
    "file-expiration-days",
    "output-raw-change-event",
    "output-column-id",
    "use-table-id-as-path",
];
const TUNING_KEYS: &[&str] =
    &["flush-concurrency", "file-cleanup-cron-spec", "spool-disk-quota", "spool-base-dir"];
/// What every sink's URI and `[sink]` may have, though only Kafka reads it.
const KAFKA_KEYS: &[&str] = &["kafka-config", "schema-registry", "debezium-disable-schema"];

/// `None` if the URI is another sink's.
pub(super) fn read(
    sink: &mut Fields<'_>,
    uri: &Node,
    context: &Context<'_>,
    tuning: &mut Tuning,
    notes: &mut Notes,
) -> Result<Option<Output>> {
    let (text, span) = (endpoint::url_text(uri)?, &uri.span);
    let (address, parameters) = query::split(&text);
    let protocol = parameters.iter().rfind(|(key, _)| key == "protocol").map(|it| it.1.as_str());
    let protocol = protocol.or_else(|| sink.node.get("protocol")?.as_text());
    let Some(url) = url(uri, address, protocol)? else { return Ok(None) };
    endpoint::check_url(&context.connectors.sinks, &url).map_err(|problem| problem.at(span))?;

    let mut entries = taken(sink, SINK_KEYS);
    if let Some(table) = sink.get("cloud-storage-config") {
        let mut table = table.fields()?;
        entries
            .extend(taken(&mut table, &[STORAGE_PARAMETERS, STORAGE_KEYS, TUNING_KEYS].concat()));
        table.finish()?;
    }
    // TiCDC takes `access_key` and `Access-Key` too.
    let name = |key: &str| key.to_ascii_lowercase().replace('_', "-");
    let entry = |(key, value): &(String, String)| {
        (Node::scalar(name(key), span), Node::scalar(value, span))
    };
    entries.extend(parameters.iter().map(entry));
    entries.retain(|(_, value)| value.as_text() != Some(""));
    let options = Node::map(entries, span);
    let mut options = options.fields_keeping_last()?;

    let mut settings = Settings { url, ..Settings::default() };
    let is_csv = match options.choice("protocol", &[("csv", true), ("canal-json", false)])? {
        Some(is_csv) => is_csv,
        None if options.node.get("format").is_some() || settings.url.has_scheme("storage") => {
            options.node.get("format").and_then(Node::as_text) == Some("csv")
        }
        None => return Err(uri.error("no protocol is set").fix("add ?protocol=csv to the URI")),
    };
    let keeps_updates_whole = options.flag("output-raw-change-event")?;
    if is_csv {
        let mut csv = sink.get("csv").map(|it| csv(it, notes)).transpose()?.unwrap_or_default();
        csv.extend(keeps_updates_whole.then(|| ("whole-updates".into(), true.into())));
        settings.set("format", "csv").set("csv", Some(csv).filter(|csv| !csv.is_empty()));
    }
    codec(&mut options, is_csv, &mut settings, tuning)?;
    files(&mut options, &mut settings, tuning)?;
    provider(&mut options, &mut settings)?;
    refusals(&mut options, notes)?;
    tuning.take(&mut options, TUNING_KEYS);
    tuning.take(sink, KAFKA_KEYS);
    Ok(Some(Output {
        settings: kafka::with_native_parameters(settings, &options, context, notes)?,
        default_topic: None,
        protocol: Protocol::CanalJson,
        extension: true,
        avro_notices: false,
        keeps_updates_whole,
    }))
}

fn taken(fields: &mut Fields<'_>, keys: &[&str]) -> Vec<Entry> {
    let entry = |key: &&str| fields.get(key).map(|it| (Node::scalar(*key, &it.span), it.clone()));
    keys.iter().filter_map(entry).collect()
}

/// `file:` is rowyard's sink of lines, unless it is spelled as TiCDC must have it: with slashes,
/// and with a protocol that storage has.
fn url(uri: &Node, address: &str, protocol: Option<&str>) -> Result<Option<Url>> {
    let (scheme, rest) = address.split_once(':').unwrap_or_default();
    let is = |name| protocol.is_some_and(|protocol| protocol.eq_ignore_ascii_case(name));
    Ok(match scheme.to_ascii_lowercase().as_str() {
        "s3" | "storage" => Some(Url::new(address)),
        "file" | "local" if is("csv") || is("canal-json") && rest.starts_with("//") => {
            let path = percent_decode_str(rest.strip_prefix("//").unwrap_or(rest));
            Some(Url::new(format!("storage:{}", path.decode_utf8_lossy())))
        }
        "gcs" | "gs" | "azure" | "azblob" => {
            return Err(uri
                .error(format!("rowyard has no sink for `{scheme}` storage"))
                .fix("use s3://bucket/prefix, or file:///folder"));
        }
        _ => None,
    })
}

fn csv(node: &Node, notes: &mut Notes) -> Result<Map<String, Json>> {
    let (mut fields, mut csv) = (node.fields()?, Map::new());
    for (theirs, ours) in [("delimiter", "delimiter"), ("quote", "quote"), ("null", "null-text")] {
        csv.extend(fields.string(theirs)?.map(|text| (ours.into(), text.into())));
    }
    let binary =
        fields.choice("binary-encoding-method", &[("base64", "base64"), ("hex", "hex")])?;
    csv.extend(binary.map(|word| ("binary".into(), word.into())));
    for (theirs, ours) in [
        ("include-commit-ts", "commit-ts"),
        ("output-old-value", "old-values"),
        ("output-field-header", "header"),
    ] {
        csv.extend(fields.flag(theirs)?.then(|| (ours.into(), true.into())));
    }
    if let Some(node) = fields.get("output-handle-key")
        && node.boolean()?
    {
        notes.unsupported(&node.span, "`output-handle-key`", "remove it: only TiKV has handles");
    }
    fields.finish().map(|()| csv)
}

fn codec(
    options: &mut Fields<'_>,
    is_csv: bool,
    settings: &mut Settings,
    tuning: &mut Tuning,
) -> Result<()> {
    const FLAGS: [(&str, &str); 3] = [
        ("enable-tidb-extension", "tidb-extension"),
        ("only-output-updated-columns", "only-updated-columns"),
        ("delete-only-output-handle-key-columns", "key-only-deletes"),
    ];
    if is_csv {
        tuning.take(options, &FLAGS.map(|(theirs, _)| theirs));
        tuning.take(options, &["content-compatible"]);
        return Ok(());
    }
    settings.set("format", "canal-json").set("style", "ticdc");
    for (theirs, ours) in FLAGS {
        settings.set(ours, options.flag(theirs)?.then_some(true));
    }
    if options.flag("content-compatible")? {
        settings.set("full-types", true).set("only-updated-columns", true);
    }
    Ok(())
}

/// As TiCDC does, this brings a number that is out of range within it.
fn files(options: &mut Fields<'_>, settings: &mut Settings, tuning: &mut Tuning) -> Result<()> {
    let dates = ["none", "year", "month", "day"].map(|word| (word, word));
    let date = options.choice("date-separator", &dates)?;
    let digits = options.number::<i64>("file-index-digit")?;
    let size = options.number::<u64>("file-size")?;
    settings
        .set("date-separator", date)
        .set("file-index-digit", digits.filter(|digits| (6..=20).contains(digits)))
        .set("file-size", size.map(|size| size.clamp(1 << 10, 512 << 20)))
        .set("worker-count", options.number::<u32>("worker-count")?.map(|count| count.min(512)))
        .set("flush-interval", options.string("flush-interval")?);
    if let Some(node) = options.get("terminator") {
        let word = match node.text()? {
            "\r\n" | "crlf" => "crlf",
            "\n" | "lf" => "lf",
            _ => {
                return Err(node
                    .error("`terminator` is not a line's end")
                    .fix(r#"write "\n" or "\r\n", in double quotes"#));
            }
        };
        settings.set("terminator", word);
    }
    // Only folders of days expire.
    if date.is_none_or(|date| date == "day") {
        let days = options.number::<u32>("file-expiration-days")?;
        settings.set("file-expiration-days", days.filter(|days| *days > 0));
    }
    tuning.take(options, &["file-expiration-days"]);
    Ok(())
}

fn provider(options: &mut Fields<'_>, settings: &mut Settings) -> Result<()> {
    // These serve a bucket only under its own host name.
    if matches!(options.string("provider")?.as_deref(), Some("alibaba" | "netease" | "tencent")) {
        options.ignore(&["force-path-style"]);
        settings.set("force-path-style", false);
    }
    Ok(())
}

fn refusals(options: &mut Fields<'_>, notes: &mut Notes) -> Result<()> {
    for (key, fix) in [
        ("output-column-id", "remove it: only TiDB has ids for columns"),
        ("use-table-id-as-path", "remove it: only TiDB has ids for tables"),
        ("use-accelerate-endpoint", "set `endpoint` to it, and `force-path-style` to false"),
    ] {
        if let Some(node) = options.get(key)
            && node.boolean()?
        {
            notes.unsupported(&node.span, format!("`{key}`"), fix);
        }
    }
    for key in ["role-arn", "external-id"] {
        if let Some(node) = options.get(key) {
            let fix = "give the role's keys, in the URI or in the AWS_* variables";
            notes.unsupported(&node.span, format!("`{key}`"), fix);
        }
    }
    if let Some(node) = options.get("transaction-atomicity")
        && node.choice(&[("none", false), ("table", true)])?
    {
        let fix = "use `none`, and take only commits below the `checkpoint-ts` in `metadata`";
        notes.unsupported(&node.span, "`transaction-atomicity = table` in storage", fix);
    }
    Ok(())
}
