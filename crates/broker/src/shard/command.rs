//! What the journal stores. This is a stored format: variants keep their places, and new ones go last.

use std::ops::Range;

use bytes::Bytes;
use ordlog_coordinator::Forget;
use ordlog_protocol::ErrorCode;
use ordlog_protocol::extension::RebalanceReport;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::gate::{GateChange, Placement};
use super::metadata::MetadataChange;

pub type ShardId = u16;

/// Everything that was waiting for one shard.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Entry {
    pub shard: ShardId,
    /// The leader epoch of the batches in it.
    pub term: i32,
    pub index: u64,
    /// The only clock that applying it may read.
    pub time_ms: i64,
    /// The leader has lately turned batches away, so one may arrive ahead of an earlier one's retry.
    pub after_refusal: bool,
    pub commands: Vec<Command>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PartitionKey {
    pub topic: Uuid,
    pub index: i32,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Command {
    Append {
        to: PartitionKey,
        batch: Bytes,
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
    /// Creates those that are missing.
    EnsurePartitions {
        topic: Uuid,
        name: Box<str>,
        indexes: Box<[i32]>,
    },
    DropTopic {
        topic: Uuid,
    },
    Metadata(Box<MetadataChange>),
    Gate {
        of: PartitionKey,
        change: Box<GateChange>,
    },
    /// Commits offset 0 of these new partitions for the groups that use their topic.
    StartOffsets {
        within: PartitionKey,
        topic: Box<str>,
        partitions: Range<i32>,
    },
    NoteRebalance {
        within: PartitionKey,
        group: Box<str>,
        report: Box<RebalanceReport>,
    },
}

impl Command {
    /// Even without `fsync`, files are removed and ids handed out only once the journal will remember it.
    pub fn needs_sync(&self) -> bool {
        !matches!(self, Self::Append { .. } | Self::NoteRebalance { .. })
    }
}

pub type Outcome = Result<Applied, ErrorCode>;

#[derive(Debug, Clone, Copy, Default)]
pub struct Applied {
    /// Where a batch was stored, or the first of the producer ids reserved.
    pub first: i64,
    pub start_offset: i64,
}
