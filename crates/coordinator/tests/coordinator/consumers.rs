//! Groups under `group.protocol=consumer`, reply by reply.

use std::collections::BTreeSet;

use ordlog_coordinator::{Limits, Pace, Subscriptions};
use ordlog_protocol::ErrorCode::*;
use ordlog_protocol::extension::Cause;
use ordlog_protocol::messages::offset_delete_request::{OffsetDeleteRequestPartition, OffsetDeleteRequestTopic};
use ordlog_protocol::messages::{ConsumerGroupHeartbeatRequest, GroupId, OffsetDeleteRequest, TopicName};

use crate::harness::*;
use crate::members::*;

/// `a` has both partitions, and has been told to give one to `b`.
fn in_mid_handover() -> (Broker, Modern, Modern) {
    let (mut broker, mut a, mut b) = (with_topic(2), Modern::new("a"), Modern::new("b"));
    a.beat(&mut broker).unwrap();
    b.beat(&mut broker).unwrap();
    a.beat(&mut broker).unwrap();
    (broker, a, b)
}

fn matching(id: &str, pattern: &str) -> ConsumerGroupHeartbeatRequest {
    Modern::new(id).request().with_subscribed_topic_names(None).with_subscribed_topic_regex(Some(text(pattern)))
}

/// Each assigned topic's id, with its count of partitions.
fn assigned(broker: &mut Broker, request: &ConsumerGroupHeartbeatRequest) -> Vec<(u128, usize)> {
    let topics = broker.hear(request).assignment.unwrap().topic_partitions;
    topics.iter().map(|topic| (topic.topic_id.as_u128(), topic.partitions.len())).collect()
}

#[test]
fn a_partition_moves_only_once_a_heartbeat_omits_it() {
    let (mut broker, mut a, mut b) = in_mid_handover();
    assert_eq!((a.epoch, &a.told, b.epoch, b.told.len()), (1, &[0].into(), 2, 0));
    // Without a list of partitions, a heartbeat confirms nothing.
    assert_eq!(broker.hear(&a.request().with_topic_partitions(None)).member_epoch, 1);
    b.beat(&mut broker).unwrap();
    assert_eq!((b.told.len(), b.interval_ms), (0, 20));

    a.revoke();
    a.beat(&mut broker).unwrap();
    broker.advance(15);
    b.beat(&mut broker).unwrap();
    assert_eq!((a.epoch, &b.told, b.interval_ms), (2, &[1].into(), 1000));
    assert_eq!(broker.hear(&b.request()).assignment, None);

    let report = broker.coordinator.history(GROUP).unwrap().since(0).pop().unwrap();
    assert_eq!((report.generation, report.moved, report.paused, report.unowned_ms), (2, 1, 0, Some(15)));
    assert_eq!((report.triggers[0].cause, report.moves[0].to.as_deref()), (Cause::Joined, Some("b")));
}

#[test]
fn a_member_that_never_revokes_is_evicted_and_so_is_a_silent_one() {
    let (mut broker, mut a, mut b) = in_mid_handover();
    for _ in 0..REBALANCE_MS / 10_000 {
        a.beat(&mut broker).unwrap();
        b.beat(&mut broker).unwrap();
        assert!(b.told.is_empty());
        broker.advance(10_000);
    }
    assert_eq!(b.interval_ms, 500);
    assert_eq!((a.beat(&mut broker), b.beat(&mut broker), b.told.len()), (Err(UnknownMemberId), Ok(()), 2));
    broker.advance(45_000);
    let causes = broker.coordinator.history(GROUP).unwrap().since(0).into_iter().flat_map(|it| it.triggers);
    let expected = [Cause::Joined, Cause::Joined, Cause::TooSlow, Cause::SessionExpired];
    assert_eq!((causes.map(|it| it.cause).collect::<Vec<_>>(), broker.state()), (expected.into(), "Empty".into()));
}

#[test]
fn a_prompt_member_is_asked_back_sooner() {
    let mut broker = with_topic(1);
    let waiter = broker.send_heartbeat(&Modern::new("a").request(), Pace::Prompt);
    assert_eq!(broker.heard[&waiter].heartbeat_interval_ms, 50);
}

#[test]
fn a_lost_reply_is_sent_again_and_other_epochs_are_fenced() {
    let (mut broker, mut a, _) = in_mid_handover();
    a.revoke();
    let (request, mut greedy) = (a.request(), a.clone());
    broker.hear(&request);
    Modern::new("c").beat(&mut broker).unwrap();
    broker.hear(&request);
    let again = broker.hear(&request);
    assert_eq!((again.member_epoch, again.assignment.is_some()), (3, true));

    greedy.owned.insert(7);
    for wrong in [greedy.request(), request.clone().with_topic_partitions(None), request.with_member_epoch(4)] {
        assert_eq!(outcome(broker.hear(&wrong).error_code), Err(FencedMemberEpoch));
    }
}

#[test]
fn nothing_is_told_before_it_is_stored() {
    let (mut broker, mut a) = (with_topic(2), Modern::new("a"));
    broker.slow_disk = true;
    let waiters = [&a, &Modern::new("b")].map(|member| broker.send_heartbeat(&member.request(), Pace::Ordinary));
    assert_eq!((broker.parked.len(), broker.journal.len()), (2, 1));
    broker.apply_next(false);
    assert_eq!(waiters.map(|it| outcome(broker.heard[&it].error_code)), [Err(CoordinatorNotAvailable); 2]);
    assert!(broker.journal.is_empty());

    broker.slow_disk = false;
    a.beat(&mut broker).unwrap();
    broker.restart();
    assert_eq!((a.beat(&mut broker), broker.size()), (Ok(()), 2));
}

#[test]
fn requests_are_checked_before_a_group_is_made() {
    let join = || Modern::new("a").request();
    let long = text(&"x".repeat(40_000));
    let cases = [
        (join().with_group_id(GroupId(text(""))), InvalidRequest),
        (join().with_member_id(text("")), InvalidRequest),
        (join().with_member_id(long.clone()), InvalidRequest),
        (join().with_instance_id(Some(text(""))), InvalidRequest),
        (join().with_rebalance_timeout_ms(-1), InvalidRequest),
        (join().with_topic_partitions(None), InvalidRequest),
        (join().with_subscribed_topic_names(None), InvalidRequest),
        (join().with_subscribed_topic_names(Some(vec![TopicName(long)])), InvalidRequest),
        (join().with_member_epoch(-3), InvalidRequest),
        (join().with_member_epoch(1), GroupIdNotFound),
        (join().with_server_assignor(Some(text("mine"))), UnsupportedAssignor),
        (matching("a", "t)|(u"), InvalidRegularExpression),
        (matching("a", "((t{99}){99}){99}"), InvalidRegularExpression),
    ];
    let mut broker = with_topic(1);
    for (request, error) in cases {
        assert_eq!(outcome(broker.hear(&request).error_code), Err(error), "{:.300}", format!("{request:?}"));
    }
    assert_eq!(broker.coordinator.list().count(), 0);
}

#[test]
fn a_full_group_turns_newcomers_away() {
    let mut limits = Limits::default();
    limits.consumer.max_size = 1;
    let mut broker = Broker::with(limits);
    let outcomes = ["a", "b", "a"].map(|id| Modern::new(id).beat(&mut broker));
    assert_eq!(outcomes, [Ok(()), Err(GroupMaxSizeReached), Ok(())]);
}

#[test]
fn a_static_member_keeps_its_partitions_while_it_is_away() {
    let (mut broker, mut old, mut other) = (with_topic(4), Modern::of_instance("i", "old"), Modern::new("other"));
    settle(&mut broker, &mut [&mut old, &mut other]);
    let (mut new, before) = (Modern::of_instance("i", "new"), old.clone());
    assert_eq!(new.beat(&mut broker), Err(UnreleasedInstanceId));

    let pause = |member: &Modern| member.request().with_instance_id(None).with_member_epoch(-2);
    assert_eq!([&other, &old].map(|it| outcome(broker.hear(&pause(it)).error_code)), [Err(InvalidRequest), Ok(())]);
    broker.restart();
    other.beat(&mut broker).unwrap();
    new.beat(&mut broker).unwrap();
    assert_eq!((new.epoch, &new.told, other.epoch, other.told.len()), (before.epoch, &before.told, before.epoch, 2));
    assert_eq!(old.beat(&mut broker), Err(FencedInstanceId));

    assert_eq!(broker.leave_batch(&[("", Some("i"))]), [Ok(())]);
    settle(&mut broker, &mut [&mut other]);
    assert_eq!(other.told.len(), 4);
}

#[test]
fn topics_appear_grow_and_are_replaced() {
    let (mut broker, join) = (Broker::new(), Modern::new("a").request());
    assert_eq!(assigned(&mut broker, &join), []);
    broker.catalog.set("t", 1, 2);
    broker.advance(1000);
    assert_eq!(assigned(&mut broker, &join), [(1, 2)]);

    broker.catalog.set("t", 1, 3);
    assert_eq!(broker.coordinator.starting_commits("t", 2..3, 0).len(), 1);
    broker.coordinator.rebalance_subscribers(broker.now(), "t");
    assert_eq!(assigned(&mut broker, &join), [(1, 3)]);

    // A catalog that is behind takes nothing away.
    broker.catalog.set("t", 1, 2);
    broker.restart();
    assert_eq!(assigned(&mut broker, &join), [(1, 3)]);

    broker.catalog.set("t", 2, 1);
    broker.advance(1000);
    assert_eq!(assigned(&mut broker, &join), [(2, 1)]);
    broker.catalog.0.clear();
    broker.advance(1000);
    assert_eq!(assigned(&mut broker, &join), []);
}

#[test]
fn a_pattern_matches_whole_names_and_counts_as_a_subscription() {
    let (mut broker, join) = (Broker::new(), matching("a", r"t|orders-\w{1,200}"));
    [("t", 1), ("tt", 2), ("my-orders-eu", 3)].into_iter().for_each(|(name, id)| broker.catalog.set(name, id, 1));
    assert_eq!(assigned(&mut broker, &join), [(1, 1)]);
    broker.catalog.set("orders-eu", 4, 2);
    broker.advance(1000);
    assert_eq!(assigned(&mut broker, &join), [(1, 1), (4, 2)]);

    broker.commit_at(9, committing("a", 2, "t", 5)).unwrap();
    broker.restart();
    let member = broker.coordinator.membership(GROUP, "a").unwrap();
    assert!(Subscriptions::of(&member.protocol_type, [&member.metadata].into_iter()).includes("orders-eu"));
    assert!(
        broker.coordinator.consumers().all(|it| it.subscriptions.includes("t") && !it.subscriptions.includes("tt"))
    );
    let mut read = Vec::new();
    broker.coordinator.readers(|reader| read.push((reader.topic.to_owned(), reader.subscribes, reader.offsets)));
    assert_eq!(read, [("t".to_owned(), true, vec![(0, 5)]), ("orders-eu".to_owned(), true, vec![])]);

    assert_eq!(assigned(&mut broker, &matching("a", "")), []);
}

#[test]
fn the_range_assignor_lines_topics_up() {
    let mut broker = with_topic(4);
    broker.catalog.set("u", 2, 4);
    for id in ["b", "a"] {
        let topics = Some(vec![TopicName(text("t")), TopicName(text("u"))]);
        broker.hear(
            &Modern::new(id).request().with_subscribed_topic_names(topics).with_server_assignor(Some(text("range"))),
        );
    }
    let group = broker.coordinator.describe_consumer_group(GROUP).unwrap();
    assert_eq!((&*group.assignor_name, &*group.group_state), ("range", "Reconciling"));
    let targets = group.members[0].target_assignment.topic_partitions.iter();
    let targets: Vec<_> = targets.map(|topic| (topic.topic_name.as_str(), &topic.partitions[..])).collect();
    assert_eq!(targets, [("t", &[0, 1][..]), ("u", &[0, 1][..])]);
}

#[test]
fn an_older_epoch_commits_only_what_it_has_held_since() {
    let (mut broker, mut a, mut b) = in_mid_handover();
    let commit = |broker: &mut Broker, id, epoch, partition| {
        let mut request = committing(id, epoch, "t", 1);
        request.topics[0].partitions[0].partition_index = partition;
        broker.commit_at(9, request)
    };
    assert_eq!(commit(&mut broker, "a", 1, 1), Ok(()));
    settle(&mut broker, &mut [&mut a, &mut b]);
    assert_eq!([0, 1].map(|partition| commit(&mut broker, "a", 1, partition)), [Ok(()), Err(StaleMemberEpoch)]);
    b.leave(&mut broker);
    settle(&mut broker, &mut [&mut a]);
    broker.restart();
    let outcomes =
        [(1, 0), (2, 1), (3, 1), (4, 0)].map(|(epoch, partition)| commit(&mut broker, "a", epoch, partition));
    assert_eq!(outcomes, [Ok(()), Err(StaleMemberEpoch), Ok(()), Err(StaleMemberEpoch)]);
    assert_eq!([commit(&mut broker, "b", 2, 1), commit(&mut broker, "", -1, 1)], [Err(UnknownMemberId); 2]);
    assert_eq!(broker.commit_at(8, committing("a", 3, "t", 1)), Err(UnsupportedVersion));

    let fetches =
        [("a", 3), ("", -1), ("a", 2), ("b", 2)].map(|(id, it)| broker.coordinator.admit_fetch(GROUP, id, it));
    assert_eq!(fetches, [Ok(()), Ok(()), Err(StaleMemberEpoch), Err(UnknownMemberId)]);
}

#[test]
fn a_group_is_deleted_or_expires_only_once_it_is_empty() {
    let mut broker = Broker::with(Limits { offsets_retention_ms: 10_000, ..Limits::default() });
    let mut a = Modern::new("a");
    a.beat(&mut broker).unwrap();
    ["t", "u"].into_iter().for_each(|topic| broker.commit_at(9, committing("a", 1, topic, 1)).unwrap());
    let topic = OffsetDeleteRequestTopic::default()
        .with_name(TopicName(text("t")))
        .with_partitions(vec![OffsetDeleteRequestPartition::default()]);
    let request = OffsetDeleteRequest::default().with_group_id(GroupId(text(GROUP))).with_topics(vec![topic]);
    let (response, _) = broker.coordinator.delete_offsets(&request, exists);
    assert_eq!(outcome(response.topics[0].partitions[0].error_code), Err(GroupSubscribedToTopic));
    assert_eq!(broker.delete_group(), Err(NonEmptyGroup));
    broker.advance(20_000);
    broker.expire();
    assert_eq!((broker.offset("t"), broker.offset("u")), (Some(1), None));

    a.leave(&mut broker);
    broker.advance(9_999);
    broker.expire();
    let listed = broker.coordinator.list().next().unwrap();
    assert_eq!((&*listed.group_type, &*listed.group_state, broker.offset("t")), ("consumer", "Empty", Some(1)));
    broker.advance(1);
    broker.expire();
    assert_eq!(broker.snapshot(), []);
}

#[test]
fn a_thousand_members_that_join_one_by_one_cost_a_few_records_each() {
    let mut broker = with_topic(10_000);
    let mut members: Vec<_> = (0..1000).map(|number| Modern::new(&number.to_string())).collect();
    for member in &mut members {
        member.beat(&mut broker).unwrap();
        broker.advance(1);
    }
    broker.advance(100);
    settle(&mut broker, &mut members.iter_mut().collect::<Vec<_>>());
    assert!(members.iter().all(|member| member.owned.len() == 10));
    assert_eq!(members.iter().flat_map(|member| &member.owned).collect::<BTreeSet<_>>().len(), 10_000);
    assert!(broker.log.len() < 25 * members.len(), "{} records", broker.log.len());
}
