//! A classic group of a test's own, and the requests of its members.

use bytes::{BufMut, Bytes};
use ordlog_protocol::messages::describe_groups_response::DescribedGroup;
use ordlog_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use ordlog_protocol::messages::leave_group_request::MemberIdentity;
use ordlog_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use ordlog_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use ordlog_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use ordlog_protocol::messages::*;
use ordlog_protocol::{Encodable, ErrorCode, StrBytes};

use crate::topic::Topic;
use crate::wire::{Wire, eventually, outcome, text, unique};

pub const JOIN: i16 = 9;
pub const SYNC: i16 = 5;
pub const COMMIT: i16 = 8;

pub struct Group {
    pub id: GroupId,
    /// What its members say that they read.
    pub subscription: Bytes,
}

/// Whom a request speaks for.
#[derive(Debug, Clone)]
pub struct Member {
    pub id: StrBytes,
    pub instance: Option<StrBytes>,
    pub generation: i32,
}

impl Member {
    /// One who has yet to join, or commits without joining.
    pub fn outsider() -> Self {
        Self { id: text(""), instance: None, generation: -1 }
    }

    pub fn of(joined: &JoinGroupResponse) -> Self {
        Self { id: joined.member_id.clone(), instance: None, generation: joined.generation_id }
    }

    pub fn with_instance(self, instance: &str) -> Self {
        Self { instance: Some(text(instance)), ..self }
    }
}

impl Group {
    pub fn named(id: &str, topic: &Topic) -> Self {
        let (mut subscription, topics) = (Vec::new(), vec![text(&topic.name)]);
        subscription.put_i16(0);
        ConsumerProtocolSubscription::default().with_topics(topics).encode(&mut subscription, 0).unwrap();
        Self { id: text(id), subscription: subscription.into() }
    }

    pub fn reading(wire: &mut Wire, topic: &Topic) -> Self {
        let group = Self::named(&unique("group"), topic);
        // Kafka creates and loads its offsets topic on first use.
        eventually("the coordinator is ready", || {
            wire.call(3, &FindCoordinatorRequest::default().with_key(group.id.0.clone())).error_code == 0
                && wire.call(7, &OffsetFetchRequest::default().with_group_id(group.id.clone())).error_code == 0
        });
        group
    }

    pub fn join_request(&self, member: &Member, protocols: &[&str]) -> JoinGroupRequest {
        let protocol = |name: &&str| {
            JoinGroupRequestProtocol::default().with_name(text(name)).with_metadata(self.subscription.clone())
        };
        JoinGroupRequest::default()
            .with_group_id(self.id.clone())
            .with_session_timeout_ms(60_000)
            .with_rebalance_timeout_ms(60_000)
            .with_member_id(member.id.clone())
            .with_group_instance_id(member.instance.clone())
            .with_protocol_type(text("consumer"))
            .with_protocols(protocols.iter().map(protocol).collect())
    }

    pub fn newcomer(&self, wire: &mut Wire) -> Member {
        let reply = wire.call(JOIN, &self.join_request(&Member::outsider(), &["range"]));
        assert_eq!(outcome(reply.error_code), Err(ErrorCode::MemberIdRequired));
        Member::of(&reply)
    }

    #[track_caller]
    pub fn join(&self, wire: &mut Wire, member: &Member) -> Member {
        let reply = wire.call(JOIN, &self.join_request(member, &["range"]));
        assert_eq!(outcome(reply.error_code), Ok(()));
        Member { instance: member.instance.clone(), ..Member::of(&reply) }
    }

    /// Makes the group stable with one member, whose assignment is "all".
    pub fn found(&self, wire: &mut Wire) -> Member {
        let newcomer = self.newcomer(wire);
        let member = self.join(wire, &newcomer);
        assert_eq!(self.sync(wire, &member, &[(&member, "all")]).unwrap(), "all");
        member
    }

    pub fn sync_request(&self, member: &Member, assignments: &[(&Member, &'static str)]) -> SyncGroupRequest {
        let assignment = |&(to, share): &(&Member, &'static str)| {
            SyncGroupRequestAssignment::default().with_member_id(to.id.clone()).with_assignment(share.into())
        };
        SyncGroupRequest::default()
            .with_group_id(self.id.clone())
            .with_generation_id(member.generation)
            .with_member_id(member.id.clone())
            .with_group_instance_id(member.instance.clone())
            .with_protocol_type(Some(text("consumer")))
            .with_protocol_name(Some(text("range")))
            .with_assignments(assignments.iter().map(assignment).collect())
    }

    pub fn sync(&self, wire: &mut Wire, member: &Member, all: &[(&Member, &'static str)]) -> Result<Bytes, ErrorCode> {
        let reply = wire.call(SYNC, &self.sync_request(member, all));
        outcome(reply.error_code).map(|()| reply.assignment)
    }

    pub fn heartbeat_request(&self, member: &Member) -> HeartbeatRequest {
        HeartbeatRequest::default()
            .with_group_id(self.id.clone())
            .with_generation_id(member.generation)
            .with_member_id(member.id.clone())
            .with_group_instance_id(member.instance.clone())
    }

    pub fn heartbeat(&self, wire: &mut Wire, member: &Member) -> Result<(), ErrorCode> {
        outcome(wire.call(4, &self.heartbeat_request(member)).error_code)
    }

    pub fn leave_request(&self, version: i16, member: &Member) -> LeaveGroupRequest {
        let request = LeaveGroupRequest::default().with_group_id(self.id.clone());
        let identity = MemberIdentity::default().with_group_instance_id(member.instance.clone());
        match version {
            ..3 => request.with_member_id(member.id.clone()),
            _ => request.with_members(vec![identity.with_member_id(member.id.clone())]),
        }
    }

    pub fn leave(&self, wire: &mut Wire, member: &Member) -> Result<(), ErrorCode> {
        let reply = wire.call(5, &self.leave_request(5, member));
        outcome(reply.error_code).and_then(|()| outcome(reply.members[0].error_code))
    }

    pub fn commit_request(&self, member: &Member, topic: &Topic, offset: i64) -> OffsetCommitRequest {
        let partition = OffsetCommitRequestPartition::default().with_committed_offset(offset);
        let topic = OffsetCommitRequestTopic::default().with_name(text(&topic.name)).with_partitions(vec![partition]);
        OffsetCommitRequest::default()
            .with_group_id(self.id.clone())
            .with_generation_id_or_member_epoch(member.generation)
            .with_member_id(member.id.clone())
            .with_group_instance_id(member.instance.clone())
            .with_topics(vec![topic])
    }

    pub fn commit(&self, wire: &mut Wire, member: &Member, topic: &Topic, offset: i64) -> Result<(), ErrorCode> {
        commit_outcome(&wire.call(COMMIT, &self.commit_request(member, topic, offset)))
    }

    pub fn offset_fetch_request(&self, topic: &Topic, partitions: &[i32]) -> OffsetFetchRequest {
        let topic =
            OffsetFetchRequestTopic::default().with_name(text(&topic.name)).with_partition_indexes(partitions.into());
        OffsetFetchRequest::default().with_group_id(self.id.clone()).with_topics(Some(vec![topic]))
    }

    pub fn committed(&self, wire: &mut Wire, topic: &Topic) -> i64 {
        let reply = wire.call(7, &self.offset_fetch_request(topic, &[0]));
        assert_eq!((reply.error_code, reply.topics[0].partitions[0].error_code), (0, 0));
        reply.topics[0].partitions[0].committed_offset
    }

    pub fn describe(&self, wire: &mut Wire, version: i16) -> DescribedGroup {
        wire.call(version, &DescribeGroupsRequest::default().with_groups(vec![self.id.clone()])).groups.remove(0)
    }

    pub fn state(&self, wire: &mut Wire) -> String {
        self.describe(wire, 5).group_state.to_string()
    }

    pub fn delete(&self, wire: &mut Wire, version: i16) -> Result<(), ErrorCode> {
        let request = DeleteGroupsRequest::default().with_groups_names(vec![self.id.clone()]);
        outcome(wire.call(version, &request).results[0].error_code)
    }
}

pub fn commit_outcome(reply: &OffsetCommitResponse) -> Result<(), ErrorCode> {
    outcome(reply.topics[0].partitions[0].error_code)
}
