//! A bounded sample of a topic's keys, and what another partition count would do to them.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use ordlog_client::{Client, Consumer, Event, Offset, Partitioner, Record};

use super::readers::{Extents, length};
use crate::client::Outcome;

const MAX_TIME: Duration = Duration::from_secs(10);
const MAX_KEY_BYTES: usize = 64 << 20;
/// What a key takes in memory besides its bytes.
const KEY_OVERHEAD: usize = 256;
const HASHES: [(&str, Partitioner); 3] =
    [("murmur2", Partitioner::Murmur2), ("crc32", Partitioner::Crc32), ("fnv1a", Partitioner::Fnv1a)];

/// Shows `visit` the records in these extents while it wants more and time lasts. Tells whether it saw them all.
pub async fn scan(client: &Client, mut extents: Extents, mut visit: impl FnMut(&Record) -> bool) -> Outcome<bool> {
    extents.retain(|_, extent| !extent.is_empty());
    let client = client.with(|config| config.group_id(None).skip_lost_records(true));
    let mut reader: Consumer = client.assign(extents.keys().cloned())?;
    extents.iter().try_for_each(|(id, extent)| reader.seek(id, Offset::At(extent.start)))?;
    let reading = async {
        while !extents.is_empty() {
            let mut ended = Vec::new();
            match reader.next_event().await? {
                Event::Records(records) => {
                    for record in &records {
                        let Some(end) = extents.get(record.source()).map(|extent| extent.end) else { continue };
                        if record.offset() < end && !visit(&record) {
                            return Ok(false);
                        }
                        ended.extend((record.offset() + 1 >= end).then(|| record.source().clone()));
                    }
                }
                Event::AtEnd(id) => ended.push(id),
                _ => {}
            }
            ended.iter().filter(|id| extents.remove(id).is_some()).try_for_each(|id| reader.pause(id))?;
        }
        Ok(true)
    };
    tokio::time::timeout(MAX_TIME, reading).await.unwrap_or(Ok(false))
}

#[derive(Default)]
pub struct Sample {
    pub records: usize,
    /// How many of the topic's records each key stands for in each partition.
    weights: HashMap<Box<[u8]>, BTreeMap<i32, f64>>,
}

/// Shares are from 0 to 1.
pub struct Forecast {
    pub keys_moved: f64,
    pub records_moved: f64,
    /// The busiest partition's keyed records, over the mean.
    pub skew: f64,
}

impl Sample {
    /// Reads about `wanted` records: the newest of each partition, in proportion to what it holds.
    pub async fn take(client: &Client, extents: &Extents, wanted: u32) -> Outcome<Self> {
        let share = (f64::from(wanted) / super::readers::size(extents).max(1) as f64).min(1.0);
        let mut tails = extents.clone();
        for tail in tails.values_mut() {
            tail.start = tail.start.max(tail.end.saturating_sub((length(tail) as f64 * share).ceil() as i64));
        }
        let (mut sample, mut read, mut bytes) = (Self::default(), HashMap::<i32, f64>::new(), 0);
        scan(client, tails, |record| {
            sample.records += 1;
            *read.entry(record.partition()).or_default() += 1.0;
            if let Some(key) = record.raw_key() {
                let places = sample.weights.entry(key.into()).or_default();
                bytes += if places.is_empty() { key.len() + KEY_OVERHEAD } else { 0 };
                *places.entry(record.partition()).or_default() += 1.0;
            }
            bytes < MAX_KEY_BYTES
        })
        .await?;
        // A scan that was cut short has read more of some partitions than of others.
        let held: HashMap<_, _> = extents.iter().map(|(id, extent)| (id.partition, length(extent) as f64)).collect();
        for (partition, weight) in sample.weights.values_mut().flatten() {
            *weight *= held.get(partition).zip(read.get(partition)).map_or(1.0, |(held, read)| held / read);
        }
        Ok(sample)
    }

    pub fn keys(&self) -> usize {
        self.weights.len()
    }

    /// The hash that best explains where the keys are under any of these counts, with the share that it explains.
    pub fn likeliest_hash(&self, counts: &[i32]) -> Option<(&'static str, Partitioner, f64)> {
        let fit = |(name, hash): (&'static str, Partitioner)| {
            let explained = self.weights.iter().filter(|(key, places)| {
                places.keys().all(|&place| counts.iter().any(|&count| hash.partition(key, count) == place))
            });
            let share = explained.count() as f64 / self.keys() as f64;
            (name, hash, share)
        };
        // Among equals the last wins, and murmur2 is the commonest.
        HASHES.into_iter().rev().filter(|_| self.keys() > 0).map(fit).max_by(|one, other| one.2.total_cmp(&other.2))
    }

    /// The sample must have keys.
    pub fn forecast(&self, hash: &Partitioner, from: i32, to: i32) -> Forecast {
        let (mut loads, mut keys_moved, mut records_moved) = (HashMap::<i32, f64>::new(), 0.0, 0.0);
        for (key, places) in &self.weights {
            let (weight, target) = (places.values().sum::<f64>(), hash.partition(key, to));
            *loads.entry(target).or_default() += weight;
            if target != hash.partition(key, from) {
                keys_moved += 1.0;
                records_moved += weight;
            }
        }
        let total: f64 = loads.values().sum();
        Forecast {
            keys_moved: keys_moved / self.keys() as f64,
            records_moved: records_moved / total,
            skew: loads.into_values().fold(0.0, f64::max) * f64::from(to) / total,
        }
    }
}
