//! Settings, as builder methods and under Kafka's property names.

mod security;
mod values;

use std::path::{Path, PathBuf};
use std::time::Duration;

use ordlog_assignors::Assignor;
use ordlog_protocol::compression::Codec;
use ordlog_security::Secret;
use ordlog_security::sasl::{Mechanism, SecurityProtocol};
use security::TokenSource;
pub use security::{HostNameCheck, Token};
pub(crate) use security::{Proof, Security};
use values::Value;
pub use values::{Acks, GroupProtocol, Isolation, Keyless, OffsetReset, Partitioner, TransactionProtocol};

use crate::{Error, Result};

macro_rules! settings {
    ($($(#[$doc:meta])* $field:ident: $type:ty = $default:expr, $name:literal $(| $alias:literal)*;)*) => {
        /// The settings of a client and of its producers and consumers.
        ///
        /// ```
        /// use ordlog_client::{Codec, Config};
        ///
        /// let config = Config::new("localhost:9092").compression(Codec::Lz4).set("linger.ms", "20")?;
        /// # Ok::<(), ordlog_client::Error>(())
        /// ```
        #[derive(Debug, Clone)]
        pub struct Config {
            $(pub(crate) $field: $type,)*
            pub(crate) token_source: Option<TokenSource>,
        }

        impl Default for Config {
            fn default() -> Self {
                Self { $($field: $default,)* token_source: None }
            }
        }

        impl Config {
            $(
                #[doc = concat!("`", $name, "`:")]
                $(#[$doc])*
                #[must_use]
                pub fn $field(mut self, value: $type) -> Self {
                    self.$field = value;
                    self
                }
            )*

            /// Tells whether `name` is a setting, or what its value should have been.
            fn assign(&mut self, name: &str, value: &str) -> Result<bool, String> {
                match name {
                    $($name $(| $alias)* => self.$field = Value::parse(value)?,)*
                    _ => return Ok(false),
                }
                Ok(true)
            }
        }
    };
}

const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// Also the brokers' default for members whose partitions they assign.
const SESSION_TIMEOUT: Duration = seconds(45);
const HEARTBEAT_INTERVAL: Duration = seconds(1);

settings! {
    /// `host:port` addresses with commas between them.
    bootstrap_servers: String = "localhost:9092".into(), "bootstrap.servers" | "metadata.broker.list";
    /// `advertised=actual` pairs of `host:port`, for brokers that are reached through a tunnel or a forwarded port.
    address_map: Vec<(String, String)> = Vec::new(), "broker.address.map";
    /// the name in the broker's logs. By default `ordlog`, or `ordlog-GROUP` for a group's consumer.
    client_id: Option<String> = None, "client.id";
    /// how long a broker may take to accept a connection and greet.
    connect_timeout: Duration = seconds(4), "socket.connection.setup.timeout.ms";
    /// how long a broker may take to answer.
    request_timeout: Duration = seconds(30), "request.timeout.ms";
    /// how long commits and admin calls are retried.
    api_timeout: Duration = seconds(60), "default.api.timeout.ms";
    /// the first pause before a retry, which doubles up to a second.
    retry_backoff: Duration = Duration::from_millis(50), "retry.backoff.ms";
    /// how soon added partitions and topics are noticed.
    metadata_max_age: Duration = seconds(30), "metadata.max.age.ms";

    /// whether connections have TLS, a login, or both.
    security_protocol: SecurityProtocol = SecurityProtocol::Plaintext, "security.protocol";
    /// a PEM file with the authorities that are believed, in place of the system's.
    truststore: Option<PathBuf> = None, "ssl.truststore.location" | "ssl.ca.location";
    /// the same as text.
    truststore_pem: Option<Secret> = None, "ssl.truststore.certificates" | "ssl.ca.pem";
    /// a PEM file with this client's certificates, and its key unless that is apart.
    keystore: Option<PathBuf> = None, "ssl.keystore.location" | "ssl.certificate.location";
    /// the certificates as text.
    keystore_pem: Option<Secret> = None, "ssl.keystore.certificate.chain" | "ssl.certificate.pem";
    /// a PEM file with the key.
    key: Option<PathBuf> = None, "ssl.key.location";
    /// the key as text.
    key_pem: Option<Secret> = None, "ssl.keystore.key" | "ssl.key.pem";
    /// whether a broker's certificate must be for the name by which it is reached.
    host_name_check: HostNameCheck = HostNameCheck::On, "ssl.endpoint.identification.algorithm";
    /// how to log in. By default SCRAM-SHA-512, or OAUTHBEARER with [`Config::token_source`].
    sasl_mechanism: Option<Mechanism> = None, "sasl.mechanism" | "sasl.mechanisms";
    /// the user's name.
    username: Option<String> = None, "sasl.username";
    /// the user's password.
    password: Option<Secret> = None, "sasl.password";

    /// who must have stored a record before it counts as written.
    acks: Acks = Acks::All, "acks" | "request.required.acks";
    /// whether the broker drops repeats and refuses gaps, so that retries keep the order.
    idempotence: bool = true, "enable.idempotence";
    /// the codec of each batch.
    compression: Codec = Codec::None, "compression.type" | "compression.codec";
    /// the bytes, before compression, at which a partition's batch leaves.
    batch_size: usize = 256 << 10, "batch.size";
    /// how long a batch waits for more records.
    linger: Duration = Duration::from_millis(5), "linger.ms" | "queue.buffering.max.ms";
    /// the bytes of unacknowledged records at which sending waits.
    buffer_memory: usize = 32 << 20, "buffer.memory";
    /// how long sending waits for buffer space or for metadata.
    max_block: Duration = seconds(60), "max.block.ms";
    /// how much of that time it waits for a topic that the brokers say does not exist.
    topic_wait: Duration = seconds(30), "topic.metadata.propagation.max.ms";
    /// how long a record is retried.
    delivery_timeout: Duration = seconds(120), "delivery.timeout.ms" | "message.timeout.ms";
    /// how often a record is retried within that time.
    retries: usize = i32::MAX as usize, "retries";
    /// unanswered requests to one broker, at most 5 with idempotence.
    max_in_flight: usize = 5, "max.in.flight.requests.per.connection" | "max.in.flight";
    /// the bytes in one request, and so the largest record.
    max_request_size: usize = 1 << 20, "max.request.size" | "message.max.bytes";
    /// where records with a key go.
    partitioner: Partitioner = Partitioner::Murmur2, "partitioner";
    /// where records without a key go.
    keyless: Keyless = Keyless::Sticky, "partitioner.keyless";
    /// keys whose records take turns over several partitions, and so give up their order.
    salted_keys: Vec<Vec<u8>> = Vec::new(), "partitioner.salted.keys";
    /// over how many partitions, from the key's own on. 0 means all.
    salt_ways: usize = 0, "partitioner.salt.partitions";
    /// the records per second at which sending one key waits. 0 means no limit.
    key_rate_limit: usize = 0, "key.rate.limit";
    /// whether a producer asks the broker to create a missing topic. Consumers never do.
    auto_create_topics: bool = true, "allow.auto.create.topics";
    /// how long a transaction may stay open before the broker aborts it.
    transaction_timeout: Duration = seconds(60), "transaction.timeout.ms";
    /// which requests make up a transaction.
    transaction_protocol: TransactionProtocol = TransactionProtocol::Auto, "transaction.protocol";

    /// the group of a consumer that is not given one.
    group_id: Option<String> = None, "group.id";
    /// a lasting name for this member, under which it restarts without a rebalance.
    instance_id: Option<String> = None, "group.instance.id";
    /// who assigns the partitions.
    group_protocol: GroupProtocol = GroupProtocol::Auto, "group.protocol";
    /// the assignor that the broker should use, such as `uniform` or `range`.
    remote_assignor: Option<String> = None, "group.remote.assignor";
    /// the classic protocol's assignors, best first. None stands for `cooperative-sticky`, and rebalances are
    /// cooperative if that is the only one.
    assignors: Vec<Assignor> = Vec::new(), "partition.assignment.strategy";
    /// how long a silent member keeps its partitions.
    session_timeout: Duration = SESSION_TIMEOUT, "session.timeout.ms";
    /// how often a member reports, and so how soon it learns of a rebalance.
    heartbeat_interval: Duration = HEARTBEAT_INTERVAL, "heartbeat.interval.ms";
    /// how long the application may stay away from `poll` before its partitions go to others.
    max_poll_interval: Duration = seconds(300), "max.poll.interval.ms";
    /// the most records in one `poll`.
    max_poll_records: usize = 500, "max.poll.records";
    /// whether finished records are committed in the background, on revocation and on `close`.
    auto_commit: bool = true, "enable.auto.commit";
    /// how often they are committed in the background.
    auto_commit_interval: Duration = seconds(5), "auto.commit.interval.ms";
    /// where a partition without a commit starts.
    offset_reset: OffsetReset = OffsetReset::Earliest, "auto.offset.reset";
    /// whether to jump over records that were deleted before they were read, instead of failing.
    skip_lost_records: bool = false, "skip.lost.records";
    /// whether records of open and aborted transactions are hidden.
    isolation: Isolation = Isolation::ReadCommitted, "isolation.level";
    /// the bytes that a broker waits for before it answers a fetch.
    fetch_min_bytes: usize = 1, "fetch.min.bytes";
    /// how long it waits for them.
    fetch_max_wait: Duration = Duration::from_millis(500), "fetch.max.wait.ms" | "fetch.wait.max.ms";
    /// the bytes in one fetch. Fetching pauses while as many wait for `poll`.
    fetch_max_bytes: usize = 8 << 20, "fetch.max.bytes";
    /// the bytes of one partition in one fetch.
    partition_fetch_bytes: usize = 1 << 20, "max.partition.fetch.bytes";
    /// the most that one batch may take once it is decompressed.
    max_inflated_bytes: usize = 256 << 20, "max.decompressed.bytes";
}

/// Settings in other clients' files that cannot change what this one reads or writes.
const WITHOUT_EFFECT: [&str; 13] = [
    "key.serializer",
    "value.serializer",
    "key.deserializer",
    "value.deserializer",
    "check.crcs",
    "client.dns.lookup",
    "client.rack",
    "connections.max.idle.ms",
    "receive.buffer.bytes",
    "send.buffer.bytes",
    "reconnect.backoff.ms",
    "reconnect.backoff.max.ms",
    "retry.backoff.max.ms",
];

impl Config {
    pub fn new(bootstrap_servers: impl Into<String>) -> Self {
        Self::default().bootstrap_servers(bootstrap_servers.into())
    }

    /// Changes the setting that has this property name. An unknown name is an error.
    pub fn set(mut self, name: &str, value: &str) -> Result<Self> {
        let (name, value) = (name.trim().to_ascii_lowercase(), value.trim());
        let only = |supported: &str| match value.eq_ignore_ascii_case(supported) {
            true => Ok(true),
            false => Err(format!("{supported}, the only one that this client supports")),
        };
        let known = match name.as_str() {
            "ssl.keystore.type" | "ssl.truststore.type" => only("PEM"),
            "sasl.jaas.config" => return self.with_jaas(value),
            "ssl.keystore.password" | "ssl.truststore.password" | "ssl.key.password" => {
                let cause =
                    "this client reads unencrypted PEM files: convert with `openssl pkcs12 -nodes` or `openssl pkey`";
                return Err(Error::Config(format!("{name} is not supported: {cause}")));
            }
            name if WITHOUT_EFFECT.contains(&name) => Ok(true),
            name => self.assign(name, value),
        };
        match known {
            Ok(true) => Ok(self),
            Ok(false) => Err(Error::Config(format!("{name:?} is not a setting of this client"))),
            Err(expected) => Err(Error::Config(format!("{name} is {value:?}, but must be {expected}"))),
        }
    }

    /// Applies a Java properties file. This reads from the disk, so call it while starting up.
    pub fn load(self, path: impl AsRef<Path>) -> Result<Self> {
        let located = |cause: &dyn std::fmt::Display| Error::Config(format!("{}: {cause}", path.as_ref().display()));
        let bytes = std::fs::read(&path).map_err(|cause| located(&cause))?;
        let mut pairs = Vec::new();
        java_properties::PropertiesIter::new_with_encoding(bytes.as_slice(), encoding_rs::UTF_8)
            .read_into(|name, value| pairs.push((name, value)))
            .map_err(|cause| located(&cause))?;
        pairs.iter().try_fold(self, |config, (name, value)| config.set(name, value)).map_err(|cause| located(&cause))
    }

    pub(crate) fn check_producer(&self) -> Result<()> {
        require(self.max_in_flight > 0, "max.in.flight.requests.per.connection must be at least 1")?;
        require(
            !self.idempotence || self.acks == Acks::All,
            "acks other than all can lose records and need enable.idempotence=false",
        )?;
        require(
            !self.idempotence || self.max_in_flight <= 5,
            "max.in.flight.requests.per.connection above 5 can reorder records and needs enable.idempotence=false",
        )?;
        require(self.linger < self.delivery_timeout, "linger.ms must be less than delivery.timeout.ms")
    }

    pub(crate) fn needs_classic_group(&self) -> bool {
        match self.group_protocol {
            GroupProtocol::Auto => !self.assignors.is_empty() || self.session_timeout != SESSION_TIMEOUT,
            chosen => chosen == GroupProtocol::Classic,
        }
    }

    /// The pause between heartbeats when the broker asks for `wanted`. Only a setting below the default shortens it.
    pub(crate) fn heartbeat_pause(&self, wanted: Duration) -> Duration {
        let is_hurried = self.heartbeat_interval < HEARTBEAT_INTERVAL;
        let longest = if is_hurried { self.heartbeat_interval } else { self.session_timeout / 3 };
        wanted.min(longest).max(Duration::from_millis(1))
    }

    pub(crate) fn check_consumer(&self) -> Result<()> {
        require(self.max_poll_records > 0, "max.poll.records must be at least 1")?;
        require(
            self.assignors.is_empty() || self.group_protocol != GroupProtocol::Consumer,
            "under group.protocol=consumer the broker assigns: set group.remote.assignor, not \
             partition.assignment.strategy",
        )?;
        require(
            self.remote_assignor.is_none() || !self.needs_classic_group(),
            "group.remote.assignor needs group.protocol=consumer, and no partition.assignment.strategy",
        )?;
        require(
            self.heartbeat_interval < self.session_timeout,
            "heartbeat.interval.ms must be less than session.timeout.ms",
        )
    }
}

pub(crate) fn require(holds: bool, otherwise: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::Config(otherwise.to_owned())) }
}
