//! `rowyard verify`

mod comparison;
mod digests;
mod flight;
mod fold;
mod reading;
mod repair;
mod report;
mod spool;
mod verification;

use std::process::ExitCode;
use std::time::Duration;

use rowyard_config::Pipeline;
use rowyard_connector::now_millis;
use rowyard_engine::{Verified, record_verified};
use rowyard_model::SinkKind;

use self::report::Report;
use self::verification::Verification;
use crate::config_args::{ConfigArgs, require_runnable};
use crate::failure::{Failure, Outcome};
use crate::state_args::StateArgs;
use crate::uncalled;

#[derive(clap::Args)]
#[command(
    after_help = "Topics and files are folded by key. Given the --state of a running pipeline, it waits for that to
catch up and follows the source's log meanwhile, so rows in flight are no difference. It writes to
neither side, and keeps its working data in temporary files.

Examples:
  rowyard verify pipeline.yaml --state /var/lib/rowyard
  rowyard verify pipeline.yaml --state /var/lib/rowyard --repair"
)]
pub struct Args {
    #[command(flatten)]
    config: ConfigArgs,
    #[command(flatten)]
    state: StateArgs,
    /// Have the current or the next run send the rows that differ, and no others
    #[arg(long)]
    repair: bool,
    /// Exit with 1 also if a sink or a target could not be compared
    #[arg(long)]
    strict: bool,
    /// How long a running pipeline may take to catch up and finish its snapshots
    #[arg(long, value_name = "SECONDS", default_value_t = 600)]
    wait: u32,
    /// Print a line of JSON for each difference and for each target
    #[arg(long)]
    json: bool,
}

pub fn execute(args: &Args) -> Outcome {
    let all = args.config.load()?;
    let mut chosen = Vec::new();
    for pipeline in all.iter().filter(|pipeline| pipeline.enabled) {
        if pipeline.sources.iter().any(|source| source.connector.capabilities().has_tables) {
            chosen.push((pipeline, predictable_sinks(pipeline)?));
            require_runnable(pipeline)?;
        }
    }
    uncalled::note(chosen.iter().map(|(pipeline, _)| &pipeline.rules), !args.json)?;
    if args.repair {
        args.state.open_existing(&all)?;
    }
    let mut report = Report::new(args.json);
    for (pipeline, sinks) in chosen {
        let mut store = args.state.locate(pipeline, all.len() == 1)?.open_if_present()?;
        let repairs = args.repair && store.is_some();
        let verification = Verification::new(pipeline, sinks, repairs, &mut report)?;
        let Some(verification) = verification else { continue };
        verification.run(&mut store, Duration::from_secs(args.wait.into()), &mut report)?;
        if let Some((store, verified)) = store.as_deref_mut().zip(report.take_outcome()) {
            // Whoever may only read the state still gets the answer.
            if let Err(error) = record_verified(store, &Verified { at: now_millis(), ..verified }) {
                tracing::warn!("the result is not stored: {error}");
            }
        }
    }
    Ok(if report.finish(args.strict)? { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// For each sink, whether what it should hold can be told without calling a server. A pipeline is
/// refused if that cannot be told of its tables, or of any sink.
fn predictable_sinks(pipeline: &Pipeline) -> Result<Vec<bool>, Failure> {
    let (mut sinks, mut first) = (Vec::new(), None);
    for sink in &pipeline.rules.sinks {
        let mut rules = pipeline.rules.clone();
        let others: Vec<_> = rules.sinks.extract_if(.., |other| other.name != sink.name).collect();
        rules.routes.retain(|route| others.iter().all(|other| other.name != route.sink));
        rules.default.take_if(|route| others.iter().any(|other| other.name == route.sink));
        let mut steps = rules.externals().filter(|(_, step)| !step.written_fields().is_empty());
        let obstacle = steps.find_map(|(origin, step)| {
            let server = step.server()?;
            Some(format!("{origin}: verify never calls a {server}, so it cannot tell what this step makes of a row\n  fix: verify a copy of the config without the step, and without the columns that it writes"))
        });
        sinks.push(obstacle.is_none());
        match obstacle {
            Some(obstacle) if sink.kind == SinkKind::Tables => {
                return Err(Failure::Refused(obstacle));
            }
            Some(obstacle) => _ = first.get_or_insert(obstacle),
            None => {}
        }
    }
    first.filter(|_| !sinks.contains(&true)).map_or(Ok(sinks), |it| Err(Failure::Refused(it)))
}
