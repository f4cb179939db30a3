//! Partitions that a transform chooses: `PartitionRouting` hashes fields as Java objects.

use rowyard_format::FormatError;

use super::PartitionBy;
use crate::event::Event;
use crate::java;
use crate::node::{Partitioning, Record};
use crate::schema::{Datum, Kind, Schema};

impl PartitionBy {
    pub(super) fn apply(&self, record: &mut Record) -> Result<(), FormatError> {
        let envelope = record.value.as_ref().filter(|value| value.is_envelope());
        let Some(envelope) = envelope.filter(|it| it.operation() != Some("t")) else {
            return Ok(());
        };
        let change = if envelope.operation() == Some("d") { "before" } else { "after" };
        let find = |path: &String| {
            let mut names = path.split('.').map(str::trim);
            let first = names.next().map(|name| if name == "change" { change } else { name })?;
            names.try_fold(envelope.field(first)?, |node, name| {
                Some(node.field(name)?.or_default(!node.is_null()))
            })
        };
        let fields: Vec<_> = self.fields.iter().filter_map(find).collect();
        if fields
            .iter()
            .any(|it| matches!(it.schema.kind, Kind::Struct(_) | Kind::Array(_) | Kind::Map(_)))
        {
            let cause = "`partition` names a field that is not a single value".to_owned();
            return Err(FormatError { cause, remedy: "name the fields within it" });
        }
        record.partition = Some(Partitioning::Hashed {
            fields,
            count: self.count,
            by_murmur: self.murmur == Some(true),
        });
        Ok(())
    }
}

impl Partitioning {
    /// `None` leaves it to the key.
    pub fn choose(
        &self,
        event: &Event<'_>,
        scratch: &mut Vec<u8>,
    ) -> Result<Option<u64>, FormatError> {
        let (fields, count, by_murmur) = match self {
            Self::First => return Ok(Some(0)),
            Self::Number(value) => {
                let Datum::Int(number) = value.get(event, scratch)? else { return Ok(None) };
                return Ok(number.try_into().ok());
            }
            Self::Hashed { fields, count, by_murmur } => (fields, *count, *by_murmur),
        };
        let mut sum = None;
        for field in fields {
            let hash = match field.value.get(event, scratch)? {
                Datum::Null => continue,
                Datum::Text(text) if by_murmur => murmur3(&text),
                datum if by_murmur => murmur3(&hash_code(&field.schema, &datum).to_le_bytes()),
                datum => hash_code(&field.schema, &datum),
            };
            sum = Some(hash.wrapping_add(sum.unwrap_or(0)));
        }
        Ok(sum.map(|sum| ((sum & i32::MAX) % i32::MAX) as u64 % u64::from(count.max(1))))
    }
}

fn hash_code(schema: &Schema, datum: &Datum<'_>) -> i32 {
    let long = |number: i64| (number ^ number >> 32) as i32;
    let mix = |hash: i32, next: i32| hash.wrapping_mul(31).wrapping_add(next);
    match datum {
        Datum::Bool(value) => {
            if *value {
                1231
            } else {
                1237
            }
        }
        Datum::Int(number) => match schema.millis_of(*number) {
            Some(millis) => long(millis),
            None if schema.kind == Kind::Int64 => long(*number),
            None => *number as i32,
        },
        Datum::Float32(value) => value.to_bits() as i32,
        Datum::Float64(value) => long(value.to_bits() as i64),
        Datum::Text(text) => java::hash_text(&String::from_utf8_lossy(text)),
        Datum::Bytes(bytes) => match schema.scale() {
            Some(scale) => {
                let is_negative = bytes.first().is_some_and(|byte| *byte >= 0x80);
                let mut size = bytes.to_vec();
                if is_negative {
                    rowyard_format::values::negate(&mut size);
                }
                let word =
                    |bytes: &[u8]| bytes.iter().fold(0, |word, byte| word << 8 | i32::from(*byte));
                let hash = size.rchunks(4).rev().map(word).fold(0, mix);
                mix(if is_negative { hash.wrapping_neg() } else { hash }, scale as i32)
            }
            None => bytes.iter().rev().map(|byte| (*byte as i8).into()).fold(1, mix),
        },
        _ => 0,
    }
}

/// The variant that Debezium has: a draft of MurmurHash3 whose constants change with each block,
/// and whose last bytes are signed.
fn murmur3(bytes: &[u8]) -> i32 {
    const SEED: u64 = 9001;
    let mut h = [0x9368_e53c_2f6a_f274 ^ SEED, 0x586d_cd20_8f7c_d3fd ^ SEED];
    let mut c: [u64; 2] = [0x87c3_7b91_1142_53d5, 0x4cf5_ad43_2745_937f];
    for block in bytes.chunks(16) {
        let mut k = [0u64; 2];
        for (at, byte) in block.iter().enumerate() {
            let wide = if block.len() == 16 { u64::from(*byte) } else { *byte as i8 as u64 };
            k[at / 8] ^= wide << (at % 8 * 8);
        }
        let stir = |k: u64, first: u64, second: u64| {
            k.wrapping_mul(first).rotate_left(23).wrapping_mul(second)
        };
        h[0] = (h[0] ^ stir(k[0], c[0], c[1])).wrapping_add(h[1]);
        h[1] = (h[1].rotate_left(41) ^ stir(k[1], c[1], c[0])).wrapping_add(h[0]);
        h = [
            h[0].wrapping_mul(3).wrapping_add(0x52dc_e729),
            h[1].wrapping_mul(3).wrapping_add(0x3849_5ab5),
        ];
        c = [
            c[0].wrapping_mul(5).wrapping_add(0x7b7d_159c),
            c[1].wrapping_mul(5).wrapping_add(0x6bce_6396),
        ];
    }
    h[1] ^= bytes.len() as u64;
    h[0] = h[0].wrapping_add(h[1]);
    h[1] = h[1].wrapping_add(h[0]);
    let [first, second] = h.map(|k| {
        let k = (k ^ k >> 33).wrapping_mul(0xff51_afd7_ed55_8ccd);
        let k = (k ^ k >> 33).wrapping_mul(0xc4ce_b9fe_1a85_ec53);
        k ^ k >> 33
    });
    (first.wrapping_add(second) >> 32) as i32
}
