//! A cluster's nodes, and which of them should hold each shard. A single machine has an empty one.

use std::collections::{BTreeMap, BTreeSet};

use ordlog_replication::MemberId;
use serde::{Deserialize, Serialize};

/// Every shard has this many replicas, where there are enough nodes.
pub const COPIES: usize = 3;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Roster {
    pub version: u64,
    pub nodes: BTreeMap<i32, NodeRecord>,
    /// Each shard's nodes, with the one that should lead first.
    pub placement: Vec<Vec<i32>>,
    /// The data folders that have been removed or replaced, and may never take part again.
    pub retired: BTreeSet<MemberId>,
    /// The founders all have their replicas, so clients may come.
    pub is_formed: bool,
    /// The level of commands that every node can apply. It never falls.
    pub level: u32,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeRecord {
    /// Where other nodes reach it.
    pub address: String,
    /// `None` until it has shown up.
    pub member: Option<MemberId>,
    pub rack: Option<String>,
    pub level: u32,
    pub is_leaving: bool,
}

impl Roster {
    pub fn copies(&self) -> usize {
        self.nodes.len().clamp(1, COPIES)
    }

    pub fn member(&self, node: i32) -> Option<MemberId> {
        self.nodes.get(&node)?.member
    }

    pub fn replace_member(&mut self, node: i32, member: Option<MemberId>) {
        if let Some(record) = self.nodes.get_mut(&node).filter(|record| record.member != member) {
            self.retired.extend(std::mem::replace(&mut record.member, member));
        }
    }
}
