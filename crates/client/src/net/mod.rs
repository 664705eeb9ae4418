//! Connections, metadata, and the requests that producers, consumers and admins have in common.

mod cluster;
mod connection;
mod coordinator;
mod login;
mod metadata;
mod offsets;
mod pool;
mod retry;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use cluster::Cluster;
pub(crate) use connection::{Connection, Reply};
pub use coordinator::Commit;
pub(crate) use coordinator::{Coordinator, Identity};
pub use metadata::{Broker, PartitionInfo, TopicInfo};
pub(crate) use metadata::{Described, Refresher};
pub(crate) use offsets::Found;
pub use offsets::Offset;
use ordlog_protocol::StrBytes;
use ordlog_protocol::messages::TopicName;
pub(crate) use pool::Pool;
pub(crate) use retry::{PERSISTENT, backoff, backoff_after, later, retrying, sleep_until};

use crate::TopicPartition;

pub(crate) fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

pub(crate) fn topic_name(name: &str) -> TopicName {
    TopicName(text(name))
}

pub(crate) fn millis(duration: Duration) -> i32 {
    clamped(duration.as_millis())
}

pub(crate) fn clamped(number: impl TryInto<i32>) -> i32 {
    number.try_into().unwrap_or(i32::MAX)
}

/// Nests partitions under their topics, as requests do. Topics keep the order in which they first appear.
pub(crate) fn by_topic<'a, P, T>(
    partitions: impl IntoIterator<Item = (&'a TopicPartition, P)>,
    topic: impl Fn(TopicName, Vec<P>) -> T,
) -> Vec<T> {
    let mut positions = foldhash::HashMap::default();
    let mut topics: Vec<(&Arc<str>, Vec<P>)> = Vec::new();
    for (id, partition) in partitions {
        let position = *positions.entry(&id.topic).or_insert_with(|| {
            topics.push((&id.topic, Vec::new()));
            topics.len() - 1
        });
        topics[position].1.push(partition);
    }
    topics.into_iter().map(|(name, partitions)| topic(topic_name(name), partitions)).collect()
}
