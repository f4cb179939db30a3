//! What `check` says of the tables that a sink will get.

use std::collections::BTreeMap;
use std::sync::Arc;

use rowyard_connector::{Finding, Severity};
use rowyard_model::{Column, DataType, Flavor, LogDetails, SourceInfo, Stream};

use crate::cell::{Codec, Temporal, TemporalKind};
use crate::envelope::{self, MessageKind, Origin};
use crate::event::{Event, MILLI};
use crate::options::Options;
use crate::settings::Binary;
use crate::transform::Run;
use crate::types::{Field, Reading};

const COLUMNS_NAMED: usize = 5;

/// What is lost, and the setting that keeps it.
type Loss = (&'static str, &'static str);

impl Options {
    /// What would stop these streams, and the values that Debezium's bytes lose.
    pub fn findings(&self, streams: &[Arc<Stream>]) -> Vec<Finding> {
        let (mut findings, mut masked) = (Vec::new(), Vec::new());
        let mut losses: BTreeMap<Loss, Vec<String>> = BTreeMap::new();
        let details = LogDetails::default();
        let event = Event::at(SourceInfo::default(), &details, 0);
        for stream in streams {
            let (table, mut run) = (&*stream.schema, Run::without_event(&event));
            let key = envelope::key_of(self, stream, table);
            let record = Origin::new(self, &stream.source, table.flavor, &details).record(
                stream,
                &key,
                MessageKind::Create,
            );
            if let Err(error) = record.and_then(|record| self.transforms.apply(record, &mut run)) {
                let problem = format!("table {}: {}", stream.table, error.cause);
                findings.push(Finding::new(Severity::Error, problem, error.remedy));
            }
            masked.append(&mut run.masked);
            let reading = Reading { options: self, flavor: table.flavor, is_snapshot: false };
            for (at, column) in table.columns.iter().enumerate().filter(|_| self.is_exact) {
                let is_unsent_key =
                    table.key_only_before && key.contains(&at) && !table.key().contains(&at);
                for loss in
                    loss_of(reading, column).into_iter().chain(is_unsent_key.then_some(UNSENT_KEY))
                {
                    losses
                        .entry(loss)
                        .or_default()
                        .push(format!("{}.{}", stream.table, column.name));
                }
            }
        }
        let unused = self
            .transforms
            .masked_fields()
            .filter(|name| !streams.is_empty() && !masked.contains(name));
        findings.extend(unused.map(|name| Finding {
            severity: Severity::Error,
            problem: format!("a transform masks the field `{name}`, which no message has"),
            fix: "correct its name, and flatten the rows before the mask".to_owned(),
        }));
        findings.extend(self.transforms.place_by_values().then(|| {
            Finding {
                severity: Severity::Warning,
                problem:
                    "a transform takes keys or partitions from values: an update of those sends no \
                      delete to the old place, and a tombstone may miss its row"
                        .to_owned(),
                fix: "use values that never change, or a route's `partition`".to_owned(),
            }
        }));
        findings.extend(losses.into_iter().map(|((what, fix), mut columns)| {
            let more = columns.drain(columns.len().min(COLUMNS_NAMED)..).count();
            let more = if more > 0 { format!(" and {more} more") } else { String::new() };
            let problem = format!("as with Debezium, {what}: {}{more}", columns.join(", "));
            Finding { severity: Severity::Warning, problem, fix: fix.to_owned() }
        }));
        findings
    }
}

const UNSENT_KEY: Loss = ("a delete's key lacks its value", "give the table REPLICA IDENTITY FULL");

fn loss_of(reading: Reading<'_>, column: &Column) -> Option<Loss> {
    const NO_SETTING: &str =
        "Debezium has no setting that keeps it; without `style: debezium` it is kept";
    let Some(field) = Field::new(reading, column, 0, false) else {
        return Some((
            "a column of an unknown type is left out",
            "set include.unknown.datatypes=true (`unknown-types`)",
        ));
    };
    if column.nullable && field.schema.default.is_some() && reading.options.value.null_as_default {
        return Some((
            "NULL is written as the column's default",
            "set value.converter.replace.null.with.default=false (`null-as-default`)",
        ));
    }
    let is_postgres = reading.flavor == Flavor::Postgres;
    let digits = match column.data_type {
        DataType::Time { digits }
        | DataType::Duration { digits }
        | DataType::DateTime { digits } => digits,
        _ => 0,
    };
    Some(match (&field.cell.codec, &column.data_type) {
        (Codec::Int, DataType::Int { bytes: 8, unsigned: true }) => (
            "a number from 2^63 on becomes negative",
            "set bigint.unsigned.handling.mode=precise (`precise-unsigned`)",
        ),
        (Codec::Float64, DataType::Decimal { .. } | DataType::Numeric) => {
            ("a decimal keeps only 15 digits", "set decimal.handling.mode=string (`decimals`)")
        }
        (Codec::Decimal { .. } | Codec::VariableDecimal, _) if is_postgres => {
            ("NaN and infinity become null", "set decimal.handling.mode=string (`decimals`)")
        }
        (Codec::Binary(Binary::Base64 | Binary::Base64UrlSafe), _)
            if is_postgres && column.nullable =>
        {
            (
                "a large value that an update leaves unchanged becomes null",
                "set binary.handling.mode=bytes (`binary`), or REPLICA IDENTITY FULL",
            )
        }
        (Codec::Unread, _) => (
            "a `name` in the log becomes null or empty",
            "set include.unknown.datatypes=true (`unknown-types`)",
        ),
        (Codec::Float32, DataType::Float) if !is_postgres => {
            ("a snapshot keeps only 6 digits of a FLOAT", NO_SETTING)
        }
        (Codec::Array(_), DataType::Array(of))
            if matches!(**of, DataType::Time { digits: 4.. }) =>
        {
            ("a time in an array loses its microseconds", NO_SETTING)
        }
        (Codec::Interval { as_text: false }, _) => (
            "an interval's months become 30.4375 days",
            "set interval.handling.mode=string (`text-intervals`)",
        ),
        (
            Codec::Temporal(Temporal {
                kind: TemporalKind::TimeOfDay | TemporalKind::Moment(MILLI),
                ..
            }),
            _,
        ) if digits > 3 => {
            ("a time loses its microseconds", "remove time.precision.mode (`times`)")
        }
        (
            Codec::Temporal(Temporal {
                kind: TemporalKind::TimeOfDay | TemporalKind::IsoTime, ..
            }),
            DataType::Duration { .. },
        ) => ("a TIME beyond a day becomes null", "remove time.precision.mode (`times`)"),
        (Codec::Temporal(Temporal { kind: TemporalKind::ZonedTime, .. }), _) => {
            ("a time loses its offset", NO_SETTING)
        }
        (Codec::Temporal(temporal), _) if !is_postgres && temporal.has_date() => (
            "a zero date becomes null, or 1970 under NOT NULL",
            "forbid them with sql_mode; without `style: debezium`, `times: isostring` keeps them",
        ),
        _ => return None,
    })
}
