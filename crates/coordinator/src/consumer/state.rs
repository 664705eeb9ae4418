//! What is stored of a consumer group. The ledger has one copy, and a live group another that runs ahead of it.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use ordlog_protocol::StrBytes;
use uuid::Uuid;

use crate::TopicShape;

pub type PartitionId = (Uuid, i32);
pub type Partitions = BTreeSet<PartitionId>;
/// Partitions, each with the member epoch at which it was given.
pub type Held = BTreeMap<PartitionId, i32>;

pub const JOINING_EPOCH: i32 = 0;
pub const LEAVING_EPOCH: i32 = -1;
/// A static member has stopped, and means to come back.
pub const AWAY_EPOCH: i32 = -2;

#[derive(Clone, Default)]
pub struct GroupState {
    /// Rises with every change of members, subscriptions or topics.
    pub epoch: i32,
    /// The epoch for which the members' targets were worked out.
    pub assignment_epoch: i32,
    pub assigned_at_ms: i64,
    /// The subscribed topics that exist.
    pub topics: BTreeMap<StrBytes, TopicShape>,
    pub members: BTreeMap<StrBytes, Member>,
}

#[derive(Clone, Default)]
pub struct Member {
    pub profile: Profile,
    /// What it is to own in the end.
    pub target: Partitions,
    pub progress: Progress,
}

/// What a member has said of itself.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Profile {
    pub instance_id: Option<StrBytes>,
    pub rack_id: Option<StrBytes>,
    pub client_id: StrBytes,
    pub host: StrBytes,
    pub topics: BTreeSet<StrBytes>,
    pub pattern: Option<StrBytes>,
    pub rebalance_timeout_ms: i32,
    pub assignor: Option<StrBytes>,
    pub classic: Option<ClassicProfile>,
}

/// For a member that speaks JoinGroup and SyncGroup.
#[derive(Clone, PartialEq, Eq)]
pub struct ClassicProfile {
    pub session_timeout_ms: i32,
    /// Names with their metadata, the favourite first.
    pub protocols: Vec<(StrBytes, Bytes)>,
}

/// How far a member has come towards its target.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Progress {
    pub epoch: i32,
    /// The epoch that it still has if it missed its last reply.
    pub previous_epoch: i32,
    /// Another member still holds part of its target.
    pub awaits_release: bool,
    pub assigned: Held,
    /// What it has been told to give up, and may still be working on.
    pub revoking: Held,
}

impl GroupState {
    pub fn subscribed_topics(&self) -> BTreeSet<StrBytes> {
        let mut topics: BTreeSet<_> = self.topics.keys().cloned().collect();
        for member in self.members.values() {
            let missing: Vec<_> = member.profile.topics.difference(&topics).cloned().collect();
            topics.extend(missing);
        }
        topics
    }
}

impl Member {
    pub fn is_classic(&self) -> bool {
        self.profile.classic.is_some()
    }

    pub fn is_away(&self) -> bool {
        self.progress.epoch == AWAY_EPOCH
    }

    /// A classic member learns an epoch only by joining again, which is not worth a pause if nothing else changes.
    pub fn is_settled(&self, assignment_epoch: i32) -> bool {
        let Progress { epoch, assigned, revoking, .. } = &self.progress;
        let has_epoch = *epoch == assignment_epoch || self.is_classic();
        self.is_away() || has_epoch && revoking.is_empty() && assigned.keys().eq(&self.target)
    }
}

impl Profile {
    pub fn asks_the_same_as(&self, other: &Self) -> bool {
        self.topics == other.topics && self.pattern == other.pattern && self.assignor == other.assignor
    }
}

impl ClassicProfile {
    pub fn metadata(&self, protocol: &StrBytes) -> Option<&Bytes> {
        self.protocols.iter().find(|(name, _)| name == protocol).map(|(_, metadata)| metadata)
    }
}

impl Progress {
    pub fn held(&self) -> impl Iterator<Item = &PartitionId> {
        self.assigned.keys().chain(self.revoking.keys())
    }

    pub fn held_since(&self, partition: &PartitionId) -> Option<i32> {
        self.assigned.get(partition).or_else(|| self.revoking.get(partition)).copied()
    }
}

/// Gathers sorted partitions by their topics.
pub fn by_topic<'a>(partitions: impl IntoIterator<Item = &'a PartitionId>) -> Vec<(Uuid, Vec<i32>)> {
    let mut topics = Vec::<(Uuid, Vec<i32>)>::new();
    for &(topic, index) in partitions {
        match topics.last_mut() {
            Some((last, indexes)) if *last == topic => indexes.push(index),
            _ => topics.push((topic, vec![index])),
        }
    }
    topics
}
