//! Moves keys to other partitions without letting a key's new messages overtake its old ones.
//!
//! Between the last old message and the first new one nothing is written, until each named group
//! has committed all the old. Those groups first catch up while the old rules still run, so that
//! this hold is short. A crash in it leaves the old rules stored, and a start then refuses the edit.
//!
//! In a compacted topic, tombstones are among the old messages, and a backfill brings the rows to
//! their new place. That backfill is stored before the first tombstone is written, so the rows come
//! back under whichever rules run next.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use rowyard_connector::{Error, TopicAdmin, label};
use rowyard_model::{SinkKind, TableName};
use rowyard_route::internal::some_of;

use crate::run::lost_targets::LostTarget;
use crate::run::shared::{Shared, lock};
use crate::run::snapshots::SinkTarget;
use crate::state::keys;
use crate::{ReloadRequest, Setup, SnapshotControl};

const POLL: Duration = Duration::from_millis(250);

/// Is told what the reload waits for, and fails to end the wait.
pub type Report<'a> = &'a mut dyn FnMut(&str) -> Result<(), Error>;

#[derive(Default)]
pub struct Moves {
    /// The targets whose keys may move.
    pub targets: BTreeSet<SinkTarget>,
    pub lines: Vec<String>,
    /// By sink, the topics to wait for.
    held: BTreeMap<usize, BTreeSet<String>>,
    rewrites: Vec<Rewrite>,
}

struct Rewrite {
    sink: usize,
    topic: String,
    /// By source, the tables that fill it again.
    tables: BTreeMap<String, Vec<TableName>>,
}

/// What one group has yet to read of one topic.
struct Backlog<'a> {
    admin: usize,
    group: &'a str,
    topic: &'a str,
    ends: Vec<u64>,
    unread: u64,
}

fn may_name(target: &str, topic: &str) -> bool {
    target.split_once('{').map_or(target == topic, |(start, _)| topic.starts_with(start))
}

fn connect(setup: &Setup, sink: usize) -> Result<Box<dyn TopicAdmin>, Error> {
    let admin = setup.sinks[sink].connector.topic_admin();
    admin.unwrap_or_else(|| Err(Error::fatal("the sink has no consumer groups")))
}

impl Moves {
    /// Finds the topics that have grown, and those that the rehearsed edit gives other keys.
    pub fn plan(
        rehearsed: &Shared,
        partitions: &BTreeMap<String, u32>,
        rekeyed: &BTreeSet<SinkTarget>,
        request: &ReloadRequest,
    ) -> Result<Self, Error> {
        let mut moves = Self::default();
        for (index, sink) in rehearsed.setup.sinks.iter().enumerate() {
            let prefix = keys::PARTITIONS.of(&sink.name);
            let own =
                partitions.iter().filter_map(|(key, n)| Some((key.strip_prefix(&prefix)?, *n)));
            let rekeyed = rekeyed.iter().filter(|it| it.0 == sink.name).map(|it| it.1.as_str());
            let (pinned, rekeyed) = (BTreeMap::from_iter(own), Vec::from_iter(rekeyed));
            if sink.can.kind == SinkKind::Topics && !(pinned.is_empty() && rekeyed.is_empty()) {
                let planned = moves.plan_sink((rehearsed, index), &pinned, &rekeyed, request);
                planned.map_err(|error| error.within(label("sink", &sink.name)))?;
            }
        }
        Ok(moves)
    }

    fn plan_sink(
        &mut self,
        (rehearsed, index): (&Shared, usize),
        pinned: &BTreeMap<&str, u32>,
        rekeyed: &[&str],
        request: &ReloadRequest,
    ) -> Result<(), Error> {
        let sink = &rehearsed.setup.sinks[index];
        let Some(mut admin) = sink.connector.topic_admin().transpose()? else { return Ok(()) };
        let mut topics = BTreeSet::new();
        for (topic, count) in admin.counts(&Vec::from_iter(pinned.keys().copied()))? {
            let Some(before) = pinned.get(&*topic).filter(|before| **before != count) else {
                continue;
            };
            let change = format!("topic {topic} goes from {before} to {count} partitions");
            if request.groups.is_empty() && !request.accept_key_changes {
                return Err(Error::fatal(format!("{change}, so keys would change partition")).remedy(
                    format!("name its consumers with `rowyard reload --wait-for-group`, or keep the old count with `topic-partitions: {{{topic}: {before}}}`"),
                ));
            }
            self.lines.push(change);
            self.targets.insert((sink.name.clone(), topic.clone()));
            topics.insert(topic);
        }
        if request.groups.is_empty() {
            return Ok(());
        }
        for target in rekeyed {
            let named = Vec::from_iter(pinned.keys().filter(|topic| may_name(target, topic)));
            // A sink's own transforms may have sent its messages to any topic.
            if !named.is_empty() || sink.can.renamer.is_none() {
                topics.extend(named.into_iter().map(|topic| (*topic).to_owned()));
                topics.extend((!target.contains('{')).then(|| (*target).to_owned()));
                self.targets.insert((sink.name.clone(), (*target).to_owned()));
            }
        }
        let written = topics.iter().map(String::as_str).filter(|it| pinned.contains_key(it));
        let existing = admin.counts(&Vec::from_iter(written))?;
        for topic in admin.compacted(&Vec::from_iter(existing.keys().map(String::as_str)))? {
            let tables = tables_to_refill((rehearsed, index), &topic, request)?;
            self.lines.push(format!("topic {topic} gets a tombstone for each key, then its rows"));
            self.rewrites.push(Rewrite { sink: index, topic, tables });
        }
        if !topics.is_empty() {
            let (topics_named, groups) = (some_of(topics.iter()), request.groups.join(", "));
            self.lines.push(format!("keys move in {topics_named} once {groups} read the old ones"));
            self.held.insert(index, topics);
        }
        Ok(())
    }

    pub fn needs_hold(&self) -> bool {
        !self.held.is_empty()
    }

    /// Waits until the groups have read all that the topics hold now. A dry run only makes sure
    /// that there are such groups.
    pub fn await_groups(
        &self,
        setup: &Setup,
        request: &ReloadRequest,
        report: Report<'_>,
    ) -> Result<(), Error> {
        let started = Instant::now();
        let admins = self.held.keys().map(|sink| connect(setup, *sink));
        let mut admins = admins.collect::<Result<Vec<_>, _>>()?;
        let mut backlogs = self.backlogs(&mut admins, request, report)?;
        loop {
            backlogs.retain(|backlog| backlog.unread > 0 && !request.dry_run);
            let Some(Backlog { group, topic, unread, .. }) = backlogs.first() else {
                return Ok(());
            };
            let mut state = format!("group {group} has {unread} to read in topic {topic}");
            if backlogs.len() > 1 {
                let all: u64 = backlogs.iter().map(|backlog| backlog.unread).sum();
                state += &format!(", of {all} in all");
            }
            if started.elapsed().as_secs() >= request.wait_seconds {
                return Err(Error::fatal(format!("after {} s, {state}", request.wait_seconds))
                    .remedy("let the group catch up, or raise --wait-seconds"));
            }
            report(&state)?;
            std::thread::sleep(POLL);
            for Backlog { admin, group, topic, ends, unread } in &mut backlogs {
                *unread = admins[*admin].unread(group, topic, ends)?.unwrap_or(*unread);
            }
        }
    }

    fn backlogs<'a>(
        &'a self,
        admins: &mut [Box<dyn TopicAdmin>],
        request: &'a ReloadRequest,
        report: Report<'_>,
    ) -> Result<Vec<Backlog<'a>>, Error> {
        const CHECK: &str = "check the names after --wait-for-group";
        let (mut backlogs, mut has_messages) = (Vec::new(), false);
        let mut unread_topic = None;
        for (number, (admin, topics)) in admins.iter_mut().zip(self.held.values()).enumerate() {
            for topic in topics {
                report("reading the groups' offsets")?;
                let (ends, known) = (admin.ends(topic)?, backlogs.len());
                for group in &request.groups {
                    if let Some(unread) = admin.unread(group, topic, &ends)? {
                        let ends = ends.clone();
                        backlogs.push(Backlog { admin: number, group, topic, ends, unread });
                    }
                }
                if ends.iter().any(|end| *end > 0) {
                    has_messages = true;
                    unread_topic = unread_topic.or((backlogs.len() == known).then_some(topic));
                }
            }
        }
        let is_absent = |group: &&String| backlogs.iter().all(|backlog| backlog.group != *group);
        if let Some(group) = request.groups.iter().find(is_absent).filter(|_| has_messages) {
            let cause = format!("group {group} has no offset in any topic whose keys move");
            return Err(Error::fatal(cause).remedy(CHECK));
        }
        match unread_topic.filter(|_| !request.accept_key_changes) {
            Some(topic) => Err(Error::fatal(format!("none of the groups reads topic {topic}"))
                .remedy(format!("{CHECK}; if nobody reads it, add --accept-key-changes"))),
            None => Ok(backlogs),
        }
    }

    /// To be called while nothing writes to the topics. `ended` is the attempt that has the state.
    pub fn hold(
        &self,
        (ended, setup): (&Shared, &Setup),
        request: &ReloadRequest,
        report: Report<'_>,
    ) -> Result<(), Error> {
        for Rewrite { sink, topic, tables } in &self.rewrites {
            let target = (setup.sinks[*sink].name.clone(), topic.clone());
            for (source, tables) in tables {
                let lost = LostTarget { target: target.clone(), tables: tables.clone() };
                lock(&ended.lost_targets).add(lock(&ended.store).as_mut(), source, lost)?;
            }
            let doing = format!("writing tombstones to topic {topic}");
            connect(setup, *sink)?.remove_keys(topic, &mut || report(&doing))?;
        }
        self.await_groups(setup, request, report)
    }
}

/// The tables that fill a compacted topic, if a backfill of them can bring back all its rows.
fn tables_to_refill(
    (rehearsed, sink): (&Shared, usize),
    topic: &str,
    request: &ReloadRequest,
) -> Result<BTreeMap<String, Vec<TableName>>, Error> {
    let refusal = |why: &str| {
        Error::fatal(format!("topic {topic} is compacted, and cannot be filled again: {why}"))
            .remedy("send the tables to a new topic instead")
    };
    if !request.rewrite_compacted {
        return Err(Error::fatal(format!(
            "topic {topic} is compacted, so each key's old value would stay in its old partition"
        ))
        .remedy(
            "if only this pipeline writes to it, add --rewrite-compacted; or use a new topic",
        ));
    }
    if request.no_backfill {
        return Err(refusal("--no-backfill forbids it"));
    }
    if SnapshotControl::load(lock(&rehearsed.store).as_mut())?.paused {
        return Err(Error::fatal(format!(
            "topic {topic} would stay empty, since snapshots are paused"
        ))
        .remedy("run `rowyard snapshot --resume` first"));
    }
    let (mut tables, status) = (BTreeMap::<_, Vec<_>>::new(), rehearsed.monitor.lock());
    let sources = rehearsed.setup.sources.iter().zip(&status.sources);
    for ((source, shown), seat) in sources.zip(&rehearsed.switch.seats) {
        if !source.can.has_tables {
            return Err(refusal(&format!("source {} takes no snapshots", source.name)));
        }
        let schemas = lock(&seat.tables);
        for (table, edges) in shown.tables.iter() {
            let mut own = edges.iter().filter(|it| it.sink == sink && may_name(&it.target, topic));
            if own.clone().any(|edge| *edge.target != *topic) {
                return Err(refusal(&format!("the rows of {table} name their topics")));
            } else if own.next().is_none() {
                continue;
            } else if schemas.get(table).is_none_or(|schema| schema.key().is_empty()) {
                return Err(refusal(&format!("table {table} has no key")));
            }
            tables.entry(source.name.clone()).or_default().push(table.clone());
        }
    }
    if tables.is_empty() { Err(refusal("no table goes to it")) } else { Ok(tables) }
}
