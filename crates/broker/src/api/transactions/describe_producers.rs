//! The producers that a partition remembers, with their open transactions.

use foldhash::HashSet;
use ordlog_protocol::ErrorCode;
use ordlog_protocol::messages::DescribeProducersRequest;
use ordlog_protocol::messages::describe_producers_response::*;

use crate::api::{Client, code_of};

pub async fn handle(client: &Client<'_>, request: DescribeProducersRequest) -> DescribeProducersResponse {
    let mut seen = HashSet::default();
    let topics = request.topics.into_iter().map(|topic| {
        let fresh = topic.partition_indexes.into_iter().filter(|&index| seen.insert((topic.name.clone(), index)));
        let partitions = fresh.map(|index| {
            let found = producers(client, &topic.name, index);
            let answer = PartitionResponse::default().with_partition_index(index).with_error_code(code_of(&found));
            answer.with_error_message(None).with_active_producers(found.unwrap_or_default())
        });
        TopicResponse::default().with_partitions(partitions.collect()).with_name(topic.name)
    });
    DescribeProducersResponse::default().with_topics(topics.collect())
}

fn producers(client: &Client, topic: &str, index: i32) -> Result<Vec<ProducerState>, ErrorCode> {
    let partition = client.cluster.partition(topic, index)?;
    client.cluster.epoch(partition.shard)?;
    let described = client.cluster.store.shard(partition.shard).producers(partition.key, |producers, open| {
        // One that has only committed offsets is known by its open transaction alone.
        let unknown = open.by_producer.iter().filter(|(id, _)| producers.standing(**id).is_none());
        let all = producers.describe().chain(unknown.map(|(&id, open)| (id, open.epoch, -1, open.began_ms)));
        let describe = |(id, epoch, last_sequence, last_ms): (i64, i16, i32, i64)| {
            ProducerState::default()
                .with_producer_id(id.into())
                .with_producer_epoch(epoch.into())
                .with_last_sequence(last_sequence)
                .with_last_timestamp(last_ms)
                .with_coordinator_epoch(-1)
                .with_current_txn_start_offset(open.by_producer.get(&id).map_or(-1, |open| open.first_offset))
        };
        all.map(describe).collect()
    });
    described.ok_or(ErrorCode::NotLeaderOrFollower)
}
