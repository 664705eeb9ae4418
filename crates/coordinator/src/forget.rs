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
    pub(crate) fn keys<'a>(&'a self, ledger: &'a Ledger) -> Vec<Key<'a>> {
        match self {
            Self::Group { name } if !record::fits(name) => Vec::new(),
            Self::Group { name: group } => {
                let commits = ledger.groups.get(group.as_str()).into_iter().flat_map(StoredGroup::commits);
                // Even a group without a record gets its tombstone, which is what removes the live group.
                commits
                    .map(|(topic, partition, _)| Key::Offset { group, topic, partition })
                    .chain([Key::Group(group)])
                    .collect()
            }
            Self::Offsets { group, topics } => {
                let Some(stored) = ledger.groups.get(group.as_str()) else { return Vec::new() };
                let mut named: Vec<_> = topics
                    .iter()
                    .flat_map(|(topic, partitions)| partitions.iter().map(move |partition| (topic, *partition)))
                    .filter(|(topic, partition)| stored.commit(topic, *partition).is_some())
                    .collect();
                named.sort_unstable();
                named.dedup();
                named.into_iter().map(|(topic, partition)| Key::Offset { group, topic, partition }).collect()
            }
            Self::Topic { name: topic } => ledger
                .groups
                .iter()
                .filter_map(|(group, stored)| Some((group, stored.topics.get(topic.as_str())?)))
                .flat_map(|(group, commits)| commits.keys().map(|&partition| Key::Offset { group, topic, partition }))
                .collect(),
            Self::Expired { group, unix_ms, retention_ms } => ledger
                .groups
                .get(group.as_str())
                .map_or_else(Vec::new, |stored| expired_keys(group, stored, *unix_ms, *retention_ms)),
        }
    }
}

pub fn expired_keys<'a>(group: &'a str, stored: &'a StoredGroup, unix_ms: i64, retention_ms: i64) -> Vec<Key<'a>> {
    let empty_record = stored.record.as_ref().filter(|record| record.members.is_empty());
    let emptied_at_ms = empty_record.and_then(|record| record.changed_at_ms).unwrap_or(i64::MIN);
    // A commit made after the group emptied, as when an operator resets offsets, gets a full term of its own.
    let default_expiry = |commit: &Commit| commit.committed_at_ms.max(emptied_at_ms).saturating_add(retention_ms);
    let subscriptions = stored.subscriptions();
    let mut keys: Vec<_> = stored
        .commits()
        .filter(|(_, _, commit)| commit.expires_at_ms.unwrap_or_else(|| default_expiry(commit)) <= unix_ms)
        .filter(|(topic, ..)| !subscriptions.may_include(topic))
        .map(|(topic, partition, _)| Key::Offset { group, topic, partition })
        .collect();
    if empty_record.is_some() && keys.len() == stored.commits().count() {
        keys.push(Key::Group(group));
    }
    keys
}
