//! Version 0 asks for all topics with an empty list, and later ones with null. From 10, topics can be named by id.

use std::sync::Arc;

use ordlog_protocol::ErrorCode;
use ordlog_protocol::messages::metadata_request::MetadataRequestTopic;
use ordlog_protocol::messages::metadata_response::*;
use ordlog_protocol::messages::{MetadataRequest, MetadataResponse};

use super::{Client, distinct};
use crate::cluster::{Cluster, Topic, check_topic_name};
use crate::settings::Overrides;
use crate::shard::LEADER_EPOCH;

pub async fn handle(client: &Client<'_>, request: MetadataRequest) -> MetadataResponse {
    let mut topics = Vec::new();
    match request.topics.filter(|wanted| client.version > 0 || !wanted.is_empty()) {
        None => topics.extend(client.cluster.topics().iter().map(|topic| describe(client, topic))),
        Some(wanted) => {
            let identity = |wanted: &MetadataRequestTopic| {
                wanted.name.clone().filter(|_| wanted.topic_id.is_nil()).ok_or(wanted.topic_id)
            };
            for wanted in distinct(wanted, identity) {
                let found = match identity(&wanted) {
                    Ok(name) => find_or_create(client.cluster, &name, request.allow_auto_topic_creation).await,
                    Err(id) => client.cluster.topic_by_id(id).ok_or(ErrorCode::UnknownTopicId),
                };
                topics.push(found.map(|topic| describe(client, &topic)).unwrap_or_else(|error| {
                    let name = wanted.name.or_else(|| (client.version < 12).then(Default::default));
                    MetadataResponseTopic::default()
                        .with_error_code(error.code())
                        .with_name(name)
                        .with_topic_id(wanted.topic_id)
                }));
            }
        }
    }
    let broker = MetadataResponseBroker::default()
        .with_node_id(client.broker_id())
        .with_host(client.endpoint.host.clone())
        .with_port(client.endpoint.port)
        .with_rack(client.cluster.settings.rack.clone().map(Into::into));
    MetadataResponse::default()
        .with_brokers(vec![broker])
        .with_cluster_id(Some(client.cluster.store.cluster_id().to_owned().into()))
        .with_controller_id(client.broker_id())
        .with_topics(topics)
}

/// A new topic is ready before the reply, where Kafka has the client ask again.
async fn find_or_create(cluster: &Cluster, name: &str, may_create: bool) -> Result<Arc<Topic>, ErrorCode> {
    if let Some(topic) = cluster.topic(name) {
        return Ok(topic);
    }
    check_topic_name(name).map_err(|refusal| refusal.code)?;
    if may_create
        && cluster.settings.auto_create_topics
        && let Ok(controller) = cluster.controller().await
        && let Err(refusal) = controller.create_topic(name, cluster.settings.num_partitions, Overrides::new()).await
        && refusal.code == ErrorCode::PolicyViolation
    {
        return Err(refusal.code);
    }
    cluster.topic(name).ok_or(ErrorCode::UnknownTopicOrPartition)
}

fn describe(client: &Client, topic: &Topic) -> MetadataResponseTopic {
    let led = MetadataResponsePartition::default()
        .with_leader_id(client.broker_id())
        .with_leader_epoch(LEADER_EPOCH)
        .with_replica_nodes(vec![client.broker_id()])
        .with_isr_nodes(vec![client.broker_id()]);
    MetadataResponseTopic::default()
        .with_name(Some(topic.name.clone().into()))
        .with_topic_id(topic.id)
        .with_is_internal(topic.is_internal())
        .with_partitions(topic.partitions.iter().map(|each| led.clone().with_partition_index(each.key.index)).collect())
}
