//! What others can see of a consumer group.

use ordlog_protocol::StrBytes;
use ordlog_protocol::messages::consumer_group_describe_response::{
    Assignment, DescribedGroup, Member as DescribedMember, TopicPartitions,
};
use ordlog_protocol::messages::{GroupId, TopicName, describe_groups_response as classic};

use super::ConsumerGroup;
use super::state::{Member, by_topic};
use crate::subscription::{CONSUMER_PROTOCOL_TYPE, Subscriptions};
use crate::{Consumers, Membership};

const CLASSIC_MEMBER: i8 = 0;
const CONSUMER_MEMBER: i8 = 1;

impl ConsumerGroup {
    /// As Kafka's tools know it.
    pub fn state_name(&self) -> StrBytes {
        StrBytes::from_static_str(if self.state.members.is_empty() {
            "Empty"
        } else if self.is_assigning() {
            "Assigning"
        } else if self.is_stable() {
            "Stable"
        } else {
            "Reconciling"
        })
    }

    pub(super) fn describe(&self) -> DescribedGroup {
        let names = self.topic_names();
        let assignment = |topics: Vec<(_, _)>| {
            let topics = topics.into_iter().filter_map(|(id, indexes)| {
                let name = TopicName((*names.get(&id)?).clone());
                Some(TopicPartitions::default().with_topic_id(id).with_topic_name(name).with_partitions(indexes))
            });
            Assignment::default().with_topic_partitions(topics.collect())
        };
        let members = self.state.members.iter().map(|(id, Member { profile, target, progress })| {
            DescribedMember::default()
                .with_member_id(id.clone())
                .with_instance_id(profile.instance_id.clone())
                .with_rack_id(profile.rack_id.clone())
                .with_member_epoch(progress.epoch)
                .with_client_id(profile.client_id.clone())
                .with_client_host(profile.host.clone())
                .with_subscribed_topic_names(profile.topics.iter().cloned().map(TopicName).collect())
                .with_subscribed_topic_regex(Some(profile.pattern.clone().unwrap_or_default()))
                .with_assignment(assignment(by_topic(progress.assigned.keys())))
                .with_target_assignment(assignment(by_topic(target)))
                .with_member_type(if profile.classic.is_some() { CLASSIC_MEMBER } else { CONSUMER_MEMBER })
        });
        DescribedGroup::default()
            .with_group_id(GroupId(self.name.clone()))
            .with_group_state(self.state_name())
            .with_group_epoch(self.state.epoch)
            .with_assignment_epoch(self.state.assignment_epoch)
            .with_assignor_name(StrBytes::from_static_str(self.assignor().0))
            .with_members(members.collect())
    }

    /// For tools that know only DescribeGroups, and only the states of classic groups.
    pub fn describe_as_classic(&self) -> classic::DescribedGroup {
        let view = self.classic_view(0);
        let members = view.members.into_iter().zip(self.state.members.values()).map(|(entry, member)| {
            classic::DescribedGroupMember::default()
                .with_member_id(entry.id)
                .with_group_instance_id(entry.instance_id)
                .with_client_id(entry.client_id)
                .with_client_host(entry.host)
                .with_member_metadata(self.encode_subscription(&member.profile))
                .with_member_assignment(entry.assignment)
        });
        let state = if self.is_stable() { self.state_name() } else { StrBytes::from_static_str("CompletingRebalance") };
        classic::DescribedGroup::default()
            .with_group_id(GroupId(self.name.clone()))
            .with_group_state(state)
            .with_protocol_type(view.protocol_type)
            .with_protocol_data(view.protocol.unwrap_or_default())
            .with_members(members.collect())
    }

    pub fn subscriptions(&self) -> Subscriptions {
        Subscriptions::Known(self.interests.all().cloned().collect())
    }

    pub fn consumers(&self) -> Option<Consumers> {
        (!self.state.members.is_empty()).then(|| Consumers {
            group: self.name.clone(),
            client_ids: self.state.members.values().map(|member| member.profile.client_id.clone()).collect(),
            subscriptions: self.subscriptions(),
        })
    }

    pub fn memberships(&self) -> impl Iterator<Item = Membership> {
        self.state.members.keys().filter_map(|id| self.membership(id))
    }

    pub fn membership(&self, member_id: &str) -> Option<Membership> {
        let (id, Member { profile, .. }) = self.state.members.get_key_value(member_id.as_bytes())?;
        Some(Membership {
            group: self.name.clone(),
            member_id: id.clone(),
            client_id: profile.client_id.clone(),
            protocol_type: StrBytes::from_static_str(CONSUMER_PROTOCOL_TYPE),
            metadata: self.encode_subscription(profile),
        })
    }
}
