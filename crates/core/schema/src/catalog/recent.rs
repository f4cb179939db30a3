//! The definitions of the latest new tables, so that shards are parsed once.

use foldhash::HashMap;
use rowyard_model::TableName;

use super::Catalog;
use super::store::Stored;
use crate::Session;
use crate::ddl::ast::Statement;
use crate::ddl::{PlainCreate, parse};

/// They are all forgotten once their texts take this much.
const MOST_BYTES: usize = 1 << 20;

/// All that a plain CREATE TABLE's outcome depends on, apart from the catalog's server.
#[derive(Debug, Eq, Hash, PartialEq)]
struct Key {
    definition: String,
    schema_charset: String,
    sql_mode: u64,
    explicit_defaults_for_timestamp: bool,
}

#[derive(Debug, Default)]
pub(super) struct Recent {
    /// The stored form of each.
    texts: HashMap<Key, String>,
    bytes: usize,
}

impl Recent {
    fn insert(&mut self, key: Key, text: String) {
        if self.bytes > MOST_BYTES {
            *self = Self::default();
        }
        self.bytes += key.definition.len() + text.len();
        self.texts.insert(key, text);
    }
}

impl Catalog {
    /// Records the table of `sql`, which is `plain`, under `name`. False, and nothing done, if the
    /// statement cannot be followed.
    pub(super) fn create_plain(
        &mut self,
        name: &TableName,
        (sql, plain): (&str, &PlainCreate<'_>),
        session: &Session<'_>,
    ) -> bool {
        // No `..`, so that a new setting cannot be forgotten here.
        let Session { schema: _, server_charset: _, sql_mode, explicit_defaults_for_timestamp } =
            *session;
        let key = Key {
            definition: plain.definition.to_owned(),
            schema_charset: self.schema_charset(name, session),
            sql_mode,
            explicit_defaults_for_timestamp,
        };
        if let Some(text) = self.recent.texts.get(&key) {
            self.store.set_text(name, text);
            return true;
        }
        let Statement::CreateTable { body, .. } = parse(sql, self.server, session).statement else {
            return false;
        };
        let stored = self.created(name, &body, session);
        if !matches!(stored, Stored::Table(_)) {
            return false;
        }
        let text = stored.text();
        self.store.set_text(name, &text);
        self.recent.insert(key, text);
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Server;
    use crate::ddl::plain_create;

    const DEFINITION: &str = "(a real, b timestamp, c varchar(9), UNIQUE (c))";
    const REAL_AS_FLOAT: u64 = 1;

    #[test]
    fn a_remembered_definition_is_what_parsing_gives_in_each_session_and_database() {
        let usual = Session::new("db");
        let sessions = [
            usual,
            Session { sql_mode: REAL_AS_FLOAT, ..usual },
            Session { explicit_defaults_for_timestamp: false, ..usual },
            Session { server_charset: "ascii", ..usual },
            Session::new("latin"),
        ];
        let [mut remembering, mut parsing] = [(); 2].map(|()| {
            let mut catalog = Catalog::new(Server::default());
            catalog.seed_schema("latin", "latin1");
            catalog
        });
        for (number, session) in sessions.iter().chain(&sessions).enumerate() {
            let sql = format!("CREATE TABLE t{number} {DEFINITION}");
            let not_plain = format!("{sql} /* like the rest */");
            assert!(plain_create(&not_plain, Server::default(), session).is_none());
            let (got, wanted) =
                (remembering.apply(&sql, session), parsing.apply(&not_plain, session));
            assert!(got[0].after.is_some());
            assert_eq!((got.len(), got[0].kind, &got[0].sql), (1, wanted[0].kind, &sql));
            assert_eq!((&got[0].table, &got[0].after), (&wanted[0].table, &wanted[0].after));
            assert_eq!(remembering.drain(), parsing.drain());
        }
        assert_eq!(remembering.recent.texts.len(), sessions.len());
    }
}
