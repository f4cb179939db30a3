//! Reading a table with SELECT, into the same cells that the log gives.

use std::sync::Arc;

use rowyard_connector::Error;
use rowyard_model::{
    BATCH_BYTES, Cell, DataType, Operation, Rows, TableSchema, write_double, write_float,
};
use rowyard_schema::Table;

use crate::binlog::BadRow;
use crate::bytes::{Malformed, Parsed};
use crate::connection::{ClientError, Connection, Fields, identifier, table_identifier};
use crate::tables::may_have_lost_labels;
use crate::value::{Charset, Charsets, Render, write_bool, write_enum, write_set};

/// Selected in place of a label that the table's definition does not show as it is.
const LOST_LABEL: &str = "?";

/// How a field of the text protocol becomes a cell.
enum Convert {
    /// As the log's bytes would.
    Stored(Render),
    Bool,
    Float,
    Double,
    Enum(Vec<String>),
    Set(Vec<String>),
    Json,
}

pub struct Select {
    schema: Arc<TableSchema>,
    /// Up to and including the table's name.
    sql: String,
    converts: Vec<Convert>,
}

impl Select {
    pub fn new(table: &Table, charsets: &Charsets) -> Result<Self, Error> {
        use DataType as T;
        let (mut fields, mut converts) = (Vec::new(), Vec::new());
        for (column, info) in table.schema.columns.iter().zip(table.columns.iter()) {
            let name = identifier(&column.name);
            let as_number = || match may_have_lost_labels(&column.data_type) {
                true => format!(
                    "IF(HEX(CONVERT({name} USING utf8mb4)) <> HEX(CONVERT({name} USING utf8mb3)), \
                     '{LOST_LABEL}', CAST({name} AS UNSIGNED))"
                ),
                false => format!("CAST({name} AS UNSIGNED)"),
            };
            let (field, convert) = match (&column.data_type, &info.charset) {
                (T::Bool, _) => (format!("{name} <> 0"), Convert::Bool),
                // The server prints a FLOAT with too few digits to read it back.
                (T::Float, _) => (format!("{name} * 1e0"), Convert::Float),
                (T::Double, _) => (format!("{name} * 1e0"), Convert::Double),
                (T::Enum { labels }, _) => (as_number(), Convert::Enum(labels.clone())),
                (T::Set { labels }, _) => (as_number(), Convert::Set(labels.clone())),
                (T::Bit { .. }, _) => (as_number(), Convert::Stored(Render::Bytes)),
                (T::Json, _) => (name, Convert::Json),
                (_, Some(charset)) => (name, Convert::Stored(Render::Text(charsets.get(charset)?))),
                (kind, _) if *kind == T::Year || column.declared.ends_with("zerofill") => {
                    (format!("{name} + 0"), Convert::Stored(Render::Bytes))
                }
                _ => (name, Convert::Stored(Render::Bytes)),
            };
            fields.push(field);
            converts.push(convert);
        }
        let sql =
            format!("SELECT {} FROM {}", fields.join(", "), table_identifier(&table.schema.name));
        Ok(Self { schema: Arc::clone(&table.schema), sql, converts })
    }

    /// Has rows bear another version of the schema, with the same columns.
    pub fn giving(self, schema: &Arc<TableSchema>) -> Self {
        Self { schema: Arc::clone(schema), ..self }
    }

    /// Runs the query with `clauses` after it, giving `each` a batch at a time for as long as it
    /// wants more. Returns how many rows the server sent.
    pub fn run(
        &self,
        connection: &mut Connection,
        clauses: &str,
        each: impl FnMut(Rows) -> Result<bool, Error>,
    ) -> Result<u64, ClientError> {
        self.run_up_to(connection, clauses, u64::MAX, each)
    }

    /// The same, but rows beyond `most` are only counted.
    pub fn run_up_to(
        &self,
        connection: &mut Connection,
        clauses: &str,
        most: u64,
        mut each: impl FnMut(Rows) -> Result<bool, Error>,
    ) -> Result<u64, ClientError> {
        // Text comes in its column's character set, to be decoded just as the log's is.
        const AS_BEFORE: &str = "SET character_set_results = utf8mb4";
        let sql = format!("SET character_set_results = NULL; {} {clauses}; {AS_BEFORE}", self.sql);
        let (mut rows, mut count, mut wanted) = (Rows::default(), 0, true);
        let outcome = connection.each_row(sql, |fields| {
            if wanted && count < most {
                self.push(fields, count, &mut rows).map_err(|bad| bad.into_error(&self.schema))?;
                wanted = rows.bytes() < BATCH_BYTES || each(rows.take())?;
            }
            count += 1;
            Ok(())
        });
        // The server runs nothing after a statement that fails.
        if matches!(outcome, Err(ClientError::Server { .. })) {
            connection.execute(AS_BEFORE)?;
        }
        outcome?;
        if !rows.is_empty() {
            each(rows)?;
        }
        Ok(count)
    }

    #[inline]
    fn push(&self, mut fields: Fields<'_>, ordinal: u64, rows: &mut Rows) -> Result<(), BadRow> {
        let mut row = rows.row(&self.schema, Operation::Snapshot, ordinal);
        for (column, convert) in self.converts.iter().enumerate() {
            match fields.field()? {
                Some(field) => row
                    .push_with(|out| convert.write(field, out))
                    .map_err(|why| BadRow::in_column(column, why))?,
                None => row.push(Cell::Null),
            }
        }
        row.finish().map_err(|_| Malformed("a row is not as wide as its table").into())
    }
}

impl Convert {
    #[inline]
    fn write(&self, field: &[u8], out: &mut Vec<u8>) -> Parsed<()> {
        match self {
            Self::Stored(render) => render.write(field, out)?,
            Self::Bool => write_bool(field != b"0", out),
            Self::Float => write_float(number::<f64>(field)? as f32, out),
            Self::Double => write_double(number(field)?, out),
            Self::Enum(_) | Self::Set(_) if field == LOST_LABEL.as_bytes() => {
                return Err(Malformed("the server shows its label with `?` for some character"));
            }
            Self::Enum(labels) => write_enum(number(field)?, labels, out)?,
            Self::Set(labels) => write_set(number(field)?, labels, out)?,
            // The server breaks the base64 of embedded bytes into lines without escaping them, and
            // 5.7 does not escape the last control character either.
            Self::Json => {
                for piece in field.split_inclusive(|byte| matches!(byte, b'\n' | 0x1f)) {
                    let (text, escape) = match piece {
                        [text @ .., b'\n'] => (text, "\\n"),
                        [text @ .., 0x1f] => (text, "\\u001f"),
                        text => (text, ""),
                    };
                    Charset::Utf8.decode(text, out)?;
                    out.extend_from_slice(escape.as_bytes());
                }
            }
        }
        Ok(())
    }
}

fn number<T: std::str::FromStr>(field: &[u8]) -> Parsed<T> {
    let number = str::from_utf8(field).ok().and_then(|text| text.parse().ok());
    number.ok_or(Malformed("it is not a number"))
}
