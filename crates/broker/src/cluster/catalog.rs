//! The topics that clients can see.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use ordlog_protocol::StrBytes;
use ordlog_protocol::keys::KeyHash;
use uuid::Uuid;

use crate::growth::producers::StockProducers;
use crate::settings::{Overrides, TopicSettings};
use crate::shard::{Growth, OFFSETS_TOPIC, Partition};
use crate::watch::producers::Register;

/// A topic at one moment. Every change publishes a new one.
pub struct Topic {
    pub id: Uuid,
    pub name: StrBytes,
    pub overrides: Overrides,
    pub settings: TopicSettings,
    pub partitions: Vec<Arc<Partition>>,
    pub growths: Vec<Growth>,
    pub stock_producers: Arc<StockProducers>,
    pub producers: Arc<Register>,
}

impl Topic {
    pub fn partition(&self, index: i32) -> Option<&Arc<Partition>> {
        self.partitions.get(usize::try_from(index).ok()?)
    }

    /// The number of its last ordered growth, or 0.
    pub fn last_growth(&self) -> u32 {
        self.growths.len() as u32
    }

    /// Whether `hash` puts the key there under any count that the topic has had.
    pub fn has_placed(&self, hash: KeyHash, key: &[u8], partition: i32) -> bool {
        let earlier = self.growths.iter().rev().map(|growth| growth.from);
        std::iter::once(self.partitions.len() as i32)
            .chain(earlier)
            .any(|count| hash.partition(key, count) == partition)
    }

    pub fn is_internal(&self) -> bool {
        self.name == *OFFSETS_TOPIC
    }
}

#[derive(Default)]
pub(super) struct Catalog {
    pub by_name: HashMap<String, Arc<Topic>>,
    pub by_id: HashMap<Uuid, Arc<Topic>>,
    pub partitions: usize,
    pub grown: BTreeSet<Uuid>,
}

impl Catalog {
    pub fn insert(&mut self, topic: Topic) {
        self.remove(topic.id);
        self.partitions += topic.partitions.len();
        self.grown.extend((topic.last_growth() > 0).then_some(topic.id));
        let topic = Arc::new(topic);
        self.by_name.insert(topic.name.to_string(), topic.clone());
        self.by_id.insert(topic.id, topic);
    }

    pub fn remove(&mut self, id: Uuid) {
        if let Some(topic) = self.by_id.remove(&id) {
            self.grown.remove(&id);
            self.partitions -= topic.partitions.len();
            self.by_name.remove(topic.name.as_str());
        }
    }
}
