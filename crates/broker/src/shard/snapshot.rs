//! A shard's state at one entry, as a checkpoint stores it and as another replica is sent it.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use ordlog_coordinator::transactions::Transactions;
use ordlog_protocol::extension::RebalanceReport;
use ordlog_storage::log::{self, Manifest};
use ordlog_storage::producers::Producers;
use ordlog_storage::{IoContext, StorageError};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{Gate, Metadata, OpenTransactions, Partition, PartitionKey, Replica, Shard, ShardId, Site, State, Target};

#[derive(Default, Serialize, Deserialize)]
pub struct ShardSnapshot {
    applied: u64,
    settled: u64,
    metadata: Metadata,
    replicas: Vec<ReplicaSnapshot>,
    transactions: Transactions<Target>,
}

#[derive(Serialize, Deserialize)]
struct ReplicaSnapshot {
    key: PartitionKey,
    topic_name: Arc<str>,
    manifest: Manifest,
    producers: Producers,
    open: OpenTransactions,
    gate: Option<Gate>,
    /// The newest record of each key in a partition of the offsets topic, so that starting need not read it.
    group_records: Vec<(Bytes, Bytes)>,
    /// The commits of open transactions, by producer.
    pending_records: Vec<(i64, Bytes, Bytes)>,
    rebalances: Vec<(String, Vec<RebalanceReport>)>,
}

impl Shard {
    /// The snapshot, and the logs that must be synced before it may be stored.
    pub fn snapshot(&self) -> (ShardSnapshot, Vec<(Arc<Partition>, log::Snapshot)>) {
        let state = self.state.lock();
        let capture = |(&key, replica): (&PartitionKey, &Replica)| {
            let (Replica { partition, topic_name, producers, open }, mut pending_records) = (replica, Vec::new());
            let (log, mut group_records, mut rebalances) = (partition.log.snapshot(), Vec::new(), Vec::new());
            if let Some(coordinator) = partition.coordinator.as_deref().map(Mutex::lock) {
                let copy = Bytes::copy_from_slice;
                coordinator.snapshot(|key, value| group_records.push((copy(key), copy(value))));
                coordinator.snapshot_pending(|id, key, value| pending_records.push((id, copy(key), copy(value))));
                rebalances.extend(coordinator.rebalances(i64::MIN));
            }
            let (topic_name, manifest, producers) = (topic_name.clone(), log.manifest.clone(), producers.clone());
            (
                ReplicaSnapshot {
                    key,
                    topic_name,
                    manifest,
                    producers,
                    open: open.clone(),
                    pending_records,
                    gate: partition.gate_mut().as_deref().cloned(),
                    group_records,
                    rebalances,
                },
                (partition.clone(), log),
            )
        };
        let (replicas, logs) = state.replicas.iter().map(capture).unzip();
        (
            ShardSnapshot {
                applied: state.applied,
                settled: state.settled,
                metadata: state.metadata.clone(),
                replicas,
                transactions: state.transactions.clone(),
            },
            logs,
        )
    }

    /// Each partition of another replica's snapshot, with what its log must become.
    pub fn partitions_of<'a>(&self, snapshot: &'a ShardSnapshot) -> Vec<(Arc<Partition>, &'a Manifest)> {
        let find = |ReplicaSnapshot { key, topic_name, manifest, .. }: &'a ReplicaSnapshot| {
            (self.site.partition(self.id, *key, topic_name, &self.site.topic_folder(key.topic, topic_name)), manifest)
        };
        snapshot.replicas.iter().map(find).collect()
    }

    /// Becomes another replica's snapshot. `copies` are in the order of [`Self::partitions_of`].
    pub fn install(&self, snapshot: ShardSnapshot, copies: Vec<(Arc<Partition>, log::Copy)>) {
        let ShardSnapshot { applied, settled, metadata, replicas, transactions } = snapshot;
        let mut state = self.state.lock();
        let revive = |(stored, (partition, copy)): (ReplicaSnapshot, (Arc<Partition>, _))| {
            partition.log.finish_catching_up(copy, &stored.manifest);
            (stored.key, stored.revive(&self.site, partition))
        };
        let replicas = replicas.into_iter().zip(copies).map(revive).collect();
        let old = std::mem::replace(&mut *state, State { applied, settled, metadata, replicas, transactions });
        let deleted = old.replicas.into_iter().filter(|(key, _)| !state.replicas.contains_key(key));
        deleted.for_each(|(_, replica)| replica.close(&self.site));
        self.site.metadata_changed.notify_one();
    }

    /// Empties a shard that has moved to other nodes. Its partitions stay, so that a checkpoint removes their files.
    pub fn clear(&self) {
        self.partitions().iter().for_each(|partition| partition.log.clear());
        let mut state = self.state.lock();
        state.transactions = Transactions::default();
        for replica in state.replicas.values_mut() {
            (replica.producers, replica.open) = Default::default();
            replica.forget_groups(&self.site);
        }
    }
}

impl ReplicaSnapshot {
    fn revive(self, site: &Site, partition: Arc<Partition>) -> Replica {
        partition.set_gate(self.gate);
        let replica =
            Replica { producers: self.producers, open: self.open, ..Replica::new(partition, self.topic_name) };
        replica.forget_groups(site);
        replica.replay_group_records(None, self.group_records.iter().map(|(key, value)| (&key[..], Some(&value[..]))));
        for (producer_id, key, value) in &self.pending_records {
            replica.replay_group_records(Some(*producer_id), std::iter::once((&key[..], Some(&value[..]))));
        }
        self.rebalances.into_iter().for_each(|(group, reports)| replica.remember_rebalances(&group, reports));
        replica
    }
}

/// Rebuilds all of a node's shards, and cuts their files back to the snapshots.
pub fn restore(site: &Arc<Site>, snapshots: Vec<ShardSnapshot>) -> Result<Vec<Shard>, StorageError> {
    let mut states = Vec::new();
    let mut by_topic = BTreeMap::<_, Vec<_>>::new();
    for (shard, ShardSnapshot { applied, settled, metadata, replicas, transactions }) in
        (0..=ShardId::MAX).zip(snapshots)
    {
        states.push(State { applied, settled, metadata, transactions, ..State::default() });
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
            let partition = site.partition_with(shard, stored.key, &stored.topic_name, || log);
            states[usize::from(shard)].replicas.insert(stored.key, stored.revive(site, partition));
        }
    }
    Ok((0..=ShardId::MAX)
        .zip(states)
        .map(|(id, state)| Shard { id, site: site.clone(), state: Mutex::new(state) })
        .collect())
}
