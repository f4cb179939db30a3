use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use rowyard_model::json::{Kind, Scanner, Slice};
use rowyard_model::{
    Column, DataType, Events, ImageSide, Message, Operation, Rows, TableName, TableSchema,
    UniqueIndex,
};
use serde::Deserialize;

use super::{
    BINARY, DDL, HANDLE, NULLABLE, PRIMARY, ROW, TYPES, UNSIGNED, VAR_STRING, VERSION, WATERMARK,
    is_base64, quote,
};
use crate::by_table::ByTable;
use crate::claim::Claims;
use crate::compression::ValueCompression;
use crate::error::{FormatError, Result};
use crate::input::{Decoded, only_a_key};
use crate::output::Append;
use crate::ticdc::images::{Images, Table, no_column, write_cell};
use crate::ticdc::{Incoming, action_name};
use crate::wanted::Wanted;
use crate::{claim, number, type_name};

/// TiCDC sends one at a time.
const MAX_STATEMENTS: usize = 16;

#[derive(Default)]
pub(crate) struct Reader {
    tables: ByTable<Version>,
    images: Images,
    /// `u`, and `p` or `d`.
    new: Vec<Field>,
    old: Vec<Field>,
    own_key: Vec<u8>,
}

struct Version {
    table: Table,
    /// Each column's type code and flags.
    codes: Vec<(u64, u64)>,
}

struct Field {
    name: Slice,
    code: u64,
    flags: u64,
    value: Slice,
}

#[derive(Deserialize)]
struct Key<'a> {
    ts: u64,
    t: u64,
    #[serde(default, borrow)]
    scm: Cow<'a, str>,
    #[serde(default, borrow)]
    tbl: Cow<'a, str>,
    #[serde(default)]
    ohk: bool,
    #[serde(default)]
    ccl: String,
}

/// The events of a message that are yet to be read.
struct Parts<'a> {
    keys: &'a [u8],
    values: &'a [u8],
    compression: Option<ValueCompression>,
}

impl<'a> Parts<'a> {
    fn new(
        key: Option<&'a [u8]>,
        values: &'a [u8],
        compression: Option<ValueCompression>,
    ) -> Result<Self> {
        let keys = key.and_then(|key| key.strip_prefix(&VERSION)).ok_or_else(|| {
            FormatError::malformed("the key does not start with version 1 of the open protocol")
        })?;
        Ok(Self { keys, values, compression })
    }

    fn next(&mut self) -> Result<(Key<'a>, Cow<'a, [u8]>)> {
        let unframed = || FormatError::malformed("an event's length does not fit its message");
        let key: Key<'a> = serde_json::from_slice(take(&mut self.keys).ok_or_else(unframed)?)
            .map_err(|_| FormatError::malformed("an event's key has no valid `ts` and `t`"))?;
        let value = match take(&mut self.values) {
            _ if key.t == WATERMARK => return Ok((key, Cow::Borrowed(&[]))),
            value => value.ok_or_else(unframed)?,
        };
        if self.is_empty() && !self.values.is_empty() {
            return Err(FormatError::malformed("the message has more values than keys"));
        }
        let value = match self.compression {
            Some(compression) => Cow::Owned(compression.expand(value)?),
            None => Cow::Borrowed(value),
        };
        Ok((key, value))
    }

    fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }
}

fn take<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (length, rest) = bytes.split_first_chunk()?;
    let (part, rest) = rest.split_at_checked(u64::from_be_bytes(*length).try_into().ok()?)?;
    *bytes = rest;
    Some(part)
}

impl Reader {
    pub fn read(
        &mut self,
        incoming: Incoming<'_>,
        (compression, claims): (Option<ValueCompression>, &Claims),
        rows: &mut Rows,
    ) -> Result<Decoded> {
        let message = incoming.message;
        let mut parts = Parts::new(message.key, message.value.unwrap_or_default(), compression)?;
        let mut ordinal = 0;
        while !parts.is_empty() {
            let Parts { keys, values, .. } = parts;
            let (key, value) = parts.next()?;
            match (key.t, ordinal) {
                (ROW, _) => {}
                (WATERMARK | DDL, 0) => return read_notices(incoming, (key, value), parts),
                _ => return Err(mixed()),
            }
            // A row's dead letter shows its message, and a neighbour may have hidden columns.
            self.own_key.clear();
            self.own_key.put(&VERSION).put(&keys[..keys.len() - parts.keys.len()]);
            let own_value = &values[..values.len() - parts.values.len()];
            let own = Message { key: Some(&self.own_key), value: Some(own_value), ..message };
            rows.begin_message(incoming.at(key.ts), own);
            if !key.ccl.is_empty() {
                let name = claim::file_name(&key.ccl)?;
                let Some(claimed) = claims.open(&name).transpose()? else {
                    return Ok(Decoded::Wants(Wanted::Claim(name)));
                };
                let mut whole = Parts::new(claimed.key.as_deref(), &claimed.value, compression)?;
                let (key, value) = whole.next()?;
                if key.t != ROW || !key.ccl.is_empty() || !whole.is_empty() {
                    return Err(claim::nested());
                }
                self.read_row(incoming, (&key, &value), ordinal, rows)?;
            } else {
                self.read_row(incoming, (&key, &value), ordinal, rows)?;
            }
            ordinal += 1;
        }
        Ok(if ordinal == 0 { Decoded::Nothing } else { Decoded::Rows })
    }

    fn read_row(
        &mut self,
        incoming: Incoming<'_>,
        (key, value): (&Key<'_>, &[u8]),
        ordinal: u64,
        rows: &mut Rows,
    ) -> Result<()> {
        if key.ohk {
            return Err(only_a_key());
        }
        let text = simdutf8::basic::from_utf8(value).map_err(|_| crate::input::not_text(value))?;
        let operation = self.scan(text)?;
        let Self { tables, images, new, old, .. } = self;
        let main = if operation.has_after() { &*new } else { &*old };
        let make = |_: Option<&Version>| Version::new(key, main, text);
        let fits = |version: &Version| version.fits(main, text, operation == Operation::Delete);
        tables.with((&key.scm, &key.tbl), fits, make, |Version { table, .. }| {
            images.reset(table.schema());
            for (side, fields) in [(ImageSide::Before, &*old), (ImageSide::After, &*new)] {
                for (index, field) in fields.iter().enumerate() {
                    let column = (table.find(index, |name| field.name.is(text, name)))
                        .ok_or_else(|| no_column(table.schema(), &field.name.text(text)))?;
                    if field.value.kind == Kind::Null {
                        images.set_null(side, column);
                        continue;
                    }
                    let value = field.value.text(text);
                    images.set(
                        (table.schema(), side, column),
                        |data_type, out| match data_type {
                            _ if is_base64(field.code) => BASE64.decode_vec(&*value, out).ok(),
                            DataType::Blob => quote::unquote(&value, out),
                            _ => write_cell(data_type, &value, incoming.zone, out),
                        },
                    )?;
                }
            }
            if operation == Operation::Update {
                images.assume_unchanged(0..table.schema().columns.len());
            }
            table.push(images, (operation, ordinal), rows)
        })
    }

    fn scan(&mut self, text: &str) -> Result<Operation> {
        let wrong = || FormatError::malformed("a row's value has neither `u` nor `d`, or both");
        self.new.clear();
        self.old.clear();
        let (mut scanner, mut has_previous, mut has_deleted) = (Scanner::new(text), false, false);
        if !scanner.open_object()? {
            return Err(wrong());
        }
        while let Some(name) = scanner.key_slice()? {
            match name.bytes(text) {
                b"u" => _ = scan_image(&mut scanner, text, &mut self.new)?,
                b"p" => has_previous = scan_image(&mut scanner, text, &mut self.old)?,
                b"d" => has_deleted = scan_image(&mut scanner, text, &mut self.old)?,
                _ => _ = scanner.slice()?,
            }
        }
        scanner.finish()?;
        match (!self.new.is_empty(), has_previous, has_deleted) {
            (true, false, false) => Ok(Operation::Insert),
            (true, true, false) => Ok(Operation::Update),
            (false, false, true) => Ok(Operation::Delete),
            _ => Err(wrong()),
        }
    }
}

/// False for null.
fn scan_image(scanner: &mut Scanner<'_>, text: &str, fields: &mut Vec<Field>) -> Result<bool> {
    let wrong = || FormatError::malformed("a column has no `t` or no `v`");
    if !scanner.open_object()? {
        return if scanner.slice()?.kind == Kind::Null { Ok(false) } else { Err(wrong()) };
    }
    while let Some(name) = scanner.key_slice()? {
        let (mut code, mut flags, mut value, mut is_handle) = (None, None, None, false);
        if !scanner.open_object()? {
            return Err(wrong());
        }
        while let Some(member) = scanner.key_slice()? {
            let slice = scanner.slice()?;
            match member.bytes(text) {
                b"t" => code = number::parse(slice.bytes(text)),
                b"f" => flags = number::parse(slice.bytes(text)),
                b"h" => is_handle = slice.bytes(text) == b"true",
                b"v" => value = Some(slice),
                _ => {}
            }
        }
        // The first releases sent no flags.
        let flags = flags.unwrap_or(if is_handle { PRIMARY } else { NULLABLE });
        let flags = flags | if is_handle { HANDLE } else { 0 };
        let (code, value) = code.zip(value).ok_or_else(wrong)?;
        fields.push(Field { name, code, flags, value });
    }
    Ok(true)
}

impl Version {
    /// A delete may hold only the key.
    #[inline]
    fn fits(&self, fields: &[Field], text: &str, may_be_partial: bool) -> bool {
        let mut columns = self.table.schema().columns.iter().zip(&self.codes);
        let is_next = |field: &Field| {
            columns.any(|(column, codes)| {
                *codes == (field.code, field.flags) && field.name.is(text, &column.name)
            })
        };
        let is_key = |field: &Field| field.flags & HANDLE != 0;
        let is_only_key =
            || fields.len() == self.table.schema().key().len() && fields.iter().all(is_key);
        (fields.len() == self.codes.len() || may_be_partial && is_only_key())
            && fields.iter().all(is_next)
    }

    fn new(key: &Key<'_>, fields: &[Field], text: &str) -> Result<Self> {
        let name = TableName::new(&*key.scm, &*key.tbl);
        let column = |field: &Field| {
            let (code, name) = (field.code, field.name.text(text));
            let code = if code == VAR_STRING { 15 } else { code };
            let (_, textual, binary) =
                TYPES.iter().find(|(known, ..)| *known == code).ok_or_else(|| {
                    FormatError::malformed(format!("`{name}` has the unknown type code {code}"))
                })?;
            let mut declared =
                (if field.flags & BINARY != 0 { *binary } else { *textual }).to_owned();
            if field.flags & UNSIGNED != 0 && declared.ends_with("int") {
                declared.push_str(" unsigned");
            }
            let nullable = field.flags & (NULLABLE | PRIMARY | HANDLE) == NULLABLE;
            let column = Column::new(name, type_name::parse(&declared));
            Ok(Column { declared, nullable, ..column })
        };
        let columns = fields.iter().map(column).collect::<Result<Vec<_>>>()?;
        let flagged = |flag: u64| -> Vec<usize> {
            (0..fields.len()).filter(|position| fields[*position].flags & flag != 0).collect()
        };
        let mut schema = TableSchema::new(name, columns, flagged(PRIMARY));
        if let (true, handle @ [first, ..]) = (schema.primary_key.is_empty(), &flagged(HANDLE)[..])
        {
            let name = schema.columns[*first].name.clone();
            schema.unique_indexes.push(UniqueIndex { name, columns: handle.to_vec() });
        }
        let codes = fields.iter().map(|field| (field.code, field.flags)).collect();
        Ok(Self { table: Table::new(schema), codes })
    }
}

#[cold]
fn mixed() -> FormatError {
    FormatError::malformed("the message has events of several kinds, or of an unknown one")
}

/// Reads a message of watermarks, or of schema changes, from its first event on.
fn read_notices<'a>(
    incoming: Incoming<'_>,
    (mut key, mut value): (Key<'a>, Cow<'a, [u8]>),
    mut parts: Parts<'a>,
) -> Result<Decoded> {
    let (kind, mut watermark, mut all) = (key.t, 0, Vec::new());
    loop {
        match key.t {
            other if other != kind => return Err(mixed()),
            WATERMARK => watermark = watermark.max(key.ts),
            // Each change keeps a copy of its message.
            _ if all.len() >= MAX_STATEMENTS => {
                return Err(FormatError::malformed("the message has more than 16 schema changes"));
            }
            _ => {
                if let Decoded::Alone(changes) = read_ddl(incoming, &key, &value)? {
                    all.extend(changes);
                }
            }
        }
        if parts.is_empty() {
            break;
        }
        (key, value) = parts.next()?;
    }
    for (ordinal, events) in (0..).zip(&mut all) {
        if let Events::SchemaChange(change) = events {
            change.source_info.ordinal = ordinal;
        }
    }
    all.extend((kind == WATERMARK).then_some(Events::Watermark(watermark)));
    Ok(Decoded::Alone(all))
}

fn read_ddl(incoming: Incoming<'_>, key: &Key<'_>, value: &[u8]) -> Result<Decoded> {
    #[derive(Deserialize)]
    struct Statement {
        q: String,
        t: u64,
    }
    let Statement { q, t } = serde_json::from_slice(value).map_err(|_| match value {
        [b'{', ..] => FormatError::malformed("a schema change has no valid `q` and `t`"),
        _ => crate::input::not_text(value),
    })?;
    Ok(incoming.statement(key.ts, &TableName::new(&*key.scm, &*key.tbl), &q, action_name(t)))
}
