//! Deletion and expiry.
//!
//! Tombstones chosen when a deletion is asked for would miss commits on their way to disk, or wipe out fresh ones.
//! So the intent is journalled, and becomes tombstones when its turn comes.

use serde::{Deserialize, Serialize};

use crate::ledger::{Commit, Ledger, StoredGroup};
use crate::record::{self, Key};

/// An intent to delete. This is a stored format: add variants at the end, and change none.
#[derive(Serialize, Deserialize, Debug, Clone, PartialEq, Eq)]
pub enum Forget {
    /// A group and all its commits.
    Group { name: String },
    /// A group's commits for some partitions of each topic.
    Offsets { group: String, topics: Vec<(String, Vec<i32>)> },
    /// Every group's commits for a topic.
    Topic { name: String },
    /// A group's commits that had expired at `unix_ms`, and the group too if that leaves nothing.
    Expired { group: String, unix_ms: i64, retention_ms: i64 },
}

impl Forget {
    /// A commit's tombstone also removes what open transactions have committed to its partition.
    pub(crate) fn keys<'a>(&'a self, ledger: &'a Ledger) -> Vec<Key<'a>> {
        let is_committed = |group: &str, topic: &str, partition| {
            ledger.groups.get(group).is_some_and(|stored| stored.commit(topic, partition).is_some())
        };
        match self {
            Self::Group { name } if !record::fits(name) => Vec::new(),
            Self::Group { name: group } => {
                let stored = ledger.groups.get(group.as_str());
                let commits = stored.into_iter().flat_map(StoredGroup::commits).map(|(topic, index, _)| (topic, index));
                let pending = ledger.pending.partitions_of(group).filter(|it| !is_committed(group, it.0, it.1));
                let offsets = commits.chain(pending).map(|(topic, partition)| Key::Offset { group, topic, partition });
                offsets.chain(StoredGroup::membership_keys(stored, group)).collect()
            }
            Self::Offsets { group, topics } => {
                let mut named: Vec<_> = topics
                    .iter()
                    .flat_map(|(topic, partitions)| partitions.iter().map(move |partition| (topic, *partition)))
                    .filter(|&(topic, it)| is_committed(group, topic, it) || ledger.pending.contains(group, topic, it))
                    .collect();
                named.sort_unstable();
                named.dedup();
                named.into_iter().map(|(topic, partition)| Key::Offset { group, topic, partition }).collect()
            }
            Self::Topic { name: topic } => ledger
                .groups
                .iter()
                .filter_map(|(group, stored)| Some((&**group, stored.topics.get(topic.as_str())?)))
                .flat_map(|(group, commits)| commits.keys().map(move |&partition| (group, partition)))
                .chain(ledger.pending.readers_of(topic).filter(|&(group, it)| !is_committed(group, topic, it)))
                .map(|(group, partition)| Key::Offset { group, topic, partition })
                .collect(),
            Self::Expired { group, unix_ms, retention_ms } => expired_keys(ledger, group, *unix_ms, *retention_ms),
        }
    }
}

/// Nothing expires that an open transaction commits to.
pub fn expired_keys<'a>(ledger: &'a Ledger, group: &'a str, unix_ms: i64, retention_ms: i64) -> Vec<Key<'a>> {
    let Some(stored) = ledger.groups.get(group) else { return Vec::new() };
    let emptied_at_ms = stored.emptied_at_ms();
    // A commit made after the group emptied, as when an operator resets offsets, gets a full term of its own.
    let default_expiry =
        |commit: &Commit| commit.committed_at_ms.max(emptied_at_ms.unwrap_or(i64::MIN)).saturating_add(retention_ms);
    let subscriptions = stored.subscriptions();
    let mut keys: Vec<_> = stored
        .commits()
        .filter(|(_, _, commit)| commit.expires_at_ms.unwrap_or_else(|| default_expiry(commit)) <= unix_ms)
        .filter(|&(topic, index, _)| !subscriptions.may_include(topic) && !ledger.pending.contains(group, topic, index))
        .map(|(topic, partition, _)| Key::Offset { group, topic, partition })
        .collect();
    if emptied_at_ms.is_some() && keys.len() == stored.commits().count() && !ledger.pending.has_group(group) {
        keys.extend(StoredGroup::membership_keys(Some(stored), group));
    }
    keys
}
