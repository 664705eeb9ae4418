use std::sync::LazyLock;
use std::time::UNIX_EPOCH;

use ordlog_protocol::batch::{self, BatchBuilder, Producer};
use ordlog_protocol::compression::Codec;
use ordlog_protocol::messages::*;

use super::world::{World, show};
use crate::records::with_header;
use crate::wire::text;

/// Before the markers' times, which must not be found in place of a record's, and within retention.
static TIME: LazyLock<i64> = LazyLock::new(|| UNIX_EPOCH.elapsed().unwrap().as_millis() as i64 - 3_600_000);

pub fn produce(world: &mut World, version: i16) -> String {
    let ((name, id), index, kind): ((TopicName, _), _, _) = (world.topic(), world.partition(), world.random.u8(..3));
    let (is_transactional, count) = (kind == 2, world.random.i32(1..4));
    let epoch = if is_transactional { world.transactor.epoch } else { 0 } + world.mostly(0, &[0, 1]);
    let place = (is_transactional, epoch, name.to_string(), index);
    let base_sequence = (world.sequences.get(&place).copied().unwrap_or(0) + world.mostly(0, &[-count, 5])).max(0);
    let producer = match kind {
        0 => Producer::ANONYMOUS,
        1 => Producer { id: world.idempotent_id, epoch, base_sequence, transactional: false },
        _ => Producer { id: world.transactor.id, epoch, base_sequence, transactional: true },
    };
    let mut builder = BatchBuilder::with_capacity(0);
    for _ in 0..count {
        builder.push(
            *TIME + world.random.i64(0..100),
            world.mostly(Some(b"key"), &[None]).map(|key| &key[..]),
            Some(b"value"),
        );
    }
    let (plain, codec) = (
        builder.finish(Codec::None, producer).unwrap(),
        world.mostly(Codec::None, &[Codec::Gzip, Codec::Lz4, Codec::Zstd]),
    );
    let mut bytes = with_header(&plain, codec, |_| {});
    match world.mostly(0, &[0, 1, 2, 3]) {
        1 => *bytes.last_mut().unwrap() ^= 1,
        2 => bytes = with_header(&plain, codec, |header| header.record_count += 1),
        3 => bytes.extend_from_within(..),
        _ => {}
    }
    let partition = produce_request::PartitionProduceData::default().with_index(index).with_records(Some(bytes.into()));
    let topic = produce_request::TopicProduceData::default()
        .with_name(name)
        .with_topic_id(id)
        .with_partition_data(vec![partition]);
    let request = ProduceRequest::default()
        .with_transactional_id(is_transactional.then(|| text(&world.name)))
        .with_acks(world.mostly(-1, &[1, 1, 2]))
        .with_timeout_ms(10_000)
        .with_topic_data(vec![topic]);
    let reply = world.write(version, &request);
    world.last = format!("{producer:?} {codec:?} x{count} to {place:?}, acks {}", request.acks);
    if kind > 0 && reply.responses[0].partition_responses[0].error_code == 0 {
        world
            .sequences
            .entry(place)
            .and_modify(|next| *next = (base_sequence + count).max(*next))
            .or_insert(base_sequence + count);
    }
    show(reply)
}

pub fn fetch(world: &mut World, version: i16) -> String {
    let partition = fetch_request::FetchPartition::default()
        .with_partition(world.partition())
        .with_fetch_offset(world.mostly(0, &[1, 2, 3, 1000, -1]))
        .with_current_leader_epoch(if version >= 9 { world.mostly(-1, &[0, 1]) } else { -1 })
        .with_partition_max_bytes(world.mostly(1 << 20, &[0, 100]));
    let (name, id) = world.topic();
    let topic =
        fetch_request::FetchTopic::default().with_topic(name).with_topic_id(id).with_partitions(vec![partition]);
    let mut request = FetchRequest::default().with_isolation_level(world.any(&[0, 1])).with_topics(vec![topic]);
    if version >= 7 {
        (request.session_id, request.session_epoch) = world.mostly((0, -1), &[(0, 0), (12345, 1)]);
    }
    let mut reply = world.read(version, &request);
    for partition in reply.responses.iter_mut().flat_map(|topic| &mut topic.partitions) {
        let (mut summary, mut records) = (String::new(), partition.records.take().unwrap_or_default());
        loop {
            // Kafka may end with part of a batch, and its producer ids and markers' times are its own.
            let whole: Vec<_> = batch::batches(&records).map_while(Result::ok).map(|it| it.header).collect();
            summary.extend(whole.iter().map(|it| format!("{}+{}a{} ", it.base_offset, it.record_count, it.attributes)));
            // A read may stop where the file ends and the batches in memory begin.
            let Some(last) = whole.last() else { break };
            request.topics[0].partitions[0].fetch_offset = last.next_offset();
            (request.session_id, request.session_epoch) = (0, -1);
            records =
                world.read(version, &request).responses.remove(0).partitions.remove(0).records.unwrap_or_default();
        }
        partition.records = Some(summary.into());
    }
    show(reply)
}

pub fn list_offsets(world: &mut World, version: i16) -> String {
    let partition = list_offsets_request::ListOffsetsPartition::default()
        .with_partition_index(world.partition())
        .with_current_leader_epoch(if version >= 4 { world.mostly(-1, &[0, 1]) } else { -1 })
        .with_timestamp(world.any(&[-1, -1, -2, -3, -4, -5, 0, *TIME + 50, i64::MAX]));
    let topic =
        list_offsets_request::ListOffsetsTopic::default().with_name(world.topic().0).with_partitions(vec![partition]);
    let request = ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(vec![topic]);
    let request = request.with_isolation_level(if version >= 2 { world.any(&[0, 1]) } else { 0 });
    let mut reply = world.read(version, &request);
    reply
        .topics
        .iter_mut()
        .flat_map(|topic| &mut topic.partitions)
        .for_each(|it| it.timestamp = it.timestamp.min(*TIME + 100));
    show(reply)
}

pub fn end_of_epoch(world: &mut World, version: i16) -> String {
    let partition = offset_for_leader_epoch_request::OffsetForLeaderPartition::default()
        .with_partition(world.partition())
        .with_current_leader_epoch(world.mostly(-1, &[0, 1]))
        .with_leader_epoch(world.mostly(0, &[-1, 1]));
    let topic = offset_for_leader_epoch_request::OffsetForLeaderTopic::default().with_topic(world.topic().0);
    let request = OffsetForLeaderEpochRequest::default().with_topics(vec![topic.with_partitions(vec![partition])]);
    show(world.read(version, &request))
}

pub fn delete(world: &mut World, version: i16) -> String {
    let partition = delete_records_request::DeleteRecordsPartition::default()
        .with_partition_index(world.partition())
        .with_offset(world.any(&[0, 1, -1, -2, 1000]));
    let topic = delete_records_request::DeleteRecordsTopic::default()
        .with_name(world.topic().0)
        .with_partitions(vec![partition]);
    show(world.write(version, &DeleteRecordsRequest::default().with_topics(vec![topic]).with_timeout_ms(10_000)))
}

pub fn describe_producers(world: &mut World, version: i16) -> String {
    let topic = describe_producers_request::TopicRequest::default().with_name(world.topic().0);
    let request =
        DescribeProducersRequest::default().with_topics(vec![topic.with_partition_indexes(vec![world.partition()])]);
    let mut reply = world.read(version, &request);
    reply.topics[0].partitions[0].active_producers.sort_by_key(|producer| *producer.producer_id == world.idempotent_id);
    show(reply)
}
