//! A blocking connection that speaks MySQL's text protocol.
//!
//! It is our own so that rows and events can be borrowed from the read buffer, every wait can be
//! interrupted, and `tls.ca` replaces the system's authorities rather than adding to them.

mod error;
mod login;
mod packets;
mod tls;

use std::io;
use std::net::TcpStream;
use std::time::Duration;

use rowyard_connector::{Error, Login, Secret, TlsMode};
use rowyard_model::TableName;
pub use rowyard_schema::quote_name as identifier;

pub use self::error::{ClientError, LOCK_WAIT_TIMEOUT};
use self::login::{Greeting, Handshake};
pub use self::packets::{Interrupt, Packets};
use self::tls::Encryption;
use crate::bytes::{Bytes, Parsed};

const CONNECT_PATIENCE: Duration = Duration::from_secs(10);
const QUERY_PATIENCE: Duration = Duration::from_secs(120);
/// How long one read or write blocks.
pub const TICK: Duration = Duration::from_millis(100);

const COM_QUIT: u8 = 1;
const COM_QUERY: u8 = 3;
const MORE_RESULTS: u16 = 8;

/// A server and how to log in to it.
#[derive(Clone)]
pub struct Endpoint {
    pub host: String,
    pub port: u16,
    pub user: String,
    /// The URL's path, which becomes the session's default database.
    pub database: Option<String>,
    password: Secret,
    encryption: Encryption,
}

impl Endpoint {
    /// Expands the URL's variables. `password` overrides the URL's.
    pub fn new(Login { url, password, tls }: &Login) -> Result<Self, Error> {
        let (password, tls) = (password.as_ref(), tls.as_ref());
        let address = url.resolve().map_err(Error::fatal)?;
        let (host, port) = address.host_and_port(3306).map_err(Error::fatal)?;
        Ok(Self {
            host,
            port,
            user: address.user.unwrap_or_else(|| "root".to_owned()),
            database: Some(address.path).filter(|path| !path.is_empty()),
            password: password.cloned().or(address.password).unwrap_or_default(),
            encryption: Encryption::new(tls),
        })
    }

    /// Opens a session that uses utf8mb4 and UTC.
    pub fn connect(&self) -> Result<Connection, Error> {
        self.open().map_err(|error| {
            let doing = format!("cannot connect to MySQL at {}:{}", self.host, self.port);
            let remedy = match (&error, error.code()) {
                (ClientError::Link(_), _) => {
                    "check the host and port, and that the server is running"
                }
                (_, Some(error::ACCESS_DENIED | 1698)) => {
                    let cause = format!("{doing}: {error}");
                    return Error::fatal(cause).remedy("check the user name and the password");
                }
                (_, Some(1049)) => "create the database, or correct its name in the URL",
                (_, Some(3159)) => "set tls.mode to require, verify-ca or verify-full",
                _ => return error.into_error(doing),
            };
            error.into_error(doing).remedy(remedy)
        })
    }

    fn open(&self) -> Result<Connection, ClientError> {
        let password = self.password.reveal().map_err(Error::fatal)?;
        let socket = rowyard_net::connect(&self.host, self.port, TICK)?;
        let mut packets = Packets::new(Box::new(socket.try_clone()?), CONNECT_PATIENCE);
        let greeting = Greeting::parse(packets.receive()?)?;
        let mode = self.encryption.mode;
        let login = Handshake {
            user: &self.user,
            password: &password,
            database: self.database.as_deref(),
            encrypted: greeting.offers_tls && mode != TlsMode::Disable,
            encryption_required: !matches!(mode, TlsMode::Disable | TlsMode::Prefer),
        };
        if login.encrypted {
            packets.send(&login.preamble())?;
            let stream = self.encryption.wrap(socket.try_clone()?, &self.host, CONNECT_PATIENCE)?;
            packets.replace_transport(Box::new(stream));
        } else if login.encryption_required {
            let error = Error::fatal(format!("MySQL at {} does not offer TLS", self.host));
            return Err(error.remedy("give the server a certificate, or change tls.mode").into());
        }
        login.run(&mut packets, &greeting)?;
        let mut connection =
            Connection { packets, socket, mariadb: greeting.version.contains("MariaDB") };
        connection.execute("SET NAMES utf8mb4, time_zone = '+00:00'")?;
        connection.set_patience(QUERY_PATIENCE);
        Ok(connection)
    }
}

/// A row of a small result.
pub type TextRow = Vec<Option<String>>;

/// The fields of one row, borrowed from the connection.
pub struct Fields<'a>(Bytes<'a>);

impl<'a> Fields<'a> {
    /// The next field, or `None` for NULL.
    #[inline]
    pub fn field(&mut self) -> Parsed<Option<&'a [u8]>> {
        match self.0.0 {
            [0xfb, rest @ ..] => {
                self.0.0 = rest;
                Ok(None)
            }
            _ => self.0.packed_bytes().map(Some),
        }
    }

    /// The remaining fields, as text.
    pub fn texts(mut self) -> Parsed<TextRow> {
        let mut row = Vec::new();
        while !self.0.is_empty() {
            row.push(self.field()?.map(|field| String::from_utf8_lossy(field).into_owned()));
        }
        Ok(row)
    }
}

/// One session. After any error but [`ClientError::Server`] it must be dropped.
pub struct Connection {
    packets: Packets,
    socket: TcpStream,
    mariadb: bool,
}

impl Connection {
    pub fn is_mariadb(&self) -> bool {
        self.mariadb
    }

    /// How long the server may stay silent before the connection counts as dead.
    pub fn set_patience(&mut self, patience: Duration) {
        self.packets.patience = patience;
    }

    /// Makes every wait end early, with a retryable error, once `interrupt` says so.
    pub fn set_interrupt(&mut self, interrupt: Interrupt) {
        self.packets.interrupt = Some(interrupt);
    }

    /// Whether a read with nothing to read returns at once, rather than after a tick.
    pub fn set_nonblocking(&mut self, nonblocking: bool) -> io::Result<()> {
        self.socket.set_nonblocking(nonblocking)
    }

    /// For commands other than queries.
    pub fn packets(&mut self) -> &mut Packets {
        &mut self.packets
    }

    /// Runs statements separated by semicolons, and returns how many rows they matched in all.
    pub fn execute(&mut self, sql: impl AsRef<[u8]>) -> Result<u64, ClientError> {
        self.each_row(sql, |_| Ok(()))
    }

    /// The rows of every statement, as text.
    pub fn rows(&mut self, sql: impl AsRef<[u8]>) -> Result<Vec<TextRow>, ClientError> {
        let mut rows = Vec::new();
        self.each_row(sql, |fields| {
            rows.push(fields.texts()?);
            Ok(())
        })?;
        Ok(rows)
    }

    /// The first field of the first row, unless there is none or it is NULL.
    pub fn value(&mut self, sql: impl AsRef<[u8]>) -> Result<Option<String>, ClientError> {
        Ok(self.rows(sql)?.into_iter().flatten().next().flatten())
    }

    /// Lends each row to `each` as it arrives. Returns as [`execute`](Self::execute) does.
    pub fn each_row(
        &mut self,
        sql: impl AsRef<[u8]>,
        mut each: impl FnMut(Fields<'_>) -> Result<(), ClientError>,
    ) -> Result<u64, ClientError> {
        self.packets.command(COM_QUERY, sql.as_ref())?;
        let mut matched = 0u64;
        loop {
            let status = match self.packets.receive()? {
                [0xff, error @ ..] => return Err(ClientError::from_packet(error)),
                [0, ok @ ..] => {
                    let mut ok = Bytes(ok);
                    matched = matched.saturating_add(ok.packed()?);
                    ok.packed()?;
                    ok.u16()?
                }
                _ => {
                    // The columns' descriptions come first.
                    self.until_end_marker(&mut |_| Ok(()))?;
                    self.until_end_marker(&mut each)?
                }
            };
            if status & MORE_RESULTS == 0 {
                return Ok(matched);
            }
        }
    }

    fn until_end_marker(
        &mut self,
        each: &mut impl FnMut(Fields<'_>) -> Result<(), ClientError>,
    ) -> Result<u16, ClientError> {
        loop {
            match self.packets.receive()? {
                &[0xfe, _, _, low, high] => return Ok(u16::from_le_bytes([low, high])),
                [0xff, error @ ..] => return Err(ClientError::from_packet(error)),
                row => each(Fields(Bytes(row)))?,
            }
        }
    }
}

/// Saying goodbye keeps the server from logging an aborted connection.
impl Drop for Connection {
    fn drop(&mut self) {
        self.packets.patience = Duration::ZERO;
        let _ = self.packets.command(COM_QUIT, &[]);
    }
}

/// A table's name with its schema, in back quotes.
pub fn table_identifier(name: &TableName) -> String {
    format!("{}.{}", identifier(&name.schema), identifier(&name.table))
}

/// Text as a literal that means the same under every `sql_mode`.
pub fn literal(text: &str) -> String {
    format!("_utf8mb4 x'{}'", hex::encode(text))
}

/// A session in which definitions and values print the same whatever the server's defaults are.
pub fn connect(endpoint: &Endpoint) -> Result<Connection, Error> {
    let mut connection = endpoint.connect()?;
    let by_flavor = if connection.is_mariadb() {
        "max_statement_time = 0 /*M!100300 , idle_transaction_timeout = 0, \
         idle_readonly_transaction_timeout = 0 */"
    } else {
        "max_execution_time = 0 /*!80030 , show_gipk_in_create_table_and_information_schema = 1 */ \
         /*!80003 , information_schema_stats_expiry = 0 */"
    };
    connection.execute(format!(
        "SET sql_mode = 'ALLOW_INVALID_DATES', sql_quote_show_create = 1, autocommit = 1, \
         sql_select_limit = 18446744073709551615, sql_big_selects = 1, wait_timeout = 86400, \
         net_write_timeout = 86400, {by_flavor}; \
         SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ"
    ))?;
    Ok(connection)
}
