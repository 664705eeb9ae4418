//! One node's data folder: its shards, its journal and its checkpoint. Every step here is a plain blocking call.
//! The committer and the chores decide when each runs.

mod checkpoint;
mod health;
mod recovery;
#[cfg(test)]
mod tests;
mod write_behind;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use ordlog_storage::journal::{JournalFiles, Position};
use parking_lot::Mutex;

pub use health::Health;
pub use recovery::Sizes;
pub use write_behind::UNWRITTEN_BUDGET;

use crate::shard::{Entry, METADATA_SHARD, Metadata, Outcome, Partition, Shard, ShardId, Site};
use crate::watch::Counters;

pub struct Store {
    pub site: Arc<Site>,
    pub shards: Vec<Shard>,
    pub journal_files: Arc<JournalFiles>,
    pub health: Health,
    pub counters: Counters,
    pub folder: PathBuf,
    identity: checkpoint::Identity,
    /// Everything before this has been applied.
    applied: Mutex<Position>,
    /// The position in the last checkpoint. It is locked while the next is taken.
    checkpointed: Mutex<Position>,
    /// The journal bytes that may still be written before a checkpoint is due.
    checkpoint_credit: AtomicU64,
    sizes: Sizes,
    _folder_lock: Box<dyn Send + Sync>,
}

impl Store {
    pub fn cluster_id(&self) -> &str {
        &self.identity.cluster_id
    }

    pub fn shard(&self, id: ShardId) -> &Shard {
        &self.shards[usize::from(id)]
    }

    pub fn metadata<T>(&self, read: impl FnOnce(&Metadata) -> T) -> T {
        self.shard(METADATA_SHARD).metadata(read)
    }

    pub fn partitions(&self) -> Vec<Arc<Partition>> {
        self.shards.iter().flat_map(Shard::partitions).collect()
    }

    pub fn apply(&self, entry: &mut Entry, report: impl FnMut(Outcome)) {
        if let Some(shard) = self.shards.get(usize::from(entry.shard)) {
            shard.apply(entry, report);
        }
    }
}
