//! Reads groups' commits and memberships back from `__consumer_offsets`, which has one format on ordlog and on Kafka.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};
use ordlog_client::{Client, Extents, Offset, Result, Step, TopicPartition};
use ordlog_coordinator::{Key, partition_for};

const TOPIC: &str = "__consumer_offsets";
/// Over all partitions. Beyond it, only the newest are read.
const MOST_RECORDS: i64 = 3_000_000;

pub enum Entry<'a> {
    Commit {
        topic: &'a str,
        partition: i32,
        offset: i64,
    },
    /// The record of a classic group's generation.
    Generation(&'a [u8]),
    /// A change in a group of another kind. A record without a value deletes its key.
    Change {
        key: &'a [u8],
        value: Option<&'a [u8]>,
    },
}

/// Gives `each` the entries of these groups with their times, in order for each group. Tells from when on it has read
/// each group's.
pub async fn read<'a>(
    client: &Client,
    groups: &HashSet<&'a str>,
    since_ms: i64,
    mut each: impl FnMut(&'a str, i64, Entry),
) -> Result<HashMap<&'a str, i64>> {
    let admin = client.admin();
    let count = admin.topic(TOPIC).await?.partitions.len() as i32;
    let partitions: BTreeSet<_> = groups.iter().map(|group| partition_for(group, count)).collect();
    let wanted = |offset| Vec::from_iter(partitions.iter().map(|&index| (TopicPartition::new(TOPIC, index), offset)));
    let starts = admin.offsets_at_hand(&wanted(Offset::Time(since_ms))).await;
    let (mut extents, mut covered_ms) = (Extents::new(), HashMap::default());
    for (id, end) in admin.offsets_at_hand(&wanted(Offset::End)).await {
        let Some(&start) = starts.get(&id) else { continue };
        let first = start.max(end.saturating_sub(MOST_RECORDS / partitions.len() as i64));
        covered_ms.insert(id.partition, (first == start).then_some(since_ms));
        extents.insert(id, first..end);
    }
    let scanning = client.scan(extents, |record| {
        covered_ms.entry(record.partition()).or_default().get_or_insert(record.timestamp());
        let (Some(key), value) = (record.raw_key(), record.raw_value()) else { return Step::Next };
        let Some(&group) = Key::group_in(key).and_then(|group| groups.get(group)) else { return Step::Next };
        let entry = match (Key::parse(key), value) {
            // Every version of a commit has the offset after the version.
            (Ok(Key::Offset { topic, partition, .. }), Some(value))
                if let Some(offset) = value.get(2..).and_then(<[u8]>::first_chunk) =>
            {
                Entry::Commit { topic, partition, offset: i64::from_be_bytes(*offset) }
            }
            (Ok(Key::Group(_)), Some(value)) => Entry::Generation(value),
            (Ok(Key::Offset { .. } | Key::Group(_)), _) => return Step::Next,
            _ => Entry::Change { key, value },
        };
        each(group, record.timestamp(), entry);
        Step::Next
    });
    scanning.await?;
    let covered = |&group: &&'a str| Some((group, (*covered_ms.get(&partition_for(group, count))?)?));
    Ok(groups.iter().filter_map(covered).collect())
}
