//! Names that are valid in Avro, and in Kafka.

use std::fmt::Write;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const LONGEST_TOPIC: usize = 249;

#[derive(Clone, Copy, Debug, Default, Eq, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Naming {
    #[default]
    None,
    /// What Avro does not allow becomes `_`.
    Avro,
    /// That, and `_` itself, becomes `_u` and its code.
    AvroUnicode,
}

impl Naming {
    pub(crate) fn schema(self, name: &str) -> String {
        self.adjust(name, true)
    }

    pub(crate) fn field(self, name: &str) -> String {
        self.adjust(name, false)
    }

    /// Java sees two characters in what is beyond 16 bits.
    fn adjust(self, name: &str, allows_dots: bool) -> String {
        if self == Self::None {
            return name.to_owned();
        }
        let mut out = String::new();
        for (at, unit) in name.encode_utf16().enumerate() {
            let c = char::from_u32(unit.into()).unwrap_or_default();
            let may_follow = c.is_ascii_digit() || (allows_dots && c == '.');
            if c.is_ascii_alphabetic() || (at > 0 && may_follow) {
                out.push(c);
            } else if self == Self::Avro {
                out.push('_');
                out.extend(c.is_ascii_digit().then_some(c));
            } else {
                // Writing to a string cannot fail.
                let _ = write!(out, "_u{}{unit:x}", if unit < 0x100 { "00" } else { "" });
            }
        }
        out
    }
}

/// The topic that Debezium makes of a name.
pub(crate) fn topic(name: &str) -> String {
    let valid = |unit: u16| {
        let c = char::from_u32(unit.into()).unwrap_or_default();
        if c.is_ascii_alphanumeric() || ".-".contains(c) { c } else { '_' }
    };
    name.encode_utf16().map(valid).take(LONGEST_TOPIC).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_adjusted_as_debezium_adjusts_them() {
        assert_eq!(Naming::Avro.schema("1my-shop.a_b.Key"), "_1my_shop.a_b.Key");
        assert_eq!(Naming::Avro.field("a.b😀"), "a_b__");
        assert_eq!(Naming::AvroUnicode.field("a_é雪"), "a_u005f_u00e9_u96ea");
        assert_eq!(topic("p.a b.é-$"), "p.a_b._-_");
    }
}
