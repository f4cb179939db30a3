//! Reading a source's changes beside a run, with no state and no sink.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rowyard_config::Pipeline;
use rowyard_connector::{
    Allowance, Error, Owner, Resume, Source, SourceContext, SourcePartitions, SourceReport,
    StateStore, now_millis,
};
use rowyard_engine::{HiddenGuard, SourceSetup};
use rowyard_model::{Batch, Progress, Recipient, StatementScope, TableName, TableSchema};
use rowyard_route::internal::RuleSet;

/// Takes what a follower reads.
pub trait Listener {
    /// Called once, when every later change is sure to come.
    fn begin(&mut self) -> Result<(), Error>;

    fn take(&mut self, batch: Batch) -> Result<(), Error>;
}

/// The engine of a [follower](rowyard_connector::SourceConnector::follower).
pub struct Following<'a> {
    pipeline: &'a Pipeline,
    rules: &'a Arc<RuleSet>,
    source: usize,
    stop: &'a AtomicBool,
    listener: &'a mut dyn Listener,
    identity: String,
    progress: Progress,
    has_begun: bool,
    /// From a call that cannot return one.
    error: Option<Error>,
}

pub fn wants_details(pipeline: &Pipeline) -> bool {
    pipeline.sinks.iter().any(|sink| sink.connector.capabilities().wants_details)
}

/// What a source's rows must pass before any of them is printed.
pub fn hidden_guard<'a>(
    (pipeline, rules, source): (&Pipeline, &'a RuleSet, usize),
    store: &mut Option<Box<dyn StateStore>>,
) -> Result<HiddenGuard<'a>, Error> {
    let sources: Vec<_> = (pipeline.sources.iter())
        .map(|it| SourceSetup::new(&it.name, Arc::clone(&it.connector)))
        .collect();
    HiddenGuard::load(store, rules, &sources, source)
}

impl<'a> Following<'a> {
    /// Runs the follower of a pipeline's source until `stop` is set.
    pub fn run(
        follower: &mut dyn Source,
        (pipeline, rules, source): (&'a Pipeline, &'a Arc<RuleSet>, usize),
        stop: &'a AtomicBool,
        listener: &'a mut dyn Listener,
    ) -> Result<(), Error> {
        let mut cx = Self {
            pipeline,
            rules,
            source,
            stop,
            listener,
            identity: format!("{:x}{:08x}", now_millis(), fastrand::u32(..)),
            progress: Progress::new(),
            has_begun: false,
            error: None,
        };
        let outcome = follower.run(&mut cx);
        cx.error.map_or(outcome, Err)
    }

    fn begin(&mut self) -> Result<(), Error> {
        if std::mem::replace(&mut self.has_begun, true) { Ok(()) } else { self.listener.begin() }
    }
}

impl SourceContext for Following<'_> {
    fn names(&self) -> (&str, &str) {
        (&self.pipeline.name, &self.pipeline.sources[self.source].name)
    }

    fn owner(&self) -> Owner {
        Owner { id: self.identity.clone(), ..Owner::default() }
    }

    fn share_identity(&mut self, _: &str, _: bool) {}

    fn renew_lease(&self, _: Option<Duration>) {}

    fn rules_digest(&self) -> String {
        String::new()
    }

    fn resume(&self) -> Resume {
        Resume::default()
    }

    fn selector(&self) -> Arc<dyn Fn(&TableName) -> bool + Send + Sync> {
        let (rules, source) = (Arc::clone(self.rules), self.source);
        Arc::new(move |table| rules.selects(source, table))
    }

    fn claim(&mut self, _: SourcePartitions) -> Result<Vec<Progress>, Error> {
        Ok(Vec::new())
    }

    fn all_sinks_store_progress(&self) -> bool {
        false
    }

    fn release(&mut self, _: &[String]) -> Result<(), Error> {
        Ok(())
    }

    fn push_apart(&mut self, batch: Batch, _: &[(Recipient, Progress)]) -> Result<(), Error> {
        if !batch.progress.is_empty() {
            self.begin()?;
        }
        self.progress.extend(batch.progress.clone());
        batch.retired.iter().for_each(|retired| _ = self.progress.remove(retired));
        self.listener.take(batch)
    }

    fn wait_for_room(&mut self, _: Duration) -> Result<bool, Error> {
        Ok(true)
    }

    fn stored(&self) -> Progress {
        self.progress.clone()
    }

    fn wait_for_checkpoint(&mut self, _: Duration) -> Result<bool, Error> {
        Ok(true)
    }

    fn unfinished_snapshots(&mut self, _: &[TableName]) {}

    fn note_new_table(&mut self, _: &TableSchema) {}

    fn take_backfills(&mut self) -> Vec<TableName> {
        Vec::new()
    }

    fn take_partials(&mut self, _: &dyn Fn(&TableName) -> bool) -> Vec<(TableName, String)> {
        Vec::new()
    }

    fn abandon_partial(&mut self, _: &TableName, _: Error) {}

    fn snapshot_allowance(&mut self) -> Allowance {
        Allowance::Unlimited
    }

    fn reconcile(&mut self, _: &TableSchema) {}

    fn message_target(&self, _: &TableName) -> Option<String> {
        None
    }

    fn wants_details(&self) -> bool {
        wants_details(self.pipeline)
    }

    fn wants_statements(&self) -> Option<StatementScope> {
        None
    }

    fn stopping(&self) -> bool {
        self.error.is_some() || self.stop.load(Ordering::Relaxed)
    }

    fn wants_switch(&self) -> bool {
        false
    }

    fn switch_rules(&mut self) -> Result<(), Error> {
        Ok(())
    }

    fn decline_switch(&mut self) {}

    fn until_end(&self) -> bool {
        false
    }

    fn set_aside(&mut self, _: &TableName, _: Option<Error>) {}

    fn mark_outdated(&mut self, _: &TableName) {}

    fn has_sql_target(&self, _: &TableName) -> bool {
        false
    }

    fn report(&mut self, report: SourceReport) {
        if report == SourceReport::CaughtUp
            && let Err(error) = self.begin()
        {
            self.error = Some(error);
        }
    }
}
