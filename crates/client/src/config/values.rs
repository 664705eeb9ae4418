//! The values that settings take, and their spelling in properties.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ordlog_assignors::Assignor;
use ordlog_protocol::compression::Codec;
use ordlog_security::Secret;
use ordlog_security::sasl::{Mechanism, SecurityProtocol};

use super::HostNameCheck;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Acks {
    /// Nobody: the broker does not answer.
    None = 0,
    Leader = 1,
    /// Every replica that is in sync.
    All = -1,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Isolation {
    ReadUncommitted = 0,
    ReadCommitted = 1,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OffsetReset {
    Earliest,
    /// At the end, unless the partition was added after the group began to read its topic.
    Latest,
    /// Nowhere: it is an error.
    None,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Keyless {
    /// A batch's worth to one partition, favouring those with the shortest queues.
    Sticky,
    RoundRobin,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum GroupProtocol {
    /// [`Self::Consumer`] where the broker offers it, unless `partition.assignment.strategy` or `session.timeout.ms` is
    /// set: only the classic protocol can honour those.
    Auto,
    /// One of the members assigns the partitions.
    Classic,
    /// The broker assigns them (KIP-848).
    Consumer,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TransactionProtocol {
    /// KIP-890's where the cluster's `transaction.version` is at least 2.
    Auto,
    /// That of Kafka 3, which takes a round trip to add partitions.
    Classic,
}

type Placement = dyn Fn(&[u8], i32) -> i32 + Send + Sync;

#[derive(Clone)]
pub enum Partitioner {
    /// As Java, KafkaJS and franz-go.
    Murmur2,
    /// As librdkafka.
    Crc32,
    /// As Sarama.
    Fnv1a,
    Custom(Arc<Placement>),
}

impl Partitioner {
    /// Your own function from a key and the partition count to a partition. It must not call the producer.
    pub fn custom(place: impl Fn(&[u8], i32) -> i32 + Send + Sync + 'static) -> Self {
        Self::Custom(Arc::new(place))
    }
}

impl fmt::Debug for Partitioner {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Murmur2 => "Murmur2",
            Self::Crc32 => "Crc32",
            Self::Fnv1a => "Fnv1a",
            Self::Custom(_) => "Custom",
        })
    }
}

pub(super) trait Value: Sized {
    /// The error says what was expected.
    fn parse(text: &str) -> Result<Self, String>;
}

fn choose<T: Clone>(text: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let chosen = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
    let names = || choices.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ");
    chosen.map(|(_, value)| value.clone()).ok_or_else(|| format!("one of {}", names()))
}

macro_rules! choices {
    ($($type:ty: $choices:expr;)*) => {$(
        impl Value for $type {
            fn parse(text: &str) -> Result<Self, String> {
                choose(text, &$choices)
            }
        }
    )*};
}

choices! {
    bool: [("true", true), ("false", false)];
    Acks: [("all", Self::All), ("-1", Self::All), ("1", Self::Leader), ("0", Self::None)];
    Codec: Self::ALL.map(|codec| (codec.name(), codec));
    Isolation: [("read_committed", Self::ReadCommitted), ("read_uncommitted", Self::ReadUncommitted)];
    OffsetReset: [("earliest", Self::Earliest), ("latest", Self::Latest), ("none", Self::None), ("error", Self::None)];
    GroupProtocol: [("auto", Self::Auto), ("classic", Self::Classic), ("consumer", Self::Consumer)];
    TransactionProtocol: [("auto", Self::Auto), ("classic", Self::Classic)];
    SecurityProtocol: Self::ALL.map(|protocol| (protocol.name(), protocol));
    Option<Mechanism>: Mechanism::ALL.map(|mechanism| (mechanism.name(), Some(mechanism)));
    HostNameCheck: [("https", Self::On), ("none", Self::Off), ("", Self::Off)];
    Keyless: [("sticky", Self::Sticky), ("round-robin", Self::RoundRobin)];
    Partitioner: [
        ("murmur2", Self::Murmur2),
        ("crc32", Self::Crc32),
        ("fnv1a", Self::Fnv1a),
        ("murmur2_random", Self::Murmur2),
        ("consistent_random", Self::Crc32),
        ("fnv1a_random", Self::Fnv1a),
    ];
}

impl Value for usize {
    fn parse(text: &str) -> Result<Self, String> {
        let number = text.parse::<i32>().ok().and_then(|number| number.try_into().ok());
        number.ok_or_else(|| format!("a whole number from 0 to {}", i32::MAX))
    }
}

impl Value for Duration {
    fn parse(text: &str) -> Result<Self, String> {
        Ok(Self::from_millis(usize::parse(text)? as u64))
    }
}

impl Value for String {
    fn parse(text: &str) -> Result<Self, String> {
        Ok(text.to_owned())
    }
}

macro_rules! unless_empty {
    ($($type:ty),*) => {$(
        impl Value for Option<$type> {
            fn parse(text: &str) -> Result<Self, String> {
                Ok((!text.is_empty()).then(|| text.into()))
            }
        }
    )*};
}

unless_empty!(String, PathBuf, Secret);

impl Value for Vec<Assignor> {
    fn parse(text: &str) -> Result<Self, String> {
        let named = |name: &str| {
            let name = match name.trim().trim_start_matches("org.apache.kafka.clients.consumer.") {
                "CooperativeStickyAssignor" => Assignor::CooperativeSticky.name(),
                name => name.trim_end_matches("Assignor"),
            };
            choose(name, &Assignor::ALL.map(|assignor| (assignor.name(), assignor)))
        };
        text.split(',').map(named).collect()
    }
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

impl Value for Vec<Vec<u8>> {
    fn parse(text: &str) -> Result<Self, String> {
        Ok(items(text).map(Into::into).collect())
    }
}

impl Value for Vec<(String, String)> {
    fn parse(text: &str) -> Result<Self, String> {
        let pair = |item: &str| item.split_once('=').map(|(from, to)| (from.trim().into(), to.trim().into()));
        items(text).map(pair).collect::<Option<_>>().ok_or_else(|| "a list of advertised=actual addresses".into())
    }
}
