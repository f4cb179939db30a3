//! The copy of a table without a key. Its rows cannot be matched with the log's, so it is read in
//! one transaction that sees exactly the log up to some position, and handed over right there.

use rowyard_engine::Fault;
use rowyard_event::TableName;

use super::view;
use crate::capture::Context;
use crate::connection::{Connection, literal};
use crate::position::{Cursor, FilePosition};

/// After this many views that a writer spoiled, writers are kept out while one is opened.
const TRIES_WITHOUT_LOCK: u32 = 3;

pub struct KeylessCopy {
    pub table: TableName,
    pub connection: Connection,
    /// The transaction sees nothing beyond this point.
    pub high: FilePosition,
    /// It is also known to see everything up to it.
    is_exact: bool,
    /// The log changed the table's rows, or its definition, since the transaction was opened.
    pub has_changes: bool,
    pub is_altered: bool,
    pub tries: u32,
}

impl KeylessCopy {
    /// `None` if the table's writers did not let go in time.
    pub fn open(
        table: &TableName,
        tries: u32,
        cursor: &Cursor,
        context: &Context,
    ) -> Result<Option<Self>, Fault> {
        let mut connection = context.connect()?;
        let engine = connection.value(format!(
            "SELECT engine FROM information_schema.tables WHERE table_schema = {} AND table_name = {}",
            literal(&table.schema),
            literal(&table.table)
        ))?;
        let is_transactional = engine.is_none_or(|engine| engine == "InnoDB");
        let is_exact = !is_transactional || context.server.mariadb || tries >= TRIES_WITHOUT_LOCK;
        let high = if !is_transactional {
            // Only a lock keeps such a table still, so it is held until the connection closes.
            if !view::lock(&mut connection, table)? {
                return Ok(None);
            }
            crate::server::log_end(&mut connection)?
        } else if context.server.mariadb {
            view::catch_up(&mut connection, table, cursor)?;
            view::begin_at_known_position(&mut connection)?
        } else if is_exact {
            let mut locker = context.connect()?;
            if !view::lock(&mut locker, table)? {
                return Ok(None);
            }
            view::begin(&mut connection)?
        } else {
            view::catch_up(&mut connection, table, cursor)?;
            view::begin(&mut connection)?
        };
        let (table, has_changes, is_altered) = (table.clone(), false, false);
        Ok(Some(Self { table, connection, high, is_exact, has_changes, is_altered, tries }))
    }

    /// Asked when the log has reached `high`.
    pub fn is_usable(&self) -> bool {
        !self.is_altered && (self.is_exact || !self.has_changes)
    }
}
