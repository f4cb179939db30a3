//! The topics that a sink has written to, kept in the state by their ids. One that was deleted
//! since has lost its rows or positions, whether or not its name is in use again.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use rowyard_connector::{Error, SinkContext, retrying};

use crate::admin::{Admin, Counts, named};
use crate::cluster::{OFFSET_TOPIC_PREFIX, REQUEST_TIMEOUT};
use crate::describe::{Found, TopicId, describe, ids};

const KEY_PREFIX: &str = "topic/";
const WATCH_EVERY: Duration = Duration::from_secs(2);
/// Writing waits for a look, so a slow one is given up.
const WATCH_PATIENCE: Duration = Duration::from_secs(1);
/// After a slow look, the next waits this many times as long as it took.
const WATCH_REST: u32 = 30;
/// How long a broker may take to hear of a topic that was just made.
const NEWS_DELAY: Duration = Duration::from_millis(500);

pub struct WrittenTopics {
    /// Earlier releases recorded only that a topic was written.
    written: BTreeMap<String, Option<TopicId>>,
    /// Those that the last look did not find. A topic that no table needs may stay lost.
    lost: BTreeSet<String>,
    next_look: Instant,
}

impl WrittenTopics {
    /// Also gives the partition counts of the topics that are intact.
    pub fn load(admin: &Admin, cx: &dyn SinkContext) -> Result<(Self, Counts), Error> {
        let mut written: BTreeMap<_, _> =
            cx.pinned_topics().into_iter().map(|name| (name, None)).collect();
        written.extend(cx.kept()?.iter().filter_map(|(key, id)| {
            Some((key.strip_prefix(KEY_PREFIX)?.to_owned(), TopicId::parse(id)))
        }));
        let mut written_topics = Self { written, lost: BTreeSet::new(), next_look: Instant::now() };
        let mut counts = written_topics.look(admin, cx, REQUEST_TIMEOUT)?;
        counts.retain(|name, _| !name.starts_with(OFFSET_TOPIC_PREFIX));
        Ok((written_topics, counts))
    }

    /// Fails if one of these topics is lost, unless the user has accepted that.
    pub fn check(
        &mut self,
        names: &[&str],
        admin: &Admin,
        cx: &dyn SinkContext,
    ) -> Result<(), Error> {
        let is_intact = |lost: &BTreeSet<String>| !names.iter().any(|name| lost.contains(*name));
        if is_intact(&self.lost) {
            return Ok(());
        }
        std::thread::sleep(NEWS_DELAY);
        self.look(admin, cx, REQUEST_TIMEOUT)?;
        if is_intact(&self.lost) {
            return Ok(());
        }
        let lost = std::mem::take(&mut self.lost);
        let was: Vec<_> = lost.iter().map(|name| self.written.remove_entry(name)).collect();
        let mut identity = crc32fast::Hasher::new();
        for (name, id) in was.into_iter().flatten() {
            identity.update(format!("{name} {}\n", id.map_or(0, |id| id.topic)).as_bytes());
        }
        let lost: Vec<_> = lost.iter().map(String::as_str).collect();
        cx.report_loss(&lost, &format!("topics {:08x}", identity.finalize()), loss(&lost))?;
        cx.keep(&Vec::from_iter(lost.iter().map(|name| (format!("{KEY_PREFIX}{name}"), None))))
    }

    /// Adds existing topics, before anything is written to them.
    pub fn record(
        &mut self,
        names: &[&str],
        admin: &Admin,
        cx: &dyn SinkContext,
    ) -> Result<(), Error> {
        let is_new = |name: &&str| !self.written.contains_key(*name);
        let new: Vec<_> = names.iter().copied().filter(is_new).collect();
        self.keep(retrying(cx, || ids(admin.client(), &new, REQUEST_TIMEOUT))?, cx)
    }

    /// Looks again if that is due, and checks the topics that are `in_use` or that a table goes to.
    pub fn watch(
        &mut self,
        admin: &Admin,
        cx: &dyn SinkContext,
        in_use: impl Fn(&str) -> bool,
    ) -> Result<(), Error> {
        let started = Instant::now();
        if started < self.next_look {
            return Ok(());
        }
        if let Err(error) = self.look(admin, cx, WATCH_PATIENCE) {
            tracing::debug!("{error}");
        }
        let needed = self.lost.iter().find(|name| in_use(name) || cx.routes_to(name)).cloned();
        self.next_look = Instant::now() + WATCH_EVERY.max(started.elapsed() * WATCH_REST);
        needed.map_or(Ok(()), |name| self.check(&[&name], admin, cx))
    }

    fn look(
        &mut self,
        admin: &Admin,
        cx: &dyn SinkContext,
        patience: Duration,
    ) -> Result<Counts, Error> {
        let names: Vec<_> = self.written.keys().map(String::as_str).collect();
        let (mut counts, mut learnt) = (Counts::new(), BTreeMap::new());
        for (name, found) in describe(admin.client(), &names, patience)? {
            let before = self.written.get(&name).copied().flatten();
            match found {
                Found::Topic { id, partitions } if before.is_none_or(|it| it.is_same(id)) => {
                    if before != Some(id) {
                        learnt.insert(name.clone(), id);
                    }
                    self.lost.remove(&name);
                    counts.insert(name, partitions);
                }
                Found::Topic { .. } | Found::Nothing => _ = self.lost.insert(name),
                Found::Unknown(_) => {}
            }
        }
        self.keep(learnt, cx).map(|()| counts)
    }

    fn keep(&mut self, ids: BTreeMap<String, TopicId>, cx: &dyn SinkContext) -> Result<(), Error> {
        if !ids.is_empty() {
            let entry =
                |(name, id): (_, &TopicId)| (format!("{KEY_PREFIX}{name}"), Some(id.to_string()));
            cx.keep(&ids.iter().map(entry).collect::<Vec<_>>())?;
        }
        self.written.extend(ids.into_iter().map(|(name, id)| (name, Some(id))));
        Ok(())
    }
}

fn loss(topics: &[&str]) -> Error {
    let verb = if topics.len() == 1 { "was" } else { "were" };
    let (lost, then) = match topics.iter().all(|topic| topic.starts_with(OFFSET_TOPIC_PREFIX)) {
        true => ("positions", "; what was sent since the last checkpoint may repeat"),
        false => ("messages", ", and `rowyard backfill` to send a database's tables again"),
    };
    Error::fatal(format!(
        "{} {verb} deleted or replaced after this pipeline wrote there, and those {lost} are gone",
        named(topics)
    ))
    .remedy(format!(
        "if the sink's URL names another cluster by mistake, correct it; otherwise run \
         `rowyard skip` to go on without them{then}"
    ))
}
