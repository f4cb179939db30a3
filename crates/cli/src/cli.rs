//! The command line.

use clap::{CommandFactory, Parser, Subcommand};

use crate::commands::{
    backfill, check, cleanup, completions, convert, dead_letters, diff, explain, init, man,
    offsets, plan, reload, run, skip, snapshot, status, tail, take_over, verify,
};
use crate::failure::Outcome;
use crate::logging::LogArgs;

const ABOUT: &str = "Reads changes from MySQL, MariaDB, PostgreSQL, Kafka or files once, and \
delivers each to the topics, partitions and tables that its rules name.";

const EXAMPLES: &str = "\
CONFIG is a native file, a TiCDC changefeed, a DTS KafkaOption, a Flink CDC pipeline or a Conduit
pipeline file.

Examples:
  rowyard init --source mysql://cdc@db1 --sink kafka://k1:9092 --output pipeline.yaml
  rowyard explain pipeline.yaml shop_017.orders
  rowyard check pipeline.yaml --connect
  rowyard run pipeline.yaml
  rowyard run changefeed.toml --source mysql://cdc@db1 \\
      --sink-uri 'kafka://k1:9092/cdc?protocol=canal-json'

Exit status: 0 success; 1 the run failed or a check found something; 2 bad usage or config.";

#[derive(Parser)]
#[command(name = "rowyard", version, about = ABOUT, after_help = EXAMPLES)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub logging: LogArgs,
}

#[derive(Subcommand)]
pub enum Command {
    /// Write a first config from a look at the source
    Init(init::Args),
    /// Run a pipeline
    Run(run::Args),
    /// Apply an edited config to the pipeline that is running
    Reload(reload::Args),
    /// Show where tables or events go, and by which rule
    Explain(explain::Args),
    /// Find errors in the rules, and with --connect in the servers
    Check(check::Args),
    /// Show every target with its tables, key and schema
    Plan(plan::Args),
    /// Show what a change of rules moves
    Diff(diff::Args),
    /// Print a config of any dialect as a native file
    Convert(convert::Args),
    /// Show a pipeline's lag, what blocks it, its positions and why it last stopped
    Status(status::Args),
    /// Snapshot tables again, now or at the next start
    Backfill(backfill::Args),
    /// Pause, resume or slow down snapshots
    Snapshot(snapshot::Args),
    /// Show live changes, with the rule, target and partition of each
    Tail(tail::Args),
    /// List dead letters by cause and table, and retry them
    DeadLetters(dead_letters::Args),
    /// Pass the one event that stopped the last run
    Skip(skip::Args),
    /// Let this state have the slots and sinks that another holds under the pipeline's name
    TakeOver(take_over::Args),
    /// Print the offsets with which a Debezium connector goes on from the stored position
    Offsets(offsets::Args),
    /// Drop the replication slot and publication of a retired PostgreSQL source
    Cleanup(cleanup::Args),
    /// Compare source rows with what tables, topics and files hold, and repair them
    Verify(verify::Args),
    /// Print shell completions
    Completions(completions::Args),
    /// Print the man page
    Man(man::Args),
}

impl Command {
    pub fn execute(self) -> Outcome {
        match self {
            Self::Init(args) => init::execute(&args),
            Self::Run(args) => run::execute(&args.into()),
            Self::Reload(args) => reload::execute(&args),
            Self::Explain(args) => explain::execute(&args),
            Self::Check(args) => check::execute(&args),
            Self::Plan(args) => plan::execute(&args),
            Self::Diff(args) => diff::execute(&args),
            Self::Convert(args) => convert::execute(&args),
            Self::Status(args) => status::execute(&args),
            Self::Backfill(args) => backfill::execute(&args),
            Self::Snapshot(args) => snapshot::execute(&args),
            Self::Tail(args) => tail::execute(&args),
            Self::DeadLetters(args) => dead_letters::execute(&args),
            Self::Skip(args) => skip::execute(&args),
            Self::TakeOver(args) => take_over::execute(&args),
            Self::Offsets(args) => offsets::execute(&args),
            Self::Cleanup(args) => cleanup::execute(&args),
            Self::Verify(args) => verify::execute(&args),
            Self::Completions(args) => completions::execute(&args, Cli::command()),
            Self::Man(args) => man::execute(&args, Cli::command()),
        }
    }
}
