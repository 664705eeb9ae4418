//! Forgets idle producers and unused offsets.

use std::time::Duration;

use crate::clock;
use crate::node::Node;
use crate::shard::{Command, ShardId};

const LONGEST_PRODUCER_CHECK_INTERVAL: Duration = Duration::from_secs(600);

pub async fn expire_producers(node: &Node) {
    let (cluster, expiry) = (&node.cluster, node.cluster.settings.producer_expiry);
    loop {
        tokio::time::sleep(expiry.min(LONGEST_PRODUCER_CHECK_INTERVAL)).await;
        let idle_since_ms = clock::unix_ms().saturating_sub(clock::millis(expiry));
        for (id, shard) in (0..=ShardId::MAX).zip(&cluster.store.shards) {
            if cluster.epoch(id).is_ok() && shard.has_producers_idle_since(idle_since_ms) {
                cluster.proposals.propose(id, Command::ExpireProducers { idle_since_ms }).outcomes().await;
            }
        }
    }
}

pub async fn expire_offsets(node: &Node) {
    loop {
        tokio::time::sleep(node.cluster.settings.offsets_retention_check_interval).await;
        for host in node.groups.hosts() {
            if let Ok(receipt) = host.run(|coordinator, now| host.forget(coordinator.expired(now))) {
                receipt.outcomes().await;
            }
        }
    }
}
