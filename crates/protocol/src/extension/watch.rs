//! What only a broker can see: its producers' habits, its groups' rebalances, and its own state.

use serde::{Deserialize, Serialize};

use crate::keys::KeyHash;

/// One way in which a client has written to a topic. A client that writes in several ways has a report for each.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProducerReport {
    pub topic: String,
    pub client_id: String,
    pub host: String,
    pub habits: Habits,
    pub last_seen_ms: i64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Habits {
    pub sends_keys: bool,
    pub sends_null_keys: bool,
    /// It sent keys without idempotence while an earlier request was unanswered, so a retry can reorder them.
    pub pipelines_unsafely: bool,
    /// For each of [`KeyHash::ALL`], whether it puts a key elsewhere than this client does.
    pub rules_out: [bool; KeyHash::ALL.len()],
    /// Enough keys were looked at for a hash that is not ruled out to be the client's.
    pub is_hash_certain: bool,
}

impl Habits {
    pub fn hash(&self) -> Option<KeyHash> {
        let mut left = KeyHash::ALL.into_iter().filter(|&hash| self.may_use(hash));
        left.next().filter(|_| self.is_hash_certain && left.next().is_none())
    }

    pub fn may_use(&self, hash: KeyHash) -> bool {
        !self.rules_out[hash as usize]
    }
}

/// From the moment a group stops being stable until it is stable or empty. The broker stores these, so fields and
/// variants keep their places.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RebalanceReport {
    pub generation: i32,
    pub started_ms: i64,
    pub ended_ms: i64,
    /// Empty when no member is left.
    pub assignor: String,
    pub members: u32,
    /// The first few of `trigger_count`.
    pub triggers: Vec<Trigger>,
    pub trigger_count: u32,
    /// Some of the `moved` partitions.
    pub moves: Vec<Move>,
    pub moved: u32,
    /// Partitions that an eager member gave up and got back.
    pub paused: u32,
    /// The longest that a partition which it assigned had been without a working owner, if that is known.
    pub unowned_ms: Option<i64>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trigger {
    pub cause: Cause,
    pub member: Option<Who>,
    /// The client's own words, or the topic that grew.
    pub detail: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Joined,
    Left,
    SessionExpired,
    /// It did not take part in a rebalance within its `max.poll.interval.ms`.
    TooSlow,
    Rejoined,
    /// The second round of a cooperative rebalance, which assigns what the first has freed.
    Handover,
    /// A static member came back with other protocols, or in mid-rebalance.
    Restarted,
    TopicGrew,
    GroupTooLarge,
    StoreFailed,
    /// It is no longer a member, and the broker does not say why.
    Gone,
    /// The generation before it is not known. Every partition of an eager group then counts as paused.
    Unrecorded,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Who {
    pub member_id: String,
    pub client_id: String,
    pub host: String,
}

/// Owners go by their member ids.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Move {
    pub topic: String,
    pub partitions: Vec<i32>,
    pub from: Option<String>,
    pub to: Option<String>,
}

/// Counts are since the node started.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeReport {
    pub id: i32,
    pub version: String,
    pub started_ms: i64,
    pub connections: u64,
    pub journal_writes: u64,
    pub journal_bytes: u64,
    pub journal_micros: u64,
    pub fetched_bytes: u64,
    /// From other replicas, to catch up or to repair.
    pub copied_bytes: u64,
    pub refused_batches: u64,
    pub rebalances: u64,
    pub stored_bytes: u64,
    pub unwritten_bytes: u64,
    pub free_disk_bytes: Option<u64>,
    /// Why it turns producers away, if it does.
    pub fault: Option<String>,
    /// The first few of `damage_count` places, each with its file and byte.
    pub damage: Vec<String>,
    pub damage_count: u64,
}
