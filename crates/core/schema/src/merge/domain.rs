//! The values that a merged column must hold.
//!
//! Merging types pair by pair depends on the order: INT with INT UNSIGNED is BIGINT, which DOUBLE
//! cannot hold although it holds both. So types are only joined within a family, where order does
//! not matter, and the one type for all families is chosen last.

use rowyard_model::{DataType, RowConverter};
use serde::{Deserialize, Serialize};

/// PostgreSQL's limit, the highest of any sink.
const MAX_PRECISION: u16 = 1000;
const INT_BYTES: [u8; 5] = [1, 2, 3, 4, 8];
/// Enough for the year 2155.
const YEAR_BITS: u32 = 12;

/// A set of values. Its union is commutative, associative and idempotent.
#[derive(Clone, Debug, Eq, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Domain {
    /// The widest type of each family, in a fixed order.
    pub(super) types: Vec<DataType>,
}

impl Domain {
    /// Every value of one type.
    pub fn of(data_type: &DataType) -> Self {
        Self { types: vec![data_type.clone()] }
    }

    /// Adds the values of `other`.
    pub fn union(&mut self, other: &Self) {
        for added in &other.types {
            let mut own = self.types.iter_mut();
            match own.find_map(|own| Some((join(own, added)?, own))) {
                Some((joined, own)) => *own = joined,
                None => self.types.push(added.clone()),
            }
        }
        if self.types.len() > 1 {
            self.types.sort_by_cached_key(|data_type| format!("{data_type:?}"));
        }
    }

    /// The narrowest type that holds every value exactly, or else text.
    pub fn data_type(&self) -> DataType {
        match self.types.as_slice() {
            [only] => only.clone(),
            several => Numbers::of(several).and_then(Numbers::data_type).unwrap_or(DataType::Text),
        }
    }
}

/// The narrowest type for the values of two. For more than two, use a [`Domain`].
pub fn widest_type(a: &DataType, b: &DataType) -> DataType {
    let mut domain = Domain::of(a);
    domain.union(&Domain::of(b));
    domain.data_type()
}

/// Whether every value of `narrow` has an exact form in `wide`.
pub fn holds(wide: &DataType, narrow: &DataType) -> bool {
    wide == narrow || widest_type(wide, narrow) == *wide
}

/// The wider of two types of one family; `None` across families.
fn join(a: &DataType, b: &DataType) -> Option<DataType> {
    use DataType as T;
    Some(match (a, b) {
        _ if a == b => a.clone(),
        // A guessed column that has only been null has no values to hold.
        (none @ T::Other(_), other) if *none == RowConverter::untyped() => other.clone(),
        (other, none @ T::Other(_)) if *none == RowConverter::untyped() => other.clone(),
        (T::Int { bytes: x, unsigned }, T::Int { bytes: y, unsigned: other })
            if unsigned == other =>
        {
            T::Int { bytes: *x.max(y), unsigned: *unsigned }
        }
        (T::Float | T::Double, T::Float | T::Double) => T::Double,
        (T::Decimal { precision: p, scale: s }, T::Decimal { precision: q, scale: t }) => {
            decimal(p.saturating_sub(*s).max(q.saturating_sub(*t)), *s.max(t))
        }
        (T::Decimal { .. } | T::Numeric, T::Decimal { .. } | T::Numeric) => T::Numeric,
        (T::Bit { length: x }, T::Bit { length: y }) => T::Bit { length: *x.max(y) },
        (T::Time { digits: x }, T::Time { digits: y }) => T::Time { digits: *x.max(y) },
        (
            T::Time { digits: x } | T::Duration { digits: x },
            T::Time { digits: y } | T::Duration { digits: y },
        ) => T::Duration { digits: *x.max(y) },
        (T::Date, wide @ T::DateTime { .. }) | (wide @ T::DateTime { .. }, T::Date) => wide.clone(),
        (T::DateTime { digits: x }, T::DateTime { digits: y }) => T::DateTime { digits: *x.max(y) },
        (T::Timestamp { digits: x }, T::Timestamp { digits: y }) => {
            T::Timestamp { digits: *x.max(y) }
        }
        // Labels keep their numbers only when one list continues the other.
        (T::Enum { labels: x }, T::Enum { labels: y })
        | (T::Set { labels: x }, T::Set { labels: y })
            if !x.is_empty() && !y.is_empty() && (x.starts_with(y) || y.starts_with(x)) =>
        {
            if x.len() > y.len() { a } else { b }.clone()
        }
        // These elements are written the same in any width, so the literal needs no change.
        (T::Array(x), T::Array(y)) if matches!(**x, T::Int { .. }) || characters(x).is_some() => {
            T::Array(Box::new(join(x, y)?))
        }
        _ => return join_strings(a, b),
    })
}

fn join_strings(a: &DataType, b: &DataType) -> Option<DataType> {
    if let (Some(x), Some(y)) = (characters(a), characters(b)) {
        let length = x.max(y);
        return Some(if length == ANY { DataType::Text } else { DataType::Varchar { length } });
    }
    let length = bytes(a)?.max(bytes(b)?);
    Some(if length == ANY { DataType::Blob } else { DataType::Varbinary { length } })
}

/// The length of a string type without a limit.
pub(super) const ANY: u32 = u32::MAX;

/// The most characters in a value of a string type.
pub(super) fn characters(data_type: &DataType) -> Option<u32> {
    let length = |label: &String| label.chars().count() as u32;
    match data_type {
        DataType::Char { length } | DataType::Varchar { length } => Some(*length),
        DataType::Text => Some(ANY),
        DataType::Enum { labels } => Some(labels.iter().map(length).max().unwrap_or(ANY)),
        DataType::Set { labels } => {
            Some(labels.iter().map(length).reduce(|sum, next| sum + 1 + next).unwrap_or(ANY))
        }
        _ => None,
    }
}

/// The most bytes in a value of a byte string type.
pub(super) fn bytes(data_type: &DataType) -> Option<u32> {
    match data_type {
        DataType::Binary { length } | DataType::Varbinary { length } => Some(*length),
        DataType::Blob | DataType::Geometry => Some(ANY),
        _ => None,
    }
}

fn decimal(whole: u16, scale: u16) -> DataType {
    match whole.saturating_add(scale) {
        precision @ ..=MAX_PRECISION => DataType::Decimal { precision, scale },
        _ => DataType::Numeric,
    }
}

/// What several families of numbers need together.
#[derive(Default)]
struct Numbers<'a> {
    /// The bits of the largest integer, without its sign.
    bits: u32,
    negative: bool,
    decimal: Option<&'a DataType>,
    real: Option<&'a DataType>,
}

impl<'a> Numbers<'a> {
    /// `None` unless every type is a number.
    fn of(types: &'a [DataType]) -> Option<Self> {
        let mut numbers = Self::default();
        for data_type in types {
            let mut bits = 0;
            match data_type {
                DataType::Bool => bits = 1,
                DataType::Year => bits = YEAR_BITS,
                DataType::Bit { length } => bits = u32::from(*length),
                DataType::Int { bytes, unsigned } => {
                    bits = (8 * u32::from(*bytes)).saturating_sub(u32::from(!unsigned));
                    numbers.negative |= !unsigned;
                }
                DataType::Decimal { .. } | DataType::Numeric => numbers.decimal = Some(data_type),
                DataType::Float | DataType::Double => numbers.real = Some(data_type),
                _ => return None,
            }
            numbers.bits = numbers.bits.max(bits);
        }
        Some(numbers)
    }

    fn data_type(self) -> Option<DataType> {
        let digits = (1u128 << self.bits.min(64)).ilog10() as u16 + 1;
        match (self.decimal, self.real) {
            (Some(_), Some(_)) => None,
            (None, Some(DataType::Float)) if self.bits <= f32::MANTISSA_DIGITS => {
                Some(DataType::Float)
            }
            (None, Some(_)) => (self.bits <= f64::MANTISSA_DIGITS).then_some(DataType::Double),
            (Some(exact), None) => join(exact, &decimal(digits, 0)),
            (None, None) => {
                let needed = self.bits + u32::from(self.negative);
                let bytes = INT_BYTES.into_iter().find(|bytes| 8 * u32::from(*bytes) >= needed);
                let int = |bytes| DataType::Int { bytes, unsigned: !self.negative };
                Some(bytes.map_or(decimal(digits, 0), int))
            }
        }
    }
}
