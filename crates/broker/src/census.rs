//! Limits on what clients can make a node remember. They are counted now and then, so that requests need no lock, and
//! so each can be passed by what arrives in between.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use ordlog_protocol::ErrorCode;

use crate::error::Refusal;
use crate::node::Node;

const LEAST_PAUSE: Duration = Duration::from_millis(500);

#[derive(Clone, Copy)]
pub enum Counted {
    Groups,
    Members,
    ProducerIds,
    TransactionalIds,
}

impl Counted {
    fn refusal(self) -> String {
        let setting = ["max.groups", "max.members", "max.producer.ids", "max.transactional.ids"][self as usize];
        format!("the broker has reached {setting}, and takes no new ones")
    }
}

#[derive(Default)]
pub struct Census {
    is_full: [AtomicBool; 4],
}

impl Census {
    pub fn admit(&self, counted: Counted, is_known: impl FnOnce() -> bool) -> Result<(), Refusal> {
        if self.is_full[counted as usize].load(Relaxed) && !is_known() {
            return Err(Refusal::new(ErrorCode::PolicyViolation, counted.refusal()));
        }
        Ok(())
    }
}

pub async fn keep_counting(node: &Node) {
    let (cluster, settings) = (&node.cluster, &node.cluster.settings);
    loop {
        let (began, shards, mut groups, mut members) = (Instant::now(), &cluster.store.shards, 0, 0);
        node.groups.run_each(cluster, |coordinator, _| {
            (groups, members) = (groups + coordinator.count_groups(), members + coordinator.count_members());
        });
        let producers = shards.iter().map(|shard| shard.count_producers()).sum();
        let transactions = shards.iter().map(|shard| shard.transactions(|all| all.count())).sum();
        for (counted, count, limit) in [
            (Counted::Groups, groups, settings.max_groups),
            (Counted::Members, members, settings.max_members),
            (Counted::ProducerIds, producers, settings.max_producer_ids),
            (Counted::TransactionalIds, transactions, settings.max_transactional_ids),
        ] {
            if !cluster.census.is_full[counted as usize].swap(count >= limit, Relaxed) && count >= limit {
                tracing::warn!("{}", counted.refusal());
            }
        }
        tokio::time::sleep(LEAST_PAUSE.max(began.elapsed() * 1000).min(20 * LEAST_PAUSE)).await;
    }
}
