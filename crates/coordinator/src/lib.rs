//! Consumer groups and their offsets for ordlog, as state machines without clocks or I/O.
//!
//! A [`Coordinator`] serves one partition of `__consumer_offsets`, and has two sides.
//!
//! - The durable side holds commits and each group's last stored record. Only [`Coordinator::replay`] changes it, in
//!   live traffic as in recovery, so it never shows what a crash could take back.
//! - The live side holds members, barriers and timers. It asks for replies and writes through [`Effect`]s. A group is
//!   live only while it has members, is about to, or has yet to store that it has none.
//!
//! A name belongs to a classic group (`group`) or to a consumer group (`consumer`), and can pass from one to the other.
//!
//! The owner journals batches and [`Forget`]s in the order in which they come out, and applies them in that order.

mod admin;
mod commit;
mod consumer;
mod coordinator;
mod deadlines;
mod effect;
mod fields;
mod forget;
mod group;
mod growth;
mod history;
mod ledger;
mod pending;
mod record;
mod subscription;
pub mod transactions;

pub use consumer::{Pace, Part, whole_match};
pub use coordinator::Coordinator;
pub use effect::{Effect, StoreId, Waiter};
pub use forget::Forget;
pub use growth::{Consumers, Membership, STARTING_COMMIT};
pub use history::{Chronicle, History, is_cooperative};
pub use ledger::{Commit, Reader};
use ordlog_protocol::{ErrorCode, StrBytes};
pub use record::{GroupRecord, Key, MemberRecord, RecordError};
pub use subscription::Subscriptions;
use uuid::Uuid;

/// The partition of `__consumer_offsets` that holds a group: the one that Kafka picks, from Java's string hash.
pub fn partition_for(group: &str, partitions: i32) -> i32 {
    let hash = group.encode_utf16().fold(0i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    hash.checked_abs().unwrap_or(0) % partitions.max(1)
}

/// The broker's settings for groups.
#[derive(Debug, Clone)]
pub struct Limits {
    pub min_session_timeout_ms: i32,
    pub max_session_timeout_ms: i32,
    /// How long an empty group waits for more members after its first, and again for as long as more came.
    pub initial_rebalance_delay_ms: i32,
    pub max_group_size: usize,
    /// The longest metadata of one commit.
    pub max_metadata_bytes: usize,
    pub offsets_retention_ms: i64,
    pub consumer: ConsumerLimits,
}

/// The settings for groups under `group.protocol=consumer`, whose members do not choose their own.
#[derive(Debug, Clone)]
pub struct ConsumerLimits {
    pub session_timeout_ms: i32,
    /// For [`Pace::Ordinary`], and the longest for any member.
    pub heartbeat_interval_ms: i32,
    /// For [`Pace::Prompt`].
    pub prompt_heartbeat_interval_ms: i32,
    pub max_size: usize,
}

impl Default for ConsumerLimits {
    fn default() -> Self {
        Self {
            session_timeout_ms: 45_000,
            heartbeat_interval_ms: 1_000,
            prompt_heartbeat_interval_ms: 50,
            max_size: i32::MAX as usize,
        }
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            min_session_timeout_ms: 6_000,
            max_session_timeout_ms: 30 * 60 * 1000,
            initial_rebalance_delay_ms: 0,
            max_group_size: i32::MAX as usize,
            max_metadata_bytes: 4096,
            offsets_retention_ms: 7 * 24 * 60 * 60 * 1000,
            consumer: ConsumerLimits::default(),
        }
    }
}

/// The topics that clients can see.
pub trait Topics {
    fn find(&self, name: &str) -> Option<TopicShape>;

    /// Those that a viewer may know of, in any order.
    fn names(&self, viewer: &[u8]) -> Vec<StrBytes>;

    /// Stands for the rights of the client that is being served.
    fn viewer(&self) -> Vec<u8> {
        Vec::new()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TopicShape {
    pub id: Uuid,
    pub partitions: i32,
}

/// The time on two clocks, so that setting the wall clock evicts nobody.
#[derive(Debug, Clone, Copy)]
pub struct Now {
    /// For timers.
    pub monotonic_ms: i64,
    /// For stored timestamps.
    pub unix_ms: i64,
}

impl Now {
    fn after(self, delay_ms: i32) -> i64 {
        self.monotonic_ms.saturating_add(delay_ms.max(0).into())
    }
}

/// Who sent a request, and at which version.
#[derive(Debug, Clone, Copy)]
pub struct Caller<'a> {
    pub client_id: &'a str,
    /// As Kafka writes it, such as `/127.0.0.1`.
    pub host: &'a str,
    pub version: i16,
}

type Map<K, V> = indexmap::IndexMap<K, V, foldhash::fast::RandomState>;

/// A request's strings are slices of a large read buffer, which keeping one would pin.
fn copy(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

fn code(outcome: Result<(), ErrorCode>) -> i16 {
    outcome.err().map_or(0, |error| error.code())
}
