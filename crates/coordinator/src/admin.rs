//! Describing, listing, deleting and expiring groups.

use ordlog_protocol::messages::describe_groups_response::DescribedGroup;
use ordlog_protocol::messages::list_groups_response::ListedGroup;
use ordlog_protocol::messages::offset_delete_response::{OffsetDeleteResponsePartition, OffsetDeleteResponseTopic};
use ordlog_protocol::messages::{GroupId, OffsetDeleteRequest, OffsetDeleteResponse};
use ordlog_protocol::{ErrorCode, StrBytes};

use crate::consumer::ConsumerGroup;
use crate::forget::expired_keys;
use crate::group::{Group, State};
use crate::ledger::StoredGroup;
use crate::subscription::{CONSUMER_PROTOCOL_TYPE, Subscriptions};
use crate::{Coordinator, Forget, Now, code, copy};

impl Coordinator {
    /// Unlike Kafka, it also describes a consumer group, so that older tools can show its members.
    pub fn describe(&self, group: &str) -> Option<DescribedGroup> {
        let classic = self.live.get(group.as_bytes()).map(Group::describe);
        let consumer = || self.consumer_groups.get(group.as_bytes()).map(ConsumerGroup::describe_as_classic);
        let dormant = || {
            DescribedGroup::default()
                .with_protocol_type(self.ledger.groups.get(group).map(StoredGroup::protocol_type).unwrap_or_default())
                .with_group_id(GroupId(copy(group)))
                .with_group_state(State::Empty.name())
        };
        classic.or_else(consumer).or_else(|| self.knows(group).then(dormant))
    }

    pub fn list(&self) -> impl Iterator<Item = ListedGroup> {
        let listed = |name, protocol_type, state, is_classic| {
            ListedGroup::default()
                .with_group_id(GroupId(name))
                .with_protocol_type(protocol_type)
                .with_group_state(state)
                .with_group_type(StrBytes::from_static_str(if is_classic { "classic" } else { "consumer" }))
        };
        let classic = (self.live.values())
            .map(move |group| listed(group.name().clone(), group.protocol_type().clone(), group.state().name(), true));
        let consumer = (self.consumer_groups.values())
            .map(move |group| listed(group.name().clone(), CONSUMER_PROTOCOL_TYPE.into(), group.state_name(), false));
        let dormant = (self.ledger.groups.iter())
            .filter(|(name, _)| !self.is_live(name))
            .map(move |(name, it)| listed(copy(name), it.protocol_type(), State::Empty.name(), it.consumer.is_none()));
        let only_pending = (self.ledger.pending.groups())
            .filter(|name| !self.is_live(name) && !self.ledger.groups.contains_key(*name))
            .map(move |name| listed(copy(name), StrBytes::new(), State::Empty.name(), true));
        classic.chain(consumer).chain(dormant).chain(only_pending)
    }

    /// The group goes when its tombstone is replayed. If someone has joined by then, only its commits do.
    pub fn delete_group(&mut self, group: &str) -> Result<Forget, ErrorCode> {
        match self.occupied(group)? {
            None if !self.consumer_groups.contains_key(group.as_bytes()) => {
                Ok(Forget::Group { name: group.to_owned() })
            }
            _ => Err(ErrorCode::NonEmptyGroup),
        }
    }

    pub fn delete_offsets(
        &mut self,
        request: &OffsetDeleteRequest,
        exists: impl Fn(&str, i32) -> bool,
    ) -> (OffsetDeleteResponse, Option<Forget>) {
        let in_use = match self.topics_in_use(&request.group_id) {
            Ok(in_use) => in_use,
            Err(error) => return (OffsetDeleteResponse::default().with_error_code(error.code()), None),
        };
        let (mut response, mut topics) = (OffsetDeleteResponse::default(), Vec::new());
        for topic in &request.topics {
            let mut answer = OffsetDeleteResponseTopic::default().with_name(topic.name.clone());
            let mut accepted = Vec::new();
            for partition in topic.partitions.iter().map(|partition| partition.partition_index) {
                let outcome = if !exists(&topic.name, partition) {
                    Err(ErrorCode::UnknownTopicOrPartition)
                } else if in_use.may_include(&topic.name) {
                    Err(ErrorCode::GroupSubscribedToTopic)
                } else {
                    accepted.push(partition);
                    Ok(())
                };
                let partition = OffsetDeleteResponsePartition::default().with_partition_index(partition);
                answer.partitions.push(partition.with_error_code(code(outcome)));
            }
            response.topics.push(answer);
            if !accepted.is_empty() {
                topics.push((topic.name.as_str().to_owned(), accepted));
            }
        }
        let group = request.group_id.as_str().to_owned();
        (response, (!topics.is_empty()).then_some(Forget::Offsets { group, topics }))
    }

    /// Finds expired commits, and empty groups with none left. Also asks again to store any group whose emptying
    /// could not be stored, since its commits' retention starts only with that record.
    pub fn expired(&mut self, now: Now) -> Vec<Forget> {
        let unsaved: Vec<_> =
            self.live.values().filter(|group| group.needs_store()).map(|group| group.name().clone()).collect();
        for name in unsaved {
            self.drive(now, &name, |group, context| group.store(context, None));
        }

        let (unix_ms, retention_ms) = (now.unix_ms, self.limits.offsets_retention_ms);
        // Only a stable group's record tells what its members read.
        let is_settled = |name: &str| {
            self.live.get(name.as_bytes()).is_none_or(|it| it.state() == State::Stable)
                && self.consumer_groups.get(name.as_bytes()).is_none_or(ConsumerGroup::is_saved)
        };
        (self.ledger.groups.keys())
            .filter(|name| is_settled(name) && !expired_keys(&self.ledger, name, unix_ms, retention_ms).is_empty())
            .map(|name| Forget::Expired { group: name.to_string(), unix_ms, retention_ms })
            .collect()
    }

    /// The classic group, unless it is empty.
    fn occupied(&self, name: &str) -> Result<Option<&Group>, ErrorCode> {
        if !self.knows(name) {
            return Err(ErrorCode::GroupIdNotFound);
        }
        Ok(self.live.get(name.as_bytes()).filter(|group| group.state() != State::Empty))
    }

    fn topics_in_use(&self, name: &str) -> Result<Subscriptions, ErrorCode> {
        if name.is_empty() {
            return Err(ErrorCode::InvalidGroupId);
        }
        if let Some(group) = self.consumer_groups.get(name.as_bytes()) {
            return Ok(group.subscriptions());
        }
        match self.occupied(name)? {
            None => Ok(Subscriptions::NONE),
            Some(group) if group.protocol_type() == CONSUMER_PROTOCOL_TYPE => Ok(group.subscriptions()),
            Some(_) => Err(ErrorCode::NonEmptyGroup),
        }
    }
}
