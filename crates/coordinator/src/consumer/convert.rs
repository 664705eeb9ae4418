//! From a classic group to a consumer group and back, while its members go on working.

use bytes::{BufMut, Bytes};
use foldhash::{HashMap, HashSet};
use ordlog_assignors::Assignor;
use ordlog_protocol::messages::consumer_protocol_assignment::TopicPartition;
use ordlog_protocol::messages::{ConsumerProtocolAssignment, ConsumerProtocolSubscription, TopicName};
use ordlog_protocol::{Encodable, ErrorCode, StrBytes};
use uuid::Uuid;

use super::state::{ClassicProfile, GroupState, Member, PartitionId, Partitions, Profile, Progress, by_topic};
use super::{ConsumerGroup, Refusal, next_epoch};
use crate::group::{self, Context, Group};
use crate::record::{GroupRecord, MemberRecord, fits};
use crate::subscription::{CONSUMER_PROTOCOL_TYPE, parse_assignment, parse_subscription};
use crate::{Limits, Now, Topics, copy};

/// What a classic member's metadata says.
pub struct Offer {
    pub profile: Profile,
    pub owned: Partitions,
}

impl Offer {
    /// Fails unless it is a consumer's.
    pub fn of(member: &group::Member, topics: &dyn Topics) -> Option<Self> {
        let subscription = parse_subscription(member.protocols.values().next()?)?;
        let owned = subscription.owned_partitions.iter().map(|it| (&it.topic, &it.partitions));
        let protocols = member.protocols.iter().map(|(name, metadata)| (name.clone(), metadata.clone())).collect();
        let profile = Profile {
            instance_id: member.instance_id.clone(),
            rack_id: subscription.rack_id.as_deref().filter(|rack| fits(rack)).map(copy),
            client_id: member.client_id.clone(),
            host: member.host.clone(),
            topics: subscription.topics.iter().map(|topic| copy(topic)).collect(),
            pattern: None,
            rebalance_timeout_ms: member.rebalance_timeout_ms,
            assignor: None,
            classic: Some(ClassicProfile { session_timeout_ms: member.session_timeout_ms, protocols }),
        };
        Some(Self { profile, owned: identify_partitions(owned, topics) })
    }
}

/// Leaves out those that do not exist.
fn identify_partitions<'a>(
    named: impl Iterator<Item = (&'a TopicName, &'a Vec<i32>)>,
    topics: &dyn Topics,
) -> Partitions {
    let found = named.filter_map(|(name, indexes)| Some((topics.find(name)?, indexes)));
    let partitions = found.flat_map(|(shape, indexes)| {
        indexes.iter().filter(move |index| (0..shape.partitions).contains(*index)).map(move |&index| (shape.id, index))
    });
    partitions.collect()
}

/// Fails if it carries a custom assignor's data, which only a classic leader can give. librdkafka's sticky assignor
/// adds some too, but does not need it.
fn assigned_to(member: &group::Member, topics: &dyn Topics) -> Option<Partitions> {
    if member.assignment.is_empty() {
        return Some(Partitions::new());
    }
    let assignment = parse_assignment(&member.assignment)?;
    let named = assignment.assigned_partitions.iter().map(|it| (&it.topic, &it.partitions));
    let is_stock = member.protocols.keys().all(|name| Assignor::ALL.iter().any(|stock| *name == *stock.name()));
    (is_stock || assignment.user_data.as_ref().is_none_or(Bytes::is_empty)).then(|| identify_partitions(named, topics))
}

/// The state of a classic group, as a consumer group's. Its topics have yet to be looked up.
pub fn state_of(classic: &Group, topics: &dyn Topics) -> Result<GroupState, Refusal> {
    let refuse = || {
        let message = "The group is a classic one whose members are not plain consumers, so it cannot convert.";
        Refusal::new(ErrorCode::GroupIdNotFound, message)
    };
    let epoch = classic.generation();
    let mut state = GroupState { epoch, assignment_epoch: epoch, ..GroupState::default() };
    let (mut taken, mut claims) = (HashSet::default(), Vec::new());
    for member in classic.members() {
        let offer = Offer::of(member, topics).filter(|_| classic.protocol_type() == CONSUMER_PROTOCOL_TYPE);
        let (Offer { profile, owned }, mut target) = offer.zip(assigned_to(member, topics)).ok_or_else(refuse)?;
        // A newcomer may not know its id yet, so it starts over.
        if member.parked_join.is_some() && member.assignment.is_empty() && owned.is_empty() {
            continue;
        }
        target.retain(|partition| taken.insert(*partition));
        let epoch = classic.generation_of(&member.id);
        let assigned = target.iter().map(|partition| (*partition, epoch)).collect();
        let progress = Progress { epoch, assigned, ..Progress::default() };
        state.members.insert(member.id.clone(), Member { profile, target, progress });
        claims.push((&member.id, owned));
    }
    // Between the two rounds of a cooperative rebalance, a partition is in no assignment but may still be in use.
    for (id, owned) in claims {
        if let Some(Member { progress, .. }) = state.members.get_mut(id) {
            let unassigned = owned.into_iter().filter(|partition| taken.insert(*partition));
            progress.revoking = unassigned.map(|partition| (partition, progress.epoch)).collect();
        }
    }
    Ok(state)
}

impl ConsumerGroup {
    /// `state` is from [`state_of`].
    pub(super) fn succeed(context: &mut Context<'_>, classic: Group, state: GroupState, topics: &dyn Topics) -> Self {
        let mut group = Self::restore(context.now, context.limits, classic.name().clone(), state);
        group.state.topics = group.interests.look_up(topics);
        group.chronicle = classic.dissolve(context, |id| group.member(id).is_some());
        group.saving.start_afresh(true);
        // Even if no member joins after all, since the classic group may have owed a rebalance.
        group.state.epoch = next_epoch(group.state.epoch);
        group.saving.mark_group();
        group
    }

    /// A group under a name that has no members.
    pub(super) fn found(now: Now, limits: &Limits, name: StrBytes, epoch: i32, replaces_classic: bool) -> Self {
        let state = GroupState { epoch, assignment_epoch: epoch, ..GroupState::default() };
        let mut group = Self::restore(now, limits, name, state);
        group.chronicle = Default::default();
        group.saving.start_afresh(replaces_classic);
        group
    }

    /// The record that makes it a classic group, if it has only classic members. No member has its generation, so the
    /// leader joins again even if the coordinator changes before the rebalance that follows.
    pub(super) fn classic_record(&self, now: Now) -> Option<GroupRecord> {
        let members = &self.state.members;
        let (leader, first) = members.first_key_value().filter(|_| self.classic_members == members.len())?;
        let protocol = self.shared_protocol(&first.profile)?;
        let mut record = self.classic_view(now.unix_ms);
        for (entry, classic) in record.members.iter_mut().zip(members.values().flat_map(|it| &it.profile.classic)) {
            entry.session_timeout_ms = classic.session_timeout_ms;
            entry.subscription = classic.metadata(&protocol)?.clone();
        }
        let generation = next_epoch(self.state.epoch);
        Some(GroupRecord { generation, protocol: Some(protocol), leader: Some(leader.clone()), ..record })
    }

    pub(super) fn into_classic(self, context: &mut Context<'_>, record: &GroupRecord) -> Group {
        let epochs = self.state.members.into_iter().map(|(id, member)| (id, member.progress.epoch)).collect();
        Group::inherit(context, self.name, record, epochs, self.chronicle)
    }

    /// Who has which partitions, in the form that histories and older tools read. It has no subscriptions.
    pub(super) fn classic_view(&self, unix_ms: i64) -> GroupRecord {
        let names = self.topic_names();
        let members = self.state.members.iter().map(|(id, Member { profile, progress, .. })| MemberRecord {
            id: id.clone(),
            instance_id: profile.instance_id.clone(),
            client_id: profile.client_id.clone(),
            host: profile.host.clone(),
            rebalance_timeout_ms: profile.rebalance_timeout_ms,
            session_timeout_ms: 0,
            subscription: Bytes::new(),
            assignment: encode_assignment(&names, progress.assigned.keys()),
        });
        GroupRecord {
            protocol_type: StrBytes::from_static_str(CONSUMER_PROTOCOL_TYPE),
            generation: self.state.epoch,
            protocol: (!self.state.members.is_empty()).then(|| StrBytes::from_static_str(self.assignor().0)),
            leader: None,
            changed_at_ms: Some(unix_ms),
            members: members.collect(),
        }
    }

    pub(super) fn topic_names(&self) -> HashMap<Uuid, &StrBytes> {
        self.state.topics.iter().map(|(name, shape)| (shape.id, name)).collect()
    }

    /// A classic subscription to the topics that the member names or matches.
    pub(super) fn encode_subscription(&self, profile: &Profile) -> Bytes {
        let mut topics: Vec<_> = self.interests.of(profile).cloned().collect();
        topics.sort_unstable();
        topics.dedup();
        encode(&ConsumerProtocolSubscription::default().with_topics(topics))
    }
}

/// Leaves out topics that have gone.
pub fn encode_assignment<'a>(names: &HashMap<Uuid, &StrBytes>, held: impl Iterator<Item = &'a PartitionId>) -> Bytes {
    let topics = by_topic(held).into_iter().filter_map(|(id, indexes)| {
        Some(TopicPartition::default().with_topic(TopicName((*names.get(&id)?).clone())).with_partitions(indexes))
    });
    encode(&ConsumerProtocolAssignment::default().with_assigned_partitions(topics.collect()))
}

/// In version 0, which every client reads.
fn encode(message: &impl Encodable) -> Bytes {
    let mut out = Vec::new();
    out.put_i16(0);
    // Only a name of more than 32 KiB could fail, and those are refused where they enter.
    message.encode(&mut out, 0).map_or_else(|_| Bytes::new(), |()| out.into())
}
