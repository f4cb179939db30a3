//! A held transaction on a server whose DDL commits.

use std::sync::{Arc, Mutex};

use rowyard_connector::{DetachedContext, Error, Finding, Owner, SourcePartitions};
use rowyard_model::TableName;

use super::Session;
use crate::ddl::with_table_lock;
use crate::{
    Alteration, Connection, Dialect, Driver, Failure, Holds, NewTable, Table, TargetColumn,
    TextRow, write_quoted,
};

/// Keeps only the transaction numbers of the sources `a` and `b`.
#[derive(Clone, Default)]
struct Server(Arc<Mutex<[Option<String>; 2]>>);

fn source_of(statement: &str) -> usize {
    usize::from(statement.contains("source = 'b'"))
}

impl Driver for Server {
    fn dialect(&self) -> &'static dyn Dialect {
        &DdlCommits
    }

    fn connect(&self) -> Result<Box<dyn Connection>, Error> {
        Ok(Box::new(self.clone()))
    }
}

impl Connection for Server {
    fn execute(&mut self, sql: &str) -> Result<(), Failure> {
        for statement in sql.split(';') {
            if let Some((_, rest)) = statement.split_once("SET serial = ") {
                let serial = rest.split(' ').next().map(str::to_owned);
                self.0.lock().unwrap()[source_of(statement)] = serial;
            }
        }
        Ok(())
    }

    fn scan(
        &mut self,
        sql: &str,
        each: &mut dyn FnMut(TextRow) -> Result<(), Error>,
    ) -> Result<(), Failure> {
        let serial = self.0.lock().unwrap()[source_of(sql)].clone();
        if sql.starts_with("SELECT lane, epoch") {
            each(vec![Some(String::new()), Some("1".to_owned()), serial])?;
        } else if sql.starts_with("SELECT intent") {
            each(vec![Some(Owner::default().id)])?;
        }
        Ok(())
    }

    fn change(&mut self, _: &str) -> Result<u64, Failure> {
        Ok(0)
    }

    fn describe(&mut self, _: &TableName) -> Result<Option<Table>, Failure> {
        Ok(None)
    }

    fn incarnation(&mut self, _: &TableName) -> Result<Option<String>, Failure> {
        Ok(None)
    }

    fn lock_table(&mut self, _: &TableName) -> Result<(), Failure> {
        Ok(())
    }

    fn create(&mut self, _: &NewTable) -> Result<(), Failure> {
        Ok(())
    }

    fn alter(&mut self, _: &Table, _: &[Alteration]) -> Result<(), Failure> {
        Ok(())
    }

    fn rename(&mut self, _: &Table, _: &TableName) -> Result<(), Failure> {
        Ok(())
    }

    fn findings(&mut self) -> Result<Vec<Finding>, Failure> {
        Ok(Vec::new())
    }
}

struct DdlCommits;

impl Dialect for DdlCommits {
    fn ddl_commits(&self) -> bool {
        true
    }

    fn begin(&self) -> &'static str {
        "BEGIN"
    }

    fn name(&self) -> &'static str {
        "test"
    }

    fn identifier(&self, name: &str) -> String {
        name.to_owned()
    }

    fn write_literal(&self, _: Holds, value: &[u8], out: &mut Vec<u8>) {
        write_quoted(value, out);
    }

    fn name_problem(&self, _: &str) -> Option<String> {
        None
    }

    fn column_definitions(&self, _: &NewTable) -> Vec<String> {
        Vec::new()
    }

    fn text_of(&self, _: &TargetColumn) -> String {
        String::new()
    }

    fn exactly(&self, _: &TargetColumn, _: &str) -> String {
        String::new()
    }

    fn digest(&self, _: &[String]) -> String {
        String::new()
    }

    fn delete_one(&self, _: &Table, _: &str) -> String {
        String::new()
    }
}

#[test]
fn what_ddl_commits_early_counts_as_lost_only_once_it_is() {
    let server = Server::default();
    let cx = Arc::new(DetachedContext::default());
    let mut session = Session::open(Arc::new(server.clone()), cx).unwrap();
    for source in ["a", "b"] {
        let claimed = session.retrying(|connection, offset_table| {
            offset_table.claim(connection, source, &SourcePartitions::All, &Owner::default())
        });
        claimed.unwrap();
    }
    session.hold("a");
    session.note("b", "before the DDL;").unwrap();
    let table = TableName::new("", "t");
    session
        .retrying(|connection, _| with_table_lock(connection, &DdlCommits, &table, |_| Ok(())))
        .unwrap();
    session.note("a", "after the DDL;").unwrap();
    session.finish().unwrap();
    session.note("b", "later;").unwrap();

    server.0.lock().unwrap()[1] = None;
    let error = Error::from(session.note("b", "after a restore;").unwrap_err());
    assert!(error.cause().contains("has lost committed transactions"), "{error}");
}
