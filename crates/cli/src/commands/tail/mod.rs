//! `rowyard tail`

mod change;
mod key;
mod tracer;

use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;

use rowyard_config::Pipeline;
use rowyard_connector::{Error, ErrorKind, Start, label};
use rowyard_model::{Batch, Events, TableName};
use rowyard_route::internal::RuleSet;

use self::change::Change;
use self::key::KeyFilter;
use self::tracer::Tracer;
use crate::config_args::{ConfigArgs, require_runnable};
use crate::failure::{Failure, Outcome};
use crate::follow::{Following, Listener, hidden_guard, wants_details};
use crate::state_args::{StateArgs, StateLocation};
use crate::table_filter::TableFilter;
use crate::uncalled;

#[derive(clap::Args)]
#[command(
    after_help = "It reads the sources beside the pipeline, and shows what the rules make of each change, masks
applied. It delivers nothing and calls no webhook. It needs no state, but learns from one which columns
the tables had, so that a renamed one stays hidden. With --key it first shows where a database's row
goes as it is now.

Examples:
  rowyard tail pipeline.yaml 'shop_*.orders' --key 42
  rowyard tail pipeline.yaml --json --limit 100"
)]
pub struct Args {
    #[command(flatten)]
    config: ConfigArgs,
    #[command(flatten)]
    state: StateArgs,
    /// Only these tables: names or patterns, as [source:]schema.table
    #[arg(value_name = "TABLE")]
    tables: Vec<String>,
    /// Only rows with this value in their key; give it once for each part
    #[arg(long, value_name = "[COLUMN=]VALUE", allow_hyphen_values = true)]
    key: Vec<String>,
    /// Only look the row up in the databases, and end
    #[arg(long, requires = "key", conflicts_with = "from")]
    once: bool,
    /// Start in the past, as a source's `start` does: earliest, @ and Unix milliseconds, or a position
    #[arg(long, value_name = "START", default_value = "latest", value_parser = start)]
    from: Start,
    /// End after so many changes
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    limit: Option<u64>,
    /// Print a line of JSON for each change
    #[arg(long)]
    json: bool,
}

fn start(text: &str) -> Result<Start, &'static str> {
    let start = Some(Start::from(text.to_owned())).filter(|start| start.problem(false).is_none());
    start.ok_or("use earliest, latest, @ and Unix milliseconds, or a position")
}

pub fn execute(args: &Args) -> Outcome {
    let mut pipelines = args.config.load()?;
    let alone = pipelines.len() == 1;
    pipelines.retain(|pipeline| pipeline.enabled);
    pipelines.iter().try_for_each(require_runnable)?;
    uncalled::note(pipelines.iter().map(|pipeline| &pipeline.rules), false)?;
    let tail = Tail {
        args,
        tables: TableFilter::parse(&args.tables, &pipelines)?,
        key: KeyFilter::new(&args.key),
        shown: Mutex::new(Ok(0)),
        stop: AtomicBool::new(false),
    };
    let mut sources = Vec::new();
    for pipeline in &pipelines {
        let rules = RuleSet::compile(pipeline.rules.clone()).map_err(Failure::refused)?;
        let state = args.state.locate(pipeline, alone)?;
        let all = pipeline.sources.iter().enumerate();
        let read = all.filter(|(_, it)| !args.once || it.connector.capabilities().has_tables);
        sources.extend(read.map(|(index, _)| (pipeline, Arc::clone(&rules), index, state.clone())));
    }
    if sources.is_empty() {
        let kind = if args.once { "a MySQL or PostgreSQL source" } else { "an enabled pipeline" };
        return Err(Failure::refused(format!("this needs {kind}")));
    }
    thread::scope(|scope| {
        let tail = &tail;
        let threads: Vec<_> = (sources.iter())
            .map(|(pipeline, rules, index, state)| {
                scope.spawn(move || tail.read(pipeline, rules, *index, state))
            })
            .collect();
        let bug = |_| Err(Error::fatal("rowyard hit a bug, described above"));
        threads.into_iter().try_for_each(|thread| thread.join().unwrap_or_else(bug))
    })?;
    if tail.shown.into_inner().unwrap_or_else(PoisonError::into_inner)? == 0 && args.once {
        return Err(Error::fatal("no selected table has a row with this key")
            .remedy("check the tables, and give --key once for each column of the key")
            .into());
    }
    Ok(ExitCode::SUCCESS)
}

/// What the threads of all sources share.
struct Tail<'a> {
    args: &'a Args,
    tables: TableFilter,
    key: KeyFilter,
    /// How many changes were printed, or why no more can be.
    shown: Mutex<io::Result<u64>>,
    stop: AtomicBool,
}

impl Tail<'_> {
    fn read(
        &self,
        pipeline: &Pipeline,
        rules: &Arc<RuleSet>,
        source: usize,
        state: &StateLocation,
    ) -> Result<(), Error> {
        let endpoint = &pipeline.sources[source];
        let guard = state
            .open_if_present()
            .and_then(|mut store| hidden_guard((pipeline, &**rules, source), &mut store))
            .inspect_err(|_| self.stop.store(true, Ordering::Relaxed))?;
        let tracer = Tracer::new(pipeline, rules, source, (&self.tables, &self.key), guard);
        let mut reader = Reader { tail: self, pipeline, rules, source, tracer };
        let outcome = match self.args.once {
            true => reader.look_up(),
            false => endpoint.connector.follower(self.args.from.clone()).and_then(|mut it| {
                Following::run(&mut *it, (pipeline, rules, source), &self.stop, &mut reader)
            }),
        };
        self.stop.fetch_or(outcome.is_err(), Ordering::Relaxed);
        outcome.map_err(|error| error.within(label("source", &endpoint.name)))
    }

    fn show(&self, changes: &[Change]) {
        let mut shown = self.shown.lock().unwrap_or_else(PoisonError::into_inner);
        let limit = self.args.limit.unwrap_or(u64::MAX);
        for change in changes {
            let Some(count) = shown.as_ref().ok().filter(|count| **count < limit) else { break };
            let (next, text) =
                (count + 1, if self.args.json { change.json() } else { change.text() });
            *shown = writeln!(io::stdout(), "{text}").map(|()| next);
        }
        self.stop.fetch_or(!shown.as_ref().is_ok_and(|count| *count < limit), Ordering::Relaxed);
    }
}

struct Reader<'a> {
    tail: &'a Tail<'a>,
    pipeline: &'a Pipeline,
    rules: &'a Arc<RuleSet>,
    source: usize,
    tracer: Tracer<'a>,
}

impl Reader<'_> {
    /// Shows where the rows with the key go as they are now.
    fn look_up(&mut self) -> Result<(), Error> {
        let (tail, source) = (self.tail, &self.pipeline.sources[self.source]);
        if tail.key.is_empty() || !source.connector.capabilities().has_tables {
            return Ok(());
        }
        let mut database = source.connector.database()?;
        if wants_details(self.pipeline) {
            database.add_details();
        }
        let wanted = |table: &TableName| {
            tail.tables.takes(&source.name, table) && self.rules.selects(self.source, table)
        };
        for table in database.tables(&wanted)? {
            let Some(key) = tail.key.whole(&table) else { continue };
            let condition = database.among(&table, &[key])?;
            let found = match database.select(&table, &condition, 1) {
                Err(error) if error.kind() == ErrorKind::Retryable => return Err(error),
                // As a rule, the value is not of the type of this table's key.
                Err(error) => {
                    tracing::info!("passing over {}: {}", table.name, error.cause());
                    continue;
                }
                Ok(found) => found,
            };
            for rows in found {
                let changes = self.tracer.trace(Events::Rows(rows))?;
                tail.show(&Vec::from_iter(changes.into_iter().map(Change::looked_up)));
            }
        }
        Ok(())
    }
}

impl Listener for Reader<'_> {
    fn begin(&mut self) -> Result<(), Error> {
        if self.tail.args.from == Start::Latest {
            self.look_up()?;
        }
        tracing::info!("following {}", label("source", &self.pipeline.sources[self.source].name));
        Ok(())
    }

    fn take(&mut self, batch: Batch) -> Result<(), Error> {
        self.tail.show(&self.tracer.trace(batch.events)?);
        Ok(())
    }
}
