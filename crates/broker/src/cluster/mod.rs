//! What requests know of the cluster, be it one machine or many: the catalog of topics, the controller that changes
//! it, and who leads each shard.

mod catalog;
mod controller;
mod leads;
mod publish;
mod settle;
mod topology;

use std::ops::Range;
use std::sync::Arc;

use ordlog_protocol::ErrorCode;
use parking_lot::RwLock;
use tokio::sync::watch;
use uuid::Uuid;

use catalog::Catalog;
pub use catalog::Topic;
pub use controller::check_topic_name;
pub use leads::{Epochs, Lead};
pub use topology::{BrokerView, ShardView, Topology};

use crate::access::Policy;
use crate::backup::Standstill;
use crate::census::Census;
use crate::chores::Bells;
use crate::commit::Proposals;
use crate::quorum::Quorum;
use crate::settings::{Layers, Overrides, Settings, TopicSettings};
use crate::shard::{Command, METADATA_SHARD, MetadataChange, Partition, Roster};
use crate::store::Store;

const PRODUCER_IDS_IN_A_BLOCK: i64 = 1000;

pub struct Cluster {
    pub settings: Settings,
    pub store: Arc<Store>,
    pub proposals: Proposals,
    pub bells: Arc<Bells>,
    /// `None` on a single machine.
    pub quorum: Option<Quorum>,
    pub checks_acls: bool,
    pub census: Census,
    pub standstill: Standstill,
    policy: RwLock<Arc<Policy>>,
    leads: Vec<Lead>,
    catalog: RwLock<Catalog>,
    /// The version of the metadata that the catalog shows.
    published: watch::Sender<u64>,
    publishing: parking_lot::Mutex<()>,
    controller_turn: tokio::sync::Mutex<()>,
    producer_ids: tokio::sync::Mutex<Range<i64>>,
}

impl Cluster {
    pub fn new(settings: Settings, store: Arc<Store>, bells: Arc<Bells>, quorum: Option<Quorum>) -> Arc<Self> {
        let (catalog, published, publishing, controller_turn, producer_ids) = Default::default();
        let cluster = Self {
            proposals: Proposals::new(store.shards.len(), quorum.is_some()),
            leads: store.shard_ids().map(|_| Lead::new(quorum.is_none().then_some(store.first_epoch()))).collect(),
            checks_acls: settings.checks_acls(),
            census: Census::default(),
            standstill: Standstill::default(),
            policy: RwLock::default(),
            settings,
            store,
            bells,
            quorum,
            catalog,
            published,
            publishing,
            controller_turn,
            producer_ids,
        };
        cluster.publish();
        Arc::new(cluster)
    }

    pub fn topic(&self, name: &str) -> Option<Arc<Topic>> {
        self.catalog.read().by_name.get(name).cloned()
    }

    pub fn topic_by_id(&self, id: Uuid) -> Option<Arc<Topic>> {
        self.catalog.read().by_id.get(&id).cloned()
    }

    /// Every topic, by name.
    pub fn topics(&self) -> Vec<Arc<Topic>> {
        let mut topics: Vec<_> = self.catalog.read().by_name.values().cloned().collect();
        topics.sort_unstable_by(|one, other| one.name.cmp(&other.name));
        topics
    }

    pub fn grown_topics(&self) -> Vec<Arc<Topic>> {
        let catalog = self.catalog.read();
        catalog.grown.iter().filter_map(|id| catalog.by_id.get(id).cloned()).collect()
    }

    pub fn partition(&self, topic: &str, index: i32) -> Result<Arc<Partition>, ErrorCode> {
        let catalog = self.catalog.read();
        catalog
            .by_name
            .get(topic)
            .and_then(|topic| topic.partition(index))
            .cloned()
            .ok_or(ErrorCode::UnknownTopicOrPartition)
    }

    pub fn partition_count(&self) -> usize {
        self.catalog.read().partitions
    }

    pub fn has_partition(&self, topic: &str, index: i32) -> bool {
        self.catalog.read().by_name.get(topic).is_some_and(|topic| topic.partition(index).is_some())
    }

    /// The defaults for topics that were set while running, on one node or, for `None`, on all.
    pub fn defaults(&self, node: Option<i32>) -> Overrides {
        self.store.metadata(|metadata| metadata.defaults.get(&node).cloned().unwrap_or_default())
    }

    pub fn topic_settings(&self, overrides: &Overrides) -> TopicSettings {
        let (broker, cluster) = (&self.defaults(Some(self.settings.node_id)), &self.defaults(None));
        self.settings.topic(Layers { topic: overrides, broker, cluster })
    }

    pub fn policy(&self) -> Arc<Policy> {
        self.policy.read().clone()
    }

    pub fn roster(&self) -> Arc<Roster> {
        self.store.metadata(|metadata| metadata.roster.clone())
    }

    /// An id that no producer has had. A restart skips the rest of a block.
    pub async fn new_producer_id(&self) -> Result<i64, ErrorCode> {
        let mut block = self.producer_ids.lock().await;
        loop {
            if let Some(id) = block.next() {
                return Ok(id);
            }
            let reserve = MetadataChange::ReserveProducerIds { count: PRODUCER_IDS_IN_A_BLOCK };
            let first = self.commit(METADATA_SHARD, Command::Metadata(Box::new(reserve))).await?.first;
            *block = first..first + PRODUCER_IDS_IN_A_BLOCK;
        }
    }

    /// Only the controller's node can.
    pub async fn change(&self, change: MetadataChange) -> Result<(), ErrorCode> {
        let outcome = self.proposals.propose(METADATA_SHARD, Command::Metadata(Box::new(change))).outcome().await;
        self.publish();
        outcome.map(drop).map_err(|error| match error {
            ErrorCode::NotLeaderOrFollower => ErrorCode::NotController,
            other => other,
        })
    }
}
