//! A topic of a test's own, and the requests about it. Where no partition is named, it is the first.

use std::time::Duration;

use ordlog_protocol::ErrorCode;
use ordlog_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use ordlog_protocol::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
use ordlog_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use ordlog_protocol::messages::fetch_response::PartitionData;
use ordlog_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use ordlog_protocol::messages::list_offsets_response::ListOffsetsPartitionResponse;
use ordlog_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use ordlog_protocol::messages::*;
use uuid::Uuid;

use crate::records::{self, Stored};
use crate::wire::{Wire, eventually, outcome, text, unique};

/// The last versions that name topics rather than give their ids.
pub const PRODUCE: i16 = 12;
pub const FETCH: i16 = 12;

pub const LATEST: i64 = -1;
pub const EARLIEST: i64 = -2;

/// With [`Topic::produce_in_new_segment`].
pub const TINY_SEGMENTS: (&str, &str) = ("segment.ms", "1");

pub struct Topic {
    pub name: String,
    pub id: Uuid,
}

impl Topic {
    pub fn create(wire: &mut Wire, partitions: i32, settings: &[(&str, &str)]) -> Self {
        Self::create_named(wire, &unique("topic"), partitions, settings)
    }

    /// Does not expect this broker to lead it.
    pub fn create_anywhere(wire: &mut Wire, name: &str, partitions: i32, settings: &[(&str, &str)]) -> Self {
        let config =
            |&(name, value): &_| CreatableTopicConfig::default().with_name(text(name)).with_value(Some(text(value)));
        let wanted = CreatableTopic::default()
            .with_name(text(name))
            .with_num_partitions(partitions)
            .with_replication_factor(1)
            .with_configs(settings.iter().map(config).collect());
        let created = wire.call(7, &CreateTopicsRequest::default().with_topics(vec![wanted])).topics.remove(0);
        assert_eq!(outcome(created.error_code), Ok(()), "{:?}", created.error_message);
        Self { name: name.to_owned(), id: created.topic_id }
    }

    pub fn create_named(wire: &mut Wire, name: &str, partitions: i32, settings: &[(&str, &str)]) -> Self {
        let topic = Self::create_anywhere(wire, name, partitions, settings);
        // Kafka replies before it leads the partitions.
        let everything = topic.fetch_request(&(0..partitions).map(|index| (index, 0)).collect::<Vec<_>>());
        eventually("the topic is ready", || fetched(wire.call(13, &everything)).iter().all(|it| it.error_code == 0));
        topic
    }

    pub fn missing() -> Self {
        Self { name: unique("missing"), id: Uuid::new_v4() }
    }

    pub fn delete(&self, wire: &mut Wire) {
        let request = DeleteTopicsRequest::default().with_topic_names(vec![text(&self.name)]).with_timeout_ms(10_000);
        assert_eq!(outcome(wire.call(5, &request).responses[0].error_code), Ok(()));
        eventually("the topic is gone", || {
            outcome(self.fetch(wire, 0).error_code) == Err(ErrorCode::UnknownTopicOrPartition)
        });
    }

    /// Gives the new start.
    pub fn delete_records(&self, wire: &mut Wire, below: i64) -> Result<i64, ErrorCode> {
        let partition = DeleteRecordsPartition::default().with_offset(below);
        let topic = DeleteRecordsTopic::default().with_name(text(&self.name)).with_partitions(vec![partition]);
        let reply = wire.call(2, &DeleteRecordsRequest::default().with_topics(vec![topic]).with_timeout_ms(10_000));
        let answer = &reply.topics[0].partitions[0];
        outcome(answer.error_code).map(|()| answer.low_watermark)
    }

    pub fn produce_request(&self, batches: &[(i32, &[u8])]) -> ProduceRequest {
        let partition = |&(index, batch): &(i32, &[u8])| {
            PartitionProduceData::default().with_index(index).with_records(Some(batch.to_vec().into()))
        };
        let topic = TopicProduceData::default()
            .with_name(text(&self.name))
            .with_topic_id(self.id)
            .with_partition_data(batches.iter().map(partition).collect());
        ProduceRequest::default().with_acks(-1).with_timeout_ms(10_000).with_topic_data(vec![topic])
    }

    pub fn produce(&self, wire: &mut Wire, batch: &[u8]) -> Result<i64, ErrorCode> {
        self.produce_to(wire, 0, batch)
    }

    pub fn produce_to(&self, wire: &mut Wire, partition: i32, batch: &[u8]) -> Result<i64, ErrorCode> {
        produced(&wire.call(PRODUCE, &self.produce_request(&[(partition, batch)])))[0]
    }

    /// The batch is made after the pause, because Kafka rolls by the records' times.
    pub fn produce_in_new_segment(&self, wire: &mut Wire, batch: impl FnOnce() -> Vec<u8>) -> i64 {
        std::thread::sleep(Duration::from_millis(3));
        self.produce(wire, &batch()).unwrap()
    }

    /// Asks for each partition from an offset, without waiting.
    pub fn fetch_request(&self, positions: &[(i32, i64)]) -> FetchRequest {
        let partition = |&(index, offset): &_| {
            FetchPartition::default().with_partition(index).with_fetch_offset(offset).with_partition_max_bytes(8 << 20)
        };
        let topic = FetchTopic::default()
            .with_topic(text(&self.name))
            .with_topic_id(self.id)
            .with_partitions(positions.iter().map(partition).collect());
        FetchRequest::default().with_topics(if positions.is_empty() { Vec::new() } else { vec![topic] })
    }

    pub fn fetch(&self, wire: &mut Wire, offset: i64) -> PartitionData {
        fetched(wire.call(FETCH, &self.fetch_request(&[(0, offset)]))).remove(0)
    }

    /// Reads from the start to the end as a consumer does, and fails where one would stall.
    pub fn consume(&self, wire: &mut Wire) -> Vec<Stored> {
        let ((mut position, end), mut all) = (self.bounds(wire), Vec::new());
        while position < end {
            let reply = self.fetch(wire, position);
            assert_eq!(outcome(reply.error_code), Ok(()), "at offset {position}");
            all.extend(records::decode(&reply).into_iter().filter(|record| record.offset >= position));
            let next = records::headers(&reply).last().map_or(position, |header| header.next_offset());
            assert!(next > position, "a consumer would stall at offset {position} of {end}");
            position = next;
        }
        all
    }

    pub fn values(&self, wire: &mut Wire) -> Vec<String> {
        self.consume(wire).into_iter().map(|record| record.value.unwrap()).collect()
    }

    pub fn list_offsets_request(&self, timestamp: i64) -> ListOffsetsRequest {
        let partition = ListOffsetsPartition::default().with_timestamp(timestamp);
        let topic = ListOffsetsTopic::default().with_name(text(&self.name)).with_partitions(vec![partition]);
        ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(vec![topic])
    }

    /// The offset and timestamp that ListOffsets gives.
    pub fn locate(&self, wire: &mut Wire, timestamp: i64) -> (i64, i64) {
        let found = listed(wire.call(9, &self.list_offsets_request(timestamp)));
        assert_eq!(outcome(found.error_code), Ok(()));
        (found.offset, found.timestamp)
    }

    pub fn bounds(&self, wire: &mut Wire) -> (i64, i64) {
        (self.locate(wire, EARLIEST).0, self.locate(wire, LATEST).0)
    }
}

/// Each partition's base offset or error, in the order of their indexes.
pub fn produced(reply: &ProduceResponse) -> Vec<Result<i64, ErrorCode>> {
    let mut partitions: Vec<_> = reply.responses.iter().flat_map(|topic| &topic.partition_responses).collect();
    partitions.sort_by_key(|partition| partition.index);
    partitions.iter().map(|partition| outcome(partition.error_code).map(|()| partition.base_offset)).collect()
}

#[track_caller]
pub fn fetched(reply: FetchResponse) -> Vec<PartitionData> {
    assert_eq!(outcome(reply.error_code), Ok(()));
    reply.responses.into_iter().flat_map(|topic| topic.partitions).collect()
}

pub fn listed(mut reply: ListOffsetsResponse) -> ListOffsetsPartitionResponse {
    reply.topics.remove(0).partitions.remove(0)
}

pub fn producer_id_request() -> InitProducerIdRequest {
    InitProducerIdRequest::default().with_transactional_id(None)
}

pub fn new_producer_id(wire: &mut Wire) -> i64 {
    let mut id = -1;
    // Kafka's first answer is an error, while it fetches a block of ids.
    eventually("a producer id is issued", || {
        id = *wire.call(5, &producer_id_request()).producer_id;
        id >= 0
    });
    id
}
