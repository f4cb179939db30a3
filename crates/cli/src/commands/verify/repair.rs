//! Finding the source's keys for the rows that differ, and asking the run for them.

use std::collections::BTreeMap;
use std::sync::Arc;

use rowyard_connector::{Error, StateStore};
use rowyard_engine::{Partial, RowKey, request_partials};
use rowyard_model::{Json, TableSchema};
use rowyard_route::internal::SourceRouter;

use super::comparison::Comparison;
use super::reading::Reading;
use super::spool::{At, Group};
use crate::resend::{Resend, key_cell, route_delete};

/// The keys are kept in memory and in the state. More rows than this are a backfill's work.
const MAX_ROWS: usize = 100_000;
const ORIGIN: &str = "_origin";

/// A source's table that was read.
pub struct Table {
    /// The index of its [`Reading`].
    pub reading: usize,
    pub schema: Arc<TableSchema>,
    /// A request names its rows by their keys, and the state must hold no hidden value.
    pub hides_key: bool,
    /// Each sink and target that it is known to reach, with its `_origin` there.
    pub reaches: Vec<(usize, Arc<str>, Option<String>)>,
}

impl Table {
    pub fn add_reach(&mut self, (sink, target): At<'_>) {
        if !self.reaches.iter().rev().any(|it| (it.0, &*it.1) == (sink, target)) {
            self.reaches.push((sink, target.into(), None));
        }
    }
}

#[derive(Default)]
pub struct Repair {
    pub tables: Vec<Table>,
    /// Whether every row of a target can only be from those tables.
    pub may_delete: bool,
    /// By table, sink and target.
    wanted: BTreeMap<(usize, usize, String), Resend>,
    rows: usize,
}

impl Repair {
    /// What is spooled with a source's row. The spool is a file, so it gets no hidden key.
    pub fn origin(&self, table: usize, key: &RowKey) -> Option<String> {
        (!self.tables[table].hides_key).then(|| serde_json::json!([table, key]).to_string())
    }

    /// Says whether the row that differs will be sent or deleted.
    pub fn add(
        &mut self,
        at @ (sink, target): At<'_>,
        group: &Group,
        comparison: &mut Comparison,
        readings: &mut [Reading<'_>],
    ) -> bool {
        let is_extra = group.sides[0].count == 0;
        let found = match &group.origin {
            _ if self.rows == MAX_ROWS => None,
            _ if is_extra => self.find_owner(at, group, comparison, readings),
            origin => origin.as_deref().and_then(|origin| serde_json::from_str(origin).ok()),
        };
        let Some((table, key)) = found else { return false };
        if self.tables[table].hides_key {
            return false;
        }
        let resend = self.wanted.entry((table, sink, target.to_owned())).or_default();
        let keys = if is_extra { &mut resend.doubted } else { &mut resend.keys };
        keys.insert(key);
        self.rows += 1;
        true
    }

    /// The one table and key whose delete the rules would turn into the delete of this very row.
    /// Steps cannot be run backwards, so a key is guessed from the row's, and then routed.
    fn find_owner(
        &self,
        at: At<'_>,
        group: &Group,
        comparison: &mut Comparison,
        readings: &mut [Reading<'_>],
    ) -> Option<(usize, RowKey)> {
        // A delete must have the very key of the message that it is to supersede.
        let spelled = group.spelling.as_ref().unwrap_or(&group.key);
        let key = Json::parse(spelled.as_bytes()).ok().filter(|_| self.may_delete)?;
        let origin = key.get(ORIGIN).and_then(Json::as_str);
        let mut owners = self.tables.iter().enumerate().filter_map(|(index, table)| {
            let mut reaches = table.reaches.iter().filter(|it| (it.0, &*it.1) == at);
            reaches.find(|it| it.2.is_none() || it.2.as_deref() == origin)?;
            let guess = guess_key(&table.schema, &key)?;
            let Reading { name, router, .. } = &mut readings[table.reading];
            let is_it = deletes((name, router), (&table.schema, &guess), (at, group), comparison);
            is_it.then_some((index, guess))
        });
        owners.next().filter(|_| owners.next().is_none())
    }

    pub fn request(
        self,
        store: &mut dyn StateStore,
        readings: &mut [Reading<'_>],
        sinks: &[(&str, Option<&Comparison>)],
    ) -> Result<(), Error> {
        // Targets that lack the same rows share one reading of them.
        let mut alike = BTreeMap::<_, Vec<_>>::new();
        for ((table, sink, target), resend) in self.wanted {
            let (sink, comparison) = sinks[sink];
            // A file that holds every target has a name of its own.
            let is_shared = comparison.is_some_and(|it| !it.holder(&"".into()).is_empty());
            let target = Some(target).filter(|_| !is_shared);
            alike.entry((table, resend)).or_default().push((sink.to_owned(), target));
        }
        let mut requests = vec![Vec::new(); readings.len()];
        for ((table, resend), recipients) in alike {
            let (table, like) = (&self.tables[table], Partial { recipients, ..Partial::default() });
            let database = &mut *readings[table.reading].database;
            requests[table.reading].extend(resend.requests(database, &table.schema, like)?);
        }
        let mut all = readings.iter().zip(requests);
        all.try_for_each(|(reading, own)| request_partials(store, reading.name, &own))
    }
}

/// By the columns' names, or failing that by their order.
fn guess_key(schema: &TableSchema, key: &Json) -> Option<RowKey> {
    let members: Vec<_> = key.as_object()?.iter().filter(|(name, _)| *name != ORIGIN).collect();
    let cells = schema.key().iter().enumerate().map(|(number, at)| {
        let column = &schema.columns[*at];
        let named = members.iter().find(|(name, _)| name.eq_ignore_ascii_case(&column.name));
        let value = named.or(members.get(number))?.1;
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        Some(key_cell(&column.data_type, &text))
    });
    cells.collect::<Option<Vec<_>>>().filter(|cells| !cells.is_empty()).map(RowKey)
}

fn deletes(
    (source, router): (&str, &mut SourceRouter),
    (schema, key): (&Arc<TableSchema>, &RowKey),
    ((sink, target), group): (At<'_>, &Group),
    comparison: &mut Comparison,
) -> bool {
    let contents = route_delete(router, schema, key).and_then(|all| all.into_iter().nth(sink));
    let mut hits = false;
    let outcome = comparison.expect(source, contents.unwrap_or_default(), &mut |own, entry| {
        hits |= own == target && entry.table == group.table && entry.digest.key == group.key;
        Ok(())
    });
    hits && outcome.is_ok()
}

#[cfg(test)]
mod tests {
    use rowyard_model::TableName;

    use super::*;

    #[test]
    fn a_hidden_key_is_not_spooled() {
        let schema = Arc::new(TableSchema::new(TableName::new("s", "t"), Vec::new(), Vec::new()));
        let table = |hides_key| Table {
            reading: 0,
            schema: Arc::clone(&schema),
            hides_key,
            reaches: Vec::new(),
        };
        let repair = Repair { tables: vec![table(false), table(true)], ..Repair::default() };
        let key = RowKey(vec![b"ann".to_vec()]);
        assert_eq!(repair.origin(0, &key).as_deref(), Some(r#"[0,["YW5u"]]"#));
        assert_eq!(repair.origin(1, &key), None);
    }
}
