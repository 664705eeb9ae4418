//! A group that changes its protocol while it works.

use ordlog_protocol::ErrorCode::*;

use crate::harness::*;
use crate::members::*;

fn kind(broker: &Broker) -> String {
    broker.coordinator.list().next().unwrap().group_type.to_string()
}

#[test]
fn a_cooperative_member_keeps_working_through_a_conversion_and_back() {
    let (mut broker, mut old, mut new) = (with_topic(4), Classic::new(true), Modern::new("new"));
    old.settle(&mut broker);
    new.beat(&mut broker).unwrap();
    assert_eq!((kind(&broker), new.owned.len()), ("consumer".into(), 0));
    assert_eq!(broker.heartbeat(&old.joined), Err(RebalanceInProgress));
    assert_eq!(broker.commit_as(&old.joined, "t", 1), Ok(()));

    old.settle(&mut broker);
    settle(&mut broker, &mut [&mut new]);
    assert_eq!((&old.owned, &new.owned), (&[0, 1].into(), &[2, 3].into()));
    let described = broker.coordinator.describe_consumer_group(GROUP).unwrap();
    assert_eq!(described.members.iter().map(|member| member.member_type).collect::<Vec<_>>(), [0, 1]);

    new.leave(&mut broker);
    assert_eq!((kind(&broker), broker.heartbeat(&old.joined)), ("classic".into(), Err(RebalanceInProgress)));
    assert_eq!(broker.commit_as(&old.joined, "t", 2), Ok(()));
    old.settle(&mut broker);
    assert_eq!((old.owned.len(), broker.coordinator.history(GROUP).unwrap().since(0).len()), (4, 3));
}

#[test]
fn a_classic_member_whose_partitions_stay_is_not_disturbed() {
    let (mut broker, mut old, mut new) = (with_topic(1), Classic::new(false), Modern::new("new"));
    old.settle(&mut broker);
    settle(&mut broker, &mut [&mut new]);
    assert_eq!((broker.heartbeat(&old.joined), old.owned.len()), (Ok(()), 1));
}

#[test]
fn a_classic_member_that_does_not_rejoin_is_evicted() {
    let (mut broker, mut old, mut new) = (with_topic(2), Classic::new(true), Modern::new("new"));
    old.settle(&mut broker);
    for _ in 0..REBALANCE_MS / 5000 {
        new.beat(&mut broker).unwrap();
        broker.advance_with(5000, &[&old.joined]);
    }
    settle(&mut broker, &mut [&mut new]);
    assert_eq!((broker.heartbeat(&old.joined), new.owned.len()), (Err(UnknownMemberId), 2));
}

#[test]
fn only_plain_consumers_mix_with_the_new_protocol() {
    let connect = || joining("").with_protocol_type(text("connect"));
    let mut broker = with_topic(1);
    let [worker] = broker.settle([connect()]);
    assert_eq!((Modern::new("a").beat(&mut broker), broker.heartbeat(&worker)), (Err(GroupIdNotFound), Ok(())));

    broker.leave(&worker.member_id).unwrap();
    let mut a = Modern::new("a");
    a.beat(&mut broker).unwrap();
    assert_eq!(outcome(broker.join_now(3, connect()).error_code), Err(InconsistentGroupProtocol));
    assert_eq!(outcome(broker.join_now(3, joining("")).error_code), Ok(()));
    assert_eq!(outcome(broker.join_now(3, offering(&["other"], "")).error_code), Err(InconsistentGroupProtocol));
    assert_eq!(outcome(broker.join_now(3, joining("stranger")).error_code), Err(UnknownMemberId));
}

#[test]
fn only_a_custom_assignors_data_stops_a_conversion() {
    // Version 0, no partitions, and one byte of data.
    let assignment = "\0\0\0\0\0\0\0\0\0\x01x";
    for (assignor, expected) in [("cooperative-sticky", Ok(())), ("stream", Err(GroupIdNotFound))] {
        let mut broker = with_topic(1);
        let [member] = broker.gather([offering(&[assignor], "")]);
        broker.sync(&member, &[(&member.member_id, assignment)]);
        assert_eq!(Modern::new("a").beat(&mut broker), expected);
    }
}

#[test]
fn an_empty_consumer_group_gives_its_name_and_offsets_to_a_classic_one() {
    let (mut broker, mut a) = (with_topic(1), Modern::new("a"));
    a.beat(&mut broker).unwrap();
    broker.commit_at(9, committing("a", 1, "t", 7)).unwrap();
    a.leave(&mut broker);
    broker.settle([joining("").with_protocol_type(text("connect"))]);
    broker.restart();
    assert_eq!((kind(&broker), broker.offset("t"), broker.snapshot().len()), ("classic".into(), Some(7), 2));
}
