//! Checks an edit while the old rules run, by starting an attempt that stores and opens nothing.
//! So the guards are those of a restart, and there is no second copy of them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use foldhash::HashSet;
use rowyard_connector::{Error, Finding, Severity, StateChange, StateStore, label};
use rowyard_model::{Stream, TableName, TableSchema};
use rowyard_route::internal::some_of;

use super::moves::Moves;
use crate::run::configs::{Lineage, check_start};
use crate::run::dispatch::Dispatcher;
use crate::run::edits::EditSummary;
use crate::run::shared::{Opening, Shared, Unchanged, View, lock};
use crate::run::start;
use crate::{Control, Monitor, ReloadRequest, Setup, SourceSetup};

/// What the check needs of the attempt that is running.
pub struct Running {
    pub setup: Arc<Setup>,
    /// For each source.
    tables: Vec<Vec<Arc<TableSchema>>>,
    partitions: BTreeMap<String, u32>,
}

impl Running {
    pub fn of(shared: &Shared) -> Self {
        let seats = shared.switch.seats.iter();
        Self {
            setup: Arc::clone(&shared.setup),
            tables: seats.map(|seat| lock(&seat.tables).values().cloned().collect()).collect(),
            partitions: lock(&shared.partitions).clone(),
        }
    }
}

/// An edit that has passed.
pub struct Plan {
    pub setup: Arc<Setup>,
    /// What it changes, a line for each thing.
    pub detail: String,
    pub unchanged: BTreeMap<String, Unchanged>,
    pub moves: Moves,
}

struct ReadOnly(Box<dyn StateStore>);

impl StateStore for ReadOnly {
    fn acquire(&mut self) -> Result<bool, Error> {
        Ok(false)
    }

    fn scan(&mut self, prefix: &str) -> Result<Vec<(String, String)>, Error> {
        self.0.scan(prefix)
    }

    fn commit(&mut self, _: &[StateChange]) -> Result<(), Error> {
        Ok(())
    }
}

struct Rehearsal<'a> {
    running: &'a Running,
    shared: &'a Arc<Shared>,
    lines: Vec<String>,
    edits: EditSummary,
    unchanged: BTreeMap<String, Unchanged>,
    /// Those of the tables that the edit touches, each with its sink.
    streams: Vec<(usize, Arc<Stream>)>,
}

pub fn check(running: &Running, mut setup: Setup, request: &ReloadRequest) -> Result<Plan, Error> {
    setup.options.accept_key_changes = request.accept_key_changes;
    setup.options.no_backfill = request.no_backfill;
    let setup = Arc::new(setup);
    let monitor = Arc::new(Monitor::new(&setup.name));
    monitor.lock().adopt(&setup, &[]);
    let store = ReadOnly((setup.open_store)()?);
    let opening = Opening { rehearsal: Some(Mutex::default()), ..Opening::default() };
    let shared = &start::load(&setup, &Control::default(), &monitor, Box::new(store), opening)?;
    start::check_config(shared, &Lineage::default())?;

    let (lines, edits, unchanged, streams) = Default::default();
    let mut rehearsal = Rehearsal { running, shared, lines, edits, unchanged, streams };
    rehearsal.compare_ends()?;
    for (index, source) in setup.sources.iter().enumerate() {
        let checked = rehearsal.check_source(index, source);
        checked.map_err(|error| error.within(label("source", &source.name)))?;
    }
    rehearsal.check_sinks()?;
    let Rehearsal { mut lines, mut edits, unchanged, .. } = rehearsal;
    let moves = Moves::plan(shared, &running.partitions, &edits.rekeyed.targets, request)?;
    lines.extend(edits.lines().map(|(_, line)| line).chain(moves.lines.iter().cloned()));
    edits.rekeyed.leave_out(&moves.targets);
    edits.check(request.accept_key_changes)?;
    let detail = if lines.is_empty() { "no table moves".to_owned() } else { lines.join("\n") };
    Ok(Plan { setup, detail, unchanged, moves })
}

impl Rehearsal<'_> {
    fn compare_ends(&mut self) -> Result<(), Error> {
        let (old, new) = (&*self.running.setup, &*self.shared.setup);
        for (index, source) in old.sources.iter().enumerate() {
            let name = label("source", &source.name);
            let is_kept = new.sources.iter().any(|it| it.name == source.name);
            if View::of(old, index).is_in(new) {
                continue;
            } else if source.can.reads_once {
                let cause = format!("{name} cannot be read twice, so a reload cannot change it");
                return Err(Error::fatal(cause).remedy("leave it as it was, or restart"));
            }
            self.lines.push(name + if is_kept { " connects again" } else { " is removed" });
        }
        let added = new.sources.iter().filter(|it| old.sources.iter().all(|a| a.name != it.name));
        self.lines.extend(added.map(|source| label("source", &source.name) + " is new"));
        let removed = old.sinks.iter().filter(|it| new.sinks.iter().all(|a| a.name != it.name));
        self.lines.extend(removed.map(|sink| label("sink", &sink.name) + " is removed"));
        self.lines.extend(new.sinks.iter().filter_map(|sink| {
            let change = match old.sinks.iter().find(|it| it.name == sink.name) {
                None => " is new",
                Some(before) if before.digest != sink.digest => " has other settings",
                Some(_) => return None,
            };
            Some(label("sink", &sink.name) + change)
        }));
        Ok(())
    }

    fn check_source(&mut self, index: usize, source: &SourceSetup) -> Result<(), Error> {
        let (shared, old) = (self.shared, &*self.running.setup);
        let (setup, view) = (&*shared.setup, View::of(&shared.setup, index));
        let (stays, wants_details) =
            (view.is_in(old), setup.sinks.iter().any(|sink| sink.can.wants_details));
        source.can.check_queries(wants_details, setup.rules.masks_anything())?;
        check_start(lock(&shared.store).as_mut(), source, &mut Vec::new())?;
        let order = source.connector.open()?.order();
        let mut dispatcher = Dispatcher::new(shared, index, &source.name, order)?;
        if !source.can.has_tables {
            self.edits.absorb(self.take_edits());
            return if stays { Ok(()) } else { refuse_errors(source.connector.findings()?) };
        }

        let connect = || {
            let mut database = source.connector.database()?;
            wants_details.then(|| database.add_details());
            Ok::<_, Error>(database)
        };
        let before = old.sources.iter().position(|it| it.name == source.name);
        let known = before.map_or(&[][..], |before| &self.running.tables[before]);
        let known_names: HashSet<_> = known.iter().map(|table| &table.name).collect();
        let selects = |table: &TableName| setup.rules.selects(index, table);
        let (mut tables, left): (Vec<_>, Vec<_>) =
            known.iter().cloned().partition(|table| selects(&table.name));
        let added = match stays && !known.is_empty() {
            true => Vec::new(),
            false => connect()?.tables(&|table| selects(table) && !known_names.contains(table))?,
        };
        for (verb, some) in [("now reads", &added), ("no longer reads", &left)] {
            if !some.is_empty() && !stays {
                let names = BTreeSet::from_iter(some.iter().map(|table| table.name.to_string()));
                let (source, names) = (label("source", &source.name), some_of(names.iter()));
                self.lines.push(format!("{source} {verb} {names}"));
            }
        }
        tables.extend(added);
        dispatcher.rehearse(&tables)?;

        let edits = self.take_edits();
        let edges = Arc::clone(&shared.monitor.lock().sources[index].tables);
        let (mut unchanged, mut examined) = (Unchanged::default(), BTreeMap::new());
        for table in tables {
            let name = &table.name;
            let Some(edges) = edges.get(name) else { continue };
            let is_known = known_names.contains(name);
            if is_known && !edits.touches(name) {
                unchanged.edges.insert(name.clone(), edges.clone());
                unchanged.schemas.insert(name.clone(), Arc::clone(&table));
                continue;
            }
            self.streams.extend(dispatcher.streams(&table));
            let to_messages = dispatcher.tables.message_targets(name).pop();
            if !is_known || to_messages.is_some() {
                examined.insert(name.clone(), to_messages);
            }
        }
        self.unchanged.insert(source.name.clone(), unchanged);
        self.edits.absorb(edits);
        if stays && examined.is_empty() {
            return Ok(());
        }
        let mut database = connect()?;
        let live = database.tables(&|table| examined.contains_key(table))?;
        refuse_errors(database.findings(&live)?)?;
        let to_messages = examined.into_iter().filter_map(|(table, to)| {
            to.map(|(sink, target)| (table, format!("`{target}` of sink {sink}")))
        });
        refuse_errors(database.findings_for_messages(&Vec::from_iter(to_messages)))
    }

    fn take_edits(&self) -> EditSummary {
        let edits = self.shared.opening.rehearsal.as_ref();
        edits.map(|edits| std::mem::take(&mut *lock(edits))).unwrap_or_default()
    }

    /// Every sink is opened again, so every one must answer.
    fn check_sinks(&self) -> Result<(), Error> {
        let setup = &self.shared.setup;
        for (index, sink) in setup.sinks.iter().enumerate() {
            let own = self.streams.iter().filter(|(to, _)| *to == index);
            let streams = Vec::from_iter(own.map(|(_, stream)| Arc::clone(stream)));
            let targets = BTreeSet::from_iter(streams.iter().map(|stream| &*stream.target));
            let found = sink.connector.findings(&Vec::from_iter(targets), &streams);
            let name = label("sink", &sink.name);
            found.and_then(refuse_errors).map_err(|error| error.within(name))?;
        }
        let Some(letters) = &setup.dead_letters else { return Ok(()) };
        let found = letters.connector.findings(&[&letters.target], &[]);
        found.and_then(refuse_errors).map_err(|error| error.within("dead letters"))
    }
}

fn refuse_errors(findings: Vec<Finding>) -> Result<(), Error> {
    match findings.into_iter().find(|finding| finding.severity == Severity::Error) {
        None => Ok(()),
        Some(Finding { problem, fix, .. }) if fix.is_empty() => Err(Error::fatal(problem)),
        Some(Finding { problem, fix, .. }) => Err(Error::fatal(problem).remedy(fix)),
    }
}
