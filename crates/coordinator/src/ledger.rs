//! The durable side: what the records replayed so far add up to.

use std::collections::BTreeMap;

use ordlog_protocol::StrBytes;

use crate::history::History;
use crate::record::{GroupRecord, Key, OffsetValue, RecordError};
use crate::subscription::Subscriptions;
use crate::{Map, copy};

/// A group's position in one partition.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Commit {
    pub offset: i64,
    pub leader_epoch: i32,
    pub metadata: StrBytes,
    pub committed_at_ms: i64,
    /// Set when an old client chose its own retention.
    pub expires_at_ms: Option<i64>,
}

impl Commit {
    fn update(&mut self, value: &OffsetValue<'_>) {
        self.offset = value.offset;
        self.leader_epoch = value.leader_epoch;
        self.committed_at_ms = value.committed_at_ms;
        self.expires_at_ms = value.expires_at_ms;
        // Most clients send the same metadata every time, which then costs no allocation. It is usually empty, and
        // comparing empty strings makes memcmp touch an unmapped address, which took 3% of a commit's time.
        let both_empty = self.metadata.is_empty() && value.metadata.is_empty();
        if !both_empty && self.metadata.as_str() != value.metadata {
            self.metadata = copy(value.metadata);
        }
    }

    fn value(&self) -> OffsetValue<'_> {
        let Self { offset, leader_epoch, ref metadata, committed_at_ms, expires_at_ms } = *self;
        OffsetValue { offset, leader_epoch, metadata, committed_at_ms, expires_at_ms }
    }
}

/// How far a group has read a topic.
#[derive(Debug, PartialEq, Eq)]
pub struct Reader<'a> {
    pub group: &'a str,
    pub topic: &'a str,
    /// The group joins rather than assigning by hand, so partitions without a commit count as unread.
    pub subscribes: bool,
    /// Partitions in order, each with its committed offset.
    pub offsets: Vec<(i32, i64)>,
}

/// A group with a record, commits or both.
#[derive(Default)]
pub struct StoredGroup {
    pub record: Option<GroupRecord>,
    pub topics: Map<Box<str>, BTreeMap<i32, Commit>>,
    pub history: History,
}

impl StoredGroup {
    pub fn commits(&self) -> impl Iterator<Item = (&str, i32, &Commit)> {
        self.topics
            .iter()
            .flat_map(|(topic, partitions)| partitions.iter().map(|(partition, commit)| (&**topic, *partition, commit)))
    }

    pub fn commit(&self, topic: &str, partition: i32) -> Option<&Commit> {
        self.topics.get(topic)?.get(&partition)
    }

    /// Empty for a group that nobody has joined.
    pub fn protocol_type(&self) -> StrBytes {
        self.record.as_ref().map(|record| record.protocol_type.clone()).unwrap_or_default()
    }

    pub fn subscriptions(&self) -> Subscriptions {
        self.record.as_ref().map_or(Subscriptions::NONE, |record| {
            Subscriptions::of(&record.protocol_type, record.members.iter().map(|member| &member.subscription))
        })
    }

    fn remove_commit(&mut self, topic: &str, partition: i32) {
        let Some(partitions) = self.topics.get_mut(topic) else { return };
        partitions.remove(&partition);
        if partitions.is_empty() {
            self.topics.swap_remove(topic);
        }
    }
}

/// The order of its maps depends only on the records replayed, so snapshots and tombstones are repeatable.
#[derive(Default)]
pub struct Ledger {
    pub groups: Map<Box<str>, StoredGroup>,
}

impl Ledger {
    /// Changes nothing if the value is unreadable.
    pub fn apply(&mut self, key: &Key<'_>, value: Option<&[u8]>) -> Result<(), RecordError> {
        match (key, value) {
            (&Key::Offset { group, topic, partition }, Some(value)) => {
                let value = OffsetValue::parse(value)?;
                entry(&mut entry(&mut self.groups, group).topics, topic).entry(partition).or_default().update(&value);
            }
            (&Key::Group(group), Some(value)) => {
                let record = GroupRecord::parse(value)?;
                entry(&mut self.groups, group).record = Some(record);
            }
            (&Key::Offset { group, topic, partition }, None) => {
                self.shrink(group, |stored| stored.remove_commit(topic, partition));
            }
            (&Key::Group(group), None) => self.shrink(group, |stored| stored.record = None),
        }
        Ok(())
    }

    fn shrink(&mut self, group: &str, remove: impl FnOnce(&mut StoredGroup)) {
        let Some(stored) = self.groups.get_mut(group) else { return };
        remove(stored);
        if stored.record.is_none() && stored.topics.is_empty() {
            self.groups.swap_remove(group);
        }
    }

    pub fn snapshot(&self, mut each: impl FnMut(&[u8], &[u8])) {
        let (mut key, mut value) = (Vec::new(), Vec::new());
        for (group, stored) in &self.groups {
            if let Some(record) = &stored.record {
                Key::Group(group).write(&mut key);
                record.write(&mut value);
                each(&key, &value);
            }
            for (topic, partition, commit) in stored.commits() {
                Key::Offset { group, topic, partition }.write(&mut key);
                commit.value().write(&mut value);
                each(&key, &value);
            }
        }
    }

    pub fn readers(&self, mut each: impl FnMut(Reader<'_>)) {
        for (group, stored) in self.groups.iter().filter(|(_, stored)| !stored.topics.is_empty()) {
            let subscribes = !stored.protocol_type().is_empty();
            for (topic, partitions) in &stored.topics {
                let offsets = partitions.iter().map(|(partition, commit)| (*partition, commit.offset)).collect();
                each(Reader { group, topic, subscribes, offsets });
            }
            if let Subscriptions::Known(topics) = stored.subscriptions() {
                for topic in topics.iter().filter(|topic| !stored.topics.contains_key(topic.as_str())) {
                    each(Reader { group, topic, subscribes, offsets: Vec::new() });
                }
            }
        }
    }
}

/// Unlike the map's own `entry`, allocates a key only when it is new.
fn entry<'a, V: Default>(map: &'a mut Map<Box<str>, V>, key: &str) -> &'a mut V {
    let index = map.get_index_of(key).unwrap_or_else(|| map.insert_full(key.into(), V::default()).0);
    &mut map[index]
}
