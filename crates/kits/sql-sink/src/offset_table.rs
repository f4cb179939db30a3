//! The table in which a sink keeps its positions, and who may move them.
//!
//! There is a row for each pipeline, sink, source and source partition. A claim raises the `epoch`
//! of the rows that it takes: one for each source partition of a shared source, or the row with the
//! empty source partition name for a source that has a single reader. Every transaction locks those
//! rows and compares their epochs.
//!
//! Rows whose source partition is in parentheses hold no position but a note, in `intent`: the
//! identity of the state that owns the source's rows, and what is known of its tables. They are
//! rows, not columns, since a user who may write to this table need not be allowed to alter it.
//! The engine's [batch number](rowyard_connector::BATCH_NUMBER) alone is stored as a position is.

use std::collections::{BTreeMap, BTreeSet};

use rowyard_connector::{Error, Owner, SinkBatch, SourcePartitions};
use rowyard_model::{DataType, Offset, Progress};

use crate::ddl::ensure_table;
use crate::text::number;
use crate::{Connection, Dialect, Driver, Failure, NewColumn, NewTable, TextRow, field};

pub(crate) const TABLE: &str = "_rowyard_progress";
const VERSION: u64 = 2;
const OWNER: &str = "(owner)";

/// The progress of some batches, by source. `None` retires a source partition.
#[derive(Default)]
pub(crate) struct Moves(pub BTreeMap<String, BTreeMap<String, Option<Offset>>>);

impl Moves {
    /// For a transaction that moves nothing, but must not outlive the claim on `source`.
    pub fn none(source: &str) -> Self {
        Self([(source.to_owned(), BTreeMap::new())].into())
    }

    pub fn add(&mut self, batch: &SinkBatch) {
        let source_partitions = self.0.entry(batch.source.to_string()).or_default();
        source_partitions.extend(
            batch
                .progress
                .iter()
                .map(|(source_partition, at)| (source_partition.clone(), Some(at.clone()))),
        );
        source_partitions
            .extend(batch.retired.iter().map(|source_partition| (source_partition.clone(), None)));
    }
}

#[derive(Default)]
struct Claim {
    shared: bool,
    epochs: BTreeMap<String, u64>,
    /// The number of the last transaction that is known to have committed under it.
    committed: Option<u64>,
}

/// A row that holds no position.
pub(crate) struct Note {
    pub pipeline: String,
    pub source: String,
    pub name: String,
    pub text: String,
}

pub(crate) struct OffsetTable {
    dialect: &'static dyn Dialect,
    definition: NewTable,
    table: String,
    /// The pipeline's name and the sink's, as literals.
    owner: [String; 2],
    /// The same, for messages.
    label: String,
    claims: BTreeMap<String, Claim>,
    /// The number of the current transaction, which it stores to tell later whether it committed.
    serial: u64,
}

fn text(row: &TextRow, column: usize) -> Option<&str> {
    row.get(column)?.as_deref()
}

impl OffsetTable {
    pub fn new(driver: &dyn Driver, (pipeline, sink): (&str, &str)) -> Self {
        let name = |name, length| NewColumn::new(name, DataType::Varchar { length });
        let columns = vec![
            name("pipeline", 128),
            name("sink", 128),
            name("source", 128),
            name("lane", 384),
            NewColumn::new("version", DataType::INT),
            NewColumn::new("epoch", DataType::BIGINT),
            NewColumn::new("serial", DataType::BIGINT),
            NewColumn::new("token", DataType::Text),
            NewColumn::new("events", DataType::BIGINT),
            NewColumn::new("intent", DataType::Text),
        ];
        let definition = NewTable { name: driver.own_table(TABLE), columns, key: vec![0, 1, 2, 3] };
        let dialect = driver.dialect();
        Self {
            dialect,
            table: dialect.table(&definition.name),
            definition,
            owner: [pipeline, sink].map(|name| dialect.text_literal(name)),
            label: format!("the position of pipeline `{pipeline}` in sink `{sink}`"),
            claims: BTreeMap::new(),
            serial: 0,
        }
    }

    fn of_source(&self, source: &str) -> String {
        let [pipeline, sink] = &self.owner;
        let source = self.dialect.text_literal(source);
        format!("pipeline = {pipeline} AND sink = {sink} AND source = {source}")
    }

    fn of_partitions(
        &self,
        source: &str,
        source_partitions: impl IntoIterator<Item: AsRef<str>>,
    ) -> String {
        let source_partitions: Vec<_> =
            source_partitions.into_iter().map(|l| self.dialect.text_literal(l.as_ref())).collect();
        format!("{} AND lane IN ({})", self.of_source(source), source_partitions.join(", "))
    }

    /// The rows that guard a source, if this sink has claimed any.
    fn claimed(&self, source: &str) -> Option<(&Claim, String)> {
        let claim = self.claims.get(source).filter(|claim| !claim.epochs.is_empty())?;
        Some((claim, self.of_partitions(source, claim.epochs.keys())))
    }

    fn upsert(&self, source: &str, source_partition: &str, position: Option<&Offset>) -> String {
        let literal = |text| self.dialect.text_literal(text);
        let (token, events) =
            position.map_or(("NULL".to_owned(), 0), |at| (literal(&at.token), at.rows));
        let updated: &[&str] = if position.is_some() { &["token", "events"] } else { &[] };
        format!(
            "INSERT INTO {} (pipeline, sink, source, lane, version, epoch, token, events) \
             VALUES ({}, {}, {}, {VERSION}, 0, {token}, {events}){};",
            self.table,
            self.owner.join(", "),
            literal(source),
            literal(source_partition),
            self.dialect.on_conflict(&["pipeline", "sink", "source", "lane"], updated),
        )
    }

    /// The statement that stores a note, over an earlier one if it `replaces` that.
    fn insert_note(&self, source: &str, name: &str, note: &str, replaces: bool) -> String {
        let [source, name, note] = [source, name, note].map(|text| self.dialect.text_literal(text));
        let updated: &[&str] = if replaces { &["intent"] } else { &[] };
        format!(
            "INSERT INTO {} (pipeline, sink, source, lane, version, epoch, intent) \
             VALUES ({}, {source}, {name}, {VERSION}, 0, {note}){};",
            self.table,
            self.owner.join(", "),
            self.dialect.on_conflict(&["pipeline", "sink", "source", "lane"], updated),
        )
    }

    /// The statement that stores or removes a note.
    pub fn set_note(&self, source: &str, name: &str, note: Option<&str>) -> String {
        match note {
            Some(note) => self.insert_note(source, name, note, true),
            None => {
                format!("DELETE FROM {} WHERE {};", self.table, self.of_partitions(source, [name]))
            }
        }
    }

    /// The statement that rewrites equal notes, whichever pipeline's they are.
    pub fn replace_notes(&self, prefix: &str, old: &str, new: &str) -> String {
        let [old, new] = [old, new].map(|text| self.dialect.text_literal(text));
        format!(
            "UPDATE {} SET intent = {new} WHERE lane LIKE '{prefix}%' AND intent = {old}",
            self.table
        )
    }

    pub fn note(
        &self,
        connection: &mut dyn Connection,
        source: &str,
        name: &str,
    ) -> Result<Option<String>, Failure> {
        Ok(self.notes(connection, &self.of_partitions(source, [name]))?.pop().map(|note| note.text))
    }

    /// This sink's notes whose names start with `prefix`, which has no character special to SQL.
    pub fn own_notes(
        &self,
        connection: &mut dyn Connection,
        prefix: &str,
    ) -> Result<Vec<Note>, Failure> {
        let [pipeline, sink] = &self.owner;
        self.notes(
            connection,
            &format!("pipeline = {pipeline} AND sink = {sink} AND lane LIKE '{prefix}%'"),
        )
    }

    /// The same of other pipelines.
    pub fn others_notes(
        &self,
        connection: &mut dyn Connection,
        prefix: &str,
    ) -> Result<Vec<Note>, Failure> {
        self.notes(connection, &format!("pipeline <> {} AND lane LIKE '{prefix}%'", self.owner[0]))
    }

    fn notes(
        &self,
        connection: &mut dyn Connection,
        condition: &str,
    ) -> Result<Vec<Note>, Failure> {
        let rows = connection.query(&format!(
            "SELECT pipeline, source, lane, intent FROM {} WHERE {condition}",
            self.table
        ))?;
        let note = |row: &TextRow| {
            let [pipeline, source, name, text] =
                std::array::from_fn(|at| field(row, at).to_owned());
            Note { pipeline, source, name, text }
        };
        Ok(rows.iter().map(note).collect())
    }

    /// Whether the table is sure to be there.
    pub fn exists(&self) -> bool {
        !self.claims.is_empty()
    }

    /// Whether notes can be kept for the source. Dead letters come from none that is claimed.
    pub fn has_claimed(&self, source: &str) -> bool {
        self.claims.contains_key(source)
    }

    /// Fails if the source's rows are a newer release's or another state's.
    fn check_owner(
        &self,
        connection: &mut dyn Connection,
        source: &str,
        owner: &Owner,
    ) -> Result<(), Failure> {
        let stored = connection.query(&format!(
            "SELECT max(version), max(CASE WHEN lane = '{OWNER}' THEN intent END) FROM {} WHERE {}",
            self.table,
            self.of_source(source)
        ))?;
        let Some(row) = stored.first().filter(|row| number(row, 0).is_some()) else {
            return Ok(());
        };
        refuse_newer(TABLE, number(row, 0), VERSION)?;
        Ok(owner.check(text(row, 1), &self.label)?)
    }

    /// Inside a transaction, makes `owner` the owner, unless a rival has just become that.
    fn record_owner(
        &self,
        connection: &mut dyn Connection,
        source: &str,
        owner: &Owner,
    ) -> Result<(), Failure> {
        connection.execute(&self.insert_note(source, OWNER, &owner.id, false))?;
        let (table, row) = (&self.table, self.of_partitions(source, [OWNER]));
        let lock = self.dialect.for_update();
        let rows = connection.query(&format!("SELECT intent FROM {table} WHERE {row}{lock}"))?;
        let recorded = rows.first().and_then(|row| text(row, 0));
        if recorded == Some(&owner.id) {
            return Ok(());
        }
        owner.check(recorded, &self.label)?;
        // The earlier owner loses even the source partitions that are not claimed yet.
        connection.execute(&format!(
            "{} UPDATE {table} SET epoch = epoch + 1 WHERE {}",
            self.insert_note(source, OWNER, &owner.id, true),
            self.of_source(source)
        ))
    }

    /// Fences off the earlier owner of the source partitions, and returns their positions.
    pub fn claim(
        &mut self,
        connection: &mut dyn Connection,
        source: &str,
        source_partitions: &SourcePartitions,
        owner: &Owner,
    ) -> Result<Progress, Failure> {
        let guards = match source_partitions {
            SourcePartitions::All => BTreeSet::from([""]),
            SourcePartitions::Only(source_partitions) if source_partitions.is_empty() => {
                return Ok(Progress::new());
            }
            SourcePartitions::Only(source_partitions) => {
                source_partitions.iter().map(String::as_str).collect()
            }
        };
        ensure_table(connection, self.dialect, &self.definition)?;
        let (table, of_source) = (&self.table, self.of_source(source));
        self.check_owner(connection, source, owner)?;

        let guarded = self.of_partitions(source, &guards);
        if let Some(evict) = self.dialect.evict(table, &guarded) {
            connection.execute(&evict)?;
        }
        let missing: String = guards
            .iter()
            .map(|source_partition| self.upsert(source, source_partition, None))
            .collect();
        connection.execute(self.dialect.begin())?;
        self.record_owner(connection, source, owner)?;
        connection.execute(&format!(
            "{missing} UPDATE {table} SET epoch = epoch + 1, serial = NULL WHERE {guarded}"
        ))?;
        let shared = *source_partitions != SourcePartitions::All;
        let wanted = if shared { &guarded } else { &of_source };
        let rows = connection
            .query(&format!("SELECT lane, epoch, token, events FROM {table} WHERE {wanted}"))?;
        connection.execute(self.dialect.commit())?;

        let claim = self.claims.entry(source.to_owned()).or_default();
        (claim.shared, claim.committed) = (shared, None);
        let mut progress = Progress::new();
        for row in &rows {
            let source_partition = text(row, 0).unwrap_or_default();
            if guards.contains(source_partition) {
                claim
                    .epochs
                    .insert(source_partition.to_owned(), number(row, 1).unwrap_or_default());
            }
            if let Some(token) = text(row, 2) {
                let rows = number(row, 3).unwrap_or_default();
                progress
                    .insert(source_partition.to_owned(), Offset { token: token.to_owned(), rows });
            }
        }
        Ok(progress)
    }

    pub fn release(&mut self, source: &str, source_partitions: &[String]) {
        if let Some(claim) = self.claims.get_mut(source) {
            claim
                .epochs
                .retain(|source_partition, _| !source_partitions.contains(source_partition));
        }
    }

    /// Ends an earlier session of this sink that the server has not noticed to be gone.
    pub fn evict_own(&self, connection: &mut dyn Connection) -> Result<(), Failure> {
        for (source, claim) in &self.claims {
            for (source_partition, epoch) in &claim.epochs {
                let own = format!(
                    "{} AND epoch = {epoch}",
                    self.of_partitions(source, [source_partition])
                );
                self.dialect
                    .evict(&self.table, &own)
                    .iter()
                    .try_for_each(|sql| connection.execute(sql))?;
            }
        }
        Ok(())
    }

    /// Gives the next transaction a number of its own, which its retries share.
    pub fn next_transaction(&mut self) {
        self.serial += 1;
    }

    /// Takes note that the current transaction has committed `moves`.
    pub fn confirm(&mut self, moves: &Moves) {
        for (_, claim) in self.claims.iter_mut().filter(|(source, _)| moves.0.contains_key(*source))
        {
            claim.committed = Some(self.serial);
        }
    }

    /// Inside a transaction, locks the sources' rows and fails if another instance owns them. True
    /// if an earlier try of this transaction did commit.
    pub fn guard(
        &self,
        connection: &mut dyn Connection,
        sources: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<bool, Failure> {
        let mut committed = false;
        for source in sources {
            let Some((claim, rows)) = self.claimed(source.as_ref()) else { continue };
            let lock = self.dialect.for_update();
            let rows = connection.query(&format!(
                "SELECT lane, epoch, serial FROM {} WHERE {rows} ORDER BY lane{lock}",
                self.table
            ))?;
            let ours = |row: &&TextRow| {
                text(row, 0)
                    .and_then(|source_partition| claim.epochs.get(source_partition).copied())
                    == number(row, 1)
            };
            if rows.iter().filter(ours).count() < claim.epochs.len() {
                return Err(fenced(claim.shared));
            }
            if rows.iter().any(|row| number(row, 2) < claim.committed) {
                // The claim that follows shows the engine which rows are missing.
                let lost =
                    "the database has lost committed transactions, as in a restore or a failover";
                return Err(Failure::Fatal(Error::retryable(lost)));
            }
            committed |= rows.iter().any(|row| number(row, 2) == Some(self.serial));
        }
        Ok(committed)
    }

    /// The statements that store `moves` as part of the current transaction.
    pub fn store(&self, moves: &Moves) -> String {
        let mut sql = String::new();
        for (source, source_partitions) in &moves.0 {
            let Some((claim, guarded)) = self.claimed(source) else { continue };
            let table = &self.table;
            sql += &format!("UPDATE {table} SET serial = {} WHERE {guarded};", self.serial);
            for (source_partition, position) in source_partitions {
                let (is_guard, row) = (
                    claim.epochs.contains_key(source_partition),
                    self.of_partitions(source, [source_partition]),
                );
                sql += &match position {
                    _ if claim.shared && !is_guard => continue,
                    Some(position) => self.upsert(source, source_partition, Some(position)),
                    None if is_guard => format!("UPDATE {table} SET token = NULL WHERE {row};"),
                    None => format!("DELETE FROM {table} WHERE {row};"),
                };
            }
        }
        sql
    }

    /// What [`set_intent`](Self::set_intent) stored.
    pub fn intent(
        &self,
        connection: &mut dyn Connection,
        source: &str,
    ) -> Result<Option<String>, Failure> {
        let Some((_, rows)) = self.claimed(source) else { return Ok(None) };
        let rows = connection.query(&format!("SELECT intent FROM {} WHERE {rows}", self.table))?;
        Ok(rows.into_iter().flatten().flatten().next())
    }

    /// The statement that notes how far a schema change has got, or with `None` that it is over.
    pub fn set_intent(&self, source: &str, intent: Option<&str>) -> Option<String> {
        let (_, rows) = self.claimed(source)?;
        let intent = intent.map_or("NULL".to_owned(), |intent| self.dialect.text_literal(intent));
        Some(format!("UPDATE {} SET intent = {intent} WHERE {rows}", self.table))
    }
}

fn fenced(shared: bool) -> Failure {
    // A member of a group loses source partitions in the ordinary course of things, and only needs
    // to rejoin.
    Failure::Fatal(match shared {
        true => Error::retryable("another instance has taken over some of this one's partitions"),
        false => Error::fatal("another instance of this pipeline has taken over the sink").remedy(
            "run one instance, or give the instances one `--state URL` so that all but one wait",
        ),
    })
}

pub(crate) fn refuse_newer(table: &str, stored: Option<u64>, known: u64) -> Result<(), Error> {
    match stored.filter(|stored| *stored > known) {
        None => Ok(()),
        Some(stored) => Err(Error::fatal(format!(
            "{table} is in format version {stored}, and this release knows only version {known}"
        ))
        .remedy("run the newer release of rowyard that wrote it")),
    }
}
