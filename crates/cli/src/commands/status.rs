//! `rowyard status`

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use indicatif::HumanDuration;
use rowyard_config::Pipeline;
use rowyard_connector::now_millis;
use rowyard_engine::{Health, ReloadOutcome, StoredStatus, Verified, stored_status};
use serde::Serialize;

use crate::config_args::ConfigArgs;
use crate::failure::Outcome;
use crate::output::{grouped, printable, write_table};
use crate::state_args::StateArgs;

#[derive(clap::Args)]
#[command(after_help = "It reads the state, so it works whether or not the pipeline is running.

Example:
  rowyard status pipeline.yaml --state /var/lib/rowyard")]
pub struct Args {
    #[command(flatten)]
    config: ConfigArgs,
    #[command(flatten)]
    state: StateArgs,
    /// Print a line of JSON for each pipeline
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report<'a> {
    pipeline: &'a str,
    #[serde(flatten)]
    stored: &'a StoredStatus,
}

pub fn execute(args: &Args) -> Outcome {
    let pipelines = args.config.load()?;
    let mut out = io::stdout().lock();
    for (pipeline, mut store) in args.state.open_existing(&pipelines)? {
        let mut stored = stored_status(store.as_mut())?;
        hide_keys(&mut stored, pipeline);
        let report = Report { pipeline: &pipeline.name, stored: &stored };
        if args.json {
            serde_json::to_writer(&mut out, &report).map_err(io::Error::from)?;
            writeln!(out)?;
        } else {
            describe(&report, &mut out)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// A snapshot's position holds a row's key, which the run's rules may hide even if these do not.
fn hide_keys(stored: &mut StoredStatus, pipeline: &Pipeline) {
    for (source, progress) in &mut stored.progress {
        let source = pipeline.sources.iter().find(|it| it.name == *source);
        let can = source.map(|it| it.connector.capabilities());
        for (name, position) in progress {
            match &can {
                Some(can) if can.is_snapshot_part(name) => {
                    "snapshot".clone_into(&mut position.token)
                }
                Some(_) => {}
                // Only its connector could tell which of its positions hold keys.
                None => "hidden: the config has no such source".clone_into(&mut position.token),
            }
        }
    }
}

fn describe(Report { pipeline, stored }: &Report<'_>, out: &mut dyn Write) -> io::Result<()> {
    match stored.checkpoint_time_ms {
        Some(time) => writeln!(out, "Pipeline {pipeline}: last checkpoint {}", ago(time))?,
        None => writeln!(out, "Pipeline {pipeline}: no checkpoint yet")?,
    }
    match &stored.health {
        Some(health) => describe_health(health, stored.running, out)?,
        None => writeln!(out, "Not running")?,
    }
    if let Some(reload) = &stored.reload {
        let outcome = match reload.outcome {
            ReloadOutcome::Refused => "refused",
            ReloadOutcome::Waiting => "waiting, as of",
            ReloadOutcome::Applied | ReloadOutcome::Checked => "applied",
        };
        let detail = Vec::from_iter(reload.detail.lines().map(printable)).join("\n  ");
        writeln!(out, "Reload {outcome} {}: {detail}", ago(reload.at))?;
    }
    if let Some(stop) = &stored.stopped {
        writeln!(out, "Stopped {}: {}", ago(stop.time_ms), stop.error)?;
    }
    if let Some(retry) = &stored.retried {
        writeln!(out, "Began to wait {}: {}", ago(retry.time_ms), retry.error)?;
    }
    let mut rows = vec![["SOURCE", "LANE", "POSITION"].map(str::to_owned).to_vec()];
    for (source, progress) in &stored.progress {
        rows.extend(progress.iter().map(|(source_partition, position)| {
            vec![source.clone(), source_partition.clone(), position.to_string()]
        }));
    }
    if rows.len() > 1 {
        write_table(out, &rows, 0)?;
    }
    for table in &stored.backfills {
        writeln!(out, "Waiting for a backfill: {table}")?;
    }
    for table in &stored.partial_backfills {
        writeln!(out, "Waiting for some rows to be sent again: {}", printable(table))?;
    }
    if let Some(pace) = super::snapshot::describe(stored.snapshots) {
        writeln!(out, "Snapshots {pace}")?;
    }
    if stored.open_dead_letters > 0 {
        writeln!(out, "Dead letters to work off: {}", grouped(stored.open_dead_letters as u64))?;
    }
    if let Some(Verified { at, rows, differences, targets, unverified }) = &stored.verify {
        let [rows, differences] = [*rows, *differences].map(grouped);
        let targets = targets.first().map(|_| format!(", in {}", targets.join(", ")));
        let targets = printable(&targets.unwrap_or_default());
        writeln!(out, "Verified {}: {differences} of {rows} rows differ{targets}", ago(*at))?;
        if *unverified > 0 {
            writeln!(out, "Sinks and targets that were not verified: {}", grouped(*unverified))?;
        }
    }
    for skipped in &stored.skipped {
        writeln!(
            out,
            "Skipped {}: {}",
            ago(skipped.time_ms),
            skipped.error.lines().next().unwrap_or_default()
        )?;
    }
    Ok(())
}

fn describe_health(health: &Health, is_running: bool, out: &mut dyn Write) -> io::Result<()> {
    let state = match (is_running, &health.stall) {
        (false, _) => "Killed, frozen or cut off from its state",
        (true, Some(_)) => "Stalled",
        (true, None) => "Running",
    };
    let lag = health.lag_ms as f64 / 1000.0;
    writeln!(out, "{state}: lag {lag:.1} s, reported {}", ago(health.time_ms))?;
    let lines = |text: &str| Vec::from_iter(text.lines().map(printable)).join("\n");
    if let Some(stall) = &health.stall {
        writeln!(out, "Blocked by {}", lines(stall))?;
    }
    for cause in &health.set_aside {
        writeln!(out, "Set aside: {}", lines(cause))?;
    }
    if let Some((error, time)) = health.last_error.as_ref().zip(health.last_error_time_ms) {
        match health.last_error_end_time_ms {
            Some(end) => {
                let without_remedy = error.lines().next().unwrap_or_default();
                writeln!(out, "Last error, over {}: {}", ago(end), printable(without_remedy))?;
            }
            None => writeln!(out, "Last error {}: {}", ago(time), lines(error))?,
        }
    }
    Ok(())
}

pub fn ago(time_ms: u64) -> String {
    format!("{} ago", HumanDuration(Duration::from_millis(now_millis().saturating_sub(time_ms))))
}
