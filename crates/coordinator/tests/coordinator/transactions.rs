//! Offsets that are committed in transactions.

use std::collections::BTreeMap;

use ordlog_coordinator::{Coordinator, Forget, Limits};
use ordlog_protocol::ErrorCode::*;
use ordlog_protocol::batch::Batch;
use ordlog_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use ordlog_protocol::messages::{GroupId, TopicName, TxnOffsetCommitRequest};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::harness::*;
use crate::members::*;

fn offering_offset(producer_id: i64, offset: i64) -> TxnOffsetCommitRequest {
    let partition = TxnOffsetCommitRequestPartition::default().with_committed_offset(offset);
    let topic = TxnOffsetCommitRequestTopic::default().with_name(TopicName(text("t"))).with_partitions(vec![partition]);
    TxnOffsetCommitRequest::default()
        .with_group_id(GroupId(text(GROUP)))
        .with_producer_id(producer_id.into())
        .with_producer_epoch(3)
        .with_topics(vec![topic])
}

fn as_member(id: &str, generation: i32) -> TxnOffsetCommitRequest {
    offering_offset(1, 1).with_member_id(text(id)).with_generation_id_or_member_epoch(generation)
}

fn commit(broker: &mut Broker, version: i16, request: TxnOffsetCommitRequest) -> Outcome {
    let (response, batch) = broker.coordinator.commit_in_transaction(broker.now(), &caller(version), &request, exists);
    let outcome = outcome(response.topics[0].partitions[0].error_code);
    assert_eq!(batch.is_some(), outcome.is_ok());
    if let Some(batch) = batch {
        let header = Batch::parse(&batch).unwrap().header;
        assert!(header.is_transactional());
        assert_eq!((header.producer_id, header.producer_epoch, header.base_sequence), (request.producer_id.0, 3, -1));
        for (key, value) in records(&batch) {
            broker.coordinator.replay_pending(header.producer_id, &key, value.as_deref()).unwrap();
        }
    }
    outcome
}

fn rebuild_from_snapshots(broker: &mut Broker) {
    let mut copy = Coordinator::new(broker.limits.clone(), 0);
    broker.coordinator.snapshot(|key, value| copy.replay(key, Some(value)).unwrap());
    broker
        .coordinator
        .snapshot_pending(|producer, key, value| copy.replay_pending(producer, key, Some(value)).unwrap());
    broker.coordinator = copy;
}

#[test]
fn a_classic_group_fences_by_member_instance_and_generation() {
    let mut broker = Broker::new();
    assert_eq!(
        [5, 6].map(|it| commit(&mut broker, it, as_member("a", 1))),
        [Err(IllegalGeneration), Err(GroupIdNotFound)]
    );
    // The group still awaits its assignment, which would refuse a plain commit.
    let [member] = broker.gather([instance("i", "")]);
    let requests = [
        as_member(&member.member_id, 1),
        offering_offset(1, 1),
        as_member(&member.member_id, 0),
        as_member("other", 1),
        as_member("other", 1).with_group_instance_id(Some(text("i"))),
    ];
    let expected = [Ok(()), Ok(()), Err(IllegalGeneration), Err(UnknownMemberId), Err(FencedInstanceId)];
    assert_eq!(requests.map(|request| commit(&mut broker, 3, request)), expected);
}

#[test]
fn a_consumer_group_fences_by_member_and_epoch() {
    let (mut broker, mut a, mut b) = (with_topic(2), Modern::new("a"), Modern::new("b"));
    settle(&mut broker, &mut [&mut a, &mut b]);
    let requests = [as_member("a", 2), as_member("a", 1), offering_offset(1, 1), as_member("b", 1), as_member("c", 2)];
    let expected = [Ok(()), Ok(()), Ok(()), Err(IllegalGeneration), Err(UnknownMemberId)];
    assert_eq!(requests.map(|request| commit(&mut broker, 5, request)), expected);
    assert_eq!(commit(&mut broker, 6, as_member("b", 1)), Err(StaleMemberEpoch));
}

#[test]
fn deletions_take_pending_offsets_too() {
    let offsets = Forget::Offsets { group: GROUP.into(), topics: vec![("t".into(), vec![0])] };
    for forget in [offsets, Forget::Group { name: GROUP.into() }, Forget::Topic { name: "t".into() }] {
        let mut broker = Broker::new();
        commit(&mut broker, 3, offering_offset(1, 5)).unwrap();
        assert!(broker.coordinator.has_commits_for("t"));
        assert_eq!((broker.coordinator.list().count(), broker.state()), (1, "Empty".into()));
        broker.forget([forget]);
        broker.coordinator.replay_marker(1, true);
        assert_eq!((broker.offset("t"), broker.coordinator.knows(GROUP)), (None, false));
    }
}

#[test]
fn an_open_transaction_holds_expiry_off() {
    let mut broker = Broker::with(Limits { offsets_retention_ms: 1000, ..Limits::default() });
    broker.commit(committing("", -1, "t", 1)).unwrap();
    commit(&mut broker, 3, offering_offset(1, 2)).unwrap();
    broker.advance(5000);
    broker.expire();
    assert_eq!(broker.offset("t"), Some(1));
    broker.coordinator.replay_marker(1, false);
    broker.expire();
    assert_eq!(broker.offset("t"), None);
}

#[derive(Debug, Clone)]
enum Step {
    Plain,
    Pending(i64),
    Marker(i64, bool),
    Delete,
    Rebuild,
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        2 => Just(Step::Plain),
        5 => (0..3i64).prop_map(Step::Pending),
        5 => (0..3i64, any::<bool>()).prop_map(|(producer, committed)| Step::Marker(producer, committed)),
        1 => Just(Step::Delete),
        2 => Just(Step::Rebuild),
    ]
}

proptest! {
    #![proptest_config(Config { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    /// Each commit's offset is its position in the log.
    #[test]
    fn the_last_logged_commit_that_took_effect_wins(steps in prop::collection::vec(step(), 0..60)) {
        let (mut broker, mut open, mut expected) = (Broker::new(), BTreeMap::new(), None);
        for (position, step) in (0..).zip(steps) {
            match step {
                Step::Plain => {
                    broker.commit(committing("", -1, "t", position)).unwrap();
                    expected = Some(position);
                }
                Step::Pending(producer) => {
                    commit(&mut broker, 3, offering_offset(producer, position)).unwrap();
                    open.insert(producer, position);
                }
                Step::Marker(producer, committed) => {
                    broker.coordinator.replay_marker(producer, committed);
                    expected = expected.max(open.remove(&producer).filter(|_| committed));
                }
                Step::Delete => {
                    broker.forget([Forget::Topic { name: "t".into() }]);
                    (open, expected) = Default::default();
                }
                Step::Rebuild => rebuild_from_snapshots(&mut broker),
            }
            prop_assert_eq!(broker.offset("t"), expected);
            prop_assert_eq!(broker.coordinator.is_unstable(GROUP, "t", 0), !open.is_empty());
        }
    }
}
