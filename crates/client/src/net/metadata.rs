//! Brokers, topics and leaders.

use std::sync::Arc;

use futures_util::future::{BoxFuture, join_all};
use ordlog_protocol::ErrorCode;
use ordlog_protocol::messages::metadata_request::MetadataRequestTopic;
use ordlog_protocol::messages::metadata_response::MetadataResponseTopic;
use ordlog_protocol::messages::{BrokerId, MetadataRequest};
use tokio::time::{Instant, sleep_until, timeout};
use uuid::Uuid;

use super::cluster::PATIENCE;
use super::{Cluster, backoff, later, topic_name};
use crate::error::check;
use crate::{Client, Error, Result, TopicPartition};

#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Broker {
    pub id: i32,
    /// `host:port`
    pub address: String,
}

#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct TopicInfo {
    pub name: Arc<str>,
    /// Changes when a topic is deleted and created again. Nil on brokers before Kafka 2.8.
    pub id: Uuid,
    pub internal: bool,
    /// By partition number.
    pub partitions: Vec<PartitionInfo>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct PartitionInfo {
    pub leader: Option<i32>,
    pub leader_epoch: i32,
    pub replicas: Vec<i32>,
    pub in_sync: Vec<i32>,
}

impl TopicInfo {
    pub fn partition_ids(&self) -> impl Iterator<Item = TopicPartition> + '_ {
        (0..self.partitions.len() as i32).map(|partition| TopicPartition::new(self.name.clone(), partition))
    }

    pub(crate) fn partition(&self, id: &TopicPartition) -> Result<&PartitionInfo> {
        let found = usize::try_from(id.partition).ok().and_then(|index| self.partitions.get(index));
        found.ok_or_else(|| Error::NoSuchPartition { partition: id.clone(), count: self.partitions.len() as i32 })
    }

    fn parse(name: Arc<str>, mut topic: MetadataResponseTopic) -> Result<Self> {
        check(topic.error_code, format_args!("topic {name}"))?;
        topic.partitions.sort_by_key(|partition| partition.partition_index);
        let numbered = topic.partitions.iter().zip(0..).all(|(partition, index)| partition.partition_index == index);
        if topic.partitions.is_empty() || !numbered {
            // Keys would be hashed over a wrong count.
            return Err(Error::refused(format!("topic {name}"), ErrorCode::LeaderNotAvailable));
        }
        let ids = |nodes: Vec<BrokerId>| nodes.into_iter().map(|node| node.0).collect();
        let partitions = topic.partitions.into_iter().map(|partition| PartitionInfo {
            leader: Some(partition.leader_id.0).filter(|&leader| leader >= 0),
            leader_epoch: partition.leader_epoch,
            replicas: ids(partition.replica_nodes),
            in_sync: ids(partition.isr_nodes),
        });
        Ok(Self { name, id: topic.topic_id, internal: topic.is_internal, partitions: partitions.collect() })
    }

    /// A broker that lags must not take back a newer leader or added partitions.
    fn keep_newer(&mut self, known: &Self) {
        if self.id != known.id || self.id.is_nil() {
            return;
        }
        for (index, known) in known.partitions.iter().enumerate() {
            match self.partitions.get_mut(index) {
                Some(fresh) if (0..known.leader_epoch).contains(&fresh.leader_epoch) => fresh.clone_from(known),
                Some(_) => {}
                None => self.partitions.push(known.clone()),
            }
        }
    }
}

pub(super) fn address(host: &str, port: i32) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

fn question(topics: Option<&[Arc<str>]>, create: bool) -> MetadataRequest {
    let named = |name: &Arc<str>| MetadataRequestTopic::default().with_name(Some(topic_name(name)));
    MetadataRequest::default()
        .with_topics(topics.map(|topics| topics.iter().map(named).collect()))
        .with_allow_auto_topic_creation(create)
}

pub(crate) type Described = Vec<(Arc<str>, Result<Arc<TopicInfo>>)>;

impl Cluster {
    /// Asks about `topics`, or about all of them, and remembers the answer.
    pub async fn describe(&self, topics: Option<&[Arc<str>]>, create: bool) -> Result<Described> {
        let response = self.ask_any(&question(topics, create)).await?;

        let mut known = self.known.lock();
        if !response.brokers.is_empty() {
            let brokers = response
                .brokers
                .iter()
                .map(|node| Broker { id: node.node_id.0, address: address(&node.host, node.port) });
            known.brokers = brokers.map(|broker| (broker.id, broker)).collect();
        }
        known.controller = response.controller_id.0;
        let described = response.topics.into_iter().filter_map(|topic| {
            let name: Arc<str> = topic.name.as_ref()?.as_str().into();
            let info = TopicInfo::parse(name.clone(), topic).map(|mut info| {
                known.topics.get(&name).inspect(|known| info.keep_newer(known));
                Arc::new(info)
            });
            match &info {
                Ok(info) => known.topics.insert(name.clone(), info.clone()),
                Err(error) if error.code() == Some(ErrorCode::UnknownTopicOrPartition) => known.topics.remove(&name),
                Err(_) => None,
            };
            Some((name, info))
        });
        let described: Described = described.collect();
        if topics.is_none() {
            known.topics = described.iter().filter_map(|(name, _)| known.topics.remove_entry(name)).collect();
        }
        Ok(described)
    }

    /// Whether a broker that answers promptly knows fewer partitions of this topic.
    pub async fn any_lags(&self, topic: &str, partitions: usize) -> bool {
        let request = &question(Some(&[topic.into()]), false);
        let ask = |node| timeout(PATIENCE, async move { self.shared(node).await?.call(request).await });
        let answers = join_all(self.brokers().iter().map(|broker| ask(broker.id)).collect::<Vec<_>>()).await;
        answers
            .into_iter()
            .flatten()
            .flatten()
            .flat_map(|answer| answer.topics)
            .any(|topic| topic.partitions.len() < partitions)
    }

    /// What was last heard of a topic.
    pub fn cached(&self, topic: &str) -> Option<Arc<TopicInfo>> {
        self.known.lock().topics.get(topic).cloned()
    }
}

/// Fetches metadata now and then, and sooner when it has proved stale.
pub(crate) struct Refresher {
    client: Client,
    create: bool,
    running: Option<BoxFuture<'static, Result<Described>>>,
    last: Option<Instant>,
    hurried: bool,
    hurried_in_a_row: usize,
}

impl Refresher {
    pub fn new(client: Client, create: bool) -> Self {
        Self { client, create, running: None, last: None, hurried: false, hurried_in_a_row: 0 }
    }

    pub fn hurry(&mut self) {
        self.hurried = true;
    }

    /// The next answer about `topics`. Cancelling this loses nothing.
    pub async fn next(&mut self, topics: impl FnOnce() -> Option<Vec<Arc<str>>>) -> Result<Described> {
        let running = match &mut self.running {
            Some(running) => running,
            idle => {
                let config = &self.client.config;
                if let Some(last) = self.last {
                    let soonest = backoff(config, self.hurried_in_a_row);
                    sleep_until(later(last, if self.hurried { soonest } else { config.metadata_max_age.max(soonest) }))
                        .await;
                    let calm = last.elapsed() > 2 * backoff(config, usize::MAX);
                    self.hurried_in_a_row = if calm { 0 } else { self.hurried_in_a_row + 1 };
                }
                self.hurried = false;
                let (cluster, topics, create) = (self.client.cluster.clone(), topics(), self.create);
                idle.insert(Box::pin(async move { cluster.describe(topics.as_deref(), create).await }))
            }
        };
        let result = running.await;
        (self.running, self.last) = (None, Some(Instant::now()));
        self.hurried |= result.is_err();
        result
    }
}
