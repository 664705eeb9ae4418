//! The holds that keep keys in order while a topic grows.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TopicGrowth {
    pub topic: String,
    /// The client ids of the connected producers of keyed records that only a multiple keeps in order.
    pub stock_producers: Vec<String>,
    /// Fetches that passed a hold without belonging to a group, since the broker started.
    pub ungated_crossings: u64,
    /// Those whose earlier records are still stored.
    pub growths: Vec<GrowthReport>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct GrowthReport {
    /// A topic's first growth is 1.
    pub number: u32,
    pub from: i32,
    pub to: i32,
    pub is_multiple: bool,
    pub started_ms: i64,
    /// Records that were placed under the old count and arrived after the growth.
    pub stragglers: u64,
    pub unverified_openings: u64,
    pub forced_openings: u64,
    /// The groups that have members.
    pub groups: Vec<GroupReport>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct GroupReport {
    pub group: String,
    pub gate: GroupGate,
    /// For how long it has been open or held, at most since the broker started.
    pub age_ms: i64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum GroupGate {
    Open(Opening),
    /// The group has yet to commit `remaining` earlier records, the most of them in this partition.
    Undrained {
        partition: i32,
        remaining: i64,
    },
    /// Producers may still be placing records under the old count.
    AwaitingQuiet {
        remaining_ms: i64,
    },
    /// It has fetched the earlier records and committed none in this partition, so only time can open the gate.
    Uncommitted {
        partition: i32,
        remaining_ms: i64,
    },
    /// Its fetches cannot be told from those of a group that is held.
    SharesClientId {
        client_id: String,
        group: String,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Opening {
    Drained,
    /// Order is not verified: the group keeps its offsets elsewhere.
    Unverified,
    Released,
}
