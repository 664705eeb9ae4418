//! What a node's shards share.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use foldhash::HashMap;
use ordlog_coordinator::{Coordinator, Limits};
use ordlog_storage::Volume;
use ordlog_storage::log::Log;
use parking_lot::Mutex;
use tokio::sync::Notify;
use uuid::Uuid;

use super::{OFFSETS_TOPIC, Partition, PartitionKey, ShardId};

pub struct Site {
    pub volume: Arc<Volume>,
    pub topics_folder: PathBuf,
    /// Partitions with a long tail to write, or files to remove.
    pub awaiting_io: Mutex<Vec<Arc<Partition>>>,
    pub metadata_changed: Notify,
    group_limits: Limits,
    partitions: Mutex<HashMap<PartitionKey, Weak<Partition>>>,
}

impl Site {
    pub fn new(volume: Arc<Volume>, topics_folder: PathBuf, group_limits: Limits) -> Arc<Self> {
        let (awaiting_io, metadata_changed, partitions) = Default::default();
        Arc::new(Self { volume, topics_folder, awaiting_io, metadata_changed, group_limits, partitions })
    }

    /// The id keeps a new topic apart from a deleted one of its name.
    pub fn topic_folder(&self, id: Uuid, name: &str) -> Arc<Path> {
        self.topics_folder.join(format!("{name:.200}-{}", id.simple())).into()
    }

    /// This node's one handle on a partition, which the catalog or the shard may be first to need. It stays empty
    /// while the shard is on other nodes.
    pub fn partition(&self, shard: ShardId, key: PartitionKey, topic: &str, folder: &Arc<Path>) -> Arc<Partition> {
        self.partition_with(shard, key, topic, || Log::new(self.volume.clone(), folder.clone(), key.index))
    }

    pub(super) fn partition_with(
        &self,
        shard: ShardId,
        key: PartitionKey,
        topic: &str,
        log: impl FnOnce() -> Log,
    ) -> Arc<Partition> {
        let mut partitions = self.partitions.lock();
        if let Some(known) = partitions.get(&key).and_then(Weak::upgrade) {
            return known;
        }
        if partitions.len() == partitions.capacity() {
            partitions.retain(|_, partition| partition.strong_count() > 0);
        }
        let coordinator = (topic == OFFSETS_TOPIC).then(|| Arc::new(Mutex::new(self.new_coordinator())));
        let partition = Arc::new(Partition::new(key, shard, log(), coordinator));
        partitions.insert(key, Arc::downgrade(&partition));
        partition
    }

    pub(super) fn new_coordinator(&self) -> Coordinator {
        Coordinator::new(self.group_limits.clone(), fastrand::u64(..))
    }
}
