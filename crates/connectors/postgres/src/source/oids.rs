//! Oids and other numbers, in the catalog's queries and answers.

/// Objects below this are the server's own.
pub const FIRST_USER_OID: u32 = 16384;

pub fn oid_list(oids: impl IntoIterator<Item = u32>) -> String {
    format!(
        "'{{{}}}'::oid[]",
        oids.into_iter().map(|oid| oid.to_string()).collect::<Vec<_>>().join(",")
    )
}

pub fn number<T: std::str::FromStr + Default>(text: &str) -> T {
    text.parse().unwrap_or_default()
}
