//! One node's data folder: its shards, its journal and its checkpoint. Every step here is a plain blocking call.
//! The committer and the chores decide when each runs.

mod checkpoint;
mod health;
mod membership;
mod recovery;
#[cfg(test)]
mod tests;
mod write_behind;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use ordlog_replication::{ShardLog, Stamp};
use ordlog_storage::journal::{JournalFiles, Position};
use parking_lot::Mutex;

pub use health::Health;
pub use membership::{Recovered, Salvage};
pub use recovery::{Sizes, UNFINISHED_BACKUP};
pub use write_behind::UNWRITTEN_BUDGET;

use crate::shard::{Entry, METADATA_SHARD, Metadata, Outcome, Partition, Shard, ShardId, Site};
use crate::watch::Counters;

pub struct Store {
    pub site: Arc<Site>,
    pub shards: Vec<Shard>,
    /// In a cluster, one for each shard.
    pub logs: Vec<Arc<ShardLog>>,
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
    /// `None` once another broker may have the folder.
    folder_lock: Mutex<Option<Box<dyn Send + Sync>>>,
}

impl Store {
    pub fn cluster_id(&self) -> &str {
        &self.identity.cluster_id
    }

    /// The leader epoch of a single machine, and the least of a cluster that it founds.
    pub fn first_epoch(&self) -> i32 {
        self.identity.first_epoch
    }

    /// Tasks that are still ending may hold on to the store, but write no more.
    pub fn release_folder(&self) {
        let _no_checkpoint = self.checkpointed.lock();
        self.folder_lock.lock().take();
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

    pub fn shard_ids(&self) -> impl Iterator<Item = ShardId> + Clone + use<> {
        0..self.shards.len() as ShardId
    }

    /// Applies an entry as Raft carries it, without copying its batches out.
    pub fn apply_payload(&self, shard: ShardId, at: Stamp, payload: &[u8]) -> std::io::Result<Vec<Outcome>> {
        let entry: Entry<&[u8]> = postcard::from_bytes(payload).map_err(std::io::Error::other)?;
        let mut outcomes = Vec::with_capacity(entry.commands.len());
        self.apply(&mut Entry { shard, term: at.term as i32, index: at.index, ..entry }, |each| outcomes.push(each));
        Ok(outcomes)
    }

    pub fn apply(&self, entry: &mut Entry<impl AsRef<[u8]>>, report: impl FnMut(Outcome)) {
        if let Some(shard) = self.shards.get(usize::from(entry.shard)) {
            shard.apply(entry, report);
        }
    }
}
