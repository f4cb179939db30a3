//! TiCDC's protocols other than canal-json, and what it does about large messages.

mod binary;
pub(crate) mod debezium;
pub(crate) mod flat;
mod images;
pub(crate) mod open;
pub(crate) mod simple;

use rowyard_model::{Cell, DdlKind, Image, Message, SourceInfo, TableName};

use crate::ddl;
use crate::error::{FormatError, Result};
use crate::input::Decoded;
use crate::output::Outgoing;
use crate::zone::WriterZone;

/// A message on its way in.
#[derive(Clone, Copy)]
pub(crate) struct Incoming<'a> {
    pub source_info: SourceInfo<&'a str>,
    pub message: Message<'a>,
    pub zone: Option<&'a WriterZone>,
}

impl<'a> Incoming<'a> {
    fn at(&self, commit_ts: u64) -> SourceInfo<&'a str> {
        SourceInfo { commit_ts, ..self.source_info }
    }

    /// The events of a statement, whose kind is one of canal-json's.
    fn statement(&self, commit_ts: u64, name: &TableName, sql: &str, kind: &str) -> Decoded {
        ddl::numbered(ddl::read(sql, name, kind), self.at(commit_ts), self.message, false)
    }
}

/// TiDB's numbers for what a statement does.
const ACTIONS: [(DdlKind, u64); 35] = {
    use DdlKind::*;
    [
        (CreateSchema, 1),
        (DropSchema, 2),
        (CreateTable, 3),
        (DropTable, 4),
        (AddColumn, 5),
        (DropColumn, 6),
        (AddIndex, 7),
        (DropIndex, 8),
        (AddForeignKey, 9),
        (DropForeignKey, 10),
        (TruncateTable, 11),
        (ModifyColumn, 12),
        (RebaseAutoId, 13),
        (RenameTable, 14),
        (SetDefault, 15),
        (AlterTableComment, 17),
        (RenameIndex, 18),
        (AddPartition, 19),
        (DropPartition, 20),
        (CreateView, 21),
        (AlterTableCharset, 22),
        (TruncatePartition, 23),
        (DropView, 24),
        (RecoverTable, 25),
        (AlterSchemaCharset, 26),
        (AddPrimaryKey, 32),
        (DropPrimaryKey, 33),
        (AlterIndexVisibility, 41),
        (ExchangePartition, 42),
        (MultiAlter, 61),
        (ReorganizePartition, 64),
        (AlterTtl, 65),
        (RemoveTtl, 67),
        (AlterPartitioning, 71),
        (RemovePartitioning, 72),
    ]
};

/// 0 for a statement that TiDB does not have.
fn action_of(kind: DdlKind) -> u64 {
    ACTIONS.iter().find(|(known, _)| *known == kind).map_or(0, |(_, action)| *action)
}

/// canal-json's name for an action.
fn action_name(action: u64) -> &'static str {
    let kind = ACTIONS.iter().find(|(_, known)| *known == action).map(|(kind, _)| *kind);
    crate::canal::ddl_type(kind.unwrap_or(DdlKind::AlterTable))
}

/// A name as Avro allows it.
fn sanitize(name: &str) -> String {
    let lead = name.starts_with(|first: char| first.is_ascii_digit()).then_some('_');
    let legal = |c: char| if c.is_ascii_alphanumeric() { c } else { '_' };
    lead.into_iter().chain(name.chars().map(legal)).collect()
}

fn is_whole(image: Image<'_>) -> bool {
    image.cells().all(|cell| cell != Cell::Unknown)
}

fn moves_key(row: &Outgoing<'_>) -> bool {
    let (Some(before), Some(after)) = (row.before, row.after) else { return false };
    row.schema.key().iter().any(|column| before.cell(*column) != after.cell(*column))
}

/// Without its old row, an update must still say which row it replaces.
fn check_without_old_row(row: &Outgoing<'_>) -> Result<()> {
    let table = &row.schema.name;
    if row.before.is_some() && row.after.is_some() && row.schema.key().is_empty() {
        let cause = format!("{table} has no key, so an update needs its old row");
        return Err(FormatError::new(
            cause,
            "set `ticdc.old-values: true`, or give the route a key",
        ));
    }
    if moves_key(row) {
        let cause =
            format!("an update changes a key of {table}, and its old row would not be sent");
        return Err(FormatError::new(cause, "let the route `split` such updates"));
    }
    Ok(())
}

#[cold]
fn not_sent(row: &Outgoing<'_>, column: usize) -> FormatError {
    FormatError::new(
        format!(
            "the source did not send `{}` of {}, and this format could only call it null",
            row.schema.columns[column].name, row.schema.name
        ),
        "log whole rows (REPLICA IDENTITY FULL, or binlog_row_image=FULL), or write canal-json with no `style`",
    )
}

#[cold]
fn unwritable(row: &Outgoing<'_>, column: usize, value: &[u8]) -> FormatError {
    FormatError {
        remedy: "write canal-json, which keeps such values as text",
        ..crate::object::unwritable(row.schema, column, value)
    }
}

#[cold]
fn only_for_rows() -> FormatError {
    FormatError::new(
        "this format announces a table's columns, and a record has none",
        "set the sink's `format` to `opencdc`, `canal-json` or `open-protocol`",
    )
}
