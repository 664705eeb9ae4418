//! The brokers and the shards' leaders, as clients are told of them.

use ordlog_protocol::ErrorCode;

use super::Cluster;
use crate::net::Endpoint;
use crate::shard::{METADATA_SHARD, ShardId};

pub struct Topology {
    pub brokers: Vec<BrokerView>,
    pub shards: Vec<ShardView>,
}

pub struct BrokerView {
    pub id: i32,
    pub endpoint: Endpoint,
    pub rack: Option<String>,
}

#[derive(Clone)]
pub struct ShardView {
    pub leader: Option<i32>,
    pub epoch: i32,
    /// The one that should lead comes first.
    pub replicas: Vec<i32>,
    pub in_sync: Vec<i32>,
}

impl ShardView {
    pub fn error_code(&self) -> i16 {
        self.leader.map_or(ErrorCode::LeaderNotAvailable.code(), |_| 0)
    }
}

impl Topology {
    pub fn shard(&self, shard: ShardId) -> &ShardView {
        &self.shards[usize::from(shard)]
    }

    pub fn leader(&self, shard: ShardId) -> Option<&BrokerView> {
        self.brokers.iter().find(|broker| Some(broker.id) == self.shard(shard).leader)
    }

    /// Any node will do while there is none, as each passes such requests on.
    pub fn controller(&self) -> i32 {
        self.leader(METADATA_SHARD).or(self.brokers.first()).map_or(-1, |broker| broker.id)
    }

    pub fn offline(&self, shard: ShardId) -> impl Iterator<Item = i32> {
        self.shard(shard).replicas.iter().copied().filter(|&id| self.brokers.iter().all(|broker| broker.id != id))
    }
}

impl Cluster {
    /// `own` is this node as the asking client reaches it.
    pub async fn topology(&self, own: &Endpoint) -> Topology {
        let id = self.settings.node_id;
        let own = BrokerView { id, endpoint: own.clone(), rack: self.settings.rack.clone() };
        let Some(quorum) = &self.quorum else {
            let alone =
                ShardView { leader: Some(id), epoch: self.store.first_epoch(), replicas: vec![id], in_sync: vec![id] };
            return Topology { brokers: vec![own], shards: vec![alone; self.store.shards.len()] };
        };
        quorum.gossip.await_elections().await;
        let mut topology = quorum.gossip.topology(&self.roster(), &own.endpoint.listener);
        topology.brokers.retain(|broker| broker.id != id);
        topology.brokers.insert(topology.brokers.partition_point(|broker| broker.id < id), own);
        // A leader without a listener of this name is out of the client's reach.
        let Topology { brokers, shards } = &mut topology;
        shards.iter_mut().for_each(|shard| _ = shard.leader.take_if(|id| brokers.iter().all(|it| it.id != *id)));
        topology
    }
}
