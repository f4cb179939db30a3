//! How far into a transaction a Debezium connector has come.

use rowyard_connector::Resume;

use crate::position::Cursor;

const SKIPS_KEY: &str = "debezium-skips";

/// How far into a transaction an offset is: whole events from its BEGIN, then rows of the next.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Skips {
    pub events: u64,
    pub rows: u64,
}

impl Skips {
    /// The state's entry which says that these are as far as `cursor`, or nearly.
    pub fn entry(self, cursor: &Cursor) -> (String, Option<String>) {
        (SKIPS_KEY.to_owned(), Some(format!("{} {} {}", self.events, self.rows, place(cursor))))
    }

    pub fn stored(resume: &Resume, cursor: &Cursor) -> Option<Self> {
        let text = resume.state.get(SKIPS_KEY)?.strip_suffix(&format!(" {}", place(cursor)))?;
        let (events, rows) = text.split_once(' ')?;
        Some(Self { events: events.parse().ok()?, rows: rows.parse().ok()? })
    }
}

fn place(cursor: &Cursor) -> String {
    format!("{} {} {}", cursor.rows, cursor.next, cursor.at)
}
