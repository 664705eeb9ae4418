//! What the journal stores. This is a stored format: variants keep their places, and new ones go last.

use bytes::Bytes;
use ordlog_coordinator::Forget;
use ordlog_coordinator::transactions::{Ending, Step};
use ordlog_protocol::ErrorCode;
use ordlog_protocol::extension::RebalanceReport;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub use ordlog_replication::ShardId;

use super::Growth;
use super::gate::{GateChange, Placement};
use super::metadata::MetadataChange;

/// The newest [`Command::level`] that this release can apply.
pub const NEWEST_LEVEL: u32 = TRANSACTIONS_LEVEL;
pub const TRANSACTIONS_LEVEL: u32 = 2;

/// Everything that was waiting for one shard. `B` holds a batch.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Entry<B = Bytes> {
    pub shard: ShardId,
    /// The leader epoch of the batches in it.
    pub term: i32,
    pub index: u64,
    /// The only clock that applying it may read.
    pub time_ms: i64,
    /// The leader has lately turned batches away, so one may arrive ahead of an earlier one's retry.
    pub after_refusal: bool,
    pub commands: Vec<Command<B>>,
}

/// A partition of a transaction.
pub type Target = (ShardId, PartitionKey);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PartitionKey {
    pub topic: Uuid,
    pub index: i32,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Command<B = Bytes> {
    Append {
        to: PartitionKey,
        batch: B,
        placement: Placement,
    },
    AdvanceStart {
        of: PartitionKey,
        offset: i64,
    },
    ForgetOffsets {
        within: PartitionKey,
        which: Box<Forget>,
    },
    ExpireProducers {
        idle_since_ms: i64,
    },
    Settle(Box<Settlement>),
    Metadata(Box<MetadataChange>),
    Gate {
        of: PartitionKey,
        change: Box<GateChange>,
    },
    NoteRebalance {
        within: PartitionKey,
        group: Box<str>,
        report: Box<RebalanceReport>,
    },
    /// `serial` is that of the transaction to which its coordinator has said that the partition belongs.
    AppendInTransaction {
        to: PartitionKey,
        batch: B,
        placement: Placement,
        serial: u64,
    },
    Marker {
        to: PartitionKey,
        ending: Ending,
        coordinator_epoch: i32,
    },
    Transaction(Box<Step<Target>>),
}

/// One shard's part in a change to a topic. It has no effect if the shard has seen this version or a later one, so a
/// controller that has been replaced can do no harm.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Settlement {
    pub version: u64,
    pub topic: Uuid,
    pub name: String,
    /// All that the shard should have of the topic's partitions, or `None` if the topic is deleted.
    pub indexes: Option<Vec<i32>>,
    /// With its number, if that is what adds the partitions.
    pub growth: Option<(u32, Growth)>,
}

impl Command {
    /// Even without `fsync`, files are removed and ids handed out only once the journal will remember it.
    pub fn needs_sync(&self) -> bool {
        use Command::*;
        !matches!(
            self,
            Append { .. } | NoteRebalance { .. } | AppendInTransaction { .. } | Marker { .. } | Transaction(_)
        )
    }

    /// A new kind of command gets a new level, and is refused until every node of the cluster can apply it.
    pub fn level(&self) -> u32 {
        match self {
            Self::AppendInTransaction { .. } | Self::Marker { .. } | Self::Transaction(_) => TRANSACTIONS_LEVEL,
            _ => 1,
        }
    }

    /// Roughly what it adds to an entry.
    pub fn size(&self) -> usize {
        match self {
            Self::Append { batch, .. } | Self::AppendInTransaction { batch, .. } => size_of::<Self>() + batch.len(),
            _ => size_of::<Self>(),
        }
    }
}

pub type Outcome = Result<Applied, ErrorCode>;

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Applied {
    /// Where a batch was stored, the first of the producer ids reserved, or a transaction's producer id.
    pub first: i64,
    pub start_offset: i64,
    /// Of a transaction.
    pub epoch: i16,
    pub serial: u64,
}
