//! Describing, listing, deleting and expiring groups.

use ordlog_protocol::messages::describe_groups_response::DescribedGroup;
use ordlog_protocol::messages::list_groups_response::ListedGroup;
use ordlog_protocol::messages::offset_delete_response::{OffsetDeleteResponsePartition, OffsetDeleteResponseTopic};
use ordlog_protocol::messages::{GroupId, OffsetDeleteRequest, OffsetDeleteResponse};
use ordlog_protocol::{ErrorCode, StrBytes};

use crate::forget::expired_keys;
use crate::group::{Group, State};
use crate::subscription::{CONSUMER_PROTOCOL_TYPE, Subscriptions};
use crate::{Coordinator, Forget, Now, code, copy};

impl Coordinator {
    pub fn describe(&self, group: &str) -> Option<DescribedGroup> {
        self.live.get(group.as_bytes()).map(Group::describe).or_else(|| {
            let described = DescribedGroup::default()
                .with_protocol_type(self.ledger.groups.get(group)?.protocol_type())
                .with_group_id(GroupId(copy(group)))
                .with_group_state(State::Empty.name());
            Some(described)
        })
    }

    pub fn list(&self) -> impl Iterator<Item = ListedGroup> {
        let live = self.live.values().map(|group| (group.name().clone(), group.protocol_type().clone(), group.state()));
        let dormant = (self.ledger.groups.iter())
            .filter(|(name, _)| !self.live.contains_key(name.as_bytes()))
            .map(|(name, stored)| (copy(name), stored.protocol_type(), State::Empty));
        live.chain(dormant).map(|(name, protocol_type, state)| {
            ListedGroup::default()
                .with_group_id(GroupId(name))
                .with_protocol_type(protocol_type)
                .with_group_state(state.name())
                .with_group_type(StrBytes::from_static_str("classic"))
        })
    }

    /// The group goes when its tombstone is replayed. If someone has joined by then, only its commits do.
    pub fn delete_group(&mut self, group: &str) -> Result<Forget, ErrorCode> {
        match self.occupied(group)? {
            Some(_) => Err(ErrorCode::NonEmptyGroup),
            None => Ok(Forget::Group { name: group.to_owned() }),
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
        let is_settled = |name: &str| self.live.get(name.as_bytes()).is_none_or(|it| it.state() == State::Stable);
        (self.ledger.groups.iter())
            .filter(|(name, stored)| is_settled(name) && !expired_keys(name, stored, unix_ms, retention_ms).is_empty())
            .map(|(name, _)| Forget::Expired { group: name.to_string(), unix_ms, retention_ms })
            .collect()
    }

    /// The group, unless it is empty.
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
        match self.occupied(name)? {
            None => Ok(Subscriptions::NONE),
            Some(group) if group.protocol_type() == CONSUMER_PROTOCOL_TYPE => Ok(group.subscriptions()),
            Some(_) => Err(ErrorCode::NonEmptyGroup),
        }
    }
}
