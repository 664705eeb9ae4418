//! Describes the named topics, or all, in order of name and a page of partitions at a time.

use std::sync::Arc;

use ordlog_protocol::ErrorCode;
use ordlog_protocol::messages::describe_topic_partitions_response::*;
use ordlog_protocol::messages::{DescribeTopicPartitionsRequest, DescribeTopicPartitionsResponse, TopicName};

use crate::access::Resource;
use crate::api::{Client, broker_ids};
use crate::cluster::{Topic, Topology, check_topic_name};
use crate::shard::Partition;

const MAX_PAGE: usize = 2000;

pub async fn handle(client: &Client<'_>, request: DescribeTopicPartitionsRequest) -> DescribeTopicPartitionsResponse {
    let mut names: Vec<TopicName> = request.topics.into_iter().map(|topic| topic.name).collect();
    names.sort_unstable();
    names.dedup();
    let mut response = DescribeTopicPartitionsResponse::default();
    let (first_name, first_index) =
        request.cursor.as_ref().map(|at| (at.topic_name.clone(), at.partition_index)).unwrap_or_default();
    let is_stray = request.cursor.is_some() && !names.is_empty() && !names.contains(&first_name);
    let (Ok(first_index), false) = (usize::try_from(first_index), is_stray) else {
        return response.with_topics(names.into_iter().map(|name| failed(name, ErrorCode::InvalidRequest)).collect());
    };
    let wants_all = names.is_empty();
    if wants_all {
        names.extend(client.cluster.topics().iter().map(|topic| TopicName(topic.name.clone())));
    }

    let topology = client.topology().await;
    let mut room = usize::try_from(request.response_partition_limit).unwrap_or_default().clamp(1, MAX_PAGE);
    for name in names.into_iter().filter(|name| *name >= first_name) {
        let Some(topic) = client.cluster.topic(&name) else {
            let error =
                check_topic_name(&name).map_or_else(|refusal| refusal.code, |()| ErrorCode::UnknownTopicOrPartition);
            response.topics.extend((!wants_all).then(|| failed(name, error)));
            continue;
        };
        let first = if name == first_name { first_index } else { 0 };
        if room > 0 {
            response.topics.push(
                describe(&topology, &topic, first, room)
                    .with_topic_authorized_operations(client.rights().operations(Resource::Topic(&name))),
            );
        }
        if let Some(next) = topic.partitions.get(first + room) {
            response.next_cursor = Some(Cursor::default().with_topic_name(name).with_partition_index(next.key.index));
            break;
        }
        room -= topic.partitions.len().saturating_sub(first);
    }
    response
}

fn describe(topology: &Topology, topic: &Topic, first: usize, count: usize) -> DescribeTopicPartitionsResponseTopic {
    let partition = |partition: &Arc<Partition>| {
        let shard = topology.shard(partition.shard);
        DescribeTopicPartitionsResponsePartition::default()
            .with_partition_index(partition.key.index)
            .with_leader_id(shard.leader.unwrap_or(-1).into())
            .with_leader_epoch(shard.epoch)
            .with_replica_nodes(broker_ids(&shard.replicas))
            .with_isr_nodes(broker_ids(&shard.in_sync))
            .with_offline_replicas(topology.offline(partition.shard).map(Into::into).collect())
            .with_eligible_leader_replicas(Some(Vec::new()))
            .with_last_known_elr(Some(Vec::new()))
    };
    let page = topic.partitions.iter().skip(first).take(count);
    DescribeTopicPartitionsResponseTopic::default()
        .with_name(Some(topic.name.clone().into()))
        .with_topic_id(topic.id)
        .with_is_internal(topic.is_internal())
        .with_partitions(page.map(partition).collect())
}

fn failed(name: TopicName, error: ErrorCode) -> DescribeTopicPartitionsResponseTopic {
    DescribeTopicPartitionsResponseTopic::default().with_name(Some(name)).with_error_code(error.code())
}
