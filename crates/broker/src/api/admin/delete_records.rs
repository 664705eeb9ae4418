//! Moves the start of partitions forward. Offset -1 stands for the end.

use indexmap::IndexMap;
use ordlog_protocol::ErrorCode;
use ordlog_protocol::messages::delete_records_request::DeleteRecordsPartition;
use ordlog_protocol::messages::delete_records_response::{DeleteRecordsPartitionResult, DeleteRecordsTopicResult};
use ordlog_protocol::messages::{DeleteRecordsRequest, DeleteRecordsResponse};

use crate::api::{Client, code_of};
use crate::commit::Receipt;
use crate::shard::Command;

const END: i64 = -1;

pub async fn handle(client: &Client<'_>, request: DeleteRecordsRequest) -> DeleteRecordsResponse {
    // As in Kafka, a partition's last mention counts.
    let mut wanted = IndexMap::<_, IndexMap<_, _>>::new();
    for topic in request.topics {
        let partitions = topic.partitions.into_iter().map(|partition| (partition.partition_index, partition));
        wanted.entry(topic.name).or_default().extend(partitions);
    }
    // Everything is proposed before anything is awaited, so that one sync covers it all.
    let proposed: Vec<Vec<_>> = wanted
        .iter()
        .map(|(name, partitions)| partitions.values().map(|partition| propose(client, name, partition)).collect())
        .collect();

    let mut topics = Vec::new();
    for ((name, indexes), receipts) in wanted.into_iter().zip(proposed) {
        let mut partitions = Vec::new();
        for (index, receipt) in indexes.into_keys().zip(receipts) {
            let outcome = async { receipt?.outcome().await }.await;
            let result =
                DeleteRecordsPartitionResult::default().with_partition_index(index).with_error_code(code_of(&outcome));
            partitions.push(result.with_low_watermark(outcome.map_or(-1, |applied| applied.start_offset)));
        }
        topics.push(DeleteRecordsTopicResult::default().with_name(name).with_partitions(partitions));
    }
    DeleteRecordsResponse::default().with_topics(topics)
}

fn propose(client: &Client, name: &str, wanted: &DeleteRecordsPartition) -> Result<Receipt, ErrorCode> {
    let topic = client.cluster.topic(name).ok_or(ErrorCode::UnknownTopicOrPartition)?;
    let partition = topic.partition(wanted.partition_index).ok_or(ErrorCode::UnknownTopicOrPartition)?;
    if topic.is_internal() {
        return Err(ErrorCode::InvalidTopicException);
    }
    if topic.settings.compact && !topic.settings.delete {
        return Err(ErrorCode::PolicyViolation);
    }
    client.cluster.epoch(partition.shard)?;
    // A backup may need them, and clients can try again after this one.
    if client.cluster.standstill.is_on() {
        return Err(ErrorCode::RequestTimedOut);
    }
    let end = partition.log.bounds().end;
    let offset = if wanted.offset == END { end } else { wanted.offset };
    if !(0..=end).contains(&offset) {
        return Err(ErrorCode::OffsetOutOfRange);
    }
    Ok(client.cluster.proposals.propose(partition.shard, Command::AdvanceStart { of: partition.key, offset }))
}
