//! Which shards this node serves, and the way to reach those that it does not.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicI32, AtomicUsize};
use std::time::Duration;

use futures_util::future::join_all;
use ordlog_protocol::ErrorCode;
use ordlog_storage::log::Excerpt;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use super::Cluster;
use crate::quorum::Errand;
use crate::shard::{Command, METADATA_SHARD, Outcome, PartitionKey, ShardId};

const NOT_LED: i32 = -1;

/// The epochs in which some shards are led.
pub type Epochs = BTreeMap<ShardId, i32>;

pub struct Lead {
    epoch: AtomicI32,
    since: Mutex<Instant>,
    in_sync: AtomicUsize,
}

impl Lead {
    pub(super) fn new(epoch: Option<i32>) -> Self {
        Self { epoch: epoch.unwrap_or(NOT_LED).into(), since: Instant::now().into(), in_sync: 1.into() }
    }

    pub fn set(&self, epoch: Option<i32>) {
        *self.since.lock() = Instant::now();
        self.epoch.store(epoch.unwrap_or(NOT_LED), SeqCst);
    }

    pub fn age(&self) -> Duration {
        self.since.lock().elapsed()
    }

    /// The replicas that keep up, with this one.
    pub fn in_sync(&self) -> usize {
        self.in_sync.load(Relaxed)
    }

    pub fn set_in_sync(&self, replicas: usize) {
        self.in_sync.store(replicas, Relaxed);
    }
}

impl Cluster {
    pub fn lead(&self, shard: ShardId) -> &Lead {
        &self.leads[usize::from(shard)]
    }

    /// The epoch in which this node leads the shard.
    pub fn epoch(&self, shard: ShardId) -> Result<i32, ErrorCode> {
        Some(self.lead(shard).epoch.load(SeqCst))
            .filter(|&epoch| epoch != NOT_LED)
            .ok_or(ErrorCode::NotLeaderOrFollower)
    }

    /// Like [`Self::epoch`], and compares it with the one that a client believes in, if it names one.
    pub fn check_epoch(&self, shard: ShardId, believed: i32) -> Result<i32, ErrorCode> {
        match self.epoch(shard)? {
            epoch if believed == -1 || believed == epoch => Ok(epoch),
            epoch if believed < epoch => Err(ErrorCode::FencedLeaderEpoch),
            _ => Err(ErrorCode::UnknownLeaderEpoch),
        }
    }

    pub fn epochs(&self) -> Epochs {
        self.store.shard_ids().filter_map(|shard| Some((shard, self.epoch(shard).ok()?))).collect()
    }

    pub fn is_controller(&self) -> bool {
        self.epoch(METADATA_SHARD).is_ok()
    }

    /// Whether `led` leaves out no shard that has partitions.
    pub fn is_covered_by(&self, led: &Epochs) -> bool {
        self.store.shard_ids().all(|shard| shard == METADATA_SHARD || led.contains_key(&shard))
    }

    pub fn has_replica(&self, shard: ShardId) -> bool {
        self.quorum.as_ref().is_none_or(|quorum| quorum.group(shard).has_replica())
    }

    /// Makes sure that no other node has taken over, for an answer that would do harm if it were out of date.
    pub async fn confirm(&self, shard: ShardId) -> Result<(), ErrorCode> {
        let epoch = self.epoch(shard)?;
        if let Some(quorum) = &self.quorum {
            quorum.group(shard).confirm().await.map_err(|_| ErrorCode::NotLeaderOrFollower)?;
        }
        (self.epoch(shard)? == epoch).then_some(()).ok_or(ErrorCode::NotLeaderOrFollower)
    }

    /// Commits commands wherever their shards are led. Each may be applied twice, and the outcomes are in no order.
    pub async fn commit_all(&self, commands: Vec<(ShardId, Command)>) -> Vec<Outcome> {
        let Some(quorum) = &self.quorum else {
            return self.proposals.propose_all(commands.into_iter()).outcomes().await.into_vec();
        };
        let mut by_shard = BTreeMap::<_, Vec<_>>::new();
        commands.into_iter().for_each(|(shard, command)| by_shard.entry(shard).or_default().push(command));
        let commits = by_shard.into_iter().map(|(shard, commands)| quorum.commit(self, shard, commands));
        join_all(commits).await.into_iter().flatten().collect()
    }

    pub async fn commit(&self, shard: ShardId, command: Command) -> Outcome {
        self.commit_all(vec![(shard, command)]).await.pop().unwrap_or(Err(ErrorCode::NotLeaderOrFollower))
    }

    /// Some of a partition's records from this node's replica, for a copy.
    pub async fn excerpt(&self, shard: ShardId, of: PartitionKey, offsets: Range<i64>) -> Result<Excerpt, String> {
        let partition = self.store.shards.get(usize::from(shard)).and_then(|shard| shard.partition(of));
        let partition = partition.ok_or("the partition has been deleted")?;
        let read = tokio::task::spawn_blocking(move || partition.log.excerpt(offsets)).await;
        let excerpt = read.map_err(|error| error.to_string())?.map_err(|error| error.to_string())?;
        Ok(excerpt.ok_or("its replica is behind")?)
    }

    /// The answers of the other nodes that are up, by their ids.
    pub async fn ask_others<R: DeserializeOwned>(&self, errand: &Errand) -> Vec<(i32, R)> {
        let Some(quorum) = &self.quorum else { return Vec::new() };
        let ask = |node| async move { Some((node, quorum.ask(node, errand).await.ok()?)) };
        join_all(quorum.gossip.live_others().into_iter().map(ask)).await.into_iter().flatten().collect()
    }
}
