//! Deletes old records. The default retention spares what a group has yet to read; one that the user set does not.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};

use crate::clock;
use crate::cluster::{Epochs, Topic};
use crate::node::Node;
use crate::quorum::Errand;
use crate::shard::{Command, OpenTransactions, Partition, PartitionKey};

#[derive(Default, Serialize, Deserialize)]
pub struct Laggards {
    /// The shards whose groups were looked at.
    shards: Epochs,
    /// The group that has read least of each partition, and where it stands.
    least: HashMap<PartitionKey, (i64, Arc<str>)>,
}

/// Clients commit the offset after their last record, which may be short of some markers.
fn has_records_from(node: &Node, partition: &Partition, offset: i64) -> bool {
    let has_any = |_: &_, open: &OpenTransactions| offset < open.deliverable_end || !open.by_producer.is_empty();
    node.cluster.store.shard(partition.shard).producers(partition.key, has_any).unwrap_or(true)
}

pub async fn run(node: &Node) {
    let mut reported = HashSet::default();
    loop {
        tokio::time::sleep(node.cluster.settings.retention_check_interval).await;
        let (laggards, now_ms) = (Laggards::everywhere(node).await, clock::unix_ms());
        // While some groups cannot be asked, any of them may have everything left to read.
        let unknown = (!node.cluster.is_covered_by(&laggards.shards)).then(|| (0, Arc::from("")));
        let (mut moves, mut held) = (Vec::new(), BTreeMap::<_, usize>::new());
        for topic in node.cluster.topics().iter().filter(|topic| topic.settings.delete) {
            for partition in topic.partitions.iter().filter(|partition| node.cluster.epoch(partition.shard).is_ok()) {
                let laggard = unknown.as_ref().or(laggards.least.get(&partition.key));
                let laggard = laggard.filter(|(unread, _)| has_records_from(node, partition, *unread));
                let (offset, holder) = new_start(topic, partition, laggard, now_ms);
                if offset > partition.log.bounds().start {
                    moves.push((partition.shard, Command::AdvanceStart { of: partition.key, offset }));
                }
                if let Some(group) = holder.filter(|_| unknown.is_none()) {
                    *held.entry((topic.name.clone(), group)).or_default() += 1;
                }
            }
        }
        for ((topic, group), partitions) in held.iter().filter(|(hold, _)| !reported.contains(*hold)) {
            tracing::warn!(
                "topic {topic} keeps records past the default retention in {partitions} partition(s), because group \
                 {group:?} has not read them: let it catch up, delete it, or set retention.ms on the topic"
            );
        }
        reported = held.into_keys().collect();
        if !node.cluster.standstill.is_on() {
            node.cluster.proposals.propose_all(moves.into_iter()).outcomes().await;
        }
    }
}

/// Where the partition should start, and the group that keeps it from starting later.
fn new_start(
    topic: &Topic,
    partition: &Partition,
    laggard: Option<&(i64, Arc<str>)>,
    now_ms: i64,
) -> (i64, Option<Arc<str>>) {
    let (settings, log) = (&topic.settings, &partition.log);
    let by_size = settings.retention_bytes.map_or(0, |bytes| log.start_by_size(bytes));
    let Some(cutoff_ms) = settings.retention_ms.map(|ms| now_ms.saturating_sub(ms)) else { return (by_size, None) };
    let start = |keep_from| by_size.max(log.start_by_age(cutoff_ms, keep_from));
    let unhindered = start(i64::MAX);
    match laggard {
        Some((unread, group)) if settings.retention_ms_is_default && *unread < unhindered => {
            let held = start(*unread);
            (held, (held < unhindered).then(|| group.clone()))
        }
        _ => (unhindered, None),
    }
}

impl Laggards {
    async fn everywhere(node: &Node) -> Self {
        let mut all = Self::here(node);
        for (_, other) in node.cluster.ask_others::<Self>(&Errand::Laggards).await {
            all.shards.extend(other.shards);
            other.least.into_iter().for_each(|(key, (offset, group))| all.note(key, offset, &group));
        }
        all
    }

    /// Among the groups that this node serves.
    pub fn here(node: &Node) -> Self {
        let mut laggards = Self::default();
        laggards.shards = node.groups.run_each(&node.cluster, |coordinator, _| {
            coordinator.readers(|reader| {
                let Some(topic) = node.cluster.topic(reader.topic) else { return };
                let group = Arc::<str>::from(reader.group);
                let mut unread: HashMap<i32, i64> = reader.offsets.into_iter().collect();
                if reader.subscribes {
                    topic.partitions.iter().for_each(|partition| _ = unread.entry(partition.key.index).or_insert(0));
                }
                for (index, offset) in unread {
                    laggards.note(PartitionKey { topic: topic.id, index }, offset, &group);
                }
            });
        });
        laggards
    }

    fn note(&mut self, key: PartitionKey, offset: i64, group: &Arc<str>) {
        let least = self.least.entry(key).or_insert((i64::MAX, group.clone()));
        if offset < least.0 {
            *least = (offset, group.clone());
        }
    }
}
