//! Stock producers during a growth. They keep the old partition count for minutes, and a record that one places under
//! it after the growth is a **straggler**.

use std::sync::{Arc, Weak};
use std::time::Duration;

use foldhash::HashMap;
use ordlog_protocol::ErrorCode;
use ordlog_protocol::batch::Records;
use ordlog_protocol::keys::KeyHash;
use parking_lot::Mutex;
use tokio::time::Instant;
use uuid::Uuid;

use super::review::QUIET;
use crate::cluster::{Cluster, Topic};
use crate::error::Refusal;
use crate::settings::Partitioner;
use crate::shard::{Command, GateChange, Growth};

/// How long a connection that is newer than the growth may send stragglers: it may only be retrying old batches.
const RETRY_GRACE: Duration = Duration::from_secs(2);
const MOST_TOPICS_REMEMBERED: usize = 10_000;

/// What a node knows of one topic's stock producers of keyed records.
#[derive(Default)]
pub struct StockProducers {
    connected: Mutex<Vec<Weak<str>>>,
    last_round_of_holds: Mutex<Option<(u32, Instant)>>,
}

impl StockProducers {
    pub fn client_ids(&self) -> Vec<String> {
        let mut ids: Vec<_> = self.connected.lock().iter().filter_map(Weak::upgrade).map(|id| id.to_string()).collect();
        ids.sort_unstable();
        ids.dedup();
        ids
    }
}

/// The hashes that explain where a connection has put its keys so far.
#[derive(Clone, Copy)]
pub struct Suspects([bool; KeyHash::ALL.len()]);

impl Default for Suspects {
    fn default() -> Self {
        Self([true; KeyHash::ALL.len()])
    }
}

impl Suspects {
    fn hashes(self) -> impl Iterator<Item = KeyHash> + Clone {
        KeyHash::ALL.into_iter().zip(self.0).filter_map(|(hash, fits)| fits.then_some(hash))
    }

    /// Counts the stragglers in a batch for an old partition. If no hash fits, any keyed record may be one.
    pub fn count_stragglers(&mut self, records: &[u8], partition: i32, growth: &Growth) -> u32 {
        for (hash, fits) in KeyHash::ALL.into_iter().zip(&mut self.0) {
            *fits = *fits
                && keys(records).all(|key| {
                    [growth.from, growth.to].into_iter().any(|count| hash.partition(key, count) == partition)
                });
        }
        let has_moved =
            |key: &&[u8]| !self.explains() || self.hashes().any(|hash| hash.partition(key, growth.to) != partition);
        keys(records).filter(has_moved).count() as u32
    }

    pub fn explains(self) -> bool {
        self.hashes().next().is_some()
    }
}

fn keys(records: &[u8]) -> impl Iterator<Item = &[u8]> {
    Records::new(records).flatten().filter_map(|record| record.key)
}

/// Refuses a key that the topic's declared partitioner puts elsewhere, under every count that the topic has had.
pub fn check_declared(topic: &Topic, partition: i32, records: &[u8]) -> Result<(), Refusal> {
    let Partitioner::Declared(hash) = topic.settings.partitioner else { return Ok(()) };
    let counts =
        || std::iter::once(topic.partitions.len() as i32).chain(topic.growths.iter().rev().map(|growth| growth.from));
    let Some(key) = keys(records).find(|key| counts().all(|count| hash.partition(key, count) != partition)) else {
        return Ok(());
    };
    let cure = match hash {
        KeyHash::Murmur2 => {
            "murmur2: set partitioner=murmur2_random in librdkafka, or use the default of Java, KafkaJS, franz-go or ordlog"
        }
        KeyHash::Crc32 => "crc32: set partitioner=consistent_random in librdkafka, or partitioner=crc32 in ordlog",
        KeyHash::Fnv1a => "fnv1a: set partitioner=fnv1a_random in librdkafka, or partitioner=fnv1a in ordlog",
    };
    let right = hash.partition(key, topic.partitions.len() as i32);
    let message =
        format!("a key in partition {partition} belongs in {right}, because the topic's key.partitioner is {cure}");
    Err(Refusal::new(ErrorCode::InvalidRecord, message))
}

/// One connection as a stock producer.
#[derive(Default)]
pub struct Conduct {
    pub suspects: Suspects,
    /// Keeps it on the list of each topic to which it has sent keys.
    topics: HashMap<Uuid, Arc<str>>,
    first_straggler: HashMap<(Uuid, u32), Option<Instant>>,
}

impl Conduct {
    pub fn note_keys(&mut self, topic: &Topic, client_id: &str) {
        if self.topics.contains_key(&topic.id) {
            return;
        }
        if self.topics.len() == MOST_TOPICS_REMEMBERED {
            (self.topics, self.first_straggler) = Default::default();
        }
        let (id, mut connected) = (Arc::<str>::from(client_id), topic.stock_producers.connected.lock());
        connected.retain(|id| id.strong_count() > 0);
        connected.push(Arc::downgrade(&id));
        self.topics.insert(topic.id, id);
    }

    /// Says, once for each growth, that the connection should be made to refresh its metadata.
    pub fn is_due_a_nudge(&mut self, topic: &Topic, connected_ms: i64) -> bool {
        let is_older = topic.growths.last().is_some_and(|growth| connected_ms <= growth.started_ms);
        let first = self.first_straggler.entry((topic.id, topic.last_growth())).or_insert_with(|| Some(Instant::now()));
        self.suspects.explains() && first.take_if(|first| is_older || first.elapsed() >= RETRY_GRACE).is_some()
    }
}

/// Holds a multiple's new partitions at their ends, ahead of a straggler's successors. A round of holds cannot be
/// passed for [`QUIET`], so one also covers the stragglers of the next moments.
pub fn hold_for_straggler(cluster: &Cluster, topic: &Topic) {
    let (number, mut last) = (topic.last_growth(), topic.stock_producers.last_round_of_holds.lock());
    let Some(growth) = topic.growths.last().filter(|growth| growth.is_multiple) else { return };
    let is_covered = last.is_some_and(|(covered, began)| covered == number && began.elapsed() < QUIET / 2);
    // If the journal has been failing, that round may have been lost.
    if is_covered && !cluster.store.health.refused_lately(crate::clock::unix_ms()) {
        return;
    }
    *last = Some((number, Instant::now()));
    cluster.proposals.propose_all(topic.partitions.iter().skip(growth.from as usize).map(|partition| {
        (
            partition.shard,
            Command::Gate { of: partition.key, change: Box::new(GateChange::HoldAtEnd { growth: number }) },
        )
    }));
}
