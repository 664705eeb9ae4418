//! Carries transactions out. The rules are the coordinator's, and run inside the shard of each transactional id. This
//! sends them their steps, writes markers, and sees to it that no transaction stays open for ever.

mod sweep;

use std::sync::Arc;
use std::time::Duration;

use ordlog_coordinator::transactions::{Action, Phase, Producer, Step};
use ordlog_protocol::ErrorCode;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

pub use sweep::{Unfinished, keep_sweeping};

use crate::cluster::Cluster;
use crate::quorum::Errand;
use crate::shard::{Applied, Command, Outcome, ShardId, TRANSACTIONS_LEVEL, Target};

/// For how long a request waits for the markers of the transaction before, rather than have its client retry.
const MARKER_PATIENCE: Duration = Duration::from_secs(2);
const MOST_ID_BYTES: usize = i16::MAX as usize;

/// A partition's leader asks a coordinator whether it may take a producer's batch.
#[derive(Clone, Serialize, Deserialize)]
pub struct Enlistment {
    pub id: String,
    pub producer: Producer,
    pub partitions: Vec<Target>,
    /// Under KIP-890 a batch adds its partition. Otherwise the client must have.
    pub adds: bool,
}

impl Cluster {
    /// A cluster has them once all its nodes do.
    pub fn has_transactions(&self) -> bool {
        self.proposals.level() >= TRANSACTIONS_LEVEL
    }

    pub fn transaction_shard(&self, id: &str) -> ShardId {
        1 + ordlog_coordinator::partition_for(id, self.store.shards.len() as i32 - 1) as ShardId
    }

    /// The id's shard, if this node is its coordinator.
    pub fn coordinate(&self, id: &str) -> Result<ShardId, ErrorCode> {
        if id.is_empty() || id.len() > MOST_ID_BYTES {
            return Err(ErrorCode::InvalidRequest);
        }
        let shard = self.transaction_shard(id);
        self.epoch(shard).map(|_| shard).map_err(|_| ErrorCode::NotCoordinator)
    }

    async fn apply_step(&self, id: &str, action: Action<Target>) -> Outcome {
        let step = Command::Transaction(Box::new(Step { id: id.into(), action }));
        self.proposals.propose(self.coordinate(id)?, step).outcome().await.map_err(|error| match error {
            ErrorCode::NotLeaderOrFollower => ErrorCode::NotCoordinator,
            ErrorCode::KafkaStorageError => ErrorCode::CoordinatorNotAvailable,
            other => other,
        })
    }

    /// Applies a client's step on its coordinator, and sees any transaction that it ends, or waits for, to its end.
    pub async fn step(self: &Arc<Self>, id: &str, action: Action<Target>) -> Outcome {
        let (deadline, is_end) = (Instant::now() + MARKER_PATIENCE, matches!(action, Action::End { .. }));
        loop {
            let outcome = self.apply_step(id, action.clone()).await;
            let is_blocked = matches!(outcome, Err(ErrorCode::ConcurrentTransactions));
            if !(is_blocked || is_end && outcome.is_ok()) {
                return outcome;
            }
            // The decision is durable, so the answer stands even if markers are late.
            let (cluster, id) = (self.clone(), id.to_owned());
            let finished =
                tokio::time::timeout_at(deadline, tokio::spawn(async move { cluster.finish(&id).await })).await;
            if !is_blocked || !matches!(finished, Ok(Ok(true))) || Instant::now() >= deadline {
                return outcome;
            }
        }
    }

    /// Writes the markers of a transaction that is ending, if there is one. False if that has failed.
    async fn finish(&self, id: &str) -> bool {
        let shard = self.transaction_shard(id);
        let Ok(coordinator_epoch) = self.epoch(shard) else { return false };
        let decided = self.store.shard(shard).transactions(|all| {
            let transaction = all.get(id)?;
            let Phase::Ending(ending) = transaction.phase else { return None };
            let marker = |&(shard, to): &Target| (shard, Command::Marker { to, ending, coordinator_epoch });
            Some((ending.serial, transaction.partitions.iter().map(marker).collect()))
        });
        let Some((serial, markers)) = decided else { return true };
        // A topic may have been deleted.
        let is_done = |outcome: &Outcome| matches!(outcome, Ok(_) | Err(ErrorCode::UnknownTopicOrPartition));
        let has_ended = self.commit_all(markers).await.iter().all(is_done);
        if has_ended {
            // Not awaited: whatever the producer sends next is queued behind it.
            let step = Step { id: id.into(), action: Action::Ended { serial } };
            self.proposals.propose(shard, Command::Transaction(Box::new(step)));
        }
        has_ended
    }

    /// The serial number of the transaction that the partitions belong to. Any node can ask.
    pub async fn enlist(self: &Arc<Self>, enlistment: Enlistment) -> Result<u64, ErrorCode> {
        let Some(quorum) = &self.quorum else { return self.enlist_here(enlistment).await };
        let (shard, deadline) = (self.transaction_shard(&enlistment.id), Instant::now() + MARKER_PATIENCE);
        loop {
            let outcome = match quorum.gossip.leader_id(shard).filter(|&node| node != self.settings.node_id) {
                None => self.enlist_here(enlistment.clone()).await,
                Some(node) => match quorum.ask::<Result<u64, i16>>(node, &Errand::Enlist(enlistment.clone())).await {
                    Ok(answer) => {
                        answer.map_err(|code| ErrorCode::try_from_code(code).unwrap_or(ErrorCode::UnknownServerError))
                    }
                    Err(_) => Err(ErrorCode::NotCoordinator),
                },
            };
            if outcome != Err(ErrorCode::NotCoordinator) || Instant::now() >= deadline {
                return outcome;
            }
            sleep(Duration::from_millis(20)).await;
        }
    }

    pub async fn enlist_here(
        self: &Arc<Self>,
        Enlistment { id, producer, partitions, adds }: Enlistment,
    ) -> Result<u64, ErrorCode> {
        if partitions.iter().any(|&(shard, _)| usize::from(shard) >= self.store.shards.len()) {
            return Err(ErrorCode::InvalidRequest);
        }
        // A yes needs no write. Should it be out of date, the partition has the marker or is about to get it.
        let shard = self.store.shard(self.coordinate(&id)?);
        if let Some(serial) = shard.transactions(|all| all.get(&id)?.verify(producer, &partitions).ok()) {
            return Ok(serial);
        }
        let action = if adds { Action::Add { producer, partitions } } else { Action::Verify { producer, partitions } };
        self.step(&id, action).await.map(|Applied { serial, .. }| serial)
    }
}
