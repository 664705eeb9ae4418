//! Adding partitions without breaking a key's order. Every connection here has the same client id.

use ordlog_protocol::ErrorCode::{self, *};
use ordlog_protocol::batch::Producer;
use ordlog_protocol::compression::Codec;
use ordlog_protocol::extension::*;
use ordlog_protocol::keys::KeyHash;
use ordlog_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use ordlog_protocol::messages::{ApiVersionsRequest, CreatePartitionsRequest};

use crate::group::{COMMIT, Group, Member, commit_outcome};
use crate::records::{base_offsets, keyed, producer, values};
use crate::server::Server;
use crate::topic::{FETCH, PRODUCE, Topic, fetched, new_producer_id, produced};
use crate::wire::{Wire, outcome, text};

/// No growth of such a topic is a multiple, so none waits for stragglers.
pub const CUSTOM: &[(&str, &str)] = &[("key.partitioner", "custom")];

pub fn grow(wire: &mut Wire, topic: &Topic, count: i32) -> Result<(), (ErrorCode, String)> {
    let wanted = CreatePartitionsTopic::default().with_name(text(&topic.name)).with_count(count).with_assignments(None);
    let result = wire.call(3, &CreatePartitionsRequest::default().with_topics(vec![wanted])).results.remove(0);
    outcome(result.error_code).map_err(|code| (code, result.error_message.unwrap().to_string()))
}

/// The batches that a new connection is given.
fn served(server: &Server, topic: &Topic, partition: i32, offset: i64) -> Vec<i64> {
    let reply = fetched(server.connect().call(FETCH, &topic.fetch_request(&[(partition, offset)]))).remove(0);
    assert_eq!(outcome(reply.error_code), Ok(()));
    base_offsets(&reply)
}

/// It also waits for the gates to catch up.
fn describe(wire: &mut Wire, topic: &Topic) -> TopicGrowth {
    let reply = wire.call(0, &OrdlogRequest::DescribeGrowth { topic: Some(topic.name.clone()) });
    let OrdlogResponse::Growth(mut topics) = reply else { panic!("{reply:?}") };
    topics.remove(0)
}

fn gate(wire: &mut Wire, topic: &Topic, group: &Group) -> GroupGate {
    let growth = describe(wire, topic).growths.pop().unwrap();
    growth.groups.into_iter().find(|each| *group.id == *each.group).unwrap().gate
}

pub fn commit(wire: &mut Wire, group: &Group, member: &Member, topic: &Topic, partition: i32, offset: i64) {
    let mut request = group.commit_request(member, topic, offset);
    request.topics[0].partitions[0].partition_index = partition;
    assert_eq!(commit_outcome(&wire.call(COMMIT, &request)), Ok(()));
}

fn fill(wire: &mut Wire, topic: &Topic, partitions: &[i32]) {
    partitions.iter().for_each(|&partition| _ = topic.produce_to(wire, partition, &values(&["event"])).unwrap());
}

/// A key that murmur2 puts in partition 0 of 2, and in `later` of 4.
fn key_for(later: i32) -> String {
    let mut keys = (0..).map(|n| format!("acc-{n}"));
    let others_differ =
        |key: &str| [KeyHash::Crc32, KeyHash::Fnv1a].iter().all(|hash| hash.partition(key.as_bytes(), 2) == 1);
    keys.find(|key| KeyHash::Murmur2.partition(key.as_bytes(), 4) == later && others_differ(key)).unwrap()
}

fn one(key: &str) -> Vec<u8> {
    keyed(Codec::Lz4, Producer::ANONYMOUS, &[(key, Some("event"))])
}

fn named(server: &Server, software: &str) -> Wire {
    let mut wire = server.connect();
    wire.call(3, &ApiVersionsRequest::default().with_client_software_name(text(software)));
    wire
}

/// Partitions 0 and 1 have two records from before the growth, and all three have one from after it.
fn grown(wire: &mut Wire) -> (Topic, Group, Member) {
    let topic = Topic::create(wire, 2, CUSTOM);
    fill(wire, &topic, &[0, 0, 1, 1]);
    grow(wire, &topic, 3).unwrap();
    fill(wire, &topic, &[0, 1, 2]);
    let group = Group::reading(wire, &topic);
    let member = group.found(wire);
    (topic, group, member)
}

#[test]
fn a_group_is_held_until_it_has_committed_every_old_partition_also_across_a_restart() {
    let Some(mut server) = Server::ordlog(&[]) else { return };
    let (topic, group, member) = grown(&mut server.connect());
    let all = |server: &Server| [0, 1, 2].map(|partition| served(server, &topic, partition, 0));
    assert_eq!(all(&server), [vec![0, 1], vec![0, 1], vec![]]);

    commit(&mut server.connect(), &group, &member, &topic, 0, 2);
    let wire = &mut server.restart();
    commit(wire, &group, &member, &topic, 1, 1);
    assert_eq!(gate(wire, &topic, &group), GroupGate::Undrained { partition: 1, remaining: 1 });
    assert_eq!(all(&server), [vec![0, 1], vec![0, 1], vec![]]);
    assert_eq!(served(&server, &topic, 0, 2), [0; 0]);

    commit(wire, &group, &member, &topic, 1, 2);
    assert_eq!(gate(wire, &topic, &group), GroupGate::Open(Opening::Drained));
    assert_eq!(all(&server), [vec![0, 1, 2], vec![0, 1, 2], vec![0]]);
}

#[test]
fn a_group_that_is_reset_is_held_again_and_through_a_second_growth() {
    let Some(server) = Server::ordlog(&[]) else { return };
    let wire = &mut server.connect();
    let (topic, group, member) = grown(wire);
    [(0, 3), (1, 3), (2, 1)]
        .into_iter()
        .for_each(|(partition, end)| commit(wire, &group, &member, &topic, partition, end));
    assert_eq!(gate(wire, &topic, &group), GroupGate::Open(Opening::Drained));
    group.leave(wire, &member).unwrap();
    grow(wire, &topic, 4).unwrap();
    fill(wire, &topic, &[0, 3]);

    commit(wire, &group, &Member::outsider(), &topic, 0, 0);
    let member = group.found(wire);
    assert_eq!([served(&server, &topic, 0, 0), served(&server, &topic, 3, 0)], [vec![0, 1], vec![]]);
    commit(wire, &group, &member, &topic, 0, 2);
    assert_eq!(gate(wire, &topic, &group), GroupGate::Undrained { partition: 0, remaining: 1 });
    assert_eq!([served(&server, &topic, 0, 2), served(&server, &topic, 3, 0)], [vec![2], vec![]]);
}

#[test]
fn groups_that_share_a_client_id_cross_together_and_a_release_is_counted() {
    let Some(server) = Server::ordlog(&[]) else { return };
    let wire = &mut server.connect();
    let (topic, stuck, _) = grown(wire);
    let prompt = Group::reading(wire, &topic);
    let member = prompt.found(wire);
    (0..2).for_each(|partition| commit(wire, &prompt, &member, &topic, partition, 2));
    let GroupGate::SharesClientId { group, .. } = gate(wire, &topic, &prompt) else { panic!("another cause") };
    assert_eq!((group, served(&server, &topic, 2, 0)), (stuck.id.to_string(), vec![]));

    let release = OrdlogRequest::Release { group: stuck.id.to_string(), topic: None };
    assert_eq!(wire.call(0, &release), OrdlogResponse::Released(vec![topic.name.clone()]));
    assert_eq!(served(&server, &topic, 2, 0), [0]);
    assert_eq!(describe(wire, &topic).growths[0].forced_openings, 1);
    assert_eq!(wire.call(0, &release), OrdlogResponse::Released(vec![]));
}

#[test]
fn an_expelled_member_is_held_until_its_connection_closes_and_then_counted() {
    let Some(server) = Server::ordlog(&[]) else { return };
    let (mut own, wire) = (server.connect(), &mut server.connect());
    let (topic, group, member) = grown(&mut own);
    group.leave(wire, &member).unwrap();
    assert_eq!((describe(wire, &topic).ungated_crossings, served(&server, &topic, 2, 0)), (0, vec![]));

    own.finish_sending();
    assert!(own.receive_frame().is_none());
    assert_eq!(describe(wire, &topic).growths[0].groups, []);
    assert_eq!((served(&server, &topic, 2, 0), describe(wire, &topic).ungated_crossings), (vec![0], 1));
}

#[test]
fn records_that_a_group_never_wanted_or_that_have_expired_are_not_awaited() {
    let Some(server) = Server::ordlog(&[]) else { return };
    let wire = &mut server.connect();
    let (topic, group, _) = grown(wire);
    assert_eq!(topic.delete_records(wire, 2), Ok(2));
    assert_eq!(gate(wire, &topic, &group), GroupGate::Undrained { partition: 1, remaining: 2 });
    let mut at_latest = server.connect();
    at_latest.call(FETCH, &topic.fetch_request(&[(1, 2)]));
    assert_eq!(gate(wire, &topic, &group), GroupGate::Open(Opening::Drained));
}

#[test]
fn a_group_that_fetches_and_never_commits_waits_for_a_timer() {
    let Some(server) = Server::ordlog(&[]) else { return };
    let wire = &mut server.connect();
    let (topic, group, _) = grown(wire);
    let mut reader = server.connect();
    [0, 2].into_iter().for_each(|offset| drop(reader.call(FETCH, &topic.fetch_request(&[(0, offset), (1, offset)]))));
    assert!(matches!(gate(wire, &topic, &group), GroupGate::Uncommitted { partition: 0, remaining_ms: 1..=60_000 }));
    assert_eq!(served(&server, &topic, 2, 0), [0; 0]);
}

#[test]
fn a_growth_commits_the_new_partitions_start_and_wakes_consumers() {
    let Some(server) = Server::ordlog(&[]) else { return };
    let wire = &mut server.connect();
    let topic = Topic::create(wire, 1, &[]);
    let group = Group::reading(wire, &topic);
    let member = group.found(wire);
    grow(wire, &topic, 3).unwrap();

    let commits = wire.call(7, &group.offset_fetch_request(&topic, &[0, 1, 2])).topics.remove(0).partitions;
    assert_eq!(commits.iter().map(|each| each.committed_offset).collect::<Vec<_>>(), [-1, 0, 0]);
    assert_eq!(group.heartbeat(wire, &member), Err(RebalanceInProgress));
    assert_eq!([(); 2].map(|()| outcome(topic.fetch(wire, 0).error_code)), [Err(NotLeaderOrFollower), Ok(())]);
}

#[test]
fn a_straggler_is_nudged_once_and_then_raises_the_mark() {
    let Some(server) = Server::ordlog(&[]) else { return };
    let (wire, mut stale) = (&mut server.connect(), named(&server, "stock"));
    let topic = Topic::create(wire, 2, &[]);
    let (stays, moves) = (one(&key_for(0)), one(&key_for(2)));
    let group = Group::reading(wire, &topic);
    let member = group.found(wire);
    assert_eq!(topic.produce(&mut stale, &moves), Ok(0));
    commit(wire, &group, &member, &topic, 0, 1);
    grow(wire, &topic, 4).unwrap();
    assert!(matches!(gate(wire, &topic, &group), GroupGate::AwaitingQuiet { .. }));

    assert_eq!(topic.produce(&mut stale, &stays), Ok(1));
    let request = topic.produce_request(&[(0, &moves)]);
    (0..2).for_each(|_| stale.send(PRODUCE, &request));
    assert_eq!(
        produced(&stale.receive::<ordlog_protocol::messages::ProduceRequest>(PRODUCE)),
        [Err(NotLeaderOrFollower)]
    );
    assert!(stale.receive_frame().is_none(), "the request behind it is discarded");

    let retrying = &mut named(&server, "stock");
    assert_eq!([topic.produce(retrying, &moves), topic.produce_to(retrying, 2, &moves)], [Ok(2), Ok(0)]);
    assert_eq!(gate(wire, &topic, &group), GroupGate::Undrained { partition: 0, remaining: 2 });
    assert_eq!(describe(wire, &topic).growths[0].stragglers, 1);
    assert_eq!([served(&server, &topic, 0, 0), served(&server, &topic, 2, 0)], [vec![0, 1, 2], vec![]]);
}

#[test]
fn a_growth_that_cannot_keep_order_is_refused() {
    let Some(server) = Server::ordlog(&[]) else { return };
    let (wire, mut stock) = (&mut server.connect(), server.connect());
    let topic = Topic::create(wire, 12, &[]);
    topic.produce(&mut stock, &one("acc-1")).unwrap();
    let (code, message) = grow(wire, &topic, 16).unwrap_err();
    assert!(code == PolicyViolation && message.contains("Grow to 24"), "{message}");
    stock.finish_sending();
    assert!(stock.receive_frame().is_none());
    assert_eq!(grow(wire, &topic, 16), Ok(()));

    let compacted = Topic::create(wire, 1, &[("cleanup.policy", "compact")]);
    assert!(grow(wire, &compacted, 2).unwrap_err().1.contains("topic migrate"));
    let plain = Topic::create(wire, 2, &[("cleanup.policy", "compact"), ("ordered.growth", "false")]);
    plain.produce(wire, &one("acc-1")).unwrap();
    assert_eq!((grow(wire, &plain, 3), describe(wire, &plain).growths), (Ok(()), vec![]));
}

#[test]
fn a_batch_that_names_a_stale_count_is_refused_unless_it_is_a_duplicate() {
    let Some(server) = Server::ordlog(&[]) else { return };
    let wire = &mut named(&server, SOFTWARE_NAME);
    let (topic, id) = (Topic::create(wire, 2, &[]), new_producer_id(wire));
    let send = |wire: &mut Wire, sequence, count: i32| {
        let mut request =
            topic.produce_request(&[(0, &keyed(Codec::None, producer(id, 0, sequence), &[("key", None)]))]);
        request.topic_data[0].partition_data[0]
            .unknown_tagged_fields
            .insert(PLACED_UNDER_TAG, count.to_be_bytes().to_vec().into());
        produced(&wire.call(PRODUCE, &request))[0]
    };
    assert_eq!(send(wire, 0, 2), Ok(0));
    grow(wire, &topic, 3).unwrap();
    assert_eq!([send(wire, 0, 2), send(wire, 1, 2), send(wire, 1, 3)], [Ok(0), Err(STALE_PLACEMENT), Ok(1)]);

    let tags = topic.fetch(&mut named(&server, SOFTWARE_NAME), 0).unknown_tagged_fields;
    assert_eq!(Era::decode(&tags[&ERAS_TAG]).collect::<Vec<_>>(), [Era { growth: 1, first_offset: 1 }]);
    assert!(topic.fetch(&mut named(&server, "stock"), 0).unknown_tagged_fields.is_empty());
}

#[test]
fn a_declared_partitioner_refuses_misplaced_keys_but_not_stragglers() {
    let Some(server) = Server::ordlog(&[]) else { return };
    let wire = &mut server.connect();
    let (topic, batch) = (Topic::create(wire, 2, &[("key.partitioner", "murmur2")]), one(&key_for(2)));
    let refusal =
        wire.call(PRODUCE, &topic.produce_request(&[(1, &batch)])).responses.remove(0).partition_responses.remove(0);
    assert_eq!(outcome(refusal.error_code), Err(InvalidRecord));
    assert!(refusal.error_message.unwrap().contains("partitioner=murmur2_random"));

    grow(wire, &topic, 4).unwrap();
    let late = &mut server.connect();
    assert_eq!(
        [0, 1, 2].map(|partition| topic.produce_to(late, partition, &batch)),
        [Ok(0), Err(InvalidRecord), Ok(0)]
    );
}

#[test]
fn a_producer_with_fresh_metadata_sends_no_stragglers_after_a_topic_of_one_partition_has_grown() {
    let Some(server) = Server::ordlog(&[]) else { return };
    let wire = &mut server.connect();
    let topic = Topic::create(wire, 1, &[]);
    grow(wire, &topic, 2).unwrap();
    let keys: Vec<_> = (0..60).map(|n| format!("acc-{n}")).collect();
    for partition in [1, 0] {
        for key in keys.iter().filter(|key| KeyHash::Murmur2.partition(key.as_bytes(), 2) == partition) {
            topic.produce_to(wire, partition, &one(key)).unwrap();
        }
    }
    assert_eq!(describe(wire, &topic).growths[0].stragglers, 0);
}

#[test]
fn a_straggler_from_two_counts_ago_does_not_make_every_later_record_one() {
    let Some(server) = Server::ordlog(&[]) else { return };
    let wire = &mut server.connect();
    let topic = Topic::create(wire, 2, &[]);
    [4, 8].into_iter().for_each(|count| grow(wire, &topic, count).unwrap());
    let late = &mut server.connect();
    topic.produce(late, &one(&key_for(2))).unwrap();
    for key in (0..40).map(|n| format!("acc-{n}")) {
        topic.produce_to(late, KeyHash::Murmur2.partition(key.as_bytes(), 8), &one(&key)).unwrap();
    }
    assert_eq!(describe(wire, &topic).growths[1].stragglers, 1);
}

#[test]
fn another_programs_fetches_at_the_end_do_not_drain_a_group_with_its_client_id() {
    let Some(server) = Server::ordlog(&[]) else { return };
    let (wire, mut tail, mut own) = (&mut server.connect(), server.connect(), server.connect());
    let topic = Topic::create(wire, 1, CUSTOM);
    fill(wire, &topic, &[0, 0]);
    grow(wire, &topic, 2).unwrap();
    describe(wire, &topic);
    (0..2).for_each(|_| drop(tail.call(FETCH, &topic.fetch_request(&[(0, 2)]))));
    let group = Group::reading(wire, &topic);
    group.found(wire);
    assert!(matches!(gate(wire, &topic, &group), GroupGate::Uncommitted { .. }));
    (0..2).for_each(|_| drop(own.call(FETCH, &topic.fetch_request(&[(0, 0)]))));
    assert_eq!(gate(wire, &topic, &group), GroupGate::Undrained { partition: 0, remaining: 2 });
}

#[test]
fn a_member_that_is_expelled_after_a_restart_is_still_held() {
    let Some(mut server) = Server::ordlog(&[]) else { return };
    let (topic, group, member) = grown(&mut server.connect());
    let (own, wire) = (&mut server.restart(), &mut server.connect());
    assert_eq!(group.heartbeat(own, &member), Ok(()));
    group.leave(wire, &member).unwrap();
    assert_eq!(gate(wire, &topic, &group), GroupGate::Undrained { partition: 1, remaining: 4 });
    assert_eq!(served(&server, &topic, 2, 0), [0; 0]);
}

#[test]
fn a_key_that_only_another_hash_would_have_moved_is_no_straggler_where_no_hold_could_help() {
    let Some(server) = Server::ordlog(&[]) else { return };
    let wire = &mut server.connect();
    let topic = Topic::create(wire, 12, &[]);
    grow(wire, &topic, 16).unwrap();
    // It is in 5 under murmur2 of 16 and CRC32 of 12, and in 9 under murmur2 of 12.
    for (partition, stragglers) in [(5, 0), (9, 1)] {
        topic.produce_to(&mut server.connect(), partition, &one("acc-1")).unwrap();
        assert_eq!(describe(wire, &topic).growths[0].stragglers, stragglers);
    }
}
