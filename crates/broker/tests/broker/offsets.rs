//! Committed offsets: storing, fetching, deleting and expiry.

use ordlog_protocol::ErrorCode::{self, *};
use ordlog_protocol::StrBytes;
use ordlog_protocol::messages::offset_delete_request::{OffsetDeleteRequestPartition, OffsetDeleteRequestTopic};
use ordlog_protocol::messages::offset_fetch_request::{OffsetFetchRequestGroup, OffsetFetchRequestTopics};
use ordlog_protocol::messages::*;

use crate::group::{COMMIT, Group, Member, commit_outcome};
use crate::server::Server;
use crate::topic::Topic;
use crate::versions::versions;
use crate::wire::{Wire, eventually, outcome, text};

/// A partition's index, offset, leader epoch, metadata and error code.
type Committed = (i32, i64, i32, Option<StrBytes>, i16);

const QUICK_EXPIRY: (&str, &str) = ("offsets.retention.check.interval.ms", "20");

/// Asks for the topic's first two partitions, or for everything, in the layout of any version.
fn fetch_offsets(wire: &mut Wire, version: i16, group: &Group, topic: Option<&Topic>) -> Vec<Committed> {
    macro_rules! summary {
        ($reply:expr) => {{
            assert_eq!(outcome($reply.error_code), Ok(()));
            let partitions = $reply.topics.into_iter().flat_map(|topic| topic.partitions);
            partitions
                .map(|it| {
                    (it.partition_index, it.committed_offset, it.committed_leader_epoch, it.metadata, it.error_code)
                })
                .collect()
        }};
    }
    if version < 8 {
        let everything = OffsetFetchRequest::default().with_group_id(group.id.clone()).with_topics(None);
        let reply = wire.call(version, &topic.map_or(everything, |topic| group.offset_fetch_request(topic, &[0, 1])));
        return summary!(reply);
    }
    let named = |topic: &Topic| {
        let wanted = OffsetFetchRequestTopics::default().with_name(text(&topic.name)).with_topic_id(topic.id);
        vec![wanted.with_partition_indexes(vec![0, 1])]
    };
    let wanted = OffsetFetchRequestGroup::default().with_group_id(group.id.clone()).with_topics(topic.map(named));
    let reply = wire.call(version, &OffsetFetchRequest::default().with_groups(vec![wanted])).groups.remove(0);
    assert_eq!(reply.group_id, group.id);
    summary!(reply)
}

fn delete_offset(wire: &mut Wire, group: &Group, topic: &Topic) -> Result<(), ErrorCode> {
    let partitions = vec![OffsetDeleteRequestPartition::default()];
    let topic = OffsetDeleteRequestTopic::default().with_name(text(&topic.name)).with_partitions(partitions);
    let reply = wire.call(0, &OffsetDeleteRequest::default().with_group_id(group.id.clone()).with_topics(vec![topic]));
    outcome(reply.error_code).and_then(|()| outcome(reply.topics[0].partitions[0].error_code))
}

/// Versions 2 to 4 let a commit name its own retention, which spares the tests the minute that is the broker's least.
fn commit_briefly(wire: &mut Wire, group: &Group, member: &Member, topic: &Topic) {
    let request = group.commit_request(member, topic, 1).with_retention_time_ms(1);
    assert_eq!(commit_outcome(&wire.call(4, &request)), Ok(()));
}

/// Returns after a whole round of expiry.
fn await_expiry(wire: &mut Wire, topic: &Topic) {
    for _ in 0..2 {
        let group = Group::reading(wire, topic);
        commit_briefly(wire, &group, &Member::outsider(), topic);
        eventually("a commit has expired", || group.committed(wire, topic) == -1);
    }
}

#[test]
fn what_any_version_commits_any_version_fetches() {
    let server = Server::any();
    let wire = &mut server.connect();
    let topic = Topic::create(wire, 2, &[]);
    let group = Group::reading(wire, &topic);
    for committing in versions::<OffsetCommitRequest>(wire) {
        let (offset, metadata) = (100 + i64::from(committing), Some(text(&format!("by version {committing}"))));
        let mut request = group.commit_request(&Member::outsider(), &topic, offset);
        request.topics[0].topic_id = topic.id;
        let partition = &mut request.topics[0].partitions[0];
        (partition.committed_leader_epoch, partition.committed_metadata) = (3, metadata.clone());
        assert_eq!(commit_outcome(&wire.call(committing, &request)), Ok(()));

        for fetching in versions::<OffsetFetchRequest>(wire) {
            let epoch = if committing >= 6 && fetching >= 5 { 3 } else { -1 };
            let expected = [(0, offset, epoch, metadata.clone(), 0), (1, -1, -1, Some(text("")), 0)];
            assert_eq!(fetch_offsets(wire, fetching, &group, Some(&topic)), expected, "{committing}, {fetching}");
            if fetching >= 2 {
                assert_eq!(fetch_offsets(wire, fetching, &group, None), expected[..1]);
            }
        }
    }
}

#[test]
fn an_unknown_group_or_topic_has_no_offsets_and_no_error() {
    let server = Server::any();
    let wire = &mut server.connect();
    let topic = Topic::missing();
    let group = Group::reading(wire, &topic);
    for version in [2, 7, 9] {
        let none = [0, 1].map(|index| (index, -1, -1, Some(text("")), 0));
        assert_eq!(fetch_offsets(wire, version, &group, Some(&topic)), none);
        assert_eq!(fetch_offsets(wire, version, &group, None), []);
    }
}

#[test]
fn each_partition_of_a_commit_stands_alone() {
    let server = Server::any();
    let wire = &mut server.connect();
    let topic = Topic::create(wire, 2, &[]);
    let group = Group::reading(wire, &topic);
    let mut request = group.commit_request(&Member::outsider(), &topic, 7);
    let partitions = &mut request.topics[0].partitions;
    *partitions = (0..3).map(|index| partitions[0].clone().with_partition_index(index)).collect();
    (partitions[0].committed_metadata, partitions[1].committed_metadata) = (None, Some(text(&"m".repeat(4097))));

    let mut answers = wire.call(COMMIT, &request).topics.remove(0).partitions;
    answers.sort_by_key(|answer| answer.partition_index);
    let outcomes: Vec<_> = answers.iter().map(|answer| outcome(answer.error_code)).collect();
    assert_eq!(outcomes, [Ok(()), Err(OffsetMetadataTooLarge), Err(UnknownTopicOrPartition)]);
    assert_eq!(fetch_offsets(wire, 7, &group, None), [(0, 7, -1, Some(text("")), 0)]);
}

#[test]
fn an_outsider_commits_only_while_the_group_is_empty() {
    let server = Server::any();
    let wire = &mut server.connect();
    let topic = Topic::create(wire, 1, &[]);
    let (group, outsider) = (Group::reading(wire, &topic), Member::outsider());
    let former = group.commit_request(&Member { id: text("former"), generation: 1, instance: None }, &topic, 1);
    let outcomes = [8, 9].map(|version| commit_outcome(&wire.call(version, &former)));
    assert_eq!(outcomes, [Err(IllegalGeneration), Err(GroupIdNotFound)]);

    assert_eq!((group.commit(wire, &outsider, &topic, 2), group.state(wire)), (Ok(()), "Empty".into()));
    let member = group.found(wire);
    assert_eq!(group.commit(wire, &outsider, &topic, 3), Err(UnknownMemberId));
    group.leave(wire, &member).unwrap();
    assert_eq!((group.commit(wire, &member, &topic, 4), group.committed(wire, &topic)), (Err(UnknownMemberId), 2));
    assert_eq!((group.commit(wire, &outsider, &topic, 5), group.committed(wire, &topic)), (Ok(()), 5));
}

#[test]
fn offsets_can_be_deleted_unless_a_member_reads_their_topic() {
    let server = Server::any();
    let wire = &mut server.connect();
    let (read, unread) = (Topic::create(wire, 1, &[]), Topic::create(wire, 1, &[]));
    let group = Group::reading(wire, &read);
    assert_eq!(delete_offset(wire, &group, &read), Err(GroupIdNotFound));
    let member = group.found(wire);
    assert_eq!([&read, &unread].map(|topic| group.commit(wire, &member, topic, 1)), [Ok(()); 2]);

    let outcomes = [&read, &unread, &Topic::missing()].map(|topic| delete_offset(wire, &group, topic));
    assert_eq!(outcomes, [Err(GroupSubscribedToTopic), Ok(()), Err(UnknownTopicOrPartition)]);
    assert_eq!([&read, &unread].map(|topic| group.committed(wire, topic)), [1, -1]);
    group.leave(wire, &member).unwrap();
    assert_eq!((group.delete(wire, 2), group.committed(wire, &read)), (Ok(()), -1));
}

#[test]
fn deleting_a_topic_deletes_its_commits() {
    let server = Server::any();
    let wire = &mut server.connect();
    let (deleted, kept) = (Topic::create(wire, 1, &[]), Topic::create(wire, 1, &[]));
    let group = Group::reading(wire, &deleted);
    assert_eq!([&deleted, &kept].map(|topic| group.commit(wire, &Member::outsider(), topic, 1)), [Ok(()); 2]);
    deleted.delete(wire);
    eventually("the commit is gone", || group.committed(wire, &deleted) == -1);
    assert_eq!(group.committed(wire, &kept), 1);
}

#[test]
fn a_live_group_keeps_the_offsets_of_what_it_reads() {
    let server = Server::any_with(&[QUICK_EXPIRY]);
    let wire = &mut server.connect();
    let (read, unread) = (Topic::create(wire, 1, &[]), Topic::create(wire, 1, &[]));
    let group = Group::reading(wire, &read);
    let member = group.found(wire);
    commit_briefly(wire, &group, &member, &read);
    commit_briefly(wire, &group, &member, &unread);
    eventually("the unread topic's commit has expired", || group.committed(wire, &unread) == -1);
    await_expiry(wire, &read);
    assert_eq!(group.committed(wire, &read), 1);

    group.leave(wire, &member).unwrap();
    eventually("the group has expired", || group.state(wire) == "Dead");
    assert_eq!(group.committed(wire, &read), -1);
}

#[test]
fn a_restart_neither_expires_a_default_retention_nor_revives_an_expired_commit() {
    let Some(mut server) = Server::ordlog(&[QUICK_EXPIRY]) else { return };
    let wire = &mut server.connect();
    let topic = Topic::create(wire, 1, &[]);
    let (lasting, brief) = (Group::reading(wire, &topic), Group::reading(wire, &topic));
    let request = lasting.commit_request(&Member::outsider(), &topic, 9).with_retention_time_ms(-1);
    assert_eq!(commit_outcome(&wire.call(2, &request)), Ok(()));
    commit_briefly(wire, &brief, &Member::outsider(), &topic);
    eventually("the brief commit has expired", || brief.committed(wire, &topic) == -1);

    let wire = &mut server.restart();
    assert_eq!(brief.committed(wire, &topic), -1);
    await_expiry(wire, &topic);
    assert_eq!(lasting.committed(wire, &topic), 9);
}

#[test]
fn a_commit_that_its_client_has_given_up_on_does_not_undo_a_later_one() {
    let Some(server) = Server::ordlog(&[]) else { return };
    let (wire, mut abandoned) = (&mut server.connect(), server.connect());
    let topic = Topic::create(wire, 1, &[]);
    let group = Group::reading(wire, &topic);
    abandoned.send(crate::topic::FETCH, &topic.fetch_request(&[(0, 0)]).with_min_bytes(1).with_max_wait_ms(500));
    abandoned.send(COMMIT, &group.commit_request(&Member::outsider(), &topic, 1));
    abandoned.finish_sending();
    group.commit(wire, &Member::outsider(), &topic, 2).unwrap();
    while abandoned.receive_frame().is_some() {}
    assert_eq!(group.committed(wire, &topic), 2);
}
