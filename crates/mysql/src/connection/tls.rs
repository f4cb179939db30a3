//! Encrypting a connection.

use std::io::{self, BufReader, Read, Write};
use std::net::{IpAddr, TcpStream};
use std::time::{Duration, Instant};

use openssl::error::ErrorStack;
use openssl::pkey::PKey;
use openssl::ssl::{
    HandshakeError, Ssl, SslContext, SslContextRef, SslMethod, SslMode, SslStream, SslVerifyMode,
    SslVersion,
};
use openssl::x509::store::X509StoreBuilder;
use openssl::x509::verify::X509CheckFlags;
use openssl::x509::{X509, X509VerifyResult};
use rowyard_engine::Fault;
use rowyard_settings::{Secret, Tls, TlsMode};

use super::Error;

/// The TLS settings. Their files are read for each connection, so that renewed ones are used.
#[derive(Clone)]
pub struct Encryption {
    pub mode: TlsMode,
    tls: Tls,
}

impl Encryption {
    pub fn new(tls: Option<&Tls>) -> Self {
        let mode = tls.map_or(TlsMode::Prefer, |tls| tls.mode.unwrap_or(TlsMode::VerifyFull));
        Self { mode, tls: tls.cloned().unwrap_or_default() }
    }

    fn verifies(&self) -> bool {
        matches!(self.mode, TlsMode::VerifyCa | TlsMode::VerifyFull)
    }

    fn context(&self) -> Result<SslContext, Fault> {
        let mut builder = SslContext::builder(SslMethod::tls_client()).map_err(unusable)?;
        builder.set_min_proto_version(Some(SslVersion::TLS1_2)).map_err(unusable)?;
        builder.set_mode(SslMode::ENABLE_PARTIAL_WRITE | SslMode::ACCEPT_MOVING_WRITE_BUFFER);
        builder.set_verify(if self.verifies() { SslVerifyMode::PEER } else { SslVerifyMode::NONE });
        // Reading the system's authorities takes longer than all the rest of connecting.
        if self.verifies() && self.tls.ca.is_none() {
            builder.set_default_verify_paths().map_err(unusable)?;
        }
        if let Some(ca) = &self.tls.ca {
            let mut store = X509StoreBuilder::new().map_err(unusable)?;
            for authority in certificates("tls.ca", ca)? {
                store.add_cert(authority).map_err(unusable)?;
            }
            builder.set_cert_store(store.build());
        }
        match (&self.tls.cert, &self.tls.key) {
            (Some(cert), Some(key)) => {
                for (index, certificate) in certificates("tls.cert", cert)?.into_iter().enumerate()
                {
                    match index {
                        0 => builder.set_certificate(&certificate),
                        _ => builder.add_extra_chain_cert(certificate),
                    }
                    .map_err(unusable)?;
                }
                // An empty passphrase keeps OpenSSL from asking at the terminal.
                let key = PKey::private_key_from_pem_passphrase(&pem("tls.key", key)?, b"")
                    .map_err(|_| Fault::definite("tls.key is not an unencrypted PEM key"))?;
                builder.set_private_key(&key).map_err(unusable)?;
            }
            (None, None) => {}
            _ => return Err(Fault::definite("tls.cert and tls.key must be given together")),
        }
        Ok(builder.build())
    }

    fn session(&self, context: &SslContextRef, host: &str) -> Result<Ssl, ErrorStack> {
        let (mut session, address) = (Ssl::new(context)?, host.parse::<IpAddr>().ok());
        if address.is_none() {
            session.set_hostname(host)?;
        }
        if self.mode == TlsMode::VerifyFull {
            let checks = session.param_mut();
            checks.set_hostflags(X509CheckFlags::NO_PARTIAL_WILDCARDS);
            match address {
                Some(address) => checks.set_ip(address)?,
                None => checks.set_host(host)?,
            }
        }
        Ok(session)
    }

    pub fn wrap(
        &self,
        socket: TcpStream,
        host: &str,
        patience: Duration,
    ) -> Result<SslStream<Gulping>, Error> {
        let session = self.session(&*self.context()?, host).map_err(unusable)?;
        let started = Instant::now();
        let mut step = session.connect(Gulping(BufReader::with_capacity(128 << 10, socket)));
        loop {
            step = match step {
                Ok(stream) => return Ok(stream),
                Err(HandshakeError::WouldBlock(paused)) if started.elapsed() < patience => {
                    paused.handshake()
                }
                Err(HandshakeError::Failure(failed))
                    if self.verifies() && failed.ssl().verify_result() != X509VerifyResult::OK =>
                {
                    let why = failed.ssl().verify_result();
                    return Err(Fault::definite(format!(
                        "the certificate of {host} was refused: {why}"
                    ))
                    .remedy("set tls.ca to its authority, and connect by a name that it lists")
                    .into());
                }
                Err(error) => return Err(io::Error::other(format!("TLS failed: {error}")).into()),
            };
        }
    }
}

/// OpenSSL reads each record's header and body separately; this makes one read of many records.
#[derive(Debug)]
pub struct Gulping(BufReader<TcpStream>);

impl Read for Gulping {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.0.read(into)
    }
}

impl Write for Gulping {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.get_mut().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.get_mut().flush()
    }
}

fn unusable(error: ErrorStack) -> Fault {
    Fault::definite(format!("the TLS settings cannot be used: {error}"))
}

fn pem(setting: &str, source: &Secret) -> Result<Vec<u8>, Fault> {
    let text = source.reveal().map_err(Fault::definite)?;
    if text.contains("-----BEGIN") {
        return Ok(text.into_bytes());
    }
    std::fs::read(&text)
        .map_err(|error| Fault::definite(format!("cannot read the file in {setting}: {error}")))
}

fn certificates(setting: &str, source: &Secret) -> Result<Vec<X509>, Fault> {
    X509::stack_from_pem(&pem(setting, source)?)
        .ok()
        .filter(|certificates| !certificates.is_empty())
        .ok_or_else(|| Fault::definite(format!("{setting} holds no PEM certificate")))
}
