//! What one client can make the broker hold. What is there already goes on working.

use ordlog_protocol::ErrorCode::*;
use ordlog_protocol::extension::{OrdlogRequest, OrdlogResponse};
use ordlog_protocol::messages::*;

use crate::group::{Group, JOIN, Member};
use crate::records::{sequenced, values};
use crate::server::Server;
use crate::topic::{Topic, new_producer_id};
use crate::transactor::Transactor;
use crate::wire::{Wire, encode, eventually, outcome, text, unique};

#[test]
fn clients_beyond_the_limit_wait_or_if_from_one_address_are_turned_away() {
    let ask = ApiVersionsRequest::default();
    let Some(server) = Server::ordlog(&[("max.connections", "2")]) else { return };
    let [mut first, mut second, mut third] = [(); 3].map(|()| server.connect());
    assert_eq!((first.call(0, &ask).error_code, second.call(0, &ask).error_code), (0, 0));
    third.send(0, &ask);
    assert!(third.is_quiet());
    drop(first);
    assert_eq!(third.receive::<ApiVersionsRequest>(0).error_code, 0);

    let Some(server) = Server::ordlog(&[("max.connections.per.ip.overrides", "127.0.0.1:1")]) else { return };
    let admitted = || {
        let mut wire = server.connect();
        wire.send_bytes(&encode(1, 0, &ask));
        wire.receive_frame().map(|_| wire)
    };
    let mut held = None;
    eventually("one is admitted", || admitted().map(|wire| held = Some(wire)).is_some());
    assert!(admitted().is_none());
    drop(held);
    eventually("its place is free", || admitted().is_some());
}

#[test]
fn a_small_request_that_stops_half_way_is_given_up() {
    let Some(server) = Server::ordlog(&[("connections.max.stall.ms", "1000")]) else { return };
    let (mut idle, mut stuck) = (server.connect(), server.connect());
    stuck.send_bytes(&encode(1, 0, &ApiVersionsRequest::default())[..9]);
    assert_eq!(stuck.receive_frame(), None);
    assert_eq!(idle.call(0, &ApiVersionsRequest::default()).error_code, 0);
}

#[test]
fn replies_that_nobody_reads_make_room_for_a_reader() {
    let Some(server) =
        Server::ordlog(&[("queued.max.response.bytes", "4000000"), ("connections.max.stall.ms", "600000")])
    else {
        return;
    };
    let large = FindCoordinatorRequest::default().with_coordinator_keys(vec![text(""); 25_000]);
    let (wire, mut deaf) = (&mut server.connect(), [(); 16].map(|()| server.connect()));
    for deaf in &mut deaf {
        deaf.send_bytes(&encode(1, 4, &large).repeat(3));
        eventually("its reply has begun", || !deaf.is_quiet());
    }
    assert_eq!(wire.call(4, &large).coordinators.len(), 25_000);
    let connections = |wire: &mut Wire| match wire.call(0, &OrdlogRequest::DescribeNode) {
        OrdlogResponse::Node(node) => node.connections,
        other => panic!("{other:?}"),
    };
    eventually("most are given up", || connections(wire) <= 8);
}

#[test]
fn groups_members_and_ids_have_limits() {
    let limits = ["max.groups", "max.members", "max.producer.ids", "max.transactional.ids"].map(|name| (name, "1"));
    let Some(server) = Server::ordlog(&limits) else { return };
    let wire = &mut server.connect();
    let topic = Topic::create(wire, 1, &[]);
    let (group, producer) = (Group::reading(wire, &topic), new_producer_id(wire));
    let member = group.found(wire);
    topic.produce(wire, &sequenced(producer, 0, 0, 1)).unwrap();
    Transactor::init(wire, "first", false, 60_000).unwrap();

    let commit = |wire: &mut _| Group::named(&unique("group"), &topic).commit(wire, &Member::outsider(), &topic, 0);
    eventually("groups are refused", || commit(wire) == Err(PolicyViolation));
    let join = group.join_request(&Member::outsider(), &["range"]);
    eventually("members are refused", || outcome(wire.call(JOIN, &join).error_code) == Err(GroupMaxSizeReached));
    eventually("producers are refused", || {
        let new = new_producer_id(wire);
        topic.produce(wire, &sequenced(new, 0, 0, 1)) == Err(PolicyViolation)
    });
    eventually("ids are refused", || {
        Transactor::init(wire, &unique("id"), false, 60_000).err() == Some(PolicyViolation)
    });

    assert!(topic.produce(wire, &sequenced(producer, 0, 1, 1)).is_ok() && topic.produce(wire, &values(&["a"])).is_ok());
    assert!(group.commit(wire, &member, &topic, 1).is_ok() && Transactor::init(wire, "first", false, 60_000).is_ok());
}

#[test]
fn partitions_have_a_limit() {
    let Some(server) = Server::ordlog(&[("max.partitions", "60")]) else { return };
    let wanted = create_topics_request::CreatableTopic::default().with_name(text("t")).with_replication_factor(1);
    let request = CreateTopicsRequest::default().with_topics(vec![wanted.with_num_partitions(11)]);
    assert_eq!(outcome(server.connect().call(7, &request).topics[0].error_code), Err(PolicyViolation));
}
