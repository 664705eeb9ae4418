//! Clients of both protocols, which take one step at a time. They read the topic `t`.

use std::collections::BTreeSet;

use bytes::{Buf, Bytes};
use ordlog_assignors::{Assignor, Member, Partition};
use ordlog_coordinator::{Pace, Topics, Waiter};
use ordlog_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use ordlog_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use ordlog_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use ordlog_protocol::messages::*;
use ordlog_protocol::{Decodable, Encodable, ErrorCode};
use uuid::Uuid;

use crate::harness::*;

pub const T: Uuid = Uuid::from_u128(1);

pub fn with_topic(partitions: i32) -> Broker {
    let mut broker = Broker::new();
    broker.catalog.set("t", T.as_u128(), partitions);
    broker
}

/// A member under `group.protocol=consumer`.
#[derive(Default, Clone)]
pub struct Modern {
    pub id: String,
    pub instance_id: Option<String>,
    pub epoch: i32,
    /// What it works on.
    pub owned: BTreeSet<i32>,
    /// What it was last told to work on.
    pub told: BTreeSet<i32>,
    pub interval_ms: i32,
    reported: BTreeSet<i32>,
    has_failed: bool,
    awaited: Option<Waiter>,
}

impl Modern {
    pub fn new(id: &str) -> Self {
        Self { id: id.to_owned(), ..Self::default() }
    }

    pub fn of_instance(instance_id: &str, id: &str) -> Self {
        Self { instance_id: Some(instance_id.to_owned()), ..Self::new(id) }
    }

    /// Says only what has changed, unless it joins or its last request failed.
    pub fn request(&self) -> ConsumerGroupHeartbeatRequest {
        let is_full = self.epoch == 0 || self.has_failed;
        let owned = TopicPartitions::default().with_topic_id(T).with_partitions(self.owned.iter().copied().collect());
        let owned = Vec::from_iter((!self.owned.is_empty()).then_some(owned));
        ConsumerGroupHeartbeatRequest::default()
            .with_group_id(GroupId(text(GROUP)))
            .with_member_id(text(&self.id))
            .with_instance_id(self.instance_id.as_deref().map(text))
            .with_member_epoch(self.epoch)
            .with_rebalance_timeout_ms(if is_full { REBALANCE_MS as i32 } else { -1 })
            .with_subscribed_topic_names(is_full.then(|| vec![TopicName(text("t"))]))
            .with_topic_partitions((is_full || self.owned != self.reported).then_some(owned))
    }

    /// It starts on new partitions at once, and goes on with the old ones until it is made to [`revoke`](Self::revoke).
    pub fn take(&mut self, reply: ConsumerGroupHeartbeatResponse) -> Outcome {
        let outcome = outcome(reply.error_code);
        self.has_failed = outcome.is_err();
        match outcome {
            Ok(()) => (self.epoch, self.interval_ms) = (reply.member_epoch, reply.heartbeat_interval_ms),
            Err(ErrorCode::CoordinatorNotAvailable) => {}
            Err(_) => (self.epoch, self.owned, self.told) = Default::default(),
        }
        if let Some(assignment) = reply.assignment {
            let ours = assignment.topic_partitions.into_iter().filter(|topic| topic.topic_id == T);
            self.told = ours.flat_map(|topic| topic.partitions).collect();
            self.owned.extend(&self.told);
        }
        outcome
    }

    pub fn revoke(&mut self) {
        self.owned.clone_from(&self.told);
    }

    pub fn beat(&mut self, broker: &mut Broker) -> Outcome {
        let request = self.request();
        self.reported.clone_from(&self.owned);
        self.take(broker.hear(&request))
    }

    /// Sends a heartbeat, or takes the reply to the last if that has come.
    pub fn step(&mut self, broker: &mut Broker, loses_reply: bool) -> Outcome {
        match self.awaited {
            Some(waiter) if broker.is_parked(waiter) => {}
            Some(waiter) => {
                self.awaited = None;
                match broker.heard.remove(&waiter).filter(|_| !loses_reply) {
                    Some(reply) => return self.take(reply),
                    None => self.has_failed = true,
                }
            }
            None => {
                self.awaited = Some(broker.send_heartbeat(&self.request(), Pace::Ordinary));
                self.reported.clone_from(&self.owned);
            }
        }
        Ok(())
    }

    pub fn leave(&mut self, broker: &mut Broker) {
        self.owned.clear();
        let epoch = if self.instance_id.is_some() { -2 } else { -1 };
        broker.send_heartbeat(&self.request().with_member_epoch(epoch), Pace::Ordinary);
    }
}

/// Lets the members revoke and send heartbeats until the group is stable.
pub fn settle(broker: &mut Broker, members: &mut [&mut Modern]) {
    for _ in 0..4 {
        for member in members.iter_mut() {
            member.revoke();
            member.beat(broker).unwrap();
        }
    }
    assert_eq!(broker.state(), "Stable");
}

#[derive(Default, Clone, Copy, PartialEq)]
enum Phase {
    #[default]
    MustJoin,
    Joining(Waiter),
    Syncing(Waiter),
    Working,
}

/// A member under `group.protocol=classic`, which can also lead.
#[derive(Default)]
pub struct Classic {
    pub joined: JoinGroupResponse,
    pub instance_id: Option<String>,
    pub owned: BTreeSet<i32>,
    told: BTreeSet<i32>,
    is_cooperative: bool,
    phase: Phase,
}

fn encode(message: &impl Encodable) -> Bytes {
    let mut bytes = vec![0, 1];
    message.encode(&mut bytes, 1).unwrap();
    bytes.into()
}

fn decode<M: Decodable + Default>(mut bytes: Bytes) -> M {
    bytes.try_get_i16().map_or_else(|_| M::default(), |version| M::decode(&mut bytes, version).unwrap())
}

impl Classic {
    pub fn new(is_cooperative: bool) -> Self {
        Self { is_cooperative, ..Self::default() }
    }

    fn assignor(&self) -> Assignor {
        if self.is_cooperative { Assignor::CooperativeSticky } else { Assignor::Range }
    }

    pub fn step(&mut self, broker: &mut Broker) {
        self.phase = match self.phase {
            Phase::Joining(waiter) | Phase::Syncing(waiter) if broker.is_parked(waiter) => self.phase,
            Phase::MustJoin => self.join(broker),
            Phase::Joining(waiter) => match broker.joins.remove(&waiter) {
                Some(reply) if reply.error_code == 0 => {
                    self.joined = reply;
                    Phase::Syncing(broker.sync_with(&self.joined, self.assign(broker)))
                }
                Some(reply) if reply.error_code == ErrorCode::MemberIdRequired.code() => {
                    self.joined = reply;
                    Phase::MustJoin
                }
                reply => self.recover(reply.map_or(0, |reply| reply.error_code)),
            },
            Phase::Syncing(waiter) => match broker.syncs.remove(&waiter) {
                Some(reply) if reply.error_code == 0 => {
                    let topics = decode::<ConsumerProtocolAssignment>(reply.assignment).assigned_partitions;
                    self.told = topics.into_iter().flat_map(|topic| topic.partitions).collect();
                    self.owned.extend(&self.told);
                    if self.owned == self.told { Phase::Working } else { Phase::MustJoin }
                }
                reply => self.recover(reply.map_or(0, |reply| reply.error_code)),
            },
            Phase::Working => match broker.heartbeat(&self.joined) {
                Ok(()) => Phase::Working,
                Err(error) => self.recover(error.code()),
            },
        };
    }

    fn join(&mut self, broker: &mut Broker) -> Phase {
        self.owned.retain(|partition| self.is_cooperative && self.told.contains(partition));
        let owned = consumer_protocol_subscription::TopicPartition::default()
            .with_topic(TopicName(text("t")))
            .with_partitions(self.owned.iter().copied().collect());
        let metadata =
            ConsumerProtocolSubscription::default().with_topics(vec![text("t")]).with_owned_partitions(vec![owned]);
        let protocol = JoinGroupRequestProtocol::default()
            .with_name(text(self.assignor().name()))
            .with_metadata(encode(&metadata));
        let request = joining(&self.joined.member_id).with_protocols(vec![protocol]);
        Phase::Joining(broker.join(9, request.with_group_instance_id(self.instance_id.as_deref().map(text))))
    }

    fn assign(&self, broker: &Broker) -> Vec<SyncGroupRequestAssignment> {
        let members = self.joined.members.iter().map(|member| {
            let topics = decode::<ConsumerProtocolSubscription>(member.metadata.clone()).owned_partitions;
            let owned = topics.into_iter().flat_map(|topic| topic.partitions);
            let owned = owned.map(|index| Partition { topic: 0, index: index as usize }).collect();
            Member { topics: vec![0], owned, generation: 0 }
        });
        let count = broker.catalog.find("t").unwrap().partitions as usize;
        let shares = self.assignor().assign(&[count], &members.collect::<Vec<_>>());
        let assignments = self.joined.members.iter().zip(shares).map(|(member, share)| {
            let topic = consumer_protocol_assignment::TopicPartition::default()
                .with_topic(TopicName(text("t")))
                .with_partitions(share.iter().map(|partition| partition.index as i32).collect());
            SyncGroupRequestAssignment::default()
                .with_member_id(member.member_id.clone())
                .with_assignment(encode(&ConsumerProtocolAssignment::default().with_assigned_partitions(vec![topic])))
        });
        assignments.collect()
    }

    fn recover(&mut self, code: i16) -> Phase {
        match outcome(code) {
            Err(ErrorCode::UnknownMemberId | ErrorCode::FencedInstanceId) => {
                (self.joined, self.owned) = Default::default()
            }
            Err(ErrorCode::IllegalGeneration) => self.owned.clear(),
            _ => {}
        }
        Phase::MustJoin
    }

    /// Takes enough steps for a few joins.
    pub fn settle(&mut self, broker: &mut Broker) {
        (0..12).for_each(|_| self.step(broker));
    }
}
