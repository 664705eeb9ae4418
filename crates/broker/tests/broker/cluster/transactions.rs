//! Transactions whose coordinator and partitions are on different nodes.

use ordlog_protocol::ErrorCode;
use ordlog_protocol::messages::{ApiKey, ApiVersionsRequest, FindCoordinatorRequest};

use super::nodes::Nodes;
use crate::topic::Topic;
use crate::transactor::{Transactor, read_committed};
use crate::wire::{Wire, eventually, text};

const MINUTE: i32 = 60_000;

fn at_coordinator(nodes: &Nodes, asked: i32) -> Wire {
    let request = FindCoordinatorRequest::default().with_key(text("payments")).with_key_type(1);
    nodes.connect(*nodes.connect(asked).call(3, &request).node_id)
}

fn committed(nodes: &Nodes, topic: &Topic, index: i32) -> Vec<String> {
    read_committed(&mut nodes.connect(nodes.reach.leader(topic, index)), topic, index, 0, 1 << 20)
}

#[test]
fn open_and_aborted_transactions_reach_an_emptied_node_in_its_snapshot() {
    let mut nodes = Nodes::three(&[]);
    let topic = Topic::create_anywhere(&mut nodes.connect(1), "events", 3, &[]);
    let mut producer = Transactor::init(&mut at_coordinator(&nodes, 1), "payments", true, 10 * MINUTE).unwrap();
    let send = |nodes: &Nodes, producer: &mut Transactor, value| {
        for index in 0..3 {
            producer.send(&mut nodes.connect(nodes.reach.leader(&topic, index)), &topic, index, "k", value).unwrap();
        }
    };
    send(&nodes, &mut producer, "aborted");
    producer.end(&mut at_coordinator(&nodes, 1), false).unwrap();
    send(&nodes, &mut producer, "committed");
    for node in 1..=3 {
        nodes.stop(node).unwrap();
        nodes.wipe(node);
        nodes.start_all();
    }
    assert!((0..3).all(|index| committed(&nodes, &topic, index).is_empty()));
    producer.end(&mut at_coordinator(&nodes, 1), true).unwrap();
    eventually("all markers are written", || (0..3).all(|index| committed(&nodes, &topic, index) == ["committed"]));
}

#[test]
fn they_stay_off_until_every_node_can_apply_them() {
    let mut nodes = Nodes::stopped(3, &[("command.level", "1")]);
    let offers = |nodes: &Nodes, node| {
        nodes
            .connect(node)
            .call(0, &ApiVersionsRequest::default())
            .api_keys
            .iter()
            .any(|api| api.api_key == ApiKey::EndTxn as i16)
    };
    nodes.start_all();
    let held_back = nodes.given.pop().unwrap();
    for upgraded in 1..=3 {
        assert!((1..=3).all(|node| !offers(&nodes, node)));
        let refusal = Transactor::init(&mut at_coordinator(&nodes, 1), "payments", true, MINUTE).err();
        assert_eq!(refusal, Some(ErrorCode::UnsupportedVersion));
        nodes.stop(upgraded).unwrap();
        nodes.start_all();
    }
    eventually("all nodes offer transactions", || (1..=3).all(|node| offers(&nodes, node)));
    assert!(Transactor::init(&mut at_coordinator(&nodes, 1), "payments", true, MINUTE).is_ok());

    nodes.stop(2).unwrap();
    nodes.given.push(held_back);
    nodes.launch(2);
    assert!(nodes.started(2).unwrap_err().to_string().contains("commands of level 2"));
}
