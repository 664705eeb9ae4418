//! Shows committed metadata to clients, on every node.

use std::sync::Arc;

use ordlog_storage::log::RollPolicy;
use uuid::Uuid;

use super::{Cluster, Topic};
use crate::access::Policy;
use crate::quorum::Errand;
use crate::shard::{METADATA_SHARD, OFFSETS_TOPIC, PartitionKey, TopicRecord};

impl Cluster {
    /// Brings the catalog up to this node's copy of the metadata.
    pub fn publish(&self) {
        let _alone = self.publishing.lock();
        let shown = || self.catalog.read().by_id.keys().copied().collect::<Vec<_>>();
        let (version, mut changes): (_, Vec<_>) = self.store.shard(METADATA_SHARD).take_changes(|metadata, changed| {
            let changed = changed.unwrap_or_else(|| metadata.topics.keys().copied().chain(shown()).collect());
            (metadata.version, changed.into_iter().map(|id| (id, metadata.topics.get(&id).cloned())).collect())
        });
        // A deleted topic goes before a new one takes its name.
        changes.sort_by_key(|(_, record)| record.is_some());
        let has_deletions = changes.first().is_some_and(|(_, record)| record.is_none());
        for (id, record) in changes {
            match record.map(|record| self.describe(id, record)) {
                Some(topic) => self.catalog.write().insert(topic),
                None => self.catalog.write().remove(id),
            }
        }
        // A commit checks the catalog and is proposed under its coordinator's lock, so none for the topic can follow.
        for offsets in self.topic(OFFSETS_TOPIC).filter(|_| has_deletions).iter() {
            offsets.partitions.iter().flat_map(|partition| &partition.coordinator).for_each(|it| drop(it.lock()));
        }
        let access = self.store.metadata(|metadata| metadata.access.clone());
        if !Arc::ptr_eq(&access, &self.policy().stored) {
            let policy = Policy::new(self.policy().version + 1, access, &self.settings);
            *self.policy.write() = policy.into();
        }
        self.published.send_if_modified(|published| std::mem::replace(published, version) != version);
    }

    fn describe(&self, id: Uuid, TopicRecord { name, placement, overrides, growths }: TopicRecord) -> Topic {
        let (site, earlier) = (&self.store.site, self.topic_by_id(id));
        let folder = site.topic_folder(id, &name);
        let find = |(index, &shard)| site.partition(shard, PartitionKey { topic: id, index }, &name, &folder);
        let partitions: Vec<Arc<_>> = (0..).zip(&placement).map(find).collect();
        let settings = self.topic_settings(&overrides);
        let roll = RollPolicy { bytes: settings.segment_bytes, ms: settings.segment_ms };
        partitions.iter().for_each(|partition| partition.log.set_roll_policy(roll));
        let kept = earlier.map(|earlier| (earlier.stock_producers.clone(), earlier.producers.clone()));
        let (stock_producers, producers) = kept.unwrap_or_default();
        Topic { id, name: name.into(), overrides, settings, partitions, growths, stock_producers, producers }
    }

    pub fn published(&self) -> u64 {
        *self.published.borrow()
    }

    pub async fn await_published(&self, version: u64) {
        let _ = self.published.subscribe().wait_for(|&published| published >= version).await;
    }

    /// Waits, for a moment at most, until the other nodes show what this one does.
    pub async fn spread(&self) {
        self.ask_others::<()>(&Errand::Show { version: self.published() }).await;
    }
}
