//! A null list asks for every partition, and unknown ones are left out. Version 4 adds the disk's size and free space.

use std::collections::{BTreeMap, BTreeSet};

use ordlog_protocol::ErrorCode;
use ordlog_protocol::messages::describe_log_dirs_request::DescribableLogDirTopic;
use ordlog_protocol::messages::describe_log_dirs_response::*;
use ordlog_protocol::messages::{DescribeLogDirsRequest, DescribeLogDirsResponse};

use crate::api::Client;
use crate::cluster::Topic;

pub async fn handle(client: &Client<'_>, request: DescribeLogDirsRequest) -> DescribeLogDirsResponse {
    let mut topics = match request.topics {
        Some(wanted) => describe_wanted(client, wanted),
        None => client.cluster.topics().iter().map(|topic| describe(client, topic, |_| true)).collect(),
    };
    topics.retain(|topic| !topic.partitions.is_empty());

    let store = client.cluster.store.clone();
    let folder = std::path::absolute(&store.folder).unwrap_or_else(|_| store.folder.clone());
    let mut result =
        DescribeLogDirsResult::default().with_log_dir(folder.display().to_string().into()).with_topics(topics);
    let signed = |bytes| i64::try_from(bytes).unwrap_or(i64::MAX);
    match tokio::task::spawn_blocking(move || store.site.volume.disk().space(&store.folder)).await {
        Ok(Ok(space)) => (result.total_bytes, result.usable_bytes) = (signed(space.total), signed(space.free)),
        _ => result.error_code = ErrorCode::KafkaStorageError.code(),
    }
    DescribeLogDirsResponse::default().with_results(vec![result])
}

fn describe_wanted(client: &Client, wanted: Vec<DescribableLogDirTopic>) -> Vec<DescribeLogDirsTopic> {
    let mut by_name = BTreeMap::<_, BTreeSet<i32>>::new();
    wanted.into_iter().for_each(|each| by_name.entry(each.topic).or_default().extend(each.partitions));
    let known = by_name.iter().filter_map(|(name, indexes)| Some((client.cluster.topic(name)?, indexes)));
    known.map(|(topic, indexes)| describe(client, &topic, |index| indexes.contains(&index))).collect()
}

fn describe(client: &Client, topic: &Topic, is_wanted: impl Fn(i32) -> bool) -> DescribeLogDirsTopic {
    let held = topic.partitions.iter().filter(|partition| client.cluster.has_replica(partition.shard));
    let partitions = held.filter(|partition| is_wanted(partition.key.index)).map(|partition| {
        let size = i64::try_from(partition.log.size()).unwrap_or(i64::MAX);
        DescribeLogDirsPartition::default().with_partition_index(partition.key.index).with_partition_size(size)
    });
    DescribeLogDirsTopic::default().with_name(topic.name.clone().into()).with_partitions(partitions.collect())
}
