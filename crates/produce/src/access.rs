//! Where a cluster is, and how to get in.

use openssl::ssl::SslConnector;

pub struct Access {
    /// Hosts and ports to ask for the others.
    pub bootstrap: Vec<(String, u16)>,
    pub client_id: String,
    pub encryption: Option<Encryption>,
    pub login: Option<Login>,
}

pub struct Encryption {
    pub connector: SslConnector,
    pub verifies_host: bool,
}

pub struct Login {
    pub mechanism: Mechanism,
    pub user: String,
    pub password: String,
}

#[derive(Clone, Copy)]
pub enum Mechanism {
    Plain,
    ScramSha256,
    ScramSha512,
}
