//! A cluster's nodes and shards, as one node sees them.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClusterReport {
    pub id: String,
    /// The level of journal commands that every node can apply.
    pub level: u32,
    pub nodes: Vec<ClusterNode>,
    /// Shard 0 has the metadata, and its leader is the controller.
    pub shards: Vec<ShardReport>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClusterNode {
    pub id: i32,
    pub state: NodeState,
    /// For clients. Like the release, it is known while the node is up.
    pub address: Option<String>,
    pub peer_address: String,
    pub rack: Option<String>,
    pub release: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NodeState {
    Up,
    /// It has yet to catch up with the metadata.
    Starting,
    Down,
    /// It is listed, and has not shown up.
    Awaited,
    /// Its replicas are moving to other nodes.
    Leaving,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ShardReport {
    pub id: u16,
    pub leader: Option<i32>,
    pub epoch: i32,
    /// The nodes that should hold it, with the one that should lead first.
    pub placed: Vec<i32>,
    pub voters: Vec<i32>,
    pub in_sync: Vec<i32>,
}

impl ShardReport {
    /// Its replicas and its leader are where they belong, and all keep up.
    pub fn is_settled(&self) -> bool {
        let is_placed =
            |nodes: &[i32]| nodes.len() == self.placed.len() && self.placed.iter().all(|it| nodes.contains(it));
        self.leader.is_some()
            && self.leader == self.placed.first().copied()
            && is_placed(&self.voters)
            && is_placed(&self.in_sync)
    }
}

impl ClusterReport {
    pub fn is_settled(&self) -> bool {
        self.nodes.iter().all(|node| node.state == NodeState::Up) && self.shards.iter().all(ShardReport::is_settled)
    }
}
