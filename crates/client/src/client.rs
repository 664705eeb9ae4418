use std::sync::Arc;

use crate::net::Cluster;
use crate::{Admin, Config, Consumer, Error, Format, Producer, Result, Subscription, Topic, TopicPartition};

/// The way into a cluster, and the maker of producers and consumers. It is cheap to clone.
///
/// Producers and consumers run tasks in the background, so they must be made inside a tokio runtime.
#[derive(Clone)]
pub struct Client {
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) config: Arc<Config>,
}

impl Client {
    /// Connects with the default settings to one of these `host:port` addresses, which have commas between them.
    pub async fn connect(bootstrap_servers: impl Into<String>) -> Result<Self> {
        Self::new(Config::new(bootstrap_servers)).await
    }

    /// Fails within seconds if no broker answers. Later outages are waited out.
    pub async fn new(config: Config) -> Result<Self> {
        let cluster = Cluster::new(config.clone())?;
        cluster.describe(Some(&[]), false).await.map_err(|error| match error {
            // That is all that a listener with SASL says to a client without.
            Error::Unreachable { mut tried } if config.login_mechanism().is_none() => {
                tried
                    .iter_mut()
                    .for_each(|it| *it = it.replace("closed it", "closed it, as it would for want of a login"));
                Error::Unreachable { tried }
            }
            other => other,
        })?;
        cluster.check_advertised().await?;
        Ok(Self { cluster: Arc::new(cluster), config: Arc::new(config) })
    }

    /// A client of the same cluster, whose producers and consumers have other settings. Those for TLS and SASL stay.
    #[must_use]
    pub fn with(&self, change: impl FnOnce(Config) -> Config) -> Self {
        Self { cluster: self.cluster.clone(), config: Arc::new(change(Config::clone(&self.config))) }
    }

    pub fn admin(&self) -> Admin {
        Admin(self.clone())
    }

    pub fn producer<K: Format, V: Format>(&self, topic: &Topic<K, V>) -> Result<Producer<K, V>> {
        Producer::start(self, topic)
    }

    /// A member of `group`, which shares the topic's partitions with the other members.
    pub fn consumer<K: Format, V: Format>(&self, topic: &Topic<K, V>, group: &str) -> Result<Consumer<K, V>> {
        self.with(|config| config.group_id(Some(group.to_owned()))).subscribe(Subscription::topics([topic.name()]))
    }

    /// A consumer of all the topic's partitions, which has no group and commits nothing.
    pub fn reader<K: Format, V: Format>(&self, topic: &Topic<K, V>) -> Result<Consumer<K, V>> {
        self.with(|config| config.group_id(None)).subscribe(Subscription::topics([topic.name()]))
    }

    /// A consumer of several topics: a member of `group.id`, or without one a reader of all their partitions.
    pub fn subscribe<K: Format, V: Format>(&self, subscription: Subscription) -> Result<Consumer<K, V>> {
        Consumer::start(self, Some(subscription))
    }

    /// A consumer of just these partitions. With a `group.id` it keeps its offsets there, but does not join.
    pub fn assign<K: Format, V: Format>(
        &self,
        partitions: impl IntoIterator<Item = TopicPartition>,
    ) -> Result<Consumer<K, V>> {
        let mut consumer = Consumer::start(self, None)?;
        consumer.assign(partitions).map(|()| consumer)
    }
}

impl std::fmt::Debug for Client {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.debug_tuple("Client").field(&self.config.bootstrap_servers).finish()
    }
}
