//! Encrypts the positions of snapshots on their way to a sink, since they hold rows' raw keys and
//! whoever reads the sink must not see a hidden column.
//!
//! AES-SIV needs no nonce, so equal tokens stay equal. A state can open all that it needs, because
//! its secret is durable before any snapshot that it seals. What another state sealed is of a
//! snapshot that this one does not know, which its source retires unread.

use aes_siv::KeyInit;
use aes_siv::aead::Generate;
use aes_siv::siv::Aes128Siv;
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use rowyard_connector::{BATCH_NUMBER, Error, SourceCapabilities, StateStore};
use rowyard_model::Progress;

use super::{entry, keys, read};

const PREFIX: &str = "sealed:";
const NO_HEADERS: [&[u8]; 0] = [];

pub struct Seal([u8; 32]);

impl Seal {
    /// Gives the state a secret, if it has none.
    pub fn load(store: &mut dyn StateStore) -> Result<Self, Error> {
        if let Some(secret) = read(store, keys::SEAL)? {
            return Ok(Self(secret));
        }
        let secret = <[u8; 32]>::try_generate()
            .map_err(|error| Error::fatal(format!("cannot get random bytes: {error}")))?;
        store.commit(&[entry(keys::SEAL, &secret)])?;
        Ok(Self(secret))
    }

    /// Seals the positions of a database's snapshots, and leaves that of its log.
    pub fn close(&self, source: &SourceCapabilities, progress: &mut Progress) -> Result<(), Error> {
        let has_key = |name: &str| name != BATCH_NUMBER && source.is_snapshot_part(name);
        for (_, position) in progress.iter_mut().filter(|(name, _)| has_key(name)) {
            let sealed = self.cipher().encrypt(NO_HEADERS, position.token.as_bytes());
            position.token = format!("{PREFIX}{}", BASE64.encode(sealed.map_err(Error::fatal)?));
        }
        Ok(())
    }

    /// Leaves alone what this state has not sealed.
    pub fn open(&self, progress: &mut Progress) {
        for position in progress.values_mut() {
            if let Some(token) = self.opened(&position.token) {
                position.token = token;
            }
        }
    }

    fn opened(&self, token: &str) -> Option<String> {
        let sealed = BASE64.decode(token.strip_prefix(PREFIX)?).ok()?;
        String::from_utf8(self.cipher().decrypt(NO_HEADERS, &sealed).ok()?).ok()
    }

    fn cipher(&self) -> Aes128Siv {
        Aes128Siv::new(&self.0.into())
    }
}

#[cfg(test)]
mod tests {
    use rowyard_model::Offset;

    use super::*;
    use crate::state::StateFile;

    #[test]
    fn only_the_same_state_opens_a_snapshot_s_position() {
        let [own, other] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let seal_of = |folder: &tempfile::TempDir| {
            Seal::load(&mut StateFile::open(folder.path()).unwrap()).unwrap()
        };
        let key = "ann@example.com".repeat(5);
        let positions = [("wal", "0/1"), ("copy/1/2", key.as_str()), ("copy 1.0", "")];
        let plain = Progress::from(positions.map(|(name, it)| (name.to_owned(), Offset::at(it))));
        let mut held = plain.clone();
        let source =
            SourceCapabilities { has_tables: true, log_partition: "wal", ..Default::default() };
        seal_of(&own).close(&source, &mut held).unwrap();
        assert_eq!(held["wal"], plain["wal"]);
        let bytes = BASE64.decode(held["copy/1/2"].token.strip_prefix(PREFIX).unwrap()).unwrap();
        assert!(!String::from_utf8_lossy(&bytes).contains("example"));

        let sealed = held.clone();
        seal_of(&other).open(&mut held);
        assert_eq!(held, sealed);
        // The second time they are as a sink holds them from before any column was hidden.
        for _ in 0..2 {
            seal_of(&own).open(&mut held);
            assert_eq!(held, plain);
        }
    }
}
