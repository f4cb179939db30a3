//! An idempotent or transactional producer with `acks=all`, for a caller that picks partitions
//! itself and waits for everything at once. It keeps no state for a single message, which is where
//! a general client spends most of its time.
//!
//! ```text
//! sink: fills batches ─▶ batch builder: compresses a round ─▶ sender: numbers, sends, retries
//! ```

mod accumulator;
mod api;
mod batch;
mod blocks;
mod brokers;
mod codec;
mod connection;
mod pipeline;
mod queue;
mod request;
mod sasl;
mod security;
mod sender;
mod shared;
mod transaction;
mod wire;

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::{Duration, Instant};

use openssl::ssl::{SslConnector, SslMethod};
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::types::RDKafkaRespErr;
use rowyard_connector::{Error, SinkContext, Tls, TlsMode};

use self::accumulator::Record;
use self::api::TransactionSettings;
pub use self::api::read_as_every_answer;
use self::codec::Codec;
use self::pipeline::Pipeline;
use self::security::{ClientSettings, Encryption};
use self::shared::{Delivery, End, RetryCause};
use self::transaction::STARTING;
use super::config::{
    Outgoing, ProducerConfig, QUIET_WAIT, TIMEOUT_PROPERTY, unacknowledged, users_timeout,
};
use crate::cluster::{Cluster, REQUEST_TIMEOUT, TICK, refusal};
use crate::login::Login;
use crate::settings::Acks;
use crate::sink::topics::Topic;

const DEFAULT_PORT: u16 = 9092;
const LINGER: Duration = Duration::from_millis(200);
/// Any other property but the transaction timeout is librdkafka's to honour.
const KNOWN_PROPERTIES: [&str; 2] = ["client.id", "compression.type"];

type Reason = Box<dyn std::error::Error>;

/// A transactional one begins a transaction with the first message after each commit.
pub struct BuiltinProducer {
    producer: Pipeline,
    cluster: Cluster,
    cx: Arc<dyn SinkContext>,
    /// When the open batches were last let go.
    dispatched: Instant,
    /// Absent without transactions.
    transaction_timeout: Option<Duration>,
    in_transaction: bool,
}

impl BuiltinProducer {
    /// The inner error is why these settings or brokers need librdkafka. It is never a retryable one,
    /// which would slow down the whole run.
    pub fn new(
        config: &ProducerConfig,
        transactional_id: Option<&str>,
    ) -> Result<Result<Self, String>, Error> {
        let ProducerConfig { cluster, cx, .. } = config;
        let (client, codec) = match client_settings(config, transactional_id) {
            Ok(settings) => settings,
            Err(reason) => return Ok(Err(cluster.hide(&reason.to_string()))),
        };
        match Pipeline::connect(client, codec, config.batch_bytes) {
            Ok(producer) => {
                let producer = Self {
                    producer,
                    cluster: cluster.clone(),
                    cx: Arc::clone(cx),
                    dispatched: Instant::now(),
                    transaction_timeout: transactional_id.map(|_| config.transaction_timeout),
                    in_transaction: false,
                };
                if transactional_id.is_some() {
                    producer.await_coordinator(STARTING, REQUEST_TIMEOUT)?;
                }
                Ok(Ok(producer))
            }
            Err(error) if error.kind() == ErrorKind::Unsupported => Ok(Err(error.to_string())),
            Err(error) => {
                let cause = (Code::BrokerTransportFailure, cluster.hide(&error.to_string()));
                Err(cluster.unreachable(Some(&cause)))
            }
        }
    }

    #[inline]
    pub fn send(
        &mut self,
        topic: &Topic,
        partition: u32,
        message: &Outgoing<'_>,
    ) -> Result<(), Error> {
        if self.producer.has_full_round() {
            // One round is sent while the next is compressed and a third is filled.
            self.await_acks(1)?;
            self.producer.dispatch();
        }
        let headers = message.headers.into_iter().flatten();
        let headers = headers.map(|header| (header.name.as_str(), header.value.as_deref()));
        let record = Record {
            key: message.key,
            value: message.value,
            headers,
            timestamp: message.timestamp,
        };
        self.in_transaction = self.transaction_timeout.is_some();
        self.producer.push((topic.number, &topic.name), partition, record);
        Ok(())
    }

    /// Lets go of messages that come too slowly to fill a batch. It follows each of the sink's
    /// writes, so no message is stamped with a time from before its change arrived.
    pub fn end_linger(&mut self) -> Result<(), Error> {
        self.producer.forget_time();
        if self.dispatched.elapsed() > LINGER { self.dispatch_all() } else { Ok(()) }
    }

    fn dispatch_all(&mut self) -> Result<(), Error> {
        self.await_acks(1)?;
        self.producer.dispatch_all();
        self.dispatched = Instant::now();
        Ok(())
    }

    pub fn send_alone(
        &mut self,
        topic: &Topic,
        partition: u32,
        message: &Outgoing<'_>,
    ) -> Result<bool, Error> {
        self.drain()?;
        self.send(topic, partition, message)?;
        self.producer.mark_size_probe();
        self.producer.dispatch_all();
        self.await_acks(0)
    }

    /// Returns once the brokers have acknowledged every message.
    pub fn drain(&mut self) -> Result<(), Error> {
        self.dispatch_all()?;
        self.await_acks(0).map(drop)
    }

    /// Makes everything sent durable, and visible if it is in a transaction.
    pub fn commit(&mut self) -> Result<(), Error> {
        self.drain()?;
        self.end_transaction(End::Commit)
    }

    pub fn abort(&mut self) -> Result<(), Error> {
        self.end_transaction(End::Abort)
    }

    fn end_transaction(&mut self, end: End) -> Result<(), Error> {
        if self.in_transaction {
            self.producer.end_transaction(end);
            self.await_coordinator(end.doing(), QUIET_WAIT)?;
            self.in_transaction = false;
        }
        Ok(())
    }

    /// An open transaction would hold back the topics' readers until it timed out.
    pub fn abandon(&mut self) {
        if self.transaction_timeout.is_some() {
            self.in_transaction = false;
            self.producer.abandon();
        }
    }

    /// Waits until at most `rounds` are outstanding. False means that a size probe was too
    /// large.
    fn await_acks(&self, rounds: usize) -> Result<bool, Error> {
        self.wait(rounds, |waited, retry_cause| {
            match self.transaction_timeout {
                None => self.cx.check_lease()?,
                Some(timeout) if waited > timeout => {
                    return Err(refusal(
                        "write within the transaction timeout",
                        Code::MessageTimedOut,
                    ));
                }
                Some(_) => {}
            }
            Ok((waited > QUIET_WAIT || self.cx.abandoned()).then(|| self.silence(retry_cause)))
        })
    }

    /// The user hears of a wait that is longer than `quiet`.
    fn await_coordinator(&self, doing: &str, quiet: Duration) -> Result<(), Error> {
        let complaint = |retry_cause: Option<RetryCause>| match retry_cause {
            None => refusal(doing, Code::OperationTimedOut),
            Some(RetryCause::Answered(code)) => refusal(doing, named(code)),
            unreachable => self.silence(unreachable),
        };
        self.wait(0, |waited, retry_cause| {
            Ok((waited > quiet || self.cx.abandoned()).then(|| complaint(retry_cause)))
        })
        .map(drop)
    }

    /// On each tick `complain` may end the wait, or give an error to report as being retried.
    fn wait(
        &self,
        rounds: usize,
        complain: impl Fn(Duration, Option<RetryCause>) -> Result<Option<Error>, Error>,
    ) -> Result<bool, Error> {
        let (started, mut attempt) = (Instant::now(), 0);
        loop {
            let retry_cause = match self.producer.wait(rounds, TICK) {
                Delivery::Delivered => return Ok(true),
                Delivery::TooLarge => return Ok(false),
                Delivery::Waiting(retry_cause) => retry_cause,
                Delivery::Refused(refused) => {
                    let code = match named(refused.code) {
                        Code::InvalidProducerEpoch | Code::ProducerFenced
                            if self.transaction_timeout.is_some() =>
                        {
                            Code::Fenced
                        }
                        code => code,
                    };
                    return Err(refusal(&refused.doing, code));
                }
                Delivery::Broken => {
                    return Err(Error::fatal("rowyard hit a bug: the Kafka producer has died")
                        .remedy("report it with the config and the log"));
                }
            };
            if let Some(error) = complain(started.elapsed(), retry_cause)? {
                self.cx.retry(error, attempt)?;
                attempt += 1;
            }
        }
    }

    fn silence(&self, retry_cause: Option<RetryCause>) -> Error {
        match retry_cause {
            None => unacknowledged(None),
            Some(RetryCause::Answered(code)) => unacknowledged(Some(named(code))),
            Some(RetryCause::Unreachable(reason)) => {
                let retry_cause = (Code::BrokerTransportFailure, self.cluster.hide(&reason));
                self.cluster.unreachable(Some(&retry_cause))
            }
        }
    }
}

impl Drop for BuiltinProducer {
    fn drop(&mut self) {
        self.abandon();
    }
}

fn named(code: i16) -> Code {
    RDKafkaRespErr::try_from(i32::from(code)).map_or(Code::Unknown, Code::from)
}

fn client_settings(
    config: &ProducerConfig,
    transactional_id: Option<&str>,
) -> Result<(ClientSettings, Codec), Reason> {
    let cluster = &config.cluster;
    if config.acks != Acks::All {
        return Err("`acks` is not `all`".into());
    }
    let is_known = |name: &str| match name {
        TIMEOUT_PROPERTY => users_timeout(cluster).is_some(),
        _ => KNOWN_PROPERTIES.contains(&name),
    };
    if let Some(name) = cluster.property_names().find(|&name| !is_known(name)) {
        return Err(format!("the property {name} is set").into());
    }
    if matches!(cluster.login, Some(Login::Kerberos { .. })) {
        return Err("it logs in with Kerberos".into());
    }
    let codec = match config.compression.as_str() {
        "none" => Codec::None,
        "lz4" => Codec::Lz4,
        "zstd" => Codec::Zstd,
        other => return Err(format!("its compression is {other}").into()),
    };
    let (cx, timeout) = (Arc::clone(&config.cx), config.transaction_timeout);
    let is_fenced_by_brokers = transactional_id.is_some();
    let client = ClientSettings {
        permit: Arc::new(move || is_fenced_by_brokers || cx.check_lease().is_ok()),
        transactions: transactional_id.map(|id| TransactionSettings { id: id.to_owned(), timeout }),
        bootstrap: cluster.address.hosts_and_ports(DEFAULT_PORT).collect::<Result<_, _>>()?,
        client_id: cluster.property("client.id").unwrap_or("rowyard").to_owned(),
        encryption: cluster.tls.as_ref().map(encryption).transpose()?,
        login: cluster.login.clone(),
    };
    Ok((client, codec))
}

fn encryption(tls: &Tls) -> Result<Encryption, Reason> {
    let mode = rowyard_net::mode(Some(tls));
    let mut connector = SslConnector::builder(SslMethod::tls_client())?;
    rowyard_net::configure(&mut connector, mode, tls)?;
    Ok(Encryption { connector: connector.build(), verifies_host: mode == TlsMode::VerifyFull })
}

#[cfg(test)]
mod tests;
