//! Negotiation, and every advertised version of the requests about brokers, topics and records.

use ordlog_protocol::ErrorCode::*;
use ordlog_protocol::messages::metadata_request::MetadataRequestTopic;
use ordlog_protocol::messages::metadata_response::MetadataResponseTopic;
use ordlog_protocol::messages::offset_for_leader_epoch_request::{OffsetForLeaderPartition, OffsetForLeaderTopic};
use ordlog_protocol::messages::*;
use ordlog_protocol::{Request, frame};

use crate::records::values;
use crate::server::Server;
use crate::topic::{Topic, new_producer_id, produced, producer_id_request};
use crate::wire::{Wire, encode, eventually, outcome, text, unique};

/// The versions that the broker advertises and the message library knows.
pub fn versions<R: Request>(wire: &mut Wire) -> std::ops::RangeInclusive<i16> {
    let all = wire.call(0, &ApiVersionsRequest::default()).api_keys;
    let api = all.iter().find(|api| api.api_key == R::KEY).unwrap();
    api.min_version.max(R::VERSIONS.min)..=api.max_version.min(R::VERSIONS.max)
}

fn metadata_request(name: &str) -> MetadataRequest {
    MetadataRequest::default().with_topics(Some(vec![MetadataRequestTopic::default().with_name(Some(text(name)))]))
}

fn describe(wire: &mut Wire, version: i16, request: &MetadataRequest) -> MetadataResponseTopic {
    let mut topics = wire.call(version, request).topics;
    assert_eq!(topics.len(), 1);
    topics.remove(0)
}

#[test]
fn every_version_of_api_versions_gives_the_same_list() {
    let server = Server::any();
    let wire = &mut server.connect();
    let request =
        ApiVersionsRequest::default().with_client_software_name(text("test")).with_client_software_version(text("1.0"));
    let oldest = wire.call(0, &request).api_keys;
    for version in versions::<ApiVersionsRequest>(wire) {
        let reply = wire.call(version, &request);
        assert_eq!((reply.error_code, &reply.api_keys), (0, &oldest), "version {version}");
    }
}

#[test]
fn an_api_versions_from_the_future_is_told_which_to_use() {
    let server = Server::any();
    let wire = &mut server.connect();
    let mut request = encode(77, 3, &ApiVersionsRequest::default());
    request[6..8].copy_from_slice(&1000_i16.to_be_bytes());
    wire.send_bytes(&request);

    let (id, reply) = frame::decode_response::<ApiVersionsResponse>(wire.receive_frame().unwrap(), 0).unwrap();
    assert_eq!((id, outcome(reply.error_code)), (77, Err(UnsupportedVersion)));
    let own = reply.api_keys.iter().find(|api| api.api_key == ApiKey::ApiVersions as i16).unwrap();
    assert_eq!(own.min_version..=own.max_version, versions::<ApiVersionsRequest>(wire));
}

#[test]
fn the_versions_that_old_clients_look_for_or_send_unasked_are_advertised() {
    let server = Server::any();
    let advertised = server.connect().call(0, &ApiVersionsRequest::default()).api_keys;
    for (key, oldest, newest) in [
        (ApiKey::Produce, 0, 7),
        (ApiKey::Fetch, 4, 11),
        (ApiKey::ListOffsets, 1, 3),
        (ApiKey::Metadata, 0, 7),
        (ApiKey::OffsetCommit, 2, 6),
        (ApiKey::OffsetFetch, 1, 4),
        (ApiKey::FindCoordinator, 0, 2),
        (ApiKey::JoinGroup, 0, 5),
        (ApiKey::SyncGroup, 0, 3),
        (ApiKey::Heartbeat, 0, 3),
        (ApiKey::LeaveGroup, 0, 3),
        (ApiKey::InitProducerId, 0, 1),
        (ApiKey::DeleteTopics, 1, 1),
    ] {
        let api = advertised.iter().find(|api| api.api_key == key as i16).unwrap();
        assert!(api.min_version <= oldest && newest <= api.max_version, "{api:?}");
    }
}

#[test]
fn every_version_of_metadata_leads_to_the_broker() {
    let server = Server::any();
    let wire = &mut server.connect();
    let topic = Topic::create(wire, 3, &[]);
    for version in versions::<MetadataRequest>(wire) {
        let reply = wire.call(version, &metadata_request(&topic.name));
        let ([broker], [described]) = (&reply.brokers[..], &reply.topics[..]) else { panic!("{reply:?}") };
        let again =
            Wire::connect(&format!("{}:{}", broker.host, broker.port)).call(version, &metadata_request(&topic.name));
        assert_eq!((&again.cluster_id, &again.brokers), (&reply.cluster_id, &reply.brokers));
        assert_eq!(reply.cluster_id.is_some(), version >= 2);
        assert!(version == 0 || reply.controller_id == broker.node_id);
        assert_eq!((described.error_code, described.topic_id == topic.id), (0, version >= 10));
        assert_eq!(described.partitions.len(), 3);
        for partition in &described.partitions {
            assert_eq!((partition.error_code, partition.leader_id), (0, broker.node_id));
            assert!(partition.replica_nodes == [broker.node_id] && partition.isr_nodes == [broker.node_id]);
            assert_eq!(partition.leader_epoch, if version >= 7 { 0 } else { -1 });
        }
    }
}

#[test]
fn an_empty_list_of_topics_means_all_only_in_version_0() {
    let server = Server::any();
    let wire = &mut server.connect();
    let topic = Topic::create(wire, 1, &[]);
    for (version, topics, is_listed) in [(0, Some(vec![]), true), (1, Some(vec![]), false), (1, None, true)] {
        let listed = wire.call(version, &MetadataRequest::default().with_topics(topics)).topics;
        assert_eq!(listed.iter().any(|each| each.name == Some(text(&topic.name))), is_listed);
        assert_eq!(listed.is_empty(), !is_listed);
    }
}

#[test]
fn metadata_finds_a_topic_by_its_id() {
    let server = Server::any();
    let wire = &mut server.connect();
    let by_id = |topic: &Topic| {
        let wanted = MetadataRequestTopic::default().with_name(None).with_topic_id(topic.id);
        MetadataRequest::default().with_topics(Some(vec![wanted]))
    };
    let (topic, missing) = (Topic::create(wire, 1, &[]), Topic::missing());
    assert_eq!(describe(wire, 12, &by_id(&topic)).name, Some(text(&topic.name)));
    let unknown = describe(wire, 12, &by_id(&missing));
    assert_eq!((outcome(unknown.error_code), unknown.name, unknown.topic_id), (Err(UnknownTopicId), None, missing.id));
}

#[test]
fn metadata_creates_a_topic_only_if_the_request_permits_it() {
    let server = Server::any();
    let wire = &mut server.connect();
    for version in [3, 4, 12] {
        let request = metadata_request(&unique("wanted"));
        let forbidding = request.clone().with_allow_auto_topic_creation(false);
        for _ in 0..2 {
            assert_eq!(outcome(describe(wire, 12, &forbidding).error_code), Err(UnknownTopicOrPartition));
        }
        wire.call(version, &request);
        eventually("the topic is created", || describe(wire, 12, &forbidding).partitions.len() == 1);
    }
    for name in ["", "..", "a/b", "two words", &"n".repeat(250)] {
        for may_create in [true, false] {
            let described = describe(wire, 12, &metadata_request(name).with_allow_auto_topic_creation(may_create));
            assert_eq!(outcome(described.error_code), Err(InvalidTopicException), "{name:?}");
        }
    }
}

#[test]
fn metadata_creates_nothing_if_the_broker_forbids_it() {
    let Some(server) = Server::ordlog(&[("auto.create.topics.enable", "false")]) else { return };
    let described = describe(&mut server.connect(), 1, &metadata_request("wanted"));
    assert_eq!(outcome(described.error_code), Err(UnknownTopicOrPartition));
}

#[test]
fn every_version_of_produce_stores_its_batch() {
    let server = Server::any();
    let wire = &mut server.connect();
    let (topic, missing) = (Topic::create(wire, 1, &[]), Topic::missing());
    let mut sent = Vec::new();
    for (offset, version) in (0..).zip(versions::<ProduceRequest>(wire)) {
        let batch = values(&[sent.push_mut(version.to_string())]);
        let reply = wire.call(version, &topic.produce_request(&[(0, &batch), (1, &batch)]));
        assert_eq!(produced(&reply), [Ok(offset), Err(UnknownTopicOrPartition)], "version {version}");
        let named = &reply.responses[0];
        assert!(if version < 13 { named.name.as_str() == topic.name } else { named.topic_id == topic.id });
        let stored = named.partition_responses.iter().find(|partition| partition.index == 0).unwrap();
        assert_eq!((stored.log_append_time_ms, stored.log_start_offset), (-1, if version >= 5 { 0 } else { -1 }));

        let unknown = if version < 13 { UnknownTopicOrPartition } else { UnknownTopicId };
        assert_eq!(produced(&wire.call(version, &missing.produce_request(&[(0, &batch)]))), [Err(unknown)]);
    }
    assert_eq!(topic.values(wire), sent);
}

#[test]
fn every_version_of_init_producer_id_gives_a_new_id() {
    let server = Server::any();
    let wire = &mut server.connect();
    let mut last = new_producer_id(wire);
    for version in versions::<InitProducerIdRequest>(wire) {
        let mut request = producer_id_request();
        if version >= 3 {
            (request.producer_id, request.producer_epoch) = (last.into(), 0);
        }
        let reply = wire.call(version, &request);
        assert_eq!((reply.error_code, reply.producer_epoch), (0, 0), "version {version}");
        assert!(*reply.producer_id > std::mem::replace(&mut last, *reply.producer_id));
    }
}

#[test]
fn every_version_of_offset_for_leader_epoch_gives_the_end_of_the_current_epoch() {
    let server = Server::any();
    let wire = &mut server.connect();
    let topic = Topic::create(wire, 1, &[]);
    topic.produce(wire, &values(&["a", "b"])).unwrap();
    for version in versions::<OffsetForLeaderEpochRequest>(wire) {
        let mut ask = |index, current, epoch| {
            let partition = OffsetForLeaderPartition::default()
                .with_partition(index)
                .with_current_leader_epoch(current)
                .with_leader_epoch(epoch);
            let topic = OffsetForLeaderTopic::default().with_topic(text(&topic.name)).with_partitions(vec![partition]);
            let request = OffsetForLeaderEpochRequest::default().with_replica_id((-1).into()).with_topics(vec![topic]);
            let end = wire.call(version, &request).topics.remove(0).partitions.remove(0);
            outcome(end.error_code).map(|()| (end.leader_epoch, end.end_offset))
        };
        assert_eq!([ask(0, 0, 0), ask(0, -1, 0)], [Ok((0, 2)); 2]);
        assert_eq!([ask(0, 0, 5), ask(0, 0, -1)], [Ok((-1, -1)); 2]);
        assert_eq!([ask(0, 5, 0), ask(1, 0, 0)], [Err(UnknownLeaderEpoch), Err(UnknownTopicOrPartition)]);
    }
}

#[test]
fn every_version_of_find_coordinator_names_the_broker() {
    let server = Server::any();
    let wire = &mut server.connect();
    let group = crate::group::Group::reading(wire, &Topic::missing());
    let broker = wire.call(12, &MetadataRequest::default()).brokers.remove(0);
    let expected = (0, broker.node_id, &broker.host, broker.port);
    for version in versions::<FindCoordinatorRequest>(wire) {
        if version < 4 {
            let found = wire.call(version, &FindCoordinatorRequest::default().with_key(group.id.0.clone()));
            assert_eq!((found.error_code, found.node_id, &found.host, found.port), expected);
        } else {
            let keys = vec![group.id.0.clone(), text("another")];
            let all = wire.call(version, &FindCoordinatorRequest::default().with_coordinator_keys(keys.clone()));
            assert!(all.coordinators.iter().map(|found| &found.key).eq(&keys));
            assert!(all.coordinators.iter().all(|it| (it.error_code, it.node_id, &it.host, it.port) == expected));
        }
    }
}
