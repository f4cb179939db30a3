//! Changes of shards that share a table without `_origin`.
//!
//! While a row moves between shards, both have its key, and their changes can arrive in any order.
//! So each key has an entry that names the shard whose row the target shows, which is the last to
//! have written it, and that keeps the rows which this one hides. A shard's delete removes only
//! its own row, and brings a hidden one back. Entries change in the transaction of their rows.

use std::sync::Arc;

use foldhash::HashMap;
use rowyard_model::{Cell, Cells, Delivered, ImageId, Operation};

use super::book::{Book, Entry, Hidden, UNKNOWN, Values, key_image, key_text};
use super::changes::{Change, Changes};
use super::run::Write;
use super::script::{Script, Step, text};
use super::text::{KEYS_AT_ONCE, Text};
use crate::plan::{Holder, Plan};
use crate::text::number;
use crate::{Connection, Dialect, Failure, Holds};

struct Event {
    plan: Arc<Plan>,
    change: Change,
    old_key: Option<String>,
    new_key: Option<String>,
    /// A database's log says that the shard did not have this key.
    is_new: bool,
    /// A step has turned a delete into this write.
    is_soft_delete: bool,
}

/// Consecutive changes to one table, whose statements depend on the entries of their keys.
pub(crate) struct Shared {
    dialect: &'static dyn Dialect,
    events: Vec<Event>,
    cells: Cells,
}

impl Shared {
    pub(super) fn new(dialect: &'static dyn Dialect) -> Self {
        Self { dialect, events: Vec::new(), cells: Cells::default() }
    }

    pub(super) fn is_of(&self, plan: &Plan) -> bool {
        self.events.first().is_some_and(|first| first.plan.table_id == plan.table_id)
    }

    pub(super) fn push(
        &mut self,
        plan: &Arc<Plan>,
        row: &Delivered<'_>,
        change: Change,
        cells: &Cells,
    ) {
        let mut snapshot = |image| {
            let start = self.cells.len();
            cells.image(image).cells().for_each(|cell| self.cells.push(cell));
            self.cells.image_since(start)
        };
        let (old, new) = (
            change.old.map(&mut snapshot),
            change.new.map(|(image, write)| (snapshot(image), write)),
        );
        self.events.push(Event {
            plan: Arc::clone(plan),
            old_key: change.old.map(|old| key_text(plan, cells.image(old))),
            new_key: change.new.map(|(new, _)| key_text(plan, cells.image(new))),
            change: Change { old, new, ..change },
            is_new: row.operation == Operation::Insert && row.row.message().is_none(),
            is_soft_delete: row.row.operation() == Operation::Delete,
        });
    }

    pub(super) fn run(&self, connection: &mut dyn Connection) -> Result<(), Failure> {
        let Some(holder) = self.events.first().and_then(|first| first.plan.upkeep.holder.as_ref())
        else {
            return Ok(());
        };
        let mut writer = Writer::new(connection, self.dialect, holder);
        writer.changes.cells = self.cells.clone();
        let keys = self.events.iter().flat_map(|event| event.old_key.iter().chain(&event.new_key));
        writer.book.read(writer.connection, keys.map(String::as_str))?;
        writer.read_ahead(&self.events)?;
        self.events.iter().try_for_each(|event| writer.apply(event))?;
        writer.finish()
    }
}

struct Writer<'a> {
    connection: &'a mut dyn Connection,
    dialect: &'static dyn Dialect,
    book: Book<'a>,
    changes: Changes,
    /// What the target has for some keys that no change has touched yet.
    shown: HashMap<String, Option<Values>>,
}

impl<'a> Writer<'a> {
    fn new(
        connection: &'a mut dyn Connection,
        dialect: &'static dyn Dialect,
        holder: &'a Holder,
    ) -> Self {
        let (book, changes) = (Book::new(dialect, holder), Changes::new(dialect));
        Self { connection, dialect, book, changes, shown: HashMap::default() }
    }

    fn finish(mut self) -> Result<(), Failure> {
        self.changes.close().run(self.connection)?;
        self.book.write(self.connection)
    }

    /// The shard and round of the row that the event's new row may hide.
    fn rival(&self, event: &Event) -> Option<(i64, u64)> {
        let holder = event.plan.upkeep.holder.as_ref()?;
        match self.book.get(event.new_key.as_ref()?) {
            Some(entry) => (entry.shard != holder.shard).then_some((entry.shard, entry.round)),
            None => (holder.inherited && event.is_new).then_some((UNKNOWN, 0)),
        }
    }

    fn read_ahead(&mut self, events: &[Event]) -> Result<(), Failure> {
        let hiding: Vec<_> = events.iter().filter(|event| self.rival(event).is_some()).collect();
        for events in hiding.chunk_by(|a, b| Arc::ptr_eq(&a.plan.table, &b.plan.table)) {
            for events in events.chunks(KEYS_AT_ONCE) {
                let images: Vec<_> = events.iter().filter_map(|e| Some(e.change.new?.0)).collect();
                let rows = self.select(&events[0].plan, &images)?;
                self.shown.extend(events.iter().filter_map(|e| e.new_key.clone()).zip(rows));
            }
        }
        Ok(())
    }

    /// The target's row for the key of each image.
    fn select(&mut self, plan: &Plan, images: &[ImageId]) -> Result<Vec<Option<Values>>, Failure> {
        let columns = &plan.table.columns;
        let list: Vec<_> = columns.iter().map(|column| self.dialect.text_of(column)).collect();
        let (list, mut query) = (list.join(", "), Text::new(self.dialect, ""));
        for (index, image) in images.iter().enumerate() {
            let union = if index == 0 { "" } else { " UNION ALL " };
            query.push(&format!("{union}SELECT {index}, {list} FROM "));
            query.having_keys(&plan.table, &plan.key, &[self.changes.cells.image(*image)]);
        }
        let mut rows = vec![None; images.len()];
        for row in self.connection.query(text(&query.sql)?)? {
            if let Some(slot) = number(&row, 0).and_then(|index| rows.get_mut(index as usize)) {
                *slot = Some(
                    plan.table.column_names().into_iter().zip(row.into_iter().skip(1)).collect(),
                );
            }
        }
        Ok(rows)
    }

    /// What the target shows for a key after the changes so far.
    fn shown(&mut self, plan: &Plan, key: &str, image: ImageId) -> Result<Option<Values>, Failure> {
        if let Some(row) = self.shown.remove(key) {
            return Ok(row);
        }
        self.changes.close().run(self.connection)?;
        Ok(self.select(plan, &[image])?.pop().flatten())
    }

    fn apply(&mut self, event: &Event) -> Result<(), Failure> {
        let (plan, Change { old, new, whole }) = (&*event.plan, event.change);
        let Some(holder) = &plan.upkeep.holder else { return Ok(()) };
        let (old, new) = (event.old_key.as_deref().zip(old), event.new_key.as_deref().zip(new));
        let is_contested = |key| {
            self.book
                .get(key)
                .is_some_and(|entry| entry.shard != holder.shard || !entry.hidden.is_empty())
        };
        let new_is_contested = new.is_some_and(|(key, _)| is_contested(key));
        if !new_is_contested
            && !old.is_some_and(|(key, _)| is_contested(key))
            && self.rival(event).is_none()
        {
            self.changes.apply(plan, event.change);
            let own = Entry { shard: holder.shard, round: holder.round, hidden: Vec::new() };
            old.into_iter().for_each(|(key, _)| self.set(key, None));
            new.into_iter().for_each(|(key, _)| self.set(key, Some(own.clone())));
            return Ok(());
        }
        let mut earlier = None;
        if let Some((key, image)) = old {
            let is_shown = self.book.get(key).is_none_or(|entry| entry.shard == holder.shard);
            if is_shown && new.is_some() && !whole {
                earlier = self.shown(plan, key, image)?;
            }
            earlier = self.leave(plan, holder, (key, image), true).or(earlier);
        }
        match new {
            Some((key, (image, _))) if event.is_soft_delete && new_is_contested => {
                self.leave(plan, holder, (key, image), true);
            }
            Some((key, (image, write))) => {
                let mut hidden = self.book.get(key).map(|e| e.hidden.clone()).unwrap_or_default();
                if let Some((shard, round)) = self.rival(event) {
                    let own = take_hidden(&mut hidden, holder.shard, !event.is_new);
                    earlier = earlier.or(own);
                    hidden.extend(self.shown(plan, key, image)?.map(|row| Hidden {
                        shard,
                        round,
                        row,
                    }));
                }
                match earlier {
                    Some(row) => self.write_over(plan, image, &row),
                    None => self
                        .changes
                        .apply(plan, Change { old: None, new: Some((image, write)), whole }),
                }
                self.set(key, Some(Entry { shard: holder.shard, round: holder.round, hidden }));
            }
            None => {}
        }
        Ok(())
    }

    fn set(&mut self, key: &str, entry: Option<Entry>) {
        self.shown.remove(key);
        self.book.set(key, entry);
    }

    /// Ends the shard's hold on a key, and returns its row if that was hidden. If no other shard
    /// has the key, the row goes only if the shard `removes` it.
    fn leave(
        &mut self,
        plan: &Plan,
        holder: &Holder,
        (key, image): (&str, ImageId),
        removes: bool,
    ) -> Option<Values> {
        let mut entry = self.book.get(key).cloned();
        if let Some(entry) = entry.as_mut().filter(|entry| entry.shard != holder.shard) {
            let row = take_hidden(&mut entry.hidden, holder.shard, true);
            self.book.set(key, Some(entry.clone()));
            return row;
        }
        let mut hidden = entry.map(|entry| entry.hidden).unwrap_or_default();
        let next = hidden.pop().map(|Hidden { shard, round, row }| {
            let start = self.changes.cells.len();
            let mut key_alone = Cells::default();
            for (column, cell) in self.changes.cells.image(image).cells().enumerate() {
                key_alone.push(if plan.key.contains(&column) { cell } else { Cell::Unknown });
            }
            key_alone
                .image(key_alone.image_since(0))
                .cells()
                .for_each(|c| self.changes.cells.push(c));
            self.write_over(plan, self.changes.cells.image_since(start), &row);
            Entry { shard, round, hidden }
        });
        if next.is_none() && removes {
            self.changes.apply(plan, Change { old: Some(image), new: None, whole: true });
        }
        self.set(key, next.filter(|next| next.shard != UNKNOWN || !next.hidden.is_empty()));
        None
    }

    /// Writes `row` with the cells that `image` knows in place of its own.
    fn write_over(&mut self, plan: &Plan, image: ImageId, row: &Values) {
        let (cells, mut whole) = (&mut self.changes.cells, Cells::default());
        for ((at, column), cell) in
            plan.table.columns.iter().enumerate().zip(cells.image(image).cells())
        {
            let kept = row
                .get(&column.name)
                .filter(|_| cell == Cell::Unknown && plan.source_of(at).is_some());
            match kept {
                None => whole.push(cell),
                Some(None) => whole.push(Cell::Null),
                Some(Some(text)) if column.holds == Holds::Bytes => {
                    whole.push(Cell::Value(
                        &hex::decode(text).unwrap_or_else(|_| text.clone().into()),
                    ));
                }
                Some(Some(text)) => whole.push(Cell::Value(text.as_bytes())),
            }
        }
        let start = cells.len();
        whole.image(whole.image_since(0)).cells().for_each(|cell| cells.push(cell));
        let new = Some((cells.image_since(start), Write::Upsert));
        self.changes.apply(plan, Change { old: None, new, whole: true });
    }
}

/// Removes the shard's hidden row, or if it `may_be_unknown`, one whose holder was not recorded.
fn take_hidden(hidden: &mut Vec<Hidden>, shard: i64, may_be_unknown: bool) -> Option<Values> {
    let of = |shard| hidden.iter().position(|row| row.shard == shard);
    let at = of(shard).or(of(UNKNOWN).filter(|_| may_be_unknown))?;
    Some(hidden.remove(at).row)
}

/// What to do with every row of a shard.
pub(crate) enum ShardAction {
    Remove,
    /// Removes those that the shard has not written in its current round.
    Sweep,
    /// Leaves them in the target as nobody's.
    Release,
    /// Makes the assignments of an UPDATE.
    Assign(String),
}

pub(crate) struct ShardWork {
    dialect: &'static dyn Dialect,
    plan: Plan,
    action: ShardAction,
}

impl Script {
    /// The plan has a holder.
    pub fn for_shard(&mut self, plan: Plan, action: ShardAction) {
        self.steps.push(Step::Shard(Box::new(ShardWork { dialect: self.dialect, plan, action })));
    }
}

impl ShardWork {
    pub(super) fn run(&self, connection: &mut dyn Connection) -> Result<(), Failure> {
        let (plan, mut after) = (&self.plan, String::new());
        let Some(holder) = &plan.upkeep.holder else { return Ok(()) };
        loop {
            let mut writer = Writer::new(connection, self.dialect, holder);
            let keys = writer.book.read_next(writer.connection, &after)?;
            let Some(last) = keys.last() else { return Ok(()) };
            after.clone_from(last);
            let mut assigned = Vec::new();
            for key in &keys {
                let Some(entry) = writer.book.get(key) else { continue };
                let hidden = entry.hidden.iter().map(|row| (row.shard, row.round));
                let mut holders = hidden.chain([(entry.shard, entry.round)]);
                let Some((_, round)) = holders.find(|(shard, _)| *shard == holder.shard) else {
                    continue;
                };
                let is_shown = entry.shard == holder.shard;
                let Some(image) = key_image(plan, key, &mut writer.changes.cells) else { continue };
                match self.action {
                    ShardAction::Assign(_) => assigned.extend(is_shown.then_some(image)),
                    ShardAction::Sweep if round == holder.round => {}
                    ShardAction::Release => drop(writer.leave(plan, holder, (key, image), false)),
                    _ => drop(writer.leave(plan, holder, (key, image), true)),
                }
            }
            if let ShardAction::Assign(assignments) = &self.action {
                for images in assigned.chunks(KEYS_AT_ONCE) {
                    let rows: Vec<_> =
                        images.iter().map(|id| writer.changes.cells.image(*id)).collect();
                    let head = format!("UPDATE {} SET {assignments}", plan.table.quoted);
                    let mut update = Text::new(self.dialect, &head);
                    update.any_key(&plan.table, &plan.key, &rows);
                    writer.connection.execute(text(&update.sql)?)?;
                }
            }
            writer.finish()?;
        }
    }
}
