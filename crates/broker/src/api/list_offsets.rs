//! A negative timestamp asks for a landmark. Version 7 adds the newest timestamp, and 8 and 9 the tiered ones.

use foldhash::HashMap;
use ordlog_protocol::ErrorCode;
use ordlog_protocol::messages::list_offsets_request::ListOffsetsPartition;
use ordlog_protocol::messages::list_offsets_response::{ListOffsetsPartitionResponse, ListOffsetsTopicResponse};
use ordlog_protocol::messages::{ListOffsetsRequest, ListOffsetsResponse};
use ordlog_storage::log::Located;

use super::{Client, code_of};
use crate::shard::ShardId;

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const NEWEST_TIMESTAMP: i64 = -3;
const EARLIEST_LOCAL: i64 = -4;
const LATEST_TIERED: i64 = -5;

type Confirmed = HashMap<ShardId, Result<(), ErrorCode>>;

pub async fn handle(client: &Client<'_>, request: ListOffsetsRequest) -> ListOffsetsResponse {
    let mut mentions = HashMap::<_, usize>::default();
    for topic in &request.topics {
        topic.partitions.iter().for_each(|each| *mentions.entry((&topic.name, each.partition_index)).or_default() += 1);
    }
    let (mut topics, mut confirmed) = (Vec::new(), Confirmed::default());
    for topic in &request.topics {
        let mut partitions = Vec::new();
        for wanted in &topic.partitions {
            let is_repeated = mentions[&(&topic.name, wanted.partition_index)] > 1;
            let found = if is_repeated {
                Err(ErrorCode::InvalidRequest)
            } else {
                locate(client, &topic.name, wanted, request.isolation_level == 1, &mut confirmed).await
            };
            let mut answer = ListOffsetsPartitionResponse::default()
                .with_partition_index(wanted.partition_index)
                .with_error_code(code_of(&found));
            if let Ok(Some(Located { offset, timestamp, leader_epoch })) = found {
                (answer.offset, answer.timestamp) = (offset, timestamp);
                answer.leader_epoch = if client.version >= 4 { leader_epoch } else { -1 };
            }
            partitions.push(answer);
        }
        topics.push(ListOffsetsTopicResponse::default().with_name(topic.name.clone()).with_partitions(partitions));
    }
    ListOffsetsResponse::default().with_topics(topics)
}

async fn locate(
    client: &Client<'_>,
    topic: &str,
    wanted: &ListOffsetsPartition,
    is_committed: bool,
    confirmed: &mut Confirmed,
) -> Result<Option<Located>, ErrorCode> {
    let partition = client.cluster.partition(topic, wanted.partition_index)?;
    let epoch = client.cluster.check_epoch(partition.shard, wanted.current_leader_epoch)?;
    // A leader that has been replaced would show an end that has gone back.
    if let std::collections::hash_map::Entry::Vacant(unasked) = confirmed.entry(partition.shard) {
        unasked.insert(client.cluster.confirm(partition.shard).await);
    }
    confirmed[&partition.shard]?;
    let (log, bounds) = (&partition.log, partition.log.bounds());
    let ceiling = if is_committed { bounds.stable } else { bounds.end };
    let landmark = |offset, leader_epoch| Ok(Some(Located { offset, timestamp: -1, leader_epoch }));
    let timestamp = match (wanted.timestamp, client.version) {
        (LATEST, _) => return landmark(ceiling, epoch),
        (EARLIEST, _) | (EARLIEST_LOCAL, 8..) => {
            return landmark(bounds.start, log.epoch_at(bounds.start).unwrap_or(epoch));
        }
        (LATEST_TIERED, 9..) => return Ok(None),
        (NEWEST_TIMESTAMP, 7..) => None,
        (timestamp @ 0.., _) => Some(timestamp),
        _ => return Err(ErrorCode::UnsupportedVersion),
    };
    let search = tokio::task::spawn_blocking(move || match timestamp {
        Some(timestamp) => partition.log.find_time(timestamp),
        None => partition.log.find_newest(),
    });
    let found =
        search.await.map_err(|_| ErrorCode::UnknownServerError)?.map_err(|error| super::read_failure(&error))?;
    Ok(found.filter(|found| found.offset < ceiling))
}
