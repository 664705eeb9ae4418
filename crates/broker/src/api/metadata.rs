//! Version 0 asks for all topics with an empty list, and later ones with null. From 10, topics can be named by id.

use std::sync::Arc;

use ordlog_protocol::ErrorCode;
use ordlog_protocol::messages::metadata_request::MetadataRequestTopic;
use ordlog_protocol::messages::metadata_response::*;
use ordlog_protocol::messages::{MetadataRequest, MetadataResponse};

use super::{Client, broker_ids, distinct};
use crate::access::Resource;
use crate::cluster::{BrokerView, Cluster, Topic, Topology, check_topic_name};
use crate::shard::Partition;

const UNSAID: i32 = i32::MIN;

pub async fn handle(client: &Client<'_>, request: MetadataRequest) -> MetadataResponse {
    let (mut topics, topology) = (Vec::new(), client.topology().await);
    let wanted = request.topics.filter(|wanted| client.version > 0 || !wanted.is_empty());
    let size = |it: &MetadataRequestTopic| Some(client.cluster.topic(it.name.as_ref()?)?.partitions.len());
    let partitions = wanted.as_ref().map_or(client.cluster.partition_count(), |all| all.iter().filter_map(size).sum());
    // Only for its place in the queue, as creating a topic may take long.
    client.node.memory.turn_for(partitions).await;
    match wanted {
        None => topics.extend(client.cluster.topics().iter().map(|topic| describe(&topology, topic))),
        Some(wanted) => {
            let identity = |wanted: &MetadataRequestTopic| {
                wanted.name.clone().filter(|_| wanted.topic_id.is_nil()).ok_or(wanted.topic_id)
            };
            for wanted in distinct(wanted, identity) {
                let found = match identity(&wanted) {
                    Ok(name) => find_or_create(client.cluster, &name, request.allow_auto_topic_creation).await,
                    Err(id) => client.cluster.topic_by_id(id).ok_or(ErrorCode::UnknownTopicId),
                };
                topics.push(found.map(|topic| describe(&topology, &topic)).unwrap_or_else(|error| {
                    let name = wanted.name.or_else(|| (client.version < 12).then(Default::default));
                    MetadataResponseTopic::default()
                        .with_error_code(error.code())
                        .with_name(name)
                        .with_topic_id(wanted.topic_id)
                }));
            }
        }
    }
    for topic in topics.iter_mut().filter(|_| request.include_topic_authorized_operations) {
        let operations = topic.name.as_ref().map(|name| client.rights().operations(Resource::Topic(name)));
        topic.topic_authorized_operations = operations.unwrap_or(UNSAID);
    }
    let on_cluster =
        request.include_cluster_authorized_operations.then(|| client.rights().operations(Resource::Cluster));
    let broker = |broker: &BrokerView| {
        MetadataResponseBroker::default()
            .with_node_id(broker.id.into())
            .with_host(broker.endpoint.host.clone())
            .with_port(broker.endpoint.port)
            .with_rack(broker.rack.clone().map(Into::into))
    };
    MetadataResponse::default()
        .with_brokers(topology.brokers.iter().map(broker).collect())
        .with_cluster_id(Some(client.cluster.store.cluster_id().to_owned().into()))
        .with_controller_id(topology.controller().into())
        .with_cluster_authorized_operations(on_cluster.unwrap_or(UNSAID))
        .with_topics(topics)
}

/// A new topic is ready before the reply, where Kafka has the client ask again.
async fn find_or_create(cluster: &Cluster, name: &str, may_create: bool) -> Result<Arc<Topic>, ErrorCode> {
    if let Some(topic) = cluster.topic(name) {
        return Ok(topic);
    }
    check_topic_name(name).map_err(|refusal| refusal.code)?;
    if may_create && cluster.settings.auto_create_topics {
        return match (cluster.create_by_default(name).await, cluster.topic(name)) {
            (_, Some(topic)) => Ok(topic),
            (Err(ErrorCode::PolicyViolation), None) => Err(ErrorCode::PolicyViolation),
            (_, None) => Err(ErrorCode::UnknownTopicOrPartition),
        };
    }
    Err(ErrorCode::UnknownTopicOrPartition)
}

fn describe(topology: &Topology, topic: &Topic) -> MetadataResponseTopic {
    let partition = |partition: &Arc<Partition>| {
        let shard = topology.shard(partition.shard);
        MetadataResponsePartition::default()
            .with_error_code(shard.error_code())
            .with_partition_index(partition.key.index)
            .with_leader_id(shard.leader.unwrap_or(-1).into())
            .with_leader_epoch(shard.epoch)
            .with_replica_nodes(broker_ids(&shard.replicas))
            .with_isr_nodes(broker_ids(&shard.in_sync))
            .with_offline_replicas(topology.offline(partition.shard).map(Into::into).collect())
    };
    MetadataResponseTopic::default()
        .with_name(Some(topic.name.clone().into()))
        .with_topic_id(topic.id)
        .with_is_internal(topic.is_internal())
        .with_partitions(topic.partitions.iter().map(partition).collect())
}
