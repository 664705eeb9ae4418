//! The state of the metadata shard: topics, their placement and settings, and producer ids.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Applied, ShardId};
use crate::settings::Overrides;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Metadata {
    pub topics: BTreeMap<Uuid, TopicRecord>,
    /// Topics whose last change may not have reached their shards. It is sent again after a crash.
    pub unsettled: BTreeSet<Uuid>,
    /// Likewise for deletions, with the topics' names.
    pub deleted: BTreeMap<Uuid, String>,
    /// Defaults for topics, set on one node or, under `None`, on all.
    pub defaults: BTreeMap<Option<i32>, Overrides>,
    next_producer_id: i64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TopicRecord {
    pub name: String,
    /// The shard of each partition.
    pub placement: Vec<ShardId>,
    pub overrides: Overrides,
    /// Those that keep order. The first has number 1.
    pub growths: Vec<Growth>,
    /// The last of them may not have reached the shards yet.
    pub is_growing: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Growth {
    pub from: i32,
    pub to: i32,
    /// Keys move only from old partitions to new ones.
    pub is_multiple: bool,
    pub started_ms: i64,
}

impl Growth {
    /// Whether stragglers are looked for. By default, every stock client has refreshed its metadata in half this time.
    pub fn is_watched(&self, now_ms: i64) -> bool {
        now_ms.saturating_sub(self.started_ms) < 10 * 60 * 1000
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum MetadataChange {
    PutTopic { id: Uuid, record: TopicRecord },
    DeleteTopic { id: Uuid },
    Settled { ids: Vec<Uuid> },
    SetDefaults { node: Option<i32>, overrides: Overrides },
    ReserveProducerIds { count: i64 },
}

impl Metadata {
    pub(super) fn apply(&mut self, change: MetadataChange) -> Applied {
        match change {
            MetadataChange::PutTopic { id, record } => {
                self.topics.insert(id, record);
                self.unsettled.insert(id);
            }
            MetadataChange::DeleteTopic { id } => {
                self.unsettled.remove(&id);
                self.deleted.extend(self.topics.remove(&id).map(|record| (id, record.name)));
            }
            MetadataChange::Settled { ids } => {
                for id in ids {
                    self.unsettled.remove(&id);
                    self.deleted.remove(&id);
                    self.topics.entry(id).and_modify(|record| record.is_growing = false);
                }
            }
            MetadataChange::SetDefaults { node, overrides } => {
                self.defaults.insert(node, overrides);
            }
            MetadataChange::ReserveProducerIds { count } => {
                let first = self.next_producer_id;
                self.next_producer_id = first.saturating_add(count);
                return Applied { first, ..Applied::default() };
            }
        }
        Applied::default()
    }
}
