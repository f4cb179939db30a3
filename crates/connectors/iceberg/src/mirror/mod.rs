//! Keeps a table in step with the streams of each target.

mod buffer;
mod events;
mod evolve;
mod needs;
mod notes;
mod plan;
mod target;
mod values;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use foldhash::HashMap;
pub use needs::{definition, shard_of};
pub use notes::Notes;
pub use plan::{Event, Plan};
use rowyard_connector::{Error, Rejected, SchemaChangeKind, SinkBatch, SinkContext};
use rowyard_model::{ByIdentity, ChangeDelivery, Content, DdlKind, Delivered, Stream};
use rowyard_sql_sink::{Policy, Work};
pub use target::Target;
pub use values::{Spare, decode};

use self::buffer::Room;
use crate::catalog::{Name, Version};
use crate::settings::Settings;
use crate::table::{Shared, Table};

pub enum Failure {
    /// The event can never be written, and others can.
    Refused(Error),
    Failed(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl Failure {
    fn into_error(self) -> Error {
        let (Self::Refused(error) | Self::Failed(error)) = self;
        error
    }
}

/// What every target needs.
pub struct Context {
    pub engine: Arc<dyn SinkContext>,
    pub settings: Settings,
    pub shared: Arc<Shared>,
    /// The journal's own table.
    pub journal: Name,
    pub compacting: Mutex<()>,
}

impl Context {
    /// Loads a table between commits.
    pub fn load(&self, name: &Name, known: Option<&Version>) -> Result<Option<Version>, Error> {
        match self.shared.catalog.load(name, known)? {
            Some(it) if self.shared.marked(&it.metadata) >= self.shared.commit() => {
                Err(deposed(&*self.engine, &self.journal))
            }
            Some(it) => it.check_layout(name).map(|()| Some(it)),
            None => Ok(None),
        }
    }
}

/// A stream's target and plan, or why it can have none.
type Planned = Result<(usize, Plan), Error>;

pub struct Mirror {
    pub cx: Arc<Context>,
    pub targets: Vec<Target>,
    /// By table. Those of the targets that are in use are older than theirs.
    pub notes: BTreeMap<String, Notes>,
    numbers: HashMap<String, usize>,
    /// They last until a commit or a change of their table's schema.
    plans: ByIdentity<Stream, Planned>,
    room: Room,
}

impl Mirror {
    pub fn new(cx: Context, notes: BTreeMap<String, Notes>) -> Self {
        let (targets, numbers, plans, room) = Default::default();
        Self { cx: Arc::new(cx), targets, notes, numbers, plans, room }
    }

    pub fn forget_plans(&mut self) {
        self.plans.clear();
    }

    /// Refusals go too, since they do not say which table they depend on.
    fn forget_plans_of(&mut self, number: usize) {
        self.plans.retain(|planned| planned.as_ref().is_ok_and(|(own, _)| *own != number));
    }

    /// The number of the stream's target, which is loaded once for each commit. `None` if it has no
    /// table and none `is_wanted`.
    fn target(&mut self, stream: &Stream, is_wanted: bool) -> Result<Option<usize>, Failure> {
        let (cx, target) = (&self.cx, &*stream.target);
        let name = cx.settings.name_of(target).map_err(Failure::Refused)?;
        if name == cx.journal {
            let error = Error::fatal(format!("{name} is rowyard's own table"));
            return Err(Failure::Refused(
                error.remedy("give the target another name, or set `progress-table`"),
            ));
        }
        let number = self.numbers.get(&name.to_string()).copied();
        let known = number.map(|number| &self.targets[number]);
        if let Some(Target { notes, .. }) = known.filter(|known| known.notes.target != target) {
            let cause = format!("the targets `{}` and `{target}` are the same table", notes.target);
            return Err(Error::fatal(cause)
                .remedy("give them different names, or one name to merge them")
                .into());
        }
        if known.is_some_and(|known| known.is_in_use) {
            return Ok(number);
        }
        let loaded = cx.load(&name, known.map(|known| &known.table.version))?;
        let mut notes = self.notes.get(&name.to_string()).cloned().unwrap_or_default();
        notes.target = target.to_owned();
        // Another `namespace` gives the target another table, which lacks its rows so far.
        let own = name.to_string();
        if number.is_none()
            && let Some((table, former)) =
                self.notes.iter_mut().find(|(table, it)| it.target == target && **table != own)
        {
            tracing::warn!("`{target}` was written to {table}, and now goes to {name}");
            former.target.clone_from(table);
            notes.parts.clone_from(&former.parts);
            notes.parts.iter_mut().for_each(|part| part.sweep = None);
            notes.snapshot_again(&*cx.engine)?;
            self.notes.insert(own, notes.clone());
        }
        if let Some(fate) = notes.loss(loaded.as_ref().map(|it| &it.metadata), &cx.shared) {
            notes.recover(format!("the table {name} {fate}"), &*cx.engine, false)?;
            self.notes.insert(name.to_string(), notes.clone());
        }
        let version = match loaded {
            Some(version) => version,
            None if is_wanted => create(cx, &name, stream)?,
            None => return Ok(None),
        };
        let number = match number {
            Some(number) => {
                self.targets[number].take_notes(notes);
                self.targets[number].refresh(version).map(|()| number)?
            }
            None => {
                let table = Table::open(&cx.shared, name.clone(), version)?;
                self.targets.push(Target::new(cx, table, notes));
                *self.numbers.entry(name.to_string()).or_insert(self.targets.len() - 1)
            }
        };
        self.targets[number].begin()?;
        Ok(Some(number))
    }

    /// Makes the stream's table exist and hold its rows, as far as the policy allows.
    fn prepare(&mut self, stream: &Stream) -> Result<usize, Failure> {
        let number =
            self.target(stream, true)?.ok_or_else(|| Error::fatal("the table is not there"))?;
        let target = &mut self.targets[number];
        let before = (target.table.schema.clone(), target.notes.key.clone());
        target.notes.part(stream);
        let result = target.widen(stream).and_then(|()| target.rekey(stream));
        if (&before.0, &before.1) != (&target.table.schema, &target.notes.key) {
            self.forget_plans_of(number);
        }
        result.map(|()| number)
    }

    #[cold]
    fn plan(&mut self, stream: &Stream) -> Result<Planned, Error> {
        let number = match self.prepare(stream) {
            Ok(number) => number,
            Err(Failure::Refused(error)) => return Ok(Err(error)),
            Err(Failure::Failed(error)) => return Err(error),
        };
        let Target { table, notes, .. } = &self.targets[number];
        Ok(Plan::new(stream, &table.schema, &notes.key, &self.cx.settings)
            .map(|plan| (number, plan)))
    }

    #[inline]
    fn write_row(&mut self, row: &Delivered<'_>) -> Result<(), Failure> {
        let planned = match self.plans.try_get(row.stream, || Err(())) {
            Ok(planned) => planned,
            Err(()) => {
                let planned = self.plan(row.stream)?;
                self.plans.get(row.stream, || planned)
            }
        };
        let (number, plan) = planned.as_ref().map_err(|error| Failure::Refused(error.clone()))?;
        self.targets[*number].write(plan, row, &mut self.room)
    }

    /// Takes a batch. True if it held anything but progress.
    pub fn write(&mut self, work: &Work) -> Result<bool, Error> {
        let mut has_events = false;
        for content in &work.batch.contents {
            has_events |= self.take_event(&work.batch, content)?;
        }
        for (index, row) in work.changes().enumerate() {
            has_events = true;
            let result = row.as_ref().map_err(|error| Failure::Refused(error.clone()));
            match (result.and_then(|row| self.write_row(row)), &row) {
                (Ok(()), _) => {}
                (Err(Failure::Failed(error)), Ok(row)) => {
                    return Err(error.table(&row.stream.table));
                }
                (Err(fault), _) => {
                    let error = fault.into_error();
                    let (event, target) = work.rejected(index).ok_or_else(|| error.clone())?;
                    self.cx.engine.reject(&work.batch, event, unwritable(error, target))?;
                }
            }
        }
        match std::mem::take(&mut self.room.spare.zero_dates) {
            0 => {}
            count => self.cx.engine.count_altered("zero_date", count),
        }
        self.make_room().map(|()| has_events)
    }

    /// Writes the rows of the tables that have the most in memory, until the rest fit.
    fn make_room(&mut self) -> Result<(), Error> {
        let bytes = |target: &Target| target.buffer.bytes();
        while self.targets.iter().map(bytes).sum::<usize>() > self.cx.settings.buffer_size() {
            self.targets.iter_mut().max_by_key(|it| bytes(it)).map_or(Ok(()), Target::flush)?;
        }
        Ok(())
    }

    /// True if the content is an event other than rows, and may have changed something.
    fn take_event(&mut self, batch: &SinkBatch, content: &Content) -> Result<bool, Error> {
        let (stream, result) = match content {
            Content::SchemaChange(delivery) => match self.follow(delivery) {
                Err(Failure::Refused(error)) => {
                    let error = unwritable(error, &delivery.stream.target);
                    self.cx.engine.reject(
                        batch,
                        Rejected::SchemaChange(&delivery.change),
                        error,
                    )?;
                    (&delivery.stream, Ok(()))
                }
                result => {
                    let at = |failure: Failure| {
                        failure.into_error().at(&delivery.change.source_info).into()
                    };
                    (&delivery.stream, result.map_err(at))
                }
            },
            Content::SnapshotStart(snapshot) => match self.prepare(&snapshot.stream) {
                Ok(number) => (&snapshot.stream, self.targets[number].start_snapshot(snapshot)),
                // The rows report a table that cannot be made.
                Err(Failure::Refused(_)) => return Ok(true),
                Err(fault) => (&snapshot.stream, Err(fault)),
            },
            Content::SnapshotEnd(stream) if self.awaits_end(stream) => {
                let number = self.target(stream, false);
                let end = |number: usize| self.targets[number].end_snapshot(stream);
                (stream, number.and_then(|number| number.map_or(Ok(()), end)))
            }
            _ => return Ok(false),
        };
        result.map(|()| true).map_err(|fault| fault.into_error().table(&stream.table))
    }

    fn awaits_end(&self, stream: &Stream) -> bool {
        let Ok(name) = self.cx.settings.name_of(&stream.target).map(|name| name.to_string()) else {
            return false;
        };
        let target = self.numbers.get(&name).map(|number| &self.targets[*number]);
        let notes = target.filter(|it| it.is_in_use).map(|it| &it.notes).or(self.notes.get(&name));
        notes
            .and_then(|it| it.find(stream))
            .is_some_and(|it| it.awaits_snapshot || it.sweep.is_some())
    }

    fn follow(&mut self, delivery: &ChangeDelivery) -> Result<(), Failure> {
        let (stream, change) = (&*delivery.stream, &delivery.change.event);
        if change.table.is_schema()
            || matches!(change.kind, DdlKind::CreateView | DdlKind::DropView | DdlKind::Other)
        {
            return Ok(());
        }
        let number = match self.target(stream, false) {
            Ok(None) if !events::leaves(delivery) => self.target(stream, true),
            found => found,
        };
        match number {
            Ok(Some(number)) => {
                self.forget_plans_of(number);
                self.targets[number].follow(delivery)
            }
            // The rows report a table that cannot be made.
            Ok(None) | Err(Failure::Refused(_)) => Ok(()),
            Err(fault) => Err(fault),
        }
    }
}

fn create(cx: &Context, name: &Name, stream: &Stream) -> Result<Version, Failure> {
    if !Policy(&cx.settings.tables()).permits(SchemaChangeKind::CreateTable)? {
        let error = Error::fatal("the table does not exist, and this sink creates none");
        return Err(Failure::Refused(error.remedy("create the table, or change `evolution`")));
    }
    let definition = definition(stream, &cx.settings).map_err(Failure::Refused)?;
    tracing::info!(table = %name, "creating the table");
    let version = cx.shared.catalog.ensure(name, &definition)?;
    // A catalog may add properties of its own.
    version.check_layout(name)?;
    Ok(version)
}

fn unwritable(error: Error, target: &str) -> Error {
    error
        .about(format!("cannot write to `{target}`"))
        .remedy("change the row with a step, or use dead letters")
}

/// Why an instance finds commits that it has not made.
pub fn deposed(cx: &dyn SinkContext, journal: &Name) -> Error {
    cx.keep(&[]).err().unwrap_or_else(|| {
        Error::fatal(format!("another instance has taken over the sink, or {journal} was rolled back")).remedy(
            "let one instance at a time write to an Iceberg sink; if none else does, drop that table, \
             and the sources are snapshotted again",
        )
    })
}
