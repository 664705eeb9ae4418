//! Requests that manage topics, settings and the broker.
//!
//! A change is durable and visible before it is answered, so a request's timeout has nothing to limit. The controller
//! is taken for one item at a time, so that a long request does not hold up other clients.

pub mod alter_configs;
mod configs;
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

use std::hash::Hash;
use std::sync::Arc;

use indexmap::IndexMap;
use ordlog_protocol::messages::BrokerId;
use ordlog_protocol::{ErrorCode, StrBytes};

use super::Client;
use crate::cluster::Topic;
use crate::error::Refusal;

/// One item for each key, in order. A repeated one comes with a refusal, as its mentions may contradict each other.
fn once_each<T, K: Hash + Eq>(items: Vec<T>, key: impl Fn(&T) -> K) -> impl Iterator<Item = (T, Result<(), Refusal>)> {
    let mut by_key = IndexMap::new();
    for item in items {
        by_key.entry(key(&item)).and_modify(|(_, is_repeated)| *is_repeated = true).or_insert((item, false));
    }
    let refusal = || Refusal::new(ErrorCode::InvalidRequest, "The request names this more than once.");
    by_key.into_values().map(move |(item, is_repeated)| (item, if is_repeated { Err(refusal()) } else { Ok(()) }))
}

/// The error code and message for a reply.
fn verdict<T>(outcome: &Result<T, Refusal>) -> (i16, Option<StrBytes>) {
    outcome.as_ref().err().map_or((0, None), |refusal| (refusal.code.code(), refusal.text()))
}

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
