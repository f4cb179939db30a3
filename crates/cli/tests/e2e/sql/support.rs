//! One pipeline into any of the SQL sinks, fed by a file of canal-json.

use std::fs::OpenOptions;
use std::io::Write;

use rowyard_testkit::{Database, Kind, Output, Row, Rowyard, Running, rowyard};
use rusqlite::types::ValueRef;
use serde_json::{Map, Value, json};

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Sink {
    Postgres,
    Mysql,
    Mariadb,
    Sqlite,
}

pub const SERVERS: [Sink; 3] = [Sink::Postgres, Sink::Mysql, Sink::Mariadb];
pub const SINKS: [Sink; 4] = [Sink::Sqlite, Sink::Postgres, Sink::Mysql, Sink::Mariadb];
/// Each table of `shop` under its own name.
pub const EVERY_TABLE: &str = r#"routes: [{ tables: "shop.*", target: "{table}" }]"#;
pub const DEAD_LETTERS: &str = r#"routes: [{ tables: "shop.*", target: "{table}" }]
dead-letters: { sink: "file:dead", target: failed }"#;

pub struct Rig {
    pub sink: Sink,
    pub rowyard: Rowyard,
    pub database: Option<Database>,
}

/// Runs `test` with a fresh target of each kind, all at once.
pub fn each(sinks: &[Sink], test: impl Fn(&Rig) + Sync) {
    std::thread::scope(|scope| {
        for sink in sinks {
            let thread = std::thread::Builder::new().name(format!("{sink:?}"));
            let test = &test;
            thread.spawn_scoped(scope, move || Rig::new(*sink).iter().for_each(test)).unwrap();
        }
    });
}

impl Rig {
    pub fn is_before(&self, kind: Kind, major: u32) -> bool {
        self.database.as_ref().is_some_and(|db| db.is_before(kind, major))
    }

    pub fn new(sink: Sink) -> Option<Self> {
        let database = match sink {
            Sink::Postgres => Some(Database::shared(Kind::Postgres)?),
            Sink::Mysql => Some(Database::shared(Kind::Mysql)?),
            Sink::Mariadb => Some(Database::shared(Kind::Mariadb)?),
            Sink::Sqlite => None,
        };
        Some(Self::on(sink, database))
    }

    pub fn on(sink: Sink, database: Option<Database>) -> Self {
        let rig = Self { sink, rowyard: rowyard!(), database };
        rig.rowyard.write("in.jsonl", "");
        rig.configure("", EVERY_TABLE);
        rig
    }

    pub fn url(&self) -> &str {
        self.database.as_ref().map_or("sqlite:target.db", Database::url)
    }

    /// `options` are the sink's, each followed by a comma.
    pub fn configure(&self, options: &str, rules: &str) {
        self.configure_from("url: \"file:in.jsonl\"", options, rules);
    }

    /// Reads a database instead of the file. In `rules`, `shop` stands for its schema.
    pub fn capture(&self, source: &Database, rules: &str) {
        self.capture_with(source, "", rules);
    }

    pub fn capture_with(&self, source: &Database, options: &str, rules: &str) {
        let url = if source.kind() == Kind::Postgres { source.url() } else { source.server_url() };
        let settings = format!("url: \"{url}\", tables: [\"{}\"]", source.table("*"));
        self.configure_from(&settings, options, &rules.replace("shop.", &source.table("")));
    }

    fn configure_from(&self, source: &str, options: &str, rules: &str) {
        let url = self.url();
        // A slot or replica id follows from the name, and the source's server is shared.
        let folder = self.rowyard.path("");
        let name = folder.file_name().unwrap().to_string_lossy().to_lowercase();
        let ends = format!(
            "sources: {{ db: {{ {source} }} }}\nsinks: {{ dw: {{ {options} url: \"{url}\" }} }}"
        );
        self.rowyard.write("pipeline.yaml", format!("version: 1\nname: {name}\n{ends}\n{rules}\n"));
    }

    pub fn append(&self, messages: &[Value]) {
        let mut file = OpenOptions::new().append(true).open(self.rowyard.path("in.jsonl")).unwrap();
        let lines: String = messages.iter().map(|message| format!("{message}\n")).collect();
        file.write_all(lines.as_bytes()).unwrap();
    }

    /// Adds messages to the input, and runs to its end.
    #[track_caller]
    pub fn feed(&self, messages: &[Value]) -> Output {
        self.append(messages);
        self.rowyard.run(&["run", "pipeline.yaml", "--until-end"])
    }

    pub fn spawn(&self, state: &str) -> Running {
        self.rowyard.spawn(&["run", "pipeline.yaml", "--state", state])
    }

    /// Asks for a snapshot of the source's tables, and runs to the end.
    #[track_caller]
    pub fn backfill(&self, source: &Database, tables: &[&str]) -> Output {
        for table in tables {
            self.rowyard.run(&["backfill", "pipeline.yaml", &source.table(table)]).assert_success();
        }
        self.feed(&[])
    }

    /// Makes a state and its positions look as the first format's did.
    pub fn downgrade(&self, state: &str) {
        self.execute(
            "DELETE FROM _rowyard_progress WHERE lane LIKE '(%';
             UPDATE _rowyard_progress SET version = 1",
        );
        let downgrade = "DELETE FROM entries WHERE key = 'identity' OR key GLOB 'written/*';
            UPDATE entries SET value = '1' WHERE key = 'format'";
        let file = self.rowyard.path(state).join("state.db");
        rusqlite::Connection::open(file).unwrap().execute_batch(downgrade).unwrap();
    }

    /// Lets the next run with this state claim what another state owns.
    #[track_caller]
    pub fn take_over(&self, state: &str) {
        self.rowyard.run(&["take-over", "pipeline.yaml", "--state", state]).assert_success();
    }

    #[track_caller]
    pub fn run_with(&self, state: &str) -> Output {
        self.rowyard.run(&["run", "pipeline.yaml", "--until-end", "--state", state])
    }

    #[track_caller]
    pub fn verify(&self) -> Output {
        self.rowyard.run(&["verify", "pipeline.yaml", "--json"])
    }

    pub fn is_mysql(&self) -> bool {
        matches!(self.sink, Sink::Mysql | Sink::Mariadb)
    }

    /// Runs SQL in the target. Names go in back quotes, whatever the target.
    pub fn try_rows(&self, sql: &str) -> Result<Vec<Row>, String> {
        let sql = if self.is_mysql() {
            sql.to_owned()
        } else {
            sql.replace('"', "\"\"").replace('`', "\"")
        };
        match &self.database {
            Some(database) => database.try_rows(&sql),
            None => self.sqlite_rows(&sql).map_err(|error| error.to_string()),
        }
    }

    fn sqlite_rows(&self, sql: &str) -> rusqlite::Result<Vec<Row>> {
        let database = rusqlite::Connection::open(self.rowyard.path("target.db"))?;
        // Readers wait while the log of a killed run is recovered, or a closing one's is applied.
        database.busy_timeout(rowyard_testkit::DEADLINE)?;
        if !sql.starts_with("SELECT") {
            return database.execute_batch(sql).map(|()| Vec::new());
        }
        let mut statement = database.prepare(sql)?;
        let width = statement.column_count();
        let text = |value: ValueRef<'_>| match value {
            ValueRef::Null => None,
            ValueRef::Integer(number) => Some(number.to_string()),
            ValueRef::Real(number) => Some(format!("{number:e}")),
            ValueRef::Text(bytes) | ValueRef::Blob(bytes) => {
                Some(String::from_utf8_lossy(bytes).into_owned())
            }
        };
        statement
            .query_map([], |row| (0..width).map(|at| row.get_ref(at).map(text)).collect())?
            .collect()
    }

    #[track_caller]
    pub fn execute(&self, sql: &str) {
        self.try_rows(sql).unwrap();
    }

    /// Sorted, as `a|b; c|NULL`; or the error.
    pub fn table(&self, sql: &str) -> String {
        self.try_rows(sql).map_or_else(|error| error, joined)
    }

    /// A table's columns, in order.
    pub fn columns(&self, table: &str) -> String {
        let schema = if self.is_mysql() { "database()" } else { "'public'" };
        let sql = match self.sink {
            Sink::Sqlite => format!("SELECT name FROM pragma_table_info('{table}')"),
            _ => format!(
                "SELECT column_name FROM information_schema.columns
                 WHERE table_schema = {schema} AND table_name = '{table}' ORDER BY ordinal_position"
            ),
        };
        self.try_rows(&sql).unwrap().into_iter().flatten().flatten().collect::<Vec<_>>().join(" ")
    }

    pub fn dead_letters(&self) -> Vec<String> {
        self.rowyard.read_json_lines("dead/failed.jsonl").iter().map(Value::to_string).collect()
    }
}

pub fn joined(rows: Vec<Row>) -> String {
    let line = |row: Row| {
        row.iter().map(|cell| cell.as_deref().unwrap_or("NULL")).collect::<Vec<_>>().join("|")
    };
    let mut lines: Vec<_> = rows.into_iter().map(line).collect();
    lines.sort();
    lines.join("; ")
}

/// A source table, which makes the messages about itself. A row is written as `1|a|NULL`, with
/// `?` for a value that is not sent.
#[derive(Clone)]
pub struct Table {
    schema: String,
    name: String,
    columns: Vec<(String, String)>,
    key: Vec<String>,
}

impl Table {
    /// `columns` are like `*id int; note text`, where a star marks the key.
    pub fn new(name: &str, columns: &str) -> Self {
        let (schema, name) = name.split_once('.').unwrap_or(("shop", name));
        let columns = columns.split("; ").map(|column| column.split_once(' ').unwrap());
        Self {
            schema: schema.to_owned(),
            name: name.to_owned(),
            key: columns
                .clone()
                .filter_map(|(name, _)| Some(name.strip_prefix('*')?.to_owned()))
                .collect(),
            columns: columns
                .map(|(name, kind)| (name.trim_start_matches('*').to_owned(), kind.to_owned()))
                .collect(),
        }
    }

    fn row(&self, row: &str) -> Value {
        let cells = self.columns.iter().zip(row.split('|')).filter(|(_, cell)| *cell != "?");
        let cell = |text| if text == "NULL" { Value::Null } else { json!(text) };
        json!([cells.map(|((name, _), text)| (name.clone(), cell(text))).collect::<Map<_, _>>()])
    }

    fn message(&self, kind: &str, data: &str, old: Option<&str>) -> Value {
        let types: Map<_, _> =
            self.columns.iter().map(|(name, kind)| (name.clone(), json!(kind))).collect();
        json!({
            "database": self.schema, "table": self.name, "type": kind, "isDdl": false, "es": 1, "ts": 1,
            "pkNames": self.key, "mysqlType": types, "data": self.row(data), "old": old.map(|old| self.row(old)),
        })
    }

    pub fn insert(&self, row: &str) -> Value {
        self.message("INSERT", row, None)
    }

    pub fn update(&self, old: &str, new: &str) -> Value {
        self.message("UPDATE", new, Some(old))
    }

    pub fn delete(&self, row: &str) -> Value {
        self.message("DELETE", row, None)
    }

    pub fn ddl(&self, sql: &str) -> Value {
        json!({"database": self.schema, "table": self.name, "type": "QUERY", "isDdl": true, "es": 1, "ts": 1, "sql": sql})
    }
}
