//! Which types Debezium knows, and the lengths and scales that its JDBC driver gives them.

use rowyard_connector::Error;

use crate::client::wire::Wire;
use crate::source::oids::{FIRST_USER_OID, number};

/// The driver's length of a type without a limit.
const UNLIMITED: i32 = i32::MAX;
/// Its length of a `numeric` without a precision.
const ANY_NUMERIC: i32 = 131_089;

/// The server's types that Debezium knows both alone and in an array.
const KNOWN: &str = "bit bool bpchar bytea char cidr date daterange float4 float8 inet int2 int4 \
    int4range int8 int8range json jsonb macaddr macaddr8 numeric numrange oid text time timestamp \
    timestamptz timetz tsrange tstzrange tsvector uuid varchar";
const KNOWN_ALONE: &str = "interval money name point varbit xml";
const EXTENSIONS: &str = "citext geography geometry halfvec hstore isbn ltree sparsevec vector";

/// A column's type, and what its domains and its array come down to.
#[derive(Clone, Default)]
pub struct Type {
    pub name: String,
    /// The name with its schema, if that is not on the search path.
    pub qualified: Option<String>,
    pub is_domain: bool,
    pub is_array: bool,
    /// The name of the type, or of its elements, without domains.
    pub base: String,
    modifier: i32,
    pub labels: Option<Vec<String>>,
    pub is_known: bool,
}

impl Type {
    /// One that has since been dropped is unknown.
    pub fn read(catalog: &mut Wire, oid: u32, modifier: i32) -> Result<Self, Error> {
        let sql = format!(
            "SELECT typname, CASE WHEN nspname <> ALL(current_schemas(true)) THEN format('\"%s\".\"%s\"', nspname, typname) END,
               typbasetype, typtypmod, CASE WHEN typinput = 'array_in'::regproc THEN typelem END,
               CASE WHEN typtype = 'e' THEN to_json(ARRAY(SELECT enumlabel FROM pg_enum WHERE enumtypid = t.oid ORDER BY enumsortorder)) END
             FROM pg_type t JOIN pg_namespace n ON n.oid = typnamespace WHERE t.oid = {oid}"
        );
        let [name, qualified, base, base_modifier, element, labels] =
            catalog.rows(&sql)?.pop().unwrap_or_default();
        let is_among = |list: &str, name: &str| list.split(' ').any(|known| known == name);
        let resolved = match (base.parse(), element.parse()) {
            (Ok(base @ 1..), _) => {
                Self { is_domain: true, ..Self::read(catalog, base, number(&base_modifier))? }
            }
            (_, Ok(element)) => {
                let of = Self::read(catalog, element, modifier)?;
                let is_known = of.is_known && !of.is_domain && !is_among(KNOWN_ALONE, &of.base);
                Self { is_array: true, is_domain: false, is_known, ..of }
            }
            _ => {
                let labels: Option<Vec<String>> = serde_json::from_str(&labels).ok();
                let is_known = match oid < FIRST_USER_OID {
                    true => is_among(KNOWN, &name) || is_among(KNOWN_ALONE, &name),
                    false => labels.is_some() || is_among(EXTENSIONS, &name),
                };
                Self { base: name.clone(), modifier, labels, is_known, ..Self::default() }
            }
        };
        Ok(Self { name, qualified: Some(qualified).filter(|name| !name.is_empty()), ..resolved })
    }

    /// It is a `numeric` column whose size the driver's catalog leaves unsaid.
    pub fn is_unsized_numeric(&self) -> bool {
        self.name == "numeric" && self.modifier < 0
    }

    pub fn length_and_scale(&self) -> (i32, i32) {
        let modifier = Some(self.modifier).filter(|modifier| *modifier >= 0);
        let digits = modifier.unwrap_or(6);
        // A time's length is that of its longest text.
        let time = |whole: i32| {
            let fraction = match digits {
                0 => 0,
                1 => 3,
                digits => digits.saturating_add(1),
            };
            (whole.saturating_add(fraction), digits)
        };
        match (self.base.as_str(), modifier) {
            ("bool" | "char", _) => (1, 0),
            ("int2", _) => (5, 0),
            ("int4" | "oid", _) => (10, 0),
            ("int8", _) => (19, 0),
            ("float4", _) => (8, 8),
            ("float8", _) => (17, 17),
            ("numeric", Some(modifier)) => ((modifier - 4) >> 16, (modifier - 4) & 0xffff),
            ("numeric", None) => (ANY_NUMERIC, 0),
            ("bpchar" | "varchar", Some(modifier)) => (modifier - 4, 0),
            ("bit", _) | ("varbit", Some(_)) => (self.modifier, 0),
            ("date", _) => (13, 0),
            ("time", _) => time(8),
            ("timetz", _) => time(14),
            ("timestamp", _) => time(22),
            ("timestamptz", _) => time(28),
            ("interval", _) => (49, digits & 0xffff),
            _ => (UNLIMITED, 0),
        }
    }
}
