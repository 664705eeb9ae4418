//! Fetches a partition's records from another replica, a megabyte at a time: to catch up, or to replace damage.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ordlog_replication::{Peers, node_of};
use ordlog_storage::StorageError;
use ordlog_storage::log::{Copy, Excerpt};

use super::{Errand, Quorum};
use crate::clock;
use crate::cluster::Cluster;
use crate::shard::Partition;
use crate::store::Store;

const REPAIR_PAUSE: Duration = Duration::from_secs(2);
const TOMBSTONE_GONE: &str = "compaction has dropped a tombstone there";

pub(super) async fn blocking<T: Send + 'static>(
    step: impl FnOnce() -> Result<T, StorageError> + Send + 'static,
) -> Result<T, String> {
    tokio::task::spawn_blocking(step).await.map_err(|error| error.to_string())?.map_err(|error| error.to_string())
}

/// Completes a copy, or removes its files.
pub(super) async fn fetch(
    store: &Store,
    peers: &Peers,
    node: i32,
    partition: &Arc<Partition>,
    mut copy: Copy,
) -> Result<Copy, String> {
    while let Some(offsets) = copy.wanted() {
        let errand = Errand::Excerpt { shard: partition.shard, of: partition.key, offsets };
        let excerpt = match store.health.fault() {
            Some(fault) => Err(fault.to_owned()),
            None => errand.send::<Excerpt>(peers, node).await.map_err(|cause| cause.to_string()),
        };
        store.counters.copied_bytes.fetch_add(excerpt.as_ref().map_or(0, Excerpt::size) as u64, Relaxed);
        let target = partition.clone();
        let extend = move || {
            let extended =
                excerpt.and_then(|excerpt| match target.log.extend_copy(&mut copy, &excerpt, clock::unix_ms()) {
                    Ok(fits) => fits.then_some(()).ok_or_else(|| TOMBSTONE_GONE.to_owned()),
                    Err(error) => Err(error.to_string()),
                });
            match extended {
                Ok(()) => Ok(Ok(copy)),
                Err(cause) => target.log.abandon(copy).map(|()| Err(cause)),
            }
        };
        copy = blocking(extend).await??;
    }
    Ok(copy)
}

pub(super) async fn keep_repairing(cluster: &Cluster, quorum: &Quorum) {
    loop {
        tokio::time::sleep(REPAIR_PAUSE).await;
        if !cluster.store.site.volume.take_news_of_damage() {
            continue;
        }
        for partition in cluster.store.partitions() {
            while !partition.log.damage().is_empty() {
                if !repair_once(cluster, quorum, &partition).await {
                    cluster.store.site.volume.note_damage();
                    break;
                }
                tracing::info!(
                    "{}: a damaged segment of partition {} is repaired",
                    partition.log.folder().display(),
                    partition.key.index
                );
                cluster.bells.checkpoint.ring();
            }
        }
    }
}

async fn repair_once(cluster: &Cluster, quorum: &Quorum, partition: &Arc<Partition>) -> bool {
    let in_sync = quorum.gossip.leader(partition.shard).map(|(_, led)| led.in_sync).unwrap_or_default();
    for node in in_sync.into_iter().filter(|&member| member != quorum.member).map(node_of) {
        let mut repaired = repair_from(cluster, quorum, node, partition, false).await;
        if repaired.as_ref().is_err_and(|cause| cause == TOMBSTONE_GONE) {
            repaired = repair_from(cluster, quorum, node, partition, true).await;
        }
        match repaired {
            Ok(is_repaired) => return is_repaired,
            Err(cause) => tracing::debug!("node {node} cannot help with a repair: {cause}"),
        }
    }
    false
}

async fn repair_from(
    cluster: &Cluster,
    quorum: &Quorum,
    node: i32,
    partition: &Arc<Partition>,
    whole: bool,
) -> Result<bool, String> {
    let target = partition.clone();
    let Some(copy) = blocking(move || target.log.begin_repair(whole)).await? else { return Ok(false) };
    let (copy, target) = (fetch(&cluster.store, &quorum.peers, node, partition, copy).await?, partition.clone());
    blocking(move || target.log.finish_repair(copy)).await
}
