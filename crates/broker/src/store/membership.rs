//! How a folder enters a cluster, and how it goes on when the cluster has lost its majority. Each step ends in a
//! checkpoint, so a crash leaves it done or not done.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use ordlog_replication::{MemberId, ShardLog, Stored, node_of};
use ordlog_storage::disk::Disk;
use ordlog_storage::{IoContext, StorageError, checkpoint};

use super::Store;
use super::checkpoint::Checkpoint;
use super::recovery::SKIP_PRODUCER_IDS;
use crate::shard::{METADATA_SHARD, MetadataChange, NodeRecord, Roster, ShardId};

/// What becomes of one shard on one surviving node.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Salvage {
    /// A majority of its replicas is left, so nothing is lost.
    Intact,
    /// It goes on from this node's replica.
    Here,
    /// Every replica is lost, so it starts again here, empty.
    Anew,
    /// It goes on from the replica of that node, where the command must be run too.
    OnNode(i32),
    /// This node has no replica of it.
    NotHere,
}

impl Salvage {
    pub fn is_here(&self) -> bool {
        matches!(self, Self::Here | Self::Anew)
    }
}

#[derive(Debug, Clone)]
pub struct Recovered {
    pub shard: u16,
    pub salvage: Salvage,
    /// The partitions that this node has of it, each with the offset at which its replica ends.
    pub ends: Vec<(String, i32, i64)>,
}

impl Store {
    /// The id under which a folder belongs to a cluster, and those of all its nodes. The journal is not read.
    pub fn nodes_in(disk: &dyn Disk, folder: &Path) -> Result<Option<(i32, BTreeSet<i32>)>, StorageError> {
        let Some(Checkpoint { identity, logs, .. }) = checkpoint::load(disk, folder)? else { return Ok(None) };
        let members = logs.into_iter().flat_map(|log| ShardLog::restore(log).members().all);
        Ok(identity.node_id.map(|own| (own, members.map(node_of).collect())))
    }

    /// The members that a recovery of this folder has gone on without.
    pub fn written_off(&self) -> &BTreeSet<MemberId> {
        &self.identity.written_off
    }

    pub fn is_in_cluster(&self) -> bool {
        self.identity.node_id.is_some()
    }

    pub fn member(&self, node_id: i32) -> MemberId {
        (node_id as u64) << 32 | self.identity.journal_id & u64::from(u32::MAX)
    }

    pub fn has_data(&self) -> bool {
        self.shard(METADATA_SHARD).applied() > 0
    }

    fn enter(&mut self, node_id: i32) {
        self.identity.node_id = Some(node_id);
        self.logs = self.shard_ids().map(|_| Arc::new(ShardLog::restore(Stored::default()))).collect();
    }

    /// An empty folder waits for its shards.
    pub fn join(&mut self, cluster_id: String, node_id: i32) -> Result<(), StorageError> {
        self.identity.cluster_id = cluster_id;
        self.enter(node_id);
        self.checkpoint()
    }

    /// The folder becomes a cluster of one, which the `peers` are about to join.
    pub fn found(&mut self, node_id: i32, peers: &BTreeMap<i32, String>, level: u32) -> Result<(), StorageError> {
        let record =
            |(&id, address): (&i32, &String)| (id, NodeRecord { address: address.clone(), ..Default::default() });
        let nodes = peers.iter().map(record).collect();
        // Users' topics must not wait for their copies.
        let is_formed = self.metadata(|metadata| metadata.topics.len() > 1);
        // A single machine has used every kind of command that it knows.
        let level = if is_formed { level } else { 1 };
        let mut roster = Roster { version: 1, nodes, is_formed, level, ..Roster::default() };
        roster.replace_member(node_id, Some(self.member(node_id)));
        let _ = self.shard(METADATA_SHARD).force(MetadataChange::SetRoster(roster));
        self.enter(node_id);
        for (shard, log) in self.shard_ids().zip(&self.logs) {
            log.found(self.member(node_id), self.first_epoch() as u64, self.shard(shard).applied());
        }
        self.checkpoint()
    }

    /// Makes a backup's shards those of a single machine. The cluster that they came from goes on using epochs and
    /// producer ids, which clients and stored commits may remember.
    pub fn stand_alone(&mut self, newest_epoch: i32) -> Result<(), StorageError> {
        const EPOCHS_SKIPPED: i32 = 1000;
        self.identity.first_epoch = newest_epoch.saturating_add(EPOCHS_SKIPPED);
        self.shards.iter().for_each(|shard| shard.retire_transactional_producers());
        for change in [MetadataChange::ForgetNodes, SKIP_PRODUCER_IDS] {
            let _ = self.shard(METADATA_SHARD).force(change);
        }
        self.checkpoint()
    }

    fn seize(&self, shard: ShardId, node_id: i32) -> Result<(), StorageError> {
        let apply = |at, payload: &[u8]| self.apply_payload(shard, at, payload).map(drop);
        let seized = self.logs[usize::from(shard)].seize(self.member(node_id), apply);
        seized.during("replay the journal in", &self.folder)?;
        self.shard(shard).retire_transactional_producers();
        Ok(())
    }

    /// Finds the shards that have no majority without the `lost` nodes, and takes them over if `is_confirmed`.
    pub fn salvage(
        &mut self,
        node_id: i32,
        lost: &BTreeSet<i32>,
        is_confirmed: bool,
    ) -> Result<Vec<Recovered>, StorageError> {
        let (mut recovered, roster) = (Vec::new(), self.metadata(|metadata| metadata.roster.clone()));
        let first_survivor = roster.nodes.keys().copied().find(|node| !lost.contains(node));
        for (shard, log) in self.shard_ids().zip(&self.logs) {
            let placed = roster.placement.get(usize::from(shard));
            let is_wholly_lost = placed.is_some_and(|nodes| nodes.iter().all(|node| lost.contains(node)));
            let (members, is_left) = (log.members(), |member: &&MemberId| !lost.contains(&node_of(**member)));
            let has_majority = |voters: &BTreeSet<_>| 2 * voters.iter().filter(is_left).count() > voters.len();
            // Learners of the metadata are whole copies, and may be all that is left of it.
            let learners = members.all.iter().filter(|_| shard == METADATA_SHARD);
            let heir = members.voters.iter().flatten().chain(learners).find(is_left).copied().map(node_of);
            let salvage = match heir {
                _ if !log.has_replica() => match first_survivor.filter(|_| is_wholly_lost) {
                    Some(first) if first == node_id => Salvage::Anew,
                    Some(first) => Salvage::OnNode(first),
                    None => Salvage::NotHere,
                },
                _ if members.voters.iter().all(has_majority) => Salvage::Intact,
                Some(other) if other != node_id => Salvage::OnNode(other),
                _ => Salvage::Here,
            };
            if salvage.is_here() && is_confirmed {
                self.seize(shard, node_id)?;
                self.refill(shard);
                if shard == METADATA_SHARD {
                    self.write_off(lost);
                }
            }
            recovered.push(Recovered { shard, salvage, ends: self.ends(shard) });
        }
        if is_confirmed {
            self.identity.written_off.extend(lost.iter().filter_map(|&node| roster.member(node)));
        }
        Ok(recovered)
    }

    /// Gives a shard the partitions that it lacks.
    fn refill(&self, shard: ShardId) {
        for (id, topic) in self.metadata(|metadata| metadata.topics.clone()) {
            let indexes = (0..).zip(&topic.placement).filter(|(_, placed)| **placed == shard).map(|(index, _)| index);
            self.shard(shard).force_partitions(id, topic.name.clone(), indexes.collect());
        }
    }

    /// The lost nodes keep their ids, for empty folders to take.
    fn write_off(&self, lost: &BTreeSet<i32>) {
        let mut roster = self.metadata(|metadata| Roster::clone(&metadata.roster));
        lost.iter().for_each(|&node| roster.replace_member(node, None));
        roster.placement.iter_mut().for_each(|nodes| nodes.retain(|node| !lost.contains(node)));
        (roster.version, roster.is_formed) = (roster.version + 1, true);
        for change in [MetadataChange::SetRoster(roster), SKIP_PRODUCER_IDS, MetadataChange::SkipVersions] {
            let _ = self.shard(METADATA_SHARD).force(change);
        }
    }

    fn ends(&self, shard: ShardId) -> Vec<(String, i32, i64)> {
        let named = self.shard(shard).partitions().into_iter().filter_map(|partition| {
            let name = self.metadata(|metadata| Some(metadata.topics.get(&partition.key.topic)?.name.clone()))?;
            Some((name, partition.key.index, partition.log.bounds().end))
        });
        named.collect()
    }
}
