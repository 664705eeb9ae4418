//! Carries committed metadata to the other shards, and then to clients. Every step can be repeated.

use std::collections::BTreeMap;

use ordlog_coordinator::Forget;
use ordlog_protocol::ErrorCode;
use ordlog_storage::log::RollPolicy;
use uuid::Uuid;

use super::{Cluster, Topic};
use crate::commit::Receipt;
use crate::shard::{Command, GateChange, Growth, MetadataChange, OFFSETS_TOPIC, PartitionKey, ShardId, TopicRecord};

impl Cluster {
    pub(super) async fn settle(&self) -> Result<(), ErrorCode> {
        let (changed, deleted): (Vec<_>, _) = self.store.metadata(|metadata| {
            let record = |id: &Uuid| Some((*id, metadata.topics.get(id)?.clone()));
            (metadata.unsettled.iter().filter_map(record).collect(), metadata.deleted.clone())
        });
        let ids: Vec<Uuid> = changed.iter().map(|(id, _)| id).chain(deleted.keys()).copied().collect();
        if ids.is_empty() {
            return Ok(());
        }
        let mut receipts: Vec<_> = deleted.iter().flat_map(|(&id, name)| self.drop_topic(id, name)).collect();
        receipts.extend(changed.iter().map(|(id, record)| self.ensure_partitions(*id, record)));
        receipts.extend(changed.iter().filter_map(|(id, record)| self.set_gates(*id, record)));
        for receipt in receipts {
            receipt.outcome().await?;
        }
        changed.into_iter().for_each(|(id, record)| self.publish(id, record));
        self.change(MetadataChange::Settled { ids }).await.map(drop)
    }

    fn ensure_partitions(&self, topic: Uuid, record: &TopicRecord) -> Receipt {
        let mut by_shard = BTreeMap::<ShardId, Vec<i32>>::new();
        (0..).zip(&record.placement).for_each(|(index, &shard)| by_shard.entry(shard).or_default().push(index));
        self.proposals.propose_all(by_shard.into_iter().map(|(shard, indexes)| {
            (shard, Command::EnsurePartitions { topic, name: record.name.as_str().into(), indexes: indexes.into() })
        }))
    }

    /// Marks, holds and starting commits are all durable before any client can see the new count.
    fn set_gates(&self, topic: Uuid, record: &TopicRecord) -> Option<Receipt> {
        let &Growth { from, to, is_multiple, .. } = record.growths.last().filter(|_| record.is_growing)?;
        let gates = (0..).zip(&record.placement).map(|(index, &shard)| {
            let change = GateChange::Grow {
                growth: record.growths.len() as u32,
                partitions: to,
                is_multiple,
                is_new: index >= from,
            };
            (shard, Command::Gate { of: PartitionKey { topic, index }, change: Box::new(change) })
        });
        let offsets = self.topic(OFFSETS_TOPIC);
        let starts = offsets.iter().flat_map(|offsets| &offsets.partitions).map(|partition| {
            (
                partition.shard,
                Command::StartOffsets {
                    within: partition.key,
                    topic: record.name.as_str().into(),
                    partitions: from..to,
                },
            )
        });
        Some(self.proposals.propose_all(gates.chain(starts).collect::<Vec<_>>().into_iter()))
    }

    fn drop_topic(&self, topic: Uuid, name: &str) -> Vec<Receipt> {
        self.catalog.write().remove(topic);
        let shards = (1..self.store.shards.len()).map(|shard| (shard as ShardId, Command::DropTopic { topic }));
        let mut receipts = vec![self.proposals.propose_all(shards)];
        for partition in self.topic(OFFSETS_TOPIC).iter().flat_map(|offsets| &offsets.partitions) {
            // A commit checks the catalog and is proposed under this lock, so none for the topic can follow.
            let _no_commit = partition.coordinator.as_ref().map(|coordinator| coordinator.lock());
            let which = Box::new(Forget::Topic { name: name.to_owned() });
            receipts
                .push(self.proposals.propose(partition.shard, Command::ForgetOffsets { within: partition.key, which }));
        }
        receipts
    }

    pub(super) fn publish_all(&self) {
        let topics = self.store.metadata(|metadata| metadata.topics.clone());
        topics.into_iter().filter(|(_, record)| !record.is_growing).for_each(|(id, record)| self.publish(id, record));
    }

    /// Does nothing until every partition exists.
    fn publish(&self, id: Uuid, TopicRecord { name, placement, overrides, growths, .. }: TopicRecord) {
        let find = |(index, &shard)| self.store.shard(shard).partition(PartitionKey { topic: id, index });
        let Some(partitions) = (0..).zip(&placement).map(find).collect::<Option<Vec<_>>>() else { return };
        let settings = self.topic_settings(&overrides);
        let roll = RollPolicy { bytes: settings.segment_bytes, ms: settings.segment_ms };
        partitions.iter().for_each(|partition| partition.log.set_roll_policy(roll));
        let kept = self.topic_by_id(id).map(|earlier| (earlier.stock_producers.clone(), earlier.producers.clone()));
        let (stock_producers, producers) = kept.unwrap_or_default();
        self.catalog.write().insert(Topic {
            id,
            name: name.into(),
            overrides,
            settings,
            partitions,
            growths,
            stock_producers,
            producers,
        });
    }
}
