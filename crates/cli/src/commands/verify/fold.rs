//! A sink's topics or files as the tables that their reader would build.
//!
//! A source's row is written in the sink's format and read again before it is compared, so whatever
//! the format makes of a type or a name, it makes of both sides.

use std::collections::BTreeMap;
use std::sync::Arc;

use rowyard_connector::{Columns, Error, ErrorKind, Messages, SinkBatch};
use rowyard_model::{Content, DdlKind, Events, MessageFormat, Stream};

use super::digests::Digester;
use super::spool::{EachEntry, Entry, Side, Spool};

pub struct Fold {
    messages: Box<dyn Messages>,
    holders: BTreeMap<Arc<str>, Holder>,
}

/// One topic or file.
#[derive(Default)]
struct Holder {
    digester: Digester,
    keeps_deleted: bool,
    obstacle: Option<String>,
}

impl Fold {
    pub fn new(messages: Box<dyn Messages>) -> Self {
        Self { messages, holders: BTreeMap::new() }
    }

    pub fn holder(&self, target: &Arc<str>) -> Arc<str> {
        self.messages.holder(target)
    }

    fn holder_of(&mut self, target: &Arc<str>) -> &mut Holder {
        self.holders.entry(self.messages.holder(target)).or_default()
    }

    pub fn include(&mut self, stream: &Stream, sweeps: bool) {
        let holder = self.holder_of(&stream.target);
        let is_history = holder.digester.include(stream);
        holder.keeps_deleted |= !sweeps || stream.keeps_deleted || is_history;
    }

    pub fn expect(&mut self, batch: &SinkBatch, each: EachEntry<'_>) -> Result<Vec<Error>, Error> {
        let mut targets = Vec::new();
        for content in &batch.contents {
            match content {
                Content::Rows(list) => list.streams().iter().for_each(|stream| {
                    self.include(stream, true);
                    targets.push(&stream.target);
                }),
                Content::Records(records) => targets.extend(records.iter().map(|it| &it.target)),
                _ => {}
            }
        }
        let drafts = match self.messages.draft(batch) {
            Err(error) if error.kind() == ErrorKind::Fatal => {
                for target in targets {
                    self.holder_of(target).obstacle.get_or_insert_with(|| error.cause().to_owned());
                }
                return Ok(Vec::new());
            }
            drafts => drafts?,
        };
        for draft in &drafts.messages {
            let holder = self.holders.entry(Arc::clone(&draft.holder)).or_default();
            for events in self.messages.decode(draft)? {
                holder.obstacle = holder.obstacle.take().or_else(|| obstacle(&events));
                for mut entry in holder.digester.entries(&events) {
                    entry.digest.index = draft.index.unwrap_or_default();
                    each(&draft.holder, entry)?;
                }
            }
        }
        Ok(drafts.refusals)
    }

    pub fn targets(&self) -> Vec<Arc<str>> {
        self.holders.keys().cloned().collect()
    }

    pub fn obstacle(&self, target: &str) -> Option<&str> {
        self.holders.get(target)?.obstacle.as_deref()
    }

    pub fn columns(&self, target: &str) -> Columns {
        self.holders.get(target).map_or_else(Columns::default, |holder| Columns {
            names: holder.digester.column_names(),
            lacking: Vec::new(),
            keeps_deleted: holder.keeps_deleted,
        })
    }

    pub fn scan(
        &mut self,
        at @ (_, target): (usize, &str),
        spool: &mut Spool,
    ) -> Result<(), Error> {
        let Some(holder) = self.holders.get_mut(target) else { return Ok(()) };
        let (mut statements, mut unreadable, mut first) = (Vec::new(), 0u64, None);
        self.messages.read(target, &mut |place, events| {
            match &events {
                Events::SchemaChange(change) => {
                    let (old, new) = (change.event.old_name(), &change.event.table);
                    if matches!(change.event.kind, DdlKind::TruncateTable | DdlKind::DropTable) {
                        statements.push((place, old.to_string(), None));
                    } else if old != new {
                        statements.push((place, old.to_string(), Some(new.to_string())));
                    }
                }
                Events::Unreadable(event) => {
                    unreadable += 1;
                    first.get_or_insert_with(|| format!("{}: {}", event.source_info, event.event));
                }
                _ => {}
            }
            let mut entries = holder.digester.entries(&events).into_iter();
            entries.try_for_each(|it| spool.add(at, Side::Target, &Entry { place, ..it }, None))
        })?;
        if let Some(first) = first {
            tracing::warn!("{unreadable} messages of {target} cannot be read, such as {first}");
        }
        // A statement may be in one partition only, and holds for all.
        statements.sort_by_key(|(place, ..)| place.time);
        statements.iter().try_for_each(|(place, table, renamed)| match renamed {
            Some(new) => spool.rename(at, (table, new), place.time),
            None => spool.empty(at, table, place.time),
        })
    }
}

/// Why messages such as this one tell a reader nothing of a table's rows.
fn obstacle(events: &Events) -> Option<String> {
    let is_raw = |format| format == Some(MessageFormat::Raw);
    match events {
        Events::Unreadable(event) => {
            Some(format!("its messages cannot be read back as rows: {}", event.event))
        }
        Events::Records(records) if is_raw(records.first()?.message()?.format) => {
            Some("raw messages do not say what happened to their rows".to_owned())
        }
        _ => None,
    }
}
