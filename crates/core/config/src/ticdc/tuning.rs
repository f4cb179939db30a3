//! Settings that only tune TiCDC's own cluster, or a sink other than the changefeed's.

use crate::diagnostic::{Diagnostic, Notes, Result};
use crate::endpoint::{self, query};
use crate::tree::{Fields, Node};

/// The URI's parameters that only storage has.
pub(super) const STORAGE_PARAMETERS: &[&str] = &["worker-count", "flush-interval", "file-size"];

/// A name that ends with `-` stands for all that start with it.
const ROOT_KEYS: &[&str] = &[
    "memory-quota",
    "check-gc-safe-point",
    "ignore-ineligible-table",
    "enable-sync-point",
    "sync-point-interval",
    "sync-point-retention",
    "enable-table-monitor",
    "bdr-mode",
    "sql-mode",
    "changefeed-error-stuck-duration",
    "performance-mode",
    "enable-active-active",
    "active-active-",
    "event-collector-batch-",
    "enable-old-value",
    "pause",
    "mounter",
    "scheduler",
    "consistent",
    "integrity",
    "synced-status",
    "cyclic-replication",
];
const SINK_KEYS: &[&str] = &[
    "encoder-concurrency",
    "terminator",
    "date-separator",
    "enable-partition-separator",
    "file-index-digit",
    "enable-kafka-sink-v2",
    "safe-mode",
    "advance-timeout-in-sec",
    "send-all-bootstrap-at-start",
    "send-bootstrap-",
    "csv",
    "pulsar-config",
    "mysql-config",
    "cloud-storage-config",
];
/// Options of one protocol each, which its reader looks up.
const PROTOCOL_TABLES: &[&str] = &["open", "debezium"];
/// In the URI or in `[sink.kafka-config]`.
const KAFKA_KEYS: &[&str] =
    &["kafka-version", "max-retry", "dial-timeout", "read-timeout", "write-timeout"];
const MYSQL_PARAMETERS: &[&str] = &[
    "max-txn-row",
    "max-multi-update-row",
    "max-multi-update-row-size",
    "tidb-txn-mode",
    "safe-mode",
    "time-zone",
    "timeout",
    "batch-dml-enable",
    "batch-replace-enable",
    "batch-replace-size",
    "multi-stmt-enable",
    "cache-prep-stmts",
    "has-vector-type",
    "enable-ddl-ts",
];
/// A TSO below this is of 1970's first seconds, when no transaction started.
const FIRST_REAL_TSO: u64 = 1 << 32;

/// The names of those that a changefeed sets.
#[derive(Default)]
pub(super) struct Tuning(Vec<String>);

impl Tuning {
    /// Takes those of `keys` that nothing has read.
    pub fn take(&mut self, fields: &mut Fields<'_>, keys: &[&str]) {
        for key in keys {
            if key.ends_with('-') {
                self.0.extend(fields.prefixed(key).iter().map(|(rest, _)| format!("{key}{rest}")));
                continue;
            }
            let is_set = fields.unread().any(|(name, _)| name.as_text() == Some(key));
            self.0.extend(is_set.then(|| (*key).to_owned()));
            fields.ignore(&[key]);
        }
    }

    pub fn take_from_root(&mut self, root: &mut Fields<'_>, notes: &mut Notes) -> Result<()> {
        if let Some(node) = root.node.get("cyclic-replication").and_then(|it| it.get("enable"))
            && node.boolean()?
        {
            notes.unsupported(&node.span, "`cyclic-replication`", "replicate in one direction");
        }
        self.take(root, ROOT_KEYS);
        Ok(())
    }

    pub fn take_from_sink(&mut self, sink: &mut Fields<'_>) {
        let kafka = sink.node.get("kafka-config");
        let is_set = |key: &&&str| kafka.is_some_and(|kafka| kafka.get(key).is_some());
        self.0.extend(KAFKA_KEYS.iter().filter(is_set).map(|key| (*key).to_owned()));
        self.take(sink, SINK_KEYS);
        sink.ignore(PROTOCOL_TABLES);
    }

    /// TiCDC's sample file lists the timestamps 1 and 2, which filter nothing.
    pub fn take_start_timestamps(
        &mut self,
        filter: &mut Fields<'_>,
        notes: &mut Notes,
    ) -> Result<()> {
        const KEY: &str = "ignore-txn-start-ts";
        let listed = filter.list(KEY)?;
        match listed.iter().find(|it| !it.number().is_ok_and(|tso: u64| tso < FIRST_REAL_TSO)) {
            Some(real) => notes.unsupported(
                &real.span,
                format!("`{KEY}`"),
                "remove it: only TiKV has start timestamps",
            ),
            None => self.0.extend(listed.first().map(|_| KEY.to_owned())),
        }
        Ok(())
    }

    /// The URI of a sink other than storage without such parameters, and with rowyard's scheme.
    pub fn take_from_uri(&mut self, uri: &Node) -> Result<Node> {
        let text = endpoint::url_text(uri)?;
        let address = query::split(&text).0;
        let (scheme, rest) = address.split_once(':').unwrap_or_default();
        let scheme = scheme.to_ascii_lowercase();
        // TiCDC's sink of this name logs each row at that level too.
        if scheme == "blackhole" {
            return Ok(Node::scalar("log:?level=debug", &uri.span));
        }
        let is_mysql = matches!(scheme.trim_end_matches("+ssl"), "mysql" | "tidb");
        let own = if is_mysql { MYSQL_PARAMETERS } else { &[] };
        let idle = [KAFKA_KEYS, STORAGE_PARAMETERS, own].concat();
        let name = |parameter: &str| parameter.split('=').next().unwrap_or_default().to_owned();
        let parameters = text.get(address.len() + 1..).unwrap_or_default().split('&');
        let (taken, mut kept): (Vec<_>, Vec<_>) = (parameters.filter(|it| !it.is_empty()))
            .partition(|parameter| idle.contains(&name(parameter).as_str()));
        if taken.is_empty() && (!is_mysql || scheme == "mysql") {
            return Ok(uri.clone());
        }
        self.0.extend(taken.into_iter().map(name));
        let has_mode = kept.iter().any(|it| query::native_key(&name(it)) == "tls.mode");
        if is_mysql && scheme.ends_with("+ssl") && !has_mode {
            kept.push("tls.mode=verify-full");
        }
        let address = if is_mysql { format!("mysql:{rest}") } else { address.to_owned() };
        Ok(Node::scalar(format!("{address}?{}", kept.join("&")), &uri.span))
    }

    pub fn remark(mut self) -> Option<Diagnostic> {
        self.0.sort();
        self.0.dedup();
        let names = Some(self.0.join(", ")).filter(|names| !names.is_empty())?;
        let message = format!("these only tune TiCDC or another sink, and have no effect: {names}");
        Some(Diagnostic::new(message).fix("they can stay"))
    }
}
