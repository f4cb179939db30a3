//! Keeping a table's columns and key in step with its streams.
//!
//! A column is renamed, and promoted where Iceberg can, under its field id. Any other new type
//! takes a new field, and the table's files are rewritten. Schema and rows commit together with the
//! positions, so no step needs to be repeatable.

use rowyard_connector::{Error, ErrorKind, SchemaChangeKind as Kind};
use rowyard_model::{Cell, Cells, ColumnChange, DataType, SchemaChange, Stream};
use rowyard_sql_sink::{Assigned, MadeFor, Policy, Reshape, stream_key};

use super::needs::{Needs, Role, identify};
use super::plan::key_in;
use super::values::{Conversion, Encoder, Spare, made_for, new_field, wanted};
use super::{Failure, Target};
use crate::format::schema::{Field, Schema};
use crate::table::Selection;

/// A new value for a field of the rows that are there.
enum Setting {
    Constant(Cells),
    From(usize, Conversion),
}

impl Target {
    /// Rows in memory have the fields of the schema that they were written under.
    fn alter(&mut self, change: impl FnOnce(&mut Schema)) -> Result<(), Error> {
        self.flush()?;
        change(&mut self.table.schema);
        Ok(())
    }

    fn add_field(&mut self, name: &str, made_for: &MadeFor) -> Result<(), Error> {
        self.flush()?;
        let field = new_field(self.table.unused_field_id(), name, made_for);
        tracing::info!(table = %self.table.name, "added `{name}`");
        self.alter(|schema| schema.fields.push(field))
    }

    /// Adds and widens the columns that the stream needs, as far as the policy allows.
    pub fn widen(&mut self, stream: &Stream) -> Result<(), Failure> {
        let tables = self.cx.settings.tables();
        let needs =
            Needs::of(stream, &self.table.schema, &self.cx.settings).map_err(Failure::Refused)?;
        for (index, at) in needs.matched(&self.table.schema).into_iter().enumerate() {
            let (column, name) = (&needs.columns[index], self.table.name.to_string());
            let about = |error: Error| error.about(format!("column `{}` of {name}", column.name));
            let permits = |kind| Policy(&tables).permits(kind).map_err(about);
            let Some(at) = at else {
                // The rows that are there would have no value for it; the plan says so.
                let is_basic =
                    needs.shard == Some(index) || !matches!(column.role, Role::Source(_));
                let lacks_values = is_basic && self.flush().map(|()| !self.table.is_empty())?;
                if !lacks_values && permits(Kind::AddColumn)? {
                    self.add_field(&column.name, &column.made_for)?;
                }
                continue;
            };
            let Some(own) = made_for(&self.table.schema.fields[at]) else { continue };
            let widen = if stream.of_records { MadeFor::with_field } else { MadeFor::with };
            let widened = widen(&own, &column.made_for);
            if widened != own && permits(Kind::AlterColumnType)? {
                self.retype(at, &widened, stream.merge.is_some()).map_err(about)?;
            }
        }
        Ok(())
    }

    fn retype(&mut self, at: usize, to: &MadeFor, is_merged: bool) -> Result<(), Error> {
        self.flush()?;
        let old = self.table.schema.fields[at].clone();
        let mut new = Field { required: old.required, ..new_field(old.id, &old.name, to) };
        let (conversion, mut schema) = (Conversion::new(&old, &new), self.table.schema.clone());
        if !old.kind.promotes_to(new.kind) {
            self.check_unpartitioned(&old)?;
            new.id = self.table.unused_field_id();
        }
        let is_padded = made_for(&old).is_some_and(|old| pads(&old.data_type));
        let becomes_text = to.data_type == DataType::Text;
        if is_merged
            && is_padded
            && becomes_text
            && self.notes.key.contains(&old.id)
            && !self.table.is_empty()
        {
            return Err(Error::fatal("the key must become text, and later changes might not find its rows")
                .remedy("route this shard to a target of its own, or drop the table so that it is snapshotted again"));
        }
        let renumber = |ids: &[i32]| {
            Vec::from_iter(ids.iter().map(|id| if *id == old.id { new.id } else { *id }))
        };
        let (key, identifiers) = (renumber(&self.notes.key), renumber(&schema.identifiers));
        tracing::info!(table = %self.table.name, "changing `{}` to {}", old.name, new.kind);
        schema.fields[at] = new;
        identify(&mut schema, &identifiers);
        let rows = self.table.select(|_| !conversion.is_needless(), &[], |_| true)?;
        self.rewrite(rows, schema, &[(at, Setting::From(at, conversion))])?;
        self.notes.key = key;
        Ok(())
    }

    fn check_unpartitioned(&self, field: &Field) -> Result<(), Error> {
        if !self.table.is_partitioned_by(field.id) {
            return Ok(());
        }
        Err(Error::fatal(format!(
            "{} is partitioned by `{}`, which must stay",
            self.table.name, field.name
        ))
        .remedy("drop the table so that it is snapshotted again"))
    }

    fn rewrite(
        &mut self,
        rows: Selection,
        schema: Schema,
        settings: &[(usize, Setting)],
    ) -> Result<(), Error> {
        if !rows.is_empty() {
            self.spoil_sweeps(&rows);
        }
        let mut spare = Spare::default();
        let make = |row: &[Cell<'_>], out: &mut Cells| {
            for (at, cell) in row.iter().enumerate() {
                match settings.iter().find(|(own, _)| *own == at).map(|(_, setting)| setting) {
                    None => out.push(*cell),
                    Some(Setting::Constant(it)) => out.push(it.image(it.image_since(0)).cell(0)),
                    Some(Setting::From(from, conversion)) => {
                        conversion.push(row[*from], &mut spare, out)?
                    }
                }
            }
            Ok(())
        };
        self.table.rewrite(rows, schema, make)
    }

    /// Takes the stream's key, and stops requiring what the stream does not fill.
    pub fn rekey(&mut self, stream: &Stream) -> Result<(), Failure> {
        if self.cx.settings.is_history() {
            return Ok(());
        }
        let schema = &self.table.schema;
        let needs = Needs::of(stream, schema, &self.cx.settings).map_err(Failure::Refused)?;
        let key = key_in(schema, (stream, &needs), &self.notes.key).map_err(Failure::Refused)?;
        let key = Vec::from_iter(key.iter().map(|at| schema.fields[*at].id));
        let mut altered = schema.clone();
        let is_ours = |field: &Field| made_for(field).is_some();
        if Policy(&self.cx.settings.tables()).alters()
            && schema.select(&schema.identifiers).iter().all(is_ours)
        {
            let others =
                altered.fields.iter_mut().filter(|it| is_ours(it) && !key.contains(&it.id));
            others.for_each(|field| field.required = false);
            if schema.fields.iter().any(is_ours) {
                identify(&mut altered, &key);
            }
        }
        if altered != *schema {
            self.alter(|schema| *schema = altered)?;
        }
        if key == self.notes.key {
            return Ok(());
        }
        self.flush()?;
        let mut doubtful = self.table.schema.select(&key);
        doubtful.retain(|field| {
            is_ours(field) && !field.required && !self.notes.key.contains(&field.id)
        });
        let misfits = self.table.select(
            |_| !doubtful.is_empty(),
            &doubtful,
            |row| row.contains(&Cell::Null),
        )?;
        if !misfits.is_empty() {
            if !self.notes.can_snapshot(&*self.cx.engine) {
                let cause =
                    format!("some rows of {} have no value for the new key", self.table.name);
                return Err(Error::fatal(cause)
                    .remedy("give each one a value, or delete them")
                    .into());
            }
            self.check_alone(stream)?;
            self.table.remove(misfits);
            self.notes.snapshot_again(&*self.cx.engine)?;
        }
        self.notes.key = key;
        Ok(())
    }

    /// Follows a statement's changes to columns, and does to the stream's stored rows what the
    /// source did to its own without logging them.
    pub fn reshape(&mut self, stream: &Stream, change: &SchemaChange) -> Result<(), Failure> {
        let (tables, is_history) = (self.cx.settings.tables(), self.cx.settings.is_history());
        let before = Vec::from_iter(self.table.schema.fields.iter().map(|it| it.name.clone()));
        let mut reshape = Reshape::new(change, stream, &before, Policy(&tables))?;
        let drops = reshape.drops.iter().filter_map(|name| self.table.schema.find(name));
        let drops = Vec::from_iter(drops.filter(|_| !is_history));
        drops.iter().try_for_each(|at| self.check_unpartitioned(&self.table.schema.fields[*at]))?;
        // History keeps a dropped column, and so its name.
        let is_kept =
            |name: &str| reshape.drops.iter().any(|dropped| dropped.eq_ignore_ascii_case(name));
        let is_blocked = is_history && reshape.renames.iter().any(|(_, to)| is_kept(to));
        let renames = reshape.renames.iter().filter(|_| !is_blocked);
        let renames = Vec::from_iter(
            renames.filter_map(|(from, to)| Some((self.table.schema.find(from)?, *to))),
        );
        if !drops.is_empty() || !renames.is_empty() {
            self.alter(|schema| {
                renames.iter().for_each(|(at, to)| schema.fields[*at].name = (*to).to_owned());
                let dropped = Vec::from_iter(drops.iter().map(|at| schema.fields[*at].id));
                schema.fields.retain(|field| !dropped.contains(&field.id));
                if schema.identifiers.iter().any(|id| dropped.contains(id)) {
                    schema.identifiers.clear();
                }
            })?;
        }
        if !stream.schema.columns.is_empty() {
            self.widen(stream)?;
        }
        if is_history {
            return Ok(());
        }
        self.narrow(stream, change)?;
        // Without a key a row is found by all its columns, and the shard now has NULL in these.
        if stream.merge.is_some() && stream_key(stream).is_empty() {
            let emptied =
                reshape.abandoned.iter().filter(|name| stream.schema.find(name).is_some());
            reshape.assignments.extend(emptied.map(|name| (*name, Assigned::Null)));
        }
        self.assign(stream, &reshape.assignments)
    }

    /// Under `evolve`, a table takes its one source's types exactly.
    fn narrow(&mut self, stream: &Stream, change: &SchemaChange) -> Result<(), Error> {
        let tables = self.cx.settings.tables();
        let policy = Policy(&tables);
        for column in change.columns.iter().filter(|_| policy.mirrors() && stream.merge.is_none()) {
            let ColumnChange::Modified { name } = column else { continue };
            let Some((source, at)) = stream.schema.find(name).zip(self.table.schema.find(name))
            else {
                continue;
            };
            let to = wanted(&stream.schema.columns[source]);
            let differs = made_for(&self.table.schema.fields[at]).is_some_and(|own| own != to);
            // Rows that the source has rounded are snapshotted again, and would not fit until then.
            if !differs || change.rewrites_rows || !policy.permits(Kind::AlterColumnType)? {
                continue;
            }
            match self
                .retype(at, &to, false)
                .map_err(|error| error.about(format!("column `{name}`")))
            {
                Err(error) if policy.tolerates_failure() && error.kind() == ErrorKind::Fatal => {
                    tracing::warn!(table = %self.table.name, "skipped: {}", error.cause());
                }
                result => result?,
            }
        }
        Ok(())
    }

    fn assign(
        &mut self,
        stream: &Stream,
        assignments: &[(&str, Assigned<'_>)],
    ) -> Result<(), Failure> {
        let mut settings = Vec::new();
        for (name, assigned) in assignments {
            // A statement in a message comes without a schema, so nothing else adds a moved column.
            if let (None, Assigned::Column(from)) = (self.table.schema.find(name), assigned)
                && let Some(from) = self.table.schema.find(from)
                && let Some(made_for) = made_for(&self.table.schema.fields[from])
            {
                self.add_field(name, &made_for)?;
            }
            match self.setting(stream, name, assigned).map_err(Failure::Refused)? {
                Some(setting) => settings.push(setting),
                None if *assigned == Assigned::Null => {}
                None => {
                    let table = &self.table.name;
                    tracing::warn!(%table, "the rows that are there have no value for `{name}` of {}", stream.table);
                    // What cannot be moved must not be cleared.
                    if matches!(assigned, Assigned::Column(_)) {
                        return Ok(());
                    }
                }
            }
        }
        if !settings.is_empty() {
            let rows = self.own_rows(stream, |_| true)?;
            self.rewrite(rows, self.table.schema.clone(), &settings)?;
        }
        Ok(())
    }

    fn setting(
        &self,
        stream: &Stream,
        name: &str,
        assigned: &Assigned<'_>,
    ) -> Result<Option<(usize, Setting)>, Error> {
        let schema = &self.table.schema;
        let Some(at) = schema.find(name) else { return Ok(None) };
        let (to, mut constant) = (&schema.fields[at], Cells::default());
        match assigned {
            Assigned::Null if to.required => return Ok(None),
            Assigned::Null => constant.push(Cell::Null),
            Assigned::Column(from) => {
                let moved = |from: usize| {
                    (at, Setting::From(from, Conversion::new(&schema.fields[from], to)))
                };
                return Ok(schema.find(from).map(moved));
            }
            Assigned::Value(value) => {
                let Some(source) = stream.schema.find(name) else { return Ok(None) };
                let from = wanted(&stream.schema.columns[source]);
                Encoder::new(&from, to, self.cx.settings.replaces_zero_dates())
                    .push(value, &mut Spare::default(), &mut constant)
                    .map_err(|error| error.about(format!("the default of column `{name}`")))?;
            }
        }
        Ok(Some((at, Setting::Constant(constant))))
    }
}

/// Whether a shard's value may have gained digits in this merged type, as 5 does in `5.00`.
fn pads(data_type: &DataType) -> bool {
    use DataType as T;
    matches!(
        data_type,
        T::Decimal { scale: 1.., .. } | T::Double | T::Time { .. } | T::Duration { .. }
    ) || matches!(data_type, T::DateTime { .. } | T::Timestamp { .. })
}
