use ordlog_storage::StorageError;
use ordlog_storage::log::CompactionPolicy;

use crate::clock;
use crate::cluster::{Cluster, Topic};

pub(super) fn run(cluster: &Cluster) {
    while cluster.bells.upkeep.pause(cluster.settings.cleaner_backoff) {
        // A log with more keys than fit in memory needs several passes.
        while cluster.topics().iter().filter(|topic| topic.settings.compact && compact(cluster, topic)).count() > 0 {
            cluster.bells.checkpoint.ring();
        }
    }
}

/// Says whether anything was done.
fn compact(cluster: &Cluster, topic: &Topic) -> bool {
    let policy = CompactionPolicy {
        min_dirty_ratio: topic.settings.min_cleanable_dirty_ratio,
        min_lag_ms: topic.settings.min_compaction_lag_ms,
        max_lag_ms: topic.settings.max_compaction_lag_ms,
        tombstone_ms: topic.settings.delete_retention_ms,
        memory_bytes: cluster.settings.cleaner_memory_bytes,
    };
    // A pass needs space of its own, and must not take what acknowledged records still need.
    let proceed =
        || !cluster.bells.upkeep.is_stopped() && cluster.store.health.is_well() && !cluster.standstill.is_on();
    let mut any = false;
    for partition in topic.partitions.iter().take_while(|_| proceed()) {
        let last_batches = || cluster.store.shard(partition.shard).producers_last_batches(partition.key);
        match partition.log.compact(&policy, clock::unix_ms(), last_batches, &proceed) {
            Ok(compacted) => any |= compacted,
            Err(StorageError::Damaged(_)) => {} // the log has reported it
            Err(error) => tracing::error!("compacting {}-{} failed: {error}", topic.name, partition.key.index),
        }
    }
    any
}
