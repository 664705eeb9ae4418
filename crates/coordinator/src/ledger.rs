//! The durable side: what the records replayed so far add up to.

use std::collections::BTreeMap;

use ordlog_protocol::StrBytes;

use crate::consumer::{GroupState, Part, Value};
use crate::history::History;
use crate::pending::Pending;
use crate::record::{GroupRecord, Key, OffsetValue, RecordError};
use crate::subscription::{CONSUMER_PROTOCOL_TYPE, Subscriptions};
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

/// A group with records, commits or both.
#[derive(Default)]
pub struct StoredGroup {
    /// That of a classic group. At most one of this and `consumer` is set.
    pub record: Option<GroupRecord>,
    pub consumer: Option<Box<GroupState>>,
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
        if self.consumer.is_some() {
            return StrBytes::from_static_str(CONSUMER_PROTOCOL_TYPE);
        }
        self.record.as_ref().map(|record| record.protocol_type.clone()).unwrap_or_default()
    }

    /// Or its epoch.
    pub fn generation(&self) -> i32 {
        let epoch = self.consumer.as_ref().map(|state| state.epoch);
        epoch.or(self.record.as_ref().map(|record| record.generation)).unwrap_or(0)
    }

    /// When its last member went, if it has had members and has none now.
    pub fn emptied_at_ms(&self) -> Option<i64> {
        match (&self.record, &self.consumer) {
            (Some(record), _) => record.members.is_empty().then(|| record.changed_at_ms.unwrap_or(i64::MIN)),
            (None, state) => state.as_ref().filter(|it| it.members.is_empty()).map(|it| it.assigned_at_ms),
        }
    }

    /// The keys of all but its commits. The classic one is always there, as its tombstone also removes a live group.
    pub fn membership_keys<'a>(stored: Option<&'a Self>, group: &'a str) -> impl Iterator<Item = Key<'a>> {
        let parts = stored.into_iter().flat_map(|it| &it.consumer).flat_map(|state| state.parts().rev());
        parts.map(move |part| Key::Consumer { group, part }).chain([Key::Group(group)])
    }

    pub fn subscriptions(&self) -> Subscriptions {
        if let Some(state) = &self.consumer {
            return Subscriptions::Known(state.subscribed_topics());
        }
        self.record.as_ref().map_or(Subscriptions::NONE, |record| {
            Subscriptions::of(&record.protocol_type, record.members.iter().map(|member| &member.subscription))
        })
    }

    /// A member's records go together, and so do the group's.
    fn remove_part(&mut self, part: Part<'_>) {
        match (part, &mut self.consumer) {
            (Part::Epoch, state) => *state = None,
            (Part::Profile(id), Some(state)) => drop(state.members.remove(id.as_bytes())),
            _ => {}
        }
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
    pub pending: Pending,
}

impl Ledger {
    /// Changes nothing if the value is unreadable.
    pub fn apply(&mut self, key: &Key<'_>, value: Option<&[u8]>) -> Result<(), RecordError> {
        match (key, value) {
            (&Key::Offset { group, topic, partition }, Some(value)) => {
                let value = OffsetValue::parse(value)?;
                let commit = entry(&mut entry(&mut self.groups, group).topics, topic).entry(partition).or_default();
                commit.update(&value);
                self.pending.overrule(group, topic, partition, commit);
            }
            (&Key::Group(group), Some(value)) => {
                let record = GroupRecord::parse(value)?;
                let stored = entry(&mut self.groups, group);
                (stored.record, stored.consumer) = (Some(record), None);
            }
            (&Key::Consumer { group, part }, Some(value)) => {
                let value = Value::parse(part, value)?;
                let stored = entry(&mut self.groups, group);
                stored.record = None;
                stored.consumer.get_or_insert_default().set(value);
            }
            (&Key::Consumer { group, part }, None) => self.shrink(group, |stored| stored.remove_part(part)),
            (&Key::Offset { group, topic, partition }, None) => {
                self.pending.remove(group, topic, partition);
                self.shrink(group, |stored| stored.remove_commit(topic, partition));
            }
            (&Key::Group(group), None) => self.shrink(group, |stored| stored.record = None),
        }
        Ok(())
    }

    pub fn apply_pending(&mut self, producer_id: i64, key: &Key<'_>, value: Option<&[u8]>) -> Result<(), RecordError> {
        let (&Key::Offset { group, topic, partition }, Some(value)) = (key, value) else {
            return Err(RecordError::NotACommit);
        };
        let mut commit = Commit::default();
        commit.update(&OffsetValue::parse(value)?);
        self.pending.add(producer_id, group, topic, partition, commit);
        Ok(())
    }

    pub fn apply_marker(&mut self, producer_id: i64, committed: bool) {
        self.pending.end(producer_id, committed, |group, topic, partition, commit| {
            entry(&mut entry(&mut self.groups, group).topics, topic).insert(partition, commit);
        });
    }

    pub fn snapshot_pending(&self, mut each: impl FnMut(i64, &[u8], &[u8])) {
        let (mut key, mut value) = (Vec::new(), Vec::new());
        self.pending.for_each(|producer_id, group, topic, partition, commit| {
            Key::Offset { group, topic, partition }.write(&mut key);
            commit.value().write(&mut value);
            each(producer_id, &key, &value);
        });
    }

    fn shrink(&mut self, group: &str, remove: impl FnOnce(&mut StoredGroup)) {
        let Some(stored) = self.groups.get_mut(group) else { return };
        remove(stored);
        if stored.record.is_none() && stored.consumer.is_none() && stored.topics.is_empty() {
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
            if let Some(state) = &stored.consumer {
                for part in state.parts() {
                    Key::Consumer { group, part }.write(&mut key);
                    state.write(part, &mut value).into_iter().for_each(|value| each(&key, value));
                }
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
