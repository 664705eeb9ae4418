//! Topics, records and the broker itself. These run on ordlog alone, as Kafka shows a change only some time after it.

use ordlog_protocol::ErrorCode::{self, *};
use ordlog_protocol::batch::{BatchBuilder, Producer};
use ordlog_protocol::compression::Codec;
use ordlog_protocol::messages::create_partitions_request::{CreatePartitionsAssignment, CreatePartitionsTopic};
use ordlog_protocol::messages::create_topics_request::*;
use ordlog_protocol::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
use ordlog_protocol::messages::delete_topics_request::DeleteTopicState;
use ordlog_protocol::messages::describe_log_dirs_request::DescribableLogDirTopic;
use ordlog_protocol::messages::describe_topic_partitions_request::{Cursor, TopicRequest};
use ordlog_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use ordlog_protocol::messages::*;

use crate::server::Server;
use crate::wire::{Wire, now_ms, outcome, text};

pub fn topic(name: &str, partitions: i32, settings: &[(&str, &str)]) -> CreatableTopic {
    let setting = |(name, value): &(&str, &str)| {
        CreatableTopicConfig::default().with_name(text(name)).with_value(Some(text(value)))
    };
    CreatableTopic::default()
        .with_name(text(name))
        .with_num_partitions(partitions)
        .with_replication_factor(-1)
        .with_configs(settings.iter().map(setting).collect())
}

pub fn create(wire: &mut Wire, topic: CreatableTopic) -> Result<(), ErrorCode> {
    outcome(wire.call(7, &CreateTopicsRequest::default().with_topics(vec![topic])).topics[0].error_code)
}

/// Appends one record to partition 0, and returns its offset.
pub fn produce(wire: &mut Wire, name: &str, value: &[u8]) -> Result<i64, ErrorCode> {
    let mut batch = BatchBuilder::with_capacity(0);
    batch.push(now_ms(), Some(b"key"), Some(value));
    let data = PartitionProduceData::default()
        .with_records(Some(batch.finish(Codec::None, Producer::ANONYMOUS).unwrap().into()));
    let topic = TopicProduceData::default().with_name(text(name)).with_partition_data(vec![data]);
    let response = wire.call(9, &ProduceRequest::default().with_acks(-1).with_topic_data(vec![topic]));
    let partition = &response.responses[0].partition_responses[0];
    outcome(partition.error_code).map(|()| partition.base_offset)
}

fn assigned(name: &str, brokers_by_index: &[(i32, i32)]) -> CreatableTopic {
    let assignment = |&(index, broker): &(i32, i32)| {
        CreatableReplicaAssignment::default().with_partition_index(index).with_broker_ids(vec![broker.into()])
    };
    topic(name, -1, &[]).with_assignments(brokers_by_index.iter().map(assignment).collect())
}

fn describing(names: &[&str]) -> DescribeTopicPartitionsRequest {
    let topics = names.iter().map(|name| TopicRequest::default().with_name(text(name)));
    DescribeTopicPartitionsRequest::default().with_topics(topics.collect())
}

fn partitions(wire: &mut Wire, name: &str) -> Result<usize, ErrorCode> {
    let topic = &wire.call(0, &describing(&[name])).topics[0];
    outcome(topic.error_code).map(|()| topic.partitions.len())
}

fn growing(name: &str, count: i32, brokers: Option<&[i32]>) -> CreatePartitionsRequest {
    let on = |&broker: &i32| CreatePartitionsAssignment::default().with_broker_ids(vec![broker.into()]);
    let assignments = brokers.map(|brokers| brokers.iter().map(on).collect());
    let topic = CreatePartitionsTopic::default().with_name(text(name)).with_count(count).with_assignments(assignments);
    CreatePartitionsRequest::default().with_topics(vec![topic])
}

fn delete(wire: &mut Wire, version: i16, names: &[&str]) -> Vec<Result<(), ErrorCode>> {
    let request = DeleteTopicsRequest::default().with_topic_names(names.iter().map(|name| text(name)).collect());
    wire.call(version, &request).responses.iter().map(|topic| outcome(topic.error_code)).collect()
}

fn delete_records(wire: &mut Wire, version: i16, name: &str, offset: i64) -> Result<i64, ErrorCode> {
    let partition = DeleteRecordsPartition::default().with_offset(offset);
    let topic = DeleteRecordsTopic::default().with_name(text(name)).with_partitions(vec![partition]);
    let response = wire.call(version, &DeleteRecordsRequest::default().with_topics(vec![topic]));
    let partition = &response.topics[0].partitions[0];
    outcome(partition.error_code).map(|()| partition.low_watermark)
}

#[test]
fn every_version_creates_a_topic_that_survives_a_restart() {
    let Some(mut server) = Server::ordlog(&[("num.partitions", "3")]) else { return };
    let mut wire = server.connect();
    for version in 2..=7 {
        let wanted = topic(&format!("v{version}"), -1, &[("retention.ms", " 5 ")]);
        let created = &wire.call(version, &CreateTopicsRequest::default().with_topics(vec![wanted])).topics[0];
        assert_eq!((outcome(created.error_code), &created.error_message), (Ok(()), &None));
        assert_eq!(created.topic_id.is_nil(), version < 7);
        if version >= 5 {
            assert_eq!((created.num_partitions, created.replication_factor), (3, 1));
            let retention = created.configs.iter().flatten().find(|setting| &*setting.name == "retention.ms").unwrap();
            assert_eq!((retention.value.as_deref(), retention.config_source), (Some("5"), 1));
        }
    }
    assert_eq!(create(&mut wire, assigned("placed", &[(1, 1), (0, 1)])), Ok(()));
    let mut wire = server.restart();
    assert_eq!((partitions(&mut wire, "v2"), partitions(&mut wire, "placed")), (Ok(3), Ok(2)));
}

#[test]
fn a_refused_or_only_validated_topic_is_not_created() {
    let Some(server) = Server::ordlog(&[]) else { return };
    let mut wire = server.connect();
    create(&mut wire, topic("taken", 1, &[])).unwrap();
    let null = CreatableTopicConfig::default().with_name(text("retention.ms")).with_value(None);
    for (wanted, error) in [
        (topic("taken", 1, &[]).with_replication_factor(3), TopicAlreadyExists),
        (topic("../new", 1, &[]), InvalidTopicException),
        (topic("new", 0, &[]), InvalidPartitions),
        (topic("new", i32::MAX, &[]), PolicyViolation),
        (topic("new", 1, &[]).with_replication_factor(3), InvalidReplicationFactor),
        (topic("new", 1, &[]).with_replication_factor(0), InvalidReplicationFactor),
        (topic("new", 1, &[("retention", "1")]), InvalidConfig),
        (topic("new", 1, &[("remote.storage.enable", "true")]), InvalidConfig),
        (topic("new", 1, &[("cleanup.policy", &"delete,".repeat(5000))]), InvalidConfig),
        (topic("new", 1, &[("min.compaction.lag.ms", "2"), ("max.compaction.lag.ms", "1")]), InvalidConfig),
        (topic("new", 1, &[]).with_configs(vec![null]), InvalidConfig),
        (assigned("new", &[(1, 1)]), InvalidReplicaAssignment),
        (assigned("new", &[(0, 1), (0, 1)]), InvalidReplicaAssignment),
        (assigned("new", &[(0, 2)]), InvalidReplicaAssignment),
        (assigned("new", &[(0, 1)]).with_num_partitions(1), InvalidRequest),
    ] {
        assert_eq!(create(&mut wire, wanted), Err(error));
    }
    let mut validate = |topics| {
        let response = wire.call(7, &CreateTopicsRequest::default().with_topics(topics).with_validate_only(true));
        response.topics.iter().map(|topic| outcome(topic.error_code)).collect::<Vec<_>>()
    };
    assert_eq!(validate(vec![topic("new", 1, &[])]), [Ok(())]);
    assert_eq!(validate(vec![topic("new", 1, &[]); 3]), [Err(InvalidRequest)]);
    assert_eq!(validate((0..10_001).map(|n| topic(&n.to_string(), 1, &[])).collect())[0], Err(PolicyViolation));
    assert_eq!(partitions(&mut wire, "new"), Err(UnknownTopicOrPartition));
}

#[test]
fn a_topic_only_grows() {
    let Some(server) = Server::ordlog(&[]) else { return };
    let mut wire = server.connect();
    create(&mut wire, topic("t", 1, &[])).unwrap();
    for version in 0..=3 {
        assert_eq!(wire.call(version, &growing("t", i32::from(version) + 2, None)).results[0].error_code, 0);
    }
    for (request, expected) in [
        (growing("t", 6, Some(&[1])), Ok(())),
        (growing("t", 9, None).with_validate_only(true), Ok(())),
        (growing("t", 6, None), Err(InvalidPartitions)),
        (growing("t", -1, None), Err(InvalidPartitions)),
        (growing("t", 8, Some(&[1])), Err(InvalidReplicaAssignment)),
        (growing("t", 7, Some(&[2])), Err(InvalidReplicaAssignment)),
        (growing("missing", 2, None), Err(UnknownTopicOrPartition)),
    ] {
        assert_eq!(outcome(wire.call(3, &request).results[0].error_code), expected);
    }
    assert_eq!(partitions(&mut wire, "t"), Ok(6));
}

#[test]
fn a_deleted_topic_starts_afresh() {
    let Some(server) = Server::ordlog(&[]) else { return };
    let mut wire = server.connect();
    for version in 1..=5 {
        create(&mut wire, topic("t", 1, &[])).unwrap();
        assert_eq!(produce(&mut wire, "t", b"first"), Ok(0));
        assert_eq!(delete(&mut wire, version, &["t", "t"]), [Err(InvalidRequest)]);
        let outcomes = delete(&mut wire, version, &["t", "missing", "__consumer_offsets"]);
        assert_eq!(outcomes, [Ok(()), Err(UnknownTopicOrPartition), Err(InvalidTopicException)]);
    }
}

#[test]
fn a_topic_is_deleted_by_id() {
    let Some(server) = Server::ordlog(&[]) else { return };
    let mut wire = server.connect();
    create(&mut wire, topic("t", 1, &[])).unwrap();
    let by_id = DeleteTopicState::default().with_topic_id(wire.call(0, &describing(&["t"])).topics[0].topic_id);
    for (wanted, expected) in [
        (by_id.clone().with_name(Some(text("t"))), (Err(InvalidRequest), Some(text("t")))),
        (by_id.clone(), (Ok(()), Some(text("t")))),
        (by_id, (Err(UnknownTopicId), None)),
    ] {
        let deleted = wire.call(6, &DeleteTopicsRequest::default().with_topics(vec![wanted])).responses.remove(0);
        assert_eq!((outcome(deleted.error_code), deleted.name), expected);
    }
}

#[test]
fn deletion_can_be_forbidden() {
    let Some(server) = Server::ordlog(&[("delete.topic.enable", "false")]) else { return };
    let mut wire = server.connect();
    create(&mut wire, topic("t", 1, &[])).unwrap();
    assert_eq!(delete(&mut wire, 2, &["t"]), [Err(InvalidRequest)]);
    assert_eq!(delete(&mut wire, 3, &["t"]), [Err(TopicDeletionDisabled)]);
    assert_eq!(partitions(&mut wire, "t"), Ok(1));
}

#[test]
fn pages_of_any_size_cover_each_partition_once() {
    let Some(server) = Server::ordlog(&[("offsets.topic.num.partitions", "1")]) else { return };
    let mut wire = server.connect();
    create(&mut wire, topic("b", 3, &[])).unwrap();
    create(&mut wire, topic("a", 2, &[])).unwrap();
    for limit in 0..=7 {
        for names in [&[][..], &["b", "a", "__consumer_offsets", "b"]] {
            let (mut request, mut seen) = (describing(names).with_response_partition_limit(limit), Vec::new());
            loop {
                let page = wire.call(0, &request);
                let before = seen.len();
                for topic in page.topics {
                    let name = topic.name.unwrap().0;
                    seen.extend(topic.partitions.iter().map(|each| format!("{name}{}", each.partition_index)));
                }
                assert!((1..=limit.max(1) as usize).contains(&(seen.len() - before)));
                let Some(next) = page.next_cursor else { break };
                request.cursor =
                    Some(Cursor::default().with_topic_name(next.topic_name).with_partition_index(next.partition_index));
            }
            assert_eq!(seen, ["__consumer_offsets0", "a0", "a1", "b0", "b1", "b2"]);
        }
    }
    for stray in [
        Cursor::default().with_topic_name(text("b")),
        Cursor::default().with_topic_name(text("a")).with_partition_index(-1),
    ] {
        let response = wire.call(0, &describing(&["a"]).with_cursor(Some(stray)));
        assert_eq!(outcome(response.topics[0].error_code), Err(InvalidRequest));
    }
}

#[test]
fn deleted_records_stay_deleted() {
    let Some(mut server) = Server::ordlog(&[]) else { return };
    let mut wire = server.connect();
    create(&mut wire, topic("t", 1, &[])).unwrap();
    create(&mut wire, topic("compacted", 1, &[("cleanup.policy", "compact")])).unwrap();
    (0..4).for_each(|offset| assert_eq!(produce(&mut wire, "t", b"value"), Ok(offset)));
    (0..=2).for_each(|version| assert_eq!(delete_records(&mut wire, version, "t", version.into()), Ok(version.into())));
    let mut wire = server.restart();
    for (name, offset, expected) in [
        ("t", 1, Ok(2)),
        ("t", 5, Err(OffsetOutOfRange)),
        ("t", -2, Err(OffsetOutOfRange)),
        ("t", -1, Ok(4)),
        ("compacted", 0, Err(PolicyViolation)),
        ("__consumer_offsets", 0, Err(InvalidTopicException)),
        ("missing", 0, Err(UnknownTopicOrPartition)),
    ] {
        assert_eq!(delete_records(&mut wire, 2, name, offset), expected, "{name} at {offset}");
    }
    assert_eq!(produce(&mut wire, "t", b"value"), Ok(4));
}

#[test]
fn log_dirs_give_each_partitions_size_once() {
    let Some(server) = Server::ordlog(&[]) else { return };
    let mut wire = server.connect();
    create(&mut wire, topic("t", 2, &[])).unwrap();
    produce(&mut wire, "t", &[0; 1000]).unwrap();
    let wanted = |name| DescribableLogDirTopic::default().with_topic(text(name)).with_partitions(vec![0, 0, 9]);
    let request =
        DescribeLogDirsRequest::default().with_topics(Some(vec![wanted("t"), wanted("t"), wanted("missing")]));
    for version in 1..=5 {
        let folder = &wire.call(version, &request).results[0];
        assert_eq!((folder.topics.len(), folder.topics[0].partitions.len()), (1, 1));
        assert!((1000..1200).contains(&folder.topics[0].partitions[0].partition_size));
        assert_eq!(folder.usable_bytes > 0 && folder.total_bytes >= folder.usable_bytes, version >= 4);
    }
    assert_eq!(wire.call(4, &request.with_topics(None)).results[0].topics.len(), 2);
}

#[test]
fn the_cluster_is_one_broker_with_nothing_to_reassign() {
    let Some(server) = Server::ordlog(&[("node.id", "7"), ("broker.rack", "east")]) else { return };
    let mut wire = server.connect();
    let metadata = wire.call(12, &MetadataRequest::default());
    for version in 0..=2 {
        let cluster = wire.call(version, &DescribeClusterRequest::default());
        let broker = &cluster.brokers[0];
        assert_eq!((*cluster.controller_id, *broker.broker_id, broker.rack.as_deref()), (7, 7, Some("east")));
        assert_eq!((Some(&cluster.cluster_id), broker.port), (metadata.cluster_id.as_ref(), metadata.brokers[0].port));
    }
    let controllers = wire.call(1, &DescribeClusterRequest::default().with_endpoint_type(2));
    assert_eq!(outcome(controllers.error_code), Err(MismatchedEndpointType));
    let moves = wire.call(0, &ListPartitionReassignmentsRequest::default());
    assert_eq!((moves.error_code, moves.topics.len()), (0, 0));
}
