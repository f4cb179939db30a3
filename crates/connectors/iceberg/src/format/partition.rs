//! Partition specs, and the transforms that give a row its partition.

use std::fmt;

use rowyard_connector::Error;
use rowyard_model::Cell;
use rowyard_model::calendar::date_of;
use serde::{Deserialize, Serialize};

use super::schema::{Schema, Type, integer};

const MICROS_PER_HOUR: i64 = 3_600_000_000;
pub const MICROS_PER_DAY: i64 = 24 * MICROS_PER_HOUR;

/// A value for each field of a spec.
pub type Partition = Vec<Option<Vec<u8>>>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Spec {
    pub spec_id: i32,
    pub fields: Vec<SpecField>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct SpecField {
    pub name: String,
    pub transform: String,
    pub source_id: i32,
    pub field_id: i32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transform {
    Identity,
    Bucket(i32),
    Truncate(i32),
    Year,
    Month,
    Day,
    Hour,
    Void,
}

/// A field of a spec, with its types.
#[derive(Clone, Debug)]
pub struct Part {
    pub field: SpecField,
    transform: Transform,
    source: Type,
    pub kind: Type,
}

impl Transform {
    fn parse(text: &str) -> Option<Self> {
        let size = |name| {
            let size = text.strip_prefix(name)?.strip_prefix('[')?.strip_suffix(']')?;
            size.parse().ok().filter(|size| *size > 0)
        };
        let plain = [Self::Identity, Self::Year, Self::Month, Self::Day, Self::Hour, Self::Void];
        (plain.into_iter().find(|transform| transform.to_string() == text))
            .or_else(|| size("bucket").map(Self::Bucket))
            .or_else(|| size("truncate").map(Self::Truncate))
    }

    /// Reads `column`, or a transform of one such as `day(created)` or `bucket[16](id)`.
    pub fn of_column(text: &str) -> Option<(Self, &str)> {
        match text.trim().strip_suffix(')').and_then(|call| call.split_once('(')) {
            Some((name, column)) => Some((Self::parse(&name.to_lowercase())?, column.trim())),
            None => Some((Self::Identity, text.trim())),
        }
    }

    /// `None` if it does not apply to the type.
    fn result(self, source: Type) -> Option<Type> {
        use Type as T;
        let has_clock = matches!(source, T::Timestamp | T::Timestamptz);
        match self {
            Self::Identity => source.is_ordered().then_some(source),
            Self::Void => Some(source),
            Self::Bucket(_) => (!source.is_real() && source != T::Boolean).then_some(T::Int),
            Self::Truncate(_) => {
                matches!(source, T::Int | T::Long | T::Decimal { .. } | T::String | T::Binary)
                    .then_some(source)
            }
            Self::Year | Self::Month => (has_clock || source == T::Date).then_some(T::Int),
            Self::Day => (has_clock || source == T::Date).then_some(T::Date),
            Self::Hour => has_clock.then_some(T::Int),
        }
    }
}

impl fmt::Display for Transform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bucket(count) => write!(f, "bucket[{count}]"),
            Self::Truncate(width) => write!(f, "truncate[{width}]"),
            _ => f.write_str(&format!("{self:?}").to_lowercase()),
        }
    }
}

impl Spec {
    pub const FIRST_FIELD: i32 = 1000;

    /// The spec for texts that [`Transform::of_column`] reads.
    pub fn new(texts: &[String], schema: &Schema) -> Result<Self, Error> {
        let mut spec = Self::default();
        for (field_id, text) in (Self::FIRST_FIELD..).zip(texts) {
            let found = Transform::of_column(text).and_then(|(transform, name)| {
                Some((transform, &schema.fields[schema.find(name)?]))
            });
            let (transform, source) = found.ok_or_else(|| {
                Error::fatal(format!("there is no column to partition by `{text}`"))
                    .remedy("correct `partition-by`, or give this table an entry in `layouts`")
            })?;
            let suffix = match transform {
                Transform::Identity => String::new(),
                Transform::Bucket(_) => "_bucket".to_owned(),
                Transform::Truncate(_) => "_trunc".to_owned(),
                other => format!("_{other}"),
            };
            let mut name = format!("{}{suffix}", source.name);
            while spec.fields.iter().any(|field| field.name == name)
                || name != source.name && schema.find(&name).is_some()
            {
                name.push('_');
            }
            let (transform, source_id) = (transform.to_string(), source.id);
            spec.fields.push(SpecField { name, transform, source_id, field_id });
        }
        spec.parts(|id| Some(schema.fields[schema.position_of(id)?].kind)).map(|_| spec)
    }

    pub fn parts(&self, type_of: impl Fn(i32) -> Option<Type>) -> Result<Vec<Part>, Error> {
        let part = |field: &SpecField| {
            let (transform, source) =
                (Transform::parse(&field.transform)?, type_of(field.source_id)?);
            Some(Part { field: field.clone(), transform, source, kind: transform.result(source)? })
        };
        let refusal = |SpecField { name, transform, source_id, .. }: &SpecField| {
            let kind = type_of(*source_id).map_or("its column".to_owned(), String::from);
            Error::fatal(format!("the partition `{name}` cannot be the {transform} of {kind}"))
                .remedy("partition the table in another way")
        };
        self.fields.iter().map(|field| part(field).ok_or_else(|| refusal(field))).collect()
    }
}

impl Part {
    pub fn of(&self, cell: Cell<'_>) -> Option<Vec<u8>> {
        let Cell::Value(value) = cell else { return None };
        let date = || match self.source {
            Type::Date => integer(value) as i64,
            _ => (integer(value) as i64).div_euclid(MICROS_PER_DAY),
        };
        let number = match (self.transform, self.source) {
            (Transform::Void, _) => return None,
            (Transform::Identity, _) => return Some(value.to_vec()),
            (Transform::Truncate(width), Type::String) => {
                let text = String::from_utf8_lossy(value);
                return Some(String::from_iter(text.chars().take(width as usize)).into());
            }
            (Transform::Truncate(width), Type::Binary) => {
                return Some(value[..value.len().min(width as usize)].to_vec());
            }
            (Transform::Truncate(width), _) => {
                let number = integer(value);
                return Some(self.kind.of_integer(number - number.rem_euclid(width.into())));
            }
            (Transform::Bucket(count), source) => {
                let hash = match source {
                    Type::Int | Type::Date => murmur3(&(integer(value) as i64).to_le_bytes()),
                    _ => murmur3(&source.serialized(value)),
                };
                ((hash & i32::MAX) % count).into()
            }
            (Transform::Year, _) => date_of(date()).0 - 1970,
            (Transform::Month, _) => {
                let (year, month, _) = date_of(date());
                (year - 1970) * 12 + i64::from(month) - 1
            }
            (Transform::Day, _) => date(),
            (Transform::Hour, _) => (integer(value) as i64).div_euclid(MICROS_PER_HOUR),
        };
        Some(self.kind.of_integer(number.into()))
    }
}

/// MurmurHash3 for x86, in 32 bits, with the seed 0.
fn murmur3(bytes: &[u8]) -> i32 {
    let mixed = |word: &[u8]| {
        let word = word.iter().rev().fold(0, |word, byte| word << 8 | u32::from(*byte));
        word.wrapping_mul(0xcc9e_2d51).rotate_left(15).wrapping_mul(0x1b87_3593)
    };
    let (words, rest) = bytes.as_chunks::<4>();
    let hash = words.iter().fold(0u32, |hash, word| {
        (hash ^ mixed(word)).rotate_left(13).wrapping_mul(5).wrapping_add(0xe654_6b64)
    });
    let hash = hash ^ mixed(rest) ^ bytes.len() as u32;
    let hash = (hash ^ hash >> 16).wrapping_mul(0x85eb_ca6b);
    let hash = (hash ^ hash >> 13).wrapping_mul(0xc2b2_ae35);
    (hash ^ hash >> 16) as i32
}
