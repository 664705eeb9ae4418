use ordlog_protocol::messages::offset_for_leader_epoch_request::OffsetForLeaderPartition;
use ordlog_protocol::messages::offset_for_leader_epoch_response::{EpochEndOffset, OffsetForLeaderTopicResult};
use ordlog_protocol::messages::{OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse};

use super::Client;

pub async fn handle(client: &Client<'_>, request: OffsetForLeaderEpochRequest) -> OffsetForLeaderEpochResponse {
    let topics = request.topics.into_iter().map(|topic| {
        let ends = topic.partitions.iter().map(|wanted| end_of_epoch(client, &topic.topic, wanted)).collect();
        OffsetForLeaderTopicResult::default().with_topic(topic.topic).with_partitions(ends)
    });
    OffsetForLeaderEpochResponse::default().with_topics(topics.collect())
}

fn end_of_epoch(client: &Client, topic: &str, wanted: &OffsetForLeaderPartition) -> EpochEndOffset {
    let unknown = EpochEndOffset::default().with_partition(wanted.partition);
    let found = client.cluster.partition(topic, wanted.partition);
    match found.and_then(|it| Ok((client.cluster.check_epoch(it.shard, wanted.current_leader_epoch)?, it))) {
        Err(error) => unknown.with_error_code(error.code()),
        Ok((current, partition)) if (0..=current).contains(&wanted.leader_epoch) => {
            let (epoch, end_offset) = partition.log.end_of_epoch(wanted.leader_epoch);
            unknown.with_leader_epoch(epoch).with_end_offset(end_offset)
        }
        Ok(_) => unknown,
    }
}
