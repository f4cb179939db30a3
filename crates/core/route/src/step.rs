//! Steps: what is done to rows and records on their way.

use std::fmt;

use rowyard_expr::{Expression, SelectList};
use rowyard_model::TableName;

use crate::origin::Origin;
use crate::pattern::{ColumnPattern, Pattern, concerns, is_schema};
use crate::record_step::RecordStep;
use crate::target::NameTemplate;

/// One step of a source, pipeline, route or sink.
#[derive(Clone, Debug)]
pub struct Step {
    pub origin: Origin,
    /// The tables that it applies to, by their names at the source; all by default.
    pub tables: Option<Pattern>,
    pub action: Action,
}

impl Step {
    /// A step for every table.
    pub fn new(origin: Origin, action: Action) -> Self {
        Self { origin, tables: None, action }
    }
}

/// What a step does.
#[derive(Clone, Debug)]
pub enum Action {
    /// Keeps these columns. A keyed table must keep a whole primary or unique key.
    Keep(ColumnPattern),
    Drop(ColumnPattern),
    /// Pairs of old and new names.
    Rename(Vec<(String, String)>),
    /// Adds or replaces columns; each expression sees the row as it was before the step.
    Compute(Vec<(String, Expression)>),
    /// Hides the values of these columns. NULL stays NULL, except under asterisks.
    Mask {
        columns: ColumnPattern,
        with: Mask,
    },
    /// A SQL select list. Its filter sees both the incoming and the computed columns.
    Select {
        list: SelectList,
        filter: Option<Expression>,
    },
    /// Keeps the rows for which this is true. An update that crosses it is a delete or an insert.
    Filter(Expression),
    /// Makes these columns the primary key, and NOT NULL.
    Key(Vec<String>),
    /// Turns deletes into inserts.
    SoftDelete,
    /// Changes the name in messages and DDL text, but not what matches or is hashed. It never
    /// merges: two tables under one name are an error.
    RenameTable {
        schema: Option<NameTemplate>,
        table: Option<NameTemplate>,
    },
    /// These steps, in order.
    All(Vec<Step>),
    /// Only the first of these whose `tables` match.
    First(Vec<Step>),
    /// A step on records; rows become records for it.
    Record(RecordStep),
}

impl Action {
    /// Whether what it does to a row may depend on the table's name.
    pub(crate) fn reads_table_name(&self) -> bool {
        match self {
            Self::Compute(columns) => columns.iter().any(|(_, value)| value.reads_table_name()),
            Self::Select { list, filter } => {
                list.reads_table_name() || filter.iter().any(Expression::reads_table_name)
            }
            Self::Filter(condition) => condition.reads_table_name(),
            Self::Keep(columns) | Self::Drop(columns) | Self::Mask { columns, .. } => {
                columns.is_qualified()
            }
            Self::Rename(_) | Self::Key(_) | Self::SoftDelete | Self::RenameTable { .. } => false,
            Self::All(_) | Self::First(_) | Self::Record(_) => true,
        }
    }
}

/// What replaces a masked value.
#[derive(Clone, Debug)]
pub enum Mask {
    Null,
    Constant(String),
    /// The hexadecimal HMAC-SHA-256 of the value's text.
    Hash(MaskKey),
    Text(TextMask),
}

impl Mask {
    /// Its secret, if it has one.
    pub fn key(&self) -> Option<&MaskKey> {
        match self {
            Self::Hash(key) | Self::Text(TextMask::Hash { salt: key, .. }) => Some(key),
            _ => None,
        }
    }

    pub fn key_mut(&mut self) -> Option<&mut MaskKey> {
        match self {
            Self::Hash(key) | Self::Text(TextMask::Hash { salt: key, .. }) => Some(key),
            _ => None,
        }
    }
}

/// The most asterisks that a mask may write.
pub const MAX_STARS: u32 = 65_535;

/// One of Debezium's masks. A column takes at most one.
#[derive(Clone, Debug)]
pub enum TextMask {
    /// This many asterisks, for NULL too.
    Stars(u32),
    /// At most this many UTF-16 units of a text, or bytes of a binary value.
    Truncate(u32),
    /// The hexadecimal digest of the salt and the text, cut to the column's length.
    Hash {
        algorithm: Algorithm,
        salt: MaskKey,
        /// The text is hashed as Java serializes it, not as UTF-8.
        is_serialized: bool,
    },
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Algorithm {
    Md5,
    Sha1,
    Sha224,
    Sha256,
    Sha384,
    Sha512,
}

impl Algorithm {
    /// Each with its word in a native file. Stored state holds those, so they never change.
    pub const WORDS: [(&str, Self); 6] = [
        ("md5", Self::Md5),
        ("sha-1", Self::Sha1),
        ("sha-224", Self::Sha224),
        ("sha-256", Self::Sha256),
        ("sha-384", Self::Sha384),
        ("sha-512", Self::Sha512),
    ];

    pub fn word(self) -> &'static str {
        Self::WORDS.iter().find(|(_, known)| *known == self).map_or("", |(word, _)| word)
    }
}

/// The secret of a keyed hash.
#[derive(Clone)]
pub struct MaskKey {
    /// As written, such as `${MASK_KEY}`.
    pub text: String,
    /// `None` if it could not be looked up; rows that need it are then rejected.
    pub value: Option<Vec<u8>>,
}

impl fmt::Debug for MaskKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("MaskKey")
    }
}

/// The steps of these lists that apply to a table, in order and with groups opened. For a schema,
/// every step that may apply to one of its tables.
pub(crate) fn applicable<'a>(lists: [&'a [Step]; 2], name: &TableName) -> Vec<&'a Step> {
    fn open<'a>(steps: &'a [Step], limit: usize, name: &TableName, out: &mut Vec<&'a Step>) {
        for step in steps.iter().filter(|step| concerns(step.tables.as_ref(), name)).take(limit) {
            match &step.action {
                Action::First(inner) if !is_schema(name) => open(inner, 1, name, out),
                Action::First(inner) | Action::All(inner) => open(inner, usize::MAX, name, out),
                _ => out.push(step),
            }
        }
    }
    let mut out = Vec::new();
    lists.into_iter().for_each(|steps| open(steps, usize::MAX, name, &mut out));
    out
}
