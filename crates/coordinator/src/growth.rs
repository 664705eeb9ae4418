//! What adding partitions to a topic asks of groups.

use std::collections::BTreeSet;
use std::ops::Range;

use bytes::Bytes;
use ordlog_protocol::StrBytes;
use ordlog_protocol::batch::BatchBuilder;
use ordlog_protocol::extension::Cause;

use crate::consumer::ConsumerGroup;
use crate::group::{Group, State};
use crate::record::{self, Key, OffsetValue};
use crate::subscription::Subscriptions;
use crate::{Coordinator, Now};

const BATCH_BYTES: usize = 64 << 10;

/// The metadata of a commit that the broker has made on a group's behalf.
pub const STARTING_COMMIT: &str = "ordlog:start";

/// A group that has members.
pub struct Consumers {
    pub group: StrBytes,
    pub client_ids: BTreeSet<StrBytes>,
    pub subscriptions: Subscriptions,
}

/// One member of a group.
pub struct Membership {
    pub group: StrBytes,
    pub member_id: StrBytes,
    pub client_id: StrBytes,
    pub protocol_type: StrBytes,
    pub metadata: Bytes,
}

impl Coordinator {
    /// Batches that commit offset 0 of new partitions for each group that uses the topic, or one that starts at
    /// `latest` would skip their first records. They follow from durable state alone, like tombstones.
    pub fn starting_commits(&self, topic: &str, partitions: Range<i32>, unix_ms: i64) -> Vec<Vec<u8>> {
        let (mut batches, mut batch, mut value) = (Vec::new(), BatchBuilder::with_capacity(0), Vec::new());
        OffsetValue {
            offset: 0,
            leader_epoch: -1,
            metadata: STARTING_COMMIT,
            committed_at_ms: unix_ms,
            expires_at_ms: None,
        }
        .write(&mut value);
        for (group, stored) in &self.ledger.groups {
            if !stored.topics.contains_key(topic) && !stored.subscriptions().includes(topic) {
                continue;
            }
            let is_unread =
                |&index: &i32| stored.commit(topic, index).is_none() && !self.is_unstable(group, topic, index);
            for partition in partitions.clone().filter(is_unread) {
                if batch.size() >= BATCH_BYTES {
                    batches.push(record::finish(std::mem::replace(&mut batch, BatchBuilder::with_capacity(0))));
                }
                batch.push(unix_ms, Some(&Key::Offset { group, topic, partition }.to_vec()), Some(&value));
            }
        }
        batches.extend((batch.record_count() > 0).then(|| record::finish(batch)));
        batches
    }

    pub fn consumers(&self) -> impl Iterator<Item = Consumers> {
        let classic = self.live.values().filter(|group| group.state() != State::Empty).map(|group| Consumers {
            group: group.name().clone(),
            client_ids: group.client_ids().collect(),
            subscriptions: group.subscriptions(),
        });
        classic.chain(self.consumer_groups.values().filter_map(ConsumerGroup::consumers))
    }

    pub fn memberships(&self) -> impl Iterator<Item = Membership> {
        let classic = self.live.values().flat_map(Group::memberships);
        classic.chain(self.consumer_groups.values().flat_map(ConsumerGroup::memberships))
    }

    pub fn membership(&self, group: &str, member_id: &str) -> Option<Membership> {
        match self.live.get(group.as_bytes()) {
            Some(classic) => classic.membership(member_id),
            None => self.consumer_groups.get(group.as_bytes())?.membership(member_id),
        }
    }

    /// By themselves, clients notice new partitions only after minutes.
    pub fn rebalance_subscribers(&mut self, now: Now, topic: &str) {
        let subscribers: Vec<_> = self.consumers().filter(|each| each.subscriptions.includes(topic)).collect();
        for subscriber in subscribers {
            self.consumer_groups.get_mut(&subscriber.group).into_iter().for_each(ConsumerGroup::doubt_topics);
            self.drive(now, &subscriber.group, |group, context| group.rebalance_for(context, Cause::TopicGrew, topic));
        }
    }
}
