//! Takes checkpoints, which bound recovery and free journal files.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;

use ordlog_replication::MemberId;
use ordlog_replication::Stored;
use ordlog_storage::checkpoint::Encoded;
use ordlog_storage::journal::Position;
use ordlog_storage::{IoContext, StorageError, checkpoint};
use serde::{Deserialize, Serialize};

use super::Store;
use crate::shard::ShardSnapshot;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Identity {
    pub cluster_id: String,
    /// Chosen when the folder is created.
    pub journal_id: u64,
    /// Set once the folder belongs to a cluster. From then on its journal holds Raft's records.
    pub node_id: Option<i32>,
    pub written_off: BTreeSet<MemberId>,
    /// 0, except in a backup.
    pub first_epoch: i32,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Checkpoint {
    pub identity: Identity,
    /// Replay starts here. A shard may be further on, and passes over the entries that it has.
    pub journal: Position,
    /// Each is encoded as soon as it is taken, so that only one shard's state is in memory twice.
    pub shards: Vec<Encoded<ShardSnapshot>>,
    /// In a cluster, one for each shard.
    pub logs: Vec<Stored>,
}

impl Store {
    /// Notes that a block has been applied, and says whether that made a checkpoint due.
    pub fn mark_applied(&self, next: Position, block_bytes: usize) -> bool {
        *self.applied.lock() = next;
        let spent = block_bytes as u64;
        let credit = self.checkpoint_credit.update(Relaxed, Relaxed, |credit| credit.saturating_sub(spent));
        (1..=spent).contains(&credit)
    }

    pub fn has_changed_since_checkpoint(&self) -> bool {
        let checkpointed = *self.checkpointed.lock();
        checkpointed != *self.applied.lock()
    }

    pub fn checkpoint(&self) -> Result<(), StorageError> {
        let outcome = self.try_checkpoint();
        self.health.report_checkpoint(&outcome);
        outcome
    }

    fn try_checkpoint(&self) -> Result<(), StorageError> {
        let mut checkpointed = self.checkpointed.lock();
        if self.folder_lock.lock().is_none() {
            return Err(std::io::Error::other("the broker has stopped")).during("write to", &self.folder);
        }
        self.partitions().iter().try_for_each(|partition| partition.log.store_indexes())?;

        let journal = *self.applied.lock();
        self.checkpoint_credit.store(self.sizes.checkpoint_bytes, Relaxed);
        let mut contents =
            Checkpoint { identity: self.identity.clone(), journal, shards: Vec::new(), logs: Vec::new() };
        let mut logs = Vec::new();
        for (id, shard) in self.shards.iter().enumerate() {
            let (snapshot, partitions) = match self.logs.get(id).map(|log| log.store(|| shard.snapshot())) {
                Some((stored, snapshot)) => {
                    contents.logs.push(stored);
                    snapshot
                }
                None => shard.snapshot(),
            };
            contents.shards.push(Encoded::new(&snapshot));
            logs.extend(partitions);
        }
        logs.iter().try_for_each(|(partition, _)| partition.log.write_behind())?;
        let synced = logs.iter().map(|(partition, log)| partition.log.sync(&log.manifest)).sum::<Result<usize, _>>()?;
        self.site.volume.sync_folders()?;
        let size = checkpoint::store(self.site.volume.disk(), &self.folder, &contents)?;
        *checkpointed = journal;

        // A costly checkpoint puts off the next, so that checkpoints stay a small share of the work.
        let cost = (16 * size as u64).saturating_add(synced as u64 * (self.sizes.checkpoint_bytes >> 8));
        self.checkpoint_credit.fetch_add(cost.min(3 * self.sizes.checkpoint_bytes), Relaxed);
        self.journal_files.retire_before(journal)?;
        logs.iter().try_for_each(|(partition, log)| partition.log.remove_replaced(log.replaced))
    }
}
