//! What clients see of leaders and coordinators.

use ordlog_protocol::ErrorCode::*;
use ordlog_storage::disk::SimulatedDisk;

use super::links::Fault;
use super::nodes::Nodes;
use crate::group::{Group, Member, commit_outcome};
use crate::records::{sequenced, values};
use crate::topic::{FETCH, LATEST, Topic, fetched, listed, new_producer_id};
use crate::wire::{eventually, outcome};

#[test]
fn any_node_creates_a_topic_that_all_show_with_three_replicas_and_even_leaders() {
    let nodes = Nodes::three(&[]);
    for asked in 1..=3 {
        let topic = Topic::create_anywhere(&mut nodes.connect(asked), &format!("at-{asked}"), 6, &[]);
        let seen_at =
            |node| (0..6).map(|index| nodes.reach.partition_at(node, &topic, index).unwrap()).collect::<Vec<_>>();
        let partitions = seen_at(1);
        assert!(seen_at(2) == partitions && seen_at(3) == partitions);
        assert!(partitions.iter().all(|it| it.replica_nodes.len() == 3 && it.isr_nodes == it.replica_nodes));
        assert!((1..=3).all(|node| partitions.iter().filter(|it| *it.leader_id == node).count() == 2));

        let follower = &mut nodes.connect(*partitions[0].replica_nodes[1]);
        assert_eq!(topic.produce(follower, &values(&["a"])), Err(NotLeaderOrFollower));
        assert_eq!(outcome(topic.fetch(follower, 0).error_code), Err(NotLeaderOrFollower));
        assert_eq!(topic.produce(&mut nodes.connect(*partitions[0].leader_id), &values(&["a"])), Ok(0));
    }
}

#[test]
fn a_cut_off_leader_acknowledges_nothing_and_never_says_that_an_offset_is_out_of_range() {
    let mut nodes = Nodes::three(&[]);
    let topic = Topic::create_anywhere(&mut nodes.connect(1), "events", 1, &[]);
    let (before, id) = (nodes.reach.partition(&topic, 0), new_producer_id(&mut nodes.connect(2)));
    let (old, mut at_old) = (*before.leader_id, nodes.connect(*before.leader_id));
    assert_eq!(topic.produce(&mut at_old, &sequenced(id, 0, 0, 2)), Ok(0));

    nodes.links.isolate(old);
    assert_eq!(outcome(topic.fetch(&mut nodes.connect(old), 3).error_code), Err(NotLeaderOrFollower));
    assert_eq!(topic.produce(&mut at_old, &values(&["never acknowledged"])), Err(NotLeaderOrFollower));
    assert_eq!(
        outcome(listed(at_old.call(9, &topic.list_offsets_request(LATEST))).error_code),
        Err(NotLeaderOrFollower)
    );

    // The new leader knows the producer, so a retry is no duplicate.
    assert_eq!(nodes.reach.produce(&topic, 0, &sequenced(id, 0, 0, 2)), 0);
    assert_eq!(nodes.reach.produce(&topic, 0, &sequenced(id, 0, 2, 2)), 2);
    let after = nodes.reach.partition(&topic, 0);
    assert!(after.leader_epoch > before.leader_epoch && *after.leader_id != old);
    let mut stale = topic.fetch_request(&[(0, 0)]);
    stale.topics[0].partitions[0].current_leader_epoch = before.leader_epoch;
    assert_eq!(
        outcome(fetched(nodes.connect(*after.leader_id).call(FETCH, &stale))[0].error_code),
        Err(FencedLeaderEpoch)
    );

    nodes.links.heal();
    nodes.await_settled();
    assert_eq!(nodes.reach.leader(&topic, 0), old);
    assert_eq!(topic.values(&mut at_old), ["sequenced"; 4]);
    nodes.assert_replicas_equal(&topic, 1);
}

#[test]
fn a_leader_that_can_send_but_not_hear_is_replaced() {
    let nodes = Nodes::three(&[]);
    let topic = Topic::create_anywhere(&mut nodes.connect(1), "events", 1, &[]);
    let (old, id) = (nodes.reach.leader(&topic, 0), new_producer_id(&mut nodes.connect(1)));
    (1..=3).for_each(|other| nodes.links.set(other, old, Fault::Cut));
    assert_eq!(nodes.reach.produce(&topic, 0, &sequenced(id, 0, 0, 1)), 0);
    assert_ne!(nodes.reach.leader(&topic, 0), old);
}

#[test]
fn a_group_goes_on_at_the_next_coordinator_without_a_rebalance() {
    let mut nodes = Nodes::three(&[]);
    let topic = Topic::create_anywhere(&mut nodes.connect(1), "events", 1, &[]);
    let group = Group::named("billing", &topic);
    let old = nodes.reach.coordinator("billing", 1).unwrap();
    let (mut at_old, other) = (nodes.connect(old), old % 3 + 1);
    let member = group.found(&mut at_old);
    assert_eq!(group.commit(&mut at_old, &member, &topic, 7), Ok(()));
    assert_eq!(group.heartbeat(&mut nodes.connect(other), &member), Err(NotCoordinator));
    let outsiders = group.commit_request(&Member::outsider(), &topic, 1);
    assert_eq!(commit_outcome(&nodes.connect(other).call(8, &outsiders)), Err(NotCoordinator));

    nodes.links.isolate(old);
    assert_eq!(outcome(at_old.call(7, &group.offset_fetch_request(&topic, &[0])).error_code), Err(NotCoordinator));
    eventually("another node coordinates", || nodes.reach.coordinator("billing", other).is_some_and(|new| new != old));
    let mut at_new = nodes.connect(nodes.reach.coordinator("billing", other).unwrap());
    assert_eq!((group.heartbeat(&mut at_new, &member), group.committed(&mut at_new, &topic)), (Ok(()), 7));

    nodes.links.heal();
    (1..=3).for_each(|node| nodes.stop(node).unwrap());
    nodes.start_all();
    assert_eq!(group.committed(&mut nodes.connect(old), &topic), 7);
}

#[test]
fn min_insync_replicas_of_three_needs_every_replica_and_two_does_not() {
    let mut nodes = Nodes::three(&[]);
    let all = Topic::create_anywhere(&mut nodes.connect(1), "all", 1, &[("min.insync.replicas", "3")]);
    let most = Topic::create_anywhere(&mut nodes.connect(1), "most", 1, &[("min.insync.replicas", "2")]);
    let leader = nodes.reach.leader(&all, 0);
    let (mut wire, follower) = (nodes.connect(leader), leader % 3 + 1);
    assert_eq!(all.produce(&mut wire, &values(&["a"])), Ok(0));

    nodes.links.isolate(follower);
    let refusal = all.produce(&mut wire, &values(&["b"]));
    assert!(matches!(refusal, Err(NotEnoughReplicasAfterAppend | NotEnoughReplicas)), "{refusal:?}");
    eventually("the follower is out of sync", || {
        nodes.reach.partition_at(leader, &all, 0).unwrap().isr_nodes.len() == 2
    });
    let end = all.bounds(&mut wire).1;
    assert_eq!(all.produce(&mut wire, &values(&["c"])), Err(NotEnoughReplicas));
    assert_eq!(all.bounds(&mut wire).1, end);
    assert_eq!(nodes.reach.produce(&most, 0, &values(&["d"])), 0);

    nodes.links.heal();
    nodes.start_all();
    assert_eq!(all.produce(&mut wire, &values(&["e"])), Ok(end));
}

#[test]
fn a_node_that_stops_leaves_every_shard_with_a_leader() {
    let mut nodes = Nodes::three(&[]);
    for node in 1..=3 {
        nodes.stop(node).unwrap();
        let report = nodes.report(node % 3 + 1);
        assert!(report.shards.iter().all(|shard| shard.leader.is_some_and(|leader| leader != node)), "{report:?}");
        nodes.start_all();
    }
}

#[test]
fn a_batch_behind_one_that_was_turned_away_is_not_called_out_of_sequence() {
    let nodes = Nodes::three(&[]);
    let topic = Topic::create_anywhere(&mut nodes.connect(1), "events", 3, &[]);
    let (leader, id) = (nodes.reach.leader(&topic, 0), new_producer_id(&mut nodes.connect(1)));
    let elsewhere = (1..3).find(|&index| nodes.reach.leader(&topic, index) != leader).unwrap();
    let (wire, gap) = (&mut nodes.connect(leader), sequenced(id, 0, 5, 1));
    eventually("the leader is no longer new", || topic.produce(wire, &gap) == Err(OutOfOrderSequenceNumber));
    assert_eq!(topic.produce_to(wire, elsewhere, &values(&["a"])), Err(NotLeaderOrFollower));
    assert_eq!(topic.produce(wire, &gap), Err(NotLeaderOrFollower));
}

#[test]
fn a_leader_whose_disk_hangs_hands_over() {
    let mut nodes = Nodes::stopped(3, &[]);
    nodes.disks = (1..=3).map(|node| (node, SimulatedDisk::new(0))).collect();
    nodes.start_all();
    let topic = Topic::create_anywhere(&mut nodes.connect(1), "events", 1, &[]);
    let old = nodes.reach.leader(&topic, 0);
    nodes.disks[&old].hang_syncs(true);
    assert_eq!(nodes.reach.produce(&topic, 0, &sequenced(7, 0, 0, 1)), 0);
    eventually("another node leads", || nodes.reach.leader(&topic, 0) != old);
    assert_eq!(nodes.reach.produce(&topic, 0, &sequenced(7, 0, 1, 1)), 1);
    nodes.disks[&old].hang_syncs(false);
    nodes.await_settled();
}
