//! Claim checks: a message that is too large goes to a file, and its key and the file's address to
//! Kafka.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use foldhash::HashMap;
use serde::Deserialize;

use crate::error::{FormatError, Result};
use crate::output::Append;

/// The file for a message, unless it is to hold the bare value.
pub fn claim_file(key: Option<&[u8]>, value: &[u8]) -> Vec<u8> {
    let mut file = br#"{"key":"#.to_vec();
    match key {
        Some(key) => file.base64(key),
        None => file.put(b"null"),
    };
    file.put(br#","value":"#).base64(value).put(b"}");
    file
}

/// The last part of an address. The rest is the writer's view of the storage, and no message may
/// choose what a source reads.
pub(crate) fn file_name(location: &str) -> Result<String> {
    let name = location.rsplit('/').next().unwrap_or_default();
    let is_plain = |stem: &str| {
        (1..=128).contains(&stem.len())
            && stem.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    match name.strip_suffix(".json").is_some_and(is_plain) {
        true => Ok(name.to_owned()),
        false => Err(FormatError::malformed(
            "the message holds only the key of a row, and its claim check names no `<uuid>.json`",
        )),
    }
}

/// The message in a file.
pub(crate) struct Claimed {
    pub key: Option<Vec<u8>>,
    pub value: Vec<u8>,
}

/// The files that the message being read has asked for; `None` for one that is missing.
#[derive(Default)]
pub(crate) struct Claims(pub HashMap<String, Option<Vec<u8>>>);

impl Claims {
    /// `None` until the file has been fetched.
    pub fn open(&self, name: &str) -> Option<Result<Claimed>> {
        let Some(file) = self.0.get(name)? else {
            return Some(Err(FormatError::new(
                format!("the row is in the claim check {name}, which is not in the storage"),
                "set the source's `claim-checks.url` to where its writer puts them",
            )));
        };
        let damaged = || FormatError::malformed(format!("the claim check {name} is damaged"));
        Some(read(file).ok_or_else(damaged))
    }
}

fn read(file: &[u8]) -> Option<Claimed> {
    #[derive(Deserialize)]
    struct File {
        key: Option<String>,
        value: String,
    }
    // No protocol's value starts so.
    if !file.starts_with(br#"{"key""#) && !file.starts_with(br#"{"value""#) {
        return Some(Claimed { key: None, value: file.to_vec() });
    }
    let File { key, value } = serde_json::from_slice(file).ok()?;
    let key = key.map(|key| BASE64.decode(key)).transpose().ok()?;
    Some(Claimed { key, value: BASE64.decode(value).ok()? })
}

#[cold]
pub(crate) fn nested() -> FormatError {
    FormatError::malformed("a claim check holds something other than one whole row")
}
