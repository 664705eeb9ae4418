//! Nodes that come, go, and do not belong.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use ordlog_broker::recovery::{Salvage, recover};
use ordlog_broker::{StartError, StopError};
use ordlog_protocol::ErrorCode;
use ordlog_protocol::extension::{NodeState, OrdlogRequest, OrdlogResponse};

use super::nodes::Nodes;
use crate::group::{Group, Member};
use crate::records::{sequenced, values};
use crate::server::has_warned;
use crate::topic::{Topic, new_producer_id};
use crate::wire::{eventually, outcome};

fn accepted(response: OrdlogResponse) -> Result<(), ErrorCode> {
    match response {
        OrdlogResponse::Refused { error_code, .. } => outcome(error_code),
        _ => Ok(()),
    }
}

#[test]
fn a_node_is_added_another_removed_and_a_shard_returns_all_under_load() {
    let mut nodes = Nodes::three(&[]);
    let topic = Topic::create_anywhere(&mut nodes.connect(1), "events", 12, &[]);
    let (id, reach, is_over) = (new_producer_id(&mut nodes.connect(1)), nodes.reach, AtomicBool::new(false));
    assert_eq!(accepted(nodes.ask(2, OrdlogRequest::RemoveNode { id: 1 })), Err(ErrorCode::PolicyViolation));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for sequence in (0..).take_while(|_| !is_over.load(Relaxed)) {
                (0..12).for_each(|index| {
                    assert_eq!(reach.produce(&topic, index, &sequenced(id, 0, sequence, 1)), i64::from(sequence))
                });
            }
        });
        let _ends_load = Raise(&is_over);
        assert_eq!(accepted(nodes.ask(2, OrdlogRequest::AddNode { id: 4, address: reach.peers(4) })), Ok(()));
        nodes.listed.push(4);
        nodes.start_all();
        let shards = &nodes.report(4).shards[1..];
        for node in 1..=4 {
            assert_eq!(shards.iter().filter(|shard| shard.voters.contains(&node)).count(), 9);
            assert_eq!(shards.iter().filter(|shard| shard.leader == Some(node)).count(), 3);
            let held = || (0..12).filter(|&index| !nodes.segments(node, &topic, index).is_empty()).count();
            eventually("the space of moved shards is free", || held() <= 9);
        }

        assert_eq!(accepted(nodes.ask(3, OrdlogRequest::RemoveNode { id: 1 })), Ok(()));
        assert!(matches!(nodes.await_end(1), StopError::Dismissed));
        nodes.listed.remove(0);
        nodes.await_settled();
    });
    assert_eq!(nodes.report(2).nodes.iter().map(|node| node.id).collect::<Vec<_>>(), [2, 3, 4]);
    nodes.assert_replicas_equal(&topic, 12);
}

pub struct Raise<'a>(pub &'a AtomicBool);

impl Drop for Raise<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

#[test]
fn replicas_spread_over_racks() {
    let mut nodes = Nodes::stopped(4, &[]);
    for (node, rack) in (1..).zip(["a", "a", "b", "c"]) {
        let mut settings = nodes.settings(node);
        settings.rack = Some(rack.into());
        nodes.launch_with(settings);
    }
    nodes.start_all();
    assert!(nodes.report(1).shards.iter().all(|shard| shard.voters.contains(&3) && shard.voters.contains(&4)));
}

#[test]
fn an_emptied_node_does_not_vote_as_its_old_self() {
    let mut nodes = Nodes::three(&[]);
    let topic = Topic::create_anywhere(&mut nodes.connect(1), "events", 1, &[]);
    nodes.stop(3).unwrap();
    assert_eq!(nodes.reach.produce(&topic, 0, &values(&["only on nodes 1 and 2"])), 0);
    (1..=2).for_each(|node| nodes.stop(node).unwrap());
    let old_folder = nodes.folder(2).with_extension("old");
    std::fs::rename(nodes.folder(2), &old_folder).unwrap();

    // If node 2 voted, node 3 would lead without the record.
    (2..=3).for_each(|node| nodes.launch(node));
    nodes.started(3).unwrap();
    assert!(nodes.report(3).shards.iter().all(|shard| shard.leader.is_none()));

    nodes.start_all();
    assert_eq!(topic.values(&mut nodes.connect(nodes.reach.leader(&topic, 0))), ["only on nodes 1 and 2"]);
    nodes.stop(2).unwrap();
    let mut settings = nodes.settings(2);
    settings.data_dir = old_folder;
    nodes.launch_with(settings);
    assert!(nodes.started(2).unwrap_err().to_string().contains("replaced its data folder"));
}

#[test]
fn a_node_of_another_cluster_is_refused() {
    let mut nodes = Nodes::stopped(0, &[]);
    nodes.listed = vec![3];
    nodes.start_all();
    let (foreign, foreign_id) = (nodes.folder(3).with_extension("foreign"), nodes.report(3).id);
    nodes.stop(3).unwrap();
    std::fs::rename(nodes.folder(3), &foreign).unwrap();
    nodes.listed = vec![1, 2, 3];
    nodes.start_all();
    (2..=3).for_each(|node| nodes.stop(node).unwrap());

    let mut settings = nodes.settings(3);
    settings.data_dir = foreign;
    nodes.launch_with(settings);
    nodes.started(3).unwrap();
    nodes.launch(2);
    nodes.started(2).unwrap();
    assert!(has_warned(&format!("belongs to another cluster, {foreign_id}")));
    assert_eq!(nodes.report(2).nodes[2].state, NodeState::Down);
    assert_eq!(nodes.report(3).nodes.len(), 1);
}

#[test]
fn a_single_machines_folder_becomes_the_first_node() {
    let mut nodes = Nodes::stopped(0, &[]);
    nodes.launch(2);
    nodes.started(2).unwrap();
    let mut wire = nodes.connect(2);
    let topic = Topic::create(&mut wire, 3, &[("retention.ms", "-1")]);
    let (group, id) = (Group::named("billing", &topic), new_producer_id(&mut wire));
    (0..3).for_each(|index| assert_eq!(topic.produce_to(&mut wire, index, &sequenced(id, 0, 0, 2)), Ok(0)));
    assert_eq!(group.commit(&mut wire, &Member::outsider(), &topic, 1), Ok(()));
    nodes.stop(2).unwrap();

    nodes.listed = vec![1, 2, 3];
    nodes.start_all();
    nodes.stop(2).unwrap();
    (0..3).for_each(|index| assert_eq!(nodes.reach.produce(&topic, index, &sequenced(id, 0, 2, 1)), 2));
    assert_eq!(group.committed(&mut nodes.connect(nodes.reach.coordinator("billing", 1).unwrap()), &topic), 1);
    assert!(new_producer_id(&mut nodes.connect(3)) > id);

    let mut alone = nodes.settings(2);
    (alone.peers, alone.peer_listen) = Default::default();
    nodes.launch_with(alone);
    assert!(matches!(nodes.started(2), Err(StartError::NodeOfCluster(2))));
    nodes.launch(2);
    nodes.start_all();
    nodes.assert_replicas_equal(&topic, 3);
}

#[test]
fn one_survivor_recovers_the_cluster_and_the_lost_folders_stay_out() {
    let mut nodes = Nodes::three(&[]);
    let topic = Topic::create_anywhere(&mut nodes.connect(1), "events", 3, &[]);
    let id = new_producer_id(&mut nodes.connect(1));
    (0..3).for_each(|index| _ = nodes.reach.produce(&topic, index, &values(&["kept"])));
    nodes.assert_replicas_equal(&topic, 3);
    (2..=3).for_each(|node| nodes.launch(node));
    nodes.reach.produce(&topic, 0, &values(&["lost"]));
    (2..=3).for_each(|node| nodes.stop(node).unwrap());

    let (folder, lost) = (nodes.folder(1), BTreeSet::from([2, 3]));
    assert!(recover(&folder, &[3].into(), false).unwrap().iter().all(|shard| shard.salvage == Salvage::Intact));
    assert!(matches!(recover(&folder, &[1, 2].into(), false), Err(StartError::Recovery(_))));
    assert!(recover(&folder, &lost, true).unwrap().iter().all(|shard| shard.salvage == Salvage::Here));
    nodes.launch(1);
    nodes.started(1).unwrap();
    assert_eq!(nodes.reach.produce(&topic, 0, &values(&["new"])), 1);
    assert!(new_producer_id(&mut nodes.connect(1)) > id + 1_000_000);

    nodes.launch(2);
    assert!(nodes.started(2).unwrap_err().to_string().contains("removed this node"));
    (2..=3).for_each(|node| nodes.wipe(node));
    nodes.launch(2);
    nodes.start_all();
    assert_eq!(topic.values(&mut nodes.connect(nodes.reach.leader(&topic, 0))), ["kept", "new"]);
    nodes.assert_replicas_equal(&topic, 3);
}

#[test]
fn two_of_five_recover_every_shard_even_one_that_lost_all_its_replicas() {
    let mut nodes = Nodes::stopped(5, &[]);
    nodes.start_all();
    let partitions = nodes.report(1).shards.len() as i32;
    let topic = Topic::create_anywhere(&mut nodes.connect(1), "events", partitions, &[]);
    (0..partitions).for_each(|index| _ = nodes.reach.produce(&topic, index, &values(&["old"])));
    let lost = BTreeSet::from_iter(nodes.report(1).shards[1].placed.clone());
    let left: Vec<_> = (1..=5).filter(|node| !lost.contains(node)).collect();
    (1..=5).for_each(|node| nodes.stop(node).unwrap());

    let fates: Vec<_> = left.iter().map(|&node| recover(&nodes.folder(node), &lost, true).unwrap()).collect();
    assert_eq!([&fates[0][1].salvage, &fates[1][1].salvage], [&Salvage::Anew, &Salvage::OnNode(left[0])]);
    lost.iter().for_each(|&node| nodes.wipe(node));
    nodes.start_all();
    let ends: BTreeSet<_> =
        (0..partitions).map(|index| nodes.reach.produce(&topic, index, &values(&["new"]))).collect();
    assert_eq!(ends, [0, 1].into());
    Topic::create_anywhere(&mut nodes.connect(1), "later", partitions, &[]);
}

#[test]
fn empty_folders_do_not_displace_those_that_a_majority_needs() {
    let mut nodes = Nodes::stopped(5, &[]);
    nodes.start_all();
    let topic = Topic::create_anywhere(&mut nodes.connect(1), "events", 12, &[]);
    (0..12).for_each(|index| _ = nodes.reach.produce(&topic, index, &values(&["kept"])));
    let shards = nodes.report(1).shards;
    let unmounted: Vec<_> = (1..=5).filter(|node| !shards[0].placed.contains(node)).collect();
    assert!(shards.iter().any(|shard| unmounted.iter().all(|node| shard.placed.contains(node))));
    unmounted.iter().for_each(|&node| nodes.stop(node).unwrap());
    let controller = shards[0].placed[0];
    eventually("a shard has no leader", || nodes.report(controller).shards.iter().any(|shard| shard.leader.is_none()));

    for &node in &unmounted {
        let mut settings = nodes.settings(node);
        settings.data_dir.set_extension("empty");
        nodes.launch_with(settings);
    }
    let are_heard = || nodes.report(controller).nodes.iter().all(|node| node.address.is_some());
    eventually("the empty folders have answered", are_heard);
    unmounted.iter().for_each(|&node| nodes.launch(node));
    nodes.start_all();
    (0..12).for_each(|index| assert_eq!(nodes.reach.produce(&topic, index, &values(&["more"])), 1));
}
