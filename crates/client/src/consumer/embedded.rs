//! The messages that members pass through the coordinator, in the layouts of Java's client, and the leader's work.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};
use ordlog_assignors::{Assignor, Member, Partition};
use ordlog_protocol::messages::join_group_response::JoinGroupResponseMember;
use ordlog_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use ordlog_protocol::messages::{
    ConsumerProtocolAssignment, ConsumerProtocolSubscription, consumer_protocol_assignment,
    consumer_protocol_subscription,
};
use ordlog_protocol::{Decodable, Encodable, StrBytes, frame};

use crate::net::{by_topic, text};
use crate::{Error, Result, TopicPartition};

const VERSION: i16 = 3;

fn encode(message: &impl Encodable, version: i16) -> Result<Bytes> {
    let mut bytes = version.to_be_bytes().to_vec();
    message.encode(&mut bytes, version).map_err(|cause| Error::Encode(cause.to_string()))?;
    Ok(bytes.into())
}

/// Later versions only add fields at the end.
fn decode<M: Decodable>(mut bytes: Bytes) -> Result<M> {
    let version = bytes.try_get_i16().unwrap_or(0).min(VERSION);
    frame::decode(&mut bytes, version, frame::MAX_REQUEST_FIELDS)
        .map_err(|cause| Error::Protocol { address: "a member of the group".into(), cause: cause.to_string() })
}

/// `owned` is what the member holds now, and `previous` what it was given in `generation`.
pub(super) fn subscription(
    assignor: Assignor,
    topics: &BTreeSet<Arc<str>>,
    owned: &[TopicPartition],
    previous: &BTreeSet<TopicPartition>,
    generation: i32,
) -> Result<Bytes> {
    let mut user_data = Vec::new();
    if assignor == Assignor::Sticky {
        // An eager member owns nothing while it joins. Its last share has the layout of an assignment's first field.
        let share = encode_assignment(previous)?;
        user_data.put_slice(&share[size_of::<i16>()..share.len() - size_of::<i32>()]);
    }
    if matches!(assignor, Assignor::Sticky | Assignor::CooperativeSticky) {
        user_data.put_i32(generation);
    }
    let topic = |name, partitions| {
        consumer_protocol_subscription::TopicPartition::default().with_topic(name).with_partitions(partitions)
    };
    let message = ConsumerProtocolSubscription::default()
        .with_topics(topics.iter().map(|name| text(name)).collect())
        .with_user_data(Some(user_data.into()))
        .with_owned_partitions(by_topic(owned.iter().map(|id| (id, id.partition)), topic))
        .with_generation_id(generation);
    encode(&message, VERSION)
}

fn encode_assignment<'a>(partitions: impl IntoIterator<Item = &'a TopicPartition>) -> Result<Bytes> {
    let topic = |name, partitions| {
        consumer_protocol_assignment::TopicPartition::default().with_topic(name).with_partitions(partitions)
    };
    let topics = by_topic(partitions.into_iter().map(|id| (id, id.partition)), topic);
    encode(&ConsumerProtocolAssignment::default().with_assigned_partitions(topics).with_user_data(None), 0)
}

pub(crate) fn decode_topics(subscription: Bytes) -> Result<BTreeSet<String>> {
    Ok(decode::<ConsumerProtocolSubscription>(subscription)?.topics.iter().map(ToString::to_string).collect())
}

pub(crate) fn decode_assignment(bytes: Bytes) -> Result<BTreeSet<TopicPartition>> {
    if bytes.is_empty() {
        return Ok(BTreeSet::new());
    }
    let topics = decode::<ConsumerProtocolAssignment>(bytes)?.assigned_partitions;
    Ok(topics.iter().flat_map(|topic| ids(&topic.topic, &topic.partitions)).collect())
}

fn ids<'a>(topic: &str, partitions: &'a [i32]) -> impl Iterator<Item = TopicPartition> + use<'a> {
    let topic: Arc<str> = topic.into();
    partitions.iter().map(move |&partition| TopicPartition::new(topic.clone(), partition))
}

/// What a member has told the leader.
pub(super) struct Applicant {
    id: StrBytes,
    pub topics: Vec<StrBytes>,
    owned: Vec<TopicPartition>,
    generation: i32,
}

/// The members in the order that assignors deal to them: static ones first, so that a restart changes nothing.
pub(super) fn applicants(assignor: Assignor, mut members: Vec<JoinGroupResponseMember>) -> Result<Vec<Applicant>> {
    members.sort_by_cached_key(|member| {
        (member.group_instance_id.is_none(), member.group_instance_id.clone(), member.member_id.clone())
    });
    let applicant = |member: JoinGroupResponseMember| {
        let message: ConsumerProtocolSubscription = decode(member.metadata)?;
        let mut owned: Vec<_> =
            message.owned_partitions.iter().flat_map(|topic| ids(&topic.topic, &topic.partitions)).collect();
        // Both Java and librdkafka end a sticky assignor's data with the generation.
        let (share, reported) =
            message.user_data.as_deref().and_then(<[u8]>::split_last_chunk).unwrap_or((&[], &[0xff; 4]));
        if assignor == Assignor::Sticky && owned.is_empty() {
            let as_assignment = [&[0, 0], share, &[0xff; 4]].concat();
            owned.extend(decode_assignment(as_assignment.into()).unwrap_or_default());
        }
        let from_user_data = message.generation_id < 0 || assignor == Assignor::Sticky;
        let generation = if from_user_data { i32::from_be_bytes(*reported) } else { message.generation_id };
        Ok(Applicant { id: member.member_id, topics: message.topics, owned, generation })
    };
    members.into_iter().map(applicant).collect()
}

pub(super) fn assign(
    assignor: Assignor,
    counts: &BTreeMap<Arc<str>, usize>,
    applicants: Vec<Applicant>,
) -> Result<Vec<SyncGroupRequestAssignment>> {
    let names: Vec<_> = counts.keys().collect();
    let positions: foldhash::HashMap<&str, usize> = names.iter().map(|name| &***name).zip(0..).collect();
    let partition = |id: &TopicPartition| {
        Some(Partition { topic: *positions.get(&*id.topic)?, index: id.partition.try_into().ok()? })
    };
    let member = |applicant: &Applicant| Member {
        topics: applicant.topics.iter().filter_map(|name| positions.get(name.as_str()).copied()).collect(),
        owned: applicant.owned.iter().filter_map(partition).collect(),
        generation: applicant.generation,
    };
    let members: Vec<_> = applicants.iter().map(member).collect();
    let shares = assignor.assign(&counts.values().copied().collect::<Vec<_>>(), &members);
    let assignment = |(applicant, share): (Applicant, Vec<Partition>)| {
        let share: Vec<_> = share
            .iter()
            .map(|partition| TopicPartition::new(names[partition.topic].clone(), partition.index as i32))
            .collect();
        Ok(SyncGroupRequestAssignment::default()
            .with_member_id(applicant.id)
            .with_assignment(encode_assignment(&share)?))
    };
    applicants.into_iter().zip(shares).map(assignment).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn joining(metadata: Bytes) -> JoinGroupResponseMember {
        JoinGroupResponseMember::default().with_metadata(metadata)
    }

    #[test]
    fn a_leader_reads_what_a_sticky_member_had() {
        let share = [TopicPartition::new("a", 2), TopicPartition::new("b", 0)];
        for (assignor, owned) in [(Assignor::Sticky, &[][..]), (Assignor::CooperativeSticky, &share)] {
            let metadata = subscription(assignor, &["a".into()].into(), owned, &share.clone().into(), 7).unwrap();
            let read = applicants(assignor, vec![joining(metadata)]).unwrap();
            assert_eq!((read[0].owned.as_slice(), read[0].generation), (share.as_slice(), 7));
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(500))]

        #[test]
        fn a_damaged_subscription_is_an_error_or_gets_existing_partitions(at: prop::sample::Index, byte: u8) {
            let share = [TopicPartition::new("a", 2)];
            let mut metadata = subscription(Assignor::Sticky, &["a".into()].into(), &share, &share.clone().into(), 7).unwrap().to_vec();
            *at.get_mut(&mut metadata) = byte;
            if let Ok(read) = applicants(Assignor::Sticky, vec![joining(metadata.into())]) {
                let given = assign(Assignor::Sticky, &[("a".into(), 3)].into(), read).unwrap().remove(0).assignment;
                prop_assert!(decode_assignment(given).unwrap().iter().all(|id| &*id.topic == "a" && id.partition < 3));
            }
        }
    }
}
