use ordlog_coordinator::{Forget, Limits};
use ordlog_protocol::ErrorCode::*;
use ordlog_protocol::messages::offset_delete_request::{OffsetDeleteRequestPartition, OffsetDeleteRequestTopic};
use ordlog_protocol::messages::{GroupId, OffsetDeleteRequest, TopicName};

use crate::harness::*;

#[test]
fn a_commit_shows_once_stored_with_its_metadata_and_epoch() {
    let mut broker = Broker::new();
    let mut request = committing("", -1, "t", 7);
    request.topics[0].partitions[0].committed_leader_epoch = 3;
    request.topics[0].partitions[0].committed_metadata = Some(text("note"));
    broker.slow_disk = true;
    assert_eq!(broker.commit(request), Ok(()));
    assert_eq!(broker.offset("t"), None);
    broker.flush();
    broker.restart();
    let commit = broker.coordinator.committed(GROUP, "t", 0).unwrap();
    assert_eq!((commit.offset, commit.leader_epoch, &*commit.metadata), (7, 3, "note"));
    assert_eq!(broker.coordinator.commits(GROUP).collect::<Vec<_>>(), [("t", 0, commit)]);
    assert_eq!(broker.coordinator.committed(GROUP, "t", 1), None);
}

#[test]
fn members_commit_while_joins_are_collected_but_not_while_syncing() {
    let mut broker = Broker::new();
    let [old] = broker.settle([joining("")]);
    broker.join(3, joining(""));
    assert_eq!(broker.commit_as(&old, "t", 1), Ok(()));
    let waiter = broker.join(3, joining(&old.member_id));
    broker.advance(200);
    assert_eq!(broker.commit_as(&broker.joined(waiter), "t", 2), Err(RebalanceInProgress));
    assert_eq!(broker.commit_as(&old, "t", 3), Err(IllegalGeneration));
    assert_eq!(broker.commit(committing("stranger", old.generation_id, "t", 4)), Err(UnknownMemberId));
    assert_eq!(broker.offset("t"), Some(1));
}

#[test]
fn commits_without_a_generation_create_the_group_and_need_it_empty() {
    let mut broker = Broker::new();
    assert_eq!(broker.commit(committing("someone", 1, "t", 1)), Err(IllegalGeneration));
    assert_eq!(broker.commit(committing("", -1, "t", 1)), Ok(()));
    assert_eq!((broker.state().as_str(), broker.coordinator.list().count()), ("Empty", 1));
    let [member] = broker.settle([joining("")]);
    assert_eq!(broker.coordinator.list().count(), 1);
    assert_eq!(broker.commit(committing("", -1, "t", 2)), Err(UnknownMemberId));
    broker.leave(&member.member_id).unwrap();
    assert_eq!(broker.commit_as(&member, "t", 3), Err(UnknownMemberId));
    assert_eq!(broker.commit(committing("", -1, "t", 4)), Ok(()));
}

#[test]
fn commits_that_could_not_be_stored_are_refused() {
    let mut broker = Broker::with(Limits { max_metadata_bytes: usize::MAX, ..Limits::default() });
    let long = "x".repeat(32_768);
    let plain = committing("", -1, "t", 1);
    assert_eq!(broker.commit(committing("", -1, "missing", 1)), Err(UnknownTopicOrPartition));
    assert_eq!(broker.commit(plain.clone().with_group_id(GroupId(text(&long)))), Err(InvalidGroupId));

    let mut wordy = plain.clone();
    wordy.topics[0].partitions[0].committed_metadata = Some(text(&long));
    assert_eq!(broker.commit(wordy), Err(OffsetMetadataTooLarge));

    let mut inflating = plain.with_group_id(GroupId(text(&long[1..])));
    inflating.topics = vec![inflating.topics[0].clone(); 1000];
    assert_eq!(broker.commit(inflating), Err(InvalidCommitOffsetSize));
    assert!(broker.snapshot().is_empty());
}

#[test]
fn deleting_a_topic_takes_commits_in_flight_too() {
    let mut broker = Broker::new();
    broker.commit(committing("", -1, "kept", 1)).unwrap();
    broker.slow_disk = true;
    broker.commit(committing("", -1, "t", 1)).unwrap();
    broker.forget([Forget::Topic { name: "t".into() }]);
    broker.flush();
    assert_eq!(["t", "kept"].map(|topic| broker.coordinator.has_commits_for(topic)), [false, true]);
}

#[test]
fn only_an_empty_group_is_deleted() {
    let mut broker = Broker::new();
    assert_eq!(broker.delete_group(), Err(GroupIdNotFound));
    let [member] = broker.settle([joining("")]);
    broker.commit_as(&member, "t", 1).unwrap();
    assert_eq!(broker.delete_group(), Err(NonEmptyGroup));
    broker.slow_disk = true;
    broker.leave(&member.member_id).unwrap();
    broker.apply_next(false);
    assert_eq!(broker.delete_group(), Ok(()));
    broker.flush();
    assert_eq!((broker.state().as_str(), broker.snapshot().len()), ("Dead", 0));
}

#[test]
fn a_member_that_joins_during_a_deletion_stays() {
    let mut broker = Broker::new();
    broker.commit(committing("", -1, "t", 1)).unwrap();
    broker.slow_disk = true;
    broker.delete_group().unwrap();
    let member = broker.join_now(3, joining(""));
    broker.flush();
    assert_eq!((broker.offset("t"), broker.heartbeat(&member)), (None, Ok(())));
}

#[test]
fn offsets_of_subscribed_topics_cannot_be_deleted() {
    let mut broker = Broker::new();
    let [member] = broker.settle([joining("")]);
    broker.commit_as(&member, "t", 1).unwrap();
    broker.commit_as(&member, "old", 1).unwrap();
    let topics = ["t", "old", "missing"].map(|name| {
        OffsetDeleteRequestTopic::default()
            .with_name(TopicName(text(name)))
            .with_partitions(vec![OffsetDeleteRequestPartition::default()])
    });
    let request = OffsetDeleteRequest::default().with_group_id(GroupId(text(GROUP))).with_topics(topics.into());
    let (response, forget) = broker.coordinator.delete_offsets(&request, exists);
    broker.forget(forget);
    let outcomes: Vec<_> = response.topics.iter().map(|topic| outcome(topic.partitions[0].error_code)).collect();
    assert_eq!(outcomes, [Err(GroupSubscribedToTopic), Ok(()), Err(UnknownTopicOrPartition)]);
    assert_eq!((broker.offset("t"), broker.offset("old")), (Some(1), None));
}

#[test]
fn readers_include_subscribed_topics_without_commits() {
    let readers = |broker: &Broker| {
        let mut all = Vec::new();
        broker.coordinator.readers(|reader| all.push((reader.topic.to_owned(), reader.subscribes, reader.offsets)));
        all
    };
    let mut broker = Broker::new();
    broker.commit(committing("", -1, "u", 5)).unwrap();
    assert_eq!(readers(&broker), [("u".into(), false, vec![(0, 5)])]);
    broker.settle([joining("")]);
    assert_eq!(readers(&broker), [("u".into(), true, vec![(0, 5)]), ("t".into(), true, vec![])]);
}
