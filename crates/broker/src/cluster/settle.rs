//! Carries a committed change to the shards that it concerns. Every step can be repeated.

use std::collections::BTreeMap;

use ordlog_protocol::ErrorCode;

use super::Cluster;
use crate::shard::{Command, METADATA_SHARD, MetadataChange, Settlement, ShardId, TopicChange};

impl Cluster {
    /// Marks, holds and starting commits are all durable before any client can see a new count.
    pub(super) async fn settle(&self) -> Result<(), ErrorCode> {
        let Some((version, change)) = self.store.metadata(|metadata| metadata.unsettled.clone()) else { return Ok(()) };
        let everywhere = self.store.shard_ids().filter(|&shard| shard != METADATA_SHARD);
        let mut shares = BTreeMap::<ShardId, Option<Vec<i32>>>::new();
        let (topic, name, growth) = match change {
            TopicChange::Delete { id, name } => {
                // No node may take a commit for it after its commits have been dropped.
                self.publish();
                self.spread().await;
                shares.extend(everywhere.map(|shard| (shard, None)));
                (id, name, None)
            }
            TopicChange::Put { id, record } => {
                let before = self.store.metadata(|metadata| metadata.topics.get(&id).map(|old| old.growths.len()));
                let is_growth = before.is_some_and(|before| before < record.growths.len());
                // Any shard may have groups, which need their starting commits.
                shares.extend(everywhere.filter(|_| is_growth).map(|shard| (shard, Some(Vec::new()))));
                for (index, &shard) in (0..).zip(&record.placement) {
                    shares.entry(shard).or_default().get_or_insert_default().push(index);
                }
                let growth = record.growths.last().filter(|_| is_growth).cloned();
                (id, record.name, growth.map(|growth| (record.growths.len() as u32, growth)))
            }
        };
        let settlement = |(shard, indexes)| {
            let settlement = Settlement { version, topic, name: name.clone(), indexes, growth: growth.clone() };
            (shard, Command::Settle(Box::new(settlement)))
        };
        let outcomes = self.commit_all(shares.into_iter().map(settlement).collect()).await;
        outcomes.into_iter().try_for_each(|outcome| outcome.map(drop)).map_err(|error| match error {
            ErrorCode::NotLeaderOrFollower => ErrorCode::RequestTimedOut,
            other => other,
        })?;
        self.change(MetadataChange::Settled { version }).await
    }
}
