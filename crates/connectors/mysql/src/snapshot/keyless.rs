//! The snapshot of a table without a key. Its rows cannot be matched with the log's, so it is read
//! in one transaction that sees exactly the log up to some position, and handed over right there.

use rowyard_connector::{Error, SourceContext};
use rowyard_model::TableName;
use rowyard_schema::Table;

use super::select::Select;
use super::spool::Spool;
use super::view;
use crate::connection::{Connection, literal};
use crate::context::Context;
use crate::position::{Cursor, FilePosition};

/// After this many views that a writer spoiled, writers are kept out while one is opened.
const TRIES_WITHOUT_LOCK: u32 = 3;

enum ViewState {
    /// A transaction that has read nothing yet, and so holds no lock.
    View(Connection),
    Read(Spool),
}

pub struct KeylessSnapshot {
    pub table: TableName,
    view_state: ViewState,
    /// The picture has nothing from beyond this point.
    pub high: FilePosition,
    /// It is also known to have everything up to it.
    is_exact: bool,
    /// The log changed the table's rows, or its definition, since the picture was taken.
    pub has_changes: bool,
    pub is_altered: bool,
    pub tries: u32,
}

impl KeylessSnapshot {
    /// `None` if it must be tried again.
    pub fn open(
        definition: &Table,
        tries: u32,
        (cursor, cx): (&Cursor, &dyn SourceContext),
        context: &Context,
    ) -> Result<Option<Self>, Error> {
        let (table, mut connection) = (&definition.schema.name, context.connect()?);
        let engine = connection.value(format!(
            "SELECT engine FROM information_schema.tables WHERE table_schema = {} AND table_name = {}",
            literal(&table.schema),
            literal(&table.table)
        ))?;
        let is_transactional = engine.is_none_or(|engine| engine == "InnoDB");
        let is_exact = !is_transactional || context.server.mariadb || tries >= TRIES_WITHOUT_LOCK;
        let (high, view_state) = if !is_transactional {
            // Only a lock keeps such a table still. Any SELECT would hold one for as long.
            let select = Select::new(definition, &context.charsets)?;
            if !view::lock(&mut connection, table)? {
                return Ok(None);
            }
            let high = crate::server::log_end(&mut connection)?;
            let Some(spool) = read(&select, connection, cx)? else { return Ok(None) };
            (high, ViewState::Read(spool))
        } else if context.server.mariadb {
            view::catch_up(&mut connection, table, cursor)?;
            (view::begin_at_known_position(&mut connection)?, ViewState::View(connection))
        } else if is_exact {
            let mut locker = context.connect()?;
            if !view::lock(&mut locker, table)? {
                return Ok(None);
            }
            let high = view::begin(&mut connection)?;
            // It fails if the lock did not last.
            if locker.execute("UNLOCK TABLES").is_err() {
                return Ok(None);
            }
            (high, ViewState::View(connection))
        } else {
            view::catch_up(&mut connection, table, cursor)?;
            (view::begin(&mut connection)?, ViewState::View(connection))
        };
        let (table, has_changes, is_altered) = (table.clone(), false, false);
        Ok(Some(Self { table, view_state, high, is_exact, has_changes, is_altered, tries }))
    }

    /// Asked when the log has reached `high`.
    pub fn is_usable(&self) -> bool {
        !self.is_altered && (self.is_exact || !self.has_changes)
    }

    /// `None` if it must be tried again.
    pub fn into_rows(
        self,
        table: &Table,
        cx: &dyn SourceContext,
        context: &Context,
    ) -> Result<Option<Spool>, Error> {
        match self.view_state {
            ViewState::View(view) => read(&Select::new(table, &context.charsets)?, view, cx),
            ViewState::Read(spool) => Ok(Some(spool)),
        }
    }
}

fn read(
    select: &Select,
    mut connection: Connection,
    cx: &dyn SourceContext,
) -> Result<Option<Spool>, Error> {
    match Spool::fill(select, &mut connection, &|| cx.stopping()) {
        Ok(spool) => Ok(Some(spool)),
        // DDL that the log has yet to bring made the view useless.
        Err(error) if cx.stopping() || matches!(error.code(), Some(1054 | 1146 | 1412)) => Ok(None),
        Err(error) => Err(error.into_error("cannot read the table")),
    }
}
