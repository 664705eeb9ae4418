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
const MOST_GROWTHS_REMEMBERED: usize = 100;

/// What a node knows of one topic's stock producers of keyed records.
#[derive(Default)]
pub struct StockProducers {
    connected: Mutex<Vec<Weak<str>>>,
    last_round_of_holds: tokio::sync::Mutex<Option<(u32, Instant)>>,
}

impl StockProducers {
    pub fn client_ids(&self) -> Vec<String> {
        let mut ids: Vec<_> = self.connected.lock().iter().filter_map(Weak::upgrade).map(|id| id.to_string()).collect();
        ids.sort_unstable();
        ids.dedup();
        ids
    }
}

/// For each growth that a connection has written through, the hashes that explain where it has put its keys.
#[derive(Default, Clone)]
pub struct Suspects(Vec<((Uuid, u32), Vec<KeyHash>)>);

impl Suspects {
    fn of(&mut self, topic: &Topic) -> &mut Vec<KeyHash> {
        let growth = (topic.id, topic.last_growth());
        let index = self.0.iter().position(|(known, _)| *known == growth).unwrap_or_else(|| {
            self.0.drain(..self.0.len().saturating_sub(MOST_GROWTHS_REMEMBERED));
            let declared = if let Partitioner::Declared(hash) = topic.settings.partitioner { Some(hash) } else { None };
            self.0.push((growth, declared.map_or(KeyHash::ALL.into(), |hash| vec![hash])));
            self.0.len() - 1
        });
        &mut self.0[index].1
    }

    /// Counts a batch's stragglers. If no hash fits, any keyed record in an old partition may be one. A batch for a new
    /// partition has none, but tells most about the hash: every hash fits a topic that had one partition.
    pub fn count_stragglers(&mut self, topic: &Topic, records: &[u8], partition: i32, growth: &Growth) -> u32 {
        let hashes = self.of(topic);
        // librdkafka places an empty key at random.
        hashes.retain(|&hash| keys(records).all(|key| key.is_empty() || topic.has_placed(hash, key, partition)));
        let has_moved = |key: &&[u8]| {
            let moves =
                |&hash: &KeyHash| hash.partition(key, growth.to) != partition && topic.has_placed(hash, key, partition);
            // Under a multiple, a doubt is worth a hold. Otherwise it could only be a false alarm.
            hashes.iter().all(moves) || growth.is_multiple && hashes.iter().any(moves)
        };
        if partition < growth.from { keys(records).filter(has_moved).count() as u32 } else { 0 }
    }
}

/// The keys that were placed by a hash.
fn keys(records: &[u8]) -> impl Iterator<Item = &[u8]> {
    Records::new(records).flatten().filter(|record| !record.headers.is_salted()).filter_map(|record| record.key)
}

/// Refuses a key that the topic's declared partitioner puts elsewhere, under every count that the topic has had.
pub fn check_declared(topic: &Topic, partition: i32, records: &[u8]) -> Result<(), Refusal> {
    let Partitioner::Declared(hash) = topic.settings.partitioner else { return Ok(()) };
    let Some(key) = keys(records).find(|key| !topic.has_placed(hash, key, partition)) else { return Ok(()) };
    let (right, name, cure) = (hash.partition(key, topic.partitions.len() as i32), hash.name(), hash.settings());
    let message = format!(
        "a key in partition {partition} belongs in {right}, because the topic's key.partitioner is {name}: {cure}"
    );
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
        !self.suspects.of(topic).is_empty()
            && first.take_if(|first| is_older || first.elapsed() >= RETRY_GRACE).is_some()
    }
}

/// Holds a multiple's new partitions at their ends, ahead of a straggler's successors. A round of holds cannot be
/// passed for [`QUIET`], so one also covers the stragglers of the next moments.
pub async fn hold_for_straggler(cluster: &Cluster, topic: &Topic) -> Result<(), ErrorCode> {
    let Some(growth) = topic.growths.last().filter(|growth| growth.is_multiple) else { return Ok(()) };
    let (number, mut last) = (topic.last_growth(), topic.stock_producers.last_round_of_holds.lock().await);
    if last.is_some_and(|(covered, began)| covered == number && began.elapsed() < QUIET / 2) {
        return Ok(());
    }
    let (began, change) = (Instant::now(), || Box::new(GateChange::HoldAtEnd { growth: number }));
    let holds = topic.partitions.iter().skip(growth.from as usize);
    let holds = holds.map(|partition| (partition.shard, Command::Gate { of: partition.key, change: change() }));
    cluster.commit_all(holds.collect()).await.into_iter().try_for_each(|outcome| outcome.map(drop))?;
    *last = Some((number, began));
    Ok(())
}
