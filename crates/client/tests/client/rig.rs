use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use ordlog_client::*;
use tokio::time::{sleep, timeout};

use crate::embedded::Embedded;
use crate::proxy::Proxy;

pub type Numbers = Topic<String, i64>;
pub type NumberConsumer = Consumer<String, i64>;

/// Far longer than anything should take, even on three Kafka brokers that share two cores.
const PATIENCE: Duration = Duration::from_secs(60);
/// How long to watch for something that must not happen.
pub const QUIET: Duration = Duration::from_millis(400);

pub struct Rig {
    pub client: Client,
    pub address: String,
    pub topic: Numbers,
    pub group: String,
    /// The embedded broker, unless the suite runs on another cluster.
    pub broker: Option<Embedded>,
}

pub fn unique(prefix: &str) -> String {
    format!("{prefix}-{:x}", fastrand::u64(..))
}

pub fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

fn config(address: &str) -> Config {
    Config::new(address).heartbeat_interval(millis(100)).connect_timeout(PATIENCE)
}

impl Rig {
    pub async fn new(partitions: i32) -> Self {
        Self::with_topic(|topic| topic.partitions(partitions)).await
    }

    pub async fn with_topic(shape: impl FnOnce(NewTopic) -> NewTopic) -> Self {
        let (address, broker) = match std::env::var("KAFKA_BROKERS") {
            Ok(address) => (address, None),
            Err(_) => {
                let broker = Embedded::start();
                (broker.address.clone(), Some(broker))
            }
        };
        let client = Client::new(config(&address)).await.unwrap();
        let topic = Numbers::new(unique("topic"));
        // Kafka listens a moment before all its brokers can be given replicas.
        eventually(async || client.admin().brokers().await.unwrap().len() == address.split(',').count()).await;
        client.admin().create_topic(&shape(NewTopic::new(topic.name()))).await.unwrap();
        Self { client, address, topic, group: unique("group"), broker }
    }

    /// A client that reaches every broker through a proxy.
    pub async fn proxied(&self) -> (Client, Proxy) {
        let proxy = Proxy::default();
        (Client::new(config(&proxy.front(self.address.split(',').next().unwrap()))).await.unwrap(), proxy)
    }

    pub fn consumer(&self, change: impl FnOnce(Config) -> Config) -> NumberConsumer {
        self.client.with(change).consumer(&self.topic, &self.group).unwrap()
    }

    /// Writes these values to one partition.
    pub async fn write(&self, partition: i32, values: Range<i64>) {
        let producer = self.client.producer(&self.topic).unwrap();
        for value in values {
            producer
                .enqueue_with("key", value, &Options { partition: Some(partition), ..Options::default() })
                .await
                .unwrap();
        }
        producer.close().await.unwrap();
    }

    /// Each key's values, partition after partition, up to the topic's present end.
    pub async fn read_all(&self) -> BTreeMap<String, Vec<i64>> {
        let topic = self.client.admin().topic(self.topic.name()).await.unwrap();
        let ends = self.client.admin().offsets(topic.partition_ids(), Offset::End).await.unwrap();
        let mut by_key = BTreeMap::<_, Vec<_>>::new();
        for (partition, end) in ends.into_iter().filter(|(_, end)| *end > 0) {
            let mut consumer: NumberConsumer = self.client.assign([partition.clone()]).unwrap();
            while consumer.position(&partition).await.unwrap() < end {
                for record in &soon(consumer.poll()).await.unwrap() {
                    by_key.entry(record.key().unwrap().to_owned()).or_default().push(record.value().unwrap());
                }
            }
        }
        by_key
    }

    pub async fn committed(&self, partition: i32) -> Option<i64> {
        let commits = self.client.admin().committed(&self.group).await.unwrap();
        commits.get(&self.topic.partition(partition)).map(|commit| commit.offset)
    }

    pub async fn is_ordlog(&self) -> bool {
        self.client.admin().growths(None).await.unwrap().is_some()
    }

    pub async fn grow(&self, total: i32) {
        self.client.admin().add_partitions(self.topic.name(), total).await.unwrap();
    }
}

pub async fn soon<T>(future: impl Future<Output = T>) -> T {
    timeout(PATIENCE, future).await.expect("it took too long")
}

pub async fn eventually(mut holds: impl AsyncFnMut() -> bool) {
    soon(async {
        while !holds().await {
            sleep(millis(10)).await;
        }
    })
    .await;
}

/// At least `count` values, all finished.
pub async fn take(consumer: &mut NumberConsumer, count: usize) -> Vec<i64> {
    let mut values = Vec::new();
    while values.len() < count {
        let records = soon(consumer.poll()).await.unwrap();
        values.extend(records.iter().map(|record| record.value().unwrap()));
        records.finish();
    }
    values
}

pub async fn assert_quiet(consumer: &mut NumberConsumer) {
    let result = timeout(QUIET, consumer.poll()).await;
    assert!(result.is_err(), "{result:?}");
}

pub fn all(values: Range<i64>) -> Vec<i64> {
    values.collect()
}
