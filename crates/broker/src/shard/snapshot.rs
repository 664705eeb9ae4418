//! A shard's state at one entry, as a checkpoint stores it.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use ordlog_protocol::extension::RebalanceReport;
use ordlog_storage::log::{self, Manifest};
use ordlog_storage::producers::Producers;
use ordlog_storage::{IoContext, StorageError};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{Gate, Metadata, Partition, PartitionKey, Replica, Shard, ShardId, Site, State};

#[derive(Default, Serialize, Deserialize)]
pub struct ShardSnapshot {
    applied: u64,
    metadata: Metadata,
    replicas: Vec<ReplicaSnapshot>,
}

#[derive(Serialize, Deserialize)]
struct ReplicaSnapshot {
    key: PartitionKey,
    topic_name: Arc<str>,
    manifest: Manifest,
    producers: Producers,
    gate: Option<Gate>,
    /// The newest record of each key in a partition of the offsets topic, so that starting need not read it.
    group_records: Vec<(Bytes, Bytes)>,
    rebalances: Vec<(String, Vec<RebalanceReport>)>,
}

impl Shard {
    /// The snapshot, and the logs that must be synced before it may be stored.
    pub fn snapshot(&self) -> (ShardSnapshot, Vec<(Arc<Partition>, log::Snapshot)>) {
        let state = self.state.lock();
        let capture = |(&key, replica): (&PartitionKey, &Replica)| {
            let Replica { partition, topic_name, producers } = replica;
            let (log, mut group_records, mut rebalances) = (partition.log.snapshot(), Vec::new(), Vec::new());
            if let Some(coordinator) = partition.coordinator.as_deref().map(Mutex::lock) {
                let copy = Bytes::copy_from_slice;
                coordinator.snapshot(|key, value| group_records.push((copy(key), copy(value))));
                rebalances.extend(coordinator.rebalances(i64::MIN));
            }
            let (topic_name, manifest, producers) = (topic_name.clone(), log.manifest.clone(), producers.clone());
            (
                ReplicaSnapshot {
                    key,
                    topic_name,
                    manifest,
                    producers,
                    gate: partition.gate_mut().as_deref().cloned(),
                    group_records,
                    rebalances,
                },
                (partition.clone(), log),
            )
        };
        let (replicas, logs) = state.replicas.iter().map(capture).unzip();
        (ShardSnapshot { applied: state.applied, metadata: state.metadata.clone(), replicas }, logs)
    }
}

/// Rebuilds all of a node's shards, and cuts their files back to the snapshots.
pub fn restore(site: &Arc<Site>, snapshots: Vec<ShardSnapshot>) -> Result<Vec<Shard>, StorageError> {
    let mut states = Vec::new();
    let mut by_topic = BTreeMap::<_, Vec<_>>::new();
    for (shard, ShardSnapshot { applied, metadata, replicas }) in (0..=ShardId::MAX).zip(snapshots) {
        states.push(State { applied, metadata, ..State::default() });
        for replica in replicas {
            by_topic
                .entry(site.topic_folder(replica.key.topic, &replica.topic_name))
                .or_default()
                .push((shard, replica));
        }
    }
    let disk = site.volume.disk();
    let listed = disk.list(&site.topics_folder).during("list", &site.topics_folder)?;
    // A topic from after the checkpoint has no manifests, so its files go, and the journal writes them again.
    for folder in listed {
        by_topic.entry(site.topics_folder.join(folder.name).into()).or_default();
    }
    for (folder, mut replicas) in by_topic {
        let manifests =
            replicas.iter_mut().map(|(_, replica)| (replica.key.index, std::mem::take(&mut replica.manifest)));
        let logs = log::recover_folder(&site.volume, &folder, manifests)?;
        for ((shard, stored), log) in replicas.into_iter().zip(logs) {
            let replica = Replica {
                producers: stored.producers,
                ..Replica::new(site, shard, stored.key, stored.topic_name, log, stored.gate)
            };
            replica.replay_group_records(stored.group_records.iter().map(|(key, value)| (&key[..], Some(&value[..]))));
            stored.rebalances.into_iter().for_each(|(group, reports)| replica.remember_rebalances(&group, reports));
            states[usize::from(shard)].replicas.insert(stored.key, replica);
        }
    }
    Ok((0..=ShardId::MAX)
        .zip(states)
        .map(|(id, state)| Shard { id, site: site.clone(), state: Mutex::new(state) })
        .collect())
}
