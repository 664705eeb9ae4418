//! Requests that manage topics, settings and the broker.
//!
//! A change is durable and visible before it is answered, so a request's timeout has nothing to limit. The controller
//! is taken for one item at a time, so that a long request does not hold up other clients.

pub mod alter_configs;
pub mod configs;
pub mod create_partitions;
pub mod create_topics;
pub mod delete_records;
pub mod delete_topics;
pub mod describe_cluster;
pub mod describe_configs;
pub mod describe_log_dirs;
pub mod describe_topic_partitions;
pub mod incremental_alter_configs;
pub mod list_config_resources;
pub mod list_partition_reassignments;

use std::sync::Arc;

use ordlog_protocol::ErrorCode;
use ordlog_protocol::messages::BrokerId;

use super::{Client, once_each, verdict};
use crate::cluster::Topic;
use crate::error::Refusal;

fn existing_topic(client: &Client, name: &str) -> Result<Arc<Topic>, Refusal> {
    let missing = || Refusal::new(ErrorCode::UnknownTopicOrPartition, format!("Topic '{name}' does not exist."));
    client.cluster.topic(name).ok_or_else(missing)
}

/// Checks the brokers that a client chose for one partition.
fn check_replicas(client: &Client, replicas: &[BrokerId]) -> Result<(), Refusal> {
    let id = client.cluster.settings.node_id;
    let message = match client.cluster.quorum {
        Some(_) => "An ordlog cluster places replicas by itself: give a count of partitions instead.".to_owned(),
        None if replicas == [BrokerId(id)] => return Ok(()),
        None => format!("A partition's only replica must be on broker {id}, the only one."),
    };
    Err(Refusal::new(ErrorCode::InvalidReplicaAssignment, message))
}
