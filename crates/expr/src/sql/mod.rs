use crate::error::{Result, invalid};
use rowyard_event::{Cells, Column, DataType, Image, Operation, TableSchema};

/// Whose rules an expression follows.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq)]
pub enum Dialect {
    #[default]
    Native,
    Tidb,
    Flink,
}

/// What an expression is evaluated on. The table's name is that of the schema it was compiled for.
#[derive(Clone, Copy, Debug)]
pub struct RowContext<'a> {
    pub image: Image<'a>,
    pub operation: Operation,
    /// Whether `image` is the row before the change.
    pub is_before: bool,
    pub source: &'a str,
    pub commit_ts: u64,
}

#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Expression {
    text: String,
    dialect: Dialect,
    zone: Option<String>,
}

impl Expression {
    pub fn parse(text: &str, dialect: Dialect) -> Result<Self> {
        Ok(Self { text: text.to_owned(), dialect, zone: None })
    }
    pub fn in_zone(self, zone: &str) -> Result<Self> {
        Ok(Self { zone: Some(zone.to_owned()), ..self })
    }
    pub fn text(&self) -> &str {
        &self.text
    }
    pub fn dialect(&self) -> Dialect {
        self.dialect
    }
    pub fn zone(&self) -> Option<&str> {
        self.zone.as_deref()
    }
    pub fn column_names(&self) -> Vec<&str> {
        Vec::new()
    }
    pub fn compile(&self, _schema: &TableSchema) -> Result<Compiled> {
        Err(invalid!("expressions cannot be evaluated yet"))
    }
    /// As `compile`, but names may also be the computed columns of `list`.
    pub fn compile_with(&self, schema: &TableSchema, _list: &SelectList) -> Result<Compiled> {
        self.compile(schema)
    }
}

#[derive(Clone, Debug, Eq, PartialEq)]
pub struct SelectList(Expression);

impl SelectList {
    pub fn parse(text: &str, dialect: Dialect) -> Result<Self> {
        Expression::parse(text, dialect).map(Self)
    }
    pub fn in_zone(self, zone: &str) -> Result<Self> {
        self.0.in_zone(zone).map(Self)
    }
    pub fn text(&self) -> &str {
        self.0.text()
    }
    pub fn dialect(&self) -> Dialect {
        self.0.dialect()
    }
    pub fn zone(&self) -> Option<&str> {
        self.0.zone()
    }
    pub fn compile(&self, schema: &TableSchema) -> Result<Vec<(Column, Compiled)>> {
        self.0.compile(schema).map(|_| Vec::new())
    }
}

#[derive(Clone, Debug)]
pub struct Compiled {
    data_type: DataType,
}

impl Compiled {
    pub fn data_type(&self) -> &DataType {
        &self.data_type
    }
    pub fn nullable(&self) -> bool {
        true
    }
    /// The positions of the columns that it reads.
    pub fn columns(&self) -> &[usize] {
        &[]
    }
    /// The column's position, if the expression is nothing but a column.
    pub fn as_column(&self) -> Option<usize> {
        None
    }
    /// True, false or NULL.
    pub fn test(&self, _row: &RowContext<'_>) -> Result<Option<bool>> {
        Err(invalid!("expressions cannot be evaluated yet"))
    }
    /// Appends the result as one cell.
    pub fn write(&self, row: &RowContext<'_>, _out: &mut Cells) -> Result<()> {
        self.test(row).map(drop)
    }
}
